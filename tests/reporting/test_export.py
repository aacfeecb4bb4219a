"""The draws and the observed twin, as PyMC and ArviZ take them."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from support import every_shape, flat_draws, gaussian, make, mixed, normal_logs

import bayesmodels as bm
from bayesmodels import _compat

pytestmark = pytest.mark.usefixtures("uncompiled")


@every_shape
@pytest.mark.thorough(but=1)
def test_the_twin_accepts_exact_draws(covariance, shared):
    X, y = make((9, 14), 3)
    clf = gaussian(covariance, shared, draws=5, chains=1).fit(X, y)
    found = pm.compute_log_likelihood(
        clf.idata_, model=clf.observed_model(X, y), extend_inferencedata=False, progressbar=False
    )
    ours = clf.to_arviz(X, y).log_likelihood["joint"]
    np.testing.assert_allclose(found["x"].to_numpy() + found["y"].to_numpy(), ours, rtol=1e-9)


def test_the_twin_predicts_from_the_draws_without_resampling_them(recwarn):
    X, y = make((40, 40))
    clf = gaussian(draws=100).fit(X, y)
    found = pm.sample_posterior_predictive(
        clf.idata_, clf.observed_model(X, y), random_seed=0, progressbar=False
    )
    assert not [warning for warning in recwarn if "Freeze" in warning.category.__name__]
    means = found.posterior_predictive["x"].to_numpy()[:, :, :40].mean(axis=2).reshape(400, 2)
    # A mean of 40 new rows varies by as much again as the posterior of the mean.
    expected = np.sqrt(2 * clf.covariances_[0].diagonal() / 40)
    np.testing.assert_allclose(means.std(axis=0), expected, rtol=4 / np.sqrt(2 * 400))


@pytest.mark.parametrize("score", ["joint", "conditional"])
@pytest.mark.thorough
def test_arviz_loo_agrees_with_real_refits(score):
    X, y = make((40, 40))
    prior = bm.ConjugatePrior(pooling=0, strength=2, mean=10, mean_strength=0.1, covariance=4)
    clf = gaussian(prior=prior, temperature=1).fit(X, y)
    idata = clf.to_arviz(X, y, score=score)
    weight, mu, cov = flat_draws(clf.posterior_)
    joint = np.log(weight) + normal_logs(X[0], mu, cov)
    first = joint[:, y[0]] - (score == "conditional") * logsumexp(joint, axis=1)
    np.testing.assert_allclose(idata.log_likelihood[score][..., 0].values.ravel(), first)

    refits = []
    for row in range(len(y)):
        found = (
            gaussian(prior=prior, temperature=1)
            .fit(np.delete(X, row, 0), np.delete(y, row))
            .explain(X[[row]])
        )
        logs = np.log(found["probability"]) + (score == "joint") * found["log_evidence"]
        refits.append(logs[0, y[row]].item())
    loo = az.loo(idata, pointwise=True)
    pointwise = loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i
    # Five times the error of an importance-sampling mean, in logs.
    ratio = np.exp(-idata.log_likelihood[score]).stack(sample=("chain", "draw"))
    error = ratio.std("sample") / ratio.mean("sample") / np.sqrt(4000)
    assert (abs(pointwise.values - refits) < 5 * error.values + 1e-3).all()


@pytest.mark.thorough
def test_arviz_compares_and_plots_the_groups():
    import matplotlib.pyplot as plt

    X, y = make((40, 40))
    X = pd.DataFrame(X, columns=["a", "b"])
    full = gaussian(draws=200).fit(X, y).to_arviz(X, y)
    crude = (
        gaussian("spherical", True, draws=200, prior=bm.ReferencePrior()).fit(X, y).to_arviz(X, y)
    )
    assert az.compare({"crude": crude, "full": full}).index[0] == "full"
    assert _compat.group(crude, "prior") is None
    assert _compat.group(crude, "prior_predictive") is None
    assert full.prior_predictive["x"].shape == (1, 200, 80, 2)
    replicated = (
        full.posterior_predictive["x"].isel(obs=slice(40)).mean("obs").values.reshape(-1, 2)
    )
    assert (abs(replicated.mean(0) - X[:40].mean()) < 5 * replicated.std(0) / 800**0.5).all()
    plot = az.plot_ppc_dist if hasattr(az, "plot_ppc_dist") else az.plot_ppc
    for group in (
        ("posterior", "prior")
        if plot is getattr(az, "plot_ppc", None)
        else ("posterior_predictive",)
    ):
        plot(full, var_names=["x"], group=group)
    assert plt.get_fignums()


@pytest.mark.thorough
def test_loo_pit_works_and_named_rows_can_be_written(tmp_path):
    X, y = make((100, 100))
    index = pd.MultiIndex.from_product([["a", "b"], range(100)])
    data = gaussian().fit(X, y).to_arviz(pd.DataFrame(X, index), y)
    found = (
        az.loo_pit(data, y="x") if az.__version__ < "1" else az.loo_pit(data, var_names="x")["x"]
    )
    for column in np.asarray(found).T:
        assert stats.kstest(column, "uniform").pvalue > 0.001
    data.to_netcdf(tmp_path / "draws.nc")
    assert _compat.group(az.from_netcdf(tmp_path / "draws.nc"), "observed_data").sizes["obs"] == 200


@pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
def test_the_prior_groups_have_the_categories_and_the_log_density():
    X, y = mixed(60)
    prior = bm.ConjugatePrior(pooling=0, strength=2.0)
    found = gaussian(prior=prior, draws=200).fit(X, y).to_arviz(X, y)
    assert "share" in found["prior"]
    assert set(found["prior_predictive"].data_vars) == set(found["posterior_predictive"].data_vars)
    weights = found["posterior"]["weight"][0, :3].values
    expected = stats.dirichlet.logpdf(weights.T, [1, 1])
    np.testing.assert_allclose(found["log_prior"]["weight"][0, :3], expected, atol=1e-9)
    logs = sum(found["log_prior"].data_vars.values())
    assert np.isfinite(logs).all()
    assert logs.std() > 0
    only_text = X[["colour"]]
    assert (
        "share"
        in gaussian(class_prior="uniform", draws=20)
        .fit(only_text, y)
        .to_arviz(only_text, y)["prior"]
    )


@pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
@pytest.mark.thorough
def test_a_loaded_model_with_gaps_and_a_category_exports_its_prior(tmp_path):
    X, y = mixed(60)
    X.loc[::9, "age"] = np.nan
    gaussian(draws=400).fit(X, y).save(tmp_path / "model.nc")
    assert "share_colour" in bm.load(tmp_path / "model.nc").to_arviz(X, y)["log_prior"]


def test_arviz_summarises_a_warped_model():
    X, y = mixed(60)
    clf = gaussian(warp={"lab": "log"}, draws=100).fit(X, y)
    assert len(az.summary(clf.idata_, var_names=["weight", "mu"])) == 2 + 2 * 2


@pytest.mark.skipif(not hasattr(_compat.arviz(), "loo_metrics"), reason="from ArviZ 1")
@pytest.mark.parametrize("score", ["joint", "conditional"])
@pytest.mark.thorough
def test_arviz_finds_leave_one_out_probabilities_and_accuracy(score):
    az, (rows, labels) = _compat.arviz(), make((40, 40))
    options = {"prior": bm.ReferencePrior(), "temperature": 1, "class_prior": "uniform"}
    clf = bm.GaussianClassifier(random_state=0, **options)
    expected = cross_val_predict(clf, rows, labels, cv=LeaveOneOut(), method="predict_proba")[:, 1]
    idata = clf.fit(rows, labels).to_arviz(rows, labels, score=score)
    found = az.loo_expectations(idata, var_name="y")[0]
    assert found.dims == ("obs",)
    assert abs(found - expected).mean() < 0.5 / np.sqrt(1000)  # the error of one mean of labels
    accuracy = az.loo_metrics(idata, kind="acc", round_to="none").mean
    assert accuracy == pytest.approx(np.mean((found > 0.5) == labels))
