"""An average of several models' class probabilities, as one distribution."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmodels.distributions.base import Distribution, DrawPlan, Traits
from bayesmodels.numerics.arrays import Array, log_normalise, log_sum_exp, safe_log

_GOLDEN = (np.sqrt(5) - 1) / 2  # whose multiples are evenly spread over any run


class _Allotment(NamedTuple):
    """The draws that fall to one member."""

    member: int
    draws: Array  # their positions
    power: Array  # each one's place among the powers
    noise: Any


@dataclass(frozen=True, eq=False)
class Stack(Distribution):
    """p(k | x) = sum over m and t of weights[m, t] softmax(log prior + powers[t] log p_m(x | k)).

    A power is one over a temperature, and `prior` (K,) holds the class shares that the weights were
    learned at. The class densities are those that Bayes' theorem implies, p(k | x) p(x) / p(k),
    with the first member's p(x). So another prevalence can be applied to them as to any others.
    """

    members: tuple[Distribution, ...]
    weights: Array
    powers: Array
    prior: Array

    traits = Traits(has_draws=True, conditions_draws=True, quick_marginals=False, fewest_cases=256)

    @property
    def working_values(self) -> int:
        tempered = len(self.powers) * len(self.prior)
        return max(tempered, *(member.working_values for member in self.members))

    @property
    def noise_key(self) -> Any:
        return tuple(member.noise_key for member in self.members)

    def marginal(self, features: Array) -> Self:
        return replace(self, members=tuple(member.marginal(features) for member in self.members))

    def log_density(self, cases: Array) -> Array:
        return self.log_odds(cases) + self._log_evidence(cases)

    def log_odds(self, cases: Array) -> Array:
        terms = (
            log_sum_exp(self._tempered(m, cases) + safe_log(self.weights[m])[:, None, None], axis=0)
            for m in range(len(self.members))
        )
        return reduce(np.logaddexp, terms) - np.log(self.prior)[:, None]

    def sample(self, k: int, count: int, rng: np.random.Generator) -> Array:
        """Draw from the first member, which shows where the features lie."""
        return self.members[0].sample(k, count, rng)

    def noise(self, plan: DrawPlan) -> list[_Allotment]:
        """Give each draw a member and a power by their weights, and then that member's noise."""
        spread = (plan.rng.random() + _GOLDEN * np.arange(plan.n_draws)) % 1
        chosen = np.searchsorted(self.weights.cumsum()[:-1], spread)
        member, power = np.divmod(chosen, len(self.powers))
        allotments = []
        for m in np.unique(member):
            draws = np.flatnonzero(member == m)
            noise = self.members[m].noise(plan._replace(n_draws=len(draws)))
            allotments.append(_Allotment(m, draws, power[draws], noise))
        return allotments

    def log_joint_draws(
        self, cases: Array, noise: list[_Allotment], offset: Array, joined: Array | None
    ) -> Array:
        offset = offset + self._log_evidence(cases) - np.log(self.prior)[:, None]
        logs = np.empty((*offset.shape, sum(len(allotment.draws) for allotment in noise)))
        for allotment, log_probabilities in self._by_draw(cases, noise):
            member = self.members[allotment.member]
            own = None if joined is None else joined[:, allotment.draws]
            # Each draw departs from its tempered mean as the member's own draws do from theirs.
            centred = offset - member.log_density(cases)
            logs[..., allotment.draws] = member.log_joint_draws(
                cases, allotment.noise, centred, own
            )
            logs[..., allotment.draws] += log_probabilities
        return logs

    def log_relevance(self, cases: Array, noise: list[_Allotment]) -> Array:
        """Weigh each draw by the probability that its member gave to the case's class."""
        average = self.log_odds(cases) + np.log(self.prior)[:, None]
        logs = np.empty((*average.shape, sum(len(allotment.draws) for allotment in noise)))
        for allotment, log_probabilities in self._by_draw(cases, noise):
            logs[..., allotment.draws] = log_probabilities - average[:, :, None]
        return logs

    def _by_draw(self, cases: Array, noise: list[_Allotment]) -> Iterator[tuple[_Allotment, Array]]:
        for allotment in noise:
            yield (
                allotment,
                np.moveaxis(self._tempered(allotment.member, cases), 0, 2)[..., allotment.power],
            )

    def _tempered(self, member: int, cases: Array) -> Array:
        """Return a member's log probabilities at each power, (T, K, n)."""
        logs = self.powers[:, None, None] * self.members[member].log_odds(cases)
        return log_normalise(logs + np.log(self.prior)[:, None], axis=1)

    def _log_evidence(self, cases: Array) -> Array:
        return log_sum_exp(self.members[0].log_density(cases) + np.log(self.prior)[:, None], axis=0)
