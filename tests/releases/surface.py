"""The public names of a checkout, with their signatures, as plain values."""

import inspect
import pkgutil
import re

import bayesmodels as bm


def public_paths(api_page):
    """Return the paths that the API page publishes, and those that the packages export."""
    paths = set(re.findall(r"^::: (\S+)", api_page.read_text(), re.MULTILINE))
    for package in (bm, bm.decision, bm.plots):
        paths |= {f"{package.__name__}.{name}" for name in package.__all__}
    return sorted(paths - {"bayesmodels.plots"})


def describe(path):
    """Return the parameters of a function, or the bases and the public members of a class."""
    found = pkgutil.resolve_name(path)
    if not inspect.isclass(found):
        return {"": _parameters(found)}
    own = [base for base in found.__mro__ if base.__module__.startswith("bayesmodels")]
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    if hasattr(found, "get_params") and not hasattr(found, "fit"):
        names = set()  # a prior promises only its arguments
    members = {name: _parameters(getattr(found, name)) for name in sorted(names)}
    members = {name: x for name, x in members.items() if not name.endswith("_request")}
    bases = [base.__name__ for base in found.__mro__[1:] if _is_public(base, own)]
    return {
        "": [] if issubclass(found, Exception) else _parameters(found),
        "(bases)": bases,
    } | members


def accepts_calls_of(now, before):
    """Tell whether every call to the parameters `before` means the same `now`."""
    # A parameter that was required may have gained a default.
    now = [bare if (bare := text.split("=")[0]) in before else text for text in now]
    positional = [text for text in before if not text.startswith("* ")]
    old, new = ({text.removeprefix("* ") for text in texts} for texts in (before, now))
    return now[: len(positional)] == positional and old <= new and all("=" in x for x in new - old)


def _is_public(base, own):
    if base in own:
        return base.__name__ in bm.__all__
    return not base.__name__.startswith("_") and "Repr" not in base.__name__ != "ABC"


def _parameters(function):
    """Write each as ``name=default``, after a star if it is keyword-only."""
    if not callable(function):
        return []
    written = []
    for parameter in inspect.signature(function).parameters.values():
        text = str(parameter.replace(annotation=parameter.empty))
        written.append(f"* {text}" if parameter.kind is parameter.KEYWORD_ONLY else text)
    return written
