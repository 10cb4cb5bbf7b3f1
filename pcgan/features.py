"""Statistics that need no domain knowledge."""

import copy
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pcgan.data import as_dataset
from pcgan.errors import InputError
from pcgan.stats import columns

_MAX_FIT_VALUE_COUNT = 2**23


class Features(nn.Module):
    """The output of a frozen copy of `network`, or of one of its layers, as statistics.

    Args:
        layer: A name from `network.named_modules()`. A map `[B, channels, ...]` is averaged over
            its positions, which leaves one statistic for each channel.

    >>> network = nn.Sequential(nn.Conv1d(1, 6, 3), nn.Tanh(), nn.Flatten(), nn.Linear(48, 2))
    >>> Features(network, layer="1")(torch.randn(5, 1, 10)).shape
    torch.Size([5, 6])
    """

    def __init__(self, network: nn.Module, layer: str = "") -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.layer = layer
        if layer not in (layers := dict(network.named_modules())):
            raise InputError(f"the network has no layer {layer!r}; it has {list(layers)[1:]}")

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, x: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        weight = next(self.network.parameters(), x)
        # Copied, since a later layer may work in place.
        with self.network.get_submodule(self.layer).register_forward_hook(
            lambda module, inputs, output: outputs.append(output.clone())
        ):
            self.network(x.to(weight.dtype))
        return outputs[-1].flatten(2).mean(2) if outputs[-1].ndim > 2 else outputs[-1]


class PrincipalAxes(nn.Module):
    """A sample's coordinates along the axes on which the data varies most: `[B, count]`.

    >>> real = torch.randn(500, 1) * torch.tensor([3.0, 4.0])
    >>> PrincipalAxes.fit(real, count=1).axes.abs()
    tensor([[0.6000],
            [0.8000]], dtype=torch.float64)
    """

    mean: Tensor
    axes: Tensor

    def __init__(self, mean: Tensor, axes: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("axes", axes)

    @classmethod
    def fit(cls, real: Tensor | ArrayLike, count: int = 32) -> Self:
        """Find up to `count` axes, on evenly spaced rows of large data."""
        if count < 1:
            raise InputError(f"count is {count}; it must be at least 1")
        data = as_dataset(real)
        row_count = max(4 * count, _MAX_FIT_VALUE_COUNT // data.sample_size)
        x = columns(torch.from_numpy(data.subsample(row_count)[:])).double()
        mean = x.mean(0)
        _, singular_values, axes = torch.linalg.svd(x - mean, full_matrices=False)
        varying = axes[singular_values > 1e-5 * singular_values[0]]  # the rest is rounding noise
        module = cls(mean, varying[:count].T.contiguous())
        return module.to(real.device) if isinstance(real, Tensor) else module

    def forward(self, x: Tensor) -> Tensor:
        return (columns(x) - self.mean.to(x.dtype)) @ self.axes.to(x.dtype)
