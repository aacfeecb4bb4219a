"""Closed-form leave-one-out, against real refits."""

import numpy as np
import pytest
from support import allow_copies, every_shape, gaussian, make

import bayesmodels as bm
from bayesmodels.data.folds import Folds
from bayesmodels.estimators.base import fitted_model
from bayesmodels.gaussian.leave_one_out import leave_one_out, log_densities

FIXED = {"pooling": 0.3, "strength": 2.0, "covariance": [1.0, 4.0, 2.0]}


@every_shape
@pytest.mark.parametrize(
    "options",
    [
        {"prior": bm.ConjugatePrior(**FIXED)},
        {"prior": bm.ConjugatePrior(**FIXED, mean_strength=0.01)},
        {"prior": bm.ConjugatePrior(**FIXED, mean=8, mean_strength=3)},
        {"method": "mle"},
        {"method": "unbiased"},
    ],
)
@allow_copies
def test_leave_one_out_equals_real_refits(covariance, shared, options):
    X, y = make((7, 9, 8), 3)
    X, y = np.vstack([X, X[:3], X[:1]]), np.r_[y, y[:3], y[:1]]  # twins leave together
    clf = gaussian(covariance, shared, temperature=1, **options)
    fit = fitted_model(clf.fit(X, y))
    model, likelihood = fit.closed_form, fit.likelihood
    held = Folds.one_by_one(likelihood.stats.sample, likelihood.counts)
    if "prior" in options:
        found = log_densities(model.family, held, 0.3, np.array([2.0]))[:, 0].T
    else:
        found = leave_one_out(likelihood, model.family, options["method"]).log_density[0].T
    assert len(found) == 24
    for row, logs in zip(held.rows.values, found, strict=True):
        kept = (row != X).any(axis=1)
        expected = clf.fit(X[kept], y[kept]).explain([row])["log_likelihood"][0]
        np.testing.assert_allclose(logs, expected, rtol=1e-9)
