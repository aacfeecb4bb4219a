"""Simulated studies, and their likelihood by brute force."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import bayesmodels as bm
from bayesmodels.estimators.base import fitted_model

SLOPE = 0.08
LIMIT = 0.25


class Case(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    groups: np.ndarray | None
    roles: dict
    values: np.ndarray  # of the numeric features, before any is hidden

    def fit(self, **options):
        options = {"random_state": 0, "progressbar": False, **self.roles, **options}
        return bm.GaussianClassifier(**options).fit(self.X, self.y, groups=self.groups)


def study(n=60, size=2, *, covariates=False, subjects=False, bounds=0, gaps=0.0, seed=0):
    """Return n subjects of two classes, with `bounds` columns cut at the LIMIT."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n).repeat(rng.integers(1, 5, n) if subjects else 1)
    y = groups % 2
    icc = np.linspace(0.3, 0.7, size) * subjects
    own, noise = rng.normal(size=(2, len(y), size)) @ np.linalg.cholesky((np.eye(size) + 1) / 2).T
    values = np.sqrt(icc) * own[groups] + np.sqrt(1 - icc) * noise + y[:, None]
    age = 45 + 10 * (rng.normal(size=len(y)) + y)
    site = rng.choice(["north", "south"], len(y))
    if covariates:
        values += (SLOPE * (age - 50) + (site == "south") - 0.5)[:, None]
    X = pd.DataFrame(values, columns=[*"abcdefg"[:size]]).mask(rng.random(values.shape) < gaps)
    roles = {"censored": list(X.columns[:bounds])} if bounds else {}
    for name in X.columns[:bounds]:
        X[name] = X[name].astype(object).mask(X[name] < LIMIT, f"<{LIMIT}")
    if covariates:
        X = X.assign(age=age, site=site)
        roles["covariates"] = ["age", "site"]
    return Case(X, y, groups if subjects else None, roles, values)


def regressors(case, X=None):
    """Return the covariates, centred as in training."""
    X = case.X if X is None else X
    if "age" not in X:
        return np.zeros((len(X), 0))
    own, trained = (np.c_[x["age"], x["site"] == "south"] for x in (X, case.X))
    return own - trained.mean(axis=0)


def subject_log_density(cells, mean, cov, between):
    """Return log p of one subject's table of numbers, gaps and "<" bounds, from one big normal."""
    rows = len(cells)
    joint = np.kron(np.eye(rows), cov - between) + np.kron(np.ones((rows, rows)), between)
    cells = np.asarray(cells, dtype=object).ravel()
    bound = np.array([isinstance(x, str) for x in cells])
    values = np.array([float(x[1:]) if isinstance(x, str) else x for x in cells], dtype=float)
    exact = ~bound & ~np.isnan(values)
    residual = values - mean.ravel()
    known = joint[np.ix_(exact, exact)]
    total = stats.multivariate_normal(cov=known).logpdf(residual[exact]) if exact.any() else 0.0
    if bound.any():
        gain = joint[np.ix_(bound, exact)] @ np.linalg.inv(known)
        rest = joint[np.ix_(bound, bound)] - gain @ joint[np.ix_(exact, bound)]
        normal = stats.multivariate_normal(gain @ residual[exact], rest, seed=0)
        total += np.log(normal.cdf(residual[bound]))
    return total


def estimates(clf):
    """Return a point fit's mu (K, D), cov (K, D, D), slope (K, P, D) and between (K, D, D)."""
    return parameters(fitted_model(clf).posterior.as_draw(), 0)


def parameters(draws, at):
    """Return the same of one draw."""
    classes, effects = draws.densities, draws.effects
    between = 0 * classes.covariance if effects.between is None else effects.between
    cov, between = (classes.matrices.dense(x[at])[[0, -1]] for x in (classes.covariance, between))
    return classes.mean[at], cov, effects.slope[at][[0, -1]], between


def icc_of(clf):
    return clf.summary().loc["icc"][clf.method].to_numpy()


def log_likelihood(case, mu, cov, slope, between):
    """Return log p(features | classes, covariates) of all the rows."""
    groups = np.arange(len(case.y)) if case.groups is None else case.groups
    z = regressors(case)
    cells = case.X.iloc[:, : mu.shape[1]].to_numpy(dtype=object)
    total = 0.0
    for j in np.unique(groups):
        k = case.y[groups == j][0]
        total += subject_log_density(
            cells[groups == j], mu[k] + z[groups == j] @ slope[k], cov[k], between[k]
        )
    return total


def assert_agree(first, second):
    """Compare two summaries' means and sds, to five Monte Carlo errors."""
    error = np.hypot(first["mcse_mean"], second["mcse_mean"])
    assert (abs(first["mean"] - second["mean"]) <= 5 * error).all()
    # The log of an sd errs by sqrt((kurtosis - 1) / (4 ess)), and no kurtosis here is above 5.
    error = np.sqrt(1 / first["ess_tail"] + 1 / second["ess_tail"])
    assert (abs(np.log(first["sd"] / second["sd"])) <= 5 * error).all()


def assert_moments(row, values, log_density):
    """Compare a summary's row with a posterior on a grid, to five Monte Carlo errors."""
    weight = np.exp(log_density - log_density.max())
    values = np.broadcast_to(values, weight.shape)
    mean = np.average(values, weights=weight)
    sd = np.sqrt(np.average((values - mean) ** 2, weights=weight))
    assert abs(row["mean"] - mean) < 5 * row["mcse_mean"]
    assert abs(np.log(row["sd"] / sd)) < 5 / np.sqrt(row["ess_tail"])
