"""Awkward but ordinary input gets the right answer, or a message that names the cause."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from support import (
    allow_copies,
    allow_empty_bins,
    allow_strays,
    every_classifier,
    every_shape,
    gaussian,
    plain,
)

import bayesmodels as bm

pytestmark = allow_empty_bins
X, y = plain()
FRAME = pd.DataFrame(X, columns=["a", "b"])


def probabilities(template, X, y, cases=None, **options):
    found = clone(template).fit(X, y, **options).predict_proba(X if cases is None else cases)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found.sum(axis=1), 1)
    return found


@pytest.mark.parametrize(("method", "expected"), [("mle", 0.8808), ("unbiased", 0.7311)])
def test_the_divisor_of_a_shared_variance(method, expected):
    clf = gaussian(shared=True, method=method).fit([[0], [2], [4], [6]], [0, 0, 1, 1])
    assert clf.predict_proba([[2.5]])[0, 0] == pytest.approx(expected, abs=5e-5)


@every_classifier
@pytest.mark.parametrize(("scale", "offset"), [([1e-9, 1e9], 0), (1000, 0), (1, 1e9)])
@pytest.mark.thorough(but=1)
def test_units_and_offsets_do_not_matter(template, scale, offset):
    if isinstance(template, bm.StackedClassifier):
        offset = 0  # its warps take a positive column's zero as meaningful
    rounded = (X + offset) - offset  # what an offset leaves of the values
    expected = probabilities(template, rounded, y)
    np.testing.assert_allclose(probabilities(template, X * scale + offset, y), expected, atol=1e-5)


@every_shape
def test_iris_in_metres_is_not_singular(covariance, shared):
    X, y = load_iris(return_X_y=True)
    template = gaussian(covariance, shared, method="mle")
    np.testing.assert_allclose(
        probabilities(template, X / 100, y), probabilities(template, X, y), atol=1e-12
    )


@every_classifier
@pytest.mark.thorough(but=1)
def test_every_numeric_type_is_computed_in_float64(template):
    frame = pd.DataFrame(
        {
            "single": (X[:, 0] + 1e4).astype(np.float32),
            "small": (X[:, 1] * 20).astype(np.int8),
            "flag": X[:, 0] > X[:, 1],
            "nullable": pd.array((X.prod(axis=1) * 9).round(), dtype="Int64"),
            "decimal": [Decimal(f"{value:.3f}") for value in np.sin(X[:, 0])],
        }
    )
    np.testing.assert_array_equal(
        probabilities(template, frame, y), probabilities(template, frame.astype(float), y)
    )


@every_classifier
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda X: pl.DataFrame(X, schema=["a", "b"]),
        lambda X: xr.DataArray(X.T, dims=("feature", "obs")),
        lambda X: xr.Dataset({"a": ("row", X[:, 0]), "b": ("row", X[:, 1])}),
    ],
)
@pytest.mark.thorough(but=1)
def test_every_kind_of_table_is_read_and_left_unchanged(template, convert):
    values = X.copy()
    found = probabilities(template, convert(values), pl.Series(y))
    np.testing.assert_allclose(found, probabilities(template, X, y), atol=1e-12)
    np.testing.assert_array_equal(values, X)


def degenerate_cases():
    collinear, wide = X.copy(), np.random.default_rng(0).normal(size=(15, 20))
    collinear[y == 0, 1] = 2 * X[y == 0, 0]
    return {
        "collinear": (collinear, y, "column.s. 0, 1 are linear.*class 0"),
        "duplicated": (X[:, [0, 1, 0]], y, "column.s. 0, 2 are linear.*class 0"),
        "wide": (wide, np.arange(15) % 2, "at least 21 rows.*8 in class 0"),
        "one row": (X[:31], y[:31], "at least 3 rows.*1 in class 1"),
    }


@pytest.mark.parametrize("case", degenerate_cases())
def test_the_default_fits_what_the_mle_cannot(case):
    X, y, message = degenerate_cases()[case]
    with pytest.raises(bm.FitError, match=message):
        gaussian(method="mle").fit(X, y)
    between = X.mean(axis=0) + np.random.default_rng(1).normal(size=(50, X.shape[1])) / 2
    assert np.median(probabilities(gaussian(), X, y, between).max(axis=1)) < 0.999


@every_classifier
@pytest.mark.parametrize("case", degenerate_cases())
@pytest.mark.thorough(but=1)
def test_every_classifier_fits_degenerate_data(template, case):
    X, y, _ = degenerate_cases()[case]
    assert probabilities(template, X, y).shape == (len(y), 2)


@every_classifier
@pytest.mark.parametrize("idle", [7.1, np.nan, np.where(y, 0.3, 0.1 + 0.2)])
@pytest.mark.thorough(but=1)
def test_a_constant_or_empty_column_is_ignored_with_a_warning(template, idle):
    with pytest.warns(bm.DataWarning, match="'idle' are constant or empty") as caught:
        clf = clone(template).fit(FRAME.assign(idle=idle), y)
    assert len(caught) == 1
    found = clf.predict_proba(FRAME.assign(idle=-40.0))
    np.testing.assert_allclose(found, probabilities(template, X, y), atol=1e-12)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("rows", [30, 300])
def test_a_rare_flag_costs_almost_no_accuracy(covariance, rows):
    (train, labels), (cases, truth) = plain(rows), plain(3000)
    flag = np.isin(np.arange(2 * rows), [3, 7])
    flagged = gaussian(covariance).fit(np.column_stack([train, flag]), labels)
    accuracy = flagged.score(np.column_stack([cases, np.arange(6000) % rows == 0]), truth)
    assert accuracy > gaussian(covariance).fit(train, labels).score(cases, truth) - 0.02


FAR = [[1e6, 0], [1e200, -3e200], [0, -1.7e308]]


@every_classifier
@pytest.mark.thorough(but=1)
def test_far_cases_get_finite_probabilities(template):
    assert probabilities(template, X, y, FAR).shape == (3, 2)


@every_shape
@pytest.mark.parametrize("method", ["posterior", "mle"])
@allow_strays
def test_far_cases_are_atypical_and_keep_finite_uncertainty(covariance, shared, method):
    clf = gaussian(covariance, shared, method=method).fit(X / 1e9, y)
    assert (clf.typicality(FAR) < 1e-9).all()
    assert np.isfinite(clf.uncertainty(FAR).to_dataarray()).all()


def test_a_far_case_keeps_its_direction():
    truth = bm.GaussianClassifier.from_parameters([[0, 0], [1, 1]], np.eye(2), "uniform")
    assert truth.predict([[1e200, -3e200], [3e200, -1e200]]).tolist() == [0, 1]


@every_classifier
@pytest.mark.thorough(but=1)
def test_a_case_with_nothing_measured_gets_the_class_prior(template):
    clf = clone(template).fit(FRAME[:45], y[:45])
    cases = pd.DataFrame({"a": [pd.NA, None, 1.0], "b": pd.array([None] * 3, dtype="Float64")})
    found = clf.predict_proba(cases)
    np.testing.assert_allclose(found[:2, 0], 2 / 3, atol=0.01)
    assert abs(found[2, 0] - 2 / 3) > 1e-3


@every_classifier
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.where(np.arange(60) == 4, np.inf, 1.0), "inf in row.s. 4"),
        (["1,5", "2"] * 30, "'1,5'.*decimal=','"),
        (["1.5", "2"] * 30, "'1.5'.*to_numeric"),
        ([1.5] * 59 + ["absent"], "'absent'.*na_values"),
        ([1.5] * 59 + ["n.d."], "'n.d.'.*censored=.*never measured"),
        (["2024-01-31"] * 60, "'2024-01-31'.*to_datetime"),
        (pd.date_range("2024", periods=60), "2024-01-01.*to_datetime"),
        ([datetime.timedelta(1)] * 60, "1 days.*durations"),
    ],
)
def test_what_is_not_a_number_is_named_with_a_remedy(template, column, message):
    with pytest.raises(bm.InputError, match=f"Column 'odd'.*{message}"):
        clone(template).fit(FRAME.assign(odd=column), y)


@pytest.mark.parametrize("template", [bm.DensityClassifier(), bm.FisherDiscriminant()])
def test_a_model_without_categories_names_one_that_has_them(template):
    with pytest.raises(bm.InputError, match="Column 'odd'.*'low'.*GaussianClassifier"):
        template.fit(FRAME.assign(odd=["low", "high"] * 30), y)


@every_classifier
@pytest.mark.thorough(but=1)
def test_columns_are_matched_by_name(template):
    clf = clone(template).fit(FRAME, y)
    shuffled = FRAME.assign(note="text")[["note", "b", "a"]]
    np.testing.assert_array_equal(clf.predict_proba(shuffled), clf.predict_proba(FRAME))
    with pytest.raises(bm.InputError, match="lacks the column.s. 'b'"):
        clf.predict(FRAME.rename(columns={"b": "B"}))
    with pytest.warns(bm.DataWarning, match="no column names"):
        clf.predict(X)


@every_classifier
@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X, [None, *y[1:]], "no label.*row.s. 0"),
        (X, ["a", np.nan, *"ab" * 29], "no label.*row.s. 1"),
        (X, ["a", " ", *"ab" * 29], "no label.*row.s. 1"),
        (X, pd.array([pd.NA, *y[1:]], dtype="Int64"), "no label"),
        (X, [1, "a"] * 30, "mixes text with numbers"),
        (X, X[:, 0], "continuous"),
        (X, 0 * y, "only one class"),
        (X[:0], y[:0], "no rows"),
        (X, y[1:], "60 rows but y has 59"),
        (X[:, 0], y, r"reshape\(-1, 1\)"),
        ([[1, 2], [3]], [0, 1], "differ in length"),
        (sparse.csr_array(X), y, "toarray"),
        (FRAME[["a", "a"]], y, "more than one column named 'a'"),
        (X * 1e200, y, "Change the units"),
        (X * 1e-200, y, "Change the units"),
    ],
)
def test_bad_tables_and_labels_are_refused(template, X, y, message):
    with pytest.raises(bm.InputError, match=message):
        clone(template).fit(X, y)


@every_classifier
def test_labels_that_are_alike_are_refused(template):
    with pytest.raises(bm.InputError, match="'Yes', 'yes'"):
        clone(template).fit(X, ["Yes", "yes ", "yes", "no"] * 15)
    with pytest.raises(bm.InputError, match=r"\['\*\*no\*\*', 'no', 'no\.'\]\. Merge"):
        clone(template).fit(X, ["**no**", "no", "no.", "A+", "A-"] * 12)


@every_classifier
@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (y == 1, "b"),
        ((y * 5 - 2).astype(np.int8), "i"),
        (pd.Categorical(y + 1, categories=[3, 2, 1]), "i"),
        (pd.array(y == 1, dtype="boolean"), "b"),
        (np.array(["bénin", "悪性 $x$ <b>/"])[y], "U"),
    ],
)
@pytest.mark.thorough(but=1)
def test_labels_keep_their_type_also_in_a_file(template, labels, kind, tmp_path):
    clf = clone(template).fit(X, labels)
    clf.save(tmp_path / "model.nc", include_rows=True)
    for fit in (clf, bm.load(tmp_path / "model.nc")):
        for found in (fit.predict(X), fit.decide(X)["decision"].values):
            assert found.dtype.kind == kind
            assert set(found.tolist()) == set(labels.tolist())


@every_classifier
@pytest.mark.thorough(but=1)
def test_class_priors_are_checked_and_zero_is_exact(template):
    for prior in ({0: -0.1, 1: 1.1}, {0: 1}, {0: 0.5, 1: 0.4}, [0.5, 0.5], "equal"):
        with pytest.raises(bm.InputError, match="class_prior"):
            clone(template).set_params(class_prior=prior).fit(X, y)
    clf = clone(template).set_params(class_prior={0: 0, 1: 1}).fit(X, y)
    assert (clf.predict_proba(X) == [0, 1]).all()
    assert (clf.explain(X)["probability"] == [0, 1]).all()


@every_shape
@pytest.mark.thorough(but=1)
def test_a_zero_prior_leaves_no_doubt(covariance, shared):
    predictive = gaussian(covariance, shared).fit(X, y).predictive(X, class_prior={0: 1, 1: 0})
    found = predictive.uncertainty(bm.Loss([[0, 5], [0, 1]], actions=[*"ab"], classes=[0, 1]))
    assert not found[["total", "epistemic", "epistemic_loss"]].to_dataarray().any()
    assert (found["agreement"] == 1).all()
    assert (predictive.interval()["high"] == [1, 0]).all()


@every_classifier
@pytest.mark.thorough(but=1)
def test_an_answer_never_depends_on_its_batch(template):
    clf = clone(template).fit(X, y)
    many = clf.predict_proba(np.tile(X, (1000, 1)))
    for size in (1, 7):
        np.testing.assert_allclose(clf.predict_proba(X[:size]), many[-60:][:size], atol=1e-12)


@every_classifier
@allow_copies
@pytest.mark.thorough(but=1)
def test_weights_are_frequencies(template):
    weights = np.random.default_rng(0).integers(0, 4, 60)
    expected = probabilities(template, X.repeat(weights, axis=0), y.repeat(weights), X)
    found = probabilities(template, X, y, sample_weight=weights)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    for wrong, message in [(weights - 1, "negative"), (weights / 1000, "Do not normalise")]:
        with pytest.raises(bm.InputError, match=message):
            clone(template).fit(X, y, sample_weight=wrong)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "diag"}, "'full', 'diagonal', 'spherical'"),
        ({"shared_covariance": "yes"}, "False, True"),
        ({"method": "map"}, "'posterior', 'mle', 'unbiased', 'posterior_mean'"),
        ({"engine": None}, "'auto', 'exact', 'gibbs', 'pymc'"),
        ({"likelihood": "t"}, "'normal', 'student_t'"),
        ({"prior": [0.5, 0.5]}, "use class_prior"),
        ({"prior": bm.ReferencePrior}, r"ReferencePrior\(\)"),
        ({"prior": bm.ConjugatePrior(pooling=2)}, "at most 1"),
        ({"prior": bm.ConjugatePrior(strength=0)}, "above 0"),
        ({"prior": bm.ConjugatePrior(mean=[1, 2, 3])}, "one for each feature"),
        ({"prior": bm.ConjugatePrior(covariance=[1, -1])}, "not positive"),
        ({"prior": bm.LKJPrior(eta=0)}, "above 0"),
        ({"temperature": 0.5}, "'auto' or a number that is at least 1"),
        ({"draws": 1.5}, "whole number"),
        ({"chains": 0}, "at least 1"),
        ({"random_state": -1}, "Generator"),
        ({"progressbar": 2}, "'auto', True, False"),
        ({"sampler_kwargs": {"draws": 5}}, "estimator's own"),
    ],
)
def test_every_argument_is_checked(options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.GaussianClassifier(**options).fit(X, y)


def test_an_expert_may_name_classes_and_features():
    by_name = bm.ConjugatePrior(
        mean=pd.DataFrame({"b": [4, 2], "a": [3, 1]}, index=[1, 0]),
        covariance=pd.Series({"b": 9, "a": 1}),
        mean_strength=5,
    )
    by_position = bm.ConjugatePrior(mean=[[1, 2], [3, 4]], covariance=[1, 9], mean_strength=5)
    expected = probabilities(gaussian(prior=by_position), X, y)
    np.testing.assert_allclose(probabilities(gaussian(prior=by_name), FRAME, y), expected)


@pytest.mark.thorough
def test_sizes_past_the_limits_are_refused_with_a_way_out():
    rng = np.random.default_rng(0)
    with pytest.raises(bm.InputError, match="ID column"):
        gaussian().fit(rng.normal(size=(5000, 2)), np.arange(5000))
    with pytest.warns(bm.DataWarning, match="ID column"):
        gaussian().fit(X, np.arange(60))
    with pytest.raises(bm.InputError, match="covariance='diagonal'"):
        gaussian(method="posterior_mean").fit(rng.normal(size=(4, 50_000)), [0, 0, 1, 1])
    with pytest.raises(bm.InputError, match="fewer draws"):
        gaussian(draws=10**9).fit(X, y)


def test_five_hundred_features_fit_and_predict_without_covariance_draws():
    wide = np.random.default_rng(0).normal(size=(120, 500)) + np.tile(y, 2)[:, None] / 2
    clf = gaussian().fit(wide[:60], y)
    assert clf.score(wide[60:], y) > 0.9
    assert np.isfinite(clf.uncertainty(wide[60:63]).to_dataarray()).all()
    assert clf.summary()["hdi_low"].notna().all()
    with pytest.raises(bm.InputError, match="work without them"):
        _ = clf.posterior_


TABLE = FRAME.round(2).assign(label=np.array(["no", "yes"])[y])
CSV = TABLE.to_csv(index=False)


def fit_file(text):
    frame = pd.read_csv(io.StringIO(text))
    features = frame.iloc[:, :-1] if frame.shape[1] > 1 else frame
    return gaussian().fit(features, frame.iloc[:, -1]).predict_proba(features)


@pytest.mark.parametrize(
    "text", [CSV.replace(",", " , "), CSV.replace("\n", "\r\n\r\n"), "\ufeff" + CSV]
)
def test_harmless_variants_of_a_file_give_the_same_answer(text):
    np.testing.assert_array_equal(fit_file(text), fit_file(CSV))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.to_csv(index=False, sep=";"), "sep=';'"),
        (TABLE.to_csv(index=False, sep=";", decimal=","), "sep=';'"),
        (TABLE.to_csv(index=False, sep="\t"), r"sep='\\t'"),
        (TABLE.to_csv(index=False, decimal=","), "decimal=','"),
        ("Results,,\n" + CSV, "skiprows"),
        ("Results\n" + CSV, "skiprows"),
        (CSV + CSV, "repeated header"),
        (CSV + ",,\n", "empty rows"),
    ],
)
def test_other_variants_of_a_file_name_their_cause(text, message):
    with pytest.raises(bm.InputError, match=message):
        fit_file(text)


def test_a_saved_row_number_is_not_used_in_silence():
    with pytest.raises(bm.InputError, match="row number"):
        fit_file(TABLE.to_csv())


@pytest.mark.thorough
def test_work_that_would_not_fit_in_memory_is_refused_first():
    rng = np.random.default_rng(0)
    clf = gaussian().fit(rng.normal(size=(1200, 1)), np.arange(1200) % 400)
    for method in (clf.predict_proba, clf.decide, clf.uncertainty, clf.explain):
        with pytest.raises(bm.InputError, match="1,000,000 cases.*in parts"):
            method(np.zeros((10**6, 1)))
    with pytest.raises(bm.InputError, match="40 classes with 2,000 features.*diagonal"):
        gaussian().fit(rng.normal(size=(2200, 2000)), np.arange(2200) % 40)
