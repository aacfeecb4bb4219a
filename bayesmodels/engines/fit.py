"""A fitted Gaussian model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.covariates import regressor_columns
from bayesmodels.data.profiles import usual_range
from bayesmodels.data.study import Study
from bayesmodels.data.tables import Table
from bayesmodels.data.training import LabelledRows
from bayesmodels.data.warps import Warps
from bayesmodels.decision.prevalence import confusion_draws, effect_of_gaps, simulated_confusion
from bayesmodels.distributions.base import Distribution
from bayesmodels.distributions.bayes import BayesTheorem
from bayesmodels.distributions.calibration import Calibration, Replaced
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.draws import Draws, ParameterDraws
from bayesmodels.distributions.gaussian.likelihood import Family
from bayesmodels.distributions.gaussian.study import Effects, StudyNormals
from bayesmodels.distributions.product import Product
from bayesmodels.distributions.study import StudyCases
from bayesmodels.distributions.transformed import Warped
from bayesmodels.engines.base import Solution, Trace
from bayesmodels.engines.training import Training
from bayesmodels.errors import CalibrationWarning, UnavailableError, warn
from bayesmodels.models.specification import Specification
from bayesmodels.numerics.arrays import Array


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
            return self.draw()._replace(parameters=parameters).normals()
        estimate = ParameterDraws.of(self.densities)
        return Draws(self.weights.mean[None], estimate, self.effects).normals()

    def confusion_draws(self, like: Table, rng: np.random.Generator) -> Array | None:
        """Bootstrap held-out rows, since real classes are seldom Gaussian. Simulate known ones."""
        if like.sides is not None:
            return None
        if self.training is None:
            return simulated_confusion(self, like, rng) if self.densities.traits.is_known else None
        if not (held := self.training.held_rows):
            return None
        return confusion_draws(*held, rng) + effect_of_gaps(self, like, rng)
