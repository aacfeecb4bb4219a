"""The summary of a fit: its parameters in a table, and what `print` says."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv, chdtri, logit, polygamma, stdtrit

from bayesmodels import _compat
from bayesmodels.data.arguments import check_size
from bayesmodels.data.mixed_design import regressor_names
from bayesmodels.data.sufficient_stats import column_totals, group_sums
from bayesmodels.distributions.calibration import Calibration
from bayesmodels.errors import CalibrationWarning, listing, warn
from bayesmodels.gaussian.base import Gaussians
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.draws import Draws
from bayesmodels.gaussian.likelihood import Likelihood, Regression
from bayesmodels.gaussian.predictive_density import Conjugate
from bayesmodels.inference.convergence import by_chain, diagnose, mixing, where_varying
from bayesmodels.inference.gaussian_fit import GaussianFit, Training, parameter_vector
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import DENSE
from bayesmodels.stacking.stack_fit import StackFit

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


# --------------------------------------------------------------------------------------------------
# What a class's own rows say with no prior, and how far the posterior goes beyond that.


class OwnRows(NamedTuple):
    """Counts (K, 1), means (K, D), and unbiased variances (G, D) with their dof (G, 1).

    A variance that the model shares, between classes or features, owns the rows of them all.
    """

    size: Array
    mean: Array
    variance: Array
    dof: Array

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        """Summarise the likelihood's complete rows. A variance with no spread behind it is NaN."""
        statistics = likelihood.statistics
        family = likelihood.family
        squares = family.shape.pool(group_sums(statistics.squares, family.shared))
        dof = group_sums(statistics.count - 1, family.shared)[:, None]
        dof = dof * family.shape.replicates(squares.shape[1])
        variance = np.where((squares > 0) & (dof > 0), squares, np.nan) / np.where(dof > 0, dof, 1)
        return cls(statistics.count[:, None], statistics.mean, variance, dof)

    @classmethod
    def adjusted(cls, regression: Regression) -> Self:
        """Summarise an analysis of covariance. A mean's `size` is the rows that it is worth."""
        slopes = regression.slopes()
        dof = regression.dof[:, None] - len(regression.centre)
        variance = np.maximum(regression.squares - (slopes * regression.zx).sum(axis=1), 0) / dof
        size = 1 / regression.covariance_of_means.diagonal()[:, None]
        return cls(size, regression.adjusted_means(slopes), variance, dof)


def classical_intervals(likelihood: Likelihood, prob: float) -> tuple[Array, Array]:
    """Return the ends of the exact confidence intervals of the weights, means and variances.

    weight:   the `binomial_interval`
    mean:     m +- t(dof) s / sqrt(n)
    variance: dof s^2 / chi-squared(dof)
    """
    return _intervals(likelihood, OwnRows.of(likelihood), prob)


def regression_intervals(likelihood: Likelihood, prob: float) -> tuple[Array, Array]:
    """Return the `classical_intervals` of an analysis of covariance, and then the slopes'.

    A slope has the variance s^2 (Z'Z)^-1.
    """
    regression = likelihood.regression
    assert regression is not None
    own = OwnRows.adjusted(regression)
    unit = DENSE.diagonal(DENSE.sandwich(regression.whitener.T, np.linalg.inv(regression.zz)))
    reach = unit[..., None] ** 0.5 * (stdtrit(own.dof, (1 + prob) / 2) * own.variance**0.5)[:, None]
    every = (len(own.size), *reach.shape[1:])
    low, high = _intervals(likelihood, own, prob)
    slopes = np.broadcast_to(regression.in_user_units(regression.slopes()), every)
    return np.append(low, slopes - reach), np.append(high, slopes + reach)


def _intervals(likelihood: Likelihood, own: OwnRows, prob: float) -> tuple[Array, Array]:
    count = likelihood.statistics.count
    tail = (1 - prob) / 2
    weights = list(binomial_interval(count, count.sum(), prob))
    if likelihood.fixed_weights is not None:
        weights = [np.full(len(count), np.nan)] * 2
    reach = stdtrit(own.dof, 1 - tail) * np.sqrt(own.variance / own.size)
    variances = [own.dof * own.variance / chdtri(own.dof, level) for level in (tail, 1 - tail)]
    return (
        _column(weights[0], own.mean - reach, variances[0]),
        _column(weights[1], own.mean + reach, variances[1]),
    )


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
    def sampled(cls, draws: Draws) -> Self:
        """Use a sampler's draws."""
        weight, parameters, _ = draws
        variance = parameters.matrices.diagonal(parameters.covariance)
        mean = ((parameters.mean - parameters.means) ** 2 / variance).mean(axis=0)
        with np.errstate(invalid="ignore"):  # a fixed weight may be 0 or 1
            return cls(logit(weight).var(axis=0), mean, np.log(variance).var(axis=0))


def prior_share(likelihood: Likelihood, posterior: Spread) -> Array:
    """Return 1 - (the precision that a parameter's own rows give) / (its posterior precision).

    For a conjugate prior that is close to the prior's share of the rows, real and imagined.
    """
    own = OwnRows.of(likelihood)
    weight = 1 - posterior.weight / _logit_variance(own.size[:, 0])
    if likelihood.fixed_weights is not None:
        weight = np.full(len(weight), np.nan)
    variance = 1 - posterior.variance / polygamma(1, own.dof / 2)
    return np.maximum(_column(weight, 1 - posterior.mean * own.size, variance), 0)


def _logit_variance(concentration: Array) -> Array:
    """Return that of each weight of a Dirichlet. A lone class has none."""
    others = concentration.sum() - concentration
    return polygamma(1, concentration) + polygamma(1, np.where(others > 0, others, np.nan))


def _column(weight: Array, mean: Array, variance: Array) -> Array:
    return np.concatenate([weight, mean, np.broadcast_to(variance, mean.shape)], axis=None)


def inflation(model: ClosedForm) -> float | None:
    """Return the reference prior's factor (n - 1) / (n - D) on a variance, if that is notable."""
    dof = model.family.without_correlations().posterior(0, 0).dof
    if (regression := model.likelihood.regression) is not None:  # its stand-ins count subjects
        dof = regression.dof - len(regression.centre)
    factor = dof / (dof + 1 - model.family.shape.order(model.likelihood.used.sum()))
    notable = np.log(factor) ** 2 > polygamma(1, dof / 2)  # by more than a standard error
    return float(factor.max()) if notable.any() else None


def warn_if_inflated(model: ClosedForm) -> None:
    """Warn that the reference prior widens a full covariance."""
    if factor := inflation(model):
        warn(
            "With so few rows for each feature, ReferencePrior makes the variances of a full "
            f"covariance up to {factor:.2g} times too large, so their intervals probably "
            "miss more often than they state. Use prior=None, or covariance='diagonal'.",
            CalibrationWarning,
        )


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
    if (training := fit.training) is None:
        lines = ["parameters: given"]
    elif training.reported_prior is not None:
        lines.append(f"prior: {training.reported_prior.describe()}")
    columns = fit.columns
    if columns.covariates:
        lines.append(f"covariates: {listing(columns.pick(columns.is_covariate))}")
    if columns.censored:
        lines.append(f"censored: {listing(columns.names[at] for at in columns.censored)}")
    if training and fit.has_subjects:
        lines.append(f"subjects: {training.likelihood.counts.sum():.0f}")
    if warps := fit.warps.with_columns(fit.used):
        scales = np.array(fit.scales)[warps.active]
        lines.append(f"means and variances are of: {listing(scales)}")
    if len(fit.classes) > 1:
        parts.insert(0, f"{len(fit.classes)} classes")
        lines.append(_calibration(fit.calibration))
        lines += filter(None, [training.overconfidence() if training else None])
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
        scores = "With bounds in the training rows, use compare for a held-out score."
    weights = [f"{weight:4.0%} {name}" for name, weight in by_family.items()]
    return [f"{len(fit.classes)} classes, {features} feature(s)", *weights, scores]


def _calibration(calibration: Calibration) -> str:
    if not calibration.reshapes:
        return f"temperature: {calibration.temperature:.3g}"
    names = ("temperature", "pooling", "shrinkage", "tail")
    parts = (f"{name} {getattr(calibration, name):.2f}" for name in names)
    return f"calibration: {', '.join(parts)}"
