"""Running a compiled function on Numba's thread pool, with torch's thread count.

`run_workers` calls the pool's `parallel_for` directly. A `prange` would compile its body three
more times, and would start the pool and use all of its threads whatever torch's count is.
"""

import os
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import numba
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from pcgan_kernels.numba_backend.compiler import compile_internal, intrinsic

Result = TypeVar("Result")
# The number of workers, and the address of `parallel_for`.
Pool = tuple[int, int]

# Held while the pool is in use: the workqueue threading layer aborts on a concurrent call.
_pool_lock = Lock()


def call_with_pool(function: Callable[..., Result], parallel: bool, *arguments: Any) -> Result:
    """Calls `function(pool, *arguments)`, with one worker if `parallel` is false or the pool busy.

    The results must not depend on the number of workers.
    """
    thread_count = torch.get_num_threads() if parallel else 1
    if thread_count == 1 or not _pool_lock.acquire(blocking=False):
        return function((1, 0), *arguments)
    try:
        pool_size, address = _start_pool()
        return function((min(thread_count, pool_size), address), *arguments)
    finally:
        _pool_lock.release()


@cache
def _start_pool() -> Pool:
    thread_count = torch.get_num_threads()
    numba.get_num_threads()  # starts the pool, which resets the OpenMP count that torch shares
    if torch.get_num_threads() != thread_count:
        torch.set_num_threads(thread_count)
    return numba.config.NUMBA_NUM_THREADS, binding.address_of_symbol("numba_parallel_for")


if hasattr(
    os, "register_at_fork"
):  # OpenMP does not survive a fork, so a child never gets the lock
    os.register_at_fork(after_in_child=lambda: _pool_lock.acquire(blocking=False))


@compile_internal
def partition_tasks(task_count: int, worker: int, worker_count: int) -> tuple[int, int]:
    """The start and stop of the tasks of `worker`."""
    return task_count * worker // worker_count, task_count * (worker + 1) // worker_count


@intrinsic
def run_workers(typing_context: Any, pool: Any, function: Any, arguments: Any) -> Any:
    """Calls `function(worker, worker_count, *arguments)` for each worker. It must not raise."""
    worker_signature = function.get_call_type(
        typing_context, (types.intp, types.intp, *arguments), {}
    )

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        worker_count, address = cgutils.unpack_tuple(builder, operands[0])
        payload = cgutils.alloca_once_value(
            builder, cgutils.make_anonymous_struct(builder, [worker_count, operands[2]])
        )
        compiled = function.dispatcher.overloads[worker_signature.args]
        context.add_linking_libs([compiled.library])
        loop = _emit_worker_loop(context, builder.module, compiled, payload.type)

        # One "array" at address 0 with a stride of 1, so that its pointers are worker indices.
        zero, one = cgutils.intp_t(0), cgutils.intp_t(1)
        loop_arguments = [cgutils.alloca_once_value(builder, x) for x in (zero, worker_count, one)]
        with builder.if_else(builder.icmp_signed("==", worker_count, one)) as (serial, parallel):
            with serial:
                builder.call(loop, [*loop_arguments, payload])
            with parallel:
                inner_dimension_count, array_count = zero, one
                values = [loop, *loop_arguments, payload]
                values += [inner_dimension_count, array_count, worker_count]
                function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
                builder.call(builder.inttoptr(address, function_type.as_pointer()), values)

    return types.none(pool, function, arguments), emit


def _emit_worker_loop(context: Any, module: Any, compiled: Any, payload_type: Any) -> Any:
    """A NumPy ufunc loop `(pointers, dimensions, strides, data)` that runs a range of workers."""
    parameter_types = [*[cgutils.intp_t.as_pointer()] * 3, payload_type]
    name = module.get_unique_name(f"worker_loop.{compiled.fndesc.mangled_name}")
    loop = ir.Function(module, ir.FunctionType(ir.VoidType(), parameter_types), name)
    loop.linkage = "internal"
    loop.attributes.add("noinline")
    builder = ir.IRBuilder(loop.append_basic_block())
    first_worker, count, _, payload = map(builder.load, loop.args)
    worker_count, arguments = cgutils.unpack_tuple(builder, payload)
    with cgutils.for_range(builder, count) as iteration:
        worker = builder.add(first_worker, iteration.index)
        values = [worker, worker_count, *cgutils.unpack_tuple(builder, arguments)]
        context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)
    builder.ret_void()
    return loop
