"""Reading the real data in chunks, so that it may be larger than memory."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from pcgan.errors import InputError
from pcgan.loss.precision import get_fit_device, get_widest_dtype

_CHUNK_VALUES = 2**18
_CACHE_BYTES = 2**27


class Rows(Protocol):
    """Samples along the first axis: a tensor, an array, a memory map or an HDF5 dataset."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> Any: ...


class RowSubset:
    """The rows of `real` at the ascending `indices`, which are read on demand."""

    def __init__(self, real: Rows, indices: NDArray[np.intp]) -> None:
        self.real, self.indices = real, indices
        self.shape = (len(indices), *real.shape[1:])
        self.storage_rows = get_source_rows(real)[indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Any) -> Any:
        return self.real[self.indices[rows]]


class Chunks:
    """`function` of the data, one chunk at a time, on the device of the fit.

    A small result is cached for later passes.
    """

    def __init__(self, real: Rows, function: Callable[[Tensor], Tensor]) -> None:
        self.real, self.function = real, function
        self.row_count = max(1, _CHUNK_VALUES // math.prod(real.shape[1:]))
        self.cache: Tensor | None = None  # one tensor, since many would fragment the heap
        self.cached_count = 0

    def __iter__(self) -> Iterator[Tensor]:
        for start in range(0, len(self.real), self.row_count):
            rows = slice(start, start + self.row_count)
            if self.cache is not None and start < self.cached_count:
                yield self.cache[rows]
                continue
            with torch.no_grad():
                z = self.function(as_float_tensor(self.real[rows]))
            z = z.detach().to(get_fit_device(z.device))
            if not start and z[0].nbytes * len(self.real) <= _CACHE_BYTES:
                self.cache = z.new_empty(len(self.real), *z.shape[1:])
            if self.cache is not None:
                self.cache[rows], self.cached_count = z, rows.stop
            yield z


def as_rows(real: Rows) -> Rows:
    """`real`, or an array of it if it is a list or a data frame."""
    if not hasattr(real, "shape") or hasattr(real, "to_numpy"):
        real = np.asarray(real)
    if len(real.shape) == 0 or len(real) < 2 or 0 in real.shape:
        raise InputError(f"real has shape {list(real.shape)}; it needs at least 2 samples")
    return real


def get_source_rows(real: Rows) -> NDArray[np.intp]:
    """The index of each row in the user's data, of which `real` may be a subset."""
    storage_rows: NDArray[np.intp] | None = getattr(real, "storage_rows", None)
    return np.arange(len(real)) if storage_rows is None else storage_rows


def as_float_tensor(values: Tensor | ArrayLike, parameter: str = "the data") -> Tensor:
    """`values` in float32, or in float64 if float32 would round them."""
    if isinstance(values, Tensor):
        if values.is_complex():
            raise InputError(f"{parameter} has type {values.dtype}; pass real numbers")
        is_wide = values.dtype in (torch.float64, torch.int64, torch.int32)
        return values.to(get_widest_dtype(values.device) if is_wide else torch.float32)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{parameter} has type {array.dtype}; pass real numbers")
    is_wide = np.result_type(array.dtype, np.float32) != np.float32
    return torch.from_numpy(array.astype(np.float64 if is_wide else np.float32, order="C"))
