"""A fitted stack, and its class densities."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import qmc

from bayesmodels.data.tables import Data
from bayesmodels.data.transformations import Warps
from bayesmodels.distributions.base import Distribution, DrawPlan, Traits, Warped
from bayesmodels.distributions.class_posterior import ClassPosterior
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import InputError, listing, progress
from bayesmodels.gaussian.base import ConjugateGaussians
from bayesmodels.gaussian.leave_one_out import DistanceCalibration
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics import (
    LOG_2PI,
    Array,
    log_normalise,
    log_sum_exp,
    quantiles_between,
    safe_log,
)

_CASES_PER_STEP = 5_000  # of the progress bar

_GOLDEN = (np.sqrt(5) - 1) / 2  # whose multiples are evenly spread over any run

_NODES = 32  # for each class
_WIDER = 1.2  # than the Gaussians, whose tails may be lighter than those that they stand for
_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False, kw_only=True)
class StackFit(Fit):
    """A stack, with the best of its `gaussian` members, which measures typicality.

    `family_weights` has each family's weight by name, and `held_out` the stack's scores on held-out
    rows. Those rows' probabilities (n, K), classes (n,) and weights (n,) are
    in `held_predictions`.
    """

    densities: Stack
    gaussian: GaussianFit
    family_weights: pd.Series
    held_out: pd.Series
    held_predictions: tuple[Array, Array, Array]
    progressbar: bool | str = "auto"
    sample: Data | None = None

    @classmethod
    def around(cls, gaussian: GaussianFit, stack: Stack, **rest: Any) -> Self:
        """Return a stack that has the names, the class weights and the seed of its member."""
        shared = {field.name: getattr(gaussian, field.name) for field in fields(Fit)}
        shared |= {"densities": stack, "holds_rows": True}  # in its kernels
        return cls(**shared, gaussian=gaussian, **rest)

    @cached_property
    def class_conditionals(self) -> Distribution:
        warps = self.warps.with_columns(self.modelled)
        return Warped(self.densities, warps) if warps else self.densities

    @property
    def warps(self) -> Warps:
        return self.gaussian.warps

    @property
    def usual_range(self) -> Array:
        return self.gaussian.usual_range

    @cached_property
    def distance_calibration(self) -> DistanceCalibration | None:
        """How far out held-out members lie, if there were rows to tell."""
        if self.sample is None or not self.used.any():
            return None
        return DistanceCalibration.of(self.sample, self.gaussian.family)

    def class_posterior(self, table: Data, class_prior: Any = None) -> ClassPosterior:
        posterior = super().class_posterior(table, class_prior)
        if table.ends is None:
            return posterior
        near = self.gaussian.densities
        assert isinstance(near, ConjugateGaussians)
        numeric = self.used[self.modelled], self.warps.with_columns(self.used)
        return replace(posterior, bounds=Bounds(table.ends[:, self.modelled], near, *numeric))

    @property
    def held_rows(self) -> tuple[Array, Array, Array] | None:
        if self.columns.censored:
            return None  # its rows were held out with their censored values filled in
        probability, codes, weights = self.held_predictions
        if (absent := np.bincount(codes, minlength=len(self.classes)) == 0).any():
            raise InputError(
                f"Class(es) {listing(self.classes[absent])} had too few rows or subjects to hold "
                "one out, so it is unknown how their members score. Add rows, or pass held_out=."
            )
        moved = probability * self.weights.mean / self.densities.prior
        return moved / moved.sum(axis=1, keepdims=True), codes, weights

    def probabilities(self, table: Data) -> Array:
        starts = range(0, len(table), _CASES_PER_STEP)
        shown = progress(starts, "predict", len(starts), len(starts) > 1 and self.progressbar)
        pieces = (table.take(slice(at, at + _CASES_PER_STEP)) for at in shown)
        return np.concatenate([self.class_posterior(piece).probabilities() for piece in pieces])


# --------------------------------------------------------------------------------------------------
# An average of several models' class probabilities, as one distribution.


class _Allotment(NamedTuple):
    """The draws that fall to one member."""

    member: int
    draws: Array  # their positions
    power: Array  # each one's place among the powers
    noise: Any


@dataclass(frozen=True, eq=False)
class Stack(Distribution):
    """p(k | x) = sum over m and t of weights[m, t] softmax(log prior + powers[t] log p_m(x | k)).

    A power is one over a temperature, and `prior` (K,) holds the class shares that the weights were
    learned at. The class densities are those that Bayes' theorem implies, p(k | x) p(x) / p(k),
    with the first member's p(x). So another prevalence can be applied to them as to any others.
    """

    members: tuple[Distribution, ...]
    weights: Array
    powers: Array
    prior: Array

    traits = Traits(has_draws=True, conditions_draws=True, quick_marginals=False, fewest_cases=256)

    @property
    def working_values(self) -> int:
        tempered = len(self.powers) * len(self.prior)
        return max(tempered, *(member.working_values for member in self.members))

    @property
    def noise_key(self) -> Any:
        return tuple(member.noise_key for member in self.members)

    def marginal(self, features: Array) -> Self:
        return replace(self, members=tuple(member.marginal(features) for member in self.members))

    def log_density(self, cases: Array) -> Array:
        return self.log_odds(cases) + self._log_evidence(cases)

    def log_odds(self, cases: Array) -> Array:
        terms = (
            log_sum_exp(self._tempered(m, cases) + safe_log(self.weights[m])[:, None, None], axis=0)
            for m in range(len(self.members))
        )
        return reduce(np.logaddexp, terms) - np.log(self.prior)[:, None]

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        """Draw from the first member, which shows where the features lie."""
        return self.members[0].sample(k, count, rng)

    def noise(self, plan: DrawPlan) -> list[_Allotment]:
        """Give each draw a member and a power by their weights, and then that member's noise."""
        spread = (plan.rng.random() + _GOLDEN * np.arange(plan.n_draws)) % 1
        chosen = np.searchsorted(self.weights.cumsum()[:-1], spread)
        member, power = np.divmod(chosen, len(self.powers))
        allotments = []
        for m in np.unique(member):
            draws = np.flatnonzero(member == m)
            noise = self.members[m].noise(plan._replace(n_draws=len(draws)))
            allotments.append(_Allotment(m, draws, power[draws], noise))
        return allotments

    def log_joint_draws(
        self, cases: Array, noise: list[_Allotment], offset: Array, joined: Array | None
    ) -> Array:
        offset = offset + self._log_evidence(cases) - np.log(self.prior)[:, None]
        logs = np.empty((*offset.shape, sum(len(allotment.draws) for allotment in noise)))
        for allotment, log_probabilities in self._by_draw(cases, noise):
            member = self.members[allotment.member]
            own = None if joined is None else joined[:, allotment.draws]
            # Each draw departs from its tempered mean as the member's own draws do from theirs.
            centred = offset - member.log_density(cases)
            logs[..., allotment.draws] = member.log_joint_draws(
                cases, allotment.noise, centred, own
            )
            logs[..., allotment.draws] += log_probabilities
        return logs

    def log_relevance(self, cases: Array, noise: list[_Allotment]) -> Array:
        """Weigh each draw by the probability that its member gave to the case's class."""
        average = self.log_odds(cases) + np.log(self.prior)[:, None]
        logs = np.empty((*average.shape, sum(len(allotment.draws) for allotment in noise)))
        for allotment, log_probabilities in self._by_draw(cases, noise):
            logs[..., allotment.draws] = log_probabilities - average[:, :, None]
        return logs

    def _by_draw(self, cases: Array, noise: list[_Allotment]) -> Iterator[tuple[_Allotment, Array]]:
        for allotment in noise:
            yield (
                allotment,
                np.moveaxis(self._tempered(allotment.member, cases), 0, 2)[..., allotment.power],
            )

    def _tempered(self, member: int, cases: Array) -> Array:
        """Return a member's log probabilities at each power, (T, K, n)."""
        logs = self.powers[:, None, None] * self.members[member].log_odds(cases)
        return log_normalise(logs + np.log(self.prior)[:, None], axis=1)

    def _log_evidence(self, cases: Array) -> Array:
        return log_sum_exp(self.members[0].log_density(cases) + np.log(self.prior)[:, None], axis=0)


# --------------------------------------------------------------------------------------------------
# Any class densities, integrated over the cells that a case has only as censored values.


class Bounds(NamedTuple):
    """The `ends` (N, D) of some cases, and Gaussians that are `near` their class densities.

    Those are of the `numeric` ones of the D features, on the scale of their `warps`.
    """

    ends: Array
    near: ConjugateGaussians
    numeric: Array
    warps: Warps

    def around(self, densities: Distribution, case: int, observed: Array) -> Distribution:
        """Wrap the densities of the `observed` features, for cases that are censored like one."""
        if np.isnan(self.ends[case]).all():
            return densities
        kept = observed[self.numeric]
        near = self.near.marginal(kept), self.numeric[observed], self.warps.with_columns(kept)
        return Bounded(densities, Bounds(self.ends[case, observed & self.numeric], *near))


@dataclass(frozen=True, eq=False)
class Bounded(Distribution):
    """p(exact cells, and the others within their intervals | k), for cases that share their `ends`.

    The integral is by importance sampling, at fixed and evenly spread points of each class's
    truncated Gaussian. Each bounded feature is drawn in turn, given those before it.

    References
    ----------
    Genz (1992), "Numerical computation of multivariate normal probabilities".
    """

    inner: Distribution
    bounds: Bounds

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        return self.inner.traits._replace(conditions_draws=False, fewest_cases=1)

    @property
    def working_values(self) -> int:
        return self.inner.working_values * _NODES

    @property
    def noise_key(self) -> Any:
        return "bounded", self.inner.noise_key

    def marginal(self, features: Array) -> Self:
        raise NotImplementedError("Take the marginal first, and then wrap it.")

    def log_density(self, cases: Array) -> Array:
        logs = []
        for k, (nodes, log_weight) in enumerate(self._nodes(cases)):
            own = self.inner.log_density(nodes)[k].reshape(log_weight.shape)
            logs.append(log_sum_exp(own + log_weight, axis=1))
        return np.array(logs)

    def noise(self, plan: DrawPlan) -> tuple[Any, int]:
        return self.inner.noise(plan), plan.n_draws

    def log_joint_draws(
        self, cases: Array, noise: tuple[Any, int], offset: Array, joined: Array | None
    ) -> Array:
        logs = np.empty((*offset.shape, noise[1]))
        step = max(_VALUES_AT_ONCE // (len(offset) * _NODES * noise[1]), 1)
        for start in range(0, len(cases), step):
            some = slice(start, start + step)
            for k, (nodes, log_weight) in enumerate(self._nodes(cases[some])):
                weights = np.tile(log_weight.ravel(), (len(offset), 1))
                own = self.inner.log_joint_draws(nodes, noise[0], weights, None)[k]
                logs[k, some] = log_sum_exp(own.reshape(*log_weight.shape, -1), axis=1)
        return logs + offset[..., None]

    def _nodes(self, cases: Array) -> list[tuple[Array, Array]]:
        """Return each class's completed cases, (n Q, D), and their log weights, (n, Q)."""
        ends, near, numeric, warps = self.bounds
        order = np.argsort(~np.isnan(ends), kind="stable")  # the exact features come first
        first = np.count_nonzero(np.isnan(ends))
        bounded = order[first:]
        own_warps = warps.with_columns(bounded)
        rows = warps.transform(
            replace(Data.of(cases[:, numeric]), ends=np.tile(ends, (len(cases), 1)))
        )
        limits = rows.intervals[..., bounded]
        found = []
        for mean, root in zip(near.means[:, order], self._roots(order), strict=True):
            exact = rows.values[:, order[:first]] - mean[:first]
            centre = (
                mean[first:]
                + np.linalg.solve(root[:first, :first], exact.T).T @ root[first:, :first].T
            )
            points, log_weight = _within(limits - centre, _WIDER * root[first:, first:])
            points = own_warps.undo(centre[:, None] + points)
            nodes = cases.repeat(_NODES, axis=0)
            nodes[:, np.flatnonzero(numeric)[bounded]] = points.reshape(len(nodes), -1)
            found.append((nodes, log_weight - own_warps.log_jacobian(points)))
        return found

    def _roots(self, order: Array) -> Array:
        """Return the roots of the classes' predictive scale matrices, (K, D, D), in some order."""
        near = self.bounds.near
        scale = near.matrices.dense(near.matrices.times(near.metric, 1 / near.dof))
        roots = np.linalg.cholesky(scale[:, order][:, :, order])
        return np.broadcast_to(roots, (len(near.means), *roots.shape[1:]))


def _within(limits: Array, root: Array) -> tuple[Array, Array]:
    """Return points (n, Q, B) of Normal(0, root root') within limits (2, n, B), and their weights.

    A log weight, (n, Q), is minus the log of Q times the density that the point was drawn with.
    """
    levels = qmc.Sobol(len(root), scramble=False).random(_NODES) + 0.5 / _NODES
    white = np.zeros((limits.shape[1], _NODES, len(root)))
    log_weight = np.full(white.shape[:2], -np.log(_NODES))
    for j, level in enumerate(levels.T):
        low, high = (limits[..., [j]] - white @ root[j]) / root[j, j]
        white[..., j], log_chance = quantiles_between(low, high, np.log(level))
        log_weight += log_chance + np.log(root[j, j]) + (white[..., j] ** 2 + LOG_2PI) / 2
    return white @ root.T, log_weight
