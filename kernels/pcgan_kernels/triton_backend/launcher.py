"""Declaring and launching kernels."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import triton
import triton.language as tl

INTERPRETED: bool = triton.knobs.runtime.interpret
VENDOR = "hip" if torch.version.hip else "cuda"

Constants: TypeAlias = tuple[Any, ...]

device_function: Callable[[Callable[..., Any]], Any] = triton.jit
_compiled_kernels: dict[tuple[Any, ...], Any] = {}


class Tiles(NamedTuple):
    """The shape of a program. Its tensors are `[1, lanes]`, or `[taps, lanes]` inside a window."""

    warps: int
    lanes: int  # rows (samples, nodes or bins) × statistics
    statistics: int = 1
    taps: int = 1  # neighbours of each row that are visited at once
    unroll: int = 1  # blocks of rows that are loaded at once
    registers: int = 96  # per thread, at most; fewer let more programs share a multiprocessor


def declare_kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, compiled once for all sizes and alignments. Constants come last."""
    parameters = inspect.signature(function).parameters.values()
    run_time = [p.name for p in parameters if p.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=run_time)


def get_compiler_options(tiles: Tiles) -> dict[str, int]:
    if VENDOR == "hip":  # its warps have 64 threads
        return {"num_warps": max(1, tiles.warps // 2), "enable_fp_fusion": True}
    return {"num_warps": tiles.warps, "enable_fp_fusion": True, "maxnreg": tiles.registers}


@device_function
def mask_if(mask: tl.tensor, flag: tl.tensor) -> tl.tensor:
    """`mask & (flag != 0)` for a scalar `flag`, which the interpreter broadcasts as an integer."""
    return tl.where(mask, flag, 0) != 0


def launch_kernel(
    kernel: Any,
    program_count: int,
    tiles: Tiles,
    arguments: tuple[Any, ...],
    constants: Constants,
) -> None:
    """Runs `kernel` in the current stream of its first argument's device.

    The first argument's dtype and `constants` must determine the types of all arguments, because
    they select the compiled code. That skips Triton's own lookup, which costs more than a launch.
    """
    first = arguments[0]
    if INTERPRETED:
        with np.errstate(all="ignore"):  # masked lanes overflow, which a GPU ignores
            kernel[(program_count,)](*arguments, *constants)
        return
    device_index = first.get_device()
    if device_index != torch.cuda.current_device():
        with torch.cuda.device(device_index):
            launch_kernel(kernel, program_count, tiles, arguments, constants)
        return
    key = (kernel.fn, device_index, first.dtype, tiles, constants)
    if (compiled := _compiled_kernels.get(key)) is None:
        options = get_compiler_options(tiles)
        _compiled_kernels[key] = kernel[(program_count,)](*arguments, *constants, **options)
    else:
        compiled[program_count, 1, 1](*arguments, *constants)
