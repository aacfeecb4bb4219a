"""Class labels: reading them, keeping their type, and matching values to them by name."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn import exceptions

from bayesmodels.data.arguments import MOST_CLASSES, check_finite
from bayesmodels.data.columns import in_plain_dtype
from bayesmodels.data.warnings import (
    warn_if_labels_are_identifiers,
    warn_if_misaligned,
    warn_of_alike_labels,
)
from bayesmodels.errors import DataWarning, InputError, listing, plain, warn
from bayesmodels.numerics.arrays import Array

_SUM_TOLERANCE = 1e-6  # lets float32 probabilities through, but not thirds typed as 0.33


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
    if isinstance(values, pd.Series | pd.DataFrame):
        warn_if_misaligned(name, values.index, index)
    return vector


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


def encode_labels(labels: Array, index: pd.Index) -> tuple[Array, Array]:
    """Return the sorted classes, and the position among them of each label."""
    try:
        codes, found = pd.factorize(labels)
    except TypeError:
        raise InputError("y holds lists or other containers. Give one label per row.") from None
    classes = label_array(found) if labels.dtype == object else found.astype(labels.dtype)
    blank = [at for at, label in enumerate(classes) if isinstance(label, str) and not label.strip()]
    if blank:
        raise _unlabelled(index[np.isin(codes, blank)])
    _check_label_types(classes)
    _check_not_identifiers(len(classes), len(labels))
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
    warn_if_labels_are_identifiers(counts)
    warn_of_alike_labels(classes)


def positions(wanted: Iterable[Any], among: Iterable[Any]) -> Array:
    """Return the position of each wanted label, or -1 where it is absent."""
    place = {label: at for at, label in enumerate(among)}
    return np.array([place.get(label, -1) for label in wanted], dtype=np.intp)


def by_label(name: str, values: Mapping[Any, Any] | pd.Series, classes: Array) -> Array:
    """Return the numbers in a mapping by class."""
    return check_finite(name, in_class_order(name, values, classes))


def in_class_order(name: str, values: Mapping[Any, Any] | pd.Series, classes: Array) -> list[Any]:
    """Put the values of a mapping in the order of `classes`, which must be exactly its keys."""
    mapping = dict(values.items())
    if len(values) != len(classes) or set(mapping) != set(classes.tolist()):
        raise InputError(
            f"{name} names the classes {listing(values.keys())}, but the classes are "
            f"{listing(classes)}. Give one value for each, with the same spelling and type."
        )
    return [mapping[label] for label in classes.tolist()]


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
