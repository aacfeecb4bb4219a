"""The pictures draw the right numbers, keep users' text, and change no global style."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text
from scipy import stats
from sklearn.decomposition import PCA
from support import gaussian, make, mixed

import bayesmodels as bm
from bayesmodels import plots

# As mathematics, each of these would fail to parse.
NAMES, LABELS = ["$a^^b$", "<c>", "d"], np.array(["$\\no$", "_yes"])
X, codes = make((25, 25), 3)
X, y = pd.DataFrame(X, columns=NAMES), LABELS[codes]
LOSS = bm.Loss.zero_one(LABELS).with_reject(0.2, name="$\\pass$")
CLF, MLE = gaussian(draws=50).fit(X, y), gaussian(method="mle").fit(X, y)


def comparison():
    models = {NAMES[0]: CLF, "mle": MLE}
    return bm.compare(X, y, LOSS, models=models, cv=2, train_sizes=[4, 20], random_state=0)


PICTURES = {
    "bayes_theorem": (3, lambda ax: plots.bayes_theorem(CLF, LOSS, feature=NAMES[0], ax=ax)),
    "class_checks": (3, lambda ax: plots.class_checks(CLF, X, y, ax=ax)),
    "decision_regions": (
        1,
        lambda ax: plots.decision_regions(CLF, X, y, LOSS, features=NAMES[:2], ax=ax),
    ),
    "boundary_fan": (
        1,
        lambda ax: plots.boundary_fan(CLF, MLE, X, y, features=[0, 2], n_draws=3, ax=ax),
    ),
    "uncertainty_maps": (3, lambda ax: plots.uncertainty_maps(CLF, X, y, features=[0, 1], ax=ax)),
    "uncertainty_by_size": (
        1,
        lambda ax: plots.uncertainty_by_size({50: CLF.uncertainty(X)}, ax=ax),
    ),
    "variance_posterior": (
        1,
        lambda ax: plots.variance_posterior(CLF, label=LABELS[0], feature=NAMES[0], ax=ax),
    ),
    "bias_study": (
        3,
        lambda ax: plots.bias_study(bm.bias_study(repeats=50, random_state=0), ax=ax),
    ),
    "differences": (1, lambda ax: plots.differences(comparison(), baseline="mle", ax=ax)),
    "learning_curves": (1, lambda ax: plots.learning_curves(comparison(), ax=ax)),
    "reliability": (1, lambda ax: plots.reliability(y, CLF.predictive(X), ax=ax)),
    "reject_curve": (1, lambda ax: plots.reject_curve(y, CLF.predictive(X), ax=ax)),
    "reasons": (1, lambda ax: plots.reasons(CLF.reasons(X[:2]), 1, ax=ax)),
    "decision_curve": (
        1,
        lambda ax: plots.decision_curve(comparison(), positive="_yes", train_size=20, ax=ax),
    ),
    "contrasts": (1, lambda ax: plots.contrasts(MLE.contrasts(), ax=ax)),
    "canonical": (1, lambda ax: plots.canonical(CLF, X, y, ax=ax)),
    "value_of_rows": (1, lambda ax: plots.value_of_rows(CLF.value_of_rows(9), price=1, ax=ax)),
    "roc": (1, lambda ax: plots.roc(bm.roc(y, -X["d"], positive="_yes"), ax=ax)),
    "smoothing": (
        2,
        lambda ax: plots.smoothing(
            dict.fromkeys(LABELS, bm.KernelDensity().fit(X)), X, feature=0, ax=ax
        ),
    ),
    "fisher_and_pca": (
        3,
        lambda ax: plots.fisher_and_pca(bm.FisherDiscriminant().fit(X, y), X, y, ax=ax),
    ),
}


@pytest.mark.parametrize("name", sorted(set(plots.__all__) - {"explore"}))
@pytest.mark.thorough(but=1)
def test_a_picture_draws_on_the_axes_given_or_on_new_ones(name):
    count, draw = PICTURES[name]
    before = dict(plt.rcParams)
    figure, ax = plt.subplots(1, count)
    assert list(np.ravel(draw(ax))) == list(np.ravel(ax))
    assert plt.get_fignums() == [figure.number]
    own = np.ravel(draw(None))
    own[0].figure.savefig(io.BytesIO())
    assert all(panel.has_data() for panel in own)
    assert dict(plt.rcParams) == before


def test_names_appear_as_given():
    ax = plots.decision_regions(CLF, X, y, LOSS, features=NAMES[:2])
    assert {*NAMES[:2], *LABELS, "action: $\\pass$"} <= {
        text.get_text() for text in ax.findobj(Text)
    }


def test_a_class_keeps_its_colour_whatever_the_order():
    def colours(classes):
        truth = bm.GaussianClassifier.from_parameters([0, 2], 1, "uniform", classes=classes)
        return dict(
            zip(
                classes,
                (to_hex(line.get_color()) for line in plots.bayes_theorem(truth)[0].lines),
                strict=True,
            )
        )

    assert colours(["a", "b"]) == colours(["b", "a"])


def test_thresholds_and_curves_are_the_classifiers_own():
    truth = bm.GaussianClassifier.from_parameters([0, 2], [1, 1], [0.7, 0.3])
    loss = bm.Loss.zero_one([0, 1]).with_reject(0.2)
    first, _, *thresholds = plots.bayes_theorem(truth, loss)[2].lines
    expected = bm.decision_regions(truth, loss)["high"][:-1]
    np.testing.assert_allclose([line.get_xdata()[0] for line in thresholds], expected, atol=0.01)
    np.testing.assert_allclose(
        first.get_ydata(), truth.predict_proba(first.get_xdata()[:, None])[:, 0]
    )


def test_other_features_are_integrated_out():
    narrow = gaussian(method="mle").fit(X[NAMES[1:]], y)
    images = [plots.decision_regions(clf, X, features=NAMES[1:]).images[0] for clf in (MLE, narrow)]
    np.testing.assert_array_equal(*(image.get_array() for image in images))
    with pytest.raises(bm.InputError, match="features="):
        plots.decision_regions(MLE)


@pytest.mark.parametrize("sign", [1, -1])
def test_fisher_and_pca_takes_many_features(sign):
    X, y = make(size=5)
    X[:, 0] *= sign
    fisher = bm.FisherDiscriminant().fit(X, y)
    plane, _, histogram = plots.fisher_and_pca(fisher, X, y)
    shown = np.vstack([points.get_offsets() for points in plane.collections])
    np.testing.assert_allclose(abs(shown[:, 0]), abs(PCA(1).fit_transform(X)[:, 0]))
    assert histogram.patches[0].get_x() == pytest.approx(shown[:, 0].min())  # one sign in both
    # Fisher's projection lies in the plane too, so it is a linear function of what is shown.
    projection = fisher.transform(X)[:, 0]
    np.testing.assert_allclose(shown @ np.linalg.lstsq(shown, projection)[0], projection)


def test_the_maps_add_up_and_the_faint_one_has_its_own_scale():
    total, aleatoric, epistemic = (
        ax.images[0] for ax in plots.uncertainty_maps(CLF, features=[0, 1])
    )
    np.testing.assert_allclose(total.get_array(), aleatoric.get_array() + epistemic.get_array())
    assert total.get_clim() == aleatoric.get_clim() == (0, np.log(2))
    assert epistemic.get_clim() == (0, epistemic.get_array().max())
    fixed = plots.uncertainty_maps(CLF, features=[0, 1], vmax=0.5)
    assert {ax.images[0].get_clim() for ax in fixed} == {(0, 0.5)}


KNOWN = bm.GaussianClassifier.from_parameters([[0, 0], [2, 0]], np.eye(2), "uniform")
RARE = {0: 0.9, 1: 0.1}
THRESHOLD = 1 + np.log(9) / 2  # of the first feature, at that prevalence
FRAME = {"xlim": (-3, 5), "ylim": (-1, 2)}


def test_maps_in_the_units_of_a_loss_at_another_prevalence():
    loss = bm.Loss([[0, 4], [1, 0]], actions=[0, 1], classes=[0, 1])
    shown = plots.uncertainty_maps(KNOWN, loss=loss, class_prior=RARE, **FRAME)[0].images[0]
    x = np.linspace(-3, 5, shown.get_array().shape[1])
    p = 1 / (1 + np.exp(-2 * (x - THRESHOLD)))
    np.testing.assert_allclose(shown.get_array()[0], np.minimum(4 * p, 1 - p))


def test_the_regions_and_the_true_boundary_move_with_the_prevalence():
    ax = plots.decision_regions(KNOWN, class_prior=RARE, truth=KNOWN, **FRAME)
    action = ax.images[0].get_array()[0]
    np.testing.assert_array_equal(action, np.linspace(-3, 5, len(action)) > THRESHOLD)
    boundary = ax.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(boundary[:, 0], THRESHOLD, atol=1e-3)
    line = plots.bayes_theorem(KNOWN, feature=0, class_prior=RARE, xlim=(-3, 5))[2].lines[2]
    assert line.get_xdata()[0] == pytest.approx(THRESHOLD, abs=0.01)


@pytest.mark.parametrize(
    "draw",
    [
        plots.decision_regions,
        plots.uncertainty_maps,
        lambda clf, *rows, **options: plots.boundary_fan(clf, MLE, *rows, n_draws=2, **options),
    ],
)
def test_given_limits_fix_the_frame(draw):
    ax = np.ravel(draw(CLF, X, y, features=[0, 1], **FRAME))[0]
    assert (ax.get_xlim(), ax.get_ylim()) == (FRAME["xlim"], FRAME["ylim"])
    with pytest.raises(bm.InputError, match="ylim must be a pair"):
        draw(CLF, X, y, features=[0, 1], ylim=(2, 1))


def test_many_rows_cover_no_more_of_a_map_than_a_few():
    def area(n):
        markers = plots.decision_regions(KNOWN, *KNOWN.sample(n, random_state=0)).collections[0]
        return n * markers.get_sizes()[0]

    assert area(600) == pytest.approx(area(60))


def test_class_checks_draws_each_features_own_predictive():
    X, y = make((30, 40), 5)
    frame = pd.DataFrame(X, columns=["$a", "b$", "$c$", "d", "e"])
    clf = gaussian(method="mle", temperature=3).fit(frame, y)
    axes = plots.class_checks(clf, frame, y)
    assert [ax.get_xlabel() for ax in axes] == list(frame)
    assert len(axes[0].figure.axes) == 5
    x, density = axes[3].lines[1].get_data()
    np.testing.assert_allclose(density, stats.norm(X[30:, 3].mean(), X[30:, 3].std()).pdf(x))
    assert len(plots.class_checks(clf, frame, y, features="d")) == 1
    wide = np.random.default_rng(0).normal(size=(70, 40))
    with pytest.raises(bm.InputError, match="Pick up to 36"):
        plots.class_checks(gaussian().fit(wide, y), wide, y)


def test_reasons_run_from_the_prior_to_the_probability_with_the_cases_values():
    table, labels = mixed(90)
    clf = gaussian().fit(table, labels)
    case = table[:1].assign(lab=np.nan, age=61.5)
    result = clf.reasons(case, towards=1)
    names = [text.get_text() for text in plots.reasons(result).get_yticklabels()]
    assert names[0] == f"before any finding: {clf.class_prior_[1]:.0%}"
    assert names[-1] == f"in all: {clf.predict_proba(case)[0, 1]:.0%}"
    assert set(names[1:-1]) == {
        "age = 61.5",
        f"colour = {case['colour'][0]}",
        f"sign = {case['sign'][0]}",
    }
    bars = plots.reasons(result, most=1).patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(result["contribution"].sum())


def test_net_benefit_by_hand():
    table = pd.DataFrame({"ill": [0.9, 0.6, 0.3, 0.1]}).eval("well = 1 - ill")
    ax = plots.decision_curve(
        ["ill", "well", "ill", "well"], table, positive="ill", thresholds=[0.2, 0.5]
    )
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [(2 - 1 / 4) / 4, 0])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [(2 - 2 / 4) / 4, 0])
    rare = dict(zip(LABELS, [0.9, 0.1], strict=True))
    result = bm.compare(X, y, models={"it": CLF}, cv=2, class_prior=rare)
    ax = plots.decision_curve(result, positive="_yes", thresholds=[0, 0.5])
    assert ax.lines[1].get_ydata()[0] == pytest.approx(0.1)


@pytest.mark.parametrize("bins", [8, [0, 0.01, 1]])
def test_reliability_tells_small_forecasts_apart(bins):
    given = np.repeat([0.004, 0.036], 500)
    y = np.arange(1000) % 50 == 0
    ax = plots.reliability(y, pd.DataFrame({False: 1 - given, True: given}), bins=bins)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.004, 0.02], [0.036, 0.02]])


def test_a_map_of_a_very_wide_fit_is_refused_before_it_fills_the_memory():
    X, y = np.random.default_rng(0).normal(size=(20, 40_000)), np.arange(20) % 2
    wide = bm.GaussianClassifier(covariance="diagonal", method="mle").fit(X, y)
    with pytest.raises(bm.InputError, match="fewer features"):
        plots.decision_regions(wide, X, y, features=[7, 3])


def test_a_picture_names_the_model_that_it_needs():
    X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    neighbours = bm.NeighborClassifier().fit(X, y)
    with pytest.raises(bm.InputError, match="needs a GaussianClassifier"):
        plots.variance_posterior(neighbours)
    with pytest.raises(bm.InputError, match="needs a fitted FisherDiscriminant"):
        plots.fisher_and_pca(neighbours, X, y)
    with pytest.raises(bm.InputError, match="needs labels"):
        plots.fisher_and_pca(bm.FisherDiscriminant().fit(X, y), X, None)
