"""A fit as PyMC and ArviZ take it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels._compat import draws_dataset
from bayesmodels.data.labels import label_array
from bayesmodels.data.tables import Data
from bayesmodels.distributions.categorical import Categorical, DirichletCategorical
from bayesmodels.errors import InputError, UnavailableError, check_size
from bayesmodels.gaussian.base import ParameterDraws, check_covariance_draws
from bayesmodels.gaussian.posterior import Posterior
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.solvers import nuts
from bayesmodels.inference.user_fit import UserFit, user_model
from bayesmodels.mixed.design import term_names
from bayesmodels.numerics import Array, Variables, group_rows, log_normalise, safe_log, seeded
from bayesmodels.pymc.specification import share_variables

SCORES = {"joint": "log p(x, y | draw)", "conditional": "log p(y | x, draw)"}


class Export:
    """The model and the draws of one fit, each made on first use."""

    def __init__(self, fit: GaussianFit) -> None:
        self.fit = fit

    @cached_property
    def model(self) -> Any:
        """The `pymc.Model`."""
        specification = self.fit.specification()
        return nuts().build(specification)

    @cached_property
    def posterior(self) -> xr.Dataset:
        """The draws of `posterior_`."""
        return self._labelled(self._draws, self.fit.chains)

    @cached_property
    def idata(self) -> Any:
        """The installed ArviZ's container."""
        return _compat.container(**self._groups())

    def observed_model(self, rows: Data, mean: Any) -> Any:
        """Return the twin of `model` in which these rows are observed."""
        if mean is not None and not (callable(mean) and self.fit.used.any()):
            raise InputError(
                "mean must be a function from the rows' means to new ones, such as lambda mean: "
                "mean + pymc.Normal('shift') * site[:, None], and X must have a numeric column."
            )
        return nuts().build(self.fit.specification(rows), self.fit.on_model_scale(rows), mean)

    def with_checks(self, rows: Data, subjects: pd.Index | None, score: str) -> Any:
        """Return `idata` with the rows, their log likelihood, and predictive groups."""
        observed = Observed(self.fit, rows, subjects)
        groups = self._groups() | observed.groups(self._draws, score)
        with suppress(UnavailableError):
            groups |= self._prior_groups(observed, groups["posterior"])
        return _compat.container(**groups)

    def _prior_groups(self, observed: Observed, posterior: xr.Dataset) -> dict[str, xr.Dataset]:
        """Return draws of a proper prior, their replicates, and its density at the posterior's."""
        fit = self.fit
        specification, count = fit.specification(observed.rows), fit.n_draws // fit.chains
        if (prior := nuts().sample_prior(specification, count, fit.seed)) is None:
            return {}
        if fit.categories and (columns := specification.categories):
            concentration, sizes = (
                np.broadcast_to(columns.prior, columns.counts.shape),
                fit.categories.sizes,
            )
            shares = DirichletCategorical(concentration, sizes).draw(count, fit.seed + 1)
            prior = replace(prior, categories=Categorical(shares, sizes))
        logs = nuts().log_prior(self.observed_model(observed.rows, None), posterior)
        return {
            "prior": _for_arviz(self._labelled(prior, 1)),
            "prior_predictive": observed.replicates(prior, 1),
            **({"log_prior": draws_dataset(logs, fit.chains)} if logs else {}),
        }

    def _labelled(self, draws: Posterior[ParameterDraws], chains: int) -> xr.Dataset:
        """Return the documented draws. A shared covariance is repeated for each label."""
        fit, parameters, columns = self.fit, draws.densities, self.fit.columns
        check_covariance_draws(*parameters.mean.shape)
        size = (*parameters.mean.shape, parameters.n_features)
        cov = np.broadcast_to(parameters.matrices.dense(parameters.covariance), size)
        variables = draws.variables() | {"cov": (("label", "feature", "feature_bis"), cov)}
        coords = {
            "label": fit.classes,
            "feature": fit.features,
            "feature_bis": fit.features,
            "covariate": [name for _, name in columns.regressors],
            "level": columns.level_names(),
            "random_effect": label_array(columns.names[at] for at in columns.random_effects),
        }
        terms = term_names(columns, has_subjects=False), columns.random_effects
        for name, at, effects in zip(
            *terms, draws.effects.levels if draws.effects else (), strict=True
        ):
            variables[f"{name}_effect"] = (name, "feature"), effects
            coords[name] = _writable(pd.Index(columns.coded[at]))
        found = draws_dataset(
            {x: (dims, np.array(own)) for x, (dims, own) in variables.items()}, chains
        )
        found = found.assign_coords(
            {dim: names for dim, names in coords.items() if dim in found.dims}
        )
        if fit.warping:
            found = found.assign_coords(warp=("feature", fit.scales))
        found = found.assign_attrs(inference_library="bayesmodels")
        return found if fit.used.any() else found.drop_dims(["feature", "feature_bis"])

    @cached_property
    def _draws(self) -> Posterior[ParameterDraws]:
        return self.fit.draw()

    def _groups(self) -> dict[str, xr.Dataset]:
        """Return the posterior with the model's own variables, and any sampler's statistics."""
        fit = self.fit
        posterior = _for_arviz(self.posterior)
        if fit.trace is not None:
            posterior = posterior.assign(fit.trace.variables.data_vars)
        free = {x: own for x, own in self._free_variables(posterior).items() if x not in posterior}
        posterior = posterior.assign(draws_dataset(free, fit.chains))
        # Without these, PyMC would take the model's coordinates to have changed.
        counted = {
            x: range(size) for x, size in posterior.sizes.items() if x not in posterior.coords
        }
        groups = {"posterior": posterior.assign_coords(counted)}
        if fit.trace is not None:
            stats = fit.trace.sample_stats
            if "maxdepth_reached" in stats:  # which is nutpie's name, and not ArviZ's
                stats = stats.assign(reached_max_treedepth=stats["maxdepth_reached"])
            groups["sample_stats"] = stats
        return groups

    def _free_variables(self, posterior: xr.Dataset) -> Variables:
        """Return the free variables of `observed_model` that are not reported."""
        fit, draws, likelihood = self.fit, self._draws, self.fit.likelihood
        found = fit.densities.hyperparameters(fit.n_draws, fit.seed)
        if draws.categories is not None:
            found |= share_variables(fit.columns, draws.categories.shares)
        if (fit.family.hides_scale or fit.has_subjects) and fit.used.any():
            found["scale"] = _scale(draws)
        if not (draws.effects and likelihood and (regression := likelihood.regression)):
            return found
        matrices = draws.densities.matrices
        if draws.effects.slope.size:
            whitened = np.linalg.solve(regression.whitener.T, draws.effects.slope)
            scores = matrices.times_vector(
                matrices.inverse(regression.spread), whitened - regression.pooled_slope
            )
            found["slope_score"] = ("slopes", "covariate", "feature"), scores
        for name, effects in zip(
            term_names(fit.columns, has_subjects=False), draws.effects.levels, strict=True
        ):
            scale, unscaled = (
                np.concatenate(posterior[f"{name}_{x}"].to_numpy()) for x in ("scale", "unscaled")
            )
            scores = matrices.times_vector(matrices.whitener(unscaled), effects / scale)
            found[f"{name}_effect_score"] = (name, "feature"), scores
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {"fit": self.fit}  # a PyMC model does not pickle, and draws can be made again


def _scale(draws: Posterior[ParameterDraws]) -> tuple[tuple[str, ...], Array]:
    """Return the dims and the draws of the errors' scale matrices."""
    parameters = draws.densities
    scale = parameters.covariance
    if draws.effects and draws.effects.between is not None:
        scale = scale - draws.effects.between
    if parameters.nu is not None:
        scale = parameters.matrices.times(scale, 1 - 2 / parameters.nu[:, None])
    if parameters.shape.one_variance:
        return ("covariance", "pivot"), scale[..., :1]
    return ("covariance", "feature", "feature_bis")[: scale.ndim - 1], scale


def _for_arviz(draws: xr.Dataset) -> xr.Dataset:
    """Give the coordinate `warp` its own dim. Along `feature`, it makes ArviZ's summary fail."""
    if "warp" not in draws.coords:
        return draws
    return draws.drop_vars("warp").assign_coords(warp=draws["warp"].to_numpy())


# --------------------------------------------------------------------------------------------------
# The groups that ArviZ needs for leave-one-out and for predictive checks.


class Observed:
    """Labelled rows of all a fit's columns, to be set beside its draws, in the user's units."""

    def __init__(self, fit: GaussianFit, rows: Data, subjects: pd.Index | None) -> None:
        what = f"{fit.n_draws:,} replicates of {len(rows):,} rows"
        check_size(fit.n_draws * rows.values.size, what, "Pass some of the rows, or fewer draws.")
        self.fit, self.rows = fit, rows
        self._features = rows.with_columns(fit.used)
        self._coords = {"obs": _writable(rows.index)}
        self._cases = {"subject": _writable(subjects)} if subjects is not None else {**self._coords}
        if fit.used.any():
            self._coords["feature"] = fit.features
        if fit.categories:
            self._coords["category"] = label_array(
                fit.columns.names[at] for at in fit.columns.with_levels
            )

    def groups(self, draws: Posterior[ParameterDraws], score: str) -> dict[str, xr.Dataset]:
        """Return the rows, their log likelihood and their replicates. `y` holds positions.

        `arviz.loo` allows only one log likelihood, but `arviz.loo_pit` looks for one under each
        observed name. So the others are coordinates, and hold the joint score, whose weights leave
        out the whole row.
        """
        fit, rows = self.fit, self.rows
        levels = rows.values[:, fit.columns.with_levels]
        data = xr.Dataset(
            _named(rows.codes.astype(np.int64), self._features.values.copy(), levels), self._coords
        )
        replicates = self.replicates(draws, fit.chains)
        joint = self._log_joint(draws)
        by_score = {"joint": joint, "conditional": log_normalise(joint, axis=0)}
        own = rows.codes[rows.first_rows], np.arange(joint.shape[1])
        scores = draws_dataset(
            {x: ((*self._cases,), logs[own].T) for x, logs in by_score.items()},
            fit.chains,
            **self._cases,
        )
        found = scores[[score]]
        if rows.subjects is None:  # a subject is left out whole, and has no single value
            judged = "y" if len(fit.classes) > 1 else [*data][-1]
            whole = scores["joint"].variable
            others = {
                x: whole.set_dims({**whole.sizes, **data[x].sizes}) for x in data if x != judged
            }
            found = (
                found.assign({judged: found[score].variable})
                .set_coords(score)
                .assign_coords(others)
            )
            labels = (joint + seeded(fit.seed, "labels").gumbel(size=joint.shape)).argmax(axis=0)
            replicates["y"] = replicates["y"].copy(data=labels.T.reshape(whole.shape))
        found = found.assign_attrs(score=SCORES[score])
        return {"observed_data": data, "log_likelihood": found, "posterior_predictive": replicates}

    def replicates(self, draws: Posterior[ParameterDraws], chains: int) -> xr.Dataset:
        """Return new features for the observed labels, and new labels `y` from the weights."""
        fit, codes, features = self.fit, self.rows.codes, self._features
        rng = seeded(fit.seed, "replicates")
        y = _choose(draws.weights.by_draw, len(codes), rng)
        x = np.empty((*y.shape, 0))
        if fit.used.any():
            x = fit.warps.with_columns(fit.used).undo(
                fit.mixed_cases(self.rows, draws).replicate(rng)
            )
            # As the real values do, they stop at each column's outermost limits.
            limits = np.where(np.isinf(features.widths), features.values, np.nan)
            low, high = (np.where(features.sides == side, limits, np.nan) for side in (-1, 1))
            x = np.fmin(np.fmax(x, np.fmin.reduce(low)), np.fmax.reduce(high))
        levels = np.empty((*y.shape, len(fit.columns.with_levels)))
        for own in group_rows(codes) if draws.categories else ():
            assert draws.categories is not None
            shares = np.split(
                draws.categories.shares[:, codes[own[0]]],
                draws.categories.sizes.cumsum()[:-1],
                axis=1,
            )
            levels[:, own] = np.stack([_choose(p, len(own), rng) for p in shares], 2)
        return draws_dataset(_named(y, x, levels), chains, **self._coords)

    def _log_joint(self, draws: Posterior[ParameterDraws]) -> Array:
        """Return log p(x, k | draw) of each row or subject, (K, J, S)."""
        cases = self.fit.mixed_cases(self.rows, draws)
        logs = cases.log_draws(
            cases.positions, draws.categories.shares if draws.categories else None
        )
        return logs + safe_log(draws.weights.by_draw.T)[:, None]


def _named(y: Array, x: Array, levels: Array) -> Variables:
    """Name those that there are. ArviZ takes the first by default."""
    found: Variables = {
        "y": (("obs",), y),
        "x": (("obs", "feature"), x),
        "levels": (("obs", "category"), levels),
    }
    return {name: own for name, own in found.items() if own[1].size}


def _choose(probabilities: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` categories under each of S rows of probabilities, as positions (S, count)."""
    uniform = rng.random((len(probabilities), count))
    return np.array(list(map(np.searchsorted, probabilities.cumsum(axis=1)[:, :-1], uniform)))


def _writable(index: pd.Index) -> Array:
    """Return the names of rows in a type that netCDF holds: numbers, plain dates or text."""
    names = index.to_flat_index().to_numpy()
    return np.array(list(map(str, names))) if names.dtype == object else names


def user_model_groups(fit: UserFit, rows: Data, posterior: xr.Dataset) -> dict[str, xr.Dataset]:
    """Return the groups of `PyMCClassifier.to_arviz`."""
    check_size(
        fit.n_draws * len(rows) * (len(fit.classes) + len(rows.columns)),
        "The replicates",
        "Pass fewer rows.",
    )
    model, obs = fit.pymc_model(rows), _writable(rows.index)
    weights = next(iter(fit.posterior.values()))[1]
    logs = fit.densities.log_draws(rows.values) + safe_log(weights.T)[:, None]
    joint: Variables = {"joint": (("obs",), logs[rows.codes, np.arange(len(rows))].T)}
    observed = user_model().observed_data(model)
    drawn = user_model().replicates(model, posterior, seeded(fit.seed, "replicates"))
    replicates = {name: (observed[name][0], np.concatenate(own)) for name, own in drawn.items()}
    return {
        "posterior": posterior,
        "observed_data": xr.Dataset(observed, {"obs": obs}),
        "log_likelihood": draws_dataset(joint, fit.chains, obs=obs),
        **(
            {"posterior_predictive": draws_dataset(replicates, fit.chains, obs=obs)}
            if drawn
            else {}
        ),
    }
