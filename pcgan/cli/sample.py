"""`pcgan sample`: write samples from a saved run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pcgan.cli.data_options import Header, is_file
from pcgan.cli.functions import load_projection, split_names
from pcgan.errors import InputError


def sample(
    run: Annotated[Path, Argument(help="The directory that training wrote.")],
    out: Annotated[
        str,
        Option(
            "--out", "-o", help="Where to write: CSV, TSV, Parquet, .npy, .npz or file.h5:/dataset."
        ),
    ],
    count: Annotated[
        int | None,
        Option("--count", "-n", min=1, help="Default: 10,000, or one for each row of --condition."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Default: new samples every time.")] = None,
    condition: Annotated[
        str | None,
        Option(
            help="A file with a row for each sample, or values for all, such as 2 or steel,1.5."
        ),
    ] = None,
    project: Annotated[
        str | None, Option(help="The run's projection again, as it was given to train.")
    ] = None,
    header: Header = None,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Replace a file that only resembles the training data."),
    ] = False,
    device: Annotated[str, Option(help="Such as cpu or cuda.")] = "cpu",
) -> None:
    """Draw samples from a run, in the shape and units of its data."""
    from pcgan.data import write
    from pcgan.data.files import get_format, parse_location, validate_output

    validate_output(out)
    output_path, dataset_name = parse_location(out)
    name_parts = [output_path.name, *re.findall(r"[\w-]+", dataset_name or ""), "condition.csv"]
    condition_path = output_path.with_name(".".join(name_parts))
    _protect_inputs(out, run, condition)

    from pcgan.cli.overwrite import protect_source_files, protect_training_data
    from pcgan.gan import load

    model = load(run, project=load_projection(project) if project else None, device=device)
    saved_condition, values = model.settings["data"]["condition"], None
    if condition:
        table = model.interpret(_read_condition(condition, model.settings, header))
        values, count = table.to_columns(), count or (len(table) if len(table) > 1 else None)
    count = count or 10_000
    if saved_condition and not condition:
        values = model.draw_conditions(count, seed=seed)
    chunks = model.chunks(count, seed=seed, condition=values)

    # A table with named columns includes its condition. Otherwise that goes into a second file.
    is_named = saved_condition and saved_condition["columns"] and model.columns
    is_joined = is_named and get_format(out).is_tabular
    beside = values if is_joined else None
    columns = [*(model.columns or ()), *(beside or ())]
    protect_training_data(out, model.settings, columns, condition_path, overwrite)
    # With as many rows as the data, the second file also tells the next call that they are samples.
    needs_record = count == model.settings["data"]["rows"] and not model.settings["source"]
    has_second_file = not is_joined and (not condition or condition_path.exists() or needs_record)
    if values and has_second_file:
        protect_source_files(str(condition_path), model.settings)
    write(out, chunks, rows=count, columns=model.columns, formats=model.formats, beside=beside)
    typer.echo(f"Wrote {count:,} samples to {out}", err=True)
    if values and has_second_file:
        _write_conditions(condition_path, values, count)


def _write_conditions(path: Path, columns: Mapping[str, Any], row_count: int) -> None:
    import numpy as np

    from pcgan.data import write

    write(path, np.empty((row_count, 0)), columns=[], beside=columns)
    typer.echo(f"Wrote their conditions to {path}", err=True)


def _protect_inputs(out: str, run: Path, condition: str | None) -> None:
    from pcgan.data.files import would_overwrite
    from pcgan.storage.run_directory import RunDirectory

    if condition and is_file(condition) and would_overwrite(out, condition):
        raise InputError(f"{out} holds the conditions to sample for; choose another --out")
    if would_overwrite(out, str(RunDirectory(run).history_path)):
        raise InputError(f"{out} holds the history of the run; choose another --out")


def _read_condition(text: str, settings: Mapping[str, Any], header: bool | None) -> Any:
    """One row of values, or a file: the columns that training used, if it has them."""
    from pcgan.data.files import read_column_names, read_condition

    saved = settings["data"]["condition"]
    if not is_file(text) or not saved:
        return [split_names(text)]
    columns = saved["columns"] or split_names(settings["source"].get("condition") or "")
    has_other_columns = columns and set(columns) < set(read_column_names(text, header=header))
    labels = [label for column_labels in saved["classes"] for label in column_labels]
    text_columns = [name for name, each in zip(columns, saved["classes"], strict=False) if each]
    return read_condition(
        text,
        columns if has_other_columns else None,
        labels,
        header=header,
        text_columns=text_columns,
    )
