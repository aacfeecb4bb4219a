"""What the Gaussian estimators share, and `GaussianDensity`, which needs little more."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import pandas as pd
import xarray as xr
from sklearn.base import clone

from bayesmodels.data.parsing import as_frame_or_array
from bayesmodels.data.reading import read_columns, read_sample
from bayesmodels.data.sufficient_stats import SufficientStats, class_statistics
from bayesmodels.data.tables import Data, Schema
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import (
    FitError,
    InputError,
    PendingError,
    check_number,
    is_auto,
    listing,
    silenced,
)
from bayesmodels.estimators.base import Estimator, ProperDensity, fit_density
from bayesmodels.estimators.dask import is_dask, summarise_partitions
from bayesmodels.inference.fitting import (
    check_counts,
    continuing,
    fit_gaussians,
    fit_statistics,
    summarise_batch,
)
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.solvers import Settings, read_settings, why_no_closed_form
from bayesmodels.numerics import Array
from bayesmodels.priors import ConjugatePrior, Prior
from bayesmodels.reporting import summary
from bayesmodels.reporting.arviz_export import Export
from bayesmodels.reporting.summary import describe


class _Pending(NamedTuple):
    """Batches that allow no fit yet, and the reason."""

    stats: SufficientStats
    reason: str


class GaussianEstimator(Estimator):
    """A Gaussian model for each of one or more classes."""

    prior: Prior | None
    _fitted: GaussianFit
    _pending: _Pending | None = None
    _arguments: dict[str, Any]  # those of the fit, which `set_params` may since have changed

    @property
    def means_(self) -> Array:
        """The estimate or posterior mean of each class's mean, (K, D).

        A warped column's is on the warped scale, and a categorical column has NaN. They are at the
        training means of any covariates, which a numeric covariate's own column shows.
        """
        return summary.means(self._model)

    @property
    def covariances_(self) -> Array:
        """The estimate or posterior mean of each covariance, (K, D, D); NaN if there is none."""
        return summary.covariances(self._model)

    @property
    def levels_(self) -> dict[Any, list[Any]]:
        """The levels of each categorical column."""
        return self._model.columns.levels_by_name

    @property
    def warp_(self) -> dict[Any, Any]:
        """The warp of each column that has one, in the form that `warp` takes."""
        return self._model.warps.as_argument(self._model.columns.names)

    @property
    def prior_(self) -> Prior | None:
        """The prior that was used, or `None` if the method uses none."""
        prior = self._model.reported_prior
        return None if prior is None else clone(prior)

    @property
    def engine_(self) -> str:
        """The engine that was used: "exact", "gibbs" or "pymc"."""
        return self._model.engine

    @property
    def model_(self) -> Any:
        """The `pymc.Model`, built on first use."""
        return self._exported.model

    @property
    def posterior_(self) -> xr.Dataset:
        """Draws of `cov`, of all that `summary` reports, and of each random effect's levels.

        They are in your units, or on the scale that the coordinate `warp` gives.
        """
        return self._exported.posterior

    @property
    def idata_(self) -> Any:
        """`posterior_` with the model's free variables, in the installed ArviZ's container."""
        return self._exported.idata

    def summary(self, prob: float = 0.94) -> pd.DataFrame:
        """Set the MLE, its bias correction and ArviZ's posterior summary side by side.

        Parameters
        ----------
        prob : float in (0, 1)
            The mass of the highest-density interval.

        Returns
        -------
        pandas.DataFrame
            Indexed by parameter, label and feature, and never rounded. What does not exist is
            missing: a point fit's interval, or an MLE or moment for which there are too few rows.
            `ci_low` and `ci_high` bound the classical interval, which needs no prior, and
            `prior_share` is the share of the posterior's precision that is not from the
            parameter's own rows. These three need complete rows and the normal likelihood.

            A categorical column has a `share` for each "column=level", and covariates add a `slope`
            for each "feature ~ covariate". Subjects split each variance into `subject_variance` and
            `residual_variance`, with the intraclass correlation `icc`. Each random effect has an
            `effect_variance`, and its proportion of the total, `effect_icc`.

            If any column is transformed, a further column gives each row's `scale`. If the data
            cannot estimate a parameter, its row is blank, and a `note` gives the cause.
        """
        return summary.summarise(self._model, check_number("prob", prob, 0, 1, strict=True))

    def diagnose(self) -> pd.DataFrame:
        """Return the divergences, worst R-hat, least ESS and NUTS's tree depth, with any advice."""
        return summary.diagnostics(self._model)

    @property
    def _model(self) -> GaussianFit:
        self._require_fit()
        if self._pending:
            raise PendingError(f"The rows given so far allow no fit. {self._pending.reason}")
        return self._fitted

    @cached_property
    def _exported(self) -> Export:
        return Export(self._model)

    def _commit(self, model: Fit, **attributes: Any) -> Self:
        arguments = self.get_params(deep=False) | {"random_state": None}  # the model has the seed
        attributes["_arguments"] = attributes.get("_arguments") or deepcopy(arguments)
        return super()._commit(model, _pending=None, **attributes)

    def _name(self, columns: Schema, classes: Array) -> Self:
        self.__dict__.pop("_exported", None)
        return super()._name(columns, classes)

    def _check_classes(self, classes: Array, counts: Array, *, so_far: bool = False) -> None:
        """Check the labels of a training set. Raise `FitError` if more batches could mend them."""

    def _fit_all(self, read: Callable[..., Data], X: Any, *vectors: Any) -> Self:
        settings = read_settings(self.get_params(deep=False))
        if is_dask(X):
            stats = _summarised(settings, read, X, *vectors)
            self._check_classes(stats.classes, stats.statistics.count)
            return self._commit(fit_statistics(settings, stats))
        training = read(X, *vectors, roles=settings.roles)
        self._check_classes(training.classes, training.counts)
        return self._commit(fit_gaussians(settings, training))

    def _fit_more(
        self, read: Callable[..., Data], X: Any, *vectors: Any, classes: Array | None = None
    ) -> Self:
        """Refit to the earlier rows and these. Too few rows so far is no error yet."""
        settings, earlier = self._settings_and_stats()
        if obstacle := why_no_closed_form(settings.family, settings.prior):
            raise InputError(f"partial_fit needs a closed form, and {obstacle} has none. Use fit.")
        like = earlier.columns if earlier else None
        if settings.allows_empty_classes and classes is not None and _has_no_rows(X):
            stats = SufficientStats.empty(
                read_columns(X, like), classes, settings.family.shape.correlated
            )
        else:
            read = partial(read, like=like, owner=type(self).__name__)
            stats = _summarised(settings, read, X, *vectors)
            if earlier and earlier.statistics.count.any() and not (self._pending or is_dask(X)):
                with silenced():  # a small batch shows a code only beside the earlier rows
                    self._read(X)
        stats = earlier.merge(stats) if earlier else stats
        if classes is not None:
            stats = stats.with_classes(classes)
        try:
            check_counts(settings, stats)
            self._check_classes(stats.classes, stats.statistics.count, so_far=True)
            return self._commit(fit_statistics(settings, stats))
        except FitError as error:
            self._pending = _Pending(stats, str(error))
            return self._name(stats.columns, stats.classes)

    def _settings_and_stats(self) -> tuple[Settings, SufficientStats | None]:
        settings = read_settings(self.get_params(deep=False))
        if not self.__sklearn_is_fitted__():
            return settings, None
        if self._pending:
            return settings, self._pending.stats
        return continuing(settings, self._model), self._model.require_likelihood().stats

    def set_params(self, **params: Any) -> Self:
        """Set arguments. ``prior__strength`` and the like also reach the default prior."""
        if self.prior is None and any(name.startswith("prior__") for name in params):
            params = {"prior": ConjugatePrior(), **params}
        return super().set_params(**params)

    def __str__(self) -> str:
        if self._pending or not self.__sklearn_is_fitted__():
            return repr(self)
        return f"{type(self).__name__}: " + "\n  ".join(describe(self._model))


def _summarised(
    settings: Settings, read: Callable[..., Data], X: Any, *vectors: Any
) -> SufficientStats:
    if named := settings.roles.mixed_arguments:
        raise InputError(f"{named} needs all the rows at once. Use fit on rows held in memory.")
    read = partial(read, roles=settings.roles._replace(batches=True))
    summarise = partial(_stats_of_batch, settings, read)
    if is_dask(X):
        return summarise_partitions(X, *vectors, summarise=summarise)
    return summarise(X, *vectors)


def _has_no_rows(X: Any) -> bool:
    return not is_dask(X) and len(as_frame_or_array(X)) == 0


def _stats_of_batch(settings: Settings, read: Callable[..., Data], *pieces: Any) -> SufficientStats:
    return summarise_batch(settings, read(*pieces))


# --------------------------------------------------------------------------------------------------
# One Gaussian for one sample.


class GaussianDensity(ProperDensity, GaussianEstimator):
    """One Gaussian for one unlabelled sample: `GaussianClassifier` with a single class.

    Each of its arguments and attributes means what it does for the classifier, with K = 1 and the
    one label ``"all"``. With ``method="posterior"`` the density is the posterior predictive.

    Examples
    --------
    >>> density = GaussianDensity(method="mle").fit([[1.0], [2.0], [6.0]])
    >>> density.summary().loc["variance", ["mle", "unbiased"]].round(2).values.tolist()
    [[4.67, 7.0]]
    """

    def __init__(
        self,
        *,
        covariance: str = "full",
        method: str = "posterior",
        engine: str = "auto",
        prior: Prior | None = None,
        likelihood: str = "normal",
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        progressbar: bool | str = "auto",
        sampler_kwargs: Mapping[str, Any] | None = None,
        categorical: str | Iterable[Any] | None = "auto",
        warp: str | Mapping[Any, Any] | None = None,
    ) -> None:
        self.covariance = covariance
        self.method = method
        self.engine = engine
        self.prior = prior
        self.likelihood = likelihood
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sampler_kwargs = sampler_kwargs
        self.categorical = categorical
        self.warp = warp

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rows (N, D), with optional frequencies (N,). `y` is ignored."""
        return self._fit_all(read_sample, X, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add complete rows to those seen so far. The result is that of one `fit` to them all."""
        return self._fit_more(read_sample, X, sample_weight)

    def observed_model(self, X: Any, *, mean: Callable[[Any], Any] | None = None) -> Any:
        """Return the model with rows (N, D) observed; see `GaussianClassifier.observed_model`."""
        return self._exported.observed_model(self._read(X), mean)

    def to_arviz(self, X: Any) -> Any:
        """Return `idata_` with the rows (N, D), their log likelihood and predictive groups."""
        return self._exported.with_checks(self._read(X), None, "joint")

    def _fit_class(self, members: Data, everyone: Data, used: Array, seed: int) -> None:
        if self.categorical is not None and not is_auto(self.categorical):
            raise InputError(
                "Inside a DensityClassifier every column is numeric. Use "
                "GaussianClassifier(categorical=...) for categories."
            )
        varying = class_statistics(members, correlated=False).varying()
        if not varying.all():
            flat = members.columns.pick(~varying)
            raise FitError(
                f"column(s) {listing(flat)} are constant, so its density could not be compared "
                "with the others. Use GaussianClassifier."
            )
        fit_density(self.set_params(categorical=None), members)
