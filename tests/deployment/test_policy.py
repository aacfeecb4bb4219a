"""A policy: that it keeps its whole rule, its bounds and its audit's promises."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from support import classifiers, name_of

import bayesmodels as bm
from bayesmodels.decision.operating import most_misses

pytestmark = pytest.mark.filterwarnings("ignore:Leave-one-out finds")
TWO_WAY = bm.Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 2, "well": 0}})
LOSS = TWO_WAY.with_reject(0.3, name="refer")
KNOWN = bm.GaussianClassifier.from_parameters([1.5, 0], 1.0, {"ill": 0.3, "well": 0.7})
BOUND = {"action": "discharge", "label": "ill", "rate": 0.1}


def patients(n, seed, size=1, ill=0.4):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n) < ill, "ill", "well")
    values = rng.normal(size=(n, size)) + 1.5 * (y == "ill")[:, None]
    return (values if size == 1 else pd.DataFrame(values, columns=[*"abc"[:size]])), y


X, y = patients(80, 0, 2)
X_new, y_new = patients(300, 1, 2)
GRID = 1.5 + stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]  # the ill, evenly


def by_case(X):
    cost = 3 + X["a"] ** 2
    return bm.Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": cost, "well": 0}})


@pytest.mark.filterwarnings("ignore:Every class density is zero")
@pytest.mark.parametrize("model", classifiers(), ids=name_of)
@pytest.mark.thorough(but=1)
def test_it_decides_as_its_model_does_and_saves_whole(model, tmp_path):
    use = {"class_prior": {"ill": 0.2, "well": 0.8}, "limits": {"refer": 0.05}}
    policy = bm.Policy(model.fit(X, y), LOSS, **use)
    found = policy.decide(X_new)
    xr.testing.assert_allclose(
        found.drop_vars(["unknown", "barred"]), model.decide(X_new, LOSS, **use)
    )
    policy = policy.bounded(X_new, y_new, **BOUND | {"rate": 0.3})
    policy.save(tmp_path / "policy.nc", include_rows=True)
    loaded = bm.load(tmp_path / "policy.nc")
    xr.testing.assert_identical(loaded.decide(X), policy.decide(X))
    assert str(loaded) == str(policy)


def test_it_takes_another_librarys_model(tmp_path):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    shares = {"ill": 0.1, "well": 0.9}
    with pytest.raises(bm.InputError, match="also pass trained_on="):
        bm.Policy(model, LOSS, class_prior=shares)
    policy = bm.Policy(model, LOSS, class_prior=shares, trained_on="uniform")
    odds = np.divide(*model.predict_proba(X_new).T) / 9
    np.testing.assert_allclose(policy.decide(X_new)["probability"][:, 0], odds / (1 + odds))
    with pytest.raises(bm.InputError, match="joblib"):
        policy.save(tmp_path / "policy.nc", include_rows=True)
    assert pickle.loads(pickle.dumps(policy)).decide(X_new).identical(policy.decide(X_new))


def test_a_pipeline_keeps_the_index_by_which_costs_are_matched():
    model = make_pipeline(StandardScaler(), bm.GaussianClassifier()).fit(X, y)
    some = X_new[50:100]
    found = bm.Policy(model, by_case(X), unknown="refer").decide(some, by_case(X_new))
    expected = bm.Predictive.from_estimator(model, some).decide(by_case(some))
    xr.testing.assert_allclose(found["risk"], expected["risk"])


def test_it_never_changes():
    clf = bm.GaussianClassifier().fit(X, y)
    limits = {"refer": 5}
    policy = bm.Policy(clf, LOSS, limits=limits)
    before = policy.decide(X_new)
    clf.fit(X, y[::-1])
    limits["refer"] = policy.limits["refer"] = 0
    policy.model.fit(X, y[::-1])
    policy.bounded(X_new, y_new, **BOUND)
    assert policy.decide(X_new).identical(before)
    with pytest.raises(AttributeError, match="make a new one"):
        policy.limits = None


def test_costs_by_case_come_with_each_batch(tmp_path):
    clf = bm.GaussianClassifier().fit(X, y)
    bm.Policy(clf, by_case(X)).save(tmp_path / "policy.nc")
    policy = bm.load(tmp_path / "policy.nc")
    assert "by case" in str(policy)
    expected = clf.decide(X_new, by_case(X_new))["decision"]
    assert policy.decide(X_new, by_case(X_new))["decision"].equals(expected)
    with pytest.raises(bm.InputError, match="'discharge' for class 'ill' varies by case"):
        policy.decide(X_new)
    with pytest.raises(bm.InputError, match="must have the same"):
        policy.decide(X_new, LOSS)
    other = bm.Loss({"treat": {"ill": 0, "well": 5}, "discharge": {"ill": 3, "well": 0}})
    with pytest.raises(bm.InputError, match="'treat' for class 'well' is fixed at 1"):
        policy.decide(X_new, other)


@pytest.mark.parametrize("loss", [LOSS, TWO_WAY])
@pytest.mark.filterwarnings("ignore::bayesmodels.DataWarning")
def test_a_case_like_no_class_is_referred(loss):
    clf = bm.GaussianClassifier(temperature=1).fit(X, y)
    cases = pd.DataFrame({"a": [-1, 9, 3], "b": [0, 9, 2]})
    found = bm.Policy(clf, loss, unknown="refer").decide(cases)
    assert found["probability"][1].max() > 0.99
    assert found["decision"].values.tolist() == ["discharge", "refer", "treat"]
    assert found["unknown"].values.tolist() == [False, True, False]
    assert found["expected_loss"][1].item() == pytest.approx(
        0.3 if loss is LOSS else np.nan, nan_ok=True
    )
    assert bm.to_frame(found)["unknown"].sum() == 1


def test_unknown_cases_use_up_a_limit():
    policy = bm.Policy(KNOWN, LOSS, limits={"refer": 1}, unknown="refer")
    assert policy.decide([[1.0], [3.0]])["decision"].values.tolist() == ["refer", "treat"]
    assert policy.decide([[1.0], [5.0]])["decision"].values.tolist() == ["treat", "refer"]
    with pytest.raises(bm.InputError, match="2 cases are like no class"):
        policy.decide([[5.0], [5.1]])
    with pytest.raises(bm.InputError, match="2 cases are like no class"):
        policy.audit([[5.0], [5.1]], ["ill", "well"])


def test_it_says_what_it_does():
    use = {"class_prior": {"ill": 0.2, "well": 0.8}, "limits": {"refer": 100}, "unknown": "refer"}
    said = str(bm.Policy(KNOWN, LOSS, **use).bounded(*patients(200, 0, ill=1), **BOUND))
    assert str(LOSS) in said
    for words in (
        "20% 'ill'",
        "'refer' to at most 100 case",
        "like no class",
        "at most 10% of class 'ill'",
    ):
        assert words in said


@pytest.mark.parametrize(
    ("model", "options", "error", "said"),
    [
        (bm.GaussianClassifier(), {}, NotFittedError, "not fitted"),
        (SVC().fit(X, y), {}, bm.InputError, "predict_proba"),
        (KNOWN, {"limits": {"review": 3}}, bm.InputError, "but the actions are"),
        (KNOWN, {"class_prior": {"sick": 1}}, bm.InputError, "names the classes"),
        (KNOWN, {"limits": dict.fromkeys(LOSS.actions, 0.2)}, bm.InputError, "cannot be met"),
        (KNOWN, {"trained_on": "uniform"}, bm.InputError, "Leave it out"),
        (LogisticRegression().fit(X, y), {"unknown": "refer"}, bm.InputError, "cannot tell"),
        (LogisticRegression().fit(X, y == "ill"), {}, bm.InputError, "true classes"),
    ],
)
def test_a_rule_that_could_not_run_is_refused_at_once(model, options, error, said):
    with pytest.raises(error, match=said):
        bm.Policy(model, LOSS, **options)


@pytest.mark.parametrize(("count", "rate"), list(product([59, 100, 1000], [0.05, 0.3])))
def test_the_misses_allowed_are_the_most_that_the_binomial_allows(count, rate):
    allowed = most_misses(count, rate, 0.95, "")
    assert stats.binom.cdf(allowed, count, rate) <= 0.05 < stats.binom.cdf(allowed + 1, count, rate)


def test_too_few_rows_are_told_how_many_are_needed():
    with pytest.raises(bm.InputError, match="at least 59 held-out rows of class 'ill' .* are 58"):
        bm.Policy(KNOWN, LOSS).bounded(*patients(58, 0, ill=1), **BOUND | {"rate": 0.05})


def test_the_bound_is_a_dearer_miss_and_no_more():
    cases, labels = patients(200, 0, ill=1)
    policy = bm.Policy(KNOWN, TWO_WAY).bounded(cases, labels, **BOUND)
    found = policy.decide(cases)
    assert (found["decision"] == "discharge").sum() == most_misses(200, 0.1, 0.95, "")
    edge = found["probability"][:, 0][found["decision"] == "treat"].min().item()
    dearer = bm.Loss(
        {"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 1 / edge - 1, "well": 0}}
    )
    found = policy.decide(GRID)
    assert found["decision"].equals(KNOWN.decide(GRID, dearer)["decision"])
    assert found["barred"].equals(found["decision"] != KNOWN.decide(GRID, TWO_WAY)["decision"])
    loose = policy.bounded(cases, labels, **BOUND | {"rate": 0.9})
    assert loose.decide(GRID).identical(bm.Policy(KNOWN, TWO_WAY).decide(GRID))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:To keep this bound")
@pytest.mark.parametrize("kind", ["sound", "tied", "limited"])
def test_the_bound_is_broken_no_more_often_than_stated(kind):
    model = (
        DecisionTreeClassifier(max_leaf_nodes=12).fit(*patients(400, 0))
        if kind == "tied"
        else KNOWN
    )
    policy = (
        bm.Policy(model, LOSS, limits={"refer": 0.02})
        if kind == "limited"
        else bm.Policy(model, TWO_WAY)
    )
    rates = []
    for seed in range(400):
        own = policy.bounded(*patients(100, 1 + seed, ill=1), **BOUND, confidence=0.8)
        rates.append((own.decide(GRID)["decision"] == "discharge").mean().item())
    exact = stats.binom.cdf(most_misses(100, 0.1, 0.8, ""), 100, 0.1)
    excess = (np.mean(np.array(rates) > 0.1) - exact) / np.sqrt(exact * (1 - exact) / 400)
    assert excess < 4
    assert kind == "tied" or excess > -4


def test_limits_push_no_barred_case_back():
    cases, labels = patients(500, 0)
    for limits in ({"refer": 0}, {"refer": 10, "discharge": 50}):
        policy = bm.Policy(KNOWN, LOSS, limits=limits).bounded(cases, labels, **BOUND)
        decided = policy.decide(cases)["decision"].values
        ill = labels == "ill"
        assert (decided[ill] == "discharge").sum() <= most_misses(ill.sum(), 0.1, 0.95, "")
        assert all((decided == action).sum() <= most for action, most in limits.items())


def test_a_case_is_barred_from_what_the_limits_would_have_left_it():
    cases, labels = patients(500, 0)
    free = bm.Policy(KNOWN, LOSS, limits={"refer": 0})
    before, after = (
        x.decide(cases) for x in (free, free.bounded(cases, labels, **BOUND | {"rate": 0.03}))
    )
    assert after["barred"].any()
    assert after["barred"].equals(before["decision"] != after["decision"])


def test_two_bounds_hold_together():
    cases, labels = patients(600, 0)
    policy = bm.Policy(KNOWN, LOSS).bounded(cases, labels, **BOUND | {"rate": 0.03})
    policy = policy.bounded(cases, labels, action="treat", label="well", rate=0.03)
    shares = pd.crosstab(labels, policy.decide(cases)["decision"].values, normalize="index")
    assert max(shares.loc["ill", "discharge"], shares.loc["well", "treat"]) < 0.03


def test_a_bound_that_could_not_be_kept_is_refused():
    cases = patients(200, 0)
    with pytest.raises(bm.InputError, match="needs another action"):
        bm.Policy(KNOWN, TWO_WAY, limits={"treat": 0.5}).bounded(*cases, **BOUND)
    with pytest.raises(bm.InputError, match="every unknown case"):
        bm.Policy(KNOWN, LOSS, unknown="discharge").bounded(*cases, **BOUND)
    with pytest.raises(bm.InputError, match="label must be one of 'ill', 'well'"):
        bm.Policy(KNOWN, LOSS).bounded(*cases, **BOUND | {"label": "sick"})


def test_a_bound_on_subjects_holds_only_for_subjects():
    def visits(seed):
        X, y = patients(100, seed, 2)
        groups = np.arange(100).repeat(2)
        noise = np.random.default_rng(seed + 9).normal(size=(200, 2))
        return X.loc[groups].reset_index(drop=True) + noise, y[groups], groups

    X, y, groups = visits(0)
    clf = bm.GaussianClassifier(method="unbiased").fit(X, y, groups=groups)
    X, y, groups = visits(1)
    policy = bm.Policy(clf, LOSS, unknown="refer").bounded(X, y, **BOUND, groups=groups)
    assert f"{(y == 'ill').sum() // 2} held-out subjects" in str(policy)
    assert policy.audit(X, y, groups=groups)["cases"].iloc[0] == 100
    with pytest.raises(bm.InputError, match="holds for subjects. Pass groups="):
        policy.decide(X)
    with pytest.raises(bm.InputError, match="fitted to subjects.*groups="):
        bm.Policy(clf, LOSS).bounded(X, y, **BOUND)


@pytest.mark.parametrize("required", ["sensitivity", "specificity"])
def test_a_threshold_with_confidence_allows_the_same_misses(required):
    score, labels = patients(400, 0)
    point = bm.roc(labels == "ill", score).threshold_for(**{required: 0.9}, confidence=0.95)
    own = labels == ("ill" if required == "sensitivity" else "well")
    missed = ((score[own, 0] > point["threshold"]) != (labels[own] == "ill")).sum()
    allowed = most_misses(own.sum(), 0.1, 0.95, "")
    assert allowed - 2 <= missed <= allowed  # fewer only where that is free on the other side
    with pytest.raises(bm.InputError, match="at least 2,995 held-out"):
        bm.roc(labels == "ill", score).threshold_for(**{required: 0.999}, confidence=0.95)


def test_the_audit_counts_as_one_would_by_hand():
    cases, labels = patients(300, 0)
    shares = {"ill": 0.1, "well": 0.9}
    policy = bm.Policy(KNOWN, LOSS, class_prior=shares)
    table = policy.audit(cases, labels, prob=0.9)
    decided = policy.decide(cases)
    costs = [
        LOSS.to_frame().loc[pair] for pair in zip(decided["decision"].values, labels, strict=True)
    ]
    for name, values in (("loss", costs), ("expected_loss", decided["expected_loss"].values)):
        by_class = pd.Series(values).groupby(labels).mean()
        assert table.loc[name, "value"].item() == pytest.approx(by_class @ pd.Series(shares))
    missed = int((decided["decision"][labels == "ill"] == "discharge").sum())
    exact = stats.binomtest(missed, int((labels == "ill").sum()))
    expected = [exact.statistic, *exact.proportion_ci(0.9), missed]
    np.testing.assert_allclose(table.loc["share", "ill", "discharge"], expected)
    with pytest.raises(bm.InputError, match="No case is of class.* 'ill'"):
        policy.audit(cases[labels == "well"], labels[labels == "well"])


@pytest.mark.thorough
def test_the_audit_applies_a_limit_at_the_prevalence():
    shares = {"ill": 0.2, "well": 0.8}
    policy = bm.Policy(KNOWN, LOSS, class_prior=shares, limits={"refer": 0.05})
    table = policy.audit(*patients(300, 0))
    referred = table.loc["share"].xs("refer", level="action")["value"] @ pd.Series(shares)
    assert 0.05 - 1.5 / 300 < referred <= 0.05  # to within one weighted case


def test_a_costly_mistake_that_was_not_seen_stays_in_the_interval():
    loss = bm.Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 100, "well": 0}})
    table = bm.Policy(KNOWN, loss).audit([[4.0]] * 20 + [[-3.0]] * 20, ["ill"] * 20 + ["well"] * 20)
    value, low, high, _ = table.loc["loss"].iloc[0]
    assert value == low == 0
    # The model was given a prevalence of 0.3, so a share of misses costs 30 times that share.
    assert high == pytest.approx(30 * stats.beta(0.5, 20).ppf(0.97), rel=0.25)  # 5 of its errors


def test_an_action_that_no_case_wants_leaves_a_bound_as_it_is():
    cases = patients(200, 0)
    pair = (TWO_WAY, TWO_WAY.with_reject({"ill": 0.5, "well": 1e9}, name="operate"))
    plain, more = (bm.Policy(KNOWN, x).bounded(*cases, **BOUND).decide(GRID) for x in pair)
    assert (plain["decision"] == more["decision"]).all()


def test_labels_are_checked_against_the_index_of_a_series():
    from sklearn.feature_extraction.text import CountVectorizer

    labels = pd.Series(y)
    notes = labels + " patient"
    policy = bm.Policy(make_pipeline(CountVectorizer(), LogisticRegression()).fit(notes, y), LOSS)
    shuffled = notes.sample(frac=1, random_state=0)
    assert policy.audit(shuffled, labels[shuffled.index]).loc["loss", "value"].item() == 0
    with pytest.raises(bm.InputError, match="another order"):
        policy.audit(shuffled, labels)


@pytest.mark.thorough
def test_an_audit_is_at_the_prevalence_that_the_model_was_given_in_any_way():
    rare = {"ill": 0.05, "well": 0.95}
    assigned = bm.DensityClassifier().fit(*patients(200, 0))
    assigned.class_prior_ = rare
    X, y = patients(300, 1)
    for model in (assigned, bm.GaussianClassifier.from_parameters([1.5, 0], 1.0, rare)):
        stated = bm.Policy(model, LOSS, class_prior=rare).audit(X, y)
        pd.testing.assert_frame_equal(bm.Policy(model, LOSS).audit(X, y), stated)
