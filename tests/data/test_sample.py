"""The bounded sample of rows."""

import numpy as np
from support import make

from bayesmodels.data.hashing import bounded_sample
from bayesmodels.data.tables import Data


def test_the_bounded_sample_keeps_rare_classes_and_ignores_row_order():
    X, y = make((30_000, 7, 5000))
    X[1000:2000] = X[0]
    sample = bounded_sample(Data.of(X, codes=y))
    assert np.bincount(sample.codes).tolist() == [496, 7, 496]
    order = np.random.default_rng(0).permutation(len(y))
    np.testing.assert_array_equal(
        bounded_sample(Data.of(X[order], codes=y[order])).values, sample.values
    )


def test_the_sample_is_whole_when_few_rows_are_distinct():
    X, y = make((400, 500))
    sample = bounded_sample(Data.of(X.repeat(50, axis=0), codes=y.repeat(50)))
    assert sample.weights.tolist() == [50] * 900
