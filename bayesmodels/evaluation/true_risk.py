"""Studies with a known truth: a rule's risk, and an estimator's bias."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri, ndtri

from bayesmodels.data.labels import positions
from bayesmodels.data.tables import as_input
from bayesmodels.decision.least_risk import choose
from bayesmodels.decision.loss import Loss, check_loss
from bayesmodels.errors import (
    InputError,
    check_count,
    check_number,
    check_size,
    fix_seed,
    listing,
    silenced,
)
from bayesmodels.estimators.base import columns_of, fitted_model
from bayesmodels.estimators.gaussian_classifier import GaussianClassifier
from bayesmodels.evaluation.scoring import probabilities_of
from bayesmodels.gaussian.base import PlugIn
from bayesmodels.numerics import EPSILON, Array, seeded

_REACH = 9.0  # standard deviations; the mass beyond is below rounding
_LINE_STEPS = 20_000
_PLANE_STEPS = 200
_ANGLES = 1_024

Rule: TypeAlias = Callable[[Array], Array]  # cases (n, D) to the positions of actions (n,)

_BISECTIONS = 52
_MOST_SWITCHES_PER_STEP = 8


class Risk(NamedTuple):
    """An expected loss, with an estimate of its numerical error.

    Attributes
    ----------
    value : float
    error : float
        Rounding for a closed form, the gap to coarser grids for quadrature, and one standard
        error for a simulation.
    method : {"closed form", "quadrature", "simulation"}
    """

    value: float
    error: float
    method: str


def bayes_risk(
    truth: GaussianClassifier, loss: Loss | None = None, *, n: int = 400_000, random_state: Any = 0
) -> Risk:
    """Return the least expected loss that any rule can have: with no `loss`, the Bayes error.

    The arguments are those of `expected_risk`.

    Examples
    --------
    >>> truth = GaussianClassifier.from_parameters([0, 2], 1.0, [0.5, 0.5])
    >>> round(bayes_risk(truth).value, 6)
    0.158655
    """
    return expected_risk(truth, truth, loss, n=n, random_state=random_state)


def expected_risk(
    classifier: Any,
    truth: GaussianClassifier,
    loss: Loss | None = None,
    *,
    n: int = 400_000,
    random_state: Any = 0,
) -> Risk:
    """Return the expected loss of a classifier's least-loss actions, on cases from `truth`.

    A rule that depends on one direction is integrated in closed form between its thresholds, and
    one that depends on two by quadrature over angles. Any other is simulated.

    Parameters
    ----------
    classifier : any fitted classifier with `predict_proba`, or a function
        A function is a rule of your own. It takes cases (n, D), which are a DataFrame if `truth`
        has named features, and returns the name of each one's action, (n,).
    truth : GaussianClassifier
        From `GaussianClassifier.from_parameters`.
    loss : Loss, optional
        By default zero-one.
    n : int
        The number of cases, if they must be simulated.
    random_state : int or NumPy generator

    Returns
    -------
    Risk
    """
    known = known_parameters(truth, "truth")
    loss = check_loss(loss, truth.classes_)
    costs = loss.matrix(truth.classes_)
    n = check_count("n", n, least=100)
    seed = fix_seed(random_state)
    plain = callable(classifier) and not hasattr(classifier, "predict_proba")
    rule = _own_rule(classifier, truth, loss) if plain else rule_of(classifier, truth, costs)
    seen = _directions_seen(classifier, truth)
    roots = np.linalg.cholesky(truth.covariances_)
    # For each class, axes in which it is standard normal, spanning all that the rule can see.
    axes = [root @ np.linalg.qr(root.T @ seen).Q for root in roots]
    if seen.shape[1] > 2:
        return _simulate(rule, truth, costs, roots, n, seeded(seed, "risk"))

    def integrate(steps: int) -> Array:
        parts = [_integrate(rule, known, k, axes[k], costs[:, k], steps) for k in range(len(axes))]
        return truth.class_prior_ @ np.array(parts)

    line = seen.shape[1] == 1
    smooth = isinstance(classifier, GaussianClassifier)
    steps = _LINE_STEPS if line else _PLANE_STEPS
    value, error = integrate(steps)
    if not smooth:  # its regions can be thinner than any grid, so see what a coarser one misses
        error += abs(value - integrate(steps // 3)[0])
    error += 64 * EPSILON * np.abs(costs).max()
    return Risk(float(value), float(error), "closed form" if line and smooth else "quadrature")


def known_parameters(classifier: Any, name: str) -> PlugIn:
    """Return the normal classes of a classifier that holds one value of each parameter."""
    found = _normal_point(classifier)
    if found is None or classifier.temperature_ != 1:
        raise InputError(
            f"{name} must be a GaussianClassifier with one value of each normal parameter, no "
            "temperature, warp, category, covariate or ignored column. Fit a GaussianClassifier "
            "with method='unbiased' or 'mle', or use GaussianClassifier.from_parameters."
        )
    return found


def rule_of(classifier: Any, like: Any, costs: Array) -> Rule:
    """Return a classifier's least-loss rule on plain arrays with the columns of `like`."""
    names = getattr(classifier, "feature_names_in_", None)
    if names is not None:
        names = getattr(like, "feature_names_in_", names)

    def rule(cases: Array) -> Array:
        table = (
            cases
            if names is None or len(names) != cases.shape[1]
            else pd.DataFrame(cases, columns=names)
        )
        with silenced():  # about far cases of our own making
            return choose(probabilities_of(classifier, table, like.classes_), costs).best

    return rule


def _own_rule(function: Callable[[Any], Any], truth: GaussianClassifier, loss: Loss) -> Rule:
    """Return a user's function from cases to actions as one to their positions in the loss."""

    def rule(cases: Array) -> Array:
        actions = np.asarray(function(as_input(cases, columns_of(truth))), dtype=object)
        if actions.shape not in {(len(cases),), (len(cases), 1)}:
            raise InputError(
                f"The rule gave the shape {actions.shape} for {len(cases):,} cases. Return one "
                "action for each row, as numpy.where does."
            )
        codes, names = pd.factorize(actions.ravel(), use_na_sentinel=False)
        indices = positions(names.tolist(), loss.actions.tolist())
        if (indices < 0).any():
            raise InputError(
                f"The rule gave {listing(names[indices < 0])}, but the actions are "
                f"{listing(loss.actions)}. Return those, or pass a loss that has yours."
            )
        return indices[codes]

    return rule


def _normal_point(classifier: Any) -> PlugIn | None:
    if not isinstance(classifier, GaussianClassifier):
        return None
    model = fitted_model(classifier)
    densities = model.class_conditionals
    normal = isinstance(densities, PlugIn) and densities.nu is None and model.used.all()
    return densities if normal else None  # type: ignore[return-value]


def _directions_seen(classifier: Any, truth: GaussianClassifier) -> Array:
    """Return (D, R), spanning the directions that can change the action."""
    point = _normal_point(classifier)
    if point is None or len(point.covariance) > 1 or columns_of(classifier) != columns_of(truth):
        return np.eye(truth.n_features_in_)
    gaps = point.matrices.apply(point.whitener[0], (point.means[1:] - point.means[0]).T)
    rank = max(int(np.linalg.matrix_rank(gaps)), 1)
    white = np.linalg.svd(gaps, full_matrices=False).U[:, :rank]
    return point.matrices.apply(point.matrices.transpose(point.whitener[0]), white)


def _integrate(
    rule: Rule, known: PlugIn, k: int, axes: Array, costs: Array, steps: int
) -> tuple[float, float]:
    """Return the mean cost for class k along rays in `axes` (D, 1 or 2), and the angular error."""
    angles = 2 * np.pi * (np.arange(_ANGLES) + 0.5) / _ANGLES
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    line = axes.shape[1] == 1
    directions = (np.array([[1.0], [-1.0]]) if line else circle) @ axes.T
    even = np.tile(np.linspace(0, _REACH, steps), (len(directions), 1))
    radii = np.sort(np.hstack([even, *_radii_near_narrow_classes(known, k, directions)]), axis=1)
    radii = np.clip(radii, _REACH * EPSILON**0.5, _REACH)  # the mean itself may be on a boundary
    switches = find_switches(rule, known.means[k], directions, radii)
    by_ray = cost_along_rays(switches, costs, axes.shape[1])
    if line:
        return float(by_ray.mean()), 0.0
    coarser = by_ray.reshape(-1, 8).mean(axis=0)
    unseen = np.ptp(costs) * _mass_between_rays(known, k)
    return float(by_ray.mean()), float(np.abs(coarser - by_ray.mean()).max() + unseen)


def _radii_near_narrow_classes(known: PlugIn, k: int, directions: Array) -> Iterator[Array]:
    """Yield further radii, at which each ray passes through a class narrower than class k."""
    offsets = -known.whiten(known.means[k, None])[:, :, 0]
    for j, whitener in enumerate(known.whitener):
        along = known.matrices.apply(whitener, directions.T).T
        speed = np.linalg.norm(along, axis=1, keepdims=True)
        if speed.max() > 2:
            yield (along @ offsets[j, :, None] / speed + np.linspace(-6, 6, 25)) / speed


def _mass_between_rays(known: PlugIn, k: int) -> float:
    """Bound class k's mass about any class so small that it could lie between two rays."""
    if len(known.covariance) == 1 or known.n_features != 2:
        return 0.0
    whitener = known.matrices.dense(known.whitener[k])
    variances = np.linalg.eigvalsh(whitener @ known.matrices.dense(known.covariance) @ whitener.T)
    small = 6 * np.sqrt(variances[:, 1]) < 2 * np.pi * _REACH / _ANGLES
    return float(6**2 / 2 * np.sqrt(np.abs(variances[small].prod(axis=1))).sum())


def _simulate(
    rule: Rule, truth: Any, costs: Array, roots: Array, n: int, rng: np.random.Generator
) -> Risk:
    """Score each action by its true conditional risk, which varies less than its realised loss."""
    value = variance = 0.0
    for weight, mean, root in zip(truth.class_prior_, truth.means_, roots, strict=True):
        count = max(round(n * weight), 100)
        risks = []
        for piece in np.array_split(np.arange(count), count * len(mean) // 2**22 + 1):
            cases = mean + rng.standard_normal((len(piece), len(mean))) @ root.T
            probability = truth.predict_proba(as_input(cases, columns_of(truth)))
            risks.append(np.vecdot(probability, costs[rule(cases)]))
        value += weight * np.concatenate(risks).mean()
        variance += weight**2 * np.concatenate(risks).var(ddof=1) / count
    return Risk(float(value), float(np.sqrt(variance)), "simulation")


# --------------------------------------------------------------------------------------------------
# Where a rule changes its action along lines, and the normal mass of each action.


class Switches(NamedTuple):
    """Each ray's first action; and for each switch, its ray, radius, and old and new action."""

    first: Array
    ray: Array
    radius: Array
    old: Array
    new: Array


def find_switches(rule: Rule, origin: Array, directions: Array, radii: Array) -> Switches:
    """Walk from `origin` (D,) along `directions` (R, D) by `radii` (R, T), bisecting each change.

    A region is missed only if it lies within one step and has the same action on both sides.
    """
    pieces = np.array_split(np.arange(len(radii)), radii.size * len(origin) // 2**22 + 1)
    grids = (origin + radii[at, :, None] * directions[at, None] for at in pieces if len(at))
    actions = np.concatenate([rule(grid.reshape(-1, len(origin))) for grid in grids])
    actions = actions.reshape(radii.shape)
    ray, step = np.nonzero(np.diff(actions, axis=1))
    start = radii[ray, step]
    end = radii[ray, step + 1]
    old = actions[ray, step]
    last = actions[ray, step + 1]
    found = [(ray[:0], start[:0], old[:0], old[:0])]
    while ray.size and len(found) <= _MOST_SWITCHES_PER_STEP:
        low = start
        high = end
        new = last
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            there = rule(origin + middle[:, None] * directions[ray])
            same = there == old
            low = np.where(same, middle, low)
            high = np.where(same, high, middle)
            new = np.where(same, new, there)
        new = last if len(found) == _MOST_SWITCHES_PER_STEP else new
        found.append((ray, high, old, new))
        more = new != last  # a thin region, such as a reject zone, lay within the step
        ray = ray[more]
        start = high[more]
        end = end[more]
        old = new[more]
        last = last[more]
    return Switches(actions[:, 0], *map(np.concatenate, zip(*found, strict=True)))


def cost_along_rays(switches: Switches, costs: Array, dimensions: int) -> Array:
    """Return each ray's mean cost, (R,), when the radius is that of a standard normal."""
    beyond = chdtrc(dimensions, switches.radius**2)
    changes = (costs[switches.new] - costs[switches.old]) * beyond
    return costs[switches.first] + np.bincount(switches.ray, changes, len(switches.first))


# --------------------------------------------------------------------------------------------------
# Repeated sampling that shows how estimators of a variance err.
#
# The correction of a fit is `corrected_for_bias`, in gaussian/mle_and_bias_correction.py.


# Each estimator is the centred sum of squares over n plus this.
_DIVISOR_OFFSETS = {"mle": 0, "unbiased": -1, "least_mse": 1, "posterior_mean": -3}


def bias_study(
    sizes: Iterable[int] = (1, 2, 3, 5, 10, 20, 50),
    *,
    variance: float = 1.0,
    repeats: int = 20_000,
    prob: float = 0.94,
    random_state: Any = None,
) -> pd.DataFrame:
    """Estimate a known variance from many normal samples of each size.

    The MLE averages (n - 1) / n of the truth. Unbiased does not mean best: removing that bias
    raises the mean squared error, and the divisor n + 1 ("least_mse") beats both. The posterior
    mean under the reference prior has the divisor n - 3, and the worst error. Its interval is the
    classical chi-squared one, which covers as stated where standard errors do not.

    Parameters
    ----------
    sizes : sequence of int
    variance : float
        The truth.
    repeats : int
        The number of samples of each size.
    prob : float in (0, 1)
        The intervals' stated coverage. The posterior's is equal-tailed; the others are the usual
        estimate plus or minus standard errors.
    random_state : int or NumPy generator, optional

    Returns
    -------
    pandas.DataFrame
        Indexed by `n` and `estimator`, with the `mean` estimate, its Monte Carlo error `mcse`, its
        `expected` value in theory, `bias`, `mse` and `coverage`. `chi_squared_coverage` is that of
        the exact classical interval, which belongs to no one estimator, and `stated_coverage` is
        `prob`. What does not exist is missing.

    Examples
    --------
    >>> study = bias_study([5], random_state=0).loc[5]
    >>> study["expected"].round(2).to_dict()
    {'mle': 0.8, 'unbiased': 1.0, 'least_mse': 0.67, 'posterior_mean': 2.0}
    >>> study["mse"].idxmin()
    'least_mse'
    """
    if not np.iterable(sizes) or not (counts := sorted({check_count("A size", n) for n in sizes})):
        raise InputError(
            f"sizes must be a list of sample sizes, such as [2, 5, 10], not {sizes!r}."
        )
    variance = check_number("variance", variance, 0, strict=True)
    tail = (1 - check_number("prob", prob, 0, 1, strict=True)) / 2
    check_size(check_count("repeats", repeats, least=2) * counts[-1], "The study", "Lower repeats.")
    rng = seeded(fix_seed(random_state), "bias")
    rows = {}
    for n in counts:
        samples = np.sqrt(variance) * rng.standard_normal((n, repeats))
        squares = ((samples - samples.mean(axis=0)) ** 2).sum(axis=0)
        # The classical interval is also the posterior's, under the reference prior.
        exact = squares / chdtri(n - 1 or np.nan, np.array([[tail], [1 - tail]]))
        reach = -ndtri(tail) * np.sqrt(2 / max(n - 1, 1))
        for name, offset in _DIVISOR_OFFSETS.items():
            divisor = n + offset if n + offset > 0 else np.nan
            estimate = squares / divisor
            interval = (
                exact if name == "posterior_mean" else np.outer([1 - reach, 1 + reach], estimate)
            )
            mean = estimate.mean()
            rows[n, name] = {
                "mean": mean,
                "mcse": estimate.std(ddof=1) / np.sqrt(repeats),
                "expected": variance * (n - 1) / divisor,
                "bias": mean - variance,
                "mse": ((estimate - variance) ** 2).mean(),
                "coverage": _coverage(interval, variance),
                "chi_squared_coverage": _coverage(exact, variance),
                "stated_coverage": prob if n > 1 else np.nan,
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["n", "estimator"])


def _coverage(interval: Array, truth: float) -> float:
    low, high = interval
    return float(np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high)).mean())
