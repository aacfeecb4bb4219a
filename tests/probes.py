"""PyMC models seen through their log density, with nothing compiled or sampled."""

from functools import cached_property

import numpy as np
import pytest
from scipy import optimize, stats
from support import textbook

from bayesmodels.data.reading import read_training
from bayesmodels.inference import compilation
from bayesmodels.inference.solvers import read_settings
from bayesmodels.mixed.imputation import state_likelihood


@pytest.fixture
def uncompiled():
    with compilation.interpreted():
        yield


def specified(X, y, **options):
    settings = read_settings(textbook(**options).get_params())
    likelihood = state_likelihood(settings.family, read_training(X, y, None), False)
    return settings.prior.resolved(likelihood).specification(likelihood)


class Probe:
    """Evaluates a model at points of its unconstrained space."""

    def __init__(self, model, names=("weight", "mu", "cov", "nu")):
        self.start = model.initial_point(0)
        self.names = [name for name in names if name in model.named_vars]
        outputs = [model.logp(), *model.replace_rvs_by_values([model[n] for n in self.names])]
        if "likelihood" in model.named_vars:
            outputs += model.replace_rvs_by_values([model["likelihood"]])
        self.function = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
        self.origin = np.concatenate(list(self.start.values()), axis=None)
        self.size = self.origin.size

    def points(self, count=4):
        return np.random.default_rng(0).normal(scale=0.4, size=(count, self.size))

    def at(self, flat):
        parts = np.split(flat, np.cumsum([value.size for value in self.start.values()])[:-1])
        point = {n: p.reshape(v.shape) for (n, v), p in zip(self.start.items(), parts, strict=True)}
        return dict(zip(["logp", *self.names, "likelihood"], self.function(point), strict=False))

    def parameters(self, flat):
        """Return each distinct parameter once."""
        found = self.at(flat)
        parts = [found["weight"][:-1], found["mu"], found["cov"].ravel()[self._distinct]]
        return np.concatenate([*parts, found.get("nu", [])], axis=None)

    def log_volume(self, flat):
        steps = 1e-5 * np.eye(self.size)
        columns = [self.parameters(flat + step) - self.parameters(flat - step) for step in steps]
        is_free = np.any(columns, axis=0)  # a stated class prior is not
        return np.linalg.slogdet(np.array(columns)[:, is_free] / 2e-5)[1]

    def log_jacobian(self, flat, free):
        steps = 1e-5 * np.eye(self.size)
        columns = [free(self.at(flat + step)) - free(self.at(flat - step)) for step in steps]
        return np.linalg.slogdet(np.array(columns) / 2e-5)[1]

    @cached_property
    def _distinct(self):
        cov = np.tril(self.at(self.points(1)[0])["cov"]).ravel()
        values, first = np.unique(cov.round(9), return_index=True)
        return np.sort(first[values != 0])


def posterior_gap(model, twin):
    """Return by how much two forms of one model differ in log density, apart from a constant.

    The forms may have other free variables, so both are taken as densities of the same parameters.
    """
    probes = Probe(model), Probe(twin)
    if list(probes[0].start) == list(probes[1].start):
        return np.ptp(
            [np.diff([x.at(flat)["logp"] for x in probes]) for flat in probes[0].points()]
        )
    gaps = []
    for flat in probes[0].points(2):
        target = probes[0].parameters(flat)
        solved = optimize.root(
            lambda x, to=target: probes[1].parameters(x) - to,
            probes[1].origin.round(3),
            method="lm",
            tol=1e-13,
        )
        points = zip(probes, (flat, solved.x), strict=True)
        gaps.append(np.diff([x.at(at)["logp"] - x.log_volume(at) for x, at in points]))
    return np.ptp(gaps)


def row_likelihood(X, y, found):
    total = np.log(found["weight"][y]).sum()
    for row, k in zip(X, y, strict=True):
        seen = ~np.isnan(row)
        mu, cov, nu = found["mu"][k][seen], found["cov"][k][np.ix_(seen, seen)], found.get("nu")
        if seen.any() and nu is None:
            total += stats.multivariate_normal(mu, cov).logpdf(row[seen])
        elif seen.any():
            total += stats.multivariate_t(mu, cov * (nu - 2) / nu, nu).logpdf(row[seen])
    return total


def with_gaps(X, share=0.2):
    return np.where(np.random.default_rng(5).random(X.shape) < share, np.nan, X)
