"""The last step of fitting a posterior: predicting held-out rows, and calibrating on those.

A closed form is refitted to folds. A sampler's draws are reweighted instead, so nothing is sampled
twice.

References
----------
Gelfand, Dey and Chang (1992), "Model determination using predictive distributions".
Ionides (2008), "Truncated importance sampling".
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TypeAlias

import numpy as np

from bayesmodels.data.folds import Folds
from bayesmodels.data.hashing import bounded_sample, largest_quota
from bayesmodels.data.imputation import imputed_rows
from bayesmodels.data.sufficient_stats import ClassStatistics, class_statistics, level_indices
from bayesmodels.data.tables import LabelledRows, levels_from_hashes
from bayesmodels.distributions.base import LONE_CLASS, DrawPlan
from bayesmodels.distributions.calibration import Calibration, Forms, Predictions, calibrate
from bayesmodels.distributions.categorical import Categorical, held_out_logs
from bayesmodels.gaussian.base import PlugIn
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.draws import Draws, ParameterDraws
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.mixed_model import StudyCases
from bayesmodels.gaussian.predictive_density import Conjugate
from bayesmodels.inference.engine import Solution
from bayesmodels.inference.settings import Settings
from bayesmodels.numerics.arrays import (
    Array,
    Rows,
    group_rows,
    has_nan,
    log_sum_exp,
    map_blocks,
    missing_patterns,
    seeded,
)

# Pooling and shrinkage: from each class's own covariance, by one for all, towards a diagonal one.
_FORMS = ((0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (1.0, 0.3))
_TAILS = (0.0, 0.1)  # at most 10 degrees of freedom; fewer would make every far case doubtful
_MOST_DRAWS = 2_000  # to reweight

# From a posterior and complete cases (n, D), to log p(x | k) under each of C candidates, (C, K, n).
Scorer: TypeAlias = Callable[[Conjugate, Array], Array]

_MOST_SUBJECTS = 300  # each costs an integral over its unknown cells, under every draw


def student_t(model: ClosedForm | None, posterior: Solution) -> Conjugate | None:
    """Return the posterior's Student-t predictive, if it has one."""
    if model is None or not model.likelihood.used.any():
        return None
    return (posterior.densities if model.likelihood.needs_rows else model.posterior).conjugate


def choose_calibration(
    settings: Settings,
    likelihood: Likelihood,
    model: ClosedForm | None,
    posterior: Solution,
    categories: Categorical | None,
    levels: Array | None,
) -> Calibration:
    """Calibrate a posterior, or its mean, on held-out rows. `levels` are a study's categories."""
    method, sampling = settings.method, settings.sampling
    if len(likelihood.classes) < 2 or not likelihood.counts.all():
        return Calibration()
    forms: Forms = _FORMS[:1]
    tails: Sequence[float] = _TAILS[:1]
    if method == "posterior" and likelihood.used.any():
        family = likelihood.family
        possible = np.multiply(_FORMS, [not family.shared, family.shape.correlated])
        forms = list(dict.fromkeys(map(tuple, possible.tolist())))
        # A case with a bound is scored under draws, where a longer tail would pass for uncertainty.
        if student_t(model, posterior) and not likelihood.tally.columns.censored:
            tails = _TAILS
    if model and not likelihood.family.student_t and likelihood.regression is None:
        held = cross_validated(model, categories, method, forms, tails)
    else:
        draws = posterior.draw(sampling.n_draws, sampling.seed).thinned(_MOST_DRAWS)
        if likelihood.regression is None:
            held = by_reweighting(likelihood, draws, categories, forms)
        else:
            assert levels is not None
            held = by_reweighting_subjects(likelihood, draws, categories, levels, forms)
    candidates = [Calibration(1.0, *form, tail) for form, tail in product(forms, tails)]
    return calibrate(held, candidates, likelihood.counts)


def cross_validated(
    model: ClosedForm,
    categories: Categorical | None,
    method: str,
    forms: Forms,
    tails: Sequence[float],
) -> Predictions:
    """Return a closed form's held-out predictions, in each of some forms with each tail."""
    score = partial(_reshaped, forms, np.array(tails)) if method == "posterior" else _at_mean
    return by_refitting(model, categories, score, len(forms) * len(tails))


def _reshaped(forms: Forms, tails: Array, posterior: Conjugate, cases: Array) -> Array:
    return np.concatenate([posterior.reshaped(*x).log_densities(cases, tails) for x in forms])


def _at_mean(posterior: Conjugate, cases: Array) -> Array:
    return PlugIn.at_mean_of(posterior).log_density(cases)[None]


# --------------------------------------------------------------------------------------------------
# A posterior's predictions of its own training rows, each as if it had been left out.


def by_refitting(
    model: ClosedForm, categories: Categorical | None, score: Scorer, n_candidates: int
) -> Predictions:
    """Cross-validate a closed form. A fold that leaves it no posterior gets NaN."""
    likelihood = model.likelihood
    folds = _folds(likelihood)
    values = folds.rows.values
    logs = np.zeros((n_candidates, len(likelihood.classes), len(values)))
    if has_nan(values):  # the folds learn from imputed rows, and are scored with their gaps
        folds = replace(folds, rows=imputed_rows(folds.rows, len(likelihood.classes)))
    for held, kept in folds if likelihood.used.any() else ():
        logs[..., held] = np.nan
        with suppress(np.linalg.LinAlgError), np.errstate(invalid="ignore", divide="ignore"):
            posterior = model.refitted(_statistics_of(kept, folds.rows, likelihood))
            logs[..., held] = _by_pattern(posterior, values[held], score, logs.shape[:2])
    return _with_categories(logs, folds, likelihood, categories)


def by_reweighting(
    likelihood: Likelihood, draws: Draws, categories: Categorical | None, forms: Forms
) -> Predictions:
    """Leave out each row, with any copies, from a sampler's draws. Their form is the first."""
    folds = _folds(likelihood)
    rows = folds.rows
    logs = np.zeros((len(forms), len(likelihood.classes), len(rows)))
    plan = DrawPlan(len(draws.weight), seeded(0, "held out"), LONE_CLASS, integrated=True)
    reshaped = [draws.parameters.reshaped(likelihood.counts, *form) for form in forms]

    def fill(marginals: list[ParameterDraws], observed: Array, at: Rows) -> None:
        cases = rows.values[at][:, observed]
        by_draw = [x.log_joint_draws(cases, x.noise(plan), logs[0][:, at], None) for x in marginals]
        logs[..., at] = _reweighted(np.array(by_draw), rows.codes[at], folds.copies[at])

    for at, observed in missing_patterns(rows.values):
        if observed.any():
            marginals = [x.marginal(observed) for x in reshaped]
            cases = len(rows) if at is None else at
            width = sum(x.working_values for x in marginals)
            map_blocks(partial(fill, marginals, observed), cases, width=width)
    return _with_categories(logs, folds, likelihood, categories)


def by_reweighting_subjects(
    likelihood: Likelihood,
    draws: Draws,
    categories: Categorical | None,
    levels: Array,
    forms: Forms,
) -> Predictions:
    """Leave out each subject of a study, whose rows have the categories `levels` (N, C)."""
    study = likelihood.study
    assert study is not None
    codes = study.subject_codes
    counts = np.bincount(codes)
    quota = largest_quota(counts, _MOST_SUBJECTS)
    picked = np.concatenate([own[:: -(-len(own) // quota)] for own in group_rows(codes)])
    shares = None if categories is None else categories.draw(len(draws.weight), seed=0)

    def in_form(form: tuple[float, float]) -> StudyCases:
        reshaped = draws._replace(parameters=draws.parameters.reshaped(likelihood.counts, *form))
        return StudyCases(reshaped.normals(), categories, study, levels, np.zeros(len(levels)))

    def score(at: Rows) -> Array:
        by_draw = np.array([x.log_draws(x.positions[at], shares) for x in cases])
        return _reweighted(by_draw, codes[at], np.ones(by_draw.shape[2]))

    cases = [in_form(form) for form in forms]
    width = sum(x.working_values for x in cases)
    logs = np.concatenate(map_blocks(score, picked, width=width), axis=2)
    weights = (counts / np.bincount(codes[picked]) * (counts > 1))[codes[picked]]
    return Predictions(logs, codes[picked], weights * len(picked) / counts.sum())


def _folds(likelihood: Likelihood) -> Folds:
    """Deal a bounded sample of the rows as they were given, in the numeric columns in use."""
    if likelihood.rows is None:
        assert likelihood.tally.sample is not None
        sample = likelihood.tally.sample.with_columns(likelihood.used)
    else:
        sample = bounded_sample(likelihood.rows, len(likelihood.classes))
    return Folds.of(sample, likelihood.counts)


def _statistics_of(
    kept: LabelledRows, sample: LabelledRows, likelihood: Likelihood
) -> ClassStatistics:
    """Summarise the rows that a fold leaves, with those beyond the sample where possible."""
    every = likelihood.statistics
    summarise = partial(class_statistics, n_classes=len(every.count), correlated=every.correlated)
    is_whole = np.allclose(sample.counts(len(every.count)), every.count)
    if is_whole or likelihood.needs_rows or every.factors:
        return summarise(kept)
    return every.without(summarise(sample)).merge(summarise(kept))


def _by_pattern(posterior: Conjugate, cases: Array, score: Scorer, size: tuple[int, ...]) -> Array:
    """Score cases with their gaps integrated out, as a new case's will be."""
    logs = np.zeros((*size, len(cases)))
    for at, observed in missing_patterns(cases):
        if at is None:
            return score(posterior, cases)
        if observed.any():
            logs[..., at] = score(posterior.marginal(observed), cases[at][:, observed])
    return logs


def _reweighted(by_draw: Array, codes: Array, copies: Array) -> Array:
    """Average densities (C, K, n, S) over draws, weighted by 1 / p(x | its class, draw)^copies.

    That density is the first of the C, under which the draws were made. No weight counts for more
    than sqrt(S) times their mean, which keeps the variance finite.
    """
    ratios = -copies[:, None] * by_draw[0, codes, np.arange(len(codes))]
    ceiling = log_sum_exp(ratios, axis=1) - np.log(by_draw.shape[3]) / 2
    ratios = np.minimum(ratios, ceiling[:, None])
    return log_sum_exp(by_draw + ratios, axis=3) - log_sum_exp(ratios, axis=1)


def _with_categories(
    logs: Array, folds: Folds, likelihood: Likelihood, categories: Categorical | None
) -> Predictions:
    """Add the categories' leave-one-out densities, which have a closed form."""
    rows = folds.rows
    if categories is not None:
        assert rows.level_hashes is not None
        columns = likelihood.tally.columns
        levels = level_indices(levels_from_hashes(rows.level_hashes, columns), columns.sizes)
        leaving = folds.copies * (np.arange(len(likelihood.classes))[:, None] == rows.codes)
        logs = logs + held_out_logs(categories.counts, columns.sizes, levels, leaving)
    return Predictions(logs, rows.codes, folds.weights)
