"""What all estimators share. Each holds a `FittedModel`, and hands its work to that."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, MappingView
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import has_fit_parameter

from bayesmodels.data.arguments import check_count, check_size, fix_seed
from bayesmodels.data.reading import CompleteRows
from bayesmodels.data.tables import Columns, LabelledRows, Table, as_input
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.errors import InputError, without_mathjax
from bayesmodels.numerics.arrays import Array, seeded


class Estimator(BaseEstimator):
    """An estimator that matches columns by name, and takes its fitted state in one step."""

    _fitted: FittedModel
    _columns: Columns

    def save(self, path: str | os.PathLike[str], *, include_rows: bool = False) -> None:
        """Write the fitted model to one netCDF file, for `bayesmodels.load`.

        The file holds no pickle. An old file at `path` stays whole until the new one is complete.

        Parameters
        ----------
        path : str or path
        include_rows : bool
            Allow a file that gives away training rows, as that of a stack does. Kernel and
            neighbour estimators plainly hold their rows, and need no such leave.
        """
        from bayesmodels.storage.netcdf import save  # storage knows every class, this one too

        self._check_saving(include_rows)
        save(self, path)

    def _check_saving(self, include_rows: bool) -> None:
        if self._model.holds_rows and not include_rows:
            raise InputError(
                f"The file of this {type(self).__name__} would give away training rows, as those "
                "of a stack, or of a class or component of one or two rows, do. If whoever gets "
                "the file may see them, pass include_rows=True."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        # An iterator would be used up by the first fit, and neither kind can be cloned.
        is_fleeting = isinstance(value, Iterator | MappingView)
        super().__setattr__(name, list(value) if is_fleeting else value)

    @property
    def _model(self) -> FittedModel:
        self._require_fit()
        return self._fitted

    def _commit(self, model: FittedModel, **attributes: Any) -> Self:
        """Replace the fitted state. It comes last in `fit`, so that a failure changes nothing."""
        self.__dict__.update(attributes, _fitted=model)
        return self._name(model.columns, model.classes)

    def _name(self, columns: Columns, classes: Array) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in columns.names):
            self.feature_names_in_ = np.array(columns.names, dtype=object)
        self.n_features_in_ = len(columns)
        self._columns = columns
        return self

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _read(self, X: Any) -> Table:
        return self._model.read(X, type(self).__name__)

    def _sampling(self, n: int, random_state: Any) -> np.random.Generator:
        """Check the arguments of `sample`, and return its random stream."""
        size = len(self._model.columns) * check_count("n", n)
        check_size(size, "The sample", "Draw it in parts.")
        own = getattr(self, "random_state", None)
        return seeded(fix_seed(own if random_state is None else random_state), "sample")

    def _html_repr(self) -> str:
        return without_mathjax(super()._html_repr())

    def __sklearn_is_fitted__(self) -> bool:
        return "_columns" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def fitted_model(estimator: Estimator) -> FittedModel:
    """Return the model in one of this package's estimators, for the layers above."""
    return estimator._model


def columns_of(estimator: Any) -> Columns:
    """Return the columns that any estimator was fitted to."""
    if isinstance(estimator, Estimator):
        return estimator._model.columns
    names = getattr(estimator, "feature_names_in_", range(estimator.n_features_in_))
    return Columns(tuple(names), named=not isinstance(names, range))


def fit_density(density: Any, rows: LabelledRows) -> None:
    """Fit any density estimator to plain rows, with their weights if they have any."""
    if rows.weights is not None and not has_fit_parameter(density, "sample_weight"):
        raise InputError(
            f"{type(density).__name__} takes no sample_weight. Repeat the rows instead."
        )
    density.fit(rows.values, **({} if rows.weights is None else {"sample_weight": rows.weights}))


class Density(DensityMixin, Estimator, ABC):
    """An estimate of one sample's density."""

    def score_samples(self, X: Any) -> Array:
        """Return the log density, (N,), of cases (N, D). A missing feature is integrated out."""
        return self._model.theorem(self._read(X)).log_likelihood[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of cases (N, D)."""
        return float(self.score_samples(X).mean())

    def negative_log_likelihood(self, X: Any) -> float:
        """Return minus the sum of the log densities of cases (N, D)."""
        return -float(self.score_samples(X).sum())

    @abstractmethod
    def _fit_class(self, members: LabelledRows, everyone: CompleteRows, seed: int) -> None:
        """Fit to one class of a `DensityClassifier`, in the columns that all classes use."""


class ProperDensity(Density):
    """A density that integrates to 1, and so can be sampled."""

    def sample(self, n: int = 1, *, random_state: Any = None) -> Any:
        """Draw new rows, (n, D): a DataFrame if the features have names.

        `random_state` defaults to the estimator's, if it has one.
        """
        rng = self._sampling(n, random_state)
        return as_input(self._model.members(np.zeros(n, dtype=int), rng), self._columns)
