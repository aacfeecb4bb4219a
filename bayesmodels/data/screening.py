"""The one screening of training rows, which every `fit` and `compare` share.

What would near certainly give a wrong result is refused, with the way to state that the table is
sound. What may well be sound gets a warning. benchmarks/false_alarms.py counts both on real tables.
"""

import re
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.outliers import FEWEST_VALUES, refuse_codes, some_rows, warn_of_slips
from bayesmodels.data.profiles import gaps_by_class
from bayesmodels.data.spellings import positions
from bayesmodels.data.training import TrainingSet
from bayesmodels.errors import InputError, is_screened, listing, warn
from bayesmodels.numerics.arrays import EPSILON, Array, group_rows
from bayesmodels.numerics.blocks import extremes

_NAME_OF_AN_ID = re.compile(
    r"(?i:\s*|(Unnamed: [\w.]+ ?)+|__index_level_\d+__|index|level_0|mrn|(.*[\W_])?id|id[\W_].*"
    r"|(row|case|record|subject|patient|participant|sample)[\W_]?(names?|id|no|nr|num|number)?)"
    r"|.*[a-z]I[Dd]"
)
_ROUNDED = 0.1  # the error of weights that were typed with one decimal
_FEWEST_IDS = 6
_FEWEST_FOR_A_COPY = 60  # rows, among which even a very good test would have erred
_APART_IN_SDS = 4.0  # for a zero, from the mean of the other classes' values
_FEW_EXCEPTIONS = 0.1  # measured values in the classes of zeros, for each zero
_UNEVEN_GAPS = 0.3  # between the classes' shares of rows that lack a value
_LOG_ODDS_AGAINST_CHANCE = np.log(10_000)


def screen(
    training: TrainingSet, *, first: bool, stated: Collection[int] = (), label: Hashable = None
) -> None:
    """Screen rows. Whole columns and the weights are judged by the `first` batch alone.

    The columns at the positions `stated` were listed as categories, and `label` is the name of y.
    """
    if is_screened():
        return
    rows, columns = training.rows, training.columns
    if first:
        if rows.weights is not None:
            refuse_other_weights(rows.weights, rows.codes)
        _refuse_classes_as_groups(training)
        _refuse_identifiers(training, stated)
        _screen_copies_of_the_label(training, stated, label)
    numeric = ~np.isin(np.arange(len(columns)), list(columns.coded))
    if numeric.any():
        values = rows.values if rows.sides is None else np.where(rows.sides, np.nan, rows.values)
        values = values if numeric.all() else values[:, numeric]
        ends, names = extremes(values), columns.pick(numeric)
        refuse_codes(values, ends, np.nan * ends, names)
        _refuse_classes_of_zeros(values, training, names)
        warn_of_slips(values, ends, rows.codes, names)
    if training.incomplete:
        _warn_of_telling_gaps(training)


def refuse_other_weights(weights: Array, codes: Array) -> None:
    """Refuse positive weights that balance the classes, or were scaled down. Neither is a count."""
    sizes, totals = np.bincount(codes), np.bincount(codes, weights)
    each = totals / sizes
    if (
        len(weights) >= FEWEST_VALUES
        and np.ptp(totals) < _ROUNDED * totals.max()
        and np.ptp(each) > 1e-3 * each.max()
        and np.allclose(weights, each[codes], rtol=1e-3, atol=0)
    ):
        raise InputError(
            "sample_weight gives every class the same total, but weights are counts, so each row "
            f"of the rarest class would count as {each.max():.3g} rows. To balance the classes, "
            "leave it out and use class_prior='uniform'. If they are real counts, repeat the rows."
        )
    # Soft labels are below 1 too, but some row's likeliest class has over a half.
    if weights.max() < (1 if np.ptp(weights) == 0 else 0.5):
        raise InputError(
            f"sample_weight adds up to {weights.sum():.3g} for {len(weights):,} rows, but weights "
            "are counts: 3 means three cases. Do not normalise it. To change the classes' shares, "
            "use class_prior='uniform' or a mapping."
        )


def _refuse_classes_as_groups(training: TrainingSet) -> None:
    subjects, codes = training.rows.subjects, training.rows.codes
    if subjects is not None and pd.Series(subjects).groupby(codes).nunique().max() == 1:
        raise InputError(
            "All the rows of each class are in one group, so nothing tells the classes from the "
            "groups. groups= names each row's subject, and not its label. Leave it out."
        )


def _refuse_identifiers(training: TrainingSet, stated: Collection[int]) -> None:
    """Refuse row numbers and subjects' IDs, which predict the class of a sorted file perfectly."""
    columns, rows = training.columns, training.rows
    for at, name in enumerate(columns.names):
        named = isinstance(name, str) and _NAME_OF_AN_ID.fullmatch(name)
        if at in stated or at in columns.covariates or not (named or at in columns.levels):
            continue
        found = pd.DataFrame({"value": rows.values[:, at], "label": rows.codes}).dropna()
        labels = found.groupby("value")["label"].nunique()
        is_a_category = at in columns.levels and labels.max() > 1
        if len(labels) < max(_FEWEST_IDS, 2 * len(training.classes)) or is_a_category:
            continue
        shares = found["label"].value_counts(normalize=True)
        repeats = found["label"][found["value"].duplicated()]  # a first row could be anywhere
        beyond_chance = -np.log(shares[repeats]).sum() > _LOG_ODDS_AGAINST_CHANCE
        is_id = named and (len(training.classes) > 1 or repeats.empty)
        if (beyond_chance or is_id) and not (found["value"] % 1).any():
            raise InputError(
                f"Column {name!r} of X seems to hold row numbers or subjects' IDs, which would "
                "flatter every score. Drop it, as with read_csv(..., index_col=0), and pass "
                "subjects as groups=. If it is a real measurement, rename it, and if it is a real "
                "category, list it in categorical=."
            )


def _screen_copies_of_the_label(training: TrainingSet, stated: Collection[int], label: Any) -> None:
    """Refuse the label left in X. Among few rows, a good test can look just like it."""
    rows, columns = training.rows.take(some_rows(len(training.rows))), training.columns
    members = group_rows(rows.codes)
    counts = np.array([len(own) for own in members])
    # Each class's first row could have any value.
    log_odds = -(counts - 1) @ np.log(counts / counts.sum()) - np.log(len(columns))
    by_class, highest = np.stack([extremes(rows.values[own]) for own in members], axis=1)
    fixed = (by_class == highest).all(axis=0) & (np.isnan(rows.values).mean(axis=0) < 0.5)
    differs = np.ptp(by_class, axis=0) > 16 * EPSILON * np.abs(by_class[0])
    for at in set(np.flatnonzero(fixed & differs).tolist()) - {*stated, *columns.covariates}:
        name, levels = columns.names[at], columns.levels.get(at, ())
        is_text = any(isinstance(level, str) for level in levels)
        has_its_names = is_text and (positions(levels, training.classes.tolist()) >= 0).all()
        one_to_one = len(np.unique(by_class[:, at])) == len(members)
        message = (
            f"Column {name!r} of X has one value in each class, so it seems to be the label, or a "
            "result of it. Drop it. If it is known for new cases, list it in categorical=."
        )
        beyond_chance = log_odds > _LOG_ODDS_AGAINST_CHANCE
        is_certain = one_to_one and beyond_chance and len(rows) >= _FEWEST_FOR_A_COPY
        if is_certain or has_its_names or (isinstance(name, str) and name == label):
            raise InputError(message)
        if beyond_chance:
            warn(message)


def _refuse_classes_of_zeros(values: Array, training: TrainingSet, names: list[Hashable]) -> None:
    """Refuse a 0 or -1, for "not measured", that fills some classes and is far from the others."""
    rows = some_rows(len(values))
    values, codes = values[rows], training.rows.codes[rows]
    for mark in (0, -1):
        for at in np.flatnonzero((values == mark).sum(axis=0) >= FEWEST_VALUES / 2).tolist():
            marked = values[:, at] == mark
            measured = ~marked & ~np.isnan(values[:, at])
            others = values[measured, at]
            exceptions = np.isin(codes[measured], codes[marked]).sum()
            if exceptions > marked.sum() * _FEW_EXCEPTIONS or len(set(others)) < FEWEST_VALUES:
                continue
            if others.mean() - mark > _APART_IN_SDS * others.std():
                raise InputError(
                    f"Column {names[at]!r} of X is {mark} throughout class(es) "
                    f"{listing(training.classes[np.unique(codes[marked])])}, and about "
                    f"{others.mean():.4g} elsewhere. If that means 'not measured', replace it with "
                    "NaN. If it is a finding, do so too, and add a yes/no column for it."
                )


def _warn_of_telling_gaps(training: TrainingSet) -> None:
    """Warn of gaps that differ by class, as when a level called "None" was read as missing."""
    rows, names = training.rows, training.columns.names
    rates, p_value = gaps_by_class(rows.values, rows.codes, rows.frequencies)
    clear = p_value * len(names) < np.exp(-_LOG_ODDS_AGAINST_CHANCE)
    if (telling := np.flatnonzero(clear & (np.ptp(rates, axis=0) > _UNEVEN_GAPS))).size:
        at, name = telling[0], repr(names[telling[0]])
        others = listing(names[other] for other in telling[1:])
        warn(
            f"Column {name} of X is missing in {rates[:, at].max():.0%} of one class and "
            f"{rates[:, at].min():.0%} of another{f'; see also {others}' * bool(others)}. A gap is "
            "never taken as evidence. If it is a finding, such as 'None', and will be so in new "
            f"cases too, make it a level: X[{name}] = X[{name}].fillna('none'), or for numbers add "
            f"the column X[{name}].isna() and list that in categorical=."
        )
