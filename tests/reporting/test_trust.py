"""The classical intervals, and the warnings that the stated uncertainty is too small."""

import warnings

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from support import gaussian, make

import bayesmodels as bm

quiet = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
INTERVAL = ["ci_low", "ci_high"]


@quiet
@pytest.mark.parametrize("method", ["posterior", "mle"])
def test_the_classical_intervals_are_scipys(method):
    X, y = make((5, 12))
    table = gaussian(method=method).fit(X, y).summary(0.9)
    for k in (0, 1):
        values = X[y == k, 1]
        binomial = stats.binomtest(len(values), len(y)).proportion_ci(0.9)
        np.testing.assert_allclose(table.loc["weight", INTERVAL].iloc[k], binomial)
        student = stats.ttest_1samp(values, 0).confidence_interval(0.9)
        np.testing.assert_allclose(table.loc[("mu", k, 1), INTERVAL], student)
        squares = len(values) * values.var() / stats.chi2(len(values) - 1).isf([0.05, 0.95])
        np.testing.assert_allclose(table.loc[("variance", k, 1), INTERVAL], squares)


@quiet
def test_the_classical_interval_needs_only_two_rows():
    table = gaussian().fit(*make((2, 1), 5)).summary()
    assert table.loc["variance", "ci_low"].notna().tolist() == [True] * 5 + [False] * 5


def test_prior_share_is_the_priors_share_of_the_rows():
    X, y = make((200, 300), 1)
    prior = bm.ConjugatePrior(pooling=0, strength=100, covariance=1, mean=10, mean_strength=50)
    share = gaussian(prior=prior).fit(X, y).summary()["prior_share"]
    np.testing.assert_allclose(share["mu"], [50 / 250, 50 / 350])
    np.testing.assert_allclose(share["variance"], [100 / 300, 100 / 400], atol=2 / 200)
    assert (gaussian(prior=bm.ReferencePrior()).fit(X, y).summary()["prior_share"] < 1e-12).all()


def warns(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = call()
    return found, any(warning.category is bm.CalibrationWarning for warning in caught)


@pytest.mark.parametrize("method", ["decide", "uncertainty"])
def test_the_mle_warns_of_overconfidence_until_it_is_tempered(method):
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(bm.CalibrationWarning, match="overconfident.*temperature"):
        getattr(gaussian("diagonal", method="mle").fit(X, y), method)(X[:2])
    getattr(gaussian("diagonal", method="mle", temperature=5).fit(X, y), method)(X[:2])
    getattr(gaussian("diagonal").fit(X, y), method)(X[:2])


@pytest.mark.parametrize("seed", range(10))
def test_ample_data_from_a_correct_model_is_silent(seed):
    X, y = make((200, 300), 4, seed=seed)
    clf = gaussian(method="mle").fit(X, y)
    assert not any(warns(call)[1] for call in (clf.summary, lambda: clf.decide(X[:2])))


@pytest.mark.thorough
def test_the_reference_prior_warns_where_a_full_covariance_inflates_its_variances():
    X, y = make((25, 25), 20)
    clf = gaussian(prior=bm.ReferencePrior()).fit(X, y)
    with pytest.warns(bm.CalibrationWarning, match="4.8 times too large"):
        table = clf.summary().loc["variance"]
    assert (table["mean"] > table["ci_high"]).all()
    gaussian("diagonal", prior=bm.ReferencePrior()).fit(X, y).summary()


ROUTES = {
    "decide": lambda clf, X, path: clf.decide(X),
    "predictive": lambda clf, X, path: clf.predictive(X).decide(),
    "moved": lambda clf, X, path: clf.predictive(X, class_prior="uniform").uncertainty(),
    "pipeline": lambda clf, X, path: bm.Predictive.from_estimator(make_pipeline(clf), X).decide(),
    "file": lambda clf, X, path: (clf.save(path), bm.load(path).predictive(X).interval()),
}


def overconfident_gaussians():
    X, y = load_breast_cancer(return_X_y=True)
    return gaussian("diagonal", method="mle").fit(X, y), X[:3]


@pytest.mark.filterwarnings(
    "ignore::bayesmodels.DataWarning", "ignore::bayesmodels.SamplingWarning"
)
@pytest.mark.parametrize("route", ROUTES)
def test_overconfidence_is_said_on_every_route(route, tmp_path):
    with pytest.warns(bm.CalibrationWarning, match="overconfident"):
        ROUTES[route](*overconfident_gaussians(), tmp_path / "model.nc")
