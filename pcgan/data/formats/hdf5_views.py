"""Views of HDF5 objects: physical values of a packed dataset, and a group as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcgan.data.views import Rows, View, index_storage
from pcgan.errors import InputError


def decode_values(storage: Any, data: Any, source: str) -> Any:
    """Apply the CF attributes of the dataset `data` to `storage`, which holds its raw values."""
    if data.dtype.kind not in "iuf" or not data.shape:
        return storage
    scale, offset = (_read_numbers(data, name, source) for name in ("scale_factor", "add_offset"))
    if any(
        len(each) not in (0, 1, data.shape[-1] if data.ndim > 1 else 1) for each in (scale, offset)
    ):
        raise InputError(f"{source} has several values of scale_factor or add_offset; give one")
    markers = [_read_numbers(data, name, source) for name in ("_FillValue", "missing_value")]
    if "_NCProperties" in data.file.attrs and data.dtype.itemsize > 1 and data.fillvalue:
        markers.append(np.ravel(data.fillvalue))  # NetCDF's default, which has no attribute
    # Compared in the stored type, since a float32 fill value is often given as a float64.
    fills = [x.astype(data.dtype) if data.dtype.kind == "f" else x for x in markers if len(x)]
    is_unsigned = np.ravel(data.attrs.get("_Unsigned")).tolist() in ([b"true"], ["true"])
    if not (fills or len(scale) or len(offset) or is_unsigned):
        return storage
    return _UnpackedView(storage, scale, offset, fills, is_unsigned)


def _read_numbers(data: Any, name: str, source: str) -> NDArray[Any]:
    values = np.ravel(data.attrs.get(name, []))
    try:
        return values if values.dtype.kind in "iuf" else values.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"the attribute {name} of {source} is not a number; correct it") from error


class _UnpackedView(View):
    """raw × scale_factor + add_offset, and NaN where raw is a fill value."""

    def __init__(
        self,
        storage: Any,
        scale: NDArray[Any],
        offset: NDArray[Any],
        fills: list[NDArray[Any]],
        is_unsigned: bool,
    ) -> None:
        self.storage, self.scale, self.offset = storage, scale, offset
        self.fills, self.is_unsigned, self.shape = fills, is_unsigned, storage.shape
        is_scaled = len(scale) or len(offset)
        self.dtype = np.promote_types(storage.dtype, np.float64 if is_scaled else np.float32)

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        raw = index_storage(self.storage, rows)
        values = raw.view(raw.dtype.str.replace("i", "u")) if self.is_unsigned else raw
        values = values.astype(self.dtype)
        values *= self.scale if len(self.scale) else 1
        values += self.offset if len(self.offset) else -0.0
        for fill in self.fills:
            values[np.isin(raw, fill)] = np.nan
        return values


class GroupRecords:
    """One-dimensional arrays of one length, sliced as a structured array is."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields, self.shape = fields, next(iter(fields.values())).shape
        self.dtype = np.dtype([(name, field.dtype) for name, field in fields.items()])

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: slice | str) -> NDArray[Any]:
        if isinstance(key, str):
            return np.asarray(self.fields[key][:])
        records = np.empty(len(range(len(self))[key]), self.dtype)
        for name, field in self.fields.items():
            records[name] = field[key]
        return records
