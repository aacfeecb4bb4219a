"""From the tree of each older format version to that of the next. See docs/contributing.md."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bayesmodels.data.sufficient_stats import group_sums
from bayesmodels.errors import plain
from bayesmodels.gaussian.covariance_shapes import SHAPES
from bayesmodels.numerics import DENSE, Array
from bayesmodels.storage.formats import Tree

_GAUSSIANS = ("GaussianClassifier", "GaussianDensity")
_MODELS = ("model", "Gaussian fit", "trained Gaussian fit", "stack fit")
_NAMED_PARTS = {"Columns": ("names", "named"), "Loss": ("costs", "actions", "classes")}
_KINDS = {
    "point": "plug-in",
    "conjugate": "normal-inverse-Wishart",
    "kernel": "kernel estimate",
    "mixture": "Gaussian mixture",
}


def upgrade(tree: Tree, version: int) -> Tree:
    """Return the tree that the current release would have written."""
    for migrate in (_from_version_1, _from_version_2, _from_version_3)[version - 1 :]:
        tree = migrate(tree)
    return tree


def _from_version_1(tree: Tree) -> Tree:
    """Give each estimator one model, with the class weights apart from the densities."""
    return _estimator(_values(tree))


def _from_version_2(tree: Tree) -> Tree:
    """Mark the arguments of the fit as unknown."""

    def change(kind: str, content: Tree) -> None:
        if kind in _GAUSSIANS and "model_" in content:
            content["arguments_"] = None

    return _each_record(tree, change)


def _from_version_3(tree: Tree) -> Tree:
    """Give each model a calibration, keep the older default priors, and restate the subjects."""

    def change(kind: str, content: Tree) -> None:
        if kind in _MODELS and "temperature" in content:
            content["calibration"] = _node("calibration", temperature=content.pop("temperature"))
        if kind == "wide normal-inverse-Wishart":
            content["diagonal"] = content["diagonal"][None]
        if kind == "trained Gaussian fit":
            _estimates_from_columns(content)
            _restate_training(content)
            if content["prior"]["type"] == "HierarchicalPrior":
                content["prior"] = _node("retired prior")
        if kind == "family":
            content["shared_slopes"] = content["shared"]
        if kind == "DensityClassifier":
            content["temperature"] = 1.0
        if kind in _GAUSSIANS and "model_" in content:
            fit = content["model_"]["content"]
            content.update(_as_fitted(content, fit))
            if content["arguments_"] is not None:
                given = dict(pair["content"] for pair in content["arguments_"]["content"])
                content["arguments_"] = _pairs((given | _as_fitted(given, fit)).items())

    return _each_record(tree, change)


def _each_record(node: Any, change: Callable[[str, Tree], None]) -> Any:
    """Return a copy of a tree, with each record's content changed after that of its parts."""
    if isinstance(node, list):
        return [_each_record(child, change) for child in node]
    if not isinstance(node, dict):
        return node
    node = {key: _each_record(child, change) for key, child in node.items()}
    if isinstance(node.get("type"), str) and isinstance(node.get("content"), dict):
        change(node["type"], node["content"])
    return node


def _as_fitted(arguments: Tree, fit: Tree) -> Tree:
    """Return what the fit chose for those of its arguments that would now choose otherwise."""
    found: Tree = {}
    used, given = fit.get("prior"), arguments["prior"]
    if used and used["type"] == "ConjugatePrior" and given is None:
        found["prior"] = used
    elif used and used["type"] == "ConjugatePrior" and given["type"] == used["type"]:
        names = [x for x in ("pooling", "strength") if given["content"][x] == "auto"]
        found["prior"] = _node(used["type"], **given["content"] | _pick(used["content"], *names))
    if arguments.get("temperature") == "auto" and arguments["method"] in ("mle", "unbiased"):
        found["temperature"] = fit["calibration"]["content"]["temperature"]
    return found


def _estimates_from_columns(fit: Tree) -> None:
    """Recover the estimates that versions 1 and 2 kept only as columns of a summary.

    Those have no correlations. Estimates from complete rows follow from the statistics instead.
    """
    columns = fit.pop("point_columns")["content"]
    if "estimates" in fit or not fit["likelihood"]["content"]["needs_rows"]:
        return
    n_classes = len(fit["classes"]["content"]) - 1
    size = n_classes * fit["used"].sum()
    estimates = {}
    for name, column in (pair["content"] for pair in columns):
        weights, means, variances, nu = np.split(column, n_classes + size * np.arange(3))
        densities = _node(
            "plug-in",
            shape=_node("diagonal"),
            means=means.reshape(n_classes, -1),
            covariance=variances.reshape(n_classes, -1),
            nu=nu.item() if nu.size else None,
        )
        parts = [_node("fixed weights", values=weights), densities]
        estimates[name] = {"type": "tuple", "content": parts}
    fit["estimates"] = _pairs(estimates.items())


def _restate_training(fit: Tree) -> None:
    """Move the counts to the likelihood, and give the subjects a covariance of their own."""
    likelihood = fit["likelihood"]["content"]
    likelihood.pop("uneven_subjects", None)
    likelihood["stats"] = likelihood.pop("tally")
    statistics = likelihood["stats"]["content"]["statistics"]["content"]
    likelihood["counts"] = fit.pop("counts", statistics["count"])
    estimates = {}
    for pair in (fit.pop("estimates", None) or {"content": []})["content"]:
        name, parts = pair["content"]
        keys = ("weights", "densities", "trace", "effects")
        estimates[name] = _node("estimate", **dict(zip(keys, parts["content"], strict=False)))
    if likelihood["needs_rows"]:
        fit["estimates"] = _pairs(estimates.items())
    for parameters in (fit, *(x["content"] for x in estimates.values())):
        if effects := parameters.get("effects"):
            icc = effects["content"].pop("icc")
            effects["content"]["between"] = _between(icc, parameters["densities"]["content"])
    if "unbiased" in estimates and likelihood["regression"]["content"]["repeated"]:
        fit["classical"] = _classical(likelihood, estimates["unbiased"]["content"])


def _between(icc: Array | None, densities: Tree) -> Array | None:
    """Take the subjects' part of a covariance, for rows of sqrt(icc) a + sqrt(1 - icc) b."""
    if icc is None:
        return None
    matrices = SHAPES[densities["shape"]["type"]].matrices
    within, between = (matrices.outer(np.sqrt(x[:, None])) for x in (1 - icc, icc))
    return densities["covariance"] * between / (within + between)


def _classical(likelihood: Tree, reml: Tree) -> Tree:
    """Take the REML estimates to be as exact as if a class's subjects had equally many rows.

    For m rows each, a subject's mean has the share icc + (1 - icc) / m of a row's variance.
    """
    densities, shared = reml["densities"]["content"], likelihood["family"]["content"]["shared"]
    diagonal = SHAPES[densities["shape"]["type"]].matrices.diagonal
    variances = diagonal(densities["covariance"])
    icc = diagonal(reml["effects"]["content"]["between"])[0] / variances
    subjects = likelihood["counts"][:, None]
    rows = likelihood["regression"]["content"]["count"][:, None]
    share = icc + (1 - icc) * subjects / rows
    pooled = share.mean(axis=0, keepdims=True) if shared else share
    between, within = (group_sums(x, shared) for x in (subjects - 1, rows - subjects))
    spread = pooled**2 / np.where(between > 0, between, np.nan)
    spread += (1 - pooled) ** 2 / np.maximum(within, 1)
    noise = (share / subjects).reshape(len(variances), -1, variances.shape[1]).mT
    return _node(
        "classical",
        coefficients=densities["means"][:, None],
        components=variances[:, None],
        log_covariance=2 * spread[..., None, None],
        loadings=DENSE.from_diagonal(noise)[:, None],
        membership=np.ones((1, noise.shape[2]), dtype=bool),
    )


def _node(kind: str, **content: Any) -> Tree:
    return {"type": kind, "content": content}


def _pairs(pairs: Iterable[Any]) -> Tree:
    return {"type": "dict", "content": [{"type": "tuple", "content": list(pair)} for pair in pairs]}


def _pick(tree: Tree, *keys: str) -> Tree:
    return {key: tree[key] for key in keys}


def _values(node: Any) -> Any:
    """Rewrite the values whose form has changed, wherever they stand."""
    if isinstance(node, list):
        return [_values(child) for child in node]
    if not isinstance(node, dict):
        return plain(node)
    node = {key: _values(child) for key, child in node.items()}
    if node.get("type") == "array":
        return node["content"]
    if node.get("type") in _NAMED_PARTS:
        node["content"] = dict(zip(_NAMED_PARTS[node["type"]], node["content"], strict=True))
    return node


def _estimator(tree: Tree) -> Tree:
    kind = tree["estimator"]["type"]
    if "belief" in tree:
        fitted: Tree = {"model": _gaussian_fit(tree)}
        fitted |= {"declared": False} if kind == "GaussianClassifier" else {}
    elif "gaussian" in tree:
        fitted = _pick(tree, "directions", "eigenvalues", "centre", "threshold")
        fitted["model"] = _gaussian_fit(tree["gaussian"])
    elif "densities" in tree:
        fitted = _density_classifier(tree)
    else:
        fitted = {"model": _model(tree, _estimate(**tree["estimate"])), "curve": tree["curve"]}
    return _node(kind, **tree["estimator"]["content"], **{f"{x}_": fitted[x] for x in fitted})


def _model(tree: Tree, densities: Tree, **rest: Any) -> Tree:
    """Return the model of a lone density, or of a classifier that is not Gaussian."""
    weights = _node("fixed weights", values=tree.get("class_prior", np.ones(1)))
    if tree.get("counts") is not None:
        weights = _node("Dirichlet weights", concentration=tree["counts"])
    return _node(
        "model",
        classes=tree.get("classes", {"type": "labels", "content": ["<U3", "all"]}),
        constants=tree.get("constants", np.full(len(tree["used"]), np.nan)),
        weights=weights,
        densities=densities,
        **_pick(tree, "columns", "used"),
        **rest,
    )


def _estimate(kind: str, **content: Any) -> Tree:
    if kind == "histogram":
        content["edges"] = {"type": "tuple", "content": content["edges"]}
    if kind == "kernel":
        content["kernel"] = _node(f"{content['kernel']} kernel", size=len(content["bandwidth"]))
    return _node(_KINDS.get(kind, kind), **content)


def _density_classifier(tree: Tree) -> Tree:
    estimators = [_estimator(density) for density in tree["densities"]]
    parts = [estimator["content"]["model_"]["content"]["densities"] for estimator in estimators]
    densities = _node("per class", parts={"type": "tuple", "content": parts})
    first = tree["densities"][0]
    tree = tree | _pick(first, *{"constants"} & set(first))
    return {
        "model": _model(tree, densities, **_pick(tree, "n_draws", "seed")),
        "densities": _pairs(zip(tree["classes"]["content"][1:], estimators, strict=True)),
    }


def _gaussian_fit(tree: Tree) -> Tree:
    settings = tree["settings"]
    belief = dict(tree["belief"])
    shape = _node(settings["covariance"])
    family = _node("family", shape=shape, **_pick(settings, "shared", "student_t", "class_prior"))
    weights = _class_weights(belief)
    fit = _pick(tree, "classes", "columns", "used", "temperature") | {
        "constants": np.zeros((len(tree["classes"]["content"]) - 1, len(tree["used"]))),
        "weights": weights,
        "densities": _estimate(shape=shape, **belief),
        "n_draws": settings["draws"] * settings["chains"],
        "family": family,
        **_pick(settings, "seed", "chains", "engine"),
    }
    if (problem := tree["problem"]) is None:
        return _node("Gaussian fit", **fit)

    had_gaps = problem["empty"] is not None
    statistics = _estimate(**problem["statistics"])
    tally = _node("tally", statistics=statistics, **_pick(tree, "classes", "columns"))
    stated = {"used": tree["used"], "needs_rows": problem["needs_rows"], "had_gaps": had_gaps}
    fit["constants"] = np.where(
        had_gaps and problem["empty"], np.nan, problem["statistics"]["mean"]
    )
    fit["likelihood"] = _node("likelihood", family=family, tally=tally, **stated)
    fit["prior"] = settings["prior"] or _node("ReferencePrior")
    fit["method"] = settings["method"]
    fit["point_columns"] = _pairs(tree["point_columns"].items())
    fit["tempering"] = fit["trace"] = fit["yardstick"] = fit["held_rows"] = None
    if tree["tempering"]:
        temperature, gain, per_row = tree["tempering"]
        fit["tempering"] = _node(
            "tempering", temperature=temperature, gain=gain, gain_per_row=per_row
        )
    if tree["trace"]:
        variables, stats = tree["trace"]
        checks = tree["diagnostics"]
        fit["trace"] = _node("trace", variables=variables, sample_stats=stats, diagnostics=checks)
    return _node("trained Gaussian fit", **fit)


def _class_weights(belief: Tree) -> Tree:
    """Take the class weights out of a version-1 belief."""
    if "weights" in belief:
        return _node("fixed weights", values=belief.pop("weights"))
    if "weight" in belief:
        return _node("sampled weights", values=belief.pop("weight"))
    learned = _node("Dirichlet weights", concentration=belief.pop("concentration"))
    fixed = belief.pop("fixed_weights")
    return learned if fixed is None else _node("fixed weights", values=fixed)
