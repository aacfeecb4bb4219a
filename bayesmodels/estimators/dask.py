"""Dask collections: reduced to a summary in a tree, and scored lazily by partition."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial, reduce, wraps
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesmodels.data.parsing import is_dask_frame
from bayesmodels.data.sufficient_stats import SufficientStats
from bayesmodels.decision.loss import Loss
from bayesmodels.decision.results import to_writable_frame
from bayesmodels.errors import CaseWarning, InputError, silenced

_MERGED_AT_ONCE = 8
_NO_ROWS = "X has no rows of positive weight. Check the filter that produced it."
Method = TypeVar("Method", bound=Callable[..., Any])


def is_dask(collection: Any) -> bool:
    """Recognise a Dask array or frame without importing Dask."""
    return type(collection).__module__.startswith("dask") and hasattr(collection, "to_delayed")


def summarise_partitions(
    X: Any, *vectors: Any, summarise: Callable[..., SufficientStats]
) -> SufficientStats:
    """Summarise `X` with the `vectors` that run beside it. No process holds all the rows."""
    import dask

    level = _map_side_by_side(summarise, X, vectors)
    while len(level) > 1:
        starts = range(0, len(level), _MERGED_AT_ONCE)
        level = [dask.delayed(_merge)(level[at : at + _MERGED_AT_ONCE]) for at in starts]
    stats: SufficientStats | None = level[0].compute()
    if stats is None:
        raise InputError(_NO_ROWS)
    return stats


def mean_score(score: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
    """Return the mean of a score over the partitions, each weighted by its rows."""
    import dask

    parts = dask.compute(*_map_side_by_side(partial(_score_piece, score), X, (y, sample_weight)))
    if not (found := [part for part in parts if part is not None]):
        raise InputError(_NO_ROWS)
    scores, weights = zip(*found, strict=True)
    return float(np.average(scores, weights=weights))


def _lazy_array(function: Callable[[Any], Any], X: Any, probe: float) -> Any:
    """Apply a function from rows to a NumPy array, as a lazy Dask array."""
    X = _whole_rows(X)
    empty = _no_rows(function, X, probe)
    apply = partial(_apply_unless_empty, function, empty)
    if is_dask_frame(X):
        return X.map_partitions(apply, meta=empty)
    if empty.ndim == 1:
        return X.map_blocks(apply, drop_axis=1, meta=empty)
    return X.map_blocks(apply, chunks=(X.chunks[0], empty.shape[1:]), meta=empty)


def _lazy_frame(function: Callable[[Any], pd.DataFrame], X: Any, probe: float) -> Any:
    """Apply a function from rows to a DataFrame, as a lazy Dask data frame with X's index."""
    import dask.dataframe as dd

    X = _whole_rows(X)
    if not is_dask_frame(X):
        X = dd.from_dask_array(X, columns=list(range(X.shape[1])))
    empty = _no_rows(function, X, probe).set_axis(X._meta.index)
    return X.map_partitions(partial(_apply_unless_empty, function, empty), meta=empty)


def _no_rows(function: Callable[[Any], Any], X: Any, probe: float) -> Any:
    """Try the function on a row of `probe`, which checks arguments and gives the result's form."""
    row = np.full((1, X.shape[1]), probe)
    with silenced(CaseWarning):
        return function(pd.DataFrame(row, columns=X.columns) if is_dask_frame(X) else row)[:0]


def _apply_unless_empty(function: Callable[[Any], Any], empty: Any, piece: Any) -> Any:
    return function(piece) if len(piece) else empty


def _whole_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise InputError(
            f"Expected a 2D table of cases by features, but X has {X.ndim} dimension(s). "
            "Reshape your data with X.reshape(-1, 1) or X.to_frame() for one feature."
        )
    return X if is_dask_frame(X) or X.numblocks[1] == 1 else X.rechunk({1: -1})


def _map_side_by_side(function: Callable[..., Any], X: Any, vectors: tuple[Any, ...]) -> list[Any]:
    """Return a delayed result for each partition of X with the same rows of the vectors.

    The last vector holds any weights. A partition with no rows of positive weight gives `None`.
    """
    import dask

    X = _whole_rows(X)
    function = partial(_unless_weightless, function)
    given = [part for part in (X, *vectors) if part is not None]
    # Dask's tuning would group the files of X and of y differently, by the width of each.
    with dask.config.set({"optimization.tune.active": False}):
        if all(is_dask_frame(part) and part.npartitions == X.npartitions for part in given):
            # Optimised apart, X and y would each redo any shuffle, and end in different orders.
            options = {"meta": (None, object), "align_dataframes": False}
            boxes = X.map_partitions(partial(_boxed, function), *vectors, **options)
            return [box.item() for box in boxes.to_delayed()]
        lengths = _lengths(X) if len(given) > 1 else ()  # which can cost a pass over the rows
        absent = [None] * X.npartitions
        columns = [_pieces(X), *(absent if v is None else _cut(v, lengths) for v in vectors)]
    return [dask.delayed(function)(*pieces) for pieces in zip(*columns, strict=True)]


def _unless_weightless(function: Callable[..., Any], *pieces: Any) -> Any:
    empty = all(len(piece) == 0 for piece in pieces if piece is not None)
    weightless = pieces[-1] is not None and not np.asarray(pieces[-1]).any()
    return None if empty or weightless else function(*pieces)


def _boxed(function: Callable[..., Any], *pieces: Any) -> pd.Series:
    return pd.Series([function(*pieces)], dtype=object)


def _pieces(collection: Any) -> list[Any]:
    pieces = collection.to_delayed()
    return pieces if is_dask_frame(collection) else list(pieces.ravel())


def _lengths(X: Any) -> tuple[int, ...]:
    if is_dask_frame(X):
        return tuple(map(int, X.map_partitions(len).compute()))
    return _sized(X).chunks[0]


def _cut(vector: Any, lengths: tuple[int, ...]) -> list[Any]:
    """Split a vector into pieces of the lengths of X's partitions."""
    import dask.array as da

    if is_dask_frame(vector):  # its own to_dask_array warns of text labels
        vector = vector.map_partitions(np.asarray, meta=np.asarray(vector._meta))
    if is_dask(vector):
        vector = _sized(vector)
    if sum(lengths) != len(vector):
        raise InputError(
            f"X has {sum(lengths):,} rows but y or sample_weight has {len(vector):,}. "
            "Apply the same filter to both."
        )
    if is_dask(vector):
        return _pieces(da.rechunk(vector, {0: lengths}))
    return np.split(np.asarray(vector), np.cumsum(lengths)[:-1])


def _sized(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _score_piece(score: Callable[..., float], X: Any, y: Any, weights: Any) -> tuple[float, float]:
    return score(X, y, weights), len(X) if weights is None else np.sum(weights)


def _merge(parts: list[SufficientStats | None]) -> SufficientStats | None:
    found = [stats for stats in parts if stats is not None]
    return reduce(SufficientStats.merge, found) if found else None


def lazy_on_dask(*, as_frame: bool = False, probe: float = np.nan) -> Callable[[Method], Method]:
    """Make a method of cases give a lazy Dask array, or frame, for Dask input.

    It is first tried on one row of `probe`.
    """

    def decorate(method: Any) -> Any:
        @wraps(method)
        def by_partition(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
            if not is_dask(X):
                return method(self, X, *arguments, **options)
            if self._model.columns.covariates:
                raise InputError(
                    "Dask input does not go with covariates=. Use X.compute(), or "
                    "call this method on each partition."
                )
            _refuse_whole_batch_options(*arguments, **options)
            # The copy keeps a later refit, or a change to an argument, from changing the answer.
            asked = deepcopy((self, method.__name__, arguments, options))
            apply = partial(_apply, *asked, as_frame)
            return (_lazy_frame if as_frame else _lazy_array)(apply, X, probe)

        return by_partition

    return decorate


def _refuse_whole_batch_options(
    loss: Any = None, *, limits: Any = None, groups: Any = None, **others: Any
) -> None:
    if isinstance(loss, Loss):
        _ = loss.costs  # which says why costs by case cannot follow the partitions
    if groups is not None:
        raise InputError("groups needs all the cases at once. Load them first, with X.compute().")
    if limits is not None:
        raise InputError(
            "limits need all the cases at once. Compute predict_proba, and pass it to "
            "Predictive.from_probabilities(..., classes=clf.classes_).decide."
        )


def _apply(estimator: Any, name: str, arguments: Any, options: Any, as_frame: bool, X: Any) -> Any:
    result = getattr(estimator, name)(X, *arguments, **options)
    return to_writable_frame(result).set_axis(X.index) if as_frame else result
