"""How often each class has each level. The L levels of C columns lie side by side on one axis."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmodels.data.arguments import check_size
from bayesmodels.data.spellings import positions
from bayesmodels.data.tables import Columns
from bayesmodels.data.training import LabelledRows
from bayesmodels.numerics.arrays import Array, zero_padded


@dataclass(frozen=True, eq=False)
class LevelCounts:
    """`counts` (K, L), and the number of levels in each column, `sizes` (C,)."""

    counts: Array
    sizes: Array

    @classmethod
    def of(cls, rows: LabelledRows, columns: Columns, n_classes: int) -> Self:
        """Count rows whose categorical columns hold positions among their levels."""
        sizes = columns.sizes
        check_size(n_classes * sizes.sum(), "The counts of the levels", "Merge rare levels.")
        counts = np.zeros((n_classes, sizes.sum() + 1))
        levels = level_indices(rows.values[:, columns.categorical], sizes)
        np.add.at(counts, (rows.codes[:, None], levels), rows.frequencies[:, None])
        return cls(counts[:, :-1], sizes)

    @property
    def totals(self) -> Array:
        """The rows of each class that have a value in each level's column, (K, L)."""
        return column_totals(self.counts, self.sizes)

    def with_more_classes(self, indices: Array, n_classes: int) -> Self:
        """Move the classes to `indices` among more classes, of which the others are empty."""
        return type(self)(zero_padded(self.counts, indices, n_classes), self.sizes)

    def spread(self, own: Columns, wider: Columns) -> Array:
        """Return the counts over the levels of `wider`, with zeros for those not in `own`."""
        counts = np.zeros((len(self.counts), wider.sizes.sum()))
        counts[:, positions(own.each_level(), wider.each_level())] = self.counts
        return counts


def level_indices(codes: Array, sizes: Array) -> Array:
    """Map positions within each column, (n, C), to positions among all L levels; NaN to L."""
    return np.nan_to_num(codes + sizes.cumsum() - sizes, nan=sizes.sum()).astype(np.intp)


def column_sums(values: Array, sizes: Array) -> Array:
    """Sum (..., L) within each column, to (..., C)."""
    running = np.zeros((*values.shape[:-1], len(sizes)))
    some = sizes > 0
    if some.any():
        running[..., some] = np.add.reduceat(values, (sizes.cumsum() - sizes)[some], axis=-1)
    return running


def column_totals(values: Array, sizes: Array) -> Array:
    """Return beside each level, (..., L), the sum over its column."""
    return column_sums(values, sizes).repeat(sizes, axis=-1)
