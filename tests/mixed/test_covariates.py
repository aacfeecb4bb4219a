import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from studies import regressors, study

import bayesmodels as bm

CASE = study(50, covariates=True)


def least_squares(name):
    design = np.c_[np.eye(2)[CASE.y], regressors(CASE)]
    return sm.OLS(CASE.X[name].to_numpy(), design).fit()


def coefficients(table, name):
    slopes = [("slope", 0, f"{name} ~ {z}") for z in ("age", "site=south")]
    return table.loc[[("mu", 0, name), ("mu", 1, name), *slopes]]


@pytest.fixture(scope="module")
def reference():
    return CASE.fit(temperature=1, prior=bm.ReferencePrior(), shared_covariance=True)


@pytest.mark.parametrize("name", "ab")
@pytest.mark.thorough(but=1)
def test_the_estimates_and_intervals_are_an_analysis_of_covariance(reference, name):
    expected = least_squares(name)
    table = reference.summary()
    found = coefficients(table, name)
    np.testing.assert_allclose(found["mle"], expected.params, rtol=1e-6)
    np.testing.assert_allclose(found[["ci_low", "ci_high"]], expected.conf_int(0.06))
    variance = table.loc["variance", 0, name]
    assert variance["mle"] == pytest.approx(expected.ssr / 50, rel=1e-5)
    assert variance["unbiased"] == pytest.approx(expected.scale, rel=1e-5)
    assert variance["ci_low"] == pytest.approx(expected.ssr / stats.chi2.ppf(0.97, 46))


@pytest.mark.parametrize("name", "ab")
def test_the_reference_posterior_is_the_matrix_t(reference, name):
    expected = least_squares(name)
    found = coefficients(reference.summary(), name)
    dof = expected.df_resid - 1  # the other feature takes one
    sd = expected.bse * np.sqrt(expected.df_resid / (dof - 2))
    assert (abs(found["mean"] - expected.params) < 5 * found["mcse_mean"]).all()
    assert (abs(np.log(found["sd"] / sd)) < 5 / np.sqrt(2 * found["ess_tail"])).all()


def test_a_case_gets_the_regressions_predictive_t(reference):
    cases = CASE.X[:6].assign(age=np.linspace(20, 80, 6))
    fits = [least_squares(name) for name in "ab"]
    residuals = np.array([fit.resid for fit in fits])
    dof = fits[0].df_resid - 1
    expected = np.empty((6, 2))
    for n, k in np.ndindex(6, 2):
        row = np.r_[np.eye(2)[k], regressors(CASE, cases)[n]]
        scale = residuals @ residuals.T / dof * (1 + row @ fits[0].normalized_cov_params @ row)
        t = stats.multivariate_t([row @ fit.params for fit in fits], scale, dof)
        expected[n, k] = t.pdf(cases[["a", "b"]].iloc[n])
    expected /= expected.sum(axis=1, keepdims=True)
    found = reference.decide(cases)
    assert (abs(found["margin"] - abs(2 * expected[:, 0] - 1)) < 5 * found["margin_mcse"]).all()


def test_each_class_has_its_own_slopes_if_it_has_its_own_covariance():
    table = CASE.fit(method="unbiased").summary()
    for k in (0, 1):
        rows = CASE.y == k
        expected = sm.OLS(CASE.values[rows, 0], sm.add_constant(regressors(CASE)[rows])).fit()
        names = [("mu", k, "a"), ("slope", k, "a ~ age"), ("slope", k, "a ~ site=south")]
        np.testing.assert_allclose(table.loc[names, "unbiased"], expected.params, rtol=1e-5)
        np.testing.assert_allclose(table.loc[names, ["ci_low", "ci_high"]], expected.conf_int(0.06))
        assert table.loc[("variance", k, "a"), "unbiased"] == pytest.approx(expected.scale, 1e-5)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.thorough
def test_the_default_prior_leaves_no_confounding(shared):
    rng = np.random.default_rng(0)
    y = np.arange(50) % 2
    z = rng.normal(size=50) + 1.5 * y
    X = pd.DataFrame(rng.normal(size=(50, 6)) + z[:, None]).assign(z=z)
    options = {"covariates": ["z"], "shared_covariance": shared, "random_state": 0}
    found, plain = (
        np.diff(bm.GaussianClassifier(**options, method=method).fit(X, y).means_[:, :6], axis=0)
        for method in ("posterior", "mle")
    )
    assert np.abs(found - plain).max() < 0.05  # of a confounding of 1.5, and the MLE is unbiased


def test_a_covariate_is_no_evidence_of_the_class(reference):
    blank = CASE.X[:2].assign(a=np.nan, b=np.nan, age=[10, 90])
    np.testing.assert_allclose(reference.predict_proba(blank), 0.5)


def test_units_and_origins_do_not_matter():
    moved = CASE.X.assign(age=CASE.X["age"] * 1e-9 + 1, a=CASE.X["a"] * 1e12 + 1e15)
    expected = CASE.fit(method="mle").predict_proba(CASE.X)
    found = CASE._replace(X=moved).fit(method="mle").predict_proba(moved)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.thorough
def test_a_level_that_one_class_lacks_needs_a_prior_or_shared_slopes():
    case = CASE._replace(X=CASE.X.assign(site=CASE.X["site"].where(CASE.y == 0, "north")))
    assert np.isfinite(case.fit().predict_proba(CASE.X)).all()
    case.fit(method="mle", shared_covariance=True)
    with pytest.raises(bm.FitError, match="class.* 1 lack a level"):
        case.fit(method="mle")


def test_codes_are_levels_if_they_are_declared_so():
    codes = np.arange(50) // 2 % 3
    for site, options in ((pd.Categorical(codes), {}), (codes, {"categorical": ["site"]})):
        table = CASE._replace(X=CASE.X.assign(site=site)).fit(method="mle", **options).summary()
        assert ("slope", 0, "a ~ site=2") in table.index
        assert "share" not in table.index


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"age": 3.0}, "'age' are constant"),
        ({"site": "north"}, "'site' are constant"),
        ({"age": 7.0 * CASE.y + 0.1}, "'age' give the class under another name"),
        ({"site": np.array([*"pqrs"])[np.arange(50) % 4]}, "'site' give the class under another"),
        ({"age": 2.0 * (CASE.X["site"] == "south")}, "'age', 'site' are linear functions"),
        ({"b": 2 * CASE.X["age"] + 1}, "'b' are exact linear functions of the covariates"),
        ({"age": CASE.X["age"].mask(CASE.X.index == 4)}, r"'age' is missing in row\(s\) 4"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*label:bayesmodels.DataWarning")
def test_a_covariate_with_no_effect_to_learn_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        CASE._replace(X=CASE.X.assign(**changes)).fit()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"age": np.nan}, "'age' is missing"),
        ({"site": "east"}, "'east', which no training row had"),
    ],
)
def test_a_new_case_needs_its_covariates(reference, changes, message):
    with pytest.raises(bm.InputError, match=message):
        reference.decide(CASE.X.assign(**changes))


@pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
@pytest.mark.thorough
def test_slopes_that_differ_by_class_do_not_leak_into_the_variance():
    X = CASE.X.assign(a=CASE.X["age"] * (1 + CASE.y) + 1e-3 * CASE.X["a"])
    variance = CASE._replace(X=X).fit().summary().loc["variance", 0, "a"]
    assert variance["hdi_low"] < variance["unbiased"] < variance["hdi_high"]


@pytest.mark.thorough
def test_from_posterior_refuses_draws_whose_slopes_it_would_drop():
    with pytest.raises(bm.InputError, match="slopes of covariates"):
        bm.GaussianClassifier.from_posterior(study(20, covariates=True).fit().idata_)
