"""Relations between the columns of a real table, and how generated rows keep them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcgan.data.relations import LinearRelation, find_inequalities, find_linear_relations
from pcgan.evaluation.scoring.rates import RateTest, compute_log_p_value
from pcgan.evaluation.scoring.values import Array, StatisticValues

_MAX_TERM_COUNT = 128  # of the linear relations, over all transforms
_MIN_ROWS_PER_TERM = 20  # with fewer, a tight relation fits its own rows better than new ones


class Transform(NamedTuple):
    function: Callable[[Array], Array]
    name_format: str


# Sums of squares are norms and mass shells, and sums of logarithms are products.
_IDENTITY = Transform(np.asarray, "{}")
_SQUARE, _LOG = Transform(np.square, "{}²"), Transform(np.log, "log({})")


@dataclass(frozen=True, eq=False)
class Constraint:
    """Σ coefficients · transform(x[columns]), the difference, is bounded or varies little."""

    kind: Literal["inequality", "equation", "tight"]
    formula: str
    difference_name: str
    columns: list[int]
    coefficients: Array
    transform: Transform = _IDENTITY
    intercept: float = 0
    is_strict: bool = False
    tolerance: float = 0  # an equation's rounding error: an absolute part,
    relative_tolerances: Array | None = None  # a part per term,
    max_relative_error: float = 0  # and a cap on the sum of those

    def compute_difference(self, table: StatisticValues) -> Array:
        """Return `[N]` values, NaN where undefined. An equation's rounding error is removed."""
        with np.errstate(all="ignore"):
            terms = self.transform.function(table.array[self.columns])
            difference = self.coefficients @ terms
        difference[np.isinf(difference)] = np.nan
        if self.relative_tolerances is not None:
            error = np.minimum(self.relative_tolerances @ np.abs(terms), self.max_relative_error)
            is_exact = np.abs(difference - self.intercept) <= self.tolerance + error
            difference[is_exact] = self.intercept
        return np.asarray(difference.clip(-1e140, 1e140))

    def find_violations(self, difference: Array) -> NDArray[np.bool_]:
        if self.kind == "inequality":
            return difference <= 0 if self.is_strict else difference < 0
        return (np.abs(difference - self.intercept) > 0) & (self.kind == "equation")


def find_constraints(real: StatisticValues) -> list[Constraint]:
    """Return the relations among the numeric columns, linear ones first."""
    numeric = np.flatnonzero(~real.is_categorical).tolist()
    constraints, free, term_budget = [], numeric, _MAX_TERM_COUNT
    for transform in (_IDENTITY, _SQUARE, _LOG):
        columns = [i for i in free if transform is not _LOG or real.bounds[0, i] > 0]
        if term_budget <= 0 or len(columns) < 2 or np.abs(real.bounds[:, columns]).max() > 1e70:
            continue
        table = transform.function(real.array[columns]).T
        names = [transform.name_format.format(real.names[i]) for i in columns]
        for relation in find_linear_relations(table, term_budget):
            term_budget -= 1 + len(relation.coefficients)
            free = [i for i in free if i != columns[relation.column]]
            if relation.is_exact or _MIN_ROWS_PER_TERM * len(relation.coefficients) <= len(table):
                constraints.append(_convert_relation(relation, table, names, columns, transform))
    names = [real.names[i] for i in numeric]
    for inequality in find_inequalities(real.array[numeric].T) if len(numeric) > 1 else []:
        upper, lower = numeric[inequality.upper], numeric[inequality.lower]
        constraints.append(
            Constraint(
                "inequality",
                inequality.format_formula(names),
                f"{real.names[upper]} − {real.names[lower]}",
                [upper, lower],
                np.array([1.0, -1.0]),
                is_strict=inequality.is_strict,
            )
        )
    return constraints


def measure_differences(
    constraints: Sequence[Constraint], table: StatisticValues
) -> StatisticValues:
    rows = [constraint.compute_difference(table) for constraint in constraints]
    names = [constraint.difference_name for constraint in constraints]
    array = np.array(rows).reshape(len(rows), table.sample_count)
    return StatisticValues(names, array, weight=table.weight)


def count_violations(
    constraint: Constraint, real: StatisticValues, fake: StatisticValues, real_count: int
) -> RateTest:
    """Test an inequality or an equation. `real_count` is the equivalent unweighted row count."""
    assert constraint.kind != "tight"
    flags = [constraint.find_violations(constraint.compute_difference(x)) for x in (real, fake)]
    rate, hits = float(flags[0].mean()), int(flags[1].sum())
    log_p = float(compute_log_p_value(rate * real_count, real_count, hits, fake.sample_count))
    log_p += math.log(len(fake.names) * (len(fake.names) - 1))  # it was chosen among all pairs
    names = constraint.difference_name, constraint.formula
    return RateTest(constraint.kind, *names, rate, hits / fake.sample_count, hits, log_p)


def _convert_relation(
    relation: LinearRelation,
    table: Array,
    names: list[str],
    columns: list[int],
    transform: Transform,
) -> Constraint:
    used = [relation.column, *relation.coefficients]
    coefficients = np.array([1, *(-value for value in relation.coefficients.values())])
    terms = table[:, used][~np.isnan(table[:, used]).any(1)]
    # Generated rows may have been computed in float32, except for integers.
    relative = np.abs(coefficients) * np.where((terms == terms.round()).all(0), 1e-15, 1e-6)
    max_error = 1e-3 * float((np.abs(coefficients) * terms.std(0)).min())
    # A term near 0 keeps the error of a typical one, and a logarithm has an absolute error.
    typical = relative @ (np.median(np.abs(terms), 0) + (transform is _LOG))
    real_error = np.abs(terms @ coefficients - relation.intercept).max()
    return Constraint(
        "equation" if relation.is_exact else "tight",
        relation.format_formula(names),
        relation.format_difference(names),
        [columns[i] for i in used],
        coefficients,
        transform,
        relation.intercept,
        tolerance=float(4 * real_error + min(typical, max_error)),
        relative_tolerances=relative if relation.is_exact else None,
        max_relative_error=max_error,
    )
