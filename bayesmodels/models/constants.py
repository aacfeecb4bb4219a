"""The numbers that the PyMC graphs read, worked out in NumPy. This file does not import PyMC.

`Basis` aside, attributes in use become `pymc.Data`, so a refit swaps them and compiles nothing.
Axes are K classes, G covariances (K, or 1 if shared) and D features.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.conjugate.hierarchical import HierarchicalForm
from bayesmodels.conjugate.hyperparameters import WIDE_SPREAD, strengths
from bayesmodels.data.statistics import ClassStatistics, group_sums
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.gaussian.conjugate import NormalInverseWishart
from bayesmodels.distributions.gaussian.draws import ParameterDraws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.regression import Regression
from bayesmodels.numerics.arrays import EPSILON, Array, Variables
from bayesmodels.numerics.matrices import Matrices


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
