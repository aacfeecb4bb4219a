"""Bounds on a rate that hold whatever the classes' shape, from the order of held-out scores.

Of n members of a class, the number above the score that a share `rate` of all members exceed is
Binomial(n, rate). So a cut that only m of them exceed keeps the rate, with the confidence
P(Binomial(n, rate) > m). Ties only make it safer.

References
----------
Tong, Feng and Li (2018), "Neyman-Pearson classification algorithms and NP receiver operating
characteristics".
Wilks (1941), "Determination of sample sizes for setting tolerance limits".
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import bdtr

from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import LOG_NOTHING, Array, safe_log

ROUNDING = 1e-6  # by which a tied score may differ in another batch, even from a float32 model


def most_misses(count: int, rate: float, confidence: float, members: str) -> int:
    """Return how many of `count` held-out `members` may be missed, if the rate is to be kept."""
    allowed = int((bdtr(np.arange(count), count, rate) <= 1 - confidence).sum()) - 1
    if allowed < 0:
        needed = int(np.ceil(np.log1p(-confidence) / np.log1p(-rate)))
        raise InputError(
            f"To miss at most {percent(rate)} with {percent(confidence)} confidence, at least "
            f"{needed:,} held-out {members} are needed, but there are {count:,}. Add some, or ask "
            "for less."
        )
    return allowed


def percent(share: float) -> str:
    """Write a share with the digits that it needs."""
    return f"{100 * share:.6g}%"


def appeal(advantage: Array, log_probability: Array, unit: float) -> Array:
    """Score cases by an action's `advantage` in risk, over the probability of the bounded class.

    To bar the lowest is to raise the action's cost for that class, which by Neyman and Pearson's
    lemma meets the bound at the least expected loss. The ratio is squashed, so as not to overflow.
    """
    log_ratio = safe_log(np.abs(advantage) / unit) - np.maximum(log_probability, LOG_NOTHING)
    return np.sign(advantage) * np.logaddexp(0, log_ratio)


@dataclass(frozen=True)
class Bound:
    """`action` goes only to cases whose `appeal` is above the `cut`.

    The cut is from `count` members of the class `label`, which were subjects or else rows. The
    `free` actions had no limit or bound, and `unit` is a usual advantage.
    """

    action: Any
    label: Any
    rate: float
    confidence: float
    count: int
    of_subjects: bool
    free: tuple[Any, ...]
    unit: float
    cut: float

    @classmethod
    def of(cls, appeals: Array, **terms: Any) -> Self:
        """Cut at the highest of the members' appeals that may not be missed."""
        members = f"{'subjects' if terms['of_subjects'] else 'rows'} of class {terms['label']!r}"
        allowed = most_misses(len(appeals), terms["rate"], terms["confidence"], members)
        return cls(**terms, count=len(appeals), cut=float(np.sort(appeals)[-1 - allowed]))

    def bars(self, appeals: Array) -> Array:
        """Mask the cases that may not have the action."""
        return appeals <= self.cut * (1 + ROUNDING * np.sign(self.cut)) + ROUNDING

    def __str__(self) -> str:
        return (
            f"With {percent(self.confidence)} confidence, it gives {self.action!r} to at most "
            f"{percent(self.rate)} of class {self.label!r}, as judged on {self.count:,} held-out "
            f"{'subjects' if self.of_subjects else 'rows'} of that class."
        )
