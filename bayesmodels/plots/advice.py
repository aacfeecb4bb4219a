"""Pictures for whoever must act: the reasons for one case, and the worth of a rule or of rows."""

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import expit

from bayesmodels.data.arguments import check_count, check_number
from bayesmodels.errors import InputError, listing
from bayesmodels.evaluation import curves
from bayesmodels.numerics.arrays import Array
from bayesmodels.plots.style import GREY, INK, PALETTE, class_styles, legend, name_axes, one_axes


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
