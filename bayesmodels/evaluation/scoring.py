"""Scoring any classifier: its probabilities and actions, and what each test case costs."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from bayesmodels import _compat
from bayesmodels.data.labels import known_codes, positions, read_labels
from bayesmodels.data.reading import read_weights
from bayesmodels.decision import Loss, Predictive
from bayesmodels.decision.least_risk import (
    Costs,
    least_risk,
    read_limits,
    shared_by_ties,
    tied_cases,
)
from bayesmodels.decision.loss import check_loss, costs_for
from bayesmodels.decision.predictive import log_probabilities, unwrap
from bayesmodels.errors import InputError, listing
from bayesmodels.numerics import EPSILON, Array

_FEWEST_DISAGREEMENTS = 5  # from which a class's own cases can tell their variance


def probabilities_of(estimator: Any, X: Any, classes: Array) -> Array:
    """Return (N, K) in the order of `classes`. One that the estimator never saw gets zero."""
    return in_order(Predictive.from_estimator(estimator, X), classes)


def in_order(predictive: Predictive, classes: Array) -> Array:
    """Return a predictive's probabilities, (N, K), in the order of `classes`."""
    indices = positions(predictive.classes.tolist(), classes.tolist())
    if (indices < 0).any():
        raise InputError(
            f"The classifier knows the classes {listing(predictive.classes)}, but is judged on "
            f"{listing(classes)}. Use the same labels, and put true classes in a loss's columns."
        )
    table = np.zeros((len(predictive.cases), len(classes)))
    table[:, indices] = np.exp(log_probabilities(predictive))
    return table


def has_own_threshold(estimator: Any) -> bool:
    """Tell whether a classifier exists to cut its probabilities somewhere of its own choosing."""
    return isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV)


def realised_loss(
    y_true: Any, y_pred: Any, *, loss: Loss | None, sample_weight: Any = None
) -> float:
    """Return the mean loss of taking the best action for each predicted class.

    scikit-learn calls this where it makes the predictions itself, as when it tunes a threshold.
    """
    predicted = np.asarray(y_pred)
    cases = _Cases.of(None, y_true, loss, predicted.tolist())
    return cases.mean_loss(cases.certain_of(predicted), sample_weight)


class _Cases(NamedTuple):
    """The true classes of some cases, and their costs."""

    rows: pd.Index
    classes: Array
    codes: Array
    costs: Costs

    @classmethod
    def of(cls, X: Any, y: Any, loss: Loss | None, known: list[Any]) -> Self:
        indexed = [part.index for part in (X, y) if isinstance(part, pd.DataFrame | pd.Series)]
        index = indexed[0] if indexed else pd.RangeIndex(len(y))
        labels = read_labels(y, index)
        loss = check_loss(loss, dict.fromkeys([*known, *pd.unique(labels).tolist()]))
        costs = costs_for(loss, loss.classes, index, positional=not indexed)
        return cls(index, loss.classes, known_codes(labels, loss.classes), costs)

    def certain_of(self, predicted: Any) -> Array:
        return np.eye(len(self.classes))[known_codes(np.asarray(predicted), self.classes)]

    def mean_loss(self, probability: Array, sample_weight: Any) -> float:
        actions = least_risk(probability, self.costs)[1]
        realised = self.costs.under(self.codes)[np.arange(len(actions)), actions]
        return float(np.average(realised, weights=read_weights(sample_weight, self.rows)))


def _negative_loss(estimator: Any, X: Any, y: Any, sample_weight: Any, loss: Loss | None) -> float:
    cases = _Cases.of(X, y, loss, estimator.classes_.tolist())
    if has_own_threshold(unwrap(estimator, None)[0]):
        return -cases.mean_loss(cases.certain_of(estimator.predict(X)), sample_weight)
    return -cases.mean_loss(probabilities_of(estimator, X, cases.classes), sample_weight)


def loss_scorer(loss: Loss | None) -> Callable[..., float]:
    """Return a scikit-learn scorer: minus the mean realised loss of the least-loss actions.

    It suits any classifier with `predict_proba`. scikit-learn's two classifiers with a threshold
    are judged by their `predict`. A cost that varies by case must be a Series, and X or y must keep
    the same index, so that it can follow each split.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> import bayesmodels as bm
    >>> search = GridSearchCV(
    ...     bm.GaussianClassifier(prior=bm.ConjugatePrior()),
    ...     {"prior__strength": [1, 1000]},
    ...     scoring=loss_scorer(bm.Loss.zero_one([0, 1, 2]).with_reject(0.2)),
    ... )
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'prior__strength': 1}
    """
    checked = loss if loss is None else check_loss(loss, ())
    return _compat.scorer(realised_loss, _negative_loss, loss=checked)


# --------------------------------------------------------------------------------------------------
# What each test case costs, under a model's probabilities.


class Scorer(NamedTuple):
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
