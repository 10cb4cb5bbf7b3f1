"""The values of signals and fields as a convolutional flow learns them."""

import math
from typing import Self

import torch
from torch import Tensor

from pcgan.data import Kind
from pcgan.preprocessing.basis import NEGLIGIBLE_VARIANCE, SeparableBasis
from pcgan.preprocessing.scaling import Scaler
from pcgan.preprocessing.support import SupportTransform, get_pooled_axes
from pcgan.preprocessing.zeros import ZeroTransform
from pcgan.serialization import FittedModule, State, select_prefix, stored_as

_MIN_VOLUME_DEPTH = 8  # a shorter axis before a field's last two holds channels
_MAX_WARP_VALUES = 2**17  # of a channel, to choose its warp
_MIN_WARP_GAIN = 0.05  # in nats per value
_EDGE_WIDTH = 0.08  # over which a region of zeros passes gradients, in normal scores


class FieldTransform(FittedModule):
    """From samples to `[B, channels, *sides]`, with 1 to 3 spatial axes, and back.

    Quantised values are dithered, skewed ones pass through an asinh, and exact zeros get channels
    of their own.
    """

    scaler: Scaler = stored_as("scaler")
    zeros: ZeroTransform | None = stored_as("zeros")
    step: Tensor = stored_as("step")  # of the quantisation, or 0
    floor: Tensor = stored_as("floor")  # of the non-zero values of sparse data, or −∞
    shape: Tensor = stored_as("shape")  # of a sample
    spatial_shape: Tensor = stored_as("spatial_shape")

    def __init__(self, scaler: Scaler, zeros: ZeroTransform | None, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.scaler, self.zeros, self.is_quantized = scaler, zeros, bool(self.step.any())
        self.sample_shape: list[int] = self.shape.tolist()
        self.sides: list[int] = self.spatial_shape.tolist()

    @classmethod
    def fit(cls, rows: Tensor, kind: Kind, support: SupportTransform) -> Self:
        axes = get_pooled_axes(kind)
        ndim = len(axes) - 1
        ndim += kind == "field" and rows.ndim > 3 and rows.shape[-3] >= _MIN_VOLUME_DEPTH
        zeros = ZeroTransform.fit(rows, kind, support, includes_bound=True)
        step, floor = (
            support.step.maximum(support.relative_step),
            support.low.clone().fill_(-math.inf),
        )
        values = rows + step * (torch.rand_like(rows) - 0.5)
        if zeros is not None:
            values = zeros.fill_zeros(values, rows).view_as(rows)
            smallest = rows.where(rows > 0, torch.inf).amin(axes, keepdim=True)
            floor = smallest.where(support.is_non_negative & smallest.isfinite(), floor)
        return cls(
            _fit_scaler(values, axes, support, is_masked=floor.isfinite()),
            zeros,
            step=step,
            floor=floor,
            shape=torch.tensor(rows.shape[1:]),
            spatial_shape=torch.tensor(rows.shape[-ndim:]),
        )

    @classmethod
    def from_tensors(cls, tensors: State) -> Self:
        zeros = select_prefix(tensors, "zeros")
        return cls(
            Scaler.from_tensors(select_prefix(tensors, "scaler")),
            ZeroTransform.from_tensors(zeros) if zeros else None,
            **{cls.attribute_names[name]: x for name, x in tensors.items() if "." not in name},
        )

    def encode(self, x: Tensor) -> Tensor:
        x = x.to(self.step.dtype)
        y = self.scaler.encode(
            x + self.step * (torch.rand_like(x) - 0.5) if self.is_quantized else x
        )
        return (y if self.zeros is None else self.zeros.encode(y, x)).reshape(
            len(x), -1, *self.sides
        )

    def decode(self, y: Tensor, is_soft: bool = False) -> Tensor:
        """With `is_soft`, the edges of the zeros have a gradient, and the zeros are not exact."""
        if self.zeros is None:
            return self.scaler.decode(y.reshape(-1, *self.sample_shape))
        channels = y.reshape(-1, sum(self.zeros.channel_counts), *self.zeros.sides)
        values, is_zero = self.zeros.decode(channels)
        x = self.scaler.decode(values).clamp_min(self.floor)
        if not (is_soft and len(self.zeros.distance_scores)):
            return x.masked_fill(is_zero, 0)
        # A straight-through gradient would be biased, so the values themselves fade out.
        return x * (self.zeros.compute_margins(channels).view_as(x) / _EDGE_WIDTH + 0.5).clamp(0, 1)


def _fit_scaler(
    values: Tensor, axes: tuple[int, ...], support: SupportTransform, is_masked: Tensor
) -> Scaler:
    sides = values.shape[1 - len(axes) :]
    subset = values[:: 1 + len(values) // max(32, _MAX_WARP_VALUES // math.prod(sides))]
    channels = subset.reshape(len(subset), -1, 1, *sides).double().unbind(1)
    warps = values.new_tensor([*map(_select_warp, channels)], dtype=torch.float64)
    center, scale, is_warped = warps.T.reshape(3, *support.low.shape)
    center, scale = center.to(values.dtype), scale.to(values.dtype)
    scaler = Scaler.fit_moments(values, axes, support, center, scale, is_warped.bool())
    scaler.low.masked_fill_(is_masked, -torch.inf)
    return scaler


def _select_warp(x: Tensor) -> tuple[float, float, bool]:
    """The center and scale of the asinh under which one channel is most nearly a Gaussian field.

    That is the likelihood of an untrained flow, so a linear signal with additive noise gets none.
    """
    low, median = x.flatten().quantile(x.new_tensor([0.05, 0.5])).tolist()
    spread = float((x - median).abs().mean())
    if not spread > 0:
        return median, float(x.abs().max()) or 1.0, False
    warps = [(center, spread * factor) for center in (low, median) for factor in (0.5, 2.0)]
    if x.min() >= 0 and median > 0:
        warps.append((0.0, median / 4))

    def compute_likelihood(y: Tensor, log_derivative: float) -> float:
        y = (y - y.mean(0)).float()
        variance = SeparableBasis.fit(y).estimate_variance(y)
        variance += NEGLIGIBLE_VARIANCE * variance.mean()
        return log_derivative - float(variance.log().mean()) / 2

    candidates = {
        (median, spread, False): compute_likelihood((x - median) / spread, -math.log(spread))
    }
    for center, scale in warps:
        u = (x - center) / scale
        log_derivative = -float(u.square().log1p().mean()) / 2 - math.log(scale)
        likelihood = compute_likelihood(u.asinh(), log_derivative)
        candidates[center, scale, True] = likelihood - _MIN_WARP_GAIN
    return max(candidates, key=candidates.__getitem__)
