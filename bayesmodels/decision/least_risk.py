"""The rule of least risk: the action of least expected loss, on plain arrays.

    R(a | x) = sum over k of cost[a, k] p(k | x)

References
----------
Duda, Hart and Stork (2001), "Pattern Classification", chapter 2.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmodels.data.labels import positions
from bayesmodels.errors import FitError, InputError, check_number, listing
from bayesmodels.numerics import EPSILON, Array, Rows, map_blocks

_MOST_UNKNOWNS = 1_000_000  # of the linear programme, which then takes minutes


class Choice(NamedTuple):
    """The positions of the best action and the runner-up, and the gap in risk; each (N,)."""

    best: Array
    runner_up: Array
    margin: Array


@dataclass(frozen=True, eq=False)
class Costs:
    """`fixed` (A, K), and for each cell (action, class) that varies, its value for N cases."""

    fixed: Array
    varying: dict[tuple[int, int], Array] = field(default_factory=dict)

    def __getitem__(self, rows: Rows) -> Array:
        """Return the costs of some cases: (n, A, K), or (A, K) if they are the same for all."""
        if not self.varying:
            return self.fixed
        cells = {cell: values[rows] for cell, values in self.varying.items()}
        block = np.tile(self.fixed, (len(next(iter(cells.values()))), 1, 1))
        for (action, k), values in cells.items():
            block[:, action, k] = values
        return block

    @property
    def width(self) -> int:
        """The working values that one case needs."""
        return self.fixed.size if self.varying else sum(self.fixed.shape)

    def take(self, rows: Rows) -> Self:
        """Return the costs of some of the cases."""
        return replace(self, varying={cell: own[rows] for cell, own in self.varying.items()})

    def means_by(self, groups: Array) -> Self:
        """Give each case the mean costs of its group, (N,), which are numbered from 0."""
        sizes = np.bincount(groups)
        means = {cell: np.bincount(groups, own) / sizes for cell, own in self.varying.items()}
        return replace(self, varying=means).take(groups)

    def under(self, codes: Array) -> Array:
        """Return what each action costs each case, (N, A), given its true class."""
        found = self.fixed.T[codes]
        for (action, k), values in self.varying.items():
            found[codes == k, action] = values[codes == k]
        return found

    def of(self, actions: Array) -> Array:
        """Return what each case's action would cost it in each class, (N, K)."""
        found = self.fixed[actions]
        for (action, k), values in self.varying.items():
            found[actions == action, k] = values[actions == action]
        return found


def regrets(costs: Array) -> Array:
    """Remove from each class the cost that no action avoids. It changes no decision."""
    return costs - costs.min(axis=-2, keepdims=True)


def risks(probability: Array, costs: Array) -> Array:
    """Return sum over k of costs[a, k] p(k | x), (n, A), for costs (A, K) or (n, A, K)."""
    return probability @ costs.T if costs.ndim == 2 else np.vecdot(costs, probability[:, None])


def costs_of(costs: Array, actions: Array) -> Array:
    """Return the costs of each case's own action, (n, K)."""
    return costs[actions] if costs.ndim == 2 else costs[np.arange(len(actions)), actions]


def choose(probability: Array, costs: Array, taken: Array | None = None) -> Choice:
    """Rank actions by their risks. Ties go to the first. Actions already `taken` stand as best."""
    risk = np.ascontiguousarray(risks(probability, regrets(costs)).T)
    cases = np.arange(len(probability))
    least = risk.min(axis=0) if taken is None else risk[taken, cases]
    # Equal risks that were summed in different orders must still tie.
    ties = risk <= least * (1 + 2 * EPSILON * costs.shape[-1])
    best = ties.argmax(axis=0) if taken is None else taken
    risk[best, cases] = np.inf
    margin = risk.min(axis=0) - least
    return Choice(best, risk.argmin(axis=0), margin)


def least_risk(
    probability: Array, costs: Costs, most: Array | None = None, sizes: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return the risks (N, A), and each case's action and margin, within any limits on actions."""
    risk = np.empty((len(probability), len(costs.fixed)))
    best = np.empty(len(risk), np.intp)
    margin = np.empty(len(risk))

    def rank(rows: Rows) -> None:
        own = costs[rows]
        risk[rows] = risks(probability[rows], own)
        best[rows], _, margin[rows] = choose(probability[rows], own)

    def measure_again(rows: Rows) -> None:
        margin[rows] = choose(probability[rows], costs[rows], taken[rows]).margin

    map_blocks(rank, len(risk), width=costs.width)
    taken = best if most is None else assign_within_limits(risk, best, most, sizes)
    map_blocks(measure_again, np.flatnonzero(taken != best), width=costs.width)
    return risk, taken, margin


# --------------------------------------------------------------------------------------------------
# The assignment of least total expected loss, when only so many cases can have some actions.


def read_limits(limits: Any, actions: Array, n_cases: int, batches: int = 1) -> Array:
    """Return the most cases for each action, (A,), or infinity. A count is for each batch."""
    if not isinstance(limits, Mapping):
        raise InputError(
            f"limits must map actions to numbers, as in {{'review': 100}}, not {limits!r}."
        )
    names = actions.tolist()
    places = positions(limits, names)
    if unknown := [name for name, at in zip(limits, places, strict=True) if at < 0]:
        raise InputError(f"limits names {listing(unknown)}, but the actions are {listing(names)}.")
    most = np.full(len(names), np.inf)
    for at, (name, limit) in zip(places, limits.items(), strict=True):
        value = check_number(f"The limit on {name!r}", limit, 0)
        if (value > 1 and value % 1) or (value == 1 and not isinstance(limit, Integral)):
            raise InputError(
                f"The limit on {name!r} must be a whole number, or a share below 1, not {limit!r}. "
                "For one case write 1, and for all of them leave the limit out."
            )
        share = np.floor(value * n_cases * (1 + 4 * EPSILON))
        if 0 < value * n_cases < 1 and value < 1 and not share:
            raise InputError(
                f"A share of {value:g} of {n_cases:,} case(s) is less than one, so none could get "
                f"{name!r}. Decide in batches of at least {np.ceil(1 / value):,.0f}. For single "
                "cases, drop the limit, and add a large batch's shadow_price to that action's cost."
            )
        most[at] = share if value < 1 else value * batches
    if most.sum() < n_cases:
        raise InputError(
            f"The limits cannot be met: they allow actions for {most.sum():,.0f} of the "
            f"{n_cases:,} cases. Raise one, or add an action that has no limit."
        )
    return most


def assign_within_limits(risk: Array, best: Array, most: Array, sizes: Array | None) -> Array:
    """Return each case's action, (N,), from its risks (N, A) and its `best` with no limits.

    `sizes` (N,) are the numbers of cases that each stands for, if not 1.
    """
    sizes = np.ones(len(risk)) if sizes is None else sizes
    if (np.bincount(best, sizes, len(most)) <= most).all():
        return best
    limited = np.flatnonzero(np.isfinite(most))
    if len(limited) == len(most):
        taken = _transport(risk - risk.min(axis=1, keepdims=True), most, sizes, all_placed=True)
        return taken.argmax(axis=1)
    actions = np.where(np.isfinite(most), np.inf, risk).argmin(axis=1)
    actions = np.where(np.isfinite(most)[best], actions, best)  # a tie goes where it did before
    gain = np.take_along_axis(risk, actions[:, None], axis=1) - risk[:, limited]
    # Only the cases that gain most can have a place: enough for each action to fill every limit.
    ranked = [
        _greatest(own, sizes, most[limited].sum() + (len(limited) > 1) * sizes.max())
        for own in gain.T
    ]
    if len(limited) == 1:
        actions[ranked[0]] = limited[0]
    elif (rivals := np.unique(np.concatenate(ranked))).size:
        taken = _transport(-gain[rivals], most[limited], sizes[rivals], all_placed=False)
        placed = taken.max(axis=1) > 0.5
        actions[rivals[placed]] = limited[taken[placed].argmax(axis=1)]
    return actions


def tied_cases(risk: Array) -> Array:
    """Give the same number, (N,), to cases that would gain alike from each action, (N, A)."""
    regret = risk - risk.min(axis=1, keepdims=True)
    rounded = np.round(regret / (regret.max(initial=0) or 1), 9)
    return np.unique(rounded, axis=0, return_inverse=True)[1]


def shared_by_ties(actions: Array, ties: Array, sizes: Array, n_actions: int) -> Array:
    """Return each case's chance of each action, (N, A), if tied cases draw lots for their places.

    A limit must part tied cases somehow, and `assign_within_limits` goes by their order. No score
    may depend on that order, since files are often sorted by outcome.
    """
    cells = np.bincount(ties * n_actions + actions, sizes + EPSILON, (ties.max() + 1) * n_actions)
    totals = cells.reshape(-1, n_actions)[ties]
    return totals / totals.sum(axis=1, keepdims=True)


def shadow_prices(risk: Array, actions: Array, most: Array) -> Array:
    """Return what one more unit of each action's limit would save in all, (A,).

    One case moves into the new place, another into the place that it leaves, and so on. That is
    the longest path into the action, by Bellman and Ford. A step gains what its best case does.
    """
    n_actions = risk.shape[1]
    step = np.full((n_actions, n_actions), -np.inf)
    for action in np.unique(actions):
        own = risk[actions == action]
        step[action] = (own[:, [action]] - own).max(axis=0)
    saving = np.zeros(n_actions)
    for _ in range(n_actions - 1):
        saving = np.maximum(saving, (saving[:, None] + step).max(axis=0))
    return np.where(np.isfinite(most), saving, 0)


def _greatest(gain: Array, sizes: Array, room: float) -> Array:
    """Return the cases of greatest positive gain whose sizes fit a limit. Ties go to the first."""
    gaining = np.flatnonzero(gain > 0)
    ranked = gaining[np.lexsort((sizes[gaining], -gain[gaining]))]
    return ranked[sizes[ranked].cumsum() <= room]


def _transport(cost: Array, most: Array, sizes: Array, *, all_placed: bool) -> Array:
    """Solve the transportation problem for costs (n, A). With sizes of 1 its corners are whole."""
    from scipy import optimize, sparse

    n_cases, n_actions = cost.shape
    if cost.size > _MOST_UNKNOWNS:
        raise InputError(
            f"Several limits on {n_cases:,} competing cases are past the limit of "
            f"{_MOST_UNKNOWNS:,} cases times actions. Decide in smaller batches, or limit only "
            "one action."
        )
    each_case = sparse.kron(sparse.identity(n_cases), np.ones((1, n_actions)))
    each_action = sparse.kron(sizes[None], sparse.identity(n_actions))
    ones = np.ones(n_cases)
    bounds = {"A_ub": sparse.vstack([each_action, each_case]), "b_ub": np.append(most, ones)}
    if all_placed:
        bounds = {"A_ub": each_action, "b_ub": most * (1 + 1e-12), "A_eq": each_case, "b_eq": ones}
    # The solver's tolerances are absolute, so it gets costs of a known size.
    unit = np.median(np.abs(cost[cost != 0])) if cost.any() else 1.0
    unit = max(unit, np.abs(cost).max() * 1e-9)
    found = optimize.linprog((sizes[:, None] * cost / unit).ravel(), **bounds, method="highs-ipm")
    if not found.success:
        raise FitError(f"No assignment within the limits was found. {found.message}")
    return found.x.reshape(cost.shape)
