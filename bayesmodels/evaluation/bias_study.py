"""Repeated sampling that shows how estimators of a variance err.

The correction of a fit is `corrected_for_bias`, in gaussian/mle.py.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from bayesmodels.data.arguments import check_count, check_number, check_size, fix_seed
from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array, seeded

# Each estimator is the centred sum of squares over n plus this.
_DIVISOR_OFFSETS = {"mle": 0, "unbiased": -1, "least_mse": 1, "posterior_mean": -3}


def bias_study(
    sizes: Iterable[int] = (1, 2, 3, 5, 10, 20, 50),
    *,
    variance: float = 1.0,
    repeats: int = 20_000,
    prob: float = 0.94,
    random_state: Any = None,
) -> pd.DataFrame:
    """Estimate a known variance from many normal samples of each size.

    The MLE averages (n - 1) / n of the truth. Unbiased does not mean best: removing that bias
    raises the mean squared error, and the divisor n + 1 ("least_mse") beats both. The posterior
    mean under the reference prior has the divisor n - 3, and the worst error. Its interval is the
    classical chi-squared one, which covers as stated where standard errors do not.

    Parameters
    ----------
    sizes : sequence of int
    variance : float
        The truth.
    repeats : int
        The number of samples of each size.
    prob : float in (0, 1)
        The intervals' stated coverage. The posterior's is equal-tailed; the others are the usual
        estimate plus or minus standard errors.
    random_state : int or NumPy generator, optional

    Returns
    -------
    pandas.DataFrame
        Indexed by `n` and `estimator`, with the `mean` estimate, its Monte Carlo error `mcse`, its
        `expected` value in theory, `bias`, `mse` and `coverage`. `chi_squared_coverage` is that of
        the exact classical interval, which belongs to no one estimator, and `stated_coverage` is
        `prob`. What does not exist is missing.

    Examples
    --------
    >>> study = bias_study([5], random_state=0).loc[5]
    >>> study["expected"].round(2).to_dict()
    {'mle': 0.8, 'unbiased': 1.0, 'least_mse': 0.67, 'posterior_mean': 2.0}
    >>> study["mse"].idxmin()
    'least_mse'
    """
    if not np.iterable(sizes) or not (counts := sorted({check_count("A size", n) for n in sizes})):
        raise InputError(
            f"sizes must be a list of sample sizes, such as [2, 5, 10], not {sizes!r}."
        )
    variance = check_number("variance", variance, 0, strict=True)
    tail = (1 - check_number("prob", prob, 0, 1, strict=True)) / 2
    check_size(check_count("repeats", repeats, least=2) * counts[-1], "The study", "Lower repeats.")
    rng = seeded(fix_seed(random_state), "bias")
    rows = {}
    for n in counts:
        samples = np.sqrt(variance) * rng.standard_normal((n, repeats))
        squares = ((samples - samples.mean(axis=0)) ** 2).sum(axis=0)
        # The classical interval is also the posterior's, under the reference prior.
        exact = squares / chdtri(n - 1 or np.nan, np.array([[tail], [1 - tail]]))
        reach = -ndtri(tail) * np.sqrt(2 / max(n - 1, 1))
        for name, offset in _DIVISOR_OFFSETS.items():
            divisor = n + offset if n + offset > 0 else np.nan
            estimate = squares / divisor
            interval = (
                exact if name == "posterior_mean" else np.outer([1 - reach, 1 + reach], estimate)
            )
            mean = estimate.mean()
            rows[n, name] = {
                "mean": mean,
                "mcse": estimate.std(ddof=1) / np.sqrt(repeats),
                "expected": variance * (n - 1) / divisor,
                "bias": mean - variance,
                "mse": ((estimate - variance) ** 2).mean(),
                "coverage": _coverage(interval, variance),
                "chi_squared_coverage": _coverage(exact, variance),
                "stated_coverage": prob if n > 1 else np.nan,
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["n", "estimator"])


def _coverage(interval: Array, truth: float) -> float:
    low, high = interval
    return float(np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high)).mean())
