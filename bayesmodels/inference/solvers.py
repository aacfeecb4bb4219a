"""What a Gaussian estimator was asked to do, and the solvers that do it."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from bayesmodels._compat import quietly
from bayesmodels.data.labels import ColumnRoles
from bayesmodels.data.tables import Data
from bayesmodels.data.transformations import WarpChoice
from bayesmodels.distributions.calibration import Calibration
from bayesmodels.distributions.categorical import Categorical, DirichletCategorical, share_prior
from bayesmodels.errors import (
    InputError,
    check_auto_number,
    check_choice,
    check_count,
    check_number,
    check_size,
    fix_seed,
    listing,
)
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.likelihood import Family, Likelihood
from bayesmodels.gaussian.mle_and_bias_correction import corrected_for_bias, maximum_likelihood
from bayesmodels.gaussian.posterior import Posterior, Sampling, diagnose, warn_of_failures
from bayesmodels.mixed.gibbs import sample_posterior
from bayesmodels.mixed.mle import expectation_maximisation, maximise_mixed
from bayesmodels.priors import CustomPrior, HierarchicalPrior, Prior, ReferencePrior

ENGINES = ("auto", "exact", "gibbs", "pymc")
POSTERIOR_METHODS = ("posterior", "posterior_mean")
METHODS = ("posterior", "mle", "unbiased", "posterior_mean")
_SET_ELSEWHERE = {
    "draws", "chains", "seed", "random_seed", "progress_bar", "progressbar", "blocking",
    "save_warmup", "store_unconstrained", "return_raw_trace", "num_draws", "num_chains",
}  # fmt: skip


@dataclass(frozen=True)
class Settings:
    """A model without its data, and how to solve it.

    `calibration` and `worth` are `None` if they are to be learned from the rows.
    """

    family: Family
    prior: Prior
    method: str
    engine: str
    calibration: Calibration | None
    sampling: Sampling
    roles: ColumnRoles
    warp: WarpChoice
    worth: float | None = None

    @property
    def is_classical(self) -> bool:
        """Whether the estimates use no prior."""
        return self.method not in POSTERIOR_METHODS

    def check_mixed(self, what: str, data: Data | None = None) -> None:
        """Refuse what does not go with the mixed model, which the arguments `what` call for."""
        weights = None if data is None else data.weights
        refusals = {
            "likelihood='student_t'": (self.family.student_t, "Use 'normal', with a warp."),
            "covariance='spherical'": (self.family.shape.one_variance, "Use 'diagonal'."),
            "sample_weight": (
                weights is not None and data is not None and data.subjects is not None,
                "A subject's rows are separate measurements, so give each of them once.",
            ),
            "A sample_weight that is not whole": (
                weights is not None and (weights % 1).any(),
                "Weights are counts of cases.",
            ),
            "CustomPrior": (
                isinstance(self.prior, CustomPrior),
                "Use another prior, or extend observed_model with priors of your own.",
            ),
        }
        for other, (is_given, remedy) in refusals.items():
            if is_given:
                raise InputError(f"{other} does not go with {what}. {remedy}")

    @property
    def allows_empty_classes(self) -> bool:
        """Whether a class with no row has an answer: that of the prior."""
        exact = self.method in POSTERIOR_METHODS and self.engine in ("auto", "exact")
        return exact and self.prior.fully_specified


def read_settings(arguments: Mapping[str, Any]) -> Settings:
    """Check an estimator's arguments, and freeze them. `GaussianDensity` lacks some of them."""
    given = {"shared_covariance": False, "class_prior": None, "temperature": 1.0, **arguments}
    method = check_choice("method", given["method"], METHODS)
    prior = _check_prior(given["prior"])
    settings = Settings(
        _read_family(given),
        prior if method in POSTERIOR_METHODS else ReferencePrior(),
        method,
        check_choice("engine", given["engine"], ENGINES),
        read_calibration(given["temperature"], method),
        read_sampling(given),
        ColumnRoles.of(given),
        WarpChoice.of(given["warp"]),
    )
    if settings.warp.has_auto and settings.prior.has_units:
        raise InputError(
            "This prior holds numbers on the scale of the parameters, which warp='auto' would "
            "change. Give a fixed warp such as 'log', and state the prior on that scale."
        )
    if named := settings.roles.mixed_arguments:
        settings.check_mixed(named)
    return settings


def read_calibration(temperature: Any, method: str) -> Calibration | None:
    """Read `temperature`. A classical estimate stays as the textbook has it, unless told not to."""
    number = check_auto_number("temperature", temperature, 1)
    return None if number is None and method in POSTERIOR_METHODS else Calibration(number or 1.0)


def _read_family(given: Mapping[str, Any]) -> Family:
    shared = bool(check_choice("shared_covariance", given["shared_covariance"], (False, True)))
    slopes = given.get("shared_slopes")
    return Family(
        SHAPES[check_choice("covariance", given["covariance"], tuple(SHAPES))],
        shared,
        check_choice("likelihood", given["likelihood"], ("normal", "student_t")) == "student_t",
        deepcopy(given["class_prior"]),
        shared if slopes is None else bool(check_choice("shared_slopes", slopes, (False, True))),
    )


def read_sampling(given: Mapping[str, Any]) -> Sampling:
    """Check the arguments that say how to draw from a posterior."""
    sampling = Sampling(
        check_count("draws", given["draws"], least=2),
        check_count("chains", given["chains"]),
        fix_seed(given["random_state"]),
        check_choice("progressbar", given["progressbar"], ("auto", True, False)),
        _check_sampler_kwargs(given["sampler_kwargs"]),
    )
    check_size(sampling.n_draws * 16, "Even a small model's draws", "Use fewer draws or chains.")
    return sampling


def _check_prior(prior: Any) -> Prior:
    if not isinstance(prior, Prior | None):
        raise InputError(
            "prior must be None, ConjugatePrior(), HierarchicalPrior(), ReferencePrior(), "
            f"LKJPrior() or CustomPrior(f), not {prior!r}. For the probabilities of the classes, "
            "use class_prior."
        )
    return (prior or HierarchicalPrior()).checked()


def _check_sampler_kwargs(options: Any) -> Mapping[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InputError(
            "sampler_kwargs must be None or a mapping of nutpie's options, such as "
            f"{{'tune': 1000, 'target_accept': 0.9}}, not {options!r}."
        )
    if clashing := _SET_ELSEWHERE & set(options):
        raise InputError(
            f"sampler_kwargs cannot set {listing(sorted(clashing))}. Use the estimator's own "
            "draws, chains, random_state and progressbar."
        )
    if options.get("sampler", "nuts") != "nuts":
        raise InputError("sampler_kwargs cannot set 'sampler': the diagnostics need NUTS. Drop it.")
    if "init_mean" in options:
        raise InputError(
            "sampler_kwargs cannot set 'init_mean', which has no effect on a PyMC model. In a "
            "CustomPrior, give a variable its initval=."
        )
    if "target_accept" in options:
        check_number("target_accept", options["target_accept"], 0, 1, strict=True)
    for name in {"tune", "num_tune", "maxdepth", "cores"} & set(options):
        check_count(name, options[name])
    return dict(options)


# --------------------------------------------------------------------------------------------------
# The solvers: from a likelihood to its maximum or to its posterior, by each of three engines.


_GIBBS_ADVICE = "Use chains=4 and more draws, or engine='pymc' if many values are missing."
NUTS_ADVICE = "Use chains=4 and more draws, or sampler_kwargs={'tune': 2000}."


def choose_engine(
    name: str, likelihood: Likelihood, prior: Prior, *, nuts_options: bool = False
) -> str:
    """Return the named engine, or refuse a model that it cannot solve.

    "auto" takes the first that serves. With `nuts_options` it takes NUTS for all that is sampled.
    """
    if not likelihood.used.any():  # the shares of categories always have a closed form
        if not prior.has_closed_form:
            raise InputError(
                f"{type(prior).__name__} is for numeric columns, and X has none that varies. Use "
                "prior=None or ReferencePrior()."
            )
        return "exact"
    if name == "gibbs" and nuts_options:
        raise InputError("sampler_kwargs are for NUTS. Leave them out, or use engine='pymc'.")
    for engine in ["exact"] if nuts_options else ["exact", "gibbs"]:
        obstacle = why_not_by(engine, likelihood, prior)
        if name in ("auto", engine) and obstacle is None:
            return engine
        if name == engine:
            raise InputError(
                f"engine={name!r} needs a closed form, and {obstacle} has none. "
                "Use engine='auto' or 'pymc'."
            )
    return "pymc"


def why_not_by(engine: str, likelihood: Likelihood, prior: Prior) -> str | None:
    """Name the part of a model that "exact" or "gibbs" cannot solve, or return `None`."""
    if obstacle := why_no_closed_form(likelihood.family, prior):
        return obstacle
    if engine == "exact" and likelihood.needs_rows:
        return (
            "the mixed model"
            if likelihood.regression
            else "a model of training rows with missing values"
        )
    if likelihood.data is not None and (likelihood.data.frequencies % 1).any():
        return "a model of incomplete rows with fractional weights"
    return None


def why_no_closed_form(family: Family, prior: Prior) -> str | None:
    """Name what rules out a closed form for any data, or return `None`."""
    if family.student_t:
        return "likelihood='student_t'"
    return None if prior.has_closed_form else type(prior).__name__


def find_estimate(likelihood: Likelihood, engine: str, *, unbiased: bool) -> Posterior:
    """Return the maximum-likelihood estimate, which must exist, or its correction for bias."""
    family = likelihood.family
    if likelihood.regression is not None:
        found = maximise_mixed(likelihood, restricted=unbiased)
    elif engine == "pymc":
        found = nuts().maximum_in_pymc(likelihood)
    elif likelihood.needs_rows:
        found = Posterior(likelihood.estimated_weights(), expectation_maximisation(likelihood))
    else:
        estimate = maximum_likelihood(likelihood.statistics, family.shape, family.shared)
        found = Posterior(likelihood.estimated_weights(), estimate)
    if unbiased and likelihood.regression is None:
        found = replace(
            found, densities=corrected_for_bias(found.densities, likelihood.statistics.count)
        )
    return replace(found, categories=_categories(likelihood, None))


def find_posterior(
    likelihood: Likelihood, prior: Prior, model: ClosedForm | None, engine: str, sampling: Sampling
) -> Posterior:
    """Return the posterior, under a prior whose closed form, if it has one, is `model`."""
    weights = likelihood.posterior_weights(prior.concentration)
    if model and not likelihood.needs_rows:
        model.check()
    if engine == "pymc":
        found = nuts().posterior_by_nuts(likelihood, prior, sampling)
        found = _diagnosed(found, likelihood, sampling, "NUTS")
    elif model and likelihood.needs_rows:
        found = replace(
            sample_posterior(likelihood, model, prior.flat_slopes, sampling), weights=weights
        )
        found = _diagnosed(found, likelihood, sampling, "Gibbs")
    else:
        assert model is not None
        found = Posterior(weights, model.posterior)
    return replace(found, categories=_categories(likelihood, prior))


def nuts() -> Any:
    """Import the module that runs PyMC, which takes seconds."""
    with quietly():
        import bayesmodels.inference.nuts as module
    return module


def _diagnosed(
    posterior: Posterior, likelihood: Likelihood, sampling: Sampling, sampler: str
) -> Posterior:
    """Add the diagnostics to a sampler's trace, with a warning if any fails."""
    trace, is_nuts = posterior.trace, sampler == "NUTS"
    assert trace is not None
    draws = posterior.draw(sampling.n_draws, sampling.seed)
    advice, stats = (NUTS_ADVICE, trace.sample_stats) if is_nuts else (_GIBBS_ADVICE, None)
    diagnostics = diagnose(
        draws.variables(), sampling.chains, advice, likelihood.unestimable(), stats
    )
    warn_of_failures(diagnostics, sampler)
    return replace(posterior, trace=replace(trace, diagnostics=diagnostics))


def _categories(likelihood: Likelihood, prior: Prior | None) -> Categorical | None:
    """Return the levels' proportions, whose posterior is exact and independent of all else."""
    if (levels := likelihood.levels) is None or not levels.counts.size:
        return None
    sizes = levels.sizes[levels.sizes > 0]
    if prior is None:
        return Categorical(levels.counts, sizes)
    return DirichletCategorical(levels.counts + share_prior(levels, pooled=prior.borrows), sizes)
