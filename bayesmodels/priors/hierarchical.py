"""The prior that learns how far to pool."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesmodels.conjugate.closed_form import ConjugateFamily
from bayesmodels.data.statistics import ClassStatistics, Scatters, exceeds_rounding
from bayesmodels.distributions.class_weights import ClassWeights
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.regression import Regression
from bayesmodels.errors import FitError, InputError, listing
from bayesmodels.models.constants import Basis, StandIns, UnitMeans, UnitScatter
from bayesmodels.models.specification import Specification
from bayesmodels.numerics.arrays import EPSILON, Array
from bayesmodels.priors.base import Prior
from bayesmodels.storage.records import Tree

if TYPE_CHECKING:
    from bayesmodels.models.context import Context, Parameters

_AS_IN_0_2 = "pools_components"  # a key in a file


class HierarchicalPrior(Prior, kind="HierarchicalPrior"):
    """A prior that learns how far to pool scales, correlations and means. Needs NUTS.

    Use it to report parameters: its intervals cover at about their stated rate on Gaussian classes,
    even with fewer rows than features. It has no settings, and units do not matter.

    Each class's covariance is inverse-Wishart about typical standard deviations and correlations,
    and each mean is normal about a common centre, but for the features' strong common factors, in
    which the means are not pooled. `idata_` holds these hyperparameters as
    `typical_sd`, `typical_correlation` and `mean_centre`, and their weights in rows as
    `covariance_strength` and `mean_strength`. NUTS samples only them, and the means and covariances
    are then drawn exactly. With gaps, covariates, subjects or bounds it samples everything, which
    takes longer, and with covariates the means are flat. It needs the normal likelihood.

    References
    ----------
    Barnard, McCulloch and Meng (2000), "Modeling covariance matrices in terms of standard
    deviations and correlations, with application to shrinkage", for the typical covariance.
    """

    standardised = fills_gaps = True
    target_accept = 0.97
    _frees_components = True  # but not for the draws in a file of release 0.2

    def resolved(self, likelihood: Likelihood) -> Self:
        if likelihood.family.student_t:
            raise InputError(
                "HierarchicalPrior needs likelihood='normal', whose means and covariances can be "
                "integrated out. For Student-t classes use LKJPrior(), or prior=None."
            )
        _refuse_redundant_columns(likelihood)
        return self

    def basis(self, likelihood: Likelihood) -> Basis:
        family = replace(ConjugateFamily.of(likelihood), statistics=_untied(likelihood))
        return Basis.of(family.prior(pooling=0.0, strength=1.0), family.statistics)

    def constants(self, basis: Basis) -> dict[str, Any]:
        several = len(basis.statistics.count) > 1
        means = vars(UnitMeans(basis, by_component=self._frees_components)) if several else {}
        return vars(UnitScatter(basis)) | means

    def study_constants(self, basis: Basis, regression: Regression) -> dict[str, Any]:
        return super().study_constants(basis, regression) | vars(StandIns(basis, regression))

    def declare(self, context: Context) -> Parameters:
        from bayesmodels.models.hierarchical import hierarchical_prior
        from bayesmodels.models.hierarchical_study import standardised_hierarchical_prior

        if context.only_for_nuts:
            return standardised_hierarchical_prior(context)
        return hierarchical_prior(context)

    def sampled_model(self, specification: Specification) -> Any:
        from bayesmodels.models.hierarchical import marginal_model

        if specification.likelihood.needs_rows:
            return super().sampled_model(specification)
        return marginal_model(specification)

    def from_draws(
        self, specification: Specification, values: Mapping[str, Array]
    ) -> tuple[ClassWeights, Gaussians]:
        from bayesmodels.models.hierarchical import posterior_given

        if specification.likelihood.needs_rows:
            return super().from_draws(specification, values)
        weights = specification.likelihood.posterior_weights(self.concentration)
        return weights, posterior_given(specification.basis, values)

    def __record__(self) -> Tree:
        return super().__record__() | ({} if self._frees_components else {_AS_IN_0_2: True})

    @classmethod
    def __from_record__(cls, record: Tree) -> Self:
        is_older = record.pop(_AS_IN_0_2, False)
        prior = super().__from_record__(record)
        if is_older:
            prior._frees_components = False
        return prior


def _untied(likelihood: Likelihood) -> ClassStatistics:
    """Give one row of the pooled variance to a column in which all the rows of a class are tied.

    Otherwise the likelihood would grow without bound as that variance fell to zero.
    """
    statistics = likelihood.statistics
    count = statistics.count[:, None]
    tied = (count > 1) & ~exceeds_rounding(statistics.variances, statistics.mean)
    if likelihood.family.shared:
        tied &= tied.all(axis=0, where=count > 1)
    extra = likelihood.family.shape.matrices.from_diagonal(tied * statistics.pooled_variances)
    return Scatters(statistics.count, statistics.mean, statistics.scatter + extra)


def _refuse_redundant_columns(likelihood: Likelihood) -> None:
    """Refuse collinear columns, in any class that has enough rows to show them."""
    shape = likelihood.family.shape
    if not shape.correlated:
        return
    statistics = _untied(likelihood)
    size = statistics.mean.shape[1]
    spare = (
        statistics.count - 1 - (len(likelihood.regression.centre) if likelihood.regression else 0)
    )
    groups = [(statistics.scatter.sum(axis=0), spare.sum())]
    if not likelihood.family.shared:
        groups += zip(statistics.scatter, spare, strict=True)
    for scatter, rows in groups:
        culprits = np.zeros(size, dtype=bool)
        if rows > size + 1:
            culprits = shape.degenerate(scatter, ~culprits)
        elif rows > 3:  # too few for all the columns, but enough to show a copy of one
            correlation = scatter / np.sqrt(np.outer(scatter.diagonal(), scatter.diagonal()))
            culprits = (np.abs(correlation) > 1 - 16 * EPSILON).sum(axis=0) > 1
        if culprits.any():
            raise FitError(
                f"Column(s) {listing(likelihood.features[culprits])} are linear functions of each "
                "other within a class, so HierarchicalPrior has no proper posterior. Drop the "
                "redundant columns or repeated rows, or use covariance='diagonal' or prior=None."
            )
