"""The warning about poor draws."""

import pandas as pd
import pytest

import bayesmodels as bm
from bayesmodels.gaussian.posterior import warn_of_failures


def test_a_failed_check_shows_a_value_that_differs_from_its_limit():
    row = {"value": 1.010004, "limit": 1.01, "ok": False, "advice": ""}
    with pytest.warns(bm.SamplingWarning, match=r"R-hat 1.010004 \(limit 1.01\)"):
        warn_of_failures(pd.DataFrame(row, index=["r_hat"]), "NUTS")
