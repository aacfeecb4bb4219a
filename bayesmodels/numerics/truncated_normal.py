"""Normal variables that are known only to be above zero."""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from bayesmodels.numerics.arrays import Array

_MOST_SWEEPS = 100
_FAR_TAIL = 100.0  # standard deviations, past which a series is more exact than a difference
_FARTHEST = 1e5  # beyond this, a truncated variance would be lost in rounding


class Truncated(NamedTuple):
    """The log chance of a region (...), and the mean (..., U) and covariance within it."""

    log_chance: Array
    mean: Array
    covariance: Array


def draw_above(low: Array, rng: np.random.Generator) -> Array:
    """Draw standard normals that exceed `low`, which may be far out, or minus infinity."""
    return -ndtri_exp(log_ndtr(-low) - rng.standard_exponential(low.shape))


def moments_above_zero(z: Array) -> tuple[Array, Array]:
    """Return the mean and variance of Normal(z, 1), given that it is positive."""
    hazard = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    mean = z + hazard
    variance = 1 - hazard * mean
    if (far := z < -_FAR_TAIL).any():
        small = 1 / z[far] ** 2
        mean[far] = (1 - 2 * small + 10 * small**2) / -z[far]
        variance[far] = small * (1 - 6 * small + 50 * small**2)
    return mean, variance


def positive_part(mean: Array, covariance: Array, bounded: Array, tolerance: float) -> Truncated:
    """Restrict Normal(mean, covariance) to where its `bounded` entries are positive.

    `mean` is (..., U), and the mask `bounded` (..., B) is of its first entries. Expectation
    propagation stands one Gaussian factor in for each bound, and refines each in turn until the
    means move by less than `tolerance` standard deviations. It is exact for one bound or for
    independent ones.

    References
    ----------
    Cunningham, Hennig and Lacoste-Julien (2011), "Gaussian probabilities and expectation
    propagation".
    """
    # The entries go first, so that NumPy's inner loops run over the long batch.
    covariance = np.broadcast_to(covariance, (*mean.shape, mean.shape[-1]))
    covariance = np.moveaxis(covariance, (-2, -1), (0, 1)).copy()
    mean = np.moveaxis(mean, -1, 0).copy()
    precision, shift, log_scale = np.zeros((3, bounded.shape[-1], *mean.shape[1:]))
    log_integral = np.zeros(mean.shape[1:])
    for _ in range(_MOST_SWEEPS if len(shift) > 1 else 1):
        moved = 0.0
        for i in range(len(shift)):
            old = _Normal(mean[i].copy(), covariance[i, i].copy())
            cavity = old.without(precision[i], shift[i])
            new, log_chance = cavity.above_zero(bounded[..., i])
            precision[i] = 1 / new.variance - 1 / cavity.variance
            shift[i] = new.mean / new.variance - cavity.mean / cavity.variance
            log_scale[i] = log_chance - new.log_partition + cavity.log_partition
            log_integral += new.log_partition - old.log_partition
            slope = covariance[i] / old.variance
            mean += slope * (new.mean - old.mean)
            covariance += slope * (slope * (new.variance - old.variance))[:, None]
            moved = max(moved, np.max(np.abs(new.mean - old.mean) / np.sqrt(old.variance)))
        if moved < tolerance:
            break
    log_chance = np.minimum(log_integral + log_scale.sum(axis=0), 0)
    return Truncated(
        log_chance, np.moveaxis(mean, 0, -1), np.moveaxis(covariance, (0, 1), (-2, -1))
    )


class _Normal(NamedTuple):
    mean: Array
    variance: Array

    @property
    def log_partition(self) -> Array:
        return (self.mean**2 / self.variance + np.log(self.variance)) / 2

    def without(self, precision: Array, shift: Array) -> "_Normal":
        """Divide out the factor exp(shift x - precision x^2 / 2)."""
        variance = 1 / (1 / self.variance - precision)
        return _Normal(variance * (self.mean / self.variance - shift), variance)

    def above_zero(self, wanted: Array) -> tuple["_Normal", Array]:
        """Return the normal with the moments of the positive part, and the log chance of that."""
        sd = np.sqrt(self.variance)
        z = self.mean / sd
        mean, variance = moments_above_zero(np.maximum(z, -_FARTHEST))
        found = _Normal(
            np.where(wanted, sd * mean, self.mean), np.where(wanted, variance, 1) * self.variance
        )
        return found, np.where(wanted, log_ndtr(z), 0)
