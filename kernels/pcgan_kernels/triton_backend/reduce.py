"""From masses to the loss, in one launch and in float64.

Each program scores one row: one group of one statistic. The program that finishes last weighs
the statistics. It is also the first to know whether the whole batch was finite, so every program
updates the history at once and keeps a backup, which the last one restores if necessary.
"""

import triton.language as tl
from torch import Tensor

from pcgan_kernels import layout
from pcgan_kernels.backends import LossResult
from pcgan_kernels.layout import ScoreConfig
from pcgan_kernels.triton_backend import launcher
from pcgan_kernels.triton_backend.launcher import Tiles, declare_kernel, device_function, mask_if
from pcgan_kernels.triton_backend.position import COLUMNS, FLOOR
from pcgan_kernels.triton_backend.weights import store_weights, sum_strided

TRANSPORT = tl.constexpr(layout.TRANSPORT)
LOOKAHEAD = tl.constexpr(layout.LOOKAHEAD)
SOFT_GAP = tl.constexpr(layout.SOFT_GAP)


def allocate_workspace(grid: Tensor, group_count: int, node_count: int) -> Tensor:
    """Room for a counter, which must be zeroed, two numbers per row, and the history's backup."""
    return grid.new_empty(1 + group_count * grid.shape[0] * (node_count + 4))


def reduce_partitions(
    tiles: Tiles,
    mass: Tensor,
    workspace: Tensor,
    grid: Tensor,
    target: Tensor,
    config: ScoreConfig,
    history: Tensor | None,
    statistic_weight: Tensor | None,
) -> LossResult:
    """Scores the sum of the partitions' masses, `[P, C, S, G + 2]`."""
    partition_count, group_count, statistic_count, column_count = mass.shape
    result = LossResult(
        loss=mass.new_empty(()),
        divergences=mass.new_empty(statistic_count),
        slope=mass.new_empty(group_count, statistic_count, column_count),
        weights=mass.new_empty(statistic_count),
    )
    arguments = (
        *(mass, grid, target, workspace, *result),
        workspace if history is None else history,
        workspace if statistic_weight is None else statistic_weight,
        *(int(history is not None), int(statistic_weight is not None)),
        *(0.0 if history is None else float(config.decay), partition_count),
        *(statistic_count, column_count - 2),
    )
    constants = (config.divergence, config.robust, tiles.lanes)
    launcher.launch_kernel(_reduce, group_count * statistic_count, tiles, arguments, constants)
    return result


@declare_kernel
def _reduce(
    mass: tl.tensor,  # [P, C, S, G + 2]
    grid: tl.tensor,  # [S, COLUMNS]
    target: tl.tensor,  # [C, S, G]
    workspace: tl.tensor,  # [1 + 2 C S + C S (G + 2)]
    loss: tl.tensor,  # []
    divergences: tl.tensor,  # [S]
    slope: tl.tensor,  # [C, S, G + 2]
    weights: tl.tensor,  # [S]
    history: tl.tensor,  # [C, S, G + 2] if has_history
    statistic_weight: tl.tensor,  # [S] if has_statistic_weight
    has_history: tl.int32,
    has_statistic_weight: tl.int32,
    decay: tl.float64,
    partition_count: tl.int32,
    statistic_count: tl.int32,
    node_count: tl.int32,
    DIVERGENCE: tl.constexpr,
    ROBUST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, row_count = tl.program_id(0), tl.num_programs(0)
    row_start = row.to(tl.int64) * (node_count + 2)
    element_count = row_count.to(tl.int64) * (node_count + 2)
    sizes, sized_divergences = workspace + 1, workspace + 1 + row_count
    backup = workspace + 1 + 2 * row_count

    source = (mass + row_start, partition_count, element_count, history + row_start, has_history)
    size, divergence = _reduce_row(
        source,
        tl.full((), decay, tl.float64),
        backup + row_start,
        target + row.to(tl.int64) * node_count,
        grid + row % statistic_count * COLUMNS,
        slope + row_start,
        node_count,
        DIVERGENCE,
        ROBUST,
        BLOCK,
    )
    tl.store(sizes + row, size)
    tl.store(sized_divergences + row, size * divergence)

    # One thread counts for the program. The first barrier puts every thread's stores before its
    # release, and the second puts every thread's loads after its acquire.
    tl.debug_barrier()
    counter = workspace.to(tl.pointer_type(tl.int32))
    finished_count = tl.atomic_add(counter, 1, sem="acq_rel", scope="gpu")
    tl.debug_barrier()
    if finished_count == row_count - 1:
        rows = (sizes, sized_divergences, row_count // statistic_count, statistic_count)
        factors = (statistic_weight, has_statistic_weight)
        is_finite = store_weights(rows, factors, loss, divergences, weights, ROBUST, BLOCK)
        start = tl.full((), 0, tl.int64)
        while start < tl.where(is_finite, 0, has_history * element_count):
            index = start + tl.arange(0, BLOCK)
            in_range = index < element_count
            tl.store(history + index, tl.load(backup + index, in_range, other=0), in_range)
            start += BLOCK


@device_function
def _reduce_row(
    source: tl.tuple,
    decay: tl.tensor,
    backup: tl.tensor,
    target: tl.tensor,
    grid_row: tl.tensor,
    slope: tl.tensor,
    node_count: tl.tensor,
    DIVERGENCE: tl.constexpr,
    ROBUST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Updates a row's history and stores its slope. Returns its size and its divergence.

    The size is NaN if the row's batch is not finite.
    """
    history, has_history = source[3], source[4]
    floor = tl.load(grid_row + FLOOR)
    transport = tl.load(grid_row + TRANSPORT) if ROBUST else 0.0
    batch_overshoot, old_overshoot, overshoot = _mix_columns(
        source, decay, node_count, node_count >= 0
    )
    batch_size, old_size, mixed_size = _mix_columns(source, decay, node_count + 1, node_count >= 0)
    tl.store(backup + node_count, old_overshoot)
    tl.store(backup + node_count + 1, old_size)
    size = (mixed_size if ROBUST else batch_size) + 0 * batch_overshoot
    inverse_size = 1 / tl.where(size > 1e-300, size, 1)  # an absent group's history underflows
    gain = tl.where(size > 0, 1.0 if ROBUST else 1 - decay, 0)
    tl.store(slope + node_count, gain * transport)
    tl.store(slope + node_count + 1, 0)

    total = tl.full((BLOCK,), 0, tl.float64)
    # The running sums of the transport term: two differences of CDFs, and the slope by the second.
    gap, lookahead_gap = tl.full((), 0, tl.float64), tl.full((), 0, tl.float64)
    gap_slope = tl.full((), 0, tl.float64)
    start = 0
    while start < node_count:
        columns = start + tl.arange(0, BLOCK)
        is_cell = columns < node_count
        p = tl.load(target + columns, is_cell, other=0)
        batch, old, mixed = _mix_columns(source, decay, columns, is_cell)
        tl.store(backup + columns, old, mask_if(is_cell, has_history))
        tl.store(history + columns, mixed, mask_if(is_cell, has_history))

        q = mixed * inverse_size
        value, derivative = _compute_cell_divergences(p, q, floor, DIVERGENCE, ROBUST)
        trapezoid = tl.where(columns > 0, 0.5, 0.0) + tl.where(columns < node_count - 1, 0.5, 0.0)
        value, derivative = trapezoid * value, trapezoid * derivative
        if ROBUST:
            ahead = q - p + tl.load(grid_row + LOOKAHEAD) * (batch - batch_size * q)
            gaps, lookahead_gaps = gap + tl.cumsum(q - p, 0), lookahead_gap + tl.cumsum(ahead, 0)
            slopes = lookahead_gaps / tl.sqrt(lookahead_gaps * lookahead_gaps + SOFT_GAP * SOFT_GAP)
            slopes = tl.where(is_cell, slopes, 0)
            value += transport * (tl.sqrt(gaps * gaps + SOFT_GAP * SOFT_GAP) - SOFT_GAP)
            # A cell moves the CDF from there on: the total, added below, less the earlier cells.
            derivative -= transport * (gap_slope + tl.cumsum(slopes, 0) - slopes)
            gap_slope += tl.sum(slopes)
            if start + BLOCK < node_count:
                gap += tl.sum(q - p)
                lookahead_gap += tl.sum(ahead)
        total += tl.where(is_cell, value, 0)
        tl.store(slope + columns, gain * derivative, is_cell)
        start += BLOCK

    tl.debug_barrier()  # every thread has read the last two columns, and stored its slope
    tl.store(history + node_count, overshoot, has_history != 0)
    tl.store(history + node_count + 1, mixed_size, has_history != 0)
    if ROBUST:
        start = 0
        while start < node_count:
            columns = start + tl.arange(0, BLOCK)
            partial = tl.load(slope + columns, columns < node_count, other=0)
            tl.store(slope + columns, partial + gain * transport * gap_slope, columns < node_count)
            start += BLOCK
    return size, tl.sum(total) + transport * overshoot * inverse_size


@device_function
def _mix_columns(
    source: tl.tuple, decay: tl.tensor, columns: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The batch's mass in `columns`, the history before it, and the history after it."""
    mass, partition_count, partition_stride, history, has_history = source
    old = tl.load(history + columns, mask_if(mask, has_history), other=0)
    batch = sum_strided(mass + columns, mask, partition_count, partition_stride)
    return batch, old, (1 - decay) * batch + decay * old


@device_function
def _compute_cell_divergences(
    p: tl.tensor, q: tl.tensor, floor: tl.tensor, DIVERGENCE: tl.constexpr, ROBUST: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each cell's term of the divergence, and its derivative by `q`."""
    if DIVERGENCE == "tv":
        value, derivative = tl.abs(p - q), (q > p).to(tl.float64) - (q < p).to(tl.float64)
    else:
        inverse = 1 / (q + floor)
        log_ratio = tl.log((p + floor) * inverse)
        if DIVERGENCE == "jd":
            value, derivative = (p - q) * log_ratio / 2, ((q - p) * inverse - log_ratio) / 2
        elif ROBUST:
            value, derivative = (p + floor) * log_ratio + q - p, (q - p) * inverse
        else:
            value, derivative = p * log_ratio, -p * inverse
    return value, derivative
