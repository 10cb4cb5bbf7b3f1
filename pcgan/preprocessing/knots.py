"""Fitting a column's quantile function: piecewise linear, from a normal score to the value."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from pcgan.data import as_dataset
from pcgan.data.relations import Array
from pcgan.data.schema import ColumnSchema
from pcgan.preprocessing.column_types import MIN_ROWS_PER_VALUE
from pcgan.preprocessing.scaling import Scaler
from pcgan.preprocessing.support import SupportTransform

MAX_SCORE = 5.0
MIN_CONTINUOUS_ROWS = 16
_SMOOTH_KNOTS = 512
_MAX_MASSES = 256
_MAX_BLOCKS = 2000
_TRIMMED_ROWS = 4  # at each end, so that no knot depends on an outlier
_GAP_NEIGHBORS = 10
_TAIL_BLOCKS = 16
_TAIL_RATIOS = 0.4 ** np.arange(1, 9)  # of the probability beyond a tail knot to the last block's
_TOLERANCE = 0.7  # of the probability, in standard errors


def fit_knots(
    values: Array, weights: Array, column: ColumnSchema, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Ascending scores and their values. A point mass is a flat segment, and a gap a jump."""
    masses = _select_masses(values, column)
    is_mass = np.isin(values, masses)
    if column.values or (~is_mass).sum() < MIN_CONTINUOUS_ROWS:
        if not len(masses):
            return _fit_gaussian_knots(values, column)
        values = masses[np.searchsorted((masses[1:] + masses[:-1]) / 2, values)]
        is_mass = np.ones(len(values), bool)
    weights = weights / max(weights.sum(), 1e-300)
    mass_weights = np.bincount(
        np.searchsorted(masses, values[is_mass]), weights[is_mass], len(masses)
    )
    cumulative = np.r_[0, mass_weights.cumsum()]
    probabilities, knots = cumulative.repeat(2)[1:-1], masses.repeat(2)
    is_required = np.ones(len(knots), bool)
    if not is_mass.all():
        dithered = values[~is_mass] + column.step * rng.uniform(-0.5, 0.5, (~is_mass).sum())
        # A periodic column's `high` is its `low` again, and not a further level.
        sign = -1 if column.type == "periodic" else 1
        low, high = column.low - column.step / 2, column.high + sign * column.step / 2
        p, x, is_edge = _fit_continuous(dithered.clip(low, high), weights[~is_mass], low, high)
        p = p * (1 - cumulative[-1])
        probabilities = probabilities + np.interp(knots, x, p, 0, 1 - cumulative[-1])
        probabilities = np.r_[probabilities, p + cumulative[np.searchsorted(masses, x)]]
        knots, is_required = np.r_[knots, x], np.r_[is_required, is_edge]
    order = np.lexsort((probabilities, knots))
    scores = ndtri(np.maximum.accumulate(probabilities[order]).clip(0, 1))
    scores, knots = scores.clip(-MAX_SCORE, MAX_SCORE), knots[order]
    is_kept = _simplify_knots(scores, knots, is_required[order], len(values))
    return scores[is_kept], knots[is_kept]


def fit_smooth_knots(values: Array, column: ColumnSchema) -> tuple[Array, Array]:
    """Knots on the curve of a `Scaler`, within the bounds and not far beyond the values."""
    rows = torch.from_numpy(values[:: 1 + len(values) // 4096, None].copy())
    support = SupportTransform.fit(as_dataset(rows, kind="table"), torch.float64)
    scaler = Scaler.fit(rows, "table", support)
    scaler.has_point_mass = False
    bounds = [[column.low - column.step / 2], [column.high + column.step / 2]]
    extremes = scaler.encode(rows.new_tensor([[values.min()], [values.max()]])).round()
    limits = scaler.decode(extremes + torch.tensor([[-3], [3]]))
    first, last = scaler.encode(ends := limits.clamp(*rows.new_tensor(bounds))).flatten().tolist()
    scores = torch.linspace(first, last, _SMOOTH_KNOTS if scaler.has_warp else 2)
    knots = torch.cat([ends[:1], scaler.decode(scores[1:-1, None]), ends[1:]])
    return scores.double().numpy(), knots.flatten().numpy()


def _fit_gaussian_knots(values: Array, column: ColumnSchema) -> tuple[Array, Array]:
    """For too few values to have quantiles. The moments are rounded, so as to reveal none."""
    mean = values.mean()
    std = float(f"{values.std() or abs(mean) / 4:.0e}") or 1.0
    center = np.round(2 * mean / std) * std / 2
    ends = (center + std * np.array([-3.0, 3.0])).clip(column.low, column.high)
    return (ends - center) / std, ends


def _select_masses(values: Array, column: ColumnSchema) -> Array:
    """The declared ones and, if the column has few distinct values, all that are not rare."""
    distinct, counts = np.unique(values, return_counts=True)
    is_mass = np.isin(distinct, column.point_masses + column.values)
    is_frequent = counts >= MIN_ROWS_PER_VALUE
    if is_frequent.sum() <= _MAX_MASSES and counts[is_frequent].sum() > len(values) / 2:
        is_mass |= is_frequent & (column.low <= distinct) & (distinct <= column.high)
    return distinct[is_mass]


def _fit_continuous(
    values: Array, weights: Array, low: float, high: float
) -> tuple[Array, Array, NDArray[np.bool_]]:
    """The probabilities and means of blocks of adjacent rows, with tails; and which are edges."""
    order, count = values.argsort(), len(values)
    values, cumulative = values[order], np.r_[0, weights[order].cumsum()] / weights.sum()
    block_size, reach = max(3, count // _MAX_BLOCKS), _GAP_NEIGHBORS
    index = np.arange(2 * reach, count - 2 * reach)
    gaps = values[index] - values[index - 1]
    gap_indices = index[3 * gaps > 2 * (values[index + reach] - values[index - 1 - reach])]
    boundaries = np.r_[_TRIMMED_ROWS, gap_indices, count - _TRIMMED_ROWS]
    starts = np.concatenate(
        [
            np.linspace(start, end, max(2, (end - start) // block_size), endpoint=False)
            for start, end in pairwise(boundaries)
        ]
    ).astype(int)
    ends = np.r_[starts[1:], boundaries[-1]]
    x = np.add.reduceat(values[: boundaries[-1]], starts) / (ends - starts)
    p = (cumulative[starts] + cumulative[ends]) / 2
    is_first, is_last = np.isin(starts, gap_indices), np.isin(ends, gap_indices)
    p = np.where(is_first, cumulative[starts], np.where(is_last, cumulative[ends], p))

    gap_blocks = np.flatnonzero(is_first)
    left = min(_TAIL_BLOCKS, len(x) // 2, *gap_blocks[:1] - 1)
    right = min(_TAIL_BLOCKS, len(x) // 2, *len(x) - 1 - gap_blocks[-1:])
    low_tail = -_extrapolate_tail(-x[[0, left]], p[[0, left]], -low)
    high_tail = _extrapolate_tail(x[[-1, -1 - right]], 1 - p[[-1, -1 - right]], high)
    is_edge = is_first | is_last
    is_edge[[0, -1]] = True
    return (
        np.r_[p[0] * _TAIL_RATIOS[::-1], p, 1 - (1 - p[-1]) * _TAIL_RATIOS],
        np.r_[low_tail[::-1], x, high_tail],
        np.pad(is_edge, len(_TAIL_RATIOS), constant_values=True),
    )


def _extrapolate_tail(values: Array, tail_probabilities: Array, bound: float) -> Array:
    """An upper tail through an outer and an inner block: exponential, or a power law at a bound."""
    (outer, inner), (outer_tail, inner_tail) = values, tail_probabilities + 1e-300
    steps = -np.log(_TAIL_RATIOS) / max(np.log(inner_tail / outer_tail), 0.1)
    if np.isinf(bound):
        return outer + (outer - inner) * steps  # type: ignore[no-any-return]
    # In this form, a very distant bound does not cancel the values.
    fraction = min((outer - inner) / (bound - inner), 1 - 1e-9) if inner < bound else 0
    return outer - (bound - outer) * np.expm1(steps * np.log1p(-fraction))  # type: ignore[no-any-return]


def _simplify_knots(
    scores: Array, knots: Array, is_required: NDArray[np.bool_], row_count: int
) -> NDArray[np.bool_]:
    """Douglas–Peucker, until the remaining error is that of sampling."""
    is_kept, probabilities = is_required.copy(), ndtr(scores)
    required = np.flatnonzero(is_kept)
    segments = list(pairwise(required))
    while segments:
        start, end = segments.pop()
        if end - start > 1:
            line = np.interp(knots[start + 1 : end], knots[[start, end]], scores[[start, end]])
            errors = np.abs(ndtr(line) - probabilities[start + 1 : end])
            variance = (probabilities[end] - probabilities[start]) / row_count
            if errors.max() > _TOLERANCE * variance**0.5:
                is_kept[middle := start + 1 + errors.argmax()] = True
                segments += [(start, middle), (middle, end)]
    return is_kept
