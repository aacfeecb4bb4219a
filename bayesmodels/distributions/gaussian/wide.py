"""The conjugate posterior when features outnumber rows: the fast path, with no D by D matrix.

Each scale matrix is a diagonal plus R outer products. Once the diagonal is whitened it is I + A' A,
and Woodbury's identity gives z' (I + A' A)^-1 z = |z|^2 - (A z)' (I + A A')^-1 (A z).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.statistics import check_scatter_size
from bayesmodels.distributions.gaussian.base import for_class
from bayesmodels.distributions.gaussian.conjugate import Conjugate, NormalInverseWishart
from bayesmodels.distributions.gaussian.shapes import Shape
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import DENSE

_NESTED_SIZES = 12


@dataclass(frozen=True, eq=False)
class WideConjugate(Conjugate):
    """A `NormalInverseWishart` with scale[g] = diag(diagonal[g]) + sum_r loads[g, r] f_r f_r'.

    `diagonal` is (G, D), or (1, D) if all have the same. The `factors` f are (R, D), and `loads`
    (G, R).
    """

    shape: Shape
    means: Array
    kappa: Array
    dof: Array
    diagonal: Array
    factors: Array
    loads: Array

    @property
    def scale(self) -> Array:  # type: ignore[override]
        check_scatter_size(len(self.loads), self.n_features)
        products = (self.factors.T * self.loads[:, None]) @ self.factors
        return DENSE.from_diagonal(self.diagonal) + products

    @cached_property
    def metric_diagonal(self) -> Array:
        return self.diagonal + self.loads @ self.factors**2

    @cached_property
    def log_det(self) -> Array:
        return DENSE.log_det(self._inner_whitener) + np.log(self.diagonal).sum(axis=1)

    def mixed(self, weights: Array, dof: Array) -> Self:
        diagonal = weights @ np.broadcast_to(self.diagonal, (len(self.dof), self.n_features))
        return replace(self, dof=dof, diagonal=diagonal, loads=weights @ self.loads)

    def shrunk(self, share: float) -> Self:
        diagonal = (1 - share) * self.diagonal + share * self.metric_diagonal
        return replace(self, diagonal=diagonal, loads=(1 - share) * self.loads)

    def marginal(self, features: Array) -> Any:
        """Keep some features, as a plain `NormalInverseWishart` if they are few."""
        parts = {
            name: getattr(self, name)[..., features] for name in ("means", "diagonal", "factors")
        }
        found = replace(self, **parts)
        if found.n_features > len(self.factors) + len(self.means):
            return found
        return NormalInverseWishart(self.shape, found.means, self.kappa, self.dof, found.scale)

    def whiten(self, cases: Array) -> Array:
        """Return just the length of each whitened residual, (K, 1, n), which is all that counts."""
        centred = self.within_reach(cases) - self.means[0, :, None]
        offsets = (self.means - self.means[0])[:, :, None]
        along = self._weighted_factors @ centred - self._weighted_factors @ offsets
        explained = self._inner_whitener @ (np.sqrt(self.loads)[:, :, None] * along)
        squares = np.array(
            [1 / for_class(self.diagonal, k) @ (centred - x) ** 2 for k, x in enumerate(offsets)]
        )
        return np.sqrt(np.maximum(squares - (explained**2).sum(axis=1), 0))[:, None]

    def about_first_mean(self, cases: Array) -> Array:
        """Return z - A' c above c = (I + A A')^-1 A z, as (D + R, n), whose products are right."""
        centred = self.within_reach(cases) - self.means[0, :, None]
        roots = np.sqrt(self.loads[0])[:, None]
        along = roots * (self._weighted_factors[0] @ centred)
        fitted = DENSE.precision(self._inner_whitener[0]) @ along
        left = centred - self.factors.T @ (roots * fitted)
        return np.vstack([left / np.sqrt(self.diagonal[0])[:, None], fitted])

    def nested_distances(self, cases: Array, order: Array) -> Array:
        """Measure at a few sizes, between which the log distance is nearly linear in log size."""
        sizes = np.unique(np.geomspace(1, len(order), _NESTED_SIZES).round().astype(int))
        found = [self.marginal(order[:size]).distances(cases[:, order[:size]]) for size in sizes]
        every = np.log(np.arange(1, len(order) + 1))
        blend = np.array([np.interp(every, np.log(sizes), own) for own in np.eye(len(sizes))])
        return np.exp(np.log(np.maximum(np.stack(found, axis=2), np.finfo(float).tiny)) @ blend)

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        roots = self.factors.T * np.sqrt(for_class(self.loads, k))
        noise = rng.standard_normal((self.n_features, count))
        noise *= np.sqrt(for_class(self.diagonal, k))[:, None]
        noise += roots @ rng.standard_normal((len(self.factors), count))
        mixing = self.gain[k] * rng.chisquare(for_class(self.dof, k), count)
        return self.means[k, :, None] + noise / np.sqrt(mixing)

    @property
    def _values_per_member(self) -> int:
        return self.n_features

    @cached_property
    def _weighted_factors(self) -> Array:
        return self.factors / self.diagonal[:, None]

    @cached_property
    def _inner_whitener(self) -> Array:
        """The inverse root of I + A A', (G, R, R)."""
        products = self._weighted_factors @ self.factors.T * DENSE.outer(np.sqrt(self.loads))
        return DENSE.whitener(np.eye(len(self.factors)) + products)
