"""Kernel density estimates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from bayesmodels.errors import InputError, check_choice, is_auto
from bayesmodels.nonparametric.base import (
    Points,
    Resampled,
    best,
    read_widths,
    search_widths,
    standardised,
    width_curve,
)
from bayesmodels.numerics import (
    EPSILON,
    LOG_2PI,
    LOG_NOTHING,
    Array,
    Rows,
    log_sum_exp,
    map_blocks,
    safe_log,
)

_CHECK_DRAWS = 40_000

# Expanding |x - p|^2 into a matrix product errs by about 1e-16 of |p|^2, in squared bandwidths.
_MOST_EXPANDED = 1e5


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


# --------------------------------------------------------------------------------------------------
# Kernel density estimates, summed exactly in logs, and the choice of their bandwidth.


@dataclass(frozen=True, eq=False)
class KernelEstimate(Resampled):
    """p(x) = mean over rows of kernel((x - row) / h) / prod(h), for the `bandwidth` h, (D,).

    The rows are the `points` (M, D), repeated by their `counts` (M,).
    """

    points: Array
    counts: Array
    bandwidth: Array
    kernel: Kernel

    @property
    def working_values(self) -> int:
        return self.points.size if isinstance(self.kernel, UserKernel) else len(self.points)

    def marginal(self, features: Array) -> Self:
        points = self.points[:, features]
        kernel = self.kernel.marginal(int(features.sum()))
        return replace(self, points=points, bandwidth=self.bandwidth[features], kernel=kernel)

    def _log_sums(self, cases: Array, weights: Array) -> Array:
        logs, offset = self._relative_logs(cases)
        peak = logs.max(axis=1, keepdims=True)
        logs -= np.where(np.isneginf(peak), 0, peak)
        np.maximum(logs, LOG_NOTHING, out=logs)  # exp is slow where it underflows
        return np.log(np.exp(logs, out=logs) @ weights) + peak + offset

    def logs(self, cases: Array) -> Array:
        """Return the log of each point's kernel at each case, (n, M), in the data's units."""
        logs, offset = self._relative_logs(cases)
        return logs + offset

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        centres = self.points[self._some_parts(count, rng)]
        return centres + self.bandwidth * self.kernel.sample(count, rng)

    def _relative_logs(self, cases: Array) -> tuple[Array, Array]:
        """Return `logs` as the sum of (n, M) and (n, 1)."""
        cases = standardised(cases, self._centre, self._width)
        offset = np.full((len(cases), 1), -np.log(self.bandwidth).sum())
        if self._expansion is None or not isinstance(self.kernel, Gaussian):
            return self.kernel.logs(cases, self._scaled), offset
        offset += self.kernel.log_peak - np.vecdot(cases, cases)[:, None] / 2
        return np.column_stack([cases, np.ones(len(cases))]) @ self._expansion, offset

    @cached_property
    def _width(self) -> Array:
        """The bandwidth, widened for a box so that rounding puts no point on a face outside."""
        rounding = 16 * EPSILON * (np.abs(self.points).max(axis=0) + self.bandwidth)
        return self.bandwidth + rounding * isinstance(self.kernel, Box)

    @cached_property
    def _centre(self) -> Array:
        return np.quantile(self.points, 0.5, axis=0, method="lower")

    @cached_property
    def _scaled(self) -> Array:
        return standardised(self.points, self._centre, self._width)

    @cached_property
    def _expansion(self) -> Array | None:
        squares = np.vecdot(self._scaled, self._scaled)
        return np.vstack([self._scaled.T, -squares / 2]) if squares.max() < _MOST_EXPANDED else None


def fit_kernels(
    points: Points, used: Array, kernel: Any, bandwidth: Any
) -> tuple[KernelEstimate, pd.Series | None]:
    """Return the estimate for the arguments of `KernelDensity`, and the scores of "auto"."""
    if callable(kernel):
        kernel = UserKernel(kernel, int(used.sum()))
    else:
        kernel = KERNELS[check_choice("kernel", kernel, KERNELS)](int(used.sum()))
    curve = None
    if is_auto(bandwidth):
        candidates, scores = score_bandwidths(points, kernel)
        widths = candidates[best(scores)]
        curve = width_curve("bandwidth", candidates, scores)
    else:
        widths = read_widths("bandwidth", bandwidth, used)
    return KernelEstimate(points.values, points.counts, widths, kernel), curve


def score_bandwidths(points: Points, kernel: Kernel) -> tuple[Array, Array]:
    """Return candidate bandwidths (C, D), and the mean leave-one-out log density of each (C,).

    Many rows are scored through a bounded sample, with widths widened by Scott's rule to suit it.
    """
    scored = points.take(points.some())
    factors, scores = search_widths(lambda x: _score(scored, kernel, scored.widths(x) / kernel.sd))
    return np.array([points.widths(factor) for factor in factors]) / kernel.sd, scores


def _score(points: Points, kernel: Kernel, bandwidth: Array) -> float:
    return points.mean_score(_held_out_logs(points, kernel, bandwidth))


def _held_out_logs(points: Points, kernel: Kernel, bandwidth: Array) -> Array:
    """Return the log density of each point without itself."""
    estimate = KernelEstimate(points.values, points.counts, bandwidth, kernel)
    log_counts = np.log(points.counts)
    staying = safe_log(points.counts - points.leaving)

    def held_out(rows: Rows) -> Array:
        logs = estimate.logs(points.values[rows])
        at_home = logs[np.arange(len(logs)), rows] + staying[rows]
        logs += log_counts
        logs[np.arange(len(logs)), rows] = at_home
        return log_sum_exp(logs, axis=1)

    everyone = np.arange(len(points.counts))
    sums = np.concatenate(map_blocks(held_out, everyone, width=estimate.working_values))
    with np.errstate(invalid="ignore"):
        return sums - points.log_others()
