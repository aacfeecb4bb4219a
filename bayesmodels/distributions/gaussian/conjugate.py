"""The normal-inverse-Wishart family: its update, Student-t predictive and independent draws."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import fdtrc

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

    @property
    def conjugate(self) -> Self:
        return self

    @abstractmethod
    def mixed(self, weights: Array, dof: Array) -> Self:
        """Return the distribution whose scales are `weights` (G, G) times these, with new `dof`."""

    @abstractmethod
    def shrunk(self, share: float) -> Self:
        """Return the distribution whose correlations have lost this share."""

    def reshaped(
        self, pooling: float = 0.0, shrinkage: float = 0.0, tail: Array | float = 0.0
    ) -> Self:
        """Regularise each class's predictive spread, scale / dof, and lengthen its tails.

        pooled[k]  = (1 - pooling) spread[k] + pooling mean(spread)
        spread'[k] = (1 - shrinkage) pooled[k] + shrinkage diag(pooled[k])
        1 / dof'   = 1 / dof + tail

        The first two lines are those of regularised discriminant analysis (Friedman, 1989).
        """
        shares = np.ones(1) if self.shared else self.kappa / self.kappa.sum()
        weights = (1 - pooling) * np.eye(len(shares)) + pooling * shares
        dof = 1 / (1 / self.dof + tail)
        found = self.mixed(weights * dof[:, None] / self.dof, dof)
        return found.shrunk(shrinkage) if shrinkage else found

    def log_densities(self, cases: Array, tails: Array) -> Array:
        """Return the `log_density` once `reshaped` with each of T tails, (T, K, n)."""
        squares = self.shape.block_squares(self.whiten(cases))
        dofs = 1 / (1 / self.dof + tails[:, None])
        return np.array([self._log_student_t(squares.copy(), dof) for dof in dofs])

    def nested_distances(self, cases: Array, order: Array) -> Array:
        """Return the squared distances in the first 1, 2, ... features of an order, (K, n, D)."""
        return (self.marginal(order).whiten(cases[:, order]) ** 2).cumsum(axis=1).mT

    def log_density(self, cases: Array) -> Array:
        """Return the posterior predictive: in each block, t(dof, means, scale / (gain dof))."""
        return self._log_student_t(self.shape.block_squares(self.whiten(cases)), self.dof)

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

    @property
    def margins(self) -> "NormalInverseWishart":
        parts = (self.means, self.kappa, self.dof, self.metric_diagonal)
        return NormalInverseWishart(SHAPES["diagonal"], *parts)

    @property
    def _mean_per_scale(self) -> Array:
        return 1 / np.where(self.dof > 2, self.dof - 2, np.nan)

    @property
    def _block_size(self) -> int:
        return self.shape.block_size(self.n_features)

    def _log_student_t(self, squares: Array, dof: Array) -> Array:
        """Score squared distances (K, B, n), which are overwritten, under a t with `dof` (G,)."""
        precision = self.gain * self.dof / dof
        squares *= precision[:, None, None]
        logs = np.log1p(squares, out=squares).sum(axis=1)
        logs *= -(dof[:, None] + self._block_size) / 2
        constant = self.shape.n_blocks(self.n_features) * t_normaliser(dof, self._block_size)
        logs += (constant + (self.n_features * np.log(precision) - self.log_det) / 2)[:, None]
        return logs


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(Conjugate):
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

    def update(self, statistics: ClassStatistics, worth: float = 1.0) -> Self:
        """Return the posterior after n rows with mean m and scatter S.

        kappa' = kappa + n
        means' = (kappa means + n m) / kappa'
        dof'   = dof + n
        scale' = scale + S + kappa n / kappa' (m - means)(m - means)'

        With a `worth` below 1, S and its n - 1 degrees of freedom count for only that share.
        """
        count = statistics.count
        kappa = self.kappa + count
        surprise = statistics.mean - self.means
        conflict = self.matrices.outer(surprise * np.sqrt(self.kappa * count / kappa)[..., None])
        scatter = group_sums(worth * statistics.scatter + conflict, self.shared)
        # A flat mean uses up one row.
        rows = group_sums(worth * (count - 1) + (self.kappa > 0), self.shared)
        return replace(
            self,
            means=statistics.mean - (self.kappa / kappa)[..., None] * surprise,
            kappa=kappa,
            dof=self.dof + self.shape.replicates(self.n_features) * rows,
            scale=self.scale + self.shape.pool(scatter),
        )

    def mixed(self, weights: Array, dof: Array) -> Self:
        return replace(self, dof=dof, scale=np.tensordot(weights, self.scale, 1))

    def shrunk(self, share: float) -> Self:
        diagonal = self.matrices.from_diagonal(self.metric_diagonal)
        return replace(self, scale=(1 - share) * self.scale + share * diagonal)

    def marginal(self, features: Array) -> Self:
        scale = self.matrices.restrict(self.scale, features)
        return replace(self, means=self.means[:, features], scale=scale)

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        n_blocks = self.shape.n_blocks(self.n_features)
        mixing = self.gain[k] * rng.chisquare(for_class(self.dof, k), (n_blocks, count))
        noise = rng.standard_normal((self.n_features, count)) / np.sqrt(mixing)
        root = self.matrices.root(for_class(self.scale, k))
        return self.means[k, :, None] + self.matrices.apply(root, noise)
