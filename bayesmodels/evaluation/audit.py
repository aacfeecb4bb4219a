"""What a policy does to labelled cases, with intervals.

References
----------
Rubin (1981), "The Bayesian bootstrap".
"""

import numpy as np
import pandas as pd

from bayesmodels.decision.batch import Batch
from bayesmodels.numerics.arrays import Array, seeded
from bayesmodels.reporting.classical import binomial_interval

_REPLICATES = 2_000
_WITH_SEVERAL_LIMITS = 200  # each of which is a linear programme
_IMAGINED = 0.5  # cases at each extreme cost, as in Jeffreys's interval for a share


def audit(
    batch: Batch, codes: Array, prevalence: Array | None, most: Array, prob: float
) -> pd.DataFrame:
    """Return the table of `Policy.audit`, for true classes (N,) and limits (A,) on these cases."""
    scored = _Scored(batch, codes, prevalence)
    sizes = scored.sizes(np.ones(len(codes)))
    batch.check_room(most, sizes)
    taken = batch.chances(most, sizes)
    counts = scored.counts(taken, np.ones(len(codes)))
    members = counts.sum(axis=1, keepdims=True)
    low, high = binomial_interval(counts, members, prob)

    tails = (1 - prob) / 2, (1 + prob) / 2
    limited = np.isfinite(most).sum()
    losses, shares = scored.bootstrap(most, _WITH_SEVERAL_LIMITS if limited > 1 else _REPLICATES)
    if limited:  # then a case's action also depends on which others came
        ends = np.quantile(shares, tails, axis=0)
        low, high = np.fmin(low, ends[0]), np.fmax(high, ends[1])

    realised, expected = (
        np.average(np.vecdot(x, taken), weights=sizes) for x in (scored.cost, scored.risk)
    )
    rows = {
        ("loss", "", ""): (realised, *map(np.quantile, losses.T, tails), len(codes)),
        ("expected_loss", "", ""): (expected, np.nan, np.nan, len(codes)),
    }
    share = counts / np.where(members > 0, members, np.nan)
    for k, label in enumerate(batch.predictive.classes.tolist()):
        for a, action in enumerate(batch.actions.tolist()):
            rows["share", label, action] = share[k, a], low[k, a], high[k, a], round(counts[k, a])
    table = pd.DataFrame(rows.values(), columns=["value", "low", "high", "cases"])
    return table.set_axis(_in_order(list(rows), ["quantity", "label", "action"]))


class _Scored:
    """Each case's `cost` and `risk` under each action, (N, A). One outside the loss is free."""

    def __init__(self, batch: Batch, codes: Array, prevalence: Array | None) -> None:
        self.batch = batch
        self.codes = codes
        self.prevalence = prevalence
        self.shape = len(batch.predictive.classes), len(batch.actions)
        extra = [(0, 0), (0, len(batch.actions) - len(batch.loss.actions))]
        self.cost = np.pad(batch.costs.under(codes), extra)
        self.risk = np.pad(batch.risk, extra)

    def sizes(self, weights: Array) -> Array:
        """Scale weights (N,) to add up to N, with each class at any prevalence."""
        if self.prevalence is None:
            return weights / weights.mean()
        share = self.prevalence[self.codes] / np.bincount(self.codes, weights)[self.codes]
        return weights * share * len(weights)

    def counts(self, taken: Array, weights: Array) -> Array:
        """Return the weight of each class that gets each action, (K, A)."""
        return (self.codes == np.arange(self.shape[0])[:, None]) * weights @ taken

    def bootstrap(self, most: Array, count: int) -> tuple[Array, Array]:
        """Return replicates of the loss, (S, 2), and of the shares, (S, K, A).

        A few cases may hold none of a rare and costly mistake. So each class gains half a case at
        its least cost for the first of the two losses, and at its greatest for the second.
        """
        rng = seeded(0, "audit")
        present, own = np.unique(self.codes, return_inverse=True)
        ends = self.cost.min(axis=1), self.cost.max(axis=1)
        extremes = np.array([np.bincount(own, x) for x in ends]) / np.bincount(own)
        taken = self.batch.chances(most, self.sizes(np.ones(len(own))))
        rank = np.argsort(np.lexsort((*self.cost.T, own, self.batch.ties)))  # whatever the order
        losses, shares = np.empty((count, 2)), np.full((count, *self.shape), np.nan)
        for at in range(count):
            weights = rng.standard_exponential(len(own))[rank]
            if np.isfinite(most).any():
                taken = self.batch.chances(most, self.sizes(weights))
            counts = self.counts(taken, weights)[present]
            imagined = rng.standard_gamma(_IMAGINED, len(present))
            total = counts.sum(axis=1) + imagined
            by_class = (
                np.bincount(own, weights * np.vecdot(self.cost, taken)) + imagined * extremes
            ) / total
            mixture = total / total.sum() if self.prevalence is None else self.prevalence[present]
            losses[at] = by_class @ mixture
            shares[at, present] = counts / counts.sum(axis=1, keepdims=True)
        return losses, shares


def _in_order(keys: list[tuple[object, ...]], names: list[str]) -> pd.MultiIndex:
    """Index by keys whose levels keep their order, so that pandas finds them sorted."""
    levels = [list(dict.fromkeys(level)) for level in zip(*keys, strict=True)]
    codes = [[level.index(key[at]) for key in keys] for at, level in enumerate(levels)]
    return pd.MultiIndex([pd.Index(x, dtype=object) for x in levels], codes, names=names)
