"""What all the pictures share: colours, axes, text, and a view through a few features."""

import base64
import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.contour import ContourSet
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesmodels.data.labels import read_codes
from bayesmodels.data.parsing import as_frame_or_array
from bayesmodels.data.reading import read_table
from bayesmodels.data.tables import Data, Schema, as_input
from bayesmodels.data.transformations import Warps
from bayesmodels.decision import Loss, Predictive
from bayesmodels.errors import (
    BayesModelsWarning,
    CaseWarning,
    InputError,
    check_finite,
    check_size,
    listing,
    silenced,
)
from bayesmodels.estimators.base import Classifier, Estimator, columns_of, fitted_model
from bayesmodels.numerics import Array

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
# The layers that pictures of a plane are made of: actions, boundaries and amounts of uncertainty.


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


# --------------------------------------------------------------------------------------------------
# A classifier seen through one or two features, with the rest left missing.


_MARGIN = 0.12
_REACH = 3.5
_MOST_DRAWS = 500  # the eye cannot tell more, where the probabilities themselves are exact


class View:
    """The chosen features of a fitted estimator, any rows to show, and the range to cover.

    `limits` holds the user's `xlim` and `ylim`, in that order.
    """

    def __init__(
        self, estimator: Any, X: Any, y: Any, features: Any, count: int, **limits: Any
    ) -> None:
        if not hasattr(estimator, "n_features_in_"):
            raise InputError(f"Pass a fitted estimator, not {estimator!r}.")
        self.estimator = estimator
        self.columns = columns_of(estimator)
        self.at = chosen_columns(self.columns, features, count)
        self.warps = Warps.none(count)
        if isinstance(estimator, Estimator):
            self.warps = fitted_model(estimator).warps.with_columns(self.at)
        self.rows = self.codes = None
        if isinstance(X, Data):
            self.rows = X.values[:, self.at]
        else:
            remedy = "Plot a fit without them, or plot predict_proba over a grid of your own."
            self.columns.refuse_covariates("This plot", remedy)
        if self.rows is None and X is not None and len(as_frame_or_array(X)):
            table = read_table(X, self.columns)
            self.rows = table.values[:, self.at]
            if y is not None:
                self.codes = read_codes(y, table.pairing, estimator.classes_)
        given = [None if ends is None else _range(name, ends) for name, ends in limits.items()]
        whole = len(given) == count and None not in given
        self.limits = np.array(given) if whole else self._positive(self._limits())
        for axis, ends in enumerate(given):
            self.limits[axis] = ends or self.limits[axis]

    @property
    def names(self) -> list[Any]:
        """The chosen features' names."""
        names = [self.columns.names[at] for at in self.at]
        return names if self.columns.named else [f"feature {name}" for name in names]

    def grid(self, steps: int) -> tuple[Array, ...]:
        """Return each chosen feature's values over an even grid."""
        return grid_over(self.limits, steps)

    def cases(self, grid: tuple[Array, ...]) -> pd.DataFrame | Array:
        """Return a grid as cases, with NaN for the other features."""
        remedy = "Fit a model to fewer features, and draw that."
        check_size(grid[0].size * len(self.columns), "This picture's grid", remedy)
        values = np.full((grid[0].size, len(self.columns)), np.nan)
        values[:, self.at] = np.column_stack([axis.ravel() for axis in grid])
        if isinstance(self.estimator, Estimator):
            values = fitted_model(self.estimator).on_grid(values)
        return as_input(values, self.columns)

    def predictive(
        self, grid: tuple[Array, ...], estimator: Any = None, *, class_prior: Any = None
    ) -> Predictive:
        """Return the predictive over a grid, of this view's estimator or another."""
        estimator = estimator or self.estimator
        if not isinstance(estimator, Classifier):
            if class_prior is not None:
                raise InputError("class_prior needs a classifier of this package. Leave it out.")
            return Predictive.from_estimator(estimator, self.cases(grid))
        model = fitted_model(estimator)
        table = read_table(self.cases(grid), model.columns)
        n_draws = model.n_draws
        if model.class_conditionals.traits.is_exact:
            n_draws = min(n_draws, _MOST_DRAWS)
        posterior = model.class_posterior(table, class_prior).on_demand(n_draws, model.seed)
        return Predictive(posterior, model.classes, table.index)

    def moments(self) -> tuple[Array, Array] | None:
        """Return the chosen features' means and covariances, once warped, if they are Gaussian."""
        if not hasattr(self.estimator, "covariances_"):
            return None
        covariances = self.estimator.covariances_[:, self.at][:, :, self.at]
        return self.estimator.means_[:, self.at], covariances

    def frame(self, ax: Axes, *, size: float = 30) -> list[tuple[Any, Any]]:
        """Draw the rows over two features, fix the limits, and return the legend's entries."""
        entries = []
        if self.rows is not None and self.codes is None:
            ax.scatter(*self.rows.T[:2], color="black", **marker_look(len(self.rows), size))
        elif self.rows is not None:
            styles = class_styles(self.estimator.classes_)
            look = marker_look(len(self.rows), size)
            for k, label in enumerate(self.estimator.classes_.tolist()):
                colour, marker = styles[label]
                own = self.rows[self.codes == k].T[:2]
                entries.append((ax.scatter(*own, color=colour, marker=marker, **look), label))
        ax.set(xlim=self.limits[0], ylim=self.limits[1])
        name_axes(ax, *self.names[:2])
        return entries

    def _positive(self, limits: Array) -> Array:
        """Keep above zero for a feature whose log is modelled."""
        floor = limits[:, 1] / 1e3 if self.rows is None else np.fmin.reduce(self.rows) / 2
        limits[:, 0] = np.where(self.warps.logged & (limits[:, 0] <= 0), floor, limits[:, 0])
        return limits

    def _limits(self) -> Array:
        if self.rows is not None and not np.isnan(self.rows).all(axis=0).any():
            low = np.nanmin(self.rows, axis=0)
            high = np.nanmax(self.rows, axis=0)
            if (high > low).all():
                return np.column_stack(
                    [low - _MARGIN * (high - low), high + _MARGIN * (high - low)]
                )
        moments = self.moments()
        if moments is None or not np.isfinite(moments[1]).all():
            raise InputError(
                "Pass X, with rows that span the range to be drawn, or give the limits."
            )
        reach = _REACH * np.sqrt(np.einsum("kdd->kd", moments[1]))
        return self.warps.undo(
            np.array([(moments[0] - reach).min(0), (moments[0] + reach).max(0)])
        ).T


def grid_over(limits: Array, steps: int) -> tuple[Array, ...]:
    """Return each feature's values over an even grid between its limits."""
    return tuple(np.meshgrid(*(np.linspace(low, high, steps) for low, high in limits)))


@contextmanager
def grid_warnings_hidden() -> Iterator[None]:
    """Hide warnings about the corners of a grid, which are no cases of the user's."""
    with warnings.catch_warnings(), silenced(CaseWarning):
        warnings.filterwarnings("ignore", ".*(effective draws|density is zero)", BayesModelsWarning)
        yield


def chosen_features(estimator: Any, features: Any) -> list[Any]:
    """Return the features that were asked for, or by default all that a fitted model uses."""
    if features is not None:
        return _as_list(features)
    if not isinstance(estimator, Estimator):
        raise InputError(f"Pass a fitted classifier of this package, not {estimator!r}.")
    model = fitted_model(estimator)
    return model.columns.pick(model.modelled)


def _range(name: str, ends: Any) -> tuple[float, float]:
    values = check_finite(name, ends)
    if values.shape != (2,) or values[0] >= values[1]:
        raise InputError(f"{name} must be a pair (low, high), not {ends!r}.")
    return values[0], values[1]


def _as_list(features: Any) -> list[Any]:
    return list(features) if np.iterable(features) and not isinstance(features, str) else [features]


def chosen_columns(columns: Schema, features: Any, count: int) -> list[int]:
    """Return the positions of `count` numeric features, which were given by name or position."""
    if features is None and len(columns.numeric()) == count:
        return np.flatnonzero(columns.is_numeric).tolist()
    wanted = _as_list(features)
    places = dict(enumerate(range(len(columns)))) | {n: at for at, n in enumerate(columns.names)}
    found = [places.get(feature, -1) for feature in wanted]
    if (
        len(set(found)) != count
        or len(found) != count
        or {-1, *columns.levels, *columns.covariates} & set(found)
    ):
        argument = "feature=" if count == 1 else "features="
        raise InputError(
            f"This picture shows {count} numeric feature(s). Pick from "
            f"{listing(columns.numeric().names)} with {argument}, not [{listing(wanted)}]; the "
            "rest are integrated out."
        )
    return found


def as_png(axes: Any) -> str:
    """Close the figure of some axes, and return it as a PNG in base 64."""
    figure, content = np.ravel(axes)[0].figure, io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"Software": None})
    plt.close(figure)
    return base64.b64encode(content.getvalue()).decode()
