"""One step of flow matching."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from pcgan.loss.balancer import compute_total_norm
from pcgan.models.flow import Flow, RefinedFlow
from pcgan.models.generator import Generator
from pcgan.serialization import StoredModule, stored_as
from pcgan.training import distributed
from pcgan.training.ema import EMA
from pcgan.training.optimizer import Optimizer
from pcgan.training.pool import RowPool
from pcgan.training.seeding import seed_rng
from pcgan.training.split import DataSplit

_BETAS = (0.9, 0.99)
_MAX_RELATIVE_NORM, _NORM_DECAY = 1.5, 0.95


class FlowTrainer(StoredModule):
    """Trains a copy of the generator's flow, and keeps the generator's at its moving average."""

    flow: Flow = stored_as("flow")
    optimizer: Optimizer = stored_as("optimizer")
    ema: EMA = stored_as("ema")
    loss_sums: Tensor = stored_as("loss_sums")
    gradient_norm: Tensor | None = stored_as("gradient_norm")  # a running mean, if it is clipped

    def __init__(
        self,
        generator: Generator,
        split: DataSplit,
        *,
        batch_size: int,
        learning_rate: float,
        precondition: bool,
        average: float,
    ) -> None:
        super().__init__()
        model = cast(RefinedFlow[Any], generator.network)
        self.split, self.device, self.loss_names = split, model.flow.mean.device, ["flow"]
        self.encode_rows = partial(model.encode_rows, transform=model.transform)
        self.encode_condition = generator.encode_condition
        self.options = options = model.flow.select_options(batch_size, learning_rate)
        self.flow = copy.deepcopy(model.flow).requires_grad_()
        self.optimizer = Optimizer(
            self.flow.parameters(), options.learning_rate, _BETAS, precondition
        )
        self.ema = EMA(self.flow, average, model.flow)
        self.pool = RowPool(
            split, self._encode_batch, options.batch_size, self.device, is_random=True
        )
        self.register_buffer("loss_sums", torch.zeros(1, device=self.device))
        norm = torch.zeros((), device=self.device) if options.clips_gradients else None
        self.register_buffer("gradient_norm", norm)

    def prepare_step(self, step: int, rate_factor: float) -> None:
        self.pool.prepare_step(step)
        self.optimizer.prepare_step(step, rate_factor)
        self.ema.prepare_step(step)

    def step(self, apply_regularization: bool) -> None:
        loss = self.flow.compute_loss(*cast(list[Tensor], self.pool.draw_batch()))
        gradients = distributed.compute_mean_gradients(loss, self.optimizer.weights)
        if self.gradient_norm is not None:
            gradients = _clip_gradients(gradients, self.gradient_norm)
        self.optimizer.step(gradients, apply_regularization)
        self.ema.step()
        self.loss_sums += loss.detach()

    @torch.no_grad()
    def compute_validation_loss(self) -> float:
        """The averaged flow's loss on held-out rows, with the same noise at every call."""
        with seed_rng(self.split.seed, self.device):
            loss = cast(Flow, self.ema.module).compute_loss(*self._draw_validation_rows())
        return loss.item()

    def estimate_validation_noise(self) -> float:
        """The fraction of that loss which a flow can gain by chance, from fitting those rows."""
        return 2.5 / (len(self.split.validation) * self.options.value_count)

    def _encode_batch(self, rows: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
        y = self.encode_rows(rows)
        return y, self.encode_condition(condition, y)

    def _draw_validation_rows(self) -> tuple[Tensor, Tensor]:
        indices = self.split.resample(self.split.validation, self.options.validation_rows)
        indices = indices[torch.randperm(len(indices)).numpy()]
        condition = self.split.get_condition(indices)
        rows = torch.from_numpy(self.split.data[indices]).to(self.device)
        return self._encode_batch(rows, None if condition is None else condition.to(self.device))


def _clip_gradients(gradients: Sequence[Tensor], mean_norm: Tensor) -> Sequence[Tensor]:
    """Limits their norm to a multiple of `mean_norm`, which it updates. One rare peak dominates."""
    norm = compute_total_norm(gradients).clamp_min(1e-20)
    previous = mean_norm.where(mean_norm > 0, norm)
    clipped = norm.minimum(_MAX_RELATIVE_NORM * previous)
    mean_norm.copy_(clipped.lerp(previous, _NORM_DECAY))
    return torch._foreach_mul(list(gradients), clipped / norm)
