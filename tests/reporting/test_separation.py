"""Distances and canonical correlations, under the prior that is flat in them."""

import numpy as np
import pytest
from scipy import stats
from support import gaussian, make

import bayesmodels as bm
from bayesmodels.estimators.base import fitted_model
from bayesmodels.reporting.separation import noncentralities, squared_distances


@pytest.mark.parametrize(
    ("seen", "dof"), [(0.3, 1), (9, 1), (5, 12), (40, 12), (900, 500), (1e5, 3)]
)
def test_the_draws_follow_scipys_noncentral_likelihood(seen, dof):
    drawn = np.sqrt(noncentralities(np.full(4000, float(seen)), dof, np.random.default_rng(0)))
    grid = np.linspace(1e-3, seen**0.5 + 8, 20_000)
    reached = stats.ncx2.pdf(seen, dof, grid**2).cumsum()
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, reached / reached[-1])).pvalue > 1e-3


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize("shared", [False, True])
def test_the_closed_form_for_wide_tables_agrees_with_the_draws(covariance, shared):
    fit = fitted_model(gaussian(covariance, shared).fit(*make((60, 80), 6)))
    design = np.array([[1.0, -1]]), np.array([0.5, 0.5])
    drawn, closed = (
        np.sqrt(squared_distances(fit, x, *design)) for x in (fit.draw().parameters, None)
    )
    assert abs(drawn.mean() - closed.mean()) < 0.3 * drawn.std()
    assert closed.std() == pytest.approx(drawn.std(), rel=0.15)


@pytest.mark.parametrize(("size", "rows", "n_classes"), [(12, 15, 2), (12, 15, 4), (150, 30, 2)])
@pytest.mark.filterwarnings("ignore:The classical values")
@pytest.mark.slow
def test_they_cover_where_flat_means_would_inflate_them(size, rows, n_classes):
    y = np.arange(n_classes).repeat(rows)
    means = np.outer(np.arange(n_classes), np.full(size, 1.5 / size**0.5))
    eigenvalue = 1.5**2 * np.arange(n_classes).var()
    covered = np.zeros(2, dtype=int)
    for seed in range(30):
        X = np.random.default_rng(seed).normal(means[y])
        clf = gaussian(draws=800, chains=1, temperature=1, random_state=seed).fit(X, y)
        distance = clf.contrasts(against=0).loc["distance"].iloc[0]
        first = clf.canonical().isel(variate=0)
        correlation = np.sqrt(eigenvalue / (1 + eigenvalue))
        covered[0] += distance["hdi_low"] <= 1.5 <= distance["hdi_high"]
        covered[1] += bool(first["correlation_low"] <= correlation <= first["correlation_high"])
    assert (covered >= stats.binom.ppf(1e-3, 30, 0.9)).all()


def test_a_stated_belief_about_the_means_is_kept():
    prior = bm.ConjugatePrior(pooling=0, strength=5, mean=10, mean_strength=3, covariance=4)
    clf = gaussian(prior=prior).fit(*make((10, 10), 5))
    mu, cov = (clf.posterior_[x].to_numpy() for x in ("mu", "cov"))
    difference = mu[:, :, 1] - mu[:, :, 0]
    squares = np.vecdot(
        difference, np.linalg.solve(cov.mean(axis=2), difference[..., None])[..., 0]
    )
    assert clf.contrasts().loc["distance", "mean"].item() == pytest.approx(np.sqrt(squares).mean())
