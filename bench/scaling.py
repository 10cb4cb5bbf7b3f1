"""Times each feature through Python and the command line, at a small, a typical and a tenfold size.

    python -m bench.scaling [--kinds signal,table,field] [--jobs train,sample]

Each job is a separate process, so its time includes the imports. Training takes 200 steps, and
resuming 200 more; on the command line both end with a report.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from bench.formatting import format_table
from pcgan.data import read, waves


def make_table(row_count, seed):
    """Twelve correlated columns, half of them skewed."""
    mixing = np.random.default_rng(0).normal(size=(12, 12)) / 4
    values = np.random.default_rng(seed).normal(size=(row_count, 12)) @ mixing
    return np.c_[values[:, :6], np.exp(values[:, 6:])].astype(np.float32)


def make_fields(row_count, seed):
    """Brownian sheets of 32 × 32."""
    return np.random.default_rng(seed).standard_normal((row_count, 32, 32), "f").cumsum(1).cumsum(2)


def make_orbit(row_count, seed):
    """States of a harmonic oscillator, 0.1 apart."""
    phase = seed + 0.1 * np.arange(row_count)
    return np.c_[np.cos(phase), np.sin(phase)]


KINDS = {"signal": (waves, 20_000), "table": (make_table, 50_000), "field": (make_fields, 4000)}
KINDS["orbit"] = (make_orbit, 2000)
SCALES = (0.05, 1, 10)
FILES = ("real.npy", "fake.npy")
SETUP_CODE = f"import numpy as np, pcgan; real, fake = (np.load(file, 'r') for file in {FILES})"
FIT = "pcgan.fit(real, out='from-python', report=False"
JOBS = {
    "loss, Python": "pcgan.StatisticsLoss.fit(real, {statistics!r})",
    "train, Python": f"{FIT}, steps=200)",
    "train, command": "train real.npy --out run --steps 200",
    "resume, Python": f"{FIT}, steps=400, resume=True)",
    "resume, command": "train --resume run --steps 400",
    "sample, Python": "pcgan.load('from-python').sample(len(real))",
    "sample, command": "sample run -n {row_count} -o samples.npy",
    "evaluate, Python": "pcgan.evaluate(real, fake)",
    "report, command": "evaluate real.npy fake.npy -o report.html",
}
FLOW_JOBS = {
    "flow map, Python": "pcgan.dynamics.fit_flow_map(np.array(real), 0.1, steps=200).save('map')",
    "rollout, Python": "pcgan.dynamics.FlowMap.load('map').rollout(np.array(real[0]), len(real))",
}


def measure_job(name, job, directory):
    """The seconds of one job, and its peak gigabytes in brackets."""
    real = read(directory / FILES[0])
    job = job.format(row_count=len(real), statistics=real.default_statistics)
    arguments = ["-c", f"{SETUP_CODE}; {job}"]
    if name.endswith("command"):
        arguments = ["-m", "pcgan", *job.split()]
    start, log_path = perf_counter(), directory / "log"
    with log_path.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, stdout=file, stderr=file
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed:\n{log_path.read_text()}")
    return f"{perf_counter() - start:.1f} ({usage.ru_maxrss / 1e6:.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", default=",".join(KINDS), help="default: %(default)s")
    parser.add_argument("--jobs", default="", help="prefixes of the jobs to run; default: all")
    options = parser.parse_args()
    for kind in options.kinds.split(","):
        make_data, typical_size = KINDS[kind]
        jobs = FLOW_JOBS if make_data is make_orbit else JOBS
        cells = {name: [] for name in jobs if name.startswith(tuple(options.jobs.split(",")))}
        sizes = [round(scale * typical_size) for scale in SCALES]
        for row_count in sizes:
            with TemporaryDirectory() as directory:
                for seed, file in enumerate(FILES):
                    np.save(Path(directory, file), make_data(row_count, seed))
                for name, row in cells.items():
                    row.append(measure_job(name, jobs[name], Path(directory)))
        header = [f"{kind}: s (GB)", *(f"{row_count:,} rows" for row_count in sizes)]
        rows = [[name, *row] for name, row in cells.items()]
        print(f"\n{format_table(header, rows)}", flush=True)


if __name__ == "__main__":
    main()
