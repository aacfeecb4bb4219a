"""The two C functions through which nutpie calls a compiled density, with no Python between.

`nutpie.compile_pymc_model` links the density into functions of its own, so Numba optimises all of
it again in every process. These call it by its address, and so compile in a moment. They hold no
lock, so the chains run side by side.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesmodels.numerics import Array

_DIVERGED = 1  # to nutpie, a positive status means that only this step failed
_SIZE = types.uint64
_VECTOR = types.CPointer(types.float64)


class Callbacks:
    """Wraps a compiled Numba function (*parts, *data) -> ([log density, *gradient],).

    `parts` are arrays shaped like the pieces of one flat point, and `data` are C-contiguous.
    """

    def __init__(self, function: Any, parts: Sequence[Array], data: Sequence[Array]) -> None:
        (self._compiled,) = function.overloads.values()
        name = self._compiled.fndesc.llvm_func_name
        self._address = self._compiled.library.get_pointer_to_function(name)
        self._parts = parts
        self._size = sum(part.size for part in parts)
        arguments = tuple(numba.typeof(array) for array in (*parts, *data))
        self._log_density = _log_density(arguments, len(parts))

    def for_nutpie(self, data: Sequence[Array], start: Callable[[int], Array]) -> Any:
        """Return a model of one variable, "point", whose chains begin at ``start(seed)``."""
        from nutpie.compile_pymc import CompiledPyMCModel  # slow to import, and the MLE needs none

        # The fields differ between versions, and those not set here are not read.
        arguments: dict[str, Any] = dict.fromkeys(x.name for x in fields(CompiledPyMCModel))
        arguments.update(
            compiled_logp_func=self._log_density,
            compiled_expand_func=_record(),
            initial_point_func=start,
            user_data=self._table(data),
            shared_data=(self, data),  # keeps alive all that the table points to
            _n_dim=self._size,
            n_expanded=self._size,
            shape_info=(["point"], [slice(0, self._size)], [(self._size,)]),
            _shapes={"point": (self._size,)},
            _coords={},
            dims={},
        )
        return CompiledPyMCModel(**arguments)

    def log_density(self, parts: Sequence[Array], data: Sequence[Array]) -> float:
        """Evaluate the density by the very call that nutpie makes."""
        vectors = [np.concatenate(parts, axis=None), np.empty(self._size), np.full(1, np.nan)]
        pointers = [vector.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for vector in vectors]
        table = self._table(data)
        self._log_density.ctypes(self._size, *pointers, table.ctypes.data)
        return float(vectors[-1][0])

    def _table(self, data: Sequence[Array]) -> Array:
        """Lay out the function's address, and then each argument as Numba holds an array.

        The point is not known yet, so a part has its offset within it in place of an address.
        """
        offsets = np.cumsum([0, *(part.size for part in self._parts[:-1])])
        addresses = [*offsets, *(array.ctypes.data for array in data)]
        words = [self._address]
        for array, address in zip([*self._parts, *data], addresses, strict=True):
            owners = (0, 0)  # none, so that threads count no references
            words += [*owners, array.size, array.itemsize, address, *array.shape, *array.strides]
        return np.array(words, dtype=np.intp)


@cache
def _log_density(arguments: tuple[types.Array, ...], n_parts: int) -> Any:
    call = _call_from_table(arguments, n_parts)

    @numba.cfunc(types.int64(_SIZE, _VECTOR, _VECTOR, _VECTOR, types.voidptr))
    def log_density(size: int, point: Any, gradient: Any, logp: Any, table: Any) -> int:
        try:
            (result,) = call(table, point)
        except Exception:  # such as a matrix that cannot be inverted
            return _DIVERGED
        logp[0] = total = result[0]
        for at in range(len(result) - 1):
            gradient[at] = result[at + 1]
            total += gradient[at]
        return 0 if math.isfinite(total) else _DIVERGED

    return log_density


@cache
def _record() -> Any:
    @numba.cfunc(types.int64(_SIZE, _SIZE, _VECTOR, _VECTOR, types.voidptr))
    def record(size: int, n_recorded: int, point: Any, recorded: Any, table: Any) -> int:
        for at in range(size):
            recorded[at] = point[at]
        return 0

    return record


def _call_from_table(arguments: tuple[types.Array, ...], n_parts: int) -> Any:
    """Return a Numba builtin that makes the call in a table, and passes on what that raises."""
    row = types.Tuple([types.intp, *arguments])
    returned = types.UniTuple(types.float64[:], 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table, point = values
        table = builder.bitcast(table, context.get_value_type(row).as_pointer())
        address, *arrays = cgutils.unpack_tuple(builder, builder.load(table))
        for at in range(n_parts):
            part = context.make_array(arguments[at])(context, builder, arrays[at])
            part.data = builder.gep(point, [builder.ptrtoint(part.data, cgutils.intp_t)])
            arrays[at] = part._getvalue()
        convention = context.call_conv
        prototype = convention.get_function_type(returned, arguments)
        function = builder.inttoptr(address, prototype.as_pointer())
        status, result = convention.call_function(builder, function, returned, arguments, arrays)
        with builder.if_then(status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return intrinsic(lambda typing_context, table, point: (returned(table, point), generate))
