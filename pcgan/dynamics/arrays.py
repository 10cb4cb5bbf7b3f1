"""Conversion of users' arrays to tensors, and of results back."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcgan.data import as_dataset
from pcgan.errors import InputError

Array = NDArray[np.float64]


def as_rows(data: Any, name: str, max_ndim: int = 2, remedy: str = "drop or encode it") -> Tensor:
    """`data` as a finite float64 tensor. `[N]` becomes `[N, 1]`."""
    dataset = as_dataset(data, kind="table", source=name).require_complete()
    for index, column in enumerate(dataset.formats or ()):
        if not column.is_numeric and column.label_dtype != "bool":
            label = dataset.columns[index] if dataset.columns else index
            raise InputError(f"column {label!r} of {name} is not numeric; {remedy}")
    values = torch.from_numpy(dataset[:]).double()
    if values.ndim > max_ndim:
        raise InputError(f"{name} has shape {list(values.shape)}; give it at most {max_ndim} axes")
    return values[:, None] if values.ndim == 1 else values


def as_tensor(values: Any, name: str) -> Tensor:
    """A tensor unchanged, so that it keeps its gradient; anything else in float64."""
    if isinstance(values, Tensor):
        return values
    try:
        return torch.from_numpy(np.array(values, np.float64, order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not numeric ({error}); pass an array or a tensor") from error


def as_accuracy(accuracy: Any, column_count: int) -> Tensor:
    values = as_tensor(accuracy, "accuracy").detach().cpu().double().flatten()
    if len(values) not in (1, column_count) or not (values.isfinite() & (values >= 0)).all():
        raise InputError(
            f"accuracy is {values.tolist()}; it must be 1 or {column_count} numbers, none negative"
        )
    return values.expand(column_count)


def convert_like(argument: Any, result: Tensor) -> Any:
    """`result` with the device and dtype of `argument` if that is a tensor, else as an array."""
    if not isinstance(argument, Tensor):
        return result.detach().cpu().numpy()
    return result.to(argument.device, argument.dtype if argument.is_floating_point() else None)


def subsample_rows(rows: Tensor, max_count: int) -> Tensor:
    return rows[:: max(1, math.ceil(len(rows) / max_count))]


def compute_std(x: Tensor) -> Tensor:
    """Each column's standard deviation, or 0 where it is only rounding error."""
    std = x.std(0, correction=0)
    return std.where(std > 1e-14 * x.abs().amax(0), 0)
