"""A fit as PyMC and ArviZ take it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels._compat import draws_dataset
from bayesmodels.data.arguments import check_size
from bayesmodels.data.labels import label_array
from bayesmodels.data.mixed_design import regressor_names
from bayesmodels.data.sufficient_stats import level_indices
from bayesmodels.data.tables import LabelledRows
from bayesmodels.distributions.base import SampledWeights
from bayesmodels.distributions.bayes_theorem import BayesTheorem, BlockDraws
from bayesmodels.distributions.categorical import DirichletCategorical
from bayesmodels.errors import InputError, UnavailableError
from bayesmodels.gaussian.draws import Draws, check_covariance_draws
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics.arrays import (
    Array,
    Rows,
    Variables,
    log_normalise,
    map_blocks,
    safe_log,
    seeded,
)
from bayesmodels.pymc.specification import ALONG_ROWS, DATA_PREFIX, SlopePrior, Specification

SCORES = {"joint": "log p(x, y | draw)", "conditional": "log p(y | x, draw)"}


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
        with _compat.quietly():  # it loads PyMC
            from bayesmodels.inference.nuts import log_prior
        from bayesmodels.inference.nuts import sample_prior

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
    with _compat.quietly():  # it loads PyMC
        from bayesmodels.inference.nuts import build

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


# --------------------------------------------------------------------------------------------------
# The groups that ArviZ needs for leave-one-out and for predictive checks.


class Observed:
    """Labelled rows of all a fit's columns, to be set beside its draws, in the user's units."""

    def __init__(
        self, fit: GaussianFit, rows: LabelledRows, index: pd.Index, subjects: pd.Index | None
    ) -> None:
        what = f"{fit.n_draws:,} replicates of {len(rows):,} rows"
        remedy = "Pass a subset of the rows, or fewer draws."
        check_size(fit.n_draws * rows.values.size, what, remedy)
        fit.warps.check(rows.values, fit.columns)
        self._fit = fit
        self._rows = rows
        self._codes = rows.codes
        self._is_plain = not fit.columns.covariates and rows.sides is None and subjects is None
        self._subjects = None if subjects is None else _writable(subjects)
        self._numbers = rows.values[:, fit.used]
        self._levels = rows.values[:, fit.columns.with_levels]
        self._warps = fit.warps.with_columns(fit.used)
        self._coords = {"obs": _writable(index)}
        if fit.used.any():
            self._coords["feature"] = fit.features
        if fit.categories:
            self._coords["category"] = label_array(
                fit.columns.names[at] for at in fit.columns.with_levels
            )

    def data(self) -> xr.Dataset:
        """Return the numeric `x`, any `levels`, and `y`. The last two hold positions."""
        found = self._named(self._numbers.copy(), self._levels, self._codes.astype(np.int64))
        return xr.Dataset({"y": found["y"]} | found, self._coords)  # the first is the default

    def log_likelihood(self, draws: Draws, shares: Array | None, score: str) -> xr.Dataset:
        """Return one variable, named `y` if there are classes, with the score as a coordinate.

        `arviz.loo` allows only one, but `arviz.loo_pit` looks for one under each observed name. So
        the others are coordinates, and hold the joint score, whose weights leave out the whole row.
        """
        found = self._scores(draws, shares, score, self._codes)
        if self._subjects is not None:  # a subject is left out whole, and has no single value
            return found.assign_attrs(score=SCORES[score])
        joint = self._scores(draws, shares, "joint", self._codes)["joint"].variable
        data = self.data()
        judged = "y" if len(self._fit.classes) > 1 else [*data][-1]
        others = {
            name: joint.set_dims({**joint.sizes, **observed.sizes})
            for name, observed in data.drop_vars([judged]).items()
        }
        found = found.assign({judged: found[score].variable}).set_coords(score)
        return found.assign_coords(others).assign_attrs(score=SCORES[score])

    def labels_given_features(self, draws: Draws, shares: Array | None) -> xr.DataArray:
        """Return a new label for each row, (chain, draw, obs), from p(y | x, draw)."""
        rng = seeded(self._fit.seed, "replicates")
        logs = [
            self._scores(draws, shares, "conditional", np.full_like(self._codes, k))["conditional"]
            for k in range(len(self._fit.classes))
        ]
        return logs[0].copy(data=(np.array(logs) + rng.gumbel(size=np.shape(logs))).argmax(axis=0))

    def _scores(self, draws: Draws, shares: Array | None, score: str, codes: Array) -> xr.Dataset:
        if not self._is_plain:
            return self._study_scores(draws, shares, score, codes)
        table = np.empty((len(codes), len(draws.weight)))

        def fill(draw_block: BlockDraws, rows: Rows) -> None:
            logs = draw_block(rows)[0] + self._log_shares(shares, rows)
            logs += self._warps.log_jacobian(self._numbers[rows])[:, None]
            logs = logs if score == "joint" else log_normalise(logs, axis=0)
            table[rows] = logs[codes[rows], np.arange(logs.shape[1])]

        weights = SampledWeights(draws.weight)
        warped = self._warps.apply(self._numbers)
        theorem = BayesTheorem(weights, draws.parameters.paired_with(weights), warped)
        for positions, draw_block in theorem.draws(len(draws.weight), seed=0):
            cases = len(codes) if positions is None else positions
            map_blocks(partial(fill, draw_block), cases, width=draws.weight.size)
        variables: Variables = {score: (("obs",), table.T)}
        return draws_dataset(variables, self._fit.chains, obs=self._coords["obs"])

    def _study_scores(
        self, draws: Draws, shares: Array | None, score: str, codes: Array
    ) -> xr.Dataset:
        cases = self._fit.study_cases(replace(self._rows, codes=codes), draws.normals())
        codes = cases.study.subject_codes
        table = np.empty((len(codes), len(draws.weight)))

        def fill(rows: Rows) -> None:
            logs = (
                cases.log_draws(cases.positions[rows], shares) + safe_log(draws.weight.T)[:, None]
            )
            logs = logs if score == "joint" else log_normalise(logs, axis=0)
            table[rows] = logs[codes[rows], np.arange(logs.shape[1])]

        map_blocks(fill, len(codes), width=draws.weight.size)
        dim, names = (
            ("obs", self._coords["obs"]) if self._subjects is None else ("subject", self._subjects)
        )
        return draws_dataset({score: ((dim,), table.T)}, self._fit.chains, **{dim: names})

    def _study_replicates(self, draws: Draws, rng: np.random.Generator) -> Array:
        """Draw new subjects, whose values stop at each column's outermost limits."""
        study = self._fit.study_of(self._rows)
        low, high = (np.where(study.sides == side, self._numbers, np.nan) for side in (-1, 1))
        values = self._warps.undo(draws.normals().replicate(study, rng))
        return np.fmin(np.fmax(values, np.fmin.reduce(low)), np.fmax.reduce(high))

    def replicates(self, draws: Draws, shares: Array | None, chains: int) -> xr.Dataset:
        """Return new features for the observed labels, and new labels `y` from the weights."""
        rng = seeded(self._fit.seed, "replicates")
        codes = self._codes
        y = _choose(draws.weight, len(codes), rng)
        x = np.empty((*y.shape, self._numbers.shape[1]))
        levels = np.empty((*y.shape, 0 if shares is None else self._levels.shape[1]))
        for k in np.unique(codes):
            count = int((codes == k).sum())
            if x.size and self._is_plain:
                x[:, codes == k] = self._warps.undo(draws.parameters.replicate(k, count, rng))
            if shares is not None:
                by_column = np.split(shares[:, k], self._sizes.cumsum()[:-1], axis=1)
                levels[:, codes == k] = np.stack([_choose(p, count, rng) for p in by_column], 2)
        if not self._is_plain:
            x = self._study_replicates(draws, rng)
        return draws_dataset(self._named(x, levels, y), chains, **self._coords)

    @property
    def _sizes(self) -> Array:
        return self._fit.columns.sizes[self._fit.columns.sizes > 0]

    def _named(self, x: Array, levels: Array, y: Array) -> Variables:
        found: Variables = {"x": (("obs", "feature"), x), "levels": (("obs", "category"), levels)}
        return {name: own for name, own in found.items() if own[1].size} | {"y": (("obs",), y)}

    def _log_shares(self, shares: Array | None, rows: Rows) -> Array | float:
        """Return the log likelihood of some rows' levels, (K, n, S)."""
        if shares is None:
            return 0.0
        indices = level_indices(self._levels[rows], self._sizes)
        present = indices < shares.shape[2]
        logs = np.log(np.maximum(shares[:, :, indices * present], np.finfo(float).tiny))
        return np.moveaxis((logs * present).sum(axis=3), 0, 2)


def _choose(probabilities: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` categories under each of S rows of probabilities, as positions (S, count)."""
    uniform = rng.random((len(probabilities), count))
    return np.array(list(map(np.searchsorted, probabilities.cumsum(axis=1)[:, :-1], uniform)))


def _writable(index: pd.Index) -> Array:
    """Return the names of rows in a type that netCDF holds: numbers, plain dates or text."""
    names = index.to_flat_index().to_numpy()
    return np.array(list(map(str, names))) if names.dtype == object else names
