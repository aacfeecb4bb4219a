"""Which columns are categorical, and which text is refused."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import gaussian

import bayesmodels as bm

N = 40
y = np.arange(N) % 2
NUMBERS = np.random.default_rng(0).normal(size=N).round(3) + 5 + y
WORDS = np.resize(["red", "green", "blue"], N)


def table(column):
    return pd.DataFrame({"dose": NUMBERS, "it": column})


@pytest.mark.parametrize(
    "column",
    [
        WORDS,
        pd.Series(WORDS, dtype=object),
        pd.Categorical(WORDS, ["red", "green", "blue", "never seen"]),
        pd.Series(WORDS, dtype="string"),
    ],
    ids=["str", "object", "category", "string"],
)
def test_text_is_categorical_however_it_is_held(column):
    clf = gaussian().fit(table(column), y)
    order = list if isinstance(column, pd.Categorical) else sorted
    assert clf.levels_ == {"it": order(["red", "green", "blue"])}
    expected = gaussian().fit(table(WORDS)[::-1], y[::-1]).predict_proba(table(WORDS))
    np.testing.assert_allclose(clf.predict_proba(table(column)), expected)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["red", "green", "blue"])])
def test_polars_and_lists_give_the_same(dtype):
    words = [None, *WORDS[1:].tolist()]
    frame = pl.DataFrame({"dose": NUMBERS, "it": pl.Series(words, dtype=dtype)})
    expected = gaussian().fit(table(words), y).predict_proba(table(words))
    rows = [list(row) for row in frame.rows()]
    for X in (frame, rows):
        np.testing.assert_allclose(gaussian().fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize(
    "names",
    [
        ["1st", "2nd", "3rd", "Crew"],
        ["<18", "18-25", "26-65", "66+"],
        ["T1", "T2", "?"],
        [f"{x}{n}" for x in "ABCDEF" for n in range(5)],
    ],
)
def test_levels_may_hold_digits(names):
    assert gaussian().fit(table(np.resize(names, N)), y).levels_ == {"it": sorted(names)}


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([f"{x}".replace(".", ",") for x in NUMBERS], "decimal=','"),
        (["?", *map(str, NUMBERS[1:])], r"na_values=\['\?'\]|marks a missing"),
        ([*NUMBERS[:-1], "<0.1"], "'<0.1'"),
        (["n.d."] * 25 + list(map(str, NUMBERS[25:])), "'n.d.'"),
        (pd.Categorical(list(map(str, NUMBERS))), "stored as text"),
        ([f"{x} mg" for x in NUMBERS], "units"),
        ([f"2024-03-{1 + at % 4:02}" for at in range(N)], "dates"),
        ([f"{1 + at % 4} Jan 2024" for at in range(N)], "dates"),
        (pd.date_range("2024", periods=N), "dates"),
        ([f"P{at:03}" for at in range(N)], "looks like an ID"),
        ([chr(0x3B1 + at) * 3 for at in range(N)], "looks like an ID"),
    ],
)
def test_text_that_is_no_category_is_refused_with_its_cause(column, cause):
    with pytest.raises(bm.InputError, match=f"Column 'it'.*({cause})"):
        gaussian().fit(table(column), y)


def test_a_file_whose_columns_were_not_split_is_refused():
    text = table(WORDS).to_csv(sep=";", index=False)
    with pytest.raises(bm.InputError, match="sep=';'"):
        gaussian().fit(pd.read_csv(io.StringIO(text)), y)


def test_a_list_overrules_the_refusal_and_is_checked():
    codes = np.resize(["01", "02", "10"], N)
    assert gaussian(categorical=["it"]).fit(table(codes), y).levels_ == {"it": ["01", "02", "10"]}
    stage = gaussian(categorical=[1]).fit(table(np.arange(N) % 3).to_numpy(), y)
    assert stage.levels_ == {1: [0, 1, 2]}
    with pytest.raises(bm.InputError, match="categorical names 'age'"):
        gaussian(categorical=["age"]).fit(table(WORDS), y)
    for senseless in ("it", True, [True, False]):
        with pytest.raises(bm.InputError, match="a list of column names"):
            gaussian(categorical=senseless).fit(table(WORDS), y)
    with pytest.raises(bm.InputError, match="1,200 levels"):
        gaussian(categorical=[0]).fit(np.arange(1200)[:, None], np.arange(1200) % 2)


@pytest.mark.parametrize(
    "column",
    [WORDS == "red", (WORDS == "red") * 5.5, pd.Categorical(np.arange(N) % 3)],
    ids=["boolean", "two values", "numbered category"],
)
def test_numbers_that_are_categories_are_found_unless_that_is_turned_off(column):
    assert not gaussian(categorical=None).fit(table(column), y).levels_
    assert list(gaussian().fit(table(column), y).levels_) == ["it"]


def test_a_blank_or_an_unseen_level_is_integrated_out():
    clf = gaussian(temperature=1).fit(table(WORDS), y)
    alone = gaussian(temperature=1).fit(NUMBERS[:, None], y).predict_proba(NUMBERS[:, None])
    for blank in (None, np.nan, " "):
        np.testing.assert_allclose(clf.predict_proba(table([blank] * N)), alone)
    with pytest.warns(bm.DataWarning, match="'mauve', which no training row had"):
        np.testing.assert_allclose(clf.predict_proba(table(["mauve"] * N)), alone)


def test_a_row_of_zero_weight_brings_no_level():
    clf = gaussian().fit(table(["amber", *WORDS[1:]]), y, np.arange(N) > 0)
    expected = gaussian().fit(table(WORDS)[1:], y[1:])
    np.testing.assert_allclose(
        clf.predict_proba(table(WORDS)), expected.predict_proba(table(WORDS))
    )


@pytest.mark.parametrize("value", [None, "same"])
def test_an_empty_or_constant_text_column_is_ignored(value):
    X = table(pd.Series([value] * N, dtype="string"))
    with pytest.warns(bm.DataWarning, match="'it' are constant or empty"):
        clf = gaussian(prior=bm.ReferencePrior()).fit(X, y)
    alone = gaussian(prior=bm.ReferencePrior()).fit(X[["dose"]], y)
    np.testing.assert_allclose(clf.predict_proba(X), alone.predict_proba(X))
    assert len(clf.summary()) >= 6
    assert len(clf.sample(3)[0]) == 3
