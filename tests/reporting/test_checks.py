"""`check` names each planted fault, and is quiet about Gaussian classes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import gaussian, make

import bayesmodels as bm

y = np.repeat(["a", "b"], 150)


def table_with(values):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)) + (y == "b")[:, None], columns=["u", "v", "w"])
    X.loc[y == "b", "v"] = values(rng, X.loc[y == "b", "v"].to_numpy())
    return X


def failed(table):
    assert (table["ok"] == (table["advice"] == "")).all()
    return table.index[~table["ok"]].tolist()


@pytest.mark.parametrize(
    ("check", "values", "options"),
    [
        ("skew", lambda rng, x: rng.gamma(2, size=150), {}),
        ("outliers", lambda rng, x: np.r_[9, -7, x[2:]], {}),
        ("clusters", lambda rng, x: x / 4 + rng.choice([-1, 1], 150), {}),
        ("ties", lambda rng, x: x * (rng.random(150) < 0.3), {}),
        ("spread", lambda rng, x: x / 3, {"shared": True}),
    ],
)
@pytest.mark.thorough(but=1)
def test_a_fault_is_found_where_it_was_put(check, values, options):
    X = table_with(values)
    table = gaussian(**options).fit(X, y).check(X, y)
    assert check in failed(table)
    assert table.loc[check, "where"].startswith("'v' in class 'b'")


def test_the_figures_are_the_usual_ones():
    X = table_with(lambda rng, x: rng.gamma(2, size=150))
    table = gaussian().fit(X, y).check(X, y)
    values = X["v"][y == "b"]
    assert table.loc["skew", "value"] == pytest.approx(stats.skew(values))
    assert table.loc["skew", "p_value"] == pytest.approx(6 * stats.skewtest(values).pvalue)
    assert table.loc["outliers", "value"] == pytest.approx(stats.zscore(values, ddof=1).max())


def test_evidence_counted_twice_shows_as_correlation_and_overconfidence():
    X = table_with(lambda rng, x: x)[["u"]]
    X = X.assign(**{f"copy {at}": X["u"] + np.sin(at * X.index) / 9 for at in (1, 2, 3)})
    assert failed(gaussian("diagonal").fit(X, y).check(X, y)) == ["correlation"]
    table = gaussian("diagonal", temperature=1).fit(X, y).check(X, y)
    assert failed(table) == ["correlation", "calibration"]
    assert "overconfident" in table.loc["calibration", "advice"]
    timid = gaussian(temperature=20).fit(X[["u"]] + 2 * (y == "b")[:, None], y)
    assert (
        "timid" in timid.check(X[["u"]] + 2 * (y == "b")[:, None], y).loc["calibration", "advice"]
    )


def test_training_rows_are_cross_validated_also_after_saving(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(40, 12)), np.arange(40) % 2
    clf = gaussian(method="unbiased").fit(X, y)
    clf.save(tmp_path / "model.nc")
    for model in (clf, bm.load(tmp_path / "model.nc")):
        row = model.check(X[::-1], y[::-1]).loc["calibration"]
        assert (row["where"], row["ok"]) == ("10-fold cross-validation", False)
        assert model.check(X + 0.1 * X[::-1], y).loc["calibration", "where"].endswith("as new")


@pytest.mark.slow
def test_gaussian_classes_seldom_fail():
    runs = [make((15, 60), 4, seed=seed) for seed in range(40)]
    failures = sum(len(failed(gaussian().fit(*run).check(*run))) for run in runs)
    assert failures <= stats.binom(40 * 5, 0.01).isf(1e-3)


def test_few_rows_gaps_and_known_parameters_give_a_table():
    truth = bm.GaussianClassifier.from_parameters([[0, 0], [2, 2]], np.eye(2), "uniform")
    X, y = truth.sample(200, random_state=0)
    X[::7, 0] = np.nan
    assert not failed(truth.check(X, y))
    X, y = make((1, 3))
    assert gaussian().fit(X, y).check(X, y).index.tolist() == ["calibration"]


@pytest.mark.parametrize("kind", [str, float])
def test_ties_that_arise_by_chance_are_separate_cases(kind):
    def coarse(seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=500)
        values = rng.normal(2 * labels, 2).round()
        return pd.DataFrame(
            {"it": np.where(values > 1, "yes", "no") if kind is str else values}
        ), labels

    clf = gaussian().fit(*coarse(0))
    rows = [clf.check(*coarse(seed)).loc["calibration"] for seed in (0, 1)]
    assert [(row["ok"], row["where"].endswith("as new")) for row in rows] == [
        (True, False),
        (True, True),
    ]


def test_gaps_hide_no_correlation():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 300)
    X[rng.random(X.shape) < 0.5] = np.nan
    known = bm.GaussianClassifier.from_posterior(
        gaussian("diagonal", draws=9).fit(*make()).posterior_[["weight", "mu", "variance"]]
    )
    r = known.check(X, np.arange(300) % 2).loc["correlation", "value"]
    assert abs(np.arctanh(r) - np.arctanh(0.8)) < 4 / np.sqrt(300 / 4 - 4)


@pytest.mark.filterwarnings("ignore::bayesmodels.DataWarning")
@pytest.mark.thorough
def test_rare_levels_are_seldom_found_associated():
    labels = np.arange(100) % 2
    alarms = 0
    for seed in range(30):
        table = pd.DataFrame(
            np.where(np.random.default_rng(seed).random((100, 8)) < 0.05, "y", "n")
        )
        alarms += "association" in failed(
            gaussian(draws=10).fit(table, labels).check(table, labels)
        )
    assert alarms <= stats.binom.ppf(0.99, 30, 0.01)


def test_training_rows_are_judged_at_their_own_prevalence():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    rows = rng.normal(size=(400, 2)) + labels[:, None]
    fits = (gaussian(class_prior=x).fit(rows, labels) for x in (None, {0: 0.95, 1: 0.05}))
    learned, shifted = (fit.check(rows, labels).loc["calibration"] for fit in fits)
    assert shifted["ok"]
    assert shifted["value"] == pytest.approx(learned["value"])
