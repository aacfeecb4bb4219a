"""A study's rows as the fast model reads them. This file does not import PyMC.

Rows that have gaps or bounds stay as they are. The rest enter the likelihood only through sums of
squares and products, so a few rows with the same sums stand for any number. Then a step of NUTS
costs no more in a large study than in a small one.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmodels.data.study import Study
from bayesmodels.models.constants import Basis
from bayesmodels.numerics.arrays import Array, group_rows


def study_data(basis: Basis, study: Study) -> dict[str, Any]:
    """Return the data of the likelihood by name."""
    rows = _compressed(study, basis)
    first_bounds = (rows.sides != 0) & ((rows.sides != 0).cumsum(axis=1) == 1)
    integrated = first_bounds & (not study.repeated)  # or else it would tie a subject's rows
    data = vars(StudyRows(basis, study, rows._replace(sides=rows.sides * ~integrated)))
    if integrated.any():
        data |= vars(FirstBounds(rows.sides * integrated, data["row_owner"]))
    if study.repeated:
        data |= vars(SubjectRows(basis, study, rows))
    return data


class _Rows(NamedTuple):
    """R rows of [1, covariates, features], in `table`, each with its class and `sides` (R, D).

    The rows of one `unit` add up to one term, whose square is divided by their number, in the
    scatter between subjects of that `size`. A size of 0 marks contrasts within subjects.
    """

    table: Array
    sides: Array
    label: Array
    unit: Array
    size: Array


class StudyRows:
    """R rows, about their class means and in pooled deviations."""

    def __init__(self, basis: Basis, study: Study, rows: _Rows) -> None:
        n_covariances = len(basis.prior.dof)
        ones, covariates, values = np.hsplit(rows.table, [1, 1 + study.covariates.shape[1]])
        self.row_basis = basis.unit_matrix
        self.row_label = rows.label.astype(np.int32)
        self.row_owner = self.row_label % n_covariances  # the position of its covariance
        self.row_share = 1.0 * (self.row_owner == np.arange(n_covariances)[:, None])  # (G, R)
        self.carries_mean = ones[:, 0]  # the multiple of the mean in a row: 1 unless compressed
        self.row_covariates = covariates  # (R, P)
        self.rows = np.nan_to_num(values)  # (R, D), as are the next four
        self.row_sides = 1.0 * rows.sides
        self.row_absent = 1.0 * np.isnan(values)
        self.bound_places = places_of(rows.sides != 0)
        self.gap_places = places_of(np.isnan(values))
        # The rows, less one for each subject if they are repeated, (G,).
        contrasts = 1 - study.repeated / study.sizes[study.subjects]
        self.contrast_count = np.bincount(study.codes % n_covariances, contrasts)


class FirstBounds:
    """The B bounds that are integrated out, of which no row has more than one."""

    def __init__(self, sides: Array, owner: Array) -> None:
        row, feature = np.nonzero(sides)
        self.bound_row = row.astype(np.int32)
        self.bound_side = 1.0 * sides[row, feature]
        self.bound_column = 1.0 * (sides[row] != 0)  # (B, D)
        self.bound_place = (owner[row] * sides.shape[1] + feature).astype(np.int32)  # in (G, D)


class SubjectRows:
    """For J units of rows, in T strata of one covariance and one size of subject."""

    def __init__(self, basis: Basis, study: Study, rows: _Rows) -> None:
        n_covariances = len(basis.prior.dof)
        keys = np.column_stack([study.subject_codes % n_covariances, study.sizes])
        strata, count = np.unique(keys, axis=0, return_counts=True)
        _, first, unit = np.unique(rows.unit, return_index=True, return_inverse=True)
        own = np.column_stack([rows.label % n_covariances, rows.size])[first]
        self.row_subject = unit.astype(np.int32)
        self.subject_share = (strata[:, None] == own).all(axis=2) / np.bincount(unit)  # (T, J)
        self.stratum_covariance = strata[:, 0].astype(np.int32)
        self.stratum_owner = 1.0 * (strata[:, 0] == np.arange(n_covariances)[:, None])  # (G, T)
        self.stratum_size = 1.0 * strata[:, 1]
        self.stratum_count = 1.0 * count


def places_of(marked: Array) -> Array:
    """Return each marked cell's position among those, row by row, with 0 for the other cells."""
    return (marked * (marked.cumsum().reshape(marked.shape) - 1)).astype(np.int32)


def _compressed(study: Study, basis: Basis) -> _Rows:
    """Return the rows of incomplete subjects, and then the R of a QR of each stratum of the rest.

    A complete subject's m rows are their departures from their mean, and sqrt(m) times that mean.
    """
    values = (study.values - basis.statistics.mean[study.codes]) / basis.pooled_sd
    table = np.column_stack([np.ones(len(values)), study.covariates, values])
    size = study.sizes[study.subjects]
    kept = np.isin(study.subjects, study.subjects[study.unknown.any(axis=1)])
    parts = [_Rows(*(x[kept] for x in (table, study.sides, study.codes, study.subjects, size)))]

    sums = np.zeros((len(study.sizes), table.shape[1]))
    np.add.at(sums, study.subjects, table)
    means = (sums / study.sizes[:, None])[study.subjects]
    complete = np.flatnonzero(~kept)
    strata = [(means, complete, size), (table - means, complete[size[complete] > 1], 0 * size)]
    next_unit = len(study.sizes)
    for terms, rows, sizes in strata:
        for at in group_rows((study.codes * (sizes.max() + 1) + sizes)[rows]) if rows.size else ():
            root = np.linalg.qr(terms[rows[at]], mode="r")
            label, own = (np.full(len(root), x[rows[at[0]]]) for x in (study.codes, sizes))
            sides = np.zeros((len(root), values.shape[1]), study.sides.dtype)
            parts.append(_Rows(root, sides, label, next_unit + np.arange(len(root)), own))
            next_unit += len(root)
    return _Rows(*map(np.concatenate, zip(*parts, strict=True)))
