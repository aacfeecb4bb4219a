"""Log likelihoods of the features, up to a constant, in the standardised coordinates."""

import numpy as np
import pytensor.tensor as pt

from bayesmodels.models.algebra import Tensor
from bayesmodels.models.context import Context, Parameters


def of_statistics(context: Context, parameters: Parameters) -> Tensor:
    """Return the normal likelihood from counts, means and scatters: its cost ignores the rows.

    Twice each class's term is -n log|cov| - n (m - mu)' cov^-1 (m - mu) - trace(cov^-1 S).
    """
    per_row = parameters.log_det - (parameters.offset**2).sum(axis=-1) / 2
    return (context["count"] * per_row).sum() - _whitened_scatter(context, parameters) / 2


def _whitened_scatter(context: Context, parameters: Parameters) -> Tensor:
    """Return the sum of all whitened squares. From Bartlett's parts it compiles much sooner."""
    if parameters.bartlett is None:
        return context.algebra.trace_of_whitened(parameters.whitener, context["scatter"])
    diagonal, below = parameters.bartlett
    total = (context["scatter_diagonal"] * diagonal).sum()
    return total if below is None else total + (context["scatter_below"] * below**2).sum()


def of_rows(context: Context, parameters: Parameters) -> Tensor:
    """Return the likelihood of rows, in groups of one class and one pattern of gaps."""
    algebra = context.algebra
    structure = context.structure
    nu = context.nu
    label = context["group_label"]
    group = context["row_group"]
    covariance = label if structure.n_covariances > 1 else pt.zeros_like(label)
    whitener = algebra.product(parameters.whitener, context["row_basis"])[covariance]
    offset = parameters.offset[label]
    log_det = parameters.log_det[covariance]
    size = context.sized(float(structure.n_features))
    if structure.missing:
        whitener, offset, lost = algebra.marginalise(whitener, offset, context["absent"])
        log_det = log_det - lost
        size = size - context["absent"].sum(axis=-1)

    residual = algebra.apply(whitener[group], context["rows"])
    if nu is None:
        residual -= context["carries_mean"][:, None] * offset[group]
        return (context["group_count"] * log_det).sum() - (residual**2).sum() / 2
    distance = ((residual - offset[group]) ** 2).sum(axis=-1)
    decay = (nu + (size[group] if structure.missing else size)) / 2 * pt.log1p(distance / nu)
    peak = log_det + t_constant(nu, size)
    return (context["group_count"] * peak).sum() - (context["row_weight"] * decay).sum()


def t_constant(nu: Tensor, size: Tensor) -> Tensor:
    """Return the log density at the centre of a Student-t with unit scale."""
    return pt.gammaln((nu + size) / 2) - pt.gammaln(nu / 2) - size / 2 * pt.log(np.pi * nu)
