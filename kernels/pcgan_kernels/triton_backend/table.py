"""The Gaussian's gradient as a polynomial per bin, so that each value needs one lookup."""

import triton.language as tl
from torch import Tensor

from pcgan_kernels.triton_backend import gaussian, launcher
from pcgan_kernels.triton_backend.gaussian import MAX_PRODUCT, SQRT_2PI, compute_gaussian
from pcgan_kernels.triton_backend.launcher import Tiles, declare_kernel, device_function
from pcgan_kernels.triton_backend.position import COLUMNS, find_window

_TILES = Tiles(4, 1024, taps=64) if launcher.INTERPRETED else Tiles(2, 64)


def get_capacity(node_count: int) -> int:
    """Bins per row of the table. A kernel that needs more covers only about 16 nodes."""
    return 2 * node_count + 128


def tabulate_gradient(slope: Tensor, grid: Tensor) -> Tensor:
    """`[C, S, capacity, powers]`: for each bin, the coefficients of `look_up_gradient`."""
    group_count, statistic_count, column_count = slope.shape
    coefficients, capacity = gaussian.fit_exponential(slope.dtype), get_capacity(column_count - 2)
    table = slope.new_empty(group_count, statistic_count, capacity, len(coefficients))
    program_count = group_count * statistic_count * -(-capacity // _TILES.lanes)
    arguments = (slope, grid, table, statistic_count, column_count - 2, capacity)
    launcher.launch_kernel(
        _tabulate, program_count, _TILES, arguments, (coefficients, _TILES.lanes, _TILES.taps)
    )
    return table


@device_function
def count_bins(bins: tl.tuple, node_count: tl.tensor) -> tl.tensor:
    """How many bins are within reach of the grid, counting those that `find_bin` would skip."""
    frequency, bins_per_period, stride, radius, _, _ = bins
    count = tl.ceil((node_count - 1) * frequency * bins_per_period) + 2 * radius + 1
    return tl.where(stride < bins_per_period, float("inf"), count)


@device_function
def look_up_gradient(
    table_row: tl.tensor,
    position: tl.tuple,
    mask: tl.tensor,
    bins: tl.tuple,
    bin_count: tl.tensor,
    POWERS: tl.constexpr,
) -> tl.tensor:
    """The width times the derivative of Σ slope × mass by each position."""
    index, offset = gaussian.find_bin(position[0], position[1], bins, 0.0)
    index += bins[3]
    mask &= (index >= 0) & (index < bin_count)
    first = table_row + index.to(tl.int32) * POWERS
    value = tl.zeros_like(offset)
    for start in tl.static_range(POWERS - 4, -1, -4):
        # Four coefficients in one load.
        pointers = tl.multiple_of(first[:, :, None] + (start + tl.arange(0, 4)), (4, 4, 16))
        block = tl.load(pointers, mask[:, :, None], other=0)
        even, odd = tl.split(tl.reshape(block, (1, offset.shape[1], 2, 2)))
        c0, c2 = tl.split(even)
        c1, c3 = tl.split(odd)
        value = (((value * offset + c3) * offset + c2) * offset + c1) * offset + c0
    return tl.where(mask, value * compute_gaussian(offset * bins[4]), 0)


@declare_kernel
def _tabulate(
    slope: tl.tensor,  # [C, S, G + 2]
    grid: tl.tensor,  # [S, COLUMNS]
    table: tl.tensor,  # [C, S, capacity, len(COEFFICIENTS)]
    statistic_count: tl.int32,
    node_count: tl.int32,
    capacity: tl.int32,
    COEFFICIENTS: tl.constexpr,
    BLOCK: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    dtype: tl.constexpr = slope.dtype.element_ty
    POWERS: tl.constexpr = len(COEFFICIENTS)
    # From this bandwidth on, a Gaussian's sum over the nodes is 1 to within rounding.
    min_width: tl.constexpr = 1.0 if dtype == tl.float32 else 1.5
    block_count = tl.cdiv(capacity, BLOCK)
    row, first_bin = tl.program_id(0) // block_count, tl.program_id(0) % block_count * BLOCK
    bins = gaussian.load_bins(grid + row % statistic_count * COLUMNS, dtype)
    frequency, bins_per_period, _, radius, bin_width, width = bins
    bin_count = count_bins(bins, node_count)
    if (first_bin < bin_count) & (bin_count <= capacity):
        index = first_bin + tl.arange(0, BLOCK)[None, :]
        bins_per_node, centre = frequency * bins_per_period, index - radius
        reach = (radius + 0.5) / bins_per_node
        first, length = find_window(centre / bins_per_node, reach, 0, node_count)
        window = slope + row.to(tl.int64) * (node_count + 2) + first
        # Where the kernel conserves mass, a constant slope adds only the polynomial's error.
        is_interior = (first > 0) & (first + length < node_count)
        baseline = tl.load(window + length // 2, is_interior, other=0) * (width >= min_width).to(
            dtype
        )

        # With t = d u / MAX_PRODUCT at a bin's edge: the sums of slope × exp(−d²/2) × t^power.
        sums = (tl.zeros((TAPS, BLOCK), dtype),) * (POWERS + 1)
        start = 0
        while start < length:
            tap = start + tl.arange(0, TAPS)[:, None]
            distance = ((first + tap) * bins_per_node - centre) * bin_width
            term = tl.load(window + tap, tap < length, other=baseline) - baseline
            term *= compute_gaussian(distance)
            sums = _add_powers(sums, term, distance * (bin_width / (2 * MAX_PRODUCT)))
            start += TAPS

        # The derivative of the kernel is (d − u) times the kernel. Its highest power is dropped.
        entry = table + (row.to(tl.int64) * capacity + index) * POWERS
        for power in tl.static_range(POWERS):
            value = sums[power + 1] / bin_width * (2 * MAX_PRODUCT * COEFFICIENTS[power])
            if power > 0:
                value -= sums[power - 1] * bin_width * (COEFFICIENTS[power - 1] / 2)
            value = tl.sum(value, 0, keep_dims=True) * (2**power / (width * SQRT_2PI))
            tl.store(entry + power, value, index < bin_count)


@device_function
def _add_powers(sums: tl.tuple, term: tl.tensor, t: tl.tensor) -> tl.tuple:
    """Adds term × t^power to each of `sums`."""
    updated: tl.tuple = ()
    for power in tl.static_range(len(sums)):
        updated += (sums[power] + term,)
        term *= t
    return updated
