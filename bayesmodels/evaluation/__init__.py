"""How good a rule is: comparisons, ROC curves, true risk and the bias of estimators."""
