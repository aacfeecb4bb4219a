"""Training rows with their labels and frequencies: the one way into every `fit`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_finite
from bayesmodels.data.bounds import refuse_lone_limits
from bayesmodels.data.categories import hash_levels
from bayesmodels.data.labels import as_vector, encode_labels, read_labels
from bayesmodels.data.tables import Columns, Table, read_table
from bayesmodels.data.warnings import (
    warn_of_balancing_weights,
    warn_of_copied_label,
    warn_of_flat_classes,
    warn_of_row_numbers,
    warn_of_slips_within_classes,
    warn_of_stray_values,
    warn_of_subject_columns,
    warn_of_telling_gaps,
)
from bayesmodels.errors import InputError, listing
from bayesmodels.numerics.arrays import Array, has_nan, missing_patterns

ONLY_LABEL = "all"


@dataclass(frozen=True)
class LabelledRows:
    """Rows (N, D), the position of each one's class (N,), and its frequency (N,) if not 1.

    `level_hashes` (N, C) identify the levels of any categorical columns that were zeroed in
    `values`. Unlike positions, they stay the same when a later batch brings new levels. `sides`
    (N, D) mark any bounds, as in a `Table`, and `subjects` (N,) number any repeated measurements.
    """

    values: Array
    codes: Array
    weights: Array | None = None
    level_hashes: Array | None = None
    sides: Array | None = None
    subjects: Array | None = None

    @classmethod
    def of(cls, table: Table, codes: Array | None = None) -> LabelledRows:
        """Label a table's rows, or put them all in one class."""
        codes = np.zeros(len(table), dtype=np.int16) if codes is None else codes
        return cls(table.values, codes, sides=table.sides, subjects=table.subjects)

    @classmethod
    def joined(cls, parts: Sequence[LabelledRows]) -> LabelledRows:
        """Return the rows of all the parts."""
        names = [
            "values",
            "codes",
            "frequencies",
            *["level_hashes"] * (parts[0].level_hashes is not None),
        ]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def frequencies(self) -> Array:
        """The weights, with ones where none were given."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, rows: Any) -> LabelledRows:
        """Return some of the rows."""
        return replace(self, **{name: x[rows] for name, x in vars(self).items() if x is not None})

    def with_columns(self, mask: Any) -> LabelledRows:
        """Return some of the columns."""
        sides = None if self.sides is None else self.sides[:, mask]
        return replace(self, values=self.values[:, mask], sides=sides)

    def complete(self) -> LabelledRows:
        """Return the rows that miss no feature."""
        return self.take(~np.isnan(self.values).any(axis=1))

    def counts(self, n_classes: int) -> Array:
        """Return the total frequency of each class."""
        return np.bincount(self.codes, self.weights, n_classes).astype(np.float64)

    def by_gaps_and_class(self) -> Iterator[tuple[LabelledRows, Array]]:
        """Yield the rows of one class that miss the same features, and a mask of those present."""
        for positions, observed in missing_patterns(self.values):
            alike = self if positions is None else self.take(positions)
            for label in np.unique(alike.codes):
                yield alike.take(alike.codes == label), observed

    def compressed(self) -> Array:
        """Return at most 1 + D rows that have the same sums of products as the rows [1, x].

        They are the R of a QR decomposition, and are all that a normal likelihood needs.
        """
        design = np.column_stack([np.ones(len(self)), self.values])
        return np.linalg.qr(design * np.sqrt(self.frequencies)[:, None], mode="r")


@dataclass(frozen=True)
class TrainingSet:
    """Checked training rows, with the names of their classes and columns."""

    rows: LabelledRows
    classes: Array
    columns: Columns
    incomplete: bool

    @property
    def is_study(self) -> bool:
        """Whether there are covariates, subjects or bounds."""
        rows = self.rows
        return bool(self.columns.covariates) or rows.subjects is not None or rows.sides is not None

    def numeric_part(self) -> TrainingSet:
        """Return the rows with zeros in the categorical columns, and their levels hashed."""
        if not self.columns.levels or self.rows.level_hashes is not None:
            return self
        values = self.rows.values.copy()
        level_hashes = np.empty((len(values), len(self.columns.levels)))
        for place, (at, levels) in enumerate(self.columns.levels.items()):
            codes = np.nan_to_num(values[:, at], nan=-1).astype(np.intp)
            level_hashes[:, place] = np.append(hash_levels(levels), -1)[codes]
            values[:, at] = 0
        rows = replace(self.rows, values=values, level_hashes=level_hashes)
        return replace(self, rows=rows, incomplete=has_nan(values))

    def empty_columns(self) -> Array:
        """Return a mask of the columns that have no value at all."""
        if not self.incomplete:
            return np.zeros(len(self.columns), dtype=bool)
        return np.isnan(self.rows.values).all(axis=0)


def levels_from_hashes(level_hashes: Array, columns: Columns) -> Array:
    """Return the position of each hashed level within its column, (N, C), or NaN if missing."""
    codes = np.empty(level_hashes.shape)
    for place, levels in enumerate(columns.levels.values()):
        codes[:, place] = pd.Index(hash_levels(levels)).get_indexer(level_hashes[:, place])
    return np.where(codes < 0, np.nan, codes)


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
    labels = read_labels(y, table.index)
    if table.sides is not None:
        refuse_lone_limits(table.values, table.sides, table.columns.names)
    subjects = None if groups is None else read_subjects(groups, table.index)[0]
    return _warned_of(_weighted(table, labels, sample_weight, subjects), first=like is None)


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
    if (numbers < 0).any():
        raise InputError(
            f"groups is missing in row(s) {listing(index[numbers < 0])}. Give every row a subject."
        )
    return numbers, pd.Index(names.tolist(), tupleize_cols=False)


def read_sample(
    X: Any, sample_weight: Any, like: Columns | None = None, **options: Any
) -> TrainingSet:
    """Read unlabelled rows as a single class."""
    table = read_table(X, like, **options)
    training = _weighted(table, np.zeros(len(table), dtype=np.int8), sample_weight)
    return _warned_of(replace(training, classes=np.array([ONLY_LABEL])), first=like is None)


def _warned_of(training: TrainingSet, *, first: bool) -> TrainingSet:
    """Run the checks of training rows. Those of whole columns need only the `first` batch."""
    rows = training.rows
    names = training.columns.names
    exact = rows.values if rows.sides is None else np.where(rows.sides, np.nan, rows.values)
    numeric = ~warn_of_stray_values(exact, rows.codes, names) & training.columns.is_numeric
    if numeric.any():
        values = exact if numeric.all() else exact[:, numeric]
        within = (values, rows.codes, training.columns.pick(numeric), training.classes)
        warn_of_slips_within_classes(*within)
        warn_of_flat_classes(*within)
    if training.incomplete:
        warn_of_telling_gaps(rows.values, rows.codes, rows.frequencies, names)
    if first:
        warn_of_row_numbers(rows.values, names)
        warn_of_copied_label(rows.values, rows.codes, names)
        warn_of_subject_columns(rows.values, rows.codes, training.columns)
    if rows.weights is not None:
        warn_of_balancing_weights(rows.weights, rows.codes)
    return training


def _weighted(
    table: Table, labels: Array, sample_weight: Any, subjects: Array | None = None
) -> TrainingSet:
    index = table.index
    incomplete = table.incomplete
    columns = table.columns
    weights = read_weights(sample_weight, index)
    rows = LabelledRows(table.values, labels, weights, sides=table.sides, subjects=subjects)
    if weights is not None and not weights.all():
        rows = rows.take(weights > 0)
        index = index[weights > 0]
        incomplete = has_nan(rows.values)
        columns = _drop_absent_levels(rows.values, columns)
    classes, codes = encode_labels(rows.codes, index)
    return TrainingSet(replace(rows, codes=codes), classes, columns, incomplete)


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
