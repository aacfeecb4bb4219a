"""The choice of pooling, strength and temperature from leave-one-out scores.

Each is an average over a grid, weighted by the exponential of the score. That is steadier than
the best grid point, and it changes smoothly with the data.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesmodels.data.arrays import Array, log_normalise, log_sum_exp
from bayesmodels.gaussian.leave_one_out import HeldOut, log_densities, log_weights
from bayesmodels.gaussian.scaling import PriorFamily

POOLINGS = np.array([0, 0.03, 0.1, 0.3, 0.6, 1])
STRENGTHS = np.array([0.3, 1, 3, 10, 30, 100, 300])
TEMPERATURES = 1 / np.array([1, 0.8, 0.6, 0.45, 0.33, 0.25, 0.17, 0.1])


class Tempering(NamedTuple):
    """The chosen temperature, and the leave-one-out nats that it gains: in all, and per row."""

    temperature: float
    gain: float
    gain_per_row: float

    @property
    def overconfident(self) -> bool:
        """Whether the gain is both well past noise and large enough to matter."""
        return self.gain > 3 and self.gain_per_row > 0.02


def choose_settings(
    family: PriorFamily, held: HeldOut, pooling: float | None, strength: float | None
) -> tuple[float, float]:
    """Return pooling and strength, choosing whichever is `None`."""
    n_classes, n_features = family.statistics.mean.shape
    if pooling is None and (family.shared or n_classes == 1):
        pooling = 0.0
    if pooling is not None and strength is not None:
        return pooling, strength
    poolings = POOLINGS if pooling is None else np.array([pooling])
    strengths = STRENGTHS if strength is None else np.array([strength])
    prior = log_weights(family, held)[:, None]
    scores = []
    for candidate in poolings:
        densities = log_densities(family, held, candidate, strengths)
        scores.append(_label_scores(densities + prior, held) + _own(densities, held) / n_features)
    weight = _grid_weights(np.array(scores), held)
    if pooling is None:
        pooling = min(float(weight.sum(axis=1) @ poolings), 1.0)
    if strength is None:
        strength = float(np.exp(weight.sum(axis=0) @ np.log(strengths)))
    return pooling, strength


def choose_temperature(
    family: PriorFamily,
    held: HeldOut,
    pooling: float,
    strength: float,
    divisor_excess: Array | None = None,
) -> Tempering:
    """Return the temperature under which the held-out labels are best predicted."""
    densities = log_densities(family, held, pooling, np.array([strength]), divisor_excess)
    prior = log_weights(family, held)[:, None]
    scores = _label_scores(densities / TEMPERATURES[:, None] + prior, held)
    weight = _grid_weights(scores, held)
    temperature = max(float(np.exp(weight @ np.log(TEMPERATURES))), 1.0)
    gains = _label_scores(densities / temperature + prior, held)[0] - scores[0]
    gain = float(np.nansum(gains * held.weights))
    return Tempering(temperature, gain, gain / max(held.weights.sum(), 1))


def _own(logs: Array, held: HeldOut) -> Array:
    """Pick each row's own class from (K, A, n)."""
    return np.take_along_axis(logs, held.codes[None, None], axis=0)[0]


def _label_scores(log_joint: Array, held: HeldOut) -> Array:
    return _own(log_joint, held) - log_sum_exp(log_joint, axis=0)


def _grid_weights(scores: Array, held: HeldOut, log_prior: Array | float = 0.0) -> Array:
    """Weight the grid from scores (..., n), on the rows that every candidate can score."""
    scored = np.isfinite(scores).reshape(-1, scores.shape[-1] or 1).all(axis=0)[: scores.shape[-1]]
    total = scores[..., scored] @ held.weights[scored] + log_prior
    return np.exp(log_normalise(total.ravel(), axis=0)).reshape(total.shape)
