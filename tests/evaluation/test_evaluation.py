"""Fisher's discriminant, ROC curves, true risk and the bias study."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from support import TRIAGE, gaussian, make

import bayesmodels as bm

known = bm.GaussianClassifier.from_parameters
SCREENING = bm.Loss(TRIAGE.to_frame()[:2])


@pytest.mark.parametrize("counts", [(20, 30), (20, 30, 25, 15)])
def test_fisher_solves_the_generalised_eigenproblem(counts):
    X, y = make(counts, 5)
    fisher = bm.FisherDiscriminant().fit(X, y)
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(X, y).scalings_[:, : len(counts) - 1]
    cosines = np.vecdot(theirs.T, fisher.directions_.T) / linalg.norm(theirs, axis=0)
    np.testing.assert_allclose(abs(cosines), linalg.norm(fisher.directions_, axis=0))
    within = sum(n * np.cov(X[y == k].T, ddof=0) for k, n in enumerate(counts))
    values = linalg.eigvalsh(len(y) * np.cov(X.T, ddof=0) - within, within)[::-1]
    np.testing.assert_allclose(fisher.eigenvalues_, values[: len(counts) - 1])
    projected = fisher.transform(X)
    assert (projected[y == y.max()].mean(0) > projected[y == 0].mean(0)).all()
    np.testing.assert_allclose(
        bm.FisherDiscriminant().fit(-X, y).transform(-X), projected, atol=1e-10
    )
    assert bm.FisherDiscriminant(1).fit(X, y).transform(X).shape == (len(y), 1)


@pytest.mark.parametrize("loss", [bm.Loss.zero_one([0, 1]), SCREENING])
def test_fishers_threshold_has_the_least_training_loss(loss):
    X, y = make((60, 30), 3, gap=0.7)
    fisher = bm.FisherDiscriminant(loss=loss).fit(X, y)
    costs, score = loss.costs[loss.costs[:, 0].argsort()], fisher.transform(X)[:, 0]
    least = min(costs[(score > cut) * 1, y].mean() for cut in [-np.inf, *score])
    assert costs[fisher.predict(X), y].mean() == pytest.approx(least)
    with pytest.raises(bm.InputError, match="needs every feature"):
        fisher.transform([[1, np.nan, 2]])


def test_roc_has_the_mann_whitney_area_and_the_least_risk():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [70, 40])
    score = (rng.normal(size=110) + y).round(1)
    found = bm.roc(y, score, SCREENING, class_prior={0: 0.9, 1: 0.1})
    assert found.area == pytest.approx(stats.mannwhitneyu(score[70:], score[:70]).statistic / 2800)

    def risk(cut):
        return 0.9 * (score[:70] > cut).mean() + 0.1 * 10 * (score[70:] <= cut).mean()

    assert found.risk == pytest.approx(risk(found.threshold))
    assert found.risk == pytest.approx(min(map(risk, [-np.inf, *score])))
    assert bm.roc(y, -score, positive=0).area == pytest.approx(found.area)
    assert bm.roc([1, 0], [1, 1 - 2**-53]).threshold < 1
    with pytest.raises(bm.InputError, match="two actions"):
        bm.roc(y, score, TRIAGE)
    with pytest.raises(bm.InputError, match="exactly two classes"):
        bm.roc(np.arange(110) % 3, score)


def test_a_shared_covariance_has_its_closed_form_in_any_dimension():
    cov, gap = 0.5 + np.eye(6), np.arange(6) / 4
    distance = np.sqrt(gap @ linalg.solve(cov, gap))
    cut = np.log(0.7 / 3) / distance + distance / 2
    expected = 0.7 * stats.norm.sf(cut) + 3 * stats.norm.cdf(cut - distance)
    found = bm.bayes_risk(known([0 * gap, gap], cov, [0.7, 0.3]), SCREENING)
    assert found.value == pytest.approx(expected, abs=1e-13)
    assert found.method == "closed form"


@pytest.mark.parametrize("variances", [[1, 9], [1, 1e-8]])
def test_regions_and_risk_in_one_dimension(variances):
    truth, sd = known([0, 1], variances, [0.8, 0.2]), np.sqrt(variances)
    regions = bm.decision_regions(truth, TRIAGE)
    assert len(regions) >= 3
    inside = (regions["low"].clip(-50) + regions["high"].clip(upper=50)).to_numpy()[:, None] / 2
    assert truth.decide(inside, TRIAGE)["decision"].values.tolist() == regions["action"].tolist()
    risks = np.sort(truth.decide(regions[["high"]][:-1].to_numpy(), TRIAGE)["risk"], axis=1)
    np.testing.assert_allclose(risks[:, 0], risks[:, 1], atol=1e-8)
    mass = np.diff(stats.norm([0, 1], sd).cdf(np.r_[-np.inf, regions["high"]][:, None]), axis=0)
    expected = (mass * TRIAGE.to_frame().loc[regions["action"]].to_numpy()).sum(0) @ [0.8, 0.2]
    assert bm.bayes_risk(truth, TRIAGE).value == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("size", "method"), [(2, "quadrature"), (4, "simulation")])
@pytest.mark.parametrize("variance", [4, 4e-6])
@pytest.mark.thorough(but=1)
def test_idle_features_change_the_method_but_not_the_risk(size, method, variance):
    covariances = [np.eye(size), np.diag([variance, *[1] * (size - 1)])]
    found = bm.bayes_risk(known([np.zeros(size), np.eye(size)[0]], covariances, [0.8, 0.2]), TRIAGE)
    expected = bm.bayes_risk(known([0, 1], [1, variance], [0.8, 0.2]), TRIAGE).value
    assert found.method == method
    assert abs(found.value - expected) < 4 * found.error < 0.1 * expected


@pytest.mark.parametrize(
    "classifier",
    [
        gaussian(),
        gaussian(shared=True, method="mle"),
        LogisticRegression(),
        bm.NeighborClassifier(5),
    ],
)
@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.thorough(but=1)
def test_expected_risk_is_the_loss_on_endless_new_cases(classifier, size):
    truth = known([np.zeros(size), np.ones(size)], [np.eye(size), 2 * np.eye(size)], [0.7, 0.3])
    classifier.fit(*truth.sample(40, random_state=0))
    X, y = truth.sample(100_000, random_state=1)
    taken = bm.Predictive.from_estimator(classifier, X).decide(TRIAGE)["risk"].argmin("action")
    realised = TRIAGE.costs[taken, y]
    found = bm.expected_risk(classifier, truth, TRIAGE, n=100_000)
    assert abs(found.value - realised.mean()) < 4 * np.hypot(found.error, stats.sem(realised))
    assert found.value > bm.bayes_risk(truth, TRIAGE).value


@pytest.mark.parametrize("shared", [False, True])
def test_the_boundary_is_the_log_ratio_of_the_risks(shared):
    X, y = make(size=3)
    clf = gaussian(shared=shared, method="mle").fit(X, y)
    quadratic, linear, constant = bm.decision_boundary(clf, SCREENING)
    expected = clf.predict_log_proba(X) @ [-1, 1] + np.log(10)
    np.testing.assert_allclose(np.vecdot(X @ quadratic, X) + X @ linear + constant, expected)
    assert quadratic.any() != shared
    with pytest.raises(bm.InputError, match="from_parameters"):
        bm.bayes_risk(gaussian().fit(X, y))


def test_the_bias_study_matches_theory():
    study = bm.bias_study([1, 2, 5, 20], variance=4, random_state=0)
    mle = study.xs("mle", level="estimator")
    n = mle.index.to_numpy()
    assert (abs(mle["mean"] - 4 * (n - 1) / n) <= 4 * mle["mcse"]).all()
    assert ((study["mean"] - study["expected"]).abs() <= 4 * study["mcse"]).sum() == 13
    assert study.loc[(1, "unbiased")].isna().all()
    np.testing.assert_allclose(mle["mse"], 16 * (2 * n - 1) / n**2, rtol=0.08)
    by_error = study["mse"].unstack().loc[2:]
    assert (
        (by_error["least_mse"] < by_error["mle"]) & (by_error["mle"] < by_error["unbiased"])
    ).all()
    coverage = study["coverage"].unstack().loc[2:]
    np.testing.assert_allclose(
        coverage["posterior_mean"], 0.94, atol=4 * (0.94 * 0.06 / 2e4) ** 0.5
    )
    assert (coverage["unbiased"] < 0.9).all()
    classical = study["chi_squared_coverage"].xs("mle", level="estimator").loc[2:]
    np.testing.assert_allclose(classical, coverage["posterior_mean"])


def test_the_risk_of_a_plain_function():
    means = pd.DataFrame({"reading": {"well": 0.0, "ill": 2.0}})
    truth = bm.GaussianClassifier.from_parameters(means, 1.0, {"well": 0.8, "ill": 0.2})
    loss = bm.Loss({"treat": {"ill": 0, "well": 1}, "wait": {"ill": 5, "well": 0}})
    found = bm.expected_risk(lambda X: np.where(X["reading"] > 0.7, "treat", "wait"), truth, loss)
    assert found.value == pytest.approx(0.8 * stats.norm.sf(0.7) + stats.norm.cdf(0.7 - 2))
    with pytest.raises(bm.InputError, match="gave 'ill', but the actions are 'treat', 'wait'"):
        bm.expected_risk(lambda X: ["ill"] * len(X), truth, loss)
    with pytest.raises(bm.InputError, match="one action for each row"):
        bm.expected_risk(lambda X: "treat", truth, loss)


def test_the_interval_for_the_area_is_wilsons_at_delongs_variance():
    labels = np.repeat([0, 1], [40, 25])
    score = np.random.default_rng(0).normal(labels, 1 + 3 * labels).round(1)
    wins = (np.sign(score[40:, None] - score[:40]) + 1) / 2
    variance = stats.sem(wins.mean(axis=0)) ** 2 + stats.sem(wins.mean(axis=1)) ** 2
    curve = bm.roc(labels, score)
    trials = wins.mean() * (1 - wins.mean()) / variance
    for end in (curve.area_low, curve.area_high):
        assert abs(end - wins.mean()) / np.sqrt(end * (1 - end) / trials) == pytest.approx(1.959964)
    assert bm.roc(labels, labels).area_low < 0.9


def test_the_threshold_for_a_required_sensitivity_or_specificity():
    labels, score = np.array([0, 0, 1, 0, 1, 0, 1, 1]), np.arange(8.0)
    curve = bm.roc(labels, score)
    assert curve.threshold_for(sensitivity=0.7).tolist() == [3.5, 0.75, 0.75]
    assert curve.threshold_for(sensitivity=1).tolist() == [1.5, 1, 0.5]
    assert curve.threshold_for(specificity=0.9).tolist() == [5.5, 0.5, 1]
    with pytest.raises(bm.InputError, match="one of sensitivity"):
        curve.threshold_for()


@pytest.mark.parametrize("clf", [gaussian(), bm.FisherDiscriminant()], ids=["default", "Fisher"])
def test_a_fit_with_no_single_boundary_is_told_which_method_has_one(clf):
    with pytest.raises(bm.InputError, match="method='unbiased'"):
        bm.decision_boundary(clf.fit(*make()))
