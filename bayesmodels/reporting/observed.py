"""The groups that ArviZ needs for leave-one-out and for predictive checks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels._compat import draws_dataset
from bayesmodels.data.arguments import check_size
from bayesmodels.data.labels import label_array
from bayesmodels.data.level_counts import level_indices
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.bayes import BayesTheorem
from bayesmodels.distributions.class_posterior import BlockDraws
from bayesmodels.distributions.class_weights import SampledWeights
from bayesmodels.distributions.gaussian.draws import Draws
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.numerics.arrays import Array, Rows, Variables, log_normalise, safe_log, seeded
from bayesmodels.numerics.blocks import map_blocks

SCORES = {"joint": "log p(x, y | draw)", "conditional": "log p(y | x, draw)"}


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
