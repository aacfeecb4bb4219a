"""The file itself: its labels, its header, and who may read it."""

import errno
import json
import os
import stat

import numpy as np
import polars as pl
import pytest
import xarray as xr
from sklearn.base import clone
from support import every_classifier, gaussian, plain

import bayesmodels as bm

X, y = plain()
LABELS = {
    "StringDType": np.array(["ill", "well"], dtype=np.dtypes.StringDType())[y],
    "big-endian": y.astype(">i4"),
    "big-endian text": np.array(["ill", "well"], dtype=">U4")[y],
    "Int128": pl.Series(y).cast(pl.Int128),
}


@every_classifier
@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.slow
def test_labels_of_rare_types(template, kind, tmp_path):
    clf = clone(template).fit(X, LABELS[kind])
    clf.save(tmp_path / "model.nc", include_rows=True)
    loaded = bm.load(tmp_path / "model.nc")
    assert loaded.classes_.tolist() == sorted(set(LABELS[kind]))
    assert loaded.score(X, LABELS[kind]) == clone(template).fit(X, y).score(X, y)


def test_declared_classes_still_bind_after_loading(tmp_path):
    gaussian().partial_fit(X, y, classes=[0, 1]).save(tmp_path / "model.nc")
    with pytest.raises(bm.InputError, match="7"):
        bm.load(tmp_path / "model.nc").partial_fit(X[:5], [7] * 5)


def test_the_header_is_strict_json(tmp_path):
    options = {"max_energy_error": np.inf, "other": np.nan}
    gaussian().fit(X, y).set_params(sampler_kwargs=options).save(tmp_path / "model.nc")
    header = xr.load_dataset(tmp_path / "model.nc").attrs["header"]
    assert json.loads(header, parse_constant=pytest.fail)
    np.testing.assert_equal(bm.load(tmp_path / "model.nc").sampler_kwargs, options)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_a_private_file_stays_private_and_its_folder_is_synced(tmp_path, monkeypatch):
    path = tmp_path / "model.nc"
    path.touch(mode=0o600)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_mode))
    gaussian().fit(X, y).save(path)
    assert stat.S_IMODE(synced[0]) == stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_ISDIR(synced[1])


def test_a_refusal_names_the_users_path(tmp_path, monkeypatch):
    def refuse(name, *others):
        raise PermissionError(errno.EACCES, "Permission denied", name)

    clf = gaussian().fit(X, y)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)  # a read-only folder would not stop the superuser
        with pytest.raises(PermissionError, match=r"model\.nc'$"):
            clf.save(tmp_path / "model.nc", include_rows=True)
