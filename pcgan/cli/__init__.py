"""The `pcgan` command. Each subcommand imports what it needs when it runs, so help is quick."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from pcgan.cli.dynamics import dynamics
from pcgan.cli.evaluate import evaluate
from pcgan.cli.reproduce import reproduce
from pcgan.cli.sample import sample
from pcgan.cli.train import train
from pcgan.errors import InputError

app = typer.Typer(
    help="Generative models that get the distributions right.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, sample, evaluate, dynamics, reproduce):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line. An error or a warning is one line on standard error."""
    for stream in (sys.stdout, sys.stderr):  # an encoding such as cp1252 lacks some symbols
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="pcgan")
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            sys.exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    typer.echo(f"Warning: {message}", err=True)
