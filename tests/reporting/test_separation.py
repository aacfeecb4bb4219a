"""Distances and canonical correlations, under the prior that is flat in them."""

import numpy as np
import pytest
from scipy import stats
from support import gaussian, make

import bayesmodels as bm
from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import Data
from bayesmodels.errors import silenced
from bayesmodels.estimators.base import fitted_model
from bayesmodels.reporting.distances import RidgeMetric, noncentralities, squared_distances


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
def test_the_closed_form_agrees_with_the_draws(covariance, shared):
    clf = gaussian(covariance, shared, prior=bm.ReferencePrior())
    fit = fitted_model(clf.fit(*make((60, 80), 6)))
    design = np.array([[1.0, -1]]), np.array([0.5, 0.5])
    drawn, closed = (
        np.sqrt(squared_distances(fit, x, *design)) for x in (fit.draw().densities, None)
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


@pytest.mark.parametrize(("size", "rows"), [(40, 15), (100, 100)])
@pytest.mark.filterwarnings("ignore:The classical values")
@pytest.mark.slow
def test_they_cover_where_classes_differ_along_the_strongest_component(size, rows):
    covariance = 0.9 ** abs(np.arange(size)[:, None] - np.arange(size))
    step = 3 / np.linalg.inv(covariance).sum() ** 0.5
    y, covered = np.arange(2).repeat(rows), 0
    for seed in range(30):
        X = np.random.default_rng(seed).multivariate_normal(np.zeros(size), covariance, len(y))
        clf = gaussian(draws=400, chains=1, temperature=1).fit(X + step * y[:, None], y)
        distance = clf.contrasts().loc["distance"].iloc[0]
        covered += distance["hdi_low"] <= 3 <= distance["hdi_high"]
    assert covered >= stats.binom.ppf(1e-3, 30, 0.9)


@pytest.mark.parametrize("rows", [(30, 50), (150, 250)], ids=["wide", "long"])
def test_a_ridge_metric_knows_how_it_whitens_new_rows(rows):
    size, shares = 100, np.array([0.5, 0.5])
    covariance = 0.8 ** abs(np.arange(size)[:, None] - np.arange(size))
    y, ratios = np.repeat([0, 1], rows), []
    for seed in range(10):
        X = np.random.default_rng(seed).multivariate_normal(np.zeros(size), covariance, len(y))
        statistics = class_statistics(Data.of(X, codes=y), correlated=True)
        metric = RidgeMetric.of(statistics, np.ones(size), shares)
        pooled = np.mean([np.cov(X[y == k].T) for k in (0, 1)], axis=0)
        inverse = np.linalg.inv((1 - metric.ridge) * pooled + metric.ridge * np.eye(size))
        spectrum = np.linalg.eigvals(inverse @ covariance).real
        square, variance, _ = metric.canonical_axes(np.ones((1, size)))
        assert square == pytest.approx(inverse.sum())
        axis = inverse.sum(axis=0) / square**0.5
        true = (
            spectrum.mean(),
            (spectrum**2).mean() / spectrum.mean() ** 2,
            axis @ covariance @ axis,
        )
        ratios.append(np.divide([metric.levels.sum(), metric.unevenness, *variance], true))
    # The estimates are right to first order in one over the rows.
    error = 4 * stats.sem(ratios) + 4 / len(y)
    assert (abs(np.mean(ratios, axis=0) - 1) < error).all()


def test_a_copied_column_leaves_the_distance_as_it_is():
    X, y = make((40, 40), 3)
    plain = gaussian().fit(X, y).contrasts().loc["distance"].iloc[0]
    with silenced():
        copied = gaussian().fit(np.hstack([X, X]), y).contrasts().loc["distance"].iloc[0]
    assert abs(copied["mean"] - plain["mean"]) < 0.3 * plain["sd"]


def test_a_stated_belief_about_the_means_is_kept():
    prior = bm.ConjugatePrior(pooling=0, strength=5, mean=10, mean_strength=3, covariance=4)
    clf = gaussian(prior=prior).fit(*make((10, 10), 5))
    mu, cov = (clf.posterior_[x].to_numpy() for x in ("mu", "cov"))
    difference = mu[:, :, 1] - mu[:, :, 0]
    squares = np.vecdot(
        difference, np.linalg.solve(cov.mean(axis=2), difference[..., None])[..., 0]
    )
    assert clf.contrasts().loc["distance", "mean"].item() == pytest.approx(np.sqrt(squares).mean())
