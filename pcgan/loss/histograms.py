"""A target from histograms: validation, and a smooth density that has each bin's count."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from pcgan.errors import InputError, format_names
from pcgan.loss.chunks import as_float_tensor
from pcgan.loss.empirical import EmpiricalDistribution
from pcgan.loss.extractor import StatisticExtractor
from pcgan.loss.fit_data import FitData
from pcgan.loss.summary import SAMPLE_ROWS, DataSummary
from pcgan.loss.targets import FitOptions, Target, fit_transformed_target
from pcgan.loss.warp import ModeWarp
from pcgan.stats import Statistics, StatisticSet

Histogram: TypeAlias = tuple[Tensor | ArrayLike, Tensor | ArrayLike]
Array: TypeAlias = NDArray[np.float64]

_MAX_NEGATIVE_FRACTION = 0.05  # of the positive counts; event weights can leave a few
_CELLS_PER_BIN = 32
_ITERATIONS = 8


def make_extractor(
    histograms: Mapping[str, Histogram], statistics: Statistics | None
) -> StatisticExtractor:
    """An extractor with one value for each histogram, in their order."""
    if not isinstance(histograms, Mapping) or not histograms:
        raise InputError(
            f"histograms is {'empty' if isinstance(histograms, Mapping) else type(histograms)}; "
            "pass a dict from names to (counts, edges)"
        )
    names = list(histograms)
    functions = StatisticSet("columns")
    if statistics is not None:
        by_name = StatisticSet(statistics).functions
        if set(by_name) != set(names):
            raise InputError(
                f"histograms has the names {format_names(names)} and statistics has "
                f"{format_names(list(by_name))}; give one function for each histogram"
            )
        functions = StatisticSet({name: by_name[name] for name in names})
    return StatisticExtractor(
        functions, None, names, names, torch.ones(len(names), dtype=torch.bool)
    )


def fit_histogram_target(histograms: Mapping[str, Histogram], options: FitOptions) -> Target:
    """The robust method's target, fitted to evenly spaced quantiles of the histograms."""
    tables = [_compute_quantiles(*_parse_histogram(*item)) for item in histograms.items()]
    values, snapped, lower, upper = torch.from_numpy(np.stack(tables, -1))
    summary = DataSummary.from_chunks([values], len(values), options.generator)
    warp = ModeWarp.fit(EmpiricalDistribution(snapped)) if options.bandwidth is None else None
    bin_width = upper - lower if warp is None else warp(upper, None) - warp(lower, None)
    data = FitData(lambda: [values], len(values), summary)
    return fit_transformed_target(data, options, warp, bin_width=bin_width.median(0).values)


def _parse_histogram(name: str, histogram: Histogram) -> tuple[Array, Array]:
    """Non-negative counts and finite edges."""
    parameter = f"histograms[{name!r}]"
    if not isinstance(histogram, tuple | list) or len(histogram) != 2:
        raise InputError(f"{parameter} is not a pair; pass (counts, edges) as from numpy.histogram")
    counts, edges = (
        as_float_tensor(x, parameter).detach().cpu().double().numpy() for x in histogram
    )
    if counts.ndim != 1 or edges.shape != (counts.size + 1,):
        raise InputError(
            f"{parameter} has counts of shape {list(counts.shape)} and edges of shape "
            f"{list(edges.shape)}; they must be [bins] and [bins + 1]"
        )
    for index in np.flatnonzero(~(edges[:-1] < edges[1:])):
        raise InputError(
            f"{parameter} has the edge {edges[index + 1]:g} after {edges[index]:g}; "
            "edges must increase"
        )
    for count in counts[~np.isfinite(counts)]:
        raise InputError(f"{parameter} has the count {count}; each must be finite")
    positive, negative = counts[counts > 0].sum(), counts[counts < 0].sum()
    if not -negative < _MAX_NEGATIVE_FRACTION * positive:
        raise InputError(
            f"{parameter} has positive counts of {positive:g} and negative counts of {negative:g} "
            f"in total; it needs positive ones, and under {_MAX_NEGATIVE_FRACTION:.0%} as many "
            "negative ones"
        )
    is_bounded = np.isfinite(edges[:-1]) & np.isfinite(edges[1:])
    for index in np.flatnonzero(~is_bounded & (counts > 0)):
        raise InputError(
            f"{parameter} has a count of {counts[index]:g} between the edges {edges[index]:g} and "
            f"{edges[index + 1]:g}; replace the infinite edge with a finite bound of the values"
        )
    return counts[is_bounded].clip(0), edges[np.isfinite(edges)]


def _compute_quantiles(counts: Array, edges: Array) -> Array:
    """`[4, SAMPLE_ROWS]`: quantiles, snapped quantiles, and the two edges of their bins.

    Snapping moves a value in an isolated bin to its centre, since that bin may hold a point mass.
    """
    cell_mass = np.zeros((len(counts), _CELLS_PER_BIN))
    is_isolated = np.zeros(len(counts), dtype=bool)
    # Each run of non-empty bins is interpolated alone, because an empty bin has no logarithm.
    run_bounds = np.flatnonzero(np.diff(counts > 0, prepend=False, append=False))
    for start, stop in run_bounds.reshape(-1, 2):
        cell_mass[start:stop] = _subdivide_bins(counts[start:stop], edges[start : stop + 1])
        is_isolated[start] = stop - start == 1
    cumulative = cell_mass.cumsum()
    levels = (np.arange(SAMPLE_ROWS) + 0.5) / SAMPLE_ROWS * cumulative[-1]
    cell = cumulative.searchsorted(levels)
    position = cell + 1 - (cumulative[cell] - levels) / cell_mass.flat[cell]
    index = cell // _CELLS_PER_BIN
    lower, upper = edges[index], edges[index + 1]
    values = lower + (upper - lower) * (position / _CELLS_PER_BIN - index)
    return np.stack(
        [values, np.where(is_isolated[index], (lower + upper) / 2, values), lower, upper]
    )


def _subdivide_bins(counts: Array, edges: Array) -> Array:
    """Divides each positive count among equal cells of its bin: `[bins, _CELLS_PER_BIN]`.

    The log-density is a shape-preserving spline through the bin centres. Its values there are
    corrected until the integral over each bin is the count.
    """
    from scipy.interpolate import PchipInterpolator

    if len(counts) == 1:
        return np.full((1, _CELLS_PER_BIN), counts[0] / _CELLS_PER_BIN)
    edges = (edges - edges[0]) / (edges[-1] - edges[0])
    widths = np.diff(edges)
    cells = edges[:-1, None] + widths[:, None] * (np.arange(_CELLS_PER_BIN) + 0.5) / _CELLS_PER_BIN
    knots = log_mean_density = np.log(counts) - np.log(widths)
    for _ in range(_ITERATIONS):
        log_density = PchipInterpolator(cells.mean(1), knots)(cells)
        peak = log_density.max(1)
        profile: Array = np.exp(log_density - peak[:, None])
        knots = knots + log_mean_density - peak - np.log(profile.mean(1))
    profile /= profile.sum(1, keepdims=True)
    return counts[:, None] * profile
