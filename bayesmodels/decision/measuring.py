"""What it is worth to measure one more feature before acting.

For a case that would now get action a, the value of feature j is the mean, over what it might turn
out to be, of R(a | x, x[j]) - min over b of R(b | x, x[j]). So it is never negative.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesmodels.decision.risk import Costs, choose, regrets
from bayesmodels.distributions.bayes import BayesTheorem
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.numerics.arrays import LOG_NOTHING, Array, finite, seeded, softmax

# The nodes are quantiles of the feature given the case, evenly spaced as normal scores, so that
# the tails where a costly class hides are seen. Each grid is placed by the one before.
_GRIDS = (65, 257)
_FARTHEST_SCORE = 6.0
_MEMBERS_FOR_RANGE = 200
_VALUES_AT_ONCE = 2**23


class _Outcomes(NamedTuple):
    """What a feature may turn out to be: its levels, or a coarse grid over all its range."""

    values: Array
    continuous: bool


def value_of_measuring(model: FittedModel, theorem: BayesTheorem, costs: Costs) -> dict[str, Array]:
    """Return the fall in expected loss for cases (N, D), and its numerical error, each (N, D)."""
    values = theorem.values
    probability = _probabilities(theorem, theorem.log_likelihood)
    value, error = np.zeros((2, *values.shape))
    width = max(values.shape[1], len(theorem.log_prior), len(costs.fixed))
    for feature, own in enumerate(_outcomes(model)):
        unmeasured = np.flatnonzero(np.isnan(values[:, feature]))
        step = max(_VALUES_AT_ONCE // (width * max(_GRIDS[-1], len(own.values))), 1)
        for start in range(0, len(unmeasured), step):
            rows = unmeasured[start : start + step]
            lookahead = _Lookahead(theorem, values[rows], feature, probability[rows], costs[rows])
            value[rows, feature], error[rows, feature] = lookahead.value(own)
    return {"value": value, "mcse": error}


def _outcomes(model: FittedModel) -> list[_Outcomes]:
    """Return what each modelled column may turn out to be."""
    codes = np.arange(len(model.classes)).repeat(_MEMBERS_FOR_RANGE)
    warped = model.warps.apply(model.members(codes, seeded(0, "outcomes")))
    low, high = np.quantile(warped, [0.02, 0.98], axis=0)
    # Fine among the members, and out to thousands of times their range, or a warp's limit.
    grid = (low + high) / 2 + (high - low) / 2 * np.sinh(np.linspace(-9, 9, 145))[:, None]
    grid = model.warps.undo(np.where(model.warps.active, np.clip(grid, low - 40, high + 40), grid))
    levels = model.columns.levels
    return [
        _Outcomes(np.arange(len(levels[at])), False)
        if at in levels
        else _Outcomes(grid[:, at], True)
        for at in np.flatnonzero(model.modelled).tolist()
    ]


class _Lookahead(NamedTuple):
    """Cases (n, D) that lack one feature, with their class probabilities now, and their costs."""

    theorem: BayesTheorem
    cases: Array
    feature: int
    probability: Array
    costs: Array

    def value(self, outcomes: _Outcomes) -> tuple[Array, Array]:
        nodes = np.tile(outcomes.values, (len(self.cases), 1))
        logs = self._log_likelihood(nodes)
        if not outcomes.continuous:
            exact = self._mean_regret(logs, np.ones(nodes.shape))
            return exact, 0 * exact
        for size in _GRIDS:
            nodes = _regridded(nodes, self._conditionals(logs, _widths(nodes)).mean(axis=2), size)
            logs = self._log_likelihood(nodes)
        fine = self._mean_regret(logs, _widths(nodes))
        return fine, np.abs(fine - self._mean_regret(logs[:, ::2], _widths(nodes[:, ::2])))

    def _log_likelihood(self, nodes: Array) -> Array:
        """Return the tempered log p(x, node | k), (n, Q, K)."""
        completed = self.cases.repeat(nodes.shape[1], axis=0)
        completed[:, self.feature] = nodes.ravel()
        return self.theorem.approximate.of_cases(completed).log_likelihood.reshape(*nodes.shape, -1)

    def _conditionals(self, logs: Array, widths: Array) -> Array:
        """Return the mass of each node given the case and the class, (n, Q, K)."""
        with np.errstate(divide="ignore"):
            masses = logs * self.theorem.temperature + np.log(widths)[..., None]
        return softmax(finite(masses), axis=1)

    def _mean_regret(self, logs: Array, widths: Array) -> Array:
        chance = self._conditionals(logs, widths) @ self.probability[:, :, None]
        risk = _probabilities(self.theorem, logs) @ regrets(self.costs).mT
        now = choose(self.probability, self.costs).best
        regret = risk[np.arange(len(now)), :, now] - risk.min(axis=2)
        return np.vecdot(chance[..., 0], regret)


def _probabilities(theorem: BayesTheorem, logs: Array) -> Array:
    """Apply Bayes' theorem along the last axis. Where every density is zero, the prior stands."""
    peak = np.nan_to_num(logs.max(axis=-1, keepdims=True), neginf=0)
    return softmax(np.maximum(logs - peak, LOG_NOTHING) + theorem.log_prior, axis=-1)


def _widths(nodes: Array) -> Array:
    """Return the trapezoid rule's weights, (n, Q)."""
    halves = np.diff(nodes, axis=1) / 2
    return np.pad(halves, [(0, 0), (1, 0)]) + np.pad(halves, [(0, 0), (0, 1)])


def _regridded(nodes: Array, masses: Array, size: int) -> Array:
    """Return quantiles (n, size), with each node's mass spread over the cells on both its sides."""
    reached = masses.cumsum(axis=1) - masses / 2
    levels = ndtr(np.linspace(-_FARTHEST_SCORE, _FARTHEST_SCORE, size))
    return np.array([np.interp(levels, *own) for own in zip(reached, nodes, strict=True)])
