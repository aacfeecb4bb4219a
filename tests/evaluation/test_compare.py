"""`compare`, against the same work done by hand."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from support import TRIAGE, gaussian, make

import bayesmodels as bm
from bayesmodels.evaluation.comparison import Split, paired_error

X, y = make((60, 40), 3, gap=1)
MODELS = {"ours": gaussian(), "logistic": LogisticRegression()}


def on_column(column):
    return make_pipeline(make_column_transformer(("passthrough", [column])), gaussian(method="mle"))


@pytest.mark.thorough
def test_the_tables_match_a_calculation_by_hand():
    cv = StratifiedKFold(10)
    result = bm.compare(
        pd.DataFrame(X, index=np.arange(100) + 500), y, TRIAGE, models=MODELS, cv=cv
    )
    taken, losses = {}, {}
    for name, model in MODELS.items():
        p = cross_val_predict(model, X, y, cv=cv, method="predict_proba")
        risk = p @ TRIAGE.costs.T
        taken[name] = risk.argmin(1)
        losses[name] = TRIAGE.costs[taken[name], y]
        expected = {
            "loss": losses[name].mean(),
            "expected_loss": risk.min(1).mean(),
            "relative_loss": losses[name].mean() / (0.6 * 0.5 + 0.4 * 0.4),
            "log_loss": log_loss(y, p),
            "brier": 2 * brier_score_loss(y, p[:, 1]),
            "error_rate": (p.argmax(1) != y).mean(),
            "share_refer": (taken[name] == 2).mean(),
        }
        assert result.table.loc[name, list(expected)].to_dict() == pytest.approx(expected)
        assert result.confusion.loc[(name, "treat"), 1] == ((taken[name] == 0) & (y == 1)).sum()
    differ = np.flatnonzero(taken["ours"] != taken["logistic"]) + 500
    assert sorted(result.disagreements.index) == differ.tolist()

    gaps = losses["logistic"] - losses["ours"]
    by_fold = [gaps[test].mean() for _, test in cv.split(X, y)]
    variance = max(np.var(by_fold, ddof=1) * (1 / 10 + 1 / 9), gaps.var(ddof=1) / 100)
    row = result.differences.set_index("metric").loc["loss"]
    assert (row["difference"], row["standard_error"]) == pytest.approx((gaps.mean(), variance**0.5))


@pytest.mark.slow
def test_the_default_is_silent_repeatable_and_parallel(capfd):
    result = bm.compare(X, y, TRIAGE, cv=2, random_state=0)
    assert capfd.readouterr() == ("", "")
    assert result.table.index.tolist() == [
        "mle",
        "unbiased",
        "posterior_mean",
        "posterior",
        "tempered",
    ]
    pd.testing.assert_frame_equal(
        bm.compare(X, y, TRIAGE, cv=2, random_state=0, n_jobs=2).table, result.table
    )


def test_a_long_run_shows_its_progress(capsys, monkeypatch):
    monkeypatch.setattr("bayesmodels.errors._SECONDS_BEFORE_BAR", 0)
    bm.compare(X, y, models=MODELS, cv=2)
    assert not capsys.readouterr().err  # a log gets no bar
    monkeypatch.setattr("bayesmodels.errors.is_interactive", lambda: True)
    bm.compare(X, y, models=MODELS, cv=2)
    assert "0/10" in capsys.readouterr().err


@pytest.mark.thorough
def test_verdicts_tell_a_real_difference_from_none():
    models = {"guess": DummyClassifier(), "ours": gaussian(), "again": gaussian()}
    found = bm.compare(*make(gap=4), models=models, random_state=0).differences
    verdicts = found[found["metric"] == "log_loss"]["verdict"].tolist()
    assert verdicts == ["ours is better", "again is better", "within noise"]


def test_the_standard_error_is_nadeau_and_bengios():
    rows = np.arange(60)
    folds = [(np.delete(rows, test), test) for test in np.split(rows, 5)]
    splits = [Split(at, None, train, test, 48) for at, (train, test) in enumerate(folds)]
    by_fold = np.array([0.3, -0.1, 0.5, 0.2, -0.4])
    error, dof = paired_error(by_fold.repeat(12), splits, rows)
    assert error == pytest.approx(np.sqrt((1 / 5 + 12 / 48) * by_fold.var(ddof=1)))
    assert dof == 4


@pytest.mark.parametrize(("grouped", "sizes"), [(False, None), (False, [10]), (True, None)])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Many rows are exact copies")
def test_equally_good_models_seldom_get_a_verdict(grouped, sizes):
    rng, models, false = np.random.default_rng(0), {"a": on_column(0), "b": on_column(1)}, 0
    groups = np.arange(200) // 10 if grouped else None
    for _ in range(30):
        labels = np.arange(200) // 10 % 2
        noise = (
            rng.normal(size=(20, 2)).repeat(10, axis=0) if grouped else rng.normal(size=(200, 2))
        )
        cv = GroupShuffleSplit(1, test_size=0.5, random_state=0) if grouped else 3
        found = bm.compare(
            noise + labels[:, None],
            labels,
            models=models,
            cv=cv,
            groups=groups,
            train_sizes=sizes,
            random_state=rng,
        )
        false += found.differences["verdict"][0] != "within noise"
    assert false <= 6  # at a true rate of 5%, more has a chance of 1 in 1,700


def test_a_model_that_cannot_fit_is_reported_and_not_averaged():
    models = {"mle": gaussian(method="mle"), "posterior": gaussian()}
    result = bm.compare(X, y, models=models, cv=2, train_sizes=[6, 1.0], random_state=0)
    assert result.table["loss"].isna().to_dict() == {
        ("mle", 6): True, ("mle", 50): False, ("posterior", 6): False, ("posterior", 50): False,
    }  # fmt: skip
    assert result.table.loc[("mle", 6), "failed_splits"] == len(result.failures) == 10
    assert "mle could not fit every split" in set(result.differences["verdict"])
    assert re.search(r"50 +posterior +mle ", str(result))
    assert len(result.predictions("mle", train_size=50)[0]) == 500
    assert "mle failed in 10 fit(s)" in str(result)
    assert result.confusion.loc[("mle", 6)].isna().all(axis=None)

    one_hard_split = [(np.r_[:3, 60:80], np.r_[50:55]), (np.r_[:30, 60:80], np.r_[55:60])]
    assert np.isnan(bm.compare(X, y, models=models, cv=one_hard_split).table.loc["mle", "loss"])


def test_groups_stay_on_one_side():
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 5
    noise, labels = rng.normal(size=(40, 3))[groups], groups % 2
    noise += 1e-3 * rng.normal(size=noise.shape)  # exact copies would be kept together anyway
    models = {"memory": bm.NeighborClassifier(1)}
    assert bm.compare(noise, labels, models=models, random_state=0).table["loss"].item() < 0.05
    assert (
        bm.compare(noise, labels, models=models, groups=groups, random_state=0).table["loss"].item()
        > 0.3
    )


def test_names_stay_text_in_a_notebook():
    labels = np.array(["<i>", "$5"])[y]
    page = bm.compare(
        X, labels, models={"<script>": gaussian(), "b": gaussian()}, cv=2
    )._repr_html_()
    assert "<script>" not in page
    assert "<i>" not in page
    assert "&lt;script&gt;" in page


def test_a_warning_about_the_data_is_given_once():
    with pytest.warns(bm.DataWarning, match="constant") as caught:
        bm.compare(np.column_stack([X, 0 * y]), y, cv=2)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": [gaussian()]}, "map names"),
        ({"models": {"class": bm.GaussianClassifier}}, "classifier object"),
        ({"cv": "loo"}, "a splitter"),
        ({"cv": [(np.arange(80), np.arange(70, 100))]}, "its own training rows"),
        ({"train_sizes": [500]}, "from 2 to 80"),
        ({"groups": [1, 2]}, "100 rows but groups has 2"),
        ({"loss": bm.Loss.zero_one(["ab"])}, "spelling"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.compare(X, y, **options)


def test_copies_stay_on_one_side():
    rows = np.random.default_rng(0).normal(size=(40, 3)).repeat(5, axis=0)
    labels = np.arange(200) // 5 % 2
    options = {"models": {"memory": bm.NeighborClassifier(1)}, "random_state": 0}
    found = bm.compare(rows, labels, **options)
    grouped = bm.compare(
        rows, labels, groups=np.unique(rows, axis=0, return_inverse=True)[1], **options
    )
    pd.testing.assert_frame_equal(found.table, grouped.table)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.thorough
def test_groups_reach_whatever_takes_them(routing):
    groups = np.arange(100) // 2
    models = {
        "search": GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=GroupKFold(2)),
        "stack": make_pipeline("passthrough", bm.StackedClassifier()),
        "plain": gaussian(),
    }
    train, test = np.flatnonzero(groups % 3), np.flatnonzero(groups % 3 == 0)
    with config_context(enable_metadata_routing=routing):
        found = bm.compare(X, y, models=models, groups=groups, cv=[(train, test)])
    assert found.failures.empty
    stack = bm.StackedClassifier().fit(X[train], y[train], groups=groups[train])
    by_subject = stack.predict_proba(X[test]).reshape(-1, 2, 2).mean(axis=1)
    np.testing.assert_allclose(found.predictions("stack")[1], by_subject)


def test_a_limited_action_is_no_baseline():
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    rows, loss = rng.normal(labels)[:, None], bm.Loss.zero_one([0, 1]).with_reject(0.1)
    models = {"default": bm.GaussianClassifier()}
    table = bm.compare(rows, labels, loss, models=models, cv=2, limits={"reject": 0.1}).table
    assert table["relative_loss"].item() == pytest.approx(table["loss"].item() / 0.5)
