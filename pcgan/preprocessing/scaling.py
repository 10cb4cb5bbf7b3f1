"""Standardisation that also removes heavy tails."""

from typing import Self

import torch
from torch import Tensor

from pcgan.data import Kind
from pcgan.preprocessing.support import SupportTransform, get_pooled_axes
from pcgan.serialization import FittedModule, stored_as

_MIN_WARP_GAIN = 0.4  # in nats per value
_POINT_MASS_OFFSET = 1.0  # in standard deviations


class Scaler(FittedModule):
    """Standardises each column or channel, after y = asinh((x − center) / scale) if heavy-tailed.

    A point mass at a bound is encoded beyond that bound, so that a smooth generator can cover it
    and `SupportTransform` restores it exactly.
    """

    center: Tensor = stored_as("center")
    scale: Tensor = stored_as("scale")
    is_warped: Tensor = stored_as("is_warped")
    limit: Tensor = stored_as("limit")  # of |y| before the inverse warp
    mean: Tensor = stored_as("mean")
    std: Tensor = stored_as("std")
    low: Tensor = stored_as("low")
    high: Tensor = stored_as("high")

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.has_warp = bool(self.is_warped.any())
        self.has_point_mass = bool((self.low.isfinite() | self.high.isfinite()).any())

    @classmethod
    def fit(cls, rows: Tensor, kind: Kind, support: SupportTransform) -> Self:
        axes = get_pooled_axes(kind)
        center = rows.mean(axes, keepdim=True)
        varies = rows.amax(axes, keepdim=True) > rows.amin(axes, keepdim=True)
        scale = (rows - center).abs().mean(axes, keepdim=True).where(varies, 1)
        # A warp would destroy the linear structure of signals, unless they are on a log scale.
        is_warped = varies & (support.is_non_negative | (kind == "table"))
        if is_warped.any():
            warp_center, warp_scale, gain = _fit_warp(rows, axes, support)
            is_warped &= gain > _MIN_WARP_GAIN
            center, scale = warp_center.where(is_warped, center), warp_scale.where(is_warped, scale)
        return cls.fit_moments(rows, axes, support, center, scale, is_warped)

    @classmethod
    def fit_moments(
        cls,
        rows: Tensor,
        axes: tuple[int, ...],
        support: SupportTransform,
        center: Tensor,
        scale: Tensor,
        is_warped: Tensor,
    ) -> Self:
        """For a warp that is already chosen."""
        varies = rows.amax(axes, keepdim=True) > rows.amin(axes, keepdim=True)
        y = ((rows - center) / scale).float()
        y = _asinh(y).where(is_warped, y) if is_warped.any() else y
        is_continuous = varies & ~support.is_integer
        return cls(
            center=center,
            scale=scale,
            is_warped=is_warped,
            limit=(2 * y.abs().amax(axes, keepdim=True) + 1).ceil() / 2,  # rounded: it is one row's
            mean=y.mean(axes, keepdim=True),
            std=y.std(axes, keepdim=True).where(varies, 1),
            low=support.low.where(is_continuous, -torch.inf),
            high=support.high.where(is_continuous, torch.inf),
        )

    def encode(self, x: Tensor) -> Tensor:
        y = ((x - self.center) / self.scale).float()
        if self.has_warp:
            y = _asinh(y).where(self.is_warped, y)
        y = (y - self.mean) / self.std
        if self.has_point_mass:
            y = y + _POINT_MASS_OFFSET * ((x >= self.high).float() - (x <= self.low).float())
        return y

    def decode(self, y: Tensor) -> Tensor:
        y = torch.addcmul(self.mean, y, self.std)
        if self.has_warp:
            exp_y = y.clamp(-self.limit, self.limit).where(self.is_warped, 0).exp()
            y = ((exp_y - 1 / exp_y) / 2).where(self.is_warped, y)
        return torch.addcmul(self.center, y.to(self.scale.dtype), self.scale)


def _asinh(y: Tensor) -> Tensor:
    """As `torch.asinh`, which is several times slower on a CPU."""
    sign = 1 - 2 * (y < 0).to(y.dtype)
    return sign * (sign * y + torch.hypot(y, y.new_ones(()))).log()


def _fit_warp(
    rows: Tensor, axes: tuple[int, ...], support: SupportTransform
) -> tuple[Tensor, Tensor, Tensor]:
    """The most nearly normal warp's center, scale, and gain in log likelihood per value."""
    rows = rows[: max(64, 2**19 // rows[0].numel())].double()
    # Without dither, a point mass of counts at 0 would favour a scale far below their step.
    rows = rows + support.step * (torch.rand_like(rows) - 0.5)
    center = rows.median(0, keepdim=True).values.where(~support.is_non_negative, 0)
    center = center.mean(axes, keepdim=True)
    distance = (rows - center).abs()
    typical = distance.where(distance > 0, torch.nan).log().nanmean(axes, keepdim=True).exp()
    # Values far below the mean are the vanishing tails of pulses, not a scale of the data.
    typical = torch.maximum(typical, distance.mean(axes, keepdim=True) * 0.1 * (len(axes) > 1))
    scales = torch.stack([typical * 4.0**power for power in range(-2, 2)]).maximum(support.step)

    def compute_log_std(y: Tensor) -> Tensor:
        return (y.std(0, keepdim=True) + 1e-6).log().mean(axes, keepdim=True)

    def compute_gain(t: Tensor) -> Tensor:
        log_derivative = -t.square().log1p().mean(axes, keepdim=True) / 2
        return compute_log_std(t) - compute_log_std(_asinh(t)) + log_derivative

    gains = torch.stack([compute_gain((rows - center) / scale) for scale in scales])
    best = gains.nan_to_num(0).max(0)
    return center, scales.gather(0, best.indices[None])[0], best.values
