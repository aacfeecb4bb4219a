"""What every prior must do. A new one needs only an entry in `PRIORS`."""

import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from probes import Probe, posterior_gap, row_likelihood, specified
from sklearn.base import clone
from support import every_shape_slow_but, gaussian, make

import bayesmodels as bm
from bayesmodels.data.tables import Data
from bayesmodels.inference.nuts import build
from bayesmodels.priors import Prior
from bayesmodels.storage.formats import FORMATS
from bayesmodels.storage.netcdf import decode, encode

pytestmark = pytest.mark.usefixtures("uncompiled")
X, y = make((9, 14), 3)


def from_the_manual():
    """Return the prior that docs/contributing.md adds, from outside the package."""
    page = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text()
    namespace = {"__name__": "manual"}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    return namespace["HalfNormalPrior"]


def custom(covariance, shared):
    def declare():
        pm.Normal("mu", 10, 5, dims=("label", "feature"))
        dims = ("label",) * (not shared) + ("feature",) * (covariance != "spherical")
        variance = pm.LogNormal("own" if covariance == "full" else "variance", dims=dims or None)
        if covariance == "full":
            pm.Deterministic("cov", variance[..., None] * np.eye(3), dims=(*dims, "feature_bis"))

    return bm.CustomPrior(declare)


# Each makes a prior for a covariance shape.
PRIORS = {
    "conjugate": lambda *_: bm.ConjugatePrior(pooling=0.3, strength=2),
    "partly stated": lambda *_: bm.ConjugatePrior(pooling=0.3, mean_strength=1),
    "expert": lambda *_: bm.ConjugatePrior(pooling=0, strength=2, mean=9, covariance=3),
    "reference": lambda *_: bm.ReferencePrior(),
    "hierarchical": lambda *_: bm.HierarchicalPrior(),
    "lkj": lambda *_: bm.LKJPrior(),
    "custom": custom,
    "manual": lambda *_: from_the_manual()(),
}
IN_USERS_UNITS = {"expert", "custom"}
every_prior = pytest.mark.parametrize("name", PRIORS)


def test_every_kind_of_prior_is_listed():
    listed = {type(make("full", False)).__name__ for make in PRIORS.values()}
    assert listed >= {kind for kind, own in FORMATS.items() if issubclass(own.type, Prior)} - {
        "retired prior"
    }


@every_prior
def test_it_is_a_set_of_arguments_that_a_fit_copies_and_a_file_keeps(name):
    prior = PRIORS[name]("full", False)
    arguments = prior.get_params()
    for copy in (clone(prior), prior.checked(), decode(encode(prior))):
        assert copy is not prior
        assert type(copy) is type(prior)
        assert {**copy.get_params(), "f": None} == {**arguments, "f": None}
    resolved = specified(X, y, prior=prior).prior
    assert prior.get_params() == arguments
    assert resolved.describe().startswith(type(prior).__name__)


@every_prior
def test_it_refuses_a_senseless_argument_by_name(name):
    prior = PRIORS[name]("full", False)
    for argument in prior.get_params():
        with pytest.raises(bm.InputError, match=f"{argument}|function"):
            specified(X, y, prior=clone(prior).set_params(**{argument: "senseless"}))


@every_prior
@every_shape_slow_but(("full", False))
@pytest.mark.thorough(but=1)
def test_its_model_has_the_likelihood_of_the_rows(name, covariance, shared):
    prior = PRIORS[name](covariance, shared)
    specification = specified(X, y, covariance=covariance, shared=shared, prior=prior)
    model = build(specification)
    probe = Probe(model)
    gaps = []
    for flat in probe.points(3):
        found = probe.at(flat)
        found["cov"] = np.broadcast_to(found["cov"], (2, 3, 3))
        assert np.isfinite(found["logp"])
        assert (found["cov"][0] == found["cov"][1]).all() == shared
        assert (found["cov"][:, 0, 1] == 0).all() or covariance == "full"
        assert (found["cov"][:, 0, 0] == found["cov"][:, 1, 1]).all() == (covariance == "spherical")
        gaps.append(found["likelihood"] - row_likelihood(X, y, found))
    assert np.ptp(gaps) < 1e-8
    # A twin whose prior is proper has wide means in place of flat ones: 1e-4 rows for each.
    gap = 1e-4 * X.size if name == "conjugate" else 1e-6
    assert posterior_gap(model, build(specification, Data.of(X, codes=y))) < gap


@pytest.mark.parametrize("name", [name for name in PRIORS if name not in IN_USERS_UNITS])
@pytest.mark.thorough(but=1)
def test_a_prior_that_is_scaled_to_the_data_ignores_units(name):
    units = np.array([1e-6, 1, 1e6])
    options = {"covariance": "diagonal", "prior": PRIORS[name]("diagonal", False)}
    probes = [Probe(build(specified(rows, y, **options))) for rows in (X, (X - 50) * units)]
    gaps = []
    for flat in probes[0].points(3):
        plain, scaled = (probe.at(probe.origin + flat) for probe in probes)
        np.testing.assert_allclose(scaled["mu"] / units + 50, plain["mu"])
        gaps.append(scaled["logp"] - plain["logp"])
    assert np.ptp(gaps) < 1e-7


@every_prior
def test_the_exact_engine_takes_it_only_if_it_has_a_closed_form(name):
    clf = gaussian(prior=PRIORS[name]("full", False), engine="exact")
    if clf.prior.has_closed_form:
        assert np.isfinite(clf.fit(X, y).posterior_["mu"]).all()
    else:
        with pytest.raises(bm.InputError, match=f"{type(clf.prior).__name__} has none"):
            clf.fit(X, y)
