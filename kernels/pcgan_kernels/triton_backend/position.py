"""From values to positions on their grids, without float64 arithmetic per float32 value.

KL divides by a kernel's values near the edge of its support, so one float32 does not resolve a
position well enough. A position is therefore an unevaluated sum of two numbers, `high + low`.
"""

import triton.language as tl

from pcgan_kernels import layout
from pcgan_kernels.triton_backend.launcher import INTERPRETED, device_function

COLUMNS = tl.constexpr(layout.COLUMNS)
CENTRE = tl.constexpr(layout.CENTRE)
SCALE = tl.constexpr(layout.SCALE)
STRETCH = tl.constexpr(layout.STRETCH)
OFFSET = tl.constexpr(layout.OFFSET)
WIDTH = tl.constexpr(layout.WIDTH)
FLOOR = tl.constexpr(layout.FLOOR)
MARGIN = tl.constexpr(layout.MARGIN)
# A position outside the support of every kernel.
OUT_OF_RANGE = tl.constexpr(2.0**100)
_EMULATE_FMA = tl.constexpr(INTERPRETED)


@device_function
def load_transform(
    grid_row: tl.tensor, node_count: tl.tensor, dtype: tl.constexpr, ROBUST: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The constants of `locate`, from pointers to rows of `grid`."""
    centre, gain = tl.load(grid_row + CENTRE), 1 / tl.load(grid_row + SCALE)
    stretch, offset = tl.load(grid_row + STRETCH), tl.load(grid_row + OFFSET)
    if not ROBUST:  # one affine map
        gain *= stretch
        centre -= offset / gain
    centre_high, centre_low = split_float(centre, dtype)
    gain_high, gain_low = split_float(gain, dtype)
    last = (node_count - 1 - MARGIN).to(dtype)
    return centre_high, centre_low, gain_high, gain_low, stretch.to(dtype), offset.to(dtype), last


@device_function
def locate(z: tl.tensor, transform: tl.tuple, ROBUST: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The position's `high` and `low`, its signed overshoot, and its derivative by `z`.

    The position is finite whatever `z` is.
    """
    centre_high, centre_low, gain_high, gain_low, stretch, offset, last = transform
    if ROBUST:
        x = (z - centre_high - centre_low) * gain_high
        size = tl.minimum(tl.abs(x), 1e38 if z.dtype == tl.float32 else 1e307)
        hypotenuse = tl.where(size < 1e18, tl.sqrt(1 + size * size), size)
        # asinh, which the interpreter lacks.
        unclamped = offset + tl.where(x < 0, -stretch, stretch) * tl.log(size + hypotenuse)
        high = tl.where(unclamped > MARGIN, tl.minimum(unclamped, last), MARGIN)
        low = tl.zeros_like(z)
        overshoot = tl.where(unclamped == high, 0, unclamped - high)
        derivative = stretch * gain_high / hypotenuse
    else:
        difference, error = add_exactly(z, -centre_high)
        product = difference * gain_high
        low = _compute_product_error(difference, gain_high, product)
        low += difference * gain_low + (error - centre_low) * gain_high
        # The selection also keeps the compiler from fusing `product` into the sums below.
        in_range = tl.abs(product) < OUT_OF_RANGE
        product, low = tl.where(in_range, product, OUT_OF_RANGE), tl.where(in_range, low, 0)
        high = product + low
        low -= high - product
        overshoot, derivative = tl.zeros_like(z), gain_high
    return high, low, overshoot, derivative


@device_function
def find_window(
    high: tl.tensor, reach: tl.tensor, first_node: tl.tensor, stop_node: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The first node and the length of a window that covers the nodes within `reach` of `high`.

    All windows of a statistic have one length, and are moved to lie within the given nodes.
    """
    length = tl.minimum(2 * reach + 1, stop_node - first_node).to(tl.int32)
    first = tl.minimum(tl.maximum(tl.ceil(high - reach), first_node), stop_node - length)
    return first.to(tl.int32), length


@device_function
def split_float(x: tl.tensor, dtype: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The float64 `x` as a sum of two numbers of type `dtype`."""
    high = x.to(dtype)
    return high, (x - high).to(dtype)


@device_function
def add_exactly(a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The rounded sum and its rounding error (Knuth's TwoSum)."""
    total = a + b
    rounded_b = total - a
    return total, (a - (total - rounded_b)) + (b - rounded_b)


@device_function
def _compute_product_error(a: tl.tensor, b: tl.tensor, product: tl.tensor) -> tl.tensor:
    if _EMULATE_FMA:  # the interpreter of Triton 3.6 rounds twice
        error = (a.to(tl.float64) * b - product).to(a.dtype)
    else:
        error = tl.fma(a, tl.broadcast_to(b, a.shape), -product)
    return error
