"""scikit-learn's contract."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import TRIAGE, allow_empty_bins, classifiers, every_classifier, gaussian, plain

import bayesmodels as bm

pytestmark = allow_empty_bins
X, y = plain()
DENSITIES = [bm.HistogramDensity(), bm.KernelDensity(), bm.NeighborDensity(), bm.MixtureDensity()]


def exemptions(estimator):
    if isinstance(estimator, bm.FisherDiscriminant):
        reason = "predict cuts at the ROC threshold, which need not be where a probability is 1/2"
        return {"check_classifiers_train": reason}
    return {}


@pytest.mark.filterwarnings("ignore::bayesmodels.BayesModelsWarning")
@parametrize_with_checks(classifiers()[:1])
@pytest.mark.thorough(but=4)
def test_the_gaussian_classifier_passes_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesmodels.BayesModelsWarning")
@parametrize_with_checks(
    [
        *classifiers()[1:],
        bm.GaussianDensity(method="posterior_mean", covariance="diagonal"),
        *DENSITIES,
    ],
    expected_failed_checks=exemptions,
)
def test_the_others_pass_the_estimator_checks(estimator, check):
    check(estimator)


@every_classifier
@pytest.mark.thorough
def test_meta_estimators(template):
    pipeline = make_pipeline(StandardScaler(), template)
    found = cross_val_predict(pipeline, X, y, cv=3, method="predict_proba")
    assert (found.argmax(axis=1) == y).mean() > 0.75
    assert CalibratedClassifierCV(template, cv=2).fit(X, y).score(X, y) > 0.75
    fitted = clone(template).fit(X, y)
    assert pickle.loads(pickle.dumps(fitted)).decide(X).identical(fitted.decide(X))
    assert "<div" in fitted._repr_html_()


def test_a_search_tunes_the_prior_by_loss():
    grid = {"prior__strength": [1, 1e6]}
    template = gaussian(prior=bm.ConjugatePrior(covariance=1e4))
    search = GridSearchCV(template, grid, scoring=bm.loss_scorer(TRIAGE), cv=3).fit(X, y)
    assert search.best_estimator_.prior_.strength == 1
    taken = search.best_estimator_.decide(X, TRIAGE)["decision"].values
    realised = [TRIAGE.to_frame().loc[action, k] for action, k in zip(taken, y, strict=True)]
    assert search.score(X, y) == pytest.approx(-np.mean(realised))


@every_classifier
@pytest.mark.thorough(but=1)
def test_a_failed_fit_leaves_the_estimator_as_it_was(template):
    clf = clone(template)
    for _ in range(2):
        before = dict(vars(clf))
        with pytest.raises(bm.FitError):
            clf.fit(np.ones((4, 3)), [*"aabb"])
        assert vars(clf).keys() == before.keys()
        assert all(vars(clf)[name] is value for name, value in before.items())
        clf.fit(X, y)


def test_pickle_and_display_need_no_pymc_model():
    clf = gaussian().fit(X, y)
    clf._repr_html_()
    assert not {"model", "idata", "_draws"} & set(vars(clf._exported))
    assert clf.model_ is clf.model_
    assert pickle.loads(pickle.dumps(clf)).posterior_.equals(clf.posterior_)
    with pytest.raises(NotFittedError):
        gaussian().summary()


def test_the_default_prior_can_be_tuned_and_names_stay_text():
    clf = gaussian().set_params(prior__strength=7)
    clf.fit(pd.DataFrame(X, columns=["<mass>", "c"]), np.array(["<ill>", "d"])[y])
    assert clf.prior_.strength == 7
    assert "<mass>" not in clf._repr_html_()
    assert "<ill>" not in clf._repr_html_()


def test_later_arguments_do_not_change_a_fit():
    prior = bm.ConjugatePrior(strength=2)
    clf = gaussian(prior=prior).fit(X, y)
    expected = clf.uncertainty(X)
    clf.set_params(prior__strength=500, draws=7, temperature=9)
    assert clf.uncertainty(X).identical(expected)
    assert prior.pooling == "auto"
