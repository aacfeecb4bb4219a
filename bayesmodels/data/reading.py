"""From a table, labels, weights and groups to the rows that a model can use."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_finite
from bayesmodels.data.categories import FEWEST_TO_SHOW_TWO_VALUES, ColumnRoles, column_positions
from bayesmodels.data.folds import distinct_rows
from bayesmodels.data.hashing import bounded_sample
from bayesmodels.data.labels import (
    as_vector,
    encode_labels,
    read_labels,
    refuse_alike,
    tidy,
    unified,
)
from bayesmodels.data.parsing import refuse_lone_limits
from bayesmodels.data.screening import screen, usual_range
from bayesmodels.data.sufficient_stats import ClassStatistics, Tally, checked_statistics
from bayesmodels.data.tables import (
    ONLY_LABEL,
    Columns,
    LabelledRows,
    Table,
    TrainingSet,
    read_table,
)
from bayesmodels.errors import FitError, InputError, listing, warn
from bayesmodels.numerics.arrays import Array, has_nan


def read_training(
    X: Any,
    y: Any,
    sample_weight: Any,
    like: Columns | None = None,
    groups: Any = None,
    **options: Any,
) -> TrainingSet:
    """Read labelled rows, with the options of `read_table`. A row of zero weight is absent."""
    table = read_table(X, like, **options)
    return training_set(table, y, sample_weight, groups, options.get("roles"), first=like is None)


def training_set(
    table: Table, y: Any, sample_weight: Any, groups: Any, roles: ColumnRoles | None, *, first: bool
) -> TrainingSet:
    """Label a table's rows, and screen them. They are the `first` unless they add to a fit."""
    index, columns, incomplete = table.pairing, table.columns, table.incomplete
    labels = read_labels(y, index)
    if table.sides is not None:
        refuse_lone_limits(table.values, table.sides, columns.names)
    subjects = None if groups is None else read_subjects(groups, index)[0]
    weights = read_weights(sample_weight, index)
    rows = LabelledRows(table.values, labels, weights, sides=table.sides, subjects=subjects)
    if weights is not None and not weights.all():
        rows, index = rows.take(weights > 0), index[weights > 0]
        incomplete = has_nan(rows.values)
        columns = _drop_absent_levels(rows.values, columns)
    classes, codes = encode_labels(rows.codes, index, y)
    training = TrainingSet(replace(rows, codes=codes), classes, columns, incomplete)
    stated = column_positions("categorical", roles.listed if roles else (), columns.names)
    screen(training, first=first, stated=stated, label=getattr(y, "name", None))
    return training


def read_subjects(groups: Any, index: pd.Index) -> tuple[Array, pd.Index]:
    """Return each row's subject, (N,), numbered in order of appearance, and their names."""
    if isinstance(groups, str):
        raise InputError(
            f"groups must be the column itself, and not its name. Pass groups=table[{groups!r}], "
            "and leave that column out of X."
        )
    subjects = as_vector("groups", groups, index)
    try:
        numbers, names = pd.factorize(subjects)
    except TypeError:
        raise InputError(
            "groups must have one name or number in each row, and not a list. To combine "
            "columns into one subject, use table.groupby(columns).ngroup()."
        ) from None
    if names.dtype.kind in "OU":
        merged, names = pd.factorize(np.fromiter(unified([*map(tidy, names.tolist())]), object))
        numbers = np.append(np.where(names[merged] == "", -1, merged), -1)[numbers]
        refuse_alike(names, "groups", groups)
    if (numbers < 0).any():
        raise InputError(
            f"groups is missing or blank in row(s) {listing(index[numbers < 0])}. Give every row "
            "a subject."
        )
    return numbers, pd.Index(list(names), tupleize_cols=False)


def read_sample(
    X: Any, sample_weight: Any, like: Columns | None = None, **options: Any
) -> TrainingSet:
    """Read unlabelled rows as a single class."""
    table = read_table(X, like, **options)
    labels = np.zeros(len(table), dtype=np.int8)
    found = training_set(table, labels, sample_weight, None, options.get("roles"), first=not like)
    return replace(found, classes=np.array([ONLY_LABEL]))


def _drop_absent_levels(values: Array, columns: Columns) -> Columns:
    """Keep the levels that these rows have, and renumber them in place."""
    kept = {}
    for at, levels in columns.levels.items():
        present = ~np.isnan(values[:, at])
        found, values[present, at] = np.unique(values[present, at], return_inverse=True)
        kept[at] = tuple(levels[int(code)] for code in found)
    return replace(columns, levels=kept)


def read_weights(sample_weight: Any, index: pd.Index) -> Array | None:
    """Return frequencies: a weight of 3 means that the row was seen three times."""
    if sample_weight is None:
        return None
    weights = check_finite("sample_weight", as_vector("sample_weight", sample_weight, index))
    if (weights < 0).any():
        raise InputError(
            f"sample_weight is negative in row(s) {listing(index[weights < 0])}. "
            "Weights are frequencies: give the number of times that each row was seen."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights


# --------------------------------------------------------------------------------------------------
# Which columns and rows of a training set a model can use.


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
