"""Programs that use only public names. What a release answered to them is kept in its folder.

Add programs freely, but change none: its recorded answers would no longer apply.
"""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_wine

import bayesmodels as bm

_wine = load_wine(as_frame=True)
_X = _wine.data[["alcohol", "malic_acid", "ash"]]
_y = _wine.target.map(dict(enumerate(["barolo", "grignolino", "barbera"])))

THREE = _X[::3], _y[::3]
TWO = _X[:130:2], _y[:130:2]
MORE = _X[1:130:9], _y[1:130:9]
GAPPY = TWO[0].mask(np.arange(TWO[0].size).reshape(-1, 3) % 11 == 0), TWO[1]
IDLE = THREE[0].assign(ash=2.5), THREE[1]
WEIGHTED = (*THREE, 1 + np.arange(len(THREE[1])) % 3)

# Each lies between the classes, where every answer is sensitive. Two of them miss features.
CASES = pd.DataFrame(
    [[13.0, 2.0, 2.4], [12.9, 2.6, 2.3], [13.1, np.nan, 2.2], [12.95, np.nan, np.nan]],
    columns=_X.columns,
)

# A table as it comes, with text, a count that is skewed, and a column of two values.
_TABLE = _X.assign(
    hue=pd.cut(_wine.data["hue"], [0, 0.9, 1.1, 2], labels=["pale", "mid", "deep"]).astype(object),
    proline=_wine.data["proline"] ** 3 / 1e8,
    rich=_wine.data["magnesium"] > 98,
)
MIXED = _TABLE[::3], _y[::3]
MIXED_GAPPY = MIXED[0].drop(columns="rich").mask(np.arange(300).reshape(-1, 5) % 13 == 0), MIXED[1]
TEXT = MIXED[0][["hue"]], MIXED[1]
_NOISE = pd.DataFrame(np.random.RandomState(0).normal(size=(178, 60))).add_prefix("noise ")
WIDE = _X.join(_NOISE)[:130:6], _y[:130:6]
_EVERY_COLUMN = _TABLE.join(_NOISE)
_EVERY_CASE = CASES.join(_NOISE[1:5].reset_index(drop=True)).assign(
    hue=["mid", "deep", None, "pale"], proline=[4.0, 2.5, 3.0, np.nan], rich=[True, False] * 2
)
WITH_COVARIATE = _TABLE[[*_X, "rich"]][::3], _y[::3]
_ACID = TWO[0]["malic_acid"]
BOUNDED = TWO[0].assign(malic_acid=_ACID.astype(object).mask(_ACID < 1.5, "<1.5")), TWO[1]
PREVALENCE = {"barolo": 0.1, "grignolino": 0.6, "barbera": 0.3}
EXPERT = bm.ConjugatePrior(
    pooling=0, strength=4, mean=[13, 2, 2], mean_strength=2, covariance=[0.3, 1, 0.1]
)
SHORT = {"draws": 250, "chains": 2}


def own_prior():
    import pymc as pm

    centre = pm.Normal("centre", 5, 10, dims="feature")
    pm.Normal("mu", centre, 2, dims=("label", "feature"))
    pm.LogNormal("variance", -1, 1, dims="feature")


def _gaussian(**options):
    return bm.GaussianClassifier(**options)


# The name of each program, its estimator, and the arguments of `fit`.
QUICK = {
    "default": (_gaussian(), THREE),
    "diagonal": (_gaussian(covariance="diagonal"), THREE),
    "spherical": (_gaussian(covariance="spherical"), THREE),
    "shared_full": (_gaussian(shared_covariance=True), THREE),
    "shared_diagonal": (_gaussian(covariance="diagonal", shared_covariance=True), TWO),
    "shared_spherical": (_gaussian(covariance="spherical", shared_covariance=True), TWO),
    "tempered": (_gaussian(temperature="auto", class_prior=PREVALENCE), THREE),
    "weighted": (_gaussian(temperature=1.5), WEIGHTED),
    "idle_column": (_gaussian(), IDLE),
    "reference": (_gaussian(prior=bm.ReferencePrior()), THREE),
    "expert": (_gaussian(prior=EXPERT), THREE),
    "flat_means": (_gaussian(prior=bm.ConjugatePrior(mean_strength=0, pooling=0.5)), TWO),
    "plug_in_mle": (_gaussian(method="mle", temperature="auto"), THREE),
    "plug_in_unbiased": (_gaussian(method="unbiased", shared_covariance=True), THREE),
    "plug_in_mean": (_gaussian(method="posterior_mean", class_prior="uniform"), THREE),
    "histograms": (bm.DensityClassifier(bm.HistogramDensity(bin_width=1.0)), THREE),
    "kernels": (bm.DensityClassifier(), WEIGHTED),
    "compact_kernels": (
        bm.DensityClassifier(bm.KernelDensity("epanechnikov", 1.5), class_prior="uniform"),
        IDLE,
    ),
    "neighbour_densities": (bm.DensityClassifier(bm.NeighborDensity()), THREE),
    "mixtures": (bm.DensityClassifier(bm.MixtureDensity(1)), THREE),
    "gaussians": (bm.DensityClassifier(bm.GaussianDensity()), THREE),
    "plug_in_gaussians": (bm.DensityClassifier(bm.GaussianDensity(method="mle")), IDLE),
    "votes": (bm.NeighborClassifier(), THREE),
    "five_votes": (bm.NeighborClassifier(5, class_prior=PREVALENCE), THREE),
    "fisher_of_two": (bm.FisherDiscriminant(), TWO),
    "fisher_of_three": (bm.FisherDiscriminant(1, class_prior="uniform"), THREE),
    "lone_gaussian": (bm.GaussianDensity(), TWO[:1]),
    "lone_reference": (bm.GaussianDensity(prior=bm.ReferencePrior()), IDLE[:1]),
    "lone_mle": (bm.GaussianDensity(method="mle", covariance="diagonal"), TWO[:1]),
    "lone_histogram": (bm.HistogramDensity(), TWO[:1]),
    "lone_kernel": (bm.KernelDensity(), IDLE[:1]),
    "lone_box": (bm.KernelDensity("box", [1, 2, 1]), TWO[:1]),
    "lone_neighbours": (bm.NeighborDensity(), TWO[:1]),
    "lone_mixture": (bm.MixtureDensity(2, covariance="diagonal"), TWO[:1]),
    "categories": (_gaussian(categorical="auto"), MIXED),
    "categories_mle": (_gaussian(categorical=["rich"], method="mle"), MIXED),
    "categories_alone": (_gaussian(prior=bm.ReferencePrior()), TEXT),
    "warped": (_gaussian(categorical="auto", warp="auto", temperature="auto"), MIXED),
    "logs": (_gaussian(warp="log", shared_covariance=True), THREE),
    "lone_warped": (bm.GaussianDensity(warp={"malic_acid": (0.0, 0.5)}), TWO[:1]),
    "wide": (_gaussian(), WIDE),
    "gibbs": (_gaussian(engine="gibbs", warp="auto", **SHORT), MIXED_GAPPY),
    "gibbs_diagonal": (_gaussian(covariance="diagonal", prior=bm.ReferencePrior(), **SHORT), GAPPY),
    "stack": (bm.StackedClassifier(draws=500), THREE),
    "stack_mixed": (bm.StackedClassifier(draws=500, class_prior=PREVALENCE), MIXED),
    "stack_gaps": (bm.StackedClassifier(draws=500), MIXED_GAPPY),
}
# An optimiser's answer is as exact as its stopping rule, and not to rounding.
OPTIMISED = {
    "optimised": (_gaussian(method="mle", engine="pymc"), TWO),
    "optimised_gaps": (_gaussian(method="mle"), GAPPY),
    "optimised_student_t": (_gaussian(method="mle", likelihood="student_t"), TWO),
    "covariates": (_gaussian(covariates=["rich"], **SHORT), WITH_COVARIATE),
    "subjects": (_gaussian(shared_covariance=True, **SHORT), TWO),
    "bounds": (_gaussian(censored=["malic_acid"], **SHORT), BOUNDED),
}
COMPILED = {
    "nuts": (_gaussian(engine="pymc", **SHORT), TWO),
    "nuts_mean": (_gaussian(engine="pymc", method="posterior_mean", **SHORT), TWO),
    "nuts_gaps": (_gaussian(**SHORT), GAPPY),
    "nuts_student_t": (_gaussian(likelihood="student_t", **SHORT), TWO),
    "nuts_lkj": (_gaussian(prior=bm.LKJPrior(), **SHORT), TWO),
    "nuts_custom": (
        _gaussian(
            covariance="diagonal", shared_covariance=True, prior=bm.CustomPrior(own_prior), **SHORT
        ),
        TWO,
    ),
    "nuts_with_gaps": (_gaussian(engine="pymc", **SHORT), GAPPY),
    "nuts_hierarchical": (_gaussian(prior=bm.HierarchicalPrior(), **SHORT), TWO),
    "nuts_hierarchical_mixed": (
        _gaussian(prior=bm.HierarchicalPrior(), categorical="auto", warp="auto", **SHORT),
        MIXED,
    ),
}
GIVEN = ("known_parameters", "known_draws", "stack_of_subjects", "before_any_row")
NAMES = (*QUICK, *OPTIMISED, *GIVEN, *COMPILED)
# Advice takes longer than a fit, so only one program of each kind is asked for it.
ADVISED = (
    "default", "tempered", "plug_in_mle", "kernels", "votes", "fisher_of_two", "categories",
    "warped", "lone_warped", "gibbs", "stack", "stack_mixed", "stack_of_subjects",
    "nuts_hierarchical",
)  # fmt: skip


def fitted(name, seed=0):
    if name == "known_parameters":
        means = _X.groupby(_y).mean()
        return bm.GaussianClassifier.from_parameters(means, _X.cov(), PREVALENCE)
    if name == "known_draws":
        source = _gaussian(random_state=seed, **SHORT).fit(*TWO)
        return bm.GaussianClassifier.from_posterior(source.idata_)
    if name == "stack_of_subjects":
        stack = bm.StackedClassifier(draws=500, random_state=seed)
        return stack.fit(*TWO, groups=np.arange(len(TWO[1])) // 3)
    if name == "before_any_row":
        unfitted = _gaussian(prior=EXPERT, random_state=seed)
        return unfitted.partial_fit(_X[:0], _y[:0], classes=["barolo", "grignolino"])
    template, arguments = (QUICK | OPTIMISED | COMPILED)[name]
    estimator = clone(template)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    if name == "subjects":
        return estimator.fit(*arguments, groups=np.arange(len(TWO[1])) // 3)
    return estimator.fit(*arguments)


def answers(estimator, seed=0):
    """Return all that a fitted estimator says of itself and of the cases, as named arrays."""
    found = _attributes(estimator)
    cases = _EVERY_CASE[estimator.feature_names_in_]
    if hasattr(estimator, "decide"):
        found |= _decisions(estimator, cases)
    else:
        found["score_samples"] = estimator.score_samples(cases)
    if hasattr(estimator, "summary"):
        table = estimator.summary()
        found["summary.index"] = [" ".join(map(str, row)) for row in table.index]
        columns = ["mle", "unbiased", "mean", "sd", "hdi_low", "hdi_high"]
        found |= {f"summary.{column}": table[column] for column in columns}
    if hasattr(estimator, "transform"):
        found["transform"] = estimator.transform(cases.dropna())
    return _as_arrays(found | _sample_moments(estimator, seed))


def answers_after_more_rows(estimator, seed=0):
    """Return the `answers` after `partial_fit`, or none if this model takes no batches."""
    if not hasattr(estimator, "partial_fit") or estimator.engine_ != "exact":
        return {}
    try:
        estimator.partial_fit(
            _EVERY_COLUMN.loc[MORE[0].index, estimator.feature_names_in_], MORE[1]
        )
    except bm.InputError:
        return {}
    return answers(estimator, seed)


def advice(estimator):
    """Return what a fitted estimator says through the calls that release 0.2 added."""
    columns = estimator.feature_names_in_
    found = {name: repr(getattr(estimator, name, None)) for name in ("levels_", "engine_")}
    found["warp_"] = sorted(getattr(estimator, "warp_", {}))
    if hasattr(estimator, "weights_"):
        weights = estimator.weights_.sort_index()
        found |= {"weights_": weights, "families": weights.index, "held_out_": estimator.held_out_}
    if hasattr(estimator, "summary"):
        table = estimator.summary()
        found |= {f"summary.{x}": table[x] for x in ("ci_low", "ci_high", "prior_share")}
    if hasattr(estimator, "decide"):
        found |= _advice_on_cases(estimator, _EVERY_CASE[columns])
    if hasattr(estimator, "typicality"):
        batch = _EVERY_COLUMN.loc[_y.isin(estimator.classes_), columns][1::3]
        found["prevalence"] = bm.prevalence(estimator, batch, random_state=estimator.random_state)
    return _as_arrays(found)


def _advice_on_cases(classifier, cases):
    loss = bm.Loss.zero_one(classifier.classes_.tolist()).with_reject([0.1, 0.2, 0.15, 0.3])
    plan = classifier.decide(cases, loss, limits={"reject": 1})
    found = {f"limits.{x}": plan[x] for x in ("decision", "expected_loss", "shadow_price")}
    pair = dict(zip(["towards", "against"], classifier.classes_, strict=False))
    found["reasons"] = classifier.reasons(cases[:1], **pair)["contribution"]
    if hasattr(classifier, "typicality"):
        found["value_of_measuring"] = classifier.value_of_measuring(cases[2:3])["value"]
    return found


def results_of_functions():
    """Return the results that belong to no one program, by the stage that they are kept under."""
    return {
        "fit": answers_of_functions(),
        "advice": advice_of_functions(),
        "reports": reports_and_policies(),
    }


def advice_of_functions():
    """Return the results of the functions and arguments that release 0.2 added."""
    shares = {"barolo": 0.2, "grignolino": 0.8}
    loss = bm.Loss.zero_one(list(shares)).with_reject(0.2)
    models = {"stack": bm.StackedClassifier(), "gaussian": _gaussian()}
    options = {"class_prior": shares, "limits": {"reject": 0.1}, "cv": 3, "random_state": 0}
    comparison = bm.compare(*TWO, loss, models=models, **options)
    curve = bm.roc(TWO[1], -TWO[0]["alcohol"])
    clf = fitted("shared_diagonal")
    moved = clf.predictive(CASES).with_class_prior(shares, trained_on="uniform")
    checks = clf.check(*TWO)
    found = {
        "compare.class_prior": comparison.table[["loss", "expected_loss", "log_loss"]],
        "roc.interval": [curve.area_low, curve.area_high],
        "threshold_for": curve.threshold_for(sensitivity=0.9),
        "with_class_prior": moved.probabilities(),
        "prevalence.held_out": bm.prevalence(clf, _X[1:130:2], held_out=MORE),
        "check": checks[["value", "p_value"]],
        "check.index": checks.index,
    }
    return _as_arrays(found)


def reports_and_policies():
    """Return the results of the calls that release 0.3 added, where they need no draws."""
    classical = fitted("plug_in_unbiased")
    contrasts = classical.contrasts()
    variates = classical.canonical()
    loss = bm.Loss.zero_one(["barolo", "grignolino"]).with_reject(0.3)
    clf = fitted("shared_diagonal")
    held_out = _X[1:130:2], _y[1:130:2]
    policy = bm.Policy(clf, loss, class_prior={"barolo": 0.2, "grignolino": 0.8})
    bounded = policy.bounded(*held_out, action="grignolino", label="barolo", rate=0.15)
    found = {
        "contrasts": contrasts[["mle", "unbiased", "ci_low", "ci_high"]],
        "contrasts.index": [" ".join(map(str, row)) for row in contrasts.index],
        "policy.decision": bounded.decide(_X[:130])["decision"],
        "policy.audit": policy.audit(*held_out)["value"],
        "decision_curve": bm.decision_curve(held_out[1], clf.predictive(held_out[0])),
    }
    found |= {f"canonical.{x}": variates[x] for x in ("correlation", "p_value", "structure")}
    return _as_arrays(found)


def answers_of_functions():
    """Return the results of the functions that need no fitted estimator, or take one."""
    loss = bm.Loss({"keep": {"barolo": 0, "grignolino": 1}, "sell": {"barolo": 4, "grignolino": 0}})
    comparison = bm.compare(*TWO, loss, cv=3, random_state=0)
    curve = bm.roc(TWO[1], -TWO[0]["alcohol"], loss)
    truth = bm.GaussianClassifier.from_parameters(
        [0, 2], [1, 3], {"barolo": 0.4, "grignolino": 0.6}
    )
    mle = fitted("plug_in_unbiased")
    found = {
        "compare": comparison.table[["loss", "log_loss", "error_rate"]],
        "roc": [curve.area, curve.threshold, curve.fpr, curve.tpr, curve.risk],
        "bayes_risk": bm.bayes_risk(truth, loss).value,
        "decision_regions": bm.decision_regions(truth, loss)["high"],
        "decision_boundary": bm.decision_boundary(mle, classes=["barolo", "barbera"]).linear,
        "loss_scorer": bm.loss_scorer(loss)(fitted("shared_diagonal"), *MORE),
        "bias_study": bm.bias_study([5], repeats=10, random_state=0)["expected"],
    }
    return _as_arrays(found)


_ATTRIBUTES = [
    "classes_",
    "class_prior_",
    "n_features_in_",
    "feature_names_in_",
    "means_",
    "covariances_",
    "temperature_",
    "bandwidth_",
    "n_neighbors_",
    "n_components_",
    "curve_",
    "directions_",
    "eigenvalues_",
    "centre_",
    "threshold_",
]


def _attributes(estimator):
    names = ["n_components_"] if isinstance(estimator, bm.MixtureDensity) else _ATTRIBUTES
    found = {name: getattr(estimator, name, None) for name in names}
    if estimator.n_features_in_ > _TABLE.shape[1]:  # a wide table's would fill the record
        found["covariances_"] = found["covariances_"][:, :3]
    prior = getattr(estimator, "prior_", None)
    found["prior_"] = type(prior).__name__
    found |= {name: getattr(prior, name, None) for name in ("pooling", "strength")}
    return {name: value for name, value in found.items() if value is not None}


def _decisions(classifier, cases):
    classes = classifier.classes_.tolist()
    loss = bm.Loss.zero_one(classes).with_reject(0.45)
    shifted = dict(zip(classes, np.arange(1, len(classes) + 1) / np.arange(len(classes) + 1).sum()))  # noqa: B905
    results = {
        "decide": classifier.decide(cases, loss).drop_vars("margin_mcse"),
        "shifted": classifier.decide(cases, loss, class_prior=shifted)[["probability"]],
        "uncertainty": classifier.uncertainty(cases, loss).drop_vars("effective_draws"),
        "interval": classifier.predictive(cases).interval(0.8),
        "explain": classifier.explain(cases),
    }
    found = {f"{call}.{name}": x for call, result in results.items() for name, x in result.items()}
    found["predict"] = classifier.predict(cases.dropna())
    found["predict_proba"] = classifier.predict_proba(cases)
    if hasattr(classifier, "typicality"):
        found["typicality"] = classifier.typicality(cases)
    return found


def _sample_moments(estimator, seed):
    try:
        drawn = estimator.sample(2000, random_state=seed)
    except (AttributeError, bm.InputError):
        return {}
    rows = drawn[0] if isinstance(drawn, tuple) else drawn
    return {"sample.quartiles": rows.select_dtypes("number").quantile([0.25, 0.5, 0.75])}


def _as_arrays(found):
    return {name: np.asarray(np.asarray(value).tolist()) for name, value in found.items()}
