"""Real runs of NUTS. Compiling is the cost, so they share a few model sizes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import rank_calibration
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from support import (
    TRIAGE,
    assert_margins_within_error,
    assert_same_posterior,
    flat_draws,
    gaussian,
    make,
    normal_logs,
    slow_but,
    textbook,
)

import bayesmodels as bm
from bayesmodels import _compat
from bayesmodels.inference import nuts

pytestmark = pytest.mark.compiles("conjugate")

X, y = make((25, 35), 3)
BOTH = ("label", "feature")


def assert_survives_saving(clf, path):
    clf.save(path)
    for copy in (bm.load(path), pickle.loads(cloudpickle.dumps(clf))):
        assert copy.decide(X[:5], TRIAGE).identical(clf.decide(X[:5], TRIAGE))
        assert copy.uncertainty(X[:5]).identical(clf.uncertainty(X[:5]))
        assert copy.summary().equals(clf.summary())
        assert copy.diagnose().equals(clf.diagnose())
        assert _compat.group(copy.idata_, "posterior").equals(
            _compat.group(clf.idata_, "posterior")
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param(
            {"covariance": "diagonal", "shared": True, "prior": bm.ReferencePrior()},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_nuts_agrees_with_exact_draws_and_is_silent(options, capfd, recwarn):
    found = textbook(engine="pymc", **options).fit(X, y)
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list
    assert found.diagnose()["ok"].all()
    assert_same_posterior(found, textbook(**options).fit(X, y))


@pytest.mark.thorough
def test_probabilities_come_from_the_nuts_draws(tmp_path):
    clf = textbook(engine="pymc").fit(X, y)
    weight, mu, cov = flat_draws(clf.posterior_)
    expected = [softmax(logsumexp(np.log(weight) + normal_logs(x, mu, cov), axis=0)) for x in X]
    np.testing.assert_allclose(clf.predict_proba(X), expected, atol=1e-11)
    path = np.linspace(*clf.means_, 200)
    exact = textbook().fit(X, y).decide(path, TRIAGE)
    close = exact["expected_loss"].to_numpy() > 0.1  # elsewhere the errors are far from normal
    found = clf.decide(path[close], TRIAGE)
    assert close.sum() > 10
    assert_margins_within_error(found, exact.isel(obs=close))
    assert_survives_saving(clf, tmp_path / "model.nc")


@pytest.mark.thorough
def test_refits_swap_data_safely_across_threads(monkeypatch):
    template = textbook(engine="pymc")
    sets = [
        (X, y == 1),
        (pd.DataFrame(X * 50 + 2500, columns=["a", 2, "$/"]), np.array([*"cd"])[y]),
    ]
    alone = [clone(template).fit(*rows).posterior_ for rows in sets]
    monkeypatch.setattr("bayesmodels.inference.compilation.CompiledDensity", None)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda rows: clone(template).fit(*rows).posterior_, sets * 2))
    assert all(found.equals(expected) for found, expected in zip(together, alone * 2, strict=True))
    assert alone[1]["mu"].min() > 2500


def test_few_compiled_models_are_kept(monkeypatch):
    from bayesmodels.inference import compilation

    monkeypatch.setattr(compilation, "MOST_KEPT", 2)
    monkeypatch.setattr(compilation, "_kept", type(compilation._kept)())
    for size in (1, 2, 3):
        textbook("diagonal", method="mle", engine="pymc").fit(X[:, :size], y)
    assert [structure.n_features for structure, *_ in compilation._kept] == [2, 3]


def test_poor_draws_get_advice_in_our_argument_names():
    with pytest.warns(bm.SamplingWarning, match="bulk ESS.*Raise draws"):
        clf = textbook(engine="pymc", draws=20).fit(X, y)
    assert not clf.diagnose().loc["ess_bulk", "ok"]
    reckless = textbook(engine="pymc", sampler_kwargs={"max_energy_error": 0.5})
    with pytest.warns(bm.SamplingWarning, match="divergences.*target_accept"):
        reckless.fit(X, y)


def test_trajectories_that_are_cut_short_are_reported():
    with pytest.warns(bm.SamplingWarning, match="tree depth.*maxdepth"):
        clf = textbook(engine="pymc", sampler_kwargs={"maxdepth": 1}).fit(X, y)
    capped = clf.idata_["sample_stats"]["reached_max_treedepth"].mean().item()
    assert clf.diagnose().loc["max_treedepth", "value"] == capped > 0.05


def test_a_sampler_that_cannot_move_raises():
    with pytest.raises(bm.FitError, match="never moved"):
        textbook(engine="pymc", draws=20, sampler_kwargs={"max_energy_error": -1e9}).fit(X, y)
    with pytest.raises(bm.InputError, match="sampler_kwargs"):
        textbook(engine="pymc", sampler_kwargs={"tuen": 5}).fit(X, y)


def test_a_large_fit_is_announced_before_it_starts(monkeypatch):
    monkeypatch.setattr(nuts, "run_nuts", None)  # the warning is an error, so this is not reached
    with pytest.raises(bm.SamplingWarning, match="practical up to"):
        textbook(engine="pymc").fit(*make((20, 20), nuts.MOST_PRACTICAL_FEATURES + 1))


@pytest.mark.compiles("lkj")
def test_lkj_prior_agrees_with_the_data_when_they_are_ample():
    X, y = make((3000, 3000), 3)
    frame = pd.DataFrame(X * 1e6, columns=["a", 2, "$/"])
    clf = textbook(prior=bm.LKJPrior(), draws=4000).fit(frame, y == 1)
    table = clf.summary()
    assert clf.engine_ == "pymc"
    assert (abs(table["mean"] - table["mle"]) < 0.3 * table["sd"]).all()


@pytest.mark.compiles("custom")
def test_a_custom_prior_gives_its_own_posterior_and_follows_its_closure(tmp_path):
    settings = {"mean": 9.0}

    def conjugate():
        variance = pm.InverseGamma("variance", 2.5, 6, dims=BOTH)
        pm.Normal("mu", settings["mean"], (variance / 2) ** 0.5, dims=BOTH)

    for settings["mean"] in (9.0, 14.0):
        prior = bm.ConjugatePrior(pooling=0, strength=4, mean_strength=2, covariance=3, **settings)
        clf = textbook("diagonal", prior=bm.CustomPrior(conjugate)).fit(X, y)
        assert_same_posterior(clf, textbook("diagonal", prior=prior).fit(X, y))
    assert clf.to_arviz(X, y).prior["mu"].median() == pytest.approx(14, abs=0.2)
    assert_survives_saving(clf, tmp_path / "model.nc")
    with pytest.raises(bm.InputError, match="does not hold its function"):
        bm.load(tmp_path / "model.nc").fit(X, y)


@pytest.mark.filterwarnings("ignore:.*effective draws")
@pytest.mark.parametrize("method", ["mle", "posterior"])
@pytest.mark.compiles("student_t")
def test_student_t_keeps_the_decisions_that_outliers_cost_the_normal(method):
    truth = bm.GaussianClassifier.from_parameters([[0, 0, 0], [2, 1, 1]], np.eye(3), "uniform")
    (X, y), (new, labels) = truth.sample(200, random_state=0), truth.sample(2000, random_state=1)
    X[:10] += np.random.default_rng(0).normal(0, 50, (10, 3))
    careful = {"draws": 2000, "sampler_kwargs": {"target_accept": 0.95}} if method != "mle" else {}
    student_t = gaussian(method=method, likelihood="student_t", **careful).fit(X, y)
    robust = 1 - student_t.score(new, labels)
    normal = 1 - textbook(method=method).fit(X, y).score(new, labels)
    assert robust < 1 - truth.score(new, labels) + 0.02
    assert normal > robust + 0.1


@pytest.mark.compiles("gaps")
@pytest.mark.filterwarnings("ignore:.*NaN is never taken as evidence")
def test_missing_values_widen_the_posterior_and_remove_selection_bias(tmp_path):
    rng = np.random.default_rng(0)
    full = (
        rng.multivariate_normal([10] * 3, 0.8 + 0.2 * np.eye(3), 600) + np.arange(600)[:, None] % 2
    )
    labels = np.arange(600) % 2
    gappy = full.copy()
    gappy[full[:, 0] > 10.5, 1] = np.nan  # missing at random, but not completely
    table = textbook(engine="pymc").fit(gappy, labels).summary().loc["mu"]
    whole = textbook().fit(full, labels).summary().loc["mu"]
    assert (abs(table["mean"] - whole["mean"]) < 3 * table["sd"]).all()
    assert table.loc[(1, 1), "sd"] > whole.loc[(1, 1), "sd"]
    assert (
        np.nanmean(gappy[labels == 1, 1]) < whole.loc[(1, 1), "mean"] - 5 * table.loc[(1, 1), "sd"]
    )

    gappy = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    assert_survives_saving(textbook(engine="pymc").fit(gappy, y), tmp_path / "model.nc")
    with pytest.raises(bm.InputError, match="neither its training rows"):
        _ = bm.load(tmp_path / "model.nc").model_


@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
@pytest.mark.parametrize(
    ("engine", "runs"), slow_but([("exact", 300)], [("exact", 300), ("pymc", 60)])
)
@pytest.mark.thorough
def test_calibration_passes_the_posterior_and_fails_a_wrong_one(engine, runs):
    assert rank_calibration.least_p_value(rank_calibration.ranks(engine, runs)) > 1e-3
    assert rank_calibration.least_p_value(rank_calibration.ranks(engine, runs, copies=6)) < 1e-3


@pytest.mark.filterwarnings("ignore:`low_rank_modified_mass_matrix` is deprecated")
@pytest.mark.parametrize("option", ["store_divergences", "low_rank_modified_mass_matrix"])
@pytest.mark.thorough
def test_nutpie_takes_its_own_options(option, tmp_path):
    clf = textbook(engine="pymc", sampler_kwargs={option: True}).fit(X, y)
    assert_survives_saving(clf, tmp_path / "model.nc")
