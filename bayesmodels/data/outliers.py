"""Values that are far from the rest: codes for a missing value, slips, and other units.

A usual code such as -999 is refused. Any other far value may be real, so it gets a warning.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayesmodels.errors import CaseWarning, InputError, listing, warn
from bayesmodels.numerics.arrays import Array, group_rows
from bayesmodels.numerics.blocks import extremes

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
