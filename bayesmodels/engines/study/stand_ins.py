"""The likelihood of a study, with the complete and adjusted stand-ins that scale any prior."""

from dataclasses import replace

import numpy as np

from bayesmodels.conjugate.closed_form import ConjugateFamily, StatedForm
from bayesmodels.data.covariates import check_covariates, regressors
from bayesmodels.data.stand_ins import mean_filled
from bayesmodels.data.study import Study, shares_of_subject
from bayesmodels.data.study_checks import (
    check_variation,
    has_uneven_subjects,
    refuse_groups_across_classes,
)
from bayesmodels.data.tally import Tally
from bayesmodels.data.training import TrainingSet
from bayesmodels.data.usable import fill_idle_columns
from bayesmodels.distributions.gaussian.likelihood import Family, Likelihood
from bayesmodels.distributions.gaussian.regression import Regression
from bayesmodels.engines.study.sampler import Sampler
from bayesmodels.engines.study.strata import Strata
from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array, seeded

_PILOT_STEPS = 100


def study_likelihood(family: Family, training: TrainingSet) -> Likelihood:
    """State the likelihood of a study, whose tally is of stand-ins.

    Those are complete, adjusted for the covariates, and weighted so that each subject counts once.
    """
    rows = training.rows
    columns = training.columns
    refuse_groups_across_classes(rows)
    check_covariates(rows, columns, len(training.classes))
    centre = regressors(rows.values, columns).mean(axis=0)
    rough = _roughly_filled(training)
    weighted = replace(rows, weights=shares_of_subject(rows), sides=None, subjects=None)

    def stand_ins(values: Array) -> TrainingSet:
        return replace(training, rows=replace(weighted, values=values), incomplete=False)

    found = Likelihood.of_rows(family, stand_ins(rough), scale_given=False)
    if not found.used.any():
        raise InputError(
            "Covariates, subjects and bounds need a numeric feature that varies, and X has none. "
            "Leave out covariates=, groups= and censored=."
        )
    study = Study.of(rows, columns, found.used, centre)
    check_variation(study, found.features, correlated=family.shape.correlated)

    def scaled_by(filled: Array) -> Likelihood:
        complete = replace(study, values=filled)
        regression = Regression.of(complete, centre, family.shape, family.shared)
        values = rough.copy()
        values[:, found.used] = regression.adjusted(complete)
        return replace(
            found,
            tally=Tally.of(stand_ins(values), correlated=family.shape.correlated),
            needs_rows=True,
            had_gaps=bool(study.unknown.any()),
            regression=regression,
            study=study,
            uneven_subjects=has_uneven_subjects(study, values[:, found.used]),
        )

    likelihood = scaled_by(rough[:, found.used])
    return scaled_by(completed(likelihood)) if study.unknown.any() else likelihood


def _roughly_filled(training: TrainingSet) -> Array:
    """Return the rows, with zeros for covariates, and each unknown cell near its class's mean."""
    rows = training.rows
    columns = training.columns
    every = np.ones(len(columns), dtype=bool)
    numeric = np.where(columns.is_numeric, fill_idle_columns(rows.values), 0)
    study = Study.of(replace(rows, values=numeric), columns.numeric(), every, np.zeros(0))
    exact = study.exact()
    # A column with no exact value has only its limits to go by.
    exact = replace(exact, values=np.where(study.unknown.all(axis=0), numeric, exact.values))
    filled = study.nearest_to(mean_filled(exact, len(training.classes)).values)
    return np.where(columns.categorical, rows.values, filled)


def completed(likelihood: Likelihood) -> Array:
    """Return the rows, (N, D), with one draw of their unknown cells under a weak prior.

    Cells left at their limits or means would make every prior too narrow.
    """
    strata = Strata(likelihood)
    strength = float(likelihood.family.shape.order(len(strata.sd)))
    model = StatedForm(likelihood, ConjugateFamily.of(likelihood), 0.0, strength)
    sampler = Sampler(strata, model, flat_slopes=False, chains=1, rng=seeded(0, "stand-ins"))
    for _ in range(_PILOT_STEPS):
        sampler.draw(steps=1)
    values = np.empty(strata.study.values.shape)
    values[strata.order] = strata.centre[strata.study.codes] + strata.sd * sampler.values[0].T
    assert likelihood.study is not None
    return np.where(likelihood.study.unknown, values, likelihood.study.values)
