"""Vectors of 16 numbers as a Numba type.

The loops here are too short for the loop vectoriser. LLVM maps a vector onto whichever registers
the CPU has. A scalar operand takes the vector's dtype. Memory accesses check no bounds.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from pcgan_kernels.numba_backend.compiler import intrinsic
from pcgan_kernels.numba_backend.pointers import emit_pointer

LANES = 16
_SEGMENT = 4  # the float32 lanes in 128 bits, within which shuffles are cheapest
_INT32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def emit_constant(vector_type: Any, value: float) -> Any:
    return vector_type([vector_type.element(value)] * vector_type.count)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    indices = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(indices))(indices))


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT32(0))
    return emit_shuffle(builder, vector, vector, [0] * LANES)


def emit_call(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, operands)


def emit_elementwise(builder: Any, name: str, *operands: Any) -> Any:
    """An LLVM intrinsic whose operands and result are vectors of one type."""
    vector_type = operands[0].type
    return emit_call(builder, f"llvm.{name}.{_get_suffix(vector_type)}", vector_type, *operands)


def emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_where_positive(builder: Any, condition: Any, value: Any) -> Any:
    zero = value.type(None)
    return builder.select(builder.fcmp_ordered(">", condition, zero), value, zero)


def emit_conversion(builder: Any, vector: Any, vector_type: Any) -> Any:
    if vector.type == vector_type:
        return vector
    if isinstance(vector_type.element, ir.IntType):
        return builder.fptosi(vector, vector_type)
    widens = isinstance(vector_type.element, ir.DoubleType)
    return builder.fpext(vector, vector_type) if widens else builder.fptrunc(vector, vector_type)


def _get_suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


# Arithmetic


def _define_binary(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Defines `function` for two vectors of one dtype, or for a vector and a scalar."""

    @type_callable(function)
    def _(context: Any) -> Any:
        def infer_type(a: Any, b: Any) -> Vector | None:
            vectors = {operand for operand in (a, b) if isinstance(operand, Vector)}
            return vectors.pop() if len(vectors) == 1 else None

        return infer_type

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def _(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        dtype = signature.return_type.dtype
        a, b = (
            value
            if isinstance(value_type, Vector)
            else emit_broadcast(builder, context.cast(builder, value, value_type, dtype))
            for value, value_type in zip(operands, signature.args, strict=True)
        )
        return emit(builder, a, b)


def _define_unary(name: str) -> Any:
    def infer_type(typing_context: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, x: emit_elementwise(builder, name, *x)

    return intrinsic(infer_type)


def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair of lanes; `b` if either is NaN."""


def minimum(a: Any, b: Any) -> Any:
    """The smaller of each pair of lanes; `b` if either is NaN."""


def copysign(magnitude: Any, sign: Any) -> Any:
    """Each lane of `magnitude` with the sign of that lane of `sign`."""


def where_positive(condition: Any, value: Any) -> Any:
    """`value` in the lanes where `condition` is above zero, and zero in the others."""


_define_binary(operator.add, ir.IRBuilder.fadd)
_define_binary(operator.iadd, ir.IRBuilder.fadd)
_define_binary(operator.sub, ir.IRBuilder.fsub)
_define_binary(operator.mul, ir.IRBuilder.fmul)
_define_binary(operator.truediv, ir.IRBuilder.fdiv)
_define_binary(maximum, _emit_maximum)
_define_binary(minimum, emit_minimum)
_define_binary(
    copysign, lambda builder, *operands: emit_elementwise(builder, "copysign", *operands)
)
_define_binary(where_positive, _emit_where_positive)
absolute, floor, rint, sqrt = map(_define_unary, ("fabs", "floor", "rint", "sqrt"))


# Construction and conversion


@intrinsic
def zeros(typing_context: Any, like: Any) -> Any:
    """Zeros in the dtype of the array or vector `like`."""
    vector = Vector(like.dtype)
    return vector(like), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def arange(typing_context: Any, like: Any) -> Any:
    """0, 1, ..., LANES − 1 in the dtype of `like`."""
    vector = Vector(like.dtype)
    return vector(like), lambda context, *_: context.get_value_type(vector)(list(range(LANES)))


@intrinsic
def convert(typing_context: Any, vector: Any, like: Any) -> Any:
    """`vector` in the dtype of `like`."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emit_conversion(builder, operands[0], context.get_value_type(signature.return_type))

    return Vector(like.dtype)(vector, like), emit


# Memory


def _emit_access(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """A pointer to the vector at `index` of a pointer or of a flattened array."""
    element = emit_pointer(context, builder, array_type, array, index)
    return builder.bitcast(element, context.get_value_type(Vector(array_type.dtype)).as_pointer())


def _emit_if_full(
    builder: Any, count: Any, emit_full: Callable[[], Any], emit_masked: Callable[[Any], Any]
) -> None:
    """Branches on `count`, because a masked access is slow on CPUs without mask registers."""
    is_full = builder.icmp_signed(">=", count, count.type(LANES))
    with builder.if_else(is_full, likely=True) as (full, partial):
        with full:
            emit_full()
        with partial:
            lanes = ir.VectorType(_INT32, LANES)(list(range(LANES)))
            limit = emit_broadcast(builder, builder.trunc(count, _INT32))
            emit_masked(builder.icmp_signed("<", lanes, limit))


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """`array.flat[index : index + LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load(_emit_access(context, builder, array, *operands), align=4)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def load_until(typing_context: Any, array: Any, index: Any, stop: Any) -> Any:
    """`load` with zeros for the elements from index `stop` on, which are not read."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pointer = _emit_access(context, builder, array, *operands[:2])
        vector_type = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, vector_type)
        name = f"llvm.masked.load.{_get_suffix(vector_type)}.p0"

        def emit_masked(mask: Any) -> None:
            arguments = pointer, _INT32(4), mask, vector_type(None)
            builder.store(emit_call(builder, name, vector_type, *arguments), result)

        _emit_if_full(
            builder,
            builder.sub(operands[2], operands[1]),
            lambda: builder.store(builder.load(pointer, align=4), result),
            emit_masked,
        )
        return builder.load(result)

    return Vector(array.dtype)(array, types.intp, types.intp), emit


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Writes `array.flat[index : index + LANES]`, converting `vector` to the array's dtype."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        pointer = _emit_access(context, builder, array, *operands[:2])
        value = emit_conversion(builder, operands[2], context.get_value_type(Vector(array.dtype)))
        builder.store(value, pointer, align=4)

    return types.none(array, types.intp, vector), emit


@intrinsic
def store_until(typing_context: Any, array: Any, index: Any, stop: Any, vector: Any) -> Any:
    """`store` that leaves the elements from index `stop` on unchanged."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        pointer = _emit_access(context, builder, array, *operands[:2])
        value = emit_conversion(builder, operands[3], context.get_value_type(Vector(array.dtype)))
        name = f"llvm.masked.store.{_get_suffix(value.type)}.p0"
        _emit_if_full(
            builder,
            builder.sub(operands[2], operands[1]),
            lambda: builder.store(value, pointer, align=4),
            lambda mask: emit_call(builder, name, ir.VoidType(), value, pointer, _INT32(4), mask),
        )

    return types.none(array, types.intp, types.intp, vector), emit


# Operations across lanes


def _define_reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """A function from a vector to the scalar that `combine` makes of all its lanes."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        value = operands[0]
        while half := value.type.count // 2:
            halves = (emit_shuffle(builder, value, value, range(k, k + half)) for k in (0, half))
            value = combine(builder, *halves)
        return builder.extract_element(value, _INT32(0))

    return intrinsic(lambda typing_context, vector: (vector.dtype(vector), emit))


sum_lanes, min_lanes, max_lanes = map(
    _define_reduction, (ir.IRBuilder.fadd, emit_minimum, _emit_maximum)
)


@intrinsic
def continue_cumsum(typing_context: Any, previous: Any, vector: Any) -> Any:
    """The cumulative sum of `vector`, starting from the last lane of `previous`."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        carry, value = operands
        # Shifts stay within segments, and each later step adds the total of the preceding lanes.
        # Index LANES selects a zero.
        steps = [[i - d if i % _SEGMENT >= d else LANES for i in range(LANES)] for d in (1, 2)]
        steps += [[i // d * d - 1 if i & d else LANES for i in range(LANES)] for d in (4, 8)]
        for lanes in steps:
            value = builder.fadd(value, emit_shuffle(builder, value, value.type(None), lanes))
        return builder.fadd(value, emit_shuffle(builder, carry, carry, [LANES - 1] * LANES))

    return vector(vector, vector), emit


def _emit_exchange(builder: Any, first: Any, second: Any, distance: int) -> list[Any]:
    """One step of a transposition, for two rows whose indices differ by `distance`.

    Each result is at most one instruction per register on AVX-512, AVX2 and NEON.
    """
    count = first.type.count
    if distance >= _SEGMENT:  # swaps runs of `distance` lanes
        lanes = [count + i - distance if i & distance else i for i in range(count)]
    else:  # interleaves the halves of each segment
        lanes = [i - i % _SEGMENT + i % _SEGMENT // 2 + i % 2 * count for i in range(count)]
    shifts = 0, max(distance, _SEGMENT // 2)
    return [emit_shuffle(builder, first, second, (i + shift for i in lanes)) for shift in shifts]


def emit_transposition(builder: Any, rows: list[Any]) -> list[Any]:
    """The columns of a square matrix."""
    rows, distance = list(rows), len(rows)
    while distance := distance // 2:
        for i in range(len(rows)):
            if not i & distance:
                pair = rows[i], rows[i + distance]
                rows[i], rows[i + distance] = _emit_exchange(builder, *pair, distance)
    return rows


# Blocks of LANES vectors


@intrinsic
def allocate_block(typing_context: Any, like: Any) -> Any:
    """A pointer to LANES vectors of zeros in the dtype of `like`, on the caller's stack."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        rows_type = ir.ArrayType(context.get_value_type(Vector(like.dtype)), LANES)
        rows = cgutils.alloca_once(builder, rows_type)
        return builder.bitcast(rows, context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like), emit


def _emit_row_accesses(context: Any, builder: Any, block_type: Any, block: Any) -> list[Any]:
    indices = map(cgutils.intp_t, range(0, LANES * LANES, LANES))
    return [_emit_access(context, builder, block_type, block, index) for index in indices]


@intrinsic
def transpose_block(typing_context: Any, block: Any) -> Any:
    """Transposes `block` in place."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        pointers = _emit_row_accesses(context, builder, block, operands[0])
        rows = [builder.load(pointer, align=4) for pointer in pointers]
        for row, pointer in zip(emit_transposition(builder, rows), pointers, strict=True):
            builder.store(row, pointer, align=4)

    return types.none(block), emit


@intrinsic
def sum_block_rows(typing_context: Any, block: Any) -> Any:
    """The sum of each row of `block`, in a third of the instructions of `sum_lanes` on each."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pointers = _emit_row_accesses(context, builder, block, operands[0])
        rows = [builder.load(pointer, align=4) for pointer in pointers]
        while half := len(rows) // 2:
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.fadd(*_emit_exchange(builder, *pair, half)) for pair in pairs]
        return rows[0]

    return Vector(block.dtype)(block), emit
