"""A Gaussian's sums over many values, from the values' moments in cells of the lattice.

Within a cell, the kernel at each node is a polynomial in a value's offset from the cell's centre.
So a value only adds the powers of its offset to its cell, and one filter turns the sums into the
nodes' masses. The transposed filter turns the slope into a polynomial for each cell's derivatives.

With m cells per node and a window of W nodes, node n sums the cells from (n + 1) m to
(n + 1 + W) m. The first and the last cell reach no node, and take all distant values.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import compile_inline, compile_internal, intrinsic
from pcgan_kernels.numba_backend.lattice import Lattice
from pcgan_kernels.numba_backend.pointers import Pointer, emit_pointer, get_pointer
from pcgan_kernels.numba_backend.resampling import Filter, compute_margin
from pcgan_kernels.numba_backend.simd import LANES
from pcgan_kernels.numba_backend.simd_math import GAUSSIAN_SCALE, emit_horner
from pcgan_kernels.numba_backend.workspace import MOMENT_COUNT

_CHEBYSHEV_OFFSETS = np.polynomial.chebyshev.chebpts1(MOMENT_COUNT) / 2
# Row i has the coefficients of the polynomial that is 1 at offset i and 0 at the others.
_LAGRANGE_BASIS = np.zeros((MOMENT_COUNT, LANES))
_LAGRANGE_BASIS[:, :MOMENT_COUNT] = np.linalg.inv(np.vander(_CHEBYSHEV_OFFSETS, increasing=True)).T


@compile_inline
def get_moment_filter(lattice: Lattice, table: Pointer) -> Filter:
    """The filter between the nodes and the cells' moments, with its taps in `table`."""
    stride = lattice.cells_per_node * MOMENT_COUNT
    taps = get_pointer(table, compute_margin(stride))
    return Filter(taps, lattice.window_size * stride, stride, stride)


@compile_internal
def tabulate_polynomials(lattice: Lattice, value_table: Pointer, derivative_table: Pointer) -> None:
    """Interpolates the results of `evaluate_kernel` in each cell of a window."""
    _, length, stride, _ = get_moment_filter(lattice, value_table)
    margin, cell_size = compute_margin(stride), 1 / lattice.cells_per_node
    for index in range(0, length + 2 * margin, MOMENT_COUNT):
        distance = lattice.window_size / 2 - ((index - margin) / MOMENT_COUNT + 0.5) * cell_size
        values = derivatives = simd.zeros(_LAGRANGE_BASIS)
        # Beyond the radius the kernel is so steep that a polynomial could be negative.
        for i in range(MOMENT_COUNT if abs(distance) < lattice.radius else 0):
            t = (distance - _CHEBYSHEV_OFFSETS[i] * cell_size) * (GAUSSIAN_SCALE / lattice.width)
            term = simd.load(_LAGRANGE_BASIS, i * LANES) * math.exp2(-t * t)
            values += term
            derivatives += t * term
        simd.store(value_table, index, values)
        simd.store(derivative_table, index, derivatives)


def _emit_cell_accesses(
    context: Any, builder: Any, signature: Any, operands: Any, first_lane: int
) -> list[Any]:
    """Pointers to the rows of operand 0 for MOMENT_COUNT cell indices of operand 1."""
    table, cells = zip(signature.args[:2], operands[:2], strict=True)
    row_type = ir.VectorType(context.get_value_type(table[0].dtype), MOMENT_COUNT)
    rows = builder.bitcast(table[1], row_type.as_pointer())
    lanes = map(cgutils.intp_t, range(first_lane, first_lane + MOMENT_COUNT))
    indices = (builder.load(emit_pointer(context, builder, *cells, lane)) for lane in lanes)
    return [builder.gep(rows, [builder.zext(index, cgutils.intp_t)]) for index in indices]


def _emit_half(builder: Any, vector: Any, first_lane: int) -> Any:
    return simd.emit_shuffle(builder, vector, vector, range(first_lane, first_lane + MOMENT_COUNT))


@intrinsic
def add_moments(typing_context: Any, sums: Any, cells: Any, offsets: Any, weights: Any) -> Any:
    """Adds `weights[i] * offsets[i] ** k` to `sums[cells[i], k]` for each lane i and moment k."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        for first_lane in (0, MOMENT_COUNT):
            factor, *powers = (_emit_half(builder, x, first_lane) for x in operands[2:])
            while len(powers) < MOMENT_COUNT:
                powers += [builder.fmul(power, factor) for power in powers]
                factor = builder.fmul(factor, factor)
            pointers = _emit_cell_accesses(context, builder, signature, operands, first_lane)
            for pointer, row in zip(
                pointers, simd.emit_transposition(builder, powers), strict=True
            ):
                total = builder.load(pointer, align=4)
                total = builder.fadd(total, simd.emit_conversion(builder, row, total.type))
                builder.store(total, pointer, align=4)

    return types.none(sums, cells, offsets, weights), emit


@intrinsic
def evaluate_cells(typing_context: Any, coefficients: Any, cells: Any, offsets: Any) -> Any:
    """The sum of `coefficients[cells[i], k] * offsets[i] ** k` over k, for each lane i."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        halves = []
        for first_lane in (0, MOMENT_COUNT):
            pointers = _emit_cell_accesses(context, builder, signature, operands, first_lane)
            columns = simd.emit_transposition(builder, [builder.load(p, align=4) for p in pointers])
            x = _emit_half(builder, operands[2], first_lane)
            halves.append(emit_horner(builder, reversed(columns), x))
        return simd.emit_shuffle(builder, halves[0], halves[1], range(LANES))

    return offsets(coefficients, cells, offsets), emit
