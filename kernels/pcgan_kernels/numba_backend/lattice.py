"""The lattice that a statistic's values are spread on: the grid itself, or a coarser one.

A wide Gaussian is the convolution of two narrower ones. The first spreads each value on a coarse
lattice of every `stride`-th node, about 16 of them whatever the bandwidth. The second, the fine
kernel, resamples that lattice onto the grid, once for all values. Every term is positive, so the
tails keep their relative accuracy, which an FFT would lose.

Lattice node n lies at grid node (n − padding) × stride.
"""

import math
from typing import NamedTuple

import numpy as np

from pcgan_kernels.layout import FLOOR, WIDTH
from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import compile_inline, compile_internal
from pcgan_kernels.numba_backend.pointers import Pointer, get_pointer
from pcgan_kernels.numba_backend.resampling import Filter, compute_margin
from pcgan_kernels.numba_backend.simd import LANES
from pcgan_kernels.numba_backend.simd_math import GAUSSIAN_SCALE, gaussian
from pcgan_kernels.numba_backend.workspace import (
    MAX_CELLS,
    MAX_WINDOW_CELLS,
    MIN_TABLE_SIZE,
    TABLE_SIZE_PER_NODE,
)
from pcgan_kernels.shapes import HIGHEST_FLOOR

_SQRT_TWO_PI = math.sqrt(2 * math.pi)
_MIN_COARSE_WIDTH = 2.5  # of the whole Gaussian in lattice nodes, over the alias-free width
# The first Gaussian's width over the alias-free width. At _MIN_COARSE_WIDTH, the product of the two
# Gaussians is just alias-free.
_SPREAD_WIDTH = math.sqrt(1.25)
_MIN_VALUES_PER_CELL = 0.75  # for fewer, windows are faster than moments


class Lattice(NamedTuple):
    """A lattice and the kernel on it. Lengths are in its own nodes."""

    stride: int
    padding: int  # nodes before the grid's first; zero if the lattice is the grid
    node_count: int
    width: float
    radius: float
    window_size: int  # a multiple of LANES, unless there are cells
    cells_per_node: int  # of `moments.py`; zero if each value is spread on its window
    is_gaussian: bool
    value_scale: float  # from `evaluate_kernel`'s value to a mass
    derivative_scale: float  # from its derivative to that of a mass, per grid node


@compile_internal
def plan_lattice(
    grid_row: Pointer,
    node_count: int,
    value_count: int,
    tolerance: float,
    fine_kernel: Pointer,
    sampled: object,
    averaged: object,
) -> Lattice:
    """The fastest lattice for `value_count` values. Fills `fine_kernel` if that is coarse.

    `sampled` and `averaged` are the fields of a `KernelShape`.
    """
    width = grid_row[WIDTH]
    if sampled is None and averaged is None:
        floor = grid_row[FLOOR]
        return _plan_gaussian_lattice(width, floor, node_count, value_count, tolerance, fine_kernel)
    radius, scale = (width, 1 / width) if averaged is None else (width + 0.5, 1.0)
    window_size = _compute_window_size(radius, node_count)
    return Lattice(1, 0, node_count, width, radius, window_size, 0, False, scale, scale / width)


@compile_internal
def _compute_window_size(radius: float, node_count: int) -> int:
    return math.ceil(max(1.0, min(2 * radius, node_count)) / LANES) * LANES


@compile_internal
def _plan_gaussian_lattice(
    width: float,
    floor: float,
    node_count: int,
    value_count: int,
    tolerance: float,
    fine_kernel: Pointer,
) -> Lattice:
    # In standard deviations: to where the kernel meets the floor, and to `tolerance` below that.
    relative_floor = min(max(floor * width * _SQRT_TWO_PI, 1e-100), HIGHEST_FLOOR)
    to_floor = math.sqrt(-2 * math.log(relative_floor))
    to_tolerance = math.sqrt(-2 * math.log(tolerance))
    cutoff = math.sqrt(to_floor * to_floor + to_tolerance * to_tolerance)
    # Summing a Gaussian of this width over the integers has an error of tolerance / 10.
    alias_free = math.sqrt(math.log(20 / tolerance) / 2) / math.pi

    # In standard deviations: a cell whose polynomial has a relative error of about `tolerance`
    # where the kernel meets the floor. That error is proportional to the kernel's 8th derivative.
    cell_size = 15.5 * math.sqrt(math.sqrt(math.sqrt(tolerance)) / (to_floor * to_floor - 8))

    stride, padding, radius, total_width = 1, 0, cutoff * width, width
    max_stride = width / (_MIN_COARSE_WIDTH * alias_free)
    # With a stride of 1, only many values repay the resampling.
    is_faster = max_stride >= (1 if 2 * value_count >= node_count else 2)
    table_size = 2 * (radius + 4 * max_stride + 3 * LANES)
    if is_faster and table_size <= MIN_TABLE_SIZE + TABLE_SIZE_PER_NODE * node_count:
        stride = int(max_stride)
        total_width, width = width / stride, _SPREAD_WIDTH * alias_free
        fine_width = math.sqrt(total_width * total_width - width * width)
        product_width = width * fine_width / total_width
        radius = to_floor * width * width / total_width + to_tolerance * product_width
        padding = math.ceil(cutoff * fine_width)
        node_count = (node_count - 1) // stride + 2 * padding + 2

        _tabulate_gaussian(
            stride * fine_width, padding * stride + compute_margin(stride), fine_kernel
        )

    window_size, cells_per_node = _compute_window_size(radius, node_count), 0
    cell_density = np.ceil(1 / min(width, cell_size * total_width))
    cell_count = (node_count + 2 * radius + 3) * cell_density
    if (
        cell_count <= min(MAX_CELLS, value_count / _MIN_VALUES_PER_CELL)
        and (2 * radius + 2) * cell_density <= MAX_WINDOW_CELLS
    ):
        window_size, cells_per_node = 2 * math.ceil(radius), int(cell_density)
        radius = math.ceil(radius * cells_per_node) / cells_per_node  # whole cells

    scale = 1 / (_SQRT_TWO_PI * width)
    scales = scale, scale / (GAUSSIAN_SCALE * width * stride)
    return Lattice(
        stride, padding, node_count, width, radius, window_size, cells_per_node, True, *scales
    )


@compile_internal
def _tabulate_gaussian(width: float, centre: int, table: Pointer) -> None:
    for index in range(0, 2 * centre + 1, LANES):
        t = (simd.arange(table) + (index - centre)) * (GAUSSIAN_SCALE / width)
        simd.store(table, index, gaussian(t) * (1 / (_SQRT_TWO_PI * width)))


@compile_inline
def get_fine_filter(lattice: Lattice, fine_kernel: Pointer) -> Filter:
    """The filter between a coarse lattice and the grid."""
    diameter = 2 * lattice.padding * lattice.stride
    taps = get_pointer(fine_kernel, compute_margin(lattice.stride))
    return Filter(taps, diameter + 1, lattice.stride, -diameter)


@compile_inline
def count_starts(lattice: Lattice) -> int:
    """The number of cells, or without them the number of nodes at which a window can start."""
    if lattice.cells_per_node:
        return (lattice.node_count + lattice.window_size) * lattice.cells_per_node + 1
    return lattice.node_count
