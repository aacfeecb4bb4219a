"""The models in `fixtures/`. Run this only to add the files of a new format version."""

import json
from dataclasses import is_dataclass
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd

import bayesmodels as bm
from bayesmodels.storage.formats import FORMATS
from bayesmodels.storage.netcdf import FORMAT_VERSION

FOLDER = Path(__file__).parent / "fixtures"
COUNTS = pd.DataFrame({"a": [0, 1, 2, 2, 3, 5, 6, 8], "b": [4, 6, 3, 5, 2, 1, 3, 0]})
CASES = pd.DataFrame({"size": [0.1, 1.2, 1.9], "mass/$g$": [0.3, 0.9, 2.4]})


def cases_for(model):
    return CASES.assign(sign=["no", "yes", "no"]).reindex(
        columns=model.feature_names_in_, fill_value=0.5
    )


def fitted():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.normal(size=(30, 2)) + 2 * (np.arange(30) % 2)[:, None], columns=CASES.columns
    )
    y = ["well", "ill"] * 15
    small = {"draws": 10, "chains": 2, "random_state": 0}
    gaussians = {
        "default": {"warp": {"size": (0.0, 1.5)}},
        "mle": {
            "method": "mle",
            "covariance": "spherical",
            "class_prior": {"ill": 0.1, "well": 0.9},
        },
    }
    densities = {
        "histogram": bm.HistogramDensity(bin_width=2),
        "kernel": bm.KernelDensity(),
        "neighbor_density": bm.NeighborDensity(),
        "mixture": bm.MixtureDensity(),
    }
    models = {name: bm.GaussianClassifier(**small, **own) for name, own in gaussians.items()}
    models |= {name: bm.DensityClassifier(own, random_state=0) for name, own in densities.items()}
    models |= {"neighbors": bm.NeighborClassifier(), "fisher": bm.FisherDiscriminant()}
    models = {name: model.fit(X, y) for name, model in models.items()}
    text = X.assign(sign=np.resize(["yes", "no", "no"], 30))
    gappy = text.mask(np.eye(30, 3, dtype=bool))
    models["gaps"] = bm.GaussianClassifier(warp="auto", **small).fit(gappy, y)
    bounded = X.assign(size=X["size"].astype(object).mask(X["size"] < -0.2, "<-0.2"))
    models["bounded_stack"] = bm.StackedClassifier(censored=["size"]).fit(bounded, y)
    study = bm.GaussianClassifier(
        covariates=["sign"], censored=["size"], random_effects=["lab"], **small
    )
    models["study"] = study.fit(
        bounded.assign(sign=text["sign"], lab=np.arange(30) % 3), y, groups=np.arange(30) % 10
    )
    means = pd.DataFrame([[0, 0], [2, 2]], ["well", "ill"], CASES.columns)
    models["known"] = bm.GaussianClassifier.from_parameters(means, np.eye(2), [0.7, 0.3])
    return models


def loss_for(X):
    costs = {"treat": {"ill": 0, "well": 1}, "wait": {"ill": 2 + X[:, 0] ** 2, "well": 0}}
    return bm.Loss(costs).with_reject(0.3, name="test")


def policy():
    """Return one that has every part."""
    y = np.array(["well", "ill"] * 100)
    X = np.random.default_rng(0).normal(size=(200, 1)) + 2 * (y == "ill")[:, None]
    use = {"class_prior": {"ill": 0.1, "well": 0.9}, "limits": {"test": 1}, "unknown": "refer"}
    found = bm.Policy(bm.GaussianClassifier().fit(X[:40], y[:40]), loss_for(X), **use)
    return found.bounded(X[40:], y[40:], loss_for(X[40:]), action="wait", label="ill", rate=0.1)


def decisions_of(policy):
    X = np.linspace(-4, 4, 33)[:, None]
    return policy.decide(X, loss_for(X))["decision"].values.tolist()


def counts(X, y):
    import pymc as pm

    rate = pm.Gamma("rate", 2, 0.5, dims=("label", "feature"))
    pm.Poisson("x", rate[y], observed=X)


def blank_records():
    """Return what is written for each of the package's inner classes."""
    blank = Mock(used=False, constants=0, gaussian=Mock(used=False, constants=0))
    blank.require_likelihood().has_least_squares = False
    return {kind: own.write(blank) for kind, own in FORMATS.items() if is_dataclass(own.type)}


if __name__ == "__main__":
    folder = FOLDER / f"v{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    expected = {}
    for name, model in fitted().items():
        model.save(folder / f"{name}.nc", include_rows=True)
        expected[name] = model.predict_proba(cases_for(model)).tolist()
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    records = {kind: " ".join(sorted(record)) for kind, record in blank_records().items()}
    (folder / "records.json").write_text(json.dumps(records, indent=1) + "\n")
    (folder / "policy").mkdir()
    policy().save(folder / "policy" / "policy.nc")
    (folder / "policy" / "expected.json").write_text(json.dumps(decisions_of(policy())) + "\n")
    own = bm.PyMCClassifier(counts, draws=10, random_state=0).fit(COUNTS, np.arange(8) // 4)
    (folder / "own").mkdir()
    own.save(folder / "own" / "model.nc")
    (folder / "own" / "expected.json").write_text(json.dumps(own.predict_proba(COUNTS).tolist()))
