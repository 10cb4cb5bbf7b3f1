"""The scratch memory of the workers."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model
from numpy.typing import DTypeLike

from pcgan_kernels.numba_backend.compiler import Array, intrinsic
from pcgan_kernels.numba_backend.pointers import Pointer, emit_pointer
from pcgan_kernels.numba_backend.simd import LANES

# Values that are located at once, and summed in the batch's dtype before a float64 sum takes over.
CHUNK_SIZE = 512
# The longest range of lattice nodes for which each alignment of a window gets its own sums.
MAX_ALIGNED_RANGE = 1024
# The capacity for the fine kernel, which bounds the width of a Gaussian on a coarse lattice.
MIN_TABLE_SIZE, TABLE_SIZE_PER_NODE = 2**16, 8
# The capacity for the cells of `moments.py`: in a lattice, and in one window.
MAX_CELLS, MAX_WINDOW_CELLS = 8192, 512
MOMENT_COUNT = LANES // 2
_MAX_COARSE_PADDING = 512
_CACHE_LINE_BYTES = 64


class Workspace(NamedTuple):
    """One worker's arrays, in the batch's dtype unless noted. Each starts on a cache line."""

    # Per value of a chunk.
    positions: Pointer  # float64, in grid nodes
    starts: Pointer  # int32: the value's cell, or the lattice node at which its window starts
    offsets: Pointer  # [4, CHUNK_SIZE]: in the cell, or see `kernel_values.store_offsets`
    overshoots: Pointer  # signed; NaN for a value that is not finite
    jacobians: Pointer  # the derivative of asinh or of the identity
    unit_weights: Pointer
    terms: Pointer  # [CHUNK_SIZE, LANES]: the kernel's derivative, then its product with the slope
    # Per node of the lattice, with space for a window after the last node.
    partial_sums: Pointer
    total_sums: Pointer  # float64, of the nodes or the cells' moments; zero between rows
    lattice_values: Pointer  # masses or slopes
    fine_kernel: Pointer
    # MOMENT_COUNT entries per cell.
    cell_values: Pointer  # moments, or the coefficients of the derivative
    value_table: Pointer
    derivative_table: Pointer
    # Per node of the grid.
    row: Pointer  # one row of `mass` or `slope`; zero from 2 LANES after the last node
    target: Pointer
    density: Pointer
    excess: Pointer  # the density minus the target
    gaps: Pointer  # the cumulative sum of the excess
    transport_slope: Pointer
    quadrature: Pointer  # the weights of the trapezoid rule, then zeros


_FIXED_DTYPES = {"positions": "float64", "starts": "int32", "total_sums": "float64"}


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """`np.empty` that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype).reshape(shape)


@lru_cache(maxsize=8)
def get_workspaces(
    thread_id: int, worker_count: int, node_count: int, dtype: np.dtype[Any]
) -> tuple[Array, Workspace]:
    """The addresses of each worker's fields, `[worker_count, fields]`, and the arrays behind them.

    Each `thread_id` gets its own. One array of addresses is much quicker to pass to compiled code
    than the arrays, which the caller must keep alive during the call.
    """
    lattice_length = 2 * (node_count + _MAX_COARSE_PADDING)
    lengths = Workspace(
        positions=CHUNK_SIZE,
        starts=CHUNK_SIZE,
        offsets=4 * CHUNK_SIZE,
        overshoots=CHUNK_SIZE,
        jacobians=CHUNK_SIZE,
        unit_weights=CHUNK_SIZE,
        terms=CHUNK_SIZE * LANES,
        partial_sums=max(lattice_length, LANES * MAX_ALIGNED_RANGE),
        total_sums=max(lattice_length, MOMENT_COUNT * MAX_CELLS),
        lattice_values=lattice_length,
        fine_kernel=MIN_TABLE_SIZE + TABLE_SIZE_PER_NODE * node_count,
        cell_values=MOMENT_COUNT * MAX_CELLS,
        # A window has at least two nodes, so each margin is at most 1.5 windows and 2 LANES.
        value_table=4 * (MOMENT_COUNT * MAX_WINDOW_CELLS + LANES),
        derivative_table=4 * (MOMENT_COUNT * MAX_WINDOW_CELLS + LANES),
        row=2 * node_count,
        target=node_count,
        density=node_count,
        excess=node_count,
        gaps=node_count,
        transport_slope=node_count,
        quadrature=node_count,
    )
    arrays = Workspace._make(
        allocate_aligned(
            (worker_count, math.ceil(length / LANES + 2) * LANES), _FIXED_DTYPES.get(name, dtype)
        )
        for name, length in zip(Workspace._fields, lengths, strict=True)
    )
    arrays.unit_weights[:] = 1
    arrays.total_sums[:] = arrays.row[:] = arrays.quadrature[:] = 0
    arrays.quadrature[:, : node_count - 1] += 0.5
    arrays.quadrature[:, 1:node_count] += 0.5
    addresses = [[array[worker].ctypes.data for array in arrays] for worker in range(worker_count)]
    return np.array(addresses, np.uintp), arrays


class _WorkspaceType(types.Type):  # type: ignore[misc]
    """A `Workspace` in compiled code: one pointer to its addresses, which is cheap to pass."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Workspace({dtype})")


register_model(_WorkspaceType)(models.OpaqueModel)


@infer_getattr
class _WorkspaceFields(AttributeTemplate):  # type: ignore[misc]
    key = _WorkspaceType

    def generic_resolve(self, workspace: _WorkspaceType, name: str) -> Any:
        return _get_field_type(workspace, name)


def _get_field_type(workspace: _WorkspaceType, name: str) -> Any:
    return types.CPointer(getattr(types, _FIXED_DTYPES.get(name, workspace.dtype.name)))


@lower_getattr_generic(_WorkspaceType)  # type: ignore[untyped-decorator]
def _emit_field(context: Any, builder: Any, workspace: Any, value: Any, name: str) -> Any:
    pointer_type = context.get_value_type(_get_field_type(workspace, name))
    fields = builder.bitcast(value, pointer_type.as_pointer())
    field = builder.load(builder.gep(fields, [cgutils.intp_t(Workspace._fields.index(name))]))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))  # can leave a loop
    return field


@intrinsic
def select_workspace(typing_context: Any, addresses: Any, worker: Any, like: Any) -> Any:
    """The `Workspace` in row `worker` of `addresses`, for a batch with the dtype of `like`."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        index = builder.mul(operands[1], cgutils.intp_t(len(Workspace._fields)))
        row = emit_pointer(context, builder, addresses, operands[0], index)
        return builder.bitcast(row, cgutils.voidptr_t)

    return _WorkspaceType(like.dtype)(addresses, types.intp, like), emit
