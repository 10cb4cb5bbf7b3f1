"""Keeping `pcgan sample` from replacing the data that a run was trained on.

A path says little, since files move and a run made in Python has none. So the existing output is
compared with the run by content: with the fingerprints of its files, and with its data's digest.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from pcgan.cli.data_options import DataSource
from pcgan.data import ColumnFormat, Dataset, as_dataset, read, read_condition
from pcgan.data.conditions import as_condition
from pcgan.data.files import (
    compute_fingerprint,
    get_format,
    locate_output,
    parse_location,
    read_column_names,
    would_overwrite,
)
from pcgan.data.formats.csv import CsvFile
from pcgan.data.formats.hdf5 import Hdf5File
from pcgan.errors import InputError


def protect_source_files(output: str, settings: Mapping[str, Any]) -> None:
    """Raise an error if `output` is one of the files that `pcgan train` read."""
    files = DataSource.from_dict(settings["source"]).list_files()
    is_source = any(would_overwrite(output, location) for location in files)
    with suppress(InputError):  # there is no such file or array yet
        fingerprints = settings["source"].get("fingerprints", ())
        is_source |= (
            bool(fingerprints) and compute_fingerprint(locate_output(output)) in fingerprints
        )
    if is_source:
        raise InputError(f"{output} holds data that the run was trained on; choose another --out")


def protect_training_data(
    output: str,
    settings: Mapping[str, Any],
    output_columns: Sequence[str],
    condition_path: Path,
    overwrite: bool,
) -> None:
    """Raise an error if `output` holds the run's data, or may hold it unless `overwrite` is set.

    `output_columns` are the names that the samples will have, and `condition_path` is where
    the conditions of earlier samples would be.
    """
    protect_source_files(output, settings)
    saved, location = settings["data"], locate_output(output)
    source, is_suspect = DataSource.from_dict(settings["source"]), False
    for table in _read_candidates(location, source, saved):
        if len(table) < saved["rows"]:
            continue
        names, trained = set(table.columns or ()), set(saved["columns"] or ())
        extra_names = names - set(output_columns) - trained
        is_suspect |= bool(trained and trained <= names and extra_names)  # rows and columns of it
        if len(table) > saved["rows"]:
            continue
        data, conditions = (
            _select_data(table, saved),
            _find_conditions(table, source, saved, condition_path),
        )
        if data is not None and any(_has_digest(data, each, saved) for each in conditions):
            raise InputError(
                f"{output} holds data that the run was trained on; choose another --out"
            )
        # Samples lack the identifier columns of the data.
        is_like_output = table.sample_size == len(output_columns) and names <= set(output_columns)
        is_suspect |= not is_like_output if data is None else not conditions
    # With fingerprints, a source file has already been ruled out.
    if is_suspect and not overwrite and "fingerprints" not in settings["source"]:
        raise InputError(
            f"{output} may hold data that the run was trained on, going by its rows and columns; "
            "choose another --out, or add --overwrite if it does not"
        )


def _read_candidates(
    location: str, source: DataSource, saved: Mapping[str, Any]
) -> Iterator[Dataset]:
    """The existing output, in each way that it may have been read for training."""
    with suppress(InputError):
        names = read_column_names(location, **source.layout)
        try:
            yield read(location, **source.layout)
        except InputError:  # perhaps in a column that was not trained on
            yield read(
                location, [x for x in names if x in (saved["columns"] or ())], **source.layout
            )
    if get_format(location) is Hdf5File:
        import h5py

        path, name = parse_location(location)
        with suppress(InputError, OSError, KeyError, AttributeError), h5py.File(path) as file:
            yield as_dataset(file[name])  # without `scale_factor` and `add_offset`
    if get_format(location) is CsvFile and not source.data:
        import pandas as pd

        with suppress(ValueError, OSError, EOFError):
            path = parse_location(location)[0]
            yield as_dataset(pd.read_csv(path, nrows=saved["rows"] + 1, low_memory=False))


def _select_data(table: Dataset, saved: Mapping[str, Any]) -> Dataset | None:
    if saved["columns"] and set(saved["columns"]) <= set(table.columns or ()):
        return table.select(saved["columns"])
    return table if table.sample_size == np.prod(saved["shape"]) else None


def _find_conditions(
    table: Dataset, source: DataSource, saved: Mapping[str, Any], condition_path: Path
) -> list[Dataset | None]:
    """The candidates for the run's condition, which its digest covers too."""
    if not saved["condition"]:
        return [None]
    conditions: list[Dataset | None] = []
    with suppress(InputError):
        conditions.append(as_condition(table.select(saved["condition"]["columns"] or ())))
    with suppress(InputError):
        conditions += filter(None, [source.read_condition()])
    with suppress(InputError):
        conditions.append(read_condition(condition_path))
    return conditions


def _has_digest(data: Dataset, condition: Dataset | None, saved: Mapping[str, Any]) -> bool:
    """Repeat the digest of `describe_data`, for each way that the values may have been cast."""
    conditions = [] if condition is None else _list_encodings(condition)
    for samples in _list_encodings(data):
        with suppress(InputError):  # a value that training would have rejected
            digest = _update_digest(hashlib.sha256(), samples, saved["dtype"])
            casts = product(conditions, ("float64", "float32"))
            digests = [_update_digest(digest.copy(), *cast) for cast in casts] or [digest]
            if saved["digest"] in [each.hexdigest() for each in digests]:
                return True
    return False


def _list_encodings(data: Dataset) -> list[Dataset]:
    """The data, and the same with codes such as `01` as numbers, as release 0.1.0 read them."""
    formats = [ColumnFormat() if all(map(str.isdigit, x.labels)) else x for x in data.formats or ()]
    has_codes = any(
        x.labels and not y.labels for x, y in zip(data.formats or (), formats, strict=True)
    )
    with suppress(InputError):
        return [data, data.recode(formats)] if has_codes else [data]
    return [data]


def _update_digest(digest: Any, data: Dataset, dtype: str) -> Any:
    for chunk in data.chunks():
        digest.update(chunk.astype(dtype).data)
    return digest
