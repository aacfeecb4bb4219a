"""Subjects, whose rows share an effect.

    icc[d] ~ Uniform(0, 1)                                 the intraclass correlation of feature d
    x[n]   = mean[n] + sqrt(icc) a[subject[n]] + sqrt(1 - icc) b[n]
    a[j], b[n] ~ Normal(0, scale[k])                       in a subject's class k

So the prior on the covariance is the usual one, and `scale` has the variances of a single row.

References
----------
Laird and Ware (1982), "Random-effects models for longitudinal data".
"""

import pymc as pm
import pytensor.tensor as pt

from bayesmodels.data.study import Study
from bayesmodels.models.algebra import Tensor
from bayesmodels.models.context import Context, Parameters
from bayesmodels.models.study_rows import SubjectRows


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
