"""Laplace's approximation to the posterior of the log scales u of an inverse-Wishart prior.

    u   ~ Normal(level, spread),   with level ~ Normal(0, LEVEL_SD)
    cov ~ InverseWishart(prior_dof, diag(exp u) prior_scale diag(exp u))

Arrays have leading axes for G covariances and for A settings of the prior.

References
----------
Rue, Martino and Chopin (2009), "Approximate Bayesian inference for latent Gaussian models by using
integrated nested Laplace approximations".
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.numerics import Array, Matrices

LEVEL_SD = 0.7  # so that one class is seldom four times as wide as the others in every feature
_LONGEST_STEP = 0.7
_MOST_STEPS = 40
_SETTLED = 0.05  # the squared length of a step in posterior sds, for each feature


class LogScales(NamedTuple):
    """A normal about `mean` (..., D), with the covariance R' (diag(variances) + w w') R.

    R is the compact `rotation`, and w is `common`. `log_volume` (...) is the log of the ratio of
    its volume to the prior's.
    """

    matrices: Matrices
    mean: Array
    rotation: Array
    variances: Array
    common: Array
    log_volume: Array

    @property
    def covariance(self) -> Array:
        """The compact covariance."""
        inner = self.matrices.from_diagonal(self.variances) + self.matrices.outer(self.common)
        return self.matrices.sandwich(self.matrices.transpose(self.rotation), inner)

    def draw(self, settings: Array, rng: np.random.Generator) -> Array:
        """Draw (G, S, D), each under one of the settings, whose positions are (S,)."""
        matrices = self.matrices
        back = matrices.transpose(self.rotation)
        # The symmetric root does not depend on the arbitrary signs of the rotation.
        root = matrices.sandwich(back, matrices.from_diagonal(np.sqrt(self.variances)))
        common = matrices.times_vector(back, self.common)[:, settings]
        noise = matrices.times_vector(root[:, settings], rng.standard_normal(common.shape))
        return self.mean[:, settings] + noise + common * rng.standard_normal((*common.shape[:2], 1))


class Quadratic(NamedTuple):
    """The log evidence near a point: pull' u - u' R' diag(curvature) R u / 2, plus a constant."""

    matrices: Matrices
    pull: Array
    curvature: Array
    rotation: Array

    def bend(self, u: Array, spread: Array | float = np.inf) -> Array:
        """Multiply u by the curvature, with that of a prior of this spread."""
        matrices = self.matrices
        rotated = self.curvature * matrices.times_vector(self.rotation, u)
        return matrices.times_vector(matrices.transpose(self.rotation), rotated) + _by_prior(
            u, spread
        )

    def posterior(self, spread: Array | float) -> LogScales:
        """Multiply by the prior. The level adds a term of rank one, by Sherman and Morrison."""
        ones = self.matrices.times_vector(self.rotation, np.ones_like(self.pull))
        shrinkage = 1 / (1 + spread**2 * self.curvature)
        gain = 1 + LEVEL_SD**2 * np.vecdot(ones**2, self.curvature * shrinkage)
        variances = spread**2 * shrinkage
        common = LEVEL_SD * shrinkage * ones / np.sqrt(gain)[..., None]
        pull = self.matrices.times_vector(self.rotation, self.pull)
        rotated = variances * pull + common * np.vecdot(common, pull)[..., None]
        mean = self.matrices.times_vector(self.matrices.transpose(self.rotation), rotated)
        log_volume = (np.log(shrinkage).sum(axis=-1) - np.log(gain)) / 2
        return LogScales(self.matrices, mean, self.rotation, variances, common, log_volume)


class Evidence(NamedTuple):
    """p(scatter | u), with the covariance integrated out. Both dofs are those of Wisharts."""

    shape: Shape
    prior_dof: Array
    prior_scale: Array
    dof: Array
    scatter: Array

    def log_density(self, u: Array) -> Array:
        """Return the log evidence up to a constant, for v = prior_dof, f = dof, and S as scaled.

        log Gamma_D((v + f) / 2) - log Gamma_D(v / 2) + v / 2 log|prior_scale|
        - (v + f) / 2 log|prior_scale + S| - f sum(u)
        """
        before = self._log_normaliser(self.prior_dof, self.prior_scale)
        after = self._log_normaliser(self.prior_dof + self.dof, self._posterior_scale(u))
        return after - before - self.dof * u.sum(axis=-1)

    def quadratic(self, u: Array) -> Quadratic:
        """Expand `log_density` about u, with any negative curvature taken as none."""
        matrices = self.shape.matrices
        dof = self.prior_dof + self.dof
        precision = matrices.inverse(self._posterior_scale(u))
        share = matrices.product(precision, self.prior_scale)  # of the prior, in the posterior
        own = matrices.diagonal(share)
        gradient = self.prior_dof[..., None] - dof[..., None] * own
        hessian = matrices.from_diagonal(own) - share * matrices.transpose(share)
        hessian += precision * (self.prior_scale - matrices.product(self.prior_scale, share))
        curvature, rotation = matrices.diagonalise(matrices.times(hessian, dof))
        about_u = Quadratic(matrices, gradient, curvature, rotation)
        return about_u._replace(pull=gradient + about_u.bend(u))

    def at_mode(self, start: Array, spread: Array | float) -> Quadratic:
        """Find the posterior mode of u by Newton's method, and expand about it.

        Far from its peak the log evidence is nearly linear, so a whole step would overshoot. Steps
        therefore have a longest `reach`, which halves whenever they turn back.
        """
        u = start
        reach = np.full(u.shape[:-1], _LONGEST_STEP)
        step = np.zeros_like(u)
        for _ in range(_MOST_STEPS):
            quadratic = self.quadratic(u)
            last, step = step, quadratic.posterior(spread).mean - u
            reach = np.where(np.vecdot(last, step) < 0, reach / 2, reach)
            step /= np.maximum(np.abs(step).max(axis=-1) / reach, 1)[..., None]
            u = u + step
            if (step * quadratic.bend(step, spread)).mean(axis=-1).max() < _SETTLED:
                break
        return quadratic._replace(pull=quadratic.bend(u, spread))

    def log_marginal(self, normal: LogScales, spread: float) -> Array:
        """Integrate u out. The evidence is taken at the mode, where a quadratic could mislead."""
        u = normal.mean
        return self.log_density(u) - np.vecdot(u, _by_prior(u, spread)) / 2 + normal.log_volume

    def _posterior_scale(self, u: Array) -> Array:
        return self.prior_scale + self.scatter * self.shape.matrices.outer(np.exp(-u))

    def _log_normaliser(self, dof: Array, scale: Array) -> Array:
        matrices = self.shape.matrices
        log_det = 2 * np.log(matrices.diagonal(matrices.root(scale))).sum(axis=-1)
        size = scale.shape[-1]
        steps = np.arange(self.shape.order(size))
        log_gamma = size * gammaln((dof[..., None] - steps) / 2).mean(axis=-1)
        return log_gamma - dof / 2 * log_det


def _by_prior(u: Array, spread: Array | float) -> Array:
    """Multiply u by its prior precision, in which the level is integrated out."""
    level = LEVEL_SD**2 * u.sum(axis=-1, keepdims=True) / (spread**2 + u.shape[-1] * LEVEL_SD**2)
    return (u - level) / spread**2
