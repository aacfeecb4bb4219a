"""The priors that are not simply conjugate, in PyMC.

Under the default prior, each covariance is inverse-Wishart about the other classes' covariance,
with a free scale for each feature. Its matrices are in units of the pooled standard deviations.
`gaussian/default_prior.py` solves the same model with no sampler.

`LKJPrior` has separate priors on correlations and standard deviations:

    correlation[k] ~ LKJ(eta)
    sd[k, d]       ~ LogNormal(log pooled_sd[d], sd_spread)
    mu[k]          ~ Normal(sample_mean[k], 100 C[k]),   for a rough estimate C[k] of cov[k]
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmodels.errors import InputError, listing
from bayesmodels.gaussian.default_prior import LEAST_SPREAD, WIDE_SPREAD
from bayesmodels.gaussian.laplace import LEVEL_SD
from bayesmodels.pymc.algebra import Tensor
from bayesmodels.pymc.context import Context, Parameters
from bayesmodels.pymc.model import class_weights, conjugate_prior
from bayesmodels.pymc.specification import (
    UNREPORTED,
    BartlettPrior,
    HierarchyConstants,
    LKJConstants,
)

_MEAN_WIDTH = 10.0  # in standard deviations of the class

_RESERVED = {"likelihood", "nu", "nu_position", "x", "y"}


def inverse_wishart_parameters(context: Context) -> tuple[Tensor, Tensor]:
    """Make the hyperparameters, and return the covariances' dof (G,) and compact scale (G, ...)."""
    data = context.numbers(HierarchyConstants)
    algebra = context.algebra
    pooling, strength, spread = data.pooling, data.strength, data.spread  # unless they are learned
    if pooling is None:
        borrowing = pm.Uniform("borrowing", 0, 1)
        pooling = pt.expm1(borrowing * pt.log1p(data.other_rows)) / data.other_rows
    if strength is None:
        strength = pt.exp(
            pm.Uniform("log_strength", data.least_log_strength, data.most_log_strength)
        )
    if spread is None:
        spread = 1 / pm.Uniform("inverse_spread", 1 / WIDE_SPREAD, 1 / LEAST_SPREAD)
    level = pm.Normal("mean_log_scale", 0, LEVEL_SD, **context.sizes("covariance"))
    log_scale = pm.Normal(
        "log_scale", level[:, None], spread, **context.sizes("covariance", "pivot")
    )
    dof = data.order + data.replicates * (strength + pooling * data.other_rows)
    scale = strength * data.target + algebra.times(data.other_scatter, pooling)
    return dof, scale * algebra.outer(pt.exp(log_scale)) + data.ridge


def hierarchical_prior(context: Context) -> Parameters:
    """Make the hyperparameters, and then the covariances and means in the user's units."""
    dof, scale = inverse_wishart_parameters(context)
    prior = context.basis.prior
    scale *= context.algebra.outer(context.statistics.pooled_sd)
    return conjugate_prior(context, prior.means, prior.kappa[0] or None, dof, scale)


def standardised_hierarchical_prior(context: Context) -> Parameters:
    """Make the same prior in the coordinates that NUTS samples.

    Strong pooling ties the covariances closely to the hyperparameters, which would be a funnel. So
    each is measured from the conjugate posterior that those would give, in that posterior's
    standard deviations (Papaspiliopoulos, Roberts and Sköld, 2007, "A general framework for the
    parametrization of hierarchical models"):

        cov^-1 = R T T' R,   for R near (scale' / dof')^(-1/2), and a triangle T near I
        mu     = sample_mean + cov^(1/2) score / sqrt(n)
    """
    algebra = context.algebra
    whitener, log_det = _covariances(context, *inverse_wishart_parameters(context))
    offset = _means(context, whitener, log_det)
    root = algebra.product(context.statistics.to_user_units, algebra.inverse(whitener))
    mu = context.statistics.sample_mean + algebra.apply(root, offset)
    return Parameters(whitener, offset, log_det, mu, root)


def _covariances(context: Context, prior_dof: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Make the whiteners T' R, and their log determinants, under the Wishart on cov^-1."""
    algebra = context.algebra
    structure = context.structure
    data = context.numbers(HierarchyConstants)
    scale = algebra.sandwich(data.unit_basis, scale)
    dof = prior_dof + data.added_dof
    rough = algebra.near_inverse_root(algebra.times(scale + data.added_scatter, 1 / dof))
    step = 1 / pt.sqrt(dof)[:, None]
    log_diagonal = step * pm.Flat(f"pivot{UNREPORTED}", **context.sizes("covariance", "pivot"))
    below = None
    if structure.n_pairs:
        below = step * pm.Flat(f"below{UNREPORTED}", **context.sizes("covariance", "pair"))
    whitener = algebra.product(algebra.transpose(algebra.lower(pt.exp(log_diagonal), below)), rough)
    log_det = algebra.log_det(rough) + data.replicates * log_diagonal.sum(axis=-1)

    # A spherical covariance holds its one variance once for each feature.
    log_det_scale = algebra.log_det(algebra.times(scale, 1 / prior_dof))
    wishart = (prior_dof * (log_det + log_det_scale / 2)).sum()
    wishart -= (algebra.product(whitener, scale) * whitener).sum() / 2
    half = prior_dof[:, None] / 2
    constant = (half * pt.log(half) - pt.gammaln(half - data.pivot_steps / 2)).sum()
    # The Jacobian cancels the Wishart's |cov|^((D + 1) / 2), all but for this.
    jacobian = context.sized(float(structure.n_variances + structure.n_pairs)) * pt.log(step).sum()
    jacobian -= (data.pivot_steps * log_diagonal).sum()
    pm.Potential("covariance_prior", wishart / data.replicates + constant + jacobian)
    return whitener, log_det


def _means(context: Context, whitener: Tensor, log_det: Tensor) -> Tensor:
    """Make each mean's whitened distance from its sample mean, (K, D)."""
    prior = context.numbers(BartlettPrior)
    score = pm.Flat(f"mean_score{UNREPORTED}", **context.sizes("label", "axis"))
    offset = score / pt.sqrt(context.statistics.count[:, None])
    if prior.prior_sd_mean is None:  # flat means have only their Jacobian
        sharing = context.structure.n_classes / context.structure.n_covariances
        pm.Potential("mean_prior", -context.sized(sharing) * log_det.sum())
    else:
        centre = (
            0 if prior.prior_mean is None else context.algebra.apply(whitener, prior.prior_mean)
        )
        pm.Potential("mean_prior", -(((offset - centre) / prior.prior_sd_mean) ** 2).sum() / 2)
    return offset


# --------------------------------------------------------------------------------------------------
# The prior of `LKJPrior`, on correlations and standard deviations separately.


def lkj_prior(context: Context) -> Parameters:
    """Build the correlations from partial ones, since `LKJCholeskyCov` takes no batch."""
    algebra = context.algebra
    statistics = context.statistics
    prior = context.numbers(LKJConstants)
    ratio = pm.LogNormal("sd_ratio", 0, prior.sd_spread, **context.sizes("covariance", "pivot"))
    root = algebra.lower(ratio * statistics.pooled_sd, None)
    if context.structure.n_pairs:
        sizes = context.sizes("covariance", "pair")
        beta = pm.Beta("partial_correlation_share", prior.beta_shape, prior.beta_shape, **sizes)
        partial = context.algebra.strictly_lower(2 * beta - 1)
        unit_root = context.algebra.correlation_root(partial, pm.math.log(1 - partial**2))
        root = algebra.diagonal(root)[:, :, None] * unit_root
    offset = pm.Normal("mean_offset", 0, _MEAN_WIDTH, **context.sizes("label", "axis"))
    mu = statistics.sample_mean + algebra.apply(statistics.to_user_units, offset)
    return context.from_moments(mu, root)


# --------------------------------------------------------------------------------------------------
# A prior that the user wrote: run it, and check what it made.


def custom_weights(context: Context, function: Callable[[], Any]) -> Tensor:
    """Run the user's function first, since it may make the weights too."""
    _run(function, context)
    if "weight" in context.model.named_vars:
        return _variable(context, "weight", ("label",))
    return class_weights(context)


def custom_prior(context: Context) -> Parameters:
    """Read `mu`, and `cov` or `variance`, in the dims that the covariance shape calls for."""
    structure = context.structure
    name, dims = {
        "full": ("cov", ("feature", "feature_bis")),
        "diagonal": ("variance", ("feature",)),
        "spherical": ("variance", ()),
    }[structure.shape.name]
    mu = _variable(context, "mu", ("label", "feature"))
    ndim = getattr(context.model.named_vars.get(name), "ndim", 0)
    if structure.n_covariances > 1 or (structure.n_classes == 1 and ndim > len(dims)):
        covariance = _variable(context, name, ("label", *dims))
    else:
        covariance = _variable(context, name, dims)[None]
    if not dims:
        covariance = covariance[:, None] * np.ones(structure.n_features)
    return context.from_moments(mu, context.algebra.root(covariance / context.covariance_per_scale))


def _run(function: Callable[[], Any], context: Context) -> None:
    """Call the user's function inside the model."""
    model = context.model
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise InputError(
            "The function of a CustomPrior takes no arguments. It runs inside the model, whose "
            "dims are 'label', 'feature' and 'feature_bis'; see pymc.modelcontext(None).coords."
        ) from None
    function()
    reserved = _RESERVED - (set() if context.structure.student_t else {"nu", "nu_position"})
    if not context.structure.learned_weights:
        reserved.add("weight")
    if taken := sorted(reserved & set(model.named_vars)):
        raise InputError(
            f"The CustomPrior made {listing(taken)}, which this model defines itself. Use other "
            "names; 'weight' is yours only with two or more classes and class_prior=None."
        )
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise InputError(f"NUTS cannot sample the discrete {listing(discrete)}. Sum them out.")


def _variable(context: Context, name: str, dims: tuple[str, ...]) -> Tensor:
    """Return one of the user's variables, which must run along `dims`."""
    model = context.model
    expected = tuple(len(model.coords[dim]) for dim in dims)
    wanted = f"{name!r} with dims {dims}, so of shape {expected}"
    if name not in [made.name for made in model.free_RVs + model.deterministics]:
        raise InputError(
            f"The CustomPrior must make {wanted}, but it made [{listing(model.named_vars)}]. "
            f"Name an expression with pymc.Deterministic({name!r}, ...)."
        )
    found = context.shape_of(model[name])
    own_dims = tuple(model.named_vars_to_dims.get(name) or dims)
    if found != expected or (own_dims != dims and set(own_dims) == set(dims)):
        raise InputError(
            f"The CustomPrior must make {wanted}, but it has shape {found} and dims "
            f"{model.named_vars_to_dims.get(name)}. Check covariance= and shared_covariance= too."
        )
    return pt.specify_shape(model[name], expected) if expected else model[name]
