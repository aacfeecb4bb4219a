"""What all estimators share. Each holds a `Fit`, and hands its work to that."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, MappingView
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import has_fit_parameter

from bayesmodels.data.labels import known_codes, positions, read_class_prior, read_labels
from bayesmodels.data.parsing import index_of
from bayesmodels.data.reading import read_subjects, read_weights
from bayesmodels.data.tables import Data, Schema, as_input
from bayesmodels.decision import Loss, Predictive
from bayesmodels.decision.features import reasons, value_of_measuring
from bayesmodels.decision.loss import check_loss, costs_for
from bayesmodels.decision.predictive import log_probabilities
from bayesmodels.decision.results import explanation, feature_table
from bayesmodels.distributions.class_posterior import warn_if_overconfident
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import (
    InputError,
    UnavailableError,
    check_count,
    check_results_size,
    check_size,
    fix_seed,
    without_mathjax,
)
from bayesmodels.estimators.dask import is_dask, lazy_on_dask, mean_score
from bayesmodels.numerics import Array, seeded


class Estimator(BaseEstimator):
    """An estimator that matches columns by name, and takes its fitted state in one step."""

    _fitted: Fit
    _columns: Schema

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
    def _model(self) -> Fit:
        self._require_fit()
        return self._fitted

    def _commit(self, model: Fit, **attributes: Any) -> Self:
        """Replace the fitted state. It comes last in `fit`, so that a failure changes nothing."""
        self.__dict__.update(attributes, _fitted=model)
        return self._name(model.columns, model.classes)

    def _name(self, columns: Schema, classes: Array) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in columns.names):
            self.feature_names_in_ = np.array(columns.names, dtype=object)
        self.n_features_in_ = len(columns)
        self._columns = columns
        return self

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _read(self, X: Any) -> Data:
        return self._model.read(X, type(self).__name__)

    def _sampling(self, n: int, random_state: Any) -> np.random.Generator:
        """Check the arguments of `sample`, and return its random stream."""
        size = len(self._model.columns) * check_count("n", n)
        check_size(size, "The sample", "Draw it in parts.")
        own = getattr(self, "random_state", None)
        return seeded(fix_seed(own if random_state is None else random_state), "sample")

    # scikit-learn reads every property to list or display an estimator. These two spare a notebook
    # from importing PyMC and making draws.
    def __dir__(self) -> list[str]:
        return list(object.__dir__(self))

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        shown = BaseEstimator()
        names = (*vars(self), "engine_", "prior_", "temperature_")
        vars(shown).update({name: getattr(self, name) for name in names if hasattr(self, name)})
        return shown._get_fitted_attr_html(doc_link)

    def _html_repr(self) -> str:
        return without_mathjax(super()._html_repr())

    def __sklearn_is_fitted__(self) -> bool:
        return "_columns" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def fitted_model(estimator: Estimator) -> Fit:
    """Return the model in one of this package's estimators, for the layers above."""
    return estimator._model


def columns_of(estimator: Any) -> Schema:
    """Return the columns that any estimator was fitted to."""
    if isinstance(estimator, Estimator):
        return estimator._model.columns
    names = getattr(estimator, "feature_names_in_", range(estimator.n_features_in_))
    return Schema(tuple(names), named=not isinstance(names, range))


def fit_density(density: Any, rows: Data) -> None:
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
        return self._model.class_posterior(self._read(X)).log_likelihood[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of cases (N, D)."""
        return float(self.score_samples(X).mean())

    def negative_log_likelihood(self, X: Any) -> float:
        """Return minus the sum of the log densities of cases (N, D)."""
        return -float(self.score_samples(X).sum())

    @abstractmethod
    def _fit_class(self, members: Data, everyone: Data, used: Array, seed: int) -> None:
        """Fit to one class of a `DensityClassifier`, in the columns that all classes use."""


class ProperDensity(Density):
    """A density that integrates to 1, and so can be sampled."""

    def sample(self, n: int = 1, *, random_state: Any = None) -> Any:
        """Draw new rows, (n, D): a DataFrame if the features have names.

        `random_state` defaults to the estimator's, if it has one.
        """
        rng = self._sampling(n, random_state)
        return as_input(self._model.members(np.zeros(n, dtype=int), rng), self._columns)


# --------------------------------------------------------------------------------------------------
# What all classifiers share: the whole decision layer, on top of a fitted model.


class Classifier(ClassifierMixin, Estimator):
    """A generative classifier, with the whole decision layer on top of its model."""

    classes_: Array

    @property
    def class_prior_(self) -> Array:
        """The estimate, posterior mean or fixed value of the class probabilities, (K,)."""
        return self._model.weights.mean.copy()

    @lazy_on_dask()
    def predict(self, X: Any) -> Array:
        """Return the most probable class, (N,), of cases (N, D)."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    @lazy_on_dask()
    def predict_proba(self, X: Any) -> Array:
        """Return p(class | x, data), (N, K), for cases (N, D), in the order of `classes_`.

        A missing feature is integrated out. Dask input gives a lazy Dask array.
        """
        table = self._read(X)
        if self._model.class_conditionals.traits.is_exact and not table.is_mixed:
            return self._model.probabilities(table)
        return np.exp(log_probabilities(self._predictive(table, None)))  # which checks the draws

    @lazy_on_dask()
    def predict_log_proba(self, X: Any) -> Array:
        """Return the log of `predict_proba`, (N, K), which does not underflow."""
        return log_probabilities(self._predictive(self._read(X), None))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of cases (N, D) for which `predict` gives the label in `y`, (N,)."""
        if is_dask(X):
            return mean_score(self.score, X, y, sample_weight)
        predicted = self.predict(X)
        index = index_of(X, len(predicted))
        codes, labels = pd.factorize(read_labels(y, index))
        known = positions(labels.tolist(), self.classes_.tolist())
        # A few may be of a class that the training rows lacked, and those count as errors.
        if (known[codes] < 0).sum() > max(len(codes) / 4, 2):
            known_codes(labels, self.classes_)
        right = known[codes] == pd.Index(self.classes_).get_indexer(predicted)
        return float(np.average(right, weights=read_weights(sample_weight, index)))

    def predictive(self, X: Any, *, class_prior: Any = None, groups: Any = None) -> Predictive:
        """Return all that is known about the classes of some cases.

        Parameters
        ----------
        X : table of shape (N, D)
            NaN marks a feature to integrate out.
        class_prior : "uniform" or mapping by label, optional
            The prevalence among these cases, if it is not that of the fit.
        groups : vector of shape (N,), optional
            The subject of each row. There is then one result for each subject, from all its rows,
            in order of first appearance. It needs a `GaussianClassifier` that was fitted to groups.

        Returns
        -------
        Predictive
            It has `decide` and `uncertainty` too, and an `interval` for each probability.
        """
        cases = self._cases(X)
        # The result is lazy, so it must not see the caller's later changes.
        return self._predictive(replace(cases, values=cases.values.copy()), class_prior, groups)

    @lazy_on_dask(as_frame=True)
    def decide(
        self,
        X: Any,
        loss: Loss | None = None,
        *,
        class_prior: Any = None,
        limits: Any = None,
        groups: Any = None,
    ) -> xr.Dataset:
        """Choose the action of least expected loss for each case.

        Parameters
        ----------
        X : table of shape (N, D)
            The cases. NaN marks a feature to integrate out.
        loss : Loss, optional
            The cost of each action under each class. By default, 1 for each error.
        class_prior : "uniform" or mapping by label, optional
            The prevalence among these cases, if it is not that of the fit.
        limits : mapping from actions to numbers, optional
            At most so many of these cases get that action; a number below 1 is a share of them.
        groups : vector of shape (N,), optional
            The subject of each row, for one decision about each subject; see `predictive`.

        Returns
        -------
        xarray.Dataset
            The `decision`, its `expected_loss`, and the rest that `Predictive.decide` lists. Dask
            input gives a lazy Dask data frame, with the columns that `to_frame` gives.

        Examples
        --------
        >>> import bayesmodels as bm
        >>> X, y = [[0], [1], [2], [3], [6], [7], [8], [9]], ["well"] * 4 + ["ill"] * 4
        >>> clf = bm.GaussianClassifier().fit(X, y)
        >>> loss = Loss({"treat": {"ill": 0, "well": 1}, "wait": {"ill": 5, "well": 0}})
        >>> clf.decide([[1], [4]], loss)["decision"].values.tolist()
        ['wait', 'treat']
        """
        predictive = self._predictive(self._cases(X), class_prior, groups)
        return predictive.decide(self._loss(loss), limits=limits)

    @lazy_on_dask(as_frame=True)
    def uncertainty(
        self, X: Any, loss: Loss | None = None, *, class_prior: Any = None, groups: Any = None
    ) -> xr.Dataset:
        """Split the uncertainty about each case into its aleatoric and epistemic parts.

        Parameters
        ----------
        X : table of shape (N, D)
            The cases. NaN marks a feature to integrate out.
        loss : Loss, optional
            The cost of each action under each class. By default, 1 for each error.
        class_prior : "uniform" or mapping by label, optional
            The prevalence among these cases, if it is not that of the fit.
        groups : vector of shape (N,), optional
            The subject of each row, for one result about each subject; see `predictive`.

        Returns
        -------
        xarray.Dataset
            The `total`, `aleatoric` and `epistemic` parts, and the rest that
            `Predictive.uncertainty` lists. Dask input gives a lazy data frame, as for `decide`.

        Examples
        --------
        >>> import bayesmodels as bm
        >>> known = bm.GaussianClassifier.from_parameters([0, 2], 1.0, "uniform")
        >>> bm.to_frame(known.uncertainty([[1]])).loc[0, ["total", "epistemic"]].round(2).tolist()
        [0.69, 0.0]
        """
        return self._predictive(self._cases(X), class_prior, groups).uncertainty(self._loss(loss))

    def explain(self, X: Any, *, class_prior: Any = None) -> xr.Dataset:
        """Lay out Bayes' theorem for each case.

        Parameters
        ----------
        X : table of shape (N, D)
        class_prior : "uniform" or mapping by label, optional

        Returns
        -------
        xarray.Dataset
            `log_prior`, `log_likelihood` and `probability` (obs, label), and `log_evidence` (obs).
            The log of the probability is prior plus likelihood less evidence, since the likelihood
            is shown after any temperature.
        """
        table = self._read(X)
        check_results_size(len(table), 6 * len(self.classes_))
        posterior = self._model.class_posterior(table, class_prior)
        logs = (posterior.log_prior, posterior.log_likelihood, posterior.log_probabilities())
        return explanation(*logs, table.index, self.classes_)

    def reasons(
        self, X: Any, *, towards: Any = None, against: Any = None, class_prior: Any = None
    ) -> xr.Dataset:
        """Split each case's log odds into the prior's and one contribution for each feature.

        The contributions are Shapley values over the model's own marginals, and add up exactly. A
        missing feature has 0. With independent features, each is the classical weight of evidence.

        Parameters
        ----------
        X : table of shape (N, D)
        towards, against : label, optional
            The two classes. By default, each case's likeliest.
        class_prior : "uniform" or mapping by label, optional

        Returns
        -------
        xarray.Dataset
            `contribution` and its Monte Carlo error `mcse` (obs, feature), which is 0 where every
            subset of the features was visited and the densities are exact. Along `obs`:
            `prior_log_odds`, `log_odds`, `towards` and `against`. The coordinate `measured` has
            each value as text.

        References
        ----------
        Štrumbelj and Kononenko (2010), "An efficient explanation of individual classifications
        using game theory".
        """
        table = _plain("reasons", self._cases(X))
        model = self._model
        found = reasons(model.class_posterior(table, class_prior), self.classes_, towards, against)
        # netCDF has no boolean attribute, and 0 and 1 are equal to those labels.
        classes = (self.classes_ + 0 if self.classes_.dtype == bool else self.classes_).tolist()
        result = feature_table(found, table, model.modelled, classes=classes)
        return result.assign_coords(measured=(("obs", "feature"), table.as_text()))

    def value_of_measuring(
        self, X: Any, loss: Loss | None = None, *, class_prior: Any = None
    ) -> xr.Dataset:
        """Return the expected fall in loss from measuring one more feature before acting.

        A test is worth ordering for a case where this exceeds its price.

        Parameters
        ----------
        X : table of shape (N, D)
            NaN marks a feature that has not been measured.
        loss : Loss, optional
        class_prior : "uniform" or mapping by label, optional

        Returns
        -------
        xarray.Dataset
            `value` (obs, feature) in the units of the loss, which is never negative and is 0 for a
            measured feature; and `mcse`, the error of its numerical integral.

        References
        ----------
        Howard (1966), "Information value theory".
        """
        table = _plain("value_of_measuring", self._read(X))
        model = self._model
        model.screen_far_cases(table)
        costs = costs_for(
            check_loss(self._loss(loss), self.classes_),
            self.classes_,
            table.index,
            positional=table.cases is None or None,
        )
        found = value_of_measuring(model, model.class_posterior(table, class_prior), costs)
        warn_if_overconfident(model.overconfidence)
        return feature_table(found, table, model.modelled)

    @property
    def _has_stated_prior(self) -> bool:
        """Whether `class_prior_` was the user's statement, and not learned from the rows."""
        return getattr(self, "class_prior", None) is not None

    def _cases(self, X: Any) -> Data:
        """Read cases that will be acted on."""
        table = self._read(X)
        self._model.screen_far_cases(table)
        self._model.warn_of_blank_cases(table)
        return table

    def _loss(self, loss: Loss | None) -> Loss | None:
        """Return the loss to use, from the one that a method was given."""
        return loss

    def _predictive(self, table: Data, class_prior: Any, groups: Any = None) -> Predictive:
        cases = table.index, table.cases is None
        if groups is not None:
            subjects, names = self._subjects(groups, table)
            table = replace(table, subjects=subjects)
            cases = names, False
        posterior = self._model.class_probabilities(table, class_prior)
        finding = partial(getattr, self._fitted, "overconfidence")  # worked out once, if wanted
        stated = self.class_prior_ if self._has_stated_prior else None
        stated = stated if class_prior is None else read_class_prior(class_prior, self.classes_)
        posterior = replace(posterior, overconfidence=finding, class_prior=stated)
        return Predictive(posterior, self.classes_, *cases, of_subjects=groups is not None)

    def _subjects(self, groups: Any, table: Data) -> tuple[Array, pd.Index]:
        if not self._model.has_subjects:
            raise InputError(
                "groups needs a model that knows how alike a subject's rows are. Use "
                "GaussianClassifier().fit(X, y, groups=...), or leave groups out."
            )
        return read_subjects(groups, table.pairing)

    def _name(self, columns: Schema, classes: Array) -> Self:
        self.classes_ = classes.copy()
        return super()._name(columns, classes)


class ProperClassifier(Classifier):
    """A classifier whose densities may be sampled."""

    def sample(self, n: int = 1, *, random_state: Any = None) -> tuple[Any, Array]:
        """Draw new cases `X`, (n, D), and labels `y`, (n,), from the predictive distribution.

        `X` is a DataFrame if the features have names. `random_state` defaults to the estimator's.
        """
        rng = self._sampling(n, random_state)
        self._model.columns.refuse_covariates(
            "sample", "Use to_arviz, which replicates given rows."
        )
        codes = rng.choice(len(self.classes_), n, p=self._model.weights.mean)
        return as_input(self._model.members(codes, rng), self._columns), self.classes_[codes]


def _plain(method: str, table: Data) -> Data:
    """Return the cases, if a method that hides and reveals their features can take them."""
    table.columns.refuse_covariates(method, "Compare predict_proba with and without a feature.")
    if table.ends is not None:
        raise UnavailableError(
            f"{method} does not take censored cases. Compare predict_proba with and without a "
            "feature, or pass only the other cases."
        )
    return table
