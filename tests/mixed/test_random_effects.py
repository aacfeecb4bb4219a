"""Sites and paired designs: against statsmodels, the paired t test and brute force."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import softmax

import bayesmodels as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")


def trial(n_sites=6, n_subjects=60, seed=0):
    """Return subjects of three rows within sites, whose rows are crossed with four raters."""
    rng, subject = np.random.default_rng(seed), np.arange(n_subjects).repeat(3)
    site, y, rater = subject // 2 % n_sites, subject % 2, rng.integers(4, size=len(subject))
    terms = ((site, 1.0), (subject, 0.8), (rater, 0.6), (np.arange(len(y)), 0.7))
    values = y[:, None] + sum(rng.normal(0, sd, (x.max() + 1, 2))[x] for x, sd in terms)
    return pd.DataFrame(
        {
            "a": values[:, 0],
            "b": values[:, 1],
            "site": site,
            "rater": rater,
            "subject": subject,
            "y": y,
        }
    )


def fit(table, effects, features="ab", *, subjects=False, **options):
    options = {"shared_covariance": True, "random_state": 0, **options}
    clf = bm.GaussianClassifier(random_effects=effects, **options)
    return clf.fit(
        table[[*features, *effects]], table["y"], groups=table["subject"] if subjects else None
    )


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["mle", "unbiased"])
@pytest.mark.parametrize(
    "terms", [("site", "subject"), ("rater", "site"), ("rater", "site", "subject")]
)
@pytest.mark.thorough(but=1)
def test_nested_and_crossed_estimates_are_those_of_statsmodels(terms, method):
    table = trial(n_subjects=24)
    effects = [x for x in terms if x != "subject"]
    found = fit(table, effects, "a", subjects="subject" in terms, method=method).summary()[method]
    components = {x: f"0 + C({x})" for x in terms}
    model = smf.mixedlm("a ~ 0 + C(y)", table, vc_formula=components, groups=np.ones(len(table)))
    expected = model.fit(reml=method == "unbiased", method="bfgs", gtol=1e-8)
    np.testing.assert_allclose(found["mu"], expected.fe_params, atol=1e-4)
    variances = [found["effect_variance", x, "a"] for x in effects]
    variances += [found["subject_variance", 0, "a"]] if "subject" in terms else []
    np.testing.assert_allclose(variances, expected.vcomp, rtol=2e-3)


@pytest.mark.thorough
def test_a_paired_design_has_the_paired_t_test():
    rng = np.random.default_rng(0)
    before = rng.normal(0, 3, 15)
    after = before + rng.normal(0.5, 1, 15)
    table = pd.DataFrame(
        {"a": [*before, *after], "person": [*range(15)] * 2, "y": [0] * 15 + [1] * 15}
    )
    found = fit(table, ["person"], "a").contrasts(prob=0.95).loc["difference"].iloc[0]
    test = stats.ttest_rel(after, before)
    expected = [*test.confidence_interval(), test.pvalue]
    np.testing.assert_allclose(found[["ci_low", "ci_high", "p_value"]], expected, rtol=1e-4)
    # The prior is worth about one of the 14 degrees of freedom.
    assert found["sd"] == pytest.approx(
        stats.t(14, scale=stats.sem(after - before)).std(), rel=0.15
    )


def test_a_known_site_has_its_effect_and_a_new_one_is_averaged_over():
    table = trial()
    clf = fit(table, ["site"], "a", method="mle")
    found = clf.summary()["mle"]
    mu, within, between = (
        found["mu"].to_numpy(),
        found["variance"].iloc[0],
        found["effect_variance"].item(),
    )
    own = table[table["site"] == 2]
    spread = 1 / (1 / between + len(own) / within)
    effect = spread * (own["a"] - mu[own["y"]]).sum() / within
    expected = [
        softmax(stats.norm(mu + shift, np.sqrt(within + added)).logpdf(0.3))
        for shift, added in ((effect, spread), (0, between), (0, between))
    ]
    cases = pd.DataFrame({"a": 0.3, "site": [2, "elsewhere", None]})
    np.testing.assert_allclose(clf.predict_proba(cases), expected)


@pytest.fixture(scope="module")
def clf():
    with pytest.warns(bm.SamplingWarning):
        return fit(trial(), ["site", "rater"], subjects=True, draws=50)


@pytest.mark.thorough
def test_each_term_is_reported_checked_drawn_and_saved(clf, tmp_path):
    table = trial()
    X, y, subject = table[["a", "b", "site", "rater"]], table["y"], table["subject"]
    summary = clf.summary()
    assert list(summary.loc["effect_variance"].index.unique("label")) == ["site", "rater"]
    assert clf.posterior_["by_site_effect"].sizes["by_site"] == 6
    assert "random effects: 'site', 'rater'" in str(clf)
    new = trial(seed=1).assign(site=lambda x: x["site"] + 6, rater=lambda x: x["rater"] + 4)
    checks = clf.check(new[X.columns], new["y"], groups=new["subject"])
    assert checks.drop("calibration")["ok"].all()
    assert len(bm.plots.class_checks(clf, X, y)) == 2
    assert clf.to_arviz(X, y, groups=subject).log_likelihood["joint"].sizes["subject"] == 60
    policy = bm.Policy(clf, bm.Loss.zero_one([0, 1]))
    policy.save(tmp_path / "policy.nc")
    for cases in (X, new[X.columns]):
        assert (
            bm.load(tmp_path / "policy.nc")
            .decide(cases, groups=subject)
            .identical(policy.decide(cases, groups=subject))
        )


def test_members_at_new_sites_are_not_called_atypical():
    clf = fit(trial(40, 400), ["site"], method="unbiased")
    new = trial(200, 400, seed=1)
    flagged = clf.typicality(new[["a", "b"]].assign(site=None)) < 0.05
    assert flagged.sum() < stats.binom.isf(1e-3, 200, 0.05) * 6  # a site's six rows are alike


def test_whole_weights_are_copies_of_rows():
    table = trial()
    weights = 1 + table.index % 3
    options = {"random_effects": ["site"], "method": "unbiased"}
    weighted = bm.GaussianClassifier(**options).fit(table[["a", "site"]], table["y"], weights)
    copies = table.loc[table.index.repeat(weights)]
    with pytest.warns(bm.DataWarning, match="copies"):
        copied = bm.GaussianClassifier(**options).fit(copies[["a", "site"]], copies["y"])
    np.testing.assert_allclose(weighted.covariances_, copied.covariances_, rtol=1e-6)


def test_a_file_with_the_effects_of_single_people_needs_leave(tmp_path):
    table = trial().assign(person=lambda x: x.index // 2, y=lambda x: x.index % 2)
    with pytest.raises(bm.InputError, match="include_rows"):
        fit(table, ["person"], method="mle").save(tmp_path / "model.nc")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda x: x["y"], "cannot be told from the class"),
        (lambda x: x.index, "has one row"),
        (lambda x: x["site"] + 10, "group the rows alike"),
        (lambda x: x["rater"].mask(x.index == 0), "is missing in row"),
    ],
)
def test_a_term_that_cannot_be_learned_is_refused(column, message):
    with pytest.raises(ValueError, match=message):
        fit(trial().assign(other=column), ["site", "other"])


def slopes_that_differ():
    rng, subject = np.random.default_rng(0), np.arange(60).repeat(5)
    time, y = np.tile(np.arange(5) * 2.5, 60), subject % 2
    x = rng.normal(size=60)[subject] + (0.2 * y - 0.1) * time + rng.normal(size=300)
    return pd.DataFrame({"x": x, "time": time, "y": y, "subject": subject})


@pytest.mark.thorough
def test_a_difference_of_slopes_is_the_interaction_of_statsmodels():
    table = slopes_that_differ()
    clf = bm.GaussianClassifier(
        covariates=["time"], shared_covariance=True, shared_slopes=False, random_state=0
    )
    found = (
        clf.fit(table[["x", "time"]], table["y"], groups=table["subject"])
        .contrasts()
        .loc["slope", 1, 0, "x ~ time"]
    )
    expected = smf.mixedlm("x ~ y * time", table, groups="subject").fit()
    estimate, error = expected.params["y:time"], expected.bse["y:time"]
    assert found["unbiased"] == pytest.approx(estimate, rel=1e-5)
    assert found["ci_high"] - estimate == pytest.approx(stats.t.ppf(0.97, 238) * error, rel=1e-3)
    assert (
        abs(found["mean"] - estimate) < estimate / 100 + 5 * found["mcse_mean"]
    )  # the prior is one row
    assert found["sd"] == pytest.approx(error, rel=0.05)


@pytest.mark.parametrize("differ", [False, True])
@pytest.mark.thorough
def test_check_tests_common_slopes(differ):
    table = slopes_that_differ()
    X = table[["x", "time"]].assign(x=table["x"] - (not differ) * 0.2 * table["y"] * table["time"])
    clf = bm.GaussianClassifier(covariates=["time"], shared_covariance=True, method="unbiased")
    found = clf.fit(X, table["y"], groups=table["subject"]).check(
        X, table["y"], groups=table["subject"]
    )
    assert found.loc["slopes", "ok"] != differ


def test_sites_that_are_coded_as_numbers_are_not_taken_for_a_line():
    rng = np.random.default_rng(0)
    site = rng.integers(1, 4, 150)
    X, y = (
        pd.DataFrame({"a": 3 * (site == 2) + rng.normal(size=150), "site": site}),
        rng.random(150) < 0.2 + 0.6 * (site == 2),
    )
    with pytest.raises(bm.InputError, match="categorical=.*z-score"):
        bm.GaussianClassifier(covariates=["site"]).fit(X, y)
    clf = bm.GaussianClassifier(covariates=["site"], categorical=["site"], method="unbiased")
    difference = clf.fit(X, y).contrasts(prob=0.999).iloc[0]
    assert difference["ci_low"] < 0 < difference["ci_high"]


def test_age_bands_are_levels_of_a_covariate():
    table = trial()
    X = table[["a"]].assign(age=np.resize(["<40", "40-60", ">60", "40-60", "<40"], len(table)))
    found = bm.GaussianClassifier(covariates=["age"], method="mle").fit(X, table["y"]).summary()
    assert len(found.loc["slope", 0]) == 2


@pytest.mark.thorough
def test_very_many_levels_fit_or_are_sent_to_the_random_effects():
    rng, rows = np.random.default_rng(0), np.arange(915)
    X = (
        pd.DataFrame(rng.normal(size=(915, 60)))
        .add_prefix("x")
        .assign(plate=[f"plate {x}" for x in rows // 5])
    )
    clf = bm.GaussianClassifier(covariates=["plate"], shared_covariance=True, method="mle")
    assert np.isfinite(clf.fit(X[["x0", "plate"]], rows % 2).means_[:, 0]).all()
    with pytest.raises(bm.InputError, match="random_effects="):
        clf.fit(X, rows % 2)
