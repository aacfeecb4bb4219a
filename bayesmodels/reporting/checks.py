"""Checks of a model: the shape of its classes, and its calibration.

A check fails only if its fault is both large enough to matter and too clear to be chance. Each
reports its worst place, with a p-value that allows for all the places that it looked at.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtr, fdtrc, rel_entr, stdtr

from bayesmodels.data.folds import copies_to_leave_out, distinct_rows
from bayesmodels.data.labels import positions
from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import Columns, LabelledRows, Table, TrainingSet
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.errors import FitError, listing, progress, silenced
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics.arrays import EPSILON, LOG_NOTHING, Array, log_sum_exp, seeded
from bayesmodels.numerics.truncated_normal import draw_above

LEVEL = 0.01
_FEWEST_VALUES = 8  # for the shape of a sample
_FEWEST_FOR_CLUSTERS = 20
_MOST_CORRELATED = 1_000  # columns, whose pairs are all compared
_MOST_CATEGORICAL = 100
_ROWS_PER_CELL = 5
# Where each fault starts to matter.
_MOST_TIED = 0.5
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
    "subjects": "A group's rows are alike, so the stated doubt is too small. Pass groups= to fit.",
    "correlation": "Use covariance='full', or the same evidence is counted twice.",
}

Refit: TypeAlias = Callable[[TrainingSet], FittedModel]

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


def as_single_rows(fit: GaussianFit, rows: LabelledRows) -> tuple[LabelledRows, Array]:
    """Return the numeric rows as the class's Gaussian should fit them, and one of each subject.

    They are adjusted for the covariates, and each bound is drawn from that Gaussian's tail.
    """
    study = fit.study_of(rows)
    rng = seeded(fit.seed, "checks")
    values = study.values - fit.shifts(study)[study.codes, np.arange(len(rows))]
    if study.sides.any():
        mean = fit.densities.means[study.codes]
        sd = np.sqrt(fit.densities.variances[study.codes % len(fit.densities.variances)])
        beyond = draw_above(np.nan_to_num(study.sides * (values - mean) / sd), rng)
        values = np.where(study.sides == 0, values, mean + study.sides * sd * beyond)
    order = rng.permutation(len(rows))
    chosen = order[np.unique(study.subjects[order], return_index=True)[1]]
    return LabelledRows(values, rows.codes, subjects=rows.subjects), np.sort(chosen)


def subject_findings(rows: LabelledRows, features: Array) -> Iterator[Finding]:
    """Check that a group's rows are independent in each feature, by an analysis of variance."""
    for name, column in zip(features, rows.values.T, strict=True):
        frame = pd.DataFrame({"x": column, "k": rows.codes, "j": rows.subjects}).dropna()
        by_class, by_subject = (frame.groupby(keys)["x"] for keys in ("k", ["k", "j"]))
        between = ((by_subject.transform("mean") - by_class.transform("mean")) ** 2).sum()
        within = ((frame["x"] - by_subject.transform("mean")) ** 2).sum()
        dof = by_subject.ngroups - by_class.ngroups, len(frame) - by_subject.ngroups
        if min(dof) > 0 and between > 0:
            ratio = (between / dof[0]) / max(within / dof[1], EPSILON * between)
            size = len(frame) / by_subject.ngroups
            icc = (ratio - 1) / (ratio + size - 1)
            matters = 1 + (size - 1) * icc > _DESIGN_EFFECT
            yield Finding("subjects", listing([name]), icc, fdtrc(*dof, ratio), matters)


def gaussian_findings(fit: GaussianFit, every: LabelledRows, single: Array) -> Iterator[Finding]:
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
        ordered = np.sort(rows.values[rows.codes == k], axis=0)  # with the gaps last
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
                yield from _outliers(members.with_columns(columns), where[columns])
            if len(columns):
                yield from _shape(values, where[columns], heavy_tails=heavy_tails)
            if not heavy_tails and np.isfinite(variances[k]).all():
                yield from _spread(values, where[columns], variances[k, columns], model_dof[k])
    if not densities.shape.correlated and densities.n_features > 1:
        yield _correlation(rows, fit.features)


def category_findings(rows: LabelledRows, columns: Columns) -> Iterator[Finding]:
    """Check that each pair of categorical columns is independent within classes, by chi-squared."""
    for pair in combinations(columns.with_levels[:_MOST_CATEGORICAL], 2):
        some = rows.with_columns(list(pair)).complete()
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
    if fit.training is None:
        return np.full(len(fit.classes), 1e9)  # as good as known
    return np.maximum(fit.training.likelihood.statistics.count - 1, 1)


def _each(check: str, *columns: Array) -> Iterator[Finding]:
    """Make a finding for each feature, from its place, value, p-value and whether it matters."""
    return (Finding(check, *own) for own in zip(*(x.tolist() for x in columns), strict=True))


def _tied_share(ordered: Array) -> Array:
    """Return the share of each sorted column's commonest value. Gaussian values never tie."""
    position = np.arange(len(ordered))[:, None]
    is_new = np.diff(ordered, axis=0, prepend=np.nan) != 0
    run_start = np.maximum.accumulate(position * is_new, axis=0)
    return (position - run_start + 1).max(axis=0) / len(ordered)


def _outliers(rows: LabelledRows, where: Array) -> Iterator[Finding]:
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


def _correlation(rows: LabelledRows, features: Array) -> Finding:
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
# Whether class probabilities come true, on rows that the model has not seen.


def calibration(
    model: FittedModel, rows: TrainingSet, refit: Refit | None, show: bool | str
) -> Finding:
    """Return the errors made over the errors expected, with a test of the log loss.

    Rows that the model was trained on come with a way to `refit` it, and are cross-validated.
    """
    where = "these rows, taken as new" if refit is None else f"{_FOLDS}-fold cross-validation"
    try:
        logs = _log_probabilities(model, rows) if refit is None else _held_out(rows, refit, show)
    except FitError as error:
        return Finding("calibration", where, np.nan, 0, True, f"A refit failed. {error}")
    scored = np.isfinite(logs).all(axis=1)
    if (subjects := rows.rows.subjects) is not None:  # which are independent, unlike their rows
        scored &= ~pd.Series(subjects).duplicated().to_numpy()
    logs = logs[scored]
    codes = rows.rows.codes[scored]
    expected = -np.expm1(logs.max(axis=1)).sum()
    ratio = (logs.argmax(axis=1) != codes).sum() / max(expected, EPSILON)
    log_loss = -logs[np.arange(len(logs)), codes].sum()
    advice = "The probabilities are too sure. Mend any fault above, or raise the temperature."
    if ratio < 1:
        advice = "The probabilities are more timid than need be. Lower any temperature."
    matters = not 1 / _NOTABLE_RATIO <= ratio <= _NOTABLE_RATIO
    return Finding("calibration", where, ratio, 2 * _tail(logs, log_loss), matters, advice)


def _tail(logs: Array, realised: float) -> float:
    """Bound the chance of a total log loss so far out, if the probabilities (n, K) are true.

    Chernoff's bound is the least over t of exp(-t realised) times the product over cases of
    sum_k p_k^(1 - t). A normal approximation would take one rare error for proof.
    """
    tilts = np.concatenate([_TILTS, -10 * _TILTS])
    bounds = [log_sum_exp((1 - t) * logs, axis=1).sum() - t * realised for t in tilts]
    return float(np.exp(min(*bounds, 0)))


def _held_out(training: TrainingSet, refit: Refit, show: bool | str) -> Array:
    """Return log probabilities (N, K) from stratified folds. A class's only row gets NaN."""
    rows = training.rows
    folds = _folds(rows)
    logs = np.full((len(rows), len(training.classes)), np.nan)
    numbers = np.unique(folds[folds >= 0])
    for fold in progress(numbers, "Refitting", len(numbers), show):
        held = replace(training, rows=rows.take(folds == fold))
        with silenced():
            model = refit(replace(training, rows=rows.take(folds != fold)))
            logs[folds == fold] = _log_probabilities(model, held)
    return logs


def _folds(rows: LabelledRows) -> Array:
    """Deal the rows to folds whatever their order, with -1 for a class's only case.

    A subject's rows share a fold, and so do copies of a record, unless the values are so coarse
    that ties arise by chance.
    """
    if rows.subjects is not None:
        first = np.unique(rows.subjects, return_index=True)[1]
        return _dealt(
            np.argsort(np.argsort(rows.codes[first], kind="stable"))[rows.subjects], rows.codes
        )
    values = np.nan_to_num(rows.values)
    if rows.sides is not None:  # rows that are tied at a limit are no copies
        values = np.column_stack([values, rows.sides.any(axis=1) * np.arange(1, 1 + len(rows))])
    rows = LabelledRows(values, rows.codes, rows.weights)
    distinct = distinct_rows(rows)
    statistics = class_statistics(distinct, rows.codes.max() + 1, correlated=False)
    variances = statistics.squares / np.maximum(statistics.count, 1)[:, None]
    coarse = copies_to_leave_out(distinct, statistics.count, variances) < distinct.frequencies
    case = np.unique(np.column_stack([rows.codes, rows.values]), axis=0, return_inverse=True)[1]
    if coarse.any():
        case = np.argsort(np.argsort(case, kind="stable"))
    return _dealt(case, rows.codes)


def _dealt(case: Array, codes: Array) -> Array:
    has_others = pd.Series(case).groupby(codes).transform("nunique").to_numpy() > 1
    return np.where(has_others, case % _FOLDS, -1)


def _log_probabilities(model: FittedModel, cases: TrainingSet) -> Array:
    """Return each row's log probabilities, which are its subject's if the model has subjects."""
    rows = cases.rows
    table = Table(rows.values, cases.columns, pd.RangeIndex(len(rows)), True, sides=rows.sides)
    case = np.arange(len(rows))
    if model.has_subjects and rows.subjects is not None:
        case = np.unique(rows.subjects, return_inverse=True)[1]
        table = replace(table, subjects=case)
    logs = model.theorem(table).log_probabilities()[case]
    return np.maximum(logs, LOG_NOTHING)[:, positions(cases.classes, model.classes)]
