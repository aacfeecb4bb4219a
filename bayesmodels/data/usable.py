"""Which columns and rows of a training set a model can use."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmodels.data.categories import FEWEST_TO_SHOW_TWO_VALUES
from bayesmodels.data.copies import distinct_rows
from bayesmodels.data.profiles import usual_range
from bayesmodels.data.sample import bounded_sample
from bayesmodels.data.statistics import ClassStatistics, checked_statistics
from bayesmodels.data.tables import Columns
from bayesmodels.data.tally import Tally
from bayesmodels.data.training import LabelledRows, TrainingSet
from bayesmodels.errors import FitError, InputError, listing, warn
from bayesmodels.numerics.arrays import Array


def used_columns(
    statistics: ClassStatistics, classes: Array, columns: Columns, also: Array | bool = False
) -> Array:
    """Check the counts, and return a mask of the columns that vary or are `also` wanted."""
    count = statistics.count
    if (count < 1 - 1e-9).any():
        raise InputError(
            f"The weights of class(es) {listing(classes[count < 1])} add up to less than one row. "
            "sample_weight holds frequencies, so do not normalise it."
        )
    used = (statistics.varying() | also) & columns.is_numeric
    idle = ~used & ~columns.is_covariate
    idle[columns.categorical] = columns.sizes < 2
    if (idle | columns.is_covariate).all():
        raise FitError(
            f"No column varies in the {count.sum():g} sample(s) given, so every variance is zero. "
            "At least 2 distinct rows are needed."
        )
    if idle.any():
        warn(
            f"Column(s) {listing(columns.pick(idle))} are constant or empty, so they are ignored. "
            "Drop them to silence this."
        )
    return used


def refuse_two_valued(tally: Tally, used: Array) -> None:
    """Refuse numeric columns of batches that `categorical="auto"` would take as categories."""
    if tally.sample is None or tally.statistics.count.sum() < FEWEST_TO_SHOW_TWO_VALUES:
        return
    values = tally.sample.values
    two_valued = used & ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(
        axis=0
    )
    if (two_valued := two_valued & (np.ptp(values, axis=0) > 0)).any():
        raise FitError(
            f"Column(s) {listing(tally.columns.pick(two_valued))} have only two values, and in "
            "batches nothing tells whether more will come. List them in categorical=, or pass "
            "categorical=None to take them as Gaussian."
        )


class CompleteRows(NamedTuple):
    """Rows with no gaps, in the `used` ones of the `columns`, and the value of each other column.

    `span` is the usual range of the used ones.
    """

    rows: LabelledRows
    columns: Columns
    used: Array
    constants: Array
    span: Array


def complete_rows(training: TrainingSet, *, keep_constant: bool = False) -> CompleteRows:
    """Fill in the missing values, and leave out the idle columns."""
    rows = training.rows
    classes = training.classes
    empty = training.empty_columns()
    if training.incomplete:
        rows = _hot_deck(replace(rows, values=fill_idle_columns(rows.values)), classes)
    statistics = checked_statistics(rows, training.columns, len(classes))
    used = used_columns(statistics, classes, training.columns, ~empty & keep_constant)
    constants = np.where(empty | used, np.nan, rows.values[0])
    span = usual_range(statistics.mean, statistics.variances)
    return CompleteRows(rows.with_columns(used), training.columns, used, constants, span[:, used])


def _hot_deck(rows: LabelledRows, classes: Array) -> LabelledRows:
    """Fill each gap from the nearest complete row of its class, by the values that are there.

    Unlike a Gaussian's draws, that keeps the shape of a class (Andridge and Little, 2010, "A review
    of hot deck imputation for survey non-response").
    """
    from sklearn.impute import KNNImputer

    rows = rows.take(~np.isnan(rows.values).all(axis=1))
    complete = rows.complete()
    if (lost := complete.counts(len(classes)) == 0).any():
        raise FitError(
            f"Class(es) {listing(classes[lost])} have no complete row. GaussianClassifier and "
            "GaussianDensity need none."
        )
    donors = distinct_rows(bounded_sample(complete, len(classes)))
    centre, spread = donors.values.mean(axis=0), np.nanstd(rows.values, axis=0)
    spread = np.where(spread > 0, spread, 1)
    values = rows.values.copy()
    for k in range(len(classes)):
        gappy = (rows.codes == k) & np.isnan(values).any(axis=1)
        if gappy.any():
            own = donors.values[donors.codes == k]
            imputer = KNNImputer(n_neighbors=1).fit((own - centre) / spread)
            filled = imputer.transform((values[gappy] - centre) / spread) * spread + centre
            values[gappy] = np.where(np.isnan(values[gappy]), filled, values[gappy])
    return replace(rows, values=values)


def fill_idle_columns(values: Array) -> Array:
    """Close the gaps in columns that are constant or empty, since they hide nothing."""
    low = np.fmin.reduce(values, axis=0)
    high = np.fmax.reduce(values, axis=0)
    return np.where(low < high, values, np.nan_to_num(low))
