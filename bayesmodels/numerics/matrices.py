"""Batches of square matrices, held compactly: (..., D, D) if dense and (..., D) if diagonal."""

import numpy as np

from bayesmodels.numerics.arrays import EPSILON, Array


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

    def pick(self, matrix: Array, features: Array) -> Array:
        """Return the whole matrices (..., n, u, u) of features (n, u), which may repeat."""
        return matrix[..., features[:, :, None], features[:, None]]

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

    def pick(self, matrix: Array, features: Array) -> Array:
        return matrix[..., features, None] * (features[:, :, None] == features[:, None])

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
