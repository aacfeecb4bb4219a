"""Fitting a Gaussian model: from settings and rows to a `GaussianFit`, by any method and engine."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from bayesmodels.data.folds import are_mostly_copied
from bayesmodels.data.hashing import Fingerprint, typical_gaps
from bayesmodels.data.reading import refuse_two_valued
from bayesmodels.data.screening import rounded_range
from bayesmodels.data.sufficient_stats import SufficientStats
from bayesmodels.data.tables import Data
from bayesmodels.data.transformations import Warps
from bayesmodels.distributions.calibration import Calibration
from bayesmodels.errors import FitError, InputError, is_screened, listing, warn
from bayesmodels.gaussian.default_prior import worth_of_scatter
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.posterior import Posterior
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.held_out import HeldOut
from bayesmodels.inference.solvers import (
    Settings,
    choose_engine,
    find_estimate,
    find_posterior,
    why_no_closed_form,
    why_not_by,
)
from bayesmodels.mixed.design import effect_levels
from bayesmodels.mixed.imputation import state_likelihood
from bayesmodels.mixed.varying_slopes import with_varying_slopes
from bayesmodels.numerics import extremes

_FEWEST_TO_HIDE_IN = 3  # rows of a level, whose effect is about their mean


def fit_gaussians(settings: Settings, data: Data) -> GaussianFit:
    """Fit to rows in memory: transform them, state their likelihood, and solve it."""
    if data.is_mixed:
        settings.check_mixed(settings.roles.mixed_arguments or "groups=", data)
    warps = settings.warp.chosen(data)
    likelihood = state_likelihood(settings.family, warps.transform(data), settings.prior.sets_scale)
    _warn_of_copies(data, likelihood)
    return _with_record_of(data, solve(settings, likelihood, warps))


def solve(settings: Settings, likelihood: Likelihood, warps: Warps | None = None) -> GaussianFit:
    """Find the estimate, or else find the posterior and calibrate it on held-out rows."""
    engine = _engine(settings, likelihood)
    prior, calibration, predictive = settings.prior, settings.calibration, None
    if settings.is_classical:
        likelihood.require_maximum("The maximum-likelihood estimate does not exist")
        posterior = find_estimate(likelihood, engine, unbiased=settings.method == "unbiased")
    else:
        likelihood = replace(likelihood, worth=settings.worth or _worth(likelihood))
        prior = prior.resolved(likelihood)
        model = prior.closed_form(likelihood)
        posterior = find_posterior(likelihood, prior, model, engine, settings.sampling)
        held_out = HeldOut(likelihood, prior, model, posterior, settings.method, settings.sampling)
        calibration = calibration or held_out.calibration()
        posterior = with_varying_slopes(posterior, likelihood, settings.sampling.seed)
        if settings.method == "posterior_mean":
            posterior = _at_mean(posterior)
        elif calibration.reshapes and (plain := held_out.student_t):
            predictive = plain.reshaped(
                calibration.pooling, calibration.shrinkage, calibration.tail
            )
    return GaussianFit(
        **_names(likelihood, warps),
        **vars(posterior),
        likelihood=likelihood,
        prior=prior,
        calibration=calibration or Calibration(),
        predictive=predictive,
        family=settings.family,
        method=settings.method,
        engine=engine,
        n_draws=settings.sampling.n_draws,
        chains=settings.sampling.chains,
        seed=settings.sampling.seed,
    )


def _engine(settings: Settings, likelihood: Likelihood) -> str:
    """Choose the engine, and refuse a method or options that it has no use for."""
    if settings.method == "unbiased" and not likelihood.has_bias_correction:
        model = why_not_by("exact", likelihood, settings.prior)
        raise InputError(
            f"method='unbiased' has no meaning for {model}: the n / (n - 1) correction holds only "
            "for complete normal rows. Use method='mle' or 'posterior'."
        )
    options = settings.sampling.options
    engine = choose_engine(settings.engine, likelihood, settings.prior, nuts_options=bool(options))
    if options and (engine != "pymc" or settings.is_classical):
        raise InputError(
            f"sampler_kwargs {listing(options)} would be ignored, since this fit does not run "
            "NUTS. Leave them out, or use engine='pymc' with method='posterior'."
        )
    # PyMC holds a mixed model's effects as variables, which a maximum must integrate out.
    return "gibbs" if settings.is_classical and likelihood.regression else engine


def _worth(likelihood: Likelihood) -> float:
    """Return the discount for heavy tails, unless the model has those, or already has its own."""
    sample = likelihood.stats.sample
    if sample is None or likelihood.family.student_t or likelihood.has_random_terms:
        return likelihood.worth
    return worth_of_scatter(sample.with_columns(likelihood.used))


def _at_mean(posterior: Posterior) -> Posterior:
    if np.isnan(posterior.densities.variances).any():
        raise FitError(
            "With so few rows in some class, its covariance has no posterior mean under this "
            "prior. Use method='posterior', or add rows."
        )
    return posterior.at_mean()


def _warn_of_copies(data: Data, likelihood: Likelihood) -> None:
    sample = likelihood.stats.sample
    is_counted = data.weights is not None or data.subjects is not None
    if not (is_counted or is_screened()) and sample and are_mostly_copied(sample):
        warn(
            "Many rows are exact copies of each other, and each counts as new evidence, so the "
            "stated uncertainty is too small. Drop copies that came from a merge or from "
            "oversampling, and use class_prior= to balance classes. Pass true frequencies as "
            "sample_weight."
        )


# --------------------------------------------------------------------------------------------------
# What a fit remembers of its rows, to name its results and to screen new cases.


def _names(likelihood: Likelihood, warps: Warps | None) -> dict[str, Any]:
    """Return the fields of a `Fit` that describe its columns, in the user's units."""
    columns, used = likelihood.stats.columns, likelihood.used
    warps = warps or Warps.none(len(columns))
    sample = likelihood.stats.sample
    rows = likelihood.data or (sample and likelihood.in_use(sample))
    ends = None
    if rows and used.any():
        ends = rounded_range(warps.with_columns(used).undo(extremes(rows.numeric.values)))
    # A class's mean is its only row, and with its scatter gives away two.
    count = np.bincount(rows.codes) if rows else likelihood.statistics.count
    holds_rows = ((count > 0) & (count < 2 + (used.sum() > 1))).any()
    for level in effect_levels(rows) if rows else ():
        holds_rows |= np.bincount(level).min() < _FEWEST_TO_HIDE_IN
    return {
        "classes": likelihood.classes,
        "columns": columns,
        "used": used,
        "constants": np.where(
            columns.is_numeric, warps.undo(likelihood.stats.statistics.mean), np.nan
        ),
        "extremes": ends,
        "holds_rows": bool(holds_rows),
        "warping": warps or None,
    }


def _with_record_of(data: Data, fit: GaussianFit) -> GaussianFit:
    constants = np.where(data.empty_columns, np.nan, fit.constants)
    for at in (at for at, levels in data.columns.covariates.items() if levels is None):
        constants[:, at] = np.average(data.values[:, at], weights=data.weights)
    return replace(
        fit, constants=constants, training_gaps=typical_gaps(data), fingerprint=Fingerprint.of(data)
    )


# --------------------------------------------------------------------------------------------------
# Rows that come in batches, whose sufficient statistics merge.


def summarise_batch(settings: Settings, data: Data) -> SufficientStats:
    """Summarise one batch of rows."""
    warped = settings.warp.fixed(data.columns).transform(data)
    stats = SufficientStats.of(warped, correlated=settings.family.shape.correlated)
    return replace(stats, fingerprint=Fingerprint.of(data))


def fit_statistics(settings: Settings, stats: SufficientStats) -> GaussianFit:
    """Fit to the statistics of rows that miss no numeric value."""
    if settings.family.student_t:
        raise InputError(
            "likelihood='student_t' needs all the rows at once. Use fit on rows held in memory."
        )
    likelihood = Likelihood.of(settings.family, stats, settings.prior.sets_scale)
    if settings.roles.auto:
        refuse_two_valued(stats, likelihood.used)
    fit = solve(settings, likelihood, settings.warp.fixed(stats.columns))
    return replace(fit, fingerprint=stats.fingerprint)


def check_counts(settings: Settings, stats: SufficientStats) -> None:
    """Raise `FitError` while some class has too few rows."""
    count = stats.statistics.count
    if (few := (count < 1) & ~((count == 0) & settings.allows_empty_classes)).any():
        raise FitError(
            f"Class(es) {listing(stats.classes[few])} have no whole row yet. Add rows, or use "
            "a ConjugatePrior with its mean, covariance and strength given, and pooling=0."
        )


def continuing(settings: Settings, earlier: GaussianFit) -> Settings:
    """Return the settings for more rows. A loaded model has no rows to calibrate on anew."""
    likelihood = earlier.require_likelihood()
    if likelihood.needs_rows or likelihood.had_gaps:
        raise InputError(
            "This model is a mixed one, or was fitted with missing values or "
            "likelihood='student_t', so it has no statistics to add to. Use fit on all the rows."
        )
    if obstacle := why_no_closed_form(earlier.family, earlier.prior):
        raise InputError(f"This model was fitted under {obstacle}. Use fit on all the rows.")
    names = earlier.columns.names
    if settings.warp.fixed(earlier.columns).as_argument(names) != earlier.warps.as_argument(names):
        raise InputError(
            "warp has changed since the last batch. Set it to this model's warp_, or start "
            "anew with fit."
        )
    if likelihood.stats.sample is not None:
        return settings
    calibration = settings.calibration or earlier.calibration
    return replace(settings, calibration=calibration, worth=likelihood.worth)
