"""Categorical columns: which they are, their levels, and their values as positions among those."""

import hashlib
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import is_auto
from bayesmodels.data.labels import positions, refuse_alike, tidy, unified
from bayesmodels.data.parsing import DATE, DATE_TYPES, SEPARATORS, is_real, not_numbers
from bayesmodels.errors import InputError, listing, plain, warn
from bayesmodels.numerics.arrays import EPSILON, Array

Levels: TypeAlias = tuple[Any, ...]

MOST_LEVELS = 1_000
FEWEST_TO_SHOW_TWO_VALUES = 6  # fewer measurements may take only two values by chance
_FEW_LEVELS = 10  # so many may be named by numbers, as in "1st" or "18-24"
_NUMBER = r"[-+]?(\d[\d., ]*|[.,]\d+)(e[-+]?\d+)?"
_PLAIN_NUMBER = re.compile(rf"[<>=~]* ?{_NUMBER}", re.IGNORECASE)
_NUMBER_WITH_UNIT = re.compile(rf"\W{{0,2}}{_NUMBER} ?[^\d\s]{{0,8}}", re.IGNORECASE)
_IF_CATEGORIES = "If these are categories, list the column in categorical=."


class ColumnRoles(NamedTuple):
    """The arguments `categorical`, which is `auto` or `listed`, `covariates` and `censored`.

    In `batches`, a column's values so far settle nothing.
    """

    auto: bool = False
    listed: tuple[Hashable, ...] = ()
    covariates: tuple[Hashable, ...] = ()
    censored: tuple[Hashable, ...] = ()
    batches: bool = False

    @classmethod
    def of(cls, categorical: Any, covariates: Any = None, censored: Any = None) -> Self:
        """Check the arguments."""
        auto = is_auto(categorical)
        return cls(
            auto,
            () if auto else _column_list("categorical", categorical, "None, 'auto'"),
            _column_list("covariates", covariates),
            _column_list("censored", censored),
        )

    @property
    def study_arguments(self) -> str:
        """Name whichever of `covariates` and `censored` were given, for a message."""
        return " or ".join(f"{x}=" for x in ("covariates", "censored") if getattr(self, x))

    def censored_in(self, names: Sequence[Hashable]) -> tuple[int, ...]:
        """Return the positions of the censored columns, which can have no other role."""
        censored = set(column_positions("censored", self.censored, names))
        for role, others in (("covariates", self.covariates), ("categorical", self.listed)):
            if both := censored.intersection(column_positions(role, others, names)):
                raise InputError(
                    f"Column(s) {listing(names[at] for at in sorted(both))} are in both censored= "
                    f"and {role}=, but only a numeric feature can hold bounds. Leave them out of "
                    f"{role}=, or cut them into categories and leave them out of censored=."
                )
        return tuple(sorted(censored))

    def levels_in(self, frame: pd.DataFrame) -> dict[int, Levels]:
        """Return the levels of each categorical column, by position."""
        _refuse_title_line(frame)
        names = frame.columns.tolist()
        listed = column_positions("categorical", self.listed, names)
        covariates = column_positions("covariates", self.covariates, names)
        listed += [at for at in covariates if frame.dtypes.iloc[at] == "category"]
        censored = self.censored_in(names)
        return {
            at: levels_of(column, name)
            for at, (name, column) in enumerate(frame.items())
            if at in listed or (at not in censored and self._takes(column, name))
        }

    def _takes(self, column: pd.Series, name: Hashable) -> bool:
        declared = isinstance(column.dtype, pd.CategoricalDtype)
        if column.dtype.kind == "O" and _holds_text(column):
            _refuse_other_text(column.dropna().astype(object), name, declared=declared)
            return True
        if not self.auto:
            return False
        if declared or pd.api.types.infer_dtype(column) == "boolean":
            return True
        return not self.batches and column.dtype.kind in "iuf" and _is_two_valued(column)


def _column_list(name: str, argument: Any, others: str = "None") -> tuple[Hashable, ...]:
    if argument is None:
        return ()
    names = np.asarray(argument, dtype=object) if hasattr(argument, "__array__") else argument
    listed = tuple(names) if np.iterable(names) and not isinstance(names, str) else None
    if listed is None or any(isinstance(x, bool | np.bool_) for x in listed):
        raise InputError(f"{name} must be {others} or a list of column names, not {argument!r}.")
    return listed


def column_positions(argument: str, wanted: Iterable[Any], names: Sequence[Hashable]) -> list[int]:
    """Find columns by name, or else by position."""
    places = {at: at for at in range(len(names))} | {name: at for at, name in enumerate(names)}
    wanted = [joined_name(x) if isinstance(x, tuple) and x not in names else x for x in wanted]
    if absent := [x for x in wanted if not isinstance(x, Hashable) or x not in places]:
        raise InputError(
            f"{argument} names {listing(absent)}, but the columns of X are {listing(names)}."
        )
    return [places[name] for name in wanted]


def joined_name(parts: tuple[Any, ...]) -> str:
    """Return the one name of a column that has several rows of headings."""
    return " ".join(map(str, parts))


def levels_of(column: pd.Series, name: Hashable, known: Levels = ()) -> Levels:
    """Return the values that occur, written as any `known` ones are. A blank is no value."""
    found = unified([x for x in _distinct(column, name)[1] if x is not None])
    places = positions(found, known, alike=False)
    found = [x if at < 0 else known[at] for x, at in zip(found, places, strict=True)]
    levels = merged_levels(found, (), name)
    refuse_alike([*known, *levels], f"column {name!r} of X", column)
    return levels


def merged_levels(first: Iterable[Any], second: Iterable[Any], name: Hashable) -> Levels:
    """Return all the levels in one order, whatever the order of the rows."""
    levels = {*first, *second}
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"Column {name!r} of X has {len(levels):,} levels, past the limit of {MOST_LEVELS:,}. "
            "Leave it out if it is an ID or a measurement, or merge its rare levels."
        )
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def encode(column: pd.Series, levels: Levels, name: Hashable, *, covariate: bool = False) -> Array:
    """Return each value's position among the levels, or NaN if it is missing or unseen."""
    codes, found = _distinct(column, name)
    places = positions(found, levels)
    unseen = [x for x, at in zip(found, places, strict=True) if x is not None and at < 0]
    if unseen and covariate:
        raise InputError(
            f"Covariate {name!r} holds {listing(unseen)}, which no training row had, so its effect "
            f"is unknown. The known levels are {listing(levels)}. Merge rare levels, or decide "
            "these cases with a model that lacks this covariate."
        )
    if unseen:
        warn(
            f"Column {name!r} of X holds {listing(unseen)}, which no training row had, so it is "
            f"treated as missing there. The known levels are {listing(levels)}."
        )
    return np.append(np.where(places < 0, np.nan, places), np.nan)[codes]


def hash_levels(levels: Levels) -> Array:
    """Return a number for each level that stays the same when later rows bring new levels."""
    exact = (x if isinstance(x, str) or float(x) != x else float(x) for x in levels)
    texts = map(repr, exact)
    digests = (hashlib.blake2b(text.encode(), digest_size=6).digest() for text in texts)
    return np.array([int.from_bytes(digest) for digest in digests], dtype=np.float64)


def _distinct(column: pd.Series, name: Hashable) -> tuple[Array, list[Any]]:
    """Return codes, with -1 where missing, and the plain values, with `None` for a blank."""
    try:
        codes, found = pd.factorize(column)
    except TypeError:  # a list or the like
        raise not_numbers(column.dropna().to_numpy(), name) from None
    return codes, [_as_level(plain(value), name) for value in found]


def _as_level(value: Any, name: Hashable) -> Any:
    if isinstance(value, str):
        return tidy(value) or None
    if isinstance(value, (pd.Interval, *DATE_TYPES)):  # an interval is from pandas.cut
        return str(value).removesuffix(" 00:00:00")
    if not is_real(type(value)):
        raise not_numbers(np.fromiter([value], dtype=object), name)
    return value if isinstance(value, bool) else int(value) if value % 1 == 0 else float(value)


def _holds_text(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.StringDtype):
        return True
    values = column.cat.categories if hasattr(column, "cat") else column
    return any(issubclass(kind, str | pd.Interval) for kind in set(map(type, values)))


def _is_two_valued(column: pd.Series) -> bool:
    # A measurement shows itself in its first rows, and hashing a long column is slow.
    if len(set(column.head(FEWEST_TO_SHOW_TWO_VALUES).dropna())) > 2:
        return False
    values = np.sort(np.asarray(column.dropna().unique()[:3], dtype=np.float64))
    # An infinity, or a difference that is only rounding, is left to the checks of numbers.
    if len(values) != 2 or not np.ptp(values) > 4 * EPSILON * np.abs(values).max():
        return False
    return values.tolist() == [0, 1] or column.count() >= FEWEST_TO_SHOW_TWO_VALUES


def _refuse_title_line(frame: pd.DataFrame) -> None:
    """Catch a file read under its title, when pandas puts all but one column in the index."""
    if frame.shape[1] > 1 or frame.index.nlevels < 2 or any(frame.index.names) or len(frame) < 2:
        return
    header, row = (_PLAIN_NUMBER.fullmatch(str(frame.index[at][0])) for at in (0, 1))
    if row and not header:
        raise InputError(
            f"X has the one column {frame.columns[0]!r}, and its index starts with "
            f"{frame.index[0]!r}. If the file has a title, use pandas.read_csv(..., skiprows=1)."
        )


def _refuse_other_text(entries: pd.Series, name: Hashable, *, declared: bool) -> None:
    """Refuse text that is really numbers, dates or identifiers."""
    counts = entries.astype(str).str.strip().value_counts().drop("", errors="ignore")
    if counts.empty or (declared and len(counts) <= _FEW_LEVELS):
        return

    def matching(pattern: re.Pattern[str]) -> pd.Series:
        return counts[[pattern.fullmatch(text) is not None for text in counts.index]]

    numbers = matching(_PLAIN_NUMBER)
    unsplit = any(mark in str(name) for mark in SEPARATORS)
    if (
        unsplit
        or 2 * numbers.sum() >= counts.sum()
        or 2 * len(numbers) > max(len(counts), _FEW_LEVELS)
        or 2 * matching(DATE).sum() >= counts.sum()
    ):
        raise InputError(f"{not_numbers(entries.to_numpy(), name)} {_IF_CATEGORIES}")
    if _identifies_rows(counts):
        raise InputError(
            f"Column {name!r} of X has {len(counts):,} different texts in {counts.sum():,} rows, "
            f"such as {counts.index[0]!r}, so it looks like an ID, a note, or numbers with units. "
            f"Leave it out, or strip the units. {_IF_CATEGORIES}"
        )
    with_units = matching(_NUMBER_WITH_UNIT)
    if len(with_units) > max(2 * _FEW_LEVELS, 0.9 * len(counts)) and not declared:
        raise InputError(f"{not_numbers(entries.to_numpy(), name)} {_IF_CATEGORIES}")


def _identifies_rows(counts: pd.Series) -> bool:
    """Tell whether nearly every row has its own text, among enough rows for that to mean much."""
    rows = counts.sum()
    numbered = counts.index.str.contains(r"\d").all()
    return len(counts) > (0.9 if numbered else 0.95) * rows and rows >= (6 if numbered else 20)
