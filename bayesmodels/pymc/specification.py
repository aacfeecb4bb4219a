"""What a PyMC model is built from, worked out in NumPy. This file does not import PyMC.

A specification is a structure, which fixes the graph, and numbers, which can change. The numbers
enter the graph as `pymc.Data`, but for those of `Basis`, so a refit compiles nothing.
Axes are K classes, G covariances (K, or 1 if shared) and D features.

The fast model reads the rows of a mixed model in a compressed form. Rows that have gaps or bounds
stay as they are. The rest enter the likelihood only through sums of squares and products, so a few
rows with the same sums stand for any number. Then a step of NUTS costs no more in a large study
than in a small one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmodels.data.mixed_design import Study, regressor_names
from bayesmodels.data.sufficient_stats import ClassStatistics, group_sums
from bayesmodels.data.tables import Columns, LabelledRows
from bayesmodels.errors import UnavailableError
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.gaussian.default_prior import WIDE_SPREAD, HierarchicalForm, strengths
from bayesmodels.gaussian.draws import Draws, ParameterDraws
from bayesmodels.gaussian.likelihood import Likelihood, Regression
from bayesmodels.gaussian.mixed_model import Effects
from bayesmodels.gaussian.predictive_density import NormalInverseWishart
from bayesmodels.numerics.arrays import EPSILON, Array, Variables, group_rows
from bayesmodels.numerics.matrices import Matrices

DATA_PREFIX = "data_"  # keeps the data's names in the model clear of a custom prior's
UNREPORTED = "__"  # ends the name of a variable that only the sampler needs, as in PyMC
_BY_ROW = (
    "group_label", "group_count", "absent", "row_group", "row_weight", "carries_mean", "rows",
    "row_label", "row_owner", "row_covariates", "row_sides", "row_absent", "row_subject",
    "bound_places", "gap_places", "stratum_covariance", "stratum_size", "stratum_count",
    "bound_row", "bound_side", "bound_column", "bound_place",
)  # fmt: skip
# The data whose lengths depend on the rows, each with those axes.
ALONG_ROWS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_BY_ROW, (0,)),
    "row_share": (1,),
    "stratum_owner": (1,),
    "subject_share": (0, 1),
}
NOT_IN_A_FILE = (
    "A saved model holds neither its training rows nor a custom prior's function, so its PyMC "
    "model cannot be rebuilt. Fit it again to get one."
)


@dataclass(frozen=True)
class Structure:
    """The sizes and choices that fix a graph, together with the kind of prior."""

    shape: Shape
    n_classes: int
    n_features: int
    n_covariances: int
    learned_weights: bool
    student_t: bool
    missing: bool
    n_regressors: int = 0
    repeated: bool = False
    n_bounds: int = 0  # these two count the cells that are variables, as some are in a study
    n_gaps: int = 0

    @property
    def n_variances(self) -> int:
        """The number of free variances in each covariance."""
        return self.n_features // self.shape.replicates(self.n_features)

    @property
    def n_pairs(self) -> int:
        """The number of free correlations in each covariance."""
        order = self.shape.order(self.n_features)
        return order * (order - 1) // 2


@dataclass(frozen=True, eq=False)
class CategoricalColumns:
    """The categorical `columns`: their prior's concentration (L,), and their counts (K, L)."""

    columns: Columns
    prior: Array
    counts: Array

    @property
    def suffixes(self) -> list[str]:
        """What names each column's variables: its own name if PyMC can take it, or its place."""
        names = ((at, self.columns.names[at]) for at in self.columns.levels)
        return [x if isinstance(x, str) and x.isidentifier() else str(at) for at, x in names]

    def free_variables(self, shares: Array) -> Variables:
        """Return draws (S, K, L) as the model's variables, one for each column that varies."""
        parts = zip(self.suffixes, self.split(shares), strict=True)
        return {
            f"share_{x}": (("label", f"level_{x}"), own) for x, own in parts if own.shape[2] > 1
        }

    def split(self, values: Array) -> list[Array]:
        """Split values (..., L) by column."""
        return np.split(values, self.columns.sizes.cumsum()[:-1], axis=-1)


@dataclass(frozen=True, eq=False)
class Specification:
    """A model's structure and data, and the two functions that make its prior from a `Context`."""

    likelihood: Likelihood
    basis: Basis
    data: dict[str, Any]
    declare_weights: Callable[[Any], Any]
    declare: Callable[[Any], Any]
    categories: CategoricalColumns | None
    warped: bool = False  # the Gaussians are not in the user's units

    @cached_property
    def structure(self) -> Structure:
        """All that changes the graph, but for the prior."""
        family = self.likelihood.family
        regression = self.likelihood.regression
        return Structure(
            family.shape,
            n_classes=len(self.likelihood.classes),
            n_features=self.basis.prior.n_features,
            n_covariances=len(self.basis.prior.dof),
            learned_weights=self.likelihood.fixed_weights is None,
            student_t=family.student_t,
            missing=bool(np.any(self.data.get("absent"))),
            n_regressors=len(regression.centre) if regression else 0,
            repeated=self.likelihood.has_subjects,
            n_bounds=int(np.count_nonzero(self.data.get("row_sides", 0))),
            n_gaps=int(np.count_nonzero(self.data.get("row_absent", 0))),
        )

    @property
    def coords(self) -> dict[str, Any]:
        """The names along the model's dims."""
        features = self.likelihood.features.tolist()
        covariates = regressor_names(self.likelihood.tally.columns)
        found = {
            "label": self.likelihood.classes.tolist(),
            "feature": features,
            "feature_bis": features,
        }
        return found | ({"covariate": covariates} if covariates else {})

    def read_draws(self, values: Mapping[str, Array]) -> Draws:
        """Read a model's variables. A custom prior's may lack the dims that are shared."""
        structure = self.structure
        count, n_classes, size = values["mu"].shape
        covariance: Array
        if structure.shape.correlated:
            covariance = values["cov"].reshape(count, -1, size, size)
        else:
            per_class = values["variance"].ndim == 3 or structure.n_covariances > 1
            width = -1 if size else 0  # NumPy cannot infer a length for an empty array
            covariance = values["variance"].reshape(count, n_classes if per_class else 1, width)
            covariance = np.broadcast_to(covariance, (*covariance.shape[:2], size))
        covariance = np.array(covariance[:, : structure.n_covariances])
        nu = np.array(values["nu"]) if structure.student_t else None
        parameters = ParameterDraws(structure.shape, np.array(values["mu"]), covariance, nu)
        return Draws(np.array(values["weight"]), parameters, self.read_effects(values))

    def read_effects(self, values: Mapping[str, Array]) -> Effects | None:
        """Read the slopes and the intraclass correlations, if the model is of a study."""
        structure = self.structure
        if self.likelihood.regression is None:
            return None
        slope = np.zeros((len(values["mu"]), structure.n_covariances, 0, structure.n_features))
        if structure.n_regressors:
            slope = np.array(values["slope"][:, : structure.n_covariances])
        return Effects(slope, np.array(values["icc"]) if structure.repeated else None)


def likelihood_data(
    likelihood: Likelihood, basis: Basis, rows: LabelledRows | None
) -> dict[str, Any]:
    """Return the data of the likelihood by name. `rows` stand in for those that a file lacks."""
    data = vars(Statistics(basis, likelihood))
    if not likelihood.needs_rows:
        return data
    if (study := likelihood.study) is not None:
        return data | study_data(basis, study)
    if (rows := likelihood.rows or rows) is None:
        raise UnavailableError(NOT_IN_A_FILE)
    groups = RowGroups(basis, rows, compress=not likelihood.family.student_t)
    return data | vars(groups) | {"count": rows.counts(len(likelihood.classes))}


# --------------------------------------------------------------------------------------------------
# The numbers that describe the data and each prior.


@dataclass(frozen=True)
class Basis:
    """Standardised coordinates, ``u = matrix @ (x - class mean)``, for a conjugate `model`.

    In them the data's `scatter` and the prior's `scale` are both diagonal, (G, D), and the prior's
    posterior covariances are near I. NUTS then sees almost independent variables, whatever
    the units and correlations.
    """

    model: ClosedForm
    matrix: Array
    scale: Array
    scatter: Array

    @classmethod
    def of(cls, model: ClosedForm) -> Self:
        """Whiten the sum of scale and scatter, after which one rotation diagonalises both."""
        prior, statistics, worth = model.prior, model.family.statistics, model.family.worth
        matrices = prior.matrices
        scatter = worth * group_sums(statistics.scatter, prior.shared)
        total = prior.scale + prior.shape.pool(scatter)
        dof = prior.update(statistics, worth).wishart_dof
        matrix = matrices.whitener(matrices.times(total, 1 / dof))
        if prior.scale.any():
            rotation = matrices.diagonalise(matrices.sandwich(matrix, prior.scale))[1]
            matrix = matrices.product(rotation, matrix)
        scale = matrices.diagonal(matrices.sandwich(matrix, prior.scale))
        scatter = matrices.diagonal(matrices.sandwich(matrix, scatter))
        return cls(model, matrix, scale, np.maximum(scatter, 0))

    @property
    def prior(self) -> NormalInverseWishart:
        """The conjugate prior, at typical values of any hyperparameters."""
        return self.model.prior

    @property
    def statistics(self) -> ClassStatistics:
        """The statistics of the rows, or of their stand-ins."""
        return self.model.family.statistics

    @property
    def worth(self) -> float:
        """The share of its degrees of freedom that a scatter counts for, as `scatter` has it."""
        return self.model.family.worth

    @property
    def pooled_sd(self) -> Array:
        """The within-class standard deviations, (D,), which are all the same if spherical."""
        pooled = self.prior.shape.pool(self.statistics.pooled_variances)
        return np.sqrt(pooled / self.prior.shape.replicates(len(pooled)))

    @property
    def unit_matrix(self) -> Array:
        """`matrix` for rows that are in units of `pooled_sd`."""
        matrices = self.prior.matrices
        return matrices.product(self.matrix, matrices.from_diagonal(self.pooled_sd))

    def on_diagonal(self, values: Array) -> Array:
        """Return values (..., D) for each free variance."""
        return values[..., : 1 if self.prior.shape.one_variance else None]

    def below_diagonal(self, values: Array) -> Array:
        """Return values (G, D) for the row of each free entry below the diagonal."""
        return values[:, np.tril_indices(self.prior.shape.order(values.shape[1]), -1)[0]]

    def free_variables(self, draws: ParameterDraws) -> Variables:
        """Return exact draws as the free variables of the standardised conjugate model."""
        matrices = draws.matrices
        whitener = matrices.whitener(matrices.sandwich(self.matrix, draws.covariance))
        root = matrices.root(matrices.precision(whitener))
        residual = matrices.apply(self.matrix, (draws.mean - self.statistics.mean)[..., None])
        offset = matrices.apply(matrices.transpose(root), residual)[..., 0]
        diagonal = self.on_diagonal(matrices.diagonal(root)) ** 2
        found: Variables = {
            "bartlett_diagonal": (("covariance", "pivot"), diagonal),
            "mean_offset": (("label", "axis"), offset),
        }
        if draws.shape.order(draws.n_features) > 1:
            below = root[(..., *np.tril_indices(draws.n_features, -1))]
            found["bartlett_below"] = (("covariance", "pair"), below)
        return found


class Statistics:
    """What every model reads: the classes' sufficient statistics, and the basis."""

    def __init__(self, basis: Basis, likelihood: Likelihood) -> None:
        shape = basis.prior.shape
        fixed = likelihood.fixed_weights
        self.count = basis.statistics.count  # (K,)
        self.discounted_count = 1 + basis.worth * (self.count - 1)
        self.sample_mean = basis.statistics.mean  # (K, D)
        self.pooled_sd = basis.pooled_sd  # (D,)
        self.to_user_units = shape.matrices.inverse(basis.matrix)
        self.basis = basis.matrix
        self.scatter = basis.scatter  # in the basis, where it is diagonal, (G, D)
        # The same for each entry on the diagonal of Bartlett's triangle, and for each below.
        self.scatter_diagonal = basis.on_diagonal(shape.pool(basis.scatter))
        self.scatter_below = basis.below_diagonal(basis.scatter)
        self.fixed_weight = None if fixed is None else fixed.mean


class RowGroups:
    """For gaps or Student-t classes: R rows, in P groups of one class and one pattern of gaps."""

    def __init__(self, basis: Basis, rows: LabelledRows, *, compress: bool) -> None:
        # Each column is scaled by itself, since the basis would mix a gap into every column.
        matrices = basis.prior.matrices
        sd = np.sqrt(matrices.diagonal(matrices.gram(matrices.inverse(basis.matrix))).mean(axis=0))
        scaled = replace(rows, values=(rows.values - basis.statistics.mean[rows.codes]) / sd)
        groups, observed = zip(*scaled.by_gaps_and_class(), strict=True)
        filled = [replace(group, values=np.nan_to_num(group.values)) for group in groups]
        blocks = [x.compressed() if compress else np.insert(x.values, 0, 1, axis=1) for x in filled]
        table = np.concatenate(blocks)
        self.row_basis = matrices.product(basis.matrix, matrices.from_diagonal(sd))
        self.group_label = np.array([group.codes[0] for group in groups], dtype=np.int32)  # (P,)
        self.group_count = np.array([group.frequencies.sum() for group in groups])  # (P,)
        self.absent = 1.0 - np.array(observed)  # (P, D)
        self.row_group = np.arange(len(blocks), dtype=np.int32).repeat(list(map(len, blocks)))
        self.row_weight = np.ones(len(table)) if compress else rows.joined(groups).frequencies
        self.carries_mean = table[:, 0]  # the multiple of the mean in a row: 1 unless compressed
        self.rows = table[:, 1:]  # (R, D), with zeros in the gaps


class SlopePrior:
    """slope = pooled_slope + regressor_root @ score @ feature_root', for a normal or flat score."""

    def __init__(self, regression: Regression, *, flat: bool) -> None:
        self.pooled_slope = regression.in_user_units(regression.pooled_slope)  # (P, D)
        self.regressor_root = regression.whitener.T  # (P, P)
        self.feature_root = regression.spread
        self.slope_sd = None if flat else 1.0

    def scores(self, matrices: Matrices, slopes: Array) -> Array:
        """Return the scores that give slopes (..., P, D)."""
        departure = np.linalg.solve(self.regressor_root, slopes - self.pooled_slope)
        return matrices.apply(matrices.whitener(matrices.gram(self.feature_root)), departure.mT).mT


class BartlettPrior:
    """The basis's own prior, on Bartlett's triangle and the means. `None` makes a part flat."""

    def __init__(self, basis: Basis) -> None:
        prior = basis.prior
        steps = np.arange(prior.n_features)[None] * prior.shape.correlated  # row i loses i dof
        has_scale = prior.scale.any()
        self.prior_shape = (prior.wishart_dof[:, None] - basis.on_diagonal(steps)) / 2
        self.prior_rate = basis.on_diagonal(basis.scale) / 2 if has_scale else None
        self.prior_sd_below = basis.below_diagonal(basis.scale) ** -0.5 if has_scale else None
        kappa = prior.kappa[0]
        offset = prior.matrices.apply(
            basis.matrix, (prior.means - basis.statistics.mean)[..., None]
        )
        self.prior_sd_mean = kappa**-0.5 if kappa else None
        self.prior_mean = offset[..., 0] if kappa and offset.any() else None  # from the sample mean


class LKJConstants:
    """The settings of `LKJPrior`."""

    def __init__(self, basis: Basis, eta: float, sd_spread: float) -> None:
        size = basis.prior.n_features
        column = np.tril_indices(basis.prior.shape.order(size), -1)[1]
        self.beta_shape = eta + (size - 2 - column) / 2  # of (1 + a partial correlation) / 2
        self.sd_spread = float(sd_spread)


class HierarchyConstants:
    """What the default prior reads, in pooled deviations. `None` marks what is learned."""

    def __init__(self, basis: Basis) -> None:
        assert isinstance(basis.model, HierarchicalForm)
        solved = basis.model.hierarchy.whole
        shape = basis.prior.shape
        matrices = shape.matrices
        size = basis.prior.n_features
        units = matrices.outer(basis.pooled_sd)
        rows, scatter = solved.others
        self.order = float(shape.order(size))
        self.replicates = float(shape.replicates(size))
        self.target = solved.target / units
        self.other_rows = np.maximum(rows, EPSILON)  # (G,)
        self.other_scatter = scatter / units
        self.ridge = matrices.from_diagonal(solved.ridge) / units
        self.pooling = None if solved.learns_pooling else np.full(len(rows), solved.pooling or 0.0)
        self.strength = solved.strength
        self.spread = None if solved.learns_spread else WIDE_SPREAD
        self.least_log_strength, self.most_log_strength = np.log(
            strengths(shape.order(size))[[0, -1]]
        )

        # These only set the coordinates of NUTS. A study's stand-ins count subjects, and not rows.
        regression = basis.model.likelihood.regression
        counted = group_sums(basis.statistics.count, basis.prior.shared)
        rows = counted if regression is None else group_sums(regression.count, basis.prior.shared)
        self.unit_basis = basis.unit_matrix
        self.pivot_steps = basis.on_diagonal(np.arange(float(size))) * shape.correlated
        self.added_dof = self.replicates * basis.worth * rows
        self.added_scatter = matrices.from_diagonal(
            shape.pool(basis.scatter) * (rows / counted)[:, None]
        )


# --------------------------------------------------------------------------------------------------
# A study's rows as the fast model reads them.


def study_data(basis: Basis, study: Study) -> dict[str, Any]:
    """Return the data of the likelihood by name."""
    rows = _compressed(study, basis)
    first_bounds = (rows.sides != 0) & ((rows.sides != 0).cumsum(axis=1) == 1)
    integrated = first_bounds & (not study.repeated)  # or else it would tie a subject's rows
    data = vars(StudyRows(basis, study, rows._replace(sides=rows.sides * ~integrated)))
    if integrated.any():
        data |= vars(FirstBounds(rows.sides * integrated, data["row_owner"]))
    if study.repeated:
        data |= vars(SubjectRows(basis, study, rows))
    return data


class _Rows(NamedTuple):
    """R rows of [1, covariates, features], in `table`, each with its class and `sides` (R, D).

    The rows of one `unit` add up to one term, whose square is divided by their number, in the
    scatter between subjects of that `size`. A size of 0 marks contrasts within subjects.
    """

    table: Array
    sides: Array
    label: Array
    unit: Array
    size: Array


class StudyRows:
    """R rows, about their class means and in pooled deviations."""

    def __init__(self, basis: Basis, study: Study, rows: _Rows) -> None:
        n_covariances = len(basis.prior.dof)
        ones, covariates, values = np.hsplit(rows.table, [1, 1 + study.covariates.shape[1]])
        self.row_basis = basis.unit_matrix
        self.row_label = rows.label.astype(np.int32)
        self.row_owner = self.row_label % n_covariances  # the position of its covariance
        self.row_share = 1.0 * (self.row_owner == np.arange(n_covariances)[:, None])  # (G, R)
        self.carries_mean = ones[:, 0]  # the multiple of the mean in a row: 1 unless compressed
        self.row_covariates = covariates  # (R, P)
        self.rows = np.nan_to_num(values)  # (R, D), as are the next four
        self.row_sides = 1.0 * rows.sides
        self.row_absent = 1.0 * np.isnan(values)
        self.bound_places = places_of(rows.sides != 0)
        self.gap_places = places_of(np.isnan(values))
        # The rows, less one for each subject if they are repeated, (G,).
        contrasts = 1 - study.repeated / study.sizes[study.subjects]
        self.contrast_count = np.bincount(study.codes % n_covariances, contrasts)


class FirstBounds:
    """The B bounds that are integrated out, of which no row has more than one."""

    def __init__(self, sides: Array, owner: Array) -> None:
        row, feature = np.nonzero(sides)
        self.bound_row = row.astype(np.int32)
        self.bound_side = 1.0 * sides[row, feature]
        self.bound_column = 1.0 * (sides[row] != 0)  # (B, D)
        self.bound_place = (owner[row] * sides.shape[1] + feature).astype(np.int32)  # in (G, D)


class SubjectRows:
    """For J units of rows, in T strata of one covariance and one size of subject."""

    def __init__(self, basis: Basis, study: Study, rows: _Rows) -> None:
        n_covariances = len(basis.prior.dof)
        keys = np.column_stack([study.subject_codes % n_covariances, study.sizes])
        strata, count = np.unique(keys, axis=0, return_counts=True)
        _, first, unit = np.unique(rows.unit, return_index=True, return_inverse=True)
        own = np.column_stack([rows.label % n_covariances, rows.size])[first]
        self.row_subject = unit.astype(np.int32)
        self.subject_share = (strata[:, None] == own).all(axis=2) / np.bincount(unit)  # (T, J)
        self.stratum_covariance = strata[:, 0].astype(np.int32)
        self.stratum_owner = 1.0 * (strata[:, 0] == np.arange(n_covariances)[:, None])  # (G, T)
        self.stratum_size = 1.0 * strata[:, 1]
        self.stratum_count = 1.0 * count


def places_of(marked: Array) -> Array:
    """Return each marked cell's position among those, row by row, with 0 for the other cells."""
    return (marked * (marked.cumsum().reshape(marked.shape) - 1)).astype(np.int32)


def _compressed(study: Study, basis: Basis) -> _Rows:
    """Return the rows of incomplete subjects, and then the R of a QR of each stratum of the rest.

    A complete subject's m rows are their departures from their mean, and sqrt(m) times that mean.
    """
    values = (study.values - basis.statistics.mean[study.codes]) / basis.pooled_sd
    table = np.column_stack([np.ones(len(values)), study.covariates, values])
    size = study.sizes[study.subjects]
    kept = np.isin(study.subjects, study.subjects[study.unknown.any(axis=1)])
    parts = [_Rows(*(x[kept] for x in (table, study.sides, study.codes, study.subjects, size)))]

    sums = np.zeros((len(study.sizes), table.shape[1]))
    np.add.at(sums, study.subjects, table)
    means = (sums / study.sizes[:, None])[study.subjects]
    complete = np.flatnonzero(~kept)
    strata = [(means, complete, size), (table - means, complete[size[complete] > 1], 0 * size)]
    next_unit = len(study.sizes)
    for terms, rows, sizes in strata:
        for at in group_rows((study.codes * (sizes.max() + 1) + sizes)[rows]) if rows.size else ():
            root = np.linalg.qr(terms[rows[at]], mode="r")
            label, own = (np.full(len(root), x[rows[at[0]]]) for x in (study.codes, sizes))
            sides = np.zeros((len(root), values.shape[1]), study.sides.dtype)
            parts.append(_Rows(root, sides, label, next_unit + np.arange(len(root)), own))
            next_unit += len(root)
    return _Rows(*map(np.concatenate, zip(*parts, strict=True)))
