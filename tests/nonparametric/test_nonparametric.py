"""Histograms, kernels, neighbours and mixtures."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import entr, logsumexp
from sklearn import mixture, neighbors
from sklearn.base import clone
from support import TRIAGE, allow_empty_bins, allow_strays, gaussian, make, plain

import bayesmodels as bm
from bayesmodels.estimators.base import fitted_model


def laplace(offsets):
    return (np.exp(-abs(offsets)) / 2).prod(axis=-1)


PROPER = [
    bm.HistogramDensity(),
    bm.HistogramDensity(4),
    *(bm.KernelDensity(kernel) for kernel in ("gaussian", "box", "epanechnikov")),
    bm.MixtureDensity(2, random_state=0),
]
AUTOMATIC = [
    bm.HistogramDensity(),
    bm.KernelDensity(),
    bm.NeighborDensity(),
    bm.MixtureDensity(random_state=0),
]
X, y = make((40, 40))


@pytest.mark.parametrize(
    "template", [*PROPER, pytest.param(bm.KernelDensity(laplace), id="own")], ids=repr
)
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.thorough(but=3)
def test_a_proper_density_integrates_to_one(template, size):
    density = clone(template).fit(X[:, :size])
    proposal = stats.multivariate_t(X.mean(0)[:size], np.cov(X.T)[:size, :size] * 2, 4, seed=0)
    cases = proposal.rvs(60_000).reshape(-1, size)
    ratios = np.exp(density.score_samples(cases) - proposal.logpdf(cases))
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))


@pytest.mark.parametrize("template", PROPER, ids=repr)
@pytest.mark.thorough(but=2)
def test_marginals_and_samples_belong_to_the_density(template):
    density = clone(template).fit(X)
    grid = np.linspace(-30, 50, 40_001)
    joint = np.exp(density.score_samples(np.column_stack([0 * grid + X[0, 0], grid])))
    marginal = np.exp(density.score_samples([[X[0, 0], np.nan]]))
    assert marginal == pytest.approx(integrate.trapezoid(joint, grid), rel=2e-3)
    along = np.exp(density.score_samples(np.column_stack([grid, grid * np.nan])))
    cdf = integrate.cumulative_trapezoid(along, grid, initial=0)
    drawn = density.sample(5000, random_state=0)[:, 0]
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3


def test_the_gaussian_kernel_matches_scipy_also_in_the_far_tails():
    theirs = stats.gaussian_kde(X[:, 0], 0.3)
    ours = bm.KernelDensity(bandwidth=0.3 * X[:, 0].std(ddof=1)).fit(X[:, :1])
    cases = np.r_[X[:, 0], 100, -1e4]
    np.testing.assert_allclose(ours.score_samples(cases[:, None]), theirs.logpdf(cases), rtol=1e-10)


@pytest.mark.parametrize("gap", [0, 1e7])
def test_the_fast_kernel_sum_equals_a_plain_one(gap):
    rows, widths = X + gap * y[:, None], [0.2, 0.7]
    expected = logsumexp(stats.norm(rows, widths).logpdf(rows[:, None] + 0.1).sum(2), 1) - np.log(
        80
    )
    found = bm.KernelDensity(bandwidth=widths).fit(rows).score_samples(rows + 0.1)
    np.testing.assert_allclose(found, expected, atol=1e-11 + 1e-14 * gap)


def test_compact_kernels_match_scikit_learn_and_parzens_count():
    theirs = neighbors.KernelDensity(kernel="epanechnikov", bandwidth=2).fit(X)
    ours = bm.KernelDensity("epanechnikov", 2).fit(X)
    np.testing.assert_allclose(ours.score_samples(X + 0.1), theirs.score_samples(X + 0.1))
    grid = np.arange(100)[:, None] / 10 + 1e5  # neighbours lie exactly on the faces
    np.testing.assert_allclose(
        np.exp(bm.KernelDensity("box", 0.2).fit(grid).score_samples(grid[1:-1])), 0.15
    )


@pytest.mark.parametrize("bins", [5, [3, 7], [[0, 9, 10, 30], [-20, 5, 10, 11, 40]]])
def test_histograms_match_numpy(bins):
    heights, edges = np.histogramdd(X, bins, density=True)
    centres = np.stack(np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"), -1)
    found = np.exp(bm.HistogramDensity(bins).fit(X).score_samples(centres.reshape(-1, 2)))
    np.testing.assert_allclose(found, heights.ravel())


def test_histograms_store_only_occupied_bins_and_respect_decimal_edges():
    wide = np.random.default_rng(0).normal(size=(50, 40))
    assert fitted_model(bm.HistogramDensity(100).fit(wide)).densities.bins.shape == (50, 40)
    grid = np.arange(100)[:, None] / 10
    np.testing.assert_allclose(
        np.exp(bm.HistogramDensity(bin_width=0.1).fit(grid).score_samples(grid + 0.05)), 0.1
    )
    with pytest.warns(bm.DataWarning, match="49 row.s. lie outside"):
        bm.HistogramDensity([0, 2, 5]).fit(grid)


def test_the_neighbour_density_is_k_over_n_v():
    radius = neighbors.NearestNeighbors().fit(X).kneighbors(X + 0.1, 5)[0][:, -1]
    found = np.exp(bm.NeighborDensity(5).fit(X).score_samples(X + 0.1))
    np.testing.assert_allclose(found, 5 / (80 * np.pi * radius**2))
    on_top = bm.NeighborDensity(2).fit([[0], [0], [0], [4]]).score_samples([[0]])
    assert np.exp(on_top) == pytest.approx(3 / (4 * 4))


@pytest.mark.parametrize("k", [1, 4, 9])
def test_the_neighbour_classifier_matches_scikit_learn(k):
    X, y = make((20, 35, 50), 3)
    expected = neighbors.KNeighborsClassifier(k).fit(X, y).predict_proba(X + 0.3)
    np.testing.assert_allclose(
        bm.NeighborClassifier(k).fit(X, y).predict_proba(X + 0.3), expected, atol=1e-12
    )


def test_tied_neighbours_share_the_places_left():
    clf = bm.NeighborClassifier(2).fit([[0], [1], [1], [-1], [9]], [*"abbaa"])
    np.testing.assert_allclose(clf.predict_proba([[0]]), [[2 / 3, 1 / 3]])


def test_the_curves_are_real_leave_one_out_scores():
    rows, others = X[:25], [np.delete(np.arange(25), row) for row in range(25)]
    density = bm.KernelDensity().fit(rows)
    refits = [bm.KernelDensity(bandwidth=density.bandwidth_).fit(rows[kept]) for kept in others]
    scores = [fit.score(row[None]) for fit, row in zip(refits, rows, strict=True)]
    assert density.curve_.max() == pytest.approx(np.mean(scores))

    rows, labels = X[28:53], y[28:53]
    refits = [bm.NeighborClassifier(3).fit(rows[kept], labels[kept]) for kept in others]
    found = np.vstack([fit.predict_proba([row]) for fit, row in zip(refits, rows, strict=True)])
    curve = bm.NeighborClassifier(standardize=False).fit(rows, labels).curve_
    assert curve[3] == pytest.approx(-((found - np.eye(2)[labels]) ** 2).sum(1).mean())


@pytest.mark.parametrize("template", AUTOMATIC, ids=repr)
@pytest.mark.parametrize("fault", ["none", "rounded", "duplicated", "outlier", "far cluster"])
@allow_strays
@pytest.mark.slow
def test_automatic_choices_survive_awkward_samples(template, fault):
    rng = np.random.default_rng(0)
    rows, cases, share = rng.normal(size=(400, 1)), rng.uniform(-1.5, 1.5, (500, 1)), 1.0
    if fault == "rounded":
        rows = (rows * 2).round() / 2
    elif fault == "duplicated":
        rows = rows.repeat(5, axis=0)
    elif fault == "outlier":
        rows[0] = 30 if isinstance(template, bm.MixtureDensity) else 1e4
    elif fault == "far cluster":
        rows, share = np.vstack([rows, rng.normal(1e4, 1, (400, 1))]), 0.5
    found = np.exp(clone(template).fit(rows).score_samples(cases)) / share
    assert abs(found - stats.norm.pdf(cases[:, 0])).mean() < 0.4 / 4  # a quarter of the peak


def test_mixtures_are_scikit_learns_and_sized_by_bic():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 2)) + np.array([[0, 0], [6, 0], [0, 6]]).repeat(200, axis=0)
    ours = bm.MixtureDensity(random_state=0).fit(rows)
    theirs = mixture.GaussianMixture(3, tol=1e-6, random_state=0).fit(rows)
    assert ours.n_components_ == ours.curve_.idxmin() == 3
    assert ours.curve_[3] == pytest.approx(theirs.bic(rows), abs=0.1)
    np.testing.assert_allclose(ours.score_samples(rows), theirs.score_samples(rows), atol=0.02)


def test_gaussian_densities_make_the_gaussian_classifier():
    wrapped = bm.DensityClassifier(bm.GaussianDensity(method="mle"), temperature=1).fit(
        X[5:], y[5:]
    )
    expected = gaussian(method="mle").fit(X[5:], y[5:]).explain(X)
    np.testing.assert_allclose(
        wrapped.explain(X).to_dataarray(), expected.to_dataarray(), atol=1e-10
    )


def test_histogram_uncertainty_is_that_of_a_beta():
    rows, labels = [[0.5]] * 8 + [[1.5]] * 6, [1] * 3 + [0] * 5 + [0, 1] * 3
    clf = bm.DensityClassifier(
        bm.HistogramDensity([0, 1, 2]), temperature=1, draws=40_000, random_state=0
    )
    predictive = clf.fit(rows, labels).predictive([[0.5]])
    share = stats.beta(3, 5)
    expected = share.expect(lambda p: entr(p) + entr(1 - p))
    assert predictive.uncertainty()["aleatoric"] == pytest.approx(expected, abs=4 * 0.15 / 180)
    assert predictive.interval(0.9)["high"][0, 1] == pytest.approx(share.ppf(0.95), abs=0.01)


def test_kernel_uncertainty_is_the_bayesian_bootstrap():
    rows, labels = plain(8)
    clf = bm.DensityClassifier(
        bm.KernelDensity(bandwidth=0.8), temperature=1, draws=40_000, random_state=0
    )
    found = clf.fit(rows, labels).uncertainty([[1, np.nan]])
    mass = np.random.default_rng(1).dirichlet(np.ones(16), 200_000) * stats.norm(
        rows[:, 0], 0.8
    ).pdf(1)
    p = mass[:, 8:].sum(1) / mass.sum(1)
    expected = np.average(entr(p) + entr(1 - p), weights=mass.sum(1))
    assert found["aleatoric"] == pytest.approx(expected, abs=4 * 0.1 / 180)
    assert found["epistemic"] > 0.02


@pytest.mark.parametrize(
    "clf", [bm.NeighborClassifier(), *map(bm.DensityClassifier, AUTOMATIC[2:])], ids=repr
)
@pytest.mark.thorough
def test_a_density_with_no_draws_says_so(clf):
    with pytest.warns(bm.SamplingWarning, match="unknown, not zero"):
        found = clf.fit(X, y).uncertainty(X, TRIAGE)
    assert (
        found[["epistemic", "aleatoric", "epistemic_loss", "agreement"]]
        .to_dataarray()
        .isnull()
        .all()
    )
    assert found["total"].notnull().all()


@pytest.mark.parametrize("density", [bm.KernelDensity("box"), bm.HistogramDensity()], ids=repr)
def test_where_every_density_is_zero_the_prior_is_used_with_a_warning(density):
    clf = bm.DensityClassifier(density).fit(X[10:], y[10:])
    with pytest.warns(bm.DataWarning, match="zero for 1 of 2 cases"):
        np.testing.assert_allclose(clf.predict_proba([[1e3, 0], X[20]])[0], [3 / 7, 4 / 7])
    with pytest.warns(bm.DataWarning):
        assert np.isfinite(clf.uncertainty([[1e3, 0]]).to_dataarray()).all()


@allow_empty_bins
def test_incomplete_training_rows_are_kept():
    gappy = np.where(np.arange(80)[:, None] < [0, 10], np.nan, X)
    clf = bm.DensityClassifier().fit(gappy, y)
    assert clf.class_prior_.tolist() == [0.5, 0.5]
    assert clf.sample(7)[0].shape == (7, 2)


@pytest.mark.parametrize(
    ("density", "message"),
    [
        (bm.KernelDensity("tophat"), "'gaussian', 'box', 'epanechnikov'"),
        (bm.KernelDensity(bandwidth=0), "positive number"),
        (bm.KernelDensity(lambda u: 2 * laplace(u)), "integrates to about (2|1.9)"),
        (bm.KernelDensity(stats.norm.pdf), "Multiply over the features"),
        (bm.HistogramDensity([3.0, 1.0, 2.0]), "rising"),
        (bm.HistogramDensity(5, bin_width=1), "not both"),
        (bm.HistogramDensity("fd"), "'auto', an array of edges"),
        (bm.NeighborDensity(0), "at least 1"),
        (bm.MixtureDensity(covariance="tied"), "'full', 'diagonal', 'spherical'"),
        (bm.KernelDensity, "must be an estimator"),
    ],
)
def test_bad_settings_are_refused(density, message):
    with pytest.raises(bm.InputError, match=message):
        bm.DensityClassifier(density).fit(X, y)


def test_too_many_neighbours_name_the_class():
    with pytest.raises(bm.FitError, match="class 0: n_neighbors=50"):
        bm.DensityClassifier(bm.NeighborDensity(50)).fit(X, y)


@pytest.mark.parametrize("density", [bm.KernelDensity(), bm.MixtureDensity()], ids=repr)
@pytest.mark.thorough
def test_columns_that_are_mostly_zero_do_not_collapse_a_density(density):
    rng = np.random.default_rng(0)

    def rows(counts):
        y = np.repeat([0, 1], counts)
        sparse = rng.exponential(size=(len(y), 4)) * (rng.random((len(y), 4)) < 0.1)
        return np.column_stack([rng.normal(2.0 * y), sparse]), y

    (X, y), (new, labels) = rows((80, 15)), rows((1600, 300))

    def log_loss(density):
        logs = bm.DensityClassifier(density, random_state=0).fit(X, y).predict_log_proba(new)
        return -np.maximum(logs[np.arange(len(new)), labels], np.log(1e-15)).mean()

    scott = X.std(axis=0) * len(X) ** (-1 / 9)
    assert log_loss(density) < 1.5 * log_loss(bm.KernelDensity(bandwidth=scott))


def test_a_mixture_of_too_many_features_is_refused_at_once():
    with pytest.raises(bm.InputError, match="GaussianDensity"):
        bm.MixtureDensity().fit(np.random.default_rng(0).normal(size=(20, 5001)))


@pytest.mark.parametrize(
    "density", [bm.KernelDensity(bandwidth=0.2), bm.HistogramDensity(bin_width=1)]
)
def test_the_recorded_values_of_an_incomplete_row_count(density):
    rows = np.random.default_rng(0).normal(size=(400, 2))
    gappy = np.where(rows[:, :1] > 0.7, [1, np.nan], 1) * rows
    cases = [[-1.2, np.nan], [1.2, np.nan]]
    expected = density.fit(rows).score_samples(cases)
    np.testing.assert_allclose(density.fit(gappy).score_samples(cases), expected)
