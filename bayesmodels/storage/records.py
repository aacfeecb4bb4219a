"""Objects as trees of plain values and arrays, with their types kept."""

import math
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.errors import InputError, plain
from bayesmodels.storage.formats import format_for, format_named


def encode(value: Any) -> Any:
    """Return a scalar or numeric array as it is, and the rest as ``{"type":, "content":}``."""
    value = plain(value)
    if isinstance(value, Fraction | Decimal):
        value = float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "content": [repr(value)]}  # strict JSON has no such number
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and (value.dtype.kind in "biu" or value.dtype == np.float64):
        return value
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # the seed that it gave is saved with the fit
    if found := format_for(value):
        kind, record = found[0], found[1].write(value)
        return {"type": kind, "content": {key: encode(part) for key, part in record.items()}}
    kind, parts = _take_apart(value)
    return {"type": kind, "content": [encode(part) for part in parts]}


def decode(node: Any) -> Any:
    """Undo `encode`."""
    if not isinstance(node, dict):
        return node
    kind = node["type"]
    if kind in _ASSEMBLERS:
        return _ASSEMBLERS[kind](*map(decode, node["content"]))
    if (found := format_named(kind)) is None:
        raise InputError(f"The file holds a {kind!r}. Import the module that defines it first.")
    return found.read({key: decode(part) for key, part in node["content"].items()})


def _take_apart(value: Any) -> tuple[str, Any]:
    """Split one of the containers of Python, NumPy, pandas and xarray."""
    if isinstance(value, np.ndarray):
        return "labels", [value.dtype.str, *value.tolist()]
    if isinstance(value, tuple):
        return "tuple", value
    if isinstance(value, list | range):
        return "list", value
    if isinstance(value, pd.Series):
        return "Series", [value.tolist(), value.index.tolist(), value.index.name, value.name]
    if isinstance(value, pd.DataFrame):
        return "DataFrame", [value.to_dict("list"), value.index.tolist(), value.index.name]
    if isinstance(value, xr.Dataset):
        groups = (value.data_vars, value.coords)
        return "Dataset", [{key: (x.dims, x.values) for key, x in g.items()} for g in groups]
    if isinstance(value, Mapping):
        return "dict", value.items()
    if hasattr(value, "__array__") and np.ndim(value):  # an index, or another library's vector
        return "list", np.asarray(value).tolist()
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return "list", value
    raise InputError(
        f"{value!r} cannot be saved, since a saved model holds no code and no pickle. Use "
        "this package's own densities and kernels, and text or numbers as names."
    )


def _labels(dtype: str, *labels: Any) -> Any:
    # NumPy cannot read back the name that it gives to its text of any length.
    return np.array(labels, None if dtype.startswith(("|T", "StringDType")) else dtype)


_ASSEMBLERS: dict[str, Callable[..., Any]] = {
    "float": float,
    "labels": _labels,
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "Series": lambda data, index, by, name: pd.Series(data, pd.Index(index, name=by), name=name),
    "DataFrame": lambda columns, index, by: pd.DataFrame(columns, pd.Index(index, name=by)),
    "Dataset": xr.Dataset,
    "dict": lambda *pairs: dict(pairs),
}
