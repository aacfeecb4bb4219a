"""The prior that docs/contributing.md adds, put to work from outside the package."""

import numpy as np
import pytest
from scipy import stats
from support import TRIAGE, gaussian, make
from test_prior_contract import from_the_manual

import bayesmodels as bm


@pytest.mark.compiles("manual")
def test_it_samples_its_own_posterior_and_saves(tmp_path):
    X, y = make((4, 7), 1)
    prior = from_the_manual()(width=0.5)
    clf = gaussian("diagonal", prior=prior, sampler_kwargs={"target_accept": 0.95}).fit(X, y)

    # With the mean integrated out, the posterior of one deviation is a curve.
    squares = np.array([((X[y == k] - X[y == k].mean()) ** 2).sum() for k in (0, 1)])
    pooled = np.sqrt((squares.sum() + X.var()) / 10)
    sd = pooled * np.linspace(0.01, 6, 4000)
    density = stats.halfnorm(scale=0.5 * pooled).pdf(sd) * sd**-3 * np.exp(-squares[0] / 2 / sd**2)
    density /= np.sqrt((10 * pooled) ** 2 + sd**2 / 4)
    row = clf.summary().loc[("variance", 0, 0)]
    assert row["mean"] == pytest.approx(
        np.average(sd**2, weights=density), abs=4 * row["mcse_mean"]
    )

    assert "prior: HalfNormalPrior(width=0.5)" in str(clf)
    clf.save(tmp_path / "model.nc")
    assert bm.load(tmp_path / "model.nc").decide(X, TRIAGE).identical(clf.decide(X, TRIAGE))
