"""The values of several statistics on one set of samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class StatisticValues:
    """NaN is a missing value or an undefined statistic.

    >>> values = StatisticValues(["x"], np.array([[3.0, np.nan, 1.0]]))
    >>> values.defined_counts, values.compute_quantiles([0.5])
    (array([2]), array([[2.]]))
    """

    names: list[str]
    array: Array  # [statistics, samples]
    labels: Sequence[tuple[str, ...]] = ()  # per statistic; empty unless it is categorical
    weight: Array | None = None  # [samples], positive

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", self.labels or [()] * len(self.names))

    @property
    def sample_count(self) -> int:
        return int(self.array.shape[1])

    @property
    def effective_count(self) -> float:
        """How many unweighted samples would give the same noise (Kish's formula)."""
        weight = self.weight
        return self.sample_count if weight is None else weight.sum() ** 2 / (weight @ weight)

    @cached_property
    def is_categorical(self) -> NDArray[np.bool_]:
        return np.array([bool(labels) for labels in self.labels], bool)

    @cached_property
    def sorted(self) -> Array:
        """Each row ascending, with NaN last."""
        return np.sort(self.array)

    @cached_property
    def defined_counts(self) -> Indices:
        return np.array([row.searchsorted(np.nan) for row in self.sorted], np.intp)

    @cached_property
    def has_undefined(self) -> bool:
        return bool(np.isnan(self.array).any())

    @cached_property
    def bounds(self) -> Array:
        """`[2, S]`: the minimum and the maximum, or 0 if no value is defined."""
        last = self.sorted[np.arange(len(self.names)), self.defined_counts - 1]
        return np.nan_to_num(np.array([self.sorted[:, 0], last], np.float64))

    @cached_property
    def moments(self) -> Array:
        """`[2, S]`: the mean and the standard deviation of the defined values."""
        moments = np.zeros((2, len(self.names)))
        for i, row in enumerate(self.array):
            rows = ~np.isnan(row) if self.has_undefined else slice(None)
            if len(row := row[rows]):
                weight = None if self.weight is None else self.weight[rows]
                moments[0, i] = mean = np.average(row, weights=weight)
                moments[1, i] = np.sqrt(np.average(np.square(row - mean), weights=weight))
        return moments

    @cached_property
    def cumulative_weight(self) -> Array:
        """`[S, N + 1]`: the weight of the first k sorted values, which is k without weights."""
        shape = len(self.names), self.sample_count + 1
        if self.weight is None:
            return np.broadcast_to(np.arange(shape[1], dtype=np.float64), shape)
        weight = self.weight / self.weight.mean()
        return np.pad(weight[self.array.argsort()].cumsum(1), [(0, 0), (1, 0)])

    def count_below(self, limits: Array) -> Array:
        """Return the weight of the values under each of `[S, K]` limits. All are under NaN."""
        ranks = [row.searchsorted(x) for row, x in zip(self.sorted, limits, strict=True)]
        indices = np.array(ranks, np.intp).reshape(limits.shape)
        return np.take_along_axis(self.cumulative_weight, indices, 1)

    def compute_quantiles(self, levels: Sequence[float]) -> Array:
        """`[S, len(levels)]`, among the defined values, or 0 if there are none."""
        last = np.maximum(self.defined_counts - 1, 0)[:, None]
        positions = last * np.array(levels)
        if self.weight is not None:
            for row, cumulative, [end] in zip(positions, self.cumulative_weight, last, strict=True):
                row[:] = cumulative[1 : end + 1].searchsorted(
                    cumulative[end + 1] * np.array(levels)
                )
        indices = positions.astype(np.intp)
        low = np.take_along_axis(self.sorted, indices, 1)
        high = np.take_along_axis(self.sorted, np.minimum(indices + 1, last), 1)
        return np.asarray(np.nan_to_num(low + (positions - indices) * (high - low)))

    def select_samples(self, index: NDArray[Any] | slice) -> "StatisticValues":
        weight = None if self.weight is None else self.weight[index]
        return replace(self, array=self.array[:, index], weight=weight)

    def select_statistics(self, indices: Sequence[int] | Indices) -> "StatisticValues":
        if np.array_equal(indices, np.arange(len(self.names))):
            return self
        names, labels = [self.names[i] for i in indices], [self.labels[i] for i in indices]
        return StatisticValues(names, self.array[list(indices)], labels, self.weight)


def concatenate_statistics(parts: Sequence[StatisticValues]) -> StatisticValues:
    """Join the statistics of the same samples. The result has no weights."""
    names = [name for part in parts for name in part.names]
    labels = [labels for part in parts for labels in part.labels]
    return StatisticValues(names, np.concatenate([part.array for part in parts]), labels)
