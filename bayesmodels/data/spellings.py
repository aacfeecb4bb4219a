"""When two labels, levels, subjects or actions are the same value.

They are the same if they differ only by outer spaces, invisible marks or Unicode form, or as 7 does
from "7". They are alike if they differ only by letter case, inner spaces or stray marks. Alike
values can be real, as the genotypes "AA" and "Aa" are, so training never merges them.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from bayesmodels.errors import InputError, is_screened, listing
from bayesmodels.numerics.arrays import Array

_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
_STRAY_MARKS = re.compile(r"""</?[a-z]+/?>|[.,;:]+$|^([*_`'"]+)(?=.+\1$)""")


def tidy(value: Any) -> Any:
    """Return text without outer spaces or invisible marks, and anything else as it is."""
    if not isinstance(value, str):
        return value
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", value).strip())


def positions(wanted: Iterable[Any], among: Iterable[Any], *, alike: bool = True) -> Array:
    """Return the position of each wanted value, or -1 where it is absent.

    If none is the same, the only one that is `alike` will do.
    """
    wanted, among = list(wanted), list(among)
    place = {value: at for at, value in enumerate(among)}
    found = np.array([place.get(value, -1) for value in wanted], dtype=np.intp)
    for key in (_spelling, _number, *[_likeness] * alike):
        if not (absent := np.flatnonzero(found < 0)).size:
            break
        groups = _grouped(among, key)
        for at in absent.tolist():
            matches = groups.get(key(wanted[at]), [])
            if key is _number:  # "1.10" is not "1.1", though each is 1.1
                matches = [x for x in matches if isinstance(x, str) != isinstance(wanted[at], str)]
            if len(matches) == 1 or (matches and key is not _likeness):
                found[at] = place[matches[0]]
    return found


def unified(values: list[Any]) -> list[Any]:
    """Return distinct values, with all that are the same written as the tidiest of them."""
    numbers = {x for x in values if not isinstance(x, str)}
    keys = [_number(x) if numbers and _number(x) in numbers else _spelling(x) for x in values]
    as_text = any(isinstance(key, str) for key in keys)

    def untidiness(value: Any) -> tuple[Any, ...]:
        return isinstance(value, str) != as_text, value != tidy(value), len(str(value)), str(value)

    groups = _grouped(values, dict(zip(values, keys, strict=True)).get)
    return [min(groups[key], key=untidiness) for key in keys]


def refuse_alike(values: Iterable[Any], where: str, source: Any) -> None:
    """Refuse values that are alike, unless their `source` column declares them as categories."""
    dtype = str(getattr(source, "dtype", ""))
    if is_screened() or dtype.startswith(("category", "Categorical", "Enum", "dictionary")):
        return
    groups = _grouped((x for x in set(values) if isinstance(x, str)), _likeness)
    if alike := sorted(sorted(group) for group in groups.values() if len(group) > 1):
        raise InputError(
            f"In {where}, these differ only in case, spacing or stray marks: {listing(alike)}. "
            "Merge them, as with .str.lower() or .replace. If they are really distinct, say so "
            "with .astype('category')."
        )


def _spelling(value: Any) -> Any:
    return unicodedata.normalize("NFKC", tidy(value)) if isinstance(value, str) else value


def _number(value: Any) -> Any:
    """Read text as a number or a boolean, since a file's column may come as either."""
    for read in (int, float, {"true": True, "false": False}.__getitem__):
        with suppress(ValueError, KeyError, AttributeError):
            return read(_spelling(value).lower())
    return value


def _likeness(value: Any) -> Any:
    if not isinstance(value, str):
        return f"{value:.6g}" if isinstance(value, float) else value  # as after float32
    text = "".join(_spelling(value).casefold().split())
    bare = _STRAY_MARKS.sub("", text)
    return (bare.rstrip("*_`'\"") if bare != text else bare) or text


def _grouped(values: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups
