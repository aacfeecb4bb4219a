"""StackedClassifier: its arithmetic, its invariances, and the tables that it must take."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp, softmax
from sklearn.datasets import make_moons
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from support import TRIAGE, allow_telling_gaps, gaussian, make, mixed

import bayesmodels as bm
from bayesmodels.data.labels import ColumnRoles
from bayesmodels.data.reading import read_training
from bayesmodels.estimators.base import fitted_model
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.stacking.families import FAMILIES, Encoded, StudentKernels
from bayesmodels.stacking.fitting import plan_folds, stacking_weights

X, y = mixed(90)
X = X.mask(np.random.default_rng(1).random(X.shape) < 0.05)
CASES = mixed(30, seed=5)[0].mask(np.random.default_rng(2).random((30, 4)) < 0.15)


def stack(**options):
    return bm.StackedClassifier(random_state=0, **options)


@pytest.fixture(scope="module")
def clf():
    return stack().fit(X, y)


def test_student_kernels_are_scipys():
    rows, labels = make((4, 6), 3)
    scale, counts = np.cov(rows.T), np.arange(1.0, 11)
    found = StudentKernels(SHAPES["full"], rows, counts, np.array([4, 6]), scale)
    logs = np.array([stats.multivariate_t(row, 4 * scale, 4).logpdf(rows + 1) for row in rows])
    for k, ours in enumerate(found.at_bandwidths(rows + 1, np.array([2.0]))[0]):
        own = counts * (labels == k)
        np.testing.assert_allclose(ours, logsumexp(logs, axis=0, b=own[:, None] / own.sum()))


def test_stacking_weights_maximise_the_held_out_score():
    rng = np.random.default_rng(0)
    probabilities, weights = rng.beta([[1], [2], [4]], [[1], [1], [3]], (3, 50)), rng.random(50)

    def loss(logits):
        mixture = softmax(logits)
        return -(weights @ np.log(mixture @ probabilities) + np.log(mixture).sum())

    expected = softmax(optimize.minimize(loss, np.zeros(3), tol=1e-10).x)
    np.testing.assert_allclose(stacking_weights(probabilities, weights), expected, atol=1e-6)


@pytest.mark.parametrize("kind", FAMILIES, ids=lambda kind: kind.__name__)
def test_a_family_scores_the_members_that_it_builds(kind):
    training = read_training(*mixed(40), None, roles=ColumnRoles())
    encoded, held = plan_folds(Encoded.of(training), training.counts)
    family = kind(encoded)
    scored = family.log_densities(replace(held, copies=0 * held.copies))
    for candidate in (0, len(scored) - 1):
        built = family.member(candidate).log_density(training.values)
        np.testing.assert_allclose(scored[candidate], built, rtol=1e-9)


def test_the_probabilities_are_the_weighted_mean_of_tempered_members():
    rows, labels = make((20, 30, 25), 3)
    model = stack().fit(rows, labels)
    found = fitted_model(model)
    expected = 0
    for member, weights in zip(found.densities.members, found.densities.weights, strict=True):
        logs = member.log_density(found.warps.apply(rows)).T
        for power, weight in zip(found.densities.powers, weights, strict=True):
            expected += weight * softmax(power * logs + np.log([21, 31, 26]), axis=1)
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-12)
    shifted = expected / [21, 31, 26]
    for uniform in (
        model.predictive(rows, class_prior="uniform").probabilities(),
        stack(class_prior="uniform").fit(rows, labels).predict_proba(rows),
    ):
        np.testing.assert_allclose(
            uniform, shifted / shifted.sum(axis=1, keepdims=True), atol=1e-12
        )


@pytest.mark.parametrize("n", [60, 2600])
@pytest.mark.thorough
def test_units_orders_and_names_change_nothing(n):
    table, labels = mixed(n)
    table.loc[::17, "lab"] = np.nan
    expected = stack().fit(table, labels).predict_proba(CASES)
    order = np.random.default_rng(0).permutation(n)

    def changed(frame):
        return frame.assign(age=frame["age"] * 1e-8, lab=frame["lab"] * 7e9).iloc[:, ::-1]

    other = stack().fit(changed(table).iloc[order], np.array(["z", "a"])[labels][order])
    np.testing.assert_allclose(other.predict_proba(changed(CASES))[:, ::-1], expected, atol=1e-7)


def test_twins_leave_together_so_that_noise_stays_noise():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(60, 5)), np.arange(60) % 2
    tripled = stack().fit(rows.repeat(3, axis=0), labels.repeat(3))
    assert tripled.held_out_["log loss"] > 0.62
    weighted = stack().fit(rows, labels, np.full(60, 3))
    np.testing.assert_allclose(weighted.predict_proba(rows), tripled.predict_proba(rows))


@pytest.mark.parametrize("size", [10, 1000], ids=["narrow", "wide"])
@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.slow
def test_noise_gives_no_confidence(size, gaps):
    losses = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows, labels = rng.normal(size=(140, size)), np.arange(140) % 2
        rows[:40][rng.random((40, size)) < gaps] = np.nan
        model = stack().fit(rows[:40], labels[:40])
        losses.append(log_loss(labels[40:], model.predict_proba(rows[40:])))
    assert np.mean(losses) - 3 * stats.sem(losses) < 1.05 * np.log(2)


def test_it_picks_the_model_that_suits_and_knows_its_loss():
    rows, labels = make_moons(4300, noise=0.25, random_state=0)
    model = stack().fit(rows[:300], labels[:300])
    assert model.weights_.index[0].startswith("neighbours")
    assert model.weights_.sum() == pytest.approx(1)
    losses = -np.log(model.predict_proba(rows[300:])[np.arange(4000), labels[300:]])
    assert abs(model.held_out_["log loss"] - losses.mean()) < 4 * losses.std() / np.sqrt(300)
    plain = gaussian().fit(rows[:300], labels[:300]).predict_proba(rows[300:])
    assert losses.mean() < 0.7 * log_loss(labels[300:], plain)
    assert f"{model.weights_.iloc[0]:.0%} neighbours" in str(model)


def subjects(rng, count, repeats):
    labels = np.arange(count) % 2
    own = rng.normal(size=(count, 8)) + 0.6 * labels[:, None]
    rows = own.repeat(repeats, axis=0) + 0.3 * rng.normal(size=(count * repeats, 8))
    return rows, labels.repeat(repeats), np.arange(count).repeat(repeats)


@pytest.mark.thorough
def test_groups_stop_repeated_measurements_from_passing_for_evidence():
    losses = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        (rows, labels, groups), (cases, truth, _) = subjects(rng, 16, 10), subjects(rng, 500, 1)
        means = rows.reshape(16, 10, 8).mean(axis=1)
        models = (
            stack().fit(rows, labels, groups=groups),
            stack().fit(means, labels[::10]),
            stack().fit(rows, labels),
        )
        losses.append([log_loss(truth, model.predict_proba(cases)) for model in models])
    grouped, of_means, ungrouped = np.transpose(losses)
    assert (grouped - of_means).mean() < 3 * stats.sem(grouped - of_means)
    assert (ungrouped - grouped).mean() > 3 * stats.sem(ungrouped - grouped)
    assert (models[0].typicality(cases) < 0.01).mean() < 0.05
    renamed = stack().fit(rows[::-1], labels[::-1], groups=[f"s{99 - x}" for x in groups[::-1]])
    np.testing.assert_allclose(
        renamed.predict_proba(cases), models[0].predict_proba(cases), atol=1e-9
    )
    result = bm.compare(
        rows,
        labels,
        models={"stack": stack(), "piped": make_pipeline("passthrough", stack())},
        groups=groups,
        cv=2,
        random_state=0,
    )
    assert result.table["log_loss"].nunique() == 1
    assert result.table["log_loss"].max() < 0.9
    with pytest.raises(bm.InputError, match="groups is missing or blank in row.s. 0"):
        stack().fit(rows, labels, groups=[None, *groups[1:]])


@pytest.mark.parametrize("counts", [(1, 1), (1, 30), (3, 3), (2, 3, 4)])
@pytest.mark.filterwarnings("ignore::bayesmodels.CalibrationWarning")
def test_very_few_rows_give_a_model(counts):
    rows, labels = make(counts, 4)
    model = stack().fit(rows, labels)
    for result in (model.decide(rows), model.uncertainty(rows), model.typicality(rows)):
        assert bm.to_frame(result).notna().all(axis=None)
    assert ("No row could be held out" in str(model)) == (counts == (1, 1))


@pytest.mark.parametrize("columns", [["sign"], ["colour", "sign"], ["lab"]])
def test_one_kind_of_column_is_enough(columns):
    table, labels = mixed(600)
    model = stack().fit(table[columns], labels)
    plain = gaussian(warp="auto").fit(table[columns], labels)
    assert abs(model.predict_proba(table) - plain.predict_proba(table)).mean() < 0.05
    assert np.isfinite(model.uncertainty(table[:3])["epistemic"]).all()


@pytest.mark.thorough
def test_the_models_disagreement_counts_as_epistemic_and_shrinks_with_rows(clf):
    ample = stack().fit(*mixed(1500))
    doubts = [model.uncertainty(CASES)["epistemic"].mean() for model in (clf, ample)]
    assert doubts[1] < doubts[0] / 3
    bounds, p = clf.predictive(CASES).interval(), clf.predict_proba(CASES)
    assert ((bounds["low"] <= p) & (p <= bounds["high"])).all()


@pytest.mark.thorough
def test_it_is_a_full_citizen(clf, tmp_path):
    clf.save(tmp_path / "model.nc", include_rows=True)
    loaded = bm.load(tmp_path / "model.nc")
    for method in ("decide", "uncertainty", "explain", "typicality"):
        found = getattr(clf, method)(CASES)
        assert found.identical(getattr(loaded, method)(CASES))
        alone = bm.to_frame(getattr(clf, method)(CASES[7:8]))
        pd.testing.assert_frame_equal(alone, bm.to_frame(found)[7:8], atol=1e-9)
    assert str(loaded) == str(clf)
    lazy = clf.decide(dd.from_pandas(CASES, 3), TRIAGE).compute()
    np.testing.assert_allclose(lazy["expected_loss"], clf.decide(CASES, TRIAGE)["expected_loss"])
    bm.plots.decision_regions(clf, X, y, TRIAGE)
    bm.plots.class_checks(clf, X, y)


def test_long_work_shows_its_progress(capsys):
    stack(progressbar=True).fit(X, y).predict_proba(mixed(5001)[0])
    assert {"Refitting:", "predict:"} <= set(capsys.readouterr().err.split())


@allow_telling_gaps
@pytest.mark.thorough
def test_gaps_that_depend_on_the_class_do_not_flatter_the_held_out_scores():
    rng, labels = np.random.default_rng(0), np.arange(4600) % 2
    rows = rng.normal(size=(4600, 3)) + 0.3 * labels[:, None]
    rows[rng.random(4600) < np.where(labels, 0.8, 0.1), 0] = np.nan
    model = stack().fit(rows[:600], labels[:600])
    errors = (model.predict(rows[600:]) != labels[600:]).mean()
    assert abs(model.held_out_["error rate"] - errors) < 4 * 0.5 / np.sqrt(600)
    found = bm.prevalence(model, rows[600:]).loc[1]
    assert abs(found["mean"] - 0.5) < 4 * found["sd"]


@pytest.mark.thorough
def test_columns_that_repeat_each_other_give_no_confidence():
    losses = []
    for seed in range(4):
        rng, labels = np.random.default_rng(seed), np.arange(220) % 2
        rows = rng.normal(size=(220, 8)) @ rng.normal(size=(8, 700)) + rng.normal(size=(220, 700))
        model = stack().fit(np.exp(rows[:20] / 3), labels[:20])
        losses.append(log_loss(labels[20:], model.predict_proba(np.exp(rows[20:] / 3))))
    assert np.mean(losses) - 3 * stats.sem(losses) < 1.05 * np.log(2)


def test_a_large_table_of_text_alone():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2_000)
    seen = np.where(rng.random(len(y)) < 0.2 + 0.6 * y, "present", "absent")
    clf = bm.StackedClassifier(random_state=0).fit(pd.DataFrame({"sign": seen}), y)
    found = clf.predict_proba(pd.DataFrame({"sign": ["present"]}))[0, 1]
    standard_error = np.sqrt(0.8 * 0.2 / (seen == "present").sum())
    assert found == pytest.approx(0.8, abs=3 * standard_error)


@allow_telling_gaps
@pytest.mark.parametrize("blank", [0.8, 1.0])
@pytest.mark.thorough(but=1)
def test_that_a_value_was_recorded_is_no_evidence(blank):
    labels = np.arange(120) % 2
    shares, excesses = [], []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(120, 3))
        rows[(labels == 0) & (rng.random(120) < blank), 0] = np.nan
        model = stack().fit(rows, labels)
        probability = model.predict_proba(rng.normal(size=(300, 3)))
        shares.append(probability[:, 1].mean())
        excesses.append(-np.log(probability).mean() - model.held_out_["log loss"])
    error = 0.5 / np.sqrt(120 * 5)  # of a share of all the rows, and about that of a log loss
    assert abs(np.mean(shares) - 0.5) < 3 * error
    assert np.mean(excesses) < 3 * error


def test_with_groups_the_class_prior_is_that_of_the_rows():
    rng = np.random.default_rng(0)
    groups = np.r_[np.arange(20).repeat(8), 20 + np.arange(16)]
    labels = (groups < 20) * 1
    rows = rng.normal(size=(36, 2))[groups] + 0.3 * rng.normal(size=(176, 2)) + labels[:, None]
    model = stack().fit(rows, labels, groups=groups)
    assert model.class_prior_[1] == pytest.approx(labels.mean(), abs=1 / 36)  # the prior's one row


def test_with_groups_weights_are_still_repeated_rows():
    rows, labels = make()
    groups, weights = np.arange(60) // 3, 1 + np.arange(60) % 4
    each = np.arange(60).repeat(weights)
    weighted = stack().fit(rows, labels, weights, groups=groups)
    repeated = stack().fit(rows[each], labels[each], groups=groups[each])
    np.testing.assert_allclose(
        weighted.predict_proba(rows), repeated.predict_proba(rows), atol=1e-9
    )


@pytest.mark.parametrize("groups", [y, 0 * y], ids=["the labels", "one group"])
def test_groups_that_leave_nothing_to_hold_out(groups):
    with pytest.raises(bm.InputError, match="are in one group"):
        stack().fit(X, y, groups=groups)


@pytest.mark.filterwarnings("ignore::bayesmodels.DataWarning")
def test_constant_text_changes_nothing(clf):
    constants = {f"site {at}": "here" for at in range(10)}
    padded = stack().fit(X.assign(**constants), y)
    found = padded.predict_proba(CASES.assign(**constants))
    np.testing.assert_allclose(found, clf.predict_proba(CASES), atol=1e-12)


def test_tied_cases_are_held_out_one_at_a_time():
    counts = np.array([170, 30, 20, 180])
    results = pd.DataFrame({"test": np.repeat([*"+-+-"], counts)})
    model = stack().fit(results, np.repeat([1, 0], 200))
    by_counting = -np.average(np.log(counts / [190, 210, 190, 210]), weights=counts)
    # Each of the two shares that were fitted costs 1 / n, held out; the rest is for the tempering.
    assert by_counting < model.held_out_["log loss"] < by_counting + 2 * 2 / 400
