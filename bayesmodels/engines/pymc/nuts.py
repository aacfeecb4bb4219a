"""One run of NUTS, through nutpie.

References
----------
Hoffman and Gelman (2014), "The No-U-Turn Sampler: adaptively setting path lengths in Hamiltonian
Monte Carlo".
"""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesmodels import _compat
from bayesmodels.engines.base import Sampling
from bayesmodels.engines.pymc.graphs import graph_for, interpreted
from bayesmodels.errors import FitError, InputError, is_interactive
from bayesmodels.models.specification import Specification
from bayesmodels.numerics.arrays import Array
from bayesmodels.priors.base import Prior

_COMPILING = "Compiling the PyMC model, which can take minutes the first time."
_CHECKED_OPTIONS = {"tune", "target_accept", "maxdepth", "cores"}
_SAMPLE_STATS = ("diverging", "energy", "logp", "n_steps", "step_size", "depth", "maxdepth_reached")


def sample(
    specification: Specification, prior: Prior, sampling: Sampling
) -> tuple[pm.Model, dict[str, Array], xr.Dataset]:
    """Return the model, draws (S, ...) of its named variables, and the sampler's statistics."""
    if set(sampling.options) - _CHECKED_OPTIONS:
        _try_options(sampling.options)
    with interpreted():
        graph = graph_for(specification, prior)
        density = graph.compiled(on_wait=_announce if sampling.progressbar else lambda: None)
        sampler = density.for_nutpie(graph.jittered_start)
    options = {"draws": sampling.draws, "chains": sampling.chains, **sampling.options}
    if prior.target_accept:
        options.setdefault("target_accept", prior.target_accept)
    if density.calls_python:
        options["cores"] = 1
    show = bool(sampling.progressbar)
    if sampling.progressbar == "auto":  # with statistics in place of rows, sampling is brief
        show = is_interactive() and specification.likelihood.needs_rows
    with interpreted() if density.calls_python else nullcontext():
        points, stats = _run(sampler, seed=sampling.seed, progress_bar=show, **options)
    with interpreted():
        graph.hold(specification)  # another thread may have swapped the data meanwhile
        # Far from the posterior, where the code was first checked, an error could have hidden.
        density.confirm(graph.parts(points[-1, -1]), stats["logp"][-1, -1].item())
        values = graph.variables(points.reshape(sampling.n_draws, -1))
    return graph.model, values, stats[list(_SAMPLE_STATS)].drop_attrs()


@cache
def _nutpie() -> Any:
    """Import nutpie, which is slow, and fails if two threads begin at different modules."""
    with _compat.quietly():
        import nutpie.compiled_pyfunc
    return nutpie


def _announce() -> None:
    print(_COMPILING, file=sys.stderr, flush=True)


def _try_options(options: Mapping[str, Any]) -> None:
    """Sample a standard normal, so that nutpie refuses an option before the long compile."""
    normal = _nutpie().compiled_pyfunc.from_pyfunc(
        ndim=2,
        make_logp_fn=lambda: lambda x: (-x @ x / 2, -x),
        make_expand_fn=lambda *seeds: lambda x: {"point": x},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(2,)],
        expanded_names=["point"],
        make_initial_point_fn=lambda seed: np.ones(2),
    )
    _run(normal, seed=0, progress_bar=False, draws=1, chains=1, **options)


def _run(sampler: Any, **options: Any) -> tuple[Array, xr.Dataset]:
    """Return the draws (chain, draw, size), and the sampler's statistics."""
    try:
        running = _nutpie().sample(sampler, blocking=False, save_warmup=False, **options)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"nutpie refused sampler_kwargs: {error}. Useful ones are tune, target_accept, "
            "maxdepth and cores."
        ) from error
    try:
        result = running.wait()
    except RuntimeError as error:
        cause = " ".join(str(error).split("Stack backtrace")[0].split())
        raise FitError(
            f"NUTS failed: {cause}. Check that the prior gives the data a finite density, with "
            "positive variances."
        ) from error
    except BaseException:
        running.cancel()  # left to itself, nutpie answers an interrupt with a partial trace
        raise
    points = result.posterior["point"].to_numpy()
    stuck = points.shape[1] > 1 and (points == points[:, :1]).all(axis=(1, 2)).any()
    if stuck or not np.isfinite(points).all():
        raise FitError(
            "NUTS never moved from its start, so there is no posterior. Pass "
            "sampler_kwargs={'tune': 2000, 'target_accept': 0.95}, or check the prior's scale."
        )
    stats = _compat.group(result, "sample_stats")
    assert stats is not None
    return points, stats
