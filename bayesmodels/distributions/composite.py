"""Class densities that are made of others."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.arguments import fix_seed
from bayesmodels.data.tables import Columns
from bayesmodels.data.transformations import Warps
from bayesmodels.distributions.base import (
    LONE_CLASS,
    ClassWeights,
    Distribution,
    DrawPlan,
    FixedWeights,
    Traits,
    log_ratio,
)
from bayesmodels.errors import FitError
from bayesmodels.numerics.arrays import Array, seeded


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
        self.warps.check(cases, Columns(tuple(range(cases.shape[1])), named=False))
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
        # The doubt about the class weights is folded in once, by the first part.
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
