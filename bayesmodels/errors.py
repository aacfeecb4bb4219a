"""Exceptions and warnings, and the checks of arguments and sizes that raise them."""

import inspect
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from bayesmodels.numerics import Array

_MOST_LISTED = 10
_SECONDS_BEFORE_BAR = 2
_PACKAGE = os.path.dirname(__file__) + os.sep
_silent: ContextVar[tuple[type[Warning], ...]] = ContextVar("silent", default=())
_screened: ContextVar[bool] = ContextVar("screened", default=False)
_recorded: ContextVar[dict[str, type[Warning]] | None] = ContextVar("recorded", default=None)


class InputError(ValueError):
    """An argument, table or file cannot be used. The message names the cause and a remedy."""


class InputTypeError(InputError, TypeError):
    """An `InputError` for a value of the wrong type, where scikit-learn expects a `TypeError`."""


class FitError(ValueError):
    """The input is valid, but the estimate that was asked for does not exist or was not found."""


class UnavailableError(InputError, AttributeError):
    """An `InputError` for something that this kind of fit lacks, so that `hasattr` is false."""


class PendingError(FitError, AttributeError):
    """A `FitError` for batches that allow no fit yet, so that `hasattr` is false."""


class BayesModelsWarning(UserWarning):
    """The base of every warning that this package gives."""


class DataWarning(BayesModelsWarning):
    """The data were used, but may not mean what was intended."""


class CaseWarning(DataWarning):
    """Marks a `DataWarning` about new cases, so that it can be hidden for the package's own."""


class SamplingWarning(BayesModelsWarning):
    """Posterior draws are slow to get, or too poor to be trusted."""


class CalibrationWarning(BayesModelsWarning):
    """The stated uncertainty is probably too small."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the line that called into this package, whatever lies between."""
    if is_silenced(category):
        return
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe())]
    outermost = max(at for at, file in enumerate(files) if file.startswith(_PACKAGE))
    public = DataWarning if category is CaseWarning else category
    warnings.warn(message, public, stacklevel=outermost + 2)


@contextmanager
def silenced(category: type[Warning] = Warning) -> Iterator[None]:
    """Hide this package's warnings in this thread, for work that is not the user's own."""
    token = _silent.set((*_silent.get(), category))
    try:
        yield
    finally:
        _silent.reset(token)


def is_silenced(category: type[Warning]) -> bool:
    """Tell whether this is within `silenced`, for a category."""
    return issubclass(category, _silent.get())


@contextmanager
def already_screened() -> Iterator[None]:
    """Screen no table in this thread, since the work is on parts of one that has passed."""
    token = _screened.set(True)
    try:
        yield
    finally:
        _screened.reset(token)


def is_screened() -> bool:
    """Tell whether this is within `already_screened`."""
    return _screened.get()


def is_interactive() -> bool:
    """Tell whether someone is watching a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def progress(steps: Iterable[Any], name: str, total: int, show: Any = "auto") -> Iterable[Any]:
    """Show a bar over work that turns out to be long. Under "auto", a log gets none."""
    from tqdm import tqdm  # its "auto" warns in a notebook that has no widgets

    delay, shown = (_SECONDS_BEFORE_BAR, is_interactive()) if show == "auto" else (0, show)
    return tqdm(steps, name, total, leave=False, delay=delay, disable=not shown)


def without_mathjax(page: str) -> str:
    """Stop a notebook from reading dollar signs in escaped HTML as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{page}</div>'


def plain(value: Any) -> Any:
    """Return a NumPy scalar as the Python value, which prints without its type."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def listing(values: Iterable[Any]) -> str:
    """Quote at most ten values for a message, and count the rest."""
    rest = iter(values)
    shown = ", ".join(repr(plain(value)) for value in islice(rest, _MOST_LISTED))
    hidden = sum(1 for _ in rest)
    return f"{shown} and {hidden:,} more" if hidden else shown


class _Router(NamedTuple):
    """Stands in for `warnings.showwarning`, and shows only what no task is recording."""

    show: Callable[..., None]

    def __call__(self, message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        if (found := _recorded.get()) is None:
            self.show(message, category, *where, **more)
        else:
            found.setdefault(str(message), category)


@contextmanager
def warnings_routed() -> Iterator[None]:
    """Let tasks record. Hold this around threads, since the warnings' settings are process-wide."""
    if isinstance(warnings.showwarning, _Router):
        yield
        return
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = _Router(warnings.showwarning)  # type: ignore[assignment]
        yield


@contextmanager
def warnings_recorded() -> Iterator[dict[str, type[Warning]]]:
    """Collect the category of each distinct warning in this thread, and show none."""
    found: dict[str, type[Warning]] = {}
    token = _recorded.set(found)
    try:
        with warnings_routed():
            yield found
    finally:
        _recorded.reset(token)


# --------------------------------------------------------------------------------------------------
# Checks of scalar arguments, and the limits on sizes.


MOST_CLASSES = 1_000
MOST_VALUES = 250_000_000  # in any one array of draws or statistics: 2 GB
MOST_HELD = 350_000_000  # in all the working arrays of one call: 2.8 GB


def check_choice(name: str, value: Any, valid: Collection[Any]) -> Any:
    """Return `value` if it is one of `valid`."""
    if not isinstance(value, str | bool | np.bool_) or value not in valid:
        raise InputError(f"{name} must be one of {listing(valid)}, not {value!r}.")
    return value


def check_count(name: str, value: Any, *, least: int = 1, alternative: str = "") -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(
            f"{name} must be {alternative}a whole number of at least {least}, not {value!r}."
        )
    return int(value)


def check_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    strict: bool = False,
    alternative: str = "",
) -> float:
    """Return `value` if it is a finite number within the bounds, which `strict` excludes."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if math.isfinite(number) and (low < number < high if strict else low <= number <= high):
        return number
    above, below = ("above", "below") if strict else ("at least", "at most")
    bounds = [f"{word} {x:g}" for word, x in ((above, low), (below, high)) if math.isfinite(x)]
    wanted = f"a number that is {' and '.join(bounds)}" if bounds else "a finite number"
    raise InputError(f"{name} must be {alternative}{wanted}, not {value!r}.")


def is_auto(value: Any) -> bool:
    """Tell "auto" from numbers and arrays."""
    return isinstance(value, str) and value == "auto"


def check_auto_number(
    name: str, value: Any, low: float, high: float = math.inf, *, strict: bool = False
) -> float | None:
    """Return `None` for "auto", or else a checked number."""
    if is_auto(value):
        return None
    return check_number(name, value, low, high, strict=strict, alternative="'auto' or ")


def check_finite(name: str, value: Any) -> Array:
    """Return `value` as a new array of finite floats."""
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a regular array of numbers: {error}.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Give a finite number for every entry.")
    return array


def check_size(values: float, what: str, remedy: str, most: int = MOST_VALUES) -> None:
    """Refuse an array that is too large, before it is allocated."""
    if values > most:
        raise InputError(
            f"{what} would take {values:,.0f} numbers ({8 * values / 1e9:,.1f} GB), "
            f"past the limit of {most:,}. {remedy}"
        )


def check_results_size(n_cases: int, per_case: int) -> None:
    """Refuse to answer for so many cases at once that the tables would not fit."""
    what = f"The results for {n_cases:,} cases"
    check_size(n_cases * per_case, what, "Pass the cases in parts, or with Dask.", MOST_HELD)


def fix_seed(random_state: Any) -> int:
    """Turn any `random_state` into one integer that can be stored."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    raise InputError(
        "random_state must be None, a whole number from 0 to 2**63 - 1, or a NumPy Generator or "
        f"RandomState, not {random_state!r}."
    )
