"""One column of features as float64, or the reason why it is not one."""

import datetime
import re
from collections.abc import Hashable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError, InputTypeError, plain
from bayesmodels.numerics.arrays import Array

_DECIMAL_COMMA = re.compile(r"[-+]?[\d. ]*\d,[\d,.]+(e[-+]?\d+)?", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}}|\d{{1,2}}:\d\d(:\d\d)?)([ T].*)?",
    re.IGNORECASE,
)
DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
_BOUND = re.compile(r"[<>\u2264\u2265]=? ?([-+]?[\d.,]+(e[-+]?\d+)?|[LU]*O[DQ])", re.IGNORECASE)
_BOUND_REMEDY = (
    "which is a bound and not a gap: making it NaN would throw its evidence away. List the column "
    "in censored=, when you fit a GaussianClassifier or a StackedClassifier."
)
SEPARATORS = ";\t|"
NOT_SPLIT = "The file's columns were not split: use pandas.read_csv(..., sep={!r})."
_DATE_REMEDY = (
    "Convert dates and durations to a number in a unit of your choice, such as "
    "(pandas.to_datetime(column) - start).dt.days."
)


def read_column(column: pd.Series, name: Hashable) -> Array:
    """Convert a column to float64, with NaN for what is missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    present = column.notna().to_numpy()
    entries = column.to_numpy(dtype=object)[present]
    if not all(map(is_real, set(map(type, entries)))):
        raise not_numbers(entries, name)
    values = np.full(len(column), np.nan)
    values[present] = entries
    return values


def in_plain_dtype(column: pd.Series) -> pd.Series:
    """Return a column in a dtype on which all of pandas works, which many of Arrow's are not."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        return column.astype(dtype.newbyteorder("="))
    if not isinstance(dtype, pd.ArrowDtype) or dtype.kind in "biufmM":
        return column
    values = column.array.__arrow_array__().to_pylist()
    is_dictionary = str(dtype.pyarrow_dtype).startswith("dictionary")
    plain_column = pd.Series(values, column.index, object, column.name)
    return plain_column.astype("category") if is_dictionary else plain_column


def is_real(kind: type) -> bool:
    """Tell whether values of this type are real numbers."""
    unreal = complex | np.complexfloating | np.timedelta64
    return issubclass(kind, Number | np.bool_) and not issubclass(kind, unreal)


def not_numbers(entries: Array, name: Hashable) -> InputError:
    """Describe the most telling entry: one that would not even parse as a number."""
    wrong = pd.Series(entries, dtype=object)[[not is_real(type(entry)) for entry in entries]]
    unparsed = wrong[pd.to_numeric(wrong.astype(str).str.strip(), errors="coerce").isna()]
    example = plain((unparsed if len(unparsed) else wrong).iloc[0])
    start = f"Column {name!r} of X holds {example!r}, which is not a real number."
    if isinstance(example, bytes):
        return InputError(f"{start} Turn the bytes into text with .str.decode('utf-8').")
    if bounds := [x for x in unparsed if isinstance(x, str) and _BOUND.fullmatch(x.strip())]:
        return InputError(f"Column {name!r} of X holds {bounds[0]!r}, {_BOUND_REMEDY}")
    if isinstance(example, str):
        return InputError(
            f"{start} {_text_remedy(example, name, wrong, len(unparsed), len(entries))}"
        )
    if isinstance(example, DATE_TYPES):
        return InputError(f"{start} {_DATE_REMEDY}")
    if isinstance(example, complex):
        return InputError(f"{start} Complex data not supported: use real and imaginary columns.")
    return InputTypeError(
        f"{start} Give each measurement a column of its own: to become a float, an "
        f"argument must be a string of digits or a number, not {type(example).__name__}."
    )


def _text_remedy(example: Any, name: Hashable, texts: pd.Series, unparsed: int, size: int) -> str:
    text = str(example).strip()
    if not unparsed:
        return "These are numbers stored as text: convert them with pandas.to_numeric."
    if separator := next((mark for mark in SEPARATORS if mark in f"{text}{name}"), None):
        return NOT_SPLIT.format(separator)
    if DATE.fullmatch(text):
        return _DATE_REMEDY
    if _DECIMAL_COMMA.fullmatch(text):
        return (
            "For a decimal comma use pandas.read_csv(..., decimal=','); "
            "for a comma between thousands, thousands=','."
        )
    if len(texts) > 2 * texts.nunique() and unparsed == size:
        return (
            "If these are categories, they need a GaussianClassifier or a StackedClassifier that "
            "was fitted to them as such. Other models take only numbers."
        )
    heads_the_column = texts.index[0] == 0 and texts[0] == example and (texts == example).sum() == 1
    if heads_the_column or text == str(name).strip() or str(name).startswith("Unnamed:"):
        return (
            "If the file has a title, a row of units or a repeated header, skip such rows with "
            "pandas.read_csv(..., skiprows=...). If it marks a missing value, list it in "
            "na_values=. Otherwise correct it, or leave the column out."
        )
    return (
        f"If it marks a missing value, use pandas.read_csv(..., na_values=[{example!r}]). Strip "
        "units from numbers, and leave out labels, identifiers and notes. "
        "A column of categories needs a GaussianClassifier or a StackedClassifier that was "
        "fitted to it as such."
    )
