"""The CPU backend: vectorised and threaded Numba kernels. Call it on detached tensors.

It implements `backends.CompiledBackend`. In addition, `accumulate_mass` takes sample weights, and
`compute_loss_and_derivatives` is a faster forward and backward pass.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pcgan_kernels.backends import LossResult
from pcgan_kernels.layout import OVERSHOOT, ScoreConfig
from pcgan_kernels.numba_backend.columns import transpose_batch, transpose_gradient
from pcgan_kernels.numba_backend.compiler import Array
from pcgan_kernels.numba_backend.dispatch import (
    ACCUMULATE,
    DIFFERENTIATE,
    FORWARD,
    FORWARD_AND_BACKWARD,
    REDUCE,
    Summary,
    allocate_rows,
    run_stages,
)


def accumulate_mass(
    z: Tensor,
    grid: Tensor,
    node_count: int,
    config: ScoreConfig,
    group: Tensor | None,
    group_count: int,
    sample_weight: Tensor | None = None,
) -> Tensor:
    columns = transpose_batch(z, group, group_count)
    mass = allocate_rows(columns, node_count)
    weights = None
    if sample_weight is not None:
        weights = sample_weight.numpy().astype(mass.dtype)
        weights = weights if group is None else weights[columns.order]
    run_stages(ACCUMULATE, columns, grid, config, node_count, mass, sample_weight=weights)
    return torch.from_numpy(mass)


def reduce_mass(
    mass: Tensor,
    grid: Tensor,
    target: Tensor,
    config: ScoreConfig,
    history: Tensor | None,
    statistic_weight: Tensor | None,
) -> LossResult:
    rows = mass.numpy().copy()
    no_columns = transpose_batch(mass.new_empty(0, len(grid)), None, len(mass))
    no_columns = no_columns._replace(is_finite=bool(np.isfinite(rows[..., OVERSHOOT]).all()))
    reduction = target, history, statistic_weight
    summary = run_stages(REDUCE, no_columns, grid, config, target.shape[2], rows, reduction)
    return _make_result(summary, rows)


def compute_loss(
    z: Tensor,
    grid: Tensor,
    target: Tensor,
    config: ScoreConfig,
    history: Tensor | None,
    group: Tensor | None,
    statistic_weight: Tensor | None,
) -> LossResult:
    group_count, _, node_count = target.shape
    columns = transpose_batch(z, group, group_count)
    slope, reduction = allocate_rows(columns, node_count), (target, history, statistic_weight)
    summary = run_stages(FORWARD, columns, grid, config, node_count, slope, reduction)
    return _make_result(summary, slope)


def compute_gradient(
    z: Tensor,
    grid: Tensor,
    config: ScoreConfig,
    group: Tensor | None,
    slope: Tensor,
    weights: Tensor,
    upstream: Tensor,
) -> Tensor:
    columns = transpose_batch(z, group, len(slope))
    run_stages(DIFFERENTIATE, columns, grid, config, slope.shape[2] - 2, slope.numpy())
    derivatives = torch.from_numpy(columns.values)
    return transpose_gradient(columns.order, weights.numpy(), z, derivatives, upstream)


def compute_loss_and_derivatives(
    z: Tensor,
    grid: Tensor,
    target: Tensor,
    config: ScoreConfig,
    history: Tensor | None,
    group: Tensor | None,
    statistic_weight: Tensor | None,
) -> tuple[Tensor, Tensor, Callable[[Tensor, Tensor, Tensor], Tensor], Tensor]:
    """All three stages in one pass, which locates each value once and stores no slope.

    Returns:
        The loss; the divergences; a function from `(z, derivatives, upstream)` to the gradient;
        and `derivatives`, those of each divergence by its values.
    """
    group_count, _, node_count = target.shape
    columns = transpose_batch(z, group, group_count)
    loss, divergences, weights = run_stages(
        FORWARD_AND_BACKWARD,
        columns,
        grid,
        config,
        node_count,
        None,
        (target, history, statistic_weight),
    )
    return (
        torch.from_numpy(loss),
        torch.from_numpy(divergences),
        partial(transpose_gradient, columns.order, weights),
        torch.from_numpy(columns.values),
    )


def _make_result(summary: Summary, slope: Array) -> LossResult:
    loss, divergences, weights = summary
    return LossResult._make(map(torch.from_numpy, (loss, divergences, slope, weights)))
