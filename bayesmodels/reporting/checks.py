"""Checks of a model: the shape of its classes, and its calibration.

A check fails only if its fault is both large enough to matter and too clear to be chance. Each
reports its worst place, with a p-value that allows for all the places that it looked at.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc, fdtr, fdtrc, rel_entr, stdtr

from bayesmodels.data.folds import Folds, distinct_rows
from bayesmodels.data.hashing import bounded_sample
from bayesmodels.data.screening import pile_at_an_end
from bayesmodels.data.tables import Data
from bayesmodels.decision.results import labelled
from bayesmodels.distributions.class_posterior import ClassPosterior
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import CalibrationWarning, FitError, listing, silenced, warn
from bayesmodels.gaussian.base import Gaussians
from bayesmodels.gaussian.leave_one_out import DistanceCalibration
from bayesmodels.gaussian.posterior import Sampling
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.held_out import HeldOut
from bayesmodels.mixed.design import added_fit, effect_levels, indicator
from bayesmodels.numerics import (
    EPSILON,
    LOG_NOTHING,
    Array,
    draw_between,
    log_normalise,
    log_sum_exp,
    seeded,
)

LEVEL = 0.01
_FEWEST_VALUES = 8  # for the shape of a sample
_FEWEST_FOR_CLUSTERS = 20
_MOST_CORRELATED = 1_000  # columns, whose pairs are all compared
_MOST_CATEGORICAL = 100
_ROWS_PER_CELL = 5
# Where each fault starts to matter.
_MOST_TIED = 0.5
_PILED = 0.05
_OWN_SLOPES = 0.01  # of the residual variance
_SKEWED = 0.75  # as for a log-normal whose middle 95% span a factor of 2.5
_FAR_OUT = 3.0  # standard deviations
_FLAT = -1.3  # excess kurtosis: flatter than a uniform
_SPREAD_RATIO = 2.0  # of variances
_CORRELATED = 0.4
_DESIGN_EFFECT = 1.25  # the true variance of a mean, over what independent rows would give

_ADVICE = {
    "ties": "One value dominates, so this feature is no Gaussian. List it in categorical=.",
    "skew": "Use warp='auto', or if that does not mend it, cut the feature into categories.",
    "outliers": "Look for errors in these rows, or use likelihood='student_t'.",
    "clusters": "The class may hold subgroups. Label them, or use DensityClassifier.",
    "spread": "Give each class its own variances, under the default prior.",
    "association": "These categories repeat each other's evidence. Merge them, or drop one.",
    "subjects": "A group's rows are alike, so the intervals are too narrow. Pass groups= to fit.",
    "slopes": "The classes change differently with the covariates. Use shared_slopes=False.",
    "correlation": "Use covariance='full', or the same evidence is counted twice.",
}

Refit: TypeAlias = Callable[[Data], Fit]

_FOLDS = 10
_NOTABLE_RATIO = 1.25
_TILTS = np.geomspace(1e-3, 1, 40)


class Finding(NamedTuple):
    """One check in one place."""

    check: str
    where: str
    value: float
    p_value: float
    matters: bool | np.bool_
    advice: str = ""


def table_of(findings: list[Finding]) -> pd.DataFrame:
    """Return a row for each check: its clearest fault that matters, or else its clearest."""
    rows = {}
    for check in dict.fromkeys([*_ADVICE, *(finding.check for finding in findings)]):
        own = [finding for finding in findings if finding.check == check]
        if not own:
            continue
        failures = [x for x in own if x.matters and x.p_value * len(own) < LEVEL]
        worst = min(failures or own, key=lambda x: (x.p_value, -abs(x.value)))
        more = f", and {len(failures) - 1} more" if len(failures) > 1 else ""
        advice = (worst.advice or _ADVICE[check]) if failures else ""
        p_value = min(worst.p_value * len(own), 1)
        rows[check] = (worst.value, p_value, not failures, worst.where + more, advice)
    columns = ["value", "p_value", "ok", "where", "advice"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="check"), columns)


def model_findings(fit: GaussianFit, rows: Data) -> Iterator[Finding]:
    """Check all but the calibration. Most tests need independent rows: one of each subject."""
    adjusted = adjusted_rows(fit, rows)
    order = seeded(fit.seed, "single rows").permutation(len(rows))
    single = (
        np.sort(order[rows.take(order).first_rows])
        if rows.subjects is not None
        else np.arange(len(rows))
    )
    yield from _gaussian_findings(fit, adjusted, single)
    yield from _piles(rows.take(single).with_columns(fit.used))
    yield from _category_findings(rows.take(single))
    if rows.subjects is not None and not fit.has_subjects:
        yield from _subject_findings(adjusted)
    if fit.family.shared_slopes and fit.columns.regressors:
        yield from _slope_findings(fit, adjusted, rows.regressors)


def adjusted_rows(fit: GaussianFit, rows: Data) -> Data:
    """Return the numeric features as the classes' Gaussians should fit them: mean plus residual.

    Slopes and random effects are taken out. Whatever is latent is drawn, since a censored value at
    its limit, or an effect at its estimate, would distort the spread.
    """
    rng = seeded(fit.seed, "checks")
    features = fit.on_model_scale(rows).numeric
    mean = fit.densities.means[rows.codes]
    variance = fit.densities.variances[rows.codes % len(fit.densities.variances)]
    residual = features.values - fit.shifts(rows)[rows.codes, np.arange(len(rows))] - mean
    for at, level in enumerate(effect_levels(rows)):
        residual -= _effect_errors(fit, at, level, residual, variance, rng)
    if features.sides.any():
        sides, sd = features.sides, np.sqrt(variance)
        low = np.nan_to_num(sides * residual / sd)
        residual = np.where(
            sides, sides * sd * draw_between(low, low + features.widths / sd, rng), residual
        )
    return replace(features, values=mean + residual, ends=None)


def _effect_errors(
    fit: GaussianFit,
    at: int,
    level: Array,
    residual: Array,
    variance: Array,
    rng: np.random.Generator,
) -> Array:
    """Draw how far each row's effect is from its estimate, (N, D). A new level's rows tell that."""
    effects, diagonal = fit.mean_effects, fit.densities.matrices.diagonal
    precision = ~np.isnan(residual) / variance
    by_level = indicator(level, max(level.max() + 1, len(effects.errors[at]))).T
    prior = diagonal(effects.covariances[at])
    spread = prior / (1 + prior * (by_level @ precision))
    centre = spread * (by_level @ np.nan_to_num(residual * precision))
    known = slice(len(effects.errors[at]))
    centre[known], spread[known] = 0, diagonal(effects.errors[at])
    return (centre + np.sqrt(spread) * rng.standard_normal(spread.shape))[level]


def _slope_findings(fit: GaussianFit, rows: Data, z: Array) -> Iterator[Finding]:
    """Test whether each class needs slopes of its own, by generalised least squares.

    Taking a share of its mean from each of a subject's rows makes them independent.
    """
    classes = np.eye(len(rows.classes))[rows.codes]
    z = z - z.mean(axis=0)
    design = np.hstack([classes, z, (classes[:, :, None] * z[:, None]).reshape(len(z), -1)])
    variables = fit.posterior.variables()
    icc = variables["icc"][1].mean(axis=0) if fit.has_subjects else np.zeros(len(rows.columns))
    for name, column, own in zip(rows.columns.names, rows.values.T, icc, strict=True):
        present = ~np.isnan(column)
        table = pd.DataFrame(np.column_stack([column, design])[present])
        by_subject = table.groupby(rows.subject_numbers[present])
        share = 1 - np.sqrt((1 - own) / (1 - own + own * by_subject[0].transform("size")))
        table = (table - by_subject.transform("mean").mul(share, axis=0)).to_numpy()
        if len(table) > design.shape[1]:
            common = table[:, 1 : 1 + classes.shape[1] + z.shape[1]]
            (explained,), (p_value,) = added_fit(table[:, :1], common, table[:, 1:])
            yield Finding(
                "slopes",
                listing([name]),
                explained,
                np.nan_to_num(p_value, nan=1),
                explained > _OWN_SLOPES,
            )


def _piles(rows: Data) -> Iterator[Finding]:
    """Report any pile of exact values at the end of a column."""
    for name, column in zip(rows.columns.names, rows.exact.T, strict=True):
        limit, mark, share, p_value = pile_at_an_end(column[~np.isnan(column)])
        if p_value < LEVEL:
            advice = (
                f"Many values are just {limit:g}. If that is a detection limit, write them as "
                f"'{mark}{limit:g}', and list the column in censored=."
            )
            yield Finding("ties", listing([name]), share, p_value, share > _PILED, advice)


def _subject_findings(rows: Data) -> Iterator[Finding]:
    """Check that a group's rows are independent in each feature, by an analysis of variance."""
    for name, column in zip(rows.columns.names, rows.values.T, strict=True):
        frame = pd.DataFrame({"x": column, "k": rows.codes, "j": rows.subjects}).dropna()
        by_class, by_subject = (frame.groupby(keys)["x"] for keys in ("k", ["k", "j"]))
        between = ((by_subject.transform("mean") - by_class.transform("mean")) ** 2).sum()
        within = ((frame["x"] - by_subject.transform("mean")) ** 2).sum()
        dof = by_subject.ngroups - by_class.ngroups, len(frame) - by_subject.ngroups
        if min(dof) > 0 and between > 0:
            ratio = (between / dof[0]) / max(within / dof[1], EPSILON * between)
            size = (by_subject.size() ** 2).sum() / len(frame)  # of the average row's subject
            icc = (ratio - 1) / (ratio + (len(frame) - size) / (by_subject.ngroups - 1) - 1)
            matters = 1 + (size - 1) * icc > _DESIGN_EFFECT
            yield Finding("subjects", listing([name]), icc, fdtrc(*dof, ratio), matters)


def _gaussian_findings(fit: GaussianFit, every: Data, single: Array) -> Iterator[Finding]:
    """Check each class in each feature of rows (N, D), and any correlation that is left out.

    The tests need independent rows, so they take the `single` ones. Outliers are sought in all.
    """
    rows = every.take(single)
    densities = fit.densities
    variances = np.broadcast_to(densities.variances, densities.means.shape)
    model_dof = _model_dof(fit)
    heavy_tails = fit.family.student_t
    for k, label in enumerate(fit.classes):
        members = every.take(every.codes == k)
        ordered = np.sort(rows.values[rows.codes == k], axis=0)  # with NaN last
        counts = np.isfinite(ordered).sum(axis=0)
        where = np.array([f"{listing([x])} in class {listing([label])}" for x in fit.features])
        for count in np.unique(counts[counts >= _FEWEST_VALUES]):
            columns = np.flatnonzero(counts == count)
            tied = _tied_share(ordered[:count, columns])
            yield from _each(
                "ties", where[columns], tied, 1.0 * (tied <= _MOST_TIED), tied > _MOST_TIED
            )
            columns = columns[tied <= _MOST_TIED]  # every other check would only repeat that one
            values = ordered[:count, columns]
            if len(columns) and not heavy_tails:
                yield from _outliers(
                    members.with_values(members.values[:, columns]), where[columns]
                )
            if len(columns):
                yield from _shape(values, where[columns], heavy_tails=heavy_tails)
            if not heavy_tails and np.isfinite(variances[k]).all():
                yield from _spread(values, where[columns], variances[k, columns], model_dof[k])
    if not densities.shape.correlated and densities.n_features > 1:
        yield _correlation(rows, fit.features)


def _category_findings(rows: Data) -> Iterator[Finding]:
    """Check that each pair of categorical columns is independent within classes, by chi-squared."""
    columns = rows.columns
    for pair in combinations(columns.with_levels[:_MOST_CATEGORICAL], 2):
        some = rows.with_values(rows.values[:, pair]).complete()
        table = np.zeros((rows.codes.max() + 1, *(len(columns.levels[at]) for at in pair)))
        np.add.at(table, (some.codes, *some.values.astype(np.intp).T), 1)
        first, second = (table.sum(axis=axis, keepdims=True) for axis in (2, 1))
        expected = first * second / np.maximum(first.sum(axis=1, keepdims=True), 1)
        free = np.maximum([(margin > 0).sum(axis=(1, 2)) - 1 for margin in (first, second)], 0)
        dof = free.prod(axis=0).sum()
        if dof and len(some) >= _ROWS_PER_CELL * (expected > 0).sum():
            statistic = ((table - expected) ** 2 / np.where(expected > 0, expected, 1)).sum()
            p_value = chdtrc(dof, statistic)
            if (expected[expected > 0] < _ROWS_PER_CELL).any():
                # Pearson would take one coincidence of two rare levels for proof; G does not.
                p_value = max(p_value, chdtrc(dof, 2 * rel_entr(table, expected).sum()))
            v = np.sqrt(statistic / (table.sum(axis=(1, 2)) @ free.min(axis=0)))  # Cramér's
            where = listing(columns.names[at] for at in pair)
            yield Finding("association", where, v, p_value, v > _CORRELATED)


def _model_dof(fit: GaussianFit) -> Array:
    """Return the degrees of freedom behind each class's variances, (K,)."""
    if fit.likelihood is None:
        return np.full(len(fit.classes), 1e9)  # as good as known
    return np.maximum(fit.likelihood.statistics.count - 1, 1)


def _each(check: str, *columns: Array) -> Iterator[Finding]:
    """Make a finding for each feature, from its place, value, p-value and whether it matters."""
    return (Finding(check, *own) for own in zip(*(x.tolist() for x in columns), strict=True))


def _tied_share(ordered: Array) -> Array:
    """Return the share of each sorted column's commonest value. Gaussian values never tie."""
    position = np.arange(len(ordered))[:, None]
    is_new = np.diff(ordered, axis=0, prepend=np.nan) != 0
    run_start = np.maximum.accumulate(position * is_new, axis=0)
    return (position - run_start + 1).max(axis=0) / len(ordered)


def _outliers(rows: Data, where: Array) -> Iterator[Finding]:
    """Apply Grubbs's test. Subjects of m rows give it the dof of (sum m)^2 / sum m^2 rows."""
    present = np.isfinite(rows.values)
    count = independent = present.sum(axis=0)
    if rows.subjects is not None:
        sizes = pd.DataFrame(present).groupby(rows.subjects).sum().to_numpy()
        independent = count**2 / (sizes**2).sum(axis=0)
    centred = rows.values - np.nanmean(rows.values, axis=0)
    farthest = np.nanmax(np.abs(centred), axis=0) / np.nanstd(centred, axis=0, ddof=1)
    rest = np.maximum((count - 1) ** 2 - count * farthest**2, EPSILON)
    t = farthest * np.sqrt(count * (count - 2) / rest)
    p_value = 2 * count * stdtr(np.maximum(independent - 2, 1), -t)
    return _each("outliers", where, farthest, p_value, farthest > _FAR_OUT)


def _shape(values: Array, where: Array, *, heavy_tails: bool) -> Iterator[Finding]:
    """Apply D'Agostino's test of skewness, and one of low kurtosis."""
    from scipy import stats

    count = len(values)
    z = stats.zscore(values, ddof=1)
    if heavy_tails:  # outliers are expected, and must not pass for skew
        z = np.clip(z, *np.quantile(z, [0.05, 0.95], axis=0))
    skewness = stats.skew(z)
    yield from _each("skew", where, skewness, stats.skewtest(z).pvalue, abs(skewness) > _SKEWED)
    if count >= _FEWEST_FOR_CLUSTERS and not heavy_tails:
        kurtosis = stats.kurtosis(z)
        p_value = np.where(kurtosis < 0, stats.kurtosistest(z).pvalue, 1)
        yield from _each("clusters", where, kurtosis, p_value, kurtosis < _FLAT)


def _spread(values: Array, where: Array, variances: Array, dof: float) -> Iterator[Finding]:
    """Set the rows' variances over the model's, with the F test."""
    ratio = values.var(axis=0, ddof=1) / variances
    tail = np.minimum(fdtr(len(values) - 1, dof, ratio), fdtrc(len(values) - 1, dof, ratio))
    return _each("spread", where, ratio, 2 * tail, np.maximum(ratio, 1 / ratio) > _SPREAD_RATIO)


def _correlation(rows: Data, features: Array) -> Finding:
    """Return the clearest correlation within classes, with the t test."""
    frame = pd.DataFrame(rows.values[:, :_MOST_CORRELATED])
    by_class = frame.groupby(rows.codes)
    residuals = (frame - by_class.transform("mean")) / by_class.transform("std")
    present = residuals.notna().to_numpy(np.float64)
    values = residuals.fillna(0).to_numpy()
    # Each pair is measured on the rows that have both.
    squares = (values**2).T @ present
    correlations = values.T @ values / np.sqrt(np.maximum(squares * squares.T, EPSILON))
    dof = np.maximum(present.T @ present - by_class.ngroups - 1, 0)
    t = np.abs(correlations) * np.sqrt(dof / np.maximum(1 - correlations**2, EPSILON))
    pair = np.unravel_index(np.tril(t, -1).argmax(), t.shape)
    r = correlations[pair]
    p_value = len(t) * (len(t) - 1) * stdtr(max(dof[pair], 1), -t[pair])
    return Finding("correlation", listing(features[sorted(pair)]), r, p_value, abs(r) > _CORRELATED)


# --------------------------------------------------------------------------------------------------
# Whether class probabilities are calibrated, on rows that the model has not seen.


class HeldRows(NamedTuple):
    """The log probabilities (n, K), classes (n,) and weights (n,) of independent cases."""

    logs: Array
    codes: Array
    weights: Array

    @classmethod
    def of(cls, logs: Array, rows: Data, copies: Array | float = 1.0) -> Self:
        """Keep one row of each subject that was scored, and count its copies once."""
        scored = rows.first_rows[np.isfinite(logs[rows.first_rows]).all(axis=1)]
        return cls(logs[scored], rows.codes[scored], (rows.frequencies / copies)[scored])


def calibration(model: Fit, rows: Data, refit: Refit | None, show: bool | str) -> Finding:
    """Return the errors made over the errors expected, with a test of the log loss.

    Rows that the model was trained on come with a way to `refit` it, and are cross-validated.
    """
    where = "these rows, taken as new" if refit is None else f"{_FOLDS}-fold cross-validation"
    try:
        held = (
            HeldRows.of(_log_probabilities(model, rows), rows)
            if refit is None
            else held_out_by_refits(rows, refit, show)
        )
    except FitError as error:
        return Finding("calibration", where, np.nan, 0, True, f"A refit failed. {error}")
    return calibration_of(held, where)


def calibration_of(held: HeldRows, where: str) -> Finding:
    """Return the same for any held-out probabilities."""
    logs, codes, counts = held
    expected = -np.expm1(logs.max(axis=1)) @ counts
    ratio = (logs.argmax(axis=1) != codes) @ counts / max(expected, EPSILON)
    log_loss = -float(logs[np.arange(len(logs)), codes] @ counts)
    advice = "The probabilities are overconfident. Mend any fault above, or raise the temperature."
    if ratio < 1:
        advice = "The probabilities are more timid than need be. Lower any temperature."
    matters = not 1 / _NOTABLE_RATIO <= ratio <= _NOTABLE_RATIO
    return Finding("calibration", where, ratio, 2 * _tail(logs, counts, log_loss), matters, advice)


def _tail(logs: Array, counts: Array, realised: float) -> float:
    """Bound the chance of a total log loss so far out, if the probabilities (n, K) are true.

    Chernoff's bound is the least over t of exp(-t realised) times the product over cases of
    sum_k p_k^(1 - t). A normal approximation would take one rare error for proof.
    """
    tilts = np.concatenate([_TILTS, -10 * _TILTS])
    bounds = [log_sum_exp((1 - t) * logs, axis=1) @ counts - t * realised for t in tilts]
    return float(np.exp(min(*bounds, 0)))


def held_out_by_refits(rows: Data, refit: Refit, show: bool | str) -> HeldRows:
    """Score each fold by a whole fit to the others."""
    folds = Folds.of(rows if rows.is_mixed else distinct_rows(rows), n_folds=_FOLDS, most=len(rows))
    rows = folds.rows

    def predict(left: Array, held: Array) -> Array:
        with silenced():
            model = refit(rows.take(~held) if rows.is_mixed else rows.reweighted(left))
            return _log_probabilities(model, rows.take(held)).T

    return HeldRows.of(folds.predict(predict, len(rows.classes), show=show).T, rows, folds.copies)


def held_out_by_fit(fit: GaussianFit, rows: Data) -> HeldRows:
    """Score a posterior's training rows as its calibration did, which is far quicker."""
    likelihood = fit.require_likelihood()
    if likelihood.needs_rows:
        likelihood = replace(likelihood, data=fit.on_model_scale(rows))
    else:
        sample = bounded_sample(fit.warps.transform(rows))
        likelihood = replace(likelihood, stats=replace(likelihood.stats, sample=sample))
    sampling = Sampling(fit.n_draws, 1, fit.seed, False, {})
    held_out = HeldOut(likelihood, fit.prior, fit.closed_form, fit.posterior, fit.method, sampling)
    densities, codes, weights = held_out.predictions([fit.calibration]).scored()
    logits = densities[0].T / fit.temperature + np.log(likelihood.counts + 1)
    return HeldRows(np.maximum(log_normalise(logits, axis=1), LOG_NOTHING), codes, weights)


def _log_probabilities(model: Fit, rows: Data) -> Array:
    """Return each row's log probabilities, which are its subject's if the model has subjects."""
    cases = rows if model.has_subjects else replace(rows, subjects=None)
    return np.maximum(
        model.class_posterior(cases).log_probabilities()[cases.subject_numbers], LOG_NOTHING
    )


# --------------------------------------------------------------------------------------------------
# How ordinary a case is for the class that suits it best.


FLAGGED = 0.01


def typicality(
    fit: GaussianFit, table: Data, calibration: DistanceCalibration | None
) -> xr.DataArray:
    """Return the largest chance over classes that a member is as unusual, (N,).

    With categories it is the least of the chances of the numeric part and of each category, each
    over its share of the features. That is Bonferroni's bound, which holds however they depend.
    """
    numeric = fit.on_model_scale(table).numeric.exact  # a censored value has no distance
    fit.warn_of_blank_cases(table)
    tails = np.ones((len(table), 1))
    if fit.columns.covariates:
        adjusted = enumerate(_at_known_levels(fit, table, numeric))
        tails = np.column_stack([_numeric_tails(fit, x, calibration)[:, k] for k, x in adjusted])
    elif fit.used.any():
        tails = _numeric_tails(fit, numeric, calibration)
    if fit.categories is not None:
        codes = table.values[:, fit.columns.with_levels]
        n_numeric = np.isfinite(numeric).sum(axis=1, keepdims=True)
        n_levels = (np.isfinite(codes) & (fit.categories.sizes > 1)).sum(axis=1, keepdims=True)
        n_features = np.maximum(n_numeric + n_levels, 1)
        rarest = n_features * fit.categories.least_tail(codes).T
        tails = np.minimum(tails * n_features / np.maximum(n_numeric, 1), np.minimum(rarest, 1))
    return labelled({"typicality": tails.max(axis=1)}, table.index)["typicality"]


def _at_known_levels(fit: GaussianFit, table: Data, numeric: Array) -> Array:
    """Adjust the rows for each class, (K, N, D), and shrink them by what new levels would add."""
    means, variances = fit.densities.means[:, None], fit.densities.variances[:, None]
    effects, added = fit.mean_effects, np.zeros(numeric.shape)
    diagonal = fit.densities.matrices.diagonal
    for level, errors, new in zip(
        effect_levels(table), effects.errors, effects.covariances, strict=True
    ):
        added += diagonal(np.concatenate([errors, new]))[np.minimum(level, len(errors))]
    return means + (numeric - fit.shifts(table) - means) / np.sqrt(
        1 + np.nan_to_num(added / variances)
    )


def _numeric_tails(
    fit: GaussianFit, values: Array, calibration: DistanceCalibration | None
) -> Array:
    """Return the chance that a member of each class is farther out, (N, K)."""
    posterior = ClassPosterior(fit.weights, fit.densities.paired_with(fit.weights), values)
    if calibration is not None:
        posterior = replace(posterior, densities=calibration.posterior)
        return posterior.tabulate(lambda marginal: partial(calibration.tail, marginal), 1.0)
    if not fit.has_exact_tails:
        warn(
            "This model has no training rows to calibrate typicality on, or too few complete ones, "
            "so its formula is used, which can flag many more members than it states. Fit it to "
            "at least 4 complete rows that can be held out.",
            CalibrationWarning,
        )

    def by_formula(densities: Gaussians) -> Callable[[Array], Array]:
        tail = densities.tail(fit.seed)
        return lambda cases: tail(densities.distances(cases))

    return posterior.tabulate(by_formula, 1.0)
