"""The families of the stack. Each has a grid of candidates, which it can score and can build."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from bayesmodels.conjugate.closed_form import ConjugateFamily
from bayesmodels.conjugate.leave_one_out import HeldOut, log_densities
from bayesmodels.conjugate.shares import held_out_logs, share_prior
from bayesmodels.data.level_counts import LevelCounts
from bayesmodels.data.statistics import ClassStatistics
from bayesmodels.distributions.base import Distribution
from bayesmodels.distributions.categorical import DirichletCategorical
from bayesmodels.distributions.gaussian.conjugate import Conjugate
from bayesmodels.distributions.gaussian.shapes import SHAPES, Shape
from bayesmodels.distributions.nonparametric.student_kernels import StudentKernels
from bayesmodels.distributions.product import Product
from bayesmodels.numerics.arrays import Array, missing_patterns
from bayesmodels.stacking.design import Design

# From each class on its own to one covariance for all.
_POOLINGS = np.array([0, 0.1, 0.3, 0.6, 1])
# In rows, by factors of about 3: from trusting every correlation to ignoring them all.
_STRENGTHS = np.array([0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000])
# In standard deviations: from following single rows to smoothing over a whole class.
_BANDWIDTHS = np.array([0.25, 0.5, 1, 2])
_MOST_WHOLE_MATRIX = 300  # columns, beyond which a matrix for each fold and pattern of gaps is slow


class Candidates(ABC):
    """One family's grid of class densities, all fitted to one design."""

    name: ClassVar[str]
    slots: ClassVar[int] = 8  # the most candidates that are kept
    holds_rows: ClassVar[bool] = False  # so that it keeps to the bounded sample of a large table

    def __init__(self, design: Design) -> None:
        self.design = design

    @property
    def applies(self) -> bool:
        """Whether this family suits the design, and differs there from the others."""
        return True

    @property
    def leaves_out_exactly(self) -> bool:
        """Whether `log_densities` can take rows out in closed form, with no refit."""
        return False

    def log_densities(self, held: HeldOut) -> Array:
        """Return each candidate's log p(x | k), (C, K, n), for rows of the E columns.

        Their gaps are integrated out, as a new case's will be. Scored as they were filled in, the
        gaps themselves could give the class away.
        """
        logs = np.zeros((self._n_candidates, self.design.n_classes, len(held.codes)))
        values = np.where(self._columns, held.values, np.nan)
        for positions, observed in missing_patterns(values):
            rows = slice(None) if positions is None else positions
            if observed.any() and len(held.codes):
                some = held.take(rows)
                logs[..., rows] = self._score(
                    replace(some, values=some.values[:, observed]), observed
                )
        return logs

    @property
    def _columns(self) -> Array:
        """A mask of the columns that `_score` takes."""
        return np.ones(len(self.design.sources), dtype=bool)

    @property
    @abstractmethod
    def _n_candidates(self) -> int:
        """The number of candidates, C."""

    @abstractmethod
    def _score(self, held: HeldOut, observed: Array) -> Array:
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
    def _n_candidates(self) -> int:
        return len(self._grid) * len(_STRENGTHS) if self._columns.any() else 1

    @property
    def leaves_out_exactly(self) -> bool:
        # The closed form keeps the prior's variances. Over very many features, that flatters it.
        return not self._grid[0][0].is_wide

    def density_weight(self) -> float:
        """Count the features as one, which tells apart candidates that chance favours."""
        return 1 / max(self._columns.sum(), 1)

    def _score(self, held: HeldOut, observed: Array) -> Array:
        mask = observed[self._columns]
        found = [log_densities(x.with_columns(mask), held, p, _STRENGTHS) for x, p in self._grid]
        return np.concatenate(found, axis=1).swapaxes(0, 1)

    def gaussians(self, candidate: int) -> Conjugate:
        """Return one candidate's posterior over the Gaussian columns."""
        at, strength = divmod(candidate, len(_STRENGTHS))
        family, pooling = self._grid[at]
        return family.posterior(pooling, _STRENGTHS[strength])

    def member(self, candidate: int) -> Distribution:
        return self.design.of_features(self.gaussians(candidate))

    @cached_property
    def _grid(self) -> list[tuple[ConjugateFamily, float]]:
        """Pairs of a family of priors and a pooling. Each is tried at every strength."""
        statistics = self.design.statistics.with_columns(self._columns)
        family = _conjugate_family(statistics, self.design.variances[self._columns], shared=False)
        return [(family, pooling) for pooling in _POOLINGS]


class Independent(_Conjugates):
    """The model of `GaussianClassifier`. It comes first, as the stack takes its p(x) from it."""

    name = "Gaussian classes"

    @property
    def _columns(self) -> Array:
        return self.design.numeric

    @cached_property
    def categories(self) -> DirichletCategorical | None:
        """The posterior of the shares of any categorical columns."""
        design = self.design
        if not design.columns.levels:
            return None
        levels = LevelCounts.of(design.rows, design.columns, design.n_classes)
        return DirichletCategorical(levels.counts + share_prior(levels, pooled=True), levels.sizes)

    def log_densities(self, held: HeldOut) -> Array:
        logs = super().log_densities(held)
        if (own := self.categories) is None:
            return logs
        leaving = held.copies * held.own_class(self.design.n_classes)
        return logs + held_out_logs(own.counts, own.sizes, held.levels, leaving)

    def member(self, candidate: int) -> Distribution:
        if self.categories is None or not self._columns.any():
            return self.categories or self.gaussians(candidate)
        owner = self.design.columns.categorical.astype(np.intp)
        return Product((self.gaussians(candidate), self.categories), owner)


class Joint(_Conjugates):
    """Gaussians over numbers and dummies together, which see that categories repeat each other."""

    name = "Gaussian classes with related categories"

    @property
    def applies(self) -> bool:
        return not self.design.numeric.all()


class Selective(_Conjugates):
    """One covariance for all classes, under a prior that mutes the features which say little."""

    name = "linear rule on the telling features"
    leaves_out_exactly = False  # each row has a part in the relevance of the features

    def density_weight(self) -> float:
        return 0.0

    @cached_property
    def _grid(self) -> list[tuple[ConjugateFamily, float]]:
        # The powers of each feature's relevance go from muting the idle ones to dropping them.
        variances = (self.design.variances / self.design.relevance(power) for power in (1, 2))
        return [(_conjugate_family(self.design.statistics, x, shared=True), 0.0) for x in variances]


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
    def _n_candidates(self) -> int:
        return len(self._scales) * len(_BANDWIDTHS)

    def _score(self, held: HeldOut, observed: Array) -> Array:
        kernels = (self._kernels(scale).marginal(observed) for scale in self._scales)
        return np.concatenate([own.at_bandwidths(held.values, _BANDWIDTHS) for own in kernels])

    def member(self, candidate: int) -> Distribution:
        scale, bandwidth = divmod(candidate, len(_BANDWIDTHS))
        kernels = self._kernels(self._scales[scale] * _BANDWIDTHS[bandwidth] ** 2)
        return self.design.of_features(kernels)

    def _kernels(self, scale: Array) -> StudentKernels:
        rows = self.design.rows
        order = np.argsort(rows.codes, kind="stable")
        points = self.design.filled[order]
        return StudentKernels(
            self.shape, points, rows.frequencies[order], np.bincount(rows.codes), scale
        )


class SelectiveKernels(_Kernels):
    """Kernels that are narrowest along the features that say most."""

    name = "neighbours on the telling features"
    shape = SHAPES["diagonal"]

    @cached_property
    def _scales(self) -> list[Array]:
        return [self.design.variances / self.design.relevance(exponent) for exponent in (0.5, 1)]


class WhitenedKernels(_Kernels):
    """Kernels shaped like the pooled covariance, shrunk by one row for each column."""

    name = "neighbours, allowing for correlation"
    shape = SHAPES["full"]

    @property
    def applies(self) -> bool:
        return 1 < len(self.design.sources) <= _MOST_WHOLE_MATRIX

    @cached_property
    def _scales(self) -> list[Array]:
        statistics = self.design.statistics
        variances = self.design.variances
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
