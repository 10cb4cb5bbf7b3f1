"""The tile sizes that each stage may use. Those in one list give identical bits."""

from typing import NamedTuple

import torch
import triton.language as tl

from pcgan_kernels.triton_backend.launcher import INTERPRETED, Tiles, device_function


@device_function
def split_lanes(LANES: tl.constexpr, STATISTICS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each lane's row and statistic within a tile.

    With both on one axis, Triton gives all tensors the same layout and converts none.
    """
    lane = tl.arange(0, LANES)[None, :]
    return lane // STATISTICS, lane % STATISTICS


class Shape(NamedTuple):
    """The size of a problem, with `sample_count` rounded up to a power of two."""

    sample_count: int
    statistic_count: int
    node_count: int
    group_count: int


# The interpreter pays per operation and per program, hardly per element.
_INTERPRETER_TAPS = 64
# Below this many values a stage takes about as long as its launch, and tuning gains nothing.
_MIN_TUNED_VALUES = 2**18


def list_accumulate_tiles(shape: Shape, dtype: torch.dtype) -> list[Tiles]:
    # Tiles of several statistics read whole sectors of the batch, but split the accumulators.
    widths = (1, 2, 4, 8) if dtype == torch.float32 else (1,)
    if INTERPRETED:
        width = widths[-1] if shape.statistic_count > 2 else 1
        return [Tiles(4, 512 * width, width, _INTERPRETER_TAPS)]
    if dtype == torch.float64:
        return [Tiles(8, 256, registers=168)]
    if shape.sample_count * shape.statistic_count < _MIN_TUNED_VALUES:
        is_small = shape.node_count <= 128 and shape.sample_count <= 256 * shape.group_count
        return [Tiles(4, 128) if is_small else Tiles(16, 512)]
    row_count = shape.statistic_count * shape.group_count
    wide = [
        Tiles(16, 512, width, unroll=2, registers=64)
        for width in widths[1:]
        if row_count >= 128 * width
    ]
    return [Tiles(4, 128), Tiles(32, 1024, unroll=2, registers=64), *wide]


def list_reduce_tiles(shape: Shape, dtype: torch.dtype) -> list[Tiles]:
    """One entry, because the order of a floating-point sum depends on it."""
    return [Tiles(4, 128) if shape.node_count <= 128 else Tiles(16, 512)]


def list_window_tiles(shape: Shape, dtype: torch.dtype) -> list[Tiles]:
    """One entry, for the same reason. A small batch needs its taps in parallel to fill the card."""
    if INTERPRETED:
        return [Tiles(4, 8 * min(shape.sample_count, 512), 8, _INTERPRETER_TAPS)]
    if shape.sample_count * shape.statistic_count < _MIN_TUNED_VALUES:
        return [Tiles(4, 32, 1, 8)]
    return [Tiles(4, 128, 8 if shape.statistic_count >= 8 else 1)]


def list_lookup_tiles(shape: Shape, dtype: torch.dtype) -> list[Tiles]:
    if INTERPRETED:
        return list_window_tiles(shape, dtype)
    if shape.statistic_count < 8 or dtype == torch.float64:
        return [Tiles(4, 128)]
    return [Tiles(8, 512, 8), Tiles(32, 1024, 8, registers=64)]
