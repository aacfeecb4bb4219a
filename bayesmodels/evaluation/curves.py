"""ROC curves and decision curves."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.labels import (
    as_vector,
    positions,
    positive_class,
    read_class_prior,
    read_classes,
    read_codes,
)
from bayesmodels.data.parsing import index_of
from bayesmodels.data.reading import read_weights
from bayesmodels.data.screening import refuse_other_weights
from bayesmodels.decision.loss import Loss, check_loss
from bayesmodels.decision.operating import Roc, operating_curve, two_way_costs
from bayesmodels.decision.predictive import Predictive
from bayesmodels.errors import InputError, check_finite, listing, plain
from bayesmodels.evaluation.comparison import Comparison
from bayesmodels.numerics import Array


def roc(
    y: Any,
    score: Any,
    loss: Loss | None = None,
    *,
    positive: Any = None,
    class_prior: Any = None,
    sample_weight: Any = None,
) -> Roc:
    """Trace the ROC curve of a score, and find its point of least expected loss.

    Parameters
    ----------
    y : vector of shape (N,)
        Labels of two classes.
    score : vector of shape (N,) or (N, 1)
        Higher for the positive class.
    loss : Loss, optional
        Two actions, each the cheaper under one class. By default, least error.
    positive : label, optional
        The class that the score is higher for. It is needed unless the labels are 0 and 1 or
        booleans, or the score is a column that is named after a class.
    class_prior : "uniform" or mapping by label, optional
        The prevalence at which the threshold will be used. By default, that in `y`.
    sample_weight : vector of shape (N,), optional
        Counts: a weight of 3 is three cases, also in the area's interval. For another prevalence
        use `class_prior`.

    Returns
    -------
    Roc

    References
    ----------
    DeLong, DeLong and Clarke-Pearson (1988), "Comparing the areas under two or more correlated
    receiver operating characteristic curves: a nonparametric approach", for the area's variance.

    Examples
    --------
    >>> roc([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6], class_prior={0: 0.2, 1: 0.8})
    Roc(positive=1, area=0.8889, threshold=2.5, fpr=0.3333, tpr=1, risk=0.06667)
    """
    values = check_finite("score", score)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    index = index_of(score, len(np.atleast_1d(values)))
    values = as_vector("score", values, index)
    classes, codes = read_classes(y, index)
    weights = read_weights(sample_weight, index)
    if len(classes) != 2 or not np.bincount(codes, weights).all():
        raise InputError(
            f"A ROC curve needs cases of exactly two classes, but y has {listing(classes)}. "
            "For one class against the rest, pass y == label."
        )
    if weights is not None:
        refuse_other_weights(weights[weights > 0], codes[weights > 0])
    if positive_class(classes, _named_class(score, classes) if positive is None else positive) == 0:
        classes = classes[::-1]
        codes = 1 - codes
    costs = two_way_costs(check_loss(loss, classes), classes)
    prior = None if class_prior is None else read_class_prior(class_prior, classes)
    return operating_curve(classes, codes, values, costs, prior, weights)


def _named_class(score: Any, classes: Array) -> Any:
    """Return the class that a column of probabilities is named after, if there is one."""
    name = getattr(score, "name", None)
    if isinstance(score, xr.DataArray) and "label" in score.coords and score["label"].size == 1:
        return score["label"].item()
    if isinstance(score, pd.DataFrame):
        name = score.columns[0]
    name = name.removeprefix("probability_") if isinstance(name, str) else None
    return name if positions([name], classes.tolist(), alike=False)[0] >= 0 else None


# --------------------------------------------------------------------------------------------------
# The net benefit of acting above each probability: the numbers of a decision curve.


def decision_curve(
    y: Any,
    probability: Any = None,
    *,
    positive: Any = None,
    thresholds: Any = None,
    train_size: int | None = None,
    class_prior: Any = None,
) -> pd.DataFrame:
    """Return the net benefit of acting from each probability up, beside acting on all and none.

    A threshold t says that a false alarm costs t / (1 - t) of what a hit gains. Net benefit is hits
    less false alarms at that rate, per case. A model is worth using where its own is highest.

    Parameters
    ----------
    y : vector of shape (N,), or a Comparison
        A comparison gives a column for each model, at the prevalence that it was scored at.
    probability : table of shape (N, K) with columns named by class, or a Predictive
        Of held-out cases.
    positive : label, optional
        The class to act on. It is needed unless the labels are 0 and 1, or booleans.
    thresholds : vector of probabilities, optional
    train_size : int, optional
        Required for a comparison at several sizes.
    class_prior : "uniform" or mapping by label, optional
        The prevalence at which the probabilities will be used, and which they already assume. The
        cases are weighted to it. By default, any that a `Predictive` was given, or else that in
        `y`.

    Returns
    -------
    pandas.DataFrame
        By `threshold`, with a column for each model, and "act on all" and "act on none".

    References
    ----------
    Vickers and Elkin (2006), "Decision curve analysis: a novel method for evaluating prediction
    models".

    Examples
    --------
    >>> p = pd.DataFrame({"ill": [0.9, 0.6, 0.3, 0.1], "well": [0.1, 0.4, 0.7, 0.9]})
    >>> y = ["ill", "well", "ill", "well"]
    >>> curve = decision_curve(y, p, positive="ill", thresholds=[0.2])
    >>> curve.loc[0.2].round(3).to_dict()
    {'model': 0.438, 'act on all': 0.375, 'act on none': 0.0}
    """
    levels = np.linspace(0.01, 0.99, 99) if thresholds is None else thresholds
    levels = check_finite("thresholds", levels)
    if levels.ndim != 1 or not ((levels >= 0) & (levels < 1)).all():
        raise InputError("thresholds must be a list of probabilities from 0 up to, but below, 1.")
    curves = {"model": (y, probability)}
    if isinstance(y, Comparison):
        if class_prior is not None:
            raise InputError("Pass class_prior= to compare, so that the models decide at it too.")
        curves = {x: y.predictions(x, train_size=train_size) for x in y.complete_models(train_size)}
    columns = []
    for held_out in curves.values():
        classes, codes, table, weights = labelled_probabilities(*held_out, class_prior)
        k = positive_class(classes, positive)
        weights = y.case_weights(codes) if isinstance(y, Comparison) else weights
        columns.append(_net_benefit(codes == k, table[:, k], levels, weights))
    columns += [_net_benefit(codes == k, np.ones(len(codes)), levels, weights), 0 * levels]
    index = pd.Index(levels, name="threshold")
    found = pd.DataFrame(np.transpose(columns), index, [*curves, "act on all", "act on none"])
    found.attrs = {
        "positive": plain(classes[k]),
        "prevalence": np.average(codes == k, weights=weights),
    }
    return found


def labelled_probabilities(
    y: Any, probability: Any, class_prior: Any = None
) -> tuple[Array, Array, Array, Array]:
    """Return the classes, and each case's position among them, probabilities (N, K) and weight.

    The weights bring the cases to a `class_prior`, or to the one that the probabilities assume.
    """
    if isinstance(probability, np.ndarray):
        raise InputError(
            "The probabilities need class names. Pass clf.predictive(X), or "
            "pandas.DataFrame(probability, columns=clf.classes_)."
        )
    if not isinstance(probability, Predictive):
        probability = Predictive.from_probabilities(probability)
    classes = probability.classes
    codes = read_codes(y, probability._pairing, classes)
    weights = np.ones(len(codes))
    if (stated := probability.class_prior if class_prior is None else class_prior) is not None:
        counts = np.bincount(codes, minlength=len(classes))
        prevalence = read_class_prior(stated, classes)
        if (absent := (counts == 0) & (prevalence > 0)).any():
            raise InputError(f"y has no case of {listing(classes[absent])} to weight. Add some.")
        weights = len(codes) * prevalence[codes] / counts[codes]
    return classes, codes, probability.probabilities().to_numpy(), weights


def _net_benefit(positive: Array, probability: Array, thresholds: Array, weights: Array) -> Array:
    """Return (hits - false alarms * t / (1 - t)) per case, for acting from each threshold t up."""
    gains = (np.where(positive, 1, -t / (1 - t)) * (probability >= t) for t in thresholds)
    return np.array([np.average(gain, weights=weights) for gain in gains])
