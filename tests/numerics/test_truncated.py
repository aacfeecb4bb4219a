import numpy as np
import pytest
from scipy import stats

from bayesmodels.numerics import draw_between, log_chance_within, truncated_moments


@pytest.mark.parametrize("width", [np.inf, 3.0, 0.2])
def test_the_moments_are_scipys(width):
    z = np.array([-8.0, -1.0, 0.0, 3.0, 9.0])
    log_chance, *moments = truncated_moments(z, np.full(5, width))
    truncated = stats.truncnorm(-z, width - z, loc=z)
    np.testing.assert_allclose(moments, truncated.stats(), rtol=1e-7)
    np.testing.assert_allclose(
        log_chance, stats.norm(z).logpdf(0.1) - truncated.logpdf(0.1), atol=1e-12
    )


def test_the_moments_hold_far_into_the_tail():
    far = np.array([-99.99, -100.01, -1e4, -1e9])  # where it is all but exponential
    moments = truncated_moments(far, np.full(4, np.inf))[1:]
    np.testing.assert_allclose(moments, [-1 / far, 1 / far**2], rtol=1e-3)


@pytest.mark.parametrize(
    "ends", [(-np.inf, np.inf), (0.5, np.inf), (60, np.inf), (-41, -40), (-1, 2)]
)
def test_draws_between_limits_have_the_truncated_distribution(ends):
    drawn = draw_between(*np.outer(ends, np.ones(5_000)), np.random.default_rng(0))
    assert stats.kstest(drawn, stats.truncnorm(*ends).cdf).pvalue > 1e-4


def test_the_chance_of_independent_intervals_is_exact():
    mean, sd, width = np.array([[0.3, -2.0, 1.0], [1.0, 0.5, 2.0], [np.inf, np.inf, 1.5]])
    expected = np.log(stats.norm(mean, sd).sf(0) - stats.norm(mean, sd).sf(width)).sum()
    assert log_chance_within(mean[None], np.diag(sd**2), width) == pytest.approx(expected)


@pytest.mark.parametrize("width", [np.inf, 1.5])
@pytest.mark.parametrize(("size", "correlation"), [(2, 0.5), (2, -0.8), (3, 0.7), (6, 0.5)])
def test_correlated_intervals_have_no_more_error_than_the_manual_states(size, correlation, width):
    covariance = (1 - correlation) * np.eye(size) + correlation
    means = np.random.default_rng(0).normal(size=(5, size))
    found = log_chance_within(means, covariance, np.full(size, width))
    expected = stats.multivariate_normal(cov=covariance, seed=0).cdf(
        means, lower_limit=means - width
    )
    np.testing.assert_allclose(np.exp(found), expected, rtol=0.015, atol=2e-5)
