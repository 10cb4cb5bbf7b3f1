"""Shape features of signals and fields, which spectra and histograms of values do not determine.

They are free of the sample's offset and scale.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from pcgan.data import Dataset
from pcgan.evaluation.scoring.values import StatisticValues

NamedFeatures: TypeAlias = Iterator[tuple[str, Tensor]]

_MAX_CHANNEL_COUNT = 3
_RESOLUTION = 2.0**-12  # far above float32's rounding errors, which must not tell the sets apart
_TINY = 1e-12


def measure_shapes(data: Dataset) -> StatisticValues:
    """Return the features of up to three evenly spaced channels."""
    ndim = 2 if data.kind == "field" else 1
    channel_count = int(np.prod(data.shape[1:-ndim]))
    channels = np.unique(np.linspace(0, channel_count - 1, _MAX_CHANNEL_COUNT).astype(int))
    compute_features = _compute_field_features if ndim == 2 else _compute_signal_features
    blocks, features = [], {}
    for chunk in data.chunks(1 + 2**17 * channel_count // data.sample_size // len(channels)):
        x = torch.from_numpy(chunk.reshape(len(chunk), channel_count, -1)[:, channels])
        features = {"fraction of zeros": (x == 0).float().mean(-1)}
        x = x - x.mean(-1, keepdim=True)
        x = (x / x.abs().amax(-1, keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)).float()
        x /= _compute_rms(x).unsqueeze(-1) + _TINY
        features |= dict(_compute_moments(x, ""))
        if min(data.shape[-ndim:]) >= 4:
            features |= dict(compute_features(x.unflatten(-1, data.shape[-ndim:])))
        blocks.append(torch.cat(list(features.values()), 1).numpy())
    suffixes = [f", channel {c}" for c in channels] if channel_count > 1 else [""]
    names = [name + suffix for name in features for suffix in suffixes]
    array = np.ascontiguousarray(np.concatenate(blocks).T, np.float64)
    return StatisticValues(names, np.round(array / _RESOLUTION) * _RESOLUTION)


def _compute_signal_features(x: Tensor) -> NamedFeatures:
    """For standardized `[B, C, L]` signals, yield `[B, C]` features."""
    length, slopes, power = x.shape[-1], x.diff(), x.square()
    positions = torch.linspace(0, 1, length, dtype=x.dtype)
    yield "roughness", _compute_rms(slopes)
    yield from _compute_moments(slopes, "slope ")
    yield "steepest rise", slopes.amax(-1)
    yield "steepest fall", slopes.amin(-1)
    yield "energy centroid", (centroid := power @ positions / length)
    yield "energy width", (power @ positions**2 / length - centroid**2).clamp_min(1e-6).sqrt()
    # The slope breaks ties between equal peaks, which rounding would otherwise decide.
    height, peak = (power * (1 - 1e-4 * positions)).max(-1, keepdim=True)
    yield "peak position", positions[peak[..., 0]]
    yield "peak width", (power > 0.2499 * height).float().mean(-1)
    peak_value = x.gather(-1, peak)[..., 0]
    yield "peak value", peak_value
    for lag in (lag for lag in (1, 3, 8, 24) if 2 * lag < length):
        for side, offset in (("before", -lag), ("after", lag)):
            value = x.gather(-1, (peak + offset).clamp(0, length - 1))[..., 0]
            yield f"relative value {lag} {side} the peak", value / (peak_value + _TINY)


def _compute_field_features(x: Tensor) -> NamedFeatures:
    """For standardized `[B, C, H, W]` fields, yield `[B, C]` features."""
    center, up, down = x[..., 1:-1, 1:-1], x[..., :-2, 1:-1], x[..., 2:, 1:-1]
    left, right = x[..., 1:-1, :-2], x[..., 1:-1, 2:]
    for name, slopes in (("vertical", down - center), ("horizontal", right - center)):
        yield f"{name} roughness", _compute_rms(slopes.flatten(2))
        yield from _compute_moments(slopes.flatten(2), f"{name} slope ")
    yield from _compute_moments((up + down + left + right - 4 * center).flatten(2), "Laplacian ")
    highest = torch.maximum(torch.maximum(up, down), torch.maximum(left, right))
    yield "density of local maxima", (center > highest + 1e-4).float().mean((-2, -1))
    for level in (0.1, 1.1):  # not 0 or 1, which a field with few distinct values can equal
        inside = (x > level).float()
        rows = inside[..., 1:, :] * inside[..., :-1, :]
        columns, squares = inside[..., 1:] * inside[..., :-1], rows[..., 1:] * rows[..., :-1]
        area, edges = inside.sum((-2, -1)), rows.sum((-2, -1)) + columns.sum((-2, -1))
        yield f"area above {level}σ", area / (x.shape[-2] * x.shape[-1])
        yield f"connectivity above {level}σ", edges / area.clamp_min(1)
        yield f"Euler number above {level}σ", area - edges + squares.sum((-2, -1))


def _compute_moments(x: Tensor, prefix: str) -> NamedFeatures:
    squares = x.square()
    variance = squares.mean(-1) + 1e-6  # so that rounding errors alone have no skewness
    yield f"{prefix}skewness", (squares * x).mean(-1) / variance**1.5
    yield f"{prefix}kurtosis", squares.square().mean(-1) / variance**2


def _compute_rms(x: Tensor) -> Tensor:
    return x.square().mean(-1).sqrt()
