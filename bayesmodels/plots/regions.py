"""Decisions and uncertainty over one or two features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesmodels.data.labels import positions
from bayesmodels.decision import Loss
from bayesmodels.decision.loss import check_loss
from bayesmodels.errors import InputError, check_count, check_finite, check_number
from bayesmodels.numerics import Array
from bayesmodels.plots.base import (
    GREY,
    INK,
    LINES,
    View,
    action_colours,
    action_entries,
    class_styles,
    grid_warnings_hidden,
    legend,
    line_entry,
    name_axes,
    one_axes,
    outline,
    risks,
    several_axes,
    shade_actions,
    shade_doubt,
)

_REGION_STEPS = 300
_LINE_STEPS = 150
_DRAW_STEPS = 70
_MAP_STEPS = 64
_PARTS = ("total", "aleatoric", "epistemic")

_STEPS = 1_200


def decision_regions(
    classifier: Any,
    X: Any = None,
    y: Any = None,
    loss: Loss | None = None,
    *,
    features: Any = None,
    prob: float = 0.9,
    class_prior: Any = None,
    truth: Any = None,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Shade where each action is best, with covariance ellipses if the classes are Gaussian.

    Parameters
    ----------
    classifier : a fitted classifier
    X : table of shape (N, D), optional
        Rows to show. They set the range, which Gaussian classes can set themselves.
    y : vector of shape (N,), optional
        The label of each row.
    loss : Loss, optional
    features : two names or positions
        Required if there are more than two. The others are integrated out.
    prob : float in (0, 1)
        The normal mass within each ellipse.
    class_prior : "uniform" or mapping by label, optional
        The prevalence, if it is not that of the fit.
    truth : a fitted classifier, optional
        The true classes, whose boundary is drawn for comparison.
    xlim, ylim : pairs of floats, optional
        The ranges, so that a series of pictures keeps one frame.
    ax : Axes, optional
    """
    view = View(classifier, X, y, features, 2, xlim=xlim, ylim=ylim)
    loss = check_loss(loss, classifier.classes_)
    radius = np.sqrt(-2 * np.log1p(-check_number("prob", prob, 0, 1, strict=True)))
    grid = view.grid(_REGION_STEPS)
    with grid_warnings_hidden():
        action = risks(view.predictive(grid, class_prior=class_prior), loss, grid).argmin(axis=2)
    ax = one_axes(ax)
    shade_actions(ax, action, loss, view.limits)
    entries = view.frame(ax) + action_entries(loss, np.unique(action))
    entries += _rules(ax, view, loss, class_prior, {"true boundary": truth})
    if (moments := view.moments()) is not None:
        _ellipses(ax, view, *moments, radius)
        entries.append((Line2D([], [], color=GREY), f"{prob:.0%} ellipse"))
    legend(ax, entries)
    return ax


def boundary_fan(
    posterior: Any,
    mle: Any,
    X: Any = None,
    y: Any = None,
    loss: Loss | None = None,
    *,
    features: Any = None,
    n_draws: int = 40,
    class_prior: Any = None,
    truth: Any = None,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the MLE's boundary over a fan of boundaries, one for each of some posterior draws.

    Parameters
    ----------
    posterior, mle : fitted GaussianClassifier
        With ``method="posterior"``, and a point estimate to set beside it.
    X, y, loss, features, class_prior, truth, xlim, ylim, ax
        As for `decision_regions`.
    n_draws : int
    """
    view = View(posterior, X, y, features, 2, xlim=xlim, ylim=ylim)
    if not hasattr(posterior, "posterior_"):
        raise InputError("posterior must be a GaussianClassifier with method='posterior'.")
    loss = check_loss(loss, posterior.classes_)
    grid = view.grid(_DRAW_STEPS)
    draws = _draws_in_view(view)
    warped = view.warps.apply(np.column_stack([axis.ravel() for axis in grid]))
    picked = np.linspace(0, draws.sizes["sample"] - 1, check_count("n_draws", n_draws)).astype(int)
    ax = one_axes(ax)
    with grid_warnings_hidden():
        for at in picked:
            known = type(posterior).from_posterior(draws.isel(sample=[at]).unstack("sample"))
            drawn = known.predictive(warped, class_prior=class_prior)
            outline(ax, risks(drawn, loss, grid), grid, LINES["posterior draws"])
    rules = {"posterior predictive": posterior, "maximum likelihood": mle, "true boundary": truth}
    entries = [*view.frame(ax), line_entry("posterior draws")]
    legend(ax, entries + _rules(ax, view, loss, class_prior, rules))
    return ax


def _rules(
    ax: Axes, view: View, loss: Loss, class_prior: Any, classifiers: dict[str, Any]
) -> list[tuple[Any, Any]]:
    """Outline the boundary of each classifier that was given, and return the legend's entries."""
    grid = view.grid(_LINE_STEPS)
    given = {name: rule for name, rule in classifiers.items() if rule is not None}
    with grid_warnings_hidden():
        for name, rule in given.items():
            predictive = view.predictive(grid, rule, class_prior=class_prior)
            outline(ax, risks(predictive, loss, grid), grid, LINES[name])
    return [line_entry(name) for name in given]


def _draws_in_view(view: View) -> Any:
    """Return the posterior of the chosen features alone, which are then named by position."""
    names = [view.columns.names[at] for at in view.at]
    draws = view.estimator.posterior_.drop_vars(["share", "warp"], errors="ignore")
    if not set(names) <= set(draws["feature"].values.tolist()):
        raise InputError("The model ignores one of these features. Pick others with features=.")
    draws = draws.sel(feature=names, feature_bis=names)
    return draws.assign_coords(feature=[0, 1], feature_bis=[0, 1]).stack(sample=("chain", "draw"))


def _ellipses(ax: Axes, view: View, means: Array, covariances: Array, radius: float) -> None:
    classes = view.estimator.classes_
    angles = np.linspace(0, 2 * np.pi, 200)
    styles = class_styles(classes)
    circle = radius * np.array([np.cos(angles), np.sin(angles)])
    for label, mean, covariance in zip(classes.tolist(), means, covariances, strict=True):
        if (covariance.diagonal() > 0).all():
            edge = mean[:, None] + np.linalg.cholesky(covariance) @ circle
            ax.plot(*view.warps.undo(edge.T).T, color=styles[label][0], scalex=False, scaley=False)


def uncertainty_maps(
    classifier: Any,
    X: Any = None,
    y: Any = None,
    loss: Loss | None = None,
    *,
    features: Any = None,
    class_prior: Any = None,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    vmax: Any = None,
    ax: Any = None,
) -> Array:
    """Map total, aleatoric and epistemic uncertainty, and return the three Axes.

    Parameters
    ----------
    classifier, X, y, features, class_prior, xlim, ylim
        As for `decision_regions`.
    loss : Loss, optional
        With it the maps are in its units, and otherwise in nats.
    vmax : float, or one for each map, optional
        The top of the colour scale. By default the first two maps share one, and the epistemic
        map has its own, since it is often far fainter.
    ax : three Axes, optional
    """
    view = View(classifier, X, y, features, 2, xlim=xlim, ylim=ylim)
    grid = view.grid(_MAP_STEPS)
    with grid_warnings_hidden():
        split = view.predictive(grid, class_prior=class_prior).uncertainty(loss)
    suffix, unit = ("", "nats") if loss is None else ("_loss", "expected loss")
    maps = [split[part + suffix].to_numpy().reshape(grid[0].shape) for part in _PARTS]
    most = np.log(len(classifier.classes_)) if loss is None else maps[0].max()
    tops = _tops(vmax, [most, most, np.nan_to_num(maps[2]).max() or most])
    axes = several_axes(ax, 1, 3, (11.5, 3.4), sharex=True, sharey=True)
    for panel, part, amount, top in zip(axes, _PARTS, maps, tops, strict=True):
        image = shade_doubt(panel, amount, top, view.limits)
        panel.figure.colorbar(image, ax=panel, label=unit if panel is axes[-1] else None)
        entries = view.frame(panel)
        name_axes(panel, y=None if panel is axes[0] else "", title=part)
    if entries:
        legend(axes[0], entries, beside=False)
        axes[0].get_legend().set_frame_on(True)
    return axes


def _tops(vmax: Any, default: list[float]) -> Array:
    if vmax is None:
        return np.array(default)
    tops = check_finite("vmax", vmax)
    if tops.shape not in {(), (len(_PARTS),)} or (tops <= 0).any():
        raise InputError(f"vmax must be one positive number, or three, not {vmax!r}.")
    return np.broadcast_to(tops, len(_PARTS))


# --------------------------------------------------------------------------------------------------
# Bayes' theorem along one feature.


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
