"""Measures both error rates of the report, on seeded synthetic data.

    python -m bench.calibration [--only NAME,NAME] [--trials 40] [--max-rows N] [--seed 0]

It grades pairs of fresh samples from one distribution, which should match, and samples with a
planted fault, which should not. The exit code is 1 if over 2% of the pairs fail, or if a fault is
found in under 95% of its trials.
"""

import argparse
import sys
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import pcgan
from pcgan.data import waves

ROW_COUNT = 5000
# Real and generated counts. Training ends with several times more generated rows than real ones.
PAIR_SIZES = [
    *3 * [(100, 100), (100, 1000), (300, 2400), (1000, 1000), (1000, 8000)],
    *[(2000, 200), (5000, 5000), (5000, 5000), (20_000, 20_000), (100_000, 100_000)],
]


def draw_normal(rng, count):
    return rng.normal(size=(count, 5))


def draw_log_normal(rng, count):
    return np.exp(rng.normal(size=(count, 4)).cumsum(1))


def draw_power_laws(rng, count):
    columns = [rng.standard_cauchy(count), rng.pareto(0.7, count), rng.standard_t(2, count)]
    return np.column_stack(columns)


def draw_discrete(rng, count):
    codes = rng.choice([11, 13, 22, 211, 321], count, p=[0.5, 0.3, 0.15, 0.045, 0.005])
    counts = rng.poisson(3, count)
    return np.c_[codes, counts, rng.binomial(counts, 0.5), rng.zipf(2.5, count)].astype(float)


def draw_sparse(rng, count):
    table = rng.lognormal(size=(count, 6)) * (rng.random((count, 6)) < [1, 1, 0.7, 0.3, 0.05, 0.01])
    table[rng.random(count) < 0.01, 0] = -999
    return table.round(2)


def draw_near_singular(rng, count):
    mixing = np.random.default_rng(0).normal(size=(4, 12))
    return rng.normal(size=(count, 4)) @ mixing + np.geomspace(1e-6, 0.05, 12) * rng.normal(
        size=(count, 12)
    )


def draw_related(rng, count):
    start, (low, high) = 1.7e9 + 3.15e7 * rng.random(count), np.sort(rng.normal(size=(2, count)), 0)
    hours, minutes = rng.integers(24, size=count), rng.integers(60, size=count)
    columns = {"start": start, "end": start + rng.gamma(3, 100, count), "low": low, "high": high}
    return pd.DataFrame(
        columns | {"hours": hours, "minutes": minutes, "total": minutes + 60 * hours}
    )


def draw_particles(rng, count):
    momenta = 30 * rng.normal(size=(count, 3))
    energy = np.sqrt(np.square(momenta).sum(1) + 0.1)
    return pd.DataFrame(np.c_[energy, momenta].round(4), columns=["E", "px", "py", "pz"])


def draw_typed(rng, count):
    size = rng.normal(size=count)
    columns = {
        "size": size,
        "metal": np.array(["tin", "lead", "zinc"])[
            np.digitize(size + rng.normal(size=count), [0, 1])
        ],
        "site": [f"site {index}" for index in rng.zipf(1.5, count) % 300],
        "is_valid": rng.random(count) < 0.9,
        "code": rng.choice([11, 13, 22, 130, 211], count),
        "depth": np.where(
            rng.random(count) < np.where(size > 0, 0.3, 0.02), np.nan, rng.random(count)
        ),
    }
    return pd.DataFrame(columns)


def draw_waves(rng, count):
    return waves(count, int(rng.integers(2**31)))[:, ::2]


def draw_pulses(rng, count):
    time = np.arange(64) - rng.uniform(16, 40, (count, 1))
    pulses = np.exp(-time.clip(0) / 4) / (1 + np.exp(-2 * time)) * rng.lognormal(0, 0.5, (count, 1))
    return pulses + 0.03 * rng.normal(size=pulses.shape)


def draw_smooth_fields(rng, count):
    return 5 * gaussian_filter(rng.normal(size=(count, 12, 12)), (0, 1.5, 1.5), mode="wrap")


def draw_sparse_fields(rng, count):
    return (np.exp(draw_smooth_fields(rng, count)) - 1).clip(0).round(1)


DISTRIBUTIONS = {
    "normal": draw_normal,
    "log-normal": draw_log_normal,
    "power laws": draw_power_laws,
    "discrete": draw_discrete,
    "zeros and sentinels": draw_sparse,
    "near-singular": draw_near_singular,
    "related columns": draw_related,
    "particles": draw_particles,
    "text and missing values": draw_typed,
    "weighted": draw_normal,
    "waves": draw_waves,
    "pulses": draw_pulses,
    "smooth fields": draw_smooth_fields,
    "sparse fields": draw_sparse_fields,
}


def evaluate_fresh_pair(name, rng, real_count, fake_count):
    real, fake = (DISTRIBUTIONS[name](rng, count) for count in (real_count, fake_count))
    if name != "weighted":
        return pcgan.evaluate(real, fake)
    fake[:, 0] += 0.5  # which these weights do to the real rows
    return pcgan.evaluate(real, fake, sample_weight=np.exp(0.5 * real[:, 0]))


class Fault(NamedTuple):
    draw_samples: Callable
    plant_fault: Callable  # (rng, real, fake): changes them, and may return options for `evaluate`
    finding: str  # text that the summary must contain
    counts: tuple[int, int] = (ROW_COUNT, ROW_COUNT)
    verdict: str = "differs"


def assign_values(index, compute_value):
    """Return a function that sets `fake[index]` to `compute_value(rng, fake[index])`."""

    def plant_fault(rng, real, fake):
        cells = fake.loc if isinstance(fake, pd.DataFrame) else fake
        cells[index] = compute_value(rng, cells[index])

    return plant_fault


def widen_durations(rng, real, fake):
    fake["end"] = fake["start"] + rng.gamma(1 / 3, 900, len(fake))  # with the same mean


def invert_bounds(rng, real, fake):
    fake.loc[:149, ["low", "high"]] = fake.loc[:149, ["high", "low"]].to_numpy(copy=True)


def copy_rows(fraction, noise=0.0, duplicate_fraction=0.0, is_held_out=False):
    def plant_fault(rng, real, fake):
        training = rng.normal(size=real.shape) if is_held_out else real
        duplicate_count, count = int(duplicate_fraction * len(real)), int(fraction * len(fake))
        training[:duplicate_count] = training[len(real) - duplicate_count :]
        fake[:count] = training[rng.choice(len(real), count)]
        fake[:count] += noise * rng.normal(size=fake[:count].shape)
        return {"training": training} if is_held_out else None

    return plant_fault


def make_statistic_undefined(rng, real, fake):
    fake[:10, 0] *= -1
    return {"statistics": {"root": lambda x: x[:, 0].sqrt()}}


def ignore_weights(rng, real, fake):
    return {"sample_weight": np.exp(0.3 * real[:, 0])}


def shuffle_values(rng, values):
    return rng.permutation(np.asarray(values))


def draw_mixed_scales(rng, count):
    factor = rng.normal(size=(count, 1))
    return np.exp(0.3 * (factor + rng.normal(size=(count, 30)))) * np.resize([10, 1000, 0.1, 1], 30)


def draw_lookup(rng, count):
    keys = rng.integers(4, size=count)
    metals = np.array(["tin", "lead", "zinc", "gold"])
    return pd.DataFrame({"metal": metals[keys], "number": np.array([50, 82, 30, 79])[keys]})


def draw_uniform(rng, count):
    return rng.random((count, 5))


def randomize_phases(rng, fields):
    noise = np.fft.fft2(rng.normal(size=fields.shape))
    noise[:, 0, 0] = 1
    return np.fft.ifft2(np.abs(np.fft.fft2(fields)) * noise / np.abs(noise)).real


FAULTS = {
    "10 of 2,000 log-normal rows are −1e6": Fault(
        draw_log_normal,
        assign_values(np.s_[:10, 0], lambda rng, x: -1e6),
        "10 rows lie far outside",
        (2000, 2000),
    ),
    "1% lie just outside [0, 1]": Fault(
        draw_uniform,
        assign_values(np.s_[:50, 0], lambda rng, x: 1 + x / 100),
        "outside the data's range",
    ),
    "the top 1% are clipped": Fault(
        draw_normal, assign_values(np.s_[:, 0], lambda rng, x: x.clip(max=2.33)), "columns[0]"
    ),
    "one of 30 spreads is halved, with 57 real rows": Fault(
        draw_mixed_scales,
        assign_values(np.s_[:, 2], lambda rng, x: (x + x.mean()) / 2),
        "columns[2]",
        (57, 1000),
    ),
    "one column is shifted by 0.2σ": Fault(
        draw_normal, assign_values(np.s_[:, 0], lambda rng, x: x + 0.2), "columns[0]"
    ),
    "durations have three times the spread": Fault(draw_related, widen_durations, "end − start"),
    "3% break high ≥ low": Fault(draw_related, invert_bounds, "high > low"),
    "totals are off by ±1": Fault(
        draw_related,
        assign_values(np.s_[:, "total"], lambda rng, x: x + rng.choice([-1, 1], len(x))),
        "total = 60 × hours + minutes",
    ),
    "energies are off the mass shell by 0.1%": Fault(
        draw_particles,
        assign_values(np.s_[:, "E"], lambda rng, x: x * rng.normal(1, 0.001, len(x))),
        "E²",
    ),
    "0.5% hold a code that does not exist": Fault(
        draw_typed, assign_values(np.s_[:24, "code"], lambda rng, x: 12), "code = 12"
    ),
    "0.5% hold a label that does not exist": Fault(
        draw_typed, assign_values(np.s_[:24, "metal"], lambda rng, x: "gold"), "metal = gold"
    ),
    "1% have a number drawn apart from its label": Fault(
        draw_lookup,
        assign_values(np.s_[:49, "number"], shuffle_values),
        "a pair of values that the data lacks",
    ),
    "a category is independent of its cause": Fault(
        draw_typed, assign_values(np.s_[:, "metal"], shuffle_values), "classifier can "
    ),
    "missing values are independent of their cause": Fault(
        draw_typed,
        assign_values(np.s_[:, "depth"], shuffle_values),
        "classifier can ",
        verdict="close",
    ),
    "a sentinel in 1% is smeared": Fault(
        draw_sparse,
        assign_values(np.s_[:, 0], lambda rng, x: x + (x == -999) * rng.random(len(x))),
        "columns[0] = -999",
    ),
    "a statistic is undefined on 0.2%": Fault(
        draw_log_normal, make_statistic_undefined, "root is undefined"
    ),
    "the weights are ignored": Fault(draw_normal, ignore_weights, "columns[0]"),
    "1% are verbatim copies": Fault(draw_normal, copy_rows(0.01), "are copies"),
    "the same, with 1% duplicates in the training data": Fault(
        draw_normal, copy_rows(0.01, duplicate_fraction=0.01), "are copies"
    ),
    "the same, with held-out real rows": Fault(
        draw_normal, copy_rows(0.01, duplicate_fraction=0.01, is_held_out=True), "are copies"
    ),
    "2% are copies with noise of 0.01σ": Fault(draw_normal, copy_rows(0.02, 0.01), "are copies"),
    "2% of 2,000 pulses are copies with noise": Fault(
        draw_pulses, copy_rows(0.02, 0.003), "are copies", (2000, 2000)
    ),
    "10% of 2,000 pulses are reversed in time": Fault(
        draw_pulses,
        assign_values(np.s_[:200], lambda rng, x: x[:, ::-1]),
        "slope skewness",
        (2000, 2000),
    ),
    "1,000 fields have the right spectrum but random phases": Fault(
        draw_sparse_fields,
        assign_values(np.s_[:], randomize_phases),
        "classifier can ",
        (1000, 1000),
    ),
}


def evaluate_fault(fault, rng):
    real, fake = (fault.draw_samples(rng, count) for count in fault.counts)
    options = fault.plant_fault(rng, real, fake) or {}
    return pcgan.evaluate(real, fake, **options)


def create_rng(name, trial, seed):
    return np.random.default_rng([zlib.crc32(name.encode()), trial, seed])


def log_findings(name, trial, report):
    lines = report.summary().partition("\n\n")[0].splitlines()[1:]
    failed = [line for line in lines if line.split()[0] in ("close", "differs")]
    print(f"{name}, trial {trial}, {report.sample_counts}:", *failed, sep="\n", file=sys.stderr)


def measure_false_positives(names, max_row_count, seed):
    """Print a table, and return the fraction of all pairs that fail."""
    print("| Distribution | Pairs | Graded worse than matches |\n|---|---|---|")
    sizes, total = [size for size in PAIR_SIZES if max(size) <= max_row_count], 0
    for name in names:
        failure_count = 0
        for trial, size in enumerate(sizes):
            report = evaluate_fresh_pair(name, create_rng(name, trial, seed), *size)
            if report.verdict != "matches":
                failure_count += 1
                log_findings(name, trial, report)
        print(f"| {name} | {len(sizes)} | {failure_count} |", flush=True)
        total += failure_count
    print(f"| all | {len(names) * len(sizes)} | {total} |\n")
    return total / max(1, len(names) * len(sizes))


def measure_detection(names, trial_count, seed):
    """Print a table, and return the lowest fraction of trials in which a fault is found."""
    print(f"| Planted fault | Found, of {trial_count} | And named |\n|---|---|---|")
    lowest = 1.0
    for name in names:
        found_count = named_count = 0
        for trial in range(trial_count):
            report = evaluate_fault(FAULTS[name], create_rng(name, trial, seed))
            is_found = report.verdict != "matches"
            is_named = is_found and FAULTS[name].finding in report.summary()
            found_count, named_count = found_count + is_found, named_count + is_named
            if not is_named:
                log_findings(name, trial, report)
        print(f"| {name} | {found_count} | {named_count} |", flush=True)
        lowest = min(lowest, found_count / trial_count)
    return lowest


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="parts of the names to run, with commas")
    parser.add_argument("--trials", type=int, default=40, help="per fault; 0 skips the faults")
    parser.add_argument("--max-rows", type=int, default=100_000, help="0 skips the fresh pairs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    distributions, faults = (
        [name for name in names if any(part in name for part in options.only.split(","))]
        for names in (DISTRIBUTIONS, FAULTS)
    )
    false_rate = measure_false_positives(distributions, options.max_rows, options.seed)
    detection_rate = measure_detection(faults * bool(options.trials), options.trials, options.seed)
    return int(false_rate > 0.02 or detection_rate < 0.95)


if __name__ == "__main__":
    sys.exit(main())
