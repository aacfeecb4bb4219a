"""Compact matrices in PyTensor, as `numerics` has them in NumPy."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as pt

from bayesmodels.gaussian.covariance_shapes import Shape

Tensor: TypeAlias = Any


class Algebra:
    """Whole matrices of one `size`, (..., D, D).

    Every constant that depends on the size passes through `sized`; see `Context.sized`.
    """

    def __init__(self, size: int, sized: Callable[[Any], Tensor] = np.asarray) -> None:
        self.size = size
        self._sized = sized

    @cached_property
    def ones(self) -> Tensor:
        """A vector of ones, (D,)."""
        return self._sized(np.ones(self.size))

    @cached_property
    def identity(self) -> Tensor:
        """The identity matrix, (D, D)."""
        return self._sized(np.eye(self.size))

    def lower(self, diagonal: Tensor, below: Tensor | None) -> Tensor:
        """Assemble a lower-triangular matrix. One diagonal entry may stand for all."""
        matrix = diagonal[..., None] * self.identity
        return matrix if below is None else matrix + self.strictly_lower(below)

    def transpose(self, matrix: Tensor) -> Tensor:
        """Transpose."""
        return matrix.mT

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiply two matrices."""
        return left @ right

    def apply(self, matrix: Tensor, vector: Tensor) -> Tensor:
        """Multiply vectors (..., D) by matrices."""
        return (matrix * vector[..., None, :]).sum(axis=-1)

    def times(self, matrix: Tensor, factor: Tensor) -> Tensor:
        """Multiply each matrix by its own number."""
        return matrix * factor[..., None, None]

    def outer(self, vector: Tensor) -> Tensor:
        """Return v v'."""
        return vector[..., :, None] * vector[..., None, :]

    def sandwich(self, outer: Tensor, inner: Tensor) -> Tensor:
        """Return A B A'."""
        return self.product(self.product(outer, inner), self.transpose(outer))

    def near_inverse_root(self, matrix: Tensor) -> Tensor:
        """Return a symmetric matrix near A^(-1/2), by two of Newton's steps from A = I."""
        root = (matrix + self.identity) / 2
        return self.inverse((root + matrix @ self.inverse(root)) / 2)

    def inverse(self, matrix: Tensor) -> Tensor:
        """Invert a standardised matrix."""
        return pt.linalg.inv(matrix)

    def log_det(self, matrix: Tensor) -> Tensor:
        """Return the log determinant of a standardised matrix."""
        if matrix.type.shape[:-2] == (1,):  # PyTensor 2.28 cannot compile a batch of one
            return self.log_det(pt.concatenate([matrix, matrix]))[:1]
        # Without the maximum, PyTensor 2 tries a rewrite that fails noisily on a batch.
        return pt.log(pt.maximum(pt.linalg.det(matrix), 0))

    def root(self, covariance: Tensor) -> Tensor:
        """Return the lower-triangular root."""
        return pt.linalg.cholesky(covariance)

    def invert_lower(self, root: Tensor) -> Tensor:
        """Invert a lower-triangular matrix in any units."""
        return pt.linalg.solve_triangular(root, self.identity, lower=True, b_ndim=2)

    def diagonal(self, matrix: Tensor) -> Tensor:
        """Return (..., D)."""
        return (matrix * self.identity).sum(axis=-1)

    def dense(self, matrix: Tensor) -> Tensor:
        """Return (..., D, D)."""
        return matrix

    def trace_of_whitened(self, whitener: Tensor, scatter: Tensor) -> Tensor:
        """Return the sum over covariances of trace(whitener diag(scatter) whitener')."""
        return (whitener**2 * scatter[:, None]).sum()

    def marginalise(
        self, whitener: Tensor, offset: Tensor, absent: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Integrate out features: the new whitener and offset, and the log determinant lost."""
        # A missing value can move the whitened residual anywhere along its column of the
        # whitener, so integrating it out projects those columns away.
        columns = whitener * absent[:, None]
        gram = columns.mT @ columns + self.lower(1 - absent, None)
        # At unit length the determinant stays within range. Cholesky's gradient would not compile.
        length = pt.sqrt(self.diagonal(gram))
        directions = columns / length[:, None]
        cosines = gram / (length[:, :, None] * length[:, None])
        projection = self.identity - directions @ self.inverse(cosines) @ directions.mT
        lost = self.log_det(cosines) / 2 + pt.log(length).sum(axis=-1)
        return projection @ whitener, self.apply(projection, offset), lost

    @cached_property
    def is_below(self) -> Tensor:
        """Ones below the diagonal, and zeros elsewhere, (D, D)."""
        return self._sized(np.tri(self.size, k=-1))

    def strictly_lower(self, below: Tensor) -> Tensor:
        """Lay out entries (..., pairs) row by row below a diagonal of zeros."""
        place = np.zeros((self.size, self.size), dtype=np.int64)
        place[np.tril_indices(self.size, -1)] = np.arange(self.size * (self.size - 1) // 2)
        # The batch goes last, because PyTensor 2 cannot vectorise an index that holds a slice.
        laid_out = below.T[self._sized(place.T)].T
        return pt.specify_shape(laid_out, (*below.type.shape[:-1], None, None)) * self.is_below

    def correlation_root(self, partial: Tensor, log_unexplained: Tensor) -> Tensor:
        """Return the root of a correlation matrix, from partial correlations z and log(1 - z^2).

        Both are strictly lower. L[i, j] = z[i, j] sqrt(prod over l < j of (1 - z[i, l]^2)), with
        z[i, i] = 1 (Lewandowski, Kurowicka and Joe, 2009).
        """
        before = self.apply(self.is_below, log_unexplained)  # `cumsum` is slow to compile
        return (partial + self.identity) * pt.exp(before / 2)


class DiagonalAlgebra(Algebra):
    """The same operations on matrices that are held as their diagonals, (..., D)."""

    def lower(self, diagonal: Tensor, below: Tensor | None) -> Tensor:
        return diagonal * self.ones if diagonal.type.shape[-1] == 1 else diagonal

    def transpose(self, matrix: Tensor) -> Tensor:
        return matrix

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def apply(self, matrix: Tensor, vector: Tensor) -> Tensor:
        return matrix * vector

    def times(self, matrix: Tensor, factor: Tensor) -> Tensor:
        return matrix * factor[..., None]

    def outer(self, vector: Tensor) -> Tensor:
        return vector**2

    def near_inverse_root(self, matrix: Tensor) -> Tensor:
        return 1 / pt.sqrt(matrix)

    def inverse(self, matrix: Tensor) -> Tensor:
        return 1 / matrix

    def log_det(self, matrix: Tensor) -> Tensor:
        return pt.log(matrix).sum(axis=-1)

    def root(self, covariance: Tensor) -> Tensor:
        return pt.sqrt(covariance)

    def invert_lower(self, root: Tensor) -> Tensor:
        return 1 / root

    def diagonal(self, matrix: Tensor) -> Tensor:
        return matrix

    def dense(self, matrix: Tensor) -> Tensor:
        return matrix[..., None] * self.identity

    def trace_of_whitened(self, whitener: Tensor, scatter: Tensor) -> Tensor:
        return (whitener**2 * scatter).sum()

    def marginalise(
        self, whitener: Tensor, offset: Tensor, absent: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        present = 1 - absent
        return whitener * present, offset * present, (pt.log(whitener) * absent).sum(axis=-1)


def algebra_for(shape: Shape, size: int, sized: Callable[[Any], Tensor] = np.asarray) -> Algebra:
    """Return the operations on covariances of this shape."""
    return (Algebra if shape.correlated else DiagonalAlgebra)(size, sized)
