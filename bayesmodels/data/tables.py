"""Tables of features, and the labelled rows that a model is trained on."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.categories import (
    ColumnRoles,
    Levels,
    column_positions,
    encode,
    hash_levels,
    joined_name,
    levels_of,
    merged_levels,
)
from bayesmodels.data.parsing import as_frame_or_array, index_of, read_bounded, read_column
from bayesmodels.errors import InputError, UnavailableError, listing, warn
from bayesmodels.numerics.arrays import Array, has_nan, missing_patterns

ONLY_LABEL = "all"


@dataclass(frozen=True)
class Columns:
    """The columns that a model was fitted to. Those of an array are named by position.

    `levels` has those of each categorical feature, by position. `covariates` has those of each
    covariate, or `None` if it is numeric. `censored` lists the columns that may hold bounds.
    """

    names: tuple[Hashable, ...]
    named: bool
    levels: dict[int, Levels] = field(default_factory=dict)
    covariates: dict[int, Levels | None] = field(default_factory=dict)
    censored: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def pick(self, mask: Array) -> list[Hashable]:
        """Return the names where `mask` is true."""
        return [name for name, wanted in zip(self.names, mask, strict=True) if wanted]

    @property
    def categorical(self) -> Array:
        """A mask of the C categorical columns."""
        return np.isin(np.arange(len(self)), list(self.levels))

    @property
    def is_covariate(self) -> Array:
        """A mask of the covariates."""
        return np.isin(np.arange(len(self)), list(self.covariates))

    @property
    def is_numeric(self) -> Array:
        """A mask of the numeric features, which are neither categories nor covariates."""
        return ~(self.categorical | self.is_covariate)

    @property
    def coded(self) -> dict[int, Levels]:
        """The levels of every column that is held as positions among them."""
        return self.levels | {at: own for at, own in self.covariates.items() if own is not None}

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
        return numeric | np.isin(np.arange(len(self)), self.with_levels)

    def subset(self, mask: Array) -> Columns:
        """Return the columns in a mask."""
        place = {old: new for new, old in enumerate(np.flatnonzero(mask).tolist())}
        return Columns(
            tuple(self.pick(mask)),
            self.named,
            {place[at]: own for at, own in self.levels.items() if at in place},
            {place[at]: own for at, own in self.covariates.items() if at in place},
            tuple(place[at] for at in self.censored if at in place),
        )

    def numeric(self) -> Columns:
        """Return the numeric features."""
        return self.subset(self.is_numeric)

    def each_level(self) -> list[tuple[int, Any]]:
        """Return the column's position and the level, for all L levels."""
        return [(at, level) for at, levels in self.levels.items() for level in levels]

    def level_names(self) -> list[str]:
        """Return "column=level" for all L levels."""
        return [f"{self.names[at]}={level}" for at, level in self.each_level()]

    def refuse_covariates(self, what: str, remedy: str) -> None:
        """Refuse something that needs the distribution of every column."""
        if self.covariates:
            raise UnavailableError(
                f"{what} does not go with covariates=, since the model gives no distribution to "
                f"{listing(self.pick(self.is_covariate))}. {remedy}"
            )

    def merge(self, other: Columns) -> Columns:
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


@dataclass(frozen=True)
class Table:
    """Rows of finite features, with NaN where one is missing. `values` may be the caller's own.

    A categorical column holds positions among its levels. If any cell is a bound, `values` has its
    limit, and `sides` (N, D) has -1 for "below" or 1 for "above", with 0 elsewhere. If rows are to
    be taken together, `subjects` (N,) numbers them.
    """

    values: Array
    columns: Columns
    index: pd.Index
    incomplete: bool
    positional: bool = False  # the index only numbers the rows, since the caller gave none
    sides: Array | None = None
    subjects: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def pairing(self) -> pd.Index:
        """The index that labels, weights and groups must agree with."""
        return index_of(None, len(self)) if self.positional else self.index

    @property
    def is_plain(self) -> bool:
        """Whether each row is a case of its own, with no covariate and no bound."""
        return not self.columns.covariates and self.sides is None and self.subjects is None

    def take(self, rows: slice) -> Table:
        """Return a run of the rows."""
        sides = None if self.sides is None else self.sides[rows]
        return replace(self, values=self.values[rows], index=self.index[rows], sides=sides)

    def as_text(self) -> Array:
        """Return each value as a person would write it, (N, D), or "" if it is missing."""
        write = np.frompyfunc(lambda x: f"{x:,.0f}" if 1e4 <= abs(x) < 1e15 else f"{x:.4g}", 1, 1)
        text = write(np.nan_to_num(self.values))
        for at in self.columns.with_levels:
            names = np.array(list(map(str, self.columns.levels[at])), dtype=object)
            text[:, at] = names[np.nan_to_num(self.values[:, at]).astype(np.intp)]
        return np.where(np.isnan(self.values), "", text).astype(str)

    def detached(self) -> Table:
        """Return a copy that the caller's later changes cannot reach."""
        return replace(self, values=self.values.copy())


def as_input(values: Array, columns: Columns) -> pd.DataFrame | Array:
    """Return rows in the form that a model was fitted to: with names if it had them."""
    if not (columns.named or columns.levels):
        return values
    frame = pd.DataFrame(values, columns=list(columns.names))
    for at, levels in columns.levels.items():
        codes = np.nan_to_num(values[:, at], nan=-1).astype(np.intp)
        decoded = pd.Series(np.array([*levels, None], dtype=object)[codes])
        frame.isetitem(at, decoded.infer_objects())
    return frame if columns.named else frame.to_numpy(dtype=object)


def read_table(
    X: Any,
    like: Columns | None = None,
    *,
    owner: str = "the model",
    roles: ColumnRoles | None = None,
    ignored: Array | None = None,
) -> Table:
    """Read features. With `like`, take the columns that `owner` was fitted to, in that order.

    With `roles` these are training rows, which may bring levels of their own. The columns in
    the mask `ignored` may hold anything, and have NaN for what is not a number.
    """
    labelled = isinstance(X, pd.DataFrame | xr.Dataset | xr.DataArray)
    X = as_frame_or_array(X)
    if isinstance(X, pd.DataFrame):
        X = _match_columns(X, like)
        columns = Columns(tuple(X.columns.tolist()), named=not _is_positional(X.columns))
        index = X.index
    else:
        columns = Columns(tuple(range(X.shape[1])), named=False)
        index = pd.RangeIndex(len(X))
    positional = _is_positional(index) and not (labelled and columns.named)
    _check_shape(X.shape, like, owner)
    if like is not None and like.named and not columns.named:
        warn(
            f"X has no column names, so its columns are taken to be {listing(like.names)}, in "
            "that order. Pass a DataFrame to have them matched by name."
        )
    columns = like or columns
    if roles is not None:
        columns = _with_roles(X, columns, roles) if like is None else _with_new_levels(X, like)
    values, sides = _as_floats(X, columns, ignored)
    incomplete = _check_infinities_and_gaps(values, columns, index)
    _require_covariates(values, columns, index)
    return Table(values, columns, index, incomplete, positional, sides)


def read_columns(X: Any, like: Columns | None = None) -> Columns:
    """Read the numeric columns of a table with no rows."""
    X = as_frame_or_array(X)
    names = X.columns if isinstance(X, pd.DataFrame) else None
    return read_table(pd.DataFrame(np.zeros((1, X.shape[1])), columns=names), like).columns


def _is_positional(names: pd.Index) -> bool:
    return names.equals(pd.RangeIndex(len(names)))


def _match_columns(frame: pd.DataFrame, like: Columns | None) -> pd.DataFrame:
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([*map(joined_name, frame.columns)], axis=1)
    if like is not None and frame.columns.tolist() != list(like.names):
        absent = [name for name in like.names if name not in frame.columns]
        if not absent:
            frame = frame[list(like.names)]
        elif like.named and not _is_positional(frame.columns):
            raise InputError(
                f"X lacks the column(s) {listing(absent)} that the model was fitted to; it has "
                f"{listing(frame.columns)}. Rename them, or add a column of NaN for a feature "
                "that was not measured."
            )
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"X has more than one column named {listing(repeated)}. Rename them.")
    return frame


def _check_shape(shape: tuple[int, ...], like: Columns | None, owner: str) -> None:
    for size, unit, axis in zip(shape, ("sample", "feature"), ("rows", "columns"), strict=True):
        if size == 0:
            raise InputError(
                f"X has no {axis}: 0 {unit}(s) (shape={shape}) while a minimum of 1 is required. "
                "Check the filter or file that produced it."
            )
    if like is not None and shape[1] != len(like):
        raise InputError(
            f"X has {shape[1]} features, but {owner} is expecting {len(like)} features as input. "
            "Pass the same columns as in fit, with NaN for a feature that was not measured."
        )


def _with_roles(X: pd.DataFrame | Array, columns: Columns, roles: ColumnRoles) -> Columns:
    censored = roles.censored_in(columns.names)
    plain_numbers = _is_numeric(X) and not (roles.auto or roles.listed)
    levels = {} if plain_numbers else roles.levels_in(pd.DataFrame(X, copy=False))
    positions = sorted(set(column_positions("covariates", roles.covariates, columns.names)))
    covariates = {at: levels.pop(at, None) for at in positions}
    return replace(columns, levels=levels, covariates=covariates, censored=censored)


def _with_new_levels(X: pd.DataFrame | Array, like: Columns) -> Columns:
    columns = pd.DataFrame(X).iloc
    levels = {at: levels_of(columns[:, at], like.names[at], x) for at, x in like.levels.items()}
    return replace(like, levels=levels)


def _is_numeric(X: pd.DataFrame | pd.Series | Array) -> bool:
    dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def _as_floats(
    X: pd.DataFrame | Array, columns: Columns, ignored: Array | None
) -> tuple[Array, Array | None]:
    """Return the values, and the sides of the bounds if there are any."""
    coded = columns.coded
    if _is_numeric(X) and not coded:
        return np.asarray(X, dtype=np.float64), None
    values = np.empty(X.shape)
    sides = np.zeros(X.shape, dtype=np.int8)
    for at, (_, column) in enumerate(pd.DataFrame(X).items()):
        name = columns.names[at]
        if ignored is not None and ignored[at] and (at in coded or not _is_numeric(column)):
            values[:, at] = np.nan
        elif at in coded:
            values[:, at] = encode(column, coded[at], name, covariate=at in columns.covariates)
        elif at in columns.censored:
            values[:, at], sides[:, at] = read_bounded(column, name)
        else:
            values[:, at] = read_column(column, name)
    return values, sides if sides.any() else None


def _require_covariates(values: Array, columns: Columns, index: pd.Index) -> None:
    for at in columns.covariates:
        if (missing := np.isnan(values[:, at])).any():
            raise InputError(
                f"Covariate {columns.names[at]!r} is missing in row(s) {listing(index[missing])}, "
                "and the model has no distribution for a covariate. Fill it in, or drop those "
                "rows, or use a model without this covariate for them."
            )


def _check_infinities_and_gaps(values: Array, columns: Columns, index: pd.Index) -> bool:
    """Refuse infinities, and tell whether any value is missing."""
    with np.errstate(over="ignore", invalid="ignore"):
        # One pass clears most tables. A dot product would wake BLAS threads, which then spin.
        if np.isfinite(np.einsum("nd->", values)):
            return False
    for name, column in zip(columns.names, values.T, strict=True):
        rows = np.flatnonzero(np.isinf(column))
        if rows.size:
            raise InputError(
                f"Column {name!r} of X holds {column[rows[0]]} in row(s) {listing(index[rows])}. "
                "If that means a missing value, replace it with NaN: "
                "numpy.where(numpy.isinf(X), numpy.nan, X), or X.replace(numpy.inf, numpy.nan)."
            )
    return has_nan(values)


# --------------------------------------------------------------------------------------------------
# Training rows with their labels and frequencies.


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
