"""Rejecting HDF5 datasets that the library would read as zeros, or not at all."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pcgan.errors import InputError

_MAX_VIRTUAL_DEPTH = 8
_FILTER_NAMES = {
    307: "bzip2",
    32001: "Blosc",
    32004: "LZ4",
    32008: "bitshuffle",
    32015: "Zstandard",
}


def validate_dataset(data: Any, source: str, depth: int = 0) -> None:
    """Raise an error unless each value of `data` is stored, or is declared to be missing."""
    if data.external:
        raise InputError(f"{source} stores {data.name!r} externally; copy the values in")
    _validate_filters(data, source)
    if not data.size:
        return
    if data.is_virtual:
        is_complete = _count_virtual_values(data, source, depth) >= data.size
    elif data.chunks is None:
        is_complete = data.id.get_storage_size() > 0
    else:
        counts = (-(-size // chunk) for size, chunk in zip(data.shape, data.chunks, strict=True))
        is_complete = data.id.get_num_chunks() >= math.prod(counts)
    if not is_complete and not _has_missing_gaps(data):
        raise InputError(
            f"{source} declares shape {list(data.shape)}, but parts were never written; "
            "save it again"
        )


def _has_missing_gaps(data: Any) -> bool:
    """Whether it has some values, and the others are read as missing."""
    if data.dtype.kind not in "iuf" or not (data.is_virtual or data.id.get_storage_size()):
        return False
    return bool(
        np.isnan(data.fillvalue) or data.fillvalue in np.ravel(data.attrs.get("_FillValue"))
    )


def _validate_filters(data: Any, source: str) -> None:
    import h5py

    properties = data.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import hdf5plugin  # noqa: F401  (registers its filters)
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{source} is compressed with {_FILTER_NAMES.get(code, 'a plugin')} (HDF5 filter "
                f"{code}), which h5py lacks; run pip install hdf5plugin, or save it with gzip"
            )


def _count_virtual_values(data: Any, source: str, depth: int) -> float:
    """Validate each source of a virtual dataset, and count the values that they supply."""
    import h5py

    count = 0.0
    for mapping in data.virtual_sources():
        is_bounded = _is_bounded(mapping.vspace)
        count += mapping.vspace.get_select_npoints() if is_bounded else math.inf
        # An unlimited mapping may name a numbered series of sources, which starts at 0.
        file_name, name = (x.replace("%b", "0") for x in (mapping.file_name, mapping.dset_name))
        error = InputError(
            f"{source} is a virtual dataset, and its source {file_name}:{name} is missing or too "
            "small; restore it beside the file, or copy the values in"
        )
        path = _find_source(Path(data.file.filename), file_name)
        if path is None or not h5py.is_hdf5(path) or depth == _MAX_VIRTUAL_DEPTH:
            raise error
        with h5py.File(path, "r") as file:
            if not isinstance(part := file.get(name), h5py.Dataset):
                raise error
            if is_bounded and not _covers_mapping(part, mapping):
                raise error
            validate_dataset(part, f"{path}:{name}", depth + 1)
    return count


def _is_bounded(space: Any) -> bool:
    import h5py

    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return True
    return all(h5py.h5s.UNLIMITED not in each for each in space.get_regular_hyperslab())


def _covers_mapping(part: Any, mapping: Any) -> bool:
    import h5py

    if mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(part.size >= mapping.vspace.get_select_npoints())
    _, last = mapping.src_space.get_select_bounds()
    return len(last) == part.ndim and bool(np.less(last, part.shape).all())


def _find_source(virtual_path: Path, file_name: str) -> Path | None:
    """Search where HDF5 does: under its prefix, beside the file, and in the working directory."""
    if file_name == ".":
        return virtual_path
    path, origin = Path(file_name), virtual_path.resolve().parent
    relative = path.name if path.is_absolute() else path
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(origin))
    directories = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    directories += [virtual_path.parent, Path(), origin]
    candidates = [path] * path.is_absolute() + [each / relative for each in directories]
    return next(filter(Path.is_file, candidates), None)
