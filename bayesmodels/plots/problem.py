"""The two-class problem that `explore` shows: its rows, its costs, and the model that follows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmodels.data.categories import ColumnRoles
from bayesmodels.data.frames import index_of
from bayesmodels.data.labels import read_classes
from bayesmodels.data.spellings import positions
from bayesmodels.data.tables import read_table
from bayesmodels.decision import Loss
from bayesmodels.errors import FitError, InputError, listing, silenced
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.view import chosen_columns
from bayesmodels.priors import ConjugatePrior

_MARGIN = 0.3  # of the rows' range, which leaves room to click beyond them
_FRAME_IN_SDS = 8  # the prior expects a class to fill about half of the frame
_DRAWS = 200
_CASES = 4_000  # over which a loss is averaged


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
    table = read_table(X, roles=ColumnRoles.of(None))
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
