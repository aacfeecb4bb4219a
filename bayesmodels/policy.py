"""A policy: a model, together with the way it is used."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bayesmodels.data.labels import positions, read_class_prior, read_codes
from bayesmodels.data.parsing import index_of
from bayesmodels.data.reading import read_subjects
from bayesmodels.decision import Loss, Predictive
from bayesmodels.decision.least_risk import read_limits
from bayesmodels.decision.loss import check_loss, filled_in, fixed_cells, from_cells
from bayesmodels.decision.operating import Bound, percent
from bayesmodels.decision.predictive import unwrap
from bayesmodels.errors import DataWarning, InputError, check_number, listing, plain, silenced, warn
from bayesmodels.estimators.base import Classifier, fitted_model
from bayesmodels.estimators.dask import is_dask
from bayesmodels.evaluation.audit import Batch, audit
from bayesmodels.evaluation.comparison import copied_rows
from bayesmodels.evaluation.scoring import has_own_threshold
from bayesmodels.mixed.design import refuse_groups_across_classes
from bayesmodels.numerics import Array
from bayesmodels.reporting.checks import FLAGGED


class Policy:
    """A fitted classifier with its loss, prevalence and limits: a rule that can be handed over.

    It keeps a copy of the model, and never changes. Print it to read what it does.

    Parameters
    ----------
    model : fitted classifier
        One of this package's, or any other that has `predict_proba`.
    loss : Loss or None
        `None` is 1 for each error. Of a cost that varies by case, the policy keeps only that fact,
        and each batch brings its own values.
    class_prior : "uniform" or mapping by label, optional
        The prevalence among the cases, if it is not the one that the model assumes.
    limits : mapping from actions to numbers, optional
        At most so many cases of each batch get that action; a number below 1 is a share of them.
    unknown : action, optional
        The action for cases that are like no class, whose `typicality` is below 0.01. If the loss
        lacks it, it goes only to those cases, and `audit` counts it as free.
    trained_on : "uniform" or mapping by label, optional
        The prevalence that another library's model assumes, if there is a `class_prior`.

    Attributes
    ----------
    model, loss, class_prior, limits, unknown, trained_on
        Each is a fresh copy of the argument, so changing it changes nothing.

    Examples
    --------
    >>> import bayesmodels as bm
    >>> clf = bm.GaussianClassifier.from_parameters([0, 2], 1.0, {"well": 0.5, "ill": 0.5})
    >>> loss = Loss({"treat": {"ill": 0, "well": 1}, "wait": {"ill": 5, "well": 0}})
    >>> policy = Policy(clf, loss, limits={"treat": 1}, unknown="refer")
    >>> policy.decide([[1], [2], [-4]])["decision"].values.tolist()
    ['wait', 'treat', 'refer']
    """

    _model: Any
    _loss: Loss
    _class_prior: dict[Any, float] | None
    _limits: dict[Any, float] | None
    _unknown: Any
    _trained_on: dict[Any, float] | None
    _bounds: tuple[Bound, ...]

    def __init__(
        self,
        model: Any,
        loss: Loss | None,
        *,
        class_prior: Any = None,
        limits: Mapping[Any, float] | None = None,
        unknown: Any = None,
        trained_on: Any = None,
    ) -> None:
        held = HeldModel.of(model)
        classes = held.classes
        rule = from_cells(fixed_cells(check_loss(loss, classes)))
        rule._columns(classes)
        if limits is not None:
            read_limits(limits, rule.actions, 0)
            if all(x < 1 for x in limits.values()):  # whether counts suffice depends on the batch
                read_limits(limits, rule.actions, 10**9)
            limits = {_one_of("limits", x, rule.actions): most for x, most in limits.items()}
        held.check_prevalence(class_prior, trained_on)
        held.check_unknown(unknown)
        if unknown is not None and positions([unknown], rule.actions.tolist())[0] >= 0:
            unknown = _one_of("unknown", unknown, rule.actions)
        vars(self).update(
            _model=deepcopy(model),
            _loss=rule,
            _class_prior=_by_label("class_prior", class_prior, classes),
            _limits={plain(action): plain(x) for action, x in limits.items()} if limits else None,
            _unknown=plain(unknown),
            _trained_on=_by_label("trained_on", trained_on, classes),
            _bounds=(),
        )

    def decide(self, X: Any, loss: Loss | None = None, *, groups: Any = None) -> xr.Dataset:
        """Choose an action for each case of one batch.

        Parameters
        ----------
        X : table of shape (N, D)
        loss : Loss, optional
            The policy's loss for these cases, if some cost varies by case.
        groups : vector of shape (N,), optional
            The subject of each row, for one decision about each, if the model was fitted to groups.

        Returns
        -------
        xarray.Dataset
            What `Predictive.decide` lists, and two masks along `obs`: the cases that are `unknown`,
            and those that a guarantee `barred` from the action that they would otherwise get.
        """
        batch = self._bounded_batch(X, loss, groups)
        most = read_limits(self._limits or {}, self._loss.actions, len(batch.best))
        return batch.decisions(most if self._limits else None)

    def audit(
        self,
        X: Any,
        y: Any,
        loss: Loss | None = None,
        *,
        groups: Any = None,
        prob: float = 0.94,
    ) -> pd.DataFrame:
        """Measure what the policy costs, and what it does to each class.

        The cases are weighted to the policy's prevalence, or to the model's if that was given. If
        neither was, they count equally, so they should be a random sample. They share any limits as
        one batch, so they should be about as many as a real batch has.

        Parameters
        ----------
        X : table of shape (N, D)
            Independent cases that played no part in the model or in a bound.
        y : vector of shape (N,)
            The label of each row.
        loss : Loss, optional
            As for `decide`.
        groups : vector of shape (N,), optional
            As for `decide`.
        prob : float in (0, 1)
            The confidence of each interval.

        Returns
        -------
        pandas.DataFrame
            Indexed by `quantity`, `label` and `action`. The quantities are the realised `loss` and
            the `expected_loss` for each case, and the `share` of each class that gets each action.
            The columns are the `value`, its interval from `low` to `high`, and the `cases` in it.
        """
        check_number("prob", prob, 0, 1, strict=True)
        batch = self._bounded_batch(X, loss, groups)
        codes = self._codes(X, y, groups)
        prevalence = self._prevalence
        if prevalence is not None:
            absent = (prevalence > 0) & (np.bincount(codes, minlength=len(prevalence)) == 0)
            if absent.any():
                raise InputError(
                    f"No case is of class(es) {listing(self._classes[absent])}, so the loss at the "
                    "policy's prevalence is unknown. Add some."
                )
        most = read_limits(self._limits or {}, self._loss.actions, len(codes))
        return audit(batch, codes, prevalence, most, prob)

    def bounded(
        self,
        X: Any,
        y: Any,
        loss: Loss | None = None,
        *,
        action: Any,
        label: Any,
        rate: float,
        confidence: float = 0.95,
        groups: Any = None,
    ) -> Self:
        """Return a policy that gives an action to at most a share of one class.

        It bars the action to the cases that gain least from it, and to no more of them than the
        confidence needs. The bound holds even if the model is poor, for as long as new members of
        the class, and any costs that vary by case, are like these.

        Parameters
        ----------
        X : table of shape (N, D)
            Independent cases, of which only those of `label` count. **They must have played no part
            in fitting or choosing the model**, or the bound is void. This package's classifiers
            refuse their training rows, but once saved and loaded they know only the whole table.
        y : vector of shape (N,)
            The label of each row.
        loss : Loss, optional
            As for `decide`.
        groups : vector of shape (N,), optional
            As for `decide`.
        action, label : name
            As in ``action="discharge", label="ill"``. An earlier bound on this pair is replaced.
        rate : float in (0, 1)
            The greatest share of the class that may get the action.
        confidence : float in (0, 1)
            The share of held-out samples for which the result keeps to that rate.

        Raises
        ------
        InputError
            If the class has too few cases, or no other action is free of limits and bounds.
        """
        check_number("rate", rate, 0, 1, strict=True)
        check_number("confidence", confidence, 0, 1, strict=True)
        action = _one_of("action", action, self._loss.actions)
        label = _one_of("label", label, self._classes)
        kept = tuple(x for x in self._bounds if (x.action, x.label) != (action, label))
        free = self._free_of(action, kept)
        self._check_cases_are_like(kept, groups)
        batch = self._batch(X, loss, groups)
        members = self._classes[self._codes(X, y, groups)] == label
        unit = float(np.abs(batch.advantage(action, self._loss.actions.tolist())).mean()) or 1.0
        terms = {"rate": float(rate), "confidence": float(confidence), "free": free, "unit": unit}
        appeals = batch.appeals(action, label, free, unit)
        bound = Bound.of(
            appeals[members], action=action, label=label, of_subjects=groups is not None, **terms
        )
        if bound.bars(appeals).all() and appeals.max() > -np.inf:
            warn(
                f"To keep this bound, the policy gives {action!r} to none of these cases. Allow a "
                "higher rate, add held-out cases, or use a better model."
            )
        found = copy(self)
        vars(found)["_bounds"] = (*kept, bound)
        return found

    def save(self, path: str | os.PathLike[str], *, include_rows: bool = False) -> None:
        """Write the whole policy to one netCDF file with no pickle, for `bayesmodels.load`.

        `include_rows` allows a file that gives away training rows, as that of a stack does.
        """
        from bayesmodels.storage.netcdf import save  # storage knows every class, this one too

        if not isinstance(self._model, Classifier):
            raise InputError(
                f"A {type(self._model).__name__} cannot be saved without code. Use a classifier of "
                "this package by itself, or pickle the policy, as with joblib.dump."
            )
        self._model._check_saving(include_rows)
        save(self, path)

    @property
    def _held(self) -> HeldModel:
        return HeldModel.of(self._model)

    @property
    def _classes(self) -> Array:
        return self._held.classes

    @property
    def _prevalence(self) -> Array | None:
        """The prevalence that was stated, for the policy or else for its model."""
        if self._class_prior is not None:
            return read_class_prior(self._class_prior, self._classes)
        return self._held.stated_prior

    def _batch(self, X: Any, loss: Loss | None, groups: Any) -> Batch:
        if is_dask(X):
            raise InputError("A policy needs its whole batch at once. Load it with X.compute().")
        loss = filled_in(self._loss, loss)
        if self._unknown is None:
            self._held.refuse_other_units(X)
        predictive = self._held.predictive(X, self._class_prior, self._trained_on, groups)
        unknown = None if self._unknown is None else self._held.like_no_class(X, groups)
        return Batch.of(predictive, loss, unknown, self._unknown)

    def _bounded_batch(self, X: Any, loss: Loss | None, groups: Any) -> Batch:
        self._check_cases_are_like(self._bounds, groups)
        return self._batch(X, loss, groups).within(self._bounds)

    def _codes(self, X: Any, y: Any, groups: Any) -> Array:
        """Return each case's position among the classes, if the cases are new."""
        index = index_of(X)
        codes = read_codes(y, index, self._classes)
        subjects = None if groups is None else read_subjects(groups, index)[0]
        self._held.check_new_cases(X, codes, subjects)
        return codes if subjects is None else codes[np.unique(subjects, return_index=True)[1]]

    def _free_of(self, action: Any, others: tuple[Bound, ...]) -> tuple[Any, ...]:
        """Return the actions that any case can have in place of one that is to be bounded."""
        if action == self._unknown:
            raise InputError(
                f"{action!r} goes to every unknown case, so it cannot be bounded. Give those "
                "another action."
            )
        closed = {action, *(self._limits or ()), *(x.action for x in others)}
        if not (free := tuple(x for x in self._loss.actions.tolist() if x not in closed)):
            raise InputError(
                f"A case that is barred from {action!r} needs another action, but every other has "
                "a limit or a bound. Drop one of those, or add an action with loss.with_reject."
            )
        return free

    @staticmethod
    def _check_cases_are_like(bounds: tuple[Bound, ...], groups: Any) -> None:
        if any(x.of_subjects != (groups is not None) for x in bounds):
            kind, remedy = ("subjects", "Pass") if groups is None else ("single rows", "Leave out")
            raise InputError(f"This policy's bound holds for {kind}. {remedy} groups=.")

    def __getattr__(self, name: str) -> Any:
        if f"_{name}" not in vars(self):
            raise AttributeError(f"A Policy has no attribute {name!r}.")
        return deepcopy(vars(self)[f"_{name}"])

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Policy never changes. For another {name}, make a new one.")

    def __repr__(self) -> str:
        lines = [
            f"This policy uses a {self._held.name} to give each case the action of "
            "least expected loss, at these costs.",
            str(self._loss),
        ]
        if self._loss._varying:
            proviso = " A bound holds only while they are like those that it was set on."
            lines.append(
                "Each batch brings the costs that vary by case." + proviso * bool(self._bounds)
            )
        if (prevalence := self._prevalence) is None:
            lines.append("It takes the classes to be as common as the model learned.")
        else:
            shares = zip(self._classes.tolist(), prevalence.round(6), strict=True)
            parts = ", ".join(f"{percent(share)} {label!r}" for label, share in shares)
            lines.append(f"It takes the cases to be {parts}.")
        for action, limit in (self._limits or {}).items():
            amount = f"{percent(limit)} of the cases" if 0 < limit < 1 else f"{limit:,.0f} case(s)"
            lines.append(f"It gives {action!r} to at most {amount} in each batch.")
        if self._unknown is not None:
            lines.append(f"It gives {self._unknown!r} to any case that is like no class.")
        return "\n".join([*lines, *map(str, self._bounds)])


def _by_label(name: str, shares: Any, classes: Array) -> dict[Any, float] | None:
    if shares is None:
        return None
    values = read_class_prior(shares, classes, name)
    return dict(zip(classes.tolist(), values.tolist(), strict=True))


def _one_of(name: str, value: Any, valid: Array) -> Any:
    if not np.isscalar(value) or (at := positions([value], valid.tolist())[0]) < 0:
        raise InputError(f"{name} must be one of {listing(valid)}, not {value!r}.")
    return valid.tolist()[at]


# --------------------------------------------------------------------------------------------------
# The model that a policy holds: a classifier of this package, or another library's.


@dataclass(frozen=True)
class HeldModel:
    """Any `model` with `predict_proba`, and the `classifier` that ends its pipeline or search."""

    model: Any
    classifier: Any

    @staticmethod
    def of(model: Any) -> HeldModel:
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
        with silenced(DataWarning):  # the predictive gives the same ones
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
            rows = replace(model.read(self._features(X)), codes=codes, classes=model.classes)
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
