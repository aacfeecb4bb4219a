"""Results as labelled xarray objects, and as tables with a row per case."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.labels import label_array
from bayesmodels.data.tables import Data
from bayesmodels.errors import InputError
from bayesmodels.numerics import Array, log_normalise, log_sum_exp, zero_padded


class _NumberAsText(str):
    """A numbered action among named ones: text to a file, but still equal to its number."""

    number: Any

    @classmethod
    def of(cls, number: Any) -> Self:
        text = cls(number)
        text.number = number
        return text

    def __eq__(self, other: object) -> bool:
        return bool(self.number == getattr(other, "number", other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.number)


def labelled(variables: dict[str, Any], index: pd.Index, **names: Array) -> xr.Dataset:
    """Build a Dataset whose `obs` is `index`. A bare array runs along `obs` alone."""
    data = {
        name: value if isinstance(value, tuple) else ("obs", value)
        for name, value in variables.items()
    }
    kind = xr.Dataset if index.nlevels == 1 and _fits_netcdf(index) else Dataset
    if not isinstance(index, pd.MultiIndex):
        attributes = {} if index.name is None else {"index_name": index.name}
        return writable(kind(data, {"obs": ("obs", index.rename("obs"), attributes), **names}))
    if {*index.names} & {"obs", *data, *names}:
        index = index.set_names([f"obs_{name}" for name in index.names])
    cases = xr.Coordinates.from_pandas_multiindex(index, "obs")
    return writable(kind(data, names)).assign_coords(cases)


class Dataset(xr.Dataset):
    """A result whose cases have an index that netCDF lacks, such as a MultiIndex or zoned times."""

    __slots__ = ()

    def to_netcdf(self, *arguments: Any, **options: Any) -> Any:
        """Write each level of the index as a coordinate, with zoned times in UTC."""
        found = xr.Dataset(self.data_vars, self.coords, self.attrs)
        if (index := self.indexes.get("obs")) is not None:
            found = found.drop_vars(["obs", *index.names], errors="ignore")
            for name, level in index.to_frame().items():
                plain = level.dt.tz_convert(None) if getattr(level.dtype, "tz", None) else level
                found.coords[name] = "obs", plain.to_numpy(None if _fits_netcdf(plain) else str)
        return writable(found).to_netcdf(*arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return DataArray(found) if isinstance(found, xr.DataArray) else found


class DataArray(xr.DataArray):
    """One variable of such a result."""

    __slots__ = ()

    def to_netcdf(self, *arguments: Any, **options: Any) -> Any:
        """Write it as `Dataset` does."""
        return Dataset({self.name or "value": self}).to_netcdf(*arguments, **options)


def _fits_netcdf(values: pd.Index | pd.Series) -> bool:
    if values.dtype == object:
        return pd.api.types.infer_dtype(values, skipna=False) == "string"
    return isinstance(values.dtype, np.dtype | pd.StringDtype)


def writable(result: xr.Dataset) -> xr.Dataset:
    """Have `to_netcdf` write names of mixed types as text, since a file holds one type in each."""
    if any(_is_mixed(result[dim].values) for dim in result.dims if dim != "obs"):
        for variable in result.variables.values():
            if variable.dtype == object:
                variable.encoding["dtype"] = pd.unique(variable.values.ravel()).astype(str).dtype
    return result


def explanation(
    log_prior: Array, log_likelihood: Array, log_odds: Array, index: pd.Index, classes: Array
) -> xr.Dataset:
    """Lay out Bayes' theorem. `log_odds` is the log joint up to a constant for each case."""
    by_class = ("obs", "label")
    variables = {
        "log_prior": (by_class, np.broadcast_to(log_prior, log_likelihood.shape).copy()),
        "log_likelihood": (by_class, log_likelihood),
        "log_evidence": log_sum_exp(log_prior + log_likelihood, axis=1),
        "probability": (by_class, np.exp(log_normalise(log_odds, axis=1))),
    }
    return labelled(variables, index, label=classes)


def feature_table(
    variables: dict[str, Any], table: Data, modelled: Array, **attributes: Any
) -> xr.Dataset:
    """Label results by case and feature. Each 2D one is widened with zeros to all the columns."""
    for name, value in variables.items():
        if value.ndim == 2:
            variables[name] = (("obs", "feature"), zero_padded(value.T, modelled, len(modelled)).T)
    features = label_array(table.columns.names)
    return labelled(variables, table.index, feature=features).assign_attrs(attributes)


def ordered_index(keys: Iterable[tuple[Any, ...]], names: list[str]) -> pd.MultiIndex:
    """Order each level by first appearance, so that pandas finds the index sorted."""
    codes, levels = zip(
        *(pd.factorize(np.fromiter(x, object)) for x in zip(*keys, strict=True)), strict=True
    )
    return pd.MultiIndex(
        [pd.Index(list(x), tupleize_cols=False) for x in levels], codes, names=names
    )


def to_frame(result: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """Flatten a result to one row per case.

    Parameters
    ----------
    result : xarray.Dataset or xarray.DataArray
        Any result about cases, such as that of `decide`, `uncertainty`, `interval`, `reasons` or
        `value_of_measuring`.

    Returns
    -------
    pandas.DataFrame
        With the index of the cases. A variable that runs over actions or classes becomes
        columns such as ``risk_treat`` and ``probability_ill``.
    """
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    if not isinstance(result, xr.Dataset) or "obs" not in result.coords:
        raise InputError(
            "to_frame needs a result with an 'obs' coordinate, such as that of decide or "
            f"uncertainty, not this {type(result).__name__}."
        )
    if result["obs"].ndim == 0:
        result = result.expand_dims("obs")
    names: list[Any] = []
    columns: list[Array] = []
    for name, variable in result.data_vars.items():
        across = [dim for dim in variable.dims if dim != "obs"]
        if "obs" not in variable.dims or len(across) > 1:
            raise InputError(f"{name!r} has dims {variable.dims}. Drop it, or select from it.")
        values = variable.transpose(..., "obs").to_numpy()
        names += [f"{name}_{key}" for key in result[across[0]].values] if across else [name]
        columns += list(values) if across else [values]
    index = result.indexes["obs"]
    if index.nlevels == 1:
        index = index.rename(result["obs"].attrs.get("index_name"))
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)


def to_writable_frame(result: xr.Dataset) -> pd.DataFrame:
    """Return `to_frame`, in which actions that mix numbers with text can be written to Parquet."""
    frame = to_frame(result)
    if "decision" not in result:
        return frame
    actions = result["action"].values.tolist()
    if not _is_mixed(actions):
        return frame
    # Dask cannot tell the type of a column of objects, but reads that of categories.
    texts = pd.Index([x if isinstance(x, str) else _NumberAsText.of(x) for x in actions], object)
    chosen = pd.Index(actions).get_indexer(result["decision"].values)
    return frame.assign(decision=pd.Categorical.from_codes(chosen, texts))


def _is_mixed(names: Iterable[Any]) -> bool:
    return len({isinstance(name, str) for name in names}) > 1
