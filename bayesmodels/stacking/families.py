"""The families of models in the stack, and the rows as they see them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmodels.data.folds import Folds, copies_to_leave_out
from bayesmodels.data.screening import gaps_by_class
from bayesmodels.data.sufficient_stats import ClassStatistics, LevelCounts, class_statistics
from bayesmodels.data.tables import Data
from bayesmodels.distributions.base import (
    Distribution,
    DrawPlan,
    Dummies,
    Product,
    Traits,
    with_dummies,
)
from bayesmodels.distributions.categorical import DirichletCategorical, held_out_logs, share_prior
from bayesmodels.errors import check_size
from bayesmodels.gaussian.conjugate_prior import ConjugateFamily
from bayesmodels.gaussian.covariance_shapes import SHAPES, Shape
from bayesmodels.gaussian.leave_one_out import log_densities
from bayesmodels.gaussian.predictive_density import Conjugate
from bayesmodels.nonparametric.base import standardised
from bayesmodels.numerics import Array, missing_patterns, t_normaliser

_UNEVEN_GAPS = 0.01  # the p-value below which the classes differ in their rate of missing values
_MOST_PARTS = 16  # into which tied rows are split, so that their missing values can differ
_RAREST_DUMMY = 0.02  # a rarer level has too few rows to relate to other features

# Heavy tails keep the nearest row from deciding alone where there are many features, and this many
# degrees of freedom still leave a kernel a finite variance to stand for its width.
_DOF = 4

# From each class on its own to one covariance for all.
_POOLINGS = np.array([0, 0.1, 0.3, 0.6, 1])
# In rows, by factors of about 3: from trusting every correlation to ignoring them all.
_STRENGTHS = np.array([0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000])
# In standard deviations: from following single rows to smoothing over a whole class.
_BANDWIDTHS = np.array([0.25, 0.5, 1, 2])
_MOST_WHOLE_MATRIX = 300  # columns, beyond which a matrix for each fold and NaN pattern is slow


@dataclass(frozen=True, eq=False)
class Encoded:
    """Warped `rows` of the D modelled columns, and the same as E complete numeric columns.

    Those `filled` columns are the ones of `Dummies`. A gap holds its column's overall mean, since
    its class's mean would leak the label into leave-one-out; but see `with_uneven_gaps_drawn`.
    """

    rows: Data
    filled: Array
    sources: Array
    levels: Array
    spread: Array  # each filled column's overall variance among all the training rows

    @classmethod
    def of(cls, rows: Data) -> Self:
        """Lay out rows in which every column has some value."""
        columns = rows.columns
        counts = np.split(LevelCounts.of(rows).counts.sum(0), columns.sizes.cumsum())
        by_column = dict(zip(columns.levels, counts, strict=False))
        marked = [
            _marked(by_column[at]) if at in by_column else [np.nan] for at in range(len(columns))
        ]
        sources = np.arange(len(columns)).repeat([len(own) for own in marked])
        levels = np.concatenate(marked)
        check_size(3 * len(rows) * len(sources), "The stack's columns", "Use fewer rows or levels.")
        values = with_dummies(rows.values, sources, levels)
        present = rows.frequencies @ ~np.isnan(values)
        filled = np.where(
            np.isnan(values), rows.frequencies @ np.nan_to_num(values) / present, values
        )
        statistics = class_statistics(rows.with_values(filled), correlated=False)
        return cls(rows, filled, sources, levels, statistics.overall_variance)

    def with_uneven_gaps_drawn(self) -> Self:
        """Fill from a column's own values wherever the classes differ in their missingness.

        Filled with the mean, the gappy class would be a tight cluster, and any recorded value would
        count against it. The values are quantiles of the whole column, in a shuffled order.
        """
        rows = self.rows
        uneven = gaps_by_class(rows.values, rows.codes, rows.frequencies)[1] < _UNEVEN_GAPS
        if not uneven.any():
            return self
        encoded = self._with_ties_split(uneven) if rows.subjects is None else self
        rows = encoded.rows
        keys = encoded.keys()
        values = rows.values.copy()
        # The columns and the rows take their turns by keys, which no unit or order changes.
        turns = np.argsort(keys @ np.isnan(values) + self._column_keys(), kind="stable")
        for turn, at in enumerate(turns[uneven[turns]]):
            gaps = np.flatnonzero(np.isnan(values[:, at]))
            gaps = gaps[np.argsort(keys[gaps], kind="stable")]
            shuffled = pd.Series(np.random.default_rng(turn).random(len(gaps)))
            by_class = shuffled.groupby(rows.codes[gaps])
            levels = (by_class.rank() - 0.5) / by_class.transform("size")
            seen = rows.take(~np.isnan(values[:, at]))
            values[gaps, at] = np.quantile(
                seen.values[:, at], levels, weights=seen.frequencies, method="inverted_cdf"
            )
        drawn = with_dummies(values, self.sources, self.levels)
        return replace(encoded, filled=np.where(np.isnan(drawn), encoded.filled, drawn))

    def _with_ties_split(self, columns: Array) -> Self:
        """Part the rows that were merged only because they are coarse, if they lack a column."""
        rows = self.rows
        parts = np.minimum(rows.frequencies // np.maximum(self.copies(), 1), _MOST_PARTS).astype(
            int
        )
        parts = np.where(np.isnan(rows.values[:, columns]).any(axis=1), np.maximum(parts, 1), 1)
        each = np.arange(len(rows)).repeat(parts)
        split = replace(rows, weights=rows.frequencies / parts).take(each)
        return replace(self, rows=split, filled=self.filled[each])

    def copies(self) -> Array:
        """Return how many copies of each row must be held out together, (n,)."""
        filled = self.rows.with_values(self.filled)
        return copies_to_leave_out(filled, self.statistics.count, self.statistics.variances)

    def _column_keys(self) -> Array:
        """Return a number for each column, (D,), that ignores units and the order of the rows."""
        return np.bincount(self.sources, self.keys() @ self._squared_scores)

    def reweighted(self, weights: Array) -> Self:
        """Return the same rows with other frequencies, less those that have none."""
        return replace(self, rows=self.rows.reweighted(weights), filled=self.filled[weights > 0])

    @property
    def numeric(self) -> Array:
        """A mask of the filled columns that are not dummies."""
        return np.isnan(self.levels)

    @cached_property
    def statistics(self) -> ClassStatistics:
        """The statistics of the filled columns."""
        return class_statistics(self.rows.with_values(self.filled), correlated=True)

    @cached_property
    def variances(self) -> Array:
        """The unit in which each filled column's differences are measured, (E,).

        A numeric column has its within-class variance, with one row of its overall one. For a
        category, any change of level counts as two standard deviations, however rare the level.
        """
        statistics = self.statistics
        rows = np.maximum(statistics.count - 1, 0).sum() + 1
        within = (statistics.squares.sum(axis=0) + self.spread) / rows
        several = np.bincount(self.sources)[self.sources] > 1  # then a change moves two dummies
        return np.where(self.numeric, within, np.where(several, 1 / 2, 1 / 4))

    def relevance(self, exponent: float) -> Array:
        """Return each filled column's weight, of mean 1, from its bearing on the class.

        That bearing is 1, plus the excess of its between-class chi-squared over chance.
        """
        statistics = self.statistics
        between = statistics.count @ (statistics.mean - statistics.overall_mean) ** 2
        within = (statistics.squares.sum(axis=0) + self.spread) / max(
            statistics.count.sum() - len(statistics.count) + 1, 1
        )
        chi_squared = between / np.where(within > 0, within, np.inf)
        weights = (1 + np.maximum(chi_squared - (len(statistics.count) - 1), 0)) ** exponent
        return weights / weights.mean()

    def keys(self) -> Array:
        """Return a number for each row, (N,), that ignores units and the order of the columns."""
        return self._squared_scores.sum(axis=1)

    @property
    def _squared_scores(self) -> Array:
        centre = self.rows.frequencies @ self.filled / self.rows.frequencies.sum()
        sd = np.sqrt(np.where(self.spread > 0, self.spread, np.inf))
        return ((self.filled - centre) / sd) ** 2

    def of_features(self, densities: Distribution) -> Distribution:
        """Return densities of the filled columns as ones of the features."""
        return densities if self.numeric.all() else Dummies(densities, self.sources, self.levels)


def _marked(counts: Array) -> Array:
    """Return the levels that get a dummy column: the common ones, or the first of only two."""
    if len(counts) <= 2:
        return np.zeros(1)
    common = counts >= min(_RAREST_DUMMY * counts.sum(), counts.max())
    return np.flatnonzero(common).astype(np.float64)


# --------------------------------------------------------------------------------------------------
# A Student-t kernel on every row, with one scale matrix for all classes.


class _Bootstrap(NamedTuple):
    """The random numbers of S draws of the rows' weights."""

    gammas: Array  # (M, S)
    added: Array  # (S,), to the gamma of the row that a new member comes from
    pick: Array  # (S,), uniform, which chooses that row
    log_weights: Array  # (2, K, S)


@dataclass(frozen=True, eq=False)
class StudentKernels(Distribution):
    """p(x | k) = sum over a class's rows of w[m] t(x | points[m], scale), w ~ Dirichlet(counts).

    `points` (M, D) and `counts` (M,) are in the order of the classes, which have `sizes` (K,) rows.
    """

    shape: Shape
    points: Array
    counts: Array
    sizes: Array
    scale: Array

    traits = Traits(has_draws=True, conditions_draws=True, fewest_cases=64)

    @property
    def working_values(self) -> int:
        return len(self.points)

    def marginal(self, features: Array) -> Self:
        scale = self.shape.matrices.restrict(self.scale, features)
        return replace(self, points=self.points[:, features], scale=scale)

    def log_density(self, cases: Array) -> Array:
        return self.at_bandwidths(cases, np.ones(1))[0]

    def at_bandwidths(self, cases: Array, bandwidths: Array) -> Array:
        """Return `log_density`, (B, K, n), with the scale times each bandwidth squared."""
        distances = self._distances(cases)
        totals = np.add.reduceat(self.counts, self._starts)
        found = []
        for bandwidth in bandwidths:
            heights, peaks = self._heights(distances, bandwidth)
            sums = np.add.reduceat(heights * self.counts, self._starts, axis=1)
            found.append((peaks + np.log(sums / totals)).T)
        return np.array(found)

    def noise(self, plan: DrawPlan) -> _Bootstrap:
        rng = plan.rng
        gammas = rng.standard_gamma(self.counts[:, None], (len(self.counts), plan.n_draws))
        extra = rng.standard_exponential(plan.n_draws), rng.random(plan.n_draws)
        gammas = np.maximum(gammas, 1e-100)  # a small count's can underflow
        return _Bootstrap(gammas, *extra, plan.weights.log_ratios(plan.n_draws, rng))

    def log_joint_draws(
        self, cases: Array, noise: _Bootstrap, offset: Array, joined: Array | None
    ) -> Array:
        heights, peaks = self._heights(self._distances(cases), 1.0)
        logs = np.empty((*offset.shape, len(noise.pick)))
        for k, start in enumerate(self._starts):
            rows = slice(start, start + self.sizes[k])
            total = heights[:, rows] @ noise.gammas[rows]
            own = np.zeros(total.shape, dtype=bool) if joined is None else joined == k
            if own.any():
                parents = _parent_heights(heights[:, rows], self.counts[rows], noise.pick)
                total += own * noise.added * parents
            logs[k] = np.log(total / (noise.gammas[rows].sum(axis=0) + own * noise.added))
            logs[k] += np.where(own, *noise.log_weights[::-1, k])
        return logs + (peaks.T + offset)[:, :, None]

    def _heights(self, distances: Array, bandwidth: float) -> tuple[Array, Array]:
        """Return each kernel's height over its class's peak, (n, M), and the log peaks, (n, K)."""
        size = self.points.shape[1]
        width = _DOF * bandwidth**2
        logs = np.log(distances + width)
        nearest = np.minimum.reduceat(logs, self._starts, axis=1)
        logs -= nearest.repeat(self.sizes, axis=1)
        logs *= -(_DOF + size) / 2
        constant = t_normaliser(_DOF, size) + (_DOF * np.log(width) - self._log_det) / 2
        return np.exp(logs, out=logs), constant - (_DOF + size) / 2 * nearest

    def _distances(self, cases: Array) -> Array:
        """Return squared Mahalanobis distances, (n, M), from centred and whitened coordinates."""
        white = self._whiten(cases)
        squares = np.vecdot(white, white)[:, None] + np.vecdot(self._white, self._white)
        return np.maximum(squares - 2 * white @ self._white.T, 0)

    def _whiten(self, values: Array) -> Array:
        scaled = standardised(values, self.points[0], self._sd)
        return self.shape.matrices.apply(self._whitener, scaled.T).T

    @cached_property
    def _white(self) -> Array:
        return self._whiten(self.points)

    @cached_property
    def _sd(self) -> Array:
        return np.sqrt(self.shape.matrices.diagonal(self.scale))

    @cached_property
    def _whitener(self) -> Array:
        matrices = self.shape.matrices
        return matrices.inverse(matrices.root(self.scale / matrices.outer(self._sd)))

    @cached_property
    def _log_det(self) -> Array:
        return self.shape.matrices.log_det(self._whitener) + 2 * np.log(self._sd).sum()

    @cached_property
    def _starts(self) -> Array:
        return self.sizes.cumsum() - self.sizes


def _parent_heights(heights: Array, counts: Array, uniform: Array) -> Array:
    """Draw the row that each case came from, for each draw, and return its height, (n, S)."""
    reached = (heights * counts).cumsum(axis=1)
    parents = [np.searchsorted(own[:-1], uniform * own[-1]) for own in reached]
    return np.take_along_axis(heights, np.array(parents), axis=1)


# --------------------------------------------------------------------------------------------------
# The families of the stack. Each has a grid of candidates, which it can score and can build.


class Candidates(ABC):
    """One family's grid of class densities, all fitted to one encoded."""

    name: ClassVar[str]
    slots: ClassVar[int] = 8  # the most candidates that are kept
    holds_rows: ClassVar[bool] = False  # so that it keeps to the bounded sample of a large table

    def __init__(self, encoded: Encoded) -> None:
        self.encoded = encoded

    @property
    def applies(self) -> bool:
        """Whether this family suits the encoded, and differs there from the others."""
        return True

    @property
    def leaves_out_exactly(self) -> bool:
        """Whether `log_densities` can take rows out in closed form, with no refit."""
        return False

    def log_densities(self, held: Folds) -> Array:
        """Return each candidate's log p(x | k), (C, K, n), for rows that leave with their copies.

        Their missing values are integrated out, as a new case's will be. Scored as they were filled
        in, those could give the class away.
        """
        encoded = self.encoded
        logs = np.zeros((self.n_candidates, len(held.rows.classes), len(held.rows)))
        values = with_dummies(held.rows.values, encoded.sources, encoded.levels)
        for positions, observed in missing_patterns(np.where(self._columns, values, np.nan)):
            rows = slice(None) if positions is None else positions
            if observed.any() and len(values):
                some = held.take(rows)
                some = replace(some, rows=some.rows.with_values(values[rows][:, observed]))
                logs[..., rows] = self._score(some, observed)
        return logs

    @property
    def _columns(self) -> Array:
        """A mask of the columns that `_score` takes."""
        return np.ones(len(self.encoded.sources), dtype=bool)

    @property
    @abstractmethod
    def n_candidates(self) -> int:
        """The number of candidates, C."""

    @abstractmethod
    def _score(self, held: Folds, observed: Array) -> Array:
        """Return `log_densities` for rows that hold just the `observed` columns."""

    @abstractmethod
    def member(self, candidate: int) -> Distribution:
        """Return one candidate, as a distribution of the features."""

    def density_weight(self) -> float:
        """Return how much log p(x | y) counts beside log p(y | x), when candidates are scored."""
        return 0.0


class _Conjugates(Candidates):
    """Conjugate Gaussians over a grid of pooling and strength."""

    @property
    def n_candidates(self) -> int:
        return len(self._grid) * len(_STRENGTHS) if self._columns.any() else 1

    @property
    def leaves_out_exactly(self) -> bool:
        # The closed form keeps the prior's variances. Over very many features, that flatters it.
        return not self._grid[0][0].is_wide

    def density_weight(self) -> float:
        """Count the features as one, which tells apart candidates that chance favours."""
        return 1 / max(self._columns.sum(), 1)

    def _score(self, held: Folds, observed: Array) -> Array:
        mask = observed[self._columns]
        found = [log_densities(x.with_columns(mask), held, p, _STRENGTHS) for x, p in self._grid]
        return np.concatenate(found, axis=1).swapaxes(0, 1)

    def gaussians(self, candidate: int) -> Conjugate:
        """Return one candidate's posterior over the Gaussian columns."""
        at, strength = divmod(candidate, len(_STRENGTHS))
        family, pooling = self._grid[at]
        return family.posterior(pooling, _STRENGTHS[strength])

    def member(self, candidate: int) -> Distribution:
        return self.encoded.of_features(self.gaussians(candidate))

    @cached_property
    def _grid(self) -> list[tuple[ConjugateFamily, float]]:
        """Pairs of a family of priors and a pooling. Each is tried at every strength."""
        statistics = self.encoded.statistics.with_columns(self._columns)
        family = _conjugate_family(statistics, self.encoded.variances[self._columns], shared=False)
        return [(family, pooling) for pooling in _POOLINGS]


class Independent(_Conjugates):
    """The model of `GaussianClassifier`. It comes first, as the stack takes its p(x) from it."""

    name = "Gaussian classes"

    @property
    def _columns(self) -> Array:
        return self.encoded.numeric

    @cached_property
    def categories(self) -> DirichletCategorical | None:
        """The posterior of the shares of any categorical columns."""
        if not self.encoded.rows.columns.levels:
            return None
        levels = LevelCounts.of(self.encoded.rows)
        return DirichletCategorical(levels.counts + share_prior(levels, pooled=True), levels.sizes)

    def log_densities(self, held: Folds) -> Array:
        logs = super().log_densities(held)
        if (own := self.categories) is None:
            return logs
        return logs + held_out_logs(own.counts, held)

    def member(self, candidate: int) -> Distribution:
        if self.categories is None or not self._columns.any():
            return self.categories or self.gaussians(candidate)
        owner = self.encoded.rows.columns.categorical.astype(np.intp)
        return Product((self.gaussians(candidate), self.categories), owner)


class Joint(_Conjugates):
    """Gaussians over numbers and dummies together, which see that categories repeat each other."""

    name = "Gaussian classes with related categories"

    @property
    def applies(self) -> bool:
        return not self.encoded.numeric.all()


class Selective(_Conjugates):
    """One covariance for all classes, under a prior that mutes the features which say little."""

    name = "linear rule on the telling features"
    leaves_out_exactly = False  # each row has a part in the relevance of the features

    def density_weight(self) -> float:
        return 0.0

    @cached_property
    def _grid(self) -> list[tuple[ConjugateFamily, float]]:
        # The powers of each feature's relevance go from muting the idle ones to dropping them.
        variances = (self.encoded.variances / self.encoded.relevance(power) for power in (1, 2))
        return [
            (_conjugate_family(self.encoded.statistics, x, shared=True), 0.0) for x in variances
        ]


class _Kernels(Candidates):
    """Student-t kernels at each bandwidth, for each of a few scale matrices."""

    shape: ClassVar[Shape]
    holds_rows = True
    slots = 3  # each costs a pass over the rows

    @property
    @abstractmethod
    def _scales(self) -> list[Array]:
        """The compact scale matrices."""

    @property
    def n_candidates(self) -> int:
        return len(self._scales) * len(_BANDWIDTHS)

    def _score(self, held: Folds, observed: Array) -> Array:
        kernels = (self._kernels(scale).marginal(observed) for scale in self._scales)
        return np.concatenate([own.at_bandwidths(held.rows.values, _BANDWIDTHS) for own in kernels])

    def member(self, candidate: int) -> Distribution:
        scale, bandwidth = divmod(candidate, len(_BANDWIDTHS))
        kernels = self._kernels(self._scales[scale] * _BANDWIDTHS[bandwidth] ** 2)
        return self.encoded.of_features(kernels)

    def _kernels(self, scale: Array) -> StudentKernels:
        rows = self.encoded.rows
        order = np.argsort(rows.codes, kind="stable")
        points = self.encoded.filled[order]
        return StudentKernels(
            self.shape, points, rows.frequencies[order], np.bincount(rows.codes), scale
        )


class SelectiveKernels(_Kernels):
    """Kernels that are narrowest along the features that say most."""

    name = "neighbours on the telling features"
    shape = SHAPES["diagonal"]

    @cached_property
    def _scales(self) -> list[Array]:
        return [self.encoded.variances / self.encoded.relevance(exponent) for exponent in (0.5, 1)]


class WhitenedKernels(_Kernels):
    """Kernels shaped like the pooled covariance, shrunk by one row for each column."""

    name = "neighbours, allowing for correlation"
    shape = SHAPES["full"]

    @property
    def applies(self) -> bool:
        return 1 < len(self.encoded.sources) <= _MOST_WHOLE_MATRIX

    @cached_property
    def _scales(self) -> list[Array]:
        statistics = self.encoded.statistics
        variances = self.encoded.variances
        rows = np.maximum(statistics.count - 1, 0).sum() + len(variances)
        return [(statistics.scatter.sum(axis=0) + np.diag(len(variances) * variances)) / rows]


FAMILIES: tuple[type[Candidates], ...] = (
    Independent,
    Joint,
    Selective,
    SelectiveKernels,
    WhitenedKernels,
)


def _conjugate_family(
    statistics: ClassStatistics, variances: Array, *, shared: bool
) -> ConjugateFamily:
    """Return priors whose means are all but flat, and proper, so that one row makes a class."""
    return ConjugateFamily(
        statistics, SHAPES["full"], shared, mean_strength=0.01, variances=variances
    )
