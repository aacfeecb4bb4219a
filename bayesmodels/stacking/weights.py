"""From cross-validation to the weights of the stack.

Every choice goes by `Design.keys`, so no unit, order or name changes it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmodels.data.hashing import largest_quota
from bayesmodels.data.sufficient_stats import level_indices
from bayesmodels.distributions.composite import with_dummies
from bayesmodels.errors import progress
from bayesmodels.gaussian.leave_one_out import HeldOut
from bayesmodels.numerics.arrays import EPSILON, LOG_NOTHING, Array, log_normalise, softmax
from bayesmodels.stacking.families import Candidates, Design

MOST_ROWS = 2_000  # that are held out, and that kernels keep; their cost is quadratic
_FOLDS = 10

# One over the temperature, by factors of about 1.5: from a little sharper than the model, which a
# strong prior can make timid, to almost ignoring it.
_POWERS = np.array([1.4, 1, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05])
_EM_STEPS = 200
_OFF_TIES = np.pi / 1e4  # equal candidates would otherwise meet a step exactly, and rounding decide


@dataclass(frozen=True, eq=False)
class Validation:
    """A bounded `design`, and those of its rows that are `held` out, at `positions`, in `folds`."""

    design: Design
    held: HeldOut
    positions: Array
    folds: Array
    grouped: bool

    @classmethod
    def of(cls, full: Design, groups: Array | None, counts: Array) -> Self:
        """Plan the folds. The rows of one of the `groups`, (N,), always leave together.

        The scores of the classes count in proportion to `counts`, (K,).
        """
        keys = _ranks(full.keys())
        weights = _thinned(full, keys)
        kept = weights > 0
        design = full.reweighted(weights)
        rows = design.rows
        copies = rows.frequencies
        if groups is None:
            folds = _deal(keys[kept], rows.codes)
            copies = design.copies()
        else:
            folds = _deal_groups(keys[kept], rows.codes, groups[kept])
        # A fold must leave a whole row of each class behind.
        leaving = pd.Series(copies).groupby([rows.codes, folds]).transform("sum").to_numpy()
        usable = rows.counts(design.n_classes)[rows.codes] - leaving >= 1 - np.sqrt(EPSILON)
        # Each class's score counts by its true share, and all together as the rows in hand.
        inflation = counts / rows.counts(design.n_classes)
        scoring = rows.frequencies * inflation[rows.codes]
        scoring *= (rows.frequencies / np.maximum(copies, 1)).sum() / scoring.sum()
        levels = level_indices(rows.values[:, design.columns.categorical], design.columns.sizes)
        values = with_dummies(rows.values, design.sources, design.levels)
        held = HeldOut(values, rows.codes, copies, scoring, levels).take(usable)
        return cls(design, held, np.flatnonzero(usable), folds[usable], groups is not None)

    def log_densities(self, families: list[Candidates], show: Any) -> list[Array]:
        """Return each family's held-out log densities, (C, K, n), from its fit to `design`."""
        exact = [family.leaves_out_exactly and not self.grouped for family in families]
        pieces: list[list[Array]] = [[] for _ in families]
        folds = np.unique(self.folds)
        for fold in progress(folds, "stack", len(folds), show):
            weights = self.design.rows.frequencies.copy()
            weights[self.positions] -= self.held.copies * (self.folds == fold)
            rest = self.design.reweighted(weights)
            held = self.held.take(self.folds == fold)
            unseen = replace(held, copies=np.zeros(len(held.codes)))
            for at in np.flatnonzero(np.logical_not(exact)):
                pieces[at].append(type(families[at])(rest).log_densities(unseen))
        order = np.argsort(np.argsort(self.folds, kind="stable"))
        return [
            np.concatenate(own, axis=2)[..., order] if own else family.log_densities(self.held)
            for family, own in zip(families, pieces, strict=True)
        ]


def subject_weights(design: Design, groups: Array) -> Array:
    """Return frequencies under which a subject's m rows count as m / (1 + (m - 1) rho).

    Rho is the mean over columns of the intraclass correlation, by one-way analysis of variance.
    """
    weights = design.rows.frequencies
    cells = np.unique(np.column_stack([design.rows.codes, groups]), axis=0, return_inverse=True)[1]
    sizes = np.bincount(cells, weights)
    sums = pd.DataFrame(design.filled * weights[:, None]).groupby(cells).sum().to_numpy()
    within = weights @ (design.filled - (sums / sizes[:, None])[cells]) ** 2
    total = design.statistics.squares.sum(axis=0)
    dof = weights.sum() - len(sizes)
    if dof <= 0 or not total.any():
        return weights
    ratio = within[total > 0] / total[total > 0] * (weights.sum() - design.n_classes) / dof
    rho = np.clip(1 - ratio.mean(), 0, 1)
    return weights / (1 + np.maximum(sizes[cells] - 1, 0) * rho)


def _ranks(keys: Array) -> Array:
    """Rank numbers, with one rank for those that differ only by rounding."""
    order = np.argsort(keys)
    steps = np.diff(keys[order], prepend=0) > np.sqrt(EPSILON) * keys[order]
    return steps.cumsum()[np.argsort(order)]


def _thinned(design: Design, keys: Array) -> Array:
    """Return frequencies that keep evenly spaced rows of each large class, and zero the rest."""
    rows = design.rows
    quota = largest_quota(np.bincount(rows.codes), MOST_ROWS)
    weights = rows.frequencies.copy()
    for k in np.flatnonzero(np.bincount(rows.codes) > quota):
        members = np.flatnonzero(rows.codes == k)
        members = members[np.argsort(keys[members], kind="stable")]
        kept = members[((np.arange(quota) + 0.5) * len(members) / quota).astype(int)]
        weights[np.setdiff1d(members, kept)] = 0
    return weights


def _deal(keys: Array, codes: Array) -> Array:
    """Deal each class's rows to the folds in the order of their keys."""
    return (pd.Series(keys).groupby(codes).rank(method="dense").to_numpy(np.intp) - 1) % _FOLDS


def _deal_groups(keys: Array, codes: Array, groups: Array) -> Array:
    """Deal whole groups, each as its row of least key."""
    leader = pd.Series(keys).groupby(groups).transform("idxmin").to_numpy()
    return _deal(keys[leader], codes[leader])


# --------------------------------------------------------------------------------------------------
# From held-out densities to weights: within each family by their score, and across by stacking.


def powers_for(n_columns: int) -> Array:
    """Return the powers to try. D columns that only repeat each other need one as low as 1 / D."""
    lower = _POWERS[-1] / 2.0 ** np.arange(1, np.log2(max(_POWERS[-1] * n_columns, 1)))
    return np.append(_POWERS, lower)


class Average(NamedTuple):
    """One family's `weights` (C, T) on its candidates and powers, and its held-out `probability`.

    That is (K, n), each row's under weights that were found without its own label. Where coarse
    cases tie at a row, all their labels are left out of it, and only one out of `of_one_case`.
    """

    weights: Array
    probability: Array
    of_one_case: Array

    @classmethod
    def of(
        cls,
        densities: Array,
        held: HeldOut,
        ties: Array,
        log_prior: Array,
        powers: Array,
        density_weight: float,
    ) -> Self:
        """Weigh by the exponential of the total held-out log p(y | x), from densities (C, K, n).

        `ties` (n,) counts the separate cases at each row.
        """
        densities = np.nan_to_num(densities, nan=LOG_NOTHING, neginf=LOG_NOTHING)
        cases = np.arange(len(held.codes))

        def tempered(power: float) -> Array:
            return log_normalise(power * densities + log_prior[:, None], axis=1)

        labels = np.stack([tempered(power)[:, held.codes, cases] for power in powers], axis=1)
        by_row = (labels + density_weight * densities[:, None, held.codes, cases]) * held.weights
        totals = by_row.sum(axis=2)

        def held_out(leaving: Array) -> Array:
            without = softmax((totals[:, :, None] - leaving).reshape(totals.size, -1), axis=0)
            by_power = zip(without.reshape(by_row.shape).swapaxes(0, 1), powers, strict=True)
            parts = (np.einsum("cn,ckn->kn", own, np.exp(tempered(x))) for own, x in by_power)
            return np.asarray(sum(parts))

        probability = held_out(by_row)
        of_one_case = held_out(by_row / np.maximum(ties, 1)) if (ties > 1).any() else probability
        weights = softmax(totals.ravel(), axis=0).reshape(totals.shape)
        return cls(weights, probability, of_one_case)

    def thinned(self, slots: int) -> Array:
        """Return the weights with at most so many candidates, picked at even steps through them."""
        mass = self.weights.sum(axis=1)
        picked = np.searchsorted(mass.cumsum()[:-1], (np.arange(slots) + 0.5) / slots + _OFF_TIES)
        share = np.bincount(picked, minlength=len(mass)) / slots
        return self.weights * (share / np.where(share > 0, mass, 1))[:, None]


def stacking_weights(probabilities: Array, weights: Array) -> Array:
    """Return the mixture, (F,), that best predicts the rows' own labels, from (F, n), by EM.

    Each family starts with one row of its own, so that few rows cannot rule it out.
    """
    mixture = np.full(len(probabilities), 1 / len(probabilities))
    probabilities = np.maximum(probabilities, np.exp(LOG_NOTHING))
    for _ in range(_EM_STEPS):
        credit = mixture * (probabilities @ (weights / (mixture @ probabilities))) + 1
        mixture = credit / credit.sum()
    return mixture
