"""Conditions as inputs of the networks."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pcgan.data.conditions import Condition
from pcgan.errors import InputError, format_names
from pcgan.loss.conditions import MAX_GROUPS, is_categorical
from pcgan.preprocessing.condition_examples import synthesize_examples
from pcgan.serialization import FittedModule, stored_as

MIN_CLASS_SIZE = 10  # samples of a smaller class would reveal its rows
MAX_FIT_ROWS = 2**20
_MAX_GAP = 0.1  # from the nearest trained value, as a fraction of the range


def as_condition_tensor(condition: ArrayLike) -> Tensor:
    """`[B]` or `[B, columns]` as float64 `[B, columns]`."""
    values = torch.as_tensor(condition, dtype=torch.float64)
    return values.reshape(len(values), -1)


def assign_column_types(condition: Condition, continuous: bool = False) -> Condition:
    """Decides which columns hold classes, for the networks, the loss and the report alike.

    With `continuous`, only text columns do.
    """
    values, types = as_condition_tensor(condition.subsample(MAX_FIT_ROWS)[:]), []
    for name, column, text in zip(condition.names, values.T, condition.classes, strict=True):
        if len(text) > MAX_GROUPS:
            raise InputError(
                f"condition {name!r} has {len(text)} classes, such as {format_names(text, 3)}; "
                f"merge them into {MAX_GROUPS} at most, or write numbers only"
            )
        types.append(bool(text) or (not continuous and is_categorical(column.unique())))
    return replace(condition, is_categorical=types)


def describe_class(condition: Condition, row: int, columns: Iterable[int] | None = None) -> str:
    """The labels of `row` in `columns`, by default the categorical ones."""
    if columns is None:
        columns = compress(range(len(condition.classes)), condition.is_categorical or ())
    values = condition[[row]].ravel()
    return " and ".join(
        f"{condition.names[i]!r} = {_format_label(values[i], condition.classes[i])}"
        for i in columns
    )


def _format_label(code: float, text: Sequence[str]) -> str:
    return repr(text[int(code)]) if text else f"{code:.10g}"


def _round_range(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Rounded outward, by up to a tenth of the range, since each extreme is one row's value."""
    unit = 10 ** ((high - low).where(high > low, 1).log10().floor() - 1)
    return low.minimum((low / unit).floor() * unit), high.maximum((high / unit).ceil() * unit)


class ConditionEncoder(FittedModule):
    """Encodes `[B]` or `[B, columns]`: class labels one-hot, then the other columns standardised.

    >>> from pcgan.data.conditions import as_condition
    >>> ConditionEncoder.fit(as_condition([[3, 0.5], [7, 1.5]]))(torch.tensor([[7, 1.0]]))
    tensor([[0., 1., 0.]])
    """

    labels: Tensor = stored_as("labels")  # every class of every categorical column
    label_columns: Tensor = stored_as("label_columns")  # the column of each
    continuous_columns: Tensor = stored_as("continuous_columns")
    mean: Tensor = stored_as("mean")
    std: Tensor = stored_as("std")
    low: Tensor = stored_as("low")
    high: Tensor = stored_as("high")
    examples: Tensor = stored_as("examples")  # synthetic; drawn from if no condition is given
    # The labels that occur together, `[count, categorical columns]`; empty if they are unknown.
    combinations: Tensor = stored_as("combinations")

    @classmethod
    def fit(cls, condition: Condition) -> Self:
        types = condition.is_categorical or assign_column_types(condition).is_categorical
        values, has_classes = as_condition_tensor(condition[:]), torch.tensor(types)
        labels = [
            column.unique() if is_label else column[:0]
            for column, is_label in zip(values.T, has_classes, strict=True)
        ]
        classes = torch.zeros(len(values), dtype=torch.int64)
        for column in values.T[has_classes]:
            codes = classes * len(values) + column.unique(return_inverse=True)[1]
            classes = codes.unique(return_inverse=True)[1]
        combinations = values.new_zeros(int(classes.max()) + 1, int(has_classes.sum()))
        combinations[classes] = values[:, has_classes]
        continuous_columns, std = (~has_classes).nonzero()[:, 0], values.std(0, correction=0)
        low, high = _round_range(values.amin(0), values.amax(0))
        return cls(
            labels=torch.cat(labels),
            label_columns=torch.repeat_interleave(torch.tensor([*map(len, labels)])),
            continuous_columns=continuous_columns,
            mean=values.mean(0)[continuous_columns],
            std=std.where(std > 0, 1)[continuous_columns],
            low=low,
            high=high,
            examples=synthesize_examples(values, classes, continuous_columns),
            combinations=combinations,
        )

    @property
    def output_size(self) -> int:
        return len(self.labels) + len(self.continuous_columns)

    def forward(self, condition: Tensor) -> Tensor:
        values = condition.reshape(condition.shape[0], -1)
        one_hot = values[:, self.label_columns] == self.labels
        standardized = (values[:, self.continuous_columns] - self.mean) / self.std
        return torch.cat([one_hot.float(), standardized.float()], 1)

    def describe_columns(self, names: Sequence[str]) -> str:
        counts = torch.bincount(self.label_columns, minlength=len(names)).tolist()
        return ", ".join(
            f"{name} ({count} classes)" if count else f"{name} ({low:.6g} to {high:.6g})"
            for name, count, low, high in zip(names, counts, self.low, self.high, strict=True)
        )

    def validate_condition(self, condition: Condition, sample_count: int) -> Tensor:
        """A caller's condition, for all samples or for each, as `[sample_count, columns]`."""
        values = as_condition_tensor(condition[:]).to(self.low.device)
        if len(values) not in (1, sample_count):
            raise InputError(
                f"condition has {len(values)} rows; {sample_count} samples need {sample_count} "
                "rows, or one for all"
            )
        for index, column in enumerate(values.T.contiguous()):
            name, labels = condition.names[index], self.labels[self.label_columns == index]
            if not len(labels):
                self._warn_about_unseen_values(index, name, column)
            elif len(unknown := column[~torch.isin(column, labels)]):
                text = condition.classes[index]
                choices = ", ".join(_format_label(label, text) for label in labels.tolist())
                raise InputError(
                    f"class {_format_label(float(unknown[0]), text)} was not in {name!r} of the "
                    f"training data, or had under {MIN_CLASS_SIZE} rows; use {choices}"
                    + ("" if text else ", or train with --continuous")
                )
        self._require_known_combinations(condition, values)
        return values.expand(sample_count, -1)

    def _require_known_combinations(self, condition: Condition, values: Tensor) -> None:
        if self.combinations.shape[1] < 2:
            return
        columns, count = self.label_columns.unique(), len(self.combinations)
        rows = torch.cat([self.combinations, values[:, columns]])
        classes = rows.unique(dim=0, return_inverse=True)[1]
        for row in (~torch.isin(classes[count:], classes[:count])).nonzero()[:1, 0].tolist():
            raise InputError(
                f"the training data had under {MIN_CLASS_SIZE} rows with "
                f"{describe_class(condition, row, columns.tolist())}; use a combination of classes "
                "that was trained on"
            )

    def _warn_about_unseen_values(self, index: int, name: str, column: Tensor) -> None:
        low, high, seen = self.low[index], self.high[index], self.examples[:, index].sort().values
        nearest = seen[torch.searchsorted((seen[1:] + seen[:-1]) / 2, column)]
        is_outside = (column < low) | (column > high)
        is_in_gap = ~is_outside & ((column - nearest).abs() > _MAX_GAP * (high - low))
        for is_unseen, location in (
            (is_outside, f"outside the trained range {low:.6g} to {high:.6g} and are extrapolated"),
            (is_in_gap, "in a wide gap between the trained values and follow the nearest"),
        ):
            if is_unseen.any():
                count = f"{int(is_unseen.sum())} of {len(column)}"
                warnings.warn(f"{count} values of {name!r} lie {location}", stacklevel=5)
