"""The model of `model.py` in the form that is quick to sample.

It has the same posterior, as the tests check from the two log densities. It differs in three
ways. Normal rows enter through their sufficient statistics. The variables are in the coordinates of
a `Whitening`, where each covariance is near I and the prior's scale is diagonal. And the inverse
Wishart is written by Bartlett's decomposition: cov^-1 = A A', for independent entries of A.

    A[i, i]^2 ~ Gamma((dof - i) / 2, rate = scale[i] / 2)   for i = 0, 1, ...
    A[i, j]   ~ Normal(0, variance = 1 / scale[i])          for j < i
    A' mu     ~ Normal(A' centre, I / kappa)

References
----------
Smith and Hocking (1972), "Algorithm AS 53: Wishart variate generator".
"""

import pymc as pm
import pytensor.tensor as pt

from bayesmodels.pymc.algebra import Tensor
from bayesmodels.pymc.context import Context, Parameters
from bayesmodels.pymc.distributions import t_constant
from bayesmodels.pymc.model import default_prior, log_likelihood_of_categories, observed_model
from bayesmodels.pymc.specification import (
    UNREPORTED,
    BartlettPrior,
    HierarchyConstants,
    LKJConstants,
    RowGroups,
    Specification,
)


def fast_model(specification: Specification, *, plain: bool = False) -> pm.Model:
    """Build the model whose data all enter through the potential "likelihood".

    With `plain`, it has the variables of `model.py`, and is what a fit shows as `model_`. Otherwise
    it has those that NUTS samples. A mixed model has only the textbook's form.
    """
    likelihood = specification.likelihood
    if likelihood.regression is not None:
        return observed_model(specification, likelihood.require_data())
    with pm.Model(coords=specification.coords, model=None) as model:
        context = Context(specification, plain=plain)
        weight = specification.prior.declare_weights(context)
        terms = []
        if context.structure.n_features:
            parameters = context.class_parameters()
            context.report(parameters)
            terms.append(
                (_of_rows if likelihood.needs_rows else _of_statistics)(context, parameters)
            )
        if context.structure.learned_weights:
            terms.append((context.statistics.count * pt.log(weight)).sum())
        if specification.categories:
            terms.append(log_likelihood_of_categories(specification.categories))
        pm.Potential("likelihood", sum(terms[1:], terms[0]) if terms else pt.zeros(()))
    return model


def bartlett_prior(context: Context) -> Parameters:
    """Make the conjugate prior, with means that are measured in their class's own deviations."""
    algebra = context.algebra
    structure = context.structure
    prior = context.numbers(BartlettPrior)
    diagonal, below = _triangle(context, prior)
    whitener = algebra.transpose(algebra.lower(pt.sqrt(diagonal), below))
    replicates = structure.shape.replicates(structure.n_features)
    log_det = context.sized(replicates / 2) * pt.log(diagonal).sum(axis=-1)

    sizes = context.sizes("label", "axis")
    if prior.prior_sd_mean is None:
        offset = pm.Flat("mean_offset", **sizes)
        # Flat in mu, not in the offset: this is the Jacobian between them.
        sharing = structure.n_classes / structure.n_covariances
        pm.Potential("mean_prior", -context.sized(sharing) * log_det.sum())
    else:
        centre = 0 if prior.prior_mean is None else algebra.apply(whitener, prior.prior_mean)
        offset = pm.Normal("mean_offset", centre, prior.prior_sd_mean, **sizes)
    root = algebra.product(context.statistics.to_user_units, algebra.inverse(whitener))
    mu = context.statistics.sample_mean + algebra.apply(root, offset)
    return Parameters(whitener, offset, log_det, mu, root, (diagonal, below))


def _triangle(context: Context, prior: BartlettPrior) -> tuple[Tensor, Tensor | None]:
    """Make the squared diagonal of A, and any entries below. With no scale they are improper."""
    sizes = context.sizes("covariance", "pivot")
    if prior.prior_rate is None:
        diagonal = pm.HalfFlat("bartlett_diagonal", **sizes)
        pm.Potential("covariance_prior", ((prior.prior_shape - 1) * pt.log(diagonal)).sum())
    else:
        diagonal = pm.Gamma("bartlett_diagonal", prior.prior_shape, prior.prior_rate, **sizes)
    if not context.structure.n_pairs:
        return diagonal, None
    sizes = context.sizes("covariance", "pair")
    if prior.prior_sd_below is None:
        return diagonal, pm.Flat("bartlett_below", **sizes)
    return diagonal, pm.Normal("bartlett_below", 0, prior.prior_sd_below, **sizes)


def hierarchical_prior(context: Context) -> Parameters:
    """Make the default prior in the coordinates that NUTS samples.

    Strong pooling ties the covariances closely to the hyperparameters, which would be a funnel. So
    each is measured from the conjugate posterior that those would give, in that posterior's
    standard deviations (Papaspiliopoulos, Roberts and Sköld, 2007, "A general framework for the
    parametrization of hierarchical models"):

        cov^-1 = R T T' R,   for R near (scale' / dof')^(-1/2), and a triangle T near I
        mu     = sample_mean + cov^(1/2) score / sqrt(n)
    """
    algebra = context.algebra
    known = context.numbers(HierarchyConstants)
    whitener, log_det = _covariances(context, *default_prior(known, algebra, context.sizes))
    offset = _means(context, whitener, log_det)
    root = algebra.product(context.statistics.to_user_units, algebra.inverse(whitener))
    mu = context.statistics.sample_mean + algebra.apply(root, offset)
    return Parameters(whitener, offset, log_det, mu, root)


def _covariances(context: Context, prior_dof: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Make the whiteners T' R, and their log determinants, under the Wishart on cov^-1."""
    algebra = context.algebra
    structure = context.structure
    data = context.numbers(HierarchyConstants)
    scale = algebra.sandwich(data.unit_whitening, scale)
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


_MEAN_WIDTH = 10.0  # in standard deviations of the class


def lkj_prior(context: Context) -> Parameters:
    """Make `LKJPrior`, from partial correlations, since `LKJCholeskyCov` takes no batch.

    correlation[k] ~ LKJ(eta)
    sd[k, d]       ~ LogNormal(log pooled_sd[d], sd_spread)
    mu[k]          ~ Normal(sample_mean[k], 100 C[k]),   for a rough estimate C[k] of cov[k]
    """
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
# The likelihood.


def _of_statistics(context: Context, parameters: Parameters) -> Tensor:
    """Return the normal log likelihood up to a constant, from counts, means and scatters.

    Twice each class's term is -n log|cov| - n (m - mu)' cov^-1 (m - mu) - trace(cov^-1 S). For
    heavy tails, the default prior discounts S and its n - 1 degrees of freedom.
    """
    statistics = context.statistics
    of_means = statistics.count * (parameters.offset**2).sum(axis=-1)
    by_class = statistics.discounted_count * parameters.log_det - of_means / 2
    return by_class.sum() - _whitened_scatter(context, parameters) / 2


def _whitened_scatter(context: Context, parameters: Parameters) -> Tensor:
    """Return the sum of all whitened squares. From Bartlett's parts it compiles much sooner."""
    if parameters.bartlett is None:
        return context.algebra.trace_of_whitened(parameters.whitener, context.statistics.scatter)
    diagonal, below = parameters.bartlett
    total = (context.statistics.scatter_diagonal * diagonal).sum()
    return total if below is None else total + (context.statistics.scatter_below * below**2).sum()


def _of_rows(context: Context, parameters: Parameters) -> Tensor:
    """Return the log likelihood of rows, in groups of one class and one missingness pattern."""
    algebra = context.algebra
    structure = context.structure
    data = context.numbers(RowGroups)
    nu = context.nu
    label = data.group_label
    group = data.row_group
    covariance = label if structure.n_covariances > 1 else pt.zeros_like(label)
    whitener = algebra.product(parameters.whitener, data.row_whitening)[covariance]
    offset = parameters.offset[label]
    log_det = parameters.log_det[covariance]
    size = context.sized(float(structure.n_features))
    if structure.missing:
        whitener, offset, lost = algebra.marginalise(whitener, offset, data.absent)
        log_det = log_det - lost
        size = size - data.absent.sum(axis=-1)

    residual = algebra.apply(whitener[group], data.rows)
    if nu is None:
        residual -= data.carries_mean[:, None] * offset[group]
        return (data.group_count * log_det).sum() - (residual**2).sum() / 2
    distance = ((residual - offset[group]) ** 2).sum(axis=-1)
    decay = (nu + (size[group] if structure.missing else size)) / 2 * pt.log1p(distance / nu)
    peak = log_det + t_constant(nu, size)
    return (data.group_count * peak).sum() - (data.row_weight * decay).sum()
