"""The PyMC models of a study: their densities by brute force, and NUTS against Gibbs."""

import numpy as np
import pandas as pd
import pytest
from probes import Probe
from scipy import stats
from studies import assert_agree, estimates, log_likelihood, regressors, study
from support import STATED

import bayesmodels as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
EVERYTHING = {"covariates": True, "subjects": True, "bounds": 1, "gaps": 0.05}
REPORTED = ("weight", "mu", "cov", "slope", "icc")
SHAPES_TRIED = [{}, {"covariance": "diagonal", "shared_covariance": True}]


def barely_fitted(case, **options):
    with pytest.warns(bm.SamplingWarning):
        return case.fit(draws=4, prior=STATED, temperature=1, **options)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("options", SHAPES_TRIED)
def test_the_fast_model_has_the_likelihood_of_the_completed_table(options):
    case = study(12, **EVERYTHING | {"gaps": 0.1})
    clf = barely_fitted(case, **options)
    probe = Probe(clf.model_, (*REPORTED, "excess__", "gap__"))
    sd = clf.model_["data_pooled_sd"].get_value()
    gaps = []
    for flat in probe.points(3):
        found = probe.at(flat)
        cells = case.X[["a", "b"]].to_numpy(dtype=object)
        cells[cells == "<0.25"] = 0.25 - sd[0] * found["excess__"]
        cells = cells.astype(float)
        means = found["mu"][case.y] + np.einsum(
            "np,npd->nd", regressors(case), found["slope"][case.y]
        )
        rows, columns = np.nonzero(np.isnan(cells))
        cells[rows, columns] = means[rows, columns] + sd[columns] * found["gap__"]
        complete = case._replace(X=case.X.assign(a=cells[:, 0], b=cells[:, 1]))
        expected = log_likelihood(complete, *(found[x] for x in REPORTED[1:]))
        gaps.append(found["likelihood"] - expected - 6 * np.log(found["weight"]).sum())
    assert np.ptp(gaps) < 1e-7


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("options", SHAPES_TRIED)
@pytest.mark.parametrize("part", ["subjects", "bounds"])
def test_compressed_rows_and_integrated_bounds_keep_the_likelihood(options, part):
    case = study(60, covariates=True, **{part: 1})
    model = barely_fitted(case, **options).model_
    assert len(model["data_rows"].get_value()) < len(case.y) - 10
    names = REPORTED if part == "subjects" else REPORTED[:-1]
    probe = Probe(model, names)
    gaps = []
    for flat in probe.points(3):
        found = {"icc": np.zeros(2)} | probe.at(flat)
        expected = log_likelihood(case, *(found[x] for x in REPORTED[1:]))
        gaps.append(found["likelihood"] - expected - 30 * np.log(found["weight"]).sum())
    assert np.ptp(gaps) < 1e-7


@pytest.mark.usefixtures("uncompiled")
def test_a_second_bound_in_a_row_stays_a_variable():
    case = study(20, bounds=2)
    probe = Probe(barely_fitted(case).model_, ("weight", "mu", "cov", "excess__", "data_pooled_sd"))
    both = (case.values < 0.25).all(axis=1)
    gaps = []
    for flat in probe.points(3):
        found = probe.at(flat)
        X = case.X.copy()
        X.loc[both, "b"] = 0.25 - found["data_pooled_sd"][1] * found["excess__"]
        given = found["mu"], found["cov"], np.zeros((2, 0, 2)), np.zeros(2)
        expected = log_likelihood(case._replace(X=X), *given)
        gaps.append(found["likelihood"] - expected - 10 * np.log(found["weight"]).sum())
    assert np.ptp(gaps) < 1e-7


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("options", SHAPES_TRIED)
def test_the_observed_model_has_a_term_for_each_part(options):
    case = study(12, **EVERYTHING | {"gaps": 0})
    clf = barely_fitted(case, **options)
    model = clf.observed_model(case.X, case.y, groups=case.groups)
    model.add_named_variable(model.logp([model["x"]], sum=True).copy("of_x"))
    probe = Probe(model, (*REPORTED, "effect", "excess", "of_x"))
    found = probe.at(probe.points(1)[0])
    cells = case.X[["a", "b"]].to_numpy(dtype=object)
    cells[cells == "<0.25"] = 0.25 - clf.model_["data_pooled_sd"].get_value()[0] * found["excess"]
    means = found["mu"][case.y] + np.einsum("np,npd->nd", regressors(case), found["slope"][case.y])
    within = np.sqrt(np.outer(1 - found["icc"], 1 - found["icc"]))
    within = found["cov"] * within / (within + np.sqrt(np.outer(found["icc"], found["icc"])))
    residuals = cells.astype(float) - means - found["effect"][case.groups]
    logs = [stats.multivariate_normal(cov=within[k]).logpdf(residuals[case.y == k]) for k in (0, 1)]
    assert found["of_x"] == pytest.approx(np.concatenate(logs).sum())


@pytest.mark.usefixtures("uncompiled")
def test_the_draws_of_gibbs_are_points_of_the_fast_model():
    clf = barely_fitted(study(20, covariates=True, subjects=True))
    model = clf.model_
    draw = clf.idata_.posterior.isel(chain=0, draw=1)
    point = {rv: draw[rv.name].to_numpy() for rv in model.free_RVs}
    for name in ("mu", "cov", "slope"):
        np.testing.assert_allclose(model[name].eval(point, on_unused_input="ignore"), draw[name])


def test_the_optimiser_of_the_pymc_model_finds_the_same_mle():
    case = study(40, covariates=True, subjects=True)
    pair = (estimates(case.fit(method="mle", engine=engine)) for engine in ("auto", "pymc"))
    for first, second in zip(*pair, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.compiles("study")
def test_nuts_agrees_with_gibbs():
    case = study(50, 3, **EVERYTHING | {"bounds": 2})
    pair = (case.fit(prior=STATED, **x).summary() for x in ({"engine": "pymc"}, {"draws": 3000}))
    assert_agree(*pair)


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
