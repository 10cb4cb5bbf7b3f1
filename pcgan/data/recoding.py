"""Making the codes of two columns agree: of two chunks, two files, or real and generated data."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import BOOLEANS, MAX_LABELS, ColumnFormat, get_nullable_dtype
from pcgan.data.encoding import encode_times
from pcgan.errors import InputError, format_names


class CodeMap(NamedTuple):
    """Replaces each of `keys`, which are sorted, and leaves other values as they are."""

    keys: NDArray[np.float64]
    replacements: NDArray[np.float64]

    def apply(self, values: NDArray[Any]) -> NDArray[np.float64]:
        if not len(self.keys):
            return values
        indices = np.searchsorted(self.keys, values).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == values, self.replacements[indices], values)


_IDENTITY = CodeMap(np.empty(0), np.empty(0))


def merge_formats(
    target: ColumnFormat, source: ColumnFormat, description: str, numbers: Any = ()
) -> tuple[ColumnFormat, CodeMap]:
    """Return `target`, extended to hold `source`, and the map from the source's values to its own.

    `numbers` are the source's distinct values, required if only `target` has labels.
    """
    if not target.labels and not source.labels:
        return _merge_numeric_formats(target, source), _IDENTITY
    keys = np.arange(len(source.labels), dtype=np.float64)
    if not target.labels:
        numbers = _parse_labels(source, target, description)
        return _merge_numeric_formats(target, ColumnFormat()), CodeMap(keys, numbers)
    labels: Sequence[str] = source.labels
    if not labels:
        keys = np.asarray(numbers, np.float64)
        labels = [repr(key).removesuffix(".0") for key in keys.tolist()]
    merged, codes = _append_labels(target, labels)
    is_truncated = merged.is_truncated or source.is_truncated
    merged = replace(merged, missing=merged.missing or source.missing, is_truncated=is_truncated)
    if source.dtype == get_nullable_dtype(merged.dtype):
        merged = replace(merged, dtype=source.dtype)
    if merged.label_dtype != source.label_dtype and len(merged.labels) > len(target.labels):
        dtype = "category" if merged.dtype == "category" else "str"
        merged = replace(merged, dtype=dtype, label_dtype="object")
    return merged, CodeMap(keys, codes)


def _append_labels(
    target: ColumnFormat, labels: Sequence[str]
) -> tuple[ColumnFormat, NDArray[np.float64]]:
    import pandas as pd

    codes = {label: code for code, label in enumerate(target.labels)}
    values = np.fromiter(map(codes.get, labels, repeat(-1)), np.float64, len(labels))
    if not target.is_truncated:
        # Spellings that change between formats: a text file drops padding, and has `true` or `1`.
        key = str.lower if target.is_boolean else str.strip
        aliases = {key(label).removesuffix(".0"): code for label, code in codes.items()}
        aliases |= {key(label): code for label, code in codes.items()}
        if target.is_boolean:
            aliases |= {str(int(BOOLEANS[label])): code for label, code in aliases.items()}
        indices = np.flatnonzero(values < 0).tolist()
        values[indices] = [aliases.get(key(labels[index]), -1) for index in indices]
    unseen = np.flatnonzero(values < 0)
    listed, unlisted = np.split(unseen, [max(MAX_LABELS - len(target.labels), 0)])
    values[listed] = len(target.labels) + np.arange(len(listed))
    if len(unlisted):
        hashes = pd.util.hash_array(np.array(labels, object)[unlisted], categorize=False)
        values[unlisted] = MAX_LABELS + (hashes >> np.uint64(12))
    merged = (*target.labels, *(labels[index] for index in listed))
    is_truncated = target.is_truncated or len(unlisted) > 0
    return replace(target, labels=merged, is_truncated=is_truncated), values


def _merge_numeric_formats(target: ColumnFormat, source: ColumnFormat) -> ColumnFormat:
    merged = replace(target, missing=target.missing or source.missing)
    if target.time_step:
        return replace(merged, time_step=min(target.time_step, source.time_step or np.inf))
    if target.dtype == source.dtype:
        return merged
    if not (target.is_integer and source.is_integer):
        return replace(merged, dtype="float64")
    dtypes = (target.dtype, source.dtype)
    dtype = np.result_type(*(each.lower().partition("[")[0] for each in dtypes)).name
    is_nullable = any(each == get_nullable_dtype(each) for each in dtypes)
    return replace(merged, dtype=get_nullable_dtype(dtype) if is_nullable else dtype)


def _parse_labels(source: ColumnFormat, target: ColumnFormat, description: str) -> NDArray[Any]:
    """The numbers or times that labels such as `01`, `True` or `2024-05-01` spell."""
    import pandas as pd

    try:
        if source.is_truncated:
            raise ValueError("the unlisted labels are lost")
        if target.time_step:
            is_iso = re.match(r"\d{4}-", source.labels[0]) or not target.time_format
            time_format = "ISO8601" if is_iso else target.time_format
            labels = pd.Series(source.labels)
            return encode_times(pd.to_datetime(labels, format=time_format, utc=True)).values
        return np.array([BOOLEANS.get(x.lower(), x) for x in source.labels], object).astype(float)
    except ValueError as error:
        raise InputError(
            f"{description} has text ({format_names(source.labels, 3)}) where "
            f"{'times' if target.time_step else 'numbers'} are expected; "
            "correct it, or leave it out with --exclude-columns"
        ) from error
