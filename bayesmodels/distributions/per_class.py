"""Classes that share nothing: each has a density of its own, perhaps from another library."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.arguments import fix_seed
from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.distributions.class_weights import LONE_CLASS, log_ratio
from bayesmodels.errors import FitError
from bayesmodels.numerics.arrays import Array, seeded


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
