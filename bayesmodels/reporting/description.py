"""What `print` says of a fit."""

import numpy as np

from bayesmodels.distributions.calibration import Calibration
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.errors import listing
from bayesmodels.stacking.fit import StackFit


def describe(fit: GaussianFit) -> list[str]:
    """Return the lines: the model, how it was solved, and any reason to doubt it."""
    family = fit.family
    parts = [
        f"{fit.used.sum()} feature(s)",
        f"{'shared ' * family.shared}{family.shape.name} covariance",
        *["Student-t"] * family.student_t,
    ]
    if categorical := len(fit.columns.levels):
        parts[0] = parts[0].replace("feature", "numeric feature")
        parts = [*(parts if fit.used.any() else []), f"{categorical} categorical feature(s)"]
    lines = [f"method: {fit.method}", f"engine: {fit.engine}"]
    if (training := fit.training) is None:
        lines = ["parameters: given"]
    elif training.reported_prior is not None:
        lines.append(f"prior: {training.reported_prior.describe()}")
    columns = fit.columns
    if columns.covariates:
        lines.append(f"covariates: {listing(columns.pick(columns.is_covariate))}")
    if columns.censored:
        lines.append(f"censored: {listing(columns.names[at] for at in columns.censored)}")
    if training and fit.has_subjects:
        lines.append(f"subjects: {training.likelihood.counts.sum():.0f}")
    if warps := fit.warps.with_columns(fit.used):
        scales = np.array(fit.scales)[warps.active]
        lines.append(f"means and variances are of: {listing(scales)}")
    if len(fit.classes) > 1:
        parts.insert(0, f"{len(fit.classes)} classes")
        lines.append(_calibration(fit.calibration))
        lines += filter(None, [training.overconfidence() if training else None])
    return [", ".join(parts), *lines]


def describe_stack(fit: StackFit) -> list[str]:
    """Return the lines: the table, the weight of each kind of model, and the held-out scores."""
    kinds = {"numeric": fit.used.sum(), "categorical": len(fit.columns.with_levels)}
    features = " and ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
    by_family = fit.family_weights.sort_values(ascending=False)
    loss, errors = fit.held_out
    scores = (
        f"On the held-out rows that set the weights, the log loss is {loss:.2f} and the error rate "
        f"{errors:.0%}, which is optimistic."
    )
    if np.isnan(loss):
        scores = "No row could be held out, so the models count equally."
    if np.isnan(loss) and fit.columns.censored:
        scores = "With bounds in the training rows, use compare for a held-out score."
    weights = [f"{weight:4.0%} {name}" for name, weight in by_family.items()]
    return [f"{len(fit.classes)} classes, {features} feature(s)", *weights, scores]


def _calibration(calibration: Calibration) -> str:
    if not calibration.reshapes:
        return f"temperature: {calibration.temperature:.3g}"
    names = ("temperature", "pooling", "shrinkage", "tail")
    parts = (f"{name} {getattr(calibration, name):.2f}" for name in names)
    return f"calibration: {', '.join(parts)}"
