"""Distances from the classes, calibrated on training rows that were held out.

The formula for a member's distance holds only if the classes are Gaussian and the prior owes
nothing to the data. Otherwise the distances of real members have to be measured.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import fdtrc, fdtri, ndtri, stdtr

from bayesmodels.conjugate.closed_form import ConjugateFamily
from bayesmodels.conjugate.leave_one_out import HeldOut, log_densities
from bayesmodels.data.copies import distinct_rows, resolution
from bayesmodels.data.statistics import ClassStatistics, class_statistics
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.gaussian.conjugate import Conjugate
from bayesmodels.distributions.gaussian.likelihood import Family
from bayesmodels.numerics.arrays import Array, group_rows, median

_FOLDS = 10
_FEWEST_HELD_OUT = 4
_FEWEST_OF_A_CLASS = 3
# Scores are normal for a Student-t class with so many degrees of freedom. That is between a
# Gaussian class, for which the log of a distance would be timid, and the long tails of real ones.
_TAIL_DOF = 10
# The scores of a class borrow so many rows of the other classes' spread. Otherwise a class of two
# rows would find every case ordinary, and it is the largest chance over classes that counts.
_BORROWED_ROWS = 4
_FINEST_STEP = 0.1  # of a standard deviation, to which a total may have been rounded
_POOLINGS = np.array([0, 0.03, 0.1, 0.3, 0.6, 1])
_STRENGTHS = np.geomspace(1e3, 1e-9, 25)  # the channels of a smooth spectrum are all but tied
# A column is a spike in a class if one value has this share, so that its spread means little.
_SPIKE = 2 / 3


@dataclass(frozen=True, eq=False)
class DistanceCalibration:
    """A posterior that measures distance, and how far out its classes' held-out members lay.

    A squared distance over its class's `median` becomes a normal score, which for a member is
    Student-t with this `centre`, `width` and `dof` (K, 1). The others are (K, D), with a column for
    each number of features that a case may have.
    """

    posterior: Conjugate
    median: Array
    centre: Array
    width: Array
    dof: Array

    @classmethod
    def of(cls, sample: LabelledRows, family: Family, n_classes: int) -> Self | None:
        """Calibrate on complete rows, or return `None` if they are too few."""
        rows = distinct_rows(sample)
        if len(np.unique(rows.codes)) < n_classes:
            return None
        statistics = class_statistics(rows, n_classes, correlated=family.shape.correlated)
        usable = np.bincount(rows.codes)[rows.codes] > 1
        if usable.sum() < _FEWEST_HELD_OUT or not statistics.varying().all():
            return None
        if _has_tied_columns(statistics, family):
            rows = _blurred(rows, statistics)
            statistics = class_statistics(rows, n_classes, correlated=True)
        priors = ConjugateFamily(statistics, family.shape, family.shared)
        settings = _best_settings(priors, HeldOut.among(rows, statistics))
        distances = _held_out_distances(rows, usable, priors, settings)
        held = rows.take(usable)
        return cls(priors.posterior(*settings), *_fit_scores(distances, held, n_classes))

    def tail(self, marginal: Conjugate, cases: Array) -> Array:
        """Return the chance that a member is farther out, (K, n), by a marginal of `posterior`."""
        size = marginal.n_features
        distances = marginal.distances(cases) * _per_unit_scale(marginal)[:, None]
        scores = _normal_scores(distances / self.median[:, size - 1, None], size)
        return stdtr(
            self.dof, (self.centre[:, size - 1, None] - scores) / self.width[:, size - 1, None]
        )


def _has_tied_columns(statistics: ClassStatistics, family: Family) -> bool:
    """Tell whether some column, such as a total, is an exact linear function of others."""
    varying = statistics.squares.sum(axis=0) > 0
    if not family.shape.correlated or (statistics.count - 1).sum() <= len(varying):
        return False
    return bool(varying.all() and family.shape.degenerate(statistics.scatter.sum(0), varying).any())


def _blurred(rows: LabelledRows, statistics: ClassStatistics) -> LabelledRows:
    """Add the error of rounding, by which a new case may break a tie that no training row does."""
    step = np.maximum(resolution(rows.values), _FINEST_STEP * np.sqrt(statistics.pooled_variances))
    errors = np.random.default_rng(0).uniform(-0.5, 0.5, rows.values.shape)
    return replace(rows, values=rows.values + step * errors)


def _best_settings(family: ConjugateFamily, held: HeldOut) -> tuple[float, float]:
    """Return the pooling and strength under which the held-out features are best predicted."""
    poolings = _POOLINGS[:1] if family.shared or len(family.statistics.count) == 1 else _POOLINGS
    totals = np.zeros((len(poolings), len(_STRENGTHS)))
    if (smooth := _smooth_columns(held)).any():
        family = family.with_columns(smooth)
        held = replace(held, values=held.values[:, smooth])
        for at, pooling in enumerate(poolings):
            logs = log_densities(family, held, pooling, _STRENGTHS)
            own = logs[held.codes, :, np.arange(len(held.codes))]
            totals[at] = held.weights @ np.where(np.isfinite(own).all(axis=1)[:, None], own, 0)
    pooling, strength = np.unravel_index(totals.argmax(), totals.shape)
    return float(poolings[pooling]), float(_STRENGTHS[strength])


def _smooth_columns(held: HeldOut) -> Array:
    """Mask the columns in which no class is mostly one value, which rewards a vanishing sd."""
    smooth = np.ones(held.values.shape[1], dtype=bool)
    for members in group_rows(held.codes) if len(held.codes) else ():
        values = held.values[members]
        weights = held.weights[members]
        tied = values == median(values, weights)  # a value with over half the weight is the median
        repeated = tied.sum(axis=0) > 1
        smooth &= ~repeated | (weights @ tied <= _SPIKE * weights.sum())
    return smooth


def _held_out_distances(
    rows: LabelledRows, usable: Array, priors: ConjugateFamily, settings: tuple[float, float]
) -> Array:
    """Return each usable row's squared distance from its class, fitted without it, (n, D).

    Column m is for m + 1 of the features, which each fold takes in a different order.
    """
    n_classes, size = priors.statistics.mean.shape
    folds = np.where(usable, np.arange(len(rows)) % _FOLDS, -1)
    distances = np.empty(rows.values.shape)
    for fold in np.unique(folds[usable]):
        kept = class_statistics(
            rows.take(folds != fold), n_classes, correlated=priors.shape.correlated
        )
        order = np.random.default_rng(fold).permutation(size)
        posterior = priors.for_rows(kept).posterior(*settings)
        held = rows.take(folds == fold)
        nested = posterior.nested_distances(held.values, order)[held.codes, np.arange(len(held))]
        scale = _per_unit_scale(posterior)[held.codes, None]
        distances[folds == fold] = nested * scale
    return distances[usable]


def _fit_scores(distances: Array, held: LabelledRows, n_classes: int) -> tuple[Array, ...]:
    """Return the median, and the prediction interval of a new member's score, for each class."""
    sizes = np.arange(1, distances.shape[1] + 1)
    # A tied row can lie right on its mean.
    distances = np.maximum(distances, np.finfo(float).tiny)
    members = [held.codes == k for k in range(n_classes)]
    count = np.array([own.sum() for own in members])[:, None]
    # A class of a row or two says next to nothing of its spread, so it is judged as the rest are.
    thin = (count < _FEWEST_OF_A_CLASS) & (count.max() >= _FEWEST_OF_A_CLASS) | (count == 0)
    ample = ~thin[held.codes, 0]
    members = [ample if is_thin else own for own, is_thin in zip(members, thin[:, 0], strict=True)]
    median = np.array([np.median(distances[own], axis=0) for own in members])
    scores = _normal_scores(distances / median[held.codes], sizes)
    weights = held.frequencies
    centre = np.array([np.average(scores[own], axis=0, weights=weights[own]) for own in members])
    squares = (scores - centre[held.codes]) ** 2
    spread = np.array([np.average(squares[own], axis=0, weights=weights[own]) for own in members])
    own_dof = np.maximum(count - 1, 0)
    pooled = (count * spread).sum(axis=0) / own_dof.sum()
    borrowed = np.minimum(own_dof.sum() - own_dof, _BORROWED_ROWS)
    variance = (count * spread + borrowed * pooled) / (own_dof + borrowed)
    width = np.sqrt(np.where(thin, pooled, variance * (1 + 1 / np.maximum(count, 1))))
    return median, centre, width, np.where(thin, own_dof.sum(), own_dof + borrowed)


def _per_unit_scale(posterior: Conjugate) -> Array:
    """Return the factor (K,) that makes distances comparable between fits of any size."""
    return posterior.gain * posterior.dof


def _normal_scores(ratio: Array, size: Array | int) -> Array:
    """Map a squared distance over its median to the normal quantile of an F variable."""
    tail = fdtrc(size, _TAIL_DOF, ratio * fdtri(size, _TAIL_DOF, 0.5))
    return -ndtri(np.clip(tail, 1e-300, 1 - 1e-3))  # how very near a case is tells nothing
