"""The net benefit of acting above each probability: the numbers of a decision curve."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_finite
from bayesmodels.data.labels import read_class_prior, read_codes
from bayesmodels.decision.predictive import Predictive
from bayesmodels.errors import InputError, listing, plain, warn
from bayesmodels.evaluation.comparison import Comparison
from bayesmodels.numerics.arrays import Array

_OTHER_PREVALENCE = 1.5  # the ratio of odds that matters
_CLEAR = 4.0  # standard errors


def decision_curve(
    y: Any,
    probability: Any = None,
    *,
    positive: Any = None,
    thresholds: Any = None,
    train_size: int | None = None,
    class_prior: Any = None,
) -> pd.DataFrame:
    """Return the net benefit of acting above each probability, beside acting on all and on none.

    A threshold t says that a false alarm costs t / (1 - t) of what a hit gains. Net benefit is hits
    less false alarms at that rate, per case. A model is worth using where its own is highest.

    Parameters
    ----------
    y : vector of shape (N,), or a Comparison
        A comparison gives a column for each model, at the prevalence that it was scored at.
    probability : table of shape (N, K) with columns named by class, or a Predictive
        Of held-out cases.
    positive : label, optional
        The class to act on. Of two, the default is the second in sorted order.
    thresholds : vector of probabilities, optional
    train_size : int, optional
        Required for a comparison at several sizes.
    class_prior : "uniform" or mapping by label, optional
        The prevalence at which the probabilities will be used, and which they already assume. The
        cases are weighted to it. By default, that in `y`.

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
        classes, codes, table = labelled_probabilities(*held_out)
        k = _positive(classes, positive)
        if isinstance(y, Comparison):
            weights = y.case_weights(codes)
        else:
            weights = _weights(classes, codes, class_prior)
            _warn_of_other_prevalence(classes[k], codes == k, table[:, k], weights)
        columns.append(_net_benefit(codes == k, table[:, k], levels, weights))
    columns += [_net_benefit(codes == k, np.ones(len(codes)), levels, weights), 0 * levels]
    index = pd.Index(levels, name="threshold")
    found = pd.DataFrame(np.transpose(columns), index, [*curves, "act on all", "act on none"])
    found.attrs = {
        "positive": plain(classes[k]),
        "prevalence": np.average(codes == k, weights=weights),
    }
    return found


def labelled_probabilities(y: Any, probability: Any) -> tuple[Array, Array, Array]:
    """Return the classes, each case's position among them, and its probabilities (N, K)."""
    if isinstance(probability, np.ndarray):
        raise InputError(
            "The probabilities need class names. Pass clf.predictive(X), or "
            "pandas.DataFrame(probability, columns=clf.classes_)."
        )
    if not isinstance(probability, Predictive):
        probability = Predictive.from_probabilities(probability)
    codes = read_codes(y, probability.cases, probability.classes)
    return probability.classes, codes, probability.probabilities().to_numpy()


def _net_benefit(positive: Array, probability: Array, thresholds: Array, weights: Array) -> Array:
    """Return (hits - false alarms * t / (1 - t)) per case, for acting above each threshold t."""
    gains = (np.where(positive, 1, -t / (1 - t)) * (probability > t) for t in thresholds)
    return np.array([np.average(gain, weights=weights) for gain in gains])


def _positive(classes: Array, positive: Any) -> int:
    names = classes.tolist()
    if positive is None and len(names) == 2:
        return names.index(max(names))
    if positive not in names:
        raise InputError(f"Pass positive= with the class to act on, one of {listing(names)}.")
    return names.index(positive)


def _weights(classes: Array, codes: Array, class_prior: Any) -> Array:
    if class_prior is None:
        return np.ones(len(codes))
    counts = np.bincount(codes, minlength=len(classes))
    prevalence = read_class_prior(class_prior, classes)
    if (absent := (counts == 0) & (prevalence > 0)).any():
        raise InputError(f"y has no case of {listing(classes[absent])} to weight. Add some.")
    return prevalence[codes] / counts[codes]


def _warn_of_other_prevalence(label: Any, positive: Array, given: Array, weights: Array) -> None:
    """Warn if the probabilities average to far more or less than the class's share of the cases."""
    share, assumed = (np.average(x, weights=weights) for x in (positive, given))
    error = np.linalg.norm(weights * (positive - given - (share - assumed))) / weights.sum()
    odds = np.array([share * (1 - assumed), assumed * (1 - share)])
    if odds.max() > _OTHER_PREVALENCE * odds.min() and abs(share - assumed) > _CLEAR * error:
        warn(
            f"The probabilities of {listing([label])} average {assumed:.2g}, but it is {share:.2g} "
            "of these cases. If they were moved to another prevalence, pass that as class_prior=."
        )
