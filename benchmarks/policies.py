"""The promises of a policy: its bounds, its audit's intervals, and the value of more rows.

python -m benchmarks.policies bounds | audit | gaussian | real | stack
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import bayesmodels as bm
from benchmarks import public_tables as tables

IN_VIEW = tables.NUMERIC | tables.MIXED
HELD_OUT = tables.HELD_OUT_NUMERIC | tables.HELD_OUT_MIXED
TABLES = IN_VIEW | HELD_OUT
TWO_CLASSES = [
    "breast_cancer",
    "biopsy",
    "Pima",
    "pbc",
    "Titanic",
    "credit",
    "churn",
    "College",
    "OJ",
    "Mroz",
]
LOSS = bm.Loss({"treat": {0: 1, 1: 0}, "discharge": {0: 0, 1: 1}}).with_reject(0.3, name="refer")
RATE, CONFIDENCE, MEMBERS = 0.05, 0.95, 150
PRIORS = {"default": None, "reference": bm.ReferencePrior()}


class Scored:
    """Stands for a model whose probabilities begin the rows, so that each is computed once."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X[:, :2]


def as_cases(p: np.ndarray) -> np.ndarray:
    """Add a column of noise, since draws with replacement are independent cases and not copies."""
    return np.column_stack([p, np.random.default_rng(0).random(len(p))])


def population(name: str, model: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and labels of the rows that a model was not fitted to."""
    X, y = TABLES[name]()
    y = (y == np.bincount(y).argmin()).astype(int)
    train = stratified(y, 30, np.random.default_rng(0))
    rest = np.setdiff1d(np.arange(len(y)), train)
    if model == "stack":
        clf = bm.StackedClassifier().fit(X.iloc[train], y[train])
        return clf.predict_proba(X.iloc[rest]), y[rest]
    # A bad one: overconfident, tied by rounding, and fitted to labels of which a fifth are wrong.
    wrong = np.arange(len(train)) % 5 == 0
    clf = bm.GaussianClassifier(covariance="diagonal", method="posterior_mean")
    p = clf.fit(X.iloc[train], y[train] ^ wrong).predict_proba(X.iloc[rest])[:, 1]
    p = (p**3 / (p**3 + (1 - p) ** 3)).round(3)
    return np.column_stack([1 - p, p]), y[rest]


def stratified(y: np.ndarray, each: int, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([rng.permutation(np.flatnonzero(y == k))[:each] for k in np.unique(y)])


def bounds_of(name: str, model: str) -> Iterable[dict[str, Any]]:
    p, y = population(name, model)
    rng = np.random.default_rng(0)
    ill = p[y == 1]
    # Treating is so dear that the policy would discharge nearly all, and the bound must bind.
    mean = bm.Loss({"treat": {0: 1e4, 1: 0}, "discharge": {0: 0, 1: 1}})
    policies = {
        "none": bm.Policy(Scored(), mean),
        "refer": bm.Policy(Scored(), LOSS, limits={"refer": 0.05}),
    }
    for (limits, policy), _ in product(policies.items(), range(200)):
        held = as_cases(rng.choice(ill, MEMBERS))
        terms = {"action": "discharge", "label": 1, "rate": RATE, "confidence": CONFIDENCE}
        decided = policy.bounded(held, np.ones(MEMBERS, int), **terms).decide(p)["decision"].values
        rate = (decided[y == 1] == "discharge").mean()
        yield {"model": model, "limits": limits, "table": name, "broken": rate > RATE, "rate": rate}


def bounds() -> pd.DataFrame:
    allowed = stats.binom.ppf(1 - CONFIDENCE, MEMBERS, RATE)
    exact = stats.binom.cdf(allowed - 1, MEMBERS, RATE)
    print(f"With no ties, {exact:.3f} are broken, at a mean rate of {allowed / (MEMBERS + 1):.4f}.")
    runs = collect(bounds_of, product(TWO_CLASSES, ("stack", "bad")))
    by_table = runs.groupby(["model", "limits", "table"]).mean()
    return by_table.groupby(["model", "limits"]).agg(["mean", "min", "max"])


def audits_of(name: str) -> Iterable[dict[str, Any]]:
    p, y = population(name, "stack")
    rng = np.random.default_rng(0)
    dear = bm.Loss({"treat": {0: 1, 1: 0}, "discharge": {0: 0, 1: 20}}).with_reject(0.5, "refer")
    screening = {"class_prior": {0: 0.9, 1: 0.1}, "trained_on": "uniform", "limits": {"refer": 0.1}}
    for use, options in {"plain": {}, "prevalence and limit": screening}.items():
        policy = bm.Policy(Scored(), dear, **options)
        truth = policy.audit(as_cases(p), y)["value"]
        for _ in range(30):
            rows = rng.choice(len(y), 200)
            table = policy.audit(as_cases(p[rows]), y[rows])
            covered = truth.between(table["low"], table["high"])
            found = {"loss": covered["loss"].item(), "share": covered["share"].mean()}
            yield {"use": use, "table": name, **found}


def audit() -> pd.DataFrame:
    by_table = collect(audits_of, product(TWO_CLASSES)).groupby(["use", "table"]).mean()
    return by_table.groupby("use").agg(["mean", "min"])


def gaussian_of(prior: str, size: int, seed: int) -> Iterable[dict[str, Any]]:
    rng = np.random.default_rng([size, seed])
    common, *own = (np.corrcoef(rng.normal(size=(size, 2 * size + 3))) for _ in range(3))
    step = np.linalg.cholesky(common) @ rng.normal(size=size)
    step *= 2 / np.sqrt(step @ np.linalg.solve(common, step))
    covariances = [common, common] if seed % 2 else [(common + x) / 2 for x in own]
    truth = bm.GaussianClassifier.from_parameters([0 * step, step], covariances, "uniform")
    cases = truth.sample(1000, random_state=seed)[0]
    p = truth.predict_proba(cases)

    def fitted(rows: int) -> Any:
        options = {"draws": 250, "chains": 2, "random_state": seed, "progressbar": False}
        return bm.GaussianClassifier(prior=PRIORS[prior], **options).fit(X[:rows], y[:rows])

    first = 20 + 2 * size
    y = np.arange(first + 200) % 2
    noise = np.linalg.cholesky(truth.covariances_)[y] @ rng.normal(size=(len(y), size, 1))
    X = truth.means_[y] + noise[..., 0]
    clf = fitted(first)
    start = time.perf_counter()
    forecast = clf.value_of_rows([30, 200])["value"]
    seconds = time.perf_counter() - start
    right = [
        p[np.arange(len(p)), x.predict(cases)].mean()
        for x in (clf, *map(fitted, first + forecast["rows"].values))
    ]
    for more, value, after in zip((30, 200), forecast.values, right[1:], strict=True):
        cell = {"prior": prior, "features": size, "more": more}
        yield cell | {"forecast": value, "real": after - right[0], "seconds": seconds}


def gaussian(priors: list[str], repeats: int) -> pd.DataFrame:
    runs = collect(gaussian_of, product(priors, (4, 10), range(repeats)))
    cells = runs.groupby(["prior", "features", "more"])
    table = cells.mean().assign(error=cells["real"].sem())
    return table.assign(ratio=table["forecast"] / table["real"])


def gains_of(name: str, kind: str) -> Iterable[dict[str, Any]]:
    """Start from 12 rows of each class, and add 36, or a third of the smallest class."""
    X, y = TABLES[name]()
    common = np.bincount(y)[y] >= 30
    X, y = X[common], y[common]
    text = list(X.select_dtypes(exclude=["number", "bool"]))
    each = 12 + min(36, np.unique(y, return_counts=True)[1].min() // 3)
    model = bm.StackedClassifier if kind == "stack" else bm.GaussianClassifier
    # In so few rows, a column of many levels would be refused as an ID unless it is listed.
    options = {"categorical": text} if text and X[text].nunique().max() > 10 else {}
    for seed in range(4):
        rng = np.random.default_rng(seed)
        later = stratified(y, each, rng)
        first = later[stratified(y[later], 12, rng)]
        test = rng.permutation(np.setdiff1d(np.arange(len(y)), later))[:600]
        weights = 1 / np.bincount(y[test])[y[test]]

        def fitted(rows: np.ndarray) -> Any:
            return model(**options, progressbar=False, random_state=0).fit(X.iloc[rows], y[rows])

        before, after = fitted(first), fitted(later)
        real = np.diff([x.score(X.iloc[test], y[test], weights) for x in (before, after)]).item()
        found = {"held out": name in HELD_OUT, "table": name, "real": real}
        if kind == "stack":
            halves = [fitted(first[stratified(y[first], 6, rng)]) for _ in range(4)]
            fall = (
                np.mean([x.held_out_["error rate"] for x in halves])
                - before.held_out_["error rate"]
            )
            # The error is taken to be a + b / n^power, through the errors at n / 2 and at n.
            for power in (0.5, 1):
                found[f"power {power}"] = fall * (1 - (12 / each) ** power) / (2**power - 1)
        else:
            found["forecast"] = before.value_of_rows(len(later) - len(first))["value"].item()
        yield found


def gains(kind: str) -> pd.DataFrame:
    too_wide = {"digits", "cells", "pd_speech"} if kind == "real" else set()
    runs = collect(gains_of, product([x for x in TABLES if x not in too_wide], [kind]))
    by_table = runs.groupby(["held out", "table"]).mean()
    print(by_table.round(3).to_string())
    forecasts = runs.filter(regex="power|forecast")
    print("Share of forecasts below 0:", (forecasts < 0).mean().round(2).to_dict())
    print("Correlation with the real gain:", forecasts.corrwith(runs["real"]).round(2).to_dict())
    totals = by_table.groupby("held out").sum()
    return totals[forecasts.columns].div(totals["real"], axis=0)


def collect(work: Callable[..., Iterable[dict[str, Any]]], arguments: Any) -> pd.DataFrame:
    def quietly(*own: Any) -> list[dict[str, Any]]:
        warnings.simplefilter("ignore", bm.BayesModelsWarning)
        return list(work(*own))

    parts = Parallel(n_jobs=-1)(delayed(quietly)(*own) for own in arguments)
    return pd.DataFrame([row for part in parts for row in part])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["bounds", "audit", "gaussian", "real", "stack"])
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=["default", "reference"])
    parser.add_argument("--repeats", type=int, default=40, help="for gaussian")
    asked = parser.parse_args()
    parts = {
        "bounds": bounds,
        "audit": audit,
        "gaussian": lambda: gaussian(asked.priors, asked.repeats),
        "real": lambda: gains("real"),
        "stack": lambda: gains("stack"),
    }
    print(parts[asked.part]().round(3).to_string())
