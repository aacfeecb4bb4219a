"""The Gaussian model apart from its prior: a family of densities, and what it keeps of the data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.hashing import bounded_sample
from bayesmodels.data.imputation import core_rows, mean_filled, representative_rows
from bayesmodels.data.labels import label_array, read_class_prior
from bayesmodels.data.mixed_design import Study
from bayesmodels.data.reading import fill_idle_columns, used_columns
from bayesmodels.data.screening import usual_range
from bayesmodels.data.sufficient_stats import (
    ClassStatistics,
    LevelCounts,
    Scatters,
    Tally,
    class_statistics,
    count_levels,
    group_sums,
)
from bayesmodels.data.tables import LabelledRows, TrainingSet
from bayesmodels.distributions.base import LONE_CLASS, ClassWeights, DirichletWeights, FixedWeights
from bayesmodels.errors import FitError, InputError, listing
from bayesmodels.gaussian.covariance_shapes import SHAPES, Shape
from bayesmodels.gaussian.mle import why_no_mle, why_too_gappy
from bayesmodels.numerics.arrays import EPSILON, Array, group_rows, has_nan
from bayesmodels.numerics.matrices import DENSE


@dataclass(frozen=True)
class Family:
    """y ~ Categorical(weight), and x | y = k ~ Normal(mu[k], cov[k]) or a Student-t.

    `class_prior` is the user's argument, which fixes the weights unless it is `None`.
    """

    shape: Shape
    shared: bool = False
    student_t: bool = False
    class_prior: Any = None

    @property
    def hides_scale(self) -> bool:
        """Whether the free scale matrices differ from the reported `cov` and `variance`."""
        return self.shared or self.student_t or self.shape.one_variance


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A family, and the data in the `used` columns.

    If it `needs_rows`, the tally is of `representative_rows` stand-ins, and only scales priors.
    A model with covariates, subjects or bounds has a `regression`, and its rows are in `study`.
    """

    family: Family
    tally: Tally
    used: Array
    needs_rows: bool = False
    had_gaps: bool = False  # even if they were only in columns that are not used
    rows: LabelledRows | None = None
    regression: Regression | None = None
    study: Study | None = None
    uneven_subjects: bool = False  # they differ in spread, which the model does not allow for
    worth: float = 1.0  # the share of its degrees of freedom that heavy tails leave a scatter

    @classmethod
    def of_tally(cls, family: Family, tally: Tally, scale_given: bool) -> Self:
        """State the likelihood of complete rows. With `scale_given`, they need no spread."""
        if family.student_t:
            raise InputError(
                "likelihood='student_t' needs all the rows at once. Use fit on rows held in memory."
            )
        used = _used_columns(tally, scale_given)
        return cls(_suited(family, used), tally, used)

    @classmethod
    def of_rows(cls, family: Family, training: TrainingSet, scale_given: bool) -> Self:
        """State the likelihood of any rows."""
        levels = count_levels(training)
        training = training.numeric_part()
        rows = training.rows
        if training.incomplete:
            rows = replace(rows, values=fill_idle_columns(rows.values))
        missing = training.incomplete and has_nan(rows.values)
        typical = representative_rows(rows, len(training.classes)) if missing else rows
        if family.student_t:
            typical = core_rows(typical, len(training.classes))
        stand_in = replace(training, rows=typical, incomplete=False)
        tally = replace(Tally.of(stand_in, correlated=family.shape.correlated), levels=levels)
        used = _used_columns(tally, scale_given & ~training.empty_columns())
        needs_rows = missing or family.student_t
        kept = rows.with_columns(used) if needs_rows else None
        return cls(_suited(family, used), tally, used, needs_rows, training.incomplete, kept)

    @property
    def classes(self) -> Array:
        """The labels, (K,)."""
        return self.tally.classes

    @property
    def features(self) -> Array:
        """The names of the columns in use."""
        return label_array(self.tally.columns.pick(self.used))

    @cached_property
    def statistics(self) -> ClassStatistics:
        """The statistics of the columns in use."""
        statistics = self.tally.statistics.with_columns(self.used)
        return statistics if self.family.shape.correlated else statistics.without_correlations()

    @property
    def counts(self) -> Array:
        """The rows of each class, complete or not, (K,)."""
        return self.statistics.count if self.rows is None else self.rows.counts(len(self.classes))

    @property
    def levels(self) -> LevelCounts | None:
        """The counts of the categorical columns' levels, if there are any."""
        return self.tally.levels

    @cached_property
    def spanning_statistics(self) -> ClassStatistics:
        """Statistics that are singular only if the rows are, which complete rows alone may be."""
        if self.rows is None or not has_nan(self.rows.values):
            return self.statistics
        filled = mean_filled(self.rows, len(self.classes))
        if self.family.student_t:
            filled = core_rows(filled, len(self.classes))
        return class_statistics(filled, len(self.classes), correlated=self.statistics.correlated)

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

    def study_of(self, rows: LabelledRows) -> Study:
        """Return the numeric features and the covariates of rows that have all the columns."""
        centre = self.regression.centre if self.regression else np.zeros(0)
        return Study.of(rows, self.tally.columns, self.used, centre)

    def complete_sample(self) -> LabelledRows | None:
        """Return a bounded sample of representative, complete rows, which a saved model lacks."""
        if self.rows is not None and self.family.student_t:  # its tally is of narrowed rows
            rows = self.rows
            rows = representative_rows(rows, len(self.classes)) if has_nan(rows.values) else rows
            return bounded_sample(rows, len(self.classes))
        return self.tally.sample and self.tally.sample.with_columns(self.used)

    def why_no_maximum(self) -> str | None:
        """Say why the likelihood has no maximum, or return `None`."""
        if self.levels and (unseen := np.argwhere(self.levels.totals == 0)).size:
            k, level = unseen[0]
            name = self.tally.columns.names[self.tally.columns.each_level()[level][0]]
            return f"class {listing([self.classes[k]])} has no value in column {name!r}."
        if not self.used.any():
            return None
        described = (self.family.shape, self.classes, self.features)
        rows = self.rows if self.study is None else self.study.exact()
        if rows is not None and has_nan(rows.values):
            together = _observed_together(rows, len(self.classes))
            complete = rows.complete().counts(len(self.classes))
            if reason := why_too_gappy(together, complete, *described, shared=self.family.shared):
                return reason
        statistics = self.spanning_statistics
        if self.regression is not None:
            if reason := self.regression.why_no_slopes(self.classes, self.family.shape):
                return reason
            statistics = Scatters(self.regression.count, statistics.mean, statistics.scatter)
        return why_no_mle(statistics, *described, shared=self.family.shared)

    @property
    def lacks_a_mean(self) -> bool:
        """Whether some class has no exact value in some column, so that a flat prior would fail."""
        rows = self.rows if self.study is None else self.study.exact()
        if rows is None:
            return False
        return any(np.isnan(rows.values[own]).all(axis=0).any() for own in group_rows(rows.codes))

    @property
    def has_subjects(self) -> bool:
        """Whether rows share their subjects' effects."""
        return self.regression is not None and self.regression.repeated

    @property
    def hides_scale(self) -> bool:
        """Whether the free scale matrices differ from the reported `cov` and `variance`."""
        return self.family.hides_scale or self.has_subjects

    @property
    def has_bias_correction(self) -> bool:
        """Whether the rows are complete and normal, so that the MLE's bias is known."""
        return not self.needs_rows or (self.regression is not None and not self.had_gaps)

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


def _used_columns(tally: Tally, scale_given: Array | bool) -> Array:
    if np.all(scale_given) and not tally.statistics.count.all():  # the prior speaks for a class
        return ~tally.columns.categorical
    # Between several classes, a column with no spread would decide by the prior alone.
    also = scale_given & (len(tally.classes) == 1)
    return used_columns(tally.statistics, tally.classes, tally.columns, also)


def _observed_together(rows: LabelledRows, n_classes: int) -> Array:
    """Return (K, D, D), true where some row of a class has both features."""
    present = ~np.isnan(rows.values)
    blocks = (present[rows.codes == k].astype(np.float32) for k in range(n_classes))
    return np.array([block.T @ block > 0 for block in blocks])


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
