"""A user's own likelihood, against closed forms and the Gaussian classifier."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import bayesmodels as bm
from bayesmodels.inference import compilation, user_fit

RNG = np.random.default_rng(0)
y = np.arange(40) % 2
X = pd.DataFrame(RNG.poisson([[2, 6], [4, 3]], (20, 2, 2)).reshape(40, 2), columns=["a", "b"])
NEW = pd.DataFrame({"a": [0, 3, 7, np.nan], "b": [5, 4, 1, 2]})
MIXED = pd.DataFrame(
    {
        "level": RNG.lognormal(y, 0.5),
        "score": pd.cut(RNG.logistic(2 * y), [-99, 0, 2, 99], labels=["low", "mid", "high"]),
        "hits": RNG.binomial(9 + np.arange(40) % 3, 0.3 + 0.3 * y),
        "trials": 9 + np.arange(40) % 3,
    }
)
compiles = pytest.mark.compiles("own likelihood")


def counts(X, y):
    rate = pm.Gamma("rate", 2, 0.5, dims=("label", "feature"))
    pm.Poisson("x", rate[y], observed=X)


def mixed_row(X, y):
    pm.LogNormal(
        "level", pm.Normal("mu", dims="label")[y], pm.HalfNormal("sd"), observed=X["level"]
    )
    cuts = pm.math.stack([0, pm.HalfNormal("gap", 3)])
    pm.OrderedLogistic("score", pm.Normal("eta", 0, 3, dims="label")[y], cuts, observed=X["score"])
    pm.Binomial("hits", X["trials"], pm.Beta("p", 1, 1, dims="label")[y], observed=X["hits"])


def by_class(X, y):
    for k in (0, 1):
        pm.Poisson(f"x{k}", pm.Gamma(f"rate{k}", 2, 0.5, shape=2), observed=X[y == k])


def prior_from_the_table(X, y):
    centre = pm.Normal("centre", X.mean(), 1)
    rate = pm.LogNormal("rate", centre, X.std(), dims=("label", "feature"))
    pm.Poisson("x", pm.Deterministic("by_row", rate[y]), observed=pm.Data("table", X))


def mle(model, table=X):
    return bm.PyMCClassifier(model, method="mle").fit(table, y)


@pytest.mark.parametrize("model", [counts, by_class, prior_from_the_table])
def test_the_mle_is_the_class_means_whatever_the_prior(model):
    clf, means = mle(model), X.groupby(y).mean().to_numpy()
    table = clf.summary()["mle"]
    np.testing.assert_allclose(table.drop("weight").dropna(), means.ravel(), rtol=1e-6)
    assert "by_row" not in table
    logs = np.nansum(stats.poisson(means).logpmf(NEW.to_numpy()[:, None]), axis=2)
    np.testing.assert_allclose(clf.predict_proba(NEW), softmax(logs, axis=1), rtol=1e-5)


def test_missing_training_values_are_left_out():
    incomplete = X.mask(np.eye(40, 2, dtype=bool) | (X.index == 7)[:, None])
    found = mle(counts, incomplete).summary().loc["rate", "mle"]
    np.testing.assert_allclose(found, incomplete.groupby(y).mean().to_numpy().ravel(), rtol=1e-6)


@pytest.mark.thorough
def test_a_row_of_several_families_has_each_ones_mle():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    clf = mle(mixed_row, MIXED)
    found, logs = clf.summary()["mle"], np.log(MIXED["level"]).groupby(y)
    assert clf.levels_ == {"score": ["low", "mid", "high"]}
    np.testing.assert_allclose(found["mu"], logs.mean(), rtol=1e-5)
    np.testing.assert_allclose(found["sd"], logs.var(ddof=0).mean() ** 0.5, rtol=1e-5)
    totals = MIXED[["hits", "trials"]].groupby(y).sum()
    np.testing.assert_allclose(found["p"], totals["hits"] / totals["trials"], rtol=1e-5)
    ordered = OrderedModel(MIXED["score"], y, distr="logit").fit(
        method="bfgs", gtol=1e-9, disp=False
    )
    assert np.diff(found["eta"]) == pytest.approx(ordered.params.iloc[0], rel=1e-4)
    assert np.isfinite(clf.predict_proba(MIXED.assign(hits=np.nan, score=None))).all()
    with pytest.raises(bm.InputError, match="'trials' cannot be left out"):
        clf.predict_proba(MIXED.assign(trials=np.nan))


def test_a_table_may_be_all_text():
    def signs(X, y):
        pm.Bernoulli("x", pm.Beta("p", 1, 1, dims="label")[y], observed=X["sign"])

    table = pd.DataFrame({"sign": np.where(X["a"] > 2, "yes", "no")})
    found = mle(signs, table).summary().loc["p", "mle"]
    np.testing.assert_allclose(found, (X["a"] > 2).groupby(y).mean(), rtol=1e-5)


def test_only_what_the_likelihood_identifies_has_an_mle():
    def non_centred(X, y):
        offset = pm.HalfNormal("tau") * pm.Normal("z", dims="label")
        rate = pm.Deterministic("rate", pm.math.exp(pm.Normal("centre") + offset), dims="label")
        pm.Poisson("x", rate[y], observed=X["a"])

    found = mle(non_centred).summary()["mle"].drop("weight").dropna()
    np.testing.assert_allclose(found, X["a"].groupby(y).mean(), rtol=1e-5)


def rate():
    return pm.Gamma("rate", 2, 0.5, dims=("label", "feature"))


def with_a_potential(X, y):
    own = rate()
    pm.Poisson("x", own[y, 0], observed=X["a"])
    pm.Potential("rest", pm.logp(pm.Poisson.dist(own[y, 1]), X["b"]))


def in_its_own_model(X, y):
    with pm.Model():
        counts(X, y)


WRONG = {
    "nothing": (lambda X, y: rate(), "observes nothing"),
    "by row": (
        lambda X, y: pm.Poisson(
            "x", rate()[y] * pm.Gamma("own", 2, 2, dims="obs")[:, None], observed=X
        ),
        "variable of its own",
    ),
    "centred": (lambda X, y: pm.Normal("x", rate()[y], observed=X - X.mean(axis=0)), "ties rows"),
    "offset": (lambda X, y: pm.Normal("x", X.mean() + rate()[y], observed=X), "ties rows"),
    "lagged": (
        lambda X, y: pm.Poisson("x", rate()[y] + np.roll(X, 1, axis=0), observed=X),
        "ties rows",
    ),
    "least": (lambda X, y: pm.Poisson("x", rate()[y], observed=X - X.min()), "ties rows"),
    "most": (lambda X, y: pm.Normal("x", rate()[y], observed=X / X.max()), "ties rows"),
    "labels": (
        lambda X, y: pm.Bernoulli("y", logit_p=pm.Normal("b") * X["a"], observed=y),
        "depend on y",
    ),
    "scaled by class": (
        lambda X, y: pm.Normal("x", rate()[y], observed=X / (1 + y[:, None])),
        "depend on y",
    ),
    "level": (lambda X, y: pm.Poisson("x", rate()[y, 0], observed=X["a"] == "old"), "positions"),
    "nested": (in_its_own_model, "Remove `with"),
    "potential": (with_a_potential, "Potential"),
    "discrete": (
        lambda X, y: pm.Poisson("x", rate()[y] + pm.Bernoulli("z", 0.5), observed=X),
        "Mixture",
    ),
    "rounded": (lambda X, y: pm.Poisson("x", rate()[y], observed=X / 2), "cannot take"),
    "misspelt": (
        lambda X, y: pm.Poisson("x", rate()[y, 0], observed=X["c"]),
        "columns of X are 'a', 'b'",
    ),
    "no function": ("counts", "must be a function"),
}


@pytest.mark.thorough(but=4)
@pytest.mark.parametrize("name", WRONG)
def test_a_function_that_would_predict_wrongly_is_refused_before_any_compile(name, monkeypatch):
    monkeypatch.setattr(compilation, "CompiledDensity", None)
    model, message = WRONG[name]
    with pytest.raises(bm.InputError, match=message):
        bm.PyMCClassifier(model).fit(X, y)


@pytest.mark.parametrize(
    ("value", "message"), [(-1, "no chance in any class"), (2.5, "cannot take")]
)
def test_an_impossible_case_is_refused(value, message):
    with pytest.raises(bm.InputError, match=message):
        mle(counts).decide(NEW.assign(a=value))


def test_a_file_takes_its_function_again_and_no_other(tmp_path):
    def other(X, y):
        pm.NegativeBinomial("x", mu=rate()[y], alpha=50, observed=X)

    clf, path = mle(counts), tmp_path / "policy.nc"
    bm.Policy(clf, None).save(path)
    assert bm.load(path, model=counts).decide(NEW).identical(bm.Policy(clf, None).decide(NEW))
    for model, message in (
        (None, "holds no code"),
        (other, "not the function"),
        (by_class, "not the function"),
    ):
        with pytest.raises(bm.InputError, match=message):
            bm.load(path, model=model)


@pytest.mark.thorough
def test_it_can_be_drawn_explained_and_audited():
    clf = mle(counts)
    assert bm.plots.decision_regions(clf, X, y).collections
    assert len(bm.plots.class_checks(clf, X, y)) == 2
    reasons = clf.reasons(NEW, towards=1, against=0)
    np.testing.assert_allclose(
        reasons["contribution"].sum("feature"), np.diff(clf.predict_log_proba(NEW)).ravel()
    )
    audit = bm.Policy(clf, None).audit(X[:30] + 1, y[:30])
    assert audit.loc["loss", "value"].item() == pytest.approx(1 - clf.score(X[:30] + 1, y[:30]))


def assert_near(found, expected, clf):
    """A mean of S weighted probabilities errs by under 0.5 / sqrt(S), for the effective S."""
    assert np.abs(found - expected).max() < 3 * 0.5 / np.sqrt(clf.summary()["ess_bulk"].min())


@compiles
def test_the_gamma_poisson_model_has_its_negative_binomial_predictive(tmp_path):
    clf = bm.PyMCClassifier(counts, temperature=1, random_state=0).fit(X, y)
    shape = 2 + X.groupby(y).sum().to_numpy()
    logs = np.nansum(stats.nbinom(shape, 20.5 / 21.5).logpmf(NEW.to_numpy()[:, None]), axis=2)
    assert_near(clf.predict_proba(NEW), softmax(logs, axis=1), clf)
    table = clf.summary().loc["rate"]
    assert (abs(table["mean"] - shape.ravel() / 20.5) < 5 * table["mcse_mean"]).all()
    assert clf.diagnose()["ok"].all()
    assert (clf.uncertainty(NEW)["epistemic"] > 0).all()
    assert {"rate", "weight", "x", "y"} == set(clf.model_.named_vars)
    data = clf.to_arviz(X, y)
    assert az.loo(data, pointwise=True).pareto_k.max() < 0.7
    assert data.posterior_predictive["x"].mean() == pytest.approx(X.mean(axis=None), abs=0.1)
    clf.save(tmp_path / "model.nc")
    loaded = bm.load(tmp_path / "model.nc", model=counts)
    assert loaded.summary().equals(clf.summary())
    assert loaded.uncertainty(NEW).identical(clf.uncertainty(NEW))


@compiles
@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
def test_a_refit_compiles_nothing_and_calibration_reweights_the_draws(monkeypatch):
    model = bm.PyMCClassifier(counts, draws=200, random_state=0)
    model.fit(X, y).predict_proba(X)
    kept, runs, sample = set(compilation._kept), [], user_fit._sample
    monkeypatch.setattr(user_fit, "_sample", lambda *x: runs.append(1) or sample(*x))
    monkeypatch.setattr(compilation, "CompiledDensity", None)
    assert model.fit(X[:31], y[:31]).predict_proba(X[:7]).shape == (7, 2)
    assert len(runs) == 1
    assert bm.compare(X, y, models={"own": model}, cv=2, random_state=0).failures.empty
    assert not [key for key in set(compilation._kept) - kept if "_compiled" in repr(key[-1])]
    runs.clear()
    model.fit(X.assign(a=X["a"].mask(X.index == 0, 25)), y)  # a row that moves the posterior
    assert len(runs) == 2


@compiles
def test_calibration_tempers_a_model_that_counts_its_evidence_many_times():
    rng, labels = np.random.default_rng(0), np.arange(2200) % 2
    table = rng.poisson(rng.gamma(2, 5 + 3 * labels)[:, None], (2200, 2))
    clf = bm.PyMCClassifier(counts, random_state=0).fit(table[:200], labels[:200])
    p = clf.predict_proba(table[200:])
    made = np.mean(p.argmax(axis=1) != labels[200:])
    assert clf.temperature_ > 3
    assert abs(1 - p.max(axis=1).mean() - made) < 3 * np.sqrt(
        made * (1 - made) * (1 / 200 + 1 / 2000)
    )


@pytest.mark.compiles("own Gaussian")
def test_a_gaussian_that_is_written_out_is_the_gaussian_classifier():
    def gaussian(X, y):
        variance = pm.InverseGamma("variance", 2.5, 4, dims=("label", "feature"))
        mu = pm.Normal("mu", 4, pm.math.sqrt(variance / 0.5), dims=("label", "feature"))
        pm.Normal("x", mu[y], pm.math.sqrt(variance)[y], observed=X)

    prior = bm.ConjugatePrior(pooling=0, strength=4, mean=4, mean_strength=0.5, covariance=2)
    table = X + RNG.random(X.shape)
    exact = bm.GaussianClassifier(covariance="diagonal", prior=prior, temperature=1).fit(table, y)
    clf = bm.PyMCClassifier(gaussian, temperature=1, random_state=0).fit(table, y)
    assert_near(clf.predict_proba(NEW), exact.predict_proba(NEW), clf)
    found, expected = clf.summary(), exact.summary()
    np.testing.assert_allclose(found["mle"][expected.index], expected["mle"], rtol=1e-5)


@pytest.mark.compiles("own mixed row")
def test_a_row_of_several_families_is_sampled():
    clf = bm.PyMCClassifier(mixed_row, random_state=0).fit(MIXED, y)
    table = clf.summary()
    assert (abs(table["mean"] - table["mle"]) < 2 * table["sd"]).all()
    assert clf.score(MIXED, y) > 0.8
