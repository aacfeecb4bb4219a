"""How often the 94% intervals cover, and whether the expected loss comes true, on Gaussian classes.

Each cell draws new true parameters and training rows at every repeat. Correlations, units and the
direction between the classes are random. Near classes are 2 standard deviations apart and far ones
10, either along a random direction or in one feature alone.

`--papers` runs other cells, of the sizes that papers have. Their spreads differ by feature,
and their means ignore the correlations, or follow only the strongest or the weakest component.

    python benchmarks/coverage.py [--papers] [--priors default reference hierarchical] [--effort 1]
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesmodels as bm

if __name__ == "coverage":  # Numba looks for the package of this name, from any script beside this
    raise ImportError("This is a benchmark, not the coverage package.")

PRIORS = {
    "default": None,
    "reference": bm.ReferencePrior(),
    "hierarchical": bm.HierarchicalPrior(),
}
REPEATS = {1: 60, 5: 16, 20: 5}  # by features: each repeat checks K D means and K D variances
ROWS = (5, 25, 100)
DISTANCES = {"near": 2.0, "far": 10.0}
TEST_CASES = 200
OVERLAP = 0.02  # the Bayes error from which classes count as overlapping


class Design(NamedTuple):
    sizes: tuple[int, ...]  # in multiples of the rows
    equal_covariances: bool
    one_feature: bool


DESIGNS = {
    "2 equal": Design((1, 1), equal_covariances=True, one_feature=False),
    "2 unequal, sizes 1:3": Design((1, 3), equal_covariances=False, one_feature=True),
    "3 equal, sizes 1:2:3": Design((1, 2, 3), equal_covariances=True, one_feature=True),
    "3 unequal": Design((1, 1, 1), equal_covariances=False, one_feature=False),
}


class Paper(NamedTuple):
    rows: tuple[int, ...]
    features: int
    means: str


PAPERS = {
    "6, 9 and 20 rows, unrelated means": Paper((6, 9, 20), 4, "unrelated"),
    "39, 58 and 145 rows, strongest": Paper((39, 58, 145), 7, "strongest"),
    "15 and 15 rows, strongest": Paper((15, 15), 8, "strongest"),
    "15 and 15 rows, weakest": Paper((15, 15), 8, "weakest"),
}
PAPER_REPEATS = 100
CONTRASTS = ["difference", "effect_size", "variance_ratio", "distance"]
VARIATE = ["correlation", "coefficient", "structure"]


def random_covariance(size: int, rng: np.random.Generator) -> np.ndarray:
    rows = rng.normal(size=(size + 3, size))
    return np.corrcoef(rows.T).reshape(size, size)


def random_truth(design: Design, size: int, distance: float, rng: np.random.Generator) -> Any:
    n_classes = len(design.sizes)
    common = random_covariance(size, rng)
    cov = np.array([common] * n_classes)
    if not design.equal_covariances:
        for k in range(n_classes):
            sd = 2 ** (k / np.sqrt(size)) * rng.lognormal(0, 0.3, size)
            cov[k] = (common + random_covariance(size, rng)) / 2 * np.outer(sd, sd)
    pooled = cov.mean(axis=0)
    step = np.linalg.cholesky(pooled) @ rng.normal(size=size)
    step = np.eye(size)[0] if design.one_feature else step
    step *= distance / np.sqrt(step @ np.linalg.solve(pooled, step))
    units = rng.lognormal(0, 2, size)
    means = (rng.normal(0, 5, size) + np.arange(n_classes)[:, None] * step) * units
    shares = np.divide(design.sizes, sum(design.sizes))
    return bm.GaussianClassifier.from_parameters(means, cov * np.outer(units, units), shares)


def paper_truth(paper: Paper, rng: np.random.Generator) -> Any:
    """Return classes whose features share a general factor, as a battery of tests does."""
    n_classes, size = len(paper.rows), paper.features
    common = (1 + random_covariance(size, rng)) / 2
    sd = rng.lognormal(0, 0.3, (n_classes, size))
    means = rng.normal(size=(n_classes, size))
    if paper.means != "unrelated":  # the ends are 1.5 standard deviations apart along a component
        values, vectors = np.linalg.eigh(common)
        step = (vectors * np.sqrt(values))[:, -1 if paper.means == "strongest" else 0]
        means = 0.1 * means + np.outer(np.linspace(0, 1.5, n_classes), step)
    shares = np.divide(paper.rows, sum(paper.rows))
    return bm.GaussianClassifier.from_parameters(
        means, common * sd[:, None] * sd[..., None], shares
    )


def judge_contrasts(clf: Any, truth: Any) -> dict[str, float]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = clf.contrasts().assign(truth=truth.contrasts()["mean"])
    table["truth"] = table["truth"].fillna(1)  # equal covariances have no rows of variance ratios
    said = " ".join(str(warning.message) for warning in caught)
    found = {"any warning": bool(said), "hides": "hides" in said, "too long": "too long" in said}
    for prefix, kind in (("", "hdi"), ("classical ", "ci")):
        low, high = table[f"{kind}_low"], table[f"{kind}_high"]
        covered = table["truth"].between(low, high).astype(float).where(low.notna())
        found |= covered.groupby("quantity").mean().add_prefix(prefix).to_dict()
    own = table.loc["difference"]
    return found | {"kept": (own["mean"] @ own["unbiased"]) / (own["unbiased"] ** 2).sum()}


def judge_first_variate(clf: Any, truth: Any) -> dict[str, float]:
    found, true = (model.canonical().isel(variate=0) for model in (clf, truth))
    sign = np.sign(found["structure_mean"] @ true["structure_mean"])  # which is arbitrary
    covered = {}
    for name in VARIATE:
        value = true[f"{name}_mean"] * (1 if name == "correlation" else sign)
        inside = (found[f"{name}_low"] <= value) & (value <= found[f"{name}_high"])
        covered[name] = inside.mean().item()
    return covered


def judge(prior: Any, truth: Any, X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    options = {"draws": 500, "chains": 1, "progressbar": False, "random_state": seed}
    shares = dict(enumerate(truth.class_prior_))
    clf = bm.GaussianClassifier(prior=prior, class_prior=shares, **options).fit(X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = clf.summary()
    found = {"warned": any(w.category is bm.CalibrationWarning for w in caught)}
    found |= judge_contrasts(clf, truth) | judge_first_variate(clf, truth)
    true = {"mu": truth.means_, "variance": np.einsum("kdd->kd", truth.covariances_)}
    for name, values in true.items():
        low, high = (
            table.loc[name, end].values.reshape(values.shape) for end in ("hdi_low", "hdi_high")
        )
        covered = (low <= values) & (values <= high)
        found |= {name: covered.mean(), f"{name} of feature 0": covered[:, 0].mean()}

    cases = truth.sample(TEST_CASES, random_state=seed)[0]
    p = truth.predict_proba(cases)
    predictive = clf.predictive(cases)
    rows, second = np.arange(len(p)), p.argsort(axis=1)[:, -2]  # the largest may round to 1
    low, high = (end.values[rows, second] for end in predictive.interval().values())
    decided = predictive.decide()
    return found | {
        "interval": ((low <= p[rows, second]) & (p[rows, second] <= high)).mean(),
        "realised": 1 - p[rows, decided["decision"].values].mean(),
        "expected": decided["expected_loss"].mean().item(),
        "bayes": 1 - p.max(axis=1).mean(),
        "divergences": clf.diagnose().loc["divergences", "value"] if clf.engine_ == "pymc" else 0,
    }


def repeats(size: int, name: str, effort: float) -> Iterator[tuple[dict[str, Any], tuple]]:
    """Yield the description and the data of each repeat, which are the same for every prior."""
    design = DESIGNS[name]
    for rows, gap in product(ROWS, DISTANCES):
        for repeat in range(round(effort * REPEATS[size])):
            rng = np.random.default_rng([size, rows, repeat, *f"{name}{gap}".encode()])
            truth = random_truth(design, size, DISTANCES[gap], rng)
            y = np.repeat(np.arange(len(design.sizes)), np.multiply(design.sizes, rows))
            cell = {"features": size, "rows": rows, "design": name, "apart": gap}
            yield cell, (truth, members(truth, y, rng), y, repeat)


def members(truth: Any, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    white = rng.normal(size=(len(y), truth.n_features_in_, 1))
    return truth.means_[y] + (np.linalg.cholesky(truth.covariances_)[y] @ white)[..., 0]


def run_paper(name: str, priors: list[str], effort: float, first_seed: int) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore", bm.BayesModelsWarning)
    paper = PAPERS[name]
    y = np.repeat(np.arange(len(paper.rows)), paper.rows)
    found = []
    for seed, prior in product(first_seed + np.arange(round(effort * PAPER_REPEATS)), priors):
        rng = np.random.default_rng([seed, *name.encode()])
        truth = paper_truth(paper, rng)
        judged = judge(PRIORS[prior], truth, members(truth, y, rng), y, int(seed))
        found.append({"prior": prior, "design": name, **judged})
    return found


def report_contrasts(runs: pd.DataFrame, keys: list[str]) -> None:
    cells = runs.groupby(keys, sort=False)
    shown = ["mu", "variance", *CONTRASTS, *VARIATE, "kept", "hides", "too long", "divergences"]
    table = cells[shown].mean().assign(error=cells["difference"].sem())
    table["ratio"] = cells["realised"].mean() / cells["expected"].mean()
    print(table.round(3).to_string(), end="\n\n")
    print(cells[[f"classical {x}" for x in CONTRASTS[:3]]].mean().round(3).to_string(), end="\n\n")
    for warning, columns in (("any warning", CONTRASTS[:3]), ("too long", "distance")):
        print(runs.groupby(["prior", warning])[columns].mean().round(2), end="\n\n")


def run(size: int, n_classes: int, priors: list[str], effort: float) -> list[dict[str, Any]]:
    """Run all the cells that share one compiled model."""
    warnings.simplefilter("ignore", bm.BayesModelsWarning)  # the chains are short on purpose
    found = []
    for name in (name for name, design in DESIGNS.items() if len(design.sizes) == n_classes):
        for (cell, data), prior in product(repeats(size, name, effort), priors):
            if prior != "reference" or cell["rows"] > size:  # or else it has no posterior
                try:
                    found.append({"prior": prior, **cell, **judge(PRIORS[prior], *data)})
                except bm.FitError as error:
                    print(f"Failed: {prior}, {cell}, repeat {data[-1]}. {error}", flush=True)
    return found


def report(runs: pd.DataFrame) -> None:
    keys = ["prior", "features", "rows", "design", "apart"]
    cells = runs.groupby(keys).mean()
    errors = runs.groupby(keys)[["mu", "variance"]].sem()
    cells["ratio"] = (cells["realised"] / cells["expected"]).where(cells["bayes"] >= OVERLAP)
    shown = cells[["mu", "variance", "interval", "ratio", "warned"]].join(
        errors.add_suffix(" error")
    )
    print(shown.round(2).to_string(), end="\n\n")

    spans = shown.groupby("prior")[["mu", "variance", "interval", "ratio"]]
    print(spans.agg(["min", "mean", "max"]).round(2).to_string(), end="\n\n")
    outside = (cells[["mu", "variance"]] - 0.94).abs() > 0.04 + 2 * errors
    print("Cells outside 0.90 to 0.98 by over two standard errors:")
    print(outside.groupby("prior").sum().to_string(), end="\n\n")
    alone = runs[
        runs["design"].map(lambda name: DESIGNS[name].one_feature) & (runs["features"] > 1)
    ]
    print("Coverage for the one feature that parts the classes:")
    print(alone.groupby("prior")[["mu of feature 0", "variance of feature 0"]].mean().round(2))
    print("\nCoverage by whether summary() warned:")
    by_warning = runs.groupby(["prior", "warned"])
    print(by_warning[["mu", "variance"]].mean().round(2).assign(fits=by_warning.size()))
    print(
        "\nDivergences per 1,000 draws:",
        (2 * runs.groupby("prior")["divergences"].mean()).round(2).to_dict(),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=list(PRIORS))
    parser.add_argument("--effort", type=float, default=1, help="a factor on the repeats")
    parser.add_argument("--csv", help="a file for the result of every repeat")
    parser.add_argument("--papers", action="store_true", help="run the other cells")
    parser.add_argument("--first-seed", type=int, default=0, help="of those cells")
    arguments = parser.parse_args()
    options = arguments.priors, arguments.effort
    structures = product(sorted(REPEATS, reverse=True), (3, 2))
    tasks = (delayed(run)(*each, *options) for each in structures)
    if arguments.papers:
        tasks = (delayed(run_paper)(name, *options, arguments.first_seed) for name in PAPERS)
    table = pd.DataFrame([row for rows in Parallel(n_jobs=-1)(tasks) for row in rows])
    if arguments.csv:
        table.to_csv(arguments.csv, index=False)
    report_contrasts(table, ["prior", *(["design"] if arguments.papers else ["features", "rows"])])
    if not arguments.papers:
        report(table)
