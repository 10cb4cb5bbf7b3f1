"""The options that say how to read the data, which `train` and `evaluate` share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from typer import Option

from pcgan.cli.functions import split_names
from pcgan.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pcgan.data import Dataset
    from pcgan.data.conditions import Condition

FILES_HELP = "CSV or other text, Parquet, .npy, .npz, file.h5:/dataset, NetCDF or file.root:tree"

Columns = Annotated[str | None, Option(help="The columns to use, such as E,px. Default: all.")]
ExcludeColumns = Annotated[str | None, Option(help="Columns to leave out, such as run,event.")]
TextColumns = Annotated[
    str | None, Option(help="Columns of labels, even if most of them look like numbers.")
]
WeightColumn = Annotated[str | None, Option(help="The column that holds each row's weight.")]
Delimiter = Annotated[
    str | None,
    Option(help="Between the cells of a text file: a character or tab. Default: detected."),
]
Header = Annotated[
    bool | None, Option(help="Whether a text file's first row holds names. Default: detected.")
]
DataKind = Annotated[
    Literal["table", "signal", "field"] | None,
    Option(help="The kind of data, if it is inferred wrongly."),
]


def is_file(text: str) -> bool:
    """Whether `--condition` names a file, rather than columns or values."""
    from pcgan.data.files import has_known_suffix

    return has_known_suffix(text) or (Path(text).suffix != "" and Path(text).is_file())


@dataclass(frozen=True)
class DataSource:
    """Files and options as the command line gives them. A run stores them for `--resume`."""

    data: Sequence[str] = ()
    columns: str | None = None
    exclude_columns: str | None = None
    text_columns: str | None = None
    weight_column: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    kind: Literal["table", "signal", "field"] | None = None
    condition: str | None = None

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        data = saved.get("data") or ()
        options = {field.name: saved.get(field.name) for field in fields(cls)}
        return cls(**options | {"data": [data] if isinstance(data, str) else data})  # type: ignore[arg-type]

    def to_dict(self) -> dict[str, Any]:
        """With absolute paths, so that `--resume` finds the files from any directory."""
        data = [*map(_resolve_location, self.data)]
        condition = _resolve_location(x) if (x := self.condition_file) else self.condition
        return asdict(self) | {
            "data": data[0] if len(data) == 1 else data or None,
            "condition": condition,
        }

    def override(self, other: "DataSource") -> Self:
        """Take the options that `other` sets."""
        return replace(self, **{k: v for k, v in vars(other).items() if v not in (None, (), [])})

    @property
    def condition_file(self) -> str | None:
        return self.condition if self.condition and is_file(self.condition) else None

    @property
    def layout(self) -> dict[str, Any]:
        delimiter = "\t" if self.delimiter in ("tab", r"\t") else self.delimiter
        return {"delimiter": delimiter, "header": self.header}

    def list_files(self) -> list[str]:
        return [*self.data, *filter(None, [self.condition_file])]

    def read_column_names(self) -> list[str]:
        from pcgan.data.files import read_column_names

        return read_column_names(self.data[0], **self.layout)

    def select_columns(self, available: Sequence[str] | None = None) -> list[str] | None:
        """`--columns` or else all, less the excluded, weight and condition ones. None is all."""
        from pcgan.data.dataset import find_columns

        omitted = [*split_names(self.exclude_columns or ""), *filter(None, [self.weight_column])]
        omitted += [] if self.condition_file else split_names(self.condition or "")
        selected = split_names(self.columns) if self.columns else None
        if not (mentioned := [*omitted, *split_names(self.text_columns or "")]):
            return selected
        available, source = available or self.read_column_names(), (self.data or ["the data"])[0]
        find_columns([*dict.fromkeys(mentioned)], [*dict.fromkeys(available)], source)
        if not (remaining := [name for name in selected or available if name not in omitted]):
            raise InputError(f"no column of {source} is left; exclude fewer, or add to --columns")
        return remaining

    def read_columns(
        self, columns: Sequence[str] | None, text_columns: Sequence[str] = ()
    ) -> "Dataset":
        from pcgan.data import read

        text_columns = [*text_columns, *split_names(self.text_columns or "")]
        return read(self.data, columns, text_columns=text_columns, **self.layout)

    def read_samples(self) -> "tuple[Dataset, NDArray[Any] | None]":
        """The samples, and their weights if there is a `--weight-column`."""
        from pcgan.data import as_dataset

        columns = self.select_columns()
        if not self.weight_column or not columns:
            return as_dataset(self.read_columns(columns), kind=self.kind), None
        table = self.read_columns([*columns, self.weight_column])  # one pass over a text file
        names = table.columns or [*map(str, range(table.sample_size))]
        samples = as_dataset(table.select(names[:-1]), kind=self.kind)
        return samples, _load_weights(table.select(names[-1:]), self.weight_column)

    def read_condition(self) -> "Condition | None":
        from pcgan.data import read_condition

        if not self.condition:
            return None
        text_columns = split_names(self.text_columns or "")
        if not self.condition_file:
            columns = split_names(self.condition)
            return read_condition(self.data, columns, text_columns=text_columns, **self.layout)
        with suppress(InputError):  # its layout may differ from that of the samples
            return read_condition(self.condition, text_columns=text_columns)
        return read_condition(self.condition, text_columns=text_columns, **self.layout)


def _load_weights(column: "Dataset", name: str) -> "NDArray[Any]":
    import numpy as np

    if not all(each.is_numeric for each in column.formats or ()):
        raise InputError(
            f"--weight-column {name!r} of {column.source} is not numeric; choose another"
        )
    return np.concatenate([chunk[:, 0] for chunk in column.require_complete().chunks()])


def _resolve_location(location: str) -> str:
    from pcgan.data.files import parse_location

    path, name = parse_location(location)
    return str(path.resolve()) + (f":{name}" if name else "")
