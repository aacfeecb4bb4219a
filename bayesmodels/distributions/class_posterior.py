"""p(k | x, data) as a model hands it to the decision layer: computed on demand, in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from bayesmodels.errors import CalibrationWarning, InputError, listing, warn
from bayesmodels.numerics.arrays import LOG_NOTHING, Array, Rows, log_normalise, log_sum_exp

# For a block of n cases: log p(x, k | draw) as (K, n, S), with no weights, for draws from the
# posterior; or class logits with their weights (n, S), for draws already conditioned on each case.
BlockDraws: TypeAlias = Callable[[Rows], tuple[Array, Array | None]]
# Cases that share such a function, such as those that miss the same features. `None` is all cases.
DrawGroups: TypeAlias = Callable[[], Iterable[tuple[Array | None, BlockDraws]]]


@dataclass(frozen=True)
class ClassPosterior:
    """Exact log probabilities (N, K), draws, or both. With no draws it is a point estimate.

    `integrated_draws` have the same mean as `draws`, with less Monte Carlo error. `why_no_draws`
    marks a model that is uncertain but cannot say by how much. `overconfidence` gives any finding
    that the probabilities are too sure. `class_prior` (K,) is any prevalence that was stated.
    """

    exact: Callable[[], Array] | None = None
    draws: DrawGroups | None = None
    conditioned_draws: DrawGroups | None = None
    n_draws: int = 1
    integrated_draws: DrawGroups | None = None
    why_no_draws: str | None = None
    overconfidence: Callable[[], str | None] | None = None
    class_prior: Array | None = None

    @property
    def draws_to_average(self) -> DrawGroups | None:
        """The draws whose mean gives the probabilities, where no closed form does."""
        return self.integrated_draws or self.draws

    @property
    def draws_given_cases(self) -> DrawGroups | None:
        """The draws that give the doubt about each case."""
        return self.conditioned_draws or self.draws

    def warn_if_overconfident(self) -> None:
        """Warn before a decision, whose real loss would then exceed the expected."""
        warn_if_overconfident(self.overconfidence() if self.overconfidence else None)

    def shifted(self, log_ratio: Array) -> ClassPosterior:
        """Multiply each class's prior by a ratio, (K,) in logs."""

        def shift(logs: Array, weight: Array | None) -> tuple[Array, Array | None]:
            if weight is None:
                return logs + log_ratio[:, None, None], None
            # A conditioned draw counts for more if it favours the classes that have grown.
            moved = log_normalise(logs, axis=0) + log_ratio[:, None, None]
            return moved, weight * np.exp(np.maximum(log_sum_exp(moved, axis=0), LOG_NOTHING / 2))

        exact = self.exact
        kinds = ("draws", "conditioned_draws", "integrated_draws")
        changed: dict[str, Any] = {x: _mapped(getattr(self, x), shift) for x in kinds}
        if exact is not None:
            changed["exact"] = lambda: _renormalised(exact(), log_ratio)
        return replace(self, **changed)

    def unweighted(self) -> ClassPosterior:
        """Normalise each draw first, so that all count equally."""

        def normalise(joint: Array, weight: None) -> tuple[Array, None]:
            evidence = log_sum_exp(joint, axis=0)
            # A draw under which the case is impossible has no probabilities, and stays out.
            return joint - np.where(np.isneginf(evidence), 0, evidence), None

        if self.draws is None:
            return self
        draws = _mapped(self.draws, normalise)
        return replace(self, exact=None, draws=draws, conditioned_draws=None, integrated_draws=None)


def warn_if_overconfident(finding: str | None) -> None:
    """Pass on any finding that an estimate's probabilities are too sure."""
    if finding:
        warn(finding, CalibrationWarning)


def _mapped(
    groups: DrawGroups | None, change: Callable[..., tuple[Array, Any]]
) -> DrawGroups | None:
    """Return the same groups, with every block of draws changed."""

    def changed(draw_block: BlockDraws) -> BlockDraws:
        return lambda rows: change(*draw_block(rows))

    return groups and (lambda: ((rows, changed(draw_block)) for rows, draw_block in groups()))


def _renormalised(logs: Array, log_ratio: Array) -> Array:
    moved = logs + log_ratio
    if (impossible := np.isneginf(moved.max(axis=1))).any():
        raise InputError(
            f"The case(s) at position(s) {listing(np.flatnonzero(impossible))} can only be of "
            "classes whose new prior is zero. Give every class a positive share."
        )
    return log_normalise(moved, axis=1)
