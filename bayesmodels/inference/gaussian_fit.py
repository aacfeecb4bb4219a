"""A fitted Gaussian model: with what it was learned from, or from given parameters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels import _compat
from bayesmodels.data.labels import check_distribution, label_array, read_class_prior
from bayesmodels.data.screening import usual_range
from bayesmodels.data.tables import Data, Schema
from bayesmodels.data.transformations import Warps
from bayesmodels.distributions.base import (
    ClassWeights,
    Distribution,
    FixedWeights,
    Product,
    SampledWeights,
    Warped,
)
from bayesmodels.distributions.calibration import Calibration, Replaced
from bayesmodels.distributions.categorical import Categorical
from bayesmodels.distributions.class_posterior import ClassPosterior
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import FitError, InputError, UnavailableError, check_finite, listing
from bayesmodels.gaussian.base import Gaussians, ParameterDraws, PlugIn
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.leave_one_out import DistanceCalibration, Tempering, leave_one_out
from bayesmodels.gaussian.likelihood import Family, Likelihood
from bayesmodels.gaussian.mle_and_bias_correction import Classical
from bayesmodels.gaussian.posterior import Effects, Posterior, Sampling, Trace
from bayesmodels.inference.held_out import HeldOut
from bayesmodels.inference.solvers import POSTERIOR_METHODS, choose_engine, find_estimate
from bayesmodels.mixed.density import MixedCases
from bayesmodels.mixed.design import effect_levels, without_copies, without_repeats
from bayesmodels.mixed.mle import classical_by_reml
from bayesmodels.mixed.varying_slopes import robust
from bayesmodels.numerics import Array, safe_log, softmax, why_no_covariance
from bayesmodels.priors import Prior, ReferencePrior
from bayesmodels.pymc.specification import Specification

# A saved model has these as they were worked out, and no rows to work them out again.
FROM_THE_ROWS = ("tempering", "distance_calibration", "held_rows", "estimates", "classical")


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianFit(Fit):
    """Gaussian classes, with their `likelihood` unless the parameters or draws were given.

    Five fields are those of its `posterior`. `densities` and `used` are of the numeric columns, on
    the scale of any `warping`. A calibrated `predictive` scores the cases, if it is not that of
    `densities`. The `prior` of an MLE is the reference prior, whose PyMC model has the same
    likelihood.
    """

    densities: Gaussians
    effects: Effects | None = None
    categories: Categorical | None = None
    trace: Trace | None = None
    family: Family
    engine: str
    chains: int = 1
    method: str = "given"
    predictive: Gaussians | None = None
    warping: Warps | None = None
    class_order: tuple[int, ...] = ()  # if the labels declared one, with the reference class first
    likelihood: Likelihood | None = None
    prior: Prior = field(default_factory=ReferencePrior)

    @property
    def posterior(self) -> Posterior:
        """The parameters, as the solver gave them."""
        return Posterior(self.weights, self.densities, self.effects, self.categories, self.trace)

    def draw(self) -> Posterior[ParameterDraws]:
        """Return posterior draws of all parameters, which are the same at every call."""
        return self.posterior.draw(self.n_draws, self.seed)

    @cached_property
    def class_conditionals(self) -> Distribution:
        numeric: Distribution = self.calibrated
        if self.predictive is not None:
            numeric = Replaced(self.densities, self.predictive)
        if self.warping:
            numeric = Warped(numeric, self.warping.with_columns(self.used))
        if self.categories is None or not self.used.any():
            return self.categories or numeric
        return Product((numeric, self.categories), (~self.used[self.modelled]).astype(np.intp))

    @cached_property
    def calibrated(self) -> Gaussians:
        """The classes as the calibration has reshaped them: a Student-t, or else draw by draw."""
        if self.predictive is not None or not self.calibration.reshapes:
            return self.predictive or self.densities
        return self._calibrated_draws.densities

    def uncalibrated(self) -> Self:
        found = replace(self, calibration=Calibration(), predictive=None)
        vars(found).update({x: own for x, own in vars(self).items() if x in FROM_THE_ROWS})
        return found

    @property
    def warps(self) -> Warps:
        return self.warping or super().warps

    @property
    def scales(self) -> list[str]:
        """What the Gaussians model of each feature, such as "log(dose)"."""
        return self.warps.with_columns(self.used).formulas(self.features.tolist())

    @property
    def slope_names(self) -> list[str]:
        """The name "feature ~ regressor" of each slope, (P D,)."""
        return [f"{x} ~ {z}" for _, z in self.columns.regressors for x in self.features.tolist()]

    @property
    def unestimable(self) -> dict[str, Array]:
        """The cause, by name of parameter, wherever nothing is known of it."""
        return (
            self.likelihood.unestimable(flat_means=self.prior.flat_means) if self.likelihood else {}
        )

    @property
    def is_classical(self) -> bool:
        """Whether the estimates use no prior, so that there is no posterior."""
        return self.method in ("mle", "unbiased")

    @property
    def is_known(self) -> bool:
        return self.likelihood is None and self.densities.traits.is_known

    @property
    def has_subjects(self) -> bool:
        return self.effects is not None and self.effects.between is not None

    @property
    def reported_prior(self) -> Prior | None:
        """The prior, if the result depends on it."""
        return self.prior if self.method in POSTERIOR_METHODS else None

    @property
    def has_flat_means(self) -> bool:
        """Whether the prior on the means is as good as flat, and so no one's belief about them."""
        return self.likelihood is not None and self.prior.flat_means

    @cached_property
    def usual_range(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            ends = usual_range(self.densities.means, self.densities.variances)
            return self.warps.with_columns(self.used).undo(ends)

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        usual, seen = super()._ranges
        if regression := self.likelihood and self.likelihood.regression:
            for (at, _), ends in zip(
                self.columns.regressors, regression.usual_range.T, strict=True
            ):
                if self.columns.covariates[at] is None:
                    usual[:, at] = seen[:, at] = ends
        return usual, seen

    def require_likelihood(self) -> Likelihood:
        """Return the likelihood, or say why there is none."""
        if self.likelihood is None:
            raise UnavailableError(
                "This classifier was built from given parameters or draws, so it has no PyMC "
                "model or training statistics of its own. Use fit to get them."
            )
        return self.likelihood

    def specification(self, rows: Data | None = None) -> Specification:
        """Return what the PyMC model is built from. `rows` stand in for those that a file lacks."""
        likelihood = self.require_likelihood()
        if not likelihood.counts.all():
            raise UnavailableError(
                "The PyMC model is scaled to each class's rows, and some class has none yet. Add "
                "rows with partial_fit. Until then, posterior_ has the draws."
            )
        if rows and likelihood.needs_rows and likelihood.data is None:
            likelihood = replace(likelihood, data=self.on_model_scale(rows))
        return replace(self.prior.specification(likelihood), warped=bool(self.warping))

    # ----------------------------------------------------------------------------------------------
    # Cases that need the mixed model.

    def class_posterior(self, table: Data, class_prior: Any = None) -> ClassPosterior:
        posterior = super().class_posterior(table, class_prior)
        if not table.is_mixed:
            return posterior
        rows = without_copies(table, self.likelihood.tie_rate if self.likelihood else 1.0)
        cases = self.mixed_cases(rows, self._calibrated_draws)
        cases = replace(cases, spread=self.calibration.spread)
        return replace(posterior, densities=cases, values=cases.positions, maybe_incomplete=False)

    def on_model_scale(self, rows: Data) -> Data:
        """Transform rows of all the columns, and drop the idle features."""
        rows = self.warps.transform(rows).with_columns(self.used | ~self.columns.is_numeric)
        if self.likelihood is None or self.likelihood.measured_once is None:
            return rows
        once = rows.columns.is_numeric
        once[once] = self.likelihood.measured_once
        return without_repeats(rows, once)

    def mixed_cases(self, rows: Data, draws: Posterior[ParameterDraws]) -> MixedCases:
        """Return the densities of some rows' subjects, in the user's units."""
        own = self.on_model_scale(rows)
        exact = np.where(np.isnan(own.numeric.exact), np.nan, rows.values[:, self.used])
        log_jacobian = self.warps.with_columns(self.used).log_jacobian(exact)
        return MixedCases(draws, own, self._centred(own), self.categories, log_jacobian)

    def shifts(self, rows: Data) -> Array:
        """Return how far the slopes and known levels move each row in each class, (K, N, D)."""
        size = (len(self.classes), len(rows), self.densities.n_features)
        if self.effects is None:
            return np.broadcast_to(0.0, size)
        return np.broadcast_to(
            self.mean_effects.shift(self._centred(rows), effect_levels(rows))[0], size
        )

    @cached_property
    def mean_effects(self) -> Effects:
        """The estimate or posterior mean of the `effects`, which there must be."""
        assert self.effects is not None
        return self.effects.mean(self.densities.matrices)

    def _centred(self, rows: Data) -> Array:
        return self.likelihood.centred(rows) if self.likelihood else rows.regressors

    @cached_property
    def _calibrated_draws(self) -> Posterior[ParameterDraws]:
        """Every draw, or the one estimate. A fit to exact values may still meet censored cases."""
        if not self.densities.traits.has_draws:
            return self.posterior.as_draw()
        if self.predictive is not None:
            return Posterior(self.weights, self.predictive.draw(self.n_draws, self.seed))
        draws = replace(self.posterior, categories=None).draw(self.n_draws, self.seed)
        if not self.calibration.reshapes:
            return draws
        form = self.calibration.pooling, self.calibration.shrinkage
        return draws.reshaped(self.require_likelihood().counts, *form)

    # ----------------------------------------------------------------------------------------------
    # What else the training rows tell, each worked out on first use.

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        """The conjugate model, if the prior is one, and whichever engine was used."""
        return self.prior.closed_form(self.likelihood) if self.likelihood else None

    @property
    def exact_posterior(self) -> Gaussians | None:
        """The posterior in closed form, if there is one."""
        if self.densities.margins is not None:
            return self.densities
        if self.reported_prior and self.closed_form and not self.require_likelihood().needs_rows:
            return self.closed_form.posterior
        return None

    @cached_property
    def estimates(self) -> dict[str, Posterior]:
        """The `mle` and `unbiased` estimates, where they exist."""
        likelihood = self.likelihood
        if likelihood is None or not likelihood.counts.all() or likelihood.why_no_maximum():
            return {}
        found = {self.method: self.posterior} if self.is_classical else {}
        engine = choose_engine("auto", likelihood, ReferencePrior())
        for name in ("mle", "unbiased")[: 1 + likelihood.has_bias_correction]:
            with suppress(FitError):
                found[name] = found.get(name) or find_estimate(
                    likelihood, engine, unbiased=name != "mle"
                )
        return found

    @property
    def whole_mle(self) -> Posterior | None:
        """The MLE, unless there is none, or an early file has it without its correlations."""
        mle = self.estimates.get("mle")
        return (
            mle if mle and mle.densities.shape.correlated == self.family.shape.correlated else None
        )

    @cached_property
    def classical(self) -> Classical | None:
        """Each feature's own estimates with no prior, if no value is missing or censored."""
        if (likelihood := self.likelihood) is None:
            return None
        found = likelihood.least_squares()
        if found or likelihood.regression is None or likelihood.had_gaps:
            return found
        if likelihood.regression.why_no_slopes(self.classes, SHAPES["diagonal"]):
            return None
        with suppress(FitError, UnavailableError):
            return robust(classical_by_reml(likelihood), likelihood)
        return None

    @cached_property
    def tempering(self) -> Tempering | None:
        """What leave-one-out says of a classical estimate's temperature, where it can be asked."""
        if not self.is_classical or (model := self._held_out_model) is None:
            return None
        likelihood = self.require_likelihood()
        return Tempering.of(leave_one_out(likelihood, model.family, self.method), likelihood.counts)

    @property
    def overconfidence(self) -> str | None:
        if self.temperature != 1 or not (self.tempering and self.tempering.overconfident):
            return None
        return (
            f"Leave-one-out finds this fit overconfident, by {self.tempering.gain_per_row:.2g} "
            "nats a case. Use method='posterior' and the default temperature, or set "
            f"temperature={self.tempering.temperature:.1f}."
        )

    @cached_property
    def held_rows(self) -> tuple[Array, Array, Array] | None:
        model, likelihood = self._held_out_model, self.likelihood
        if (
            not (model and likelihood)
            or likelihood.regression
            or (likelihood.needs_rows and self.is_classical)
        ):
            return None
        if self.is_classical:
            held = leave_one_out(likelihood, model.family, self.method)
        else:
            sampling = Sampling(self.n_draws, 1, self.seed, False, {})
            held_out = HeldOut(likelihood, self.prior, model, self.posterior, self.method, sampling)
            held = held_out.predictions([self.calibration])
        densities, codes, weights = held.scored()
        if len(np.unique(codes)) < len(self.classes):
            return None
        logits = densities[0].T / self.temperature + safe_log(self.weights.mean)
        return softmax(logits, axis=1), codes, weights

    @cached_property
    def distance_calibration(self) -> DistanceCalibration | None:
        """How far out held-out members lie, unless a formula tells that or there are no rows."""
        sample = self.likelihood.stats.sample if self.likelihood else None
        if sample is None or self.has_exact_tails or not self.used.any():
            return None
        return DistanceCalibration.of(sample.with_columns(self.used), self.family)

    @property
    def has_exact_tails(self) -> bool:
        """Whether the formula for a member's distance is exact, if the classes are as modelled."""
        if self.likelihood is None:
            return self.is_known
        return self.densities.traits.has_draws and not self.prior.uses_the_data

    @property
    def _held_out_model(self) -> ClosedForm | None:
        """The closed form, if rows can be left out of it."""
        likelihood = self.likelihood
        if likelihood is None or likelihood.stats.sample is None or likelihood.family.student_t:
            return None
        return self.closed_form if len(self.classes) > 1 and likelihood.counts.all() else None


# --------------------------------------------------------------------------------------------------
# Fits whose parameters, or draws of them, come from the user.


_PARAMETERS = ("mu", "cov", "variance", "weight", "nu")


def fit_from_parameters(
    means: Any, covariances: Any, class_prior: Any, classes: Any
) -> GaussianFit:
    """Read known parameters."""
    centres = check_finite("means", means)
    if centres.ndim not in (1, 2) or centres.size == 0:
        raise InputError(
            f"means must have shape (K, D), or (K,) for one feature, not {centres.shape}."
        )
    centres = centres.reshape(len(centres), -1)
    n_classes, size = centres.shape
    named = isinstance(means, pd.DataFrame)
    if classes is None and named and not isinstance(means.index, pd.RangeIndex):
        classes = means.index
    if classes is None:
        keyed = isinstance(class_prior, Mapping | pd.Series)
        classes = class_prior.keys() if keyed else range(n_classes)
    labels = _labels(classes, n_classes)

    matrices = check_finite("covariances", covariances)
    if size == 1 and matrices.size in (1, n_classes):
        matrices = matrices.reshape(-1, 1, 1)
    if matrices.shape not in {(size, size), (1, size, size), (n_classes, size, size)}:
        raise InputError(
            f"covariances must have shape {(n_classes, size, size)}, or {(size, size)} if shared, "
            f"not {matrices.shape}. For variances alone, use numpy.diag."
        )
    matrices = _checked_covariances("covariances", matrices.reshape(-1, size, size))
    weights = FixedWeights(_weights(class_prior, labels))
    features = means.columns if named else range(size)
    return _fit(
        labels, features, weights, PlugIn(SHAPES["full"], centres, matrices), engine="exact"
    )


def fit_from_posterior(idata: Any, var_names: Any, class_prior: Any) -> GaussianFit:
    """Read the draws of the user's own model."""
    found = _named_draws(idata, var_names)
    label, feature = _label_and_feature(found["mu"], found.get("weight"))
    mu = found["mu"].transpose("chain", "draw", label, ...)
    chains, draws, n_classes = mu.shape[:3]
    mean = _values(mu).reshape(chains * draws, n_classes, -1)
    labels = _labels(mu.get_index(label), n_classes)

    if class_prior is not None:
        weight = np.broadcast_to(_weights(class_prior, labels), mean.shape[:2])
    elif "weight" in found and found["weight"].shape[2:] == (n_classes,):
        weight = check_distribution("weight", _values(found["weight"]))
    else:
        raise InputError(
            f"The posterior has no 'weight' with one value for each of the {n_classes} classes. "
            "Name yours in var_names, or give fixed ones as class_prior=."
        )
    name = "cov" if "cov" in found else "variance"
    covariance = _covariance_draws(name, found[name], label, feature, mean.shape)
    nu = _values(found["nu"]) if "nu" in found else None
    if nu is not None and (nu.ndim != 1 or (nu <= 2).any()):
        raise InputError("'nu' must be one number above 2 in each draw, for a covariance to exist.")

    parameters = ParameterDraws(
        SHAPES["full" if name == "cov" else "diagonal"], mean, covariance, nu
    )
    features = range(1) if feature is None else mu.get_index(feature)
    sampling = {"engine": "pymc", "n_draws": chains * draws, "chains": chains}
    return _fit(labels, features, SampledWeights(weight), parameters, **sampling)


def _fit(
    labels: Array, features: Any, weights: ClassWeights, densities: Gaussians, **rest: Any
) -> GaussianFit:
    names = tuple(pd.Index(features).tolist())
    return GaussianFit(
        classes=labels,
        columns=Schema(names, named=names != tuple(range(len(names)))),
        used=np.ones(len(names), dtype=bool),
        constants=densities.means,
        weights=weights,
        densities=densities,
        family=Family(densities.shape, len(densities.metric) == 1, densities.mean_nu is not None),
        **rest,
    )


def _labels(classes: Any, n_classes: int) -> Array:
    labels = label_array(classes)
    if n_classes < 2 or len(labels) != n_classes or len(set(labels.tolist())) != n_classes:
        raise InputError(
            f"The means are of {n_classes} class(es), named {listing(labels)}. Give two or more "
            "classes, each with one distinct name."
        )
    return labels


def _weights(class_prior: Any, labels: Array) -> Array:
    if isinstance(class_prior, str | Mapping | pd.Series):
        return read_class_prior(class_prior, labels)
    weights = check_finite("class_prior", class_prior)
    if weights.shape != labels.shape:
        raise InputError(f"class_prior needs one probability for each of {listing(labels)}.")
    return check_distribution("class_prior", weights)


def _checked_covariances(name: str, matrices: Array) -> Array:
    """Check (..., G, D, D), and keep one matrix if all classes have the same."""
    if fault := why_no_covariance(matrices):
        raise InputError(f"A matrix in {name} {fault}. Give covariances, not their roots.")
    first = matrices[..., :1, :, :]
    matrices = first if (matrices == first).all() else matrices
    return (matrices + matrices.mT) / 2


def _named_draws(idata: Any, var_names: Any) -> dict[str, xr.DataArray]:
    posterior = _compat.group(idata, "posterior")
    if posterior is None:
        posterior = idata.to_dataset() if isinstance(idata, xr.DataTree) else idata
    if not isinstance(posterior, xr.Dataset) or not {"chain", "draw"} <= set(posterior.dims):
        raise InputError(
            "idata must be what pymc.sample returns, or a Dataset with dims chain and draw, "
            f"not this {type(idata).__name__}."
        )
    _refuse_other_scales(posterior, _compat.group(idata, "observed_data"))
    given = {} if var_names is None else var_names
    if not isinstance(given, Mapping) or not set(given) <= set(_PARAMETERS):
        raise InputError(
            f"var_names must map some of {listing(_PARAMETERS)} to your own names, such as "
            f"{{'mu': 'centre'}}, not {var_names!r}."
        )
    ours = posterior.attrs.get("inference_library") == "bayesmodels"
    if "nu" in posterior and "nu" not in given and not ours:
        raise InputError(
            "The posterior has a 'nu'. If the classes are Student-t with that many degrees of "
            "freedom, pass var_names={'nu': 'nu'}; if they are normal, {'nu': None}."
        )
    names = {name: name for name in _PARAMETERS if name in posterior} | dict(given)
    if given.get("variance") and "cov" not in given:
        names.pop("cov", None)
    names = {name: theirs for name, theirs in names.items() if theirs is not None}
    absent = [theirs for theirs in names.values() if theirs not in posterior]
    if absent or "mu" not in names or not {"cov", "variance"} & set(names):
        raise InputError(
            f"The posterior needs {listing(absent) or 'a mu, and a cov or variance'}, but has "
            f"{listing(posterior.data_vars)}. Map the names with var_names=, and add what is "
            "lacking to your model as a pymc.Deterministic."
        )
    return {
        name: posterior[theirs].transpose("chain", "draw", ...) for name, theirs in names.items()
    }


def _refuse_other_scales(posterior: xr.Dataset, observed: xr.Dataset | None) -> None:
    """Refuse draws that have categories, slopes or warps, which would be lost."""
    if "share" in posterior and "level" in posterior["share"].dims:
        raise InputError(
            "These draws have the shares of categorical columns, which from_posterior would "
            "ignore. Use the fitted classifier itself, or Predictive.from_log_joint; or drop "
            "'share' from the posterior to use the numeric columns alone."
        )
    if "slope" in posterior and {"covariate", "feature"} <= set(posterior["slope"].dims):
        raise InputError(
            "These draws have the slopes of covariates, which from_posterior would ignore. Use the "
            "fitted classifier itself, or Predictive.from_log_joint."
        )
    if "warp" in posterior.coords or (observed is not None and "warped_x" in observed):
        raise InputError(
            "These draws are on a warped scale, which from_posterior would take for the units of "
            "X. Use the fitted classifier itself, or transform the columns yourself and fit "
            "without warp."
        )


def _label_and_feature(mu: xr.DataArray, weight: xr.DataArray | None) -> tuple[Hashable, Any]:
    dims = list(mu.dims[2:])
    if len(dims) not in (1, 2):
        raise InputError(f"'mu' needs a dim for classes and one for features, but has {mu.dims}.")
    clues = ["label", *(() if weight is None else weight.dims)]
    label = next((dim for dim in clues if dim in dims), dims[dims[0] == "feature"])
    return label, next((dim for dim in dims if dim != label), None)


def _covariance_draws(
    name: str, draws: xr.DataArray, label: Hashable, feature: Any, size: tuple[int, ...]
) -> Array:
    """Return compact covariances (S, G, ...). Dims go by name where they match mu's."""
    count, n_classes, n_features = size
    own_dims = 2 if name == "cov" else int(feature is not None)
    dims = draws.dims[2:]
    if name == "variance" and len(dims) == 1 and dims[0] not in (label, feature) and own_dims:
        if n_classes == n_features:
            raise InputError("'variance' may run over classes or features. Give it mu's dims.")
        own_dims = int(draws.shape[2] != n_classes)
    per_class = label in dims or len(dims) > own_dims
    values = _values(draws.transpose("chain", "draw", label, ...) if label in dims else draws)
    values = values if per_class else values[:, None]
    if name == "variance":
        values = values.reshape(*values.shape[:2], -1)
        values = values.repeat(n_features, axis=2) if values.shape[2] == 1 else values
    expected = (count, n_classes if per_class else 1, *[n_features] * (1 + (name == "cov")))
    if values.shape != expected:
        raise InputError(
            f"{name!r} has shape {draws.shape[2:]} in each draw, which does not suit "
            f"{n_classes} classes of {n_features} features."
        )
    if name == "cov":
        return _checked_covariances("'cov'", values)
    _checked_covariances("'variance'", values[..., None, None])
    return values


def _values(draws: xr.DataArray) -> Array:
    return check_finite(f"{draws.name!r}", draws.to_numpy()).reshape(-1, *draws.shape[2:])
