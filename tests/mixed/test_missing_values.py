"""Gaps in the training rows, by data augmentation and EM."""

from dataclasses import replace

import numpy as np
import pytest
import rank_calibration
from probes import with_gaps
from scipy import stats
from support import STATED, assert_same_posterior, every_shape, flat_draws, make, textbook

import bayesmodels as bm
from bayesmodels.data.tables import Data
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.likelihood import Family
from bayesmodels.mixed.design import Design
from bayesmodels.mixed.gibbs import LatentCells, Layer, product_with

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")

X, y = make((25, 35), 3)
GAPPY = with_gaps(X)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_filling_the_compressed_rows_is_like_filling_each_row(covariance):
    """Many rows that miss the same features, and a few that do not, with whole weights."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(14, 5))
    values[:9, 1:3] = values[9:11, 1:] = values[11, 0] = np.nan
    rows = replace(Data.of(values), weights=1.0 + np.arange(14) % 2)
    root = np.eye(5) + 0.4 * np.tri(5, k=-1) * (covariance == "full")
    cov, chains = 2 * root @ root.T, 20_000
    design = Design(rows, Family(SHAPES[covariance]), None)
    errors = Layer(design.matrices, np.nan_to_num(design.values), design.codes, 1, chains)
    precision = design.matrices.from_dense(np.linalg.inv(cov / np.outer(design.sd, design.sd)))
    errors.precision = np.repeat(precision[None, None], chains, axis=1)
    LatentCells(design, chains).draw(errors, rng)
    found = (
        product_with(design.matrix.T, errors.table)[0] * design.sd,
        design.unscaled(errors.scatter()[0]),
    )

    filled = np.tile(rows.repeated().values - design.centre, (chains, 1, 1))
    for at, row in enumerate(filled[0].copy()):
        if (m := np.isnan(row)).any():
            slope = cov[m][:, ~m] @ np.linalg.inv(cov[~m][:, ~m])
            spread = cov[m][:, m] - slope @ cov[~m][:, m]
            filled[:, at, m] = rng.multivariate_normal(slope @ row[~m], spread, chains)
    expected = filled.sum(axis=1), design.matrices.scatter(filled.mT)
    for ours, theirs in zip(found, expected, strict=True):
        pairs = zip(*(x.reshape(chains, -1).T.round(9) for x in (ours, theirs)), strict=True)
        assert min(stats.ks_2samp(*pair).pvalue for pair in pairs) > 1e-5


@every_shape
@pytest.mark.thorough(but=1)
def test_em_finds_the_optimisers_mle(covariance, shared):
    weights = 1 + np.arange(60) % 3
    em, other = (
        textbook(covariance, shared, method="mle", engine=engine).fit(GAPPY, y, weights)
        for engine in ("auto", "pymc")
    )
    assert em.engine_ == "gibbs"
    for name in ("means_", "covariances_", "class_prior_"):
        np.testing.assert_allclose(getattr(em, name), getattr(other, name), rtol=1e-6)


@pytest.mark.compiles("gaps")
@pytest.mark.filterwarnings("ignore:.*NaN is never taken as evidence")
def test_it_samples_the_same_posterior_as_nuts():
    empty = GAPPY.copy()
    empty[:25, 1] = np.nan  # one class never has this feature
    firm = bm.ConjugatePrior(pooling=0.3, strength=20, mean_strength=1)
    for rows, prior in ((GAPPY, STATED), (empty, firm)):
        gibbs = textbook(prior=prior).fit(rows, y)
        nuts = textbook(prior=prior, sampler_kwargs={"target_accept": 0.95}).fit(rows, y)
        assert (gibbs.engine_, nuts.engine_) == ("gibbs", "pymc")
        assert_same_posterior(gibbs, nuts)


@pytest.mark.thorough
def test_the_reference_posterior_of_independent_features_is_that_of_each_columns_values():
    clf = textbook("diagonal", prior=bm.ReferencePrior()).fit(GAPPY, y)
    _, mu, cov = flat_draws(clf.posterior_)
    for d, column in enumerate(GAPPY[y == 0].T):
        values = column[~np.isnan(column)]
        dof = len(values) - 1
        mean = stats.t(dof, values.mean(), stats.sem(values))
        variance = stats.invgamma(dof / 2, scale=dof * values.var(ddof=1) / 2)
        assert stats.kstest(mu[::5, 0, d], mean.cdf).pvalue > 1e-4
        assert stats.kstest(cov[::5, 0, d, d], variance.cdf).pvalue > 1e-4


@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
@pytest.mark.slow
def test_it_is_calibrated():
    assert rank_calibration.least_p_value(rank_calibration.ranks("gibbs", 50)) > 1e-3


@pytest.mark.thorough
def test_it_is_unbiased_where_the_complete_rows_are_not():
    rng = np.random.default_rng(0)
    rows = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 100_000)
    rows[rows[:, 0] > 0.3, 1] = np.nan  # missing at random, given the first feature
    assert np.nanmean(rows[:, 1]) < -0.4
    table = bm.GaussianDensity(random_state=0).fit(rows).summary().iloc[1:]
    for estimate in ("mean", "mle"):
        assert (abs(table[estimate] - [0, 0, 1, 1]) < 4 * table["sd"]).all()


@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
@pytest.mark.thorough
def test_selected_complete_rows_bias_neither_the_prior_nor_typicality():
    errors, flagged = [], []
    for seed in range(5):
        labels = np.arange(3000) % 2
        rows = np.random.default_rng(seed).normal(size=(3000, 2)) + [0, 1] * labels[:, None]
        gappy = np.where((rows[:600, :1] > 0) & [False, True], np.nan, rows[:600])
        clf = textbook(draws=500).fit(gappy, labels[:600])
        variance = clf.summary().loc["variance"]
        errors += ((variance["mean"] - 1) / variance["sd"]).tolist()[:2]
        flagged.append((clf.typicality(rows[600:]) < 0.01).mean())
    assert abs(np.mean(errors)) < 4 / np.sqrt(len(errors))
    assert np.mean(flagged) - 3 * stats.sem(flagged) < 0.02


@pytest.mark.slow
def test_it_copes_when_no_row_is_complete():
    rows, labels = make((90, 90), 3)
    gappy = np.where(np.arange(180)[:, None] % 3 == np.arange(3), np.nan, rows)
    table = textbook(draws=2000).fit(gappy, labels).summary().loc["mu"]
    means = np.array([rows[labels == k].mean(axis=0) for k in (0, 1)]).ravel()
    assert (abs(table["mean"] - means) < 3 * table["sd"]).all()


@pytest.mark.thorough
def test_units_change_nothing_and_a_fit_is_silent(capfd):
    units = np.array([1e-100, 1, 1e100])
    plain, scaled = (textbook(progressbar="auto").fit(GAPPY * x, y) for x in (1, units))
    np.testing.assert_allclose(
        scaled.predict_proba(GAPPY * units), plain.predict_proba(GAPPY), atol=1e-7
    )
    assert capfd.readouterr() == ("", "")
    assert plain.diagnose()["ok"].all()


@pytest.mark.parametrize(
    ("options", "weights", "remedy"),
    [
        ({"prior": bm.LKJPrior()}, None, "LKJPrior has none"),
        ({"sampler_kwargs": {"tune": 10}}, None, "for NUTS"),
        ({}, np.full(60, 1.5), "fractional weights"),
        ({"draws": 4_000_000, "chains": 1}, None, "fewer draws"),
    ],
)
def test_what_it_cannot_serve_is_refused(options, weights, remedy):
    with pytest.raises(bm.InputError, match=remedy):
        textbook(engine="gibbs", **options).fit(GAPPY, y, weights)
