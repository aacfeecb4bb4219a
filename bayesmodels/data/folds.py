"""Cross-validation: the one way in which a model's own rows are dealt to folds and held out.

The copies of a row leave together, and so do the rows of a subject. No fold depends on the order of
the rows or on their units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmodels.data.hashing import SAMPLE_SIZE, largest_quota
from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import Data
from bayesmodels.errors import progress
from bayesmodels.numerics import EPSILON, Array, group_rows

_FOLDS = 5  # ten take twice as long, and calibrate no better

_ANY_NUMBER = 2**40
_MOST_COPIED = 1 / 3  # of the distinct rows; resampling with replacement copies 42% of them


@dataclass(frozen=True, eq=False)
class Folds:
    """Rows that are held out in turn.

    Attributes
    ----------
    rows : Data
        Distinct rows, weighted by their copies, or else the rows of subjects.
    fold : ndarray of shape (N,)
        The fold in which each row is held out, or -1 for none.
    copies : ndarray of shape (N,)
        How much of a row's weight leaves with it.
    weights : ndarray of shape (N,)
        What its score counts for: each class by its true share, and all together as the separate
        cases that are held out.
    """

    rows: Data
    fold: Array
    copies: Array
    weights: Array

    @classmethod
    def of(
        cls,
        rows: Data,
        counts: Array | None = None,
        *,
        n_folds: int | None = None,
        most: int = SAMPLE_SIZE,
        keys: Array | None = None,
        copies: Array | None = None,
    ) -> Self:
        """Deal the rows to folds, in the order of their `keys` within each class.

        Parameters
        ----------
        rows : Data
        counts : array of shape (K,), optional
            The size of each class, if the rows are only a sample of them.
        n_folds : int, optional
            By default five, or fewer if that leaves as large a part to train on.
        most : int
            About so many rows or subjects are held out at most.
        keys : array of shape (N,), optional
            By default, each row's distance from the table's centre.
        copies : array of shape (N,), optional
            By default, those that `copies_to_leave_out` finds.
        """
        counts = rows.counts if counts is None else counts
        if copies is None:
            copies = rows.frequencies if rows.is_mixed else copies_to_leave_out(rows, counts)
        place = _places(rows, _distances_from_centre(rows) if keys is None else keys, most)
        part = np.bincount(rows.codes, copies * (place >= 0), len(counts)) / counts
        n_folds = n_folds or int(np.ceil(_FOLDS * min(part.max(), 1)))
        fold = np.where(place < 0, -1, place % n_folds)
        # A fold must leave a whole row of each class behind.
        cell = np.unique(rows.codes * (n_folds + 1.0) + fold, return_inverse=True)[1]
        fold[rows.counts[rows.codes] - np.bincount(cell, copies)[cell] < 1 - np.sqrt(EPSILON)] = -1
        own = rows.frequencies * (fold >= 0)
        held = np.bincount(rows.codes, own, len(counts))
        weights = own * (counts / np.where(held > 0, held, 1))[rows.codes]
        weights *= (own / np.maximum(copies, 1)).sum() / max(weights.sum(), 1)
        return cls(rows, fold, copies, weights)

    @classmethod
    def one_by_one(cls, rows: Data, counts: Array) -> Self:
        """Give a fold to each row whose class has another row, for leave-one-out in closed form."""
        keys = np.arange(len(rows), dtype=np.float64)
        return cls.of(rows, counts, n_folds=_ANY_NUMBER, most=_ANY_NUMBER, keys=keys).held()

    @property
    def masks(self) -> Array:
        """For each of the F folds, a mask of its rows, (F, N)."""
        return np.unique(self.fold[self.fold >= 0])[:, None] == self.fold

    @property
    def leaving(self) -> Array:
        """What each class loses when each row leaves, (K, N)."""
        return self.copies * (np.arange(len(self.rows.classes))[:, None] == self.rows.codes)

    def take(self, rows: Any) -> Self:
        """Return some of the rows, with their folds."""
        return type(self)(
            self.rows.take(rows), self.fold[rows], self.copies[rows], self.weights[rows]
        )

    def held(self) -> Self:
        """Keep the rows that are in some fold."""
        return self.take(self.fold >= 0)

    def predict(
        self, refit: Callable[[Array, Array], Array], *shape: int, show: bool | str = False
    ) -> Array:
        """Return the predictions of all folds, (*shape, N), with NaN for a row that is in none.

        `refit` takes the frequencies (N,) that a fold leaves to learn from, and the mask of its own
        rows. It returns their predictions, (*shape, n).
        """
        found = np.full((*shape, len(self.rows)), np.nan)
        for held in progress(self.masks, "Refitting", len(self.masks), show):
            found[..., held] = refit(self.rows.frequencies - self.copies * held, held)
        return found


def _distances_from_centre(rows: Data) -> Array:
    values = rows.numeric.values
    if not values.size:
        return np.arange(len(rows), dtype=np.float64)
    table = pd.DataFrame(values)
    return np.nansum(((table - table.mean()) ** 2 / table.var(ddof=0)).to_numpy(), axis=1)


def _places(rows: Data, keys: Array, most: int) -> Array:
    """Rank each class's rows or subjects by their keys, with -1 beyond its quota.

    Rows with equal keys share a place, since only their order could tell them apart. But those of
    a mixed model are separate cases, such as all that are below a limit, and so never do.
    """
    first, subjects = rows.first_rows, rows.subject_numbers
    keys, codes = np.bincount(subjects, keys) / np.bincount(subjects), rows.codes[first]
    order = np.lexsort((*rows.values[first].T, keys)) if rows.is_mixed else np.argsort(keys)
    places = np.empty(len(first), dtype=np.intp)
    quota = largest_quota(np.bincount(codes), most)
    for members in (order[own] for own in group_rows(codes[order])):
        is_new = np.diff(keys[members], prepend=0) > np.sqrt(EPSILON) * keys[members]
        rank = (is_new | rows.is_mixed).cumsum()
        step = -(-len(members) // quota)
        places[members] = np.where(rank % step == step // 2, rank // step, -1)
    return places[subjects]


# --------------------------------------------------------------------------------------------------
# Rows that repeat: whether they are copies of one record, or cases that tie by chance.


def distinct_rows(rows: Data) -> Data:
    """Merge the copies of each row into one weighted row, in an order that ignores units."""
    keys = np.column_stack([rows.codes, np.nan_to_num(rows.values + 0.0, nan=np.inf)])
    found, inverse = np.unique(keys, axis=0, return_inverse=True)
    copies = np.bincount(inverse, rows.frequencies)
    values = np.where(np.isinf(found[:, 1:]), np.nan, found[:, 1:])
    return Data(values, rows.columns, found[:, 0].astype(np.int16), rows.classes, copies)


def resolution(values: Array) -> Array:
    """Return the smallest step between distinct values in each column, or inf if there is none."""
    steps = np.diff(np.sort(values, axis=0), axis=0)
    rounding = 4 * EPSILON * np.abs(values).max(axis=0, initial=0)
    return steps.min(axis=0, where=steps > rounding, initial=np.inf)


def copies_to_leave_out(sample: Data, count: Array, variances: Array | None = None) -> Array:
    """Return how many copies of each row leave-one-out must remove.

    A duplicated record must go with all its twins, or they predict it too well. But where the
    measurements are so coarse that a case expects a tie by chance, ties are separate cases, and
    removing all would cut a hole in the data. `count` (K,) is the size of each class, and its
    `variances` (K, D) in the numeric features are by default the sample's.
    """
    copies = sample.frequencies
    if (copies <= 1).all():
        return copies
    sample = sample.with_values(np.nan_to_num(sample.numeric.values))
    if variances is None:
        variances = class_statistics(sample, correlated=False).variances
    # Two normal values fall in the same step with chance step / (2 sqrt(pi) sd).
    with np.errstate(divide="ignore"):
        chance = np.minimum(resolution(sample.values) / (2 * np.sqrt(np.pi * variances)), 1)
    coarse = count * chance.prod(axis=1) >= 1
    return np.where(coarse[sample.codes], np.minimum(copies, 1), copies)


def are_mostly_copied(distinct: Data) -> bool:
    """Tell whether many of some class's distinct rows have copies that chance cannot explain."""
    if (distinct.frequencies <= 1).all():
        return False
    copied = copies_to_leave_out(distinct, distinct.counts) > 1
    repeated = np.bincount(distinct.codes, copied & ~_are_crowded(distinct.numeric))
    return bool(((repeated > _MOST_COPIED * np.bincount(distinct.codes)) & (repeated > 2)).any())


def _are_crowded(distinct: Data) -> Array:
    """Mask the rows that are one step, in one of several columns, from another of their class.

    Ties are natural there. Correlated ratings have far more than independent ones would.
    """
    from scipy.spatial.distance import cdist

    if distinct.values.shape[1] == 1:  # where every row is a step from the next
        return np.zeros(len(distinct), dtype=bool)
    ranks = pd.DataFrame(distinct.values).rank(method="dense").to_numpy()
    is_near = cdist(ranks, ranks, "cityblock") == 1
    return (is_near & (distinct.codes[:, None] == distinct.codes)).any(axis=1)
