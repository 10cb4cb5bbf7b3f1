"""Standardising each group's statistics separately, so that one grid resolves all groups."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from pcgan.loss.empirical import EmpiricalDistribution
from pcgan.loss.precision import FixedTransform

_MIN_ROWS = 32  # for an estimate of a group's own spread
# A statistic that is almost constant in one group must not dominate the gradient.
_MAX_SPREAD_RATIO = 30


class Alignment(FixedTransform):
    """(z − median) × gain, with the `[C, S]` entries of each sample's group."""

    def __init__(self, median: Tensor, gain: Tensor) -> None:
        super().__init__(median=median, gain=gain)

    @classmethod
    def fit(
        cls,
        samples: Sequence[EmpiricalDistribution],
        pooled_spread: Tensor,
        skipped_columns: Tensor,
    ) -> Self:
        """Fits to a sample of each group. It is the identity on `skipped_columns`."""
        medians, spreads = [], []
        for sample in samples:
            median, spread = sample.compute_median_and_spread()
            is_reliable = (spread > 0) & (sample.effective_size >= _MIN_ROWS)
            medians.append(median)
            spreads.append(spread.where(is_reliable, pooled_spread))
        gain = 1 / torch.stack(spreads).maximum(pooled_spread / _MAX_SPREAD_RATIO)
        return cls(
            torch.stack(medians).index_fill(1, skipped_columns, 0),
            gain.index_fill(1, skipped_columns, 1),
        )

    def forward(self, z: Tensor, group: Tensor) -> Tensor:
        median, gain = self.get_constants(z.dtype)
        return (z - median.index_select(0, group)).mul_(gain.index_select(0, group))
