"""The model as a textbook writes it. This is the code that `observed_model` runs.

    weight ~ Dirichlet(1, ..., 1)                the prevalence of the classes
    cov[k] ~ InverseWishart(dof, scale)          the covariance of class k
    mu[k]  ~ Normal(centre[k], cov[k] / kappa)   its mean
    y[n]   ~ Categorical(weight)                 the label of row n
    x[n]   ~ Normal(mu[y[n]], cov[y[n]])         its features: the likelihood

The default prior has means that are as good as flat, and `pymc/priors.py` has its dof and scale.
Other priors replace some of the first three lines, and `mixed_model.py` adds terms to the last.
`fast_model.py` is the same model, in a form that is quicker to sample.
There are K classes, D features and G covariances: K, or 1 if shared. A "compact" covariance is
(D, D) if it is full, and otherwise just its diagonal.

Each categorical column is independent of the others, given the class:

    share[k] ~ Dirichlet(concentration), within each column
    level    ~ Categorical(share[y])

References
----------
Gelman and others (2013), "Bayesian Data Analysis", third edition, chapter 3.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmodels.data.imputation import MAX_NU, MIN_NU
from bayesmodels.data.mixed_design import Study, shares_of_subject
from bayesmodels.data.sufficient_stats import LevelCounts
from bayesmodels.data.tables import LabelledRows
from bayesmodels.pymc import mixed_model
from bayesmodels.pymc.algebra import Tensor
from bayesmodels.pymc.context import Context, Move, Parameters
from bayesmodels.pymc.distributions import (
    FlatMeans,
    InverseWishart,
    Jeffreys,
    NormalByClass,
    NormalMeans,
    WideMeans,
)
from bayesmodels.pymc.specification import CategoricalColumns, Specification, places_of

_AS_GOOD_AS_FLAT = 100.0  # standard deviations, so that the prior weighs a ten-thousandth of a row


def observed_model(
    specification: Specification, rows: LabelledRows, move: Move | None = None
) -> pm.Model:
    """Build the model with its rows observed, after any warp. `move` may change their means."""
    study = specification.likelihood.study_of(rows)
    coords = specification.coords | {"obs": range(len(rows))}
    if study.repeated:
        coords["subject"] = range(len(study.sizes))
    with pm.Model(coords=coords, model=None) as model:
        context = Context(specification, plain=True)
        weight = specification.declare_weights(context)
        if context.structure.learned_weights:
            y = study.subject_codes.astype(np.int64)
            pm.Categorical("y", weight, observed=y, dims="subject" if study.repeated else "obs")
        if context.structure.n_features:
            features(context, study, move)
        if specification.categories:
            observe_categories(specification.categories, rows)
    return model


def features(context: Context, study: Study, move: Move | None) -> Tensor:
    """Observe the numeric features, with a term in their mean for each part of the study."""
    y = study.codes.astype(np.int64)
    parameters = class_parameters(context)
    mean = parameters.mu[y]
    cov = context.scale(parameters)
    if context.structure.n_regressors:
        slope = mixed_model.slopes(context)
        mean += mixed_model.shift(slope, study.covariates, y % context.structure.n_covariances)
    if study.repeated:
        mean += mixed_model.effects(context, parameters, study)
        cov *= context.shares_of_scale[0]
    mean = context.moved(mean, move)
    if study.sides.any():  # x holds the limits, and the values are beyond them
        bounded = study.sides != 0
        excess = mixed_model.excesses(
            "excess", study.sides, places_of(bounded), size=int(bounded.sum())
        )
        mean -= excess * context.basis.pooled_sd
    name = "warped_x" if context.specification.warped else "x"
    return NormalByClass(
        name, mean, cov, y, nu=context.nu, near=context.near, observed=study.values
    )


def class_weights(context: Context, concentration: float = 1.0) -> Tensor:
    """Make the weights, (K,). A concentration of 0 gives the improper reference prior."""
    if not context.structure.learned_weights:
        return pm.Deterministic("weight", context.statistics.fixed_weight, dims="label")
    weight = pm.Dirichlet(
        "weight", context.sized(np.ones(context.structure.n_classes)), dims="label"
    )
    if concentration != 1:
        pm.Potential("weight_prior", (concentration - 1) * pm.math.log(weight).sum())
    return weight


def class_parameters(context: Context) -> Parameters:
    """Make the means and covariances under the user's prior, and any `nu` or `icc`."""
    if context.structure.student_t:
        position = pm.Uniform("nu_position", 0, 1)  # so that nu is uniform in logs
        context.nu = pm.Deterministic("nu", MIN_NU * (MAX_NU / MIN_NU) ** position)
    if context.structure.repeated:
        context.icc = mixed_model.intraclass_correlations(context)
    parameters = context.specification.declare(context)
    context.report(parameters)
    return parameters


def conjugate_prior(
    context: Context, centre: Tensor, kappa: Tensor | None, dof: Tensor, scale: Tensor | None
) -> Parameters:
    """Make the normal-inverse-Wishart, from `centre` (K, D), its `dof` (G,) and compact `scale`."""
    cov = covariances(context, dof, scale)
    mu = means(context, centre, cov, kappa, proper=scale is not None)
    return context.from_moments(mu, context.algebra.root(cov))._replace(scale=cov)


def covariances(context: Context, dof: Tensor, scale: Tensor | None) -> Tensor:
    """Make one covariance for each class, or one for all. With no `scale` the prior is improper."""
    name, dims = context.scale_variable()
    if scale is None:
        cov = Jeffreys(name, near=context.near, **dims)
    elif context.structure.shape.correlated:
        cov = InverseWishart(name, dof, scale, near=context.near, **dims)
    else:
        beta = context.basis.on_diagonal(scale) / 2
        cov = pm.InverseGamma(name, alpha=dof[:, None] / 2, beta=beta, **dims)
    return cov if context.structure.shape.correlated else context.algebra.lower(cov, None)


def means(
    context: Context, centre: Tensor, cov: Tensor, kappa: Tensor | None, *, proper: bool
) -> Tensor:
    """Make the class means, (K, D). With no `kappa` they are flat, or if `proper`, very wide."""
    options = {"near": context.near, **context.sizes("label", "feature")}
    if kappa is not None:
        return NormalMeans("mu", centre, cov, kappa, **options)
    if proper:
        return WideMeans("mu", centre, _AS_GOOD_AS_FLAT * context.basis.pooled_sd, **options)
    return FlatMeans("mu", **options)


def prior_model(specification: Specification) -> pm.Model:
    """Build the prior alone, of all but the categories."""
    with pm.Model(coords=specification.coords, model=None) as model:
        context = Context(specification, plain=True)
        specification.declare_weights(context)
        if context.structure.n_features:
            class_parameters(context)
        if context.structure.n_regressors:
            mixed_model.slopes(context)
    return model


# --------------------------------------------------------------------------------------------------
# The categorical columns in PyMC.


def log_likelihood_of_categories(categories: CategoricalColumns) -> Tensor:
    """Make the shares, and return the sum of count * log(share)."""
    return (categories.counts * pt.log(pt.concatenate(_shares(categories), axis=1))).sum()


def observe_categories(categories: CategoricalColumns, rows: LabelledRows) -> None:
    """Make the shares, and observe each value's position among its levels, unless it is missing.

    A subject counts once, however many rows it has, which only a potential can say.
    """
    if rows.subjects is not None:
        weighted = replace(rows, weights=shares_of_subject(rows))
        counts = LevelCounts.of(weighted, categories.columns, len(categories.counts)).counts
        pm.Potential("levels", log_likelihood_of_categories(replace(categories, counts=counts)))
        return
    values = rows.values[:, categories.columns.categorical].T
    for suffix, share, column in zip(categories.suffixes, _shares(categories), values, strict=True):
        if f"share_{suffix}" in pm.modelcontext(None).named_vars:
            present = ~np.isnan(column)
            y = rows.codes[present].astype(np.int64)
            pm.Categorical(f"x_{suffix}", share[y], observed=column[present].astype(np.int64))


def _shares(categories: CategoricalColumns) -> list[Tensor]:
    """Make each column's shares (K, levels), and all of them side by side as `share`."""
    model = pm.modelcontext(None)
    shares = []
    for suffix, concentration in zip(
        categories.suffixes, categories.split(categories.prior), strict=True
    ):
        size = (len(categories.counts), len(concentration))
        if len(concentration) < 2:  # a lone level has all the share
            shares.append(pt.ones(size))
            continue
        model.add_coord(f"level_{suffix}", range(len(concentration)))
        dims = ("label", f"level_{suffix}")
        shares.append(pm.Dirichlet(f"share_{suffix}", concentration, shape=size, dims=dims))
    model.add_coord("level", categories.columns.level_names())
    pm.Deterministic("share", pt.concatenate(shares, axis=1), dims=("label", "level"))
    return shares
