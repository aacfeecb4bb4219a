"""The forest plot of contrasts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bayesmodels.data.arguments import check_choice
from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.style import (
    GREY,
    INK,
    MARKERS,
    PALETTE,
    name_axes,
    panels,
    plain_legend,
    wrapped,
)
from bayesmodels.reporting.contrasts import IF_ALIKE

_AXIS_NAMES = {
    "difference": "difference",
    "effect_size": "effect size, in SDs",
    "variance_ratio": "variance ratio",
    "distance": "Mahalanobis distance",
}
_POSTERIOR = ["mean", "hdi_low", "hdi_high"]
_CLASSICAL = ["unbiased", "ci_low", "ci_high"]
_MOST_PANELS = 45  # the pairs of ten classes
_MOST_LINES = 60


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
    quantity : {"effect_size", "difference", "variance_ratio", "distance"}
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
    axes = panels(ax, len(titles), size, (margin, 0.4), sharex=quantity != "difference")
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
    if "scale" in rows and quantity != "distance":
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
