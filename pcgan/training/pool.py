"""Training rows on the device, from data that may stay on disk."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from pcgan.training import distributed
from pcgan.training.split import DataSplit

_MAX_POOL_SIZE = 2**17  # for data that stays on disk
_POOL_BLOCKS = 128
_CHUNK_VALUES = 2**18

Fields: TypeAlias = Sequence[Tensor | None]


class RowPool:
    """Holds `compute_fields(rows, condition)` for training rows, and draws batches of them.

    The pool is all training data if that is small enough. Otherwise it is refilled at fixed steps
    with blocks of rows from all over the file, so a resumed run sees the same batches. With
    `is_random`, the fields are recomputed at those steps in either case.
    """

    def __init__(
        self,
        split: DataSplit,
        compute_fields: Callable[[Tensor, Tensor | None], Fields],
        batch_size: int,
        device: torch.device,
        *,
        is_random: bool = False,
    ) -> None:
        self.split, self.compute_fields = split, compute_fields
        self.batch_size, self.device, self.is_random = batch_size, device, is_random
        count, max_size = split.training_count, min(split.max_subset_rows, _MAX_POOL_SIZE)
        self.is_in_memory = len(split.subsample(max_values=split.max_values)) == count
        self.block_size = max(1, max_size // _POOL_BLOCKS)
        self.size = count if self.is_in_memory else self.block_size * _POOL_BLOCKS
        self.refill_interval = max(8 if is_random else 1, 4 * self.size // batch_size)
        self.fill_index: int | None = None
        self.fields: list[Tensor | None] = []
        self.cumulative_weights: Tensor | None = None
        if split.weights is not None:
            self.cumulative_weights = torch.zeros(self.size, dtype=torch.float64, device=device)

    def prepare_step(self, step: int) -> None:
        is_constant = self.is_in_memory and not self.is_random
        fill_index = 0 if is_constant else step // self.refill_interval
        if fill_index != self.fill_index:
            rng = np.random.default_rng([self.split.seed, fill_index, distributed.get_rank()])
            with torch.random.fork_rng([self.device] * (self.device.type == "cuda")):
                torch.manual_seed(int(rng.integers(2**32)))
                self._fill_pool(rng)
            self.fill_index = fill_index

    def draw_batch(self, size: int | None = None) -> Fields:
        """The fields of random rows, each drawn in proportion to its weight."""
        shape, cumulative = (size or self.batch_size,), self.cumulative_weights
        if cumulative is None:
            indices = torch.randint(self.size, shape, device=self.device)
        else:
            uniform = torch.rand(shape, dtype=cumulative.dtype, device=self.device)
            indices = torch.searchsorted(cumulative[:-1], uniform * cumulative[-1], right=True)
        return [None if x is None else x.index_select(0, indices) for x in self.fields]

    @torch.no_grad()
    def _fill_pool(self, rng: np.random.Generator) -> None:
        """Writes into the same tensors every time, because a CUDA graph reads them."""
        split, count, offset = self.split, self.split.training_count, 0
        if self.is_in_memory:
            length = max(1, _CHUNK_VALUES // split.sample_size)
            starts = np.arange(0, count, length)
        else:
            length = self.block_size
            starts = np.sort(rng.integers(count - length + 1, size=_POOL_BLOCKS))
        for start in starts.tolist():
            indices = split.get_training_indices(np.arange(start, min(start + length, count)))
            rows = split.data[indices[0] : indices[-1] + 1][indices - indices[0]]
            if (condition := split.get_condition(indices)) is not None:
                condition = condition.to(self.device)
            fields = self.compute_fields(torch.from_numpy(rows).to(self.device), condition)
            self.fields = self.fields or [
                None if x is None else x.new_empty(self.size, *x.shape[1:]) for x in fields
            ]
            destination = slice(offset, offset := offset + len(indices))
            for field, x in zip(self.fields, fields, strict=True):
                if field is not None and x is not None:
                    field[destination] = x
            if self.cumulative_weights is not None:
                self.cumulative_weights[destination] = torch.from_numpy(split.get_weights(indices))
        if self.cumulative_weights is not None:
            self.cumulative_weights.cumsum_(0)
