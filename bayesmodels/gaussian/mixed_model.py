"""The likelihood of the mixed model, which has covariates, subjects or censored values.

Row i of a subject is x[i] = mu + z[i] slope + u + e[i], for u ~ Normal(0, between) and e[i] ~
Normal(0, within). Its m rows have the joint precision

    Q = (I - 1 1' / m) kron within^-1 + (1 1' / m) kron (within + m between)^-1

For fitting, the rows are turned into independent contrasts, in standard units. A subject's m rows
give m - 1 contrasts that have the covariance `within`, and sqrt(m) times their mean, which has
within + m between. So each of the G covariances has M strata: one for each size of subject, and one
of "size" 0 for the contrasts.

Features come before rows in every array: a table is (..., D, N), and the residuals of n subjects of
m rows are (..., D, n, m).

References
----------
Laird and Ware (1982), "Random-effects models for longitudinal data".
Tobin (1958), "Estimation of relationships for limited dependent variables".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from bayesmodels.data.arguments import fix_seed
from bayesmodels.data.mixed_design import Cells, Study
from bayesmodels.data.sufficient_stats import level_indices
from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.numerics.arrays import (
    LOG_2PI,
    LOG_NOTHING,
    Array,
    Variables,
    log_sum_exp,
    safe_log,
)
from bayesmodels.numerics.matrices import DENSE, Matrices
from bayesmodels.numerics.truncated_normal import Truncated, positive_part

_VALUES_AT_ONCE = 2**19
# In sds from its limit: a cell that fails its bound by more has no chance, and one that meets it by
# more is sure to. Beyond these, rounding in their squares would swamp the other cells.
_SLACK = (-1e5, 100.0)
_FOR_A_DENSITY = 0.01  # sds; the error in a log chance is of the order of its square


@dataclass(frozen=True, eq=False)
class Effects:
    """S draws, or one estimate, of `slope` (S, G, P, D) and of any `icc` (S, D)."""

    slope: Array
    icc: Array | None = None

    def mean(self) -> Self:
        """Return the mean of the draws, as one estimate."""
        icc = None if self.icc is None else self.icc.mean(axis=0, keepdims=True)
        return type(self)(self.slope.mean(axis=0, keepdims=True), icc)

    def by_class(self, n_classes: int) -> Array:
        """Return the slopes, (S, K, P, D), with shared ones repeated."""
        return np.broadcast_to(self.slope, (len(self.slope), n_classes, *self.slope.shape[2:]))

    def variables(self, n_classes: int) -> Variables:
        """Return whichever of `slope` and `icc` the model has."""
        found: Variables = {}
        if self.slope.size:
            found["slope"] = (("label", "covariate", "feature"), self.by_class(n_classes).copy())
        if self.icc is not None:
            found["icc"] = (("feature",), self.icc.copy())
        return found


def shares_of_scale(matrices: Matrices, icc: Array) -> tuple[Array, Array]:
    """Return what multiplies the scale C, entry by entry, to give `within` and `between`.

    A row is mu + sqrt(icc) a + sqrt(1 - icc) b, for a and b ~ Normal(0, C). `icc` is (..., D), and
    the results have an axis for the G covariances.
    """
    icc = icc[..., None, :]
    return matrices.outer(np.sqrt(1 - icc)), matrices.outer(np.sqrt(icc))


class TwoLevel(NamedTuple):
    """Both covariances in coordinates where `within` is I and `between` is diag(`ratio`).

    There the features are independent for a subject of any size. `log_pivots` (..., D) add up to
    the log determinant of `within`.
    """

    matrices: Matrices
    whitener: Array
    ratio: Array
    log_pivots: Array

    @classmethod
    def of(cls, matrices: Matrices, within: Array, between: Array | None) -> Self:
        """Diagonalise compact covariances (..., G, ...) together."""
        return cls.from_whitener(matrices, matrices.whitener(within), between)

    @classmethod
    def from_whitener(cls, matrices: Matrices, whitener: Array, between: Array | None) -> Self:
        """Do the same from the triangular whitener of `within`."""
        log_pivots = -2 * np.log(matrices.diagonal(whitener))
        if between is None:
            return cls(matrices, whitener, 0 * log_pivots, log_pivots)
        ratio, rotation = matrices.diagonalise(matrices.sandwich(whitener, between))
        return cls(matrices, matrices.product(rotation, whitener), ratio, log_pivots)

    @classmethod
    def of_scale(cls, matrices: Matrices, scale: Array, icc: Array | None) -> Self:
        """Split the scale C by each feature's intraclass correlation."""
        if icc is None:
            return cls.of(matrices, scale, None)
        return cls.of(matrices, *(scale * share for share in shares_of_scale(matrices, icc)))

    def at(self, index: slice | int) -> Self:
        """Take part of the first axis."""
        return type(self)(self.matrices, *(x[index] for x in self[1:]))

    def precision(self, size: int) -> Array:
        """Return (within + size between)^-1."""
        inner = self.matrices.from_diagonal(1 / (1 + size * self.ratio))
        return self.matrices.sandwich(self.matrices.transpose(self.whitener), inner)

    def integrate(self, residual: Array, cells: Cells) -> "Integral":
        """Integrate the density of residuals over every unknown cell, as if none had a bound.

        With zeros in those cells of r, the log density of their values e is l + g' e - e' H e / 2,
        for g = -(Q r)[cells] and H = Q[cells, cells]. So e is Normal(H^-1 g, H^-1), and the
        integral is that normal's. The zeros are written into `residual`, in place of any limits.
        """
        n_features, count, size = residual.shape[-3:]
        places = (..., cells.feature, np.arange(count)[:, None], cells.row)
        limit = np.nan_to_num(residual[places])
        residual[places] = limit * ~cells.real
        white = self._times(self.whitener, residual)
        pooled = (size * self.ratio / (1 + size * self.ratio))[..., None, None]
        pulled = white - pooled * white.mean(axis=-1, keepdims=True) if pooled.any() else white
        log_det = (size * self.log_pivots + np.log1p(size * self.ratio)).sum(axis=-1)
        distance = np.einsum("...dnm,...dnm->...n", white, pulled)
        logs = -(distance + log_det[..., None] + size * n_features * LOG_2PI) / 2
        if not cells.real.size:
            return Integral(logs, limit, limit[..., None], limit, cells)
        pull = self._times(self.matrices.transpose(self.whitener), pulled)
        gradient = -pull[places] * cells.real
        root = DENSE.whitener(self._precision_of(cells, size))
        covariance = root.mT @ root
        mean = np.einsum("...ij,...j->...i", covariance, gradient)
        volume = cells.real.sum(axis=1) * LOG_2PI - DENSE.log_det(root)
        logs += (np.vecdot(mean, gradient) + volume) / 2
        return Integral(logs, mean, covariance, limit, cells)

    def _precision_of(self, cells: Cells, size: int) -> Array:
        """Return H, (..., n, U, U), which is the identity for padding."""
        own, shared = (self.matrices.pick(self.precision(m), cells.feature) for m in (0, size))
        same_row = cells.row[:, :, None] == cells.row[:, None]
        precision = own * (same_row - 1 / size) + shared / size
        return precision * DENSE.outer(cells.real) + DENSE.from_diagonal(~cells.real)

    def _times(self, matrix: Array, residual: Array) -> Array:
        columns = self.matrices.apply(matrix, residual.reshape(*residual.shape[:-2], -1))
        return columns.reshape(*columns.shape[:-1], *residual.shape[-2:])


class Integral(NamedTuple):
    """The log density (..., n) of the exact cells, and the normal of the unknown ones' residuals.

    `mean` and the residual of each `limit` are (..., n, U).
    """

    log_density: Array
    mean: Array
    covariance: Array
    limit: Array
    cells: Cells

    def log_likelihood(self) -> Array:
        """Add the log chance that the bounded cells are beyond their limits."""
        if not (count := self.cells.bounded.shape[1]):
            return self.log_density
        slack, covariance = self._slack(count)
        found = positive_part(slack, covariance, self.cells.bounded, _FOR_A_DENSITY)
        return self.log_density + found.log_chance

    def given_bounds(self, tolerance: float) -> Truncated:
        """Return the `log_likelihood`, and the residuals' moments once the bounds are known too."""
        slack, covariance = self._slack(self.mean.shape[-1])
        found = positive_part(slack, covariance, self.cells.bounded, tolerance)
        return Truncated(
            self.log_density + found.log_chance,
            self.mean + self._signs * (found.mean - slack),
            found.covariance * DENSE.outer(self._signs),
        )

    @property
    def _signs(self) -> Array:
        return np.where(self.cells.side < 0, -1.0, 1.0)

    def _slack(self, count: int) -> tuple[Array, Array]:
        """Return the mean and covariance of how far the first cells are beyond their limits."""
        signs = self._signs[:, :count]
        covariance = self.covariance[..., :count, :count] * DENSE.outer(signs)
        sd = np.sqrt(DENSE.diagonal(covariance))
        slack = signs * (self.mean - self.limit)[..., :count]
        return np.clip(slack, _SLACK[0] * sd, _SLACK[1] * sd), covariance


@dataclass(frozen=True, eq=False)
class StudyNormals:
    """The model under S draws of `mean` (S, K, D), a single row's `covariance`, and `effects`."""

    matrices: Matrices
    mean: Array
    covariance: Array
    effects: Effects

    @property
    def scale(self) -> Array:
        """The matrix C that the prior is on, (S, G, ...). It has the diagonal of `covariance`."""
        if self.effects.icc is None:
            return self.covariance
        within, between = shares_of_scale(self.matrices, self.effects.icc)
        return self.covariance / (within + between)

    @cached_property
    def levels(self) -> TwoLevel:
        """The covariances within and between subjects."""
        return TwoLevel.of_scale(self.matrices, self.scale, self.effects.icc)

    def log_density(self, study: Study, subjects: Array) -> Array:
        """Return log p(a subject's rows | k, draw), (K, n, S), for some subjects (n,)."""
        n_draws, n_classes, n_features = self.mean.shape
        logs = np.empty((n_classes, len(subjects), n_draws))
        for at, rows in study.alike(subjects, study.patterns[subjects]):
            cells = study.cells(rows[:1])
            held = n_classes * (rows.size * n_features + len(rows) * cells.real.size**2)
            step = max(_VALUES_AT_ONCE // held, 1)
            for start in range(0, n_draws, step):
                draws = slice(start, start + step)
                found = self.levels.at(draws).integrate(self._residual(study, rows, draws), cells)
                logs[:, at, draws] = np.moveaxis(found.log_likelihood(), 0, 2)
        return logs

    def replicate(self, study: Study, rng: np.random.Generator) -> Array:
        """Draw new subjects, (S, N, D), with the classes and covariates of a study's."""
        matrices = self.matrices
        icc = 0 if self.effects.icc is None else self.effects.icc[..., None]
        slopes = self.effects.by_class(self.mean.shape[1])
        roots = matrices.root(self.scale)
        found = np.empty((len(self.mean), *study.values.shape))
        for k in np.unique(study.codes):
            rows = study.codes == k
            subjects = np.unique(study.subjects[rows], return_inverse=True)[1]
            white = rng.standard_normal((2, len(found), found.shape[2], rows.sum()))
            own, noise = matrices.apply(roots[:, k % roots.shape[1]], white)
            departure = np.sqrt(icc) * own[..., subjects] + np.sqrt(1 - icc) * noise
            expected = self.mean[:, k, None] + study.covariates[rows] @ slopes[:, k]
            found[:, rows] = expected + departure.mT
        return found

    def _residual(self, study: Study, rows: Array, draws: slice) -> Array:
        """Return (S, K, D, n, m)."""
        values = study.values[rows.ravel()].T
        residual = values - self.mean[draws, :, :, None]
        if self.effects.slope.size:
            residual -= self.effects.slope[draws].mT @ study.covariates[rows.ravel()].T
        return residual.reshape(*residual.shape[:-1], *rows.shape)


# --------------------------------------------------------------------------------------------------
# The class densities of cases that have covariates, several rows or bounds.


class _Noise(NamedTuple):
    log_weights: Array  # (K, S)
    shares: Array | None  # (S or 1, K, L)


@dataclass(frozen=True, eq=False)
class StudyCases(Distribution):
    """p(all that was seen of a subject | k, data), as a mean over draws.

    Such a case is no row of numbers, so the distribution holds the `study` of the cases, and its
    one "feature" is a subject's position there. `levels` (N, C) has the rows' categories, and
    `log_jacobian` (N,) is that of any warp.
    """

    normals: StudyNormals
    categories: Categorical | None
    study: Study
    levels: Array
    log_jacobian: Array

    @property
    def positions(self) -> Array:
        """All the cases, (J, 1)."""
        return np.arange(len(self.study.sizes), dtype=np.float64)[:, None]

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        if len(self.normals.mean) == 1:
            return Traits(is_known=True)
        return Traits(has_draws=True, is_exact=False, quick_marginals=False, fewest_cases=16)

    @property
    def working_values(self) -> int:
        return self.normals.mean[..., 0].size

    def marginal(self, features: Array) -> Self:
        return self

    def log_density(self, cases: Array) -> Array:
        logs = self.log_draws(cases, self._mean_shares)
        return log_sum_exp(logs, axis=2) - np.log(logs.shape[2])

    def noise(self, plan: DrawPlan) -> _Noise:
        log_weights = plan.weights.log_ratios(plan.n_draws, plan.rng)[0]
        if plan.integrated:
            return _Noise(0 * log_weights, self._mean_shares)
        if self.categories is None:
            return _Noise(log_weights, None)
        return _Noise(log_weights, self.categories.draw(plan.n_draws, fix_seed(plan.rng)))

    def log_joint_draws(
        self, cases: Array, noise: _Noise, offset: Array, joined: Array | None
    ) -> Array:
        return self.log_draws(cases, noise.shares) + noise.log_weights[:, None] + offset[..., None]

    def log_draws(self, cases: Array, shares: Array | None) -> Array:
        """Return log p(case | k, draw), (K, n, S), for draws (S or 1, K, L) of any shares."""
        subjects = cases[:, 0].astype(np.intp)
        logs = self.normals.log_density(self.study, subjects) + self._log_jacobians[subjects, None]
        if shares is None:
            return logs
        log_shares = np.maximum(safe_log(shares), LOG_NOTHING).transpose(1, 2, 0)
        return logs + self._level_shares[subjects].toarray()[:, :-1] @ log_shares

    @property
    def _mean_shares(self) -> Array | None:
        return None if self.categories is None else self.categories.shares[None]

    @cached_property
    def _log_jacobians(self) -> Array:
        return np.bincount(self.study.subjects, self.log_jacobian)

    @cached_property
    def _level_shares(self) -> csr_array:
        """The share of a subject's rows at each level, (J, L + 1), with the gaps last.

        So a category counts once for a subject, however often it was written down.
        """
        assert self.categories is not None
        subjects = self.study.subjects
        present = np.zeros((len(self.study.sizes), self.levels.shape[1]))
        np.add.at(present, subjects, np.isfinite(self.levels))
        weights = 1 / np.maximum(present[subjects], 1)
        indices = level_indices(self.levels, self.categories.sizes)
        places = subjects.repeat(indices.shape[1]), indices.ravel()
        size = len(present), self.categories.sizes.sum() + 1
        return csr_array((weights.ravel(), places), size)


# --------------------------------------------------------------------------------------------------
# A study in standard units, with its rows turned into independent contrasts.


class Strata:
    """The rows in order of covariance, size and subject, about their class means, in pooled sds.

    Each covariance has Q coefficients for each feature: its classes' means, and then P slopes.
    `regressors` (Q, N) are what those multiply, and `count` (G, M) is the size of each stratum.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        assert likelihood.study is not None
        assert likelihood.regression is not None
        self.regression = likelihood.regression
        self.shape = likelihood.family.shape
        self.matrices = self.shape.matrices
        self.centre = likelihood.statistics.mean
        self.sd = np.sqrt(likelihood.statistics.pooled_variances)
        n_covariances = len(self.regression.zz)
        self.n_means = len(self.centre) // n_covariances

        study = likelihood.study
        study, self.order = study.sorted_by(study.subject_codes % n_covariances)
        self.study: Study = replace(
            study, values=(study.values - self.centre[study.codes]) / self.sd
        )
        is_own = study.codes // n_covariances == np.arange(self.n_means)[:, None]
        self.regressors = np.vstack([is_own, self.regression.whitener @ study.covariates.T])
        self.owner = study.codes % n_covariances
        self.row_spans = _spans(self.owner, n_covariances)
        self.subject_spans = _spans(study.subject_codes % n_covariances, n_covariances)

        sizes, place = np.unique(study.sizes, return_inverse=True)
        stratum = (study.subject_codes % n_covariances) * len(sizes) + place
        self._spans = _spans(stratum, n_covariances * len(sizes))
        self.count = np.bincount(stratum, minlength=len(self._spans)).reshape(n_covariances, -1)
        self.sizes = sizes
        if study.repeated:
            self.sizes = np.append(0, sizes)
            self.count = np.column_stack([self.count @ (sizes - 1), self.count])
        self._regressors = self._split(self.regressors)
        self.gram = self.products(self.regressors)

    @cached_property
    def turns(self) -> Array:
        """Masks of the features that a sampler can move at once: each alone, unless independent."""
        size = len(self.sd)
        return np.eye(size, dtype=bool) if self.shape.correlated else np.ones((1, size), dtype=bool)

    def subject_means(self, table: Array) -> Array:
        """Return (..., D, J)."""
        sizes = self.study.sizes
        return np.add.reduceat(table, sizes.cumsum() - sizes, axis=-1) / sizes

    def fitted(self, coefficients: Array) -> Array:
        """Return the rows' means, (..., D, N), from coefficients (..., G, Q, D)."""
        parts = enumerate(self.row_spans)
        return np.concatenate(
            [coefficients[..., g, :, :].mT @ self.regressors[:, rows] for g, rows in parts], axis=-1
        )

    def products(self, table: Array) -> Array:
        """Return each stratum's products of the regressors and a table, (..., G, M, Q, D)."""
        pairs = zip(self._regressors, self._split(table), strict=True)
        return self._stacked([own @ part.mT for own, part in pairs], table.ndim - 2)

    def scatters(self, table: Array) -> Array:
        """Return each stratum's compact sum of squares and products, (..., G, M, ...)."""
        return self._stacked(list(map(self.matrices.scatter, self._split(table))), table.ndim - 2)

    def precisions(self, levels: TwoLevel) -> Array:
        """Return each stratum's compact precision, (..., G, M, ...)."""
        matrices = self.matrices
        inner = 1 / (1 + self.sizes[:, None] * levels.ratio[..., None, :])
        whitener = np.expand_dims(levels.whitener, levels.ratio.ndim - 1)
        return matrices.sandwich(matrices.transpose(whitener), matrices.from_diagonal(inner))

    def information(self, gram: Array, precisions: Array) -> Array:
        """Return the precision of the coefficients: the sum over strata of gram kron precision.

        For B independent blocks of d features it is (..., G, B, Q d, Q d).
        """
        found = np.einsum("gmqr,...gmbij->...gbqirj", gram, self.matrices.blocks(precisions))
        size = gram.shape[-1] * found.shape[-1]
        return found.reshape(*found.shape[:-4], size, size)

    def start(self) -> Array:
        """Return the coefficients, (G, Q, D), of least squares on the stand-ins."""
        slopes = self.regression.slopes(self.regression.prior_rows) / self.sd
        return np.pad(slopes, [(0, 0), (self.n_means, 0), (0, 0)])

    def restore(self, coefficients: Array, scale: Array, icc: Array | None) -> StudyNormals:
        """Return S sets of parameters in the user's units."""
        means = coefficients[:, :, : self.n_means].reshape(len(coefficients), *self.centre.shape)
        slope = self.regression.in_user_units(coefficients[:, :, self.n_means :]) * self.sd
        covariance = scale * self.matrices.outer(self.sd)
        if icc is not None:
            covariance *= sum(shares_of_scale(self.matrices, icc))
        return StudyNormals(
            self.matrices, self.centre + self.sd * means, covariance, Effects(slope, icc)
        )

    def _split(self, table: Array) -> list[Array]:
        """Return the columns of each stratum. The m residuals of a subject stand for m - 1."""
        if not self.study.repeated:
            return [table[..., rows] for rows in self.row_spans]
        means = self.subject_means(table)
        within = table - means[..., self.study.subjects]
        between = means * np.sqrt(self.study.sizes)
        by_size = iter(self._spans)
        parts = []
        for rows in self.row_spans:
            parts.append(within[..., rows])
            parts += [between[..., next(by_size)] for _ in self.sizes[1:]]
        return parts

    def _stacked(self, parts: list[Array], axis: int) -> Array:
        found = np.stack(parts, axis)
        return found.reshape(*found.shape[:axis], *self.count.shape, *found.shape[axis + 1 :])


def _spans(ordered: Array, count: int) -> list[slice]:
    """Return the run of each of the numbers below `count`."""
    return [slice(*ends) for ends in pairwise(np.searchsorted(ordered, np.arange(count + 1)))]
