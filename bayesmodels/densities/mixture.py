"""Gaussian mixtures by scikit-learn's EM, on standardised columns, sized by BIC."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.arguments import check_size
from bayesmodels.data.arrays import Array, log_sum_exp
from bayesmodels.densities.estimate import Estimate, standardised
from bayesmodels.densities.points import Points
from bayesmodels.errors import FitError, InputError

COVARIANCES = {"full": "full", "diagonal": "diag", "spherical": "spherical"}
_RIDGE = 1e-6  # as a share of each column's variance
_PATIENCE = 3  # sizes to try past the best so far


@dataclass(frozen=True, eq=False)
class Mixture(Estimate):
    """Weights (C,), means (C, D) and covariances (C, D, D), in the data's units."""

    weights: Array
    means: Array
    covariances: Array

    @property
    def working_values(self) -> int:
        return self.means.size

    def marginal(self, features: Array) -> Self:
        covariances = self.covariances[:, features][:, :, features]
        return replace(self, means=self.means[:, features], covariances=covariances)

    def log_density(self, cases: Array) -> Array:
        sd, root = self._factors
        whitened = np.linalg.solve(root, standardised(cases, self.means[:, None], sd[:, None]).mT)
        log_dets = np.log(np.sqrt(2 * np.pi) * sd * np.einsum("cdd->cd", root)).sum(axis=1)
        logs = (np.log(self.weights) - log_dets)[:, None] - (whitened**2).sum(axis=1) / 2
        return log_sum_exp(logs, axis=0)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, D)."""
        components = rng.choice(len(self.weights), count, p=self.weights)
        values = rng.standard_normal((count, self.means.shape[1]))
        for c, (sd, root) in enumerate(zip(*self._factors, strict=True)):
            values[components == c] = self.means[c] + sd * (values[components == c] @ root.T)
        return values

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """Standard deviations, and roots of the correlations."""
        sd = np.sqrt(np.einsum("cdd->cd", self.covariances))
        return sd, np.linalg.cholesky(self.covariances / (sd[:, :, None] * sd[:, None]))


def fit_mixtures(
    points: Points, sizes: Iterable[int], covariance: str, seed: int
) -> tuple[Mixture, dict[int, float]]:
    """Return the mixture of least BIC, and the BIC of each size that was tried.

    A size with a component too small to fix its own covariance has a spuriously good BIC, so it
    is shown as NaN and is chosen only if it is the first.
    """
    from sklearn.mixture import GaussianMixture  # slow to import, and seldom needed

    values = _dithered(points, np.random.default_rng(seed))
    (n_rows, n_features), centre = values.shape, points.centre
    scale = np.where(np.ptp(values, axis=0) > 0, (values - centre).std(axis=0), points.spread)
    if covariance == "spherical":
        scale = np.full(n_features, np.sqrt((scale**2).mean()))
    unit = (values - centre) / scale
    order = n_features if covariance == "full" else 1
    singular = np.linalg.matrix_rank(unit - unit.mean(axis=0)) < order
    ridge = order / (order + n_rows) if singular else _RIDGE

    kept: Any = None
    bic: dict[int, float] = {}
    for size in sizes:
        if kept is not None and (
            size > kept.n_components + _PATIENCE or size * (order + 2) > n_rows
        ):
            break
        if max(size, 2) > len(points.values):
            if kept is not None:
                break
            raise FitError(
                f"A mixture of {size} component(s) needs at least {max(size, 2)} distinct rows, "
                f"but there are {len(points.values)} sample(s). Lower n_components, or use "
                "KernelDensity."
            )
        options = {"reg_covar": ridge, "n_init": 3, "max_iter": 500, "tol": 1e-4}
        fitted = GaussianMixture(
            size, covariance_type=COVARIANCES[covariance], random_state=seed % 2**32, **options
        ).fit(unit)
        sound = kept is None or n_rows * fitted.weights_.min() >= order + 2
        bic[size] = fitted.bic(unit) + 2 * n_rows * np.log(scale).sum() if sound else np.nan
        if kept is None or bic[size] < bic[kept.n_components]:
            kept = fitted
    return _in_user_units(kept, centre, scale), bic


def _dithered(points: Points, rng: np.random.Generator) -> Array:
    """Repeat the rows, and spread heavily tied values over their rounding step.

    Otherwise a component could collapse on to one value and win with an infinite density.
    """
    if (points.counts % 1).any():
        raise InputError("MixtureDensity repeats rows, so sample_weight must be whole numbers.")
    check_size(points.total * len(points.step), "The repeated rows", "Use smaller weights.")
    values = points.values.repeat(points.counts.astype(np.intp), axis=0)
    tied = np.array([len(np.unique(column)) <= len(values) / 2 for column in points.values.T])
    return values + tied * points.step * rng.uniform(-0.5, 0.5, values.shape)


def _in_user_units(fitted: Any, centre: Array, scale: Array) -> Mixture:
    covariances = fitted.covariances_
    if covariances.ndim < 3:
        covariances = covariances.reshape(len(covariances), -1, 1) * np.eye(len(scale))
    means = centre + scale * fitted.means_
    return Mixture(fitted.weights_, means, covariances * np.outer(scale, scale))
