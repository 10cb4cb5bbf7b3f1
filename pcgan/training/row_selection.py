"""The rows that a run leaves out, because it could not hide them among similar ones."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pcgan.data import Dataset
from pcgan.data.conditions import Condition
from pcgan.errors import InputError, format_names
from pcgan.preprocessing.conditions import MIN_CLASS_SIZE, describe_class
from pcgan.preprocessing.outliers import find_outliers

MIN_ROWS = 40
_RESERVED_ROWS = 5  # of each class


@dataclass(frozen=True)
class RowSelection:
    """Row indices. The field names are stored in a run's settings.

    Attributes:
        outliers: Left out: see `find_outliers`.
        rare_class: Left out: the rows of each class, or combination of classes, that is too small.
        reserved: Never held out or skipped by a subsample, so that no class shrinks to one row.
    """

    outliers: Sequence[int] = ()
    rare_class: Sequence[int] = ()
    reserved: Sequence[int] = ()

    @classmethod
    def fit(cls, data: Dataset, condition: Condition | None) -> Self:
        """`condition` must have its column types assigned."""
        require_rows(data, condition)
        if condition is None:
            return cls(find_outliers(data), [], [])
        is_categorical = np.array(condition.is_categorical)
        outliers = find_outliers(data, _select_columns(condition, ~is_categorical))
        rare_rows, reserved, rare_names = [], [], []
        labels = _select_columns(condition, is_categorical)
        for rows in _list_first_rows(labels, MIN_CLASS_SIZE + len(outliers)) if labels else ():
            if len(inliers := np.setdiff1d(rows, outliers)) >= MIN_CLASS_SIZE:
                reserved += inliers[:_RESERVED_ROWS].tolist()
            else:
                rare_rows += rows
                rare_names.append(describe_class(condition, rows[0]))
        if rare_rows:
            _report_rare_classes(rare_names, len(rare_rows), len(data))
        return cls(sorted({*outliers} - {*rare_rows}), sorted(rare_rows), sorted(reserved))

    def list_left_out(
        self, weights: np.typing.NDArray[np.float64] | None
    ) -> np.typing.NDArray[np.intp]:
        """The sorted indices of the rows that are left out, with those of weight 0."""
        weightless = np.flatnonzero([] if weights is None else weights == 0)
        return np.union1d([*self.outliers, *self.rare_class], weightless).astype(np.intp)

    def describe_outliers(self) -> str:
        rows = format_names([str(row) for row in self.outliers], 10, str)
        return f"Far outliers left out: {len(self.outliers)} (rows {rows}, counting from 0)"


def require_rows(data: Dataset, condition: Condition | None) -> None:
    if len(data) < MIN_ROWS:
        raise InputError(f"{data.source} has {len(data)} rows; training needs {MIN_ROWS}")
    if condition is not None and len(condition) != len(data):
        raise InputError(
            f"condition has {len(condition)} rows and {data.source} has {len(data)}; "
            "give one for each sample"
        )


def _select_columns(condition: Condition, mask: np.typing.NDArray[np.bool_]) -> Dataset | None:
    if not mask.any():
        return None
    if mask.all():
        return replace(condition, kind="table")
    indices = condition.column_indices
    indices = np.arange(len(mask)) if indices is None else indices
    return replace(condition, kind="table", columns=None, column_indices=indices[mask])


def _list_first_rows(labels: Dataset, count: int) -> Collection[list[int]]:
    """The indices of the first `count` rows of each combination of labels."""
    rows: defaultdict[tuple[float, ...], list[int]] = defaultdict(list)
    start = 0
    for chunk in labels.chunks():
        values = chunk.reshape(len(chunk), -1)
        order = np.lexsort(values.T)
        for group in np.split(order, 1 + np.flatnonzero(np.diff(values[order], axis=0).any(1))):
            indices = rows[tuple(values[group[0]].tolist())]
            indices += (start + group[: count - len(indices)]).tolist()
        start += len(chunk)
    return rows.values()


def _report_rare_classes(names: Sequence[str], row_count: int, total_count: int) -> None:
    cause = (
        f"{row_count} of {total_count} rows are in classes of under {MIN_CLASS_SIZE} rows "
        f"({format_names(names, 3, str)}), which samples would reveal"
    )
    remedy = "merge classes, or pass --continuous if integers are measurements"
    if total_count - row_count < max(MIN_ROWS, total_count / 2):
        raise InputError(f"{cause}, and too few would remain without them; {remedy}")
    warnings.warn(f"{cause}, so they are left out; {remedy}", stacklevel=4)
