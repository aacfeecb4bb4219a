"""Nearest neighbours: the density K / (N V), and the classifier that shares one volume."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import gammaln

from bayesmodels.data.tables import Data
from bayesmodels.distributions.base import Distribution, Traits
from bayesmodels.errors import FitError, check_choice, check_count, is_auto
from bayesmodels.nonparametric.base import Points, best, standardised
from bayesmodels.nonparametric.kernels import Gaussian, KernelEstimate, score_bandwidths
from bayesmodels.numerics import Array, log_sum_exp, safe_log, softmax

_MOST_CANDIDATE_NEIGHBOURS = 300
_PROBES = 2_000
_TIE = 1e-9  # distances that differ by less than this share are equal, whatever the units


class Ball(NamedTuple):
    """The rows of each class in the ball about each case, (n, K), and its log volume, (n,)."""

    counts: Array
    log_volume: Array


@dataclass(frozen=True, eq=False)
class Neighbours(Distribution):
    """p(x | k) = K_k / (N_k V), where a ball of volume V about x holds K_k of class k's N_k rows.

    It has points (M, D), each one's rows in every class (M, K), and each feature's unit (D,).
    """

    points: Array
    counts: Array
    scale: Array
    n_neighbors: int

    traits = Traits(can_vanish=True)

    @property
    def working_values(self) -> int:
        return self._reach * (self.counts.shape[1] + 4)

    def marginal(self, features: Array) -> Self:
        return replace(self, points=self.points[:, features], scale=self.scale[features])

    def log_density(self, cases: Array) -> Array:
        ball = self.ball(cases)
        return safe_log(ball.counts / self.counts.sum(axis=0)).T - ball.log_volume

    def ball(self, cases: Array, without: Array | None = None) -> Ball:
        """Grow a ball about each case until it holds `n_neighbors` rows.

        Rows tied on its surface share the places left. A ball that would have no radius holds all
        the rows at the case, and reaches halfway to the next point. `without` (n, K) is taken from
        the point at which each case lies.
        """
        scaled = standardised(cases, self.points[0], self.scale)
        counts = np.empty((len(cases), self.counts.shape[1]))
        radius = np.empty(len(cases))
        pending = np.arange(len(cases))
        reach = self._reach
        while pending.size:
            reach = min(reach, len(self.points))
            distance, nearest = self._tree.query(scaled[pending], np.arange(1, reach + 1))
            rows = self.counts[nearest]
            if without is not None:
                rows[:, 0] = np.maximum(rows[:, 0] - without[pending], 0)
            counts[pending], radius[pending], settled = _fill(distance, rows, self.n_neighbors)
            pending = pending[~settled & (reach < len(self.points))]
            reach = 4 * reach
        size = len(self.scale)
        unit_ball = size / 2 * np.log(np.pi) - gammaln(size / 2 + 1) + np.log(self.scale).sum()
        return Ball(counts, unit_ball + size * np.log(radius))

    @cached_property
    def _reach(self) -> int:
        """The number of points that usually hold enough rows."""
        return int(self.n_neighbors * len(self.points) / self.counts.sum()) + 2

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(standardised(self.points, self.points[0], self.scale))


def _fill(distance: Array, rows: Array, wanted: int) -> tuple[Array, Array, Array]:
    """Return the counts, the radius, and whether the neighbours seen were enough to tell."""
    total = rows.sum(axis=2)
    short = (total.cumsum(axis=1) < wanted * (1 - _TIE)).sum(axis=1, keepdims=True)
    radius = np.take_along_axis(distance, np.minimum(short, distance.shape[1] - 1), axis=1)
    inside = distance < radius * (1 - _TIE)
    beyond = distance > radius * (1 + _TIE)
    surface = ~inside & ~beyond
    places = wanted - (total * inside).sum(axis=1, keepdims=True)
    share = places / np.maximum((total * surface).sum(axis=1, keepdims=True), places)
    counts = np.einsum("nr,nrk->nk", inside + surface * np.where(radius > 0, share, 1), rows)
    following = distance.min(axis=1, where=beyond, initial=np.inf)
    halfway = np.where(np.isfinite(following), following, 1) / 2
    return counts, np.where(radius[:, 0] > 0, radius[:, 0], halfway), beyond[:, -1]


def fit_neighbours(
    points: Points, counts: Array, n_neighbors: Any, standardize: Any
) -> tuple[Neighbours, pd.Series | None]:
    """Return the estimate for `counts` (M, K) of one class or several, and the scores of "auto"."""
    check_choice("standardize", standardize, ("auto", True, False))
    by_spread = is_auto(n_neighbors) if is_auto(standardize) else standardize
    scale = points.spread if by_spread else np.ones_like(points.spread)
    curve = None
    if is_auto(n_neighbors):
        score = score_density if counts.shape[1] == 1 else score_classifier
        tried, scores = score(points, counts, scale)
        k = int(tried[best(scores)])
        curve = pd.Series(scores, pd.Index(tried, name="n_neighbors"), name="score")
    else:
        k = check_count("n_neighbors", n_neighbors, alternative="'auto' or ")
    if k > points.total:
        raise FitError(f"n_neighbors={k} needs as many rows, but has {points.total:g}. Lower it.")
    return Neighbours(points.values, counts, scale, k), curve


def candidates(rows: float, fewest: int = 1) -> Array:
    """Return the numbers of neighbours to try when `rows` remain to choose from."""
    most = max(int(min(rows, max(_MOST_CANDIDATE_NEIGHBOURS, 2 * fewest))), 1)
    return np.unique(np.geomspace(min(fewest, most), most, 20).round().astype(int))


def score_density(points: Points, counts: Array, scale: Array) -> tuple[Array, Array]:
    """Return candidates for K, and a proper leave-one-out score of each.

    The estimate does not integrate to 1, so its plain log would always prefer the smallest K.
    This score weights the log density by a fixed kernel estimate q, and subtracts the log of the
    integral of q times the estimate, which is a mean over draws from q.
    """
    held = points.some()
    cases = points.values[held]
    leaving = points.leaving[held]
    # Where values tie by chance, a ball must span several of them to be more than a spike.
    fewest = 2 * int(np.ceil((points.counts / points.leaving).max()))
    tried = candidates((points.total - leaving.max()) / 2, fewest)
    scores = []
    if len(points.values) < 2:
        return tried, np.zeros(len(tried))

    kernel = Gaussian(len(scale))
    widths, fits = score_bandwidths(points, kernel)
    pilot = KernelEstimate(cases, points.counts[held], 2 * widths[best(fits)], kernel)
    weights = softmax(np.log(pilot.counts) + pilot.log_density(cases)[0], axis=0)
    probes = pilot.sample(0, _PROBES, np.random.default_rng(0))
    base = Neighbours(points.values, counts, scale, 1)
    for k in tried:
        estimate = replace(base, n_neighbors=int(k))
        ball = estimate.ball(cases, leaving[:, None])
        held_out = np.log(ball.counts[:, 0]) - ball.log_volume - points.log_others()[held]
        mass = log_sum_exp(estimate.log_density(probes)[0], axis=0) - np.log(_PROBES)
        scores.append(weights @ held_out - mass)
    return tried, np.array(scores)


def class_counts(rows: Data) -> Array:
    """Return the rows of each class at each distinct point, in the order that `Points` has."""
    place = np.unique(rows.values + 0.0, axis=0, return_inverse=True)[1]
    counts = np.zeros((place.max() + 1, len(rows.classes)))
    np.add.at(counts, (place, rows.codes), rows.frequencies)
    return counts


def score_classifier(points: Points, counts: Array, scale: Array) -> tuple[Array, Array]:
    """Return candidates for K, and minus the leave-one-out Brier score of each."""
    place, label = np.nonzero(counts[held := points.some()])
    place = held[place]
    truth = np.eye(counts.shape[1])[label]
    weights = counts[place, label]
    whole = points.leaving[place] == points.counts[place]
    without = np.where(whole[:, None], counts[place], truth * np.minimum(weights, 1)[:, None])
    tried = candidates(min(points.total - without.sum(axis=1).max(), points.total / 2))
    scores = []
    for k in tried:
        votes = Neighbours(points.values, counts, scale, int(k)).ball(points.values[place], without)
        shares = votes.counts / np.maximum(votes.counts.sum(axis=1, keepdims=True), 1)
        scores.append(-weights @ ((shares - truth) ** 2).sum(axis=1) / weights.sum())
    return tried, np.array(scores)
