"""From trajectories with a time for each state to trajectories at equal steps."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.sparse.linalg import splu

from pcgan.dynamics.arrays import Array

_TOLERANCE = 0.005  # of a step; times in float32 are that inexact
_MIN_EVEN_FRACTION = 0.8  # of the steps; with fewer, the states are interpolated
_MAX_GAP = 4  # in median steps; nothing is interpolated across a longer one
_SPLINE_DEGREE, _PENALTIES = 5, 10.0 ** np.arange(-4, 9, 2)


def resample_evenly(
    trajectories: Sequence[Array], times: Sequence[Array], step: float | None = None
) -> tuple[list[Array], float]:
    """Trajectories at equal steps, and that step. `times` must increase.

    If most steps are equal, and equal to any `step`, the trajectories are only split at the others.

    >>> with warnings.catch_warnings(action="ignore"):
    ...     parts, step = resample_evenly([np.eye(7)], [np.array([0.0, 2, 4, 6, 12, 14, 16])])
    >>> [len(part) for part in parts], step
    ([4, 3], 2.0)
    """
    steps = np.concatenate([np.diff(each) for each in times])
    median = float(np.median(steps))
    tolerance = max(_TOLERANCE * median, _find_rounding_unit(np.concatenate(times), median))
    is_even = np.abs(steps - (step or median)) <= tolerance
    if is_even.mean() >= _MIN_EVEN_FRACTION:
        if not is_even.all():
            warnings.warn(
                f"{np.sum(~is_even)} of the {len(steps)} time steps differ from "
                f"{step or median:g}; the trajectories are split there",
                stacklevel=2,
            )
        parts = _split_trajectories(trajectories, times, ~is_even)
        return [x for x, _ in parts], step or float(steps[is_even].mean())
    is_gap = steps > _MAX_GAP * median
    step = step or float(steps[~is_gap].mean())
    warnings.warn(
        f"the time steps range from {steps.min():g} to {steps.max():g}; the states are "
        f"interpolated at steps of {step:g}, which limits the map's precision",
        stacklevel=2,
    )
    parts = _split_trajectories(trajectories, times, is_gap)
    return [_interpolate_states(x, t - t[0], step) for x, t in parts if len(t) > 1], step


def _find_rounding_unit(times: Array, step: float) -> float:
    """A little over the last decimal place of `times`, if that is far below `step`; else 0."""
    largest = 10 ** np.floor(np.log10(step / 5))
    for unit in (largest, largest / 10):
        if np.abs(times / unit - np.round(times / unit)).max() < 1e-3:
            return 1.01 * float(unit)
    return 0


def _split_trajectories(
    trajectories: Sequence[Array], times: Sequence[Array], is_break: NDArray[np.bool_]
) -> list[tuple[Array, Array]]:
    masks = np.split(is_break, np.cumsum([len(t) - 1 for t in times])[:-1])
    parts: list[tuple[Array, Array]] = []
    for x, t, mask in zip(trajectories, times, masks, strict=True):
        indices = np.flatnonzero(mask) + 1
        parts += zip(np.split(x, indices), np.split(t, indices), strict=True)
    return parts


def _interpolate_states(states: Array, times: Array, step: float) -> Array:
    """The nearest state, moved along a smoothing spline, so that its noise stays as it is."""
    spline = _fit_spline(times, states - states[0])
    grid = step * np.arange(int(times[-1] / step + 1e-9) + 1)
    nearest = np.interp(grid, times, np.arange(len(times))).round().astype(int)
    return np.asarray(states[nearest] + (spline(grid) - spline(times[nearest])))


def _fit_spline(times: Array, values: Array) -> BSpline:
    """A penalised spline (Eilers and Marx, 1996), whose penalty is chosen for each column."""
    knots = times[-1] / (len(times) - 1) * np.arange(-_SPLINE_DEGREE, len(times) + _SPLINE_DEGREE)
    design = BSpline.design_matrix(times, knots, _SPLINE_DEGREE, extrapolate=True)
    is_held_out = np.isin(np.arange(len(times)), np.arange(2, len(times) - 1, 5))
    differences = sparse.eye_array(design.shape[1], format="csr")
    for _ in range(min(_SPLINE_DEGREE, int(np.sum(~is_held_out)))):
        differences = differences[1:] - differences[:-1]

    def solve(rows: Any, penalty: float) -> Array:
        system = design[rows].T @ design[rows] + penalty * differences.T @ differences
        return np.asarray(splu(system.tocsc()).solve(design[rows].T @ values[rows]))

    errors = [
        np.square(design[is_held_out] @ solve(~is_held_out, penalty) - values[is_held_out]).sum(0)
        for penalty in _PENALTIES
    ]
    solutions = np.stack([solve(slice(None), penalty) for penalty in _PENALTIES])
    best = np.take_along_axis(solutions, np.argmin(errors, 0)[None, None], 0)[0]
    return BSpline(knots, best, _SPLINE_DEGREE)
