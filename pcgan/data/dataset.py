"""Samples in memory or on disk, with their metadata."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import ColumnFormat
from pcgan.data.encoding import is_exact_as_float
from pcgan.data.kinds import DEFAULT_STATISTICS, Kind, infer_kind
from pcgan.data.recoding import CodeMap, merge_formats
from pcgan.data.tables import load_dataframe
from pcgan.data.views import ConcatenatedView, MappedView, index_storage
from pcgan.errors import InputError, format_names

FloatArray: TypeAlias = NDArray[np.floating[Any]]
RowIndex: TypeAlias = slice | Sequence[int] | NDArray[np.integer[Any]]

MAX_ROWS = 10**9
MAX_VALUES_PER_SAMPLE = 2**18
_VALUES_PER_CHUNK = 2**19  # a few megabytes, so that work on a chunk stays in the cache


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples along the first axis. Create one with `as_dataset` or `read`.

    Nothing is read until it is indexed or iterated. The result is a new C-ordered array of
    `dtype`. In a table, NaN is a missing value, and `formats` says what the values of a text or
    time column stand for. Any other NaN, and infinity, raise an error.

    >>> data = as_dataset(np.arange(6, dtype=">i2").reshape(3, 2), columns=["a", "b"])
    >>> data.kind, data.shape, data.default_statistics
    ('table', (3, 2), ('columns',))
    >>> data.select(["b"]).subset([2, 0])[:]
    array([[5.],
           [1.]], dtype=float32)
    """

    storage: Any  # an array, a memory map or an HDF5 dataset
    kind: Kind
    columns: tuple[str, ...] | None = None
    source: str = "the data"  # its name in error messages
    storage_rows: NDArray[np.intp] | None = None
    column_indices: NDArray[np.intp] | None = None
    formats: tuple[ColumnFormat, ...] | None = None  # None for a plain array
    must_be_complete: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        row_count, *sample_shape = self.storage.shape
        return (
            row_count if self.storage_rows is None else len(self.storage_rows),
            *(sample_shape if self.column_indices is None else self.column_indices.shape),
        )

    @property
    def sample_size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 where that holds the stored type exactly, else float64."""
        exact = np.can_cast(self.storage.dtype, np.float32)
        return np.dtype(np.float32 if exact else np.float64)

    @property
    def default_statistics(self) -> tuple[str, ...]:
        """The names of the built-in statistics that suit this kind of data."""
        return DEFAULT_STATISTICS[self.kind]

    @property
    def allows_missing(self) -> bool:
        return self.kind == "table" and len(self.shape) <= 2 and not self.must_be_complete

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: RowIndex) -> FloatArray:
        """Read the rows of a slice, or of indices in any order and with repeats."""
        rows = index if isinstance(index, slice) else np.asarray(index, np.intp)
        stored = self._read_rows(rows)
        values = np.array(stored, self.dtype, order="C")
        is_invalid = np.isinf(values) if self.allows_missing else ~np.isfinite(values)
        if is_invalid.any():
            raise self._build_non_finite_error(values, is_invalid, rows)
        if not is_exact_as_float(stored):
            message = f"{self.source} has integers above 2**53, which are rounded"
            warnings.warn(f"{message}; in a table with column names they stay exact", stacklevel=1)
        return values

    def chunks(self, row_count: int | None = None) -> Iterator[FloatArray]:
        """Yield all samples in order, `row_count` or a few megabytes at a time."""
        row_count = row_count or max(1, _VALUES_PER_CHUNK // self.sample_size)
        for start in range(0, len(self), row_count):
            yield self[start : start + row_count]

    def require_complete(self) -> "Dataset":
        """The same data, whose missing values raise an error when they are read."""
        return replace(self, must_be_complete=True)

    def recode(self, formats: Sequence[ColumnFormat] | None) -> "Dataset":
        """The same data with the codes of `formats`, to which its other labels are appended.

        The values of a plain array, which has no formats, are taken to be those codes already.
        """
        if formats is None or tuple(formats) == self.formats:
            return self
        if len(formats) != self.sample_size:
            raise InputError(
                f"{self.source} has shape {list(self.shape)}, but {len(formats)} columns are "
                "expected; select the same ones with --columns"
            )
        if self.formats is None:
            return replace(self, formats=tuple(formats))
        merged, code_maps = [], {}
        for index, (target, current) in enumerate(zip(formats, self.formats, strict=True)):
            name = repr(self.columns[index]) if self.columns else index
            numbers = self._find_distinct(index) if target.labels and not current.labels else ()
            description = f"column {name} of {self.source}"
            column_format, code_map = merge_formats(target, current, description, numbers)
            merged.append(column_format)
            if not np.array_equal(*code_map):
                code_maps[index] = code_map
        return replace(self._map_codes(code_maps), formats=tuple(merged))

    def subset(self, index: RowIndex) -> "Dataset":
        """Select rows without reading them."""
        rows = (
            np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        )
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)
        return replace(self, storage_rows=self.get_storage_rows(rows + len(self) * (rows < 0)))

    def subsample(self, count: int) -> "Dataset":
        """Select at most `count` evenly spaced rows, so that a sorted file is covered too."""
        if len(self) <= count:
            return self
        rows = np.arange(count) * len(self) // count
        return replace(self, storage_rows=self.get_storage_rows(rows))

    def select(self, columns: Sequence[str]) -> "Dataset":
        """Select columns of `[N, L]` data by name, or by index if they have no names."""
        if len(self.shape) != 2:
            raise InputError(
                f"--columns is {list(columns)}, but {self.source} has shape {list(self.shape)}; "
                "omit it unless the data is [N, L]"
            )
        available = self.columns or [str(index) for index in range(self.shape[1])]
        indices = np.array(find_columns(columns, available, self.source), np.intp)
        selection = replace(
            self,
            columns=tuple(columns) if self.columns else None,
            column_indices=indices if self.column_indices is None else self.column_indices[indices],
            formats=self.formats and tuple(self.formats[index] for index in indices),
        )
        return replace(selection, kind=selection._infer_kind())

    def get_storage_rows(self, rows: Any) -> Any:
        """Translate an index, an array of indices or a slice to the rows of `storage`."""
        return rows if self.storage_rows is None else self.storage_rows[rows]

    def _find_distinct(self, index: int) -> NDArray[np.float64]:
        parts = [np.unique(chunk.reshape(len(chunk), -1)[:, index]) for chunk in self.chunks()]
        distinct = np.unique(np.concatenate(parts, dtype=np.float64))
        return distinct[~np.isnan(distinct)]

    def _map_codes(self, code_maps: dict[int, CodeMap]) -> "Dataset":
        if not code_maps:
            return self
        view = MappedView(self.storage, self.column_indices, code_maps)
        return replace(self, storage=view, column_indices=None)

    def _infer_kind(self) -> Kind:
        if not all(each.is_numeric for each in self.formats or ()):
            return "table"
        probe = self.subsample(max(8, min(512, _VALUES_PER_CHUNK // self.sample_size)))
        values = probe._read_rows(slice(None))
        # NaN may be in a column that is about to be dropped, so it is not rejected here.
        return infer_kind(np.where(np.isfinite(values), values, 0), self.columns)

    def _read_rows(self, rows: slice | NDArray[np.intp]) -> NDArray[Any]:
        try:
            values = index_storage(self.storage, self.get_storage_rows(rows))
        except OSError as error:
            raise InputError(f"cannot read {self.source} ({error}); save it again") from error
        return values if self.column_indices is None else values[:, self.column_indices]

    def _build_non_finite_error(self, values: FloatArray, is_invalid: Any, rows: Any) -> InputError:
        row, *position = np.argwhere(is_invalid)[0].tolist()
        value = values[row, *position]
        row = range(len(self))[rows][row] if isinstance(rows, slice) else rows[row]
        location, hint = f"row {self.get_storage_rows(row)}", "drop or fill such rows"
        if len(position) == 1:
            [column] = position
            index = column if self.column_indices is None else self.column_indices[column]
            location += f", column {repr(self.columns[column]) if self.columns else index}"
            hint += ", or select other columns with --columns"
            if self.kind == "signal" and np.isnan(value):
                hint += "; if these are not signals, pass --kind table"
        elif position:
            location += f", position {position}"
        return InputError(f"{self.source} has {value} in {location} (counting from 0); {hint}")


def as_dataset(
    data: Any,
    *,
    kind: Kind | None = None,
    columns: Sequence[str] | None = None,
    source: str = "the data",
    formats: Sequence[ColumnFormat] | None = None,
) -> Dataset:
    """Wrap an array, a tensor or an HDF5 dataset without copying it, or encode a data frame.

    Args:
        data: Samples along the first axis. A `Dataset` passes through.
        kind: Overrides the kind that is inferred from the values (see `infer_kind`).
        columns: Names for the columns of `[N]` or `[N, L]` data.
        source: The name of the data in error messages.
        formats: What the values of each column of an array stand for.
    """
    if isinstance(data, Dataset):
        dataset = replace(data, columns=tuple(columns)) if columns else data
    else:
        if columns is None and any(isinstance(name, str) for name in getattr(data, "columns", [])):
            columns = [str(name) for name in data.columns]
        if hasattr(data, "iloc") and 0 not in data.shape:  # a data frame or a series
            storage, formats = load_dataframe(data, source)
        else:
            storage = _as_storage(data, source)
        _validate_storage(storage.shape, storage.dtype, source)
        dataset = Dataset(storage, "table", tuple(columns) if columns else None, source)
        dataset = dataset.recode(formats)
    shape, valid_kinds = list(dataset.shape), get_args(Kind)[: len(dataset.shape)]
    if dataset.columns and len(dataset.columns) != dataset.sample_size:
        raise InputError(
            f"columns has {len(dataset.columns)} names, but {dataset.source} has shape {shape}"
        )
    if kind is None:
        kind = dataset.kind if isinstance(data, Dataset) else dataset._infer_kind()
    elif kind not in valid_kinds:
        raise InputError(
            f"kind is {kind!r}, but {dataset.source} has shape {shape}; "
            f"use {' or '.join(valid_kinds)}"
        )
    if kind != "table" and dataset.formats and any(each.labels for each in dataset.formats):
        dataset = dataset.recode([ColumnFormat()] * dataset.sample_size)
    return replace(dataset, kind=kind)


def concatenate(datasets: Sequence[Dataset]) -> Dataset:
    """Join datasets of one layout without reading them. Named columns may differ in order."""
    first, *others = datasets
    if not others:
        return first
    parts: list[Dataset] = []
    formats = _find_common_formats(datasets)
    for part in datasets:
        if part.columns != first.columns and set(part.columns or ()) == set(first.columns or ()):
            part = part.select(first.columns or ())
        if (part.shape[1:], part.columns) != (first.shape[1:], first.columns):
            actual, expected = (
                f"columns {format_names(each.columns, 8)}"
                if each.columns
                else f"samples of shape {list(each.shape[1:])}"
                for each in (part, first)
            )
            raise InputError(
                f"{part.source} has {actual}, but {first.source} has {expected}; "
                "give files of one layout, or select their common columns with --columns"
            )
        parts.append(part.recode(formats))
        formats = parts[-1].formats
    view = ConcatenatedView([(part._read_rows, len(part)) for part in parts])
    source = f"{first.source} and {len(others)} more"
    return as_dataset(view, columns=first.columns, source=source, formats=formats)


def _find_common_formats(datasets: Sequence[Dataset]) -> Sequence[ColumnFormat] | None:
    """The first dataset's formats, or another's for a column that is numeric only in the first."""
    first = datasets[0]
    if first.formats is None:
        return None
    formats = dict(zip(first.columns or range(first.sample_size), first.formats, strict=False))
    for part in datasets[1:]:
        for key, other in zip(part.columns or list(formats), part.formats or (), strict=False):
            if key in formats and formats[key].is_numeric and not other.is_numeric:
                formats[key] = other
    return [*formats.values()] if len(formats) == first.sample_size else list(first.formats)


def find_columns(requested: Sequence[str], available: Sequence[str], source: str) -> list[int]:
    """Return the index in `available` of each name in `requested`."""
    if not requested or len(set(requested)) < len(requested):
        raise InputError(f"--columns is {list(requested)}; give one or more names, each once")
    counts, indices = Counter(available), {name: index for index, name in enumerate(available)}
    for name in requested:
        if name not in counts:
            raise InputError(f"{source} has no column {name!r}; it has {format_names(available)}")
        if counts[name] > 1:
            raise InputError(f"{source} has several columns named {name!r}; rename them")
    return [indices[name] for name in requested]


def _as_storage(data: Any, source: str) -> Any:
    if hasattr(data, "detach"):  # a tensor; NumPy has no bfloat16
        tensor = data.detach().cpu()
        return (tensor.float() if tensor.element_size() < 4 else tensor).numpy()
    if np.ma.is_masked(data):
        return data.astype(np.float64).filled(np.nan)
    if isinstance(getattr(data, "dtype", None), np.dtype) and not hasattr(data, "to_numpy"):
        return data  # an array, or an array-like such as an HDF5 dataset, which stays on disk
    if isinstance(data, str | os.PathLike):
        raise InputError(f"{source} is a path; open it with pcgan.data.read({str(data)!r})")
    try:
        return np.asarray(data)
    except ValueError as error:
        raise InputError(f"the samples of {source} differ in shape; pad or crop them") from error


def _validate_storage(shape: tuple[int, ...] | None, dtype: np.dtype[Any], source: str) -> None:
    if dtype.kind == "c":
        raise InputError(f"{source} is complex; store its real and imaginary parts as two channels")
    if dtype.kind not in "biuf" and 0 not in (shape or ()):
        raise InputError(f"{source} has dtype {dtype.name}; it must be an array of numbers")
    if not shape or len(shape) > 5:
        raise InputError(
            f"{source} has shape {list(shape or ())}; "
            "it must be [N], [N, L], [N, C, L], [N, H, W], [N, C, H, W] or [N, C, D, H, W]"
        )
    if 0 in shape:
        raise InputError(f"{source} is empty (shape {list(shape)}); it needs one sample per row")
    if shape[0] > MAX_ROWS:
        raise InputError(f"{source} has {shape[0]:,} rows, over the limit of {MAX_ROWS:,}")
    if (sample_size := math.prod(shape[1:])) > MAX_VALUES_PER_SAMPLE:
        raise InputError(
            f"{source} has {sample_size:,} values per sample, over the limit of "
            f"{MAX_VALUES_PER_SAMPLE:,}; crop or downsample them, and put samples on the first axis"
        )
