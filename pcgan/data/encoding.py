"""Encoding a pandas series of any dtype as floats and a `ColumnFormat`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import Column, ColumnFormat
from pcgan.errors import InputError

_TIME_STEPS = (86_400_000_000, 60_000_000, 1_000_000, 1000, 1)  # in microseconds
_INFERRED_DTYPES = {
    "integer": "Int64",
    **dict.fromkeys(["floating", "mixed-integer-float", "decimal", "empty"], "float64"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "datetime64[us]"),
    "timedelta": "timedelta64[us]",
}


def encode_series(series: Any, description: str, as_labels: bool = False) -> Column:
    """Encode a series. `description` names it in errors; `as_labels` applies to numbers too.

    >>> import pandas as pd
    >>> values, column_format = encode_series(pd.Series(["tin", None, "lead"]), "metal")
    >>> values.tolist(), column_format.labels
    ([1.0, nan, 0.0], ('lead', 'tin'))
    """
    import pandas as pd

    try:
        if isinstance(series.dtype, pd.SparseDtype):
            series = series.sparse.to_dense()
        if series.dtype == object:
            dtype = _INFERRED_DTYPES.get(pd.api.types.infer_dtype(series), object)
            with suppress(OverflowError, TypeError, ValueError):  # else it stays labels
                series = series.astype(dtype)
        elif series.dtype == "category" and series.cat.categories.dtype.kind in "mM":
            series = series.astype(series.cat.categories.dtype)
        kind = series.dtype.kind
        if kind == "c":
            raise InputError(f"{description} is complex; store its two parts as two columns")
        if kind in "mM":
            return encode_times(series)
        if kind in "iuf" and not as_labels:
            integers = series.dropna().to_numpy() if kind in "iu" else None
            if integers is None or is_exact_as_float(integers):
                values = series.to_numpy(np.float64, na_value=np.nan)
                return Column(values, ColumnFormat(str(series.dtype)))
        return _encode_labels(series)
    except UnicodeDecodeError as error:
        raise InputError(f"the labels of {description} are not UTF-8; save them so") from error
    except (TypeError, OverflowError, NotImplementedError) as error:
        raise InputError(
            f"{description} does not hold one number, time or label per row; "
            "convert it, or leave it out with --exclude-columns"
        ) from error


def encode_times(series: Any) -> Column:
    """Encode datetimes or durations as seconds, to the microsecond."""
    times = series.to_numpy(f"{series.dtype.kind}8[us]", na_value=np.array("NaT", "m8").item())
    is_missing = np.isnat(times)
    microseconds = np.where(is_missing, 0, times.astype(np.int64))
    step = next(step for step in _TIME_STEPS if not (microseconds % step).any())
    values = np.where(is_missing, np.nan, microseconds / 1e6)
    return Column(values, ColumnFormat(str(series.dtype), time_step=step / 1e6))


def is_exact_as_float(values: NDArray[Any]) -> bool:
    """Whether float64 holds each of the values, as it does all integers up to 2**53."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return True
    large = values[(values > 2**53) | (values < -(2**53))]
    with np.errstate(invalid="ignore"):
        restored = large.astype(np.float64).astype(large.dtype)
    return bool(((restored == large) & (large != np.iinfo(large.dtype).max)).all())


def _encode_labels(series: Any) -> Column:
    import pandas as pd

    column_format = ColumnFormat(str(series.dtype))
    if column_format.dtype == "category":
        codes, distinct = series.cat.codes.to_numpy(), series.cat.categories
        column_format = replace(column_format, is_ordered=bool(series.cat.ordered))
    elif pd.api.types.infer_dtype(series) == "boolean":
        codes = series.astype("boolean").to_numpy(np.int8, na_value=-1)
        distinct = pd.Index([False, True])
    else:
        codes, distinct = pd.factorize(series, sort=True)
    labels = [x.decode() if isinstance(x, bytes) else str(x) for x in distinct.tolist()]
    if distinct.dtype.kind in "biuf":
        label_dtype = "bool" if distinct.dtype.kind == "b" else str(distinct.dtype)
        column_format = replace(column_format, label_dtype=label_dtype)
    values = np.where(codes < 0, np.nan, codes.astype(np.float64))
    return Column(
        values, replace(column_format, labels=tuple(labels)) if labels else ColumnFormat()
    )
