"""The size of a constraint's residual on the data."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from pcgan.errors import InputError
from pcgan.stats import StatisticSet

Residual: TypeAlias = Callable[[Tensor], Tensor]


def measure_residual(residual: Residual, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each residual's mean magnitude on `rows`, and its scale: that after shuffling each column."""
    function = StatisticSet({"residual": residual})
    function.names(rows)  # turns an exception in `residual` into an InputError
    magnitude = function(rows).double().abs().mean(0)
    if not magnitude.isfinite().all():
        raise InputError(f"residual has the mean {magnitude.max()} on the data; it must be finite")
    shuffled = rows.gather(0, torch.rand(rows.shape).argsort(0))
    scale = function(shuffled).double().abs().nanmean(0)
    scale = scale.where(scale > 0, 1)
    is_violated = (magnitude > 0.8 * scale) & (magnitude > 1e-4 * rows.abs().mean())
    if is_violated.any():
        warnings.warn(
            f"the data violates the constraint: its residual is {magnitude[is_violated][0]:.3g} on "
            "average, as large as for shuffled values; check the formula and its units",
            stacklevel=2,
        )
    return magnitude, scale
