"""Categories, missing values and large point masses to one-hot vectors and back."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pcgan.data.relations import Array
from pcgan.data.schema import ColumnSchema
from pcgan.preprocessing.column_types import MIN_ROWS_PER_VALUE
from pcgan.preprocessing.quantiles import compute_rounding_margin
from pcgan.serialization import FittedModule, stored_as

OTHER = np.inf  # the class of the values that a column's normal score holds
_MAX_CLASSES = 64
_MIN_MASS_FRACTION = 0.05
_MIN_EXPECTED_PAIR_COUNT = 12


def select_classes(x: Array, column: ColumnSchema, all_masses: bool = False) -> Array:
    """The values of `x` that get a class, NaN and `OTHER` included. Rare ones share `OTHER`."""
    values = column.values if column.is_categorical else column.point_masses
    distinct, counts = np.unique(x[np.isin(x, values)], return_counts=True)
    min_fraction = 0 if column.is_categorical or all_masses else _MIN_MASS_FRACTION
    # Rounding to the step would change a mass that is not on the lattice, unless it is a class.
    min_count = np.maximum(
        MIN_ROWS_PER_VALUE, min_fraction * len(x) * column.is_on_lattice(distinct)
    )
    order = np.argsort(-counts, kind="stable")[:_MAX_CLASSES]
    classes = np.sort(distinct[order[(counts >= min_count)[order]]])
    has_missing = column.missing and np.isnan(x).any()
    has_other = not (np.isin(x, classes) | np.isnan(x)).all()
    return np.append(classes, [np.nan] * bool(has_missing) + [OTHER] * has_other)


class CategoryEncoder(FittedModule):
    """Encodes some columns of `[B, C]` float64 values as groups of classes, side by side."""

    columns: Tensor = stored_as("columns")  # [groups]
    values: Tensor = stored_as("values")  # [classes]
    groups: Tensor = stored_as("groups")  # [classes]: the group of each
    members: Tensor = stored_as("members")  # [groups, most classes], padded with the last class
    excluded_pairs: Tensor = stored_as("excluded_pairs")  # [classes, classes]

    @classmethod
    def fit(cls, rows: Array, classes: Mapping[int, Array]) -> Self:
        """`classes` holds the result of `select_classes` for each column that is encoded."""
        sizes = torch.tensor([len(values) for values in classes.values()], dtype=torch.int64)
        offsets = torch.arange(max(sizes.tolist(), default=1)).minimum(sizes[:, None] - 1)
        encoder = cls(
            columns=torch.tensor(list(classes), dtype=torch.int64),
            values=torch.from_numpy(np.concatenate([[], *classes.values()])),
            groups=torch.repeat_interleave(sizes),
            members=(sizes.cumsum(0) - sizes)[:, None] + offsets,
        )
        counts = torch.zeros(len(encoder.groups), len(encoder.groups))
        for one_hot in map(encoder.encode, torch.from_numpy(rows).split(4096)):
            counts.addmm_(one_hot.T, one_hot)
        expected = counts.diagonal().outer(counts.diagonal()) / len(rows)
        is_excluded = (counts == 0) & (expected >= _MIN_EXPECTED_PAIR_COUNT)
        is_excluded &= encoder.groups != encoder.groups[:, None]
        return cls(**encoder.state_dict(), excluded_pairs=is_excluded)

    def find_excluded_rows(self, x: Tensor) -> Tensor:
        """Flags rows with two classes that the data never combines, although chance would."""
        one_hot = self.encode(x)
        return ((one_hot @ self.excluded_pairs.float()) * one_hot).any(1)

    def encode(self, x: Tensor) -> Tensor:
        x = x.detach()[:, self.columns[self.groups]]
        is_equal = (x == self.values) | (x.isnan() & self.values.isnan())
        is_near = (x - self.values).abs() <= compute_rounding_margin(x)
        return self.harden(is_equal + 0.5 * is_near + 0.25 * (self.values == OTHER))

    def harden(self, scores: Tensor) -> Tensor:
        """One-hot vectors of the class with the highest score in each group."""
        return torch.zeros_like(scores).scatter(1, self._select_indices(scores), 1.0)

    def decode(self, scores: Tensor) -> Tensor:
        """The value of each group's class, `[B, groups]`."""
        return self.values[self._select_indices(scores)]

    def _select_indices(self, scores: Tensor) -> Tensor:
        return self.members[:, 0] + scores[:, self.members].argmax(2)
