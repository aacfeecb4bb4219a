"""What a PyMC model is built from, worked out in NumPy. This file does not import PyMC.

A specification is a structure, which fixes the graph, and numbers, which can change. The numbers
enter the graph as `pymc.Data`, but for those of `Whitening`, so a refit compiles nothing.
Axes are K classes, G covariances (K, or 1 if shared) and D features.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.sufficient_stats import ClassStatistics, group_sums
from bayesmodels.data.tables import Data, Schema
from bayesmodels.distributions.base import SampledWeights
from bayesmodels.gaussian.base import ParameterDraws
from bayesmodels.gaussian.conjugate_prior import ClosedForm
from bayesmodels.gaussian.covariance_shapes import Shape
from bayesmodels.gaussian.default_prior import WIDE_SPREAD, HierarchicalForm, strengths
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.posterior import Effects, Posterior
from bayesmodels.gaussian.predictive_density import NormalInverseWishart
from bayesmodels.mixed.design import SUBJECT, term_names
from bayesmodels.numerics import EPSILON, Array, Variables

DATA_PREFIX = "data_"  # keeps the data's names in the model clear of a custom prior's
# The data whose first axis depends on the rows.
ALONG_ROWS = (
    "group_label",
    "group_count",
    "absent",
    "row_group",
    "row_weight",
    "carries_mean",
    "rows",
)
UNREPORTED = "__"  # ends the name of a variable that only the sampler needs, as in PyMC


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

    columns: Schema
    prior: Array
    counts: Array

    @property
    def suffixes(self) -> list[str]:
        """What names each column's variables: its own name if PyMC can take it, or its place."""
        return list(map(self.columns.variable_name, self.columns.levels))

    def split(self, values: Array) -> list[Array]:
        """Split values (..., L) by column."""
        return np.split(values, self.columns.sizes.cumsum()[:-1], axis=-1)


@dataclass(frozen=True, eq=False)
class Specification:
    """A likelihood and a `Prior`, with the numbers that their PyMC model reads."""

    likelihood: Likelihood
    prior: Any
    whitening: Whitening
    data: dict[str, Any]
    categories: CategoricalColumns | None
    warped: bool = False  # the Gaussians are not in the user's units

    @cached_property
    def structure(self) -> Structure:
        """All that changes the graph, but for the prior."""
        family = self.likelihood.family
        return Structure(
            family.shape,
            n_classes=len(self.likelihood.classes),
            n_features=self.whitening.prior.n_features,
            n_covariances=len(self.whitening.prior.dof),
            learned_weights=self.likelihood.fixed_weights is None,
            student_t=family.student_t,
            missing=bool(np.any(self.data.get("absent"))),
        )

    @property
    def coords(self) -> dict[str, Any]:
        """The names along the model's dims.

        "covariance" runs over the distinct covariances, and "axis" over the features. Within each
        covariance, "pivot" runs over the free variances, and "pair" over the correlations.
        """
        structure, features = self.structure, self.likelihood.features.tolist()
        return {
            "label": self.likelihood.classes.tolist(),
            "feature": features,
            "feature_bis": features,
            "covariate": [name for _, name in self.likelihood.stats.columns.regressors],
            "covariance": range(structure.n_covariances),
            "axis": range(structure.n_features),
            "pivot": range(structure.n_variances),
            "pair": range(structure.n_pairs),
        }

    @property
    def scale_variable(self) -> tuple[str, tuple[str, ...]]:
        """The name and dims of the free scale matrices: the reported ones, or else "scale"."""
        shape = self.structure.shape
        dims = ("feature", "feature_bis") if shape.correlated else ("feature",)
        if not self.likelihood.hides_scale:
            return "cov" if shape.correlated else "variance", ("label", *dims)
        return "scale", ("covariance", *(["pivot"] if shape.one_variance else dims))

    @property
    def term_names(self) -> list[str]:
        """The names of any random terms."""
        return term_names(self.likelihood.stats.columns, self.likelihood.has_subjects)

    def read_draws(self, values: Mapping[str, Array]) -> Posterior[ParameterDraws]:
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
        effects = None
        if self.likelihood.regression is not None:
            slope = values.get("slope", np.zeros((count, 1, 0, size)))
            slope = np.array(slope[:, : 1 if self.likelihood.family.shared_slopes else None])
            covariances = [np.array(values[f"{name}_cov"]) for name in self.term_names]
            levels = [np.array(values[f"{x}_effect"]) for x in self.term_names if x != SUBJECT]
            effects = Effects.of(slope, covariances, levels)
        return Posterior(SampledWeights(np.array(values["weight"])), parameters, effects)


def share_variables(columns: Schema, shares: Array) -> Variables:
    """Return draws (S, K, L) as the model's variables, one for each column that varies."""
    names = map(columns.variable_name, columns.levels)
    parts = zip(names, np.split(shares, columns.sizes.cumsum()[:-1], axis=-1), strict=True)
    return {f"share_{x}": (("label", f"level_{x}"), own) for x, own in parts if own.shape[2] > 1}


def likelihood_data(likelihood: Likelihood, whitening: Whitening) -> dict[str, Any]:
    """Return the data of the likelihood by name."""
    data = vars(Statistics(whitening, likelihood))
    if not likelihood.needs_rows:
        return data
    rows = likelihood.require_data().numeric
    if likelihood.regression is None:
        data |= vars(RowGroups(whitening, rows, compress=not likelihood.family.student_t))
    return data | {"count": likelihood.counts}


# --------------------------------------------------------------------------------------------------
# The numbers that describe the data and each prior.


@dataclass(frozen=True)
class Whitening:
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
        """The statistics of the rows, or of those that scale the prior."""
        return self.model.family.statistics

    @property
    def worth(self) -> float:
        """The share of its degrees of freedom that a scatter counts for, as `scatter` has it."""
        return self.model.family.worth

    @cached_property
    def near(self) -> NormalInverseWishart:
        """A conjugate posterior that is near the true one, by which variables can be scaled."""
        return self.prior.update(self.statistics, self.worth)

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


class Statistics:
    """What every model reads: the classes' sufficient statistics, and the whitening."""

    def __init__(self, whitening: Whitening, likelihood: Likelihood) -> None:
        shape = whitening.prior.shape
        fixed = likelihood.fixed_weights
        self.count = whitening.statistics.count  # (K,)
        self.discounted_count = 1 + whitening.worth * (self.count - 1)
        self.sample_mean = whitening.statistics.mean  # (K, D)
        self.pooled_sd = whitening.pooled_sd  # (D,)
        self.to_user_units = shape.matrices.inverse(whitening.matrix)
        self.whitening = whitening.matrix
        self.scatter = whitening.scatter  # in the whitening, where it is diagonal, (G, D)
        # The same for each entry on the diagonal of Bartlett's triangle, and for each below.
        self.scatter_diagonal = whitening.on_diagonal(shape.pool(whitening.scatter))
        self.scatter_below = whitening.below_diagonal(whitening.scatter)
        self.fixed_weight = None if fixed is None else fixed.mean


class RowGroups:
    """R incomplete or Student-t rows, in P groups of one class and one missingness pattern."""

    def __init__(self, whitening: Whitening, rows: Data, *, compress: bool) -> None:
        # Each column is scaled by itself, since the whitening would mix a NaN into every column.
        matrices = whitening.prior.matrices
        sd = np.sqrt(
            matrices.diagonal(matrices.gram(matrices.inverse(whitening.matrix))).mean(axis=0)
        )
        scaled = replace(rows, values=(rows.values - whitening.statistics.mean[rows.codes]) / sd)
        members, observed = zip(*scaled.by_pattern_and_class(), strict=True)
        groups = list(map(scaled.take, members))
        filled = [replace(group, values=np.nan_to_num(group.values)) for group in groups]
        blocks = [x.compressed() if compress else np.insert(x.values, 0, 1, axis=1) for x in filled]
        table = np.concatenate(blocks)
        self.row_whitening = matrices.product(whitening.matrix, matrices.from_diagonal(sd))
        self.group_label = np.array([group.codes[0] for group in groups], dtype=np.int32)  # (P,)
        self.group_count = np.array([group.frequencies.sum() for group in groups])  # (P,)
        self.absent = 1.0 - np.array(observed)  # (P, D)
        self.row_group = np.arange(len(blocks), dtype=np.int32).repeat(list(map(len, blocks)))
        self.row_weight = (
            np.ones(len(table)) if compress else rows.frequencies[np.concatenate(members)]
        )
        self.carries_mean = table[:, 0]  # the multiple of the mean in a row: 1 unless compressed
        self.rows = table[:, 1:]  # (R, D), with zeros for missing values


class BartlettPrior:
    """The whitening's own prior, on Bartlett's triangle and the means. `None` makes a part flat."""

    def __init__(self, whitening: Whitening) -> None:
        prior = whitening.prior
        steps = np.arange(prior.n_features)[None] * prior.shape.correlated  # row i loses i dof
        has_scale = prior.scale.any()
        self.prior_shape = (prior.wishart_dof[:, None] - whitening.on_diagonal(steps)) / 2
        self.prior_rate = whitening.on_diagonal(whitening.scale) / 2 if has_scale else None
        self.prior_sd_below = (
            whitening.below_diagonal(whitening.scale) ** -0.5 if has_scale else None
        )
        kappa = prior.kappa[0]
        offset = prior.matrices.apply(
            whitening.matrix, (prior.means - whitening.statistics.mean)[..., None]
        )
        self.prior_sd_mean = kappa**-0.5 if kappa else None
        self.prior_mean = offset[..., 0] if kappa and offset.any() else None  # from the sample mean


class LKJConstants:
    """The settings of `LKJPrior`."""

    def __init__(self, whitening: Whitening, eta: float, sd_spread: float) -> None:
        size = whitening.prior.n_features
        column = np.tril_indices(whitening.prior.shape.order(size), -1)[1]
        self.beta_shape = eta + (size - 2 - column) / 2  # of (1 + a partial correlation) / 2
        self.sd_spread = float(sd_spread)


class HierarchyConstants:
    """What the default prior reads, in pooled deviations. `None` marks what is learned."""

    def __init__(self, whitening: Whitening) -> None:
        assert isinstance(whitening.model, HierarchicalForm)
        solved = whitening.model.hierarchy.whole
        shape = whitening.prior.shape
        matrices = shape.matrices
        size = whitening.prior.n_features
        units = matrices.outer(whitening.pooled_sd)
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

        # These only set the coordinates of NUTS.
        rows = group_sums(whitening.statistics.count, whitening.prior.shared)
        self.unit_whitening = whitening.unit_matrix
        self.pivot_steps = whitening.on_diagonal(np.arange(float(size))) * shape.correlated
        self.added_dof = self.replicates * whitening.worth * rows
        self.added_scatter = matrices.from_diagonal(shape.pool(whitening.scatter))
