"""The paper's bandwidth search (Pilar and Wahlström, Algorithm 3)."""

from collections.abc import Callable

import torch
from torch import Tensor

from pcgan.loss.grids import make_paper_grid
from pcgan.loss.summary import DataSummary
from pcgan_kernels import Backend, ScoreConfig, compute_loss, layout

# The candidates are std / FACTORS.
FACTORS = torch.logspace(-1, 2, 200, dtype=torch.float64)
_MAX_BATCHES = 50
_MAX_VALUES = 2**23  # fewer batches beyond this; large batches vary little
_COARSE_STRIDE = 16


def make_bandwidth_objective(
    summary: DataSummary,
    target: Tensor,
    config: ScoreConfig,
    batch_size: int,
    backend: Backend,
    generator: torch.Generator,
) -> Callable[[Tensor], Tensor]:
    """A function from bandwidths `[S]` to the mean divergence `[S]` of batches of real data."""
    _, statistic_count, node_count = target.shape
    values_per_batch = max(batch_size, node_count) * statistic_count
    batch_count = max(1, min(_MAX_BATCHES, _MAX_VALUES // values_per_batch))
    # Centred first, so that float32 loses nothing to an offset.
    z = (
        summary.sample.draw_marginals(batch_count * batch_size, generator) - summary.minimum
    ).float()
    group = torch.arange(batch_count, device=z.device).repeat_interleave(batch_size)
    targets = target.expand(batch_count, -1, -1).contiguous()

    def compute_divergence(bandwidth: Tensor) -> Tensor:
        grid = make_paper_grid(summary, bandwidth)
        grid[:, layout.CENTRE] -= summary.minimum
        return compute_loss(z, grid, targets, config, group=group, backend=backend)[1]

    return compute_divergence


def find_best_bandwidth(std: Tensor, objective: Callable[[Tensor], Tensor]) -> Tensor:
    """The candidate with the least `objective`, found by a coarse scan and then halving steps."""
    factors = FACTORS.to(std.device)

    def select_best(indices: list[Tensor]) -> Tensor:
        candidates = torch.stack(indices).clamp(0, len(factors) - 1)
        divergences = torch.stack([objective(std / factors[index]) for index in candidates])
        return candidates.gather(0, divergences.argmin(0, keepdim=True))[0]

    stride = _COARSE_STRIDE
    scan = range(len(factors) - 1, -1, -stride)
    best = select_best([torch.full_like(std, index, dtype=torch.int64) for index in scan])
    while stride := stride // 2:
        best = select_best([best, best - stride, best + stride])
    return std / factors[best]
