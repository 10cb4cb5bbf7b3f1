"""The data's statistics, weights and groups, for the passes of a fit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pcgan.loss.empirical import EmpiricalDistribution
from pcgan.loss.summary import DataSummary

_ROWS_PER_GROUP = 2048


class Chunk(NamedTuple):
    values: Tensor
    weight: Tensor | None
    group: Tensor | None


@dataclass(frozen=True)
class FitData:
    """N rows of S statistics, which can be iterated in chunks any number of times."""

    read_values: Callable[[], Iterable[Tensor]]
    row_count: int
    summary: DataSummary
    weight: Tensor | None = None  # [N], with a mean of 1
    group: Tensor | None = None  # [N]

    def __iter__(self) -> Iterator[Chunk]:
        start = 0
        for values in self.read_values():
            rows = slice(start, start + len(values))
            yield Chunk(values, *(t if t is None else t[rows] for t in (self.weight, self.group)))
            start = rows.stop

    @property
    def group_count(self) -> int:
        return 1 if self.group is None else int(self.group.max()) + 1

    def map_values(self, function: Callable[[Chunk], Tensor], generator: torch.Generator) -> Self:
        """The data whose values are `function` of each chunk, with a new summary."""

        def read_values() -> Iterable[Tensor]:
            return map(function, self)

        summary = DataSummary.from_chunks(read_values(), self.row_count, generator, self.weight)
        return replace(self, read_values=read_values, summary=summary)

    def sample_groups(self, generator: torch.Generator) -> list[EmpiricalDistribution]:
        """A random sample of each group; empty if there are no groups."""
        if self.group is None:
            return []
        # Rows are drawn in proportion to |weight|, and reweighted by the inverse probability.
        magnitude = torch.ones_like(self.group) if self.weight is None else self.weight.abs()
        totals = magnitude.new_zeros(self.group_count).index_add(0, self.group, magnitude)
        probability = (_ROWS_PER_GROUP * magnitude / totals[self.group]).clamp_max(1)
        is_drawn = torch.rand(self.row_count, generator=generator).to(totals.device) < probability
        parts, start = [], 0
        for values in self.read_values():
            parts.append(values[is_drawn[start : start + len(values)]].double())
            start += len(values)
        sample, group = torch.cat(parts), self.group[is_drawn]
        weight = None if self.weight is None else (self.weight / probability)[is_drawn]
        return [
            EmpiricalDistribution(sample[members], None if weight is None else weight[members])
            for members in (group == index for index in range(self.group_count))
        ]
