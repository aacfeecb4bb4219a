"""How ordinary a case is for the class that suits it best."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesmodels.data.tables import LabelledRows, Table
from bayesmodels.decision.results import labelled
from bayesmodels.distributions.bayes_theorem import BayesTheorem
from bayesmodels.errors import CalibrationWarning, warn
from bayesmodels.gaussian.base import Gaussians
from bayesmodels.gaussian.leave_one_out import DistanceCalibration
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics.arrays import Array

FLAGGED = 0.01


def typicality(
    fit: GaussianFit, table: Table, calibration: DistanceCalibration | None
) -> xr.DataArray:
    """Return the largest chance over classes that a member is as unusual, (N,).

    With categories it is the least of the chances of the numeric part and of each category, each
    over its share of the features. That is Bonferroni's bound, which holds however they depend.
    """
    fit.warps.check(table.values, fit.columns)
    fit.warn_of_blank_cases(table)
    numeric = fit.warps.apply(table.values)[:, fit.used]
    if table.sides is not None:  # a bound has no distance
        numeric[table.sides[:, fit.used] != 0] = np.nan
    tails = np.ones((len(table), 1))
    if fit.columns.covariates:
        adjusted = enumerate(numeric - fit.shifts(fit.study_of(LabelledRows.of(table))))
        tails = np.column_stack([_numeric_tails(fit, x, calibration)[:, k] for k, x in adjusted])
    elif fit.used.any():
        tails = _numeric_tails(fit, numeric, calibration)
    if fit.categories is not None:
        codes = table.values[:, fit.columns.with_levels]
        n_numeric = np.isfinite(numeric).sum(axis=1, keepdims=True)
        n_levels = (np.isfinite(codes) & (fit.categories.sizes > 1)).sum(axis=1, keepdims=True)
        n_features = np.maximum(n_numeric + n_levels, 1)
        rarest = n_features * fit.categories.least_tail(codes).T
        tails = np.minimum(tails * n_features / np.maximum(n_numeric, 1), np.minimum(rarest, 1))
    return labelled({"typicality": tails.max(axis=1)}, table.index)["typicality"]


def _numeric_tails(
    fit: GaussianFit, values: Array, calibration: DistanceCalibration | None
) -> Array:
    """Return the chance that a member of each class is farther out, (N, K)."""
    theorem = BayesTheorem(fit.weights, fit.densities.paired_with(fit.weights), values)
    if calibration is not None:
        theorem = replace(theorem, densities=calibration.posterior)
        return theorem.tabulate(lambda marginal: partial(calibration.tail, marginal), 1.0)
    if not (fit.training.has_exact_tails if fit.training else fit.densities.traits.is_known):
        warn(
            "This model has no training rows to calibrate typicality on, or too few complete ones, "
            "so its formula is used, which can flag many more members than it states. Fit it to "
            "at least 4 complete rows that can be held out.",
            CalibrationWarning,
        )

    def by_formula(densities: Gaussians) -> Callable[[Array], Array]:
        tail = densities.tail(fit.seed)
        return lambda cases: tail(densities.distances(cases))

    return theorem.tabulate(by_formula, 1.0)
