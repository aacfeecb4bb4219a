"""Colours, axes and text that all the pictures share."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from bayesmodels.decision import Loss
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
