"""Quantiles and moments of a sample whose weights may be negative."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


class EmpiricalDistribution:
    """The distribution of each column of `values`, `[N, S]` in float64.

    Args:
        weight: `[N]`, or None if all rows count equally.

    >>> values = torch.tensor([[1.0], [2.0], [3.0]]).double()
    >>> weight = torch.tensor([1.0, -0.5, 2.0]).double()
    >>> EmpiricalDistribution(values, weight).compute_quantiles([0.3, 0.5]).flatten().tolist()
    [1.0, 3.0]
    """

    def __init__(self, values: Tensor, weight: Tensor | None = None) -> None:
        # The weights of a random subset can cancel although those of the data do not.
        if weight is not None and weight.sum() <= 0:
            weight = weight.abs()
        self.values, self.weight = values, weight

    @property
    def effective_size(self) -> float:
        return len(self.values) if self.weight is None else compute_effective_size(self.weight)

    def with_values(self, values: Tensor) -> Self:
        return type(self)(values, self.weight)

    def compute_quantiles(self, levels: Tensor | Sequence[float]) -> Tensor:
        """`[len(levels), S]`. Each quantile is one of the values."""
        levels = torch.as_tensor(levels, dtype=torch.float64, device=self.values.device)
        ordered, cdf = self._sorted_columns
        if cdf is None:
            return ordered[:, (levels * (len(self.values) - 1)).round().long()].T
        indices = torch.searchsorted(cdf, levels.repeat(len(cdf), 1))
        return ordered.gather(1, indices.clamp_max(len(self.values) - 1)).T

    def compute_median_and_spread(self) -> tuple[Tensor, Tensor]:
        """The spread is σ for a Gaussian, and zero if nearly all values are equal."""
        low, lower, median, upper, high = self.compute_quantiles([0.01, 0.25, 0.5, 0.75, 0.99])
        # The wider range applies if half of the data has one value.
        return median.clone(), torch.maximum((upper - lower) / 1.349, (high - low) / 50)

    def compute_covariance(self) -> Tensor:
        """`[S, S]`. With negative weights it may be indefinite."""
        if self.weight is None:
            return self.values.T.cov().view(self.values.shape[1], -1)
        probability = self.weight / self.weight.sum()
        centred = self.values - probability @ self.values
        return (centred.T * probability).mm(centred) * (len(centred) / (len(centred) - 1))

    def draw_marginals(self, count: int, generator: torch.Generator) -> Tensor:
        """`[count, S]`, each column from its own distribution; their dependence is unspecified."""
        if self.weight is None:
            return self.values[torch.randint(len(self.values), (count,), generator=generator)]
        return self.compute_quantiles(torch.rand(count, generator=generator)).contiguous()

    @cached_property
    def _sorted_columns(self) -> tuple[Tensor, Tensor | None]:
        """The sorted values `[S, N]` and, if there are weights, a monotone CDF at each."""
        ordered, order = self.values.T.contiguous().sort()
        if self.weight is None:
            return ordered, None
        cdf = self.weight[order].cumsum(1) / self.weight.sum()
        # Within a run of equal values, the partial sums depend on an arbitrary order.
        cdf[:, :-1].masked_fill_(ordered[:, :-1] == ordered[:, 1:], -torch.inf)
        return ordered, cdf.cummax(1).values


def compute_effective_size(weight: Tensor) -> float:
    """The number of unweighted rows that give a mean the same variance (Kish 1965)."""
    return float(weight.sum().square() / weight.square().sum())
