"""Kernels of unit bandwidth. Each gives its log at all pairs of cases (n, D) and points (M, D)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import LOG_2PI, Array, safe_log

_CHECK_DRAWS = 40_000


class Kernel(ABC):
    """A density for `size` features, centred on zero."""

    size: int
    sd = 1.0  # along one feature

    @abstractmethod
    def logs(self, cases: Array, points: Array) -> Array:
        """Return a new array (n, M)."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, size)."""

    def marginal(self, size: int) -> Kernel:
        """Integrate out all but `size` features."""
        return replace(self, size=size)  # type: ignore[type-var]


@dataclass(frozen=True)
class Gaussian(Kernel):
    """The standard normal."""

    size: int

    @property
    def log_peak(self) -> float:
        """The log density at zero."""
        return -self.size / 2 * LOG_2PI

    def logs(self, cases: Array, points: Array) -> Array:
        logs = cdist(cases, points, "sqeuclidean")
        logs *= -0.5
        logs += self.log_peak
        return logs

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((count, self.size))


@dataclass(frozen=True)
class Box(Kernel):
    """Parzen's hypercube of side 1, with its faces."""

    size: int

    sd = 12**-0.5

    def logs(self, cases: Array, points: Array) -> Array:
        return np.where(cdist(cases, points, "chebyshev") <= 0.5, 0.0, -np.inf)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(-0.5, 0.5, (count, self.size))


@dataclass(frozen=True)
class Epanechnikov(Kernel):
    """(1 - r^2)^power on the unit ball. Each feature integrated out adds a half to the power."""

    size: int
    power: float = 1.0

    @property
    def sd(self) -> float:  # type: ignore[override]
        return (self.size + 2 * self.power + 2) ** -0.5

    def logs(self, cases: Array, points: Array) -> Array:
        half = self.size / 2
        peak = gammaln(half + self.power + 1) - gammaln(self.power + 1) - half * np.log(np.pi)
        return peak + self.power * safe_log(np.maximum(1 - cdist(cases, points, "sqeuclidean"), 0))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        direction = rng.standard_normal((count, self.size))
        radius = np.sqrt(rng.beta(self.size / 2, self.power + 1, (count, 1)))
        return radius * direction / np.linalg.norm(direction, axis=1, keepdims=True)

    def marginal(self, size: int) -> Kernel:
        return Epanechnikov(size, self.power + (self.size - size) / 2)


class UserKernel(Kernel):
    """The user's function from offsets (n, D) to densities (n,), checked by importance sampling."""

    def __init__(self, function: Callable[[Array], Array], size: int) -> None:
        self.function = function
        self.size = size
        offsets, ratios = self._importance_sample(_CHECK_DRAWS, np.random.default_rng(0))
        mass = ratios.mean()
        error = ratios.std() / np.sqrt(_CHECK_DRAWS)
        if abs(mass - 1) > 5 * error + 0.01:
            raise InputError(
                f"The kernel integrates to about {mass:.3g} over {size} feature(s), not to 1. "
                "Return a density, not its log, and divide it by its integral."
            )
        # A median, since the variance may be infinite: 0.6745 is that of |z| for a normal.
        typical = np.quantile(np.abs(offsets[:, 0]), 0.5, weights=ratios, method="inverted_cdf")
        self.sd = float(typical / 0.6745)

    def logs(self, cases: Array, points: Array) -> Array:
        offsets = (cases[:, None] - points).reshape(-1, self.size)
        return safe_log(self._densities(offsets)).reshape(len(cases), len(points))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        raise InputError("Your own kernel gives densities only. To sample, use a built-in kernel.")

    def marginal(self, size: int) -> Kernel:
        raise InputError(
            "A missing feature cannot be integrated out of your own kernel. Use a built-in "
            "kernel, or pass complete cases."
        )

    def _densities(self, offsets: Array) -> Array:
        values = np.asarray(self.function(offsets), dtype=np.float64)
        if values.size != len(offsets) or not (np.isfinite(values) & (values >= 0)).all():
            raise InputError(
                f"A kernel must map offsets of shape {offsets.shape} to {len(offsets)} finite "
                f"densities, none negative, but gave shape {values.shape} and a least value of "
                f"{values.min():g}. Multiply over the features, with .prod(axis=-1)."
            )
        return values.ravel()

    def _importance_sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Propose from a multivariate Cauchy, which reaches narrow kernels and heavy tails."""
        scale = 0.4
        half = (self.size + 1) / 2
        unit = rng.standard_normal((count, self.size)) / np.abs(rng.standard_normal((count, 1)))
        log_proposal = gammaln(half) - half * np.log(np.pi * (1 + np.vecdot(unit, unit)))
        log_proposal -= self.size * np.log(scale)
        return scale * unit, np.exp(safe_log(self._densities(scale * unit)) - log_proposal)


KERNELS: dict[str, Callable[[int], Kernel]] = {
    "gaussian": Gaussian,
    "box": Box,
    "epanechnikov": Epanechnikov,
}
