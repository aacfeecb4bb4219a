"""The class densities of cases that have covariates, random effects, several rows or censoring.

A subject's rows are r[i] = u + e[i] about their means, for u ~ Normal(0, B) and errors
e[i] ~ Normal(0, W). Let P[i] be the inverse of W in the features that row i has, with zeros
elsewhere. For M = sum of P[i], t = sum of P[i] r[i] and V = (I + B M)^-1 B, which is the covariance
of u given the rows,

    -2 log p = sum of (r[i]' P[i] r[i] + log|2 pi W[i]|) - t' V t + log|I + B M|

As B grows without bound, the subject's mean ceases to matter. What is left is the evidence in the
rows' *spread* about that mean, which the calibration may count for less.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

from bayesmodels.data.tables import Data
from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.errors import InputError, fix_seed
from bayesmodels.gaussian.base import ParameterDraws, log_unit_density
from bayesmodels.gaussian.posterior import Effects, Posterior
from bayesmodels.mixed.design import effect_levels, indicator
from bayesmodels.numerics import (
    DENSE,
    LOG_NOTHING,
    Array,
    Matrices,
    group_rows,
    log_chance_within,
    log_sum_exp,
    safe_log,
)

MOST_CENSORED = 200  # cells of one subject, whose joint covariance is held
_VALUES_AT_ONCE = 2**19
_CACHED_VALUES = 2**24
_AS_GOOD_AS_UNBOUNDED = 1e4  # times a row's variance
# In sds from its limit: a cell that fails it by more has no chance, and one that meets it by more
# is sure to. Beyond these, rounding in their squares would swamp the other cells.
_SLACK = (-1e5, 100.0)


@dataclass(frozen=True, eq=False)
class MixedCases(Distribution):
    """p(all that was seen of a subject | k, data), as a mean over draws.

    Such a case is no row of numbers. So the distribution holds the cases, and its one "feature" is
    a subject's position among them.

    Attributes
    ----------
    draws : Posterior
        Of `ParameterDraws`. A point estimate is one draw.
    rows : Data
        The cases, in the columns and on the scale of the model.
    z : ndarray of shape (N, P)
        Their centred regressors.
    categories : Categorical, optional
    log_jacobian : float or ndarray of shape (N,)
        That of any transformation.
    spread : float
        The weight of the evidence in a subject's spread.
    """

    draws: Posterior[ParameterDraws]
    rows: Data
    z: Array
    categories: Categorical | None = None
    log_jacobian: Array | float = 0.0
    spread: float = 1.0

    @property
    def positions(self) -> Array:
        """All the cases, (J, 1)."""
        return np.arange(len(self._sizes), dtype=np.float64)[:, None]

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        if len(self.draws.densities.mean) == 1:
            return Traits(is_known=True)
        return Traits(has_draws=True, is_exact=False, quick_marginals=False, fewest_cases=256)

    @property
    def working_values(self) -> int:
        return self.draws.densities.mean[..., 0].size

    def marginal(self, features: Array) -> Self:
        return self

    def log_density(self, cases: Array) -> Array:
        logs = self.log_draws(cases, self._mean_shares)
        return log_sum_exp(logs, axis=2) - np.log(logs.shape[2])

    def noise(self, plan: DrawPlan) -> tuple[Array, Array | None]:
        """Draw the class weights, (K, S), and the shares of any categories, (S or 1, K, L)."""
        log_weights = plan.weights.log_ratios(plan.n_draws, plan.rng)[0]
        if plan.integrated or self.categories is None:
            return log_weights * (not plan.integrated), self._mean_shares
        return log_weights, self.categories.draw(plan.n_draws, fix_seed(plan.rng))

    def log_joint_draws(
        self, cases: Array, noise: tuple[Array, Array | None], offset: Array, joined: Array | None
    ) -> Array:
        return self.log_draws(cases, noise[1]) + noise[0][:, None] + offset[..., None]

    def log_draws(self, cases: Array, shares: Array | None) -> Array:
        """Return log p(case | k, draw), (K, n, S), for draws (S or 1, K, L) of any shares."""
        subjects = cases[:, 0].astype(np.intp)
        logs, *spread = self.numeric_logs(subjects, with_spread=self.spread != 1)
        if spread:
            logs -= (1 - self.spread) * spread[0]
        logs += self._log_jacobians[subjects, None]
        if shares is None:
            return logs
        log_shares = np.maximum(safe_log(shares), LOG_NOTHING).transpose(1, 2, 0)
        return logs + self._level_shares[subjects].toarray()[:, :-1] @ log_shares

    def numeric_logs(self, subjects: Array, *, with_spread: bool) -> Array:
        """Return the numeric log density, and its part from the spread, (2 or 1, K, n, S)."""
        n_draws, n_classes, n_features = self.draws.densities.mean.shape
        logs = np.zeros((1 + with_spread, n_classes, len(subjects), n_draws))
        for at in group_rows(self._kinds[subjects]) if n_features else ():
            rows = self._rows_of(subjects[at])
            n_censored = np.count_nonzero(self.rows.numeric.sides[rows[0]])
            if n_censored > MOST_CENSORED:
                raise InputError(
                    f"One case or subject has {n_censored:,} censored values, past the limit of "
                    f"{MOST_CENSORED}. Drop some of its rows, or the most censored columns."
                )
            held = n_classes * (rows.size * n_features + len(rows) * n_censored**2)
            step = max(_VALUES_AT_ONCE // held, 1)
            for start in range(0, n_draws, step):
                draws = slice(start, start + step)
                found = self._integrated(rows, draws, with_spread)
                logs[: len(found), :, at, draws] = np.moveaxis(found, 1, 3)
        return logs

    def replicate(self, rng: np.random.Generator) -> Array:
        """Draw new features, (S, N, D), for the rows' classes and covariates, with new subjects."""
        parameters, effects, rows = self.draws.densities, self._effects, self.rows
        matrices = parameters.matrices

        def noise(covariance: Array, units: Array, nu: Array | None = None) -> Array:
            units = np.unique(units, return_inverse=True)[1]
            white = rng.standard_normal((len(covariance), parameters.n_features, units.max() + 1))
            if nu is not None:
                white *= np.sqrt((nu - 2) / rng.chisquare(nu, white[:, 0].T.shape)).T[:, None]
            return matrices.apply(matrices.root_of_singular(covariance), white).mT[:, units]

        found = np.empty((len(parameters.mean), len(rows), parameters.n_features))
        for own in group_rows(rows.codes):
            k = rows.codes[own[0]]
            g = k % self._within.shape[1]
            shift = effects.shift(self.z[own], [x[own] for x in self._levels])
            found[:, own] = parameters.mean[:, k, None] + shift[:, k % shift.shape[1]]
            found[:, own] += self._sd * noise(self._within[:, g], own, parameters.nu)
            if effects.between is not None:
                found[:, own] += noise(effects.between[:, g], rows.subject_numbers[own])
        for level, known, covariance in zip(
            self._levels, effects.levels, effects.covariances, strict=True
        ):
            found += noise(covariance, level) * (level >= known.shape[1])[:, None]
        return found

    def _integrated(self, rows: Array, draws: slice, with_spread: bool) -> Array:
        """Score subjects whose rows (n, m) are alike, as (2 or 1, S, K, n)."""
        parameters, features = self.draws.densities, self.rows.numeric
        flat = rows.T.ravel()
        shift = self._effects.take(draws).shift(self.z[flat], [x[flat] for x in self._levels])
        residual = (features.values[flat] - shift) / self._sd - (parameters.mean[draws] / self._sd)[
            :, :, None
        ]
        residual = np.nan_to_num(residual.mT, copy=False).reshape(
            *residual.mT.shape[:3], *rows.T.shape
        )
        within, between, precision = self._covariances(rows[0], draws)
        subjects = _Subjects(
            parameters.matrices, features, rows, self._sd, residual, within, precision
        )
        nu = None if parameters.nu is None else parameters.nu[draws, None, None]
        found = [subjects.log_density(between, nu)]
        if with_spread and rows.shape[1] > 1:
            unbounded = np.full((1, 1, len(self._sd)), _AS_GOOD_AS_UNBOUNDED)
            found.append(subjects.log_density(parameters.matrices.from_diagonal(unbounded), None))
        return np.array(found)

    def _covariances(
        self, rows: Array, draws: slice
    ) -> tuple[Array, Array | None, Callable[[bytes], Any]]:
        """Return W and B for one subject's rows, and the function that gives P for a pattern.

        An effect that is not known adds to B as far as the rows share its level, and else to W.
        That is exact if all or none do, and always gives their mean its right distribution.
        """
        matrices, count = self.draws.densities.matrices, len(rows)
        within, between = self._within[draws], self._between[draws]
        unknown = list(self._effects.take(draws).unknown([x[rows] for x in self._levels]))
        for size, covariance in unknown:
            shared = size * (size - 1) / max(count * (count - 1), 1)
            covariance = covariance[:, None] / matrices.outer(self._sd)
            within, between = (
                within + (size / count - shared) * covariance,
                between + shared * covariance,
            )
        if unknown:
            within = within + between if count == 1 else within
            return within, None if count == 1 else between, partial(_precision, matrices, within)

        def kept(pattern: bytes) -> tuple[Array, ...]:
            return tuple(x[draws] for x in self._kept_precisions(count == 1, pattern))

        return (within + between, None, kept) if count == 1 else (within, between, kept)

    @cached_property
    def _kept_precisions(self) -> Callable[[bool, bytes], tuple[Array, Array]]:
        matrices, within, between = self.draws.densities.matrices, self._within, self._between

        @lru_cache(max(_CACHED_VALUES // max(within.size, 1), 1))
        def precision(is_whole: bool, pattern: bytes) -> tuple[Array, Array]:
            return _precision(matrices, within + is_whole * between, pattern)

        return precision

    @cached_property
    def _effects(self) -> Effects:
        count, _, size = self.draws.densities.mean.shape
        return self.draws.effects or Effects(np.zeros((count, 1, 0, size)))

    @cached_property
    def _sd(self) -> Array:
        """The unit of each feature here, since an inverse is not indifferent to units."""
        return np.sqrt(self.draws.densities.metric_diagonal.mean(axis=0))

    @cached_property
    def _between(self) -> Array:
        parameters, between = self.draws.densities, self._effects.between
        if between is None:
            return np.zeros((len(parameters.mean), *[1] * (parameters.covariance.ndim - 1)))
        return between / parameters.matrices.outer(self._sd)

    @cached_property
    def _within(self) -> Array:
        parameters = self.draws.densities
        return parameters.covariance / parameters.matrices.outer(self._sd) - self._between

    @cached_property
    def _levels(self) -> list[Array]:
        return effect_levels(self.rows)

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.rows.subject_numbers)

    @cached_property
    def _row_kinds(self) -> Array:
        """A number for each row, (N,), that is equal where the same arithmetic serves."""
        features = self.rows.numeric
        keys = [np.isnan(features.exact), features.sides != 0, *self._effects.kinds(self._levels)]
        return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1]

    @cached_property
    def _order(self) -> tuple[Array, Array]:
        """The rows in order of subject and kind, and where each subject starts among them."""
        return np.lexsort(
            (self._row_kinds, self.rows.subject_numbers)
        ), self._sizes.cumsum() - self._sizes

    def _rows_of(self, subjects: Array) -> Array:
        """Return the rows, (n, m), of subjects that have equally many."""
        order, starts = self._order
        return order[starts[subjects, None] + np.arange(self._sizes[subjects[0]])]

    @cached_property
    def _kinds(self) -> Array:
        """The same for each subject, (J,), whose rows must also share their levels alike."""
        found = np.zeros(len(self._sizes), dtype=np.intp)
        for subjects in group_rows(self._sizes):
            rows = self._rows_of(subjects)
            ranks = [rankdata(x[rows], "min", axis=1) for x in self._levels]
            keys = np.hstack([self._row_kinds[rows], *ranks])
            found[subjects] = found.max() + 1 + np.unique(keys, axis=0, return_inverse=True)[1]
        return found

    @property
    def _mean_shares(self) -> Array | None:
        return None if self.categories is None else self.categories.shares[None]

    @cached_property
    def _log_jacobians(self) -> Array:
        return np.bincount(self.rows.subject_numbers, self.log_jacobian + np.zeros(len(self.rows)))

    @cached_property
    def _level_shares(self) -> csr_array:
        """The share of a subject's rows at each level, (J, L + 1), with the missing ones last.

        So a category counts once for a subject, however often it was written down.
        """
        subjects, levels = self.rows.subject_numbers, self.rows.levels
        n_levels = self.rows.columns.sizes.sum()
        present = indicator(subjects, len(self._sizes)).T @ (1.0 * (levels < n_levels))
        places = subjects.repeat(levels.shape[1]), levels.ravel()
        weights = 1 / np.maximum(present[subjects], 1)
        return csr_array((weights.ravel(), places), (len(present), n_levels + 1))


def _precision(matrices: Matrices, within: Array, pattern: bytes) -> tuple[Array, Array]:
    """Return P and log|W| for a row that has the features in a mask."""
    present = np.frombuffer(pattern, dtype=bool)
    both = matrices.outer(1.0 * present)
    whitener = matrices.whitener(within * both + matrices.from_diagonal(1.0 * ~present))
    return matrices.precision(whitener) * both, matrices.log_det(whitener)


class _Subjects:
    """The sums of the module's formula, for n subjects whose m rows are alike.

    The `residual` is (S, K, D, m, n). A censored cell holds its limit there, and counts as missing
    until its chance is added.
    """

    def __init__(
        self,
        matrices: Matrices,
        features: Data,
        rows: Array,
        sd: Array,
        residual: Array,
        within: Array,
        precision_for: Callable[[bytes], tuple[Array, Array]],
    ) -> None:
        self.matrices, self.residual, self.within = matrices, residual, within
        present = ~np.isnan(features.values[rows[0]]) & (features.sides[rows[0]] == 0)
        self.n_present = int(present.sum())
        self.log_det: Any = 2 * (present @ np.log(sd)).sum()
        self.squares: Any = 0.0
        self.pull: Any = 0.0
        self.information: Any = 0.0
        self.precisions: list[Array] = []
        starts = np.flatnonzero(np.append(True, (present[1:] != present[:-1]).any(axis=1)))
        for start, stop in pairwise([*starts, len(present)]):
            precision, log_det = precision_for(present[start].tobytes())
            own = residual[..., start:stop, :]
            weighted = matrices.apply(precision, own.reshape(*own.shape[:3], -1)).reshape(own.shape)
            self.squares += np.einsum("skdmn,skdmn->skn", own, weighted)
            self.pull += weighted.sum(axis=3)
            self.information += (stop - start) * precision
            self.log_det += (stop - start) * log_det[..., None]
            self.precisions += [precision] * (stop - start)
        self.row, self.feature = np.nonzero(features.sides[rows[0]])
        cells = rows[:, self.row], self.feature
        self.sides = features.sides[cells]
        self.widths = features.widths[cells] / sd[self.feature]

    def log_density(self, between: Array | None, nu: Array | None) -> Array:
        """Return (S, K, n). A single row needs no `between`, if `within` includes that."""
        matrices = self.matrices
        squares, log_det = self.squares, self.log_det
        uncertainty = effect = None
        if between is not None:
            growth = matrices.product(between, self.information)
            growth = growth + matrices.from_diagonal(np.ones(self.residual.shape[2]))
            uncertainty = matrices.product(matrices.inverse(growth), between)
            effect = matrices.apply(uncertainty, self.pull)
            squares = squares - np.einsum("skdn,skdn->skn", effect, self.pull)
            log_det = log_det + matrices.log_abs_det(growth)[..., None]
        logs = (
            log_unit_density(squares, self.n_present, nu if self.n_present else None) - log_det / 2
        )
        return logs + self._log_chance(effect, uncertainty) if self.row.size else logs

    def _log_chance(self, effect: Array | None, uncertainty: Array | None) -> Array:
        """Return that of the censored cells' intervals, given the exact values.

        A cell's residual is g' r + h' u plus noise, for its row's regression g and h = 1 - g.
        """
        matrices = self.matrices
        units = np.eye(self.residual.shape[2])[:, self.feature]
        columns = matrices.apply(self.within, units)
        by_row = (
            matrices.apply(self.precisions[i], columns[..., self.row == i])
            for i in np.unique(self.row)
        )
        regression = np.concatenate(list(by_row), axis=-1)
        rest = units - regression
        mean = np.einsum("...db,...dbn->...nb", regression, self.residual[..., self.row, :])
        covariance = columns.mT @ rest * (self.row[:, None] == self.row)
        if effect is not None and uncertainty is not None:
            mean = mean + effect.mT @ rest
            covariance = covariance + rest.mT @ matrices.apply(uncertainty, rest)
        slack = self.sides * (mean - self.residual[..., self.feature, self.row, :].mT)
        sd = np.sqrt(DENSE.diagonal(covariance))[:, :, None]
        slack = np.clip(
            slack, _SLACK[0] * sd, np.where(np.isinf(self.widths), _SLACK[1] * sd, np.inf)
        )
        return log_chance_within(
            slack, covariance[:, :, None] * DENSE.outer(self.sides), self.widths
        )
