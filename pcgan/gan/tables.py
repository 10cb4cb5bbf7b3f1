"""A table's schema and column formats, as a run decides and stores them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from numpy.typing import ArrayLike

from pcgan.data import Dataset, as_dataset
from pcgan.data.columns import ColumnFormat
from pcgan.data.schema import Schema
from pcgan.data.schema_file import SchemaSource, export_schema, format_toml, import_schema
from pcgan.errors import InputError
from pcgan.gan.components import UserComponents
from pcgan.gan.recipe import Recipe
from pcgan.models.catalog import GENERATORS
from pcgan.preprocessing.schema_inference import infer_schema
from pcgan.training.seeding import seed_rng


@dataclass(frozen=True)
class TableLayout:
    """The columns that are learned. Nothing of an identifier is kept but its name."""

    schema: Schema
    formats: tuple[ColumnFormat, ...] | None

    @classmethod
    def fit(
        cls,
        data: Dataset,
        overrides: SchemaSource | None,
        left_out: ArrayLike,
        components: UserComponents,
        recipe: Recipe,
    ) -> Self | None:
        """None unless `data` is a table and the generator is one that follows a schema."""
        has_base_model = components.generator is None and recipe.generator not in GENERATORS
        if data.kind == "table" and len(data.shape) <= 2 and has_base_model:
            has_code = bool(components.list_user_code())
            with seed_rng(0, torch.device("cpu")):
                schema = infer_schema(
                    data, overrides, left_out, has_code, recipe.values_in_memory // 4
                )
            return cls(schema, _drop_identifiers(data, schema).formats)
        if overrides is not None or not all(each.is_numeric for each in data.formats or ()):
            raise InputError(
                f"a schema, and columns of text or dates, need an [N, L] table and a built-in "
                f"generator, but {data.source} is a {data.kind} of shape {list(data.shape)}"
                f"{'' if has_base_model else ' and generator is a network'}; "
                "use --kind table or --generator auto"
            )
        return None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any] | None) -> Self | None:
        if values is None:
            return None
        formats = values["formats"] and tuple(ColumnFormat(**each) for each in values["formats"])
        return cls(import_schema(values["schema"], values["names"]), formats)

    def to_dict(self) -> dict[str, Any]:
        return {
            "names": list(self.schema.names),
            "schema": export_schema(self.schema),
            "formats": self.formats and [asdict(each) for each in self.formats],
        }

    def format_toml(self) -> str:
        """The schema without the codes of text columns, which depend on the file."""
        values = export_schema(self.schema)
        for name, column_format in zip(self.schema.names, self.formats or (), strict=False):
            if column_format.labels:
                values["columns"][name].pop("values", None)
        return format_toml(values)


def select_learned_columns(data: Dataset, layout: TableLayout | None) -> Dataset:
    return data.require_complete() if layout is None else _drop_identifiers(data, layout.schema)


def _drop_identifiers(data: Dataset, schema: Schema) -> Dataset:
    if len(schema.names) == data.sample_size:
        return data
    return as_dataset(data.select(schema.names), kind="table")
