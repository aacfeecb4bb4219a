"""Names that are typed in several ways give the answer of the clean table, or a refusal."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from support import every_classifier, gaussian, plain

import bayesmodels as bm
from bayesmodels.data.labels import positions
from bayesmodels.data.reading import read_subjects

X, y = plain()
LABELS = np.array(["bénin", "malin"], dtype=object)[y]
SITES = np.array(["Zürich", "Genève", "Bâle"], dtype=object)[np.arange(60) % 3]
FRAME = pd.DataFrame(X, columns=["a", "b"])
SLIPS = {
    "spaces": lambda text: f" {text}\xa0",
    "invisible": lambda text: f"\ufeff{text[:2]}\u200b{text[2:]}",
    "form": lambda text: unicodedata.normalize("NFD", text),
}
every_slip = pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)


def some(values, slip):
    return np.array([slip(x) if at % 4 == 0 else x for at, x in enumerate(values)], dtype=object)


@every_classifier
@pytest.mark.thorough(but=1)
def test_labels_with_slips_are_the_same_classes(template):
    typed = np.array([[*SLIPS.values(), str][at % 4](x) for at, x in enumerate(LABELS)])
    clean, found = (clone(template).fit(X, labels) for labels in (LABELS, typed))
    assert found.classes_.tolist() == ["bénin", "malin"]
    np.testing.assert_array_equal(found.predict_proba(X), clean.predict_proba(X))
    assert (
        clean.score(X, typed) == clean.score(X, some(LABELS, str.upper)) == clean.score(X, LABELS)
    )


def test_labels_that_are_all_typed_alike_stay_as_they_are():
    assert gaussian().fit(X, " " + LABELS).classes_.tolist() == [" bénin", " malin"]


def test_numbers_and_their_text_are_the_same_labels():
    clf = gaussian().fit(X, some(y.tolist(), str))
    assert clf.classes_.tolist() == [0, 1]
    assert clf.score(X, y.astype(str)) == clf.score(X, y)
    costs = {"act": {0: 1, 1: 0}, "wait": {0: 0, 1: 4}}
    as_text = {action: {str(k): x for k, x in row.items()} for action, row in costs.items()}
    assert clf.decide(X, bm.Loss(as_text)).identical(clf.decide(X, bm.Loss(costs)))
    with pytest.raises(bm.InputError, match="Use the labels of the fit"):
        clf.score(X, LABELS)


@every_slip
@pytest.mark.parametrize("covariates", [None, ["site"]])
def test_levels_with_slips_are_the_same_levels(slip, covariates):
    clean, typed = (FRAME.assign(site=x) for x in (SITES, some(SITES, slip)))
    fits = [gaussian(method="mle", covariates=covariates).fit(x, y) for x in (clean, typed)]
    expected = fits[0].predict_proba(clean)
    np.testing.assert_array_equal(fits[1].predict_proba(clean), expected)
    for cases in (typed, FRAME.assign(site=some(SITES, str.upper))):
        np.testing.assert_array_equal(fits[0].predict_proba(cases), expected)


@every_slip
def test_batches_agree_on_labels_and_levels(slip):
    clean = FRAME.assign(site=SITES)
    clf = gaussian().partial_fit(clean[::2], LABELS[::2])
    clf.partial_fit(clean[1::2].assign(site=[*map(slip, SITES[1::2])]), [*map(slip, LABELS[1::2])])
    expected = gaussian().fit(clean, LABELS).predict_proba(clean)
    np.testing.assert_allclose(clf.predict_proba(clean), expected)


@pytest.mark.parametrize("slip", [*SLIPS.values(), int])
def test_subjects_with_slips_are_the_same_subjects(slip):
    subjects = np.arange(60) // 2
    numbers, names = read_subjects(some((100 + subjects).astype(str), slip), FRAME.index)
    np.testing.assert_array_equal(numbers, subjects)
    assert len(names) == 30


def test_blank_subjects_are_refused_and_dates_stay_dates():
    with pytest.raises(bm.InputError, match="groups is missing or blank in row.s. 0, 4"):
        gaussian().fit(X, y, groups=some((np.arange(60) // 2).astype(str), lambda _: " "))
    days = pd.date_range("2024-01-01", periods=30, unit="ns")
    assert read_subjects(days.repeat(2), FRAME.index)[1].tolist() == days.tolist()


def test_case_alone_is_refused_in_training_unless_categories_declare_it():
    genotype = pd.Series(["AA", "Aa", "aa"] * 20)
    subjects = pd.Series([f"{'pP'[at % 2]}{at // 2}" for at in range(30)]).repeat(2)
    calls = [
        lambda kind: gaussian().fit(X, genotype.astype(kind)),
        lambda kind: gaussian().fit(FRAME.assign(gene=genotype.astype(kind)), y),
        lambda kind: bm.StackedClassifier().fit(X, y, groups=subjects.astype(kind)),
        lambda kind: bm.compare(X, genotype.astype(kind), models={"one": gaussian()}, cv=2),
    ]
    for call in calls:
        with pytest.raises(bm.InputError, match="differ only in case.*category"):
            call(object)
        call("category")


def test_a_new_value_matches_only_where_one_level_fits():
    assert positions(["Aa ", "aA", "bB"], ["AA", "Aa", "Bb"]).tolist() == [1, -1, 2]
    assert positions(["1.10", 1.1, "A*", "a."], ["1.1", "A"]).tolist() == [-1, 0, -1, 1]


def test_an_unknown_action_with_a_slip_is_the_losss_own():
    loss = bm.Loss.zero_one([0, 1]).with_reject(0.2, name="refer")
    assert bm.Policy(gaussian().fit(X, y), loss, unknown="Refer ").unknown == "refer"
