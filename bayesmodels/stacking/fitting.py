"""From labelled rows to a fitted stack, whose weights come from cross-validation.

Every choice goes by `Encoded.keys`, so no unit, order or name changes it.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmodels.data.folds import Folds, distinct_rows
from bayesmodels.data.hashing import Fingerprint, bounded_sample, largest_quota, typical_gaps
from bayesmodels.data.labels import read_class_prior
from bayesmodels.data.reading import columns_in_use
from bayesmodels.data.screening import rounded_range
from bayesmodels.data.tables import Data
from bayesmodels.data.transformations import Warps, choose_warps
from bayesmodels.distributions.base import DirichletWeights, FixedWeights
from bayesmodels.errors import InputError, check_size
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.likelihood import Family
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.mixed.imputation import imputed_rows, representative_rows
from bayesmodels.numerics import EPSILON, LOG_NOTHING, Array, log_normalise, softmax
from bayesmodels.stacking.families import FAMILIES, Candidates, Encoded, Independent
from bayesmodels.stacking.stack_fit import Stack, StackFit

MOST_ROWS = 2_000  # that are held out, and that kernels keep; their cost is quadratic
_FOLDS = 10

# One over the temperature, by factors of about 1.5: from a little sharper than the model, which a
# strong prior can make timid, to almost ignoring it.
_POWERS = np.array([1.4, 1, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05])
_EM_STEPS = 200
_OFF_TIES = np.pi / 1e4  # equal candidates would otherwise meet a step exactly, and rounding decide


def plan_folds(full: Encoded, counts: Array) -> tuple[Encoded, Folds]:
    """Return a bounded sample of the rows, and its folds. The classes count by `counts`, (K,)."""
    keys = _ranks(full.keys())
    weights = _thinned(full, keys)
    encoded = full.reweighted(weights)
    rows = encoded.rows
    copies = encoded.copies() if rows.subjects is None else None
    keys = keys[weights > 0]
    return encoded, Folds.of(rows, counts, n_folds=_FOLDS, most=len(rows), keys=keys, copies=copies)


def held_out_densities(families: list[Candidates], folds: Folds, show: Any) -> list[Array]:
    """Return each family's log densities, (C, K, n), of the rows that are held out."""
    is_alone = folds.rows.subjects is None
    refitted = [x for x in families if not (is_alone and x.leaves_out_exactly)]

    def refit(left: Array, held: Array) -> Array:
        rest = families[0].encoded.reweighted(left)
        unseen = replace(folds.take(held), copies=np.zeros(held.sum()))
        return np.concatenate([type(x)(rest).log_densities(unseen) for x in refitted])

    ends = np.cumsum([x.n_candidates for x in refitted])
    logs = folds.predict(refit, ends[-1], len(folds.rows.classes), show=show)[..., folds.fold >= 0]
    found = dict(zip(refitted, np.split(logs, ends[:-1]), strict=True))
    return [found[x] if x in found else x.log_densities(folds.held()) for x in families]


def subject_weights(encoded: Encoded) -> Array:
    """Return frequencies under which a subject's m rows count as m / (1 + (m - 1) rho).

    Rho is the mean over columns of the intraclass correlation, by one-way analysis of variance.
    """
    weights = encoded.rows.frequencies
    keys = np.column_stack([encoded.rows.codes, encoded.rows.subject_numbers])
    cells = np.unique(keys, axis=0, return_inverse=True)[1]
    sizes = np.bincount(cells, weights)
    sums = pd.DataFrame(encoded.filled * weights[:, None]).groupby(cells).sum().to_numpy()
    within = weights @ (encoded.filled - (sums / sizes[:, None])[cells]) ** 2
    total = encoded.statistics.squares.sum(axis=0)
    dof = weights.sum() - len(sizes)
    if dof <= 0 or not total.any():
        return weights
    ratio = within[total > 0] / total[total > 0] * (weights.sum() - len(encoded.rows.classes)) / dof
    rho = np.clip(1 - ratio.mean(), 0, 1)
    return weights / (1 + np.maximum(sizes[cells] - 1, 0) * rho)


def _ranks(keys: Array) -> Array:
    """Rank numbers, with one rank for those that differ only by rounding."""
    order = np.argsort(keys)
    steps = np.diff(keys[order], prepend=0) > np.sqrt(EPSILON) * keys[order]
    return steps.cumsum()[np.argsort(order)]


def _thinned(encoded: Encoded, keys: Array) -> Array:
    """Return frequencies that keep evenly spaced rows of each large class, and zero the rest."""
    rows = encoded.rows
    quota = largest_quota(np.bincount(rows.codes), MOST_ROWS)
    weights = rows.frequencies.copy()
    for k in np.flatnonzero(np.bincount(rows.codes) > quota):
        members = np.flatnonzero(rows.codes == k)
        members = members[np.argsort(keys[members], kind="stable")]
        kept = members[((np.arange(quota) + 0.5) * len(members) / quota).astype(int)]
        weights[np.setdiff1d(members, kept)] = 0
    return weights


# --------------------------------------------------------------------------------------------------
# From held-out densities to weights: within each family by their score, and across by stacking.


def powers_for(n_columns: int) -> Array:
    """Return the powers to try. D columns that only repeat each other need one as low as 1 / D."""
    lower = _POWERS[-1] / 2.0 ** np.arange(1, np.log2(max(_POWERS[-1] * n_columns, 1)))
    return np.append(_POWERS, lower)


class Average(NamedTuple):
    """One family's `weights` (C, T) on its candidates and powers, and its held-out `probability`.

    That is (K, n), each row's under weights that were found without its own label. Where coarse
    cases tie at a row, all their labels are left out of it, and only one out of `of_one_case`.
    """

    weights: Array
    probability: Array
    of_one_case: Array

    @classmethod
    def of(
        cls,
        densities: Array,
        held: Folds,
        ties: Array,
        log_prior: Array,
        powers: Array,
        density_weight: float,
    ) -> Self:
        """Weigh by the exponential of the total held-out log p(y | x), from densities (C, K, n).

        `ties` (n,) counts the separate cases at each row.
        """
        densities = np.nan_to_num(densities, nan=LOG_NOTHING, neginf=LOG_NOTHING)
        codes = held.rows.codes
        cases = np.arange(len(codes))

        def tempered(power: float) -> Array:
            return log_normalise(power * densities + log_prior[:, None], axis=1)

        labels = np.stack([tempered(power)[:, codes, cases] for power in powers], axis=1)
        by_row = (labels + density_weight * densities[:, None, codes, cases]) * held.weights
        totals = by_row.sum(axis=2)

        def held_out(leaving: Array) -> Array:
            without = softmax((totals[:, :, None] - leaving).reshape(totals.size, -1), axis=0)
            by_power = zip(without.reshape(by_row.shape).swapaxes(0, 1), powers, strict=True)
            parts = (np.einsum("cn,ckn->kn", own, np.exp(tempered(x))) for own, x in by_power)
            return np.asarray(sum(parts))

        probability = held_out(by_row)
        of_one_case = held_out(by_row / np.maximum(ties, 1)) if (ties > 1).any() else probability
        weights = softmax(totals.ravel(), axis=0).reshape(totals.shape)
        return cls(weights, probability, of_one_case)

    def thinned(self, slots: int) -> Array:
        """Return the weights with at most so many candidates, picked at even steps through them."""
        mass = self.weights.sum(axis=1)
        picked = np.searchsorted(mass.cumsum()[:-1], (np.arange(slots) + 0.5) / slots + _OFF_TIES)
        share = np.bincount(picked, minlength=len(mass)) / slots
        return self.weights * (share / np.where(share > 0, mass, 1))[:, None]


def stacking_weights(probabilities: Array, weights: Array) -> Array:
    """Return the mixture, (F,), that best predicts the rows' own labels, from (F, n), by EM.

    Each family starts with one row of its own, so that few rows cannot rule it out.
    """
    mixture = np.full(len(probabilities), 1 / len(probabilities))
    probabilities = np.maximum(probabilities, np.exp(LOG_NOTHING))
    for _ in range(_EM_STEPS):
        credit = mixture * (probabilities @ (weights / (mixture @ probabilities))) + 1
        mixture = credit / credit.sum()
    return mixture


# --------------------------------------------------------------------------------------------------
# From labelled rows to a fitted stack.


_WORKING_CANDIDATES = 200  # held-out tables of classes by rows that are held at once


def fit_stack(
    training: Data,
    *,
    class_prior: Any,
    n_draws: int,
    seed: int,
    progressbar: bool | str,
) -> StackFit:
    """Fit a stack, holding each subject's rows out together."""
    classes = training.classes
    size = _WORKING_CANDIDATES * len(classes) * min(len(training), MOST_ROWS)
    check_size(size, "The stack's held-out scores", "Merge classes, or use GaussianClassifier.")
    fixed = None if class_prior is None else read_class_prior(class_prior, classes)
    used = columns_in_use(training)
    # A category of one level is ignored, as a constant is.
    levels = {at: own if len(own) > 1 else () for at, own in training.columns.levels.items()}
    columns = replace(training.columns, levels=levels)
    rows, warps = _transformed(replace(training, columns=columns), used)
    counts = rows.counts
    encoded = Encoded.of(rows).with_uneven_gaps_drawn()
    if rows.subjects is not None:
        encoded = encoded.reweighted(subject_weights(encoded))
        # The classes keep their shares of the rows, which are as sure as the rows' worth allows.
        counts = counts * encoded.rows.frequencies.sum() / counts.sum()
    learned = DirichletWeights(1 + counts)
    plain = Independent(encoded)
    best, found = _stack(encoded, counts, learned.mean, progressbar)
    if training.ends is not None:  # values that were drawn for their class would flatter it
        found["held_out"] *= np.nan
    gaussian = GaussianFit(
        classes=classes,
        columns=columns,
        used=used,
        constants=np.full(len(columns), np.nan),
        extremes=rounded_range(training.values)[:, used],
        training_gaps=typical_gaps(training),
        fingerprint=Fingerprint.of(training),
        weights=learned if fixed is None else FixedWeights(fixed),
        n_draws=n_draws,
        seed=seed,
        family=Family(SHAPES["full"]),
        engine="exact",
        method="posterior",
        warping=warps or None,
        densities=plain.gaussians(best),
        categories=plain.categories,
    )
    sample = _typical_rows(encoded)
    return StackFit.around(gaussian, **found, progressbar=progressbar, sample=sample)


def _transformed(rows: Data, used: Array) -> tuple[Data, Warps]:
    """Return the distinct rows of the modelled columns, transformed freely, with none censored."""
    modelled = rows.columns.modelled(used)
    rows = replace(rows, values=np.where(modelled, rows.values, 0))
    if rows.ends is None:
        rows = _distinct(rows)
    warps = choose_warps(rows, used, least_gain=-np.inf)  # as no parameter is reported
    rows = warps.transform(rows).with_columns(modelled)
    return (rows if rows.ends is None else _distinct(_with_censored_drawn(rows))), warps


def _with_censored_drawn(rows: Data) -> Data:
    """Draw each censored value from its class's Gaussian, given the rest of its row."""
    if (rows.frequencies % 1).any():
        raise InputError("With censored values, sample_weight must hold whole numbers of cases.")
    rows = rows.repeated()
    drawn = np.where(rows.sides == 0, rows.values, imputed_rows(rows).values)
    return replace(rows, values=drawn, ends=None)


def _distinct(rows: Data) -> Data:
    """Merge the copies of each row, but not across subjects."""
    if rows.subjects is None:
        return distinct_rows(rows)
    found = distinct_rows(rows.with_values(np.column_stack([rows.values, rows.subjects])))
    subjects = found.values[:, -1].astype(np.intp)
    return replace(found, values=found.values[:, :-1], columns=rows.columns, subjects=subjects)


def _stack(encoded: Encoded, counts: Array, prior: Array, show: Any) -> tuple[int, dict[str, Any]]:
    """Weigh the candidates on the held-out rows, and build the ones that are kept.

    Return the best candidate of the first family, and the fields of a `StackFit`.
    """
    bounded, folds = plan_folds(encoded, counts)
    held = folds.held()
    codes, cases = held.rows.codes, held.rows.frequencies / np.maximum(held.copies, 1)
    powers = powers_for(len(encoded.rows.columns))
    families = [family for kind in FAMILIES if (family := kind(bounded)).applies]
    averages = [
        Average.of(densities, held, cases, np.log(prior), powers, family.density_weight())
        for family, densities in zip(
            families, held_out_densities(families, folds, show), strict=True
        )
    ]
    probabilities = np.array([average.probability for average in averages])
    mixture = stacking_weights(probabilities[:, codes, np.arange(len(codes))], held.weights)
    members = []
    weights = []
    for family, average, weight in zip(families, averages, mixture, strict=True):
        final = family if family.holds_rows else type(family)(encoded)
        kept = average.thinned(family.slots)
        for candidate in _heaviest_first(kept):
            members.append(final.member(candidate))
            weights.append(weight * kept[candidate])
    mixed = np.tensordot(mixture, [average.of_one_case for average in averages], 1)
    return _heaviest_first(averages[0].weights)[0], {
        "stack": Stack(tuple(members), np.array(weights), powers, prior),
        "family_weights": pd.Series(mixture, [family.name for family in families], name="weight"),
        "held_out": _scores(mixed, codes, held.weights),
        "held_predictions": (mixed.T, codes, cases),
    }


def _heaviest_first(weights: Array) -> list[int]:
    """Return the candidates that have any weight. Rounding does not decide between equal ones."""
    mass = weights.sum(axis=1)
    return [at for at in np.argsort(-mass.round(9), kind="stable").tolist() if mass[at] > 0]


def _scores(probability: Array, codes: Array, weights: Array) -> pd.Series:
    """Return the log loss and error rate of held-out probabilities (K, n); NaN if none."""
    own = probability[codes, np.arange(len(codes))]
    by_row = {
        "log loss": -np.log(np.maximum(own, EPSILON)),
        "error rate": own < probability.max(axis=0, initial=0),
    }
    return pd.Series({name: x @ weights / (weights.sum() or np.nan) for name, x in by_row.items()})


def _typical_rows(encoded: Encoded) -> Data:
    """Return the complete numeric rows that calibrate typicality: one for each subject, if any."""
    rows = encoded.rows.numeric
    if rows.subjects is not None:
        order = np.argsort(encoded.keys(), kind="stable")
        by_subject = pd.Series(order).groupby([rows.subjects[order], rows.codes[order]])
        middles = by_subject.agg(lambda x: x.iloc[len(x) // 2]).to_numpy()
        rows = replace(rows.take(middles), weights=None, subjects=None)
    return bounded_sample(representative_rows(rows) if rows.incomplete else rows)
