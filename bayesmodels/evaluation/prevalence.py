"""The prevalence of each class among unlabelled cases, from the mean of their class probabilities.

Whatever the prevalences p, that mean is p' M. Row k of the confusion matrix M is the mean of the
same probabilities among members of class k. So p solves a small linear system. This needs neither
calibrated probabilities nor the training prevalence, only that each class looks as it did.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import chdtrc

from bayesmodels.data.labels import read_codes
from bayesmodels.data.parsing import as_frame_or_array
from bayesmodels.data.screening import gaps_by_class
from bayesmodels.data.tables import Data
from bayesmodels.decision import Predictive
from bayesmodels.distributions.fit import Fit
from bayesmodels.errors import (
    FitError,
    InputError,
    check_number,
    check_size,
    fix_seed,
    listing,
    silenced,
)
from bayesmodels.estimators.base import Estimator, fitted_model
from bayesmodels.numerics import DENSE, EPSILON, Array, seeded, softmax

N_DRAWS = 4_000
_PRIOR_MISTAKES = 0.5  # rows, as in Jeffreys's prior: a class with no error so far may yet have one
_FEWEST_POSSIBLE = 200
_PAIRINGS = 20  # of each draw of M with draws of the batch, if few solutions are possible
_ROUNDING = 1e-12  # in a share
_SWEEPS = 30  # of Gibbs sampling, which starts near the posterior
_UNLIKE_ANY_MIXTURE = 1e-4  # a p-value
_SUM_WEIGHT = 1e3  # of the equation that the shares add up to 1
_MEMBERS = 20_000  # of each class


def confusion_draws(
    probability: Array, codes: Array, weights: Array, rng: np.random.Generator
) -> Array:
    """Draw M, (S, K, K), by the Bayesian bootstrap of held-out probabilities (n, K)."""
    n_classes = probability.shape[1]
    confusion = np.empty((N_DRAWS, n_classes, n_classes))
    for k in range(n_classes):
        own = codes == k
        mistake = np.average(probability[~own], axis=0, weights=weights[~own])
        rows = np.vstack([probability[own], mistake])
        counts = np.append(weights[own], _PRIOR_MISTAKES)
        # With four rows fewer, the bootstrap's variance is that of Student's t for a mean.
        confusion[:, k] = _bootstrapped_mean(rows, counts * max(1 - 4 / counts.sum(), 0.5), rng)
    return confusion


def prevalence_draws(probability: Array, confusion: Array, rng: np.random.Generator) -> Array:
    """Draw the prevalences, (N_DRAWS, K), from the cases' probabilities (N, K) and draws of M.

    Under a flat prior, the solutions that are possible shares count by the Jacobian 1 / |det M|.
    If almost none is, as when a class is absent, a normal approximation is cut off at zero.
    """
    # Half a case of each class keeps a small or uniform batch from seeming certain.
    rows = np.vstack([probability, confusion.mean(axis=0)])
    counts = np.append(np.ones(len(probability)), np.full(probability.shape[1], _PRIOR_MISTAKES))
    seen = _bootstrapped_mean(rows, counts, rng)
    systems = confusion.mT[np.arange(N_DRAWS) % len(confusion)]
    log_det = np.linalg.slogdet(systems)[1]
    if not np.isfinite(log_det).all():
        raise FitError(
            "The classifier cannot tell some classes apart, so their shares are unknown."
        )
    inverses = np.linalg.pinv(systems)
    prevalences, log_dets = _possible(inverses, seen, log_det)
    if len(prevalences) < _FEWEST_POSSIBLE:  # the two are independent, so any pair is a draw
        pairs = (_possible(inverses, np.roll(seen, x, axis=0), log_det) for x in range(_PAIRINGS))
        prevalences, log_dets = map(np.concatenate, zip(*pairs, strict=True))
    if len(prevalences) < _FEWEST_POSSIBLE:
        prevalences = _at_the_boundary(confusion, seen, rng)
    else:  # the largest weights are capped, so that a few draws cannot take over
        log_dets = np.maximum(log_dets, np.quantile(log_dets, 0.02))
        prevalences = rng.choice(prevalences, N_DRAWS, p=softmax(-log_dets, axis=0))
    return prevalences / prevalences.sum(axis=1, keepdims=True)


def _possible(inverses: Array, seen: Array, log_det: Array) -> tuple[Array, Array]:
    """Solve for each draw's shares, and keep those with none negative, with their `log_det`."""
    prevalences = (inverses @ seen[:, :, None])[:, :, 0]
    prevalences[np.abs(prevalences) < _ROUNDING] = 0
    possible = (prevalences >= 0).all(axis=1)
    return prevalences[possible], log_det[possible]


def _at_the_boundary(confusion: Array, seen: Array, rng: np.random.Generator) -> Array:
    """Draw prevalences p from seen ~ Normal(M' p, cov(seen) + sum of p[k]^2 cov(M[k])).

    The covariance is held at the nearest possible p. Each step moves cases between two classes.
    """
    from scipy.stats import truncnorm

    mean = confusion.mean(axis=0)
    nearest = _nearest(mean.T, seen.mean(axis=0))
    errors = seen - nearest @ confusion[np.arange(N_DRAWS) % len(confusion)]
    whitener = DENSE.whitener(np.atleast_2d(np.cov(errors[:, 1:].T)))  # the first is redundant
    design = mean[:, 1:] @ whitener.T
    target = whitener @ seen.mean(axis=0)[1:]
    draws = np.tile(_nearest(design.T, target), (N_DRAWS, 1))
    draws /= draws.sum(axis=1, keepdims=True)
    if chdtrc(len(target), ((target - draws[0] @ design) ** 2).sum()) < _UNLIKE_ANY_MIXTURE:
        raise FitError(
            "No mixture of the classes would score as these cases do, so more than the prevalence "
            "has changed. Look for a change in the measurements, or pass held_out= with labelled "
            "rows from the same source as these."
        )
    for gaining in np.tile(np.arange(len(mean)), _SWEEPS):
        odds = draws.mean(axis=0) + EPSILON
        odds[gaining] = 0
        losing = rng.choice(len(mean), p=odds / odds.sum())
        step = design[gaining] - design[losing]
        sd = 1 / np.linalg.norm(step)
        centre = (target - draws @ design) @ step * sd**2
        low = (-draws[:, gaining] - centre) / sd
        high = np.maximum((draws[:, losing] - centre) / sd, np.nextafter(low, np.inf))
        moved = centre + sd * truncnorm.ppf(rng.random(N_DRAWS), low, high)
        moved = np.clip(moved, -draws[:, gaining], draws[:, losing])
        draws[:, gaining] += moved
        draws[:, losing] -= moved
    return draws


def _nearest(system: Array, seen: Array) -> Array:
    """Solve by least squares, for shares that are not negative and add up to 1."""
    from scipy.optimize import nnls

    weight = _SUM_WEIGHT * np.abs(system).max()
    equations = np.vstack([system, np.full(system.shape[1], weight)])
    return nnls(equations, np.append(seen, weight))[0]


def _bootstrapped_mean(rows: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Draw the mean of rows (n, K) under Dirichlet(counts) weights, (N_DRAWS, K)."""
    if len(rows) > N_DRAWS:  # then it is normal, with the same mean and covariance
        spread = np.cov(rows.T, aweights=counts, ddof=0) / (counts.sum() + 1)
        return rng.multivariate_normal(np.average(rows, 0, counts), spread, N_DRAWS, method="eigh")
    return np.vstack([rng.dirichlet(counts, N_DRAWS // 10) @ rows for _ in range(10)])


def own_confusion(model: Fit, like: Data, rng: np.random.Generator) -> Array | None:
    """Draw M, (S, K, K), for new members that miss what some cases miss, if the model can tell.

    Real classes are seldom of the modelled form, so this bootstraps held-out training rows. Only
    classes that are known are simulated.
    """
    if like.ends is not None:
        return None
    if model.is_known:
        seed = fix_seed(rng)
        return _mean_probabilities(model, _simulated_gaps(model, like, _MEMBERS, seed)[1], seed)
    if (held := model.held_rows) is None:
        return None
    return confusion_draws(*held, rng) + _effect_of_gaps(model, like, fix_seed(rng))


def _effect_of_gaps(model: Fit, like: Data, seed: int) -> Array | float:
    """Return how M changes, (1, K, K), when members miss a table's values, not the training's."""
    count = _MEMBERS if model.class_conditionals.traits.quick_marginals else _MEMBERS // 5
    before, after = _simulated_gaps(model, like, count, seed)
    if (before == after)[:, model.modelled].all():
        return 0.0
    then, now = (_mean_probabilities(model, gaps, seed) for gaps in (before, after))
    return now - then


def gaps_have_changed(by_class: Iterable[Array], batch: Array) -> Array:
    """Mask the columns whose missingness in a batch is that of no mixture of the classes.

    The masks of each class, and those of the batch, have shape (n, D).
    """
    shares = np.array([own.mean(axis=0) for own in by_class])
    return (batch.mean(axis=0) < shares.min(axis=0)) | (batch.mean(axis=0) > shares.max(axis=0))


def _simulated_gaps(model: Fit, like: Data, count: int, seed: int) -> tuple[Array, Array]:
    """Mask values, (K count, D), for members of each class: as in training, and as in a table.

    A class keeps its own gaps in each column where nothing shows that they have changed.
    """
    rng = seeded(seed, "gaps")
    batch = np.isnan(like.values)
    drawn = batch[rng.integers(len(batch), size=len(model.classes) * count)]
    if (by_class := model.training_gaps) is None:
        return np.zeros_like(drawn), drawn
    own = np.vstack([rng.choice(masks, count) for masks in by_class])
    return own, np.where(gaps_have_changed(by_class, batch), drawn, own)


def _mean_probabilities(model: Fit, gaps: Array, seed: int) -> Array:
    """Score equally many members of each class, with these masks (K n, D), as M (1, K, K)."""
    count = len(gaps) // len(model.classes)
    check_size(3 * gaps.size, "The simulated members", "Pass held_out=.")
    members = model.members(np.arange(len(model.classes)).repeat(count), seeded(seed, "members"))
    values = np.where(gaps, np.nan, members)
    posterior = model.class_posterior(Data.of(values, model.columns))
    with silenced():
        found = posterior.approximate.probabilities()
    return found.reshape(1, len(model.classes), count, -1).mean(axis=2)


# --------------------------------------------------------------------------------------------------
# How common each class is in a batch that has no labels.


_UNEVEN_GAPS = 0.05  # the p-value below which two tables differ in a column's missingness
_NEAR_AN_END = 0.02  # of an interval's width: the draws cannot tell that from the end itself


def prevalence(
    classifier: Any, X: Any, *, held_out: Any = None, prob: float = 0.94, random_state: Any = 0
) -> pd.DataFrame:
    """Estimate the class shares in the population that some unlabelled cases come from.

    The mean of `predict_proba` would be pulled towards the training shares. This corrects for
    that, and its interval includes both the size of the batch and the uncertainty about the
    classes. It assumes that only the shares have changed, and not what each class looks like.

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
        confusion = own_confusion(model, table, rng)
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
    """Give two tables each other's missing values too, or return nothing if they are alike."""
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
