"""The maximum-likelihood estimate, when it exists, its correction for bias, and its intervals.

References
----------
Bishop (2006), "Pattern Recognition and Machine Learning", section 2.3.4.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmodels.data.sufficient_stats import ClassStatistics, exceeds_rounding, group_sums
from bayesmodels.errors import listing
from bayesmodels.gaussian.base import Gaussians, PlugIn
from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.numerics import DENSE, Array


def maximum_likelihood(statistics: ClassStatistics, shape: Shape, shared: bool) -> PlugIn:
    """Return the sample means, and S / n, or W / N if shared (Bishop 2.121 and 2.122)."""
    scatter = shape.pool(group_sums(statistics.scatter, shared))
    values = group_sums(statistics.count, shared) * shape.replicates(statistics.mean.shape[1])
    return PlugIn(shape, statistics.mean, shape.matrices.times(scatter, 1 / values))


def corrected_for_bias(mle: Gaussians, count: Array) -> PlugIn:
    """Multiply each covariance by n / (n - 1), or a shared one by N / (N - K).

    The MLE's expectation is (n - 1) / n of the true covariance (Bishop 2.124 and 2.125).
    """
    shared = len(mle.covariances) == 1
    dof = group_sums(count - 1, shared)  # which can be 0 if there is no numeric feature
    factor = group_sums(count, shared) / np.where(dof > 0, dof, 1)
    return PlugIn(mle.shape, mle.means, mle.matrices.times(mle.covariances, factor))


def why_too_gappy(
    together: Array, complete: Array, shape: Shape, classes: Array, features: Array, *, shared: bool
) -> str | None:
    """Say why rows with missing values fix no MLE, or return `None`.

    `together` (K, D, D) is true where some row of a class has both features, and `complete` (K,)
    counts the rows that have all.
    """
    spare = group_sums(np.maximum(complete - 1, 0), shared)
    unbounded = (group_sums(complete, shared) > 0) & (spare < len(features))
    if shape.correlated and unbounded.any():
        where = "" if shared else f" in class(es) {listing(classes[unbounded])}"
        return (
            f"the few complete rows{where} lie in a plane, about which the likelihood grows "
            f"without bound. A full covariance needs {len(features) + 1} of them."
        )
    for label, seen in zip(classes, together, strict=True):
        if not seen.diagonal().all():
            columns = listing(features[~seen.diagonal()])
            return f"class {listing([label])} has no value in column(s) {columns}."
    apart = np.argwhere(group_sums(together, shared) == 0)
    if shape.correlated and apart.size:
        k, *pair = apart[0]
        where = "" if shared else f" of class {listing([classes[k]])}"
        return f"no row{where} has both columns {listing(features[pair])}."
    return None


def why_no_mle(
    statistics: ClassStatistics, shape: Shape, classes: Array, features: Array, *, shared: bool
) -> str | None:
    """Say why the likelihood has no maximum, or return `None` if it has one."""
    n_classes, n_features = statistics.mean.shape
    count = group_sums(statistics.count, shared)
    needed = shape.order(n_features) + (n_classes if shared else 1)
    model = f"a {'shared ' * shared}{shape.name} covariance of {n_features} feature(s)"
    owners = [f"class {listing([label])}" for label in classes]
    if n_classes == 1 or shared:
        owners = ["the sample" if n_classes == 1 else "the classes together"]
    if (count < needed).any():
        short = [f"{n:g} in {owner}" for owner, n in zip(owners, count, strict=True) if n < needed]
        return f"{model} needs at least {needed} rows, but there are {', '.join(short[:10])}."
    varying = exceeds_rounding(statistics.variances, statistics.mean)
    scatters = group_sums(statistics.scatter, shared)
    varies = group_sums(varying, shared) > 0
    for owner, scatter, mask in zip(owners, scatters, varies, strict=True):
        culprits = shape.degenerate(scatter, mask)
        if culprits.any():
            fault = "are linear functions of each other" if mask.all() else "do not vary"
            within = "each class" if shared and n_classes > 1 else owner
            return (
                f"column(s) {listing(features[culprits])} {fault} within {within}, "
                "so the covariance is singular."
            )
    return None


# --------------------------------------------------------------------------------------------------
# What each feature's rows say by themselves, with no prior.


@dataclass(frozen=True, eq=False)
class Classical:
    """Unbiased estimates of each feature, with all that their confidence intervals need.

    The K classes fall into B independent blocks of M. Each block has T variance components, and
    the covariance of its coefficients is the sum of each component times its loading.

    Attributes
    ----------
    coefficients : ndarray of shape (K, 1 + P, D)
        Each class's mean and slopes.
    components : ndarray of shape (B, T, D)
    log_covariance : ndarray of shape (B, D or 1, T, T)
        That of the logs of the components' estimates.
    loadings : ndarray of shape (B, T, D or 1, M (1 + P), M (1 + P))
    membership : ndarray of shape (T, M)
        Which components are parts of each class's variance.
    excess : ndarray of shape (2, K, 1 + P, D), optional
        Any further variance of each coefficient, and the variance of that estimate.

    References
    ----------
    Satterthwaite (1946), "An approximate distribution of estimates of variance components".
    """

    coefficients: Array
    components: Array
    log_covariance: Array
    loadings: Array
    membership: Array
    excess: Array | None = None

    @classmethod
    def of_least_squares(cls, coefficients: Array, squares: Array, dof: Array, unit: Array) -> Self:
        """Give each block one variance, from its residual `squares` (B, D) and their `dof` (B,)."""
        dof = np.where(dof > 0, dof, np.nan)
        variances = np.where(squares > 0, squares, np.nan) / dof[:, None]
        membership = np.ones((1, len(coefficients) // len(dof)), dtype=bool)
        return cls(
            coefficients,
            variances[:, None],
            2 / dof[:, None, None, None],
            unit[:, None, None],
            membership,
        )

    def contrast(self, weights: Array, row: int = 0) -> tuple[Array, Array, Array]:
        """Return a weighted sum of the classes' means, or of one `row` of their coefficients.

        For weights (K,), the results are the estimate, its standard error and its dof, each (D,).
        """
        own = weights.reshape(len(self.components), -1)
        blocks, members = own.any(axis=1), np.flatnonzero(own.any(axis=0))
        places = members * self.coefficients.shape[1] + row
        loadings = self.loadings[..., places[:, None], places][blocks]
        own = own[blocks][:, members]
        parts = self.components[blocks] * np.einsum("bm,btdmn,bn->btd", own, loadings, own)
        estimate = weights[weights != 0] @ self.coefficients[weights != 0, row]
        variance, dof = parts.sum(axis=(0, 1)), self._dof(parts, blocks)
        if self.excess is not None:
            total = variance + weights**2 @ self.excess[0, :, row]
            spread = variance**2 / dof + weights**4 @ self.excess[1, :, row] / 2
            variance, dof = total, total**2 / spread
        return estimate, np.sqrt(variance), dof

    def variance(self, weights: Array) -> tuple[Array, Array]:
        """Return a weighted sum of the classes' variances, and its dof, each (D,)."""
        own = weights.reshape(len(self.components), -1)
        blocks = own.any(axis=1)
        parts = self.components[blocks] * (own[blocks] @ self.membership.T)[..., None]
        return parts.sum(axis=(0, 1)), self._dof(parts, blocks)

    def _dof(self, parts: Array, blocks: Array) -> Array:
        """Return 2 E[v]^2 / Var[v] for a sum v of multiples, (B, T, D), of the components."""
        shares = (parts / parts.sum(axis=(0, 1))).mT
        return 2 / np.vecdot(DENSE.times_vector(self.log_covariance[blocks], shares), shares).sum(
            axis=0
        )
