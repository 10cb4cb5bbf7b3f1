"""The backward pass: each value sums the slope under its kernel's derivative, or looks that up."""

import torch
import triton.language as tl
from torch import Tensor

from pcgan_kernels.layout import ScoreConfig
from pcgan_kernels.triton_backend import compact, gaussian, launcher, table
from pcgan_kernels.triton_backend.launcher import Tiles, declare_kernel, device_function
from pcgan_kernels.triton_backend.position import COLUMNS, find_window, load_transform, locate
from pcgan_kernels.triton_backend.tiles import split_lanes

# Fewer and longer programs keep their part of the table in the first-level cache.
_LOOKUP_THREADS = 2**18


def compute_value_gradients(
    tiles: Tiles,
    z: Tensor,
    grid: Tensor,
    config: ScoreConfig,
    group: Tensor | None,
    slope: Tensor,
    weights: Tensor,
    upstream: Tensor,
    *,
    tabulate: bool = False,
) -> Tensor:
    """The gradient by `z` of upstream × Σ weights × slope × mass."""
    sample_count, statistic_count = z.shape
    group_count, node_count = slope.shape[0], slope.shape[2] - 2
    tile_count = -(-statistic_count // tiles.statistics)
    block_count = -(-sample_count * tiles.statistics // tiles.lanes)
    polynomials = slope
    if tabulate:
        polynomials = table.tabulate_gradient(slope, grid)
        block_count = max(1, min(block_count, _LOOKUP_THREADS // (32 * tiles.warps * tile_count)))
    gradient = torch.empty_like(z)
    is_gaussian = config.kernel == "gaussian"
    arguments = (
        *(z, grid, group, slope, polynomials, weights, upstream, gradient),
        *(sample_count, statistic_count, node_count, group_count, table.get_capacity(node_count)),
    )
    constants = (
        gaussian.fit_exponential(z.dtype)
        if is_gaussian
        else compact.get_polynomial(config.kernel, z.dtype, True),
        *(is_gaussian, config.cell_averaged, config.robust, group is not None, tabulate),
        *(tiles.lanes, tiles.statistics, tiles.taps),
    )
    launcher.launch_kernel(_differentiate, tile_count * block_count, tiles, arguments, constants)
    return gradient


@declare_kernel
def _differentiate(
    z: tl.tensor,  # [B, S]
    grid: tl.tensor,  # [S, COLUMNS]
    group: tl.tensor,  # [B] if GROUPED
    slope: tl.tensor,  # [C, S, G + 2]
    polynomials: tl.tensor,  # [C, S, capacity, len(COEFFICIENTS)] if TABULATED
    weights: tl.tensor,  # [S]
    upstream: tl.tensor,  # []
    gradient: tl.tensor,  # [B, S]
    sample_count: tl.int32,
    statistic_count: tl.int32,
    node_count: tl.int32,
    group_count: tl.int32,
    capacity: tl.int32,
    COEFFICIENTS: tl.constexpr,
    GAUSSIAN: tl.constexpr,
    CELL_AVERAGED: tl.constexpr,
    ROBUST: tl.constexpr,
    GROUPED: tl.constexpr,
    TABULATED: tl.constexpr,
    LANES: tl.constexpr,
    STATISTICS: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    dtype: tl.constexpr = z.dtype.element_ty
    tile_count = tl.cdiv(statistic_count, STATISTICS)
    ROWS: tl.constexpr = LANES // STATISTICS
    block_row, column = split_lanes(LANES, STATISTICS)
    statistic = tl.program_id(0) % tile_count * STATISTICS + column
    is_statistic = statistic < statistic_count
    grid_row = grid + tl.where(is_statistic, statistic, 0) * COLUMNS
    transform = load_transform(grid_row, node_count, dtype, ROBUST)
    if GAUSSIAN:
        width, _to_floor, to_cutoff = gaussian.load_extent(grid_row, dtype)
        widths, reach = (width, width), width * to_cutoff
    else:
        widths = compact.load_width(grid_row, dtype)
        width, reach = widths[0], compact.get_reach(widths)
    is_direct, inverse_width = is_statistic, 1 / width
    if TABULATED:
        bins = gaussian.load_bins(grid_row, dtype)
        bin_count = table.count_bins(bins, node_count)
        is_direct &= bin_count > capacity
    tap_count = tl.max(tl.where(is_direct, tl.minimum(2 * reach + 1, node_count), 0).to(tl.int32))
    factor = tl.load(upstream) * tl.load(weights + statistic, is_statistic, other=0) / sample_count

    first_row = tl.program_id(0) // tile_count * ROWS
    row_step = tl.num_programs(0) // tile_count * ROWS
    row_limit = tl.where(is_statistic, sample_count, 0) - block_row
    offset = (first_row + block_row).to(tl.int64) * statistic_count + statistic
    offset_step = row_step.to(tl.int64) * statistic_count
    values = tl.load(z + offset, first_row < row_limit, other=0)
    while first_row < sample_count:
        # Loading the next values first hides their latency.
        next_values = tl.load(z + offset + offset_step, first_row < row_limit - row_step, other=0)
        is_member, slope_index = first_row < row_limit, statistic.to(tl.int64)
        if GROUPED:
            label = tl.load(group + first_row + block_row, is_member, other=-1)
            is_member = (label >= 0) & (label < group_count)
            slope_index += label * statistic_count
        slope_row = slope + slope_index * (node_count + 2)
        high, low, overshoot, derivative = locate(values, transform, ROBUST)

        total = tl.zeros_like(values)
        if TABULATED:
            table_row = polynomials + slope_index * (capacity * len(COEFFICIENTS))
            is_tabulated = is_member & ~is_direct
            total = table.look_up_gradient(
                table_row, (high, low), is_tabulated, bins, bin_count, len(COEFFICIENTS)
            )
        if tap_count > 0:
            window = (slope_row, is_member & is_direct, reach, node_count, tap_count)
            total += _sum_window(
                window, (high, low), widths, COEFFICIENTS, GAUSSIAN, CELL_AVERAGED, TAPS
            )
        total *= inverse_width
        if ROBUST:
            outward = tl.load(slope_row + node_count, is_member & (overshoot != 0), other=0)
            total = tl.where(overshoot == 0, total, tl.where(overshoot > 0, outward, -outward))
        result = total * factor * derivative + 0 * values
        tl.store(gradient + offset, result, first_row < row_limit)
        values = next_values
        offset += offset_step
        first_row += row_step


@device_function
def _sum_window(
    window: tl.tuple,
    position: tl.tuple,
    widths: tl.tuple,
    COEFFICIENTS: tl.constexpr,
    GAUSSIAN: tl.constexpr,
    CELL_AVERAGED: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tensor:
    """The width times the derivative of Σ slope × mass by each position, node by node."""
    slope_row, mask, reach, node_count, tap_count = window
    first, length = find_window(position[0], reach, 0, node_count)
    total = tl.zeros((TAPS, first.shape[1]), reach.dtype)
    start = 0
    while start < tap_count:
        tap = start + tl.arange(0, TAPS)[:, None]
        if GAUSSIAN:
            change = gaussian.evaluate_derivative(first + tap, position, widths[0])
        else:
            change = compact.evaluate_kernel(
                first + tap, position, widths, COEFFICIENTS, CELL_AVERAGED, True
            )
        total += change * tl.load(slope_row + first + tap, mask & (tap < length), other=0)
        start += TAPS
    return tl.sum(total, 0, keep_dims=True)
