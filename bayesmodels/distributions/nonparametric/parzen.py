"""Kernel density estimates, summed exactly in logs, and the choice of their bandwidth."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_choice, is_auto
from bayesmodels.distributions.nonparametric.base import Resampled, standardised
from bayesmodels.distributions.nonparametric.kernels import (
    KERNELS,
    Box,
    Gaussian,
    Kernel,
    UserKernel,
)
from bayesmodels.distributions.nonparametric.points import (
    Points,
    best,
    read_widths,
    search_widths,
    width_curve,
)
from bayesmodels.numerics.arrays import EPSILON, LOG_NOTHING, Array, Rows, log_sum_exp, safe_log
from bayesmodels.numerics.blocks import map_blocks

# Expanding |x - p|^2 into a matrix product errs by about 1e-16 of |p|^2, in squared bandwidths.
_MOST_EXPANDED = 1e5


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
