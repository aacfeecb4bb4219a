"""`Schema` says what each column of a table is, and `Data` holds rows that were read by one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.labels import Levels, merged_levels, positions, read_codes
from bayesmodels.data.parsing import index_of
from bayesmodels.errors import InputError, UnavailableError, check_size, listing
from bayesmodels.numerics import Array, extremes, group_rows, has_nan, missing_patterns

ONLY_LABEL = "all"
_IDLE_LIMIT = 20  # times the range of a column


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted to. Those of an array are named by position.

    Attributes
    ----------
    names : tuple of length D
    named : bool
        Whether the user gave the names.
    levels : dict
        The levels of each categorical feature, by position.
    covariates : dict
        The columns that the features are conditioned on, with their levels, or `None` if numeric.
    censored : tuple of int
        The features whose values may be known only to lie beyond a limit, or between two.
    random_effects : tuple of int
        The covariates whose levels have effects from a common distribution.
    """

    names: tuple[Hashable, ...]
    named: bool
    levels: dict[int, Levels] = field(default_factory=dict)
    covariates: dict[int, Levels | None] = field(default_factory=dict)
    censored: tuple[int, ...] = ()
    random_effects: tuple[int, ...] = ()

    @classmethod
    def unnamed(cls, n_columns: int) -> Schema:
        """Return the schema of an array of numbers."""
        return cls(tuple(range(n_columns)), named=False)

    def __len__(self) -> int:
        return len(self.names)

    def mask(self, positions: Iterable[int]) -> Array:
        """Return a mask, (D,), that is true at some positions."""
        found = np.zeros(len(self), dtype=bool)
        found[list(positions)] = True
        return found

    def pick(self, mask: Array) -> list[Hashable]:
        """Return the names where `mask` is true."""
        return [name for name, wanted in zip(self.names, mask, strict=True) if wanted]

    @property
    def categorical(self) -> Array:
        """A mask of the C categorical columns."""
        return self.mask(self.levels)

    @property
    def is_covariate(self) -> Array:
        """A mask of the covariates."""
        return self.mask(self.covariates)

    @property
    def is_numeric(self) -> Array:
        """A mask of the numeric features, which are neither categories nor covariates."""
        return ~(self.categorical | self.is_covariate)

    @property
    def coded(self) -> dict[int, Levels]:
        """The levels of every column that is held as positions among them."""
        return self.levels | {at: own for at, own in self.covariates.items() if own is not None}

    @property
    def levels_by_name(self) -> dict[Any, list[Any]]:
        """The levels of each categorical feature."""
        return {self.names[at]: list(levels) for at, levels in self.levels.items()}

    @property
    def sizes(self) -> Array:
        """The number of levels in each categorical column, (C,)."""
        return np.array([len(levels) for levels in self.levels.values()], dtype=np.intp)

    @property
    def with_levels(self) -> list[int]:
        """The positions of the categorical columns that are not empty."""
        return [at for at, levels in self.levels.items() if levels]

    def modelled(self, numeric: Array) -> Array:
        """Widen a mask of numeric columns to take in the categorical ones that have levels."""
        return numeric | self.mask(self.with_levels)

    def subset(self, mask: Array) -> Schema:
        """Return the columns in a mask."""
        place = {old: new for new, old in enumerate(np.flatnonzero(mask).tolist())}
        return Schema(
            tuple(self.pick(mask)),
            self.named,
            {place[at]: own for at, own in self.levels.items() if at in place},
            {place[at]: own for at, own in self.covariates.items() if at in place},
            tuple(place[at] for at in self.censored if at in place),
            tuple(place[at] for at in self.random_effects if at in place),
        )

    def numeric(self) -> Schema:
        """Return the numeric features."""
        return self.subset(self.is_numeric)

    def each_level(self) -> list[tuple[int, Any]]:
        """Return the column's position and the level, for all L levels."""
        return [(at, level) for at, levels in self.levels.items() for level in levels]

    def variable_name(self, at: int) -> str:
        """Return a column's name if PyMC can take it in a variable's, or else its position."""
        name = self.names[at]
        return name if isinstance(name, str) and name.isidentifier() else str(at)

    def level_names(self) -> list[str]:
        """Return "column=level" for all L levels."""
        return [f"{self.names[at]}={level}" for at, level in self.each_level()]

    @property
    def regressors(self) -> list[tuple[int, str]]:
        """The column's position and the name of each of the P regressors.

        A numeric covariate is one regressor, and any other has one for each level but its first.
        """
        found = []
        for at, levels in self.covariates.items():
            if levels is None:
                found.append((at, str(self.names[at])))
            elif at not in self.random_effects:
                found += [(at, f"{self.names[at]}={level}") for level in levels[1:]]
        return found

    def refuse_covariates(self, what: str, remedy: str) -> None:
        """Refuse something that needs the distribution of every column."""
        if self.covariates:
            raise UnavailableError(
                f"{what} does not go with covariates= or random_effects=, since the model gives no "
                f"distribution to {listing(self.pick(self.is_covariate))}. {remedy}"
            )

    def merge(self, other: Schema) -> Schema:
        """Return these columns with the levels of both."""
        if differ := self.pick(self.categorical != other.categorical):
            raise InputError(
                f"Column(s) {listing(differ)} hold text in some batches and not in others. "
                "Correct them, or list them in categorical=."
            )
        both = {
            at: merged_levels(levels, other.levels[at], self.names[at])
            for at, levels in self.levels.items()
        }
        return replace(self, levels=both)


@dataclass(frozen=True, eq=False)
class Data:
    """N rows of a table: training rows, or new cases.

    The values stay in the table's own order of columns, since a decision treats every feature
    alike. `numeric`, `levels` and `regressors` give the block of each kind of column.

    Attributes
    ----------
    values : ndarray of shape (N, D)
        Finite numbers, with NaN where one is missing. A column that has levels holds positions
        among them. The array may be the caller's own.
    columns : Schema
    codes : ndarray of shape (N,)
        The position of each row's label among the `classes`. Unlabelled rows are one class.
    classes : ndarray of shape (K,)
    weights : ndarray of shape (N,), optional
        How often each row was seen.
    ends : ndarray of shape (N, D), optional
        A censored value lies between its entries in `values` and here, which may be infinite.
        The other cells have NaN.
    subjects : ndarray of shape (N,), optional
        A number for each subject, if some were measured more than once.
    cases : pandas.Index, optional
        The user's own index.
    """

    values: Array
    columns: Schema
    codes: Array
    classes: Array
    weights: Array | None = None
    ends: Array | None = None
    subjects: Array | None = None
    cases: pd.Index | None = None

    @classmethod
    def of(cls, values: Array, columns: Schema | None = None, codes: Array | None = None) -> Data:
        """Wrap an array, whose classes, if it has any, are named by position."""
        columns = columns or Schema.unnamed(values.shape[1])
        if codes is None:
            return cls(values, columns, np.zeros(len(values), np.int16), np.array([ONLY_LABEL]))
        return cls(values, columns, codes, np.arange(codes.max() + 1))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def index(self) -> pd.Index:
        """The index of results about these rows."""
        return pd.RangeIndex(len(self)) if self.cases is None else self.cases

    @property
    def pairing(self) -> pd.Index:
        """The index that labels, weights and groups must agree with."""
        return index_of(None, len(self)) if self.cases is None else self.cases

    @cached_property
    def incomplete(self) -> bool:
        """Whether any value is missing."""
        return has_nan(self.values)

    @property
    def is_mixed(self) -> bool:
        """Whether the rows need the mixed model: for covariates, subjects or censored values."""
        return bool(self.columns.covariates) or self.subjects is not None or self.ends is not None

    @property
    def frequencies(self) -> Array:
        """The weights, with ones where none were given."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def counts(self) -> Array:
        """The total frequency of each class, (K,)."""
        return np.bincount(self.codes, self.weights, len(self.classes)).astype(np.float64)

    @cached_property
    def sides(self) -> Array:
        """For each cell, (N, D): -1 if the value is below its entry, 1 if above, and else 0."""
        if self.ends is None:
            return np.zeros(self.values.shape, np.int8)
        return (self.ends > self.values).astype(np.int8) - (self.ends < self.values)

    @property
    def intervals(self) -> Array:
        """The lower and upper limit of each censored value, (2, N, D)."""
        return np.sort([self.values, self.values if self.ends is None else self.ends], axis=0)

    @cached_property
    def widths(self) -> Array:
        """The length of each censored value's interval, (N, D), and infinity for the others."""
        if self.ends is None:
            return np.broadcast_to(np.inf, self.values.shape)
        return np.where(self.sides, np.abs(self.ends - self.values), np.inf)

    @property
    def exact(self) -> Array:
        """The values, with NaN for those that are censored too."""
        return self.values if self.ends is None else np.where(self.sides, np.nan, self.values)

    @property
    def empty_columns(self) -> Array:
        """A mask of the columns that have no value at all."""
        return np.isnan(self.values).all(axis=0) if self.incomplete else self.columns.mask([])

    @cached_property
    def numeric(self) -> Data:
        """The rows in their numeric features alone."""
        return self.with_columns(self.columns.is_numeric)

    @property
    def levels(self) -> Array:
        """Each category's position among all L levels, (N, C), or L if it is missing."""
        return level_indices(self.values[:, self.columns.categorical], self.columns.sizes)

    @property
    def regressors(self) -> Array:
        """The covariates as the schema's `regressors`, (N, P)."""
        parts = [
            self.values[:, [at]] if own is None else self.values[:, [at]] == np.arange(1, len(own))
            for at, own in self.columns.covariates.items()
            if at not in self.columns.random_effects
        ]
        return np.hstack([self.values[:, :0], *parts])

    @cached_property
    def subject_numbers(self) -> Array:
        """Each row's subject, (N,), counted from 0. Without subjects, each row is one."""
        if self.subjects is None:
            return np.arange(len(self))
        return np.unique(self.subjects, return_inverse=True)[1]

    @property
    def first_rows(self) -> Array:
        """The position of each subject's first row, (J,)."""
        return np.unique(self.subject_numbers, return_index=True)[1]

    def by_subject(self) -> Data:
        """Return the rows with weights under which each subject counts once."""
        if self.subjects is None:
            return self
        return replace(self, weights=1 / np.bincount(self.subjects)[self.subjects])

    def labelled(self, y: Any, classes: Array) -> Data:
        """Give the rows their labels, which must be among some fitted classes."""
        return replace(self, codes=read_codes(y, self.pairing, classes), classes=classes)

    def unlabelled(self) -> Data:
        """Put all the rows in one class."""
        return replace(self, codes=np.zeros(len(self), np.int16), classes=np.array([ONLY_LABEL]))

    def take(self, rows: Any) -> Data:
        """Return some of the rows."""
        names = ("values", "codes", "weights", "ends", "subjects", "cases")
        return replace(self, **{x: own[rows] for x in names if (own := vars(self)[x]) is not None})

    def reweighted(self, weights: Array) -> Data:
        """Return the same rows with other frequencies, less those that have none."""
        return replace(self, weights=weights).take(weights > 0)

    def repeated(self) -> Data:
        """Write each row out as often as its whole weight says."""
        if self.weights is None:
            return self
        check_size(self.weights.sum() * len(self.columns), "The rows", "Use smaller weights.")
        each = np.arange(len(self)).repeat(self.weights.round().astype(np.intp))
        return replace(self, weights=None).take(each)

    def with_columns(self, mask: Array) -> Data:
        """Return the columns in a mask."""
        if mask.all():
            return self
        ends = None if self.ends is None else self.ends[:, mask]
        columns = self.columns.subset(mask)
        return replace(self, values=self.values[:, mask], ends=ends, columns=columns)

    def with_values(self, values: Array) -> Data:
        """Return the same cases with other features, (N, E), all of which are plain numbers."""
        return replace(self, values=values, ends=None, columns=Schema.unnamed(values.shape[1]))

    def recoded(self, columns: Schema, classes: Array) -> Data:
        """Return the same rows under a schema and classes that include their own."""
        values = self.values.copy()
        for at, own in self.columns.levels.items():
            values[:, at] = looked_up(
                positions(own, columns.levels[at], alike=False), values[:, at]
            )
        codes = positions(self.classes, classes, alike=False)[self.codes]
        return replace(self, values=values, columns=columns, codes=codes, classes=classes)

    def joined(self, other: Data) -> Data:
        """Add independent, uncensored rows that have the same schema and classes."""
        names = ("values", "codes", "frequencies")
        values, codes, weights = (
            np.concatenate([getattr(self, x), getattr(other, x)]) for x in names
        )
        return Data(values, self.columns, codes, self.classes, weights)

    def complete(self) -> Data:
        """Return the rows that miss no numeric feature."""
        return self.take(~np.isnan(self.numeric.values).any(axis=1))

    def mean_filled(self) -> Data:
        """Fill in each latent numeric cell with its class's exact mean, or else the overall one.

        A censored value stays within its interval, and at its limit if the column has no exact one.
        """
        exact = replace(self, values=self.exact)
        latent = np.isnan(exact.values) & self.columns.is_numeric
        values = self.values.copy()
        overall = _observed_mean(exact, _observed_mean(self, np.zeros(len(self.columns))))
        for k in np.unique(self.codes):
            members = self.codes == k
            own = _observed_mean(exact.take(members), overall)
            np.copyto(values, own, where=latent & members[:, None])
        if self.ends is not None:
            values = np.where(self.sides, np.clip(values, *self.intervals), values)
        return replace(self, values=values, ends=None)

    def without_idle_limits(self) -> Data:
        """Drop the limits that lie so far out that any value would meet them.

        They say nothing, and would swamp the other values in any sum.
        """
        if self.ends is None:
            return self
        (low, high), (least, most) = self.intervals, extremes(self.mean_filled().values)
        reach = np.where(most > least, _IDLE_LIMIT * (most - least), np.inf)
        low, high = (
            np.where(low < least - reach, -np.inf, low),
            np.where(high > most + reach, np.inf, high),
        )
        limit, end = np.where(np.isinf(high), [low, high], [high, low])
        is_censored = (self.sides != 0) & np.isfinite(limit)
        return replace(
            self,
            values=np.where(is_censored, limit, self.exact),
            ends=np.where(is_censored, end, np.nan),
        )

    def by_pattern_and_class(self) -> Iterator[tuple[Array, Array]]:
        """Yield the rows of one class that miss the same features, and a mask of those present."""
        for rows, observed in missing_patterns(self.values):
            rows = np.arange(len(self)) if rows is None else rows
            for members in group_rows(self.codes[rows]):
                yield rows[members], observed

    def compressed(self) -> Array:
        """Return at most 1 + D rows that have the same sums of products as the rows [1, x].

        They are the R of a QR decomposition, and are all that a normal likelihood needs.
        """
        design = np.column_stack([np.ones(len(self)), self.values])
        return np.linalg.qr(design * np.sqrt(self.frequencies)[:, None], mode="r")

    def as_text(self) -> Array:
        """Return each value as a person would write it, (N, D), or "" if it is missing."""
        write = np.frompyfunc(lambda x: f"{x:,.0f}" if 1e4 <= abs(x) < 1e15 else f"{x:.4g}", 1, 1)
        text = write(np.nan_to_num(self.values))
        for at in self.columns.with_levels:
            names = np.array(list(map(str, self.columns.levels[at])), dtype=object)
            text[:, at] = names[np.nan_to_num(self.values[:, at]).astype(np.intp)]
        return np.where(np.isnan(self.values), "", text).astype(str)


def looked_up(table: Array, codes: Array, missing: float = np.nan) -> Array:
    """Return the entry at each position among some levels, or `missing` if there is none."""
    places = np.fmin(codes, len(table)).astype(np.intp)
    return np.append(table, missing)[places]


def level_indices(codes: Array, sizes: Array) -> Array:
    """Map positions within each column, (n, C), to positions among all L levels; NaN to L."""
    return np.nan_to_num(codes + sizes.cumsum() - sizes, nan=sizes.sum()).astype(np.intp)


def as_input(values: Array, columns: Schema) -> pd.DataFrame | Array:
    """Return rows in the form that a model was fitted to: with names if it had them."""
    if not (columns.named or columns.levels):
        return values
    frame = pd.DataFrame(values, columns=list(columns.names))
    for at, levels in columns.levels.items():
        codes = np.nan_to_num(values[:, at], nan=-1).astype(np.intp)
        decoded = pd.Series(np.array([*levels, None], dtype=object)[codes])
        frame.isetitem(at, decoded.infer_objects())
    return frame if columns.named else frame.to_numpy(dtype=object)


def _observed_mean(rows: Data, default: Array) -> Array:
    anchor = np.nan_to_num(np.fmin.reduce(rows.values, axis=0))
    count = rows.frequencies @ ~np.isnan(rows.values)
    total = rows.frequencies @ np.nan_to_num(rows.values - anchor)
    return np.where(count > 0, anchor + total / np.where(count > 0, count, 1), default)
