"""A fitted stack."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmodels.conjugate.distances import DistanceCalibration
from bayesmodels.data.tables import Table
from bayesmodels.data.training import LabelledRows
from bayesmodels.data.warps import Warps
from bayesmodels.decision.prevalence import confusion_draws, effect_of_gaps
from bayesmodels.distributions.base import Distribution
from bayesmodels.distributions.bayes import BayesTheorem
from bayesmodels.distributions.bounded import Bounds
from bayesmodels.distributions.fitted import FittedModel
from bayesmodels.distributions.gaussian.base import ConjugateGaussians
from bayesmodels.distributions.stack import Stack
from bayesmodels.distributions.transformed import Warped
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.errors import InputError, listing, progress
from bayesmodels.numerics.arrays import Array

_SIMULATED_MEMBERS = 4_000  # of each class, to find what gaps do to its mean probabilities
_CASES_PER_STEP = 5_000  # of the progress bar


@dataclass(frozen=True, eq=False, kw_only=True)
class StackFit(FittedModel):
    """A stack, with the best of its `gaussian` members, which measures typicality.

    `family_weights` has each family's weight by name, and `held_out` the stack's scores on held-out
    rows. Those rows' probabilities (n, K), classes (n,) and weights (n,) are in `held_rows`.
    """

    densities: Stack
    gaussian: GaussianFit
    family_weights: pd.Series
    held_out: pd.Series
    held_rows: tuple[Array, Array, Array]
    progressbar: bool | str = "auto"
    sample: LabelledRows | None = None

    @classmethod
    def around(cls, gaussian: GaussianFit, stack: Stack, **rest: Any) -> Self:
        """Return a stack that has the names, the class weights and the seed of its member."""
        shared = {field.name: getattr(gaussian, field.name) for field in fields(FittedModel)}
        shared |= {"densities": stack, "holds_rows": True}  # in its kernels
        return cls(**shared, gaussian=gaussian, **rest)

    @cached_property
    def class_conditionals(self) -> Distribution:
        warps = self.warps.with_columns(self.modelled)
        return Warped(self.densities, warps) if warps else self.densities

    @property
    def warps(self) -> Warps:
        return self.gaussian.warps

    @property
    def usual_range(self) -> Array:
        return self.gaussian.usual_range

    @cached_property
    def distance_calibration(self) -> DistanceCalibration | None:
        """How far out held-out members lie, if there were rows to tell."""
        if self.sample is None or not self.used.any():
            return None
        return DistanceCalibration.of(self.sample, self.gaussian.family, len(self.classes))

    def theorem(self, table: Table, class_prior: Any = None) -> BayesTheorem:
        theorem = super().theorem(table, class_prior)
        if table.sides is None:
            return theorem
        near = self.gaussian.densities
        assert isinstance(near, ConjugateGaussians)
        numeric = self.used[self.modelled], self.warps.with_columns(self.used)
        return replace(theorem, bounds=Bounds(table.sides[:, self.modelled], near, *numeric))

    def confusion_draws(self, like: Table, rng: np.random.Generator) -> Array | None:
        """Bootstrap the held-out training rows, which owes nothing to the classes' shape."""
        if self.columns.censored:
            return None  # its rows were held out with their bounds filled in
        probability, codes, weights = self.held_rows
        if (absent := np.bincount(codes, minlength=len(self.classes)) == 0).any():
            raise InputError(
                f"Class(es) {listing(self.classes[absent])} had too few rows or subjects to hold "
                "one out, so it is unknown how their members score. Add rows, or pass held_out=."
            )
        moved = probability * self.weights.mean / self.densities.prior
        found = confusion_draws(moved / moved.sum(axis=1, keepdims=True), codes, weights, rng)
        return found + effect_of_gaps(self, like, rng, _SIMULATED_MEMBERS)

    def probabilities(self, table: Table) -> Array:
        starts = range(0, len(table), _CASES_PER_STEP)
        shown = progress(starts, "predict", len(starts), len(starts) > 1 and self.progressbar)
        pieces = (table.take(slice(at, at + _CASES_PER_STEP)) for at in shown)
        return np.concatenate([self.theorem(piece).probabilities() for piece in pieces])
