"""Compiled code is used again only for a model that computes the same thing."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytest
from probes import specified
from sklearn.base import clone
from support import gaussian, plain

import bayesmodels as bm
from bayesmodels.inference.compilation import graph_for

X, y = plain()
BOTH = ("label", "feature")
ZEROS = np.zeros((2, 2))


def pinned(value):
    def logp(mu):
        return -(((mu - value) / 0.01) ** 2) / 2

    pm.CustomDist("mu", logp=logp, dims=BOTH, initval=ZEROS + 6)


def bounded(value):
    interval = pm.distributions.transforms.Interval(value, value + 1)
    pm.Flat("mu", dims=BOTH, default_transform=interval, initval=None)


def symbolic(value):
    pm.CustomDist("mu", dist=lambda size: pm.Normal.dist(value, 1, size=size), dims=BOTH)


CENTRE = pytensor.shared(0.0, name="centre")


def shared(value):
    CENTRE.set_value(float(value))
    pm.Normal("mu", CENTRE, dims=BOTH)


def long_constant(value):
    pm.Normal("mu", pm.math.max(np.r_[np.zeros(2000), value, np.zeros(2000)]), dims=BOTH)


def prior_with(mean, value):
    mean(value)
    pm.LogNormal("variance", dims=BOTH)


def graph_of(prior):
    return graph_for(specified(X, y, covariance="diagonal", prior=prior))


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("mean", [pinned, bounded, symbolic, shared, long_constant])
@pytest.mark.thorough(but=1)
def test_a_graph_is_kept_only_for_the_same_values(mean):
    five, again, seven = (graph_of(bm.CustomPrior(partial(prior_with, mean, x))) for x in (5, 5, 7))
    assert again is five
    assert seven is not five


class Expert:
    def prior(self):
        prior_with(shared, 3)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("function", [partial(prior_with, pinned, 1), Expert().prior])
def test_clones_share_a_graph(function):
    clf = gaussian(prior=bm.CustomPrior(function))
    assert graph_of(clone(clf).prior) is graph_of(clone(clf).prior)


@pytest.mark.compiles("changed prior")
def test_a_changed_prior_is_the_one_that_is_sampled():
    for value in (5, 7):
        prior = bm.CustomPrior(partial(prior_with, pinned, value))
        clf = gaussian("diagonal", prior=prior).fit(X, y)
        np.testing.assert_allclose(clf.means_, value, atol=0.01)  # the prior's own sd


@pytest.mark.parametrize(
    "option", [{"sampler": "mclmc"}, {"num_tune": 0}, {"init_mean": ZEROS}, {"tuen": 5}]
)
def test_sampler_options_are_refused_by_name_before_the_compile(option, monkeypatch):
    monkeypatch.setattr("bayesmodels.inference.nuts.graph_for", lambda _: pytest.fail("built"))
    with pytest.raises(bm.InputError, match=next(iter(option))):
        gaussian(engine="pymc", sampler_kwargs=option).fit(X, y)
