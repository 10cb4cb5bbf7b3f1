"""Validating the inputs of a fit that have one entry per row, and dropping zero-weight rows."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike
from torch import Tensor

from pcgan.errors import InputError
from pcgan.loss.chunks import Rows, RowSubset, as_float_tensor, as_rows
from pcgan.loss.conditions import ConditionGroups, parse_condition

# A sum below this fraction of the sum of magnitudes is rounding error.
_SUM_TOLERANCE = 1e-12


class FitInputs(NamedTuple):
    """The N rows with a non-zero weight. All but `real` is on the CPU."""

    real: Rows
    weight: Tensor | None  # [N], with a mean of 1
    groups: ConditionGroups | None
    group: Tensor | None  # [N]


def parse_fit_inputs(
    real: Rows,
    sample_weight: Tensor | ArrayLike | None,
    condition: Tensor | ArrayLike | None,
    categorical: Sequence[bool] | None,
    batch_size: int,
) -> FitInputs:
    real = as_rows(real)
    row_count, weight, is_used = len(real), None, None
    if sample_weight is not None:
        weight = _parse_sample_weight(sample_weight, row_count)
        is_used = weight != 0
        weight = weight[is_used] / weight[is_used].mean()
        if len(weight) < row_count:
            real = RowSubset(real, is_used.nonzero().flatten().numpy())
    if condition is None:
        return FitInputs(real, weight, None, None)
    condition = parse_condition(condition, row_count, is_used)
    groups = ConditionGroups.fit(condition, len(real), batch_size, weight, categorical)
    group = groups(condition, len(real))
    if weight is not None:
        _require_positive_groups(weight, group, condition)
    return FitInputs(real, weight, groups, group)


def _parse_sample_weight(sample_weight: Tensor | ArrayLike, row_count: int) -> Tensor:
    """The weights as float64 `[row_count]` on the CPU, scaled to a largest magnitude of 1."""
    weight = as_float_tensor(sample_weight, "sample_weight").detach().cpu().double()
    if weight.shape != (row_count,):
        raise InputError(
            f"sample_weight has shape {list(weight.shape)} for {row_count} samples; "
            f"it must be [{row_count}]"
        )
    if not weight.isfinite().all():
        row = int((~weight.isfinite()).nonzero()[0])
        raise InputError(f"sample_weight is {weight[row]} for row {row}; each must be finite")
    scaled = weight / weight.abs().max()
    if not scaled.sum() > _SUM_TOLERANCE * scaled.abs().sum():
        raise InputError(f"sample_weight sums to {weight.sum():g}; the sum must be positive")
    if scaled.count_nonzero() < 2:
        raise InputError("sample_weight is non-zero for 1 row; the fit needs at least 2 samples")
    return scaled


def _require_positive_groups(weight: Tensor, group: Tensor, condition: Tensor) -> None:
    """Raises unless `weight` has a positive sum in each group. `condition` is `[N, K]`."""
    sums, magnitudes = group.bincount(weight), group.bincount(weight.abs())
    for index in (sums <= _SUM_TOLERANCE * magnitudes).nonzero().flatten().tolist():
        example = ", ".join(f"{value:g}" for value in condition[group == index][0].tolist())
        raise InputError(
            f"sample_weight has no positive sum in the group of condition {example} "
            f"({int((group == index).sum())} rows); merge that group with another or remove it"
        )
