"""The training, validation and test rows of a data set that may stay on disk."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcgan.data import Dataset
from pcgan.data.conditions import Condition
from pcgan.evaluation import MIN_SAMPLE_COUNT
from pcgan.preprocessing.conditions import as_condition_tensor
from pcgan.training.row_selection import RowSelection, require_rows

_MAX_ROWS = 2**19

Indices: TypeAlias = NDArray[np.intp]


class DataSplit:
    """Holds out a twentieth of the rows for validation and a tenth for the test.

    `max_values` is how many values of the data may be in memory at once. The rows that `selection`
    leaves out are in none of the three parts.
    """

    def __init__(
        self,
        data: Dataset,
        condition: Condition | None,
        seed: int,
        max_values: int,
        selection: RowSelection | None = None,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        require_rows(data, condition)
        self.data, self.condition, self.seed, self.max_values = data, condition, seed, max_values
        self.selection = selection = selection or RowSelection()
        self.weights = weights
        self.sample_size = math.prod(data.shape[1:])
        self.max_subset_rows = limit = max_values // 4 // self.sample_size
        count = len(data) if weights is None else int(np.count_nonzero(weights))
        validation_count = max(min(count // 20, 2000, limit // 4), MIN_SAMPLE_COUNT)
        held_count = validation_count + max(min(count // 10, 10_000, limit), MIN_SAMPLE_COUNT)
        left_out = selection.list_left_out(weights)
        self.training_count = len(data) - len(left_out) - held_count
        self._reserved = np.setdiff1d(selection.reserved, left_out)[: self.training_count].astype(
            np.intp
        )
        skipped = np.union1d(left_out, self._reserved)
        positions = np.random.default_rng(seed).choice(
            len(data) - len(skipped), held_count, replace=False
        )
        held_out = _skip_indices(positions, skipped)
        self.validation, self.test = map(np.sort, np.split(held_out, [validation_count]))
        self._non_training = np.union1d(held_out, left_out)

    def get_training_indices(self, positions: Indices) -> Indices:
        """The rows at `positions` among the training rows, which are never all listed."""
        return _skip_indices(positions, self._non_training)

    def subsample(self, max_rows: int = _MAX_ROWS, max_values: float = math.inf) -> Indices:
        """Evenly spaced training rows, as many as both limits allow, and the reserved ones."""
        count = int(min(self.training_count, max_rows, max(max_values / self.sample_size, 16)))
        indices = self.get_training_indices(np.arange(count) * self.training_count // count)
        return np.union1d(indices, self._reserved) if len(self._reserved) else indices

    def add_held_out(self, indices: Indices) -> Indices:
        return np.sort(np.concatenate([indices, self.validation, self.test]))

    def get_fit_indices(self) -> Indices:
        """The rows that a base model is fitted to, and that the report looks for copies of."""
        return self.subsample(100_000, self.max_values)

    def get_weights(self, indices: Indices) -> NDArray[np.float64]:
        return np.ones(len(indices)) if self.weights is None else self.weights[indices]

    def resample(self, indices: Indices, count: int) -> Indices:
        """`count` of `indices`, each repeated in proportion to its weight."""
        # Evenly spaced positions would alias with a periodic order of the rows.
        indices = np.random.default_rng(self.seed).permutation(indices)
        cumulative = self.get_weights(indices).cumsum()
        positions = (np.arange(count) + 0.5) / count * cumulative[-1]
        return np.sort(indices.take(np.searchsorted(cumulative, positions)))

    def apply_weights(self, indices: Indices) -> Indices:
        """Rows with the data's distribution, for whatever takes no weights."""
        return indices if self.weights is None else self.resample(indices, len(indices))

    def get_condition(self, indices: Indices) -> Tensor | None:
        return None if self.condition is None else as_condition_tensor(self.condition[indices])


def _skip_indices(positions: Indices, skipped: Indices) -> Indices:
    """The indices at `positions` among those that are not in the sorted `skipped`."""
    return positions + np.searchsorted(skipped - np.arange(len(skipped)), positions, side="right")


class MappedRows:
    """A function of a data set's rows, computed as they are read."""

    def __init__(self, data: Dataset, function: Callable[[Tensor], Tensor]) -> None:
        self.data, self.function, self.storage_rows = data, function, data.storage_rows
        self.shape = (len(data), *self[:2].shape[1:])

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, indices: Any) -> Tensor:
        chunks = self.data.subset(indices).chunks()
        return torch.cat([self.function(torch.from_numpy(chunk)) for chunk in chunks])
