"""`Posterior`: all the parameters of a Gaussian model, from any solver, and their checks.

References
----------
Vehtari and others (2021), "Rank-normalization, folding, and localization: an improved R-hat for
assessing convergence of MCMC".
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels.distributions.base import ClassWeights, FixedWeights, SampledWeights
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.errors import SamplingWarning, warn
from bayesmodels.gaussian.base import Gaussians, ParameterDraws, PlugIn
from bayesmodels.numerics import Array, Matrices, Rows, Variables, seeded

Classes = TypeVar("Classes", bound=Gaussians, covariant=True)


class Sampling(NamedTuple):
    """How many draws to make in each chain, and how."""

    draws: int
    chains: int
    seed: int
    progressbar: bool | str
    options: Mapping[str, Any]

    @property
    def n_draws(self) -> int:
        """The draws of all chains together."""
        return self.draws * self.chains


@dataclass(frozen=True, eq=False)
class Trace:
    """What a sampler gives besides the parameters: other variables, statistics and checks."""

    variables: xr.Dataset
    sample_stats: xr.Dataset
    diagnostics: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Effects:
    """S draws, or one estimate, of what a mixed model adds to the classes.

    Attributes
    ----------
    slope : ndarray of shape (S, K or 1, P, D)
    between : ndarray of shape (S, G, ...), optional
        The part of each class's covariance that lies between its subjects.
    covariances : tuple of ndarray of shape (S, ...)
        That of each random effect.
    levels : tuple of ndarray of shape (S, L, D)
        The effect of each of its known levels.
    errors : tuple of ndarray of shape (L, ...)
        For an estimate, the covariance of each of those effects.
    """

    slope: Array
    between: Array | None = None
    covariances: tuple[Array, ...] = ()
    levels: tuple[Array, ...] = ()
    errors: tuple[Array, ...] = ()

    @classmethod
    def of(cls, slope: Array, covariances: list[Array], levels: list[Array]) -> Self:
        """Take every term's covariances, (S, G, ...), of which any subjects' come first."""
        between = covariances[0] if len(covariances) > len(levels) else None
        own = tuple(x[:, 0] for x in covariances[len(covariances) - len(levels) :])
        return cls(slope, between, own, tuple(levels))

    def with_between(self, within: Array) -> Array:
        """Return the covariance of a new subject's single row."""
        return within if self.between is None else within + self.between

    def take(self, draws: Rows) -> Self:
        """Return some of the draws."""
        return self._mapped(lambda x: x[draws])

    def mean(self, matrices: Matrices) -> Self:
        """Return the mean of the draws, as one estimate."""
        # What all levels share is confounded with the class means, and cancels against those.
        apart = (
            x - x.mean(axis=0) - (x - x.mean(axis=0)).mean(axis=1, keepdims=True)
            for x in self.levels
        )
        errors = self.errors or tuple(
            matrices.scatter(x.transpose(1, 2, 0)) / len(x) for x in apart
        )
        return replace(self._mapped(lambda x: x.mean(axis=0, keepdims=True)), errors=errors)

    def shift(self, z: Array, levels: list[Array]) -> Array:
        """Return how far the centred regressors and known levels move N rows, (S, K or 1, N, D)."""
        found = z @ self.slope
        for level, effect in zip(levels, self.levels, strict=True):
            known = level < effect.shape[1]
            found += (effect[:, level * known] * known[:, None])[:, None]
        return found

    def unknown(self, levels: list[Array]) -> Iterator[tuple[int, Array]]:
        """For each level whose effect is not known, yield its rows' number and its covariance."""
        for at, own in enumerate(levels):
            for level, count in zip(*np.unique(own, return_counts=True), strict=True):
                if level >= self.levels[at].shape[1]:
                    yield count, self.covariances[at]
                elif self.errors:
                    yield count, self.errors[at][[level]]

    def kinds(self, levels: list[Array]) -> list[Array]:
        """Give rows the same number, for each random effect, where it is equally `unknown`."""
        pairs = zip(levels, (x.shape[1] for x in self.levels), strict=True)
        return [np.minimum(x, known) if self.errors else x >= known for x, known in pairs]

    def _mapped(self, change: Callable[[Array], Array]) -> Self:
        return replace(
            self,
            slope=change(self.slope),
            between=None if self.between is None else change(self.between),
            covariances=tuple(map(change, self.covariances)),
            levels=tuple(map(change, self.levels)),
        )


@dataclass(frozen=True, eq=False)
class Posterior(Generic[Classes]):
    """What is known of a Gaussian model's parameters: a posterior, draws of it, or one estimate.

    Attributes
    ----------
    weights : ClassWeights
    densities : Gaussians
        Of a new subject's single row, at a known level and at the covariates' training means.
    effects : Effects, optional
    categories : Categorical, optional
    trace : Trace, optional
    """

    weights: ClassWeights
    densities: Classes
    effects: Effects | None = None
    categories: Categorical | None = None
    trace: Trace | None = None

    def draw(self, count: int, seed: int) -> Posterior[ParameterDraws]:
        """Return posterior draws of all parameters. One seed gives the same again."""
        densities = self.densities.draw(count, seed)
        weights = SampledWeights(self.weights.draws(count, seeded(seed, "weights")))
        shares = self.categories and Categorical(
            self.categories.draw(count, seed), self.categories.sizes
        )
        return Posterior(weights, densities, self.effects, shares)

    def as_draw(self) -> Posterior[ParameterDraws]:
        """Return an estimate of the numeric features' parameters as one draw."""
        return Posterior(self.weights, ParameterDraws.of(self.densities), self.effects)

    def at_mean(self) -> Posterior[PlugIn]:
        """Plug in the posterior mean of every parameter."""
        return Posterior(
            FixedWeights(self.weights.mean),
            PlugIn.at_mean_of(self.densities),
            self.effects and self.effects.mean(self.densities.matrices),
            self.categories and Categorical(self.categories.counts, self.categories.sizes),
            self.trace,
        )

    def take(self: Posterior[ParameterDraws], draws: Rows) -> Posterior[ParameterDraws]:
        """Return some of the draws of the numeric features' parameters."""
        return Posterior(
            self.weights, self.densities.take(draws), self.effects and self.effects.take(draws)
        )

    def reshaped(
        self: Posterior[ParameterDraws], counts: Array, pooling: float, shrinkage: float
    ) -> Posterior[ParameterDraws]:
        """Regularise the covariances of each draw, between subjects as in all."""
        effects = self.effects
        if effects is not None and effects.between is not None:
            between = replace(self.densities, covariance=effects.between).reshaped(
                counts, pooling, shrinkage
            )
            effects = replace(effects, between=between.covariance)
        return replace(
            self, densities=self.densities.reshaped(counts, pooling, shrinkage), effects=effects
        )

    def variables(self) -> Variables:
        """Return all that a summary reports, with a first axis of one or more draws."""
        mean, variance, nu = self.densities.moments
        by_class = ("label", "feature")
        found: Variables = {
            "weight": (("label",), self.weights.by_draw),
            "mu": (by_class, mean),
            "variance": (by_class, np.broadcast_to(variance, mean.shape)),
        }
        if nu is not None:
            found["nu"] = ((), nu)
        if (effects := self.effects) is not None:
            diagonal = self.densities.matrices.diagonal
            if effects.slope.size:
                slope = np.broadcast_to(effects.slope, (*mean.shape[:2], *effects.slope.shape[2:]))
                found["slope"] = (("label", "covariate", "feature"), slope)
            if effects.between is not None:
                between = np.broadcast_to(diagonal(effects.between), mean.shape)
                found["icc"] = (("feature",), between.mean(axis=1) / variance.mean(axis=1))
                found["subject_variance"] = (by_class, between)
                found["residual_variance"] = (by_class, variance - between)
            if effects.covariances:
                own = np.stack(list(map(diagonal, effects.covariances)), axis=1)
                total = variance.mean(axis=1) + own.sum(axis=1)
                found["effect_variance"] = (("random_effect", "feature"), own)
                found["effect_icc"] = (("random_effect", "feature"), own / total[:, None])
        if self.categories is not None:
            shares = self.categories.shares
            found["share"] = (("label", "level"), shares if shares.ndim == 3 else shares[None])
        return found


def flattened(
    variables: Variables, values: Mapping[str, Any] | None = None, absent: Any = np.nan
) -> Array:
    """Lay variables side by side, (S, parameters); or other `values` in their places, (1, ...)."""
    parts = [own for _, own in variables.values()]
    if values is not None:
        parts = [
            np.broadcast_to(values.get(name, absent), own[:1].shape)
            for name, (_, own) in variables.items()
        ]
    return np.hstack([part.reshape(len(part), part[0].size) for part in parts])


# --------------------------------------------------------------------------------------------------
# ArviZ's checks of draws, with advice in this package's own terms.

_MOST_R_HAT = 1.01
_FEWEST_ESS_PER_CHAIN = 100
_MOST_CAPPED = 0.05  # of a chain's draws, whose trajectories were cut short, as in PyMC
_FEWEST_DRAWS = 4  # ArviZ's diagnostics need this many in each chain


def diagnose(
    variables: Variables,
    chains: int,
    advice: str,
    skipped: Mapping[str, Array],
    nuts: xr.Dataset | None = None,
) -> pd.DataFrame:
    """Return the worst of each diagnostic, with advice where it fails.

    `skipped` says why any parameters are not reported. `nuts` holds the statistics of that sampler,
    if it made the draws.
    """
    values = flattened(variables)[:, flattened(variables, skipped, "")[0] == ""]
    columns = mixing(values.reshape(chains, -1, values.shape[1]))
    fewest = _FEWEST_ESS_PER_CHAIN * max(chains, 4)
    worst = {name: pd.Series(column) for name, column in columns.items()}
    divergences = 0 if nuts is None else int(nuts["diverging"].sum())
    rows = {
        "divergences": (divergences, 0, "Pass sampler_kwargs={'target_accept': 0.99}."),
        "r_hat": (worst["r_hat"].max(), _MOST_R_HAT, advice),
        "ess_bulk": (worst["ess_bulk"].min(), fewest, "Raise draws."),
        "ess_tail": (worst["ess_tail"].min(), fewest, "Raise draws."),
    }
    if nuts is not None:
        capped = float(nuts["maxdepth_reached"].mean("draw").max())
        rows["max_treedepth"] = (capped, _MOST_CAPPED, "Pass sampler_kwargs={'maxdepth': 12}.")
    table = pd.DataFrame(list(rows.values()), list(rows), ["value", "limit", "advice"])
    at_least = table.index.str.startswith("ess")
    ok = np.where(at_least, table["value"] >= table["limit"], table["value"] <= table["limit"])
    table.insert(2, "ok", ok)
    table.loc[ok, "advice"] = ""
    return table.rename_axis("check")


def warn_of_failures(diagnostics: pd.DataFrame, sampler: str) -> None:
    """Give one warning for all failed checks."""
    names: Mapping[Any, str] = {
        "r_hat": "R-hat",
        "ess_bulk": "bulk ESS",
        "ess_tail": "tail ESS",
        "max_treedepth": "share at the greatest tree depth",
    }
    failures = [
        f"{names.get(check, check)} {_apart_from(row['value'], row['limit'])} "
        f"(limit {row['limit']:g}). {row['advice']}"
        for check, row in diagnostics[~diagnostics["ok"]].iterrows()
    ]
    if failures:
        warn(f"The {sampler} draws are unreliable: {' '.join(failures)}", SamplingWarning)


def _apart_from(value: float, limit: float) -> str:
    """Write a value with enough digits to differ from its limit."""
    texts = (f"{value:.{digits}g}" for digits in range(4, 18))
    return next(text for text in texts if float(text) != limit)


def mixing(values: Array) -> dict[str, Array]:
    """Return the effective sizes and R-hat of values (chain, draw, parameter)."""
    arviz = _compat.arviz()
    several = len(values) > 1
    return {
        "ess_bulk": where_varying(arviz.ess, values, method="bulk"),
        "ess_tail": where_varying(arviz.ess, values, method="tail", prob=(0.05, 0.95)),
        "r_hat": where_varying(arviz.rhat, values) if several else np.nan * values[0, 0],
    }


def where_varying(statistic: Callable[..., xr.Dataset], values: Array, **options: Any) -> Array:
    """Apply a diagnostic to the parameters that vary; a fixed one has none."""
    varying = np.ptp(values, axis=(0, 1)) > 0
    found = np.full(len(varying), np.nan)
    if varying.any() and values.shape[1] >= _FEWEST_DRAWS:
        found[varying] = statistic(_compat.as_dataset(values[:, :, varying]), **options)[
            "value"
        ].to_numpy()
    return found
