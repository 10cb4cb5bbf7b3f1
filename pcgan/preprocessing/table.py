"""Rows of a table to normal scores and one-hot classes, so that any decoded row fits the schema."""

from dataclasses import replace
from fractions import Fraction
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pcgan.data.columns import ColumnFormat
from pcgan.data.relations import Array
from pcgan.data.schema import ColumnSchema, Schema
from pcgan.preprocessing.categories import OTHER, CategoryEncoder, select_classes
from pcgan.preprocessing.column_types import MIN_ROWS_PER_VALUE, infer_column
from pcgan.preprocessing.derived import DerivedColumns, select_relations
from pcgan.preprocessing.quantiles import QuantileTransform
from pcgan.serialization import FittedModule, State, select_prefix, stored_as


class TableTransform(FittedModule):
    """Encodes `[B, C]` rows as `[B, score_count + classes]`.

    A column has a normal score, a group of classes, both, or neither if it is constant or follows
    from others. The score of a column with a relation is that of the relation's residual.
    """

    quantiles: QuantileTransform = stored_as("quantiles")
    categories: CategoryEncoder = stored_as("categories")
    derived: DerivedColumns = stored_as("derived")
    scored_columns: Tensor = stored_as("scored_columns")
    constants: Tensor = stored_as("constants")  # the residual of a column without a score
    origin: Tensor = stored_as("origin")
    step: Tensor = stored_as("step")  # [2, C]: as a fraction, so that 18 steps of 0.1 are 1.8
    is_single: Tensor = stored_as("is_single")  # whether the data has that 1.8 in float32

    def __init__(
        self,
        quantiles: QuantileTransform,
        categories: CategoryEncoder,
        derived: DerivedColumns,
        **buffers: Tensor,
    ) -> None:
        super().__init__(**buffers)
        self.quantiles, self.categories, self.derived = quantiles, categories, derived
        self.score_count = quantiles.output_size

    @classmethod
    def fit(cls, rows: Array, weights: Array, schema: Schema, is_smooth: bool) -> Self:
        """`is_smooth` is for a model that needs the columns' geometry more than normal scores."""
        relations = select_relations(rows, schema)
        derived = DerivedColumns.fit(rows, relations, schema.dependencies)
        residuals = rows - derived.predict_columns(torch.from_numpy(rows)).numpy()
        constants, classes = np.zeros(rows.shape[1]), {}
        scored: dict[int, ColumnSchema] = {}
        lookups = {dependency.column for dependency in schema.dependencies}
        for index in sorted(set(range(rows.shape[1])) - lookups):
            x, residual, column = rows[:, index], residuals[:, index], schema.columns[index]
            if (relation := relations.get(index)) and relation.is_exact:
                column = ColumnSchema(missing=column.missing)
                residual[~np.isnan(relation.compute_residual(rows))] = 0
            values = select_classes(x, column, all_masses=is_smooth)
            if len(values) > 1 or OTHER not in values:
                classes[index] = values if len(values) else np.array([np.nan])
            residual[np.isin(x, values)] = np.nan
            if relation:
                residual[:] = _remove_rounding_error(residual, column.step)
                column = infer_column(residual, ColumnFormat(), {"type": "continuous"})
            if (present := residual[~np.isnan(residual)]).size:
                is_public = len(present) >= MIN_ROWS_PER_VALUE or column.values
                if np.ptp(present) == 0 and is_public:
                    constants[index] = present[0]
                else:
                    scored[index] = _drop_classes(column, values)
        # A column with a single class is constant.
        for index in [index for index, values in classes.items() if len(values) == 1]:
            constants[index] = classes.pop(index)[0]
        present_rows = torch.from_numpy(rows).nan_to_num()
        is_single = present_rows.float() == present_rows
        return cls(
            QuantileTransform.fit(
                residuals[:, list(scored)], weights, list(scored.values()), is_smooth
            ),
            CategoryEncoder.fit(rows, classes),
            derived,
            scored_columns=torch.tensor(list(scored), dtype=torch.int64),
            constants=torch.from_numpy(constants),
            is_single=is_single.all(0) & (present_rows.frac().abs() > 0).any(0),
            origin=torch.tensor([c.origin for c in schema.columns], dtype=torch.float64),
            step=torch.tensor([_split_step(c.step) for c in schema.columns], dtype=torch.float64).T,
        )

    @classmethod
    def from_tensors(cls, tensors: State) -> Self:
        return cls(
            QuantileTransform.from_tensors(select_prefix(tensors, "quantiles")),
            CategoryEncoder.from_tensors(select_prefix(tensors, "categories")),
            DerivedColumns.from_tensors(select_prefix(tensors, "derived")),
            **{cls.attribute_names[name]: x for name, x in tensors.items() if "." not in name},
        )

    def encode(self, x: Tensor) -> Tensor:
        x = x.reshape(len(x), -1).double()
        one_hot = self.categories.encode(x)
        has_class = self._expand_classes(self.categories.decode(one_hot)) != OTHER
        residuals = (x - self.derived.predict_columns(x)).masked_fill(has_class, torch.nan)
        return torch.cat([self.quantiles.encode(residuals[:, self.scored_columns]), one_hot], 1)

    def decode(self, y: Tensor) -> Tensor:
        """Float64 rows. Rounding has a straight-through gradient, and classes have none."""
        residuals = self.constants.expand(y.shape[0], -1).index_copy(
            1, self.scored_columns, self.quantiles.decode(y[:, : self.score_count])
        )
        classes = self._expand_classes(self.categories.decode(y[:, self.score_count :]))
        x = self._round_to_step(residuals).where(classes == OTHER, classes)
        for _ in range(self.derived.depth):
            x = residuals + self.derived.predict_columns(x)
            x = self._round_to_step(x).where(classes == OTHER, classes)
        return x

    def _expand_classes(self, values: Tensor) -> Tensor:
        others = values.new_full((values.shape[0], len(self.constants)), OTHER)
        return others.index_copy(1, self.categories.columns, values)

    def _round_to_step(self, x: Tensor) -> Tensor:
        numerator, denominator = self.step
        steps = ((x.detach() - self.origin) * denominator / numerator).round()
        rounded = torch.where(
            numerator > 0, self.origin + steps * numerator / denominator, x.detach()
        )
        return torch.where(self.is_single, rounded.float(), rounded) + (x - x.detach())


def _drop_classes(column: ColumnSchema, classes: Array) -> ColumnSchema:
    return replace(
        column,
        values=tuple(x for x in column.values if x not in classes),
        point_masses=tuple(x for x in column.point_masses if x not in classes),
    )


def _remove_rounding_error(residual: Array, step: float) -> Array:
    """A difference of decimals as a decimal again, so that equal ones form a point mass."""
    if not step:
        return residual
    numerator, denominator = _split_step(step)
    rounded = (residual / step).round() * numerator / denominator
    return residual if (np.abs(rounded - residual) > step / 100).any() else rounded


def _split_step(step: float) -> tuple[float, float]:
    fraction = Fraction(str(step))
    return (fraction.numerator, fraction.denominator) if fraction.denominator < 2**40 else (step, 1)
