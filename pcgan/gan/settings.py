"""What a run records about itself in `settings.json`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pcgan.data import Dataset
from pcgan.data.conditions import Condition
from pcgan.errors import InputError, require_choice
from pcgan.gan.components import UserComponents
from pcgan.gan.recipe import Recipe
from pcgan.gan.tables import TableLayout
from pcgan.models.catalog import BASE_MODELS, GENERATORS
from pcgan.models.generator import Generator
from pcgan.storage.provenance import describe_process
from pcgan.storage.run_directory import RunDirectory
from pcgan.training.loop import Budget
from pcgan.training.row_selection import RowSelection


class BaseModelPlan(NamedTuple):
    name: str  # in `BASE_MODELS`
    reason: str
    width: int


@dataclass(frozen=True)
class RunSettings:
    """All that determines a run, besides the data itself."""

    source: Mapping[str, Any]
    data: Mapping[str, Any]
    components: UserComponents
    seed: int
    budget: Budget
    recipe: Recipe
    row_selection: RowSelection = field(default_factory=RowSelection)
    table: TableLayout | None = None
    plan: BaseModelPlan | None = None  # of a new run; a saved one has the model itself
    provenance: Sequence[Mapping[str, Any]] = ()  # of the earlier processes

    def to_dict(self, generator: Generator) -> dict[str, Any]:
        names = {model_class: name for name, model_class in BASE_MODELS.items()}
        network = names.get(type(generator.network), self.recipe.generator)  # type: ignore[arg-type]
        return {
            "kind": "generator",
            "source": dict(self.source),
            "data": dict(self.data),
            **self.components.get_code_names(),
            "network": network if self.components.generator is None else None,
            "latent_size": generator.latent_size,
            "seed": self.seed,
            "budget": asdict(self.budget),
            "recipe": asdict(self.recipe),
            "row_selection": asdict(self.row_selection),
            "table": self.table and self.table.to_dict(),
            "provenance": [*self.provenance, describe_process()],
        }

    def restore(self, saved: Mapping[str, Any]) -> Self:
        """These settings, checked against a saved run and with its recipe and seed."""
        actual, expected = self.data["digest"], saved["data"]["digest"]
        if actual != expected:
            raise InputError(
                f"the data or the condition is not what the run was trained on (SHA-256 "
                f"{actual[:8]}, not {expected[:8]}); pass the same, or start a new run"
            )
        if self.data["weight_digest"] != saved["data"]["weight_digest"]:
            raise InputError(
                "sample_weight is not what the run was trained with; "
                "pass the same, or start a new run"
            )
        actual, expected = _describe_layout(self.data), _describe_layout(saved["data"])
        if actual != expected:
            raise InputError(
                f"the data has {actual}, but the run was trained on {expected}; pass the same, "
                "or start a new run"
            )
        return replace(
            self,
            source=self.source or saved["source"],
            components=self.components.restore(saved),
            seed=saved["seed"],
            recipe=Recipe(**saved["recipe"]),
            row_selection=RowSelection(**saved["row_selection"]),
            table=TableLayout.from_dict(saved["table"]),
            provenance=saved["provenance"],
        )


def read_run_settings(run: RunDirectory) -> dict[str, Any]:
    """`run.read_settings()`, with the values checked as well as their types."""
    settings = run.read_settings()
    try:
        Recipe(**settings["recipe"])
        Budget(**settings["budget"])
        RowSelection(**settings["row_selection"])
        TableLayout.from_dict(settings["table"])
        if settings["network"] is not None:
            require_choice("network", settings["network"], [*BASE_MODELS, *GENERATORS])
    except (InputError, KeyError, TypeError) as error:
        raise run.describe_damaged_settings(error) from error
    return settings


def _describe_layout(data: Mapping[str, Any]) -> str:
    """What the digest does not cover."""
    labels = f" and labels {data['condition']['classes']}" if data["condition"] else ""
    return f"samples of shape {data['shape']}{labels}"


def describe_data(
    data: Dataset, condition: Condition | None, weights: NDArray[np.float64] | None = None
) -> dict[str, Any]:
    """Reads every row, so that an invalid one raises an error before training."""
    digest = hashlib.sha256()
    for dataset in (data,) if condition is None else (data, condition):
        for chunk in dataset.chunks():
            digest.update(chunk.data)
    return {
        "rows": len(data),
        "shape": list(data.shape[1:]),
        "kind": data.kind,
        "columns": data.columns and list(data.columns),
        "dtype": data.dtype.name,
        "condition": None
        if condition is None
        else {"columns": condition.columns and condition.names, "classes": condition.classes},
        "digest": digest.hexdigest(),
        "weight_digest": None if weights is None else hashlib.sha256(weights.data).hexdigest(),
    }
