"""The records of a saved file: the kind and keys of each, and how it is written and read.

`FORMATS` is the file format. The classes know nothing of it, so they can change freely, as long as
a writer and a reader here still give the same record. A change to a kind or a key needs a new
format version, and a step in `migrations.py`. A file can name no class but these, and the priors
that its reader has defined.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayesmodels.data.hashing import Fingerprint
from bayesmodels.data.sufficient_stats import (
    FactoredScatters,
    LevelCounts,
    Scatters,
    SufficientStats,
)
from bayesmodels.data.tables import Schema
from bayesmodels.data.transformations import Warps
from bayesmodels.decision.loss import Loss, fixed_cells, from_cells
from bayesmodels.decision.operating import Bound
from bayesmodels.distributions.base import (
    DirichletWeights,
    Dummies,
    FixedWeights,
    OtherDensity,
    PerClass,
    Product,
    SampledWeights,
    Warped,
)
from bayesmodels.distributions.calibration import Calibration
from bayesmodels.distributions.categorical import Categorical, DirichletCategorical
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import InputError
from bayesmodels.estimators.base import Estimator
from bayesmodels.estimators.densities import (
    DensityClassifier,
    HistogramDensity,
    KernelDensity,
    MixtureDensity,
    NeighborClassifier,
    NeighborDensity,
)
from bayesmodels.estimators.fisher import FisherDiscriminant
from bayesmodels.estimators.gaussian_base import GaussianDensity
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.estimators.pymc_classifier import PyMCClassifier
from bayesmodels.estimators.stacked import StackedClassifier
from bayesmodels.gaussian.base import ParameterDraws, PlugIn
from bayesmodels.gaussian.conjugate_prior import ConjugateFamily, ConjugateMixture
from bayesmodels.gaussian.covariance_shapes import Diagonal, Full, Spherical
from bayesmodels.gaussian.default_prior import HierarchicalPosterior, Hierarchy
from bayesmodels.gaussian.leave_one_out import DistanceCalibration, Tempering
from bayesmodels.gaussian.likelihood import Family, Likelihood, Regression
from bayesmodels.gaussian.mle_and_bias_correction import Classical
from bayesmodels.gaussian.posterior import Effects, Posterior, Trace
from bayesmodels.gaussian.predictive_density import NormalInverseWishart, WideConjugate
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.user_fit import UserDensities, UserFit
from bayesmodels.nonparametric.histogram import Histogram
from bayesmodels.nonparametric.kernels import Box, Epanechnikov, Gaussian, KernelEstimate
from bayesmodels.nonparametric.mixture import GaussianMixture
from bayesmodels.nonparametric.neighbours import Neighbours
from bayesmodels.policy import Policy
from bayesmodels.priors import (
    ConjugatePrior,
    CustomPrior,
    HierarchicalPrior,
    LKJPrior,
    Prior,
    ReferencePrior,
    RetiredPrior,
)
from bayesmodels.stacking.families import StudentKernels
from bayesmodels.stacking.stack_fit import Stack, StackFit

Tree: TypeAlias = dict[str, Any]

_MODEL = (
    "classes columns used constants weights densities calibration n_draws seed span extremes "
    "training_gaps fingerprint holds_rows"
)
_GAUSSIAN_FIT = (
    "family engine chains method trace effects predictive categories warping class_order"
)
# These map each key to the attribute that it holds. A file has no rows to work them out from.
_FROM_THE_ROWS = {
    "tempering": "tempering",
    "yardstick": "distance_calibration",
    "held_rows": "held_rows",
}
_STACK = {
    "stack": "densities",
    "shares": "family_weights",
    "held_out": "held_out",
    "held_rows": "held_predictions",
    "progressbar": "progressbar",
    "yardstick": "distance_calibration",
}


class Format(NamedTuple):
    """How objects of exactly one `type` are written, if the format `suits` them, and read."""

    type: type
    write: Callable[[Any], Tree]
    read: Callable[[Tree], Any]
    suits: Callable[[Any], bool] = lambda _: True


def format_for(value: Any) -> tuple[str, Format] | None:
    """Return the kind and format of an object, or `None` if it has none."""
    for kind, own in FORMATS.items():
        if type(value) is own.type and own.suits(value):
            return kind, own
    if isinstance(value, Prior) and (kind := type(value).__name__) not in FORMATS:
        return kind, _prior(type(value))
    return None


def format_named(kind: str) -> Format | None:
    """Return the format of a kind of record. A user's own prior goes by the name of its class."""
    if kind in FORMATS:
        return FORMATS[kind]
    priors = {made_by.__name__: made_by for made_by in _subclasses(Prior)}
    return _prior(priors[kind]) if kind in priors else None


def _subclasses(base: Any) -> Iterator[type]:
    for own in base.__subclasses__():
        yield own
        yield from _subclasses(own)


def _attributes(value: Any, keys: str) -> Tree:
    return {key: getattr(value, key) for key in keys.split()}


def _plain(made_by: type, keys: str = "") -> Format:
    """Return the format whose keys are both attributes and arguments of a class."""
    return Format(made_by, lambda value: _attributes(value, keys), lambda record: made_by(**record))


def _prior(made_by: type) -> Format:
    return _plain(made_by)._replace(write=lambda prior: prior.get_params(deep=False))


def _estimator(made_by: type[Estimator], **fitted: str) -> Format:
    """Return the format of an estimator's arguments and model, and its other `fitted` state."""

    def write(estimator: Estimator) -> Tree:
        record = estimator.get_params(deep=False)
        if estimator.__sklearn_is_fitted__():
            record["model_"] = estimator._model
            record |= {key: getattr(estimator, name) for key, name in fitted.items()}
        return record

    def read(record: Tree) -> Estimator:
        if "model_" not in record:
            return made_by(**record)
        model = record.pop("model_")
        attributes = {name: record.pop(key) for key, name in fitted.items()}
        return made_by(**record)._commit(model, **attributes)

    return Format(made_by, write, read)


def _write_model(model: Fit) -> Tree:
    # Files of release 0.3 had a training row among the constants, which must not be passed on.
    return _attributes(model, _MODEL) | {"constants": np.where(model.used, np.nan, model.constants)}


def _write_gaussian_fit(fit: GaussianFit) -> Tree:
    return _write_model(fit) | _attributes(fit, _GAUSSIAN_FIT)


def _write_trained_fit(fit: GaussianFit) -> Tree:
    record = _write_gaussian_fit(fit) | _attributes(fit, "likelihood prior")
    record |= {key: getattr(fit, name) for key, name in _FROM_THE_ROWS.items()}
    likelihood = fit.require_likelihood()
    # Without rows, these two follow from the statistics.
    if likelihood.needs_rows:
        record["estimates"] = fit.estimates
    if likelihood.needs_rows and not likelihood.has_least_squares:
        record["classical"] = fit.classical
    return record


def _read_trained_fit(record: Tree) -> GaussianFit:
    cached = {name: record.pop(key) for key, name in _FROM_THE_ROWS.items()}
    cached |= {key: record.pop(key) for key in ("estimates", "classical") if key in record}
    fit = GaussianFit(**record)
    vars(fit).update(cached)
    return fit


def _write_stack_fit(fit: StackFit) -> Tree:
    own = {key: getattr(fit, name) for key, name in _STACK.items()}
    return _write_gaussian_fit(fit.gaussian) | own


def _read_stack_fit(record: Tree) -> StackFit:
    own = {name: record.pop(key) for key, name in _STACK.items()}
    calibration = own.pop("distance_calibration")
    fit = StackFit.around(GaussianFit(**record), own.pop("densities"), **own)
    vars(fit)["distance_calibration"] = calibration
    return fit


class Code:
    """Stands in a record for the user's function, which `load` is given again."""


def _write_user_densities(densities: UserDensities) -> Tree:
    return _attributes(densities, "classes features examples draws observed answers") | {
        "function": Code()
    }


def _read_user_densities(record: Tree) -> UserDensities:
    answers = record.pop("answers")
    densities = UserDensities(**record)
    problem = "This model= is not the function that the file was fitted with. Pass that one."
    try:
        is_same = np.allclose(densities.answers, answers, rtol=1e-9, atol=0)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(problem) from error
    if not is_same:
        raise InputError(problem)
    return densities


def _write_user_fit(fit: UserFit) -> Tree:
    return _write_model(fit) | _attributes(fit, "dims coords counts is_whole chains trace mle")


def _read_user_fit(record: Tree) -> UserFit:
    mle = record.pop("mle")
    fit = UserFit(**record)
    vars(fit)["mle"] = mle
    return fit


def _write_loss(loss: Loss) -> Tree:
    return {"costs": loss.costs, "actions": list(loss.actions), "classes": list(loss.classes)}


def _write_policy(policy: Policy) -> Tree:
    keys = ("model", "loss", "class_prior", "limits", "unknown", "trained_on", "bounds")
    record = {key: getattr(policy, f"_{key}") for key in keys}
    return record | {"loss": fixed_cells(record["loss"])}


def _read_policy(record: Tree) -> Policy:
    bounds = record.pop("bounds")
    policy = Policy(loss=from_cells(record.pop("loss")), **record)
    vars(policy)["_bounds"] = bounds
    return policy


_PYMC = _estimator(PyMCClassifier)

FORMATS: dict[str, Format] = {
    # Estimators and policies
    "GaussianClassifier": _estimator(
        GaussianClassifier, arguments_="_arguments", declared_="_declared"
    ),
    "GaussianDensity": _estimator(GaussianDensity, arguments_="_arguments"),
    "StackedClassifier": _estimator(StackedClassifier),
    "PyMCClassifier": _PYMC._replace(write=lambda x: _PYMC.write(x) | {"model": Code()}),
    "FisherDiscriminant": _estimator(
        FisherDiscriminant,
        directions_="directions_",
        eigenvalues_="eigenvalues_",
        centre_="centre_",
        threshold_="threshold_",
    ),
    "DensityClassifier": _estimator(DensityClassifier, densities_="densities_"),
    "NeighborClassifier": _estimator(NeighborClassifier, curve_="curve_"),
    "HistogramDensity": _estimator(HistogramDensity, curve_="_curve"),
    "KernelDensity": _estimator(KernelDensity, curve_="_curve"),
    "NeighborDensity": _estimator(NeighborDensity, curve_="_curve"),
    "MixtureDensity": _estimator(MixtureDensity, curve_="_curve"),
    "Policy": Format(Policy, _write_policy, _read_policy),
    "Loss": _plain(Loss)._replace(write=_write_loss),
    "bound": _plain(Bound, "action label rate confidence count of_subjects free unit cut"),
    # Priors
    "HierarchicalPrior": _prior(HierarchicalPrior),
    "ConjugatePrior": _prior(ConjugatePrior),
    "ReferencePrior": _prior(ReferencePrior),
    "LKJPrior": _prior(LKJPrior),
    "CustomPrior": _plain(CustomPrior)._replace(write=lambda _: {"f": None}),
    "retired prior": _prior(RetiredPrior),
    # Fitted models
    "model": _plain(Fit)._replace(write=_write_model),
    "trained Gaussian fit": Format(
        GaussianFit, _write_trained_fit, _read_trained_fit, lambda fit: fit.likelihood is not None
    ),
    "Gaussian fit": _plain(GaussianFit)._replace(write=_write_gaussian_fit),
    "stack fit": Format(StackFit, _write_stack_fit, _read_stack_fit),
    "user's fit": Format(UserFit, _write_user_fit, _read_user_fit),
    "user's densities": Format(UserDensities, _write_user_densities, _read_user_densities),
    "code": _plain(Code),
    "calibration": _plain(Calibration, "temperature pooling shrinkage tail learned spread"),
    "yardstick": _plain(DistanceCalibration, "posterior median centre width dof"),
    "tempering": _plain(Tempering, "temperature gain gain_per_row"),
    "trace": _plain(Trace, "variables sample_stats diagnostics"),
    "fixed weights": _plain(FixedWeights, "values"),
    "Dirichlet weights": _plain(DirichletWeights, "concentration"),
    "sampled weights": _plain(SampledWeights, "values"),
    # What is kept of the data
    "Columns": _plain(Schema, "names named levels covariates censored random_effects"),
    "warps": _plain(Warps, "origin knee"),
    "fingerprint": _plain(Fingerprint, "digest"),
    "tally": _plain(SufficientStats, "classes columns statistics levels"),
    "statistics": _plain(Scatters, "count mean scatter"),
    "factored statistics": _plain(FactoredScatters, "count mean rows owners"),
    "level counts": _plain(LevelCounts, "counts sizes"),
    "regression": _plain(
        Regression, "centre whitener count mean regressor_mean zz zx squares spread repeated"
    ),
    "likelihood": _plain(
        Likelihood,
        "family stats used counts needs_rows had_gaps scaling worth unseen regression term_priors "
        "measured_once tie_rate",
    ),
    # Gaussian classes
    "family": _plain(Family, "shape shared student_t class_prior shared_slopes"),
    "full": _plain(Full),
    "diagonal": _plain(Diagonal),
    "spherical": _plain(Spherical),
    "plug-in": _plain(PlugIn, "shape means covariance nu"),
    "draws": _plain(ParameterDraws, "shape mean covariance nu"),
    "effects": _plain(Effects, "slope between covariances levels errors"),
    "estimate": _plain(Posterior, "weights densities effects categories"),
    "classical": _plain(
        Classical, "coefficients components log_covariance loadings membership excess"
    ),
    "normal-inverse-Wishart": _plain(NormalInverseWishart, "shape means kappa dof scale"),
    "wide normal-inverse-Wishart": _plain(
        WideConjugate, "shape means kappa dof diagonal factors loads"
    ),
    "conjugate mixture": _plain(ConjugateMixture, "shape centres kappa dof scale"),
    "conjugate family": _plain(
        ConjugateFamily,
        "statistics shape shared mean mean_strength covariance improper variances worth",
    ),
    "hierarchy": _plain(Hierarchy, "family pooling strength"),
    "hierarchical posterior": _plain(HierarchicalPosterior, "inner hierarchy"),
    # Other densities
    "categorical": _plain(Categorical, "counts sizes"),
    "Dirichlet categorical": _plain(DirichletCategorical, "counts sizes"),
    "histogram": _plain(Histogram, "edges bins counts"),
    "Gaussian mixture": _plain(GaussianMixture, "weights means covariances"),
    "neighbours": _plain(Neighbours, "points counts scale n_neighbors"),
    "kernel estimate": _plain(KernelEstimate, "points counts bandwidth kernel"),
    "gaussian kernel": _plain(Gaussian, "size"),
    "box kernel": _plain(Box, "size"),
    "epanechnikov kernel": _plain(Epanechnikov, "size power"),
    "Student-t kernels": _plain(StudentKernels, "shape points counts sizes scale"),
    "other density": _plain(OtherDensity, "estimator kept"),
    # Densities that are made of others
    "product": _plain(Product, "parts owner"),
    "per class": _plain(PerClass, "parts"),
    "warped": _plain(Warped, "inner warps"),
    "dummies": _plain(Dummies, "inner sources levels"),
    "stack": _plain(Stack, "members weights powers prior"),
}
