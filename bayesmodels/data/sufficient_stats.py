"""Sufficient statistics: all that a closed-form fit keeps of its rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np

from bayesmodels.data.hashing import Fingerprint, bounded_sample
from bayesmodels.data.labels import label_array, positions, refuse_alike
from bayesmodels.data.tables import Data, Schema
from bayesmodels.errors import MOST_HELD, InputError, check_size, listing
from bayesmodels.numerics import EPSILON, Array, Rows, make_contiguous, map_blocks, zero_padded

_MATRICES_PER_CLASS = 7  # that a fit holds at once
MOST_CORRELATED_FEATURES = 5_000
_FEWEST_WIDE = 60  # with fewer features, whole matrices are as quick
_MOST_EXTRA = 10  # times the pooled variance
_ROWS_PER_CLASS_AND_BLOCK = 512
_VALUES_BETWEEN_MERGES = 2**24
# Squares, and products of two squares' roots, must stay within float64.
_WIDEST_SPREAD = 1e140


class ClassStatistics:
    """Counts (K,), means (K, D), and centred scatters (K, D, D) or just their diagonals (K, D)."""

    count: Array
    mean: Array
    scatter: Array

    def __post_init__(self) -> None:
        make_contiguous(self)

    @property
    def correlated(self) -> bool:
        """Whether products between features are kept."""
        return self.scatter.ndim == 3

    @property
    def squares(self) -> Array:
        """The centred sums of squares, (K, D)."""
        return np.einsum("kdd->kd", self.scatter) if self.correlated else self.scatter

    @property
    def variances(self) -> Array:
        """Each class's mean square about its mean, (K, D). An empty class has zeros."""
        return self.squares / np.where(self.count > 0, self.count, 1)[:, None]

    @property
    def factors(self) -> tuple[Array, Array] | None:
        """Rows (R, D) whose outer products add up to the scatters, and their classes, if few."""
        return None

    def with_columns(self, mask: Array) -> ClassStatistics:
        """Return the statistics of some columns."""
        if mask.all():
            return self
        scatter = self.scatter[:, mask][:, :, mask] if self.correlated else self.scatter[:, mask]
        return Scatters(self.count, self.mean[:, mask], scatter)

    def without_correlations(self) -> ClassStatistics:
        """Keep only the diagonals."""
        return Scatters(self.count, self.mean, self.squares)

    @property
    def overall_mean(self) -> Array:
        """The mean of all rows, exact for a constant column, (D,)."""
        anchor = self.mean[self.count.argmax()]
        return anchor + self.count @ (self.mean - anchor) / self.count.sum()

    @property
    def overall_variance(self) -> Array:
        """The variance of all rows together, with divisor N, (D,)."""
        between = self.count @ np.where(self.count[:, None], self.mean - self.overall_mean, 0) ** 2
        return (self.squares.sum(axis=0) + between) / self.count.sum()

    @property
    def pooled_variances(self) -> Array:
        """V = (diag(W) + extra) / (N - K + 1), (D,): within-class variances, kept positive.

        The extra row has the overall variance, capped so that distant classes cannot inflate V.
        """
        within = self.squares.sum(axis=0)
        rows = (self.count - 1).sum()
        plain = within / max(rows, 1)
        varies = exceeds_rounding(plain, np.abs(self.mean).max(axis=0))
        extra = np.minimum(self.overall_variance, np.where(varies, _MOST_EXTRA * plain, np.inf))
        return (within + extra) / (rows + 1)

    def varying(self) -> Array:
        """Return a mask of the columns that vary by more than rounding, (D,)."""
        return exceeds_rounding(self.overall_variance, self.overall_mean)

    def merge(self, other: ClassStatistics) -> ClassStatistics:
        """Add other rows: S = S1 + S2 + n1 n2 / (n1 + n2) (m2 - m1)(m2 - m1)', Chan's update."""
        count = self.count + other.count
        share = other.count / np.where(count > 0, count, 1)
        step = other.mean - self.mean
        between = step * np.sqrt(self.count * share)[:, None]
        mean = self.mean + share[:, None] * step
        if self.factors and other.factors:
            both = np.flatnonzero(self.count * share)
            parts = zip(self.factors, other.factors, (between[both], both), strict=True)
            rows, owners = (np.concatenate(own) for own in parts)
            if _is_wide(len(rows), mean.shape[1]):
                return FactoredScatters(count, mean, rows, owners)
        square = between[:, :, None] * between[:, None, :] if self.correlated else between**2
        return Scatters(count, mean, self.scatter + other.scatter + square)

    def without(self, part: ClassStatistics) -> ClassStatistics:
        """Take away some of the rows, which undoes `merge`."""
        count = self.count - part.count
        left = count > np.sqrt(EPSILON) * self.count
        share = part.count / np.where(left, count, np.inf)
        step = self.mean - part.mean
        between = step * np.sqrt(self.count * share)[:, None]
        square = between[:, :, None] * between[:, None, :] if self.correlated else between**2
        scatter = self.scatter - part.scatter - square
        scatter[~left] = 0
        return Scatters(count * left, self.mean + share[:, None] * step, scatter)

    def with_more_classes(self, positions: Array, n_classes: int) -> ClassStatistics:
        """Move the classes to `positions` among more classes, of which the others are empty."""
        parts = (self.count, self.mean, self.scatter)
        return Scatters(*(zero_padded(part, positions, n_classes) for part in parts))


@dataclass(frozen=True)
class Scatters(ClassStatistics):
    """The statistics as they are."""

    count: Array
    mean: Array
    scatter: Array


@dataclass(frozen=True)
class FactoredScatters(ClassStatistics):
    """For more features than rows: each scatter as the outer products of its `owners`' `rows`.

    These are a rotation of the residuals, and not the training rows.
    """

    count: Array
    mean: Array
    rows: Array
    owners: Array

    correlated = True

    @classmethod
    def of(cls, rows: Data) -> FactoredScatters:
        """Summarise complete rows. A class's n residuals span only n - 1 directions."""
        plain = class_statistics(rows, correlated=False)
        blocks = []
        for k in range(len(rows.classes)):
            members = rows.take(rows.codes == k)
            centred = replace(members, values=members.values - plain.mean[k])
            blocks.append(centred.compressed()[1:, 1:])
        owners = np.arange(len(blocks)).repeat([len(block) for block in blocks])
        return cls(plain.count, plain.mean, np.vstack(blocks), owners)

    @property
    def factors(self) -> tuple[Array, Array]:
        return self.rows, self.owners

    @cached_property
    def scatter(self) -> Array:  # type: ignore[override]
        check_scatter_size(*self.mean.shape)
        blocks = (self.rows[self.owners == k] for k in range(len(self.count)))
        return np.array([block.T @ block for block in blocks])

    @cached_property
    def squares(self) -> Array:
        return (self.owners == np.arange(len(self.count))[:, None]) @ self.rows**2

    def with_columns(self, mask: Array) -> ClassStatistics:
        some = replace(self, mean=self.mean[:, mask], rows=self.rows[:, mask])
        if _is_wide(len(self.rows), mask.sum()):
            return some
        return Scatters(some.count, some.mean, some.scatter)

    def with_more_classes(self, positions: Array, n_classes: int) -> ClassStatistics:
        count, mean = (zero_padded(part, positions, n_classes) for part in (self.count, self.mean))
        return FactoredScatters(count, mean, self.rows, positions[self.owners])


def _is_wide(n_rows: int, n_features: int) -> bool:
    return n_features > max(n_rows, _FEWEST_WIDE)


def group_sums(values: Array, shared: bool) -> Array:
    """Sum per-class values over the classes that share a covariance."""
    return values.sum(axis=0, keepdims=True) if shared else values


def exceeds_rounding(variance: Array, mean: Array) -> Array:
    """Tell real spread from that between 0.3 and 0.1 + 0.2."""
    return np.sqrt(variance) > 2 * EPSILON * np.abs(mean)


def class_statistics(rows: Data, *, correlated: bool) -> ClassStatistics:
    """Summarise complete rows in one pass, in bounded memory."""
    n_classes, n_features = len(rows.classes), rows.values.shape[1]
    if correlated and _is_wide(len(rows), n_features):
        with np.errstate(over="ignore", invalid="ignore"):  # check_magnitudes explains these
            return FactoredScatters.of(rows)
    if correlated:
        check_scatter_size(n_classes, n_features)
    total = _empty(n_classes, rows, correlated)
    if not n_features:
        return Scatters(rows.counts, total.mean, total.scatter)
    # Enough rows that a block's products outweigh the cost of holding and merging its scatters.
    at_least = max(n_classes * max(_ROWS_PER_CLASS_AND_BLOCK, 4 * n_features), 2**18 // n_features)
    step = _VALUES_BETWEEN_MERGES // n_features + 1
    if total.scatter.size > 2**20:
        step //= 8  # one block at a time, since few such scatters can be held at once
    for start in range(0, len(rows), step):
        summarise = partial(_summarise_block, rows.take(slice(start, start + step)), total)
        size = min(step, len(rows) - start)
        blocks = map_blocks(summarise, size, width=n_features, at_least=at_least)
        with np.errstate(over="ignore", invalid="ignore"):  # check_magnitudes explains these
            total = reduce(ClassStatistics.merge, blocks, total)
    return total


def _empty(n_classes: int, rows: Data, correlated: bool) -> ClassStatistics:
    shape = (n_classes, rows.values.shape[1])
    scatter = np.zeros((*shape, shape[1]) if correlated else shape)
    return Scatters(np.zeros(n_classes), np.zeros(shape), scatter)


@np.errstate(over="ignore", invalid="ignore")
def _summarise_block(part: Data, like: ClassStatistics, block: Rows) -> ClassStatistics:
    rows = part.take(block)
    n_classes = len(like.count)
    correlated = like.correlated
    found = _empty(n_classes, rows, correlated)
    order = np.argsort(rows.codes, kind="stable")
    values = rows.values.take(order, axis=0)
    weights = rows.frequencies.take(order)
    sizes = np.bincount(rows.codes, minlength=n_classes)
    ends = sizes.cumsum()
    for k in np.flatnonzero(sizes):
        members = slice(ends[k] - sizes[k], ends[k])
        # Measuring from a member keeps large offsets out, and a constant column exactly constant.
        anchor = values[members.start]
        residual = np.subtract(values[members].T, anchor[:, None], order="C")
        found.count[k] = weights[members].sum()
        shift = residual @ weights[members] / found.count[k]
        residual -= shift[:, None]
        if rows.weights is not None:
            residual *= np.sqrt(weights[members])
        found.mean[k] = anchor + shift
        found.scatter[k] = residual @ residual.T if correlated else np.vecdot(residual, residual)
    return found


def check_scatter_size(n_classes: int, n_features: int) -> None:
    """Refuse whole D by D matrices that would not fit."""
    remedy = "Use covariance='diagonal', or fewer features; check too that X is not transposed."
    if n_features > MOST_CORRELATED_FEATURES:
        raise InputError(
            f"X has {n_features:,} features, past the limit of {MOST_CORRELATED_FEATURES:,} for "
            f"whole covariance matrices. {remedy}"
        )
    what = f"The covariances of {n_classes:,} classes with {n_features:,} features"
    check_size(_MATRICES_PER_CLASS * n_classes * n_features**2, what, remedy, MOST_HELD)


@np.errstate(over="ignore", invalid="ignore")
def check_magnitudes(values: Array, columns: Schema, statistics: ClassStatistics) -> None:
    """Refuse columns whose squares overflow, or vanish although the values differ."""
    variance = statistics.overall_variance
    extreme = ~(variance < _WIDEST_SPREAD**2)
    for at in np.flatnonzero(variance < _WIDEST_SPREAD**-2):
        column = values[:, at]
        extreme[at] = np.nanmax(column, initial=-np.inf) - np.nanmin(column, initial=np.inf) > 0
    if extreme.any():
        raise InputError(
            f"The spread of column(s) {listing(columns.pick(extreme))} is outside "
            f"{1 / _WIDEST_SPREAD:g} to {_WIDEST_SPREAD:g}, so its square cannot be held. Change "
            "the units, or replace a code for missing values with NaN."
        )


def checked_statistics(rows: Data, *, correlated: bool = False) -> ClassStatistics:
    """Summarise the numeric features of a user's complete rows, with zeros in the other columns."""
    if not (is_numeric := rows.columns.is_numeric).all():
        rows = replace(rows, values=np.where(is_numeric, rows.values, 0))
    statistics = class_statistics(rows, correlated=correlated)
    check_magnitudes(rows.values, rows.columns, statistics)
    return statistics


# --------------------------------------------------------------------------------------------------
# How often each class has each level. The L levels of C columns lie side by side on one axis.


@dataclass(frozen=True, eq=False)
class LevelCounts:
    """`counts` (K, L), and the number of levels in each column, `sizes` (C,)."""

    counts: Array
    sizes: Array

    @classmethod
    def of(cls, rows: Data) -> Self:
        """Count the rows of each class at each level."""
        n_classes, sizes = len(rows.classes), rows.columns.sizes
        check_size(n_classes * sizes.sum(), "The counts of the levels", "Merge rare levels.")
        counts = np.zeros((n_classes, sizes.sum() + 1))
        np.add.at(counts, (rows.codes[:, None], rows.levels), rows.frequencies[:, None])
        return cls(counts[:, :-1], sizes)

    @property
    def totals(self) -> Array:
        """The rows of each class that have a value in each level's column, (K, L)."""
        return column_totals(self.counts, self.sizes)

    def with_more_classes(self, indices: Array, n_classes: int) -> Self:
        """Move the classes to `indices` among more classes, of which the others are empty."""
        return type(self)(zero_padded(self.counts, indices, n_classes), self.sizes)

    def spread(self, own: Schema, wider: Schema) -> Array:
        """Return the counts over the levels of `wider`, with zeros for those not in `own`."""
        counts = np.zeros((len(self.counts), wider.sizes.sum()))
        counts[:, positions(own.each_level(), wider.each_level())] = self.counts
        return counts


def column_sums(values: Array, sizes: Array) -> Array:
    """Sum (..., L) within each column, to (..., C)."""
    running = np.zeros((*values.shape[:-1], len(sizes)))
    some = sizes > 0
    if some.any():
        running[..., some] = np.add.reduceat(values, (sizes.cumsum() - sizes)[some], axis=-1)
    return running


def column_totals(values: Array, sizes: Array) -> Array:
    """Return beside each level, (..., L), the sum over its column."""
    return column_sums(values, sizes).repeat(sizes, axis=-1)


# --------------------------------------------------------------------------------------------------
# All that a closed-form fit keeps of its rows. Those of batches merge into those of the whole.


@dataclass(frozen=True)
class SufficientStats:
    """Named per-class statistics, and a bounded sample of rows, which a saved model lacks."""

    classes: Array
    columns: Schema
    statistics: ClassStatistics  # with zeros in a categorical column
    levels: LevelCounts | None = None
    sample: Data | None = None
    fingerprint: Fingerprint | None = None  # of rows that came in batches

    @classmethod
    def of(cls, rows: Data, *, correlated: bool) -> SufficientStats:
        """Summarise rows that miss no numeric value."""
        if rows.incomplete and rows.numeric.incomplete:
            missing = np.isnan(rows.numeric.values).any(axis=0)
            raise InputError(
                f"Column(s) {listing(rows.numeric.columns.pick(missing))} have missing values, "
                "which have no per-class statistics to merge. Use fit on rows held in memory, "
                "which marginalises them, or drop the incomplete rows. If it is a column of text "
                "that is blank in this batch, list it in categorical=."
            )
        statistics = checked_statistics(rows, correlated=correlated)
        levels = LevelCounts.of(rows) if rows.columns.levels else None
        return cls(rows.classes, rows.columns, statistics, levels, bounded_sample(rows))

    @classmethod
    def empty(cls, columns: Schema, classes: Array, correlated: bool) -> SufficientStats:
        """Return the summary before any row."""
        count = np.zeros(len(classes))
        mean = np.zeros((len(classes), len(columns)))
        scatter = np.zeros(mean.shape + mean.shape[1:] * correlated)
        rows = Data(mean[:0], columns, np.zeros(0, np.int16), classes, np.zeros(0))
        return cls(classes, columns, Scatters(count, mean, scatter), sample=rows)

    def with_classes(self, classes: Array) -> SufficientStats:
        """Restate over `classes`, which include this summary's own."""
        indices = positions(self.classes, classes, alike=False)
        if (indices < 0).any():
            raise InputError(
                f"y holds {listing(self.classes[indices < 0])}, which is not among the declared "
                f"classes {listing(classes)}. Correct the label, or pass classes= with it included."
            )
        sample = self.sample and self.sample.recoded(self.columns, classes)
        levels = self.levels and self.levels.with_more_classes(indices, len(classes))
        statistics = self.statistics.with_more_classes(indices, len(classes))
        return SufficientStats(classes, self.columns, statistics, levels, sample, self.fingerprint)

    def merge(self, other: SufficientStats) -> SufficientStats:
        """Combine with the summary of other rows, which may hold other classes."""
        if not self.statistics.count.any():
            return other.with_classes(_union(self.classes, other.classes))
        if self.statistics.correlated != other.statistics.correlated:
            raise InputError("covariance has changed since the last batch. Start anew with fit.")
        classes = _union(self.classes, other.classes)
        first = self.with_classes(classes)
        second = other.with_classes(classes)
        with np.errstate(over="ignore", invalid="ignore"):
            statistics = first.statistics.merge(second.statistics)
        check_magnitudes(statistics.mean[:1], self.columns, statistics)
        columns = self.columns.merge(other.columns)
        levels = sample = None
        if first.levels and second.levels:
            counts = first.levels.spread(first.columns, columns)
            counts += second.levels.spread(second.columns, columns)
            levels = LevelCounts(counts, columns.sizes)
        if first.sample is not None and second.sample is not None:
            own, added = (x.recoded(columns, classes) for x in (first.sample, second.sample))
            sample = bounded_sample(own.joined(added))
        fingerprint = (
            self.fingerprint and other.fingerprint and self.fingerprint + other.fingerprint
        )
        return SufficientStats(classes, columns, statistics, levels, sample, fingerprint)


def _union(first: Array, second: Array) -> Array:
    if not (new := positions(second, first, alike=False) < 0).any():
        return first
    labels = {*first.tolist(), *second[new].tolist()}
    if (positions(second[new], first) >= 0).any():
        refuse_alike(labels, "the batches' labels", None)
    if len({isinstance(label, str) for label in labels}) > 1:
        raise InputError(
            f"The batches mix text labels with numbers: {listing(labels)}. Use one kind in all."
        )
    return label_array(sorted(labels))
