"""Complete, ordinary rows that stand in for a table with gaps or outliers.

They only scale a prior or a distance. The likelihood always gets every row as it was given.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import LabelledRows
from bayesmodels.numerics.arrays import Array, median, missing_patterns, t_normaliser

_FALSE_ALARMS = 0.05  # an alarm costs only a little noise, and a miss biases the prior
_ROUNDS = 20  # enough to forget the start when four values in five are missing
_MOST_CORRELATED = 200  # features, beyond which each is filled by itself
MIN_NU = 2.1  # the range of a Student-t class's degrees of freedom
MAX_NU = 200.0
_NU_GRID = np.geomspace(MIN_NU, MAX_NU, 24)
_EM_STEPS = 30
_MOST_ROWS = 5_000
_SD_PER_MAD = 1.4826
_GROSS = 5.0  # robust standard deviations; a normal value gets there once in 1.7 million
_FEWEST_ROWS = 2


def representative_rows(rows: LabelledRows, n_classes: int) -> LabelledRows:
    """Return the complete rows if they are enough, and like the others; or else all, filled in.

    Where a value goes missing because of the row's other values, the complete rows are a selected
    sample, whose spread is too narrow.
    """
    complete = rows.complete()
    filled = mean_filled(rows, n_classes)
    if _adequate(complete, filled, n_classes) and not _selected(rows, filled, n_classes):
        return complete
    return imputed_rows(rows, n_classes)


def imputed_rows(rows: LabelledRows, n_classes: int) -> LabelledRows:
    """Return the rows with each gap drawn from its class's Gaussian, given the rest of its row."""
    order = np.lexsort((*rows.values.T, rows.codes))  # so that the order of the rows is no matter
    ordered = rows.take(order)
    return _imputed(ordered, mean_filled(ordered, n_classes), n_classes).take(np.argsort(order))


def _selected(rows: LabelledRows, filled: LabelledRows, n_classes: int) -> bool:
    """Test whether any column's residuals, or their sizes, differ in the complete rows."""
    present = ~np.isnan(rows.values)
    is_complete = present.all(axis=1)
    members = rows.codes == np.arange(n_classes)[:, None]
    weights = rows.frequencies[:, None] * present

    def centred(values: Array) -> Array:
        means = members @ (weights * values) / np.maximum(members @ weights, 1)
        return values - means[rows.codes]

    residual = centred(filled.values - filled.values[0])
    group = centred(is_complete[:, None] * np.ones(present.shape))
    limit = -ndtri(_FALSE_ALARMS / (4 * present.shape[1]))
    for values in (residual, centred(np.abs(residual))):
        null = (weights * values**2).sum(axis=0) * (weights * group**2).sum(axis=0)
        covariance = (weights * values * group).sum(axis=0)
        if (covariance**2 * weights.sum(axis=0) > limit**2 * null).any():
            return True
    return False


def _imputed(rows: LabelledRows, filled: LabelledRows, n_classes: int) -> LabelledRows:
    """Draw the gaps from each class's Gaussian, refit it, and repeat: stochastic EM."""
    varying = class_statistics(filled, n_classes, correlated=False).varying()
    gappy = rows.with_columns(varying)
    current = filled.with_columns(varying)
    size = int(varying.sum())
    rng = np.random.default_rng(0)
    for _ in range(_ROUNDS if size else 0):
        statistics = class_statistics(current, n_classes, correlated=size <= _MOST_CORRELATED)
        sd = np.sqrt(statistics.pooled_variances)
        for k in range(n_classes):
            members = rows.codes == k
            residuals = (gappy.values[members] - statistics.mean[k]) / sd
            # One row of the pooled variances keeps each covariance regular.
            if statistics.correlated:
                scatter = statistics.scatter[k] / np.outer(sd, sd) + np.eye(size)
                drawn = _draw_gaps(residuals, scatter / statistics.count[k], rng)
            else:
                spread = np.sqrt((statistics.squares[k] / sd**2 + 1) / statistics.count[k])
                drawn = spread * rng.standard_normal(residuals.shape)
            guesses = statistics.mean[k] + sd * drawn
            current.values[members] = np.where(np.isnan(residuals), guesses, gappy.values[members])
    values = filled.values.copy()
    values[:, varying] = current.values
    return replace(filled, values=values)


def _draw_gaps(residuals: Array, covariance: Array, rng: np.random.Generator) -> Array:
    """Fill the gaps from the normal with mean zero, given each row's other values."""
    precision = np.linalg.inv(covariance)
    drawn = np.nan_to_num(residuals)
    for positions, observed in missing_patterns(residuals):
        if not observed.all():
            assert positions is not None
            spread = np.linalg.inv(precision[~observed][:, ~observed])
            mean = -drawn[positions] @ precision[:, ~observed] @ spread
            noise = rng.standard_normal(mean.shape) @ np.linalg.cholesky(spread).T
            drawn[np.ix_(positions, ~observed)] = mean + noise
    return drawn


def core_rows(rows: LabelledRows, n_classes: int) -> LabelledRows:
    """Drop gross outliers, and narrow the rest until their covariance is about the t's scale.

    Scaled to the rows as they are, the prior would be too wide, and would pull `nu` upwards.
    """
    ordinary = _without_gross_outliers(rows, n_classes)
    statistics = class_statistics(ordinary, n_classes, correlated=False)
    varying = statistics.varying()
    if not varying.any():
        return ordinary
    # Variances alone measure distance here, since they exist however few the rows.
    own = statistics.with_columns(varying)
    sd = np.sqrt((own.pooled_variances + own.squares) / own.count[:, None])
    squares = ((rows.values - statistics.mean[rows.codes])[:, varying] / sd[rows.codes]) ** 2
    levels = (np.arange(_MOST_ROWS) + 0.5) / _MOST_ROWS
    weights = np.broadcast_to(rows.frequencies[:, None], squares.shape).ravel()
    squares = np.quantile(squares.ravel(), levels, weights=weights, method="inverted_cdf")
    centre = statistics.mean[ordinary.codes]
    narrowed = centre + np.sqrt(_t_scale(squares)) * (ordinary.values - centre)
    return replace(ordinary, values=narrowed)


def _t_scale(squares: Array) -> float:
    """Return the likeliest squared scale of a t, by EM at each `nu`, for values of variance 1."""
    nu = _NU_GRID[:, None]
    scale = np.ones((len(_NU_GRID), 1))
    for _ in range(_EM_STEPS):
        scale = ((nu + 1) * squares / (nu + squares / scale)).mean(axis=1, keepdims=True)
        scale = np.clip(scale, 0.1, 1)  # many ties would send it to zero
    decay = (nu + 1) * np.log1p(squares / (nu * scale)).mean(axis=1, keepdims=True)
    return float(scale.flat[(t_normaliser(nu, 1) - (np.log(nu * scale) + decay) / 2).argmax()])


def mean_filled(rows: LabelledRows, n_classes: int) -> LabelledRows:
    """Put the class's mean in each gap, or the overall mean if the class has no value at all."""
    gaps = np.isnan(rows.values)
    values = rows.values.copy()
    overall = _observed_mean(rows, np.zeros(values.shape[1]))
    for k in range(n_classes):
        members = rows.codes == k
        np.copyto(
            values, _observed_mean(rows.take(members), overall), where=gaps & members[:, None]
        )
    return replace(rows, values=values)


def _without_gross_outliers(rows: LabelledRows, n_classes: int) -> LabelledRows:
    """Drop complete rows that lie very far from their class's median in any column."""
    weights = rows.frequencies
    members = [rows.codes == k for k in range(n_classes)]
    centres = np.array([median(rows.values[m], weights[m]) for m in members])
    deviation = np.abs(rows.values - centres[rows.codes])
    own = np.array([median(deviation[m], weights[m]) for m in members])
    # The pooled figure guards a small class against a spread that is narrow by chance.
    spread = _SD_PER_MAD * np.maximum(own, median(deviation, weights))[rows.codes]
    ordinary = rows.take(((deviation <= _GROSS * spread) | (spread == 0)).all(axis=1))
    return ordinary if _adequate(ordinary, rows, n_classes) else rows


def _observed_mean(rows: LabelledRows, default: Array) -> Array:
    anchor = np.nan_to_num(np.fmin.reduce(rows.values, axis=0))
    count = rows.frequencies @ ~np.isnan(rows.values)
    total = rows.frequencies @ np.nan_to_num(rows.values - anchor)
    return np.where(count > 0, anchor + total / np.where(count > 0, count, 1), default)


def _adequate(some: LabelledRows, every: LabelledRows, n_classes: int) -> bool:
    """Tell whether some rows are enough to show every class, and every column's spread."""
    if (some.counts(n_classes) < np.minimum(_FEWEST_ROWS, every.counts(n_classes))).any():
        return False
    return bool(((np.ptp(some.values, axis=0) > 0) == (np.ptp(every.values, axis=0) > 0)).all())
