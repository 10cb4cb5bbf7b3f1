"""Zero padding and other exact zeros of signals and fields, as continuous channels."""

import math
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import conv1d

from pcgan.data import Kind
from pcgan.preprocessing.support import SupportTransform, get_pooled_axes
from pcgan.serialization import FittedModule, stored_as

_MIN_ZERO_FRACTION = 0.005  # of the values
_MIN_ZERO_EXCESS = 2  # for quantised data: the zeros over the values on both adjacent levels
_LEVEL_COUNT = 256  # of the distance from the edge of the zeros, on each side
_BLUR_STDS = (0.7, 2.0, 6.0)
_FILL_DECAY = 0.05  # from one of those scales to the next larger
_EDGE_OVERLAP = 0.3
_MAX_MATRIX_SIDE = 256
_MAX_SCORE = 6.0


class ZeroTransform(FittedModule):
    """Appends channels that say where a sample is zero, and that a smooth model can learn.

    - For each padded end of a signal, one constant channel: the normal score of the padding's size.
    - For other zeros of signed data, a channel per data channel: the normal score of the signed
      distance to the edge of the zeros.

    The zeros themselves become nearby values, so that the values have no jumps.
    """

    padded_ends: Tensor = stored_as("padded_ends")  # [E]: 0 for the start and 1 for the end
    padding_scores: Tensor = stored_as("padding_scores")  # [E, 2, L + 1], see `_fit_scores`
    distance_scores: Tensor = stored_as("distance_scores")  # [C or 0, 2, 2 × _LEVEL_COUNT]
    shape: Tensor = stored_as("shape")  # of a sample
    spatial_shape: Tensor = stored_as("spatial_shape")

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.ends: list[int] = self.padded_ends.tolist()
        self.sample_shape: list[int] = self.shape.tolist()
        self.sides: list[int] = self.spatial_shape.tolist()
        channel_count = math.prod(self.sample_shape) // math.prod(self.sides)
        self.channel_counts = [channel_count, len(self.ends), len(self.distance_scores)]

    @classmethod
    def fit(
        cls, rows: Tensor, kind: Kind, support: SupportTransform, includes_bound: bool = False
    ) -> Self | None:
        """None unless the data has zeros that `support` cannot restore.

        With `includes_bound`, the zeros of non-negative data count as well.
        """
        sides = rows.shape[rows.ndim + 1 - len(get_pooled_axes(kind)) :]
        if not sides:
            return None
        is_zero = (rows == 0).reshape(len(rows), -1, *sides)
        is_varying = ~is_zero.all(0, keepdim=True)
        is_adjacent = (rows != 0) & (rows.abs() < 1.5 * support.step.maximum(support.relative_step))
        min_count = _MIN_ZERO_FRACTION * rows.numel() + _MIN_ZERO_EXCESS * is_adjacent.sum()
        if (is_zero & is_varying).sum() < min_count:
            return None

        length, ends, padding_scores, is_inner = sides[-1], [], [], is_zero & is_varying
        for end in (0, 1) if len(sides) == 1 else ():
            sizes = _measure_padding(is_zero, end)
            # Scattered zeros make short paddings too.
            if (sizes - sizes.min()).sum() > _MIN_ZERO_FRACTION * len(rows) * length:
                ends.append(end)
                padding_scores.append(_fit_scores(sizes, length + 1))
                is_inner = is_inner & ~_mask_padding(sizes, end, length)
        # Unless they are all padding, zeros of non-negative data are a point mass at its bound.
        is_bound = support.is_non_negative.all() and not includes_bound
        if is_bound and is_inner.sum() > _MIN_ZERO_FRACTION * len(rows):
            return None
        has_inner_zeros = bool(is_inner.sum() >= min_count)
        if has_inner_zeros and 4 * is_inner.sum() > (is_zero & is_varying).sum():
            ends, padding_scores = [], []  # the zeros reach the ends by chance
        distances = _index_distances(is_zero).transpose(0, 1) if has_inner_zeros else ()
        distance_scores = [_fit_scores(x.flatten(), 2 * _LEVEL_COUNT) for x in distances]
        if not ends and not has_inner_zeros:
            return None
        return cls(
            padded_ends=torch.tensor(ends, dtype=torch.int64),
            padding_scores=torch.stack(padding_scores) if ends else torch.zeros(0),
            distance_scores=torch.stack(distance_scores) if has_inner_zeros else torch.zeros(0),
            shape=torch.tensor(rows.shape[1:]),
            spatial_shape=torch.tensor(sides),
        )

    def encode(self, y: Tensor, x: Tensor) -> Tensor:
        """From samples `x` and their standardised values `y` to `[B, channels, *sides]`."""
        y, is_zero = self.fill_zeros(y, x), (x == 0).reshape(len(x), -1, *self.sides)
        channels = [y]
        for end, (scores, _) in zip(self.ends, self.padding_scores, strict=True):
            channels.append(scores[_measure_padding(is_zero, end), None, None].expand_as(y[:, :1]))
        if len(self.distance_scores):
            indices = _index_distances(is_zero).flatten(2)
            scores = self.distance_scores[None, :, 0].take_along_dim(indices, 2)
            channels.append(scores.view_as(y))
        return torch.cat(channels, 1)

    def fill_zeros(self, y: Tensor, x: Tensor) -> Tensor:
        """`y` as `[B, channels, *sides]`, with nearby values where `x` is zero."""
        fill = _fill_from_nearest if len(self.sides) == 1 else _fill_smoothly
        return fill(*(each.reshape(len(x), -1, *self.sides) for each in (y, x == 0)))

    def compute_margins(self, channels: Tensor) -> Tensor:
        """How far each distance channel is above the score that decodes to zero."""
        thresholds = self.distance_scores[:, 1, _LEVEL_COUNT - 1].view(-1, *[1] * len(self.sides))
        return channels[:, sum(self.channel_counts[:2]) :] - thresholds

    def decode(self, channels: Tensor) -> tuple[Tensor, Tensor]:
        """The standardised values, and where the samples are zero: both `[B, *shape]`."""
        y, paddings, _ = channels.split(self.channel_counts, 1)
        is_zero = torch.zeros_like(y, dtype=torch.bool)
        for index, end in enumerate(self.ends):
            score = paddings[:, index].mean(1, keepdim=True)
            sizes = (score > self.padding_scores[index, 1]).sum(1)
            is_zero = is_zero | _mask_padding(sizes, end, self.sides[0])
        if len(self.distance_scores):
            is_zero = is_zero | (self.compute_margins(channels) <= 0)
        return y.reshape(-1, *self.sample_shape), is_zero.reshape(-1, *self.sample_shape)


def _fit_scores(indices: Tensor, count: int) -> Tensor:
    """`[2, count]`: the normal score of each index, and the largest score that decodes to it."""
    counts = indices.bincount(minlength=count).double()
    cumulative = counts.cumsum(0) / len(indices)
    scores = torch.special.ndtri(cumulative - counts / (2 * len(indices)))
    return torch.stack(
        [scores.clamp(-_MAX_SCORE, _MAX_SCORE), torch.special.ndtri(cumulative)]
    ).float()


def _measure_padding(is_zero: Tensor, end: int) -> Tensor:
    """From `[B, C, L]` to the number of positions at that end where all channels are zero."""
    is_empty = is_zero.all(1)
    return (is_empty.flip(1) if end else is_empty).cumprod(1).sum(1)


def _mask_padding(sizes: Tensor, end: int, length: int) -> Tensor:
    positions = torch.arange(length, device=sizes.device)
    return (length - 1 - positions if end else positions) < sizes[:, None, None]


def _blur_fields(x: Tensor, std: float) -> Tensor:
    """A Gaussian sum over the spatial axes of `[B, C, *sides]`, with zeros beyond their ends."""
    radius = round(3 * std)
    kernel = (
        (torch.arange(-radius, radius + 1, dtype=x.dtype, device=x.device) / std)
        .square()
        .div(-2)
        .exp()
    )
    kernel = kernel / kernel.sum()
    for axis in range(2, x.ndim):
        lines = x.movedim(axis, -1)
        if (side := lines.shape[-1]) <= _MAX_MATRIX_SIDE:  # several times faster
            matrix = conv1d(torch.eye(side).to(x)[:, None], kernel[None, None], None, 1, radius)
            x = (lines @ matrix[:, 0]).movedim(-1, axis)
        else:
            blurred = conv1d(lines.reshape(-1, 1, side), kernel[None, None], padding=radius)
            x = blurred.view(lines.shape).movedim(-1, axis)
    return x


def _fill_from_nearest(y: Tensor, is_zero: Tensor) -> Tensor:
    """For signals, whose vanishing tails thus stay smooth."""
    positions = torch.arange(length := y.shape[2], device=y.device)
    before = positions.where(~is_zero, -length).cummax(2).values
    after = positions.where(~is_zero, 2 * length).flip(2).cummin(2).values.flip(2)
    nearest = after.where(after - positions < positions - before, before)
    return y.gather(2, nearest.clamp(0, length - 1))


def _fill_smoothly(y: Tensor, is_zero: Tensor) -> Tensor:
    """For fields: a mean in which the nearest values dominate. Copies would leave streaks."""
    weights = (~is_zero).to(y.dtype)
    pairs = torch.cat([y * weights, weights], 1)
    total = pairs.mean(tuple(range(2, y.ndim)), keepdim=True)
    for std in reversed(_BLUR_STDS):
        total = _FILL_DECAY * total + _blur_fields(pairs, std)
    sums, counts = total.chunk(2, 1)
    return y.where(~is_zero, sums / counts.clamp_min(1e-20))


def _index_distances(is_zero: Tensor) -> Tensor:
    """From 0 deep inside the zeros to the last level far outside, by their density nearby."""
    signs = 1 - 2 * is_zero.float()
    ones = torch.ones_like(signs[:1, :1])
    depth = signs * sum(_blur_fields(signs, std) / _blur_fields(ones, std) for std in _BLUR_STDS)
    depth = (depth / len(_BLUR_STDS) + _EDGE_OVERLAP).clamp_min(0) / (1 + _EDGE_OVERLAP)
    levels = (depth * _LEVEL_COUNT).long().clamp_max(_LEVEL_COUNT - 1)
    return _LEVEL_COUNT + (-1 - levels).where(is_zero, levels)
