"""What a model keeps of its covariates and subjects, and least squares on complete rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmodels.data.profiles import usual_range
from bayesmodels.data.statistics import class_statistics, group_sums
from bayesmodels.data.study import Study
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.gaussian.shapes import Shape
from bayesmodels.errors import listing
from bayesmodels.numerics.arrays import EPSILON, Array
from bayesmodels.numerics.matrices import DENSE


@dataclass(frozen=True, eq=False)
class Regression:
    """The sums behind an analysis of covariance, for G sets of slopes: one, or one for each class.

    The regressors z have the mean `centre` (P,). After that, `whitener` (P, P) gives them unit
    covariance within the classes, and the rest is in those coordinates: the class means
    `regressor_mean` (K, P), and the centred products `zz` (G, P, P) and `zx` (G, P, D). The
    features have the class means `mean` (K, D) and the centred `squares` (G, D) over `count` (K,)
    rows, and `spread` is the compact root of their pooled covariance before any adjustment. The
    rows are `repeated` if they belong to subjects.
    """

    centre: Array
    whitener: Array
    count: Array
    mean: Array
    regressor_mean: Array
    zz: Array
    zx: Array
    squares: Array
    spread: Array
    repeated: bool

    @classmethod
    def of(cls, study: Study, centre: Array, shape: Shape, shared: bool) -> Self:
        """Summarise rows that have a value in every cell."""
        n_classes = int(study.codes.max()) + 1
        features = class_statistics(
            LabelledRows(study.values, study.codes), n_classes, correlated=shape.correlated
        )
        members = [study.codes == k for k in range(n_classes)]
        regressor_mean = np.array([study.covariates[rows].mean(axis=0) for rows in members])
        z = study.covariates - regressor_mean[study.codes]
        x = study.values - features.mean[study.codes]
        dof = max(len(z) - n_classes, 1)
        whitener = DENSE.whitener(z.T @ z / dof)
        z = z @ whitener.T
        zz, zx = (np.array([z[rows].T @ own[rows] for rows in members]) for own in (z, x))
        # One row for each feature, of the variances alone, keeps this from being singular.
        spare = shape.order(x.shape[1])
        pooled = features.scatter.sum(axis=0)
        pooled = pooled + spare * shape.matrices.from_diagonal(features.pooled_variances)
        return cls(
            centre,
            whitener,
            features.count,
            features.mean,
            regressor_mean @ whitener.T,
            group_sums(zz, shared),
            group_sums(zx, shared),
            group_sums(features.squares, shared),
            shape.matrices.root(pooled / (dof + spare)),
            study.repeated,
        )

    @property
    def dof(self) -> Array:
        """The rows behind each set of slopes, less one for each class mean, (G,)."""
        return group_sums(self.count - 1, len(self.zz) == 1)

    @property
    def pooled_slope(self) -> Array:
        """The least-squares slopes, (P, D), if all classes have the same."""
        return np.linalg.solve(self.zz.sum(axis=0), self.zx.sum(axis=0))

    @property
    def usual_range(self) -> Array:
        """The ends of most training values of each regressor, (2, P)."""
        root = np.linalg.inv(self.whitener)
        return usual_range(self.centre + self.regressor_mean @ root.T, (root**2).sum(axis=1))

    def why_no_slopes(self, classes: Array, shape: Shape) -> str | None:
        """Say why the slopes have no least-squares estimate that leaves a covariance, if so."""
        size = len(self.centre)
        if not size:
            return None
        if (loose := np.linalg.matrix_rank(self.zz, rtol=np.sqrt(EPSILON)) < size).any():
            return (
                f"class(es) {listing(classes[loose])} lack a level of some covariate, or any "
                "spread in it, so they have no slopes of their own, which shared_covariance=True "
                "would not need."
            )
        if (spare := self.dof.min() - size) < (needed := shape.order(self.mean.shape[1])):
            return f"the means and slopes leave {spare:g} row(s), and a covariance needs {needed}."
        return None

    def slopes(self, pooled_rows: Array | float = 0.0) -> Array:
        """Return (G, P, D): least squares, with so many more rows that have the pooled slopes."""
        sizes, axes = np.linalg.eigh(self.zz)
        products = axes.mT @ (self.zx + pooled_rows * self.pooled_slope)
        return axes @ (products / (np.maximum(sizes, 0)[..., None] + pooled_rows))

    @property
    def prior_rows(self) -> Array:
        """What the slopes' prior is worth in rows, (G, 1, D): the share of variance left by them.

        It is 1 in a class that has no rows to tell.
        """
        explained = (self.slopes(np.sqrt(EPSILON)) * self.zx).sum(axis=1)
        left = 1 - explained / np.where(self.squares > 0, self.squares, np.inf)
        left = np.where(self.dof[:, None] > len(self.centre), left, 1)
        return np.maximum(left, np.sqrt(EPSILON))[:, None]

    def adjusted_means(self, slopes: Array) -> Array:
        """Return the class means, (K, D), at the `centre` of the regressors."""
        return self.mean - (self.regressor_mean[:, None] @ slopes)[:, 0]

    @property
    def covariance_of_means(self) -> Array:
        """That of the least-squares `adjusted_means` in one feature, over a row's variance, (K, K).

        It is diag(1 / n) + z (Z'Z)^-1 z', for the classes' mean covariates z. The second term ties
        two classes only if they share their slopes.
        """
        pulls = np.linalg.solve(self.zz, self.regressor_mean[..., None])[..., 0]
        from_slopes = pulls @ self.regressor_mean.T
        tied = len(self.zz) == 1 or np.eye(len(self.count))
        return np.diag(1 / self.count) + from_slopes * tied

    def in_user_units(self, slopes: Array) -> Array:
        """Return slopes (..., P, D) for each unit of the regressors as they were given."""
        return self.whitener.T @ slopes

    def adjusted(self, study: Study) -> Array:
        """Return the rows, (N, D), as they would be at the `centre`, by the likeliest slopes.

        The residuals are widened to make up for the degrees of freedom that the slopes took.
        """
        slopes = self.slopes(self.prior_rows)
        sizes = np.maximum(np.linalg.eigvalsh(self.zz), 0)[..., None]
        dof = np.maximum(self.dof, 1)[:, None]
        widening = np.sqrt(dof / (dof - (sizes / (sizes + self.prior_rows)).sum(axis=1)))
        owner = study.codes % len(slopes)
        means = self.adjusted_means(slopes)[study.codes]
        shift = np.einsum("np,npd->nd", study.covariates, self.in_user_units(slopes)[owner])
        return means + (study.values - shift - means) * widening[owner]
