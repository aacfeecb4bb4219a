"""Fits whose parameters, or draws of them, come from the user."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels.data.arguments import check_finite
from bayesmodels.data.labels import check_distribution, label_array, read_class_prior
from bayesmodels.data.tables import Columns
from bayesmodels.distributions.base import ClassWeights, FixedWeights, SampledWeights
from bayesmodels.errors import InputError, listing
from bayesmodels.gaussian.base import Gaussians, PlugIn
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.draws import ParameterDraws
from bayesmodels.gaussian.likelihood import Family
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import why_no_covariance

_PARAMETERS = ("mu", "cov", "variance", "weight", "nu")


def fit_from_parameters(
    means: Any, covariances: Any, class_prior: Any, classes: Any
) -> GaussianFit:
    """Read known parameters."""
    centres = check_finite("means", means)
    if centres.ndim not in (1, 2) or centres.size == 0:
        raise InputError(
            f"means must have shape (K, D), or (K,) for one feature, not {centres.shape}."
        )
    centres = centres.reshape(len(centres), -1)
    n_classes, size = centres.shape
    named = isinstance(means, pd.DataFrame)
    if classes is None and named and not isinstance(means.index, pd.RangeIndex):
        classes = means.index
    if classes is None:
        keyed = isinstance(class_prior, Mapping | pd.Series)
        classes = class_prior.keys() if keyed else range(n_classes)
    labels = _labels(classes, n_classes)

    matrices = check_finite("covariances", covariances)
    if size == 1 and matrices.size in (1, n_classes):
        matrices = matrices.reshape(-1, 1, 1)
    if matrices.shape not in {(size, size), (1, size, size), (n_classes, size, size)}:
        raise InputError(
            f"covariances must have shape {(n_classes, size, size)}, or {(size, size)} if shared, "
            f"not {matrices.shape}. For variances alone, use numpy.diag."
        )
    matrices = _checked_covariances("covariances", matrices.reshape(-1, size, size))
    weights = FixedWeights(_weights(class_prior, labels))
    features = means.columns if named else range(size)
    return _fit(
        labels, features, weights, PlugIn(SHAPES["full"], centres, matrices), engine="exact"
    )


def fit_from_posterior(idata: Any, var_names: Any, class_prior: Any) -> GaussianFit:
    """Read the draws of the user's own model."""
    found = _named_draws(idata, var_names)
    label, feature = _label_and_feature(found["mu"], found.get("weight"))
    mu = found["mu"].transpose("chain", "draw", label, ...)
    chains, draws, n_classes = mu.shape[:3]
    mean = _values(mu).reshape(chains * draws, n_classes, -1)
    labels = _labels(mu.get_index(label), n_classes)

    if class_prior is not None:
        weight = np.broadcast_to(_weights(class_prior, labels), mean.shape[:2])
    elif "weight" in found and found["weight"].shape[2:] == (n_classes,):
        weight = check_distribution("weight", _values(found["weight"]))
    else:
        raise InputError(
            f"The posterior has no 'weight' with one value for each of the {n_classes} classes. "
            "Name yours in var_names, or give fixed ones as class_prior=."
        )
    name = "cov" if "cov" in found else "variance"
    covariance = _covariance_draws(name, found[name], label, feature, mean.shape)
    nu = _values(found["nu"]) if "nu" in found else None
    if nu is not None and (nu.ndim != 1 or (nu <= 2).any()):
        raise InputError("'nu' must be one number above 2 in each draw, for a covariance to exist.")

    parameters = ParameterDraws(
        SHAPES["full" if name == "cov" else "diagonal"], mean, covariance, nu
    )
    features = range(1) if feature is None else mu.get_index(feature)
    sampling = {"engine": "pymc", "n_draws": chains * draws, "chains": chains}
    return _fit(labels, features, SampledWeights(weight), parameters, **sampling)


def _fit(
    labels: Array, features: Any, weights: ClassWeights, densities: Gaussians, **rest: Any
) -> GaussianFit:
    names = tuple(pd.Index(features).tolist())
    return GaussianFit(
        classes=labels,
        columns=Columns(names, named=names != tuple(range(len(names)))),
        used=np.ones(len(names), dtype=bool),
        constants=densities.means,
        weights=weights,
        densities=densities,
        family=Family(densities.shape, len(densities.metric) == 1, densities.mean_nu is not None),
        **rest,
    )


def _labels(classes: Any, n_classes: int) -> Array:
    labels = label_array(classes)
    if n_classes < 2 or len(labels) != n_classes or len(set(labels.tolist())) != n_classes:
        raise InputError(
            f"The means are of {n_classes} class(es), named {listing(labels)}. Give two or more "
            "classes, each with one distinct name."
        )
    return labels


def _weights(class_prior: Any, labels: Array) -> Array:
    if isinstance(class_prior, str | Mapping | pd.Series):
        return read_class_prior(class_prior, labels)
    weights = check_finite("class_prior", class_prior)
    if weights.shape != labels.shape:
        raise InputError(f"class_prior needs one probability for each of {listing(labels)}.")
    return check_distribution("class_prior", weights)


def _checked_covariances(name: str, matrices: Array) -> Array:
    """Check (..., G, D, D), and keep one matrix if all classes have the same."""
    if fault := why_no_covariance(matrices):
        raise InputError(f"A matrix in {name} {fault}. Give covariances, not their roots.")
    first = matrices[..., :1, :, :]
    matrices = first if (matrices == first).all() else matrices
    return (matrices + matrices.mT) / 2


def _named_draws(idata: Any, var_names: Any) -> dict[str, xr.DataArray]:
    posterior = _compat.group(idata, "posterior")
    if posterior is None:
        posterior = idata.to_dataset() if isinstance(idata, xr.DataTree) else idata
    if not isinstance(posterior, xr.Dataset) or not {"chain", "draw"} <= set(posterior.dims):
        raise InputError(
            "idata must be what pymc.sample returns, or a Dataset with dims chain and draw, "
            f"not this {type(idata).__name__}."
        )
    _refuse_other_scales(posterior, _compat.group(idata, "observed_data"))
    given = {} if var_names is None else var_names
    if not isinstance(given, Mapping) or not set(given) <= set(_PARAMETERS):
        raise InputError(
            f"var_names must map some of {listing(_PARAMETERS)} to your own names, such as "
            f"{{'mu': 'centre'}}, not {var_names!r}."
        )
    ours = posterior.attrs.get("inference_library") == "bayesmodels"
    if "nu" in posterior and "nu" not in given and not ours:
        raise InputError(
            "The posterior has a 'nu'. If the classes are Student-t with that many degrees of "
            "freedom, pass var_names={'nu': 'nu'}; if they are normal, {'nu': None}."
        )
    names = {name: name for name in _PARAMETERS if name in posterior} | dict(given)
    if given.get("variance") and "cov" not in given:
        names.pop("cov", None)
    names = {name: theirs for name, theirs in names.items() if theirs is not None}
    absent = [theirs for theirs in names.values() if theirs not in posterior]
    if absent or "mu" not in names or not {"cov", "variance"} & set(names):
        raise InputError(
            f"The posterior needs {listing(absent) or 'a mu, and a cov or variance'}, but has "
            f"{listing(posterior.data_vars)}. Map the names with var_names=, and add what is "
            "lacking to your model as a pymc.Deterministic."
        )
    return {
        name: posterior[theirs].transpose("chain", "draw", ...) for name, theirs in names.items()
    }


def _refuse_other_scales(posterior: xr.Dataset, observed: xr.Dataset | None) -> None:
    """Refuse draws that have categories, slopes or warps, which would be lost."""
    if "share" in posterior and "level" in posterior["share"].dims:
        raise InputError(
            "These draws have the shares of categorical columns, which from_posterior would "
            "ignore. Use the fitted classifier itself, or Predictive.from_log_joint; or drop "
            "'share' from the posterior to use the numeric columns alone."
        )
    if "slope" in posterior and {"covariate", "feature"} <= set(posterior["slope"].dims):
        raise InputError(
            "These draws have the slopes of covariates, which from_posterior would ignore. Use the "
            "fitted classifier itself, or Predictive.from_log_joint."
        )
    if "warp" in posterior.coords or (observed is not None and "warped_x" in observed):
        raise InputError(
            "These draws are on a warped scale, which from_posterior would take for the units of "
            "X. Use the fitted classifier itself, or transform the columns yourself and fit "
            "without warp."
        )


def _label_and_feature(mu: xr.DataArray, weight: xr.DataArray | None) -> tuple[Hashable, Any]:
    dims = list(mu.dims[2:])
    if len(dims) not in (1, 2):
        raise InputError(f"'mu' needs a dim for classes and one for features, but has {mu.dims}.")
    clues = ["label", *(() if weight is None else weight.dims)]
    label = next((dim for dim in clues if dim in dims), dims[dims[0] == "feature"])
    return label, next((dim for dim in dims if dim != label), None)


def _covariance_draws(
    name: str, draws: xr.DataArray, label: Hashable, feature: Any, size: tuple[int, ...]
) -> Array:
    """Return compact covariances (S, G, ...). Dims go by name where they match mu's."""
    count, n_classes, n_features = size
    own_dims = 2 if name == "cov" else int(feature is not None)
    dims = draws.dims[2:]
    if name == "variance" and len(dims) == 1 and dims[0] not in (label, feature) and own_dims:
        if n_classes == n_features:
            raise InputError("'variance' may run over classes or features. Give it mu's dims.")
        own_dims = int(draws.shape[2] != n_classes)
    per_class = label in dims or len(dims) > own_dims
    values = _values(draws.transpose("chain", "draw", label, ...) if label in dims else draws)
    values = values if per_class else values[:, None]
    if name == "variance":
        values = values.reshape(*values.shape[:2], -1)
        values = values.repeat(n_features, axis=2) if values.shape[2] == 1 else values
    expected = (count, n_classes if per_class else 1, *[n_features] * (1 + (name == "cov")))
    if values.shape != expected:
        raise InputError(
            f"{name!r} has shape {draws.shape[2:]} in each draw, which does not suit "
            f"{n_classes} classes of {n_features} features."
        )
    if name == "cov":
        return _checked_covariances("'cov'", values)
    _checked_covariances("'variance'", values[..., None, None])
    return values


def _values(draws: xr.DataArray) -> Array:
    return check_finite(f"{draws.name!r}", draws.to_numpy()).reshape(-1, *draws.shape[2:])
