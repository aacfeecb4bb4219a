"""The Gibbs sampler of a study under a conjugate prior. Arrays have a first axis of C chains.

The coefficients and the intraclass correlations are drawn with the subjects' effects integrated
out, since they would otherwise crawl. Then come those effects, the scale, and the unknown cells.

References
----------
Chib (1992), "Bayes inference in the Tobit censored regression model".
Chib and Carlin (1999), "On MCMC sampling in hierarchical longitudinal models".
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesmodels.conjugate.closed_form import ClosedForm
from bayesmodels.distributions.gaussian.study import TwoLevel
from bayesmodels.engines.study.icc import IccStep, Independent, RandomWalk
from bayesmodels.engines.study.strata import Strata
from bayesmodels.numerics.arrays import Array, Variables, group_rows
from bayesmodels.numerics.truncated import draw_above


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
