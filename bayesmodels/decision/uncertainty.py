"""The split of uncertainty into its aleatoric and epistemic parts, by averages over draws.

With p = p(k | x, data), and the mean taken over draws of the parameters:

    total     = H(p)                              the entropy of the class probabilities
    epistemic = mean of KL(p(k | x, draw) || p)   what knowing the parameters would remove
    aleatoric = total - epistemic                 the overlap of the classes

The expected loss of a decision splits likewise, with its mean regret as the epistemic part. Arrays
of draws are (K classes, n cases, S draws).

References
----------
Depeweg, Hernández-Lobato, Doshi-Velez and Udluft (2018), "Decomposition of uncertainty in Bayesian
deep learning for efficient and risk-sensitive learning".
"""

from __future__ import annotations

from math import isqrt
from typing import NamedTuple

import numpy as np

from bayesmodels.decision.least_risk import Choice, Costs, choose, costs_of, regrets
from bayesmodels.numerics import LOG_NOTHING, Array, Rows, log_normalise, map_blocks, safe_log


class UncertaintySplit:
    """The uncertainty about N cases, which is filled in as the draws of each block are measured.

    Parameters
    ----------
    logs : ndarray of shape (N, K)
        Log p(k | x, data).
    costs : Costs
    without_draws : float
        The epistemic part of a case that gets no draws: 0 if the parameters are known, or else NaN.
    """

    def __init__(self, logs: Array, costs: Costs, without_draws: float) -> None:
        self._logs = logs
        self._costs = costs
        self._best = np.empty(len(logs), np.intp)
        self._total_loss, self._avoidable_loss, self._least_loss = np.empty((3, len(logs)))
        map_blocks(self._decide, len(logs), width=costs.width)
        self._epistemic, self._regret = np.full((2, len(logs)), without_draws)
        self._agreement = 1 + self._epistemic
        self.effective_draws = np.where(np.isnan(self._epistemic), 0.0, 1.0)

    def measure(self, rows: Rows, draws: WeightedDraws) -> None:
        """Find the epistemic parts of some cases from their draws."""
        self._epistemic[rows] = draws.mean_divergence(self._logs[rows])
        found = draws.regret_and_agreement(self._costs[rows], self._best[rows])
        self._regret[rows], self._agreement[rows] = found
        self.effective_draws[rows] = effective_number(draws.weight)

    def parts(self) -> dict[str, Array]:
        """Return each total with its two parts, all (N,)."""
        total = 0.0 - np.vecdot(np.exp(self._logs), np.maximum(self._logs, LOG_NOTHING))
        # Monte Carlo error must not carry a part outside its whole.
        epistemic = np.clip(self._epistemic, 0, total)
        regret = np.clip(self._regret, 0, self._avoidable_loss)
        return {
            "total": total,
            "aleatoric": total - epistemic,
            "epistemic": epistemic,
            "total_loss": self._total_loss,
            "aleatoric_loss": np.maximum(self._total_loss - regret, self._least_loss),
            "epistemic_loss": regret,
            "agreement": self._agreement,
            "effective_draws": self.effective_draws,
        }

    def _decide(self, rows: Rows) -> None:
        probability, costs = np.exp(self._logs[rows]), self._costs[rows]
        best = self._best[rows] = choose(probability, costs).best
        self._total_loss[rows] = np.vecdot(probability, costs_of(costs, best))
        self._avoidable_loss[rows] = np.vecdot(probability, costs_of(regrets(costs), best))
        self._least_loss[rows] = np.vecdot(probability, costs.min(axis=-2))


def average_then_normalise(log_joint: Array) -> tuple[Array, Array]:
    """Return log p(k | x, data), (n, K), and the effective number of draws, (n,).

    p(k | x, data) is proportional to the mean over draws of p(x, k | draw).
    """
    ones = np.ones(log_joint.shape[2])
    shift = np.zeros(log_joint.shape[:2])
    with np.errstate(over="ignore"):
        joint = np.exp(log_joint)
        total = joint @ ones
    # Shifting by the peak costs as much as exp itself, so do it only where the range demands.
    extreme = ~((total > np.exp(LOG_NOTHING)) & (total < np.exp(-LOG_NOTHING)))
    if extreme.any():
        logs = log_joint[extreme]
        shift[extreme] = np.nan_to_num(logs.max(axis=1), neginf=0)
        joint[extreme] = scaled = np.exp(logs - shift[extreme][:, None])
        total[extreme] = scaled @ ones
    log_probability = log_normalise((safe_log(total) + shift).T, axis=1)
    per_unit = np.exp(log_probability) / np.where(total.T > 0, total.T, 1)
    evidence = (per_unit[:, None, :] @ joint.transpose(1, 0, 2))[:, 0]
    return log_probability, effective_number(evidence)


def effective_number(weight: Array) -> Array:
    """Return Kish's effective sample size, sum(w)^2 / sum(w^2), along the last axis."""
    return weight.sum(axis=-1) ** 2 / np.vecdot(weight, weight)


class WeightedDraws(NamedTuple):
    """Each draw's class probabilities and their logs, (K, n, S), and its weight, (n, S)."""

    probability: Array
    log_probability: Array
    weight: Array

    @classmethod
    def of(cls, logits: Array, weight: Array | None) -> WeightedDraws:
        """Normalise `logits` in place. With no `weight`, a draw counts by its p(x | draw)."""
        peak = logits.max(axis=0)
        logits -= peak if weight is not None else np.where(np.isneginf(peak), 0, peak)
        np.maximum(logits, LOG_NOTHING, out=logits)
        probability = np.exp(logits)
        total = probability.sum(axis=0)
        probability /= total
        logits -= np.log(total)
        if weight is None:
            peak -= peak.max(axis=1, keepdims=True)
            weight = np.exp(np.maximum(peak, LOG_NOTHING)) * total
        return cls(probability, logits, weight / weight.sum(axis=1, keepdims=True))

    def mean_divergence(self, log_predictive: Array) -> Array:
        """Return the mutual information E[KL(p(k | x, draw) || p(k | x))], given logs (n, K)."""
        ratio = self.log_probability - np.maximum(log_predictive.T, LOG_NOTHING)[:, :, None]
        ratio *= self.probability
        return np.vecdot(ratio, self.weight).sum(axis=0)

    def regret_and_agreement(self, costs: Array, best: Array) -> tuple[Array, Array]:
        """Return the mean regret of the actions `best`, and the chance that it is zero."""
        risk = regrets(costs) @ self.probability.swapaxes(0, 1)
        regret = risk[np.arange(len(risk)), best]
        regret -= risk.min(axis=1)
        nothing = np.exp(LOG_NOTHING / 2) * np.ptp(costs, axis=(-2, -1)).reshape(-1, 1)
        disagreement = np.vecdot(regret > nothing, self.weight)
        return np.vecdot(regret, self.weight), np.maximum(1 - disagreement, 0)

    def margin_error(self, costs: Array, choice: Choice) -> Array:
        """Return the Monte Carlo error of the margin, by a jackknife over runs of draws.

        Runs of consecutive draws allow for autocorrelation. Unlike a weighted variance, the
        jackknife grows when one draw takes all the weight.
        """
        n_draws = self.weight.shape[1]
        n_runs = max(isqrt(n_draws), 2)
        gap = costs_of(costs, choice.runner_up) - costs_of(costs, choice.best)
        margin = np.einsum("nk,kns->ns", gap, self.probability)
        starts = np.arange(n_runs) * n_draws // n_runs
        others = 1 - np.eye(n_runs)
        total = np.add.reduceat(margin * self.weight, starts, axis=1) @ others
        weight = np.add.reduceat(self.weight, starts, axis=1) @ others
        return np.sqrt((n_runs - 1) * (total / weight).var(axis=1))

    def quantiles(self, levels: tuple[float, ...]) -> list[Array]:
        """Return weighted quantiles of each class probability, each (n, K)."""
        order = self.probability.argsort(axis=2)
        reached = np.take_along_axis(self.weight[None], order, axis=2).cumsum(axis=2)
        found = []
        for level in levels:
            rank = (reached[..., :-1] < level).sum(axis=2, keepdims=True)
            value = np.take_along_axis(self.probability, np.take_along_axis(order, rank, 2), 2)
            found.append(np.where(value > np.exp(LOG_NOTHING + 1), value, 0)[..., 0].T)
        return found
