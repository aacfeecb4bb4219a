"""What is known of p(k), the classes' shares: fixed values, a Dirichlet, or a sampler's draws."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bayesmodels.numerics.arrays import Array


class ClassWeights(ABC):
    """The weights of K classes."""

    @property
    @abstractmethod
    def mean(self) -> Array:
        """p(k | data), (K,)."""

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the weights, (count, K)."""

    def log_ratios(self, count: int, rng: np.random.Generator) -> Array:
        """Draw log(weight / mean), (2, K, count), without and with one more row in the class.

        The weights of one draw need not add up to 1.
        """
        return np.zeros((2, len(self.mean), count))

    def log_emphasis(self) -> Array | None:
        """Return log(weight / mean), (K, S), if the densities were drawn with these weights."""
        return None


@dataclass(frozen=True, eq=False)
class FixedWeights(ClassWeights):
    """Weights (K,) that are given, or estimated and then taken as known."""

    values: Array

    @property
    def mean(self) -> Array:
        return self.values

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return np.broadcast_to(self.values, (count, len(self.values)))


@dataclass(frozen=True, eq=False)
class DirichletWeights(ClassWeights):
    """weight ~ Dirichlet(concentration): the prior's concentration plus each class's count."""

    concentration: Array

    @property
    def mean(self) -> Array:
        return self.concentration / self.concentration.sum()

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return rng.dirichlet(self.concentration, count)

    def log_ratios(self, count: int, rng: np.random.Generator) -> Array:
        # A Dirichlet is normalised gammas, and one more row adds an exponential to its gamma.
        concentration = self.concentration[:, None]
        before = rng.standard_gamma(concentration, (len(concentration), count))
        after = before + rng.standard_exponential(before.shape)
        return np.log(np.stack([before, after]) / concentration)


@dataclass(frozen=True, eq=False)
class SampledWeights(ClassWeights):
    """Weights (S, K), each of which belongs with one draw of the densities."""

    values: Array

    @property
    def mean(self) -> Array:
        return np.ascontiguousarray(self.values).mean(axis=0)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.values

    def log_ratios(self, count: int, rng: np.random.Generator) -> Array:
        return np.stack([self.log_emphasis()] * 2)

    def log_emphasis(self) -> Array:
        return log_ratio(self.values, self.mean)


def log_ratio(draws: Array, mean: Array) -> Array:
    """Return log(draws / mean), (K, S), for draws (S, K). It is 0 for an impossible class."""
    possible = mean > 0
    ratio = np.where(possible, draws, 1) / np.where(possible, mean, 1)
    return np.log(np.maximum(ratio, np.finfo(float).tiny)).T


LONE_CLASS = FixedWeights(np.ones(1))
