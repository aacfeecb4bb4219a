"""The two factors of Bayes' theorem: the class weights p(k), and the densities p(x | k)."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array, Rows, make_contiguous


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


# --------------------------------------------------------------------------------------------------
# The one protocol for class densities. Axes are K classes, n cases, D features and S draws.


class DrawPlan(NamedTuple):
    """The posterior draws that are wanted of a distribution."""

    n_draws: int
    rng: np.random.Generator
    weights: ClassWeights  # whose draws are folded in, which saves a pass over the result
    conditioned: bool = False  # on each case, as a new member of one of the classes
    one_of: int = 1  # so many distributions, whose draws are independent and held together
    integrated: bool = False  # over whatever has a closed form, since only their mean is wanted

    def positions(self, stored: int) -> Rows:
        """Pick among a sampler's draws: all in order, unless they are to be paired with others."""
        if self.one_of == 1:
            return slice(None)
        return self.rng.choice(stored, self.n_draws, replace=self.n_draws > stored)


class Traits(NamedTuple):
    """What a distribution can do, and what it costs."""

    is_known: bool = False  # its parameters are taken as certain, so it needs no draws
    has_draws: bool = False  # it implements `noise` and `log_joint_draws`
    conditions_draws: bool = False  # it also implements them for a conditioned plan
    is_exact: bool = True  # `log_density` has no Monte Carlo error
    quick_marginals: bool = True  # a marginal, and a few cases under it, take about a millisecond
    can_vanish: bool = False  # the density can be zero
    fewest_cases: int = 1  # in a block, if each block has a large fixed cost

    @classmethod
    def of_parts(cls, parts: Iterable["Distribution"]) -> Self:
        """Return the abilities that all the parts have, and the costs that any has."""
        traits = [part.traits for part in parts]
        return cls(
            is_known=all(x.is_known for x in traits),
            has_draws=all(x.has_draws for x in traits),
            conditions_draws=all(x.conditions_draws for x in traits),
            is_exact=all(x.is_exact for x in traits),
            quick_marginals=all(x.quick_marginals for x in traits),
            can_vanish=any(x.can_vanish for x in traits),
            fewest_cases=max(x.fewest_cases for x in traits),
        )


class Distribution(ABC):
    """p(x | k, data) for each of K classes. The classes are held together, as they may share parts.

    It sees only blocks of complete cases, (n, D): `BayesTheorem` deals with gaps and with size.
    """

    traits = Traits()

    def __post_init__(self) -> None:
        make_contiguous(self)

    @property
    @abstractmethod
    def working_values(self) -> int:
        """The number of values held while one case is scored."""

    @abstractmethod
    def marginal(self, features: Array) -> Self:
        """Integrate out the features that are not in a mask."""

    @abstractmethod
    def log_density(self, cases: Array) -> Array:
        """Return log p(x | k, data), (K, n)."""

    def log_odds(self, cases: Array) -> Array:
        """Return `log_density` up to a constant for each case, which may be more precise."""
        return self.log_density(cases)

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        """Draw new members of class k, (count, D)."""
        raise InputError(
            "Only Gaussian, histogram, kernel and mixture classes can be sampled, or say what a "
            "measurement may show. The others have no density that integrates to 1."
        )

    def paired_with(self, weights: ClassWeights) -> Self:
        """Return the densities with each draw weighted by the same draw of the class weights."""
        return self

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        """Return nearly the same densities, in a form that is quicker to score.

        If they are means over a sampler's draws, take only one `part` `of` so many runs of those.
        """
        return self

    @property
    def noise_key(self) -> Any:
        """A key that is equal for two marginals of one size if they can use the same `noise`."""
        return None

    def noise(self, plan: DrawPlan) -> Any:
        """Draw the random numbers behind the draws.

        Every case uses the same ones, so that its result does not depend on its batch.
        """
        raise NotImplementedError

    def log_joint_draws(
        self, cases: Array, noise: Any, offset: Array, joined: Array | None
    ) -> Array:
        """Return log p(x | k, draw) + log(weight / mean weight) + `offset`, as (K, n, S).

        `offset` is (K, n). For a conditioned plan, `joined` (n, S) is the class that each draw
        takes the case to be in. If it `conditions_draws`, a term that several classes share may be
        left out.
        """
        raise NotImplementedError

    def log_relevance(self, cases: Array, noise: Any) -> Array | None:
        """Return the log weight of each conditioned draw, (K, n, S), if the case is in class k.

        It is `None` if they count equally, as they do when all the conditioning is exact.
        """
        return None
