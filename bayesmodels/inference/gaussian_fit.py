"""A fitted Gaussian model, with what it was learned from."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.mixed_design import Study, regressor_columns
from bayesmodels.data.screening import usual_range
from bayesmodels.data.tables import LabelledRows, Table
from bayesmodels.data.transformations import Warps
from bayesmodels.decision.prevalence import confusion_draws, effect_of_gaps, simulated_confusion
from bayesmodels.distributions.base import Distribution
from bayesmodels.distributions.bayes_theorem import BayesTheorem
from bayesmodels.distributions.calibration import Calibration, Predictions, Replaced
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.distributions.composite import Product, Warped
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.errors import CalibrationWarning, FitError, UnavailableError, warn
from bayesmodels.gaussian.base import Gaussians
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.draws import Draws, ParameterDraws
from bayesmodels.gaussian.leave_one_out import DistanceCalibration, Tempering, leave_one_out
from bayesmodels.gaussian.likelihood import Family, Likelihood
from bayesmodels.gaussian.mixed_model import Effects, StudyCases, StudyNormals
from bayesmodels.gaussian.mle import corrected_for_bias
from bayesmodels.inference.engine import Solution, Trace
from bayesmodels.inference.held_out import cross_validated
from bayesmodels.inference.mixed_gibbs import StudyEngine
from bayesmodels.inference.settings import POSTERIOR_METHODS, choose_engine
from bayesmodels.numerics.arrays import Array, safe_log, softmax
from bayesmodels.priors import Prior, ReferencePrior
from bayesmodels.pymc.specification import Specification


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianFit(FittedModel):
    """Gaussian classes, with their `training` unless the parameters or draws were given.

    `densities` and `used` are of the numeric columns, on the scale of any `warping`. With
    `effects`, they are those of a new subject's single row, at the covariates' training means. A
    calibrated `predictive` scores the cases, if it is not that of `densities`.
    """

    densities: Gaussians
    family: Family
    engine: str
    chains: int = 1
    method: str = "given"
    trace: Trace | None = None
    effects: Effects | None = None
    predictive: Gaussians | None = None
    categories: Categorical | None = None
    warping: Warps | None = None
    training: Training | None = None

    @cached_property
    def class_conditionals(self) -> Distribution:
        numeric: Distribution = self.calibrated
        if self.predictive is not None:
            numeric = Replaced(self.densities, self.predictive)
        if self.warping:
            numeric = Warped(numeric, self.warping.with_columns(self.used))
        if self.categories is None or not self.used.any():
            return self.categories or numeric
        return Product((numeric, self.categories), (~self.used[self.modelled]).astype(np.intp))

    @cached_property
    def calibrated(self) -> Gaussians:
        """The classes as the calibration has reshaped them: a Student-t, or else draw by draw."""
        if self.predictive is not None or not self.calibration.reshapes:
            return self.predictive or self.densities
        form = self.calibration.pooling, self.calibration.shrinkage
        return self.draw().parameters.reshaped(self.require_training().counts, *form)

    @property
    def warps(self) -> Warps:
        return self.warping or super().warps

    @property
    def scales(self) -> list[str]:
        """What the Gaussians model of each feature, such as "log(dose)"."""
        return self.warps.with_columns(self.used).formulas(self.features.tolist())

    @property
    def is_classical(self) -> bool:
        """Whether the estimates use no prior, so that there is no posterior."""
        return self.method in ("mle", "unbiased")

    @property
    def has_flat_means(self) -> bool:
        """Whether the prior on the means is as good as flat, and so no one's belief about them."""
        return self.training is not None and self.training.prior.flat_means

    @cached_property
    def usual_range(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            ends = usual_range(self.densities.means, self.densities.variances)
            return self.warps.with_columns(self.used).undo(ends)

    @cached_property
    def overconfidence(self) -> str | None:
        if finding := self.training and self.training.overconfidence():
            return f"{finding} Expect more loss than is stated; check(X, y) looks for the cause."
        return None

    def uncalibrated(self) -> Self:
        return replace(self, calibration=Calibration(), predictive=None)

    def on_model_scale(self, rows: LabelledRows) -> LabelledRows:
        """Return rows of all the columns as the Gaussians see them."""
        return self.warped(rows).with_columns(self.used)

    def warped(self, rows: LabelledRows) -> LabelledRows:
        """Return rows of all the columns, on the scale of any warps."""
        self.warps.check(rows.values, self.columns)
        return replace(rows, values=self.warps.apply(rows.values))

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        usual, seen = super()._ranges
        if regression := self.training and self.training.likelihood.regression:
            for at, ends in zip(
                regressor_columns(self.columns), regression.usual_range.T, strict=True
            ):
                if self.columns.covariates[at] is None:
                    usual[:, at] = seen[:, at] = ends
        return usual, seen

    def require_training(self) -> Training:
        """Return the training, or say why there is none."""
        if self.training is None:
            raise UnavailableError(
                "This classifier was built from given parameters or draws, so it has no PyMC "
                "model or training statistics of its own. Use fit to get them."
            )
        return self.training

    def specification(self, rows: LabelledRows | None = None) -> Specification:
        """Return what the PyMC model is built from. `rows` stand in for those that a file lacks."""
        training = self.require_training()
        if not training.likelihood.counts.all():
            raise UnavailableError(
                "The PyMC model is scaled to each class's rows, and some class has none yet. Add "
                "rows with partial_fit. Until then, posterior_ has the draws."
            )
        numeric = rows and self.on_model_scale(rows)
        likelihood = training.likelihood
        if rows and likelihood.regression and likelihood.study is None:
            likelihood = replace(likelihood, study=self.study_of(rows))
        found = training.prior.specification(likelihood, numeric)
        return replace(found, warped=bool(self.warping))

    def draw(self) -> Draws:
        """Return posterior draws of all parameters, which are the same at every call."""
        return self.solution.draw(self.n_draws, self.seed)

    @property
    def solution(self) -> Solution:
        """The parameters, as an engine gave them."""
        return Solution(self.weights, self.densities, self.trace, self.effects)

    @property
    def has_subjects(self) -> bool:
        return self.effects is not None and self.effects.icc is not None

    def theorem(self, table: Table, class_prior: Any = None) -> BayesTheorem:
        theorem = super().theorem(table, class_prior)
        if table.is_plain:
            return theorem
        if table.subjects is not None:
            self._warn_of_uneven_subjects()
        cases = self.study_cases(LabelledRows.of(table), self._normals)
        return replace(theorem, densities=cases, values=cases.positions, maybe_incomplete=False)

    def _warn_of_uneven_subjects(self) -> None:
        if self.training and self.training.likelihood.uneven_subjects and not self.family.shared:
            warn(
                "The training subjects of a class differ in how much their rows vary, but this "
                "model takes a subject's spread as evidence of its class. So results from several "
                "rows may be too sure. Use shared_covariance=True or a warp, and run check.",
                CalibrationWarning,
            )

    def study_of(self, rows: LabelledRows) -> Study:
        """Return rows of all the columns as the Gaussians see them, with their covariates."""
        if self.training is None:
            return Study.of(rows, self.columns, self.used, np.zeros(0))
        return self.training.likelihood.study_of(self.warped(rows))

    def shifts(self, study: Study) -> Array:
        """Return how far each class's mean slopes move each row, (K, N, D)."""
        size = (len(self.classes), *study.values.shape)
        if self.effects is None:
            return np.broadcast_to(0.0, size)
        return np.broadcast_to(study.covariates @ self.effects.mean().slope[0], size)

    def study_cases(self, rows: LabelledRows, normals: StudyNormals) -> StudyCases:
        """Return the densities of some rows' subjects."""
        study = self.study_of(rows)
        exact = np.where(study.unknown, np.nan, rows.values[:, self.used])
        log_jacobian = self.warps.with_columns(self.used).log_jacobian(exact)
        levels = rows.values[:, self.columns.with_levels]
        return StudyCases(normals, self.categories, study, levels, log_jacobian)

    @cached_property
    def _normals(self) -> StudyNormals:
        """Every draw, or the one estimate. A fit to exact values may still meet bounded cases."""
        if self.densities.traits.has_draws:
            parameters = self.calibrated.draw(self.n_draws, self.seed)
        else:
            parameters = ParameterDraws.of(self.densities)
        return Draws(self.weights.mean[None], parameters, self.effects).normals()

    def confusion_draws(self, like: Table, rng: np.random.Generator) -> Array | None:
        """Bootstrap held-out rows, since real classes are seldom Gaussian. Simulate known ones."""
        if like.sides is not None:
            return None
        if self.training is None:
            return simulated_confusion(self, like, rng) if self.densities.traits.is_known else None
        if not (held := self.training.held_rows):
            return None
        return confusion_draws(*held, rng) + effect_of_gaps(self, like, rng)


# --------------------------------------------------------------------------------------------------
# What a Gaussian fit was learned from, and what else that tells: other estimates, and checks.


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
