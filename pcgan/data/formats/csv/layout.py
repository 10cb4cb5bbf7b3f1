"""Detecting the layout of a CSV file from its first lines: the delimiter and the header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import mode
from typing import NamedTuple, TypeAlias

import numpy as np

from pcgan.data.cells import DATE, MISSING_MARKERS
from pcgan.data.formats.base import TextOptions
from pcgan.data.formats.csv.writer import unescape_cell
from pcgan.errors import InputError

Row: TypeAlias = tuple[int, list[str]]  # the number of its last line, from 1, and its cells

# Permissive, since it only detects the layout. Cells are converted strictly later.
_is_number = re.compile(rf"[-+−]?[.,]?\d+([.,'’]\d+)*\.?([eE][-+]?\d+)?|{DATE}").fullmatch


class Layout(NamedTuple):
    delimiter: str
    start: int  # the number of lines before the data
    width: int
    columns: dict[int, str]  # names by cell index, without empty columns and a data frame's index
    has_header: bool


def split_rows(lines: Iterable[str], delimiter: str, start: int = 0) -> Iterator[Row]:
    """Yield the rows after line `start`, except empty ones and `# comments`."""
    padding = delimiter + ' \t\n"'
    cleaned = (
        ""
        # A lone "" is how pandas and pcgan write a row whose values are all missing.
        if line.startswith(("# ", "#\n")) or not (line.strip(padding) or line.count('"') == 2)
        else (line.replace("\t", " ").strip() + "\n" if delimiter == " " else line)
        for line in islice(lines, start, None)
    )
    reader = csv.reader(cleaned, delimiter=delimiter, skipinitialspace=True)
    return ((start + reader.line_num, cells) for cells in reader if cells)


def detect_layout(lines: Sequence[str], source: str, options: TextOptions) -> Layout:
    """Detect what `options` leaves open.

    >>> detect_layout(["Run 7", "", "x;y", "1,5;2"], "a.csv", TextOptions())
    Layout(delimiter=';', start=3, width=2, columns={0: 'x', 1: 'y'}, has_header=True)
    """
    delimiter = options.delimiter or _detect_delimiter(lines, source)
    rows = [(line, [*map(str.strip, cells)]) for line, cells in split_rows(lines, delimiter)]
    if not rows:
        raise InputError(f"{source} has no rows; it needs one sample per row")
    width = mode(len(cells) for _, cells in reversed(rows))
    is_titled = options.header is not False and len(rows) > 1 and len(rows[0][1]) < width == 2
    if is_titled and delimiter in ", " and not options.delimiter and _are_split_numbers(rows[1:]):
        raise InputError(
            f"{source} has one name above rows of two cells; "
            "write decimals with a point and no spaces, or name both columns"
        )
    # A title is one word, which a spreadsheet pads with empty cells.
    has_padding = options.header is not False and any(any(cells[1:]) for _, cells in rows)
    while (
        _is_word((top := rows[0][1])[0])
        and not any(top[1:])
        and (len(top) < width or (has_padding and width > 1))
    ):
        del rows[0]
    if (header := _find_header(rows, width, source, options)) is None:
        start = rows[0][0] - 1
        comment = lines[start - 1] if start and options.header is None else ""
        names = _parse_comment_header(comment, delimiter, width)
    else:
        start, names = header
    if not (body := [cells for line, cells in rows if line > start]):
        raise InputError(f"{source} has no rows below its header; add some, or use --no-header")
    labels = [unescape_cell(" ".join(name.split())) for name in names] + [""] * width
    filled = {i for cells in body for i, cell in enumerate(cells) if cell}
    used = [i for i in range(width) if labels[i] or i in filled] or [0]
    is_index = all(
        cells[0].isdigit() or not re.fullmatch(r"[-+.,\deE]+", cells[0]) for cells in body
    )
    if names and not labels[0] and is_index and len(used) > 1 and used[0] == 0:
        del used[0]
    columns = {i: labels[i] or f"column {i + 1}" if names else str(n) for n, i in enumerate(used)}
    return Layout(delimiter, start, width, columns, bool(names))


def _detect_delimiter(lines: Sequence[str], source: str) -> str:
    """Choose the one that yields most rows of one length, then most numbers. A comma loses ties."""
    scores, prefixes = {}, [line[:1000] for line in lines]
    for delimiter in "\t;| ,":
        rows = [[*map(str.strip, cells[:32])] for _, cells in split_rows(prefixes, delimiter)]
        width = mode(map(len, reversed(rows))) if rows else 0
        counts = [len([*filter(_is_number, row)]) for row in rows if len(row) == width]
        # Spaces also occur within labels, such as `Al 6061`, and around other delimiters.
        if width > 1 and (
            delimiter != " " or (2 * max(counts) > width and not {*rows[-1]} & {*",;|"})
        ):
            scores[delimiter] = len(counts), sum(counts)
    is_spaced = not re.search(r"(?i)\.[ct]sv(\.\w+)?$", source) or "  " in lines[-1].strip()
    return max(scores, key=scores.__getitem__, default=" " if is_spaced else ",")


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell not in MISSING_MARKERS


def _find_header(rows: list[Row], width: int, source: str, options: TextOptions) -> Row | None:
    """Return the last row of names above the first row of numbers."""
    # A header may lack the trailing delimiter of the other rows, or have one of its own.
    min_width = width if rows[-1][1][-1] else width - 1
    rows = [row for row in rows if len(row[1]) >= min_width and not any(row[1][width:])]
    if options.header is not None:
        return rows[0] if options.header else None
    table = [[*cells, ""][:width] for _, cells in rows]
    top, *below = table
    numeric = [
        index
        for index, column in enumerate(zip(*table, strict=True))
        if len([*filter(_is_number, column)]) > len([*filter(_is_word, column[2:])])
    ]
    if not numeric:  # names do not recur among the labels
        recurs = all(any(cell == row[i] for row in below) for i, cell in enumerate(top) if cell)
        return None if recurs or set(top) - {""} <= set(options.known_labels) else rows[0]
    is_unnamed_index = width > 1 and not top[0] and len({row[0] for row in below}) == len(below)
    if is_unnamed_index and (numeric == [0] or top[1:] == [*map(str, range(width - 1))]):
        return rows[0]  # of a data frame
    headers: list[Row] = []
    for row, cells in zip(rows, table, strict=True):
        has_number, has_word = (
            any(test(cells[i]) for i in numeric) for test in (_is_number, _is_word)
        )
        if has_number and not has_word:
            break
        is_units = headers and width > 1 and set(cells) - {""} == {"-"}
        if (has_word and not has_number) or is_units:
            headers.append(row)
    # Above one column a title looks like a header, but so does a mistyped first number.
    is_adjacent = len(headers) > 1 and headers[-1][0] == headers[-2][0] + 1
    if is_adjacent and (width > 1 or re.search(r"\b\d", headers[-1][1][0])):
        raise InputError(
            f"lines {headers[-2][0]} and {headers[-1][0]} of {source} both look like headers; "
            "keep one row of names, or use --header if the second is a sample"
        )
    if headers:
        return headers[-1]
    description = f"line {rows[0][0]} of {source}"
    return rows[0] if below and _has_numeric_names(top, below, description) else None


def _has_numeric_names(top: list[str], below: list[list[str]], description: str) -> bool:
    """Whether a row of numbers is a header: column positions, or wavelengths."""
    positions = [str(index) for index in range(len(top))]
    is_sequence = _is_evenly_spaced(top) and not _is_evenly_spaced(below[0])
    if is_sequence and not _could_be_counts(top, below):
        return True
    # One column of classes, or of row numbers, often starts at 0.
    if is_sequence or (
        top == positions and (len(top) > 1 or not (top in below or below[0] == ["1"]))
    ):
        raise InputError(f"{description} may be a header or a sample; use --header or --no-header")
    return False


def _is_evenly_spaced(cells: list[str]) -> bool:
    """Whether five or more cells form a sequence like `0,1,2,…` or `nm,400,410,…`."""
    try:
        numbers = cells if _is_number(cells[0]) else cells[1:]
        steps = np.diff([float(cell.replace(",", ".")) for cell in numbers if cell])
    except ValueError:
        return False
    return (
        len(cells) >= 5 and len(steps) >= 3 and any(steps) and np.allclose(steps, steps[0], 1e-4, 0)
    )


def _could_be_counts(top: list[str], below: list[list[str]]) -> bool:
    """Whether all cells are integers, and those of `top` lie within the range of the others."""
    try:
        first, *others = ([int(cell) for cell in row] for row in (top, *below))
    except ValueError:
        return False
    return min(map(min, others)) <= min(first) and max(first) <= max(map(max, others))


def _are_split_numbers(rows: list[Row]) -> bool:
    """Whether each row could be one number, split at a decimal comma or at a space."""
    return all(re.fullmatch(r"[-+]?\d+,\d+", ",".join(cells)) for _, cells in rows)


def _parse_comment_header(line: str, delimiter: str, width: int) -> list[str]:
    """Parse the header that `numpy.savetxt` writes."""
    rows = split_rows([line[2:]] if line.startswith("# ") else [], delimiter)
    names = [cell.strip() for _, cells in rows for cell in cells]
    return names if len(names) == width and not any(map(_is_number, names)) else []
