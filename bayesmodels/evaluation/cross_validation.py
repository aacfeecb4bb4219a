"""Running several classifiers on the same splits."""

from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from bayesmodels.data.labels import (
    ColumnRoles,
    check_classes,
    read_class_prior,
    read_classes,
)
from bayesmodels.data.parsing import as_frame_or_array, index_of
from bayesmodels.data.reading import read_subjects, read_table, read_training
from bayesmodels.decision import Predictive
from bayesmodels.decision.loss import Loss, check_loss, costs_for
from bayesmodels.decision.predictive import unwrap
from bayesmodels.errors import (
    FitError,
    InputError,
    already_screened,
    fix_seed,
    listing,
    progress,
    warn,
    warnings_recorded,
    warnings_routed,
)
from bayesmodels.estimators.base import Classifier, fitted_model
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.evaluation.comparison import (
    RESERVED_NAMES,
    Comparison,
    Outcome,
    Split,
    copied_rows,
    make_splits,
    refuse_parted_copies,
)
from bayesmodels.evaluation.scoring import Scorer, has_own_threshold, in_order
from bayesmodels.mixed.design import groups_across_classes
from bayesmodels.numerics import Array, safe_log

_OTHER_PREVALENCE = 1.25  # times a class's share
_SETS_PREVALENCE = {"class_weight", "class_prior", "priors"}
_DEFAULT_MODELS: dict[str, dict[str, Any]] = {
    "mle": {"method": "mle"},
    "unbiased": {"method": "unbiased"},
    "posterior_mean": {"method": "posterior_mean", "temperature": 1},
    "posterior": {"temperature": 1},
    "tempered": {},
}


def compare(
    X: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    models: Mapping[str, Any] | None = None,
    cv: Any = None,
    groups: Any = None,
    train_sizes: Any = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    class_prior: Any = None,
    limits: Any = None,
) -> Comparison:
    """Cross-validate the decisions of several classifiers on the same splits.

    Of the default models, "unbiased" to "posterior_mean" shows the gain of the prior, and
    "posterior_mean" to "posterior" the gain of averaging.

    Parameters
    ----------
    X : table of shape (N, D)
    y : vector of shape (N,)
    loss : Loss, optional
        By default zero-one. Every model takes the action of least expected loss. A cost that
        varies by case has a value for each row of X.
    models : mapping from names to classifiers, optional
        Any with `predict_proba`. By default `GaussianClassifier` as "mle", "unbiased",
        "posterior_mean", "posterior" and "tempered".
    cv : scikit-learn splitter, list of (train, test) positions, or int, optional
        By default 5 stratified folds, or as many as given, repeated 5 times.
    groups : vector of shape (N,), optional
        Rows of one group stay on the same side of each split. If each group has one class, the
        groups are subjects, and each subject is one case. A `GaussianClassifier` then fits and
        scores subjects, and any other model gives a subject its rows' mean probabilities. Without
        groups, exact copies of a row stay together if there are many.
    train_sizes : sequence of int or float, optional
        Train on stratified subsets of each training fold: so many rows in all, or such shares.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        Processes, as in joblib.
    class_prior : "uniform" or mapping by label, optional
        The prevalence at which the rule will be used. Every model then decides at it, and the test
        cases are weighted to it. Another library's model is taken to assume its training shares,
        or its own prior, times the `class_weight` of a logistic regression.
    limits : mapping from actions to numbers, optional
        As in `Predictive.decide`, for each test set. The sets pool their limits, which apply to
        the weighted cases if there is a `class_prior`. Tied cases share the last places.

    Returns
    -------
    Comparison

    References
    ----------
    Nadeau and Bengio (2003), "Inference for the generalization error".

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> result = compare(*load_wine(return_X_y=True), cv=2, random_state=0)
    >>> list(result.table.index)
    ['mle', 'unbiased', 'posterior_mean', 'posterior', 'tempered']
    """
    seed = fix_seed(random_state)
    table = as_frame_or_array(X)
    pairing = index_of(X, len(table))
    index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))
    own_models = _check_models(models, seed, class_prior)
    if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    classes, codes = read_classes(y, pairing)
    check_classes(classes, np.bincount(codes))
    _screen(X, y, groups, own_models, is_default=models is None)
    subjects = None
    if groups is not None:
        numbers, names = read_subjects(groups, pairing)
        groups = names.to_numpy()[numbers]
        if len(names) < len(codes) and not groups_across_classes(numbers, codes):
            subjects = numbers
    X = table
    loss = check_loss(loss, classes)
    costs = costs_for(loss, classes, index, positional=not isinstance(X, pd.DataFrame) or None)
    prevalence = None if class_prior is None else read_class_prior(class_prior, classes)
    copies = copied_rows(X, codes) if groups is None else None
    together = copies if groups is None and (cv is None or isinstance(cv, Integral)) else groups
    splits = make_splits(X, codes, classes, cv, together, train_sizes, seed)
    if copies is not None:
        refuse_parted_copies(splits, copies)

    if subjects is not None:
        costs, index = costs.means_by(subjects), pd.Index(groups)
    scorer = Scorer(loss.actions, classes, codes, costs, prevalence, limits)
    scorer.most([split.test for split in splits])  # to refuse any limits before the fits
    trial = _Trial(X, classes, codes, groups, subjects, prevalence)
    tasks = (delayed(trial.run)(own_models, split) for split in splits)
    with warnings_routed():
        finished = Parallel(n_jobs=n_jobs, return_as="generator")(tasks)
        shown = progress(finished, "compare", len(splits))
        outcomes = [outcome for some in shown for outcome in some]
    if all(outcome.probability is None for outcome in outcomes):
        raise FitError(f"No model could be fitted to any split. First, {outcomes[0].messages[0]}")
    _repeat_constant_warnings(outcomes, len(splits))
    clusters = np.arange(len(codes)) if together is None else pd.factorize(together)[0]
    return Comparison(outcomes, scorer, index, clusters, of_subjects=subjects is not None)


def _screen(X: Any, y: Any, groups: Any, models: Mapping[str, Any], *, is_default: bool) -> None:
    """Screen the whole table, once. A part of it could hide a fault, or show one by chance."""
    if all(map(_cleans_its_table, models.values())):
        return
    stated = [x for x in map(_innermost, models.values()) if isinstance(x, Classifier)]
    options = stated[0].get_params() if stated else {}
    roles = ColumnRoles.of(options)
    try:
        with already_screened():
            read_table(X, roles=roles)
    except InputError:
        if is_default:
            raise
        # A pipeline may take what this package cannot, such as free text.
        numbers = pd.DataFrame(as_frame_or_array(X)).select_dtypes("number")
        X, roles = numbers.where(np.isfinite(numbers)), ColumnRoles()
        if numbers.empty:
            return
    read_training(X, y, None, groups=groups, roles=roles)


def _check_models(models: Any, seed: int, class_prior: Any) -> Mapping[str, Any]:
    if models is None:
        # Only incomplete rows need draws, and probabilities need fewer than a summary does.
        common: dict[str, Any] = {"random_state": seed, "progressbar": False, "draws": 500}
        return {name: GaussianClassifier(**common, **own) for name, own in _DEFAULT_MODELS.items()}
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            "models must map names to classifiers, as in {'mle': GaussianClassifier()}."
        )
    if taken := RESERVED_NAMES & set(models):
        raise InputError(f"The results use {listing(taken)} for a column. Rename that model.")
    for name, model in models.items():
        usable = hasattr(model, "fit") and hasattr(model, "predict_proba")
        if isinstance(model, type) or not usable:
            raise InputError(
                f"Model {name!r} must be a classifier object with fit and predict_proba, not "
                f"{model!r}. CalibratedClassifierCV gives probabilities to one that has none."
            )
        if has_own_threshold(_innermost(model)):
            raise InputError(
                f"Model {name!r} has its own threshold, but compare acts on probabilities by the "
                "loss. Pass the classifier inside it, or judge that threshold by cross_val_score "
                "with scoring=loss_scorer(loss)."
            )
        if class_prior is not None:
            _refuse_unknown_prior(name, _innermost(model))
    return models


class _Trial(NamedTuple):
    """The rows, and the prevalence at which to decide if it is not the models' own."""

    X: Any
    classes: Array
    codes: Array
    groups: Array | None
    subjects: Array | None
    prevalence: Array | None

    def run(self, models: Mapping[str, Any], split: Split) -> list[Outcome]:
        """Fit and score every model on one split. A failure is a result too."""
        outcomes = []
        cases = split if self.subjects is None else split.by_subject(self.subjects)
        for name, model in models.items():
            screening = nullcontext() if _cleans_its_table(model) else already_screened()
            with warnings_recorded() as caught, screening:
                try:
                    probability = self._probabilities(self._fitted(model, split.train), split)
                except (ValueError, ArithmeticError, RuntimeError) as error:
                    failure = f"{type(error).__name__}: {error}"
                    outcomes.append(Outcome(name, cases, None, [failure]))
                    continue
            outcomes.append(Outcome(name, cases, probability, list(caught), [*caught.values()]))
        return outcomes

    def _rows(self, some: Array) -> Any:
        return self.X.iloc[some] if isinstance(self.X, pd.DataFrame) else self.X[some]

    def _fitted(self, model: Any, train: Array) -> Any:
        fitted = clone(model, safe=False)
        rows = self._rows(train), self.classes[self.codes[train]]
        if self.subjects is not None and len(set(self.subjects[train])) < len(train):
            _ask_for_subjects(_innermost(fitted))
        if self.groups is not None and _takes_groups(fitted):
            with config_context(enable_metadata_routing=True):
                fitted.fit(*rows, groups=self.groups[train])
        else:
            fitted.fit(*rows)
        return fitted

    def _probabilities(self, fitted: Any, split: Split) -> Array:
        """Return those of each test row, or of each test subject, (n, K)."""
        inner, cases = unwrap(fitted, self._rows(split.test))
        if self.subjects is None:
            return self._predict(inner, cases, split)
        subjects = self.subjects[split.test]
        if isinstance(inner, Classifier) and fitted_model(inner).has_subjects:
            return self._predict(inner, cases, split, subjects)
        by_row = pd.DataFrame(self._predict(inner, cases, split))
        return by_row.groupby(subjects, sort=False).mean().to_numpy()

    def _predict(self, model: Any, cases: Any, split: Split, groups: Array | None = None) -> Array:
        wanted = None
        if self.prevalence is None:
            self._warn_of_other_prevalence(model)
        else:
            wanted = dict(zip(self.classes.tolist(), self.prevalence, strict=True))
        if isinstance(model, Classifier) and (wanted or groups is not None):
            return in_order(
                model.predictive(cases, class_prior=wanted, groups=groups), self.classes
            )
        predictive = Predictive.from_estimator(model, cases)
        if wanted:
            assumed = _assumed_prior(model, self.classes[self.codes[split.train]])
            predictive = predictive.with_class_prior(wanted, trained_on=assumed)
        return in_order(predictive, self.classes)

    def _warn_of_other_prevalence(self, model: Any) -> None:
        if not isinstance(model, Classifier) or getattr(model, "class_prior", None) is None:
            return
        assumed = read_class_prior(model.get_params()["class_prior"], self.classes)
        shares = np.bincount(self.codes) / len(self.codes)
        k = np.abs(safe_log(assumed / shares)).argmax()
        if not 1 / _OTHER_PREVALENCE < assumed[k] / shares[k] < _OTHER_PREVALENCE:
            warn(
                f"A model assumes that {assumed[k]:.3g} of cases are {listing(self.classes[[k]])}, "
                f"but it is scored on rows of which {shares[k]:.3g} are. To judge it at the "
                "prevalence where it will be used, pass class_prior= to compare."
            )


def _innermost(model: Any) -> Any:
    """Reach through pipelines, and through searches that are not yet fitted."""
    inner = unwrap(model, None)[0]
    is_search = hasattr(inner, "param_grid") or hasattr(inner, "param_distributions")
    return _innermost(inner.estimator) if is_search else inner


def _cleans_its_table(model: Any) -> bool:
    """Tell whether a pipeline starts by picking columns, or by mending codes for missing values."""
    first = getattr(model, "steps", [(None, None)])[0][1]
    return hasattr(first, "transformers") or pd.notna(getattr(first, "missing_values", None))


def _ask_for_subjects(model: Any) -> None:
    """Have a Gaussian classifier take `groups`, unless its arguments rule out the mixed model."""
    if isinstance(model, GaussianClassifier) and model._can_fit_subjects:
        with config_context(enable_metadata_routing=True):
            model.set_fit_request(groups=True)


def _takes_groups(model: Any) -> bool:
    """Tell whether anything in a model asks for `groups`, by scikit-learn's routing."""
    # A model such as AdaBoost has no routing, and so can pass nothing on.
    with config_context(enable_metadata_routing=True), suppress(NotImplementedError):
        return bool(get_routing_for_object(model).consumes("fit", ["groups"]))
    return False


def _assumed_prior(model: Any, labels: Array) -> pd.Series:
    """Return the prevalence that another library's fitted model has built into its answers."""
    from sklearn.linear_model import LogisticRegression

    assumed = pd.Series(labels).value_counts()
    if hasattr(model, "class_log_prior_"):
        assumed = pd.Series(np.exp(model.class_log_prior_), model.classes_)
    elif (priors := getattr(model, "priors_", getattr(model, "class_prior_", None))) is not None:
        assumed = pd.Series(np.asarray(priors), model.classes_)
    elif not isinstance(model, LogisticRegression):
        return assumed / assumed.sum()
    elif model.class_weight == "balanced":
        assumed = assumed / assumed
    elif model.class_weight is not None:
        assumed = assumed * [model.class_weight.get(label, 1) for label in assumed.index]
    return assumed / assumed.sum()


def _refuse_unknown_prior(name: str, model: Any) -> None:
    """Refuse class weights whose effect has no formula: a tree with pure leaves ignores them."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.linear_model import LogisticRegression

    if isinstance(model, CalibratedClassifierCV | LogisticRegression | Classifier):
        return
    for key, value in getattr(model, "get_params", dict)().items():
        own = "__" not in key and key != "class_weight"
        if key.rpartition("__")[2] in _SETS_PREVALENCE and value is not None and not own:
            raise InputError(
                f"{key} moves the probabilities of model {name!r} by an unknown amount, so it "
                "cannot be judged at another prevalence. Leave that out, since class_prior= does "
                "its job, or wrap the model in CalibratedClassifierCV."
            )


def _repeat_constant_warnings(outcomes: list[Outcome], n_splits: int) -> None:
    """Pass on, once, what a model said of every split, since that is about the data."""
    counts = Counter(
        (outcome.model, *said)
        for outcome in outcomes
        for said in zip(outcome.messages, outcome.categories, strict=False)
    )
    constant = {text: kind for (_, text, kind), count in counts.items() if count == n_splits}
    for text, category in constant.items():
        warn(text, category)
