"""The PyMC models of a study: their densities by brute force, and NUTS against Gibbs."""

import numpy as np
import pandas as pd
import pytest
from probes import Probe
from scipy import stats
from studies import assert_agree, regressors, study
from support import STATED

import bayesmodels as bm
from bayesmodels.estimators.base import fitted_model

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
EVERYTHING = {"covariates": True, "subjects": True, "bounds": 1, "gaps": 0.05}
SHAPES_TRIED = [{}, {"covariance": "diagonal", "shared_covariance": True}]


def barely_fitted(case, **options):
    with pytest.warns(bm.SamplingWarning):
        return case.fit(draws=4, prior=STATED, temperature=1, **options)


def with_sites(case):
    site = np.arange(len(case.y)) % 5
    shifted = case.X["b"] + np.array([-1, 0.5, 0, 1.5, -0.3])[site]
    return case._replace(
        X=case.X.assign(b=shifted, lab=site), roles=case.roles | {"random_effects": ["lab"]}
    )


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("options", SHAPES_TRIED)
@pytest.mark.thorough
def test_the_observed_model_has_a_term_for_each_part(options):
    case = with_sites(study(12, **EVERYTHING | {"gaps": 0}))
    clf = barely_fitted(case, **options)
    model = clf.observed_model(case.X, case.y, groups=case.groups)
    model.add_named_variable(model.logp([model["x"]], sum=True).copy("of_x"))
    probe = Probe(
        model, ("mu", "cov", "slope", "subject_cov", "effect", "by_lab_effect", "excess", "of_x")
    )
    found, fit = probe.at(probe.points(1)[0]), fitted_model(clf)
    cells = case.X[["a", "b"]].to_numpy(dtype=object)
    cells[cells == "<0.25"] = 0.25 - fit.specification().whitening.pooled_sd[0] * found["excess"]
    means = found["mu"][case.y] + np.einsum("np,npd->nd", regressors(case), found["slope"][case.y])
    means += found["effect"][case.groups] + found["by_lab_effect"][case.X["lab"]]
    within = found["cov"] - fit.densities.matrices.dense(found["subject_cov"])
    residuals = cells.astype(float) - means
    logs = [stats.multivariate_normal(cov=within[k]).logpdf(residuals[case.y == k]) for k in (0, 1)]
    assert found["of_x"] == pytest.approx(np.concatenate(logs).sum())


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.thorough
def test_the_draws_of_gibbs_are_points_of_the_pymc_model():
    clf = barely_fitted(with_sites(study(20, covariates=True, subjects=True)))
    model = clf.model_
    draw = clf.idata_.posterior.isel(chain=0, draw=1)
    assert {rv.name for rv in model.free_RVs} - set(draw) == {"effect_score"}  # of single subjects
    point = {rv: draw[rv.name].to_numpy() for rv in model.free_RVs if rv.name in draw}
    for name in ("mu", "cov", "slope", "by_lab_effect"):
        np.testing.assert_allclose(model[name].eval(point, on_unused_input="ignore"), draw[name])


@pytest.mark.compiles("mixed")
def test_nuts_agrees_with_gibbs():
    case = with_sites(study(40, **EVERYTHING))
    tables = [
        case.fit(prior=STATED, temperature=1, **x).summary()
        for x in ({"engine": "pymc"}, {"draws": 3000})
    ]
    # The variance of five sites has no fourth moment, and its icc stands for it.
    assert_agree(*(table.query("parameter != 'effect_variance'") for table in tables))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
def test_the_default_takes_everything_at_once(tmp_path):
    case = study(100, 3, **EVERYTHING | {"bounds": 2})
    case = case._replace(X=case.X.assign(sex=np.where(case.groups % 3, "f", "m")))
    clf = case.fit(warp={"c": (0, 10)}, draws=300)
    table = clf.summary()
    assert (abs(table["mean"] - table["mle"]) < 2 * table["sd"]).all()
    assert {"log_scale", "slope_score", "scale"} <= set(clf.idata_.posterior)
    clf.save(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(bm.load(tmp_path / "model.nc").summary(), table)
