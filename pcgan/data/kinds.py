"""Whether samples are table rows, signals or fields, inferred from the data alone."""

import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Kind: TypeAlias = Literal["table", "signal", "field"]

DEFAULT_STATISTICS: dict[Kind, tuple[str, ...]] = {
    "table": ("columns",),
    "signal": ("spectrum",),
    "field": ("radial_spectrum",),
}
# What a convolutional flow matches as well by default. A report has shape features of its own.
STRUCTURE_STATISTICS: dict[Kind, tuple[str, ...]] = {
    "table": (),
    "signal": ("moments", "extrema", "increments"),
    "field": ("field_moments", "field_increments", "minkowski", "total", "sparsity"),
}


def infer_kind(samples: NDArray[Any], columns: Sequence[str] | None = None) -> Kind:
    """Infer the kind of data from a few hundred `samples`.

    - `[N, L]` holds signals if adjacent values are correlated and the scale and that correlation
      change gradually (from L = 16), or if they have a similar mean and standard deviation (from
      L = 64), and the columns are unnamed or only numbered.
    - `[N, H, W]` holds fields if no side is over 4 times the other, or if both have 16 values
      and are smooth. Otherwise it holds signals of H channels.
    - `[N, C, H, W]` and `[N, C, D, H, W]` hold fields.
    - Everything else is a table, and so is anything whose last axis has under 5 values.

    >>> infer_kind(np.zeros((9, 3))), infer_kind(np.zeros((9, 3, 50)))
    ('table', 'signal')
    """
    samples = samples.astype(np.float64)
    if samples.ndim == 1 or samples.shape[-1] < 5:
        return "table"
    if samples.ndim == 2:
        length = samples.shape[1]
        if length < 16 or (columns and not _has_numbered_names(columns)):
            return "table"
        is_ordered = _is_smooth(samples, 1) and _changes_gradually(samples)
        is_ordered = is_ordered or (length >= 64 and _is_stationary(samples))
        return "signal" if is_ordered else "table"
    short_side, long_side = sorted(samples.shape[-2:])
    if short_side < 5:
        return "signal"
    if samples.ndim > 3 or long_side <= 4 * short_side:
        return "field"
    is_image = short_side >= 16 and _is_smooth(samples, 1) and _is_smooth(samples, 2)
    return "field" if is_image else "signal"


def _has_numbered_names(columns: Sequence[str]) -> bool:
    """True of `t0, t1, ...` and `400.5 nm, 401 nm, ...`."""
    return len({re.sub(r"[-+\d.,]+", "", name) for name in columns}) == 1


def _is_smooth(samples: NDArray[np.float64], axis: int) -> bool:
    """Whether most adjacent values along `axis` are correlated."""
    centered = np.moveaxis(samples - samples.mean(0), axis, -1)
    std = centered.std(0)
    covariance = (centered[..., 1:] * centered[..., :-1]).mean(0)
    scale = std[..., 1:] * std[..., :-1]
    return bool((np.abs(covariance) > 0.3 * scale).sum() > 0.5 * (scale > 0).sum())


def _changes_gradually(samples: NDArray[np.float64]) -> bool:
    """Whether the order of the columns means something, unlike in a table of related quantities."""
    samples = samples[:, samples.std(0) > 0]
    std = samples.std(0)
    if len(std) < 8:
        return False
    z_scores = (samples - samples.mean(0)) / std
    adjacent = (z_scores[:, 1:] * z_scores[:, :-1]).mean(0)
    lags = np.linspace(2, len(std) // 2, 8).astype(int)
    distant = min(np.median(np.abs((z_scores[:, k:] * z_scores[:, :-k]).mean(0))) for k in lags)
    slopes = np.diff(np.log(std))  # steep but steady in the tails of a pulse
    return bool(
        np.mean(np.minimum(np.abs(slopes[1:]), np.abs(np.diff(slopes))) < np.log(1.5)) > 0.7
        and np.median(np.abs(np.diff(adjacent))) < 0.05 + 1.5 / np.sqrt(len(samples))
        and (len(std) >= 64 or 1 - np.median(np.abs(adjacent)) <= 0.8 * (1 - distant) + 1e-6)
    )


def _is_stationary(samples: NDArray[np.float64]) -> bool:
    """Whether most adjacent columns have a similar mean and standard deviation."""
    mean, std = samples.mean(0), samples.std(0)
    change = np.abs(np.diff(mean)) + np.abs(np.diff(std))
    return bool(np.mean(change <= 0.25 * (std[1:] + std[:-1])) > 0.75)
