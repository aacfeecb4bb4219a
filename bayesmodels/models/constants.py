"""The numbers that the PyMC graphs read, worked out in NumPy. This file does not import PyMC.

`Basis` aside, attributes in use become `pymc.Data`, so a refit swaps them and compiles nothing.
Axes are K classes, G covariances (K, or 1 if shared) and D features.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import chdtri

from bayesmodels.data.statistics import ClassStatistics, group_sums
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.gaussian.conjugate import NormalInverseWishart
from bayesmodels.distributions.gaussian.draws import ParameterDraws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.regression import Regression
from bayesmodels.numerics.arrays import Array, Variables
from bayesmodels.numerics.matrices import DENSE, Matrices

AS_GOOD_AS_FLAT = 10.0  # a normal's width, in units of the spread of the class means
_STANDS_OUT = 0.01  # the chance that a feature's means are so far apart, if it is like the rest


@dataclass(frozen=True)
class Basis:
    """Standardised coordinates, ``u = matrix @ (x - class mean)``, for a conjugate `prior`.

    In them the data's `scatter` and the prior's `scale` are both diagonal, (G, D), and the prior's
    posterior covariances are near I. NUTS then sees almost independent variables, whatever
    the units and correlations.
    """

    prior: NormalInverseWishart
    statistics: ClassStatistics
    matrix: Array
    scale: Array
    scatter: Array

    @classmethod
    def of(cls, prior: NormalInverseWishart, statistics: ClassStatistics) -> Self:
        """Whiten the sum of scale and scatter, after which one rotation diagonalises both."""
        matrices = prior.matrices
        scatter = group_sums(statistics.scatter, prior.shared)
        total = prior.scale + prior.shape.pool(scatter)
        matrix = matrices.whitener(matrices.times(total, 1 / prior.update(statistics).wishart_dof))
        if prior.scale.any():
            rotation = matrices.diagonalise(matrices.sandwich(matrix, prior.scale))[1]
            matrix = matrices.product(rotation, matrix)
        scale = matrices.diagonal(matrices.sandwich(matrix, prior.scale))
        scatter = matrices.diagonal(matrices.sandwich(matrix, scatter))
        return cls(prior, statistics, matrix, scale, np.maximum(scatter, 0))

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

    @property
    def unit_scatters(self) -> Array:
        """Each class's compact scatter, in units of `pooled_sd`."""
        matrices = self.prior.matrices
        return matrices.sandwich(
            matrices.from_diagonal(1 / self.pooled_sd), self.statistics.scatter
        )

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


class UnitScatter:
    """For `HierarchicalPrior`: what the rows add to each covariance, in pooled deviations."""

    def __init__(self, basis: Basis) -> None:
        prior = basis.prior
        count = basis.statistics.count
        rows = count - (len(count) == 1)  # a lone mean is flat, and uses up one row
        self.unit_scatter = prior.shape.pool(group_sums(basis.unit_scatters, prior.shared))
        self.added_dof = prior.shape.replicates(prior.n_features) * group_sums(rows, prior.shared)


class StandIns:
    """For `HierarchicalPrior` in a study: what its stand-ins would add to each covariance."""

    def __init__(self, basis: Basis, regression: Regression) -> None:
        matrices = basis.prior.matrices
        self.unit_basis = basis.unit_matrix
        # Twice its log determinant, with the 2^-D of the Wishart's constant.
        halved = matrices.gram(self.unit_basis) / 2
        self.log_det_basis = matrices.log_det(matrices.whitener(halved))
        self.stand_in_dof = group_sums(regression.count, basis.prior.shared)
        per_subject = self.stand_in_dof / group_sums(basis.statistics.count, basis.prior.shared)
        self.stand_in_scatter = matrices.from_diagonal(basis.scatter * per_subject[:, None])


class UnitMeans:
    """For `HierarchicalPrior` with several classes: their means, in pooled deviations.

    One shared strength would shrink the means too far along a direction that separates the classes
    unusually well. So the classes have their own centres, whose contrasts are Normal(0, excess),
    in two kinds of direction. One is a feature that stands out from the rest. The other is a strong
    principal component, where the prior is flat, since any bias would reach every feature at once.

    Those contrasts, (K - 1, D), are `own_location` + `own_step` @ score, and the score's posterior
    is near the standard normal.
    """

    def __init__(self, basis: Basis, *, by_component: bool) -> None:
        matrices = basis.prior.matrices
        mean = basis.statistics.mean
        self.origin = mean[0] + (mean - mean[0]).mean(axis=0)  # in the user's units, (D,)
        self.unit_mean = (mean - self.origin) / basis.pooled_sd  # (K, D)
        self.unit_squares = matrices.diagonal(UnitScatter(basis).unit_scatter)  # (G, D)
        self.unit_root = matrices.root(_pooled_correlation(basis))
        self.unit_whitener = matrices.inverse(self.unit_root)
        self.mean_noise = float((1 / basis.statistics.count).mean())  # a sample mean's variance

        contrasts = helmert(len(mean)) @ self.unit_mean
        dof = len(contrasts)
        spread, usual = _spreads(contrasts, self.mean_noise)
        ratio = np.maximum(spread / usual - chdtri(dof, _STANDS_OUT) / dof, 0)  # excess over usual
        axes = matrices.from_diagonal(np.full(len(ratio), np.sqrt(usual)))
        if by_component and basis.prior.shape.correlated:
            ratio, axes = _with_components(basis, contrasts, ratio, usual)
        white = matrices.apply(matrices.inverse(axes), contrasts.T).T
        freed = ratio / (1 + ratio)
        self.spread_of_means = np.sqrt(max(usual, 1))
        self.own_location = matrices.apply(axes, (freed * white).T).T
        self.own_step = axes * np.sqrt(freed)
        self.own_mean = -white * np.sqrt(freed)  # of the score's prior
        self.own_sd = np.sqrt(1 + ratio)
        self.common_mean = self.unit_mean - helmert(len(mean)).T @ self.own_location


def _spreads(contrasts: Array, noise: float) -> tuple[Array, float]:
    """Return the mean square of each column, and the usual one, which outliers cannot move."""
    dof = len(contrasts)
    spread = (contrasts**2).mean(axis=0)
    return spread, max(np.median(spread) * dof / chdtri(dof, 0.5), noise)


def _with_components(
    basis: Basis, contrasts: Array, ratio: Array, usual: float
) -> tuple[Array, Array]:
    """Add the strong components' excess to the features', and diagonalise the sum.

    A component is strong if its variance is past (1 + sqrt(D / N))^2, which is the most that
    independent features give by chance (Marchenko and Pastur, 1967). The results are ratios (D,)
    and axes A, for which the excess is A diag(ratios) A', and the usual spread is A A'.
    """
    count = basis.statistics.count
    sizes, vectors = np.linalg.eigh(_pooled_correlation(basis))
    left = contrasts / (1 + ratio)  # by the features' own centres
    spread, among = _spreads(left @ vectors / np.sqrt(sizes), (1 / count).mean())
    strong = sizes > (1 + np.sqrt(len(sizes) / count.sum())) ** 2
    if not strong.any():
        return ratio, np.sqrt(usual) * np.eye(len(sizes))
    wide = strong * sizes * AS_GOOD_AS_FLAT**2 * np.maximum(spread, 1)
    excess = np.diag(usual * ratio) + (vectors * wide) @ vectors.T
    root = vectors * np.sqrt(np.where(strong, among * sizes, usual))
    ratios, rotation = DENSE.diagonalise(DENSE.sandwich(np.linalg.inv(root), excess))
    axes = root @ rotation.T
    # Saved draws are of these coordinates, so their signs must not depend on the machine.
    return ratios, axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])


def _pooled_correlation(basis: Basis) -> Array:
    """Shrink the pooled correlations by one row for each feature, so that they always exist."""
    shape = basis.prior.shape
    size = basis.prior.n_features
    spare = shape.order(size)
    pooled = shape.pool(basis.unit_scatters.sum(axis=0)) / shape.replicates(size)
    identity = shape.matrices.from_diagonal(np.ones(size))
    return (pooled + spare * identity) / (spare + basis.statistics.count.sum())
