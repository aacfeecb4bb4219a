"""Seconds and memory, beside scikit-learn where it does the same work. Imports are not timed."""

import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA

import bayesmodels as bm
from benchmarks import public_tables as tables
from benchmarks.mixed_models import World

Work = Callable[[], Any]


def table(rows: int, features: int = 10, classes: int = 3) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    X = rng.standard_normal((rows, features))
    X *= rng.uniform(0.8, 1.2, (classes, features))[y]
    X += rng.normal(0, 0.7, (classes, features))[y]
    return X, y


def seconds(work: Work) -> float:
    """Return the least time of two or more runs. The first does any importing and compiling."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < 2:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def megabytes(work: Work) -> float:
    """Return the peak that Python and NumPy allocate, beyond the input."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def mixed_fit(world: World) -> Work:
    X, y, groups = world.draw(np.random.default_rng(0))
    return partial(world.model(random_state=0).fit, X, y, groups=groups)


def counts(X: np.ndarray, y: np.ndarray) -> None:
    rate = pm.Gamma("rate", 2, 0.5, dims=("label", "feature"))
    pm.Poisson("x", rate[y], observed=X)


def tasks() -> Iterator[tuple[str, Work, Work | None]]:
    """Yield the name of each task, our work, and any peer's."""
    X, y = (np.asarray(x[:200]) for x in tables.NUMERIC["Pima"]())
    ours, peer = bm.GaussianClassifier(random_state=0), QDA()
    yield (
        "MLE, 200 rows of 7 features",
        partial(bm.GaussianClassifier(method="mle").fit, X, y),
        partial(peer.fit, X, y),
    )
    yield "Default `fit`, the same rows", partial(ours.fit, X, y), partial(peer.fit, X, y)
    yield "`StackedClassifier`, the same rows", partial(bm.StackedClassifier().fit, X, y), None
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    by_nuts = bm.GaussianClassifier(engine="pymc", random_state=0)
    yield '`engine="pymc"`, the same rows', partial(by_nuts.fit, X, y), None
    yield "Default `fit`, with 5% of those values missing", partial(ours.fit, incomplete, y), None
    X, y = table(1_000_000)
    yield (
        "Default `fit`, a million rows of 10 features",
        partial(ours.fit, X, y),
        partial(peer.fit, X, y),
    )
    yield (
        "`predict_proba`, the same rows",
        partial(ours.predict_proba, X),
        partial(peer.predict_proba, X),
    )
    yield "`uncertainty`, 10,000 of them", partial(ours.uncertainty, X[:10_000]), None
    yield "Default `fit`, 50 rows of 8,000 features", partial(ours.fit, *table(50, 8_000)), None
    X, y = table(450, 7)
    adjusted = bm.GaussianClassifier(covariates=[5, 6], random_state=0).fit(X, y)
    yield "`report`, 450 rows of 5 features and 2 covariates", partial(adjusted.report, X, y), None
    X, y = table(10_000, 5)
    X, own = np.random.default_rng(0).poisson(np.exp(X / 2)), bm.PyMCClassifier(counts)
    yield "`PyMCClassifier.fit`, 200 rows of 5 counts", partial(own.fit, X[:200], y[:200]), None
    yield "Its `predict_proba`, 10,000 cases at 4,000 draws", partial(own.predict_proba, X), None
    sites = {"sites": 8, "site_sd": 0.6, "size": 7}
    yield (
        "Mixed model, 300 rows of 7 features, with subjects and sites",
        mixed_fit(World(50, **sites)),
        None,
    )
    yield (
        "The same, with missing and censored values",
        mixed_fit(World(50, messy=True, **sites)),
        None,
    )
    yield "Ten times those subjects and rows", mixed_fit(World(500, messy=True, **sites)), None
    yield (
        "1,000 sites, 6,000 rows of 2 features",
        mixed_fit(World(1000, sites=1000, site_sd=0.6)),
        None,
    )


def speed() -> pd.DataFrame:
    rows = {}
    for name, ours, peer in tasks():
        times = [f"{seconds(work):.2g}" if work else "" for work in (ours, peer)]
        rows[name] = *times, f"{megabytes(ours):,.0f}"
        print(name, *rows[name], file=sys.stderr)
    return pd.DataFrame(rows, ["Seconds", "Seconds for QDA", "Megabytes"]).T.rename_axis("Task")
