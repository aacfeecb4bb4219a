"""Histogram, kernel, neighbour and mixture densities, as scikit-learn estimators.

References
----------
Silverman (1986), "Density Estimation for Statistics and Data Analysis".
McLachlan and Peel (2000), "Finite Mixture Models".
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_choice, check_count, fix_seed, is_auto
from bayesmodels.data.reading import CompleteRows, complete_rows, read_sample
from bayesmodels.data.tables import ONLY_LABEL, LabelledRows
from bayesmodels.distributions.base import LONE_CLASS, Distribution
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.estimators.base import Density, ProperDensity
from bayesmodels.nonparametric import histogram, mixture, neighbours
from bayesmodels.nonparametric.base import Points
from bayesmodels.nonparametric.kernels import fit_kernels
from bayesmodels.numerics.arrays import Array

Estimate: TypeAlias = tuple[Distribution, pd.Series | None]  # with the scores behind any "auto"


class PointDensity(Density):
    """A density that is estimated from the rows themselves."""

    _curve: pd.Series | None

    @abstractmethod
    def _estimate(self, points: Points, used: Array, seed: int) -> Estimate:
        """Apply the arguments to the distinct rows."""

    def _needs_spread(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rows (N, D), with optional frequencies (N,). `y` is ignored.

        A missing value is filled in from the nearest complete row.
        """
        sample = complete_rows(
            read_sample(X, sample_weight), keep_constant=not self._needs_spread()
        )
        self._fit_class(sample.rows, sample, fix_seed(getattr(self, "random_state", None)))
        return self

    @property
    def curve_(self) -> pd.Series | None:
        """The score of each candidate for an "auto" setting, or `None` if there was none."""
        self._require_fit()
        return self._curve

    @property
    def _densities(self) -> Any:
        return self._model.densities

    def _fit_class(self, members: LabelledRows, everyone: CompleteRows, seed: int) -> None:
        densities, curve = self._estimate(Points.of(members, everyone.rows), everyone.used, seed)
        model = FittedModel.of(
            everyone, np.array([ONLY_LABEL]), weights=LONE_CLASS, densities=densities
        )
        self._commit(replace(model, holds_rows=self._holds_rows(densities, members)), _curve=curve)

    def _holds_rows(self, densities: Any, members: LabelledRows) -> bool:
        return False


class HistogramDensity(PointDensity, ProperDensity):
    """The histogram n_i / (N * volume), in any dimension. Only occupied bins are stored.

    Parameters
    ----------
    bins : "auto", int, or edges
        As in NumPy: a number of equal bins over each column's range, one increasing array of edges
        for all columns, or a list with either for each column. "auto" chooses equal bins by
        leave-one-out, in proportion to each column's spread.
    bin_width : float or array of shape (D,), optional
        Equal bins of this width in the data's units, with an edge at zero, in place of `bins`.

    Examples
    --------
    >>> density = HistogramDensity(bins=[0, 1, 3]).fit([[0.5], [1.5], [2.5], [2.9]])
    >>> np.exp(density.score_samples([[0.2], [2.0], [9.0]])).round(3).tolist()
    [0.25, 0.375, 0.0]
    """

    def __init__(self, bins: Any = "auto", *, bin_width: Any = None) -> None:
        self.bins = bins
        self.bin_width = bin_width

    @property
    def edges_(self) -> list[Array]:
        """The edges along each column in use. An empty stretch of equal bins is one wide bin."""
        return [edges.copy() for edges in self._densities.edges]

    def _needs_spread(self) -> bool:
        return self.bin_width is None and (is_auto(self.bins) or np.isscalar(self.bins))

    def _estimate(self, points: Points, used: Array, seed: int) -> Estimate:
        return histogram.fit_histogram(points, used, self.bins, self.bin_width)


class KernelDensity(PointDensity, ProperDensity):
    """A kernel on every row, summed exactly and in logs, so the far tails are right.

    Parameters
    ----------
    kernel : {"gaussian", "box", "epanechnikov"} or callable
        "box" is Parzen's hypercube. Your own kernel maps offsets (n, D), in bandwidths, to
        densities (n,), and must integrate to 1.
    bandwidth : "auto", float or array of shape (D,)
        In the data's units: the Gaussian's standard deviation, the box's side, or Epanechnikov's
        radius. "auto" chooses by leave-one-out, in proportion to each column's spread.

    Examples
    --------
    >>> density = KernelDensity(kernel="box", bandwidth=2).fit([[0.0], [0.5], [4.0], [5.0]])
    >>> np.exp(density.score_samples([[0.2]])).round(3).tolist()
    [0.25]
    """

    def __init__(
        self, kernel: str | Callable[[Array], Array] = "gaussian", bandwidth: Any = "auto"
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth

    @property
    def bandwidth_(self) -> Array:
        """The bandwidth of each column in use."""
        return self._densities.bandwidth.copy()

    def _needs_spread(self) -> bool:
        return is_auto(self.bandwidth)

    def _estimate(self, points: Points, used: Array, seed: int) -> Estimate:
        return fit_kernels(points, used, self.kernel, self.bandwidth)


class NeighborDensity(PointDensity):
    """The estimate K / (N V), where V is the smallest ball about a case that holds K rows.

    It does not integrate to 1: its tails are too heavy, so it cannot be sampled. A ball that would
    have no radius, on top of K rows, holds those rows and reaches halfway to the next point. With
    a feature missing, the estimate is the same one in the other features.

    Parameters
    ----------
    n_neighbors : "auto" or int
        K. "auto" chooses by a leave-one-out score that allows for the missing normalisation.
    standardize : "auto" or bool
        Measure distance in units of each column's spread, not in the data's. "auto" does so if
        `n_neighbors` is "auto".

    Examples
    --------
    >>> density = NeighborDensity(2).fit([[0.0], [1.0], [3.0], [7.0]])
    >>> np.exp(density.score_samples([[2.0]])).round(3).tolist()
    [0.25]
    """

    def __init__(
        self, n_neighbors: int | str = "auto", *, standardize: bool | str = "auto"
    ) -> None:
        self.n_neighbors = n_neighbors
        self.standardize = standardize

    @property
    def n_neighbors_(self) -> int:
        """The number of neighbours in use."""
        return self._densities.n_neighbors

    def _estimate(self, points: Points, used: Array, seed: int) -> Estimate:
        counts = points.counts[:, None]
        return neighbours.fit_neighbours(points, counts, self.n_neighbors, self.standardize)


class MixtureDensity(PointDensity, ProperDensity):
    """A Gaussian mixture, by scikit-learn's EM on standardised columns.

    Heavily tied values are first spread over their rounding step, so that no component collapses.

    Parameters
    ----------
    n_components : "auto" or int
        "auto" takes the number of least BIC, which `curve_` shows.
    max_components : int
        The most that "auto" tries.
    covariance : {"full", "diagonal", "spherical"}
    random_state : int or NumPy generator, optional

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([0, 10], size=(100, 2)).reshape(-1, 1)
    >>> MixtureDensity(random_state=0).fit(X).n_components_
    2
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        max_components: int = 10,
        covariance: str = "full",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.covariance = covariance
        self.random_state = random_state

    @property
    def n_components_(self) -> int:
        """The number of components, C."""
        return len(self.weights_)

    @property
    def weights_(self) -> Array:
        """The components' shares, (C,)."""
        return self._densities.weights.copy()

    @property
    def means_(self) -> Array:
        """The components' means over the columns in use, (C, D)."""
        return self._densities.means.copy()

    @property
    def covariances_(self) -> Array:
        """The components' covariances over the columns in use, (C, D, D)."""
        return self._densities.covariances.copy()

    def _holds_rows(self, densities: Any, members: LabelledRows) -> bool:
        """Tell whether some component sits on a row or two."""
        return bool(densities.weights.min() * members.frequencies.sum() < 2.5)

    def _estimate(self, points: Points, used: Array, seed: int) -> Estimate:
        covariance = check_choice("covariance", self.covariance, mixture.COVARIANCES)
        sizes = range(1, check_count("max_components", self.max_components) + 1)
        if not is_auto(self.n_components):
            size = check_count("n_components", self.n_components, alternative="'auto' or ")
            sizes = range(size, size + 1)
        seed = seed if self.random_state is None else fix_seed(self.random_state)
        estimate, bic = mixture.fit_mixtures(points, sizes, covariance, seed)
        curve = pd.Series(bic, name="bic").rename_axis("n_components")
        return estimate, curve if is_auto(self.n_components) else None
