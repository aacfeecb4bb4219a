"""The default prior, which is hierarchical, and its posterior, which needs no sampler.

    borrowing    ~ Uniform(0, 1)
    log strength ~ Uniform over `strengths`
    1 / spread   ~ Uniform(1 / WIDE_SPREAD, 1 / LEAST_SPREAD)
    log s[k, d]  ~ Normal(level[k], spread),   with level[k] ~ Normal(0, LEVEL_SD)
    cov[k]       ~ InverseWishart(D + strength + pooling f, s[k] (strength V + pooling S) s[k])

S, f and the variances V are those of the other classes, and a class borrows (1 + f)^borrowing - 1
of their f rows. Without the free scales s, the weight that steadies the correlations would also pin
the variances. `laplace.py` integrates s out, and the other three are averaged over a grid.

Given these hyperparameters the posterior is conjugate. So the means and covariances are drawn from
a mixture of normal-inverse-Wisharts, and cases are scored by the one that stands for the mixture.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesmodels.data.sufficient_stats import (
    ClassStatistics,
    class_statistics,
    exceeds_rounding,
    group_sums,
)
from bayesmodels.data.tables import Data
from bayesmodels.distributions.base import Distribution, Wrapper
from bayesmodels.gaussian.base import Gaussians, ParameterDraws, check_covariance_draws
from bayesmodels.gaussian.conjugate_prior import ClosedForm, ConjugateFamily, ScalePrior
from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.gaussian.laplace import LEVEL_SD, Evidence, LogScales
from bayesmodels.gaussian.predictive_density import Conjugate, NormalInverseWishart, WideConjugate
from bayesmodels.numerics import DENSE, EPSILON, Array, Variables, seeded, softmax

# With any smaller spread, many features that are alike would hide the one that is wider.
LEAST_SPREAD = 0.45
WIDE_SPREAD = 2.4  # as good as flat, for a covariance that has no other class to resemble
_SPREADS = np.geomspace(LEAST_SPREAD, WIDE_SPREAD, 3)
_BORROWINGS = np.linspace(0, 1, 4)

# Past so many features, or the work of so many for 20 classes, Newton's method on whole matrices
# takes seconds. The scales then come from the variances alone.
MOST_FEATURES = 60
_MOST_WORK = 20 * MOST_FEATURES**3


def strengths(order: int, per_decade: int = 2) -> Array:
    """Return a grid in rows, up to more than there are correlations.

    Strong correlations leave some direction so narrow that even a row of V would swamp it.
    """
    least, most = 1e-3 if order > 1 else 1.0, (order + 10) ** 2
    return np.geomspace(least, most, round(per_decade * np.log10(most / least)))


class Hyperparameters(NamedTuple):
    """S values of each, (S,), and of the log scales, (G, S, free variances)."""

    borrowing: Array
    strength: Array
    spread: Array
    log_scale: Array


class Grid(NamedTuple):
    """The posterior: `weights` (T, A) on T `spreads` and A settings, and the log scales at each."""

    spreads: Array
    borrowing: Array
    strength: Array
    weights: Array
    log_scales: list[LogScales]

    def pick(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw positions among the spreads and among the settings, each (S,)."""
        return np.divmod(
            rng.choice(self.weights.size, count, p=self.weights.ravel()), len(self.strength)
        )

    def at(self, spread: Array, setting: Array, log_scale: Array) -> Hyperparameters:
        """Return the values at some positions, with their log scales."""
        return Hyperparameters(
            self.borrowing[setting], self.strength[setting], self.spreads[spread], log_scale
        )


@dataclass(frozen=True, eq=False)
class Hyperposterior:
    """The posterior of the hyperparameters. A stated `pooling` or `strength` stays fixed."""

    family: ConjugateFamily
    pooling: float | None = None
    strength: float | None = None

    @property
    def learns_pooling(self) -> bool:
        """Whether there are other classes' correlations to borrow. V has their variances."""
        return self.pooling is None and self._order > 1 and len(self.target) > 1

    @property
    def learns_spread(self) -> bool:
        """Whether the target comes from other classes or an expert, and not from the same rows."""
        return len(self.target) > 1 or self.family.covariance is not None

    @cached_property
    def target(self) -> Array:
        """The compact scale that one row of strength adds to each covariance, (G, ...)."""
        family = self.family
        rows, scatter = self.others
        if family.covariance is not None:
            return np.broadcast_to(family.target, scatter.shape)
        # One row of the pooled variances serves where the other classes have no spread.
        squares = family.shape.matrices.diagonal(scatter) + family.target_variances
        return family.shape.matrices.from_diagonal(squares / (rows[:, None] + 1))

    @cached_property
    def others(self) -> tuple[Array, Array]:
        """The degrees of freedom and the scatter that each covariance can borrow."""
        return self.family.others

    @cached_property
    def rows(self) -> NormalInverseWishart:
        """The posterior under no prior on the covariances, so that its scale is the rows' own."""
        return self.family.prior(0.0, 0.0).update(self.family.statistics, self.family.worth)

    @cached_property
    def ridge(self) -> Array:
        """One more row of variance, (G, D), where a scatter is more singular than its rows explain.

        For a tied column, or a sum of others, the evidence would grow without bound as s fell.
        """
        family = self.family
        statistics = family.statistics
        dof = group_sums(statistics.count - 1, family.shared)[:, None]
        varies = group_sums(exceeds_rounding(statistics.variances, statistics.mean), family.shared)
        tied = (family.shape.pool(varies) == 0) & (dof > 0)
        ridge = tied * family.target_variances
        if self._order == 1:
            return ridge
        scatter = group_sums(statistics.scatter, family.shared) + DENSE.from_diagonal(ridge)
        return ridge + _redundant(scatter, dof) * DENSE.diagonal(scatter) / np.maximum(dof, 1)

    @cached_property
    def grid(self) -> Grid:
        """Weigh each point of the grid by its prior and its evidence."""
        borrowings = _BORROWINGS if self.learns_pooling else np.zeros(1)
        options = strengths(self._order) if self.strength is None else np.array([self.strength])
        spreads = _SPREADS if self.learns_spread else _SPREADS[-1:]
        borrowing, strength = (x.ravel() for x in np.meshgrid(borrowings, options))
        evidence = self._evidence(borrowing, strength)
        quadratic = evidence.at_mode(self._start(evidence), WIDE_SPREAD)
        normals = [quadratic.posterior(spread) for spread in spreads]
        logs = np.sum(list(map(evidence.log_marginal, normals, spreads)), axis=1)
        prior = np.outer(_trapezoid(options), _trapezoid(borrowings)).ravel()
        logs = logs + np.log(np.outer(_trapezoid(spreads) / spreads, prior))
        weights = softmax(logs.ravel(), axis=0).reshape(logs.shape)
        return Grid(spreads, borrowing, strength, weights, normals)

    @cached_property
    def typical(self) -> Hyperparameters:
        """The posterior mean of each, on the scale of its prior, as one value."""
        grid = self.grid
        weights = grid.weights.sum(axis=0, keepdims=True)
        pairs = zip(grid.weights, grid.log_scales, strict=True)
        return Hyperparameters(
            weights @ grid.borrowing,
            np.exp(weights @ np.log(grid.strength)),
            np.exp(grid.weights.sum(axis=1)[None] @ np.log(grid.spreads)),
            np.sum([own[None] @ normal.mean for own, normal in pairs], axis=0),
        )

    def log_scales(self, near: Hyperparameters, *rows: Array) -> LogScales:
        """Return their posterior given the other hyperparameters, and any other dof and scatter."""
        evidence = self._evidence(near.borrowing, near.strength, *rows)
        spread = near.spread[:, None]
        return evidence.at_mode(near.log_scale, spread).posterior(spread)

    def draw(self, count: int, rng: np.random.Generator) -> Hyperparameters:
        """Make independent draws."""
        grid = self.grid
        spread, setting = grid.pick(count, rng)
        log_scale = np.empty((len(self.target), count, self._n_variances))
        for at, normal in enumerate(grid.log_scales):
            log_scale[:, spread == at] = normal.draw(setting[spread == at], rng)
        return grid.at(spread, setting, log_scale)

    def draw_given(self, dof: Array, scatter: Array, rng: np.random.Generator) -> Hyperparameters:
        """Draw log scales that suit other rows, whose dof is (G, S) and scatter (G, S, ...)."""
        grid = self.grid
        spread, setting = grid.pick(dof.shape[1], rng)
        modes = np.stack([normal.mean[:, setting] for normal in grid.log_scales], axis=1)
        near = grid.at(spread, setting, modes[:, spread, np.arange(len(spread))])
        normal = self.log_scales(near, dof, scatter)
        return near._replace(log_scale=normal.draw(np.arange(dof.shape[1]), rng))

    def pooling_at(self, borrowing: Array) -> Array:
        """Return the share of the other classes' rows that each covariance borrows, (G, S)."""
        rows = np.maximum(self.others[0], EPSILON)[:, None]
        if self.learns_pooling:
            return np.expm1(borrowing * np.log1p(rows)) / rows
        return np.full((len(rows), len(borrowing)), self.pooling or 0.0)

    def prior_at(self, drawn: Hyperparameters) -> tuple[Array, Array]:
        """Return the prior's dof (G, S), as the predictive t has it, and its scale (G, S, ...)."""
        matrices = self.family.shape.matrices
        dof, scale = self.unscaled_prior(drawn.borrowing, drawn.strength)
        scale = scale * matrices.outer(np.exp(drawn.log_scale))
        return dof, scale + matrices.from_diagonal(self.ridge)[:, None]

    def unscaled_prior(self, borrowing: Array, strength: Array) -> tuple[Array, Array]:
        """Return `prior_at` with s = 1 and no ridge."""
        shape = self.family.shape
        rows, scatter = self.others
        pooling = self.pooling_at(borrowing)
        scale = shape.matrices.times(self.target[:, None], strength)
        scale = scale + shape.matrices.times(scatter[:, None], pooling)
        return 1 + shape.replicates(scale.shape[-1]) * (strength + pooling * rows[:, None]), scale

    def variables(self, drawn: Hyperparameters, rng: np.random.Generator) -> Variables:
        """Return draws as the free variables of the PyMC model, with the levels drawn too."""
        log_scale = drawn.log_scale.swapaxes(0, 1)
        squared = drawn.spread[:, None] ** 2
        precision = LEVEL_SD**-2 + self._n_variances / squared
        level = rng.normal(log_scale.sum(axis=2) / squared / precision, precision**-0.5)
        found: Variables = {
            "mean_log_scale": (("covariance",), level),
            "log_scale": (("covariance", "pivot"), log_scale),
        }
        if self.learns_pooling:
            found["borrowing"] = ((), drawn.borrowing)
        if self.strength is None:
            found["log_strength"] = ((), np.log(drawn.strength))
        if self.learns_spread:
            found["inverse_spread"] = ((), 1 / drawn.spread)
        return found

    @property
    def _order(self) -> int:
        return self.family.shape.order(len(self.family.target_variances))

    @property
    def _n_variances(self) -> int:
        size = len(self.family.target_variances)
        return size // self.family.shape.replicates(size)

    def _evidence(self, borrowing: Array, strength: Array, *rows: Array) -> Evidence:
        """State the evidence in units of the target, since matrix inverses depend on units."""
        shape = self.family.shape
        matrices = shape.matrices
        dof, scatter = rows or (self.rows.dof[:, None] - 1, self.rows.scale[:, None])
        scatter = scatter + matrices.from_diagonal(self.ridge)[:, None]
        prior_dof, scale = self.unscaled_prior(borrowing, strength)
        units = matrices.outer(np.sqrt(matrices.diagonal(self.target)))[:, None]
        scale, scatter = ((x / units)[..., : self._n_variances] for x in (scale, scatter))
        return Evidence(shape, prior_dof + self._order - 1, scale, dof, scatter)

    def _start(self, evidence: Evidence) -> Array:
        """Return the log scales at which the prior's variances are any that the class has."""
        own, prior = map(evidence.shape.matrices.diagonal, (evidence.scatter, evidence.prior_scale))
        dof = np.maximum(evidence.dof, EPSILON)
        ratio = own / prior * ((evidence.prior_dof - self._order + 1) / dof)[..., None]
        return np.log(np.where(own > 0, ratio, 1)) / 2


def _redundant(scatter: Array, dof: Array) -> Array:
    """Mask the columns, (G, D), of any exact linear relation that too few rows do not explain."""
    sd = np.sqrt(DENSE.diagonal(scatter))
    values, vectors = np.linalg.eigh(scatter / DENSE.outer(np.where(sd > 0, sd, 1)))
    null = values <= EPSILON**0.75 * values[:, -1:]
    is_short = (~null).sum(axis=1, keepdims=True) < dof - np.sqrt(EPSILON)
    return is_short & ((vectors**2 @ null[..., None])[..., 0] > np.sqrt(EPSILON))


def _trapezoid(nodes: Array) -> Array:
    weights = np.ones(len(nodes))
    weights[[0, -1]] = 0.5
    return weights


# --------------------------------------------------------------------------------------------------
# The posterior of the means and covariances under the default prior.


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A conjugate family with free scales, whose `pooling` and `strength` are learned if `None`."""

    family: ConjugateFamily
    pooling: float | None = None
    strength: float | None = None

    @cached_property
    def whole(self) -> Hyperposterior:
        """The model of the whole covariances."""
        return Hyperposterior(self.family, self.pooling, self.strength)

    @cached_property
    def hyperposterior(self) -> Hyperposterior:
        """The model that gives the hyperparameters: with many features, that of the variances."""
        if not self._has_many_features:
            return self.whole
        margins = self.family.without_correlations()
        strength = self.strength or _strength_of_spectrum(self.family, Hyperposterior(margins))
        return Hyperposterior(margins, self.pooling, strength)

    def prior_at(self, drawn: Hyperparameters) -> tuple[Array, Array]:
        """Return the prior's dof (G, S) and its compact scale (G, S, ...)."""
        if not self._has_many_features:
            return self.whole.prior_at(drawn)
        matrices = self.family.shape.matrices
        dof, diagonal = self.hyperposterior.prior_at(drawn)
        scale = replace(self.whole, pooling=self.pooling or 0.0).unscaled_prior(*drawn[:2])[1]
        return dof, scale * matrices.outer(np.sqrt(diagonal / matrices.diagonal(scale)))

    def predictive(self, near: Hyperparameters) -> Conjugate:
        """Return the conjugate posterior at one setting, with the log scales at their mode."""
        drawn, uncertainty = self._mode(near)
        if self.family.is_wide:
            return _with_uncertain_scales(self._wide_posterior(drawn), uncertainty)
        return _with_uncertain_scales(_updated(self.whole.rows, *self.prior_at(drawn)), uncertainty)

    def margins(self) -> Conjugate:
        """Return the conjugate posterior that stands for each feature's own."""
        solved = self.hyperposterior
        drawn, uncertainty = self._mode(solved.typical)
        found = _updated(solved.rows, *solved.prior_at(drawn))
        return _with_uncertain_scales(found.margins, uncertainty)

    def mean_covariances(self) -> Array:
        """Return the posterior mean under `hyperposterior`, (G, ...), or NaN if there is none.

        For normal log scales with covariance C, E[s_i s_j] = E[s_i] E[s_j] exp(C_ij).
        """
        solved = self.hyperposterior
        grid = solved.grid
        matrices = solved.family.shape.matrices
        dof, scale = solved.unscaled_prior(grid.borrowing, grid.strength)
        divisor = dof + solved.rows.dof[:, None] - 3
        own = (solved.rows.scale + matrices.from_diagonal(solved.ridge))[:, None]
        total = np.zeros_like(solved.rows.scale)
        for weights, normal in zip(grid.weights, grid.log_scales, strict=True):
            covariance = normal.covariance
            scales = np.exp(normal.mean + matrices.diagonal(covariance) / 2)
            expected = own + scale * matrices.outer(scales) * np.exp(covariance)
            total += matrices.times(expected, weights / np.where(divisor > 0, divisor, np.nan)).sum(
                1
            )
        return total

    def __getstate__(self) -> dict[str, Any]:
        # The cached grid is large, and can be found again.
        return {"family": self.family, "pooling": self.pooling, "strength": self.strength}

    @property
    def _has_many_features(self) -> bool:
        n_classes, size = self.family.statistics.mean.shape
        order = self.family.shape.order(size)
        count = 1 if self.family.shared else n_classes
        return order > MOST_FEATURES or (order > 1 and count * order**3 > _MOST_WORK)

    def _mode(self, near: Hyperparameters) -> tuple[Hyperparameters, Array]:
        """Return the mode, and the variance that the log scales add to a log variance, (G,)."""
        solved = self.hyperposterior
        diagonal = solved.family.shape.matrices.diagonal
        normal = solved.log_scales(near)
        drawn = near._replace(log_scale=normal.mean)
        prior = diagonal(solved.prior_at(drawn)[1])[:, 0]
        share = prior / (prior + diagonal(solved.rows.scale))
        return drawn, (4 * share**2 * diagonal(normal.covariance)[:, 0]).mean(axis=1)

    def _wide_posterior(self, drawn: Hyperparameters) -> WideConjugate:
        """Keep the scale in factors. Any that are borrowed take just their class's mean scale."""
        solved = self.hyperposterior
        strength = drawn.strength.item()
        own, found = (self.family.posterior(x, strength) for x in (0.0, self.pooling or 0.0))
        assert isinstance(own, WideConjugate)
        assert isinstance(found, WideConjugate)
        squares = np.exp(2 * drawn.log_scale[:, 0])
        loads = own.loads + (found.loads - own.loads) * squares.mean(axis=1, keepdims=True)
        diagonal = strength * solved.target * squares + solved.ridge
        return replace(found, diagonal=diagonal, loads=loads)


@dataclass(frozen=True, eq=False)
class HierarchicalPosterior(Wrapper, Gaussians):
    """The posterior under a `hierarchy`, whose cases are scored by the conjugate `inner`."""

    inner: Conjugate
    hierarchy: Hierarchy

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.inner.shape

    @property
    def means(self) -> Array:  # type: ignore[override]
        return self.inner.means

    @property
    def conjugate(self) -> Conjugate:
        return self.inner

    @property
    def metric(self) -> Array:
        return self.inner.metric

    @cached_property
    def margins(self) -> Conjugate:
        return self.hierarchy.margins()

    @property
    def least_dof(self) -> Array:
        solved = self.hierarchy.hyperposterior
        dof = solved.unscaled_prior(solved.grid.borrowing, solved.grid.strength)[0]
        return dof.min(axis=1) + solved.rows.dof - 1

    @cached_property
    def variances(self) -> Array:
        matrices = self.hierarchy.hyperposterior.family.shape.matrices
        return matrices.diagonal(self.hierarchy.mean_covariances())

    @cached_property
    def covariances(self) -> Array:
        if self.hierarchy.hyperposterior is self.hierarchy.whole:
            return self.hierarchy.mean_covariances()
        return self.metric * self.matrices.outer(
            np.sqrt(self.variances / self.inner.metric_diagonal)
        )

    def marginal(self, features: Array) -> Distribution:  # type: ignore[override]
        return self.inner.marginal(features)

    def draw(self, count: int, seed: int) -> ParameterDraws:
        check_covariance_draws(count, *self.means.shape)
        rows = self.hierarchy.whole.rows
        dof, scale = self.hierarchy.prior_at(self._hyperparameters(count, seed))
        mixture = NormalInverseWishart(
            self.shape,
            means=rows.means[:, None].repeat(count, axis=1),
            kappa=rows.kappa[:, None],
            dof=rows.dof[:, None] - 1 + dof,
            scale=rows.scale[:, None] + scale,
        )
        mean, root = mixture.draw_means_and_roots(seeded(seed, "parameters"))
        covariance = self.matrices.gram(root)
        return ParameterDraws(self.shape, mean.swapaxes(0, 1), covariance.swapaxes(0, 1))

    def hyperparameters(self, count: int, seed: int) -> Variables:
        drawn = self._hyperparameters(count, seed)
        return self.hierarchy.whole.variables(drawn, seeded(seed, "levels"))

    def _hyperparameters(self, count: int, seed: int) -> Hyperparameters:
        return self.hierarchy.hyperposterior.draw(count, seeded(seed, "hyperparameters"))

    def _inner_cases(self, cases: Array) -> Array:
        return cases

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        return self.inner.sample(k, count, rng).T

    @property
    def _values_per_member(self) -> int:
        return self.n_features


class HierarchicalForm(ClosedForm):
    """The closed form of a `Hierarchy`."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.family = hierarchy.family
        self.hierarchy = hierarchy

    @cached_property
    def prior(self) -> NormalInverseWishart:
        dof, scale = self.hierarchy.prior_at(self._typical)
        return replace(self.family.prior(0.0, 0.0), dof=dof[:, 0], scale=scale[:, 0])

    @cached_property
    def posterior(self) -> HierarchicalPosterior:
        return HierarchicalPosterior(self.hierarchy.predictive(self._typical), self.hierarchy)

    def refitted(self, statistics: ClassStatistics) -> Conjugate:
        family = self.family.for_rows(statistics)
        other = replace(self.hierarchy, family=family, strength=self._typical.strength.item())
        return other.predictive(self._typical)

    def scale_prior(self, dof: Array, scatter: Array, rng: np.random.Generator) -> ScalePrior:
        solved = self.hierarchy.hyperposterior
        if solved is not self.hierarchy.whole:
            scatter = self.family.shape.matrices.diagonal(scatter)
        drawn = solved.draw_given(dof, scatter, rng)
        variables = self.hierarchy.whole.variables(drawn, rng)
        return ScalePrior(*self.hierarchy.prior_at(drawn), variables)

    @property
    def _typical(self) -> Hyperparameters:
        return self.hierarchy.hyperposterior.typical


def worth_of_scatter(rows: Data) -> float:
    """Return the share of its degrees of freedom that a scatter is worth, 2 / (2 + g).

    With excess kurtosis g, a sample variance has (2 + g) / 2 times the normal's sampling variance
    (Box, 1953, "Non-normality and tests on variances"). g is the median over features.
    """
    statistics = class_statistics(rows, correlated=False)
    varies = exceeds_rounding(statistics.variances, statistics.mean)
    sd = np.sqrt(np.where(varies, statistics.variances, np.inf))
    scores = (rows.values - statistics.mean[rows.codes]) / sd[rows.codes]
    count = statistics.count
    if_normal = (3 * count * (count - 1) / (count + 1)) @ varies
    ratio = (rows.frequencies @ scores**4)[if_normal > 0] / if_normal[if_normal > 0]
    return float(2 / (3 * max(np.median(ratio), 1) - 1)) if ratio.size else 1.0


def _updated(rows: NormalInverseWishart, dof: Array, scale: Array) -> NormalInverseWishart:
    """Add a prior at one setting, (G, 1, ...), to the posterior of the rows alone."""
    return replace(rows, dof=rows.dof - 1 + dof[:, 0], scale=rows.scale + scale[:, 0])


def _with_uncertain_scales(posterior: Conjugate, uncertainty: Array) -> Conjugate:
    """Lower the dof until a draw lies as far from the mean as it would with uncertain scales.

    A Wishart of order p strays by p (p + 1) / (4 dof) nats, and its p scales add a quarter of the
    variance of each log variance.
    """
    return posterior.reshaped(tail=uncertainty / (posterior.shape.order(posterior.n_features) + 1))


def _strength_of_spectrum(family: ConjugateFamily, margins: Hyperposterior) -> float:
    """Return the typical strength by the evidence of whole scatters, at given variances.

    With those as units, the prior's scale is a I, and |a I + S| follows from S's eigenvalues.
    """
    dof, scale = margins.prior_at(margins.typical)
    variances = (scale[:, 0] + margins.rows.scale) / (dof + margins.rows.dof[:, None] - 1)
    size = variances.shape[1]
    options = strengths(size, per_decade=6)[:, None]
    counts = group_sums(family.statistics.count - 1, family.shared)
    logs = np.zeros(len(options))
    for g, count in enumerate(counts):
        values = _eigenvalues(family, g, np.sqrt(variances[g]))
        # Copies of a row, which span no new direction, would prove that there are no others.
        rows = count if len(values) >= min(count, size / 2) else len(values)
        values = values * family.worth * rows / max(count, EPSILON)
        rows *= family.worth
        halves = (options + size - np.arange(size)) / 2
        logs += (gammaln(halves + rows / 2) - gammaln(halves) - rows / 2 * np.log(options)).sum(1)
        logs -= ((options + size + rows) / 2 * np.log1p(values / options)).sum(axis=1)
    return float(np.exp(softmax(logs, axis=0) @ np.log(options[:, 0])))


def _eigenvalues(family: ConjugateFamily, g: int, sd: Array) -> Array:
    """Return those of one covariance's scatter that are not zero, in units of `sd` (D,)."""
    statistics = family.statistics
    if statistics.factors is None:
        matrix = group_sums(statistics.scatter, family.shared)[g] / np.outer(sd, sd)
    else:
        rows, owners = statistics.factors
        scaled = rows[family.shared | (owners == g)] / sd
        matrix = scaled @ scaled.T
    values = np.linalg.eigvalsh(matrix)
    return values[values > EPSILON**0.75 * values.max(initial=0)]
