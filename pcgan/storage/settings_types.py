"""The entries that a generator's `settings.json` must have, and their types."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from pcgan.data import Kind

# A dict stands for an object with those entries, and a list for an array of one type.
_DATA = {"shape": [int], "kind": str, "columns": list | None, "dtype": str, "digest": str}
_CONDITION = {"columns": list | None, "classes": [[str]]}
_GENERATOR = {
    "source": dict,
    "data": _DATA | {"condition": dict | None, "weight_digest": str | None},
    "table": dict | None,
    "statistics": dict,
    **dict.fromkeys(("generator", "critic", "project", "residual", "network"), str | None),
    "latent_size": int,
    "seed": int,
    "budget": dict,
    "recipe": dict,
    "row_selection": {"outliers": [int], "rare_class": [int], "reserved": [int]},
    "provenance": [dict],
}


def validate_settings(settings: Mapping[str, Any]) -> None:
    """Raises a `ValueError` or `TypeError` that names the first missing or invalid entry."""
    _validate_entry("settings", settings, _GENERATOR)
    data = settings["data"]
    if data["condition"] is not None:
        _validate_entry("settings.data.condition", data["condition"], _CONDITION)
    if data["kind"] not in get_args(Kind):
        raise ValueError(f"settings.data.kind is {data['kind']!r}")
    np.dtype(data["dtype"])


def _validate_entry(name: str, value: Any, expected: Any) -> None:
    if not isinstance(value, type(expected) if isinstance(expected, dict | list) else expected):
        raise TypeError(f"{name} has type {type(value).__name__}")
    if isinstance(expected, list):
        for item in value:
            _validate_entry(f"an item of {name}", item, expected[0])
    elif isinstance(expected, dict):
        for key, entry_type in expected.items():
            if key not in value:
                raise ValueError(f"{name}.{key} is missing")
            _validate_entry(f"{name}.{key}", value[key], entry_type)
