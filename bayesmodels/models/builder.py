"""The one builder of every PyMC model in this package. Each prior declares its own variables."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmodels.data.training import LabelledRows
from bayesmodels.models import log_densities, shares, textbook
from bayesmodels.models.algebra import Tensor
from bayesmodels.models.context import Context, Parameters
from bayesmodels.models.specification import Specification

FEWEST_NU = 2.1
MOST_NU = 200.0


def build_model(specification: Specification, *, only_for_nuts: bool = False) -> pm.Model:
    """Build the model, with `weight`, `mu`, `cov` and `variance` in the user's units.

    Its data enter as per-class statistics where they can, through the potential "likelihood".
    """
    with _empty_model(specification) as model:
        context = Context(specification, only_for_nuts=only_for_nuts)
        weight = specification.prior.declare_weights(context)
        terms = []
        if context.structure.n_features:
            terms.append(_log_likelihood(context, _declare(context, specification.prior.declare)))
        if context.structure.learned_weights:
            terms.append((context["count"] * pt.log(weight)).sum())
        if part := specification.shares:
            terms.append(shares.log_likelihood(part, shares.declare(part)))
        pm.Potential("likelihood", sum(terms[1:], terms[0]))
    return model


def build_observed(specification: Specification, rows: LabelledRows) -> pm.Model:
    """Build the same model as a textbook writes it, with rows of all the columns as observed."""
    with _empty_model(specification) as model:
        context = Context(specification, swappable=False)
        model.add_coord("obs", range(len(rows)))
        weight = specification.prior.declare_weights(context)
        if context.structure.learned_weights:
            pm.Categorical("y", weight, observed=rows.codes.astype(np.int64), dims="obs")
        if context.structure.n_features:
            parameters = _declare(context, specification.prior.declare_plainly)
            numeric = rows.with_columns(specification.used)
            name = "x"
            if warps := specification.warps:
                values = warps.with_columns(specification.used).apply(numeric.values)
                numeric = replace(numeric, values=values)
                name = "warped_x"
            textbook.observe(name, context, numeric, parameters.mu, context.scale(parameters))
        if part := specification.shares:
            shares.observe(part, shares.declare(part), rows)
    return model


def build_sampled(specification: Specification) -> pm.Model:
    """Build what the engine runs: the model, less whatever has an exact posterior of its own."""
    prior = specification.prior
    if not prior.collapsed:
        return build_model(replace(specification, shares=None), only_for_nuts=prior.standardised)
    with _empty_model(specification) as model:
        context = Context(specification, only_for_nuts=True)
        pm.Potential("likelihood", prior.declare_collapsed(context))
    return model


def _empty_model(specification: Specification) -> pm.Model:
    features = specification.features.tolist()
    coords = {"label": specification.labels.tolist(), "feature": features, "feature_bis": features}
    return pm.Model(coords=coords, model=None)


def _declare(context: Context, declare: Callable[[Context], Parameters]) -> Parameters:
    if context.structure.student_t:
        position = pm.Uniform("nu_position", 0, 1)  # so that nu is uniform in logs
        context.nu = pm.Deterministic("nu", FEWEST_NU * (MOST_NU / FEWEST_NU) ** position)
    parameters = declare(context)
    _name_results(context, parameters)
    return parameters


def _log_likelihood(context: Context, parameters: Parameters) -> Tensor:
    if context.structure.needs_rows:
        return log_densities.of_rows(context, parameters)
    return log_densities.of_statistics(context, parameters)


def _name_results(context: Context, parameters: Parameters) -> None:
    """Name whichever of the results the prior has not."""
    algebra = context.algebra
    covariance = context.scale(parameters) * context.covariance_per_scale
    if context.structure.n_covariances < context.structure.n_classes:
        covariance = pt.repeat(covariance, context.structure.n_classes, axis=0)
    results = {
        "mu": (parameters.mu, ("label", "feature")),
        "cov": (algebra.dense(covariance), ("label", "feature", "feature_bis")),
        "variance": (algebra.diagonal(covariance), ("label", "feature")),
    }
    for name, (value, dims) in results.items():
        if name not in context.model.named_vars:
            pm.Deterministic(name, value, dims=dims)
