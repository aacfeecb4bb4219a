"""Class labels and other names: when two are the same, and how they are read.

Two labels, levels, subjects or actions may be the same, or only alike. They are the same if they
differ only by outer spaces, invisible marks or Unicode form, or as 7 does from "7". They are alike
if they differ only by letter case, inner spaces or stray marks. Alike values can be real, as the
genotypes "AA" and "Aa" are, so training never merges them.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn import exceptions

from bayesmodels.data.arguments import MOST_CLASSES, check_finite
from bayesmodels.data.parsing import UNINDEXED, in_plain_dtype, index_of
from bayesmodels.errors import DataWarning, InputError, is_screened, listing, plain, warn
from bayesmodels.numerics.arrays import Array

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
