"""Classes known through draws of their parameters, from any sampler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.data.arguments import check_size
from bayesmodels.distributions.base import ClassWeights, DrawPlan, Traits
from bayesmodels.gaussian.base import Gaussians, PlugIn, log_unit_density, unit_noise
from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.gaussian.mixed_model import Effects, StudyNormals
from bayesmodels.numerics.arrays import (
    LOG_2PI,
    Array,
    Rows,
    Variables,
    finite,
    log_sum_exp,
    run_of,
    seeded,
)


@dataclass(frozen=True, eq=False)
class ParameterDraws(Gaussians):
    """Means (S, K, D), compact covariances (S, G, ...), and `nu` (S,) if the classes are t.

    p(x | k, data) = E[weight_k N(x | mean_k, covariance_k)] / E[weight_k]. So a draw counts for a
    class by its weight there, which `log_emphasis` (K, S) holds.
    """

    shape: Shape
    mean: Array
    covariance: Array
    nu: Array | None = None
    log_emphasis: Array | None = None

    traits = Traits(has_draws=True, is_exact=False, quick_marginals=False, fewest_cases=256)

    @classmethod
    def of(cls, estimate: Gaussians) -> Self:
        """Return the means and covariances of an estimate as one draw."""
        return cls(estimate.shape, estimate.means[None], estimate.covariances[None])

    @cached_property
    def means(self) -> Array:  # type: ignore[override]
        return self.mean[0] + (self.mean - self.mean[0]).mean(axis=0)

    @cached_property
    def covariances(self) -> Array:
        return self.covariance.mean(axis=0)

    @property
    def mean_nu(self) -> float | None:
        return None if self.nu is None else float(self.nu.mean())

    @cached_property
    def metric(self) -> Array:
        # Dividing each draw by its size keeps one wild draw from dominating the mean.
        variances = self.matrices.diagonal(self.covariance)
        size = (variances / np.median(variances, axis=0)).mean(axis=-1)
        return self.matrices.times(self.covariance, 1 / size).mean(axis=0)

    @property
    def working_values(self) -> int:
        return len(self.means) * max(len(self.mean), self.covariance[0, 0].size)

    def draw(self, count: int, seed: int) -> Self:
        return self

    def at(self, draw: int) -> PlugIn:
        """Return one draw, taken as known."""
        nu = None if self.nu is None else float(self.nu[draw])
        return PlugIn(self.shape, self.mean[draw], self.covariance[draw], nu)

    def marginal(self, features: Array) -> Self:
        covariance = self.matrices.restrict(self.covariance, features)
        return replace(self, mean=self.mean[..., features], covariance=covariance)

    def reshaped(self, counts: Array, pooling: float, shrinkage: float) -> Self:
        """Regularise each draw's covariances as `Conjugate.reshaped` does, for `counts` (K,)."""
        covariance = self.covariance
        if covariance.shape[1] > 1:
            pooled = np.average(covariance, axis=1, weights=counts, keepdims=True)
            covariance = (1 - pooling) * covariance + pooling * pooled
        diagonal = self.matrices.from_diagonal(self.matrices.diagonal(covariance))
        return replace(self, covariance=(1 - shrinkage) * covariance + shrinkage * diagonal)

    def paired_with(self, weights: ClassWeights) -> Self:
        return replace(self, log_emphasis=weights.log_emphasis())

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        if of == 1:
            return self
        kept = run_of(np.arange(len(self.mean)), part, of)
        nu = None if self.nu is None else self.nu[kept]
        emphasis = self._log_emphasis[:, kept]
        return type(self)(self.shape, self.mean[kept], self.covariance[kept], nu, emphasis)

    def log_density(self, cases: Array) -> Array:
        logs = self._log_joint(cases, slice(None), np.zeros((len(self.means), len(cases))))
        return log_sum_exp(logs, axis=2) - np.log(len(self.mean))

    def noise(self, plan: DrawPlan) -> tuple[Rows, Array | None]:
        """Pick the draws, and draw the class weights too unless they were drawn with these."""
        positions = plan.positions(len(self.mean))
        if plan.integrated or self.log_emphasis is not None:
            return positions, None
        log_weights = plan.weights.log_ratios(plan.n_draws, plan.rng)[0]
        return positions, log_weights if log_weights.any() else None

    def log_joint_draws(
        self, cases: Array, noise: tuple[Rows, Array | None], offset: Array, joined: Array | None
    ) -> Array:
        positions, log_weights = noise
        logs = self._log_joint(cases, positions, offset)
        return logs if log_weights is None else logs + log_weights[:, None]

    def _log_joint(self, cases: Array, draws: Rows, offset: Array) -> Array:
        """Expand every draw's quadratic form, so that all come from one matrix product."""
        whitened = self.whiten(cases)
        terms = [self.matrices.quadratic_terms(whitened), whitened, np.ones_like(whitened[:, :1])]
        terms.append(finite(offset)[:, None])
        values = np.concatenate(terms, axis=1).mT @ self._coefficients[..., draws]
        if self.nu is None:
            return values
        logs = log_unit_density(np.maximum(values, 0, out=values), self.n_features, self.nu[draws])
        return logs + self._log_scale[:, None, draws] + offset[:, :, None]

    def replicate(self, k: int, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` members of a class under each draw, (S, count, D)."""
        nu = None if self.nu is None else self.nu.repeat(count)
        noise = unit_noise(self.n_features, len(self.mean) * count, nu, rng)
        noise = noise.reshape(self.n_features, -1, count).swapaxes(0, 1)
        root = self.matrices.root(self.covariance[:, k % self.covariance.shape[1]])
        return self.mean[:, k, None] + self.matrices.apply(root, noise).mT

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        share = np.exp(self._log_emphasis[k])
        drawn = rng.choice(len(share), count, p=share / share.sum())
        root = self.matrices.root(self.covariance[drawn, k % self.covariance.shape[1]])
        noise = unit_noise(self.n_features, count, None if self.nu is None else self.nu[drawn], rng)
        return (self.mean[drawn, k] + self.matrices.apply(root, noise.T[:, :, None])[:, :, 0]).T

    @cached_property
    def _coefficients(self) -> Array:
        """(K, terms, S): of the log joint if the classes are normal, or else of distance^2.

        (u - c)' P (u - c) = u' P u - 2 c' P u + c' P c, for a residual u that is whitened for its
        class. Every draw is then near the standard normal, so the expansion loses no precision.
        """
        matrices = self.matrices
        centre = matrices.apply(self.whitener, (self.mean - self.means)[..., None])
        precision = matrices.precision(self._relative_whiteners)
        linear = matrices.apply(precision, centre)[..., 0]
        quadratic = matrices.quadratic_coefficients(precision)
        quadratic = np.broadcast_to(quadratic, (*linear.shape[:2], quadratic.shape[2]))
        constant = np.vecdot(linear, centre[..., 0])[..., None]
        found = np.concatenate([quadratic, -2 * linear, constant, 0 * constant], axis=2)
        found = np.ascontiguousarray(found.transpose(1, 2, 0))
        if self.nu is None:
            found *= -0.5
            found[:, -2] += self._log_scale - self.n_features / 2 * LOG_2PI
            found[:, -1] = 1  # of the offset
        return found

    @cached_property
    def _relative_whiteners(self) -> Array:
        return self.matrices.whitener(self.matrices.sandwich(self.whitener, self.covariance))

    @cached_property
    def _log_scale(self) -> Array:
        """The terms of the log joint that depend on the draw but not on the case, (K, S)."""
        log_dets = self.matrices.log_det(self._relative_whiteners) + self.log_det
        return self._log_emphasis - log_dets.T / 2

    @property
    def _log_emphasis(self) -> Array:
        even = np.zeros(self.mean.shape[1::-1])
        return even if self.log_emphasis is None else self.log_emphasis


class Draws(NamedTuple):
    """Draws of a whole model: the class weights (S, K), and the other parameters."""

    weight: Array
    parameters: ParameterDraws
    effects: Effects | None = None

    @classmethod
    def of(
        cls,
        weights: ClassWeights,
        draw: Callable[[int, int], ParameterDraws],
        count: int,
        seed: int,
    ) -> Self:
        """Join draws of the weights to those of the densities. One seed gives the same again."""
        parameters = draw(count, seed)
        return cls(weights.draws(count, seeded(seed, "weights")), parameters)

    def thinned(self, most: int) -> Self:
        """Keep at most so many draws, evenly spaced."""
        kept = slice(None, None, -(-len(self.weight) // most))
        weight, own, effects = self
        nu = None if own.nu is None else own.nu[kept]
        if effects is not None:
            effects = Effects(
                effects.slope[kept], None if effects.icc is None else effects.icc[kept]
            )
        parameters = ParameterDraws(own.shape, own.mean[kept], own.covariance[kept], nu)
        return type(self)(weight[kept], parameters, effects)

    def marginal_variables(self) -> Variables:
        """Return `weight`, `mu`, `variance` and any `nu` or effects: all that a summary reports."""
        weight, parameters, effects = self
        variance = parameters.matrices.diagonal(parameters.covariance)
        variables: Variables = {
            "weight": (("label",), weight.copy()),
            "mu": (("label", "feature"), parameters.mean.copy()),
            "variance": (
                ("label", "feature"),
                np.broadcast_to(variance, parameters.mean.shape).copy(),
            ),
        }
        if parameters.nu is not None:
            variables["nu"] = ((), parameters.nu.copy())
        return variables | (effects.variables(weight.shape[1]) if effects else {})

    def normals(self) -> StudyNormals:
        """Return the draws as a model of rows with covariates, subjects or bounds."""
        _, parameters, effects = self
        count, _, size = parameters.mean.shape
        effects = effects or Effects(np.zeros((count, 1, 0, size)))
        return StudyNormals(parameters.matrices, parameters.mean, parameters.covariance, effects)


def check_covariance_draws(n_draws: int, n_classes: int, n_features: int) -> None:
    """Refuse draws of whole covariance matrices that would not fit."""
    check_size(
        n_draws * n_classes * n_features**2,
        f"{n_draws:,} draws of {n_classes:,} covariances with {n_features:,} features",
        "Use fewer draws, chains or features. With engine='exact', summary, decide and "
        "uncertainty work without them.",
    )
