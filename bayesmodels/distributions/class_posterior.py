"""Bayes' theorem for a table of cases, and the class posterior that it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from bayesmodels.distributions.base import ClassWeights, Distribution, DrawPlan
from bayesmodels.errors import CalibrationWarning, InputError, check_results_size, listing, warn
from bayesmodels.numerics import (
    LOG_NOTHING,
    Array,
    Rows,
    finite,
    group_rows,
    log_normalise,
    log_sum_exp,
    map_blocks,
    missing_patterns,
    safe_log,
    seeded,
    select,
    softmax,
)

# From the densities of one pattern, to the function that scores its cases (n, D) as (K, n).
Scorer: TypeAlias = Callable[[Any], Callable[[Array], Array]]

# This share of the draws is spread evenly, so that an unlikely but costly class is still seen.
_EVEN_SHARE = 0.1
_FITTING_STEPS = 6
_NO_DRAWS = (
    "This model has no posterior draws, so the epistemic part is unknown, not zero. "
    "Histograms, kernels and Gaussians with method='posterior' have them."
)

# For a block of n cases: log p(x, k | draw) as (K, n, S), with no weights, for draws from the
# posterior; or class logits with their weights (n, S), for draws already conditioned on each case.
BlockDraws: TypeAlias = Callable[[Rows], tuple[Array, Array | None]]
# Cases that share such a function, such as those that miss the same features. `None` is all cases.
DrawGroups: TypeAlias = Callable[[], Iterable[tuple[Array | None, BlockDraws]]]


class Censoring(Protocol):
    """Which of the cases' values are censored, and how to integrate over those."""

    @property
    def ends(self) -> Array:
        """The far end of each censored value's interval, (N, D), and NaN for the other cells."""

    def around(self, densities: Distribution, case: int, observed: Array) -> Distribution:
        """Wrap the densities of the `observed` features, for cases that are censored as one is."""


class _Pattern(NamedTuple):
    """The cases that have the same features, and the densities of those features alone."""

    rows: Array | None  # `None` for all
    observed: Array
    densities: Distribution


@dataclass(frozen=True)
class ClassPosterior:
    """p(k | x) = p(k) p(x | k)^(1 / temperature) / evidence, for cases (N, D).

    NaN marks a feature to integrate out.
    """

    weights: ClassWeights
    densities: Distribution
    values: Array
    temperature: float = 1.0
    maybe_incomplete: bool = True  # false saves a search for NaN
    bounds: Censoring | None = None  # if some values are only limits
    narrowing: float = 1.0  # what divides the spread of the draws

    @cached_property
    def log_prior(self) -> Array:
        """Log p(k), (K,)."""
        return safe_log(self.weights.mean)

    @cached_property
    def log_likelihood(self) -> Array:
        """Log p(x | k) over the temperature, (N, K)."""
        return self.tabulate(lambda densities: densities.log_density, 0.0) / self.temperature

    @cached_property
    def approximate(self) -> Self:
        """The posterior with densities that may trade a little accuracy for speed."""
        return replace(self, densities=self.densities.approximate())

    def of_cases(self, values: Array) -> Self:
        """Return the class posterior for other cases, which may lack any features."""
        return replace(self, values=values, maybe_incomplete=True, bounds=None)

    def log_probabilities(self) -> Array:
        """Return log p(k | x), (N, K)."""
        if self.densities.traits.can_vanish:
            return log_normalise(self._log_joint_or_prior(), axis=1)
        return self.tabulate(partial(self._normalised, log_normalise), self.log_prior)

    def probabilities(self) -> Array:
        """Return p(k | x), (N, K), with half the work of going through its log."""
        if self.densities.traits.can_vanish:
            return np.exp(self.log_probabilities())
        return self.tabulate(partial(self._normalised, softmax), self.weights.mean)

    def on_demand(self, n_draws: int, seed: int) -> ClassProbabilities:
        """Return what the decision layer needs: exact probabilities, draws on demand, or both."""
        densities = self.densities
        if not densities.traits.has_draws:
            why = None if densities.traits.is_known else _NO_DRAWS
            return ClassProbabilities(self.log_probabilities, why_no_draws=why)
        draws = partial(self.draws, n_draws, seed)
        conditioned = (
            partial(draws, conditioned=True) if densities.traits.conditions_draws else None
        )
        found = ClassProbabilities(
            None, draws, conditioned, n_draws, fewest_cases=densities.traits.fewest_drawn
        )
        if densities.traits.is_exact:
            return replace(found, exact=self.log_probabilities)
        return replace(found, integrated_draws=partial(draws, integrated=True))

    def draws(
        self, n_draws: int, seed: int, *, conditioned: bool = False, integrated: bool = False
    ) -> Iterator[tuple[Array | None, BlockDraws]]:
        """Yield the rows of each missingness pattern, with the function that draws their logits."""
        noise = key = None
        rng = seeded(seed, "weights")
        prevalence = rng.permutation(self.weights.log_ratios(n_draws, rng)[0], axis=1)
        for pattern in self._patterns():
            if not pattern.observed.any():
                yield pattern.rows, self._prior_draws(n_draws, seed)
                continue
            if key != (pattern.observed.sum(), pattern.densities.noise_key):
                key = (pattern.observed.sum(), pattern.densities.noise_key)
                rng = seeded(seed, "cases")
                given = conditioned and pattern.densities.traits.conditions_draws
                plan = DrawPlan(n_draws, rng, self.weights, given, integrated=integrated)
                noise = pattern.densities.noise(plan)
            yield pattern.rows, partial(self._draw_block, pattern, plan, noise, prevalence)

    def tabulate(self, scorer: Scorer, if_empty: Array | float) -> Array:
        """Fill (N, K) with the scores of each pattern's marginal densities."""
        check_results_size(len(self.values), len(self.log_prior))
        table = np.empty((len(self.values), len(self.log_prior)))

        def fill(score: Callable[[Array], Array], observed: Array, block: Rows) -> None:
            table[block] = score(select(self.values, block, observed)).T

        for rows, observed, densities in self._patterns():
            if not observed.any():
                table[rows] = if_empty
                continue
            map_blocks(
                partial(fill, scorer(densities), observed),
                len(table) if rows is None else rows,
                width=densities.working_values,
                at_least=densities.traits.fewest_cases,
            )
        return table

    def _patterns(self) -> Iterator[_Pattern]:
        for rows, observed in missing_patterns(self.values, self.maybe_incomplete):
            partial_case = observed.any() and not observed.all()
            densities = self.densities.marginal(observed) if partial_case else self.densities
            if self.bounds is None:
                yield _Pattern(rows, observed, densities)
                continue
            rows = np.arange(len(self.values)) if rows is None else rows
            ends = self.bounds.ends[rows]
            keys = np.hstack([np.isnan(ends), np.nan_to_num(ends)])
            for at in group_rows(np.unique(keys, axis=0, return_inverse=True)[1]):
                yield _Pattern(
                    rows[at], observed, self.bounds.around(densities, rows[at[0]], observed)
                )

    def _normalised(
        self, normalise: Callable[..., Array], densities: Distribution
    ) -> Callable[[Array], Array]:
        return lambda cases: normalise(self._logits(densities.log_odds(cases)), axis=0)

    def _logits(self, log_density: Array) -> Array:
        tempered = log_density / self.temperature if self.temperature != 1 else log_density
        return tempered + self.log_prior[:, None]

    def _log_joint_or_prior(self) -> Array:
        joint = self.log_likelihood + self.log_prior
        unsupported = np.isneginf(joint.max(axis=1))
        if unsupported.any():
            warn(
                f"Every class density is zero for {unsupported.sum():,} of {len(joint):,} cases, "
                f"at position(s) {listing(np.flatnonzero(unsupported))}, so they get the class "
                "prior. Use wider bins or bandwidths, the Gaussian kernel, or for categories "
                "method='posterior'."
            )
            joint[unsupported] = self.log_prior
        return joint

    def _draw_block(
        self, pattern: _Pattern, plan: DrawPlan, noise: Any, prevalence: Array, rows: Rows
    ) -> tuple[Array, Array | None]:
        cases = select(self.values, rows, pattern.observed)
        offset = self.log_prior[:, None].repeat(len(cases), axis=1)
        joined = importance = None
        if plan.conditioned or self.temperature != 1:
            logs = pattern.densities.log_density(cases)
            # A temperature scales each class's weight, so that the draws average to its result.
            offset += (1 / self.temperature - 1) * np.where(np.isneginf(logs), 0, logs)
        if plan.conditioned:
            joined, importance = allocate(softmax(self._logits(logs), axis=0).T, plan.n_draws)
            if (relevance := pattern.densities.log_relevance(cases, noise)) is not None:
                own = np.take_along_axis(relevance, joined[None], axis=0)[0]
                moved = importance * np.exp(np.maximum(own, LOG_NOTHING / 2))
                # A calibration can make a class likely whose draws are all far from the case.
                importance = moved if self.narrowing == 1 else _rescaled(moved, importance, joined)
        drawn = pattern.densities.log_joint_draws(cases, noise, offset, joined)
        if self.narrowing != 1 and not plan.integrated:
            drawn = narrowed(drawn, importance, self.narrowing, prevalence)
        return drawn, importance

    def _prior_draws(self, n_draws: int, seed: int) -> BlockDraws:
        """With no feature observed, only the class weights are left."""
        logs = safe_log(self.weights.draws(n_draws, seeded(seed, "weights"))).T[:, None]
        return lambda rows: (logs.repeat(len(self.values[rows]), axis=1), None)


def _rescaled(weights: Array, like: Array, classes: Array) -> Array:
    """Scale the draws' weights (n, S) to the totals of others, for each case and class."""
    cells = classes + (int(classes.max()) + 1) * np.arange(len(classes))[:, None]
    own, wanted = (np.bincount(cells.ravel(), x.ravel())[cells] for x in (weights, like))
    return weights / own * wanted


def narrowed(logits: Array, weight: Array | None, temperature: float, prevalence: Array) -> Array:
    """Divide the spread of draws (K, n, S) by a temperature, and keep their mean probabilities.

    The draws count by `weight` (n, S), or else by their sums over the classes, which are kept. The
    means are restored by iterative proportional fitting. The class weights' own spread is not
    overstated, so what it loses is given back, from other draws of their logs, `prevalence` (K, S).
    """
    evidence = log_sum_exp(logits, axis=0)
    if weight is None:
        weight = softmax(finite(evidence), axis=1)
    logs = np.maximum(logits - np.where(np.isneginf(evidence), 0, evidence), LOG_NOTHING)
    wanted = np.vecdot(np.exp(logs), weight)
    logs = logs / temperature + np.sqrt(1 - temperature**-2) * prevalence[:, None]
    terms = np.exp(logs)
    factor = wanted / np.vecdot(terms, weight)
    for _ in range(_FITTING_STEPS):
        total = np.einsum("kn,kns->ns", factor, terms)
        factor = wanted / np.vecdot(terms, weight / total)
    total = np.einsum("kn,kns->ns", factor, terms)
    return logs + np.log(factor)[:, :, None] + (evidence - np.log(total))


def allocate(probability: Array, n_draws: int) -> tuple[Array, Array]:
    """Give each of a case's draws a class and a weight, (n, S), from probabilities (n, K).

    p(parameters | data, x) = sum over j of p(j | x, data) p(parameters | data, x in class j).
    Drawing from this mixture needs no importance weights, which collapse in many dimensions.
    """
    n_cases, n_classes = probability.shape
    share = (1 - _EVEN_SHARE) * probability + _EVEN_SHARE / n_classes
    counts = np.diff(np.rint(n_draws * share.cumsum(axis=1)), prepend=0).astype(np.intp).ravel()
    classes = np.tile(np.arange(n_classes, dtype=np.int16), n_cases).repeat(counts)
    weights = np.maximum(probability.ravel() / np.maximum(counts, 1), 1e-100).repeat(counts)
    return classes.reshape(n_cases, n_draws), weights.reshape(n_cases, n_draws)


# --------------------------------------------------------------------------------------------------
# p(k | x, data) as a model hands it to the decision layer: computed on demand, in blocks.


@dataclass(frozen=True)
class ClassProbabilities:
    """Exact log probabilities (N, K), draws, or both. With no draws it is a point estimate.

    `integrated_draws` have the same mean as `draws`, with less Monte Carlo error. `why_no_draws`
    marks a model that is uncertain but cannot say by how much. `overconfidence` gives any finding
    that the probabilities are overconfident. `class_prior` (K,) is any prevalence that was stated.
    """

    exact: Callable[[], Array] | None = None
    draws: DrawGroups | None = None
    conditioned_draws: DrawGroups | None = None
    n_draws: int = 1
    integrated_draws: DrawGroups | None = None
    why_no_draws: str | None = None
    overconfidence: Callable[[], str | None] | None = None
    class_prior: Array | None = None
    fewest_cases: int = 16  # in a block of draws

    @property
    def draws_to_average(self) -> DrawGroups | None:
        """The draws whose mean gives the probabilities, where no closed form does."""
        return self.integrated_draws or self.draws

    @property
    def draws_given_cases(self) -> DrawGroups | None:
        """The draws that give the uncertainty about each case."""
        return self.conditioned_draws or self.draws

    def warn_if_overconfident(self) -> None:
        """Warn before a decision, whose real loss would then exceed the expected."""
        warn_if_overconfident(self.overconfidence() if self.overconfidence else None)

    def shifted(self, log_ratio: Array) -> ClassProbabilities:
        """Multiply each class's prior by a ratio, (K,) in logs."""

        def shift(logs: Array, weight: Array | None) -> tuple[Array, Array | None]:
            if weight is None:
                return logs + log_ratio[:, None, None], None
            # A conditioned draw counts for more if it favours the classes that have grown.
            moved = log_normalise(logs, axis=0) + log_ratio[:, None, None]
            return moved, weight * np.exp(np.maximum(log_sum_exp(moved, axis=0), LOG_NOTHING / 2))

        exact = self.exact
        kinds = ("draws", "conditioned_draws", "integrated_draws")
        changed: dict[str, Any] = {x: _mapped(getattr(self, x), shift) for x in kinds}
        if exact is not None:
            changed["exact"] = lambda: _renormalised(exact(), log_ratio)
        return replace(self, **changed)

    def unweighted(self) -> ClassProbabilities:
        """Normalise each draw first, so that all count equally."""

        def normalise(joint: Array, weight: None) -> tuple[Array, None]:
            evidence = log_sum_exp(joint, axis=0)
            # A draw under which the case is impossible has no probabilities, and stays out.
            return joint - np.where(np.isneginf(evidence), 0, evidence), None

        if self.draws is None:
            return self
        draws = _mapped(self.draws, normalise)
        return replace(self, exact=None, draws=draws, conditioned_draws=None, integrated_draws=None)


def warn_if_overconfident(finding: str | None) -> None:
    """Pass on any finding that an estimate's probabilities are overconfident."""
    if finding:
        advice = "Expect more loss than is stated; check(X, y) looks for the cause."
        warn(f"{finding} {advice}", CalibrationWarning)


def _mapped(
    groups: DrawGroups | None, change: Callable[..., tuple[Array, Any]]
) -> DrawGroups | None:
    """Return the same groups, with every block of draws changed."""

    def changed(draw_block: BlockDraws) -> BlockDraws:
        return lambda rows: change(*draw_block(rows))

    return groups and (lambda: ((rows, changed(draw_block)) for rows, draw_block in groups()))


def _renormalised(logs: Array, log_ratio: Array) -> Array:
    moved = logs + log_ratio
    if (impossible := np.isneginf(moved.max(axis=1))).any():
        raise InputError(
            f"The case(s) at position(s) {listing(np.flatnonzero(impossible))} can only be of "
            "classes whose new prior is zero. Give every class a positive share."
        )
    return log_normalise(moved, axis=1)
