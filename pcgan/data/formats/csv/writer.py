"""Writing CSV and TSV files that round-trip, with text escaped against formula injection."""

import re
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import ColumnFormat, decode_column, get_label_codes
from pcgan.data.formats.base import FileContent

_FORMULA = re.compile(r"'*(?![-+]\d+(\.\d+)?$)[=+\-@\t\r]")  # a signed number is not one
_CELLS_PER_WRITE = 2**19


def write_table(file: IO[str], content: FileContent, delimiter: str) -> None:
    """Write `[n]` or `[n, L]` chunks with enough digits to read back the same values."""
    extra, start = [_spell_extra_column(x, delimiter) for x in content.extra_columns.values()], 0
    if names := [*(content.columns or ()), *content.extra_columns]:
        file.write(delimiter.join(_escape_cell(name, delimiter) for name in names) + "\n")
    for chunk in content.chunks:
        for rows in np.array_split(chunk, 1 + chunk.size // _CELLS_PER_WRITE):
            if content.formats is None:
                cells = _spell_numbers(rows.ravel()).reshape(len(rows), chunk[0].size)
                columns = list(cells.T)
            else:
                pairs = zip(rows.reshape(len(rows), chunk[0].size).T, content.formats, strict=True)
                columns = [_spell_column(values, each, delimiter) for values, each in pairs]
            indices = np.arange(start, start := start + len(rows))
            table = np.stack([*columns, *(x.take(indices, mode="wrap") for x in extra)], 1)
            # Spaces cannot delimit an empty cell, and an empty row is skipped on reading.
            if delimiter == " ":
                table[table == ""] = '""'
            table[(table == "").all(1), 0] = '""'
            file.writelines(delimiter.join(row) + "\n" for row in table.tolist())


def _spell_numbers(values: NDArray[Any], missing: str = "") -> NDArray[np.object_]:
    """The shortest spelling that identifies each value within its dtype."""
    import pyarrow as pa

    dtype = np.promote_types(values.dtype, np.float32 if values.dtype.kind == "f" else np.uint8)
    cells = pa.array(values.astype(dtype), from_pandas=True).cast(pa.string())
    return np.array(cells.fill_null(missing), object)


def _spell_column(values: NDArray[Any], column_format: ColumnFormat, delimiter: str) -> Any:
    if column_format.labels:
        codes, inverse = np.unique(get_label_codes(values, column_format), return_inverse=True)
        labels = [column_format.labels[code] for code in codes]
        cells = np.array([_escape_cell(label, delimiter) for label in labels], object)[inverse]
    elif column_format.time_step and not column_format.dtype.startswith(("timedelta", "duration")):
        series = decode_column(values, column_format)
        time_format = column_format.time_format
        text = series.dt.strftime(time_format) if time_format else series.astype(str)
        cells = np.array([_escape_cell(str(cell), delimiter) for cell in text], object)
    elif column_format.is_integer:
        cells = _spell_numbers(decode_column(np.nan_to_num(values), column_format).to_numpy())
    else:
        is_single = column_format.dtype.lower().startswith(("float32", "float16"))
        cells = _spell_numbers(values.astype(np.float32) if is_single else values)
        for index in np.flatnonzero(values == np.rint(values)):  # so that they are read as floats
            cells[index] += ".0" if cells[index].lstrip("-").isdigit() else ""
    return np.where(np.isnan(values), _escape_cell(column_format.missing, delimiter), cells)


def _spell_extra_column(column: NDArray[Any], delimiter: str) -> NDArray[np.object_]:
    if column.dtype.kind in "biuf":
        return _spell_numbers(column)
    labels, inverse = np.unique(column, return_inverse=True)
    return np.array([_escape_cell(str(label), delimiter) for label in labels], object)[inverse]


def _escape_cell(text: str, delimiter: str) -> str:
    """Keep a spreadsheet from evaluating `text`, even one that splits cells at semicolons."""
    text = f"'{text}" if _FORMULA.match(text) and text.strip("-") else text
    needs_quotes = text.startswith("#") or any(each in text for each in f'{delimiter};\t\r\n"')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `_escape_cell`, or an earlier release, adds."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'")[:1] in tuple("=+-@\t\r") else cell
