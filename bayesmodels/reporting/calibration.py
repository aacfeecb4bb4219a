"""Whether class probabilities come true, on rows that the model has not seen."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from bayesmodels.data.copies import copies_to_leave_out, distinct_rows
from bayesmodels.data.spellings import positions
from bayesmodels.data.statistics import class_statistics
from bayesmodels.data.tables import Table
from bayesmodels.data.training import LabelledRows, TrainingSet
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.errors import FitError, progress, silenced
from bayesmodels.numerics.arrays import EPSILON, LOG_NOTHING, Array, log_sum_exp
from bayesmodels.reporting.checks import Finding

Refit: TypeAlias = Callable[[TrainingSet], FittedModel]

_FOLDS = 10
_NOTABLE_RATIO = 1.25
_TILTS = np.geomspace(1e-3, 1, 40)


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
