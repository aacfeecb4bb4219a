"""What every prior has. Modules that need PyMC are imported in the methods, so it loads late."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from bayesmodels.conjugate.closed_form import ClosedForm, ConjugateFamily, StatedForm
from bayesmodels.conjugate.shares import share_prior
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.class_weights import ClassWeights, SampledWeights
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.regression import Regression
from bayesmodels.errors import FitError
from bayesmodels.models.constants import Basis, SlopePrior
from bayesmodels.models.specification import CategoricalColumns, Specification, likelihood_data
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import why_no_covariance

if TYPE_CHECKING:
    from bayesmodels.models.algebra import Tensor
    from bayesmodels.models.context import Context, Parameters


class Prior(BaseEstimator, ABC):
    """The base of all priors. A new one needs only `declare`; docs/architecture.md shows how."""

    has_closed_form = False
    uses_the_data = True  # for its centre or scale, so that its tail areas are not exact
    learns_scales = False  # as the default does, so that it has hyperparameters
    borrows = False  # from the other classes, for a class's variances and categories
    sets_scale = False  # it can give a variance to a column that has no spread
    has_units = False  # it holds numbers on the scale of the features
    fully_specified = False  # it is proper and owes nothing to the data, so it needs no row at all
    flat_slopes = False  # or else they have the weak prior of models/covariates.py
    takes_studies = True  # with covariates, subjects or bounds
    flat_means = True  # or as good as flat, which would inflate a distance between them
    concentration = 1.0  # of the Dirichlet prior on the class weights
    # A promise that its variables are of order 1 and keep within their bounds, and that it reads
    # no number but its `constants`. Its graph is then reused without being inspected, and has
    # open lengths, so any constant that depends on them should pass through `Context.sized`.
    standardised = False
    target_accept: float | None = None  # if NUTS needs smaller steps than its own default

    def checked(self) -> Self:
        """Return a copy that later changes cannot reach, or refuse the arguments."""
        return clone(self)

    def resolved(self, likelihood: Likelihood) -> Prior:
        """Return the prior that suits the data, or refuse data that it cannot serve."""
        return self

    def describe(self) -> str:
        """Return one line for `print`."""
        return repr(self)

    def closed_form(self, likelihood: Likelihood) -> ClosedForm | None:
        """Return the conjugate model, if the prior `has_closed_form`."""
        return None

    def specification(
        self, likelihood: Likelihood, rows: LabelledRows | None = None
    ) -> Specification:
        """Return what a PyMC model is built from. `rows` stand in for those that a file lacks."""
        basis = self.basis(likelihood)
        data = self.constants(basis) | likelihood_data(likelihood, basis, rows)
        if (regression := likelihood.regression) is not None:
            data |= self.study_constants(basis, regression)
        data = {name: value for name, value in data.items() if value is not None}
        categories = None
        if levels := likelihood.levels:
            prior = share_prior(levels, pooled=self.borrows)
            categories = CategoricalColumns(likelihood.tally.columns, prior, levels.counts)
        return Specification(
            likelihood, basis, data, self.declare_weights, self.declare, categories
        )

    def basis(self, likelihood: Likelihood) -> Basis:
        """Return the coordinates for the likelihood: its own closed form's, or a weak prior's."""
        model = self.closed_form(likelihood)
        return Basis.of(model or StatedForm(likelihood, ConjugateFamily.of(likelihood), 0.0, 1.0))

    def constants(self, basis: Basis) -> dict[str, Any]:
        """Return the numbers that `declare` reads from its context. New ones need no compile."""
        return {}

    def study_constants(self, basis: Basis, regression: Regression) -> dict[str, Any]:
        """Return the further numbers that a model with covariates, subjects or bounds reads."""
        return vars(SlopePrior(regression, flat=self.flat_slopes))

    def declare_weights(self, context: Context) -> Tensor:
        """Make the class weights in PyMC."""
        from bayesmodels.models.gaussian import class_weights

        return class_weights(context, self.concentration)

    @abstractmethod
    def declare(self, context: Context) -> Parameters:
        """Make the means and the scale matrices in PyMC."""

    def sampled_model(self, specification: Specification) -> Any:
        """Build what NUTS runs: the model without its categorical columns, which are exact."""
        from bayesmodels.models.standardised import standardised_model

        numeric = replace(specification, categories=None)
        return standardised_model(numeric, only_for_nuts=self.standardised)

    def from_draws(
        self, specification: Specification, values: Mapping[str, Array]
    ) -> tuple[ClassWeights, Gaussians]:
        """Return the posterior, from draws (S, ...) of the variables of `sampled_model`."""
        weight, parameters, _ = specification.read_draws(values)
        if not self.standardised:
            _check_draws(weight, parameters.covariance, type(self).__name__)
        return SampledWeights(weight), parameters


def _check_draws(weight: Array, matrices: Array, prior: str) -> None:
    if (weight < 0).any() or not np.allclose(weight.sum(axis=1), 1):
        raise FitError(f"The {prior}'s 'weight' is not a distribution. Use pymc.Dirichlet.")
    if fault := why_no_covariance(matrices if matrices.ndim == 4 else matrices[..., None, None]):
        raise FitError(f"The {prior}'s covariance {fault}. Build it as L @ L.T.")
