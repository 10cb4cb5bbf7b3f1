"""Pairs of real and generated batches for adversarial training."""

from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pcgan.models.flow import RefinedFlow
from pcgan.models.generator import Generator
from pcgan.serialization import StoredModule, stored_as
from pcgan.training import distributed
from pcgan.training.features import FeatureExtractor
from pcgan.training.pool import RowPool
from pcgan.training.seeding import seed_rng
from pcgan.training.split import DataSplit
from pcgan.training.trainer import Batch

_FLOW_POOL_BATCHES = 32
_FIELD_POOL_VALUES, _MIN_FIELD_POOL_SIZE = 2**21, 192


class BatchSampler(StoredModule):
    """Draws real samples, whose features are computed once, and generates for their conditions."""

    features: FeatureExtractor = stored_as("features")

    def __init__(
        self, split: DataSplit, features: FeatureExtractor, batch_size: int, device: torch.device
    ) -> None:
        super().__init__()
        self.features = features.to(device)
        self.pool = RowPool(split, self._compute_real_batch, batch_size, device)

    def prepare_step(self, step: int) -> None:
        self.pool.prepare_step(step)

    def draw_batches(self, generator: nn.Module) -> tuple[Batch, Batch]:
        real = Batch(*cast(Any, self.pool.draw_batch()))
        values, condition = self._generate_samples(cast(Generator, generator), real.condition)
        return real, self.features.forward(values, condition, is_real=False)

    def _compute_real_batch(self, rows: Tensor, condition: Tensor | None) -> Batch:
        return self.features.forward(rows.to(self.features.dtype), condition, is_real=True)

    def _generate_samples(
        self, generator: Generator, condition: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        return generator(generator.sample_latent(self.pool.batch_size), condition), condition


class FlowBatchSampler(BatchSampler):
    """Refines samples that the frozen flow has drawn once, since drawing costs many steps.

    A signal or a field costs so much that validation reuses some, which training never sees.
    """

    flow_samples: Tensor | None = None
    conditions: Tensor | None = None
    training_count = 0

    @torch.no_grad()
    def draw_flow_samples(self, generator: Generator) -> None:
        """Call it once the flow is trained. A resumed run draws the same samples."""
        self.pool.prepare_step(0)
        batch_size, split = self.pool.batch_size, self.pool.split
        count = self.training_count = _FLOW_POOL_BATCHES * batch_size
        if generator.schema is None:
            limit = min(_FIELD_POOL_VALUES // split.sample_size, 2 * split.training_count)
            count = min(count, max(limit, _MIN_FIELD_POOL_SIZE))
            self.training_count = count - count // 3
        with seed_rng(split.seed ^ (1 + distributed.get_rank()), self.pool.device):
            self.conditions = Batch(*cast(Any, self.pool.draw_batch(count))).condition
            latent = generator.sample_latent(count)
        encoded = generator.encode_condition(self.conditions, latent)
        flow = cast(RefinedFlow[Any], generator.network).run_flow
        self.flow_samples = torch.cat([*map(flow, latent.split(2048), encoded.split(2048))])

    @torch.no_grad()
    def refine_held_out(self, generator: nn.Module) -> NDArray[Any]:
        assert self.flow_samples is not None
        indices = torch.arange(self.training_count, len(self.flow_samples), device=self.pool.device)
        chunks = indices.split(self.pool.batch_size)
        samples = [self._refine_samples(cast(Generator, generator), chunk)[0] for chunk in chunks]
        return torch.cat(samples).cpu().numpy()

    def _generate_samples(
        self, generator: Generator, condition: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        shape, device = (self.pool.batch_size,), self.pool.device
        return self._refine_samples(
            generator, torch.randint(self.training_count, shape, device=device)
        )

    def _refine_samples(
        self, generator: Generator, indices: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        assert self.flow_samples is not None
        y = self.flow_samples.index_select(0, indices)
        condition = None if self.conditions is None else self.conditions.index_select(0, indices)
        model = cast(RefinedFlow[Any], generator.network)
        rows = model.refine(y, generator.encode_condition(condition, y))
        return generator.apply_constraints(rows), condition
