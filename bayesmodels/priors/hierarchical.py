"""The default prior, and what remains of the one that had its name before."""

from __future__ import annotations

from typing import Any

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.errors import UnavailableError
from bayesmodels.priors.base import Prior
from bayesmodels.priors.conjugate import ClosedFormPrior, ConjugatePrior


class HierarchicalPrior(ClosedFormPrior):
    """The default prior, which learns how far the classes' covariances resemble each other.

    Each class's covariance is inverse-Wishart about the other classes', with a free scale for each
    feature. So a class can borrow their correlations and keep its own variances. The means are
    flat, and the class weights are Dirichlet(1). It has no settings, units do not matter, and it
    needs no sampler. Where the features have heavy tails, each scatter counts for fewer rows.

    It is the same model as ``ConjugatePrior()``, in which you can state some of the parts.

    References
    ----------
    O'Malley and Zaslavsky (2008), "Domain-level covariance analysis for multilevel survey data with
    structured nonresponse", for the scaled inverse Wishart.
    """

    borrows = learns_scales = True

    def resolved(self, likelihood: Likelihood) -> Prior:
        return ConjugatePrior().resolved(likelihood) if likelihood.lacks_a_mean else self

    def closed_form(self, likelihood: Likelihood) -> ClosedForm:
        return ConjugatePrior().closed_form(likelihood)


class RetiredPrior(Prior):
    """What `HierarchicalPrior` was in a saved model of format 3 or earlier: its draws remain."""

    flat_means = False

    def basis(self, likelihood: Likelihood) -> Any:
        raise UnavailableError(
            "This model was saved by release 0.3 or earlier, whose HierarchicalPrior was another "
            "model. Its draws and answers are whole, but to get a PyMC model, fit it again."
        )

    def declare(self, context: Any) -> Any:
        return self.basis(context.specification.likelihood)

    def describe(self) -> str:
        return "HierarchicalPrior() of release 0.3 or earlier"
