"""The two promises: programs keep their numbers, and saved models keep opening."""

import json
import pkgutil
from pathlib import Path

import numpy as np
import programs
import pytest
import surface
from record import SEEDS
from scipy import stats
from support import slow_but

import bayesmodels as bm
from bayesmodels.estimators.base import fitted_model

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.BayesModelsWarning")

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
# A new run against the mean of the recorded ones is Student-t. Ten thousand numbers are compared.
SPREADS = stats.t.isf(1e-7, SEEDS - 1) * np.sqrt(1 + 1 / SEEDS)
SIMULATED = ("typicality", "sample.quartiles")  # even from stored draws
STRUCTURES = {
    "nuts": "conjugate",
    "nuts_mean": "conjugate",
    "nuts_with_gaps": "gaps",
    "nuts_hierarchical_mixed": "hierarchical",
}
COMPILING = set(programs.COMPILED) - {"nuts_gaps"}  # Gibbs sampling now serves that one
# In 0.2 its class prior was that of the subjects, against the manual. Its saved file is unchanged.
CORRECTED = {("0.2.0", "stack_of_subjects")}
NEEDS_DRAWS = ("uncertainty.", "interval.")


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def typicality_is_corrected(estimator):
    """Release 0.1 used a formula that flagged far more members than it stated."""
    training = getattr(fitted_model(estimator), "training", None)
    return hasattr(estimator, "typicality") and training and not training.has_exact_tails


def releases_with(name):
    return [release for release in RELEASES if (release / f"{name}.json").exists()]


def each_program():
    for name in programs.NAMES:
        structure = STRUCTURES.get(name, name.removeprefix("nuts_"))
        yield pytest.param(name, marks=[pytest.mark.compiles(structure)] * (name in COMPILING))


def each_file():
    for name in programs.NAMES:
        for release in releases_with(name):
            marks = [pytest.mark.slow] * (release != RELEASES[-1])
            yield pytest.param(release, name, id=f"{release.name}-{name}", marks=marks)


def differences(found, expected, *, precision=1e-9, same_draws=False):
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
            agrees = np.isclose(found[name], value, precision, precision + error, equal_nan=True)
            if name.startswith(NEEDS_DRAWS):  # a model may gain draws that it lacked
                agrees |= np.isnan(value)
        if found[name].shape != value.shape or not np.all(agrees):
            wrong.append(name)
    return wrong


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_every_public_signature_still_takes_its_calls(release):
    for path, members in recorded(release, "surface").items():
        now = surface.describe(path)
        assert set(members.pop("(bases)", [])) <= set(now.get("(bases)", [])), path
        for member, parameters in members.items():
            assert surface.accepts_calls_of(now[member], parameters), f"{path}.{member}"


def test_no_module_hides_a_public_name():
    """Its API page and its recorded signature would then be those of the module."""
    paths = surface.public_paths(Path(__file__).parents[2] / "docs" / "api.md")
    assert not [path for path in paths if not callable(pkgutil.resolve_name(path))]


@pytest.mark.parametrize("name", list(each_program()))
def test_a_program_gives_the_same_numbers(name):
    precision = 1e-6 if name in programs.OPTIMISED else 1e-9
    estimator = programs.fitted(name)
    found = programs.answers(estimator)
    advice = programs.advice(estimator) if name in programs.ADVISED else {}
    corrected = typicality_is_corrected(estimator)
    continued = programs.answers_after_more_rows(estimator)
    for release in releases_with(name):
        if (release.name, name) in CORRECTED:
            continue
        expected = recorded(release, name)
        if corrected and release.name == "0.1.0":
            for stage in ("fit", "partial_fit"):
                expected[stage].pop("typicality", None)
        if name in programs.COMPILED:  # the optimiser's answer stands in a posterior's summary
            mle = {"summary.mle": expected["fit"].pop("summary.mle")}
            assert not differences(found, mle, precision=1e-6), release.name
        assert not differences(found, expected["fit"], precision=precision), release.name
        assert not differences(advice, expected.get("advice", {})), release.name
        assert not differences(continued, expected["partial_fit"]), release.name


@pytest.mark.parametrize(("release", "name"), list(each_file()))
@pytest.mark.parametrize(
    "saved_again", slow_but([False], [False, True]), ids=["as_written", "saved_again"]
)
def test_a_saved_model_opens_whole(release, name, saved_again, tmp_path):
    expected = recorded(release, name)
    estimator = bm.load(release / f"{name}.nc")
    if saved_again:
        estimator.save(tmp_path / "again.nc")
        estimator = bm.load(tmp_path / "again.nc")
    same_draws = name in programs.COMPILED or name == "known_draws"
    assert not differences(programs.answers(estimator), expected["fit"], same_draws=same_draws)
    if expected.get("advice"):
        assert not differences(programs.advice(estimator), expected["advice"])
    continued = programs.answers_after_more_rows(estimator)
    assert not differences(continued, expected["partial_fit after load"])


def test_the_functions_give_the_same_numbers():
    found = programs.results_of_functions()
    for release in RELEASES:
        for stage, expected in recorded(release, "functions").items():
            assert not differences(found[stage], expected), release.name


def test_the_net_passes_other_draws_and_catches_other_models():
    expected = recorded(RELEASES[0], "default")["fit"]
    del expected["typicality"]
    assert not differences(programs.answers(programs.fitted("default", seed=SEEDS)), expected)
    nudged = bm.GaussianClassifier(temperature=1 + 1e-7).fit(*programs.THREE)
    assert "predict_proba" in differences(programs.answers(nudged), expected)
    X, y = programs.THREE
    surer = bm.GaussianClassifier(prior=nudged.prior_).fit(X, y, np.full(len(y), 1.5))
    wrong = differences(programs.answers(surer), expected)
    assert {"uncertainty.epistemic", "summary.sd"} <= set(wrong)


@pytest.mark.parametrize(
    ("now", "accepts"),
    [
        (["X", "loss=None", "* prob=0.94", "* limits=None"], True),
        (["X", "loss=None", "prob=0.94"], True),
        (["X", "* loss=None", "* prob=0.94"], False),
        (["X", "loss=None", "* prob=0.9"], False),
        (["X", "groups=None", "loss=None", "* prob=0.94"], False),
        (["X", "loss=None", "* prob=0.94", "* limits"], False),
    ],
)
def test_which_changes_to_a_signature_break_a_call(now, accepts):
    assert surface.accepts_calls_of(now, ["X", "loss=None", "* prob=0.94"]) == accepts


def test_the_corrected_stack_of_subjects_differs_only_as_far_as_its_class_prior():
    before = bm.load(RELEASES[1] / "stack_of_subjects.nc")
    now = programs.fitted("stack_of_subjects")
    moved = np.abs(np.diff(np.log(now.class_prior_ / before.class_prior_))).item()
    gap = np.abs(now.predict_proba(programs.TWO[0]) - before.predict_proba(programs.TWO[0])).max()
    assert 0 < gap < moved  # a probability moves by at most a quarter of its log odds
