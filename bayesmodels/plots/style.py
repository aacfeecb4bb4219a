"""What all the pictures share: colours, axes, text and layers."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.contour import ContourSet
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesmodels.decision import Loss, Predictive
from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array

# Okabe and Ito's palette. Markers differ too, for print and for more classes than colours.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442")
MARKERS = "o^sDvPX<>*"
INK = "#222222"
GREY = "#888888"
_UNCROWDED = 50  # rows
_PER_ROW = 4  # panels
_NEUTRALS = ("#777777", "#111111", "#BBBBBB")

LINES: dict[str, dict[str, Any]] = {
    "posterior draws": {"color": GREY, "lw": 0.7, "alpha": 0.4, "ls": "-"},
    "posterior predictive": {"color": INK, "lw": 2, "alpha": 1, "ls": "-"},
    "maximum likelihood": {"color": INK, "lw": 2, "alpha": 1, "ls": "--"},
    "true boundary": {"color": "#7B3294", "lw": 2, "alpha": 1, "ls": ":"},
}
DOUBT_COLOURS = "Greys"


def class_styles(classes: Iterable[Any]) -> dict[Any, tuple[str, str]]:
    """Give each class a colour and marker, by its sorted place and so whatever the order given."""
    ordered = sorted(
        np.asarray(classes).tolist(), key=lambda label: (isinstance(label, str), label)
    )
    return dict(zip(ordered, zip(cycle(PALETTE), cycle(MARKERS)), strict=False))


def action_colours(loss: Loss) -> list[str]:
    """Colour an action as the one class that it suits best, and any other, such as reject, grey."""
    styles = class_styles(loss.classes)
    neutrals = cycle(_NEUTRALS)
    suited = loss.costs.argmin(0)
    owners = (loss.classes[suited == at].tolist() for at in range(len(loss.actions)))
    return [styles[own[0]][0] if len(own) == 1 else next(neutrals) for own in owners]


def marker_look(count: int, size: float = 30) -> dict[str, Any]:
    """Shrink the markers of many rows, so that together they hide no more than a few would."""
    share = min(_UNCROWDED / max(count, 1), 1)
    area = max(size * share, 1.5)
    return {"s": area, "edgecolors": "white", "linewidths": 0.5 * share, "zorder": 3}


def one_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax`, or the Axes of a new figure."""
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def several_axes(
    ax: Any, rows: int, columns: int, size: tuple[float, float], **share: Any
) -> Array:
    """Return `ax` as a flat array, or the Axes of a new figure."""
    if ax is None:
        ax = plt.subplots(rows, columns, figsize=size, layout="constrained", **share)[1]
    axes = np.ravel(ax)
    if len(axes) != rows * columns:
        raise InputError(f"This picture needs {rows * columns} Axes in ax, not {len(axes)}.")
    return axes


def panels(
    ax: Any, count: int, size: tuple[float, float], margins: tuple[float, float], **share: Any
) -> Array:
    """Return `ax` as a flat array, or `count` Axes of one `size` in the rows of a new figure."""
    if ax is None:
        rows = -(-count // max(_PER_ROW, int(np.sqrt(count))))
        columns = -(-count // rows)
        width, height = np.multiply(size, (columns, rows)) + margins
        ax = several_axes(None, rows, columns, (width, height), **share)
        for spare in ax[count:]:
            spare.remove()
        ax = ax[:count]
    return several_axes(ax, 1, count, (0, 0))


def wrapped(name: str, width: int) -> str:
    """Break a long name into lines, and drop the middle of one that would need over three."""
    lines = textwrap.wrap(name, width)
    return "\n".join([lines[0], "\N{HORIZONTAL ELLIPSIS}", lines[-1]] if len(lines) > 3 else lines)


def name_axes(ax: Axes, x: Any = None, y: Any = None, title: Any = None) -> None:
    """Write labels as plain text, even if they hold dollar signs."""
    for write, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        if text is not None:
            write(str(text), parse_math=False)


def legend(ax: Axes, entries: Sequence[tuple[Any, Any]], *, beside: bool = True) -> None:
    """Show (handle, name) pairs as plain text, by default outside so that they hide no data."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)} if beside else {}
    plain_legend(ax, entries, **place)


def plain_legend(owner: Any, entries: Sequence[tuple[Any, Any]], **place: Any) -> None:
    """Give an Axes or a figure a legend whose names are never read as mathematics."""
    handles = [handle for handle, _ in entries]
    # Names are set afterwards, since older matplotlib drops one that starts with an underscore.
    drawn = owner.legend(handles, [""] * len(handles), frameon=False, fontsize="small", **place)
    for text, (_, name) in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=str(name), parse_math=False)
    for handle in drawn.legend_handles:
        if isinstance(handle, PathCollection):
            handle.set_sizes([30])


def log_sizes(ax: Axes, sizes: Iterable[int]) -> None:
    """Put sample sizes on a log scale, marked at the sizes themselves."""
    ticks = sorted(set(sizes))
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
    ax.set_xticks([], minor=True)


# --------------------------------------------------------------------------------------------------
# The layers that pictures of a plane are made of: actions, boundaries and amounts of doubt.


def risks(predictive: Predictive, loss: Loss, grid: tuple[Array, ...]) -> Array:
    """Return the conditional risk of each action over a grid, (rows, columns, A)."""
    found = predictive.probabilities().to_numpy() @ loss.matrix(predictive.classes).T
    return found.reshape(*grid[0].shape, -1)


def shade_actions(ax: Axes, action: Array, loss: Loss, limits: Array) -> AxesImage:
    """Tint each cell of a grid by the position of its action."""
    colours = ListedColormap(action_colours(loss))
    scale: dict[str, Any] = {"vmin": -0.5, "vmax": colours.N - 0.5, "interpolation": "nearest"}
    return ax.imshow(action, colours, alpha=0.2, **scale, **_placed(action, limits))


def shade_doubt(ax: Axes, amount: Array, most: float, limits: Array) -> AxesImage:
    """Darken each cell of a grid by an amount from 0 to `most`."""
    scale: dict[str, Any] = {"vmin": 0, "vmax": most, "interpolation": "bilinear"}
    return ax.imshow(amount, DOUBT_COLOURS, **scale, **_placed(amount, limits))


def outline(
    ax: Axes, risk: Array, grid: tuple[Array, ...], look: dict[str, Any]
) -> list[ContourSet]:
    """Outline each action's region where it meets a later one, so that no line is drawn twice."""
    lines = {"colors": look["color"], "linewidths": look["lw"], "linestyles": look["ls"]}
    drawn: list[ContourSet] = []
    for at in range(risk.shape[2] - 1):
        lead = risk[..., at + 1 :].min(axis=2) - risk[..., at]
        lead = np.ma.masked_where(risk.argmin(axis=2) < at, lead)
        if lead.count() and lead.min() < 0 < lead.max():
            drawn.append(ax.contour(*grid, lead, [0], alpha=look["alpha"], **lines))
    return drawn


def action_entries(loss: Loss, shown: Any) -> list[tuple[Any, Any]]:
    """Return a legend's entries for the actions at some positions."""
    colours = action_colours(loss)
    return [
        (Patch(color=colours[at], alpha=0.3, lw=0), f"action: {loss.actions[at]}") for at in shown
    ]


def line_entry(name: str) -> tuple[Any, Any]:
    """Return a legend's entry for one of the `LINES`."""
    return Line2D([], [], **LINES[name]), name


def _placed(values: Array, limits: Array) -> dict[str, Any]:
    """Centre an image's cells on the points of a grid that runs from limit to limit."""
    half_cell = np.ptp(limits, axis=1) / (np.array(values.shape[::-1]) - 1) / 2
    extent = limits + np.outer(half_cell, [-1, 1])
    return {"extent": tuple(extent.ravel()), "origin": "lower", "aspect": "auto"}
