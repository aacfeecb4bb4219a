"""The normal-inverse-Wishart family: its update, Student-t predictive and independent draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import fdtrc

from bayesmodels.data.arguments import MOST_VALUES
from bayesmodels.data.statistics import ClassStatistics, group_sums
from bayesmodels.distributions.base import DrawPlan, Traits
from bayesmodels.distributions.gaussian.bartlett import Noise, OwnCovariances, SharedCovariance
from bayesmodels.distributions.gaussian.base import ConjugateGaussians, for_class
from bayesmodels.distributions.gaussian.draws import ParameterDraws, check_covariance_draws
from bayesmodels.distributions.gaussian.shapes import SHAPES, Shape
from bayesmodels.numerics.arrays import Array, finite, seeded, t_normaliser


class Conjugate(ConjugateGaussians):
    """The predictive density and the draws of a normal-inverse-Wishart, for any form of `scale`."""

    scale: Array

    traits = Traits(has_draws=True, conditions_draws=True, fewest_cases=256)

    @property
    def shared(self) -> bool:
        """Whether all classes have one covariance."""
        return len(self.dof) == 1

    @property
    def metric(self) -> Array:
        return self.scale

    @property
    def covariances(self) -> Array:
        return self.matrices.times(self.scale, self._mean_per_scale)

    @property
    def variances(self) -> Array:
        return self.metric_diagonal * self._mean_per_scale[:, None]

    def nested_distances(self, cases: Array, order: Array) -> Array:
        """Return the squared distances in the first 1, 2, ... features of an order, (K, n, D)."""
        return (self.marginal(order).whiten(cases[:, order]) ** 2).cumsum(axis=1).mT

    def log_density(self, cases: Array) -> Array:
        """Return the posterior predictive: in each block, t(dof, means, scale / (gain dof))."""
        squares = self.shape.block_squares(self.whiten(cases))
        squares *= self.gain[:, None, None]
        logs = np.log1p(squares, out=squares).sum(axis=1)
        logs *= -(self.dof[:, None] + self._block_size) / 2
        logs += self._log_peak[:, None]
        return logs

    def tail(self, seed: int) -> Callable[[Array], Array]:
        """Return the tail of distance^2 gain dof / D, which is F(D, dof) for one block."""
        size = self.n_features
        dof = self.dof[:, None]
        if self._block_size < size:
            return super().tail(seed)  # a sum of squared t variables has no closed form
        return lambda distances: fdtrc(size, dof, distances * self.gain[:, None] * dof / size)

    def noise(self, plan: DrawPlan) -> Noise:
        several_share = self.shared and len(self.kappa) > 1
        return (SharedCovariance if several_share else OwnCovariances).draw(self, plan)

    def log_joint_draws(
        self, cases: Array, noise: Noise, offset: Array, joined: Array | None
    ) -> Array:
        return noise.logits(self, cases, finite(offset), joined)

    def draw(self, count: int, seed: int) -> ParameterDraws:
        check_covariance_draws(count, *self.means.shape)
        mean, root = self.draw_means_and_roots(seeded(seed, "parameters"), count)
        return ParameterDraws(self.shape, mean, self.matrices.gram(root))

    def draw_means_and_roots(self, rng: np.random.Generator, *size: int) -> tuple[Array, Array]:
        """Draw means (*size, K, D), and compact roots R of the covariances R R', (*size, G, ...).

        R = L A'^-1, for the root L of `scale` and Bartlett's triangle A. Then the mean is
        `means` + R z / sqrt(kappa), for a standard normal z.
        """
        matrices = self.matrices
        dof = np.broadcast_to(self.wishart_dof, (*size, *self.dof.shape))
        inverse = matrices.inverse(self.shape.wishart_root(dof, self.n_features, rng))
        root = matrices.product(matrices.root(self.scale), matrices.transpose(inverse))
        noise = matrices.apply(root, rng.standard_normal((*size, *self.means.shape, 1)))[..., 0]
        return self.means + noise / np.sqrt(self.kappa)[..., None], root

    def unit_marginal(self, count: int) -> "NormalInverseWishart | None":
        if count * self.means.size * self.n_features <= MOST_VALUES / 8:
            return None
        means = np.zeros((len(self.kappa), 1))
        scale = np.ones((len(self.dof), 1))
        return NormalInverseWishart(SHAPES["diagonal"], means, self.kappa, self.dof, scale)

    @property
    def _mean_per_scale(self) -> Array:
        return 1 / np.where(self.dof > 2, self.dof - 2, np.nan)

    @property
    def _block_size(self) -> int:
        return self.shape.block_size(self.n_features)

    @cached_property
    def _log_peak(self) -> Array:
        n_blocks = self.shape.n_blocks(self.n_features)
        constant = n_blocks * t_normaliser(self.dof, self._block_size)
        return constant + (self.n_features * np.log(self.gain) - self.log_det) / 2


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(Conjugate, kind="normal-inverse-Wishart"):
    """A conjugate prior or posterior (Bishop 2.157, for the precision).

        cov ~ InverseWishart(dof + order - 1, scale)
        mu  ~ Normal(means, cov / kappa)

    `kappa` is (K,), `dof` (G,) and the compact `scale` (G, ...). So `dof` is that of the predictive
    t, which no marginalisation changes. A `kappa` of zero is a flat prior.
    """

    shape: Shape
    means: Array
    kappa: Array
    dof: Array
    scale: Array

    def update(self, statistics: ClassStatistics) -> Self:
        """Return the posterior after n rows with mean m and scatter S.

        kappa' = kappa + n
        means' = (kappa means + n m) / kappa'
        dof'   = dof + n
        scale' = scale + S + kappa n / kappa' (m - means)(m - means)'
        """
        count = statistics.count
        kappa = self.kappa + count
        surprise = statistics.mean - self.means
        conflict = self.matrices.outer(surprise * np.sqrt(self.kappa * count / kappa)[..., None])
        scatter = group_sums(statistics.scatter + conflict, self.shared)
        rows = group_sums(count - (self.kappa == 0), self.shared)  # a flat mean uses up one row
        return replace(
            self,
            means=statistics.mean - (self.kappa / kappa)[..., None] * surprise,
            kappa=kappa,
            dof=self.dof + self.shape.replicates(self.n_features) * rows,
            scale=self.scale + self.shape.pool(scatter),
        )

    def marginal(self, features: Array) -> Self:
        scale = self.matrices.restrict(self.scale, features)
        return replace(self, means=self.means[:, features], scale=scale)

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        n_blocks = self.shape.n_blocks(self.n_features)
        mixing = self.gain[k] * rng.chisquare(for_class(self.dof, k), (n_blocks, count))
        noise = rng.standard_normal((self.n_features, count)) / np.sqrt(mixing)
        root = self.matrices.root(for_class(self.scale, k))
        return self.means[k, :, None] + self.matrices.apply(root, noise)
