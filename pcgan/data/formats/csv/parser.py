"""Reading the rows of a CSV file in chunks of typed columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcgan.data.cells import match_cells, parse_cells, parse_labels
from pcgan.data.columns import Column
from pcgan.data.formats.csv.layout import Layout, split_rows
from pcgan.data.formats.csv.writer import unescape_cell
from pcgan.data.tables import Chunk, get_chunk_size
from pcgan.errors import InputError

_THOUSANDS = r"[-+−]?[1-9]\d{0,2}[%s]\d{3}"
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average)\W*", re.IGNORECASE)


class TableParser:
    """Converts the cells at `indices` of each row."""

    def __init__(
        self, layout: Layout, indices: Sequence[int], source: str, parse_dates: bool
    ) -> None:
        self.layout, self.indices = layout, indices
        self.source, self.parse_dates = source, parse_dates
        self.decimal_mark = "." if layout.delimiter == "," else None

    def read_chunks(self, lines: Iterable[str], label_indices: Collection[int]) -> Iterator[Chunk]:
        width, size = self.layout.width, get_chunk_size(self.layout.width)
        cells: list[str] = []
        line_numbers: list[int] = []
        previous_line = self.layout.start
        for line, row in split_rows(lines, self.layout.delimiter, self.layout.start):
            if len(row) != width or line != previous_line + 1:
                self._validate_row(line, row)
            if len(line_numbers) == size:
                yield self._parse_chunk(cells, line_numbers, label_indices)
                cells, line_numbers = [], []
            cells += row
            line_numbers.append(previous_line := line)
        self._reject_summary_row(cells)
        yield self._parse_chunk(cells, line_numbers, label_indices)

    def _validate_row(self, line: int, row: list[str]) -> None:
        delimiter, width = self.layout.delimiter, self.layout.width
        # An unclosed quote takes in whole rows, unlike text that has line breaks of its own.
        cells = [cell.strip("\n") for cell in row if "\n" in cell.strip("\n")]
        if any(cell.count(delimiter) == (width - 1) * cell.count("\n") for cell in cells):
            raise InputError(f"{self.source} has an unclosed quote before line {line}; close it")
        if len(row) != width:
            raise InputError(
                f"line {line} of {self.source} has {len(row)} cells, expected {width} between "
                f"delimiters {delimiter!r}; fix it, or use --delimiter"
            )

    def _reject_summary_row(self, cells: list[str]) -> None:
        width = self.layout.width
        for index, cell in enumerate(map(str.strip, cells[-width:])):
            above = cells[index:-width:width] if _SUMMARY.fullmatch(cell) else []
            if above and not any(_SUMMARY.fullmatch(each.strip()) for each in above):
                raise InputError(
                    f"the last row of {self.source} is a summary ({cell!r}); delete it"
                )

    def _parse_chunk(
        self, cells: list[str], line_numbers: list[int], label_indices: Collection[int]
    ) -> Chunk:
        import pyarrow as pa
        import pyarrow.compute as pc

        flat, width = pc.utf8_trim_whitespace(pa.array(cells, pa.string())), self.layout.width
        columns = [flat.take(np.arange(index, len(cells), width)) for index in self.indices]
        for index in set(range(1, width)) - self.layout.columns.keys():
            if any(map(str.strip, cells[index::width])):
                raise InputError(
                    f"{self.source} has no name for column {index + 1}, which starts empty; name it"
                )
        self.decimal_mark = self.decimal_mark or self._find_decimal_mark(columns, line_numbers)
        mark, parsed = self.decimal_mark or ".", []
        for position, column in enumerate(columns):
            is_label = position in label_indices
            result = (
                parse_labels(column) if is_label else parse_cells(column, mark, self.parse_dates)
            )
            for row in np.flatnonzero(np.isinf(result.values))[:1]:
                raise InputError(
                    f"{self.source} has {column[row].as_py()!r} in row {line_numbers[row]}, column "
                    f"{self.layout.columns[self.indices[position]]!r}; make it finite or empty, "
                    "or select other columns with --columns"
                )
            labels = tuple(unescape_cell(x) if x[0] == "'" else x for x in result.format.labels)
            parsed.append(Column(result.values, replace(result.format, labels=labels)))
        return Chunk(parsed, line_numbers, mark)

    def _find_decimal_mark(self, columns: list[Any], line_numbers: list[int]) -> str | None:
        """Decide by the first number whose separator cannot be a thousands separator."""
        ambiguous = None
        for column in columns:
            is_ambiguous = match_cells(
                column, _THOUSANDS % (".," if self.layout.delimiter == ";" else ",")
            )
            is_decisive = match_cells(column, r"[-+−]?\d*[.,]\d+([eE][-+]?\d+)?") & ~is_ambiguous
            for row in np.flatnonzero(is_decisive)[:1]:
                return "," if "," in column[row].as_py() else "."
            for row in np.flatnonzero(is_ambiguous)[:1]:
                ambiguous = ambiguous or f"{column[row].as_py()!r} in row {line_numbers[row]}"
        if ambiguous:
            raise InputError(
                f"{self.source} has {ambiguous}, which may have decimals or thousands; "
                "save it with commas between cells and numbers like 1234.5"
            )
        return None
