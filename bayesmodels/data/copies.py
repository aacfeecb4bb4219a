"""Rows that repeat: whether they are copies of one record, or cases that tie by chance."""

import numpy as np
import pandas as pd

from bayesmodels.data.statistics import class_statistics
from bayesmodels.data.training import LabelledRows
from bayesmodels.numerics.arrays import EPSILON, Array

_MOST_COPIED = 1 / 3  # of the distinct rows; resampling with replacement copies 42% of them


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
