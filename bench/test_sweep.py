"""Forward and backward through `StatisticsLoss` and the peers on the CPU, one axis at a time."""

from functools import partial

import pytest

from bench.cases import CPU_CASES, Case, make_problem
from bench.implementations import IMPLEMENTATIONS, PCGAN
from bench.timing import (
    MEASUREMENT_SECONDS,
    measure_interleaved_seconds,
    measure_peak_bytes,
    measure_seconds,
    time_calls,
)

MEMORY_LIMIT_BYTES = 4e9
NEAREST_PEER_FACTOR = 3  # peers within this factor of the fastest one are interleaved with pcgan
SLOW_CALL_SECONDS = MEASUREMENT_SECONDS / 3  # any other peer with a slower call is timed only once


@pytest.fixture(scope="module", autouse=True)
def _warm_up_implementations():
    """Spares the first call in each case from work that is needed once per process."""
    case = Case(batch_size=32, statistic_count=2)
    problem = make_problem(case, "cpu")
    for implementation in IMPLEMENTATIONS.values():
        if implementation.supports_case(case) and not implementation.compiles_per_case:
            implementation.make_step(problem).run(problem.z)


def check_and_measure_step(problem, implementation, step):
    """Checks `step`, and returns the seconds and peak bytes of a call that compiles nothing."""
    measurements = []

    def run_measured(z):
        outputs = []
        measurements.append(
            measure_peak_bytes(lambda: time_calls(lambda: outputs.append(step.run(z))))
        )
        return outputs[0]

    problem.check_step(step._replace(run=run_measured), implementation.tolerance)
    if implementation.compiles_per_case or measurements[0][0] < SLOW_CALL_SECONDS:
        run_measured(problem.z)
    return measurements[-1]


@pytest.mark.parametrize("case", CPU_CASES, ids=str)
def test_forward_and_backward(case, results):
    problem = make_problem(case, "cpu")
    functions, seconds, peak_bytes = {}, {}, {}
    for name, implementation in IMPLEMENTATIONS.items():
        fits_in_memory = implementation.estimate_bytes(problem) <= MEMORY_LIMIT_BYTES
        if implementation.supports_case(case) and fits_in_memory:
            step = implementation.make_step(problem)
            functions[name] = partial(step.run, problem.z)
            seconds[name], peak_bytes[name] = check_and_measure_step(problem, implementation, step)
            if name != PCGAN and seconds[name] < SLOW_CALL_SECONDS:
                seconds[name] = measure_seconds(functions[name], duration=SLOW_CALL_SECONDS)

    limit = NEAREST_PEER_FACTOR * min(seconds[name] for name in seconds if name != PCGAN)
    nearest = {name: functions[name] for name in seconds if name == PCGAN or seconds[name] <= limit}
    for name, call_seconds in (seconds | measure_interleaved_seconds(nearest)).items():
        results.add_timing(case, name, call_seconds, peak_bytes[name])
