"""Canonical variates: the few directions in which the classes' means differ most.

They solve H a = lambda E a, for the scatter H of the class means and the scatter E within classes.
There are C = min(D, K - 1) of them.

References
----------
Rao (1951), "An asymptotic expansion of the distribution of Wilks' criterion".
Rencher (2002), "Methods of Multivariate Analysis", second edition, chapters 6 and 8.
"""

from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.linalg import helmert
from scipy.optimize import linear_sum_assignment
from scipy.special import fdtrc

from bayesmodels import _compat
from bayesmodels.data.tables import Data
from bayesmodels.errors import DataWarning, UnavailableError, warn
from bayesmodels.gaussian.base import ParameterDraws
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.mle_and_bias_correction import why_no_mle
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics import DENSE, Array, Variables
from bayesmodels.reporting.distances import squared_distances

_DIMS = {
    "correlation": ("variate",),
    "share": ("variate",),
    "wilks_lambda": ("variate",),
    "coefficient": ("feature", "variate"),
    "structure": ("feature", "variate"),
    "partial_lambda": ("feature",),
}


class Variates(NamedTuple):
    """The variates under S sets of parameters.

    `within` and `between` are E and H, (S, D, D), over the same number of rows. Each of the
    `directions` (S, D, C) has a' within a = 1, and a' between a is its `eigenvalue` (S, C).
    """

    within: Array
    between: Array
    directions: Array
    eigenvalue: Array

    @classmethod
    def of(cls, means: Array, within: Array, design: Array) -> Self:
        """Solve for means (S, K, D), whose independent contrasts are `design` (K - 1, K) means."""
        contrasts = design @ (means - means[:, :1])
        whitener = DENSE.whitener(within)
        _, lengths, axes = np.linalg.svd(contrasts @ whitener.mT, full_matrices=False)
        return cls(within, contrasts.mT @ contrasts, whitener.mT @ axes.mT, lengths**2)

    def quantities(self) -> dict[str, Array]:
        """Return each of `_DIMS`, with a first axis of S.

        wilks_lambda[c]   = the product of 1 / (1 + lambda), from variate c to the last
        partial_lambda[d] = Wilks' lambda over that without feature d = T^-1[d, d] / E^-1[d, d]
        """
        total = self.within + self.between
        sd = np.sqrt(DENSE.diagonal(total))[..., None] * np.sqrt(1 + self.eigenvalue[:, None])
        kept, whole = ((DENSE.whitener(x) ** 2).sum(axis=1) for x in (total, self.within))
        return _strengths(self.eigenvalue) | {
            "coefficient": self.directions * np.sqrt(DENSE.diagonal(self.within))[..., None],
            "structure": total @ self.directions / sd,
            "partial_lambda": kept / whole,
        }

    def oriented(self) -> Self:
        """Turn each variate so that it rises with the feature that it follows most closely."""
        structure = self.quantities()["structure"]
        closest = np.take_along_axis(structure, np.abs(structure).argmax(axis=1)[:, None], 1)
        return self._replace(directions=self.directions * np.where(closest < 0, -1, 1))

    def matched_to(self, reference: "Variates") -> tuple[Self, Array]:
        """Give each draw's variates the order and signs of one set's, and their cosines (S, C).

        A draw's signs are arbitrary, and variates of nearly equal strength change places.
        """
        weighted = reference.within @ self.directions
        lengths = np.sqrt((self.directions * weighted).sum(axis=1, keepdims=True))
        cosines = reference.directions.mT @ weighted / lengths
        order = np.array([linear_sum_assignment(x**2, maximize=True)[1] for x in cosines])
        own = np.take_along_axis(cosines, order[..., None], 2)[..., 0]
        directions = np.take_along_axis(self.directions, order[:, None], 2)
        directions = directions * np.where(own < 0, -1, 1)[:, None]
        eigenvalue = np.take_along_axis(self.eigenvalue, order, 1)
        return self._replace(directions=directions, eigenvalue=eigenvalue), np.abs(own)


class Projection(NamedTuple):
    """The classes on the first one or two variates, c, in within-class standard deviations.

    A score is (x - `centre`) `directions`. The classes have `means` (K, c) and `covariances`
    (K, c, c), and the features have `names` and a `structure` (D, c).
    """

    centre: Array
    directions: Array
    means: Array
    covariances: Array
    structure: Array
    share: Array
    names: list[str]

    @classmethod
    def of(cls, fit: GaussianFit) -> Self:
        """Project the fit's own parameters."""
        variates = reference_variates(fit)
        found = variates.quantities()
        own = _own_parameters(fit)
        directions = variates.directions[0, :, :2]
        centre = np.average(own.means, axis=0, weights=_counts(fit))
        covariances = DENSE.sandwich(directions.T, own.matrices.dense(own.covariances))
        covariances = covariances[np.arange(len(own.means)) % len(covariances)]
        names = fit.scales
        means = (own.means - centre) @ directions
        structure, share = found["structure"][0, :, :2], found["share"][0, :2]
        return cls(centre, directions, means, covariances, structure, share, names)

    def scores(self, fit: GaussianFit, rows: Data) -> Array:
        """Return (N, c), adjusted for slopes and effects. A missing or censored value gives NaN."""
        shifts = fit.shifts(rows)[rows.codes, np.arange(len(rows))]
        return (fit.on_model_scale(rows).numeric.exact - shifts - self.centre) @ self.directions


def canonical(fit: GaussianFit, prob: float) -> xr.Dataset:
    """Return the result of `canonical`, with intervals of mass `prob`."""
    reference = reference_variates(fit)
    why_not = _why_no_estimate(fit)
    estimates = {name: x[0] for name, x in reference.quantities().items()}
    dof = np.nan if why_not else _residual_dof(fit)
    tests = _tests(estimates, len(fit.classes) - 1, dof)
    found = {name: (_DIMS[name], x * (np.nan if why_not else 1)) for name, x in estimates.items()}
    found |= tests | _posterior(fit, reference, prob)
    if why_not and fit.likelihood:
        warn(f"The classical values and tests are blank, since {why_not}", DataWarning)
    coords = {"variate": 1 + np.arange(reference.eigenvalue.shape[1]), "feature": fit.features}
    result = xr.Dataset(found, coords)
    if fit.warping:
        scales = fit.scales
        result = result.assign_coords(scale=("feature", scales))
    return result


def wilks_test(fit: GaussianFit) -> tuple[float, ...] | None:
    """Return Wilks' lambda, Rao's F, its two dof and its p-value, if that test holds."""
    has_correlations = fit.family.shape.correlated or fit.used.sum() == 1
    if (
        not (fit.used.any() and has_correlations)
        or np.isnan(dof := _residual_dof(fit))
        or _why_no_estimate(fit)
    ):
        return None
    estimates = {name: x[0] for name, x in reference_variates(fit).quantities().items()}
    tests = list(_tests(estimates, len(fit.classes) - 1, dof).values())[:4]
    return estimates["wilks_lambda"][0], *(values[0] for _, values in tests)


def reference_variates(fit: GaussianFit) -> Variates:
    """Return the classical variates, or if there are none, those of the fit's own parameters."""
    if not fit.used.any() or not (fit.family.shape.correlated or fit.used.sum() == 1):
        raise UnavailableError(
            "Canonical variates need numeric features, and their correlations. Fit those with "
            "covariance='full'."
        )
    if _why_no_estimate(fit):
        return _variates(fit, _own_parameters(fit)).oriented()
    likelihood = fit.require_likelihood()
    if not likelihood.has_classical_theory:
        return _variates(fit, ParameterDraws.of(fit.estimates["mle"].densities)).oriented()
    statistics = likelihood.statistics  # the pooled covariance needs fewer rows than each
    within = fit.densities.matrices.dense(statistics.scatter.sum(axis=0)) / statistics.count.sum()
    return Variates.of(statistics.mean[None], within[None], _design(fit)).oriented()


def _own_parameters(fit: GaussianFit) -> ParameterDraws:
    """Return the estimate or the posterior mean, or the draws' mean where the tails allow none."""
    has_mean = not np.isnan(fit.densities.covariances).any()
    return ParameterDraws.of(fit.densities if has_mean else fit.draw().densities)


def _variates(fit: GaussianFit, parameters: ParameterDraws) -> Variates:
    covariances = parameters.matrices.dense(parameters.covariance)
    shares = _counts(fit) / _counts(fit).sum()
    within = covariances[:, 0] if fit.family.shared else np.tensordot(shares, covariances, (0, 1))
    return Variates.of(parameters.mean, within, _design(fit))


def _counts(fit: GaussianFit) -> Array:
    """Return the training rows or subjects of each class, or else its weight, (K,)."""
    counts = fit.weights.mean if fit.likelihood is None else fit.likelihood.counts
    if not counts.all():
        raise UnavailableError("Canonical variates need every class to have rows or some weight.")
    return counts


def _design(fit: GaussianFit) -> Array:
    """Return contrasts, (K - 1, K), whose estimates are independent, with the variance 1 / N.

    With covariates, they thus leave out the part of the class that those could explain.
    """
    counts = _counts(fit)
    covariance = np.diag(1 / counts)
    regression = fit.likelihood and fit.likelihood.regression
    if regression and not regression.why_no_slopes(fit.classes, SHAPES["diagonal"]):
        # With subjects, a class's mean is worth those and not its rows.
        covariance = regression.covariance_of_means * DENSE.outer(
            np.sqrt(regression.count / counts)
        )
    contrasts = helmert(len(counts))
    return DENSE.whitener(DENSE.sandwich(contrasts, covariance * counts.sum())) @ contrasts


def _why_no_estimate(fit: GaussianFit) -> str | None:
    if (likelihood := fit.likelihood) is None:
        return "there are no training rows."
    if likelihood.has_classical_theory:
        described = (fit.family.shape, fit.classes, fit.features)
        return why_no_mle(likelihood.statistics, *described, shared=True)
    if fit.whole_mle:
        return None
    return likelihood.why_no_maximum() or "this fit has no maximum-likelihood estimate."


def _residual_dof(fit: GaussianFit) -> float:
    """Return the dof of E, if it is a Wishart: if the rows are complete, normal and independent."""
    likelihood = fit.require_likelihood()
    if likelihood.has_least_squares and (regression := likelihood.regression):
        return (regression.dof - len(regression.centre)).sum()
    return (_counts(fit) - 1).sum() if likelihood.has_classical_theory else np.nan


def _tests(estimates: dict[str, Array], contrasts: int, dof: float) -> Variables:
    """Test by Rao's F that a variate and all later ones are nil, and that a feature adds none."""
    wilks, partial = estimates["wilks_lambda"], estimates["partial_lambda"]
    size = len(partial)
    p, q = (x - np.arange(len(wilks)) for x in (size, contrasts))
    power = np.sqrt(np.where(p * q > 2, ((p * q) ** 2 - 4) / np.maximum(p**2 + q**2 - 5, 1), 1))
    numerator = p * q + 0 * dof
    denominator = (dof + contrasts - (size + contrasts + 1) / 2) * power - p * q / 2 + 1
    f = np.expm1(-np.log(wilks) / power) * denominator / numerator
    spare = dof - size + 1
    partial_f = np.maximum(1 / partial - 1, 0) * spare / contrasts
    return {
        "f_value": (("variate",), f),
        "numerator_dof": (("variate",), numerator),
        "denominator_dof": (("variate",), denominator),
        "p_value": (("variate",), fdtrc(numerator, denominator, f)),
        "partial_p_value": (("feature",), fdtrc(contrasts, spare, partial_f)),
    }


def _posterior(fit: GaussianFit, reference: Variates, prob: float) -> Variables:
    """Return each quantity's posterior mean and interval, which are blank if there are none."""
    has_draws = fit.densities.traits.has_draws
    parameters = None
    if has_draws and fit.densities.unit_marginal(fit.n_draws) is None:
        parameters = fit.draw().densities
    variates = _variates(fit, parameters or _own_parameters(fit))
    matched, cosines = variates.matched_to(reference)
    # The strengths are defined by their rank, and the directions by their match.
    draws = variates.quantities()
    draws |= {name: x for name, x in matched.quantities().items() if len(_DIMS[name]) == 2}
    if has_draws and (fit.has_flat_means or parameters is None):
        shares = _counts(fit) / _counts(fit).sum()
        draws |= _strengths(squared_distances(fit, parameters, _design(fit), shares))
    found: Variables = {}
    for name, values in draws.items():
        mean = values.mean(axis=0) * (np.nan if fit.is_classical else 1)
        ends = np.full((2, mean.size), np.nan)
        if len(values) > 1:
            ends[:] = _compat.hdi(values.reshape(fit.chains, -1, mean.size), prob)
        parts = zip(("mean", "low", "high"), (mean, *ends.reshape(2, *mean.shape)), strict=True)
        found |= {f"{name}_{part}": (_DIMS[name], x) for part, x in parts}
    found["stability"] = (("variate",), cosines.mean(axis=0) * (1 if parameters else np.nan))
    return found


def _strengths(eigenvalue: Array) -> dict[str, Array]:
    """Return the quantities that follow from the eigenvalues (S, C) alone."""
    with np.errstate(invalid="ignore"):  # all the means may be the same
        share = eigenvalue / eigenvalue.sum(axis=1, keepdims=True)
    return {
        "correlation": np.sqrt(eigenvalue / (1 + eigenvalue)),
        "share": share,
        "wilks_lambda": np.exp(-np.log1p(eigenvalue[:, ::-1]).cumsum(axis=1))[:, ::-1],
    }
