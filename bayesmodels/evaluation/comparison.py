"""The result of `compare`, and the splits that every model in it gets."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from bayesmodels.data.folds import are_mostly_copied
from bayesmodels.data.hashing import bounded_sample
from bayesmodels.data.labels import ColumnRoles
from bayesmodels.data.reading import read_table
from bayesmodels.data.tables import Data
from bayesmodels.errors import InputError, already_screened, check_count, listing, without_mathjax
from bayesmodels.evaluation.scoring import Scorer
from bayesmodels.numerics import EPSILON, Array, seeded

_FOLDS = 5
_REPEATS = 5


class Split(NamedTuple):
    """Row positions. `train` may be only a part of the `fold_size` rows that were not tested."""

    number: int
    train_size: int | None
    train: Array
    test: Array
    fold_size: int

    def by_subject(self, subjects: Array) -> Split:
        """Keep the first row of each subject, of which each row has one, (N,)."""
        train, test = (x[~pd.Series(subjects[x]).duplicated()] for x in (self.train, self.test))
        fold_size = round(self.fold_size * len(train) / len(self.train))
        return self._replace(train=train, test=test, fold_size=fold_size)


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
    rows = Data.of(np.nan_to_num(table.values), codes=codes)
    if not are_mostly_copied(bounded_sample(rows)):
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


# --------------------------------------------------------------------------------------------------
# The result of `compare`: its tables and displays.


RESERVED_NAMES = {"split", "train_size", "true_class"}
METRICS = ("loss", "log_loss", "brier", "error_rate")
_CONFIDENCE = 0.95


class Outcome(NamedTuple):
    """One model on one split: test probabilities (n, K) and warnings, or `None` and the error."""

    model: str
    split: Split
    probability: Array | None
    messages: list[str]
    categories: Sequence[type[Warning]] = ()


class Comparison:
    """How several classifiers decided on the same splits. Get one from `compare`.

    A model that failed on any split has missing scores at that training size, since the splits
    that it could fit are the easier ones. `failures` says why.
    """

    def __init__(
        self,
        outcomes: list[Outcome],
        scorer: Scorer,
        index: pd.Index,
        groups: Array,
        *,
        of_subjects: bool,
    ) -> None:
        self._groups = groups
        self._outcomes = outcomes
        self._scorer = scorer
        self._codes = scorer.codes
        self._size = f"{groups.max() + 1:,} subjects" if of_subjects else f"{len(groups):,} rows"
        self._index = index
        self._sized = outcomes[0].split.train_size is not None
        self._runs: dict[tuple[str, int | None], list[Outcome]] = {}
        order = {name: at for at, name in enumerate(dict.fromkeys(o.model for o in outcomes))}
        for outcome in sorted(outcomes, key=lambda outcome: order[outcome.model]):
            self._runs.setdefault((outcome.model, outcome.split.train_size), []).append(outcome)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Means over all test cases, by model and by any training size.

        `loss` is realised, and `expected_loss` is what the model expected. `relative_loss` is the
        ratio to the best constant action that has no limit; with negative costs, both are measured
        from each class's least cost. `log_loss` floors probabilities at 2e-16, as scikit-learn
        does, and `brier` sums over classes. Then come `error_rate`, each action's share, and
        `failed_splits`.
        """
        rows = {key: self._means(run) for key, run in self._runs.items()}
        shares = [f"share_{action}" for action in self._scorer.actions]
        columns = ["loss", "expected_loss", "relative_loss", *METRICS[1:], *shares]
        table = pd.DataFrame(list(rows.values()), self._keys(list(rows)), columns)
        failed = [sum(o.probability is None for o in run) for run in self._runs.values()]
        return table.assign(failed_splits=failed)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """`model` less `baseline` for every pair and metric, so negative favours `model`.

        `standard_error` has Nadeau and Bengio's correction for overlapping training sets. `low` and
        `high` bound a 95% interval, with no allowance for making many comparisons. `verdict` says
        which is better, or "within noise".
        """
        rows = [
            (model, baseline, size, metric, *self._difference(model, baseline, size, metric))
            for (baseline, size), (model, other_size) in combinations(self._runs, 2)
            if size == other_size
            for metric in METRICS
        ]
        names = ["model", "baseline", "train_size", "metric"]
        results = ["difference", "standard_error", "low", "high", "verdict"]
        return self._unsized(pd.DataFrame(rows, columns=names + results))

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """Each model's action, for every test case and split where two differ; by case."""
        frames = []
        for outcomes in self._by_split():
            split = outcomes[0].split
            fitted = [o for o in outcomes if o.probability is not None]
            actions = {o.model: self._actions(o) for o in fitted}
            differ = np.ptp([*actions.values()] or [0 * split.test], axis=0) > 0
            columns: dict[str, Any] = {"split": split.number, "train_size": split.train_size}
            columns["true_class"] = self._scorer.classes[self._codes[split.test[differ]]]
            columns |= dict.fromkeys(o.model for o in outcomes)
            columns |= {
                name: self._scorer.actions[taken[differ]] for name, taken in actions.items()
            }
            frames.append(pd.DataFrame(columns, self._index[split.test[differ]]))
        return self._unsized(pd.concat(frames))

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """Test cases over all splits, by model, any training size, action and true class."""
        blocks = []
        for key in self._runs:
            counts = np.full(self._scorer.costs.fixed.shape, np.nan)
            if scores := self._case_scores.get(key):
                counts = scores["chances"].T @ np.eye(len(self._scorer.classes))[scores["truth"]]
            blocks.append(counts.round())
        keys = [(*key, action) for key in self._runs for action in self._scorer.actions.tolist()]
        columns = pd.Index(self._scorer.classes, name="true_class")
        return pd.DataFrame(np.vstack(blocks), self._keys(keys, "action"), columns).astype("Int64")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """The error of each model on each split that it could not fit."""
        return self._messages(failed=True)

    @cached_property
    def warnings(self) -> pd.DataFrame:
        """What each model warned of on each split."""
        return self._messages(failed=False)

    def predictions(
        self, model: str, *, train_size: int | None = None
    ) -> tuple[Array, pd.DataFrame]:
        """Return the true classes (n,) and a model's probabilities (n, K), over all test sets.

        `train_size` is required if `compare` was given `train_sizes`.
        """
        run = self._runs.get((model, train_size))
        if run is None or not _complete(run):
            raise InputError(
                f"There are predictions only for these pairs of model and train_size=: "
                f"{listing(self._case_scores)}."
            )
        rows = np.concatenate([outcome.split.test for outcome in run])
        table = pd.DataFrame(_stacked(run), self._index[rows], self._scorer.classes)
        return self._scorer.classes[self._codes[rows]], table

    def complete_models(self, train_size: int | None = None) -> list[str]:
        """Return the models that could fit every split of a training size."""
        found = [model for model, size in self._case_scores if size == train_size]
        if not found:
            raise InputError(
                f"These pairs of model and train_size= are complete: {listing(self._case_scores)}."
            )
        return found

    def case_weights(self, codes: Array) -> Array:
        """Return the weights, (n,), that bring cases to any `class_prior` given to `compare`.

        `codes` holds the position of each one's true class among the sorted classes.
        """
        return self._scorer.weights(codes)

    def __repr__(self) -> str:
        parts = []
        for text, frame in self._sections():
            parts.append(textwrap.fill(text, 100))
            if frame is not None:
                parts[-1] += "\n" + frame.to_string(float_format="{:.3g}".format, na_rep="-")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = []
        for text, frame in self._sections():
            parts.append(f"<p>{html.escape(text)}</p>")
            if frame is not None:
                parts.append(frame.to_html(float_format="{:.3g}".format, na_rep="-", escape=True))
        return without_mathjax("".join(parts))

    def _sections(self) -> Iterator[tuple[str, pd.DataFrame | None]]:
        table = self.table
        n_splits = len(next(iter(self._runs.values())))
        shown = table if len(self.failures) else table.drop(columns="failed_splits")
        weighted = "" if self._scorer.prevalence is None else ", weighted to class_prior"
        yield (
            f"Held-out means over {n_splits} split(s) of {self._size}{weighted}:",
            shown,
        )
        # At each size, the baseline is the first model that could fit every split.
        baselines = {size: model for model, size in reversed(self._case_scores)}
        pairs = self.differences
        sizes = pairs["train_size"] if self._sized else [None] * len(pairs)
        wanted = pairs["baseline"] == [baselines.get(size) for size in sizes]
        pairs = pairs[wanted & pairs["metric"].isin(METRICS[:2])]
        if len(pairs):
            keys = ["metric", *["train_size"] * self._sized, "model"]
            pairs = pairs.sort_values("metric", ascending=False, kind="stable").set_index(keys)
            columns = ["baseline", "difference", "standard_error", "verdict"]
            yield "Paired differences, each model less the baseline:", pairs[columns]
        for verb, notes in (("failed", self.failures), ("warned", self.warnings)):
            for model, own in notes.groupby("model", sort=False):
                count = len(own.drop(columns="message").drop_duplicates())
                yield f"{model} {verb} in {count} fit(s). First: {own['message'].iloc[0]}", None

    def _actions(self, outcome: Outcome) -> Array:
        return self._actions_by_split[outcome.model, outcome.split[:2]]

    @cached_property
    def _actions_by_split(self) -> dict[tuple[str, Any], Array]:
        found: dict[tuple[str, Any], Array] = {}
        for run in self._runs.values():
            if fitted := [outcome for outcome in run if outcome.probability is not None]:
                ends = np.cumsum([len(outcome.split.test) for outcome in fitted])
                parts = zip(fitted, np.split(self._scores(fitted)["action"], ends), strict=False)
                found |= {(outcome.model, outcome.split[:2]): own for outcome, own in parts}
        return found

    def _scores(self, run: list[Outcome]) -> dict[str, Array]:
        """Score each test case of a run."""
        return self._scorer.scores(_stacked(run), [outcome.split.test for outcome in run])

    @cached_property
    def _case_scores(self) -> dict[tuple[str, int | None], dict[str, Array]]:
        return {key: self._scores(run) for key, run in self._runs.items() if _complete(run)}

    def _means(self, run: list[Outcome]) -> list[float]:
        n_actions = len(self._scorer.actions)
        if not _complete(run):
            return [np.nan] * (6 + n_actions)
        scores = self._case_scores[run[0].model, run[0].split.train_size]
        weights = self._scorer.weights(scores["truth"])
        mean = partial(np.average, axis=0, weights=weights)
        least = mean(scores["each_action"].min(axis=1)) if self._scorer.has_gains else 0
        limits = self._scorer.limits
        is_free = [limits is None or action not in limits for action in self._scorer.actions]
        constant = mean(scores["each_action"])[is_free].min(initial=np.inf) - least
        relative = (mean(scores["loss"]) - least) / constant if 0 < constant < np.inf else np.nan
        shares = mean(scores["chances"])
        means = [mean(scores[name]) for name in ("loss", "expected_loss", *METRICS[1:])]
        return [*means[:2], relative, *means[2:], *shares]

    def _difference(self, model: str, baseline: str, size: int | None, metric: str) -> list[Any]:
        keys = (model, size), (baseline, size)
        if failed := [key[0] for key in keys if key not in self._case_scores]:
            return [np.nan] * 4 + [f"{' and '.join(map(str, failed))} could not fit every split"]
        mean, error, dof = self._paired(keys, metric)
        reach = error * stdtrit(dof, (1 + _CONFIDENCE) / 2)
        rounding = np.sqrt(EPSILON) * np.abs(self._case_scores[keys[0]][metric]).mean()
        clear = abs(mean) > reach + rounding
        verdict = f"{model if mean < 0 else baseline} is better" if clear else "within noise"
        return [mean, error, mean - reach, mean + reach, verdict]

    def _paired(self, keys: Sequence[Any], metric: str) -> tuple[float, float, float]:
        """Return the mean gap between two runs, its standard error and its degrees of freedom."""
        scorer = self._scorer
        first, second = (self._case_scores[key] for key in keys)
        splits = [outcome.split for outcome in self._runs[keys[0]]]
        truth = first["truth"]
        groups = self._groups[np.concatenate([split.test for split in splits])]
        gaps = first[metric] - second[metric]
        stratified = scorer.stratified(gaps, truth)
        error, dof = paired_error(stratified, splits, self._groups)
        if (by_class := f"{metric} by class") in first:
            probability = np.mean([_stacked(self._runs[key]) for key in keys], axis=0)
            possible = first[by_class] - second[by_class]
            error = np.sqrt(error**2 + scorer.unseen_variance(possible, probability, truth, groups))
        return stratified.mean(), error, min(dof, scorer.degrees_of_freedom(gaps, truth, groups))

    def _by_split(self) -> Iterator[list[Outcome]]:
        groups: dict[tuple[int, int | None], list[Outcome]] = {}
        for outcome in self._outcomes:
            groups.setdefault(outcome.split[:2], []).append(outcome)
        return iter(groups.values())

    def _messages(self, *, failed: bool) -> pd.DataFrame:
        rows = [
            (outcome.model, outcome.split.train_size, outcome.split.number, message)
            for outcome in self._outcomes
            if (outcome.probability is None) == failed
            for message in outcome.messages
        ]
        return self._unsized(
            pd.DataFrame(rows, columns=["model", "train_size", "split", "message"])
        )

    def _keys(self, keys: list[Any], *more: str) -> pd.Index:
        index = pd.MultiIndex.from_tuples(keys, names=["model", "train_size", *more])
        return index if self._sized else index.droplevel("train_size")

    def _unsized(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if self._sized else frame.drop(columns="train_size")


def _complete(run: list[Outcome]) -> bool:
    return all(outcome.probability is not None for outcome in run)


def _stacked(run: list[Outcome]) -> Array:
    return np.vstack([outcome.probability for outcome in run if outcome.probability is not None])
