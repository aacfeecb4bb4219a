"""A prior that owes nothing to the data speaks for a class that has no row."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import gaussian

import bayesmodels as bm

PRIOR = bm.ConjugatePrior(
    pooling=0, strength=4, mean={"u": [0, 0], "v": [2, 1]}, mean_strength=0.5, covariance=[1, 4]
)
X = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [0, 1.5, 1, 4]})
y = pd.Series(["u", "u", "u", "v"])
# With dof = strength + 1, and scale = strength * covariance * (1 + 1 / kappa) / dof.
PREDICTIVE_OF_V = stats.multivariate_t([2, 1], np.diag([1, 4]) * 4 * 3 / 5, df=5)


def after(count, **arguments):
    return gaussian(prior=PRIOR, **arguments).partial_fit(X[:count], y[:count], classes=["u", "v"])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_an_empty_class_has_its_prior_predictive(count):
    clf = after(count)
    found = clf.explain(X)["log_likelihood"].sel(label="v")
    np.testing.assert_allclose(found, PREDICTIVE_OF_V.logpdf(X))
    np.testing.assert_allclose(clf.class_prior_, np.array([count + 1, 1]) / (count + 2))
    assert clf.summary()["mle"].isna().all()
    assert (clf.uncertainty(X)["epistemic"] > 0).all()
    assert "2 classes" in str(clf)
    with pytest.raises(bm.InputError, match="has none yet"):
        _ = clf.model_


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.thorough(but=1)
def test_rows_that_arrive_one_by_one_end_at_the_fit(covariance, shared, tmp_path):
    shape = {"covariance": covariance, "shared": shared}
    after(0, **shape).save(tmp_path / "prior.nc")
    clf = bm.load(tmp_path / "prior.nc")
    for at in range(len(X)):
        clf.partial_fit(X[at : at + 1], y[at : at + 1]).partial_fit(X[:0], y[:0])
    expected = gaussian(prior=PRIOR, **shape).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(clf.predict_proba(X), expected)


@pytest.mark.parametrize("arguments", [{}, {"prior": PRIOR, "method": "mle"}])
def test_any_other_model_waits_for_rows(arguments):
    clf = gaussian(**arguments).partial_fit(X[:3], y[:3], classes=["u", "v"])
    with pytest.raises(bm.FitError, match="'v' have no whole row yet"):
        clf.predict(X)


def test_the_first_frame_of_a_series_has_no_rows_to_draw():
    ax = bm.plots.decision_regions(after(0), X[:0], y[:0], xlim=(-3, 3), ylim=(-2, 2))
    assert (ax.get_xlim(), len(ax.images), len(ax.collections)) == ((-3, 3), 1, 0)
