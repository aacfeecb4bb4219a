"""What each feature adds to a decision: those that were measured, and those that might be.

A case's log odds are its prior's plus one Shapley value for each feature. The worth of a set S of
features is log p(x[S] | towards) - log p(x[S] | against), with the others integrated out. A
feature's value is what it adds, averaged over all the orders of adding them.

For a case that would now get action a, the value of feature j is the mean, over what it might turn
out to be, of R(a | x, x[j]) - min over b of R(b | x, x[j]). So it is never negative.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import comb, ndtr

from bayesmodels.data.labels import positions
from bayesmodels.decision.least_risk import Costs, choose, regrets
from bayesmodels.distributions.base import Distribution
from bayesmodels.distributions.class_posterior import ClassPosterior
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import InputError, listing, progress
from bayesmodels.numerics import LOG_NOTHING, Array, finite, log_sum_exp, seeded, softmax

# The most features whose subsets are all visited, and otherwise the pairs of opposite orders that
# are sampled: for a model whose marginals are quick, and for one whose are not.
_MOST_ENUMERATED = {True: 12, False: 8}
_PAIRS = {True: 64, False: 24}
_MOST_SUBSETS = 3_200  # each costs a marginal, so with many features fewer orders are taken
_SUBSETS_PER_STEP = 256  # of the progress bar
_RUNS = 5
MOST_FEATURES = 200
_VALUES_AT_ONCE = 2**23

# The nodes are quantiles of the feature given the case, evenly spaced as normal scores, so that
# the tails where a costly class hides are seen. Each grid is placed by the one before.
_GRIDS = (65, 257)
_FARTHEST_SCORE = 6.0
_MEMBERS_FOR_RANGE = 200


def reasons(
    posterior: ClassPosterior, classes: Array, towards: Any, against: Any
) -> dict[str, Array]:
    """Split the log odds between two classes, by default the likeliest, for cases (N, D)."""
    values = posterior.values
    quick = posterior.densities.traits.quick_marginals
    n_cases, size = values.shape
    if size > MOST_FEATURES:
        raise InputError(
            f"reasons takes up to {MOST_FEATURES} features, and this model has {size:,}. Each "
            "would say little by itself: fit a model to a few that people can read."
        )
    of_all = _finite(posterior.log_likelihood)
    pair = _pair(of_all + posterior.log_prior, classes, towards, against)
    if size <= _MOST_ENUMERATED[quick]:
        plan = _enumerated(size)
    else:
        plan = _sampled(size, min(_PAIRS[quick], _MOST_SUBSETS // (2 * size)))
    # Densities that are means over draws are scored in runs, whose spread shows their error.
    n_runs = 1 if posterior.densities.traits.is_exact else _RUNS
    runs = [posterior.densities.approximate(part, n_runs) for part in range(n_runs)]
    contribution, mcse = np.empty((2, n_cases, size))
    step = max(_VALUES_AT_ONCE // (len(plan.subsets) * max(size, n_runs * len(classes))), 1)
    for start in range(0, n_cases, step):
        rows = slice(start, start + step)
        masked = np.where(plan.subsets[:, None], values[rows], np.nan)
        by_run = _log_likelihoods(posterior, runs, masked)
        temperature = posterior.temperature
        mean = (log_sum_exp(by_run * temperature, axis=0) - np.log(n_runs)) / temperature
        # A set that holds all that a case has is worth exactly what the model says of the case.
        is_whole = (np.isnan(masked) == np.isnan(values[rows])).all(axis=2)[..., None]
        logs = np.where(is_whole, of_all[rows], mean)
        contribution[rows], mcse[rows] = plan.shapley(_log_ratio(logs, pair[rows]))
        if n_runs > 1:
            each = [plan.shapley(_log_ratio(own, pair[rows]))[0] for own in by_run]
            mcse[rows] = np.hypot(mcse[rows], np.std(each, axis=0, ddof=1) / np.sqrt(n_runs))
    missing = np.isnan(values)
    contribution[missing] = mcse[missing] = 0
    prior = posterior.log_prior[pair[:, 0]] - posterior.log_prior[pair[:, 1]]
    return {
        "contribution": contribution,
        "mcse": mcse,
        "prior_log_odds": prior,
        "log_odds": prior + contribution.sum(axis=1),
        "towards": classes[pair[:, 0]],
        "against": classes[pair[:, 1]],
    }


def _log_likelihoods(posterior: ClassPosterior, runs: list[Distribution], masked: Array) -> Array:
    """Score cases (M, n, D), each in M subsets of its features, under each run: (runs, M, n, K)."""
    found = []
    starts = range(0, len(masked), _SUBSETS_PER_STEP)
    for start in progress(starts, "reasons", len(starts)):
        cases = posterior.of_cases(
            masked[start : start + _SUBSETS_PER_STEP].reshape(-1, masked.shape[2])
        )
        found.append([_finite(replace(cases, densities=run).log_likelihood) for run in runs])
    return np.concatenate(found, axis=1).reshape(len(runs), *masked.shape[:2], -1)


def _log_ratio(logs: Array, pair: Array) -> Array:
    """Return the first of each case's two classes less the second, (M, n), from (M, n, K)."""
    first, second = np.moveaxis(np.take_along_axis(logs, pair[None], axis=2), 2, 0)
    return first - second


class _Plan(NamedTuple):
    """The `subsets` (M, D) to visit, and R equally good estimates from their worths.

    Estimate r of feature d is the sum over j of weights[j] (worth[after] - worth[before]), for
    positions among the subsets that are (R, J, D).
    """

    subsets: Array
    before: Array
    after: Array
    weights: Array  # (J, D), or (J, 1)

    def shapley(self, worth: Array) -> tuple[Array, Array]:
        """Return the values and their standard errors, (n, D), from worths (M, n)."""
        estimates = np.einsum("jd,rjdn->rnd", self.weights, worth[self.after] - worth[self.before])
        error = estimates.std(axis=0) / np.sqrt(max(len(estimates) - 1, 1))
        return estimates.mean(axis=0), error


def _enumerated(size: int) -> _Plan:
    """Weigh each set S that lacks a feature by |S|! (D - |S| - 1)! / D!. Subset m has m's bits."""
    bits = 1 << np.arange(size)
    subsets = (np.arange(2**size)[:, None] & bits) > 0
    before = np.column_stack([np.flatnonzero(~has) for has in subsets.T])
    weights = 1 / (size * comb(size - 1, subsets.sum(axis=1)[before]))
    return _Plan(subsets, before[None], (before | bits)[None], weights)


def _sampled(size: int, n_pairs: int) -> _Plan:
    """Take random orders, each with its reverse, which cancels all interactions between two."""
    ranks = seeded(0, "orders").permuted(np.tile(np.arange(size), (n_pairs, 1)), axis=1)
    ranks = np.stack([ranks, size - 1 - ranks], axis=1)
    starts = ranks[:, :, None] < np.arange(size + 1)[:, None]
    subsets, place = np.unique(starts.reshape(-1, size), axis=0, return_inverse=True)
    place = place.reshape(n_pairs, 2, size + 1)
    before, after = (np.take_along_axis(place, ranks + more, axis=2) for more in (0, 1))
    return _Plan(subsets, before, after, np.full((2, 1), 0.5))


def _pair(log_joint: Array, classes: Array, towards: Any, against: Any) -> Array:
    """Return the positions of the two classes for each case, (N, 2)."""
    given = {at: label for at, label in enumerate((towards, against)) if label is not None}
    indices = positions(given.values(), classes.tolist())
    if (indices < 0).any() or len(set(indices)) < len(indices):
        raise InputError(
            f"towards and against must be two different ones of {listing(classes)}, or None."
        )
    others = np.setdiff1d(np.arange(len(classes)), indices)
    likeliest = others[np.argsort(-log_joint[:, others], axis=1, kind="stable")]
    pair = np.empty((len(log_joint), 2), dtype=np.intp)
    pair[:, list(given)] = indices
    pair[:, [at for at in (0, 1) if at not in given]] = likeliest[:, : 2 - len(given)]
    return pair


def _finite(logs: Array) -> Array:
    """Let a density of zero count as overwhelming evidence, and not as infinite."""
    peak = np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0)
    return np.where(np.isneginf(logs), peak + LOG_NOTHING, logs)


# --------------------------------------------------------------------------------------------------
# What it is worth to measure one more feature before acting.


class _Outcomes(NamedTuple):
    """What a feature may turn out to be: its levels, or a coarse grid over all its range."""

    values: Array
    continuous: bool


def value_of_measuring(model: Fit, posterior: ClassPosterior, costs: Costs) -> dict[str, Array]:
    """Return the fall in expected loss for cases (N, D), and its numerical error, each (N, D)."""
    values = posterior.values
    probability = _probabilities(posterior, posterior.log_likelihood)
    value, error = np.zeros((2, *values.shape))
    width = max(values.shape[1], len(posterior.log_prior), len(costs.fixed))
    for feature, own in enumerate(_outcomes(model)):
        unmeasured = np.flatnonzero(np.isnan(values[:, feature]))
        step = max(_VALUES_AT_ONCE // (width * max(_GRIDS[-1], len(own.values))), 1)
        for start in range(0, len(unmeasured), step):
            rows = unmeasured[start : start + step]
            lookahead = _Lookahead(posterior, values[rows], feature, probability[rows], costs[rows])
            value[rows, feature], error[rows, feature] = lookahead.value(own)
    return {"value": value, "mcse": error}


def _outcomes(model: Fit) -> list[_Outcomes]:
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

    posterior: ClassPosterior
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
        return self.posterior.approximate.of_cases(completed).log_likelihood.reshape(
            *nodes.shape, -1
        )

    def _conditionals(self, logs: Array, widths: Array) -> Array:
        """Return the mass of each node given the case and the class, (n, Q, K)."""
        with np.errstate(divide="ignore"):
            masses = logs * self.posterior.temperature + np.log(widths)[..., None]
        return softmax(finite(masses), axis=1)

    def _mean_regret(self, logs: Array, widths: Array) -> Array:
        chance = self._conditionals(logs, widths) @ self.probability[:, :, None]
        risk = _probabilities(self.posterior, logs) @ regrets(self.costs).mT
        now = choose(self.probability, self.costs).best
        regret = risk[np.arange(len(now)), :, now] - risk.min(axis=2)
        return np.vecdot(chance[..., 0], regret)


def _probabilities(posterior: ClassPosterior, logs: Array) -> Array:
    """Apply Bayes' theorem along the last axis. Where every density is zero, the prior stands."""
    peak = np.nan_to_num(logs.max(axis=-1, keepdims=True), neginf=0)
    return softmax(np.maximum(logs - peak, LOG_NOTHING) + posterior.log_prior, axis=-1)


def _widths(nodes: Array) -> Array:
    """Return the trapezoid rule's weights, (n, Q)."""
    halves = np.diff(nodes, axis=1) / 2
    return np.pad(halves, [(0, 0), (1, 0)]) + np.pad(halves, [(0, 0), (0, 1)])


def _regridded(nodes: Array, masses: Array, size: int) -> Array:
    """Return quantiles (n, size), with each node's mass spread over the cells on both its sides."""
    reached = masses.cumsum(axis=1) - masses / 2
    levels = ndtr(np.linspace(-_FARTHEST_SCORE, _FARTHEST_SCORE, size))
    return np.array([np.interp(levels, *own) for own in zip(reached, nodes, strict=True)])
