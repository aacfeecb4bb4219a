"""The classes and the features in the plane of the canonical variates."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import chdtri

from bayesmodels.data.arguments import check_number
from bayesmodels.data.labels import read_codes
from bayesmodels.data.training import LabelledRows
from bayesmodels.errors import InputError
from bayesmodels.estimators.base import fitted_model
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.style import (
    GREY,
    INK,
    class_styles,
    legend,
    marker_look,
    name_axes,
    one_axes,
    wrapped,
)
from bayesmodels.reporting.canonical import Projection

_MOST_ARROWS = 10
_STEPS = 200


def canonical(
    classifier: GaussianClassifier,
    X: Any = None,
    y: Any = None,
    *,
    prob: float = 0.68,
    ax: Axes | None = None,
) -> Axes:
    """Draw the classes on their first two canonical variates, with an arrow for each feature.

    An arrow is a feature's `structure`, so one that reached the dotted circle would lie wholly in
    this plane. Only the ten longest are drawn. With one variate, each class is a curve.

    Parameters
    ----------
    classifier : fitted GaussianClassifier
    X : table of shape (N, D), optional
        Rows to show, adjusted for any covariates. Those with a numeric gap or bound are left out.
    y : vector of shape (N,), optional
        The label of each row.
    prob : float in (0, 1)
        The share of a class's members that its ellipse holds, if the class is Gaussian.
    ax : Axes, optional
    """
    if not isinstance(classifier, GaussianClassifier) or (X is None) != (y is None):
        raise InputError("Pass a fitted GaussianClassifier, with both X and y or with neither.")
    check_number("prob", prob, 0, 1, strict=True)
    fit: Any = fitted_model(classifier)
    plane = Projection.of(fit)
    scores, codes = np.empty((0, len(plane.share))), np.empty(0)
    if X is not None:
        table = fit.read(X, "GaussianClassifier")
        rows = LabelledRows.of(table, read_codes(y, table.pairing, fit.classes))
        scores, codes = plane.scores(fit, rows), rows.codes
    ax = one_axes(ax, (8.5, 5.2))
    styles = class_styles(fit.classes)
    entries = []
    for k, label in enumerate(fit.classes.tolist()):
        colour, marker = styles[label]
        look: dict[str, Any] = {"color": colour, "marker": marker}
        if len(plane.share) > 1:
            own = scores[codes == k]
            ax.scatter(own[:, 0], own[:, 1], alpha=0.55, **look, **marker_look(len(scores), 50))
            _draw_ellipse(ax, plane.means[k], plane.covariances[k], prob, look)
        else:
            _draw_curve(ax, plane.means[k], plane.covariances[k], scores[codes == k], look)
        entries.append((Line2D([], [], **look), wrapped(str(label), 24)))
    longest = np.argsort(-np.linalg.norm(plane.structure, axis=1), kind="stable")[:_MOST_ARROWS]
    names = [plane.names[at] for at in longest]
    draw = _draw_arrows if len(plane.share) > 1 else _draw_bars
    draw(ax, plane.structure[longest], names)
    titles = [f"variate {1 + c} ({x:.1%} of the separation)" for c, x in enumerate(plane.share)]
    name_axes(ax, *(titles if len(titles) > 1 else ["canonical variate"]))
    legend(ax, entries)
    return ax


def _draw_ellipse(ax: Axes, mean: Array, covariance: Array, prob: float, look: Any) -> None:
    radius = np.sqrt(chdtri(2, 1 - prob))
    edge = mean[:, None] + radius * np.linalg.cholesky(covariance) @ _circle()
    ax.fill(*edge, color=look["color"], alpha=0.08, lw=0)
    ax.plot(*edge, color=look["color"], lw=1.5)
    ax.plot(*mean, ms=9, mec=INK, zorder=4, **look)


def _draw_curve(ax: Axes, mean: Array, variance: Array, scores: Array, look: Any) -> None:
    sd = np.sqrt(variance.item())
    z = np.linspace(-3.5, 3.5, _STEPS)
    heights = np.exp(-(z**2) / 2) / (sd * np.sqrt(2 * np.pi))
    ax.fill_between(mean + sd * z, heights, color=look["color"], alpha=0.08, lw=0)
    ax.plot(mean + sd * z, heights, color=look["color"], lw=1.5)
    ax.plot(scores, 0 * scores, "|", color=look["color"], ms=9, mew=0.8)


def _draw_arrows(ax: Axes, structure: Array, names: list[str]) -> None:
    """Draw from the origin. The names stand in a column on each side, where they cannot collide."""
    names = [wrapped(name, 24) for name in names]
    ends = ax.dataLim.get_points()
    radius = 0.8 * np.abs(ends).max(axis=0).prod() ** 0.5
    ax.plot(*radius * _circle(), color=GREY, lw=0.7, ls=":")
    tips = radius * structure
    (left, bottom), (right, top) = ax.dataLim.get_points().copy()
    margin = (right - left) * 0.02 * max(len(x) for name in names for x in name.split("\n"))
    for side, edge in ((-1, left), (1, right)):
        own = [at for at in np.argsort(tips[:, 1]) if (tips[at, 0] >= 0) == (side > 0)]
        reach = min(len(own) / _MOST_ARROWS, 0.5) * max(top - bottom, 0.6 * (right - left))
        heights = (top + bottom) / 2 + reach * np.linspace(-1, 1, len(own) + 2)[1:-1]
        for at, height in zip(own, heights, strict=True):
            _arrow(ax, (0, 0), tips[at])
            ax.plot([tips[at, 0], edge], [tips[at, 1], height], color=GREY, lw=0.4)
            _write(ax, names[at], (edge, height), side)
            ax.update_datalim([(edge + side * margin, height)])
    ax.set_aspect("equal", adjustable="datalim")  # or else distances and angles would mislead
    ax.autoscale_view()


def _draw_bars(ax: Axes, structure: Array, names: list[str]) -> None:
    """Draw the arrows of a lone variate beneath the curves, each on a line of its own."""
    length = 0.7 * np.abs(ax.dataLim.intervalx).min()
    step = ax.dataLim.y1 * 0.13
    for place, (name, (value,)) in enumerate(zip(names, structure, strict=True), 1):
        _arrow(ax, (0, -place * step), (length * value, -place * step))
        _write(ax, wrapped(name, 44), (0, -place * step), -1 if value > 0 else 1)
    bottom = -(len(names) + 0.7) * step
    ax.vlines([-length, length], bottom, 0, color=GREY, lw=0.7, ls=":")
    ax.set_ylim(bottom=bottom)
    ax.set_yticks([])


def _arrow(ax: Axes, start: Any, end: Any) -> None:
    look = {"arrowstyle": "-|>", "color": INK, "lw": 1, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops=look, zorder=5)


def _write(ax: Axes, name: str, place: Any, side: int) -> None:
    look: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center", "size": "small"}
    ax.annotate(name, place, (3 * side, 0), textcoords="offset points", parse_math=False, **look)


def _circle() -> Array:
    angles = np.linspace(0, 2 * np.pi, _STEPS)
    return np.array([np.cos(angles), np.sin(angles)])
