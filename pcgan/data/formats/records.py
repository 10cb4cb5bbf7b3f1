"""Typed columns in the formats that store one array: NumPy's and HDF5."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import ColumnFormat, decode_column, get_label_codes
from pcgan.data.formats.base import FileContent
from pcgan.errors import InputError


def convert_chunks(content: FileContent, text_as_bytes: bool = False) -> Iterator[NDArray[Any]]:
    """Yield a numeric table as a plain array, and any other as a structured one.

    With `text_as_bytes`, labels and ISO 8601 dates are UTF-8, and durations are seconds.
    """
    formats = content.formats
    for chunk in content.chunks:
        if formats is None:
            yield chunk
            continue
        columns = zip(chunk.reshape(len(chunk), -1).T, formats, strict=True)
        fields = [_convert_column(values, each, text_as_bytes) for values, each in columns]
        if all(each.is_numeric for each in formats):
            yield np.stack(fields, 1).reshape(chunk.shape)
        else:
            yield _build_records(fields, content.columns or [*map(str, range(len(fields)))])


def _build_records(fields: Sequence[NDArray[Any]], names: Sequence[str]) -> NDArray[Any]:
    if len(set(names)) < len(names):
        raise InputError("a structured array needs distinct column names; rename them, or use .csv")
    dtype = [(name, field.dtype) for name, field in zip(names, fields, strict=True)]
    return np.rec.fromarrays(fields, dtype).view(np.ndarray)


def _convert_column(values: NDArray[Any], column_format: ColumnFormat, as_bytes: bool) -> Any:
    """Convert to a dtype that depends on the format alone, so that all chunks have the same."""
    import pandas as pd

    dtype = pd.api.types.pandas_dtype(column_format.dtype)
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    if column_format.labels and not is_plain:
        labels = np.array([*column_format.labels, ""])
        labels = np.char.encode(labels, "utf-8") if as_bytes else labels
        return labels[get_label_codes(values, column_format)]
    series = decode_column(values, column_format)
    if column_format.time_step:
        if as_bytes and dtype.kind == "m":
            return series.dt.total_seconds().to_numpy(np.float64)
        times = series.to_numpy(f"{dtype.kind}8[us]")
        return np.where(np.isnat(times), b"", times.astype("S26")) if as_bytes else times
    if is_plain and series.dtype != dtype:
        raise InputError(f"a column of dtype {dtype} has missing values; use .csv or .parquet")
    return series.to_numpy() if is_plain else series.to_numpy(np.float64, na_value=np.nan)
