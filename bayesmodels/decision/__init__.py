"""From class probabilities, or posterior draws of them, to actions of least expected loss."""

from bayesmodels.decision.loss import Loss
from bayesmodels.decision.predictive import Predictive
from bayesmodels.decision.results import to_frame
from bayesmodels.decision.rules import (
    conditional_risk,
    likelihood_ratio_test,
    likelihood_ratio_threshold,
    map_rule,
    maximum_likelihood_rule,
    minimum_risk_rule,
    prior_rule,
)

__all__ = [
    "Loss",
    "Predictive",
    "conditional_risk",
    "likelihood_ratio_test",
    "likelihood_ratio_threshold",
    "map_rule",
    "maximum_likelihood_rule",
    "minimum_risk_rule",
    "prior_rule",
    "to_frame",
]
