"""A figure in which rows, costs and the prevalence can be changed by hand."""

from copy import deepcopy
from functools import partial
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.backend_bases import MouseButton
from matplotlib.backends import BackendFilter, backend_registry
from matplotlib.widgets import Button, RadioButtons, Slider

from bayesmodels.errors import BayesModelsWarning, FitError, InputError, silenced, warn
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots import layers
from bayesmodels.plots.problem import Problem
from bayesmodels.plots.style import GREY, class_styles, marker_look, name_axes, plain_legend
from bayesmodels.plots.view import grid_over

_REGION_STEPS = 140
_MAP_STEPS = 44
_MOST_SHOWN = 1_000  # rows of a class
_METHODS = {"posterior": "posterior", "MLE": "mle"}
_PANELS = ("decisions", "aleatoric: the classes overlap", "epistemic: too few rows")
# The setting of `Problem` that each slider moves: its label, range and format.
_SLIDERS = {
    "miss_cost": ("cost of a miss", 0.1, 20.0, "%.1f"),
    "reject_cost": ("cost of rejecting", 0.01, 1.0, "%.2f"),
    "prevalence": ("prevalence", 0.01, 0.99, "%.2f"),
}


def explore(
    X: Any = None, y: Any = None, *, features: Any = None, positive: Any = None, show: bool = True
) -> "Explorer":
    """Open a figure in which to add rows and move costs, and watch the decisions and doubt follow.

    A click in any map adds a row to the chosen class, and a right click to the other. A false
    alarm costs 1. The prior is weak and fixed by the frame, so it also serves with no rows at all.
    In a notebook, install `ipympl` and run ``%matplotlib widget`` first.

    Parameters
    ----------
    X : table of shape (N, D), optional
        Rows of two classes to start from. By default a built-in problem whose truth is known.
    y : vector of shape (N,), optional
        The label of each row.
    features : two names or positions
        Required if there are more than two. A row that lacks either is left out.
    positive : label, optional
        The class that can be missed. By default the one that sorts last.
    show : bool
        Whether to call ``pyplot.show``, which in a script waits until the window is closed.

    Returns
    -------
    Explorer
    """
    if (X is None) != (y is None):
        raise InputError("Pass both X and y, or neither for the built-in problem.")
    if X is None and (features is not None or positive is not None):
        raise InputError("features and positive need X and y. Pass those too, or leave them out.")
    explorer = Explorer(
        Problem.built_in() if X is None else Problem.of_rows(X, y, features, positive)
    )
    if show and _is_static(matplotlib.get_backend()):
        warn(
            "This matplotlib backend draws still pictures, so the controls will not respond. In a "
            "notebook, install ipympl and run %matplotlib widget. A script needs a screen.",
            BayesModelsWarning,
        )
    elif show:
        plt.show()
    return explorer


class Explorer:
    """The figure that `explore` opens.

    Attributes
    ----------
    figure : matplotlib.figure.Figure
    axes : ndarray of three Axes
        The decisions, and the aleatoric and epistemic uncertainty.
    controls : dict of matplotlib widgets
        "label", "method", "miss_cost", "reject_cost", "prevalence", "clear" and "reset", and
        "draw" if the truth is known.
    problem
        Its `X`, `y` and `loss` are what the figure now shows.
    classifier : GaussianClassifier or None
        The fit to those, or `None` if there are too few rows for an MLE.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.classifier: Any = None
        self._start = deepcopy((problem.X, problem.y))
        self._boundaries: list[Any] = []
        # The layout is fixed, since solving for one would take most of each redraw.
        self.figure = plt.figure(figsize=(11.5, 6))
        margins = {"left": 0.06, "right": 0.925, "bottom": 0.4, "top": 0.87, "wspace": 0.06}
        self.axes = self.figure.subplots(1, 3, sharex=True, sharey=True, gridspec_kw=margins)
        self._status = self.figure.text(0.06, 0.25, "", fontsize="large", parse_math=False)
        self._draw_panels()
        self.controls = {**self._choices(), **self._sliders(), **self._buttons()}
        # A canvas keeps a partial, and so this object, alive. It would drop a bound method.
        self.figure.canvas.mpl_connect("button_press_event", partial(self._click))
        self._refresh()

    def __repr__(self) -> str:
        return f"<Explorer: {len(self.problem.y):,} rows. {self._status.get_text()}>"

    def _draw_panels(self) -> None:
        problem = self.problem
        regions = np.zeros((_REGION_STEPS, _REGION_STEPS))
        self._images = [layers.shade_actions(self.axes[0], regions, problem.loss, problem.limits)]
        for panel in self.axes[1:]:
            blank = np.zeros((_MAP_STEPS, _MAP_STEPS))
            self._images.append(layers.shade_doubt(panel, blank, np.log(2), problem.limits))
        bar = self.figure.add_axes((0.935, 0.4, 0.012, 0.47))
        self.figure.colorbar(self._images[1], bar, label="nats")
        self._markers = {
            label: [panel.scatter([], [], color=colour, marker=marker) for panel in self.axes]
            for label, (colour, marker) in class_styles(problem.classes).items()
        }
        for panel, title in zip(self.axes, _PANELS, strict=True):
            name_axes(panel, problem.X.columns[0], title=title)
            panel.set(xlim=problem.limits[0], ylim=problem.limits[1])
            panel.locator_params(nbins=4, prune="both")
        name_axes(self.axes[0], y=problem.X.columns[1])
        entries = [(markers[0], label) for label, markers in self._markers.items()]
        entries += layers.action_entries(problem.loss, range(3))
        entries += [layers.line_entry("true boundary")] * (problem.truth is not None)
        plain_legend(self.figure, entries, loc="upper center", ncols=len(entries))

    def _choices(self) -> dict[str, Any]:
        options = {
            "label": ("a click adds", 0.06, list(map(str, self.problem.classes))),
            "method": ("decide by", 0.2, list(_METHODS)),
        }
        choices = {}
        for name, (title, left, labels) in options.items():
            panel = self.figure.add_axes((left, 0.03, 0.12, 0.14), frame_on=False)
            panel.set_title(title, loc="left", fontsize="medium", color=GREY, pad=0)
            choices[name] = RadioButtons(
                panel,
                labels,
                useblit=False,
                label_props={"parse_math": [False]},
                radio_props={"s": 70},
            )
        choices["method"].drawon = False  # or it would be drawn twice
        choices["method"].on_clicked(lambda label: self._set("method", _METHODS[str(label)]))
        return choices

    def _sliders(self) -> dict[str, Any]:
        sliders = {}
        for row, (name, (label, low, high, form)) in enumerate(_SLIDERS.items()):
            panel = self.figure.add_axes((0.46, 0.15 - 0.055 * row, 0.3, 0.04))
            start = float(np.clip(getattr(self.problem, name), low, high))
            setattr(self.problem, name, start)
            sliders[name] = Slider(panel, label, low, high, valinit=start, valfmt=form, color=GREY)
            sliders[name].on_changed(partial(self._set, name))
        return sliders

    def _buttons(self) -> dict[str, Any]:
        actions = {
            "clear": ("remove all rows", self._clear),
            "reset": ("restore rows", self._reset),
        }
        if self.problem.truth is not None:
            actions["draw"] = ("draw rows from the truth", self._draw_rows)
        buttons = {}
        for row, (name, (label, action)) in enumerate(actions.items()):
            panel = self.figure.add_axes((0.82, 0.155 - 0.065 * row, 0.165, 0.052))
            buttons[name] = Button(panel, label, useblit=False)
            buttons[name].on_clicked(action)
        return buttons

    def _click(self, event: Any) -> None:
        zooming = self.figure.canvas.widgetlock.locked()
        if zooming or not any(event.inaxes is panel for panel in self.axes):
            return
        chosen = self.controls["label"].index_selected
        place = 1 - chosen if event.button == MouseButton.RIGHT else chosen
        self.problem.add((event.xdata, event.ydata), self.problem.classes[place])
        self._refresh()

    def _set(self, name: str, value: Any) -> None:
        setattr(self.problem, name, value)
        self._refresh()

    def _clear(self, event: Any) -> None:
        self.problem.clear()
        self._refresh()

    def _draw_rows(self, event: Any) -> None:
        self.problem.draw()
        self._refresh()

    def _reset(self, event: Any) -> None:
        self.problem.X, self.problem.y = deepcopy(self._start)
        self._refresh()

    def _refresh(self) -> None:
        self._show_rows()
        self._show_truth()
        try:
            self.classifier = self.problem.fit()
            with silenced():
                self._show_model()
            self._status.set_text(self._losses())
        except FitError:
            self.classifier = None
            self._status.set_text(
                "There is no MLE until each class has 3 rows that are not in a line."
            )
        for image in self._images:
            image.set_visible(self.classifier is not None)
        self.figure.canvas.draw_idle()

    def _show_rows(self) -> None:
        problem = self.problem
        for label, markers in self._markers.items():
            own = problem.X.to_numpy()[problem.y == label]
            look = marker_look(len(problem.y))
            for points in markers:
                points.set_offsets(own[-_MOST_SHOWN:])
                points.set(sizes=[look["s"]], edgecolor="white", linewidth=look["linewidths"])

    def _show_model(self) -> None:
        self._images[0].set_data(self._risks(self.classifier).argmin(axis=2))
        split = self.classifier.uncertainty(self._cases(_MAP_STEPS))
        for image, part in zip(self._images[1:], ("aleatoric", "epistemic"), strict=True):
            image.set_data(split[part].to_numpy().reshape(_MAP_STEPS, _MAP_STEPS))

    def _show_truth(self) -> None:
        while self._boundaries:
            self._boundaries.pop().remove()
        if self.problem.truth is not None:
            risk = self._risks(self.problem.truth)
            grid = self._grid(_REGION_STEPS)
            self._boundaries = layers.outline(
                self.axes[0], risk, grid, layers.LINES["true boundary"]
            )

    def _losses(self) -> str:
        problem = self.problem
        expected = problem.mean_loss(self.classifier, self.classifier)
        text = f"The model expects to lose {expected:.2f} a case."
        if problem.truth is None:
            return text
        real = problem.mean_loss(self.classifier, problem.truth)
        least = problem.mean_loss(problem.truth, problem.truth)
        return f"{text} It will lose {real:.2f}, and the best rule {least:.2f}."

    def _risks(self, classifier: Any) -> Array:
        cases = self._cases(_REGION_STEPS)
        with silenced():
            predictive = classifier.predictive(cases, class_prior=self.problem.class_prior)
        return layers.risks(predictive, self.problem.loss, self._grid(_REGION_STEPS))

    def _grid(self, steps: int) -> tuple[Array, ...]:
        return grid_over(self.problem.limits, steps)

    def _cases(self, steps: int) -> pd.DataFrame:
        values = np.column_stack([axis.ravel() for axis in self._grid(steps)])
        return pd.DataFrame(values, columns=self.problem.X.columns)


def _is_static(backend: str) -> bool:
    still = backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)
    return backend.lower() in still or "inline" in backend
