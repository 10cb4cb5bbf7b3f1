"""Building blocks of the networks."""

from itertools import pairwise

from torch import nn


def build_mlp(input_size: int, width: int, depth: int, output_size: int) -> nn.Sequential:
    """`depth` hidden layers with SiLU, initialised to preserve the variance of their input.

    >>> build_mlp(3, 16, 2, 1)[-1]
    Linear(in_features=16, out_features=1, bias=True)
    """
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise([input_size] + [width] * depth):
        linear = nn.Linear(in_features, out_features)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="relu" if layers else "linear")
        layers += [linear, nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(width, output_size))


def unwrap_compiled(network: nn.Module) -> nn.Module:
    """The module inside a `torch.compile` wrapper, which cannot be differentiated twice."""
    inner: nn.Module = getattr(network, "_orig_mod", network)
    return inner
