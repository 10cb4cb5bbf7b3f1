"""The network of the flow for signals and fields: one U-Net for 1, 2 and 3 spatial axes."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_BOTTLENECK_POSITIONS = 16
_LEVEL_WIDTHS = (0.5, 1.0, 1.5, 2.0)  # from full resolution down; deeper levels repeat the last
_SIGNAL_KERNEL_SIZE, _SIGNAL_STRIDE = 5, 4


class UNet(nn.Module):
    """Residual blocks on patches of 1 or 2 values per axis, modulated by global features.

    The levels continue until a few positions cover the sample, so any side lengths work. Axes in
    `offset_axes` get a learned offset per position. The output starts at zero.

    >>> network = UNet(2, 1, (5, 7, 6), width=8, feature_count=3, offset_axes=[0], patch_size=2)
    >>> network(torch.randn(4, 2, 5, 7, 6), torch.randn(4, 3)).shape
    torch.Size([4, 1, 5, 7, 6])
    """

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        sides: Sequence[int],
        width: int,
        feature_count: int,
        offset_axes: Sequence[int],
        patch_size: int,
    ) -> None:
        super().__init__()
        ndim, sides = len(sides), [-(-side // patch_size) for side in sides]
        size, self.stride = (_SIGNAL_KERNEL_SIZE, _SIGNAL_STRIDE) if ndim == 1 else (3, 2)
        self.patch_size = patch_size
        width_factors = _LEVEL_WIDTHS[patch_size - 1 :]
        widths = [round(width * width_factors[0])]
        self.offsets = nn.ParameterList(
            torch.zeros(widths[0], *(side if i == axis else 1 for i, side in enumerate(sides)))
            for axis in offset_axes
        )
        while math.prod(sides) > _MAX_BOTTLENECK_POSITIONS or len(widths) == 1:
            sides = [-(-side // self.stride) for side in sides]
            widths.append(round(width * width_factors[min(len(widths), len(width_factors) - 1)]))
        embedding_size = round(1.5 * width)
        self.embedding = nn.Sequential(
            nn.Linear(feature_count, embedding_size),
            nn.SiLU(),
            _build_normalized_layer(embedding_size, embedding_size),
        )
        self.context = _build_normalized_layer(widths[-1], embedding_size)
        self.input = _Convolution(
            ndim, input_channels, widths[0], size + patch_size - 1, patch_size
        )
        self.output = _Convolution(
            ndim, widths[0], output_channels, size + patch_size - 1, patch_size, is_transposed=True
        )
        self.gain = nn.Linear(embedding_size, output_channels)
        self.encoder, self.decoder = (
            nn.ModuleList(_Block(ndim, each, size, embedding_size) for each in widths)
            for _ in range(2)
        )
        stride, pairs = self.stride, list(pairwise(widths))
        self.down = nn.ModuleList(_Convolution(ndim, a, b, stride, stride) for a, b in pairs)
        self.up = nn.ModuleList(_Convolution(ndim, b, a, stride, stride, True) for a, b in pairs)
        for parameter in (*self.output.parameters(), *self.gain.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, features: Tensor) -> Tensor:
        """From `[B, input_channels, *sides]` and `[B, feature_count]`."""
        embedding, skips = self.embedding(features), []
        hidden = self.input(
            _pad_to_multiple(x, self.patch_size).movedim(1, -1).contiguous().movedim(-1, 1)
        )
        for offset in self.offsets:
            hidden = hidden + offset
        for block, down in zip(self.encoder, self.down, strict=False):
            skips.append(hidden := block(hidden, embedding))
            hidden = down(_pad_to_multiple(hidden, self.stride))
        hidden = self.encoder[-1](hidden, embedding)
        embedding = embedding + self.context(hidden.flatten(2).mean(2))
        hidden = self.decoder[-1](hidden, embedding)
        for level, skip in reversed(list(enumerate(skips))):
            hidden = self.decoder[level](skip + _crop_like(self.up[level](hidden), skip), embedding)
        gain = _expand_like((2 * self.gain(embedding).tanh()).exp(), x)
        return _crop_like(self.output(hidden), x) * gain


class _Block(nn.Module):
    def __init__(self, ndim: int, width: int, size: int, embedding_size: int) -> None:
        super().__init__()
        self.spatial, self.output = (_Convolution(ndim, width, width, each) for each in (size, 1))
        self.modulation = nn.Linear(embedding_size, 2 * width)
        for parameter in self.modulation.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        # The activations are not normalised, so an unbounded scale would let them diverge.
        scale, shift = _expand_like(self.modulation(embedding).tanh(), x).chunk(2, 1)
        output: Tensor = self.output(functional.silu(shift.addcmul(self.spatial(x), 1 + scale)))
        return x + output


class _Convolution(nn.Module):
    """Its weight is a matrix, which the optimiser preconditions, in channels-last order."""

    def __init__(
        self,
        ndim: int,
        input_channels: int,
        output_channels: int,
        size: int,
        stride: int = 1,
        is_transposed: bool = False,
    ) -> None:
        super().__init__()
        rows, columns = (output_channels, input_channels)[:: -1 if is_transposed else 1]
        bound = (columns * size**ndim) ** -0.5
        self.weight = nn.Parameter(torch.empty(rows, columns * size**ndim).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(output_channels))
        # A signal is a field of one row, since only 2 and 3 axes have a channels-last format.
        self.kernel, self.stride, self.padding = (
            [unit] * (ndim == 1) + [value] * ndim
            for value, unit in ((size, 1), (stride, 1), ((size - stride) // 2, 0))
        )
        self.function = f"conv{'_transpose' * is_transposed}{len(self.kernel)}d"

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.unflatten(1, (*self.kernel, -1)).movedim(-1, 1)
        rows = x if x.ndim > 3 else x.mT[:, None].movedim(-1, 1)
        y: Tensor = getattr(functional, self.function)(
            rows, weight, self.bias, self.stride, self.padding
        )
        return y if x.ndim > 3 else y.squeeze(2)


def _build_normalized_layer(input_size: int, output_size: int) -> nn.Sequential:
    normalization = nn.LayerNorm(output_size, elementwise_affine=False)
    return nn.Sequential(nn.Linear(input_size, output_size), normalization, nn.SiLU())


def _expand_like(values: Tensor, x: Tensor) -> Tensor:
    """From `[B, C]` to a shape that broadcasts over the spatial axes of `x`."""
    return values.view(*values.shape, *[1] * (x.ndim - 2))


def _pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    padding = [each for side in reversed(x.shape[2:]) for each in (0, -side % multiple)]
    return functional.pad(x, padding) if any(padding) else x


def _crop_like(x: Tensor, other: Tensor) -> Tensor:
    for axis in range(2, x.ndim):
        x = x if x.shape[axis] == other.shape[axis] else x.narrow(axis, 0, other.shape[axis])
    return x
