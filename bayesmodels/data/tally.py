"""All that a closed-form fit keeps of its rows. Tallies of batches merge into that of the whole."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesmodels.data.fingerprint import Fingerprint
from bayesmodels.data.labels import label_array
from bayesmodels.data.level_counts import LevelCounts
from bayesmodels.data.sample import bounded_sample
from bayesmodels.data.spellings import positions, refuse_alike
from bayesmodels.data.statistics import (
    ClassStatistics,
    Scatters,
    check_magnitudes,
    checked_statistics,
)
from bayesmodels.data.tables import Columns
from bayesmodels.data.training import LabelledRows, TrainingSet
from bayesmodels.errors import InputError, listing
from bayesmodels.numerics.arrays import Array


@dataclass(frozen=True)
class Tally:
    """Named per-class statistics, and a bounded sample of rows, which a saved model lacks."""

    classes: Array
    columns: Columns
    statistics: ClassStatistics  # with zeros in a categorical column
    levels: LevelCounts | None = None
    sample: LabelledRows | None = None
    fingerprint: Fingerprint | None = None  # of rows that came in batches

    @classmethod
    def of(cls, training: TrainingSet, *, correlated: bool) -> Tally:
        """Summarise rows that miss no numeric value."""
        levels = count_levels(training)
        training = training.numeric_part()
        if training.incomplete:
            gaps = np.isnan(training.rows.values).any(axis=0)
            raise InputError(
                f"Column(s) {listing(training.columns.pick(gaps))} have missing values, which "
                "have no per-class statistics to merge. Use fit on rows held in memory, which "
                "marginalises them, or drop the incomplete rows. If it is a column of text that is "
                "blank in this batch, list it in categorical=."
            )
        rows = training.rows
        n_classes = len(training.classes)
        statistics = checked_statistics(rows, training.columns, n_classes, correlated=correlated)
        sample = bounded_sample(rows, n_classes)
        return cls(training.classes, training.columns, statistics, levels, sample)

    @classmethod
    def empty(cls, columns: Columns, classes: Array, correlated: bool) -> Tally:
        """Return the tally before any row."""
        count = np.zeros(len(classes))
        mean = np.zeros((len(classes), len(columns)))
        scatter = np.zeros(mean.shape + mean.shape[1:] * correlated)
        rows = LabelledRows(mean[:0], np.zeros(0, np.int16), np.zeros(0))
        return cls(classes, columns, Scatters(count, mean, scatter), sample=rows)

    def with_classes(self, classes: Array) -> Tally:
        """Restate over `classes`, which include this tally's own."""
        indices = positions(self.classes, classes, alike=False)
        if (indices < 0).any():
            raise InputError(
                f"y holds {listing(self.classes[indices < 0])}, which is not among the declared "
                f"classes {listing(classes)}. Correct the label, or pass classes= with it included."
            )
        sample = self.sample and replace(self.sample, codes=indices[self.sample.codes])
        levels = self.levels and self.levels.with_more_classes(indices, len(classes))
        statistics = self.statistics.with_more_classes(indices, len(classes))
        return Tally(classes, self.columns, statistics, levels, sample, self.fingerprint)

    def merge(self, other: Tally) -> Tally:
        """Combine with the tally of other rows, which may hold other classes."""
        if not self.statistics.count.any():
            return other.with_classes(_union(self.classes, other.classes))
        if self.statistics.correlated != other.statistics.correlated:
            raise InputError("covariance has changed since the last batch. Start anew with fit.")
        classes = _union(self.classes, other.classes)
        first = self.with_classes(classes)
        second = other.with_classes(classes)
        with np.errstate(over="ignore", invalid="ignore"):
            statistics = first.statistics.merge(second.statistics)
        check_magnitudes(statistics.mean[:1], self.columns, statistics)
        columns = self.columns.merge(other.columns)
        levels = sample = None
        if first.levels and second.levels:
            counts = first.levels.spread(first.columns, columns)
            counts += second.levels.spread(second.columns, columns)
            levels = LevelCounts(counts, columns.sizes)
        if first.sample is not None and second.sample is not None:
            sample = bounded_sample(
                LabelledRows.joined([first.sample, second.sample]), len(classes)
            )
        fingerprint = (
            self.fingerprint and other.fingerprint and self.fingerprint + other.fingerprint
        )
        return Tally(classes, columns, statistics, levels, sample, fingerprint)


def count_levels(training: TrainingSet) -> LevelCounts | None:
    """Count the levels of any categorical columns that are still among the rows' values."""
    if not training.columns.levels or training.rows.level_hashes is not None:
        return None
    return LevelCounts.of(training.rows, training.columns, len(training.classes))


def _union(first: Array, second: Array) -> Array:
    if not (new := positions(second, first, alike=False) < 0).any():
        return first
    labels = {*first.tolist(), *second[new].tolist()}
    if (positions(second[new], first) >= 0).any():
        refuse_alike(labels, "the batches' labels", None)
    if len({isinstance(label, str) for label in labels}) > 1:
        raise InputError(
            f"The batches mix text labels with numbers: {listing(labels)}. Use one kind in all."
        )
    return label_array(sorted(labels))
