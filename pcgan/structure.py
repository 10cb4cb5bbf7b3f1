"""Statistics of shape, which a power spectrum does not determine.

The field statistics work on the last two axes, and the others as in `pcgan.stats`.
"""

from itertools import product

import torch
from torch import Tensor

from pcgan.errors import InputError

MIN_SIDE = 3

_LAGS = (1, 4)
_LEVELS = (-0.5, 0.5, 1.5)  # in a field's own standard deviations above its mean
_LEVEL_SHARPNESS = 8.0
_SPARSITY_THRESHOLD = 0.05  # relative to a sample's mean magnitude
_MIN_RELATIVE_POWER = 1e-10

_DIFFERENCE_NAMES = (*(f"lag {lag}" for lag in _LAGS), "curvature")
INCREMENT_NAMES = tuple(map(" ".join, product(_DIFFERENCE_NAMES, ("roughness", "skew", "tail"))))
FIELD_INCREMENT_NAMES = tuple(map(" ".join, product(("vertical", "horizontal"), INCREMENT_NAMES)))
MINKOWSKI_NAMES = tuple(
    f"{name} at {level:+g}σ" for level in _LEVELS for name in ("area", "perimeter", "Euler number")
)


def increments(x: Tensor) -> Tensor:
    """Moments of differences at three scales: `[B, ..., L]` to `[B, ... × 9]`.

    The differences are those at lags 1 and 4, and the second difference. Each has a roughness (the
    log of its RMS), a skew (asinh of its third moment over RMS³) and a tail
    (the log of its fourth moment over RMS⁴).

    >>> increments(torch.tensor([[1.0, -1.0] * 8 + [1.0]]))[0, :3].round(decimals=2).abs()
    tensor([0.6900, 0.0000, 0.0000])
    """
    return _measure_increments(*_standardize_samples(x, 1, "increments"), 1).flatten(1)


def field_increments(x: Tensor) -> Tensor:
    """`increments` along both axes of each field: `[B, ..., H, W]` to `[B, ... × 18]`."""
    return _measure_increments(*_standardize_samples(x, 2, "field_increments"), 2).flatten(1)


def minkowski(x: Tensor) -> Tensor:
    """The Minkowski functionals of three excursion sets: `[B, ..., H, W]` to `[B, ... × 9]`.

    A set holds the pixels above a level, with a sigmoid as its edge. Its area, its perimeter and
    its Euler number (components less holes, with 4 neighbours) are all per pixel.

    >>> square = torch.nn.functional.pad(torch.ones(1, 2, 2), (4, 4, 4, 4))
    >>> (100 * minkowski(square)[0, 6:]).round()
    tensor([4., 8., 1.])
    """
    z, functionals = _standardize_samples(x, 2, "minkowski")[0] * _LEVEL_SHARPNESS, []
    for level in _LEVELS:
        inside = (z - level * _LEVEL_SHARPNESS).sigmoid()
        rows = inside[..., 1:, :] * inside[..., :-1, :]
        columns, squares = inside[..., 1:] * inside[..., :-1], rows[..., 1:] * rows[..., :-1]
        area, edges = inside.sum((-2, -1)), rows.sum((-2, -1)) + columns.sum((-2, -1))
        vertical, horizontal = (inside.diff(dim=axis).abs().sum((-2, -1)) for axis in (-2, -1))
        perimeter = vertical + horizontal
        functionals += [area, perimeter, area - edges + squares.sum((-2, -1))]
    return torch.stack(functionals, -1).flatten(1) / (x.shape[-2] * x.shape[-1])


def total(x: Tensor) -> Tensor:
    """The sum of all of a sample's values, such as a shower's energy: `[B, ...]` to `[B]`."""
    return x.reshape(len(x), -1).sum(1)


def sparsity(x: Tensor) -> Tensor:
    """The smoothed fraction of values far below a sample's mean magnitude: `[B, ...]` to `[B]`.

    >>> sparsity(torch.tensor([[0.0, 0.0, 0.0, 2.0]])).round(decimals=2)
    tensor([0.7500])
    """
    magnitudes = x.reshape(len(x), -1).abs()
    mean = magnitudes.mean(1, keepdim=True)
    relative = magnitudes / mean.where(mean > torch.finfo(x.dtype).tiny ** 0.5, 1)
    return (_SPARSITY_THRESHOLD / (relative + _SPARSITY_THRESHOLD)).mean(1)


def _standardize_samples(x: Tensor, ndim: int, name: str) -> tuple[Tensor, Tensor]:
    """`x` at mean 0 and std 1 over its last `ndim` axes, or else 0, and the log of its std."""
    if x.ndim <= ndim or min(x.shape[-ndim:]) < MIN_SIDE:
        expected = "signals [B, ..., L]" if ndim == 1 else "2-D fields [B, ..., H, W]"
        raise InputError(
            f"{name} needs {expected} with sides of {MIN_SIDE} or more, not {list(x.shape)}"
        )
    axes = tuple(range(-ndim, 0))
    centered = x - x.mean(axes, keepdim=True)
    # Dividing by the peak first keeps the powers in range, whatever the units.
    peak = centered.detach().abs().amax(axes, keepdim=True)
    varies = peak > torch.finfo(x.dtype).tiny
    centered = centered / peak.where(varies, torch.inf)
    std = (centered.square().mean(axes, keepdim=True) + _MIN_RELATIVE_POWER).sqrt()
    return centered / std, (std.log() + peak.where(varies, 1).log()).flatten(-ndim)


def _measure_increments(z: Tensor, log_std: Tensor, ndim: int) -> Tensor:
    axes, moments = tuple(range(-ndim, 0)), []
    for axis in axes:
        side = z.shape[axis]
        lags = [min(lag, side - 1) for lag in _LAGS]
        differences = [z.narrow(axis, k, side - k) - z.narrow(axis, 0, side - k) for k in lags]
        for d in (*differences, differences[0].diff(dim=axis)):
            squares = d * d
            moments += [
                squares.mean(axes),
                (squares * d).mean(axes),
                (squares * squares).mean(axes),
            ]
    second, third, fourth = torch.stack(moments, -1).unflatten(-1, (-1, 3)).unbind(-1)
    second = second + _MIN_RELATIVE_POWER
    tail = (fourth / second.square()).clamp_min(1).log()
    return torch.stack([second.log() / 2 + log_std, (third * second**-1.5).asinh(), tail], -1)
