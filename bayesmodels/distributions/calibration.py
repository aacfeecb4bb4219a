"""Calibration: from held-out predictions to calibrated class probabilities.

A posterior is only as honest as its model, and real classes are seldom of the modelled form. So the
predictive densities are pooled, shrunk, given longer tails and tempered, each as far as held-out
rows call for. No parameter changes.

References
----------
Guo, Pleiss, Sun and Weinberger (2017), "On calibration of modern neural networks".
Friedman (1989), "Regularized discriminant analysis".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmodels.distributions.base import Distribution, Traits, Wrapper
from bayesmodels.numerics import LOG_NOTHING, Array, log_sum_exp, safe_log, softmax

# The prior gives even odds to the model being right as it stands, so that ample rows can show it.
# The rest is even over the candidates, and over one over the temperature between 0 and 1.
_IS_RIGHT = 0.5
# The folds share their training rows, which about doubles the variance of their total score (Nadeau
# and Bengio, 2003, "Inference for the generalization error").
_WORTH_OF_SCORE = 0.5
_POWERS = (np.arange(1, 25) / 24) ** 2


@dataclass(frozen=True)
class Calibration:
    """The `temperature` divides the log densities, once the rest has reshaped them.

    `pooling` is how far each class moves towards all together, and `shrinkage` is how far its
    correlations move towards zero. `tail` is added to one over a Student-t's degrees of freedom.
    `spread` is the weight of the evidence in how a subject's rows vary about their mean. It is
    `learned` from held-out rows, or else the temperature was stated.
    """

    temperature: float = 1.0
    pooling: float = 0.0
    shrinkage: float = 0.0
    tail: float = 0.0
    learned: bool = False
    spread: float = 1.0

    @property
    def narrowing(self) -> float:
        """What divides the spread of the draws.

        Held-out rows that show the evidence to be overstated show that of its uncertainty too.
        """
        return self.temperature if self.learned else 1.0

    @property
    def reshapes(self) -> bool:
        """Whether it does more than temper."""
        return bool(self.pooling or self.shrinkage or self.tail)


# The candidates for any class densities that cannot be reshaped.
POOLINGS = [Calibration(pooling=x) for x in (0.0, 0.001, 0.01, 0.03, 0.1, 0.3)]


class Predictions(NamedTuple):
    """Held-out log p(x | k) under C candidates, (C, K, n), and the rows' classes and weights."""

    log_density: Array
    codes: Array
    weights: Array

    def scored(self) -> Self:
        """Keep the rows that were held out, and that some class can explain."""
        kept = np.isfinite(self.log_density.max(axis=1)).all(axis=0) & (self.weights > 0)
        return type(self)(self.log_density[:, :, kept], self.codes[kept], self.weights[kept])

    def at_powers(self, powers: Array, counts: Array) -> tuple[Array, Array]:
        """Return two totals, each (C, T), at T powers, for classes of `counts` (K,) rows.

        They are log p(y | x), and the mean of log p(x | k) under p(k | x).
        """
        rows = np.arange(len(self.codes))
        scores, means = np.empty((2, len(self.log_density), len(powers)))
        for at, own in enumerate(self.log_density):
            logs = own - own.max(axis=0)
            joint = powers[:, None, None] * logs + np.log(counts + 1)[:, None]
            terms = np.exp(np.maximum(joint, LOG_NOTHING))  # exp is slow where it underflows
            total = terms.sum(axis=1)
            labels = joint[:, self.codes, rows] - np.log(total)
            scores[at] = np.where(np.isneginf(labels), LOG_NOTHING, labels) @ self.weights
            expected = np.einsum("tkn,kn->tn", terms, np.maximum(logs, LOG_NOTHING / powers.min()))
            means[at] = expected / total @ self.weights
        return scores, means


def calibrate(held: Predictions, candidates: Sequence[Calibration], counts: Array) -> Calibration:
    """Return the one calibration that stands for all, weighted by their held-out log scores.

    Its shape is their mean, which is steadier than the best and changes smoothly with the data. Its
    temperature gives the probabilities nearest to their mean over temperatures, in Kullback-Leibler
    divergence: those with the same mean log density. The first of the `candidates` is the model as
    it stands, which is the result if no row could be held out.
    """
    held = held.scored()
    if not len(held.codes):
        return candidates[0]
    widths = np.sqrt(_POWERS)
    prior = np.tile((1 - _IS_RIGHT) * widths / widths.sum() / len(candidates), (len(candidates), 1))
    prior[0, -1] += _IS_RIGHT
    scores, means = held.at_powers(_POWERS, counts)
    logs = _WORTH_OF_SCORE * scores + np.log(prior)
    weights = softmax(logs.ravel(), axis=0).reshape(logs.shape)
    shapes = np.array([(x.pooling, x.shrinkage, x.tail, x.spread) for x in candidates])
    pooling, shrinkage, tail, spread = (
        shapes[0] + weights.sum(axis=1) @ (shapes - shapes[0])
    ).tolist()
    rising = weights.sum(axis=1) @ means
    power = np.interp(weights.sum(axis=0) @ rising, rising, _POWERS)
    return Calibration(float(1 / power), pooling, shrinkage, tail, True, spread)


class Calibrated(Wrapper):
    """Densities other than `inner`'s, about which its draws vary as they do about its own."""

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return self.inner.traits._replace(is_exact=True)

    def log_odds(self, cases: Array) -> Array:
        return self.log_density(cases)

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        return self.inner.sample(k, count, rng)

    def log_joint_draws(
        self, cases: Array, noise: Any, offset: Array, joined: Array | None
    ) -> Array:
        plain = self.inner.log_density(cases)
        calibrated = self.log_density(cases)
        vanishes = np.isneginf(plain)
        shift = np.where(np.isneginf(calibrated), 0, calibrated - np.where(vanishes, 0, plain))
        logs = self.inner.log_joint_draws(cases, noise, offset + shift, joined)
        # Where a class's own density is zero in every draw, it has only what it borrows.
        borrowed = vanishes & np.isfinite(calibrated)
        logs[borrowed] = (offset + shift)[borrowed, None]
        return logs

    def _inner_cases(self, cases: Array) -> Array:
        return cases


@dataclass(frozen=True, eq=False)
class Replaced(Calibrated):
    """A posterior, `inner`, whose cases are scored by a calibrated `predictive`."""

    inner: Distribution
    predictive: Distribution

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return super().traits._replace(quick_marginals=self.inner.traits.quick_marginals)

    def marginal(self, features: Array) -> Self:
        return type(self)(self.inner.marginal(features), self.predictive.marginal(features))

    def log_density(self, cases: Array) -> Array:
        return self.predictive.log_density(cases)


@dataclass(frozen=True, eq=False)
class Pooled(Calibrated):
    """Any densities, each mixed with the share `pooling` of their mean, so that none rules out."""

    inner: Distribution
    pooling: float

    def marginal(self, features: Array) -> Self:
        return replace(self, inner=self.inner.marginal(features))

    def log_density(self, cases: Array) -> Array:
        return pooled(self.inner.log_density(cases), self.pooling)


def pooled(logs: Array, pooling: float) -> Array:
    """Return log((1 - pooling) p(x | k) + pooling mean over j of p(x | j)), from logs (K, n)."""
    mean = log_sum_exp(logs, axis=0) - np.log(len(logs))
    return np.logaddexp(logs + np.log1p(-pooling), mean + safe_log(pooling))
