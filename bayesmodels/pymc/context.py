"""What priors and likelihoods hand to each other while a model is built."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesmodels.errors import InputError, listing
from bayesmodels.gaussian.likelihood import MAX_NU, MIN_NU
from bayesmodels.pymc.algebra import Tensor, algebra_for
from bayesmodels.pymc.specification import ALONG_ROWS, DATA_PREFIX, Specification, Statistics

Numbers = TypeVar("Numbers")


class Parameters(NamedTuple):
    """Class means and scale matrices, in two forms.

    A standardised row u of class k is white after ``whitener @ u - offset[k]``, and `log_det` (G,)
    is the whitener's log determinant up to a constant. `mu` (K, D) and the compact `root` (G, ...)
    of the scale matrix are the same parameters in the user's units. `bartlett` holds the squared
    diagonal and the other entries of the whitener, if it was assembled from those, and `scale` the
    scale matrices, if they came before their roots.
    """

    whitener: Tensor
    offset: Tensor
    log_det: Tensor
    mu: Tensor
    root: Tensor
    bartlett: tuple[Tensor, Tensor | None] | None = None
    scale: Tensor | None = None


class Context:
    """The model under construction, with its numbers.

    In a `plain` model these are constants. In the one that NUTS samples they are `pymc.Data`, which
    a refit can change. If its prior is `standardised`, that one also leaves its lengths open, so
    that its compiled code serves any number of features and classes.
    """

    def __init__(self, specification: Specification, *, plain: bool = False) -> None:
        self.specification = specification
        self.plain = plain
        self.has_open_lengths = specification.prior.standardised and not plain
        self.whitening = specification.whitening
        self.structure = structure = specification.structure
        self.algebra = algebra_for(structure.shape, structure.n_features, self.sized)
        self.statistics = self.numbers(Statistics)
        self.model = pm.modelcontext(None)
        self.nu: Tensor | None = None  # of a Student-t likelihood

    def __getitem__(self, name: str) -> Tensor:
        value = np.asarray(self.specification.data[name])
        if self.plain:
            return pt.as_tensor(value)
        if DATA_PREFIX + name not in self.model.named_vars:
            shape = self._fixed(value.shape)
            shape = (None, *shape[1:]) if name in ALONG_ROWS else shape
            pm.Data(DATA_PREFIX + name, value, shape=shape)
        return self.model[DATA_PREFIX + name]

    def numbers(self, record: type[Numbers]) -> Numbers:
        """Read the data as the attributes of a class in `specification.py`, or `None` if absent."""
        return cast(Numbers, _Fields(self))

    def sized(self, value: Any) -> Tensor:
        """Hold a number or array that depends on the numbers of features or classes.

        Written as a constant it would be just as right, but each size would need its own compile.
        """
        value = np.asarray(value)
        if not self.has_open_lengths:
            return value
        return pytensor.shared(value, shape=self._fixed(value.shape))

    def _fixed(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        """Leave lengths open, but for those of 1 that PyTensor must know of to broadcast them."""
        if not self.has_open_lengths:
            return shape
        broadcasts = 1 in (self.structure.n_covariances, self.structure.n_variances)
        return tuple(1 if length == 1 and broadcasts else None for length in shape)

    def sizes(self, *dims: str) -> dict[str, Any]:
        """Return the `dims` and the `shape` of a random variable; see `Specification.coords`."""
        fixed = self._fixed(tuple(len(self.model.coords[dim]) for dim in dims))
        shape = [
            self.model.dim_lengths[x] if n is None else n for x, n in zip(dims, fixed, strict=True)
        ]
        return {"dims": dims, "shape": tuple(shape)}

    def class_weights(self, concentration: float = 1.0) -> Tensor:
        """Make the weights, (K,). A concentration of 0 gives the improper reference prior."""
        if not self.structure.learned_weights:
            return pm.Deterministic("weight", self.statistics.fixed_weight, dims="label")
        weight = pm.Dirichlet("weight", self.sized(np.ones(self.structure.n_classes)), dims="label")
        if concentration != 1:
            pm.Potential("weight_prior", (concentration - 1) * pm.math.log(weight).sum())
        return weight

    def class_parameters(self) -> Parameters:
        """Make any `nu`, and then the means and scale matrices under the user's prior."""
        if self.structure.student_t:
            position = pm.Uniform("nu_position", 0, 1)  # so that nu is uniform in logs
            self.nu = pm.Deterministic("nu", MIN_NU * (MAX_NU / MIN_NU) ** position)
        return self.specification.prior.declare(self)

    @property
    def covariance_per_scale(self) -> Tensor:
        """The covariance over the scale matrix: nu / (nu - 2) for a Student-t."""
        return 1.0 if self.nu is None else self.nu / (self.nu - 2)

    def report(self, parameters: Parameters, between: Tensor | None = None) -> None:
        """Name whichever of `mu`, `cov` and `variance` the prior has not."""
        algebra, structure = self.algebra, self.structure
        covariance = self.scale(parameters) * self.covariance_per_scale
        covariance = covariance if between is None else covariance + between
        if structure.n_covariances < structure.n_classes:
            covariance = pt.repeat(covariance, structure.n_classes, axis=0)
        results = {
            "mu": (parameters.mu, ("label", "feature")),
            "cov": (algebra.dense(covariance), ("label", "feature", "feature_bis")),
            "variance": (algebra.diagonal(covariance), ("label", "feature")),
        }
        for name, (value, dims) in results.items():
            if name not in self.model.named_vars:
                pm.Deterministic(name, value, dims=dims)

    def from_covariance(self, mu: Tensor, scale: Tensor) -> Parameters:
        """Complete parameters that are given in the user's units, with compact scale matrices."""
        return self.from_moments(mu, self.algebra.root(scale))._replace(scale=scale)

    def scale(self, parameters: Parameters) -> Tensor:
        """Return the compact scale matrices, (G, ...)."""
        if parameters.scale is not None:
            return parameters.scale
        return self.algebra.product(parameters.root, self.algebra.transpose(parameters.root))

    def from_moments(self, mu: Tensor, root: Tensor) -> Parameters:
        """Complete parameters that are given in the user's units, with a triangular `root`."""
        inverse = self.algebra.invert_lower(root)
        return Parameters(
            whitener=self.algebra.product(inverse, self.statistics.to_user_units),
            offset=self.algebra.apply(inverse, mu - self.statistics.sample_mean),
            log_det=-pt.log(self.algebra.diagonal(root)).sum(axis=-1),
            mu=mu,
            root=root,
        )


class _Fields:
    """Reads a context's numbers as attributes, so that only those in use enter the model."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Tensor | None:
        return self._context[name] if name in self._context.specification.data else None


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """Return the shape of one of a user's tensors, by evaluating it at the model's start."""
    model = pm.modelcontext(None)
    (value,) = model.replace_rvs_by_values([tensor])
    evaluate = model.compile_fn(value, inputs=model.value_vars, on_unused_input="ignore")
    return evaluate(model.initial_point()).shape


# --------------------------------------------------------------------------------------------------
# A prior that the user wrote: run it, and check what it made.

_RESERVED = {"likelihood", "nu", "nu_position", "x", "y"}


def custom_weights(context: Context, function: Callable[[], Any]) -> Tensor:
    """Run the user's function first, since it may make the weights too."""
    _run(function, context)
    if "weight" in context.model.named_vars:
        return _variable(context, "weight", ("label",))
    return context.class_weights()


def custom_prior(context: Context) -> Parameters:
    """Read `mu`, and `cov` or `variance`, in the dims that the covariance shape calls for."""
    structure = context.structure
    name, dims = {
        "full": ("cov", ("feature", "feature_bis")),
        "diagonal": ("variance", ("feature",)),
        "spherical": ("variance", ()),
    }[structure.shape.name]
    mu = _variable(context, "mu", ("label", "feature"))
    ndim = getattr(context.model.named_vars.get(name), "ndim", 0)
    if structure.n_covariances > 1 or (structure.n_classes == 1 and ndim > len(dims)):
        covariance = _variable(context, name, ("label", *dims))
    else:
        covariance = _variable(context, name, dims)[None]
    if not dims:
        covariance = covariance[:, None] * np.ones(structure.n_features)
    return context.from_moments(mu, context.algebra.root(covariance / context.covariance_per_scale))


def _run(function: Callable[[], Any], context: Context) -> None:
    """Call the user's function inside the model."""
    model = context.model
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise InputError(
            "The function of a CustomPrior takes no arguments. It runs inside the model, whose "
            "dims are 'label', 'feature' and 'feature_bis'; see pymc.modelcontext(None).coords."
        ) from None
    function()
    reserved = _RESERVED - (set() if context.structure.student_t else {"nu", "nu_position"})
    if not context.structure.learned_weights:
        reserved.add("weight")
    if taken := sorted(reserved & set(model.named_vars)):
        raise InputError(
            f"The CustomPrior made {listing(taken)}, which this model defines itself. Use other "
            "names; 'weight' is yours only with two or more classes and class_prior=None."
        )
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise InputError(f"NUTS cannot sample the discrete {listing(discrete)}. Sum them out.")


def _variable(context: Context, name: str, dims: tuple[str, ...]) -> Tensor:
    """Return one of the user's variables, which must run along `dims`."""
    model = context.model
    expected = tuple(len(model.coords[dim]) for dim in dims)
    wanted = f"{name!r} with dims {dims}, so of shape {expected}"
    if name not in [made.name for made in model.free_RVs + model.deterministics]:
        raise InputError(
            f"The CustomPrior must make {wanted}, but it made [{listing(model.named_vars)}]. "
            f"Name an expression with pymc.Deterministic({name!r}, ...)."
        )
    found = shape_of(model[name])
    own_dims = tuple(model.named_vars_to_dims.get(name) or dims)
    if found != expected or (own_dims != dims and set(own_dims) == set(dims)):
        raise InputError(
            f"The CustomPrior must make {wanted}, but it has shape {found} and dims "
            f"{model.named_vars_to_dims.get(name)}. Check covariance= and shared_covariance= too."
        )
    return pt.specify_shape(model[name], expected) if expected else model[name]
