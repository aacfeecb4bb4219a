"""A classifier seen through one or two features, with the rest left missing."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmodels.data.arguments import check_finite, check_size
from bayesmodels.data.labels import read_codes
from bayesmodels.data.parsing import as_frame_or_array
from bayesmodels.data.tables import Columns, as_input, read_table
from bayesmodels.data.transformations import Warps
from bayesmodels.decision import Predictive
from bayesmodels.errors import BayesModelsWarning, CaseWarning, InputError, listing, silenced
from bayesmodels.estimators.base import Estimator, columns_of, fitted_model
from bayesmodels.estimators.classifier import Classifier
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.style import class_styles, marker_look, name_axes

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
        remedy = "Plot a fit without them, or plot predict_proba over a grid of your own."
        self.columns.refuse_covariates("This plot", remedy)
        self.at = chosen_columns(self.columns, features, count)
        self.warps = Warps.none(count)
        if isinstance(estimator, Estimator):
            self.warps = fitted_model(estimator).warps.with_columns(self.at)
        self.rows = self.codes = None
        if X is not None and len(as_frame_or_array(X)):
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
        posterior = model.theorem(table, class_prior).class_posterior(n_draws, model.seed)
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


def chosen_columns(columns: Columns, features: Any, count: int) -> list[int]:
    """Return the positions of `count` numeric features, which were given by name or position."""
    if features is None and len(columns.numeric()) == count:
        return np.flatnonzero(~columns.categorical).tolist()
    wanted = _as_list(features)
    places = dict(enumerate(range(len(columns)))) | {n: at for at, n in enumerate(columns.names)}
    found = [places.get(feature, -1) for feature in wanted]
    if len(set(found)) != count or len(found) != count or {-1, *columns.levels} & set(found):
        argument = "feature=" if count == 1 else "features="
        raise InputError(
            f"This picture shows {count} numeric feature(s). Pick from "
            f"{listing(columns.numeric().names)} with {argument}, not [{listing(wanted)}]; the "
            "rest are integrated out."
        )
    return found
