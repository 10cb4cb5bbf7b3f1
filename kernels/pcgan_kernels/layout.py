"""The tensors and settings that every backend agrees on.

For B samples of S statistics in C groups, on grids of G nodes:

    z        [B, S]           the batch, float32 or float64
    group    [B]              each sample's group, int64; None means a single group
    grid     [S, COLUMNS]     float64, from `make_grid`
    target   [C, S, G]        float64, the data's mass in each cell
    mass     [C, S, G + 2]    sums over a group's samples, divided by B: the mass in each cell, then
                              OVERSHOOT (nodes beyond the grid) and FRACTION (1 per sample)
    history  [C, S, G + 2]    float64, the running average of `mass`
    slope    [C, S, G + 2]    the derivative of a row's divergence with respect to its `mass`
    statistic_weight  [S]     float64, a factor on each statistic's η; None means 1

All of `mass` is linear in the samples, so masses of partitions, chunks or ranks can be averaged.
On a device without float64, the float64 tensors are float32 and only the reference backend runs.
"""

from typing import Literal, NamedTuple, TypeAlias, get_args

import torch
from torch import Tensor

Kernel: TypeAlias = Literal["gaussian", "uniform", "epanechnikov", "triweight", "cosine"]
Divergence: TypeAlias = Literal["kl", "jd", "tv"]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)
DIVERGENCES: tuple[Divergence, ...] = get_args(Divergence)

COLUMNS = 8
CENTRE, SCALE, STRETCH, OFFSET, WIDTH, FLOOR, TRANSPORT, LOOKAHEAD = range(COLUMNS)
OVERSHOOT, FRACTION = -2, -1

# A robust grid clamps positions to this many nodes from its ends, so that it conserves mass.
MARGIN = 8
# The transport term is quadratic in differences between the two CDFs below this, and linear above.
SOFT_GAP = 0.03
# A statistic's weight is proportional to l − min l + WEIGHT_SPREAD (max l − min l) + WEIGHT_FLOOR.
WEIGHT_SPREAD = 0.1
WEIGHT_FLOOR = 1e-4


class ScoreConfig(NamedTuple):
    """How a batch is scored. `reference.py` has the formula behind each field."""

    kernel: Kernel = "gaussian"
    divergence: Divergence = "kl"
    decay: float = 0.0
    robust: bool = False

    @property
    def cell_averaged(self) -> bool:
        """Whether the kernel is integrated over each cell, not sampled at its node.

        That gives the uniform kernel a gradient, and makes each compact kernel conserve mass.
        """
        return self.kernel == "uniform" or (self.robust and self.kernel != "gaussian")


def make_grid(
    *,
    centre: Tensor,
    scale: Tensor | float,
    width: Tensor | float,
    floor: Tensor | float,
    stretch: Tensor | float = 1.0,
    offset: Tensor | float = 0.0,
    transport: Tensor | float = 0.0,
    lookahead: Tensor | float = 0.0,
) -> Tensor:
    """The table that describes each statistic's grid.

    A value z has the position `offset + stretch f((z − centre) / scale)`, in nodes, where f is
    asinh if `config.robust` and the identity otherwise.

    Args:
        width: The kernel's bandwidth, in nodes.
        floor: The mass added to a cell before its logarithm is taken. It also sets where the
            compiled backends truncate a Gaussian.
        transport: The weight per node of the robust method's transport term, a softened W1
            distance.
        lookahead: The point between the history (0) and the batch (1) at which that term's slope
            is evaluated. The history lags, so its own slope makes samples oscillate.
    """
    fields = (centre, scale, stretch, offset, width, floor, transport, lookahead)
    tensors = [torch.as_tensor(f, dtype=torch.float64, device=centre.device) for f in fields]
    return torch.stack(torch.broadcast_tensors(*tensors), 1)
