"""Cross-validation folds, in which the copies of a row are held out together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesmodels.data.hashing import SAMPLE_SIZE, largest_quota
from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import LabelledRows
from bayesmodels.numerics.arrays import EPSILON, Array

_FOLDS = 5  # ten take twice as long, and calibrate no better

_MOST_COPIED = 1 / 3  # of the distinct rows; resampling with replacement copies 42% of them


@dataclass(frozen=True, eq=False)
class Folds:
    """Distinct `rows`, each with its `fold` (-1 for none) and the `copies` of it that leave.

    A row's score counts by its entry in `weights`: each class by its true share, and all together
    as the separate cases that are held out.
    """

    rows: LabelledRows
    fold: Array
    copies: Array
    weights: Array

    @classmethod
    def of(cls, rows: LabelledRows, counts: Array) -> Self:
        """Deal distinct rows, from classes of `counts` (K,) rows, to the folds.

        About `SAMPLE_SIZE` rows at most are held out. If they are a small part of their classes,
        fewer folds leave as large a part to train on.
        """
        exact = replace(rows, values=np.nan_to_num(rows.values))
        variances = class_statistics(exact, len(counts), correlated=False).variances
        copies = copies_to_leave_out(exact, counts, variances)
        place = _places(rows)
        part = np.bincount(rows.codes, copies * (place >= 0), len(counts)) / counts
        fold = np.where(place < 0, -1, place % np.ceil(_FOLDS * min(part.max(), 1))).astype(int)
        # A fold must leave a whole row of each class behind.
        cell = rows.codes * (_FOLDS + 1.0) + fold
        cell = np.unique(cell, return_inverse=True)[1]
        fold[counts[rows.codes] - np.bincount(cell, copies)[cell] < 1 - np.sqrt(EPSILON)] = -1
        own = rows.frequencies * (fold >= 0)
        held = np.bincount(rows.codes, own, len(counts))
        weights = own * (counts / np.where(held > 0, held, 1))[rows.codes]
        weights *= (own / np.maximum(copies, 1)).sum() / max(weights.sum(), 1)
        return cls(rows, fold, copies, weights)

    def __iter__(self) -> Iterator[tuple[Array, LabelledRows]]:
        """Yield a mask of each fold's rows, and the rows that are left without them."""
        for fold in np.unique(self.fold[self.fold >= 0]):
            held = self.fold == fold
            left = self.rows.frequencies - self.copies * held
            yield held, replace(self.rows, weights=left).take(left > 0)


def _places(rows: LabelledRows) -> Array:
    """Rank each class's rows from the table's centre outwards, with -1 beyond its quota.

    Rows that are equally far out share a place, since only their order could tell them apart.
    """
    table = pd.DataFrame(rows.values)
    keys = ((table - table.mean()) ** 2 / table.var(ddof=0)).to_numpy()
    keys = np.nansum(keys, axis=1) if keys.size else np.arange(len(rows), dtype=np.float64)
    places = np.empty(len(rows), dtype=np.intp)
    quota = largest_quota(np.bincount(rows.codes), SAMPLE_SIZE)
    for k in np.unique(rows.codes):
        members = np.flatnonzero(rows.codes == k)
        members = members[np.argsort(keys[members])]
        rank = (np.diff(keys[members], prepend=0) > np.sqrt(EPSILON) * keys[members]).cumsum()
        step = -(-len(members) // quota)
        places[members] = np.where(rank % step == step // 2, rank // step, -1)
    return places


# --------------------------------------------------------------------------------------------------
# Rows that repeat: whether they are copies of one record, or cases that tie by chance.


def distinct_rows(rows: LabelledRows) -> LabelledRows:
    """Merge the copies of each row into one weighted row, in an order that ignores units."""
    keys = np.column_stack([rows.codes, np.nan_to_num(rows.values + 0.0, nan=np.inf)])
    found, inverse = np.unique(keys, axis=0, return_inverse=True)
    copies = np.bincount(inverse, rows.frequencies)
    values = np.where(np.isinf(found[:, 1:]), np.nan, found[:, 1:])
    return LabelledRows(values, found[:, 0].astype(np.int16), copies)


def resolution(values: Array) -> Array:
    """Return the smallest step between distinct values in each column, or inf if there is none."""
    steps = np.diff(np.sort(values, axis=0), axis=0)
    rounding = 4 * EPSILON * np.abs(values).max(axis=0, initial=0)
    return steps.min(axis=0, where=steps > rounding, initial=np.inf)


def copies_to_leave_out(sample: LabelledRows, count: Array, variances: Array) -> Array:
    """Return how many copies of each row leave-one-out must remove.

    A duplicated record must go with all its twins, or they predict it too well. But where the
    measurements are so coarse that a case expects a tie by chance, ties are separate cases, and
    removing all would cut a hole in the data. `count` (K,) and `variances` (K, D) are each class's.
    """
    copies = sample.frequencies
    if (copies <= 1).all():
        return copies
    # Two normal values fall in the same step with chance step / (2 sqrt(pi) sd).
    with np.errstate(divide="ignore"):
        chance = np.minimum(resolution(sample.values) / (2 * np.sqrt(np.pi * variances)), 1)
    coarse = count * chance.prod(axis=1) >= 1
    return np.where(coarse[sample.codes], np.minimum(copies, 1), copies)


def are_mostly_copied(distinct: LabelledRows) -> bool:
    """Tell whether many of some class's distinct rows have copies that chance cannot explain."""
    if (distinct.frequencies <= 1).all():
        return False
    n_classes = distinct.codes.max() + 1
    statistics = class_statistics(distinct, n_classes, correlated=False)
    variances = statistics.squares / np.maximum(statistics.count, 1)[:, None]
    copied = copies_to_leave_out(distinct, statistics.count, variances) > 1
    repeated = np.bincount(distinct.codes, copied & ~_are_crowded(distinct))
    return bool(((repeated > _MOST_COPIED * np.bincount(distinct.codes)) & (repeated > 2)).any())


def _are_crowded(distinct: LabelledRows) -> Array:
    """Mask the rows that are one step, in one of several columns, from another of their class.

    Ties are natural there. Correlated ratings have far more than independent ones would.
    """
    from scipy.spatial.distance import cdist

    if distinct.values.shape[1] == 1:  # where every row is a step from the next
        return np.zeros(len(distinct), dtype=bool)
    ranks = pd.DataFrame(distinct.values).rank(method="dense").to_numpy()
    is_near = cdist(ranks, ranks, "cityblock") == 1
    return (is_near & (distinct.codes[:, None] == distinct.codes)).any(axis=1)
