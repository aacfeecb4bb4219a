"""The hyperparameters of the default prior, and their posterior, which needs no sampler.

    borrowing    ~ Uniform(0, 1)
    log strength ~ Uniform over `strengths`
    1 / spread   ~ Uniform(1 / WIDE_SPREAD, 1 / LEAST_SPREAD)
    log s[k, d]  ~ Normal(level[k], spread),   with level[k] ~ Normal(0, LEVEL_SD)
    cov[k]       ~ InverseWishart(D + strength + pooling f, s[k] (strength V + pooling S) s[k])

S, f and the variances V are those of the other classes, and a class borrows (1 + f)^borrowing - 1
of their f rows. Without the free scales s, the weight that steadies the correlations would also pin
the variances. `laplace.py` integrates s out, and the other three are averaged over a grid.
"""

# Any smaller, and many features that are alike would hide the one that is wider in some class.
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesmodels.conjugate.closed_form import ConjugateFamily
from bayesmodels.conjugate.laplace import LEVEL_SD, Evidence, LogScales
from bayesmodels.data.statistics import exceeds_rounding, group_sums
from bayesmodels.distributions.gaussian.conjugate import NormalInverseWishart
from bayesmodels.numerics.arrays import EPSILON, Array, Variables, softmax
from bayesmodels.numerics.matrices import DENSE

LEAST_SPREAD = 0.45
WIDE_SPREAD = 2.4  # as good as flat, for a covariance that has no other class to resemble
_SPREADS = np.geomspace(LEAST_SPREAD, WIDE_SPREAD, 3)
_BORROWINGS = np.linspace(0, 1, 4)


def strengths(order: int, per_decade: int = 2) -> Array:
    """Return a grid in rows, up to more than there are correlations.

    Strong correlations leave some direction so narrow that even a row of V would swamp it.
    """
    least, most = 1e-3 if order > 1 else 1.0, (order + 10) ** 2
    return np.geomspace(least, most, round(per_decade * np.log10(most / least)))


class Hyperparameters(NamedTuple):
    """S values of each, (S,), and of the log scales, (G, S, free variances)."""

    borrowing: Array
    strength: Array
    spread: Array
    log_scale: Array


class Grid(NamedTuple):
    """The posterior: `weights` (T, A) on T `spreads` and A settings, and the log scales at each."""

    spreads: Array
    borrowing: Array
    strength: Array
    weights: Array
    log_scales: list[LogScales]

    def pick(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw positions among the spreads and among the settings, each (S,)."""
        return np.divmod(
            rng.choice(self.weights.size, count, p=self.weights.ravel()), len(self.strength)
        )

    def at(self, spread: Array, setting: Array, log_scale: Array) -> Hyperparameters:
        """Return the values at some positions, with their log scales."""
        return Hyperparameters(
            self.borrowing[setting], self.strength[setting], self.spreads[spread], log_scale
        )


@dataclass(frozen=True, eq=False)
class Hyperposterior:
    """The posterior of the hyperparameters. A stated `pooling` or `strength` stays fixed."""

    family: ConjugateFamily
    pooling: float | None = None
    strength: float | None = None

    @property
    def learns_pooling(self) -> bool:
        """Whether there are other classes' correlations to borrow. V has their variances."""
        return self.pooling is None and self._order > 1 and len(self.target) > 1

    @property
    def learns_spread(self) -> bool:
        """Whether the target comes from other classes or an expert, and not from the same rows."""
        return len(self.target) > 1 or self.family.covariance is not None

    @cached_property
    def target(self) -> Array:
        """The compact scale that one row of strength adds to each covariance, (G, ...)."""
        family = self.family
        rows, scatter = self.others
        if family.covariance is not None:
            return np.broadcast_to(family.target, scatter.shape)
        # One row of the pooled variances serves where the other classes have no spread.
        squares = family.shape.matrices.diagonal(scatter) + family.target_variances
        return family.shape.matrices.from_diagonal(squares / (rows[:, None] + 1))

    @cached_property
    def others(self) -> tuple[Array, Array]:
        """The degrees of freedom and the scatter that each covariance can borrow."""
        return self.family.others

    @cached_property
    def rows(self) -> NormalInverseWishart:
        """The posterior under no prior on the covariances, so that its scale is the rows' own."""
        return self.family.prior(0.0, 0.0).update(self.family.statistics, self.family.worth)

    @cached_property
    def ridge(self) -> Array:
        """One more row of variance, (G, D), where a scatter is more singular than its rows explain.

        For a tied column, or a sum of others, the evidence would grow without bound as s fell.
        """
        family = self.family
        statistics = family.statistics
        dof = group_sums(statistics.count - 1, family.shared)[:, None]
        varies = group_sums(exceeds_rounding(statistics.variances, statistics.mean), family.shared)
        tied = (family.shape.pool(varies) == 0) & (dof > 0)
        ridge = tied * family.target_variances
        if self._order == 1:
            return ridge
        scatter = group_sums(statistics.scatter, family.shared) + DENSE.from_diagonal(ridge)
        return ridge + _redundant(scatter, dof) * DENSE.diagonal(scatter) / np.maximum(dof, 1)

    @cached_property
    def grid(self) -> Grid:
        """Weigh each point of the grid by its prior and its evidence."""
        borrowings = _BORROWINGS if self.learns_pooling else np.zeros(1)
        options = strengths(self._order) if self.strength is None else np.array([self.strength])
        spreads = _SPREADS if self.learns_spread else _SPREADS[-1:]
        borrowing, strength = (x.ravel() for x in np.meshgrid(borrowings, options))
        evidence = self._evidence(borrowing, strength)
        quadratic = evidence.at_mode(self._start(evidence), WIDE_SPREAD)
        normals = [quadratic.posterior(spread) for spread in spreads]
        logs = np.sum(list(map(evidence.log_marginal, normals, spreads)), axis=1)
        prior = np.outer(_trapezoid(options), _trapezoid(borrowings)).ravel()
        logs = logs + np.log(np.outer(_trapezoid(spreads) / spreads, prior))
        weights = softmax(logs.ravel(), axis=0).reshape(logs.shape)
        return Grid(spreads, borrowing, strength, weights, normals)

    @cached_property
    def typical(self) -> Hyperparameters:
        """The posterior mean of each, on the scale of its prior, as one value."""
        grid = self.grid
        weights = grid.weights.sum(axis=0, keepdims=True)
        pairs = zip(grid.weights, grid.log_scales, strict=True)
        return Hyperparameters(
            weights @ grid.borrowing,
            np.exp(weights @ np.log(grid.strength)),
            np.exp(grid.weights.sum(axis=1)[None] @ np.log(grid.spreads)),
            np.sum([own[None] @ normal.mean for own, normal in pairs], axis=0),
        )

    def log_scales(self, near: Hyperparameters, *rows: Array) -> LogScales:
        """Return their posterior given the other hyperparameters, and any other dof and scatter."""
        evidence = self._evidence(near.borrowing, near.strength, *rows)
        spread = near.spread[:, None]
        return evidence.at_mode(near.log_scale, spread).posterior(spread)

    def draw(self, count: int, rng: np.random.Generator) -> Hyperparameters:
        """Make independent draws."""
        grid = self.grid
        spread, setting = grid.pick(count, rng)
        log_scale = np.empty((len(self.target), count, self._n_variances))
        for at, normal in enumerate(grid.log_scales):
            log_scale[:, spread == at] = normal.draw(setting[spread == at], rng)
        return grid.at(spread, setting, log_scale)

    def draw_given(self, dof: Array, scatter: Array, rng: np.random.Generator) -> Hyperparameters:
        """Draw log scales that suit other rows, whose dof is (G, S) and scatter (G, S, ...)."""
        grid = self.grid
        spread, setting = grid.pick(dof.shape[1], rng)
        modes = np.stack([normal.mean[:, setting] for normal in grid.log_scales], axis=1)
        near = grid.at(spread, setting, modes[:, spread, np.arange(len(spread))])
        normal = self.log_scales(near, dof, scatter)
        return near._replace(log_scale=normal.draw(np.arange(dof.shape[1]), rng))

    def pooling_at(self, borrowing: Array) -> Array:
        """Return the share of the other classes' rows that each covariance borrows, (G, S)."""
        rows = np.maximum(self.others[0], EPSILON)[:, None]
        if self.learns_pooling:
            return np.expm1(borrowing * np.log1p(rows)) / rows
        return np.full((len(rows), len(borrowing)), self.pooling or 0.0)

    def prior_at(self, drawn: Hyperparameters) -> tuple[Array, Array]:
        """Return the prior's dof (G, S), as the predictive t has it, and its scale (G, S, ...)."""
        matrices = self.family.shape.matrices
        dof, scale = self.unscaled_prior(drawn.borrowing, drawn.strength)
        scale = scale * matrices.outer(np.exp(drawn.log_scale))
        return dof, scale + matrices.from_diagonal(self.ridge)[:, None]

    def unscaled_prior(self, borrowing: Array, strength: Array) -> tuple[Array, Array]:
        """Return `prior_at` with s = 1 and no ridge."""
        shape = self.family.shape
        rows, scatter = self.others
        pooling = self.pooling_at(borrowing)
        scale = shape.matrices.times(self.target[:, None], strength)
        scale = scale + shape.matrices.times(scatter[:, None], pooling)
        return 1 + shape.replicates(scale.shape[-1]) * (strength + pooling * rows[:, None]), scale

    def variables(self, drawn: Hyperparameters, rng: np.random.Generator) -> Variables:
        """Return draws as the free variables of the PyMC model, with the levels drawn too."""
        log_scale = drawn.log_scale.swapaxes(0, 1)
        squared = drawn.spread[:, None] ** 2
        precision = LEVEL_SD**-2 + self._n_variances / squared
        level = rng.normal(log_scale.sum(axis=2) / squared / precision, precision**-0.5)
        found: Variables = {
            "mean_log_scale": (("covariance",), level),
            "log_scale": (("covariance", "pivot"), log_scale),
        }
        if self.learns_pooling:
            found["borrowing"] = ((), drawn.borrowing)
        if self.strength is None:
            found["log_strength"] = ((), np.log(drawn.strength))
        if self.learns_spread:
            found["inverse_spread"] = ((), 1 / drawn.spread)
        return found

    @property
    def _order(self) -> int:
        return self.family.shape.order(len(self.family.target_variances))

    @property
    def _n_variances(self) -> int:
        size = len(self.family.target_variances)
        return size // self.family.shape.replicates(size)

    def _evidence(self, borrowing: Array, strength: Array, *rows: Array) -> Evidence:
        """State the evidence in units of the target, since matrix inverses depend on units."""
        shape = self.family.shape
        matrices = shape.matrices
        dof, scatter = rows or (self.rows.dof[:, None] - 1, self.rows.scale[:, None])
        scatter = scatter + matrices.from_diagonal(self.ridge)[:, None]
        prior_dof, scale = self.unscaled_prior(borrowing, strength)
        units = matrices.outer(np.sqrt(matrices.diagonal(self.target)))[:, None]
        scale, scatter = ((x / units)[..., : self._n_variances] for x in (scale, scatter))
        return Evidence(shape, prior_dof + self._order - 1, scale, dof, scatter)

    def _start(self, evidence: Evidence) -> Array:
        """Return the log scales at which the prior's variances are any that the class has."""
        own, prior = map(evidence.shape.matrices.diagonal, (evidence.scatter, evidence.prior_scale))
        dof = np.maximum(evidence.dof, EPSILON)
        ratio = own / prior * ((evidence.prior_dof - self._order + 1) / dof)[..., None]
        return np.log(np.where(own > 0, ratio, 1)) / 2


def _redundant(scatter: Array, dof: Array) -> Array:
    """Mask the columns, (G, D), of any exact linear relation that too few rows do not explain."""
    sd = np.sqrt(DENSE.diagonal(scatter))
    values, vectors = np.linalg.eigh(scatter / DENSE.outer(np.where(sd > 0, sd, 1)))
    null = values <= EPSILON**0.75 * values[:, -1:]
    is_short = (~null).sum(axis=1, keepdims=True) < dof - np.sqrt(EPSILON)
    return is_short & ((vectors**2 @ null[..., None])[..., 0] > np.sqrt(EPSILON))


def _trapezoid(nodes: Array) -> Array:
    weights = np.ones(len(nodes))
    weights[[0, -1]] = 0.5
    return weights
