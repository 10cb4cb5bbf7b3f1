"""The range, node count and bandwidth of each method's grids."""

import math

import torch
from torch import Tensor

from pcgan.errors import InputError
from pcgan.loss.summary import DataSummary
from pcgan_kernels import Kernel, make_grid
from pcgan_kernels.layout import MARGIN

PAPER_NODE_COUNT = 501
_ROBUST_NODE_COUNT = 128
_MAX_NODE_COUNT = 8192

# A Gaussian this many nodes wide sums to 1 compute_self_term 1e-10 and covers just 16 nodes.
_KERNEL_STD_IN_NODES = 1.1
_KERNEL_STD: dict[Kernel, float] = {
    "gaussian": 1.0,
    "uniform": math.sqrt(1 / 3),
    "epanechnikov": math.sqrt(1 / 5),
    "triweight": 1 / 3,
    "cosine": math.sqrt(1 - 8 / math.pi**2),
}
_LINEAR_RANGE = 2.0  # in spreads from the median; beyond it the grid is logarithmic
_TAIL_RANGE = 5.0  # e-folds beyond the outer 0.1% of the data; values past that are outliers
_ROBUST_FLOOR = 1e-3
_TRANSPORT = 10.0  # per spread; with less, samples stay in the wrong mode
# At a batch size of 256. It is less below, where a sample's own mass would shrink the tails.
_LOOKAHEAD = 0.5


def make_paper_grid(summary: DataSummary, bandwidth: Tensor) -> Tensor:
    """501 nodes from min − std/3 to max + std/3, with a floor of 1e-9 on the density."""
    low, high = summary.minimum - summary.std / 3, summary.maximum + summary.std / 3
    step = (high - low) / (PAPER_NODE_COUNT - 1)
    return make_grid(centre=low, scale=step, width=bandwidth / step, floor=1e-9 * step)


def make_robust_grid(
    summary: DataSummary,
    location: tuple[Tensor, Tensor],
    kernel: Kernel,
    batch_size: int,
    bandwidth: Tensor | None,
    bin_width: Tensor | float = 0.0,
) -> tuple[Tensor, int]:
    """A grid that is even in asinh((z − median) / (2 spread)), and its number of nodes.

    Args:
        location: The median and the spread.
        bandwidth: At the median, in the statistic's units; NaN or None leaves it to the rule.
        bin_width: If the data was binned. The loss must not resolve a bin, whose inside is
            unknown, so the spread is at least one bin and the rule's kernel at least half of one.
    """
    median, spread = location
    scale = _LINEAR_RANGE * spread.clamp_min(bin_width)
    ends = ((torch.stack([summary.minimum, summary.maximum]) - median) / scale).asinh()
    tails = ((summary.sample.compute_quantiles([0.001, 0.999]) - median) / scale).asinh()
    tails = tails.where(tails[0] < tails[1], ends)
    low, high = ends.clamp(tails[0] - _TAIL_RANGE, tails[1] + _TAIL_RANGE)

    # The nodes that data may lie on, less half a node at each end.
    inner_count = _ROBUST_NODE_COUNT - 2 * MARGIN - 2
    kernel_std = (bin_width / 2 / scale).clamp_min(0.35 * batch_size**-0.2 / _LINEAR_RANGE)
    step = ((high - low) / inner_count).maximum(kernel_std / _KERNEL_STD_IN_NODES)
    width = _KERNEL_STD_IN_NODES / _KERNEL_STD[kernel]
    if bandwidth is not None:
        step = (bandwidth / scale / width).where(~bandwidth.isnan(), step)
    node_count = _ROBUST_NODE_COUNT + max(
        0, math.ceil(((high - low) / step).max() - inner_count - 1e-6)
    )
    if bandwidth is not None and node_count > _MAX_NODE_COUNT:
        raise InputError(
            f"bandwidth is {bandwidth[((high - low) / step).argmax()]:g}, for which a grid needs "
            f"{node_count} nodes, above the limit of {_MAX_NODE_COUNT}; increase it or omit it"
        )
    grid = make_grid(
        centre=median,
        scale=scale,
        stretch=1 / step,
        offset=(node_count - 1) / 2 - (low + high) / 2 / step,
        width=width,
        floor=_ROBUST_FLOOR,
        transport=_TRANSPORT * _LINEAR_RANGE * step,
        lookahead=_LOOKAHEAD * min(1, batch_size / 256),
    )
    return grid, node_count
