"""The model of `model.py` in the form that is quick to sample, which a fit shows as `model_`.

It has the same posterior, as the tests check from the two log densities. It differs in three
ways. Normal rows enter through their sufficient statistics. The variables are in the coordinates of
a `Basis`, where each covariance is near I and the prior's scale is diagonal. And the inverse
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

from bayesmodels.pymc import mixed_model
from bayesmodels.pymc.algebra import Tensor
from bayesmodels.pymc.context import Context, Parameters
from bayesmodels.pymc.distributions import t_constant
from bayesmodels.pymc.model import class_parameters, log_likelihood_of_categories
from bayesmodels.pymc.specification import (
    UNREPORTED,
    BartlettPrior,
    FirstBounds,
    RowGroups,
    Specification,
    StudyRows,
)


def standardised_model(specification: Specification, *, only_for_nuts: bool = False) -> pm.Model:
    """Build the model, with `weight`, `mu`, `cov` and `variance` in the user's units.

    All the data enter through the potential "likelihood".
    """
    with pm.Model(coords=specification.coords, model=None) as model:
        context = Context(specification, only_for_nuts=only_for_nuts)
        weight = specification.declare_weights(context)
        terms = []
        if context.structure.n_features:
            log_likelihood = _of_rows if specification.likelihood.needs_rows else _of_statistics
            if specification.likelihood.regression is not None:
                log_likelihood = _of_study
            terms.append(log_likelihood(context, class_parameters(context)))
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
    """Return the log likelihood of rows, in groups of one class and one pattern of gaps."""
    algebra = context.algebra
    structure = context.structure
    data = context.numbers(RowGroups)
    nu = context.nu
    label = data.group_label
    group = data.row_group
    covariance = label if structure.n_covariances > 1 else pt.zeros_like(label)
    whitener = algebra.product(parameters.whitener, data.row_basis)[covariance]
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


def _of_study(context: Context, parameters: Parameters) -> Tensor:
    """Return the log likelihood of rows with covariates, subjects or bounds, up to a constant."""
    algebra = context.algebra
    data = context.numbers(StudyRows)
    residual = _study_residuals(context, parameters)
    scatter = algebra.scatters(data.row_share, residual)
    log_det = parameters.log_det
    total = 0
    if context.icc is not None:  # what is left is the scatter within subjects
        total, taken = mixed_model.integrate_effects(context, parameters, residual)
        scatter = (scatter - taken) / context.shares_of_scale[0]
        log_det = log_det - pt.log1p(-context.icc).sum() / 2
    whitener = algebra.product(parameters.whitener, data.row_basis)
    if (bounds := context.numbers(FirstBounds)).bound_row is not None:
        total += mixed_model.integrate_first(algebra, bounds, whitener, residual)
    squares = (algebra.product(whitener, scatter) * whitener).sum()
    return total + (data.contrast_count * log_det).sum() - squares / 2


def _study_residuals(context: Context, parameters: Parameters) -> Tensor:
    """Return each row less its mean, (R, D), in pooled deviations and with every cell filled in."""
    structure = context.structure
    data = context.numbers(StudyRows)
    sd = context.statistics.pooled_sd
    mean = ((parameters.mu - context.statistics.sample_mean) / sd)[data.row_label]
    mean *= data.carries_mean[:, None]
    if structure.n_regressors:
        mean += mixed_model.shift(
            mixed_model.slopes(context) / sd, data.row_covariates, data.row_owner
        )
    residual = data.rows - mean
    if structure.n_bounds:
        cells = (data.row_sides, data.bound_places)
        residual += mixed_model.excesses(f"excess{UNREPORTED}", *cells, **context.sizes("bound"))
    if structure.n_gaps:
        cells = (data.row_absent, data.gap_places)
        residual *= 1 - data.row_absent
        residual += mixed_model.gaps(f"gap{UNREPORTED}", *cells, **context.sizes("gap"))
    return residual
