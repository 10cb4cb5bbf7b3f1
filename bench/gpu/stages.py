"""The stages of the command. Each yields rows of the table, and none overlaps another."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import numpy as np

from bench.cases import GPU_CASES
from bench.formatting import format_milliseconds
from bench.gpu import measurements
from bench.gpu.processes import JobError, Worker, run_python
from bench.gpu.report import MAXIMUM_COPY_RATIO, PEERS, Row, make_failure_row, make_sweep_rows
from bench.implementations import COMPILED, PCGAN
from pcgan.data import waves
from pcgan.storage.run_directory import RunDirectory

TEST_PATHS = [
    "tests/kernels",
    "tests/loss",
    "tests/training/test_devices.py",
    "tests/training/test_cuda_graph.py",
]
_TINY_TEST_PATHS = ["tests/loss/test_covariance.py"]
_MODE_LABELS = {False: "eager", True: "CUDA graph"}
_PROCESS_COUNT = min(os.cpu_count(), 16)


@dataclass(frozen=True)
class Options:
    device: str
    case_keys: list[str]
    peers: bool
    tiny: bool
    deadline: float  # in the time of `monotonic`

    @property
    def graph_modes(self):
        return (False, True) if self.device == "cuda" else (False,)

    def get_case(self, key):
        case = GPU_CASES[key]
        if self.tiny:
            return replace(case, batch_size=16, statistic_count=2)
        return case

    def limit_timeout(self, timeout):
        """`timeout`, or the time until the deadline if that is shorter."""
        if (remaining := self.deadline - monotonic()) <= 0:
            raise JobError("not started before the --timeout")
        return min(timeout, remaining)


def run_tests(options):
    arguments = ["-m", "pytest", "-q", "--tb=short", "-k", "not numba and not every_variant"]
    arguments += ["--no-summary", "-p", "bench.gpu.failure_output", "-p", "no:cacheprovider"]
    if find_spec("xdist") and not options.tiny:
        arguments += ["-n", _PROCESS_COUNT, "--dist", "worksteal"]
    arguments += _TINY_TEST_PATHS if options.tiny else TEST_PATHS
    threads = {"OMP_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2"}
    lines = run_python(options.limit_timeout(200), arguments, **threads)
    yield Row("Tests", lines[-1], target="all pass", status="holds")


def run_sweep(options):
    # Inductor's pool of compiler processes would compete with the timed calls for the CPU.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    _compile_steps(options)
    with closing(Worker()) as worker:
        for key in options.case_keys:
            case = options.get_case(key)
            names = [PCGAN, *(PEERS if options.peers else ())]
            names += [measurements.DEVICE_COPY] if key in MAXIMUM_COPY_RATIO else []
            results = {graphed: {} for graphed in options.graph_modes}
            for name in names:
                for graphed in results:
                    arguments = (case, name, options.device, options.tiny, graphed)
                    try:
                        results[graphed][name] = worker.call(
                            options.limit_timeout(90), measurements.measure_step, *arguments
                        )
                    except JobError as error:
                        results[graphed][name] = error
            for graphed, mode_results in results.items():
                yield from make_sweep_rows(key, f"{case}; {_MODE_LABELS[graphed]}", mode_results)


def _compile_steps(options):
    """Compiles all cases in parallel, so that the timed process finds the code in the caches."""

    def compile_cases(jobs):
        with closing(Worker()) as worker:
            for name, key in jobs:
                arguments = (options.get_case(key), name, options.device, options.tiny)
                with suppress(JobError):  # it recurs in the measurement, which reports it
                    worker.call(options.limit_timeout(90), measurements.compile_step, *arguments)

    start = monotonic()
    names = (PCGAN, COMPILED) if options.peers else (PCGAN,)
    jobs = [(name, key) for name in names for key in options.case_keys]
    count = 1 if options.tiny else min(len(jobs), 2 * _PROCESS_COUNT)
    with ThreadPoolExecutor(count) as executor:
        list(executor.map(compile_cases, [jobs[index::count] for index in range(count)]))
    print(f"Compiled {len(jobs)} steps in {monotonic() - start:.0f} s", file=sys.stderr, flush=True)


def run_training_step(options):
    seconds = {}
    with closing(Worker()) as worker:
        for graphed in options.graph_modes:
            label = f"Training step; {_MODE_LABELS[graphed]}"
            arguments = (options.device, options.tiny, graphed)
            try:
                seconds[graphed] = worker.call(
                    options.limit_timeout(150), measurements.measure_training, *arguments
                )
            except JobError as error:
                yield make_failure_row(label, error)
                continue
            row = Row(label, f"{format_milliseconds(seconds[graphed])} ms")
            if len(seconds) == 2:
                row = row._replace(comparison=f"{seconds[False] / seconds[True]:.1f}× faster")
            yield row


def run_main_job(options):
    with TemporaryDirectory() as directory:
        run = RunDirectory(Path(directory, "run"))
        arguments = ["-m", "pcgan.train", "--fused", "--out", run.path]
        if options.tiny:
            np.save(data_path := Path(directory, "waves.npy"), waves(100)[:, :8])
            arguments += [data_path, "--steps", 2]
        start = monotonic()
        run_python(options.limit_timeout(180), arguments)
        seconds = monotonic() - start
        if not run.report_path.exists():
            raise JobError(f"the command wrote no {run.report_path.name}")
        step_count = int(run.history_path.read_text().splitlines()[-1].split(",")[0])
    yield Row(
        "`python -m pcgan.train --fused`",
        f"{step_count:,} steps; {seconds:.0f} s in all",
        target="writes its report",
        status="holds",
    )


STAGES = {"tests": run_tests, "sweep": run_sweep, "step": run_training_step, "main": run_main_job}
