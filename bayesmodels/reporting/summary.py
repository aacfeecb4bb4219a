"""The summary of a fit: its parameters in a table, and what `print` says."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv, chdtri, logit, polygamma, stdtrit

from bayesmodels import _compat
from bayesmodels.data.sufficient_stats import column_totals
from bayesmodels.decision.results import ordered_index
from bayesmodels.distributions.base import FixedWeights
from bayesmodels.distributions.calibration import Calibration
from bayesmodels.errors import CalibrationWarning, check_size, listing, warn
from bayesmodels.gaussian.base import Gaussians, ParameterDraws
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.mle_and_bias_correction import Classical
from bayesmodels.gaussian.posterior import Posterior, diagnose, flattened, mixing, where_varying
from bayesmodels.gaussian.predictive_density import Conjugate
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.user_fit import UserFit
from bayesmodels.numerics import Array, Variables
from bayesmodels.stacking.stack_fit import StackFit

COLUMNS = (
    "mle", "unbiased", "mean", "sd", "hdi_low", "hdi_high", "mcse_mean", "ess_bulk", "ess_tail",
    "r_hat", "ci_low", "ci_high", "prior_share",
)  # fmt: skip


_NOT_NEGATIVE = ("icc", "subject_variance", "effect_variance", "effect_icc")
_NEAR_ZERO = 0.02  # of an interval's width: the draws cannot tell that from zero itself


def summarise(fit: GaussianFit, prob: float) -> pd.DataFrame:
    """Return the table of `summary`, with intervals of mass `prob`."""
    variables = replace(fit.posterior, categories=None).variables()
    keys = [key for name, (dims, _) in variables.items() for key in _keys(fit, name, dims)]
    table = as_table(_gaussian_columns(fit, variables, prob))
    if exact := fit.exact_posterior:
        _blank_missing_moments(table, exact)
    near_zero = table["hdi_low"] < _NEAR_ZERO * (table["hdi_high"] - table["hdi_low"])
    table.loc[
        near_zero & flattened(variables, dict.fromkeys(_NOT_NEGATIVE, True), False)[0], "hdi_low"
    ] = 0
    if fit.warping:
        scaled = (x for x, (dims, _) in variables.items() if "feature" in dims and "icc" not in x)
        table["scale"] = flattened(variables, dict.fromkeys(scaled, fit.scales), "")[0]
    if ((notes := flattened(variables, fit.unestimable, "")[0]) != "").any():
        table.loc[notes != "", list(COLUMNS)] = np.nan
        table["note"] = notes
    if fit.categories is not None:
        keys += product(["share"], fit.classes.tolist(), fit.columns.level_names())
        table = pd.concat([table, as_table(_share_columns(fit, prob))]).fillna(
            {"scale": "", "note": ""}
        )
    warn_of_intervals(fit)
    return table.set_axis(ordered_index(keys, ["parameter", "label", "feature"]))


def _keys(fit: GaussianFit, name: str, dims: tuple[str, ...]) -> Iterable[tuple[Any, ...]]:
    """Name the rows of one variable. A level of the index that does not apply is blank."""
    labels: list[Any] = [""]
    features = fit.features.tolist()
    if "label" in dims:
        labels = fit.classes.tolist()
    if "random_effect" in dims:
        labels = [fit.columns.names[at] for at in fit.columns.random_effects]
    if "feature" not in dims:
        features = ["-" if "" in features else ""]
    return product([name], labels, fit.slope_names if "covariate" in dims else features)


def warn_of_intervals(fit: GaussianFit) -> None:
    """Warn if the reference prior makes the intervals miss more often than they state."""
    if fit.densities.traits.has_draws and (factor := inflation(fit)):
        warn(
            "With so few rows for each feature, ReferencePrior makes the variances of a full "
            f"covariance up to {factor:.2g} times too large, so their intervals probably "
            "miss more often than they state. Use prior=None, or covariance='diagonal'.",
            CalibrationWarning,
        )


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
    if exact := fit.exact_posterior:
        exists = np.where(np.isnan(exact.variances).any(axis=1), np.nan, 1)
        compact = fit.densities.matrices.times(compact, exists)
    found = np.zeros(size)
    found[(slice(None), *np.ix_(fit.used, fit.used))] = fit.densities.matrices.dense(compact)
    return found


def diagnostics(fit: GaussianFit) -> pd.DataFrame:
    """Check the draws. Exact draws cannot diverge, but may be too few."""
    if fit.trace is not None:
        return fit.trace.diagnostics.copy()
    return diagnose(
        _marginal_draws(fit).variables(), fit.chains, "Use chains=4 and more draws.", {}
    )


def as_table(columns: dict[str, Array]) -> pd.DataFrame:
    """Return all the `COLUMNS`, with blanks for those that are not given."""
    return pd.DataFrame(columns).reindex(columns=COLUMNS).astype(np.float64)


def _gaussian_columns(fit: GaussianFit, variables: Variables, prob: float) -> dict[str, Array]:
    def column(values: Mapping[str, Any]) -> Array:
        return flattened(variables, values)[0]

    def values_of(estimate: Posterior) -> dict[str, Array]:
        return {name: own for name, (_, own) in estimate.variables().items()}

    columns = {name: column(values_of(estimate)) for name, estimate in fit.estimates.items()}
    if fit.classical is not None:
        ends = classical_intervals(fit.require_likelihood(), fit.classical, prob)
        columns["ci_low"], columns["ci_high"] = (
            column({x: ends[x][at] for x in ends}) for at in (0, 1)
        )
    if not fit.densities.traits.has_draws:
        return columns | {"mean": column({} if fit.is_classical else values_of(fit.posterior))}
    draws = _marginal_draws(fit)
    found = posterior_columns(flattened(draws.variables()), fit.chains, prob)
    is_whole = draws.densities.n_features == fit.densities.n_features
    if fit.likelihood and fit.likelihood.has_classical_theory and fit.classical:
        columns["prior_share"] = column(
            prior_share(fit.likelihood, fit.classical, _spread(fit, draws))
        )
    return columns | (found if is_whole else _for_every_feature(found, fit.densities))


def _share_columns(fit: GaussianFit, prob: float) -> dict[str, Array]:
    levels = fit.require_likelihood().levels
    assert levels is not None
    assert fit.categories is not None
    observed = levels.counts / np.where(levels.totals > 0, levels.totals, np.nan)
    columns = {"mle": observed, "unbiased": observed}
    columns["ci_low"], columns["ci_high"] = binomial_interval(levels.counts, levels.totals, prob)
    if fit.reported_prior is not None:
        columns["mean"] = fit.categories.shares
    if fit.categories.traits.has_draws:
        totals = column_totals(fit.categories.counts, fit.categories.sizes)
        columns["prior_share"] = 1 - levels.totals / totals
        draws = fit.categories.draw(fit.n_draws, fit.seed)
        columns |= posterior_columns(draws.reshape(-1, observed.size), fit.chains, prob)
    return {name: column.ravel() for name, column in columns.items()}


def _marginal_draws(fit: GaussianFit) -> Posterior[ParameterDraws]:
    """Return the posterior's draws, or those of one standard feature if they would be too many."""
    densities = fit.densities.unit_marginal(fit.n_draws) or fit.densities
    return Posterior(fit.weights, densities, fit.effects).draw(fit.n_draws, fit.seed)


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


def _spread(fit: GaussianFit, draws: Posterior[ParameterDraws]) -> Spread:
    if fit.exact_posterior is None:
        spread = Spread.sampled(draws)
        # Uncertainty about how far to shrink widens the draws, which would hide the shrinkage.
        if (typical := fit.densities.conjugate) is None:
            return spread
        return spread._replace(mean=1 / typical.kappa[:, None] + 0 * spread.mean)
    concentration = fit.prior.concentration + fit.require_likelihood().counts
    return Spread.exact(fit.exact_posterior.margins, concentration)


def posterior_columns(draws: Array, chains: int, prob: float) -> dict[str, Array]:
    """Return ArviZ's summary of draws (S, parameter)."""
    values = draws.reshape(chains, -1, draws.shape[1])
    constant = np.ptp(values, axis=(0, 1)) == 0
    # ArviZ takes a parameter in tiny units for a constant, except where it works on ranks.
    centre = values[0, 0] + (values - values[0, 0]).mean(axis=(0, 1))
    scale = np.where(constant, 1, np.abs(values - centre).max(axis=(0, 1)))
    standard = (values - centre) / scale
    low, high = _compat.hdi(values, prob)
    arviz = _compat.arviz()
    return {
        "mean": centre,
        "sd": scale * standard.std(axis=(0, 1), ddof=min(1, len(draws) - 1)),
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


# --------------------------------------------------------------------------------------------------
# What a class's own rows say with no prior, and how far the posterior goes beyond that.


def classical_intervals(
    likelihood: Likelihood, classical: Classical, prob: float
) -> dict[str, Array]:
    """Return the two ends of each parameter's confidence interval, by name.

    weight:      the `binomial_interval`
    mean, slope: estimate +- t(dof) standard errors
    variance:    dof s^2 / chi-squared(dof)
    """
    counts = likelihood.counts
    each_class, tails = np.eye(len(counts)), np.array([1 - prob, 1 + prob])[:, None, None] / 2
    rows = range(classical.coefficients.shape[1])
    estimate, error, dof = np.array(
        [[classical.contrast(k, x) for x in rows] for k in each_class]
    ).transpose(2, 0, 1, 3)
    ends = estimate + stdtrit(dof, tails[..., None]) * error
    variance, dof = np.stack(list(map(classical.variance, each_class)), axis=1)
    found = {"mu": ends[:, :, 0], "variance": dof * variance / chdtri(dof, tails)}
    if len(rows) > 1:
        found["slope"] = ends[:, :, 1:]
    if likelihood.fixed_weights is None:
        found["weight"] = np.array(binomial_interval(counts, counts.sum(), prob))
    return found


def binomial_interval(hits: Array, trials: Array, prob: float) -> tuple[Array, Array]:
    """Return Clopper and Pearson's interval for a share."""
    misses = np.maximum(trials - hits, 0)
    tail = (1 - prob) / 2
    low = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0)
    return low, np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1)


class Spread(NamedTuple):
    """Posterior variances of logit(weight), (K,); of mu over its sd, and log(variance), (K, D)."""

    weight: Array
    mean: Array
    variance: Array

    @classmethod
    def exact(cls, posterior: Conjugate, concentration: Array) -> Self:
        """Use the closed forms: the log of a gamma variable has the variance trigamma(shape)."""
        mean = np.broadcast_to(1 / posterior.kappa[:, None], posterior.means.shape)
        return cls(_logit_variance(concentration), mean, polygamma(1, posterior.dof[:, None] / 2))

    @classmethod
    def sampled(cls, draws: Posterior[ParameterDraws]) -> Self:
        """Use a sampler's draws."""
        weight, parameters = draws.weights.by_draw, draws.densities
        variance = parameters.matrices.diagonal(parameters.covariance)
        mean = ((parameters.mean - parameters.means) ** 2 / variance).mean(axis=0)
        with np.errstate(invalid="ignore"):  # a fixed weight may be 0 or 1
            return cls(logit(weight).var(axis=0), mean, np.log(variance).var(axis=0))


def prior_share(
    likelihood: Likelihood, classical: Classical, posterior: Spread
) -> dict[str, Array]:
    """Return 1 - (the precision that a parameter's own rows give) / (its posterior precision).

    For a conjugate prior that is close to the prior's share of the rows, real and imagined.
    """
    dof = np.nan_to_num(2 / classical.log_covariance[..., 0, 0])
    ratios = {
        "mu": posterior.mean * likelihood.counts[:, None],
        "variance": posterior.variance / polygamma(1, dof / 2),
    }
    if likelihood.fixed_weights is None:
        ratios["weight"] = posterior.weight / _logit_variance(likelihood.counts)
    return {name: np.maximum(1 - ratio, 0) for name, ratio in ratios.items()}


def _logit_variance(concentration: Array) -> Array:
    """Return that of each weight of a Dirichlet. A lone class has none."""
    others = concentration.sum() - concentration
    return polygamma(1, concentration) + polygamma(1, np.where(others > 0, others, np.nan))


def inflation(fit: GaussianFit) -> float | None:
    """Return the reference prior's factor (n - 1) / (n - D) on a variance, if that is notable."""
    model = fit.closed_form
    if not (model and model.family.improper and fit.used.any()):
        return None
    dof = model.family.without_correlations().posterior(0, 0).dof
    likelihood = fit.require_likelihood()
    if (regression := likelihood.regression) and not likelihood.has_random_terms:
        dof = dof - len(regression.centre)
    factor = dof / (dof + 1 - model.family.shape.order(fit.used.sum()))
    notable = np.log(factor) ** 2 > polygamma(1, dof / 2)  # by more than a standard error
    return float(factor.max()) if notable.any() else None


# --------------------------------------------------------------------------------------------------
# What `print` says of a fit.


def describe(fit: GaussianFit) -> list[str]:
    """Return the lines: the model, how it was solved, and any reason to doubt it."""
    family = fit.family
    parts = [
        f"{fit.used.sum()} feature(s)",
        f"{'shared ' * family.shared}{family.shape.name} covariance",
        *["Student-t"] * family.student_t,
    ]
    if categorical := len(fit.columns.levels):
        parts[0] = parts[0].replace("feature", "numeric feature")
        parts = [*(parts if fit.used.any() else []), f"{categorical} categorical feature(s)"]
    lines = [f"method: {fit.method}", f"engine: {fit.engine}"]
    if fit.likelihood is None:
        lines = ["parameters: given"]
    elif fit.reported_prior is not None:
        lines.append(f"prior: {fit.reported_prior.describe()}")
    columns = fit.columns
    roles = {
        "covariates": [at for at in columns.covariates if at not in columns.random_effects],
        "random effects": columns.random_effects,
        "censored": columns.censored,
    }
    lines += [
        f"{role}: {listing(columns.pick(columns.mask(at)))}" for role, at in roles.items() if at
    ]
    if fit.has_subjects:
        lines.append(f"subjects: {fit.require_likelihood().counts.sum():.0f}")
    if warps := fit.warps.with_columns(fit.used):
        scales = np.array(fit.scales)[warps.active]
        lines.append(f"means and variances are of: {listing(scales)}")
    if len(fit.classes) > 1:
        parts.insert(0, f"{len(fit.classes)} classes")
        lines.append(_calibration(fit.calibration))
        lines += filter(None, [fit.overconfidence])
    return [", ".join(parts), *lines]


def describe_stack(fit: StackFit) -> list[str]:
    """Return the lines: the table, the weight of each kind of model, and the held-out scores."""
    kinds = {"numeric": fit.used.sum(), "categorical": len(fit.columns.with_levels)}
    features = " and ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
    by_family = fit.family_weights.sort_values(ascending=False)
    loss, errors = fit.held_out
    scores = (
        f"On the held-out rows that set the weights, the log loss is {loss:.2f} and the error rate "
        f"{errors:.0%}, which is optimistic."
    )
    if np.isnan(loss):
        scores = "No row could be held out, so the models count equally."
    if np.isnan(loss) and fit.columns.censored:
        scores = "With censored values in the training rows, use compare for a held-out score."
    weights = [f"{weight:4.0%} {name}" for name, weight in by_family.items()]
    return [f"{len(fit.classes)} classes, {features} feature(s)", *weights, scores]


def _calibration(calibration: Calibration) -> str:
    if not calibration.reshapes:
        return f"temperature: {calibration.temperature:.3g}"
    names = ("temperature", "pooling", "shrinkage", "tail")
    parts = (f"{name} {getattr(calibration, name):.2f}" for name in names)
    return f"calibration: {', '.join(parts)}"


def summarise_user_model(fit: UserFit, prob: float) -> pd.DataFrame:
    """Return the table of `PyMCClassifier.summary`."""
    shares = (
        fit.weights.mean if isinstance(fit.weights, FixedWeights) else fit.counts / fit.counts.sum()
    )
    variables = fit.variables(fit.densities.draws, shares[None])
    estimates = {name: own for name, (_, own) in fit.variables(fit.mle, shares[None]).items()}
    columns = {"mle": flattened(variables, estimates)[0]}
    if fit.densities.traits.has_draws:
        columns |= posterior_columns(flattened(fit.posterior), fit.chains, prob)
    keys = []
    coords = {"label": fit.classes.tolist()} | fit.coords
    for name, (dims, own) in variables.items():
        for place in product(
            *(coords.get(dim, range(n)) for dim, n in zip(dims, own.shape[1:], strict=True))
        ):
            named = dict(zip(dims, place, strict=True))
            label, rest = named.pop("label", ""), list(named.values())
            keys.append((name, label, rest[0] if len(rest) == 1 else ", ".join(map(str, rest))))
    table = as_table(columns).drop(columns=["unbiased", "ci_low", "ci_high", "prior_share"])
    return table.set_axis(ordered_index(keys, ["parameter", "label", "feature"]))
