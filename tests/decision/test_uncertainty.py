"""The split of uncertainty, intervals, missing features and typicality."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats
from scipy.special import entr, logsumexp, rel_entr, softmax
from sklearn.datasets import load_breast_cancer
from support import (
    TRIAGE,
    Oracle,
    allow_blank_cases,
    allow_strays,
    draws_dataset,
    every_shape,
    every_shape_slow_but,
    flat_draws,
    make,
    normal_logs,
    slow_but,
    textbook,
)

import bayesmodels as bm
from bayesmodels import numerics as arrays


def test_the_worked_example():
    X = np.r_[-1, 0, 1, np.linspace(2, 4, 20)][:, None]
    y, many = ["A"] * 3 + ["B"] * 20, {"class_prior": "uniform", "draws": 100_000}
    predictive = textbook(prior=bm.ReferencePrior(), **many).fit(X, y).predictive([[6]])
    assert predictive.probabilities()[0, 0] == pytest.approx(0.953, abs=5e-4)
    assert predictive.unweighted().probabilities()[0, 0] == pytest.approx(0.44, abs=5e-3 + 3e-3)
    assert textbook(method="mle", **many).fit(X, y).predict_proba([[6]])[0, 0] < 5e-4


def brute_force(draws, cases, costs, temperature=1):
    """Yield importance-sampled aleatoric parts, agreement, the plain mean and 1 / ESS."""
    weight, mu, cov = draws
    precision, base = np.linalg.inv(cov), np.log(weight) - np.linalg.slogdet(2 * np.pi * cov)[1] / 2
    for x in cases:
        joint = base - np.einsum("skd,skde,ske->sk", x - mu, precision, x - mu) / 2
        joint += (1 / temperature - 1) * (logsumexp(joint, 0) - np.log(weight.sum(0)))
        p, importance = softmax(joint, axis=1), softmax(logsumexp(joint, axis=1))
        risk = p @ costs.T
        best = (importance @ risk).argmin()
        split = [entr(p).sum(1), risk.min(1), risk.argmin(1) == best]
        yield [*(importance @ part for part in split), p[:, 0].mean(), importance @ importance]


def assert_matches_brute_force(X, y, covariance, shared, count, loss, temperature=1):
    prior = bm.ConjugatePrior(pooling=0, strength=1)
    cases = np.array([X.mean(0), X[0], X[-1] + X.std(0)])
    draws = Oracle(X, y, covariance, shared, (0, 1)).draw(count, np.random.default_rng(0))
    expected = np.array(list(brute_force(draws, cases, loss.costs, temperature)))
    runs = []
    for seed in range(12):
        clf = textbook(covariance, shared, prior=prior, random_state=seed, temperature=temperature)
        predictive = clf.fit(X, y).predictive(cases)
        split = bm.to_frame(predictive.uncertainty(loss))[
            ["aleatoric", "aleatoric_loss", "agreement"]
        ]
        runs.append(split.assign(plain=predictive.unweighted().probabilities()[:, 0]))
    # Our error is seen across seeds; theirs is that of a mean of values within a range of about 1.
    error = np.hypot(np.std(runs, axis=0, ddof=1) / np.sqrt(12), 0.5 * np.sqrt(expected[:, -1:]))
    assert (abs(np.mean(runs, axis=0) - expected[:, :-1]) < 4 * error).all()


@every_shape_slow_but(("full", False))
@pytest.mark.parametrize("size", slow_but([2], [1, 2]))
@pytest.mark.thorough
def test_the_split_matches_a_million_weighted_draws(covariance, shared, size):
    assert_matches_brute_force(*make((5, 8), size), covariance, shared, 1_000_000, TRIAGE)


@every_shape
@pytest.mark.thorough
def test_the_split_with_more_features_than_classes_and_a_temperature(covariance, shared):
    loss = bm.Loss.zero_one(range(3)).with_reject(0.3)
    assert_matches_brute_force(*make((9, 12, 10), 5), covariance, shared, 100_000, loss, 1.5)


def test_two_seeds_agree_in_thirty_dimensions():
    X, y = load_breast_cancer(return_X_y=True)
    train = np.concatenate([np.flatnonzero(y == k)[:20] for k in (0, 1)])
    fits = [textbook(random_state=seed).fit(X[train], y[train]) for seed in (0, 1)]
    first, second = (fit.uncertainty(np.delete(X, train, axis=0)) for fit in fits)
    assert abs(first["epistemic"] - second["epistemic"]).max() < 0.02
    assert first["epistemic"].max() > 0.3
    assert first["effective_draws"].min() > 3000


@every_shape
@pytest.mark.parametrize("rows", [4, 20_000])
@allow_strays
def test_the_totals_are_the_decisions_own_and_no_part_is_negative(covariance, shared, rows):
    X, y = make((rows, rows))
    clf, cases = textbook(covariance, shared, draws=200).fit(X, y), 10 + (X[:40] - 10) * 4
    found = clf.uncertainty(cases, TRIAGE)
    assert (found.to_dataarray() >= 0).all()
    np.testing.assert_allclose(found["total"], entr(clf.predict_proba(cases)).sum(1), atol=1e-12)
    np.testing.assert_allclose(found["total_loss"], clf.decide(cases, TRIAGE)["expected_loss"])


def test_each_part_equals_its_own_definition():
    """The package takes one part as a difference. Here both are averages over the same draws."""
    X, y = make((6, 9))
    weight, mu, cov = flat_draws(textbook(draws=500).fit(X, y).posterior_)
    clf = bm.GaussianClassifier.from_posterior(draws_dataset(weight, mu, cov))
    found = bm.to_frame(clf.uncertainty(X, TRIAGE))
    for x, (_, parts) in zip(X, found.iterrows(), strict=True):
        joint = np.log(weight) + normal_logs(x, mu, cov)
        p, importance = softmax(joint, axis=1), softmax(logsumexp(joint, axis=1))
        risk = p @ TRIAGE.costs.T
        regret = risk[:, (importance @ risk).argmin()] - risk.min(axis=1)
        expected = {
            "aleatoric": importance @ entr(p).sum(axis=1),
            "epistemic": importance @ rel_entr(p, importance @ p).sum(axis=1),
            "aleatoric_loss": importance @ risk.min(axis=1),
            "epistemic_loss": importance @ regret,
        }
        assert parts[list(expected)].to_dict() == pytest.approx(expected, abs=1e-10)


def test_a_point_estimate_has_no_epistemic_part():
    X, y = make()
    predictive = textbook(method="mle").fit(X, y).predictive(X)
    found = predictive.uncertainty(TRIAGE)
    assert not found[["epistemic", "epistemic_loss"]].to_dataarray().any()
    assert (found["agreement"] == 1).all()
    assert (predictive.interval()["low"] == predictive.probabilities()).all()


def test_epistemic_falls_as_one_over_n_and_aleatoric_tends_to_the_truth():
    truth = bm.GaussianClassifier.from_parameters([0, 2], [1, 1], "uniform")
    cases, sizes, parts = truth.sample(2000, random_state=0)[0], [100, 1000, 10_000, 100_000], []
    for n in sizes:
        fits = [
            textbook(draws=100, random_state=n + s).fit(*truth.sample(n, random_state=n + s))
            for s in range(3)
        ]
        parts.append(xr.concat([fit.uncertainty(cases) for fit in fits], "fit").mean())
    slope = np.polyfit(np.log(sizes), np.log([part["epistemic"] for part in parts]), 1)[0]
    assert slope == pytest.approx(-1, abs=0.1)

    def weighted_entropy(x):
        joint = stats.norm.pdf(x, [0, 2]) / 2
        return joint.sum() * entr(joint / joint.sum()).sum()

    error = entr(truth.predict_proba(cases)).sum(1).std() / np.sqrt(2000)
    expected = integrate.quad(weighted_entropy, -10, 12)[0]
    assert parts[-1]["aleatoric"] == pytest.approx(expected, abs=4 * error)


def simulate(rng, covariance, shared, centres, rows):
    """Draw parameters from an expert's prior, then training rows and one further case."""
    if covariance == "full":
        cov = stats.invwishart(2 + 3, 3 * np.eye(2)).rvs(2, rng)
    else:
        cov = 3 / rng.chisquare(1 + 3, (2, 2, 1)) * np.eye(2)
    cov = cov[[0, 0]] if shared else cov
    mu = [rng.multivariate_normal(centre, c) for centre, c in zip(centres, cov, strict=True)]
    truth = bm.GaussianClassifier.from_parameters(mu, cov, "uniform")
    y = np.append(np.repeat([0, 1], rows), rng.integers(2))
    X = np.array([rng.multivariate_normal(mu[k], cov[k]) for k in y])
    prior = bm.ConjugatePrior(pooling=0, strength=3, mean=centres, mean_strength=1, covariance=1)
    clf = textbook(
        covariance, shared, prior=prior, class_prior="uniform", draws=250, random_state=rng
    )
    return truth, clf.fit(X[:-1], y[:-1]), X[-1:]


@pytest.mark.parametrize(("covariance", "shared"), [("full", False), ("diagonal", True)])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Leave-one-out finds this fit overconfident")
def test_intervals_cover_at_their_stated_rate(covariance, shared):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(600):
        truth, clf, case = simulate(rng, covariance, shared, np.zeros((2, 2)), 4)
        bounds, p = clf.predictive(case).interval(0.8), truth.predict_log_proba(case)[0]
        k = p.argmin()  # the smaller probability is not rounded to 1
        covered += bool(bounds["low"][0, k] <= np.exp(p[k]) <= bounds["high"][0, k])
    assert stats.binomtest(covered, 600, 0.8).pvalue > 1e-3


@pytest.mark.parametrize(("covariance", "shared"), [("full", False), ("diagonal", True)])
@pytest.mark.slow
def test_typicality_is_uniform_for_members(covariance, shared):
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [1e4, 0]])
    runs = (simulate(rng, covariance, shared, centres, 3) for _ in range(500))
    values = [clf.typicality(case).item() for _, clf, case in runs]
    assert stats.kstest(values, "uniform").pvalue > 1e-3


@allow_strays
def test_typicality_sees_the_outlier_that_epistemic_uncertainty_misses():
    X, y = make((200, 200))
    clf, outlier = textbook().fit(X, y), X[:1] + np.array([300, 0])
    assert clf.uncertainty(outlier)["epistemic"] < 1e-6
    assert clf.typicality(outlier) < 1e-6
    truth = bm.GaussianClassifier.from_parameters([0, 100], [4, 1], "uniform")
    assert truth.typicality([[3]]).item() == pytest.approx(2 * stats.norm.sf(1.5))
    exact = textbook(prior=bm.ReferencePrior()).fit(X, y)
    with pytest.warns(bm.CalibrationWarning):
        simulated = bm.GaussianClassifier.from_posterior(exact.idata_).typicality(X)
    np.testing.assert_allclose(simulated, exact.typicality(X), atol=0.02)


@every_shape
@pytest.mark.filterwarnings("ignore:.*effective draws")
@pytest.mark.thorough(but=1)
def test_a_missing_feature_is_integrated_out(covariance, shared):
    X, y = make((6, 9))
    clf = textbook(covariance, shared, draws=20_000).fit(X, y)
    gappy = np.array([[X[0, 0], np.nan]])
    grid = 10 + np.sinh(np.linspace(-12, 12, 4001))
    density = np.exp(clf.explain(np.column_stack([0 * grid + X[0, 0], grid]))["log_likelihood"])
    expected = integrate.simpson(density.to_numpy(), x=grid, axis=0)
    np.testing.assert_allclose(np.exp(clf.explain(gappy)["log_likelihood"][0]), expected, rtol=1e-6)

    weight, mu, cov = flat_draws(clf.posterior_)
    narrow = bm.GaussianClassifier.from_posterior(
        draws_dataset(weight, mu[..., :1], cov[..., :1, :1])
    )
    whole = bm.GaussianClassifier.from_posterior(clf.posterior_)
    xr.testing.assert_allclose(whole.uncertainty(gappy), narrow.uncertainty(gappy[:, :1]))
    names, tolerance = ["aleatoric", "agreement"], 4 * 0.5 * np.sqrt(2 / 40_000)
    xr.testing.assert_allclose(
        clf.uncertainty(gappy)[names], whole.uncertainty(gappy)[names], atol=tolerance
    )


@every_shape
@pytest.mark.filterwarnings("ignore:.*(effective draws|rows to calibrate)")
@allow_blank_cases
@pytest.mark.thorough
def test_a_result_depends_on_neither_batch_nor_block(covariance, shared, monkeypatch):
    X, y = make((10, 12, 9), 4)
    cases = np.where(np.random.default_rng(0).random(X.shape) < 0.4, np.nan, X)
    cases[0] = np.nan
    clf = textbook(covariance, shared, draws=100, temperature=1.3).fit(X, y)

    def results(fit, rows):
        predictive = fit.predictive(rows)
        parts = [
            predictive.uncertainty(),
            predictive.interval(),
            fit.typicality(rows),
            predictive.decide(),
        ]
        return np.hstack([bm.to_frame(part).to_numpy(float) for part in parts])

    for fit in (clf, bm.GaussianClassifier.from_posterior(clf.idata_)):
        together = results(fit, cases)
        singly = np.vstack([results(fit, row[None]) for row in cases[:6]])
        np.testing.assert_allclose(singly, together[:6], rtol=1e-9, atol=1e-12)
        with monkeypatch.context() as patch:
            patch.setattr(arrays, "_BLOCK_VALUES", 1)
            patch.setattr(arrays, "_MOST_BLOCK_VALUES", 1)
            np.testing.assert_allclose(results(fit, cases), together, rtol=1e-9, atol=1e-12)


def test_one_fit_repeats_itself_and_so_does_one_seed():
    X, y = make()
    unseeded = textbook(random_state=None).fit(X, y)
    assert unseeded.uncertainty(X).identical(unseeded.uncertainty(X))
    assert textbook().fit(X, y).uncertainty(X).identical(textbook().fit(X, y).uncertainty(X))
    assert not unseeded.uncertainty(X).identical(textbook().fit(X, y).uncertainty(X))


@pytest.mark.thorough
def test_draws_are_never_all_held_at_once():
    X, y = make((3000, 3000))
    clf = textbook().fit(X, y)
    tracemalloc.start()
    clf.uncertainty(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 4000 * 2 * 8  # one array of cases by draws by classes


def test_a_predictive_does_not_follow_later_changes_to_the_cases():
    X, y = make()
    clf = textbook().fit(X, y)
    predictive, expected = clf.predictive(X), clf.predict_proba(X)
    X += 100
    np.testing.assert_allclose(predictive.probabilities(), expected)


def test_from_posterior_reads_other_names_and_shared_dims():
    X, y = make()
    X = pd.DataFrame(X, columns=["a", "b"])
    draws = textbook("diagonal", True).fit(X, np.array(["no", "yes"])[y]).posterior_
    theirs = xr.Dataset(
        {"m": draws["mu"].T, "v": draws["variance"].isel(label=0, drop=True), "w": draws["weight"]}
    ).rename(label="group", feature="column")
    names = {"mu": "m", "variance": "v", "weight": "w"}
    found = bm.GaussianClassifier.from_posterior(theirs, var_names=names).decide(X[["b", "a"]])
    xr.testing.assert_allclose(found, bm.GaussianClassifier.from_posterior(draws).decide(X))
    for wrong, message in [
        (theirs, "var_names"),
        (draws.drop_vars("weight"), "class_prior="),
        (draws.assign(cov=-draws["cov"]), "not positive"),
        (draws.assign(nu=draws["weight"][..., 0]).drop_attrs(), "Student-t"),
    ]:
        with pytest.raises(bm.InputError, match=message):
            bm.GaussianClassifier.from_posterior(wrong)
