"""Names of classes and actions are matched rightly, and survive in files."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import gaussian, plain

import bayesmodels as bm

X, y = plain()


def sheet(text, **options):
    return pd.read_csv(io.StringIO(text.replace(" / ", "\n")), **options)


@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_classes_name_numbered_columns_by_position(form):
    found = bm.Predictive.from_probabilities(form([[0.9, 0.1]]), classes=[1, 0])
    assert found.probabilities().sel(label=1).item() == pytest.approx(0.9)


def test_classes_do_not_rename_named_columns():
    table = pd.DataFrame({"ill": [0.9], "well": [0.1]})
    found = bm.Predictive.from_probabilities(table, classes=["well", "ill"])
    assert found.probabilities().sel(label="ill").item() == pytest.approx(0.9)


def test_later_changes_to_the_draws_change_no_result():
    draws = xr.DataArray(np.tile([0.9, 0.1], (5, 1, 1)), dims=["draw", "obs", "label"])
    found = bm.Predictive.from_probabilities(draws)
    draws[:] = 0.5
    np.testing.assert_allclose(found.probabilities(), [[0.9, 0.1]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (sheet("true class,ill,well / ill,0,10 / well,1,0", index_col=0), "looks transposed"),
        (pd.DataFrame(1 - np.eye(2)).rename_axis(columns="Action"), "looks transposed"),
        (sheet("action,ill,well / treat,0,1 / wait,10,0"), "index_col=0"),
        (sheet("action,ill,well / treat,0, / wait,10,0", index_col=0), "'treat'.*'well'.*blank"),
        (sheet("action,ill,well / treat,0,$1 / wait,10,0", index_col=0), r"'treat'.*'\$1'"),
        ({1: {0: 1, 1: 0}, "1": {0: 0, 1: 1}}, "written alike"),
    ],
)
def test_a_faulty_loss_sheet_gets_its_remedy(table, message):
    with pytest.raises(bm.InputError, match=message):
        bm.Loss(table)


def test_a_corner_that_names_both_axes_is_read():
    loss = bm.Loss(sheet("action \\ true class,ill,well / treat,0,1 / wait,10,0", index_col=0))
    assert loss.to_frame().loc["wait", "ill"] == 10


def test_numbered_classes_with_a_reject_action_can_be_written(tmp_path):
    clf = gaussian().fit(X, y)
    loss = bm.Loss.zero_one([0, 1]).with_reject(0.1)
    found = clf.decide(X, loss)
    expected = list(map(str, found["decision"].values))
    assert set(expected) == {"0", "1", "reject"}

    found.to_netcdf(tmp_path / "decisions.nc")
    assert xr.load_dataset(tmp_path / "decisions.nc")["decision"].values.tolist() == expected
    lazy = clf.decide(dd.from_pandas(pd.DataFrame(X), npartitions=3), loss)
    assert lazy.compute()["decision"].tolist() == found["decision"].values.tolist()
    assert (lazy["decision"] == 1).sum().compute() == expected.count("1")
    lazy.to_parquet(tmp_path / "decisions")
    assert pd.read_parquet(tmp_path / "decisions")["decision"].tolist() == expected


ZONED = pd.date_range("2024-01-01", periods=3, tz="Europe/Paris")


@pytest.mark.parametrize(
    "index",
    [
        ZONED,
        pd.CategoricalIndex(["a", "b", "a"]),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.MultiIndex.from_arrays([ZONED, pd.Categorical(["a", "b", "a"])], names=["when", "who"]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_a_result_with_any_index_can_be_written(index, tmp_path):
    clf = bm.GaussianClassifier.from_parameters([0, 2], 1.0, "uniform")
    cases = pd.DataFrame([0.1, 0.9, 2.5], index)
    result = clf.decide(cases, bm.Loss.zero_one([0, 1]).with_reject(0.3))
    assert bm.to_frame(result).index.equals(index)
    for at, own in enumerate([result, clf.typicality(cases)]):
        own.to_netcdf(tmp_path / f"{at}.nc", engine="h5netcdf")
    found = xr.load_dataset(tmp_path / "0.nc", engine="h5netcdf")
    np.testing.assert_array_equal(found["risk"], result["risk"])
    assert found["decision"].values.tolist() == ["0", "reject", "1"]
    assert {*index.names} - {None} <= set(found.coords)
