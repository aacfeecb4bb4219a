"""Bayes' theorem along one feature."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesmodels.data.spellings import positions
from bayesmodels.decision import Loss
from bayesmodels.decision.loss import check_loss
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.style import (
    GREY,
    INK,
    action_colours,
    class_styles,
    legend,
    name_axes,
    several_axes,
)
from bayesmodels.plots.view import View, grid_warnings_hidden

_STEPS = 1_200


def bayes_theorem(
    classifier: Any,
    loss: Loss | None = None,
    *,
    X: Any = None,
    feature: Any = None,
    prob: float = 0.94,
    class_prior: Any = None,
    xlim: tuple[float, float] | None = None,
    ax: Any = None,
) -> Array:
    """Draw likelihoods, joint densities with the errors shaded, and posteriors with the actions.

    Parameters
    ----------
    classifier : a fitted classifier of this package
    loss : Loss, optional
        Places the thresholds and any reject zone. By default zero-one.
    X : table of shape (N, D), optional
        Sets the range, which Gaussian classes can set themselves.
    feature : name or position
        Required if there is more than one. The others are integrated out.
    prob : float in (0, 1)
        The mass of the bands about the posteriors.
    class_prior : "uniform" or mapping by label, optional
        The prevalence, if it is not that of the fit.
    xlim : pair of floats, optional
        The range, so that a series of pictures keeps one frame.
    ax : three Axes, optional

    Returns
    -------
    ndarray of three Axes
    """
    view = View(classifier, X, None, feature, 1, xlim=xlim)
    loss = check_loss(loss, classifier.classes_)
    (x,) = view.grid(_STEPS)
    with grid_warnings_hidden():
        terms = classifier.explain(view.cases((x,)), class_prior=class_prior)
        predictive = view.predictive((x,), class_prior=class_prior)
        action = positions(
            predictive.decide(loss)["decision"].values.tolist(), loss.actions.tolist()
        )
        bands = predictive.interval(prob) if predictive.n_draws > 1 else None
    likelihood = np.exp(terms["log_likelihood"].to_numpy())
    joint = likelihood * np.exp(terms["log_prior"].to_numpy())
    costs = loss.matrix(classifier.classes_)
    # An action errs for a class if it is the best for some other class, and dearer for this one.
    errs = np.isin(action, costs.argmin(axis=0))[:, None] & (costs[action] > costs.min(axis=0))

    axes = top, middle, bottom = several_axes(ax, 3, 1, (7.5, 7), sharex=True)
    styles = class_styles(classifier.classes_)
    lines = []
    errors = []
    for k, label in enumerate(classifier.classes_.tolist()):
        colour = styles[label][0]
        lines.append((top.plot(x, likelihood[:, k], color=colour)[0], label))
        middle.plot(x, joint[:, k], color=colour)
        area = middle.fill_between(x, joint[:, k], where=errs[:, k], color=colour, alpha=0.45, lw=0)
        errors.append((area, f"errors on {label}"))
        bottom.plot(x, terms["probability"][:, k], color=colour)
        if bands is not None:
            bottom.fill_between(
                x, bands["low"][:, k], bands["high"][:, k], color=colour, alpha=0.2, lw=0
            )

    zones = _mark_actions(middle, bottom, x, action, loss)
    legend(top, lines)
    threshold = Line2D([], [], color=INK, ls="--", lw=1)
    legend(middle, [*errors, (threshold, "threshold")])
    legend(
        bottom, zones + [(Patch(color=GREY, alpha=0.2), f"{prob:.0%} band")] * (bands is not None)
    )
    name_axes(top, y="likelihood p(x | class)")
    name_axes(middle, y="joint p(x, class)")
    name_axes(bottom, view.names[0], "posterior p(class | x)")
    for panel in axes:
        panel.set(xlim=view.limits[0], ylim=(0, None))
    bottom.set_ylim(-0.12, 1.03)
    return axes


def _mark_actions(
    middle: Axes, bottom: Axes, x: Array, action: Array, loss: Loss
) -> list[tuple[Any, Any]]:
    """Draw the thresholds, and a strip of the actions; return the legend's entries."""
    starts = np.flatnonzero(np.diff(action, prepend=-1))
    ends = [x[0], *(x[starts[1:]] + x[starts[1:] - 1]) / 2, x[-1]]
    colours = action_colours(loss)
    zones = {}
    for low, high, taken in zip(ends[:-1], ends[1:], action[starts], strict=True):
        zones[taken] = bottom.fill_between([low, high], -0.12, -0.04, color=colours[taken], lw=0)
        if taken not in loss.costs.argmin(axis=0):
            middle.axvspan(low, high, color=GREY, alpha=0.12, lw=0)
    for threshold in ends[1:-1]:
        for panel in (middle, bottom):
            panel.axvline(threshold, color=INK, ls="--", lw=1)
    return [(zones[taken], f"action: {loss.actions[taken]}") for taken in sorted(zones)]
