"""How pairs of classes differ: the MLE, its bias correction and the posterior.

References
----------
Delacre and others (2021), "Why Hedges' g*s based on the non-pooled standard deviation should be
reported with Welch's t-test".
Hedges (1981), "Distribution theory for Glass's estimator of effect size and related estimators".
Hedges (2007), "Effect sizes in cluster-randomized designs".
Krishnamoorthy and Yu (2004), "Modified Nel and Van der Merwe test for the multivariate
Behrens-Fisher problem".
Newcombe (1998), "Interval estimation for the difference between independent proportions".
Reiser (2001), "Confidence intervals for the Mahalanobis distance".
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.optimize import elementwise
from scipy.special import chdtri, fdtri, ncfdtr, nctdtrinc, ndtri, poch, stdtrit

from bayesmodels.data.arguments import check_size
from bayesmodels.data.labels import positions
from bayesmodels.data.sufficient_stats import LevelCounts, group_sums
from bayesmodels.errors import InputError, listing, progress
from bayesmodels.gaussian.base import Gaussians
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.draws import ParameterDraws
from bayesmodels.inference.gaussian_fit import GaussianFit, Training
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.matrices import DENSE
from bayesmodels.reporting.distances import squared_distances
from bayesmodels.reporting.summary import OwnRows, as_table, posterior_columns, warn_of_intervals

# What each quantity is if the classes are alike.
IF_ALIKE = {"difference": 0, "effect_size": 0, "variance_ratio": 1, "distance": 0}
_WORKING_COPIES = 8  # of the draws, while ArviZ summarises them

_LARGEST_T = 1e5  # past this, SciPy's noncentral distributions fail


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


# --------------------------------------------------------------------------------------------------
# What the rows of two classes say of their differences, with no prior.


class Classical(NamedTuple):
    """An estimate that is corrected for bias, and the ends of its confidence interval."""

    unbiased: Array
    ci_low: Array
    ci_high: Array


@dataclass(frozen=True)
class TwoSamples:
    """The `gap` between two classes' means, (D,), and their unbiased `variance`, (2, D).

    Each variance has its `dof`, and the gap's own variance is the sum of `noise` times `variance`.
    A `shared` variance stands twice. `fitted` has the unbiased covariances, if they exist.
    """

    pair: list[int]
    gap: Array
    variance: Array
    dof: Array
    noise: Array
    shared: bool
    fitted: Gaussians | None

    @classmethod
    def of(cls, training: Training, pair: list[int]) -> Self | None:
        """Take the first of two classes less the second, if their rows are complete and normal."""
        likelihood = training.likelihood
        reml = training.estimates.get("unbiased")
        if training.has_classical_theory:
            own = OwnRows.of(likelihood)
        elif training.has_least_squares and likelihood.regression:
            own = OwnRows.adjusted(likelihood.regression)
        elif likelihood.has_subjects and reml:
            own = _of_subjects(training)
        else:
            return None
        noise = 1 / own.size[pair]
        if training.has_least_squares and likelihood.regression:
            noise = noise - likelihood.regression.covariance_of_means[*pair]
        owners = np.mod(pair, len(own.variance))
        variance, dof, noise = np.broadcast_arrays(own.variance[owners], own.dof[owners], noise)
        gap = own.mean[pair[0]] - own.mean[pair[1]]
        dof = np.where(dof > 0, dof, np.nan)
        return cls(pair, gap, variance, dof, noise, likelihood.family.shared, reml and reml[1])

    def difference(self, prob: float) -> Classical:
        """Return the gap, with Student's interval if the variance is shared, or else Welch's."""
        parts = self.noise * self.variance
        reach = stdtrit(self._dof_of_sum(parts), (1 + prob) / 2) * np.sqrt(parts.sum(axis=0))
        return Classical(self.gap, self.gap - reach, self.gap + reach)

    def effect_size(self, prob: float) -> Classical:
        """Return Hedges' g = J gap / s, for s^2 the mean of the two variances.

        J = Gamma(dof / 2) / (sqrt(dof / 2) Gamma((dof - 1) / 2)). The interval is of the
        noncentrality of the gap's own t, so it holds 0 just when the gap's does.
        """
        sd = np.sqrt(self.variance.mean(axis=0))
        dof = self._dof_of_sum(self.variance)
        parts = self.noise * self.variance
        error = np.sqrt(parts.sum(axis=0))
        t = self.gap / error
        t = np.where(np.abs(t) < _LARGEST_T, t, np.nan)
        low, high = nctdtrinc(self._dof_of_sum(parts), _tails(prob)[:, None], t) * error / sd
        factor = poch((_above(dof, 1) - 1) / 2, 0.5) / np.sqrt(dof / 2)
        return Classical(factor * self.gap / sd, low, high)

    def variance_ratio(self, prob: float) -> Classical:
        """Return s1^2 / s2^2 (dof2 - 2) / dof2, with the interval of the F distribution."""
        ratio = self.variance[0] / self.variance[1]
        low, high = ratio / fdtri(*self.dof, _tails(prob)[:, None])
        return Classical(ratio * (1 - 2 / _above(self.dof[1], 2)), low, high)

    def distance(self, prob: float) -> Classical:
        """Return the root of the unbiased squared distance, or 0 where that is negative.

        In a block of d features, with S the mean of the two covariances, it is
        (dof - d - 1) / dof (gap' S^-1 gap) - trace(S^-1 Cov(gap)). The interval, which needs a
        shared and full covariance, is of the noncentrality of Hotelling's F.
        """
        blank = np.full(1, np.nan)
        if self.fitted is None:
            return Classical(blank, blank, blank)
        blocks = self.fitted.matrices.blocks(self.fitted.covariances)
        blocks = blocks[np.mod(self.pair, len(blocks))]  # (2, B, d, d)
        size = blocks.shape[-1]
        whitener = DENSE.whitener(blocks.mean(axis=0))
        plug_in = ((whitener @ self.gap.reshape(-1, size, 1)) ** 2).sum(axis=(1, 2))
        relative = DENSE.sandwich(whitener, blocks)
        trace = DENSE.diagonal(relative).sum(axis=-1)
        own_dof, noise = (x.reshape(2, -1, size).mean(axis=-1) for x in (self.dof, self.noise))
        dof = own_dof[0]
        if not self.shared:  # that of the Wishart which has the moments of S
            spread = ((relative**2).sum(axis=(2, 3)) + trace**2) / (4 * own_dof)
            dof = (size + size**2) / spread.sum(axis=0)
        squared = ((1 - (size + 1) / _above(dof, size + 1)) * plug_in).sum() - (noise * trace).sum()
        ends = np.full(2, np.nan)
        if self.shared and len(plug_in) == 1:
            ends = np.sqrt(noise.sum() * _noncentrality(plug_in / noise.sum(), size, dof, prob))
        return Classical(np.sqrt(np.maximum([squared], 0)), *(np.ravel(end) for end in ends))

    def _dof_of_sum(self, parts: Array) -> Array:
        """Return Satterthwaite's dof for a sum of multiples, (2, D), of the two variances."""
        if self.shared:
            return self.dof[0]
        return 1 / ((parts / parts.sum(axis=0)) ** 2 / self.dof).sum(axis=0)


def difference_of_shares(levels: LevelCounts, pair: list[int], prob: float) -> Classical:
    """Return each level's difference, (L,), with Newcombe's interval from two of Wilson's."""
    trials = _above(levels.totals[pair], 0)
    share = levels.counts[pair] / trials
    added = ndtri((1 + prob) / 2) ** 2 / trials
    centre = (share + added / 2) / (1 + added)
    reach = np.sqrt(added * (share * (1 - share) + added / 4)) / (1 + added)
    down = share - centre + reach
    up = centre + reach - share
    gap = share[0] - share[1]
    return Classical(gap, gap - np.hypot(down[0], up[1]), gap + np.hypot(up[0], down[1]))


def _of_subjects(training: Training) -> OwnRows:
    """Return the REML estimates, as precise as if all J subjects of a class had equally many rows.

    For m rows each, a subject's mean has the share a = icc + (1 - icc) / m of a row's variance. So
    a class's mean is worth J / a rows, and the variance is a sum of two mean squares.
    """
    likelihood = training.likelihood
    _, fitted, _, effects = training.estimates["unbiased"]
    assert likelihood.regression is not None
    assert effects is not None
    assert effects.icc is not None
    subjects = likelihood.statistics.count[:, None]
    rows = likelihood.regression.count[:, None]
    share = effects.icc + (1 - effects.icc) * subjects / rows
    between, within = (
        group_sums(x, likelihood.family.shared) for x in (subjects - 1, rows - subjects)
    )
    pooled = share.mean(axis=0) if likelihood.family.shared else share
    spread = pooled**2 / _above(between, 0) + (1 - pooled) ** 2 / np.maximum(within, 1)
    return OwnRows(subjects / share, fitted.means, fitted.variances, 1 / spread)


def _noncentrality(t_squared: Array, size: int, dof: Array, prob: float) -> Array:
    """Return the interval, (2,), of the noncentrality of Hotelling's T^2 in `size` features."""
    if not t_squared.item() < _LARGEST_T**2:
        return np.full(2, np.nan)
    spare = dof - size + 1
    f = t_squared * spare / (dof * size)
    tails = _tails(prob)
    # At this one, neither the numerator nor the denominator of F could often stray far enough.
    most = (np.sqrt(size * f * chdtri(spare, tails[1] / 2) / spare) - ndtri(tails[1] / 2)) ** 2

    def excess(noncentrality: Array, tail: Array) -> Array:
        return np.nan_to_num(ncfdtr(size, spare.item(), noncentrality, f.item())) - tail

    found = elementwise.find_root(excess, (0.0, most), args=(tails,)).x
    return np.where(excess(np.zeros(2), tails) > 0, found, 0)


def _tails(prob: float) -> Array:
    """Return the chance below a statistic when its parameter is at each end of its interval."""
    return np.array([1 + prob, 1 - prob]) / 2


def _above(values: Array, least: float) -> Array:
    return np.where(values > least, values, np.nan)
