"""Scores generators of signals and fields on rows that they were not trained on.

    python -m bench.signals --data DIRECTORY [--only nbody,rain] [--generators auto,mixture]

A quarter of the rows (5,000 at most) is held out, and as many are generated. The AUC is that of
boosted trees on `signal_features`, cross-validated over three folds. A flow is also scored on the
same noise without its refiner. "Nearer" is as in `bench.tables`.
"""

import argparse
import copy
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import torch

import pcgan
from bench.signal_features import compute_features
from bench.simulations import simulate_filaments, simulate_pulses, simulate_showers
from bench.tables import compute_auc, compute_nearer_fraction
from pcgan.data import waves
from pcgan.gan import Recipe
from pcgan.models.conv_refiner import RefinedConvFlow
from pcgan.training import loop

MAX_HELD_OUT = 5000
# The file or the simulation, and the minutes of training.
CASES = {
    "waves": (waves, 1),
    "heartbeats": ("ecg_beats.npy", 2),
    "radio": ("askaryan.npy", 2),
    "pulses": (simulate_pulses, 2),
    "nbody": ("nbody_density_32.npy", 3),
    "rain": ("rain_32.npy", 3),
    "relief": ("etopo20_patches.npy", 2),
    "showers": (lambda: simulate_showers()[0], 3),
    "filaments": (simulate_filaments, 3),
}


def split_samples(name, directory, seed):
    """The training rows and the held-out rows."""
    source = CASES[name][0]
    real = source() if callable(source) else np.load(directory / source)
    real = real[np.random.default_rng(seed).permutation(len(real))]
    count = min(len(real) // 4, MAX_HELD_OUT)
    return real[count:], real[:count]


def score_samples(held_out, fake):
    return compute_auc(*(pd.DataFrame(compute_features(x, held_out)) for x in (held_out, fake)))


def remove_refiner(model):
    model = copy.deepcopy(model)
    for parameter in model.generator.network.mlp[-1].parameters():
        torch.nn.init.zeros_(parameter)
    return model


def score_generator(name, generator_name, seed, options):
    training, held_out = split_samples(name, options.data, seed)
    start = loop.perf_counter()
    model = pcgan.fit(
        training,
        options.match and options.match.split(","),
        recipe=Recipe(generator=generator_name),
        minutes=options.minutes or CASES[name][1],
        project="max_abs" if name == "radio" else None,
        seed=seed,
        report=False,
        quiet=not options.verbose,
        out=options.runs and options.runs / f"{name}-{generator_name}-{seed}",
    )
    seconds, start = loop.perf_counter() - start, loop.perf_counter()
    fake = model.sample(len(held_out), seed=seed)
    rate = len(held_out) / (loop.perf_counter() - start)
    auc = unrefined_auc = score_samples(held_out, fake)
    if isinstance(model.generator.network, RefinedConvFlow):
        unrefined_auc = score_samples(held_out, remove_refiner(model).sample(len(fake), seed=seed))
    tables = (pd.DataFrame(x.reshape(len(x), -1)) for x in (training, held_out, fake))
    scores = auc, unrefined_auc, compute_nearer_fraction(*tables), seconds, rate
    return model.settings["network"], scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the data directory")
    parser.add_argument("--only", default=",".join(list(CASES)[:6]), help=", ".join(CASES))
    parser.add_argument("--generators", default="auto", help="also flow, mixture")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--minutes", type=float, help="instead of each case's")
    parser.add_argument("--match", help="instead of the default statistics")
    parser.add_argument("--runs", type=Path, help="keeps the runs in this directory")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    loop.perf_counter = process_time if options.cpu_time else perf_counter
    print("| Data | Generator | AUC | Without the refiner | Nearer | Seconds | Samples/s |")
    for name in options.only.split(","):
        for generator_name in options.generators.split(","):
            seeds = map(int, options.seeds.split(","))
            runs = [score_generator(name, generator_name, seed, options) for seed in seeds]
            networks, scores = zip(*runs, strict=True)
            (*fractions, seconds, rate), stds = np.mean(scores, 0), np.std(scores, 0)
            cells = [f"{mean:.3f} ± {std:.3f}" for mean, std in zip(fractions, stds, strict=False)]
            cells = [
                name,
                ", ".join(sorted(set(networks))),
                *cells,
                f"{seconds:.0f}",
                f"{rate:,.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
