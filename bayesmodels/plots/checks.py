"""Each class's rows against what the model predicts of them."""

from typing import Any

import numpy as np

from bayesmodels.data.categories import column_positions
from bayesmodels.data.labels import read_codes
from bayesmodels.data.tables import Table, as_input, read_table
from bayesmodels.errors import InputError
from bayesmodels.estimators.base import columns_of, fitted_model
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.style import class_styles, legend, name_axes, panels
from bayesmodels.plots.view import View, chosen_features, grid_warnings_hidden

_STEPS = 300
_MOST_PANELS = 36
_MOST_BINS = 40


def class_checks(classifier: Any, X: Any, y: Any, *, features: Any = None, ax: Any = None) -> Array:
    """Draw each class's histogram under its predictive density, with a panel for each feature.

    A categorical feature has bars for its rows, and dots for its predictive.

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
    if len(shown) > _MOST_PANELS:
        raise InputError(
            f"{len(shown):,} features are too many to draw. Pick up to {_MOST_PANELS} with "
            "features=; check(X, y) names the worst."
        )
    axes = panels(ax, len(shown), (2.8, 2.5), (1.5, 0))
    table = read_table(X, columns_of(classifier))
    codes = read_codes(y, table.pairing, classifier.classes_)
    for panel, feature in zip(axes, shown, strict=True):
        (at,) = column_positions("features", [feature], table.columns.names)
        if at in table.columns.levels:
            entries = _draw_category(panel, classifier, table, codes, at)
        else:
            entries = _draw_feature(panel, View(classifier, X, y, [feature], 1))
    legend(max(axes, key=lambda panel: tuple(panel.get_position().max[::-1])), entries)  # top right
    name_axes(axes[0], y="density")
    return axes


def _draw_feature(ax: Any, view: View) -> list[tuple[Any, Any]]:
    assert view.rows is not None
    classifier = view.estimator
    (x,) = view.grid(_STEPS)
    density = _density(classifier, view.cases((x,)))
    styles = class_styles(classifier.classes_)
    entries = []
    for k, label in enumerate(classifier.classes_.tolist()):
        colour = styles[label][0]
        values = view.rows[view.codes == k, 0]
        values = values[~np.isnan(values)]
        if len(np.unique(values)) > 1:
            bins = min(int(np.sqrt(len(values))) + 2, _MOST_BINS)
            ax.hist(values, bins, density=True, color=colour, alpha=0.3)
        entries.append((ax.plot(x, density[:, k], color=colour)[0], label))
    ax.set(xlim=view.limits[0], yticks=[])
    name_axes(ax, view.names[0])
    return entries


def _draw_category(
    ax: Any, classifier: Any, table: Table, codes: Array, at: int
) -> list[tuple[Any, Any]]:
    levels = table.columns.levels[at]
    places = np.arange(len(levels))
    cases = np.full((len(levels), len(table.columns)), np.nan)
    cases[:, at] = places
    predicted = _density(classifier, as_input(cases, table.columns))
    width = 0.8 / len(classifier.classes_)
    styles = class_styles(classifier.classes_)
    entries = []
    for k, label in enumerate(classifier.classes_.tolist()):
        colour = styles[label][0]
        counts = (table.values[codes == k, at, None] == places).sum(axis=0)
        x = places - 0.4 + (k + 0.5) * width
        ax.bar(x, counts / max(counts.sum(), 1), width, color=colour, alpha=0.3)
        entries.append((ax.plot(x, predicted[:, k], "o", color=colour)[0], label))
    ax.set_xticks(places, list(map(str, levels)), parse_math=False, rotation=90 * (len(levels) > 4))
    ax.set(yticks=[])
    name_axes(ax, table.columns.names[at])
    return entries


def _density(classifier: Any, cases: Any) -> Array:
    """Return p(x | k), (n, K), as the model has it before any calibration."""
    model = fitted_model(classifier).uncalibrated()
    with grid_warnings_hidden():
        return np.exp(model.theorem(model.read(cases)).log_likelihood)
