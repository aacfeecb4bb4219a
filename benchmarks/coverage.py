"""How often the default's 94% intervals cover, and whether its expected loss comes true.

Each repeat of a design draws new training rows, and in most designs new true parameters too.

- gaussian: classes with random correlations and units, or with the moments of a real table.
- lone: six features, of which one is 2.5 times as wide in one class.
- wide: more features than rows, or nearly.
- spectra: neighbouring features correlate, and the classes differ in all of them or in one.
- real: a real table is the population, and 25 rows a class are drawn from it with replacement.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayesmodels as bm
from bayesmodels import _compat
from benchmarks import in_parallel
from benchmarks import public_tables as tables

TEST_CASES = 300
MOST_REAL_FEATURES = 12
MOST_DRAWN_WHOLE = 60  # features, beyond which no correlation is scored


class World(NamedTuple):
    """True means (K, D) and covariances (K, D, D), and each class's rows if they are real."""

    means: np.ndarray
    covariances: np.ndarray
    population: list[np.ndarray] | None = None

    def members(self, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if self.population:
            return np.vstack([rng.choice(*x) for x in zip(self.population, rows, strict=True)])
        parts = zip(self.means, np.linalg.cholesky(self.covariances), rows, strict=True)
        return np.vstack([m + rng.normal(size=(n, len(m))) @ root.T for m, root, n in parts])


class Design(NamedTuple):
    world: Callable[[np.random.Generator], World]
    rows: tuple[int, ...]  # of each class; one number serves all


def correlation(size: int, rng: np.random.Generator) -> np.ndarray:
    return np.corrcoef(rng.normal(size=(size + 3, size)).T).reshape(size, size)


def spaced(covariances: np.ndarray, distance: float, rng: np.random.Generator) -> World:
    """Set the classes in a row, so far apart in a random direction, and in random units."""
    n_classes, size = covariances.shape[:2]
    step = rng.normal(size=size)
    step = np.linalg.cholesky(covariances.mean(axis=0)) @ step * distance / np.linalg.norm(step)
    units = rng.lognormal(0, 2, size)
    means = rng.normal(0, 5, size) + np.arange(n_classes)[:, None] * step
    return World(means * units, covariances * np.outer(units, units))


def alike(size: int, n_classes: int, rng: np.random.Generator, distance: float = 2) -> World:
    return spaced(np.array([correlation(size, rng)] * n_classes), distance, rng)


def unlike(size: int, n_classes: int, rng: np.random.Generator) -> World:
    common = correlation(size, rng)
    sd = 2 ** (np.arange(n_classes)[:, None] / size**0.5) * rng.lognormal(0, 0.3, (n_classes, size))
    own = np.array([(common + correlation(size, rng)) / 2 for _ in sd])
    return spaced(own * sd[:, None] * sd[..., None], 2, rng)


def factors(size: int, count: int, rng: np.random.Generator, distance: float = 2) -> World:
    """Return two classes whose features share so many factors, as tests or genes do."""
    loadings = rng.normal(0.5, 0.5, (size, count)) / max(count, 1) ** 0.5
    sd = rng.lognormal(0, 0.1, (2, size))
    common = loadings @ loadings.T + np.eye(size) / 2
    return spaced(common * sd[:, None] * sd[..., None], distance, rng)


def spectrum(size: int, shift: str, rng: np.random.Generator) -> World:
    """Return two classes, 3 apart, whose neighbouring features correlate as a spectrum's do."""
    at = np.arange(size)
    covariance = rng.uniform(0.5, 0.9) ** abs(at[:, None] - at)
    step = {"all": np.ones(size), "one": at == rng.integers(size)}[shift]
    step = 3 * step / np.sqrt(step @ np.linalg.solve(covariance, step))
    return World(np.array([0 * step, step]), np.array([covariance] * 2))


def lone(rng: np.random.Generator) -> World:
    sd = np.ones((2, 6))
    sd[1, 0] = 2.5
    return spaced((correlation(6, rng) + np.eye(6)) / 2 * sd[:, None] * sd[..., None], 2, rng)


def population(name: str) -> World:
    """Return up to 4 classes of 30 rows or more, in the first features that are not redundant."""
    X, y = tables.FRESH_NUMERIC[name]()
    groups = [X.to_numpy(float)[y == k] for k in np.unique(y) if (y == k).sum() >= 30][:4]
    kept: list[int] = []
    for at in range(X.shape[1]):
        own = [rows[:, [*kept, at]] - rows[0, [*kept, at]] for rows in groups]
        if all(np.linalg.matrix_rank(rows) > len(kept) for rows in own):
            kept = [*kept, at][:MOST_REAL_FEATURES]
    groups = [rows[:, kept] for rows in groups]
    covariances = np.array([np.cov(rows.T, bias=True) for rows in groups])
    return World(np.array([rows.mean(axis=0) for rows in groups]), covariances, groups)


def fixed(world: World, rng: np.random.Generator) -> World:
    return world


def designs() -> dict[str, dict[str, Design]]:
    worlds = {name: population(name) for name in tables.FRESH_NUMERIC}
    gaussian = {}
    for size in (1, 5, 20):
        for n in (8, 25, 100):
            gaussian[f"{size} features, alike, {n} and {n}"] = Design(partial(alike, size, 2), (n,))
            rows = (n, 2 * n, 3 * n)
            gaussian[f"{size} features, unlike, {rows}"] = Design(partial(unlike, size, 3), rows)
    gaussian["5 features, far apart, 10 and 30"] = Design(
        partial(alike, 5, 2, distance=8), (10, 30)
    )
    gaussian["5 features, close, 4 of 20"] = Design(partial(alike, 5, 4, distance=0.4), (20,))
    gaussian["8 features, one factor, 15 and 15"] = Design(partial(factors, 8, 1), (15,))
    for name, world in worlds.items():
        gaussian[f"like {name}, 15 each"] = Design(partial(fixed, World(*world[:2])), (15,))
    wide = {
        f"{size} features, {count} factors, {n} and {n}": Design(
            partial(factors, size, count, distance=4), (n,)
        )
        for size, n in ((50, 15), (100, 100), (300, 25), (1000, 50))
        for count in (0, 3)
    }
    return {
        "gaussian": gaussian,
        "lone": {f"{n} and {n}": Design(lone, (n,)) for n in (10, 25, 60)},
        "wide": wide,
        "spectra": {
            f"{size} features, {shift} shifted, {n} and {n}": Design(
                partial(spectrum, size, shift), (n,)
            )
            for size, n in ((10, 15), (40, 15), (100, 15), (100, 100))
            for shift in ("all", "one")
        },
        "real": {name: Design(partial(fixed, world), (25,)) for name, world in worlds.items()},
    }


def covered(truth: Any, low: Any, high: Any) -> np.ndarray:
    return (np.ravel(low) <= np.ravel(truth)) & (np.ravel(truth) <= np.ravel(high))


def score_parameters(clf: Any, world: World) -> dict[str, float]:
    table = clf.summary()[["hdi_low", "hdi_high"]]
    variances = np.einsum("kdd->kd", world.covariances)
    found = {
        "mean": covered(world.means, *table.loc["mu"].T.to_numpy()).mean(),
        "variance": covered(variances, *table.loc["variance"].T.to_numpy()).mean(),
    }
    if 1 < (size := variances.shape[1]) <= MOST_DRAWN_WHOLE:
        first, second = np.tril_indices(size, -1)
        both = (world.covariances, clf.posterior_["cov"].to_numpy())
        true, drawn = (
            x[..., first, second] / np.sqrt(x[..., first, first] * x[..., second, second])
            for x in both
        )
        ends = _compat.hdi(drawn.reshape(*drawn.shape[:2], -1), 0.94)
        found["correlation"] = covered(true, *ends).mean()
    return found


def score_contrasts(clf: Any, truth: Any) -> dict[str, float]:
    table = clf.contrasts().assign(truth=truth.contrasts()["mean"])
    # Classes with one covariance have no rows of variance ratios.
    inside = table["truth"].fillna(1).between(table["hdi_low"], table["hdi_high"])
    found = inside.groupby("quantity").mean().to_dict()
    together = clf.contrasts(prob=0.95, simultaneous=True).loc["difference"]
    found["together"] = float(
        table.loc["difference"]["truth"].between(together["hdi_low"], together["hdi_high"]).all()
    )
    found["first ratio"] = inside.loc["variance_ratio"].iloc[0]
    first, true = (model.canonical().isel(variate=0) for model in (clf, truth))
    ends = first["correlation_low"], first["correlation_high"]
    return found | {"canonical": covered(true["correlation_mean"], *ends).item()}


def score_decisions(clf: Any, truth: Any, seed: int) -> dict[str, float]:
    cases = truth.sample(TEST_CASES, random_state=seed)[0]
    p = truth.predict_proba(cases)
    predictive = clf.predictive(cases)
    doubtful = ((p > 0.02) & (p < 0.98)).ravel()
    decided = predictive.decide()
    return {
        "inside": covered(p, *predictive.interval().values())[doubtful].sum(),
        "doubtful": doubtful.sum(),
        "realised": 1 - p[np.arange(len(p)), decided["decision"].to_numpy()].mean(),
        "expected": decided["expected_loss"].mean().item(),
        "log loss": -(p * clf.predict_log_proba(cases)).sum(axis=1).mean(),
    }


def run(kind: str, name: str, design: Design, seeds: range) -> Iterator[dict[str, Any]]:
    for seed in seeds:
        rng = np.random.default_rng([seed, *name.encode()])
        world = design.world(rng)
        rows = np.broadcast_to(design.rows, len(world.means))
        truth = bm.GaussianClassifier.from_parameters(*world[:2], rows / rows.sum())
        # A real column may show only two values in a sample, and its variance is still scored.
        clf = bm.GaussianClassifier(categorical=None, draws=1000, chains=1, random_state=seed)
        clf.fit(world.members(tuple(rows), rng), np.arange(len(rows)).repeat(rows))
        scores = score_parameters(clf, world) | score_contrasts(clf, truth)
        if world.population is None:
            scores |= score_decisions(clf, truth, seed)
        yield {"kind": kind, "design": name, **scores}


KINDS = {"gaussian": "Gaussian", "spectra": "Spectra", "wide": "Wide", "real": "Real"}
QUANTITIES = {
    "mean": "Means",
    "difference": "Differences",
    "effect_size": "Effect sizes",
    "variance": "Variances",
    "variance_ratio": "Variance ratios",
    "correlation": "Correlations",
    "distance": "Mahalanobis distances",
    "canonical": "First canonical correlation",
    "interval": "Class probabilities",
    "together": "All differences at once, at 95%",
    "over expected": "Realised over expected error",
}


def coverage(repeats: int = 30, first_seed: int = 2000) -> pd.DataFrame:
    """Return the mean over the designs of each kind, and then the least."""
    effort = {"lone": 3, "wide": 0.2}  # one figure in each repeat, and a long fit
    tasks = [
        (kind, name, design, range(first_seed, first_seed + int(repeats * effort.get(kind, 1))))
        for kind, own in designs().items()
        for name, design in own.items()
    ]
    cells = in_parallel(run, tasks).groupby(["kind", "design"], sort=False).mean()
    cells["interval"] = cells["inside"] / cells["doubtful"]
    by_kind = cells.groupby("kind")
    means, least = (
        x.loc[list(KINDS), list(QUANTITIES)[:-1]] for x in (by_kind.mean(), by_kind.min())
    )
    table = means.map("{:.2f}".format) + least.map(" ({:.2f})".format)
    table["over expected"] = by_kind["realised"].mean() / by_kind["expected"].mean()
    table = (
        table.mask(means.isna().reindex(columns=table.columns, fill_value=False))
        .rename(index=KINDS, columns=QUANTITIES)
        .T
    )
    lone = cells.loc["lone", "first ratio"]
    table.loc["The one variance ratio that is not 1", "Gaussian"] = (
        f"{lone.mean():.2f} ({lone.min():.2f})"
    )
    return table.rename_axis("Quantity")


# --------------------------------------------------------------------------------------------------
# The other statistical statements, each on real tables with 25 training rows a class.

TWO_CLASSES = ("bdims", "spam7", "dengue", "frogs", "Wages")
LOSS = bm.Loss({"treat": {0: 1, 1: 0}, "discharge": {0: 0, 1: 20}}).with_reject(0.5, "refer")


def statements(name: str, seed: int) -> Iterator[tuple[str, float, float]]:
    """Yield each statement, with the rate that it states, and what happened in one trial."""
    X, y = (tables.RESERVED_NUMERIC | tables.FRESH_NUMERIC)[name]()
    rng = np.random.default_rng(seed)
    classes = [rng.permutation(np.flatnonzero(y == k)) for k in (0, 1)]
    train, rest = (
        np.concatenate([rows[part] for rows in classes]) for part in (slice(25), slice(25, 525))
    )
    clf = bm.GaussianClassifier(random_state=seed).fit(X.iloc[train], y[train])
    yield (
        "`typicality` below 0.01 flags a member",
        0.01,
        (clf.typicality(X.iloc[rest]) < 0.01).mean().item(),
    )

    share = rng.uniform(0.05, 0.95)
    batch = [rng.choice(classes[k][25:]) for k in rng.binomial(1, share, 500)]
    with suppress(bm.FitError):  # a refusal states nothing
        found = bm.prevalence(clf, X.iloc[batch]).loc[1]
        yield (
            "The interval of `prevalence` covers",
            0.94,
            found["hdi_low"] <= share <= found["hdi_high"],
        )

    # The rest are the population. A column of noise marks draws from it as separate cases.
    scores, labels, some = clf.predict_proba(X.iloc[rest]), y[rest], rng.choice(len(rest), 200)
    every, drawn = (np.column_stack([x, rng.random(len(x))]) for x in (scores, scores[some]))
    curve = bm.roc(labels[some], drawn[:, 1])
    yield (
        "The interval of the AUC covers",
        0.95,
        curve.area_low <= bm.roc(labels, scores[:, 1]).area <= curve.area_high,
    )
    policy = bm.Policy(Scored(), LOSS)
    truth, found = (
        policy.audit(*x).loc["loss"].iloc[0] for x in ((every, labels), (drawn, labels[some]))
    )
    yield (
        "An audit's interval covers the loss",
        0.94,
        found["low"] <= truth["value"] <= found["high"],
    )
    ill = np.column_stack([rng.choice(scores[labels == 1], 150), rng.random(150)])
    mean = bm.Policy(Scored(), bm.Loss({"treat": {0: 1e4, 1: 0}, "discharge": {0: 0, 1: 1}}))
    bounded = mean.bounded(
        ill, np.ones(150, int), action="discharge", label=1, rate=0.05, confidence=0.95
    )
    missed = (bounded.decide(every[labels == 1])["decision"] == "discharge").mean()
    yield "A guaranteed error rate is exceeded", 0.05, missed.item() > 0.05


class Scored:
    """Stands for a model whose probabilities begin the rows, so that each is computed once."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X[:, :2]


def other_statements(repeats: int = 40) -> pd.DataFrame:
    runs = in_parallel(statements, product(TWO_CLASSES, range(repeats)))
    runs = runs.set_axis(["Event", "Stated rate", "Measured rate"], axis=1)
    return runs.set_index("Event").astype(float).groupby("Event", sort=False).mean()
