"""Data for the tests, and textbook formulas that owe nothing to the package."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmodels as bm

SHAPES = list(product(["full", "diagonal", "spherical"], [False, True]))
every_shape = pytest.mark.parametrize(("covariance", "shared"), SHAPES)


def slow_but(quick, cases):
    """Return the cases for `parametrize`, with all but the `quick` ones marked as slow."""
    assert set(quick) <= set(cases)
    return [
        pytest.param(
            *(x if isinstance(x, tuple) else [x]), marks=[pytest.mark.slow] * (x not in quick)
        )
        for x in cases
    ]


def every_shape_slow_but(*quick):
    return pytest.mark.parametrize(("covariance", "shared"), slow_but(quick, SHAPES))


TRIAGE = bm.Loss(
    {
        "treat": {0: 1.0, 1: 0.0},
        "discharge": {0: 0.0, 1: 10.0},
        "refer": {0: 0.5, 1: 0.4},
    }
)


def make(counts=(30, 30), size=2, gap=2.0, seed=0):
    """Correlated classes of unequal spread, in unequal units."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(counts)), counts)
    mixing = np.eye(size) + 0.4 * rng.normal(size=(len(counts), size, size))
    X = np.einsum("nd,nde->ne", rng.normal(size=(len(y), size)), mixing[y])
    centres = gap * rng.normal(size=(len(counts), size)) / np.sqrt(size)
    return (X + centres[y]) * np.linspace(1, 3, size) + 10, y


def mixed(n, seed=0):
    """Two classes, with a Gaussian column, a log-normal one, and two of text."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 3 // 2
    columns = {
        "age": rng.normal(50 + 6 * y, 9),
        "colour": np.array(["blue", "green", "red"])[rng.binomial(2, 0.35 + 0.25 * y)],
        "lab": rng.lognormal(1 + y, 1),
        "sign": np.where(rng.random(n) < 0.25 + 0.3 * y, "yes", "no"),
    }
    return pd.DataFrame(columns), y


def plain(n=30):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], n)
    return rng.normal(size=(2 * n, 2)) + 2 * y[:, None], y


def gaussian(covariance="full", shared=False, **options):
    options = {"random_state": 0, "progressbar": False, **options}
    return bm.GaussianClassifier(covariance=covariance, shared_covariance=shared, **options)


STATED = bm.ConjugatePrior(pooling=0.3, strength=2, mean_strength=0.01)


def textbook(covariance="full", shared=False, **options):
    """Return a classifier with no hyperparameter and no calibration, unless they are asked for."""
    return gaussian(covariance, shared, **{"prior": STATED, "temperature": 1, **options})


def classifiers():
    """One of every kind, with "auto" settings."""
    densities = [
        bm.KernelDensity(),
        bm.HistogramDensity(),
        bm.NeighborDensity(),
        bm.MixtureDensity(max_components=2),  # each size is fitted again in every fold
    ]
    wrapped = [bm.DensityClassifier(density, draws=100, random_state=0) for density in densities]
    stack = bm.StackedClassifier(draws=100, random_state=0)
    return [gaussian(draws=100), *wrapped, bm.NeighborClassifier(), bm.FisherDiscriminant(), stack]


def name_of(estimator):
    inner = getattr(estimator, "density", None)
    return type(estimator).__name__ + ("" if inner is None else f"-{type(inner).__name__}")


every_classifier = pytest.mark.parametrize("template", classifiers(), ids=name_of)
allow_empty_bins = pytest.mark.filterwarnings("ignore:Every class density is zero")
# For tests that plant such values on purpose.
allow_copies = pytest.mark.filterwarnings("ignore:Many rows are exact copies")
allow_telling_gaps = pytest.mark.filterwarnings("ignore:Column .* is missing in")
allow_strays = pytest.mark.filterwarnings("ignore:.* or the like:bayesmodels.DataWarning")
allow_blank_cases = pytest.mark.filterwarnings("ignore:.*no value in any:bayesmodels.DataWarning")


class Oracle:
    """The conjugate posterior, written out class by class. `settings` is None or (p, a)."""

    def __init__(self, X, y, covariance, shared, settings, mean=None, kappa=0, target=None):
        self.covariance, self.shared = covariance, shared
        groups = [X[y == k] for k in np.unique(y)]
        self.K, self.D = K, D = len(groups), X.shape[1]
        n, m = np.array([len(g) for g in groups]), np.array([g.mean(0) for g in groups])
        S = np.array([(g - g.mean(0)).T @ (g - g.mean(0)) for g in groups])
        W = S.sum(0)
        if settings is None:
            self.alpha, self.kappa, self.mean, rows, psi, base = n, n, m, n - 1, S, 0
            rows, psi = (np.full(K, rows.sum()), np.array([W] * K)) if shared else (rows, psi)
        else:
            p, a = settings
            extra = np.minimum(X.var(0), 10 * np.diag(W) / (len(X) - K))
            V = np.diag((np.diag(W) + extra) / (len(X) - K + 1)) if target is None else target
            others = (n - 1).sum() - (n - 1)
            m0 = m if mean is None else np.broadcast_to(mean, m.shape)
            self.alpha, self.kappa = n + 1, n + kappa
            self.mean = (kappa * m0 + n[:, None] * m) / self.kappa[:, None]
            own = S + np.einsum("k,kd,ke->kde", kappa * n / self.kappa, m - m0, m - m0)
            n = n - (kappa == 0)  # a flat mean uses up a row
            if shared:
                rows, psi = np.full(K, a + n.sum()), np.array([a * V + own.sum(0)] * K)
            else:
                rows, psi = a + p * others + n, a * V + p * (W - S) + own
            base = D if covariance == "full" else 1
        self.nu = base + rows * (D if covariance == "spherical" else 1)
        self.psi = psi

    def log_predictive(self, X):
        columns = []
        for m, kappa, nu, psi in zip(self.mean, self.kappa, self.nu, self.psi, strict=True):
            widen = (kappa + 1) / kappa
            if self.covariance == "diagonal":
                columns.append(stats.t(nu, m, np.sqrt(np.diag(psi) * widen / nu)).logpdf(X).sum(1))
                continue
            dof = nu - self.D + 1 if self.covariance == "full" else nu
            scale = psi if self.covariance == "full" else np.trace(psi) * np.eye(self.D)
            columns.append(
                np.atleast_1d(stats.multivariate_t(m, scale * widen / dof, dof).logpdf(X))
            )
        return np.column_stack(columns)

    def log_density(self, weight, mu, cov):
        total = stats.dirichlet(self.alpha).logpdf(weight)
        for k in range(self.K):
            total += stats.multivariate_normal(self.mean[k], cov[k] / self.kappa[k]).logpdf(mu[k])
        for k in range(1 if self.shared else self.K):
            nu, psi = self.nu[k], self.psi[k]
            if self.covariance == "full":
                total += stats.invwishart(nu, psi).logpdf(cov[k])
            elif self.covariance == "diagonal":
                total += (
                    stats.invgamma(nu / 2, scale=np.diag(psi) / 2).logpdf(np.diag(cov[k])).sum()
                )
            else:
                total += stats.invgamma(nu / 2, scale=np.trace(psi) / 2).logpdf(cov[k, 0, 0])
        return total

    def draw(self, count, rng):
        """Return weights (S, K), means (S, K, D) and covariances (S, K, D, D)."""
        cov = [self._covariances(k, count, rng) for k in range(1 if self.shared else self.K)]
        cov = np.stack(cov * self.K if self.shared else cov, axis=1)
        noise = (np.linalg.cholesky(cov) @ rng.normal(size=(count, self.K, self.D, 1)))[..., 0]
        return rng.dirichlet(self.alpha, count), self.mean + noise / self.kappa[:, None] ** 0.5, cov

    def _covariances(self, k, count, rng):
        nu, psi = self.nu[k], self.psi[k]
        if self.covariance == "full" and self.D > 1:
            # A Wishart with whole degrees of freedom is a sum of outer products.
            root = np.linalg.cholesky(np.linalg.inv(psi))
            rows = rng.standard_normal((count, round(nu), self.D)) @ root.T
            assert nu == round(nu)
            return np.linalg.inv(rows.mT @ rows)
        scale = np.array([np.trace(psi)]) if self.covariance == "spherical" else np.diag(psi)
        return (scale / rng.chisquare(nu, (count, len(scale))))[:, :, None] * np.eye(self.D)


def normal_logs(x, mu, cov):
    """log N(x | mu, cov) for one case and any batch of parameters."""
    residual = (x - mu)[..., None]
    distance = (residual.mT @ np.linalg.solve(cov, residual))[..., 0, 0]
    return -(distance + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2


def flat_draws(posterior):
    names = ("weight", "mu", "cov")
    return [posterior[name].to_numpy().reshape(-1, *posterior[name].shape[2:]) for name in names]


def draws_dataset(weight, mu, cov, chains=1):
    import xarray as xr

    dims = ("chain", "draw", "label", "feature", "feature_bis")
    arrays = {"weight": weight, "mu": mu, "cov": cov}
    return xr.Dataset(
        {
            name: (dims[: x.ndim + 1], x.reshape(chains, -1, *x.shape[1:]))
            for name, x in arrays.items()
        }
    )


def assert_same_posterior(first, second):
    """Compare the means and spreads of all parameters, to five Monte Carlo errors."""
    import arviz as az

    for name in ("weight", "mu", "cov"):
        centre = second.posterior_[name].mean(("chain", "draw"))
        for statistic in (lambda x: x, lambda x, centre=centre: abs(x - centre)):
            pair = [statistic(fit.posterior_[[name]]) for fit in (first, second)]
            gap = abs(pair[0].mean(("chain", "draw")) - pair[1].mean(("chain", "draw")))[name]
            with np.errstate(invalid="ignore", divide="ignore"):
                error = np.hypot(*(az.mcse(part)[name].fillna(0) for part in pair))
            assert (gap <= 5 * error).all()


def assert_margins_within_error(sampled, exact):
    """Compare each margin with the exact gap between the same two actions, to five errors.

    Where two actions nearly tie for second place, the exact runner-up may be the other one.
    """
    best_two = sampled["risk"].to_numpy().argsort(axis=1)[:, :2]
    best, runner_up = np.take_along_axis(exact["risk"].to_numpy(), best_two, axis=1).T
    assert (abs(sampled["margin"] - (runner_up - best)) < 5 * sampled["margin_mcse"]).all()
