"""What the density estimates of one sample have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from bayesmodels.data.folds import copies_to_leave_out, distinct_rows, resolution
from bayesmodels.data.sufficient_stats import class_statistics, exceeds_rounding
from bayesmodels.data.tables import Data
from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.errors import InputError, check_finite, check_size
from bayesmodels.numerics import Array, median, pulled_in, safe_log

MOST_SCORED = 1_500
_IQR_PER_SD = 1.349
# Candidate widths are multiples of Scott's rule, falling by quarter octaves from 4.
_FACTORS = 4 * 2 ** (-np.arange(160) / 4)
_FEWEST_TRIED = 25
_PATIENCE = 4
# A spike holds this share of the rows, which rounding would put there with at most this chance.
_LEAST_SPIKE = 0.2
_MOST_CHANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Points:
    """Distinct rows (M, D) and their copies (M,), with each column's spread and smallest step."""

    values: Array
    counts: Array
    spread: Array
    step: Array
    spikes: Array  # a value that is tied far more than rounding explains, such as 0; or NaN

    @classmethod
    def of(cls, rows: Data, wider: Data | None = None) -> Points:
        """Take all rows as one sample.

        A column that is constant, or nearly all one spike, takes its scale from the `wider` rows.
        """
        rows = distinct_rows(rows.unlabelled())
        values = rows.values
        counts = rows.frequencies
        statistics = class_statistics(rows, correlated=False)
        sd = np.sqrt(statistics.overall_variance)
        low, high = np.quantile(values, [0.25, 0.75], axis=0, weights=counts, method="inverted_cdf")
        # Quartiles resist outliers, but coincide when most values are tied.
        spread = np.where(high > low, np.minimum(sd, (high - low) / _IQR_PER_SD), sd)
        step = resolution(values)
        varies = exceeds_rounding(sd**2, statistics.overall_mean) & np.isfinite(step)
        if wider is None or (varies & (high > low)).all():
            spread = np.where(varies, spread, 1.0)
            step = np.where(varies, step, 1.0)
            return cls(values, counts, spread, step, _spikes(values, spread, step))
        lender = cls.of(wider)
        in_spike = (low == lender.spikes) & (high == lender.spikes)
        spread = np.where(varies & ~in_spike, spread, lender.spread)
        step = np.where(varies & ~in_spike, step, lender.step)
        spikes = np.where(in_spike, lender.spikes, _spikes(values, spread, step))
        return cls(values, counts, spread, step, spikes)

    @property
    def total(self) -> float:
        """The number of rows, copies included."""
        return float(self.counts.sum())

    @cached_property
    def centre(self) -> Array:
        """Each column's median."""
        return median(self.values, self.counts)

    @cached_property
    def leaving(self) -> Array:
        """The copies of each row that leave-one-out removes, (M,)."""
        rows = replace(Data.of(self.values), weights=self.counts)
        return copies_to_leave_out(rows, np.array([self.total]), self.spread[None] ** 2)

    def some(self, most: int = MOST_SCORED) -> Array:
        """Return the positions of a bounded sample, which ignores units and row order."""
        return np.sort(np.random.default_rng(0).permutation(len(self.values))[:most])

    def take(self, rows: Array) -> Points:
        """Return some of the rows, with the scales of all."""
        return replace(self, values=self.values[rows], counts=self.counts[rows])

    def scott(self) -> float:
        """Return the textbook width, as a share of the spread."""
        return float(self.total ** (-1 / (len(self.spread) + 4)))

    def widths(self, factor: float) -> Array:
        """Return a multiple of Scott's rule as standard deviations, no finer than the rounding.

        A column with a spike keeps Scott's width, since ever narrower ones score ever better there.
        """
        factors = np.where(np.isnan(self.spikes), factor, max(factor, 1.0))
        return np.maximum(factors * self.scott() * self.spread, self.step / np.sqrt(12))

    def mean_score(self, log_held_out: Array) -> float:
        """Return the mean leave-one-out log density, from each row's, (M,).

        No row scores less than one row's worth of a wide Cauchy. Otherwise an isolated row would
        veto every narrow width, and every kernel or bin that can be zero.
        """
        distance = (self.values - self.centre) / self.spread
        cauchy = -(2 * np.log(np.hypot(1, distance)) + np.log(np.pi * self.spread)).sum(axis=1)
        floor = cauchy - np.log(self.total) - len(self.spread)
        return float(np.fmax(log_held_out, floor) @ self.counts / self.total)

    def log_others(self) -> Array:
        """Return the log of the number of rows that remain when each is left out; NaN if none."""
        others = self.total - self.leaving
        return np.where(others > 0, safe_log(np.abs(others)), np.nan)


def _spikes(values: Array, spread: Array, step: Array) -> Array:
    """Return each column's commonest value among the distinct rows, if it is a spike, or NaN."""
    parts = [np.unique(column, return_counts=True) for column in values.T]
    commonest = np.array([distinct[counts.argmax()] for distinct, counts in parts])
    ties = np.array([counts.max() for _, counts in parts])
    fullest_step = np.minimum(step / (np.sqrt(2 * np.pi) * spread), 1)  # its share, of a normal
    chance = bdtrc(ties - 2, len(values) - 1, fullest_step)  # that so many others tie with a row
    is_spike = (ties >= _LEAST_SPIKE * len(values)) & (chance < _MOST_CHANCE)
    return np.where(is_spike, commonest, np.nan)


def search_widths(score: Callable[[float], float]) -> tuple[Array, Array]:
    """Return rising multiples of Scott's rule with their scores, as low as the best requires."""
    scores: list[float] = []
    for factor in _FACTORS:
        scores.append(score(factor))
        if len(scores) >= _FEWEST_TRIED and best(np.array(scores[::-1])) >= _PATIENCE:
            break
    return _FACTORS[: len(scores)][::-1], np.array(scores[::-1])


def best(scores: Array) -> int:
    """Return the last of the top scores, which is the smoothest, allowing for rounding."""
    return int(np.flatnonzero(scores >= scores.max() - 1e-9)[-1])  # nats, so free of units


def width_curve(name: str, widths: Array, scores: Array) -> pd.Series:
    """Index scores by the geometric mean of each candidate's widths."""
    index = pd.Index(np.exp(np.log(widths).mean(axis=1)), name=name)
    return pd.Series(scores, index, name="score")[~index.duplicated()]


def read_widths(name: str, given: Any, used: Array) -> Array:
    """Return a width for each used column, from one number or one for every column."""
    widths = None if isinstance(given, str | bool) else check_finite(name, given)
    if widths is None or widths.shape not in {(), used.shape} or (widths <= 0).any():
        raise InputError(
            f"{name} must be one positive number, or one for each of the {len(used)} feature(s), "
            f"or left to its default, not {given!r}."
        )
    return np.broadcast_to(widths, used.shape)[used]


# --------------------------------------------------------------------------------------------------
# What the density estimates of one sample have in common.


class Resampled(Distribution):
    """p(x) = sum over m of w[m] f_m(x), for fixed parts f_m and w ~ Dirichlet(`counts`).

    For a part on every row, that is the Bayesian bootstrap.
    """

    counts: Array

    traits = Traits(has_draws=True, can_vanish=True)

    @abstractmethod
    def _log_sums(self, cases: Array, weights: Array) -> Array:
        """Return log p(x), (n, S), under each column of weights (M, S)."""

    def log_density(self, cases: Array) -> Array:
        return self._log_sums(cases, self.counts[:, None] / self.counts.sum()).T

    def noise(self, plan: DrawPlan) -> Array:
        size = (len(self.counts), plan.n_draws)
        check_size(np.prod(size, dtype=float), "A class's bootstrap weights", "Use fewer draws.")
        weights = plan.rng.standard_gamma(self.counts[:, None], size)
        weights /= weights.sum(axis=0)
        return weights

    def log_joint_draws(
        self, cases: Array, noise: Array, offset: Array, joined: Array | None
    ) -> Array:
        return self._log_sums(cases, noise) + offset[:, :, None]

    def _some_parts(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(len(self.counts), count, p=self.counts / self.counts.sum())


def standardised(cases: Array, centre: Array, scale: Array) -> Array:
    """Centre and scale cases (..., D), in one layout, since rounding depends on that."""
    return pulled_in(np.subtract(cases, centre, order="C"), scale)
