"""How often the default's 94% intervals cover, and whether its expected loss comes true.

Each repeat of a design draws new training rows, and in most designs new true parameters too.

- gaussian: classes with random correlations and units, or with the moments of a real table.
- lone: six features, of which one is 2.5 times as wide in one class.
- wide: more features than rows, or nearly.
- spectra: neighbouring features correlate, and the classes differ in all of them or in one.
- real: a real table is the population, and 25 rows a class are drawn from it with replacement.

    python benchmarks/coverage.py [--only gaussian lone ...] [--held-out] [--repeats 60]

With --held-out the seeds and the real tables are those that were not used in development.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import public_tables as tables
from joblib import Parallel, delayed

import bayesmodels as bm
from bayesmodels import _compat

if __name__ == "coverage":  # Numba looks for the package of this name, from any script beside this
    raise ImportError("This is a benchmark, not the coverage package.")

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
    X, y = (tables.NUMERIC | tables.HELD_OUT_NUMERIC | tables.FRESH_NUMERIC)[name]()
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


def designs(held_out: bool) -> dict[str, dict[str, Design]]:
    names = list(tables.FRESH_NUMERIC if held_out else tables.NUMERIC)
    worlds = {name: population(name) for name in names if name != "digits"}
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


def run(kind: str, name: str, design: Design, seeds: range) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore", bm.BayesModelsWarning)  # of copies, and of no classical value
    found = []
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
        found.append({"kind": kind, "design": name, **scores})
    return found


def report(runs: pd.DataFrame) -> None:
    for kind, own in runs.groupby("kind", sort=False):
        cells = own.drop(columns="kind").astype(dict.fromkeys(own.columns[2:], float))
        cells = cells.dropna(axis=1, how="all").groupby("design", sort=False).mean()
        overall = ""
        if "inside" in cells:
            ratio = cells["realised"].sum() / cells["expected"].sum()
            overall = f"Realised over expected error: {ratio:.3f}"
            cells["interval"] = cells.pop("inside") / cells.pop("doubtful")
            cells["over expected"] = cells["realised"] / cells.pop("expected")
        cells = pd.concat([cells, cells.agg(["mean", "min", "max"]).rename(str.upper)])
        print(kind, cells.round(3).to_string(), overall, "", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    kinds = ["gaussian", "lone", "wide", "spectra", "real"]
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--repeats", type=int, default=60)
    given = parser.parse_args()
    first = 1000 * given.held_out
    # A lone feature gives one figure in each repeat, and a wide table takes long.
    effort = {"lone": 4, "wide": 0.5}
    tasks = (
        delayed(run)(
            kind, name, design, range(first, first + int(given.repeats * effort.get(kind, 1)))
        )
        for kind in given.only
        for name, design in designs(given.held_out)[kind].items()
    )
    report(pd.DataFrame([row for rows in Parallel(n_jobs=-1)(tasks) for row in rows]))
