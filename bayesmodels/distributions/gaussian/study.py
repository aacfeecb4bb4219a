"""The density of a subject's rows, when covariates move them and some cells are unknown.

Row i of a subject is x[i] = mu + z[i] slope + u + e[i], for u ~ Normal(0, between) and e[i] ~
Normal(0, within). Its m rows have the joint precision

    Q = (I - 1 1' / m) kron within^-1 + (1 1' / m) kron (within + m between)^-1

Features come before rows here: a residual is (..., D, n, m), for n subjects of m rows.

References
----------
Laird and Ware (1982), "Random-effects models for longitudinal data".
Tobin (1958), "Estimation of relationships for limited dependent variables".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.data.study import Cells, Study
from bayesmodels.numerics.arrays import LOG_2PI, Array, Variables
from bayesmodels.numerics.matrices import DENSE, Matrices
from bayesmodels.numerics.truncated import Truncated, positive_part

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
