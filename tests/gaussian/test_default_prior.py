"""The default prior: its closed form against SciPy and brute force, and against NUTS."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from probes import Probe, row_likelihood, specified
from scipy import optimize, stats
from scipy.special import multigammaln, softmax
from support import TRIAGE, allow_copies, every_shape, every_shape_slow_but, gaussian, make

import bayesmodels as bm
from bayesmodels import _compat
from bayesmodels.data.tables import Data
from bayesmodels.estimators.base import fitted_model
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.default_prior import worth_of_scatter
from bayesmodels.gaussian.laplace import Evidence
from bayesmodels.inference.nuts import build
from bayesmodels.pymc.fast_model import fast_model

X, y = make((9, 14), 3)
# The manual states that the closed form keeps within this many posterior sds of the model.
APPROXIMATION = 0.3


class Stated:
    """The model as the manual states it, for normal rows that are not discounted."""

    def __init__(self, X, y, covariance, shared):
        groups = [X[y == k] for k in np.unique(y)]
        size = X.shape[1]
        self.covariance = covariance
        self.order = size if covariance == "full" else 1
        self.copies = size if covariance == "spherical" else 1
        dof = np.array([len(rows) - 1.0 for rows in groups])
        scatter = np.array([(len(rows) - 1) * np.cov(rows.T) for rows in groups])
        within = np.diag(scatter.sum(axis=0))
        pooled = (within + np.minimum(X.var(axis=0), 10 * within / dof.sum())) / (dof.sum() + 1)
        if shared:
            dof, scatter = dof.sum(keepdims=True), scatter.sum(axis=0, keepdims=True)
        self.dof, self.other_dof = dof, dof.sum() - dof
        self.scatter, self.others = self.kept(scatter), self.kept(scatter.sum(axis=0) - scatter)
        squares = (self.others + self.kept(np.diag(pooled))) * np.eye(self.others.shape[-1])
        self.target = squares / (self.other_dof + 1)[:, None, None]
        self.strengths = np.log([1e-3 if self.order > 1 else 1, (self.order + 10) ** 2])

    def kept(self, matrix):
        if self.covariance == "spherical":
            return np.trace(matrix, axis1=-2, axis2=-1)[..., None, None]
        return matrix if self.covariance == "full" else matrix * np.eye(matrix.shape[-1])

    def prior(self, log_strength, borrowing, log_scale):
        """Return the Wishart's dof (S, G) and scale (S, G, d, d)."""
        strength = np.exp(log_strength)[:, None]
        borrowed = ((1 + self.other_dof) ** borrowing[:, None] - 1) * (self.order > 1)
        pooling = borrowed / np.maximum(self.other_dof, 1)
        scale = strength[..., None, None] * self.target + pooling[..., None, None] * self.others
        s = np.exp(log_scale)
        return self.order + self.copies * (strength + borrowed), scale * s[..., None] * s[
            ..., None, :
        ]

    def log_variances(self, count, rng):
        """Return the posterior mean and sd of each log variance, by weighting the prior's draws."""
        size = (count, *self.scatter.shape[:2])
        spread = 1 / rng.uniform(1 / 2.4, 1 / 0.45 if size[1] > 1 else 1 / 2.4, (count, 1, 1))
        log_scale = rng.normal(rng.normal(0, 0.7, (*size[:2], 1)), spread, size)
        dof, scale = self.prior(rng.uniform(*self.strengths, count), rng.random(count), log_scale)
        after, whole = dof + self.copies * self.dof, scale + self.scatter

        def log_normaliser(dof, scale):
            blocks = size[2] // self.order
            return (
                blocks * multigammaln(dof / 2, self.order) - dof / 2 * np.linalg.slogdet(scale)[1]
            )

        weights = softmax((log_normaliser(after, whole) - log_normaliser(dof, scale)).sum(axis=1))
        assert 1 / (weights @ weights) > 500
        chi_squared = rng.chisquare((after - self.order + 1)[..., None], size)
        logs = np.log(np.einsum("sgdd->sgd", whole) / chi_squared)
        mean = np.tensordot(weights, logs, 1)
        return mean, np.tensordot(weights, (logs - mean) ** 2, 1) ** 0.5


def light_tailed(counts, size):
    """Return rows whose scatter is not discounted."""
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(len(counts)), counts)
    signs = np.column_stack([rng.permutation(len(y)) % 2 for _ in range(size)])
    rows = (signs + rng.uniform(size=signs.shape)) @ (np.eye(size) + 0.2) * (1 + y[:, None]) ** 0.7
    assert worth_of_scatter(Data.of(rows, codes=y)) == 1
    return rows * np.linspace(1, 2, size), y


def log_variances(clf):
    logs = np.log(clf.posterior_["variance"])
    return logs.mean(("chain", "draw")).to_numpy(), logs.std(("chain", "draw")).to_numpy()


def assert_near(found, expected):
    (mean, sd), (true_mean, true_sd) = found, expected
    assert (abs(mean - true_mean) < APPROXIMATION * true_sd).all()
    assert (abs(sd - true_sd) < APPROXIMATION / 2 * true_sd).all()


def evidence_of(scatter, scale):
    return Evidence(SHAPES["full"], np.array(7.5), scale, np.array(6.0), scatter)


def test_the_evidence_is_prior_times_likelihood_over_posterior():
    scatter, scale, cov = stats.wishart(6, np.eye(3)).rvs(3, random_state=0)
    gaps = []
    for u in np.random.default_rng(0).normal(size=(4, 3)):
        scaled = scale * np.exp(u[:, None] + u)
        expected = stats.invwishart(7.5, scaled).logpdf(cov) + stats.wishart(6, cov).logpdf(scatter)
        expected -= stats.invwishart(13.5, scaled + scatter).logpdf(cov)
        gaps.append(evidence_of(scatter, scale).log_density(u) - expected)
    assert np.ptp(gaps) < 1e-10


def test_laplaces_normal_has_the_mode_and_curvature_that_an_optimiser_finds():
    evidence = evidence_of(*stats.wishart(6, np.eye(3)).rvs(2, random_state=0))
    prior = stats.multivariate_normal(cov=0.5**2 * np.eye(3) + 0.7**2)

    def loss(u):
        return -evidence.log_density(u) - prior.logpdf(u)

    mode = optimize.minimize(loss, np.zeros(3), tol=1e-10).x
    steps = 1e-3 * np.eye(3)
    hessian = [
        [
            loss(mode + a + b) - loss(mode + a - b) - loss(mode - a + b) + loss(mode - a - b)
            for a in steps
        ]
        for b in steps
    ]
    covariance = np.linalg.inv(np.divide(hessian, 4e-6))
    found = evidence.at_mode(mode, 0.5).posterior(0.5)
    np.testing.assert_allclose(found.mean, mode, atol=1e-5)
    np.testing.assert_allclose(found.covariance, covariance, atol=1e-5)
    integral = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2 - loss(mode)
    assert evidence.log_marginal(found, 0.5) == pytest.approx(integral, abs=1e-4)
    from_afar = evidence.at_mode(np.array([6.0, -6, 3]), 0.5).posterior(0.5)
    assert (abs(from_afar.mean - mode) < 0.1 * covariance.diagonal() ** 0.5).all()


@every_shape
@pytest.mark.parametrize("counts", [(5, 9), (25, 15)])
def test_the_closed_form_is_near_the_stated_model(covariance, shared, counts):
    X, y = light_tailed(counts, 2)
    expected = Stated(X, y, covariance, shared).log_variances(200_000, np.random.default_rng(0))
    assert_near(log_variances(gaussian(covariance, shared).fit(X, y)), expected)


@every_shape
def test_the_posterior_mean_is_that_of_the_draws(covariance, shared):
    clf = gaussian(covariance, shared, draws=5000).fit(*make((20, 30), 3))
    draws = clf.posterior_["cov"]
    error = draws.std(("chain", "draw")) / np.sqrt(20_000)
    assert (abs(draws.mean(("chain", "draw")) - clf.covariances_) <= 5 * error).all()


@every_shape_slow_but(("full", False), ("spherical", False))
@pytest.mark.usefixtures("uncompiled")
def test_both_pymc_forms_have_the_stated_density(covariance, shared):
    X, y = light_tailed((9, 14), 3)
    stated = Stated(X, y, covariance, shared)
    specification = specified(X, y, covariance=covariance, shared=shared, prior=None)
    hyper = ["borrowing", "log_strength", "inverse_spread", "mean_log_scale", "log_scale"]
    sd = specification.data["pooled_sd"]
    for model, width in ((build(specification), 100 * sd), (fast_model(specification), None)):
        probe = Probe(model, ["weight", "mu", "cov", *hyper])
        rows, columns = np.tril_indices(3)
        free = {"full": rows >= 0, "diagonal": rows == columns, "spherical": rows == 0}[covariance]

        def flattened(found, free=free):
            cov = found["cov"][: len(stated.dof), *np.array(np.tril_indices(3))[:, free]]
            parts = [found["weight"][:1], found["mu"], cov]
            return np.concatenate([*parts, *(found[x] for x in hyper if x in found)], axis=None)

        gaps = []
        for flat in probe.points(3):
            found = {"borrowing": 0.0, "inverse_spread": 1 / 2.4} | probe.at(flat)
            given = (np.array([found[x]]) for x in ("log_strength", "borrowing", "log_scale"))
            expected = row_likelihood(X, y, found)
            expected += stats.norm(0, 0.7).logpdf(found["mean_log_scale"]).sum()
            scales = stats.norm(found["mean_log_scale"][:, None], 1 / found["inverse_spread"])
            expected += scales.logpdf(found["log_scale"]).sum()
            for dof, scale, cov in zip(
                *(x[0] for x in stated.prior(*given)), found["cov"], strict=False
            ):
                if covariance == "full":
                    expected += stats.invwishart(dof, scale).logpdf(cov)
                else:
                    variances = stats.invgamma(dof / 2, scale=scale.diagonal() / 2)
                    expected += variances.logpdf(cov.diagonal()[: len(scale)]).sum()
            if width is not None:
                means = stats.norm(specification.data["sample_mean"], width)
                expected += means.logpdf(found["mu"]).sum()
            gaps.append(found["logp"] - expected - probe.log_jacobian(flat, flattened))
        assert np.ptp(gaps) < 1e-5  # the error of the numerical Jacobian


@pytest.mark.compiles("default")
def test_nuts_agrees_with_the_closed_form(tmp_path, capfd):
    far = X + 4 * X.std(axis=0) * np.isin(np.arange(len(X)), [0, 12])[:, None] * [1, -1, 1]
    frame = pd.DataFrame(far, columns=["a", "b", "c"])
    exact = gaussian().fit(frame, y)
    assert fitted_model(exact).likelihood.worth < 1
    with warnings.catch_warnings(record=True) as caught:
        sampled = gaussian(engine="pymc").fit(frame, y)
    assert capfd.readouterr() == ("", "")
    assert not [str(w.message) for w in caught if issubclass(w.category, UserWarning)]
    assert_near(log_variances(exact), log_variances(sampled))
    ours, theirs = (
        clf.summary().loc["mu", ["mean", "sd"]].to_numpy().T for clf in (exact, sampled)
    )
    assert_near(ours, theirs)
    # They share a calibrated predictive, and differ by the Monte Carlo error of the class weights.
    error = sampled.summary().loc["weight"].eval("sd / ess_bulk**0.5").max()
    np.testing.assert_allclose(
        sampled.predict_proba(frame), exact.predict_proba(frame), atol=4 * error
    )
    for clf in (exact, sampled):
        assert {rv.name for rv in clf.model_.free_RVs} <= set(
            _compat.group(clf.idata_, "posterior")
        )
    sampled.save(tmp_path / "model.nc")
    assert (
        bm.load(tmp_path / "model.nc")
        .decide(frame, TRIAGE)
        .identical(sampled.decide(frame, TRIAGE))
    )


@pytest.mark.compiles("default")
@pytest.mark.filterwarnings("ignore:The NUTS draws are unreliable")  # one row mixes slowly
def test_a_class_of_one_row_and_other_units_need_no_new_compile(monkeypatch):
    gaussian(engine="pymc", draws=50).fit(X, y)
    monkeypatch.setattr("bayesmodels.inference.compilation.CompiledDensity", None)
    rows, labels = make((1, 12), 3)
    clf = gaussian(engine="pymc").fit(rows * 1e6, labels)
    assert np.isfinite(clf.summary()[["hdi_low", "hdi_high"]]).all(axis=None)


@pytest.mark.parametrize("roles", [{}, {"censored": [0]}], ids=["gap", "bound"])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.slow
def test_gibbs_agrees_with_the_closed_form_when_one_value_is_hidden(covariance, roles):
    X, y = light_tailed((30, 40), 3)
    hidden = X.astype(object)
    # A value near its class's mean, or just past its limit, says little that the rest do not.
    central = abs(X[:30, 0] - X[:30, 0].mean()).argmin()
    row, value = (X[:, 0].argmin(), f"<{X[:, 0].min() + 0.1}") if roles else (central, np.nan)
    hidden[row, 0] = value
    sampled = gaussian(covariance, **roles).fit(hidden, y)
    assert sampled.engine_ == "gibbs"
    assert {"log_scale", "log_strength"} <= set(_compat.group(sampled.idata_, "posterior"))
    assert_near(log_variances(sampled), log_variances(gaussian(covariance).fit(X, y)))


@pytest.mark.parametrize(
    ("size", "rows", "prior"),
    [
        (3, 8, None),
        (10, 25, None),
        (80, 15, None),
        (10, 25, bm.ConjugatePrior(pooling=1)),
        (10, 25, bm.ConjugatePrior(strength=100)),
    ],
)
@pytest.mark.slow
def test_variance_intervals_cover_for_unequal_classes(size, rows, prior):
    covered = []
    labels = np.repeat([0, 1], rows)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        sd = rng.lognormal(0, 0.4, (2, size)) * [[1], [2]]
        X = rng.normal(size=(2 * rows, size)) * sd[labels] + labels[:, None]
        clf = gaussian(prior=prior, draws=100, temperature=1, random_state=seed).fit(X, labels)
        low, high = clf.posterior_["variance"].quantile([0.03, 0.97], ("chain", "draw")).to_numpy()
        covered.append(np.mean((low <= sd**2) & (sd**2 <= high)))
    assert 0.92 - 3 * stats.sem(covered) < np.mean(covered) < 0.98 + 3 * stats.sem(covered)


def test_a_class_borrows_correlations_only_from_classes_that_are_like_it():
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], 40)
    white, mixing = rng.normal(size=(120, 6)), rng.normal(size=(3, 6, 6))
    tables = white @ mixing[0] * 3.0 ** y[:, None], np.einsum("nd,nde->ne", white, mixing[y])
    alike, unlike = (gaussian().fit(X, y).idata_.posterior["borrowing"].mean() for X in tables)
    assert alike > 0.9
    assert unlike < 0.4


def test_a_scatter_is_worth_what_its_sampling_variance_says():
    rng = np.random.default_rng(0)
    for draw, kurtosis in ((rng.normal, 0), (rng.laplace, 3), (rng.logistic, 1.2)):
        rows = Data.of(draw(size=(200_000, 3)), codes=np.arange(200_000) % 2)
        # The standard error of a Laplace sample's kurtosis is sqrt(1188 / n), or 1.5% of 2 + g.
        assert worth_of_scatter(rows) == pytest.approx(2 / (2 + kurtosis), rel=0.05)


def test_heavy_tails_widen_a_variances_interval_but_not_a_means():
    rng, y = np.random.default_rng(0), np.arange(800) % 2
    clf = gaussian().fit(rng.laplace(size=(800, 5)), y)
    table = clf.summary()
    ratio = (table["hdi_high"] - table["hdi_low"]) / (table["ci_high"] - table["ci_low"])
    worth = fitted_model(clf).likelihood.worth
    assert worth < 0.6
    assert ratio["variance"].mean() == pytest.approx(worth**-0.5, rel=0.1)
    assert ratio["mu"].mean() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("rows", [4, 30, 3000])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.filterwarnings("ignore::bayesmodels.DataWarning")
@pytest.mark.thorough(but=2)
def test_ties_and_sums_of_columns_leave_the_other_variances_as_they_are(rows, shared):
    X, y = make((rows, rows), 3)
    awkward = np.c_[X, X[:, 0] + X[:, 1], X[:, 2], np.where(y, 1.0, X[:, 0] ** 2)]
    plain, found = (gaussian(shared=shared).fit(table, y) for table in (X, awkward))
    mean, sd = log_variances(plain)
    assert (abs(log_variances(found)[0][:, :3] - mean) < 1.5 * sd).all()
    assert np.isfinite(found.predict_log_proba(awkward + 0.01)).all()


@allow_copies
@pytest.mark.parametrize("size", [8, 100])
def test_a_few_rows_with_large_weights_do_not_collapse_the_covariance(size):
    X, y = make((4, 4), size)
    new = make((50, 50), size)[0]
    clf = gaussian().fit(X, y, np.full(8, 50))
    assert clf.typicality(new).median() > 0.01
    assert np.isfinite(clf.predict_log_proba(new)).all()


def test_a_class_that_is_a_million_times_narrower_keeps_its_own_variances():
    X, y = make((10, 10), 3)
    X[y == 0] *= 1e-6
    table = gaussian().fit(X, y).summary().loc["variance"]
    assert table["unbiased"].between(table["hdi_low"], table["hdi_high"]).all()


def test_the_default_is_the_conjugate_prior_with_nothing_stated():
    fits = [
        gaussian(prior=x).fit(X, y) for x in (None, bm.HierarchicalPrior(), bm.ConjugatePrior())
    ]
    assert isinstance(fits[0].prior_, bm.HierarchicalPrior)
    for other in fits[1:]:
        assert other.posterior_.identical(fits[0].posterior_)


def test_a_file_of_release_0_3_keeps_its_prior():
    folder = Path(__file__).parents[1] / "releases" / "0.3.0"
    default = bm.load(folder / "default.nc")
    assert default.prior.get_params() == default.prior_.get_params()
    assert default.prior_.mean_strength == 0.01
    assert not default.prior_.learns_scales
    old = bm.load(folder / "nuts_hierarchical.nc")
    assert "typical_sd" in _compat.group(old.idata_, "posterior")
    with pytest.raises(bm.InputError, match="another model.*fit it again"):
        _ = old.model_
    rows, labels = old.sample(20)
    with pytest.raises(bm.InputError, match="Use fit on all the rows"):
        old.partial_fit(rows, labels)
