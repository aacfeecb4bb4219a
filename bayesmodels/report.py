"""A results section: what a fit says of its own rows, as a paper would put it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from bayesmodels import plots
from bayesmodels.data.tables import Data
from bayesmodels.decision.operating import operating_curve
from bayesmodels.errors import (
    CalibrationWarning,
    FitError,
    InputError,
    warnings_recorded,
    without_mathjax,
)
from bayesmodels.inference.gaussian_fit import GaussianFit
from bayesmodels.numerics import Array
from bayesmodels.plots.base import as_png
from bayesmodels.plots.classes import residual_quantiles
from bayesmodels.reporting.canonical import wilks_test
from bayesmodels.reporting.checks import (
    HeldRows,
    Refit,
    adjusted_rows,
    calibration_of,
    held_out_by_fit,
    held_out_by_refits,
    model_findings,
    table_of,
)
from bayesmodels.reporting.contrasts import contrasts, read_contrasts
from bayesmodels.reporting.methods import methods
from bayesmodels.reporting.summary import binomial_interval, summarise

_MOST_ROWS = 60
_MOST_SLOPES = 12
_MOST_CLASSES_IN_PAIRS = 4
_CHECKS = {
    "ties": "Proportion of tied values",
    "skew": "Skewness",
    "outliers": "Farthest value, in SDs",
    "clusters": "Excess kurtosis, for subgroups",
    "spread": "Observed over fitted variance",
    "association": "Association of categories (Cramér's V)",
    "subjects": "Intraclass correlation that is ignored",
    "slopes": "Variance that separate slopes would explain",
    "correlation": "Correlation that is ignored",
    "calibration": "Errors made over errors expected",
}
_TERMS = {
    "icc": "Intraclass correlation of subjects",
    "effect_variance": "Variance between levels of {}",
    "effect_icc": "Proportion of variance between levels of {}",
}


class Block(NamedTuple):
    """A "heading", a "paragraph", or a "Table" or "Figure" with its caption and its `content`."""

    kind: str
    text: str
    content: Any = None


class Report:
    """A results section. A notebook shows it. Get one from `GaussianClassifier.report`."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks, counts = [], Counter[str]()
        for block in blocks:
            counts[block.kind] += 1
            number = f"{block.kind} {counts[block.kind]}. " * (block.content is not None)
            self._blocks.append(block._replace(text=number + block.text))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained file: HTML or Markdown, as `path` ends in .html or .md."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm", ".md"):
            raise InputError(f"A report's file must end in .html or .md, unlike {path.name!r}.")
        head = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>Results</title>\n'
        text = self._render("md") if path.suffix.lower() == ".md" else head + self._render("html")
        path.write_text(text, encoding="utf-8")

    def _repr_html_(self) -> str:
        return without_mathjax(self._render("html"))

    def __repr__(self) -> str:
        tables = (
            f"\n{x.content.to_string(index=False)}" if x.kind == "Table" else ""
            for x in self._blocks
        )
        return "\n\n".join(x.text + table for x, table in zip(self._blocks, tables, strict=True))

    def _render(self, suffix: str) -> str:
        loader = jinja2.PackageLoader("bayesmodels")
        templates = jinja2.Environment(loader=loader, autoescape=suffix == "html", trim_blocks=True)
        templates.filters["literal"] = lambda x: re.sub(
            r"([][\\`*_<>#|$&~^@{}])", r"\\\1", " ".join(str(x).split())
        )
        return templates.get_template(f"report.{suffix}").render(blocks=self._blocks)


def report(fit: GaussianFit, rows: Data, refit: Refit, prob: float) -> Report:
    """Describe a fit to these rows, with intervals of mass `prob`."""
    with warnings_recorded() as heard:
        held = _held_out(fit, rows, refit)
        findings = list(model_findings(fit, rows))
        # A learned calibration was tuned on these very predictions, so it could not fail on them.
        if len(held.codes) and not fit.calibration.learned:
            findings.append(calibration_of(held, "held-out cases"))
        checks = table_of(findings)
        results = [*_differences(fit, prob), *_estimates(fit, prob)]
    paragraph, references = methods(fit, rows, prob)
    return Report(
        [
            *_cautions(fit, checks, [x for x, kind in heard.items() if kind is CalibrationWarning]),
            *_sample(rows),
            Block("heading", "Methods"),
            Block("paragraph", paragraph),
            *results,
            *_checks(fit, rows, checks),
            Block("heading", "Classification of held-out cases"),
            Block("paragraph", " ".join(_discrimination(fit, held, prob))),
            Block("heading", "References"),
            *(Block("paragraph", text) for text in references),
        ]
    )


def _held_out(fit: GaussianFit, rows: Data, refit: Refit) -> HeldRows:
    """Cross-validate the fit, with the class proportions of the sample as the class prior."""
    with suppress(FitError):
        if fit.method == "posterior":
            return held_out_by_fit(fit, rows)
        return held_out_by_refits(rows, refit, False)
    return HeldRows(np.empty((0, len(fit.classes))), rows.codes[:0], np.empty(0))


def _cautions(fit: GaussianFit, checks: pd.DataFrame, warnings: list[str]) -> Iterator[Block]:
    failed = [
        f"A check failed, for {row['where']}. {_CHECKS[str(name)]}: {row['value']:.2f} "
        f"({_p(row['p_value'], 'p ')}). {row['advice']}"
        for name, row in checks[~checks["ok"].astype(bool)].iterrows()
    ]
    if fit.trace and not (diagnostics := fit.trace.diagnostics)["ok"].all():
        failed.append(
            "The sampler failed its checks of "
            f"{', '.join(diagnostics.index[~diagnostics['ok']])}, so the posterior's figures "
            "may be unreliable."
        )
    if failed or warnings:
        yield Block("heading", "Cautions")
        yield from (Block("paragraph", text) for text in [*failed, *warnings])


def _sample(rows: Data) -> Iterator[Block]:
    counts = {"Rows": np.ones(len(rows))}
    if rows.subjects is not None:
        counts["Subjects"] = rows.by_subject().frequencies
    counts |= {
        "Missing values": np.isnan(rows.values).sum(axis=1),
        "Censored values": (rows.sides != 0).sum(axis=1),
    }
    table = pd.DataFrame(counts).mul(rows.frequencies, axis=0).groupby(rows.codes).sum()
    table = pd.concat([table, table.sum().to_frame().T]).map("{:,.0f}".format)
    table.insert(0, "Class", [*map(str, rows.classes.tolist()), "All"])
    yield Block("heading", "Sample")
    yield Block("Table", "The sample, by class.", table)


def _differences(fit: GaussianFit, prob: float) -> Iterator[Block]:
    each, together = (_contrasts(fit, prob, simultaneous=x) for x in (False, True))
    estimate, low, high = _columns(fit)
    is_clear = (together[low] > 0) | (together[high] < 0)
    yield Block("heading", "Differences between the classes")
    yield Block("paragraph", " ".join(_overall(fit, together, is_clear, prob)))

    quantity = each.index.get_level_values("quantity")
    are_few = (quantity == "slope").sum() <= _MOST_SLOPES
    shown = each[(quantity == "difference") | ((quantity == "slope") & (is_clear | are_few))]
    caption = (
        f"Differences of {'means or proportions' if fit.categories else 'means'}: "
        f"{_what(fit, prob)}. An effect size is a difference over the root of the classes' mean "
        "variance. The intervals and p-values are for single comparisons, and \u2020 marks those "
        "whose simultaneous interval excludes zero too."
    )
    if not are_few:
        caption += " Slopes are listed only if they are so marked."
    if len(shown) > _MOST_ROWS:
        caption += f" These are the {_MOST_ROWS} clearest of {len(shown):,}, so they overstate."
        clarity = (shown[estimate] / (shown[high] - shown[low])).abs()
        rank = clarity.rank(ascending=False, method="first", na_option="bottom")
        shown = shown[rank <= _MOST_ROWS]
    effects = each.reindex([("effect_size", *key[1:]) for key in shown.index])
    scales = _scales(fit)
    table = {
        "Comparison": [f"{label} \u2212 {against}" for _, label, against, _ in shown.index],
        "Feature": [scales.get(feature, feature) for *_, feature in shown.index],
        "Difference": _intervals(fit, shown) + np.where(is_clear[shown.index], " \u2020", ""),
        "Effect size": _intervals(fit, effects),
        "P(> 0)": shown["p_positive"].map(_probability),
        "p": shown["p_value"].map(_p),
    }
    yield Block("Table", caption, _frame(table))
    drawn = each[each.index.isin(effects.index)]
    if drawn[["mle", "unbiased", "mean"]].notna().any(axis=None):
        with suppress(InputError):  # too many panels, which the table shows
            caption = f"Effect sizes, with {prob:.0%} intervals where there are any."
            yield Block("Figure", caption, as_png(plots.contrasts(drawn)))


def _contrasts(fit: GaussianFit, prob: float, *, simultaneous: bool) -> pd.DataFrame:
    """Leave out the first of a column's two levels, which only mirrors the second."""
    first = fit.classes.tolist()[(fit.class_order or [0])[0]]
    wanted = read_contrasts(fit, first if len(fit.classes) > _MOST_CLASSES_IN_PAIRS else None, None)
    table, columns = contrasts(fit, wanted, prob, simultaneous, False), fit.columns
    pairs = zip(columns.level_names(), columns.each_level(), strict=True)
    mirrors = [name for name, (at, level) in pairs if list(columns.levels[at][-2::-1]) == [level]]
    return table[~table.index.get_level_values("feature").isin(mirrors)]


def _scales(fit: GaussianFit) -> dict[Any, str]:
    """Name each feature and slope as the model sees it, such as "log(dose)"."""
    slopes = (f"slope of {x} on {z}" for _, z in fit.columns.regressors for x in fit.scales)
    return dict(
        zip([*fit.features.tolist(), *fit.slope_names], [*fit.scales, *slopes], strict=True)
    )


def _overall(
    fit: GaussianFit, together: pd.DataFrame, is_clear: pd.Series, prob: float
) -> Iterator[str]:
    """Say whether the classes differ at all: by Wilks' test if it holds, and by joint intervals."""
    if (test := wilks_test(fit)) is not None:
        wilks, f, numerator, denominator, p_value = test
        verdict = "differ" if p_value < 1 - prob else "do not differ clearly"
        yield (
            f"Over all numeric features, the classes' means {verdict} (Wilks' lambda = "
            f"{wilks:.3f}, "
            f"F({numerator:.0f}, {denominator:.0f}) = {f:.2f}, {_p(p_value, 'p ')})."
        )
        if not (fit.family.shared and (fit.family.shared_slopes or not fit.slope_names)):
            yield "That test takes the classes to share one covariance, which this model does not."
    for quantity, what in {"difference": "difference", "slope": "slope difference"}.items():
        if quantity in together.index and (
            count := len(together.loc[quantity][_columns(fit)[1]].dropna())
        ):
            yield (
                f"Simultaneous {prob:.0%} intervals exclude zero for {is_clear[quantity].sum():,} "
                f"of {count:,} {what}{'s' * (count > 1)}."
            )
    if test is None and together[_columns(fit)[1]].isna().all():
        yield "This fit has no intervals, so it cannot say whether the classes differ."


def _estimates(fit: GaussianFit, prob: float) -> Iterator[Block]:
    if not fit.used.any():
        return
    summary = summarise(fit, prob)
    means, variances = (summary.loc[[x]][:_MOST_ROWS] for x in ("mu", "variance"))
    scale = _scales(fit)
    table = {
        "Class": [str(label) for _, label, _ in means.index],
        "Feature": [scale[feature] for *_, feature in means.index],
        "Mean": _intervals(fit, means),
        **_beside_the_mle(fit, variances, "Variance"),
    }
    caption = (
        f"Each class's means and variances: {_what(fit, prob)}. The last columns estimate the "
        "variance, whose MLE is too small on average until it is corrected."
    )
    if fit.columns.is_covariate.any():
        caption += " A variance is what the covariates and random effects leave."
    if fit.has_subjects:
        caption += " It is the sum of the variances between and within subjects."
    if len(summary.loc["mu"]) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS} rows."
    yield Block("heading", "Means and variances")
    yield Block("Table", caption, _frame(table))
    terms = summary[summary.index.get_level_values("parameter").isin(_TERMS)][:_MOST_ROWS]
    if len(terms):
        names = {
            "Term": [_TERMS[x].format(label) for x, label, _ in terms.index],
            "Feature": [scale[key[2]] for key in terms.index],
        }
        yield Block(
            "Table",
            "The random terms. The corrected estimate is that of REML.",
            _frame(names | _beside_the_mle(fit, terms, "Estimate")),
        )
    if "note" in summary:
        notes = " ".join(x for x in summary["note"].unique() if x)
        yield Block("paragraph", f"Some parameters could not be estimated, and are blank. {notes}")


def _beside_the_mle(fit: GaussianFit, rows: pd.DataFrame, name: str) -> dict[str, Any]:
    _, low, high = _columns(fit)
    widths = rows[high] - rows[low]
    mle, corrected = (list(map(_rounded, rows[x], widths)) for x in ("mle", "unbiased"))
    if fit.is_classical:
        return {f"{name}, MLE": mle, "Corrected": _intervals(fit, rows.assign(mle=np.nan))}
    return {f"{name}, MLE": mle, "Corrected": corrected, "Posterior": _intervals(fit, rows)}


def _checks(fit: GaussianFit, rows: Data, checks: pd.DataFrame) -> Iterator[Block]:
    yield Block("heading", "Checks")
    table = {
        "Check": [_CHECKS[name] for name in checks.index],
        "Result": np.where(checks["ok"], "passed", "failed"),
        "Value": checks["value"].map("{:.2f}".format),
        "p": checks["p_value"].map(_p),
        "Where": checks["where"],
    }
    caption = (
        "The clearest finding of each check, on the model's scale. A check fails if its fault is "
        "large enough to matter and has p < 0.01, after Bonferroni's adjustment."
    )
    if rows.subjects is not None:
        caption += " The checks of shape and spread took one row of each subject, at random."
    if len(checks):
        yield Block("Table", caption, _frame(table))
    else:
        yield Block("paragraph", "There were too few rows for any check.")
    if fit.used.any():
        caption = (
            "Quantiles of standardised residuals on the model's scale, against those of a normal "
            "distribution (dashed). The two most extreme rows at each end are not drawn."
        )
        yield Block("Figure", caption, as_png(residual_quantiles(adjusted_rows(fit, rows))))


def _discrimination(fit: GaussianFit, held: HeldRows, prob: float) -> Iterator[str]:
    logs, codes, weights = held
    if len(np.unique(codes)) < len(fit.classes):
        yield "The sample is too small for every class to be held out."
        return
    errors, total = (logs.argmax(axis=1) != codes) @ weights, weights.sum()
    low, high = binomial_interval(errors, total, prob)
    shares = np.bincount(codes, weights) / total
    log_loss = -logs[np.arange(len(codes)), codes] @ weights / total
    yield (
        f"Cross-validation scored {total:,.0f} of the {fit.require_likelihood().counts.sum():,.0f} "
        f"{'subjects' if fit.has_subjects else 'rows'}, with the sample's class proportions as the "
        f"class prior. The most probable class was wrong for {errors / total:.0%} ({prob:.0%} "
        f"interval, {low:.0%} to {high:.0%}), against {1 - shares.max():.0%} for always choosing "
        f"the largest class. The log loss was {log_loss:.2f}, against "
        f"{-shares @ np.log(shares):.2f} for the class proportions alone."
    )
    if len(fit.classes) == 2:
        roc = operating_curve(fit.classes, codes, logs[:, 1], 1 - np.eye(2), weights=weights)
        ends = f"{roc.area_low:.2f} to {roc.area_high:.2f}"
        yield f"The AUC was {roc.area:.2f} (95% interval, {ends})."
    if fit.columns.random_effects:
        yield "The other rows at a case's level of a random effect stayed in the training set."
    if fit.method == "posterior":
        yield (
            "The prior's scale, and any transformation or calibration, came from all the rows, "
            "which is slightly optimistic."
        )


# --------------------------------------------------------------------------------------------------
# Numbers as a table prints them.


def _columns(fit: GaussianFit) -> tuple[str, str, str]:
    """Name the columns of the estimate and of its interval."""
    if fit.densities.traits.has_draws:
        return "mean", "hdi_low", "hdi_high"
    return "unbiased", "ci_low", "ci_high"


def _what(fit: GaussianFit, prob: float) -> str:
    if fit.densities.traits.has_draws:
        return f"posterior means, with {prob:.0%} credible intervals"
    return f"classical estimates, with {prob:.0%} confidence intervals where there are any"


def _intervals(fit: GaussianFit, rows: pd.DataFrame) -> Array:
    estimate, low, high = (rows[x] for x in _columns(fit))
    estimate = estimate if fit.densities.traits.has_draws else estimate.fillna(rows["mle"])
    texts = (
        [_rounded(x, b - a) for x in (own, a, b)]
        for own, a, b in zip(estimate, low, high, strict=True)
    )
    return np.array(
        [f"{own} ({a} to {b})".strip() if a else own for own, a, b in texts], dtype=object
    )


def _rounded(value: float, width: float) -> str:
    """Keep the digits that an interval of this width supports, or three if there is none."""
    if np.isnan(value):
        return ""
    decimals = 1 - int(np.floor(np.log10(width / 2 if width > 0 else abs(value) / 10 or 1)))
    value = round(value, decimals) + 0.0  # so that nothing is minus zero
    text = f"{value:,.{max(decimals, 0)}f}" if abs(decimals) < 7 else f"{value:.12g}"
    return text.replace("-", "\u2212", text.startswith("-"))


def _p(value: float, prefix: str = "") -> str:
    if np.isnan(value):
        return ""
    if value < 0.001:
        return f"{prefix}< 0.001"
    return f"{prefix}{'= ' * bool(prefix)}{value:.{3 if value < 0.1 else 2}f}"


def _probability(value: float) -> str:
    if np.isnan(value):
        return ""
    if 0.01 <= value <= 0.99:
        return f"{value:.2f}"
    return "> 0.99" if value > 0.99 else "< 0.01"


def _frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Return a table of text, without the columns that are blank."""
    return pd.DataFrame({name: list(own) for name, own in columns.items() if any(own)})
