"""Raw pointers into contiguous arrays.

Numba passes an array as seven or more scalars and wraps each negative index. With pointers, the
short loops of this backend run faster and compile sooner.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pcgan_kernels.numba_backend.compiler import intrinsic

Pointer: TypeAlias = Any


def emit_pointer(context: Any, builder: Any, base_type: Any, base: Any, index: Any) -> Any:
    # This stops LLVM from unrolling the caller's loops, which slows short loops and compilation.
    builder.function.attributes.add("optsize")
    if isinstance(base_type, types.Array):
        if base_type.layout != "C":
            raise TypeError("the numba backend needs contiguous tensors")
        base = context.make_array(base_type)(context, builder, base).data
    return builder.gep(base, [index])


@intrinsic
def get_pointer(typing_context: Any, base: Any, index: Any) -> Any:
    """The address of element `index` of a pointer or of a flattened array."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emit_pointer(context, builder, base, *operands)

    return types.CPointer(base.dtype)(base, types.intp), emit


@intrinsic
def prefetch(typing_context: Any, base: Any, index: Any) -> Any:
    """Starts loading the cache line of element `index`, which need not be within bounds."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        pointer = emit_pointer(context, builder, base, *operands)
        options = [cgutils.int32_t(x) for x in (0, 3, 1)]  # a read, into all caches, of data
        function_type = ir.FunctionType(ir.VoidType(), [x.type for x in (pointer, *options)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *options])

    return types.none(base, types.intp), emit
