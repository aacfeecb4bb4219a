"""Calibration: the folds, the held-out predictions, the choice, and what speaks of the result."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.mixture import GaussianMixture
from support import allow_copies, allow_empty_bins, every_shape, gaussian, make, mixed

import bayesmodels as bm
from bayesmodels.data.folds import Folds, distinct_rows
from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import Data
from bayesmodels.distributions.calibration import Calibration, Predictions, calibrate
from bayesmodels.distributions.class_posterior import narrowed
from bayesmodels.estimators.base import fitted_model
from bayesmodels.gaussian.posterior import Sampling
from bayesmodels.inference.held_out import HeldOut

STATED = bm.ConjugatePrior(pooling=0.3, strength=2, covariance=[1.0, 4.0, 2.0])


def folds_of(X, y):
    rows = Data.of(X, codes=y)
    return Folds.of(distinct_rows(rows), rows.counts)


def fold_of_each(X, y):
    folds = folds_of(X, y)
    return [folds.fold[(folds.rows.values == row).all(axis=1)].item() for row in X]


def repeated_evidence(count, seed=0):
    """Return two classes, seen through eight near copies of one feature."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    return (rng.normal(size=count) + y)[:, None] + 0.3 * rng.normal(size=(count, 8)), y


def assert_errors_as_expected(clf, X, y, n_trained):
    """Allow three standard errors of an error rate, which the training rows alone had to tell."""
    probability = clf.predict_proba(X)
    made = np.mean(probability.argmax(axis=1) != y)
    error = np.sqrt(made * (1 - made) * (1 / n_trained + 1 / len(y)))
    assert abs(1 - probability.max(axis=1).mean() - made) < 3 * error


def test_the_folds_ignore_units_and_orders_and_keep_copies_together():
    X, y = make((12, 23), 3)
    plain = fold_of_each(X, y)
    assert np.bincount(plain).max() - np.bincount(plain).min() <= 2
    assert fold_of_each(X[::-1, ::-1] * [-1e6, 1, 1e-3] + 7, 1 - y[::-1]) == plain[::-1]
    copied = folds_of(np.vstack([X, X[:5]]), np.r_[y, y[:5]])
    assert (~copied.masks).sum() == 4 * 35
    assert copied.weights.sum() == pytest.approx(35)


def test_a_class_keeps_a_row_in_every_fold_and_a_large_table_needs_one_fold():
    small = folds_of(*make((1, 2, 20), 2))
    assert (small.fold[small.rows.codes == 0] == -1).all()
    assert all((small.rows.take(~held).counts >= 1).all() for held in small.masks)
    large = folds_of(*make((9000, 12000), 2))
    assert set(large.fold) == {-1, 0}
    assert 800 < large.weights.sum() <= 1000
    assert np.bincount(large.rows.codes, large.weights) / large.weights.sum() == pytest.approx(
        [3 / 7, 4 / 7]
    )


@pytest.mark.parametrize("correlated", [False, True])
def test_taking_rows_from_statistics_undoes_adding_them(correlated):
    X, y = make((5, 30, 30), 3)
    rows = Data.of(X, codes=y)
    part = np.arange(65) % 3 == 0
    part[:5] = True
    whole, some, rest = (
        class_statistics(rows.take(x), correlated=correlated) for x in (slice(None), part, ~part)
    )
    found = whole.without(some)
    np.testing.assert_allclose(found.count, rest.count)
    np.testing.assert_allclose(found.mean[1:], rest.mean[1:])
    np.testing.assert_allclose(found.scatter, rest.scatter, atol=1e-10)


@every_shape
@pytest.mark.parametrize("counts", [(12, 15), (700, 900)], ids=["all rows", "a sample"])
def test_the_held_out_predictions_are_those_of_real_refits(covariance, shared, counts):
    X, y = make(counts, 3)
    clf = gaussian(covariance, shared, prior=STATED, temperature=1)
    fit = fitted_model(clf.fit(X, y))
    held_out = HeldOut(fit.likelihood, fit.prior, fit.closed_form, fit.posterior, "posterior", None)
    found, folds = held_out.predictions([Calibration()]).log_density[0], held_out._folds()
    for held in folds.masks:
        cases = folds.rows.values[held]
        kept = ~np.isin(X[:, 0], cases[:, 0])
        expected = clf.fit(X[kept], y[kept]).explain(cases)["log_likelihood"]
        np.testing.assert_allclose(found[:, held].T, expected, rtol=1e-8)


def test_reweighted_draws_give_leave_one_out():
    X, y = make((25, 30), 1)
    prior = bm.ConjugatePrior(pooling=0, strength=2, covariance=1)
    clf = gaussian(prior=prior, temperature=1, draws=5000)
    fit = fitted_model(clf.fit(X, y))
    likelihood = fit.likelihood
    held_out = HeldOut(
        likelihood, fit.prior, None, fit.posterior, "posterior", Sampling(2000, 1, 0, False, {})
    )
    found = held_out.predictions([Calibration()]).log_density[0].T
    cases = likelihood.stats.sample.values
    in_sample = clf.explain(cases)["log_likelihood"].to_numpy()
    expected = np.vstack(
        [clf.fit(X[X[:, 0] != x], y[X[:, 0] != x]).explain([x])["log_likelihood"] for x in cases]
    )
    own = np.arange(len(y)), likelihood.stats.sample.codes
    # Leaving a row out matters far more than the Monte Carlo error of 2,000 draws.
    assert abs(found - expected)[own].mean() < 0.1 * abs(in_sample - expected)[own].mean()


@pytest.mark.parametrize("wide", [False, True])
def test_the_reshaped_predictive_is_scipys_student_t(wide):
    X, y = make((8, 14), 70 if wide else 3)
    plain = fitted_model(gaussian().fit(X, y)).densities.conjugate
    spread = plain.scale / plain.dof[:, None, None]
    spread = 0.6 * spread + 0.4 * np.average(spread, axis=0, weights=[8, 14])
    spread *= 0.8 + 0.2 * np.eye(X.shape[1])
    parts = zip(
        plain.means, spread * [[[9 / 8]], [[15 / 14]]], 1 / (1 / plain.dof + 0.1), strict=True
    )
    expected = [stats.multivariate_t(*part).logpdf(X + 1) for part in parts]
    np.testing.assert_allclose(plain.reshaped(0.4, 0.2, 0.1).log_density(X + 1), expected)
    with_tails = plain.reshaped(0.4, 0.2).log_densities(X + 1, np.array([0, 0.1]))
    np.testing.assert_allclose(with_tails[1], expected)


@pytest.mark.parametrize("temperature", [1, 2, 10, 100])
def test_the_temperature_undoes_a_known_exaggeration(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 20_000)
    codes = (rng.random(len(logits)) < expit(logits)).astype(int)
    held = Predictions(np.array([[0 * logits, temperature * logits]]), codes, np.ones(len(codes)))
    found = calibrate(held, [Calibration()], np.ones(2)).temperature
    # The grid's step in the root of the power is 1 / 24, and so many rows pick the nearest point.
    assert abs(found**-0.5 - temperature**-0.5) <= 1 / 48 + 0.02 * temperature**-0.5


@every_shape
@pytest.mark.parametrize("step", [0, 1])
def test_ample_rows_from_a_correct_model_are_left_nearly_as_they_are(covariance, shared, step):
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 2000)
    X = rng.normal(size=(4000, 2)) + y[:, None]
    X = X.round() if step else X  # ties are then separate cases, not duplicated records
    fits = (gaussian(covariance, shared, temperature=x).fit(X, y) for x in ("auto", 1))
    calibrated, plain = (clf.predict_proba(X) for clf in fits)
    assert abs(calibrated - plain).mean() < 2 * 0.5 / np.sqrt(1000)  # as well as its rows can tell


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": bm.ReferencePrior()},
        {"method": "posterior_mean"},
        pytest.param({"gaps": True}, marks=pytest.mark.slow),
        pytest.param({"covariates": [8]}, marks=pytest.mark.slow),
        pytest.param({"prior": bm.LKJPrior()}, marks=pytest.mark.compiles("diagonal lkj")),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
def test_every_posterior_allows_for_features_that_repeat_each_other(options):
    options = dict(options)
    X, y = repeated_evidence(2300)
    if options.pop("gaps", False):
        X[np.random.default_rng(0).random(X.shape) < 0.02] = np.nan
    if "covariates" in options:
        X = np.c_[X, np.random.default_rng(1).normal(size=len(y))]
    clf = gaussian("diagonal", draws=200, **options)
    assert_errors_as_expected(clf.fit(X[:300], y[:300]), X[300:], y[300:], 300)
    assert clf.temperature_ > 3
    with pytest.raises(AssertionError):
        assert_errors_as_expected(
            clf.set_params(temperature=1).fit(X[:300], y[:300]), X[300:], y[300:], 300
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesmodels.SamplingWarning")
def test_with_groups_whole_subjects_are_held_out():
    means, labels = repeated_evidence(700)
    X = means.repeat(3, axis=0) + np.random.default_rng(1).normal(0, 0.3, (2100, 8))
    y, groups = labels.repeat(3), np.arange(700).repeat(3)
    clf = gaussian("diagonal", draws=100).fit(X[:600], y[:600], groups=groups[:600])
    decided = clf.decide(X[600:], groups=groups[600:])
    made = np.mean(decided["decision"].to_numpy() != labels[200:])
    assert clf.temperature_ > 3
    assert abs(decided["expected_loss"].mean() - made) < 3 * np.sqrt(
        made * (1 - made) * (1 / 200 + 1 / 500)
    )


def test_categories_that_repeat_each_other_are_tempered_too():
    frame, y = mixed(2400)
    X = pd.concat([frame["sign"].rename(f"sign {at}") for at in range(5)], axis=1)
    clf = gaussian().fit(X[:400], y[:400])
    assert clf.temperature_ > 3
    assert_errors_as_expected(clf, X[400:], y[400:], 400)


@pytest.mark.parametrize("method", ["mle", "unbiased"])
def test_a_classical_estimate_stays_as_the_textbook_has_it(method):
    X, y = repeated_evidence(200)
    clf = gaussian("diagonal", method=method).fit(X, y)
    sd = [X[y == k].std(axis=0, ddof=method == "unbiased") for k in (0, 1)]
    logs = [stats.norm(X[y == k].mean(axis=0), sd[k]).logpdf(X).sum(axis=1) for k in (0, 1)]
    np.testing.assert_allclose(clf.predict_proba(X), softmax(logs, axis=0).T)
    with pytest.warns(
        bm.CalibrationWarning, match=r"overconfident.*temperature, or set temperature=\d"
    ):
        clf.decide(X)


def test_calibration_changes_no_parameter():
    X, y = load_breast_cancer(return_X_y=True)
    calibrated, plain = (gaussian(temperature=x, draws=20).fit(X[:, :5], y) for x in ("auto", 1))
    assert fitted_model(calibrated).calibration.reshapes
    assert fitted_model(plain).calibration == Calibration()
    assert calibrated.posterior_.identical(plain.posterior_)
    np.testing.assert_array_equal(calibrated.sample(5)[0], plain.sample(5)[0])


@pytest.mark.parametrize("gaps", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:1 of 5 cases rest on fewer")  # with gaps, one lies far out
@pytest.mark.thorough
def test_every_method_speaks_of_the_calibrated_prediction(gaps):
    X, y = load_breast_cancer(return_X_y=True)
    X, y, cases = X[:120, :6].copy(), y[:120], X[120:, :6]
    X[:6, 0] *= np.nan if gaps else 1
    clf = gaussian().fit(X, y)
    cases = cases[np.argsort(abs(clf.predict_proba(cases)[:, 0] - 0.5))[:40:8]]
    probability = clf.predict_proba(cases)
    plain = gaussian(temperature=1).fit(X, y).predict_proba(cases)
    assert abs(probability - plain).max() > 0.1
    np.testing.assert_allclose(clf.decide(cases)["probability"], probability)
    np.testing.assert_allclose(clf.explain(cases)["probability"], probability)
    np.testing.assert_allclose(clf.uncertainty(cases)["total"], stats.entropy(probability, axis=1))
    reasons = clf.reasons(cases, towards=1, against=0)
    np.testing.assert_allclose(expit(reasons["log_odds"]), probability[:, 1])
    # A mean is the integral of the quantiles, each of which is an end of some interval.
    predictive = clf.predictive(cases)
    ends = [sum(predictive.interval(prob).values()) / 2 for prob in np.arange(0.02, 1, 0.04)]
    np.testing.assert_allclose(np.mean(ends, axis=0), probability, atol=4 * 0.5 / np.sqrt(1000))


@pytest.mark.slow
def test_evidence_that_is_counted_eight_times_does_not_inflate_what_is_left_to_learn():
    """Once tempered, eight copies of a feature should be like that feature alone."""
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    one = (rng.normal(size=300) + y)[:, None]
    X = one + 0.01 * rng.normal(size=(300, 8))
    alone, copied = (gaussian("diagonal", True).fit(rows, y) for rows in (one, X))
    assert copied.temperature_ > 5
    # Eight errors that the model takes as independent add up to sqrt(8) times one of them.
    for measure in (
        lambda clf, rows: clf.uncertainty(rows)["epistemic"].mean(),
        lambda clf, rows: clf.value_of_rows(100)["ceiling"],
    ):
        assert measure(copied, X) < measure(alone, one)


def test_prevalence_rests_on_calibrated_held_out_rows():
    X, y = repeated_evidence(4300)
    clf = gaussian("diagonal").fit(X[:300], y[:300])
    probability, codes, _ = fitted_model(clf).held_rows
    held, new = probability[codes == 1, 1], clf.predict_proba(X[301::2])[:, 1]
    assert stats.ks_2samp(held, new).pvalue > 1e-3


@pytest.mark.parametrize(
    "density",
    [
        bm.KernelDensity(bandwidth=0.1),
        bm.HistogramDensity(bin_width=0.1),
        GaussianMixture(12, random_state=0),
    ],
    ids=lambda density: type(density).__name__,
)
@allow_empty_bins
@pytest.mark.filterwarnings("ignore:This model has no posterior draws")
@pytest.mark.thorough(but=1)
def test_any_density_is_calibrated_and_rules_no_class_out(density):
    X, y = repeated_evidence(2200)
    X = X[:, : 1 if isinstance(density, bm.HistogramDensity) else 3]
    clf = bm.DensityClassifier(density, draws=50, random_state=0).fit(X[:200], y[:200])
    assert_errors_as_expected(clf, X[200:], y[200:], 200)
    assert clf.predict_proba(X[200:]).min() > 1e-4
    assert np.isfinite(clf.uncertainty(X[200:220])["total"]).all()
    plain = clf.set_params(temperature=1).fit(X[:200], y[:200])
    assert plain.predict_proba(X[200:]).min() < 1e-9


@allow_empty_bins
def test_the_draws_of_a_calibrated_histogram_average_to_its_probabilities():
    X, y = load_iris(return_X_y=True)
    clf = bm.DensityClassifier(bm.HistogramDensity(bin_width=0.3), random_state=0).fit(X[:, :1], y)
    cases = np.linspace(4.4, 7.8, 9)[:, None]
    predictive = clf.predictive(cases)
    ends = [sum(predictive.interval(prob).values()) / 2 for prob in np.arange(0.02, 1, 0.04)]
    np.testing.assert_allclose(
        np.mean(ends, axis=0), clf.predict_proba(cases), atol=4 * 0.5 / np.sqrt(500)
    )


@pytest.mark.parametrize(
    ("options", "counts", "size"),
    [
        ({}, (1, 1), 2),
        ({}, (1, 30), 2),
        ({}, (2, 2, 2), 100),
        ({"prior": bm.ReferencePrior()}, (4, 4), 3),
        ({"method": "posterior_mean"}, (2, 2), 3),
    ],
)
def test_calibration_never_refuses(options, counts, size):
    X, y = make(counts, size)
    clf = gaussian(**options).fit(X, y)
    assert 1 <= clf.temperature_ < np.inf
    assert np.isfinite(clf.predict_log_proba(X + 1)).all()


@allow_copies
def test_duplicated_rows_do_not_fool_the_score():
    X, y = make((8, 8), 10, gap=0.5)
    X, y = X.repeat(3, axis=0), y.repeat(3)
    # Copies that differ by a hair cannot be recognised, which shows what being fooled looks like.
    jittered = X + 1e-3 * np.random.default_rng(0).normal(size=X.shape)
    copied, fooled = (gaussian().fit(rows, y) for rows in (X, jittered))
    new = make((200, 200), 10, gap=0.5, seed=1)[0]
    assert (
        copied.predict_proba(new).max(axis=1).mean() < fooled.predict_proba(new).max(axis=1).mean()
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_narrowed_draws_keep_their_mean(weighted):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3, 5, 1)) + rng.normal(0, 2, (3, 5, 2000))
    weight = rng.dirichlet(np.ones(2000), 5) if weighted else softmax(logsumexp(logits, 0), axis=1)
    found = narrowed(logits, weight if weighted else None, 3.0, np.zeros(logits.shape[::2]))
    before, after = (np.vecdot(softmax(x, axis=0), weight) for x in (logits, found))
    np.testing.assert_allclose(after, before, atol=1e-4)
    np.testing.assert_allclose(logsumexp(found, axis=0), logsumexp(logits, axis=0))
    np.testing.assert_allclose(
        np.diff(found, axis=0).std(axis=2) * 3, np.diff(logits, axis=0).std(axis=2)
    )
