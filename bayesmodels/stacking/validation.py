"""Which rows are held out together, and each candidate's densities without them.

Every choice goes by `Design.keys`, so no unit, order or name changes it.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmodels.conjugate.leave_one_out import HeldOut
from bayesmodels.data.level_counts import level_indices
from bayesmodels.data.sample import largest_quota
from bayesmodels.distributions.transformed import with_dummies
from bayesmodels.errors import progress
from bayesmodels.numerics.arrays import EPSILON, Array
from bayesmodels.stacking.design import Design
from bayesmodels.stacking.families import Candidates

MOST_ROWS = 2_000  # that are held out, and that kernels keep; their cost is quadratic
_FOLDS = 10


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
