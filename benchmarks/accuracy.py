"""Held-out log loss, error and realised loss on public tables, beside what people really use.

Each split trains on the same number of rows from every class, and tests on up to 1,000 of the rest,
with the classes again weighted equally. A class with fewer than 10 rows to spare is left out. The
peers get imputed, standardised numbers and one-hot categories; CatBoost and ours get the table.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import bayesmodels as bm
from benchmarks import in_parallel
from benchmarks import public_tables as tables

SIZES = (10, 25, 100)
SPARE_ROWS = 10
MOST_TESTED = 1_000
LEAST_LOG_LOSS = 0.01  # below this a table is solved, and a ratio would be of two roundings
TABLES = tables.RESERVED_NUMERIC | tables.FRESH_NUMERIC | tables.RESERVED_MIXED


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
    text = text_columns(X)
    blanks = FunctionTransformer(lambda X: X.fillna(dict.fromkeys(text, "missing")))
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return make_pipeline(blanks, CatBoostClassifier(cat_features=text, **quiet))


def gaussian(**options: Any) -> Callable[[pd.DataFrame], Any]:
    return lambda X: bm.GaussianClassifier(
        categorical=text_columns(X), progressbar=False, **options
    )


PEERS = {
    "Shrinkage LDA": prepared(LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    "Gaussian naive Bayes": prepared(GaussianNB()),
    "Logistic regression": prepared(LogisticRegression(max_iter=1000)),
    "Logistic regression, cross-validated": prepared(
        LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    ),
    "Random forest": prepared(RandomForestClassifier(random_state=0)),
}
MODELS = {
    "`StackedClassifier()`": lambda X: bm.StackedClassifier(),
    "`GaussianClassifier()`": gaussian(),
    "`GaussianClassifier(temperature=1)`": gaussian(temperature=1),
    **PEERS,
    "CatBoost": catboost,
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


def run(table: str, size: int, repeats: int) -> Iterator[dict[str, Any]]:
    X, y = TABLES[table]()
    for train, test in splits(y, size, repeats):
        codes = np.unique(y[test], return_inverse=True)[1]
        for name, model in MODELS.items():
            probability = model(X).fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
            yield {"table": table, "rows": size, "Model": name, **scores(probability, codes)}


def accuracy(repeats: int = 3) -> pd.DataFrame:
    runs = in_parallel(run, product(TABLES, SIZES, [repeats]))
    cells = runs.groupby(["table", "rows", "Model"], sort=False).mean()
    log_loss = cells["log loss"].clip(lower=LEAST_LOG_LOSS).unstack("Model")
    logs = np.log(log_loss.div(log_loss[list(PEERS)].min(axis=1), axis=0))
    means = cells.groupby("Model", sort=False).mean()
    by_table = cells.groupby(["Model", "table"]).mean()
    columns = {
        "Log-loss ratio": np.exp(logs.mean()),
        "Error rate": means["error"],
        "Realised over expected loss": means["loss"] / means["expected"],
        "The same, on the worst table": (by_table["loss"] / by_table["expected"])
        .groupby("Model")
        .max(),
    }
    return pd.DataFrame(columns, means.index)
