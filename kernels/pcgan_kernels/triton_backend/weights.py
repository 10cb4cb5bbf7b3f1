"""From the rows' divergences to the loss: the work of the reduction's last program."""

import triton.language as tl

from pcgan_kernels import layout
from pcgan_kernels.triton_backend.launcher import device_function, mask_if

WEIGHT_SPREAD = tl.constexpr(layout.WEIGHT_SPREAD)
WEIGHT_FLOOR = tl.constexpr(layout.WEIGHT_FLOOR)


@device_function
def store_weights(
    rows: tl.tuple,
    factors: tl.tuple,
    loss: tl.tensor,
    divergences: tl.tensor,
    weights: tl.tensor,
    ROBUST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Stores the loss, the divergences and the weights. Returns whether the batch was finite."""
    statistic_count = rows[3]

    # The extremes, and sums of differences from one divergence, which do not cancel.
    first = _pool_groups(rows, factors, tl.zeros_like(statistic_count))[2]
    minimum = first + tl.zeros((BLOCK,), tl.float64)
    maximum = minimum
    argmin, argmax = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.int32)
    zeroth, linear = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    quadratic = tl.zeros((BLOCK,), tl.float64)
    start = 0
    while start < statistic_count:
        index = start + tl.arange(0, BLOCK)
        factor, _size, value = _pool_groups(rows, factors, index)
        value = tl.where(index < statistic_count, value, first)
        argmin, argmax = (
            tl.where(value < minimum, index, argmin),
            tl.where(value > maximum, index, argmax),
        )
        minimum, maximum = tl.minimum(value, minimum), tl.maximum(value, maximum)
        zeroth += factor
        linear += factor * (value - first)
        quadratic += factor * (value - first) * (value - first)
        start += BLOCK
    low, high = tl.min(minimum), tl.max(maximum)
    factor_sum, linear_sum, quadratic_sum = tl.sum(zeroth), tl.sum(linear), tl.sum(quadratic)

    # A statistic's η is factor × (value − first + shift).
    shift = first - low + (high - low) * WEIGHT_SPREAD + WEIGHT_FLOOR
    total = linear_sum + shift * factor_sum
    excess = (quadratic_sum + shift * linear_sum) / total
    tl.store(loss, first + excess)

    if not ROBUST:  # the paper differentiates η, also through its minimum and maximum
        by_shift = linear_sum - excess * factor_sum
        lowest = tl.min(tl.where(minimum == low, argmin, statistic_count))
        highest = tl.min(tl.where(maximum == high, argmax, statistic_count))
    start = 0
    while start < statistic_count:
        index = start + tl.arange(0, BLOCK)
        factor, size, value = _pool_groups(rows, factors, index)
        weight = factor * (value - first + shift)
        if not ROBUST:
            weight += factor * (value - first - excess)
            weight += tl.where(index == highest, by_shift * WEIGHT_SPREAD, 0)
            weight -= tl.where(index == lowest, by_shift * (1 + WEIGHT_SPREAD), 0)
            weight /= size
        tl.store(weights + index, weight / total, index < statistic_count)
        tl.store(divergences + index, value + 0 * total, index < statistic_count)
        start += BLOCK
    return total == total


@device_function
def _pool_groups(
    rows: tl.tuple, factors: tl.tuple, index: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The factor on η, the size and the divergence of the statistics `index`."""
    sizes, sized_divergences, group_count, statistic_count = rows
    statistic_weight, has_statistic_weight = factors
    mask = index < statistic_count
    factor = tl.load(statistic_weight + index, mask_if(mask, has_statistic_weight), other=1)
    size = sum_strided(sizes + index, mask, group_count, statistic_count)
    value = sum_strided(sized_divergences + index, mask, group_count, statistic_count) / size
    return tl.where(mask, factor, 0), size, value


@device_function
def sum_strided(
    first: tl.tensor, mask: tl.tensor, count: tl.tensor, stride: tl.tensor
) -> tl.tensor:
    """The sum, in float64, of `count` elements `stride` apart from each pointer in `first`."""
    total = tl.load(first, mask, other=0).to(tl.float64)
    start = 1
    while start < count:
        for offset in tl.static_range(2):  # so that the loads overlap
            pointer = first + (start + offset) * stride.to(tl.int64)
            total += tl.load(
                pointer, mask_if(mask, (start + offset < count).to(tl.int32)), other=0
            ).to(tl.float64)
        start += 2
    return total
