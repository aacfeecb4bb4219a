"""Gibbs sampling for the mixed model, under a conjugate prior.

Arrays have a first axis of C chains. The coefficients and the intraclass correlations are drawn
with the subjects' effects integrated out, since they would otherwise crawl. Then come those
effects, the scale, and the unknown cells.

References
----------
Chib (1992), "Bayes inference in the Tobit censored regression model".
Chib and Carlin (1999), "On MCMC sampling in hierarchical longitudinal models".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit

from bayesmodels.data.arguments import check_size
from bayesmodels.data.imputation import mean_filled
from bayesmodels.data.mixed_design import (
    Study,
    check_covariates,
    check_variation,
    has_uneven_subjects,
    refuse_groups_across_classes,
    regressors,
    shares_of_subject,
)
from bayesmodels.data.reading import fill_idle_columns
from bayesmodels.data.sufficient_stats import Tally
from bayesmodels.data.tables import TrainingSet
from bayesmodels.errors import FitError, InputError, progress
from bayesmodels.gaussian.base import PlugIn
from bayesmodels.gaussian.conjugate_prior import ClosedForm, ConjugateFamily, StatedForm
from bayesmodels.gaussian.draws import ParameterDraws, check_covariance_draws
from bayesmodels.gaussian.likelihood import Family, Likelihood, Regression
from bayesmodels.gaussian.mixed_model import Strata, TwoLevel
from bayesmodels.inference.engine import Engine, Sampling, Solution, why_no_closed_form
from bayesmodels.inference.gibbs import chain_after_chain, checked_solution, steps_per_draw
from bayesmodels.inference.mixed_mle import maximise
from bayesmodels.numerics.arrays import Array, Variables, group_rows, seeded
from bayesmodels.numerics.truncated_normal import draw_above
from bayesmodels.priors import Prior

_WARM_UP = 100  # draws
_WORKING_COPIES = 8  # of the table, in each chain

_BEST_ACCEPTANCE = 0.44  # of a random walk in one dimension
_TAIL_DOF = 4  # of the proposal that follows it, whose tails must be heavier than the posterior's

_PILOT_STEPS = 100


class StudyEngine(Engine):
    """Gibbs sampling for the posterior, and an optimiser for the MLE. It compiles nothing."""

    name = "gibbs"

    def obstacle(self, likelihood: Likelihood, prior: Prior) -> str | None:
        """Name what keeps this engine from a model, or return `None`."""
        return why_no_closed_form(likelihood.family, prior)

    def maximise(self, likelihood: Likelihood, *, restricted: bool = False) -> Solution:
        near = ConjugateFamily.of(likelihood).posterior(0.0, 1.0)
        start = near.matrices.times(near.metric, 1 / near.dof)
        found = maximise(Strata(likelihood), start, restricted=restricted)
        estimate = PlugIn(likelihood.family.shape, found.mean[0], found.covariance[0])
        return Solution(likelihood.estimated_weights(), estimate, effects=found.effects)

    def posterior(
        self, likelihood: Likelihood, prior: Prior, model: ClosedForm | None, sampling: Sampling
    ) -> Solution:
        assert model is not None
        strata = Strata(likelihood)
        if likelihood.family.shape.correlated:
            check_covariance_draws(sampling.n_draws, *strata.centre.shape)
        held = _WORKING_COPIES * sampling.chains * strata.study.values.size
        check_size(held, "A table for each chain", "Use fewer chains, rows or features.")
        rng = seeded(sampling.seed, "gibbs")
        sampler = Sampler(strata, model, prior.flat_slopes, sampling.chains, rng)
        try:
            with np.errstate(divide="raise", invalid="raise"):
                parameters, variables = _run(sampler, sampling)
                found = strata.restore(*parameters)
        except (np.linalg.LinAlgError, FloatingPointError):
            raise FitError(
                "The prior is too weak to keep the covariance from becoming singular on these "
                "rows. Drop any column that the others or the covariates determine, or use "
                "prior=None."
            ) from None
        densities = ParameterDraws(likelihood.family.shape, found.mean, found.covariance)
        weights = likelihood.posterior_weights(prior.concentration)
        solution = Solution(weights, densities, effects=found.effects)
        return checked_solution(solution, variables, sampling)


def _run(sampler: Sampler, sampling: Sampling) -> tuple[list[Any], Sequence[Variables]]:
    """Return draws of the coefficients, scale and any `icc`, and each step's hyperparameters."""
    study = sampler.study
    # A bound hides more than a gap does, since it hides one whole tail.
    shares = [
        (~study.unknown[rows]).mean(axis=0) * (study.sides[rows] == 0).mean(axis=0)
        for rows in group_rows(study.codes)
    ]
    steps = steps_per_draw(np.min(shares))
    sampler.warm_up(_WARM_UP, steps)
    kept = []
    for _ in progress(range(sampling.draws), "Gibbs", sampling.draws, sampling.progressbar):
        sampler.draw(steps)
        kept.append((sampler.coefficients, sampler.scale, sampler.icc, sampler.hyperparameters))
    *parameters, variables = zip(*kept, strict=True)
    return [None if x[0] is None else chain_after_chain(x) for x in parameters], variables


# --------------------------------------------------------------------------------------------------
# The Gibbs sampler of a study under a conjugate prior. Arrays have a first axis of C chains.


class _Sweep(NamedTuple):
    """Unknown cells that are drawn together, each array (n,). A gap has `sign` 1 and no `limit`."""

    row: Array
    feature: Array
    owner: Array
    sign: Array
    limit: Array

    @classmethod
    def of(cls, strata: Strata, mask: Array) -> Self:
        row, feature = np.nonzero(mask)
        sign = np.where(strata.study.sides[mask] < 0, -1.0, 1.0)
        limit = np.nan_to_num(strata.study.values[mask], nan=-np.inf)
        return cls(row, feature, strata.owner[row], sign, limit)


class Sampler:
    """The state of the chains, in the units of the strata, and the steps that move it.

    `values` (C, D, N) is the completed table, `coefficients` are (C, G, Q, D), the compact `scale`
    is (C, G, ...), and `logit` (C, D) is that of the intraclass correlations.
    """

    def __init__(
        self,
        strata: Strata,
        model: ClosedForm,
        flat_slopes: bool,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.strata = strata
        self.study = study = strata.study
        self.matrices = matrices = strata.matrices
        self.rng = rng
        self.model = model
        prior = model.prior
        means = (prior.means - strata.centre) / strata.sd
        means = means.reshape(len(prior.dof), strata.n_means, -1)  # as among the coefficients
        self.prior = replace(prior, means=means)
        # The scale's inverse Wishart, at each chain's own `hyperparameters`.
        self._prior_dof = np.tile(prior.wishart_dof, (chains, 1))
        self._prior_scale = prior.scale / matrices.outer(strata.sd)
        self.hyperparameters: Variables = {}
        self._prior_of_coefficients(flat_slopes)

        start = strata.start()
        values = study.nearest_to(strata.fitted(start).T).T
        self.values = np.tile(values, (chains, 1, 1))
        self.coefficients = np.tile(start, (chains, 1, 1, 1))
        size = (chains, len(prior.dof), len(strata.sd))
        self.scale = matrices.from_diagonal(np.exp(rng.uniform(-1, 1, size)))
        self.logit = rng.uniform(-1, 1, size[::2])
        self._proposal: RandomWalk | Independent = RandomWalk(len(strata.sd))

        masks = (study.unknown & moved for moved in strata.turns)
        self._sweeps = [_Sweep.of(strata, mask) for mask in masks if mask.any()]
        unseen = [study.unknown[rows].all(axis=0) for rows in group_rows(study.codes)]
        self._unseen = np.argwhere(unseen & (prior.kappa > 0)[:, None])

    @property
    def icc(self) -> Array | None:
        """The intraclass correlations, (C, D), if there are subjects."""
        return expit(self.logit) if self.study.repeated else None

    def warm_up(self, draws: int, steps: int) -> None:
        """Move the chains to the posterior, and fit the proposal of the logits to them."""
        logits = []
        for _ in range(draws):
            self.draw(steps)
            logits.append(self.logit)
        if self.study.repeated:
            self._proposal = Independent(np.vstack(logits[draws // 2 :]))

    def draw(self, steps: int) -> None:
        """Take some steps. The `icc` and hyperparameters are dear, so only the last moves them."""
        for left in reversed(range(steps)):
            self._step(is_last=not left)

    def _step(self, *, is_last: bool) -> None:
        self._draw_coefficients()
        residual = self.values - self.strata.fitted(self.coefficients)
        if not self.study.repeated:
            self._draw_scale(residual, None, is_last)
            self._draw_unknown(residual, self.scale)
        else:
            if is_last:
                self._draw_icc(self.strata.scatters(residual))
            icc = expit(self.logit)
            effect = self._draw_effects(residual)
            noise = residual - effect[..., self.study.subjects]
            self._draw_scale(
                noise / np.sqrt(1 - icc)[..., None], effect / np.sqrt(icc)[..., None], is_last
            )
            self._draw_unknown(noise, self.scale * self.matrices.outer(np.sqrt(1 - icc)[:, None]))
        for k, feature in self._unseen:
            self._shift_unseen(k, feature)

    def _prior_of_coefficients(self, flat_slopes: bool) -> None:
        """State the priors of the means and of the slopes as two more strata."""
        strata = self.strata
        matrices = self.matrices
        n_covariances, _, size, _ = strata.gram.shape
        is_mean = np.arange(size) < strata.n_means
        weights = np.array([self.prior.kappa[0] * is_mean, ~is_mean & (not flat_slopes)])
        gram = np.tile(weights[..., None] * np.eye(size), (n_covariances, 1, 1, 1))
        slopes = np.tile(strata.regression.pooled_slope / strata.sd, (n_covariances, 1, 1))
        self._gram = np.hstack([strata.gram, gram])
        self._prior_products = gram @ np.hstack([self.prior.means, slopes])[:, None]
        spread = matrices.gram(strata.regression.spread) / matrices.outer(strata.sd)
        self._slope_precision = matrices.inverse(spread)

    def _draw_coefficients(self) -> None:
        """Draw from generalised least squares, with the prior."""
        matrices = self.matrices
        chains, _, size, _ = self.coefficients.shape
        of_rows = self.strata.precisions(TwoLevel.of_scale(matrices, self.scale, self.icc))
        of_means = matrices.inverse(self.scale)[:, :, None]
        of_slopes = np.broadcast_to(self._slope_precision, of_means.shape)
        precisions = np.concatenate([of_rows, of_means, of_slopes], axis=2)
        of_prior = np.broadcast_to(self._prior_products, (chains, *self._prior_products.shape))
        products = np.concatenate([self.strata.products(self.values), of_prior], axis=2)
        pull = matrices.apply(precisions, products.mT).sum(axis=2)

        information = self.strata.information(self._gram, precisions)
        pull = pull.reshape(*information.shape[:3], -1, size).mT.reshape(*information.shape[:4], 1)
        noise = np.linalg.cholesky(information) @ self.rng.standard_normal(pull.shape)
        drawn = np.linalg.solve(information, pull + noise).reshape(*pull.shape[:3], size, -1)
        self.coefficients = drawn.swapaxes(2, 3).reshape(self.coefficients.shape)

    def _from_means(self) -> tuple[int, Array]:
        """Return what the prior of the means adds to the inverse Wishart's dof and scale."""
        kappa = self.prior.kappa[0]
        surprise = self.coefficients[:, :, : self.strata.n_means] - self.prior.means
        return (kappa > 0) * self.strata.n_means, kappa * self.matrices.scatter(surprise.mT)

    def _draw_scale(self, noise: Array, effect: Array | None, is_last: bool) -> None:
        """Draw C from its inverse Wishart, given columns that are all Normal(0, C)."""
        matrices = self.matrices
        worth = self.model.family.worth
        count, scale = self._from_means()
        dof = np.full(scale.shape[:2], float(count))
        for table, spans in ((noise, self.strata.row_spans), (effect, self.strata.subject_spans)):
            if table is not None:
                scale += worth * np.stack([matrices.scatter(table[..., x]) for x in spans], axis=1)
                dof += [worth * (x.stop - x.start) for x in spans]
        if is_last:
            self._draw_hyperparameters(dof, scale)
        dof += self._prior_dof
        scale += self._prior_scale
        inverse = matrices.inverse(self.prior.shape.wishart_root(dof, noise.shape[1], self.rng))
        self.scale = matrices.gram(
            matrices.product(matrices.root(scale), matrices.transpose(inverse))
        )

    def _draw_hyperparameters(self, dof: Array, scatter: Array) -> None:
        """Draw them with the scale integrated out, so that must be drawn next."""
        squares = self.matrices.outer(self.strata.sd)
        prior = self.model.scale_prior(dof.T, scatter.swapaxes(0, 1) * squares, self.rng)
        self._prior_dof = prior.dof.T + self.prior.shape.order(len(self.strata.sd)) - 1
        self._prior_scale = prior.scale.swapaxes(0, 1) / squares
        self.hyperparameters = prior.variables

    def _draw_icc(self, scatters: Array) -> None:
        """Draw the logits, which also stretches the features' variances."""
        dof, scale = self._from_means()
        prior = self._prior_dof + dof, self._prior_scale + scale
        step = IccStep(self.strata, self.scale, scatters, *prior)
        self.logit, self.scale = step.move(self.logit, self._proposal, self.rng)

    def _draw_effects(self, residual: Array) -> Array:
        """Draw each subject's effect, (C, D, J), which is a shrunken mean of its residuals."""
        matrices = self.matrices
        levels = TwoLevel.of_scale(matrices, self.scale, self.icc)
        root = matrices.inverse(levels.whitener)
        means = self.strata.subject_means(residual)
        parts = []
        for g, subjects in enumerate(self.strata.subject_spans):
            sizes = self.study.sizes[subjects]
            variance = levels.ratio[:, g, :, None] / (1 + sizes * levels.ratio[:, g, :, None])
            white = variance * sizes * matrices.apply(levels.whitener[:, g], means[..., subjects])
            white += np.sqrt(variance) * self.rng.standard_normal(white.shape)
            parts.append(matrices.apply(root[:, g], white))
        return np.concatenate(parts, axis=-1)

    def _draw_unknown(self, noise: Array, within: Array) -> None:
        """Draw each gap or bound given the rest of its row, whose `noise` is Normal(0, within)."""
        if not self._sweeps:
            return
        precision = self.matrices.inverse(within)
        root = np.sqrt(self.matrices.diagonal(precision))
        for row, feature, owner, sign, limit in self._sweeps:
            unit = sign / root[:, owner, feature]  # a conditional sd, towards the bound's side
            if self.prior.shape.correlated:
                pulls = precision[:, :, feature[0]] @ noise
                departure = pulls[:, owner, row] * unit**2
            else:
                departure = noise[:, feature, row]
            old = self.values[:, feature, row]
            move = unit * draw_above((limit - old + departure) / unit, self.rng) - departure
            noise[:, feature, row] += move
            self.values[:, feature, row] = old + move

    def _shift_unseen(self, k: int, feature: int) -> None:
        """Move a mean for which a class has no exact value, together with all its cells.

        Only the prior and the bounds resist that. Tied to its cells, the mean would crawl.
        """
        from scipy.stats import truncnorm

        place, g = divmod(k, len(self.prior.dof))
        precision = self.prior.kappa[0] * self.matrices.inverse(self.scale[:, g])
        surprise = self.coefficients[:, g, place] - self.prior.means[g, place]
        own = self.matrices.diagonal(precision)[:, feature]
        mean = -self.matrices.apply(precision, surprise[..., None])[:, feature, 0] / own
        rows = np.flatnonzero(self.study.codes == k)
        room = self.study.values[rows, feature] - self.values[:, feature, rows] - mean[:, None]
        side = self.study.sides[rows, feature]
        low = room.max(axis=1, where=side > 0, initial=-np.inf) * np.sqrt(own)
        high = room.min(axis=1, where=side < 0, initial=np.inf) * np.sqrt(own)
        shift = mean + truncnorm.rvs(low, high, size=len(own), random_state=self.rng) / np.sqrt(own)
        self.coefficients[:, g, place, feature] += shift
        self.values[:, feature, rows] += shift[:, None]


# --------------------------------------------------------------------------------------------------
# Metropolis steps for the logits of the intraclass correlations, (C, D), in each of C chains.


class RandomWalk:
    """Proposes the logits while the chains warm up, and tunes its stride as it goes."""

    def __init__(self, n_features: int) -> None:
        self._stride = np.ones(n_features)
        self._steps = 0

    def propose(self, logit: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new logits (C, D), and the log of q(old) / q(new)."""
        return logit + self._stride * rng.standard_normal(logit.shape), 0 * logit

    def learn(self, accepted: Array) -> None:
        self._steps += 1
        self._stride *= np.exp((accepted.mean(axis=0) - _BEST_ACCEPTANCE) / np.sqrt(self._steps))


class Independent:
    """Proposes each logit from a Student-t that fits earlier draws, (n, D). It mixes far better."""

    def __init__(self, logits: Array) -> None:
        self._centre = logits.mean(axis=0)
        self._sd = logits.std(axis=0)

    def propose(self, logit: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new logits (C, D), and the log of q(old) / q(new)."""
        new = rng.standard_t(_TAIL_DOF, logit.shape)
        old = (logit - self._centre) / self._sd
        log_ratio = (_TAIL_DOF + 1) / 2 * np.log((_TAIL_DOF + new**2) / (_TAIL_DOF + old**2))
        return self._centre + self._sd * new, log_ratio

    def learn(self, accepted: Array) -> None:
        """Keep still, as a proposal must while its draws are kept."""


class IccStep:
    """The posterior of the logits and the scale, with the subjects' effects integrated out.

    `scatters` are the strata's, and the scale's inverse Wishart has `dof` and `prior_scale`.
    """

    def __init__(
        self, strata: Strata, scale: Array, scatters: Array, dof: Array, prior_scale: Array
    ) -> None:
        self.strata = strata
        self.matrices = strata.matrices
        self.scale = scale
        self.scatters = scatters
        self.dof = dof
        self._whitener = self.matrices.whitener(scale)
        precision = self.matrices.precision(self._whitener)
        self._trace_terms = precision * prior_scale

    def move(
        self, start: Array, proposal: RandomWalk | Independent, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Offer each feature a new logit, and return the logits and the scale that result.

        The contrasts fix a variance within subjects, and the prior fixes the total. So the
        feature's sd stretches with its logit, to keep a mean of those two logs, weighted by their
        dof.
        """
        contrasts = self.strata.count[:, 0]
        held = (contrasts / np.maximum(contrasts + self.dof, 1))[..., None]

        def log_stretch(logit: Array) -> Array:
            return held * (log_expit(-start) - log_expit(-logit))[:, None] / 2

        offered, log_proposal = proposal.propose(start, rng)
        logit = start
        current = self._log_density(logit, log_stretch(logit))
        for moved in self.strata.turns:
            tried = np.where(moved, offered, logit)
            proposed = self._log_density(tried, log_stretch(tried))
            log_ratio = proposed - current + self._by_block(moved * log_proposal)
            accepted = -rng.standard_exponential(log_ratio.shape) < log_ratio
            current = np.where(accepted, proposed, current)
            logit = np.where(accepted, tried, logit)
        proposal.learn(logit != start)
        return logit, self.scale * self.matrices.outer(np.exp(log_stretch(logit)))

    def _log_density(self, logit: Array, log_stretch: Array) -> Array:
        """Return each block's log posterior, with the Jacobians of the logit and of the stretch."""
        matrices = self.matrices
        stretch = np.exp(log_stretch)
        log_icc, log_rest = log_expit(logit), log_expit(-logit)
        shrink = matrices.from_diagonal(np.exp(-log_rest[:, None] / 2) / stretch)
        between = self.scale * matrices.outer(stretch * np.sqrt(expit(logit))[:, None])
        levels = TwoLevel.from_whitener(matrices, matrices.product(self._whitener, shrink), between)
        squares = matrices.diagonal(matrices.sandwich(levels.whitener[:, :, None], self.scatters))
        variances = 1 + self.strata.sizes[:, None] * levels.ratio[:, :, None]
        log_variances = np.log(variances) + levels.log_pivots[:, :, None]
        of_rows = (self.strata.count[..., None] * log_variances + squares / variances).sum(axis=2)
        # The stretch's Jacobian cancels all of the inverse Wishart's power but for its dof.
        trace = matrices.apply(self._trace_terms, 1 / stretch[..., None])[..., 0] / stretch
        of_prior = 2 * self.dof[..., None] * log_stretch + trace
        return self._by_block(log_icc + log_rest - (of_rows + of_prior).sum(axis=1) / 2)

    def _by_block(self, terms: Array) -> Array:
        return terms.sum(axis=-1, keepdims=True) if self.strata.shape.correlated else terms


# --------------------------------------------------------------------------------------------------
# The likelihood of a study, with the complete and adjusted stand-ins that scale any prior.


def study_likelihood(family: Family, training: TrainingSet) -> Likelihood:
    """State the likelihood of a study, whose tally is of stand-ins.

    Those are complete, adjusted for the covariates, and weighted so that each subject counts once.
    """
    rows = training.rows
    columns = training.columns
    refuse_groups_across_classes(rows)
    check_covariates(rows, columns, len(training.classes))
    centre = regressors(rows.values, columns).mean(axis=0)
    rough = _roughly_filled(training)
    weighted = replace(rows, weights=shares_of_subject(rows), sides=None, subjects=None)

    def stand_ins(values: Array) -> TrainingSet:
        return replace(training, rows=replace(weighted, values=values), incomplete=False)

    found = Likelihood.of_rows(family, stand_ins(rough), scale_given=False)
    if not found.used.any():
        raise InputError(
            "Covariates, subjects and bounds need a numeric feature that varies, and X has none. "
            "Leave out covariates=, groups= and censored=."
        )
    study = Study.of(rows, columns, found.used, centre)
    check_variation(study, found.features, correlated=family.shape.correlated)

    def scaled_by(filled: Array) -> Likelihood:
        complete = replace(study, values=filled)
        regression = Regression.of(complete, centre, family.shape, family.shared)
        values = rough.copy()
        values[:, found.used] = regression.adjusted(complete)
        return replace(
            found,
            tally=Tally.of(stand_ins(values), correlated=family.shape.correlated),
            needs_rows=True,
            had_gaps=bool(study.unknown.any()),
            regression=regression,
            study=study,
            uneven_subjects=has_uneven_subjects(study, values[:, found.used]),
        )

    likelihood = scaled_by(rough[:, found.used])
    return scaled_by(completed(likelihood)) if study.unknown.any() else likelihood


def _roughly_filled(training: TrainingSet) -> Array:
    """Return the rows, with zeros for covariates, and each unknown cell near its class's mean."""
    rows = training.rows
    columns = training.columns
    every = np.ones(len(columns), dtype=bool)
    numeric = np.where(columns.is_numeric, fill_idle_columns(rows.values), 0)
    study = Study.of(replace(rows, values=numeric), columns.numeric(), every, np.zeros(0))
    exact = study.exact()
    # A column with no exact value has only its limits to go by.
    exact = replace(exact, values=np.where(study.unknown.all(axis=0), numeric, exact.values))
    filled = study.nearest_to(mean_filled(exact, len(training.classes)).values)
    return np.where(columns.categorical, rows.values, filled)


def completed(likelihood: Likelihood) -> Array:
    """Return the rows, (N, D), with one draw of their unknown cells under a weak prior.

    Cells left at their limits or means would make every prior too narrow.
    """
    strata = Strata(likelihood)
    strength = float(likelihood.family.shape.order(len(strata.sd)))
    model = StatedForm(likelihood, ConjugateFamily.of(likelihood), 0.0, strength)
    sampler = Sampler(strata, model, flat_slopes=False, chains=1, rng=seeded(0, "stand-ins"))
    for _ in range(_PILOT_STEPS):
        sampler.draw(steps=1)
    values = np.empty(strata.study.values.shape)
    values[strata.order] = strata.centre[strata.study.codes] + strata.sd * sampler.values[0].T
    assert likelihood.study is not None
    return np.where(likelihood.study.unknown, values, likelihood.study.values)
