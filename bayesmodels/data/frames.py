"""Tables of polars, Arrow, xarray and plain lists, as a pandas frame or an array."""

from __future__ import annotations

from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import issparse

from bayesmodels.data.columns import NOT_SPLIT, SEPARATORS, in_plain_dtype
from bayesmodels.errors import InputError, InputTypeError, listing
from bayesmodels.numerics.arrays import Array

UNINDEXED = object()  # the name of an index that was made up, for rows that came with none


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
        raise InputError("The rows of X differ in length. Fill each gap with NaN.") from None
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
