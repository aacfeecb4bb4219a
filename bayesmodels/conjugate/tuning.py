"""The choice of pooling, strength and temperature from leave-one-out scores.

Each is an average over a grid, weighted by the exponential of the score. That is steadier than
the best grid point, and it changes smoothly with the data.

References
----------
Hoffbeck and Landgrebe (1996), "Covariance matrix estimation and classification with limited
training data". Guo, Pleiss, Sun and Weinberger (2017), "On calibration of modern neural networks".
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from bayesmodels.conjugate.closed_form import ClosedForm, ConjugateFamily
from bayesmodels.conjugate.leave_one_out import HeldOut, leave_one_out, log_densities, log_weights
from bayesmodels.data.statistics import exceeds_rounding
from bayesmodels.numerics.arrays import EPSILON, Array, group_rows, log_sum_exp, median, softmax
from bayesmodels.storage.records import Record

# The constants of "auto". Programs rely on the numbers that they give, so none may change.
#
# From each class on its own to one covariance for all, closest where a little matters most.
POOLINGS = np.array([0, 0.03, 0.1, 0.3, 0.6, 1])
# In rows, by factors of about 3: from less than one row to more than a small sample has.
STRENGTHS = np.array([0.3, 1, 3, 10, 30, 100, 300])
# Below those, two a decade for a class that is narrower than the target with this confidence.
_MOST_WEAKER_STRENGTHS = 12
_NARROWER_CONFIDENCE = 0.99
# For a density alone they reach far lower, as the channels of a smooth spectrum are all but tied.
_DENSITY_STRENGTHS = np.geomspace(1e3, 1e-9, 25)
# Evenly spread in the evidence that they keep, and none below 1, which would add confidence.
TEMPERATURES = 1 / np.array([1, 0.9, 0.8, 0.7, 0.6, 0.45, 0.33, 0.25, 0.17, 0.1, 0.06])
# Classes count as apart if they lose under about this many nats a row even when so tempered.
_APART_LOSS = 0.01
_APART_TEMPERATURE = 2.2
# With fewer rows per class than this beyond the features, estimates need borrowing even so.
_SPARE_ROWS = 10
# Nats that could move no total, so that the scores of single features are not worth computing.
_NEGLIGIBLE = 1e-6
# A column is a spike in a class if one value has this share, so that its spread means little.
_SPIKE = 2 / 3
# With many more rows per class than this, leave-one-out shows overconfidence unaided.
_FEW_ROWS = 50
# The width of the prior on the log temperature grows with scarcity: ample data hold it at 1,
# and scarce data still leave it within a factor of about 2.
_WIDTH_PER_SCARCITY = 6
_WIDTHS = (0.05, 0.7)
# A temperature is worth advising if its gain is well past noise, and matters for each case.
_CLEAR_GAIN = 3
_CLEAR_GAIN_PER_ROW = 0.02


@dataclass(frozen=True)
class Tempering(Record, kind="tempering"):
    """A temperature, and how much it raises the leave-one-out log score: in all, and per row."""

    temperature: float
    gain: float
    gain_per_row: float

    @property
    def overconfident(self) -> bool:
        """Whether a temperature would clearly help."""
        return self.gain > _CLEAR_GAIN and self.gain_per_row > _CLEAR_GAIN_PER_ROW


def choose_settings(
    family: ConjugateFamily, held: HeldOut, pooling: float | None, strength: float | None
) -> tuple[float, float]:
    """Return pooling and strength, choosing whichever is `None`.

    The score is log p(y | x) + log p(x | y) / D. Where the classes are so far apart that borrowing
    cannot help a decision, it could only bias the variances. There the score also asks that each
    single feature be well predicted, and leans to borrowing little. A column that is mostly one
    value stays out of p(x | y), which would reward its variance for collapsing.
    """
    if pooling is None and (family.shared or len(family.statistics.count) == 1):
        pooling = 0.0
    if pooling is not None and strength is not None:
        return pooling, strength
    poolings = POOLINGS if pooling is None else np.array([pooling])
    strengths = _strengths(family) if strength is None else np.array([strength])

    prior = log_weights(family, held)[:, None]
    n_features = held.values.shape[1]
    smooth = _smooth_columns(held)
    labels = []
    softened = []
    features = []
    for candidate in poolings:
        densities = log_densities(family, held, candidate, strengths)
        labels.append(_totals(_label_scores(densities + prior, held), held))
        softened.append(_totals(_label_scores(densities / _APART_TEMPERATURE + prior, held), held))
        features.append(_totals(_own(densities, held), held))
    if not smooth.all():
        features = _feature_totals(family, held, smooth, poolings, strengths)
    least_loss = -np.max(softened) / max(held.weights.sum(), 1)
    spare_rows = _cases_per_class(family, held) - n_features
    apart = np.exp(-least_loss / _APART_LOSS) * np.clip(spare_rows / _SPARE_ROWS, 0, 1)

    # The scores share their training rows, so they overstate their evidence: more so in many
    # features. Where they are undecided, pooling is the safer side.
    total = (labels + np.divide(features, n_features)) / np.sqrt(n_features + 1)
    total += (1 - apart) * poolings[:, None]
    if apart * held.weights.sum() * n_features > _NEGLIGIBLE:
        singly = _feature_totals(family.without_correlations(), held, smooth, poolings, strengths)
        borrowing = np.log1p(poolings / POOLINGS[1])[:, None] + np.log(strengths)
        total += apart * (singly - borrowing)

    weight = softmax(total.ravel(), axis=0).reshape(total.shape)
    if pooling is None:
        pooling = min(round(float(weight.sum(axis=1) @ poolings), 15), 1.0)
    if strength is None:
        strength = float(np.exp(weight.sum(axis=0) @ np.log(strengths)))
    return pooling, strength


def choose_temperature(model: ClosedForm, method: str) -> Tempering:
    """Return the temperature under which the held-out rows' labels are best predicted.

    The score is flat for well-separated classes, so a prior decides there. With few rows for each
    feature it expects overconfidence, and with many it holds the temperature at 1.
    """
    family = replace(model.family, statistics=model.likelihood.statistics)
    held, densities = leave_one_out(model, method)
    prior = log_weights(family, held)[:, None]
    logs = np.log(TEMPERATURES)
    scores = _label_scores(densities / TEMPERATURES[:, None] + prior, held)

    rows = _cases_per_class(family, held)
    scarcity = (held.values.shape[1] + held.levels.shape[1]) / rows / (1 + rows / _FEW_ROWS)
    expected = np.log1p(scarcity)
    width = np.clip(_WIDTH_PER_SCARCITY * scarcity, *_WIDTHS)
    log_prior = np.log(np.gradient(logs)) - np.abs(logs - expected) / width
    temperature = float(np.exp(softmax(_totals(scores, held) + log_prior, axis=0) @ logs))

    tempered = _label_scores(densities / temperature + prior, held)
    gain = float(_totals(tempered - scores[0], held)[0])
    return Tempering(temperature, gain, gain / max(held.weights.sum(), 1))


def choose_for_density(family: ConjugateFamily, held: HeldOut) -> tuple[float, float]:
    """Return the pooling and strength under which the held-out features are best predicted."""
    alone = family.shared or len(family.statistics.count) == 1
    poolings = POOLINGS[:1] if alone else POOLINGS
    totals = _feature_totals(family, held, _smooth_columns(held), poolings, _DENSITY_STRENGTHS)
    pooling, strength = np.unravel_index(np.argmax(totals), np.shape(totals))
    return float(poolings[pooling]), float(_DENSITY_STRENGTHS[strength])


def _strengths(family: ConjugateFamily) -> Array:
    """Extend the grid downwards if some class is surely far narrower than the prior's target."""
    shape = family.shape
    statistics = family.statistics
    if family.shared or (statistics.count < 2).all():
        return STRENGTHS
    dof = (statistics.count[:, None] - 1) * shape.replicates(statistics.mean.shape[1])
    varies = exceeds_rounding(statistics.variances, statistics.mean)
    at_most = shape.pool(statistics.squares) / chdtri(np.maximum(dof, 1), _NARROWER_CONFIDENCE)
    target = family.target_variances / shape.replicates(statistics.mean.shape[1])
    narrowest = (at_most / target).min(where=varies, initial=1)
    steps = min(int(-2 * np.log10(max(narrowest, EPSILON))), _MOST_WEAKER_STRENGTHS)
    weaker = STRENGTHS[0] * np.geomspace(max(narrowest, EPSILON), 1, steps + 1)[:-1]
    return np.concatenate([weaker, STRENGTHS])


def _smooth_columns(held: HeldOut) -> Array:
    """Return a mask of the columns in which no class is mostly one repeated value."""
    smooth = np.ones(held.values.shape[1], dtype=bool)
    for members in group_rows(held.codes) if len(held.codes) else ():
        values = held.values[members]
        weights = held.weights[members]
        tied = values == median(values, weights)  # a value with over half the weight is the median
        repeated = tied.sum(axis=0) > 1
        smooth &= ~repeated | (weights @ tied <= _SPIKE * weights.sum())
    return smooth


def _cases_per_class(family: ConjugateFamily, held: HeldOut) -> float:
    """Count rows, but not the copies of a record."""
    return max(
        float((held.weights / np.maximum(held.copies, 1)).sum()) / len(family.statistics.count), 1
    )


def _own(logs: Array, held: HeldOut) -> Array:
    """Pick each row's own class from (K, A, n)."""
    return np.take_along_axis(logs, held.codes[None, None], axis=0)[0]


def _label_scores(log_joint: Array, held: HeldOut) -> Array:
    return _own(log_joint, held) - log_sum_exp(log_joint, axis=0)


def _feature_totals(
    family: ConjugateFamily, held: HeldOut, columns: Array, poolings: Array, strengths: Array
) -> list[Array]:
    """Return the total log p(x | y) of some columns, (A,), for each pooling."""
    if not columns.any():
        return [np.zeros(len(strengths))] * len(poolings)
    family = family.with_columns(columns)
    held = replace(held, values=held.values[:, columns])
    return [_totals(_own(log_densities(family, held, p, strengths), held), held) for p in poolings]


def _totals(scores: Array, held: HeldOut) -> Array:
    """Add up scores (A, n), over the rows that the other rows leave an estimate for."""
    return np.where(np.isfinite(scores).all(axis=0), scores, 0) @ held.weights
