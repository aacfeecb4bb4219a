"""From labelled measurements to defensible decisions."""

from bayesmodels.decision import Loss, Predictive, to_frame
from bayesmodels.errors import (
    BayesModelsWarning,
    DataWarning,
    FitError,
    InputError,
    SamplingWarning,
)
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.estimators.gaussian_density import GaussianDensity
from bayesmodels.priors import ConjugatePrior, CustomPrior, LKJPrior, ReferencePrior
