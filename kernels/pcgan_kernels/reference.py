"""The operation as plain formulas: dense, in the grid's dtype, and differentiated by autograd."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pcgan_kernels import layout
from pcgan_kernels.layout import (
    FRACTION,
    MARGIN,
    OVERSHOOT,
    WEIGHT_FLOOR,
    WEIGHT_SPREAD,
    ScoreConfig,
)

_DENSITY: dict[str, Callable[[Tensor], Tensor]] = {
    "epanechnikov": lambda t: 3 / 4 * (1 - t**2),
    "triweight": lambda t: 35 / 32 * (1 - t**2) ** 3,
    "cosine": lambda t: math.pi / 4 * torch.cos(math.pi / 2 * t),
}
_INTEGRAL: dict[str, Callable[[Tensor], Tensor]] = {
    "uniform": lambda t: t / 2,
    "epanechnikov": lambda t: 3 / 4 * (t - t**3 / 3),
    "triweight": lambda t: 35 / 32 * (t - t**3 + 3 * t**5 / 5 - t**7 / 7),
    "cosine": lambda t: torch.sin(math.pi / 2 * t) / 2,
}
# At least 32 MiB of float64. Smaller chunks fragment glibc's heap, which then grows with the batch.
_CHUNK_ELEMENTS = 2**22
# A group that has been absent until its history is below this has no density to normalise.
_MINIMUM_FRACTION = {torch.float64: 1e-300, torch.float32: 1e-30}


def accumulate_mass(
    z: Tensor,
    grid: Tensor,
    node_count: int,
    config: ScoreConfig,
    group: Tensor | None,
    group_count: int,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """The batch's `mass`.

    Of the B × S × G kernel values, only one chunk of rows is in memory at a time, in the backward
    pass too. Second derivatives and the gradients of `torch.func` keep all chunks.
    """
    centre, scale, stretch, offset, width = grid[:, : layout.FLOOR].T
    nodes = torch.arange(node_count, device=z.device)
    zero_mass = grid.new_zeros(group_count, len(grid), node_count + 2)

    def sum_rows(rows: Tensor, index: slice) -> Tensor:
        x = (rows.to(grid.dtype) - centre) / scale
        position = offset + stretch * (x.asinh() if config.robust else x)
        clamped = position.clamp(MARGIN, node_count - 1 - MARGIN) if config.robust else position
        overshoot = (position - clamped).abs() + 0 * position  # NaN for a value that is not finite
        cells = _compute_cell_masses(nodes - clamped[..., None], width[:, None], config)
        terms = torch.cat([cells, torch.stack([overshoot, torch.ones_like(overshoot)], -1)], -1)
        if sample_weight is not None:
            terms = terms * sample_weight[index, None, None].to(grid.dtype)
        if group is None:  # `sum` has less rounding error than `index_add`
            return torch.cat([terms.sum(0, keepdim=True), zero_mass[1:]])
        return zero_mass.index_add(0, group[index], terms)

    row_count = -(-_CHUNK_ELEMENTS // (len(grid) * node_count))
    # `torch.func` does not support checkpoints.
    recompute = (
        len(z) > row_count and z.requires_grad and not torch._C._are_functorch_transforms_active()
    )
    mass = zero_mass
    for chunk_index, rows in enumerate(z.split(row_count)):
        index = slice(chunk_index * row_count, (chunk_index + 1) * row_count)
        if recompute:
            mass = mass + checkpoint(
                sum_rows, rows, index, use_reentrant=False, preserve_rng_state=False
            )
        else:
            mass = mass + sum_rows(rows, index)
    return mass / len(z)


def reduce_mass(
    mass: Tensor,
    grid: Tensor,
    target: Tensor,
    config: ScoreConfig,
    history: Tensor | None,
    statistic_weight: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The loss and each statistic's divergence. A finite batch updates `history` in place."""
    finite = mass.isfinite().all()
    mixed = mass
    if history is not None:
        mixed = (1 - config.decay) * mass + config.decay * history
        history.copy_(mixed.detach().where(finite, history))

    # Dividing by the history's own total corrects for its start at zero.
    fraction = (mixed if config.robust else mass)[..., FRACTION].detach()
    if config.robust:  # the gradient of a batch alone, whatever the decay
        mixed = mixed.detach() + fraction.sum(0)[:, None] * (mass - mass.detach())
    normalised = mixed / fraction.where(fraction > _MINIMUM_FRACTION[grid.dtype], 1)[..., None]

    p, q = target, normalised[..., :OVERSHOOT]
    cells = _compute_cell_divergences(p, q, grid[:, layout.FLOOR, None], config)
    rows = torch.trapezoid(cells)
    if config.robust:
        lookahead = grid[:, layout.LOOKAHEAD, None] * (
            mass[..., :OVERSHOOT] - mass[..., FRACTION, None] * q
        )
        value = _compute_soft_wasserstein(p, q)
        shifted = _compute_soft_wasserstein(p, q + lookahead.detach())
        distance = value.detach() + (shifted - shifted.detach())  # with the gradient of `shifted`
        rows = rows + grid[:, layout.TRANSPORT] * (distance + normalised[..., OVERSHOOT])
    divergences = (rows * fraction).sum(0) / fraction.sum(0) * torch.where(finite, 1.0, math.nan)

    loss = compute_weighted_mean(divergences, statistic_weight, detach=config.robust)
    return loss, divergences.detach()


def compute_weighted_mean(
    divergences: Tensor, statistic_weight: Tensor | None = None, *, detach: bool
) -> Tensor:
    """The mean that favours the worst statistics. With `detach`, its weights carry no gradient."""
    values = divergences.detach() if detach else divergences
    minimum, maximum = values.min(0).values, values.max(0).values
    weights = values - minimum + WEIGHT_SPREAD * (maximum - minimum) + WEIGHT_FLOOR
    if statistic_weight is not None:
        weights = weights * statistic_weight
    return (weights * divergences).sum() / weights.sum()


def _compute_cell_masses(distance: Tensor, width: Tensor, config: ScoreConfig) -> Tensor:
    t = distance / width
    if config.kernel == "gaussian":
        return torch.exp(-(t**2) / 2) / (math.sqrt(2 * math.pi) * width)
    if config.cell_averaged:
        integral, half_cell = _INTEGRAL[config.kernel], 0.5 / width
        return integral((t + half_cell).clamp(-1, 1)) - integral((t - half_cell).clamp(-1, 1))
    return torch.where(t.abs() < 1, _DENSITY[config.kernel](t.clamp(-1, 1)) / width, 0)


def _compute_soft_wasserstein(p: Tensor, q: Tensor) -> Tensor:
    cdf_difference = (q - p).cumsum(-1)
    return ((cdf_difference**2 + layout.SOFT_GAP**2).sqrt() - layout.SOFT_GAP).sum(-1)


def _compute_cell_divergences(p: Tensor, q: Tensor, floor: Tensor, config: ScoreConfig) -> Tensor:
    log_ratio = torch.log((p + floor) / (q + floor))
    if config.divergence == "tv":
        return (p - q).abs()
    if config.divergence == "jd":
        return (p - q) * log_ratio / 2
    # The robust form has its minimum at q = p despite the floor.
    return (p + floor) * log_ratio + q - p if config.robust else p * log_ratio
