"""How well classifiers decide."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesmodels.data.arguments import check_choice, check_count, check_finite
from bayesmodels.decision import Loss, Predictive
from bayesmodels.decision.operating import Roc
from bayesmodels.errors import InputError, listing
from bayesmodels.evaluation.comparison import METRICS, Comparison
from bayesmodels.evaluation.curves import labelled_probabilities
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.style import (
    GREY,
    INK,
    MARKERS,
    PALETTE,
    class_styles,
    legend,
    log_sizes,
    name_axes,
    one_axes,
)


def differences(
    comparison: Comparison, *, metric: str = "loss", baseline: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw each model's paired difference from a baseline, with its 95% interval.

    Parameters
    ----------
    comparison : Comparison
    metric : {"loss", "log_loss", "brier", "error_rate"}
    baseline : model name, optional
        By default the first of those that failed least.
    ax : Axes, optional
    """
    failed = comparison.table["failed_splits"].groupby(level="model", sort=False).sum()
    baseline = failed.idxmin() if baseline is None else baseline
    if baseline not in failed.index or len(failed) < 2:
        raise InputError(
            f"Compare two or more models, and pick baseline= from {listing(failed.index)}."
        )
    pairs = comparison.differences
    pairs = pairs[pairs["metric"] == check_choice("metric", metric, METRICS)]
    pairs = pairs[(pairs["baseline"] == baseline) | (pairs["model"] == baseline)]
    ax = one_axes(ax, (6.4, 1.4 + 0.4 * len(pairs)))
    names = []
    for place, pair in enumerate(pairs.to_dict("records")):
        name, sign = (pair["model"], 1) if pair["baseline"] == baseline else (pair["baseline"], -1)
        names.append(f"{name}, {pair['train_size']} rows" if "train_size" in pair else str(name))
        if np.isnan(pair["difference"]):
            ax.annotate(
                "could not fit",
                (0, place),
                (6, 0),
                textcoords="offset points",
                va="center",
                color=GREY,
            )
            continue
        colour = GREY if pair["verdict"] == "within noise" else INK
        ax.plot([sign * pair["low"], sign * pair["high"]], [place] * 2, color=colour)
        ax.plot(sign * pair["difference"], place, "o", color=colour)
    ax.axvline(0, color=GREY, lw=1, ls="--")
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    name_axes(
        ax, f"{_spaced(metric)} less that of {baseline}\n(left is better; grey is within noise)"
    )
    return ax


def learning_curves(
    comparison: Comparison, *, metric: str = "loss", ax: Axes | None = None
) -> Axes:
    """Draw a column of a comparison's table against the training size. A gap is a failed fit.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare` with `train_sizes`.
    metric : str
        A column of its `table`.
    ax : Axes, optional
    """
    table = comparison.table
    if "train_size" not in table.index.names:
        raise InputError("Learning curves need several sizes. Pass train_sizes= to compare.")
    scores = table[check_choice("metric", metric, list(table.columns))]
    ax = one_axes(ax)
    entries = []
    models = scores.groupby(level="model", sort=False)
    for (name, own), colour, marker in zip(models, cycle(PALETTE), cycle(MARKERS), strict=False):
        sizes = own.index.get_level_values("train_size")
        entries.append((ax.plot(sizes, own, color=colour, marker=marker, ms=5)[0], name))
    log_sizes(ax, table.index.get_level_values("train_size"))
    ax.set_ylim(bottom=min(0, scores.min()))
    name_axes(ax, "training rows", f"held-out {_spaced(metric)}")
    legend(ax, entries)
    return ax


def uncertainty_by_size(results: Mapping[int, xr.Dataset], *, ax: Axes | None = None) -> Axes:
    """Draw the mean aleatoric and epistemic doubt against the training size.

    Parameters
    ----------
    results : mapping
        From each training size to the result of `uncertainty`, for the same cases.
    ax : Axes, optional
    """
    ax = one_axes(ax)
    entries = []
    sizes = sorted(results)
    for part, dashes, marker in (("aleatoric", "-", "o"), ("epistemic", "--", "s")):
        means = [float(results[size][part].mean()) for size in sizes]
        entries.append((ax.plot(sizes, means, color=INK, ls=dashes, marker=marker)[0], part))
    log_sizes(ax, sizes)
    ax.set_yscale("log")
    name_axes(ax, "training rows", "mean uncertainty, nats")
    legend(ax, entries, beside=False)
    return ax


def reliability(
    y: Any, probability: Any, *, bins: int | Sequence[float] = 8, ax: Axes | None = None
) -> Axes:
    """Draw how often each class occurs against the probability that it was given.

    Parameters
    ----------
    y : vector of shape (N,)
    probability : table of shape (N, K) with columns named by class, or a Predictive
        Of held-out cases, as from `Comparison.predictions`. Of two classes, the second is shown.
    bins : int or sequence of edges
        So many groups of about equal size, so that small probabilities are told apart too. A
        marker's area shows its share of the cases.
    ax : Axes, optional
    """
    classes, codes, table, weights = labelled_probabilities(y, probability)
    styles = class_styles(classes)
    ax = one_axes(ax, (5.6, 4.2))
    entries = [(ax.plot([0, 1], [0, 1], color=GREY, ls="--", lw=1)[0], "calibrated")]
    for k in [1] if len(classes) == 2 else range(len(classes)):
        cases = pd.DataFrame({"given": table[:, k], "seen": codes == k, "count": 1})
        sums = cases.mul(weights, axis=0).groupby(_bin_of(table[:, k], bins)).sum()
        means = sums.div(sums["count"], axis=0)
        (colour, marker) = styles[classes.tolist()[k]]
        entries.append((ax.plot(means["given"], means["seen"], color=colour, lw=1)[0], classes[k]))
        areas = 10 + 300 * sums["count"] / len(codes)
        ax.scatter(means["given"], means["seen"], areas, color=colour, marker=marker, alpha=0.7)
    ax.set(xlim=(-0.06, 1.06), ylim=(-0.06, 1.06), aspect="equal")
    name_axes(ax, "probability given", "share observed")
    legend(ax, entries)
    return ax


def roc(result: Roc, *, ax: Axes | None = None) -> Axes:
    """Draw the result of `bayesmodels.roc`, with its operating point."""
    ax = one_axes(ax, (4.6, 4.4))
    curve = result.curve
    ax.plot([0, 1], [0, 1], color=GREY, ls="--", lw=1)
    line = ax.plot(curve["fpr"], curve["tpr"], color=INK)[0]
    point = ax.plot(result.fpr, result.tpr, "o", color=PALETTE[2], ms=9, clip_on=False)[0]
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    name_axes(ax, "false positive rate", "true positive rate")
    names = (
        f"area {result.area:.3f} ({result.area_low:.2f} to {result.area_high:.2f})",
        f"least loss, at {result.threshold:.3g}",
    )
    legend(ax, list(zip((line, point), names, strict=True)), beside=False)
    return ax


def reject_curve(
    y: Any, probability: Any, loss: Loss | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the mean loss on the cases kept, as those of highest expected loss are rejected.

    Parameters
    ----------
    y, probability
        As for `reliability`.
    loss : Loss, optional
        The actions other than rejecting. By default, 1 for each error.
    ax : Axes, optional
    """
    classes, codes, table, weights = labelled_probabilities(y, probability)
    loss = Loss.zero_one(classes) if loss is None else loss
    found = Predictive.from_probabilities(table, classes=list(classes)).decide(loss)
    realised = loss.matrix(classes)[found["risk"].argmin("action"), codes]
    # Cases of equal expected loss go together, since no threshold can part them.
    cases = pd.DataFrame({"realised": realised, "expected": found["expected_loss"], "count": 1})
    kept = cases.mul(weights, axis=0).groupby(found["expected_loss"].to_numpy()).sum().cumsum()
    kept = kept[kept["count"] >= len(codes) / 20]  # a mean of the last few is noise
    ax = one_axes(ax)
    entries = []
    rate = 1 - kept["count"] / len(codes)
    for name, dashes in (("realised", "-"), ("expected", "--")):
        entries.append((ax.plot(rate, kept[name] / kept["count"], color=INK, ls=dashes)[0], name))
    ax.set(xlim=(0, 1), ylim=(min(0, realised.min()), None))
    name_axes(ax, "share of cases rejected", "mean loss on the cases kept")
    legend(ax, entries, beside=False)
    return ax


def _bin_of(probability: Array, bins: Any) -> Array:
    if np.ndim(bins) == 0:
        # Equal forecasts share their middle rank, so they stay together and apart from others.
        ranks = pd.Series(probability).rank().to_numpy() - 0.5
        return (ranks * check_count("bins", bins) / len(ranks)).astype(int)
    edges = check_finite("bins", bins)
    if edges.ndim != 1 or len(edges) < 2 or (np.diff(edges) <= 0).any():
        raise InputError(f"bins must be a count, or two or more rising edges, not {bins!r}.")
    return np.where(probability == edges[-1], len(edges) - 1, np.digitize(probability, edges))


def _spaced(name: str) -> str:
    return name.replace("_", " ")
