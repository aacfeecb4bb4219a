"""The three covariance shapes. Everything that differs between them is here.

A covariance is held compactly: (..., D, D) if full, and its diagonal (..., D) otherwise. Its
features fall into B independent *blocks*, each with one inverse-Wishart factor: one block of D
features if full or spherical, and D blocks of one feature if diagonal.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from bayesmodels.data.arrays import EPSILON, Array


class Diagonal:
    """Independent features, each with its own variance."""

    name = "diagonal"
    correlated = False
    rotatable = False  # whether a standard Wishart factor looks the same in every direction

    def order(self, n_features: int) -> int:
        """Return the dimension of each Wishart factor."""
        return 1

    def block_size(self, n_features: int) -> int:
        """Return the number of features in each block."""
        return 1

    def replicates(self, n_features: int) -> int:
        """Return the degrees of freedom that one row gives to each factor."""
        return 1

    def pool(self, scatter: Array) -> Array:
        """Add together the sums of squares that estimate the same variance."""
        return scatter

    def from_dense(self, matrix: Array) -> Array:
        """Return the compact form of (..., D, D)."""
        return np.einsum("...dd->...d", matrix)

    def from_variances(self, variances: Array) -> Array:
        """Return the compact form of a covariance with no correlations."""
        return variances

    def dense(self, covariance: Array) -> Array:
        """Return (..., D, D)."""
        return np.where(np.eye(covariance.shape[-1], dtype=bool), covariance[..., None], 0.0)

    def variances(self, covariance: Array) -> Array:
        """Return (..., D)."""
        return covariance

    def restrict(self, covariance: Array, features: Array) -> Array:
        """Keep the features in a mask."""
        return covariance[..., features]

    def times(self, covariance: Array, factor: Array) -> Array:
        """Multiply each covariance by its own number."""
        return covariance * factor[..., None]

    def outer(self, vectors: Array) -> Array:
        """Return the compact outer product of each (..., D) vector with itself."""
        return vectors**2

    def root(self, covariance: Array) -> Array:
        """Return the lower-triangular L with L L' = covariance."""
        return np.sqrt(covariance)

    def inverse(self, matrix: Array) -> Array:
        """Invert."""
        return 1 / matrix

    def whitener(self, covariance: Array) -> Array:
        """Return the inverse of the root."""
        return 1 / np.sqrt(covariance)

    def transpose(self, matrix: Array) -> Array:
        """Transpose."""
        return matrix

    def product(self, left: Array, right: Array) -> Array:
        """Multiply two compact matrices."""
        return left * right

    def apply(self, matrix: Array, columns: Array) -> Array:
        """Multiply (..., D, n) by a compact matrix."""
        return matrix[..., None] * columns

    def diagonalise(self, matrix: Array) -> tuple[Array, Array]:
        """Return the eigenvalues (..., D), and the compact rotation into the eigenvectors."""
        return matrix, np.ones_like(matrix)

    def block_squares(self, whitened: Array) -> Array:
        """Return each block's squared length, (..., B, n), from (..., D, n)."""
        return whitened**2

    def block_radii(self, whitened: Array) -> Array:
        """Return each block's length, (..., B, n), signed where the block is one feature."""
        return whitened

    def block_sums(self, terms: Array, weights: Array) -> Array:
        """Sum terms (K, D, n) within blocks under each row of weights (K, A, D): (K, A, B, n)."""
        return weights[..., None] * terms[:, None]

    def downdated(self, square: Array, cross: Array, removed: Array, left: Array) -> Array:
        """Return a squared distance after `removed` r r' leaves a share `left` of the scale."""
        return square / left

    def contract(self, vectors: Array, along: Array, stretch: Array) -> Array:
        """Whiten (..., D) again after the scale grows by stretch * along along'."""
        return vectors / np.sqrt(1 + stretch * along**2)

    def quadratic_terms(self, whitened: Array) -> Array:
        """Return the products of features that a quadratic form needs, from (..., D, n)."""
        return whitened**2

    def quadratic_coefficients(self, precision: Array) -> Array:
        """Return the coefficient of each of the `quadratic_terms`, on the last axis."""
        return precision

    def wishart_root(self, dof: Array, n_features: int, rng: np.random.Generator) -> Array:
        """Draw the root of a standard Wishart whose first diagonal entry is chi-squared(dof)."""
        return np.sqrt(rng.chisquare(dof[..., None], (*dof.shape, n_features)))

    def wishart_log_det(
        self, leading: Array, dof: Array, n_features: int, rng: np.random.Generator
    ) -> Array:
        """Draw a standard Wishart's log determinant, given each block's first entry (..., B)."""
        return self.replicates(n_features) * np.log(leading).sum(axis=-1)

    def degenerate(self, scatter: Array, varying: Array) -> Array:
        """Return a mask of the features that make one scatter singular."""
        return ~varying


class _OneBlock(Diagonal):
    """What the shapes with a single block have in common."""

    rotatable = True

    def block_size(self, n_features: int) -> int:
        return n_features

    def block_squares(self, whitened: Array) -> Array:
        return np.einsum("...dn,...dn->...n", whitened, whitened)[..., None, :]

    def block_radii(self, whitened: Array) -> Array:
        return np.sqrt(self.block_squares(whitened))

    def block_sums(self, terms: Array, weights: Array) -> Array:
        return (weights @ terms)[:, :, None]


class Spherical(_OneBlock):
    """One variance for all features, held once for each."""

    name = "spherical"

    def replicates(self, n_features: int) -> int:
        return n_features

    def pool(self, scatter: Array) -> Array:
        return np.broadcast_to(scatter.sum(axis=-1, keepdims=True), scatter.shape)

    def contract(self, vectors: Array, along: Array, stretch: Array) -> Array:
        return vectors / np.sqrt(1 + stretch * np.vecdot(along, along)[..., None])

    def wishart_root(self, dof: Array, n_features: int, rng: np.random.Generator) -> Array:
        return np.repeat(super().wishart_root(dof, 1, rng), n_features, axis=-1)

    def degenerate(self, scatter: Array, varying: Array) -> Array:
        return np.full(len(varying), not varying.any())


class Full(_OneBlock):
    """Any covariance."""

    name = "full"
    correlated = True

    def order(self, n_features: int) -> int:
        return n_features

    def from_dense(self, matrix: Array) -> Array:
        return matrix

    def from_variances(self, variances: Array) -> Array:
        return super().dense(variances)

    def dense(self, covariance: Array) -> Array:
        return covariance

    def variances(self, covariance: Array) -> Array:
        return super().from_dense(covariance)

    def restrict(self, covariance: Array, features: Array) -> Array:
        return covariance[..., features, :][..., features]

    def times(self, covariance: Array, factor: Array) -> Array:
        return covariance * factor[..., None, None]

    def outer(self, vectors: Array) -> Array:
        return vectors[..., :, None] * vectors[..., None, :]

    def root(self, covariance: Array) -> Array:
        return np.linalg.cholesky(covariance)

    def inverse(self, matrix: Array) -> Array:
        return np.linalg.inv(matrix)

    def whitener(self, covariance: Array) -> Array:
        # Invert the root of the correlations, since pivoting is not indifferent to units.
        sd = np.sqrt(self.variances(covariance))
        return np.tril(self.inverse(self.root(covariance / self.outer(sd)))) / sd[..., None, :]

    def transpose(self, matrix: Array) -> Array:
        return matrix.mT

    def product(self, left: Array, right: Array) -> Array:
        return left @ right

    def apply(self, matrix: Array, columns: Array) -> Array:
        return matrix @ columns

    def diagonalise(self, matrix: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(matrix)
        return np.maximum(values, 0), vectors.mT

    def downdated(self, square: Array, cross: Array, removed: Array, left: Array) -> Array:
        return square + removed * cross**2 / left  # Sherman and Morrison

    def contract(self, vectors: Array, along: Array, stretch: Array) -> Array:
        growth = np.sqrt(1 + stretch * np.vecdot(along, along)[..., None])
        share = stretch / (growth * (1 + growth)) * np.vecdot(vectors, along)[..., None]
        return vectors - share * along

    def quadratic_terms(self, whitened: Array) -> Array:
        first, second = np.tril_indices(whitened.shape[-2])
        return whitened[..., first, :] * whitened[..., second, :]

    def quadratic_coefficients(self, precision: Array) -> Array:
        first, second = np.tril_indices(precision.shape[-1])
        return precision[..., first, second] * np.where(first == second, 1, 2)

    def wishart_root(self, dof: Array, n_features: int, rng: np.random.Generator) -> Array:
        diagonal = rng.chisquare(dof[..., None] - np.arange(n_features))  # Bartlett
        below = np.tril(rng.standard_normal((*diagonal.shape, n_features)), -1)
        return below + self.from_variances(np.sqrt(diagonal))

    def wishart_log_det(
        self, leading: Array, dof: Array, n_features: int, rng: np.random.Generator
    ) -> Array:
        rest = (np.log(rng.chisquare(dof - step)) for step in range(1, n_features))
        return sum(rest, np.log(leading[..., 0]))

    def degenerate(self, scatter: Array, varying: Array) -> Array:
        if not varying.all():
            return ~varying
        values, vectors = np.linalg.eigh(scatter / self.outer(np.sqrt(self.variances(scatter))))
        null = vectors[:, values <= 16 * len(values) * EPSILON * values[-1]]
        return (null**2).sum(axis=1) > np.sqrt(EPSILON)


Shape: TypeAlias = Diagonal
SHAPES: dict[str, Shape] = {shape.name: shape for shape in (Full(), Diagonal(), Spherical())}


def sandwich(shape: Shape, outer: Array, inner: Array) -> Array:
    """Return outer inner outer' for compact matrices."""
    return shape.product(shape.product(outer, inner), shape.transpose(outer))


def gram(shape: Shape, root: Array) -> Array:
    """Return root root' for a compact matrix."""
    return shape.product(root, shape.transpose(root))


def log_det(shape: Shape, whitener: Array) -> Array:
    """Return the log determinant of the covariance that has this whitener."""
    return -2 * np.log(shape.variances(whitener)).sum(axis=-1)
