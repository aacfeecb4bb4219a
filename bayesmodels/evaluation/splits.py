"""The rows that every model in a comparison gets, and the error of a mean over such splits."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from bayesmodels.data.arguments import check_count
from bayesmodels.data.categories import ColumnRoles
from bayesmodels.data.folds import are_mostly_copied
from bayesmodels.data.hashing import bounded_sample
from bayesmodels.data.tables import LabelledRows, read_table
from bayesmodels.errors import InputError, already_screened, listing
from bayesmodels.numerics.arrays import Array, seeded

_FOLDS = 5
_REPEATS = 5


class Split(NamedTuple):
    """Row positions. `train` may be only a part of the `fold_size` rows that were not tested."""

    number: int
    train_size: int | None
    train: Array
    test: Array
    fold_size: int


def make_splits(
    X: Any, codes: Array, classes: Array, cv: Any, groups: Array | None, train_sizes: Any, seed: int
) -> list[Split]:
    """Return each fold at each training size."""
    folds = [
        _checked(train, test, len(codes))
        for train, test in _folds(X, codes, classes, cv, groups, seed)
    ]
    if not folds:
        raise InputError(
            "cv gave no splits. Pass a splitter, or a list of (train, test) positions."
        )
    sizes = _sizes(train_sizes, min(len(train) for train, _ in folds), len(classes))
    rng = seeded(seed, "train_sizes")
    splits = []
    for number, (train, test) in enumerate(folds):
        order = train[_stratified_order(codes[train], rng)]
        for size in sizes:
            some = train if size is None else np.sort(order[:size])
            splits.append(Split(number, size, some, test, len(train)))
    return splits


def copied_rows(X: Any, codes: Array) -> Array | None:
    """Give copies of a row the same number, (N,), if too many rows have copies for chance."""
    try:
        with already_screened():
            table = read_table(X, roles=ColumnRoles())
    except InputError:  # such as free text, for another library's model
        return None
    rows = LabelledRows(np.nan_to_num(table.values), codes)
    if not are_mostly_copied(bounded_sample(rows, codes.max() + 1)):
        return None
    return np.unique(rows.values, axis=0, return_inverse=True)[1]


def refuse_parted_copies(splits: list[Split], copies: Array) -> None:
    """Refuse splits that test a model on copies of its training rows."""
    if any(np.isin(copies[split.test], copies[split.train]).any() for split in splits):
        raise InputError(
            "Many rows are exact copies of each other, and cv puts some on both sides of a split, "
            "which would flatter every score. Drop the copies, or leave out cv, which keeps them "
            "together. If they are separate cases, say so with groups=range(len(X))."
        )


def _folds(
    X: Any, codes: Array, classes: Array, cv: Any, groups: Array | None, seed: int
) -> Iterable[Any]:
    if not isinstance(cv, str) and hasattr(cv, "split"):
        splitters = [cv]
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        return cv
    else:
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        states = seeded(seed, "folds").integers(2**31, size=_REPEATS).tolist()
        count = _fold_count(cv, codes, classes, groups)
        splitters = [kind(count, shuffle=True, random_state=state) for state in states]
    try:
        return [fold for splitter in splitters for fold in splitter.split(X, codes, groups)]
    except ValueError as error:
        raise InputError(f"cv cannot split these rows: {error}") from error


def _fold_count(cv: Any, codes: Array, classes: Array, groups: Array | None) -> int:
    if cv is not None:
        return check_count("cv", cv, least=2, alternative="a splitter, None or ")
    counts = np.bincount(codes)
    if counts.min() < 2:
        raise InputError(
            f"Class(es) {listing(classes[counts < 2])} have one row, which cannot be both learned "
            "and tested. Drop or merge them, or pass your own cv."
        )
    n_groups = _FOLDS if groups is None else max(len(set(groups.tolist())), 2)
    return min(_FOLDS, int(counts.min()), n_groups)


def _checked(train: Any, test: Any, n_rows: int) -> tuple[Array, Array]:
    if len(train) == 0 or len(test) == 0:
        raise InputError("A split in cv has no training rows or no test rows. Use fewer folds.")
    train = np.arange(n_rows)[np.asarray(train)]
    test = np.arange(n_rows)[np.asarray(test)]
    if np.isin(test, train).any():
        raise InputError("A split in cv tests on its own training rows. Keep the two apart.")
    return train, test


def _sizes(train_sizes: Any, most: int, fewest: int) -> list[int | None]:
    if train_sizes is None:
        return [None]
    given = list(train_sizes) if np.iterable(train_sizes) else [train_sizes]
    sizes = {_size(size, most) for size in given}
    if not sizes or min(sizes) < fewest or max(sizes) > most:
        raise InputError(
            f"train_sizes must be numbers of rows from {fewest} to {most}, or shares of the "
            f"training fold up to 1.0, not [{listing(given)}]."
        )
    return [*sorted(sizes)]


def _size(size: Any, most: int) -> int:
    if isinstance(size, Integral):
        return int(size)
    return round(float(size) * most) if isinstance(size, Real) and 0 < float(size) <= 1 else 0


def _stratified_order(codes: Array, rng: np.random.Generator) -> Array:
    """Order rows so that every start of the list holds each class, in about its share."""
    place = np.empty(len(codes))
    for k in np.unique(codes):
        rank = rng.permutation(np.count_nonzero(codes == k))
        place[codes == k] = np.where(rank == 0, 0, (rank + rng.random()) / len(rank))
    return np.argsort(place, kind="stable")


def paired_error(gaps: Array, splits: list[Split], groups: Array) -> tuple[float, int]:
    """Return the standard error of the mean of per-case gaps, and its degrees of freedom.

    Splits share their rows, so the variance of their mean falls only to the share test / train of
    one split's (Nadeau and Bengio). Small subsets of the training folds share little, which leaves
    just the variance due to the test cases, each group of which counts once. That is also a floor,
    since a few splits can agree by chance.
    """
    members = np.unique(groups[np.concatenate([s.test for s in splits])], return_inverse=True)[1]
    dof = int(members.max())
    if dof == 0:
        return np.nan, 1
    totals = np.bincount(members, gaps - gaps.mean())
    of_cases = (totals @ totals) / len(gaps) ** 2 * (dof + 1) / dof
    if len(splits) == 1:
        return float(np.sqrt(of_cases)), dof
    tested, trained, folds = np.array([(len(s.test), len(s.train), s.fold_size) for s in splits]).T
    between = (np.add.reduceat(gaps, tested.cumsum() - tested) / tested).var(ddof=1)
    used = (trained / folds).mean()
    shared = used * between * (tested / folds).mean() + (1 - used) * of_cases
    return float(np.sqrt(max(between / len(splits) + shared, of_cases))), min(dof, len(splits) - 1)
