"""Fisher's linear discriminant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from bayesmodels.data.hashing import Fingerprint
from bayesmodels.data.labels import check_classes
from bayesmodels.data.reading import read_training
from bayesmodels.data.tables import Data, Schema
from bayesmodels.decision.loss import Loss, check_loss
from bayesmodels.decision.operating import operating_curve, two_way_costs
from bayesmodels.errors import InputError, check_count, listing
from bayesmodels.estimators.base import Classifier
from bayesmodels.estimators.dask import lazy_on_dask
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.gaussian.base import Gaussians
from bayesmodels.inference.fitting import solve
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.solvers import read_settings
from bayesmodels.mixed.imputation import state_likelihood
from bayesmodels.numerics import EPSILON, Array
from bayesmodels.priors import ConjugatePrior


class FisherDiscriminant(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Classifier):
    """The directions that maximise between-class over within-class scatter.

    For two classes, `predict` cuts the projection at the threshold of least loss on the training
    rows' ROC curve. Otherwise, and for all probabilities and decisions, the classes are Gaussian
    with the unbiased shared covariance, as a point estimate. Where the within-class scatter is
    singular, it is shrunk towards its diagonal by D + 1 rows of a conjugate prior.

    Parameters
    ----------
    n_components : int, optional
        The directions that `transform` keeps. By default all, which is min(D, K - 1).
    loss : Loss, optional
        Two actions for two classes, which place the threshold, and which `decide` takes if it is
        given no other. By default, least error.
    class_prior : "uniform" or mapping by label, optional
        By default, the classes' shares.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    directions_ : ndarray of shape (D, C)
        Each has unit variance within classes, and puts the last class above the first.
    eigenvalues_ : ndarray of shape (C,)
        Between- over within-class scatter along each direction.
    centre_ : ndarray of shape (D,)
        The mean of the training rows, which `transform` maps to zero.
    threshold_ : float or None
        For two classes, the projection above which `predict` gives the second.

    References
    ----------
    Fisher (1936), "The use of multiple measurements in taxonomic problems".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> FisherDiscriminant().fit(*load_iris(return_X_y=True)).eigenvalues_.round(2).tolist()
    [32.19, 0.29]
    """

    directions_: Array
    eigenvalues_: Array
    centre_: Array
    threshold_: float | None

    def __init__(
        self,
        n_components: int | None = None,
        *,
        loss: Loss | None = None,
        class_prior: str | Mapping[Any, float] | None = None,
    ) -> None:
        self.n_components = n_components
        self.loss = loss
        self.class_prior = class_prior

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from complete rows (N, D), labels (N,) and optional frequencies (N,)."""
        training = read_training(X, y, sample_weight)
        classes = training.classes
        counts = training.counts
        check_classes(classes, counts)
        costs = None
        if len(classes) == 2 or self.loss is not None:
            costs = two_way_costs(check_loss(self.loss, classes), classes)
        fit = self._shared_gaussian(training)
        found, eigenvalues = fisher_directions(fit.densities, counts)
        kept = self._kept(len(eigenvalues))
        directions = np.zeros((len(training.columns), kept))
        directions[fit.used] = found[:, :kept]
        centre = np.nan_to_num(fit.require_likelihood().stats.statistics.overall_mean)
        threshold = None
        if costs is not None:
            score = project(training.values, centre, directions)[:, 0]
            middle = float(project(fit.densities.means, centre[fit.used], found).mean())
            threshold = operating_curve(
                classes, training.codes, score, costs, fit.weights.mean, training.weights, middle
            ).threshold
        return self._commit(
            replace(fit.bare(), fingerprint=Fingerprint.of(training)),
            directions_=directions,
            eigenvalues_=eigenvalues[:kept],
            centre_=centre,
            threshold_=threshold,
        )

    def transform(self, X: Any) -> Array:
        """Project complete cases (N, D) on to the directions, (N, C)."""
        return self._projection(X)

    @lazy_on_dask(probe=0.0)
    def predict(self, X: Any) -> Array:
        """Return a class, (N,), for cases (N, D): by the threshold if there are two classes."""
        projection = self._projection(X)
        if self.threshold_ is None:
            return super().predict(X)
        return self.classes_[(projection[:, 0] > self.threshold_).astype(int)]

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def _loss(self, loss: Loss | None) -> Loss | None:
        return self.loss if loss is None else loss

    def _shared_gaussian(self, training: Data) -> GaussianFit:
        template = GaussianClassifier(
            shared_covariance=True, method="unbiased", class_prior=self.class_prior, random_state=0
        )
        if training.incomplete:
            gaps = np.isnan(training.values).any(axis=0)
            _refuse_gaps(gaps & ~training.empty_columns, training.columns)
        settings = read_settings(template.get_params())
        likelihood = state_likelihood(settings.family, training, scale_given=False)
        if likelihood.why_no_maximum():
            prior = ConjugatePrior(pooling=0, strength=1.0 + len(training.columns))
            settings = replace(settings, method="posterior_mean", prior=prior)
        return solve(settings, likelihood)

    def _kept(self, available: int) -> int:
        if self.n_components is None:
            return available
        if check_count("n_components", self.n_components, alternative="None or ") > available:
            raise InputError(
                f"n_components={self.n_components}, but these classes and features allow only "
                f"{available} direction(s). Lower it, or use None."
            )
        return self.n_components

    def _projection(self, X: Any) -> Array:
        table = self._read(X)
        if table.incomplete:
            gaps = np.isnan(table.values).any(axis=0)
            _refuse_gaps(gaps & self.directions_.any(axis=1), table.columns)
        return project(table.values, self.centre_, self.directions_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags


def _refuse_gaps(gaps: Array, columns: Schema) -> None:
    if gaps.any():
        raise InputError(
            f"Column(s) {listing(columns.pick(gaps))} hold NaN, and a projection needs every "
            "feature. GaussianClassifier(shared_covariance=True) integrates missing ones out."
        )


# --------------------------------------------------------------------------------------------------
# Fisher's directions: the generalised eigenproblem of between- and within-class scatter.


def fisher_directions(shared: Gaussians, count: Array) -> tuple[Array, Array]:
    """Solve S_B w = lambda S_W w. Return w (D, C) and lambda (C,), for C = min(D, K - 1).

    Each direction has unit variance within classes, and puts the last class above the first, or,
    if they tie, above the next that differs.
    """
    whitener = shared.whitener[0]
    gaps = shared.means - shared.means[-1]
    centred = (gaps - count @ gaps / count.sum()) @ whitener.T
    _, lengths, axes = np.linalg.svd(np.sqrt(count)[:, None] * centred, full_matrices=False)
    kept = min(len(count) - 1, len(whitener))
    directions = whitener.T @ axes[:kept].T
    heights = gaps @ directions
    differs = np.abs(heights) > np.sqrt(EPSILON) * np.abs(heights).max(axis=0)
    directions *= np.where(heights[differs.argmax(axis=0), np.arange(kept)] > 0, -1, 1)
    return directions, lengths[:kept] ** 2 / max(count.sum() - len(count), 1)


def project(values: Array, centre: Array, directions: Array) -> Array:
    """Return (x - centre) w, (N, C), for cases (N, D) with NaN only in ignored columns."""
    return np.nan_to_num(values - centre) @ directions
