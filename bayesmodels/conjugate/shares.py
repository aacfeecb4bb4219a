"""The shares of a category's levels: their Dirichlet prior, and their leave-one-out densities."""

from __future__ import annotations

import numpy as np

from bayesmodels.data.level_counts import LevelCounts, column_sums, column_totals
from bayesmodels.numerics.arrays import (
    Array,
    safe_log,
    softmax,
)

# In rows: from trusting each class's own counts, to pooling more rows than a small class has.
_SHARE_STRENGTHS = 2.0 ** np.arange(7)


def share_prior(levels: LevelCounts, *, pooled: bool) -> Array:
    """Return the concentration, (L,), of the Dirichlet prior on each class's shares.

    Unless `pooled` it is Jeffreys's 1/2, which owes nothing to the data and whose intervals cover.
    """
    if pooled and len(levels.counts) > 1:
        return _pooled_share_prior(levels)
    return np.full(levels.counts.shape[1], 0.5)


def _pooled_share_prior(levels: LevelCounts) -> Array:
    """Return Dirichlet(a * the pooled shares), (L,), with a strength a for each column.

    log a is averaged over a grid, weighted by how well each row's level is predicted from the
    other rows. So a column that does not tell the classes apart is pooled most.
    """
    counts = levels.counts
    spare = 1 / levels.sizes.repeat(levels.sizes)  # one row, spread over the levels
    overall = counts.sum(axis=0) + spare
    total = column_totals(overall, levels.sizes)
    leaving = np.minimum(counts, 1)
    strengths = _SHARE_STRENGTHS[:, None, None]
    centre = (overall - leaving) / (total - leaving)
    held_out = (counts - leaving + strengths * centre) / (levels.totals - leaving + strengths)
    scores = column_sums((counts * np.log(held_out)).sum(axis=1), levels.sizes)
    strength = np.exp(np.log(_SHARE_STRENGTHS) @ softmax(scores, axis=0))
    return strength.repeat(levels.sizes) * overall / total


def held_out_logs(counts: Array, sizes: Array, levels: Array, leaving: Array) -> Array:
    """Return log p(levels | k), (K, n), when `leaving` (K, n) rows go from the counts (K, L).

    `levels` (n, C) are the rows' `level_indices`. A missing value adds nothing.
    """
    present = levels < counts.shape[1]
    levels = np.where(present, levels, 0)
    left = np.maximum(counts[:, levels] - leaving[:, :, None], 0)
    totals = column_totals(counts, sizes)[:, levels] - leaving[:, :, None]
    return safe_log(np.where(present, left / np.where(totals > 0, totals, np.nan), 1)).sum(axis=2)
