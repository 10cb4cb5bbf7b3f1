"""1-D convolutional layers on the CPU, for tensors `[tiles, channels, length, LANES]`.

With a few dozen channels, torch's CPU convolutions mostly reorder memory. Here a vector holds one
value of `LANES` samples, so that any number of channels fills the registers.
"""

from functools import cache, partial

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import pad

from pcgan.models.multilinear import Kernel, apply_multilinear
from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import Array, compile_entry_point
from pcgan_kernels.numba_backend.pointers import get_pointer
from pcgan_kernels.numba_backend.simd import LANES

_BLOCK = 6  # output channels at a time, whose sums fill 12 of AVX2's 16 registers


def apply_tiled_layers(layers: list[nn.Module], x: Tensor) -> Tensor:
    """Elementwise layers, `Conv1d` and `ConvTranspose1d` in sequence, on `[B, channels, length]`.

    >>> import torch
    >>> layer, x = nn.Conv1d(2, 3, 3, padding=1), torch.randn(5, 2, 8)
    >>> apply_tiled_layers([layer], x).allclose(layer(x), atol=1e-6)
    True
    """
    y: Tensor = pad(x, (0, 0, 0, 0, 0, -len(x) % LANES)).unflatten(0, (-1, LANES)).movedim(1, 3)
    for layer in layers:
        y = (
            _apply_convolution(layer, y)
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d)
            else layer(y)
        )
    return y.movedim(3, 1).contiguous().flatten(0, 1)[: len(x)]


def _apply_convolution(layer: nn.Conv1d | nn.ConvTranspose1d, x: Tensor) -> Tensor:
    (tap_count,), (stride,), padding = layer.kernel_size, layer.stride, int(layer.padding[0])
    geometry = tap_count, stride, padding, layer.padding_mode == "reflect"
    if layer.transposed:
        length = (x.shape[2] - 1) * stride + tap_count - 2 * padding
        targets, sources = _list_positions(length, *geometry)
    else:
        sources, targets = _list_positions(x.shape[2], *geometry)
    kernels: list[Kernel] = [
        partial(_compute_output, sources),
        lambda upstream, weight: _compute_output(targets, upstream, weight.mT),
        partial(_compute_weight_gradient, sources),
    ]
    weight = layer.weight.permute((2, 0, 1) if layer.transposed else (2, 1, 0))
    y = apply_multilinear(kernels, None, x, weight)
    return y if layer.bias is None else y.add_(layer.bias[:, None, None])


@cache
def _list_positions(
    length: int, tap_count: int, stride: int, padding: int, reflects: bool
) -> tuple[Array, Array]:
    """By tap, each output's position in the input and each input's in the output; -1 for none.

    With reflection, the second table repeats the taps for the left and the right padding.
    """
    starts = np.arange(-padding, length + padding - tap_count + 1, stride)
    positions, last = starts[:, None] + np.arange(tap_count), length - 1
    regions = (positions < 0) + 2 * (positions > last)
    sources = last - abs(last - abs(positions)) if reflects else np.where(regions, -1, positions)
    outputs, taps = np.nonzero(sources >= 0)
    targets = np.full((length, tap_count * (3 if reflects else 1)), -1)
    targets[sources[outputs, taps], taps + tap_count * regions[outputs, taps]] = outputs
    return sources, targets


def _compute_output(sources: Array, x: Tensor, weight: Tensor) -> Tensor:
    """`weight` is `[taps, input channels, output channels]`."""
    y = x.new_empty(len(x), weight.shape[2], len(sources), LANES)
    weight = pad(weight, (0, -weight.shape[2] % _BLOCK))
    _write_output(sources, x.contiguous().numpy(), weight.contiguous().numpy(), y.numpy())
    return y


def _compute_weight_gradient(sources: Array, upstream: Tensor, x: Tensor) -> Tensor:
    gradient = x.new_zeros(sources.shape[1], x.shape[1] + 1, upstream.shape[1] + 2)
    arrays = (tensor.contiguous().numpy() for tensor in (upstream, x, gradient))
    _add_weight_gradient(sources, *arrays)
    return gradient[:, :-1, :-2]


@compile_entry_point()
def _write_output(sources: Array, x: Array, weight: Array, y: Array) -> None:
    (tile_count, out_count, length, _), (tap_count, in_count, pitch) = y.shape, weight.shape
    in_length = x.shape[2]
    for tile in range(tile_count):
        for position in range(length):
            for out in range(0, out_count, _BLOCK):
                y0 = y1 = y2 = y3 = y4 = y5 = simd.zeros(x)
                for column in range(sources.shape[1]):
                    source = sources[position, column]
                    if source < 0:
                        continue
                    tap = column if column < tap_count else column % tap_count
                    inputs = get_pointer(x, (tile * in_count * in_length + source) * LANES)
                    for channel in range(in_count):
                        v = simd.load(inputs, channel * in_length * LANES)
                        w = get_pointer(weight, (tap * in_count + channel) * pitch + out)
                        y0, y1, y2 = y0 + v * w[0], y1 + v * w[1], y2 + v * w[2]
                        y3, y4, y5 = y3 + v * w[3], y4 + v * w[4], y5 + v * w[5]
                start = (tile * out_count + out) * length + position
                sums = y0, y1, y2, y3, y4, y5
                for index in range(min(_BLOCK, out_count - out)):
                    simd.store(y, (start + index * length) * LANES, sums[index])


@compile_entry_point()
def _add_weight_gradient(sources: Array, upstream: Array, x: Array, gradient: Array) -> None:
    """In blocks of 2 input and 3 output channels. The excess goes to the margins of `gradient`."""
    (tile_count, out_count, length, _), (_, in_count, in_length, _) = upstream.shape, x.shape
    for tile in range(tile_count):
        outputs = get_pointer(upstream, tile * out_count * length * LANES)
        inputs = get_pointer(x, tile * in_count * in_length * LANES)
        for out in range(0, out_count, 3):
            g0 = get_pointer(outputs, out * length * LANES)
            g1 = get_pointer(outputs, min(out + 1, out_count - 1) * length * LANES)
            g2 = get_pointer(outputs, min(out + 2, out_count - 1) * length * LANES)
            for channel in range(0, in_count, 2):
                x0 = get_pointer(inputs, channel * in_length * LANES)
                x1 = get_pointer(inputs, min(channel + 1, in_count - 1) * in_length * LANES)
                for tap in range(sources.shape[1]):
                    s0 = s1 = s2 = s3 = s4 = s5 = simd.zeros(x)
                    for position in range(length):
                        i, j = sources[position, tap] * LANES, position * LANES
                        if i >= 0:
                            a, b, g = simd.load(x0, i), simd.load(x1, i), simd.load(g0, j)
                            s0, s3, g = s0 + a * g, s3 + b * g, simd.load(g1, j)
                            s1, s4, g = s1 + a * g, s4 + b * g, simd.load(g2, j)
                            s2, s5 = s2 + a * g, s5 + b * g
                    sums = s0, s1, s2, s3, s4, s5
                    for index in range(6):
                        total = simd.sum_lanes(sums[index])
                        gradient[tap, channel + index // 3, out + index % 3] += total
