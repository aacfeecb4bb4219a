"""Distributions that see each case in other coordinates: warped, or with categories as dummies."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.tables import Columns
from bayesmodels.data.warps import Warps
from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.distributions.class_weights import ClassWeights
from bayesmodels.numerics.arrays import Array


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
