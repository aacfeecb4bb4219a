"""What it adds to a slope's uncertainty, that subjects or sites have slopes of their own.

The model has random intercepts only. If its levels also differ in slope, the estimates stay sound,
but their errors are too small. So each slope's variance is multiplied by the *design effect* that
the levels show: its cluster-robust variance over the one that independent errors would give. With
equal visits, a difference of slopes then has Welch's test of the subjects' own slopes.

References
----------
Liang and Zeger (1986), "Longitudinal data analysis using generalized linear models".
Bell and McCaffrey (2002), "Bias reduction in standard errors for linear regression with multi-stage
samples".
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayesmodels.data.tables import Data
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.mle_and_bias_correction import Classical
from bayesmodels.gaussian.posterior import Posterior
from bayesmodels.mixed.design import indicator, terms_of
from bayesmodels.numerics import EPSILON, Array, seeded

# Slopes that agree within chance keep the textbook's errors.
_LEVEL = 0.05


class Variation(NamedTuple):
    """The `variance` of each slope within levels, its `design_effect`, and the `dof` of that.

    Each is (G, P, D), for G sets of slopes: one, or one for each class.
    """

    variance: Array
    design_effect: Array
    dof: Array

    def unit(self, modelled: Array) -> Array:
        """Return what each unit of design effect adds to slopes that have a `modelled` variance.

        A proportion f = modelled / variance of a slope is learned within levels, and only that
        part is affected, so it is f^2 variance.
        """
        return np.minimum(modelled, self.variance) ** 2 / self.variance


def with_varying_slopes(posterior: Posterior, likelihood: Likelihood, seed: int) -> Posterior:
    """Add that uncertainty to the draws of the slopes, with that of the design effect itself."""
    if posterior.effects is None or (found := variation(likelihood)) is None:
        return posterior
    rng, slope = seeded(seed, "varying slopes"), posterior.effects.slope
    effect = found.design_effect * found.dof / rng.chisquare(found.dof, slope.shape)
    excess = np.where(found.design_effect > 1, np.maximum(effect - 1, 0), 0)
    noise = np.sqrt(excess * found.unit(slope.var(axis=0))) * rng.standard_normal(slope.shape)
    return replace(posterior, effects=replace(posterior.effects, slope=slope + noise))


def robust(classical: Classical, likelihood: Likelihood) -> Classical:
    """Add the same to the classical errors."""
    if (found := variation(likelihood)) is None:
        return classical
    n_classes, width = classical.coefficients.shape[:2]
    errors = [[classical.contrast(k, at)[1] for at in range(1, width)] for k in np.eye(n_classes)]
    unit = found.unit(np.square(errors)) * (found.design_effect > 1)
    excess = [unit * (found.design_effect - 1), 2 * (unit * found.design_effect) ** 2 / found.dof]
    return replace(classical, excess=np.insert(excess, 0, 0, axis=2))


def variation(likelihood: Likelihood) -> Variation | None:
    """Return that of the term whose levels' slopes differ most, or `None` if none clearly do."""
    if not (likelihood.has_random_terms and likelihood.stats.columns.regressors):
        return None
    rows = likelihood.require_data()
    sets = rows.codes * (not likelihood.family.shared_slopes)
    by_term = np.array([_of_term(rows, term.level, sets) for term in terms_of(rows, shared=True)])
    worst = (by_term[:, 0] * (by_term[:, 1] - 1)).argmax(axis=0)
    found = Variation(*np.take_along_axis(by_term, worst[None, None], axis=0)[0])
    return found if (found.design_effect > 1).any() else None


def _of_term(rows: Data, level: Array, sets: Array) -> Variation:
    """Estimate each set's design effects, and keep those for which all sets together are clear."""
    cells = level * len(rows.classes) + rows.codes
    found = [
        [
            _within_levels(rows.regressors[own], column[own], cells[own])
            for column in rows.numeric.values.T
            for own in [(sets == k) & ~np.isnan(column)]
        ]
        for k in range(sets.max() + 1)
    ]
    variance, effect, dof = np.transpose(found, (2, 0, 3, 1))
    is_known = (variance > 0) & (dof > 0)
    effect, dof = np.where(is_known, effect, 1), np.where(is_known, dof, 0)
    is_clear = chdtrc(dof.sum(axis=0), (dof * effect).sum(axis=0)) < _LEVEL
    effect = np.where(is_clear, np.maximum(effect, 1), 1)
    return Variation(np.where(is_known, variance, 1), effect, np.maximum(dof, 1))


def _within_levels(z: Array, x: Array, level: Array) -> Variation:
    """Regress x (n,) on z (n, P) within levels. What cannot be estimated is NaN.

    A slope is u'x. Level j has the score s = sum of u r over its residuals r, and the leverage
    h = its proportion of u'u. The robust variance is the sum of s^2 / (1 - h).
    """
    level, levels = pd.factorize(level)
    table = pd.DataFrame(np.column_stack([z, x]))
    table -= table.groupby(level).transform("first")  # so that a constant is exactly 0
    z, x = np.hsplit((table - table.groupby(level).transform("mean")).to_numpy(), [z.shape[1]])
    length = np.linalg.norm(z, axis=0)
    unit = np.where(length > 0, length, np.inf)
    u = np.linalg.pinv(z / unit, np.sqrt(EPSILON)).T / unit
    residual, by_level = x - z @ (u.T @ x), indicator(level, len(levels)).T
    with np.errstate(divide="ignore", invalid="ignore"):
        spare = np.round(len(x) - len(levels) - (u * z).sum())
        variance = (u**2).sum(axis=0) * (residual**2).sum() / (spare or np.nan)
        leverage = by_level @ u**2 / (u**2).sum(axis=0)
        squares = (by_level @ (u * residual)) ** 2 / np.maximum(1 - leverage, EPSILON)
        return Variation(
            variance, squares.sum(axis=0) / variance, 1 / (leverage**2).sum(axis=0) - 1
        )
