"""Parsing text cells as numbers, Booleans, dates or labels. pyarrow does the conversions."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import BOOLEANS, Column, ColumnFormat, get_nullable_dtype
from pcgan.data.encoding import encode_times, is_exact_as_float

MISSING_MARKERS = (
    *("", "?", "-", "--", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaT"),
    *("NaN", "nan", "NAN", "-nan", "NULL", "null", "None", "none"),
)
DATE = (
    r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{4})"
    r"(?:([T ])\d\d?:\d\d(:\d\d)?(\.\d+)?(Z|[-+]\d\d:\d\d)?)?"
)
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")


def match_cells(cells: Any, pattern: str) -> NDArray[np.bool_]:
    """Whether each cell of a pyarrow array matches all of `pattern`."""
    import pyarrow.compute as pc

    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def parse_cells(cells: Any, decimal_mark: str = ".", parse_dates: bool = True) -> Column:
    """Parse a pyarrow array of text as the first type that holds all of its cells.

    >>> import pyarrow as pa
    >>> [parse_cells(pa.array(x)).format.dtype for x in (["1", "?"], ["1.0"], ["01"], ["true"])]
    ['Int64', 'float64', 'str', 'bool']
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    is_missing = np.asarray(pc.is_in(cells, pa.array(MISSING_MARKERS)))
    present = cells.filter(~is_missing) if is_missing.any() else cells
    column = _parse_numbers(present, decimal_mark) or _parse_booleans(present)
    if not (column := column or (_parse_dates(present) if parse_dates else None)):
        return parse_labels(cells)
    if not is_missing.any():
        return column
    values = np.full(len(cells), np.nan)
    values[~is_missing] = column.values
    marker = pc.max(cells.filter(is_missing)).as_py()  # any other is preferred to an empty cell
    dtype = get_nullable_dtype(column.format.dtype)
    return Column(values, replace(column.format, dtype=dtype, missing=marker))


def parse_labels(cells: Any) -> Column:
    """Only an empty cell is missing: `NA` and `?` are labels, and keep their spelling."""
    import pyarrow.compute as pc

    labels = pc.unique(cells).sort()
    labels = labels.filter(pc.not_equal(labels, ""))
    codes = np.asarray(pc.index_in(cells, labels), np.float64)
    return Column(codes, ColumnFormat("str", labels.to_pylist()) if len(labels) else ColumnFormat())


def _parse_numbers(cells: Any, decimal_mark: str) -> Column | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    if decimal_mark == ",":  # a point is then made unparsable
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(cells, "−", "-")
    try:
        cells[:16].cast(pa.float64())  # a failing cast is slow, so it is tried on a few cells first
        values = np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    is_whole = len(values) and (values == np.rint(values)).all()
    if not is_whole or not match_cells(cells, r"[-+]?\d+").all():
        return Column(values, ColumnFormat())
    if match_cells(cells, r"0\d+").any():
        return None  # zero-padded codes
    if np.abs(values).max() < 2**53:
        return Column(values, ColumnFormat("int64"))
    try:
        is_exact = is_exact_as_float(np.asarray(cells.cast(pa.int64())))
    except pa.ArrowInvalid:
        return None
    return Column(values, ColumnFormat("int64")) if is_exact else None


def _parse_booleans(cells: Any) -> Column | None:
    if cells[0].as_py().lower() not in BOOLEANS:
        return None
    values, column_format = parse_labels(cells)
    if not column_format.is_boolean:
        return None
    return Column(values, replace(column_format, dtype="bool", label_dtype="bool"))


def _parse_dates(cells: Any) -> Column | None:
    """Parse dates that fit exactly one format. A UTC offset is a literal part of the format."""
    import pandas as pd

    if not (match := re.fullmatch(DATE, cells[0].as_py())):
        return None
    separator, seconds, fraction, offset = match.groups("")
    time = separator and f"{separator}%H:%M{seconds and ':%S'}{fraction and '.%f'}{offset}"
    candidates = {}
    for date in _DATE_FORMATS:
        with suppress(ValueError):
            candidates[date + time] = pd.to_datetime(cells.to_pandas(), format=date + time)
    if len(candidates) != 1:
        return None
    [(time_format, times)] = candidates.items()
    values, column_format = encode_times(times.astype("datetime64[us]"))
    return Column(values, replace(column_format, time_format=time_format))
