"""`DensityClassifier` with Gaussians, whose draws come through the same protocol as any other's."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator
from support import TRIAGE, allow_blank_cases, gaussian, make

import bayesmodels as bm
from bayesmodels.distributions.base import DrawPlan, FixedWeights, PerClass
from bayesmodels.estimators.base import fitted_model

X, y = make((9, 14))
PRIOR = bm.ReferencePrior()


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize("class_prior", [None, {0: 0.9, 1: 0.1}])
@allow_blank_cases
@pytest.mark.thorough(but=1)
def test_its_uncertainty_is_the_gaussian_classifiers(covariance, class_prior):
    cases = np.array([X.mean(axis=0), X[0], [X[-1, 0], np.nan], [np.nan, np.nan]])
    density = bm.GaussianDensity(covariance=covariance, prior=PRIOR)
    gaps = []
    for seed in range(12):
        options = {"class_prior": class_prior, "random_state": seed, "temperature": 1}
        pair = (
            bm.DensityClassifier(density, **options),
            gaussian(covariance, prior=PRIOR, **options),
        )
        found, expected = (bm.to_frame(clf.fit(X, y).uncertainty(cases, TRIAGE)) for clf in pair)
        gaps.append((found - expected)[["total", "epistemic", "epistemic_loss"]])
    assert found["epistemic"].max() > 0.02
    assert (abs(np.mean(gaps, axis=0)) <= stats.t.isf(1e-5, 11) * stats.sem(gaps) + 1e-12).all()


def test_it_samples_each_classs_student_t_and_keeps_an_idle_column():
    rows = np.column_stack([X[:, 0], np.full(len(X), 7.0)])
    with pytest.warns(bm.DataWarning, match="constant"):
        clf = bm.DensityClassifier(bm.GaussianDensity(prior=PRIOR)).fit(rows, y)
    new, labels = clf.sample(10_000, random_state=0)
    own = X[y == 0, 0]
    expected = stats.t(8, own.mean(), own.std(ddof=1) * np.sqrt(10 / 9))
    assert stats.kstest(new[labels == 0, 0], expected.cdf).pvalue > 1e-3
    assert (new[:, 1] == 7).all()


@pytest.mark.parametrize("sampled", [False, True])
def test_classes_that_were_drawn_from_one_seed_are_still_independent(sampled):
    part = fitted_model(bm.GaussianDensity().fit(X)).densities
    twins = PerClass((part.draw(4000, seed=0) if sampled else replace(part),) * 2)
    noise = twins.noise(DrawPlan(4000, np.random.default_rng(0), FixedWeights(np.ones(2) / 2)))
    first, second = twins.log_joint_draws(X[:1] + 5, noise, np.zeros((2, 1)), None)[:, 0]
    assert stats.spearmanr(first, second).pvalue > 1e-3


def test_another_librarys_density_is_given_the_gaps():
    class Counting(BaseEstimator):
        def fit(self, X):
            self.sign_ = np.sign(len(X) - 10)
            return self

        def score_samples(self, X):
            return self.sign_ * np.isnan(X) @ [1, 2]

    found = (
        bm.DensityClassifier(Counting(), temperature=1)
        .fit(X, y)
        .explain([[1, 1], [1, np.nan], [np.nan, 1]])
    )
    assert found["log_likelihood"].values.tolist() == [[0, 0], [-2, 2], [-1, 1]]


def test_a_subclasss_own_score_is_the_one_that_counts():
    class LogNormal(bm.GaussianDensity):
        def fit(self, X):
            return super().fit(np.log(X))

        def score_samples(self, X):
            return super().score_samples(np.log(X)) - np.log(X).sum(axis=1)

    found = (
        bm.DensityClassifier(LogNormal(), temperature=1).fit(np.exp(X), y).predict_proba(np.exp(X))
    )
    expected = bm.DensityClassifier(bm.GaussianDensity(), temperature=1).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-9)
