"""The same values give the same model, whatever holds them."""

import collections
import datetime
import io
import warnings
from decimal import Decimal
from fractions import Fraction

import h5netcdf
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from support import gaussian, make

import bayesmodels as bm

rng = np.random.default_rng(0)
y = np.arange(40) % 2
x = rng.normal(size=40) + y
codes = rng.binomial(3, 0.3 + 0.3 * y)
text = np.array(list("abcd"))[codes].tolist()
X = pd.DataFrame({"x": x, "c": text})
EXPECTED = gaussian().fit(X, y).predict_proba(X)


def through_a_file(clf, cases, tmp_path):
    clf.save(tmp_path / "model.nc", include_rows=True)
    found = clf.predict_proba(cases)
    np.testing.assert_array_equal(bm.load(tmp_path / "model.nc").predict_proba(cases), found)
    return found


def keys_of(names):
    return dict.fromkeys(names).keys()


def arrow(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(values))


TEXT = {
    "string": pa.array(text),
    "large_string": pa.array(text, pa.large_string()),
    "string_view": pa.array(text, pa.string_view()),
    "dictionary": pa.array(text).dictionary_encode(),
    "run_ends": pc.run_end_encode(pa.array(text)),
}


@pytest.mark.parametrize("kind", TEXT)
@pytest.mark.thorough
def test_arrows_text_is_categories_labels_and_groups(kind, tmp_path):
    column = arrow(TEXT[kind])
    frame = X.assign(c=column)
    for table in (frame, pa.table({"x": x, "c": TEXT[kind]})):
        found = through_a_file(gaussian().fit(table, y), table, tmp_path)
        np.testing.assert_allclose(found, EXPECTED)
    assert frame["c"].dtype == column.dtype
    assert gaussian().fit(X[["x"]], column).classes_.tolist() == list("abcd")
    stacks = (bm.StackedClassifier().fit(X[["x"]], y, groups=own) for own in (column, text))
    np.testing.assert_array_equal(*(stack.predict_proba(X[["x"]]) for stack in stacks))


DAY = datetime.date(2020, 1, 1)
LISTED = {
    "dates": [DAY + datetime.timedelta(int(code)) for code in codes],
    "timestamps": pd.Timestamp(DAY) + pd.to_timedelta(codes, "D"),
    "durations": pd.to_timedelta(codes, "D"),
    "huge": codes + 2**60,
    "big-endian": codes.astype(">i4"),
    "decimal": arrow(pa.array([Decimal(int(code)) for code in codes])),
    "dictionary": arrow(pa.array(codes).dictionary_encode()),
}


@pytest.mark.parametrize("kind", LISTED)
@pytest.mark.thorough(but=1)
def test_any_listed_column_is_its_categories(kind, tmp_path):
    frame = X.assign(c=LISTED[kind])
    clf = gaussian(categorical=["c"]).fit(frame, y)
    np.testing.assert_allclose(through_a_file(clf, frame, tmp_path), EXPECTED)
    assert len(clf.decide(frame)["obs"]) == 40


def test_large_codes_in_polars_stay_apart_beside_a_null():
    frame = pl.DataFrame({"x": x, "c": [None, *(codes[1:] + 2**60).tolist()]})
    assert len(gaussian(categorical=["c"]).fit(frame, y).levels_["c"]) == 4


def test_a_date_is_one_level_as_a_date_a_timestamp_or_text():
    clf = gaussian(categorical=["c"]).fit(X.assign(c=LISTED["dates"]), y)
    for column in (LISTED["timestamps"], list(map(str, LISTED["dates"]))):
        np.testing.assert_allclose(clf.predict_proba(X.assign(c=column)), EXPECTED)


@pytest.mark.parametrize("kind", [gaussian, bm.StackedClassifier])
@pytest.mark.parametrize(
    "holder",
    [
        pd.Index,
        set,
        frozenset,
        collections.deque,
        pl.Series,
        pa.array,
        np.array,
        pd.Series,
        keys_of,
    ],
)
@pytest.mark.thorough
def test_any_container_of_names_fits_and_saves(kind, holder, tmp_path):
    frame = X.assign(c=codes)
    found = through_a_file(kind(categorical=holder(["c"])).fit(frame, y), frame, tmp_path)
    np.testing.assert_array_equal(found, kind(categorical=["c"]).fit(frame, y).predict_proba(frame))


@pytest.mark.parametrize("holder", [pd.Index, pl.Series, pa.array, xr.DataArray])
@pytest.mark.thorough(but=1)
def test_any_container_of_numbers_fits_and_saves(holder, tmp_path):
    rows, labels = make()
    prior = bm.ConjugatePrior(mean=holder([9.0, 11.0]), mean_strength=5)
    clf = gaussian(prior=prior, temperature=Fraction(3, 2), warp=pd.Series({0: "log"}))
    plain = gaussian(prior=bm.ConjugatePrior(mean=[9, 11], mean_strength=5), temperature=1.5)
    expected = plain.set_params(warp={0: "log"}).fit(rows, labels).predict_proba(rows)
    np.testing.assert_array_equal(through_a_file(clf.fit(rows, labels), rows, tmp_path), expected)


def test_levels_match_between_numbers_and_text():
    named = X.assign(c=np.array(["0", "1", "2", "3+"])[codes])
    few = codes < 3
    as_numbers = X.assign(c=codes)[few]
    clf = gaussian(categorical=["c"]).fit(named, y)
    for batch in (as_numbers, as_numbers.astype(float)):
        np.testing.assert_allclose(clf.predict_proba(batch), EXPECTED[few])
    numbered = gaussian(categorical=["c"]).fit(as_numbers, y[few])
    expected = numbered.predict_proba(as_numbers)
    np.testing.assert_array_equal(numbered.predict_proba(named[few]), expected)
    numbered.partial_fit(named[~few], y[~few]).partial_fit(named[:2], y[:2])
    assert numbered.levels_ == {"c": [0, 1, 2, "3+"]}
    with pytest.warns(bm.DataWarning, match="'1.0', which no training row had"):
        clf.predict(named.assign(c="1.0"))


@pytest.mark.parametrize("kind", [gaussian, bm.StackedClassifier, bm.NeighborClassifier])
def test_an_ignored_column_may_hold_anything(kind):
    with pytest.warns(bm.DataWarning, match="ignored"):
        clf = kind().fit(X[["x"]].assign(note=np.nan), y)
    expected = clf.predict_proba(X[["x"]].assign(note=np.nan))
    np.testing.assert_array_equal(clf.predict_proba(X[["x"]].assign(note="see me")), expected)


def test_a_text_column_that_starts_blank():
    blank = X.assign(c=np.nan)
    with pytest.raises(bm.InputError, match="blank in this batch, list it in categorical="):
        gaussian().partial_fit(blank, y)
    with pytest.warns(bm.DataWarning, match="ignored"):
        clf = gaussian(categorical=["c"]).partial_fit(blank, y)
    assert len(clf.decide(blank)["obs"]) == 40
    assert clf.partial_fit(X, y).levels_ == {"c": list("abcd")}


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize("decimal", ".,")
def test_a_file_that_was_not_split_names_its_separator(separator, decimal):
    table = pd.DataFrame({"a": x, "b": -x}).round(2)
    unsplit = pd.read_csv(io.StringIO(table.to_csv(sep=separator, decimal=decimal, index=False)))
    for call in (
        lambda: gaussian().fit(unsplit, y),
        lambda: gaussian().fit(table, y).predict(unsplit),
    ):
        with pytest.raises(bm.InputError) as error:
            call()
        assert f"sep={separator!r}" in str(error.value)
    assert gaussian().fit(pd.DataFrame({f"a{separator}b": x}), y).n_features_in_ == 1


@pytest.mark.parametrize("cell", ["<0.7", "> 500", "<LOD", "\u22640.5"])
def test_a_bound_is_not_called_a_gap(cell):
    column = ["n/a", cell, *map(str, x[2:])]
    with pytest.raises(bm.InputError, match="is censored and not missing") as error:
        gaussian().fit(pd.DataFrame({"level": column}), y)
    assert "na_values" not in str(error.value)


def test_messages_name_the_real_cause(tmp_path):
    with pytest.raises(bm.InputError, match="Other models take only numbers"):
        bm.DensityClassifier(bm.GaussianDensity()).fit(X, y)
    with pytest.raises(bm.InputError, match="str.decode"):
        gaussian().fit(X.assign(c=X["c"].str.encode("utf-8")), y)
    assert bm.ConjugatePrior().describe() == "ConjugatePrior(pooling='auto', strength='auto')"
    gaussian().fit(X, y).save(tmp_path / "model.nc")
    with h5netcdf.File(tmp_path / "model.nc", "a") as file:
        file.attrs["format_version"] = 1
    with pytest.raises(bm.InputError, match="marked as format version 1"):
        bm.load(tmp_path / "model.nc")


@pytest.mark.parametrize("options", [{}, {"method": "mle", "engine": "exact"}])
def test_options_for_a_sampler_that_never_runs_are_refused(options):
    with pytest.raises(bm.InputError, match="'tuen' would be ignored"):
        gaussian(sampler_kwargs={"tuen": 3}, **options).fit(X, y)


@pytest.mark.parametrize(
    "clf", [gaussian(), gaussian(warp="log"), bm.StackedClassifier(), bm.DensityClassifier()]
)
@pytest.mark.thorough(but=1)
def test_far_cases_are_set_against_the_true_range_at_the_users_line(clf, tmp_path):
    bills = pd.DataFrame({"bill": np.r_[19, 119, np.linspace(20, 110, 38)]})
    clf.fit(bills, y).save(tmp_path / "model.nc", include_rows=True)
    for fitted in (clf, bm.load(tmp_path / "model.nc")):
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            fitted.predictive(100 * bills)
        (note,) = heard
        assert "about 19 to 119" in str(note.message)
        assert (note.category, note.filename) == (bm.DataWarning, __file__)


@pytest.mark.thorough
def test_a_check_uses_the_arguments_of_the_fit(tmp_path):
    rows, labels = make()
    clf = gaussian(prior=bm.ConjugatePrior()).fit(rows, labels)
    expected = clf.check(rows, labels)
    clf.set_params(temperature=8, prior__strength=1000, covariance="spherical")
    clf.save(tmp_path / "model.nc", include_rows=True)
    for changed in (clf, bm.load(tmp_path / "model.nc")):
        pd.testing.assert_frame_equal(changed.check(rows, labels), expected)
        assert changed.temperature == 8
    assert not clf.fit(rows, labels).check(rows, labels).equals(expected)


def test_reasons_for_boolean_labels_can_be_written_and_drawn(tmp_path):
    why = gaussian().fit(X, y == 1).reasons(X[:1])
    why.to_netcdf(tmp_path / "why.nc", engine="h5netcdf")
    with xr.open_dataset(tmp_path / "why.nc", engine="h5netcdf") as read:
        np.testing.assert_array_equal(read["contribution"], why["contribution"])
    assert "against" in bm.plots.reasons(why).get_xlabel()


def test_the_model_is_not_reached_through_a_result():
    clf = gaussian().fit(X, y)
    clf.predictive(X).classes[:] = 7
    assert clf.classes_.tolist() == [0, 1]


def test_an_assigned_class_prior_is_checked():
    clf = bm.DensityClassifier().fit(X[["x"]], y)
    for wrong in ([5, -1], [1], [0, 0], [np.nan, 1]):
        with pytest.raises(bm.InputError, match="class_prior_"):
            clf.class_prior_ = wrong
    clf.class_prior_ = {0: 0.9, 1: 0.1}
    expected = clf.predictive(X[["x"]], class_prior={0: 0.9, 1: 0.1}).probabilities()
    np.testing.assert_allclose(clf.predict_proba(X[["x"]]), expected)
    with pytest.raises(ValueError, match="read-only"):
        clf.class_prior_[1] = 0.5
