"""The parameters of a fit: point estimates beside ArviZ's summary of the posterior."""

import numpy as np
import pandas as pd

from bayesmodels import _compat
from bayesmodels.data.arguments import check_size
from bayesmodels.data.covariates import regressor_names
from bayesmodels.data.level_counts import column_totals
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.draws import Draws
from bayesmodels.engines.convergence import by_chain, diagnose, mixing, where_varying
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.engines.training import Training, parameter_vector
from bayesmodels.numerics.arrays import Array
from bayesmodels.reporting.classical import (
    Spread,
    binomial_interval,
    classical_intervals,
    prior_share,
    regression_intervals,
    warn_if_inflated,
)

COLUMNS = (
    "mle", "unbiased", "mean", "sd", "hdi_low", "hdi_high", "mcse_mean", "ess_bulk", "ess_tail",
    "r_hat", "ci_low", "ci_high", "prior_share",
)  # fmt: skip


def summarise(fit: GaussianFit, prob: float) -> pd.DataFrame:
    """Return the table of `summary`, with intervals of mass `prob`."""
    parts = [as_table(_gaussian_columns(fit, prob))]
    training = fit.training
    if training and training.exact_posterior:
        _blank_missing_moments(parts[0], training.exact_posterior)
    if fit.categories is not None:
        parts.append(as_table(_share_columns(fit, prob)))
    table = pd.concat(parts).set_axis(_parameter_index(fit))
    warn_of_intervals(fit)
    if fit.warping:
        scales = fit.scales
        by_row = [""] * len(fit.classes) + scales * 2 * len(fit.classes)
        by_row += scales * len(fit.classes) * len(regressor_names(fit.columns))
        table["scale"] = by_row + [""] * (len(table) - len(by_row))
    return table


def warn_of_intervals(fit: GaussianFit) -> None:
    """Warn if the reference prior makes the intervals miss more often than they state."""
    training = fit.training
    model = training.closed_form if training and fit.densities.traits.has_draws else None
    if model and model.family.improper and fit.used.any():
        warn_if_inflated(model)


def means(fit: GaussianFit) -> Array:
    """Return (K, D) over all columns. An ignored column has its constant, or NaN if empty."""
    found = fit.warps.apply(fit.constants)
    found[:, fit.used] = fit.densities.means
    return found


def covariances(fit: GaussianFit) -> Array:
    """Return (K, D, D) over all columns, with zeros for an ignored column."""
    size = (len(fit.classes), len(fit.columns), len(fit.columns))
    check_size(np.prod(size, dtype=float), "covariances_", "Read the variances from summary().")
    compact = fit.densities.covariances
    if fit.training and (exact := fit.training.exact_posterior):
        exists = np.where(np.isnan(exact.variances).any(axis=1), np.nan, 1)
        compact = fit.densities.matrices.times(compact, exists)
    found = np.zeros(size)
    found[(slice(None), *np.ix_(fit.used, fit.used))] = fit.densities.matrices.dense(compact)
    return found


def diagnostics(fit: GaussianFit) -> pd.DataFrame:
    """Check the draws. Exact draws cannot diverge, but may be too few."""
    if fit.trace is not None:
        return fit.trace.diagnostics.copy()
    return diagnose(_marginal_draws(fit), fit.chains, advice="Use chains=4 and more draws.")


def as_table(columns: dict[str, Array]) -> pd.DataFrame:
    """Return all the `COLUMNS`, with blanks for those that are not given."""
    return pd.DataFrame(columns).reindex(columns=COLUMNS).astype(np.float64)


def _gaussian_columns(fit: GaussianFit, prob: float) -> dict[str, Array]:
    # A blank column sets the number of rows, even if there is nothing else to say.
    columns = {"mean": np.nan * parameter_vector(fit.solution)}
    training = fit.training
    if training:
        columns |= {name: parameter_vector(x) for name, x in training.estimates.items()}
    if training and training.has_classical_theory:
        columns["ci_low"], columns["ci_high"] = classical_intervals(training.likelihood, prob)
    elif training and training.has_least_squares:
        columns["ci_low"], columns["ci_high"] = regression_intervals(training.likelihood, prob)
    if fit.densities.traits.has_draws:
        draws = _marginal_draws(fit)
        found = posterior_columns(by_chain(draws, fit.chains), prob)
        complete = draws.parameters.n_features == fit.densities.n_features
        columns |= found if complete else _for_every_feature(found, fit.densities)
        if training and training.has_classical_theory:
            columns["prior_share"] = prior_share(training.likelihood, _spread(training, draws))
    elif not fit.is_classical:
        columns["mean"] = parameter_vector(fit.solution)
    return columns


def _share_columns(fit: GaussianFit, prob: float) -> dict[str, Array]:
    training = fit.require_training()
    levels = training.likelihood.levels
    assert levels is not None
    assert fit.categories is not None
    observed = levels.counts / np.where(levels.totals > 0, levels.totals, np.nan)
    columns = {"mle": observed, "unbiased": observed}
    columns["ci_low"], columns["ci_high"] = binomial_interval(levels.counts, levels.totals, prob)
    if training.reported_prior is not None:
        columns["mean"] = fit.categories.shares
    if fit.categories.traits.has_draws:
        totals = column_totals(fit.categories.counts, fit.categories.sizes)
        columns["prior_share"] = 1 - levels.totals / totals
        draws = fit.categories.draw(fit.n_draws, fit.seed)
        columns |= posterior_columns(draws.reshape(fit.chains, -1, observed.size), prob)
    return {name: column.ravel() for name, column in columns.items()}


def _marginal_draws(fit: GaussianFit) -> Draws:
    """Return the posterior's draws, or those of one standard feature if they would be too many."""
    unit = fit.densities.unit_marginal(fit.n_draws)
    return fit.draw() if unit is None else Draws.of(fit.weights, unit.draw, fit.n_draws, fit.seed)


def _for_every_feature(columns: dict[str, Array], densities: Gaussians) -> dict[str, Array]:
    """Move and stretch the summary of a `unit_marginal` to each feature."""
    n_classes, size = densities.means.shape
    copies = np.repeat([1, size, size], n_classes)
    squares = np.broadcast_to(densities.margins.scale, densities.means.shape)
    stretch = np.concatenate([np.ones(n_classes), np.sqrt(squares), squares], axis=None)
    shift = np.concatenate([np.zeros(n_classes), densities.means, 0 * squares], axis=None)
    found = {name: column.repeat(copies) for name, column in columns.items()}
    found |= {name: stretch * found[name] for name in ("sd", "mcse_mean")}
    return found | {name: shift + stretch * found[name] for name in ("mean", "hdi_low", "hdi_high")}


def _spread(training: Training, draws: Draws) -> Spread:
    if training.exact_posterior is None:
        spread = Spread.sampled(draws)
        # Doubt about how far to shrink widens the draws, which would hide the shrinkage.
        if (typical := training.solution.densities.conjugate) is None:
            return spread
        return spread._replace(mean=1 / typical.kappa[:, None] + 0 * spread.mean)
    concentration = training.prior.concentration + training.likelihood.counts
    return Spread.exact(training.exact_posterior.margins, concentration)


def _parameter_index(fit: GaussianFit) -> pd.MultiIndex:
    """Index the parameters. A level that does not apply is blank."""
    labels = fit.classes.tolist()
    features = fit.features.tolist()
    levels = fit.columns.level_names()
    blank = "" if "" not in features else "-"
    slopes = [f"{x} ~ {z}" for z in regressor_names(fit.columns) for x in features]
    place = {x: at for at, x in enumerate(dict.fromkeys([*features, blank, *levels, *slopes]))}
    classes = range(len(labels))
    codes = [(0, k, place[blank]) for k in classes]
    codes += [
        (parameter, k, d) for parameter in (1, 2) for k in classes for d in range(len(features))
    ]
    codes += [(3, len(labels), place[blank])] * fit.family.student_t
    codes += [(5, k, place[slope]) for k in classes for slope in slopes]
    codes += [(6, len(labels), d) for d in range(len(features))] * fit.has_subjects
    codes += [(4, k, place[level]) for k in classes for level in levels]
    names = [
        ["weight", "mu", "variance", "nu", "share", "slope", "icc"],
        pd.Index([*labels, ""] if fit.family.student_t or fit.has_subjects else labels),
        pd.Index(list(place), dtype=object),
    ]
    return pd.MultiIndex(names, np.transpose(codes), names=["parameter", "label", "feature"])


def posterior_columns(values: Array, prob: float) -> dict[str, Array]:
    """Return ArviZ's summary of draws (chain, draw, parameter)."""
    constant = np.ptp(values, axis=(0, 1)) == 0
    # ArviZ takes a parameter in tiny units for a constant, except where it works on ranks.
    centre = values[0, 0] + (values - values[0, 0]).mean(axis=(0, 1))
    scale = np.where(constant, 1, np.abs(values - centre).max(axis=(0, 1)))
    standard = (values - centre) / scale
    low, high = _compat.hdi(values, prob)
    arviz = _compat.arviz()
    count = values.shape[0] * values.shape[1]
    return {
        "mean": centre,
        "sd": scale * standard.std(axis=(0, 1), ddof=min(1, count - 1)),
        "hdi_low": low,
        "hdi_high": high,
        "mcse_mean": scale * where_varying(arviz.mcse, standard, method="mean"),
        **mixing(values),
    }


def _blank_missing_moments(table: pd.DataFrame, posterior: Gaussians) -> None:
    """Remove the sample moments of draws whose true moments are infinite."""
    dof = np.broadcast_to(posterior.least_dof[:, None], posterior.means.shape).ravel()
    # A mean has the moments below its dof, and a variance those below half of that.
    moments = np.concatenate([np.full(len(posterior.means), np.inf), dof, dof / 2])
    table.loc[moments <= 1, "mean"] = np.nan
    table.loc[moments <= 2, ["sd", "mcse_mean"]] = np.nan
