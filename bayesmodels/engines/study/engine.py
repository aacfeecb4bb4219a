"""The engine for a study under a conjugate prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesmodels.conjugate.closed_form import ClosedForm, ConjugateFamily
from bayesmodels.data.arguments import check_size
from bayesmodels.distributions.gaussian.draws import ParameterDraws, check_covariance_draws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.plug_in import PlugIn
from bayesmodels.engines.base import Engine, Sampling, Solution
from bayesmodels.engines.exact import why_no_closed_form
from bayesmodels.engines.gibbs.engine import chain_after_chain, checked_solution, steps_per_draw
from bayesmodels.engines.study.maximum import maximise
from bayesmodels.engines.study.sampler import Sampler
from bayesmodels.engines.study.strata import Strata
from bayesmodels.errors import FitError, progress
from bayesmodels.numerics.arrays import Variables, group_rows, seeded
from bayesmodels.priors import Prior

_WARM_UP = 100  # draws
_WORKING_COPIES = 8  # of the table, in each chain


class StudyEngine(Engine):
    """Gibbs sampling for the posterior, and an optimiser for the MLE. It compiles nothing."""

    name = "gibbs"

    def obstacle(self, likelihood: Likelihood, prior: Prior) -> str | None:
        """Name what keeps this engine from a model, or return `None`."""
        return why_no_closed_form(likelihood.family, prior)

    def maximise(self, likelihood: Likelihood, *, restricted: bool = False) -> Solution:
        near = ConjugateFamily.of(likelihood).posterior(0.0, 1.0)
        start = near.matrices.times(near.metric, 1 / near.dof)
        found = maximise(Strata(likelihood), start, restricted=restricted)
        estimate = PlugIn(likelihood.family.shape, found.mean[0], found.covariance[0])
        return Solution(likelihood.estimated_weights(), estimate, effects=found.effects)

    def posterior(
        self, likelihood: Likelihood, prior: Prior, model: ClosedForm | None, sampling: Sampling
    ) -> Solution:
        assert model is not None
        strata = Strata(likelihood)
        if likelihood.family.shape.correlated:
            check_covariance_draws(sampling.n_draws, *strata.centre.shape)
        held = _WORKING_COPIES * sampling.chains * strata.study.values.size
        check_size(held, "A table for each chain", "Use fewer chains, rows or features.")
        rng = seeded(sampling.seed, "gibbs")
        sampler = Sampler(strata, model, prior.flat_slopes, sampling.chains, rng)
        try:
            with np.errstate(divide="raise", invalid="raise"):
                parameters, variables = _run(sampler, sampling)
                found = strata.restore(*parameters)
        except (np.linalg.LinAlgError, FloatingPointError):
            raise FitError(
                "The prior is too weak to keep the covariance from becoming singular on these "
                "rows. Drop any column that the others or the covariates determine, or use "
                "prior=None."
            ) from None
        densities = ParameterDraws(likelihood.family.shape, found.mean, found.covariance)
        weights = likelihood.posterior_weights(prior.concentration)
        solution = Solution(weights, densities, effects=found.effects)
        return checked_solution(solution, variables, sampling)


def _run(sampler: Sampler, sampling: Sampling) -> tuple[list[Any], Sequence[Variables]]:
    """Return draws of the coefficients, scale and any `icc`, and each step's hyperparameters."""
    study = sampler.study
    # A bound hides more than a gap does, since it hides one whole tail.
    shares = [
        (~study.unknown[rows]).mean(axis=0) * (study.sides[rows] == 0).mean(axis=0)
        for rows in group_rows(study.codes)
    ]
    steps = steps_per_draw(np.min(shares))
    sampler.warm_up(_WARM_UP, steps)
    kept = []
    for _ in progress(range(sampling.draws), "Gibbs", sampling.draws, sampling.progressbar):
        sampler.draw(steps)
        kept.append((sampler.coefficients, sampler.scale, sampler.icc, sampler.hyperparameters))
    *parameters, variables = zip(*kept, strict=True)
    return [None if x[0] is None else chain_after_chain(x) for x in parameters], variables
