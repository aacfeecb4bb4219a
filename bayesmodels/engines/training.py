"""What a Gaussian fit was learned from, and what else that tells: other estimates, and checks."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.conjugate.distances import DistanceCalibration
from bayesmodels.conjugate.leave_one_out import leave_one_out
from bayesmodels.conjugate.overconfidence import Tempering
from bayesmodels.distributions.calibration import Calibration, Predictions
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.maximum_likelihood import corrected_for_bias
from bayesmodels.distributions.gaussian.shapes import SHAPES
from bayesmodels.engines.base import Solution
from bayesmodels.engines.calibrating import cross_validated
from bayesmodels.engines.settings import POSTERIOR_METHODS, choose_engine
from bayesmodels.engines.study.engine import StudyEngine
from bayesmodels.errors import FitError
from bayesmodels.numerics.arrays import Array, safe_log, softmax
from bayesmodels.priors import Prior, ReferencePrior


@dataclass(frozen=True, eq=False)
class Training:
    """What a fit was learned from, and all that is worked out from that on first use.

    The prior of an MLE is the reference prior, whose PyMC model has the same likelihood.
    """

    likelihood: Likelihood
    prior: Prior
    method: str
    solution: Solution
    categories: Categorical | None
    calibration: Calibration

    @property
    def reported_prior(self) -> Prior | None:
        """The prior, if the result depends on it."""
        return self.prior if self.method in POSTERIOR_METHODS else None

    @cached_property
    def counts(self) -> Array:
        """The rows or subjects of each class, (K,), which a saved likelihood may not know."""
        return self.likelihood.counts

    @property
    def has_classical_theory(self) -> bool:
        """Whether every class has rows, all of which are complete and taken as normal."""
        return not (self.likelihood.needs_rows or self._has_empty_class)

    @property
    def has_least_squares(self) -> bool:
        """Whether the model is an analysis of covariance, of complete and independent rows."""
        likelihood = self.likelihood
        if (regression := likelihood.regression) is None or regression.repeated:
            return False
        diagonal = SHAPES["diagonal"]  # each interval is of one feature
        return not (likelihood.had_gaps or regression.why_no_slopes(likelihood.classes, diagonal))

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        """The conjugate model, if the prior is one, and whichever engine was used."""
        return self.prior.closed_form(self.likelihood)

    @property
    def exact_posterior(self) -> Gaussians | None:
        """The posterior in closed form, if there is one."""
        if self.solution.densities.margins is not None:
            return self.solution.densities
        if self.reported_prior and self.closed_form and not self.likelihood.needs_rows:
            return self.closed_form.posterior
        return None

    @cached_property
    def tempering(self) -> Tempering | None:
        """What leave-one-out says of a classical estimate's temperature, where it can be asked."""
        if self.reported_prior or (model := self._held_out_model) is None:
            return None
        return Tempering.of(leave_one_out(model, self.method), model.likelihood.counts)

    def overconfidence(self) -> str | None:
        """Say so if leave-one-out shows that a classical estimate is clearly too sure."""
        tempering = self.tempering
        if self.calibration.temperature != 1 or not (tempering and tempering.overconfident):
            return None
        return (
            f"Leave-one-out finds this fit overconfident, by {tempering.gain_per_row:.2g} nats a "
            "case. Use method='posterior' and the default temperature, or set "
            f"temperature={tempering.temperature:.1f}."
        )

    @cached_property
    def held_rows(self) -> tuple[Array, Array, Array] | None:
        """Some training rows' held-out probabilities (n, K), classes (n,) and weights (n,)."""
        model = self._held_out_model
        likelihood = self.likelihood
        if (
            not model
            or likelihood.regression
            or (likelihood.needs_rows and not self.reported_prior)
        ):
            return None
        calibration = self.calibration
        held: Predictions
        if self.reported_prior is None:
            held = leave_one_out(model, self.method)
        else:
            shapes = [(calibration.pooling, calibration.shrinkage)], [calibration.tail]
            held = cross_validated(model, self.categories, self.method, *shapes)
        densities, codes, weights = held.scored()
        if len(np.unique(codes)) < len(self.likelihood.classes):
            return None
        logits = densities[0].T / calibration.temperature + safe_log(self.solution.weights.mean)
        return softmax(logits, axis=1), codes, weights

    @cached_property
    def estimates(self) -> dict[str, Solution]:
        """The `mle` and `unbiased` estimates, where they exist."""
        likelihood = self.likelihood
        found = {}
        if self._has_empty_class or likelihood.why_no_maximum():
            return {}
        if self.method not in POSTERIOR_METHODS:
            found[self.method] = self.solution
        if "mle" in found and not likelihood.has_bias_correction:
            return found
        with suppress(FitError):
            mle = choose_engine("auto", likelihood, ReferencePrior()).maximise(likelihood)
            found.setdefault("mle", mle)
            if likelihood.has_bias_correction:
                found.setdefault("unbiased", unbiased(likelihood, mle))
        return found

    @property
    def whole_mle(self) -> Gaussians | None:
        """The MLE, unless there is none, or an early file has it without its correlations."""
        mle = self.estimates.get("mle")
        is_whole = mle and mle.densities.shape.correlated == self.likelihood.family.shape.correlated
        return mle.densities if mle and is_whole else None

    @cached_property
    def distance_calibration(self) -> DistanceCalibration | None:
        """How far out held-out members lie, unless a formula tells that or there are no rows."""
        likelihood = self.likelihood
        needed = likelihood.used.any() and not self.has_exact_tails
        if not needed or (sample := likelihood.complete_sample()) is None:
            return None
        return DistanceCalibration.of(sample, likelihood.family, len(likelihood.classes))

    @property
    def has_exact_tails(self) -> bool:
        """Whether the formula for a member's distance is exact, if the classes are as modelled."""
        return self.solution.densities.traits.has_draws and not self.prior.uses_the_data

    @property
    def _has_empty_class(self) -> bool:
        return not self.likelihood.counts.all()

    @property
    def _held_out_model(self) -> ClosedForm | None:
        """The closed form, if rows can be left out of it."""
        likelihood = self.likelihood
        if likelihood.tally.sample is None or likelihood.family.student_t:
            return None
        return None if len(likelihood.classes) < 2 or self._has_empty_class else self.closed_form


def unbiased(likelihood: Likelihood, mle: Solution) -> Solution:
    """Correct the MLE for the degrees of freedom that the means took: in a study, by REML."""
    if likelihood.regression is not None:
        return StudyEngine().maximise(likelihood, restricted=True)
    return Solution(mle.weights, corrected_for_bias(mle.densities, likelihood.statistics.count))


def parameter_vector(solution: Solution) -> Array:
    """Return the mean or estimate of every parameter in one vector, as a summary lists them."""
    weights, estimate, _, effects = solution
    variances = np.broadcast_to(estimate.variances, estimate.means.shape)
    parts: list[Any] = [weights.mean, estimate.means, variances]
    if estimate.mean_nu is not None:
        parts.append(estimate.mean_nu)
    if effects is not None:
        parts += [values for _, values in effects.mean().variables(len(weights.mean)).values()]
    return np.concatenate(parts, axis=None)
