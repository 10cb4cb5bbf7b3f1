"""How a table's column is represented as floats, and how its dtype and spelling are restored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcgan.errors import InputError

MAX_LABELS = 2**16
BOOLEANS = {"false": False, "true": True}


@dataclass(frozen=True)
class ColumnFormat:
    """The type of a column. `ColumnFormat(**fields)` restores one from its `asdict` in JSON."""

    dtype: str = "float64"
    """The name of the source column's pandas dtype."""
    labels: tuple[str, ...] = ()
    """The value `i` stands for `labels[i]`. Empty for numbers and times."""
    missing: str = ""
    """The spelling of a missing value in a text file."""
    label_dtype: str = "object"
    """The dtype that labels are parsed to: that of a categorical's categories, or `bool`."""
    is_ordered: bool = False
    """Whether a categorical is ordered as `labels` is."""
    is_truncated: bool = False
    """Whether there are over `MAX_LABELS` labels. The value of an unlisted one is its hash."""
    time_step: float = 0.0
    """Positive for a datetime or a duration, whose values are seconds (since 1970, in UTC):
    the column's resolution in seconds."""
    time_format: str = ""
    """The `strftime` format of a datetime that was read from text."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(self.labels))

    @property
    def is_numeric(self) -> bool:
        return not self.labels and not self.time_step

    @property
    def is_boolean(self) -> bool:
        return bool(self.labels) and all(label.lower() in BOOLEANS for label in self.labels)

    @property
    def is_integer(self) -> bool:
        return self.is_numeric and self.dtype.lower().startswith(("int", "uint"))


class Column(NamedTuple):
    values: NDArray[np.float64]  # NaN where missing
    format: ColumnFormat


def to_dataframe(
    values: Any, columns: Sequence[str] | None = None, formats: Sequence[ColumnFormat] | None = None
) -> Any:
    """Convert `[N]` or `[N, L]` values to a data frame with the source's names, dtypes and labels.

    Values are rounded to what the dtype holds. With NaN, an integer or Boolean dtype is nullable.

    >>> formats = [ColumnFormat("object", ("lead", "tin")), ColumnFormat("int8")]
    >>> to_dataframe([[1, 7], [0, 9]], ["metal", "count"], formats).to_dict("list")
    {'metal': ['tin', 'lead'], 'count': [7, 9]}
    """
    import pandas as pd

    table = np.asarray(values)
    table = table[:, None] if table.ndim == 1 else table
    counts = {len(each) for each in (columns, formats) if each is not None}
    if table.ndim != 2 or counts - {table.shape[1]}:
        raise InputError(
            f"values has shape {list(table.shape)}; a table is [N] or [N, L], "
            "with one name and one format for each column"
        )
    if formats is None:
        return pd.DataFrame(table, columns=columns)
    decoded = (decode_column(*pair) for pair in zip(table.T, formats, strict=True))
    frame = pd.DataFrame(dict(enumerate(decoded)))
    return frame if columns is None else frame.set_axis(list(columns), axis=1)


def decode_column(values: NDArray[Any], column_format: ColumnFormat) -> Any:
    """Convert the values of one column to a series of the source's dtype."""
    import pandas as pd

    values, dtype = values.astype(np.float64), column_format.dtype
    if column_format.time_step:
        return _decode_times(values, column_format)
    if np.isnan(values).any():
        dtype = get_nullable_dtype(dtype)
    if column_format.labels:
        return _decode_labels(values, column_format, dtype)
    if column_format.is_integer:
        limits = np.iinfo(dtype.lower().partition("[")[0])
        # The largest float that does not exceed the limit, which 2**63 - 1 rounds up to.
        values = np.clip(np.rint(values), limits.min, np.floor(np.nextafter(limits.max + 1.0, 0)))
    return pd.Series(values).astype(dtype)


def get_nullable_dtype(dtype: str) -> str:
    """The counterpart of a NumPy integer or Boolean dtype that holds missing values."""
    if dtype.startswith(("int", "uint")) and dtype[-1].isdigit():
        return dtype.replace("int", "Int").replace("uI", "UI")
    return "boolean" if dtype == "bool" else dtype


def get_label_codes(values: NDArray[Any], column_format: ColumnFormat) -> NDArray[np.intp]:
    """Return the index in `labels` of each value, and -1 for a missing one."""
    codes, count = np.rint(values), len(column_format.labels)
    for value in codes[(codes < 0) | (codes >= count)][:1]:
        cause = f"has over {MAX_LABELS:,} labels" if column_format.is_truncated else None
        raise InputError(
            f"the column with the label {column_format.labels[0]!r} "
            f"{cause or f'has {count} labels, but the code {value:g}'}; leave it out"
        )
    return np.where(np.isnan(codes), -1, codes).astype(np.intp)


def _decode_labels(values: NDArray[np.float64], column_format: ColumnFormat, dtype: str) -> Any:
    import pandas as pd

    codes, labels = get_label_codes(values, column_format), pd.Index(column_format.labels)
    if column_format.label_dtype == "bool":
        labels = pd.Index([BOOLEANS[label.lower()] for label in labels])
    elif column_format.label_dtype != "object":
        labels = labels.astype(column_format.label_dtype)
    if dtype == "category":
        return pd.Series(pd.Categorical.from_codes(codes, labels, column_format.is_ordered))
    series = pd.Series(np.append(labels.to_numpy(object), np.nan)[codes], dtype=object)
    # Before pandas 3, text is of dtype object, and "str" would spell out NaN.
    return series if dtype == "str" and labels.dtype == object else series.astype(dtype)


def _decode_times(values: NDArray[np.float64], column_format: ColumnFormat) -> Any:
    import pandas as pd

    step = round(column_format.time_step * 1e6)
    steps = np.rint(np.nan_to_num(values) / column_format.time_step).astype(np.int64)
    dtype = pd.api.types.pandas_dtype(column_format.dtype)
    microseconds = (steps * step).astype("m8[us]" if dtype.kind == "m" else "M8[us]")
    series = pd.Series(microseconds).mask(np.isnan(values))
    return (series.dt.tz_localize("UTC") if getattr(dtype, "tz", None) else series).astype(dtype)
