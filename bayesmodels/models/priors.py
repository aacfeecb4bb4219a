"""The built-in priors, as PyMC variables."""

from __future__ import annotations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmodels.models.algebra import Tensor
from bayesmodels.models.parts import Context, Parameters

FEWEST_NU, MOST_NU = 2.1, 200.0
_LKJ_MEAN_WIDTH = 10.0  # in standard deviations of the class


def class_weights(context: Context) -> Tensor:
    """Dirichlet(1), the reference prior's product of 1 / weight, or fixed values."""
    if not context.structure.learned_weights:
        return pm.Deterministic("weight", context["fixed_weight"], dims="label")
    weight = pm.Dirichlet("weight", np.ones(context.structure.n_classes), dims="label")
    if context.structure.prior == "reference":
        pm.Potential("weight_prior", -pt.log(weight).sum())
    return weight


def tail_weight() -> Tensor:
    """Make the Student-t's degrees of freedom, uniform in logs."""
    position = pm.Uniform("nu_position", 0, 1)
    return pm.Deterministic("nu", FEWEST_NU * (MOST_NU / FEWEST_NU) ** position)


def conjugate(context: Context) -> Parameters:
    """Normal-inverse-Wishart: the precision is Wishart, by Bartlett's decomposition."""
    diagonal = pm.Gamma(
        "bartlett_diagonal",
        alpha=context["prior_shape"],
        beta=context["prior_rate"],
        **context.sizes("covariance", "pivot"),
    )
    below = None
    if context.structure.n_pairs:
        sd = context["prior_sd_below"]
        below = pm.Normal("bartlett_below", 0, sd, **context.sizes("covariance", "pair"))
    return _from_bartlett(context, diagonal, below)


def reference(context: Context) -> Parameters:
    """Make the limit of the conjugate prior with no scale and no degrees of freedom."""
    diagonal = pm.HalfFlat("bartlett_diagonal", **context.sizes("covariance", "pivot"))
    pm.Potential("covariance_prior", ((context["prior_shape"] - 1) * pt.log(diagonal)).sum())
    below = None
    if context.structure.n_pairs:
        below = pm.Flat("bartlett_below", **context.sizes("covariance", "pair"))
    return _from_bartlett(context, diagonal, below)


def lkj(context: Context) -> Parameters:
    """LKJ correlations, log-normal standard deviations, and wide normal means."""
    algebra = context.algebra
    ratio = pm.LogNormal(
        "sd_ratio", 0, context["sd_spread"], **context.sizes("covariance", "pivot")
    )
    root = algebra.lower(ratio * context["pooled_sd"], None)
    if context.structure.n_pairs:
        root = algebra.diagonal(root)[:, :, None] * _correlation_root(context)
    offset = pm.Normal("mean_offset", 0, _LKJ_MEAN_WIDTH, **context.sizes("label", "axis"))
    mu = context["sample_mean"] + algebra.apply(context["to_user_units"], offset)
    return context.from_moments(mu, root)


def _from_bartlett(context: Context, diagonal: Tensor, below: Tensor | None) -> Parameters:
    """Add the means, whose offsets are measured in the class's own standard deviations."""
    algebra, structure = context.algebra, context.structure
    whitener = algebra.transpose(algebra.lower(pt.sqrt(diagonal), below))
    replicates = structure.shape.replicates(structure.n_features)
    log_det = replicates / 2 * pt.log(diagonal).sum(axis=-1)
    sizes = context.sizes("label", "axis")
    if structure.mean_prior == "flat":
        offset = pm.Flat("mean_offset", **sizes)
        # Flat in mu, not in the offset: this is the Jacobian between them.
        pm.Potential("mean_prior", -structure.n_classes * log_det.mean())
    else:
        expert = structure.mean_prior == "expert"
        centre = algebra.apply(whitener, context["prior_mean"]) if expert else 0
        offset = pm.Normal("mean_offset", centre, context["prior_sd_mean"], **sizes)
    root = algebra.product(context["to_user_units"], algebra.inverse(whitener))
    mu = context["sample_mean"] + algebra.apply(root, offset)
    return Parameters(whitener, offset, log_det, mu, root, (diagonal, below))


def _correlation_root(context: Context) -> Tensor:
    """Build LKJ roots from partial correlations, since `LKJCholeskyCov` takes no batch."""
    size, shape = context.structure.n_features, context["beta_shape"]
    share = pm.Beta(
        "partial_correlation_share", shape, shape, **context.sizes("covariance", "pair")
    )
    ones = np.ones((context.structure.n_covariances, size))
    partial = context.algebra.lower(pt.as_tensor(ones), 2 * share - 1)
    unexplained = pt.log1p(-((partial * np.tri(size, k=-1)) ** 2))
    return partial * pt.exp((unexplained.cumsum(axis=-1) - unexplained) / 2)
