"""The assignment of least total expected loss, when only so many cases can have some actions."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from bayesmodels.data.arguments import check_number
from bayesmodels.data.spellings import positions
from bayesmodels.errors import FitError, InputError, listing
from bayesmodels.numerics.arrays import EPSILON, Array

_MOST_UNKNOWNS = 1_000_000  # of the linear programme, which then takes minutes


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
