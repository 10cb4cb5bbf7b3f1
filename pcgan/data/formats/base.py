"""The interface of a file format, and its implementations for tables and for arrays."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import ColumnFormat
from pcgan.data.dataset import Dataset, as_dataset, find_columns
from pcgan.data.encoding import is_exact_as_float
from pcgan.data.tables import encode_frames, get_chunk_size, load_table
from pcgan.data.views import StructuredView
from pcgan.errors import InputError, format_names

DEFAULT_ARRAY_NAME = "samples"
_FINGERPRINT_BLOCKS, _FINGERPRINT_BLOCK_BYTES = 64, 2**16


@dataclass(frozen=True)
class TextOptions:
    """How to read text. What is None is detected."""

    delimiter: str | None = None
    header: bool | None = None
    text_columns: Collection[str] = ()  # read as labels, whatever their cells look like
    known_labels: Collection[str] = ()  # a first row of these is not a header
    parse_dates: bool = True

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--delimiter is {self.delimiter!r}; give one character, such as ';'")


class FileContent(NamedTuple):
    chunks: Iterable[NDArray[Any]]
    """Not empty, of one dtype and sample shape, and with `row_count` rows in total."""
    row_count: int
    columns: Sequence[str] | None
    formats: Sequence[ColumnFormat] | None
    extra_columns: Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class SampleFile(ABC):
    """A file of samples. Constructing one does no I/O."""

    suffixes: ClassVar[tuple[str, ...]]
    is_archive: ClassVar[bool] = False  # holds several arrays, addressed as `path:array_name`
    is_tabular: ClassVar[bool] = False  # holds rows only, and accepts `extra_columns`
    is_writable: ClassVar[bool] = True

    path: Path
    array_name: str | None
    source: str
    options: TextOptions = field(default_factory=TextOptions)

    @abstractmethod
    def read_column_names(self) -> list[str]: ...

    @abstractmethod
    def read_samples(self, columns: Sequence[str] | None) -> Dataset: ...

    def read_condition(self, columns: Sequence[str] | None) -> Any:
        """Return columns of numbers or text labels, in a form that `as_condition` accepts."""
        return self.read_samples(columns)

    def write(self, temporary_path: Path, content: FileContent) -> None:
        """Write the file that will replace `self.path`. Required if `is_writable`."""
        raise NotImplementedError

    def compute_fingerprint(self) -> str:
        """Hash the size and evenly spaced blocks, which are all of a file up to 4 MiB."""
        size = self.path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with self.path.open("rb") as file:
            for start in range(0, size, max(_FINGERPRINT_BLOCK_BYTES, size // _FINGERPRINT_BLOCKS)):
                file.seek(start)
                digest.update(file.read(_FINGERPRINT_BLOCK_BYTES))
        return digest.hexdigest()

    def select_array(self, name: str | None, available: list[str]) -> str:
        """Return `name` if the archive has it, or without a name that of the only array."""
        if not available:
            raise InputError(f"{self.path} contains no arrays; save the samples in it")
        if name in available or (not name and len(available) == 1):
            return name or available[0]
        problem = f"has no array {name!r}, only" if name else "contains several arrays:"
        raise InputError(
            f"{self.path} {problem} {format_names(available)}; select one as {self.path.name}:NAME"
        )


class TableFile(SampleFile):
    """A format with typed columns, which implements `read_frames` in place of `read_samples`."""

    @abstractmethod
    def read_frames(self, columns: Sequence[str], row_count: int) -> Iterator[Any]:
        """Yield data frames of those columns, in that order, with `row_count` rows at most."""

    def read_samples(self, columns: Sequence[str] | None) -> Dataset:
        available = self.read_column_names()
        names = available if columns is None else columns
        find_columns(names, available, self.source)
        size = get_chunk_size(len(names))
        storage, formats = load_table(
            lambda indices: encode_frames(self.read_frames(names, size), self.source, indices),
            names,
            self.source,
            self.options.text_columns,
        )
        return as_dataset(storage, columns=names, source=self.source, formats=formats or None)


class ArrayFile(TableFile):
    """A format that implements only `open_array` and `write`."""

    @abstractmethod
    def open_array(self) -> tuple[Any, list[str] | None]:
        """Return the array, which may be structured or stay on disk, and its column names."""

    def read_column_names(self) -> list[str]:
        array, names = self.open_array()
        return list(array.dtype.names or names or map(str, range(math.prod(array.shape[1:]))))

    def read_samples(self, columns: Sequence[str] | None) -> Dataset:
        array, names = self.open_array()
        if not array.dtype.names:
            data = as_dataset(array, columns=names, source=self.source)
            return data if columns is None else data.select(columns)
        fields = array.dtype.names if columns is None else columns
        find_columns(fields, array.dtype.names, self.source)
        for name in fields:
            if array.dtype[name].shape or array.dtype[name].names or len(array.shape) != 1:
                raise InputError(
                    f"column {name!r} of {self.source} has dtype {array.dtype[name]} and shape "
                    f"{list(array.shape)}; select columns of one value per row with --columns"
                )
        if set(fields) & set(self.options.text_columns) or not _are_floats_exact(array, fields):
            return super().read_samples(columns)
        booleans = ColumnFormat("bool", ("False", "True"), label_dtype="bool")
        dtypes = [array.dtype[name].name for name in fields]
        formats = [booleans if dtype == "bool" else ColumnFormat(dtype) for dtype in dtypes]
        view = StructuredView(array, fields)
        return as_dataset(view, columns=fields, source=self.source, formats=formats)

    def read_frames(self, columns: Sequence[str], row_count: int) -> Iterator[Any]:
        import pandas as pd

        array, _ = self.open_array()
        for start in range(0, len(array), row_count):
            records = array[start : start + row_count]
            yield pd.DataFrame({name: _prepare_field(records[name]) for name in columns})

    def read_condition(self, columns: Sequence[str] | None) -> Any:
        array, _ = self.open_array()
        if fields := array.dtype.names:
            indices = find_columns(columns or fields, fields, self.source)
            return {fields[i]: array[fields[i]] for i in indices}
        return self.read_samples(columns) if array.dtype.kind in "biufc" else array[...]

    def compute_fingerprint(self) -> str:
        """Hash rows of the array, since the rest of an archive may change."""
        array, _ = self.open_array()
        digest, row_count = hashlib.sha256(repr(array.shape).encode()), (array.shape or [0])[0]
        size = max(1, 1024 // max(1, math.prod((array.shape or ())[1:])))
        for start in range(0, row_count, max(size, row_count // _FINGERPRINT_BLOCKS)):
            rows = np.asarray(array[start : start + size])
            is_plain = rows.dtype.kind in "biuf"
            digest.update(rows.tobytes() if is_plain else repr(rows.tolist()).encode())
        return digest.hexdigest()


def _are_floats_exact(records: Any, fields: Sequence[str]) -> bool:
    """Whether the fields are numbers that can be converted to floats as they are read."""
    if any(records.dtype[name].kind not in "biuf" for name in fields):
        return False
    wide = [name for name in fields if records.dtype[name].name.endswith("int64")]
    size = get_chunk_size(len(records.dtype))
    chunks = (records[start : start + size] for start in range(0, len(records), size))
    return not wide or all(is_exact_as_float(chunk[name]) for chunk in chunks for name in wide)


def _prepare_field(values: NDArray[Any]) -> NDArray[Any]:
    """pandas needs native byte order. An array has no missing text other than the empty string."""
    if values.dtype.kind not in "OSU":
        return values.astype(values.dtype.newbyteorder("="))
    cells = values.astype(object)
    return np.where([isinstance(x, str | bytes) and not x for x in cells], None, cells)  # type: ignore[call-overload,no-any-return]
