"""What a PyMC model is built from: a structure, which fixes the graph, and data, which can change.

This file does not import PyMC.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmodels.data.covariates import regressor_names
from bayesmodels.data.tables import Columns
from bayesmodels.data.training import LabelledRows
from bayesmodels.distributions.gaussian.draws import Draws, ParameterDraws
from bayesmodels.distributions.gaussian.likelihood import Likelihood
from bayesmodels.distributions.gaussian.shapes import Shape
from bayesmodels.distributions.gaussian.study import Effects
from bayesmodels.errors import UnavailableError
from bayesmodels.models.constants import Basis, RowGroups, Statistics
from bayesmodels.models.study_rows import study_data
from bayesmodels.numerics.arrays import Array, Variables

DATA_PREFIX = "data_"  # keeps the data's names in the model clear of a custom prior's
UNREPORTED = "__"  # ends the name of a variable that only the sampler needs, as in PyMC
_BY_ROW = (
    "group_label", "group_count", "absent", "row_group", "row_weight", "carries_mean", "rows",
    "row_label", "row_owner", "row_covariates", "row_sides", "row_absent", "row_subject",
    "bound_places", "gap_places", "stratum_covariance", "stratum_size", "stratum_count",
    "bound_row", "bound_side", "bound_column", "bound_place",
)  # fmt: skip
# The data whose lengths depend on the rows, each with those axes.
ALONG_ROWS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_BY_ROW, (0,)),
    "row_share": (1,),
    "stratum_owner": (1,),
    "subject_share": (0, 1),
}
NOT_IN_A_FILE = (
    "A saved model holds neither its training rows nor a custom prior's function, so its PyMC "
    "model cannot be rebuilt. Fit it again to get one."
)


@dataclass(frozen=True)
class Structure:
    """The sizes and choices that fix a graph, together with the kind of prior."""

    shape: Shape
    n_classes: int
    n_features: int
    n_covariances: int
    learned_weights: bool
    student_t: bool
    missing: bool
    n_regressors: int = 0
    repeated: bool = False
    n_bounds: int = 0  # these two count the cells that are variables, as some are in a study
    n_gaps: int = 0

    @property
    def n_variances(self) -> int:
        """The number of free variances in each covariance."""
        return self.n_features // self.shape.replicates(self.n_features)

    @property
    def n_pairs(self) -> int:
        """The number of free correlations in each covariance."""
        order = self.shape.order(self.n_features)
        return order * (order - 1) // 2


@dataclass(frozen=True, eq=False)
class CategoricalColumns:
    """The categorical `columns`: their prior's concentration (L,), and their counts (K, L)."""

    columns: Columns
    prior: Array
    counts: Array

    @property
    def suffixes(self) -> list[str]:
        """What names each column's variables: its own name if PyMC can take it, or its place."""
        names = ((at, self.columns.names[at]) for at in self.columns.levels)
        return [x if isinstance(x, str) and x.isidentifier() else str(at) for at, x in names]

    def free_variables(self, shares: Array) -> Variables:
        """Return draws (S, K, L) as the model's variables, one for each column that varies."""
        parts = zip(self.suffixes, self.split(shares), strict=True)
        return {
            f"share_{x}": (("label", f"level_{x}"), own) for x, own in parts if own.shape[2] > 1
        }

    def split(self, values: Array) -> list[Array]:
        """Split values (..., L) by column."""
        return np.split(values, self.columns.sizes.cumsum()[:-1], axis=-1)


@dataclass(frozen=True, eq=False)
class Specification:
    """A model's structure and data, and the two functions that make its prior from a `Context`."""

    likelihood: Likelihood
    basis: Basis
    data: dict[str, Any]
    declare_weights: Callable[[Any], Any]
    declare: Callable[[Any], Any]
    categories: CategoricalColumns | None
    warped: bool = False  # the Gaussians are not in the user's units

    @cached_property
    def structure(self) -> Structure:
        """All that changes the graph, but for the prior."""
        family = self.likelihood.family
        regression = self.likelihood.regression
        return Structure(
            family.shape,
            n_classes=len(self.likelihood.classes),
            n_features=self.basis.prior.n_features,
            n_covariances=len(self.basis.prior.dof),
            learned_weights=self.likelihood.fixed_weights is None,
            student_t=family.student_t,
            missing=bool(np.any(self.data.get("absent"))),
            n_regressors=len(regression.centre) if regression else 0,
            repeated=self.likelihood.has_subjects,
            n_bounds=int(np.count_nonzero(self.data.get("row_sides", 0))),
            n_gaps=int(np.count_nonzero(self.data.get("row_absent", 0))),
        )

    @property
    def coords(self) -> dict[str, Any]:
        """The names along the model's dims."""
        features = self.likelihood.features.tolist()
        covariates = regressor_names(self.likelihood.tally.columns)
        found = {
            "label": self.likelihood.classes.tolist(),
            "feature": features,
            "feature_bis": features,
        }
        return found | ({"covariate": covariates} if covariates else {})

    def read_draws(self, values: Mapping[str, Array]) -> Draws:
        """Read a model's variables. A custom prior's may lack the dims that are shared."""
        structure = self.structure
        count, n_classes, size = values["mu"].shape
        covariance: Array
        if structure.shape.correlated:
            covariance = values["cov"].reshape(count, -1, size, size)
        else:
            per_class = values["variance"].ndim == 3 or structure.n_covariances > 1
            width = -1 if size else 0  # NumPy cannot infer a length for an empty array
            covariance = values["variance"].reshape(count, n_classes if per_class else 1, width)
            covariance = np.broadcast_to(covariance, (*covariance.shape[:2], size))
        covariance = np.array(covariance[:, : structure.n_covariances])
        nu = np.array(values["nu"]) if structure.student_t else None
        parameters = ParameterDraws(structure.shape, np.array(values["mu"]), covariance, nu)
        return Draws(np.array(values["weight"]), parameters, self.read_effects(values))

    def read_effects(self, values: Mapping[str, Array]) -> Effects | None:
        """Read the slopes and the intraclass correlations, if the model is of a study."""
        structure = self.structure
        if self.likelihood.regression is None:
            return None
        slope = np.zeros((len(values["mu"]), structure.n_covariances, 0, structure.n_features))
        if structure.n_regressors:
            slope = np.array(values["slope"][:, : structure.n_covariances])
        return Effects(slope, np.array(values["icc"]) if structure.repeated else None)


def likelihood_data(
    likelihood: Likelihood, basis: Basis, rows: LabelledRows | None
) -> dict[str, Any]:
    """Return the data of the likelihood by name. `rows` stand in for those that a file lacks."""
    data = vars(Statistics(basis, likelihood))
    if not likelihood.needs_rows:
        return data
    if (study := likelihood.study) is not None:
        return data | study_data(basis, study)
    if (rows := likelihood.rows or rows) is None:
        raise UnavailableError(NOT_IN_A_FILE)
    groups = RowGroups(basis, rows, compress=not likelihood.family.student_t)
    return data | vars(groups) | {"count": rows.counts(len(likelihood.classes))}
