"""Array types, and the numerical helpers that every layer uses."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, gammaln
from threadpoolctl import ThreadpoolController

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = slice | Array
Variables: TypeAlias = dict[str, tuple[tuple[str, ...], Array]]  # dims and values, by name

EPSILON = float(np.finfo(np.float64).eps)
# exp(-600) is nothing beside 1, yet far enough from underflow to be multiplied by a weight.
LOG_NOTHING = -600.0
FARTHEST = 1e100  # standard deviations
LOG_2PI = float(np.log(2 * np.pi))

Result = TypeVar("Result")

_BLOCK_VALUES = 2**18
_MOST_BLOCK_VALUES = 2**21
_FEWEST_BLOCKS_FOR_THREADS = 4
_RUNS_PER_THREAD = 4
_threads_in_use = threading.Lock()
_ROWS_SIDE_BY_SIDE = 64


def safe_log(values: Any) -> Array:
    """Take logs, with log(0) = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def finite(logs: Array) -> Array:
    """Prepare logs for a matrix product, where -inf must be a number that nothing outweighs."""
    return np.maximum(logs, -1e300)


def log_sum_exp(logs: Array, axis: int) -> Array:
    """Sum in logs. SciPy's version costs several times as much, which tells in inner loops."""
    peak = logs.max(axis=axis, keepdims=True)
    peak[np.isneginf(peak)] = 0.0
    terms = logs - peak
    return safe_log(np.exp(terms, out=terms).sum(axis=axis)) + peak.squeeze(axis)


def log_normalise(logs: Array, axis: int) -> Array:
    """Shift logs so that their exponentials sum to 1, however large they are."""
    shifted = logs - logs.max(axis=axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return shifted


def softmax(logs: Array, axis: int) -> Array:
    """Return the exponential of `log_normalise`."""
    terms = logs - logs.max(axis=axis, keepdims=True)
    np.exp(terms, out=terms)
    terms /= terms.sum(axis=axis, keepdims=True)
    return terms


def pulled_in(residual: Array, unit: Array) -> Array:
    """Return residual / unit for cases (..., D), with any value past `FARTHEST` brought in.

    Its square is then finite. The far values of a case shrink together, which keeps its direction.
    """
    with np.errstate(over="ignore"):
        scaled = residual / unit
    far = np.abs(scaled) > FARTHEST
    if not far.any():
        return scaled
    excess = np.where(far, safe_log(np.abs(residual)) - np.log(FARTHEST * unit), 0)
    excess -= np.maximum(excess.max(axis=-1, keepdims=True) - 40, 0)
    return np.where(far, np.sign(scaled) * FARTHEST * np.exp(np.maximum(excess, 0)), scaled)


def has_nan(values: Array) -> bool:
    """Look for NaN with no temporary array."""
    return bool(values.size) and bool(np.isnan(values.min()))


def group_rows(keys: Array) -> list[Array]:
    """Return the positions of each distinct integer key, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def run_of(values: Array, part: int, of: int) -> Array:
    """Return one of so many runs of about equal length. With too few values, the runs repeat."""
    return np.array_split(values, min(of, len(values)))[part % len(values)]


def missing_patterns(
    values: Array, maybe_incomplete: bool = True
) -> Iterator[tuple[Array | None, Array]]:
    """Yield the rows that share each mask of observed columns, the fullest masks first.

    `None` stands for all rows.
    """
    if not (maybe_incomplete and has_nan(values)):
        yield None, np.ones(values.shape[1], dtype=bool)
        return
    packed = np.ascontiguousarray(np.packbits(np.isnan(values), axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    groups = group_rows(np.unique(keys, return_inverse=True)[1])
    for rows in sorted(groups, key=lambda rows: np.isnan(values[rows[0]]).sum()):
        yield rows, ~np.isnan(values[rows[0]])


def select(values: Array, rows: Rows, columns: Array) -> Array:
    """Take some rows and a mask of columns, with no copy where a view will do."""
    return values[rows] if columns.all() else values[rows][:, columns]


def make_contiguous(record: Any) -> None:
    """Put a frozen dataclass's arrays in C order.

    Rounding depends on layout, so this makes a loaded model agree with its original to the bit.
    """
    for name, value in vars(record).items():
        if isinstance(value, np.ndarray):
            vars(record)[name] = np.asarray(value, order="C")


def seeded(seed: int, purpose: str) -> np.random.Generator:
    """Return the random stream for one purpose, so that no result depends on the order of calls."""
    return np.random.default_rng([seed, *purpose.encode()])


def log_gamma_draws(shape: Array, rng: np.random.Generator) -> Array:
    """Draw logs of gamma variables, by G(a) = G(a + 1) U^(1 / a), which no small a underflows."""
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


def zero_padded(values: Array, positions: Array, length: int) -> Array:
    """Put the entries of a first axis at `positions` along a longer one, with zeros elsewhere."""
    wider = np.zeros((length, *values.shape[1:]))
    wider[positions] = values
    return wider


def median(values: Array, weights: Array) -> Array:
    """Return each column's weighted median."""
    order = values.argsort(axis=0)  # NumPy's weighted quantile would loop over the columns
    middle = (weights[order].cumsum(axis=0) < weights.sum() / 2).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, 0), 0)[0]


def t_normaliser(dof: Array | float, size: Array | float) -> Array:
    """Return log(Gamma((dof + size) / 2) / Gamma(dof / 2) / pi^(size / 2)), for any large dof."""
    return gammaln(size / 2) - betaln(dof / 2, size / 2) - size / 2 * np.log(np.pi)


# --------------------------------------------------------------------------------------------------
# Work on rows in blocks that fit in cache, spread over the threads that the caller allows.


def map_blocks(
    work: Callable[[Rows], Result], rows: int | Array, *, width: int, at_least: int = 1
) -> list[Result]:
    """Call `work` on blocks of `rows` (a count, or positions), and return its results in order.

    `width` is the number of working values that one row needs. `at_least` asks for more rows in a
    block, memory permitting, where each block has a large fixed cost.
    """
    count = rows if isinstance(rows, int) else len(rows)
    width = max(width, 1)
    size = max(_BLOCK_VALUES // width, min(at_least, _MOST_BLOCK_VALUES // width), 1)
    starts = range(0, count, size)

    def run(some: range) -> list[Result]:
        blocks = (slice(start, min(start + size, count)) for start in some)
        return [work(block if isinstance(rows, int) else rows[block]) for block in blocks]

    if len(starts) < _FEWEST_BLOCKS_FOR_THREADS:
        return run(starts)
    with _blas_threads_borrowed() as threads:
        if threads == 1:
            return run(starts)
        length = -(-len(starts) // (threads * _RUNS_PER_THREAD))
        runs = [starts[first : first + length] for first in range(0, len(starts), length)]
        with ThreadPoolExecutor(threads) as pool:
            return [result for results in pool.map(run, runs) for result in results]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _blas_threads_borrowed() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number that it had.

    That number already reflects `threadpool_limits`, `OMP_NUM_THREADS` and joblib's workers. The
    limit is process-wide, so only one caller at a time may borrow; the others get one thread.
    """
    if not _threads_in_use.acquire(blocking=False):
        yield 1
        return
    try:
        threads = min((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1):
            yield threads
    finally:
        _threads_in_use.release()


def extremes(values: Array) -> Array:
    """Return each column's least and greatest value, (2, D), or NaN if it has none."""

    def of_block(rows: Rows) -> Array:
        block = values[rows]
        if block.flags.c_contiguous and len(block) > _ROWS_SIDE_BY_SIDE:
            # NumPy reduces long rows many times faster than short ones.
            whole = len(block) - len(block) % _ROWS_SIDE_BY_SIDE
            long_rows = block[:whole].reshape(-1, _ROWS_SIDE_BY_SIDE * block.shape[1])
            block = np.vstack([_ends(long_rows).reshape(-1, block.shape[1]), block[whole:]])
        return _ends(block)

    return _ends(np.vstack(map_blocks(of_block, len(values), width=values.shape[1])))


def _ends(values: Array) -> Array:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
