"""Array-like views that read and convert only the rows that are indexed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pcgan.data.recoding import CodeMap

Rows: TypeAlias = slice | NDArray[np.intp]

_VALUES_PER_READ = 2**16


class View(ABC):
    """Storage for a `Dataset` that, like an array, takes a slice or indices in any order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def __getitem__(self, rows: Rows) -> NDArray[Any]: ...


def index_storage(storage: Any, rows: Rows) -> NDArray[Any]:
    if isinstance(rows, slice) or isinstance(storage, np.ndarray | View):
        return np.asarray(storage[rows])
    # HDF5 is very slow with a list of rows, so nearby rows are read as one slice.
    unique, inverse = np.unique(rows % storage.shape[0], return_inverse=True)
    blocks = unique // max(1, _VALUES_PER_READ // math.prod(storage.shape[1:]))
    runs = np.split(unique, np.flatnonzero(np.diff(blocks)) + 1) if len(rows) else []
    parts = [storage[run[0] : run[-1] + 1][run - run[0]] for run in runs]
    return np.concatenate(parts or [storage[:0]])[inverse]


class MappedView(View):
    """Selected columns of a table, some with other codes."""

    def __init__(
        self, storage: Any, indices: NDArray[np.intp] | None, code_maps: Mapping[int, CodeMap]
    ) -> None:
        self.storage, self.indices, self.code_maps = storage, indices, code_maps
        self.shape = storage.shape if indices is None else (storage.shape[0], len(indices))
        self.dtype = np.dtype(np.float64)

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        stored = index_storage(self.storage, rows)
        values = np.array(stored if self.indices is None else stored[:, self.indices], self.dtype)
        table = values[:, None] if values.ndim == 1 else values
        for index, code_map in self.code_maps.items():
            table[:, index] = code_map.apply(table[:, index])
        return values


class ConcatenatedView(View):
    """Parts along the first axis, each given as a function that reads rows, and a row count."""

    def __init__(self, parts: Sequence[tuple[Callable[[Rows], NDArray[Any]], int]]) -> None:
        self.readers = [reader for reader, _ in parts]
        self.starts = np.cumsum([0, *(row_count for _, row_count in parts)])
        empty = np.concatenate([reader(slice(0)) for reader in self.readers])
        self.shape, self.dtype = (int(self.starts[-1]), *empty.shape[1:]), empty.dtype

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        count = self.shape[0]
        indices = np.arange(*rows.indices(count)) if isinstance(rows, slice) else rows % count
        values = np.empty((len(indices), *self.shape[1:]), self.dtype)
        parts = np.searchsorted(self.starts, indices, side="right") - 1
        for part in np.unique(parts):
            values[parts == part] = self.readers[part](indices[parts == part] - self.starts[part])
        return values


class StructuredView(View):
    """Numeric fields of a structured array or a compound HDF5 dataset, as `[N, fields]`."""

    def __init__(self, records: Any, fields: Sequence[str]) -> None:
        self.records, self.fields = records, fields
        self.shape = (len(records), len(fields))
        self.dtype = np.result_type(*{records.dtype[field] for field in fields})

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        records = index_storage(self.records, rows)
        return np.stack([records[field] for field in self.fields], 1)
