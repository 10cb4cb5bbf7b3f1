"""Parquet files, read and written in batches by pyarrow."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pcgan.data.columns import ColumnFormat, to_dataframe
from pcgan.data.formats.base import FileContent, TableFile
from pcgan.errors import InputError, format_error


class ParquetFile(TableFile):
    suffixes = (".parquet", ".pq")
    is_tabular = True

    def read_column_names(self) -> list[str]:
        with self._open() as file:
            # pandas stores an unnamed index as a column.
            return [x for x in file.schema_arrow.names if not x.startswith("__index_level_")]

    def read_frames(self, columns: Sequence[str], row_count: int) -> Iterator[Any]:
        import pandas as pd

        with self._open() as file:
            entries = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
            dtypes = {entry.get("field_name"): str(entry.get("numpy_type")) for entry in entries}
            for batch in file.iter_batches(row_count, columns=list(columns), use_threads=False):
                yield pd.DataFrame({x: _to_series(batch[x], dtypes.get(x, "")) for x in columns})

    def write(self, temporary_path: Path, content: FileContent) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        writer, start = None, 0
        with ExitStack() as stack:
            for chunk in content.chunks:
                names = content.columns or [*map(str, range(chunk[0].size))]
                frame = to_dataframe(chunk, names, content.formats)
                indices = np.arange(start, start := start + len(chunk))
                for name, column in content.extra_columns.items():
                    frame[name] = column.take(indices, mode="wrap")
                if not frame.columns.is_unique:
                    raise InputError(f"{self.path} needs distinct column names; rename them")
                if writer is None:
                    schema = _infer_schema(frame, content.formats or ())
                    writer = stack.enter_context(pq.ParquetWriter(temporary_path, schema))
                writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            # Buffered, or else a row group, which may be the whole file, is read at once.
            options = {"buffer_size": 2**16, "pre_buffer": False}
            with pq.ParquetFile(self.path, page_checksum_verification=True, **options) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(
                f"{self.path} is corrupt or is not Parquet ({format_error(error)}); save it again"
            ) from error


def _to_series(array: Any, pandas_dtype: str) -> Any:
    """Convert a column. Integers stay integers where they have missing values."""
    import pandas as pd
    import pyarrow as pa

    is_nullable = array.null_count or pandas_dtype.startswith(("Int", "UInt", "boolean"))
    if is_nullable and pa.types.is_integer(array.type):
        dtype = pd.api.types.pandas_dtype(str(array.type).replace("int", "Int").replace("u", "U"))
        return array.to_pandas(types_mapper=lambda _: dtype)
    if is_nullable and pa.types.is_boolean(array.type):
        return array.to_pandas(types_mapper=lambda _: pd.BooleanDtype())
    return array.to_pandas()


def _infer_schema(frame: Any, formats: Sequence[ColumnFormat]) -> Any:
    """A column that is all missing in the first chunk takes its type from its format."""
    import pyarrow as pa

    schema = pa.Schema.from_pandas(frame, preserve_index=False)
    for index, column_format in enumerate(formats):
        if pa.types.is_null(schema[index].type):
            field_type = pa.bool_() if column_format.label_dtype == "bool" else pa.string()
            schema = schema.set(index, schema[index].with_type(field_type))
    return schema
