"""Every variant of the PyMC model, through its log density. Nothing here is compiled."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from probes import Probe, posterior_gap, row_likelihood, specified, with_gaps
from scipy import stats
from support import Oracle, every_shape, make, normal_logs, slow_but, textbook

import bayesmodels as bm
from bayesmodels.data.tables import Data
from bayesmodels.estimators.base import fitted_model
from bayesmodels.inference import nuts

pytestmark = pytest.mark.usefixtures("uncompiled")


def free_parameters(covariance, shared):
    def free(found):
        cov = found["cov"][:1] if shared else found["cov"]
        rows, columns = np.tril_indices(cov.shape[1])
        kept = {"full": rows >= 0, "diagonal": rows == columns, "spherical": rows == 0}[covariance]
        parts = [found["weight"][:-1], found["mu"], cov[:, rows[kept], columns[kept]]]
        return np.concatenate(parts, axis=None)

    return free


@every_shape
@pytest.mark.parametrize(
    ("prior", "settings"),
    [
        (bm.ReferencePrior(), (None,)),
        (bm.ConjugatePrior(pooling=0.3, strength=2), ((0.3, 2),)),
        (
            bm.ConjugatePrior(pooling=0, strength=4, mean=9, mean_strength=2, covariance=3),
            ((0, 4), 9, 2, 3 * np.eye(3)),
        ),
    ],
    ids=["reference", "scaled", "expert"],
)
@pytest.mark.thorough(but=1)
def test_log_density_is_the_conjugate_posterior_plus_a_constant(
    covariance, shared, prior, settings
):
    X, y = make((9, 14), 3)
    clf = textbook(covariance, shared, prior=prior).fit(X, y)
    probe = Probe(clf.model_)
    wide = stats.norm(clf.means_, 100 * fitted_model(clf).specification().whitening.pooled_sd)
    oracle, gaps = Oracle(X, y, covariance, shared, *settings), []
    for flat in probe.points():
        found = probe.at(flat)
        expected = oracle.log_density(found["weight"], found["mu"], found["cov"])
        if settings == ((0.3, 2),):  # a proper model has wide means in place of flat ones
            expected += wide.logpdf(found["mu"]).sum()
        jacobian = probe.log_jacobian(flat, free_parameters(covariance, shared))
        gaps.append(found["logp"] - expected - jacobian)
    assert np.ptp(gaps) < 1e-6  # the error of the numerical Jacobian


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.thorough(but=1)
def test_lkj_prior_is_what_it_says(size):
    X, y = make((12, 15), size)
    specification = specified(X, y, prior=bm.LKJPrior(eta=3, sd_spread=0.7), shared=True)
    probe, gaps = Probe(nuts.build(specification)), []
    rows, columns = np.tril_indices(size, -1)
    spread = specification.data["to_user_units"][0]

    def split(found):
        sd = np.sqrt(np.diag(found["cov"][0]))
        return sd, found["cov"][0] / np.outer(sd, sd)

    def free(found):
        sd, correlation = split(found)
        return np.concatenate(
            [found["weight"][:1], found["mu"], sd, correlation[rows, columns]], None
        )

    for flat in probe.points():
        found = probe.at(flat)
        sd, correlation = split(found)
        expected = (3 - 1) * np.linalg.slogdet(correlation)[1]
        expected += stats.lognorm(0.7, scale=specification.data["pooled_sd"]).logpdf(sd).sum()
        expected += normal_logs(
            found["mu"], specification.data["sample_mean"], 100 * spread @ spread.T
        ).sum()
        expected += row_likelihood(X, y, found)
        gaps.append(found["logp"] - expected - probe.log_jacobian(flat, free))
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize(
    ("covariance", "shared"),
    slow_but(
        [("full", False)],
        [("full", False), ("full", True), ("diagonal", False), ("spherical", True)],
    ),
)
@pytest.mark.parametrize(
    ("likelihood", "gaps"), [("student_t", False), ("student_t", True), ("normal", True)]
)
@pytest.mark.thorough
def test_row_likelihoods_and_their_twins_match_scipy(covariance, shared, likelihood, gaps):
    X, y = make((15, 20), 3)
    X = with_gaps(X) if gaps else X
    specification = specified(X, y, covariance=covariance, shared=shared, likelihood=likelihood)
    model = nuts.build(specification)
    probe = Probe(model)
    found = [probe.at(flat) for flat in probe.points()]
    assert np.ptp([at["likelihood"] - row_likelihood(X, y, at) for at in found]) < 1e-8
    assert posterior_gap(model, nuts.build(specification, Data.of(X, codes=y))) < 1e-6


def test_the_graph_grows_with_neither_rows_nor_patterns():
    from pytensor.graph import ancestors

    def size(X, y):
        model = nuts.build(specified(X, y))
        values = sum(data.get_value().size for data in model.data_vars)
        return len(list(ancestors([model.logp()]))), values

    assert size(*make((20, 20), 5)) == size(*make((2000, 2000), 5))
    X, y = make((100, 100), 5)
    assert size(with_gaps(X, 0.01), y)[0] == size(with_gaps(X, 0.3), y)[0]


@pytest.mark.thorough
def test_the_manuals_plain_model_has_our_posterior():
    page = (Path(__file__).parents[2] / "docs" / "pymc.md").read_text()
    code = next(x for x in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "as plain" in x)
    X, y = make((9, 14), 3)
    namespace = {"pm": pm, "np": np, "bm": bm, "X": pd.DataFrame(X), "y": pd.Series(y + 1)}
    exec(code, namespace)
    ours = textbook("diagonal", prior=namespace["expert"]).fit(X, y)
    with namespace["plain"] as plain:
        pm.Deterministic("cov", plain["variance"][:, :, None] * np.eye(3))
    assert posterior_gap(ours.model_, plain) < 1e-6
    assert posterior_gap(ours.observed_model(X, y), plain) < 1e-6
    other = textbook("diagonal", prior=namespace["expert"].set_params(strength=5)).fit(X, y)
    assert posterior_gap(other.model_, plain) > 1e-3


@pytest.mark.parametrize(("covariance", "spread"), [("full", "cov"), ("diagonal", "variance")])
def test_the_twin_has_only_the_textbooks_variables(covariance, spread):
    X, y = make()
    twin = textbook(covariance).fit(X, y).observed_model(X, y)
    assert [rv.name for rv in twin.basic_RVs] == ["weight", spread, "mu", "y", "x"]
    assert set(twin.named_vars) == {"weight", "mu", "cov", "variance", "x", "y"}
    drawn = pm.draw([twin["x"], twin["mu"]], 2, random_seed=0)
    assert [values.shape for values in drawn] == [(2, 60, 2), (2, 2, 2)]


SITE = np.arange(35)[:, None] % 2


def with_site(mean):
    return mean + pm.Normal("shift", 0, 2, dims="feature") * SITE


@pytest.mark.parametrize(
    ("options", "gaps"),
    [
        ({}, False),
        ({"covariance": "diagonal", "shared": True}, True),
        ({"likelihood": "student_t"}, True),
    ],
)
def test_a_moved_mean_has_the_likelihood_of_the_rows_less_the_term(options, gaps):
    X, y = make((15, 20), 3)
    X = with_gaps(X) if gaps else X
    specification = specified(X, y, **options)
    rows = Data.of(X, codes=y)
    still = Probe(nuts.build(specification, rows))
    moved = Probe(nuts.build(specification, rows, with_site), names=["shift"])
    for flat in moved.points(2):
        before, after = still.at(flat[:-3]), moved.at(flat)
        change = row_likelihood(X - after["shift"] * SITE, y, before) - row_likelihood(X, y, before)
        prior = stats.norm(0, 2).logpdf(after["shift"]).sum()
        assert after["logp"] - before["logp"] == pytest.approx(change + prior, abs=1e-8)


def test_rows_are_drawn_about_a_moved_mean():
    X, y = make((15, 20), 3)
    for fitted, rows in ((textbook().fit(X, y), (X, y)), (bm.GaussianDensity().fit(X), (X,))):
        still = fitted.observed_model(*rows)
        moved = fitted.observed_model(*rows, mean=lambda mean: mean + 50 * SITE)
        before, after = (pm.draw(model["x"], random_seed=0) for model in (still, moved))
        np.testing.assert_allclose(after - before, 50 * SITE * np.ones(3), atol=1e-6)


@pytest.mark.parametrize(
    "mean",
    [
        3.0,
        lambda mean: None,
        lambda mean: mean[0],
        lambda mean: mean.T,
        lambda mean: mean + np.arange(35),
        lambda mean: mean + pm.Normal("shift", dims="feature") * np.arange(35),
    ],
)
def test_a_mean_of_the_wrong_kind_is_refused(mean):
    X, y = make((15, 20), 3)
    with pytest.raises(bm.InputError, match="mean"):
        textbook().fit(X, y).observed_model(X, y, mean=mean)
