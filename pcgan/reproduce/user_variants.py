"""A user's variants, from a TOML file that may name code as `file.py:name`."""

import hashlib
import inspect
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

import torch
from torch import nn

from pcgan.data import Dataset
from pcgan.errors import InputError
from pcgan.gan import Recipe
from pcgan.loss import MMDLoss, SlicedWassersteinLoss, StatisticsLoss
from pcgan.reproduce.experiments import Variant

_TOML_TYPES: dict[type, Any] = {float: (int, float), tuple: list}
_TERM_FITS: dict[str, Any] = {"mmd": MMDLoss.fit, "sliced": SlicedWassersteinLoss.fit}
_TRAINER_ARGUMENTS = ("real", "statistics", "batch_size", "condition", "backend", "seed")


def read_variants(path: Path, load_function: Callable[[str], Any]) -> list[Variant]:
    """Reads and validates one table per variant, and loads its code relative to `path`."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as TOML ({error}); check the file") from error
    if not tables or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f'{path} needs a line such as ["My variant"] above its settings')
    variants = []
    for name, changes in tables.items():
        code, digests = {}, []
        try:
            _validate_changes(changes)
            recipe = Recipe(**changes)
            for spec in (recipe.generator, recipe.critic, *recipe.terms):
                if spec and ".py:" in spec:
                    location = str(path.parent / Path(spec).expanduser())
                    code[spec] = load_function(location)
                    source = Path(location.rpartition(":")[0]).read_bytes()
                    digests.append(hashlib.sha256(source).hexdigest())
        except InputError as error:
            raise InputError(f"variant {name!r} of {path}: {error}") from error
        variants.append(Variant(name, changes, code=code, code_digests=digests))
    return variants


def build_fit_arguments(variant: Variant, recipe: Recipe, real: Dataset) -> dict[str, Any]:
    """Builds each of the variant's networks as `name()`, and each term as `name(real)`."""
    arguments: dict[str, Any] = {"terms": {}}
    for role in ("generator", "critic"):
        if (spec := getattr(recipe, role)) in variant.code:
            arguments[role] = variant.code[spec]()
            if not isinstance(arguments[role], nn.Module):
                raise InputError(f"{role} {spec} must return a torch.nn.Module")
            recipe = replace(recipe, **{role: None})  # type: ignore[arg-type]
    weights = {}
    for spec, weight in recipe.terms.items():
        name = spec
        if spec in variant.code:
            name = f"own_{spec.rpartition(':')[2]}"  # stored in the run's checkpoint
            arguments["terms"][name] = variant.code[spec](torch.from_numpy(real[:]))
            if not callable(arguments["terms"][name]):
                raise InputError(f"term {spec} must take the data and return a loss function")
        weights[name] = weight
    loss = {"divergence": "kl"} | recipe.loss  # the paper's; that of `fit` is "jd"
    return arguments | {"recipe": replace(recipe, terms=weights, loss=loss)}


def _validate_changes(changes: Mapping[str, Any]) -> None:
    defaults, hints = asdict(Recipe()), get_type_hints(Recipe)
    for key, value in changes.items():
        if key not in defaults:
            raise InputError(f"unknown setting {key!r}; choose among {', '.join(defaults)}")
        expected = get_args(hints[key])[0] if defaults[key] is None else type(defaults[key])
        if not isinstance(value, _TOML_TYPES.get(expected, expected)):
            raise InputError(f"{key} is {value!r}; it must be of type {expected.__name__}")
    _validate_options("loss", changes.get("loss", {}), StatisticsLoss.fit)
    for name, options in changes.get("term_options", {}).items():
        if name not in _TERM_FITS or not isinstance(options, dict):
            raise InputError(f"term_options.{name} is {options!r}; give tables for mmd or sliced")
        _validate_options(name, options, _TERM_FITS[name])


def _validate_options(name: str, options: Mapping[str, Any], fit: Callable[..., Any]) -> None:
    known = [key for key in inspect.signature(fit).parameters if key not in _TRAINER_ARGUMENTS]
    if unknown := [key for key in options if key not in known]:
        raise InputError(f"{name} has no option {unknown[0]!r}; choose among {', '.join(known)}")
