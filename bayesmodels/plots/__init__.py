"""Pictures of classifiers and their results, in matplotlib.

Each function but `explore` takes `ax=` and returns what it drew on: one Axes, or an array of them
where it says so. A class has the same colour-blind-safe colour in all, and no global style is
changed.
"""

from bayesmodels.plots.classes import canonical, class_checks, contrasts
from bayesmodels.plots.estimates import bias_study, fisher_and_pca, smoothing, variance_posterior
from bayesmodels.plots.explorer import explore
from bayesmodels.plots.performance import (
    decision_curve,
    differences,
    learning_curves,
    reasons,
    reject_curve,
    reliability,
    roc,
    uncertainty_by_size,
    value_of_rows,
)
from bayesmodels.plots.regions import (
    bayes_theorem,
    boundary_fan,
    decision_regions,
    uncertainty_maps,
)

__all__ = [
    "bayes_theorem",
    "bias_study",
    "boundary_fan",
    "canonical",
    "class_checks",
    "contrasts",
    "decision_curve",
    "decision_regions",
    "differences",
    "explore",
    "fisher_and_pca",
    "learning_curves",
    "reasons",
    "reject_curve",
    "reliability",
    "roc",
    "smoothing",
    "uncertainty_by_size",
    "uncertainty_maps",
    "value_of_rows",
    "variance_posterior",
]
