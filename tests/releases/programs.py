"""The models that each release saves, and the questions that their files must answer again.

`MODELS` may change from release to release. The cases and the questions may not, since the
recorded answers would no longer apply.
"""

from contextlib import suppress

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
_NOISE = pd.DataFrame(np.random.RandomState(0).normal(size=(178, 60))).add_prefix("noise ")
_EVERY_COLUMN = _TABLE.join(_NOISE)
_EVERY_CASE = CASES.join(_NOISE[1:5].reset_index(drop=True)).assign(
    hue=["mid", "deep", None, "pale"], proline=[4.0, 2.5, 3.0, np.nan], rich=[True, False] * 2
)
WITH_COVARIATE = _TABLE[[*_X, "rich"]][::3], _y[::3]
_ACID = TWO[0]["malic_acid"]
BOUNDED = TWO[0].assign(malic_acid=_ACID.astype(object).mask(_ACID < 1.5, "<1.5")), TWO[1]
SUBJECTS = np.arange(len(TWO[1])) // 3


def _gaussian(**options):
    return bm.GaussianClassifier(draws=50, chains=2, **options)


# The name of each file, its estimator, and the arguments of `fit`.
MODELS = {
    "default": (_gaussian(), THREE),
    "tempered": (_gaussian(temperature="auto", categorical="auto", warp="auto"), MIXED),
    "gaps": (_gaussian(), GAPPY),
    "covariates": (_gaussian(covariates=["rich"]), WITH_COVARIATE),
    "subjects": (_gaussian(shared_covariance=True), TWO),
    "sites": (_gaussian(random_effects=["hue"]), (_TABLE[[*_X, "hue"]][::3], _y[::3])),
    "bounds": (_gaussian(censored=["malic_acid"]), BOUNDED),
    "bounded_stack": (bm.StackedClassifier(draws=500, censored=["malic_acid"]), BOUNDED),
    "gaussians": (bm.DensityClassifier(bm.GaussianDensity()), THREE),
    "nuts_hierarchical": (_gaussian(prior=bm.HierarchicalPrior(), engine="pymc"), TWO),
}
# Advice takes longer than a fit, so only some files are asked for it.
ADVISED = ("default", "tempered", "nuts_hierarchical")


def fitted(name, seed=0):
    template, arguments = MODELS[name]
    groups = {"groups": SUBJECTS} if name == "subjects" else {}
    return clone(template).set_params(random_state=seed).fit(*arguments, **groups)


def policy():
    loss = bm.Loss.zero_one(["barolo", "grignolino"]).with_reject(0.3)
    use = {"class_prior": {"barolo": 0.2, "grignolino": 0.8}, "unknown": "refer"}
    found = bm.Policy(_gaussian(random_state=0).fit(*TWO), loss, **use)
    return found.bounded(_X[1:130:2], _y[1:130:2], action="grignolino", label="barolo", rate=0.15)


def answers_of_policy(policy):
    decisions = policy.decide(_X[:130])
    return _as_arrays({name: decisions[name] for name in ("decision", "expected_loss")})


def answers(estimator, seed=0):
    """Return all that a fitted estimator says of itself and of the cases, as named arrays."""
    found = _attributes(estimator)
    cases = _EVERY_CASE[estimator.feature_names_in_]
    if hasattr(estimator, "decide"):
        found |= _decisions(estimator, cases)
    else:
        found["score_samples"] = estimator.score_samples(cases)
    if hasattr(estimator, "summary"):
        table = _summary(estimator)
        found["summary.index"] = [" ".join(map(str, row)) for row in table.index]
        columns = ["mle", "unbiased", "mean", "sd", "hdi_low", "hdi_high"]
        found |= {f"summary.{column}": table[column] for column in columns}
    if hasattr(estimator, "transform"):
        found["transform"] = estimator.transform(cases.dropna())
    return _as_arrays(found | _sample_moments(estimator, seed))


def _summary(estimator):
    """Leave out the rows that the table has gained since the first releases."""
    return estimator.summary().query("parameter not in ['subject_variance', 'residual_variance']")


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
        table = _summary(estimator)
        found |= {f"summary.{x}": table[x] for x in ("ci_low", "ci_high", "prior_share")}
    if hasattr(estimator, "decide"):
        found |= _advice_on_cases(estimator, _EVERY_CASE[columns])
    if hasattr(estimator, "typicality"):
        batch = _EVERY_COLUMN.loc[_y.isin(estimator.classes_), columns][1::3]
        with suppress(bm.InputError):  # a model with no held-out rows now needs held_out=
            seed = estimator.random_state
            found["prevalence"] = bm.prevalence(estimator, batch, random_state=seed)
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
    found["prior_"] = type(prior).__name__.replace("Retired", "Hierarchical")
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
