import numpy as np
import pytest
from scipy import stats

from bayesmodels.numerics.truncated_normal import draw_above, moments_above_zero, positive_part


def test_the_moments_above_zero_are_scipys_and_hold_far_into_the_tail():
    z = np.array([-8.0, -1.0, 0.0, 3.0, 50.0])
    expected = stats.truncnorm(-z, np.inf, loc=z).stats()
    np.testing.assert_allclose(moments_above_zero(z), expected, rtol=1e-8)
    far = np.array([-99.99, -100.01, -1e4, -1e9])  # where it is all but exponential
    np.testing.assert_allclose(moments_above_zero(far), [-1 / far, 1 / far**2], rtol=1e-3)


@pytest.mark.parametrize("low", [-np.inf, 0.5, 60.0])
def test_draws_above_a_limit_have_the_truncated_distribution(low):
    drawn = draw_above(np.full(5_000, low), np.random.default_rng(0))
    assert stats.kstest(drawn, stats.truncnorm(low, np.inf).cdf).pvalue > 1e-4


def test_one_bound_and_independent_bounds_are_exact():
    mean = np.array([0.3, -2.0, 1.0])
    sd = np.array([1.0, 0.5, 2.0])
    found = positive_part(mean, np.diag(sd**2), np.array([True, True, False]), 1e-9)
    assert found.log_chance == pytest.approx(stats.norm.logcdf(mean / sd)[:2].sum())
    assert found.mean[1] == pytest.approx(stats.truncnorm(4, np.inf, -2, 0.5).mean())
    assert (found.mean[2], found.covariance[2, 2]) == pytest.approx((1, 4))


@pytest.mark.parametrize(("size", "correlation"), [(2, 0.5), (2, -0.8), (3, 0.7), (6, 0.5)])
def test_correlated_bounds_have_no_more_error_than_the_manual_states(size, correlation):
    covariance = (1 - correlation) * np.eye(size) + correlation
    means = np.random.default_rng(0).normal(size=(5, size))
    found = positive_part(means, covariance, np.ones((5, size), dtype=bool), 1e-6)
    expected = stats.multivariate_normal(cov=covariance, seed=0).cdf(means)
    np.testing.assert_allclose(np.exp(found.log_chance), expected, rtol=0.015, atol=2e-5)
