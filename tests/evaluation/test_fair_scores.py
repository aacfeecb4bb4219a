"""A score owes nothing to the order of the rows, to copies, or to the training rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, KFold
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import NearestCentroid
from support import every_classifier, gaussian, make, plain

import bayesmodels as bm
from bayesmodels.data.tables import Data
from bayesmodels.estimators.base import fitted_model

X, y = plain(60)
LOSS = bm.Loss({"treat": {0: 1, 1: 0}, "wait": {0: 0, 1: 10}})
# Of 100 cases, 40 have the sign, and 30 of those are ill. Of the other 60, 6 are.
SIGN = np.repeat([1, 0, 1, 0], [30, 6, 10, 54])[:, None]
ILL = np.repeat([1, 0], [36, 64])
# Twenty places go by lot among the 40: 5 to the well, and 15 of the 36 ill.
BY_LOT = (5 * 1 + 21 * 10) / 100
ORDERS = [np.arange(100), np.arange(100)[::-1], np.random.default_rng(0).permutation(100)]


@pytest.mark.parametrize("class_prior", [None, {0: 0.8, 1: 0.2}])
@pytest.mark.thorough
def test_an_audit_shares_the_last_places_among_tied_cases(class_prior):
    clf = gaussian().fit(SIGN[::3], ILL[::3])
    policy = bm.Policy(clf, LOSS, limits={"treat": 0.2}, class_prior=class_prior)
    found = [policy.audit(SIGN[order], ILL[order])["value"].iloc[0] for order in ORDERS]
    if class_prior is None:
        np.testing.assert_allclose(found, BY_LOT)
    assert np.ptp(found) < 1e-9


def test_compare_shares_the_last_places_among_tied_cases():
    for order in ORDERS:
        rows, labels = (np.concatenate([x, x[order]]) for x in (SIGN, ILL))
        cv = [(np.arange(100), np.arange(100, 200))]
        models = {"default": gaussian()}
        found = bm.compare(rows, labels, LOSS, models=models, cv=cv, limits={"treat": 0.2})
        assert found.table["loss"].item() == pytest.approx(BY_LOT)
        assert found.confusion.loc["default", "treat"].tolist() == [5, 15]


@pytest.mark.thorough
def test_a_share_that_rounds_to_nothing_is_refused_and_compare_pools_it():
    clf = gaussian().fit(X, y)
    with pytest.raises(bm.InputError, match="at least 5.*shadow_price"):
        clf.decide(X[:4], LOSS, limits={"treat": 0.2})
    options = {"models": {"default": clf}, "cv": KFold(30), "limits": {"treat": 0.2}}
    assert bm.compare(X, y, LOSS, **options).table["share_treat"].item() == pytest.approx(0.2)


def test_a_shadow_price_serves_single_cases_as_the_limit_serves_their_batch():
    clf = gaussian().fit(X, y)
    batch = clf.decide(X, LOSS, limits={"treat": 0.2})
    price = batch["shadow_price"].sel(action="treat").item() * (1 + 1e-12)
    priced = bm.Loss({"treat": {0: 1 + price, 1: price}, "wait": {0: 0, 1: 10}})
    assert clf.decide(X, priced)["decision"].values.tolist() == batch["decision"].values.tolist()


@every_classifier
@pytest.mark.filterwarnings("ignore::bayesmodels.BayesModelsWarning")
@pytest.mark.thorough(but=1)
def test_training_rows_are_refused_by_an_audit_and_a_bound(template, tmp_path):
    policy = bm.Policy(clone(template).fit(X[::2], y[::2]), LOSS)
    for rows in (slice(None, None, 2), slice(None, None, 4), slice(None)):
        with pytest.raises(bm.InputError, match="training rows"):
            policy.bounded(X[rows], y[rows], action="wait", label=1, rate=0.3)
    policy.save(tmp_path / "policy.nc", include_rows=True)
    for same in (policy, bm.load(tmp_path / "policy.nc")):
        assert same.audit(X[1::2], y[1::2])["cases"].iloc[0] == 60
        with pytest.raises(bm.InputError, match="training rows"):
            same.audit(X[::2][::-1].astype(np.float32), y[::2][::-1])


def test_coarse_new_rows_are_not_taken_for_training_rows():
    for seed in range(20):
        rows, labels = make((40, 40), 1 + seed % 3, seed=seed)
        model = fitted_model(gaussian().fit(rows[::2].round(), labels[::2]))
        assert model.has_seen(Data.of(rows[1::2].round())) is False


@pytest.mark.parametrize("model", [gaussian(), LogisticRegression()], ids=["ours", "other"])
def test_copies_of_cases_are_refused_by_a_bound(model):
    policy = bm.Policy(model.fit(X[::2], y[::2]), LOSS)
    with pytest.raises(bm.InputError, match="exact copies"):
        policy.bounded(X[1::2].repeat(3, 0), y[1::2].repeat(3), action="wait", label=1, rate=0.1)


def test_a_splitter_that_parts_copies_is_refused():
    rows, labels = X.repeat(3, axis=0), y.repeat(3)
    options = {"models": {"default": gaussian()}, "cv": KFold(3, shuffle=True, random_state=0)}
    with pytest.raises(bm.InputError, match="exact copies.*both sides"):
        bm.compare(rows, labels, **options)


def test_compare_refuses_a_rule_that_it_would_not_judge_as_it_is_used():
    cut = FixedThresholdClassifier(LogisticRegression(), threshold=0.1)
    with pytest.raises(bm.InputError, match="own threshold.*loss_scorer"):
        bm.compare(X, y, models={"cut": cut})
    with pytest.raises(bm.InputError, match="threshold"):
        bm.Policy(cut.fit(X, y), LOSS)
    forest = RandomForestClassifier(class_weight="balanced")
    with pytest.raises(bm.InputError, match="class_weight moves"):
        bm.compare(X, y, models={"forest": forest}, class_prior="uniform")


@pytest.mark.parametrize(
    ("even", "learned"),
    [
        (BernoulliNB(fit_prior=False), BernoulliNB()),
        (BernoulliNB(class_prior=[0.1, 0.9]), BernoulliNB()),
    ],
)
def test_another_librarys_own_prior_is_taken_out(even, learned):
    options = {"class_prior": {0: 0.7, 1: 0.3}, "cv": 2, "random_state": 0}
    found = bm.compare(X[:80], y[:80], models={"even": even, "learned": learned}, **options)
    assert np.ptp(found.table["log_loss"]) < 1e-12


@pytest.mark.skipif(not hasattr(NearestCentroid, "predict_proba"), reason="from scikit-learn 1.6")
def test_nearest_centroids_assume_even_classes():
    options = {"models": {"centroid": NearestCentroid()}, "cv": 2, "random_state": 0}
    moved, plain = (bm.compare(X[:80], y[:80], class_prior=x, **options) for x in ("uniform", None))
    np.testing.assert_allclose(moved.predictions("centroid")[1], plain.predictions("centroid")[1])


def test_a_decision_curve_takes_the_prevalence_that_its_predictive_assumes():
    clf, rare = gaussian().fit(X[::2], y[::2]), {0: 0.95, 1: 0.05}
    cases, labels = X[1::2], y[1::2]
    p = clf.predictive(cases, class_prior=rare).probabilities()[:, 1].to_numpy()
    hits, alarms = ((p[labels == k] >= 0.1).mean() for k in (1, 0))
    moved = [
        clf.predictive(cases, class_prior=rare),
        clf.predictive(cases).with_class_prior(rare, trained_on="uniform"),
        gaussian(class_prior=rare).fit(X[::2], y[::2]).predictive(cases),
    ]
    for predictive in (*moved, moved[0].probabilities()):
        found = bm.decision_curve(labels, predictive, thresholds=[0.1])["model"].item()
        assert found == pytest.approx(0.05 * hits - 0.95 * alarms / 9)


def test_net_benefit_acts_at_the_threshold_itself():
    table = pd.DataFrame({False: [0.5, 0.9], True: [0.5, 0.1]})
    assert bm.decision_curve([True, False], table, thresholds=[0.5])["model"].item() == 0.5


def test_the_stack_checks_its_probabilities_on_new_rows_only():
    clf = bm.StackedClassifier().fit(X[::2], y[::2])
    assert clf.check(X[1::2], y[1::2])["ok"].to_dict() == {"calibration": True}
    assert not clf.check(X[1::2], 1 - y[1::2])["ok"].item()
    with pytest.raises(bm.InputError, match="training rows"):
        clf.check(X[::2], y[::2])
