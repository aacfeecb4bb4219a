"""Categorical features, which are independent of each other given the class.

The L levels of C columns lie side by side on one axis. A case holds its position among the levels
of each column.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmodels.data.folds import Folds
from bayesmodels.data.sufficient_stats import LevelCounts, column_sums, column_totals
from bayesmodels.data.tables import level_indices
from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.errors import check_size, fix_seed
from bayesmodels.numerics import EPSILON, Array, log_gamma_draws, safe_log, seeded, softmax

_MOST_DRAWN_AT_ONCE = 2**21  # shares, over all the draws, classes and levels

# In rows: from trusting each class's own counts, to pooling more rows than a small class has.
_SHARE_STRENGTHS = 2.0 ** np.arange(7)


@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    """p(x | k) = the product over columns of share[k, x], for shares that are taken as known.

    They are proportional to `counts` (K, L) within each column, which has `sizes` (C,) levels.
    """

    counts: Array
    sizes: Array

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(is_known=True, can_vanish=bool((self.counts == 0).any()))

    @cached_property
    def shares(self) -> Array:
        """The estimate or posterior mean of the shares, (K, L)."""
        return self.counts / column_totals(self.counts, self.sizes)

    @property
    def working_values(self) -> int:
        return len(self.counts) * len(self.sizes)

    @property
    def noise_key(self) -> Any:
        return self.counts.tobytes()

    def marginal(self, features: Array) -> Self:
        counts = self.counts[:, features.repeat(self.sizes)]
        return replace(self, counts=counts, sizes=self.sizes[features])

    def log_density(self, cases: Array) -> Array:
        return safe_log(self.shares)[:, level_indices(cases, self.sizes)].sum(axis=2)

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        by_column = np.split(self.shares[k], self.sizes.cumsum()[:-1])
        return np.column_stack([rng.choice(len(own), count, p=own) for own in by_column])

    def draw(self, count: int, seed: int) -> Array:
        """Draw the shares, (S, K, L)."""
        return np.broadcast_to(self.shares, (count, *self.shares.shape))

    def least_tail(self, cases: Array) -> Array:
        """Return the least over columns of the chance of a level as rare as the case's, (K, n).

        A missing value, NaN, has the chance 1.
        """
        tails: list[Array] = []
        for own in np.split(self.shares, self.sizes.cumsum()[:-1], axis=1):
            as_rare = own[:, None] <= own[:, :, None] * (1 + 16 * EPSILON)
            tails.append((as_rare * own[:, None]).sum(axis=2))
        tails.append(np.ones((len(self.counts), 1)))
        return np.hstack(tails)[:, level_indices(cases, self.sizes)].min(axis=2)


class _Gammas(NamedTuple):
    """Draws of all the shares as normalised gammas, without and with one more row at a level."""

    log_gamma: Array  # (2, K, L, S)
    log_total: Array  # (2, K, C, S)
    log_weights: Array  # (2, K, S)

    def log_shares(self, levels: Array, rows_added: int) -> Array:
        """Return the sum over columns of log(share), (K, n, S), for level indices (n, C)."""
        start = -self.log_total[rows_added].sum(axis=1)[:, None]
        return sum((self.log_gamma[rows_added][:, own] for own in levels.T), start)


class _OwnLevels(NamedTuple):
    """The same for very many levels: each share is drawn, as a beta, only when a case has it."""

    counts: Array  # (K, L)
    others: Array  # (K, L), the counts of the column's other levels
    seed: int
    log_weights: Array

    def log_shares(self, levels: Array, rows_added: int) -> Array:
        """Return the sum over columns of log(share), (K, n, S), for level indices (n, C)."""
        distinct, place = np.unique(levels, return_inverse=True)
        logs = np.stack([self._log_share(level, rows_added) for level in distinct], axis=1)
        first, *rest = place.reshape(levels.shape).T
        return sum((logs[:, own] for own in rest), logs[:, first])

    def _log_share(self, level: int, rows_added: int) -> Array:
        rng = np.random.default_rng([self.seed, level])  # so that no case depends on its batch
        ones = np.ones(self.log_weights.shape[2])
        own = log_gamma_draws(np.outer(self.counts[:, level] + rows_added, ones), rng)
        rest = safe_log(rng.standard_gamma(np.outer(self.others[:, level], ones)))
        return own - np.logaddexp(own, rest)


@dataclass(frozen=True, eq=False)
class DirichletCategorical(Categorical):
    """share[k] ~ Dirichlet(counts[k]) within each column: the prior's counts plus the rows'.

    The predictive of one case is the categorical with the mean shares.
    """

    traits = Traits(has_draws=True, conditions_draws=True)

    def draw(self, count: int, seed: int) -> Array:
        check_size(3 * count * self.counts.size, "The draws of the shares", "Merge rare levels.")
        rng = seeded(seed, "shares")
        log_gamma = log_gamma_draws(np.broadcast_to(self.counts, (count, *self.counts.shape)), rng)
        return np.exp(log_gamma - self._log_totals(log_gamma).repeat(self.sizes, axis=-1))

    def noise(self, plan: DrawPlan) -> _Gammas | _OwnLevels:
        size = (plan.n_draws, *self.counts.shape)
        log_weights = plan.weights.log_ratios(plan.n_draws, plan.rng)
        if plan.integrated:
            logs = np.broadcast_to(np.log(self.shares)[..., None], (2, *size[1:], plan.n_draws))
            return _Gammas(logs, np.zeros((2, 1, 1, 1)), log_weights)
        if np.prod(size, dtype=float) > _MOST_DRAWN_AT_ONCE:
            others = np.maximum(column_totals(self.counts, self.sizes) - self.counts, 0)
            return _OwnLevels(self.counts, others, fix_seed(plan.rng), log_weights)
        before = log_gamma_draws(np.broadcast_to(self.counts, size), plan.rng)
        total = self._log_totals(before)
        # One more row adds an exponential to the gamma of its level, and so to its column's total.
        added = np.log(plan.rng.standard_exponential(total.shape))
        gammas = np.stack([before, np.logaddexp(before, added.repeat(self.sizes, axis=-1))])
        totals = np.stack([total, np.logaddexp(total, added)])
        gammas, totals = (np.ascontiguousarray(np.moveaxis(x, 1, -1)) for x in (gammas, totals))
        return _Gammas(gammas, totals, log_weights)

    def log_joint_draws(
        self, cases: Array, noise: _Gammas | _OwnLevels, offset: Array, joined: Array | None
    ) -> Array:
        levels = level_indices(cases, self.sizes)

        def log_joint(rows_added: int) -> Array:
            constant = offset[:, :, None] + noise.log_weights[rows_added][:, None]
            return noise.log_shares(levels, rows_added) + constant

        if joined is None:
            return log_joint(0)
        own = joined == np.arange(len(self.counts))[:, None, None]
        return np.where(own, log_joint(1), log_joint(0))

    def _log_totals(self, log_gamma: Array) -> Array:
        """Sum within columns. A column's counts total a row or more, so its sum keeps range."""
        return np.log(column_sums(np.exp(log_gamma), self.sizes))


# --------------------------------------------------------------------------------------------------
# The shares of a category's levels: their Dirichlet prior, and their leave-one-out densities.


def share_prior(levels: LevelCounts, *, pooled: bool) -> Array:
    """Return the concentration, (L,), of the Dirichlet prior on each class's shares.

    Unless `pooled` it is Jeffreys's 1/2, which owes nothing to the data and whose intervals cover.
    """
    if pooled and len(levels.counts) > 1:
        return _pooled_share_prior(levels)
    return np.full(levels.counts.shape[1], 0.5)


def _pooled_share_prior(levels: LevelCounts) -> Array:
    """Return Dirichlet(a * the pooled shares), (L,), with a strength a for each column.

    log a is averaged over a grid, weighted by how well each row's level is predicted from the
    other rows. So a column that does not tell the classes apart is pooled most.
    """
    counts = levels.counts
    spare = 1 / levels.sizes.repeat(levels.sizes)  # one row, spread over the levels
    overall = counts.sum(axis=0) + spare
    total = column_totals(overall, levels.sizes)
    leaving = np.minimum(counts, 1)
    strengths = _SHARE_STRENGTHS[:, None, None]
    centre = (overall - leaving) / (total - leaving)
    held_out = (counts - leaving + strengths * centre) / (levels.totals - leaving + strengths)
    scores = column_sums((counts * np.log(held_out)).sum(axis=1), levels.sizes)
    strength = np.exp(np.log(_SHARE_STRENGTHS) @ softmax(scores, axis=0))
    return strength.repeat(levels.sizes) * overall / total


def held_out_logs(counts: Array, held: Folds, leaving: Array | None = None) -> Array:
    """Return each row's log p(levels | k), (K, n), when it leaves the counts (K, L).

    A missing value adds nothing. `leaving` (K, n) is by default the folds' own.
    """
    leaving = (held.leaving if leaving is None else leaving)[:, :, None]
    levels = held.rows.levels
    present = levels < counts.shape[1]
    levels = np.where(present, levels, 0)
    left = np.maximum(counts[:, levels] - leaving, 0)
    totals = column_totals(counts, held.rows.columns.sizes)[:, levels] - leaving
    return safe_log(np.where(present, left / np.where(totals > 0, totals, np.nan), 1)).sum(axis=2)
