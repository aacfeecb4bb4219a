"""Draws of log densities from a conjugate posterior, with no draws of whole covariances.

This is the fast path for `NormalInverseWishart.draw` followed by the normal density. By Bartlett's
decomposition of the Wishart (Smith and Hocking 1972, algorithm AS 53), a draw's log density depends
on a few scalars, and so does the posterior that has been updated with the case.
"""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy.special import chdtri
from scipy.stats import qmc

from bayesmodels.data.arguments import check_size
from bayesmodels.distributions.base import DrawPlan
from bayesmodels.distributions.gaussian.base import ConjugateGaussians
from bayesmodels.numerics.arrays import LOG_2PI, Array

_FEWER_DRAWS = "Use fewer draws or chains, or fewer features."


@dataclass(frozen=True)
class OwnCovariances:
    """For a covariance per class, a logit is a quadratic in each block's radius r.

    Twice the log density is ``log|W| - log|2 pi scale| - (r sqrt(c) - z / sqrt(kappa))^2 - u /
    kappa``, where W is a standard Wishart, c its first diagonal entry, z normal and u chi-squared.
    """

    coefficients: list[Array]  # (K, terms, S), without and with the case in the class

    @classmethod
    def draw(cls, posterior: ConjugateGaussians, plan: DrawPlan) -> Self:
        """Draw the coefficients of r^2, r, 1 and the case's own offset."""
        shape = posterior.shape
        n_features = posterior.n_features
        size = shape.block_size(n_features)
        held = 4 * plan.n_draws * plan.one_of * posterior.means.size / size
        check_size(held, "The draws", _FEWER_DRAWS)
        log_weights = plan.weights.log_ratios(plan.n_draws, plan.rng)
        coefficients = []
        for extra in range(1 + plan.conditioned):
            kappa = posterior.kappa[:, None] + extra
            dof = posterior.wishart_dof[:, None] + extra * shape.replicates(n_features)
            dof = dof + np.zeros(plan.n_draws)
            leading = _leading_entries(dof, shape.n_blocks(n_features), plan)
            log_det = shape.wishart_log_det(leading, dof, n_features, plan.rng)
            shift = plan.rng.standard_normal(leading.shape) / np.sqrt(kappa)[:, :, None]
            across = _chi_squared(size - 1, log_det.shape, plan.rng) / kappa
            constant = log_weights[extra] + (log_det - np.vecdot(shift, shift) - across) / 2
            rest = np.stack([constant, np.ones_like(constant)], axis=2)
            terms = np.concatenate([-leading / 2, np.sqrt(leading) * shift, rest], axis=2)
            coefficients.append(np.ascontiguousarray(terms.mT))
        return cls(coefficients)

    def logits(
        self, posterior: ConjugateGaussians, cases: Array, offset: Array, joined: Array | None
    ) -> Array:
        """Return `Distribution.log_joint_draws`."""
        radii = posterior.shape.block_radii(posterior.whiten(cases))
        offset = offset - (posterior.log_det[:, None] + posterior.n_features * LOG_2PI) / 2
        logits = _terms(radii, offset) @ self.coefficients[0]
        if joined is None:
            return logits
        # Once the case has joined, the scale has grown along it and the mean has moved towards it.
        gain = posterior.gain[:, None, None]
        growth = 1 + gain * radii**2
        offset -= posterior.shape.replicates(posterior.n_features) / 2 * np.log(growth).sum(axis=1)
        updated = _terms(gain * radii / np.sqrt(growth), offset) @ self.coefficients[1]
        own = joined == np.arange(len(logits), dtype=joined.dtype)[:, None, None]
        np.copyto(logits, updated, where=own)
        return logits


@dataclass(frozen=True)
class SharedCovariance:
    """For a shared covariance, all classes of a draw use one Wishart root.

    A case and the K means span at most K directions, so only that corner of the root is drawn.
    """

    root: Array  # compact (S, ...), transposed
    shift: Array  # (S, M, K), in M directions
    across: Array  # (S, K)
    log_weights: Array  # (2, K, S)

    @classmethod
    def draw(cls, posterior: ConjugateGaussians, plan: DrawPlan) -> Self:
        """Draw a Wishart root, and the noise in each class's mean."""
        shape = posterior.shape
        n_classes, n_features = posterior.means.shape
        span = min(n_classes, n_features) if shape.one_block else n_features
        check_size(4 * plan.n_draws * n_classes * span, "The draws", _FEWER_DRAWS)
        dof = posterior.wishart_dof + plan.conditioned * shape.replicates(n_features)
        return cls(
            shape.matrices.transpose(shape.wishart_root(dof.repeat(plan.n_draws), span, plan.rng)),
            plan.rng.standard_normal((plan.n_draws, span, n_classes)),
            _chi_squared(n_features - span, (plan.n_draws, n_classes), plan.rng),
            plan.weights.log_ratios(plan.n_draws, plan.rng),
        )

    def logits(
        self, posterior: ConjugateGaussians, cases: Array, offset: Array, joined: Array | None
    ) -> Array:
        """Return `Distribution.log_joint_draws`, up to a constant for each case and draw."""
        residuals, gaps = self._coordinates(posterior, cases)
        classes = np.arange(len(residuals))
        before, after = self.log_weights.mT
        logits = np.empty((*offset.shape, len(self.across)))
        for case in range(len(cases)):
            own = np.zeros(len(classes), dtype=bool)
            whitened = residuals[:, :, case].T
            if joined is not None:
                own = joined[case, :, None] == classes
                whitened = _updated_residuals(posterior, whitened.T, gaps).mT[joined[case]]
            kappa = posterior.kappa + own
            error = posterior.matrices.apply(self.root, whitened)
            error -= self.shift / np.sqrt(kappa)[..., None, :]
            distance = np.einsum("smk,smk->sk", error, error) + self.across / kappa
            logits[:, case] = (np.where(own, after, before) - distance / 2).T
        return logits + offset[:, :, None]

    def _coordinates(self, posterior: ConjugateGaussians, cases: Array) -> tuple[Array, Array]:
        """Return whitened residuals (K, M, n) and gaps between means (K, K, M), in M directions."""
        means = posterior.about_first_mean(posterior.means)
        cases = posterior.about_first_mean(cases)
        if self.shift.shape[1] < len(cases):
            basis = np.linalg.qr(means[:, 1:]).Q
            within = basis.T @ cases
            cases = np.vstack([within, np.linalg.norm(cases - basis @ within, axis=0)])
            means = np.vstack([basis.T @ means, np.zeros(means.shape[1])])
        return cases - means.T[:, :, None], means.T[:, None] - means.T


Noise: TypeAlias = OwnCovariances | SharedCovariance


def _chi_squared(dof: int, size: tuple[int, ...], rng: np.random.Generator) -> Array:
    return 2 * rng.standard_gamma(dof / 2, size)  # unlike `chisquare`, it allows dof = 0


def _leading_entries(dof: Array, n_blocks: int, plan: DrawPlan) -> Array:
    """Draw chi-squared (K, S, B) for `dof` (K, S).

    With one block, this entry scales the whole squared distance and causes most of the Monte Carlo
    error. So it comes from a scrambled Sobol sequence, any run of which is evenly spread. Two such
    sequences are not independent, so one of several distributions cannot use one.
    """
    if n_blocks > 1 or plan.one_of > 1:
        return plan.rng.chisquare(dof[..., None], (*dof.shape, n_blocks))
    even = qmc.Sobol(len(dof), rng=plan.rng).random_base2((plan.n_draws - 1).bit_length())
    levels = even[: plan.n_draws].T + 2.0**-31  # half a step keeps them off zero
    return chdtri(dof, levels)[..., None]


def _terms(radii: Array, offset: Array) -> Array:
    rest = np.stack([np.ones_like(offset), offset], axis=1)
    return np.concatenate([radii**2, radii, rest], axis=1).mT


def _updated_residuals(posterior: ConjugateGaussians, residual: Array, gaps: Array) -> Array:
    """Return a case's residual from mean k once it has joined class j, (j, k, M), whitened anew."""
    along = residual[:, None]
    gain = posterior.gain[:, None, None]
    squares = np.moveaxis(posterior.shape.block_squares(residual[:, :, None]), 2, 1)
    own = np.eye(len(residual), dtype=bool)[:, :, None]
    shrunk = np.where(own, gain, 1) * along / np.sqrt(1 + gain * squares)
    return shrunk + posterior.shape.contract(gaps, along, gain)
