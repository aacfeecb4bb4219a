"""The priors, one class each. They have `get_params`, so `GridSearchCV` can tune them.

Modules that need PyMC are imported in the methods, so that it loads only when it is used.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from bayesmodels.data.labels import by_label
from bayesmodels.data.tables import Schema
from bayesmodels.distributions.categorical import share_prior
from bayesmodels.errors import (
    InputError,
    UnavailableError,
    check_auto_number,
    check_finite,
    check_number,
    is_auto,
    listing,
)
from bayesmodels.gaussian.conjugate_prior import ClosedForm, ConjugateFamily, StatedForm
from bayesmodels.gaussian.default_prior import HierarchicalForm, Hierarchy
from bayesmodels.gaussian.likelihood import NOT_IN_A_FILE, Likelihood
from bayesmodels.numerics import Array, Matrices, why_no_covariance
from bayesmodels.pymc.specification import (
    BartlettPrior,
    CategoricalColumns,
    HierarchyConstants,
    LKJConstants,
    Specification,
    Whitening,
    likelihood_data,
)

if TYPE_CHECKING:
    from bayesmodels.pymc.algebra import Tensor
    from bayesmodels.pymc.context import Context, Parameters

_VAGUE = 0.01  # rows


class Prior(BaseEstimator, ABC):
    """The base of all priors. A new one needs only `declare`; docs/contributing.md shows how."""

    has_closed_form = False
    uses_the_data = True  # for its centre or scale, so that its tail areas are not exact
    learns_scales = False  # as the default does, so that it has hyperparameters
    borrows = False  # from the other classes, for a class's variances and categories
    sets_scale = False  # it can give a variance to a column that has no spread
    has_units = False  # it holds numbers on the scale of the features
    fully_specified = False  # it is proper and owes nothing to the data, so it needs no row at all
    flat_slopes = False  # or else they have the weak prior that pymc/model.py states
    flat_means = True  # or as good as flat, which would inflate a distance between them
    concentration = 1.0  # of the Dirichlet prior on the class weights
    # A promise that its variables are of order 1 and keep within their bounds, and that it reads
    # no number but its `constants`. Its graph is then reused without being inspected, and has
    # open lengths, so any constant that depends on them should pass through `Context.sized`.
    standardised = False
    target_accept: float | None = None  # if NUTS needs smaller steps than its own default

    def checked(self) -> Self:
        """Return a copy that later changes cannot reach, or refuse the arguments."""
        return clone(self)

    def resolved(self, likelihood: Likelihood) -> Prior:
        """Return the prior that suits the data, or refuse data that it cannot serve."""
        return self

    def describe(self) -> str:
        """Return one line for `print`."""
        return repr(self)

    def closed_form(self, likelihood: Likelihood) -> ClosedForm | None:
        """Return the conjugate model, if the prior `has_closed_form`."""
        return None

    def specification(self, likelihood: Likelihood) -> Specification:
        """Return what a PyMC model is built from."""
        whitening = self.whitening(likelihood)
        data = self.constants(whitening) | likelihood_data(likelihood, whitening)
        data = {name: value for name, value in data.items() if value is not None}
        categories = None
        if levels := likelihood.levels:
            prior = share_prior(levels, pooled=self.borrows)
            categories = CategoricalColumns(likelihood.stats.columns, prior, levels.counts)
        return Specification(likelihood, self, whitening, data, categories)

    def whitening(self, likelihood: Likelihood) -> Whitening:
        """Return the coordinates for the likelihood: its own closed form's, or a weak prior's."""
        model = self.closed_form(likelihood)
        return Whitening.of(model or StatedForm(ConjugateFamily.of(likelihood), 0.0, 1.0))

    def constants(self, whitening: Whitening) -> dict[str, Any]:
        """Return the numbers that `declare` reads from its context. New ones need no compile."""
        return {}

    def declare_weights(self, context: Context) -> Tensor:
        """Make the class weights in PyMC."""
        return context.class_weights(self.concentration)

    @abstractmethod
    def declare(self, context: Context) -> Parameters:
        """Make the means and the scale matrices in PyMC."""


# --------------------------------------------------------------------------------------------------
# The priors that have a closed form: the normal-inverse-Wishart, and its improper limit.


class ClosedFormPrior(Prior):
    """A prior from a `ConjugateFamily`."""

    has_closed_form = standardised = True

    @property
    def target_accept(self) -> float | None:  # type: ignore[override]
        return 0.9 if self.learns_scales else None

    def constants(self, whitening: Whitening) -> dict[str, Any]:
        has_scales = isinstance(whitening.model, HierarchicalForm)
        learned = vars(HierarchyConstants(whitening)) if has_scales else {}
        return vars(BartlettPrior(whitening)) | learned

    def declare(self, context: Context) -> Parameters:
        from bayesmodels.pymc.fast_model import bartlett_prior, hierarchical_prior
        from bayesmodels.pymc.model import conjugate_prior

        if context.plain:
            return context.from_covariance(*conjugate_prior(context.specification))
        return hierarchical_prior(context) if self.learns_scales else bartlett_prior(context)


class ConjugatePrior(ClosedFormPrior):
    """Normal-inverse-Wishart prior, any part of which you can state.

    With numbers for `pooling` and `strength` it is the textbook's conjugate prior. With `mean`,
    `covariance` and ``pooling=0`` too, it is independent of the data. If either is "auto", it is
    `HierarchicalPrior` with your parts in place, so each class has a free scale for each feature.
    The class weights are Dirichlet(1).

    Parameters
    ----------
    pooling : float in [0, 1] or "auto"
        The share of the other classes' rows that a class's covariance borrows. If you state both
        `covariance` and `strength`, "auto" is 0, so that your belief has just the weight you gave.
    strength : float > 0 or "auto"
        The weight, in rows, of the pooled variances (or of `covariance`). The posterior averages
        over an "auto" setting.
    mean : float, array of shape (D,) or (K, D), or mapping by label, optional
        The prior mean of the class means, in your units. By default, each class's own mean.
    mean_strength : float >= 0, optional
        The weight of `mean`, in rows. By default it is 0.01 if `mean` is given, and otherwise 0,
        which makes the prior on the means flat.
    covariance : float or array of shape (D,) or (D, D), optional
        The covariance that you expect, in your units. By default, the pooled variances.

    References
    ----------
    Friedman (1989), "Regularized discriminant analysis", for pooling and strength.

    Examples
    --------
    >>> ConjugatePrior(pooling=0, strength=5, mean=[120, 80], covariance=[225, 100]).strength
    5
    """

    def __init__(
        self,
        *,
        pooling: float | str = "auto",
        strength: float | str = "auto",
        mean: Any = None,
        mean_strength: float | None = None,
        covariance: Any = None,
    ) -> None:
        self.pooling = pooling
        self.strength = strength
        self.mean = mean
        self.mean_strength = mean_strength
        self.covariance = covariance

    @property
    def sets_scale(self) -> bool:  # type: ignore[override]
        return self.covariance is not None

    @property
    def has_units(self) -> bool:  # type: ignore[override]
        return self.mean is not None or self.covariance is not None

    @property
    def learns_scales(self) -> bool:  # type: ignore[override]
        return is_auto(self.pooling) or is_auto(self.strength)

    @property
    def flat_means(self) -> bool:  # type: ignore[override]
        return self.mean is None or not self._kappa

    @property
    def uses_the_data(self) -> bool:  # type: ignore[override]
        return self.borrows or self.learns_scales or (self.mean is None and self._kappa > 0)

    @property
    def fully_specified(self) -> bool:  # type: ignore[override]
        return not self.uses_the_data and self._kappa > 0

    @property
    def borrows(self) -> bool:  # type: ignore[override]
        return self.covariance is None or self.pooling != 0

    def checked(self) -> Self:
        check_auto_number("pooling", self.pooling, 0, 1)
        check_auto_number("strength", self.strength, 0, strict=True)
        check_number("mean_strength", self._kappa, 0)
        return clone(self)

    def resolved(self, likelihood: Likelihood) -> Prior:
        found = clone(self)
        if self.mean_strength is None and likelihood.lacks_a_mean:
            found.set_params(mean_strength=_VAGUE)
        # Free scales would undo a stated strength, if no pooling is left to learn or called for.
        alone = likelihood.family.shared or len(likelihood.classes) == 1
        if is_auto(self.pooling) and not is_auto(self.strength) and (alone or self.sets_scale):
            found.set_params(pooling=0.0)
        return found

    def closed_form(self, likelihood: Likelihood) -> ClosedForm:
        family = self._family(likelihood)
        if not likelihood.used.any():  # there is no covariance to learn about
            return StatedForm(family, 0.0, 1.0)
        if not self.learns_scales:
            return StatedForm(family, float(self.pooling), float(self.strength))
        stated = (None if is_auto(x) else float(x) for x in (self.pooling, self.strength))
        return HierarchicalForm(Hierarchy(replace(family, worth=likelihood.worth), *stated))

    def describe(self) -> str:
        settings = {"pooling": self.pooling, "strength": self.strength}
        parts = [f"{name}={repr(x) if is_auto(x) else f'{x:.3g}'}" for name, x in settings.items()]
        parts += [f"{x}=..." for x in ("mean", "covariance") if getattr(self, x) is not None]
        if self.mean_strength is not None:
            parts.append(f"mean_strength={self.mean_strength:.3g}")
        return f"ConjugatePrior({', '.join(parts)})"

    @property
    def _kappa(self) -> float:
        if self.mean_strength is None:
            return 0.0 if self.mean is None else _VAGUE
        return self.mean_strength

    def _family(self, likelihood: Likelihood) -> ConjugateFamily:
        family = replace(ConjugateFamily.of(likelihood), mean_strength=self._kappa)
        columns = likelihood.stats.columns.numeric()
        used = likelihood.used[likelihood.stats.columns.is_numeric]
        if self.mean is not None:
            mean = _expert_mean(self.mean, likelihood.classes, columns)
            family = replace(family, mean=mean[:, used])
        if self.covariance is not None:
            matrices = family.shape.matrices
            covariance = _expert_covariance(self.covariance, columns, matrices)
            family = replace(family, covariance=matrices.restrict(covariance, used))
        return family


class ReferencePrior(ClosedFormPrior):
    """The improper prior with no settings. Without correlations, its intervals are the classical.

    Means are flat, a full covariance has density ``det(cov) ** (-(D + 1) / 2)``, any other free
    variance has ``1 / variance``, and each class weight has ``1 / weight``. The posterior exists
    only where the maximum-likelihood estimate does. With a full covariance, it needs many rows for
    each feature, or the variances come out too large.

    References
    ----------
    Gelman and others (2013), "Bayesian Data Analysis", third edition, chapter 3.
    """

    concentration = 0.0
    flat_slopes = True
    uses_the_data = False

    def resolved(self, likelihood: Likelihood) -> Prior:
        likelihood.require_maximum("ReferencePrior gives no proper posterior")
        return self

    def closed_form(self, likelihood: Likelihood) -> ClosedForm:
        family = ConjugateFamily.of(likelihood)
        family = replace(family, statistics=likelihood.spanning_statistics, improper=True)
        return StatedForm(family, pooling=0.0, strength=0.0)


def _expert_mean(mean: Any, classes: Array, columns: Schema) -> Array:
    """Read a prior mean as (K, D), matching any names."""
    if isinstance(mean, pd.DataFrame):
        mean = dict(mean.iterrows())
    if isinstance(mean, Mapping):
        rows = {label: _by_column("mean", row, columns) for label, row in mean.items()}
        mean = by_label("The prior's mean", rows, classes).reshape(len(classes), -1)
    values = check_finite("The prior's mean", _by_column("mean", mean, columns))
    wanted = (len(classes), len(columns))
    if values.shape not in {(), wanted, wanted[1:], (1, wanted[1]), (wanted[0], 1)}:
        raise InputError(
            f"The prior's mean has shape {values.shape}. Give one number, one for each feature "
            f"{wanted[1:]}, or one for each class and feature {wanted}."
        )
    return np.broadcast_to(values, wanted)


def _expert_covariance(covariance: Any, columns: Schema, matrices: Matrices) -> Array:
    """Read a prior covariance in compact form, matching any names."""
    size = len(columns)
    values = check_finite("The prior's covariance", _by_column("covariance", covariance, columns))
    if values.shape not in {(), (size,), (size, size)}:
        raise InputError(
            f"The prior's covariance has shape {values.shape}. Give one variance, one for each "
            f"feature {(size,)}, or a matrix {(size, size)}."
        )
    if fault := why_no_covariance(values if values.ndim == 2 else values[..., None, None]):
        raise InputError(f"The prior's covariance {fault}. Give variances, in squared units.")
    if values.ndim == 2:
        return matrices.from_dense((values + values.T) / 2)
    return matrices.from_diagonal(np.broadcast_to(values, size))


def _by_column(name: str, values: Any, columns: Schema) -> Any:
    if not isinstance(values, pd.Series | pd.DataFrame) or not columns.named:
        return values
    names = list(columns.names)
    if any(set(axis) != set(names) for axis in values.axes):
        raise InputError(
            f"The prior's {name} is labelled {listing(values.index)}, but the features are "
            f"{listing(names)}. Use the same names."
        )
    return (values.loc[names, names] if values.ndim == 2 else values[names]).to_numpy()


# --------------------------------------------------------------------------------------------------
# The default prior, and `RetiredPrior`, which stands for that of files from release 0.3.


class HierarchicalPrior(ClosedFormPrior):
    """The default prior, which learns how far the classes' covariances resemble each other.

    Each class's covariance is inverse-Wishart about the other classes', with a free scale for each
    feature. So a class can borrow their correlations and keep its own variances. The means are
    flat, and the class weights are Dirichlet(1). It has no settings, units do not matter, and it
    needs no sampler. Where the features have heavy tails, each scatter counts for fewer rows.

    It is the same model as ``ConjugatePrior()``, in which you can state some of the parts.

    References
    ----------
    O'Malley and Zaslavsky (2008), "Domain-level covariance analysis for multilevel survey data with
    structured nonresponse", for the scaled inverse Wishart.
    """

    borrows = learns_scales = True

    def resolved(self, likelihood: Likelihood) -> Prior:
        return ConjugatePrior().resolved(likelihood) if likelihood.lacks_a_mean else self

    def closed_form(self, likelihood: Likelihood) -> ClosedForm:
        return ConjugatePrior().closed_form(likelihood)


class RetiredPrior(Prior):
    """What `HierarchicalPrior` was in a saved model of format 3 or earlier: its draws remain."""

    flat_means = False

    def whitening(self, likelihood: Likelihood) -> Any:
        raise UnavailableError(
            "This model was saved by release 0.3 or earlier, whose HierarchicalPrior was another "
            "model. Its draws and answers are whole, but to get a PyMC model, fit it again."
        )

    def declare(self, context: Any) -> Any:
        return self.whitening(context.specification.likelihood)

    def describe(self) -> str:
        return "HierarchicalPrior() of release 0.3 or earlier"


# --------------------------------------------------------------------------------------------------
# Separate priors on correlations and standard deviations.


class LKJPrior(Prior):
    """Separate priors on correlations and standard deviations, scaled to the data. Needs NUTS.

    Each mean is normal about its class's mean, ten times as wide as the class.

    Parameters
    ----------
    eta : float > 0
        The LKJ shape. 1 is uniform over correlation matrices; more favours weak correlations.
    sd_spread : float > 0
        Each standard deviation is log-normal about the pooled one, with this spread in logs.

    References
    ----------
    Lewandowski, Kurowicka and Joe (2009), "Generating random correlation matrices based on vines
    and extended onion method".
    """

    standardised = True

    def __init__(self, *, eta: float = 2.0, sd_spread: float = 1.0) -> None:
        self.eta = eta
        self.sd_spread = sd_spread

    def checked(self) -> Self:
        check_number("eta", self.eta, 0, strict=True)
        check_number("sd_spread", self.sd_spread, 0, strict=True)
        return super().checked()

    def constants(self, whitening: Whitening) -> dict[str, Any]:
        return vars(LKJConstants(whitening, self.eta, self.sd_spread))

    def declare(self, context: Context) -> Parameters:
        from bayesmodels.pymc.fast_model import lkj_prior

        return lkj_prior(context)


# --------------------------------------------------------------------------------------------------
# A prior that the user writes as a function.


class CustomPrior(Prior):
    """A prior that you write in PyMC, in your own units. Needs NUTS.

    Parameters
    ----------
    f : callable
        Called with no arguments inside the `pymc.Model`, which has the dims ``"label"``,
        ``"feature"`` and ``"feature_bis"``. It must create random variables or deterministics
        with these names and shapes:

        - ``"mu"``, (K, D);
        - ``"cov"``, (K, D, D), for a full covariance, or else ``"variance"``, (K, D) if diagonal
          and (K,) if spherical. A shared covariance has no K;
        - optionally ``"weight"``, (K,). The default is Dirichlet(1).

    Examples
    --------
    >>> def prior():
    ...     import pymc as pm
    ...     pm.Normal("mu", 100, 30, dims=("label", "feature"))
    ...     pm.LogNormal("variance", 5, 1, dims=("label", "feature"))
    >>> settings = CustomPrior(prior)  # for covariance="diagonal"
    """

    uses_the_data = flat_means = False
    has_units = True

    def __init__(self, f: Callable[[], Any] | None) -> None:
        self.f = f

    def checked(self) -> Self:
        if not callable(self.f):
            raise InputError(
                f"CustomPrior needs a function, not {self.f!r}. A saved model does not hold "
                "its function: to refit it, use set_params(prior=CustomPrior(f))."
            )
        return copy(self)

    def constants(self, whitening: Whitening) -> dict[str, Any]:
        if self.f is None:
            raise UnavailableError(NOT_IN_A_FILE)
        return {}

    def declare_weights(self, context: Context) -> Tensor:
        from bayesmodels.pymc.context import custom_weights

        assert self.f is not None
        return custom_weights(context, self.f)

    def declare(self, context: Context) -> Parameters:
        from bayesmodels.pymc.context import custom_prior

        return custom_prior(context)
