"""Closed-form leave-one-out densities: the fast path for refitting without each row in turn.

Without c copies of the row x, a class with count n, mean m and scatter S has

    m' = m - c / (n - c) (x - m),   so that   x - m' = n / (n - c) (x - m)
    S' = S - c n / (n - c) (x - m)(x - m)'

and every scale that S was pooled into loses its share of that. Only the prior's target, the pooled
variances, is held at its full-data value.

References
----------
Lachenbruch and Mickey (1968), "Estimation of error rates in discriminant analysis".
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayesmodels.conjugate.closed_form import ClosedForm, ConjugateFamily
from bayesmodels.conjugate.shares import held_out_logs
from bayesmodels.data.copies import copies_to_leave_out
from bayesmodels.data.level_counts import level_indices
from bayesmodels.data.sample import weighted_to
from bayesmodels.data.statistics import ClassStatistics
from bayesmodels.data.training import LabelledRows, levels_from_hashes
from bayesmodels.distributions.calibration import Predictions
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.numerics.arrays import EPSILON, LOG_2PI, Array, Rows, t_normaliser
from bayesmodels.numerics.blocks import map_blocks


@dataclass(frozen=True)
class HeldOut:
    """Distinct rows (n, D) to leave out in turn, with the copies that go and their weights.

    `levels` (n, C) are their `level_indices`.
    """

    values: Array
    codes: Array
    copies: Array
    weights: Array
    levels: Array

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        """Take the rows to leave out from a likelihood's bounded sample."""
        sample = likelihood.tally.sample
        assert sample is not None
        columns = likelihood.tally.columns
        levels = None
        if sample.level_hashes is not None:
            levels = level_indices(levels_from_hashes(sample.level_hashes, columns), columns.sizes)
        return cls.among(sample.with_columns(likelihood.used), likelihood.statistics, levels)

    @classmethod
    def among(
        cls, sample: LabelledRows, statistics: ClassStatistics, levels: Array | None = None
    ) -> Self:
        """Keep the rows whose class has another row to predict them from."""
        count = statistics.count
        copies = copies_to_leave_out(sample, count, statistics.variances)
        usable = count[sample.codes] - copies >= 1 - np.sqrt(EPSILON)
        weights = weighted_to(sample, count).frequencies
        levels = np.zeros((len(sample), 0), dtype=np.intp) if levels is None else levels
        return cls(sample.values, sample.codes, copies, weights, levels).take(usable)

    def take(self, rows: Rows) -> Self:
        """Return some of the rows."""
        parts = (self.values, self.codes, self.copies, self.weights, self.levels)
        return type(self)(*(part[rows] for part in parts))

    def own_class(self, n_classes: int, rows: Rows = slice(None)) -> Array:
        """Return (K, n), true where a row belongs to a class."""
        return np.arange(n_classes)[:, None] == self.codes[rows]


def leave_one_out(model: ClosedForm, method: str) -> Predictions:
    """Return the predictions of "mle" or "unbiased" for some training rows, each without it."""
    likelihood = model.likelihood
    family = replace(model.family, statistics=likelihood.statistics)
    held = HeldOut.of(likelihood)
    densities = np.zeros((len(likelihood.classes), len(held.codes)))
    if likelihood.used.any():
        excess = divisor_excess(family, method)
        densities += log_densities(family, held, 0.0, np.zeros(1), excess)[:, 0]
    if (levels := likelihood.levels) and levels.counts.size:
        leaving = held.copies * held.own_class(len(densities))
        densities += held_out_logs(levels.counts, levels.sizes, held.levels, leaving)
    # Count the cases that tie at a row, but not its duplicates, or the unsampled rows.
    assert likelihood.tally.sample is not None
    sampled = likelihood.tally.sample.frequencies.sum() / likelihood.statistics.count.sum()
    return Predictions(
        densities[None], held.codes, held.weights * sampled / np.maximum(held.copies, 1)
    )


def divisor_excess(family: ConjugateFamily, method: str) -> float:
    """Return by how much a plug-in's divisor exceeds the posterior's degrees of freedom."""
    n_classes, n_features = family.statistics.mean.shape
    unbiased = family.shape.order(n_features) - 1
    means = family.shape.replicates(n_features) * (n_classes if family.shared else 1)
    return unbiased + means * (method == "mle")


def log_densities(
    family: ConjugateFamily,
    held: HeldOut,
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
    blocks = map_blocks(block, len(held.codes), width=width, at_least=n_features)
    return np.concatenate(blocks or [np.empty((n_classes, len(strengths), 0))], axis=2)


class _WithoutRow(NamedTuple):
    """Each left-out row's distance from the posteriors that were fitted without it."""

    distance: Array  # squared, in each block, (K, A, B, n)
    log_det: Array  # of the scale, (K, A, n)
    dof_lost: Array  # (K, n)


class _Downdates:
    """The posteriors for one pooling and A strengths, from which rows are taken one at a time."""

    def __init__(
        self, family: ConjugateFamily, held: HeldOut, pooling: float, strengths: Array
    ) -> None:
        self.n_features = len(family.target_variances)
        beyond_span: Array | float = 0.0
        if family.is_wide:
            # No row leaves the span, and outside it each scale is just the prior's.
            span = family.span
            beyond_span = (self.n_features - span.axes.shape[1]) * np.log(strengths)
            beyond_span += np.log(family.target_variances).sum()
            held = replace(held, values=(held.values - span.origin) @ span.axes)
            family = span.family
        self.family = family
        self.held = held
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
        n_classes = len(self.posterior.means)
        n_features = self.n_features
        size = self.family.shape.block_size(n_features)
        distance, log_det, dof_lost = self._without(rows)
        leaving = self.held.own_class(n_classes, rows) * self.held.copies[rows]
        kappa = (self.posterior.kappa[:, None] - leaving)[:, None]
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
        cases = self.held.values[rows].T
        codes = self.held.codes[rows]
        copies = self.held.copies[rows]
        own = self.held.own_class(len(means), rows)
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
