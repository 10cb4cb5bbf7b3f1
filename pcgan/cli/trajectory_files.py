"""Reading a user's trajectories, with the readers and options of `pcgan train`."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pcgan.cli.data_options import DataSource
from pcgan.data import ColumnFormat, Dataset
from pcgan.dynamics.arrays import Array, as_rows
from pcgan.errors import InputError

_TIME_NAMES = ("t", "time", "Time")
_TEXT_REMEDY = "pass it as --time-column or --trajectory-column, or to --exclude-columns"


@dataclass(frozen=True)
class Recording:
    """One trajectory of a file."""

    states: Array
    columns: Sequence[str] | None
    times: Array | None = None
    time_format: ColumnFormat = ColumnFormat()  # noqa: RUF009


def find_time_column(source: DataSource) -> str | None:
    """The column that is named like a time, unless `--columns` makes it part of the state."""
    names = [name for name in source.read_column_names() if name in _TIME_NAMES]
    selected = source.select_columns()
    if selected is not None:
        names = [name for name in names if (name in selected) != bool(source.columns)]
    return names[0] if names else None


def read_recordings(
    source: DataSource, time_column: str | None, trajectory_column: str | None
) -> list[Recording]:
    """Each file holds one trajectory, `[count, T, d]`, or one per label of `trajectory_column`."""
    extra_columns = [name for name in (time_column, trajectory_column) if name]
    columns = source.select_columns()
    recordings: list[Recording] = []
    if extra_columns:
        columns = [x for x in columns or source.read_column_names() if x not in extra_columns]
        if not columns:
            raise InputError(f"{source.data[0]} has no column besides {extra_columns}; add states")
    for location in source.data:
        table = replace(source, data=[location]).read_columns(
            columns and [*columns, *extra_columns], [trajectory_column] if trajectory_column else ()
        )
        columns = columns or (list(table.columns) if table.columns else None)
        recordings += _split_table(table, bool(time_column), bool(trajectory_column))
    return recordings


def _split_table(table: Dataset, has_times: bool, has_labels: bool) -> Iterator[Recording]:
    """The table's last columns are its times and then its labels, if it has them."""
    if not (has_times or has_labels):
        states = as_rows(table, table.source, max_ndim=3, remedy=_TEXT_REMEDY).numpy()
        _warn_of_counters(states, table)
        yield from (Recording(x, table.columns) for x in states.reshape(-1, *states.shape[-2:]))
        return
    names = table.columns or [*map(str, range(table.sample_size))]
    size = len(names) - has_times - has_labels
    state_table = table.select(names[:size])
    states = as_rows(state_table, table.source, remedy=_TEXT_REMEDY).numpy()
    extra = table.select(names[size:]).require_complete()
    values, formats = extra[:].astype(np.float64), extra.formats or [ColumnFormat()]
    if has_times and formats[0].labels:
        raise InputError(f"--time-column of {table.source} holds text; choose numbers or dates")
    labels = values[:, -1] if has_labels else np.zeros(len(values))
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    for rows in sorted(groups, key=lambda rows: rows[0]):
        times = values[rows, 0] if has_times else None
        if times is not None and (is_backward := np.diff(times) <= 0).any():
            raise InputError(
                f"the time of {table.source} does not increase in row "
                f"{rows[is_backward.argmax() + 1]} (counting from 0); sort the rows, or name the "
                "column that tells its trajectories apart with --trajectory-column"
            )
        time_format = formats[0] if formats[0].time_step else ColumnFormat()
        yield Recording(states[rows], state_table.columns, times, time_format)


def _warn_of_counters(states: Array, table: Dataset) -> None:
    if states.ndim == 2 and len(states) > 2:
        steps = np.diff(states, axis=0)
        for index in np.flatnonzero(np.ptp(steps, axis=0) < 1e-3 * steps[0]):
            name = table.columns[index] if table.columns else str(index)
            warnings.warn(
                f"column {name!r} of {table.source} increases in equal steps, and is taken as part "
                "of the state; if it is not, pass it as --time-column or to --exclude-columns",
                stacklevel=2,
            )
