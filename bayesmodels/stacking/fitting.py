"""From labelled rows to a fitted stack."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.arguments import check_size
from bayesmodels.data.folds import distinct_rows
from bayesmodels.data.hashing import Fingerprint, bounded_sample, typical_gaps
from bayesmodels.data.imputation import mean_filled, representative_rows
from bayesmodels.data.labels import read_class_prior
from bayesmodels.data.reading import fill_idle_columns, used_columns
from bayesmodels.data.screening import rounded_range
from bayesmodels.data.sufficient_stats import checked_statistics
from bayesmodels.data.tables import LabelledRows, TrainingSet
from bayesmodels.data.transformations import Warps, choose_warps
from bayesmodels.distributions.base import DirichletWeights, FixedWeights
from bayesmodels.errors import InputError
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.gaussian.likelihood import Family
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.inference.mixed_gibbs import completed, study_likelihood
from bayesmodels.numerics.arrays import EPSILON, Array, has_nan
from bayesmodels.stacking.families import FAMILIES, Design, Independent
from bayesmodels.stacking.stack_fit import Stack, StackFit
from bayesmodels.stacking.weights import (
    MOST_ROWS,
    Average,
    Validation,
    powers_for,
    stacking_weights,
    subject_weights,
)

_WORKING_CANDIDATES = 200  # held-out tables of classes by rows that are held at once


def fit_stack(
    training: TrainingSet,
    *,
    class_prior: Any,
    n_draws: int,
    seed: int,
    progressbar: bool | str,
) -> StackFit:
    """Fit a stack, holding each subject's rows out together."""
    groups = training.rows.subjects
    training = replace(training, rows=replace(training.rows, subjects=None))
    classes = training.classes
    columns = training.columns
    check_size(
        _WORKING_CANDIDATES * len(classes) * min(len(training.rows), MOST_ROWS),
        "The stack's held-out scores",
        "Merge classes, or use GaussianClassifier.",
    )
    fixed = None if class_prior is None else read_class_prior(class_prior, classes)
    used = _numeric_columns(training)
    # A category of one level is ignored, as a constant is.
    levels = {at: own if len(own) > 1 else () for at, own in columns.levels.items()}
    columns = replace(columns, levels=levels)
    modelled = columns.modelled(used)
    rows = replace(training.rows, values=np.where(modelled, training.rows.values, 0))
    warps = None
    if rows.sides is not None:
        warps = choose_warps(rows, used, least_gain=-np.inf)
        rows = _with_bounds_drawn(replace(training, rows=rows), used, warps)
    rows, groups = _distinct_within(rows, groups)
    counts = rows.counts(len(classes))
    if warps is None:
        warps = choose_warps(rows, used, least_gain=-np.inf)  # freely, as no parameter is reported
    rows = replace(rows, values=warps.apply(rows.values)).with_columns(modelled)
    design = Design.of(rows, columns.subset(modelled), len(classes))
    design = design.with_uneven_gaps_drawn(split_ties=groups is None)
    if groups is not None:
        design = design.reweighted(subject_weights(design, groups))
        # The classes keep their shares of the rows, which are as sure as the rows' worth allows.
        counts *= design.rows.frequencies.sum() / counts.sum()
    learned = DirichletWeights(1 + counts)
    validation = Validation.of(design, groups, counts)
    plain = Independent(design)
    best, found = _stack(design, validation, learned.mean, progressbar)
    if training.rows.sides is not None:  # values that were drawn for their class would flatter it
        found["held_out"] *= np.nan
    gaussian = GaussianFit(
        classes=classes,
        columns=columns,
        used=used,
        constants=np.full(len(columns), np.nan),
        extremes=rounded_range(training.rows.values)[:, used],
        training_gaps=typical_gaps(training),
        fingerprint=Fingerprint.of(training.rows.values, training.columns),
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
    sample = _typical_rows(design, groups)
    return StackFit.around(gaussian, **found, progressbar=progressbar, sample=sample)


def _with_bounds_drawn(training: TrainingSet, used: Array, warps: Warps) -> LabelledRows:
    """Replace each bound by one draw from its class's Gaussian, given the rest of its row."""
    rows = training.rows
    assert rows.sides is not None
    if rows.weights is not None:
        raise InputError(
            "sample_weight does not go with bounds. Repeat each row as often as it was seen."
        )
    # Sorted, so that the draws do not depend on the order of the rows.
    order = np.lexsort((*rows.sides.T, *rows.values.T, rows.codes))
    numeric = replace(rows, values=warps.apply(rows.values)).take(order).with_columns(used)
    study = replace(training, rows=numeric, columns=training.columns.subset(used))
    drawn = rows.values.copy()
    drawn[np.ix_(order, used)] = completed(study_likelihood(Family(SHAPES["full"]), study))
    return replace(
        rows, values=np.where(rows.sides == 0, rows.values, warps.undo(drawn)), sides=None
    )


def _distinct_within(rows: LabelledRows, groups: Array | None) -> tuple[LabelledRows, Array | None]:
    """Merge the copies of each row, but not across groups."""
    if groups is None:
        return distinct_rows(rows), None
    found = distinct_rows(replace(rows, values=np.column_stack([rows.values, groups])))
    return found.with_columns(slice(-1)), found.values[:, -1].astype(np.intp)


def _stack(
    design: Design, validation: Validation, prior: Array, show: Any
) -> tuple[int, dict[str, Any]]:
    """Weigh the candidates on the held-out rows, and build the ones that are kept.

    Return the best candidate of the first family, and the fields of a `StackFit`.
    """
    held = validation.held
    cases = validation.design.rows.frequencies[validation.positions] / np.maximum(held.copies, 1)
    powers = powers_for(len(design.columns))
    families = [family for kind in FAMILIES if (family := kind(validation.design)).applies]
    averages = [
        Average.of(densities, held, cases, np.log(prior), powers, family.density_weight())
        for family, densities in zip(
            families, validation.log_densities(families, show), strict=True
        )
    ]
    probabilities = np.array([average.probability for average in averages])
    mixture = stacking_weights(
        probabilities[:, held.codes, np.arange(len(held.codes))], held.weights
    )
    members = []
    weights = []
    for family, average, weight in zip(families, averages, mixture, strict=True):
        final = family if family.holds_rows else type(family)(design)
        kept = average.thinned(family.slots)
        for candidate in _heaviest_first(kept):
            members.append(final.member(candidate))
            weights.append(weight * kept[candidate])
    mixed = np.tensordot(mixture, [average.of_one_case for average in averages], 1)
    return _heaviest_first(averages[0].weights)[0], {
        "stack": Stack(tuple(members), np.array(weights), powers, prior),
        "family_weights": pd.Series(mixture, [family.name for family in families], name="weight"),
        "held_out": _scores(mixed, held.codes, held.weights),
        "held_rows": (mixed.T, held.codes, cases),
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


def _numeric_columns(training: TrainingSet) -> Array:
    """Check the columns as every model does, and return a mask of the numeric ones that vary."""
    rows = training.numeric_part().rows
    n_classes = len(training.classes)
    if training.incomplete:
        rows = mean_filled(replace(rows, values=fill_idle_columns(rows.values)), n_classes)
    statistics = checked_statistics(rows, training.columns, n_classes)
    return used_columns(statistics, training.classes, training.columns)


def _typical_rows(design: Design, groups: Array | None) -> LabelledRows:
    """Return the complete numeric rows that calibrate typicality: one for each subject, if any."""
    rows = design.rows.with_columns(~design.columns.categorical)
    if groups is not None:
        order = np.argsort(design.keys(), kind="stable")
        middles = (
            pd.Series(order)
            .groupby([groups[order], rows.codes[order]])
            .agg(lambda x: x.iloc[len(x) // 2])
        )
        rows = replace(rows.take(middles.to_numpy()), weights=None)
    if has_nan(rows.values):
        rows = representative_rows(rows, design.n_classes)
    return bounded_sample(rows, design.n_classes)
