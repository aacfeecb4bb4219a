"""Class labels and other names: when two are the same, and how they are read.

Two labels, levels, subjects or actions may be the same, or only alike. They are the same if they
differ only by outer spaces, invisible marks or Unicode form, or as 7 does from "7". They are alike
if they differ only by letter case, inner spaces or stray marks. Alike values can be real, as the
genotypes "AA" and "Aa" are, so training never merges them.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn import exceptions

from bayesmodels.data.parsing import (
    DATE,
    DATE_TYPES,
    SEPARATORS,
    UNINDEXED,
    in_plain_dtype,
    index_of,
    is_real,
    not_numbers,
)
from bayesmodels.errors import (
    MOST_CLASSES,
    DataWarning,
    InputError,
    check_finite,
    is_auto,
    is_screened,
    listing,
    plain,
    warn,
)
from bayesmodels.numerics import EPSILON, Array

_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
_STRAY_MARKS = re.compile(r"""</?[a-z]+/?>|[.,;:]+$|^([*_`'"]+)(?=.+\1$)""")

_MOST_SINGLETON_CLASSES = 20
_MOSTLY_SHARED = 0.8  # of two indexes: with less in common, they come from different tables
_SUM_TOLERANCE = 1e-6  # lets float32 probabilities through, but not thirds typed as 0.33


def tidy(value: Any) -> Any:
    """Return text without outer spaces or invisible marks, and anything else as it is."""
    if not isinstance(value, str):
        return value
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", value).strip())


def positions(wanted: Iterable[Any], among: Iterable[Any], *, alike: bool = True) -> Array:
    """Return the position of each wanted value, or -1 where it is absent.

    If none is the same, the only one that is `alike` will do.
    """
    wanted, among = list(wanted), list(among)
    place = {value: at for at, value in enumerate(among)}
    found = np.array([place.get(value, -1) for value in wanted], dtype=np.intp)
    for key in (_spelling, _number, *[_likeness] * alike):
        if not (absent := np.flatnonzero(found < 0)).size:
            break
        groups = _grouped(among, key)
        for at in absent.tolist():
            matches = groups.get(key(wanted[at]), [])
            if key is _number:  # "1.10" is not "1.1", though each is 1.1
                matches = [x for x in matches if isinstance(x, str) != isinstance(wanted[at], str)]
            if len(matches) == 1 or (matches and key is not _likeness):
                found[at] = place[matches[0]]
    return found


def unified(values: list[Any]) -> list[Any]:
    """Return distinct values, with all that are the same written as the tidiest of them."""
    numbers = {x for x in values if not isinstance(x, str)}
    keys = [_number(x) if numbers and _number(x) in numbers else _spelling(x) for x in values]
    as_text = any(isinstance(key, str) for key in keys)

    def untidiness(value: Any) -> tuple[Any, ...]:
        return isinstance(value, str) != as_text, value != tidy(value), len(str(value)), str(value)

    groups = _grouped(values, dict(zip(values, keys, strict=True)).get)
    return [min(groups[key], key=untidiness) for key in keys]


def refuse_alike(values: Iterable[Any], where: str, source: Any) -> None:
    """Refuse values that are alike, unless their `source` column declares them as categories."""
    dtype = str(getattr(source, "dtype", ""))
    if is_screened() or dtype.startswith(("category", "Categorical", "Enum", "dictionary")):
        return
    groups = _grouped((x for x in set(values) if isinstance(x, str)), _likeness)
    if alike := sorted(sorted(group) for group in groups.values() if len(group) > 1):
        raise InputError(
            f"In {where}, these differ only in case, spacing or stray marks: {listing(alike)}. "
            "Merge them, as with .str.lower() or .replace. If they are really distinct, say so "
            "with .astype('category')."
        )


def _spelling(value: Any) -> Any:
    return unicodedata.normalize("NFKC", tidy(value)) if isinstance(value, str) else value


def _number(value: Any) -> Any:
    """Read text as a number or a boolean, since a file's column may come as either."""
    for read in (int, float, {"true": True, "false": False}.__getitem__):
        with suppress(ValueError, KeyError, AttributeError):
            return read(_spelling(value).lower())
    return value


def _likeness(value: Any) -> Any:
    if not isinstance(value, str):
        return f"{value:.6g}" if isinstance(value, float) else value  # as after float32
    text = "".join(_spelling(value).casefold().split())
    bare = _STRAY_MARKS.sub("", text)
    return (bare.rstrip("*_`'\"") if bare != text else bare) or text


def _grouped(values: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups


# --------------------------------------------------------------------------------------------------
# Class labels: reading them, keeping their type, and matching values to them by name.


class DataConversionWarning(DataWarning, exceptions.DataConversionWarning):
    """Labels came as one column of a table, for which scikit-learn has its own warning."""


def label_array(labels: Iterable[Any]) -> Array:
    """Hold labels in an array without changing their type, as NumPy would for [0, "reject"]."""
    items = [plain(label) for label in labels]
    kinds = set(map(type, items))
    if len(kinds) == 1 and kinds <= {bool, int, float, str} and np.array(items).tolist() == items:
        return np.array(items)
    return np.fromiter(items, dtype=object, count=len(items))


def read_labels(y: Any, index: pd.Index) -> Array:
    """Return `y` as a vector with one label for each row in `index`."""
    if y is None:
        raise InputError("This requires y to be passed, but the target y is None. Give the labels.")
    labels = as_vector("y", y, index)
    if labels.dtype.kind not in "biuU":
        absent = pd.isna(labels)
        if absent.any():
            raise _unlabelled(index[absent])
    return labels


def as_vector(name: str, values: Any, index: pd.Index) -> Array:
    """Return one value per row, paired with the rows by position."""
    vector = _as_numpy(values)
    if name == "y" and vector.ndim == 2 and vector.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Use y.squeeze()."
        warn(message, DataConversionWarning)
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise InputError(
            f"{name} should be a 1d array with one value per row, but has shape {vector.shape}. "
            "Pass a single column."
        )
    if len(vector) != len(index):
        raise InputError(
            f"X has {len(index):,} rows but {name} has {len(vector):,}. "
            "Apply the same filter to both."
        )
    _refuse_other_order(name, index_of(values, len(vector)), index)
    return vector


def _refuse_other_order(name: str, own: pd.Index, of_rows: pd.Index) -> None:
    """Refuse a vector whose index has the rows of X at other positions, as after a sort."""
    if any(x.name is UNINDEXED for x in (own, of_rows)) or own.equals(of_rows):
        return
    # An index that only counts the rows overlaps any large filter of another, and says nothing.
    counts = any(x.equals(pd.RangeIndex(len(x))) for x in (own, of_rows))
    if min(own.isin(of_rows).mean(), of_rows.isin(own).mean()) >= (1 if counts else _MOSTLY_SHARED):
        raise InputError(
            f"The index of {name} holds the rows of X in another order. To pair them by index, "
            f"pass {name}.loc[X.index]. To pair them by position, pass {name}.to_numpy()."
        )


def _as_numpy(values: Any) -> Array:
    """Return an array of a type that pandas can hash and a file can hold."""
    if isinstance(values, pd.Series):
        values = in_plain_dtype(values)
    if str(getattr(values, "dtype", "")) in ("Int128", "UInt128"):  # of polars, and not of NumPy
        values = values.to_list()
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.dtype.kind == "T":  # NumPy's text of any length
        return array.astype(object)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _unlabelled(rows: Iterable[Any]) -> InputError:
    return InputError(
        f"y has no label (NaN, None or blank) in row(s) {listing(rows)}. Label or drop those "
        "rows: frame.dropna(subset=label_column) also removes the empty rows of a file."
    )


def read_classes(y: Any, index: pd.Index) -> tuple[Array, Array]:
    """Return the sorted classes of `y`, and the position among them of each label."""
    return encode_labels(read_labels(y, index), index, y)


def encode_labels(labels: Array, index: pd.Index, y: Any) -> tuple[Array, Array]:
    """Return what `read_classes` does, for some of the labels that were read from `y`."""
    try:
        codes, found = pd.factorize(labels)
    except TypeError:
        raise InputError("y holds lists or other containers. Give one label per row.") from None
    if labels.dtype.kind in "OU":
        merged, found = pd.factorize(np.fromiter(unified([*map(plain, found)]), object))
        codes = merged[codes]
    classes = label_array(found) if labels.dtype == object else found.astype(labels.dtype)
    blank = [at for at, label in enumerate(classes) if isinstance(label, str) and not tidy(label)]
    if blank:
        raise _unlabelled(index[np.isin(codes, blank)])
    _check_label_types(classes)
    _check_not_identifiers(len(classes), len(labels))
    refuse_alike(classes.tolist(), "y", y)
    order = np.argsort(classes)
    return classes[order], np.argsort(order).astype(np.int16)[codes]


def _check_label_types(classes: Array) -> None:
    items = classes.tolist()
    if classes.dtype.kind in "mMc" or not all(isinstance(item, str | Real) for item in items):
        raise InputError(
            f"Unknown label type: y holds {listing(items)}. Labels must be text, whole numbers "
            "or booleans; convert them with y.astype(str)."
        )
    numbers = [item for item in items if not isinstance(item, str)]
    if 0 < len(numbers) < len(items):
        raise InputError(
            f"y mixes text with numbers: {listing(items)}. Use one kind, as y.astype(str) does."
        )
    fractions = [item for item in numbers if not (isinstance(item, Integral) or item % 1 == 0)]
    if fractions:
        raise InputError(
            f"Unknown label type: y looks continuous, with values such as {listing(fractions)}. "
            "Cut it into classes, or use y.astype(str) if these are the classes' names."
        )


def _check_not_identifiers(classes: int, rows: int) -> None:
    if classes > MOST_CLASSES:
        raise InputError(
            f"y has {classes:,} distinct labels in {rows:,} rows, past the limit of "
            f"{MOST_CLASSES:,} classes. Is it an ID column? If not, merge the rare classes."
        )


def check_classes(classes: Array, counts: Array) -> None:
    """Check the classes of a whole training set, as opposed to one batch of it."""
    _check_not_identifiers(len(classes), int(counts.sum()))
    if len(classes) < 2:
        raise InputError(
            f"y has only one class, {listing(classes)}. Add rows of another class, or model a "
            "single sample with GaussianDensity."
        )
    if len(counts) > _MOST_SINGLETON_CLASSES and (counts == 1).mean() > 1 / 3:
        warn(
            f"{(counts == 1).sum():,} of the {len(counts):,} classes in y have one row. "
            "If y is an ID column or a measurement, pass the class labels instead."
        )


def positive_class(classes: Array, positive: Any) -> int:
    """Return the position of the class to act on. Only 1 or `True` goes without saying."""
    names = classes.tolist()
    if positive is None and set(names) in ({0, 1}, {-1, 1}):
        positive = 1
    if not np.isscalar(positive) or (at := int(positions([positive], names)[0])) < 0:
        raise InputError(
            f"positive must name the class to detect, one of {listing(names)}, not {positive!r}."
        )
    return at


def by_label(name: str, values: Mapping[Any, Any] | pd.Series, classes: Array) -> Array:
    """Return the numbers in a mapping by class."""
    return check_finite(name, in_class_order(name, values, classes))


def in_class_order(name: str, values: Mapping[Any, Any] | pd.Series, classes: Array) -> list[Any]:
    """Put the values of a mapping in the order of `classes`, which must be exactly its keys."""
    order = positions(classes.tolist(), values.keys())
    if sorted(order) != [*range(len(values))]:
        raise InputError(
            f"{name} names the classes {listing(values.keys())}, but the classes are "
            f"{listing(classes)}. Give one value for each, with the same spelling."
        )
    entries = [value for _, value in values.items()]
    return [entries[at] for at in order]


def read_class_prior(class_prior: Any, classes: Array, name: str = "class_prior") -> Array:
    """Return fixed class probabilities, from "uniform" or a mapping by label."""
    if isinstance(class_prior, str) and class_prior == "uniform":
        return np.full(len(classes), 1 / len(classes))
    if not isinstance(class_prior, Mapping | pd.Series):
        raise InputError(
            f"{name} must be None, 'uniform' or a mapping from each class "
            f"({listing(classes)}) to its probability, not {class_prior!r}."
        )
    return check_distribution(name, by_label(name, class_prior, classes))


def check_distribution(name: str, probabilities: Array) -> Array:
    """Check that the last axis holds probabilities, and remove any rounding from their sum."""
    if probabilities.ndim == 0 or not (probabilities >= 0).all():
        raise InputError(
            f"{name} must hold one probability per class, none of them negative or NaN, but "
            f"holds {listing(probabilities[~(probabilities >= 0)]) or probabilities}."
        )
    total = probabilities.sum(axis=-1, keepdims=True)
    wrong = np.abs(total - 1) > _SUM_TOLERANCE
    if wrong.any():
        raise InputError(
            f"{name} must sum to 1 over the classes, not to {total[wrong][0]:.9g}. Include every "
            "class, and divide by the sum."
        )
    return probabilities / total


def read_codes(y: Any, index: pd.Index, classes: Array) -> Array:
    """Read the labels of some cases as positions among the fitted classes, (N,)."""
    return known_codes(read_labels(y, index), classes)


def known_codes(labels: Array, classes: Array) -> Array:
    """Return the position among the fitted classes of each label."""
    codes = positions(labels.tolist(), classes.tolist())
    if (codes < 0).any():
        raise InputError(
            f"y holds {listing(pd.unique(labels[codes < 0]))}, but the classes are "
            f"{listing(classes)}. Use the labels of the fit."
        )
    return codes


# --------------------------------------------------------------------------------------------------
# Categorical columns: which they are, their levels, and their values as positions among those.


Levels: TypeAlias = tuple[Any, ...]

MOST_LEVELS = 1_000
_MOST_RANDOM_LEVELS = 100_000
FEWEST_TO_SHOW_TWO_VALUES = 6  # fewer measurements may take only two values by chance
_FEW_LEVELS = 10  # so many may be named by numbers, as in "1st" or "18-24"
_NUMBER = r"[-+]?(\d[\d., ]*|[.,]\d+)(e[-+]?\d+)?"
_PLAIN_NUMBER = re.compile(rf"[<>=~]* ?{_NUMBER}", re.IGNORECASE)
_NUMBER_WITH_UNIT = re.compile(rf"\W{{0,2}}{_NUMBER} ?[^\d\s]{{0,8}}", re.IGNORECASE)
_OF_A_MIXED_MODEL = ("covariates", "censored", "random_effects")
_BAND = re.compile(
    r"[<>=\u2264\u2265]+ ?[\d.,]+|[\d.,]+ ?(\+|[-\u2013] ?[\d.,]+)"
)  # as in "<40" or "40-60"
_IF_CATEGORIES = "If these are categories, list the column in categorical=."


class ColumnRoles(NamedTuple):
    """The arguments that give columns their roles, of which `categorical` is `auto` or `listed`.

    In `batches`, a column's values so far settle nothing.
    """

    auto: bool = False
    listed: tuple[Hashable, ...] = ()
    covariates: tuple[Hashable, ...] = ()
    censored: tuple[Hashable, ...] = ()
    random_effects: tuple[Hashable, ...] = ()
    batches: bool = False

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Check whichever of them are among an estimator's arguments."""
        auto = is_auto(categorical := arguments.get("categorical"))
        listed = () if auto else _column_list("categorical", categorical, "None, 'auto'")
        covariates, censored, effects = (
            _column_list(x, arguments.get(x)) for x in _OF_A_MIXED_MODEL
        )
        return cls(auto, listed, covariates, censored, effects)

    @property
    def mixed_arguments(self) -> str:
        """Name whichever of the mixed model's arguments were given, for a message."""
        return " or ".join(f"{x}=" for x in _OF_A_MIXED_MODEL if getattr(self, x))

    def random_effects_in(self, names: Sequence[Hashable]) -> tuple[int, ...]:
        """Return the positions of the random effects, which cannot be covariates too."""
        effects = set(column_positions("random_effects", self.random_effects, names))
        if both := effects.intersection(column_positions("covariates", self.covariates, names)):
            raise InputError(
                f"Column(s) {listing(names[at] for at in sorted(both))} are in both covariates= "
                "and random_effects=. Use the second if new cases may bring new levels, and else "
                "the first."
            )
        return tuple(sorted(effects))

    def censored_in(self, names: Sequence[Hashable]) -> tuple[int, ...]:
        """Return the positions of the censored columns, which can have no other role."""
        censored = set(column_positions("censored", self.censored, names))
        roles = ("covariates", "random_effects", "categorical")
        for role, others in zip(
            roles, (self.covariates, self.random_effects, self.listed), strict=True
        ):
            if both := censored.intersection(column_positions(role, others, names)):
                raise InputError(
                    f"Column(s) {listing(names[at] for at in sorted(both))} are in both censored= "
                    f"and {role}=, but only a numeric feature can be censored. Leave them out of "
                    f"{role}=, or cut them into categories and leave them out of censored=."
                )
        return tuple(sorted(censored))

    def levels_in(self, frame: pd.DataFrame) -> dict[int, Levels]:
        """Return the levels of each categorical column, by position."""
        _refuse_title_line(frame)
        names = frame.columns.tolist()
        listed = column_positions("categorical", self.listed, names)
        covariates = column_positions("covariates", self.covariates, names)
        listed += [at for at in covariates if _is_declared_or_banded(frame.iloc[:, at])]
        censored = self.censored_in(names)
        effects = self.random_effects_in(names)
        found = {
            at: levels_of(column, name, most=_MOST_RANDOM_LEVELS if at in effects else MOST_LEVELS)
            for at, (name, column) in enumerate(frame.items())
            if at in (*listed, *effects) or (at not in censored and self._takes(column, name))
        }
        if self.batches:  # whose levels must merge in one order
            return found
        return {
            at: tuple(own[x] for x in declared_order(own, frame.iloc[:, at]))
            for at, own in found.items()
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


def levels_of(
    column: pd.Series, name: Hashable, known: Levels = (), most: int = MOST_LEVELS
) -> Levels:
    """Return the values that occur, written as any `known` ones are. A blank is no value."""
    found = unified([x for x in _distinct(column, name)[1] if x is not None])
    places = positions(found, known, alike=False)
    found = [x if at < 0 else known[at] for x, at in zip(found, places, strict=True)]
    levels = merged_levels(found, (), name, most)
    refuse_alike([*known, *levels], f"column {name!r} of X", column)
    return levels


def declared_order(values: Sequence[Any], source: Any) -> tuple[int, ...]:
    """Return the positions of some labels or levels, in the order of any category dtype."""
    dtype = getattr(source, "dtype", None)
    if not isinstance(dtype, pd.CategoricalDtype):
        return tuple(range(len(values)))
    declared = [_as_level(plain(x), getattr(source, "name", "y")) for x in dtype.categories]
    return tuple(np.argsort(positions(values, declared), kind="stable").tolist())


def merged_levels(
    first: Iterable[Any], second: Iterable[Any], name: Hashable, most: int = MOST_LEVELS
) -> Levels:
    """Return all the levels in one order, whatever the order of the rows."""
    levels = {*first, *second}
    if len(levels) > most:
        raise InputError(
            f"Column {name!r} of X has {len(levels):,} levels, past the limit of {most:,}. "
            "Leave it out if it is an ID or a measurement, or merge its rare levels. Sites, "
            "plates and the like belong in random_effects=."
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
            f"is unknown. The known levels are {listing(levels)}. Merge rare levels, or list "
            "the column in random_effects=, which allows new ones."
        )
    if unseen:
        warn(
            f"Column {name!r} of X holds {listing(unseen)}, which no training row had, so it is "
            f"treated as missing there. The known levels are {listing(levels)}."
        )
    return np.append(np.where(places < 0, np.nan, places), np.nan)[codes]


def encode_with_new_levels(column: pd.Series, levels: Levels, name: Hashable) -> Array:
    """Return each value's position among the levels, where any new ones follow the known."""
    codes, found = _distinct(column, name)
    places = positions(found, levels).astype(np.float64)
    new = np.flatnonzero(places < 0)
    spellings = pd.Series(unified([found[at] for at in new]), dtype=object)
    places[new] = len(levels) + pd.factorize(spellings)[0]
    places[[x is None for x in found]] = np.nan
    return np.append(places, np.nan)[codes]


def may_be_two_valued(X: pd.DataFrame | Array) -> bool:
    """Tell from its first rows whether a table of numbers could have a column of two values."""
    head = np.sort(np.asarray(X[:FEWEST_TO_SHOW_TWO_VALUES], dtype=np.float64), axis=0)
    return bool(((head[1:] > head[:-1]).sum(axis=0) < 2).any())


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


def _is_declared_or_banded(covariate: pd.Series) -> bool:
    if covariate.dtype.kind != "O" or covariate.dtype == "category":
        return covariate.dtype == "category"
    return all(_BAND.fullmatch(text.strip()) for text in set(covariate.dropna().astype(str)))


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
