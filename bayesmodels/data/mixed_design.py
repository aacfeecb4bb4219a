"""The design of a mixed model: its covariates, subjects and censored values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmodels.data.sufficient_stats import ClassStatistics, class_statistics, exceeds_rounding
from bayesmodels.data.tables import Columns, LabelledRows
from bayesmodels.errors import FitError, InputError, listing
from bayesmodels.numerics.arrays import EPSILON, Array, group_rows
from bayesmodels.numerics.matrices import collinear

MOST_UNKNOWN = 200  # cells of one subject, whose joint covariance is held

_ROUNDING = np.sqrt(EPSILON)  # a residual's length, over that of the values
_UNEVEN = 2.0  # times the variance that subjects' variances should have
_CLEARLY = 5.0  # standard errors


def regressors(values: Array, columns: Columns) -> Array:
    """Return the P regressors, (N, P), of rows that have all the columns."""
    parts = [
        values[:, [at]] if levels is None else values[:, [at]] == np.arange(1, len(levels))
        for at, levels in columns.covariates.items()
    ]
    return np.hstack([values[:, :0], *parts])


def regressor_names(columns: Columns) -> list[str]:
    """Name each regressor by its column, or as "column=level"."""
    return [name for _, name in _each_regressor(columns)]


def regressor_columns(columns: Columns) -> list[int]:
    """Return the position of each regressor's column."""
    return [at for at, _ in _each_regressor(columns)]


def check_covariates(rows: LabelledRows, columns: Columns, n_classes: int) -> None:
    """Refuse covariates whose effects cannot be told from each other's, or from the class's."""
    if not columns.covariates:
        return
    if constant := [at for at in columns.covariates if _is_constant(rows.values[:, at])]:
        raise FitError(
            f"Covariate(s) {listing(columns.names[at] for at in constant)} are constant, so their "
            "effect cannot be learned. Leave them out of X and of covariates=."
        )
    values = regressors(rows.values, columns)
    if len(rows) <= n_classes + values.shape[1]:
        raise FitError(
            f"{len(rows)} rows are too few for {n_classes} class means and {values.shape[1]} "
            "slope(s) in each feature. Use fewer covariates, or merge their levels."
        )
    names = [columns.names[at] for at in regressor_columns(columns)]

    def culprits(codes: Array) -> str:
        found = class_statistics(LabelledRows(values, codes), codes.max() + 1, correlated=True)
        return listing(dict.fromkeys(np.array(names, dtype=object)[_redundant(found)]))

    if tied := culprits(0 * rows.codes):
        raise FitError(
            f"Covariates {tied} are linear functions of each other, so their effects cannot be "
            "told apart. Leave one out."
        )
    if confounded := culprits(rows.codes):
        raise FitError(
            f"Covariate(s) {confounded} give the class under another name, so no method can tell "
            "their effect from the class's. Leave them out, or add rows in which the classes "
            "overlap in them."
        )


def _each_regressor(columns: Columns) -> list[tuple[int, str]]:
    found = []
    for at, levels in columns.covariates.items():
        name = columns.names[at]
        found += [(at, str(name))] if levels is None else [(at, f"{name}={x}") for x in levels[1:]]
    return found


def _is_constant(values: Array) -> bool:
    return not exceeds_rounding((values - values[0]).var(), values[0])


def _redundant(statistics: ClassStatistics) -> Array:
    """Mask the columns of some linear function that is constant within every class."""
    scatter = statistics.scatter.sum(axis=0)
    size = np.abs(statistics.mean).max(axis=0)
    varying = exceeds_rounding(scatter.diagonal() / statistics.count.sum(), size)
    if not varying.all():
        return ~varying
    return collinear(scatter, roundings=1e3)  # a slope that is barely fixed is of no use


# --------------------------------------------------------------------------------------------------
# Rows with covariates, subjects or bounds. Axes are N rows, J subjects and P regressors.


class Cells(NamedTuple):
    """The U unknown cells of n subjects, each (n, U), with the bounds first.

    `side` is 0 for a gap. A subject that has fewer is padded with cells that are not `real`.
    """

    row: Array  # among the subject's own
    feature: Array
    side: Array
    real: Array

    @property
    def bounded(self) -> Array:
        """A mask of the bounds, cut to the most that any subject has."""
        return self.side[:, : self.side.any(axis=0).sum()] != 0


@dataclass(frozen=True, eq=False)
class Study:
    """Numeric features (N, D), centred `covariates` (N, P), and each row's class and subject.

    A gap is NaN. A bound has its limit in `values`, and -1 or 1 in `sides`. Unless rows are
    `repeated`, each is a subject of its own.
    """

    values: Array
    sides: Array
    covariates: Array
    codes: Array
    subjects: Array
    repeated: bool

    @classmethod
    def of(cls, rows: LabelledRows, columns: Columns, used: Array, centre: Array) -> Self:
        """Take the `used` features from rows of all the columns."""
        values = rows.values[:, used]
        sides = np.zeros(values.shape, np.int8) if rows.sides is None else rows.sides[:, used]
        subjects = np.arange(len(rows))
        if rows.subjects is not None:
            subjects = np.unique(rows.subjects, return_inverse=True)[1]
        covariates = regressors(rows.values, columns) - centre
        return cls(values, sides, covariates, rows.codes, subjects, rows.subjects is not None)

    @cached_property
    def sizes(self) -> Array:
        """The number of rows of each subject, (J,)."""
        return np.bincount(self.subjects)

    @cached_property
    def unknown(self) -> Array:
        """A mask of the gaps and bounds, (N, D)."""
        return np.isnan(self.values) | (self.sides != 0)

    @cached_property
    def subject_codes(self) -> Array:
        """Each subject's class, (J,)."""
        return self.codes[self.rows_of(np.arange(len(self.sizes)), 1)[:, 0]]

    def exact(self) -> LabelledRows:
        """Return the rows with every bound as a gap."""
        return LabelledRows(np.where(self.unknown, np.nan, self.values), self.codes)

    def nearest_to(self, guesses: Array) -> Array:
        """Return the rows with guesses (N, D) in their unknown cells, as far as bounds allow."""
        allowed = np.isnan(self.values) | (self.sides * (guesses - self.values) > 0)
        return np.where(allowed, guesses, self.values)

    def rows_of(self, subjects: Array, size: int) -> Array:
        """Return the positions, (n, size), of the first rows of some subjects."""
        starts, by_subject = self._rows_by_subject
        return by_subject[starts[subjects, None] + np.arange(size)]

    def alike(self, subjects: Array, keys: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the positions among `subjects` that share a size and a key, with their rows."""
        sizes = self.sizes[subjects]
        for at in group_rows(keys * (sizes.max() + 1) + sizes):
            yield at, self.rows_of(subjects[at], sizes[at[0]])

    @cached_property
    def patterns(self) -> Array:
        """A number for each subject, (J,), which is equal where gaps and bounds are the same."""
        kinds = np.where(np.isnan(self.values), 2, self.sides)
        found = np.zeros(len(self.sizes), dtype=np.intp)
        for at, rows in self.alike(np.arange(len(found)), found.copy()):
            cells = kinds[rows].reshape(len(rows), -1)
            found[at] = found.max() + 1 + np.unique(cells, axis=0, return_inverse=True)[1]
        return found

    def cells(self, rows: Array) -> Cells:
        """List the unknown cells of subjects whose rows are (n, m)."""
        sides = self.sides[rows].reshape(len(rows), -1)
        unknown = self.unknown[rows].reshape(len(rows), -1)
        if (width := unknown.sum(axis=1).max()) > MOST_UNKNOWN:
            raise InputError(
                f"One case or subject has {width:,} gaps and bounds, past the limit of "
                f"{MOST_UNKNOWN} for a model with covariates, subjects or bounds. Drop its "
                "emptiest rows, or the emptiest columns."
            )
        order = np.argsort(-np.abs(sides) - unknown, axis=1, kind="stable")[:, :width]
        row, feature = np.divmod(order, self.values.shape[1])
        return Cells(row, feature, *(np.take_along_axis(x, order, 1) for x in (sides, unknown)))

    def sorted_by(self, keys: Array) -> tuple[Self, Array]:
        """Order the subjects by a key (J,) and then by size. Return the order of the rows too."""
        rank = np.argsort(np.lexsort((self.sizes, keys)))[self.subjects]
        order = np.argsort(rank, kind="stable")
        moved = {x: getattr(self, x)[order] for x in ("values", "sides", "covariates", "codes")}
        return replace(self, **moved, subjects=rank[order]), order

    @cached_property
    def _rows_by_subject(self) -> tuple[Array, Array]:
        """Where each subject starts, (J,), in an order of the rows that keeps it together."""
        return self.sizes.cumsum() - self.sizes, np.argsort(self.subjects, kind="stable")


def shares_of_subject(rows: LabelledRows) -> Array | None:
    """Return weights, (N,), by which each subject counts once."""
    return None if rows.subjects is None else 1 / np.bincount(rows.subjects)[rows.subjects]


# --------------------------------------------------------------------------------------------------
# What a study's subjects and covariates must leave for the model to learn.


def refuse_groups_across_classes(rows: LabelledRows) -> None:
    """Refuse groups that are not subjects."""
    if rows.subjects is None:
        return
    pairs = np.unique(np.column_stack([rows.subjects, rows.codes]), axis=0)
    if spanning := (np.bincount(pairs[:, 0]) > 1).sum():
        raise InputError(
            f"{spanning:,} of the groups have rows of more than one class, but a subject has one "
            "class. If the groups are sites or batches, make them a text column of X, and list it "
            "in covariates=. If subjects were numbered anew in each class, join the label to the "
            "number. If a subject's class changes over time, keep the rows of one period."
        )


def check_variation(study: Study, features: Array, *, correlated: bool) -> None:
    """Refuse rows whose variance within subjects, or about the covariates, would be zero."""
    if study.repeated and study.sizes.max() == 1:
        raise FitError(
            "Every subject in groups has one row, so nothing shows how alike a subject's rows "
            "are. Leave groups out."
        )
    if not (study.repeated or study.covariates.size):
        return
    alone = np.eye(len(features), dtype=bool)
    fixed = np.array([_are_fixed(study, one)[0] for one in alone])
    if not fixed.any() and study.repeated and correlated:
        fixed = _are_fixed(study, alone.any(axis=0))
    if fixed.any() and not study.repeated:
        raise FitError(
            f"Column(s) {listing(features[fixed])} are exact linear functions of the "
            "covariates within each class, so they have no variance left. Leave them out."
        )
    if fixed.any():
        raise FitError(
            f"Column(s) {listing(features[fixed])} never vary within a subject, once the "
            "covariates and other columns are allowed for, so an intraclass correlation would be "
            "exactly 1. If a value was measured once, keep it in one row of each subject, with NaN "
            "in the others. Or list the column in covariates=, or drop any rows that are copies."
        )


def has_uneven_subjects(study: Study, values: Array) -> bool:
    """Tell whether the subjects of a class clearly differ in the spread of complete `values`.

    If they do not, dof (s^2 / pooled - 1)^2 / 2 has mean 1 and a variance of 2 + 12 / dof.
    """
    some = study.sizes > 1
    if not some.any():
        return False
    dof = study.sizes[some, None] - 1
    variances = pd.DataFrame(values).groupby(study.subjects).var().to_numpy()[some]
    pooled = pd.DataFrame(np.hstack([dof, dof * variances])).groupby(study.subject_codes[some])
    pooled = pooled.transform("sum").to_numpy()
    ratio = variances * pooled[:, :1] / np.where(pooled[:, 1:] > 0, pooled[:, 1:], np.nan)
    dispersion = (dof * np.nan_to_num(ratio - 1) ** 2 / 2).mean(axis=0).max()
    error = np.sqrt((2 + 12 / dof).mean() / len(dof))
    return bool(dispersion > max(_UNEVEN, 1 + _CLEARLY * error))


def _are_fixed(study: Study, some: Array) -> Array:
    """Mask those of some features that are in a linear function which has no residual.

    The residuals are about each subject's mean, or each class's, and the covariates.
    """
    rows = ~study.unknown[:, some].any(axis=1)
    table = pd.DataFrame(np.hstack([study.covariates[rows], study.values[rows][:, some]]))
    groups = (study.subjects if study.repeated else study.codes)[rows]
    table -= table.groupby(groups).transform("first")  # so that a constant is exactly 0
    centred = (table - table.groupby(groups).transform("mean")).to_numpy()
    length = np.linalg.norm(centred, axis=0)
    z, x = np.hsplit(centred / np.where(length > 0, length, 1), [study.covariates.shape[1]])
    slopes, _, rank, _ = np.linalg.lstsq(z, x)
    if len(x) - len(np.unique(groups)) - rank < some.sum():  # too few rows to tell
        return np.zeros(some.sum(), dtype=bool)
    if not (study.repeated or x.any()):  # a prior can stand in for a class's own spread
        return np.zeros(some.sum(), dtype=bool)
    _, sizes, directions = np.linalg.svd(x - z @ slopes, full_matrices=False)
    return (directions[sizes < _ROUNDING] ** 2).sum(axis=0) > _ROUNDING
