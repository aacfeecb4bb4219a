"""Costs that vary by case, and limits on actions, against a loop and against all assignments."""

from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.model_selection import KFold, cross_val_score
from support import TRIAGE, gaussian, make

import bayesmodels as bm

ROWS, y = make((30, 30))
X = pd.DataFrame(ROWS, 100 + np.random.default_rng(0).permutation(60), ["a", "b"])
AMOUNT = pd.Series(np.random.default_rng(1).lognormal(1, 1, 60), X.index)
CLF = gaussian(draws=200).fit(X, y)


def loans(amount):
    gains = {"lend": {1: -amount, 0: amount / 5}, "refuse": {0: 0, 1: 0}}
    return bm.Loss.from_utility(gains).with_reject({0: 0.2 - amount / 5, 1: 0.2}, name="review")


@pytest.mark.parametrize("method", ["decide", "uncertainty"])
@pytest.mark.parametrize("sampled", [False, True])
def test_each_case_gets_the_result_of_its_own_loss(method, sampled):
    clf = bm.GaussianClassifier.from_posterior(CLF.idata_) if sampled else CLF
    some = X[25:35]
    singly = [getattr(clf, method)(some.loc[[at]], loans(AMOUNT[at])) for at in some.index]
    expected = xr.concat(singly, "obs")
    for amount in (AMOUNT[25:35].to_numpy(), AMOUNT[25:35][::-1], AMOUNT):
        xr.testing.assert_allclose(getattr(clf, method)(some, loans(amount)), expected, atol=1e-12)


def test_a_reject_may_cost_by_case_and_a_loss_keeps_its_own_copy():
    cost = np.linspace(0, 1, 60)
    loss = bm.Loss.zero_one([0, 1]).with_reject(cost)
    expected = cost < CLF.predict_proba(X).min(axis=1)
    cost[:] = 9
    np.testing.assert_array_equal(CLF.decide(X, loss)["decision"] == "reject", expected)
    assert "0 to 1, by case" in str(loss)
    assert loss == bm.Loss.zero_one([0, 1]).with_reject(np.linspace(0, 1, 60))
    assert loss != bm.Loss.zero_one([0, 1]).with_reject(cost)
    by_class = TRIAGE.with_reject(pd.Series({1: 2.0, 0: 3.0}))
    assert by_class.costs[-1].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CLF.decide(X[:5], loans(AMOUNT.to_numpy())), "60 values, but there are 5"),
        (lambda: CLF.decide(X, loans(AMOUNT.reset_index(drop=True))), "no value for the case"),
        (
            lambda: CLF.decide(X[:5].reset_index(drop=True), loans(AMOUNT.reset_index(drop=True))),
            "60 values",
        ),
        (
            lambda: gaussian().fit(ROWS, y).decide(ROWS, loans(AMOUNT.set_axis(X.index - 100))),
            "no index of their own",
        ),
        (lambda: CLF.decide(X, TRIAGE, limits={"refer": 1.0}), "For one case write 1"),
        (lambda: CLF.decide(X[:5], loans(pd.concat([AMOUNT] * 2))), "repeats labels"),
        (lambda: loans(AMOUNT.where(AMOUNT > 1)), "'lend' for class 1 holds NaN"),
        (lambda: bm.plots.decision_regions(CLF, loss=loans(AMOUNT)), "vary by case"),
        (lambda: CLF.decide(dd.from_pandas(X, 2), loans(AMOUNT)), "vary by case"),
        (lambda: CLF.decide(dd.from_pandas(X, 2), TRIAGE, limits={"refer": 1}), "all the cases"),
        (lambda: bm.loss_scorer(loans(AMOUNT.to_numpy()))(CLF, X[:5], y[:5]), "must be a Series"),
        (lambda: CLF.decide(X, TRIAGE, limits={"refr": 1}), "limits names 'refr'"),
        (lambda: CLF.decide(X, TRIAGE, limits={"refer": 2.5}), "whole number"),
        (lambda: CLF.decide(X, TRIAGE, limits={"refer": -1}), "at least 0"),
        (lambda: CLF.decide(X, limits={0: 20, 1: 0.5}), "cannot be met.*50 of the 60"),
    ],
)
def test_what_does_not_fit_is_an_error(call, message):
    with pytest.raises(bm.InputError, match=message):
        call()


@pytest.mark.parametrize("limits", [None, {"review": 0.1}])
@pytest.mark.thorough(but=1)
def test_compare_and_the_scorer_follow_each_splits_rows(limits):
    folds = KFold(3, shuffle=True, random_state=0)
    expected = []
    for train, test in folds.split(X):
        fitted = gaussian().fit(X.iloc[train], y[train])
        taken = fitted.decide(X.iloc[test], loans(AMOUNT), limits=limits)["decision"].values
        tables = (loans(amount).to_frame() for amount in AMOUNT.iloc[test])
        expected.append(
            np.mean([t.loc[a, k] for t, a, k in zip(tables, taken, y[test], strict=True)])
        )
    for amount in (AMOUNT.to_numpy(), AMOUNT.sort_index()):
        result = bm.compare(X, y, loans(amount), models={"it": gaussian()}, cv=folds, limits=limits)
        assert result.table["loss"].item() == pytest.approx(np.mean(expected))
    if limits is None:
        scores = cross_val_score(gaussian(), X, y, cv=folds, scoring=bm.loss_scorer(loans(AMOUNT)))
        np.testing.assert_allclose(-scores, expected)


def least_total(risk, most):
    plans = np.array(list(product(range(risk.shape[1]), repeat=len(risk))))
    used = (plans[:, :, None] == np.arange(risk.shape[1])).sum(axis=1)
    return risk[np.arange(len(risk)), plans[(used <= most).all(axis=1)]].sum(axis=1).min()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "limits", [{0: 1}, {1: 0}, {0: 2, 1: 1}, {0: 1, 1: 1, 2: 1}, {0: 2, 1: 2, 2: 1, 3: 2}], ids=str
)
@pytest.mark.thorough(but=2)
def test_limits_give_the_best_of_all_assignments(seed, limits):
    rng = np.random.default_rng(seed)
    unit = 10.0 ** rng.integers(-12, 12)
    costs = unit * (
        rng.integers(3, size=(4, 3, 7)) if seed % 2 else rng.random((4, 3, 7))
    )  # or ties
    loss = bm.Loss({a: dict(enumerate(row - unit * (a < 2))) for a, row in enumerate(costs)})
    predictive = bm.Predictive.from_probabilities(rng.dirichlet(np.ones(3), 7), classes=range(3))
    found = predictive.decide(loss, limits=limits)
    risk = found["risk"].to_numpy() / unit
    most = np.array([limits.get(action, 7) for action in range(4)])
    assert (np.bincount(found["decision"], minlength=4) <= most).all()
    assert found["expected_loss"].sum() / unit == pytest.approx(least_total(risk, most))
    savings = [least_total(risk, most) - least_total(risk, most + one) for one in np.eye(4)]
    np.testing.assert_allclose(found["shadow_price"] / unit, savings, atol=1e-9)
    frame = bm.to_frame(found)
    forced = frame["expected_loss"] - found["risk"].min("action").to_numpy()
    np.testing.assert_allclose(np.maximum(-frame["margin"], 0) / unit, forced / unit, atol=1e-9)


def test_a_share_is_rounded_down_and_a_slack_limit_changes_nothing():
    table = pd.DataFrame({0: np.full(100, 0.8), 1: 0.2})
    found = bm.Predictive.from_probabilities(table).decide(TRIAGE, limits={"refer": 0.29})
    assert (found["decision"] == "refer").sum() == 29
    slack = CLF.decide(X, TRIAGE, limits={"refer": 60})
    assert slack.drop_vars("shadow_price").identical(CLF.decide(X, TRIAGE))
    assert not slack["shadow_price"].any()


def test_losses_that_differ_in_the_sign_of_zero_are_equal():
    names = {"actions": ["treat", "wait"], "classes": ["ill", "well"]}
    assert bm.Loss([[-0.0, 1], [2, -0.0]], **names) == bm.Loss([[0, 1], [2, 0]], **names)
