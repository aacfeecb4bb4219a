"""How estimates behave: of a variance, of a density, and of a direction."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmodels.errors import InputError, listing
from bayesmodels.estimators.gaussian_base import GaussianEstimator
from bayesmodels.numerics import Array
from bayesmodels.plots.base import (
    GREY,
    INK,
    MARKERS,
    PALETTE,
    View,
    legend,
    log_sizes,
    name_axes,
    one_axes,
    several_axes,
)

# An estimator has one colour in every picture.
_COLOURS = dict(zip(("mle", "unbiased", "posterior_mean", "least_mse"), PALETTE, strict=False))
_ESTIMATORS = {
    "mle": "MLE, S / n",
    "unbiased": "unbiased, S / (n - 1)",
    "least_mse": "least error, S / (n + 1)",
    "posterior_mean": "posterior mean, S / (n - 3)",
}


def variance_posterior(
    estimator: Any,
    *,
    label: Any = None,
    feature: Any = None,
    prob: float = 0.94,
    ax: Axes | None = None,
) -> Axes:
    """Draw the posterior of one variance, with the MLE and its correction marked.

    Parameters
    ----------
    estimator : fitted GaussianClassifier or GaussianDensity
    label, feature
        Which variance. Each is required if there is more than one.
    prob : float in (0, 1)
        The mass of the highest-density interval.
    ax : Axes, optional
    """
    if not isinstance(estimator, GaussianEstimator):
        name = type(estimator).__name__
        raise InputError(
            f"This picture needs a GaussianClassifier or GaussianDensity, not a {name}."
        )
    draws = estimator.posterior_["variance"]
    label = _one_of(draws, "label", label)
    feature = _one_of(draws, "feature", feature)
    values = draws.sel(label=label, feature=feature).to_numpy().ravel()
    row = estimator.summary(prob).loc[("variance", label, feature)]
    ax = one_axes(ax)
    # The right tail is long, so show the bulk; the bars are still shares of all the draws.
    edges = np.linspace(0, np.nanmax([np.quantile(values, 0.98), 1.1 * row["unbiased"]]), 61)
    if values.min() > edges[-1] / 3:
        edges = np.linspace(np.nanmin([values.min(), 0.95 * row["mle"]]), values.max(), 61)
    heights = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
    entries: list[tuple[Any, Any]] = [
        (ax.stairs(heights, edges, fill=True, color=GREY, alpha=0.4), "posterior")
    ]
    interval = ax.plot(row[["hdi_low", "hdi_high"]].to_numpy(), [0, 0], color=INK, lw=6)[0]
    entries.append((interval, f"{prob:.0%} interval"))
    marks = (("mle", "MLE", "-"), ("unbiased", "corrected", "--"), ("mean", "posterior mean", ":"))
    for (column, name, dashes), colour in zip(marks, _COLOURS.values(), strict=False):
        if np.isfinite(row[column]):
            line = ax.axvline(row[column], color=colour, ls=dashes, lw=2)
            entries.append((line, f"{name}: {row[column]:.3g}"))
    within = f" in class {label}" if draws.sizes["label"] > 1 else ""
    name = feature if isinstance(feature, str) else f"feature {feature}"
    if "warp" in draws.coords:
        name = draws["warp"].sel(feature=feature).item()
    name_axes(ax, f"variance of {name}{within}", "posterior density")
    legend(ax, entries, beside=False)
    return ax


def bias_study(study: pd.DataFrame, *, ax: Any = None) -> Array:
    """Draw the means, errors and coverage from `bayesmodels.bias_study`; return the three Axes."""
    axes = several_axes(ax, 1, 3, (11.5, 3.6))
    truth = (study["mean"] - study["bias"]).dropna().iloc[0]
    entries = []
    estimators = study.groupby(level="estimator", sort=False)
    for (name, own), marker in zip(estimators, MARKERS, strict=False):
        sizes = own.index.get_level_values("n")
        look = {"color": _COLOURS[name], "marker": marker, "ms": 5}
        line = axes[0].plot(sizes, own["mean"] / truth, **look)[0]
        entries.append((line, _ESTIMATORS[name]))
        axes[1].plot(sizes, own["mse"] / truth**2, **look)
        axes[2].plot(sizes, own["coverage"], **look)
    exact = study["chi_squared_coverage"].groupby(level="n").max()
    rings = axes[2].plot(exact, "o", color=INK, mfc="none", ms=11)[0]
    stated = axes[2].axhline(study["stated_coverage"].max(), color=GREY, ls="--", lw=1, zorder=0)
    entries += [(rings, "chi-squared interval"), (stated, "stated coverage")]
    axes[0].axhline(1, color=GREY, lw=1, zorder=0)
    axes[1].set_yscale("log")
    axes[2].set_ylim(0, 1.02)
    titles = (
        "mean estimate / truth",
        "mean squared error / truth\N{SUPERSCRIPT TWO}",
        "interval coverage",
    )
    for panel, title in zip(axes, titles, strict=True):
        log_sizes(panel, study.index.get_level_values("n"))
        name_axes(panel, "sample size", title)
    legend(axes[2], entries)
    return axes


def smoothing(
    densities: Mapping[str, Any],
    X: Any,
    *,
    feature: Any = None,
    truth: Callable[[Array], Array] | None = None,
    ax: Any = None,
) -> Array:
    """Draw fitted densities side by side, such as one too rough, one right and one too smooth.

    Parameters
    ----------
    densities : mapping from titles to fitted densities
    X : table of shape (N, D)
        The rows, shown as a rug.
    feature : name or position
        Required if there is more than one. The others are integrated out.
    truth : callable, optional
        The true density of that feature, from values (n,) to (n,).
    ax : one Axes for each density, optional
    """
    axes = several_axes(ax, 1, len(densities), (3.6 * len(densities), 3.2), sharey=True)
    for panel, (title, density) in zip(axes, densities.items(), strict=True):
        view = View(density, X, None, feature, 1)
        (x,) = view.grid(1_000)
        heights = np.exp(density.score_samples(view.cases((x,))))
        entries = [(panel.plot(x, heights, color=PALETTE[0], lw=1.3)[0], "estimate")]
        if truth is not None:
            entries.append((panel.plot(x, truth(x), color=INK, ls="--", lw=1)[0], "truth"))
        if view.rows is not None:
            rug = {"transform": panel.get_xaxis_transform(), "color": GREY, "ms": 7, "mew": 0.6}
            panel.plot(view.rows[:, 0], np.full(len(view.rows), 0.02), "|", **rug)
        name_axes(panel, view.names[0], "density" if panel is axes[0] else None, title)
    if truth is not None:
        legend(axes[-1], entries, beside=False)
    return axes


def fisher_and_pca(fisher: Any, X: Any, y: Any, *, ax: Any = None) -> Array:
    """Draw Fisher's direction beside the first principal component; return the three Axes.

    The first shows the rows (N, 2) with both directions, and the others each projection. With more
    features, it shows the plane that the two directions span.
    """
    if not hasattr(fisher, "directions_"):
        raise InputError(f"This picture needs a fitted FisherDiscriminant, not {fisher!r}.")
    view = View(fisher, X, y, range(fisher.n_features_in_), fisher.n_features_in_)
    if view.rows is None or view.codes is None or len(view.at) < 2 or np.isnan(view.rows).any():
        raise InputError("This picture needs labels, and complete rows of two or more features.")
    centred = view.rows - view.rows.mean(axis=0)
    directions = {
        "Fisher's direction": fisher.directions_[:, 0] / np.linalg.norm(fisher.directions_[:, 0]),
        "first principal component": np.linalg.svd(centred, full_matrices=False).Vh[0],
    }
    plane = np.eye(2)
    origin = view.rows.mean(axis=0)
    names = view.names
    if centred.shape[1] > 2:
        plane, lengths = np.linalg.qr(np.column_stack(list(directions.values())[::-1]))
        plane *= np.where(lengths.diagonal() < 0, -1, 1)  # each axis points along its direction
        origin = np.zeros(2)
        names = ["first principal component", "towards Fisher's direction"]

    axes = several_axes(ax, 1, 3, (12, 3.8))
    view.rows = origin + centred @ plane
    view.limits = np.column_stack([view.rows.min(axis=0), view.rows.max(axis=0)])
    view.limits += 0.1 * np.ptp(view.rows, axis=0).max() * np.array([-1, 1])
    entries = view.frame(axes[0], size=14)
    for panel, (name, direction), dashes in zip(
        axes[1:], directions.items(), ("-", "--"), strict=True
    ):
        line = axes[0].axline(
            origin, origin + np.ptp(view.rows) * direction @ plane, color=INK, ls=dashes
        )
        projected = centred @ direction
        edges = np.histogram_bin_edges(projected, 30)
        for k, (points, _) in enumerate(entries[: len(fisher.classes_)]):
            panel.hist(
                projected[view.codes == k], edges, color=points.get_facecolor()[0], alpha=0.55
            )
        name_axes(panel, f"along {name}", "rows")
        entries.append((line, name))
    axes[0].set_aspect("equal")  # or else right angles, and so projections, would mislead
    name_axes(axes[0], *names)
    legend(axes[2], entries)
    return axes


def _one_of(draws: Any, dim: str, wanted: Any) -> Any:
    names = draws[dim].values.tolist()
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted not in names:
        raise InputError(f"Pick one of {listing(names)} with {dim}=.")
    return wanted
