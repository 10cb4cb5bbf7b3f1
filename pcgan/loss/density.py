"""Differentiable kernel density estimates."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pcgan.errors import InputError, require_choice
from pcgan.loss.chunks import as_float_tensor
from pcgan.loss.options import broadcast_option
from pcgan.loss.precision import move_tensor
from pcgan_kernels import KERNELS, Backend, Kernel, ScoreConfig, compute_masses, layout, make_grid

# A Gaussian's tail is accurate down to this fraction of its peak, and fades to zero below.
_TAIL_CUTOFF = 1e-9


def kde(
    z: Tensor | ArrayLike,
    low: Tensor | ArrayLike,
    high: Tensor | ArrayLike,
    points: int,
    bandwidth: Tensor | ArrayLike,
    *,
    kernel: Kernel = "gaussian",
    backend: Backend = "auto",
) -> Tensor:
    """The density of each column of `z`: k(g) = 1/(Bσ) Σⱼ K((g − zⱼ)/σ).

    `low`, `high` and `bandwidth` are one number, or one for each column. The uniform kernel is
    averaged over a grid cell, which gives it a gradient.

    Args:
        z: `[B, S]`. A column with a value that is not finite gets NaN.
        points: How many values g takes, evenly spaced from `low` to `high`.

    Returns:
        `[S, points]`, differentiable in `z`, in float32 unless `z` is float64.

    >>> kde(torch.zeros(1, 1), -1.0, 1.0, 3, bandwidth=1.0)
    tensor([[0.2420, 0.3989, 0.2420]])
    """
    require_choice("kernel", kernel, KERNELS)
    z = as_float_tensor(z, "z")
    if z.ndim != 2 or z.numel() == 0:
        raise InputError(f"z has shape {list(z.shape)}; kde needs [samples, columns], not empty")
    if points < 2:
        raise InputError(f"points is {points}; a grid needs at least 2")
    low, high, bandwidth = (
        broadcast_option(name, value, z.shape[1], z.device)
        for name, value in (("low", low), ("high", high), ("bandwidth", bandwidth))
    )
    step = (high - low) / (points - 1)
    width = bandwidth / step
    valid = (step > 0) & (width > 0) & width.isfinite()
    if valid.is_cpu and not torch.compiler.is_compiling():
        if not valid.all():
            column = int((~valid).nonzero()[0])
            raise InputError(
                f"low is {low[column]:g}, high is {high[column]:g} and bandwidth is "
                f"{bandwidth[column]:g}; kde needs finite limits with low < high, and a positive "
                "bandwidth"
            )
    else:
        torch._assert_async(valid.all(), "kde needs low < high and a positive bandwidth")

    grid = make_grid(centre=low, scale=step, width=width, floor=_TAIL_CUTOFF / width)
    grid = move_tensor(grid, z.device)
    mass = compute_masses(z, grid, points, ScoreConfig(kernel), backend=backend)[0]
    # The column after the cells is zero, or NaN for a value that is not finite.
    return (mass[:, :points] + mass[:, points, None].detach()) / grid[:, layout.SCALE, None].to(
        z.dtype
    )
