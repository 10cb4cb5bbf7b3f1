"""Projections of the statistics, whose marginals show how the statistics depend on each other."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from pcgan.loss.precision import FixedTransform
from pcgan.loss.summary import DataSummary

# Whitening scales a direction by at most 1 / √_RIDGE, so near-exact relations do not dominate.
_RIDGE = 0.01


class Projections(FixedTransform):
    """Appends fixed random projections to statistics: `[B, S]` to `[B, S + count]`.

    They are taken of the standardised statistics, bounded by softsign and then whitened.
    Without whitening, nearly every direction would show only the largest shared factor.
    """

    def __init__(self, centre: Tensor, scale: Tensor, directions: Tensor) -> None:
        super().__init__(centre=centre, scale=scale, directions=directions)

    @classmethod
    def fit(cls, summary: DataSummary, count: int, generator: torch.Generator) -> Self:
        centre, spread = summary.estimate_location()
        scale = 2 * spread
        bounded, _ = _compute_softsign(summary.sample.values, centre, scale)
        covariance = summary.sample.with_values(bounded).compute_covariance()
        variance = covariance.diagonal()
        std = variance.where(variance > 0, 1).sqrt()
        eigenvalues, axes = torch.linalg.eigh(covariance / std / std[:, None])
        whitening = axes / (eigenvalues.clamp_min(0) + _RIDGE).sqrt() @ axes.T
        random = torch.randn(len(centre), count, generator=generator).to(whitening)
        return cls(centre, scale, whitening @ random / std[:, None])

    def forward(self, z: Tensor) -> Tensor:
        constants = self.get_constants(z.dtype)
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return _append_projections(z, *constants)[0]
        return _apply_projections(z, constants)


def _compute_softsign(z: Tensor, centre: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """softsign((z − centre) / scale), and its denominator |z − centre| + scale."""
    centred = z - centre
    denominator = centred.abs().add_(scale)
    return centred / denominator, denominator


def _append_projections(
    z: Tensor, centre: Tensor, scale: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor]:
    bounded, denominator = _compute_softsign(z, centre, scale)
    return torch.cat([z, bounded.mm(directions)], 1), denominator


class _AppendProjections(torch.autograd.Function):
    """`_append_projections` with a backward pass of 4 kernels, where autograd's own has 12."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, constants: list[Tensor]) -> Tensor:
        result, denominator = _append_projections(z, *constants)
        ctx.constants = constants
        ctx.save_for_backward(z, denominator)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        centre, scale, directions = ctx.constants
        z, denominator = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative needs the graph
            _, denominator = _compute_softsign(z, centre, scale)
        direct, projected = upstream.split_with_sizes(directions.shape, 1)
        # The derivative of the softsign is scale / denominator².
        numerator = nn.functional.linear(projected, directions).to(z.dtype).mul_(scale)
        return direct.addcdiv(numerator.div_(denominator), denominator), None


# Without the Python wrapper of `apply`, which only serves `torch.func`.
_apply_projections: Callable[[Tensor, list[Tensor]], Tensor] = super(
    torch.autograd.Function, _AppendProjections
).apply
