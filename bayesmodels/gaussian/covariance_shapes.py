"""The statistical structure of the three covariance shapes.

The features fall into B independent *blocks*, each with one inverse-Wishart factor: one block of D
features if full or spherical, and D blocks of one feature if diagonal.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import digamma, polygamma

from bayesmodels.numerics import DENSE, DIAGONAL, Array, Matrices, collinear

# Any further terms of a Wishart's log determinant are drawn as one normal. Each has more degrees of
# freedom than this, so their sum's third cumulant is under 0.02.
_MOST_EXACT_TERMS = 200


@dataclass(frozen=True)
class Shape(ABC):
    """Which entries of a covariance are free, and what follows for its Wishart distribution."""

    name: ClassVar[str]
    matrices: ClassVar[Matrices]
    correlated: ClassVar[bool]
    one_block: ClassVar[bool]  # so that a standard Wishart looks the same in every direction
    one_variance: ClassVar[bool]

    def order(self, n_features: int) -> int:
        """Return the dimension of each Wishart factor."""
        return n_features if self.correlated else 1

    def block_size(self, n_features: int) -> int:
        """Return the number of features in each block."""
        return n_features if self.one_block else 1

    def n_blocks(self, n_features: int) -> int:
        """Return the number of blocks."""
        return n_features // self.block_size(n_features)

    def replicates(self, n_features: int) -> int:
        """Return the degrees of freedom that one row gives to each factor."""
        return n_features if self.one_variance else 1

    def pool(self, scatter: Array) -> Array:
        """Add together the sums of squares that estimate the same variance."""
        if not self.one_variance:
            return scatter
        return np.broadcast_to(scatter.sum(axis=-1, keepdims=True), scatter.shape)

    def block_squares(self, whitened: Array) -> Array:
        """Return each block's squared length, (..., B, n), from (..., D, n)."""
        if not self.one_block:
            return whitened**2
        return np.einsum("...dn,...dn->...n", whitened, whitened)[..., None, :]

    def block_radii(self, whitened: Array) -> Array:
        """Return each block's length, (..., B, n), signed where the block is one feature."""
        return np.sqrt(self.block_squares(whitened)) if self.one_block else whitened

    def block_sums(self, terms: Array, weights: Array) -> Array:
        """Sum terms (K, D, n) within blocks under each row of weights (K, A, D): (K, A, B, n)."""
        if not self.one_block:
            return weights[..., None] * terms[:, None]
        return (weights @ terms)[:, :, None]

    def wishart_log_det(
        self, leading: Array, dof: Array, n_features: int, rng: np.random.Generator
    ) -> Array:
        """Draw a standard Wishart's log determinant, given each block's first entry (..., B).

        By Bartlett's decomposition it is the sum of log chi-squared(dof - i), for i below `order`.
        """
        steps = np.arange(1, self.order(n_features))
        rest = (np.log(rng.chisquare(dof - step)) for step in steps[-_MOST_EXACT_TERMS:])
        total = sum(rest, self.replicates(n_features) * np.log(leading).sum(axis=-1))
        if len(steps) <= _MOST_EXACT_TERMS:
            return total
        distinct, place = np.unique(dof, return_inverse=True)
        half = (distinct[:, None] - steps[:-_MOST_EXACT_TERMS]) / 2
        mean = (digamma(half) + np.log(2)).sum(axis=1)
        return total + rng.normal(mean[place], np.sqrt(polygamma(1, half).sum(axis=1))[place])

    @abstractmethod
    def wishart_root(self, dof: Array, n_features: int, rng: np.random.Generator) -> Array:
        """Draw the root of a standard Wishart whose first diagonal entry is chi-squared(dof)."""

    def downdated(self, square: Array, cross: Array, removed: Array, ratio: Array) -> Array:
        """Return q' (A - c r r')^-1 q, from q' A^-1 q, q' A^-1 r, c, and 1 - c r' A^-1 r."""
        return square / ratio

    @abstractmethod
    def contract(self, vectors: Array, along: Array, stretch: Array) -> Array:
        """Return (I + stretch * along along')^(-1/2) v, for vectors (..., D)."""

    @abstractmethod
    def degenerate(self, scatter: Array, varying: Array) -> Array:
        """Return a mask of the features that make one scatter singular."""


class Diagonal(Shape):
    """Independent features, each with its own variance."""

    name = "diagonal"
    matrices = DIAGONAL
    correlated = one_block = one_variance = False

    def wishart_root(self, dof: Array, n_features: int, rng: np.random.Generator) -> Array:
        return np.sqrt(rng.chisquare(dof[..., None], (*dof.shape, n_features)))

    def contract(self, vectors: Array, along: Array, stretch: Array) -> Array:
        return vectors / np.sqrt(1 + stretch * along**2)

    def degenerate(self, scatter: Array, varying: Array) -> Array:
        return ~varying


class Spherical(Shape):
    """One variance for all features, held once for each."""

    name = "spherical"
    matrices = DIAGONAL
    correlated = False
    one_block = one_variance = True

    def wishart_root(self, dof: Array, n_features: int, rng: np.random.Generator) -> Array:
        return np.sqrt(rng.chisquare(dof[..., None])).repeat(n_features, axis=-1)

    def contract(self, vectors: Array, along: Array, stretch: Array) -> Array:
        return vectors / np.sqrt(1 + stretch * np.vecdot(along, along)[..., None])

    def degenerate(self, scatter: Array, varying: Array) -> Array:
        return np.full(len(varying), not varying.any())


class Full(Shape):
    """Any covariance."""

    name = "full"
    matrices = DENSE
    correlated = one_block = True
    one_variance = False

    def wishart_root(self, dof: Array, n_features: int, rng: np.random.Generator) -> Array:
        """Draw Bartlett's triangle: A[i, i]^2 ~ chi-squared(dof - i), and A[i, j] ~ N(0, 1)."""
        diagonal = rng.chisquare(dof[..., None] - np.arange(n_features))
        below = np.tril(rng.standard_normal((*diagonal.shape, n_features)), -1)
        return below + DENSE.from_diagonal(np.sqrt(diagonal))

    def downdated(self, square: Array, cross: Array, removed: Array, ratio: Array) -> Array:
        return square + removed * cross**2 / ratio  # Sherman and Morrison

    def contract(self, vectors: Array, along: Array, stretch: Array) -> Array:
        growth = np.sqrt(1 + stretch * np.vecdot(along, along)[..., None])
        share = stretch / (growth * (1 + growth)) * np.vecdot(vectors, along)[..., None]
        return vectors - share * along

    def degenerate(self, scatter: Array, varying: Array) -> Array:
        return collinear(scatter) if varying.all() else ~varying


SHAPES: dict[str, Shape] = {shape.name: shape for shape in (Full(), Diagonal(), Spherical())}
