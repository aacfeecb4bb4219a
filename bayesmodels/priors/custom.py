"""A prior that the user writes as a function."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from bayesmodels.errors import InputError, UnavailableError
from bayesmodels.models.constants import Basis
from bayesmodels.models.specification import NOT_IN_A_FILE
from bayesmodels.priors.base import Prior

if TYPE_CHECKING:
    from bayesmodels.models.algebra import Tensor
    from bayesmodels.models.context import Context, Parameters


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
    takes_studies = False

    def __init__(self, f: Callable[[], Any] | None) -> None:
        self.f = f

    def checked(self) -> Self:
        if not callable(self.f):
            raise InputError(
                f"CustomPrior needs a function, not {self.f!r}. A saved model does not hold "
                "its function: to refit it, use set_params(prior=CustomPrior(f))."
            )
        return copy(self)

    def constants(self, basis: Basis) -> dict[str, Any]:
        if self.f is None:
            raise UnavailableError(NOT_IN_A_FILE)
        return {}

    def declare_weights(self, context: Context) -> Tensor:
        from bayesmodels.models.custom import custom_weights

        assert self.f is not None
        return custom_weights(context, self.f)

    def declare(self, context: Context) -> Parameters:
        from bayesmodels.models.custom import custom_prior

        return custom_prior(context)
