"""A model's log density and gradient as machine code, which PyTensor keeps on disk.

PyTensor finds kept code by the operations of the graph. The data are arguments, and no part of the
graph, so one compile serves every table.
"""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba.core import event
from pytensor.compile import Mode, SharedVariable, get_mode
from pytensor.graph import clone_replace, graph_inputs, rewrite_graph

from bayesmodels import _compat
from bayesmodels.engines.pymc.callbacks import Callbacks
from bayesmodels.errors import BayesModelsWarning, FitError, warn
from bayesmodels.models.algebra import Tensor
from bayesmodels.numerics.arrays import Array

AS_WRITTEN = Mode(linker="py", optimizer=None)  # in NumPy, with no rewriting
# Far above what the order of a sum can change, and far below what could move a posterior.
_RELATIVE_AGREEMENT = 1e-6
_AGREEMENT_IN_NATS = 1e-3
_CALLS_PYTHON = "Numba will use object mode"


class CompiledDensity:
    """The log density of `model`, as a function of its value `variables`.

    The code is checked against NumPy at the first of the `starts` that has a finite density.
    `on_wait` is called once, and only if there is anything to compile.

    If the code `calls_python`, for an operation that Numba lacks, only one thread may run it at a
    time: PyTensor's operations keep their inputs in storage that all callers share.
    """

    def __init__(
        self,
        model: pm.Model,
        variables: list[Tensor],
        starts: Iterable[list[Array]],
        on_wait: Callable[[], None],
    ) -> None:
        logp = _differentiable(model)
        self._in_numpy = pytensor.function(variables, logp, AS_WRITTEN, on_unused_input="ignore")
        self._start = _first_finite(self._in_numpy, starts)

        gradients = pt.grad(logp, variables)
        result = pt.concatenate([logp[None], *(gradient.ravel() for gradient in gradients)])
        self._shared = [x for x in graph_inputs([result]) if isinstance(x, SharedVariable)]
        data = {variable: variable.type() for variable in self._shared}
        self._inputs = [*variables, *data.values()]
        self._result = clone_replace(result, data)

        self._mode = get_mode("NUMBA")
        if not model.check_bounds:  # a model of our own, whose open lengths always agree
            self._mode = self._mode.including("local_remove_all_assert")
        with event.install_listener("numba:compile", _FirstCompile(on_wait)):
            self._callbacks = self._load_or_compile()

    def for_nutpie(self, start: Callable[[int], Array]) -> Any:
        """Return nutpie's model, with its own copy of the data now held."""
        return self._callbacks.for_nutpie(self._data(), start)

    def confirm(self, parts: list[Array], found: float) -> None:
        """Raise `FitError` unless NumPy finds the same log density at a point as the code did.

        The gradient needs no check, since a wrong one could slow NUTS but not bias it.
        """
        expected = self._in_numpy(*parts)
        if not np.isclose(found, expected, _RELATIVE_AGREEMENT, _AGREEMENT_IN_NATS):
            raise FitError(
                f"The compiled log density is {found:.9g}, but NumPy gives {expected:.9g}. Delete "
                f"{_cache_folder()}, and fit again in a new process."
            )

    def _data(self) -> list[Array]:
        return [np.array(variable.get_value(), order="C") for variable in self._shared]

    def _load_or_compile(self) -> Callbacks:
        try:
            _cache_folder().mkdir(parents=True, exist_ok=True)  # it may have been deleted
        except OSError as error:
            raise FitError(
                f"PyTensor needs the folder {_cache_folder()}, which cannot be made. Set "
                "PYTENSOR_FLAGS=base_compiledir=FOLDER to a folder that you can write to."
            ) from error
        try:
            return self._compile(cache=pytensor.config.numba__cache and can_keep_code())
        except Exception as error:  # a damaged file can raise anything as it is unpickled
            callbacks = self._compile(cache=False)
            warn(
                f"PyTensor's cache could not be used ({type(error).__name__}), so the model was "
                "compiled without it. The fit is sound. To spare the wait, delete "
                f"{_cache_folder()}, or set PYTENSOR_FLAGS=base_compiledir=FOLDER to a folder "
                "that you can write to.",
                BayesModelsWarning,
            )
            return callbacks

    def _compile(self, *, cache: bool) -> Callbacks:
        data = self._data()
        with pytensor.config.change_flags(numba__cache=cache):
            with warnings.catch_warnings(record=True) as notes:
                warnings.filterwarnings("always", _CALLS_PYTHON)
                function = pytensor.function(
                    self._inputs, [self._result], mode=self._mode, on_unused_input="ignore"
                )
            function.vm.jit_fn(*self._start, *data)  # Numba loads or compiles at the first call
        self.calls_python = any(str(note.message).startswith(_CALLS_PYTHON) for note in notes)
        callbacks = Callbacks(function.vm.jit_fn, self._start, data)
        self.confirm(self._start, callbacks.log_density(self._start, data))
        return callbacks


def can_keep_code() -> bool:
    """Tell whether compiled functions get names that no other process can have given.

    Numba numbers them in sequence, so two that were kept by different processes can share a name,
    and one then runs in place of the other (numba/numba#10486). PyTensor mends that from 2.38.3,
    when its Numba back end is imported.
    """
    import pytensor.link.numba.dispatch  # noqa: F401

    return not _compat.numba_counts_in_sequence()


def _cache_folder() -> Path:
    return pytensor.config.base_compiledir / "numba"


def _differentiable(model: pm.Model) -> Tensor:
    """Return the log density in a stable form, in which no failed check raises."""
    checks = "local_check_parameter_to_ninf_switch"
    if not model.check_bounds:
        checks = "local_remove_check_parameter"
    return rewrite_graph(model.logp(), include=["canonicalize", "stabilize", checks])


def _first_finite(logp: Callable[..., Array], starts: Iterable[list[Array]]) -> list[Array]:
    for start in starts:
        with suppress(ValueError), np.errstate(all="ignore"):  # a matrix that has no root
            if np.isfinite(logp(*start)):
                return start
    raise FitError(
        "NUTS failed: it found no point to start from. Check that the prior gives the data a "
        "finite density, with positive variances."
    )


class _FirstCompile(event.Listener):
    """Acts once, when Numba first compiles a function that it did not find on disk."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._pending = [action]

    def on_start(self, _: event.Event) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass
