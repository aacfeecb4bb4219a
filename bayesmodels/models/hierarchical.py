"""`HierarchicalPrior`: the conjugate prior of `gaussian.py`, with its settings learned.

    cov[k] ~ InverseWishart(dof, dof * typical[k]),   dof = D + 1 + covariance_strength
    mu[k]  ~ Normal(mean_centre[k], cov[k] / mean_strength)

Each typical covariance has log-normal standard deviations and LKJ correlations. The
hyperparameters are in units of the pooled standard deviations, about the mean of the class means.

How well the data fix some hyperparameters depends on others, which makes funnels in which NUTS
diverges. So NUTS measures each such variable in its approximate posterior standard deviation, given
the others. That is partial non-centring (Papaspiliopoulos, Roberts and Sköld, 2007, "A general
framework for the parametrization of hierarchical models"), and it leaves the posterior as it is.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import helmert

from bayesmodels.distributions.gaussian.conjugate import NormalInverseWishart
from bayesmodels.distributions.gaussian.conjugate_mixture import ConjugateMixture
from bayesmodels.models.algebra import Tensor
from bayesmodels.models.constants import AS_GOOD_AS_FLAT, Basis, UnitMeans, UnitScatter
from bayesmodels.models.context import Context, Parameters
from bayesmodels.models.distributions import Softplus
from bayesmodels.models.gaussian import conjugate_prior
from bayesmodels.models.specification import Specification
from bayesmodels.numerics.arrays import Array

# The widths of the hyperpriors. All are on logs, so each allows a wide range of ratios.
_LOG_SD = 2.0  # of a feature's typical sd: far wider than the data leave it
_LOG_SD_SHIFT = 0.5  # of a whole class against the others; its tails are heavy
_LOG_SD_SPREAD = 0.5  # of one feature of one class, beyond that
_LOG_LKJ_SHAPE = (1.0, 1.5)  # from strong correlations to almost none
_LOG_STRENGTH = 1.5  # about D + 10 rows: from no pooling to full pooling
_LOG_MEAN_STRENGTH = 1.4  # about one row; logistic, so that classes may be any distance apart
_RIDGE = 1e-9  # some draws from the prior have correlations that round to 1


class Hyperparameters(NamedTuple):
    """mu ~ Normal(centre, cov / kappa) and cov ~ InverseWishart(dof, scale), with its log det.

    `centre` is (K, D), the compact `scale` (G, ...) and `log_det` (G,). Flat means have no centre.
    """

    centre: Tensor | None
    kappa: Tensor | None
    dof: Tensor
    scale: Tensor
    log_det: Tensor


def hierarchical_prior(context: Context) -> Parameters:
    """Make the hyperparameters, and then the means and covariances in the user's units."""
    structure = context.structure
    centre, kappa, dof, scale, _ = hyperparameters(context)
    unit = context.statistics.pooled_sd
    if centre is not None:
        centre = context.model["mean_centre"]
    if structure.shape.correlated:
        scale = scale * unit[:, None] * unit * (1 + _RIDGE * np.eye(structure.n_features))
    else:
        scale = scale * unit**2
    return conjugate_prior(context, centre, kappa, dof * np.ones(structure.n_covariances), scale)


def marginal_model(specification: Specification) -> pm.Model:
    """Build what NUTS samples: the hyperparameters alone, with `mu` and `cov` integrated out."""
    with pm.Model(coords=specification.coords, model=None) as model:
        context = Context(specification, only_for_nuts=True)
        pm.Potential("likelihood", _log_marginal_likelihood(context, hyperparameters(context)))
    return model


def posterior_given(basis: Basis, values: Mapping[str, Array]) -> ConjugateMixture:
    """Return the exact posterior under each draw, (S, ...), of the hyperparameters."""
    weak = basis.prior
    strength = values["covariance_strength"]
    sd = weak.matrices.from_diagonal(values["typical_sd"].swapaxes(0, 1)[: len(weak.dof)])
    typical = weak.matrices.gram(sd)
    if "typical_correlation" in values:
        typical = weak.matrices.sandwich(sd, values["typical_correlation"])
    centre = values.get("mean_centre", np.tile(weak.means, (len(strength), 1, 1)))
    prior = NormalInverseWishart(
        weak.shape,
        means=centre.swapaxes(0, 1),
        kappa=np.tile(values.get("mean_strength", 0 * strength), (len(weak.means), 1)),
        dof=np.tile(strength + 2, (len(weak.dof), 1)),
        scale=weak.matrices.times(typical, strength + weak.shape.order(weak.n_features) + 1),
    )
    return ConjugateMixture.updated(prior, basis.statistics)


def hyperparameters(context: Context) -> Hyperparameters:
    """Make the hyperparameters, and name them in the user's units."""
    structure = context.structure
    order = context.sized(float(structure.shape.order(structure.n_features)))
    several = structure.n_covariances > 1
    strength = pt.as_tensor(np.float64(1))  # with one set of variances, there is nothing to learn
    if several or structure.n_pairs:
        log_strength = pm.Normal("log_covariance_strength", pt.log(order + 10), _LOG_STRENGTH)
        strength = _bounded_exp(log_strength)
    dof = order + 1 + pm.Deterministic("covariance_strength", strength)

    # What each class's rows are worth, in rows, as evidence of the typical covariance.
    information = dof * context.statistics.count / (dof + context.statistics.count)

    log_sd = _log_sd(context, information)
    sd = pt.exp(log_sd)
    sd = sd * context.algebra.ones if structure.shape.one_variance else sd
    in_units = sd * context.statistics.pooled_sd * np.ones((structure.n_classes, 1))
    pm.Deterministic("typical_sd", in_units, dims=("label", "feature"))
    log_det = context.sized(float(structure.n_variances)) * pt.log(dof) + 2 * log_sd.sum(axis=-1)
    if several and structure.n_pairs:
        correlation, log_det_correlation = _correlation(context, information)
        typical = sd[:, :, None] * correlation * sd[:, None]
        log_det += log_det_correlation
    else:
        typical = context.algebra.lower(sd**2, None)
    # With covariates, means that were pooled would push the class's effect into the slopes.
    if structure.n_classes == 1 or structure.n_regressors:
        return Hyperparameters(None, None, dof, dof * typical, log_det)
    squares = dof * sd**2 + context.numbers(UnitMeans).unit_squares
    variance = squares / (dof + context.numbers(UnitScatter).added_dof[:, None])
    return Hyperparameters(*_means(context, variance), dof, dof * typical, log_det)


def _log_marginal_likelihood(context: Context, given: Hyperparameters) -> Tensor:
    """Return log p(rows | hyperparameters) up to a constant, with `mu` and `cov` integrated out.

    With primes for the conjugate posterior, each class gives D / 2 log(kappa / kappa'), and each
    covariance dof / 2 log|scale| - dof' / 2 log|scale'| + log Gamma_D(dof' / 2) / Gamma_D(dof / 2).
    """
    structure = context.structure
    shape = structure.shape
    n_features = context.sized(float(structure.n_features))
    scatter = context.numbers(UnitScatter)
    scale = given.scale + scatter.unit_scatter
    total = 0
    if given.kappa is not None:
        share = given.kappa / (given.kappa + context.statistics.count)
        surprise = context.numbers(UnitMeans).unit_mean - given.centre
        weighted = surprise * (share * context.statistics.count)[:, None]
        conflict = (
            weighted[:, :, None] * surprise[:, None] if shape.correlated else weighted * surprise
        )
        conflict = conflict.sum(axis=0, keepdims=True) if structure.n_covariances == 1 else conflict
        scale += conflict.sum(axis=-1, keepdims=True) if shape.one_variance else conflict
        total = n_features / 2 * pt.log(share).sum()

    dof = given.dof + scatter.added_dof
    if shape.correlated:  # dividing by the dof keeps the determinant within range
        log_det = context.algebra.log_det(scale / dof[:, None, None])
        log_det += n_features * pt.log(dof)
    else:
        log_det = pt.log(context.basis.on_diagonal(scale)).sum(axis=-1)
    steps = context.sized(np.arange(float(structure.n_variances)) * shape.correlated)
    gammas = pt.gammaln((dof[:, None] - steps) / 2) - pt.gammaln((given.dof - steps) / 2)
    return total + gammas.sum() + (given.dof * given.log_det - dof * log_det).sum() / 2


def _bounded_exp(log_weight: Tensor) -> Tensor:
    """Stop ten prior widths out. Beyond, rounding in the log gammas can trap a wild first step."""
    return pt.exp(pt.minimum(log_weight, 18))


def _log_sd(context: Context, information: Tensor) -> Tensor:
    """Make the logs of the typical standard deviations, (G, free variances)."""
    structure = context.structure
    common = pm.Normal("log_sd", 0, _LOG_SD, **context.sizes("pivot"))
    if structure.n_covariances == 1:
        return common[None]
    # Contrasts between the classes, since their sum could not be told from the common part.
    shift = pm.StudentT("log_sd_shift", 4, 0, sigma=_LOG_SD_SHIFT, **context.sizes("contrast"))
    if not structure.n_pairs:  # then the covariance's own spread tells the features apart
        return common + _by_class(context, shift[:, None])
    spread = pm.HalfNormal("log_sd_spread", _LOG_SD_SPREAD, default_transform=Softplus())
    # Each row adds 2 to the precision of a log sd.
    precision = 1 + spread**2 * information.sum() * context.sized(2 / structure.n_classes)
    deviation = context.reparametrised(
        "log_sd_deviation", pm.Normal.dist, ("contrast", "pivot"), _with_precision(precision)
    )
    shift = shift[:, None] * context.algebra.ones  # broadcast like this, it compiles sooner
    return common + _by_class(context, shift + spread * deviation)


def _by_class(context: Context, contrasts: Tensor) -> Tensor:
    """Turn orthonormal contrasts (K - 1, D) into effects (K, D) that sum to zero."""
    basis = context.sized(helmert(context.structure.n_classes))
    return (basis[:, :, None] * contrasts[:, None]).sum(axis=0)


def _correlation(context: Context, information: Tensor) -> tuple[Tensor, Tensor]:
    """Make an LKJ matrix and its log determinant, from partial correlations tanh(w / sqrt(2 b)).

    Each has density (1 - z^2)^(b - 1), for b = eta + (D - 2 - column) / 2. That scaling keeps the
    prior of w near the standard normal, whatever eta is.
    """
    size = context.structure.n_features
    log_eta = pm.Normal("log_lkj_shape", *_LOG_LKJ_SHAPE)
    eta = pm.Deterministic("lkj_shape", _bounded_exp(log_eta))
    column = np.tril_indices(size, -1)[1]
    b = eta + context.sized((size - 2 - column) / 2)
    prior = partial(
        pm.CustomDist.dist, b, logp=_score_logp, random=_draw_scores, class_name="LKJScore"
    )
    precision = 1 + information.sum() / (2 * b)
    w = context.reparametrised(
        "partial_correlation_score", prior, ("pair",), _with_precision(precision)
    )
    angle = context.algebra.strictly_lower(w / pt.sqrt(2 * b))
    unexplained = _log_sech_squared(angle)
    root = context.algebra.correlation_root(pt.tanh(angle), unexplained)
    correlation = context.algebra.apply(root, root)  # root root', as a sum that compiles sooner
    pm.Deterministic("typical_correlation", correlation, dims=("feature", "feature_bis"))
    return correlation, unexplained.sum()


def _score_logp(w: Tensor, b: Tensor) -> Tensor:
    constant = pt.gammaln(b + 0.5) - pt.gammaln(b) - pt.log(2 * np.pi * b) / 2
    return b * _log_sech_squared(w / pt.sqrt(2 * b)) + constant


def _draw_scores(b: Array, rng: np.random.Generator, size: Any) -> Array:
    """Draw w. The arctanh of 2 Beta(b, b) - 1 is half the log of a ratio of two gammas."""
    first, second = (np.log(np.maximum(rng.gamma(b, size=size), 1e-300)) for _ in range(2))
    return np.sqrt(b / 2) * (first - second)


def _log_sech_squared(angle: Tensor) -> Tensor:
    """Return log(1 - tanh^2), which this form keeps exact for strong correlations."""
    return -2 * pt.log(pt.cosh(angle))


def _means(context: Context, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Make the centre of the class means (K, D), and its weight in rows."""
    data = context.numbers(UnitMeans)
    log_kappa = pm.Logistic("log_mean_strength", 0, _LOG_MEAN_STRENGTH)
    kappa = pm.Deterministic("mean_strength", pt.exp(log_kappa))
    common = _common_centre(context, kappa, variance)
    own = pm.Normal(
        "own_centre_score",
        data.own_mean,
        data.own_sd,
        **context.sizes("contrast", "axis"),
    )
    own = data.own_location + context.algebra.apply(data.own_step, own)
    centre = common + _by_class(context, own)
    in_units = data.origin + centre * context.statistics.pooled_sd
    pm.Deterministic("mean_centre", in_units, dims=("label", "feature"))
    return centre, kappa


def _common_centre(context: Context, kappa: Tensor, variance: Tensor) -> Tensor:
    """Make the centre that the classes share, (D,), which is normal with the pooled correlations.

    Its posterior is near a mean of the sample means, each weighted by its precision. The rough
    `variance` (G, D) of the rows serves only to find that.
    """
    data = context.numbers(UnitMeans)
    apply = context.algebra.apply
    width = AS_GOOD_AS_FLAT * data.spread_of_means
    unit = pt.sqrt(1 / kappa + data.mean_noise)  # of the score: how far sample means stray
    weights = 1 / (variance * (1 / kappa + 1 / context.statistics.count[:, None]))
    precision = weights.sum(axis=0) + width**-2
    location = (weights * data.common_mean).sum(axis=0) / precision

    def to_score(standard: Tensor) -> tuple[Tensor, Tensor]:
        centre = location + apply(data.unit_root, standard) / pt.sqrt(precision)
        return apply(data.unit_whitener, centre) / unit, -pt.log(precision * unit**2) / 2

    prior = partial(pm.Normal.dist, 0, width / unit)
    score = context.reparametrised("centre_score", prior, ("axis",), to_score)
    return unit * apply(data.unit_root, score)


def _with_precision(precision: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return the map from a standard normal to this precision, with its log Jacobian."""
    return lambda standard: (standard / pt.sqrt(precision), -pt.log(precision) / 2)
