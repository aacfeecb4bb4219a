"""Covariates as regressors: a number as it is, and text as an indicator for each later level."""

import numpy as np

from bayesmodels.data.statistics import ClassStatistics, class_statistics, exceeds_rounding
from bayesmodels.data.tables import Columns
from bayesmodels.data.training import LabelledRows
from bayesmodels.errors import FitError, listing
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import collinear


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
