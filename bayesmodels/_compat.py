"""Every difference between the supported versions of other libraries, and their private names.

Python 3.11 installs PyMC 5 with ArviZ 0, and later ones PyMC 6 with ArviZ 1. The rest of the
package holds plain `xarray.Dataset`s, which both accept. All imports here wait for first use.
"""

import itertools
import threading
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from bayesmodels.numerics import Array, Variables

# PyTensor's flags, Python's warning filters and Numba's compiler are all process-wide.
_lock = threading.RLock()
_NOISE = (
    r"\s*ArviZ is undergoing",  # ArviZ 0's daily notice of its next version
    # These are about how a graph is compiled, and not about its results.
    "PyTensor could not link to a BLAS",
    "Numba will use object mode",
    "Loop fusion failed",
)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the notices of ArviZ and PyTensor, in one thread at a time."""
    with _lock, warnings.catch_warnings():
        for noise in _NOISE:
            warnings.filterwarnings("ignore", noise)
        yield


@cache
def arviz() -> Any:
    """Import ArviZ."""
    with quietly():
        import arviz
    return arviz


def container(**groups: xr.Dataset) -> Any:
    """Return the installed ArviZ's own container: `InferenceData` or a `DataTree`."""
    if arviz().__version__.startswith("0."):
        return arviz().InferenceData(**groups)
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


def hdi(draws: Array, prob: float) -> tuple[Array, Array]:
    """Return the ends of ArviZ's highest-density intervals, from (chain, draw, parameter)."""
    interval = arviz().hdi(as_dataset(draws), prob)["value"]
    low, high = interval.transpose(..., "parameter").to_numpy()  # the other dim's name varies
    return low, high


def as_dataset(values: Array) -> xr.Dataset:
    """Label values (chain, draw, parameter) for ArviZ."""
    return xr.Dataset({"value": (("chain", "draw", "parameter"), values)})


def numba_counts_in_sequence() -> bool:
    """Tell whether Numba numbers its functions so that two processes can give the same name."""
    from numba.core.bytecode import FunctionIdentity

    return isinstance(FunctionIdentity._unique_ids, itertools.count)


def scorer(metric: Callable[..., float], score: Callable[..., float], **options: Any) -> Any:
    """Return ``make_scorer(metric, greater_is_better=False)``, but which calls `score` if it can.

    `score` takes the estimator, X, y and `sample_weight`, and so sees more than a metric does. A
    plain function would do for a search, but not for scikit-learn's tuning of a threshold.
    """
    from sklearn import config_context
    from sklearn.metrics._scorer import _Scorer

    class Scorer(_Scorer):
        def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
            return score(estimator, X, y, sample_weight, **{x: getattr(self, x) for x in options})

        def _score(
            self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **more: Any
        ) -> float:
            return self(estimator, X, y_true, **more)

        def __reduce__(self) -> tuple[Any, ...]:
            return partial(scorer, metric, score, **options), (), vars(self)

    found = Scorer(metric, sign=-1, kwargs=options)
    found.__dict__.update(options)
    with config_context(enable_metadata_routing=True):
        return found.set_score_request(sample_weight=True)


def dims_of(model: Any, name: str, ndim: int) -> tuple[str, ...]:
    """Return the dims of a PyMC model's variable, with ArviZ's names for those that it lacks."""
    dims = model.named_vars_to_dims.get(name) or [None] * ndim
    return tuple(dim or f"{name}_dim_{at}" for at, dim in enumerate(dims))


def draws_dataset(variables: Variables, chains: int, **coords: Any) -> xr.Dataset:
    """Split each variable's leading axis into `chain` and `draw`."""
    data = {
        name: (
            ("chain", "draw", *dims),
            np.reshape(values, (chains, len(values) // chains, *values.shape[1:])),
        )
        for name, (dims, values) in variables.items()
    }
    dataset = xr.Dataset(data, coords)
    counted = {dim: np.arange(dataset.sizes[dim]) for dim in ("chain", "draw") if data}
    return dataset.assign_coords(counted)


def free_name(name: str, taken: Container[str]) -> str:
    """Return a name for the labels or their weights that the user's model has not taken."""
    return free_name(f"class_{name}", taken) if name in taken else name
