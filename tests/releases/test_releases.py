"""The two promises: programs that follow a manual keep running, and saved models keep opening.

The programs in each release's `manual` folder have the changelog's upgrade steps applied.
"""

import json
from pathlib import Path

import numpy as np
import programs
import pytest
from record import SEEDS
from scipy import stats
from support import slow_but

import bayesmodels as bm
from bayesmodels._compat import arviz

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.BayesModelsWarning")

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
# New draws against the mean of the recorded ones are Student-t. Ten thousand numbers are compared.
SPREADS = stats.t.isf(1e-7, SEEDS - 1) * np.sqrt(1 + 1 / SEEDS)
SIMULATED = ("typicality", "sample.quartiles")  # even from stored draws
MAY_BE_GAINED = ("uncertainty.", "interval.", "summary.ci_", "summary.unbiased")
COMPILING = ("readme", "pymc")


def recorded(file):
    return json.loads(file.with_suffix(".json").read_text())


def each_file():
    for release in RELEASES:
        for file in sorted(set(release.glob("*.nc")) - {release / "policy.nc"}):
            marks = [pytest.mark.slow] * (release != RELEASES[-1])
            yield pytest.param(file, id=f"{release.name}-{file.stem}", marks=marks)


def each_program():
    for file in sorted(Path(__file__).parent.glob("*/manual/*.py")):
        mark = pytest.mark.compiles("docs") if file.stem in COMPILING else pytest.mark.slow
        yield pytest.param(file, id=f"{file.parents[1].name}-{file.stem}", marks=mark)


def differences(found, expected, *, same_draws=False):
    """Return the names of the recorded answers that were not given again."""
    wrong = []
    for name, entry in expected.items():
        value = np.array(entry["value"])
        if value.dtype.kind != "f":
            agrees = entry.get("sampled") or np.array_equal(found[name], value)
        else:
            error = 0.0
            if "sd" in entry and (not same_draws or name in SIMULATED):
                value = np.array(entry["mean"])
                error = SPREADS * np.nan_to_num(entry["sd"])
            agrees = np.isclose(found[name], value, 1e-9, 1e-9 + error, equal_nan=True)
            if name.startswith(MAY_BE_GAINED):  # where the release had none
                agrees |= np.isnan(value)
        if found[name].shape != value.shape or not np.all(agrees):
            wrong.append(name)
    return wrong


@pytest.mark.parametrize("file", list(each_program()))
def test_a_program_from_the_manual_still_runs(file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for cell in file.read_text().split("# %%"):
        title, _, code = cell.partition("\n")
        if "ArviZ 1" not in title or not arviz().__version__.startswith("0."):
            exec(compile(code, file.name, "exec"), namespace)
    assert capsys.readouterr().out


@pytest.mark.parametrize("file", list(each_file()))
@pytest.mark.parametrize(
    "saved_again", slow_but([False], [False, True]), ids=["as_written", "saved_again"]
)
@pytest.mark.thorough(but=1)
def test_a_saved_model_opens_whole(file, saved_again, tmp_path):
    expected = recorded(file)
    estimator = bm.load(file)
    if saved_again:
        estimator.save(tmp_path / "again.nc", include_rows=True)
        estimator = bm.load(tmp_path / "again.nc")
    same_draws = file.stem.startswith("nuts") or file.stem == "known_draws"
    assert not differences(programs.answers(estimator), expected["fit"], same_draws=same_draws)
    if expected.get("advice"):
        advice = programs.advice(estimator)
        if "prevalence" not in advice and getattr(estimator, "engine_", "exact") != "exact":
            expected["advice"].pop("prevalence")  # it was simulated, as if the classes were normal
        assert not differences(advice, expected["advice"])
    continued = programs.answers_after_more_rows(estimator)
    assert not differences(continued, expected["partial_fit after load"])


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("*/policy.nc")))
def test_a_saved_policy_opens_whole(file):
    assert not differences(programs.answers_of_policy(bm.load(file)), recorded(file)["fit"])


def test_the_comparison_catches_another_model():
    file = RELEASES[0] / "default.nc"  # which has the most draws
    X, y = programs.THREE
    surer = bm.load(file).partial_fit(X, y)
    wrong = differences(programs.answers(surer), recorded(file)["fit"])
    assert {"predict_proba", "uncertainty.epistemic", "summary.sd"} <= set(wrong)
