"""Class probabilities from other people's models: arrays of draws, and tables of probabilities."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.labels import check_distribution, label_array, positions
from bayesmodels.data.tables import read_table
from bayesmodels.distributions.bayes_theorem import ClassPosterior
from bayesmodels.errors import InputError, listing
from bayesmodels.numerics.arrays import Array, Rows, safe_log


class Source(NamedTuple):
    """The arguments of a `Predictive`."""

    posterior: ClassPosterior
    classes: Array
    cases: pd.Index
    positional: bool = False


class Dimensions(NamedTuple):
    """What the caller's array calls its classes, cases and draws."""

    label: Hashable
    obs: Hashable
    samples: Sequence[Hashable]

    def arrange(self, array: Any) -> xr.DataArray:
        """Return `array` as (label, obs, *samples)."""
        if not isinstance(array, xr.DataArray):
            raise InputError(
                f"Draws must be an xarray.DataArray with named dims, not {type(array).__name__}. "
                "Select one variable, as in idata.posterior['p']."
            )
        samples = [self.samples] if isinstance(self.samples, str) else self.samples
        order = [self.label, self.obs, *(dim for dim in samples if dim in array.dims)]
        if set(order) != set(array.dims) or array.size == 0:
            raise InputError(
                f"Expected the dims {listing([*samples, self.obs, self.label])}, none empty, but "
                f"found {dict(array.sizes)}. Name yours with sample_dims=, obs_dim= and "
                "label_dim=. For the probability of the second of two classes, pass classes=."
            )
        return array.transpose(*order)


def from_log_joint(array: Any, dims: Dimensions, classes: Any) -> Source:
    """Read log p(x, k | draw)."""
    array = dims.arrange(array)
    values = array.to_numpy()
    impossible = ~np.isfinite(values.max(axis=(0, *range(2, values.ndim))))
    if impossible.any():
        raise InputError(
            f"The log joint of case(s) {listing(array.get_index(dims.obs)[impossible])} holds NaN "
            "or +inf, or is -inf throughout. Compute densities in logs, so that none underflows."
        )
    return _from_draws(array, classes, lambda block: block)


def from_probabilities(array: Any, dims: Dimensions, classes: Any) -> Source:
    """Read p(k | x, draw), or one table of p(k | x)."""
    if not isinstance(array, xr.DataArray):
        return from_table(array, classes)
    if dims.label not in array.dims and classes is not None and len(classes) == 2:
        array = xr.concat([1 - array.astype(np.float64), array], dims.label)
    array = dims.arrange(array)
    for case in np.array_split(array.to_numpy(), array.size // 2**20 + 1, axis=1):
        check_distribution("The probabilities", np.moveaxis(case, 0, -1).astype(np.float64))
    if array.ndim > 2 and array.isin([0, 1]).all() and array.std(array.dims[2:]).any():
        raise InputError(
            "Every draw is 0 or 1, so these are outcomes rather than probabilities. Pass the draws "
            "of the probability itself."
        )
    return _from_draws(array, classes, lambda block: safe_log(block / block.sum(axis=0)))


def from_table(probabilities: Any, classes: Any, cases: pd.Index | None = None) -> Source:
    """Read a table of cases by classes."""
    table = read_table(probabilities)
    own = table.columns.names if table.columns.named or hasattr(probabilities, "columns") else None
    if own is None and classes is None:
        raise InputError("An array of probabilities needs classes=, to name its columns.")
    logs = safe_log(check_distribution("The probabilities", table.values))
    names = _class_names(own, classes, logs.shape[1])
    posterior = ClassPosterior(exact=lambda: logs)
    if cases is not None:
        return Source(posterior, names, cases)
    return Source(posterior, names, table.index, table.positional)


def _from_draws(array: xr.DataArray, classes: Any, to_logs: Callable[[Array], Array]) -> Source:
    label, obs = array.dims[:2]
    own = array[label].to_numpy() if label in array.coords else None
    names = _class_names(own, classes, array.shape[0])
    values = array.to_numpy().copy()  # results come later, when the caller's array may have changed

    def draw_block(rows: Rows) -> tuple[Array, None]:
        block = np.array(values[:, rows], dtype=np.float64, order="C")
        return to_logs(block.reshape(*block.shape[:2], -1)), None

    posterior = ClassPosterior(draws=lambda: [(None, draw_block)], n_draws=values[0, 0].size)
    return Source(posterior, names, array.get_index(obs))


def _class_names(own: Any, given: Any, n_classes: int) -> Array:
    """Use the caller's names for an axis that has only positions, and its own names otherwise."""
    names = label_array(range(n_classes) if own is None else own)
    if given is not None:
        given = label_array(given)
        # pandas and PyMC number an axis that has no names, and False == 0, which is a name.
        numbered = names.dtype != bool and names.tolist() == [*range(n_classes)]
        if len(given) != n_classes or not (
            numbered or (positions(given, names, alike=False) >= 0).all()
        ):
            raise InputError(
                f"classes= names {listing(given)}, but the probabilities are for "
                f"{listing(names)}. Leave it out, or give one name for each."
            )
        names = given if numbered else names
    if len(set(names.tolist())) < n_classes:
        raise InputError(f"The classes {listing(names)} repeat a name. Give each its own.")
    return names
