"""Separate priors on correlations and standard deviations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesmodels.data.arguments import check_number
from bayesmodels.models.specification import Basis
from bayesmodels.priors.base import Prior

if TYPE_CHECKING:
    from bayesmodels.models.context import Context, Parameters

_MEAN_WIDTH = 10.0  # in standard deviations of the class


class LKJPrior(Prior, kind="LKJPrior"):
    """Separate priors on correlations and standard deviations, scaled to the data. Needs NUTS.

    Each mean is normal about its class's mean, ten times as wide as the class.

    Parameters
    ----------
    eta : float > 0
        The LKJ shape. 1 is uniform over correlation matrices; more favours weak correlations.
    sd_spread : float > 0
        Each standard deviation is log-normal about the pooled one, with this spread in logs.
    """

    standardised = True

    def __init__(self, *, eta: float = 2.0, sd_spread: float = 1.0) -> None:
        self.eta = eta
        self.sd_spread = sd_spread

    def checked(self) -> Self:
        check_number("eta", self.eta, 0, strict=True)
        check_number("sd_spread", self.sd_spread, 0, strict=True)
        return super().checked()

    def constants(self, basis: Basis) -> dict[str, Any]:
        """Under LKJ, (1 + z[i, j]) / 2 is Beta(b, b) for b = eta + (D - 2 - j) / 2."""
        size = basis.guide.n_features
        columns = np.tril_indices(basis.guide.shape.order(size), -1)[1]
        beta_shape = self.eta + (size - 2 - columns) / 2
        return {"sd_spread": float(self.sd_spread), "beta_shape": beta_shape}

    def declare(self, context: Context) -> Parameters:
        """Build the correlations from partial ones, since `LKJCholeskyCov` takes no batch."""
        import pymc as pm

        algebra = context.algebra
        sizes = context.sizes("covariance", "pivot")
        ratio = pm.LogNormal("sd_ratio", 0, context["sd_spread"], **sizes)
        root = algebra.lower(ratio * context["pooled_sd"], None)
        if context.structure.n_pairs:
            shape = context["beta_shape"]
            sizes = context.sizes("covariance", "pair")
            share = pm.Beta("partial_correlation_share", shape, shape, **sizes)
            partial = context.dense.strictly_lower(2 * share - 1)
            unit_root = context.dense.correlation_root(partial, pm.math.log(1 - partial**2))
            root = algebra.diagonal(root)[:, :, None] * unit_root
        offset = pm.Normal("mean_offset", 0, _MEAN_WIDTH, **context.sizes("label", "axis"))
        mu = context["sample_mean"] + algebra.apply(context["to_user_units"], offset)
        return context.from_moments(mu, root)
