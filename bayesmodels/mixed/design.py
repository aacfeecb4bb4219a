"""The design of a mixed model: its random terms, what they must allow, and its model matrices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import betaincc

from bayesmodels.data.sufficient_stats import ClassStatistics, class_statistics, exceeds_rounding
from bayesmodels.data.tables import Data, Schema
from bayesmodels.errors import FitError, InputError, is_screened, listing
from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.gaussian.likelihood import Family, Regression
from bayesmodels.numerics import EPSILON, Array, collinear, group_rows

SUBJECT = "subject"
MOST_JOINT_SLOPES = 1_000  # each step of the sampler factorises a matrix of this size
_ROUNDING = np.sqrt(EPSILON)  # a residual's length, over that of the values
_MOST_CODES = 12  # more whole numbers than this are taken for a quantity
_NOT_A_LINE = 1e-4  # a p-value
_NOTABLE_BEND = 0.1  # the share of the residual variance that a line leaves to the codes
_BY_CHANCE = 1e-3


class Term(NamedTuple):
    """A random term: each row's `level` (N,), and the position of each level's covariance, (L,)."""

    name: str
    level: Array
    owner: Array

    @property
    def indicator(self) -> csr_array:
        """The matrix (N, L) that gives each row its level's effect."""
        return indicator(self.level, len(self.owner))

    def parents_in(self, other: Term) -> Array | None:
        """Return the other term's level for each of these, (L,), if these are nested in it."""
        parents = np.zeros(len(self.owner), dtype=np.intp)
        parents[self.level] = other.level
        return parents if (parents[self.level] == other.level).all() else None


def indicator(places: Array, width: int) -> csr_array:
    """Return the matrix (n, width) whose rows have a 1 at these places."""
    return csr_array((np.ones(len(places)), (np.arange(len(places)), places)), (len(places), width))


def term_names(columns: Schema, has_subjects: bool) -> list[str]:
    """Name the random terms for PyMC: any subjects, and then each random effect."""
    names = [columns.variable_name(at) for at in columns.random_effects]
    return [SUBJECT] * has_subjects + [f"by_{name}" for name in names]


def effect_levels(rows: Data) -> list[Array]:
    """Return each random effect's levels, (N,). A missing one is a new level of its own."""
    found = []
    for at in rows.columns.random_effects:
        codes = rows.values[:, at]
        unused = np.nanmax(codes, initial=len(rows.columns.coded[at])) + 1
        found.append(
            np.where(np.isnan(codes), unused + np.isnan(codes).cumsum(), codes).astype(np.intp)
        )
    return found


def terms_of(rows: Data, shared: bool) -> list[Term]:
    """Return the random terms. Subjects have their class's covariance, unless that is `shared`."""
    parts = []
    if rows.subjects is not None:
        level = pd.factorize(rows.subjects)[0]
        parts.append((level, rows.codes[np.unique(level, return_index=True)[1]] * (not shared)))
    for at, level in zip(rows.columns.random_effects, effect_levels(rows), strict=True):
        parts.append((level, np.zeros(max(len(rows.columns.coded[at]), level.max() + 1), np.intp)))
    names = term_names(rows.columns, rows.subjects is not None)
    return [Term(name, *own) for name, own in zip(names, parts, strict=True)]


class Design:
    """A model's rows as matrices: in order of class, about the class means and in pooled sds.

    Without random terms, rows matter only through their sums of products. So those of one class
    that miss the same features are replaced by a few, and a step costs no more for more rows.

    Parameters
    ----------
    rows : Data
    family : Family
    regression : Regression or None
    keep : array of shape (N,), or bool
        The rows that must stay as they are. Censored ones always do.

    Attributes
    ----------
    source : ndarray of shape (n,)
        Each row's position in the table, or -1 if it stands for several.
    values, sides, widths : ndarray of shape (n, D)
        As in `Data`.
    size : ndarray of shape (n,)
        How many rows each stands for.
    noise_dof : ndarray of shape (n, D)
        NaN where a missing value's noise is standard normal. Elsewhere it is the root of a
        chi-squared with so many degrees of freedom.
    place : ndarray of shape (K, 1 + P)
        The positions of each class's mean and slopes among the Q coefficients.
    matrix : sparse array of shape (n, Q)
        What multiplies the coefficients.
    """

    def __init__(
        self, rows: Data, family: Family, regression: Regression | None, keep: Array | bool = False
    ) -> None:
        self.family, self.regression = family, regression
        self.matrices = family.shape.matrices
        features = rows.numeric
        statistics = class_statistics(features.mean_filled(), correlated=False)
        self.centre = statistics.mean
        self.sd = np.sqrt(family.shape.pool(statistics.pooled_variances))
        z = regression.whitened(rows) if regression else rows.values[:, :0]
        table = np.hstack([z, (features.values - self.centre[rows.codes]) / self.sd])
        has_terms = rows.subjects is not None or bool(rows.columns.random_effects)
        is_kept = features.sides.any(axis=1) | keep | has_terms
        kept = np.flatnonzero(is_kept)
        kept = kept[np.lexsort((*rows.values[kept].T, rows.codes[kept]))]  # whatever their order

        whole = np.insert(table[kept], 0, 1, axis=1)
        parts: list[tuple[Array, ...]] = [
            (whole, np.nan * whole, np.ones(len(kept)), rows.codes[kept], kept)
        ]
        if not is_kept.all():
            parts += _compressed(rows.with_values(table).take(~is_kept), z.shape[1], family.shape)
        joined = list(map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(joined[3], kind="stable")
        table, noise_dof, self.size, self.codes, self.source = (x[order] for x in joined)
        regressors, self.values = np.hsplit(table, [1 + z.shape[1]])
        self.noise_dof = noise_dof[:, 1 + z.shape[1] :]
        self.sides = features.sides[self.source] * (self.source >= 0)[:, None]
        self.widths = features.widths[self.source] / self.sd
        self.terms = terms_of(rows.take(self.source), family.shared) if has_terms else []
        self.has_subjects = rows.subjects is not None
        self._lay_out(regressors, coupled=bool(rows.columns.random_effects))

    def _lay_out(self, regressors: Array, *, coupled: bool) -> None:
        n_classes, width = len(self.centre), regressors.shape[1]
        self.place = np.arange(n_classes * width).reshape(n_classes, width)
        if shares_slopes := self.family.shared_slopes and width > 1:
            self.place[:, 0] = np.arange(n_classes)
            self.place[:, 1:] = n_classes + np.arange(width - 1)
        # Where nothing ties the classes' coefficients together, each class is a block by itself.
        self.block_size = self.place.max() + 1 if coupled or shares_slopes else width
        cells = np.arange(len(regressors)).repeat(width), self.place[self.codes].ravel()
        self.matrix = csr_array(
            (regressors.ravel(), cells), (len(regressors), self.place.max() + 1)
        )

    @cached_property
    def count(self) -> Array:
        """The rows of each class, (K,)."""
        return np.bincount(self.codes, self.size, len(self.centre))

    @cached_property
    def known(self) -> Array:
        """The exact values of each class in each feature, (K, D)."""
        exact = ~np.isnan(self.values) & (self.sides == 0)
        return indicator(self.codes, len(self.centre)).T @ (self.size[:, None] * exact)

    def means_and_slopes(self, coefficients: Array) -> tuple[Array, Array]:
        """Return means (S, K, D) and slopes (S, K or 1, P, D) in the user's units."""
        by_class = coefficients[:, self.place] * self.sd
        slopes = by_class[:, : 1 if self.family.shared_slopes else None, 1:]
        slopes = self.regression.in_user_units(slopes) if self.regression else slopes
        return self.centre + by_class[:, :, 0], slopes

    def unscaled(self, covariance: Array) -> Array:
        """Return compact covariances in the user's units."""
        return covariance * self.matrices.outer(self.sd)


def _compressed(rows: Data, n_regressors: int, shape: Shape) -> Iterator[tuple[Array, ...]]:
    """Yield a few rows [1, z, x] for each class and pattern, with the rest that `Design` has.

    A rotation of n rows keeps their products, and leaves only the first few non-zero. The others
    hold only the noise of their missing values, whose products are Wishart. So by Bartlett's
    decomposition, one row for each missing feature stands for those.
    """
    if not (shape.correlated or n_regressors) and rows.weights is None:
        # Independent features may each be sorted, which leaves few patterns.
        order = group_rows(rows.codes)
        values = np.vstack([np.sort(rows.values[own], axis=0) for own in order])
        rows = replace(rows.take(np.concatenate(order)), values=values)
    for members, observed in rows.by_pattern_and_class():
        if not observed[n_regressors:].any():
            continue
        own = rows.take(members)
        root = own.with_values(own.values[:, observed]).compressed()
        if not shape.correlated and len(root) > (first := 1 + n_regressors):
            root = np.vstack([root[:first], np.linalg.norm(root[first:], axis=0)])
        size = own.frequencies.sum()
        present = np.append(True, observed)
        spare = _spare_rows(max(round(size) - len(root), 0), (~present).sum(), shape.correlated)
        table, dof = np.full((2, len(root) + len(spare), len(present)), np.nan)
        table[:, present] = np.pad(root, [(0, len(spare)), (0, 0)])
        dof[len(root) :, ~present] = spare
        each = np.ones(len(table), dtype=np.intp)
        yield table, dof, each * size / len(table), each * own.codes[0], -each


def _spare_rows(count: int, n_missing: int, correlated: bool) -> Array:
    """Return the `noise_dof` of the rows that stand for so many rows of pure noise."""
    if not correlated:
        return np.full((min(count, n_missing, 1), n_missing), count)
    size = (min(count, n_missing), n_missing)
    return np.triu(np.full(size, np.nan), 1) + np.eye(*size) * (count - np.arange(n_missing))


# --------------------------------------------------------------------------------------------------
# Rows that only repeat what another row of their subject says.


def measured_once(rows: Data) -> Array:
    """Mask the numeric features in which no subject has two different values, such as a height."""
    if rows.subjects is None:
        return rows.columns.mask([])
    distinct = pd.DataFrame(rows.exact).groupby(rows.subjects).nunique().to_numpy()
    has_limits = rows.sides.any(axis=0)
    return (distinct <= 1).all(axis=0) & rows.columns.is_numeric & ~has_limits


def without_repeats(rows: Data, once: Array) -> Data:
    """Keep one value for each subject in the columns of a mask."""
    if rows.subjects is None or not once.any():
        return rows
    values = rows.values.copy()
    for at in np.flatnonzero(once):
        values[pd.DataFrame([rows.subjects, values[:, at]]).T.duplicated().to_numpy(), at] = np.nan
    return replace(rows, values=values)


def earlier_copies(rows: Data) -> Array:
    """Count the earlier rows of each row's subject that are the same in every column, (N,)."""
    table = pd.DataFrame(np.column_stack([rows.subject_numbers, rows.values, rows.sides]))
    return table.groupby(list(table), dropna=False).cumcount().to_numpy()


def without_copies(rows: Data, tie_rate: float) -> Data:
    """Drop the copies of a subject's row, if training rows tied too seldom to explain so many."""
    if rows.subjects is None or not (earlier := earlier_copies(rows)).any():
        return rows
    most = pd.Series(earlier).groupby(rows.subjects).transform("max").to_numpy()
    return rows.take((earlier == 0) | (tie_rate**most > _BY_CHANCE))


# --------------------------------------------------------------------------------------------------
# What the covariates and the random terms must leave for the model to learn.


def check_design(rows: Data, family: Family) -> None:
    """Refuse rows, of the columns in use, whose effects or variances could not be told apart."""
    refuse_groups_across_classes(rows)
    _check_covariates(rows, family)
    terms = terms_of(rows, shared=True)
    names = ["groups"] * (rows.subjects is not None)
    names += [f"random effect {rows.columns.names[at]!r}" for at in rows.columns.random_effects]
    classes = Term("", rows.codes, np.zeros(len(rows.classes)))
    for name, term in zip(names, terms, strict=True):
        if len(term.owner) == len(rows):
            raise FitError(
                f"Every level of {name} has one row, so nothing shows how alike its rows are. "
                "Leave it out."
            )
        if term.name != SUBJECT and classes.parents_in(term) is not None:
            raise FitError(
                f"All the rows of each class are at one level of {name}, so its effect cannot be "
                "told from the class's. Leave it out, or add rows from other levels."
            )
    for (first, one), (second, other) in combinations(zip(names, terms, strict=True), 2):
        if one.parents_in(other) is not None and other.parents_in(one) is not None:
            raise FitError(f"{first} and {second} group the rows alike. Leave one of them out.")
    _check_variation(rows, terms, correlated=family.shape.correlated)
    if not is_screened():
        _refuse_codes_as_numbers(rows, terms)


def refuse_groups_across_classes(rows: Data) -> None:
    """Refuse groups that are not subjects."""
    if rows.subjects is not None and (spanning := groups_across_classes(rows.subjects, rows.codes)):
        raise InputError(
            f"{spanning:,} of the groups have rows of more than one class, but a subject has one "
            "class. If they are sites, batches, or people who were measured in several classes, "
            "make them a column of X, and list it in random_effects=. If subjects were numbered "
            "anew in each class, join the label to the number."
        )


def groups_across_classes(groups: Array, codes: Array) -> int:
    """Count the groups, numbered from 0, that have rows of several classes."""
    pairs = np.unique(np.column_stack([groups, codes]), axis=0)
    return int((np.bincount(pairs[:, 0]) > 1).sum())


def _check_covariates(rows: Data, family: Family) -> None:
    """Refuse covariates whose effects cannot be told from each other's, or from the class's."""
    columns = rows.columns
    if constant := [at for at in columns.covariates if _is_constant(rows.values[:, at])]:
        raise FitError(
            f"Covariate(s) {listing(columns.names[at] for at in constant)} are constant, so their "
            "effect cannot be learned. Leave them out of X, and of the argument that lists them."
        )
    if not (names := [columns.names[at] for at, _ in columns.regressors]):
        return
    remedy = "Use fewer covariates. List sites, plates and the like in random_effects= instead."
    if len(rows) <= len(rows.classes) + len(names):
        raise FitError(
            f"{len(rows)} rows are too few for {len(rows.classes)} class means and {len(names)} "
            f"slope(s) in each feature. {remedy}"
        )
    together = len(names) * family.shape.order(columns.is_numeric.sum())
    if together > MOST_JOINT_SLOPES:
        raise InputError(
            f"{len(names):,} slopes in each feature make {together:,} that must be drawn together, "
            f"past the limit of {MOST_JOINT_SLOPES:,}. {remedy}"
        )
    regressors = rows.with_values(rows.regressors)

    def culprits(among: Data) -> str:
        found = _redundant_regressors(class_statistics(among, correlated=True))
        return listing(dict.fromkeys(np.array(names, dtype=object)[found]))

    if tied := culprits(regressors.unlabelled()):
        raise FitError(
            f"Covariates {tied} are linear functions of each other, so their effects cannot be "
            "told apart. Leave one out."
        )
    if confounded := culprits(regressors):
        raise FitError(
            f"Covariate(s) {confounded} give the class under another name, so no method can tell "
            "their effect from the class's. Leave them out, or add rows in which the classes "
            "overlap in them."
        )


def _is_constant(values: Array) -> bool:
    return not exceeds_rounding((values - values[0]).var(), values[0])


def _redundant_regressors(statistics: ClassStatistics) -> Array:
    """Mask the columns of some linear function that is constant within every class."""
    scatter = statistics.scatter.sum(axis=0)
    size = np.abs(statistics.mean).max(axis=0)
    varying = exceeds_rounding(scatter.diagonal() / statistics.count.sum(), size)
    if not varying.all():
        return ~varying
    return collinear(scatter, roundings=1e3)  # a slope that is barely fixed is of no use


def _check_variation(rows: Data, terms: list[Term], *, correlated: bool) -> None:
    """Refuse rows whose variance within levels, or about the covariates, would be zero."""
    features = rows.numeric
    z, values = rows.regressors, features.exact
    alone = np.eye(values.shape[1], dtype=bool)
    for groups in [term.level for term in terms] or [rows.codes] * bool(z.size):
        fixed = np.array([_are_fixed(values[:, one], z, groups, bool(terms))[0] for one in alone])
        if not fixed.any() and terms and correlated:
            fixed = _are_fixed(values, z, groups, True)
        if fixed.any() and not terms:
            raise FitError(
                f"Column(s) {listing(features.columns.pick(fixed))} are exact linear functions of "
                "the covariates within each class, so they have no variance left. Leave them out."
            )
        if fixed.any():
            raise FitError(
                f"Column(s) {listing(features.columns.pick(fixed))} never vary within a subject or "
                "level, once the covariates and other columns are allowed for, so an intraclass "
                "correlation would be exactly 1. List such a column in covariates=, or drop it, or "
                "drop any rows that are copies."
            )


def _are_fixed(values: Array, z: Array, groups: Array, even_if_constant: bool) -> Array:
    """Mask the columns of any linear function that has no residual about `z` and its group."""
    rows = ~np.isnan(values).any(axis=1)
    table = pd.DataFrame(np.hstack([z, values])[rows])
    table -= table.groupby(groups[rows]).transform("first")  # so that a constant is exactly 0
    centred = (table - table.groupby(groups[rows]).transform("mean")).to_numpy()
    length = np.linalg.norm(centred, axis=0)
    z, x = np.hsplit(centred / np.where(length > 0, length, 1), [z.shape[1]])
    slopes, _, rank, _ = np.linalg.lstsq(z, x)
    too_few_to_tell = len(x) - len(np.unique(groups[rows])) - rank < x.shape[1]
    if too_few_to_tell or not (even_if_constant or x.any()):  # a prior can give a class its spread
        return np.zeros(x.shape[1], dtype=bool)
    _, sizes, directions = np.linalg.svd(x - z @ slopes, full_matrices=False)
    return (directions[sizes < _ROUNDING] ** 2).sum(axis=0) > _ROUNDING


def _refuse_codes_as_numbers(rows: Data, terms: list[Term]) -> None:
    """Refuse a covariate of a few whole numbers whose means clearly lie on no line."""
    features = rows.numeric.mean_filled().values
    for at in (at for at, levels in rows.columns.covariates.items() if levels is None):
        numbers, codes = np.unique(rows.values[:, at], return_inverse=True)
        if not 2 < len(numbers) <= _MOST_CODES or (numbers % 1).any():
            continue
        # Rows that share a level are not independent, so each level's mean counts once.
        nested = [x.level for x in terms if x.parents_in(Term("", codes, numbers)) is not None]
        unit = min(nested, key=np.max, default=np.arange(len(rows)))
        line = np.hstack([np.eye(len(rows.classes))[rows.codes], rows.regressors])
        parts = (features, line, np.hstack([line, np.eye(len(numbers))[codes]]))
        share, p_value = added_fit(
            *(pd.DataFrame(x).groupby(unit).mean().to_numpy() for x in parts)
        )
        if ((share > _NOTABLE_BEND) & (p_value * len(share) < _NOT_A_LINE)).any():
            name = repr(rows.columns.names[at])
            raise InputError(
                f"Covariate {name} holds the numbers {listing(numbers.astype(int))}, and the "
                "features' means clearly do not follow them in a line. If they are codes, or each "
                f"should have its own effect, list {name} in categorical= too. If you want the "
                "line all the same, give it in a unit in which it is not whole, such as a z-score."
            )


def added_fit(values: Array, smaller: Array, larger: Array) -> tuple[Array, Array]:
    """Return the share of each column's residual that a larger design explains, and its F test."""
    squares, ranks = [], []
    values = values - smaller @ np.linalg.lstsq(smaller, values)[0]
    for design in (smaller, larger):
        design = design / np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
        coefficients, _, rank, _ = np.linalg.lstsq(design, values)
        squares.append(((values - design @ coefficients) ** 2).sum(axis=0))
        ranks.append(rank)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.clip(1 - squares[1] / squares[0], 0, 1)
    return share, betaincc(
        (ranks[1] - ranks[0] or np.nan) / 2, (len(values) - ranks[1] or np.nan) / 2, share
    )
