"""One run of NUTS, through nutpie."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import xarray as xr

from bayesmodels.engines import stacks
from bayesmodels.engines.base import Sampling
from bayesmodels.errors import FitError, InputError, is_interactive
from bayesmodels.models.specification import Specification
from bayesmodels.numerics.arrays import Array

_COMPILING = "Compiling the PyMC model, which can take a minute. Later fits will not wait."
_CHECKED_OPTIONS = {"tune", "target_accept", "maxdepth", "cores"}
_SAMPLE_STATS = ("diverging", "energy", "logp", "n_steps", "step_size", "depth", "maxdepth_reached")


def sample(specification: Specification, sampling: Sampling) -> tuple[Any, Array, xr.Dataset]:
    """Return the model's graph, its unconstrained draws (S, size), and the sampler's statistics."""
    if set(sampling.options) - _CHECKED_OPTIONS:
        _try_options(sampling.options)
    with stacks.interpreted():
        graph = stacks.load("bayesmodels.engines.pymc.graphs").graph_for(specification)
        density = graph.compiled(on_wait=_announce if sampling.progressbar else lambda: None)
        sampler = density.for_nutpie(graph.jittered_start)
    show = bool(sampling.progressbar)
    if sampling.progressbar == "auto":  # with statistics in place of rows, sampling is brief
        show = is_interactive() and specification.structure.needs_rows
    options = {**sampling.options, "cores": 1} if density.calls_python else sampling.options
    sizes = {"draws": sampling.draws, "chains": sampling.chains}
    with stacks.interpreted() if density.calls_python else nullcontext():
        points, stats = _run(sampler, seed=sampling.seed, progress_bar=show, **sizes, **options)
    with stacks.interpreted():  # far from the posterior, a large density could hide an error
        graph.hold(specification)  # another thread may have swapped the data meanwhile
        density.confirm(graph.parts(points[-1, -1]), stats["logp"][-1, -1].item())
    return graph, points.reshape(sampling.n_draws, -1), stats[list(_SAMPLE_STATS)].drop_attrs()


def _announce() -> None:
    print(_COMPILING, file=sys.stderr, flush=True)


def _try_options(options: Mapping[str, Any]) -> None:
    """Sample a standard normal, so that nutpie refuses an option before the long compile."""
    normal = stacks.load("nutpie.compiled_pyfunc").from_pyfunc(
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
    nutpie = stacks.load("nutpie")
    try:
        running = nutpie.sample(sampler, blocking=False, save_warmup=False, **options)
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
    stats = stacks.group(result, "sample_stats")
    assert stats is not None
    return points, stats
