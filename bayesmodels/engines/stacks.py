"""Every difference between PyMC 5 with ArviZ 0 and PyMC 6 with ArviZ 1, and their noise.

The rest of the package holds plain `xarray.Dataset`s, which both stacks accept.
"""

import importlib
import itertools
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import xarray as xr

# PyTensor's flags, Python's warning filters and Numba's compiler are all process-wide.
_lock = threading.RLock()
# These warnings are about how a graph is compiled, and not about its results.
_NOISE = ("PyTensor could not link to a BLAS", "Numba will use object mode", "Loop fusion failed")


@cache
def load(name: str) -> ModuleType:
    """Import a module without ArviZ 0's daily notice of its next version."""
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        return importlib.import_module(name)


@contextmanager
def interpreted() -> Iterator[None]:
    """Run PyTensor graphs in NumPy, which needs no compiler and no wait, one thread at a time."""
    load("pymc")
    flags = load("pytensor").config.change_flags(mode="FAST_COMPILE", cxx="", floatX="float64")
    with _lock, flags, warnings.catch_warnings():
        for noise in _NOISE:
            warnings.filterwarnings("ignore", noise)
        warnings.simplefilter("ignore", load("numba").NumbaWarning)
        yield


def can_keep_code() -> bool:
    """Tell whether compiled functions get names that no other process can have given.

    Numba numbers them in sequence, so two that were kept by different processes can share a name,
    and one then runs in place of the other (numba/numba#10486). PyTensor mends that from 2.38.3.
    """
    load("pytensor.link.numba.dispatch")
    return not isinstance(load("numba.core.bytecode").FunctionIdentity._unique_ids, itertools.count)


def container(**groups: xr.Dataset) -> Any:
    """Return the installed ArviZ's own container: `InferenceData` or a `DataTree`."""
    arviz = load("arviz")
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict({name: _without_label_dim(data) for name, data in groups.items()})


def _without_label_dim(data: xr.Dataset) -> xr.Dataset:
    """Rename the dim `label`, on which ArviZ 1's summary fails, but keep it for `sel`."""
    if "label" not in data.dims:
        return data
    renamed = data.rename(label="class_label")
    labels = renamed["class_label"].to_numpy()
    return renamed.assign_coords(label=("class_label", labels))


def group(idata: Any, name: str) -> xr.Dataset | None:
    """Return one group of either container as a Dataset, or `None` if there is none."""
    found = getattr(idata, name, None)
    return found.to_dataset() if isinstance(found, xr.DataTree) else found


def hdi_bounds(draws: xr.Dataset, prob: float) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the ends of the highest-density interval, whose dim differs between the stacks."""
    interval = load("arviz").hdi(draws, prob)
    (dim,) = {"hdi", "ci_bound"} & set(interval.dims)
    return interval.isel({dim: 0}, drop=True), interval.isel({dim: 1}, drop=True)
