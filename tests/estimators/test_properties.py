"""Any table gives finite probabilities that sum to 1, or one of our own errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from support import SHAPES, classifiers, gaussian

import bayesmodels as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.BayesModelsWarning")

FAULTS = {
    "none": lambda X, y: X,
    "rounded": lambda X, y: X.round(),
    "constant": lambda X, y: np.column_stack([X, 0 * y + 0.1]),
    "constant in a class": lambda X, y: np.where(y[:, None] == 0, 0.1, X),
    "the label itself": lambda X, y: np.column_stack([X, y]),
    "duplicated column": lambda X, y: np.column_stack([X, X[:, 0]]),
    "almost duplicated": lambda X, y: np.column_stack([X, X[:, 0] + 1e-9 * X[::-1, 0]]),
    "duplicated rows": lambda X, y: X[np.arange(len(X)) // 3 * 3],
    "outlier": lambda X, y: np.vstack([X[:1] * 1e12, X[1:]]),
    "far classes": lambda X, y: X + 1e10 * y[:, None],
    "narrow class": lambda X, y: X * 1e-10 ** (y[:, None] == 0),
}


@st.composite
def tables(draw):
    counts = draw(st.lists(st.integers(1, 12), min_size=2, max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    y = np.repeat(np.arange(len(counts)), counts)
    X = rng.normal(size=(len(y), draw(st.integers(1, 6))))
    for fault in draw(st.lists(st.sampled_from(list(FAULTS)), max_size=2)):
        X = FAULTS[fault](X, y)
    exponents = st.lists(st.integers(-60, 60), min_size=X.shape[1], max_size=X.shape[1])
    X = (X + draw(st.sampled_from([0, 1e6]))) * 10.0 ** np.array(draw(exponents))
    cases = np.vstack([X, X[:2] * draw(st.sampled_from([0, -1e3, 1e150]))])
    return X, y, np.where(rng.random(cases.shape) < 0.1, np.nan, cases)


@st.composite
def gaussians(draw):
    return gaussian(
        *draw(st.sampled_from(SHAPES)),
        method=draw(st.sampled_from(["posterior", "mle", "unbiased", "posterior_mean"])),
        prior=draw(st.sampled_from([None, bm.ReferencePrior()])),
        temperature=draw(st.sampled_from([1.0, "auto"])),
        draws=10,
    )


def check(template, X, y, cases):
    """Return the fit, or `None` if it was refused."""
    try:
        clf = clone(template).fit(X, y)
    except (bm.InputError, bm.FitError):
        return None
    found = clf.predict_proba(cases)
    assert (found >= 0).all()
    np.testing.assert_allclose(found.sum(axis=1), 1)
    return clf


def repeated(examples):
    return settings(max_examples=examples, deadline=None, derandomize=True, database=None)


@pytest.mark.thorough
def test_gaussian_classifiers():
    fitted = {"proper prior": [], "no prior": []}

    @repeated(400)
    @given(gaussians(), tables())
    def attempt(template, table):
        clf = check(template, *table)
        proper = template.prior is None and template.method == "posterior"
        fitted["proper prior" if proper else "no prior"].append(clf is not None)
        if clf is not None:
            assert (clf.uncertainty(table[2]).to_dataarray() >= 0).all()

    attempt()
    # The default refuses only a table in which nothing varies. Many of these tables have no MLE.
    assert np.mean(fitted["proper prior"]) > 0.8
    assert np.mean(fitted["no prior"]) > 0.25


@pytest.mark.slow
def test_other_classifiers():
    fitted = []

    @repeated(150)
    @given(st.sampled_from(classifiers()[1:]), tables())
    def attempt(template, table):
        fitted.append(check(template, *table) is not None)

    attempt()
    assert np.mean(fitted) > 0.8


@st.composite
def real_tables(draw):
    """Numbers, skew, findings and text, with gaps, and new cases that bring an unseen level."""
    counts = draw(st.lists(st.integers(3, 15), min_size=2, max_size=3))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    y = np.repeat(np.arange(len(counts)), counts)
    kinds = {
        "plain": rng.normal(y) * 10.0 ** draw(st.integers(-30, 30)),
        "skewed": rng.lognormal(y, 2),
        "mostly zero": rng.exponential(size=len(y)) * (rng.random(len(y)) < 0.3),
        "finding": rng.integers(0, 2, len(y)),
        "text": rng.choice(["red", "green", "blue"], len(y)),
        "one level": "same",
    }
    chosen = draw(st.lists(st.sampled_from(list(kinds)), min_size=2, max_size=6, unique=True))
    X = pd.DataFrame({name: kinds[name] for name in chosen})
    X = X.mask(rng.random(X.shape) < draw(st.sampled_from([0, 0.1, 0.3])))
    return X, y, X.replace({"red": "violet"})


@pytest.mark.slow
def test_real_tables_with_costs_by_case():
    common = {"draws": 20, "categorical": "auto"}
    templates = [
        gaussian(**common),
        gaussian("diagonal", warp="auto", **common),
        bm.StackedClassifier(draws=20, random_state=0),
    ]
    fitted = []

    @repeated(60)
    @given(st.sampled_from(templates), real_tables())
    def attempt(template, table):
        clf = check(template, *table)
        fitted.append(clf is not None)
        if clf is None:
            return
        cases = table[2]
        stakes = np.geomspace(0.01, 100, len(cases))
        loss = bm.Loss(
            {
                "act": dict.fromkeys(clf.classes_, 1.0),
                "wait": dict.fromkeys(clf.classes_, 0.0) | {0: stakes},
            }
        )
        least = np.minimum(1, stakes * clf.predict_proba(cases)[:, 0])
        np.testing.assert_allclose(clf.decide(cases, loss)["expected_loss"], least)
        assert (clf.uncertainty(cases, loss).to_dataarray() >= 0).all()

    attempt()
    assert np.mean(fitted) > 0.9
