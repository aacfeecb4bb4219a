"""Gaussian classes: what all share, and those with known parameters or with draws of them."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import chdtrc, fdtrc

from bayesmodels.distributions.base import ClassWeights, Distribution, DrawPlan, Traits
from bayesmodels.errors import MOST_VALUES, UnavailableError, check_size
from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.numerics import (
    FARTHEST,
    LOG_2PI,
    Array,
    Matrices,
    Rows,
    Variables,
    finite,
    log_sum_exp,
    pulled_in,
    run_of,
    seeded,
    t_normaliser,
)

_SIMULATED_MEMBERS = 20_000
_FARTHEST_JOINT = 1e3  # standard deviations, at which a residual errs by about 1e-13

# Past this squared distance, rounding would show in the difference between two of them.
_REMOTE = 1e4


class Gaussians(Distribution):
    """Gaussian or Student-t classes about `means` (K, D), and what is known of their parameters."""

    shape: Shape
    means: Array

    @property
    @abstractmethod
    def covariances(self) -> Array:
        """The estimate or posterior mean of the compact covariances; NaN if there is none."""

    @property
    def mean_nu(self) -> float | None:
        """The estimate or posterior mean of the degrees of freedom, if the classes are t."""
        return None

    @property
    def conjugate(self) -> Any:
        """The one `Conjugate` posterior that predicts nearly as these do, if there is any."""
        return None

    def draw(self, count: int, seed: int) -> Any:
        """Return the parameters as `ParameterDraws`."""
        raise UnavailableError("A point estimate has no posterior draws. Use method='posterior'.")

    def hyperparameters(self, count: int, seed: int) -> Variables:
        """Return the draws of any hyperparameters that go with `draw`."""
        return {}

    @property
    def margins(self) -> Any:
        """The `Conjugate` posterior of each feature by itself, if it has a closed form."""
        return None

    @property
    def least_dof(self) -> Array:
        """The dof (G,) of the heaviest tails in a closed form, which limit its moments."""
        return np.asarray(self.margins.dof)

    def unit_marginal(self, count: int) -> Any:
        """Return one standard feature whose draws stand for every feature's, if these are many.

        Feature d of class k is that one, times the root of its scale in `margins`, plus `means`.
        """
        if count * self.means.size * self.n_features <= MOST_VALUES / 8 or self.margins is None:
            return None
        one = self.margins.marginal(np.arange(self.n_features) == 0)
        return replace(one, means=0 * one.means, scale=np.ones_like(one.scale))

    @property
    def variances(self) -> Array:
        """The diagonals of `covariances`, (G, D)."""
        return self.matrices.diagonal(self.covariances)

    @property
    def moments(self) -> tuple[Array, Array, Array | None]:
        """The means (S, K, D), variances (S, G, D) and any nu (S,), where S is 1 but for draws."""
        nu = None if self.mean_nu is None else np.array([self.mean_nu])
        return self.means[None], self.variances[None], nu

    @property
    def metric_diagonal(self) -> Array:
        """The diagonals of `metric`, (G, D)."""
        return self.matrices.diagonal(self.metric)

    @property
    @abstractmethod
    def metric(self) -> Array:
        """A compact matrix for each class, or for all, that measures distance from its mean."""

    @abstractmethod
    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        """Draw new members of class k, (D, count). `sample` keeps the count within memory."""

    @property
    def matrices(self) -> Matrices:
        """The algebra of the compact covariances."""
        return self.shape.matrices

    @property
    def n_features(self) -> int:
        """The number of features, D."""
        return self.means.shape[-1]

    @property
    def working_values(self) -> int:
        return self.means.size

    @cached_property
    def whitener(self) -> Array:
        """The inverse root of `metric`."""
        return self.matrices.whitener(self.metric)

    @cached_property
    def log_det(self) -> Array:
        """The log determinant of `metric`, (G,)."""
        return self.matrices.log_det(self.whitener)

    def within_reach(self, cases: Array) -> Array:
        """Return cases (n, D) as (D, n), with any that would overflow brought nearer."""
        centre = self.means[0]
        near = FARTHEST * self._least_sd.min() - np.abs(centre).max()
        if -near < cases.min() and cases.max() < near:
            return cases.T
        moved = centre + self._least_sd * pulled_in(cases - centre, self._least_sd)
        return np.where(np.abs(cases - centre) > FARTHEST * self._least_sd, moved, cases).T

    def whiten(self, cases: Array) -> Array:
        """Return L_k^-1 (x - mean_k), (K, D, n), for cases (n, D)."""
        columns = self.within_reach(cases)
        if self._joint_whitener is None:
            residuals = np.ascontiguousarray(columns) - self.means[:, :, None]
            return self.matrices.apply(self.whitener, residuals)
        # The same for all classes in one product.
        centred = np.empty((self.n_features + 1, len(cases)))
        np.subtract(columns, self.means[0, :, None], out=centred[:-1])
        centred[-1] = 1
        return (self._joint_whitener @ centred).reshape(*self.means.shape, -1)

    def distances(self, cases: Array) -> Array:
        """Return squared Mahalanobis distances, (K, n)."""
        whitened = self.whiten(cases)
        return np.einsum("kdn,kdn->kn", whitened, whitened)

    def tail(self, seed: int) -> Callable[[Array], Array]:
        """Return the map from squared distances (K, n) to the chance that a member's is greater."""
        rng = seeded(seed, "typicality")
        simulated = [np.sort(self._member_distances(k, rng)) for k in range(len(self.means))]

        def share_beyond(distances: Array) -> Array:
            ranks = list(map(np.searchsorted, simulated, distances))
            return 1 - np.array(ranks) / _SIMULATED_MEMBERS

        return share_beyond

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([self._members(k, size, rng) for size in self._piece_sizes(count)]).T

    @cached_property
    def _least_sd(self) -> Array:
        return np.sqrt(self.metric_diagonal.min(axis=0))

    @cached_property
    def _joint_whitener(self) -> Array | None:
        """One matrix (K D, D + 1) that whitens for all classes, unless it would lose precision."""
        if not self.shape.correlated:
            return None
        offsets = self.whitener @ (self.means[0] - self.means)[:, :, None]
        if np.abs(offsets).max() > _FARTHEST_JOINT:
            return None
        whiteners = np.broadcast_to(self.whitener, (*self.means.shape, self.n_features))
        return np.concatenate([whiteners, offsets], axis=2).reshape(self.means.size, -1)

    def _member_distances(self, k: int, rng: np.random.Generator) -> Array:
        found = []
        for size in self._piece_sizes(_SIMULATED_MEMBERS):
            residual = self._members(k, size, rng) - self.means[k, :, None]
            whitened = self.matrices.apply(for_class(self.whitener, k), residual)
            found.append((whitened**2).sum(axis=0))
        return np.concatenate(found)

    @property
    def _values_per_member(self) -> int:
        return self.metric[0].size

    def _piece_sizes(self, count: int) -> list[int]:
        size = max(2**22 // self._values_per_member, 64)
        return [min(size, count - start) for start in range(0, count, size)]


class ConjugateGaussians(Gaussians):
    """Classes whose parameters have a normal-inverse-Wishart distribution.

    `kappa` (K,) is the weight of each mean in rows, and `dof` (G,) belongs to the predictive t.
    """

    kappa: Array
    dof: Array

    @property
    def wishart_dof(self) -> Array:
        """The degrees of freedom of the inverse Wishart, (G,)."""
        return self.dof + self.shape.order(self.n_features) - 1

    @property
    def gain(self) -> Array:
        """Kappa / (kappa + 1): the share of a new row's squared residual that joins the scale."""
        return self.kappa / (self.kappa + 1)

    def about_first_mean(self, cases: Array) -> Array:
        """Return cases (n, D) less the first class's mean, whitened by its scale, as (D, n)."""
        residuals = self.within_reach(cases) - self.means[0, :, None]
        return self.matrices.apply(self.whitener[0], residuals)


def for_class(values: Array, k: int) -> Array:
    """Return a class's entry along a first axis of length K, or of length 1 if shared."""
    return values[k % len(values)]


def log_unit_density(distance: Array, size: int, nu: Array | float | None) -> Array:
    """Return the log density, at a squared distance d, of a normal or t with unit covariance.

    Up to constants, these are -d / 2 and -(nu + size) / 2 * log(1 + d / (nu - 2)).
    """
    if nu is None:
        return -0.5 * (distance + size * LOG_2PI)
    constant = t_normaliser(nu, size) - size / 2 * np.log(nu - 2)
    return constant - (nu + size) / 2 * np.log1p(distance / (nu - 2))


def unit_noise(size: int, count: int, nu: Array | float | None, rng: np.random.Generator) -> Array:
    """Draw (size, count) from the normal or t with unit covariance."""
    noise = rng.standard_normal((size, count))
    return noise if nu is None else noise * np.sqrt((nu - 2) / rng.chisquare(nu, count))


# --------------------------------------------------------------------------------------------------
# Classes whose parameters are taken as known.


@dataclass(frozen=True, eq=False)
class PlugIn(Gaussians):
    """x ~ Normal(means[k], covariance[k]), or a Student-t with that covariance and `nu`."""

    shape: Shape
    means: Array
    covariance: Array
    nu: float | None = None

    traits = Traits(is_known=True, fewest_cases=256)

    @classmethod
    def at_mean_of(cls, posterior: Gaussians) -> Self:
        """Plug in the posterior mean of every parameter."""
        return cls(posterior.shape, posterior.means, posterior.covariances, posterior.mean_nu)

    @property
    def metric(self) -> Array:
        return self.covariance

    @property
    def covariances(self) -> Array:
        return self.covariance

    @property
    def mean_nu(self) -> float | None:
        return self.nu

    def marginal(self, features: Array) -> Self:
        covariance = self.matrices.restrict(self.covariance, features)
        return replace(self, means=self.means[:, features], covariance=covariance)

    def log_density(self, cases: Array) -> Array:
        return self._log_density_at(self.distances(cases))

    def log_odds(self, cases: Array) -> Array:
        distances = self.distances(cases)
        if len(self.covariance) == 1 and self.nu is None:
            remote = distances.min(axis=0) > _REMOTE
            if remote.any():
                nearest = distances[:, remote].argmin(axis=0)
                distances[:, remote] = self._excess_distances(cases[remote], nearest)
        return self._log_density_at(distances)

    def tail(self, seed: int) -> Callable[[Array], Array]:
        size = self.n_features
        if (nu := self.nu) is None:
            return lambda distances: chdtrc(size, distances)
        return lambda distances: fdtrc(size, nu, distances * nu / (nu - 2) / size)

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        root = self.matrices.root(for_class(self.covariance, k))
        noise = unit_noise(self.n_features, count, self.nu, rng)
        return self.means[k, :, None] + self.matrices.apply(root, noise)

    def _log_density_at(self, distances: Array) -> Array:
        return log_unit_density(distances, self.n_features, self.nu) - self.log_det[:, None] / 2

    def _excess_distances(self, cases: Array, nearest: Array) -> Array:
        """Return each squared distance less the nearest class's, in a form linear in the case."""
        anchor = self.means[nearest].T
        residual = self.matrices.apply(self.whitener, self.within_reach(cases) - anchor)
        gap = self.matrices.apply(self.whitener, anchor - self.means[:, :, None])
        return (gap * (2 * residual + gap)).sum(axis=1)


# --------------------------------------------------------------------------------------------------
# Classes known through draws of their parameters, from any sampler.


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
        """Return the parameters of an estimate as one draw."""
        return cls(
            estimate.shape, estimate.means[None], estimate.covariances[None], estimate.moments[2]
        )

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

    def take(self, draws: Rows) -> Self:
        """Return some of the draws."""
        nu = None if self.nu is None else self.nu[draws]
        emphasis = None if self.log_emphasis is None else self.log_emphasis[:, draws]
        return type(self)(self.shape, self.mean[draws], self.covariance[draws], nu, emphasis)

    @property
    def moments(self) -> tuple[Array, Array, Array | None]:
        return self.mean, self.matrices.diagonal(self.covariance), self.nu

    def paired_with(self, weights: ClassWeights) -> Self:
        return replace(self, log_emphasis=weights.log_emphasis())

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        return self if of == 1 else self.take(run_of(np.arange(len(self.mean)), part, of))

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


def check_covariance_draws(n_draws: int, n_classes: int, n_features: int) -> None:
    """Refuse draws of whole covariance matrices that would not fit."""
    check_size(
        n_draws * n_classes * n_features**2,
        f"{n_draws:,} draws of {n_classes:,} covariances with {n_features:,} features",
        "Use fewer draws, chains or features. With engine='exact', summary, decide and "
        "uncertainty work without them.",
    )
