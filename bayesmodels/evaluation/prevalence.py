"""How common each class is in a batch that has no labels."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from bayesmodels.data.arguments import check_number, fix_seed
from bayesmodels.data.labels import read_codes
from bayesmodels.data.parsing import as_frame_or_array
from bayesmodels.data.screening import gaps_by_class
from bayesmodels.decision import Predictive
from bayesmodels.decision.prevalence import confusion_draws, gaps_have_changed, prevalence_draws
from bayesmodels.errors import InputError, listing, silenced
from bayesmodels.estimators.base import Estimator, fitted_model
from bayesmodels.numerics.arrays import Array, seeded

_UNEVEN_GAPS = 0.05  # the p-value below which two tables differ in a column's share of gaps
_NEAR_AN_END = 0.02  # of an interval's width: the draws cannot tell that from the end itself


def prevalence(
    classifier: Any, X: Any, *, held_out: Any = None, prob: float = 0.94, random_state: Any = 0
) -> pd.DataFrame:
    """Estimate the class shares in the population that some unlabelled cases come from.

    The mean of `predict_proba` would be pulled towards the training shares. This corrects for
    that, and its interval includes both the size of the batch and the doubt about the classes. It
    assumes that only the shares have changed, and not what each class looks like.

    Parameters
    ----------
    classifier : a fitted classifier
    X : table of shape (N, D)
    held_out : pair (X, y), optional
        Labelled rows that the classifier has not seen, with every class among them. Only the stack,
        and normal classes with a conjugate prior and independent rows, can do without them. If they
        differ from X in their gaps, each table is given the other's too.
    prob : float in (0, 1)
        The mass of the highest-density interval.
    random_state : int or NumPy generator

    Returns
    -------
    pandas.DataFrame
        `mean`, `sd`, `hdi_low` and `hdi_high`, by label.

    References
    ----------
    Bella, Ferri, Hernández-Orallo and Ramírez-Quintana (2010), "Quantification via probability
    estimators". Rubin (1981), "The Bayesian bootstrap".

    Examples
    --------
    >>> import bayesmodels as bm
    >>> clf = bm.GaussianClassifier.from_parameters([0, 2], 1.0, [0.5, 0.5])
    >>> rare = bm.GaussianClassifier.from_parameters([0, 2], 1.0, [0.9, 0.1])
    >>> prevalence(clf, rare.sample(5000, random_state=0)[0])["mean"].round(1).tolist()
    [0.9, 0.1]
    """
    prob = check_number("prob", prob, 0, 1, strict=True)
    rng = seeded(fix_seed(random_state), "prevalence")
    predictive = Predictive.from_estimator(classifier, X)
    confusion = None
    if held_out is not None:
        if not isinstance(held_out, tuple | list) or len(held_out) != 2:
            raise InputError("held_out must be a pair (X, y) of labelled rows.")
        known = Predictive.from_estimator(classifier, held_out[0])
        codes = _held_out_codes(held_out[1], known)
        masking = seeded(fix_seed(random_state), "gaps")
        if alike := _with_the_same_gaps(X, held_out[0], codes, masking):
            with silenced():  # about the cases, which has been said once
                predictive, known = (Predictive.from_estimator(classifier, x) for x in alike)
        probability = known.probabilities().to_numpy()
        confusion = confusion_draws(probability, codes, np.ones(len(codes)), rng)
    elif isinstance(classifier, Estimator):
        model = fitted_model(classifier)
        with silenced():
            table = model.read(X)
        confusion = model.confusion_draws(table, rng)
    if confusion is None:
        raise InputError(
            f"This {type(classifier).__name__} cannot say how it scores new members of each "
            "class. Pass held_out=(X, y), with labelled rows of every class that it has not seen."
        )
    prevalences = prevalence_draws(predictive.probabilities().to_numpy(), confusion, rng)
    low, high = _shortest_interval(prevalences, prob)
    reach = _NEAR_AN_END * (high - low)
    low, high = np.where(low < reach, 0, low), np.where(high > 1 - reach, 1, high)
    columns = {
        "mean": prevalences.mean(0),
        "sd": prevalences.std(0),
        "hdi_low": low,
        "hdi_high": high,
    }
    return pd.DataFrame(columns, pd.Index(predictive.classes, name="label"))


def _held_out_codes(y: Any, known: Predictive) -> Array:
    codes = read_codes(y, known._pairing, known.classes)
    if (absent := np.bincount(codes, minlength=len(known.classes)) == 0).any():
        raise InputError(
            f"held_out has no row of class(es) {listing(known.classes[absent])}. Add some."
        )
    return codes


def _with_the_same_gaps(
    cases: Any, members: Any, codes: Array, rng: np.random.Generator
) -> list[Any]:
    """Give two tables each other's gaps too, or return nothing if theirs are alike already."""
    if not all(np.ndim(x) == 2 and not issparse(x) for x in (cases, members)):
        return []  # such as texts for a pipeline, which have no columns to lack
    tables = [as_frame_or_array(x) for x in (cases, members)]
    first, second = (pd.DataFrame(table) for table in tables)
    if not all(isinstance(table, pd.DataFrame) for table in tables):
        second = (
            second.set_axis(first.columns, axis=1) if first.shape[1] == second.shape[1] else second
        )
    names = first.columns.intersection(second.columns)
    gaps = [frame[names].isna().to_numpy() for frame in (first, second)]
    source = np.repeat([0, 1], [len(first), len(second)])
    pooled = np.where(np.vstack(gaps), np.nan, 0)
    uneven = gaps_by_class(pooled, source, np.ones(len(source)))[1] < _UNEVEN_GAPS
    changed = gaps_have_changed([gaps[1][codes == k] for k in np.unique(codes)], gaps[0])
    if not (uneven & changed).any():
        return []
    found = []
    for table, frame, theirs in zip(tables, (first, second), gaps[::-1], strict=True):
        added = np.zeros(frame.shape, dtype=bool)
        added[:, frame.columns.get_indexer(names)] = rng.choice(theirs & changed, len(frame))
        masked = frame.mask(added)
        found.append(masked if isinstance(table, pd.DataFrame) else masked.to_numpy())
    return found


def _shortest_interval(draws: Array, prob: float) -> tuple[Array, Array]:
    """Return what `arviz.hdi` does. Importing that would take 25 times as long as all the rest."""
    ordered = np.sort(draws, axis=0)
    span = min(int(prob * len(ordered)), len(ordered) - 1)
    start = (ordered[span:] - ordered[: len(ordered) - span]).argmin(axis=0)
    columns = np.arange(draws.shape[1])
    return ordered[start, columns], ordered[start + span, columns]
