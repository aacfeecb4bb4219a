"""Any classifier's probabilities and actions, against a given list of classes."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from bayesmodels import _compat
from bayesmodels.data.labels import known_codes, read_labels
from bayesmodels.data.reading import read_weights
from bayesmodels.data.spellings import positions
from bayesmodels.decision import Loss, Predictive
from bayesmodels.decision.loss import check_loss, costs_for
from bayesmodels.decision.predictive import log_probabilities, unwrap
from bayesmodels.decision.risk import Costs, least_risk
from bayesmodels.errors import InputError, listing
from bayesmodels.numerics.arrays import Array


def probabilities_of(estimator: Any, X: Any, classes: Array) -> Array:
    """Return (N, K) in the order of `classes`. One that the estimator never saw gets zero."""
    return in_order(Predictive.from_estimator(estimator, X), classes)


def in_order(predictive: Predictive, classes: Array) -> Array:
    """Return a predictive's probabilities, (N, K), in the order of `classes`."""
    indices = positions(predictive.classes.tolist(), classes.tolist())
    if (indices < 0).any():
        raise InputError(
            f"The classifier knows the classes {listing(predictive.classes)}, but is judged on "
            f"{listing(classes)}. Use the same labels, and put true classes in a loss's columns."
        )
    table = np.zeros((len(predictive.cases), len(classes)))
    table[:, indices] = np.exp(log_probabilities(predictive))
    return table


def has_own_threshold(estimator: Any) -> bool:
    """Tell whether a classifier exists to cut its probabilities somewhere of its own choosing."""
    return isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV)


def realised_loss(
    y_true: Any, y_pred: Any, *, loss: Loss | None, sample_weight: Any = None
) -> float:
    """Return the mean loss of taking the best action for each predicted class.

    scikit-learn calls this where it makes the predictions itself, as when it tunes a threshold.
    """
    predicted = np.asarray(y_pred)
    cases = _Cases.of(None, y_true, loss, predicted.tolist())
    return cases.mean_loss(cases.certain_of(predicted), sample_weight)


class _Cases(NamedTuple):
    """The true classes of some cases, and their costs."""

    rows: pd.Index
    classes: Array
    codes: Array
    costs: Costs

    @classmethod
    def of(cls, X: Any, y: Any, loss: Loss | None, known: list[Any]) -> Self:
        indexed = [part.index for part in (X, y) if isinstance(part, pd.DataFrame | pd.Series)]
        index = indexed[0] if indexed else pd.RangeIndex(len(y))
        labels = read_labels(y, index)
        loss = check_loss(loss, dict.fromkeys([*known, *pd.unique(labels).tolist()]))
        costs = costs_for(loss, loss.classes, index, positional=not indexed)
        return cls(index, loss.classes, known_codes(labels, loss.classes), costs)

    def certain_of(self, predicted: Any) -> Array:
        return np.eye(len(self.classes))[known_codes(np.asarray(predicted), self.classes)]

    def mean_loss(self, probability: Array, sample_weight: Any) -> float:
        actions = least_risk(probability, self.costs)[1]
        realised = self.costs.under(self.codes)[np.arange(len(actions)), actions]
        return float(np.average(realised, weights=read_weights(sample_weight, self.rows)))


def _negative_loss(estimator: Any, X: Any, y: Any, sample_weight: Any, loss: Loss | None) -> float:
    cases = _Cases.of(X, y, loss, estimator.classes_.tolist())
    if has_own_threshold(unwrap(estimator, None)[0]):
        return -cases.mean_loss(cases.certain_of(estimator.predict(X)), sample_weight)
    return -cases.mean_loss(probabilities_of(estimator, X, cases.classes), sample_weight)


def loss_scorer(loss: Loss | None) -> Callable[..., float]:
    """Return a scikit-learn scorer: minus the mean realised loss of the least-loss actions.

    It suits any classifier with `predict_proba`. scikit-learn's two classifiers with a threshold
    are judged by their `predict`. A cost that varies by case must be a Series, and X or y must keep
    the same index, so that it can follow each split.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> import bayesmodels as bm
    >>> search = GridSearchCV(
    ...     bm.GaussianClassifier(prior=bm.ConjugatePrior()),
    ...     {"prior__strength": [1, 1000]},
    ...     scoring=loss_scorer(bm.Loss.zero_one([0, 1, 2]).with_reject(0.2)),
    ... )
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'prior__strength': 1}
    """
    checked = loss if loss is None else check_loss(loss, ())
    return _compat.scorer(realised_loss, _negative_loss, loss=checked)
