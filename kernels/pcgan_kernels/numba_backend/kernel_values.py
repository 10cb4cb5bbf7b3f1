"""Evaluating a kernel on the window of lattice nodes around one value.

Numba compiles the backend separately for each type of `KernelShape`, which includes the degree of
its polynomials, so the per-value loops have no branches on the kernel.
"""

from typing import Any, TypeAlias

import torch
from numpy.polynomial import Polynomial

from pcgan_kernels.layout import ScoreConfig
from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import compile_inline
from pcgan_kernels.numba_backend.lattice import Lattice
from pcgan_kernels.numba_backend.pointers import Pointer, get_pointer
from pcgan_kernels.numba_backend.simd_math import GAUSSIAN_SCALE, evaluate_polynomial, gaussian
from pcgan_kernels.numba_backend.workspace import CHUNK_SIZE
from pcgan_kernels.shapes import get_edge_polynomials

# A function and its derivative, highest power first.
Polynomials: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]] | None
# A compact kernel has its polynomials second if it is cell-averaged, and otherwise first. The
# Gaussian has none.
KernelShape: TypeAlias = tuple[Polynomials, Polynomials]


def make_kernel_shape(config: ScoreConfig, dtype: torch.dtype) -> KernelShape:
    if config.kernel == "gaussian":
        return None, None
    function = Polynomial(get_edge_polynomials(config.kernel, config.cell_averaged, dtype)[0, ::-1])
    if not config.cell_averaged:
        # The kernel is even in t, so it has half the degree in 1 − t², the product of the
        # distances from its two edges.
        one_minus_x = Polynomial([1, -1])
        function = Polynomial(function(one_minus_x).coef[::2])(one_minus_x)
        function -= function.coef[0]  # exactly zero at the edges
    polynomials = tuple(function.coef[::-1].tolist()), tuple(function.deriv().coef[::-1].tolist())
    return (None, polynomials) if config.cell_averaged else (polynomials, None)


@compile_inline
def store_offsets(offsets: Pointer, position: Any, lattice: Lattice) -> None:
    """Stores what `evaluate_kernel` needs for LANES values, each at `position` in its window."""
    if lattice.is_gaussian:
        simd.store(offsets, 0, position * (-GAUSSIAN_SCALE / lattice.width))
    else:
        # Each edge is an integer plus a remainder, so that small distances from it keep their
        # relative accuracy in float32: KL divides by them.
        left, right = position - lattice.radius, position + lattice.radius
        simd.store(offsets, 0, simd.rint(left))
        simd.store(offsets, CHUNK_SIZE, (left - simd.rint(left)) * (1 / lattice.width))
        simd.store(offsets, 2 * CHUNK_SIZE, simd.rint(right))
        simd.store(offsets, 3 * CHUNK_SIZE, (right - simd.rint(right)) * (1 / lattice.width))


@compile_inline
def load_offsets(offsets: Pointer, index: int) -> tuple[float, float, float, float]:
    """Those of value `index`. A loop that stores to memory would reload them in each iteration."""
    first = get_pointer(offsets, index)
    return first[0], first[CHUNK_SIZE], first[2 * CHUNK_SIZE], first[3 * CHUNK_SIZE]


@compile_inline
def evaluate_kernel(
    nodes: Any,
    offsets: tuple[float, ...],
    width: float,
    sampled: Polynomials,
    averaged: Polynomials,
) -> tuple[Any, Any]:
    """One value's kernel at `nodes` of its window, and its derivative by the value's position.

    They lack the factors `Lattice.value_scale` and `Lattice.derivative_scale`. Once this is
    inlined, the result that the caller does not use costs nothing.
    """
    if sampled is None and averaged is None:
        t = nodes * (GAUSSIAN_SCALE / width) + offsets[0]
        value = gaussian(t)
        return value, t * value
    left_node, left_remainder, right_node, right_remainder = offsets
    left, right, scale = nodes - left_node, right_node - nodes, 1 / width
    from_left, from_right = left * scale - left_remainder, right * scale + right_remainder
    if sampled is not None:
        value, derivative = _evaluate_polynomials(sampled, from_left * from_right)
        derivative = derivative * (from_left - from_right)
    if averaged is not None:  # the kernel's integral between the cell's inner and outer boundaries
        inner = simd.minimum(from_left, from_right)
        outer = simd.minimum(
            (left - 1.0) * scale - left_remainder, (right - 1.0) * scale + right_remainder
        )
        outer_value, outer_derivative = _evaluate_polynomials(averaged, outer)
        value, derivative = _evaluate_polynomials(averaged, simd.minimum(inner, 2.0))
        value = value - outer_value
        derivative = simd.where_positive(2.0 - inner, derivative) - outer_derivative
        derivative = derivative * simd.copysign(1.0, from_left - from_right)
    return value, derivative


@compile_inline
def _evaluate_polynomials(polynomials: Any, e: Any) -> tuple[Any, Any]:
    """The value and derivative at `e`, which is zero at the edge of the support; zero outside."""
    e = simd.maximum(e, 0.0)
    derivative = simd.where_positive(e, evaluate_polynomial(polynomials[1], e))
    return evaluate_polynomial(polynomials[0], e), derivative
