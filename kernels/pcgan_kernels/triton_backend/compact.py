"""The kernels with compact support, which are evaluated at each node under a value."""

from functools import cache

import torch
import triton.language as tl

from pcgan_kernels import shapes
from pcgan_kernels.layout import Kernel
from pcgan_kernels.triton_backend.launcher import device_function
from pcgan_kernels.triton_backend.position import WIDTH, add_exactly, find_window, split_float
from pcgan_kernels.triton_backend.scratch import add_rounded, load_words

# A node's mass is held in this many fixed-point words, since KL divides by very small masses.
WORDS_PER_NODE = tl.constexpr(3)


@cache
def get_polynomial(kernel: Kernel, dtype: torch.dtype, derivative: bool) -> tuple[float, ...]:
    """The kernel's integral, or else the kernel, as `shapes.get_edge_polynomials` defines them."""
    return tuple(shapes.get_edge_polynomials(kernel, True, dtype)[int(derivative)].tolist())


@device_function
def load_width(grid_row: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    """The half-width of the support in nodes, as `high` and `low`."""
    return split_float(tl.load(grid_row + WIDTH), dtype)


@device_function
def get_reach(width: tl.tuple) -> tl.tensor:
    """Half a cell beyond the support, and a margin for a position's `low`."""
    return width[0] + 0.75


@device_function
def add_masses(
    slots: tl.tuple,
    position: tl.tuple,
    mask: tl.tensor,
    width: tl.tuple,
    segment: tl.tuple,
    unit: tl.tensor,
    COEFFICIENTS: tl.constexpr,
    CELL_AVERAGED: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    """Adds each value's masses, times the width, to the nodes of `segment`."""
    memory, column, capacity, tile_width = slots
    first, length = find_window(position[0], get_reach(width), segment[0], segment[1])
    start, stop = 0, tl.max(length)
    while start < stop:
        tap = start + tl.arange(0, TAPS)[:, None]
        mass = evaluate_kernel(first + tap, position, width, COEFFICIENTS, CELL_AVERAGED, False)
        mass = tl.where(mask & (tap < length), mass, 0)
        word_index = (first + tl.minimum(tap, length - 1) - segment[0]) * tile_width + column
        for word in tl.static_range(WORDS_PER_NODE):
            index = word_index + word * capacity * tile_width
            mass = add_rounded(memory, index, mass * unit)
        start += TAPS


@device_function
def load_masses(slots: tl.tuple, index: tl.tensor, width: tl.tuple, unit: tl.tensor) -> tl.tensor:
    """The mass on the nodes `index` of a segment, in multiples of `unit`."""
    memory, column, capacity, tile_width = slots
    word_index = index * tile_width + column
    total = tl.zeros(word_index.shape, unit.dtype)
    for word in tl.static_range(WORDS_PER_NODE - 1, -1, -1):
        total = total / unit + load_words(
            memory, word_index + word * capacity * tile_width, unit.dtype
        )
    return total / width[0]


@device_function
def evaluate_kernel(
    nodes: tl.tensor,
    position: tl.tuple,
    width: tl.tuple,
    COEFFICIENTS: tl.constexpr,
    CELL_AVERAGED: tl.constexpr,
    DERIVATIVE: tl.constexpr,
) -> tl.tensor:
    """The width times a value's mass on `nodes`, or times its derivative by the position.

    That is a mean over each cell. A kernel that is sampled has cells of length 0.
    """
    high, low = position
    inverse_width = 1 / width[0]
    left_high, left_low = add_exactly(high, -width[0])
    right_high, right_low = add_exactly(high, width[0])
    left_low, right_low = left_low + (low - width[1]), right_low + (low + width[1])
    half_cell: tl.constexpr = 0.5 if CELL_AVERAGED else 0.0
    lower, upper = nodes.to(high.dtype) - half_cell, nodes.to(high.dtype) + half_cell
    from_left, from_right = upper - left_high - left_low, right_high - lower + right_low

    # The cell covers the support from `near` to `far`, measured from the support's nearer edge.
    depth = tl.maximum(tl.minimum(from_left, from_right), 0)
    far, near = tl.minimum(depth, 2 * width[0]), tl.maximum(depth - 2 * half_cell, 0)
    covered = tl.minimum(far, 1) if CELL_AVERAGED else (depth > 0).to(high.dtype)
    result = covered * _compute_chord_slope(far * inverse_width, near * inverse_width, COEFFICIENTS)
    if DERIVATIVE:
        result *= tl.where(from_left < from_right, -inverse_width, inverse_width)
        jump: tl.constexpr = COEFFICIENTS[len(COEFFICIENTS) - 1]
        if jump != 0:  # the uniform kernel: the cell that holds an edge gains or loses mass
            has_left = (from_left > 0) & (lower - left_high <= left_low)
            has_right = (from_right > 0) & (upper - right_high >= right_low)
            result += tl.where(has_right, jump, 0) - tl.where(has_left, jump, 0)
    return result


@device_function
def _compute_chord_slope(a: tl.tensor, b: tl.tensor, COEFFICIENTS: tl.constexpr) -> tl.tensor:
    """(P(a) − P(b)) / (a − b) by Horner's rule, which does not cancel; P′(a) where a = b."""
    slope = tl.zeros_like(a)
    value = slope + COEFFICIENTS[0]
    for term in tl.static_range(1, len(COEFFICIENTS)):
        slope = slope * b + value
        value = value * a + COEFFICIENTS[term]
    return slope
