"""The value of more rows, against quadrature, enumeration and its own ceiling."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import make

import bayesmodels as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")


def assert_close(found, expected):
    assert (abs(found["value"] - expected) <= 4 * found["mcse"]).all()


@pytest.mark.thorough
def test_one_feature_agrees_with_quadrature():
    """The variance is all but known to be 1, so only the means are learnt."""
    prior = bm.ConjugatePrior(covariance=1.0, strength=1e7, pooling=0, mean_strength=0)
    options = {"shared_covariance": True, "class_prior": "uniform", "random_state": 0}
    clf = bm.GaussianClassifier(prior=prior, temperature=1, **options).fit(
        [[-1], [1], [0], [2]], [0, 0, 1, 1]
    )
    x = np.linspace(-9, 10, 761)[:, None, None]
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    weights = np.outer(weights, weights) / weights.sum() ** 2

    def risk(added):
        """Return the Bayes risk once each class has so many more rows, over their likely means."""
        densities = []
        for centre, more, z in zip((0, 1), added, (nodes[:, None], nodes), strict=True):
            moved = centre + z * np.sqrt(1 / 2 - 1 / (2 + more))
            densities.append(stats.norm.pdf(x, moved, np.sqrt(1 + 1 / (2 + more))))
        return (np.trapezoid(np.minimum(*densities) / 2, x.ravel(), axis=0) * weights).sum()

    expected = [
        risk((0, 0)) - sum(stats.binom.pmf(k, m, 0.5) * risk((k, m - k)) for k in range(m + 1))
        for m in (2, 12)
    ]
    assert_close(clf.value_of_rows([2, 12]), expected)


@pytest.mark.thorough
def test_one_category_agrees_with_enumeration():
    X = pd.DataFrame({"sign": [*"aab", *"abb"]})
    options = {"prior": bm.ReferencePrior(), "class_prior": "uniform", "random_state": 0}
    clf = bm.GaussianClassifier(temperature=1, **options).fit(X, [0, 0, 0, 1, 1, 1])
    expected = abs(2.5 - 1.5) / 4 / -2  # the error is (1 - |p0 - p1|) / 2, under Jeffreys's prior
    for first, a, b in np.ndindex(7, 7, 7):
        chance = stats.binom.pmf(first, 6, 0.5) * stats.betabinom.pmf(a, first, 2.5, 1.5)
        chance *= stats.betabinom.pmf(b, 6 - first, 1.5, 2.5)
        expected += chance * abs((2.5 + a) / (4 + first) - (1.5 + b) / (10 - first)) / 2
    assert_close(clf.value_of_rows(6), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"covariance": "diagonal", "shared_covariance": True}, marks=pytest.mark.slow),
        pytest.param({"covariance": "spherical"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.thorough
def test_it_rises_from_nothing_to_the_mean_epistemic_loss(options):
    loss = bm.Loss({"act": {0: 1, 1: 0, 2: 0}, "wait": {0: 0, 1: 3, 2: 2}})
    clf = bm.GaussianClassifier(random_state=0, draws=250, temperature=1, **options).fit(
        *make((8, 6, 7), 3, gap=1)
    )
    found = clf.value_of_rows([100, 0, 10, 10**9], loss)
    value = found["value"].to_series().sort_index()
    assert value[0] == 0
    assert value.is_monotonic_increasing
    assert value[10**9] == pytest.approx(found["ceiling"].item(), rel=1e-3)
    regret = clf.uncertainty(clf.sample(4000)[0], loss)["epistemic_loss"]
    error = np.hypot(found["mcse"][-1], regret.std() / np.sqrt(4000))
    assert abs(found["ceiling"] - regret.mean()) < 4 * error


@pytest.mark.slow
def test_a_sampled_posterior_gives_what_its_closed_form_does():
    X, y = make((12, 12), 3, gap=1.5)
    prior = bm.ConjugatePrior(pooling=0.2, strength=3)
    exact, sampled = (
        bm.GaussianClassifier(prior=prior, engine=engine, random_state=0)
        .fit(rows, labels)
        .value_of_rows([20, 200])
        for engine, rows, labels in (
            ("exact", X, y),
            ("gibbs", np.vstack([X, [X[0, 0], np.nan, np.nan]]), [*y, 0]),
        )
    )
    assert (
        abs(exact["value"] - sampled["value"]) < 4 * np.hypot(exact["mcse"], sampled["mcse"])
    ).all()


@pytest.mark.thorough
def test_what_has_no_forecast_is_refused():
    X, y = make()
    clf = bm.GaussianClassifier().fit(X, y)
    for rows in ([], [-1], [2.5], "many", [10**13]):
        with pytest.raises(bm.InputError, match="rows"):
            clf.value_of_rows(rows)
    with pytest.raises(bm.InputError, match="method='posterior'"):
        bm.GaussianClassifier(method="mle").fit(X, y).value_of_rows(10)
    with pytest.raises(bm.InputError, match="The stack cannot forecast"):
        bm.StackedClassifier().fit(X, y).value_of_rows(10)
    with pytest.raises(bm.InputError, match="does not go with covariates"):
        bm.GaussianClassifier(covariates=[0]).fit(X, y).value_of_rows(10)


def test_the_plot_marks_the_rows_of_greatest_net_saving():
    import xarray as xr

    variables = {
        "value": ("rows", [0.03, 0.01, 0.035]),
        "mcse": ("rows", [0.001] * 3),
        "ceiling": 0.04,
    }
    result = xr.Dataset(variables, {"rows": [100, 10, 1000]})
    for price, said in ((0.1, "best: 100 rows, for a net 20"), (2, "best: no more rows")):
        ax = bm.plots.value_of_rows(result, price=price, cases=1000)
        np.testing.assert_allclose(
            ax.lines[0].get_xydata(), [[0, 0], [10, 10], [100, 30], [1000, 35]]
        )
        assert ax.get_legend().get_texts()[-1].get_text() == said


def test_it_is_refused_with_more_features_than_rows():
    with pytest.raises(bm.InputError, match="more features than rows"):
        bm.GaussianClassifier().fit(*make((6, 6), 20)).value_of_rows(10)
