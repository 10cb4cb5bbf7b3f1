"""`pcgan dynamics`: a flow map of a user's trajectories, or of an example of Stinis et al."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from pcgan.cli import data_options
from pcgan.cli.data_options import DataSource
from pcgan.cli.functions import load_user_function
from pcgan.cli.train import find_unused_directory
from pcgan.errors import InputError

_EXAMPLES = ("oscillators", "lorenz")
_OUTPUT_OPTIONS = {"data", "out", "figure", "no_figure"}
_EXAMPLE_OPTIONS = _OUTPUT_OPTIONS | {"seed", "steps", "adversarial"}
_SAVED_MAP_OPTIONS = _OUTPUT_OPTIONS | {"start", "count", "invariant"}


def dynamics(
    context: typer.Context,
    data: Annotated[
        list[str],
        Argument(
            help=f"Files of trajectories, with a row for each time: {data_options.FILES_HELP}. "
            "Or the directory of a saved map; or an example: oscillators or lorenz."
        ),
    ],
    out: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            help="The rollout: CSV, Parquet, .npy, .npz or .h5. "
            "Default: prediction.csv in the new map's directory, or EXAMPLE.npy.",
        ),
    ] = None,
    save: Annotated[
        Path | None, Option(help="A new directory for the map. Default: under runs/.")
    ] = None,
    start: Annotated[
        str | None,
        Option(
            help="The initial state: values such as 0,1.5, or a file whose first row it is. "
            "Default: the data's first."
        ),
    ] = None,
    count: Annotated[
        int | None,
        Option(
            "--count",
            "-n",
            min=1,
            help="The steps to roll out. Default: those of the file's trajectory, or else 1,000.",
        ),
    ] = None,
    step: Annotated[
        float | None, Option(help="The time step. Default: from the time column, or else 1.")
    ] = None,
    time_column: Annotated[
        str | None, Option(help="The column of times. Default: one named t or time.")
    ] = None,
    trajectory_column: Annotated[
        str | None, Option(help="The column that tells the trajectories in one file apart.")
    ] = None,
    columns: data_options.Columns = None,
    exclude_columns: data_options.ExcludeColumns = None,
    delimiter: data_options.Delimiter = None,
    header: data_options.Header = None,
    model: Annotated[
        Literal["auto", "least-squares", "network"] | None,
        Option(help="The candidates that validation selects from. Default: auto, which is all."),
    ] = None,
    statistics: Annotated[
        bool | None,
        Option(help="Hold long rollouts to the data's distribution. Default: where it helps."),
    ] = None,
    accuracy: Annotated[
        str | None,
        Option(help="The measurement noise: one value, or one per column. Default: estimated."),
    ] = None,
    rhs: Annotated[str | None, Option(help="An approximate dx/dt: file.py:function.")] = None,
    invariant: Annotated[str | None, Option(help="A conserved quantity: file.py:function.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    steps: Annotated[int | None, Option(min=1, help="The training steps of a network.")] = None,
    adversarial: Annotated[
        bool, Option("--adversarial", help="Train the map against a critic; less accurate.")
    ] = False,
    figure: Annotated[
        Path | None, Option(help="A .png, .svg or .pdf. Default: a .png beside the rollout.")
    ] = None,
    no_figure: Annotated[
        bool, Option("--no-figure", help="Skip the figure, and any runs that it compares with.")
    ] = False,
) -> None:
    """Learn a flow map from trajectories, save it, roll it out and plot the rollout."""
    options: dict[str, Any] = {"seed": seed or 0, "adversarial": adversarial}
    options |= {"steps": steps} if steps else {}
    if len(data) == 1 and data[0] in _EXAMPLES:
        _reject_other_options(context, _EXAMPLE_OPTIONS, f"the example {data[0]}")
        out = out or f"{data[0]}.npy"
        _run_example(data[0], out, _select_figure(out, figure, no_figure), options)
        return

    from pcgan.cli.flow_maps import RolloutRequest, fit_files, parse_numbers, roll_out_saved

    conserved = load_user_function(invariant) if invariant else None
    if len(data) == 1 and Path(data[0]).expanduser().is_dir():
        _reject_other_options(context, _SAVED_MAP_OPTIONS, f"the saved map {data[0]}")
        if not out:
            raise InputError(f"the rollout of {data[0]} needs a file; give --out")
        request = RolloutRequest(out, _select_figure(out, figure, no_figure), start, count)
        roll_out_saved(Path(data[0]), request, conserved)
        return

    if step is not None and not 0 < step < math.inf:
        raise InputError(f"--step is {step}; it must be positive, the time between rows")
    directory = save or find_unused_directory(data)
    out = out or str(directory / "prediction.csv")
    request = RolloutRequest(out, _select_figure(out, figure, no_figure), start, count)
    source = DataSource(data, columns, exclude_columns, delimiter=delimiter, header=header)
    options |= {
        "model": model or "auto",
        "statistics": statistics,
        "accuracy": parse_numbers(accuracy, "--accuracy") if accuracy else None,
        "rhs": load_user_function(rhs) if rhs else None,
        "invariant": conserved,
    }
    fit_files(source, time_column, trajectory_column, step, directory, request, options)


def _reject_other_options(context: typer.Context, allowed: set[str], subject: str) -> None:
    for parameter in context.command.params:
        name = parameter.name or ""
        if name not in allowed and context.params[name] is not parameter.default:
            raise InputError(f"{parameter.opts[0]} does not apply to {subject}; leave it out")


def _select_figure(out: str, figure: Path | None, no_figure: bool) -> Path | None:
    """The figure's path, after checking the formats of both outputs."""
    from pcgan.data.files import parse_location, validate_output

    validate_output(out)
    figure = (figure or parse_location(out)[0].with_suffix(".png")).expanduser()
    if figure.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"the format of --figure {figure} is unknown; use .png, .svg or .pdf")
    return None if no_figure else figure


def _run_example(system: str, out: str, figure: Path | None, options: dict[str, Any]) -> None:
    from pcgan.data import write
    from pcgan.dynamics import examples

    example = examples.create_lorenz() if system == "lorenz" else examples.create_oscillators()
    prediction = example.fit_flow_map(**options).rollout(example.truth[0], len(example.truth) - 1)
    write(out, prediction, columns=[f"x{i + 1}" for i in range(prediction.shape[1])])
    typer.echo(example.format_summary(prediction))
    typer.echo(f"Prediction: {out}", err=True)
    if figure:
        from pcgan.dynamics import figures

        typer.echo("Training the variants that the figure compares", err=True)
        plot = figures.plot_lorenz if system == "lorenz" else figures.plot_oscillators
        figures.save_figure(plot(example, prediction, **options), figure)
        typer.echo(f"Figure: {figure}", err=True)
