"""Simulation-based calibration of the exact sampler, of NUTS, and of Gibbs sampling.

Parameters are drawn from a prior that is independent of the data, by SciPy, and rows from them. If
the posterior is right, the rank of each true value among its draws is uniform. For Gibbs sampling,
values go missing at random: more often where the first feature is high.
"""

import numpy as np
from scipy import stats

import bayesmodels as bm

CLASSES, FEATURES, ROWS = 2, 3, 16
STRENGTH, MEAN, MEAN_STRENGTH = 4, 5.0, 0.5
COVARIANCE = np.array([[4.0, 1.0, 0.0], [1.0, 1.0, -0.5], [0.0, -0.5, 9.0]])
PRIOR = bm.ConjugatePrior(
    pooling=0, strength=STRENGTH, mean=MEAN, mean_strength=MEAN_STRENGTH, covariance=COVARIANCE
)
KEPT, THINNING, BINS = 39, 5, 5


def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows, labels and the true quantities. Conditioning on the labels biases no rank."""
    y = np.zeros(ROWS, dtype=int)
    while len(np.unique(y)) < CLASSES:
        weight = rng.dirichlet(np.ones(CLASSES))
        y = rng.choice(CLASSES, ROWS, p=weight)
    cov = stats.invwishart(FEATURES + STRENGTH, STRENGTH * COVARIANCE).rvs(CLASSES, rng)
    mu = np.array([rng.multivariate_normal([MEAN] * FEATURES, c / MEAN_STRENGTH) for c in cov])
    X = np.array([rng.multivariate_normal(mu[k], cov[k]) for k in y])
    return X, y, quantities(weight, mu, cov)


def quantities(weight: np.ndarray, mu: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Return every free parameter along the last axis."""
    lower = cov[(..., *np.tril_indices(FEATURES))]
    parts = [weight[..., :1], *(x.reshape(*weight.shape[:-1], -1) for x in (mu, lower))]
    return np.concatenate(parts, axis=-1)


def ranks(engine: str, runs: int, *, copies: int = 1, seed: int = 0) -> np.ndarray:
    """Return ranks (runs, parameters). Counting each row `copies` times spoils the posterior."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(runs):
        X, y, truth = simulate(rng)
        if engine == "gibbs":
            chance = np.where(X[:, :1] > MEAN, 0.4, 0.1)
            X[:, 1:][rng.random((ROWS, FEATURES - 1)) < chance] = np.nan
        clf = bm.GaussianClassifier(
            engine=engine, prior=PRIOR, draws=KEPT * THINNING, chains=1, random_state=rng
        )
        draws = clf.fit(X, y, np.full(ROWS, copies)).posterior_
        kept = (draws[name].to_numpy()[0, ::THINNING] for name in ("weight", "mu", "cov"))
        found.append((quantities(*kept) < truth).sum(axis=0))
    return np.array(found)


def least_p_value(ranks: np.ndarray) -> float:
    """Test each parameter's ranks for uniformity, with Bonferroni's correction."""
    counts = [np.bincount(column * BINS // (KEPT + 1), minlength=BINS) for column in ranks.T]
    return min(1.0, float(stats.chisquare(counts, axis=1).pvalue.min()) * ranks.shape[1])
