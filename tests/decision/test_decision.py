"""Losses, the classical rules, and `Predictive` on other people's models."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from support import TRIAGE, every_shape, gaussian, make

import bayesmodels as bm
from bayesmodels import decision

DIMS = ("chain", "draw", "obs", "label")
seeds = pytest.mark.parametrize("seed", range(10))


def random_problem(seed, n_actions=None, n_classes=None):
    rng = np.random.default_rng(seed)
    n_actions, n_classes = n_actions or rng.integers(1, 7), n_classes or rng.integers(2, 6)
    costs = rng.exponential(size=(n_actions, n_classes)) - 0.3
    loss = bm.Loss(costs, actions=range(n_actions), classes=range(n_classes))
    return rng.normal(0, 3, (200, n_classes)), rng.dirichlet(np.ones(n_classes)), loss


@seeds
def test_zero_one_loss_gives_map_and_a_uniform_prior_gives_ml(seed):
    logs, prior, loss = random_problem(seed)
    posterior = softmax(logs + np.log(prior), axis=1)
    by_risk = decision.minimum_risk_rule(posterior, bm.Loss.zero_one(loss.classes))
    assert (
        by_risk.tolist() == decision.map_rule(logs, prior).tolist() == posterior.argmax(1).tolist()
    )
    uniform = decision.map_rule(logs, np.full(len(prior), 1 / len(prior)))
    assert uniform.tolist() == decision.maximum_likelihood_rule(logs).tolist()
    assert set(decision.map_rule(0 * logs, prior)) == {decision.prior_rule(prior)}


@seeds
def test_the_ratio_test_is_minimum_risk(seed):
    logs, prior, loss = random_problem(seed, 2, 2)
    costs = np.sort(loss.costs, axis=0)
    costs[:, seed % 2] = costs[::-1, seed % 2].copy()  # each action suits one class
    loss = bm.Loss(costs, actions=["p", "q"], classes=[0, 1])
    expected = decision.minimum_risk_rule(softmax(logs + np.log(prior), axis=1), loss)
    assert decision.likelihood_ratio_test(logs, loss, prior).tolist() == expected.tolist()
    at_threshold = np.array([decision.likelihood_ratio_threshold(loss, prior), 1]) * prior
    assert np.ptp(decision.conditional_risk(at_threshold / at_threshold.sum(), loss)) < 1e-12


@seeds
def test_no_action_has_lower_risk_than_the_decision(seed):
    logs, _, loss = random_problem(seed)
    p = softmax(logs, axis=1)
    found = bm.Predictive.from_probabilities(p, classes=loss.classes).decide(loss)
    risk = np.array([[sum(row * costs) for costs in loss.costs] for row in p])
    np.testing.assert_allclose(found["risk"], risk, atol=1e-12)
    assert found["decision"].values.tolist() == risk.argmin(1).tolist()
    ranked = np.sort(np.column_stack([risk, np.full(200, np.inf)]))
    np.testing.assert_allclose(found["expected_loss"], ranked[:, 0], atol=1e-12)
    np.testing.assert_allclose(found["margin"], ranked[:, 1] - ranked[:, 0], atol=1e-12)
    assert (found["margin_mcse"] == 0).all()


@every_shape
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.thorough(but=6)
def test_units_offsets_and_row_order_change_nothing(covariance, shared, seed):
    X, y = make((12, 20), 3, seed=seed)
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(-9, 9, 1 if covariance == "spherical" else 3)
    moved, order = (X + rng.normal(0, 100, 3)) * scale, rng.permutation(len(y))
    template = gaussian(covariance, shared, temperature="auto")
    expected = template.fit(X, y).decide(X, TRIAGE)
    xr.testing.assert_allclose(
        template.fit(moved[order], y[order]).decide(moved, TRIAGE), expected, atol=1e-9
    )


def test_risks_and_the_switch_at_one_in_eleven():
    loss = bm.Loss([[0, 10], [1, 0]], actions=["wait", "act"], classes=["well", "ill"])
    assert decision.conditional_risk([0.8, 0.2], loss).tolist() == pytest.approx([2.0, 0.8])
    ill = np.array([0.2, 1 / 11 + 1e-9, 1 / 11, 1 / 11 - 1e-9])
    found = decision.minimum_risk_rule(pd.DataFrame({"ill": ill, "well": 1 - ill}), loss)
    assert found.tolist() == ["act", "act", "wait", "wait"]


def test_every_way_to_write_a_loss_agrees():
    frame = TRIAGE.to_frame()
    two = bm.Loss(frame.iloc[:2])
    assert bm.Loss(frame) == bm.Loss.from_utility(-frame) == TRIAGE
    assert two.with_reject({1: 0.4, 0: 0.5}, name="refer") == TRIAGE
    assert eval(repr(TRIAGE), {"Loss": bm.Loss}) == TRIAGE
    assert bm.Loss.zero_one([0, 1]).with_reject(0.2).actions.tolist() == [0, 1, "reject"]


def test_a_loss_is_matched_by_name():
    X, y = make()
    clf = gaussian().fit(X, y)
    assert clf.decide(X, bm.Loss(TRIAGE.to_frame()[[1, 0]])).identical(clf.decide(X, TRIAGE))
    with pytest.raises(bm.InputError, match="transposed"):
        clf.decide(X, bm.Loss(TRIAGE.to_frame().T.rename_axis(columns=None)))
    with pytest.raises(bm.InputError, match="spelling"):
        clf.decide(X, bm.Loss.zero_one([0, 2]))
    with pytest.raises(bm.InputError, match="must be a Loss"):
        clf.decide(X, [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("make_loss", "message"),
    [
        (lambda: bm.Loss([[0, 1], [1, 0]]), "both actions="),
        (lambda: bm.Loss(np.ones((2, 3)), actions=[*"abc"], classes=[0, 1]), "transposed"),
        (lambda: bm.Loss(TRIAGE.to_frame().T), "transposed"),
        (lambda: bm.Loss({"a": {0: 0, 1: np.nan}}), "NaN"),
        (lambda: bm.Loss({"a": {"ill": 0, "well": 1}, "b": {"il": 1, "well": 0}}), "'b'.*spelling"),
        (lambda: bm.Loss({"a": [0, 1]}), "mapping from true class"),
        (lambda: TRIAGE.with_reject(1, name="refer"), "distinct"),
        (lambda: decision.likelihood_ratio_threshold(TRIAGE, [0.5, 0.5]), "two actions"),
        (lambda: decision.map_rule([[np.nan, 0]], [0.5, 0.5]), "NaN"),
        (lambda: decision.minimum_risk_rule([0.5, 0.6], TRIAGE), "sum to 1"),
    ],
)
def test_bad_losses_and_tables_are_refused(make_loss, message):
    with pytest.raises(bm.InputError, match=message):
        make_loss()


def test_log_joints_are_averaged_then_normalised():
    logs = np.random.default_rng(0).normal(size=(2, 200, 5, 3))
    named = xr.DataArray(logs - 5000, dims=("c", "d", "row", "kind"), coords={"kind": [*"abc"]})
    predictive = bm.Predictive.from_log_joint(
        named.transpose("kind", "d", "row", "c"),
        label_dim="kind",
        obs_dim="row",
        sample_dims=("c", "d"),
    )
    mean = np.exp(logs).mean((0, 1))
    np.testing.assert_allclose(predictive.probabilities(), mean / mean.sum(1, keepdims=True))
    plain = softmax(logs, axis=3).mean((0, 1))
    np.testing.assert_allclose(predictive.unweighted().probabilities(), plain)
    evidence = np.exp(logs).sum(3)
    kish = evidence.sum((0, 1)) ** 2 / (evidence**2).sum((0, 1))
    np.testing.assert_allclose(predictive.uncertainty()["effective_draws"], kish)


def test_regression_draws_count_equally():
    p = np.random.default_rng(0).beta(2, 3, (2, 500, 4))
    draws = xr.DataArray(p, dims=("chain", "draw", "__obs__"))
    predictive = bm.Predictive.from_probabilities(draws, classes=[0, 1], obs_dim="__obs__")
    p = p.reshape(1000, 4)
    found = predictive.uncertainty(TRIAGE)
    np.testing.assert_allclose(predictive.probabilities()[:, 1], p.mean(0))
    np.testing.assert_allclose(
        found["aleatoric"], -(p * np.log(p) + (1 - p) * np.log1p(-p)).mean(0)
    )
    risk = np.stack([1 - p, p], -1) @ TRIAGE.costs.T
    np.testing.assert_allclose(found["aleatoric_loss"], risk.min(2).mean(0))
    np.testing.assert_allclose(
        found["agreement"], (risk.argmin(2) == risk.mean(0).argmin(1)).mean(0)
    )
    low = np.quantile(p, 0.1005, axis=0, method="inverted_cdf")
    np.testing.assert_allclose(predictive.interval(0.799)["low"][:, 1], low)


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_margin_mcse_is_the_spread_over_repeated_runs(memory):
    noise = np.random.default_rng(0).normal(size=(4, 1000, 400, 2))  # each case is a new run
    for step in range(1, 1000):
        noise[:, step] = memory * noise[:, step - 1] + np.sqrt(1 - memory**2) * noise[:, step]
    found = bm.Predictive.from_log_joint(xr.DataArray(noise * 0.7 + [1, 0], dims=DIMS)).decide()
    # A spread of 400 runs errs by 3.5%, and runs of 63 draws miss 4% of this autocorrelation.
    assert float(found["margin_mcse"].mean()) == pytest.approx(
        float(found["margin"].std()), rel=0.15
    )


def test_collapsed_weights_give_one_warning_with_the_count():
    logs = np.zeros((1, 1000, 10, 2))
    logs[0, 0, :3, 0] = 50
    predictive = bm.Predictive.from_log_joint(xr.DataArray(logs, dims=DIMS))
    for method in (predictive.uncertainty, predictive.interval, predictive.decide):
        with pytest.warns(bm.SamplingWarning, match="3 of 10 cases") as caught:
            found = method()
        assert len(caught) == 1
    assert (found["margin_mcse"][:3] > 0.5).all()


@pytest.mark.parametrize(
    ("constructor", "draws", "message"),
    [
        ("from_log_joint", np.zeros((2, 3, 4, 2)), "DataArray"),
        ("from_log_joint", xr.DataArray(np.zeros((2, 3, 4, 2))), "label_dim"),
        ("from_log_joint", xr.DataArray(np.full((1, 2, 3, 2), np.nan), dims=DIMS), "NaN"),
        ("from_log_joint", xr.DataArray(np.full((1, 2, 3, 2), -np.inf), dims=DIMS), "-inf"),
        ("from_probabilities", xr.DataArray(np.ones((1, 2, 3, 2)), dims=DIMS), "sum to 1"),
        ("from_probabilities", np.full((3, 2), 0.5), "classes="),
    ],
)
def test_bad_draws_are_refused(constructor, draws, message):
    with pytest.raises(bm.InputError, match=message):
        getattr(bm.Predictive, constructor)(draws)


def test_estimators_keep_their_draws_through_pipelines_and_searches():
    X, y = make()
    X = pd.DataFrame(X, index=[f"case {row}" for row in range(60)])
    search = GridSearchCV(make_pipeline(StandardScaler(), gaussian()), {}, cv=2).fit(X, y)
    found = bm.Predictive.from_estimator(search, X).uncertainty()
    xr.testing.assert_allclose(found, gaussian().fit(X, y).uncertainty(X))
    point = bm.Predictive.from_estimator(LogisticRegression().fit(X, y), X)
    assert (point.uncertainty()["epistemic"] == 0).all()
    with pytest.raises(bm.InputError, match="no probabilities"):
        bm.Predictive.from_estimator(LinearSVC().fit(X, y), X)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([*"aab"]),
        pd.date_range("2024", periods=3, name="day"),
        pd.MultiIndex.from_tuples([(1, "x"), (1, "y"), (2, "x")]),
    ],
)
def test_to_frame_has_one_row_per_case_under_its_index(index):
    X, y = make()
    frame = bm.to_frame(gaussian().fit(X, y).decide(pd.DataFrame(X[:3], index=index), TRIAGE))
    assert frame.index.tolist() == index.tolist()
    assert frame.index.name == index.name
    assert frame.columns.tolist() == [
        "decision", "expected_loss", "margin", "margin_mcse", "risk_treat", "risk_discharge",
        "risk_refer", "probability_0", "probability_1",
    ]  # fmt: skip
