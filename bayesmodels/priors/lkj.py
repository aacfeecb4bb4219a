"""Separate priors on correlations and standard deviations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from bayesmodels.data.arguments import check_number
from bayesmodels.models.constants import Basis, LKJConstants
from bayesmodels.priors.base import Prior

if TYPE_CHECKING:
    from bayesmodels.models.context import Context, Parameters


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

    def constants(self, basis: Basis) -> dict[str, Any]:
        return vars(LKJConstants(basis, self.eta, self.sd_spread))

    def declare(self, context: Context) -> Parameters:
        from bayesmodels.models.lkj import lkj_prior

        return lkj_prior(context)
