"""Saved models."""

import json
import os
from dataclasses import fields, replace

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from saved_models import COUNTS, FOLDER, blank_records, cases_for, counts, decisions_of
from sklearn.base import clone
from support import SHAPES, TRIAGE, classifiers, gaussian, make, name_of

import bayesmodels as bm
from bayesmodels.data.reading import read_training
from bayesmodels.estimators.base import fitted_model
from bayesmodels.inference.fitting import fit_gaussians
from bayesmodels.inference.solvers import read_settings
from bayesmodels.storage import netcdf
from bayesmodels.storage.formats import FORMATS
from bayesmodels.storage.netcdf import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(no posterior draws|density is zero|effective draws)"
)

X, y = make((20, 25), 3)
FRAME = pd.DataFrame(X, columns=["$a$", "<b>/c", 7])
EXPERT = bm.ConjugatePrior(
    mean={0: [1, 2, 3], 1: np.ones(3)}, covariance=pd.Series(2.0, FRAME.columns)
)
TEMPLATES = [
    *classifiers(),
    *(gaussian(*shape, temperature="auto", random_state=None, draws=100) for shape in SHAPES),
    gaussian(method="unbiased", class_prior={0: 0.2, 1: 0.8}),
    gaussian(method="mle", likelihood="student_t"),
    gaussian(prior=EXPERT, draws=100),
    bm.DensityClassifier(bm.HistogramDensity([np.arange(-20, 40, 5), 3, 4])),
    bm.DensityClassifier(bm.KernelDensity("epanechnikov", [3, 4, 5])),
    bm.DensityClassifier(bm.GaussianDensity(method="mle")),
    bm.FisherDiscriminant(loss=bm.Loss(TRIAGE.to_frame()[:2])),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nc"


@pytest.mark.parametrize("template", TEMPLATES, ids=name_of)
@pytest.mark.thorough(but=1)
def test_a_loaded_model_is_identical(template, path):
    clf = clone(template).fit(FRAME, y)
    clf.save(path, include_rows=True)
    bm.load(path).save(path, include_rows=True)
    loaded = bm.load(str(path))
    assert (repr(loaded), str(loaded)) == (repr(clf), str(clf))
    np.testing.assert_array_equal(loaded.predict(FRAME), clf.predict(FRAME))
    np.testing.assert_array_equal(loaded.predict_proba(FRAME), clf.predict_proba(FRAME))
    for method in ("decide", "uncertainty"):
        assert getattr(loaded, method)(FRAME, TRIAGE).identical(getattr(clf, method)(FRAME, TRIAGE))
    if hasattr(clf, "summary"):
        assert loaded.summary().equals(clf.summary())


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("v*/*.nc")), ids=lambda f: f"{f.parent.name}-{f.stem}"
)
@pytest.mark.thorough(but=1)
def test_files_of_every_release_still_open(file):
    model = bm.load(file)
    expected = json.loads((file.parent / "expected.json").read_text())[file.stem]
    np.testing.assert_allclose(model.predict_proba(cases_for(model)), expected, atol=1e-12)
    assert np.isfinite(model.uncertainty(cases_for(model))["total"]).all()
    if hasattr(model, "summary"):
        assert model.summary().notna().any(axis=1).all()


@pytest.mark.parametrize("template", [bm.GaussianDensity(), bm.KernelDensity()], ids=name_of)
def test_a_density_saves_too(template, path):
    template.fit(X).save(path)
    np.testing.assert_array_equal(bm.load(path).score_samples(X), template.score_samples(X))


def test_there_is_a_fixture_for_each_kind_of_classifier():
    kinds = {name_of(bm.load(file)) for file in FOLDER.glob(f"v{FORMAT_VERSION}/*.nc")}
    assert kinds == set(map(name_of, classifiers()))


def test_a_gaussian_file_holds_no_training_row(path):
    gaussian().fit(X, y).save(path)
    with xr.open_dataset(path) as content:
        assert content.attrs["format_version"] == FORMAT_VERSION
        assert not any(np.isin(values, X).any() for values in content.values())


def test_a_loaded_model_can_learn_more_with_its_earlier_settings(path):
    first = gaussian().fit(X[::2], y[::2])
    first.save(path)
    found = bm.load(path).partial_fit(X[1::2], y[1::2])
    before, after = (fitted_model(clf) for clf in (first, found))
    assert after.calibration == before.calibration
    assert after.likelihood.worth == before.likelihood.worth
    earlier = {"calibration": before.calibration, "worth": before.likelihood.worth}
    settings = replace(read_settings(first.get_params()), **earlier)
    expected = fit_gaussians(settings, read_training(X, y, None))
    np.testing.assert_allclose(found.predict_proba(X), expected.probabilities(expected.read(X)))


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch, failure):
    gaussian().fit(X, y).save(path)
    before = path.read_bytes()

    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        gaussian(method="mle").fit(X, y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_code_is_never_saved(path):
    def kernel(u):
        return (np.exp(-abs(u)) / 2).prod(axis=-1)

    with pytest.raises(bm.InputError, match="no code and no pickle"):
        bm.DensityClassifier(bm.KernelDensity(kernel, 1.0)).fit(X, y).save(path)
    assert not path.exists()


def test_a_truncated_foreign_or_newer_file_is_named(path):
    gaussian().fit(X, y).save(path)
    whole = path.read_bytes()
    for content in (b"", whole[:100], whole[:-100], b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(bm.InputError, match="truncated, damaged, or not a netCDF"):
            bm.load(path)

    path.write_bytes(whole)
    with h5netcdf.File(path, "a") as file:
        file["model_.densities.inner.means"][0, 0] = 5.0
    with pytest.raises(bm.InputError, match="checksum"):
        bm.load(path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(bm.InputError, match="version 99.*Upgrade"):
        bm.load(path)

    xr.Dataset({"x": ("i", [1, 2])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bm.InputError, match="not a saved bayesmodels model"):
        bm.load(path)


def test_declared_classes_are_still_enforced_after_loading(path):
    gaussian().partial_fit(X, y, classes=[0, 1]).save(path)
    with pytest.raises(bm.InputError, match="not among the declared classes"):
        bm.load(path).partial_fit(X[:1], [7])


def test_a_file_can_name_only_a_declared_kind(path):
    netcdf.write({"type": "os.system", "content": []}, path)
    with pytest.raises(bm.InputError, match="holds a 'os.system'"):
        bm.load(path)


def test_the_records_have_the_keys_of_this_format_version():
    listed = json.loads((FOLDER / f"v{FORMAT_VERSION}" / "records.json").read_text())
    assert listed == {kind: " ".join(sorted(record)) for kind, record in blank_records().items()}


def test_a_record_keeps_every_field_but_those_that_hold_rows_or_can_be_rebuilt():
    left_out = {
        kind: {field.name for field in fields(FORMATS[kind].type)} - set(record)
        for kind, record in blank_records().items()
    }
    assert {kind: names for kind, names in left_out.items() if names} == {
        "fingerprint": {"hashes"},
        "tally": {"sample", "fingerprint"},
        "likelihood": {"data"},
        "draws": {"log_emphasis"},
        "Gaussian fit": {"likelihood", "prior"},
        "estimate": {"trace"},
        "user's fit": {"data"},
        # These are kept under other keys.
        "stack fit": {"sample", "gaussian", "family_weights", "held_predictions"},
    }


@pytest.mark.parametrize("folder", sorted(FOLDER.glob("v*/policy")), ids=lambda f: f.parent.name)
def test_policies_of_every_release_still_open(folder):
    expected = json.loads((folder / "expected.json").read_text())
    assert decisions_of(bm.load(folder / "policy.nc")) == expected


@pytest.mark.compiles("own likelihood")
@pytest.mark.parametrize("folder", sorted(FOLDER.glob("v*/own")), ids=lambda f: f.parent.name)
def test_own_likelihoods_of_every_release_still_open(folder):
    expected = json.loads((folder / "expected.json").read_text())
    found = bm.load(folder / "model.nc", model=counts).predict_proba(COUNTS)
    np.testing.assert_allclose(found, expected)
