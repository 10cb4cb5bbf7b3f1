"""`pcgan evaluate`: compare a file of generated samples with a file of real ones."""

import json
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pcgan.cli import data_options
from pcgan.cli.data_options import DataSource
from pcgan.cli.functions import load_statistics
from pcgan.errors import InputError

if TYPE_CHECKING:
    from pcgan.data import Dataset


def evaluate(
    real: Annotated[
        list[str],
        Argument(help=f"Real samples, in files of one layout: {data_options.FILES_HELP}."),
    ],
    fake: Annotated[str, Argument(help="Generated samples, from any generator.")],
    match: Annotated[
        str | None,
        Option(help="Statistics, such as spectrum,my.py:rise_time. Default: by kind of data."),
    ] = None,
    paper: Annotated[
        bool, Option("--paper", help="Use the conventions behind the paper's tables.")
    ] = False,
    features: Annotated[
        str | None, Option(help="Features for F1 and V_f: statistics as for --match, or icecube.")
    ] = None,
    columns: data_options.Columns = None,
    exclude_columns: data_options.ExcludeColumns = None,
    text_columns: data_options.TextColumns = None,
    weight_column: data_options.WeightColumn = None,
    delimiter: data_options.Delimiter = None,
    header: data_options.Header = None,
    kind: data_options.DataKind = None,
    condition: Annotated[
        str | None, Option(help="Also score each class or bin of this file, or columns of REAL.")
    ] = None,
    fake_condition: Annotated[
        str | None, Option(help="The condition of FAKE, if it is not the same file or columns.")
    ] = None,
    training: Annotated[
        str | None, Option(help="Look for copies of the samples in this file. Default: REAL.")
    ] = None,
    history: Annotated[
        Path | None, Option(help="A run's history.csv, to show its training curves.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds the floors and the AUC.")] = 0,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON object instead of the summary.")
    ] = False,
    out: Annotated[
        Path | None, Option("--out", "-o", help="Write the full report to this HTML file.")
    ] = None,
) -> None:
    """Score generated samples against real ones, and say what matches."""
    from pcgan.progress import ProgressDisplay

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}, but the report must end in .html; see also --json")
    if fake_condition and not condition:
        raise InputError(f"--fake-condition is {fake_condition!r} without --condition; add that")
    source = DataSource(
        data=real,
        columns=columns,
        exclude_columns=exclude_columns,
        text_columns=text_columns,
        weight_column=weight_column,
        delimiter=delimiter,
        header=header,
        kind=kind,
        condition=condition,
    )
    inputs = [*real, fake, condition, fake_condition, training, history]
    if out and out.exists() and out.resolve() in [Path(x).resolve() for x in inputs if x]:
        raise InputError(f"{out} is one of the input files; choose another --out")
    with ProgressDisplay() as display:
        display.update("Reading the files")
        real_data, weights = source.read_samples()
        fake_source = _adapt_source(source, fake, real_data)
        if weight_column and real_data.columns and weight_column in fake_source.read_column_names():
            message = f"--weight-column weights REAL only; {weight_column!r} of {fake} is ignored"
            warnings.warn(message, stacklevel=1)
        fake_data = _read_same_columns(source, fake_source, real_data)
        training_data = None
        if training:
            training_source = _adapt_source(source, training, real_data)
            training_data = _read_same_columns(source, training_source, real_data)
        conditions = None
        if condition:
            fake_source = replace(fake_source, condition=fake_condition or condition)
            conditions = (source.read_condition(), fake_source.read_condition())

        from pcgan import evaluation  # after the files, whose errors need not wait for torch

        report = evaluation.evaluate(
            real_data,
            fake_data,
            load_statistics(match) if match else None,
            features=load_statistics(features) if features and features != "icecube" else features,
            paper=paper,
            kind=kind,
            sample_weight=weights,
            condition=conditions,
            training=training_data,
            history=history,
            seed=seed,
            progress=display.update,
        )
    typer.echo(json.dumps(report.to_dict()) if as_json else report.summary())
    if out:
        report.save(out)
        typer.echo(f"Report: {out}", err=True)


def _adapt_source(real: DataSource, location: str, real_data: "Dataset") -> DataSource:
    """`--delimiter` and `--header` apply to another file only where they give the real columns."""
    candidates = [
        replace(real, data=[location], delimiter=delimiter, header=header)
        for delimiter in dict.fromkeys([real.delimiter, None])
        for header in dict.fromkeys([real.header, None])
    ]

    def count_matches(source: DataSource) -> int:
        with suppress(InputError):
            names = source.read_column_names()
            if real_data.columns:
                return len(set(names) & set(real_data.columns))
            return min(len(names), real_data.sample_size)
        return -1

    return max(candidates, key=count_matches)


def _read_same_columns(real: DataSource, other: DataSource, real_data: "Dataset") -> "Dataset":
    """The columns of `real_data`. A file without a header may hold only those, in order."""
    if not (columns := real_data.columns or real.select_columns()):
        return other.read_columns(None)
    names = other.read_column_names()
    if names == [*map(str, range(len(columns)))] and names != real.read_column_names():
        return other.read_columns(None)
    # A sample of labels such as 1, 2 and 3+ may look like numbers with a typo.
    formats = zip(columns, real_data.formats or (), strict=False)
    text_columns = [name for name, each in formats if each.labels and each.dtype == "str"]
    if real_data.columns:  # the report deals with absent ones, such as identifiers
        columns = [name for name in columns if name in names] or columns
    return other.read_columns(columns, text_columns)
