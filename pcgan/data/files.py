"""Reading and writing samples, in the format that a file's suffix selects."""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pcgan.data.atomic import lock_file, translate_os_error
from pcgan.data.atomic import replace_atomically as replace_atomically
from pcgan.data.columns import ColumnFormat
from pcgan.data.conditions import Condition, as_condition
from pcgan.data.dataset import Dataset, as_dataset, concatenate
from pcgan.data.formats import FORMATS
from pcgan.data.formats.base import DEFAULT_ARRAY_NAME, FileContent, SampleFile, TextOptions
from pcgan.data.formats.csv import CsvFile
from pcgan.data.kinds import Kind
from pcgan.errors import InputError

Location: TypeAlias = str | os.PathLike[str]
Locations: TypeAlias = Location | Sequence[Location]

_FORMAT_BY_SUFFIX = {suffix: file_type for file_type in FORMATS for suffix in file_type.suffixes}
_ARCHIVE_SUFFIXES = [re.escape(key) for key, value in _FORMAT_BY_SUFFIX.items() if value.is_archive]
_ARCHIVE_LOCATION = re.compile(rf"(.+(?:{'|'.join(_ARCHIVE_SUFFIXES)})):(.*)", re.IGNORECASE)


def read(
    location: Locations,
    columns: Sequence[str] | None = None,
    *,
    kind: Kind | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    text_columns: Collection[str] = (),
) -> Dataset:
    """Open a file of samples, or several of one layout. Large ones are read on demand.

    Args:
        location: A path, `file.h5:/dataset`, `file.npz:array` or `file.root:tree`, or a list.
        columns: The columns to keep: names, or indices as strings if the file has no names.
        kind: Overrides the inferred kind of data.
        delimiter: The character between the cells of a text file. By default it is detected.
        header: Whether the first row of a text file holds names. By default it is detected.
        text_columns: Columns to read as labels, even if most of their cells are numbers.
    """
    options, parts = TextOptions(delimiter, header, text_columns), []
    for each in _list_locations(location):
        with _open_file(each, options) as file:
            parts.append(file.read_samples(columns))
    return as_dataset(concatenate(parts), kind=kind)


def read_condition(
    location: Locations,
    columns: Sequence[str] | None = None,
    known_labels: Collection[str] = (),
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    text_columns: Collection[str] = (),
) -> Condition:
    """As `read`, but no value may be missing. A first row of `known_labels` is not a header."""
    options, parts = TextOptions(delimiter, header, text_columns, known_labels, False), []
    for each in _list_locations(location):
        with _open_file(each, options) as file:
            parts.append(as_condition(file.read_condition(columns), file.source))
    return as_condition(concatenate(parts))


def read_column_names(
    location: Location, *, delimiter: str | None = None, header: bool | None = None
) -> list[str]:
    """Return the valid entries of `columns`: names, or else indices."""
    with _open_file(location, TextOptions(delimiter, header)) as file:
        return file.read_column_names()


def write(
    location: Location,
    chunks: NDArray[Any] | Iterable[NDArray[Any]],
    *,
    rows: int | None = None,
    columns: Sequence[str] | None = None,
    formats: Sequence[ColumnFormat] | None = None,
    beside: Mapping[str, NDArray[Any]] | None = None,
) -> None:
    """Write samples atomically, chunk by chunk. Other arrays in an archive are preserved.

    Concurrent writers of one file wait for each other.

    Args:
        location: As for `read`. The array's name defaults to `samples`.
        chunks: One array, or arrays to concatenate along the first axis.
        rows: The total row count. Required unless `chunks` is one array.
        columns: Names, which all formats store except a plain NumPy array.
        formats: The dtypes and labels to restore, as in `Dataset.formats`.
        beside: More columns for CSV or Parquet with names: numbers or text, per row or for all.
    """
    validate_output(location)
    file = _resolve_file(location)
    if isinstance(chunks, np.ndarray):
        chunks, rows = [chunks], len(chunks)
    if not rows or rows < 0:
        raise InputError(f"rows is {rows}; it must be positive to write {file.path}")
    if beside and not (file.is_tabular and columns is not None):
        raise InputError(f"beside {list(beside)} needs CSV or Parquet with names: {file.path}")
    chunks = _validate_chunks(chunks, rows, file, formats)
    content = FileContent(chunks, rows, columns, formats, beside or {})
    with lock_file(file.path), replace_atomically(file.path) as temporary_path:
        file.write(temporary_path, content)


def compute_fingerprint(location: Location) -> str:
    """A quick hash of the content, which stays the same if the file is moved or copied."""
    with _open_file(location, TextOptions()) as file:
        return file.compute_fingerprint()


def get_format(location: Location) -> type[SampleFile]:
    return _FORMAT_BY_SUFFIX.get(_split_location(location)[0].suffix.lower(), CsvFile)


def has_known_suffix(text: Location) -> bool:
    """Whether `text` has the suffix of a supported format, unlike, say, a column name."""
    return _split_location(text)[0].suffix.lower() in _FORMAT_BY_SUFFIX


def parse_location(location: Location) -> tuple[Path, str | None]:
    """Split `file.h5:/dataset` or `file.npz:array` into the path and the array's name.

    >>> parse_location("run.h5:/events/pulses")[1]
    '/events/pulses'
    """
    path, array_name = _split_location(location)
    return path.expanduser(), array_name


def validate_output(location: Location) -> None:
    """Text is read under any suffix, but written only under one that says how."""
    if not (has_known_suffix(location) and get_format(location).is_writable):
        suffixes = [suffix for suffix, each in _FORMAT_BY_SUFFIX.items() if each.is_writable]
        raise InputError(f"the format of {location} cannot be written; use {', '.join(suffixes)}")


def locate_output(location: Location) -> str:
    """The location of the array that `write` replaces, with its default name."""
    path, name = parse_location(location)
    return f"{path}:{name or DEFAULT_ARRAY_NAME}" if get_format(path).is_archive else str(path)


def would_overwrite(output: str, existing: str) -> bool:
    """Whether writing to `output` may replace the array at `existing`, or a part of that group.

    >>> would_overwrite("a.h5:g//x", "./a.h5:/g/x"), would_overwrite("a.h5:/y", "a.h5:/x")
    (True, False)
    """
    (path, name), (existing_path, existing_name) = parse_location(output), parse_location(existing)
    name = name or DEFAULT_ARRAY_NAME
    array, existing_array = (PurePosixPath(x.lstrip("/")) for x in (name, existing_name or name))
    return path.resolve() == existing_path.resolve() and existing_array in (array, array.parent)


def _split_location(location: Location) -> tuple[Path, str | None]:
    match = _ARCHIVE_LOCATION.fullmatch(os.fspath(location))
    return (Path(match[1]), match[2] or None) if match else (Path(location), None)


def _list_locations(location: Locations) -> Sequence[Location]:
    if not location:
        raise InputError(f"location is {location!r}; give one or more files")
    return [location] if isinstance(location, str | os.PathLike) else location


def _resolve_file(location: Location, options: TextOptions | None = None) -> SampleFile:
    path, array_name = parse_location(location)
    return get_format(path)(path, array_name, os.fspath(location), options or TextOptions())


@contextmanager
def _open_file(location: Location, options: TextOptions) -> Iterator[SampleFile]:
    file = _resolve_file(location, options)
    with translate_os_error(f"cannot read {file.path}", "check the file"):
        if not file.path.is_file():
            raise InputError(f"there is no file {file.path}; check the path")
        if not file.path.stat().st_size:
            raise InputError(f"{file.path} is empty; save the samples again")
        yield file


def _validate_chunks(
    chunks: Iterable[NDArray[Any]],
    rows: int,
    file: SampleFile,
    formats: Sequence[ColumnFormat] | None,
) -> Iterator[NDArray[Any]]:
    """Yield the non-empty chunks, provided that they form the array that the header declares."""
    expected, count = None, 0
    for chunk in map(np.asarray, chunks):
        actual = f"dtype {chunk.dtype} and sample shape {list(chunk.shape[1:])}"
        expected, count = expected or actual, count + len(chunk)
        if chunk.dtype.kind not in "biuf" or actual != expected:
            raise InputError(f"chunks has {actual}; all must be numeric, and match the first")
        if chunk.ndim > 2 and file.is_tabular:
            raise InputError(f"chunks has {actual}, but {file.path} takes rows; use .npy or .h5")
        if formats is not None and (chunk.ndim > 2 or math.prod(chunk.shape[1:]) != len(formats)):
            raise InputError(f"chunks has {actual}, but formats has {len(formats)} columns")
        if len(chunk) and count <= rows:
            yield chunk
    if count != rows:
        raise InputError(f"chunks has {count} rows, not {rows}; correct `rows` for {file.path}")
