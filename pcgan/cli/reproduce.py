"""`pcgan reproduce`: a table or figure of the pcGAN paper."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pcgan.cli.functions import load_function, split_names


def reproduce(
    experiment: Annotated[
        str | None, Argument(help="Such as table1, figure3 or losses. Omit it to list all.")
    ] = None,
    data: Annotated[
        str | None, Option(help="Radio pulses, [N, 200], for the IceCube experiments.")
    ] = None,
    full: Annotated[
        bool, Option("--full", help="The paper's networks, 100,000 steps and ten seeds.")
    ] = False,
    variants: Annotated[
        Path | None, Option(help="A TOML file of your own variants, to run beside the paper's.")
    ] = None,
    only: Annotated[
        str | None, Option(help="Run only these of the paper's variants, such as WGAN,SNGAN.")
    ] = None,
    steps: Annotated[int | None, Option(help="The steps of a run. Default: 1000.")] = None,
    seconds: Annotated[
        float | None, Option(help="The length of a run in 'losses'. Default: 8.")
    ] = None,
    seeds: Annotated[int | None, Option(help="The runs of each variant. Default: 3.")] = None,
    out: Annotated[
        Path, Option("--out", "-o", help="For runs and plots. Finished runs in it are reused.")
    ] = Path("runs/reproduce"),
    device: Annotated[str | None, Option(help="Default: cuda if present, else cpu.")] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON object, with every run's scores.")
    ] = False,
) -> None:
    """Rerun a table or figure of the pcGAN paper, by default with small networks in minutes."""
    from pcgan.data import read
    from pcgan.reproduce.experiments import EXPERIMENTS, get_scale
    from pcgan.reproduce.pipeline import run_experiment
    from pcgan.reproduce.user_variants import read_variants

    if experiment is None:
        for name, entry in EXPERIMENTS.items():
            data_names = ("pulses (--data)" if s.needs_data else "waves" for s in entry.sets)
            typer.echo(f"{name:10}{entry.title}: {' and '.join(data_names)}")
        return
    sections = run_experiment(
        experiment,
        pulses=read(data) if data else None,
        out=out.expanduser(),
        scale=get_scale(full, steps=steps, seconds=seconds, seeds=seeds),
        only=None if only is None else split_names(only),
        user_variants=read_variants(variants.expanduser(), load_function) if variants else [],
        device_name=device,
    )
    if as_json:
        typer.echo(json.dumps({"sections": [section.to_dict() for section in sections]}))
    else:
        for section in sections:
            typer.echo(section.format_text() + "\n")
