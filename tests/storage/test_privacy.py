"""What a saved file gives away, and to whom."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import gaussian, make, name_of

import bayesmodels as bm

X, y = make((15, 15), 4)
GAPPY = np.where(np.eye(30, 4), np.nan, X)
WIDE = make((15, 15), 80)[0]
QUIET = {"draws": 50, "chains": 1}
DENSITIES = (bm.GaussianDensity(), bm.HistogramDensity(), bm.MixtureDensity())


def holds_a_row(path, rows):
    """Seek four numbers in a run, along any axis, that are a row's, shifted and scaled or not."""
    centred = rows - np.array([np.nanmean(rows[y == k], axis=0) for k in (0, 1)])[y]
    forms = [rows, centred, rows - np.nanmean(rows, axis=0)]
    forms += [form / np.nanstd(x, axis=0) for form in forms for x in (rows, centred)]
    wanted = np.vstack(forms)[:, :4]
    wanted = wanted[~np.isnan(wanted).any(axis=1)]
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    with xr.open_dataset(path, engine="h5netcdf", decode_cf=False) as file:
        arrays = [x.to_numpy().astype(float) for x in file.variables.values() if x.ndim]
    for array in arrays:
        for axis in np.flatnonzero(np.array(array.shape) >= 4):
            runs = np.moveaxis(array, axis, -1)[..., :4].reshape(-1, 4)
            runs = np.where(np.isfinite(runs), runs, 0)
            lengths = np.linalg.norm(runs, axis=1, keepdims=True)
            if ((abs(runs @ wanted.T) > lengths * (1 - 1e-12)) & (lengths > 0)).any():
                return True
    return False


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        *((bm.DensityClassifier(density), X) for density in DENSITIES),
        *((density, X) for density in DENSITIES),
        *((gaussian(**QUIET), rows) for rows in (X, GAPPY, WIDE)),
        (gaussian(covariates=[3], **QUIET), X),
        (gaussian(method="mle", warp="auto"), X),
        (bm.FisherDiscriminant(), X),
    ],
    ids=lambda x: str(x.shape) if isinstance(x, np.ndarray) else name_of(x),
)
@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
@pytest.mark.thorough(but=1)
def test_a_file_holds_no_training_row(model, rows, tmp_path):
    model.fit(rows, y).save(tmp_path / "model.nc")
    assert not holds_a_row(tmp_path / "model.nc", rows)


def test_the_search_finds_the_rows_of_a_kernel_estimator(tmp_path):
    bm.DensityClassifier(bm.KernelDensity()).fit(X, y).save(tmp_path / "model.nc")
    assert holds_a_row(tmp_path / "model.nc", X)


def test_the_row_in_a_file_of_an_earlier_release_is_not_passed_on(tmp_path):
    old = bm.load(Path(__file__).parent / "fixtures" / "v3" / "histogram.nc")
    assert np.isfinite(old._model.constants).all()
    old.save(tmp_path / "model.nc")
    assert np.isnan(bm.load(tmp_path / "model.nc")._model.constants).all()


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (bm.StackedClassifier(), 30),
        (gaussian(), 16),
        (gaussian(), 17),
        (bm.FisherDiscriminant(), 16),
        (bm.DensityClassifier(bm.MixtureDensity(2), temperature=1, random_state=0), 19),
        (bm.DensityClassifier(bm.GaussianDensity()), 17),
    ],
)
@pytest.mark.thorough
def test_a_file_that_would_give_rows_away_needs_leave(model, size, tmp_path):
    model.fit(X[:size], y[:size])
    for saved in (model, bm.Policy(model, None)):
        with pytest.raises(bm.InputError, match="include_rows=True"):
            saved.save(tmp_path / "refused.nc")
        saved.save(tmp_path / "model.nc", include_rows=True)
        assert bm.load(tmp_path / "model.nc").decide(X).identical(saved.decide(X))
    assert not (tmp_path / "refused.nc").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and groups")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(bm.InputError, match="regular file"):
        gaussian().fit(X, y).save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="needs to be in any group")
def test_a_file_keeps_its_group_or_shuts_all_others_out(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    clf, path = gaussian().fit(X, y), tmp_path / "model.nc"
    path.touch(0o640)
    os.chown(path, -1, 4321)
    clf.save(path)
    assert (path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (4321, 0o640)
    monkeypatch.setattr(os, "chown", refuse)
    clf.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
