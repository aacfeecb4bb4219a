"""The posterior of the means and covariances under the default prior.

Given the hyperparameters of `hyperparameters.py` it is conjugate. So the parameters are drawn from
a mixture of normal-inverse-Wisharts, and cases are scored by the one that stands for the mixture.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesmodels.conjugate.closed_form import ClosedForm, ConjugateFamily, ScalePrior
from bayesmodels.conjugate.hyperparameters import Hyperparameters, Hyperposterior, strengths
from bayesmodels.data.statistics import (
    ClassStatistics,
    class_statistics,
    exceeds_rounding,
    group_sums,
)
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.base import Distribution
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.conjugate import Conjugate, NormalInverseWishart
from bayesmodels.distributions.gaussian.draws import ParameterDraws, check_covariance_draws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.shapes import Shape
from bayesmodels.distributions.gaussian.wide import WideConjugate
from bayesmodels.distributions.transformed import Wrapper
from bayesmodels.numerics.arrays import EPSILON, Array, Variables, seeded, softmax

# Past so many features, or the work of so many for 20 classes, Newton's method on whole matrices
# takes seconds. The scales then come from the variances alone.
MOST_FEATURES = 60
_MOST_WORK = 20 * MOST_FEATURES**3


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
    """A likelihood under a `Hierarchy`."""

    def __init__(self, likelihood: Likelihood, hierarchy: Hierarchy) -> None:
        super().__init__(likelihood, hierarchy.family)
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


def worth_of_scatter(rows: LabelledRows, n_classes: int) -> float:
    """Return the share of its degrees of freedom that a scatter is worth, 2 / (2 + g).

    With excess kurtosis g, a sample variance has (2 + g) / 2 times the normal's sampling variance
    (Box, 1953, "Non-normality and tests on variances"). g is the median over features.
    """
    statistics = class_statistics(rows, n_classes, correlated=False)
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
