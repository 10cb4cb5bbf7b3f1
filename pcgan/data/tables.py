"""Loading a table chunk by chunk into one array of floats, which is on disk if it is large."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import MAX_LABELS, Column, ColumnFormat, get_nullable_dtype
from pcgan.data.encoding import encode_series
from pcgan.data.recoding import merge_formats
from pcgan.data.typos import TypoDetector
from pcgan.errors import InputError

MAX_BYTES_IN_MEMORY = 2**27
_CELLS_PER_CHUNK = 2**20
_TEXT_DTYPES = ("object", "str", "string", "large_string")


class Chunk(NamedTuple):
    columns: Sequence[Column]
    row_numbers: Any  # for error messages
    decimal_mark: str = "."


class Table(NamedTuple):
    storage: Any  # [N, L]
    formats: tuple[ColumnFormat, ...]


ChunkReader: TypeAlias = Callable[[Collection[int]], Iterable[Chunk]]
"""Reads a table from its start, with the columns of the given indices encoded as labels."""


def get_chunk_size(column_count: int) -> int:
    """Rows per chunk. A wide table gets more cells, since each column has a fixed cost."""
    return max(_CELLS_PER_CHUNK // column_count, min(1024, 4 * _CELLS_PER_CHUNK // column_count))


def load_table(
    read_chunks: ChunkReader,
    names: Sequence[str],
    source: str,
    text_columns: Collection[str] = (),
    text_hint: str = "read it as labels with --text-columns",
) -> Table:
    """Load a table. If a column changes its type part-way, it is read again as labels."""
    declared = {index for index, name in enumerate(names) if name in text_columns}
    label_indices = set(declared)
    while True:
        builder = _TableBuilder(len(names), source)
        for chunk in read_chunks(frozenset(label_indices)):
            if conflicts := builder.find_conflicts(chunk):
                break
            builder.append(chunk)
        else:
            for index in sorted(builder.detectors.keys() - declared):
                builder.detectors[index].validate(source, repr(names[index]), text_hint)
            return builder.build()
        for index in conflicts & label_indices:
            raise InputError(f"column {names[index]!r} of {source} mixes types; convert it to one")
        label_indices |= conflicts


def encode_frames(
    frames: Iterable[Any], source: str, label_indices: Collection[int]
) -> Iterator[Chunk]:
    """Encode consecutive data frames for `load_table`."""
    start = 0
    for frame in frames:
        columns = [
            encode_series(series, f"column {name!r} of {source}", index in label_indices)
            for index, (name, series) in enumerate(frame.items())
        ]
        yield Chunk(columns, range(start, start := start + len(frame)))


def load_dataframe(data: Any, source: str) -> Table:
    """Load a data frame as `[N, L]`, or a series as `[N]`."""
    frame = data.to_frame() if data.ndim == 1 else data
    size = get_chunk_size(frame.shape[1])
    frames = [frame.iloc[start : start + size] for start in range(0, len(frame), size)]
    storage, formats = load_table(
        lambda label_indices: encode_frames(frames, source, label_indices),
        [*map(str, frame.columns)],
        source,
        text_hint="declare its cells to be labels with astype('category')",
    )
    if data.ndim == 1:
        is_plain = isinstance(data.dtype, np.dtype) and data.dtype.kind in "biuf"
        storage = data.to_numpy() if is_plain and formats[0].is_numeric else storage[:][:, 0]
    return Table(storage, formats)


class _SpooledArray:
    """Rows of float64 in an anonymous temporary file, which is created only for a large table."""

    dtype = np.dtype(np.float64)

    def __init__(self, column_count: int) -> None:
        self.shape = (0, column_count)
        self.file = SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append(self, values: NDArray[np.float64]) -> None:
        self.file.write(values.data)
        self.file.flush()
        self.shape = (self.shape[0] + len(values), self.shape[1])

    def load_if_small(self) -> Any:
        if self.file.tell() > MAX_BYTES_IN_MEMORY:
            return self
        values = np.empty(self.shape)
        self.file.seek(0)
        self.file.readinto(values.reshape(-1).data)
        return values

    def __getitem__(self, rows: slice) -> NDArray[np.float64]:
        # Mapped anew for each read, so that the pages do not add up in the resident set.
        return np.array(np.memmap(self.file, self.dtype, "r", shape=self.shape)[rows])


class _TableBuilder:
    def __init__(self, column_count: int, source: str) -> None:
        self.source, self.array = source, _SpooledArray(column_count)
        self.formats: dict[int, ColumnFormat] = {}  # of the columns that have had a value
        self.empty_formats: dict[int, ColumnFormat] = {}  # of those that have had an empty chunk
        self.detectors: dict[int, TypoDetector] = defaultdict(TypoDetector)

    def find_conflicts(self, chunk: Chunk) -> set[int]:
        return {i for i, column in enumerate(chunk.columns) if self._has_conflict(i, column)}

    def append(self, chunk: Chunk) -> None:
        table = np.empty((len(chunk.row_numbers), len(chunk.columns)))
        for index, column in enumerate(chunk.columns):
            table[:, index] = self._merge_column(index, column)
            if column.format.labels and column.format.dtype.partition("[")[0] in _TEXT_DTYPES:
                self.detectors[index].update(column, chunk.row_numbers, chunk.decimal_mark)
        try:
            self.array.append(table)
        except OSError as error:
            raise InputError(
                f"cannot unpack {self.source} into {gettempdir()} ({error.strerror}); "
                "free some space, or set TMPDIR to another directory"
            ) from error

    def build(self) -> Table:
        formats = self.empty_formats | self.formats
        for index, empty in self.empty_formats.items():
            dtype, missing = get_nullable_dtype(formats[index].dtype), formats[index].missing
            formats[index] = replace(formats[index], dtype=dtype, missing=missing or empty.missing)
        return Table(self.array.load_if_small(), tuple(formats[i] for i in sorted(formats)))

    def _has_conflict(self, index: int, column: Column) -> bool:
        known, empty = self.formats.get(index), self.empty_formats.get(index)
        if np.isnan(column.values).all():
            empty = column.format
        elif known and _get_type(known) != _get_type(column.format):
            return True
        # Among labels, a marker such as `NA` is a label too, and not a missing value.
        return bool(empty and empty.missing and (known or column.format).dtype == "str")

    def _merge_column(self, index: int, column: Column) -> NDArray[np.float64]:
        values, current = column
        if np.isnan(values).all():  # says nothing about the type
            if current.missing or index not in self.empty_formats:
                self.empty_formats[index] = current
            return values
        if index not in self.formats:
            self.formats[index] = replace(current, labels=current.labels[:MAX_LABELS])
        if self.formats[index] == current:
            return values
        self.formats[index], code_map = merge_formats(self.formats[index], current, self.source)
        return code_map.apply(values)


def _get_type(column_format: ColumnFormat) -> tuple[object, ...]:
    is_time = column_format.time_step > 0
    return bool(column_format.labels), column_format.label_dtype, is_time, column_format.time_format
