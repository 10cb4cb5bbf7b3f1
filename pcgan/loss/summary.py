"""The range, the standard deviation and a random sample of the data's statistics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pcgan.loss.empirical import EmpiricalDistribution

SAMPLE_ROWS = 16_384


@dataclass(frozen=True)
class DataSummary:
    """The result of one pass over S statistics, in float64."""

    minimum: Tensor  # [S]
    maximum: Tensor  # [S]
    std: Tensor  # [S], with N − 1
    extreme_rows: Tensor  # [2, S]: the row indices of the minimum and the maximum
    sample: EmpiricalDistribution  # of up to SAMPLE_ROWS rows, drawn at random

    @classmethod
    def from_chunks(
        cls,
        chunks: Iterable[Tensor],
        row_count: int,
        generator: torch.Generator,
        weight: Tensor | None = None,
    ) -> Self:
        """Summarises `row_count` rows, whose `weight` is `[row_count]` with a mean of 1."""
        is_drawn, drawn_weight = _draw_rows(row_count, weight, generator)
        start = drawn_count = 0
        for chunk in chunks:
            z, rows = chunk.double(), slice(start, start + len(chunk))
            if not start:  # results that grew with each chunk would fragment the heap
                origin = z.mean(0)  # keeps the sums from cancelling
                sums, sample = (
                    z.new_zeros(2, z.shape[1]),
                    z.new_empty(int(is_drawn.sum()), z.shape[1]),
                )
                extreme, extreme_rows = sums - torch.inf, sums.long()
            centred = z - origin
            weighted = centred if weight is None else centred * weight[rows, None]
            sums += torch.stack([weighted.sum(0), (weighted * centred).sum(0)])
            low, high = z.min(0), z.max(0)
            values = torch.stack([-low.values, high.values])
            is_new = (values > extreme) | (values.isnan() & ~extreme.isnan())
            extreme.copy_(values.where(is_new, extreme))
            indices = start + torch.stack([low.indices, high.indices])
            extreme_rows.copy_(indices.where(is_new, extreme_rows))
            drawn = z[is_drawn[rows].to(z.device)]
            sample[drawn_count : drawn_count + len(drawn)] = drawn
            start, drawn_count = rows.stop, drawn_count + len(drawn)
        total, squares = sums
        variance = (squares - total**2 / row_count) / (row_count - 1)
        return cls(
            minimum=-extreme[0],
            maximum=extreme[1],
            # Negative weights can make the variance negative; the range then sets the scale.
            std=variance.sqrt().where(variance > 0, extreme.sum(0) / 4),
            extreme_rows=extreme_rows,
            sample=EmpiricalDistribution(sample, drawn_weight),
        )

    def estimate_location(self) -> tuple[Tensor, Tensor]:
        """The median, and a positive spread that is σ for a Gaussian."""
        median, spread = self.sample.compute_median_and_spread()
        return median, spread.where(spread > 0, self.std)

    def select_columns(self, columns: Tensor) -> Self:
        *tensors, sample = vars(self).values()
        minimum, maximum, std, extreme_rows = (tensor[..., columns] for tensor in tensors)
        sample = sample.with_values(sample.values[:, columns])
        return type(self)(minimum, maximum, std, extreme_rows, sample)


def _draw_rows(
    row_count: int, weight: Tensor | None, generator: torch.Generator
) -> tuple[Tensor, Tensor | None]:
    """A mask of up to SAMPLE_ROWS rows, and weights with which they represent all rows."""
    order = torch.randperm(row_count, generator=generator)
    if weight is not None and row_count > SAMPLE_ROWS:
        # Priority sampling (Duffield et al. 2007), since a uniform draw would miss heavy rows.
        uniform = torch.arange(1, row_count + 1, dtype=torch.float64) / row_count
        priority, rank = (weight.cpu()[order].abs() / uniform).topk(SAMPLE_ROWS + 1)
        order, weight = order[rank], weight.abs().clamp_min(float(priority[-1])).copysign(weight)
    is_drawn = torch.zeros(row_count, dtype=torch.bool)
    is_drawn[order[:SAMPLE_ROWS]] = True
    return is_drawn, None if weight is None else weight[is_drawn.to(weight.device)]
