"""A key that two PyMC models share only if they provably compute the same thing."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Constant, ancestors

_KNOWN_LIBRARIES = ("pytensor.", "pymc.")


def fingerprint(model: Any, swappable: set[str]) -> Hashable:
    """Describe all that is compiled of a model, apart from the values of its `swappable` data.

    The log density is read, and not the variables, since only there do a `CustomDist`'s function
    and a transform's bounds appear.
    """
    named = model.free_RVs + model.deterministics
    outputs = [*model.value_vars, model.logp(), *model.replace_rvs_by_values(named)]
    starts = [np.asarray(start).tolist() for start in model.rvs_to_initial_values.values()]
    names = [variable.name for variable in named]
    labels = repr([names, model.coords, model.named_vars_to_dims, starts])
    own = {*model.data_vars, *model.dim_lengths.values()}
    return labels, tuple(_facts(outputs, swappable, own))


def _facts(outputs: Sequence[Any], swappable: set[str], own: set[Any]) -> Iterator[Hashable]:
    variables = list(ancestors(outputs))
    place = {variable: at for at, variable in enumerate(variables)}
    yield tuple(place[output] for output in outputs)
    for variable in variables:
        yield variable.type
        if variable.owner is not None:
            inputs = tuple(place[parent] for parent in variable.owner.inputs)
            yield _operation(variable.owner.op), variable.index, inputs
        elif isinstance(variable, Constant):
            yield _contents(variable.data)
        elif not isinstance(variable, SharedVariable) or variable.name in swappable:
            yield variable.name
        else:
            # One that the user made outside the model may change under the code that was kept.
            yield _contents(variable.get_value()), variable.name if variable in own else variable


def _operation(op: Any) -> Any:
    """Return the operation, whose equality PyTensor defines, or else a key that matches nothing."""
    if isinstance(op, OpFromGraph):
        return type(op), tuple(_facts([*op.inner_inputs, *op.inner_outputs], set(), set()))
    if hasattr(op, "core_op"):
        return type(op), op.signature, _operation(op.core_op)
    if hasattr(op, "inner_outputs"):
        return op, tuple(_facts(op.inner_outputs, set(), set()))
    module = type(getattr(op, "scalar_op", op)).__module__
    runs_other_code = isinstance(op, FromFunctionOp) or not module.startswith(_KNOWN_LIBRARIES)
    return object() if runs_other_code else op


def _contents(value: Any) -> Hashable:
    array = np.asarray(value)
    if array.dtype != object:
        return array.dtype, array.shape, array.tobytes()
    return repr(value) if isinstance(value, slice | None) else object()
