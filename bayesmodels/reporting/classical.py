"""What a class's own rows say with no prior, and how far the posterior goes beyond that."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaincinv, chdtri, logit, polygamma, stdtrit

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.data.statistics import group_sums
from bayesmodels.distributions.gaussian.conjugate import Conjugate
from bayesmodels.distributions.gaussian.draws import Draws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.regression import Regression
from bayesmodels.errors import CalibrationWarning, warn
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import DENSE


class OwnRows(NamedTuple):
    """Counts (K, 1), means (K, D), and unbiased variances (G, D) with their dof (G, 1).

    A variance that the model shares, between classes or features, owns the rows of them all.
    """

    size: Array
    mean: Array
    variance: Array
    dof: Array

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        """Summarise the likelihood's complete rows. A variance with no spread behind it is NaN."""
        statistics = likelihood.statistics
        family = likelihood.family
        squares = family.shape.pool(group_sums(statistics.squares, family.shared))
        dof = group_sums(statistics.count - 1, family.shared)[:, None]
        dof = dof * family.shape.replicates(squares.shape[1])
        variance = np.where((squares > 0) & (dof > 0), squares, np.nan) / np.where(dof > 0, dof, 1)
        return cls(statistics.count[:, None], statistics.mean, variance, dof)

    @classmethod
    def adjusted(cls, regression: Regression) -> Self:
        """Summarise an analysis of covariance. A mean's `size` is the rows that it is worth."""
        slopes = regression.slopes()
        dof = regression.dof[:, None] - len(regression.centre)
        variance = np.maximum(regression.squares - (slopes * regression.zx).sum(axis=1), 0) / dof
        size = 1 / regression.covariance_of_means.diagonal()[:, None]
        return cls(size, regression.adjusted_means(slopes), variance, dof)


def classical_intervals(likelihood: Likelihood, prob: float) -> tuple[Array, Array]:
    """Return the ends of the exact confidence intervals of the weights, means and variances.

    weight:   the `binomial_interval`
    mean:     m +- t(dof) s / sqrt(n)
    variance: dof s^2 / chi-squared(dof)
    """
    return _intervals(likelihood, OwnRows.of(likelihood), prob)


def regression_intervals(likelihood: Likelihood, prob: float) -> tuple[Array, Array]:
    """Return the `classical_intervals` of an analysis of covariance, and then the slopes'.

    A slope has the variance s^2 (Z'Z)^-1.
    """
    regression = likelihood.regression
    assert regression is not None
    own = OwnRows.adjusted(regression)
    unit = DENSE.diagonal(DENSE.sandwich(regression.whitener.T, np.linalg.inv(regression.zz)))
    reach = unit[..., None] ** 0.5 * (stdtrit(own.dof, (1 + prob) / 2) * own.variance**0.5)[:, None]
    every = (len(own.size), *reach.shape[1:])
    low, high = _intervals(likelihood, own, prob)
    slopes = np.broadcast_to(regression.in_user_units(regression.slopes()), every)
    return np.append(low, slopes - reach), np.append(high, slopes + reach)


def _intervals(likelihood: Likelihood, own: OwnRows, prob: float) -> tuple[Array, Array]:
    count = likelihood.statistics.count
    tail = (1 - prob) / 2
    weights = list(binomial_interval(count, count.sum(), prob))
    if likelihood.fixed_weights is not None:
        weights = [np.full(len(count), np.nan)] * 2
    reach = stdtrit(own.dof, 1 - tail) * np.sqrt(own.variance / own.size)
    variances = [own.dof * own.variance / chdtri(own.dof, level) for level in (tail, 1 - tail)]
    return (
        _column(weights[0], own.mean - reach, variances[0]),
        _column(weights[1], own.mean + reach, variances[1]),
    )


def binomial_interval(hits: Array, trials: Array, prob: float) -> tuple[Array, Array]:
    """Return Clopper and Pearson's interval for a share."""
    misses = np.maximum(trials - hits, 0)
    tail = (1 - prob) / 2
    low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0)
    return low, np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1)


class Spread(NamedTuple):
    """Posterior variances of logit(weight), (K,); of mu over its sd, and log(variance), (K, D)."""

    weight: Array
    mean: Array
    variance: Array

    @classmethod
    def exact(cls, posterior: Conjugate, concentration: Array) -> Self:
        """Use the closed forms: the log of a gamma variable has the variance trigamma(shape)."""
        mean = np.broadcast_to(1 / posterior.kappa[:, None], posterior.means.shape)
        return cls(_logit_variance(concentration), mean, polygamma(1, posterior.dof[:, None] / 2))

    @classmethod
    def sampled(cls, draws: Draws) -> Self:
        """Use a sampler's draws."""
        weight, parameters, _ = draws
        variance = parameters.matrices.diagonal(parameters.covariance)
        mean = ((parameters.mean - parameters.means) ** 2 / variance).mean(axis=0)
        with np.errstate(invalid="ignore"):  # a fixed weight may be 0 or 1
            return cls(logit(weight).var(axis=0), mean, np.log(variance).var(axis=0))


def prior_share(likelihood: Likelihood, posterior: Spread) -> Array:
    """Return 1 - (the precision that a parameter's own rows give) / (its posterior precision).

    For a conjugate prior that is close to the prior's share of the rows, real and imagined.
    """
    own = OwnRows.of(likelihood)
    weight = 1 - posterior.weight / _logit_variance(own.size[:, 0])
    if likelihood.fixed_weights is not None:
        weight = np.full(len(weight), np.nan)
    variance = 1 - posterior.variance / polygamma(1, own.dof / 2)
    return np.maximum(_column(weight, 1 - posterior.mean * own.size, variance), 0)


def _logit_variance(concentration: Array) -> Array:
    """Return that of each weight of a Dirichlet. A lone class has none."""
    others = concentration.sum() - concentration
    return polygamma(1, concentration) + polygamma(1, np.where(others > 0, others, np.nan))


def _column(weight: Array, mean: Array, variance: Array) -> Array:
    return np.concatenate([weight, mean, np.broadcast_to(variance, mean.shape)], axis=None)


def inflation(model: ClosedForm) -> float | None:
    """Return the reference prior's factor (n - 1) / (n - D) on a variance, if that is notable."""
    dof = model.family.without_correlations().posterior(0, 0).dof
    if (regression := model.likelihood.regression) is not None:  # its stand-ins count subjects
        dof = regression.dof - len(regression.centre)
    factor = dof / (dof + 1 - model.family.shape.order(model.likelihood.used.sum()))
    notable = np.log(factor) ** 2 > polygamma(1, dof / 2)  # by more than a standard error
    return float(factor.max()) if notable.any() else None


def warn_if_inflated(model: ClosedForm) -> None:
    """Warn that the reference prior widens a full covariance."""
    if factor := inflation(model):
        warn(
            "With so few rows for each feature, ReferencePrior makes the variances of a full "
            f"covariance up to {factor:.2g} times too large, so their intervals probably "
            "miss more often than they state. Use prior=None, or covariance='diagonal'.",
            CalibrationWarning,
        )
