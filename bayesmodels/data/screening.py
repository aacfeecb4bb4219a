"""The one screening of a table, which every `fit` and `compare` share.

What would near certainly give a wrong result is refused, with the way to state that the table is
sound. What may well be sound gets a warning.

A usual code such as -999 is refused. Any other far value may be real, so it gets a warning.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtrc, rel_entr

from bayesmodels.data.labels import positions
from bayesmodels.data.tables import Data
from bayesmodels.errors import CaseWarning, InputError, is_screened, listing, warn
from bayesmodels.numerics import EPSILON, Array, extremes, group_rows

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

FEWEST_VALUES = 8  # fewer show no pattern, and no range
_MOST_SAMPLED = 1_000
_NINES = [10.0**digits - 1 for digits in range(2, 10)] + [99.9, 99.99, 999.9, 999.99, 9999.9]
_SECOND_CODES = [998, 997, 888, 777, 9998, 9997, 8888, 7777]  # as for "refused" or "not asked"
_CODES = np.array([*_NINES, *_SECOND_CODES])
_CODES = np.array([*_CODES, *-_CODES, -9, -9.99, -999.25, -32768])
_CODES = np.union1d(_CODES, _CODES[_CODES % 1 > 0].astype(np.float32))
_BESIDE_CODES = [98, 97, 88, 77, -98, -97, -88, -77, -8, -7]  # too often real to refuse
# A value is stray if its gap from the others is this many times their whole range. Skewed
# measurements leave gaps of several ranges.
_GAP_OF_A_STRAY = 30.0
_MOST_SLIPS = 0.2  # more of a class than this, and one row, is a cluster
# Within its class, a slip is so many robust standard deviations out, also in logs, and so many
# times as far out as any value that is not one, in a table of one column.
_SLIP_IN_SDS = 15.0
_SLIP_GAP = 3.0
_FEWEST_FOR_A_SLIP = 20
# How far outside the usual range a new case is suspect, in lengths of that range. Few rows
# understate the tail of a real measurement, so one value must be very far out; most of a batch need
# not be.
_FOR_ANY_VALUE = 100.0
_FOR_MOST_CASES = 0.25
_FOR_A_FEW_CASES = 5.0
_FEWEST_IN_A_BATCH = 10

_USUAL_SDS = 3


def screen(
    rows: Data, *, first: bool, stated: Collection[int] = (), label: Hashable = None
) -> None:
    """Screen rows. Whole columns and the weights are judged by the `first` batch alone.

    The columns at the positions `stated` were listed as categories, and `label` is the name of y.
    """
    if is_screened():
        return
    columns = rows.columns
    if first:
        if rows.weights is not None:
            refuse_other_weights(rows.weights, rows.codes)
        _refuse_classes_as_groups(rows)
        _refuse_identifiers(rows, stated)
        _screen_copies_of_the_label(rows, stated, label)
        for at in columns.censored:
            _screen_censored(rows.values[:, at], rows.sides[:, at], columns.names[at])
    numeric = ~columns.mask(columns.coded)
    if numeric.any():
        values = rows.exact if numeric.all() else rows.exact[:, numeric]
        ends, names = extremes(values), columns.pick(numeric)
        refuse_codes(values, ends, np.nan * ends, names)
        _refuse_classes_of_zeros(values, rows, names)
        warn_of_slips(values, ends, rows.codes, names)
    if rows.incomplete:
        _warn_of_telling_gaps(rows)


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
    # Soft labels are below 1 too, but a case's likeliest class has at least an even share.
    if round(weights.max() * max(np.count_nonzero(sizes), 2), 6) < 1:
        raise InputError(
            f"sample_weight adds up to {weights.sum():.3g} for {len(weights):,} rows, but weights "
            "are counts: 3 means three cases. Do not normalise it. To change the classes' shares, "
            "use class_prior='uniform' or a mapping."
        )


def _refuse_classes_as_groups(rows: Data) -> None:
    subjects, codes = rows.subjects, rows.codes
    if subjects is not None and pd.Series(subjects).groupby(codes).nunique().max() == 1:
        raise InputError(
            "All the rows of each class are in one group, so nothing tells the classes from the "
            "groups. groups= names each row's subject, and not its label. Leave it out."
        )


def _refuse_identifiers(rows: Data, stated: Collection[int]) -> None:
    """Refuse row numbers and subjects' IDs, which predict the class of a sorted file perfectly."""
    columns = rows.columns
    for at, name in enumerate(columns.names):
        named = isinstance(name, str) and _NAME_OF_AN_ID.fullmatch(name)
        if at in stated or at in columns.covariates or not (named or at in columns.levels):
            continue
        found = pd.DataFrame({"value": rows.values[:, at], "label": rows.codes}).dropna()
        labels = found.groupby("value")["label"].nunique()
        is_a_category = at in columns.levels and labels.max() > 1
        if len(labels) < max(_FEWEST_IDS, 2 * len(rows.classes)) or is_a_category:
            continue
        shares = found["label"].value_counts(normalize=True)
        repeats = found["label"][found["value"].duplicated()]  # a first row could be anywhere
        beyond_chance = -np.log(shares[repeats]).sum() > _LOG_ODDS_AGAINST_CHANCE
        is_id = named and (len(rows.classes) > 1 or repeats.empty)
        if (beyond_chance or is_id) and not (found["value"] % 1).any():
            raise InputError(
                f"Column {name!r} of X seems to hold row numbers or subjects' IDs, which would "
                "flatter every score. Drop it, as with read_csv(..., index_col=0), and pass "
                "subjects as groups=. If it is a real measurement, rename it, and if it is a real "
                "category, list it in categorical=."
            )


def _screen_copies_of_the_label(rows: Data, stated: Collection[int], label: Any) -> None:
    """Refuse the label left in X. Among few rows, a good test can look just like it."""
    rows, columns = rows.take(some_rows(len(rows))), rows.columns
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
        has_its_names = is_text and (positions(levels, rows.classes.tolist()) >= 0).all()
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


def _refuse_classes_of_zeros(values: Array, rows: Data, names: list[Hashable]) -> None:
    """Refuse a 0 or -1, for "not measured", that fills some classes and is far from the others."""
    some = some_rows(len(values))
    values, codes = values[some], rows.codes[some]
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
                    f"{listing(rows.classes[np.unique(codes[marked])])}, and about "
                    f"{others.mean():.4g} elsewhere. If that means 'not measured', replace it with "
                    "NaN. If it is a finding, do so too, and add a yes/no column for it."
                )


def _screen_censored(values: Array, sides: Array, name: Hashable) -> None:
    """Refuse a censored column, (N,), that has only one limit in it, or whose limit is unmarked."""
    present = ~np.isnan(values)
    if sides.any() and np.ptp(values[present]) == 0 and np.ptp(sides[present]) > 0:
        raise InputError(
            f"Column {name!r} of X says only on which side of {values[present][0]:g} each value "
            "is, which cannot fix both a mean and a variance. List it in categorical=, and not in "
            "censored=."
        )
    limit, mark, _, p_value = pile_at_an_end(values[present])
    if not sides.any() and p_value < np.exp(-_LOG_ODDS_AGAINST_CHANCE):
        raise InputError(
            f"Column {name!r} of X is in censored=, and many of its values are just {limit:g}, but "
            f"none is marked as censored. Mark them, as in X[{name!r}].astype(object).replace("
            f"{limit:g}, '{mark}{limit:g}'). If they are exact, leave the column out of censored=."
        )


def pile_at_an_end(values: Array) -> tuple[float, str, float, float]:
    """Return the likelier pile of values (N,) at one of their ends, such as a ceiling leaves.

    It is given by its value, the sign that would mark it, its share, and the p-value of the test
    that it is no more common than the commonest other value.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < FEWEST_VALUES:
        return np.nan, "", 0.0, 1.0
    end = 0 if counts[0] > counts[-1] else -1
    p_value = bdtrc(counts[end] - 1, counts[end] + counts[1:-1].max(), 0.5)
    return distinct[end], "<>"[end], counts[end] / len(values), p_value


def _warn_of_telling_gaps(rows: Data) -> None:
    """Warn if missingness differs by class, as when a level called "None" was read as NaN."""
    names = rows.columns.names
    rates, p_value = gaps_by_class(rows.values, rows.codes, rows.frequencies)
    clear = p_value * len(names) < np.exp(-_LOG_ODDS_AGAINST_CHANCE)
    if (telling := np.flatnonzero(clear & (np.ptp(rates, axis=0) > _UNEVEN_GAPS))).size:
        at, name = telling[0], repr(names[telling[0]])
        others = listing(names[other] for other in telling[1:])
        warn(
            f"Column {name} of X is missing in {rates[:, at].max():.0%} of one class and "
            f"{rates[:, at].min():.0%} of another{f'; see also {others}' * bool(others)}. NaN is "
            "never taken as evidence. If it is a finding, such as 'None', and will be so in new "
            f"cases too, make it a level: X[{name}] = X[{name}].fillna('none'), or for numbers add "
            f"the column X[{name}].isna() and list that in categorical=."
        )


# --------------------------------------------------------------------------------------------------
# Values that are far from the rest: codes for a missing value, slips, and other units.


def some_rows(count: int) -> slice:
    """Pick a bounded number of rows, evenly."""
    return slice(None, None, -(-count // _MOST_SAMPLED))


def refuse_codes(values: Array, ends: Array, seen: Array, names: Sequence[Hashable]) -> None:
    """Refuse a code that lies apart from a column's other values, and from the range `seen`.

    `ends` and `seen` are (2, D). The first has the extremes of the `values` (N, D).
    """
    for at in np.flatnonzero(np.isin(ends, _CODES).any(axis=0)).tolist():
        coded = np.isin(values[:, at], _CODES)
        beside = np.isin(values[:, at], _BESIDE_CODES)
        others = np.append(values[~(coded | beside), at], seen[:, at])
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        for code in np.unique(values[coded, at]).tolist():
            gap = max(low - code, code - high)
            if high > low and gap > _gap_of_a_code(code, signed=low < 0) * (high - low):
                raise InputError(
                    f"Column {names[at]!r} of X holds {code:.10g}, far from its other values, "
                    f"{low:.4g} to {high:.4g}. That is a usual code for a missing value, so "
                    "replace it with NaN. If it is a real measurement, give the column in another "
                    "unit."
                )


def _gap_of_a_code(code: float, *, signed: bool) -> float:
    """Return the gap, in ranges, that makes a code near certain."""
    if code < 0 and not signed:
        return 0 if code <= -99 else 1
    return 3


def warn_of_slips(values: Array, ends: Array, codes: Array, names: Sequence[Hashable]) -> None:
    """Warn of training values that would swamp a column's spread, or a class's."""
    for at, found in (_slips(values, codes) | _strays(values, ends, codes)).items():
        warn(
            f"Column {names[at]!r} of X holds {found:.6g} or the like, far from the other values "
            "of its class. If that marks a missing value, replace it with NaN, and if it is a "
            "slip, correct it. For real outliers use likelihood='student_t' or a warp."
        )


def _strays(values: Array, ends: Array, codes: Array) -> dict[int, float]:
    """Return, by column, the farthest of any few values that lie beyond a wide gap."""
    sample = np.vstack([ends, values[some_rows(len(values))]])
    centre = _medians(sample)
    found = {}
    # The sample clears most columns at once. The others are then read whole.
    for at in np.flatnonzero(_isolated(sample, centre).any(axis=0)).tolist():
        column = values[:, at]
        stray = _isolated(column[:, None], centre[[at]])[:, 0]
        ordinary = column[~stray & ~np.isnan(column)][some_rows(len(column))]
        is_a_cluster = (np.bincount(codes, stray) > _MOST_SLIPS * np.bincount(codes) + 1).any()
        if stray.any() and len(np.unique(ordinary)) >= FEWEST_VALUES and not is_a_cluster:
            found[at] = column[stray][np.abs(column[stray]).argmax()]
    return found


@np.errstate(all="ignore")
def _slips(values: Array, codes: Array) -> dict[int, float]:
    """Return, by column, a value that is far from its own class, though another may hide it."""
    rows = some_rows(len(values))
    # Among D heavy-tailed columns of finite variance, the widest gap grows as sqrt(D) at most.
    gap = _SLIP_GAP * np.sqrt(values.shape[1])
    found: dict[int, float] = {}
    for members in group_rows(codes[rows]):
        if len(own := values[rows][members]) >= _FEWEST_FOR_A_SLIP:
            # A skewed measurement has far values too, but not in logs.
            far = _far_out(own, gap)
            positive = np.fmin.reduce(np.where(far, np.nan, own)) > 0
            logs = np.log(np.where(positive, np.maximum(own, np.finfo(float).tiny), np.nan))
            slips = np.argwhere(far & _far_out(logs, 1)).tolist()
            found |= {at: own[row, at] for row, at in slips}
    return found


def _medians(values: Array) -> Array:
    middle = (~np.isnan(values)).sum(axis=0, keepdims=True) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle, axis=0)[0]


def _far_out(values: Array, gap: float) -> Array:
    """Mark the few values that lie very far from their column's median, `gap` times the rest."""
    distance = np.abs(values - _medians(values))
    ordered = np.sort(distance, axis=0)
    present = (~np.isnan(values)).sum(axis=0, keepdims=True)
    # Nine in ten normal values are within 1.645 sd. A median would be zero for a coarse column.
    sd = np.take_along_axis(ordered, (0.9 * present).astype(int), axis=0)[0] / 1.645
    far = (distance > _SLIP_IN_SDS * sd) & (sd > 0) & (present >= _FEWEST_FOR_A_SLIP)
    return far & (distance > gap * np.fmax.reduce(np.where(far, 0, distance)))


@np.errstate(over="ignore", invalid="ignore")
def _isolated(values: Array, centre: Array) -> Array:
    """Mark the values beyond a wide gap, on either side of each column's centre."""
    distance = np.abs(values - centre)
    farthest = np.fmax.reduce(distance)
    outer = distance > farthest / np.sqrt(_GAP_OF_A_STRAY)
    reach = np.fmax.reduce(np.where(outer, 0, distance))
    return outer & (reach > 0) & (farthest > 2 * _GAP_OF_A_STRAY * reach)


@np.errstate(all="ignore")
def screen_far_cases(
    values: Array,
    ranges: tuple[Array, Array],
    names: Sequence[Hashable],
    index: pd.Index,
    *,
    refuse_batch: bool,
) -> None:
    """Warn of new cases that seem to be in other units, or refuse a whole batch of those.

    The usual range, (2, D), sets the test, and the message gives the range that was seen.
    """
    usual, seen = ranges
    farthest = _outside(extremes(values), usual).max(axis=0)
    suspect = np.flatnonzero(np.isfinite(farthest) & (farthest > _FOR_MOST_CASES)).tolist()
    findings = {at: far for at in suspect if (far := _suspects(values[:, at], usual[:, at])).any()}
    if not findings:
        return
    at, *others = sorted(findings, key=lambda at: -findings[at].sum())
    far = findings[at]
    also = f"; see also {listing(names[other] for other in others)}" * bool(others)
    message = (
        f"Column {names[at]!r} of X holds {values[far, at][0]:.6g} or the like in case(s) "
        f"{listing(index[far])}, far outside the training rows, which lie within about "
        f"{seen[0, at]:.4g} to {seen[1, at]:.4g}{also}. Check the units, and replace any code for "
        "a missing value with NaN."
    )
    measured = np.count_nonzero(~np.isnan(values[:, at]))
    if refuse_batch and far.sum() > max(measured / 2, 1):
        raise InputError(f"{message} If these cases are real, give the policy an unknown= action.")
    warn(message, CaseWarning)


def _outside(values: Array, usual: Array) -> Array:
    low, high = usual
    return np.maximum(low - values, values - high) / (high - low)


def _suspects(column: Array, usual: Array) -> Array:
    outside = _outside(column, usual)
    measured = np.count_nonzero(~np.isnan(column))
    shifted = outside > (_FOR_MOST_CASES if measured >= _FEWEST_IN_A_BATCH else _FOR_A_FEW_CASES)
    return shifted if shifted.sum() > measured / 2 else outside > _FOR_ANY_VALUE


# --------------------------------------------------------------------------------------------------
# What the training rows are like, column by column: their ranges, and their missingness.


def usual_range(means: Array, variances: Array) -> Array:
    """Return the ends, (2, D), of what is within 3 standard deviations of some class, (K, D)."""
    reach = _USUAL_SDS * np.sqrt(variances)
    return np.array([(means - reach).min(axis=0), (means + reach).max(axis=0)])


def rounded_range(values: Array) -> Array:
    """Return each column's ends, (2, D), as round numbers, so that a file gives away no row."""
    low, high = extremes(values)
    step = 10 ** np.floor(np.log10(np.where(high > low, (high - low) / 30, 1)))
    return np.round(np.array([low, high]) / step) * step


def gaps_by_class(values: Array, codes: Array, weights: Array) -> tuple[Array, Array]:
    """Return each class's missingness, (K, D), and the G-test's p-value that they are equal."""
    members = (codes == np.unique(codes)[:, None]) * weights
    missing = members @ np.isnan(values)
    count = members.sum(axis=1, keepdims=True)
    pooled = missing.sum(axis=0) / count.sum()
    present = np.maximum(count - missing, 0)
    cells = rel_entr(missing, count * pooled) + rel_entr(present, count * (1 - pooled))
    statistic = np.where((pooled > 0) & (pooled < 1 - 16 * EPSILON), 2 * cells.sum(axis=0), 0)
    return missing / count, chdtrc(max(len(count) - 1, 1), np.maximum(statistic, 0))
