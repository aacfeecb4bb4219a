"""Batches, threads and Dask give the answer of one fit in memory."""

import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from support import TRIAGE, every_shape, gaussian, make
from threadpoolctl import threadpool_info, threadpool_limits

import bayesmodels as bm
from bayesmodels.estimators.base import fitted_model
from bayesmodels.numerics import map_blocks

X, y = make((2000, 1500), 3)
FRAME = pd.DataFrame(X, columns=[*"abc"], index=np.arange(3500) * 2)


def assert_same_fit(found, expected, cases=X):
    np.testing.assert_allclose(found.predict_proba(cases), expected.predict_proba(cases), atol=1e-9)
    np.testing.assert_allclose(found.covariances_, expected.covariances_, rtol=1e-9)


@every_shape
@pytest.mark.parametrize("options", [{"temperature": "auto"}, {"method": "mle"}])
@pytest.mark.thorough(but=2)
def test_any_split_of_the_rows_equals_one_fit(covariance, shared, options):
    weights = np.random.default_rng(0).integers(1, 3, len(y))
    clf = gaussian(covariance, shared, **options)
    for rows in np.split(np.arange(len(y)), [1, 2, 900, 2001, 2003, 3000]):  # sorted by class
        clf.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert_same_fit(clf, gaussian(covariance, shared, **options).fit(X, y, weights))
    assert len(fitted_model(clf).likelihood.stats.sample) == 1000


def test_merging_is_stable_at_a_large_offset():
    density = bm.GaussianDensity(method="unbiased")
    for batch in np.array_split(X + 1e9, 50):
        density.partial_fit(batch)
    np.testing.assert_allclose(density.covariances_[0], np.cov(X.T), rtol=1e-6)


def test_a_class_with_no_rows_yet_is_named_and_nothing_is_lost():
    clf = gaussian().partial_fit(X[:2000], y[:2000], classes=[0, 1])
    with pytest.raises(bm.FitError, match="Class.es. 1 have no whole row yet"):
        clf.predict(X)
    for batch, message in [
        ((X[:1], [7]), "declared"),
        ((X[:1] * np.nan, [0]), "missing values"),
        ((X[:1] * 1e200, [0]), "units"),
    ]:
        with pytest.raises(bm.InputError, match=message):
            clf.partial_fit(*batch)
    assert_same_fit(clf.partial_fit(X[2000:], y[2000:]), gaussian().fit(X, y))


def test_models_with_no_closed_form_refuse_batches():
    with pytest.raises(bm.InputError, match="closed form"):
        gaussian(likelihood="student_t").partial_fit(X, y)


@pytest.mark.parametrize("limit", [1, 2])
def test_blocks_keep_within_the_callers_thread_limit(limit):
    def work(_):
        blas = [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]
        return threading.get_ident(), max(blas)

    with threadpool_limits(limit):
        before = threadpool_info()
        threads, blas = zip(*map_blocks(work, 64, width=2**20), strict=True)
        assert threadpool_info() == before
    assert len(set(threads)) <= limit
    assert set(blas) == {1}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("options", [{"temperature": "auto"}, {"method": "mle", "engine": "pymc"}])
@pytest.mark.xdist_group("cluster")
@pytest.mark.slow
def test_dask_arrays_on_a_cluster(client, options):
    lazy = da.from_array(X, chunks=(170, 2))
    clf, expected = (
        gaussian(**options).fit(lazy, da.from_array(y, 999)),
        gaussian(**options).fit(X, y),
    )
    np.testing.assert_allclose(clf.covariances_, expected.covariances_, rtol=1e-6)
    found = clf.predict_proba(lazy)
    assert isinstance(found, da.Array)
    assert found.shape == (3500, 2)
    np.testing.assert_allclose(found.compute(), expected.predict_proba(X), atol=1e-6)
    np.testing.assert_array_equal(clf.predict(lazy).compute(), expected.predict(X))
    decisions = clf.decide(lazy, TRIAGE).compute()
    pd.testing.assert_frame_equal(
        decisions, bm.to_frame(clf.decide(X, TRIAGE)), check_names=False, check_dtype=False
    )


@pytest.mark.xdist_group("cluster")
@pytest.mark.slow
def test_dask_frames_on_a_cluster(client):
    labels = np.array(["no", "yes"])[y]
    table = FRAME.assign(label=labels, weight=1 + y, keep=abs(FRAME.index - 1600) > 900)
    kept = table[table["keep"]]
    lazy = dd.from_pandas(table, npartitions=12)
    lazy = lazy[lazy["keep"]]  # which empties some partitions
    clf = gaussian(draws=50).fit(lazy[[*"abc"]], lazy["label"], lazy["weight"])
    assert_same_fit(clf, gaussian().fit(kept[[*"abc"]], kept["label"], kept["weight"]), FRAME)
    for method in (clf.decide, clf.uncertainty):
        found = method(lazy)
        assert isinstance(found, dd.DataFrame)
        pd.testing.assert_frame_equal(
            found.compute(), bm.to_frame(method(kept)), check_names=False, check_dtype=False
        )
    np.testing.assert_allclose(clf.predict_proba(lazy).compute(), clf.predict_proba(kept))
    scores = [clf.score(rows, rows["label"], rows["weight"]) for rows in (lazy, kept)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-12)
    with pytest.raises(bm.InputError, match="X.compute"):
        bm.DensityClassifier().fit(lazy, lazy["label"])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("labels", ["lazy", "in memory", "array", "other partitions"])
@pytest.mark.xdist_group("cluster")
@pytest.mark.slow
def test_parquet_files_on_a_cluster(client, tmp_path, labels):
    """Left to itself, Dask reads the files in other groups for the features than for the labels."""
    table = FRAME.assign(label=np.array(["no", "yes"])[y])
    dd.from_pandas(table, npartitions=12).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    given = {
        "lazy": lazy["label"],
        "in memory": table["label"],
        "array": lazy["label"].astype(object).to_dask_array(),
        "other partitions": dd.from_pandas(table["label"], npartitions=5),
    }
    clf = gaussian().fit(lazy[[*"abc"]], given[labels])
    assert_same_fit(clf, gaussian().fit(FRAME, table["label"]), FRAME)
    found = clf.predict_proba(lazy[[*"abc"]]).compute()
    np.testing.assert_allclose(found, clf.predict_proba(FRAME))


def test_labels_stay_with_their_rows_through_a_shuffle():
    table = dd.from_pandas(FRAME.assign(label=y, key=np.arange(len(y))), npartitions=12)
    # Each run of this shuffle leaves the rows of a partition in another order.
    shuffled = table.shuffle("key", shuffle_method="disk")
    with dask.config.set(scheduler="threads"):
        clf = gaussian().fit(shuffled[[*"abc"]], shuffled["label"])
    assert_same_fit(clf, gaussian().fit(FRAME, y), FRAME)


def test_scoring_dask_input_computes_nothing_yet():
    def fail(block):
        raise AssertionError("computed")

    lazy = da.from_array(X, 500).map_blocks(fail, meta=X[:0])
    clf = gaussian().fit(X, y)
    assert clf.predict_proba(lazy).npartitions == clf.decide(lazy, TRIAGE).npartitions == 7
    with pytest.raises(bm.InputError, match="spelling"):
        clf.decide(lazy, bm.Loss.zero_one([1, 2]))
    with pytest.raises(bm.InputError, match="3,500 rows"):
        clf.fit(da.from_array(X, 500), y[1:])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("template", [gaussian(), bm.FisherDiscriminant()], ids=repr)
def test_a_lazy_result_is_that_of_the_model_that_was_asked(template, n_classes):
    rows, labels = make((30,) * n_classes)
    clf = clone(template).fit(rows, labels)
    expected = clf.predict(rows)
    lazy = clf.predict(da.from_array(rows, (20, 2)))
    clf.fit(rows, labels[::-1])
    np.testing.assert_array_equal(lazy.compute(), expected)
    assert (clf.predict(rows) != expected).any()


def test_a_lazy_answer_is_that_of_the_model_and_arguments_that_were_asked():
    clf = gaussian().fit(X, y)
    prior = {0: 0.2, 1: 0.8}
    expected = clf.predict_proba(X), clf.decide(X, class_prior=prior)["expected_loss"]
    cases = da.from_array(X, (1000, 3))
    lazy = clf.predict_proba(cases), clf.decide(cases, class_prior=prior)["expected_loss"]
    prior.update({0: 0.8, 1: 0.2})
    clf.partial_fit(X, 1 - y).fit(X, 1 - y)
    for found, wanted in zip(dask.compute(*lazy), expected, strict=True):
        np.testing.assert_allclose(found, wanted)


def test_fisher_is_lazy_with_three_classes():
    rows, labels = make((30, 30, 30), 3)
    clf = bm.FisherDiscriminant().fit(rows, labels)
    assert (clf.predict(da.from_array(rows, (40, 3))).compute() == clf.predict(rows)).all()


def test_one_class_a_batch_with_a_prior_for_three():
    rows, labels = make((30, 30, 30), 3)
    clf = gaussian(class_prior={0: 0.5, 1: 0.3, 2: 0.2})
    whole = clone(clf).fit(rows, labels)
    for k in range(3):
        clf.partial_fit(rows[labels == k], labels[labels == k])
    np.testing.assert_allclose(clf.predict_proba(rows), whole.predict_proba(rows), atol=1e-10)
