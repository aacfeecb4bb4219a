"""Where a Gaussian classifier's action changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmodels.data.labels import positions
from bayesmodels.decision.loss import Loss, check_loss
from bayesmodels.decision.operating import two_way_costs
from bayesmodels.errors import InputError, listing
from bayesmodels.estimators.base import fitted_model
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.evaluation.true_risk import (
    find_switches,
    known_parameters,
    rule_of,
)
from bayesmodels.numerics import Array

# Fine near each class, and out to a million standard deviations.
_STEPS = np.sinh(np.linspace(-14.5, 14.5, 4_001))
_FARTHEST_LOG = 300


class Boundary(NamedTuple):
    """The surface ``x @ quadratic @ x + linear @ x + constant = 0``.

    The expression is positive where the second class, or its action, is the better.

    Attributes
    ----------
    quadratic : ndarray of shape (D, D)
        Exactly zero for a shared covariance.
    linear : ndarray of shape (D,)
    constant : float
    """

    quadratic: Array
    linear: Array
    constant: float


def decision_regions(classifier: GaussianClassifier, loss: Loss | None = None) -> pd.DataFrame:
    """Return the intervals of one feature in which each action is best.

    Returns
    -------
    pandas.DataFrame
        `low`, `high` and `action`, from left to right. The inner ends are the thresholds.

    Examples
    --------
    >>> truth = GaussianClassifier.from_parameters([0, 2], 1.0, {"a": 0.5, "b": 0.5})
    >>> decision_regions(truth, Loss.zero_one(["a", "b"]).with_reject(0.2)).round(3)
         low   high  action
    0   -inf  0.307       a
    1  0.307  1.693  reject
    2  1.693    inf       b
    """
    if (
        not isinstance(classifier, GaussianClassifier)
        or classifier.means_.shape[1] != 1
        or classifier.levels_
    ):
        raise InputError(
            "decision_regions needs a GaussianClassifier of one numeric feature. For more, use "
            "decision_boundary, or bayesmodels.plots.decision_regions."
        )
    loss = check_loss(loss, classifier.classes_)
    model: Any = fitted_model(classifier)
    rule = rule_of(classifier, classifier, loss.matrix(classifier.classes_))
    grid = model.densities.means + np.sqrt(model.densities.metric_diagonal) * _STEPS
    if model.warps:  # far points would overflow once the warp is undone
        grid = model.warps.undo(np.clip(grid, -_FARTHEST_LOG, _FARTHEST_LOG)[..., None])
    grid = np.unique(grid)
    switches = find_switches(rule, np.zeros(1), np.ones((1, 1)), grid[None])
    order = np.argsort(switches.radius, kind="stable")
    lowest = 0.0 if model.warps.logged.any() else -np.inf
    ends = np.concatenate([[lowest], switches.radius[order], [np.inf]])
    actions = loss.actions[np.concatenate([switches.first, switches.new[order]])]
    return pd.DataFrame({"low": ends[:-1], "high": ends[1:], "action": actions})


def decision_boundary(
    classifier: GaussianClassifier,
    loss: Loss | None = None,
    *,
    classes: Sequence[Any] | None = None,
) -> Boundary:
    """Return the linear or quadratic boundary between two classes.

    Parameters
    ----------
    classifier : GaussianClassifier
        From `from_parameters`, or a point estimate. A posterior's boundary is no quadratic.
    loss : Loss, optional
        Two actions for the two classes. By default zero-one.
    classes : pair of labels, optional
        Required if there are more than two.

    Examples
    --------
    >>> truth = GaussianClassifier.from_parameters([0, 2], 1.0, [0.5, 0.5])
    >>> decision_boundary(truth)
    Boundary(quadratic=array([[0.]]), linear=array([2.]), constant=-2.0)
    """
    known = known_parameters(classifier, "classifier")
    weights = classifier.class_prior_
    pair = positions(classifier.classes_ if classes is None else classes, classifier.classes_)
    if len(set(pair)) != 2 or len(pair) != 2 or (pair < 0).any() or not weights[pair].all():
        raise InputError(
            f"Pass classes= with two of {listing(classifier.classes_)} that have a positive prior."
        )
    names = classifier.classes_[pair]
    costs = two_way_costs(check_loss(loss, names), names)
    stakes = np.abs(costs[1] - costs[0]) * weights[pair]
    groups = pair % len(known.covariance)
    means = known.means[pair]
    whitener = known.matrices.dense(known.whitener[groups])
    precision = whitener.mT @ whitener
    linear = (precision @ means[:, :, None])[:, :, 0]
    constant = np.log(stakes) - (np.vecdot(linear, means) + known.log_det[groups]) / 2
    quadratic = (precision[0] - precision[1]) / 2
    return Boundary(quadratic, linear[1] - linear[0], float(constant[1] - constant[0]))
