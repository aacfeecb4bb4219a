"""Changes of scale that make a skewed column more nearly Gaussian, and how they are chosen.

References
----------
Box and Cox (1964), "An analysis of transformations", for the choice by likelihood.
Burbidge, Magee and Robb (1988), "Alternative transformations to handle extreme values of the
dependent variable", for asinh.
"""

from collections.abc import Hashable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayesmodels.data.labels import column_positions
from bayesmodels.data.tables import Data, Schema
from bayesmodels.errors import FitError, InputError, check_number, is_auto, is_screened, listing
from bayesmodels.numerics import Array, median, softmax, truncated_moments

_LARGEST = np.finfo(float).max
_KNEES = 16
# The knees run from nearly a log of all the values to nearly a straight line through them.
_BELOW_LEAST = 4
_ABOVE_MOST = 4
# Values tied at the origin would reward a knee of zero without bound. It stays above this share
# of the other values.
_LEAST_WITH_TIES = 0.1
# A column keeps its own units unless a warp gains so many nats, which 1 Gaussian one in 50 does.
CLEAR_GAIN = 2.0
_GAIN_OF_A_MIRROR = 2 * CLEAR_GAIN  # since its origin is fitted too
_WELL_BELOW_ZERO = 0.1  # the share of some class
_CLEARLY_IN_LOGS = np.log(100)  # nats
_FEWEST_DISTINCT = 4
_MOST_PER_CLASS = 500
_EM_STEPS = 50


@dataclass(frozen=True, eq=False)
class Warps:
    """w(x) = asinh((x - origin) / knee) for each of D columns.

    That is linear within a `knee` of the origin, and logarithmic beyond. As its two limits, a knee
    of 0 stands for log(x), and one of infinity for x itself.
    """

    origin: Array
    knee: Array

    @classmethod
    def none(cls, n_columns: int) -> Self:
        """Return the warps that leave every column as it is."""
        return cls(np.zeros(n_columns), np.full(n_columns, np.inf))

    def __bool__(self) -> bool:
        return bool(self.active.any())

    @property
    def active(self) -> Array:
        """A mask of the columns that are warped."""
        return self.knee < np.inf

    @property
    def logged(self) -> Array:
        """A mask of the columns that must be positive."""
        return self.knee == 0

    def with_columns(self, some: Any) -> Self:
        """Return the warps of some columns."""
        return type(self)(self.origin[some], self.knee[some])

    def joined(self, other: Self) -> Self:
        """Add the warps of other columns."""
        return type(self)(self.origin + other.origin, np.minimum(self.knee, other.knee))

    def apply(self, values: Array) -> Array:
        """Return w(x) for values (..., D)."""
        bent = self.active & ~self.logged
        warped = np.array(values, dtype=np.float64)
        warped[..., self.logged] = np.log(values[..., self.logged])
        with np.errstate(over="ignore"):
            ratio = (values[..., bent] - self.origin[bent]) / self.knee[bent]
        warped[..., bent] = np.arcsinh(np.clip(ratio, -_LARGEST, _LARGEST))
        return warped

    @np.errstate(over="ignore")
    def undo(self, warped: Array) -> Array:
        """Return x for w(x), (..., D), kept finite however heavy the tails."""
        bent = self.active & ~self.logged
        values = np.array(warped, dtype=np.float64)
        values[..., self.logged] = np.maximum(np.exp(warped[..., self.logged]), 1 / _LARGEST)
        values[..., bent] = self.origin[bent] + self.knee[bent] * np.sinh(warped[..., bent])
        return np.clip(values, -_LARGEST, _LARGEST)

    def log_jacobian(self, values: Array) -> Array:
        """Return the sum of log dw / dx = -log hypot(x - origin, knee) over the values present."""
        own = self.with_columns(self.active)
        return -np.nansum(np.log(np.hypot(values[..., self.active] - own.origin, own.knee)), -1)

    def check(self, values: Array, columns: Schema) -> None:
        """Refuse values (N, D) that have no log."""
        for at in np.flatnonzero(self.logged):
            if (wrong := values[:, at][values[:, at] <= 0]).size:
                raise InputError(
                    f"Column {columns.names[at]!r} of X holds {listing(np.unique(wrong))}, which "
                    "has no log. If it marks a missing value, use NaN. Otherwise fit with "
                    "warp='auto', which accepts zeros and negative values, or name only the "
                    "positive columns, as in warp={name: 'log'}."
                )

    def transform(self, rows: Data) -> Data:
        """Return rows of all the columns on the transformed scale, with any limits moved too."""
        if not self:
            return rows
        self.check(rows.values, rows.columns)
        ends = rows.ends
        if ends is not None:
            with np.errstate(divide="ignore"):  # a lower limit of 0 or less is none for a log
                moved = self.apply(np.where(self.logged, np.maximum(ends, 0), ends))
            ends = np.where(np.isinf(ends), ends, moved)
        return replace(rows, values=self.apply(rows.values), ends=ends)

    def as_argument(self, names: Iterable[Hashable]) -> dict[Hashable, Any]:
        """Return the mapping for `warp=` that gives these warps again."""
        parts = zip(names, self.origin.tolist(), self.knee.tolist(), strict=True)
        return {x: (origin, knee) if knee else "log" for x, origin, knee in parts if knee < np.inf}

    def formulas(self, names: Iterable[Any]) -> list[str]:
        """Return each column's scale as a formula."""
        return list(map(_formula, names, self.origin, self.knee))


def _formula(name: Any, origin: float, knee: float) -> str:
    name = name if isinstance(name, str) else f"x[{name}]"
    if knee in (0, np.inf):
        return f"log({name})" if knee == 0 else name
    shifted = f"({name} {'-' if origin > 0 else '+'} {abs(origin):.6g})" if origin else name
    return f"asinh({shifted} / {knee:.4g})"


class WarpChoice(NamedTuple):
    """The argument `warp`: one entry for every numeric column, or a mapping by column."""

    argument: Any = None

    @classmethod
    def of(cls, argument: Any) -> Self:
        """Check the argument."""
        argument = argument.to_dict() if isinstance(argument, pd.Series) else argument
        choice = cls(deepcopy(argument))
        for entry in choice._entries:
            named = entry is None or (isinstance(entry, str) and entry in ("auto", "log"))
            pair = isinstance(argument, Mapping) and np.asarray(entry, dtype=object).shape == (2,)
            if not (named or pair):
                raise InputError(
                    "warp must be None, 'auto', 'log', or a mapping from columns to one of those "
                    f"or to a pair (origin, knee), not {argument!r}."
                )
            if pair:
                check_number("A warp's origin", entry[0])
                check_number("A warp's knee", entry[1], 0, strict=True)
        return choice

    @property
    def has_auto(self) -> bool:
        """Whether any warp is still to be chosen."""
        return any(map(is_auto, self._entries))

    def fixed(self, columns: Schema) -> Warps:
        """Return the warps that were given, for rows that come in batches."""
        if self.has_auto:
            raise InputError(
                "warp='auto' needs all the rows at once. For batches or Dask give a fixed warp: "
                "'log', a mapping, or the warp_ of a fit to some of the rows."
            )
        return self._given(columns)[0]

    def chosen(self, training: Data) -> Warps:
        """Return the warps, with each "auto" chosen from the rows."""
        given, open_columns = self._given(training.columns)
        warps = given.joined(choose_warps(training, open_columns))
        if training.ends is not None and not is_screened():
            named = self.argument if isinstance(self.argument, Mapping) else ()
            stated = training.columns.mask(column_positions("warp", named, training.columns.names))
            refuse_negative_concentrations(training, ~(warps.active | stated))
        return warps

    @property
    def _entries(self) -> list[Any]:
        return [*self.argument.values()] if isinstance(self.argument, Mapping) else [self.argument]

    def _given(self, columns: Schema) -> tuple[Warps, Array]:
        """Return the fixed warps, and a mask of the columns that are "auto"."""
        warps = Warps.none(len(columns))
        open_columns = np.zeros(len(columns), dtype=bool)
        indices = np.flatnonzero(columns.is_numeric).tolist()
        entries = self._entries * len(indices)
        if isinstance(self.argument, Mapping):
            indices = column_positions("warp", self.argument, columns.names)
            entries = self._entries
        for at, entry in zip(indices, entries, strict=True):
            if entry is None:
                continue
            if not columns.is_numeric[at]:
                name = listing([columns.names[at]])
                role = "categorical" if columns.categorical[at] else "a covariate"
                raise InputError(f"Column {name} is {role}. Leave it out of warp.")
            if is_auto(entry):
                open_columns[at] = True
            else:
                warps.origin[at], warps.knee[at] = (0, 0) if isinstance(entry, str) else entry
        return warps, open_columns


def choose_warps(rows: Data, columns: Array, least_gain: float = CLEAR_GAIN) -> Warps:
    """Choose the warp of each column in a mask, by how Gaussian it makes the classes.

    The origin is 0 for a column with no negative value, and otherwise its median. For a tail to the
    left it is just above the largest value. The log of the knee is averaged over a grid in the
    column's own scale, weighted by the likelihood.
    """
    if not columns.any():
        return Warps.none(len(columns))
    if rows.ends is not None:
        return _with_bounds(rows, columns, least_gain)
    return _chosen(_thinned(rows.with_columns(columns)), columns, least_gain)


def _with_bounds(rows: Data, columns: Array, least_gain: float) -> Warps:
    """Choose apart the columns that are censored, for which no quantiles can stand in."""
    bounded = columns & rows.sides.any(axis=0)
    found = choose_warps(replace(rows, ends=None), columns & ~bounded, least_gain)
    if not bounded.any():
        return found
    return found.joined(_chosen(rows.with_columns(bounded), bounded, least_gain))


def _chosen(rows: Data, columns: Array, least_gain: float) -> Warps:
    """Choose from rows that hold only the columns in the mask."""
    warps = Warps.none(len(columns))
    varied = (np.diff(np.sort(rows.values, axis=0), axis=0) > 0).sum(axis=0) >= _FEWEST_DISTINCT - 1
    if not varied.any():
        return warps
    rows = rows.with_columns(varied)
    present = rows.frequencies[:, None] * ~np.isnan(rows.values)
    middle = [
        median(x[:, None], weights)[0] for x, weights in zip(rows.values.T, present.T, strict=True)
    ]
    top = np.nanmax(rows.values, axis=0)
    usual = np.where(np.nanmin(rows.values, axis=0) < 0, middle, 0)
    # Values tied at the top would reward an origin ever nearer to them, so it keeps one step away.
    is_top = rows.values == top
    step = top - np.nanmax(np.where(is_top, np.nan, rows.values), axis=0)
    is_tied = (present * is_top).sum(axis=0) > 1
    mirrored = top + np.maximum((top - middle) / present.sum(axis=0), step * is_tied)
    (knee, gain), (other_knee, other_gain) = (_knee(rows, present, x) for x in (usual, mirrored))
    is_mirrored = other_gain > np.maximum(gain, 0) + _GAIN_OF_A_MIRROR
    kept = is_mirrored | (gain > least_gain)
    chosen = np.flatnonzero(columns)[varied][kept]
    warps.origin[chosen] = np.where(is_mirrored, mirrored, usual)[kept]
    warps.knee[chosen] = np.where(is_mirrored, other_knee, knee)[kept]
    return warps


def _knee(rows: Data, present: Array, origin: Array) -> tuple[Array, Array]:
    """Return each column's knee about an origin, and the most that any gains over no warp, (D,)."""
    knees = _knees(np.abs(rows.values - origin))
    scores = np.array([_log_likelihood(rows, present, Warps(origin, knee)) for knee in knees])
    gain = scores.max(axis=0) - _log_likelihood(rows, present, Warps.none(len(origin)))
    return np.exp((softmax(scores, axis=0) * np.log(knees)).sum(axis=0)), gain


def _knees(distances: Array) -> Array:
    """Return the grid, (knees, D), from each value's distance from the origin, (N, D)."""
    apart = np.sort(np.where(distances > 0, distances, np.nan), axis=0)
    rank = (_LEAST_WITH_TIES * np.isfinite(apart).sum(axis=0)).astype(int)
    guarded = np.take_along_axis(apart, rank[None], axis=0)[0]
    least = np.where((distances == 0).any(axis=0), guarded, apart[0] / _BELOW_LEAST)
    return np.geomspace(least, _ABOVE_MOST * np.nanmax(apart, axis=0), _KNEES)


def _log_likelihood(rows: Data, present: Array, warps: Warps) -> Array:
    """Return the sum over classes of -n / 2 log(variance), plus the log Jacobian, (D,)."""
    members = (rows.codes == np.unique(rows.codes)[:, None]).astype(np.float64)
    slopes = np.hypot(np.nan_to_num(rows.values - warps.origin, nan=1), warps.knee) if warps else 1
    jacobian = (present * (rows.sides == 0) * np.log(slopes)).sum(axis=0)
    if rows.ends is not None:
        return _tobit(warps.transform(rows), members, present)[0] - jacobian
    variance = _class_moments(np.nan_to_num(warps.apply(rows.values)), 0, members, present)[1]
    return -(members @ present * np.log(variance)).sum(axis=0) / 2 - jacobian


def _class_moments(
    values: Array, noise: Array | float, members: Array, present: Array
) -> tuple[Array, Array]:
    """Return each class's means and variances, (K, D), if each value has the variance `noise`.

    Each variance borrows one row from the other classes, in case it has none.
    """
    count = members @ present
    means = members @ (present * values) / np.where(count > 0, count, 1)
    squares = members @ (present * ((values - members.T @ means) ** 2 + noise))
    pooled = squares.sum(axis=0) / count.sum(axis=0)
    return means, np.maximum((squares + pooled) / (count + 1), np.finfo(float).tiny)


def _tobit(rows: Data, members: Array, present: Array) -> tuple[Array, Array]:
    """Fit each column by EM. Return its log likelihood (D,), and each row's mean in sds, (N, D)."""
    values = limits = np.nan_to_num(rows.values)
    sides, widths = rows.sides, rows.widths
    noise = np.zeros(values.shape)
    for _ in range(_EM_STEPS):
        mean, variance = (members.T @ x for x in _class_moments(values, noise, members, present))
        sd = np.sqrt(variance)
        z = (mean - limits) / sd
        log_chance, beyond, spread = truncated_moments(sides * z, widths / sd)
        values = limits + sides * beyond * sd
        noise = np.abs(sides) * spread * variance
    logs = np.where(sides == 0, -(z**2 + np.log(variance)) / 2, log_chance)
    return (present * logs).sum(axis=0), mean / sd


def refuse_negative_concentrations(rows: Data, unstated: Array) -> None:
    """Refuse positive columns that are censored from below, where Gaussians would go negative.

    The fit must lie well below zero, and a log must clearly suit the column better. Only columns
    in the mask `unstated` are judged, since a stated choice stands.
    """
    suspect = unstated & (rows.sides < 0).any(axis=0) & ~(rows.values <= 0).any(axis=0)
    if not suspect.any():
        return
    rows = rows.with_columns(suspect)
    present = rows.frequencies[:, None] * ~np.isnan(rows.values)
    members = (rows.codes == np.unique(rows.codes)[:, None]).astype(np.float64)
    plain, height = _tobit(rows, members, present)
    in_logs = _log_likelihood(rows, present, Warps(*np.zeros((2, len(plain)))))
    wrong = (ndtr(-height.min(axis=0)) > _WELL_BELOW_ZERO) & (in_logs - plain > _CLEARLY_IN_LOGS)
    if names := rows.columns.pick(wrong):
        raise FitError(
            f"Column(s) {listing(names)} are positive and censored from below, but a Gaussian "
            "would put many of their censored values below zero. Model them in logs, with "
            f"warp={dict.fromkeys(names, 'log')}. If they can really be negative, say so with "
            f"warp={dict.fromkeys(names)}."
        )


def _thinned(rows: Data) -> Data:
    """Stand in for each large class by its quantiles, which no unit or row order changes."""
    sizes = np.bincount(rows.codes)
    parts = [rows.take(sizes[rows.codes] <= _MOST_PER_CLASS)]
    levels = (np.arange(_MOST_PER_CLASS) + 0.5) / _MOST_PER_CLASS
    for k in np.flatnonzero(sizes > _MOST_PER_CLASS):
        members = rows.take(rows.codes == k)
        order = members.values.argsort(axis=0)
        ordered = np.take_along_axis(members.values, order, axis=0)
        reached = members.frequencies[order].cumsum(axis=0) / members.frequencies.sum()
        values = [
            x[np.searchsorted(own, levels)] for x, own in zip(ordered.T, reached.T, strict=True)
        ]
        weights = np.full(len(levels), members.frequencies.sum() / len(levels))
        parts.append(
            replace(members.take(slice(len(levels))), values=np.transpose(values), weights=weights)
        )
    return reduce(Data.joined, parts)
