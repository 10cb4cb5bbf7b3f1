"""Synthetic conditions that are distributed like the data's, which a run stores instead of them."""

from collections.abc import Iterator

import torch
from torch import Tensor

_CELL_SIZE = 8  # the minimum; also how many rows must share a value for it to be kept
_MAX_EXAMPLES = 20_000


def synthesize_examples(values: Tensor, classes: Tensor, columns: Tensor) -> Tensor:
    """Up to 20,000 rows like `values` `[N, K]`, whose class indices are `classes` `[N]`.

    In the continuous `columns`, a value is drawn from the Gaussian of a cell of similar rows of its
    class, unless many rows share it. Integers stay integers.
    """
    continuous = values[:, columns]
    is_integer = (continuous == continuous.round()).all(0)
    is_frequent = torch.zeros_like(continuous, dtype=torch.bool)
    for index, column in enumerate(continuous.T):
        _, inverse, counts = column.unique(return_inverse=True, return_counts=True)
        is_frequent[:, index] = counts[inverse] >= _CELL_SIZE

    examples, selected = continuous.clone(), []
    for members in classes.argsort(stable=True).split(classes.bincount().tolist()):
        count = max(1, len(members) * min(len(values), _MAX_EXAMPLES) // len(values))
        members = members[torch.randperm(len(members))[: max(count, _CELL_SIZE)]]
        selected.append(members[:count])
        if not is_frequent[members].all():
            examples[members] = _redraw_rows(continuous[members], ~is_frequent[members])
    examples = continuous.where(is_frequent, examples.round().where(is_integer, examples))
    return values.index_copy(1, columns, examples)[torch.cat(selected)]


def _redraw_rows(values: Tensor, is_replaced: Tensor) -> Tensor:
    """Ranks from a joint draw, and values from a draw of each column, whose cells are narrower."""
    drawn = _draw_from_cells(values)
    if values.shape[1] > 1:
        for column, mask in enumerate(is_replaced.T):
            if len(rows := mask.nonzero()[:, 0]) >= _CELL_SIZE:
                marginal = _draw_from_cells(values[rows, column, None])[:, 0]
                drawn[rows[drawn[rows, column].argsort()], column] = marginal.sort().values
    return drawn


def _draw_from_cells(values: Tensor) -> Tensor:
    low, high = values.amin(0), values.amax(0)
    points, drawn = values / (high - low).where(high > low, 1), torch.empty_like(values)
    for cell in _split_cell(points, torch.arange(len(values))):
        mean = values[cell].mean(0)
        mixing = torch.randn(len(cell), len(cell), dtype=values.dtype) / len(cell) ** 0.5
        x = mean + mixing @ (values[cell] - mean)
        drawn[cell] = x.where((low <= x) & (x <= high), mean)
    return drawn


def _split_cell(points: Tensor, indices: Tensor) -> Iterator[Tensor]:
    """The leaves of a k-d tree that cuts at wide gaps, so that few cells span one."""
    if len(indices) < 2 * _CELL_SIZE:
        yield indices
        return
    cell = points[indices]
    ordered, order = cell[:, (cell.amax(0) - cell.amin(0)).argmax()].sort()
    margin = max(_CELL_SIZE, len(indices) // 8)
    cut = margin + int(ordered[margin - 1 : len(indices) - margin + 1].diff().argmax())
    for part in indices[order].tensor_split([cut]):
        yield from _split_cell(points, part)
