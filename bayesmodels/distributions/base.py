"""The two factors of Bayes' theorem: the class weights p(k), and the densities p(x | k)."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmodels.data.tables import Schema
from bayesmodels.data.transformations import Warps
from bayesmodels.errors import FitError, InputError, fix_seed
from bayesmodels.numerics import Array, Rows, make_contiguous, seeded


class ClassWeights(ABC):
    """The weights of K classes."""

    @property
    @abstractmethod
    def mean(self) -> Array:
        """p(k | data), (K,)."""

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the weights, (count, K)."""

    @property
    def by_draw(self) -> Array:
        """The weights' own draws, (S, K), or else their mean as one draw."""
        return self.mean[None]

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

    @property
    def by_draw(self) -> Array:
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
    fewest_drawn: int = 16  # the same, for a block of draws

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

    It sees only blocks of complete cases, (n, D): `ClassPosterior` deals with NaN and with size.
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
            "measurement may show."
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


# --------------------------------------------------------------------------------------------------
# Class densities that are made of others.


class Wrapper(Distribution):
    """Another distribution, which sees each case in other coordinates."""

    inner: Distribution

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        return self.inner.traits

    @abstractmethod
    def _inner_cases(self, cases: Array) -> Array:
        """Return the cases as `inner` takes them."""

    def _log_jacobian(self, cases: Array) -> Any:
        """Return what the change of coordinates adds to each case's log density, (n,)."""
        return 0.0

    @property
    def working_values(self) -> int:
        return self.inner.working_values

    @property
    def noise_key(self) -> Any:
        return self.inner.noise_key

    def paired_with(self, weights: ClassWeights) -> Self:
        return replace(self, inner=self.inner.paired_with(weights))  # type: ignore[type-var]

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        return replace(self, inner=self.inner.approximate(part, of))  # type: ignore[type-var]

    def log_density(self, cases: Array) -> Array:
        return self.inner.log_density(self._inner_cases(cases)) + self._log_jacobian(cases)

    def log_odds(self, cases: Array) -> Array:
        return self.inner.log_odds(self._inner_cases(cases))

    def noise(self, plan: DrawPlan) -> Any:
        return self.inner.noise(plan)

    def log_joint_draws(
        self, cases: Array, noise: Any, offset: Array, joined: Array | None
    ) -> Array:
        offset = offset + self._log_jacobian(cases)
        return self.inner.log_joint_draws(self._inner_cases(cases), noise, offset, joined)

    def log_relevance(self, cases: Array, noise: Any) -> Array | None:
        return self.inner.log_relevance(self._inner_cases(cases), noise)


@dataclass(frozen=True, eq=False)
class Warped(Wrapper):
    """p(x | k) = inner(w(x) | k) |dw / dx|, so that it is a density in the user's own units."""

    inner: Distribution
    warps: Warps

    def marginal(self, features: Array) -> Self:
        return type(self)(self.inner.marginal(features), self.warps.with_columns(features))

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        return self.warps.undo(self.inner.sample(k, count, rng))

    def _inner_cases(self, cases: Array) -> Array:
        # A classifier has checked these by name already, unless this is just one class's density.
        self.warps.check(cases, Schema.unnamed(cases.shape[1]))
        return self.warps.apply(cases)

    def _log_jacobian(self, cases: Array) -> Array:
        return self.warps.log_jacobian(cases)


@dataclass(frozen=True, eq=False)
class Dummies(Wrapper):
    """A density over E columns, each a numeric feature or the indicator of one level.

    Column e comes from feature `sources[e]`, and marks `levels[e]` unless that is NaN. This is no
    density of the categories, so only its ratios between classes have meaning.
    """

    inner: Distribution
    sources: Array
    levels: Array

    @property
    def noise_key(self) -> Any:
        return len(self.sources)

    def marginal(self, features: Array) -> Self:
        kept = features[self.sources]
        sources = features.cumsum()[self.sources[kept]] - 1
        return type(self)(self.inner.marginal(kept), sources, self.levels[kept])

    def _inner_cases(self, cases: Array) -> Array:
        return with_dummies(cases, self.sources, self.levels)


def with_dummies(values: Array, sources: Array, levels: Array) -> Array:
    """Return the columns (n, E) of `Dummies`. A missing value stays NaN."""
    own = values[:, sources]
    return np.where(np.isnan(levels) | np.isnan(own), own, own == levels)


# --------------------------------------------------------------------------------------------------
# Blocks of features that are independent of each other given the class.


@dataclass(frozen=True, eq=False)
class Product(Distribution):
    """p(x | k) = the product of its parts' densities. Feature d belongs to part `owner[d]`.

    The parts have independent posteriors, also once a case has joined a class.
    """

    parts: tuple[Distribution, ...]
    owner: Array

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits.of_parts(self.parts)

    @property
    def working_values(self) -> int:
        return sum(part.working_values for part in self.parts)

    @property
    def noise_key(self) -> Any:
        return tuple(part.noise_key for part in self.parts)

    def marginal(self, features: Array) -> Self:
        kept, owner = np.unique(self.owner[features], return_inverse=True)
        masks = ((self.parts[at], features[self.owner == at]) for at in kept)
        parts = tuple(part if mask.all() else part.marginal(mask) for part, mask in masks)
        return replace(self, parts=parts, owner=owner)

    def paired_with(self, weights: ClassWeights) -> Self:
        return replace(self, parts=(self.parts[0].paired_with(weights), *self.parts[1:]))

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        return replace(self, parts=tuple(x.approximate(part, of) for x in self.parts))

    def log_density(self, cases: Array) -> Array:
        return np.sum([part.log_density(own) for part, own in self._split(cases)], axis=0)

    def log_odds(self, cases: Array) -> Array:
        return np.sum([part.log_odds(own) for part, own in self._split(cases)], axis=0)

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        values = np.empty((count, len(self.owner)))
        for at, part in enumerate(self.parts):
            values[:, self.owner == at] = part.sample(k, count, rng)
        return values

    def noise(self, plan: DrawPlan) -> list[Any]:
        # The uncertainty about the class weights is folded in once, by the first part.
        later = plan._replace(weights=FixedWeights(plan.weights.mean))
        return [part.noise(later if at else plan) for at, part in enumerate(self.parts)]

    def log_joint_draws(
        self, cases: Array, noise: list[Any], offset: Array, joined: Array | None
    ) -> Array:
        terms = (
            part.log_joint_draws(own, noise[at], np.zeros_like(offset) if at else offset, joined)
            for at, (part, own) in enumerate(self._split(cases))
        )
        return sum(terms, next(terms))

    def log_relevance(self, cases: Array, noise: list[Any]) -> Array | None:
        found = (
            part.log_relevance(x, noise[at]) for at, (part, x) in enumerate(self._split(cases))
        )
        terms = [term for term in found if term is not None]
        return np.sum(terms, axis=0) if terms else None

    def _split(self, cases: Array) -> list[tuple[Distribution, Array]]:
        return [(part, cases[:, self.owner == at]) for at, part in enumerate(self.parts)]


# --------------------------------------------------------------------------------------------------
# Classes that share nothing: each has a density of its own, perhaps from another library.


@dataclass(frozen=True, eq=False)
class PerClass(Distribution):
    """A distribution of one class for each of K classes, with independent posteriors."""

    parts: tuple[Distribution, ...]

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        own = Traits.of_parts(self.parts)._replace(is_known=False, is_exact=True, fewest_cases=1)
        return own._replace(can_vanish=True)

    @property
    def working_values(self) -> int:
        return max(part.working_values for part in self.parts)

    def marginal(self, features: Array) -> Self:
        return replace(self, parts=tuple(part.marginal(features) for part in self.parts))

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        return replace(self, parts=tuple(x.approximate(part, of) for x in self.parts))

    def log_density(self, cases: Array) -> Array:
        return np.concatenate([part.log_density(cases) for part in self.parts])

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        return self.parts[k].sample(0, count, seeded(fix_seed(rng), "sample"))

    def noise(self, plan: DrawPlan) -> tuple[list[Any], Array]:
        alone = plan._replace(weights=LONE_CLASS, one_of=len(self.parts))
        noises = [part.noise(alone) for part in self.parts]
        if plan.conditioned:
            return noises, plan.weights.log_ratios(plan.n_draws, plan.rng)
        drawn = plan.weights.draws(plan.n_draws, plan.rng)
        return noises, log_ratio(drawn, plan.weights.mean)[None]

    def log_joint_draws(
        self, cases: Array, noise: tuple[list[Any], Array], offset: Array, joined: Array | None
    ) -> Array:
        noises, log_ratios = noise
        log_prior = offset[:, :, None] + log_ratios[0, :, None]
        joint = np.empty_like(log_prior)
        for k, part in enumerate(self.parts):
            own = None if joined is None else np.where(joined == k, 0, -1)
            joint[k] = part.log_joint_draws(cases, noises[k], np.zeros((1, len(cases))), own)[0]
            if joined is not None:
                joint[k] += (joined == k) * (log_ratios[1, k] - log_ratios[0, k])
        joint += log_prior
        unsupported = np.isneginf(joint.max(axis=(0, 2)))
        joint[:, unsupported] = log_prior[:, unsupported]
        return joint

    def log_relevance(self, cases: Array, noise: tuple[list[Any], Array]) -> Array | None:
        found: list[Any] = [
            part.log_relevance(cases, own) for part, own in zip(self.parts, noise[0], strict=True)
        ]
        return None if found[0] is None else np.concatenate(found)


@dataclass(frozen=True, eq=False)
class OtherDensity(Distribution):
    """Any fitted estimator with `score_samples`. It gets NaN for a feature that is not `kept`."""

    estimator: Any
    kept: Array

    working_values = 1  # it minds its own memory

    def marginal(self, features: Array) -> Self:
        kept = self.kept.copy()
        kept[self.kept] = features
        return replace(self, kept=kept)

    def log_density(self, cases: Array) -> Array:
        values = np.full((len(cases), len(self.kept)), np.nan)
        values[:, self.kept] = cases
        logs = np.asarray(self.estimator.score_samples(values), dtype=np.float64)
        if not (logs < np.inf).all():
            name = type(self.estimator).__name__
            raise FitError(f"{name} gave a log density of NaN or +inf. Smooth it more.")
        return logs[None]
