"""A schema as plain values that refer to columns by name, and as a TOML file."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, get_args

from pcgan.data.relations import Inequality, LinearRelation
from pcgan.data.schema import ColumnSchema, ColumnType, Dependency, Schema
from pcgan.errors import InputError, format_names, require_choice

SchemaSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

_NUMBER = (int, float)
_SEQUENCE = (list, tuple)
_COLUMN_KEYS: dict[str, Any] = {
    "type": str,
    **dict.fromkeys(("low", "high", "step", "origin"), _NUMBER),
    **dict.fromkeys(("point_masses", "values"), _SEQUENCE),
    "missing": bool,
}
_RELATION_KEYS: dict[str, dict[str, Any]] = {  # the first two of each are required
    "inequalities": {"lower": str, "upper": str, "strict": bool},
    "relations": {
        "column": str,
        "coefficients": Mapping,
        "intercept": _NUMBER,
        "exact": bool,
        "residual_std": _NUMBER,
    },
    "dependencies": {"column": str, "source": str},
}


def read_overrides(source: SchemaSource, names: Sequence[str]) -> dict[str, Any]:
    """The validated content of a TOML file or a mapping, for a table with the columns `names`."""
    if not isinstance(source, Mapping):
        try:
            source = tomllib.loads(Path(source).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the schema {source} as UTF-8 TOML ({error})") from error
    sections = {"columns": Mapping} | dict.fromkeys(_RELATION_KEYS, _SEQUENCE)
    _check_entry("the schema", source, sections)
    columns = {}
    for name, entry in source.get("columns", {}).items():
        fields = {"type": entry} if isinstance(entry, str) else entry
        _check_entry(f"the schema of column {name!r}", fields, _COLUMN_KEYS)
        require_choice(f"type of {name!r}", fields.get("type", "integer"), get_args(ColumnType))
        if fields.get("type") != "identifier":  # it may have been excluded already
            _find_column(str(name), names)
        columns[str(name)] = {key: _parse_field(name, key, x) for key, x in fields.items()}
    for section, keys in _RELATION_KEYS.items():
        for entry in source.get(section, ()):
            _check_entry(f"an entry of the schema's {section}", entry, keys, list(keys)[:2])
    return {**source, "columns": columns}


def parse_relations(values: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The `Schema` fields for those lists of relations that `values` has."""

    def find_index(name: str) -> int:
        return _find_column(name, names)

    fields = {
        "inequalities": tuple(
            Inequality(
                find_index(entry["lower"]), find_index(entry["upper"]), entry.get("strict", False)
            )
            for entry in values.get("inequalities", ())
        ),
        "relations": tuple(
            LinearRelation(
                find_index(entry["column"]),
                {find_index(j): _parse_number(j, x) for j, x in entry["coefficients"].items()},
                entry.get("intercept", 0.0),
                entry.get("residual_std", 0.0),
                entry.get("exact", True),
            )
            for entry in values.get("relations", ())
        ),
        "dependencies": tuple(
            Dependency(find_index(entry["column"]), find_index(entry["source"]))
            for entry in values.get("dependencies", ())
        ),
    }
    return {section: fields[section] for section in fields if section in values}


def export_schema(schema: Schema) -> dict[str, Any]:
    names, default = schema.names, vars(ColumnSchema())
    columns = {
        name: {key: x for key, x in vars(column).items() if key == "type" or x != default[key]}
        for name, column in zip(names, schema.columns, strict=True)
    }
    return {
        "inequalities": [
            {"lower": names[rule.lower], "upper": names[rule.upper], "strict": rule.is_strict}
            for rule in schema.inequalities
        ],
        "relations": [
            {
                "column": names[rule.column],
                "coefficients": {names[j]: x for j, x in rule.coefficients.items()},
                "intercept": rule.intercept,
                "exact": rule.is_exact,
                "residual_std": rule.residual_std,
            }
            for rule in schema.relations
        ],
        "dependencies": [{"column": names[i], "source": names[j]} for i, j in schema.dependencies],
        "columns": columns | {name: {"type": "identifier"} for name in schema.identifiers},
    }


def import_schema(values: Mapping[str, Any], names: Sequence[str]) -> Schema:
    """The inverse of `export_schema`, for the columns `names` without the identifiers."""
    columns = read_overrides(values, names)["columns"]
    return Schema(
        tuple(names),
        tuple(ColumnSchema(**columns[name]) for name in names),
        identifiers=tuple(name for name in columns if columns[name]["type"] == "identifier"),
        **parse_relations(values, names),
    )


def format_toml(values: Mapping[str, Any]) -> str:
    """The result of `export_schema`, with one line for each relation and each column."""
    lines = ["# Edit a copy and pass it as --schema. Whatever it leaves out is inferred."]
    for section in _RELATION_KEYS:
        entries = "".join(f"\n  {_format_value(entry)}," for entry in values[section])
        lines.append(f"{section} = [{entries}\n]" if entries else f"{section} = []")
    lines += ["", "[columns]"]
    lines += [_format_pair(*item) for item in values["columns"].items()]
    return "\n".join(lines) + "\n"


def _format_pair(key: str, value: Any) -> str:
    is_bare = re.fullmatch(r"[\w-]+", key, re.ASCII)
    return f"{key if is_bare else _format_value(key)} = {_format_value(value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(_format_pair(*item) for item in value.items()) + " }"
    # These JSON values are TOML too, but for one character that TOML needs escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _check_entry(
    description: str, entry: Any, types: Mapping[str, Any], required_keys: Sequence[str] = ()
) -> None:
    if not isinstance(entry, Mapping) or not set(required_keys) <= set(entry):
        keys = format_names(required_keys or list(types))
        raise InputError(f"{description} is {entry!r}; it must be a table with the keys {keys}")
    for key, value in entry.items():
        if key not in types:
            raise InputError(f"{description} has the key {key!r}; use {format_names(list(types))}")
        if not isinstance(value, types[key]):
            kind = {str: "text", bool: "true or false", _NUMBER: "a number", _SEQUENCE: "a list"}
            expected = kind.get(types[key], "a table")
            raise InputError(f"{description} has {key} = {value!r}; it must be {expected}")


def _parse_field(name: str, key: str, value: Any) -> Any:
    if isinstance(value, _SEQUENCE):
        return tuple(sorted({_parse_number(name, x) for x in value}))
    return _parse_number(name, value) if _COLUMN_KEYS[key] is _NUMBER else value


def _parse_number(name: str, value: Any) -> float:
    if not isinstance(value, _NUMBER) or value != value:
        raise InputError(f"the schema has {value!r} for column {name!r}; it must be a number")
    return float(value)


def _find_column(name: str, names: Sequence[str]) -> int:
    if name not in names:
        raise InputError(f"the schema names column {name!r}; the data has {format_names(names)}")
    return names.index(name)
