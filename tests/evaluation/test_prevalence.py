"""Deciding, scoring and estimating at another prevalence."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from support import TRIAGE, allow_telling_gaps, gaussian, make, mixed

import bayesmodels as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")

X, y = make((60, 40), gap=1.5)
RARE = {0: 0.9, 1: 0.1}


@pytest.mark.parametrize("sampled", [False, True])
def test_moving_a_predictive_is_predicting_at_the_new_prior(sampled):
    clf = gaussian(class_prior="uniform", draws=5000).fit(X[::4], y[::4])
    clf = bm.GaussianClassifier.from_posterior(clf.idata_) if sampled else clf
    moved = clf.predictive(X[:6]).with_class_prior(RARE, trained_on="uniform")
    direct = clf.predictive(X[:6], class_prior=RARE)
    xr.testing.assert_allclose(moved.decide(TRIAGE), direct.decide(TRIAGE))
    found, expected = (
        x.uncertainty()[["epistemic", "agreement", "effective_draws"]] for x in (moved, direct)
    )
    error = 0 if sampled else 4 * 0.5 * np.sqrt(2 / found["effective_draws"].min().item())
    xr.testing.assert_allclose(
        *(x.drop_vars("effective_draws") for x in (found, expected)), atol=error + 1e-12
    )
    with pytest.raises(bm.InputError, match="trained_on gives a class no share"):
        direct.with_class_prior(RARE, trained_on={0: 1, 1: 0})


def test_compare_decides_and_scores_at_the_prevalence():
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    models = {"ours": gaussian(), "other": LogisticRegression()}
    result = bm.compare(X, y, TRIAGE, models=models, cv=folds, class_prior=RARE)
    losses = {name: np.empty(100) for name in models}
    for train, test in folds.split(X, y):
        other = LogisticRegression().fit(X[train], y[train]).predict_proba(X[test]) * [
            0.9 / 0.6,
            0.1 / 0.4,
        ]
        ours = gaussian(class_prior=RARE).fit(X[train], y[train]).predict_proba(X[test])
        for name, p in (("ours", ours), ("other", other)):
            losses[name][test] = TRIAGE.costs[(p @ TRIAGE.costs.T).argmin(axis=1), y[test]]
    for name, own in losses.items():
        assert result.table.loc[name, "loss"] == pytest.approx(
            0.9 * own[:60].mean() + 0.1 * own[60:].mean()
        )
    assert result.differences["difference"][0] == pytest.approx(result.table["loss"].diff().iloc[1])


def test_its_standard_error_is_the_stratified_one():
    rows, labels = make((600, 400), gap=1.5)
    train, test = np.flatnonzero(np.arange(1000) % 20 == 0), np.flatnonzero(np.arange(1000) % 20)
    models = {"full": gaussian(), "crude": gaussian("spherical", True)}
    result = bm.compare(rows, labels, models=models, cv=[(train, test)], class_prior=RARE)
    logs = [
        -np.log(result.predictions(name)[1].to_numpy()[np.arange(950), labels[test]])
        for name in models
    ]
    parts = [RARE[k] * stats.sem((logs[1] - logs[0])[labels[test] == k]) for k in (0, 1)]
    found = result.differences.set_index("metric").loc["log_loss", "standard_error"]
    assert found == pytest.approx(np.hypot(*parts), rel=1 / 380)  # the two differ in their divisors


def test_a_limit_is_a_share_at_that_prevalence():
    options = {"models": {"it": gaussian()}, "cv": 2, "class_prior": RARE, "random_state": 0}
    assert bm.compare(X, y, TRIAGE, **options).table["share_refer"].item() > 0.2
    limited = bm.compare(X, y, TRIAGE, limits={"refer": 0.1}, **options).table["share_refer"].item()
    assert 0.1 - 1.5 / 500 < limited <= 0.1  # a case of the common class counts for 1.5


def test_scoring_a_model_at_another_prevalence_than_its_own_warns():
    with pytest.warns(bm.DataWarning, match="assumes that 0.1 .* pass class_prior= to compare"):
        bm.compare(X, y, models={"it": gaussian(class_prior=RARE)}, cv=2)
    bm.compare(X, y, models={"it": gaussian(class_prior={0: 0.58, 1: 0.42})}, cv=2)


@pytest.mark.parametrize("route", ["gaussian", "stack", "held out"])
@pytest.mark.slow
def test_the_intervals_cover_although_the_batch_dwarfs_the_training_set(route):
    rng, covered, widths = np.random.default_rng(0), 0, []
    for seed in range(15):
        share = rng.uniform(0.1, 0.5)
        truth = bm.GaussianClassifier.from_parameters(
            [[0, 0], [1.5, 1]], np.eye(2), [1 - share, share]
        )
        labels = np.arange(160) % 2
        rows = truth.means_[labels] + rng.normal(size=(160, 2))
        clf = {
            "gaussian": gaussian(),
            "stack": bm.StackedClassifier(),
            "held out": LogisticRegression(),
        }[route]
        held_out = (rows[80:], labels[80:]) if route == "held out" else None
        clf.fit(rows[:80], labels[:80])
        found = bm.prevalence(clf, truth.sample(5000, random_state=seed)[0], held_out=held_out)
        assert found["mean"].sum() == pytest.approx(1)
        covered += found.loc[1, "hdi_low"] <= share <= found.loc[1, "hdi_high"]
        widths.append(found.loc[1, "hdi_high"] - found.loc[1, "hdi_low"])
    assert covered >= stats.binom(15, 0.94).ppf(1e-3)
    assert np.mean(widths) < 0.4  # the range of the true shares, which needs no data


def test_known_classes_leave_only_the_batchs_own_error():
    truth = bm.GaussianClassifier.from_parameters([0, 50, 100], 1.0, "uniform")
    found = bm.prevalence(truth, np.repeat([0.0, 50], [30, 10])[:, None])
    expected = stats.dirichlet([30.5, 10.5, 0.5])
    np.testing.assert_allclose(found["mean"], expected.mean(), atol=4 * 0.07 * np.sqrt(2 / 4000))
    np.testing.assert_allclose(found["sd"], np.sqrt(expected.var()), rtol=0.1)


def test_a_mixed_batch_that_lacks_a_feature():
    table, labels = mixed(3000, seed=3)
    batch = table[(labels == 1) | (np.arange(3000) % 12 == 0)].assign(lab=np.nan)
    found = bm.prevalence(gaussian(warp="auto").fit(*mixed(900)), batch).loc[1]
    assert abs(found["mean"] - 0.8) < 4 * found["sd"] < 0.3


@pytest.mark.thorough
def test_a_model_without_held_out_members_is_refused():
    with pytest.raises(bm.InputError, match="Pass held_out="):
        bm.prevalence(gaussian(method="mle", likelihood="student_t").fit(X, y), X)
    other = LogisticRegression().fit(X, y)
    with pytest.raises(bm.InputError, match="Pass held_out="):
        bm.prevalence(other, X)
    with pytest.raises(bm.InputError, match="no row of class.es. 1"):
        bm.prevalence(other, X, held_out=(X[:9], y[:9]))


def screening(rng, labels):
    return rng.normal(size=(len(labels), 3)) + np.outer(labels, [2.5, 1, 0.5])


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("kind", [bm.GaussianClassifier, bm.StackedClassifier])
@pytest.mark.thorough(but=1)
def test_a_batch_that_lacks_the_best_column(kind, held_out):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    clf = kind(random_state=0).fit(screening(rng, labels), labels)
    batch = screening(rng, np.arange(1000) < 100)
    batch[:, 0] = np.nan
    known = (screening(rng, labels), labels) if held_out else None
    found = bm.prevalence(clf, batch, held_out=known).loc[1]
    assert abs(found["mean"] - 0.1) < 3 * found["sd"] < 0.25


@allow_telling_gaps
@pytest.mark.parametrize(
    ("kind", "held_out"),
    [(bm.GaussianClassifier, False), (bm.GaussianClassifier, True), (bm.StackedClassifier, False)],
)
@pytest.mark.thorough
def test_gaps_that_depend_on_the_class_as_they_did_in_training(kind, held_out):
    def members(labels):
        rows = screening(rng, labels)
        rows[rng.random(len(labels)) < np.where(labels, 0.7, 0.05), 0] = np.nan
        return rows

    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 2
    clf = kind(random_state=0, draws=400).fit(members(labels), labels)
    known = (members(labels), labels) if held_out else None
    found = bm.prevalence(clf, members(np.arange(8000) < 2000), held_out=known).loc[1]
    assert abs(found["mean"] - 0.25) < 3 * found["sd"] < 0.06


def test_a_pipeline_needs_held_out_rows_since_it_may_have_filled_the_gaps():
    pipeline = make_pipeline(SimpleImputer(), gaussian()).fit(X, y)
    with pytest.raises(bm.InputError, match="Pass held_out="):
        bm.prevalence(pipeline, X)


@pytest.mark.parametrize("kind", [bm.GaussianClassifier, bm.StackedClassifier])
def test_fewer_positives_than_the_false_alarms_alone_would_give(kind):
    results = pd.DataFrame({"test": np.repeat([*"+-+-"], [170, 30, 20, 180])})
    clf = kind(random_state=0).fit(results, np.repeat([1, 0], 200))
    found = bm.prevalence(clf, pd.DataFrame({"test": np.repeat([*"+-"], [22, 418])})).loc[1]
    # By brute force: the posterior on a grid, over Jeffreys's posteriors of the test's two rates.
    hit, alarm = stats.beta.rvs([170.5, 20.5], [30.5, 180.5], size=(5000, 2), random_state=0).T
    grid = np.linspace(0, 0.2, 401)[:, None]
    mass = stats.binom.pmf(22, 440, grid * hit + (1 - grid) * alarm).mean(axis=1).cumsum()
    upper = grid[np.searchsorted(mass, 0.94 * mass[-1])].item()
    assert found["hdi_low"] == 0
    # A 94% quantile of 200 exponential draws, the fewest that are used, errs by a tenth.
    assert found["hdi_high"] == pytest.approx(upper, rel=3 * 0.1)


def test_a_batch_that_no_mixture_explains_is_refused():
    clf = gaussian().fit(*make((300, 300), 1, gap=1))
    beyond = np.full((2000, 1), clf.means_[0, 0] + 2 * (clf.means_[0, 0] - clf.means_[1, 0]))
    with pytest.raises(bm.FitError, match="No mixture of the classes"):
        bm.prevalence(clf, beyond)


@pytest.mark.thorough
def test_few_cases_that_agree_give_no_false_winner():
    def on(column):
        model = gaussian(shared=True, method="mle")
        return make_pipeline(make_column_transformer(("passthrough", [column])), model)

    labels = (np.arange(200) < 8) * 1
    loss = bm.Loss({0: {0: 0, 1: 5}, 1: {0: 1, 1: 0}})
    options = {"models": {"a": on(0), "b": on(1)}, "class_prior": "uniform", "random_state": 0}
    verdicts = []
    for seed in range(40):
        rows = np.random.default_rng(seed).normal(size=(200, 2)) + 2 * labels[:, None]
        found = bm.compare(rows, labels, loss, cv=StratifiedKFold(4), **options).differences
        verdicts.append(found["verdict"].iloc[0] != "within noise")
    assert sum(verdicts) <= stats.binom.ppf(0.95, 40, 0.05)


def test_a_balanced_rival_is_not_corrected_twice():
    rows, labels = make((180, 20), gap=1.5)
    rival = LogisticRegression(class_weight="balanced")
    cv = StratifiedKFold(3)
    found = bm.compare(rows, labels, models={"m": rival}, cv=cv, class_prior="uniform")
    expected = cross_val_predict(rival, rows, labels, cv=cv, method="predict_proba")
    np.testing.assert_allclose(found.predictions("m")[1].sort_index(), expected)


def test_a_rival_without_metadata_routing_takes_no_groups():
    models = {"m": AdaBoostClassifier(n_estimators=3, random_state=0)}
    found = bm.compare(X, y, models=models, cv=2, groups=np.arange(100) // 2, random_state=0)
    assert found.table.loc["m", "loss"] < 0.5


def test_a_decision_curve_at_another_prevalence():
    truth = bm.GaussianClassifier.from_parameters([0, 2], 1.0, "uniform")
    cases, labels = truth.sample(20_000, random_state=0)
    rare = {0: 0.95, 1: 0.05}
    moved = truth.predictive(cases, class_prior=rare)
    found = bm.decision_curve(labels, moved, thresholds=[0.05]).iloc[0]
    # The cut is midway between the means, and both kinds of error then cost 0.05.
    error = 0.05 * np.sqrt(2 * stats.norm.cdf(1) * stats.norm.sf(1) / 10_000)
    assert found["model"] == pytest.approx(0.05 * (1 - 2 * stats.norm.sf(1)), abs=4 * error)
    assert found["act on all"] == pytest.approx(0, abs=1e-12)


@pytest.mark.thorough
def test_one_gap_in_skewed_training_rows_changes_next_to_nothing():
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    rows = rng.lognormal(y[:, None], 1, (600, 2))
    batch = rng.lognormal((np.arange(2000) < 1400)[:, None], 1, (2000, 2))
    whole = bm.prevalence(gaussian().fit(rows, y), batch).loc[1]
    rows[0, 0] = np.nan
    found = bm.prevalence(gaussian().fit(rows, y), batch).loc[1]
    assert abs(found["mean"] - whole["mean"]) < whole["sd"]
    assert abs(found["mean"] - 0.7) < 3 * found["sd"]
    with pytest.raises(bm.InputError, match="held_out="):
        bm.prevalence(gaussian(method="mle").fit(rows, y), batch)
