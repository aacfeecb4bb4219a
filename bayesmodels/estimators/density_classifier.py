"""Bayes' theorem with any density for each class, and with one volume shared by all."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesmodels.data.arguments import check_auto_number, check_count, check_finite, fix_seed
from bayesmodels.data.folds import Folds, distinct_rows
from bayesmodels.data.hashing import Fingerprint
from bayesmodels.data.labels import check_classes, read_class_prior
from bayesmodels.data.reading import CompleteRows, complete_rows, read_training
from bayesmodels.data.tables import LabelledRows, TrainingSet
from bayesmodels.distributions.base import (
    ClassWeights,
    DirichletWeights,
    Distribution,
    FixedWeights,
)
from bayesmodels.distributions.bayes_theorem import BayesTheorem
from bayesmodels.distributions.calibration import Calibration, Predictions, calibrate, pooled
from bayesmodels.distributions.composite import OtherDensity, PerClass
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.errors import FitError, InputError, already_screened, listing, silenced
from bayesmodels.estimators.base import Density, fit_density
from bayesmodels.estimators.classifier import Classifier, ProperClassifier
from bayesmodels.estimators.densities import KernelDensity
from bayesmodels.nonparametric import neighbours
from bayesmodels.nonparametric.base import Points
from bayesmodels.numerics.arrays import Array

_POOLINGS = (0.0, 0.001, 0.01, 0.03, 0.1, 0.3)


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
        everyone = complete_rows(training)
        densities, joined = _fit_classes(template, everyone, training.classes, seed)
        if temperature is None:
            calibration = _calibration(template, everyone, training.classes, seed)
        else:
            calibration = Calibration(temperature)
        model = FittedModel.of(
            everyone,
            training.classes,
            weights=weights,
            densities=joined,
            calibration=calibration,
            n_draws=n_draws,
            seed=seed,
            fingerprint=Fingerprint.of(training.rows.values, training.columns),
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
        sample = complete_rows(training)
        points = Points.of(sample.rows)
        counts = neighbours.class_counts(sample.rows, len(training.classes))
        found, curve = neighbours.fit_neighbours(points, counts, self.n_neighbors, self.standardize)
        fingerprint = Fingerprint.of(training.rows.values, training.columns)
        model = FittedModel.of(
            sample, training.classes, weights=weights, densities=found, fingerprint=fingerprint
        )
        return self._commit(model, curve_=curve)

    @property
    def n_neighbors_(self) -> int:
        """The number of neighbours in use."""
        return self._model.densities.n_neighbors  # type: ignore[attr-defined]


def _class_weights(training: TrainingSet, class_prior: Any) -> ClassWeights:
    """Return fixed weights, or the posterior whose mean is the classes' shares."""
    counts = training.rows.counts(len(training.classes))
    check_classes(training.classes, counts)
    if class_prior is None:
        return DirichletWeights(counts)
    return FixedWeights(read_class_prior(class_prior, training.classes))


def _fit_classes(
    template: Any, everyone: CompleteRows, classes: Array, seed: int
) -> tuple[dict[Any, Any], PerClass]:
    """Return each class's fitted estimator, and all their densities together."""
    densities = {label: clone(template) for label in classes.tolist()}
    for k, (label, density) in enumerate(densities.items()):
        members = everyone.rows.take(everyone.rows.codes == k)
        members = replace(members, codes=np.zeros_like(members.codes))
        try:
            if isinstance(density, Density):
                with already_screened():
                    density._fit_class(members, everyone, seed)
            else:
                fit_density(density, members)
        except FitError as error:
            raise FitError(f"In class {label!r}: {error}") from None
    return densities, PerClass(tuple(_distribution(x, everyone.used) for x in densities.values()))


def _calibration(template: Any, everyone: CompleteRows, classes: Array, seed: int) -> Calibration:
    """Calibrate on folds of the rows. A fold that leaves too few rows to fit is not scored."""
    counts = everyone.rows.counts(len(classes))
    folds = Folds.of(distinct_rows(everyone.rows), counts)
    logs = np.full((len(_POOLINGS), len(classes), len(folds.rows)), np.nan)
    for held, kept in folds:
        if everyone.rows.weights is None:  # another library's density may take no weights
            kept = LabelledRows(kept.values, kept.codes).take(
                np.arange(len(kept)).repeat(kept.frequencies.round().astype(np.intp))
            )
        with suppress(ValueError), silenced():
            joined = _fit_classes(template, everyone._replace(rows=kept), classes, seed)[1]
            theorem = BayesTheorem(DirichletWeights(counts), joined, folds.rows.values[held])
            logs[..., held] = [pooled(theorem.log_likelihood.T, x) for x in _POOLINGS]
    candidates = [Calibration(pooling=x) for x in _POOLINGS]
    return calibrate(Predictions(logs, folds.rows.codes, folds.weights), candidates, counts)


def _distribution(density: Any, used: Array) -> Distribution:
    """Return one class's density. A user's subclass may score in its own way."""
    if isinstance(density, Density) and type(density).__module__.startswith("bayesmodels."):
        return density._model.class_conditionals
    return OtherDensity(density, np.ones(used.sum(), dtype=bool))
