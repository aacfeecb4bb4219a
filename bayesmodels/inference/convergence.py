"""ArviZ's checks of draws, with advice in this package's own terms.

References
----------
Vehtari and others (2021), "Rank-normalization, folding, and localization: an improved R-hat for
assessing convergence of MCMC".
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels.errors import SamplingWarning, warn
from bayesmodels.gaussian.draws import Draws
from bayesmodels.numerics.arrays import Array

_MOST_R_HAT = 1.01
_FEWEST_ESS_PER_CHAIN = 100
_MOST_CAPPED = 0.05  # of a chain's draws, whose trajectories were cut short, as in PyMC
_FEWEST_DRAWS = 4  # ArviZ's diagnostics need this many in each chain
NUTS_ADVICE = "Use chains=4 and more draws, or sampler_kwargs={'tune': 2000}."
GIBBS_ADVICE = "Use chains=4 and more draws, or engine='pymc' if many values are missing."


def diagnose(
    draws: Draws, chains: int, nuts: xr.Dataset | None = None, advice: str = NUTS_ADVICE
) -> pd.DataFrame:
    """Return the worst of each diagnostic, with advice where it fails.

    `nuts` holds the statistics of that sampler, if it made the draws.
    """
    columns = mixing(by_chain(draws, chains))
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


def by_chain(draws: Draws, chains: int) -> Array:
    """Return the parameters that a summary lists, (chain, draw, parameter)."""
    values = [value for _, value in draws.marginal_variables().values()]
    table = np.concatenate([value.reshape(len(value), value[0].size) for value in values], axis=1)
    return table.reshape(chains, -1, table.shape[1])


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
