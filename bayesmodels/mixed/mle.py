"""Maximum likelihood where there is no formula: EM for missing values, and ML or REML otherwise.

The mixed model's covariances are found by L-BFGS, with the coefficients at their generalised least
squares. For the rows' joint precision Pi, once those are taken out, and a = Pi x, the slope of the
log likelihood in a term's covariance is the sum over its levels of (a[l] a[l]' - Pi[l, l]) / 2.

A censored value stands in as an exact one with extra noise, both of which expectation propagation
finds. That is the Tobit likelihood exactly, where no two censored values depend on each other.

References
----------
Dempster, Laird and Rubin (1977), "Maximum likelihood from incomplete data via the EM algorithm".
Patterson and Thompson (1971), "Recovery of inter-block information when block sizes are unequal".
Kuznetsova, Brockhoff and Christensen (2017), "lmerTest package: tests in linear mixed effects
models", for Satterthwaite's degrees of freedom.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array, hstack

from bayesmodels.data.sufficient_stats import Scatters, group_sums
from bayesmodels.errors import MOST_VALUES, FitError
from bayesmodels.gaussian.base import PlugIn
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.mle_and_bias_correction import Classical, maximum_likelihood
from bayesmodels.gaussian.posterior import Effects, Posterior
from bayesmodels.mixed.design import SUBJECT, Design, Term, indicator
from bayesmodels.mixed.gibbs import LatentCells, Layer, product_with
from bayesmodels.numerics import DENSE, Array, Normal

_MOST_EM_STEPS = 20_000
_EM_SETTLED = 1e-11  # standard deviations moved in one step

_MOST_ITERATIONS = 2_000
# Slopes of the log likelihood, in coordinates of about one standard error.
_FLAT_ENOUGH = 1e-6
_ROUNDING = 1e-14  # of the log likelihood
_NOT_FLAT = 1e-2
_MOST_UPDATES = 200
_LIMITS_SETTLED = 1e-7  # standard deviations
_MOST_NOISE = 1e7  # times the variance of a censored value, whose limit then says nothing
_LOG_STEP = 1e-4
_MOST_DENSE_UNKNOWNS = 4_000

_NO_MAXIMUM = (
    "found no maximum of the likelihood. There may be none, as when many rows are tied or too few "
    "are complete. Use method='posterior', or fewer parameters with covariance='diagonal' or "
    "shared_covariance=True."
)


def expectation_maximisation(likelihood: Likelihood) -> PlugIn:
    """Return the MLE of rows with missing values: fit to their expected statistics, and repeat."""
    family = likelihood.family
    design = Design(likelihood.require_data(), family, None)
    matrices, count = design.matrices, design.count
    errors = Layer(matrices, np.nan_to_num(design.values), design.codes, len(count), chains=1)
    latent = LatentCells(design, chains=1)
    start = maximum_likelihood(likelihood.spanning_statistics, family.shape, family.shared)
    found = PlugIn(family.shape, 0 * design.centre, start.covariance / matrices.outer(design.sd))
    with suppress(np.linalg.LinAlgError):
        for _ in range(_MOST_EM_STEPS):
            errors.precision = matrices.precision(found.whitener)[
                np.arange(len(count)) % len(found.covariance), None
            ]
            unseen = latent.expect(errors)
            shift = product_with(design.matrix.T, errors.table) / count[:, None, None]
            errors.table -= product_with(design.matrix, shift)
            statistics = Scatters(count, found.means + shift[:, 0], errors.scatter()[:, 0] + unseen)
            last, found = found, maximum_likelihood(statistics, family.shape, family.shared)
            sd = np.sqrt(last.variances)
            stretched = np.abs(found.covariance - last.covariance) / matrices.outer(sd)
            if max(np.abs(shift[:, 0] / sd).max(), stretched.max()) < _EM_SETTLED:
                means = design.centre + design.sd * found.means
                return PlugIn(family.shape, means, design.unscaled(found.covariance))
    raise FitError(f"EM {_NO_MAXIMUM}")


def maximise_mixed(likelihood: Likelihood, *, restricted: bool) -> Posterior:
    """Return a mixed model's maximum-likelihood estimate, or if `restricted`, its REML."""
    design = Design(likelihood.require_data(), likelihood.family, likelihood.regression, keep=True)
    fits = [part.maximum(restricted) for part in _independent_parts(design, likelihood)]
    means, slopes = design.means_and_slopes(np.concatenate([x.coefficients for x in fits])[None])
    within, *covariances = (
        design.unscaled(design.matrices.from_blocks(np.concatenate(own)))[None]
        for own in zip(*(x.covariances for x in fits), strict=True)
    )
    by_term = fits[0].effects()[design.has_subjects :]
    levels = [design.sd * own.reshape(1, len(own), -1) for own, _ in by_term]
    errors = tuple(design.unscaled(design.matrices.from_blocks(own)) for _, own in by_term)
    effects = replace(Effects.of(slopes, covariances, levels), errors=errors)
    estimate = PlugIn(likelihood.family.shape, means[0], effects.with_between(within)[0])
    return Posterior(likelihood.estimated_weights(), estimate, effects)


def classical_by_reml(likelihood: Likelihood) -> Classical:
    """Fit each feature by itself by REML, and find how its variances and coefficients vary."""
    family = replace(likelihood.family, shape=SHAPES["diagonal"])
    design = Design(likelihood.require_data(), family, likelihood.regression, keep=True)
    parts = _independent_parts(design, likelihood)
    fits = [part.maximum(restricted=True) for part in parts]
    means, slopes = design.means_and_slopes(np.concatenate([x.coefficients for x in fits])[None])
    slopes = np.broadcast_to(slopes[0], (len(design.centre), *slopes.shape[2:]))
    # From the coefficients of one part, to the mean and slopes of each of its classes.
    place = design.place[: len(design.centre) // len(parts)]
    own = np.eye(place.max() + 1)[place]
    own[:, 1:] = likelihood.require_regression().in_user_units(own[:, 1:])
    restate = own.reshape(-1, own.shape[2])
    components, log_covariance, by_log = map(
        np.array, zip(*(x.sensitivity() for x in fits), strict=True)
    )
    loadings = (
        restate @ by_log @ restate.T / np.where(components > 0, components, np.inf)[..., None, None]
    )
    sizes = [len(x) for x in fits[0].covariances]
    classes = np.arange(len(place))
    membership = np.vstack([classes % size == np.arange(size)[:, None] for size in sizes])
    membership[sum(sizes[: 1 + design.has_subjects]) :] = False  # a class's is at a known level
    coefficients = np.hstack([means[0][:, None], slopes])
    return Classical(coefficients, components * design.sd**2, log_covariance, loadings, membership)


def _independent_parts(design: Design, likelihood: Likelihood) -> list[_Problem]:
    """Split the model by class, if the classes have no parameter in common."""
    family, n_classes = design.family, len(design.centre)
    statistics = likelihood.scaling_statistics
    scatter = group_sums(
        statistics.scatter if design.family.shape.correlated else statistics.squares, family.shared
    )
    near = design.matrices.times(
        scatter, 1 / np.maximum(group_sums(statistics.count - 1, family.shared), 1)
    )
    near = design.matrices.blocks(near / design.matrices.outer(design.sd))
    owner = design.codes % len(near)
    if family.shared or design.block_size == design.matrix.shape[1]:
        return [_Problem(design, slice(None), design.matrix, owner, design.terms, near)]
    parts = []
    for k in range(n_classes):
        rows = slice(*np.searchsorted(design.codes, [k, k + 1]))
        levels = [term.level[rows] - term.level[rows].min() for term in design.terms]
        terms = [Term(SUBJECT, own, np.zeros(own.max() + 1, np.intp)) for own in levels]
        matrix = design.matrix[rows][:, design.place[k]]
        parts.append(_Problem(design, rows, matrix, 0 * owner[rows], terms, near[[k]]))
    return parts


class _Problem:
    """Rows of a design, with their features in B independent blocks of d: (n, B, d).

    The term with the most levels is integrated out level by level. The other terms join the
    coefficients, as Q columns of one dense system.
    """

    def __init__(
        self,
        design: Design,
        rows: slice,
        fixed: csr_array,
        owner: Array,
        terms: list[Term],
        near: Array,
    ) -> None:
        size = (len(owner), *near.shape[1:3])
        self.limits, self.sides, self.widths = (
            x[rows].reshape(size) for x in (design.values, design.sides, design.widths)
        )
        self.present = ~np.isnan(self.limits)
        self.censored = self.sides != 0
        self.values = np.nan_to_num(self.limits)
        self.noise = 1.0 * self.censored
        self.owner, self.terms, self.n_fixed = owner, terms, fixed.shape[1]
        is_alone = self.censored.any(axis=(1, 2)) * np.arange(1, 1 + len(owner))
        keys = np.column_stack([owner, is_alone, self.present.reshape(len(owner), -1)])
        _, self.first, self.kind = np.unique(keys, axis=0, return_index=True, return_inverse=True)

        self.largest = max(range(len(terms)), key=lambda at: len(terms[at].owner), default=None)
        # With no term, the rows are at one level whose effect is zero.
        self.term = (
            Term("", 0 * owner, owner[:1] * 0) if self.largest is None else terms[self.largest]
        )
        others = {at: term for at, term in enumerate(terms) if at != self.largest}
        self.matrix = csr_array(hstack([fixed, *(term.indicator for term in others.values())]))
        ends = np.cumsum([self.n_fixed, *(len(term.owner) for term in others.values())])
        self.columns = dict(zip(others, map(np.arange, ends, ends[1:]), strict=True))
        width = self.matrix.shape[1]
        if (
            width * size[2] > _MOST_DENSE_UNKNOWNS
            or len(self.term.owner) * width * near[0].size > MOST_VALUES / 8
        ):
            raise FitError(
                f"A point estimate would have to solve for {width:,} coefficients and crossed "
                "effects in each feature at once, which is too many. Use method='posterior'."
            )
        self.pairs = _row_products(self.matrix, self.matrix)
        self.linked = _row_products(self.term.indicator, self.matrix)
        self.by_level = csr_array(self.term.indicator.T)

        # Each covariance is (start T)(start T)', for a triangle T that begins as I.
        total = near + np.eye(size[2]) * DENSE.diagonal(near)[..., None] / len(owner)
        starts = [
            total,
            *(np.eye(size[2]) / 2 + np.zeros((x.owner.max() + 1, *near.shape[1:])) for x in terms),
        ]
        self.roots = [np.linalg.cholesky(x) for x in starts]
        self.steps = [np.bincount(x) ** -0.5 for x in (owner, *(term.owner for term in terms))]
        self.is_free = np.tri(size[2], dtype=bool)

    def maximum(self, restricted: bool) -> _Solution:
        """Return the solution at the peak of the likelihood, or raise `FitError`."""
        size = sum(root[..., self.is_free].size for root in self.roots)
        options = {
            "ftol": _ROUNDING,
            "gtol": _FLAT_ENOUGH,
            "maxiter": _MOST_ITERATIONS,
            "maxcor": 30,
        }
        with np.errstate(all="ignore"):
            found = minimize(
                self._loss, np.zeros(size), (restricted,), "L-BFGS-B", True, options=options
            )
            if not np.abs(found.jac).max() < _NOT_FLAT:
                raise FitError(f"The optimiser {_NO_MAXIMUM}")
            return self.solve([DENSE.gram(root) for root, _ in self._unpack(found.x)], restricted)

    def solve(self, covariances: list[Array], restricted: bool) -> _Solution:
        """Solve at these covariances: of the errors, and then of each term."""
        for _ in range(_MOST_UPDATES):
            found = _Solution(self, covariances, restricted)
            if not self.censored.any() or self._update_limits(found) < _LIMITS_SETTLED:
                break
        return found

    def _update_limits(self, found: _Solution) -> float:
        """Refit what stands in for each censored value, and return how far that moved them."""
        cells = self.censored
        side, limit, noise = self.sides[cells], self.limits[cells], self.noise[cells]
        precision, pull = DENSE.diagonal(found.row_precisions)[cells], found.pulls[cells]
        cavity = Normal(
            side * (self.values[cells] - pull / precision - limit), 1 / precision - noise
        )
        tilted, log_chance = cavity.within(self.widths[cells])
        found.log_likelihood += (log_chance + (pull**2 / precision - np.log(precision)) / 2).sum()
        gain = np.maximum(1 - tilted.variance / cavity.variance, 1 / _MOST_NOISE)
        now = cavity.mean + side * pull * cavity.variance, cavity.variance * noise * precision
        self.noise[cells] = tilted.variance / gain
        self.values[cells] = limit + side * (cavity.mean + (tilted.mean - cavity.mean) / gain)
        moved = np.abs(tilted.mean - now[0]) + np.abs(np.sqrt(tilted.variance) - np.sqrt(now[1]))
        return float(np.max(moved / np.sqrt(cavity.variance)))

    def _unpack(self, vector: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each covariance's root, and the slope of its triangle in each entry."""
        ends = np.cumsum([root[..., self.is_free].size for root in self.roots])
        for at, entries in enumerate(np.split(vector, ends[:-1])):
            start, step = self.roots[at], self.steps[at][:, None, None, None]
            triangle = np.zeros(start.shape)
            triangle[..., self.is_free] = entries.reshape(*start.shape[:2], -1)
            triangle *= step
            # A term's variance can reach zero, where its estimate often is. An error's cannot.
            on_diagonal = np.eye(start.shape[-1], dtype=bool)
            triangle = np.where(on_diagonal, 1 + triangle if at else np.exp(triangle), triangle)
            yield start @ triangle, step * np.where(on_diagonal & (not at), triangle, 1)

    def _loss(self, vector: Array, restricted: bool) -> tuple[float, Array]:
        roots, slopes = zip(*self._unpack(vector), strict=True)
        state = self.values.copy(), self.noise.copy()
        with suppress(np.linalg.LinAlgError):
            found = self.solve(list(map(DENSE.gram, roots)), restricted)
            parts = zip(self.roots, found.gradients(), roots, slopes, strict=True)
            gradient = [
                (2 * start.mT @ own @ root * slope)[..., self.is_free]
                for start, own, root, slope in parts
            ]
            if np.isfinite(found.log_likelihood):
                return -found.log_likelihood, -np.concatenate(gradient, axis=None)
        self.values, self.noise = state
        return np.inf, np.full(len(vector), np.nan)


def _row_products(left: csr_array, right: csr_array) -> csr_array:
    """Return (n, a b): the products of each row's entries in two matrices (n, a) and (n, b)."""
    a, b = left.shape[1], right.shape[1]
    return csr_array(left[:, np.arange(a).repeat(b)] * right[:, np.tile(np.arange(b), a)])


class _Solution:
    """Generalised least squares at given `covariances`, each (G, B, d, d).

    A level of the largest term has its rows' summed precision M, its effect's covariance V given
    the dense unknowns, and the products T of its rows' precisions with their columns.
    """

    def __init__(self, problem: _Problem, covariances: list[Array], restricted: bool) -> None:
        self.problem, self.covariances = problem, covariances
        n_blocks, size = problem.values.shape[1:]
        width, level = problem.matrix.shape[1], problem.term.level
        self.precision, log_det = self._row_precisions()
        between = np.zeros((1, n_blocks, size, size))
        if problem.largest is not None:
            between = covariances[1 + problem.largest][problem.term.owner]
        self.M = product_with(problem.by_level, self.precision)
        growth = np.eye(size) + between @ self.M
        self.V = np.linalg.solve(growth, between)
        products = product_with(problem.linked.T, self.precision).reshape(
            -1, width, n_blocks, size, size
        )
        self.T = products.transpose(2, 0, 3, 1, 4).reshape(n_blocks, -1, size, width * size)
        gram = product_with(problem.pairs.T, self.precision).reshape(
            width, width, n_blocks, size, size
        )
        gram = gram.transpose(2, 0, 3, 1, 4).reshape(n_blocks, width * size, -1)
        stacked = (
            x.reshape(n_blocks, -1, width * size) for x in (self.T, self.V.swapaxes(0, 1) @ self.T)
        )
        self.gram = gram - next(stacked).mT @ next(stacked)

        self.full, log_full = self._dense_covariance(slice(None))
        self.given_fixed, log_given = self._dense_covariance(slice(problem.n_fixed * size, None))
        self.dense = self.full if restricted else self.given_fixed
        pull = product_with(problem.matrix.T, self._whitened(problem.values))
        found = self.full @ pull.swapaxes(0, 1).reshape(n_blocks, -1, 1)
        self.unknowns = found.reshape(n_blocks, width, size).swapaxes(0, 1)
        self.residual = problem.values - product_with(problem.matrix, self.unknowns)
        self.pulls = self._whitened(self.residual)
        log_det += np.linalg.slogdet(growth)[1].sum() + (log_full if restricted else log_given)
        self.log_likelihood = -(log_det + (problem.values * self.pulls).sum()) / 2
        self._level = level

    @property
    def coefficients(self) -> Array:
        """The means and slopes, (Q, D)."""
        return self.unknowns[: self.problem.n_fixed].reshape(self.problem.n_fixed, -1)

    @cached_property
    def row_precisions(self) -> Array:
        """Pi[n, n] = P - P Cov(the row's mean) P, (n, B, d, d)."""
        problem, (n_blocks, _, size, _) = self.problem, self.T.shape
        width = problem.matrix.shape[1]
        dense = self.dense.reshape(n_blocks, width, size, width, size).transpose(1, 3, 0, 2, 4)
        own = product_with(problem.pairs, dense.reshape(-1, n_blocks, size, size))
        linked = self._linked.reshape(n_blocks, -1, size, width, size).transpose(1, 3, 0, 4, 2)
        cross = (
            product_with(problem.linked, linked.reshape(-1, n_blocks, size, size))
            @ self.V[self._level]
        )
        of_level = self.V + DENSE.sandwich(self.V, self._through_dense)
        return self.precision - DENSE.sandwich(
            self.precision, own - cross - cross.mT + of_level[self._level]
        )

    def gradients(self) -> list[Array]:
        """Return the slope of the log likelihood in each covariance."""
        problem = self.problem
        parts = [(problem.owner, self.pulls, self.row_precisions)]
        for at, term in enumerate(problem.terms):
            if at == problem.largest:
                left = np.eye(self.M.shape[-1]) - self.M @ self.V
                precision = left @ self.M - DENSE.sandwich(left, self._through_dense)
            else:
                precision = self._blocks(self.gram - self.gram @ self.dense @ self.gram, at)
            parts.append((term.owner, product_with(term.indicator.T, self.pulls), precision))
        return [
            product_with(indicator(owner, owner.max() + 1).T, DENSE.outer(pulls) - precision) / 2
            for owner, pulls, precision in parts
        ]

    def effects(self) -> list[tuple[Array, Array]]:
        """Return each term's predicted effects (L, B, d), and their conditional covariances."""
        problem = self.problem
        found = []
        for at in range(len(problem.terms)):
            if at == problem.largest:
                through = (self.T @ self.given_fixed[:, None] @ self.T.mT).swapaxes(0, 1)
                found.append(
                    (self._level_effects(self.residual), self.V + DENSE.sandwich(self.V, through))
                )
            else:
                found.append(
                    (self.unknowns[problem.columns[at]], self._blocks(self.given_fixed, at))
                )
        return found

    def sensitivity(self) -> tuple[Array, Array, Array]:
        """For single features, return the T variances (T, D), and the covariance of their logs.

        That is (D, T, T), from the observed information. The third result, (T, D, Q, Q), is the
        slope of the coefficients' covariance in each log.
        """
        problem = self.problem
        variances = np.concatenate(self.covariances)
        ends = np.cumsum([len(x) for x in self.covariances])[:-1]
        slopes, by_log = [], []
        for step in _LOG_STEP * np.eye(len(variances))[..., None, None, None]:
            moved = [variances * np.exp(sign * step) for sign in (1, -1)]
            up, down = (problem.solve(np.split(x, ends), restricted=True) for x in moved)
            rise = moved[0] * np.concatenate(up.gradients()) - moved[1] * np.concatenate(
                down.gradients()
            )
            slopes.append(rise[..., 0, 0] / (2 * _LOG_STEP))
            by_log.append(
                (up.full - down.full)[:, : problem.n_fixed, : problem.n_fixed] / (2 * _LOG_STEP)
            )
        information = -np.transpose(slopes, (2, 0, 1))
        log_covariance = np.linalg.pinv((information + information.mT) / 2, rtol=_LOG_STEP**1.5)
        return variances[..., 0, 0], log_covariance, np.array(by_log)

    def _row_precisions(self) -> tuple[Array, float]:
        """Return each row's precision in the values that it has, and the total log determinant."""
        problem = self.problem
        present, noise = problem.present[problem.first], problem.noise[problem.first]
        both = DENSE.outer(present)
        covariance = self.covariances[0][problem.owner[problem.first]] * both
        whitener = DENSE.whitener(covariance + DENSE.from_diagonal(noise + ~present))
        return (DENSE.precision(whitener) * both)[problem.kind], DENSE.log_det(whitener)[
            problem.kind
        ].sum()

    def _dense_covariance(self, some: slice) -> tuple[Array, float]:
        """Return that of some dense unknowns given the rest, and their log determinant."""
        problem, (n_blocks, _, size, _) = self.problem, self.T.shape
        width = problem.matrix.shape[1]
        roots = np.tile(np.eye(size), (width, n_blocks, 1, 1))
        for at, columns in problem.columns.items():
            roots[columns] = DENSE.root_of_singular(self.covariances[1 + at])[
                problem.terms[at].owner
            ]
        root = np.einsum("qbij,qr->bqirj", roots, np.eye(width)).reshape(self.gram.shape)[..., some]
        is_random = (np.arange(width) >= problem.n_fixed).repeat(size)[some]
        whitener = DENSE.whitener(root.mT @ self.gram @ root + np.diag(is_random))
        return DENSE.gram(root @ whitener.mT), DENSE.log_det(whitener).sum()

    def _level_effects(self, values: Array) -> Array:
        weighted = DENSE.times_vector(self.precision, values)
        return DENSE.times_vector(self.V, product_with(self.problem.by_level, weighted))

    def _whitened(self, values: Array) -> Array:
        """Multiply by the rows' precision, with the largest term integrated out."""
        return DENSE.times_vector(
            self.precision, values - self._level_effects(values)[self.problem.term.level]
        )

    def _blocks(self, matrix: Array, term: int) -> Array:
        """Return the diagonal blocks, (L, B, d, d), of one term's levels in a dense matrix."""
        columns, (n_blocks, _, size, _) = self.problem.columns[term], self.T.shape
        return matrix.reshape(n_blocks, -1, size, matrix.shape[1] // size, size)[
            :, columns, :, columns
        ]

    @cached_property
    def _linked(self) -> Array:
        return (self.T.reshape(len(self.T), -1, self.T.shape[-1]) @ self.dense).reshape(
            self.T.shape
        )

    @cached_property
    def _through_dense(self) -> Array:
        """T Cov(dense unknowns) T', (L, B, d, d)."""
        return (self._linked @ self.T.mT).swapaxes(0, 1)
