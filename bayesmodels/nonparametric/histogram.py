"""Histograms that store only their occupied bins, and the choice of their widths."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayesmodels.errors import FitError, InputError, check_count, check_finite, is_auto, warn
from bayesmodels.nonparametric.base import (
    Points,
    Resampled,
    best,
    read_widths,
    search_widths,
    width_curve,
)
from bayesmodels.numerics import EPSILON, Array, safe_log

_MOST_BINS = 10_000_000


@dataclass(frozen=True, eq=False)
class Histogram(Resampled):
    """p(x) = n / (N * volume), in a bin that holds n of the N rows.

    It has edges for each feature, the occupied `bins` (M, D) as positions, and their `counts` (M,).
    As in NumPy, a bin holds its left edge, and the last holds its right edge too.
    """

    edges: tuple[Array, ...]
    bins: Array
    counts: Array

    @classmethod
    def of(cls, points: Points, edges: tuple[Array, ...]) -> Histogram:
        """Count the points that lie within the edges."""
        bins = _locate(points.values, edges)
        inside = (bins >= 0).all(axis=1)
        _, first, place = np.unique(_keys(bins[inside]), return_index=True, return_inverse=True)
        return cls(edges, bins[inside][first], np.bincount(place, points.counts[inside]))

    @property
    def working_values(self) -> int:
        return 4 * len(self.edges)

    def marginal(self, features: Array) -> Self:
        edges = tuple(edge for edge, kept in zip(self.edges, features, strict=True) if kept)
        return replace(self, edges=edges, bins=self.bins[:, features])

    def _log_sums(self, cases: Array, weights: Array) -> Array:
        membership, log_volume = self.membership(cases)
        return safe_log(membership @ weights) - log_volume[:, None]

    def membership(self, cases: Array) -> tuple[csr_array, Array]:
        """Return which stored bins hold each case, (n, M), and the log volume of its bin, (n,).

        In a marginal, several stored bins can coincide.
        """
        keys, members = self._index
        bins = _locate(cases, self.edges)
        place = np.minimum(np.searchsorted(keys, _keys(bins)), len(keys) - 1)
        place[keys[place] != _keys(bins)] = len(keys)
        widths = (np.diff(edges)[at] for edges, at in zip(self.edges, bins.T, strict=True))
        return members[place], sum(map(np.log, widths), np.zeros(len(cases)))

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        bins = self.bins[self._some_parts(count, rng)]
        pairs = zip(self.edges, bins.T, strict=True)
        return np.column_stack([rng.uniform(edges[at], edges[at + 1]) for edges, at in pairs])

    @cached_property
    def _index(self) -> tuple[Array, csr_array]:
        """Sorted distinct keys, and the stored bins under each; one more row stands for none."""
        keys, place = np.unique(_keys(self.bins), return_inverse=True)
        entries = (np.ones(len(place)), (place, np.arange(len(place))))
        return keys, csr_array(entries, shape=(len(keys) + 1, len(place)))


def fit_histogram(
    points: Points, used: Array, bins: Any, bin_width: Any
) -> tuple[Histogram, pd.Series | None]:
    """Return the histogram for the arguments of `HistogramDensity`, and the scores of "auto"."""
    curve = None
    if bin_width is not None:
        if not is_auto(bins):
            raise InputError("Give bins or bin_width, not both.")
        widths = read_widths("bin_width", bin_width, used)
        edges = tuple(map(equal_edges, points.values.T, 0 * widths, widths))
    elif is_auto(bins):
        candidates, scores = score_widths(points)
        edges = centred_edges(points, candidates[best(scores)])
        curve = width_curve("bin_width", candidates, scores)
    else:
        edges = tuple(map(_edges, _bins_by_column(bins, used), points.values.T, points.step))
    histogram = Histogram.of(points, edges)
    outside = points.total - histogram.counts.sum()
    if len(histogram.counts) == 0:
        raise FitError("No row lies within the edges in bins. Check their units.")
    if outside > 1e-9 * points.total:
        warn(f"{outside:g} row(s) lie outside the edges in bins and are left out. Widen them.")
    return histogram, curve


def equal_edges(values: Array, origin: float, width: float) -> Array:
    """Return the edges of equal bins near the values. An empty stretch becomes one wide bin."""
    occupied = np.unique(np.floor((values - origin) / width))
    edges = np.unique(origin + width * (occupied[:, None] + np.arange(-1, 4)))
    return edges - 2 * EPSILON * np.abs(edges)  # so that 0.3 is not below the edge 3 * 0.1


def centred_edges(points: Points, widths: Array) -> tuple[Array, ...]:
    """Return edges that put the median mid-bin, and that fall between rounded values."""
    origins = points.centre - points.step * (np.floor(widths / points.step / 2 + 0.25) + 0.5)
    return tuple(map(equal_edges, points.values.T, origins, widths))


def score_widths(points: Points) -> tuple[Array, Array]:
    """Return candidate widths (C, D), and the mean leave-one-out log density of each (C,).

    Widths are whole multiples of each column's step, or rounded data would fill bins unevenly.
    """

    def widths(factor: float) -> Array:
        return points.step * np.rint(np.sqrt(12) * points.widths(factor) / points.step)

    def score(factor: float) -> float:
        histogram = Histogram.of(points, centred_edges(points, widths(factor)))
        membership, log_volume = histogram.membership(points.values)
        others = np.maximum(membership @ histogram.counts - points.leaving, 0)
        return points.mean_score(safe_log(others) - log_volume - points.log_others())

    factors, scores = search_widths(score)
    return np.array([widths(factor) for factor in factors]), scores


def _bins_by_column(bins: Any, used: Array) -> list[Any]:
    """Tell one setting for all columns from a list with one for each."""
    if isinstance(bins, str) or not np.iterable(bins):
        return [bins] * int(used.sum())
    entries = list(bins)
    counts = all(isinstance(entry, int | np.integer) and entry > 0 for entry in entries)
    if not any(map(np.iterable, entries)) and not (counts and len(entries) == len(used)):
        return [entries] * int(used.sum())
    if len(entries) != len(used):
        raise InputError(
            f"bins has {len(entries)} entries for {len(used)} features. Give one each."
        )
    return [entry for entry, wanted in zip(entries, used, strict=True) if wanted]


def _edges(bins: Any, column: Array, step: float) -> Array:
    if isinstance(bins, str) or not np.iterable(bins):
        count = check_count("bins", bins, alternative="'auto', an array of edges or ")
        if count > _MOST_BINS:
            raise InputError(f"bins={count:,} is past the limit of {_MOST_BINS:,}. Use bin_width.")
        margin = step / 2 if np.ptp(column) == 0 else 0
        return np.linspace(column.min() - margin, column.max() + margin, count + 1)
    edges = check_finite("bins", bins)
    if edges.ndim != 1 or len(edges) < 2 or (np.diff(edges) <= 0).any():
        raise InputError(f"The edges in bins must be two or more rising numbers, not {bins!r}.")
    return edges


def _locate(values: Array, edges: tuple[Array, ...]) -> Array:
    """Return each value's bin, (n, D), or -1 outside the edges."""
    bins = np.empty(values.shape, dtype=np.int32)
    for at, (column, edge) in enumerate(zip(values.T, edges, strict=True)):
        found = np.searchsorted(edge[:-1], column, side="right") - 1
        bins[:, at] = np.where(column <= edge[-1], found, -1)
    return bins


def _keys(bins: Array) -> Array:
    packed = np.ascontiguousarray(bins, dtype=np.int32)
    return packed.view(f"V{packed.itemsize * packed.shape[1]}").ravel()
