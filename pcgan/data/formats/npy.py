"""NumPy arrays, memory-mapped. The header is validated first, and nothing is unpickled."""

import math
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pcgan.data.formats.base import ArrayFile, FileContent
from pcgan.data.formats.records import convert_chunks
from pcgan.errors import InputError

MAX_HEADER_BYTES = 2**20  # the default of NumPy is too small for 500 fields


class NpyFile(ArrayFile):
    suffixes = (".npy",)

    def open_array(self) -> tuple[Any, None]:
        with self.path.open("rb") as stream:
            validate_header(stream, self.path.stat().st_size, self.path)
        return npy.open_memmap(self.path, mode="r", max_header_size=MAX_HEADER_BYTES), None

    def write(self, temporary_path: Path, content: FileContent) -> None:
        with temporary_path.open("wb") as stream:
            write_array(stream, content)


def validate_header(stream: IO[bytes], byte_count: int, path: Path) -> None:
    try:
        is_v1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_v1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream, max_header_size=MAX_HEADER_BYTES)
    except (ValueError, SyntaxError, TokenError) as error:
        if "max_header_size" in str(error):
            raise InputError(
                f"{path} has a header over the limit of 1 MiB; save a plain array, or .parquet"
            ) from error
        raise InputError(f"{path} is corrupt or is not a NumPy array; save it again") from error
    if dtype.hasobject:
        raise InputError(f"{path} contains Python objects, which are never unpickled; save numbers")
    expected, actual = math.prod(shape) * dtype.itemsize, byte_count - stream.tell()
    if expected != actual or min(shape, default=0) < 0:
        raise InputError(
            f"{path} declares shape {list(shape)} ({expected:,} bytes) but has {actual:,} bytes: "
            f"it {'is truncated' if actual < expected else 'was appended to'}; save it again"
        )


def write_array(stream: IO[bytes], content: FileContent) -> None:
    for index, chunk in enumerate(convert_chunks(content)):
        if index == 0:
            stream.write(_encode_header(chunk.dtype, (content.row_count, *chunk.shape[1:])))
        stream.write(chunk.tobytes())


def _encode_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """NumPy's public writers take only Latin-1 field names, so the others are escaped."""
    header = ascii({"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape})
    version, size_length = ((1, 0), 2) if len(header) < 2**16 - 64 else ((2, 0), 4)
    header += " " * (-(npy.MAGIC_LEN + size_length + len(header) + 1) % 64) + "\n"
    return npy.magic(*version) + len(header).to_bytes(size_length, "little") + header.encode()
