"""Gibbs sampling and EM, for a conjugate model whose training rows have missing values.

Each step fills in the missing values given the parameters, and keeps only the rows' statistics. The
cost does not grow with the rows. Parameters and results have a second axis of C chains: means are
(K, C, D), and compact precisions (G, C, ...).

References
----------
Tanner and Wong (1987), "The calculation of posterior distributions by data augmentation".
Dempster, Laird and Rubin (1977), "Maximum likelihood from incomplete data via the EM algorithm".
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from bayesmodels._compat import draws_dataset
from bayesmodels.data.arguments import check_size
from bayesmodels.data.sufficient_stats import ClassStatistics, Scatters, group_sums
from bayesmodels.data.tables import LabelledRows
from bayesmodels.errors import FitError, listing, progress
from bayesmodels.gaussian.base import PlugIn
from bayesmodels.gaussian.conjugate_prior import ClosedForm, ConjugateMixture
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.mle import maximum_likelihood
from bayesmodels.gaussian.predictive_density import NormalInverseWishart
from bayesmodels.inference import convergence
from bayesmodels.inference.engine import ExactEngine, Sampling, Solution, Trace, why_no_closed_form
from bayesmodels.numerics.arrays import Array, Variables, seeded
from bayesmodels.numerics.matrices import DENSE
from bayesmodels.priors import Prior

_WARM_UP = 100  # kept steps; the chains start near the posterior
# A chain forgets in about 1 / (the share of a column that is present) steps. Beyond this many,
# several steps are taken for each draw.
_STEPS_TO_FORGET = 2.5
_MOST_STEPS_PER_DRAW = 8
_WORKING_COPIES = 4  # of the scale matrices, while cases are scored

_MOST_EM_STEPS = 20_000
_SETTLED = 1e-11  # standard deviations moved in one step


class GibbsEngine(ExactEngine):
    """The exact engine's formulas, applied in turn to tables whose gaps are filled in."""

    name = "gibbs"

    def obstacle(self, likelihood: Likelihood, prior: Prior) -> str | None:
        fractional = likelihood.rows is not None and (likelihood.rows.frequencies % 1).any()
        weighted = "a model of incomplete rows with fractional weights" if fractional else None
        return why_no_closed_form(likelihood.family, prior) or weighted

    def maximise(self, likelihood: Likelihood) -> Solution:
        if not likelihood.needs_rows:
            return super().maximise(likelihood)
        units = _Units(likelihood)
        start = maximum_likelihood(units.start, likelihood.family.shape, likelihood.family.shared)
        found = expectation_maximisation(units.gaps, start)
        means, covariance = units.restore(found.means[:, None], found.covariance)
        found = replace(found, means=means[:, 0], covariance=covariance)
        return Solution(likelihood.estimated_weights(), found)

    def posterior(
        self, likelihood: Likelihood, prior: Prior, model: ClosedForm | None, sampling: Sampling
    ) -> Solution:
        if not likelihood.needs_rows:
            return super().posterior(likelihood, prior, model, sampling)
        assert model is not None
        conjugate = model.prior
        held = _WORKING_COPIES * sampling.n_draws * len(conjugate.means) * conjugate.scale[0].size
        remedy = "Use covariance='diagonal', fewer draws or features, or only complete rows."
        check_size(held, "A posterior for each draw of the gaps", remedy)
        try:
            mixture, variables = _sample(_Units(likelihood), model, sampling)
        except np.linalg.LinAlgError:
            raise FitError(
                "The prior is too weak to keep the covariance from becoming singular on these "
                "incomplete rows. Use prior=None, or drop the redundant columns."
            ) from None
        weights = likelihood.posterior_weights(prior.concentration)
        return checked_solution(Solution(weights, mixture), variables, sampling)


def checked_solution(solution: Solution, kept: Sequence[Variables], sampling: Sampling) -> Solution:
    """Add each step's hyperparameters, and the diagnostics, with a warning if any fails."""
    draws = solution.draw(sampling.n_draws, sampling.seed)
    diagnostics = convergence.diagnose(draws, sampling.chains, advice=convergence.GIBBS_ADVICE)
    convergence.warn_of_failures(diagnostics, "Gibbs")
    stats = draws_dataset({"diverging": ((), np.zeros(sampling.n_draws, bool))}, sampling.chains)
    variables: Variables = {
        name: (dims, chain_after_chain([step[name][1] for step in kept]))
        for name, (dims, _) in kept[0].items()
    }
    others = draws_dataset(variables, sampling.chains) if variables else xr.Dataset()
    return solution._replace(trace=Trace(others, stats, diagnostics))


def chain_after_chain(steps: Sequence[Array]) -> Array:
    """Join each step's values, (C, ...), into draws (S, ...)."""
    return np.concatenate(np.stack(steps, axis=1))


def steps_per_draw(present: float) -> int:
    """Return the steps to take for each draw, if this is the least share of a column present."""
    return int(np.ceil(1 / max(_STEPS_TO_FORGET * present, 1 / _MOST_STEPS_PER_DRAW)))


class _Units:
    """The rows about their classes' means, in pooled standard deviations, and the way back."""

    def __init__(self, likelihood: Likelihood) -> None:
        assert likelihood.rows is not None
        shape = likelihood.family.shape
        statistics = likelihood.spanning_statistics
        self.likelihood = likelihood
        self.matrices = shape.matrices
        self.centre = statistics.mean
        self.sd = np.sqrt(shape.pool(statistics.pooled_variances))
        self.squares = shape.matrices.outer(self.sd)
        self.start: ClassStatistics = Scatters(
            statistics.count, 0 * self.centre, statistics.scatter / self.squares
        )
        rows = likelihood.rows.take(~np.isnan(likelihood.rows.values).all(axis=1))
        rows = replace(rows, values=(rows.values - self.centre[rows.codes]) / self.sd)
        kind = CorrelatedGaps if shape.correlated else IndependentGaps
        self.gaps: Gaps = kind(rows, len(self.centre))

    def prior_of_means(self, prior: NormalInverseWishart) -> NormalInverseWishart:
        """Return the prior with nothing on the covariances, and with an axis for the chains."""
        means = (prior.means - self.centre) / self.sd
        parts = (means, prior.kappa, 0 * prior.dof, 0 * prior.scale)
        return NormalInverseWishart(prior.shape, *(part[:, None] for part in parts))

    def restore(self, means: Array, scale: Array) -> tuple[Array, Array]:
        """Return means (K, S, D) and compact matrices in the user's units."""
        return self.centre[:, None] + self.sd * means, scale * self.squares


def _sample(
    units: _Units, model: ClosedForm, sampling: Sampling
) -> tuple[ConjugateMixture, Sequence[Variables]]:
    gaps = units.gaps
    prior = model.prior
    present = 1 - gaps.missing / np.maximum(gaps.count, 1)[:, None]
    present[gaps.count == 0] = 0
    if (improper := (present == 0) & (prior.kappa == 0)[:, None]).any():
        k, feature = np.argwhere(improper)[0]
        raise FitError(
            f"Class {listing(units.likelihood.classes[[k]])} has no value in column "
            f"{listing(units.likelihood.features[[feature]])}, so a flat prior gives its mean no "
            "posterior. Use mean_strength above 0."
        )
    steps = steps_per_draw(present.min())
    rng = seeded(sampling.seed, "gibbs")
    means = units.prior_of_means(prior)

    def posterior_of(filled: ClassStatistics) -> tuple[NormalInverseWishart, Variables]:
        rows = means.update(filled, model.family.worth)
        dof = rows.dof.repeat(sampling.chains, axis=1)
        added = model.scale_prior(dof, rows.scale * units.squares, rng)
        scale = rows.scale + added.scale / units.squares
        kappa = rows.kappa.repeat(sampling.chains, axis=1)
        return replace(rows, kappa=kappa, dof=dof + added.dof, scale=scale), added.variables

    start = units.start
    each = (x[:, None].repeat(sampling.chains, axis=1) for x in (start.mean, start.scatter))
    chain = augment(gaps, means, posterior_of, Scatters(start.count[:, None], *each), rng)
    every = islice(chain, 0, steps * (_WARM_UP + sampling.draws), steps)
    shown = progress(every, "Gibbs", _WARM_UP + sampling.draws, sampling.progressbar)
    kept, variables = zip(*list(shown)[_WARM_UP:], strict=True)

    def by_draw(name: str) -> Array:
        values = np.stack([getattr(posterior, name) for posterior in kept], axis=2)
        return values.reshape(len(values), sampling.n_draws, *values.shape[3:])

    centres, scale = units.restore(by_draw("means"), by_draw("scale"))
    return ConjugateMixture(
        prior.shape, centres, by_draw("kappa"), by_draw("dof"), scale
    ), variables


# --------------------------------------------------------------------------------------------------
# The statistics of rows whose gaps are filled in, given the parameters.


class Gaps(ABC):
    """Centred rows (N, D) of K classes, with whole frequencies if they are to be drawn."""

    def __init__(self, rows: LabelledRows, n_classes: int) -> None:
        self._members = rows.frequencies * (rows.codes == np.arange(n_classes)[:, None])
        self.count = self._members.sum(axis=1)
        self.missing = self._members @ np.isnan(rows.values)  # (K, D)

    @abstractmethod
    def filled(self, mean: Array, precision: Array, rng: np.random.Generator | None) -> Scatters:
        """Draw the gaps, or with no `rng` take the expectation of their sums and products."""

    def _mean(self, sums: Array) -> Array:
        return sums / np.where(self.count > 0, self.count, 1)[:, None, None]


class IndependentGaps(Gaps):
    """Without correlations, m missing values add one normal mean and one chi-squared spread."""

    def __init__(self, rows: LabelledRows, n_classes: int) -> None:
        super().__init__(rows, n_classes)
        values = np.nan_to_num(rows.values)
        self._sums = (self._members @ values)[:, None]
        self._squares = (self._members @ values**2)[:, None]

    def filled(self, mean: Array, precision: Array, rng: np.random.Generator | None) -> Scatters:
        missing = np.broadcast_to(self.missing[:, None], mean.shape)
        spread = missing
        if rng is not None:
            mean = mean + rng.standard_normal(mean.shape) / np.sqrt(
                np.maximum(missing, 1) * precision
            )
            spread = 2 * rng.standard_gamma(np.maximum(missing - 1, 0) / 2)
        sums = self._sums + missing * mean
        squares = self._squares + missing * mean**2 + spread / precision
        return Scatters(self.count[:, None], self._mean(sums), squares - sums * self._mean(sums))


class _Group(NamedTuple):
    """The rows of one class that miss the same m features, as a few stand-ins [1, x].

    A rotation of n rows keeps their products, and leaves at most 1 + D - m of them non-zero. The
    others hold only the noise of their gaps, whose products are Wishart, so by Bartlett's
    decomposition at most m rows stand for those.
    """

    label: int
    absent: Array  # the positions of the missing features, (m,)
    size: float  # n
    rows: Array  # (r, 1 + D)
    normal: Array  # (r, m), true where the noise is standard normal
    dof: Array  # (r, m), of the noise that is the root of a chi-squared

    @classmethod
    def of(cls, members: LabelledRows, observed: Array) -> Self:
        size = members.frequencies.sum()
        absent = np.flatnonzero(~observed)
        kept = members.with_columns(observed).compressed()
        spare = max(round(size) - len(kept), 0)
        triangle = (min(spare, len(absent)), len(absent))
        rows = np.zeros((len(kept) + triangle[0], 1 + len(observed)))
        rows[: len(kept), np.append(True, observed)] = kept
        plain = np.ones((len(kept), len(absent)))
        normal = np.vstack([plain, np.triu(np.ones(triangle), 1)])
        dof = np.vstack(
            [0 * plain, np.eye(*triangle) * np.maximum(spare - np.arange(len(absent)), 0)]
        )
        return cls(int(members.codes[0]), absent, size, rows, normal, dof)


class _Batch:
    """Groups with about equally many gaps, padded to one width so that NumPy takes them at once."""

    def __init__(self, groups: list[_Group], slots: list[Array]) -> None:
        width = max(len(group.absent) for group in groups)

        def padded(values: Array) -> Array:
            return np.pad(np.atleast_2d(values), [(0, 0), (0, width - values.shape[-1])])

        self.labels = np.array([group.label for group in groups])
        self.sizes = np.array([group.size for group in groups])
        self.absent = np.vstack([padded(group.absent) for group in groups])
        self.real = np.arange(width) < np.array([[len(group.absent)] for group in groups])
        self.real_pairs = DENSE.outer(self.real)
        self.padding = DENSE.from_diagonal(~self.real)
        self.owner = np.arange(len(groups)).repeat([len(group.rows) for group in groups])
        self.normal = np.vstack([padded(group.normal) for group in groups])
        self.dof = np.vstack([padded(group.dof) for group in groups])
        # Each stand-in's class, its row within that class, and its missing features.
        self.cells = (
            self.labels[self.owner, None],
            np.hstack(slots)[:, None],
            self.absent[self.owner],
        )
        self.wanted = self.real[self.owner]
        self.targets: tuple[Array, ...] = tuple(
            np.broadcast_to(x, self.wanted.shape)[self.wanted] for x in self.cells
        )

    def pairs(self, n_matrices: int) -> tuple[Array, Array, Array]:
        """Index each group's block of missing features among matrices (K or G, D, D)."""
        return (
            (self.labels % n_matrices)[:, None, None],
            self.absent[..., None],
            self.absent[:, None],
        )

    def covariances(self, precision: Array) -> Array:
        """Return each group's covariance of its gaps given the rest, (C, groups, m, m)."""
        blocks = precision[:, *self.pairs(precision.shape[1])]
        return np.linalg.inv(blocks * self.real_pairs + self.padding)

    def noise(self, covariances: Array, rng: np.random.Generator) -> Array:
        """Draw the stand-ins' deviations from their conditional means, (C, rows, m)."""
        size = (len(covariances), *self.normal.shape)
        white = rng.standard_normal(size) * self.normal
        white += np.sqrt(2 * rng.standard_gamma(self.dof / 2, size))
        return np.einsum("crij,crj->cri", np.linalg.cholesky(covariances)[:, self.owner], white)


class CorrelatedGaps(Gaps):
    """x[M] given x[O] ~ Normal(mu[M] - P[M, M]^-1 P[M, O] (x - mu)[O], P[M, M]^-1)."""

    def __init__(self, rows: LabelledRows, n_classes: int) -> None:
        super().__init__(rows, n_classes)
        groups = [_Group.of(*group) for group in rows.by_gaps_and_class()]
        used = np.zeros(n_classes, dtype=int)
        slots = []
        for group in groups:
            slots.append(used[group.label] + np.arange(len(group.rows)))
            used[group.label] += len(group.rows)
        self._rows = np.zeros((n_classes, used.max(), 1 + rows.values.shape[1]))
        self._observed = np.ones_like(self._rows[..., 1:])
        for group, own in zip(groups, slots, strict=True):
            self._rows[group.label, own] = group.rows
            self._observed[group.label, own[:, None], group.absent] = 0
        # Up to 3 gaps, up to 15, and so on, so that padding costs little.
        widths = np.array([(len(group.absent).bit_length() + 1) // 2 for group in groups])
        alike = (np.flatnonzero(widths == width) for width in np.unique(widths[widths > 0]))
        self._batches = [_Batch([groups[i] for i in x], [slots[i] for i in x]) for x in alike]

    def filled(self, mean: Array, precision: Array, rng: np.random.Generator | None) -> Scatters:
        precision = precision.swapaxes(0, 1)  # the chains come first from here on
        centres = self._rows[..., :1] * mean.swapaxes(0, 1)[:, :, None]
        pull = ((self._rows[..., 1:] - centres) * self._observed) @ precision
        rows = np.repeat(self._rows[None], len(centres), axis=0)
        unexplained = np.zeros((*centres.shape[:2], *precision.shape[2:]))
        for batch in self._batches:
            covariances = batch.covariances(precision)
            shift = np.einsum("crij,crj->cri", covariances[:, batch.owner], pull[:, *batch.cells])
            values = centres[:, *batch.cells] - shift
            if rng is None:
                spread = covariances * batch.real_pairs * batch.sizes[:, None, None]
                np.add.at(
                    np.moveaxis(unexplained, 0, -1),
                    batch.pairs(len(mean)),
                    np.moveaxis(spread, 0, -1),
                )
            else:
                values += batch.noise(covariances, rng)
            labels, slots, features = batch.targets
            rows[:, labels, slots, 1 + features] = values[:, batch.wanted]
        products = (rows.mT @ rows).swapaxes(0, 1)
        sums = products[..., 0, 1:]
        mean = self._mean(sums)
        scatter = products[..., 1:, 1:] - sums[..., None] * mean[..., None, :]
        return Scatters(self.count[:, None], mean, scatter + unexplained.swapaxes(0, 1))


# --------------------------------------------------------------------------------------------------
# Data augmentation and EM: each takes the parameters to filled rows, and those to parameters.


class _Parameters(NamedTuple):
    mean: Array  # (K, C, D)
    precision: Array  # compact, (G, C, ...)


def augment(
    gaps: Gaps,
    means: NormalInverseWishart,
    posterior_of: Callable[[ClassStatistics], tuple[NormalInverseWishart, Variables]],
    start: Scatters,
    rng: np.random.Generator,
) -> Iterator[tuple[NormalInverseWishart, Variables]]:
    """Yield, without end, the conjugate posterior of each completed table, and any hyperparameters.

    Each step draws the parameters given the completed rows, and then the gaps given the parameters.
    `means` is the prior of the means. The arrays have a second axis of chains.
    """
    unobserved = gaps.missing == gaps.count[:, None]
    posterior = posterior_of(start)[0]
    while True:
        parameters = _draw(posterior, rng)
        if unobserved.any():
            parameters = _redraw_unobserved(parameters, means, unobserved[:, None], rng)
        posterior, variables = posterior_of(gaps.filled(*parameters, rng))
        yield posterior, variables


def expectation_maximisation(gaps: Gaps, start: PlugIn) -> PlugIn:
    """Return the MLE by EM: fit to the expected statistics, and repeat until nothing moves."""
    shape = start.shape
    matrices = shape.matrices
    shared = len(start.covariance) == 1
    values = group_sums(gaps.count, shared) * shape.replicates(start.n_features)
    found = start
    for _ in range(_MOST_EM_STEPS):
        try:
            precision = matrices.precision(found.whitener)
        except np.linalg.LinAlgError:
            break
        filled = gaps.filled(found.means[:, None], precision[:, None], None)
        scatter = shape.pool(group_sums(filled.scatter[:, 0], shared))
        last = found
        found = PlugIn(shape, filled.mean[:, 0], matrices.times(scatter, 1 / values))
        if _distance(last, found) < _SETTLED:
            return found
    raise FitError(
        "EM found no maximum of the likelihood. There may be none, as when many rows are tied or "
        "too few are complete. Use method='posterior', or fewer parameters with "
        "covariance='diagonal' or shared_covariance=True."
    )


def _draw(posterior: NormalInverseWishart, rng: np.random.Generator) -> _Parameters:
    matrices = posterior.matrices
    mean, root = posterior.draw_means_and_roots(rng)
    return _Parameters(mean, matrices.precision(matrices.inverse(root)))


def _redraw_unobserved(
    parameters: _Parameters, prior: NormalInverseWishart, absent: Array, rng: np.random.Generator
) -> _Parameters:
    """Draw from the prior, given the others, each mean for which a class has no value at all.

    Tied to its own filled values, it would otherwise crawl across that wide prior.
    """
    mean, precision = parameters
    matrices = prior.matrices
    own = matrices.sandwich(matrices.from_diagonal(1.0 * absent), precision)
    covariance = matrices.inverse(own + matrices.from_diagonal(1.0 * ~absent))
    pull = matrices.apply(precision, ((mean - prior.means) * ~absent)[..., None])
    noise = matrices.apply(matrices.root(covariance), rng.standard_normal(pull.shape))
    shift = (
        noise[..., 0] / np.sqrt(prior.kappa)[..., None] - matrices.apply(covariance, pull)[..., 0]
    )
    return _Parameters(np.where(absent, prior.means + shift, mean), precision)


def _distance(first: PlugIn, second: PlugIn) -> float:
    """Return the largest change between two estimates, in the first's standard deviations."""
    sd = np.sqrt(first.variances)
    moved = np.abs(second.means - first.means) / sd
    stretched = np.abs(second.covariance - first.covariance) / first.matrices.outer(sd)
    return max(moved.max(), stretched.max())
