"""A conjugate posterior for each draw of something that has no closed form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.distributions.base import DrawPlan, Traits
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.conjugate import NormalInverseWishart
from bayesmodels.distributions.gaussian.draws import ParameterDraws
from bayesmodels.distributions.gaussian.shapes import Shape
from bayesmodels.numerics.arrays import LOG_2PI, Array, Rows, log_sum_exp, run_of, seeded

_ROUGH_COMPONENTS = 200


class Noise(NamedTuple):
    """The random numbers of S draws, each from one component."""

    components: Rows
    log_weights: Array  # (2, K, S), without and with the case in the class
    roots: Array | None = None  # of standard Wisharts, (2, G, S, ...), likewise
    shift: Array | None = None  # (K, S, D, 1), standard normal


@dataclass(frozen=True, eq=False)
class ConjugateMixture(Gaussians):
    """An equal mixture of S normal-inverse-Wishart posteriors, one for each draw h of a sampler.

    p(x | k, data) is the mean over h of a Student-t density. The means and covariances are thus
    integrated exactly, and only h by Monte Carlo, which is what holds up in many dimensions. The
    fields are those of `NormalInverseWishart`, with the S components on a second axis.
    """

    shape: Shape
    centres: Array
    kappa: Array
    dof: Array
    scale: Array

    traits = Traits(
        has_draws=True,
        conditions_draws=True,
        is_exact=False,
        quick_marginals=False,
        fewest_cases=16,
    )

    @cached_property
    def means(self) -> Array:  # type: ignore[override]
        first = self.centres[:, :1]
        return first[:, 0] + (self.centres - first).mean(axis=1)

    @cached_property
    def covariances(self) -> Array:
        return self._components.covariances.mean(axis=1)

    @cached_property
    def metric(self) -> Array:
        return self.matrices.times(self.scale, 1 / self.dof).mean(axis=1)

    @cached_property
    def conjugate(self) -> NormalInverseWishart:
        """The mean component, widened by the spread of the centres."""
        kappa = 1 / (1 / self.kappa).mean(axis=1)
        dof = np.broadcast_to(self.dof.mean(axis=1), kappa.shape)
        departures = (self.centres - self.means[:, None]).mT
        between = self.matrices.scatter(departures) / self.dof.shape[1]
        spread = self.metric + self.matrices.times(between, kappa / (kappa + 1))
        scale = self.matrices.times(spread, dof)
        return NormalInverseWishart(self.shape, self.means, kappa, dof, scale)

    @property
    def working_values(self) -> int:
        return self.centres.size

    def marginal(self, features: Array) -> Self:
        scale = self.matrices.restrict(self.scale, features)
        return replace(self, centres=self.centres[..., features], scale=scale)

    def approximate(self, part: int = 0, of: int = 1) -> Self:
        """Keep a few evenly spaced components. They differ little, so their mean is close."""
        step = max(self.dof.shape[1] // _ROUGH_COMPONENTS, 1)
        kept = run_of(np.arange(0, self.dof.shape[1], step), part, of)
        arrays = (self.centres, self.kappa, self.dof, self.scale)
        return type(self)(self.shape, *(x[:, kept] for x in arrays))

    def log_density(self, cases: Array) -> Array:
        return log_sum_exp(self._log_student_t(cases), axis=1) - np.log(self.dof.shape[1])

    def draw(self, count: int, seed: int) -> ParameterDraws:
        """Draw the parameters once from each component, in the sampler's order."""
        mean, root = self._components.draw_means_and_roots(seeded(seed, "parameters"))
        covariance = self.matrices.gram(root)
        return ParameterDraws(self.shape, mean.swapaxes(0, 1), covariance.swapaxes(0, 1))

    def noise(self, plan: DrawPlan) -> Noise:
        components = plan.positions(self.dof.shape[1])
        log_weights = plan.weights.log_ratios(plan.n_draws, plan.rng)
        if plan.integrated:
            return Noise(components, 0 * log_weights)
        dof = self._components.wishart_dof[:, components]
        dof = np.stack([dof, dof + self.shape.replicates(self.n_features)])
        roots = self.matrices.transpose(self.shape.wishart_root(dof, self.n_features, plan.rng))
        shift = plan.rng.standard_normal((len(self.kappa), plan.n_draws, self.n_features, 1))
        return Noise(components, log_weights, roots, shift)

    def log_joint_draws(
        self, cases: Array, noise: Noise, offset: Array, joined: Array | None
    ) -> Array:
        if noise.roots is None:
            return self._log_student_t(cases)[:, noise.components].mT + offset[:, :, None]
        if joined is None:
            joined = np.full((len(cases), len(noise.log_weights.T)), -1)
        own = np.arange(len(self.kappa))[:, None, None] == joined.T
        logs = [
            self._log_normal(cases[rows], noise, own[..., rows]) for rows in self._pieces(cases)
        ]
        log_weights = np.where(own, *noise.log_weights[::-1, :, :, None])
        return (np.concatenate(logs, axis=2) + log_weights).mT + offset[:, :, None]

    def log_relevance(self, cases: Array, noise: Noise) -> Array:
        logs = self._log_student_t(cases)[:, noise.components].mT
        return logs - log_sum_exp(logs, axis=2)[:, :, None] + np.log(logs.shape[2])

    def _log_normal(self, cases: Array, noise: Noise, own: Array) -> Array:
        """Return log N(x | mu, cov), (K, S, n), for one draw from each component.

        Where `own` (K, S, n) says so, the component is first updated with the case in that class.
        With r = L^-1 (x - centre) and Bartlett's A, the distance is |A' r - shift / sqrt(kappa)|.
        """
        assert noise.roots is not None
        shape = self.shape
        kappa = self.kappa[:, noise.components, None]
        residual = self._flat.whiten(cases).reshape(*self.centres.shape, -1)[:, noise.components]
        log_det = self._flat.log_det.reshape(self.kappa.shape)[:, noise.components, None]

        # The scale of the class that is joined grows along the case, and its centre moves to it.
        gain = np.where(own, kappa / (kappa + 1), 0)
        along = residual * own[:, :, None]
        residual = residual - along / (kappa[..., None] + 1)
        if len(self.dof) == 1:
            gain = gain.sum(axis=0, keepdims=True)
            along = along.sum(axis=0, keepdims=True)
        growth = np.log1p(gain[:, :, None] * shape.block_squares(along)).sum(axis=2)
        log_det = log_det + shape.replicates(self.n_features) * growth
        residual = shape.contract(residual.mT, along.mT, gain[..., None]).mT

        before, after = (self.matrices.apply(root, residual) for root in noise.roots)
        error = np.where(gain[:, :, None] > 0, after, before)
        error -= noise.shift / np.sqrt(kappa + own)[:, :, None]
        log_det += np.where(gain > 0, *self.matrices.log_det(noise.roots)[::-1, :, :, None])
        distance = np.einsum("ksdn,ksdn->ksn", error, error)
        return -(distance + log_det + self.n_features * LOG_2PI) / 2

    def _members(self, k: int, count: int, rng: np.random.Generator) -> Array:
        drawn = k * self.dof.shape[1] + rng.integers(self.dof.shape[1], size=count)
        flat = self._flat
        n_blocks = self.shape.n_blocks(self.n_features)
        mixing = flat.gain[drawn] * rng.chisquare(flat.dof[drawn], (n_blocks, count))
        noise = rng.standard_normal((self.n_features, count)) / np.sqrt(mixing)
        root = self.matrices.root(flat.scale[drawn])
        return (flat.means[drawn] + self.matrices.apply(root, noise.T[:, :, None])[:, :, 0]).T

    def _log_student_t(self, cases: Array) -> Array:
        """Return each component's predictive, (K, S, n)."""
        logs = [self._flat.log_density(cases[rows]) for rows in self._pieces(cases)]
        return np.concatenate(logs, axis=1).reshape(*self.kappa.shape, -1)

    def _pieces(self, cases: Array) -> list[slice]:
        """Split a block, since each case holds D values for every class and component."""
        size = max(2**20 // self.centres.size, 1)
        return [slice(start, start + size) for start in range(0, len(cases), size)]

    @cached_property
    def _components(self) -> NormalInverseWishart:
        return NormalInverseWishart(self.shape, self.centres, self.kappa, self.dof, self.scale)

    @cached_property
    def _flat(self) -> NormalInverseWishart:
        """The components of all classes, as K S classes of one posterior."""
        copies = len(self.kappa) // len(self.dof)
        parts = (self.centres, self.kappa, self.dof.repeat(copies, 0), self.scale.repeat(copies, 0))
        return NormalInverseWishart(self.shape, *(x.reshape(-1, *x.shape[2:]) for x in parts))
