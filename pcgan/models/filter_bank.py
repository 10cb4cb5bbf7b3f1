"""The first layers of the IceCube critic, fused on the CPU.

They are strided convolutions from 1 to 32 channels, a leaky ReLU and a weighted sum of the
channels. Once the ReLU's slopes are known, that is linear in the signal and in the filters:

    output[b, p] = Σ_c Σ_k slopes[b, p, c] · filters[row(p) + k, c] · x[b, start(p) + k]

A filter's last row is its bias, which multiplies a 1 that is appended to each signal.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pcgan.models.multilinear import Kernel, apply_multilinear
from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import Array, compile_entry_point
from pcgan_kernels.numba_backend.simd import LANES

_CHANNELS = 2 * LANES


def apply_filter_bank(
    x: Tensor, branches: Sequence[nn.Conv1d], negative_slope: float, channel_weights: Tensor
) -> Tensor:
    """From signals `[B, L]` to `[B, positions of all branches]`, differentiable to any order."""
    assert {len(channel_weights), *(layer.out_channels for layer in branches)} == {_CHANNELS}
    shapes = tuple((layer.kernel_size[0], layer.stride[0]) for layer in branches)
    windows, x = _list_windows(x.shape[1], shapes), pad(x, (0, 1), value=1)
    filters = torch.cat(
        [part for layer in branches for part in (layer.weight[:, 0].T, layer.bias[None])]  # type: ignore[index]
    )
    slopes = x.new_empty(len(x), len(windows), _CHANNELS)

    def run_kernel(kernel: Callable[..., None], shape: Sequence[int], *inputs: Tensor) -> Tensor:
        output, arrays = x.new_zeros(shape), (t.detach().contiguous().numpy() for t in inputs)
        kernel(windows, slopes.numpy(), output.numpy(), *arrays)
        return output

    output_shape, activation = slopes.shape[:2], x.new_tensor([negative_slope])
    value = run_kernel(_compute_output, output_shape, x, filters, channel_weights, activation)
    ones, no_activation = x.new_ones(_CHANNELS), activation[:0]
    kernels: list[Kernel] = [
        lambda *inputs: run_kernel(_compute_output, output_shape, *inputs, ones, no_activation),
        partial(run_kernel, _compute_signal_gradient, x.shape),
        partial(run_kernel, _compute_filter_gradient, filters.shape),
    ]
    return apply_multilinear(kernels, None, x, filters * channel_weights, value=value)


@cache
def _list_windows(length: int, shapes: tuple[tuple[int, int], ...]) -> Array:
    """For each output position: its start in the signal, its first filter row and its taps."""
    windows, row = [], 0
    for tap_count, stride in shapes:
        windows += [(start, row, tap_count) for start in range(0, length - tap_count + 1, stride)]
        row += tap_count + 1
    return np.array(windows)


@compile_entry_point()
def _compute_output(
    windows: Array,
    slopes: Array,
    output: Array,
    x: Array,
    filters: Array,
    channel_weights: Array,
    negative_slope: Array,
) -> None:
    """Writes `slopes` if `negative_slope` has an element, and otherwise reads them."""
    for b in range(len(x)):
        for p in range(len(windows)):
            start, row, tap_count = windows[p, 0], windows[p, 1], windows[p, 2]
            low = simd.load(filters, (row + tap_count) * _CHANNELS) * x[b, -1]
            high = simd.load(filters, (row + tap_count) * _CHANNELS + LANES) * x[b, -1]
            for k in range(tap_count):
                value = x[b, np.uintp(start + k)]
                low += simd.load(filters, (row + k) * _CHANNELS) * value
                high += simd.load(filters, (row + k) * _CHANNELS + LANES) * value
            index = (b * len(windows) + p) * _CHANNELS
            if len(negative_slope):
                slope = negative_slope[0]
                simd.store(slopes, index, simd.maximum(simd.where_positive(low, 1), slope))
                simd.store(slopes, index + LANES, simd.maximum(simd.where_positive(high, 1), slope))
            low = low * simd.load(slopes, index) * simd.load(channel_weights, 0)
            high = high * simd.load(slopes, index + LANES) * simd.load(channel_weights, LANES)
            output[b, p] = simd.sum_lanes(low + high)


@compile_entry_point(allocates=True)
def _compute_signal_gradient(
    windows: Array, slopes: Array, gradient: Array, upstream: Array, filters: Array
) -> None:
    length = gradient.shape[1]
    sums = np.zeros((length, LANES), gradient.dtype)  # the lanes are added once per signal
    for b in range(len(gradient)):
        for p in range(len(windows)):
            start, row, tap_count = windows[p, 0], windows[p, 1], windows[p, 2]
            index = (b * len(windows) + p) * _CHANNELS
            low = simd.load(slopes, index) * upstream[b, p]
            high = simd.load(slopes, index + LANES) * upstream[b, p]
            for k in range(tap_count + 1):
                target = (start + k if k < tap_count else length - 1) * LANES
                total = simd.load(sums, target) + simd.load(filters, (row + k) * _CHANNELS) * low
                total += simd.load(filters, (row + k) * _CHANNELS + LANES) * high
                simd.store(sums, target, total)
        for n in range(length):
            gradient[b, n] = simd.sum_lanes(simd.load(sums, n * LANES))
            simd.store(sums, n * LANES, simd.zeros(sums))


@compile_entry_point()
def _compute_filter_gradient(
    windows: Array, slopes: Array, gradient: Array, upstream: Array, x: Array
) -> None:
    for b in range(len(x)):
        for p in range(len(windows)):
            start, row, tap_count = windows[p, 0], windows[p, 1], windows[p, 2]
            index = (b * len(windows) + p) * _CHANNELS
            low = simd.load(slopes, index) * upstream[b, p]
            high = simd.load(slopes, index + LANES) * upstream[b, p]
            for k in range(tap_count + 1):
                value = x[b, np.uintp(start + k if k < tap_count else x.shape[1] - 1)]
                target = (row + k) * _CHANNELS
                simd.store(gradient, target, simd.load(gradient, target) + low * value)
                target += LANES
                simd.store(gradient, target, simd.load(gradient, target) + high * value)
