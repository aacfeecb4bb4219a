"""How far apart the class means are, in Mahalanobis distance, with intervals that cover.

Under a flat prior on the means, a squared distance in D features gains the sampling noise of all D
twice: once in the sample means, and once more in their draws. That is Stein's paradox. So a
distance is drawn under the prior that is flat in the distance itself, with all directions alike.

References
----------
Stein (1959), "An example of wide discrepancy between fiducial and confidence intervals".
Bernardo (1979), "Reference posterior distributions for Bayesian inference", section 5.3.
Craven and Wahba (1979), "Smoothing noisy data with spline functions".
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.conjugate.hierarchical import MOST_FEATURES
from bayesmodels.distributions.gaussian.conjugate import Conjugate
from bayesmodels.distributions.gaussian.draws import ParameterDraws
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.numerics.arrays import EPSILON, Array, seeded, softmax
from bayesmodels.numerics.matrices import DENSE

_NODES = 64
_PAST_DOUBT = 1e9  # a noncentrality whose noise is too small to show, and whose log gammas round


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
    size = fit.densities.n_features
    if draws is None or (size > MOST_FEATURES and fit.require_training().exact_posterior):
        seen = _Seen.of_closed_form(fit, design, shares, rng)
    else:
        seen = _Seen.of_draws(draws, design, shares)
    # Each axis was picked to look long, from among those that the longer ones left.
    dof = size + len(design) - 1 - 2 * np.arange(seen.squares.shape[1])
    pairs = zip(seen.squares.T / seen.noise, dof.tolist(), strict=True)
    lengths = np.column_stack([noncentralities(*pair, rng) for pair in pairs]) * seen.noise
    return -np.sort(-lengths, axis=1)


class _Seen(NamedTuple):
    """The estimated contrasts' `squares` (S, C) under each draw of the covariance.

    Each is over the draw's variance along one fixed axis. Whitened by every draw instead, they
    would gain the noise of the other axes. `noise` is a contrast's variance over a row's.
    """

    squares: Array
    noise: float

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
        return cls(lengths**2 / variances, float(noise.mean()))

    @classmethod
    def of_closed_form(
        cls, fit: GaussianFit, design: Array, shares: Array, rng: np.random.Generator
    ) -> Self:
        """Take the variance along an axis as inverse chi-squared, with Satterthwaite's dof."""
        training = fit.require_training()
        assert training.exact_posterior is not None
        assert training.closed_form is not None
        whole, margins = training.exact_posterior.conjugate, training.exact_posterior.margins
        weights = np.ones(1) if whole.shared else shares
        loads = weights / (whole.dof if whole.shape.one_block else np.maximum(whole.dof - 2, 1))
        pooled = whole.mixed(loads[None], np.ones(1))
        contrasts = pooled.about_first_mean(whole.means) @ design.T
        squares = np.linalg.svd(contrasts, compute_uv=False)[: whole.n_features] ** 2
        noise = (design**2).mean(axis=0) / whole.kappa
        if whole.shape.order(whole.n_features) > MOST_FEATURES:
            squares /= _noise_level(training.closed_form, pooled, weights, noise)
        # An axis that rests on a few features also has the uncertainty of their own variances.
        by_feature = ((design @ (whole.means - whole.means[0])) ** 2).sum(axis=0)
        by_feature /= pooled.metric_diagonal[0]
        concentration = (by_feature**2).sum() / max(by_feature.sum() ** 2, EPSILON)
        common = whole.shape.one_block * (1 - concentration)
        dof = 1 / (weights**2 @ (common / whole.dof + concentration / margins.dof))
        return cls(squares * rng.chisquare(dof, (fit.n_draws, len(squares))) / dof, noise.sum())


def _noise_level(model: ClosedForm, pooled: Conjugate, shares: Array, weights: Array) -> float:
    """Return a new row's mean squared distance for each feature, with classes of these `weights`.

    The model says 1, but among so many features a small error would swamp any distance. So it is
    measured, by generalised cross-validation (Craven and Wahba, 1979): rows whose mean squared
    distance is d, and which have the load c in the metric, would lie at d / (1 - c d) if left out.
    `pooled` is the mean of the classes' predictive spreads, under the `shares` (G,).
    """
    statistics = model.family.statistics
    if statistics.factors is None:
        traces = (DENSE.precision(pooled.whitener) * statistics.scatter).sum(axis=(1, 2))
    else:
        rows, owners = statistics.factors
        lengths = (pooled.about_first_mean(pooled.means[0] + rows) ** 2).sum(axis=0)
        traces = np.bincount(owners, lengths, len(statistics.count))
    dof = statistics.count - 1
    if not (weights := weights * (dof > 0)).any():
        return 1.0
    inside = traces / np.where(dof > 0, dof, np.inf)
    loads = shares / model.dof
    own = model.family.worth * (loads + model.pooling * (loads.sum() - loads))
    outside = np.average(inside / np.maximum(1 - own * inside, EPSILON), weights=weights)
    # The rows set the metric's diagonal too, which flatters them by as much again as this.
    return float(outside * (1 + 2 / dof.sum()) / pooled.n_features)


def noncentralities(seen: Array, dof: int, rng: np.random.Generator) -> Array:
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
    chances = softmax(logs + terms * np.log(capped / 2), axis=1)
    picked = (chances.cumsum(axis=1)[:, :-1] < rng.random(capped.shape)).sum(axis=1)
    drawn = terms[np.arange(len(terms)), picked]
    return rng.chisquare(2 * drawn + 1) * np.maximum(seen / _PAST_DOUBT, 1)
