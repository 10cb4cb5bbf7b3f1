"""Columns that are computed from others: by a linear relation, or from a lookup table."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pcgan.data.relations import Array, LinearRelation
from pcgan.data.schema import Dependency, Schema
from pcgan.serialization import FittedModule, stored_as

_MAX_SPREAD_RATIO = 0.9


def select_relations(rows: Array, schema: Schema) -> dict[int, LinearRelation]:
    """By column, the schema's linear relations and the inequalities that can be stated as one.

    An inequality then holds by the sign of its residual. That is done only where the difference
    varies less than the column. A column has at most one relation.
    """
    columns, lookups = schema.columns, dict(schema.dependencies)
    relations = {
        relation.column: relation
        for relation in schema.relations
        if relation.is_exact or not columns[relation.column].is_categorical
    }
    for inequality in schema.inequalities:
        pair = inequality.upper, inequality.lower
        for target, source in (pair, pair[::-1]):
            is_free = target not in relations and target not in lookups
            pairs = rows[:, [target, source]][~np.isnan(rows[:, pair]).any(1)]
            is_tight = len(pairs) and np.diff(pairs).std() < _MAX_SPREAD_RATIO * pairs[:, 0].std()
            if is_free and is_tight and columns[target].type in ("continuous", "integer"):
                extended = relations | {target: LinearRelation(target, {source: 1}, 0, 0, False)}
                is_repeated = source in relations and target in relations[source].coefficients
                if not is_repeated and _compute_depth(extended, schema.dependencies):
                    relations = extended
                    break
    return relations


class DerivedColumns(FittedModule):
    """Predicts columns of `[B, C]` float64 rows. `depth` rounds of it reach every column."""

    intercepts: Tensor = stored_as("intercepts")  # [C]
    terms: Tensor = stored_as("terms")  # [2, terms]: the target and the input column of each
    coefficients: Tensor = stored_as("coefficients")  # [terms]
    fill_values: Tensor = stored_as("fill_values")  # [C]: what a missing input counts as
    lookups: Tensor = stored_as("lookups")  # [2, lookups]: the target and the source column
    lookup_tables: Tensor = stored_as("lookup_tables")  # [2, lookups, values]: outputs and inputs
    round_count: Tensor = stored_as("round_count")

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.depth = int(self.round_count)

    @classmethod
    def fit(
        cls,
        rows: Array,
        relations: Mapping[int, LinearRelation],
        dependencies: Sequence[Dependency],
    ) -> Self:
        intercepts = np.zeros(rows.shape[1])
        intercepts[list(relations)] = [relation.intercept for relation in relations.values()]
        terms = [(i, *term) for i in relations for term in relations[i].coefficients.items()]
        *indices, coefficients = torch.tensor(terms, dtype=torch.float64).reshape(-1, 3).T
        firsts = [np.unique(rows[:, source], return_index=True)[1] for _, source in dependencies]
        size = max(map(len, firsts), default=1)
        tables = [
            rows[np.pad(first, (0, size - len(first)), "edge")][:, list(pair)]
            for first, pair in zip(firsts, dependencies, strict=True)
        ]
        medians = torch.from_numpy(rows).nanmedian(0).values.nan_to_num()
        return cls(
            intercepts=torch.from_numpy(intercepts),
            terms=torch.stack(indices).long(),
            coefficients=coefficients,
            fill_values=medians.where(torch.isin(torch.arange(len(medians)), indices[1]), 0),
            lookups=torch.tensor(dependencies, dtype=torch.int64).reshape(-1, 2).T,
            lookup_tables=torch.from_numpy(np.reshape(tables, (-1, size, 2))).permute(2, 0, 1),
            round_count=torch.tensor(_compute_depth(relations, dependencies)),
        )

    def predict_columns(self, x: Tensor) -> Tensor:
        """`[B, C]`, with 0 for a column that is not derived."""
        x, (targets, inputs) = x.where(~x.isnan(), self.fill_values), self.terms
        predictions = self.intercepts.expand_as(x)
        predictions = predictions.index_add(1, targets, x[:, inputs] * self.coefficients)
        (targets, sources), (outputs, keys) = self.lookups, self.lookup_tables
        midpoints = (keys[:, 1:] + keys[:, :-1]) / 2
        indices = torch.searchsorted(midpoints, x.detach()[:, sources].T.contiguous())
        return predictions.index_copy(1, targets, outputs.gather(1, indices).T)


def _compute_depth(
    relations: Mapping[int, LinearRelation], dependencies: Sequence[Dependency]
) -> int:
    """The length of the longest chain of derived columns, or 0 if they form a cycle."""
    inputs = {index: list(relation.coefficients) for index, relation in relations.items()}
    inputs |= {target: [source] for target, source in dependencies}
    depths: dict[int, int] = {}
    try:
        for index in TopologicalSorter(inputs).static_order():
            depths[index] = 1 + max((depths[j] for j in inputs.get(index, ())), default=-1)
    except CycleError:
        return 0
    return max(depths.values(), default=0)
