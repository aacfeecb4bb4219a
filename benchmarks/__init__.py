"""The measurements behind the manual's figures. `python -m benchmarks` writes its tables."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from joblib import Parallel, delayed


def in_parallel(
    work: Callable[..., Iterable[Any]], tasks: Iterable[Any], **options: Any
) -> pd.DataFrame:
    """Return the rows that `work` yields for each tuple of arguments, with one process a core."""

    def quietly(*arguments: Any) -> list[Any]:
        warnings.simplefilter("ignore")  # of constant columns in small samples, and the peers' own
        return list(work(*arguments, **options))

    found = Parallel(n_jobs=-1)(delayed(quietly)(*task) for task in tasks)
    return pd.DataFrame([row for rows in found for row in rows])
