"""What each test case costs, under a model's probabilities."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmodels.decision.capacity import read_limits, shared_by_ties, tied_cases
from bayesmodels.decision.risk import Costs, least_risk
from bayesmodels.numerics.arrays import EPSILON, Array

_FEWEST_DISAGREEMENTS = 5  # from which a class's own cases can tell their variance


class Judge(NamedTuple):
    """The true `codes` and the `costs` of all N rows, with any other prevalence, and any limits."""

    actions: Array
    classes: Array
    codes: Array
    costs: Costs
    prevalence: Array | None = None
    limits: Any = None

    def weights(self, truth: Array) -> Array:
        """Return what each of some cases counts for, with a mean of 1."""
        if self.prevalence is None:
            return np.ones(len(truth))
        weights = self.prevalence[truth] / np.bincount(truth)[truth]
        return weights / weights.mean()

    def most(self, tests: list[Array]) -> Array | None:
        """Return the limits of some test sets together, (A,)."""
        if self.limits is None:
            return None
        return read_limits(self.limits, self.actions, sum(map(len, tests)), batches=len(tests))

    def scores(self, probability: Array, tests: list[Array]) -> dict[str, Array]:
        """Act on the cases of some test sets, with probabilities (n, K), and score each.

        The sets pool their limits, since rounding each one's share down would remove much of it.
        """
        rows = np.concatenate(tests)
        truth = self.codes[rows]
        costs = self.costs.take(rows)
        weights = self.weights(truth)
        risk, action, _ = least_risk(probability, costs, self.most(tests), weights)
        chances = shared_by_ties(action, tied_cases(risk), weights, len(self.actions))
        cases = np.arange(len(rows))
        own = probability[cases, truth]
        each_action = costs.under(truth)
        wrong = (probability.argmax(axis=1)[:, None] != np.arange(len(self.classes))) * 1.0
        return {
            "truth": truth,
            "action": action,
            "chances": chances,
            "each_action": each_action,
            "loss": np.vecdot(each_action, chances),
            "expected_loss": np.vecdot(risk, chances),
            "log_loss": -np.log(np.maximum(own, EPSILON)),
            "brier": np.vecdot(probability, probability) - 2 * own + 1,
            "error_rate": wrong[cases, truth],
            # For `unseen_variance`: what each case would have scored in each class, (n, K).
            "loss by class": costs.of(action),
            "error_rate by class": wrong,
        }

    def stratified(self, values: Array, truth: Array) -> Array:
        """Return values whose plain mean and spread are those of the weighted mean.

        At a fixed prevalence only the spread within each class is error.
        """
        if self.prevalence is None:
            return values
        weights = self.weights(truth)
        class_means = np.bincount(truth, values)[truth] / np.bincount(truth)[truth]
        return np.average(values, weights=weights) + weights * (values - class_means)

    def degrees_of_freedom(self, gaps: Array, truth: Array, groups: Array) -> float:
        """Return Satterthwaite's, which are few if a small class carries much of the weight."""
        if self.prevalence is None:
            return np.inf
        by_class = pd.Series(gaps).groupby([truth, groups]).mean().groupby(level=0)
        sizes = by_class.size()
        parts = self.prevalence[sizes.index] ** 2 * by_class.var().fillna(0) / sizes
        if not parts.any():
            return np.inf
        return 1 / ((parts / parts.sum()) ** 2 / np.maximum(sizes - 1, 1)).sum()

    def unseen_variance(
        self, gaps: Array, probability: Array, truth: Array, groups: Array
    ) -> float:
        """Return the variance that a weighted mean of gaps hides, if a class's few cases agree.

        Two rules that differ on other classes' cases will differ on some of this class's too. So
        its variance is also taken from all the cases, each counted by its `probability` (n, K) of
        that class, with the `gaps` (n, K) that it would then have had.
        """
        if self.prevalence is None:
            return 0.0
        hidden = 0.0
        weights = self.weights(truth)
        for k in np.unique(truth):
            own = truth == k
            if len(np.unique(groups[own & (gaps[:, k] != 0)])) >= _FEWEST_DISAGREEMENTS:
                continue
            means = pd.Series(gaps[:, k]).groupby(groups).transform("mean").to_numpy()
            expected = np.cov(means, aweights=weights * probability[:, k] + EPSILON, ddof=0)
            excess = max(expected - means[own].var(), 0)
            hidden += self.prevalence[k] ** 2 * excess / len(np.unique(groups[own]))
        return float(hidden)

    @property
    def has_gains(self) -> bool:
        """Whether any cost is negative."""
        return any((own < 0).any() for own in (self.costs.fixed, *self.costs.varying.values()))
