"""Histogram, kernel, neighbour and mixture densities, and the classifiers built on them.

References
----------
Silverman (1986), "Density Estimation for Statistics and Data Analysis".
McLachlan and Peel (2000), "Finite Mixture Models".
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesmodels.data.folds import Folds, distinct_rows
from bayesmodels.data.hashing import Fingerprint
from bayesmodels.data.labels import check_classes, read_class_prior
from bayesmodels.data.reading import complete_rows, read_sample, read_training
from bayesmodels.data.tables import Data
from bayesmodels.distributions.base import (
    LONE_CLASS,
    ClassWeights,
    DirichletWeights,
    Distribution,
    FixedWeights,
    OtherDensity,
    PerClass,
)
from bayesmodels.distributions.calibration import (
    POOLINGS,
    Calibration,
    Predictions,
    calibrate,
    pooled,
)
from bayesmodels.distributions.class_posterior import ClassPosterior
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import (
    FitError,
    InputError,
    already_screened,
    check_auto_number,
    check_choice,
    check_count,
    check_finite,
    fix_seed,
    is_auto,
    listing,
    silenced,
)
from bayesmodels.estimators.base import (
    Classifier,
    Density,
    ProperClassifier,
    ProperDensity,
    fit_density,
)
from bayesmodels.nonparametric import histogram, mixture, neighbours
from bayesmodels.nonparametric.base import Points
from bayesmodels.nonparametric.kernels import fit_kernels
from bayesmodels.numerics import Array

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
        sample = read_sample(X, sample_weight)
        rows, used = complete_rows(sample, keep_constant=not self._needs_spread())
        seed = fix_seed(getattr(self, "random_state", None))
        self._fit_class(rows.with_columns(used), rows, used, seed)
        return self

    @property
    def curve_(self) -> pd.Series | None:
        """The score of each candidate for an "auto" setting, or `None` if there was none."""
        self._require_fit()
        return self._curve

    @property
    def _densities(self) -> Any:
        return self._model.densities

    def _fit_class(self, members: Data, everyone: Data, used: Array, seed: int) -> None:
        points = Points.of(members, everyone.with_columns(used))
        densities, curve = self._estimate(points, used, seed)
        model = Fit.of(
            everyone, used, classes=members.classes, weights=LONE_CLASS, densities=densities
        )
        self._commit(replace(model, holds_rows=self._holds_rows(densities, members)), _curve=curve)

    def _holds_rows(self, densities: Any, members: Data) -> bool:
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

    def _holds_rows(self, densities: Any, members: Data) -> bool:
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


# --------------------------------------------------------------------------------------------------
# Bayes' theorem with any density for each class, and with one volume shared by all.


class _AssignablePrior(Classifier):
    """A classifier to which a user may assign another `class_prior_`."""

    @property
    def class_prior_(self) -> Array:
        """The class probabilities, (K,). Assign others to use another prevalence from then on."""
        shares = self._model.weights.mean.copy()
        shares.flags.writeable = False  # an edit of this copy would be lost in silence
        return shares

    @class_prior_.setter
    def class_prior_(self, values: Any) -> None:
        self._fitted = replace(self._model, weights=FixedWeights(self._checked_prior(values)))

    def _checked_prior(self, values: Any) -> Array:
        if isinstance(values, str | Mapping | pd.Series):
            return read_class_prior(values, self.classes_)
        weights = check_finite("class_prior_", values)
        if weights.shape != self.classes_.shape or (weights < 0).any() or not weights.any():
            raise InputError(
                f"class_prior_ needs a share for each of {listing(self.classes_)}, with none "
                f"negative and some positive, not {values!r}."
            )
        return weights / weights.sum()

    @property
    def _has_stated_prior(self) -> bool:
        return isinstance(self._model.weights, FixedWeights)


class DensityClassifier(_AssignablePrior, ProperClassifier):
    """A copy of one density estimator for each class, joined by Bayes' theorem.

    Uncertainty comes from each Gaussian's posterior, from a Dirichlet posterior on a histogram's
    occupied bins, or from the Bayesian bootstrap of a kernel's rows. The last two cannot see mass
    where a class has none. Other densities have no draws, and `uncertainty` says so.

    Parameters
    ----------
    density : estimator, optional
        `HistogramDensity`, `KernelDensity` (the default), `NeighborDensity`, `MixtureDensity`,
        `GaussianDensity`, or any other with `fit` and a `score_samples` in logs.
    class_prior : "uniform" or mapping by label, optional
        By default, the classes' shares.
    temperature : "auto" or float >= 1
        "auto" calibrates the class probabilities by cross-validation: it tempers the densities, and
        mixes each with a share of their mean, so that no class is ruled out. A number only divides
        the log densities, so 1 gives the textbook's rule.
    draws : int
        The number in all, for `uncertainty` and intervals.
    random_state : int or NumPy generator, optional

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    densities_ : dict
        The fitted density of each class.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(200, noise=0.1, random_state=0)
    >>> DensityClassifier(KernelDensity()).fit(X, y).predict([[0, 1], [1, -0.5]]).tolist()
    [0, 1]
    """

    densities_: dict[Any, Any]

    def __init__(
        self,
        density: Any = None,
        *,
        class_prior: str | Mapping[Any, float] | None = None,
        temperature: float | str = "auto",
        draws: int = 1000,
        random_state: Any = None,
    ) -> None:
        self.density = density
        self.class_prior = class_prior
        self.temperature = temperature
        self.draws = draws
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows (N, D), labels (N,) and optional frequencies (N,).

        A missing value is filled in from the nearest complete row of its class.
        """
        template = KernelDensity() if self.density is None else self.density
        if isinstance(template, type) or not hasattr(template, "score_samples"):
            raise InputError(
                f"density must be an estimator such as KernelDensity(), not {template!r}."
            )
        n_draws = check_count("draws", self.draws, least=2)
        temperature = check_auto_number("temperature", self.temperature, 1)
        seed = fix_seed(self.random_state)
        training = read_training(X, y, sample_weight)
        weights = _class_weights(training, self.class_prior)
        rows, used = complete_rows(training)
        densities, joined = _fit_classes(template, rows, used, seed)
        if temperature is None:
            calibration = _calibration(template, rows, used, seed)
        else:
            calibration = Calibration(temperature)
        model = Fit.of(
            rows,
            used,
            weights=weights,
            densities=joined,
            calibration=calibration,
            n_draws=n_draws,
            seed=seed,
            fingerprint=Fingerprint.of(training),
        )
        return self._commit(model, densities_=densities)

    @property
    def temperature_(self) -> float:
        """The temperature in use."""
        return self._model.temperature

    def _check_saving(self, include_rows: bool) -> None:
        super()._check_saving(include_rows)
        for density in self.densities_.values():
            if isinstance(density, Density):
                density._check_saving(include_rows)


class NeighborClassifier(_AssignablePrior):
    """The k-nearest-neighbour rule: K_k / (N_k V) for each class, in one shared volume V.

    With the classes' shares as the prior, the probabilities are the neighbours' votes. Rows tied
    at the K-th distance share the places left. It has no draws, and `uncertainty` says so.

    Parameters
    ----------
    n_neighbors : "auto" or int
        "auto" takes the K of least leave-one-out Brier score.
    standardize : "auto" or bool
        Measure distance in units of each column's spread, not in the data's. "auto" does so if
        `n_neighbors` is "auto".
    class_prior : "uniform" or mapping by label, optional

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    curve_ : pandas.Series or None
        Minus the Brier score of each candidate for "auto".

    References
    ----------
    Cover and Hart (1967), "Nearest neighbor pattern classification".

    Examples
    --------
    >>> clf = NeighborClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> clf.predict_proba([[0.4]]).round(2).tolist()
    [[0.67, 0.33]]
    """

    curve_: pd.Series | None

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        standardize: bool | str = "auto",
        class_prior: str | Mapping[Any, float] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.standardize = standardize
        self.class_prior = class_prior

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows (N, D), labels (N,) and optional frequencies (N,).

        A missing value is filled in from the nearest complete row of its class.
        """
        training = read_training(X, y, sample_weight)
        weights = _class_weights(training, self.class_prior)
        rows, used = complete_rows(training)
        points = Points.of(rows.with_columns(used))
        counts = neighbours.class_counts(rows.with_columns(used))
        found, curve = neighbours.fit_neighbours(points, counts, self.n_neighbors, self.standardize)
        fingerprint = Fingerprint.of(training)
        model = Fit.of(rows, used, weights=weights, densities=found, fingerprint=fingerprint)
        return self._commit(model, curve_=curve)

    @property
    def n_neighbors_(self) -> int:
        """The number of neighbours in use."""
        return self._model.densities.n_neighbors  # type: ignore[attr-defined]


def _class_weights(training: Data, class_prior: Any) -> ClassWeights:
    """Return fixed weights, or the posterior whose mean is the classes' shares."""
    counts = training.counts
    check_classes(training.classes, counts)
    if class_prior is None:
        return DirichletWeights(counts)
    return FixedWeights(read_class_prior(class_prior, training.classes))


def _fit_classes(
    template: Any, rows: Data, used: Array, seed: int
) -> tuple[dict[Any, Any], PerClass]:
    """Return each class's fitted estimator, and all their densities together."""
    densities = {label: clone(template) for label in rows.classes.tolist()}
    for k, (label, density) in enumerate(densities.items()):
        members = rows.take(rows.codes == k).with_columns(used).unlabelled()
        try:
            if isinstance(density, Density):
                with already_screened():
                    density._fit_class(members, rows, used, seed)
            else:
                fit_density(density, members)
        except FitError as error:
            raise FitError(f"In class {label!r}: {error}") from None
    return densities, PerClass(tuple(_distribution(x, used) for x in densities.values()))


def _calibration(template: Any, rows: Data, used: Array, seed: int) -> Calibration:
    """Calibrate on folds of the rows. A fold that leaves too few rows to fit is not scored."""
    counts, distinct = rows.counts, distinct_rows(rows)
    folds = Folds.of(distinct.with_columns(used), counts)
    size = len(POOLINGS), len(counts)

    def refit(left: Array, held: Array) -> Array:
        kept = distinct.reweighted(left)
        if rows.weights is None:  # another library's density may take no weights
            kept = kept.repeated()
        with suppress(ValueError), silenced():
            joined = _fit_classes(template, kept, used, seed)[1]
            posterior = ClassPosterior(DirichletWeights(counts), joined, folds.rows.values[held])
            return np.array([pooled(posterior.log_likelihood.T, x.pooling) for x in POOLINGS])
        return np.full((*size, held.sum()), np.nan)

    predictions = Predictions(folds.predict(refit, *size), distinct.codes, folds.weights)
    return calibrate(predictions, POOLINGS, counts)


def _distribution(density: Any, used: Array) -> Distribution:
    """Return one class's density. A user's subclass may score in its own way."""
    if isinstance(density, Density) and type(density).__module__.startswith("bayesmodels."):
        return density._model.class_conditionals
    return OtherDensity(density, np.ones(used.sum(), dtype=bool))
