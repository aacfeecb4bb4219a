"""What an engine takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.distributions.class_weights import ClassWeights
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.draws import Draws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.study import Effects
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
