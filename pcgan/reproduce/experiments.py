"""Experiments, their variants and their scales, as `experiments.toml` describes them."""

import math
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.resources import files
from itertools import product
from typing import Any

from pcgan.errors import InputError
from pcgan.gan import Recipe
from pcgan.gan.presets import PRESETS
from pcgan.training.loop import Budget

METRICS = ("frechet", "f1", "v_c", "v_f")
_CONFIG = tomllib.loads(files(__package__).joinpath("experiments.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Scale:
    """The size of the networks, and the length and number of their runs."""

    name: str
    description: str
    steps: int
    seconds: float  # replaces `steps` in comparisons at equal time
    seeds: int
    waves: int
    network: str | None = None  # replaces the preset's generator and critic
    training: Mapping[str, Any] = field(default_factory=dict)  # recipe fields that `network` needs


@dataclass(frozen=True)
class Variant:
    name: str
    changes: Mapping[str, Any]  # replace fields of the `Recipe`, except that `loss` is merged
    published: Mapping[str, list[float]] = field(default_factory=dict)
    coordinates: Mapping[str, float] = field(default_factory=dict)  # on each axis of a sweep
    code: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # by `file.py:name`
    code_digests: Sequence[str] = ()


@dataclass(frozen=True)
class VariantSet:
    """Variants of one preset that are compared with each other."""

    preset: str
    variants: Sequence[Variant]
    equal_time: bool = False
    note: str = ""

    @property
    def needs_data(self) -> bool:
        return self.preset != "paper-waves"

    def get_budget(self, scale: Scale) -> Budget:
        return Budget(minutes=scale.seconds / 60) if self.equal_time else Budget(scale.steps)

    def get_recipe(self, variant: Variant, scale: Scale) -> Recipe:
        """The preset's recipe at this scale, with the variant's changes.

        >>> table = EXPERIMENTS["table1"].sets[0]
        >>> table.get_recipe(table.variants[-1], get_scale(full=True)).terms
        {'statistics': 2500.0}
        """
        preset = PRESETS[self.preset]
        paper = preset.get_recipe(variant.changes.get("gan"))
        if self.equal_time:
            recipe = Recipe(tie=paper.tie, loss={})
        else:
            halving_step = max(1, (paper.halve_after or 0) * scale.steps // preset.steps)
            recipe = replace(paper, halve_after=halving_step, **scale.training)
        networks = {role: scale.network or getattr(paper, role) for role in ("generator", "critic")}
        settings: dict[str, Any] = asdict(recipe) | networks | dict(variant.changes)
        settings["loss"] = recipe.loss | settings["loss"]
        # 500 and 500.0 must have the same hash.
        settings["terms"] = {name: float(weight) for name, weight in settings["terms"].items()}
        return Recipe(**settings)


@dataclass(frozen=True)
class Experiment:
    """A table or figure: the variants that it trains, and what it shows of them."""

    title: str
    sets: Sequence[VariantSet]
    columns: Sequence[str] = METRICS
    plots: Sequence[str] = ()


def get_scale(full: bool = False, **changes: float | None) -> Scale:
    """The small scale or the paper's, with any of `steps`, `seconds` and `seeds` changed."""
    name = "full" if full else "small"
    overrides = {key: value for key, value in changes.items() if value is not None}
    for key, value in overrides.items():
        if not 0 < value < math.inf:
            raise InputError(f"{key} is {value}; it must be a positive number")
    return Scale(name, **_CONFIG["scales"][name] | overrides)


def _expand_sweep(axes: list[dict[str, Any]]) -> Iterator[Variant]:
    for values in product(*(axis["values"] for axis in axes)):
        changes, coordinates = {}, {}
        for axis, value in zip(axes, values, strict=True):
            name, _, key = axis["field"].partition(".")
            changes[name], coordinates[axis["label"]] = {key: value} if key else value, value
        label = " ".join(f"{key}={value}" for key, value in coordinates.items())
        yield Variant(label, changes, coordinates=coordinates)


def _parse_variant_set(name: str, selected: list[str] | None) -> VariantSet:
    options = dict(_CONFIG["sets"][name])
    tables = options.pop("variants", {})
    if isinstance(tables, str):
        tables = _CONFIG["sets"][tables]["variants"]
    variants = list(_expand_sweep(options.pop("sweep"))) if "sweep" in options else []
    for label in tables if selected is None else selected:
        changes = dict(tables[label])
        variants.append(Variant(label, changes, changes.pop("published", {})))
    return VariantSet(variants=variants, **options)


def _parse_experiment(sets: list[str], models: str | None = None, **options: Any) -> Experiment:
    """An experiment that names its `models` is a plot of those alone, without a table."""
    variant_sets = [_parse_variant_set(name, _CONFIG["models"].get(models)) for name in sets]
    experiment = Experiment(sets=variant_sets, **options)
    return replace(experiment, columns=()) if models else experiment


EXPERIMENTS = {name: _parse_experiment(**entry) for name, entry in _CONFIG["experiments"].items()}
