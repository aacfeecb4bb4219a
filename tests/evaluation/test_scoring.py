"""`loss_scorer` and `compare` inside scikit-learn's and joblib's machinery."""

import warnings

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import gaussian, make

import bayesmodels as bm

X, y = make((60, 60), gap=2.0)
LOSS = bm.Loss({0: {0: 0, 1: 10}, 1: {0: 1, 1: 0}})
WEIGHTS = 1.0 + np.arange(120) % 5
TRAIN, TEST = np.arange(0, 120, 2), np.arange(1, 120, 2)


def weighted_loss():
    clf = gaussian().fit(X[TRAIN], y[TRAIN], WEIGHTS[TRAIN])
    realised = LOSS.costs[clf.decide(X[TEST], LOSS)["decision"], y[TEST]]
    assert np.average(realised, weights=WEIGHTS[TEST]) != pytest.approx(realised.mean())
    return np.average(realised, weights=WEIGHTS[TEST])


def test_weights_are_routed_to_the_scorer():
    with config_context(enable_metadata_routing=True):
        clf = gaussian().set_fit_request(sample_weight=True)
        options = {"scoring": bm.loss_scorer(LOSS), "params": {"sample_weight": WEIGHTS}}
        found = cross_validate(clf, X, y, cv=[(TRAIN, TEST)], **options)
    assert -found["test_score"][0] == pytest.approx(weighted_loss())


@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="it gives scorers no weights")
def test_a_search_with_several_metrics_weighs_the_loss():
    scoring = {"loss": bm.loss_scorer(LOSS), "accuracy": "accuracy"}
    search = GridSearchCV(gaussian(), {}, scoring=scoring, refit="loss", cv=[(TRAIN, TEST)])
    assert -search.fit(X, y, sample_weight=WEIGHTS).best_score_ == pytest.approx(weighted_loss())


def test_a_tuned_threshold_minimises_the_loss():
    clf = gaussian().fit(X, y)
    options = {"cv": "prefit", "refit": False, "thresholds": np.linspace(0.01, 0.99, 50)}
    tuned = TunedThresholdClassifierCV(clf, scoring=bm.loss_scorer(LOSS), **options).fit(X, y)
    chance = clf.predict_proba(X)[:, 1]
    losses = [LOSS.costs[(chance >= cut).astype(int), y].mean() for cut in options["thresholds"]]
    assert LOSS.costs[tuned.predict(X), y].mean() == pytest.approx(min(losses))


@pytest.mark.thorough
def test_threads_leave_the_warnings_of_the_process_alone():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        before = (warnings.showwarning, list(warnings.filters))
        with joblib.parallel_config("threading"):
            bm.compare(X, y, models={"default": gaussian()}, n_jobs=2, random_state=0)
        assert (warnings.showwarning, warnings.filters) == before
        warnings.warn("later", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["later"]


@pytest.mark.slow
def test_workers_get_the_configuration_and_warnings_keep_their_category():
    def by_name(frame):
        warnings.warn("old way", FutureWarning, stacklevel=1)
        return frame[["x0"]]

    steps = StandardScaler(), FunctionTransformer(by_name), LogisticRegression()
    with config_context(transform_output="pandas"), pytest.warns(FutureWarning, match="old way"):
        found = bm.compare(X, y, models={"peer": make_pipeline(*steps)}, n_jobs=2, random_state=0)
    assert len(found.predictions("peer")[0]) >= len(X)


def test_a_fixed_threshold_is_judged_as_it_would_be_used():
    rule = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, y)
    expected = LOSS.costs[rule.predict(X), y].mean()
    assert bm.loss_scorer(LOSS)(rule, X, y) == pytest.approx(-expected)
