"""The networks of the pcGAN paper's Tables 9 to 12, and small substitutes for them.

Where a table contradicts itself, its output sizes hold. The kernel sizes are those that give both
these and the authors' parameter counts.

Stored runs may have version 1 of the networks. It pads every convolution by reflection, normalises
the waves critic after its activations, and has a ReLU after the IceCube generator's linear layer.
"""

import math
import warnings
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from pcgan.errors import InputError

NETWORK_VERSION = 2
SIGNAL_LENGTH = 200
LATENT_SIZE = 5
_SMALL_WIDTH = 64


class PaperGenerator(nn.Sequential):
    latent_size = LATENT_SIZE


class ParallelLayers(nn.ModuleList):
    """Applies every layer to the same input, and concatenates the outputs."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([layer(x) for layer in self], -1)


class _SequentialWithKernels(nn.Sequential):
    """Runs `forward_on_cpu`, which computes the same function faster, while it trains on a CPU.

    Otherwise torch's own layers run, which every device, compiler and exporter supports. The
    kernels are imported on first use, since they import Numba.
    """

    def forward_on_cpu(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        is_supported = x.is_cpu and x.dtype in (torch.float32, torch.float64)
        is_eager = not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")
        if self.training and is_supported and is_eager:
            return self.forward_on_cpu(x)
        return _apply_layers(self, x)


class IceCubeCritic(_SequentialWithKernels):
    def forward_on_cpu(self, x: Tensor) -> Tensor:
        from pcgan.models.filter_bank import apply_filter_bank

        _, branches, activation, channel_sum, *layers = cast(Any, self)
        weights = channel_sum.weight.flatten()
        x = apply_filter_bank(x.flatten(1), branches, activation.negative_slope, weights)
        return _apply_layers(layers, x + channel_sum.bias)


class IceCubeGenerator(_SequentialWithKernels, PaperGenerator):
    def forward_on_cpu(self, x: Tensor) -> Tensor:
        from pcgan.models.tiled_conv import apply_tiled_layers

        linear, unflatten, *layers = self
        return apply_tiled_layers(layers, unflatten(linear(x)))


def _apply_layers(layers: Iterable[nn.Module], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x


def build_waves_critic(shape: tuple[int, ...], version: int = NETWORK_VERSION) -> nn.Module:
    """Table 9, with kernels of 4 and instance norm: 872,481 parameters."""
    layers: list[nn.Module] = [_build_input_layer(shape)]
    for in_size, out_size in pairwise((1, 32, 64, 128, 256)):
        block = (
            nn.Conv1d(in_size, out_size, 4, 2),
            _build_same_conv(out_size, out_size, 4, version),
            _build_same_conv(out_size, out_size, 4, version),
        )
        for index, convolution in enumerate(block):
            is_normalized = out_size <= 64 and index < 2
            if is_normalized and version > 1:
                layers.append(_build_instance_norm(out_size if index else in_size))
            layers += [convolution, nn.ReLU(inplace=True)]
            if is_normalized and version == 1:
                layers.append(_build_instance_norm(out_size))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2560, 1))


def build_waves_generator(shape: tuple[int, ...], version: int = NETWORK_VERSION) -> nn.Module:
    """Table 10, with transposed kernels of 17, 2, 2 and 2: 616,963 parameters."""
    require_signal_length(shape)
    convolutions: list[tuple[int, nn.Module]] = []  # with their input channels
    for in_size, out_size in pairwise((1, 256, 128, 64, 32)):
        upsample = nn.ConvTranspose1d(in_size, out_size, 17 if in_size == 1 else 2, 2)
        convolutions += [
            (in_size, upsample),
            (out_size, _build_same_conv(out_size, out_size, 3, version)),
            (out_size, _build_same_conv(out_size, out_size, 3, version)),
        ]
    layers: list[nn.Module] = [nn.Unflatten(1, (1, LATENT_SIZE))]
    for in_size, convolution in convolutions:
        layers += [nn.BatchNorm1d(in_size), convolution, nn.Tanh()]
    return PaperGenerator(*layers, _build_same_conv(32, 1, 3, version), nn.Tanh())


def build_icecube_critic(shape: tuple[int, ...], version: int = NETWORK_VERSION) -> nn.Module:
    """Table 11."""
    branches = ParallelLayers(nn.Conv1d(1, 32, kernel_size, 4) for kernel_size in (5, 15, 25, 35))
    layers = [
        _build_input_layer(shape),
        branches,
        _build_activation(),
        nn.Conv1d(32, 1, 1),
        _build_activation(),
        nn.Flatten(),
    ]
    for in_size, out_size in pairwise((182, 92, 45, 20)):
        layers += [nn.Linear(in_size, out_size), _build_activation()]
    return IceCubeCritic(*layers, nn.Linear(20, 1))


def build_icecube_generator(shape: tuple[int, ...], version: int = NETWORK_VERSION) -> nn.Module:
    """Table 12 without its first ReLU, and with a tanh at the end."""
    require_signal_length(shape)
    layers: list[nn.Module] = [nn.Linear(LATENT_SIZE, 24)]
    if version == 1:
        layers.append(nn.ReLU(inplace=True))
    layers += [nn.Unflatten(1, (1, 24)), _build_same_conv(1, 48, 3, version), nn.ReLU(inplace=True)]
    for in_size, out_size in pairwise((48, 24, 12, 6)):
        layers += [_build_same_conv(in_size, in_size, 3, version), nn.ReLU(inplace=True)]
        layers += [nn.ConvTranspose1d(in_size, out_size, 3, 2), nn.ReLU(inplace=True)]
    layers += [nn.Conv1d(6, 1, 4, padding=2, padding_mode="reflect"), nn.Tanh()]
    return PaperGenerator(*layers) if version == 1 else IceCubeGenerator(*layers)


class CosineSynthesis(nn.Module):
    """From coefficients to a signal, with less weight on high frequencies.

    It gives an MLP the smooth initial output that a convolutional network has.
    """

    basis: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        order, time = torch.arange(length)[:, None], (torch.arange(length) + 0.5) / length
        basis = (math.pi * order * time).cos() / (1 + (order / 16) ** 2)
        self.register_buffer("basis", basis / 4, persistent=False)

    def forward(self, coefficients: Tensor) -> Tensor:
        return coefficients @ self.basis


def build_small_generator(shape: tuple[int, ...], version: int = NETWORK_VERSION) -> nn.Module:
    """An MLP with the paper's five latent values and its final tanh."""
    layers: list[nn.Module] = []
    for in_size, out_size in pairwise((LATENT_SIZE, _SMALL_WIDTH, _SMALL_WIDTH, _SMALL_WIDTH)):
        layers += [nn.Linear(in_size, out_size), nn.SiLU()]
    length = require_signal_length(shape)
    return PaperGenerator(
        *layers, nn.Linear(_SMALL_WIDTH, length), CosineSynthesis(length), nn.Tanh()
    )


def build_small_critic(shape: tuple[int, ...], version: int = NETWORK_VERSION) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for in_size, out_size in pairwise((require_signal_length(shape), _SMALL_WIDTH, _SMALL_WIDTH)):
        layers += [nn.Linear(in_size, out_size), _build_activation()]
    return nn.Sequential(*layers, nn.Linear(_SMALL_WIDTH, 1))


def _build_same_conv(in_size: int, out_size: int, kernel_size: int, version: int) -> nn.Module:
    if version == 1:
        return nn.Conv1d(in_size, out_size, kernel_size, padding="same", padding_mode="reflect")
    if kernel_size % 2:
        return nn.Conv1d(in_size, out_size, kernel_size, padding=kernel_size // 2)
    # The zeros of `padding="same"`, which issues a warning for an even kernel.
    padding = nn.ZeroPad1d((kernel_size // 2 - 1, kernel_size // 2))
    return nn.Sequential(padding, nn.Conv1d(in_size, out_size, kernel_size))


def _build_instance_norm(channel_count: int) -> nn.Module:
    return nn.GroupNorm(channel_count, channel_count, affine=False)  # faster than InstanceNorm1d


def _build_activation() -> nn.Module:
    return nn.LeakyReLU(0.2, inplace=True)


def _build_input_layer(shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Unflatten(1, (1, require_signal_length(shape))))


def check_output_range(generator: nn.Module, real: Tensor) -> None:
    """Warns of data that the final tanh cannot reach. A preset keeps the paper's layers anyway."""
    if isinstance(generator, PaperGenerator) and (peak := float(real.abs().max())) > 1.001:
        warnings.warn(
            f"the paper's generators stay within ±1, and the data reaches {peak:.3g}; "
            "scale it, or train without the preset",
            stacklevel=2,
        )


def require_signal_length(shape: tuple[int, ...]) -> int:
    if shape not in ((SIGNAL_LENGTH,), (1, SIGNAL_LENGTH)):
        raise InputError(
            f"the paper's networks take signals of {SIGNAL_LENGTH} values, but the samples have "
            f"shape {list(shape)}; resample them, or train without the preset"
        )
    return SIGNAL_LENGTH
