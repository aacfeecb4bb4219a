"""A classifier from any likelihood that is written in PyMC."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels.data.labels import ColumnRoles, check_classes, read_class_prior
from bayesmodels.data.reading import read_training
from bayesmodels.distributions.base import DirichletWeights, FixedWeights
from bayesmodels.errors import InputError, UnavailableError, check_choice, check_number
from bayesmodels.estimators.base import Classifier
from bayesmodels.gaussian.posterior import Trace
from bayesmodels.inference.solvers import read_calibration, read_sampling
from bayesmodels.inference.user_fit import UserFit, fit_user_model
from bayesmodels.numerics import Array
from bayesmodels.reporting.arviz_export import user_model_groups
from bayesmodels.reporting.summary import summarise_user_model


class PyMCClassifier(Classifier):
    """Your own PyMC model of the features given the class, with the whole decision layer.

    The library adds the class weights and runs NUTS. It scores new cases with the same function,
    and calibrates their probabilities on held-out training rows.

    Parameters
    ----------
    model : callable
        Called as ``model(X, y)`` inside a `pymc.Model` that has the dims "label", "feature" and
        "obs". `X` is an array (N, D), whose columns can also be picked by name, as in ``X["age"]``.
        A text column holds positions among its `levels_`. `y`, (N,), holds positions in `classes_`.
        The function must observe the features, in variables whose first axis runs over the rows.
    method : {"posterior", "mle"}
        "mle" maximises the likelihood alone, with no prior and no Jacobian.
    class_prior : "uniform" or mapping by label, optional
        By default it is learned: the classes' proportions, or a Dirichlet posterior.
    temperature : "auto" or float >= 1
        "auto" calibrates a posterior. A number only divides the log densities.
    draws, chains, random_state, progressbar, sampler_kwargs
        As for `GaussianClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)

    Examples
    --------
    >>> def counts(X, y):
    ...     import pymc as pm
    ...     rate = pm.Gamma("rate", 2, 0.5, dims=("label", "feature"))
    ...     pm.Poisson("x", rate[y], observed=X)
    >>> clf = PyMCClassifier(counts, method="mle").fit([[0], [2], [4], [7]], ["a", "a", "b", "b"])
    >>> clf.summary().loc["rate", "mle"].round(2).tolist()
    [1.0, 5.5]
    """

    _fitted: UserFit

    def __init__(
        self,
        model: Callable[[Any, Array], Any],
        *,
        method: str = "posterior",
        class_prior: str | Mapping[Any, float] | None = None,
        temperature: float | str = "auto",
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        progressbar: bool | str = "auto",
        sampler_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.method = method
        self.class_prior = class_prior
        self.temperature = temperature
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sampler_kwargs = sampler_kwargs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows (N, D), labels (N,) and optional whole frequencies (N,).

        A missing value is left out, if no other term of the model depends on it.
        """
        if not callable(self.model):
            raise InputError(f"model must be a function of X and y, not {self.model!r}.")
        is_sampled = check_choice("method", self.method, ("posterior", "mle")) == "posterior"
        calibration = read_calibration(self.temperature, self.method)
        sampling = read_sampling(self.get_params(deep=False))
        data = read_training(X, y, sample_weight, roles=ColumnRoles())
        if (data.frequencies % 1).any():
            raise InputError("sample_weight must hold whole numbers of cases.")
        counts = data.counts
        check_classes(data.classes, counts)
        weights = (
            DirichletWeights(1 + counts) if is_sampled else FixedWeights(counts / counts.sum())
        )
        if self.class_prior is not None:
            weights = FixedWeights(read_class_prior(self.class_prior, data.classes))
        return self._commit(
            fit_user_model(
                self.model, data.repeated(), weights, calibration, sampling if is_sampled else None
            )
        )

    @property
    def levels_(self) -> dict[Any, list[Any]]:
        """The levels of each text column."""
        return self._model.columns.levels_by_name

    @property
    def temperature_(self) -> float:
        """The temperature in use."""
        return self._model.temperature

    @property
    def model_(self) -> Any:
        """A new `pymc.Model` of the training rows, with their labels and the class weights."""
        return self._model.pymc_model(self._model.require_data())

    @property
    def posterior_(self) -> xr.Dataset:
        """Draws of the class `weight`, and of the model's own variables."""
        fit = self._model
        return _compat.draws_dataset(
            fit.posterior, fit.chains, **{"label": fit.classes} | fit.coords
        ).copy(deep=True)

    @property
    def idata_(self) -> Any:
        """`posterior_` and the sampler's statistics, in the installed ArviZ's container."""
        return _compat.container(posterior=self.posterior_, sample_stats=self._trace.sample_stats)

    def summary(self, prob: float = 0.94) -> pd.DataFrame:
        """Set the MLE beside ArviZ's posterior summary, with intervals of mass `prob`.

        The index is that of `GaussianClassifier.summary`, with any other dims under `feature`.
        """
        return summarise_user_model(self._model, check_number("prob", prob, 0, 1, strict=True))

    def diagnose(self) -> pd.DataFrame:
        """Return the divergences, worst R-hat, least ESS and tree depth, with any advice."""
        return self._trace.diagnostics.copy()

    def to_arviz(self, X: Any, y: Any) -> Any:
        """Return `idata_` with complete rows (N, D), their labels (N,), and groups for checks.

        The `log_likelihood` is log p(x, y | draw) for each row, so that ``arviz.loo`` leaves out
        whole rows. `observed_data` and `posterior_predictive` have your observed variables.
        """
        groups = user_model_groups(
            self._model, self._read(X).labelled(y, self.classes_), self.posterior_
        )
        return _compat.container(**groups, sample_stats=self._trace.sample_stats)

    @property
    def _model(self) -> UserFit:
        self._require_fit()
        return self._fitted

    @property
    def _trace(self) -> Trace:
        if (trace := self._model.trace) is None:
            raise UnavailableError(
                "A point estimate has no posterior draws. Use method='posterior'."
            )
        return trace
