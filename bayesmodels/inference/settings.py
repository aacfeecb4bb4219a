"""What a Gaussian estimator was asked to do: its checked arguments, and the engine for them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from bayesmodels._compat import quietly
from bayesmodels.data.arguments import (
    check_auto_number,
    check_choice,
    check_count,
    check_number,
    check_size,
    fix_seed,
)
from bayesmodels.data.categories import ColumnRoles
from bayesmodels.data.transformations import WarpChoice
from bayesmodels.distributions.calibration import Calibration
from bayesmodels.errors import InputError, listing
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.likelihood import Family, Likelihood
from bayesmodels.inference.engine import Engine, ExactEngine, Sampling
from bayesmodels.inference.gibbs import GibbsEngine
from bayesmodels.inference.mixed_gibbs import StudyEngine
from bayesmodels.priors import HierarchicalPrior, Prior, ReferencePrior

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

    def check_study(self, what: str, *, weighted: bool = False) -> None:
        """Refuse what does not go with covariates, subjects or bounds, which `what` names."""
        refusals = {
            "likelihood='student_t'": (self.family.student_t, "Use 'normal', with a warp."),
            "covariance='spherical'": (self.family.shape.one_variance, "Use 'diagonal'."),
            "sample_weight": (weighted, "Repeat each row as often as it was seen."),
            type(self.prior).__name__: (
                not self.prior.takes_studies,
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
        _read_calibration(given["temperature"], method),
        _read_sampling(given),
        ColumnRoles.of(given["categorical"], given.get("covariates"), given.get("censored")),
        WarpChoice.of(given["warp"]),
    )
    if settings.warp.has_auto and settings.prior.has_units:
        raise InputError(
            "This prior holds numbers on the scale of the parameters, which warp='auto' would "
            "change. Give a fixed warp such as 'log', and state the prior on that scale."
        )
    if named := settings.roles.study_arguments:
        settings.check_study(named)
    return settings


def choose_engine(
    name: str, likelihood: Likelihood, prior: Prior, *, nuts_options: bool = False
) -> Engine:
    """Return the named engine, or refuse a model that it cannot solve.

    "auto" takes the first that serves. With `nuts_options` it takes NUTS for all that is sampled.
    """
    if not likelihood.used.any():  # the shares of categories always have a closed form
        if not prior.has_closed_form:
            raise InputError(
                f"{type(prior).__name__} is for numeric columns, and X has none that varies. Use "
                "prior=None or ReferencePrior()."
            )
        return ExactEngine()
    if name == "gibbs" and nuts_options:
        raise InputError("sampler_kwargs are for NUTS. Leave them out, or use engine='pymc'.")
    gibbs = GibbsEngine() if likelihood.regression is None else StudyEngine()
    for engine in [ExactEngine()] if nuts_options else [ExactEngine(), gibbs]:
        obstacle = engine.obstacle(likelihood, prior)
        if name in ("auto", engine.name) and obstacle is None:
            return engine
        if name == engine.name:
            raise InputError(
                f"engine={name!r} needs a closed form, and {obstacle} has none. "
                "Use engine='auto' or 'pymc'."
            )
    with quietly():  # it loads PyMC
        from bayesmodels.inference.nuts import PyMCEngine

    return PyMCEngine()


def _read_calibration(temperature: Any, method: str) -> Calibration | None:
    """Read `temperature`. A classical estimate stays as the textbook has it, unless told not to."""
    number = check_auto_number("temperature", temperature, 1)
    return None if number is None and method in POSTERIOR_METHODS else Calibration(number or 1.0)


def _read_family(given: Mapping[str, Any]) -> Family:
    return Family(
        SHAPES[check_choice("covariance", given["covariance"], tuple(SHAPES))],
        bool(check_choice("shared_covariance", given["shared_covariance"], (False, True))),
        check_choice("likelihood", given["likelihood"], ("normal", "student_t")) == "student_t",
        deepcopy(given["class_prior"]),
    )


def _read_sampling(given: Mapping[str, Any]) -> Sampling:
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
