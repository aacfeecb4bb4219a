"""Reasons against all orderings, and the value of measuring against quadrature."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import TRIAGE, gaussian, make, mixed, textbook

import bayesmodels as bm
from bayesmodels.decision import features

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")

X, y = mixed(90)
GAPPY = X.mask(np.random.default_rng(1).random(X.shape) < 0.06)
MODELS = {
    "warped and tempered": lambda: gaussian(warp="auto", temperature=1.5).fit(X, y),
    "stack": lambda: bm.StackedClassifier().fit(X, y),
    "kernels": lambda: bm.DensityClassifier().fit(X[["age", "lab"]], y),
}


def log_odds(clf, cases):
    logs = clf.predict_log_proba(cases)
    return logs[:, 1] - logs[:, 0]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.thorough
def test_contributions_are_the_mean_over_all_orderings(name):
    clf = MODELS[name]()
    cases = GAPPY[clf.feature_names_in_][:8]
    size = cases.shape[1]
    orders = list(permutations(range(size)))
    expected = np.zeros(cases.shape)
    for order in orders:
        ranks = np.argsort(order)
        worths = [
            log_odds(clf, cases.where(np.tile(ranks < count, (8, 1)))) for count in range(size + 1)
        ]
        expected += np.diff(worths, axis=0)[ranks].T / len(orders)
    found = clf.reasons(cases, towards=1)
    np.testing.assert_allclose(found["contribution"], expected, atol=1e-10)
    np.testing.assert_allclose(found["log_odds"], log_odds(clf, cases), atol=1e-10)
    assert not found["mcse"].any()
    assert not found["contribution"].to_numpy()[cases.isna()].any()


def test_naive_bayes_gives_the_weight_of_evidence_and_picks_the_likeliest_classes():
    rows, labels = make((20, 20, 20), 15)
    rows[:, 3] = 1.0
    with pytest.warns(bm.DataWarning, match="constant"):
        clf = gaussian("diagonal", method="mle").fit(rows, labels)
    found = clf.reasons(rows[::10], class_prior={0: 0.2, 1: 0.3, 2: 0.5})
    ranked = np.argsort(
        -clf.decide(rows[::10], class_prior={0: 0.2, 1: 0.3, 2: 0.5})["probability"].values
    )
    np.testing.assert_array_equal([found["towards"], found["against"]], ranked.T[:2])
    sd = np.sqrt(np.einsum("kdd->kd", clf.covariances_)) + (np.arange(15) == 3)
    first, second = (stats.norm(clf.means_[k], sd[k]).logpdf(rows[::10]) for k in ranked.T[:2])
    np.testing.assert_allclose(found["contribution"], first - second, atol=1e-9)
    prior = np.log([0.2, 0.3, 0.5])
    np.testing.assert_allclose(found["prior_log_odds"], prior[ranked[:, 0]] - prior[ranked[:, 1]])
    assert (clf.reasons(rows[:9], against=0)["towards"] != 0).all()
    with pytest.raises(bm.InputError, match="two different ones"):
        clf.reasons(rows, towards=1, against=1)


def test_sampled_contributions_add_up_and_state_their_error(monkeypatch):
    rows, labels = make((40, 40), 9)
    clf = gaussian().fit(rows, labels)
    exact = clf.reasons(rows[::4])
    monkeypatch.setitem(features._MOST_ENUMERATED, True, 3)
    sampled = clf.reasons(rows[::4])
    np.testing.assert_allclose(sampled["log_odds"], exact["log_odds"])
    errors = ((sampled["contribution"] - exact["contribution"]) / sampled["mcse"]).to_numpy()
    assert abs(errors).max() < 5
    assert errors.std() > 0.5


@pytest.mark.thorough
def test_reasons_add_up_under_gibbs_sampling_and_where_a_density_is_zero():
    clf = gaussian().fit(GAPPY, y)
    found = clf.reasons(GAPPY[:9], towards=1)
    np.testing.assert_allclose(found["log_odds"], log_odds(clf, GAPPY[:9]), atol=1e-10)
    table = pd.DataFrame({"sign": ["yes", "no", "no", "no"], "other": ["u", "v", "u", "v"]})
    certain = gaussian(method="mle").fit(table, [1, 1, 0, 0]).reasons(table)
    assert np.isfinite(certain["contribution"]).all()
    assert certain["contribution"][0, 0] > 100


@pytest.mark.parametrize("correlation", [0.3, 0.9999])
@pytest.mark.parametrize("seen", [np.nan, 0.4, -1.5])
def test_the_value_of_measuring_is_the_integral(correlation, seen):
    means = np.array([[0, 0], [1, 1 + 2 * np.sqrt(1 - correlation**2)]]) + 1e3
    sd = np.array([1, 1.3])
    cov = sd[:, None, None] ** 2 * np.array([[1, correlation], [correlation, 1]])
    clf = bm.GaussianClassifier.from_parameters(means, cov, [0.9, 0.1])
    case = [[seen + 1e3, np.nan]]
    given = stats.norm(means[:, 1], sd)
    if np.isfinite(seen):
        centre = means[:, 1] + correlation * (seen + 1e3 - means[:, 0])
        given = stats.norm(centre, sd * np.sqrt(1 - correlation**2))
    p = clf.predict_proba(case)[0]
    grid = np.linspace(given.ppf(1e-12).min(), given.isf(1e-12).max(), 200_001)
    after = integrate.trapezoid((p * given.pdf(grid[:, None]) @ TRIAGE.costs.T).min(axis=1), grid)
    found = clf.value_of_measuring(case, TRIAGE).isel(obs=0, feature=1)
    expected = (TRIAGE.costs @ p).min() - after
    assert found["value"] == pytest.approx(expected, rel=2e-3)
    assert found["mcse"] < 0.01 * expected


def test_a_categorys_value_is_the_sum_over_its_levels_under_each_cases_costs():
    clf = gaussian(temperature=1).fit(X, y)
    cases = X[:20].assign(colour=None)
    loss = bm.Loss({"treat": {0: 1, 1: 0}, "wait": {0: 0, 1: np.linspace(1, 9, 20)}})
    after = 0
    for level in clf.levels_["colour"]:
        known = cases.assign(colour=level)
        chance = np.exp(clf.explain(known)["log_evidence"] - clf.explain(cases)["log_evidence"])
        after += chance * clf.decide(known, loss)["expected_loss"]
    found = clf.value_of_measuring(cases, loss)["value"]
    expected = clf.decide(cases, loss)["expected_loss"] - after
    np.testing.assert_allclose(found.sel(feature="colour"), expected, atol=1e-12)
    assert expected.max() > 0.01
    assert not found.drop_sel(feature="colour").any()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.thorough
def test_the_value_is_never_negative_and_comes_true_on_average(name):
    clf = MODELS[name]()
    cases, labels = mixed(600, seed=7)
    cases = cases[clf.feature_names_in_]
    lacking = cases.assign(lab=np.nan)
    value = clf.value_of_measuring(lacking)["value"].sel(feature="lab").to_numpy()
    assert (value >= 0).all()
    saved = 1.0 * (clf.predict(lacking) != labels) - (clf.predict(cases) != labels)
    # Both the test cases and the 90 training rows add error.
    assert abs(value.mean() - saved.mean()) < 4 * saved.std() * np.sqrt(1 / 600 + 1 / 90)
    assert value.mean() > 0.01


def test_a_model_with_no_proper_density_says_so():
    clf = bm.NeighborClassifier().fit(X[["age", "lab"]], y)
    with pytest.raises(bm.InputError, match="what a measurement may show"):
        clf.value_of_measuring(X.assign(lab=np.nan))


@pytest.mark.thorough
def test_the_error_of_reasons_includes_that_of_gibbs_sampling():
    rows, labels = make((15, 15), 3)
    rows[np.random.default_rng(0).random(rows.shape) < 0.15] = np.nan
    cases = make((3, 3), 3)[0]
    runs = [
        textbook(random_state=seed).fit(rows, labels).reasons(cases, towards=1) for seed in range(5)
    ]
    spread = np.var([run["contribution"] for run in runs], axis=0, ddof=1).mean()
    stated = np.mean([run["mcse"] ** 2 for run in runs])
    # Each is a variance on few degrees of freedom, since a run's errors go together.
    assert stats.f.ppf(0.005, 4, 20) < spread / stated < stats.f.ppf(0.995, 4, 20)


def test_a_column_of_many_levels_costs_only_the_cases_own(monkeypatch):
    table = X[["colour", "sign"]]
    clf = gaussian(draws=5000, temperature=1).fit(table, y)
    expected = clf.uncertainty(table[:6])["epistemic"]
    monkeypatch.setattr("bayesmodels.distributions.categorical._MOST_DRAWN_AT_ONCE", 0)
    found = clf.uncertainty(table[:6])["epistemic"]
    assert not np.array_equal(found, expected)
    # Like a variance, each has a relative error of sqrt(2 / draws).
    np.testing.assert_allclose(found, expected, rtol=4 * np.sqrt(2 * 2 / 20_000))
    assert clf.uncertainty(table[3:4])["epistemic"].item() == pytest.approx(found[3].item())
