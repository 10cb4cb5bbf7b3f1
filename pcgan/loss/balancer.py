"""Weighting loss terms by the norms of their gradients."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from pcgan.errors import InputError
from pcgan.loss.precision import FixedPrecisionModule

_MAX_LOSS_SCALE = 2.0**14  # within float16
_MAX_SCALE_STEP = 2.0**8


class GradientBalancer(FixedPrecisionModule):
    """Adds a term to a main loss, weighted so that its gradient is `ratio` times the main one's.

        total = main_loss + factor × term,    factor = ratio ‖∇ main_loss‖ / ‖∇ term‖

    The factor carries no gradient. It keeps its last value if a norm is zero or not finite, in
    `eval()` mode, and when gradients are disabled.

    Args:
        decay: Of the running averages of the two norms. With 0, each call uses its own.

    Attributes:
        factor: The latest weight of the term; `ratio` before the first.

    >>> x = torch.ones(4, requires_grad=True)
    >>> total = GradientBalancer(ratio=2.0)(x.sum(), 1e-6 * x.square().sum(), inputs=x)
    >>> torch.autograd.grad(total, x)
    (tensor([3., 3., 3., 3.]),)
    """

    ratios: Tensor
    factors: Tensor
    norms: Tensor
    loss_scales: Tensor

    def __init__(self, ratio: float = 2.0, *, decay: float = 0.0) -> None:
        super().__init__()
        if not 0 <= ratio < math.inf:
            raise InputError(f"ratio is {ratio!r}; it must be a finite number, at least 0")
        if not 0 <= decay < 1:
            raise InputError(f"decay is {decay}; it must be at least 0 and below 1")
        self.decay = decay
        ratios = torch.tensor([1, ratio], dtype=torch.float32)
        self.register_buffer("ratios", ratios, persistent=False)
        self.register_buffer("factors", ratios.clone())
        self.register_buffer("norms", torch.zeros_like(ratios))
        self.register_buffer("loss_scales", torch.ones_like(ratios))

    @property
    def factor(self) -> Tensor:
        return self.factors[1].clone()

    def forward(self, main_loss: Tensor, term: Tensor, inputs: Tensor | Iterable[Tensor]) -> Tensor:
        """The total loss. Both gradients are taken with respect to `inputs`.

        Args:
            inputs: The generated batch, or parameters on which both losses depend.
        """
        losses = {"main_loss": main_loss, "term": term}
        for name, loss in losses.items():
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                actual = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss)
                raise InputError(f"{name} has {actual}; it must be a scalar tensor")
        if self.factors.device != term.device:
            with torch.inference_mode(False):
                self.to(term.device)
        if self.training and torch.is_grad_enabled():
            norms = self._measure_norms(losses, [inputs] if isinstance(inputs, Tensor) else inputs)
            update_factors(self.factors, self.norms, norms, self.ratios, self.decay)
        return main_loss + self.factor * term

    def _measure_norms(self, losses: dict[str, Tensor], inputs: Iterable[Tensor]) -> Tensor:
        """The norm of each loss's gradient.

        A `GradScaler` scales only the total, so these gradients have their own dynamic loss
        scales, which keep their norms near 1 and their float16 values from underflowing.
        """
        inputs = [tensor for tensor in inputs if tensor.requires_grad]
        scaled_norms = []
        for (name, loss), scale in zip(losses.items(), self.loss_scales, strict=True):
            gradients: Sequence[Tensor | None] = ()
            if inputs and loss.requires_grad:
                with torch.autocast(loss.device.type, enabled=False):
                    upstream = scale.to(loss).expand_as(loss)
                    gradients = torch.autograd.grad(
                        loss, inputs, upstream, retain_graph=True, allow_unused=True
                    )
            if not (used := [gradient for gradient in gradients if gradient is not None]):
                raise InputError(
                    f"{name} does not depend on inputs ({len(inputs)} tensors that require a "
                    "gradient); pass the batch or the parameters from which both losses derive"
                )
            scaled_norms.append(compute_total_norm(used).to(scale))
        scaled = torch.stack(scaled_norms)
        norms = scaled / self.loss_scales
        step = scaled.reciprocal().nan_to_num(0).clamp(1 / _MAX_SCALE_STEP, _MAX_SCALE_STEP)
        self.loss_scales.mul_(step).clamp_(1 / _MAX_LOSS_SCALE, _MAX_LOSS_SCALE)
        return norms


def compute_total_norm(gradients: Sequence[Tensor]) -> Tensor:
    """The Euclidean norm of all values of `gradients`, in float32."""
    norm: Tensor = torch.stack(torch._foreach_norm([g.float() for g in gradients])).norm()
    return norm


@torch.no_grad()
def update_factors(
    factors: Tensor, average_norms: Tensor, norms: Tensor, ratios: Tensor, decay: float
) -> None:
    """Updates `average_norms` with `norms`, then `factors`, in place and without synchronising.

    Each tensor has one entry per loss, the main one first. Afterwards, the average norm of a loss
    times its factor is its ratio times the main average norm. A loss keeps its factor if its norm
    or the main one is zero or not finite.
    """
    is_valid = norms.isfinite() & (norms > 0)
    updated = average_norms.lerp(norms, 1 - decay)
    # The averages start at zero, which cancels only if all have had the same updates. So one that
    # starts late or skips an update follows the main average.
    starts_late = (average_norms == 0) & (average_norms[0] > 0)
    updated = torch.where(starts_late, norms * (updated[0] / norms[0]), updated)
    skipped = (average_norms * (updated[0] / average_norms[0])).nan_to_num(0)
    average_norms.copy_(updated.where(is_valid, skipped).where(is_valid[0], average_norms))
    balanced = ratios * average_norms[0] / average_norms
    factors.copy_(balanced.where(balanced.isfinite(), factors))
