"""The one Gibbs sampler: for missing and censored values, covariates and random terms.

Its state is a few `Layer`s, each a table of independent normal rows: the errors, each term's
effects, and the coefficients' departures from their prior means. Arrays have a second axis of C
chains, and are in the units of a `Design`.

A step that holds the effects still crawls when they explain much, and one that holds the levels'
means still crawls when they explain little. So each is taken both ways.

References
----------
Tanner and Wong (1987), "The calculation of posterior distributions by data augmentation".
Chib (1992), "Bayes inference in the Tobit censored regression model".
Gelman (2006), "Prior distributions for variance parameters in hierarchical models".
Yu and Meng (2011), "To center or not to center: that is not the question".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array

from bayesmodels._compat import draws_dataset
from bayesmodels.data.sufficient_stats import Scatters, group_sums
from bayesmodels.errors import FitError, check_size, listing, progress
from bayesmodels.gaussian.base import ParameterDraws
from bayesmodels.gaussian.conjugate_prior import ClosedForm, ConjugateMixture, ScalePrior
from bayesmodels.gaussian.likelihood import Likelihood
from bayesmodels.gaussian.posterior import Effects, Posterior, Sampling, Trace, mixing
from bayesmodels.gaussian.predictive_density import NormalInverseWishart
from bayesmodels.mixed.design import SUBJECT, Design, Term, indicator
from bayesmodels.numerics import DENSE, Array, Matrices, Variables, draw_between, group_rows, seeded

SCALE_DOF = 3  # of the Student-t prior on each scale of a random term
WARM_UP = 100  # steps; the chains start near the posterior
# A run goes on, and is thinned, until its draws are worth this share of as many independent ones.
_LEAST_EFFICIENCY = 1 / 5  # with less, R-hat often passes 1.01 by chance
_THINNINGS = (1, 2, 4, 8)
_FEWEST_TO_JUDGE = 100  # draws in a run
_WATCHED = ("centres", "scale", "coefficients", "within")
_SLOWEST = 8  # parameters, whose effective sample size is found
_SMALL_TABLE = 10_000  # values, below which NumPy takes four times the chains in twice the time
_TABLES_PER_CHAIN = 8
_MOST_DENSE = 20_000  # entries, up to which a dense product is quicker than a sparse one


class Sampler:
    """The chains of one model.

    Parameters
    ----------
    design : Design
    model : ClosedForm
        The prior of the means, and of the errors' covariance.
    term_priors : sequence of NormalInverseWishart
        That of each term's covariance, before its free scales.
    flat_slopes : bool
    chains : int
    rng : numpy.random.Generator
    held : array of shape (n, C), optional
        The rows that each chain must not see, so that it is one fold of a cross-validation.
    """

    def __init__(
        self,
        design: Design,
        model: ClosedForm,
        term_priors: Sequence[NormalInverseWishart],
        flat_slopes: bool,
        chains: int,
        rng: np.random.Generator,
        held: Array | None = None,
    ) -> None:
        remedy = "Use fewer chains, rows or features."
        check_size(_TABLES_PER_CHAIN * chains * design.values.size, "The chains' tables", remedy)
        self.design, self.model, self.rng, self.held = design, model, rng, held
        self.matrices = matrices = design.matrices
        self.squares = matrices.outer(design.sd)
        prior, n_classes = model.prior, len(design.centre)
        # The prior with nothing on the covariances, which the hyperparameters' step adds.
        parts = (
            (prior.means - design.centre) / design.sd,
            prior.kappa,
            0 * prior.dof,
            0 * prior.scale,
        )
        self.prior = NormalInverseWishart(prior.shape, *(x[:, None] for x in parts))
        self.scale_prior = ScalePrior(prior.dof[:, None], prior.scale[:, None], {})

        self.errors = Layer(matrices, np.nan_to_num(design.values), design.codes, n_classes, chains)
        self.means = Layer(
            matrices, -self.prior.means[:, 0], np.arange(n_classes), n_classes, chains
        )
        self._start_slopes(flat_slopes, chains)
        near = prior.update(model.family.statistics)
        self.covariance = matrices.times(near.scale / self.squares, 1 / near.dof)[:, None]
        self._set_precisions(self.covariance.repeat(chains, axis=1))
        pairs = zip(design.terms, term_priors, strict=True)
        self.terms = [RandomTerm(term, own, self.squares, chains, held) for term, own in pairs]
        self.latent = LatentCells(design, chains)
        self.moves = self._moves()
        self._by_class = as_operator(design.matrix[:, design.place[:, 0]])
        if held is not None:
            self.errors.table[held] = 0

    def step(self, *, with_hyperparameters: bool = True) -> None:
        """Draw each part given the others."""
        self.latent.draw(self.errors, self.rng)
        if self.held is not None:
            self.errors.forget(self.held, self.rng)
        for move in self.moves:
            move.draw(self.rng)
        for term in self.terms:
            term.draw_covariance(self.errors, self.rng)
        self._draw_means_and_covariance(with_hyperparameters)
        self.latent.shift_unseen(self.means, self.rng)

    def run(self, draws: int, warm_up: int, progressbar: bool | str) -> Variables:
        """Return draws of the `state`, (C, draws, ...), thinned as far as the mixing needs."""
        self._record(warm_up, 1, False)
        kept = self._record(draws, 1, progressbar)
        for thinning in _THINNINGS[1:] if self.held is None and draws >= _FEWEST_TO_JUDGE else ():
            if _efficiency(kept) >= _LEAST_EFFICIENCY:
                break
            more = self._record(draws - draws // 2, thinning, progressbar)
            kept = {
                x: (dims, np.hstack([own[:, 1::2], more[x][1]])) for x, (dims, own) in kept.items()
            }
        return kept

    def _record(self, draws: int, thinning: int, progressbar: bool | str) -> Variables:
        kept: Variables = {}
        for at in progress(range(draws), "Gibbs", draws, progressbar):
            for step in range(at * thinning, (at + 1) * thinning):
                self.step(with_hyperparameters=step % 2 == 0)  # they are dear
            for name, (dims, value) in self.state().items():
                if name not in kept:
                    kept[name] = dims, np.empty((len(value), draws, *value.shape[1:]))
                kept[name][1][:, at] = value
        return kept

    def state(self) -> Variables:
        """Return each chain's parameters, (C, ...), in the user's units.

        Without covariates, terms or censoring, the means and covariances are integrated out: what
        is kept is their posterior given the completed rows.
        """
        design, given = self.design, self.posterior
        if design.regression is None:
            means = design.centre[:, None] + design.sd * given.means
            found = {"centres": means, "kappa": given.kappa, "dof": given.dof}
            found["scale"] = design.unscaled(given.scale)
        else:
            found = {"coefficients": self.coefficients, "within": design.unscaled(self.covariance)}
        variables: Variables = {name: ((), x.swapaxes(0, 1)) for name, x in found.items()}
        for term in self.terms:
            variables |= term.state(design.sd)
        return variables | self.scale_prior.variables

    @property
    def coefficients(self) -> Array:
        """The means and slopes, (Q, C, D)."""
        found = np.empty((self.design.matrix.shape[1], *self.means.table.shape[1:]))
        found[self.design.place[:, 0]] = self.means.table + self.prior.means
        found[self._slope_places] = self.slopes.table + self._prior_slopes[:, None]
        return found

    def _start_slopes(self, flat: bool, chains: int) -> None:
        """Give the slopes a prior about the pooled ones, which is worth one row."""
        design, matrices = self.design, self.matrices
        self._slope_places = np.unique(design.place[:, 1:])
        self._prior_slopes = np.zeros((len(self._slope_places), len(design.sd)))
        precision = 0 * self.squares
        if (regression := design.regression) and self._slope_places.size:
            pooled = regression.pooled_slope / design.sd
            self._prior_slopes = np.resize(pooled, self._prior_slopes.shape)
            precision = (not flat) * matrices.inverse(
                matrices.gram(regression.spread) / self.squares
            )
        self.slopes = Layer(matrices, -self._prior_slopes, 0 * self._slope_places, 1, chains)
        self.slopes.precision = np.broadcast_to(precision, (1, chains, *precision.shape))

    def _moves(self) -> list[Move]:
        design = self.design
        matrix, size = design.matrix, design.block_size
        of_means = (self.means, -indicator(design.place[:, 0], matrix.shape[1]))
        of_slopes = (self.slopes, -indicator(self._slope_places, matrix.shape[1]))
        priors = [of_means, of_slopes] if self._slope_places.size else [of_means]
        moves = [Move([(self.errors, matrix), *priors], size)] if len(priors) > 1 else []
        for own in self.terms:
            rows = own.term.indicator
            level_means = diags_array(1 / np.maximum(rows.sum(axis=0), 1)) @ rows.T @ matrix
            moves.append(Move([(self.errors, rows), own.itself], 1))
            centred = [(self.errors, matrix - rows @ level_means), (own.effects, level_means)]
            moves.append(Move([*centred, *priors], size))
        for fine, coarse in permutations(self.terms, 2):
            if (parents := fine.term.parents_in(coarse.term)) is not None:
                nesting = indicator(parents, len(coarse.term.owner))
                moves.append(Move([(fine.effects, nesting), coarse.itself], 1))
        return moves

    def _draw_means_and_covariance(self, with_hyperparameters: bool) -> None:
        """Take the conjugate step, on the completed rows less their slopes and effects."""
        matrices, errors = self.matrices, self.errors
        count = self.design.count[:, None]
        sums = product_with(self._by_class.T, errors.table)
        shift = sums / np.where(count > 0, count, 1)[..., None]
        scatter = errors.scatter() - matrices.times(matrices.outer(shift), count)
        current = self.means.table + self.prior.means
        rows = self.prior.update(Scatters(count, current + shift, scatter), self.model.family.worth)
        dof, kappa = (x.repeat(shift.shape[1], axis=1) for x in (rows.dof, rows.kappa))
        if with_hyperparameters:
            self.scale_prior = self.model.scale_prior(dof, rows.scale * self.squares, self.rng)
        scale = rows.scale + self.scale_prior.scale / self.squares
        self.posterior = replace(rows, kappa=kappa, dof=dof + self.scale_prior.dof, scale=scale)
        means, root = self.posterior.draw_means_and_roots(self.rng)
        self.means.table += means - current
        errors.table -= product_with(self._by_class, means - current)
        self.covariance = matrices.gram(root)
        self._set_precisions(self.covariance)

    def _set_precisions(self, covariance: Array) -> None:
        precision = self.matrices.inverse(covariance)
        self.errors.precision = np.broadcast_to(
            precision, (len(self.means.table), *precision.shape[1:])
        )
        self.means.precision = self.prior.kappa[0, 0] * self.errors.precision


def _efficiency(draws: Variables) -> float:
    """Return the least effective sample size of the means and covariances, over their number."""
    parts = [
        own for name, (dims, own) in draws.items() if name in _WATCHED or name.endswith("_cov")
    ]
    values = np.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], axis=2)
    values = values[..., np.ptp(values, axis=(0, 1)) > 0]
    values = values / np.abs(values).max(axis=(0, 1))
    jumps = np.abs(values[:, 4:] - values[:, :-4]).mean(axis=(0, 1))
    slowest = np.argsort(jumps / np.abs(values - np.median(values, axis=(0, 1))).mean(axis=(0, 1)))[
        :_SLOWEST
    ]
    return np.min(mixing(values[..., slowest])["ess_bulk"], initial=np.inf) / np.prod(
        values.shape[:2]
    )


def sample_posterior(
    likelihood: Likelihood,
    model: ClosedForm,
    flat_slopes: bool,
    sampling: Sampling,
    held: Array | None = None,
) -> Posterior:
    """Run the sampler. With masks `held`, (C, N), each chain leaves some rows out.

    Returns
    -------
    Posterior
        With fixed class weights, and a trace of just the hyperparameters.
    """
    rows, family = likelihood.require_data(), likelihood.family
    design = Design(
        rows, family, likelihood.regression, keep=False if held is None else held.any(axis=0)
    )
    _check_sampling(likelihood, design, model, sampling.n_draws)
    unseen = None if held is None else held.T[design.source] & (design.source >= 0)[:, None]
    rng = seeded(sampling.seed, "gibbs")
    # Each chain that is reported may join several runs, which are made side by side.
    is_small = design.values.size < _SMALL_TABLE and sampling.draws >= 4 * _FEWEST_TO_JUDGE
    runs = math.gcd(sampling.draws, 4) if is_small else 1
    warm_up = WARM_UP if held is None else WARM_UP // 2
    try:
        with np.errstate(divide="raise", invalid="raise"):
            priors, chains = likelihood.term_priors, runs * sampling.chains
            sampler = Sampler(design, model, priors, flat_slopes, chains, rng, unseen)
            drawn = sampler.run(sampling.draws // runs, warm_up, sampling.progressbar)
    except (np.linalg.LinAlgError, FloatingPointError):
        raise FitError(
            "The prior is too weak to keep the covariance from becoming singular on these rows. "
            "Drop any column that the others or the covariates determine, or use prior=None."
        ) from None

    drawn = {name: (dims, np.concatenate(x)) for name, (dims, x) in drawn.items()}

    def pop(name: str) -> Array:
        return drawn.pop(name)[1]

    weights = likelihood.estimated_weights()
    if likelihood.regression is None:
        parts = (pop(name).swapaxes(0, 1) for name in ("centres", "kappa", "dof", "scale"))
        found: Posterior = Posterior(weights, ConjugateMixture(family.shape, *parts))
    else:
        means, slopes = design.means_and_slopes(pop("coefficients"))
        covariances = [pop(f"{term.name}_cov") for term in design.terms]
        levels = [pop(f"{term.name}_effect") for term in design.terms if term.name != SUBJECT]
        effects = Effects.of(slopes, covariances, levels)
        densities = ParameterDraws(family.shape, means, effects.with_between(pop("within")))
        found = Posterior(weights, densities, effects)
    stats = draws_dataset({"diverging": ((), np.zeros(sampling.n_draws, bool))}, sampling.chains)
    return replace(found, trace=Trace(draws_dataset(drawn, sampling.chains), stats, pd.DataFrame()))


def _check_sampling(
    likelihood: Likelihood, design: Design, model: ClosedForm, n_draws: int
) -> None:
    """Refuse draws that would not fit, and means that have no posterior."""
    matrices = (4 + 2 * len(design.terms)) * len(design.centre) * model.prior.scale[0].size
    levels = sum(len(term.owner) for term in design.terms if term.name != SUBJECT)
    remedy = "Use covariance='diagonal', or fewer draws, features or levels."
    check_size(n_draws * (matrices + levels * len(design.sd)), "The sampler's draws", remedy)
    if (improper := (design.known == 0) & (model.prior.kappa == 0)[:, None]).any():
        k, feature = np.argwhere(improper)[0]
        raise FitError(
            f"Class {listing(likelihood.classes[[k]])} has no exact value in column "
            f"{listing(likelihood.features[[feature]])}, so a flat prior gives its mean no "
            "posterior. Use mean_strength above 0."
        )


# --------------------------------------------------------------------------------------------------
# The sampler's state, and the normal step that moves it.


def as_operator(matrix: csr_array) -> csr_array | Array:
    """Return a matrix in the form that multiplies quickest."""
    return matrix.toarray() if np.prod(matrix.shape) <= _MOST_DENSE else csr_array(matrix)


def product_with(matrix: csr_array | Array, table: Array) -> Array:
    """Multiply a matrix (m, n) into the first axis of an array (n, ...)."""
    flat = table.reshape(len(table), np.prod(table.shape[1:], dtype=np.intp))
    return (matrix @ flat).reshape(matrix.shape[0], *table.shape[1:])


class Layer:
    """A `table` (n, C, D) of normal rows with mean 0, in G runs that each have one `precision`."""

    precision: Array  # compact, (G, C, ...)

    def __init__(
        self, matrices: Matrices, start: Array, owner: Array, n_runs: int, chains: int
    ) -> None:
        self.matrices = matrices
        self.table = start[:, None].repeat(chains, axis=1)
        self.owner = owner
        self.runs = [slice(*x) for x in pairwise(np.searchsorted(owner, np.arange(n_runs + 1)))]

    def weighted(self) -> Array:
        """Return each row times its precision, (n, C, D)."""
        return self._times(self.precision, self.table)

    def scatter(self, table: Array | None = None) -> Array:
        """Return each run's compact sum of products, (G, C, ...), of this table or another."""
        columns = (self.table if table is None else table).transpose(1, 2, 0)
        return np.array([self.matrices.scatter(columns[..., run]) for run in self.runs])

    def forget(self, mask: Array, rng: np.random.Generator) -> None:
        """Draw some rows, (n, C), as if nothing were known of them."""
        root = self.matrices.root(self.matrices.inverse(self.precision))
        self.table[mask] = self._times(root, rng.standard_normal(self.table.shape))[mask]

    def _times(self, matrices: Array, table: Array) -> Array:
        found = np.empty_like(table)
        columns, target = table.transpose(1, 2, 0), found.transpose(1, 2, 0)
        for matrix, run in zip(matrices, self.runs, strict=True):
            target[..., run] = self.matrices.apply(matrix, columns[..., run])
        return found


class Move:
    """A Gibbs step that takes ``matrix @ shift`` from each of some layers, for a normal shift.

    That is generalised least squares. The shift has independent blocks of `size` rows, whose
    precision is the sum over the layers' runs of (matrix' matrix) kron precision.
    """

    def __init__(self, parts: list[tuple[Layer, csr_array]], size: int) -> None:
        self.size = size
        self.parts = [(layer, as_operator(x), as_operator(x.T)) for layer, x in parts]
        grams = np.stack(
            [self._gram(csr_array(x)[run]) for layer, x in parts for run in layer.runs], -1
        )
        self.kind: Array | slice = slice(None)
        if size == 1:  # levels with equal counts have equal precisions
            grams, self.kind = np.unique(grams, axis=0, return_inverse=True)
        self.grams = grams

    def draw(self, rng: np.random.Generator) -> None:
        """Draw the shift, and apply it."""
        layers = [layer for layer, _, _ in self.parts]
        precisions = layers[0].matrices.blocks(np.concatenate([x.precision for x in layers]))
        chains, n_blocks, width, _ = precisions.shape[1:]
        information = self.grams.reshape(-1, len(precisions)) @ precisions.reshape(
            len(precisions), -1
        )
        information = information.reshape(-1, self.size, self.size, chains, n_blocks, width, width)
        order = self.size * width
        information = information.transpose(0, 3, 4, 1, 5, 2, 6).reshape(
            -1, chains, n_blocks, order, order
        )
        root = np.linalg.inv(np.linalg.cholesky(information))[self.kind]

        pull: Any = sum(product_with(back, layer.weighted()) for layer, _, back in self.parts)
        pull = pull.reshape(-1, self.size, chains, n_blocks, width).transpose(0, 2, 3, 1, 4)
        white = root @ pull.reshape(*root.shape[:-1], 1)
        shift = (root.mT @ (white + rng.standard_normal(white.shape))).reshape(pull.shape)
        shift = shift.transpose(0, 3, 1, 2, 4).reshape(-1, chains, n_blocks * width)
        for layer, matrix, _ in self.parts:
            layer.table -= product_with(matrix, shift)

    def _gram(self, matrix: csr_array) -> Array:
        """Return the diagonal blocks of matrix' matrix, (B, size, size)."""
        entries = (matrix.T @ matrix).tocoo()
        found = np.zeros((matrix.shape[1] // self.size, self.size, self.size))
        found[*np.divmod(entries.row, self.size), entries.col % self.size] = entries.data
        return found


class RandomTerm:
    """One term's `effects`, with the covariance diag(scale) unscaled diag(scale).

        unscaled ~ InverseWishart, with a row's whole variances on its diagonal
        scale    ~ StudentT(3, 0, 1), in each feature

    So each standard deviation has a prior that is flat near zero, and has a heavy tail.
    """

    def __init__(
        self,
        term: Term,
        prior: NormalInverseWishart,
        squares: Array,
        chains: int,
        held: Array | None,
    ) -> None:
        self.term, self.shape, self.matrices = term, prior.shape, prior.matrices
        self.prior_dof = prior.wishart_dof[:, None]
        self.prior_scale = (prior.scale / squares)[:, None]
        size = (len(prior.dof), chains, prior.n_features)
        self.count = np.bincount(term.owner, minlength=size[0])[:, None, None]
        self.scale = np.full(size, np.sqrt(0.5))
        self.covariance = self.matrices.from_diagonal(self.scale**2)
        self.effects = Layer(
            self.matrices, np.zeros((len(term.owner), size[2])), term.owner, *size[:2]
        )
        self.effects.precision = self.matrices.inverse(self.covariance)
        self.held = None if held is None else term.indicator.T @ ~held == 0

    @property
    def itself(self) -> tuple[Layer, csr_array]:
        """The part of a `Move` that adds its shift to these effects."""
        return self.effects, -indicator(np.arange(len(self.term.owner)), len(self.term.owner))

    def draw_covariance(self, errors: Layer, rng: np.random.Generator) -> None:
        """Draw the scales with the effects, then the unscaled covariance, then the scales alone."""
        matrices = self.matrices
        if self.held is not None:
            self.effects.forget(self.held, rng)
        self._stretch_effects(errors, rng)
        scatter = self.effects.scatter()
        dof = (self.prior_dof + self.count[..., 0]).repeat(self.scale.shape[1], axis=1)
        whitener = matrices.inverse(
            matrices.root(self.prior_scale * matrices.outer(self.scale) + scatter)
        )
        wishart = self.shape.wishart_root(dof, self.scale.shape[2], rng)
        precision = matrices.gram(matrices.product(matrices.transpose(whitener), wishart))
        covariance = matrices.inverse(precision)
        stretch = self._stretch_covariance(precision * scatter, precision * covariance, rng)
        self.scale = self.scale * stretch
        self.covariance = covariance * matrices.outer(stretch)
        self.effects.precision = precision / matrices.outer(stretch)

    def state(self, sd: Array) -> Variables:
        """Return each chain's values, under the names that the PyMC model has for them."""
        name, matrices = self.term.name, self.matrices
        dims = (f"{name}_covariance", "feature", "feature_bis")[: self.covariance.ndim - 1]
        covariance = self.covariance * matrices.outer(sd)
        found = {
            "cov": covariance,
            "unscaled": covariance / matrices.outer(self.scale),
            "scale": self.scale,
        }
        if name != SUBJECT:
            found["effect"] = self.effects.table * sd
        return {
            f"{name}_{x}": (dims[: own.ndim - 1], own.swapaxes(0, 1)) for x, own in found.items()
        }

    def _stretch_effects(self, errors: Layer, rng: np.random.Generator) -> None:
        """Regress the errors on the effects, to draw a factor for each feature's scale."""
        matrices, shared = self.matrices, len(self.scale) == 1
        by_row = self.effects.table[self.term.level]
        # A Student-t is a normal whose precision is a gamma variable.
        prior = (
            self.scale**2
            * rng.chisquare(SCALE_DOF + 1, self.scale.shape)
            / (SCALE_DOF + self.scale**2)
        )
        information = group_sums(errors.precision * errors.scatter(by_row), shared)
        products = by_row * errors.weighted()
        pull = (
            group_sums(np.array([products[run].sum(axis=0) for run in errors.runs]), shared) - prior
        )
        root = matrices.inverse(matrices.root(information + matrices.from_diagonal(prior)))
        white = matrices.times_vector(root, pull) + rng.standard_normal(pull.shape)
        change = matrices.times_vector(matrices.transpose(root), white)
        errors.table -= by_row * change[errors.owner % len(change)]
        self.effects.table *= 1 + change[self.term.owner]
        self.scale = self.scale * (1 + change)

    def _stretch_covariance(self, fit: Array, shape: Array, rng: np.random.Generator) -> Array:
        """Return a factor for each scale, given the effects, by Metropolis with a Newton proposal.

        For t = -log(factor) and J levels, the log density is (J - 1) sum(t) - exp(t)' `fit` exp(t)
        / 2, with the prior. Near its peak, its curvature is J (`shape` + I).
        """
        matrices = self.matrices
        curvature = matrices.times(
            shape + matrices.from_diagonal(np.ones_like(self.scale)), self.count[..., 0]
        )
        root = matrices.root(curvature)
        whitener = matrices.inverse(root)

        def at(t: Array) -> tuple[Array, Array]:
            pulled = np.exp(t) * matrices.times_vector(fit, np.exp(t))
            prior = (SCALE_DOF + 1) / 2 * np.log1p((self.scale * np.exp(-t)) ** 2 / SCALE_DOF)
            drift = matrices.times_vector(whitener, self.count - 1 - pulled)
            return (self.count - 1) * t - pulled / 2 - prior, drift

        before, drift = at(np.zeros_like(self.scale))
        noise = rng.standard_normal(drift.shape)
        t = matrices.times_vector(matrices.transpose(whitener), drift + noise)
        after, back = at(np.clip(t, -50, 50))
        log_ratio = after - before + (noise**2 - (drift + noise + back) ** 2) / 2
        log_ratio = log_ratio.sum(axis=2, keepdims=True) if self.shape.correlated else log_ratio
        return np.exp(-t * (-rng.standard_exponential(log_ratio.shape) < log_ratio))


# --------------------------------------------------------------------------------------------------
# The missing and censored values.


class _Patterns:
    """Rows that miss about equally many features, padded to one width m for NumPy to take at once.

    x[M] given the rest is normal, with the precision P[M, M] and a mean that makes (P x)[M] zero.
    """

    def __init__(self, design: Design, rows: Array) -> None:
        missing = np.isnan(design.values[rows])
        absent = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
        self.cells = rows[:, None], slice(None), absent
        self.real = np.take_along_axis(missing, absent, axis=1)
        self.noise_dof = design.noise_dof[rows[:, None], absent, None]
        keys = np.column_stack([design.codes[rows], missing])
        _, first, self.kind = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self.size = np.bincount(self.kind, design.size[rows])
        self.blocks = (
            design.codes[rows[first], None, None],
            absent[first, :, None],
            absent[first, None],
        )
        self.real_pairs = DENSE.outer(self.real[first])
        self.padding = DENSE.from_diagonal(~self.real[first])

    def fill(self, errors: Layer, weighted: Array, white: Array | float) -> Array:
        """Move the cells to their means plus noise. Return the whiteners (C, kinds, m, m)."""
        precision = errors.precision.swapaxes(0, 1)[:, *self.blocks]
        whitener = np.linalg.inv(np.linalg.cholesky(precision * self.real_pairs + self.padding))
        by_row = whitener[:, self.kind]
        pull = np.einsum("crij,rjc->ric", by_row, weighted[self.cells] * self.real[..., None])
        errors.table[self.cells] += (
            np.einsum("crji,rjc->ric", by_row, white - pull) * self.real[..., None]
        )
        return whitener


class _Limits:
    """Censored cells that are drawn together, and each one's `slack` (n, C) beyond its limit."""

    def __init__(self, design: Design, mask: Array, chains: int) -> None:
        self.row, self.feature = np.nonzero(mask)
        self.owner = design.codes[self.row]
        self.side = design.sides[mask][:, None]
        self.width = design.widths[mask][:, None]
        self.slack = np.zeros((len(self.row), chains))

    def draw(self, errors: Layer, rng: np.random.Generator) -> None:
        """Draw each cell from its truncated normal, given the rest of its row."""
        own = errors.matrices.diagonal(errors.precision)[self.owner, :, self.feature]
        departure = errors.table[self.row, :, self.feature]
        if errors.precision.ndim > errors.table.ndim:
            precision = errors.precision[self.owner, :, self.feature]
            departure = np.vecdot(precision, errors.table[self.row]) / own
        low = (self.side * departure - self.slack) * np.sqrt(own)
        slack = (draw_between(low, low + self.width * np.sqrt(own), rng) - low) / np.sqrt(own)
        errors.table[self.row, :, self.feature] += self.side * (slack - self.slack)
        self.slack = slack


class LatentCells:
    """The missing and censored cells of a design."""

    def __init__(self, design: Design, chains: int) -> None:
        self.design = design
        missing, censored = np.isnan(design.values), design.sides != 0
        self.missing = np.nonzero(missing)
        self.patterns = []
        turns = [censored]
        if design.family.shape.correlated:
            # Up to 3 missing values, up to 15, and so on, so that padding costs little.
            widths = (np.frexp(missing.sum(axis=1))[1] + 1) // 2
            self.patterns = [_Patterns(design, x) for x in group_rows(widths) if widths[x[0]]]
            turns = [
                censored & (np.arange(len(design.sd)) == at)
                for at in np.flatnonzero(censored.any(0))
            ]
        self.limits = [_Limits(design, mask, chains) for mask in turns if mask.any()]
        self.unseen = np.argwhere(design.known == 0)

    def draw(self, errors: Layer, rng: np.random.Generator) -> None:
        """Draw the missing cells of each row together, and then the censored ones."""
        chains = errors.table.shape[1]
        if self.patterns:
            weighted = errors.weighted()
            for own in self.patterns:
                own.fill(errors, weighted, _white_noise(own.noise_dof, chains, rng))
        elif (rows := self.missing[0]).size:
            white = _white_noise(self.design.noise_dof[self.missing][:, None], chains, rng)
            precision = errors.precision[errors.owner[rows], :, self.missing[1]]
            errors.table[rows, :, self.missing[1]] = white / np.sqrt(precision)
        for limits in self.limits:
            limits.draw(errors, rng)

    def expect(self, errors: Layer) -> Array:
        """Put the missing cells of one chain at their means, and return the scatter left unseen."""
        design = self.design
        if not design.family.shape.correlated:
            errors.table[self.missing[0], :, self.missing[1]] = 0
            return (design.count[:, None] - design.known) / errors.precision[:, 0]
        unseen = np.zeros(errors.precision[:, 0].shape)
        weighted = errors.weighted()
        for own in self.patterns:
            covariance = DENSE.precision(own.fill(errors, weighted, 0.0)[0])
            np.add.at(unseen, own.blocks, DENSE.times(covariance * own.real_pairs, own.size))
        return unseen

    def shift_unseen(self, means: Layer, rng: np.random.Generator) -> None:
        """Move each mean for which a class has no exact value, together with all its cells.

        Only the prior and the limits resist that. Tied to its cells, the mean would crawl.
        """
        for k, feature in self.unseen:
            root = np.sqrt(means.matrices.diagonal(means.precision[k])[:, feature])
            pull = means.weighted()[k, :, feature] / root
            low, high = np.full((2, len(root)), [[-np.inf], [np.inf]])
            cells = [(x, (x.owner == k) & (x.feature == feature)) for x in self.limits]
            for limits, own in cells:
                ends = limits.side[own] * np.array(
                    [-limits.slack[own], limits.width[own] - limits.slack[own]]
                )
                low = np.maximum(low, ends.min(axis=0).max(axis=0, initial=-np.inf))
                high = np.minimum(high, ends.max(axis=0).min(axis=0, initial=np.inf))
            shift = (draw_between(low * root + pull, high * root + pull, rng) - pull) / root
            means.table[k, :, feature] += shift
            for limits, own in cells:
                limits.slack[own] += limits.side[own] * shift


def _white_noise(dof: Array, chains: int, rng: np.random.Generator) -> Array:
    """Draw (..., C) for a design's `noise_dof`, (..., 1)."""
    white = rng.standard_normal((*dof.shape[:-1], chains))
    if (spare := ~np.isnan(dof[..., 0])).any():
        white[spare] = np.sqrt(2 * rng.standard_gamma(dof[spare] / 2, white[spare].shape))
    return white
