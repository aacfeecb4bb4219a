"""The classical decision rules.

Each takes tables with the classes on the last axis. A mapping, Series, DataFrame or DataArray
names its classes and is matched by name. A plain array follows the order of the loss, or of the
other argument; failing those, its classes are 0, 1, 2 and so on.

A rule that takes log p(x | k) also takes p(x | k) itself, as ``likelihood=``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.labels import check_distribution, label_array, positions
from bayesmodels.decision.least_risk import choose
from bayesmodels.decision.loss import Loss, check_loss
from bayesmodels.errors import InputError, listing, warn
from bayesmodels.numerics import Array, safe_log


def prior_rule(prior: Any) -> Any:
    """Return the most probable class before any measurement, for a `prior` of shape (K,).

    Examples
    --------
    >>> str(prior_rule({"ill": 0.1, "well": 0.9}))
    'well'
    """
    classes, values = _read("prior", prior)
    return classes[check_distribution("prior", values).argmax(axis=-1)]


def maximum_likelihood_rule(log_likelihood: Any = None, *, likelihood: Any = None) -> Array:
    """Return the class, (N,), under which each case is most likely.

    Parameters
    ----------
    log_likelihood : table of shape (N, K)
        log p(x | k).
    likelihood : table of shape (N, K), optional
        p(x | k), in place of its log.
    """
    classes, values = _logs(log_likelihood, likelihood, None)
    return classes[_check_possible(values).argmax(axis=-1)]


def map_rule(log_likelihood: Any = None, prior: Any = None, *, likelihood: Any = None) -> Array:
    """Return the most probable class, (N,).

    Parameters
    ----------
    log_likelihood : table of shape (N, K)
        log p(x | k).
    prior : vector of shape (K,), or mapping by label
        p(k).
    likelihood : table of shape (N, K), optional
        p(x | k), in place of its log.

    Examples
    --------
    >>> map_rule(likelihood=[[0.3, 0.1]], prior={"ill": 0.1, "well": 0.9}).tolist()
    ['well']
    """
    classes, values = _logs(log_likelihood, likelihood, _names(log_likelihood, likelihood, prior))
    return classes[_check_possible(values + safe_log(_prior(prior, classes))).argmax(axis=-1)]


def conditional_risk(probability: Any, loss: Loss) -> Array:
    """Return each action's expected loss, (N, A), from p(k | x), (N, K).

    Examples
    --------
    >>> loss = Loss([[0, 10], [1, 0]], actions=["discharge", "treat"], classes=["well", "ill"])
    >>> conditional_risk([0.8, 0.2], loss).tolist()
    [2.0, 0.8]
    """
    values, loss = _probabilities(probability, loss)
    return values @ loss.costs.T


def minimum_risk_rule(probability: Any, loss: Loss) -> Array:
    """Return the action of least expected loss, (N,), from p(k | x), (N, K)."""
    values, loss = _probabilities(probability, loss)
    best = choose(values.reshape(-1, values.shape[-1]), loss.costs).best
    return loss.actions[best.reshape(values.shape[:-1])]


def likelihood_ratio_threshold(loss: Loss, prior: Any) -> float:
    """Return the value of p(x | first class) / p(x | second class) at which the action changes.

    The loss has two classes, whose order it sets, and two actions. Above the threshold, the best
    action is the one that is cheaper under the first class.

    Examples
    --------
    >>> loss = Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 10, "well": 0}})
    >>> round(likelihood_ratio_threshold(loss, {"ill": 0.2, "well": 0.8}), 3)
    0.4
    """
    for_first, for_second = np.abs(_stakes(loss, prior))
    return float(for_second / for_first) if for_first else np.inf


def likelihood_ratio_test(
    log_likelihood: Any = None, loss: Any = None, prior: Any = None, *, likelihood: Any = None
) -> Array:
    """Return the action, (N,), that the likelihood ratio calls for.

    Parameters
    ----------
    log_likelihood : table of shape (N, 2)
        log p(x | k).
    loss : Loss
        Of two actions and two classes.
    prior : vector of shape (2,), or mapping by label
        p(k).
    likelihood : table of shape (N, 2), optional
        p(x | k), in place of its log.
    """
    loss = check_loss(loss, (0, 1))
    threshold = safe_log(likelihood_ratio_threshold(loss, prior))
    values = _check_possible(_logs(log_likelihood, likelihood, loss.classes)[1])
    ratio = values[..., 0] - values[..., 1]
    second_action_suits_first_class = loss.costs[1, 0] < loss.costs[0, 0]
    take_second = ratio > threshold if second_action_suits_first_class else ratio < threshold
    return loss.actions[take_second.astype(int)]


def _stakes(loss: Loss, prior: Any) -> Array:
    """Return what the choice of action changes under each class, weighted by its prior."""
    loss = check_loss(loss, (0, 1))
    if loss.costs.shape != (2, 2):
        raise InputError(
            f"A likelihood-ratio test needs two actions and two classes, not {len(loss.actions)} "
            f"and {len(loss.classes)}. Use minimum_risk_rule."
        )
    change = loss.costs[1] - loss.costs[0]
    if np.sign(change).prod() >= 0:
        raise InputError(
            f"Action {listing(loss.actions[[int(change.sum() < 0)]])} is never worse than the "
            "other, so there is no threshold. Check the costs, or use minimum_risk_rule."
        )
    return change * _prior(prior, loss.classes)


def _probabilities(probability: Any, loss: Loss) -> tuple[Array, Loss]:
    classes, values = _read("probability", probability)
    loss = check_loss(loss, classes)
    if _names(probability) is not None:
        loss.matrix(classes)  # its error can tell a transposed loss
    values = _read("probability", probability, loss.classes)[1]
    return check_distribution("probability", values), loss


def _prior(prior: Any, classes: Array) -> Array:
    return check_distribution("prior", _read("prior", prior, classes)[1])


def _logs(log_likelihood: Any, likelihood: Any, classes: Array | None) -> tuple[Array, Array]:
    """Return the classes and log p(x | k), from whichever form was given."""
    if (log_likelihood is None) == (likelihood is None):
        raise InputError("Pass either log_likelihood or likelihood=, and not both.")
    if likelihood is None:
        classes, values = _read("log_likelihood", log_likelihood, classes)
        if (values >= 0).all() and values.any():  # logs are seldom all positive
            warn(
                "No value of log_likelihood is negative, so these may be likelihoods rather than "
                "their logs. If so, pass them as likelihood=."
            )
        return classes, values
    classes, values = _read("likelihood", likelihood, classes)
    if (values < 0).any():
        raise InputError("A likelihood cannot be negative. Pass logs as log_likelihood.")
    return classes, safe_log(values)


def _check_possible(logs: Array) -> Array:
    if not np.isfinite(logs.max(axis=-1)).all():
        raise InputError(
            "Each case needs a finite log likelihood under some class of positive prior, and no "
            "NaN. Compute densities in logs, so that they do not underflow."
        )
    return logs


def _names(*tables: Any) -> Array | None:
    """Return the class names of the first table that has any."""
    for table in tables:
        if isinstance(table, Mapping | pd.Series | pd.DataFrame):
            return label_array(table.keys())
        if isinstance(table, xr.DataArray) and "label" in table.coords:
            return label_array(table["label"].to_numpy())
    return None


def _read(name: str, table: Any, classes: Array | None = None) -> tuple[Array, Array]:
    """Return the classes, and the values with their last axis in that order."""
    own = _names(table)
    if isinstance(table, xr.DataArray) and own is not None:
        table = table.transpose(..., "label")
    try:
        if isinstance(table, Mapping):
            table = np.stack(list(table.values()), axis=-1)
        values = np.atleast_1d(np.asarray(table, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a table of numbers: {error}.") from None
    if classes is None:
        return (np.arange(values.shape[-1]) if own is None else own), values
    order = np.arange(len(classes)) if own is None else positions(classes, own)
    if values.shape[-1] != len(classes) or (order < 0).any():
        found = f"{values.shape[-1]} values per case" if own is None else listing(own)
        raise InputError(
            f"{name} needs a value for each of the classes {listing(classes)}, but has {found}."
        )
    return classes, values[..., order]
