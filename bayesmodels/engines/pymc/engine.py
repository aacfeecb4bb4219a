"""The PyMC engine: the optimiser for a point estimate, and NUTS for the posterior."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.logprob import conditional_logp

from bayesmodels._compat import draws_dataset
from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.class_weights import FixedWeights
from bayesmodels.distributions.gaussian.draws import Draws, check_covariance_draws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.plug_in import PlugIn
from bayesmodels.engines import convergence
from bayesmodels.engines.base import Engine, Sampling, Solution, Trace
from bayesmodels.engines.pymc import nuts
from bayesmodels.engines.pymc.graphs import batched, graph_for, interpreted
from bayesmodels.engines.pymc.optimiser import maximise
from bayesmodels.errors import InputError, SamplingWarning, warn
from bayesmodels.models.gaussian import observed_model, prior_model
from bayesmodels.models.specification import UNREPORTED, Specification, Structure
from bayesmodels.models.standardised import standardised_model
from bayesmodels.numerics.arrays import Array, Variables, seeded
from bayesmodels.priors import Prior, ReferencePrior

MOST_PRACTICAL_FEATURES = 30  # with a full covariance; see docs/performance.md


class PyMCEngine(Engine):
    """Runs the model that `models/standardised.py` states, whatever its prior and likelihood."""

    name = "pymc"

    def maximise(self, likelihood: Likelihood) -> Solution:
        if likelihood.study is not None and likelihood.study.unknown.any():
            raise InputError(
                "engine='pymc' has no MLE for bounds, or for gaps beside covariates or subjects, "
                "since its model holds those cells as variables. Use engine='auto'."
            )
        prior = ReferencePrior()
        specification = prior.specification(likelihood)
        with interpreted():
            graph = graph_for(specification, prior)
            point = maximise(graph.log_likelihood, graph.size, specification.data["count"].sum())
            weight, found, effects = specification.read_draws(graph.variables(point[None]))
        return Solution(FixedWeights(weight[0]), PlugIn.at_mean_of(found), effects=effects)

    def posterior(
        self, likelihood: Likelihood, prior: Prior, model: ClosedForm | None, sampling: Sampling
    ) -> Solution:
        if not likelihood.needs_rows and model:
            model.check()
        check_covariance_draws(sampling.n_draws, *likelihood.statistics.mean.shape)
        specification = prior.specification(likelihood)
        _warn_if_impractical(specification.structure)
        sampled, values, stats = nuts.sample(specification, prior, sampling)
        weights, densities = prior.from_draws(specification, values)
        solution = Solution(weights, densities, effects=specification.read_effects(values))
        draws = solution.draw(sampling.n_draws, sampling.seed)
        diagnostics = convergence.diagnose(draws, sampling.chains, stats)
        convergence.warn_of_failures(diagnostics, "NUTS")
        others = _other_variables(sampled, values, specification.structure, sampling.chains)
        return solution._replace(trace=Trace(others, stats, diagnostics))


def build(specification: Specification, rows: LabelledRows | None = None, mean: Any = None) -> Any:
    """Return a new `pymc.Model`, which the caller may change: with `rows`, the textbook's form."""
    with interpreted():
        if rows is None:
            return standardised_model(specification)
        return observed_model(specification, rows, mean)


def sample_prior(specification: Specification, count: int, seed: int) -> Draws | None:
    """Draw from the prior, or return `None` if it is improper or shaped by a potential."""
    with interpreted():
        model = prior_model(specification)
    if model.potentials:
        return None
    names = [x for x in ("weight", "mu", "cov", "variance", "nu", "slope", "icc") if x in model]
    rng = seeded(seed, "prior")
    with interpreted():
        try:
            drawn = pm.draw([model[name] for name in names], count, rng)
        except NotImplementedError:  # a flat variable
            return None
    values = dict(zip(names, drawn, strict=True))
    if "mu" not in values:  # every column is categorical
        values["mu"] = values["variance"] = np.empty((*values["weight"].shape, 0))
    return specification.read_draws(values)


def log_prior(model: pm.Model, posterior: xr.Dataset) -> Variables:
    """Return the log prior density, (S,), of each of a model's free variables at its draws."""
    values = {rv: rv.type(name=rv.name) for rv in model.free_RVs if rv.name in posterior}
    draws = [posterior[rv.name].to_numpy() for rv in values]
    draws = [x.reshape(-1, *x.shape[2:]) for x in draws]
    with interpreted():
        logps = conditional_logp(values)
        evaluate = batched([*values.values()], [logp.sum() for logp in logps.values()])
        found = evaluate(*draws)
    return {value.name: ((), logs) for value, logs in zip(logps, found, strict=True)}


def _other_variables(
    model: pm.Model, values: dict[str, Array], structure: Structure, chains: int
) -> xr.Dataset:
    """Keep what is not a reported parameter, and any free variable that only shares its name."""
    reported = {"weight", "mu", "cov", "variance", *["nu"] * structure.student_t}
    reported |= {"slope"} if structure.n_regressors else set()
    free = {rv.name for rv in model.free_RVs}
    found: Variables = {}
    for name, value in values.items():
        if (name not in reported or name in free) and not name.endswith(UNREPORTED):
            dims = model.named_vars_to_dims.get(name) or [None] * (value.ndim - 1)
            found[name] = (tuple(dim or f"{name}_dim_{at}" for at, dim in enumerate(dims)), value)
    others = draws_dataset(found, chains)
    # The kept model may have been built for other names of classes and features.
    own = [dim for dim in others.dims if dim not in ("label", "feature", "feature_bis")]
    return others.assign_coords({x: list(model.coords[x]) for x in own if model.coords.get(x)})


def _warn_if_impractical(structure: Structure) -> None:
    if structure.n_pairs and structure.n_features > MOST_PRACTICAL_FEATURES:
        warn(
            f"NUTS is practical up to about {MOST_PRACTICAL_FEATURES} features with a full "
            f"covariance, and this fit has {structure.n_features}: it may be slow, and few of its "
            "draws will bear on each new case. Use covariance='diagonal', or a conjugate prior "
            "with engine='exact'.",
            SamplingWarning,
        )
