"""How ordinary a case is for the class that suits it best."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesmodels.conjugate.distances import DistanceCalibration
from bayesmodels.data.tables import Table
from bayesmodels.data.training import LabelledRows
from bayesmodels.decision.results import labelled
from bayesmodels.distributions.bayes import BayesTheorem
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.errors import CalibrationWarning, listing, warn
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
    if calibration is not None:
        _warn_of_thin_classes(fit, calibration, tails)
        _warn_of_tied_columns(fit, tails)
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


def _warn_of_thin_classes(fit: GaussianFit, calibration: DistanceCalibration, tails: Array) -> None:
    """Warn if a class of a row or two is all that keeps some case from being flagged."""
    thin = calibration.has_too_few_rows
    if thin.all() or not thin.any():
        return
    spared = (tails[:, ~thin].max(axis=1) < FLAGGED) & (tails[:, thin].max(axis=1) >= FLAGGED)
    if spared.any():
        warn(
            f"Class(es) {listing(fit.classes[thin])} have so few rows that almost any case could "
            f"be a member, and only that keeps {spared.sum():,} case(s) above {FLAGGED}. Drop or "
            "relabel those rows if they are mistakes.",
            CalibrationWarning,
        )


def _warn_of_tied_columns(fit: GaussianFit, tails: Array) -> None:
    """Warn if cases are flagged by a model that has never seen some columns' sum vary."""
    flagged = tails.max(axis=1) < FLAGGED
    if fit.training is None or not (fit.family.shape.correlated and flagged.any()):
        return
    statistics = fit.training.likelihood.statistics
    varying = statistics.squares.sum(axis=0) > 0
    if (statistics.count - 1).sum() <= len(varying) or not varying.all():
        return  # then the scatter is singular whatever the columns
    if (tied := fit.family.shape.degenerate(statistics.scatter.sum(axis=0), varying)).any():
        warn(
            f"Column(s) {listing(fit.features[tied])} are exact linear functions of each other in "
            f"the training rows, so mere rounding may be why {flagged.sum():,} case(s) are below "
            f"{FLAGGED}. Drop one of those columns.",
            CalibrationWarning,
        )
