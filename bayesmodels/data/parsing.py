"""From the cells of any container to numbers, censored values among them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Hashable
from numbers import Number
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import issparse

from bayesmodels.errors import InputError, InputTypeError, listing, plain
from bayesmodels.numerics import Array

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
    "which is censored and not missing: making it NaN would throw its evidence away. List the "
    "column in censored=, when you fit a GaussianClassifier or a StackedClassifier."
)
SEPARATORS = ";\t|"
NOT_SPLIT = "The file's columns were not split: use pandas.read_csv(..., sep={!r})."
_DATE_REMEDY = (
    "Convert dates and durations to a number in a unit of your choice, such as "
    "(pandas.to_datetime(column) - start).dt.days."
)

UNINDEXED = object()  # the name of an index that was made up, for rows that came with none

_ENDS = {"": np.nan, "<": -np.inf, "\u2264": -np.inf, ">": np.inf, "\u2265": np.inf}
_NUMBER = r"([-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?)"
_CELL = re.compile(rf"(?:([<>\u2264\u2265])=?)?\s*{_NUMBER}", re.IGNORECASE)
_BETWEEN = re.compile(
    rf"[(\[]? ?{_NUMBER}(?: ?[-\u2013;] ?|, | to | ?\.\. ?){_NUMBER} ?[)\]]?", re.IGNORECASE
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # or else three decimals
_NO_LIMIT = re.compile(
    r"[<>\u2264\u2265]\D*|n[./]?d\.?|b[dq]l|[ab]l[dq]|[bul]*lo[dq]|(below|above|not det|undet).*"
    r"|\*[\d.,]+|[\d.,]+\*",
    re.IGNORECASE,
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
    if marks := [x for x in unparsed if isinstance(x, str) and _NO_LIMIT.fullmatch(x.strip())]:
        return _without_limit(marks[0], name)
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


# --------------------------------------------------------------------------------------------------
# Tables of polars, Arrow, xarray and plain lists, as a pandas frame or an array.


def index_of(X: Any, size: int | None = None) -> pd.Index:
    """Return the index by which vectors must pair with the rows of X, of which there are `size`."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.index
    if isinstance(X, xr.DataArray) and X.ndim == 1 and X.dims[0] in X.indexes:
        return X.get_index(X.dims[0])
    return pd.RangeIndex(np.shape(X)[0] if size is None else size, name=UNINDEXED)


def as_frame_or_array(X: Any) -> pd.DataFrame | Array:
    """Return any supported table as a pandas frame or a 2D array, with its contents unchecked."""
    if issparse(X):
        raise InputTypeError("X is sparse, and sparse input is not supported. Use X.toarray().")
    if isinstance(X, xr.Dataset | xr.DataArray):
        X = _from_xarray(X)
    if isinstance(X, pd.DataFrame):
        _refuse_unsplit(X)
        return _in_plain_dtypes(X)
    frame = None if is_dask_frame(X) else nw.from_native(X, pass_through=True)  # or it warns
    if is_dask_frame(X) or isinstance(frame, nw.LazyFrame):
        raise InputTypeError(
            "X is a lazy frame, which this method cannot take. Load it first, with X.collect() "
            "for polars or X.compute() for Dask."
        )
    if isinstance(frame, nw.DataFrame):
        return as_frame_or_array(pd.DataFrame({x: _from_narwhals(frame[x]) for x in frame.columns}))
    if isinstance(X, list | tuple) and X and all(isinstance(row, dict) for row in X):
        return pd.DataFrame(X)
    return _as_matrix(X)


def is_dask_frame(collection: Any) -> bool:
    """Recognise a Dask data frame or series, but not a Dask array, without importing Dask."""
    return hasattr(collection, "map_partitions")


def _refuse_unsplit(frame: pd.DataFrame) -> None:
    """Catch a file of another separator. With decimal commas, its one column is even numeric."""
    name = frame.columns[0] if frame.shape[1] == 1 else None
    for mark in SEPARATORS if isinstance(name, str) else ():
        first = str(frame.reset_index(allow_duplicates=True)[:1].to_numpy().tolist())
        if mark in str(name) and repr(mark)[1:-1] in first:
            raise InputError(
                f"X has the one column {name!r}. {NOT_SPLIT.format(mark)} If its numbers have "
                "decimal commas, add decimal=','."
            )


def _in_plain_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    if all(isinstance(dtype, np.dtype) and dtype.isnative for dtype in set(frame.dtypes)):
        return frame
    frame = frame.copy(deep=False)
    for at, (_, column) in enumerate(frame.items()):
        if (plain := in_plain_dtype(column)) is not column:
            frame.isetitem(at, plain)
    return frame


def _from_narwhals(column: Any) -> Any:
    if column.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        column = column.cast(nw.Float64)
    if column.dtype in (nw.Int64, nw.UInt64) and column.null_count():  # floats would merge codes
        return pd.array(column.to_list(), "UInt64" if column.dtype == nw.UInt64 else "Int64")
    values = column.to_numpy()
    return pd.Categorical(values) if column.dtype in (nw.Categorical, nw.Enum) else values


def _from_xarray(X: xr.Dataset | xr.DataArray) -> Any:
    if isinstance(X, xr.Dataset):
        if len(X.sizes) != 1:
            raise InputError(
                f"A Dataset needs one variable per feature along one dimension, but X has the "
                f"dimensions {listing(X.sizes)}. Stack them with X.stack(obs=...)."
            )
        return X.to_dataframe()[list(X.data_vars)]
    if X.ndim != 2:
        return X.to_numpy()
    return (X.T if X.dims[0] == "feature" or X.dims[1] == "obs" else X).to_pandas()


def _as_matrix(X: Any) -> Array:
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    try:
        array = np.asarray(X)
    except ValueError:
        raise InputError(
            "The rows of X differ in length. Fill each missing value with NaN."
        ) from None
    if array.dtype.names:
        raise InputError("X is a record array. Convert it with pandas.DataFrame(X).")
    if array.ndim == 0:
        raise InputTypeError(
            f"X must be a table of cases by features, not {type(X).__name__}. "
            "Use a 2D array or a DataFrame."
        )
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D table of cases by features, but X has shape {array.shape}. Reshape "
            "your data with X.reshape(-1, 1) or X.to_frame() for one feature, or with "
            "X.reshape(1, -1) or frame.iloc[[row]] for one case."
        )
    # NumPy turns a whole list into text if one entry is text, which would hide the culprit.
    return np.array(X, dtype=object) if array.dtype.kind in "US" else array


# --------------------------------------------------------------------------------------------------
# Censored columns. A cell such as "<0.7" gives only a limit of its value, or two.


def read_censored(column: pd.Series, name: Hashable) -> tuple[Array, Array]:
    """Return each cell's value or limit, and the other end of its interval if it is censored."""
    if column.dtype.kind != "O":
        return read_column(column, name), np.full(len(column), np.nan)
    try:
        codes, cells = pd.factorize(column.astype(object))
    except TypeError:  # a list or the like
        raise not_numbers(column.dropna().to_numpy(), name) from None
    values, ends = np.array([*(_read_cell(cell, name) for cell in cells), (np.nan, np.nan)]).T
    return values[codes], ends[codes]


def _read_cell(cell: Any, name: Hashable) -> tuple[float, float]:
    if is_real(type(cell)):
        return float(cell), np.nan
    if isinstance(cell, pd.Interval):
        return _interval(cell.left, cell.right)
    if not isinstance(cell, str):
        raise not_numbers(np.fromiter([cell], dtype=object), name)
    text = cell.strip().replace("\u2212", "-")
    if not text:
        return np.nan, np.nan
    if found := _CELL.fullmatch(text):
        return _read_number(found[2], name), _ENDS[found[1] or ""]
    if found := _BETWEEN.fullmatch(text):
        low, high = (_read_number(x, name) for x in found.groups())
        if low <= high:
            return _interval(low, high)
    if _NO_LIMIT.fullmatch(text):
        raise _without_limit(cell, name)
    raise InputError(
        f"Column {name!r} of X holds {cell!r}, which is neither a number nor a censored value such "
        "as '<0.7', '>500' or '2 to 5'. Strip any units, and put NaN for a missing value."
    )


def _interval(low: float, high: float) -> tuple[float, float]:
    """Put the upper limit first if it is finite, since a log allows only the other to be 0."""
    if low == high or np.isinf([low, high]).all():
        return (low if low == high else np.nan), np.nan
    return (high, low) if np.isfinite(high) else (low, high)


def _read_number(text: str, name: Hashable) -> float:
    if _THOUSANDS.fullmatch(text):
        raise InputError(
            f"Column {name!r} of X holds {text!r}, whose comma may mark decimals or thousands. "
            "Say which, with .str.replace(',', '.') or .str.replace(',', '')."
        )
    return float(text.replace(",", "."))


def _without_limit(cell: str, name: Hashable) -> InputError:
    return InputError(
        f"Column {name!r} of X holds {cell!r}, which seems to be censored, but its limit is not "
        f"given as such. Put in the number, as in X.replace({cell!r}, '<0.5'), and list the column "
        "in censored=. NaN would throw its evidence away, so use that only for a value that was "
        "never measured."
    )
