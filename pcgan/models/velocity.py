"""The network of the flow for tables."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

_TIME_FREQUENCIES = 4


class GatedMLP(nn.Module):
    """Gated residual blocks whose inputs are scaled by the time. Its output starts at zero.

    >>> GatedMLP(3, 16, 2, 5)(torch.randn(8, 3), torch.rand(1, 1)).abs().sum().item()
    0.0
    """

    frequencies: Tensor

    def __init__(self, input_size: int, width: int, depth: int, output_size: int) -> None:
        super().__init__()
        frequencies = torch.arange(1, _TIME_FREQUENCIES + 1) * math.pi / 2
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.input = nn.Linear(input_size, width)
        self.time = nn.Linear(2 * _TIME_FREQUENCIES, (depth + 2) * width)
        self.blocks = nn.ModuleList(_GatedBlock(width) for _ in range(depth))
        self.output = nn.Linear(width, output_size)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)
        nn.init.ones_(self.time.bias[width:])

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """`t` is `[T, 1]`, for T equal runs of rows of `x`."""
        phases = t * self.frequencies
        modulation = self.time(torch.cat([phases.sin(), phases.cos()], 1))[:, None]
        shift, *scales, output_scale = modulation.split(self.input.out_features, 2)
        hidden = self.input(x).unflatten(0, (len(t), -1)) + shift
        for block, scale in zip(self.blocks, scales, strict=True):
            hidden = hidden + block(layer_norm(hidden, hidden.shape[2:]) * scale)
        output: Tensor = self.output(hidden * output_scale)
        return output.flatten(0, 1)


class _GatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # Two square matrices cost less to precondition than one of twice the height.
        self.value, self.gate, self.output = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.output(self.value(x) * silu(self.gate(x)))
        return output
