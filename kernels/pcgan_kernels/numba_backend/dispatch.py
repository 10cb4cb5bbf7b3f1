"""Turning tensors and a `ScoreConfig` into calls of the compiled stages."""

import math
from functools import lru_cache
from threading import get_ident
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pcgan_kernels.layout import DIVERGENCES, ScoreConfig
from pcgan_kernels.numba_backend.columns import Columns
from pcgan_kernels.numba_backend.compiler import Array
from pcgan_kernels.numba_backend.kernel_values import KernelShape, make_kernel_shape
from pcgan_kernels.numba_backend.stages import process_batch
from pcgan_kernels.numba_backend.threads import call_with_pool
from pcgan_kernels.numba_backend.workspace import get_workspaces
from pcgan_kernels.shapes import TOLERANCE

Reduction: TypeAlias = tuple[Tensor, Tensor | None, Tensor | None]  # target, history, weight
Summary: TypeAlias = tuple[Array, Array, Array]  # the loss, the divergences and their weights

# For fewer values and nodes than this, waking the other threads costs more than it saves.
_MIN_PARALLEL_WORK = 4096
# A batch with few statistics is partitioned into up to this many rows of at least this size. That
# does not depend on the thread count, so neither do the results.
_MAX_PARTITIONED_ROWS, _MIN_PARTITION_SIZE = 32, 8192

_FLOAT64 = np.dtype(np.float64)
_EMPTY_VECTOR = {dtype: np.empty(0, dtype) for dtype in (np.dtype(np.float32), _FLOAT64)}
_EMPTY_ROWS = {dtype: np.empty((0, 0, 0), dtype) for dtype in _EMPTY_VECTOR}


class Stages(NamedTuple):
    """Consecutive stages of the operation."""

    accumulates: bool = False
    reduces: bool = False
    differentiates: bool = False


ACCUMULATE = Stages(accumulates=True)
REDUCE = Stages(reduces=True)
DIFFERENTIATE = Stages(differentiates=True)
FORWARD = Stages(accumulates=True, reduces=True)
FORWARD_AND_BACKWARD = Stages(accumulates=True, reduces=True, differentiates=True)


def allocate_rows(columns: Columns, node_count: int) -> Array:
    """An uninitialised `mass` or `slope`."""
    shape = len(columns.bounds) - 1, len(columns.values), node_count + 2
    return np.empty(shape, columns.values.dtype)


def run_stages(
    stages: Stages,
    columns: Columns,
    grid: Tensor,
    config: ScoreConfig,
    node_count: int,
    rows: Array | None,
    reduction: Reduction | None = None,
    sample_weight: Array | None = None,
) -> Summary:
    """Runs `stages` on the arrays of `stages.Operands`. Only a reduction fills the result."""
    statistic_count, pitch = columns.values.shape
    group_count = len(columns.bounds) - 1
    partition_count = min(
        _MAX_PARTITIONED_ROWS // statistic_count, pitch // (group_count * _MIN_PARTITION_SIZE)
    )
    if partition_count < 2:
        return _run_fused(stages, columns, grid, config, node_count, rows, reduction, sample_weight)

    # Each partition of a group is a group of its own, and their masses are summed between stages.
    indices = np.arange(group_count * partition_count + 1) / partition_count
    bounds = np.interp(indices, np.arange(group_count + 1), columns.bounds).astype(np.int64)
    partitions, arguments = columns._replace(bounds=bounds), (grid, config, node_count)
    rows = allocate_rows(columns, node_count) if rows is None else rows
    if stages.accumulates:
        masses = allocate_rows(partitions, node_count)
        _run_fused(ACCUMULATE, partitions, *arguments, masses, None, sample_weight)
        rows[:] = masses.reshape(group_count, -1, *rows.shape[1:]).sum(1, np.float64)
    summary = _run_fused(Stages(reduces=stages.reduces), columns, *arguments, rows, reduction, None)
    if stages.differentiates:
        slopes = rows.repeat(partition_count, 0)
        _run_fused(DIFFERENTIATE, partitions, *arguments, slopes, None, None)
    return summary


def _run_fused(
    stages: Stages,
    columns: Columns,
    grid: Tensor,
    config: ScoreConfig,
    node_count: int,
    rows: Array | None,
    reduction: Reduction | None,
    sample_weight: Array | None,
) -> Summary:
    values, _, bounds, is_finite = columns
    dtype, statistic_count, group_count = values.dtype, len(values), len(bounds) - 1
    summary = np.empty(1 + 2 * statistic_count, dtype)
    if stages.reduces and not is_finite:
        summary[:] = math.nan
    elif any(stages):
        target, history, statistic_weight = reduction or (None, None, None)
        operands = (
            values,
            bounds,
            _EMPTY_VECTOR[dtype] if sample_weight is None else sample_weight,
            _EMPTY_ROWS[dtype] if rows is None else rows,
            grid.numpy(),
            _EMPTY_ROWS[_FLOAT64] if target is None else target.numpy(),
            _EMPTY_ROWS[_FLOAT64] if history is None else history.numpy(),
            _EMPTY_VECTOR[_FLOAT64] if statistic_weight is None else statistic_weight.numpy(),
            np.empty(statistic_count),
            summary,
        )
        scalars, kernel = _convert_config(config, dtype)
        settings = *stages, node_count, *scalars
        workspaces = get_workspaces(get_ident(), torch.get_num_threads(), node_count, dtype)
        task_count = statistic_count if stages.reduces else statistic_count * group_count
        work = values.size + group_count * statistic_count * node_count
        is_parallel = task_count > 1 and work >= _MIN_PARALLEL_WORK
        call_with_pool(process_batch, is_parallel, operands, settings, kernel, workspaces[0])
    return summary[0, ...], summary[1 : 1 + statistic_count], summary[1 + statistic_count :]


@lru_cache(maxsize=64)
def _convert_config(
    config: ScoreConfig, dtype: np.dtype[Any]
) -> tuple[tuple[int, float, bool, float], KernelShape]:
    """The last fields of `stages.Settings`, and the kernel."""
    torch_dtype = getattr(torch, dtype.name)
    divergence = DIVERGENCES.index(config.divergence)
    scalars = divergence, float(config.decay), bool(config.robust), TOLERANCE[torch_dtype]
    return scalars, make_kernel_shape(config, torch_dtype)
