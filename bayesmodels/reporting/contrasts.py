"""How pairs of classes differ: the MLE, its bias correction and the posterior, side by side."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_size
from bayesmodels.data.spellings import positions
from bayesmodels.distributions.gaussian.base import Gaussians
from bayesmodels.distributions.gaussian.draws import ParameterDraws
from bayesmodels.distributions.gaussian.shapes import SHAPES
from bayesmodels.engines.fit import GaussianFit
from bayesmodels.errors import InputError, listing, progress
from bayesmodels.numerics.arrays import Array
from bayesmodels.reporting.separation import squared_distances
from bayesmodels.reporting.summary import as_table, posterior_columns, warn_of_intervals
from bayesmodels.reporting.two_samples import TwoSamples, difference_of_shares

# What each quantity is if the classes are alike.
IF_ALIKE = {"difference": 0, "effect_size": 0, "variance_ratio": 1, "distance": 0}
_WORKING_COPIES = 8  # of the draws, while ArviZ summarises them


class _Rows(NamedTuple):
    """One quantity for one pair: its `features`, some columns (n,), and any draws (S, n)."""

    quantity: str
    pair: list[int]
    features: list[Any]
    columns: dict[str, Array]
    draws: Array | None


def contrasts(fit: GaussianFit, against: Any, prob: float, progressbar: bool | str) -> pd.DataFrame:
    """Return the table of `contrasts`, with intervals of mass `prob`."""
    pairs = _pairs(fit.classes, against)
    has_draws = fit.densities.traits.has_draws
    if has_draws:
        size = len(pairs) * (3 * fit.used.sum() + fit.columns.sizes.sum()) * fit.n_draws
        remedy = "Pick one class with against=, or use fewer draws or features."
        check_size(
            _WORKING_COPIES * size, f"The draws of {len(pairs):,} pair(s) of classes", remedy
        )
    parts = [*_numeric_rows(fit, pairs, prob), *_share_rows(fit, pairs, prob)]
    parts.sort(key=lambda part: (list(IF_ALIKE).index(part.quantity), pairs.index(part.pair)))
    shown = progress(parts, "contrasts", len(parts), progressbar)
    table = pd.concat([_summarised(part, fit.chains, prob) for part in shown])
    table = table.drop(columns="prior_share").set_axis(_index(fit, parts))
    warn_of_intervals(fit)
    if fit.warping:
        names = fit.features.tolist()
        scales = dict(zip(names, fit.scales, strict=True))
        by_row = [(part.quantity, feature) for part in parts for feature in part.features]
        table["scale"] = ["warped" if q == "distance" else scales.get(x, "") for q, x in by_row]
    return table


def between(parameters: ParameterDraws, pair: list[int]) -> dict[str, Array]:
    """Return each quantity, (S, D) or (S, 1), of the first of two classes against the second.

    effect_size = difference / sqrt((variance1 + variance2) / 2)
    distance^2  = difference' ((cov1 + cov2) / 2)^-1 difference
    """
    matrices = parameters.matrices
    covariances = parameters.covariance[:, np.mod(pair, parameters.covariance.shape[1])]
    variances = matrices.diagonal(covariances)
    difference = parameters.mean[:, pair[0]] - parameters.mean[:, pair[1]]
    white = matrices.apply(matrices.whitener(covariances.mean(axis=1)), difference[..., None])
    return {
        "difference": difference,
        "effect_size": difference / np.sqrt(variances.mean(axis=1)),
        "variance_ratio": variances[:, 0] / variances[:, 1],
        "distance": np.linalg.norm(white, axis=1),
    }


def _pairs(classes: Array, against: Any) -> list[list[int]]:
    places = range(len(classes))
    if against is None:
        return [[later, earlier] for later in places for earlier in range(later)]
    if not np.isscalar(against) or (at := positions([against], classes.tolist())[0]) < 0:
        raise InputError(f"against must be one of the classes {listing(classes)}, not {against!r}.")
    return [[k, at] for k in places if k != at]


def _numeric_rows(fit: GaussianFit, pairs: list[list[int]], prob: float) -> Iterator[_Rows]:
    if not fit.used.any():
        return
    training = fit.training
    # A function of unbiased estimates is not itself unbiased, so `TwoSamples` gives that column.
    points = {"mle": training.whole_mle} if training and training.whole_mle else {}
    draws, are_whole = None, False
    if fit.densities.traits.has_draws:
        draws, are_whole = _draws(fit)
    elif not fit.is_classical:
        points["mean"] = fit.densities
    for pair in pairs:
        at_points = {name: between(ParameterDraws.of(x), pair) for name, x in points.items()}
        at_draws = between(draws, pair) if draws else {}
        if draws and (fit.has_flat_means or not are_whole):
            at_draws["distance"] = _distances(fit, draws if are_whole else None, pair)
        samples = training and TwoSamples.of(training, pair)
        for quantity in IF_ALIKE:
            if quantity == "variance_ratio" and fit.family.shared:
                continue  # it is 1 by assumption
            columns = {name: found[quantity][0] for name, found in at_points.items()}
            if samples:
                columns |= getattr(samples, quantity)(prob)._asdict()
            if fit.has_subjects:  # its dof are near enough for a correction, but not exact
                columns = {name: x for name, x in columns.items() if not name.startswith("ci_")}
            features = [""] if quantity == "distance" else fit.features.tolist()
            yield _Rows(quantity, pair, features, columns, at_draws.get(quantity))


def _draws(fit: GaussianFit) -> tuple[ParameterDraws, bool]:
    """Return the draws, or only their margins if they would be too many, and which it is."""
    densities: Gaussians = fit.densities
    if (unit := densities.unit_marginal(fit.n_draws)) is None:
        return fit.draw().parameters, True
    standard = unit.draw(fit.n_draws, fit.seed)
    squares = densities.margins.scale
    mean = densities.means + np.sqrt(squares) * standard.mean
    return ParameterDraws(SHAPES["diagonal"], mean, squares * standard.covariance), False


def _distances(fit: GaussianFit, draws: ParameterDraws | None, pair: list[int]) -> Array:
    """Draw the distance between two classes, (S, 1), under the prior that is flat in it."""
    first, second = np.eye(len(fit.classes))[pair]
    return np.sqrt(squared_distances(fit, draws, (first - second)[None], (first + second) / 2))


def _share_rows(fit: GaussianFit, pairs: list[list[int]], prob: float) -> Iterator[_Rows]:
    if (categories := fit.categories) is None:
        return
    training = fit.require_training()
    assert training.likelihood.levels is not None
    shares = categories.draw(fit.n_draws, fit.seed) if categories.traits.has_draws else None
    for pair in pairs:
        columns = difference_of_shares(training.likelihood.levels, pair, prob)._asdict()
        columns["mle"] = columns["unbiased"]
        if training.reported_prior is not None:
            columns["mean"] = np.subtract(*categories.shares[pair])
        draws = None if shares is None else shares[:, pair[0]] - shares[:, pair[1]]
        yield _Rows("difference", pair, fit.columns.level_names(), columns, draws)


def _summarised(part: _Rows, chains: int, prob: float) -> pd.DataFrame:
    columns = {"mean": np.full(len(part.features), np.nan)} | part.columns
    if part.draws is not None:
        columns |= posterior_columns(part.draws.reshape(chains, -1, len(part.features)), prob)
    return as_table(columns)


def _index(fit: GaussianFit, parts: list[_Rows]) -> pd.MultiIndex:
    """Index the rows, with levels in their own order, so that pandas finds them sorted."""
    features = list(dict.fromkeys(x for part in parts for x in part.features))
    place = {feature: at for at, feature in enumerate(features)}
    codes = [
        (list(IF_ALIKE).index(part.quantity), *part.pair, place[feature])
        for part in parts
        for feature in part.features
    ]
    levels = [list(IF_ALIKE), *[fit.classes.tolist()] * 2, pd.Index(features, dtype=object)]
    names = ["quantity", "label", "against", "feature"]
    return pd.MultiIndex(levels, np.transpose(codes), names=names).remove_unused_levels()
