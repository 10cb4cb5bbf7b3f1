"""NumPy archives. An array is loaded into memory; writing one preserves the others."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from numpy.lib.format import read_array

from pcgan.data.formats.base import DEFAULT_ARRAY_NAME, ArrayFile, FileContent
from pcgan.data.formats.npy import MAX_HEADER_BYTES, validate_header, write_array
from pcgan.errors import InputError

MAX_BYTES = 4 * 2**30


class NpzFile(ArrayFile):
    suffixes = (".npz",)
    is_archive = True

    def open_array(self) -> tuple[Any, None]:
        with self._open_archive() as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
            names = [key.removesuffix(".npy") for key in sizes if key.endswith(".npy")]
            member = self.select_array((self.array_name or "").lstrip("/"), names) + ".npy"
            if sizes[member] > MAX_BYTES:
                raise InputError(
                    f"{self.path} decompresses to {sizes[member]:,} bytes, over the limit of "
                    "4 GiB for .npz; save it as .npy or HDF5"
                )
            with archive.open(member) as stream:
                validate_header(stream, sizes[member], self.path)
                stream.seek(0)
                return read_array(
                    stream, max_header_size=MAX_HEADER_BYTES, allow_pickle=False
                ), None

    def write(self, temporary_path: Path, content: FileContent) -> None:
        member = f"{(self.array_name or DEFAULT_ARRAY_NAME).lstrip('/')}.npy"
        with ZipFile(temporary_path, "w") as archive:
            if self.path.exists() and self.path.stat().st_size:
                with self._open_archive() as previous:
                    for entry in previous.infolist():
                        if entry.filename != member:
                            with previous.open(entry) as source, archive.open(entry, "w") as copy:
                                shutil.copyfileobj(source, copy)
            with archive.open(member, "w", force_zip64=True) as stream:
                write_array(stream, content)

    @contextmanager
    def _open_archive(self) -> Iterator[ZipFile]:
        try:
            with ZipFile(self.path) as archive:
                yield archive
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{self.path} is corrupt or is not .npz; save it again") from error
