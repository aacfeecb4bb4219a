"""The ROC curve of any score."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.arguments import check_finite
from bayesmodels.data.frames import index_of
from bayesmodels.data.labels import as_vector, positive_class, read_class_prior, read_classes
from bayesmodels.data.reading import read_weights
from bayesmodels.data.screening import refuse_other_weights
from bayesmodels.data.spellings import positions
from bayesmodels.decision.loss import Loss, check_loss
from bayesmodels.decision.operating import Roc, operating_curve, two_way_costs
from bayesmodels.errors import InputError, listing
from bayesmodels.numerics.arrays import Array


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
