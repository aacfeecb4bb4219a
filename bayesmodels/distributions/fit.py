"""What every fitted estimator comes down to: class weights and densities, under users' names."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.data.hashing import Fingerprint
from bayesmodels.data.labels import label_array, read_class_prior
from bayesmodels.data.reading import read_table
from bayesmodels.data.screening import refuse_codes, rounded_range, screen_far_cases, usual_range
from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import Data, Schema
from bayesmodels.data.transformations import Warps
from bayesmodels.distributions.base import ClassWeights, Distribution, FixedWeights
from bayesmodels.distributions.calibration import Calibration, Pooled
from bayesmodels.distributions.class_posterior import ClassPosterior, ClassProbabilities
from bayesmodels.errors import CaseWarning, is_screened, listing, warn
from bayesmodels.numerics import Array, extremes


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """p(k) p(x | k) for K `classes`, over the `used` ones of D `columns`.

    `constants`, (D,) or (K, D), holds the value of each other column, or NaN if it had none.
    `span` holds the `usual_range`, if the densities cannot tell it. `extremes`, (2, D), is the
    `rounded_range` of the training values in the `used` columns, if that is known. If the training
    rows had gaps, `training_gaps` has the masks of some typical ones of each class, (K, n, D). It
    `holds_rows` if a file would give away a training row, though its user might not expect that.
    """

    classes: Array
    columns: Schema
    used: Array
    constants: Array
    weights: ClassWeights
    densities: Distribution
    calibration: Calibration = Calibration()  # noqa: RUF009 (it is frozen)
    n_draws: int = 1
    seed: int = 0
    span: Array | None = None
    extremes: Array | None = None
    training_gaps: Array | None = None
    fingerprint: Fingerprint | None = None
    holds_rows: bool = False

    @classmethod
    def of(cls, rows: Data, used: Array, **model: Any) -> Self:
        """Name the `weights` and `densities` that were fitted to some columns of complete rows."""
        features = rows.with_columns(used)
        statistics = class_statistics(features, correlated=False)
        return cls(
            classes=model.pop("classes", rows.classes),
            columns=rows.columns,
            used=used,
            constants=np.where(used, np.nan, rows.values[0]),
            span=usual_range(statistics.mean, statistics.variances),
            extremes=rounded_range(features.values),
            **model,
        )

    @property
    def features(self) -> Array:
        """The names of the columns in use."""
        return label_array(self.columns.pick(self.used))

    @property
    def class_conditionals(self) -> Distribution:
        """The class densities of all the `modelled` columns, in the user's units."""
        pooling = self.calibration.pooling
        return Pooled(self.densities, pooling) if pooling else self.densities

    @cached_property
    def modelled(self) -> Array:
        """A mask of the columns that bear on the class: the `used` ones, and any categories."""
        return self.columns.modelled(self.used)

    @property
    def warps(self) -> Warps:
        """The scale on which `densities` has each of the D columns."""
        return Warps.none(len(self.columns))

    @property
    def usual_range(self) -> Array | None:
        """The ends of most training values in each `used` column, (2, D), if they are known."""
        return self.span

    @property
    def temperature(self) -> float:
        """What divides the log densities."""
        return self.calibration.temperature

    @property
    def overconfidence(self) -> str | None:
        """Say so if a model that is not calibrated is clearly overconfident of held-out rows."""
        return None

    def uncalibrated(self) -> Self:
        """Return the model whose class densities are just what its posterior says."""
        return replace(self, calibration=Calibration())

    def bare(self) -> "Fit":
        """Return a plain `Fit`, with no calibration and no record of its training."""
        plain = {field.name: getattr(self, field.name) for field in fields(Fit)}
        return replace(Fit(**plain), span=self.usual_range).uncalibrated()

    def read(self, X: Any, owner: str = "the model") -> Data:
        """Read new cases. A column that the model ignores may hold anything."""
        ignored = ~(self.modelled | self.columns.is_covariate)
        table = read_table(X, self.columns, owner=owner, ignored=ignored)
        if not is_screened():
            values = table.exact
            seen = self._ranges[1]
            ends = np.where(np.isnan(seen), np.nan, extremes(values))
            refuse_codes(values, ends, seen, self.columns.names)
        return table

    @property
    def has_subjects(self) -> bool:
        """Whether it knows how alike a subject's rows are."""
        return False

    def has_seen(self, rows: Data) -> bool | None:
        """Tell whether many of these rows were training rows, or return `None` if it cannot."""
        own = self.fingerprint
        return own.overlaps(Fingerprint.of(rows)) if own else None

    def screen_far_cases(self, table: Data, *, refuse_batch: bool = False) -> None:
        """Warn of values that are nothing like the training rows', or refuse a batch of those."""
        names = self.columns.names
        screen_far_cases(table.values, self._ranges, names, table.index, refuse_batch=refuse_batch)

    def warn_of_blank_cases(self, table: Data) -> None:
        """Warn of cases that have no value in any column that bears on the class."""
        if table.incomplete and (blank := np.isnan(table.values[:, self.modelled]).all(1)).any():
            warn(
                f"Case(s) {listing(table.index[blank])} have no value in any feature, so their "
                "results rest on the class prior alone. Measure them, or drop them with "
                "X.dropna(how='all').",
                CaseWarning,
            )

    def class_posterior(self, table: Data, class_prior: Any = None) -> ClassPosterior:
        """Apply the model to cases, at another prevalence if one is given."""
        weights = self.weights
        densities = self._predictive_densities
        if class_prior is not None:
            weights = FixedWeights(read_class_prior(class_prior, self.classes))
            densities = self.class_conditionals
        self.warps.check(table.values, self.columns)
        values = table.values if self.modelled.all() else table.values[:, self.modelled]
        narrowing = self.calibration.narrowing
        return ClassPosterior(
            weights, densities, values, self.temperature, table.incomplete, narrowing=narrowing
        )

    def class_probabilities(self, table: Data, class_prior: Any = None) -> ClassProbabilities:
        """Return what the decision layer needs to know of the cases."""
        return self.class_posterior(table, class_prior).on_demand(self.n_draws, self.seed)

    def probabilities(self, table: Data) -> Array:
        """Return p(k | x, data), (N, K), for a model whose densities are exact."""
        return self.class_posterior(table).probabilities()

    def on_grid(self, values: Array) -> Array:
        """Move the points of a plot's grid, (N, D), to the nearest that the model can score."""
        return values

    def members(self, codes: Array, rng: np.random.Generator) -> Array:
        """Draw a new row, (n, D), for each position among the classes, (n,)."""
        values = np.broadcast_to(self.constants, (len(self.classes), len(self.columns)))[codes]
        for k in np.unique(codes):
            rows = np.flatnonzero(codes == k)
            drawn = self._predictive_densities.sample(k, len(rows), rng)
            values[np.ix_(rows, self.modelled)] = drawn
        return values

    @property
    def held_rows(self) -> tuple[Array, Array, Array] | None:
        """Some training rows' held-out probabilities (n, K), classes (n,) and weights (n,)."""
        return None

    @property
    def is_known(self) -> bool:
        """Whether the classes were given, so that their members can be simulated."""
        return False

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        """The usual range and the one that was seen, (2, D), with NaN where there is none."""
        usual, seen = np.full((2, 2, len(self.columns)), np.nan)
        if self.used.any() and self.usual_range is not None:
            usual[:, self.used] = self.usual_range
            seen[:, self.used] = self.usual_range if self.extremes is None else self.extremes
        return usual, seen

    @cached_property
    def _predictive_densities(self) -> Distribution:
        return self.class_conditionals.paired_with(self.weights)
