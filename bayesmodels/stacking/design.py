"""The training rows as the stack's families see them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_size
from bayesmodels.data.copies import copies_to_leave_out
from bayesmodels.data.level_counts import LevelCounts
from bayesmodels.data.profiles import gaps_by_class
from bayesmodels.data.statistics import ClassStatistics, class_statistics
from bayesmodels.data.tables import Columns
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.base import Distribution
from bayesmodels.distributions.transformed import Dummies, with_dummies
from bayesmodels.numerics.arrays import Array

_UNEVEN_GAPS = 0.01  # the p-value below which the classes differ in their share of gaps
_MOST_PARTS = 16  # into which tied rows are split, so that their gaps can differ
_RAREST_DUMMY = 0.02  # a rarer level has too few rows to relate to other features


@dataclass(frozen=True, eq=False)
class Design:
    """Warped `rows` of the D modelled `columns`, and the same as E complete numeric columns.

    Those `filled` columns are the ones of `Dummies`. A gap holds its column's overall mean, since
    its class's mean would leak the label into leave-one-out; but see `with_uneven_gaps_drawn`.
    """

    rows: LabelledRows
    filled: Array
    columns: Columns
    n_classes: int
    sources: Array
    levels: Array
    spread: Array  # each filled column's overall variance among all the training rows

    @classmethod
    def of(cls, rows: LabelledRows, columns: Columns, n_classes: int) -> Self:
        """Lay out rows in which every column has some value."""
        counts = np.split(
            LevelCounts.of(rows, columns, n_classes).counts.sum(0), columns.sizes.cumsum()
        )
        by_column = dict(zip(columns.levels, counts, strict=False))
        marked = [
            _marked(by_column[at]) if at in by_column else [np.nan] for at in range(len(columns))
        ]
        sources = np.arange(len(columns)).repeat([len(own) for own in marked])
        levels = np.concatenate(marked)
        check_size(3 * len(rows) * len(sources), "The stack's columns", "Use fewer rows or levels.")
        values = with_dummies(rows.values, sources, levels)
        present = rows.frequencies @ ~np.isnan(values)
        filled = np.where(
            np.isnan(values), rows.frequencies @ np.nan_to_num(values) / present, values
        )
        statistics = class_statistics(replace(rows, values=filled), n_classes, correlated=False)
        return cls(rows, filled, columns, n_classes, sources, levels, statistics.overall_variance)

    def with_uneven_gaps_drawn(self, *, split_ties: bool) -> Self:
        """Fill from a column's own values wherever the classes differ in their share of gaps.

        Filled with the mean, the gappy class would be a tight cluster, and any recorded value would
        count against it. The values are quantiles of the whole column, in a shuffled order.
        """
        rows = self.rows
        uneven = gaps_by_class(rows.values, rows.codes, rows.frequencies)[1] < _UNEVEN_GAPS
        if not uneven.any():
            return self
        design = self._with_ties_split(uneven) if split_ties else self
        rows = design.rows
        keys = design.keys()
        values = rows.values.copy()
        # The columns and the rows take their turns by keys, which no unit or order changes.
        turns = np.argsort(keys @ np.isnan(values) + self._column_keys(), kind="stable")
        for turn, at in enumerate(turns[uneven[turns]]):
            gaps = np.flatnonzero(np.isnan(values[:, at]))
            gaps = gaps[np.argsort(keys[gaps], kind="stable")]
            shuffled = pd.Series(np.random.default_rng(turn).random(len(gaps)))
            by_class = shuffled.groupby(rows.codes[gaps])
            levels = (by_class.rank() - 0.5) / by_class.transform("size")
            seen = rows.take(~np.isnan(values[:, at]))
            values[gaps, at] = np.quantile(
                seen.values[:, at], levels, weights=seen.frequencies, method="inverted_cdf"
            )
        drawn = with_dummies(values, self.sources, self.levels)
        return replace(design, filled=np.where(np.isnan(drawn), design.filled, drawn))

    def _with_ties_split(self, columns: Array) -> Self:
        """Part the rows that were merged only because they are coarse, if they lack a column."""
        rows = self.rows
        parts = np.minimum(rows.frequencies // np.maximum(self.copies(), 1), _MOST_PARTS).astype(
            int
        )
        parts = np.where(np.isnan(rows.values[:, columns]).any(axis=1), np.maximum(parts, 1), 1)
        each = np.arange(len(rows)).repeat(parts)
        split = replace(rows, weights=rows.frequencies / parts).take(each)
        return replace(self, rows=split, filled=self.filled[each])

    def copies(self) -> Array:
        """Return how many copies of each row must be held out together, (n,)."""
        filled = replace(self.rows, values=self.filled)
        return copies_to_leave_out(filled, self.statistics.count, self.statistics.variances)

    def _column_keys(self) -> Array:
        """Return a number for each column, (D,), that ignores units and the order of the rows."""
        return np.bincount(self.sources, self.keys() @ self._squared_scores)

    def reweighted(self, weights: Array) -> Self:
        """Return the same rows with other frequencies, less those that have none."""
        kept = weights > 0
        rows = replace(self.rows, weights=weights).take(kept)
        return replace(self, rows=rows, filled=self.filled[kept])

    @property
    def numeric(self) -> Array:
        """A mask of the filled columns that are not dummies."""
        return np.isnan(self.levels)

    @cached_property
    def statistics(self) -> ClassStatistics:
        """The statistics of the filled columns."""
        return class_statistics(
            replace(self.rows, values=self.filled), self.n_classes, correlated=True
        )

    @cached_property
    def variances(self) -> Array:
        """The unit in which each filled column's differences are measured, (E,).

        A numeric column has its within-class variance, with one row of its overall one. For a
        category, any change of level counts as two standard deviations, however rare the level.
        """
        statistics = self.statistics
        rows = np.maximum(statistics.count - 1, 0).sum() + 1
        within = (statistics.squares.sum(axis=0) + self.spread) / rows
        several = np.bincount(self.sources)[self.sources] > 1  # then a change moves two dummies
        return np.where(self.numeric, within, np.where(several, 1 / 2, 1 / 4))

    def relevance(self, exponent: float) -> Array:
        """Return each filled column's weight, of mean 1, from its bearing on the class.

        That bearing is 1, plus the excess of its between-class chi-squared over chance.
        """
        statistics = self.statistics
        between = statistics.count @ (statistics.mean - statistics.overall_mean) ** 2
        within = (statistics.squares.sum(axis=0) + self.spread) / max(
            statistics.count.sum() - self.n_classes + 1, 1
        )
        chi_squared = between / np.where(within > 0, within, np.inf)
        weights = (1 + np.maximum(chi_squared - (self.n_classes - 1), 0)) ** exponent
        return weights / weights.mean()

    def keys(self) -> Array:
        """Return a number for each row, (N,), that ignores units and the order of the columns."""
        return self._squared_scores.sum(axis=1)

    @property
    def _squared_scores(self) -> Array:
        centre = self.rows.frequencies @ self.filled / self.rows.frequencies.sum()
        sd = np.sqrt(np.where(self.spread > 0, self.spread, np.inf))
        return ((self.filled - centre) / sd) ** 2

    def of_features(self, densities: Distribution) -> Distribution:
        """Return densities of the filled columns as ones of the features."""
        return densities if self.numeric.all() else Dummies(densities, self.sources, self.levels)


def _marked(counts: Array) -> Array:
    """Return the levels that get a dummy column: the common ones, or the first of only two."""
    if len(counts) <= 2:
        return np.zeros(1)
    common = counts >= min(_RAREST_DUMMY * counts.sum(), counts.max())
    return np.flatnonzero(common).astype(np.float64)
