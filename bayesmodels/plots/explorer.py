"""A figure in which rows, costs and the prevalence can be changed by hand."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.backend_bases import MouseButton
from matplotlib.backends import BackendFilter, backend_registry
from matplotlib.widgets import Button, RadioButtons, Slider

from bayesmodels.data.labels import ColumnRoles, positions, read_classes
from bayesmodels.data.parsing import index_of
from bayesmodels.data.reading import read_table
from bayesmodels.decision import Loss
from bayesmodels.errors import BayesModelsWarning, FitError, InputError, listing, silenced, warn
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.numerics import Array
from bayesmodels.plots.base import (
    GREY,
    LINES,
    action_entries,
    chosen_columns,
    class_styles,
    grid_over,
    line_entry,
    marker_look,
    name_axes,
    outline,
    plain_legend,
    risks,
    shade_actions,
    shade_doubt,
)
from bayesmodels.priors import ConjugatePrior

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

_MARGIN = 0.3  # of the rows' range, which leaves room to click beyond them
_FRAME_IN_SDS = 8  # the prior expects a class to fill about half of the frame
_DRAWS = 200
_CASES = 4_000  # over which a loss is averaged


def explore(
    X: Any = None, y: Any = None, *, features: Any = None, positive: Any = None, show: bool = True
) -> Explorer:
    """Open a figure whose decisions and uncertainty follow as you add rows and move costs.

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
        self._images = [shade_actions(self.axes[0], regions, problem.loss, problem.limits)]
        for panel in self.axes[1:]:
            blank = np.zeros((_MAP_STEPS, _MAP_STEPS))
            self._images.append(shade_doubt(panel, blank, np.log(2), problem.limits))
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
        entries += action_entries(problem.loss, range(3))
        entries += [line_entry("true boundary")] * (problem.truth is not None)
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
            self._boundaries = outline(self.axes[0], risk, grid, LINES["true boundary"])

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
        return risks(predictive, self.problem.loss, self._grid(_REGION_STEPS))

    def _grid(self, steps: int) -> tuple[Array, ...]:
        return grid_over(self.problem.limits, steps)

    def _cases(self, steps: int) -> pd.DataFrame:
        values = np.column_stack([axis.ravel() for axis in self._grid(steps)])
        return pd.DataFrame(values, columns=self.problem.X.columns)


def _is_static(backend: str) -> bool:
    still = backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)
    return backend.lower() in still or "inline" in backend


# --------------------------------------------------------------------------------------------------
# The two-class problem that `explore` shows: its rows, its costs, and the model that follows.


@dataclass
class Problem:
    """Rows `X` (N, 2) with labels `y` (N,) among the two `classes`, the positive one last.

    A false alarm costs 1. `limits` (2, 2) frame the features, and `truth` is known or `None`.
    """

    X: pd.DataFrame
    y: Array
    classes: Array
    limits: Array
    prevalence: float
    truth: GaussianClassifier | None = None
    miss_cost: float = 3.0
    reject_cost: float = 0.5
    method: str = "posterior"

    @classmethod
    def built_in(cls) -> Self:
        """Return six rows from each of two known classes that overlap."""
        classes = np.array(["well", "ill"])
        means = pd.DataFrame([[-1, -0.5], [1.2, 0.8]], classes, ["first marker", "second marker"])
        covariances = [[[1, 0.3], [0.3, 0.8]], [[1.5, -0.5], [-0.5, 1.2]]]
        truth = GaussianClassifier.from_parameters(means, covariances, "uniform")
        X, y = _rows_of(truth, seed=0)
        limits = np.array([[-5.0, 5], [-4.5, 4.5]])
        return cls(X, y, classes, limits, 0.3, truth)

    @classmethod
    def of_rows(cls, X: Any, y: Any, features: Any, positive: Any) -> Self:
        """Take two features of a user's rows, and leave out those that lack either."""
        rows = _two_columns(X, features)
        classes, codes = read_classes(y, index_of(X, len(rows)))
        complete = rows.notna().all(axis=1).to_numpy()
        rows = rows[complete].reset_index(drop=True)
        if not (rows.max() > rows.min()).all():
            raise InputError("Both features must vary among the complete rows. Pick others.")
        ordered = _positive_last(classes, positive)
        ends = np.column_stack([rows.min(), rows.max()])
        limits = ends + _MARGIN * np.outer(np.ptp(ends, axis=1), [-1, 1])
        labels = classes[codes[complete]]
        return cls(rows, labels, ordered, limits, float(np.mean(labels == ordered[1])))

    @property
    def class_prior(self) -> dict[Any, float]:
        """The prevalence of each class."""
        return dict(zip(self.classes.tolist(), (1 - self.prevalence, self.prevalence), strict=True))

    @property
    def loss(self) -> Loss:
        """The costs of calling a case negative, calling it positive, and rejecting it."""
        costs = [[0, self.miss_cost], [1, 0], [self.reject_cost] * 2]
        actions = [*(f"say {label}" for label in self.classes), "reject"]
        return Loss(costs, actions=actions, classes=self.classes)

    def add(self, point: tuple[float, float], label: Any) -> None:
        """Add one row."""
        self.X = pd.DataFrame(np.vstack([self.X, point]), columns=self.X.columns)
        self.y = np.append(self.y, self.classes[self.classes == label])

    def draw(self) -> None:
        """Add a few rows of each class, from the truth."""
        assert self.truth is not None
        X, y = _rows_of(self.truth, seed=len(self.y))
        self.X = pd.DataFrame(np.vstack([self.X, X]), columns=self.X.columns)
        self.y = np.append(self.y, y)

    def clear(self) -> None:
        """Remove every row."""
        self.X = self.X[:0]
        self.y = self.y[:0]

    def fit(self) -> GaussianClassifier:
        """Fit the rows. The prior depends on the frame alone, so a class may be empty."""
        if self.method == "mle" and self.X.empty:
            raise FitError("With no rows there is no MLE.")
        prior = ConjugatePrior(
            pooling=0,
            strength=3,
            mean=self.limits.mean(axis=1),
            mean_strength=0.2,
            covariance=(np.ptp(self.limits, axis=1) / _FRAME_IN_SDS) ** 2,
        )
        classifier = GaussianClassifier(
            method=self.method,
            prior=prior,
            class_prior=self.class_prior,
            temperature=1,
            draws=_DRAWS,
            chains=1,
            random_state=0,
        )
        with silenced():
            return classifier.partial_fit(self.X, self.y, classes=self.classes)

    def mean_loss(self, rule: GaussianClassifier, world: GaussianClassifier) -> float:
        """Return the mean loss of one classifier's actions, if cases come from another."""
        loss = self.loss
        X, y = world.sample(_CASES, random_state=0)
        # Each case stands for as many as bring its class to the prevalence.
        labels = pd.Series(y)
        weights = labels.map(self.class_prior) / labels.map(labels.value_counts())
        with silenced():
            action = rule.decide(X, loss, class_prior=self.class_prior)["risk"].argmin("action")
            risk = world.decide(X, loss, class_prior=self.class_prior)["risk"]
        return float(np.average(risk.isel(action=action), weights=weights))


def _rows_of(truth: GaussianClassifier, seed: int) -> tuple[pd.DataFrame, Array]:
    """Draw six rows from each class."""
    X, y = truth.sample(100, random_state=seed)
    few = X.groupby(y).head(6).index
    return X.loc[few].reset_index(drop=True), y[few]


def _two_columns(X: Any, features: Any) -> pd.DataFrame:
    table = read_table(X, roles=ColumnRoles())
    at = chosen_columns(table.columns, features, 2)
    names = [table.columns.names[place] for place in at]
    names = names if table.columns.named else [f"feature {name}" for name in names]
    return pd.DataFrame(table.values[:, at], table.index, names)


def _positive_last(classes: Array, positive: Any) -> Array:
    if len(classes) != 2:
        raise InputError(
            f"explore needs two classes, but y has {listing(classes)}. Keep the rows of two, or "
            "set one against the rest with y == label."
        )
    (place,) = [1] if positive is None else positions([positive], classes.tolist())
    if place < 0:
        raise InputError(f"positive must be one of {listing(classes)}, not {positive!r}.")
    return classes[[1 - place, place]]
