"""The bounded sample of rows."""

import numpy as np
from support import make

from bayesmodels.data.hashing import bounded_sample, weighted_to
from bayesmodels.data.tables import LabelledRows


def test_the_bounded_sample_keeps_rare_classes_and_ignores_row_order():
    X, y = make((30_000, 7, 5000))
    X[1000:2000] = X[0]
    sample = bounded_sample(LabelledRows(X, y), 3)
    assert np.bincount(sample.codes).tolist() == [496, 7, 496]
    np.testing.assert_allclose(weighted_to(sample, np.bincount(y)).counts(3), np.bincount(y))
    order = np.random.default_rng(0).permutation(len(y))
    np.testing.assert_array_equal(
        bounded_sample(LabelledRows(X[order], y[order]), 3).values, sample.values
    )


def test_the_sample_is_whole_when_few_rows_are_distinct():
    X, y = make((400, 500))
    sample = bounded_sample(LabelledRows(X.repeat(50, axis=0), y.repeat(50)), 2)
    assert sample.weights.tolist() == [50] * 900
