"""Delimited text, as people and spreadsheets save it, compressed or not."""

import bz2
import csv
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from pcgan.data.dataset import Dataset, as_dataset, find_columns
from pcgan.data.formats.base import FileContent, SampleFile
from pcgan.data.formats.csv.layout import Layout, detect_layout
from pcgan.data.formats.csv.parser import TableParser
from pcgan.data.formats.csv.writer import write_table
from pcgan.data.tables import load_table
from pcgan.errors import InputError

MAX_LINE_LENGTH = 2**23
_PROBE_LINE_COUNT = 200
_DELIMITERS = {".csv": ",", ".data": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}
_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class CsvFile(SampleFile):
    suffixes = (*_DELIMITERS, *_OPENERS)
    is_tabular = True

    def read_column_names(self) -> list[str]:
        with self._translate_errors():
            return list(self._detect_layout().columns.values())

    def read_samples(self, columns: Sequence[str] | None) -> Dataset:
        with self._translate_errors():
            layout = self._detect_layout()
            indices, names = list(layout.columns), list(layout.columns.values())
            if columns is not None:
                indices = [indices[i] for i in find_columns(columns, names, self.source)]
                names = list(columns)
            parser = TableParser(layout, indices, self.source, self.options.parse_dates)
            storage, formats = load_table(
                lambda label_indices: parser.read_chunks(self._read_lines(), label_indices),
                names,
                self.source,
                self.options.text_columns,
            )
        header = names if layout.has_header else None
        return as_dataset(storage, columns=header, source=self.source, formats=formats)

    def write(self, temporary_path: Path, content: FileContent) -> None:
        suffixes = [
            suffix for suffix in map(str.lower, self.path.suffixes) if suffix in _DELIMITERS
        ]
        with self._open(temporary_path, "wt", encoding="utf-8", newline="") as file:
            write_table(file, content, _DELIMITERS[suffixes[-1]] if suffixes else ",")

    def _open(self, path: Path, mode: str, **options: str) -> IO[str]:
        opener: Callable[..., IO[str]] = _OPENERS.get(self.path.suffix.lower(), open)
        return opener(path, mode, **options)

    def _read_lines(self) -> Iterator[str]:
        with self._open(self.path, "rt", encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_LENGTH):
                if len(line) == MAX_LINE_LENGTH:
                    raise InputError(
                        f"{self.path} has a line over the limit of {MAX_LINE_LENGTH:,} characters; "
                        "write one sample per line, or use .npy"
                    )
                if "\0" in line:
                    raise UnicodeError
                yield line

    def _detect_layout(self) -> Layout:
        return detect_layout(_read_probe(self._read_lines()), self.source, self.options)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not UTF-8 text, and its suffix names no other format; "
                "save it as 'CSV UTF-8' (.csv), .parquet, .npy or .h5"
            ) from error
        except csv.Error as error:
            raise InputError(f"{self.path} is not valid CSV ({error}); check its quotes") from error
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
            raise InputError(f"{self.path} is corrupt ({error}); compress it again") from error


def _read_probe(lines: Iterator[str]) -> list[str]:
    """The first lines: fewer if they are long, and with any comments among them."""
    probe, row_count, length = [], 0, 0
    for line in islice(lines, 100_000):
        probe.append(line)
        row_count += bool(line.strip()) and not line.startswith("# ")
        length += len(line)
        if row_count == _PROBE_LINE_COUNT or (row_count >= 8 and length > 2**20):
            break
    return probe or [""]
