"""Metropolis steps for the logits of the intraclass correlations, (C, D), in each of C chains."""

import numpy as np
from scipy.special import expit, log_expit

from bayesmodels.distributions.gaussian.study import TwoLevel
from bayesmodels.engines.study.strata import Strata
from bayesmodels.numerics.arrays import Array

_BEST_ACCEPTANCE = 0.44  # of a random walk in one dimension
_TAIL_DOF = 4  # of the proposal that follows it, whose tails must be heavier than the posterior's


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
