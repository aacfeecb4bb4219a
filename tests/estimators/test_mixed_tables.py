"""Categories and warps as parts of the one model, through every method."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from probes import Probe
from scipy import stats
from sklearn.naive_bayes import CategoricalNB
from support import TRIAGE, assert_margins_within_error, gaussian, mixed, textbook

import bayesmodels as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")

X, y = mixed(90)
TEXT = ["colour", "sign"]
GAPPY = X.mask(np.random.default_rng(1).random(X.shape) < 0.08)
TABLES = {
    "mixed": (X, {}),
    "text alone": (GAPPY[TEXT], {}),
    "warped": (X, {"warp": {"lab": "log", "age": (0, 30)}, "shared": True}),
    "gaps": (GAPPY, {"warp": "auto", "temperature": "auto"}),
    "point": (X, {"warp": "log", "method": "mle", "covariance": "diagonal"}),
}
every_table = pytest.mark.parametrize("name", TABLES)


@cache
def fitted(name):
    table, options = TABLES[name]
    return gaussian(draws=400, **options).fit(table, y), table


def test_a_rare_finding_gives_no_false_certainty():
    died = np.repeat([1, 0], [65, 171])
    finding = np.repeat(["yes", "no", "yes", "no"], [17, 48, 3, 168])
    clf = gaussian(temperature=1).fit(pd.DataFrame({"finding": finding}), died)
    assert 0.78 < clf.predict_proba(pd.DataFrame({"finding": ["yes"]}))[0, 1] < 0.88


@pytest.mark.parametrize(
    ("options", "alpha"), [({"method": "mle"}, 1e-12), ({"prior": bm.ReferencePrior()}, 0.5)]
)
def test_categories_alone_are_naive_bayes(options, alpha):
    codes = X[TEXT].apply(lambda column: pd.factorize(column)[0])
    expected = CategoricalNB(alpha=alpha).fit(codes, y).predict_proba(codes)
    for engine in ("exact", "gibbs", "pymc"):
        found = (
            gaussian(engine=engine, temperature=1, **options).fit(X[TEXT], y).predict_proba(X[TEXT])
        )
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_the_blocks_multiply_and_the_density_has_its_jacobian():
    clf = gaussian(method="mle", covariance="diagonal", warp={"lab": "log"}).fit(X, y)
    own = X[y == 1]
    logs = np.log(own["lab"])
    expected = stats.lognorm(logs.std(ddof=0), scale=np.exp(logs.mean())).logpdf(X["lab"])
    expected += stats.norm(own["age"].mean(), own["age"].std(ddof=0)).logpdf(X["age"])
    for name in TEXT:
        expected += np.log(X[name].map(own[name].value_counts(normalize=True)).to_numpy(float))
    np.testing.assert_allclose(clf.explain(X)["log_likelihood"].sel(label=1), expected)


def test_the_summary_of_a_share_is_its_beta_posterior():
    table = gaussian(prior=bm.ReferencePrior()).fit(X, y).summary()
    row = table.loc[("share", 1, "colour=red")]
    hits, trials = (X["colour"][y == 1] == "red").sum(), (y == 1).sum()
    beta = stats.beta(hits + 0.5, trials - hits + 1)
    assert row["mle"] == pytest.approx(hits / trials)
    assert abs(row["mean"] - beta.mean()) < 4 * row["mcse_mean"]
    mass = beta.cdf(row["hdi_high"]) - beta.cdf(row["hdi_low"])
    assert mass == pytest.approx(0.94, abs=4 * np.sqrt(0.94 * 0.06 / 4000))
    exact = stats.binomtest(hits, trials).proportion_ci(0.94)
    np.testing.assert_allclose(row[["ci_low", "ci_high"]], exact)
    assert table.loc["share", ["hdi_low", "hdi_high"]].stack().between(0, 1).all()


@pytest.mark.parametrize("name", ["mixed", "text alone", "warped"])
@pytest.mark.thorough
def test_the_doubt_is_that_of_weighted_posterior_draws(name):
    table, options = TABLES[name]
    clf = textbook(draws=5000, **options).fit(table, y)
    cases = table[:4]
    groups = (clf.to_arviz(cases, [k] * 4).log_likelihood["joint"] for k in (0, 1))
    joint = np.exp(np.stack([group.to_numpy().reshape(-1, 4) for group in groups]))
    weight = joint.sum(axis=0) / joint.sum(axis=(0, 1))
    p = joint / joint.sum(axis=0)
    pairs = (
        (clf.predict_proba(cases)[:, 0], p[0]),
        (clf.uncertainty(cases)["aleatoric"], stats.entropy(p)),
    )
    for ours, values in pairs:
        mean = (weight * values).sum(axis=0)
        error = np.sqrt(2 * (weight**2 * (values - mean) ** 2).sum(axis=0))
        assert (abs(ours - mean) <= 5 * error).all()


@every_table
@pytest.mark.thorough
def test_every_method_works_and_survives_saving(name, tmp_path):
    clf, table = fitted(name)
    clf.save(tmp_path / "model.nc", include_rows=True)
    loaded = bm.load(tmp_path / "model.nc")
    for method in ("decide", "uncertainty", "explain", "typicality"):
        found = getattr(clf, method)(table[:20])
        assert found.identical(getattr(loaded, method)(table[:20]))
        assert bm.to_frame(found).notna().all(axis=None)
        alone = bm.to_frame(getattr(clf, method)(table[7:8]))
        pd.testing.assert_frame_equal(alone, bm.to_frame(found)[7:8], atol=1e-9)
    assert loaded.summary().equals(clf.summary())
    assert (str(loaded), loaded.warp_, loaded.levels_) == (str(clf), clf.warp_, clf.levels_)
    assert clf.check(table, y).loc["calibration", "where"] == "10-fold cross-validation"
    assert len(bm.plots.class_checks(clf, table, y)) == table.shape[1]


@every_table
@pytest.mark.thorough(but=1)
def test_samples_are_in_the_users_terms(name):
    clf, table = fitted(name)
    rows, labels = clf.sample(4000)
    assert list(rows) == list(table)
    shares = clf.summary().loc["share"].loc[1, "mle" if name == "point" else "mean"]
    red = stats.binomtest(
        (rows["colour"][labels == 1] == "red").sum(), (labels == 1).sum(), shares["colour=red"]
    )
    assert red.pvalue > 1e-4
    if clf.warp_:
        assert abs(np.log(rows["lab"].median() / table["lab"].median())) < 0.3
    assert (clf.typicality(rows) < 0.01).mean() < 0.02


def test_a_level_that_no_class_expects_is_not_typical():
    table = pd.DataFrame({"colour": ["red", "green"] * 400 + ["mauve"]})
    found = gaussian().fit(table, np.arange(801) // 2 % 2).typicality(table[-2:])
    assert found[1] < 0.01 < found[0]


@pytest.mark.parametrize("name", ["mixed", "text alone", "warped"])
@pytest.mark.usefixtures("uncompiled")
@pytest.mark.thorough(but=1)
def test_pymc_states_the_whole_model(name):
    table, options = TABLES[name]
    clf = gaussian(draws=3, chains=1, **options).fit(table, y)
    twin = clf.observed_model(table, y)
    found = pm.compute_log_likelihood(
        clf.idata_, model=twin, extend_inferencedata=False, progressbar=False
    )
    total = sum(part.to_numpy().sum(axis=2) for part in found.values())
    ours = clf.to_arviz(table, y).log_likelihood["joint"].sum("obs")
    assert np.ptp(total - ours.to_numpy()) < 1e-8
    with pytest.raises(bm.InputError, match="from_posterior would"):
        bm.GaussianClassifier.from_posterior(clf.idata_)


@pytest.mark.usefixtures("uncompiled")
def test_the_pymc_model_of_categories_has_their_dirichlet_posterior():
    model = gaussian(prior=bm.ReferencePrior()).fit(X[["colour"]], y).model_
    probe = Probe(model, ["weight", "share"])
    counts = pd.crosstab(y, X["colour"]).to_numpy()
    gaps = []
    for flat in probe.points():
        found = probe.at(flat)
        expected = stats.dirichlet(counts.sum(axis=1)).logpdf(found["weight"])
        expected += sum(
            stats.dirichlet(n + 0.5).logpdf(p) for n, p in zip(counts, found["share"], strict=True)
        )
        jacobian = probe.log_jacobian(
            flat, lambda at: np.append(at["weight"][0], at["share"][:, 1:])
        )
        gaps.append(found["logp"] - expected - jacobian)
    assert np.ptp(gaps) < 1e-6


@pytest.mark.compiles("conjugate")
def test_nuts_gives_the_same_answers():
    table = X.assign(third=np.random.default_rng(2).normal(size=len(X)))
    exact, sampled = (
        textbook(engine=x, warp={"lab": "log"}).fit(table, y) for x in ("exact", "pymc")
    )
    expected = exact.decide(table, TRIAGE)
    close = expected["expected_loss"].to_numpy() > 0.3
    assert_margins_within_error(sampled.decide(table[close], TRIAGE), expected.isel(obs=close))
    assert np.isfinite(sampled.uncertainty(table[close].assign(lab=np.nan))["epistemic"]).all()


@pytest.mark.parametrize("n", [90, 3000])
def test_batches_and_dask_equal_one_fit(n):
    table, labels = mixed(n)
    table.loc[::9, "sign"] = None
    order = table.sort_values("colour", ascending=False).index  # so that levels arrive late
    options = {"temperature": "auto", "warp": {"lab": "log"}}
    whole = gaussian(**options).fit(table, labels)
    streamed = gaussian(**options)
    for rows in np.array_split(order, 4):
        streamed.partial_fit(table.loc[rows], labels[rows])
    frame = dd.from_pandas(table.assign(y=labels).loc[order].reset_index(drop=True), 4)
    lazy = gaussian(**options).fit(frame.drop(columns="y"), frame["y"])
    for clf in (streamed, lazy):
        np.testing.assert_allclose(clf.predict_proba(table), whole.predict_proba(table), rtol=1e-8)
    found = whole.predict_proba(dd.from_pandas(table, 3)).compute()
    np.testing.assert_allclose(found, whole.predict_proba(table))


@pytest.mark.thorough
def test_compare_takes_the_table_as_it_comes():
    result = bm.compare(X, y, TRIAGE, cv=2, random_state=0)
    assert (result.table["failed_splits"] == 0).all()


def test_pictures_of_a_warped_model_are_in_the_users_units():
    clf, _ = fitted("warped")
    mle = gaussian(method="mle", warp="log").fit(X, y)
    ellipse = bm.plots.decision_regions(mle).lines[0].get_xydata()
    np.testing.assert_allclose(
        np.log(ellipse[1:]).mean(axis=0), np.log(X[y == 0][["age", "lab"]]).mean()
    )
    assert bm.plots.boundary_fan(clf, mle, X, y, n_draws=2).get_ylim()[0] > 0
    assert len(bm.plots.bayes_theorem(clf, X=X, feature="lab")) == 3
    label = bm.plots.variance_posterior(clf, label=0, feature="lab").get_xlabel()
    assert label == "variance of log(lab) in class 0"
    with pytest.raises(bm.InputError, match="numeric feature.*'age', 'lab'"):
        bm.plots.bayes_theorem(clf, feature="colour")


def test_check_finds_categories_that_repeat_each_other():
    table, labels = mixed(300)
    table["echo"] = table["sign"].map({"yes": "high", "no": "low"})
    row = gaussian().fit(table, labels).check(table, labels).loc["association"]
    assert (row["value"], row["ok"], row["where"]) == (pytest.approx(1), False, "'sign', 'echo'")
