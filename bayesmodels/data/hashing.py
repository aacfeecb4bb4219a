"""Hashes of rows, which pick a sample of them and tell training rows from new ones.

The sample is of distinct rows, and "auto" settings are scored on it. Each class keeps the rows with
the smallest hashes. So the sample does not depend on row order, and the samples of batches merge
into exactly the sample of the whole.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import bdtrc

from bayesmodels.data.labels import hash_levels
from bayesmodels.data.tables import Data, looked_up
from bayesmodels.numerics import Array, Rows, map_blocks

SAMPLE_SIZE = 1_000
_FEWEST_PER_CLASS = 2
_TYPICAL_GAPS = 200  # masks of each class
_LARGEST_HASH = np.iinfo(np.uint64).max

_MOST_ROWS = 10_000  # a model of many more hardly flatters its own
_BITS = 14  # about four digits, which outlast float32 or a trip through a file
_NOTABLE_SHARE = 0.25  # of the rows that chance would not match
_FEWEST_DISTINCT = 8
_BY_CHANCE = 1e-6


def bounded_sample(rows: Data, size: int = SAMPLE_SIZE) -> Data:
    """Return about `size` distinct rows at most, each weighted by its copies.

    Classes get equal quotas, so a rare class is kept whole.
    """
    n_classes = len(rows.classes)
    hashes = row_hashes(_with_levels_hashed(rows.values, rows))
    rows_per_class = np.maximum(np.bincount(rows.codes, minlength=n_classes), 1)
    # Sort only the rows that can make their quota; ties can force a wider look.
    reach = 2.0 * largest_quota(rows_per_class, size) + 16
    while True:
        everything = reach >= rows_per_class
        share = np.where(everything, 0, reach / rows_per_class)
        ceiling = np.where(everything, _LARGEST_HASH, (share * 2.0**64).astype(np.uint64))
        near = np.flatnonzero(hashes <= ceiling.take(rows.codes))
        first, copies = _distinct(hashes[near], rows.codes[near], _weights_of(rows, near))
        codes = rows.codes[near[first]]
        found = np.bincount(codes, minlength=n_classes)
        quota = largest_quota(np.where(everything, found, rows_per_class), size)
        if (everything | (found >= quota)).all():
            break
        reach *= 16
    kept = np.arange(len(codes)) - (found.cumsum() - found)[codes] < quota
    return replace(rows.take(near[first[kept]]), weights=copies[kept])


def typical_gaps(rows: Data) -> Array | None:
    """Return masks of missing values, (K, n, D), each as often as its class has it, if any."""
    if not rows.incomplete:
        return None
    patterns = bounded_sample(rows.with_values(1.0 * np.isnan(rows.values)), size=len(rows))
    levels = (np.arange(_TYPICAL_GAPS) + 0.5) / _TYPICAL_GAPS
    found = np.zeros((len(rows.classes), _TYPICAL_GAPS, len(rows.columns)), dtype=bool)
    for k in np.unique(patterns.codes):
        own = patterns.take(patterns.codes == k)
        cumulative = own.frequencies.cumsum() / own.frequencies.sum()
        found[k] = own.values[np.searchsorted(cumulative, levels)]
    return found


def _with_levels_hashed(values: Array, rows: Data) -> Array:
    """Put a hash for each level, since a position would change when a batch brings new levels."""
    values = values.copy() if rows.columns.coded else values
    for at, levels in rows.columns.coded.items():
        hashes = hash_levels(levels) * (len(levels) > 1)
        values[:, at] = looked_up(hashes, rows.values[:, at], missing=0)
    return values


def _weights_of(rows: Data, positions: Array) -> Array:
    return np.ones(len(positions)) if rows.weights is None else rows.weights[positions]


def largest_quota(available: Array, size: int) -> int:
    """Return the largest number of rows per class that keeps the total within `size`."""
    ascending = np.sort(available)
    left = size - (ascending.cumsum() - ascending)
    shares = left // np.arange(len(ascending), 0, -1)
    binding = shares[shares < ascending]
    return max(int(binding[0]), _FEWEST_PER_CLASS) if binding.size else size


def _distinct(hashes: Array, codes: Array, weights: Array) -> tuple[Array, Array]:
    """Return one position and the total weight of each distinct row, by class and then hash."""
    order = np.lexsort((hashes, codes))
    new = np.ones(len(order), dtype=bool)
    new[1:] = (np.diff(hashes[order]) != 0) | (np.diff(codes[order]) != 0)
    return order[new], np.bincount(new.cumsum() - 1, weights[order]).astype(np.float64)


def row_hashes(values: Array) -> Array:
    """Hash each row to 64 bits."""
    multipliers = _mix(np.arange(1, values.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.empty(len(values), dtype=np.uint64)

    def fill(rows: Rows) -> None:
        bits = (values[rows] + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
        # Round numbers differ only in their high bits, which a product would push out.
        bits ^= bits >> np.uint64(32)
        hashes[rows] = _mix(np.einsum("nd,d->n", bits, multipliers))

    map_blocks(fill, len(values), width=2 * values.shape[1])
    return hashes


def _mix(bits: Array) -> Array:
    """Scramble with the constants of SplitMix64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))


# --------------------------------------------------------------------------------------------------
# Whether some rows were among a model's training rows.


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The `hashes` of some rows, and their sum.

    A file keeps only that `digest`, which cannot tell whether any one person was among the rows.
    """

    digest: int
    hashes: Array | None = None

    @classmethod
    def of(cls, rows: Data) -> Self:
        """Hash rows that have all the columns."""
        rows = rows.take(_evenly(len(rows)))
        mantissa, exponent = np.frexp(rows.values)
        rounded = np.ldexp(np.round(mantissa * 2**_BITS), exponent - _BITS)
        values = _with_levels_hashed(rounded, rows)
        return cls._of_hashes(row_hashes(np.where(np.isnan(values), np.inf, values)))

    @classmethod
    def _of_hashes(cls, hashes: Array) -> Self:
        return cls(int(hashes.sum()), hashes)

    def __add__(self, other: Self) -> Self:
        """Add the rows of another batch."""
        hashes = np.append(self.hashes, other.hashes)  # type: ignore[arg-type]
        return self._of_hashes(hashes[_evenly(len(hashes))])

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


def _evenly(count: int) -> slice:
    return slice(None, None, -(-count // _MOST_ROWS))
