"""The Gaussian kernel, with constant work per value.

The axis is cut into bins of about half a bandwidth. For a value at distance u from the centre of
its bin and a node at distance d from it, both in bandwidths,

    exp(−(d − u)² / 2) = exp(−d² / 2) exp(d u) exp(−u² / 2),

and exp(d u) is a polynomial. So a bin needs only the moments of its values' u, and the gradient
within a bin is a polynomial in u. Unlike an FFT, this keeps the relative accuracy of the tails.
"""

import math
from functools import cache

import numpy as np
import torch
import triton.language as tl

from pcgan_kernels import shapes
from pcgan_kernels.triton_backend.launcher import device_function
from pcgan_kernels.triton_backend.position import FLOOR, WIDTH
from pcgan_kernels.triton_backend.scratch import add_rounded, load_words

SQRT_2PI = tl.constexpr(math.sqrt(2 * math.pi))
_EXPONENT = tl.constexpr(-math.log2(math.e) / 2)
# Bins are so narrow that |d u| is at most this wherever the kernel is above the floor.
MAX_PRODUCT = tl.constexpr(1.6)
_HIGHEST_FLOOR = tl.constexpr(shapes.HIGHEST_FLOOR)
_TOLERANCE_32 = tl.constexpr(math.log(shapes.TOLERANCE[torch.float32]))
_TOLERANCE_64 = tl.constexpr(math.log(shapes.TOLERANCE[torch.float64]))


@cache
def fit_exponential(dtype: torch.dtype) -> tuple[float, ...]:
    """exp(MAX_PRODUCT t) on [−1, 1] as a polynomial, lowest power first.

    In float32 its relative error is 1e-6 near 0, where most of the mass is, and 3e-5 at the ends.
    """
    t = np.polynomial.chebyshev.chebpts1(200)
    values = np.exp(MAX_PRODUCT.value * t)
    degree = 7 if dtype == torch.float32 else 15
    fit = np.polynomial.polynomial.polyfit(t, values, degree, w=1 / (values * (0.03 + t * t)))
    return tuple(fit.tolist())


@device_function
def compute_gaussian(t: tl.tensor) -> tl.tensor:
    """exp(−t²/2), through `exp2`, which is one instruction."""
    return tl.exp2(t * t * _EXPONENT)


@device_function
def load_extent(grid_row: tl.tensor, dtype: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The bandwidth in nodes; then, in bandwidths, the distances to the floor and to the cutoff."""
    width = tl.load(grid_row + WIDTH).to(dtype)
    floor = tl.load(grid_row + FLOOR).to(dtype) * width * SQRT_2PI  # as a fraction of the peak
    lowest_floor: tl.constexpr = 1e-30 if dtype == tl.float32 else 1e-80
    log_floor = tl.log(tl.minimum(tl.maximum(floor, lowest_floor), _HIGHEST_FLOOR))
    log_cutoff = log_floor + (_TOLERANCE_32 if dtype == tl.float32 else _TOLERANCE_64)
    return width, tl.sqrt(-2 * log_floor), tl.sqrt(-2 * log_cutoff)


@device_function
def load_bins(grid_row: tl.tensor, dtype: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The layout of a statistic's bins.

    A period of 2^k nodes holds a whole number of bins, so finding a bin rounds nothing.

    Returns:
        frequency: Periods per node.
        bins_per_period: How many bins a period is cut into.
        stride: How many of those are stored. A kernel that is much narrower than a cell needs only
            the bins around each node.
        radius: How many bins on either side of a node's own can put mass on it.
        bin_width: In bandwidths.
        width: The bandwidth, in nodes.
    """
    width, to_floor, to_cutoff = load_extent(grid_row, dtype)
    bins_per_node = to_floor / (width * (2 * MAX_PRODUCT))
    bits = (bins_per_node / 16).to(tl.float32).to(tl.int32, bitcast=True)
    frequency = tl.minimum((bits & 0x7F800000).to(tl.float32, bitcast=True), 1).to(dtype)
    bins_per_period = tl.ceil(bins_per_node / frequency)
    # A period is a single node if the kernel is narrow, and holds 16 to 32 bins otherwise.
    bin_width = 1 / (bins_per_period * frequency * width)
    radius = tl.ceil(to_cutoff / bin_width)
    stride = tl.where(frequency < 1, bins_per_period, tl.minimum(bins_per_period, 2 * radius + 1))
    return frequency, bins_per_period, stride, radius, bin_width, width


@device_function
def find_bin(
    high: tl.tensor, low: tl.tensor, bins: tl.tuple, first_period: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A position's bin, counted from `first_period`, and its offset from that bin's centre in bins.

    A bin that is not stored has a large negative index.
    """
    frequency, bins_per_period, stride, radius, _, _ = bins
    period = tl.floor(high * frequency + 0.5)
    offset = (high * frequency - period + low * frequency) * bins_per_period
    nearest = tl.floor(offset + 0.5)
    stored = tl.abs(nearest) <= tl.where(stride < bins_per_period, radius, bins_per_period)
    return tl.where(stored, (period - first_period) * stride + nearest, -1e9), offset - nearest


@device_function
def count_segment_nodes(bins: tl.tuple, node_count: tl.tensor, CAPACITY: tl.constexpr) -> tl.tensor:
    """How many consecutive nodes CAPACITY bins serve, for every statistic of a tile."""
    frequency, _, stride, radius, _, _ = bins
    count = tl.floor((-2 * radius + (CAPACITY - 3)) / (stride * frequency)) + 1
    return tl.min(tl.minimum(tl.maximum(count, 1), node_count).to(tl.int32))


@device_function
def find_origin(bins: tl.tuple, first_node: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The period of `first_node`, and the first bin that reaches it, counted from that period."""
    frequency, _, _, radius, _, _ = bins
    first_period = tl.floor(first_node * frequency + 0.5)
    own_bin, _ = find_bin(first_node.to(frequency.dtype), 0.0, bins, first_period)
    return first_period, own_bin - radius


@device_function
def add_moments(
    slots: tl.tuple,
    position: tl.tuple,
    mask: tl.tensor,
    bins: tl.tuple,
    origin: tl.tuple,
    unit: tl.tensor,
    COEFFICIENTS: tl.constexpr,
) -> None:
    """Adds each value's moments, times the polynomial's coefficients, to its bin."""
    memory, column, capacity, tile_width = slots
    index, offset = find_bin(position[0], position[1], bins, origin[0])
    index -= origin[1]
    mask &= (index >= 0) & (index < capacity)
    # A lane without a value adds zeros, in a bank of its own.
    lane = tl.arange(0, mask.shape[1])[None, :] % 32
    word_index = tl.where(mask, index.to(tl.int32) * tile_width + column, lane)
    offset = tl.where(mask, offset, 0)
    moment = tl.where(mask, unit, 0) * compute_gaussian(offset * bins[4])
    for power in tl.static_range(len(COEFFICIENTS)):
        term = moment * (COEFFICIENTS[power] * 2**power)
        add_rounded(memory, word_index + power * capacity * tile_width, term)
        moment *= offset


@device_function
def expand_moments(
    slots: tl.tuple,
    nodes: tl.tensor,
    bins: tl.tuple,
    origin: tl.tuple,
    POWERS: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tensor:
    """The mass that the bins put on `nodes`, in multiples of `unit`."""
    memory, column, capacity, tile_width = slots
    _, _, _, radius, bin_width, width = bins
    own_bin, offset = find_bin(nodes.to(width.dtype), 0.0, bins, origin[0])
    first_word = (own_bin - origin[1] - radius).to(tl.int32) * tile_width + column
    last_tap = (2 * radius).to(tl.int32)
    total = tl.full((TAPS, offset.shape[1]), 0, width.dtype)
    start, stop = 0, tl.max(last_tap)
    while start <= stop:
        tap = start + tl.arange(0, TAPS)[:, None]
        word_index = first_word + tl.minimum(tap, last_tap) * tile_width
        distance = (offset + (radius - tap)) * bin_width
        t = distance * (bin_width / (2 * MAX_PRODUCT))
        value = tl.zeros_like(t)
        for power in tl.static_range(POWERS - 1, -1, -1):
            moment = load_words(memory, word_index + power * capacity * tile_width, t.dtype)
            value = value * t + moment
        total += tl.where(tap <= last_tap, value * compute_gaussian(distance), 0)
        start += TAPS
    return tl.maximum(tl.sum(total, 0, keep_dims=True), 0) / (width * SQRT_2PI)


@device_function
def evaluate_derivative(nodes: tl.tensor, position: tl.tuple, width: tl.tensor) -> tl.tensor:
    """The width times the derivative, by its position, of a value's mass on `nodes`."""
    inverse_width = 1 / width
    t = (nodes.to(width.dtype) - position[0] - position[1]) * inverse_width
    t = tl.minimum(tl.maximum(t, -1e18), 1e18)
    return t * compute_gaussian(t) * (inverse_width / SQRT_2PI)
