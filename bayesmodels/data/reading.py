"""From a user's table, labels, weights and groups to `Data` that a model can use."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.folds import distinct_rows
from bayesmodels.data.hashing import bounded_sample
from bayesmodels.data.labels import (
    FEWEST_TO_SHOW_TWO_VALUES,
    ColumnRoles,
    as_vector,
    column_positions,
    encode,
    encode_labels,
    encode_with_new_levels,
    joined_name,
    levels_of,
    may_be_two_valued,
    read_labels,
    refuse_alike,
    tidy,
    unified,
)
from bayesmodels.data.parsing import as_frame_or_array, read_censored, read_column
from bayesmodels.data.screening import screen
from bayesmodels.data.sufficient_stats import ClassStatistics, SufficientStats, checked_statistics
from bayesmodels.data.tables import Data, Schema
from bayesmodels.errors import FitError, InputError, check_finite, listing, warn
from bayesmodels.numerics import Array, extremes, has_nan


def read_training(
    X: Any,
    y: Any,
    sample_weight: Any,
    like: Schema | None = None,
    groups: Any = None,
    **options: Any,
) -> Data:
    """Read labelled rows, with the options of `read_table`. A row of zero weight is absent."""
    data = read_table(X, like, **options)
    return _screened(data, y, sample_weight, groups, options.get("roles"), first=like is None)


def read_sample(X: Any, sample_weight: Any, like: Schema | None = None, **options: Any) -> Data:
    """Read unlabelled rows as a single class."""
    data = read_table(X, like, **options)
    roles = options.get("roles")
    return _screened(data, data.codes, sample_weight, None, roles, first=not like).unlabelled()


def _screened(
    data: Data, y: Any, sample_weight: Any, groups: Any, roles: ColumnRoles | None, *, first: bool
) -> Data:
    """Label a table's rows, and screen them. They are the `first` unless they add to a fit."""
    index, incomplete = data.pairing, data.incomplete
    labels = read_labels(y, index)
    subjects = None if groups is None else read_subjects(groups, index)[0]
    weights = read_weights(sample_weight, index)
    data = replace(data, weights=weights, subjects=subjects, cases=None)
    if weights is not None and not weights.all():
        data, labels, index = data.take(weights > 0), labels[weights > 0], index[weights > 0]
        incomplete = data.incomplete
        data = replace(data, columns=_drop_absent_levels(data.values, data.columns))
    classes, codes = encode_labels(labels, index, y)
    data = replace(data, codes=codes, classes=classes)
    vars(data)["incomplete"] = incomplete  # which saves a pass over a long table
    stated = column_positions("categorical", roles.listed if roles else (), data.columns.names)
    screen(data, first=first, stated=stated, label=getattr(y, "name", None))
    return data


def read_subjects(groups: Any, index: pd.Index) -> tuple[Array, pd.Index]:
    """Return each row's subject, (N,), numbered in order of appearance, and their names."""
    if isinstance(groups, str):
        raise InputError(
            f"groups must be the column itself, and not its name. Pass groups=table[{groups!r}], "
            "and leave that column out of X."
        )
    subjects = as_vector("groups", groups, index)
    try:
        numbers, names = pd.factorize(subjects)
    except TypeError:
        raise InputError(
            "groups must have one name or number in each row, and not a list. To combine "
            "columns into one subject, use table.groupby(columns).ngroup()."
        ) from None
    if names.dtype.kind in "OU":
        merged, names = pd.factorize(np.fromiter(unified([*map(tidy, names.tolist())]), object))
        numbers = np.append(np.where(names[merged] == "", -1, merged), -1)[numbers]
        refuse_alike(names, "groups", groups)
    if (numbers < 0).any():
        raise InputError(
            f"groups is missing or blank in row(s) {listing(index[numbers < 0])}. Give every row "
            "a subject."
        )
    return numbers, pd.Index(list(names), tupleize_cols=False)


def read_weights(sample_weight: Any, index: pd.Index) -> Array | None:
    """Return frequencies: a weight of 3 means that the row was seen three times."""
    if sample_weight is None:
        return None
    weights = check_finite("sample_weight", as_vector("sample_weight", sample_weight, index))
    if (weights < 0).any():
        raise InputError(
            f"sample_weight is negative in row(s) {listing(index[weights < 0])}. "
            "Weights are frequencies: give the number of times that each row was seen."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights


def _drop_absent_levels(values: Array, columns: Schema) -> Schema:
    """Keep the levels that these rows have, and renumber them in place."""
    kept = {}
    for at, levels in columns.coded.items():
        present = ~np.isnan(values[:, at])
        found, values[present, at] = np.unique(values[present, at], return_inverse=True)
        kept[at] = tuple(levels[int(code)] for code in found)
    covariates = {at: kept.pop(at, None) for at in columns.covariates}
    return replace(columns, levels=kept, covariates=covariates)


def read_table(
    X: Any,
    like: Schema | None = None,
    *,
    owner: str = "the model",
    roles: ColumnRoles | None = None,
    ignored: Array | None = None,
) -> Data:
    """Read features. With `like`, take the columns that `owner` was fitted to, in that order.

    With `roles` these are training rows, which may bring levels of their own. The columns in
    the mask `ignored` may hold anything, and have NaN for what is not a number.
    """
    labelled = isinstance(X, pd.DataFrame | xr.Dataset | xr.DataArray)
    X = as_frame_or_array(X)
    if isinstance(X, pd.DataFrame):
        X = _match_columns(X, like)
        columns = Schema(tuple(X.columns.tolist()), named=not _is_positional(X.columns))
        index = X.index
    else:
        columns = Schema.unnamed(X.shape[1])
        index = pd.RangeIndex(len(X))
    positional = _is_positional(index) and not (labelled and columns.named)
    _check_shape(X.shape, like, owner)
    if like is not None and like.named and not columns.named:
        warn(
            f"X has no column names, so its columns are taken to be {listing(like.names)}, in "
            "that order. Pass a DataFrame to have them matched by name."
        )
    columns = like or columns
    if roles is not None:
        columns = _with_roles(X, columns, roles) if like is None else _with_new_levels(X, like)
    values, ends = _as_floats(X, columns, ignored)
    data = replace(Data.of(values, columns), ends=ends, cases=None if positional else index)
    vars(data)["incomplete"] = _check_infinities_and_gaps(values, columns, index)
    _require_covariates(data, is_training=roles is not None)
    return data


def read_columns(X: Any, like: Schema | None = None) -> Schema:
    """Read the numeric columns of a table with no rows."""
    X = as_frame_or_array(X)
    names = X.columns if isinstance(X, pd.DataFrame) else None
    return read_table(pd.DataFrame(np.zeros((1, X.shape[1])), columns=names), like).columns


def _is_positional(names: pd.Index) -> bool:
    return names.equals(pd.RangeIndex(len(names)))


def _match_columns(frame: pd.DataFrame, like: Schema | None) -> pd.DataFrame:
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([*map(joined_name, frame.columns)], axis=1)
    if like is not None and frame.columns.tolist() != list(like.names):
        absent = [name for name in like.names if name not in frame.columns]
        if not absent:
            frame = frame[list(like.names)]
        elif like.named and not _is_positional(frame.columns):
            raise InputError(
                f"X lacks the column(s) {listing(absent)} that the model was fitted to; it has "
                f"{listing(frame.columns)}. Rename them, or add a column of NaN for a feature "
                "that was not measured."
            )
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"X has more than one column named {listing(repeated)}. Rename them.")
    return frame


def _check_shape(shape: tuple[int, ...], like: Schema | None, owner: str) -> None:
    for size, unit, axis in zip(shape, ("sample", "feature"), ("rows", "columns"), strict=True):
        if size == 0:
            raise InputError(
                f"X has no {axis}: 0 {unit}(s) (shape={shape}) while a minimum of 1 is required. "
                "Check the filter or file that produced it."
            )
    if like is not None and shape[1] != len(like):
        raise InputError(
            f"X has {shape[1]} features, but {owner} is expecting {len(like)} features as input. "
            "Pass the same columns as in fit, with NaN for a feature that was not measured."
        )


def _with_roles(X: pd.DataFrame | Array, columns: Schema, roles: ColumnRoles) -> Schema:
    censored = roles.censored_in(columns.names)
    effects = roles.random_effects_in(columns.names)
    plain_numbers = _is_numeric(X) and not (roles.listed or effects)
    if plain_numbers and not (roles.auto and may_be_two_valued(X)):
        levels = {}
    else:
        levels = roles.levels_in(pd.DataFrame(X, copy=False))
    given = {*column_positions("covariates", roles.covariates, columns.names), *effects}
    covariates = {at: levels.pop(at, None) for at in sorted(given)}
    return Schema(columns.names, columns.named, levels, covariates, censored, effects)


def _with_new_levels(X: pd.DataFrame | Array, like: Schema) -> Schema:
    columns = pd.DataFrame(X).iloc
    levels = {at: levels_of(columns[:, at], like.names[at], x) for at, x in like.levels.items()}
    return replace(like, levels=levels)


def _is_numeric(X: pd.DataFrame | pd.Series | Array) -> bool:
    dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def _as_floats(
    X: pd.DataFrame | Array, columns: Schema, ignored: Array | None
) -> tuple[Array, Array | None]:
    """Return the values, and the other ends of any that are censored."""
    coded = columns.coded
    if _is_numeric(X) and not coded:
        return np.asarray(X, dtype=np.float64), None
    values = np.empty(X.shape)
    ends = np.full(X.shape, np.nan)
    for at, (_, column) in enumerate(pd.DataFrame(X).items()):
        name = columns.names[at]
        if ignored is not None and ignored[at] and (at in coded or not _is_numeric(column)):
            values[:, at] = np.nan
        elif at in columns.random_effects:
            values[:, at] = encode_with_new_levels(column, coded[at], name)
        elif at in coded:
            values[:, at] = encode(column, coded[at], name, covariate=at in columns.covariates)
        elif at in columns.censored:
            values[:, at], ends[:, at] = read_censored(column, name)
        else:
            values[:, at] = read_column(column, name)
    return values, None if np.isnan(ends).all() else ends


def _require_covariates(data: Data, *, is_training: bool) -> None:
    """Refuse missing covariates. A new case with no level of a random effect is at a new one."""
    columns = data.columns
    for at in columns.covariates:
        missing = np.isnan(data.values[:, at])
        if missing.any() and (is_training or at not in columns.random_effects):
            raise InputError(
                f"Covariate {columns.names[at]!r} is missing in row(s) "
                f"{listing(data.index[missing])}, and the model has no distribution for a "
                "covariate. Fill it in, or drop those rows, or use a model without this covariate "
                "for them."
            )


def _check_infinities_and_gaps(values: Array, columns: Schema, index: pd.Index) -> bool:
    """Refuse infinities, and tell whether any value is missing."""
    with np.errstate(over="ignore", invalid="ignore"):
        # One pass clears most tables. A dot product would wake BLAS threads, which then spin.
        if np.isfinite(np.einsum("nd->", values)):
            return False
    for name, column in zip(columns.names, values.T, strict=True):
        rows = np.flatnonzero(np.isinf(column))
        if rows.size:
            raise InputError(
                f"Column {name!r} of X holds {column[rows[0]]} in row(s) {listing(index[rows])}. "
                "If that means a missing value, replace it with NaN: "
                "numpy.where(numpy.isinf(X), numpy.nan, X), or X.replace(numpy.inf, numpy.nan)."
            )
    return has_nan(values)


# --------------------------------------------------------------------------------------------------
# Which columns and rows of a training set a model can use.


def used_columns(
    statistics: ClassStatistics, classes: Array, columns: Schema, also: Array | bool = False
) -> Array:
    """Check the counts, and return a mask of the columns that vary or are `also` wanted."""
    count = statistics.count
    if (count < 1 - 1e-9).any():
        raise InputError(
            f"The weights of class(es) {listing(classes[count < 1])} add up to less than one row. "
            "sample_weight holds frequencies, so do not normalise it."
        )
    used = (statistics.varying() | also) & columns.is_numeric
    idle = ~used & ~columns.is_covariate
    idle[columns.categorical] = columns.sizes < 2
    if (idle | columns.is_covariate).all():
        raise FitError(
            f"No column varies in the {count.sum():g} sample(s) given, so every variance is zero. "
            "At least 2 distinct rows are needed."
        )
    if idle.any():
        warn(
            f"Column(s) {listing(columns.pick(idle))} are constant or empty, so they are ignored. "
            "Drop them to silence this."
        )
    return used


def refuse_two_valued(stats: SufficientStats, used: Array) -> None:
    """Refuse numeric columns of batches that `categorical="auto"` would take as categories."""
    if stats.sample is None or stats.statistics.count.sum() < FEWEST_TO_SHOW_TWO_VALUES:
        return
    values = stats.sample.values
    two_valued = used & ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(
        axis=0
    )
    if (two_valued := two_valued & (np.ptp(values, axis=0) > 0)).any():
        raise FitError(
            f"Column(s) {listing(stats.columns.pick(two_valued))} have only two values, and in "
            "batches nothing tells whether more will come. List them in categorical=, or pass "
            "categorical=None to take them as Gaussian."
        )


def columns_in_use(data: Data, also: Array | bool = False) -> Array:
    """Return the `used_columns` of rows that may be incomplete."""
    filled = fill_idle_columns(data).mean_filled() if data.incomplete else data
    return used_columns(checked_statistics(filled), data.classes, data.columns, also)


def complete_rows(data: Data, *, keep_constant: bool = False) -> tuple[Data, Array]:
    """Return the rows with their missing values filled in, and a mask of the columns to use."""
    empty = data.empty_columns
    if data.incomplete:
        data = _hot_deck(fill_idle_columns(data))
    used = columns_in_use(data, ~empty & keep_constant)
    return replace(data, values=np.where(empty, np.nan, data.values)), used


def _hot_deck(rows: Data) -> Data:
    """Impute from the nearest complete row of the same class, by the values that are there.

    Unlike a Gaussian's draws, that keeps the shape of a class (Andridge and Little, 2010, "A review
    of hot deck imputation for survey non-response").
    """
    from sklearn.impute import KNNImputer

    rows = rows.take(~np.isnan(rows.values).all(axis=1))
    complete, classes = rows.complete(), rows.classes
    if (lost := complete.counts == 0).any():
        raise FitError(
            f"Class(es) {listing(classes[lost])} have no complete row. GaussianClassifier and "
            "GaussianDensity need none."
        )
    donors = distinct_rows(bounded_sample(complete))
    centre, spread = donors.values.mean(axis=0), np.nanstd(rows.values, axis=0)
    spread = np.where(spread > 0, spread, 1)
    values = rows.values.copy()
    for k in range(len(classes)):
        gappy = (rows.codes == k) & np.isnan(values).any(axis=1)
        if gappy.any():
            own = donors.values[donors.codes == k]
            imputer = KNNImputer(n_neighbors=1).fit((own - centre) / spread)
            filled = imputer.transform((values[gappy] - centre) / spread) * spread + centre
            values[gappy] = np.where(np.isnan(values[gappy]), filled, values[gappy])
    return replace(rows, values=values)


def fill_idle_columns(data: Data) -> Data:
    """Fill in the numeric columns that are constant or empty, since they hide nothing."""
    low, high = extremes(data.values)
    is_idle = ~(low < high) & data.columns.is_numeric
    return replace(data, values=np.where(is_idle, np.nan_to_num(low), data.values))
