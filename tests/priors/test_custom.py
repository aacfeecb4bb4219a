"""A prior that the user writes."""

import numpy as np
import pymc as pm
import pytest
from probes import Probe, row_likelihood, specified
from support import gaussian, make

import bayesmodels as bm
from bayesmodels.inference import nuts

pytestmark = pytest.mark.usefixtures("uncompiled")


def custom(**shapes):
    def prior():
        for name, dims in shapes.items():
            pm.LogNormal(name, 1, 1, dims=dims)

    return bm.CustomPrior(prior)


BOTH = ("label", "feature")


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (custom(mean=BOTH, variance=BOTH), "must make 'mu'.*made .'mean', 'variance'"),
        (custom(mu=BOTH, sd=BOTH), "must make 'variance'"),
        (custom(mu="label", variance=BOTH), r"shape \(2, 2\), but it has shape \(2,\)"),
        (custom(mu=BOTH[::-1], variance=BOTH), "dims"),
        (custom(mu=BOTH, variance="feature"), "shared_covariance"),
        (custom(mu=BOTH, variance=BOTH, likelihood="label"), "defines itself"),
        (bm.CustomPrior(lambda model: None), "no arguments"),
        (bm.CustomPrior("f"), "needs a function"),
    ],
)
def test_a_custom_prior_of_the_wrong_form_is_named(prior, message):
    with pytest.raises(bm.InputError, match=message):
        gaussian("diagonal", prior=prior).fit(*make())


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
@pytest.mark.thorough
def test_a_custom_covariance_is_in_the_users_units(likelihood):
    def prior():
        pm.Normal("mu", 10, 5, dims=BOTH)
        root = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        pm.Deterministic("cov", root @ root.T, dims=("feature", "feature_bis"))

    X, y = make((15, 20), 3)
    specification = specified(X, y, prior=bm.CustomPrior(prior), shared=True, likelihood=likelihood)
    probe = Probe(nuts.build(specification))
    found = [probe.at(flat) for flat in probe.points()]
    gaps = [at["likelihood"] - row_likelihood(X, y, {**at, "cov": [at["cov"]] * 2}) for at in found]
    assert np.ptp(gaps) < 1e-7
