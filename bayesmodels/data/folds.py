"""Cross-validation folds that depend on no unit, no order of rows or columns, and no seed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesmodels.data.copies import copies_to_leave_out
from bayesmodels.data.sample import SAMPLE_SIZE, largest_quota
from bayesmodels.data.statistics import class_statistics
from bayesmodels.data.training import LabelledRows
from bayesmodels.numerics.arrays import EPSILON, Array

_FOLDS = 5  # ten take twice as long, and calibrate no better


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
