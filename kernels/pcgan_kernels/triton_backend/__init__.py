"""The operation as Triton kernels, for GPUs. `backends.CompiledBackend` describes the stages."""

from functools import partial
from typing import Any

from torch import Tensor

from pcgan_kernels.backends import LossResult
from pcgan_kernels.layout import ScoreConfig
from pcgan_kernels.triton_backend import table, tiles, verification
from pcgan_kernels.triton_backend.accumulate import accumulate_partitions
from pcgan_kernels.triton_backend.backward import compute_value_gradients
from pcgan_kernels.triton_backend.dispatch import Dispatcher
from pcgan_kernels.triton_backend.reduce import allocate_workspace, reduce_partitions

_accumulate = Dispatcher(
    accumulate_partitions, tiles.list_accumulate_tiles, verification.verify_accumulate
)
_reduce = Dispatcher(reduce_partitions, tiles.list_reduce_tiles, verification.verify_reduce)
_sum_windows = Dispatcher(
    compute_value_gradients, tiles.list_window_tiles, verification.verify_backward
)
_look_up = Dispatcher(
    partial(compute_value_gradients, tabulate=True),
    tiles.list_lookup_tiles,
    verification.verify_backward,
)


def accumulate_mass(
    z: Tensor,
    grid: Tensor,
    node_count: int,
    config: ScoreConfig,
    group: Tensor | None,
    group_count: int,
) -> Tensor:
    variant, shape = _describe_call(z, config, group, node_count, group_count)
    arguments = (z, grid, node_count, config, group, group_count, grid.new_empty(1))
    partitions: Tensor = _accumulate(variant, shape, *arguments)
    return partitions.sum(0) if len(partitions) > 1 else partitions[0].detach()


def reduce_mass(
    mass: Tensor,
    grid: Tensor,
    target: Tensor,
    config: ScoreConfig,
    history: Tensor | None,
    statistic_weight: Tensor | None,
) -> LossResult:
    group_count, statistic_count, node_count = target.shape
    variant = (config, mass.dtype, mass.device, group_count > 1)
    shape = (1, statistic_count, node_count, group_count)
    workspace = allocate_workspace(grid, group_count, node_count).zero_()
    result: LossResult = _reduce(
        variant, shape, mass[None], workspace, grid, target, config, history, statistic_weight
    )
    return result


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
    variant, shape = _describe_call(z, config, group, node_count, group_count)
    workspace = allocate_workspace(grid, group_count, node_count)
    mass = _accumulate(variant, shape, z, grid, node_count, config, group, group_count, workspace)
    result: LossResult = _reduce(
        variant, shape, mass, workspace, grid, target, config, history, statistic_weight
    )
    return result


def compute_gradient(
    z: Tensor,
    grid: Tensor,
    config: ScoreConfig,
    group: Tensor | None,
    slope: Tensor,
    weights: Tensor,
    upstream: Tensor,
) -> Tensor:
    group_count, _, column_count = slope.shape
    variant, shape = _describe_call(z, config, group, column_count - 2, group_count)
    # A table pays once it has fewer bins than the batch has samples.
    is_large = shape[0] > 2 * group_count * table.get_capacity(column_count - 2)
    stage = _look_up if is_large and config.kernel == "gaussian" else _sum_windows
    gradient: Tensor = stage(variant, shape, z, grid, config, group, slope, weights, upstream)
    return gradient


def _describe_call(
    z: Tensor, config: ScoreConfig, group: Tensor | None, node_count: int, group_count: int
) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """The fields of `verification.Variant` and of `tiles.Shape`."""
    sample_count, statistic_count = z.shape
    shape = (1 << (sample_count - 1).bit_length(), statistic_count, node_count, group_count)
    return (config, z.dtype, z.device, group is not None), shape
