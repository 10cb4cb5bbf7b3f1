"""HDF5 and NetCDF-4 files. A dataset stays on disk; writing one preserves the rest of the file."""

import math
import shutil
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pcgan.data.formats.base import DEFAULT_ARRAY_NAME, ArrayFile, FileContent
from pcgan.data.formats.hdf5_checks import validate_dataset
from pcgan.data.formats.hdf5_views import GroupRecords, decode_values
from pcgan.data.formats.records import convert_chunks
from pcgan.errors import InputError


class Hdf5File(ArrayFile):
    suffixes: ClassVar[tuple[str, ...]] = (".h5", ".hdf5", ".hdf", ".he5")
    is_archive = True
    default_group: ClassVar[str | None] = None  # read as a table if no name is given

    def open_array(self) -> tuple[Any, list[str] | None]:
        import h5py

        file, name = self._open_file(), self.array_name and "/" + self.array_name.lstrip("/")
        item = file.get(name or self.default_group) if name or self.default_group else None
        if isinstance(item, h5py.Group) and (fields := _find_table_fields(item)):
            return GroupRecords({key: self._open_values(x) for key, x in fields.items()}), None
        if not isinstance(item, h5py.Dataset):
            item = file[self.select_array(name, _list_datasets(file))]
        names = [
            entry.decode(errors="replace") if isinstance(entry, bytes) else str(entry)
            for entry in np.ravel(item.attrs.get("columns", []))
        ]
        columns = names if item.shape and len(names) == math.prod(item.shape[1:]) else None
        return self._open_values(item), columns

    def write(self, temporary_path: Path, content: FileContent) -> None:
        import h5py

        if self.path.exists() and self.path.stat().st_size:
            self._open_file().close()  # a file that cannot be read would lose its other datasets
            shutil.copyfile(self.path, temporary_path)
        with h5py.File(temporary_path, "a") as file:
            start = 0
            for chunk in convert_chunks(content, text_as_bytes=True):
                if start == 0:
                    data = self._create_dataset(file, content.row_count, chunk)
                data[start : start + len(chunk)] = chunk
                start += len(chunk)
            if content.columns and not data.dtype.names:
                data.attrs["columns"] = list(content.columns)

    def _create_dataset(self, file: Any, row_count: int, chunk: NDArray[Any]) -> Any:
        import h5py

        name = self.array_name or DEFAULT_ARRAY_NAME
        if isinstance(file.get(name), h5py.Dataset):
            del file[name]
        parents = (file.get(str(parent)) for parent in PurePosixPath(name).parents)
        if name in file or any(isinstance(parent, h5py.Dataset) for parent in parents):
            raise InputError(f"{self.path} uses {name!r}; choose another")
        try:
            # With `track_order`, an attribute may exceed 64 KiB, as over 4,000 names do.
            shape = (row_count, *chunk.shape[1:])
            return file.create_dataset(name, shape, chunk.dtype, track_order=True)
        except ValueError as error:
            cause = f"{len(chunk.dtype.names)} typed columns" if chunk.dtype.names else repr(name)
            raise InputError(f"{self.path} cannot hold {cause} ({error}); use .parquet") from error

    def _open_file(self) -> Any:
        import h5py

        try:
            return h5py.File(self.path, "r", rdcc_nbytes=2**26)
        except OSError as error:
            with self.path.open("rb") as stream:
                is_netcdf3 = stream.read(3) == b"CDF"
            raise InputError(
                f"{self.path} is NetCDF-3; convert it with nccopy -k nc4"
                if is_netcdf3
                else f"{self.path} is corrupt, being written, or not HDF5; "
                "close it or save it again"
            ) from error

    def _open_values(self, data: Any) -> Any:
        import h5py

        validate_dataset(data, self.source)
        storage, offset = data, data.id.get_offset()
        native = data.dtype.kind in "iuf" and data.id.get_type() == h5py.h5t.py_create(data.dtype)
        if offset and native and data.shape and not data.file.userblock_size:
            # Random access is far faster through a memory map than through HDF5's selections.
            storage = np.memmap(data.file.filename, data.dtype, "r", offset, data.shape)
        return decode_values(storage, data, self.source)


class NetcdfFile(Hdf5File):
    suffixes = (".nc", ".nc4", ".cdf")
    is_writable = False
    default_group = "/"


def _list_datasets(file: Any) -> list[str]:
    """The paths of the datasets, without the scalars and coordinates that describe others."""
    import h5py

    items: list[Any] = []
    file.visititems(lambda _, item: items.append(item) if isinstance(item, h5py.Dataset) else None)
    return [item.name for item in items if item.shape and not item.is_scale] or [
        item.name for item in items
    ]


def _find_table_fields(group: Any) -> dict[str, Any]:
    """The datasets of a group, if they are the columns of a table."""
    import h5py

    datasets = {
        name: item
        for name, item in group.items()
        if isinstance(item, h5py.Dataset)
        and item.shape
        and "not a netCDF variable" not in str(item.attrs.get("NAME"))
    }
    shapes = [item.shape for item in datasets.values() if not item.is_scale]
    if len(shapes) < 2 or len(set(shapes)) > 1 or len(shapes[0]) > 1:
        return {}
    return {name: item for name, item in datasets.items() if item.shape == shapes[0]}
