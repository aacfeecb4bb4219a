"""Numerical helpers that every layer uses: arrays, compact matrices and the truncated normal."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, erfcx, gammaln, log_ndtr, ndtri_exp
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
_MOST_BLOCK_VALUES = 2**23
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
        if block.size and block.flags.c_contiguous and len(block) > _ROWS_SIDE_BY_SIDE:
            # NumPy reduces long rows many times faster than short ones.
            whole = len(block) - len(block) % _ROWS_SIDE_BY_SIDE
            long_rows = block[:whole].reshape(-1, _ROWS_SIDE_BY_SIDE * block.shape[1])
            block = np.vstack([_ends(long_rows).reshape(-1, block.shape[1]), block[whole:]])
        return _ends(block)

    return _ends(np.vstack(map_blocks(of_block, len(values), width=values.shape[1])))


def _ends(values: Array) -> Array:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


# --------------------------------------------------------------------------------------------------
# Batches of square matrices, held compactly: (..., D, D) if dense and (..., D) if diagonal.


class Matrices:
    """Whole matrices, (..., D, D)."""

    def from_dense(self, matrix: Array) -> Array:
        """Return the compact form of (..., D, D)."""
        return matrix

    def from_diagonal(self, diagonal: Array) -> Array:
        """Return the compact form of the matrix with this diagonal, (..., D), and nothing else."""
        return np.where(np.eye(diagonal.shape[-1], dtype=bool), diagonal[..., None], 0.0)

    def dense(self, matrix: Array) -> Array:
        """Return (..., D, D)."""
        return matrix

    def diagonal(self, matrix: Array) -> Array:
        """Return (..., D)."""
        return np.einsum("...dd->...d", matrix)

    def restrict(self, matrix: Array, features: Array) -> Array:
        """Keep the rows and columns in a mask."""
        return matrix[..., features, :][..., features]

    def blocks(self, matrix: Array) -> Array:
        """Return the independent blocks, (..., B, d, d): one of D features, or D of one."""
        return matrix[..., None, :, :]

    def from_blocks(self, blocks: Array) -> Array:
        """Undo `blocks`."""
        return blocks[..., 0, :, :]

    def times(self, matrix: Array, factor: Array) -> Array:
        """Multiply each matrix by its own number."""
        return matrix * factor[..., None, None]

    def outer(self, vectors: Array) -> Array:
        """Return v v' for each vector (..., D)."""
        return vectors[..., :, None] * vectors[..., None, :]

    def scatter(self, columns: Array) -> Array:
        """Return X X' for columns (..., D, n)."""
        return columns @ columns.mT

    def transpose(self, matrix: Array) -> Array:
        """Return A'."""
        return matrix.mT

    def product(self, left: Array, right: Array) -> Array:
        """Return A B."""
        return left @ right

    def apply(self, matrix: Array, columns: Array) -> Array:
        """Return A X for columns (..., D, n)."""
        return matrix @ columns

    def times_vector(self, matrix: Array, vector: Array) -> Array:
        """Return A v for vectors (..., D)."""
        return self.apply(matrix, vector[..., None])[..., 0]

    def log_abs_det(self, matrix: Array) -> Array:
        """Return log |det A|."""
        return np.linalg.slogdet(self.blocks(matrix))[1].sum(axis=-1)

    def root_of_singular(self, covariance: Array) -> Array:
        """Return some R with R R' = covariance, which may be singular."""
        values, rotation = self.diagonalise(covariance)
        return self.product(self.transpose(rotation), self.from_diagonal(np.sqrt(values)))

    def inverse(self, matrix: Array) -> Array:
        """Return A^-1."""
        return np.linalg.inv(matrix)

    def root(self, covariance: Array) -> Array:
        """Return the lower-triangular L with L L' = covariance."""
        return np.linalg.cholesky(covariance)

    def diagonalise(self, matrix: Array) -> tuple[Array, Array]:
        """Return the eigenvalues (..., D), and the rotation into the eigenvectors."""
        values, vectors = np.linalg.eigh(matrix)
        return np.maximum(values, 0), vectors.mT

    def whitener(self, covariance: Array) -> Array:
        """Return L^-1, which makes residuals independent with unit variance."""
        # Invert the root of the correlations, since pivoting is not indifferent to units.
        sd = np.sqrt(self.diagonal(covariance))
        return np.tril(self.inverse(self.root(covariance / self.outer(sd)))) / sd[..., None, :]

    def quadratic_terms(self, columns: Array) -> Array:
        """Return the products of features that x' A x needs, (..., terms, n), from (..., D, n)."""
        first, second = np.tril_indices(columns.shape[-2])
        return columns[..., first, :] * columns[..., second, :]

    def quadratic_coefficients(self, matrix: Array) -> Array:
        """Return the coefficient of each of the `quadratic_terms`, (..., terms)."""
        first, second = np.tril_indices(matrix.shape[-1])
        return matrix[..., first, second] * np.where(first == second, 1, 2)

    def sandwich(self, outer: Array, inner: Array) -> Array:
        """Return A B A'."""
        return self.product(self.product(outer, inner), self.transpose(outer))

    def gram(self, root: Array) -> Array:
        """Return A A'."""
        return self.product(root, self.transpose(root))

    def precision(self, whitener: Array) -> Array:
        """Return the inverse of the covariance that has this whitener."""
        return self.gram(self.transpose(whitener))

    def log_det(self, whitener: Array) -> Array:
        """Return the log determinant of the covariance that has this whitener."""
        return -2 * np.log(self.diagonal(whitener)).sum(axis=-1)


class DiagonalMatrices(Matrices):
    """The same operations on matrices that are held as their diagonals, (..., D)."""

    def from_dense(self, matrix: Array) -> Array:
        return DENSE.diagonal(matrix)

    def from_diagonal(self, diagonal: Array) -> Array:
        return diagonal

    def dense(self, matrix: Array) -> Array:
        return DENSE.from_diagonal(matrix)

    def diagonal(self, matrix: Array) -> Array:
        return matrix

    def restrict(self, matrix: Array, features: Array) -> Array:
        return matrix[..., features]

    def blocks(self, matrix: Array) -> Array:
        return matrix[..., None, None]

    def from_blocks(self, blocks: Array) -> Array:
        return blocks[..., 0, 0]

    def times(self, matrix: Array, factor: Array) -> Array:
        return matrix * factor[..., None]

    def outer(self, vectors: Array) -> Array:
        return vectors**2

    def scatter(self, columns: Array) -> Array:
        return np.vecdot(columns, columns)

    def transpose(self, matrix: Array) -> Array:
        return matrix

    def product(self, left: Array, right: Array) -> Array:
        return left * right

    def apply(self, matrix: Array, columns: Array) -> Array:
        return matrix[..., None] * columns

    def inverse(self, matrix: Array) -> Array:
        return 1 / matrix

    def root(self, covariance: Array) -> Array:
        return np.sqrt(covariance)

    def diagonalise(self, matrix: Array) -> tuple[Array, Array]:
        return matrix, np.ones_like(matrix)

    def whitener(self, covariance: Array) -> Array:
        return 1 / np.sqrt(covariance)

    def quadratic_terms(self, columns: Array) -> Array:
        return columns**2

    def quadratic_coefficients(self, matrix: Array) -> Array:
        return matrix


DENSE = Matrices()
DIAGONAL = DiagonalMatrices()


def collinear(scatter: Array, roundings: float = 16) -> Array:
    """Mask the columns of any linear function whose scatter is within so many roundings of zero."""
    values, vectors = np.linalg.eigh(scatter / DENSE.outer(np.sqrt(scatter.diagonal())))
    null = vectors[:, values <= roundings * len(values) * EPSILON * values[-1]]
    return (null**2).sum(axis=1) > np.sqrt(EPSILON)


def why_no_covariance(covariances: Array) -> str | None:
    """Say why matrices (..., D, D) are not covariances, or return `None`."""
    variances = DENSE.diagonal(covariances)
    if not (variances > 0).all():
        return "has a variance that is not positive"
    correlations = covariances / DENSE.outer(np.sqrt(variances))
    if np.abs(correlations - correlations.mT).max() > 1e-6:  # admits float32 rounding
        return "is not symmetric"
    try:
        np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        return "is not positive definite"
    return None


# --------------------------------------------------------------------------------------------------
# Normal variables that are known only to lie between zero and a width, which may be infinite.


_MOST_SWEEPS = 100
_SETTLED_MEANS = 0.01  # sds; the error in a log chance is of the order of its square
_FAR_TAIL = 100.0  # standard deviations, past which a series is more exact than a difference
_NARROW = 0.01  # an interval in which the density is as good as even
_FARTHEST_LIMIT = 1e5  # beyond this, a truncated variance would be lost in rounding


def draw_between(low: Array, high: Array, rng: np.random.Generator) -> Array:
    """Draw standard normals between limits, which may be far out or infinite."""
    return quantiles_between(low, high, -rng.standard_exponential(low.shape))[0]


def quantiles_between(low: Array, high: Array, log_level: Array) -> tuple[Array, Array]:
    """Return quantiles of the standard normal between limits, and the log chance of that range."""
    sign = np.where(high < -low, -1.0, 1.0)  # work in the tail that is nearer
    near, far = (
        log_ndtr(-np.minimum(sign * low, sign * high)),
        log_ndtr(-np.maximum(sign * low, sign * high)),
    )
    log_chance = near + np.log(np.maximum(-np.expm1(far - near), EPSILON))
    return -sign * ndtri_exp(np.logaddexp(far, log_chance + log_level)), log_chance


def truncated_moments(z: Array, width: Array) -> tuple[Array, Array, Array]:
    """Return the log chance that Normal(z, 1) is in (0, width), and its mean and variance there.

    It is the part above zero less the part above the width, as seen from the nearer end.
    """
    if np.isinf(width).all():
        return log_ndtr(z), *_moments_above_zero(z)
    mirrored, whole = z > width / 2, width
    z = np.where(mirrored, width - z, z)
    width = np.minimum(width, np.abs(z) + _FAR_TAIL)
    (mean, variance), (excess, spread) = _moments_above_zero(z), _moments_above_zero(z - width)
    kept = np.maximum(-np.expm1(log_ndtr(z - width) - log_ndtr(z)), EPSILON)
    shift = (1 - kept) / kept * (mean - width - excess)
    variance = (variance - (1 - kept) * spread) / kept - shift * (mean - width - excess) / kept
    is_even = width * (1 + np.abs(z)) < _NARROW
    mean = np.where(is_even, width / 2, mean + shift)
    variance = np.where(is_even, width**2 / 12, variance)
    return log_ndtr(z) + np.log(kept), np.where(mirrored, whole - mean, mean), variance


def _moments_above_zero(z: Array) -> tuple[Array, Array]:
    """Return the mean and variance of Normal(z, 1), given that it is positive."""
    hazard = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    mean = z + hazard
    variance = 1 - hazard * mean
    if (far := z < -_FAR_TAIL).any():
        small = 1 / z[far] ** 2
        mean[far] = (1 - 2 * small + 10 * small**2) / -z[far]
        variance[far] = small * (1 - 6 * small + 50 * small**2)
    return mean, variance


def log_chance_within(mean: Array, covariance: Array, width: Array) -> Array:
    """Return the log chance that Normal(mean, covariance) lies in (0, width) in all B entries.

    `mean` and `width` are (..., B). Expectation propagation stands one Gaussian factor in for each
    interval, and refines each in turn. It is exact for one entry or for independent ones.

    References
    ----------
    Cunningham, Hennig and Lacoste-Julien (2011), "Gaussian probabilities and expectation
    propagation".
    """
    # The entries go first, so that NumPy's inner loops run over the long batch.
    covariance = np.broadcast_to(covariance, (*mean.shape, mean.shape[-1]))
    covariance = np.moveaxis(covariance, (-2, -1), (0, 1)).copy()
    mean = np.moveaxis(mean, -1, 0).copy()
    precision, shift, log_scale = np.zeros((3, *mean.shape))
    log_integral = np.zeros(mean.shape[1:])
    for _ in range(_MOST_SWEEPS if len(mean) > 1 else 1):
        moved = 0.0
        for i in range(len(mean)):
            old = Normal(mean[i].copy(), covariance[i, i].copy())
            cavity = old.without(precision[i], shift[i])
            new, log_chance = cavity.within(width[..., i])
            precision[i] = 1 / new.variance - 1 / cavity.variance
            shift[i] = new.mean / new.variance - cavity.mean / cavity.variance
            log_scale[i] = log_chance - new.log_partition + cavity.log_partition
            log_integral += new.log_partition - old.log_partition
            slope = covariance[i] / old.variance
            mean += slope * (new.mean - old.mean)
            covariance += slope * (slope * (new.variance - old.variance))[:, None]
            moved = max(moved, np.max(np.abs(new.mean - old.mean) / np.sqrt(old.variance)))
        if moved < _SETTLED_MEANS:
            break
    return np.minimum(log_integral + log_scale.sum(axis=0), 0)


class Normal(NamedTuple):
    """Independent normal variables."""

    mean: Array
    variance: Array

    @property
    def log_partition(self) -> Array:
        """The log of the integral of exp((mean x - x^2 / 2) / variance), up to a constant."""
        return (self.mean**2 / self.variance + np.log(self.variance)) / 2

    def without(self, precision: Array, shift: Array) -> Normal:
        """Divide out the factor exp(shift x - precision x^2 / 2)."""
        variance = 1 / (1 / self.variance - precision)
        return Normal(variance * (self.mean / self.variance - shift), variance)

    def within(self, width: Array) -> tuple[Normal, Array]:
        """Return the normal with the moments of the part in (0, width), and its log chance."""
        sd = np.sqrt(self.variance)
        z = np.clip(self.mean / sd, -_FARTHEST_LIMIT, width / sd + _FARTHEST_LIMIT)
        log_chance, mean, variance = truncated_moments(z, width / sd)
        return Normal(sd * mean, variance * self.variance), log_chance
