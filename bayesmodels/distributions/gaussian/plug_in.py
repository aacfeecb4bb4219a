"""Classes whose parameters are taken as known."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtrc, fdtrc

from bayesmodels.distributions.base import Traits
from bayesmodels.distributions.gaussian.base import (
    Gaussians,
    for_class,
    log_unit_density,
    unit_noise,
)
from bayesmodels.distributions.gaussian.shapes import Shape
from bayesmodels.numerics.arrays import Array

# Past this squared distance, rounding would show in the difference between two of them.
_REMOTE = 1e4


@dataclass(frozen=True, eq=False)
class PlugIn(Gaussians):
    """x ~ Normal(means[k], covariance[k]), or a Student-t with that covariance and `nu`."""

    shape: Shape
    means: Array
    covariance: Array
    nu: float | None = None

    traits = Traits(is_known=True, fewest_cases=256)

    @classmethod
    def at_mean_of(cls, posterior: Gaussians) -> Self:
        """Plug in the posterior mean of every parameter."""
        return cls(posterior.shape, posterior.means, posterior.covariances, posterior.mean_nu)

    @property
    def metric(self) -> Array:
        return self.covariance

    @property
    def covariances(self) -> Array:
        return self.covariance

    @property
    def mean_nu(self) -> float | None:
        return self.nu

    def marginal(self, features: Array) -> Self:
        covariance = self.matrices.restrict(self.covariance, features)
        return replace(self, means=self.means[:, features], covariance=covariance)

    def log_density(self, cases: Array) -> Array:
        return self._log_density_at(self.distances(cases))

    def log_odds(self, cases: Array) -> Array:
        distances = self.distances(cases)
        if len(self.covariance) == 1 and self.nu is None:
            remote = distances.min(axis=0) > _REMOTE
            if remote.any():
                nearest = distances[:, remote].argmin(axis=0)
                distances[:, remote] = self._excess_distances(cases[remote], nearest)
        return self._log_density_at(distances)

    def tail(self, seed: int) -> Callable[[Array], Array]:
        size = self.n_features
        if (nu := self.nu) is None:
            return lambda distances: chdtrc(size, distances)
        return lambda distances: fdtrc(size, nu, distances * nu / (nu - 2) / size)

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        root = self.matrices.root(for_class(self.covariance, k))
        noise = unit_noise(self.n_features, count, self.nu, rng)
        return self.means[k, :, None] + self.matrices.apply(root, noise)

    def _log_density_at(self, distances: Array) -> Array:
        return log_unit_density(distances, self.n_features, self.nu) - self.log_det[:, None] / 2

    def _excess_distances(self, cases: Array, nearest: Array) -> Array:
        """Return each squared distance less the nearest class's, in a form linear in the case."""
        anchor = self.means[nearest].T
        residual = self.matrices.apply(self.whitener, self.within_reach(cases) - anchor)
        gap = self.matrices.apply(self.whitener, anchor - self.means[:, :, None])
        return (gap * (2 * residual + gap)).sum(axis=1)
