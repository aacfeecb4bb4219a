"""What the training rows are like, column by column: their ranges, and their shares of gaps."""

import numpy as np
from scipy.special import chdtrc, rel_entr

from bayesmodels.numerics.arrays import EPSILON, Array
from bayesmodels.numerics.blocks import extremes

_USUAL_SDS = 3


def usual_range(means: Array, variances: Array) -> Array:
    """Return the ends, (2, D), of what is within 3 standard deviations of some class, (K, D)."""
    reach = _USUAL_SDS * np.sqrt(variances)
    return np.array([(means - reach).min(axis=0), (means + reach).max(axis=0)])


def rounded_range(values: Array) -> Array:
    """Return each column's ends, (2, D), as round numbers, so that a file gives away no row."""
    low, high = extremes(values)
    step = 10 ** np.floor(np.log10(np.where(high > low, (high - low) / 30, 1)))
    return np.round(np.array([low, high]) / step) * step


def gaps_by_class(values: Array, codes: Array, weights: Array) -> tuple[Array, Array]:
    """Return each class's share of gaps, (K, D), and the G-test's p-value that they are equal."""
    members = (codes == np.unique(codes)[:, None]) * weights
    missing = members @ np.isnan(values)
    count = members.sum(axis=1, keepdims=True)
    pooled = missing.sum(axis=0) / count.sum()
    present = np.maximum(count - missing, 0)
    cells = rel_entr(missing, count * pooled) + rel_entr(present, count * (1 - pooled))
    statistic = np.where((pooled > 0) & (pooled < 1 - 16 * EPSILON), 2 * cells.sum(axis=0), 0)
    return missing / count, chdtrc(max(len(count) - 1, 1), np.maximum(statistic, 0))
