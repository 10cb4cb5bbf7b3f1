"""Splitting samples by class or bin of a condition, since pooled histograms can hide errors."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcgan.data.conditions import as_condition
from pcgan.errors import InputError
from pcgan.evaluation.scoring.scorer import MIN_SAMPLE_COUNT
from pcgan.loss.conditions import MAX_GROUPS

_BIN_COUNT = 5
_MAX_COLUMN_COUNT = 8


class Group(NamedTuple):
    label: str
    real_mask: NDArray[np.bool_]
    fake_mask: NDArray[np.bool_]


def find_groups(condition: Any, real_count: int, fake_count: int) -> list[Group]:
    """Return the classes of each column of `condition`, or else bins with equal real counts.

    >>> [group.label for group in find_groups(([0, 1, 1], [1, 2]), 3, 2)]
    ['condition = 0', 'condition = 1', 'condition = 2']
    """
    pair = condition if isinstance(condition, tuple) and len(condition) == 2 else 2 * [condition]
    real = _read_columns(pair[0], real_count, "the real condition")
    fake = _read_columns(pair[1], fake_count, "the generated condition")
    if len(real) != len(fake) or len(real) > _MAX_COLUMN_COUNT:
        raise InputError(
            f"the real condition has {len(real)} columns and the generated {len(fake)}; "
            f"give both the same ones, at most {_MAX_COLUMN_COUNT}"
        )
    if real.keys() != fake.keys():
        fake = dict(zip(real, fake.values(), strict=True))
    types = getattr(pair[0], "is_categorical", None) or [None] * len(real)
    return [
        group
        for name, is_categorical in zip(real, types, strict=True)
        for group in _split_column(name, real[name], fake[name], is_categorical)
    ]


def _read_columns(condition: Any, row_count: int, source: str) -> dict[str, NDArray[Any]]:
    table = as_condition(condition, source)
    if len(table) != row_count:
        raise InputError(f"{source} has {len(table)} rows for {row_count} samples; give one each")
    return table.to_columns()


def _split_column(
    name: str, real: NDArray[Any], fake: NDArray[Any], is_categorical: bool | None
) -> Iterator[Group]:
    is_text = "U" in (real.dtype.kind, fake.dtype.kind)
    # So that 0.1 is one class, even if only one side has been rounded to float32.
    if not is_text and len({np.array_equal(x.astype(np.float32), x) for x in (real, fake)}) > 1:
        real, fake = real.astype(np.float32), fake.astype(np.float32)
    classes = np.union1d(real, fake)
    if is_text and len(classes) > MAX_GROUPS:
        raise InputError(f"{name!r} has {len(classes)} classes, over {MAX_GROUPS}; merge some")
    max_class_count = min(MAX_GROUPS, max(2 * _BIN_COUNT, len(real) / MIN_SAMPLE_COUNT))
    if is_text or (len(classes) <= max_class_count if is_categorical is None else is_categorical):
        for value in classes:
            label = value if is_text else f"{value:.10g}"
            yield Group(f"{name} = {label}", real == value, fake == value)
        return
    edges = np.unique(np.quantile(real.astype(np.float64), np.arange(1, _BIN_COUNT) / _BIN_COUNT))
    edges = edges[edges < classes[-1]]  # or the last bin would be empty
    real_bins, fake_bins = (np.searchsorted(edges, values) for values in (real, fake))
    digits = next((n for n in range(3, 12) if len({f"{e:.{n}g}" for e in edges}) == len(edges)), 12)
    for i, (low, high) in enumerate(pairwise([classes[0], *edges, classes[-1]])):
        yield Group(f"{name} {low:.{digits}g} to {high:.{digits}g}", real_bins == i, fake_bins == i)
