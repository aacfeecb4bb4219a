"""The normal-inverse-Wishart priors that are scaled to the data, and their posteriors.

`ConjugateFamily.prior` has the equations. Its pooling and strength play the parts of the two
settings of regularised discriminant analysis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.data.statistics import ClassStatistics, FactoredScatters
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.conjugate import Conjugate, NormalInverseWishart
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.shapes import SHAPES, Shape
from bayesmodels.distributions.gaussian.wide import WideConjugate
from bayesmodels.errors import FitError
from bayesmodels.numerics.arrays import Array, Variables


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
        return cls(likelihood.statistics, likelihood.family.shape, likelihood.family.shared)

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
    """A likelihood under a conjugate family."""

    def __init__(self, likelihood: Likelihood, family: ConjugateFamily) -> None:
        self.likelihood = likelihood
        self.family = family

    @property
    @abstractmethod
    def prior(self) -> NormalInverseWishart:
        """The prior of the means and covariances, at typical values of any hyperparameters."""

    @property
    @abstractmethod
    def posterior(self) -> Gaussians:
        """The posterior. If the likelihood `needs_rows`, it is only that of their stand-ins."""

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
    """A likelihood under one member of a conjugate family."""

    def __init__(
        self, likelihood: Likelihood, family: ConjugateFamily, pooling: float, strength: float
    ) -> None:
        super().__init__(likelihood, family)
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
