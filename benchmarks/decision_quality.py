"""Held-out log loss, error and realised loss on public tables, beside what people really use.

Each split trains on the same number of rows from every class, and tests on up to 1,000 of the rest,
with the classes again weighted equally. A class with fewer than 10 rows to spare is left out. The
peers get imputed, standardised numbers and one-hot categories; CatBoost and ours get the table.

    python benchmarks/decision_quality.py [--held-out] [--repeats 5] [--models ...] [--csv FILE]

With --csv, results are added to the file, and the report is of all that it holds.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import public_tables as tables
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bayesmodels as bm

SIZES = (10, 25, 100)
SPARE_ROWS = 10
MOST_TESTED = 1_000
LEAST_LOG_LOSS = 0.01  # below this a table is solved, and a ratio would be of two roundings
KEYS = ["kind", "table", "rows"]


def text_columns(X: pd.DataFrame) -> list[str]:
    return X.select_dtypes(exclude="number").columns.tolist()


def prepared(peer: Any) -> Callable[[pd.DataFrame], Any]:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text_columns),
    )
    return lambda X: make_pipeline(columns, peer)


def catboost(X: pd.DataFrame) -> Any:
    from catboost import CatBoostClassifier
    from sklearn.preprocessing import FunctionTransformer

    text = text_columns(X)
    blanks = FunctionTransformer(lambda X: X.fillna(dict.fromkeys(text, "missing")))
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return make_pipeline(blanks, CatBoostClassifier(cat_features=text, **quiet))


def gaussian(**options: Any) -> Callable[[pd.DataFrame], Any]:
    return lambda X: bm.GaussianClassifier(
        categorical=text_columns(X), progressbar=False, **options
    )


PEERS = {
    "shrinkage LDA": prepared(LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    "GaussianNB": prepared(GaussianNB()),
    "logistic": prepared(LogisticRegression(max_iter=1000)),
    "tuned logistic": prepared(LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)),
    "forest": prepared(RandomForestClassifier(random_state=0)),
}
MODELS = {
    "stack": lambda X: bm.StackedClassifier(),
    "default": gaussian(),
    "uncalibrated": gaussian(temperature=1),
    **PEERS,
    **({"CatBoost": catboost} if find_spec("catboost") else {}),
}


def splits(y: np.ndarray, size: int, repeats: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(size)
    classes = [np.flatnonzero(y == k) for k in np.unique(y) if (y == k).sum() >= size + SPARE_ROWS]
    for _ in range(repeats if len(classes) > 1 else 0):
        shuffled = [rng.permutation(rows) for rows in classes]
        tested = MOST_TESTED // len(classes)
        yield (
            np.concatenate([rows[:size] for rows in shuffled]),
            np.concatenate([rows[size : size + tested] for rows in shuffled]),
        )


def scores(probability: np.ndarray, codes: np.ndarray) -> dict[str, float]:
    """Score a loss of 5 for missing the last class, 1 for any other error and 0.3 for rejecting."""
    size = probability.shape[1]
    costs = np.vstack([(1 - np.eye(size)) * [*[1] * (size - 1), 5], np.full(size, 0.3)])
    risk = probability @ costs.T
    by_case = {
        "log loss": -np.log(np.maximum(probability[np.arange(len(codes)), codes], 1e-15)),
        "error": probability.argmax(axis=1) != codes,
        "loss": costs[risk.argmin(axis=1), codes],
        "expected": risk.min(axis=1),
    }
    weights = 1 / np.bincount(codes)[codes]
    return {name: np.average(values, weights=weights) for name, values in by_case.items()}


def run(X: pd.DataFrame, y: np.ndarray, names: list[str], repeats: int) -> Iterator[dict[str, Any]]:
    for size in SIZES:
        for train, test in splits(y, size, repeats):
            codes = np.unique(y[test], return_inverse=True)[1]
            for name in names:
                start = time.perf_counter()
                model = MODELS[name](X).fit(X.iloc[train], y[train])
                probability = model.predict_proba(X.iloc[test])
                seconds = time.perf_counter() - start
                yield {
                    "rows": size,
                    "model": name,
                    "seconds": seconds,
                    **scores(probability, codes),
                }


def report(results: pd.DataFrame) -> None:
    cells = results.groupby([*KEYS, "model"], sort=False).mean()
    log_loss = cells["log loss"].clip(lower=LEAST_LOG_LOSS).unstack("model")
    logs = np.log(log_loss.div(log_loss[list(PEERS)].min(axis=1), axis=0))
    for name in {"default", "stack"} & set(logs):
        own = cells.xs(name, level="model").groupby(["kind", "table"]).mean()
        table = np.exp(logs[name]).unstack("rows")
        print(f"{name}: log loss over the best scikit-learn peer's, by rows per class")
        table["over expected"] = own["loss"] / own["expected"]
        print(table.round(2).to_string(), end="\n\n")
    for kind, own in cells.groupby("kind"):
        means = own.groupby("model", sort=False).mean()
        seconds = own["seconds"].xs(25, level="rows").groupby("model").mean()
        table = means[["error", "loss"]].assign(
            **{"over expected": means["loss"] / means["expected"]}
        )
        table.insert(0, "log-loss ratio", np.exp(logs.loc[kind].mean()))
        print(f"{kind}: the ratio is a geometric mean, and seconds are at 25 rows per class")
        print(table.assign(seconds=seconds).round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--csv", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore")  # constant pixels in digits, unseen levels, and the peers' own
    kinds = {"numeric": tables.NUMERIC, "mixed": tables.MIXED}
    if given.held_out:
        kinds = {
            "numeric": tables.RESERVED_NUMERIC | tables.FRESH_NUMERIC,
            "mixed": tables.RESERVED_MIXED,
        }
    found = pd.DataFrame(
        {"kind": kind, "table": name, **row}
        for kind, loaders in kinds.items()
        for name, load in loaders.items()
        for row in run(*load(), given.models, given.repeats)
    )
    if given.csv:
        if given.csv.exists():
            earlier = pd.read_csv(given.csv)
            found = pd.concat([found, earlier[~earlier["model"].isin(given.models)]])
        found.to_csv(given.csv, index=False)
    report(found)
