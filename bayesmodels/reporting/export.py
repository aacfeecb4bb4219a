"""A fit as PyMC and ArviZ take it."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels.data.covariates import regressor_names
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.categorical import DirichletCategorical
from bayesmodels.distributions.gaussian.draws import Draws, check_covariance_draws
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.errors import InputError, UnavailableError
from bayesmodels.models.constants import SlopePrior
from bayesmodels.models.specification import ALONG_ROWS, DATA_PREFIX, Specification
from bayesmodels.numerics.arrays import Array, Variables
from bayesmodels.reporting.observed import Observed


class Export:
    """The model and the draws of one fit, each made on first use."""

    def __init__(self, fit: GaussianFit) -> None:
        self.fit = fit

    @cached_property
    def model(self) -> Any:
        """The `pymc.Model`."""
        return _build(self.fit.specification())

    @cached_property
    def posterior(self) -> xr.Dataset:
        """The draws of `posterior_`."""
        return self._labelled(self._draws, self._shares, self.fit.chains)

    @cached_property
    def idata(self) -> Any:
        """The installed ArviZ's container."""
        return _compat.container(**self._groups())

    def observed_model(self, rows: LabelledRows, mean: Any) -> Any:
        """Return the twin of `model` in which these rows are observed."""
        if mean is not None and not (callable(mean) and self.fit.used.any()):
            raise InputError(
                "mean must be a function from the rows' means to new ones, such as lambda mean: "
                "mean + pymc.Normal('shift') * site[:, None], and X must have a numeric column."
            )
        return _build(self.fit.specification(rows), self.fit.warped(rows), mean)

    def with_checks(
        self, rows: LabelledRows, index: pd.Index, subjects: pd.Index | None, score: str
    ) -> Any:
        """Return `idata` with the rows, their log likelihood, and predictive groups."""
        fit = self.fit
        groups = self._groups(rows)
        observed = Observed(fit, rows, index, subjects)
        groups["observed_data"] = observed.data()
        groups["log_likelihood"] = observed.log_likelihood(self._draws, self._shares, score)
        groups["posterior_predictive"] = observed.replicates(self._draws, self._shares, fit.chains)
        if subjects is None and len(fit.classes) > 1:
            labels = observed.labels_given_features(self._draws, self._shares)
            groups["posterior_predictive"]["y"] = labels
        with suppress(UnavailableError):
            groups |= self._prior_groups(rows, observed, groups["posterior"])
        return _compat.container(**groups)

    def _prior_groups(
        self, rows: LabelledRows, observed: Observed, posterior: xr.Dataset
    ) -> dict[str, xr.Dataset]:
        """Return draws of a proper prior, their replicates, and its density at the posterior's."""
        fit = self.fit
        specification = fit.specification(rows)
        from bayesmodels.engines.pymc.engine import log_prior, sample_prior

        count = fit.n_draws // fit.chains
        if (prior := sample_prior(specification, count, fit.seed)) is None:
            return {}
        shares = None
        if fit.categories and (columns := specification.categories):
            concentration = np.broadcast_to(columns.prior, columns.counts.shape)
            shares = DirichletCategorical(concentration, fit.categories.sizes).draw(
                count, fit.seed + 1
            )
        logs = log_prior(_build(specification, fit.warped(rows)), posterior)
        return {
            "prior": _for_arviz(self._labelled(prior, shares, 1)),
            "prior_predictive": observed.replicates(prior, shares, 1),
            **({"log_prior": _compat.draws_dataset(logs, fit.chains)} if logs else {}),
        }

    def _labelled(self, draws: Draws, shares: Array | None, chains: int) -> xr.Dataset:
        fit = self.fit
        found = _posterior_dataset(draws, chains, fit.classes, fit.features)
        if "slope" in found:
            found = found.assign_coords(covariate=regressor_names(fit.columns))
        if shares is not None:
            variables: Variables = {"share": (("label", "level"), shares.copy())}
            levels = fit.columns.level_names()
            found = found.assign(_compat.draws_dataset(variables, chains, level=levels))
        if fit.warping:
            scales = fit.scales
            found = found.assign_coords(warp=("feature", scales))
        return found if fit.used.any() else found.drop_dims(["feature", "feature_bis"])

    @cached_property
    def _draws(self) -> Draws:
        return self.fit.draw()

    @cached_property
    def _shares(self) -> Array | None:
        fit = self.fit
        return None if fit.categories is None else fit.categories.draw(fit.n_draws, fit.seed)

    def _groups(self, rows: LabelledRows | None = None) -> dict[str, xr.Dataset]:
        """Return the posterior with the model's own variables, its data, and sampler statistics."""
        fit = self.fit
        groups = {"posterior": _for_arviz(self.posterior)}
        if trace := fit.trace:
            groups["posterior"] = groups["posterior"].assign(trace.variables.data_vars)
            stats = trace.sample_stats
            if "maxdepth_reached" in stats:  # which is nutpie's name, and not ArviZ's
                stats = stats.assign(reached_max_treedepth=stats["maxdepth_reached"])
            groups["sample_stats"] = stats
        if (
            (fit.family.hides_scale or fit.has_subjects)
            and fit.used.any()
            and "scale" not in groups["posterior"]
        ):
            groups["posterior"] = groups["posterior"].assign(self._scale())
        with suppress(UnavailableError):
            specification = fit.specification(rows)
            groups["constant_data"] = _constant_data(specification)
            free = {}
            if fit.engine != "pymc" and fit.used.any():
                free = self._free_variables(specification)
            if specification.categories and self._shares is not None:
                free |= specification.categories.free_variables(self._shares)
            groups["posterior"] = groups["posterior"].assign(
                _compat.draws_dataset(free, fit.chains)
            )
        return groups

    def _free_variables(self, specification: Specification) -> Variables:
        """Return the draws in the coordinates of `model`."""
        normals = self._draws.normals()
        parameters = replace(self._draws.parameters, covariance=normals.scale)
        if self.fit.require_training().prior.learns_scales:
            found = self.fit.densities.hyperparameters(self.fit.n_draws, self.fit.seed)
        else:
            found = specification.basis.free_variables(parameters)
        if specification.structure.n_regressors:
            assert specification.likelihood.regression is not None
            prior = SlopePrior(specification.likelihood.regression, flat=False)
            scores = prior.scores(parameters.matrices, normals.effects.slope)
            found["slope_score"] = (("covariance", "regressor", "axis"), scores)
        return found

    def _scale(self) -> xr.Dataset:
        """Return the free scale matrices of `observed_model`."""
        parameters = self._draws.parameters
        scale = self._draws.normals().scale
        if parameters.nu is not None:
            scale = parameters.matrices.times(scale, 1 - 2 / parameters.nu[:, None])
        dims = ("covariance", "feature", "feature_bis")[: scale.ndim - 1]
        if parameters.shape.one_variance:
            dims = ("covariance", "pivot")
            scale = scale[..., :1]
        return _compat.draws_dataset({"scale": (dims, scale)}, self.fit.chains)

    def __getstate__(self) -> dict[str, Any]:
        return {"fit": self.fit}  # a PyMC model does not pickle, and draws can be made again


def _build(specification: Specification, *observed: Any) -> Any:
    from bayesmodels.engines.pymc.engine import build  # which loads PyMC

    return build(specification, *observed)


def _for_arviz(draws: xr.Dataset) -> xr.Dataset:
    """Give the coordinate `warp` its own dim. Along `feature`, it makes ArviZ's summary fail."""
    if "warp" not in draws.coords:
        return draws
    return draws.drop_vars("warp").assign_coords(warp=draws["warp"].to_numpy())


def _constant_data(specification: Specification) -> xr.Dataset:
    """Return the model's data apart from its rows. Without them PyMC assumes that they changed."""
    variables = {}
    for name, value in specification.data.items():
        if name not in ALONG_ROWS and np.size(value):
            dims = [f"{name}_dim_{axis}" for axis in range(np.ndim(value))]
            variables[DATA_PREFIX + name] = (dims, np.array(value))
    return xr.Dataset(variables)


def _posterior_dataset(draws: Draws, chains: int, labels: Array, features: Array) -> xr.Dataset:
    """Return the documented draws. A shared covariance is repeated for each label."""
    parameters = draws.parameters
    check_covariance_draws(*parameters.mean.shape)
    cov = parameters.matrices.dense(parameters.covariance)
    cov = np.broadcast_to(cov, (*parameters.mean.shape, len(features))).copy()
    variables = draws.marginal_variables() | {"cov": (("label", "feature", "feature_bis"), cov)}
    dataset = _compat.draws_dataset(
        variables, chains, label=labels, feature=features, feature_bis=features
    )
    return dataset.assign_attrs(inference_library="bayesmodels")
