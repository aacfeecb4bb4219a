"""Mahalanobis distances between the classes, with intervals that cover.

Under a flat prior on the means, a squared distance in D features gains the sampling noise of all D
twice: once in the sample means, and once more in their draws. That is Stein's paradox. So a
distance is drawn under the prior that is flat in the distance itself, with all directions alike.

A ridge estimate of the pooled covariance is checked on rows that it has not seen. With the
correlations R and a ridge r, the metric is A = ((1 - r) R + r I)^-1. A row with the leverage h
would lie 1 / (1 - h) times as far out if it were left out, as in generalised cross-validation. That
gives estimates of tr(A cov) and tr((A cov)^2) with no refit.

References
----------
Stein (1959), "An example of wide discrepancy between fiducial and confidence intervals".
Bernardo (1979), "Reference posterior distributions for Bayesian inference", section 5.3.
Craven and Wahba (1979), "Smoothing noisy data with spline functions".
Chen, Paul, Prentice and Wang (2011), "A regularized Hotelling's T2 test for pathway analysis in
proteomic studies".
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from bayesmodels.data.sufficient_stats import ClassStatistics
from bayesmodels.gaussian.base import ParameterDraws
from bayesmodels.gaussian.default_prior import MOST_FEATURES
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics import EPSILON, Array, seeded, softmax

_NODES = 64
_PAST_DOUBT = 1e9  # a noncentrality whose noise is too small to show, and whose log gammas round

_RIDGES = np.r_[np.linspace(1, 0.4, 7), np.geomspace(0.3, 1e-4, 12)]
_MOST_LEVERAGE = 0.8  # nearer to 1, the estimates are mostly noise


def squared_distances(
    fit: GaussianFit, draws: ParameterDraws | None, design: Array, shares: Array
) -> Array:
    """Draw the squared lengths of contrasts among the means, along their canonical axes.

    Parameters
    ----------
    fit : GaussianFit
    draws : ParameterDraws or None
        The posterior's, or `None` if it has a closed form and they would be too many.
    design : array of shape (Q, K)
        Contrasts whose estimates are independent and equally exact.
    shares : array of shape (K,)
        The weight of each class's covariance in the one that measures the lengths.

    Returns
    -------
    array of shape (S, min(Q, D)), with the longest first.
    """
    rng = seeded(fit.seed, "distances")
    shrunk = fit.prior.learns_scales or fit.densities.n_features > MOST_FEATURES
    if draws is None or (shrunk and fit.exact_posterior):
        seen = _Seen.of_closed_form(fit, design, shares, fit.n_draws, rng)
    else:
        seen = _Seen.of_draws(draws, design, shares)
    # Each axis was picked to look long, from among those that the longer ones left.
    dof = seen.size + len(design) - 1 - 2 * np.arange(seen.squares.shape[1])
    lengths = [seen.lengths(at, max(x, 1), rng) for at, x in enumerate(dof.tolist())]
    return -np.sort(-np.column_stack(lengths), axis=1)


class _Whitening(NamedTuple):
    """What held-out rows say of a metric that only roughly whitens them.

    `unevenness` and `ridge_share` are a `RidgeMetric`'s. `variances` (C,) are the rows' along the
    canonical axes, over their mean variance, and have these `dof`.
    """

    unevenness: float = 1.0
    ridge_share: float = 0.0
    variances: Array | None = None
    dof: float = 1.0

    def stretches(self, axis: int, signal: Array, rng: np.random.Generator) -> Array:
        """Draw the factor by which the metric stretches a true contrast's squared length, (S,).

        The rows' whitened variances have a spread that `unevenness` measures, and the contrast may
        lie where they are large or small. The variance along the estimated axis tells which, as far
        as that axis is `signal` (S,) and not noise. It is the stretch times 1 if the contrast lies
        among equal variances, or times `unevenness` if it is spread over all.
        """
        if self.variances is None:
            return np.ones(1)
        log_spread = self.ridge_share * np.log(self.unevenness)
        scores, gathered = (x.ravel() for x in np.meshgrid(np.linspace(-4, 4, 33), [0, 0.5, 1]))
        logs = scores * np.sqrt(2 * log_spread)  # twice, since a contrast need not be typical
        expected = self.unevenness * (1 + np.expm1(logs - gathered * log_spread) * signal[:, None])
        misfit = scores**2 + self.dof * (np.log(expected) + self.variances[axis] / expected)
        return np.exp(logs[_pick(-misfit / 2, rng)])


class _Seen(NamedTuple):
    """The estimated contrasts' `squares` (S, C) under each draw of the covariance.

    Each is over the draw's variance along one fixed axis. Whitened by every draw instead, they
    would gain the noise of the other axes. `noise` is a contrast's variance over a row's, in each
    of `size` dimensions.
    """

    squares: Array
    noise: float
    size: int
    whitening: _Whitening = _Whitening()

    def lengths(self, axis: int, dof: int, rng: np.random.Generator) -> Array:
        """Draw the true squared length along one axis, (S,)."""
        # Satterthwaite: uneven noise is like larger noise in fewer dimensions.
        factor = self.whitening.unevenness**self.whitening.ridge_share
        noise = self.noise * factor
        found = noise * noncentralities(self.squares[:, axis] / noise, dof / factor, rng)
        return found / self.whitening.stretches(axis, found / (found + self.noise * dof), rng)

    @classmethod
    def of_draws(cls, draws: ParameterDraws, design: Array, shares: Array) -> Self:
        matrices = draws.matrices
        own = np.broadcast_to(draws.covariance, (*draws.mean.shape[:2], *draws.metric.shape[1:]))
        covariance = np.tensordot(shares, own, (0, 1))
        typical = ParameterDraws(draws.shape, draws.mean, covariance[:, None])
        whitener = typical.whitener[0]
        contrasts = matrices.apply(whitener, (design @ (draws.means - draws.means[0])).T)
        axes, lengths, _ = np.linalg.svd(contrasts, full_matrices=False)
        white = matrices.sandwich(whitener, covariance)
        variances = (axes * matrices.apply(white, axes)).sum(axis=1)
        errors = matrices.apply(whitener, (design @ (draws.mean - draws.means)).mT)
        noise = (errors**2).sum(axis=1).mean(axis=1) / matrices.diagonal(white).sum(axis=1)
        return cls(lengths**2 / variances, float(noise.mean()), draws.mean.shape[-1])

    @classmethod
    def of_closed_form(
        cls, fit: GaussianFit, design: Array, shares: Array, count: int, rng: np.random.Generator
    ) -> Self:
        """Take the variance along an axis as inverse chi-squared, with Satterthwaite's dof."""
        assert fit.exact_posterior is not None
        whole, margins = fit.exact_posterior.conjugate, fit.exact_posterior.margins
        weights = np.ones(1) if whole.shared else shares
        loads = weights / (whole.dof if whole.shape.one_block else np.maximum(whole.dof - 2, 1))
        sd = np.sqrt(whole.mixed(loads[None], np.ones(1)).metric_diagonal[0])
        contrasts = design @ (whole.means - whole.means[0]) / sd
        noise = (design**2).mean(axis=0) / whole.kappa
        # An axis that rests on a few features has the uncertainty of their own variances.
        by_feature = (contrasts**2).sum(axis=0)
        concentration = (by_feature**2).sum() / max(by_feature.sum() ** 2, EPSILON)
        statistics = fit.require_likelihood().statistics
        pooling = (statistics.count - 1 if whole.shared else shares) * (statistics.count >= 2)
        if whole.shape.correlated and (pooling @ statistics.squares).any():
            metric = RidgeMetric.of(statistics, sd, pooling)
            seen, dof = cls._in(
                metric, contrasts, noise, concentration, fit.require_likelihood().worth
            )
        else:
            seen = cls(np.linalg.svd(contrasts, compute_uv=False) ** 2, noise.sum(), len(sd))
            common = whole.shape.one_block * (1 - concentration)
            dof = 1 / (weights**2 @ (common / whole.dof + concentration / margins.dof))
        factors = rng.chisquare(dof, (count, len(seen.squares))) / dof
        return seen._replace(squares=seen.squares * factors)

    @classmethod
    def _in(
        cls, metric: RidgeMetric, contrasts: Array, noise: Array, concentration: float, worth: float
    ) -> tuple[Self, Array]:
        """Return the squares (C,) in a ridge metric, with the dof of the variance along each axis.

        The posterior's own metric would do if the prior had shrunk it evenly. But it understates
        the variance along the strongest components, where real classes often differ.
        """
        squares, variances, from_rows = metric.canonical_axes(contrasts)
        level = metric.levels.sum()
        pooled_dof = 1 / (metric.shares**2 / metric.dof).sum()
        whitening = _Whitening(
            metric.unevenness, metric.ridge_share, variances / level, worth * pooled_dof
        )
        dof = whitening.dof * (1 - metric.leverage @ metric.shares)
        dof /= from_rows**2 + (1 - from_rows**2) * concentration
        # The noise is that of the classes whose means are the least exact.
        own = np.average(metric.levels / metric.shares, weights=noise[metric.classes] + EPSILON)
        # The rows set the metric's diagonal too, which flatters them by as much again as this.
        squares /= level * (1 + 2 * metric.ridge_share / metric.dof.sum())
        return cls(squares, noise.sum() * own / level, metric.size, whitening), dof


def noncentralities(seen: Array, dof: float, rng: np.random.Generator) -> Array:
    """Draw L given each of `seen` (S,) ~ noncentral chi-squared(dof, L), with sqrt(L) flat.

    That is chi-squared(dof + 2 J), for J ~ Poisson(L / 2). So L given J is chi-squared(2 J + 1),
    and

        p(J | seen) is proportional to Gamma(J + 1 / 2) / J! (seen / 2)^J / Gamma(J + dof / 2)
    """
    capped = np.clip(seen, EPSILON, _PAST_DOUBT)[:, None]
    centre = np.maximum(capped - dof, 0) / 2
    reach = 6 * np.sqrt(capped / 2 + 1)
    step = np.ceil(2 * reach / _NODES)
    terms = np.floor(np.maximum(centre - reach, 0)) + step * np.arange(_NODES)
    logs = gammaln(terms + 0.5) - gammaln(terms + 1) - gammaln(terms + dof / 2)
    drawn = terms[np.arange(len(terms)), _pick(logs + terms * np.log(capped / 2), rng)]
    return rng.chisquare(2 * drawn + 1) * np.maximum(seen / _PAST_DOUBT, 1)


def _pick(log_weights: Array, rng: np.random.Generator) -> Array:
    """Draw one position in each row of (S, n)."""
    reached = softmax(log_weights, axis=1).cumsum(axis=1)
    return (reached[:, :-1] < rng.random((len(reached), 1))).sum(axis=1)


# --------------------------------------------------------------------------------------------------
# A ridge estimate of the pooled covariance, and how well it whitens rows that it has not seen.


@dataclass(frozen=True, eq=False)
class RidgeMetric:
    """The metric for standardised features, in a `basis` (R, D) of the rows' principal axes.

    It pools K of the `classes`, by their `shares`. Each has a part of the correlations in that
    basis, `parts` (K, R, R), and its `dof`.
    """

    classes: Array
    shares: Array
    dof: Array
    basis: Array
    parts: Array
    ridge: float = 1.0

    @classmethod
    def of(cls, statistics: ClassStatistics, sd: Array, shares: Array) -> Self:
        """Pool the classes by their `shares`, and take the ridge that whitens the most evenly."""
        kept = np.flatnonzero(shares)
        dof = statistics.count[kept] - 1
        shares = shares[kept] / shares.sum()
        loads = shares / dof
        if statistics.factors is None:
            parts = statistics.scatter[kept] * loads[:, None, None] / np.outer(sd, sd)
            basis = np.linalg.eigh(parts.sum(axis=0))[1].T
            parts = basis @ parts @ basis.T
        else:
            rows, owners = statistics.factors
            blocks = [rows[owners == k] / sd * x**0.5 for k, x in zip(kept, loads, strict=True)]
            basis = np.linalg.svd(np.vstack(blocks), full_matrices=False)[2]
            parts = np.array([x.T @ x for x in (block @ basis.T for block in blocks)])
        candidates = (cls(kept, shares, dof, basis, parts, x) for x in _RIDGES)
        trusted = (x for x in candidates if x.leverage.max() < _MOST_LEVERAGE)
        return min(trusted, key=lambda metric: metric.unevenness)

    @cached_property
    def size(self) -> int:
        """The number of features, or their rank if the rows are enough to show that it is less."""
        rank = (self._spectrum > self.basis.shape[1] * EPSILON * self._spectrum.max()).sum()
        return int(rank) if rank < round(self.dof.sum()) else self.basis.shape[1]

    @cached_property
    def leverage(self) -> Array:
        """The mean leverage of each class's rows, (K,)."""
        return (1 - self.ridge) * self._inside / self.dof

    @property
    def ridge_share(self) -> float:
        """The share of the dimensions in which the metric rests on the ridge, and not on rows."""
        return max(1 - self.leverage @ self.dof / self.size, 0)

    @property
    def levels(self) -> Array:
        """Each class's part of a new row's mean squared distance for each dimension, (K,)."""
        return self._inside / (1 - self.leverage) / self.size

    @property
    def unevenness(self) -> float:
        """The mean square of the eigenvalues of A cov, over their squared mean: 1 if all equal."""
        product = self._held_out * self._inverse
        with_themselves = (self._inside / (1 - self.leverage) ** 2) ** 2 / self.dof
        square = (product * product.T).sum() - with_themselves.sum()
        return max(square / self.size / self.levels.sum() ** 2, 1)

    def canonical_axes(self, contrasts: Array) -> tuple[Array, Array, Array]:
        """Measure standardised contrasts (Q, D) along their canonical axes.

        Return three arrays (min(Q, D),): the squared length in the metric; a new row's variance
        along the axis, in that metric; and the share of the metric there that the rows give.
        """
        along = contrasts @ self.basis.T
        beyond = contrasts - along @ self.basis
        products = (along * self._inverse) @ along.T + beyond @ beyond.T / self.ridge
        squares, mixes = (x[..., ::-1][..., : len(beyond.T)] for x in np.linalg.eigh(products))
        squares = np.maximum(squares, EPSILON * max(squares[0], EPSILON))
        axes = mixes.T @ along * self._inverse / np.sqrt(squares)[:, None]
        variances = np.vecdot(axes @ self._held_out, axes)
        return squares, variances, (1 - self.ridge) * axes**2 @ self._spectrum

    @cached_property
    def _spectrum(self) -> Array:
        return np.einsum("krr->r", self.parts)

    @cached_property
    def _inverse(self) -> Array:
        return 1 / ((1 - self.ridge) * self._spectrum + self.ridge)

    @cached_property
    def _inside(self) -> Array:
        return np.einsum("krr,r->k", self.parts, self._inverse)

    @cached_property
    def _held_out(self) -> Array:
        return np.tensordot((1 - self.leverage) ** -2, self.parts, 1)
