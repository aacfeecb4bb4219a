"""The priors that have a closed form: the normal-inverse-Wishart, and its improper limit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesmodels.conjugate.closed_form import ClosedForm, ConjugateFamily, StatedForm
from bayesmodels.conjugate.hierarchical import HierarchicalForm, Hierarchy
from bayesmodels.data.arguments import check_auto_number, check_finite, check_number, is_auto
from bayesmodels.data.labels import by_label
from bayesmodels.data.tables import Columns
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.errors import InputError, listing
from bayesmodels.models.constants import BartlettPrior, Basis, HierarchyConstants
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import Matrices, why_no_covariance
from bayesmodels.priors.base import Prior

if TYPE_CHECKING:
    from bayesmodels.models.context import Context, Parameters


_VAGUE = 0.01  # rows


class ClosedFormPrior(Prior):
    """A prior from a `ConjugateFamily`."""

    has_closed_form = standardised = True

    @property
    def target_accept(self) -> float | None:  # type: ignore[override]
        return 0.9 if self.learns_scales else None

    def constants(self, basis: Basis) -> dict[str, Any]:
        has_scales = self.learns_scales and basis.model.likelihood.used.any()
        learned = vars(HierarchyConstants(basis)) if has_scales else {}
        return vars(BartlettPrior(basis)) | learned

    def declare(self, context: Context) -> Parameters:
        from bayesmodels.models import gaussian, hierarchical, standardised

        if self.learns_scales and context.only_for_nuts:
            return hierarchical.standardised_hierarchical_prior(context)
        if self.learns_scales:
            return hierarchical.hierarchical_prior(context)
        if not context.plain:
            return standardised.bartlett_prior(context)
        prior = context.basis.prior
        kappa = prior.kappa[0] or None
        scale = prior.scale if prior.scale.any() else None
        return gaussian.conjugate_prior(context, prior.means, kappa, prior.wishart_dof, scale)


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
            return StatedForm(likelihood, family, 0.0, 1.0)
        if not self.learns_scales:
            return StatedForm(likelihood, family, float(self.pooling), float(self.strength))
        stated = (None if is_auto(x) else float(x) for x in (self.pooling, self.strength))
        return HierarchicalForm(
            likelihood, Hierarchy(replace(family, worth=likelihood.worth), *stated)
        )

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
        columns = likelihood.tally.columns.numeric()
        used = likelihood.used[likelihood.tally.columns.is_numeric]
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
        return StatedForm(likelihood, family, pooling=0.0, strength=0.0)


def _expert_mean(mean: Any, classes: Array, columns: Columns) -> Array:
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


def _expert_covariance(covariance: Any, columns: Columns, matrices: Matrices) -> Array:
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


def _by_column(name: str, values: Any, columns: Columns) -> Any:
    if not isinstance(values, pd.Series | pd.DataFrame) or not columns.named:
        return values
    names = list(columns.names)
    if any(set(axis) != set(names) for axis in values.axes):
        raise InputError(
            f"The prior's {name} is labelled {listing(values.index)}, but the features are "
            f"{listing(names)}. Use the same names."
        )
    return (values.loc[names, names] if values.ndim == 2 else values[names]).to_numpy()
