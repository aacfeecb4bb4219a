"""The interactive figure answers mouse events with the package's own numbers."""

import gc

import numpy as np
import pandas as pd
import pytest
from matplotlib.backend_bases import MouseButton, MouseEvent
from support import make

import bayesmodels as bm
from bayesmodels import plots


@pytest.fixture
def explorer():
    return plots.explore(show=False)


def click(ax, point, button=MouseButton.LEFT, *, transform=None):
    canvas = ax.figure.canvas
    pixel = (transform or ax.transData).transform(point)
    for name in ("button_press_event", "button_release_event"):
        canvas.callbacks.process(name, MouseEvent(name, canvas, *pixel, button))


def slide(explorer, name, value):
    click(explorer.controls[name].ax, (value, 0.5))


def choose(explorer, name, place):
    ax = explorer.controls[name].ax
    dots = ax.collections[0]
    click(ax, dots.get_offsets()[place], transform=dots.get_offset_transform())


def press(explorer, name):
    ax = explorer.controls[name].ax
    click(ax, (0.5, 0.5), transform=ax.transAxes)


def picture(explorer, panel):
    return explorer.axes[panel].images[0].get_array().copy()


@pytest.mark.thorough
def test_clicks_add_rows_to_the_chosen_class_or_the_other(explorer):
    click(explorer.axes[0], (1, 2))
    click(explorer.axes[2], (-3, 1), MouseButton.RIGHT)
    choose(explorer, "label", 1)
    click(explorer.axes[1], (0, 0))
    assert explorer.problem.y[12:].tolist() == ["well", "ill", "ill"]
    np.testing.assert_allclose(explorer.problem.X[12:], [[1, 2], [-3, 1], [0, 0]], atol=0.05)
    assert sum(len(points.get_offsets()) for points in explorer.axes[1].collections) == 15
    press(explorer, "reset")
    assert len(explorer.problem.y) == 12


@pytest.mark.thorough
def test_the_regions_are_those_of_the_sliders(explorer):
    for name, value in {"miss_cost": 10, "reject_cost": 0.3, "prevalence": 0.2}.items():
        slide(explorer, name, value)
        assert explorer.controls[name].val == pytest.approx(value, rel=0.03)
    choose(explorer, "method", 1)
    miss, reject, share = (
        explorer.controls[x].val for x in ("miss_cost", "reject_cost", "prevalence")
    )

    shown = picture(explorer, 0)
    x, y = np.meshgrid(np.linspace(-5, 5, len(shown)), np.linspace(-4.5, 4.5, len(shown)))
    mle = bm.GaussianClassifier(method="mle", class_prior={"ill": share, "well": 1 - share})
    mle.fit(explorer.problem.X.to_numpy(), explorer.problem.y)
    ill = mle.predict_proba(np.column_stack([x.ravel(), y.ravel()]))[:, 0]
    expected = np.argmin([miss * ill, 1 - ill, np.full(len(ill), reject)], axis=0)
    np.testing.assert_array_equal(shown.ravel(), expected)
    assert set(expected) == {0, 1, 2}
    assert not picture(explorer, 2).any()


@pytest.mark.thorough
def test_the_stated_losses_match_quadrature(explorer):
    problem = explorer.problem
    means = pd.DataFrame(problem.truth.means_, problem.truth.classes_, problem.X.columns)
    truth = bm.GaussianClassifier.from_parameters(
        means, problem.truth.covariances_, problem.class_prior
    )
    real = bm.expected_risk(explorer.classifier, truth, problem.loss).value
    least = bm.bayes_risk(truth, problem.loss).value
    # The conditional risks have a standard deviation under 0.4, and 4,000 are averaged.
    tolerance = 4 * 0.4 / np.sqrt(4_000)
    assert problem.mean_loss(explorer.classifier, problem.truth) == pytest.approx(
        real, abs=tolerance
    )
    assert problem.mean_loss(problem.truth, problem.truth) == pytest.approx(least, abs=tolerance)
    assert "It will lose" in repr(explorer)


@pytest.mark.thorough
def test_with_no_rows_there_is_a_posterior_but_no_mle(explorer):
    before = picture(explorer, 2)
    press(explorer, "clear")
    middle = (slice(15, 30),) * 2
    assert picture(explorer, 2)[middle].mean() > before[middle].mean()
    choose(explorer, "method", 1)
    assert explorer.classifier is None
    assert "no MLE" in repr(explorer)
    assert not explorer.axes[0].images[0].get_visible()
    for point in [(0, 0), (1, 0), (0, 1)]:
        click(explorer.axes[0], point)
        click(explorer.axes[0], np.add(point, 2), MouseButton.RIGHT)
    assert explorer.axes[0].images[0].get_visible()


@pytest.mark.thorough
def test_a_button_draws_new_rows_from_the_truth(explorer):
    press(explorer, "clear")
    for _ in range(10):
        press(explorer, "draw")
    X, y = explorer.problem.X, explorer.problem.y
    assert len(X.drop_duplicates()) == 120
    # No true variance is above 1.5, and each class has 60 rows.
    means = X.groupby(y).mean().loc[["well", "ill"]]
    np.testing.assert_allclose(means, [[-1, -0.5], [1.2, 0.8]], atol=4 * np.sqrt(1.5 / 60))
    assert "draw" not in plots.explore(X, y, show=False).controls


@pytest.mark.thorough
def test_it_starts_from_a_users_table_and_outlives_its_name():
    values, codes = make((20, 10), 3)
    X = pd.DataFrame(1e6 * values, columns=["$a^^b$", "b", "c"]).assign(site=["x", "y"] * 15)
    X.loc[0, "c"] = np.nan
    y = np.array(["$\\no$", "_yes"])[codes]
    explorer = plots.explore(X, y, features=["c", "$a^^b$"], positive="$\\no$", show=False)
    assert explorer.controls["prevalence"].val == pytest.approx(19 / 29)
    problem, panel = explorer.problem, explorer.axes[0]
    del explorer
    gc.collect()
    click(panel, problem.limits.mean(axis=1))
    assert (len(problem.y), problem.y[-1]) == (30, "_yes")
    panel.figure.canvas.draw()


@pytest.mark.thorough
def test_what_it_cannot_show_is_explained():
    with pytest.raises(bm.InputError, match="needs two classes"):
        plots.explore(*make((5, 5, 5), 2))
    with pytest.raises(bm.InputError, match="features="):
        plots.explore(*make((5, 5), 3))
    with pytest.raises(bm.InputError, match="need X and y"):
        plots.explore(positive="well", show=False)
    with pytest.warns(bm.BayesModelsWarning, match="ipympl"):
        plots.explore()
