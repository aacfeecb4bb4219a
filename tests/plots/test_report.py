"""The pictures of a report show the numbers of its tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import make

import bayesmodels as bm
from bayesmodels import plots

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")


def fitted(counts=(15, 20, 25), size=3, **options):
    X, y = make(counts, size)
    return bm.GaussianClassifier(random_state=0, draws=100, **options).fit(X, y), X, y


def test_the_forest_has_each_priors_intervals_and_the_classical_ones():
    tables = {str(x): fitted(prior=x)[0].contrasts() for x in (None, bm.ReferencePrior())}
    axes = plots.contrasts(tables)
    assert [x.get_title() for x in axes] == ["1 against 0", "2 against 0", "2 against 1"]
    rows = [x.loc["effect_size", 2, 1] for x in tables.values()]
    expected = [x[["hdi_low", "hdi_high"]] for x in rows] + [rows[0][["ci_low", "ci_high"]]]
    for bars, ends in zip(axes[2].collections, expected, strict=True):
        np.testing.assert_allclose(np.array(bars.get_segments())[..., 0], ends)
    assert len(plots.contrasts(tables, classical=False)[0].collections) == 2


@pytest.mark.parametrize(
    ("quantity", "count"), [("difference", 4), ("variance_ratio", 3), ("distance", 1)]
)
@pytest.mark.parametrize("method", ["posterior", "mle"])
@pytest.mark.thorough(but=1)
def test_each_quantity_has_its_panels(quantity, count, method):
    axes = plots.contrasts(fitted(size=4, method=method)[0].contrasts(), quantity=quantity)
    assert len(axes) == count
    assert (axes[0].get_xscale() == "log") == (quantity == "variance_ratio")


def test_the_forest_refuses_what_it_cannot_draw():
    table = fitted(shared_covariance=True)[0].contrasts()
    with pytest.raises(bm.InputError, match="shared covariance fixes"):
        plots.contrasts(table, quantity="variance_ratio")
    with pytest.raises(bm.InputError, match="whole index"):
        plots.contrasts(table.loc["effect_size"])
    with pytest.raises(bm.InputError, match="too many to draw"):
        plots.contrasts(fitted((5,) * 11, method="mle")[0].contrasts())


def test_the_canonical_plot_has_the_rows_scores_and_ellipses_of_the_stated_mass():
    clf, X, y = fitted(method="mle")
    ax = plots.canonical(clf, X, y, prob=0.8)
    scores = np.vstack([x.get_offsets() for x in ax.collections])
    found = clf.canonical()
    np.testing.assert_allclose(np.corrcoef(X.T, scores.T)[:3, 3:], found["structure"])
    own = scores[y == 0]
    edge = ax.lines[0].get_xydata() - own.mean(axis=0)
    squares = np.einsum("ni,ij,nj->n", edge, np.linalg.inv(np.cov(own.T, ddof=0)), edge)
    np.testing.assert_allclose(stats.chi2(2).cdf(squares), 0.8)


def test_the_canonical_plot_adjusts_its_rows():
    X, y = make((30, 30, 30), 2)
    age = np.linspace(-50, 50, 90)[np.random.default_rng(0).permutation(90)]
    X = pd.DataFrame(X + age[:, None]).assign(age=age).rename(columns=str)
    clf = bm.GaussianClassifier(covariates=["age"], method="mle").fit(X, y)
    points = [x.get_offsets() for x in plots.canonical(clf, X, y).collections]
    np.testing.assert_allclose(np.mean([x.var(axis=0) for x in points], axis=0), 1)


@pytest.mark.parametrize("n_classes", [2, 3, 10])
@pytest.mark.thorough
def test_long_names_stay_text_and_inside_the_figure(n_classes):
    X, y = make((12,) * n_classes, 4)
    X = pd.DataFrame(
        X, columns=[f"price {d} in $ for each $\\frac of a long unit" for d in range(4)]
    )
    y = np.array([f"_class {k} with a long name in $\\x$" for k in y])
    clf = bm.GaussianClassifier(random_state=0, draws=50).fit(X, y)
    for ax in (plots.canonical(clf, X, y), plots.contrasts(clf.contrasts(y[0]))[0]):
        figure = ax.figure
        figure.canvas.draw()
        texts = [x for x in (*ax.texts, *ax.get_yticklabels()) if "price" in x.get_text()]
        assert len(texts) == 4
        for text in texts:
            assert figure.bbox.count_contains(text.get_window_extent().corners()) == 4


def test_every_named_table_is_drawn():
    clf = fitted()[0]
    tables = {
        "given": bm.GaussianClassifier.from_posterior(clf.posterior_).contrasts(),
        "estimate": fitted(method="mle")[0].contrasts(),
        "posterior": clf.contrasts(),
    }
    (legend,) = plots.contrasts(tables, classical=False)[0].figure.legends
    assert [text.get_text() for text in legend.get_texts()] == list(tables)
