"""Bounds, such as "<0.7", which hide how far beyond its limit a value is.

    value  = limit + side * excess    for a side of -1 if below, and 1 if above
    excess ~ Flat(0, infinity)

The row's own normal is then all the density that the value has, so integrating the excess out
leaves the chance of being beyond the limit. That is the Tobit likelihood, for any number of bounds
in a row. The fast model does that integral itself for the first bound of each independent row.

References
----------
Tobin (1958), "Estimation of relationships for limited dependent variables".
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmodels.models.algebra import Algebra, Tensor
from bayesmodels.models.distributions import Softplus
from bayesmodels.models.study_rows import FirstBounds


def excesses(name: str, sides: Tensor, places: Tensor, **sizes: Any) -> Tensor:
    """Make an excess for each bound, and return value - limit, which is 0 for the other cells.

    `sides` is (N, D), and `places` has each bounded cell's position among the bounds.
    """
    return sides * pm.HalfFlat(name, default_transform=Softplus(), **sizes)[places]


def gaps(name: str, absent: Tensor, places: Tensor, **sizes: Any) -> Tensor:
    """Make a free value for each gap, which is a bound with no limit, and return them likewise."""
    return absent * pm.Flat(name, **sizes)[places]


def integrate_first(
    algebra: Algebra, bounds: FirstBounds, whitener: Tensor, residual: Tensor
) -> Tensor:
    """Return what integrating an excess out adds to the log density of its row at the limit.

    Given the rest of its row, a value has the precision h = Q[d, d], and a mean that is
    t = -side (Q residual)[d] / sqrt(h) of its standard deviations beyond the limit. So the term is
    log Phi(t) + t^2 / 2 - log(h) / 2, up to a constant.
    """
    precision = algebra.product(algebra.transpose(whitener), whitener)
    own = algebra.rows(precision, bounds.bound_place, bounds.bound_column)
    h = (own * bounds.bound_column).sum(axis=1)
    t = -bounds.bound_side * (own * residual[bounds.bound_row]).sum(axis=1) / pt.sqrt(h)
    tail = pt.erfcx(abs(t) / np.sqrt(2)) / 2  # Phi(-|t|) exp(t^2 / 2), which cannot overflow
    logs = pt.switch(t < 0, pt.log(tail), t**2 / 2 + pt.log1p(-tail * pt.exp(-(t**2) / 2)))
    return (logs - pt.log(h) / 2).sum()
