"""Whether some rows were among a model's training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

from bayesmodels.data.categories import hash_levels
from bayesmodels.data.sample import row_hashes
from bayesmodels.data.tables import Columns
from bayesmodels.numerics.arrays import Array

_MOST_ROWS = 10_000  # a model of many more hardly flatters its own
_BITS = 14  # about four digits, which outlast float32 or a trip through a file
_NOTABLE_SHARE = 0.25  # of the rows that chance would not match
_FEWEST_DISTINCT = 8
_BY_CHANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The `hashes` of some rows, and their sum.

    A file keeps only that `digest`, which cannot tell whether any one person was among the rows.
    """

    digest: int
    hashes: Array | None = None

    @classmethod
    def of(cls, values: Array, columns: Columns) -> Self:
        """Hash rows (N, D) that have all the columns."""
        given = _thinned(values)
        mantissa, exponent = np.frexp(given)
        values = np.ldexp(np.round(mantissa * 2**_BITS), exponent - _BITS)
        for at, levels in columns.coded.items():
            codes = np.nan_to_num(given[:, at], nan=-1).astype(np.intp)
            values[:, at] = np.append(hash_levels(levels), 0)[codes] if len(levels) > 1 else 0
        return cls._of_hashes(row_hashes(np.nan_to_num(values, nan=np.inf)))

    @classmethod
    def _of_hashes(cls, hashes: Array) -> Self:
        return cls(int(hashes.sum()), hashes)

    def __add__(self, other: Self) -> Self:
        """Add the rows of another batch."""
        return self._of_hashes(_thinned(np.append(self.hashes, other.hashes)))  # type: ignore[arg-type]

    def overlaps(self, other: Self) -> bool | None:
        """Tell whether many rows of either are in the other, or return `None` if none can tell."""
        assert other.hashes is not None
        if self.digest == other.digest:  # which a few coarse values could do by chance
            return len(np.unique(other.hashes)) >= _FEWEST_DISTINCT or None
        if self.hashes is None:
            return False
        return _recur(self.hashes, other.hashes) or _recur(other.hashes, self.hashes)


def _recur(hashes: Array, among: Array) -> bool:
    """Tell whether more rows are `among` others than coarse values can explain.

    A new row matches about as often as the others match each other (Good, 1953, "The population
    frequencies of species and the estimation of population parameters").
    """
    chance = 1 - (np.unique(among, return_counts=True)[1] == 1).sum() / (len(among) + 1)
    found = np.isin(hashes, among)
    notable = found.mean() > chance + _NOTABLE_SHARE * (1 - chance)
    # A row's own copies are no further evidence.
    matches, rows = len(np.unique(hashes[found])), len(np.unique(hashes))
    return bool(notable and bdtrc(matches - 1, rows, chance) < _BY_CHANCE)


def _thinned(rows: Array) -> Array:
    return rows[:: -(-len(rows) // _MOST_ROWS)]
