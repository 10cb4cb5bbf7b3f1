"""Conditions: columns of numbers, or of text labels, which are encoded as integers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pcgan.data.columns import BOOLEANS, MAX_LABELS, ColumnFormat
from pcgan.data.dataset import Dataset, as_dataset
from pcgan.data.encoding import is_exact_as_float
from pcgan.data.recoding import merge_formats
from pcgan.errors import InputError, format_names

_MAX_ROW_LENGTH = 8
_is_zero_padded = re.compile(r"\s*0\d+\s*").fullmatch


@dataclass(frozen=True, eq=False)
class Condition(Dataset):
    """One row for each sample, `[N]` or `[N, columns]`. Create one with `as_condition`.

    >>> metal = as_condition({"metal": ["tin", "lead", "tin"]})
    >>> metal[:].ravel().tolist(), metal.classes
    ([1.0, 0.0, 1.0], [['lead', 'tin']])
    """

    classes: Sequence[Sequence[str]] = ()
    """For each column, the labels that its integer codes stand for; empty for a numeric column."""
    is_categorical: Sequence[bool] | None = None
    """For each column, whether it holds classes; None until training has decided that."""

    @classmethod
    def of(cls, numbers: Dataset, classes: Sequence[Sequence[str]] | None = None) -> Self:
        _validate_shape(numbers.shape, numbers.source)
        classes = classes or [[]] * numbers.sample_size
        formats = tuple(ColumnFormat("str", tuple(x)) if x else ColumnFormat() for x in classes)
        return replace(
            cls(**vars(numbers)), formats=formats, must_be_complete=True, classes=classes
        )

    @property
    def names(self) -> list[str]:
        return _get_column_names(self.columns, len(self.classes))

    def to_columns(self) -> dict[str, NDArray[Any]]:
        """Return the columns by name, with their labels decoded and whole numbers as integers."""
        columns = zip(self.names, self[:].reshape(len(self), -1).T, self.classes, strict=True)
        return {
            name: np.array(labels)[column.astype(int)] if labels else _restore_integers(column)
            for name, column, labels in columns
        }


def _restore_integers(column: NDArray[Any]) -> NDArray[Any]:
    is_whole = ((column == np.rint(column)) & (np.abs(column) <= 2**53)).all()
    return column.astype(np.int64) if is_whole else column


def _get_column_names(columns: Sequence[str] | None, count: int) -> list[str]:
    defaults = [f"condition[{i}]" for i in range(count)] if count > 1 else ["condition"]
    return list(columns or defaults)


def as_condition(condition: Any, source: str = "the condition") -> Condition:
    """Wrap an array, a tensor, a `Dataset`, a data frame or a dict of columns."""
    if isinstance(condition, Condition):
        return condition
    if isinstance(condition, Dataset) and condition.formats:
        return _sort_classes(condition, condition.formats)
    kind = getattr(getattr(condition, "dtype", None), "kind", "O")
    if kind in "biuf" and not hasattr(condition, "to_frame"):
        return Condition.of(as_dataset(condition, source=source))  # not loaded
    names, columns = _split_columns(condition, source)
    numbers, classes = zip(*(_encode_column(column, source) for column in columns), strict=True)
    table = as_dataset(np.stack(numbers, 1), kind="table", columns=names, source=source)
    return Condition.of(table, list(classes))


def _sort_classes(table: Dataset, formats: Sequence[ColumnFormat]) -> Condition:
    """Number the classes in sorted order, whichever order a file has them in."""
    if any(each.is_truncated for each in formats):
        raise InputError(
            f"{table.source} has over {MAX_LABELS:,} classes; choose another condition"
        )
    classes = [sorted(each.labels) for each in formats]
    targets = [replace(each, labels=tuple(x)) for each, x in zip(formats, classes, strict=True)]
    return Condition.of(table.recode(targets), classes)


def encode_condition(
    condition: Any, columns: Sequence[str] | None, classes: Sequence[Sequence[str]]
) -> NDArray[np.float64]:
    """Encode a condition as `[rows, columns]`, with the column order and codes of a fitted one.

    >>> encode_condition(["tin", 0.5], ["metal", "T"], [["lead", "tin"], []])
    array([[1. , 0.5]])
    """
    names = _get_column_names(columns, len(classes))
    given_names, given = _split_columns(condition, "the condition")
    if given_names and set(names) <= set(given_names):
        given = [given[given_names.index(name)] for name in names]
    elif not given_names and len(given) == 1 and len(given[0]) == len(names):  # one row
        given = list(given[0][:, None])
    elif len(given) != len(names) or (given_names and columns):
        actual = format_names(given_names) if given_names else f"{len(given)} columns"
        raise InputError(f"condition has {actual}; give each of {format_names(names)}")
    return np.stack([*map(_encode_with_labels, given, names, classes)], 1)


def _split_columns(condition: Any, source: str) -> tuple[list[str] | None, list[NDArray[Any]]]:
    """Return the column names, if there are any, and the columns."""
    if isinstance(condition, Dataset):
        table = as_condition(condition)
        return table.names if table.columns else None, list(table.to_columns().values())
    if hasattr(condition, "to_frame"):  # a series: a row if its index holds names, else a column
        is_row = len(condition) <= _MAX_ROW_LENGTH and condition.index.inferred_type == "string"
        condition = condition.to_dict() if is_row else condition.to_frame()
    if fields := getattr(getattr(condition, "dtype", None), "names", None):
        condition = {field: condition[field] for field in fields}
    if isinstance(condition, Mapping) or hasattr(condition, "columns"):
        columns = [_as_array(column, source) for _, column in condition.items()]
        shapes = {column.shape for column in columns}
        if len(shapes - {(1,)}) > 1 or {*map(len, shapes)} != {1}:
            raise InputError(f"{source} has columns of shapes {sorted(shapes)}; each must be [N]")
        has_names = any(isinstance(name, str) for name in condition)
        return [*map(str, condition)] if has_names else None, list(np.broadcast_arrays(*columns))
    values = _as_array(condition, source)
    return None, list(values.reshape(len(values), -1).T)


def _as_array(values: Any, source: str) -> NDArray[Any]:
    array = np.atleast_1d(values.detach().cpu().double() if hasattr(values, "detach") else values)
    _validate_shape(array.shape, source)
    return array


def _validate_shape(shape: tuple[int, ...], source: str) -> None:
    if len(shape) > 2 or 0 in shape:
        raise InputError(f"{source} has shape {list(shape)}; it must be [N] or [N, columns]")


def _parse_numbers(column: NDArray[Any]) -> NDArray[np.float64] | None:
    """Return the column's numbers, which may be written as text, or None if it has labels."""
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    cells = [BOOLEANS.get(str(cell).lower(), cell) for cell in column.tolist()]
    try:
        numbers = np.array(cells, np.float64)
    except (ValueError, TypeError):
        return None
    # Python reads 1_10 and 11_0 as one number.
    return None if any("_" in str(cell) for cell in cells) else numbers


def _parse_labels(column: NDArray[Any], source: str) -> NDArray[np.str_]:
    try:
        cells = [cell.decode() if isinstance(cell, bytes) else cell for cell in column.tolist()]
    except UnicodeDecodeError as error:
        raise InputError(f"the labels of {source} are not UTF-8; save them as UTF-8") from error
    text = np.array([f"{x:.10g}" if isinstance(x, float) else str(x).strip() for x in cells])
    missing = np.isin(text, ["", "nan", "<NA>"]) | [cell is None for cell in cells]
    for row in np.flatnonzero(missing)[:1]:
        raise InputError(f"{source} has no label in row {row} (counting from 0); give it one")
    return text


def _encode_column(column: NDArray[Any], source: str) -> tuple[NDArray[np.float64], list[str]]:
    """Return the column as numbers, and the labels that they encode, if any."""
    is_code = not is_exact_as_float(column) or (
        column.dtype.kind not in "biuf" and any(map(_is_zero_padded, _parse_labels(column, source)))
    )
    if not is_code and (numbers := _parse_numbers(column)) is not None:
        return numbers, []
    labels, codes = np.unique(_parse_labels(column, source), return_inverse=True)
    return codes.astype(np.float64), labels.tolist()


def _encode_with_labels(
    column: NDArray[Any], name: str, labels: Sequence[str]
) -> NDArray[np.float64]:
    if not labels:
        if (numbers := _parse_numbers(column)) is None:
            raise InputError(f"{name!r} was trained on numbers, but got {column[:3].tolist()}")
        return numbers
    distinct, inverse = np.unique(_parse_labels(column, "the condition"), return_inverse=True)
    trained, given = (ColumnFormat("str", tuple(x)) for x in (labels, distinct.tolist()))
    merged, code_map = merge_formats(trained, given, name)
    for label in merged.labels[len(labels) :][:1]:
        raise InputError(
            f"class {label!r} was not in the training data; use {format_names(labels)}"
        )
    return code_map.replacements[inverse]
