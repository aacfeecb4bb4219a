"""Maximum likelihood through PyMC, and the choice of an engine."""

import numpy as np
import pytest
from probes import Probe, with_gaps
from scipy import stats
from support import allow_telling_gaps, every_shape, make, textbook

import bayesmodels as bm
from bayesmodels.inference import nuts

pytestmark = pytest.mark.usefixtures("uncompiled")


@every_shape
@pytest.mark.parametrize("method", ["mle", "unbiased"])
@pytest.mark.thorough(but=1)
def test_the_optimiser_finds_the_closed_form(covariance, shared, method):
    X, y = make((6, 20_000, 30), 3)
    X = X * [1e-4, 1, 1e4] if covariance != "spherical" else X
    exact = textbook(covariance, shared, method=method).fit(X, y)
    found = textbook(covariance, shared, method=method, engine="pymc").fit(X, y)
    assert (exact.engine_, found.engine_) == ("exact", "pymc")
    sd = np.sqrt(np.einsum("kdd->kd", exact.covariances_))
    assert abs((found.means_ - exact.means_) / sd).max() < 1e-6
    assert abs((found.covariances_ - exact.covariances_) / sd[:, None] / sd[..., None]).max() < 1e-6
    np.testing.assert_allclose(found.class_prior_, exact.class_prior_, rtol=1e-6)


def test_the_optimiser_starts_away_from_the_answer():
    X, y = make()
    clf = textbook(method="mle", engine="pymc").fit(X, y)
    probe = Probe(clf.model_)
    start = probe.at(np.full(probe.size, nuts.START))
    assert abs(start["mu"] - clf.means_).min() > 0.01


@pytest.mark.parametrize("objective", [lambda x: (x.sum(), x * 0 + 1), lambda x: (np.nan, x)])
@pytest.mark.thorough(but=1)
def test_an_optimiser_that_fails_raises(objective):
    with pytest.raises(bm.FitError, match="no maximum"):
        nuts.maximise(objective, np.full(3, nuts.START), 10)


def em(rows):
    mean, cov = np.nanmean(rows, 0), np.diag(np.nanvar(rows, 0))
    for _ in range(300):
        filled, extra = rows.copy(), np.zeros_like(cov)
        for row in filled:
            gap = np.isnan(row)
            slope = cov[np.ix_(gap, ~gap)] @ np.linalg.inv(cov[np.ix_(~gap, ~gap)])
            row[gap] = mean[gap] + slope @ (row[~gap] - mean[~gap])
            extra[np.ix_(gap, gap)] += cov[np.ix_(gap, gap)] - slope @ cov[np.ix_(~gap, gap)]
        mean, cov = filled.mean(0), np.cov(filled.T, ddof=0) + extra / len(rows)
    return mean, cov


@pytest.mark.parametrize("engine", ["pymc", "gibbs"])
@pytest.mark.thorough
def test_mle_with_missing_values_matches_em(engine):
    X, y = make((40, 50), 3)
    X = with_gaps(X)
    clf = textbook(method="mle", engine=engine).fit(X, y)
    np.testing.assert_allclose(clf.class_prior_, [4 / 9, 5 / 9], rtol=1e-6)  # no row is dropped
    for k in (0, 1):
        mean, cov = em(X[y == k])
        np.testing.assert_allclose(clf.means_[k], mean, atol=1e-6)
        np.testing.assert_allclose(clf.covariances_[k], cov, atol=1e-6 * cov.max())


@allow_telling_gaps
def test_features_never_seen_together_have_no_mle():
    X, y = make((20, 20))
    X[:10, 0] = X[10:20, 1] = np.nan
    with pytest.raises(bm.FitError, match="no row of class 0 has both columns 0, 1"):
        textbook(method="mle").fit(X, y)


@pytest.mark.thorough
def test_student_t_mle_matches_scipy():
    x = 5 + 2 * np.random.default_rng(0).standard_t(4, (400, 1))
    density = bm.GaussianDensity(method="mle", likelihood="student_t").fit(x)
    nu, centre, scale = stats.t.fit(x, 4, loc=5, scale=2)
    assert density.negative_log_likelihood(x) <= stats.t.nnlf((nu, centre, scale), x) + 1e-8
    expected = [1, centre, scale**2 * nu / (nu - 2), nu]
    np.testing.assert_allclose(density.summary()["mle"], expected, rtol=1e-3)  # SciPy's own error
    assert density.summary()["unbiased"].isna().all()


@pytest.mark.parametrize(("draw", "limit"), [("standard_cauchy", 2.1), ("random", 200)])
@pytest.mark.thorough(but=1)
def test_nu_stays_within_its_limits(draw, limit):
    x = getattr(np.random.default_rng(0), draw)((300, 2))
    table = bm.GaussianDensity(method="mle", likelihood="student_t").fit(x).summary()
    assert table.loc["nu", "mle"].item() == pytest.approx(limit, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "gaps", "message"),
    [
        ({"likelihood": "student_t", "engine": "exact"}, False, "closed form.*student_t"),
        ({"prior": bm.LKJPrior(), "engine": "exact"}, False, "closed form.*LKJPrior"),
        ({"engine": "exact"}, True, "closed form.*missing values"),
        ({"likelihood": "student_t", "method": "unbiased"}, False, "no meaning"),
        ({"method": "unbiased"}, True, "no meaning"),
    ],
)
def test_what_has_no_closed_form_says_so(options, gaps, message):
    X, y = make()
    with pytest.raises(bm.InputError, match=message):
        textbook(**options).fit(with_gaps(X) if gaps else X, y)
