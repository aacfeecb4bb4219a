"""Which columns and rows of a training set a model can use."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmodels.data.categories import FEWEST_TO_SHOW_TWO_VALUES
from bayesmodels.data.profiles import usual_range
from bayesmodels.data.statistics import ClassStatistics, checked_statistics
from bayesmodels.data.tables import Columns
from bayesmodels.data.tally import Tally
from bayesmodels.data.training import LabelledRows, TrainingSet
from bayesmodels.data.warnings import warn_of_alike_levels, warn_of_two_valued
from bayesmodels.errors import FitError, InputError, listing, warn
from bayesmodels.numerics.arrays import Array, has_nan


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


def check_column_kinds(tally: Tally, used: Array) -> None:
    """Warn of alike levels, and of categories that are taken as measurements."""
    warn_of_alike_levels(tally.columns)
    if tally.sample is not None and tally.statistics.count.sum() >= FEWEST_TO_SHOW_TWO_VALUES:
        warn_of_two_valued(tally.sample.values[:, used], tally.columns.pick(used))


class CompleteRows(NamedTuple):
    """Rows with no gaps, in the `used` ones of the `columns`, and a value for every column.

    `span` is the usual range of the used ones.
    """

    rows: LabelledRows
    columns: Columns
    used: Array
    constants: Array
    span: Array


def complete_rows(training: TrainingSet, *, keep_constant: bool = False) -> CompleteRows:
    """Leave out the incomplete rows and the idle columns, with a warning for each."""
    rows = training.rows
    classes = training.classes
    empty = training.empty_columns()
    if training.incomplete:
        rows = replace(rows, values=fill_idle_columns(rows.values))
    if has_nan(rows.values):
        gaps = listing(training.columns.pick(np.isnan(rows.values).any(axis=0)))
        rows = rows.complete()
        remedy = "GaussianClassifier and GaussianDensity use every row."
        if (lost := rows.counts(len(classes)) == 0).any():
            raise FitError(f"Class(es) {listing(classes[lost])} have no complete row. {remedy}")
        warn(
            f"{len(training.rows) - len(rows):,} of {len(training.rows):,} rows have NaN in "
            f"column(s) {gaps} and are left out of the density, which is biased unless they are "
            f"missing purely by chance. {remedy}"
        )
    statistics = checked_statistics(rows, training.columns, len(classes))
    used = used_columns(statistics, classes, training.columns, ~empty & keep_constant)
    constants = np.where(empty, np.nan, rows.values[0])
    span = usual_range(statistics.mean, statistics.variances)
    return CompleteRows(rows.with_columns(used), training.columns, used, constants, span[:, used])


def fill_idle_columns(values: Array) -> Array:
    """Close the gaps in columns that are constant or empty, since they hide nothing."""
    low = np.fmin.reduce(values, axis=0)
    high = np.fmax.reduce(values, axis=0)
    return np.where(low < high, values, np.nan_to_num(low))
