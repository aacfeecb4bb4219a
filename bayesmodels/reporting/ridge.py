"""A ridge estimate of the pooled covariance, and how well it whitens rows that it has not seen.

With the correlations R and a ridge r, the metric is A = ((1 - r) R + r I)^-1. A row with the
leverage h would lie 1 / (1 - h) times as far out if it were left out, as in generalised
cross-validation. That gives estimates of tr(A cov) and tr((A cov)^2) with no refit.

References
----------
Craven and Wahba (1979), "Smoothing noisy data with spline functions".
Chen, Paul, Prentice and Wang (2011), "A regularized Hotelling's T2 test for pathway analysis in
proteomic studies".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayesmodels.data.statistics import ClassStatistics
from bayesmodels.numerics.arrays import EPSILON, Array

_RIDGES = np.r_[np.linspace(1, 0.4, 7), np.geomspace(0.3, 1e-4, 12)]
_MOST_LEVERAGE = 0.8  # nearer to 1, the estimates are mostly noise


@dataclass(frozen=True, eq=False)
class RidgeMetric:
    """The metric for standardised features, in a `basis` (R, D) of the rows' principal axes.

    It pools K of the `classes`, by their `shares`. Each has a part of the correlations in that
    basis, `parts` (K, R, R), and its `dof`.
    """

    classes: Array
    shares: Array
    dof: Array
    basis: Array
    parts: Array
    ridge: float = 1.0

    @classmethod
    def of(cls, statistics: ClassStatistics, sd: Array, shares: Array) -> Self:
        """Pool the classes by their `shares`, and take the ridge that whitens the most evenly."""
        kept = np.flatnonzero(shares)
        dof = statistics.count[kept] - 1
        shares = shares[kept] / shares.sum()
        loads = shares / dof
        if statistics.factors is None:
            parts = statistics.scatter[kept] * loads[:, None, None] / np.outer(sd, sd)
            basis = np.linalg.eigh(parts.sum(axis=0))[1].T
            parts = basis @ parts @ basis.T
        else:
            rows, owners = statistics.factors
            blocks = [rows[owners == k] / sd * x**0.5 for k, x in zip(kept, loads, strict=True)]
            basis = np.linalg.svd(np.vstack(blocks), full_matrices=False)[2]
            parts = np.array([x.T @ x for x in (block @ basis.T for block in blocks)])
        candidates = (cls(kept, shares, dof, basis, parts, x) for x in _RIDGES)
        trusted = (x for x in candidates if x.leverage.max() < _MOST_LEVERAGE)
        return min(trusted, key=lambda metric: metric.unevenness)

    @cached_property
    def size(self) -> int:
        """The number of features, or their rank if the rows are enough to show that it is less."""
        rank = (self._spectrum > self.basis.shape[1] * EPSILON * self._spectrum.max()).sum()
        return int(rank) if rank < round(self.dof.sum()) else self.basis.shape[1]

    @cached_property
    def leverage(self) -> Array:
        """The mean leverage of each class's rows, (K,)."""
        return (1 - self.ridge) * self._inside / self.dof

    @property
    def ridge_share(self) -> float:
        """The share of the dimensions in which the metric rests on the ridge, and not on rows."""
        return max(1 - self.leverage @ self.dof / self.size, 0)

    @property
    def levels(self) -> Array:
        """Each class's part of a new row's mean squared distance for each dimension, (K,)."""
        return self._inside / (1 - self.leverage) / self.size

    @property
    def unevenness(self) -> float:
        """The mean square of the eigenvalues of A cov, over their squared mean: 1 if all equal."""
        product = self._held_out * self._inverse
        with_themselves = (self._inside / (1 - self.leverage) ** 2) ** 2 / self.dof
        square = (product * product.T).sum() - with_themselves.sum()
        return max(square / self.size / self.levels.sum() ** 2, 1)

    def canonical_axes(self, contrasts: Array) -> tuple[Array, Array, Array]:
        """Measure standardised contrasts (Q, D) along their canonical axes.

        Return three arrays (min(Q, D),): the squared length in the metric; a new row's variance
        along the axis, in that metric; and the share of the metric there that the rows give.
        """
        along = contrasts @ self.basis.T
        beyond = contrasts - along @ self.basis
        products = (along * self._inverse) @ along.T + beyond @ beyond.T / self.ridge
        squares, mixes = (x[..., ::-1][..., : len(beyond.T)] for x in np.linalg.eigh(products))
        squares = np.maximum(squares, EPSILON * max(squares[0], EPSILON))
        axes = mixes.T @ along * self._inverse / np.sqrt(squares)[:, None]
        variances = np.vecdot(axes @ self._held_out, axes)
        return squares, variances, (1 - self.ridge) * axes**2 @ self._spectrum

    @cached_property
    def _spectrum(self) -> Array:
        return np.einsum("krr->r", self.parts)

    @cached_property
    def _inverse(self) -> Array:
        return 1 / ((1 - self.ridge) * self._spectrum + self.ridge)

    @cached_property
    def _inside(self) -> Array:
        return np.einsum("krr,r->k", self.parts, self._inverse)

    @cached_property
    def _held_out(self) -> Array:
        return np.tensordot((1 - self.leverage) ** -2, self.parts, 1)
