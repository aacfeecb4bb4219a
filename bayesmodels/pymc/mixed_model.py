"""The terms that a mixed model adds: covariates, subjects and censored values.

Covariates move the mean of each row:

    x[n]     ~ Normal(mu[y[n]] + z[n] slope[y[n]], cov[y[n]])   for the centred covariates z
    slope[k] ~ MatrixNormal(pooled least squares, Cov(z)^-1, Cov(x))

The classes have the same slopes if they have the same covariance. The prior is worth one row, and
is centred on the pooled estimate, since one that was centred on zero would leave confounding in the
class means. The covariates get no distribution, so they are never evidence of the class.

The rows of a subject share an effect:

    icc[d] ~ Uniform(0, 1)                                 the intraclass correlation of feature d
    x[n]   = mean[n] + sqrt(icc) a[subject[n]] + sqrt(1 - icc) b[n]
    a[j], b[n] ~ Normal(0, scale[k])                       in a subject's class k

So the prior on the covariance is the usual one, and `scale` has the variances of a single row.

A censored value, such as "<0.7", hides how far beyond its limit it lies:

    value  = limit + side * excess    for a side of -1 if below, and 1 if above
    excess ~ Flat(0, infinity)

The row's own normal is then all the density that the value has, so integrating the excess out
leaves the chance of being beyond the limit. That is the Tobit likelihood, for any number of bounds
in a row. The fast model does that integral itself for the first bound of each independent row.

References
----------
Kass and Wasserman (1995), "A reference Bayesian test for nested hypotheses and its relationship to
the Schwarz criterion", for the prior of unit information.
Laird and Ware (1982), "Random-effects models for longitudinal data".
Tobin (1958), "Estimation of relationships for limited dependent variables".
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmodels.data.mixed_design import Study
from bayesmodels.pymc.algebra import Algebra, Tensor
from bayesmodels.pymc.context import Context, Parameters
from bayesmodels.pymc.distributions import Softplus
from bayesmodels.pymc.specification import FirstBounds, SlopePrior, SubjectRows


def slopes(context: Context) -> Tensor:
    """Make the slopes, (G, P, D), in the user's units."""
    prior = context.numbers(SlopePrior)
    sizes = context.sizes("covariance", "regressor", "axis")
    if prior.slope_sd is None:
        score = pm.Flat("slope_score", **sizes)
    else:
        score = pm.Normal("slope_score", 0, prior.slope_sd, **sizes)
    departure = context.algebra.apply(prior.feature_root, score)
    slope = prior.pooled_slope + (prior.regressor_root[:, :, None] * departure[:, None]).sum(axis=2)
    pm.Deterministic("slope", context.by_class(slope), dims=("label", "covariate", "feature"))
    return slope


def shift(slope: Tensor, z: Tensor, owner: Tensor) -> Tensor:
    """Return z[n] slope[owner[n]], (N, D), for covariates (N, P)."""
    return pt.sum(z[:, :, None] * slope[owner], axis=1)


# --------------------------------------------------------------------------------------------------
# Subjects, whose rows share an effect.


def intraclass_correlations(context: Context) -> Tensor:
    """Make `icc`, (D,)."""
    return pm.Uniform("icc", 0, 1, **context.sizes("feature"))


def effects(context: Context, parameters: Parameters, study: Study) -> Tensor:
    """Make each subject's effect, and return it for each row, (N, D)."""
    score = pm.Normal("effect_score", 0, 1, dims=("subject", "feature"))
    root = parameters.root[study.subject_codes % context.structure.n_covariances]
    effect = pt.sqrt(context.icc) * context.algebra.apply(root, score)
    return pm.Deterministic("effect", effect, dims=("subject", "feature"))[study.subjects]


def integrate_effects(
    context: Context, parameters: Parameters, residual: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the log likelihood of the subjects' means, and the scatter that those take up.

    The effects are integrated out: sqrt(m) times the mean of m residuals is Normal(0, within + m
    between). Subjects of one size and covariance are one stratum. The scatter is (G, ...).
    """
    algebra = context.algebra
    data = context.numbers(SubjectRows)
    sums = pt.zeros((data.subject_share.shape[1], residual.shape[1]))[data.row_subject].inc(
        residual
    )
    scatter = algebra.scatters(data.subject_share, sums)
    within, between = context.shares_of_scale
    scale = context.scale(parameters) / algebra.outer(context.statistics.pooled_sd)
    shares = within + algebra.times(between, data.stratum_size)
    covariance = scale[data.stratum_covariance] * shares
    log_det = (data.stratum_count * algebra.log_det(covariance)).sum()
    taken = algebra.times(scatter, data.stratum_owner).sum(axis=1)
    return -(log_det + (algebra.inverse(covariance) * scatter).sum()) / 2, taken


# --------------------------------------------------------------------------------------------------
# Bounds, such as "<0.7", which hide how far beyond its limit a value is.


def excesses(name: str, sides: Tensor, places: Tensor, **sizes: Any) -> Tensor:
    """Make an excess for each bound, and return value - limit, which is 0 for the other cells.

    `sides` is (N, D), and `places` has each bounded cell's position among the bounds.
    """
    return sides * pm.HalfFlat(name, default_transform=Softplus(), **sizes)[places]


def gaps(name: str, absent: Tensor, places: Tensor, **sizes: Any) -> Tensor:
    """Make a free value for each gap, which is a bound with no limit, and return them likewise."""
    return absent * pm.Flat(name, **sizes)[places]


def integrate_first(
    algebra: Algebra, bounds: FirstBounds, whitener: Tensor, residual: Tensor
) -> Tensor:
    """Return what integrating an excess out adds to the log density of its row at the limit.

    Given the rest of its row, a value has the precision h = Q[d, d], and a mean that is
    t = -side (Q residual)[d] / sqrt(h) of its standard deviations beyond the limit. So the term is
    log Phi(t) + t^2 / 2 - log(h) / 2, up to a constant.
    """
    precision = algebra.product(algebra.transpose(whitener), whitener)
    own = algebra.rows(precision, bounds.bound_place, bounds.bound_column)
    h = (own * bounds.bound_column).sum(axis=1)
    t = -bounds.bound_side * (own * residual[bounds.bound_row]).sum(axis=1) / pt.sqrt(h)
    tail = pt.erfcx(abs(t) / np.sqrt(2)) / 2  # Phi(-|t|) exp(t^2 / 2), which cannot overflow
    logs = pt.switch(t < 0, pt.log(tail), t**2 / 2 + pt.log1p(-tail * pt.exp(-(t**2) / 2)))
    return (logs - pt.log(h) / 2).sum()
