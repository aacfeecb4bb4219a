"""From labelled measurements to defensible decisions, with PyMC and ArviZ.

To read the code, start with the model in `pymc/model.py`, and then docs/contributing.md.
"""

from types import ModuleType

from bayesmodels.decision import Loss, Predictive, to_frame
from bayesmodels.errors import (
    BayesModelsWarning,
    CalibrationWarning,
    DataWarning,
    FitError,
    InputError,
    SamplingWarning,
)
from bayesmodels.estimators.densities import (
    DensityClassifier,
    HistogramDensity,
    KernelDensity,
    MixtureDensity,
    NeighborClassifier,
    NeighborDensity,
)
from bayesmodels.estimators.fisher import FisherDiscriminant
from bayesmodels.estimators.gaussian_base import GaussianDensity
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.estimators.pymc_classifier import PyMCClassifier
from bayesmodels.estimators.stacked import StackedClassifier
from bayesmodels.evaluation.boundaries import decision_boundary, decision_regions
from bayesmodels.evaluation.cross_validation import compare
from bayesmodels.evaluation.curves import decision_curve, roc
from bayesmodels.evaluation.prevalence import prevalence
from bayesmodels.evaluation.scoring import loss_scorer
from bayesmodels.evaluation.true_risk import bayes_risk, bias_study, expected_risk
from bayesmodels.policy import Policy
from bayesmodels.priors import (
    ConjugatePrior,
    CustomPrior,
    HierarchicalPrior,
    LKJPrior,
    ReferencePrior,
)
from bayesmodels.storage.netcdf import load

__version__ = "0.4.0"

__all__ = [
    "BayesModelsWarning",
    "CalibrationWarning",
    "ConjugatePrior",
    "CustomPrior",
    "DataWarning",
    "DensityClassifier",
    "FisherDiscriminant",
    "FitError",
    "GaussianClassifier",
    "GaussianDensity",
    "HierarchicalPrior",
    "HistogramDensity",
    "InputError",
    "KernelDensity",
    "LKJPrior",
    "Loss",
    "MixtureDensity",
    "NeighborClassifier",
    "NeighborDensity",
    "Policy",
    "Predictive",
    "PyMCClassifier",
    "ReferencePrior",
    "SamplingWarning",
    "StackedClassifier",
    "bayes_risk",
    "bias_study",
    "compare",
    "decision_boundary",
    "decision_curve",
    "decision_regions",
    "expected_risk",
    "load",
    "loss_scorer",
    "prevalence",
    "roc",
    "to_frame",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # matplotlib loads on first use
        import bayesmodels.plots as plots

        return plots
    raise AttributeError(f"module 'bayesmodels' has no attribute {name!r}")
