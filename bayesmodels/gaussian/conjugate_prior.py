"""Conjugate priors, and mixtures of their posteriors.

The priors are normal-inverse-Wisharts that are scaled to the data. `ConjugateFamily.prior` has the
equations. Its pooling and strength play the parts of the two settings of regularised discriminant
analysis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.data.sufficient_stats import ClassStatistics, FactoredScatters
from bayesmodels.distributions.base import DrawPlan, Traits
from bayesmodels.errors import FitError
from bayesmodels.gaussian.base import Gaussians, ParameterDraws
from bayesmodels.gaussian.covariance_shapes import SHAPES, Shape
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.predictive_density import Conjugate, NormalInverseWishart, WideConjugate
from bayesmodels.numerics import LOG_2PI, Array, Rows, Variables, log_sum_exp, run_of, seeded

_ROUGH_COMPONENTS = 200


@dataclass(frozen=True)
class ConjugateFamily:
    """The conjugate priors for one data set, indexed by pooling and strength.

    `mean` (K, D) and the compact `covariance` are an expert's, if given. `improper` selects the
    reference prior, for which pooling and strength are zero. `variances` (D,) may stand in for the
    pooled ones. Each scatter counts for the share `worth` of its degrees of freedom.
    """

    statistics: ClassStatistics
    shape: Shape
    shared: bool
    mean: Array | None = None
    mean_strength: float = 0.0
    covariance: Array | None = None
    improper: bool = False
    variances: Array | None = None
    worth: float = 1.0

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        """Return the family with flat means, which takes all else from the data."""
        return cls(likelihood.scaling_statistics, likelihood.family.shape, likelihood.family.shared)

    @property
    def target(self) -> Array:
        """The compact scale that one row of strength adds."""
        if self.covariance is not None:
            return self.shape.pool(self.covariance)
        return self.shape.matrices.from_diagonal(self.target_variances)

    @cached_property
    def target_variances(self) -> Array:
        """The diagonal of `target`, (D,)."""
        if self.covariance is not None:
            return self.shape.matrices.diagonal(self.target)
        given = self.variances
        return self.shape.pool(self.statistics.pooled_variances if given is None else given)

    @property
    def is_wide(self) -> bool:
        """Whether every scale is a diagonal plus fewer outer products than there are features."""
        return self.statistics.factors is not None and self.covariance is None and not self.improper

    @cached_property
    def span(self) -> Span:
        """The same family within the span of the rows, if it `is_wide`."""
        assert self.statistics.factors is not None
        rows, owners = self.statistics.factors
        origin = self.statistics.mean[0]
        means = self.statistics.mean - origin
        centres = None if self.mean is None else self.mean - origin
        spanned = np.vstack([rows, means[1:], *([] if centres is None else [centres])])
        sd = np.sqrt(self.target_variances)
        axes = np.linalg.qr((spanned / sd).T).Q / sd[:, None]
        statistics = FactoredScatters(self.statistics.count, means @ axes, rows @ axes, owners)
        mean = None if centres is None else centres @ axes
        family = replace(self, statistics=statistics, mean=mean, covariance=np.eye(axes.shape[1]))
        return Span(family, origin, axes)

    @property
    def others(self) -> tuple[Array, Array]:
        """The degrees of freedom (G,) and the compact scatter that each covariance can borrow."""
        if self.shared:
            return np.zeros(1), 0 * self.target[None]
        scatter = self.shape.pool(_sum_of_others(self.statistics.scatter))
        return self.worth * _sum_of_others(self.statistics.count - 1), self.worth * scatter

    def prior(self, pooling: float, strength: float) -> NormalInverseWishart:
        """Return the prior with pooling p and strength a, for the pooled variances V.

        cov[k] ~ InverseWishart(D + a + p sum_j (n_j - 1), a diag(V) + p sum_j S_j), over j != k
        mu[k]  ~ Normal(m_k, cov[k] / mean_strength)
        """
        n_classes, n_features = self.statistics.mean.shape
        rows, scatter = self.others
        base = 1 - self.shape.order(n_features) if self.improper else 1
        return NormalInverseWishart(
            self.shape,
            means=self.statistics.mean if self.mean is None else self.mean,
            kappa=np.full(n_classes, self.mean_strength),
            dof=base + self.shape.replicates(n_features) * (strength + pooling * rows),
            scale=strength * self.target + pooling * scatter,
        )

    def posterior(self, pooling: float, strength: float) -> Conjugate:
        """Return the posterior under these settings."""
        if self.is_wide:
            return self._wide_posterior(pooling, strength)
        return self.prior(pooling, strength).update(self.statistics, self.worth)

    def _wide_posterior(self, pooling: float, strength: float) -> WideConjugate:
        """Take the means, kappa and dof from the single features, and keep the scale in factors."""
        assert self.statistics.factors is not None
        rows, owners = self.statistics.factors
        prior = self.without_correlations().prior(pooling, strength)
        found = prior.update(self.statistics.without_correlations(), self.worth)
        classes = np.arange(len(prior.means))
        loads = self.worth * np.where(owners == classes[:, None], 1, pooling)
        if self.mean is not None:
            weight = np.sqrt(prior.kappa * self.statistics.count / found.kappa)
            rows = np.vstack([rows, (self.statistics.mean - self.mean) * weight[:, None]])
            loads = np.hstack([loads, np.eye(len(classes))])
        loads = loads.max(axis=0, keepdims=True) if self.shared else loads
        diagonal = strength * self.target_variances[None]
        return WideConjugate(self.shape, found.means, found.kappa, found.dof, diagonal, rows, loads)

    def for_rows(self, statistics: ClassStatistics) -> ConjugateFamily:
        """Return the family for some of the rows. A column that varies in none keeps its scale."""
        own = statistics.pooled_variances
        variances = np.where(statistics.varying(), own, self.statistics.pooled_variances)
        return replace(self, statistics=statistics, variances=variances)

    def with_columns(self, mask: Array) -> ConjugateFamily:
        """Return the family for some of the features."""
        mean = None if self.mean is None else self.mean[:, mask]
        given = self.covariance
        covariance = None if given is None else self.shape.matrices.restrict(given, mask)
        statistics = self.statistics.with_columns(mask)
        variances = None if self.variances is None else self.variances[mask]
        return replace(
            self, statistics=statistics, mean=mean, covariance=covariance, variances=variances
        )

    def without_correlations(self) -> ConjugateFamily:
        """Return the family of the same prior's marginals for single features."""
        if not self.shape.correlated:
            return self
        statistics = self.statistics.without_correlations()
        variances = None if self.covariance is None else self.target_variances
        return replace(self, statistics=statistics, shape=SHAPES["diagonal"], covariance=variances)


class Span(NamedTuple):
    """A family in the coordinates (x - origin) @ axes, where its target is the identity."""

    family: ConjugateFamily
    origin: Array
    axes: Array  # (D, r)


class ScalePrior(NamedTuple):
    """The `dof` (G, C) and compact `scale` (G, C, ...) of a prior, in each of a sampler's chains.

    `variables` has the draws, (C, ...), of any hyperparameters that they follow from.
    """

    dof: Array
    scale: Array
    variables: Variables


class ClosedForm(ABC):
    """A prior from a conjugate family, with the posterior of that family's statistics."""

    family: ConjugateFamily

    @property
    @abstractmethod
    def prior(self) -> NormalInverseWishart:
        """The prior of the means and covariances, at typical values of any hyperparameters."""

    @property
    @abstractmethod
    def posterior(self) -> Gaussians:
        """The posterior. If the likelihood `needs_rows`, it is only that of the imputed data."""

    @abstractmethod
    def refitted(self, statistics: ClassStatistics) -> Conjugate:
        """Return the posterior for other rows, at the same pooling and strength."""

    @abstractmethod
    def scale_prior(self, dof: Array, scatter: Array, rng: np.random.Generator) -> ScalePrior:
        """Take a Gibbs step, given the dof (G, C) and scatter (G, C, ...) of the completed rows."""

    def check(self) -> None:
        """Refuse a singular posterior."""
        try:
            _ = self.posterior.conjugate.log_det
        except np.linalg.LinAlgError:
            raise FitError(
                "The prior is too weak to make up for columns that are linear functions of each "
                "other. Raise its strength or covariance, or drop the redundant columns."
            ) from None


class StatedForm(ClosedForm):
    """One member of a conjugate family."""

    def __init__(self, family: ConjugateFamily, pooling: float, strength: float) -> None:
        self.family = family
        self.settings = pooling, strength

    @cached_property
    def prior(self) -> NormalInverseWishart:
        return self.family.prior(*self.settings)

    @cached_property
    def posterior(self) -> Conjugate:
        return self.family.posterior(*self.settings)

    def refitted(self, statistics: ClassStatistics) -> Conjugate:
        return self.family.for_rows(statistics).posterior(*self.settings)

    def scale_prior(self, dof: Array, scatter: Array, rng: np.random.Generator) -> ScalePrior:
        return ScalePrior(self.prior.dof[:, None], self.prior.scale[:, None], {})


def _sum_of_others(values: Array) -> Array:
    """Sum over the other classes. Subtracting from the total would lose a narrow class."""
    zero = np.zeros_like(values[:1])
    before = np.concatenate([zero, values[:-1].cumsum(axis=0)])
    after = np.concatenate([values[:0:-1].cumsum(axis=0)[::-1], zero])
    return before + after


# --------------------------------------------------------------------------------------------------
# A conjugate posterior for each draw of something that has no closed form.


class Noise(NamedTuple):
    """The random numbers of S draws, each from one component."""

    components: Rows
    log_weights: Array  # (2, K, S), without and with the case in the class
    roots: Array | None = None  # of standard Wisharts, (2, G, S, ...), likewise
    shift: Array | None = None  # (K, S, D, 1), standard normal


@dataclass(frozen=True, eq=False)
class ConjugateMixture(Gaussians):
    """An equal mixture of S normal-inverse-Wishart posteriors, one for each draw h of a sampler.

    p(x | k, data) is the mean over h of a Student-t density. The means and covariances are thus
    integrated exactly, and only h by Monte Carlo, which is what holds up in many dimensions. The
    fields are those of `NormalInverseWishart`, with the S components on a second axis.
    """

    shape: Shape
    centres: Array
    kappa: Array
    dof: Array
    scale: Array

    traits = Traits(
        has_draws=True,
        conditions_draws=True,
        is_exact=False,
        quick_marginals=False,
        fewest_cases=16,
    )

    @cached_property
    def means(self) -> Array:  # type: ignore[override]
        first = self.centres[:, :1]
        return first[:, 0] + (self.centres - first).mean(axis=1)

    @cached_property
    def covariances(self) -> Array:
        return self._components.covariances.mean(axis=1)

    @cached_property
    def metric(self) -> Array:
        return self.matrices.times(self.scale, 1 / self.dof).mean(axis=1)

    @cached_property
    def conjugate(self) -> NormalInverseWishart:
        """The mean component, widened by the spread of the centres."""
        kappa = 1 / (1 / self.kappa).mean(axis=1)
        dof = np.broadcast_to(self.dof.mean(axis=1), kappa.shape)
        departures = (self.centres - self.means[:, None]).mT
        between = self.matrices.scatter(departures) / self.dof.shape[1]
        spread = self.metric + self.matrices.times(between, kappa / (kappa + 1))
        scale = self.matrices.times(spread, dof)
        return NormalInverseWishart(self.shape, self.means, kappa, dof, scale)

    @property
    def working_values(self) -> int:
        return self.centres.size

    def marginal(self, features: Array) -> Self:
        scale = self.matrices.restrict(self.scale, features)
        return replace(self, centres=self.centres[..., features], scale=scale)

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        """Keep a few evenly spaced components. They differ little, so their mean is close."""
        step = max(self.dof.shape[1] // _ROUGH_COMPONENTS, 1)
        kept = run_of(np.arange(0, self.dof.shape[1], step), part, of)
        arrays = (self.centres, self.kappa, self.dof, self.scale)
        return type(self)(self.shape, *(x[:, kept] for x in arrays))

    def log_density(self, cases: Array) -> Array:
        return log_sum_exp(self._log_student_t(cases), axis=1) - np.log(self.dof.shape[1])

    def draw(self, count: int, seed: int) -> ParameterDraws:
        """Draw the parameters once from each component, in the sampler's order."""
        mean, root = self._components.draw_means_and_roots(seeded(seed, "parameters"))
        covariance = self.matrices.gram(root)
        return ParameterDraws(self.shape, mean.swapaxes(0, 1), covariance.swapaxes(0, 1))

    def noise(self, plan: DrawPlan) -> Noise:
        components = plan.positions(self.dof.shape[1])
        log_weights = plan.weights.log_ratios(plan.n_draws, plan.rng)
        if plan.integrated:
            return Noise(components, 0 * log_weights)
        dof = self._components.wishart_dof[:, components]
        dof = np.stack([dof, dof + self.shape.replicates(self.n_features)])
        roots = self.matrices.transpose(self.shape.wishart_root(dof, self.n_features, plan.rng))
        shift = plan.rng.standard_normal((len(self.kappa), plan.n_draws, self.n_features, 1))
        return Noise(components, log_weights, roots, shift)

    def log_joint_draws(
        self, cases: Array, noise: Noise, offset: Array, joined: Array | None
    ) -> Array:
        if noise.roots is None:
            return self._log_student_t(cases)[:, noise.components].mT + offset[:, :, None]
        if joined is None:
            joined = np.full((len(cases), len(noise.log_weights.T)), -1)
        own = np.arange(len(self.kappa))[:, None, None] == joined.T
        logs = [
            self._log_normal(cases[rows], noise, own[..., rows]) for rows in self._pieces(cases)
        ]
        log_weights = np.where(own, *noise.log_weights[::-1, :, :, None])
        return (np.concatenate(logs, axis=2) + log_weights).mT + offset[:, :, None]

    def log_relevance(self, cases: Array, noise: Noise) -> Array:
        logs = self._log_student_t(cases)[:, noise.components].mT
        return logs - log_sum_exp(logs, axis=2)[:, :, None] + np.log(logs.shape[2])

    def _log_normal(self, cases: Array, noise: Noise, own: Array) -> Array:
        """Return log N(x | mu, cov), (K, S, n), for one draw from each component.

        Where `own` (K, S, n) says so, the component is first updated with the case in that class.
        With r = L^-1 (x - centre) and Bartlett's A, the distance is |A' r - shift / sqrt(kappa)|.
        """
        assert noise.roots is not None
        shape = self.shape
        kappa = self.kappa[:, noise.components, None]
        residual = self._flat.whiten(cases).reshape(*self.centres.shape, -1)[:, noise.components]
        log_det = self._flat.log_det.reshape(self.kappa.shape)[:, noise.components, None]

        # The scale of the class that is joined grows along the case, and its centre moves to it.
        gain = np.where(own, kappa / (kappa + 1), 0)
        along = residual * own[:, :, None]
        residual = residual - along / (kappa[..., None] + 1)
        if len(self.dof) == 1:
            gain = gain.sum(axis=0, keepdims=True)
            along = along.sum(axis=0, keepdims=True)
        growth = np.log1p(gain[:, :, None] * shape.block_squares(along)).sum(axis=2)
        log_det = log_det + shape.replicates(self.n_features) * growth
        residual = shape.contract(residual.mT, along.mT, gain[..., None]).mT

        before, after = (self.matrices.apply(root, residual) for root in noise.roots)
        error = np.where(gain[:, :, None] > 0, after, before)
        error -= noise.shift / np.sqrt(kappa + own)[:, :, None]
        log_det += np.where(gain > 0, *self.matrices.log_det(noise.roots)[::-1, :, :, None])
        distance = np.einsum("ksdn,ksdn->ksn", error, error)
        return -(distance + log_det + self.n_features * LOG_2PI) / 2

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        drawn = k * self.dof.shape[1] + rng.integers(self.dof.shape[1], size=count)
        flat = self._flat
        n_blocks = self.shape.n_blocks(self.n_features)
        mixing = flat.gain[drawn] * rng.chisquare(flat.dof[drawn], (n_blocks, count))
        noise = rng.standard_normal((self.n_features, count)) / np.sqrt(mixing)
        root = self.matrices.root(flat.scale[drawn])
        return (flat.means[drawn] + self.matrices.apply(root, noise.T[:, :, None])[:, :, 0]).T

    def _log_student_t(self, cases: Array) -> Array:
        """Return each component's predictive, (K, S, n)."""
        logs = [self._flat.log_density(cases[rows]) for rows in self._pieces(cases)]
        return np.concatenate(logs, axis=1).reshape(*self.kappa.shape, -1)

    def _pieces(self, cases: Array) -> list[slice]:
        """Split a block, since each case holds D values for every class and component."""
        size = max(2**20 // self.centres.size, 1)
        return [slice(start, start + size) for start in range(0, len(cases), size)]

    @cached_property
    def _components(self) -> NormalInverseWishart:
        return NormalInverseWishart(self.shape, self.centres, self.kappa, self.dof, self.scale)

    @cached_property
    def _flat(self) -> NormalInverseWishart:
        """The components of all classes, as K S classes of one posterior."""
        copies = len(self.kappa) // len(self.dof)
        parts = (self.centres, self.kappa, self.dof.repeat(copies, 0), self.scale.repeat(copies, 0))
        return NormalInverseWishart(self.shape, *(x.reshape(-1, *x.shape[2:]) for x in parts))
