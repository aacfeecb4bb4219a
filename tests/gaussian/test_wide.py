"""More features than rows: the fast path against whole matrices."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats
from support import Oracle, gaussian, textbook

import bayesmodels as bm
from bayesmodels.data import sufficient_stats
from bayesmodels.estimators.base import fitted_model
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.predictive_density import WideConjugate

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.BayesModelsWarning")

rng = np.random.default_rng(0)
y = np.repeat([0, 1, 2], [9, 12, 1])
ROWS = rng.normal(size=(28, 5)) @ rng.normal(size=(5, 80)) + rng.normal(size=(28, 80))
ROWS = (ROWS + np.append(y, [0, 1] * 3)[:, None] / 9) * rng.lognormal(0, 3, 80) + 100
X, CASES = ROWS[:22], ROWS[22:].copy()
CASES[1, ::7] = CASES[2, 3:] = np.nan


def answers(options, weights):
    clf = gaussian(**options).fit(X, y, weights)
    doubt = clf.uncertainty(CASES)
    found = [clf.explain(CASES)["log_likelihood"], clf.covariances_, doubt["epistemic"]]
    fit = fitted_model(clf)
    return fit.densities.conjugate, [*found, astuple(fit.calibration)], clf.typicality(CASES)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, None),
        ({"shared": True}, None),
        ({"prior": bm.ConjugatePrior(mean=100, mean_strength=1)}, 1 + np.arange(22) % 2.5),
    ],
    ids=["own", "shared", "expert mean"],
)
@pytest.mark.thorough(but=1)
def test_the_answers_are_those_of_whole_matrices(options, weights, monkeypatch):
    wide, found, typicality = answers(options, weights)
    monkeypatch.setattr(sufficient_stats, "_FEWEST_WIDE", 1000)
    whole, expected, expected_typicality = answers(options, weights)
    assert (type(wide), type(whole) is WideConjugate) == (WideConjugate, False)
    if options.get("shared"):  # its draws are in other axes, and each lies between 0 and log 3
        np.testing.assert_allclose(
            found.pop(2), expected.pop(2), atol=4 * np.log(3) / np.sqrt(2 * 4000)
        )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)
    complete = ~np.isnan(CASES).any(axis=1)  # the calibration for fewer features is interpolated
    np.testing.assert_allclose(typicality[complete], expected_typicality[complete], rtol=1e-5)


def test_the_predictive_is_the_textbooks():
    units = X.std(axis=0)
    clf = textbook(prior=bm.ConjugatePrior(pooling=0.3, strength=2)).fit(X / units, y)
    expected = Oracle(X / units, y, "full", False, (0.3, 2)).log_predictive(ROWS / units)
    np.testing.assert_allclose(clf.explain(ROWS / units)["log_likelihood"], expected, rtol=1e-8)


def test_batches_merge_and_can_be_saved(tmp_path):
    clf = gaussian()
    for rows in np.array_split(rng.permutation(22), 3):
        clf.partial_fit(X[rows], y[rows])
    assert len(fitted_model(clf).densities.conjugate.factors) == 22 - 3
    clf.save(tmp_path / "model.nc", include_rows=True)
    expected = gaussian().fit(X, y).predict_log_proba(CASES)
    np.testing.assert_allclose(
        bm.load(tmp_path / "model.nc").predict_log_proba(CASES), expected, atol=1e-8
    )


def test_the_summary_and_samples_follow_each_features_marginal():
    clf = textbook(prior=bm.ConjugatePrior(pooling=0, strength=2)).fit(X, y)
    oracle = Oracle(X, y, "full", False, (0, 2))
    dof, scale = oracle.nu[1] - 79, oracle.psi[1].diagonal()
    marginals = {
        "mu": stats.t(dof, oracle.mean[1], np.sqrt(scale / dof / oracle.kappa[1])),
        "variance": stats.invgamma(dof / 2, scale=scale / 2),
    }
    for name, marginal in marginals.items():
        rows = clf.summary().loc[name].loc[1]
        assert (abs(rows["mean"] - marginal.mean()) < 4 * rows["mcse_mean"]).all()
        mass = marginal.cdf(rows["hdi_high"]) - marginal.cdf(rows["hdi_low"])
        np.testing.assert_allclose(mass, 0.94, atol=4 * np.sqrt(0.94 * 0.06 / 4000))
    drawn, labels = clf.sample(4000)
    direction = (X[10] - X[11]) / scale
    width = np.sqrt(direction @ oracle.psi[1] @ direction * (1 + 1 / oracle.kappa[1]) / dof)
    expected = stats.t(dof, oracle.mean[1] @ direction, width)
    assert stats.kstest(drawn[labels == 1] @ direction, expected.cdf).pvalue > 1e-4


def test_features_past_the_limit_for_whole_matrices():
    rows = np.random.default_rng(1).normal(size=(22, 6000)) + y[:, None]
    clf = gaussian(draws=20).fit(rows, y)
    assert (clf.predict(rows) == y).all()
    assert len(clf.summary()) == 3 + 2 * 3 * 6000
    with pytest.raises(bm.InputError, match="limit of 5,000"):
        _ = clf.covariances_


def test_the_log_determinant_of_a_large_wishart():
    rng, dof = np.random.default_rng(0), np.full((1, 5000), 610.0)
    found = SHAPES["full"].wishart_log_det(rng.chisquare(dof)[..., None], dof, 600, rng)
    expected = np.log(rng.chisquare(610 - np.arange(600), (5000, 600))).sum(axis=1)
    assert stats.ks_2samp(found[0], expected).pvalue > 1e-4
