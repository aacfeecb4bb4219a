"""Training rows with their labels and frequencies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.categories import hash_levels
from bayesmodels.data.tables import Columns, Table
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
