"""Assigning samples to groups by their conditions, so that each group is matched separately."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pcgan.errors import InputError
from pcgan.loss.chunks import as_float_tensor
from pcgan.loss.empirical import compute_effective_size
from pcgan.loss.precision import FixedPrecisionModule, move_tensor

MAX_GROUPS = 64
MAX_COLUMNS = 6
_SAMPLES_PER_BIN = 16  # of a batch
_ROWS_PER_BIN = 100  # of the data


class ConditionGroups(FixedPrecisionModule):
    """Maps conditions `[B]` or `[B, K]` to group indices `[B]`.

    A column with at most 64 distinct integers holds class labels. Any other is cut into bins of
    equal weight, of which the first and the last are unbounded.

    >>> groups = ConditionGroups.fit([7, 3, 7, 5], row_count=4, batch_size=256)
    >>> groups(torch.tensor([3, 7]), row_count=2)
    tensor([0, 2])
    """

    edges: Tensor  # [K, max bins − 1], padded with inf
    labels: Tensor  # [K, max bins]: the label of each bin, or NaN
    strides: Tensor  # [K]: from a bin in each column to a cell of their product
    group_of_cell: Tensor

    def __init__(self, edges: Tensor, labels: Tensor, strides: Tensor, group_of_cell: Tensor):
        super().__init__()
        self.register_buffer("edges", edges)
        self.register_buffer("labels", labels)
        self.register_buffer("strides", strides)
        self.register_buffer("group_of_cell", group_of_cell)
        self.count = int(group_of_cell.max()) + 1
        self.has_labels = not labels.isnan().all()

    @classmethod
    def fit(
        cls,
        condition: Tensor | ArrayLike,
        row_count: int,
        batch_size: int,
        weight: Tensor | None = None,
        categorical: Sequence[bool] | None = None,
    ) -> Self:
        """Fits on the CPU. `weight` is `[row_count]`, with a mean of 1."""
        condition = parse_condition(condition, row_count)
        weight = condition.new_ones(row_count) if weight is None else weight
        columns = condition.T.contiguous()
        distinct = [column.unique() for column in columns]
        if categorical is None:
            categorical = [is_categorical(values) for values in distinct]
        elif len(categorical) != len(columns):
            raise InputError(
                f"categorical has {len(categorical)} entries and condition has {len(columns)} "
                "columns; give one Boolean for each"
            )
        class_count = math.prod(len(values) for values in compress(distinct, categorical))
        root = 1 / max(1, categorical.count(False))
        max_bins = compute_effective_size(weight) / _ROWS_PER_BIN
        budget = min(batch_size / _SAMPLES_PER_BIN, max_bins, MAX_GROUPS / 4) / class_count
        min_bins = 2 if (MAX_GROUPS / class_count) ** root >= 2 else 1
        bin_count = max(min_bins, round(budget**root))
        cuts = [
            (values[1:] + values[:-1]) / 2 if is_label else _find_cuts(column, weight, bin_count)
            for column, values, is_label in zip(columns, distinct, categorical, strict=True)
        ]
        sizes = torch.tensor([len(cut) + 1 for cut in cuts])
        if sizes.prod() > MAX_GROUPS:
            raise InputError(
                f"the condition's classes and bins make {sizes.prod()} groups, above the limit of "
                f"{MAX_GROUPS}; merge classes or use fewer columns"
            )
        edges = nn.utils.rnn.pad_sequence(cuts, batch_first=True, padding_value=torch.inf)
        labels = torch.full((len(columns), int(sizes.max())), torch.nan, dtype=torch.float64)
        for column, values in enumerate(distinct):
            if categorical[column]:
                labels[column, : len(values)] = values

        # A cell without data has no target, so it maps to the nearest cell that has one.
        strides = sizes.cumprod(0) // sizes
        occupied = (strides @ torch.searchsorted(edges, columns)).unique()
        coordinates = (torch.arange(int(sizes.prod()))[:, None] // strides % sizes).double()
        return cls(
            edges, labels, strides, torch.cdist(coordinates, coordinates[occupied]).argmin(1)
        )

    def forward(self, condition: Tensor | ArrayLike, row_count: int) -> Tensor:
        return self.assign_groups(condition, row_count)[0]

    def assign_groups(
        self, condition: Tensor | ArrayLike, row_count: int
    ) -> tuple[Tensor, Tensor | None]:
        """The groups, and a mask of unknown labels where raising an error would synchronise."""
        buffers: dict[str, Any] = self._buffers  # bypasses the slow `Module.__getattr__`
        edges = buffers["edges"]
        values = _as_condition(condition, row_count)
        if values.device != edges.device:
            values = move_tensor(values, edges.device)
        column_count = 1 if values.ndim == 1 else values.shape[1]
        if column_count != edges.shape[0]:
            raise InputError(
                f"condition has {column_count} columns, but the fit had {edges.shape[0]}"
            )
        columns = values.unsqueeze(0) if values.ndim == 1 else values.T
        columns = columns.to(edges.dtype).contiguous()
        bins = torch.searchsorted(edges, columns)
        is_unknown = None
        if self.has_labels:
            nearest_labels = buffers["labels"].gather(1, bins)
            if columns.is_cpu and not torch.compiler.is_compiling():
                _require_known_labels(columns, nearest_labels)
            else:
                is_unknown = _find_unknown_labels(columns, nearest_labels).any(0)
        if column_count == 1:  # every bin has data, so each is a group
            return bins.view(-1), is_unknown
        cells = (buffers["strides"][:, None] * bins).sum(0)
        return buffers["group_of_cell"].index_select(0, cells), is_unknown


def is_categorical(distinct: Tensor) -> bool:
    """Whether a column with these distinct values holds classes, not a continuous quantity."""
    return len(distinct) <= MAX_GROUPS and torch.equal(distinct, distinct.round())


def parse_condition(
    condition: Tensor | ArrayLike, row_count: int, is_used: Tensor | None = None
) -> Tensor:
    """The data's condition as float64 `[N, K]` on the CPU, for the rows of the mask `is_used`."""
    values = _as_condition(condition, row_count).cpu().double().reshape(row_count, -1)
    if not 0 < values.shape[1] <= MAX_COLUMNS:
        raise InputError(f"condition has {values.shape[1]} columns; use 1 to {MAX_COLUMNS}")
    is_used = torch.ones(row_count, dtype=torch.bool) if is_used is None else is_used
    for row in (is_used & ~values.isfinite().all(1)).nonzero().flatten().tolist():
        raise InputError(
            f"the condition of row {row} is not finite ({values[row].tolist()}); "
            "remove or repair that row"
        )
    return values[is_used]


def _as_condition(condition: Tensor | ArrayLike, row_count: int) -> Tensor:
    if not isinstance(condition, Tensor) or condition.is_complex():
        condition = as_float_tensor(condition, "condition")
    if condition.ndim not in (1, 2) or condition.shape[0] != row_count:
        raise InputError(
            f"condition has shape {list(condition.shape)} for {row_count} samples; "
            f"it must be [{row_count}] or [{row_count}, columns]"
        )
    return condition.detach() if condition.requires_grad else condition


def _find_unknown_labels(columns: Tensor, nearest_labels: Tensor) -> Tensor:
    return (columns != nearest_labels) & ~nearest_labels.isnan()  # NaN: a continuous column


def _require_known_labels(columns: Tensor, nearest_labels: Tensor) -> None:
    if not torch.equal(columns, nearest_labels):
        for label in columns[_find_unknown_labels(columns, nearest_labels)][:1]:
            raise InputError(
                f"condition's class {label:g} is not in the fitted data; use one that is"
            )


def _find_cuts(column: Tensor, weight: Tensor, bin_count: int) -> Tensor:
    """Edges of bins of equal weight. They lie between values, so rounding moves none across."""
    values, inverse = column.unique(return_inverse=True)
    cumulative = inverse.bincount(weight).cumsum(0).cummax(0).values
    last = torch.searchsorted(cumulative, torch.arange(1, bin_count) * len(column) // bin_count)
    last = last.clamp_max(len(values) - 2).unique() if len(values) > 1 else last[:0]
    cuts: Tensor = (values[last] + values[last + 1]) / 2
    return cuts
