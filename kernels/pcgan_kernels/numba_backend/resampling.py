"""Convolution with a change of resolution, and its transpose."""

from typing import NamedTuple

from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import compile_inline, compile_internal
from pcgan_kernels.numba_backend.pointers import Pointer, get_pointer
from pcgan_kernels.numba_backend.simd import LANES


class Filter(NamedTuple):
    """Coarse element n is linked to fine element `origin + n * stride + i` by `taps[i]`.

    Within `compute_margin(stride)` beyond each end of `taps[:length]`, the taps are negligible.
    """

    taps: Pointer
    length: int
    stride: int
    origin: int


@compile_inline
def compute_margin(stride: int) -> int:
    return (3 * stride // LANES + 2) * LANES


@compile_internal
def upsample(
    resampler: Filter,
    coarse: Pointer,
    coarse_range: tuple[int, int],
    fine: Pointer,
    fine_range: tuple[int, int],
) -> None:
    """Fills `fine_range` of `fine`, extended to a multiple of 2 LANES elements."""
    taps, length, stride, origin = resampler
    for index in range(fine_range[0], fine_range[1], 2 * LANES):  # two sums hide latency
        first = max(coarse_range[0], (index - origin - length) // stride + 1)
        stop = min(coarse_range[1], (index - origin + 2 * LANES - 1) // stride + 1)
        lower = upper = simd.zeros(fine)
        for n in range(first, stop):
            tap = index - origin - n * stride
            lower += simd.load(taps, tap) * coarse[n]
            upper += simd.load(taps, tap + LANES) * coarse[n]
        simd.store(fine, index, lower)
        simd.store(fine, index + LANES, upper)


@compile_internal
def downsample(
    resampler: Filter,
    fine: Pointer,
    fine_range: tuple[int, int],
    coarse: Pointer,
    coarse_range: tuple[int, int],
) -> None:
    """Fills `coarse_range` of `coarse`, extended to multiples of LANES at both ends.

    It is the transpose of `upsample`. LANES zeros must follow `fine_range` in `fine`.
    """
    taps, length, stride, origin = resampler
    block = simd.allocate_block(fine)
    for first in range(coarse_range[0] & -LANES, coarse_range[1], LANES):
        for lane in range(0, LANES, 4):  # four sums share each load of `fine`
            start = origin + (first + lane) * stride
            stop = min(start + 3 * stride + length, fine_range[1])
            a = b = c = d = simd.zeros(fine)
            for index in range(max(start, fine_range[0]), stop, LANES):
                values, tap = simd.load(fine, index), get_pointer(taps, index - start)
                a += values * simd.load(tap, 0)
                b += values * simd.load(tap, -stride)
                c += values * simd.load(tap, -2 * stride)
                d += values * simd.load(tap, -3 * stride)
            simd.store(block, lane * LANES, a)
            simd.store(block, (lane + 1) * LANES, b)
            simd.store(block, (lane + 2) * LANES, c)
            simd.store(block, (lane + 3) * LANES, d)
        simd.store(coarse, first, simd.sum_block_rows(block))
