"""The engine for a conjugate model whose training rows have gaps. It compiles nothing."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import xarray as xr

from bayesmodels._compat import draws_dataset
from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.data.arguments import check_size
from bayesmodels.data.statistics import ClassStatistics, Scatters
from bayesmodels.distributions.gaussian.conjugate import NormalInverseWishart
from bayesmodels.distributions.gaussian.conjugate_mixture import ConjugateMixture
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.maximum_likelihood import maximum_likelihood
from bayesmodels.engines import convergence
from bayesmodels.engines.base import Sampling, Solution, Trace
from bayesmodels.engines.exact import ExactEngine, why_no_closed_form
from bayesmodels.engines.gibbs.gaps import CorrelatedGaps, Gaps, IndependentGaps
from bayesmodels.engines.gibbs.steps import augment, expectation_maximisation
from bayesmodels.errors import FitError, listing, progress
from bayesmodels.numerics.arrays import Array, Variables, seeded
from bayesmodels.priors import Prior

_WARM_UP = 100  # kept steps; the chains start near the posterior
# A chain forgets in about 1 / (the share of a column that is present) steps. Beyond this many,
# several steps are taken for each draw.
_STEPS_TO_FORGET = 2.5
_MOST_STEPS_PER_DRAW = 8
_WORKING_COPIES = 4  # of the scale matrices, while cases are scored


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
