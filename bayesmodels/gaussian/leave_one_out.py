"""Leave-one-out cross-validation in closed form, and the checks that rest on it.

Without c copies of the row x, a class with count n, mean m and scatter S has

    m' = m - c / (n - c) (x - m),   so that   x - m' = n / (n - c) (x - m)
    S' = S - c n / (n - c) (x - m)(x - m)'

and every scale that S was pooled into loses its share of that. Only the prior's target, the pooled
variances, is held at its full-data value.

The same rows calibrate the distances from the classes. The formula for a member's distance holds
only if the classes are Gaussian and the prior owes nothing to the data. Otherwise the distances of
real members have to be measured.

References
----------
Lachenbruch and Mickey (1968), "Estimation of error rates in discriminant analysis".
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import fdtrc, fdtri, ndtri, stdtr

from bayesmodels.data.folds import Folds, distinct_rows, resolution
from bayesmodels.data.sufficient_stats import ClassStatistics, class_statistics
from bayesmodels.data.tables import Data
from bayesmodels.distributions.calibration import Calibration, Predictions, calibrate
from bayesmodels.distributions.categorical import held_out_logs
from bayesmodels.gaussian.conjugate_prior import ConjugateFamily
from bayesmodels.gaussian.likelihood import Family, Likelihood
from bayesmodels.gaussian.predictive_density import Conjugate
from bayesmodels.numerics import (
    EPSILON,
    LOG_2PI,
    Array,
    Rows,
    group_rows,
    map_blocks,
    median,
    t_normaliser,
)

# A temperature is worth advising if its gain is well past noise, and matters for each case.
_CLEAR_GAIN = 3
_CLEAR_GAIN_PER_ROW = 0.02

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


def leave_one_out(likelihood: Likelihood, family: ConjugateFamily, method: str) -> Predictions:
    """Return the predictions of "mle" or "unbiased" for some training rows, each without it."""
    family = replace(family, statistics=likelihood.statistics)
    assert likelihood.stats.sample is not None
    held = Folds.one_by_one(likelihood.in_use(likelihood.stats.sample), likelihood.statistics.count)
    densities = np.zeros(held.leaving.shape)
    if likelihood.used.any():
        excess = divisor_excess(family, method)
        densities += log_densities(family, held, 0.0, np.zeros(1), excess)[:, 0]
    if (levels := likelihood.levels) and levels.counts.size:
        densities += held_out_logs(levels.counts, held)
    return Predictions(densities[None], held.rows.codes, held.weights)


def divisor_excess(family: ConjugateFamily, method: str) -> float:
    """Return by how much a plug-in's divisor exceeds the posterior's degrees of freedom."""
    n_classes, n_features = family.statistics.mean.shape
    unbiased = family.shape.order(n_features) - 1
    means = family.shape.replicates(n_features) * (n_classes if family.shared else 1)
    return unbiased + means * (method == "mle")


def log_densities(
    family: ConjugateFamily,
    held: Folds,
    pooling: float,
    strengths: Array,
    divisor_excess: float | None = None,
) -> Array:
    """Return log p(x | k, the other rows), (K, A, n), for each of A strengths.

    It is NaN where the other rows leave no estimate. With `divisor_excess`, the density is the
    plug-in normal whose covariance is the scale over the degrees of freedom plus that much.
    """
    downdates = _Downdates(family, held, pooling, strengths)

    def block(rows: Rows) -> Array:
        if divisor_excess is None:
            return downdates.log_student_t(rows)
        return downdates.log_normal(rows, divisor_excess)

    n_classes, n_features = downdates.posterior.means.shape
    n_blocks = family.shape.n_blocks(n_features)
    width = n_classes * max(n_features, len(strengths) * n_blocks)
    blocks = map_blocks(block, len(held.rows), width=width, at_least=n_features)
    return np.concatenate(blocks or [np.empty((n_classes, len(strengths), 0))], axis=2)


class _WithoutRow(NamedTuple):
    """Each left-out row's distance from the posteriors that were fitted without it."""

    distance: Array  # squared, in each block, (K, A, B, n)
    log_det: Array  # of the scale, (K, A, n)
    dof_lost: Array  # (K, n)


class _Downdates:
    """The posteriors for one pooling and A strengths, from which rows are taken one at a time."""

    def __init__(
        self, family: ConjugateFamily, held: Folds, pooling: float, strengths: Array
    ) -> None:
        self.n_features = len(family.target_variances)
        self.cases = held.rows.numeric.values
        beyond_span: Array | float = 0.0
        if family.is_wide:
            # No row leaves the span, and outside it each scale is just the prior's.
            span = family.span
            beyond_span = (self.n_features - span.axes.shape[1]) * np.log(strengths)
            beyond_span += np.log(family.target_variances).sum()
            self.cases = (self.cases - span.origin) @ span.axes
            family = span.family
        self.family = family
        self.held, self.leaving = held, held.leaving
        self.pooling = pooling
        self.posterior = posterior = family.posterior(pooling, 0.0)
        self.replicates = family.shape.replicates(posterior.n_features)
        self.dof = (posterior.dof[:, None] + self.replicates * strengths)[:, :, None]

        # Where the target is the identity, strength only shifts the eigenvalues of the scale.
        matrices = posterior.matrices
        whitener = matrices.whitener(family.target)
        eigenvalues, rotation = matrices.diagonalise(matrices.sandwich(whitener, posterior.scale))
        self.rotation = matrices.product(rotation, whitener)
        self.eigenvalues = eigenvalues[:, None] + strengths[:, None]
        log_det = np.log(self.eigenvalues).sum(axis=2) + matrices.log_det(whitener) + beyond_span
        self.log_det = log_det[:, :, None]

    def log_student_t(self, rows: Rows) -> Array:
        """Return the predictive density, as `NormalInverseWishart.log_density` has it."""
        n_features = self.n_features
        size = self.family.shape.block_size(n_features)
        distance, log_det, dof_lost = self._without(rows)
        kappa = (self.posterior.kappa[:, None] - self.leaving[:, rows])[:, None]
        gain = kappa / (kappa + 1)
        dof = self.dof - dof_lost[:, None]
        decay = (dof + size) * np.log1p(gain[:, None] * distance).sum(axis=2)
        constant = n_features // size * _normalisers(self.dof, dof_lost, size)
        return constant + (n_features * np.log(gain) - log_det - decay) / 2

    def log_normal(self, rows: Rows, divisor_excess: float) -> Array:
        """Return the density of a plug-in estimate."""
        distance, log_det, dof_lost = self._without(rows)
        divisor = _positive(self.dof - dof_lost[:, None] + divisor_excess)
        log_det += self.n_features * (LOG_2PI - np.log(divisor))
        return -(divisor * distance.sum(axis=2) + log_det) / 2

    def _without(self, rows: Rows) -> _WithoutRow:
        statistics = self.family.statistics
        means = self.posterior.means
        cases = self.cases[rows].T
        codes = self.held.rows.codes[rows]
        copies = self.held.copies[rows]
        own = np.arange(len(means))[:, None] == codes
        direct = own | self.family.shared  # or else the row reached that scale by pooling

        # n / (n - c). A centre from the data moves with them; an expert's acts as kappa more rows.
        anchored = statistics.count if self.family.mean is None else self.posterior.kappa
        inflation = anchored[codes] / (anchored[codes] - copies)
        pooled_inflation = statistics.count[codes] / (statistics.count[codes] - copies)

        # Each scale loses `removed` times the outer product of the `departing` residual.
        rows_lost = np.where(direct, 1.0, self.pooling) * copies
        removed = (rows_lost * np.where(direct, inflation, pooled_inflation))[:, None, None]
        departing = cases - np.where(direct[:, None], means[codes].T, statistics.mean[codes].T)
        residual = (cases - means[:, :, None]) * np.where(own, inflation, 1)[:, None]

        # Sherman and Morrison give the new distance, and the determinant lemma the new determinant.
        departing = self.posterior.matrices.apply(self.rotation, departing)
        residual = self.posterior.matrices.apply(self.rotation, residual)
        square, cross, leverage = (
            self.family.shape.block_sums(terms, 1 / self.eigenvalues)
            for terms in (residual**2, residual * departing, departing**2)
        )
        singular = np.sqrt(EPSILON) if self.family.improper else 0
        det_ratio = 1 - removed * leverage
        det_ratio = np.where(det_ratio > singular, det_ratio, np.nan)
        return _WithoutRow(
            distance=self.family.shape.downdated(square, cross, removed, det_ratio),
            log_det=self.log_det + self.replicates * np.log(det_ratio).sum(axis=2),
            dof_lost=self.replicates * rows_lost,
        )


def _positive(values: Array) -> Array:
    return np.where(values > 0, values, np.nan)


def _normalisers(full_dof: Array, lost: Array, size: int) -> Array:
    """Return `t_normaliser` for (G, A, 1) less (K, n), of which few values are distinct."""
    distinct, place = np.unique(lost, return_inverse=True)
    table = t_normaliser(_positive(full_dof - distinct), size)
    return np.take_along_axis(table, place.reshape(lost.shape)[:, None], axis=2)


# --------------------------------------------------------------------------------------------------
# Whether a classical estimate, which is never calibrated, is overconfident on held-out rows.


@dataclass(frozen=True)
class Tempering:
    """A temperature, and how much it raises the leave-one-out log score: in all, and per row."""

    temperature: float
    gain: float
    gain_per_row: float

    @classmethod
    def of(cls, held: Predictions, counts: Array) -> Self:
        """Find the temperature for one model's held-out predictions."""
        temperature = calibrate(held, [Calibration()], counts).temperature
        held = held.scored()
        before, after = held.at_powers(np.array([1, 1 / temperature]), counts)[0][0]
        gain = float(after - before)
        return cls(temperature, gain, gain / max(held.weights.sum(), 1))

    @property
    def overconfident(self) -> bool:
        """Whether a temperature would clearly help."""
        return self.gain > _CLEAR_GAIN and self.gain_per_row > _CLEAR_GAIN_PER_ROW


# --------------------------------------------------------------------------------------------------
# Distances from the classes, calibrated on training rows that were held out.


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
    def of(cls, sample: Data, family: Family) -> Self | None:
        """Calibrate on complete rows, or return `None` if they are too few."""
        rows = distinct_rows(sample)
        if not rows.counts.all():
            return None
        statistics = class_statistics(rows, correlated=family.shape.correlated)
        usable = np.bincount(rows.codes)[rows.codes] > 1
        if usable.sum() < _FEWEST_HELD_OUT or not statistics.varying().all():
            return None
        if _has_tied_columns(statistics, family):
            rows = _blurred(rows, statistics)
            statistics = class_statistics(rows, correlated=True)
        priors = ConjugateFamily(statistics, family.shape, family.shared)
        settings = _best_settings(priors, Folds.one_by_one(rows, statistics.count))
        distances = _held_out_distances(rows, usable, priors, settings)
        held = rows.take(usable)
        return cls(priors.posterior(*settings), *_fit_scores(distances, held))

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


def _blurred(rows: Data, statistics: ClassStatistics) -> Data:
    """Add the error of rounding, by which a new case may break a tie that no training row does."""
    step = np.maximum(resolution(rows.values), _FINEST_STEP * np.sqrt(statistics.pooled_variances))
    errors = np.random.default_rng(0).uniform(-0.5, 0.5, rows.values.shape)
    return replace(rows, values=rows.values + step * errors)


def _best_settings(family: ConjugateFamily, held: Folds) -> tuple[float, float]:
    """Return the pooling and strength under which the held-out features are best predicted."""
    poolings = _POOLINGS[:1] if family.shared or len(family.statistics.count) == 1 else _POOLINGS
    totals = np.zeros((len(poolings), len(_STRENGTHS)))
    if (smooth := _smooth_columns(held.rows)).any():
        family = family.with_columns(smooth)
        held = replace(held, rows=held.rows.with_columns(smooth))
        for at, pooling in enumerate(poolings):
            logs = log_densities(family, held, pooling, _STRENGTHS)
            own = logs[held.rows.codes, :, np.arange(len(held.rows))]
            totals[at] = held.weights @ np.where(np.isfinite(own).all(axis=1)[:, None], own, 0)
    pooling, strength = np.unravel_index(totals.argmax(), totals.shape)
    return float(poolings[pooling]), float(_STRENGTHS[strength])


def _smooth_columns(held: Data) -> Array:
    """Mask the columns in which no class is mostly one value, which rewards a vanishing sd."""
    smooth = np.ones(held.values.shape[1], dtype=bool)
    for members in group_rows(held.codes) if len(held.codes) else ():
        values = held.values[members]
        weights = held.frequencies[members]
        tied = values == median(values, weights)  # a value with over half the weight is the median
        repeated = tied.sum(axis=0) > 1
        smooth &= ~repeated | (weights @ tied <= _SPIKE * weights.sum())
    return smooth


def _held_out_distances(
    rows: Data, usable: Array, priors: ConjugateFamily, settings: tuple[float, float]
) -> Array:
    """Return each usable row's squared distance from its class, fitted without it, (n, D).

    Column m is for m + 1 of the features, which each fold takes in a different order.
    """
    size = len(rows.columns)
    folds = np.where(usable, np.arange(len(rows)) % _FOLDS, -1)
    distances = np.empty(rows.values.shape)
    for fold in np.unique(folds[usable]):
        kept = class_statistics(rows.take(folds != fold), correlated=priors.shape.correlated)
        order = np.random.default_rng(fold).permutation(size)
        posterior = priors.for_rows(kept).posterior(*settings)
        held = rows.take(folds == fold)
        nested = posterior.nested_distances(held.values, order)[held.codes, np.arange(len(held))]
        scale = _per_unit_scale(posterior)[held.codes, None]
        distances[folds == fold] = nested * scale
    return distances[usable]


def _fit_scores(distances: Array, held: Data) -> tuple[Array, ...]:
    """Return the median, and the prediction interval of a new member's score, for each class."""
    sizes = np.arange(1, distances.shape[1] + 1)
    # A tied row can lie right on its mean.
    distances = np.maximum(distances, np.finfo(float).tiny)
    members = [held.codes == k for k in range(len(held.classes))]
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
