"""Blocks of features that are independent of each other given the class."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.distributions.class_weights import ClassWeights, FixedWeights
from bayesmodels.numerics.arrays import Array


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
