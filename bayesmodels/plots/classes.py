"""Pictures for a report on the classes: contrasts, canonical variates and checks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy.special import chdtri, ndtr, ndtri

from bayesmodels.data.labels import column_positions
from bayesmodels.data.reading import read_table
from bayesmodels.data.tables import Data
from bayesmodels.distributions.class_posterior import ClassPosterior
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import InputError, check_choice, check_number
from bayesmodels.estimators.base import fitted_model
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.numerics import Array
from bayesmodels.plots.base import (
    GREY,
    INK,
    MARKERS,
    PALETTE,
    View,
    chosen_features,
    class_styles,
    grid_warnings_hidden,
    legend,
    marker_look,
    name_axes,
    one_axes,
    panels,
    plain_legend,
    wrapped,
)
from bayesmodels.reporting.canonical import Projection
from bayesmodels.reporting.checks import adjusted_rows
from bayesmodels.reporting.contrasts import IF_ALIKE

_AXIS_NAMES = {
    "difference": "difference",
    "effect_size": "effect size, in SDs",
    "variance_ratio": "variance ratio",
    "slope": "difference of slopes",
    "distance": "Mahalanobis distance",
}
_POSTERIOR = ["mean", "hdi_low", "hdi_high"]
_CLASSICAL = ["unbiased", "ci_low", "ci_high"]
_MOST_PANELS = 45  # the pairs of ten classes
_MOST_LINES = 60

_MOST_ARROWS = 10
_STEPS = 200

_CURVE_STEPS = 300
_MOST_CHECKS = 36
_MOST_BINS = 40


def contrasts(
    table: pd.DataFrame | Mapping[str, pd.DataFrame],
    *,
    quantity: str = "effect_size",
    classical: bool = True,
    ax: Any = None,
) -> Array:
    """Draw a forest plot of one quantity, with a dashed line where the classes would be alike.

    Effect sizes and variance ratios have a panel for each pair of classes. Differences have one for
    each feature, since their units differ, and distances have just one.

    Parameters
    ----------
    table : the result of GaussianClassifier.contrasts, or some of its rows
        A mapping from names to such tables sets them side by side, as for several priors.
    quantity : {"effect_size", "difference", "variance_ratio", "slope", "distance"}
    classical : bool
        Whether to add the first table's unbiased estimates, or else MLEs, and confidence intervals.
        A table that has no posterior is always drawn by those.
    ax : one Axes for each panel, optional

    Returns
    -------
    ndarray of Axes
    """
    check_choice("quantity", quantity, IF_ALIKE)
    series = _series(
        table if isinstance(table, Mapping) else {"posterior": table}, quantity, classical
    )
    shown = pd.concat(rows for _, rows, _ in series)
    titles, lines = (list(shown.index.unique(level)) for level in ("panel", "line"))
    if len(titles) > _MOST_PANELS or len(lines) > _MOST_LINES:
        raise InputError(
            f"{len(titles):,} panel(s) of {len(lines):,} line(s) are too many to draw. Pass some "
            "of the table's rows, or pick one class with contrasts(against=...)."
        )
    names = [_label(line, 32) for line in lines]
    pitch = max(0.1 + 0.09 * len(series), 0.17 * max(1 + name.count("\n") for name in names))
    margin = 0.4 + 0.075 * max(len(part) for name in names for part in name.split("\n"))
    size = (2.8 if len(titles) > 1 else 4.6, 1.1 + pitch * len(lines))
    axes = panels(
        ax, len(titles), size, (margin, 0.4), sharex=quantity not in ("difference", "slope")
    )
    for panel, title in zip(axes, titles, strict=True):
        _draw_lines(panel, series, title, lines)
        _frame(panel, quantity, names, labelled=ax is not None or _starts_a_row(panel))
        name_axes(panel, _AXIS_NAMES[quantity])
        panel.set_title(_label(title, round(12 * size[0])), fontsize="medium", parse_math=False)
    entries = [(Line2D([], [], **look), name) for name, _, look in series]
    if ax is None:
        plain_legend(axes[0].figure, entries, loc="outside lower center", ncols=min(len(series), 3))
    else:
        plain_legend(axes[-1], entries)
    return axes


def _series(tables: Mapping[str, Any], quantity: str, classical: bool) -> list[Any]:
    """Return the name, the points with their ends, and the look of each series."""
    rows = {name: _rows(table, quantity) for name, table in tables.items()}
    found = []
    for at, (name, own) in enumerate(rows.items()):
        look = {"color": PALETTE[at % len(PALETTE)], "marker": MARKERS[at % len(MARKERS)], "ms": 5}
        if own["mean"].notna().any():
            found.append((name, own[_POSTERIOR], look))
        else:
            found.append((name if len(rows) > 1 else "classical", _classical(own), look))
    first = next(iter(rows.values()), None)
    if classical and first is not None and first["mean"].notna().any():
        look = {"color": INK, "marker": "o", "mfc": "white", "ms": 4, "lw": 0.9}
        found.append(("classical", _classical(first), look))
    if not (found := [x for x in found if x[1].notna().any(axis=None)]):
        raise InputError(f"There is no {quantity} to draw.")
    return found


def _classical(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[_CLASSICAL].assign(unbiased=rows["unbiased"].fillna(rows["mle"]))


def _rows(table: Any, quantity: str) -> pd.DataFrame:
    """Return one quantity's rows, indexed by the text of their panel and their line."""
    levels = ["quantity", "label", "against", "feature"]
    whole = isinstance(table, pd.DataFrame) and {"mle", *_POSTERIOR, *_CLASSICAL} <= set(table)
    if not whole or list(table.index.names) != levels:
        raise InputError(
            "Pass the table from clf.contrasts(), with its columns and whole index. For rows, use "
            "table.query(...), and for a quantity, quantity=."
        )
    rows = table[table.index.get_level_values("quantity") == quantity]
    if rows.empty:
        why = ", which a shared covariance fixes at 1" * (quantity == "variance_ratio")
        raise InputError(f"The table has no {quantity}{why}. Pick another with quantity=.")
    pairs = [(str(label), str(against)) for _, label, against, _ in rows.index]
    features = rows.index.get_level_values("feature").map(str)
    if "scale" in rows and quantity not in ("distance", "slope"):
        features = pd.Index(np.where(rows["scale"] == "", features, rows["scale"]))
    parts = (
        [pairs, features] if quantity in ("effect_size", "variance_ratio") else [features, pairs]
    )
    return rows.set_axis(pd.MultiIndex.from_arrays(parts, names=["panel", "line"]))


def _label(key: str | tuple[str, str], width: int) -> str:
    """Write a feature, or a pair of classes, so that a long name cannot hide the second class."""
    if isinstance(key, str):
        return wrapped(key, width)
    parts = (key[0], f"against {key[1]}")
    if len(" ".join(parts)) <= width:
        return " ".join(parts)
    return "\n".join(wrapped(part, width) for part in parts)


def _draw_lines(panel: Axes, series: list[Any], title: Any, lines: list[Any]) -> None:
    offsets = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.7 / len(series)
    for (_, rows, look), offset in zip(series, offsets, strict=True):
        own = [(lines.index(line), x) for (key, line), x in rows.iterrows() if key == title]
        places = np.array([place for place, _ in own]) + offset
        point, low, high = np.reshape([x for _, x in own], (-1, 3)).T
        panel.hlines(places, low, high, color=look["color"], lw=look.get("lw", 1.6))
        panel.plot(point, places, ls="none", **look)


def _frame(panel: Axes, quantity: str, names: list[str], *, labelled: bool) -> None:
    panel.axvline(IF_ALIKE[quantity], color=GREY, lw=1, ls="--", zorder=0)
    panel.set_yticks(range(len(names)), names, parse_math=False)
    panel.tick_params(labelleft=labelled, labelbottom=True, left=False)
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.spines[["top", "right", "left"]].set_visible(False)
    for place in range(1, len(names), 2):
        panel.axhspan(place - 0.5, place + 0.5, color=GREY, alpha=0.08, lw=0, zorder=0)
    if quantity == "variance_ratio":
        panel.set_xscale("log")
        panel.xaxis.set_major_locator(LogLocator(2, numticks=6))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:.3g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())


def _starts_a_row(panel: Axes) -> bool:
    place = panel.get_subplotspec()
    return place is None or place.is_first_col()


# --------------------------------------------------------------------------------------------------
# The classes and the features in the plane of the canonical variates.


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
        rows = fit.read(X, "GaussianClassifier").labelled(y, fit.classes)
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


# --------------------------------------------------------------------------------------------------
# Each class's rows against what the model predicts of them.


def class_checks(classifier: Any, X: Any, y: Any, *, features: Any = None, ax: Any = None) -> Array:
    """Draw each class's histogram under its predictive density, with a panel for each feature.

    A categorical feature has bars for its rows, and dots for its predictive. The rows of a mixed
    model are adjusted for its slopes and random effects, and censored values are imputed.

    Parameters
    ----------
    classifier : a fitted classifier of this package
    X : table of shape (N, D)
    y : vector of shape (N,)
        The label of each row.
    features : sequence of names or positions, optional
        By default all that the model uses, up to 36.
    ax : one Axes for each feature, optional

    Returns
    -------
    ndarray of Axes
    """
    shown = chosen_features(classifier, features)
    if len(shown) > _MOST_CHECKS:
        raise InputError(
            f"{len(shown):,} features are too many to draw. Pick up to {_MOST_CHECKS} with "
            "features=; check(X, y) names the worst."
        )
    axes = panels(ax, len(shown), (2.8, 2.5), (1.5, 0))
    model: Any = fitted_model(classifier).uncalibrated()
    table = read_table(X, model.columns).labelled(y, model.classes)
    if isinstance(classifier, GaussianClassifier) and table.is_mixed:
        values = table.values.copy()
        values[:, model.used] = model.warps.with_columns(model.used).undo(
            adjusted_rows(model, table).values
        )
        table = replace(table, values=values, ends=None)
    for panel, feature in zip(axes, shown, strict=True):
        (at,) = column_positions("features", [feature], table.columns.names)
        if at in table.columns.levels:
            entries = _draw_category(panel, model, table, at)
        else:
            entries = _draw_feature(
                panel, model, View(classifier, table, None, [feature], 1), table.codes
            )
    legend(max(axes, key=lambda panel: tuple(panel.get_position().max[::-1])), entries)  # top right
    name_axes(axes[0], y="density")
    return axes


def residual_quantiles(rows: Data) -> Axes:
    """Draw a normal quantile plot of each feature within classes, as a line that shows no row."""
    by_class = pd.DataFrame(rows.values).groupby(rows.codes)
    scores = (rows.values - by_class.transform("mean")) / by_class.transform("std")
    normal = np.linspace(-1, 1, 25) * -ndtri(min(2 / len(rows), 0.25))
    ax = one_axes(None, (6.5, 3.6))
    is_few = scores.shape[1] <= len(PALETTE)
    ax.set_prop_cycle(color=PALETTE if is_few else [GREY])
    lines = ax.plot(normal, scores.quantile(ndtr(normal)).to_numpy(), lw=1.3 if is_few else 0.4)
    ax.axline((0, 0), slope=1, color=INK, lw=1, ls="--")
    name_axes(ax, "normal quantile", "standardised residual")
    if is_few:
        legend(
            ax,
            [
                (line, wrapped(str(x), 24))
                for line, x in zip(lines, rows.columns.names, strict=True)
            ],
        )
    return ax


def _draw_feature(ax: Any, model: Fit, view: View, codes: Array) -> list[tuple[Any, Any]]:
    assert view.rows is not None
    (x,) = view.grid(_CURVE_STEPS)
    density = _density(model, view.at[0], x)
    styles = class_styles(model.classes)
    entries = []
    for k, label in enumerate(model.classes.tolist()):
        colour = styles[label][0]
        values = view.rows[codes == k, 0]
        values = values[~np.isnan(values)]
        if len(np.unique(values)) > 1:
            bins = min(int(np.sqrt(len(values))) + 2, _MOST_BINS)
            ax.hist(values, bins, density=True, color=colour, alpha=0.3)
        entries.append((ax.plot(x, density[:, k], color=colour)[0], label))
    ax.set(xlim=view.limits[0], yticks=[])
    name_axes(ax, view.names[0])
    return entries


def _draw_category(ax: Any, model: Fit, table: Data, at: int) -> list[tuple[Any, Any]]:
    levels = table.columns.levels[at]
    places = np.arange(len(levels))
    predicted = _density(model, at, places)
    width = 0.8 / len(model.classes)
    styles = class_styles(model.classes)
    entries = []
    for k, label in enumerate(model.classes.tolist()):
        colour = styles[label][0]
        counts = (table.values[table.codes == k, at, None] == places).sum(axis=0)
        x = places - 0.4 + (k + 0.5) * width
        ax.bar(x, counts / max(counts.sum(), 1), width, color=colour, alpha=0.3)
        entries.append((ax.plot(x, predicted[:, k], "o", color=colour)[0], label))
    ax.set_xticks(places, list(map(str, levels)), parse_math=False, rotation=90 * (len(levels) > 4))
    ax.set(yticks=[])
    name_axes(ax, table.columns.names[at])
    return entries


def _density(model: Fit, at: int, values: Array) -> Array:
    """Return p(x | k), (n, K), of one column by itself."""
    cases = model.on_grid(np.where(model.columns.mask([at]), values[:, None], np.nan))[
        :, model.modelled
    ]
    with grid_warnings_hidden():
        return np.exp(ClassPosterior(model.weights, model.class_conditionals, cases).log_likelihood)
