"""Inferring a table's schema, once, from its rows and the user's overrides."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from pcgan.data import Dataset
from pcgan.data.columns import ColumnFormat
from pcgan.data.relations import Array, LinearRelation, find_inequalities, find_linear_relations
from pcgan.data.schema import ColumnSchema, Dependency, Schema
from pcgan.data.schema_file import SchemaSource, parse_relations, read_overrides
from pcgan.errors import InputError, format_names
from pcgan.preprocessing.column_types import MIN_ROWS_PER_VALUE, infer_column, is_identifier

_MAX_ROWS = 100_000
_MAX_DEPENDENCY_COLUMNS = 128
_MAX_VIOLATION_FRACTION = 0.01  # of the real rows, for a declared rule


def _get_column_names(columns: Sequence[str] | None, count: int) -> list[str]:
    """The names by which a schema refers to columns: indices, unless all names are distinct."""
    return list(columns) if columns and len(set(columns)) == count else [*map(str, range(count))]


def infer_schema(
    data: Dataset,
    source: SchemaSource | None = None,
    left_out: ArrayLike = (),
    keep_positions: bool = False,
    max_values: int = 2**23,
) -> Schema:
    """The schema of `data`, without its identifier columns.

    Args:
        source: Overrides of any part.
        left_out: The indices of rows to ignore.
        keep_positions: Whether code refers to columns by position, so that none may be left out
            unless `source` says so.
    """
    names = _get_column_names(data.columns, data.sample_size)
    overrides = read_overrides(source or {}, names)
    count = min(len(data), _MAX_ROWS, max(max_values // len(names), 1000))
    rows = data[np.setdiff1d(np.random.default_rng(0).choice(len(data), count, False), left_out)]
    rows = rows.reshape(len(rows), -1).astype(np.float64)
    formats = data.formats or [ColumnFormat()] * len(names)
    can_drop = not keep_positions and data.columns == tuple(names)

    columns = {}
    for name, x, column_format in zip(names, rows.T, formats, strict=True):
        fields = overrides["columns"].get(name, {})
        if "type" not in fields and is_identifier(x, column_format):
            if can_drop:
                continue
            if column_format.labels:
                raise InputError(
                    f"column {name!r} is mostly unique text, and leaving it out would shift the "
                    "columns that your functions see; drop it, or use --exclude-columns"
                )
        if fields.get("type") != "identifier":
            columns[name] = infer_column(x, column_format, fields)
            _check_column(name, columns[name], column_format)
    if not columns:
        raise InputError(
            f"every column is an identifier ({format_names(names, 5)}); set their types in --schema"
        )

    indices = [index for index, name in enumerate(names) if name in columns]
    rows, is_text = (
        rows[:, indices],
        [bool(formats[i].labels) and not formats[i].is_boolean for i in indices],
    )
    identifiers = tuple(name for name in names if name not in columns)
    schema = Schema(tuple(columns), tuple(columns.values()), identifiers=identifiers)
    schema = replace(schema, **parse_relations(overrides, schema.names))
    numbers = np.where(is_text, 0, rows)
    if "inequalities" not in overrides:
        schema = replace(schema, inequalities=tuple(find_inequalities(numbers)))
    if "relations" not in overrides:
        relations = (_allow_rounding(r, rows, schema) for r in find_linear_relations(numbers))
        schema = replace(schema, relations=tuple(relations))
    if "dependencies" not in overrides:
        schema = replace(schema, dependencies=_find_dependencies(rows, schema))
    if source:
        _check_rules(schema, rows)
    return schema


def _allow_rounding(relation: LinearRelation, rows: Array, schema: Schema) -> LinearRelation:
    """A relation is exact too if its residual is only that of rounding to the column's step."""
    limit = 0.501 * schema.columns[relation.column].step
    is_rounding = not (np.abs(relation.compute_residual(rows)) > limit).any()
    return replace(relation, is_exact=relation.is_exact or is_rounding)


def _find_dependencies(rows: Array, schema: Schema) -> tuple[Dependency, ...]:
    """Columns with few values that another such column determines. No result is a source."""
    derived = {relation.column for relation in schema.relations}
    codes: dict[int, np.ndarray] = {}
    for index, column in enumerate(schema.columns):
        is_small = 1 < len(column.values) <= len(rows) / 20 and not column.missing
        if is_small and index not in derived and len(codes) < _MAX_DEPENDENCY_COLUMNS:
            _, inverse, counts = np.unique(rows[:, index], return_inverse=True, return_counts=True)
            if len(rows) - counts.max() >= 20:  # a nearly constant column fits any source
                codes[index] = inverse
    dependencies: dict[int, int] = {}
    for source, target in permutations(codes, 2):
        is_free = not {source, target} & dependencies.keys() and target not in dependencies.values()
        if is_free and all(
            _is_functional_dependency(codes[source][:n], codes[target][:n]) for n in (256, None)
        ):
            dependencies[target] = source
    return tuple(Dependency(*pair) for pair in dependencies.items())


def _is_functional_dependency(source_codes: np.ndarray, target: np.ndarray) -> bool:
    table = np.zeros(source_codes.max() + 1, target.dtype)
    table[source_codes] = target
    return bool((table[source_codes] == target).all())


def _check_column(name: str, column: ColumnSchema, column_format: ColumnFormat) -> None:
    problems = {
        "holds text or integers above 2**53, so it must be categorical": column_format.labels
        and not column.is_categorical,
        "has too many labels; leave it out": column_format.is_truncated,
        f"has low {column.low:g} above high {column.high:g}": column.low > column.high,
        f"has the step {column.step:g}; it must be 0 or more": not 0 <= column.step < np.inf,
        "is periodic; give finite low and high": column.type == "periodic"
        and not 0 < column.high - column.low < np.inf,
    }
    for problem in (problem for problem, applies in problems.items() if applies):
        raise InputError(f"in the schema, column {name!r} {problem}")


def _check_rules(schema: Schema, rows: Array) -> None:
    """Declared rules must hold in the data, and define no column by way of itself."""
    limit = max(MIN_ROWS_PER_VALUE, _MAX_VIOLATION_FRACTION * len(rows))
    for rule, is_broken in schema.find_violations(rows).items():
        if is_broken.sum() > limit:
            raise InputError(
                f"the schema says {rule!r}, but {is_broken.mean():.1%} of the rows break that; "
                "correct the schema, or filter the rows"
            )
    for target, source in schema.dependencies:
        codes = np.unique(rows[:, source], return_inverse=True)[1]
        if not schema.columns[source].values or not _is_functional_dependency(
            codes, rows[:, target]
        ):
            raise InputError(
                f"the schema says that {schema.names[source]!r} determines "
                f"{schema.names[target]!r}; that needs a categorical source and no exception"
            )
    inputs = [(rule.column, list(rule.coefficients)) for rule in schema.relations]
    inputs += [(target, [source]) for target, source in schema.dependencies]
    try:
        TopologicalSorter(dict(inputs)).prepare()
    except CycleError as error:
        cycle = format_names([schema.names[index] for index in error.args[1]])
        raise InputError(f"the schema's relations form the cycle {cycle}; remove one") from error
    if len(dict(inputs)) < len(inputs):
        raise InputError("two of the schema's relations define the same column; remove one")
