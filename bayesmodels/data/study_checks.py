"""What a study's subjects and covariates must leave for the model to learn."""

import numpy as np
import pandas as pd

from bayesmodels.data.study import Study
from bayesmodels.data.training import LabelledRows
from bayesmodels.errors import FitError, InputError, listing
from bayesmodels.numerics.arrays import EPSILON, Array

_ROUNDING = np.sqrt(EPSILON)  # a residual's length, over that of the values
_UNEVEN = 2.0  # times the variance that subjects' variances should have
_CLEARLY = 5.0  # standard errors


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
