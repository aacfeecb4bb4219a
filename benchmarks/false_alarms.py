"""How often sound public tables are refused, or get a data warning.

Each table gives training sets of 5, 10, 25 and 100 rows a class. A policy then decides on the other
rows, together and one at a time, and they are checked as an audit's would be.

    python -m benchmarks.false_alarms [--repeats 20]
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayesmodels as bm
from bayesmodels.deployment.policy import HeldModel
from bayesmodels.errors import warnings_recorded
from benchmarks import public_tables as tables

SIZES = (5, 10, 25, 100)
SINGLE_CASES = 3
MOST_CASES = 1_000
MERELY_SMALL = ("no training row had", "constant or empty")  # true of a subset, so no false alarm


def outcome(work: Callable[[], Any]) -> tuple[str, str]:
    """Return "refused", "warned" or "passed", and the start of any message."""
    with warnings_recorded() as heard:
        try:
            work()
        except (bm.InputError, bm.FitError) as error:
            return "refused", str(error)[:90]
    said = [x for x, kind in heard.items() if issubclass(kind, bm.DataWarning)]
    said = [x for x in said if not any(part in x for part in MERELY_SMALL)]
    return ("warned", said[0].split(" holds")[0][:60]) if said else ("passed", "")


def trial(X: pd.DataFrame, y: np.ndarray, size: int, seed: int) -> Iterator[tuple[str, str, str]]:
    order = pd.Series(y).sample(frac=1, random_state=seed)
    halves = order.groupby(order).transform("size") / 2
    is_training = order.groupby(order).cumcount() < np.minimum(size, halves)
    train, test = order.index[is_training], order.index[~is_training][:MOST_CASES]
    # The screening is that of every model, so take a quick one.
    clf = bm.GaussianClassifier(covariance="diagonal", temperature=1, draws=2, chains=1)
    yield "fit", *(found := outcome(partial(clf.fit, X.iloc[train], y[train])))
    if found[0] == "refused":
        return
    policy, held = bm.Policy(clf, None), HeldModel.of(clf)
    yield "batch", *outcome(partial(policy.decide, X.iloc[test]))
    codes = np.unique(y, return_inverse=True)[1][test]
    yield "audit", *outcome(partial(held.check_new_cases, X.iloc[test], codes, None))
    for at in test[:SINGLE_CASES]:
        yield "one case", *outcome(partial(policy.decide, X.iloc[[at]]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=20)
    repeats = parser.parse_args().repeats
    loaders = tables.NUMERIC | tables.MIXED | tables.HELD_OUT_NUMERIC | tables.HELD_OUT_MIXED
    loaders |= tables.RESERVED_NUMERIC | tables.RESERVED_MIXED | tables.FRESH_NUMERIC
    found = [
        (name, *row)
        for name, (X, y) in ((name, load()) for name, load in loaders.items())
        for size in SIZES
        for seed in range(repeats)
        for row in trial(X, y, size, seed)
    ]
    runs = pd.DataFrame(found, columns=["table", "step", "outcome", "message"])
    print(len(loaders), "tables", pd.crosstab(runs["step"], runs["outcome"]), sep="\n")
    for kind in ("refused", "warned"):
        print(*Counter(x for x in found if x[2] == kind).most_common(25), sep="\n")
