"""The targets, and the table that compares the measurements with them."""

from typing import NamedTuple

from bench.formatting import MISSING, format_milliseconds, format_table
from bench.gpu.measurements import DEVICE_COPY
from bench.gpu.processes import JobError
from bench.implementations import COMPILED, EAGER, PCGAN

PEERS = (EAGER, COMPILED)
# By the keys of `GPU_CASES`.
MINIMUM_SPEEDUP = {"paper": 3, "b16384": 20}
MAXIMUM_COPY_RATIO = {"b16384-s1024": 4, "default-b16384-s1024": 4}

_HEADER = ("Measurement", PCGAN, *PEERS, "Comparison", "Target", "Status")
_FAILED = "FAILED"


class Row(NamedTuple):
    measurement: str
    pcgan: str = MISSING
    eager: str = MISSING
    compiled: str = MISSING
    comparison: str = MISSING
    target: str = MISSING
    status: str = "ok"

    @property
    def failed(self):
        return self.status.startswith(_FAILED)


def make_failure_row(measurement, error):
    return Row(measurement, status=f"{_FAILED}: {error}")


def make_sweep_rows(case_key, label, results):
    """The rows of one case, either all eager or all graphed.

    Args:
        results: By implementation: seconds, None if it is out of memory, or a `JobError`.
    """
    seconds = {name: result for name, result in results.items() if isinstance(result, float)}
    cells = [_format_result(results.get(name, MISSING)) for name in (PCGAN, *PEERS)]
    row = Row(label, *cells)
    peer_seconds = [seconds[name] for name in PEERS if name in seconds]
    speedup = min(peer_seconds) / seconds[PCGAN] if peer_seconds and PCGAN in seconds else None
    if speedup:
        row = row._replace(comparison=f"{speedup:.1f}× faster")
    if minimum := MINIMUM_SPEEDUP.get(case_key):
        status = _describe_target(speedup and speedup >= minimum)
        row = row._replace(target=f"at least {minimum}× faster", status=status)
    if errors := [f"{name}: {e}" for name, e in results.items() if isinstance(e, JobError)]:
        row = row._replace(status=f"{_FAILED}: {'; '.join(errors)}")
    if not (maximum := MAXIMUM_COPY_RATIO.get(case_key)):
        return [row]

    ratio, comparison = None, MISSING
    if PCGAN in seconds and DEVICE_COPY in seconds:
        ratio = seconds[PCGAN] / seconds[DEVICE_COPY]
        comparison = f"{ratio:.1f}× the copy's {_format_result(seconds[DEVICE_COPY])}"
    copy_row = Row(
        f"{label}, against a device copy",
        cells[0],
        comparison=comparison,
        target=f"at most {maximum}× the copy",
        status=_describe_target(ratio and ratio <= maximum),
    )
    return [row, copy_row]


def format_report(system, rows):
    caption = (
        f"{system}. A sweep row is the median time of a forward and backward pass, compared "
        "with the fastest peer in that row."
    )
    return f"{caption}\n\n{format_table(_HEADER, rows)}\n"


def _describe_target(holds):
    return {True: "holds", False: "missed", None: "not measured"}[holds]


def _format_result(result):
    if isinstance(result, float):
        return f"{format_milliseconds(result)} ms"
    if isinstance(result, JobError):
        return "failed"
    return "out of memory" if result is None else result
