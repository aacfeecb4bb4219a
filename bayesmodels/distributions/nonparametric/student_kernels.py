"""A Student-t kernel on every row, with one scale matrix for all classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.distributions.gaussian.shapes import Shape
from bayesmodels.distributions.nonparametric.base import standardised
from bayesmodels.numerics.arrays import Array, t_normaliser

# Heavy tails keep the nearest row from deciding alone where there are many features, and this many
# degrees of freedom still leave a kernel a finite variance to stand for its width.
_DOF = 4


class _Bootstrap(NamedTuple):
    """The random numbers of S draws of the rows' weights."""

    gammas: Array  # (M, S)
    added: Array  # (S,), to the gamma of the row that a new member comes from
    pick: Array  # (S,), uniform, which chooses that row
    log_weights: Array  # (2, K, S)


@dataclass(frozen=True, eq=False)
class StudentKernels(Distribution):
    """p(x | k) = sum over a class's rows of w[m] t(x | points[m], scale), w ~ Dirichlet(counts).

    `points` (M, D) and `counts` (M,) are in the order of the classes, which have `sizes` (K,) rows.
    """

    shape: Shape
    points: Array
    counts: Array
    sizes: Array
    scale: Array

    traits = Traits(has_draws=True, conditions_draws=True, fewest_cases=64)

    @property
    def working_values(self) -> int:
        return len(self.points)

    def marginal(self, features: Array) -> Self:
        scale = self.shape.matrices.restrict(self.scale, features)
        return replace(self, points=self.points[:, features], scale=scale)

    def log_density(self, cases: Array) -> Array:
        return self.at_bandwidths(cases, np.ones(1))[0]

    def at_bandwidths(self, cases: Array, bandwidths: Array) -> Array:
        """Return `log_density`, (B, K, n), with the scale times each bandwidth squared."""
        distances = self._distances(cases)
        totals = np.add.reduceat(self.counts, self._starts)
        found = []
        for bandwidth in bandwidths:
            heights, peaks = self._heights(distances, bandwidth)
            sums = np.add.reduceat(heights * self.counts, self._starts, axis=1)
            found.append((peaks + np.log(sums / totals)).T)
        return np.array(found)

    def noise(self, plan: DrawPlan) -> _Bootstrap:
        rng = plan.rng
        gammas = rng.standard_gamma(self.counts[:, None], (len(self.counts), plan.n_draws))
        extra = rng.standard_exponential(plan.n_draws), rng.random(plan.n_draws)
        gammas = np.maximum(gammas, 1e-100)  # a small count's can underflow
        return _Bootstrap(gammas, *extra, plan.weights.log_ratios(plan.n_draws, rng))

    def log_joint_draws(
        self, cases: Array, noise: _Bootstrap, offset: Array, joined: Array | None
    ) -> Array:
        heights, peaks = self._heights(self._distances(cases), 1.0)
        logs = np.empty((*offset.shape, len(noise.pick)))
        for k, start in enumerate(self._starts):
            rows = slice(start, start + self.sizes[k])
            total = heights[:, rows] @ noise.gammas[rows]
            own = np.zeros(total.shape, dtype=bool) if joined is None else joined == k
            if own.any():
                parents = _parent_heights(heights[:, rows], self.counts[rows], noise.pick)
                total += own * noise.added * parents
            logs[k] = np.log(total / (noise.gammas[rows].sum(axis=0) + own * noise.added))
            logs[k] += np.where(own, *noise.log_weights[::-1, k])
        return logs + (peaks.T + offset)[:, :, None]

    def _heights(self, distances: Array, bandwidth: float) -> tuple[Array, Array]:
        """Return each kernel's height over its class's peak, (n, M), and the log peaks, (n, K)."""
        size = self.points.shape[1]
        width = _DOF * bandwidth**2
        logs = np.log(distances + width)
        nearest = np.minimum.reduceat(logs, self._starts, axis=1)
        logs -= nearest.repeat(self.sizes, axis=1)
        logs *= -(_DOF + size) / 2
        constant = t_normaliser(_DOF, size) + (_DOF * np.log(width) - self._log_det) / 2
        return np.exp(logs, out=logs), constant - (_DOF + size) / 2 * nearest

    def _distances(self, cases: Array) -> Array:
        """Return squared Mahalanobis distances, (n, M), from centred and whitened coordinates."""
        white = self._whiten(cases)
        squares = np.vecdot(white, white)[:, None] + np.vecdot(self._white, self._white)
        return np.maximum(squares - 2 * white @ self._white.T, 0)

    def _whiten(self, values: Array) -> Array:
        scaled = standardised(values, self.points[0], self._sd)
        return self.shape.matrices.apply(self._whitener, scaled.T).T

    @cached_property
    def _white(self) -> Array:
        return self._whiten(self.points)

    @cached_property
    def _sd(self) -> Array:
        return np.sqrt(self.shape.matrices.diagonal(self.scale))

    @cached_property
    def _whitener(self) -> Array:
        matrices = self.shape.matrices
        return matrices.inverse(matrices.root(self.scale / matrices.outer(self._sd)))

    @cached_property
    def _log_det(self) -> Array:
        return self.shape.matrices.log_det(self._whitener) + 2 * np.log(self._sd).sum()

    @cached_property
    def _starts(self) -> Array:
        return self.sizes.cumsum() - self.sizes


def _parent_heights(heights: Array, counts: Array, uniform: Array) -> Array:
    """Draw the row that each case came from, for each draw, and return its height, (n, S)."""
    reached = (heights * counts).cumsum(axis=1)
    parents = [np.searchsorted(own[:-1], uniform * own[-1]) for own in reached]
    return np.take_along_axis(heights, np.array(parents), axis=1)
