"""A model as one netCDF file, which is written atomically and read with checks."""

import hashlib
import io
import json
import math
import os
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.errors import InputError, plain
from bayesmodels.numerics import Array
from bayesmodels.storage.formats import format_for, format_named
from bayesmodels.storage.migrations import upgrade

FORMAT = "bayesmodels"
FORMAT_VERSION = 4
_ARRAY = "$array"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator or a policy to a file."""
    write(encode(model), path)


def load(path: str | os.PathLike[str], *, model: Callable[..., Any] | None = None) -> Any:
    """Open a model or a policy that was written by `save`. No code in the file is ever run.

    Parameters
    ----------
    path : str or path
    model : callable, optional
        The function of a `PyMCClassifier`, which the file does not hold.

    Returns
    -------
    The fitted estimator, or the Policy
        It gives the same probabilities, decisions, uncertainty and summary as before.

    Raises
    ------
    InputError
        If the file is truncated, damaged, foreign, or from a newer release, or if `model` does not
        give the answers that the file has.
    """
    return decode(read(path), model)


def write(tree: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write beside the target and then rename, so that an old file is never half replaced."""
    arrays: dict[str, Array] = {}
    header = json.dumps(_split(tree, "", arrays), allow_nan=False)
    arrays = {
        name: np.array(values, np.int8 if values.dtype == bool else None, order="C")
        for name, values in arrays.items()
    }
    attributes = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "header": header,
        "sha256": _digest(header, arrays),
    }
    content = _netcdf(arrays, attributes)
    target = _path(path).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(
            f"Cannot save to {os.fspath(path)!r}. Name a regular file in a folder that exists."
        )
    try:
        _replace(target, content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _netcdf(arrays: dict[str, Array], attributes: dict[str, Any]) -> bytes:
    """Build the file in memory, which leaves a full disk to Python, and so to a clean error."""
    import h5netcdf

    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            sizes = {f"{name}_{axis}": size for axis, size in enumerate(values.shape)}
            file.dimensions.update(sizes)
            file.create_variable(name, tuple(sizes), values.dtype, data=values)
    return content.getvalue()


def _replace(target: Path, content: bytes) -> None:
    """Put the content in place durably, by way of a file that is never more open than the old."""
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    mode = target.stat().st_mode & 0o600 if target.exists() else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_access(target.stat(), partial)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # Windows cannot open a folder, and some file systems cannot sync one
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_access(old: os.stat_result, new: Path) -> None:
    """Give a file the group and mode of another. If it cannot have that group, none gets in."""
    if new.stat().st_gid != old.st_gid:
        with suppress(PermissionError):
            os.chown(new, -1, old.st_gid)
    new.chmod(old.st_mode & (0o777 if new.stat().st_gid == old.st_gid else 0o700))


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the tree in a file, in today's format, or say why it is no whole file of ours."""
    name = repr(os.fspath(_path(path)))
    with _path(path).open("rb") as file:
        try:
            with xr.open_dataset(
                file, engine="h5netcdf", decode_cf=False, phony_dims="sort"
            ) as found:
                attributes = dict(found.attrs)
                ours = str(attributes.get("format")) == FORMAT
                arrays = {str(key): found[key].to_numpy() for key in found.variables if ours}
        except Exception as error:  # HDF5 reports damage through many types
            raise InputError(
                f"{name} is truncated, damaged, or not a netCDF file. Load a file that was "
                "written by save, or copy it again from its source."
            ) from error
    version = plain(attributes.get("format_version"))
    if not ours or not isinstance(version, int) or version < 1:
        raise InputError(f"{name} is not a saved bayesmodels model. Load one written by save.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this release reads. Upgrade bayesmodels."
        )
    header = str(attributes.get("header"))
    if attributes.get("sha256") != _digest(header, arrays):
        raise InputError(
            f"{name} is damaged: its checksum is wrong. Copy it again from its source."
        )
    tree = _join(json.loads(header), arrays)
    if ("estimator" in tree) != (version == 1):  # the checksum does not cover the version
        raise InputError(
            f"{name} is marked as format version {version}, but its contents are of another. Copy "
            "it again from its source."
        )
    return upgrade(tree, version)


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be text or a pathlib.Path, not {type(path).__name__}.")
    return Path(path).expanduser()


def _split(node: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Move arrays out of the tree. Keys are ours alone, so users' text never names a variable."""
    if isinstance(node, np.ndarray):
        # An array that two records share is written once.
        name = next((known for known, array in arrays.items() if array is node), name)
        arrays[name] = node
        return {_ARRAY: name, "dtype": node.dtype.name}
    prefix = f"{name}." if name else ""
    if isinstance(node, Mapping):
        paths = {key: name if key == "content" else f"{prefix}{key}" for key in node}
        return {key: _split(child, paths[key], arrays) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return [_split(child, f"{prefix}{at}", arrays) for at, child in enumerate(node)]
    return plain(node)


def _join(node: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(node, list):
        return [_join(child, arrays) for child in node]
    if not isinstance(node, dict):
        return node
    if _ARRAY in node:
        return arrays[node[_ARRAY]].astype(node["dtype"], copy=False)
    return {key: _join(child, arrays) for key, child in node.items()}


def _digest(header: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        values = arrays[name]
        digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()


# --------------------------------------------------------------------------------------------------
# Objects as trees of plain values and arrays, with their types kept.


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


def decode(node: Any, code: Callable[..., Any] | None = None) -> Any:
    """Undo `encode`, with the user's `code` wherever the record had some."""
    if not isinstance(node, dict):
        return node
    kind = node["type"]
    if kind == "code":
        if not callable(code):
            raise InputError(
                "A file holds no code. Pass the model's function, as in load(path, model=f)."
            )
        return code
    if kind in _ASSEMBLERS:
        return _ASSEMBLERS[kind](*(decode(part, code) for part in node["content"]))
    if (found := format_named(kind)) is None:
        raise InputError(f"The file holds a {kind!r}. Import the module that defines it first.")
    return found.read({key: decode(part, code) for key, part in node["content"].items()})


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
