"""From a table, labels, weights and groups to screened rows: the one way into every `fit`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_finite
from bayesmodels.data.bounds import refuse_lone_limits
from bayesmodels.data.categories import ColumnRoles, column_positions
from bayesmodels.data.labels import as_vector, encode_labels, read_labels
from bayesmodels.data.screening import screen
from bayesmodels.data.spellings import refuse_alike, tidy, unified
from bayesmodels.data.tables import Columns, Table, read_table
from bayesmodels.data.training import ONLY_LABEL, LabelledRows, TrainingSet
from bayesmodels.errors import InputError, listing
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
