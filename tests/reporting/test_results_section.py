"""A report says what is so of its fit, for every design, and keeps text as text."""

import re
from html import escape

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from statsmodels.multivariate.manova import MANOVA

import bayesmodels as bm

RNG = np.random.default_rng(0)
CODES = np.arange(60) % 2
y = np.array(["ill", "well"])[CODES]
X = pd.DataFrame(RNG.normal(size=(60, 2)) + CODES[:, None], columns=["a", "b"])
AGE, SITE = RNG.normal(size=60), [f"clinic-{at // 2 % 5}" for at in range(60)]
PEOPLE = [f"person-{at % 20}" for at in range(60)]
TEXT = RNG.choice(["yes", "no"], 60)
# Each design's table, its arguments, and what only its methods may say.
DESIGNS = {
    "default": (X, {}, "closed form"),
    "mle": (X, {"method": "mle"}, "fitted by maximum likelihood"),
    "unbiased": (X, {"method": "unbiased"}, "Bessel"),
    "posterior mean": (X, {"method": "posterior_mean"}, "at the posterior mean"),
    "reference": (X, {"prior": bm.ReferencePrior()}, "ReferencePrior"),
    "diagonal": (X, {"covariance": "diagonal"}, "diagonal covariance"),
    "one feature": (X[["a"]], {"shared_covariance": True}, "one variance for all"),
    "categories": (X.assign(sign=TEXT), {}, "Dirichlet"),
    "only categories": (pd.DataFrame({"sign": TEXT}), {}, "chi-squared"),
    "constant": (X.assign(flat=1.0), {}, "We left out flat"),
    "missing": (X.mask(np.eye(60, 2, dtype=bool)), {}, "missing at random"),
    "logs": (np.exp(X), {"warp": "log"}, "log(a)"),
    "covariates": (X.assign(age=AGE), {"covariates": ["age"]}, "separate slopes"),
    "censored": (
        X.assign(a=X["a"].astype(object).mask(X["a"] < -1, "<-1")),
        {"censored": ["a"]},
        "Tobin",
    ),
    "sites": (X.assign(site=SITE), {"random_effects": ["site"]}, "site (5 levels)"),
    "REML": (X.assign(site=SITE), {"random_effects": ["site"], "method": "unbiased"}, "(REML)"),
    "subjects": (X, {}, "intercepts for subject"),
    "student": (X, {"likelihood": "student_t", "method": "mle"}, "Student-t"),
}


def report_of(table, labels=y, groups=None, **options):
    clf = bm.GaussianClassifier(random_state=0, **options).fit(table, labels, groups=groups)
    return clf.report(table, labels, groups=groups)


def saved(report, path):
    report.save(path)
    return re.sub(r"base64,[\w+/=]+", "", path.read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("ignore:.*'flat' are constant")
@pytest.mark.thorough(but=2)
@pytest.mark.parametrize("name", DESIGNS)
def test_each_design_is_described_as_itself_with_no_row_or_id(name, tmp_path):
    table, options, said = DESIGNS[name]
    report = report_of(table, groups=PEOPLE if name == "subjects" else None, **options)
    text = saved(report, tmp_path / "results.html")
    assert said in text
    assert ("Gibbs" in text) == (name in ("missing", "covariates", "censored", "sites", "subjects"))
    assert ("PyMC" in text) == (name == "student")
    assert ("credible" in text) == ("method" not in options)
    assert not re.search(r"\bnan\b|person-|clinic-|NUTS|https?:", text)
    cited = set(re.findall(r"\(([A-Z][^(),]+), (\d{4})\)", repr(report)))
    assert cited == set(re.findall(r"^([^(\n]+) \((\d{4})\)\. ", repr(report), re.MULTILINE))


def test_its_figures_are_those_of_manova_and_of_leave_one_out_lda():
    text = repr(report_of(X, shared_covariance=True, method="unbiased"))
    wilks = MANOVA(X, np.column_stack([np.ones(60), CODES])).mv_test()["x1"]["stat"].iloc[0]
    assert f"lambda = {wilks['Value']:.3f}, F(2, 57) = {wilks['F Value']:.2f}" in text
    assert re.search(r"ill +30 +0 +0\n *well +30", text)
    wrong = np.mean(cross_val_predict(LinearDiscriminantAnalysis(), X, y, cv=LeaveOneOut()) != y)
    low, high = re.search(r"interval, (\d+)% to (\d+)%", text).groups()
    assert int(low) < 100 * wrong < int(high)


def test_a_failed_check_comes_first():
    assert repr(report_of(X)).startswith("Sample")
    assert repr(report_of(np.exp(2 * X))).startswith("Cautions\n\nA check failed")


def test_labels_stay_text_in_both_formats(tmp_path):
    names = ["<b>", "a|b", "$x$", "*[c](d)* &amp; `e`"]
    report = report_of(X.set_axis(names[:2], axis=1), np.array(names[2:])[CODES])
    markdown = saved(report, tmp_path / "results.md")
    assert not re.search(r"(?<!\\)\$", markdown)
    pages = [saved(report, tmp_path / "results.html"), MarkdownIt("js-default").render(markdown)]
    for page in pages:
        assert all(f"<td>{escape(name)}</td>" in page for name in names)
        assert "<b>" not in page
    assert "tex2jax_ignore" in report._repr_html_()


def test_other_rows_and_other_formats_are_refused(tmp_path):
    clf = bm.GaussianClassifier().fit(X, y)
    with pytest.raises(bm.InputError, match="fit"):
        clf.report(X + 1, y)
    with pytest.raises(bm.InputError, match="must end in .html or .md"):
        clf.report(X, y).save(tmp_path / "results.pdf")


@pytest.mark.parametrize("method", ["posterior", "mle"])
def test_a_stated_class_prior_does_not_reach_the_held_out_scores(method):
    plain, moved = (
        repr(report_of(X, method=method, class_prior=x))
        for x in (None, {"ill": 0.01, "well": 0.99})
    )
    assert "with the sample's class proportions as the class prior" in moved
    assert (
        moved.partition("Cross-validation scored")[2]
        == plain.partition("Cross-validation scored")[2]
    )
    assert ("Errors made" in plain) == (method == "mle")


def test_a_column_of_two_levels_is_one_difference():
    text = repr(report_of(X.assign(sign=TEXT)))
    assert "of 3 differences" in text
    assert "sign=no" not in text
