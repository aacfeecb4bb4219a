"""Choosing warps, and what they change."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats
from support import gaussian, mixed, textbook

import bayesmodels as bm

X, y = mixed(200)
X = X[["age", "lab"]]


def test_a_log_warp_is_the_log_taken_outside():
    inside, outside = gaussian(warp="log").fit(X, y), gaussian().fit(np.log(X), y)
    xr.testing.assert_allclose(inside.uncertainty(X), outside.uncertainty(np.log(X)), atol=1e-12)
    np.testing.assert_allclose(inside.typicality(X), outside.typicality(np.log(X)))
    table = inside.summary()
    pd.testing.assert_frame_equal(table.drop(columns="scale"), outside.summary())
    assert table.loc["variance", "scale"].tolist() == ["log(age)", "log(lab)"] * 2
    assert "log(lab)" in str(inside)


@pytest.mark.parametrize("warp", ["log", "auto", {0: (-1.0, 0.5)}])
def test_the_density_integrates_to_one_in_the_users_units(warp):
    density = bm.GaussianDensity(warp=warp).fit(X[["lab"]].to_numpy())
    grid = np.geomspace(1e-6, 1e6, 20_001)
    grid = grid if warp == "log" else np.concatenate([-grid[::-1], grid])
    mass = integrate.trapezoid(np.exp(density.score_samples(grid[:, None])), grid)
    assert mass == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("n", [60, 3000])
def test_auto_mends_skew_and_ignores_units_and_order(n):
    table, labels = mixed(n)
    table = table[["age", "lab"]].assign(signed=np.sinh(np.random.default_rng(3).normal(0, 2, n)))
    model = gaussian if n <= 1000 else textbook  # beyond that, the default samples rows by value
    clf = model(warp="auto").fit(table, labels)
    assert {"lab", "signed"} <= set(clf.warp_)
    warped = np.arcsinh(table["lab"] / clf.warp_["lab"][1])[labels == 0]
    assert abs(stats.skew(warped)) < stats.skew(table["lab"][labels == 0]) / 3
    scaled = model(warp="auto").fit(table[::-1] * [1e-9, 1e7, 3], labels[::-1])
    np.testing.assert_allclose(
        scaled.predict_proba(table * [1e-9, 1e7, 3]), clf.predict_proba(table), atol=1e-8
    )
    again = model(warp=clf.warp_).fit(table, labels)
    np.testing.assert_array_equal(again.predict_proba(table), clf.predict_proba(table))


def test_auto_leaves_gaussian_classes_alone():
    rng = np.random.default_rng(0)
    labels = np.arange(100) % 2
    table = rng.normal(size=(100, 400)) * (1 + labels[:, None]) + rng.uniform(0, 12, 400)
    table += 3 * labels[:, None]
    warped = gaussian("diagonal", warp="auto").fit(table, labels).warp_
    assert len(warped) <= stats.binom(400, 0.05).isf(1e-3)


@pytest.mark.thorough
def test_auto_takes_zeros_ties_and_gaps():
    counts = np.random.default_rng(0).negative_binomial(1, 0.2, 200) * 1.0
    counts[::11] = np.nan
    clf = gaussian(warp="auto", draws=500).fit(X.assign(visits=counts), y)
    assert clf.warp_["visits"][1] >= 1
    assert np.isfinite(clf.predict_log_proba(X.assign(visits=-3))).all()


def test_the_thresholds_of_one_warped_feature():
    inside = bm.decision_regions(gaussian(warp="log", method="mle").fit(X[["lab"]], y))
    outside = bm.decision_regions(gaussian(method="mle").fit(np.log(X[["lab"]]), y))
    np.testing.assert_allclose(inside["low"], np.exp(outside["low"]), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: gaussian(warp="log").fit(X - 50, y), "'age'.*has no log.*warp='auto'"),
        (lambda: gaussian(warp="log").fit(X, y).predict(X.assign(lab=0)), "'lab'.*has no log"),
        (
            lambda: bm.DensityClassifier(bm.GaussianDensity(warp="log")).fit(X, y).predict(-X),
            "no log",
        ),
        (lambda: gaussian(warp="auto").partial_fit(X, y), "give a fixed warp"),
        (lambda: gaussian(warp={0: (0, [1, 2])}).fit(X, y), "knee must be a number"),
        (lambda: gaussian(warp="sqrt").fit(X, y), "warp must be"),
        (lambda: gaussian(warp={"lab": (0, 0)}).fit(X, y), "knee must be"),
        (lambda: gaussian(warp={"lob": "log"}).fit(X, y), "warp names 'lob'"),
        (lambda: gaussian(warp={"sign": "log"}).fit(*mixed(30)), "'sign' is categorical"),
        (lambda: gaussian(warp="auto", prior=bm.ConjugatePrior(mean=1)).fit(X, y), "fixed warp"),
        (lambda: gaussian().fit(X, y).set_params(warp="log").partial_fit(X, y), "has changed"),
        (lambda: bm.decision_boundary(gaussian(warp="log", method="mle").fit(X, y)), "warp"),
    ],
)
def test_what_cannot_be_warped_is_refused_with_the_remedy(call, remedy):
    with pytest.raises(bm.InputError, match=remedy):
        call()


def test_a_tail_to_the_left_is_mended_too():
    y = np.arange(400) % 2
    X = 50 - np.random.default_rng(0).lognormal(0.5 * y, 0.8)[:, None]
    assert not bm.GaussianClassifier().fit(X, y).check(X, y).loc["skew", "ok"]
    assert bm.GaussianClassifier(warp="auto").fit(X, y).check(X, y).loc["skew", "ok"]


def test_ties_at_the_top_make_no_cliff():
    terms = np.repeat([12, 24, 36, 48, 54, 60], [10, 20, 40, 50, 20, 160])
    clf = bm.GaussianClassifier(warp="auto").fit(terms[:, None], np.arange(300) % 2)
    origin, _ = clf.warp_[0]
    assert origin >= 66
