"""The likelihood of any rows, with the imputed data that scale its prior.

A prior is scaled to complete, ordinary rows. Where the table has none such, a short run of the
Gibbs sampler under a weak prior imputes all that is latent. The likelihood itself always gets every
row as it was given.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesmodels.data.reading import columns_in_use, fill_idle_columns
from bayesmodels.data.sufficient_stats import (
    ClassStatistics,
    LevelCounts,
    Scatters,
    SufficientStats,
    checked_statistics,
    class_statistics,
)
from bayesmodels.data.tables import Data
from bayesmodels.errors import InputError
from bayesmodels.gaussian.conjugate_prior import ConjugateFamily, StatedForm
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.default_prior import HierarchicalForm, Hierarchy, worth_of_scatter
from bayesmodels.gaussian.likelihood import MAX_NU, MIN_NU, Family, Likelihood, Regression
from bayesmodels.gaussian.predictive_density import NormalInverseWishart
from bayesmodels.mixed.design import (
    Design,
    Term,
    check_design,
    earlier_copies,
    measured_once,
    without_repeats,
)
from bayesmodels.mixed.gibbs import Sampler, product_with
from bayesmodels.numerics import EPSILON, Array, median, seeded, t_normaliser

_FALSE_ALARMS = 0.05  # an alarm costs only a little noise, and a miss biases the prior
_STEPS_FOR_MISSING = 20  # enough to forget the start when four values in five are missing
_STEPS_FOR_MIXED = 100
_MOST_CORRELATED = 200  # features, beyond which each is imputed by itself
_VAGUE_MEANS = 0.01  # rows
_NU_GRID = np.geomspace(MIN_NU, MAX_NU, 24)
_EM_STEPS = 30
_MOST_ROWS = 5_000
_SD_PER_MAD = 1.4826
_GROSS = 5.0  # robust standard deviations; a normal value gets there once in 1.7 million
_FEWEST_ROWS = 2


def state_likelihood(family: Family, data: Data, scale_given: bool) -> Likelihood:
    """Return the likelihood of any rows. With `scale_given`, a lone class needs no spread."""
    if data.is_mixed:
        return _of_mixed_model(family, data)
    rows = fill_idle_columns(data) if data.incomplete else data
    missing = data.incomplete and rows.numeric.incomplete
    typical = representative_rows(rows) if missing else rows
    stats = SufficientStats.of(typical, correlated=family.shape.correlated)
    if missing and stats.levels:
        stats = replace(stats, levels=LevelCounts.of(rows))
    found = Likelihood.of(family, stats, scale_given & ~data.empty_columns)
    if not (missing or family.student_t):
        return replace(found, had_gaps=data.incomplete and data.numeric.incomplete)
    scaling = None
    if family.student_t:
        core = core_rows(typical.with_columns(found.used))
        scaling = class_statistics(core, correlated=family.shape.correlated)
    return found.with_rows(rows, had_gaps=data.numeric.incomplete, scaling=scaling)


def _of_mixed_model(family: Family, data: Data) -> Likelihood:
    """State a mixed model, whose statistics are of adjusted rows that count each subject once."""
    data = fill_idle_columns(data.repeated().without_idle_limits())
    used = columns_in_use(data.by_subject())
    if not used.any():
        raise InputError(
            "The mixed model needs a numeric feature that varies, and X has none. Leave out "
            "covariates=, random_effects=, groups= and censored=."
        )
    once = measured_once(data) & used
    data = without_repeats(data, once)
    rows = data.with_columns(used | ~data.columns.is_numeric)
    check_design(rows, family)
    pilot = Pilot(rows, family)
    regression = Regression.of(pilot.completed, family)
    adjusted = data.values.copy()
    adjusted[:, used] = pilot.adjusted if pilot.terms else regression.adjusted(pilot.completed)
    counted = replace(data.by_subject(), values=adjusted, ends=None, subjects=None)
    stats = SufficientStats.of(counted, correlated=family.shape.correlated)
    found = Likelihood(family, stats, used, stats.statistics.count, regression=regression)
    found = found.with_rows(data, had_gaps=bool(np.isnan(rows.numeric.exact).any()))
    if not pilot.terms:
        return found
    repeats = len(data) - len(data.first_rows)
    return replace(
        found,
        scaling=pilot.error_statistics(),
        worth=worth_of_scatter(pilot.errors),
        term_priors=pilot.term_priors(),
        measured_once=once[used],
        tie_rate=np.count_nonzero(earlier_copies(rows)) / max(repeats, 1),
    )


def imputed_rows(rows: Data) -> Data:
    """Return the rows with one draw of each numeric cell that is missing or censored."""
    rows = rows.without_idle_limits()
    varying = checked_statistics(rows.mean_filled()).varying()
    shape = SHAPES["full" if varying.sum() <= _MOST_CORRELATED else "diagonal"]
    values = rows.mean_filled().values
    if varying.any():
        features = replace(rows.with_columns(varying), subjects=None)
        values[:, varying] = Pilot(features, Family(shape)).completed.values
    return replace(rows, values=values, ends=None)


class Pilot:
    """The last state of one short chain under a weak prior, in the user's units and order.

    Cells that were left at their limits or means would make every prior too narrow.
    """

    def __init__(self, rows: Data, family: Family) -> None:
        self.rows, self.family = rows, family
        filled = rows.mean_filled()
        regression = Regression.of(filled, family) if rows.columns.covariates else None
        latent = np.isnan(rows.numeric.exact).any(axis=1)
        self.design = design = Design(rows, family, regression, keep=latent)
        self.terms = design.terms
        statistics = class_statistics(filled.numeric, correlated=family.shape.correlated)
        self.variances = statistics.pooled_variances
        priors = ConjugateFamily(
            statistics, family.shape, family.shared, mean_strength=_VAGUE_MEANS
        )
        priors = replace(priors, variances=self.variances * self._unexplained())
        # A censored tail, unlike a missing value, has no other rows to hold it in.
        strength = 1.0 if rows.ends is None else float(family.shape.order(len(design.sd)))
        weak = [
            self._term_prior(
                np.full(x.owner.max() + 1, 2.0),
                family.shape.matrices.from_diagonal(self.variances)[None],
            )
            for x in self.terms
        ]
        self.sampler = Sampler(
            design, StatedForm(priors, 0.0, strength), weak, False, 1, seeded(0, "pilot")
        )
        steps = _STEPS_FOR_MIXED if self.terms or rows.ends is not None else _STEPS_FOR_MISSING
        for _ in range(steps if self.terms or latent.any() else 0):
            self.sampler.step()

    @cached_property
    def completed(self) -> Data:
        """The rows with their latent cells drawn."""
        sampler = self.sampler
        drawn = self._restored(
            sampler.errors.table + product_with(self.design.matrix, sampler.coefficients),
            self.terms,
        )
        values, features = self.rows.values.copy(), self.rows.numeric
        values[:, self.rows.columns.is_numeric] = np.where(
            np.isnan(features.exact), drawn, features.values
        )
        return replace(self.rows, values=values, ends=None)

    @property
    def adjusted(self) -> Array:
        """The completed features less their slopes and random effects, (N, D)."""
        means = self.sampler.coefficients[self.design.place[self.design.codes, 0]]
        return self._restored(
            self.sampler.errors.table + means, self.terms[: self.design.has_subjects]
        )

    @cached_property
    def errors(self) -> Data:
        """The same less the subjects' effects too."""
        means = self.sampler.coefficients[self.design.place[self.design.codes, 0]]
        return self.rows.with_values(self._restored(self.sampler.errors.table + means, []))

    def error_statistics(self) -> ClassStatistics:
        """Summarise the `errors`, with only the degrees of freedom that the levels leave them."""
        found = class_statistics(self.errors, correlated=self.family.shape.correlated)
        level = max((term.level for term in self.terms), key=np.max)
        dof = np.maximum(np.bincount(self.design.codes, 1 - 1 / np.bincount(level)[level]), 1)
        scatter = self.design.matrices.times(found.scatter, dof / np.maximum(found.count - 1, 1))
        return Scatters(1 + dof, found.mean, scatter)

    def term_priors(self) -> tuple[NormalInverseWishart, ...]:
        """Return the default prior of each term's effects, for the sake of their correlations."""
        shape, priors = self.family.shape, []
        for own in self.sampler.terms:
            effects = Data.of(own.effects.table[:, 0] * self.design.sd, codes=own.term.owner)
            statistics = class_statistics(effects, correlated=shape.correlated)
            family = ConjugateFamily(statistics, shape, shared=len(effects.classes) == 1)
            typical = HierarchicalForm(Hierarchy(family)).prior
            priors.append(self._term_prior(typical.dof, typical.scale))
        return tuple(priors)

    def _term_prior(self, dof: Array, scale: Array) -> NormalInverseWishart:
        """Return an inverse Wishart with the correlations of `scale`, and a row's variances."""
        matrices = self.design.matrices
        scale = scale * matrices.outer(
            np.sqrt(dof[:, None] * self.variances / matrices.diagonal(scale))
        )
        return NormalInverseWishart(
            self.family.shape, 0 * matrices.diagonal(scale), np.ones(len(dof)), dof, scale
        )

    def _unexplained(self) -> Array | float:
        """Return roughly the share of each variance that the covariates and terms leave, (D,)."""
        design = self.design
        if design.regression is None and not self.terms:
            return 1.0
        table = np.hstack([design.matrix.toarray(), np.nan_to_num(design.values)])
        for term in self.terms:
            table -= pd.DataFrame(table).groupby(term.level).transform("mean").to_numpy()
        z, x = np.hsplit(table, [design.matrix.shape[1]])
        squares = ((x - z @ np.linalg.lstsq(z, x, np.sqrt(EPSILON))[0]) ** 2).sum(axis=0)
        dof = design.count.sum() - max(
            [len(design.centre), *(len(term.owner) for term in self.terms)]
        )
        return np.where(squares > 0, np.minimum(squares / max(dof, 1), 1), 1)

    def _restored(self, table: Array, terms: list[Term]) -> Array:
        """Add the first terms' effects to a table of the design's rows, and undo its order."""
        design = self.design
        for term, own in zip(terms, self.sampler.terms, strict=False):
            table = table + own.effects.table[term.level]
        found = np.full((len(self.rows), len(design.sd)), np.nan)
        kept = design.source >= 0
        found[design.source[kept]] = (design.centre[design.codes] + design.sd * table[:, 0])[kept]
        return found


# --------------------------------------------------------------------------------------------------
# Rows that are fit to scale a prior: representative of those with missing values, and ordinary.


def representative_rows(rows: Data) -> Data:
    """Return the complete rows if they are enough, and like the others; or else all, imputed.

    Where a value goes missing because of the row's other values, the complete rows are a selected
    sample, whose spread is too narrow.
    """
    complete, filled = rows.complete(), rows.numeric.mean_filled()
    if _adequate(complete.numeric, filled) and not _selected(rows.numeric, filled):
        return complete
    return imputed_rows(rows)


def _selected(rows: Data, filled: Data) -> bool:
    """Test whether any column's residuals, or their sizes, differ in the complete rows."""
    present = ~np.isnan(rows.values)
    is_complete = present.all(axis=1)
    members = rows.codes == np.arange(len(rows.classes))[:, None]
    weights = rows.frequencies[:, None] * present

    def centred(values: Array) -> Array:
        means = members @ (weights * values) / np.maximum(members @ weights, 1)
        return values - means[rows.codes]

    residual = centred(filled.values - filled.values[0])
    group = centred(is_complete[:, None] * np.ones(present.shape))
    limit = -ndtri(_FALSE_ALARMS / (4 * present.shape[1]))
    for values in (residual, centred(np.abs(residual))):
        null = (weights * values**2).sum(axis=0) * (weights * group**2).sum(axis=0)
        covariance = (weights * values * group).sum(axis=0)
        if (covariance**2 * weights.sum(axis=0) > limit**2 * null).any():
            return True
    return False


def core_rows(rows: Data) -> Data:
    """Drop gross outliers, and narrow the rest until their covariance is about the t's scale.

    Scaled to the rows as they are, the prior would be too wide, and would pull `nu` upwards.
    """
    ordinary = _without_gross_outliers(rows)
    statistics = class_statistics(ordinary, correlated=False)
    varying = statistics.varying()
    if not varying.any():
        return ordinary
    # Variances alone measure distance here, since they exist however few the rows.
    own = statistics.with_columns(varying)
    sd = np.sqrt((own.pooled_variances + own.squares) / own.count[:, None])
    squares = ((rows.values - statistics.mean[rows.codes])[:, varying] / sd[rows.codes]) ** 2
    levels = (np.arange(_MOST_ROWS) + 0.5) / _MOST_ROWS
    weights = np.broadcast_to(rows.frequencies[:, None], squares.shape).ravel()
    squares = np.quantile(squares.ravel(), levels, weights=weights, method="inverted_cdf")
    centre = statistics.mean[ordinary.codes]
    narrowed = centre + np.sqrt(_t_scale(squares)) * (ordinary.values - centre)
    return replace(ordinary, values=narrowed)


def _t_scale(squares: Array) -> float:
    """Return the likeliest squared scale of a t, by EM at each `nu`, for values of variance 1."""
    nu = _NU_GRID[:, None]
    scale = np.ones((len(_NU_GRID), 1))
    for _ in range(_EM_STEPS):
        scale = ((nu + 1) * squares / (nu + squares / scale)).mean(axis=1, keepdims=True)
        scale = np.clip(scale, 0.1, 1)  # many ties would send it to zero
    decay = (nu + 1) * np.log1p(squares / (nu * scale)).mean(axis=1, keepdims=True)
    return float(scale.flat[(t_normaliser(nu, 1) - (np.log(nu * scale) + decay) / 2).argmax()])


def _without_gross_outliers(rows: Data) -> Data:
    """Drop complete rows that lie very far from their class's median in any column."""
    weights = rows.frequencies
    members = [rows.codes == k for k in range(len(rows.classes))]
    centres = np.array([median(rows.values[m], weights[m]) for m in members])
    deviation = np.abs(rows.values - centres[rows.codes])
    own = np.array([median(deviation[m], weights[m]) for m in members])
    # The pooled figure guards a small class against a spread that is narrow by chance.
    spread = _SD_PER_MAD * np.maximum(own, median(deviation, weights))[rows.codes]
    ordinary = rows.take(((deviation <= _GROSS * spread) | (spread == 0)).all(axis=1))
    return ordinary if _adequate(ordinary, rows) else rows


def _adequate(some: Data, every: Data) -> bool:
    """Tell whether some rows are enough to show every class, and every column's spread."""
    if (some.counts < np.minimum(_FEWEST_ROWS, every.counts)).any():
        return False
    return bool(((np.ptp(some.values, axis=0) > 0) == (np.ptp(every.values, axis=0) > 0)).all())
