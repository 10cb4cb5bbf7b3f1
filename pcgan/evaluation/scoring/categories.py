"""Numeric encodings of categorical and missing values, for histograms and for distances."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pcgan.evaluation.scoring.values import Array, StatisticValues

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_MISSING_COORDINATE = -3.0


def format_value(value: float, labels: Sequence[str]) -> str:
    """Return the label that `value` stands for, or else the number."""
    is_code = float(value).is_integer() and 0 <= value < len(labels)
    return labels[int(value)] if is_code else f"{value:.10g}"


def rank_categories(
    real: StatisticValues, fake: StatisticValues, max_rank: int
) -> tuple[StatisticValues, StatisticValues]:
    """Renumber categories from the most frequent. All from `max_rank` on share that number.

    Both sets are counted, since those that are most frequent in one are partly so by chance.
    """
    if not real.is_categorical.any():
        return real, fake
    arrays, labels = (real.array.copy(), fake.array.copy()), list(real.labels)
    for i in np.flatnonzero(real.is_categorical).tolist():
        pooled = np.r_[real.array[i], fake.array[i]]
        is_defined = ~np.isnan(pooled)
        codes, inverse, counts = np.unique(pooled[is_defined], False, True, True)
        order = np.argsort(-counts, kind="stable")
        pooled[is_defined] = np.minimum(order.argsort(), max_rank)[inverse]
        arrays[0][i], arrays[1][i] = np.split(pooled, [real.sample_count])
        known = max(real.labels[i], fake.labels[i], key=len)
        labels[i] = tuple(format_value(code, known) for code in codes[order[:max_rank]]) or known
    return replace(real, array=arrays[0], labels=labels), replace(
        fake, array=arrays[1], labels=labels
    )


def embed_rows(rows: Array, mean: Array, scale: Array, is_categorical: NDArray[np.bool_]) -> Array:
    """Map `[N, C]` rows to finite points: numbers are standardized, categories lie on a circle."""
    if is_categorical.any():
        angles = _GOLDEN_ANGLE * rows[:, is_categorical]
        numbers = ((rows - mean) / scale)[:, ~is_categorical]
        points = np.c_[numbers, np.cos(angles), np.sin(angles)]
    else:
        points = (rows - mean) / scale
    np.copyto(points, _MISSING_COORDINATE, where=np.isnan(points))
    return np.asarray(points)
