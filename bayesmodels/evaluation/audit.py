"""What a policy does to a batch of cases, and its audit on labelled ones.

References
----------
Rubin (1981), "The Bayesian bootstrap".
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.labels import label_array, positions
from bayesmodels.decision.least_risk import (
    Costs,
    assign_within_limits,
    choose,
    least_risk,
    shadow_prices,
    shared_by_ties,
    tied_cases,
)
from bayesmodels.decision.loss import Loss
from bayesmodels.decision.operating import ROUNDING, Bound, appeal
from bayesmodels.decision.predictive import Predictive, log_probabilities
from bayesmodels.decision.results import ordered_index
from bayesmodels.errors import InputError, check_results_size
from bayesmodels.numerics import Array, seeded
from bayesmodels.reporting.summary import binomial_interval

_REPLICATES = 2_000
_WITH_SEVERAL_LIMITS = 200  # each of which is a linear programme
_IMAGINED = 0.5  # cases at each extreme cost, as in Jeffreys's interval for a share


@dataclass(frozen=True, eq=False)
class Batch:
    """N cases, with their `logs` of probabilities (N, K), `risk` (N, A) and `best` actions (N,).

    The `unknown` ones (N,) get the action `fallback`, which need not be one of the loss's. No case
    gets an action that is `barred` to it, (N, A).
    """

    predictive: Predictive
    loss: Loss
    costs: Costs
    logs: Array
    risk: Array
    best: Array
    barred: Array
    unknown: Array
    fallback: Any

    @classmethod
    def of(cls, predictive: Predictive, loss: Loss, unknown: Array | None, fallback: Any) -> Self:
        """Weigh the actions for each case by itself."""
        size = len(predictive.cases)
        check_results_size(size, 3 * (len(loss.classes) + len(loss.actions)))
        costs = predictive._costs(loss)
        logs = log_probabilities(predictive)
        risk, best, _ = least_risk(np.exp(logs), costs)
        unknown = np.zeros(size, bool) if unknown is None else unknown
        barred = np.zeros(risk.shape, bool)
        return cls(predictive, loss, costs, logs, risk, best, barred, unknown, fallback)

    @property
    def actions(self) -> Array:
        """Those of the loss, and then the fallback if it is another."""
        own = self.loss.actions.tolist()
        return label_array(own if self.fallback in [None, *own] else [*own, self.fallback])

    def advantage(self, action: Any, rivals: Iterable[Any]) -> Array:
        """Return by how much an action's risk is below that of the best of some others, (N,)."""
        a, *others = positions([action, *rivals], self.loss.actions.tolist())
        return self.risk[:, [b for b in others if b != a]].min(axis=1) - self.risk[:, a]

    def appeals(self, action: Any, label: Any, free: Iterable[Any], unit: float) -> Array:
        """Score how much each case would gain from an action, for its risk of being in a class.

        A case that could never get it scores least: an unknown one, or one that is better off with
        an action that is `free` of limits and bounds.
        """
        (k,) = positions([label], self.predictive.classes.tolist())
        found = appeal(self.advantage(action, self.loss.actions.tolist()), self.logs[:, k], unit)
        never = self.unknown | (self.advantage(action, free) < -ROUNDING * unit)
        return np.where(never, -np.inf, found)

    def within(self, bounds: tuple[Bound, ...]) -> Self:
        """Bar each bound's action to the cases that it appeals to least."""
        barred = self.barred.copy()
        for bound in bounds:
            (a,) = positions([bound.action], self.loss.actions.tolist())
            appeals = self.appeals(bound.action, bound.label, bound.free, bound.unit)
            barred[:, a] |= bound.bars(appeals)
        return replace(self, barred=barred & ~self.unknown[:, None])

    def assigned(self, most: Array, sizes: Array | None = None) -> Array:
        """Return positions among `actions`, (N,), within limits (A,), for cases of any `sizes`.

        The unknown cases take their places first, and may overfill them.
        """
        sizes = np.ones(len(self.best)) if sizes is None else sizes
        known = ~self.unknown
        taken = np.full(len(known), positions([self.fallback], self.actions.tolist())[0])
        room = most - np.bincount(taken[~known], sizes[~known], len(most))[: len(most)]
        risk = self._with_bars[known]
        best = np.where(self._is_changed[known], risk.argmin(axis=1), self.best[known])
        taken[known] = assign_within_limits(risk, best, np.maximum(room, 0), sizes[known])
        return taken

    def chances(self, most: Array, sizes: Array) -> Array:
        """Return each case's chance of each of the `actions`, (N, A), if tied cases draw lots."""
        return shared_by_ties(self.assigned(most, sizes), self.ties, sizes, len(self.actions))

    @cached_property
    def ties(self) -> Array:
        """A number, (N,), that is the same for cases which the policy cannot tell apart."""
        return 2 * tied_cases(self._with_bars) + self.unknown

    def check_room(self, most: Array, sizes: Array | None = None) -> None:
        """Refuse a batch that has more unknown cases than the limit on their action."""
        count = self.unknown.sum() if sizes is None else sizes[self.unknown].sum()
        limits = dict(zip(self.loss.actions.tolist(), most, strict=True))
        if count > limits.get(self.fallback, np.inf):
            raise InputError(
                f"{self.unknown.sum():,} cases are like no class, which is more than the limit on "
                f"{self.fallback!r} allows. Check this batch's units, or raise the limit."
            )

    def decisions(self, most: Array | None) -> xr.Dataset:
        """Return what `Predictive.decide` does, with the cases that are `unknown` or `barred`."""
        limits = np.full(len(self.loss.actions), np.inf) if most is None else most
        self.check_room(limits)
        taken = self.assigned(limits)
        costed = taken < len(limits)
        own = np.where(costed, taken, self.best)
        probability = np.exp(self.logs)
        margin = choose(probability, self.costs[slice(None)], own).margin
        found = self.predictive._report(self.loss, self.costs, probability, self.risk, own, margin)
        for name in ("expected_loss", "margin", "margin_mcse"):
            found[name].values[~costed] = np.nan
        found["decision"] = "obs", self.actions[taken]
        found = found.assign(
            unknown=("obs", self.unknown), barred=("obs", self._was_barred(limits))
        )
        if most is None:
            return found
        known = ~self.unknown
        prices = shadow_prices(self._with_bars[known], taken[known], most)
        return found.assign_coords(shadow_price=("action", prices))

    def _was_barred(self, most: Array) -> Array:
        """Mask the cases that are barred from the action that they would otherwise get, (N,)."""
        if not self.barred.any():
            return self._is_changed
        otherwise = replace(self, barred=np.zeros_like(self.barred)).assigned(most)
        return self.barred[np.arange(len(self.best)), np.where(self.unknown, 0, otherwise)]

    @cached_property
    def _is_changed(self) -> Array:
        return self.barred[np.arange(len(self.best)), self.best]

    @cached_property
    def _with_bars(self) -> Array:
        """The risks, with a barred action's worse than any other, so that it is never taken."""
        worst = self.risk.max(axis=1, keepdims=True)
        return np.where(self.barred, worst + (np.abs(self.risk).max() or 1), self.risk)


# --------------------------------------------------------------------------------------------------
# What a policy does to labelled cases, with intervals.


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
    return table.set_axis(ordered_index(list(rows), ["quantity", "label", "action"]))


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
