"""Inferring one column's type and support from its values."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pcgan.data.columns import ColumnFormat
from pcgan.data.relations import Array, find_point_masses, find_value_set
from pcgan.data.schema import ColumnSchema, ColumnType
from pcgan.preprocessing.support import find_quantization

MIN_ROWS_PER_VALUE = 5  # a number that fewer rows hold is not stored as a bound or a point mass
_MAX_DECIMALS = 9
_MAX_UNORDERED_VALUES = 8  # more evenly spaced numbers than this are taken as ordered
_MAX_CODES = 32
_MIN_EXPECTED_COLLISIONS = 15  # among integers that are all distinct, for an identifier
_PERIODS = [(-math.pi, math.pi), (0, 2 * math.pi), (-180, 180), (0, 360)]


def is_identifier(x: Array, column_format: ColumnFormat) -> bool:
    """Whether text is mostly unique, or integers are distinct although chance would repeat some."""
    x = x[~np.isnan(x)]
    distinct_count = len(np.unique(x))
    if column_format.labels:
        return column_format.is_truncated or distinct_count > max(len(x) / 2, _MAX_CODES)
    if not column_format.is_numeric or distinct_count < max(len(x), 2) or (x != x.round()).any():
        return False
    return bool(len(x) ** 2 / (2 * np.ptp(x)) > _MIN_EXPECTED_COLLISIONS)


def infer_column(
    x: Array, column_format: ColumnFormat, overrides: Mapping[str, Any]
) -> ColumnSchema:
    """`overrides` holds fields of the result. Its `type` also guides the inference of the rest.

    >>> infer_column(np.random.default_rng(0).random(5000), ColumnFormat(), {}).format_support()
    '0 to 1'
    """
    is_missing = np.isnan(x)
    x = np.sort(x[~is_missing])
    if not len(x):
        return ColumnSchema(missing=True)
    values, masses = (
        find_value_set(x),
        np.array(overrides.get("point_masses", find_point_masses(x))),
    )
    # A sentinel need not lie on the lattice of the other values, nor be of their magnitude.
    rest = x[~np.isin(x, masses)]
    rest = x if values is not None or len(rest) < 4 * MIN_ROWS_PER_VALUE else rest
    step, origin = (column_format.time_step, 0.0) if column_format.time_step else _find_step(rest)
    column_type = overrides.get("type") or _infer_type(x, values, step, column_format)
    column = ColumnSchema(column_type, step=step, origin=origin, missing=bool(is_missing.any()))
    if column.is_categorical:
        column = replace(column, step=0.0, origin=0.0, values=tuple(np.unique(x).tolist()))
    elif values is not None and "type" not in overrides:
        column = replace(column, values=tuple(values.tolist()))
    elif not overrides.get("values"):
        if column_type == "integer" and (rest != rest.round()).any():
            column = replace(column, step=1.0, origin=0.0)
        low, high = _find_bounds(x, rest, column)
        column = replace(column, low=low, high=high, point_masses=tuple(masses.tolist()))
        period = next((p for p in _PERIODS if _fills_range(rest, *p)), None)
        if column_type == "periodic" or (period and not step >= 1 and "type" not in overrides):
            low, high = period or (float(rest[0]), float(rest[-1]) + step)
            column = replace(column, type="periodic", low=low, high=high)
    return replace(column, **overrides)


def _infer_type(
    x: Array, values: Array | None, step: float, column_format: ColumnFormat
) -> ColumnType:
    if column_format.labels:
        return "boolean" if column_format.is_boolean else "categorical"
    if values is not None:
        if values.tolist() == [0, 1]:
            return "boolean"
        is_sparse = np.ptp(values) > 2 * step * len(values)
        if len(values) <= (_MAX_CODES if is_sparse else _MAX_UNORDERED_VALUES):
            return "categorical"
    return "integer" if step >= 1 and (x == x.round()).all() else "continuous"


def _find_step(x: Array) -> tuple[float, float]:
    """The spacing and one point of a lattice that holds all of `x`, or zeros."""
    is_single = np.abs(x).max() < 1e38 and np.array_equal(x, x.astype(np.float32))
    for decimals in range(_MAX_DECIMALS + 1):
        scaled = (x * 10**decimals).round()
        # Near the limit of the precision, every number is a short decimal.
        if np.abs(scaled).max() > (2**20 if is_single and decimals else 2**52):
            break
        restored = scaled / 10**decimals
        if np.array_equal(restored.astype(np.float32) if is_single else restored, x):
            if not decimals and is_single and np.abs(x[x != 0]).min(initial=0) > 2**24:
                break
            divisor = np.gcd.reduce(scaled.astype(np.int64)) if len(np.unique(x)) > 16 else 1
            if np.diff(np.unique(scaled)).min(initial=np.inf) < 2 * divisor or len(x) < 100:
                return float(divisor / 10**decimals), 0.0
            step, origin = _find_lattice(x, is_single)
            return (step, origin) if step else (float(divisor / 10**decimals), 0.0)
    return _find_lattice(x, is_single)


def _find_lattice(x: Array, is_single: bool) -> tuple[float, float]:
    rows = torch.tensor(x[:, None], dtype=torch.float32 if is_single else torch.float64)
    step, origin, _ = find_quantization(rows, (0,))
    # The search's tolerance follows the largest value, so a huge one makes it merge the others.
    level_count = ((rows - origin) / step).round().unique().numel() if step else 0
    is_lattice = 2 * level_count > len(np.unique(x))
    return (step.item(), origin.item()) if is_lattice else (0.0, 0.0)


def _find_bounds(x: Array, rest: Array, column: ColumnSchema) -> tuple[float, float]:
    """The bounds of `rest`, which is the sorted `x` without its point masses."""
    low, high = _find_lower_bound(rest, x), -_find_lower_bound(-rest[::-1], -x[::-1])
    if rest[0] >= 0 and 0.8 < rest[-1] <= 1:
        high = min(high, 1)
    if column.step:
        first = np.ceil((low - column.origin) / column.step - 1e-3)
        last = np.floor((high - column.origin) / column.step + 1e-3)
        low, high = (float(f"{column.origin + k * column.step:.15g}") for k in (first, last))
    return float(low) + 0.0, float(high) + 0.0


def _find_lower_bound(rest: Array, x: Array) -> float:
    """The edge at which the density of `rest` ends abruptly, a point mass at the minimum, or 0."""
    minimum, count = rest[0], min(len(rest) // 3, 400)
    if count >= 20:
        if rest[MIN_ROWS_PER_VALUE - 1] == minimum:
            return float(minimum)
        width = rest[count] - minimum
        # A constant density has a quarter of these rows in a quarter of their range.
        is_flat = rest[count // 4] - minimum < min(0.25 + 1.5 / count**0.5, 0.4) * width
        if is_flat and rest[4] - minimum < 15 * (spacing := width / count):
            unit = 10 ** np.ceil(np.log10(400 * spacing))
            bound = np.floor((minimum + spacing / 1000) / unit) * unit
            if minimum - bound > 10 * spacing:  # no round number is near: stay within the data
                bound = np.ceil(1000 * minimum / unit) * unit / 1000
            return float(f"{bound:.15g}")
    sign_bound = 0.0 if minimum >= 0 else -math.inf
    return max(sign_bound, float(x[0])) if x[0] == x[:MIN_ROWS_PER_VALUE][-1] else sign_bound


def _fills_range(x: Array, low: float, high: float) -> bool:
    tolerance = (high - low) * min(20 / len(x), 0.01)
    return bool(-1e-4 <= x[0] - low < tolerance and -1e-4 <= high - x[-1] < tolerance)
