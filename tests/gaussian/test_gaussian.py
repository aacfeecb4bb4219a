"""The exact engine against SciPy and the textbook formulas."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from support import Oracle, draws_dataset, every_shape, flat_draws, make, normal_logs, textbook
from threadpoolctl import threadpool_limits

import bayesmodels as bm

PRIORS = {
    "reference": (bm.ReferencePrior(), (None,)),
    "scaled": (bm.ConjugatePrior(pooling=0.3, strength=2), ((0.3, 2),)),
    "vague": (
        bm.ConjugatePrior(pooling=0.3, strength=2, mean_strength=0.01),
        ((0.3, 2), None, 0.01),
    ),
    "expert": (
        bm.ConjugatePrior(pooling=0, strength=4, mean=9, mean_strength=2, covariance=3),
        ((0, 4), 9, 2, 3),
    ),
}


@every_shape
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("kind", PRIORS)
def test_predictive_is_the_student_t(covariance, shared, size, kind):
    X, y = make((9, 14, 20), size)
    prior, settings = PRIORS[kind]
    settings = (*settings[:3], *(x * np.eye(size) for x in settings[3:]))
    oracle = Oracle(X, y, covariance, shared, *settings)
    clf = textbook(covariance, shared, prior=prior).fit(X, y)
    expected = oracle.log_predictive(X)
    np.testing.assert_allclose(clf.explain(X)["log_likelihood"], expected, rtol=1e-11)
    expected = softmax(expected + np.log(oracle.alpha), axis=1)
    np.testing.assert_allclose(clf.predict_proba(X), expected, atol=1e-12)


@every_shape
@pytest.mark.parametrize(("method", "ddof"), [("mle", 0), ("unbiased", 1)])
def test_point_estimates_match_numpy(covariance, shared, method, ddof):
    X, y = make((9, 14, 20), 3)
    counts = np.bincount(y)
    cov = np.array([np.cov(X[y == k].T, ddof=ddof) for k in range(3)])
    if shared:
        cov[:] = np.average(cov, axis=0, weights=counts - ddof)
    if covariance != "full":
        variances = np.einsum("kdd->kd", cov)
        variances = variances if covariance == "diagonal" else variances.mean(1, keepdims=True)
        cov = variances[:, :, None] * np.eye(3)
    clf = textbook(covariance, shared, method=method).fit(X, y)
    np.testing.assert_allclose(clf.covariances_, cov, rtol=1e-12)
    logs = [stats.multivariate_normal(X[y == k].mean(0), cov[k]).logpdf(X) for k in range(3)]
    expected = softmax(np.transpose(logs) + np.log(counts), axis=1)
    np.testing.assert_allclose(clf.predict_proba(X), expected, atol=1e-12)


@every_shape
def test_exact_draws_follow_the_posterior(covariance, shared):
    X, y = make((9, 14), 3)
    clf = textbook(covariance, shared, prior=bm.ReferencePrior()).fit(X, y)
    theirs = Oracle(X, y, covariance, shared, None).draw(4000, np.random.default_rng(1))
    for ours, expected in zip(flat_draws(clf.posterior_), theirs, strict=True):
        ours, expected = ours.reshape(4000, -1), expected.reshape(4000, -1)
        assert stats.ks_2samp(ours, expected).pvalue.min() > 1e-5  # about 160 tests in all


def test_reference_prior_says_how_many_rows_it_needs():
    with pytest.raises(bm.FitError, match="at least 4 rows, but there are 3 in class 0"):
        textbook(prior=bm.ReferencePrior()).fit(*make((3, 12), 3))


def test_posterior_mean_plugs_in_the_posterior_means():
    X, y = make()
    full, point = textbook().fit(X, y), textbook(method="posterior_mean").fit(X, y)
    known = bm.GaussianClassifier.from_parameters(full.means_, full.covariances_, full.class_prior_)
    np.testing.assert_allclose(point.predict_proba(X), known.predict_proba(X), atol=1e-12)
    draws = full.posterior_["cov"].to_numpy().reshape(4000, 2, 2, 2)
    assert (abs(draws.mean(0) - full.covariances_) < 5 * draws.std(0) / 4000**0.5).all()


@pytest.mark.parametrize("temperature", [1, 2.5])
def test_explain_adds_up_after_the_temperature(temperature):
    X, y = make((10, 25))
    found = textbook(temperature=temperature).fit(X, y).explain(X)
    cold = textbook().fit(X, y).explain(X)
    np.testing.assert_allclose(found["log_likelihood"] * temperature, cold["log_likelihood"])
    added = found["log_prior"] + found["log_likelihood"] - found["log_evidence"]
    np.testing.assert_allclose(np.exp(added), found["probability"], atol=1e-12)


def test_class_prior_at_prediction_equals_a_refit():
    X, y = make((10, 25))
    prevalence = {1: 0.02, 0: 0.98}
    refit, clf = textbook(class_prior=prevalence).fit(X, y), textbook().fit(X, y)
    assert refit.class_prior_.tolist() == [0.98, 0.02]
    assert clf.decide(X, class_prior=prevalence).equals(refit.decide(X))
    assert clf.uncertainty(X, class_prior=prevalence).equals(refit.uncertainty(X))


def test_samples_follow_the_predictive():
    X, y = make((8, 12), 1)
    new, labels = textbook(prior=bm.ReferencePrior()).fit(X, y).sample(20_000)
    assert stats.binomtest(int(labels.sum()), 20_000, 0.6).pvalue > 1e-3
    own = X[y == 0, 0]
    expected = stats.t(7, own.mean(), own.std(ddof=1) * np.sqrt(9 / 8))
    assert stats.kstest(new[labels == 0, 0], expected.cdf).pvalue > 1e-3


def test_known_parameters_keep_their_names_and_order():
    means = pd.DataFrame({"a": [0, 3], "b": [1, 1]}, index=["well", "ill"])
    truth = bm.GaussianClassifier.from_parameters(
        means, [[2, 1], [1, 2]], {"ill": 0.3, "well": 0.7}
    )
    assert truth.class_prior_.tolist() == [0.7, 0.3]
    X, y = truth.sample(40_000, random_state=0)
    refit = textbook(method="mle", shared=True).fit(X, y)
    np.testing.assert_allclose(
        refit.covariances_, truth.covariances_, atol=5 * 2 * (2 / 4e4) ** 0.5
    )
    assert truth.predict(means).tolist() == ["well", "ill"]


@pytest.mark.parametrize(
    ("covariances", "prior", "message"),
    [
        ([[1, 2], [2, 1]], [0.5, 0.5], "positive definite"),
        ([[1, 0], [0.5, 1]], [0.5, 0.5], "symmetric"),
        ([1, 1], [0.5, 0.5], "must have shape"),
        (np.eye(2), [0.5, 0.6], "sum to 1"),
        (np.eye(2), [1.0], "one probability for each"),
    ],
)
def test_impossible_parameters_are_refused(covariances, prior, message):
    with pytest.raises(bm.InputError, match=message):
        bm.GaussianClassifier.from_parameters([[0, 0], [1, 1]], covariances, prior)


def test_density_of_one_sample():
    x = make((9,), 1)[0]
    density = bm.GaussianDensity(prior=bm.ReferencePrior(), random_state=0).fit(x)
    expected = stats.t(8, x.mean(), x.std(ddof=1) * np.sqrt(10 / 9))
    np.testing.assert_allclose(density.score_samples(x), expected.logpdf(x[:, 0]))
    assert stats.kstest(density.sample(5000)[:, 0], expected.cdf).pvalue > 1e-3
    row = density.summary().loc["variance"].iloc[0]
    np.testing.assert_allclose(row[["mle", "unbiased"]], [x.var(), x.var(ddof=1)])
    mle = bm.GaussianDensity(method="mle").fit(x)
    assert mle.negative_log_likelihood(x) == pytest.approx(stats.norm.nnlf((x.mean(), x.std()), x))
    with pytest.raises(bm.FitError, match="variance is zero"):
        bm.GaussianDensity(method="mle").fit([[1.0]])


@pytest.mark.parametrize("prior", [None, bm.ConjugatePrior(strength=1)])
def test_many_means_on_one_variance_do_not_make_it_run_low(prior):
    y = np.arange(300) // 3
    X = np.random.default_rng(0).normal(size=(300, 1)) + y[:, None]
    clf = textbook(shared=True, prior=prior).fit(X, y)
    assert clf.covariances_[0, 0, 0] == pytest.approx(1, abs=3 * (2 / 200) ** 0.5)


@pytest.mark.parametrize("gap", [1.0, 1e9])
def test_blocked_fast_paths_equal_plain_loops(gap):
    X, y = make((20, 20, 20), 4)
    X[y == 2] += gap
    clf = textbook(prior=bm.ReferencePrior(), draws=25).fit(X, y)
    cases = X.repeat(2000, axis=0) + np.random.default_rng(0).normal(size=(120_000, 4))
    # Means near 1e9 are themselves rounded to 1e-7.
    tolerance = 1e-11 if gap == 1 else 1e-5
    expected = softmax(Oracle(X, y, "full", False, None).log_predictive(cases), axis=1)
    with threadpool_limits(2):
        np.testing.assert_allclose(clf.predict_proba(cases), expected, atol=tolerance)

    weight, mu, cov = flat_draws(clf.posterior_)
    general = bm.GaussianClassifier.from_posterior(draws_dataset(weight, mu, cov))
    expected = np.array([logsumexp(np.log(weight) + normal_logs(x, mu, cov), 0) for x in X])
    found = general.explain(X)["log_likelihood"] + np.log(weight.mean(0) * len(weight))
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_a_linear_boundary_holds_far_along_itself():
    truth = bm.GaussianClassifier.from_parameters([[0, 0], [1, 0]], np.eye(2), "uniform")
    found = truth.predict_proba([[1.5, 0], [1.5, 1e9], [1.5, 1e200]])[:, 1]
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-1)))


@pytest.mark.thorough
def test_the_exact_engine_loads_nothing_heavy_and_sets_no_filter():
    script = """
import sys, warnings, sklearn.base, scipy.spatial, xarray, joblib, narwhals
before = list(warnings.filters)
import bayesmodels as bm
assert warnings.filters == before
clf = bm.GaussianClassifier().fit([[0], [1], [3], [5]], [0, 0, 1, 1])
clf.decide([[2]]), clf.uncertainty([[2]]), clf.posterior_
assert not {"pymc", "pytensor", "arviz", "nutpie", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
