"""Transposing the batch `[B, S]` to columns in which each group is contiguous, and back."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import Array, compile_entry_point, compile_internal
from pcgan_kernels.numba_backend.pointers import Pointer, get_pointer
from pcgan_kernels.numba_backend.simd import LANES
from pcgan_kernels.numba_backend.threads import Pool, call_with_pool, partition_tasks, run_workers
from pcgan_kernels.numba_backend.workspace import allocate_aligned

_TILE_ROWS = 256  # a worker's task is this many rows of LANES statistics
_MAX_SCALAR_WIDTH = 3  # for so few statistics, a block transposition is slower than a loop
_MIN_PARALLEL_VALUES = 16_384
_MIN_ALIGNED_VALUES = 2**17
_IDENTITY_ORDER = np.empty(0, np.int64)


class Columns(NamedTuple):
    values: Array  # [S, more than B]
    order: Array  # [B]: the batch row of each entry of a column; empty for the identity
    bounds: Array  # [C + 1]: group c is values[:, bounds[c] : bounds[c + 1]]
    is_finite: bool


def transpose_batch(z: Tensor, group: Tensor | None, group_count: int) -> Columns:
    batch = z.numpy()
    row_count, statistic_count = batch.shape
    order = _IDENTITY_ORDER if group is None else np.empty(row_count, np.int64)
    bounds = np.zeros(group_count + 1, np.int64)
    # An odd number of vectors, so that the columns do not map to the same cache sets.
    pitch = ((row_count + LANES - 1) // LANES | 1) * LANES
    values = _allocate((statistic_count, pitch), batch.dtype)
    arguments = batch, order if group is None else group.numpy(), order, bounds, values
    is_finite = call_with_pool(_copy_to_columns, batch.size >= _MIN_PARALLEL_VALUES, *arguments)
    if is_finite is None:
        raise ValueError(f"group has an index outside the range 0 to {group_count - 1}")
    return Columns(values, order, bounds, is_finite)


def transpose_gradient(
    order: Array, weights: Array, z: Tensor, derivatives: Tensor, upstream: Tensor
) -> Tensor:
    """`upstream` × `weights` × the columns `derivatives`, in the layout of `z`."""
    gradient = _allocate(z.shape, weights.dtype)
    arguments = gradient, order, derivatives.numpy(), weights, upstream.item()
    call_with_pool(_copy_from_columns, gradient.size >= _MIN_PARALLEL_VALUES, *arguments)
    return torch.from_numpy(gradient)


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Alignment takes microseconds, but unaligned stores can be ten times slower in main memory."""
    if shape[0] * shape[1] < _MIN_ALIGNED_VALUES:
        return np.empty(shape, dtype)
    return allocate_aligned(shape, dtype)


@compile_internal
def _sort_by_group(
    group: Pointer, row_count: int, group_count: int, order: Pointer, bounds: Pointer
) -> bool:
    """A stable counting sort, for `bounds` that are zero. Returns whether `group` is valid."""
    for row in range(row_count):
        if not 0 <= group[row] < group_count:
            return False
        bounds[group[row]] += 1
    for index in range(group_count):
        get_pointer(bounds, index)[1] += bounds[index]
    for row in range(row_count - 1, -1, -1):  # moves each bound from its group's end to its start
        bounds[group[row]] -= 1
        order[bounds[group[row]]] = row
    return True


@compile_entry_point()
def _copy_to_columns(
    pool: Pool, batch: Array, group: Array, order: Array, bounds: Array, columns: Array
) -> bool | None:
    """Returns whether all of `batch` is finite, or None if `group` is invalid."""
    indices, group_count = get_pointer(group, 0), len(bounds) - 1
    if not _sort_by_group(
        indices, len(group), group_count, get_pointer(order, 0), get_pointer(bounds, 0)
    ):
        return None
    for index in range(1, 1 if len(group) else len(bounds)):  # an empty `group` is all zeros
        bounds[index] = len(batch)
    has_nan = simd.allocate_block(batch)
    run_workers(pool, _transpose_tiles, (batch, order, columns, None, 1.0, has_nan))
    return bool(has_nan[0] == 0)


@compile_entry_point()
def _copy_from_columns(
    pool: Pool, batch: Array, order: Array, columns: Array, weights: Array, factor: float
) -> None:
    run_workers(pool, _transpose_tiles, (batch, order, columns, weights, factor, None))


@compile_internal
def _transpose_tiles(
    worker: int,
    worker_count: int,
    batch: Array,
    order: Array,
    columns: Array,
    weights: Array | None,
    factor: float,
    has_nan: Pointer | None,
) -> None:
    """Copies to `columns` if `weights` is None; otherwise back, times `weights` and `factor`."""
    row_count, statistic_count = batch.shape
    tiles_per_row, pitch = (statistic_count - 1) // LANES + 1, columns.shape[1]
    tile_count = tiles_per_row * ((row_count - 1) // _TILE_ROWS + 1)
    block, zero_or_nan = simd.allocate_block(batch), simd.zeros(batch)
    is_finite = True
    first_tile, stop_tile = partition_tasks(tile_count, worker, worker_count)
    for tile in range(first_tile, stop_tile):
        top, left = tile // tiles_per_row * _TILE_ROWS, tile % tiles_per_row * LANES
        width = min(LANES, statistic_count - left)
        for first in range(top, min(top + _TILE_ROWS, row_count), LANES):
            height = min(LANES, row_count - first)
            if width <= _MAX_SCALAR_WIDTH:
                for i in range(first, first + height):
                    row = get_pointer(batch, (order[i] if len(order) else i) * statistic_count)
                    for s in range(left, left + width):
                        entry = get_pointer(columns, s * pitch + i)
                        if weights is None:
                            entry[0] = row[s]
                            is_finite &= math.isfinite(row[s])
                        else:
                            row[s] = entry[0] * (weights[s] * batch.dtype.type(factor))
            elif weights is None:
                for i in range(height):
                    index = (order[first + i] if len(order) else first + i) * statistic_count + left
                    simd.store(block, i * LANES, simd.load_until(batch, index, index + width))
                simd.transpose_block(block)
                for j in range(width):
                    values = simd.load(block, j * LANES)
                    zero_or_nan += 0.0 * values
                    simd.store(columns, (left + j) * pitch + first, values)
            else:
                for j in range(width):
                    simd.store(block, j * LANES, simd.load(columns, (left + j) * pitch + first))
                simd.transpose_block(block)
                factors = simd.load_until(weights, left, statistic_count) * factor
                for i in range(height):
                    index = (order[first + i] if len(order) else first + i) * statistic_count + left
                    values = simd.load(block, i * LANES) * factors
                    simd.store_until(batch, index, index + width, values)
    if has_nan is not None and not (is_finite and simd.sum_lanes(zero_or_nan) == 0):
        has_nan[0] = 1
