"""Numba's compiler options and its disk cache."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numba.extending
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "fastmath": {"contract"},  # no reassociation: the order of the additions preserves accuracy
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "nogil": True,
}


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A function for compiled code, from one that returns its signature and emits its LLVM IR."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


def compile_internal(function: Function) -> Function:
    """Compiles a function that only compiled code calls, and that allocates no arrays.

    Without Numba's runtime there are no reference counts for the threads to contend on.
    """
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS))


def compile_inline(function: Function) -> Function:
    """`compile_internal` for a function that LLVM must inline into its callers' loops."""
    options = {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(function, **options, **_OPTIONS))


def compile_entry_point(*, allocates: bool = False) -> Callable[[Function], Function]:
    """Compiles a function that Python calls, and caches it if a directory is writable."""

    def compile_function(function: Function) -> Function:
        # Numba's cache detects changes to the function's own file only, not to its callees.
        function.__qualname__ += f"_{_compute_source_checksum():x}"
        try:
            return cast(Function, numba.njit(function, cache=True, _nrt=allocates, **_OPTIONS))
        except RuntimeError:
            return cast(Function, numba.njit(function, _nrt=allocates, **_OPTIONS))

    return compile_function


@cache
def _compute_source_checksum() -> int:
    directory = Path(__file__).parent
    shared = [directory.parent / name for name in ("layout.py", "shapes.py")]
    return zlib.crc32(b"".join(map(Path.read_bytes, [*sorted(directory.glob("*.py")), *shared])))
