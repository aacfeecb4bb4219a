"""What more labelled rows would be worth: the expected value of sample information.

    value(m) = E[loss of today's rule - loss of the rule after m more rows]

The mean is over parameters from the posterior, and over rows and cases from those parameters. The
rule learns by the conjugate update. Every size of sample extends the one before and meets the same
cases, and each case is scored by its exact class probabilities, which removes most of the noise.

Every rule and every draw of the parameters takes today's calibration.

References
----------
Raiffa and Schlaifer (1961), "Applied Statistical Decision Theory", chapter 4.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from bayesmodels.data.sufficient_stats import Scatters
from bayesmodels.decision.least_risk import choose
from bayesmodels.decision.loss import Loss, check_loss
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.errors import InputError, UnavailableError, check_count, progress
from bayesmodels.gaussian.base import Gaussians, ParameterDraws, PlugIn, for_class
from bayesmodels.gaussian.posterior import Posterior
from bayesmodels.gaussian.predictive_density import NormalInverseWishart
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics import Array, safe_log, seeded, softmax
from bayesmodels.reporting.summary import Spread, inflation

_WORLDS = 1_000  # draws of the parameters
_CASES = 200  # in each
_MOST_SIZES = 50
_MOST_ROWS = 10**12


def value_of_rows(fit: GaussianFit, rows: Any, loss: Loss | None, show: Any) -> xr.Dataset:
    """Return the result of `value_of_rows`."""
    asked = _read_sizes(rows)
    costs = check_loss(loss, fit.classes).matrix(fit.classes)
    _check_model(fit)
    sizes, place = np.unique(asked, return_inverse=True)
    draws = _draws(fit)
    today = _Knowledge.of(fit, draws)
    rng = seeded(fit.seed, "more rows")
    gains = [
        _gains(fit, today, world, sizes, costs, rng)
        for world in progress(_worlds(fit, draws), "value_of_rows", _WORLDS, show)
    ]
    value, error = np.mean(gains, axis=0), np.std(gains, axis=0, ddof=1) / np.sqrt(_WORLDS)
    variables = {
        "value": ("rows", value[place]),
        "mcse": ("rows", error[place]),
        "ceiling": value[-1],
    }
    return xr.Dataset(variables, {"rows": asked})


class _Knowledge(NamedTuple):
    """A posterior, or one set of parameters. `weights` (K,) are proportional to the classes'."""

    weights: Array
    gaussians: Gaussians
    categories: Categorical | None
    learns_weights: bool = False

    @classmethod
    def of(cls, fit: GaussianFit, draws: Posterior[ParameterDraws]) -> Self:
        """Return the posterior in conjugate form: exactly, or with the moments of its draws."""
        likelihood = fit.require_likelihood()
        gaussians = fit.densities
        if fit.exact_posterior is not None:
            exact = fit.exact_posterior.conjugate
            gaussians = NormalInverseWishart(
                exact.shape, exact.means, exact.kappa, exact.dof, exact.scale
            )
        elif fit.used.any():
            spread = Spread.sampled(draws)
            dof = 2 + 2 / spread.variance.mean(axis=1)  # as trigamma(x) is near 1 / (x - 1 / 2)
            scale = fit.densities.matrices.times(draws.densities.covariances, dof - 2)
            kappa = 1 / spread.mean.mean(axis=1)
            gaussians = NormalInverseWishart(fit.family.shape, gaussians.means, kappa, dof, scale)
        if likelihood.fixed_weights is not None:
            return cls(fit.weights.mean, gaussians, fit.categories)
        return cls(fit.prior.concentration + likelihood.counts, gaussians, fit.categories, True)

    def log_densities(self, numbers: Array, levels: Array) -> Array:
        """Return log p(x | k), (K, n)."""
        logs = np.zeros((len(self.weights), len(numbers)))
        if numbers.size:
            logs += self.gaussians.log_density(numbers)
        if self.categories:
            logs += self.categories.log_density(levels)
        return logs

    def cases(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the numbers and the levels of some cases."""
        counts = list(enumerate(rng.multinomial(_CASES, self.weights / self.weights.sum())))
        numbers, levels = np.empty((2, _CASES, 0))
        if self.gaussians.n_features:
            numbers = np.vstack([self.gaussians.sample(k, n, rng) for k, n in counts if n])
        if self.categories:
            levels = np.vstack([self.categories.sample(k, n, rng) for k, n in counts if n])
        return numbers, levels

    def after(self, counts: Array, world: "_Knowledge", rng: np.random.Generator) -> Self:
        """Return the posterior after so many more rows of each class, (K,), from a world."""
        found = self._replace(weights=self.weights + self.learns_weights * counts)
        if self.gaussians.n_features:
            assert isinstance(self.gaussians, NormalInverseWishart)
            assert isinstance(world.gaussians, PlugIn)
            statistics = _statistics(world.gaussians, counts, rng)
            found = found._replace(gaussians=self.gaussians.update(statistics))
        if self.categories and world.categories:
            columns = np.split(world.categories.shares, self.categories.sizes.cumsum()[:-1], axis=1)
            seen = np.hstack([rng.multinomial(counts, shares) for shares in columns])
            found = found._replace(
                categories=replace(self.categories, counts=self.categories.counts + seen)
            )
        return found


def _draws(fit: GaussianFit) -> Posterior[ParameterDraws]:
    """Return a sampler's own draws, whose number is fixed, or else one for each world."""
    if (exact := fit.exact_posterior) is None:
        return fit.draw()
    return Posterior(fit.weights, exact.conjugate).draw(_WORLDS, fit.seed)


def _worlds(fit: GaussianFit, draws: Posterior[ParameterDraws]) -> Iterator[_Knowledge]:
    """Yield sets of parameters from the posterior."""
    levels: list[Categorical | None] = [None] * _WORLDS
    if categories := fit.categories:
        levels = [Categorical(x, categories.sizes) for x in categories.draw(_WORLDS, fit.seed)]
    picked = np.arange(_WORLDS) * len(draws.weights.by_draw) // _WORLDS
    for at, own in zip(picked.tolist(), levels, strict=True):
        yield _Knowledge(draws.weights.by_draw[at], draws.densities.at(at), own)


def _gains(
    fit: GaussianFit,
    today: _Knowledge,
    world: _Knowledge,
    sizes: Array,
    costs: Array,
    rng: np.random.Generator,
) -> Array:
    """Return the fall in loss in one world, after each size of sample and then with the truth."""
    cases = world.cases(rng)
    probabilities = _calibrated(fit, today, cases)
    true_risk = probabilities(world) @ costs.T

    def loss_of(knowledge: _Knowledge) -> float:
        return true_risk[np.arange(_CASES), choose(probabilities(knowledge), costs).best].mean()

    knowledge = today
    losses = []
    for added in np.diff(sizes, prepend=0):
        knowledge = knowledge.after(rng.multinomial(added, _sources(fit, world)), world, rng)
        losses.append(loss_of(knowledge))
    return loss_of(today) - np.array([*losses, true_risk.min(axis=1).mean()])


def _calibrated(
    fit: GaussianFit, today: _Knowledge, cases: tuple[Array, Array]
) -> Callable[[_Knowledge], Array]:
    """Return the map from any knowledge to the cases' calibrated probabilities, (n, K)."""
    shift: Array | float = 0.0
    if fit.calibration.reshapes:
        shift = fit.calibrated.log_density(cases[0]) - today.gaussians.log_density(cases[0])

    def probabilities(knowledge: _Knowledge) -> Array:
        logs = (knowledge.log_densities(*cases) + shift) / fit.temperature
        return softmax(logs + safe_log(knowledge.weights)[:, None], axis=0).T

    return probabilities


def _sources(fit: GaussianFit, world: _Knowledge) -> Array:
    """Return the classes' shares of the new rows, which are collected as the old ones were."""
    likelihood = fit.require_likelihood()
    shares = world.weights
    if likelihood.fixed_weights is not None and likelihood.counts.all():
        shares = likelihood.counts
    return shares / shares.sum()


def _statistics(truth: PlugIn, counts: Array, rng: np.random.Generator) -> Scatters:
    """Draw the means and scatters of any numbers of rows, by Bartlett's decomposition."""
    matrices = truth.matrices
    size = truth.n_features
    roots = matrices.root(truth.covariance)
    means, scatters = [], []
    for k, count in enumerate(counts):
        steps = np.arange(min(max(count - 1, 0), size))
        white = np.tril(rng.standard_normal((size, len(steps))), -1)
        white[steps, steps] = np.sqrt(rng.chisquare(count - 1 - steps))
        error = rng.standard_normal((size, 1)) / np.sqrt(max(count, 1))
        means.append(truth.means[k] + matrices.apply(for_class(roots, k), error)[:, 0])
        scatters.append(matrices.scatter(matrices.apply(for_class(roots, k), white)))
    return Scatters(1.0 * counts, np.array(means), np.array(scatters))


def _read_sizes(rows: Any) -> Array:
    sizes = np.ravel(np.array(rows, dtype=object))
    if not 0 < len(sizes) <= _MOST_SIZES:
        raise InputError(
            f"rows must be 1 to {_MOST_SIZES} numbers of rows, such as [20, 100, 500]."
        )
    whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in sizes)
    found = [check_count("Each of rows", size, least=0) for size in whole]
    if max(found) > _MOST_ROWS:
        raise InputError(f"Ask for at most {_MOST_ROWS:,} rows. The result's ceiling is the limit.")
    return np.array(found)


def _check_model(fit: GaussianFit) -> None:
    likelihood = fit.require_likelihood()
    fit.columns.refuse_covariates("value_of_rows", "Use compare, with train_sizes=.")
    if not fit.densities.traits.has_draws or fit.family.student_t:
        raise UnavailableError(
            "value_of_rows needs the posterior of normal classes, to tell what more rows might "
            "show. Use method='posterior' and likelihood='normal'."
        )
    if fit.used.sum() > likelihood.counts.sum():
        raise InputError(
            "With more features than rows, value_of_rows would be many times too low. Use compare, "
            "with train_sizes=, or fewer features."
        )
    if inflation(fit):
        raise InputError(
            "With so few rows for each feature, ReferencePrior would make value_of_rows up to "
            "three times too low. Use prior=None."
        )
