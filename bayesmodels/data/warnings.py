"""Warnings about input that is usable, but may not mean what was intended.

Each check says the cause and the remedy. Those of labels come first, then those of training rows,
of new cases, and of other models' scores. benchmarks/false_alarms.py counts their false alarms.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.profiles import gaps_by_class
from bayesmodels.data.tables import Columns
from bayesmodels.errors import CaseWarning, listing, warn
from bayesmodels.numerics.arrays import EPSILON, Array, group_rows
from bayesmodels.numerics.blocks import extremes

_MOST_SINGLETON_CLASSES = 20
_MOSTLY_SHARED = 0.8  # of the index: with less in common, the two come from different tables
# Colour codes, invisible characters, tags, and quotes or stops at an end. Signs carry meaning.
_STRAY_MARKS = re.compile(
    r"""\x1b\[[\d;]*m|[\x00-\x1f\u200b\ufeff]|</?[a-z]+/?>|^[*_`'"]+|[*_`'".,;:]+$"""
)
_UNNAMED = re.compile(r"\s*|Unnamed:.*|__index_level_\d+__")
_LIKE_AN_ID = re.compile(r"index|level_0|id|row[_ .]?(names?|id|nr|number)", re.IGNORECASE)
_FEWEST_VALUES = 8  # fewer show no pattern, and no range
# A value is stray if its gap from the others is this many times their whole range. Skewed
# measurements leave gaps of several ranges, so only a known code is suspect at less.
_GAP_OF_A_CODE = 1.0
_GAP_OF_ANY_VALUE = 30.0
_MOST_SLIPS = 0.2  # more of a class than this, and one row, is a cluster
_ROUNDING = 16 * EPSILON
# Within its class, a slip is so many robust standard deviations out, also in logs, and so many
# times as far out as any value that is not one, in a table of one column.
_SLIP_IN_SDS = 15.0
_SLIP_GAP = 3.0
_FEWEST_FOR_A_SLIP = 20
_APART_IN_SDS = 4.0  # for a class's one value, from the mean of the other classes' values
_UNEVEN_GAPS = 0.3  # between the classes' shares of rows that lack a value
_LOG_ODDS_AGAINST_CHANCE = np.log(10_000)
# How far outside the usual range is suspect, in lengths of that range. Few rows understate the
# tail of a real measurement, so one value must be very far out; most of a batch need not be.
_FOR_A_CODE = 1.0
_FOR_ANY_VALUE = 100.0
_FOR_MOST_CASES = 0.25
_FOR_A_FEW_CASES = 5.0
_FEWEST_IN_A_BATCH = 10
_NINES = [10.0**digits - 1 for digits in range(2, 10)] + [99.9, 99.99, 999.9, 999.99, 9999.9]
_CODES = np.array([*_NINES, *np.negative(_NINES), -9, -9.99, -999.25, -32768])
_MOST_SAMPLED = 1_000


def warn_if_misaligned(name: str, index: pd.Index, of_rows: pd.Index) -> None:
    """Warn if a vector's index has the rows of X at other positions, as after a sort or a shift."""
    if not index.equals(of_rows) and _has_the_same_rows(index, of_rows):
        warn(
            f"The index of {name} holds the rows of X in another order or shifted, but rows are "
            f"paired by position. To pair them by index, pass {name}.loc[X.index]; if position is "
            f"right, pass {name}.to_numpy()."
        )


def _has_the_same_rows(index: pd.Index, of_rows: pd.Index) -> bool:
    shared = index.isin(of_rows).mean()
    if shared < _MOSTLY_SHARED:
        return False
    if shared == 1 or not of_rows.equals(pd.RangeIndex(len(of_rows))):
        return True
    # Mere positions, as of an array, overlap any large split or filter. Only a shift is suspect.
    return index.dtype.kind in "iu" and bool((index.diff()[1:] == 1).all())


def warn_if_labels_are_identifiers(counts: Array) -> None:
    """Warn if many classes have one row."""
    if len(counts) > _MOST_SINGLETON_CLASSES and (counts == 1).mean() > 1 / 3:
        warn(
            f"{(counts == 1).sum():,} of the {len(counts):,} classes in y have one row. "
            "If y is an ID column or a measurement, pass the class labels instead."
        )


def warn_of_unseen_labels(labels: Array, classes: Array) -> None:
    """Warn before a score counts labels that no prediction could match."""
    if unseen := set(pd.unique(labels).tolist()) - set(classes.tolist()):
        warn(
            f"y holds {listing(sorted(unseen, key=str))}, but the classes of the fit are "
            f"{listing(classes)}, so those cases count as errors. Check their spelling and type."
        )


def warn_of_alike_labels(classes: Array) -> None:
    """Warn of classes that are one in all but spelling."""
    if alike := _spelled_alike(classes.tolist()):
        warn(
            "These labels differ only in case, spacing or stray marks, yet count as separate "
            f"classes: {listing(alike)}. Merge them with y.str.strip().str.lower(), or y.replace."
        )


def warn_of_alike_levels(columns: Columns) -> None:
    """Warn of levels that are one in all but spelling."""
    for at, levels in columns.levels.items():
        if alike := _spelled_alike(levels):
            warn(
                f"In column {columns.names[at]!r}, these levels differ only in case, spacing or "
                f"stray marks, yet count as separate: {listing(alike)}. Merge them with "
                ".str.strip().str.lower(), or .replace."
            )


def _spelled_alike(names: Iterable[Any]) -> list[list[Any]]:
    spellings = defaultdict(list)
    for name in names:
        spellings[_spelling(name)].append(name)
    return [group for group in spellings.values() if len(group) > 1]


def _spelling(label: Any) -> str:
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    return _STRAY_MARKS.sub("", "".join(text.split())) or text


def warn_of_row_numbers(values: Array, names: Sequence[Hashable]) -> None:
    """Catch a saved row number, which would predict the class of a sorted file perfectly."""
    for name, column in zip(names, values.T, strict=True):
        if not isinstance(name, str):
            continue
        if _UNNAMED.fullmatch(name) and not np.isnan(column).all():
            warn(
                f"Column {name!r} of X had no name in its file, so it may be a row number rather "
                "than a measurement. Read it with index_col=0, drop it, or give it a name."
            )
        elif _LIKE_AN_ID.fullmatch(name) and _are_distinct_integers(
            column[_some_rows(len(column))]
        ):
            warn(
                f"Column {name!r} of X has a different whole number in every row, so it may be a "
                "row number rather than a measurement. Drop it, or give it another name."
            )


def warn_of_stray_values(values: Array, codes: Array, names: Sequence[Hashable]) -> Array:
    """Catch codes for a gap, such as -999, and slips that would swamp a column's spread.

    Return a mask of the columns that were warned of.
    """
    ends = extremes(values)
    sample = np.vstack([ends, values[_some_rows(len(values))]])
    centre = _medians(sample)
    # The sample clears most columns at once. The others are then read whole.
    suspect = _is_missing_code(ends).any(axis=0) | _isolated(sample, centre).any(axis=0)
    said = np.zeros(len(names), dtype=bool)
    for at in np.flatnonzero(suspect).tolist():
        column = values[:, at]
        stray = _coded(column, ends[:, at]) | _isolated(column[:, None], centre[[at]])[:, 0]
        ordinary = column[~stray & ~np.isnan(column)]
        if not stray.any() or len(np.unique(ordinary[_some_rows(len(column))])) < _FEWEST_VALUES:
            continue
        found = np.unique(column[stray])
        is_a_cluster = (np.bincount(codes, stray) > _MOST_SLIPS * np.bincount(codes) + 1).any()
        if _is_missing_code(found).any() or not is_a_cluster:
            said[at] = True
            warn(
                f"Column {names[at]!r} of X holds {found[np.abs(found).argmax()]:.6g} or the like "
                f"in {stray.sum():,} row(s), far from its other values, {ordinary.min():.4g} to "
                f"{ordinary.max():.4g}. If that marks a missing value, replace it with NaN, and if "
                "it is a slip, correct it. For real outliers use likelihood='student_t' or a warp."
            )
    return said


@np.errstate(all="ignore")
def warn_of_slips_within_classes(
    values: Array, codes: Array, names: Sequence[Hashable], classes: Array
) -> None:
    """Catch a value that is far from its own class, although another class may hide it."""
    rows = _some_rows(len(values))
    # Among D heavy-tailed columns of finite variance, the widest gap grows as sqrt(D) at most.
    gap = _SLIP_GAP * np.sqrt(len(names))
    for members in group_rows(codes[rows]):
        if len(members) < _FEWEST_FOR_A_SLIP:
            continue
        own = values[rows][members]
        # A skewed measurement has far values too, but not in logs.
        logs = np.log(np.where(np.fmin.reduce(own) > 0, own, np.nan))
        slips = _far_out(own, gap) & _far_out(logs, 1)
        for at in np.flatnonzero(slips.any(axis=0)).tolist():
            found = own[slips[:, at], at]
            median = np.nanmedian(own[:, at])
            warn(
                f"Column {names[at]!r} of X holds {found[np.abs(found - median).argmax()]:.6g} or "
                f"the like in class {listing(classes[codes[rows][members[:1]]])}, whose median is "
                f"{median:.4g}. If that is a slip, correct it or replace it with NaN. For real "
                "outliers use likelihood='student_t'."
            )


def warn_of_flat_classes(
    values: Array, codes: Array, names: Sequence[Hashable], classes: Array
) -> None:
    """Catch a code such as 0, for "not measured", that fills a column in one class."""
    rows = _some_rows(len(values))
    values, codes = values[rows], codes[rows]
    for members in group_rows(codes):
        low, high = np.fmin.reduce(values[members]), np.fmax.reduce(values[members])
        enough = (~np.isnan(values[members])).sum(axis=0) >= _FEWEST_VALUES / 2
        for at in np.flatnonzero((low == high) & enough).tolist():
            others = np.delete(values[:, at], members)
            others = others[~np.isnan(others) & (others != low[at])]
            usual = len(others) > (len(values) - len(members)) / 2
            if not usual or len(np.unique(others)) < _FEWEST_VALUES:
                continue
            if abs(low[at] - others.mean()) > _APART_IN_SDS * others.std():
                warn(
                    f"Column {names[at]!r} of X is {low[at]:.6g} throughout class "
                    f"{listing(classes[codes[members[:1]]])}, and about {others.mean():.4g} "
                    "elsewhere. If that means 'not measured', replace it with NaN, or no measured "
                    "case will be put in that class."
                )


def warn_of_telling_gaps(
    values: Array, codes: Array, weights: Array, names: Sequence[Hashable]
) -> None:
    """Catch gaps that differ by class, as when a level called "None" was read as missing."""
    rates, p_value = gaps_by_class(values, codes, weights)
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


def warn_of_copied_label(values: Array, codes: Array, names: Sequence[Hashable]) -> None:
    """Catch a column with one value in each class, if there are too many rows for chance."""
    rows = _some_rows(len(values))
    sample = values[rows]
    _, first, own, counts = np.unique(
        codes[rows], return_index=True, return_inverse=True, return_counts=True
    )
    others = counts - 1  # each class's first row could have any value
    log_odds = -others @ np.log(counts / counts.sum()) - np.log(len(names))
    if log_odds < _LOG_ODDS_AGAINST_CHANCE:
        return
    fixed_by_class = (sample == sample[first][own]).all(axis=0)
    differs = np.ptp(sample[first], axis=0) > _ROUNDING * np.abs(sample[0])
    if copies := list(compress(names, fixed_by_class & differs)):
        warn(
            f"Column(s) {listing(copies)} of X have one value in each class, so they may be a copy "
            "of the label, or a result of it. Drop them, unless they are known for new cases."
        )


def warn_of_subject_columns(values: Array, codes: Array, columns: Columns) -> None:
    """Catch a subject's ID: many levels that recur, each in one class, too often for chance."""
    for at, levels in columns.levels.items():
        if len(levels) < max(_FEWEST_VALUES, 2 * (codes.max() + 1)):
            continue
        rows = pd.DataFrame({"level": values[:, at], "label": codes}).dropna()
        if rows.groupby("level")["label"].nunique().max() > 1:
            continue
        shares = rows["label"].value_counts(normalize=True)
        repeats = rows["label"][rows["level"].duplicated()]  # a level's first row could be anywhere
        if -np.log(shares[repeats]).sum() > _LOG_ODDS_AGAINST_CHANCE:
            warn(
                f"Each of the {len(levels):,} levels of column {columns.names[at]!r} of X is in "
                "one class only, so it may be a subject's ID, which would flatter every held-out "
                "score. If so, drop it from X and pass it as groups=."
            )


def warn_of_balancing_weights(weights: Array, codes: Array) -> None:
    """Catch weights that even out the classes, which would be read as rows that were never seen."""
    totals = np.bincount(codes, weights)
    if len(weights) < _FEWEST_VALUES or not np.allclose(totals, totals[0], rtol=1e-3, atol=0):
        return
    each = totals / np.bincount(codes)
    if np.ptp(np.bincount(codes)) > 0 and np.allclose(weights, each[codes], rtol=1e-6, atol=0):
        warn(
            "sample_weight gives every class the same total, but weights are frequencies: each row "
            f"of the rarest class counts as {each.max():.3g} rows, so the stated doubt will be "
            "wrong. To balance the classes, leave it out and use class_prior='uniform'."
        )


def warn_of_normalised_weights(weights: Array) -> None:
    """Catch weights that were scaled down, so that they count as far fewer cases than there are."""
    if weights.sum() < np.count_nonzero(weights) / 2 and weights.max() < 1:
        warn(
            f"sample_weight adds up to {weights.sum():.3g} for {len(weights):,} cases, but weights "
            "are frequencies, so the stated doubt will be too large. Do not normalise it."
        )


def warn_of_two_valued(sample: Array, names: Sequence[Hashable]) -> None:
    """Catch a finding that is present or absent, among columns that are taken as Gaussian."""
    low = sample.min(axis=0)
    high = sample.max(axis=0)
    two_valued = ((sample == low) | (sample == high)).all(axis=0) & (high > low)
    if two_valued.any():
        warn(
            f"Column(s) {listing(compress(names, two_valued))} have only two values, but are taken "
            "as Gaussian, which can give false certainty. Use categorical='auto', or for batches "
            "and Dask, list them in categorical=."
        )


def _are_distinct_integers(column: Array) -> bool:
    return not (column % 1).any() and len(np.unique(column)) == len(column) >= _FEWEST_VALUES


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


def _coded(column: Array, ends: Array) -> Array:
    """Mark the values at an end of a column that are codes, and apart from all its others."""
    marked = np.zeros(len(column), dtype=bool)
    codes = ends[_is_missing_code(ends)]
    others = column[~np.isin(column, codes) & ~np.isnan(column)]
    for code in codes if len(others) else ():
        if np.abs(others - code).min() > _GAP_OF_A_CODE * np.ptp(others):
            marked |= column == code
    return marked


@np.errstate(over="ignore", invalid="ignore")
def _isolated(values: Array, centre: Array) -> Array:
    """Mark the values beyond a wide gap, on either side of each column's centre."""
    distance = np.abs(values - centre)
    farthest = np.fmax.reduce(distance)
    outer = distance > farthest / np.sqrt(_GAP_OF_ANY_VALUE)
    reach = np.fmax.reduce(np.where(outer, 0, distance))
    return outer & (reach > 0) & (farthest > 2 * _GAP_OF_ANY_VALUE * reach)


def warn_of_blank_cases(values: Array, index: pd.Index) -> None:
    """Warn of cases about which nothing is known, such as the empty rows of a file."""
    blank = np.isnan(values).all(axis=1)
    if blank.any():
        warn(
            f"Case(s) {listing(index[blank])} have no value in any feature, so their results rest "
            "on the class prior alone. Measure them, or drop them with X.dropna(how='all').",
            CaseWarning,
        )


@np.errstate(all="ignore")
def warn_of_far_cases(
    values: Array, usual: Array, seen: Array, names: Sequence[Hashable], index: pd.Index
) -> None:
    """Catch codes for a gap, and other units, which would get a confident answer.

    `usual` (2, D) sets the test, and the message gives the ends of the values that were `seen`.
    """
    farthest = _outside(extremes(values), usual).max(axis=0)
    findings = []
    for at in np.flatnonzero(np.isfinite(farthest) & (farthest > _FOR_MOST_CASES)).tolist():
        if (far := _suspects(values[:, at], usual[:, at])).any():
            findings.append((at, far))
    if not findings:
        return
    at, far = findings[0]
    others = listing(names[other] for other, _ in findings[1:])
    warn(
        f"Column {names[at]!r} of X holds {values[far, at][0]:.6g} or the like in case(s) "
        f"{listing(index[far])}, far outside the training rows, which lie within about "
        f"{seen[0, at]:.4g} to {seen[1, at]:.4g}{f'; see also {others}' * bool(others)}. Check "
        "the units, and replace any code for a missing value with NaN.",
        CaseWarning,
    )


def _outside(values: Array, usual: Array) -> Array:
    low, high = usual
    return np.maximum(low - values, values - high) / (high - low)


def _suspects(column: Array, usual: Array) -> Array:
    outside = _outside(column, usual)
    measured = np.count_nonzero(~np.isnan(column))
    shifted = outside > (_FOR_MOST_CASES if measured >= _FEWEST_IN_A_BATCH else _FOR_A_FEW_CASES)
    if shifted.sum() > measured / 2:
        return shifted
    far = outside > _FOR_A_CODE
    far[far] = _is_missing_code(column[far]) | (outside[far] > _FOR_ANY_VALUE)
    return far


def warn_if_not_logs(log_likelihood: Array) -> None:
    """Catch likelihoods where their logs are expected. Logs are seldom all positive."""
    if (log_likelihood >= 0).all() and log_likelihood.any():
        warn(
            "No value of log_likelihood is negative, so these may be likelihoods rather than their "
            "logs. If so, pass them as likelihood=."
        )


def warn_if_outcomes(draws: Array) -> None:
    """Catch draws of outcomes, (K, N, ...), where draws of their probabilities are expected."""
    over_draws = tuple(range(2, draws.ndim))
    varies = (draws.min(axis=over_draws) < draws.max(axis=over_draws)).any()
    if varies and ((draws == 0) | (draws == 1)).all():
        warn(
            "Every draw is 0 or 1, so these may be outcomes rather than probabilities, and all "
            "doubt would be called epistemic. Pass the draws of the probability itself."
        )


def warn_if_reversed(highest_area: float, positive: Any, other: Any) -> None:
    """Catch a score for the wrong class, by an area that is clearly below that of chance."""
    if highest_area < 0.5:
        warn(
            f"The score is clearly lower for {listing([positive])}, which is taken as the positive "
            f"class. If it is a score for the other, pass positive={listing([other])}."
        )


def _is_missing_code(values: Array) -> Array:
    """Tell which values are among those that files use for a missing one, such as -999."""
    return np.isin(values, _CODES) | np.isin(values, _CODES.astype(np.float32))


def _some_rows(count: int) -> slice:
    """Pick a bounded number of rows, evenly."""
    return slice(None, None, -(-count // _MOST_SAMPLED))
