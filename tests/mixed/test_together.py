"""Covariates, subjects and bounds with each other, and with the rest of the library."""

import arviz as az
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, polygamma, softmax
from studies import estimates, log_likelihood, parameters, regressors, study, subject_log_density

import bayesmodels as bm
from bayesmodels import plots
from bayesmodels.errors import UnavailableError
from bayesmodels.estimators.base import fitted_model

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
EVERYTHING = {"covariates": True, "subjects": True, "bounds": 1, "gaps": 0.05}
CASE = study(50, **EVERYTHING)
CASE = CASE._replace(X=CASE.X.assign(sex=np.where(CASE.groups % 3, "f", "m")))


@pytest.fixture(scope="module")
def clf():
    with pytest.warns(bm.SamplingWarning):
        return CASE.fit(draws=50, warp={"b": (0, 5)})


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.thorough
def test_the_mle_is_a_peak_of_the_likelihood_by_brute_force(covariance):
    case = study(30, subjects=True, covariates=True, gaps=0.1)
    first = ~pd.Series(case.groups).duplicated() & (case.X["a"] < 0.25)  # one bound is exact
    case = case._replace(X=case.X.assign(a=case.X["a"].astype(object).mask(first, "<0.25")))
    found = estimates(case.fit(method="mle", covariance=covariance, censored=["a"]))
    peak = log_likelihood(case, *found)
    rng = np.random.default_rng(0)
    for _ in range(3):
        step = [1e-4 * rng.normal(size=x.shape) * x for x in found]
        step[1] += step[1].mT
        # The subjects' covariance may be singular, and must stay a covariance.
        turn = 1e-4 * rng.normal(size=(2, 2)) * (found[1][0] != 0)
        step[3] = turn @ found[3] + found[3] @ turn.T
        up, down = (
            log_likelihood(case, *(x + sign * dx for x, dx in zip(found, step, strict=True))) - peak
            for sign in (1, -1)
        )
        assert max(up, down) < 0
        assert up == pytest.approx(down, rel=0.1)


def test_a_subjects_probabilities_are_those_of_one_big_normal():
    case = study(30, **EVERYTHING | {"bounds": 2, "gaps": 0.1})
    clf = case.fit(method="mle", shared_covariance=True)
    mu, cov, slope, between = estimates(clf)
    found = clf.predictive(case.X, groups=case.groups).probabilities()
    for j in range(12):
        rows = case.groups == j
        means = mu[:, None] + regressors(case)[rows] @ slope
        cells = case.X.loc[rows, ["a", "b"]]
        expected = softmax(
            [subject_log_density(cells, means[k], cov[k], between[k]) for k in (0, 1)]
        )
        np.testing.assert_allclose(found[j], expected, atol=0.002)  # the method's error, as stated


@pytest.mark.thorough
def test_the_draws_carry_every_parameter(clf):
    assert clf.posterior_["slope"].dims == ("chain", "draw", "label", "covariate", "feature")
    assert clf.posterior_["covariate"].values.tolist() == ["age", "site=south"]
    table = clf.summary()
    draws = clf.posterior_["slope"].sel(label=1, covariate="age", feature="b")
    assert table.loc[("slope", 1, "b ~ age"), "mean"] == pytest.approx(draws.mean().item())
    assert table.loc[("slope", 1, "b ~ age"), "scale"] == "asinh(b / 5)"
    assert table.loc["icc"]["mean"].tolist() == pytest.approx(
        clf.posterior_["icc"].mean(("chain", "draw"))
    )
    assert "icc[a]" in az.summary(clf.idata_, var_names=["icc"]).index
    assert "subjects: 50" in str(clf)


def test_doubt_is_split_for_each_subject(clf):
    found = clf.uncertainty(CASE.X, groups=CASE.groups)
    assert found.sizes["obs"] == 50
    assert (found["epistemic"] > 0).all()
    np.testing.assert_allclose(found["total"], found["aleatoric"] + found["epistemic"])


@pytest.mark.thorough
def test_a_result_does_not_depend_on_its_batch(clf):
    whole = clf.predict_proba(CASE.X)
    for row in (0, 5, 17):
        np.testing.assert_allclose(clf.predict_proba(CASE.X.iloc[[row]])[0], whole[row], atol=1e-4)


@pytest.mark.thorough
def test_arviz_gets_the_likelihood_of_each_subject():
    case = study(20, **EVERYTHING | {"bounds": 0})
    with pytest.warns(bm.SamplingWarning):
        clf = case.fit(draws=5)
    data = clf.to_arviz(case.X, case.y, groups=case.groups)
    draw = clf.posterior_.isel(chain=1, draw=2)
    expected = log_likelihood(case, *parameters(fitted_model(clf).draw(), 7))
    expected += 10 * np.log(draw["weight"]).sum().item()
    found = data.log_likelihood["joint"].isel(chain=1, draw=2)
    assert found.sizes == {"subject": 20}
    assert found.sum().item() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
@pytest.mark.thorough
def test_replicates_have_the_covariates_effects_and_the_subjects():
    case = study(200, subjects=True, covariates=True)
    data = case.fit(draws=20).to_arviz(case.X, case.y, groups=case.groups)
    assert {"slope", "icc"} <= set(data.prior)

    def statistics(x):
        means = pd.Series(x).groupby(case.groups).transform("mean")
        return np.corrcoef(x, case.X["age"])[0, 1], (x - means).var(), x.var()

    replicated = np.array(
        [statistics(x) for x in data.posterior_predictive["x"].values[0, :, :, 1]]
    )
    distance = abs(statistics(case.values[:, 1]) - replicated.mean(axis=0))
    assert (distance < 4 * replicated.std(axis=0)).all()


@pytest.mark.thorough
def test_check_passes_a_sound_study_and_holds_out_whole_subjects():
    case = study(60, subjects=True, covariates=True)
    clf = case.fit(method="unbiased", shared_covariance=True)
    table = clf.check(case.X, case.y, groups=case.groups)
    assert table["ok"].all()
    assert table.loc["calibration", "where"] == "10-fold cross-validation"
    with pytest.raises(bm.InputError, match="groups="):
        clf.check(case.X, case.y)


def test_typicality_allows_for_the_covariates():
    case = study(200, covariates=True)
    clf = case.fit(method="mle", shared_covariance=True)
    old = pd.DataFrame({"a": [8.0, 0.0], "b": [8.0, 0.0], "age": 150.0, "site": "south"})
    found = clf.typicality(old)
    assert found[1] < 0.01 < found[0]


@pytest.mark.thorough
def test_a_saved_study_gives_the_same_answers_and_holds_no_rows(clf, tmp_path):
    clf.save(tmp_path / "study.nc")
    loaded = bm.load(tmp_path / "study.nc")
    pd.testing.assert_frame_equal(loaded.summary(), clf.summary())
    for method in ("decide", "uncertainty"):
        pair = (getattr(x, method)(CASE.X, groups=CASE.groups) for x in (clf, loaded))
        pd.testing.assert_frame_equal(*map(bm.to_frame, pair))
    assert loaded.get_params() == clf.get_params()
    assert "effect" in loaded.observed_model(CASE.X, CASE.y, groups=CASE.groups).named_vars
    with pytest.raises(UnavailableError, match="training rows"):
        _ = loaded.model_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": "student_t"}, "student_t' does not go with"),
        ({"covariance": "spherical"}, "Use 'diagonal'"),
        ({"prior": bm.CustomPrior(print)}, "extend observed_model"),
        ({"engine": "exact"}, "the mixed model has none"),
    ],
)
@pytest.mark.parametrize("part", [{"covariates": True}, {"subjects": True}, {"bounds": 1}])
def test_other_pairings_are_refused_with_a_way_out(part, options, message):
    with pytest.raises(bm.InputError, match=message):
        study(20, **part).fit(**options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda clf: clf.partial_fit(CASE.X, CASE.y), "Use fit"),
        (lambda clf: CASE.fit(warp={"age": "log"}), "is a covariate"),
        (lambda clf: CASE.fit(censored=["a", "age"]), "both censored= and covariates="),
        (lambda clf: CASE.fit(covariates="age"), "a list of column names"),
        (lambda clf: clf.fit(CASE.X, CASE.y, np.full(len(CASE.y), 1.5)), "counts of cases"),
        (lambda clf: clf.fit(dd.from_pandas(CASE.X, 2), CASE.y), "in memory"),
        (lambda clf: clf.predict_proba(dd.from_pandas(CASE.X, 2)), "each partition"),
        (lambda clf: clf.reasons(CASE.X), "with and without a feature"),
        (lambda clf: clf.value_of_measuring(CASE.X), "with and without a feature"),
        (lambda clf: clf.sample(3), "to_arviz"),
        (lambda clf: bm.prevalence(clf, CASE.X), "held_out="),
        (lambda clf: plots.decision_regions(clf), "grid of your own"),
    ],
)
def test_what_a_study_cannot_do_is_refused_and_nothing_is_lost(clf, call, message):
    before = clf.means_
    with pytest.raises((bm.InputError, UnavailableError), match=message):
        call(clf)
    np.testing.assert_array_equal(clf.means_, before)


@pytest.mark.parametrize("part", [{"subjects": True}, {"covariates": True}])
@pytest.mark.thorough
def test_the_doubt_about_the_prevalence_is_kept(part):
    case = study(20, **part)
    clf = case.fit(shared_covariance=True, covariance="diagonal")
    middle = case.X[:1].assign(a=clf.means_[:, 0].mean(), b=np.nan)
    learned, given = (
        clf.uncertainty(middle, class_prior=x)["epistemic"].item() for x in (None, "uniform")
    )
    # Near 1/2 the information is var(logit) / 8, and Beta(11, 11) adds 2 trigamma(11) to that.
    assert learned - given == pytest.approx(2 * polygamma(1, 11) / 8, rel=0.4)


@pytest.mark.thorough
def test_a_calibrated_study_averages_its_draws_once_they_are_pooled_and_shrunk():
    case = study(24, covariates=True, subjects=True)
    with pytest.warns(bm.SamplingWarning):
        clf = case.fit(draws=25, chains=1, class_prior="uniform")
    calibration = fitted_model(clf).calibration
    assert min(calibration.pooling, calibration.shrinkage) > 0.02
    draws = fitted_model(clf).draw()
    mu, slope = draws.densities.mean, draws.effects.slope
    cov, between = (
        (x + calibration.pooling * (x.mean(axis=1, keepdims=True) - x))  # 12 subjects each
        * (1 - calibration.shrinkage * (1 - np.eye(2)))
        for x in (draws.densities.covariance, draws.effects.between)
    )
    rows = np.arange(len(case.y)) == 0
    means = mu[:, :, None] + regressors(case)[rows] @ slope
    cells = case.X.loc[rows, ["a", "b"]]
    logs = [
        [subject_log_density(cells, means[s, k], cov[s, k], between[s, k]) for s in range(25)]
        for k in (0, 1)
    ]
    found = clf.predict_proba(case.X)[0]
    np.testing.assert_allclose(found, softmax(logsumexp(logs, axis=1) / clf.temperature_))


def test_a_bound_far_beyond_every_row_is_calibrated_as_a_gap_is():
    case = study(16, 3)
    clf = case.fit(censored=["a"])
    assert fitted_model(clf).calibration.pooling > 0.1
    bounded, missing = (clf.predict_proba(case.X.assign(a=x)) for x in ("<1000", np.nan))
    # A mean of 4,000 draws of a probability errs by at most 0.5 / sqrt(4000).
    np.testing.assert_allclose(bounded, missing, atol=3 * 0.5 / np.sqrt(4000))
    plain = case.fit(censored=["a"], temperature=clf.temperature_)
    assert abs(plain.predict_proba(case.X.assign(a=np.nan)) - missing).max() > 0.025
