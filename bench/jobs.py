"""What the CPU and GPU benchmarks need to run whole jobs."""

import os
from pathlib import Path
from time import perf_counter

import pcgan
from bench.timing import synchronize
from pcgan.data import waves

ROOT = Path(__file__).parents[1]


def get_environment():
    """The environment in which a child process imports this checkout, from any directory."""
    paths = [ROOT, ROOT / "kernels", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(p).resolve()) for p in paths if p)}


def measure_training_step(recipe, device, step_count=300, row_count=20_000):
    """The mean seconds per step on the waves. The first third of the steps is a warm-up."""
    first_step, timestamps = step_count // 3, []

    def record_time(progress):
        if progress.step in (first_step, step_count):
            synchronize(device)
            timestamps.append(perf_counter())

    pcgan.fit(
        waves(row_count),
        steps=step_count + 1,  # the last step validates, so it is not timed
        recipe=recipe,
        device=device,
        report=False,
        quiet=True,
        watch=record_time,
    )
    return (timestamps[1] - timestamps[0]) / (step_count - first_step)
