"""What every distribution must do. A new one needs only an entry in `ESTIMATORS`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp, softmax
from sklearn import neighbors
from support import SHAPES, draws_dataset, flat_draws, gaussian, make, textbook

import bayesmodels as bm
from bayesmodels.distributions.base import Distribution, DrawPlan
from bayesmodels.distributions.calibration import Pooled, Replaced
from bayesmodels.distributions.class_posterior import allocate
from bayesmodels.distributions.fit import Fit
from bayesmodels.estimators.base import fitted_model
from bayesmodels.gaussian.conjugate_prior import ConjugateMixture
from bayesmodels.gaussian.covariance_shapes import Full
from bayesmodels.gaussian.predictive_density import WideConjugate
from bayesmodels.inference.user_fit import UserDensities
from bayesmodels.stacking.families import StudentKernels
from bayesmodels.storage.formats import FORMATS
from bayesmodels.storage.netcdf import decode, encode

X, y = make((14, 20))
CASES = np.vstack([X[[0, -1]], X.mean(axis=0)])
LEVELS = np.column_stack([X[:, 0], np.arange(34) // 3 % 3])


def drawn(nu=None):
    draws = draws_dataset(*flat_draws(textbook(draws=25).fit(X, y).posterior_))
    if nu:
        draws["nu"] = nu + draws["weight"].isel(label=0)
    return bm.GaussianClassifier.from_posterior(draws, var_names={"nu": nu and "nu"})


def mixed(covariance, shared):
    """Return a model whose draws each have one of three conjugate posteriors."""
    priors = [bm.ConjugatePrior(pooling=0, strength=strength) for strength in (1, 10, 100)]
    fits = [fitted_model(textbook(covariance, shared, prior=prior).fit(X, y)) for prior in priors]
    arrays = (
        np.stack([getattr(fit.densities, name) for fit in fits] * 300, axis=1)
        for name in ("means", "kappa", "dof", "scale")
    )
    mixture = ConjugateMixture(fits[0].densities.shape, *arrays)
    return replace(fits[0].bare(), densities=mixture, n_draws=900)


def wide():
    """Return a conjugate posterior, with its scale held as a diagonal and factors."""
    found = fitted_model(textbook().fit(X, y))
    plain = found.densities
    diagonal = plain.metric_diagonal.min(axis=0) / 50
    factors = np.vstack(np.linalg.cholesky(plain.scale - np.diag(diagonal)).mT)
    parts = (plain.shape, plain.means, plain.kappa, plain.dof, diagonal[None], factors)
    return replace(found.bare(), densities=WideConjugate(*parts, np.eye(2).repeat(2, axis=1)))


def kernels():
    found = StudentKernels(Full(), X, 1 + np.arange(34) % 2.5, np.bincount(y), np.cov(X.T) / 4)
    return replace(fitted_model(textbook().fit(X, y)).bare(), densities=found)


def fits(estimator):
    return lambda: estimator.fit(X, y)


def per_class(density, temperature=1):
    return fits(bm.DensityClassifier(density, temperature=temperature, random_state=0))


ESTIMATORS = {
    **{f"conjugate {shape} {shared}": fits(textbook(shape, shared)) for shape, shared in SHAPES},
    "default": fits(gaussian()),
    "default True": fits(gaussian(shared=True)),
    "calibrated histograms": per_class(bm.HistogramDensity(bin_width=4), "auto"),
    "plug-in": fits(textbook(method="mle")),
    "shared plug-in": fits(textbook("diagonal", True, method="unbiased")),
    "Student-t plug-in": fits(textbook(method="mle", likelihood="student_t")),
    "draws": drawn,
    "Student-t draws": lambda: drawn(nu=5),
    "mixed full": lambda: mixed("full", False),
    "mixed shared diagonal": lambda: mixed("diagonal", True),
    "wide": wide,
    "warped": fits(
        textbook(warp={0: (10, 2), 1: (9, 3)}, prior=bm.ConjugatePrior(pooling=0, strength=60))
    ),
    "histograms": per_class(bm.HistogramDensity(bin_width=4)),
    "kernels": per_class(bm.KernelDensity()),
    "compact kernels": per_class(bm.KernelDensity("epanechnikov", 5)),
    "mixtures": per_class(bm.MixtureDensity(2)),
    "Gaussians": per_class(bm.GaussianDensity()),
    "spherical Gaussians": per_class(bm.GaussianDensity(covariance="spherical")),
    "categories": lambda: textbook(categorical=[1]).fit(LEVELS, y),
    "known categories": lambda: textbook(categorical=[1], method="mle").fit(LEVELS, y),
    "Student-t kernels": kernels,
    "stack": lambda: bm.StackedClassifier(categorical=[1]).fit(LEVELS, y),
    "neighbours": fits(bm.NeighborClassifier(5)),
    "another library's": per_class(neighbors.KernelDensity()),
}
IMPROPER = {"neighbours"}  # its density does not integrate to 1
FOREIGN = {"another library's"}  # it can be neither marginalised, sampled nor saved
# Their sums are checked in tests/estimators.
DISCRETE = {"categories", "known categories", "stack"}
UNSAMPLED = {"Student-t kernels"}
CALIBRATED = {"default", "default True", "calibrated histograms"}  # their samples are not
every = pytest.mark.parametrize("name", ESTIMATORS)
every_own = pytest.mark.parametrize("name", [x for x in ESTIMATORS if x not in FOREIGN])
every_proper = pytest.mark.parametrize(
    "name", [x for x in ESTIMATORS if x not in IMPROPER | FOREIGN | DISCRETE]
)


@cache
def model(name):
    made = ESTIMATORS[name]()
    return made if isinstance(made, Fit) else fitted_model(made)


def densities(name):
    return model(name).class_conditionals.paired_with(model(name).weights)


def kinds_within(distribution):
    inner = [getattr(distribution, "inner", None), *getattr(distribution, "parts", ())]
    inner += getattr(distribution, "members", ())
    return {type(distribution)}.union(*(kinds_within(part) for part in inner if part))


@pytest.mark.thorough
def test_every_kind_of_distribution_is_listed():
    listed = set().union(*(kinds_within(densities(name)) for name in ESTIMATORS))
    listed.add(UserDensities)  # which test_pymc_classifier.py checks, since it compiles
    assert listed - {Replaced, Pooled} == {
        own.type for own in FORMATS.values() if issubclass(own.type, Distribution)
    }


def cases(name):
    return np.column_stack([CASES[:, 0], range(3)]) if name in DISCRETE else CASES


@every
@pytest.mark.thorough(but=3)
def test_a_case_is_scored_alone_and_log_odds_differ_by_a_constant(name):
    together = densities(name).log_density(cases(name))
    assert together.shape == (2, 3)
    singly = np.hstack([densities(name).log_density(case[None]) for case in cases(name)])
    np.testing.assert_allclose(singly, together, rtol=1e-10)
    odds = densities(name).log_odds(cases(name))
    np.testing.assert_allclose(softmax(odds, axis=0), softmax(together, axis=0), atol=1e-12)


@every_proper
@pytest.mark.thorough(but=1)
def test_the_marginal_is_the_integral_and_integrates_to_one(name):
    grid = 10 + np.sinh(np.linspace(-9, 9, 20_001))
    line = np.column_stack([np.full_like(grid, CASES[2, 0]), grid])
    marginal = densities(name).marginal(np.array([True, False]))
    expected = integrate.trapezoid(np.exp(densities(name).log_density(line)), grid)
    # At each of its edges, a histogram's jump costs the rule half a step.
    np.testing.assert_allclose(
        np.exp(marginal.log_density(CASES[2:, :1]))[:, 0], expected, rtol=2e-3
    )
    mass = integrate.trapezoid(np.exp(marginal.log_density(grid[:, None])), grid)
    np.testing.assert_allclose(mass, 1, rtol=2e-3)


@every_proper
@pytest.mark.thorough(but=2)
def test_samples_follow_the_density(name):
    if name in UNSAMPLED:
        with pytest.raises(bm.InputError, match="can be sampled"):
            densities(name).sample(0, 1, np.random.default_rng(0))
        return
    grid = 10 + np.sinh(np.linspace(-9, 9, 20_001))
    plain = densities(name).inner if name in CALIBRATED else densities(name)
    heights = np.exp(plain.marginal(np.array([False, True])).log_density(grid[:, None]))
    for k, cdf in enumerate(integrate.cumulative_trapezoid(heights, grid, initial=0)):
        rows = densities(name).sample(k, 4000, np.random.default_rng(k))
        assert stats.kstest(np.interp(rows[:, 1], grid, cdf), "uniform").pvalue > 1e-4


WITHOUT_DRAWS = {name for name in ESTIMATORS if "plug-in" in name}
WITHOUT_DRAWS |= {"mixtures", "known categories", "neighbours", "another library's"}
# Their draws leave out a term that all classes share, so they average only when conditioned.
SHARING = {name for name in ESTIMATORS if name.endswith("True")} | {"stack"}
UNCONDITIONED = {"draws", "Student-t draws", "histograms", "kernels", "compact kernels"}
UNCONDITIONED.add("calibrated histograms")
WITH_DRAWS = [name for name in ESTIMATORS if name not in WITHOUT_DRAWS]
WAYS_TO_DRAW = [(name, False) for name in WITH_DRAWS if name not in SHARING]
WAYS_TO_DRAW += [(name, True) for name in WITH_DRAWS if name not in UNCONDITIONED]


@every
def test_each_way_that_it_draws_is_listed(name):
    found = densities(name)
    assert not (found.traits.is_known and found.traits.has_draws)
    shared = getattr(found, "shared", name in ("stack", "default True"))
    assert ((name, False) in WAYS_TO_DRAW) == (found.traits.has_draws and not shared)
    assert ((name, True) in WAYS_TO_DRAW) == found.traits.conditions_draws


@pytest.mark.parametrize(("name", "conditioned"), WAYS_TO_DRAW)
@pytest.mark.thorough(but=8)
def test_draws_average_to_the_probabilities(name, conditioned):
    found = densities(name)
    weights = model(name).weights
    count = 20_000 if found.traits.is_exact else model(name).n_draws
    offset = np.log(weights.mean)[:, None].repeat(3, axis=1)
    exact = found.log_density(cases(name)) + offset
    joined, importance = allocate(softmax(exact, axis=0).T, count) if conditioned else (None, None)
    noise = found.noise(DrawPlan(count, np.random.default_rng(0), weights, conditioned))
    logs = found.log_joint_draws(cases(name), noise, offset, joined)
    if conditioned and (relevance := found.log_relevance(cases(name), noise)) is not None:
        importance = importance * np.exp(np.take_along_axis(relevance, joined[None], axis=0)[0])
    if conditioned:
        values, expected = softmax(logs, axis=0) * importance * count, softmax(exact, axis=0)
    else:
        evidence = logsumexp(exact, axis=0)
        values, expected = np.exp(logs - evidence[:, None]), np.exp(exact - evidence)
    error = (
        values.std(axis=2) / np.sqrt(count)
        if found.traits.is_exact or found.traits.conditions_draws
        else 0
    )
    assert (abs(values.mean(axis=2) - expected) <= 4.5 * error + 1e-12).all()


@every_own
def test_its_record_gives_it_back(name):
    copy = decode(encode(model(name))).class_conditionals
    np.testing.assert_array_equal(
        copy.log_density(cases(name)), model(name).class_conditionals.log_density(cases(name))
    )
