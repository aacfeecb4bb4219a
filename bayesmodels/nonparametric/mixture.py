"""Gaussian mixtures by scikit-learn's EM, on standardised columns, sized by BIC."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.distributions.base import Distribution
from bayesmodels.errors import FitError, InputError, check_size
from bayesmodels.gaussian.base import PlugIn
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.nonparametric.base import Points
from bayesmodels.numerics import EPSILON, Array, log_sum_exp

COVARIANCES = {"full": "full", "diagonal": "diag", "spherical": "spherical"}
_EM = {"n_init": 3, "max_iter": 500, "tol": 1e-4}
_RIDGE = 1e-6
_WORKING_MATRICES = 12  # that EM and its result hold for each component
_PATIENCE = 3  # sizes to try past the best so far


@dataclass(frozen=True, eq=False)
class GaussianMixture(Distribution):
    """p(x) = sum over c of weights[c] Normal(x | means[c], covariances[c]), in the data's units."""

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
        logs = np.log(self.weights)[:, None] + self._components.log_density(cases)
        return log_sum_exp(logs, axis=0)[None]

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        components = rng.choice(len(self.weights), count, p=self.weights)
        values = rng.standard_normal((count, self.means.shape[1]))
        for c, root in enumerate(np.linalg.cholesky(self.covariances)):
            values[components == c] = self.means[c] + values[components == c] @ root.T
        return values

    @cached_property
    def _components(self) -> PlugIn:
        return PlugIn(SHAPES["full"], self.means, self.covariances)


def fit_mixtures(
    points: Points, sizes: Iterable[int], covariance: str, seed: int
) -> tuple[GaussianMixture, dict[int, float]]:
    """Return the mixture of least BIC, and the BIC of each size that was tried.

    A size with a component too small to fix its own covariance has a spuriously good BIC, so it
    is shown as NaN and is chosen only if it is the first.
    """
    from sklearn import mixture  # slow to import, and seldom needed

    sizes = list(sizes)
    order = len(points.step) if covariance == "full" else 1
    # Copies of a record are no further evidence for another component.
    n_cases = float((points.counts / points.leaving).sum())
    room = min(n_cases / (order + 2), len(points.values))
    largest = max(sizes[0], min(sizes[-1], room))
    remedy = "Use fewer features or components, or GaussianDensity, which takes thousands."
    check_size(_WORKING_MATRICES * largest * len(points.step) ** 2, "A mixture's matrices", remedy)
    values = _dithered(points, np.random.default_rng(seed))
    centre = points.centre
    scale = np.where(np.ptp(values, axis=0) > 0, (values - centre).std(axis=0), points.spread)
    if covariance == "spherical":
        scale = np.full(len(scale), np.sqrt((scale**2).mean()))
    unit = (values - centre) / scale
    options = {"covariance_type": COVARIANCES[covariance], "reg_covar": _ridge(unit, order)}

    kept: Any = None
    bic: dict[int, float] = {}
    for size in sizes:
        if kept is None and size > len(points.values):
            raise FitError(
                f"A mixture of {size} components needs as many distinct rows, but there are "
                f"{len(points.values)} sample(s). Lower n_components."
            )
        if kept is not None and size > min(kept.n_components + _PATIENCE, room):
            break
        fitted = mixture.GaussianMixture(size, **options, **_EM, random_state=seed % 2**32)
        fitted.fit(unit)
        sound = kept is None or n_cases * fitted.weights_.min() >= order + 2
        bic[size] = _bic(fitted, unit, scale, n_cases) if sound else np.nan
        if kept is None or bic[size] < bic[kept.n_components]:
            kept = fitted
    return _in_user_units(kept, centre, scale), bic


def _ridge(unit: Array, order: int) -> float:
    """Return the variance added to each component: negligible, unless the rows are singular."""
    if np.linalg.matrix_rank(unit - unit.mean(axis=0)) < order:
        return order / (order + len(unit))
    # The span of a tenth of the values tells the width of a cluster, however far off the next is.
    ordered = np.sort(unit, axis=0)
    tenth = max(len(unit) // 10, 1)
    spans = np.median(ordered[tenth:] - ordered[:-tenth], axis=0)
    return _RIDGE * max(float(spans.min(where=spans > 0, initial=1)) ** 2, EPSILON)


def _bic(fitted: Any, unit: Array, scale: Array, n_cases: float) -> float:
    """Restate scikit-learn's BIC for `n_cases` rows in the data's units."""
    mean_log = fitted.score(unit)
    n_parameters = (fitted.bic(unit) + 2 * len(unit) * mean_log) / np.log(len(unit))
    return float(n_parameters * np.log(n_cases) - 2 * n_cases * (mean_log - np.log(scale).sum()))


def _dithered(points: Points, rng: np.random.Generator) -> Array:
    """Repeat the rows. Spread ties over their rounding step, and a spike over Scott's width.

    Otherwise a component could collapse on to one value and win with an infinite density.
    """
    if (points.counts % 1).any():
        raise InputError("MixtureDensity repeats rows, so sample_weight must be whole numbers.")
    check_size(points.total * len(points.step), "The repeated rows", "Use smaller weights.")
    copies = points.counts.astype(np.intp) + (points.total == 1)  # EM wants two rows
    values = points.values.repeat(copies, axis=0)
    tied = np.array([len(np.unique(column)) <= len(values) / 2 for column in points.values.T])
    widths = np.where(values == points.spikes, np.sqrt(12) * points.widths(1), tied * points.step)
    return values + widths * rng.uniform(-0.5, 0.5, values.shape)


def _in_user_units(fitted: Any, centre: Array, scale: Array) -> GaussianMixture:
    covariances = fitted.covariances_
    if covariances.ndim < 3:
        covariances = covariances.reshape(len(covariances), -1, 1) * np.eye(len(scale))
    means = centre + scale * fitted.means_
    return GaussianMixture(fitted.weights_, means, covariances * np.outer(scale, scale))
