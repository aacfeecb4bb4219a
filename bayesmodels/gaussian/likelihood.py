"""The Gaussian model apart from its prior: a family of densities, and what it keeps of the data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.labels import label_array, read_class_prior
from bayesmodels.data.reading import used_columns
from bayesmodels.data.screening import usual_range
from bayesmodels.data.sufficient_stats import (
    ClassStatistics,
    LevelCounts,
    SufficientStats,
    class_statistics,
    group_sums,
)
from bayesmodels.data.tables import Data
from bayesmodels.distributions.base import LONE_CLASS, ClassWeights, DirichletWeights, FixedWeights
from bayesmodels.errors import FitError, InputError, UnavailableError, listing
from bayesmodels.gaussian.covariance_shapes import SHAPES, Shape
from bayesmodels.gaussian.mle_and_bias_correction import Classical, why_no_mle, why_too_gappy
from bayesmodels.numerics import DENSE, EPSILON, Array, group_rows

NOT_IN_A_FILE = (
    "A saved model holds neither its training rows nor a custom prior's function, so its PyMC "
    "model cannot be rebuilt. Fit it again to get one."
)
MIN_NU = 2.1  # the range of a Student-t class's degrees of freedom
MAX_NU = 200.0


@dataclass(frozen=True)
class Family:
    """y ~ Categorical(weight), and x | y = k ~ Normal(mu[k], cov[k]) or a Student-t.

    `class_prior` is the user's argument, which fixes the weights unless it is `None`. `shared` is
    of the covariance, and `shared_slopes` of any covariates' slopes.
    """

    shape: Shape
    shared: bool = False
    student_t: bool = False
    class_prior: Any = None
    shared_slopes: bool = False

    @property
    def hides_scale(self) -> bool:
        """Whether the free scale matrices differ from the reported `cov` and `variance`."""
        return self.shared or self.student_t or self.shape.one_variance


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A family of densities, and all that it needs of the data.

    Attributes
    ----------
    family : Family
    stats : SufficientStats
        Of the rows. If it `needs_rows`, they are of complete rows that are like them: imputed,
        adjusted for covariates and random effects, and weighted so that each subject counts once.
    used : ndarray of shape (D,)
        A mask of the numeric features that vary.
    counts : ndarray of shape (K,)
        The rows or subjects of each class, complete or not.
    needs_rows : bool
        Whether no statistics are sufficient: for missing values, a Student-t or a mixed model.
    had_gaps : bool
        Whether any value was missing or censored, even if only in a column that is not used.
    data : Data, optional
        The rows, without the idle features, if it needs them. A saved model lacks them.
    scaling : ClassStatistics, optional
        What the prior is scaled to, if that is not the `statistics`: the core of Student-t classes,
        or the errors within the levels of random terms.
    worth : float
        The share of its degrees of freedom that heavy tails leave a scatter.
    unseen : ndarray of shape (K, used), optional
        Where a class has no value that could fix its mean.
    regression : Regression, optional
        It marks a mixed model.
    term_priors : tuple of NormalInverseWishart
        That of each random term's covariance, with any subjects' first.
    measured_once : ndarray of shape (used,), optional
        The features that no subject has two values of.
    tie_rate : float
        How often a row was the same as an earlier one of its subject.
    """

    family: Family
    stats: SufficientStats
    used: Array
    counts: Array
    needs_rows: bool = False
    had_gaps: bool = False
    data: Data | None = None
    scaling: ClassStatistics | None = None
    worth: float = 1.0
    unseen: Array | None = None
    regression: Regression | None = None
    term_priors: tuple[Any, ...] = ()
    measured_once: Array | None = None
    tie_rate: float = 1.0

    @classmethod
    def of(cls, family: Family, stats: SufficientStats, scale_given: Array | bool) -> Self:
        """State the likelihood of complete rows. With `scale_given`, they need no spread."""
        used = _used_columns(stats, scale_given)
        return cls(_suited(family, used), stats, used, stats.statistics.count)

    def with_rows(self, rows: Data, **changes: Any) -> Self:
        """Return the likelihood of the rows themselves, of which its statistics were a stand-in."""
        data = self.in_use(rows)
        features = data.numeric
        is_finite = ~np.isnan(features.exact) | np.isfinite(features.widths)
        # Limits on both sides of a class fix its mean, though no value be exact.
        below, above, finite = (
            np.array([x[rows.codes == k].any(axis=0) for k in range(len(rows.classes))])
            for x in (features.sides < 0, features.sides > 0, is_finite)
        )
        unseen = ~(finite | (below & above))
        counts = rows.by_subject().counts
        return replace(self, counts=counts, needs_rows=True, data=data, unseen=unseen, **changes)

    def in_use(self, rows: Data) -> Data:
        """Drop the idle features from rows that have all the columns."""
        return rows.with_columns(self.used | ~rows.columns.is_numeric)

    def centred(self, rows: Data) -> Array:
        """Return the regressors of some rows less their training means, (N, P)."""
        return rows.regressors - (self.regression.centre if self.regression else 0)

    def require_data(self) -> Data:
        """Return the rows, or say why there are none."""
        if self.data is None:
            raise UnavailableError(NOT_IN_A_FILE)
        return self.data

    def require_regression(self) -> Regression:
        """Return that of a model which is known to be mixed."""
        assert self.regression is not None
        return self.regression

    @property
    def classes(self) -> Array:
        """The labels, (K,)."""
        return self.stats.classes

    @property
    def features(self) -> Array:
        """The names of the columns in use."""
        return label_array(self.stats.columns.pick(self.used))

    @cached_property
    def statistics(self) -> ClassStatistics:
        """The statistics of the columns in use."""
        statistics = self.stats.statistics.with_columns(self.used)
        return statistics if self.family.shape.correlated else statistics.without_correlations()

    @property
    def scaling_statistics(self) -> ClassStatistics:
        """The statistics that the prior is scaled to."""
        return self.scaling or self.statistics

    @property
    def levels(self) -> LevelCounts | None:
        """The counts of the categorical columns' levels, if there are any."""
        return self.stats.levels

    @cached_property
    def spanning_statistics(self) -> ClassStatistics:
        """Statistics that are singular only if the rows are, which complete rows alone may be."""
        if self.data is None or self.regression or not self.data.numeric.incomplete:
            return self.scaling_statistics
        filled = self.data.numeric.mean_filled()
        return class_statistics(filled, correlated=self.family.shape.correlated)

    @cached_property
    def fixed_weights(self) -> FixedWeights | None:
        """The class weights, unless they are learned."""
        if len(self.classes) == 1:
            return LONE_CLASS
        if self.family.class_prior is None:
            return None
        return FixedWeights(read_class_prior(self.family.class_prior, self.classes))

    def estimated_weights(self) -> FixedWeights:
        """Return the maximum-likelihood class weights, n[k] / N, unless they are fixed."""
        return self.fixed_weights or FixedWeights(self.counts / self.counts.sum())

    def posterior_weights(self, concentration: float) -> ClassWeights:
        """Return their posterior, Dirichlet(concentration + n), unless they are fixed."""
        return self.fixed_weights or DirichletWeights(concentration + self.counts)

    @property
    def has_subjects(self) -> bool:
        """Whether rows share their subjects' effects."""
        return self.regression is not None and self.regression.repeated

    @property
    def has_random_terms(self) -> bool:
        """Whether the rows depend on each other."""
        return self.has_subjects or bool(self.stats.columns.random_effects)

    @property
    def hides_scale(self) -> bool:
        """Whether the free scale matrices differ from the reported `cov` and `variance`."""
        return self.family.hides_scale or self.has_subjects

    @property
    def lacks_a_mean(self) -> bool:
        """Whether some class has no exact value in some column, so that a flat prior would fail."""
        if self.data is None:
            return False
        latent = np.isnan(self.data.numeric.exact)
        return any(latent[own].all(axis=0).any() for own in group_rows(self.data.codes))

    def unestimable(self, *, flat_means: bool = True) -> dict[str, Array]:
        """Give the cause, by name of parameter, wherever the data can say nothing, and else "".

        Unless the prior has `flat_means`, it speaks for a class that has no value.
        """
        found = {}
        if flat_means and self.unseen is not None:
            cause = np.where(self.unseen, "The class has no exact value in this column.", "")
            variances = ["variance", "subject_variance", "residual_variance"]
            found = dict.fromkeys(["mu", *variances * (not self.family.shared)], cause)
            found |= {} if self.family.shared_slopes else {"slope": cause[:, None]}
        if self.measured_once is not None:
            for name in ("icc", "subject_variance", "residual_variance"):
                cause = found.get(name, np.array(""))
                found[name] = np.where(self.measured_once, "No subject has two values.", cause)
        return found

    @property
    def has_classical_theory(self) -> bool:
        """Whether every class has rows, all of which are complete, independent and normal."""
        return not self.needs_rows and bool(self.counts.all())

    @property
    def has_least_squares(self) -> bool:
        """Whether the model is an analysis of covariance, of complete and independent rows."""
        family, regression = self.family, self.regression
        if regression is None or self.has_random_terms or self.had_gaps:
            return False
        is_usual = family.shared == family.shared_slopes
        return is_usual and not regression.why_no_slopes(self.classes, SHAPES["diagonal"])

    @property
    def has_bias_correction(self) -> bool:
        """Whether the MLE's bias has a correction: by its formula, or by REML."""
        return not self.needs_rows or self.regression is not None

    def least_squares(self) -> Classical | None:
        """Return each feature's classical estimates, if they have a closed form."""
        family, statistics = self.family, self.statistics
        if self.has_least_squares:
            return self.require_regression().classical()
        if not self.has_classical_theory:
            return None
        squares = family.shape.pool(group_sums(statistics.squares, family.shared))
        dof = group_sums(statistics.count - 1, family.shared) * family.shape.replicates(
            squares.shape[1]
        )
        unit = DENSE.from_diagonal(1 / statistics.count.reshape(len(dof), -1))
        return Classical.of_least_squares(statistics.mean[:, None], squares, dof, unit)

    def why_no_maximum(self) -> str | None:
        """Say why the likelihood has no maximum, or return `None`."""
        if self.levels and (unseen := np.argwhere(self.levels.totals == 0)).size:
            k, level = unseen[0]
            name = self.stats.columns.names[self.stats.columns.each_level()[level][0]]
            return f"class {listing([self.classes[k]])} has no value in column {name!r}."
        if not self.used.any():
            return None
        family = self.family
        described = (family.shape, self.classes, self.features)
        if self.data is not None and self.had_gaps:
            features = self.data.numeric
            present = ~np.isnan(features.exact) | np.isfinite(features.widths)
            blocks = (
                present[features.codes == k].astype(np.float32) for k in range(len(self.classes))
            )
            together = np.array([block.T @ block > 0 for block in blocks])
            complete = features.take(present.all(axis=1)).counts
            if reason := why_too_gappy(together, complete, *described, shared=family.shared):
                return reason
        statistics = self.spanning_statistics
        if self.regression is not None and (
            reason := self.regression.why_no_slopes(self.classes, family.shape)
        ):
            return reason
        return why_no_mle(statistics, *described, shared=family.shared)

    def require_maximum(self, consequence: str) -> None:
        """Raise `FitError` if the likelihood has no maximum."""
        if reason := self.why_no_maximum():
            raise FitError(
                f"{consequence}: {reason} The default, method='posterior' with prior=None, fits "
                "such data. Or drop those columns, add rows, or use a simpler covariance."
            )


def _suited(family: Family, used: Array) -> Family:
    """With only categorical columns, take the simplest shape for a Gaussian of no features."""
    if used.any():
        return family
    if family.student_t:
        raise InputError("likelihood='student_t' needs a numeric column that varies. Use 'normal'.")
    return replace(family, shape=SHAPES["diagonal"])


def _used_columns(stats: SufficientStats, scale_given: Array | bool) -> Array:
    if np.all(scale_given) and not stats.statistics.count.all():  # the prior speaks for a class
        return ~stats.columns.categorical
    # Between several classes, a column with no spread would decide by the prior alone.
    also = scale_given & (len(stats.classes) == 1)
    return used_columns(stats.statistics, stats.classes, stats.columns, also)


# --------------------------------------------------------------------------------------------------
# What a model keeps of its covariates and subjects, and least squares on complete rows.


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
    def of(cls, data: Data, family: Family) -> Self:
        """Summarise rows that have a value in every numeric cell."""
        shape, shared = family.shape, family.shared_slopes
        features = class_statistics(data.numeric, correlated=shape.correlated)
        members = group_rows(data.codes)
        centre = data.regressors.mean(axis=0)
        z = data.regressors - centre
        regressor_mean = np.array([z[rows].mean(axis=0) for rows in members])
        z -= regressor_mean[data.codes]
        x = data.numeric.values - features.mean[data.codes]
        dof = max(len(z) - len(members), 1)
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
            data.subjects is not None,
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
                "spread in it, so they have no slopes of their own, which shared_slopes=True "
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

    def whitened(self, rows: Data) -> Array:
        """Return the regressors of some rows in these coordinates, (N, P)."""
        return (rows.regressors - self.centre) @ self.whitener.T

    def adjusted(self, rows: Data) -> Array:
        """Return the features, (N, D), as they would be at the `centre`, by the likeliest slopes.

        The residuals are widened to make up for the degrees of freedom that the slopes took.
        """
        slopes = self.slopes(self.prior_rows)
        sizes = np.maximum(np.linalg.eigvalsh(self.zz), 0)[..., None]
        dof = np.maximum(self.dof, 1)[:, None]
        widening = np.sqrt(dof / (dof - (sizes / (sizes + self.prior_rows)).sum(axis=1)))
        owner = rows.codes % len(slopes)
        means = self.adjusted_means(slopes)[rows.codes]
        shift = np.einsum("np,npd->nd", self.whitened(rows), slopes[owner])
        return means + (rows.numeric.values - shift - means) * widening[owner]

    def classical(self) -> Classical:
        """Return the analysis of covariance, in which each set of slopes has its own variance.

        A class's mean and slopes are its mean of x, less `lever` times the slopes, and those.
        """
        slopes = self.slopes()
        squares = np.maximum(self.squares - (slopes * self.zx).sum(axis=1), 0)
        n_classes, size = self.regressor_mean.shape
        to_units = np.broadcast_to(self.whitener.T, (n_classes, size, size))
        lever = np.hstack([-self.regressor_mean[:, None], to_units])
        own = np.pad(1 / self.count[:, None], [(0, 0), (0, size)]).reshape(len(slopes), -1)
        stacked = lever.reshape(*own.shape, size)
        unit = DENSE.from_diagonal(own) + DENSE.sandwich(stacked, np.linalg.inv(self.zz))
        coefficients = lever @ slopes
        coefficients[:, 0] += self.mean
        return Classical.of_least_squares(coefficients, squares, self.dof - size, unit)
