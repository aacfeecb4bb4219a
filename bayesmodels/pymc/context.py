"""What priors and likelihoods hand to each other while a model is built."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesmodels.errors import InputError
from bayesmodels.gaussian.predictive_density import NormalInverseWishart
from bayesmodels.pymc.algebra import Tensor, algebra_for
from bayesmodels.pymc.specification import ALONG_ROWS, DATA_PREFIX, Specification, Statistics

Move: TypeAlias = Callable[[Tensor], Tensor]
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

    These are `pymc.Data`, which a refit can change, unless the model is `plain`: then they are
    constants, which stay out of its graph. A model that is `only_for_nuts` is never drawn from, and
    leaves its lengths open, so that its compiled code serves any number of features and classes.
    """

    def __init__(
        self, specification: Specification, *, plain: bool = False, only_for_nuts: bool = False
    ) -> None:
        self.specification = specification
        self.plain = plain
        self.only_for_nuts = only_for_nuts
        self.basis = specification.basis
        self.structure = structure = specification.structure
        self.algebra = algebra_for(structure.shape, structure.n_features, self.sized)
        self.statistics = self.numbers(Statistics)
        self.model = pm.modelcontext(None)
        self.nu: Tensor | None = None  # of a Student-t likelihood
        self.icc: Tensor | None = None  # if there are subjects

    def __getitem__(self, name: str) -> Tensor:
        value = np.asarray(self.specification.data[name])
        if self.plain:
            return pt.as_tensor(value)
        if DATA_PREFIX + name not in self.model.named_vars:
            shape = self._fixed(value.shape)
            axes = ALONG_ROWS.get(name, ())
            shape = tuple(None if axis in axes else length for axis, length in enumerate(shape))
            pm.Data(DATA_PREFIX + name, value, shape=shape)
        return self.model[DATA_PREFIX + name]

    def numbers(self, record: type[Numbers]) -> Numbers:
        """Read the data as the attributes of a class in `specification.py`, or `None` if absent."""
        return cast(Numbers, _Fields(self))

    @cached_property
    def near(self) -> NormalInverseWishart:
        """A conjugate posterior that is near the true one, by which variables can be scaled."""
        return self.basis.prior.update(self.basis.statistics, self.basis.worth)

    def sized(self, value: Any) -> Tensor:
        """Hold a number or array that depends on the numbers of features or classes.

        Written as a constant it would be just as right, but each size would need its own compile.
        """
        value = np.asarray(value)
        if not self.only_for_nuts:
            return value
        return pytensor.shared(value, shape=self._fixed(value.shape))

    def _fixed(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        """Leave lengths open, but for those of 1 that PyTensor must know of to broadcast them."""
        if not self.only_for_nuts:
            return shape
        broadcasts = 1 in (self.structure.n_covariances, self.structure.n_variances)
        return tuple(1 if length == 1 and broadcasts else None for length in shape)

    @cached_property
    def shares_of_scale(self) -> tuple[Tensor, Tensor]:
        """What multiplies the scale matrix, to give the covariances within and between subjects."""
        assert self.icc is not None
        return self.algebra.outer(pt.sqrt(1 - self.icc)), self.algebra.outer(pt.sqrt(self.icc))

    def by_class(self, values: Tensor) -> Tensor:
        """Repeat values (G, ...) for each class, if they are shared."""
        structure = self.structure
        shared = structure.n_covariances < structure.n_classes
        return pt.repeat(values, structure.n_classes, axis=0) if shared else values

    @property
    def covariance_per_scale(self) -> Tensor:
        """The covariance over the scale matrix: nu / (nu - 2) for a Student-t."""
        if self.icc is not None:
            return sum(self.shares_of_scale)
        return 1.0 if self.nu is None else self.nu / (self.nu - 2)

    def sizes(self, *dims: str) -> dict[str, Any]:
        """Return the `dims` and the `shape` of a random variable.

        Besides the model's own dims there are "covariance" (G) and "axis" (D).
        Within each covariance, "pivot" runs over the free variances, which are the pivots of its
        Cholesky factor, and "pair" over the correlations. A study has "regressor", "bound" and
        "gap".
        """
        lengths = {
            "covariance": self.structure.n_covariances,
            "axis": self.structure.n_features,
            "pivot": self.structure.n_variances,
            "pair": self.structure.n_pairs,
            "regressor": self.structure.n_regressors,
            "bound": self.structure.n_bounds,
            "gap": self.structure.n_gaps,
        }
        self.model.add_coords({dim: range(lengths[dim]) for dim in dims if dim in lengths})
        fixed = self._fixed(tuple(len(self.model.coords[dim]) for dim in dims))
        shape = [
            self.model.dim_lengths[x] if n is None else n for x, n in zip(dims, fixed, strict=True)
        ]
        return {"dims": dims, "shape": tuple(shape)}

    def scale_variable(self) -> tuple[str, dict[str, Any]]:
        """Return the name and `sizes` of the free scale matrices: the reported ones, or "scale"."""
        shape = self.structure.shape
        dims = ("feature", "feature_bis") if shape.correlated else ("feature",)
        if not self.specification.likelihood.hides_scale:
            return "cov" if shape.correlated else "variance", self.sizes("label", *dims)
        return "scale", self.sizes("covariance", *(["pivot"] if shape.one_variance else dims))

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

    def moved(self, mean: Tensor, move: Move | None) -> Tensor:
        """Apply a user's function to the rows' means, (N, D), and check what it returns."""
        if move is None:
            return mean
        wanted = (len(self.model.coords["obs"]), self.structure.n_features)
        try:
            moved = move(pt.specify_shape(mean, wanted))
            if not isinstance(moved, pt.TensorVariable) or self.shape_of(moved) != wanted:
                raise ValueError("It returned something else.")
        except ValueError as error:  # as from shapes that do not broadcast
            raise InputError(
                f"mean= must return a tensor of shape {wanted}: rows by features. Give a value for "
                f"each row as a column, such as age[:, None]. {str(error).splitlines()[0]}"
            ) from error
        return moved

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        """Return the shape of one of a user's tensors, by evaluating it at the model's start."""
        (value,) = self.model.replace_rvs_by_values([tensor])
        inputs = self.model.value_vars
        evaluate = self.model.compile_fn(value, inputs=inputs, on_unused_input="ignore")
        return evaluate(self.model.initial_point()).shape

    def report(self, parameters: Parameters) -> None:
        """Name whichever of `mu`, `cov` and `variance` the prior has not."""
        algebra = self.algebra
        covariance = self.by_class(self.scale(parameters) * self.covariance_per_scale)
        results = {
            "mu": (parameters.mu, ("label", "feature")),
            "cov": (algebra.dense(covariance), ("label", "feature", "feature_bis")),
            "variance": (algebra.diagonal(covariance), ("label", "feature")),
        }
        for name, (value, dims) in results.items():
            if name not in self.model.named_vars:
                pm.Deterministic(name, value, dims=dims)


class _Fields:
    """Reads a context's numbers as attributes, so that only those in use enter the model."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Tensor | None:
        return self._context[name] if name in self._context.specification.data else None
