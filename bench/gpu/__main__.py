"""Runs the GPU tests, the sweep, the training step and the main job, and writes one table.

Progress goes to standard error, and the Markdown table to standard output. The exit code is 1 if a
stage or a case fails. A missed speed target appears only in the table.
"""

import argparse
import platform
import sys
import traceback
from importlib import metadata
from pathlib import Path
from time import monotonic

import torch

from bench.cases import GPU_CASES
from bench.gpu.processes import JobError
from bench.gpu.report import format_report, make_failure_row
from bench.gpu.stages import STAGES, Options
from pcgan.errors import format_error


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    selections = {"stages": STAGES, "cases": GPU_CASES}
    for option, choices in selections.items():
        parser.add_argument(
            f"--{option}",
            type=lambda text: text.split(","),
            default=",".join(choices),
            help=f"comma-separated; default: {', '.join(choices)}",
        )
    parser.add_argument("--no-peers", action="store_true", help="time only pcgan in the sweep")
    parser.add_argument("--output", type=Path, help="also write the table here, after every row")
    parser.add_argument(
        "--timeout", type=float, default=470, help="seconds for all stages; default: %(default)s"
    )
    parser.add_argument(
        "--tiny", action="store_true", help="check this command at tiny sizes; needs no GPU"
    )
    arguments = parser.parse_args(argv)
    for option, choices in selections.items():
        if unknown := [name for name in getattr(arguments, option) if name not in choices]:
            parser.error(
                f"unknown --{option} value {unknown[0]!r}; choose from {', '.join(choices)}"
            )
    if not (torch.cuda.is_available() or arguments.tiny):
        parser.error("no CUDA device is available; use --tiny to check this command on the CPU")
    return arguments


def describe_system(options):
    parts = [torch.cuda.get_device_name() if options.device == "cuda" else "CPU"]
    parts += [f"Python {platform.python_version()}", f"torch {torch.__version__}"]
    parts += [f"triton {package.version}" for package in metadata.distributions(name="triton")][:1]
    return ", ".join(parts) + (", at tiny sizes" if options.tiny else "")


def run_stage(name, options):
    """The stage's rows, and a last one for the error if it fails."""
    try:
        yield from STAGES[name](options)
    except JobError as error:
        yield make_failure_row(f"Stage `{name}`", error)
    except Exception as error:
        traceback.print_exc()
        yield make_failure_row(f"Stage `{name}`", format_error(error))


def main(argv=None):
    arguments, start = parse_arguments(argv), monotonic()
    options = Options(
        device="cuda" if torch.cuda.is_available() else "cpu",
        case_keys=arguments.cases,
        peers=not arguments.no_peers,
        tiny=arguments.tiny,
        deadline=start + arguments.timeout,
    )
    system, rows = describe_system(options), []

    def print_progress(text):
        print(f"[{monotonic() - start:3.0f} s] {text}", file=sys.stderr, flush=True)

    def write_output():
        if arguments.output:
            arguments.output.write_text(format_report(system, rows), "utf-8")

    write_output()  # a bad path fails before any GPU time is used
    for name in arguments.stages:
        print_progress(f"Stage {name}")
        for row in run_stage(name, options):
            rows.append(row)
            print_progress(" | ".join(row))
            write_output()
    print(format_report(system, rows), end="")
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
