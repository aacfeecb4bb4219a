"""Fitting a Gaussian model: from settings and rows to a `GaussianFit`, by any method and engine."""

from dataclasses import replace

import numpy as np

from bayesmodels.data.folds import are_mostly_copied
from bayesmodels.data.hashing import Fingerprint, typical_gaps
from bayesmodels.data.reading import refuse_two_valued
from bayesmodels.data.screening import rounded_range
from bayesmodels.data.sufficient_stats import Tally
from bayesmodels.data.tables import TrainingSet
from bayesmodels.data.transformations import Warps
from bayesmodels.distributions.base import FixedWeights
from bayesmodels.distributions.calibration import Calibration
from bayesmodels.distributions.categorical import Categorical, DirichletCategorical, share_prior
from bayesmodels.errors import FitError, InputError, is_screened, listing, warn
from bayesmodels.gaussian.base import PlugIn
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.default_prior import worth_of_scatter
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.predictive_density import Conjugate
from bayesmodels.inference.engine import Engine, ExactEngine, Solution, why_no_closed_form
from bayesmodels.inference.gaussian_fit import GaussianFit, Training, unbiased
from bayesmodels.inference.held_out import choose_calibration, student_t
from bayesmodels.inference.mixed_gibbs import study_likelihood
from bayesmodels.inference.settings import POSTERIOR_METHODS, Settings, choose_engine
from bayesmodels.numerics.arrays import Array, extremes
from bayesmodels.priors import Prior


def fit_rows(settings: Settings, training: TrainingSet) -> GaussianFit:
    """Fit to rows in memory, which may have gaps."""
    warps = settings.warp.chosen(training)
    likelihood = _likelihood(settings, warps.training(training))
    sample = likelihood.tally.sample
    counted = training.rows.weights is not None or training.rows.subjects is not None
    if not (counted or is_screened()) and sample and are_mostly_copied(sample):
        warn(
            "Many rows are exact copies of each other, and each counts as new evidence, so the "
            "stated doubt is too small. Drop copies that came from a merge or from oversampling, "
            "and use class_prior= to balance classes. Pass true frequencies as sample_weight."
        )
    levels = training.rows.values[:, training.columns.with_levels] if training.is_study else None
    fit = solve(settings, likelihood, warps, levels)
    constants = np.where(training.empty_columns(), np.nan, fit.constants)
    for at, names in training.columns.covariates.items():
        constants[:, at] = training.rows.values[:, at].mean() if names is None else np.nan
    fingerprint = Fingerprint.of(training.rows.values, training.columns)
    return replace(
        fit, constants=constants, training_gaps=typical_gaps(training), fingerprint=fingerprint
    )


def _likelihood(settings: Settings, training: TrainingSet) -> Likelihood:
    if not training.is_study:
        return Likelihood.of_rows(settings.family, training, settings.prior.sets_scale)
    what = settings.roles.study_arguments or "groups="
    settings.check_study(what, weighted=training.rows.weights is not None)
    return study_likelihood(settings.family, training)


def fit_tally(settings: Settings, tally: Tally) -> GaussianFit:
    """Fit to the statistics of rows that miss no numeric value."""
    likelihood = Likelihood.of_tally(settings.family, tally, settings.prior.sets_scale)
    if settings.roles.auto:
        refuse_two_valued(tally, likelihood.used)
    fit = solve(settings, likelihood, settings.warp.fixed(tally.columns))
    return replace(fit, fingerprint=tally.fingerprint)


def solve(
    settings: Settings,
    likelihood: Likelihood,
    warps: Warps | None = None,
    levels: Array | None = None,
) -> GaussianFit:
    """Run the engine, and calibrate a posterior. `levels` (N, C) are a study's categories."""
    engine = _engine(settings, likelihood)
    if settings.method in POSTERIOR_METHODS:
        training, predictive = _posterior(settings, engine, likelihood, levels)
    else:
        training, predictive = _estimate(settings, engine, likelihood), None
    return GaussianFit(
        classes=likelihood.classes,
        columns=likelihood.tally.columns,
        used=likelihood.used,
        constants=_constants(likelihood, warps),
        extremes=_extremes(likelihood, warps),
        holds_rows=_holds_rows(likelihood),
        categories=training.categories,
        warping=warps or None,
        **training.solution._asdict(),
        calibration=training.calibration,
        predictive=predictive,
        n_draws=settings.sampling.n_draws,
        seed=settings.sampling.seed,
        chains=settings.sampling.chains,
        family=settings.family,
        engine=engine.name,
        method=settings.method,
        training=training,
    )


def tally_rows(settings: Settings, training: TrainingSet) -> Tally:
    """Summarise one batch of rows."""
    warped = settings.warp.fixed(training.columns).training(training)
    tally = Tally.of(warped, correlated=settings.family.shape.correlated)
    return replace(tally, fingerprint=Fingerprint.of(training.rows.values, training.columns))


def check_counts(settings: Settings, tally: Tally) -> None:
    """Raise `FitError` while some class has too few rows."""
    count = tally.statistics.count
    if (few := (count < 1) & ~((count == 0) & settings.allows_empty_classes)).any():
        raise FitError(
            f"Class(es) {listing(tally.classes[few])} have no whole row yet. Add rows, or use "
            "a ConjugatePrior with its mean, covariance and strength given, and pooling=0."
        )


def continuing(settings: Settings, earlier: GaussianFit) -> Settings:
    """Return the settings for more rows. A loaded model has no rows to calibrate on anew."""
    training = earlier.require_training()
    if training.likelihood.needs_rows or training.likelihood.had_gaps:
        raise InputError(
            "This model was fitted with gaps, covariates, subjects, bounds or "
            "likelihood='student_t', so it has no statistics to add to. Use fit on all the rows."
        )
    if obstacle := why_no_closed_form(earlier.family, training.prior):
        raise InputError(f"This model was fitted under {obstacle}. Use fit on all the rows.")
    names = earlier.columns.names
    if settings.warp.fixed(earlier.columns).as_argument(names) != earlier.warps.as_argument(names):
        raise InputError(
            "warp has changed since the last batch. Set it to this model's warp_, or start "
            "anew with fit."
        )
    if training.likelihood.tally.sample is not None:
        return settings
    calibration = settings.calibration or earlier.calibration
    return replace(settings, calibration=calibration, worth=training.likelihood.worth)


def _check_method(settings: Settings, likelihood: Likelihood) -> None:
    obstacle = ExactEngine().obstacle(likelihood, settings.prior)
    if likelihood.regression is not None:
        obstacle = "rows with gaps or bounds"
    if settings.method == "unbiased" and not likelihood.has_bias_correction:
        raise InputError(
            f"method='unbiased' has no meaning for {obstacle}: the n / (n - 1) correction "
            "holds only for complete normal rows. Use method='mle' or 'posterior'."
        )


def _engine(settings: Settings, likelihood: Likelihood) -> Engine:
    _check_method(settings, likelihood)
    options = settings.sampling.options
    engine = choose_engine(settings.engine, likelihood, settings.prior, nuts_options=bool(options))
    if options and not (engine.name == "pymc" and settings.method in POSTERIOR_METHODS):
        raise InputError(
            f"sampler_kwargs {listing(options)} would be ignored, since this fit does not run "
            "NUTS. Leave them out, or use engine='pymc' with method='posterior'."
        )
    return engine


def _estimate(settings: Settings, engine: Engine, likelihood: Likelihood) -> Training:
    likelihood.require_maximum("The maximum-likelihood estimate does not exist")
    solution = engine.maximise(likelihood)
    if settings.method == "unbiased":
        solution = unbiased(likelihood, solution)
    categories = _categories(settings, likelihood, settings.prior)
    calibration = settings.calibration or Calibration()
    return Training(likelihood, settings.prior, settings.method, solution, categories, calibration)


def _posterior(
    settings: Settings, engine: Engine, likelihood: Likelihood, levels: Array | None
) -> tuple[Training, Conjugate | None]:
    """Return the calibrated posterior or its mean, and any predictive that it has reshaped."""
    likelihood = replace(likelihood, worth=settings.worth or _worth(likelihood))
    prior = settings.prior.resolved(likelihood)
    model = prior.closed_form(likelihood)
    solution = engine.posterior(likelihood, prior, model, settings.sampling)
    categories = _categories(settings, likelihood, prior)
    calibration = settings.calibration or choose_calibration(
        settings, likelihood, model, solution, categories, levels
    )
    predictive = None
    if settings.method == "posterior_mean":
        solution = _at_mean(solution, model)
    elif calibration.reshapes and (plain := student_t(model, solution)):
        predictive = plain.reshaped(calibration.pooling, calibration.shrinkage, calibration.tail)
    return Training(
        likelihood, prior, settings.method, solution, categories, calibration
    ), predictive


def _worth(likelihood: Likelihood) -> float:
    """Return the discount for heavy tails, unless the model has those, or subjects' own effects."""
    sample = likelihood.tally.sample
    if sample is None or likelihood.family.student_t or likelihood.has_subjects:
        return 1.0
    return worth_of_scatter(sample.with_columns(likelihood.used), len(likelihood.classes))


def _at_mean(posterior: Solution, model: ClosedForm | None) -> Solution:
    """Plug in the posterior mean of every parameter."""
    if model and not model.likelihood.needs_rows and np.isnan(model.posterior.variances).any():
        raise FitError(
            "With so few rows in some class, its covariance has no posterior mean under this "
            "prior. Use method='posterior', or add rows."
        )
    weights, densities, trace, effects = posterior
    effects = effects and effects.mean()
    return Solution(FixedWeights(weights.mean), PlugIn.at_mean_of(densities), trace, effects)


def _categories(settings: Settings, likelihood: Likelihood, prior: Prior) -> Categorical | None:
    """Return the shares, whose posterior is exact and independent of all else."""
    if (levels := likelihood.levels) is None or not levels.counts.size:
        return None
    added = share_prior(levels, pooled=prior.borrows) if settings.method in POSTERIOR_METHODS else 0
    kind = DirichletCategorical if settings.method == "posterior" else Categorical
    return kind(levels.counts + added, levels.sizes[levels.sizes > 0])


def _holds_rows(likelihood: Likelihood) -> bool:
    """Tell whether some class's mean is its only row, or with its scatter gives away two."""
    sample = likelihood.rows or likelihood.tally.sample
    count = likelihood.statistics.count if sample is None else np.bincount(sample.codes)
    return bool(((count > 0) & (count < 2 + (likelihood.used.sum() > 1))).any())


def _constants(likelihood: Likelihood, warps: Warps | None) -> Array:
    """Return the class means, (K, D) in the user's units, which stand for any ignored column."""
    means = likelihood.tally.statistics.mean
    return np.where(
        likelihood.tally.columns.categorical, np.nan, warps.undo(means) if warps else means
    )


def _extremes(likelihood: Likelihood, warps: Warps | None) -> Array | None:
    """Return the ends of the used columns, in the user's units, among the rows that were kept."""
    sample = likelihood.tally.sample
    rows = likelihood.study or likelihood.rows or (sample and sample.with_columns(likelihood.used))
    if not rows or not likelihood.used.any():
        return None
    ends = extremes(rows.values)
    return rounded_range(warps.with_columns(likelihood.used).undo(ends) if warps else ends)
