"""What a table's rows can be: each column's type and support, and the relations among columns."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pcgan.data.relations import Array, Inequality, LinearRelation
from pcgan.errors import escape_control_characters, format_names

ColumnType: TypeAlias = Literal[
    "continuous", "integer", "categorical", "boolean", "periodic", "identifier"
]

_MAX_LISTED = 8


@dataclass(frozen=True)
class ColumnSchema:
    """A column's values are its `values` if it has any, else its point masses and its range."""

    type: ColumnType = "continuous"
    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0  # values are origin + k × step; 0 if they are not quantised
    origin: float = 0.0
    point_masses: tuple[float, ...] = ()
    values: tuple[float, ...] = ()
    missing: bool = False

    @property
    def is_categorical(self) -> bool:
        return self.type in ("categorical", "boolean")

    @property
    def is_range(self) -> bool:
        """Whether its values are those of an interval, without point masses."""
        return not (self.values or self.point_masses or self.type == "periodic")

    def is_on_lattice(self, x: Array) -> NDArray[np.bool_]:
        if not self.step:
            return np.ones(len(x), bool)
        steps = (x - self.origin) / self.step
        return (np.abs(steps - steps.round()) < 0.01) & (np.abs(steps) < 2**50)

    def find_violations(self, x: Array) -> NDArray[np.bool_]:
        if self.values:
            return ~_is_among(x, self.values) & ~np.isnan(x)
        margin = self.step / 4
        is_outside = (x < self.low - margin) | (x > self.high + margin)
        return is_outside & ~_is_among(x, self.point_masses)

    def format_support(self) -> str:
        parts = [f"{len(self.values)} values"] * (len(self.values) > 1 and self.type != "boolean")
        parts += ["constant"] * (len(self.values) == 1)
        if not self.values and math.isfinite(self.low) and math.isfinite(self.high):
            parts.append(f"{self.low:g} to {self.high:g}")
        elif not self.values:
            bounds = {"≥": self.low, "≤": self.high}.items()
            parts += [f"{sign} {bound:g}" for sign, bound in bounds if math.isfinite(bound)]
        if 0 < len(self.point_masses) <= 2:
            parts.append(f"mass at {' and '.join(f'{x:g}' for x in self.point_masses)}")
        elif self.point_masses:
            parts.append(f"{len(self.point_masses)} point masses")
        return ", ".join(parts + ["missing values"] * self.missing)


class Dependency(NamedTuple):
    """x[column] is a function of x[source], which has few values."""

    column: int
    source: int


@dataclass(frozen=True)
class Schema:
    """Relations refer to columns by index. `identifiers` names the columns that were left out."""

    names: tuple[str, ...]
    columns: tuple[ColumnSchema, ...]
    inequalities: tuple[Inequality, ...] = ()
    relations: tuple[LinearRelation, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    identifiers: tuple[str, ...] = ()

    def find_violations(self, rows: Array) -> dict[str, NDArray[np.bool_]]:
        """For each rule that some of `[N, C]` rows break, its description and those rows."""
        violations = {
            f"{name} ({column.format_support()})": column.find_violations(x)
            for name, column, x in zip(self.names, self.columns, rows.T, strict=True)
        }
        for inequality in self.inequalities:
            violations[inequality.format_formula(self.names)] = inequality.find_violations(rows)
        for relation in (relation for relation in self.relations if relation.is_exact):
            rounding = self.columns[relation.column].step / 2 + 8 * relation.residual_std
            tolerance = rounding + 1e-9 * np.abs(rows[:, list(relation.coefficients)]).sum(1)
            is_broken = np.abs(relation.compute_residual(rows)) > tolerance
            violations[relation.format_formula(self.names)] = is_broken
        return {rule: is_broken for rule, is_broken in violations.items() if is_broken.any()}

    def format_summary(self) -> list[str]:
        """One line for each type of column, and one for the relations."""
        groups: dict[str, list[str]] = {}
        for name, column in zip(self.names, self.columns, strict=True):
            support = column.format_support()
            groups.setdefault(column.type, []).append(f"{name} ({support})" if support else name)
        groups["left out as identifiers"] = list(self.identifiers)
        groups["relations"] = [
            *(relation.format_formula(self.names) for relation in self.relations),
            *(inequality.format_formula(self.names) for inequality in self.inequalities),
            *(f"{self.names[j]} determines {self.names[i]}" for i, j in self.dependencies),
        ]
        return [
            f"{title}: {format_names(entries, _MAX_LISTED, escape_control_characters)}"
            for title, entries in groups.items()
            if entries
        ]


def _is_among(x: Array, values: tuple[float, ...]) -> NDArray[np.bool_]:
    """Equality up to the rounding of a decimal number to float32."""
    if not values:
        return np.zeros(len(x), bool)
    allowed = np.sort(values)
    nearest = allowed[np.searchsorted((allowed[1:] + allowed[:-1]) / 2, x)]
    return np.asarray(np.isclose(x, nearest, rtol=1e-7, atol=0))
