"""Polynomials, the Gaussian and the logarithm on SIMD vectors."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.polynomial import Chebyshev, Polynomial

from pcgan_kernels.numba_backend.compiler import intrinsic
from pcgan_kernels.numba_backend.simd import (
    LANES,
    emit_broadcast,
    emit_constant,
    emit_elementwise,
    emit_minimum,
)

GAUSSIAN_SCALE = math.sqrt(0.5 / math.log(2))  # exp(−t²/2) = gaussian(GAUSSIAN_SCALE t)


def emit_horner(builder: Any, coefficients: Iterable[Any], x: Any) -> Any:
    value, *remaining = coefficients
    for coefficient in remaining:
        value = emit_elementwise(builder, "fmuladd", value, x, coefficient)
    return value


@intrinsic
def evaluate_polynomial(typing_context: Any, coefficients: Any, x: Any) -> Any:
    """The polynomial with a tuple of `coefficients`, highest power first."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vectors = (
            emit_broadcast(builder, context.cast(builder, value, coefficients.dtype, x.dtype))
            for value in cgutils.unpack_tuple(builder, operands[0])
        )
        return emit_horner(builder, vectors, operands[1])

    return x(coefficients, x), emit


@intrinsic
def gaussian(typing_context: Any, t: Any) -> Any:
    """2^(−t²), but at least 2^−80 (float32) or 2^−500, so that its products are not denormal."""
    degree, max_exponent = (5, 80) if t.dtype == types.float32 else (11, 500)
    fit = Chebyshev.interpolate(lambda x: np.exp2(-x), degree, domain=[-0.5, 0.5])
    coefficients = fit.convert(kind=Polynomial).coef[::-1]
    mantissa_bits = np.finfo(t.dtype.name).nmant

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        reals, integers = operands[0].type, ir.VectorType(ir.IntType(t.dtype.bitwidth), LANES)
        square = builder.fmul(operands[0], operands[0])
        square = emit_minimum(builder, square, emit_constant(reals, max_exponent))
        # Adding 2^mantissa_bits rounds to an integer, and leaves that in the lowest bits.
        shift = emit_constant(reals, 2**mantissa_bits)
        shifted = builder.fadd(square, shift)
        fraction = builder.fsub(square, builder.fsub(shifted, shift))
        value = emit_horner(builder, (emit_constant(reals, c) for c in coefficients), fraction)
        exponent = builder.shl(
            builder.bitcast(shifted, integers), emit_constant(integers, mantissa_bits)
        )
        return builder.bitcast(builder.sub(builder.bitcast(value, integers), exponent), reals)

    return t(t), emit


@intrinsic
def log_ratio(typing_context: Any, a: Any, b: Any, difference: Any) -> Any:
    """ln(a / b) for positive vectors. Near a = b it is as accurate as `difference`, a − b."""
    bit_count, mantissa_bits = a.dtype.bitwidth, np.finfo(a.dtype.name).nmant
    # ln((1 + s) / (1 − s)) / s = 2 atanh(s) / s, as a polynomial in s² for |s| up to 0.21.
    series = Polynomial([2 / power for power in range(1, 31, 2)])
    fit = series.convert(kind=Chebyshev, domain=[0, 0.21**2]).cutdeg(3 if bit_count == 32 else 7)
    coefficients = fit.convert(kind=Polynomial).coef[::-1]

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        numerator, denominator, difference = operands
        reals, integers = numerator.type, ir.VectorType(ir.IntType(bit_count), LANES)
        a_bits, b_bits = (builder.bitcast(x, integers) for x in (numerator, denominator))
        # The difference of the bit patterns approximates log₂(a / b). Rounded, it is the exponent
        # of a power of two that scales b to within a factor of 1.51 of a.
        half, mask = (emit_constant(integers, x << mantissa_bits - 1) for x in (1, -2))
        exponent = builder.and_(builder.add(builder.sub(a_bits, b_bits), half), mask)
        scaled = builder.bitcast(builder.add(b_bits, exponent), reals)
        is_near = builder.icmp_signed("==", exponent, integers(None))
        difference = builder.select(is_near, difference, builder.fsub(numerator, scaled))
        s = builder.fdiv(difference, builder.fadd(numerator, scaled))
        constants = (emit_constant(reals, c) for c in coefficients)
        remainder = builder.fmul(s, emit_horner(builder, constants, builder.fmul(s, s)))
        # AVX2 converts only 32-bit integers.
        exponent = builder.lshr(exponent, emit_constant(integers, bit_count - 32))
        exponent = builder.trunc(exponent, ir.VectorType(ir.IntType(32), LANES))
        unit = emit_constant(reals, math.log(2) * 2.0 ** (bit_count - 32 - mantissa_bits))
        return emit_horner(builder, (unit, remainder), builder.sitofp(exponent, reals))

    return a(a, a, a), emit
