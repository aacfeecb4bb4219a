"""How well classifiers decide, and why they decide as they do."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import expit

from bayesmodels.decision import Loss, Predictive
from bayesmodels.decision.operating import Roc
from bayesmodels.errors import (
    InputError,
    check_choice,
    check_count,
    check_finite,
    check_number,
    listing,
)
from bayesmodels.evaluation import curves
from bayesmodels.evaluation.comparison import METRICS, Comparison
from bayesmodels.evaluation.curves import labelled_probabilities
from bayesmodels.numerics import Array
from bayesmodels.plots.base import (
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
    """Draw the mean aleatoric and epistemic uncertainty against the training size.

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


# --------------------------------------------------------------------------------------------------
# Pictures for whoever must act: the reasons for one case, and the worth of a rule or of rows.


def reasons(
    result: xr.Dataset, case: Any = None, *, most: int = 12, ax: Axes | None = None
) -> Axes:
    """Draw how each of a case's values moves its odds, from the prior to the conclusion.

    Parameters
    ----------
    result : xarray.Dataset
        From a classifier's `reasons`.
    case : index label
        Required if the result has more than one.
    most : int
        The features to show one by one. The rest are shown together.
    ax : Axes, optional
    """
    one = _one_case(result, case)
    names, steps = _steps(one, check_count("most", most))
    towards, against = one["towards"].item(), one["against"].item()
    styles = class_styles(one.attrs.get("classes", [towards, against]))
    ends = one["prior_log_odds"].item() + np.append(0, steps.cumsum())
    ax = one_axes(ax, (7.5, 1.9 + 0.36 * len(steps)))
    places = 1 + np.arange(len(steps))
    colours = [styles[towards if step > 0 else against][0] for step in steps]
    ax.barh(places, steps, 0.6, left=ends[:-1], color=colours)
    ax.vlines(
        ends, np.append(0, places), np.append(places, len(ends)), color=GREY, lw=0.8, zorder=0
    )
    notes = [_factor(step) for step in steps]
    for place, start, end, note in zip(places, ends[:-1], ends[1:], notes, strict=True):
        ax.annotate(
            note,
            (max(start, end), place),
            (4, 0),
            textcoords="offset points",
            va="center",
            size="small",
        )
    ax.plot(ends[[0, -1]], [0, len(ends)], "o", color=INK)
    before, after = (_percent(x) for x in ends[[0, -1]])
    ax.set_yticks(
        range(len(ends) + 1),
        [f"before any finding: {before}", *names, f"in all: {after}"],
        parse_math=False,
    )
    reach = max(np.ptp(ends), 1)
    ax.set(ylim=(len(ends) + 0.6, -0.6), xlim=(ends.min() - 0.08 * reach, ends.max() + 0.2 * reach))
    ax.xaxis.set_major_formatter(lambda x, _: _percent(x))
    name_axes(
        ax,
        f"chance of {towards}, against {against}\n"
        "(each bar multiplies the odds by the factor beside it)",
    )
    return ax


def decision_curve(
    y: Any,
    probability: Any = None,
    *,
    positive: Any = None,
    thresholds: Any = None,
    train_size: int | None = None,
    class_prior: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw net benefit against the probability at which one would act, beside all and none.

    The arguments are those of `bayesmodels.decision_curve`, which gives the numbers.
    """
    options = {"positive": positive, "thresholds": thresholds, "train_size": train_size}
    table = curves.decision_curve(y, probability, **options, class_prior=class_prior)
    ax = one_axes(ax)
    levels = table.index.to_numpy()
    models = zip(table.iloc[:, :-2].items(), cycle(PALETTE), strict=False)
    entries = [(ax.plot(levels, own, color=colour)[0], name) for (name, own), colour in models]
    entries.append((ax.plot(levels, table.iloc[:, -2], color=GREY, ls="--")[0], "act on all"))
    entries.append((ax.axhline(0, color=INK, lw=1), "act on none"))
    share = table.attrs["prevalence"]
    ax.set(xlim=(0, levels.max()), ylim=(-0.15 * share, 1.1 * share or 1))
    threshold = f"act when the probability of {table.attrs['positive']} reaches"
    name_axes(ax, threshold, "net benefit, in hits per case")
    legend(ax, entries)
    return ax


def _one_case(result: Any, case: Any) -> xr.Dataset:
    if not isinstance(result, xr.Dataset) or "contribution" not in result:
        raise InputError("result must be what a classifier's reasons returns.")
    if "obs" not in result.dims:
        return result
    cases = result.get_index("obs").tolist()
    if case is None and len(cases) == 1:
        return result.isel(obs=0)
    if case not in cases:
        raise InputError(f"Pass case= with one of {listing(cases)}.")
    return result.isel(obs=cases.index(case))


def _steps(one: xr.Dataset, most: int) -> tuple[list[str], Array]:
    """Return the measured features' names and contributions, with the largest first."""
    contribution = one["contribution"].to_numpy()
    shown = one["measured"].to_numpy()
    order = [at for at in np.argsort(-np.abs(contribution), kind="stable") if shown[at]]
    features = [x if isinstance(x, str) else f"feature {x}" for x in one["feature"].values.tolist()]
    names = [f"{features[at]} = {shown[at]}" for at in order[:most]]
    if len(order) <= most:
        return names, contribution[order]
    steps = np.append(contribution[order[:most]], contribution[order[most:]].sum())
    return [*names, f"{len(order) - most} more"], steps


def _factor(log_ratio: float) -> str:
    size = np.exp(min(abs(log_ratio), 700))
    shown = f"{size:.{3 if size >= 10 else 2}g}"
    sign = "\N{MULTIPLICATION SIGN}" if log_ratio >= 0 or shown == "1" else "\N{DIVISION SIGN}"
    return sign + shown


def _percent(log_odds: float) -> str:
    """Never round a chance to certainty."""
    rarer = 100 * expit(-abs(log_odds))
    if rarer < 0.01:
        return ">99.99%" if log_odds > 0 else "<0.01%"
    return f"{100 * expit(log_odds):.{0 if rarer >= 1 else 1 if rarer >= 0.1 else 2}f}%"


def value_of_rows(
    result: xr.Dataset, *, price: float | None = None, cases: float = 1, ax: Axes | None = None
) -> Axes:
    """Draw what more labelled rows would save, and what they would cost.

    Parameters
    ----------
    result : xarray.Dataset
        From `GaussianClassifier.value_of_rows`. The band is two Monte Carlo errors wide each way.
    price : float, optional
        Of one row, in the units of the loss. The best of the numbers of rows is then marked.
    cases : float
        The number of future cases that would share the saving.
    ax : Axes, optional
    """
    if not isinstance(result, xr.Dataset) or "rows" not in result.dims or "ceiling" not in result:
        raise InputError("Pass the result of clf.value_of_rows, as it is.")
    result = result.sortby("rows") * check_number("cases", cases, 0, strict=True)
    start = int(result["rows"][0] > 0)  # no rows are worth nothing
    rows, value, error = (np.pad(result[x], (start, 0)) for x in ("rows", "value", "mcse"))
    ax = one_axes(ax)
    ax.fill_between(rows, value - 2 * error, value + 2 * error, color=PALETTE[0], alpha=0.2, lw=0)
    entries = [
        (ax.plot(rows, value, "o-", color=PALETTE[0], ms=4)[0], "expected saving"),
        (ax.axhline(result["ceiling"].item(), color=GREY, ls="--", lw=1), "with endless rows"),
    ]
    ax.set_ylim(ax.get_ylim())  # the price soon leaves the picture
    if price is not None:
        cost = rows * check_number("price", price, 0)
        entries.append((ax.plot(rows, cost, color=PALETTE[1])[0], "price"))
        best = np.argmax(value - cost)
        gain = ax.plot([rows[best]] * 2, [cost[best], value[best]], color=INK, lw=2)[0]
        net = f"best: {rows[best]:,} rows, for a net {value[best] - cost[best]:,.3g}"
        entries.append((gain, net if rows[best] else "best: no more rows"))
    ax.set_xlim(left=0)
    over = "for each future case" if cases == 1 else f"over {cases:,.0f} future cases"
    name_axes(ax, "further labelled rows", f"fall in loss {over}")
    legend(ax, entries)
    return ax
