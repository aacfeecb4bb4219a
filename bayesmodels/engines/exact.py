"""The engine for models that have a closed form."""

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.distributions.gaussian.likelihood import Family, Likelihood
from bayesmodels.distributions.gaussian.maximum_likelihood import maximum_likelihood
from bayesmodels.engines.base import Engine, Sampling, Solution
from bayesmodels.priors import Prior


class ExactEngine(Engine):
    """Formulas on the per-class statistics. Its draws are independent, and made on demand."""

    name = "exact"

    def obstacle(self, likelihood: Likelihood, prior: Prior) -> str | None:
        """Name what keeps this engine from a model, or return `None`."""
        gaps = "a model of training rows with missing values" if likelihood.needs_rows else None
        if likelihood.regression is not None:
            gaps = "a model with covariates, subjects or bounds"
        return why_no_closed_form(likelihood.family, prior) or gaps

    def maximise(self, likelihood: Likelihood) -> Solution:
        family = likelihood.family
        estimate = maximum_likelihood(likelihood.statistics, family.shape, family.shared)
        return Solution(likelihood.estimated_weights(), estimate)

    def posterior(
        self, likelihood: Likelihood, prior: Prior, model: ClosedForm | None, sampling: Sampling
    ) -> Solution:
        assert model is not None
        model.check()
        return Solution(likelihood.posterior_weights(prior.concentration), model.posterior)


def why_no_closed_form(family: Family, prior: Prior) -> str | None:
    """Name what rules out a closed form for any data, or return `None`."""
    if family.student_t:
        return "likelihood='student_t'"
    return None if prior.has_closed_form else type(prior).__name__
