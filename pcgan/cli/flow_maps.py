"""The work of `pcgan dynamics` on a user's data: fitting, rolling out, and writing the results."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from pcgan.cli.data_options import DataSource, is_file
from pcgan.cli.functions import split_names
from pcgan.cli.overwrite import protect_source_files
from pcgan.cli.trajectory_files import Recording, find_time_column, read_recordings
from pcgan.data import ColumnFormat, write
from pcgan.data.files import compute_fingerprint, would_overwrite
from pcgan.dynamics import BlowUpError, FlowMap, fit_flow_map
from pcgan.dynamics.resampling import resample_evenly
from pcgan.errors import InputError
from pcgan.storage.run_directory import RunDirectory

_DEFAULT_STEP_COUNT = 1000


@dataclass(frozen=True)
class RolloutRequest:
    """The options that say which rollout to compute, and where to write it."""

    out: str
    figure: Path | None
    start: str | None
    step_count: int | None

    def protect_inputs(self, source: dict[str, Any]) -> None:
        for output in [self.out, *([str(self.figure)] if self.figure else [])]:
            protect_source_files(output, {"source": source})
            if self.start and is_file(self.start) and would_overwrite(output, self.start):
                raise InputError(f"{output} holds the state of --start; choose another --out")


def parse_numbers(text: str, option: str) -> list[float]:
    try:
        return [*map(float, split_names(text))]
    except ValueError as error:
        raise InputError(f"{option} is {text!r}; give numbers, separated by commas") from error


def fit_files(
    source: DataSource,
    time_column: str | None,
    trajectory_column: str | None,
    step: float | None,
    directory: Path,
    request: RolloutRequest,
    options: dict[str, Any],
) -> None:
    """Fits a map with the `options` of `fit_flow_map`, saves it, and writes its rollout."""
    time_column = time_column or find_time_column(source)
    recordings = read_recordings(source, time_column, trajectory_column)
    first = recordings[0]
    record = source.to_dict() | {
        "fingerprints": [*map(compute_fingerprint, source.data)],
        "state_columns": first.columns,
        "time_column": time_column,
        "trajectory_column": trajectory_column,
        "time_format": asdict(first.time_format),
        "start": first.states[0].tolist(),
        "start_time": 0 if first.times is None else first.times[0],
    }
    request.protect_inputs(record)
    if not RunDirectory(directory).is_empty():
        raise InputError(f"{directory} is not an empty directory; choose another --save")
    reference = (
        _read_start(request.start, record, first.states.shape[1]) if request.start else first
    )

    trajectories = [each.states for each in recordings]
    times = [each.times for each in recordings if each.times is not None]
    if any(len(each) > 1 for each in times):
        trajectories, step = resample_evenly(trajectories, times, step)
        typer.echo(f"Column {time_column!r} is the time, in steps of {step:g}", err=True)
    flow = fit_flow_map(trajectories, step or 1, **options)
    flow.source = record
    flow.save(directory)
    typer.echo(f"Flow map: {directory}", err=True)
    _write_rollout(flow, reference, request)


def roll_out_saved(directory: Path, request: RolloutRequest, invariant: Any) -> None:
    flow = FlowMap.load(directory, invariant=invariant)
    record = flow.source
    request.protect_inputs(record)
    if request.start:
        reference = _read_start(request.start, record, len(flow.increment.input_scale))
    elif record:
        reference = Recording(np.array([record["start"]]), None, np.array([record["start_time"]]))
    else:
        raise InputError(f"{directory} was saved from Python, without a state; give --start")
    _write_rollout(flow, reference, request)


def _read_start(text: str, record: dict[str, Any], dimension: int) -> Recording:
    """The values of one state, or the first trajectory of a file that is laid out like the data."""
    if is_file(text):
        source = replace(DataSource.from_dict(record), data=[text])
        names, columns = source.read_column_names(), record.get("state_columns")
        time_column, trajectory_column = (
            name if (name := record.get(key)) in names and len(names) > dimension else None
            for key in ("time_column", "trajectory_column")
        )
        if columns or len(names) == dimension:
            selection = ",".join('"{}"'.format(x.replace('"', '""')) for x in columns or ())
            source = replace(source, columns=selection, exclude_columns=None)
        time_column = time_column if record else find_time_column(source)
        start = read_recordings(source, time_column, trajectory_column)[0]
    else:
        start = Recording(np.array([parse_numbers(text, "--start")]), None)
    if start.states.shape[1] != dimension:
        raise InputError(
            f"--start has {start.states.shape[1]} values per state, and the map has {dimension}"
        )
    return start


def _write_rollout(flow: FlowMap, reference: Recording, request: RolloutRequest) -> None:
    """From the first state of `reference`. After a blow-up, the states before it are written."""
    even_times = flow.step * np.arange(len(reference.states), dtype=np.float64)
    times: Any = even_times if reference.times is None else reference.times
    default_count = round((times[-1] - times[0]) / flow.step) or _DEFAULT_STEP_COUNT
    blow_up = None
    try:
        states = flow.rollout(reference.states[0], request.step_count or default_count)
    except BlowUpError as error:
        states, blow_up = error.states, error
    record, rollout_times = flow.source, times[0] + flow.step * np.arange(len(states))
    columns: Sequence[str] = record.get("state_columns") or [
        f"x{index + 1}" for index in range(states.shape[1])
    ]
    if time_column := record.get("time_column"):
        formats = [ColumnFormat(**record["time_format"]), *[ColumnFormat()] * len(columns)]
        write(
            request.out,
            np.column_stack([rollout_times, states]),
            columns=[time_column if record["state_columns"] else "t", *columns],
            formats=formats if formats[0].time_step else None,
        )
    else:
        write(request.out, states, columns=columns)
    typer.echo(f"Wrote {len(states):,} states to {request.out}", err=True)
    if request.figure:
        from pcgan.dynamics.figures import plot_rollout, save_figure

        figure = plot_rollout(rollout_times, states, times, reference.states, columns)
        save_figure(figure, request.figure)
        typer.echo(f"Figure: {request.figure}", err=True)
    if blow_up:
        raise blow_up
