"""What an engine takes and returns, and the engine for a closed form."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from bayesmodels.distributions.base import ClassWeights
from bayesmodels.gaussian.base import Gaussians
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.draws import Draws
from bayesmodels.gaussian.likelihood import Family, Likelihood
from bayesmodels.gaussian.mixed_model import Effects
from bayesmodels.gaussian.mle import maximum_likelihood
from bayesmodels.priors import Prior


class Sampling(NamedTuple):
    """How many draws to make in each chain, and how."""

    draws: int
    chains: int
    seed: int
    progressbar: bool | str
    options: Mapping[str, Any]

    @property
    def n_draws(self) -> int:
        """The draws of all chains together."""
        return self.draws * self.chains


@dataclass(frozen=True, eq=False)
class Trace:
    """What a sampler gives besides the parameters: other variables, statistics and checks."""

    variables: xr.Dataset
    sample_stats: xr.Dataset
    diagnostics: pd.DataFrame


class Solution(NamedTuple):
    """An estimate or a posterior."""

    weights: ClassWeights
    densities: Gaussians
    trace: Trace | None = None
    effects: Effects | None = None

    def draw(self, count: int, seed: int) -> Draws:
        """Return posterior draws of all parameters. One seed gives the same again."""
        return Draws.of(self.weights, self.densities.draw, count, seed)._replace(
            effects=self.effects
        )


class Engine(ABC):
    """One way to solve the model."""

    name: str

    @abstractmethod
    def maximise(self, likelihood: Likelihood) -> Solution:
        """Return the maximum-likelihood estimate, which is known to exist."""

    @abstractmethod
    def posterior(
        self, likelihood: Likelihood, prior: Prior, model: ClosedForm | None, sampling: Sampling
    ) -> Solution:
        """Return the posterior, under a prior whose closed form, if it has one, is `model`."""


# --------------------------------------------------------------------------------------------------
# The engine for models that have a closed form.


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
