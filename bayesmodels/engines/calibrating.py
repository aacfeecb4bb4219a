"""The last step of fitting a Gaussian posterior: which calibrations it may take, and the choice."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.distributions.calibration import Calibration, Forms, Predictions, calibrate
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.distributions.gaussian.conjugate import Conjugate
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.plug_in import PlugIn
from bayesmodels.engines import held_out
from bayesmodels.engines.base import Solution
from bayesmodels.engines.settings import Settings
from bayesmodels.numerics.arrays import Array

# Pooling and shrinkage: from each class's own covariance, by one for all, towards a diagonal one.
_FORMS = ((0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (1.0, 0.3))
_TAILS = (0.0, 0.1)  # at most 10 degrees of freedom; fewer would make every far case doubtful
_MOST_DRAWS = 2_000  # to reweight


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
            held = held_out.by_reweighting(likelihood, draws, categories, forms)
        else:
            assert levels is not None
            held = held_out.by_reweighting_subjects(likelihood, draws, categories, levels, forms)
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
    return held_out.by_refitting(model, categories, score, len(forms) * len(tails))


def _reshaped(forms: Forms, tails: Array, posterior: Conjugate, cases: Array) -> Array:
    return np.concatenate([posterior.reshaped(*x).log_densities(cases, tails) for x in forms])


def _at_mean(posterior: Conjugate, cases: Array) -> Array:
    return PlugIn.at_mean_of(posterior).log_density(cases)[None]
