"""`pcgan train`: from a file of samples to a saved run and its report."""

import json
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from pcgan.cli import data_options
from pcgan.cli.data_options import DataSource
from pcgan.cli.functions import load_projection, load_statistics, load_user_function
from pcgan.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pcgan.data import Dataset
    from pcgan.data.conditions import Condition
    from pcgan.gan import Model
    from pcgan_kernels import Backend

_PAPER_SAMPLES = 20_000


def train(
    data: Annotated[
        list[str] | None,
        Argument(
            help=f"Files of one layout: {data_options.FILES_HELP}. Default: the paper's waves."
        ),
    ] = None,
    match: Annotated[
        str | None,
        Option(help="Statistics, such as spectrum,my.py:rise_time. Default: by kind of data."),
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="A new directory for the run. Default: under runs/."),
    ] = None,
    steps: Annotated[int | None, Option(help="Train for this many steps, reproducibly.")] = None,
    minutes: Annotated[
        float | None, Option(help="Train for this long. Default: 1, or as the log says.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    columns: data_options.Columns = None,
    exclude_columns: data_options.ExcludeColumns = None,
    text_columns: data_options.TextColumns = None,
    weight_column: data_options.WeightColumn = None,
    delimiter: data_options.Delimiter = None,
    header: data_options.Header = None,
    kind: data_options.DataKind = None,
    schema: Annotated[
        Path | None,
        Option(help="A TOML file that overrides a table's inferred schema. Each run writes one."),
    ] = None,
    generator: Annotated[
        Literal["auto", "mixture", "flow"] | None,
        Option(help="The base model. Default: auto, which chooses from the data."),
    ] = None,
    condition: Annotated[
        str | None, Option(help="Labels or values to condition on: a file, or columns of DATA.")
    ] = None,
    continuous: Annotated[
        bool,
        Option("--continuous", help="The condition's integers are measurements, not classes."),
    ] = False,
    project: Annotated[
        str | None,
        Option(
            help="Map samples onto a constraint: max_abs, file.py:function, "
            "or onto:file.py:residual to find the zeros of a residual by iteration."
        ),
    ] = None,
    residual: Annotated[
        str | None, Option(help="Show the critic a constraint's residual: file.py:function.")
    ] = None,
    preset: Annotated[
        Literal["paper-waves", "paper-icecube"] | None,
        Option(help="The paper's networks, settings and statistics, for 100,000 steps by default."),
    ] = None,
    gan: Annotated[
        Literal["r3gan", "standard", "wgan", "wgan-gp", "sngan"] | None,
        Option(help="The adversarial objective. Default: r3gan; in a preset, wgan."),
    ] = None,
    no_constraint: Annotated[
        bool, Option("--no-constraint", help="Drop every matching term.")
    ] = False,
    fused: Annotated[
        bool | None,
        Option(
            help="Require the fused kernels, or use plain PyTorch. Default: fused if they work."
        ),
    ] = None,
    cuda_graph: Annotated[
        bool | None,
        Option(
            help="Replay steps as a CUDA graph even with your functions, which must have no "
            "Python state; or never. Default: only steps without your functions."
        ),
    ] = None,
    device: Annotated[str | None, Option(help="Default: cuda if present, else cpu.")] = None,
    resume: Annotated[Path | None, Option(help="Continue the run in this directory.")] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON object instead of the summary.")
    ] = False,
) -> None:
    """Train a generator, save it, and report how well it matches held-out data."""
    source = DataSource(
        data=data or (),
        columns=columns,
        exclude_columns=exclude_columns,
        text_columns=text_columns,
        weight_column=weight_column,
        delimiter=delimiter,
        header=header,
        kind=kind,
        condition=condition,
    )
    saved: dict[str, Any] = {}
    if resume:
        fixed: dict[str, Any] = {"out": out, "seed": seed, "gan": gan, "preset": preset}
        fixed |= {"generator": generator, "schema": schema}
        fixed |= {"no-constraint": no_constraint or None, "continuous": continuous or None}
        fixed |= {"cuda-graph" if cuda_graph else "no-cuda-graph": cuda_graph}
        for option in (name for name, value in fixed.items() if value is not None):
            raise InputError(f"--resume {resume} keeps the run's settings; leave out --{option}")
        saved = _read_saved_settings(resume)
        source = DataSource.from_dict(saved["source"]).override(source)
        fused = saved["source"].get("fused") if fused is None else fused
    if preset == "paper-icecube" and not data:
        raise InputError("--preset paper-icecube needs DATA: a file of radio pulses, [N, 200]")
    (real, weights), real_condition = _read_samples(source), source.read_condition()
    # A run of release 0.1.0 has no fingerprints, and is recognised by that at each resumption.
    is_legacy = bool(saved) and "fingerprints" not in saved["source"]
    fingerprints = {} if is_legacy else {"fingerprints": _compute_fingerprints(source)}
    if is_legacy:
        real, real_condition = _restore_numeric_columns(real, real_condition, saved["data"])
    directory = resume or out or find_unused_directory(data)

    from pcgan.gan import Recipe, fit
    from pcgan.gan.devices import select_device
    from pcgan.gan.presets import get_preset

    recipe = get_preset(preset).get_recipe(gan) if preset else Recipe()
    terms = {} if no_constraint else recipe.terms
    recipe = replace(recipe, gan=gan or recipe.gan, terms=terms, continuous=continuous)
    recipe = replace(recipe, generator=generator or recipe.generator)
    if cuda_graph is not None:
        recipe = replace(recipe, cuda_graph="always" if cuda_graph else False)
    model = fit(
        real,
        load_statistics(match) if match else None,
        out=directory,
        steps=steps,
        minutes=minutes,
        seed=seed or 0,
        condition=real_condition,
        sample_weight=weights,
        schema=schema,
        project=load_projection(project) if project else None,
        residual=load_user_function(residual) if residual else None,
        preset=preset,
        recipe=recipe,
        backend=_select_backend(fused, select_device(device).type),
        device=device,
        resume=bool(resume),
        source=source.to_dict() | {"fused": fused} | fingerprints,
    )
    if model.report is None:  # a rank other than 0
        return
    scores, summary = model.report.to_dict(), model.report.summary()
    if not source.data and real_condition is None and real.column_indices is None:
        scores["paper"] = paper = _compute_paper_scores(model, real)
        summary += (
            "\n\nIn the conventions of the paper's tables (20,000 samples against all waves): "
            "d_F² {frechet:.3g}, F1 {f1:.3f}, V_c {v_c:.3f}, V_f {v_f:.3f}".format(**paper)
        )
    typer.echo(json.dumps(scores) if as_json else summary)
    typer.echo(f"Run: {directory}\nReport: {directory / 'report.html'}", err=True)


def _select_backend(fused: bool | None, device: str) -> "Backend":
    if fused is None:
        return "auto"
    if not fused:
        return "reference"
    return "numba" if device == "cpu" else "triton"


def _read_samples(source: DataSource) -> "tuple[Dataset, NDArray[Any] | None]":
    from pcgan.data import as_dataset, waves

    if source.data:
        return source.read_samples()
    if source.weight_column or (source.condition and not source.condition_file):
        raise InputError("--weight-column and --condition name columns of DATA; give that file")
    real = as_dataset(waves(), source="the waves")
    columns = source.select_columns([*map(str, range(real.sample_size))])
    return as_dataset(real.select(columns) if columns else real, kind=source.kind), None


def _restore_numeric_columns(
    real: "Dataset", condition: "Condition | None", saved: dict[str, Any]
) -> "tuple[Dataset, Condition | None]":
    """Release 0.1.0 read zero-padded codes and Booleans as numbers, so its runs continue so."""
    from pcgan.data import ColumnFormat
    from pcgan.data.conditions import Condition

    if any(each.labels for each in real.formats or ()):
        real = real.recode([ColumnFormat()] * real.sample_size)
    if condition and saved["condition"]:
        classes = saved["condition"]["classes"]
        numbers = condition.recode([ColumnFormat("str", labels) for labels in classes])
        condition = Condition.of(numbers, classes)
    return real, condition


def _compute_fingerprints(source: DataSource) -> list[str]:
    from pcgan.data.files import compute_fingerprint

    return [*map(compute_fingerprint, source.list_files())]


def _read_saved_settings(directory: Path) -> dict[str, Any]:
    from pcgan.storage.run_directory import RunDirectory

    saved = RunDirectory(directory).read_settings()
    if not saved["source"]:
        raise InputError(f"{directory} was started from Python; continue it with fit(resume=True)")
    return saved


def find_unused_directory(data: list[str] | None) -> Path:
    from pcgan.data.files import parse_location

    stem = _remove_suffixes(parse_location(data[0])[0]) if data else "waves"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(directory for name in names if not (directory := Path("runs", name)).exists())


def _remove_suffixes(path: Path) -> str:
    """`events.csv.gz` and `events.csv` both give `events`."""
    from pcgan.data.files import has_known_suffix

    return Path(path.stem).stem if has_known_suffix(path.stem) else path.stem


def _compute_paper_scores(model: "Model", real: "Dataset") -> dict[str, float]:
    from pcgan.evaluation import metrics

    return asdict(metrics(real, model.sample(_PAPER_SAMPLES, seed=0), "spectrum", paper=True))
