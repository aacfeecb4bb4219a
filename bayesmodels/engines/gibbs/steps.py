"""Data augmentation and EM: each takes the parameters to filled rows, and those to parameters.

References
----------
Tanner and Wong (1987), "The calculation of posterior distributions by data augmentation".
Dempster, Laird and Rubin (1977), "Maximum likelihood from incomplete data via the EM algorithm".
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesmodels.data.statistics import ClassStatistics, Scatters, group_sums
from bayesmodels.distributions.gaussian.conjugate import NormalInverseWishart
from bayesmodels.distributions.gaussian.plug_in import PlugIn
from bayesmodels.engines.gibbs.gaps import Gaps
from bayesmodels.errors import FitError
from bayesmodels.numerics.arrays import Array, Variables

_MOST_EM_STEPS = 20_000
_SETTLED = 1e-11  # standard deviations moved in one step


class _Parameters(NamedTuple):
    mean: Array  # (K, C, D)
    precision: Array  # compact, (G, C, ...)


def augment(
    gaps: Gaps,
    means: NormalInverseWishart,
    posterior_of: Callable[[ClassStatistics], tuple[NormalInverseWishart, Variables]],
    start: Scatters,
    rng: np.random.Generator,
) -> Iterator[tuple[NormalInverseWishart, Variables]]:
    """Yield, without end, the conjugate posterior of each completed table, and any hyperparameters.

    Each step draws the parameters given the completed rows, and then the gaps given the parameters.
    `means` is the prior of the means. The arrays have a second axis of chains.
    """
    unobserved = gaps.missing == gaps.count[:, None]
    posterior = posterior_of(start)[0]
    while True:
        parameters = _draw(posterior, rng)
        if unobserved.any():
            parameters = _redraw_unobserved(parameters, means, unobserved[:, None], rng)
        posterior, variables = posterior_of(gaps.filled(*parameters, rng))
        yield posterior, variables


def expectation_maximisation(gaps: Gaps, start: PlugIn) -> PlugIn:
    """Return the MLE by EM: fit to the expected statistics, and repeat until nothing moves."""
    shape = start.shape
    matrices = shape.matrices
    shared = len(start.covariance) == 1
    values = group_sums(gaps.count, shared) * shape.replicates(start.n_features)
    found = start
    for _ in range(_MOST_EM_STEPS):
        try:
            precision = matrices.precision(found.whitener)
        except np.linalg.LinAlgError:
            break
        filled = gaps.filled(found.means[:, None], precision[:, None], None)
        scatter = shape.pool(group_sums(filled.scatter[:, 0], shared))
        last = found
        found = PlugIn(shape, filled.mean[:, 0], matrices.times(scatter, 1 / values))
        if _distance(last, found) < _SETTLED:
            return found
    raise FitError(
        "EM found no maximum of the likelihood. There may be none, as when many rows are tied or "
        "too few are complete. Use method='posterior', or fewer parameters with "
        "covariance='diagonal' or shared_covariance=True."
    )


def _draw(posterior: NormalInverseWishart, rng: np.random.Generator) -> _Parameters:
    matrices = posterior.matrices
    mean, root = posterior.draw_means_and_roots(rng)
    return _Parameters(mean, matrices.precision(matrices.inverse(root)))


def _redraw_unobserved(
    parameters: _Parameters, prior: NormalInverseWishart, absent: Array, rng: np.random.Generator
) -> _Parameters:
    """Draw from the prior, given the others, each mean for which a class has no value at all.

    Tied to its own filled values, it would otherwise crawl across that wide prior.
    """
    mean, precision = parameters
    matrices = prior.matrices
    own = matrices.sandwich(matrices.from_diagonal(1.0 * absent), precision)
    covariance = matrices.inverse(own + matrices.from_diagonal(1.0 * ~absent))
    pull = matrices.apply(precision, ((mean - prior.means) * ~absent)[..., None])
    noise = matrices.apply(matrices.root(covariance), rng.standard_normal(pull.shape))
    shift = (
        noise[..., 0] / np.sqrt(prior.kappa)[..., None] - matrices.apply(covariance, pull)[..., 0]
    )
    return _Parameters(np.where(absent, prior.means + shift, mean), precision)


def _distance(first: PlugIn, second: PlugIn) -> float:
    """Return the largest change between two estimates, in the first's standard deviations."""
    sd = np.sqrt(first.variances)
    moved = np.abs(second.means - first.means) / sd
    stretched = np.abs(second.covariance - first.covariance) / first.matrices.outer(sd)
    return max(moved.max(), stretched.max())
