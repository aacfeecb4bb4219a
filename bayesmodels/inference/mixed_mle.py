"""Maximum likelihood for a study, and its restricted form (REML), by L-BFGS.

The gradient of the likelihood is the mean, over the unknown cells, of that of the completed table.
A stratum of n columns, with covariance V and expected scatter S, gives V^-1 (S - n V) V^-1 / 2.

References
----------
Patterson and Thompson (1971), "Recovery of inter-block information when block sizes are unequal".
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesmodels.data.mixed_design import Cells
from bayesmodels.errors import FitError
from bayesmodels.gaussian.mixed_model import Strata, StudyNormals, TwoLevel
from bayesmodels.numerics.arrays import Array

_MOST_ITERATIONS = 1_000
_SETTLED_BOUNDS = 1e-7  # standard deviations
# Slopes of the log likelihood, in coordinates of about one standard error.
_FLAT_ENOUGH = 1e-6
_NOT_FLAT = 1e-3


class _Point(NamedTuple):
    """Coefficients (G, Q, D), the compact root of `within`, and sqrt(between / within), (D,)."""

    coefficients: Array
    root: Array
    odds: Array


def maximise(strata: Strata, near: Array, *, restricted: bool = False) -> StudyNormals:
    """Return the estimate, starting from compact covariances that are `near` it, (G, ...)."""
    surface = _Surface(strata, near, restricted)
    options = {"ftol": 0.0, "gtol": _FLAT_ENOUGH, "maxiter": _MOST_ITERATIONS, "maxcor": 30}
    with np.errstate(all="ignore"):
        found = minimize(
            surface.loss, np.zeros(surface.size), jac=True, method="L-BFGS-B", options=options
        )
    if not np.abs(found.jac).max() < _NOT_FLAT:
        raise FitError(
            "The optimiser found no maximum of the likelihood. There may be none, as when a class "
            "has few values in some column. Use method='posterior', or fewer parameters with "
            "covariance='diagonal' or shared_covariance=True."
        )
    coefficients, root, odds = surface.point(found.x)
    scale = strata.matrices.gram(root) * strata.matrices.outer(np.hypot(1, odds))
    icc = (odds**2 / (1 + odds**2))[None] if strata.study.repeated else None
    return strata.restore(coefficients[None], scale[None], icc)


class _Surface:
    """The log likelihood over one flat vector, whose entries are in rough standard errors."""

    def __init__(self, strata: Strata, near: Array, restricted: bool) -> None:
        self.strata = strata
        self.matrices = matrices = strata.matrices
        self.restricted = restricted
        study = strata.study
        self._start = strata.start()
        # With subjects, half of each variance starts within them.
        self._near = matrices.root(near / matrices.outer(strata.sd) / (1 + study.repeated))
        self._step = np.linalg.inv(np.linalg.cholesky(strata.gram.sum(axis=1))).mT
        self._root_step = strata.count.sum(axis=1) ** -0.5
        self._odds_step = len(study.sizes) ** -0.5
        self._is_diagonal = matrices.from_diagonal(np.ones(len(strata.sd))) > 0
        self._is_free = matrices.from_dense(np.tri(len(strata.sd), dtype=bool))
        self._lengths = (self._start.size, len(near) * self._is_free.sum(), len(strata.sd))
        self.size = sum(self._lengths)

        incomplete = np.bincount(study.subjects, study.unknown.any(axis=1)) > 0
        some = np.flatnonzero(incomplete)
        batches = study.alike(some, study.subject_codes[some] % len(near)) if some.size else ()
        self._batches = [(rows, study.cells(rows)) for _, rows in batches]

    def point(self, vector: Array) -> _Point:
        """Return the parameters that a vector stands for."""
        return self._unpack(vector)[0]

    def loss(self, vector: Array) -> tuple[float, Array]:
        """Return minus the log likelihood, and its gradient."""
        matrices = self.matrices
        point, triangle = self._unpack(vector)
        try:
            value, gradient = self._log_likelihood(point)
        except np.linalg.LinAlgError:
            value = np.nan
        if not np.isfinite(value):
            return np.inf, np.full(self.size, np.nan)
        back = matrices.transpose(self._near)
        by_triangle = matrices.product(back, gradient.root) * np.where(
            self._is_diagonal, triangle, 1
        )
        parts = (
            self._step.mT @ matrices.apply(back, gradient.coefficients.mT).mT,
            matrices.times(by_triangle, self._root_step)[:, self._is_free],
            gradient.odds
            * 2
            * self._odds_step
            * (1 + self._odds_step * vector[-len(point.odds) :]),
        )
        return -value, -np.concatenate(parts, axis=None)

    def _unpack(self, vector: Array) -> tuple[_Point, Array]:
        """Return the point, and the triangle by which its root differs from the start's."""
        matrices = self.matrices
        moves, entries, odds = np.split(vector, np.cumsum(self._lengths)[:-1])
        moves = matrices.apply(self._near, (self._step @ moves.reshape(self._start.shape)).mT).mT
        triangle = np.zeros(self._near.shape)
        triangle[:, self._is_free] = entries.reshape(len(triangle), -1) * self._root_step[:, None]
        triangle = np.where(self._is_diagonal, np.exp(triangle), triangle)
        # A square lets an intraclass correlation reach 0, where the estimate often is.
        odds = (1 + self._odds_step * odds) ** 2 * self.strata.study.repeated
        return _Point(self._start + moves, matrices.product(self._near, triangle), odds), triangle

    def _log_likelihood(self, point: _Point) -> tuple[float, _Point]:
        """Return its value and gradient. Unknown cells start at their rows' means."""
        strata = self.strata
        matrices = self.matrices
        within = matrices.gram(point.root)
        odds = matrices.outer(point.odds)
        levels = TwoLevel.of(matrices, within, within * odds if strata.study.repeated else None)
        precisions = strata.precisions(levels)
        with_limits = strata.study.values.T - strata.fitted(point.coefficients)
        residual = np.where(strata.study.unknown.T, 0, with_limits)
        log_dets = levels.log_pivots[:, None] + np.log1p(
            strata.sizes[:, None] * levels.ratio[:, None]
        )
        value = -(strata.count * log_dets.sum(axis=-1)).sum() / 2
        value -= (precisions * strata.scatters(residual)).sum() / 2

        doubt = np.zeros(precisions.shape)
        for rows, cells in self._batches:
            g = strata.owner[rows[0, 0]]
            found = (
                levels.at(g).integrate(with_limits[:, rows], cells).given_bounds(_SETTLED_BOUNDS)
            )
            at_zero = levels.at(g).integrate(residual[:, rows], Cells(*(x[:, :0] for x in cells)))
            value += (found.log_chance - at_zero.log_density).sum()
            residual[cells.feature, np.take_along_axis(rows, cells.row, 1)] += (
                found.mean * cells.real
            )
            self._add_doubt(doubt[g], found.covariance, cells, size=rows.shape[1])
        if self.restricted:
            value += self._charge_coefficients(doubt, precisions)

        by_covariance = matrices.sandwich(precisions, strata.scatters(residual) + doubt)
        by_covariance = (by_covariance - matrices.times(precisions, strata.count)) / 2
        by_between = matrices.times(by_covariance, strata.sizes).sum(axis=1)
        by_within = by_covariance.sum(axis=1) + by_between * odds
        return value, _Point(
            matrices.apply(precisions, strata.products(residual).mT).sum(axis=1).mT,
            2 * matrices.product(by_within, point.root),
            2 * matrices.apply((by_between * within).sum(axis=0), point.odds[:, None])[:, 0],
        )

    def _add_doubt(self, doubt: Array, covariance: Array, cells: Cells, size: int) -> None:
        """Add the covariance of some subjects' cells to each stratum's scatter, (M, ...)."""
        strata = self.strata
        covariance = covariance * cells.real[:, None] * cells.real[..., None]
        shares = {size: 1 / size}
        if strata.study.repeated:
            shares[0] = (cells.row[..., None] == cells.row[:, None]) - 1 / size
        for stratum, share in shares.items():
            whole = np.zeros((len(strata.sd), len(strata.sd)))
            np.add.at(whole, (cells.feature[..., None], cells.feature[:, None]), share * covariance)
            doubt[np.searchsorted(strata.sizes, stratum)] += self.matrices.from_dense(whole)

    def _charge_coefficients(self, doubt: Array, precisions: Array) -> float:
        """Integrate out the coefficients: add their covariance to `doubt`, and return the gain."""
        gram = self.strata.gram
        information = self.strata.information(gram, precisions)
        size = (gram.shape[-1], information.shape[-1] // gram.shape[-1])
        covariance = np.linalg.inv(information).reshape(*information.shape[:2], *size, *size)
        doubt += self.matrices.from_blocks(np.einsum("gmqr,gbqirj->gmbij", gram, covariance))
        return -np.linalg.slogdet(information).logabsdet.sum() / 2
