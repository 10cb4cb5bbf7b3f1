"""From a batch to its mass on the grids.

A program's task is a tile of statistics, one group, and one partition of that group's samples. It
adds its values to fixed-point accumulators, whose sums do not depend on the order of the atomics,
and then converts those to masses. If they do not all fit, it takes one segment of nodes at a time.
"""

import torch
import triton.language as tl
from torch import Tensor

from pcgan_kernels.layout import ScoreConfig
from pcgan_kernels.triton_backend import compact, gaussian, launcher, scratch
from pcgan_kernels.triton_backend.groups import sort_by_group
from pcgan_kernels.triton_backend.launcher import Tiles, declare_kernel, device_function
from pcgan_kernels.triton_backend.position import COLUMNS, load_transform, locate
from pcgan_kernels.triton_backend.tiles import split_lanes

USE_SHARED_MEMORY = launcher.VENDOR == "cuda" and not launcher.INTERPRETED
# More samples in one accumulator would leave under 16 bits for each.
_MAX_PARTITION_SAMPLES = 2**14
# Bounds the global buffer that replaces shared memory.
_MAX_BUFFERED_PROGRAMS = 1024
# In float32, overshoots are summed as integer multiples of this reciprocal.
_OVERSHOOT_UNIT = tl.constexpr(2.0**24)


def count_partitions(sample_count: int, statistic_count: int, group_count: int) -> int:
    """Enough to fill a card. It affects rounding, so it depends on the shape alone."""
    to_fill = min(sample_count // (1024 * group_count), 128 // (group_count * statistic_count), 16)
    return max(to_fill, -(-sample_count // _MAX_PARTITION_SAMPLES))


def accumulate_partitions(
    tiles: Tiles,
    z: Tensor,
    grid: Tensor,
    node_count: int,
    config: ScoreConfig,
    group: Tensor | None,
    group_count: int,
    workspace: Tensor,
) -> Tensor:
    """Masses `[P, C, S, G + 2]` whose sum is the batch's. Also zeroes `workspace[0]`."""
    sample_count, statistic_count = z.shape
    partition_count = count_partitions(sample_count, statistic_count, group_count)
    mass = z.new_empty(partition_count, group_count, statistic_count, node_count + 2)
    order = None if group is None else sort_by_group(group, group_count)
    task_count = -(-statistic_count // tiles.statistics) * group_count * partition_count
    program_count, buffer = task_count, None
    if not USE_SHARED_MEMORY:
        program_count = min(task_count, _MAX_BUFFERED_PROGRAMS)
        buffer = z.new_empty(program_count * scratch.BYTES.value, dtype=torch.int8)

    # Each term is below 2. It must fit the mantissa, and their sum a signed word.
    word_bits, mantissa_bits = (32, 23) if z.dtype == torch.float32 else (64, 52)
    count_bits = (-(-sample_count // partition_count) - 1).bit_length()
    unit = 2.0 ** min(mantissa_bits - 2, word_bits - 2 - count_bits)
    is_gaussian = config.kernel == "gaussian"
    arguments = (
        *(z, grid, order, mass, workspace),
        *(buffer, unit, sample_count, statistic_count, node_count),
        *(group_count, partition_count),
    )
    constants = (
        gaussian.fit_exponential(z.dtype)
        if is_gaussian
        else compact.get_polynomial(config.kernel, z.dtype, False),
        *(is_gaussian, config.cell_averaged, config.robust, order is not None),
        *(tiles.lanes, tiles.statistics, tiles.taps, tiles.unroll),
    )
    for first_task in range(0, task_count, program_count):
        count = min(program_count, task_count - first_task)
        launcher.launch_kernel(_accumulate, count, tiles, (*arguments, first_task), constants)
    return mass


@declare_kernel
def _accumulate(
    z: tl.tensor,  # [B, S]
    grid: tl.tensor,  # [S, COLUMNS]
    order: tl.tensor,  # [B + C + 1] if GROUPED, from `sort_by_group`
    mass: tl.tensor,  # [P, C, S, G + 2]
    workspace: tl.tensor,  # [1 or more]
    buffer: tl.tensor,  # [programs, scratch.BYTES], or None for shared memory
    fixed_point_unit: tl.float32,
    sample_count: tl.int32,
    statistic_count: tl.int32,
    node_count: tl.int32,
    group_count: tl.int32,
    partition_count: tl.int32,
    first_task: tl.int32,
    COEFFICIENTS: tl.constexpr,
    GAUSSIAN: tl.constexpr,
    CELL_AVERAGED: tl.constexpr,
    ROBUST: tl.constexpr,
    GROUPED: tl.constexpr,
    LANES: tl.constexpr,
    STATISTICS: tl.constexpr,
    TAPS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    dtype: tl.constexpr = z.dtype.element_ty
    ROWS: tl.constexpr = LANES // STATISTICS
    SLOT_WORDS: tl.constexpr = len(COEFFICIENTS) if GAUSSIAN else compact.WORDS_PER_NODE
    CAPACITY: tl.constexpr = (
        scratch.BYTES * 8 // dtype.primitive_bitwidth // SLOT_WORDS // STATISTICS
    )
    memory = scratch.allocate_words(buffer, tl.int32 if dtype == tl.float32 else tl.int64)
    row, column = split_lanes(LANES, STATISTICS)
    # The accumulators are [SLOT_WORDS, CAPACITY, STATISTICS]; a slot is a bin or a node.
    slots = (memory, column, CAPACITY, STATISTICS)
    unit = tl.full((), fixed_point_unit, dtype)
    per_sample = 1 / sample_count.to(tl.float64)
    per_unit = (per_sample / unit).to(dtype)
    task = first_task + tl.program_id(0)
    tl.store(workspace, 0, task == 0)

    # Neighbouring tasks take neighbouring columns of z, and so share its lines in the cache.
    tile_count = tl.cdiv(statistic_count, STATISTICS)
    plane, first_statistic = task // tile_count, task % tile_count * STATISTICS
    statistic = first_statistic + column
    is_statistic = statistic < statistic_count
    grid_row = grid + tl.where(is_statistic, statistic, 0) * COLUMNS
    tile_mass = mass + (plane.to(tl.int64) * statistic_count + first_statistic) * (node_count + 2)
    start, stop = 0, sample_count
    if GROUPED:
        bounds = order + sample_count + plane % group_count
        start, stop = tl.load(bounds), tl.load(bounds + 1)
    partition_size = tl.cdiv(stop - start, partition_count)
    start = tl.minimum(start + plane // group_count * partition_size, stop)
    row_count = tl.minimum(partition_size, stop - start)
    row_limit = tl.where(is_statistic, row_count, 0)
    samples = (z + statistic, statistic_count, start, row_limit)

    transform = load_transform(grid_row, node_count, dtype, ROBUST)
    if GAUSSIAN:
        bins = gaussian.load_bins(grid_row, dtype)
        segment_length = gaussian.count_segment_nodes(bins, node_count, CAPACITY)
    else:
        width, segment_length = compact.load_width(grid_row, dtype), CAPACITY

    first_node = 0
    while first_node < node_count:
        values = _load_values(samples, order, row, ROWS, UNROLL)
        stop_node = tl.minimum(first_node + segment_length, node_count)
        if GAUSSIAN:
            origin = gaussian.find_origin(bins, first_node)
        scratch.clear_words(memory, LANES)

        overshoot_sum = tl.zeros(row.shape, tl.int64 if dtype == tl.float32 else dtype)
        nan_unless_finite = tl.zeros(row.shape, dtype)
        first_row = 0
        while first_row < row_count:
            # Loading the next values first hides their latency.
            next_values = _load_values(
                samples, order, first_row + UNROLL * ROWS + row, ROWS, UNROLL
            )
            for block in tl.static_range(UNROLL):
                is_value = first_row + block * ROWS + row < row_limit
                high, low, overshoot, _derivative = locate(values[block], transform, ROBUST)
                nan_unless_finite += 0 * values[block]
                if ROBUST:
                    overshoot = tl.where(is_value, tl.abs(overshoot), 0) * _OVERSHOOT_UNIT
                    overshoot_sum += overshoot.to(overshoot_sum.dtype)
                if GAUSSIAN:
                    gaussian.add_moments(
                        slots, (high, low), is_value, bins, origin, unit, COEFFICIENTS
                    )
                else:
                    segment = (first_node, stop_node)
                    compact.add_masses(
                        slots,
                        (high, low),
                        is_value,
                        width,
                        segment,
                        unit,
                        COEFFICIENTS,
                        CELL_AVERAGED,
                        TAPS,
                    )
            values = next_values
            first_row += UNROLL * ROWS
        tl.debug_barrier()

        node = first_node
        while node < stop_node:
            nodes = tl.minimum(node + row, stop_node - 1)
            if GAUSSIAN:
                total = gaussian.expand_moments(slots, nodes, bins, origin, SLOT_WORDS, TAPS)
            else:
                total = compact.load_masses(slots, nodes - first_node, width, unit)
            is_node = is_statistic & (node + row < stop_node)
            tl.store(tile_mass + column * (node_count + 2) + nodes, total * per_unit, is_node)
            node += ROWS

        total_overshoot = tl.sum(tl.reshape(nan_unless_finite, (ROWS, STATISTICS)), 0)
        if ROBUST:
            integer_sum = tl.sum(tl.reshape(overshoot_sum, (ROWS, STATISTICS)), 0)
            total_overshoot += (integer_sum * (per_sample / _OVERSHOOT_UNIT)).to(dtype)
        extras = tile_mass + tl.arange(0, STATISTICS) * (node_count + 2) + node_count
        has_extras = first_statistic + tl.arange(0, STATISTICS) < statistic_count
        tl.store(extras, total_overshoot, has_extras)
        tl.store(extras + 1, row_count * per_sample, has_extras)
        first_node = stop_node


@device_function
def _load_values(
    samples: tl.tuple, order: tl.tensor, row: tl.tensor, ROWS: tl.constexpr, UNROLL: tl.constexpr
) -> tl.tuple:
    """UNROLL blocks of a partition's values, from `row` on and padded with zeros."""
    columns, statistic_count, start, row_limit = samples
    values: tl.tuple = ()
    for block in tl.static_range(UNROLL):
        index, is_value = start + (row + block * ROWS), row + block * ROWS < row_limit
        if order is not None:
            index = tl.load(order + index, is_value, other=0)
        values += (tl.load(columns + index.to(tl.int64) * statistic_count, is_value, other=0),)
    return values
