"""The default prior: a normal-inverse-Wishart that is scaled to the data, and its posterior.

`ConjugateFamily.prior` has the equations. Its pooling and strength play the parts of the two
settings of regularised discriminant analysis.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.data.statistics import ClassStatistics, FactoredScatters
from bayesmodels.distributions.gaussian.conjugate import Conjugate, NormalInverseWishart
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.shapes import SHAPES, Shape
from bayesmodels.distributions.gaussian.wide import WideConjugate
from bayesmodels.errors import FitError, warn
from bayesmodels.numerics.arrays import Array

_NOTABLE_BIAS = 2.0  # posterior standard deviations


@dataclass(frozen=True)
class ConjugateFamily:
    """The conjugate priors for one data set, indexed by pooling and strength.

    `mean` (K, D) and the compact `covariance` are an expert's, if given. `improper` selects the
    reference prior, for which pooling and strength are zero. `variances` (D,) may stand in for the
    pooled ones.
    """

    statistics: ClassStatistics
    shape: Shape
    shared: bool
    mean: Array | None = None
    mean_strength: float = 0.0
    covariance: Array | None = None
    improper: bool = False
    variances: Array | None = None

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

    def prior(self, pooling: float, strength: float) -> NormalInverseWishart:
        """Return the prior with pooling p and strength a, for the pooled variances V.

        cov[k] ~ InverseWishart(D + a + p sum_j (n_j - 1), a diag(V) + p sum_j S_j), over j != k
        mu[k]  ~ Normal(m_k, cov[k] / mean_strength)
        """
        n_classes, n_features = self.statistics.mean.shape
        rows = np.array([strength])
        scale = strength * self.target[None]
        if not self.shared:
            rows = rows + pooling * _sum_of_others(self.statistics.count - 1)
            scale = scale + pooling * self.shape.pool(_sum_of_others(self.statistics.scatter))
        base = 1 - self.shape.order(n_features) if self.improper else 1
        return NormalInverseWishart(
            self.shape,
            means=self.statistics.mean if self.mean is None else self.mean,
            kappa=np.full(n_classes, self.mean_strength),
            dof=base + self.shape.replicates(n_features) * rows,
            scale=scale,
        )

    def posterior(self, pooling: float, strength: float) -> Conjugate:
        """Return the posterior under these settings."""
        if self.is_wide:
            return self._wide_posterior(pooling, strength)
        return self.prior(pooling, strength).update(self.statistics)

    def _wide_posterior(self, pooling: float, strength: float) -> WideConjugate:
        """Take the means, kappa and dof from the single features, and keep the scale in factors."""
        assert self.statistics.factors is not None
        rows, owners = self.statistics.factors
        prior = self.without_correlations().prior(pooling, strength)
        found = prior.update(self.statistics.without_correlations())
        classes = np.arange(len(prior.means))
        loads = np.where(owners == classes[:, None], 1, pooling)
        if self.mean is not None:
            weight = np.sqrt(prior.kappa * self.statistics.count / found.kappa)
            rows = np.vstack([rows, (self.statistics.mean - self.mean) * weight[:, None]])
            loads = np.hstack([loads, np.eye(len(classes))])
        loads = np.ones((1, len(rows))) if self.shared else loads
        diagonal = strength * self.target_variances
        return WideConjugate(self.shape, found.means, found.kappa, found.dof, diagonal, rows, loads)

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
        variances = self.target_variances
        return replace(self, statistics=statistics, shape=SHAPES["diagonal"], covariance=variances)


class Span(NamedTuple):
    """A family in the coordinates (x - origin) @ axes, where its target is the identity."""

    family: ConjugateFamily
    origin: Array
    axes: Array  # (D, r)


@dataclass(frozen=True, eq=False)
class ClosedForm:
    """A likelihood under one member of a conjugate family.

    The prior `borrows` if a class's variances or shares owe anything to the other classes' rows.
    """

    likelihood: Likelihood
    family: ConjugateFamily
    pooling: float
    strength: float
    borrows: bool = False

    @cached_property
    def prior(self) -> NormalInverseWishart:
        """The prior of the means and covariances."""
        return self.family.prior(self.pooling, self.strength)

    @cached_property
    def posterior(self) -> Conjugate:
        """The posterior. If the likelihood `needs_rows`, it is only that of their stand-ins."""
        return self.family.posterior(self.pooling, self.strength)

    def check(self) -> None:
        """Refuse a singular posterior, and warn of one whose variances run low."""
        try:
            _ = self.posterior.log_det
        except np.linalg.LinAlgError:
            raise FitError(
                "The prior is too weak to make up for columns that are linear functions of each "
                "other. Raise its strength or covariance, or drop the redundant columns."
            ) from None
        if self.family.mean is None and self.family.mean_strength * self.posterior.n_features:
            self._warn_of_low_variances()

    def _warn_of_low_variances(self) -> None:
        """Warn if many means share each variance.

        A proper prior centred on the sample means does not charge them their degrees of freedom.
        One mean per variance is allowed for; the bias comes from any more.
        """
        posterior = self.posterior
        classes_sharing = len(posterior.means) // len(posterior.dof)
        uncharged = classes_sharing * posterior.shape.replicates(posterior.n_features) - 1
        dof = posterior.dof.min()
        if uncharged / np.sqrt(2 * dof) > _NOTABLE_BIAS:
            warn(
                "Many means share each variance, and few rows fix each mean, so this prior makes "
                f"the variances about {uncharged / dof:.0%} too low. Use "
                "prior=ConjugatePrior(mean_strength=0)."
            )


def _sum_of_others(values: Array) -> Array:
    """Sum over the other classes. Subtracting from the total would lose a narrow class."""
    zero = np.zeros_like(values[:1])
    before = np.concatenate([zero, values[:-1].cumsum(axis=0)])
    after = np.concatenate([values[:0:-1].cumsum(axis=0)[::-1], zero])
    return before + after
