"""The model that a policy holds: a classifier of this package, or another library's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesmodels.data.frames import index_of
from bayesmodels.data.reading import read_subjects
from bayesmodels.data.study_checks import refuse_groups_across_classes
from bayesmodels.data.training import LabelledRows
from bayesmodels.decision import Predictive
from bayesmodels.decision.predictive import unwrap
from bayesmodels.errors import InputError, silenced
from bayesmodels.estimators.base import fitted_model
from bayesmodels.estimators.classifier import Classifier
from bayesmodels.evaluation.scoring import has_own_threshold
from bayesmodels.evaluation.splits import copied_rows
from bayesmodels.numerics.arrays import Array
from bayesmodels.reporting.typicality import FLAGGED


@dataclass(frozen=True)
class HeldModel:
    """Any `model` with `predict_proba`, and the `classifier` that ends its pipeline or search."""

    model: Any
    classifier: Any

    @staticmethod
    def of(model: Any) -> "HeldModel":
        """Hold a model, if it is a fitted classifier."""
        classifier = unwrap(model, None)[0]
        if not hasattr(classifier, "predict_proba"):
            name = type(classifier).__name__
            raise InputError(f"A policy needs a classifier with predict_proba, not this {name}.")
        if has_own_threshold(classifier):
            raise InputError(
                "A policy acts on probabilities by its loss, so it would ignore this classifier's "
                "threshold. Pass the classifier inside it, and let the costs set the threshold."
            )
        if not hasattr(classifier, "classes_"):
            check_is_fitted(classifier, "classes_")
        return (OwnModel if isinstance(classifier, Classifier) else HeldModel)(model, classifier)

    @property
    def name(self) -> str:
        """The classifier's type."""
        return type(self.classifier).__name__

    @property
    def classes(self) -> Array:
        """The labels, (K,)."""
        return np.asarray(self.classifier.classes_)

    @property
    def stated_prior(self) -> Array | None:
        """The prevalence, (K,), if the model is known to have been given one."""
        return None

    def check_prevalence(self, class_prior: Any, trained_on: Any) -> None:
        """Refuse a change of prevalence whose starting point is unknown."""
        if class_prior is not None and trained_on is None:
            raise InputError(
                f"To move a {self.name} to another prevalence, also pass trained_on=: the "
                "classes' shares of its training rows, or 'uniform' if it balanced them."
            )
        if class_prior is None:
            _refuse_trained_on(trained_on)

    def check_unknown(self, unknown: Any) -> None:
        """Refuse an action for cases that are like no class, if the model cannot tell them."""
        if unknown is None:
            return
        if not np.isscalar(unknown):
            raise InputError(f"unknown must name an action, such as 'refer', not {unknown!r}.")
        if not hasattr(self.classifier, "typicality"):
            raise InputError(
                f"A {self.name} cannot tell that a case is like no class. For unknown=, use a "
                "GaussianClassifier or a StackedClassifier."
            )

    def predictive(self, X: Any, class_prior: Any, trained_on: Any, groups: Any) -> Predictive:
        """Return the predictive of some cases, at any other prevalence."""
        if groups is not None:
            raise InputError("groups needs a GaussianClassifier that was fitted to groups.")
        predictive = Predictive.from_estimator(self.model, X)
        if class_prior is None:
            return predictive
        return predictive.with_class_prior(class_prior, trained_on=trained_on)

    def like_no_class(self, X: Any, groups: Any) -> Array:
        """Mask the cases. A subject is judged by its oddest row, with Bonferroni's allowance."""
        typicality = self.classifier.typicality(self._features(X)).to_series()
        if groups is None:
            return typicality.to_numpy() < FLAGGED
        by_subject = typicality.groupby(read_subjects(groups, index_of(X, len(typicality)))[0])
        return (by_subject.min() * by_subject.size()).to_numpy() < FLAGGED

    def refuse_other_units(self, X: Any) -> None:
        """Refuse a batch that is nothing like the training rows, where the model can tell."""

    def check_new_cases(self, X: Any, codes: Array, subjects: Array | None) -> None:
        """Refuse labelled cases that are not independent."""
        if subjects is None and copied_rows(X, codes) is not None:
            raise InputError(
                "Many of these rows are exact copies of each other, and each would count as a new "
                "case. Keep one row for each case, as with X.drop_duplicates()."
            )

    def _features(self, X: Any) -> Any:
        """Return cases as they reach the classifier, with the index that costs are matched to."""
        features = unwrap(self.model, X)[1]
        if isinstance(X, pd.DataFrame) and isinstance(features, np.ndarray):
            return pd.DataFrame(features, X.index)
        return features


class OwnModel(HeldModel):
    """A classifier of this package, which knows its prevalence and can know its training rows."""

    @property
    def stated_prior(self) -> Array | None:
        """The prevalence, (K,), unless it was learned."""
        return self.classifier.class_prior_ if self.classifier._has_stated_prior else None

    def check_prevalence(self, class_prior: Any, trained_on: Any) -> None:
        """Refuse a starting point, since the model has its own."""
        _refuse_trained_on(trained_on)

    def predictive(self, X: Any, class_prior: Any, trained_on: Any, groups: Any) -> Predictive:
        """Return the predictive of some cases or subjects, at any other prevalence."""
        return self.classifier.predictive(self._features(X), class_prior=class_prior, groups=groups)

    def refuse_other_units(self, X: Any) -> None:
        """Refuse a batch that lies far outside the training rows."""
        model = fitted_model(self.classifier)
        with silenced():  # the predictive warns of the rest
            model.screen_far_cases(model.read(self._features(X)), refuse_batch=True)

    def check_new_cases(self, X: Any, codes: Array, subjects: Array | None) -> None:
        """Also refuse training rows, and subjects that are taken for independent rows."""
        model = fitted_model(self.classifier)
        with silenced():
            rows = LabelledRows.of(model.read(self._features(X)), codes)
        if model.has_subjects and subjects is None:
            raise InputError(
                "This model was fitted to subjects, whose rows are not independent. Pass each "
                "row's subject as groups=."
            )
        if model.has_seen(rows):
            raise InputError(
                "Many of these rows are the model's training rows, which would void a bound and "
                "flatter an audit. Use only rows that were held out."
            )
        refuse_groups_across_classes(replace(rows, subjects=subjects))
        super().check_new_cases(X, codes, subjects)


def _refuse_trained_on(trained_on: Any) -> None:
    if trained_on is not None:
        raise InputError(
            "trained_on is only for another library's model, with a class_prior. Leave it out."
        )
