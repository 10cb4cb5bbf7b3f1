"""Functions named on the command line: built-ins by name, a user's as `file.py:function`."""

import csv
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from pcgan.errors import InputError, format_error


def split_names(text: str) -> list[str]:
    """The entries of a comma-separated option.

    >>> split_names('E1, "Strain, max",')
    ['E1', 'Strain, max']
    """
    [names] = csv.reader([text.replace("\n", " ")], skipinitialspace=True)
    return [name.strip() for name in names if name.strip()]


def load_function(spec: str) -> str | Callable[..., Any]:
    """The function that `file.py:function` names. A plain name is a built-in's, and is returned."""
    return load_user_function(spec) if ":" in spec or spec.endswith(".py") else spec


def load_user_function(spec: str) -> Callable[..., Any]:
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"{spec!r} names no function; write it as file.py:function")
    module = _import_file(Path(file).expanduser().resolve())
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        defined = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise InputError(
            f"{file} has no function {name!r}; it defines {', '.join(defined) or 'none'}"
        )
    return function


def load_projection(spec: str) -> str | Callable[..., Any]:
    """As `load_function`; `onto:file.py:function` projects onto the zeros of that function."""
    if not spec.startswith("onto:"):
        return load_function(spec)
    from pcgan.constraints.projections import onto

    return onto(load_user_function(spec.removeprefix("onto:")))


def load_statistics(specs: str) -> dict[str, str | Callable[..., Any]]:
    """The statistics of an option such as `spectrum,my.py:rise_time`, by name.

    >>> load_statistics("spectrum, extrema")
    {'spectrum': 'spectrum', 'extrema': 'extrema'}
    """
    statistics: dict[str, str | Callable[..., Any]] = {}
    for spec in dict.fromkeys(split_names(specs)):
        name = spec.rpartition(":")[2]
        statistics[spec if name in statistics else name] = load_function(spec)
    return statistics


@cache
def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"_pcgan_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"there is no file {path}; check the path before the colon")
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.parent))  # so that it can import the files beside it
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path.name} fails on import ({format_error(error)}); fix it") from error
    return module
