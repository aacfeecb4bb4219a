import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import softmax
from studies import LIMIT, assert_moments, study, subject_log_density

import bayesmodels as bm


def true_probabilities(X):
    cov = (np.eye(X.shape[1]) + 1) / 2
    logs = [
        [subject_log_density([row], np.full(len(row), k), cov, 0 * cov) for k in (0, 1)]
        for row in X.to_numpy(dtype=object)
    ]
    return softmax(logs, axis=1)


def test_the_mle_is_scipys_censored_fit_with_limits_on_both_sides_that_differ_by_cell():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    x = rng.normal(y, 1 + y)
    low = rng.choice([-0.5, 0.25], 120)
    cells = [
        f"<{limit}" if v < limit else ">2" if v > 2 else v for v, limit in zip(x, low, strict=True)
    ]
    clf = bm.GaussianClassifier(censored=["a"], method="mle").fit(pd.DataFrame({"a": cells}), y)
    for k in (0, 1):
        own, limit = x[y == k], low[y == k]
        exact = own[(own > limit) & (own < 2)]
        data = stats.CensoredData(exact, left=limit[own < limit], right=[2] * (own > 2).sum())
        found = clf.means_[k, 0], np.sqrt(clf.covariances_[k, 0, 0])
        assert found == pytest.approx(stats.norm.fit(data), abs=2e-4)  # SciPy's own tolerance


def test_the_posterior_is_that_of_a_grid_with_most_of_a_class_below_the_limit():
    case = study(80, 1, bounds=1)
    table = case.fit(prior=bm.ReferencePrior()).summary()
    x = case.values[case.y == 0, 0]
    assert (x < LIMIT).mean() >= 0.55
    mu, sd = np.meshgrid(np.linspace(-4, 2, 300), np.geomspace(0.2, 6, 300))
    logs = stats.norm.logpdf(x[x > LIMIT], mu[..., None], sd[..., None]).sum(axis=-1)
    logs += (x < LIMIT).sum() * stats.norm.logcdf(LIMIT, mu, sd)
    assert_moments(table.loc["mu", 0, "a"], mu, logs)


@pytest.mark.parametrize("kind", [bm.GaussianClassifier, bm.StackedClassifier])
@pytest.mark.thorough
def test_probabilities_are_near_the_truth_on_ample_data(kind):
    case = study(3_000, 3, bounds=2)
    cases = study(40, 3, bounds=2, gaps=0.1, seed=1).X
    options = {"method": "mle"} if kind is bm.GaussianClassifier else {}
    found = kind(**case.roles, **options).fit(case.X, case.y).predict_proba(cases)
    bounded = cases.map(type).eq(str).any(axis=1).to_numpy()
    assert np.abs(found - true_probabilities(cases))[bounded].max() < 0.05


@pytest.mark.thorough
def test_the_stack_integrates_its_own_density_over_a_bound():
    case = study(80, 2, bounds=1)
    stack = bm.StackedClassifier(**case.roles, random_state=0).fit(case.X, case.y)
    grid = pd.DataFrame({"a": np.linspace(-15, LIMIT, 4_000), "b": 0.5})
    densities = np.exp(stack.explain(grid)["log_likelihood"].to_numpy())
    bounded = pd.DataFrame({"a": [f"<{LIMIT}", 1.0], "b": 0.5})
    found = np.exp(stack.explain(bounded)["log_likelihood"][0])
    np.testing.assert_allclose(found, np.trapezoid(densities, grid["a"], axis=0), rtol=0.02)
    doubt = stack.predictive(bounded).interval()
    assert (doubt["low"] < stack.predict_proba(bounded)).all()
    assert (doubt["high"] > stack.predict_proba(bounded)).all()
    assert stack.held_out_.isna().all()
    reordered = bm.StackedClassifier(**case.roles).fit(case.X[::-1], case.y[::-1])
    np.testing.assert_allclose(reordered.predict_proba(bounded), stack.predict_proba(bounded))


def test_a_model_of_exact_values_takes_a_bound_as_a_student_t_tail():
    case = study(16, 1)
    clf = case.fit(censored=["a"], prior=bm.ReferencePrior(), temperature=1)
    assert clf.engine_ == "exact"
    own = [case.values[case.y == k, 0] for k in (0, 1)]
    tails = np.array([stats.t(7, x.mean(), x.std(ddof=1) * np.sqrt(9 / 8)).sf(1.5) for x in own])
    found = clf.decide(pd.DataFrame({"a": [">1.5"]}))
    assert abs(found["margin"] - np.ptp(tails / tails.sum())) < 5 * found["margin_mcse"]


def test_a_warp_moves_the_limits_too():
    case = study(200, 2, bounds=1)
    raw = case.X.map(lambda x: f"<{np.exp(LIMIT)}" if isinstance(x, str) else np.exp(x))
    expected = case.fit(method="mle").predict_proba(case.X)
    logged = case._replace(X=raw).fit(method="mle", warp="log")
    np.testing.assert_allclose(logged.predict_proba(raw), expected, atol=1e-6)
    chosen = case._replace(X=raw).fit(method="mle", warp="auto")
    assert np.abs(chosen.predict_proba(raw) - expected).mean() < 0.02


@pytest.mark.thorough
def test_the_pile_at_a_limit_is_not_taken_for_skew():
    case = study(400, 2, bounds=2)
    clf = case.fit(method="mle", warp="auto")
    assert clf.warp_ == {}
    assert clf.check(case.X, case.y)["ok"].all()


@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
@pytest.mark.thorough
def test_a_class_that_is_all_below_the_limit_has_a_posterior_but_no_mle():
    case = study(60, 2, bounds=1)
    case = case._replace(X=case.X.assign(a=case.X["a"].mask(case.y == 0, f"<{LIMIT}")))
    clf = case.fit(temperature=1)
    found = clf.predict_proba(pd.DataFrame({"a": [f"<{LIMIT}", 2.0], "b": 0.5}))[:, 0]
    assert found[0] > 0.7
    assert found[1] < 0.05
    assert clf.posterior_["mu"].sel(label=0, feature="a").std() > 2
    for row in (clf.summary().loc["mu", 0, "a"], clf.contrasts().loc["difference", 1, 0, "a"]):
        assert row.dropna().to_dict() == {"note": "The class has no exact value in this column."}
    with pytest.raises(bm.FitError, match="class 0 has no value in column.* 'a'"):
        case.fit(method="mle")


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_bounds_are_read_as_files_have_them(read):
    case = study(40, 2, bounds=1)
    clf = case.fit(method="mle")
    text = "a,b\n< 0.25,1\n<=.25,1\n\u22642.5e-1,1\n 1.5,1\n,1\n>=2,1\n>2,1\n"
    plain = pd.DataFrame({"a": ["<0.25"] * 3 + [1.5, np.nan, ">2", ">2"], "b": 1.0})
    np.testing.assert_allclose(clf.predict_proba(read(io.StringIO(text))), clf.predict_proba(plain))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *(
            (cell, "limit is not given as such. Put in the number")
            for cell in ("<LOD", "BLQ", "N/D", "*4.85")
        ),
        ("<1,500", "decimals or thousands"),
        ("0.5 mg", "neither a number nor a censored value"),
    ],
)
def test_a_bound_needs_its_number(cell, message):
    case = study(40, 2, bounds=1)
    with pytest.raises(bm.InputError, match=message):
        case._replace(X=case.X.replace(f"<{LIMIT}", cell)).fit()


def test_bounds_that_were_not_declared_point_to_the_argument():
    case = study(40, 2, bounds=1)
    with pytest.raises(bm.InputError, match="in censored="):
        case.fit(censored=None)


@pytest.mark.parametrize("limit", ["<20", "<200", "<1e6", ">-1e200"])
@pytest.mark.thorough
def test_a_bound_that_every_value_meets_is_a_gap(limit):
    case = study(80)
    loose, gappy = (
        case._replace(X=case.X.assign(a=case.X["a"].astype(object).mask(case.X.index < 5, cell)))
        for cell in (limit, np.nan)
    )
    clf = loose.fit(censored=["a"], method="mle")
    np.testing.assert_allclose(clf.covariances_, gappy.fit(method="mle").covariances_, rtol=1e-4)
    np.testing.assert_allclose(clf.predict_proba(loose.X), clf.predict_proba(gappy.X))
    posteriors = loose.fit(censored=["a"]), gappy.fit()
    # Their priors are scaled to other stand-ins, so they are not quite the same.
    np.testing.assert_allclose(*(x.covariances_[:, 0, 0] for x in posteriors), rtol=0.1)
    assert np.isfinite(clf.predict_proba(loose.X.replace(limit, "<-1e200"))).all()


@pytest.mark.parametrize("kind", [bm.GaussianClassifier, bm.StackedClassifier])
def test_a_column_of_sides_of_one_limit_is_sent_to_the_categories(kind):
    case = study(20)
    X = case.X.assign(a=np.where(case.values[:, 0] > 0, ">0", "<0"))
    with pytest.raises(bm.InputError, match="which side of 0.*categorical="):
        kind(censored=["a"]).fit(X, case.y)
    assert kind(categorical=["a"]).fit(X, case.y).n_features_in_ == 2


def test_a_decimal_comma_in_a_limit_is_read():
    case = study(40, 2, bounds=1)
    commas = case._replace(X=case.X.replace("<0.25", "<0,25")).fit(method="mle")
    np.testing.assert_array_equal(commas.means_, case.fit(method="mle").means_)


def rounded_outwards(x):
    return np.array([f"{low:g} to {low + 1:g}" for low in np.floor(x)])


def test_values_between_two_limits_have_scipys_mle_and_the_posterior_of_a_grid():
    case = study(60, 1)
    x, case = (
        case.values[:, 0],
        case._replace(X=pd.DataFrame({"a": rounded_outwards(case.values[:, 0])})),
    )
    case.X["a"] = case.X["a"].astype(object).mask(case.X.index < 6, x)
    table = case.fit(censored=["a"], prior=bm.ReferencePrior(), temperature=1).summary()
    exact, low = x[:6:2], np.floor(x[6::2])
    mean, sd = stats.norm.fit(stats.CensoredData(exact, interval=np.c_[low, low + 1]))
    found = table.xs((0, "a"), level=("label", "feature"))["mle"]
    assert (found["mu"], found["variance"] ** 0.5) == pytest.approx((mean, sd), abs=2e-4)
    mu, sd = np.meshgrid(np.linspace(-2, 2, 200), np.geomspace(0.3, 3, 200))
    normal = stats.norm(mu[..., None], sd[..., None])
    chances = np.maximum(normal.cdf(low + 1) - normal.cdf(low), 1e-300)
    logs = normal.logpdf(exact).sum(axis=-1) + np.log(chances).sum(axis=-1)
    assert_moments(table.loc["mu", 0, "a"], mu, logs)
    assert_moments(table.loc["variance", 0, "a"], sd**2, logs)


@pytest.mark.parametrize("model", [bm.GaussianClassifier(method="mle"), bm.StackedClassifier()])
def test_a_case_between_two_limits_has_the_integral_of_the_density(model):
    case = study(80, 2)
    model.set_params(censored=["a"]).fit(case.X, case.y)
    grid = pd.DataFrame({"a": np.linspace(-0.5, 1, 500), "b": 0.5})
    densities = np.exp(model.explain(grid)["log_likelihood"].to_numpy())
    found = np.exp(model.explain(pd.DataFrame({"a": ["-0.5 to 1"], "b": 0.5}))["log_likelihood"][0])
    np.testing.assert_allclose(found, np.trapezoid(densities, grid["a"], axis=0), rtol=0.005)


def test_concentrations_that_would_go_negative_are_sent_to_a_log():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    x = np.exp(rng.normal(y, 1.2))
    X = pd.DataFrame({"a": np.where(x < 2, "<2", x.astype(object))})
    with pytest.raises(bm.FitError, match="warp="):
        bm.GaussianClassifier(censored=["a"]).fit(X, y)
    found = bm.GaussianClassifier(censored=["a"], warp="log", method="mle").fit(X, y).means_
    assert found.ravel() == pytest.approx([0, 1], abs=0.6)  # three standard errors


def test_a_pile_at_a_ceiling_must_be_marked():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = pd.DataFrame({"a": np.minimum(rng.normal(38 + 2 * y, 4), 43)})
    with pytest.raises(bm.InputError, match="replace.43, '>43'"):
        bm.GaussianClassifier(censored=["a"]).fit(X, y)
    found = bm.GaussianClassifier(method="mle").fit(X, y).check(X, y).loc["ties"]
    assert not found["ok"]
    assert "censored=" in found["advice"]
