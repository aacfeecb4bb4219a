"""HierarchicalPrior: its evidence and its mixture against brute force, and real runs of NUTS."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from probes import Probe, sampled_model, specified, with_gaps
from scipy import stats
from scipy.special import logsumexp, softmax
from support import TRIAGE, every_shape, flat_draws, gaussian, make, normal_logs

import bayesmodels as bm
from bayesmodels import _compat
from bayesmodels.engines.pymc import graphs
from bayesmodels.engines.pymc.engine import build
from bayesmodels.estimators.base import fitted_model
from bayesmodels.models.hierarchical import posterior_given

PRIOR = bm.HierarchicalPrior()
X, y = make((9, 14), 3)
compiles = pytest.mark.compiles("hierarchical")


def hyperparameters(specification, count):
    """Return the collapsed model's evidence and named variables at a few points."""
    graph = graphs.Graph(sampled_model(specification), True)
    points = np.random.default_rng(0).normal(scale=0.5, size=(count, graph.size))
    return [graph.log_likelihood(point)[0] for point in points], graph.variables(points)


def log_evidence_by_rows(X, y, values, at, covariance, shared):
    """Multiply the one-step-ahead Student-t predictives, which is the marginal likelihood."""
    n_classes, size = len(set(y)), X.shape[1]
    order = size if covariance == "full" else 1
    dof = np.full(n_classes, values["covariance_strength"][at] + order + 1)
    sd = values["typical_sd"][at]
    correlation = values.get("typical_correlation", [np.eye(size)] * (at + 1))[at]
    scale = dof[:, None, None] * sd[:, :, None] * correlation * sd[:, None]
    centre = values["mean_centre"][at].copy()
    kappa = np.full(n_classes, values["mean_strength"][at])
    total = 0
    for x, k in zip(X, y, strict=True):
        g = 0 if shared else k
        t_dof, widen = dof[g] - order + 1, (kappa[k] + 1) / kappa[k]
        if covariance == "diagonal":
            total += (
                stats.t(t_dof, centre[k], (np.diag(scale[g]) * widen / t_dof) ** 0.5)
                .logpdf(x)
                .sum()
            )
        else:
            total += stats.multivariate_t(centre[k], scale[g] * widen / t_dof, t_dof).logpdf(x)
        step = np.outer(x - centre[k], x - centre[k]) / widen
        scale[g] += np.trace(step) * np.eye(size) if covariance == "spherical" else step
        dof[g] += size if covariance == "spherical" else 1
        centre[k] += (x - centre[k]) / (kappa[k] + 1)
        kappa[k] += 1
    return total


@every_shape
@pytest.mark.parametrize("counts", [(9, 14), (1, 2, 2)], ids=["ample", "fewer than features"])
@pytest.mark.usefixtures("uncompiled")
def test_the_evidence_and_the_predictive_are_those_of_the_stated_model(covariance, shared, counts):
    X, y = make(counts, 4)
    specification = specified(X, y, covariance=covariance, shared=shared, prior=PRIOR)
    evidence, values = hyperparameters(specification, 3)

    def by_rows(X, y):
        return np.array(
            [log_evidence_by_rows(X, y, values, at, covariance, shared) for at in range(3)]
        )

    assert np.ptp(evidence - by_rows(X, y)) < 1e-8
    mixture = posterior_given(specification.basis, values)
    case = X.mean(axis=0)
    for k, found in enumerate(mixture.log_density(case[None])):
        ahead = by_rows(np.vstack([X, case]), np.append(y, k)) - by_rows(X, y)
        np.testing.assert_allclose(found, logsumexp(ahead) - np.log(3), rtol=1e-9)


def log_hyperprior(values, data):
    """Return the density of the free hyperparameters, as the manual states it."""
    size = len(values["log_sd"])
    b = np.exp(values["log_lkj_shape"]) + (size - 2 - np.tril_indices(size, -1)[1]) / 2
    partial = np.tanh(values["partial_correlation_score"] / np.sqrt(2 * b))
    unit = np.sqrt(np.exp(-values["log_mean_strength"]) + data["mean_noise"])
    terms = [
        stats.norm(np.log(size + 10), 1.5).logpdf(values["log_covariance_strength"]),
        stats.norm(0, 2).logpdf(values["log_sd"]),
        stats.t(4, 0, 0.5).logpdf(values["log_sd_shift"]),
        stats.halfnorm(0, 0.5).logpdf(values["log_sd_spread"]),
        stats.norm.logpdf(values["log_sd_deviation"]),
        stats.norm(1, 1.5).logpdf(values["log_lkj_shape"]),
        stats.beta(b, b, -1, 2).logpdf(partial) + np.log((1 - partial**2) / np.sqrt(2 * b)),
        stats.logistic(0, 1.4).logpdf(values["log_mean_strength"]),
        stats.norm(0, 10 * data["spread_of_means"] / unit).logpdf(values["centre_score"]),
        stats.norm(data["own_mean"], data["own_sd"]).logpdf(values["own_centre_score"]),
    ]
    return np.concatenate(terms, axis=None).sum()


@pytest.mark.usefixtures("uncompiled")
def test_the_samplers_coordinates_leave_the_posterior_as_it_is():
    specification = specified(*make((3, 9, 5), 3, gap=5), prior=PRIOR)
    names = [
        rv.name for rv in build(specification).free_RVs if rv.name not in ("weight", "mu", "cov")
    ]
    sampled = sampled_model(specification)
    probe = Probe(sampled, names)

    def hyperparameters(found):
        return np.concatenate([found[name] for name in names], axis=None)

    gaps = []
    for flat in 2 * probe.points():
        found = probe.at(flat)
        stated = log_hyperprior(found, specification.data) + found["likelihood"]
        gaps.append(found["logp"] - probe.log_jacobian(flat, hyperparameters) - stated)
    assert np.ptp(gaps) < 1e-6


@pytest.mark.usefixtures("uncompiled")
def test_the_correlations_are_lkj():
    model = build(specified(*make((9, 14), 4), prior=PRIOR))
    eta, drawn = pm.draw([model["lkj_shape"], model["typical_correlation"]], 1500, random_seed=0)
    shape = eta + (4 - 2) / 2  # every correlation of an LKJ matrix has this Beta marginal
    for row, column in zip(*np.tril_indices(4, -1), strict=True):
        levels = stats.beta(shape, shape).cdf((1 + drawn[:, row, column]) / 2)
        assert stats.kstest(levels, "uniform").pvalue > 1e-4
    score = model["partial_correlation_score"]
    grid = np.linspace(-40, 40, 4001)[:, None] * np.ones(6)
    density = pm.logp(score, grid).eval({model["log_lkj_shape"]: 0.3})
    np.testing.assert_allclose(np.trapezoid(np.exp(density), grid, axis=0), 1, rtol=1e-6)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.usefixtures("uncompiled")
def test_a_lone_class_has_a_flat_mean(covariance, size):
    rows = make((12,), size)[0]
    specification = specified(rows, np.zeros(12, int), covariance=covariance, prior=PRIOR)
    evidence, values = hyperparameters(specification, 3)
    assert np.isfinite(evidence).all()
    mixture = posterior_given(specification.basis, values)
    np.testing.assert_allclose(mixture.means, [rows.mean(axis=0)])
    probe = Probe(build(specification))
    assert np.isfinite(probe.at(probe.points(1)[0])["logp"])


@pytest.mark.parametrize(
    ("rows", "options", "error", "remedy"),
    [
        (with_gaps(X), {"covariance": "spherical"}, bm.InputError, "gaps under Hier.*diagonal"),
        (X, {"likelihood": "student_t"}, bm.InputError, "likelihood='normal'.*LKJPrior"),
        (X, {"temperature": "auto"}, bm.InputError, "Give a number"),
        (np.c_[X, X[:, 0] - X[:, 1]], {}, bm.FitError, "linear functions.*diagonal"),
    ],
)
def test_what_it_cannot_serve_is_refused_with_the_remedy(rows, options, error, remedy):
    with pytest.raises(error, match=remedy):
        gaussian(prior=PRIOR, **options).fit(rows, y)


@compiles
@pytest.mark.on_every_stack
def test_a_fit_is_silent_and_serves_every_method(tmp_path, capfd):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with warnings.catch_warnings(record=True) as caught:
        clf = gaussian(prior=PRIOR, progressbar=False).fit(frame, y)
    assert capfd.readouterr() == ("", "")
    assert not [str(w.message) for w in caught if issubclass(w.category, UserWarning)]
    posterior = _compat.group(clf.idata_, "posterior")
    named = {"typical_sd", "typical_correlation", "covariance_strength", "mean_strength"}
    assert named | {"mean_centre", "mu", "cov"} <= set(posterior)
    assert posterior["typical_sd"]["feature"].values.tolist() == ["a", "b", "c"]
    assert clf.summary()["prior_share"].between(0, 1).all()
    assert _compat.group(clf.to_arviz(frame, y), "prior_predictive") is not None
    clf.save(tmp_path / "model.nc")
    loaded = bm.load(tmp_path / "model.nc")
    for method in ("decide", "uncertainty"):
        assert getattr(loaded, method)(frame, TRIAGE).identical(getattr(clf, method)(frame, TRIAGE))
    assert loaded.summary().equals(clf.summary())


@compiles
def test_its_two_routes_to_a_probability_and_its_doubt_agree():
    """The mixture of Student-t densities, against the plain weighting of parameter draws."""
    clf = gaussian(prior=PRIOR, draws=4000).fit(X, y)
    cases = np.linspace(*clf.means_, 7)[2:5]
    weight, mu, cov = flat_draws(clf.posterior_)
    found = clf.uncertainty(cases)
    for at, case in enumerate(cases):
        joint = np.log(weight) + normal_logs(case, mu, cov)
        relevance, p = softmax(logsumexp(joint, axis=1)), softmax(joint, axis=1)
        entropy = stats.entropy(p, axis=1)
        for ours, values in (
            (clf.predict_proba(cases)[at, 0], p[:, 0]),
            (found["aleatoric"][at], entropy),
        ):
            mean = relevance @ values
            error = np.sqrt(2 * relevance**2 @ (values - mean) ** 2)
            assert abs(ours - mean) < 5 * error


@compiles
@pytest.mark.filterwarnings("ignore:The NUTS draws are unreliable")
def test_its_intervals_cover_where_the_default_borrows_too_much():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        sd = rng.lognormal(0, 0.4, (2, 3)) * [[1], [2]]
        labels = np.repeat([0, 1], 8)
        rows = rng.normal(size=(16, 3)) * sd[labels] + labels[:, None]
        clf = gaussian(prior=PRIOR, draws=300, chains=2, random_state=seed).fit(rows, labels)
        table = clf.summary().loc["variance"]
        covered.append(
            np.mean((table["hdi_low"] <= sd.ravel() ** 2) & (sd.ravel() ** 2 <= table["hdi_high"]))
        )
    assert abs(np.mean(covered) - 0.94) < 4 * stats.sem(covered)


@compiles
@pytest.mark.filterwarnings("ignore:The NUTS draws are unreliable")
def test_classes_of_three_rows_seldom_warn():
    """The limit is what a rate of 5% passes but once in a thousand runs."""
    labels = np.repeat([0, 1], 3)
    warned = 0
    for seed in range(30):
        rows = np.random.default_rng(seed).normal(size=(6, 3)) + labels[:, None]
        clf = gaussian(prior=PRIOR, random_state=seed).fit(rows, labels)
        warned += not clf.diagnose()["ok"].all()
    assert warned <= stats.binom.isf(1e-3, 30, 0.05)


@compiles
@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
def test_prior_share_is_the_shrinkage_of_a_mean():
    X, y = make((8, 8, 8), 3, gap=0.3)
    clf = gaussian(prior=bm.HierarchicalPrior()).fit(X, y)
    table = clf.summary().loc["mu"]
    # With equal classes, each mean moves towards the overall mean by the prior's share.
    own, shrunk = (table[x].to_numpy().reshape(3, 3) for x in ("mle", "mean"))
    moved = 1 - np.linalg.norm(shrunk - shrunk.mean(0)) / np.linalg.norm(own - own.mean(0))
    assert moved > 0.2
    assert table["prior_share"].to_numpy() == pytest.approx(moved, rel=0.1)


@compiles
@pytest.mark.filterwarnings("ignore:The NUTS draws are unreliable")  # one row mixes slowly
def test_a_class_of_one_row_and_other_units_need_no_new_compile(monkeypatch):
    gaussian(prior=PRIOR, draws=50).fit(X, y)
    monkeypatch.setattr("bayesmodels.engines.pymc.graphs.CompiledDensity", None)
    rows, labels = make((1, 12), 3)
    clf = gaussian(prior=PRIOR).fit(rows * 1e6, labels)
    assert np.isfinite(clf.summary()[["hdi_low", "hdi_high"]]).all(axis=None)
    assert fitted_model(clf).densities.dof.shape == (2, 4000)


def with_a_general_factor(strength):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 3
    return rng.normal(size=(60, 6)) + strength * (rng.normal(size=60) + 0.7 * y)[:, None], y


def prior_of_own_centres(specification):
    """Return the mean (K - 1, D) and the covariance (D, D) of the contrasts of the own centres."""
    data = specification.data
    root = data["own_step"] * data["own_sd"]
    return data["own_location"] + data["own_mean"] @ data["own_step"].T, root @ root.T


def test_the_means_are_free_along_a_strong_component_alone():
    X, y = with_a_general_factor(1)
    mean, covariance = prior_of_own_centres(specified(X, y, prior=PRIOR))
    residuals = X - np.array([X[y == k].mean(axis=0) for k in range(3)])[y]
    first = np.linalg.eigh(np.corrcoef(residuals.T))[1][:, -1]
    sizes, vectors = np.linalg.eigh(covariance)
    np.testing.assert_allclose(mean, 0, atol=1e-12)
    np.testing.assert_allclose(sizes[:-1], 0, atol=1e-9)
    assert sizes[-1] > 100
    assert abs(vectors[:, -1] @ first) > 0.999
    assert not prior_of_own_centres(specified(*with_a_general_factor(0), prior=PRIOR))[1].any()


def test_a_file_of_release_0_2_keeps_the_prior_of_its_draws(tmp_path):
    old = bm.load(Path(__file__).parents[1] / "releases" / "0.2.0" / "nuts_hierarchical.nc")
    old.save(tmp_path / "again.nc")
    old = bm.load(tmp_path / "again.nc")
    assert prior_of_own_centres(specified(*with_a_general_factor(1), prior=old.prior_))[1].any()
    likelihood = specified(*with_a_general_factor(1), prior=PRIOR).likelihood
    specification = fitted_model(old).training.prior.specification(likelihood)
    assert not prior_of_own_centres(specification)[1].any()
    draw = old.idata_.posterior.isel(chain=0, draw=0)
    point = {rv: draw[rv.name].to_numpy() for rv in old.model_.free_RVs}
    with graphs.interpreted():
        centre = old.model_["mean_centre"].eval(point, on_unused_input="ignore")
    np.testing.assert_allclose(centre, draw["mean_centre"])


@compiles
def test_differences_along_a_general_factor_are_not_shrunk():
    clf = gaussian(prior=PRIOR).fit(*with_a_general_factor(1))
    with warnings.catch_warnings(action="ignore", category=bm.CalibrationWarning):
        rows = clf.contrasts(against=0).loc["difference", 2, 0]
    # Pooled along that factor, they would be about a standard error too small.
    assert abs((rows["mean"] - rows["mle"]).mean()) < 0.25 * rows["sd"].mean()
