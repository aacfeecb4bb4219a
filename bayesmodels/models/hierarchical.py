"""The default prior in PyMC. `conjugate/hyperparameters.py` solves the same model with no sampler.

Each covariance is inverse-Wishart about the other classes' covariance, with a free scale for each
feature. Matrices here are in units of the pooled standard deviations.
"""

import pymc as pm
import pytensor.tensor as pt

from bayesmodels.conjugate.hyperparameters import LEAST_SPREAD, WIDE_SPREAD
from bayesmodels.conjugate.laplace import LEVEL_SD
from bayesmodels.models.algebra import Tensor
from bayesmodels.models.constants import BartlettPrior, HierarchyConstants
from bayesmodels.models.context import Context, Parameters
from bayesmodels.models.gaussian import conjugate_prior
from bayesmodels.models.specification import UNREPORTED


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
