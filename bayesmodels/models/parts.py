"""What priors and likelihoods hand to each other while a model is built."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pymc as pm

from bayesmodels.models.algebra import DiagonalAlgebra, FullAlgebra, Tensor
from bayesmodels.models.specification import ALONG_ROWS, DATA_PREFIX, Specification


class Parameters(NamedTuple):
    """Class means and scale matrices, in two forms.

    A standardised row u of class k is white after ``whitener @ u - offset[k]``, and `log_det` (G,)
    is the whitener's log determinant up to a constant. `mu` (K, D) and the compact `root` (G, ...)
    of the scale matrix are the same parameters in the user's units. `bartlett` holds the squared
    diagonal and the other entries of the whitener, if it was assembled from those.
    """

    whitener: Tensor
    offset: Tensor
    log_det: Tensor
    mu: Tensor
    root: Tensor
    bartlett: tuple[Tensor, Tensor | None] | None = None


class Context:
    """The model under construction, whose data become `pymc.Data` when they are first read."""

    def __init__(self, specification: Specification) -> None:
        self.specification = specification
        self.structure = structure = specification.structure
        algebra = FullAlgebra if structure.shape.correlated else DiagonalAlgebra
        self.algebra = algebra(structure.n_features)
        self.data: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.data:
            value = np.asarray(self.specification.data[name])
            # Fixed lengths compile faster, but the number of rows must be free to change.
            shape = (None, *value.shape[1:]) if name in ALONG_ROWS else value.shape
            self.data[name] = pm.Data(f"{DATA_PREFIX}{name}", value, shape=shape)
        return self.data[name]

    def sizes(self, *dims: str) -> dict[str, tuple[str, ...] | tuple[int, ...]]:
        """Return the `dims` and the fixed `shape` of a random variable."""
        coords = pm.modelcontext(None).coords
        return {"dims": dims, "shape": tuple(len(coords[dim]) for dim in dims)}

    def from_moments(self, mu: Tensor, root: Tensor) -> Parameters:
        """Complete parameters that are given in the user's units, with a triangular `root`."""
        algebra, inverse = self.algebra, self.algebra.invert_lower(root)
        return Parameters(
            whitener=algebra.product(inverse, self["to_user_units"]),
            offset=algebra.apply(inverse, mu - self["sample_mean"]),
            log_det=-pm.math.log(algebra.diagonal(root)).sum(axis=-1),
            mu=mu,
            root=root,
        )
