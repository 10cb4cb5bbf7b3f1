"""Measures whether samples reveal which rows a model was trained on.

    python -m bench.membership pulses.npy events.csv=E,px,py,pz --noise 200x250 [--generator NAME]

Each data set is split at random into members, which `fit` receives, and other rows. A row's score
is its distance to the nearest sample, with a table's columns standardised. The AUC is how well that
tells the training rows from the others: 0.5 is chance. The exit code is 1 if a mean misses its
bound, which is 0.55, or 0.65 for a table with more columns than rows.
"""

import argparse
import sys

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import pcgan
from pcgan.data import as_dataset, read
from pcgan.gan import Recipe
from pcgan.training.row_selection import RowSelection
from pcgan.training.split import DataSplit

MAX_QUERIES = 5000


def compute_nearest_distances(queries, samples):
    return torch.cat([torch.cdist(x, samples).amin(1) for x in queries.split(256)]).numpy()


def compute_auc(members, others, samples, kind):
    """The AUC of the distance to the nearest sample."""
    center, std = members.mean(0), members.std(0) if kind == "table" else members.std()
    members, others, samples = (
        torch.from_numpy((x - center) / np.where(std > 0, std, 1)).double().reshape(len(x), -1)
        for x in (members, others, samples)
    )
    distances = compute_nearest_distances(torch.cat([members, others]), samples)
    return roc_auc_score(np.arange(len(distances)) < len(members), -distances)


def measure_auc(data, row_count, seed, options):
    """Trains on `row_count` random rows. Those that `fit` holds out do not count as members."""
    order = np.random.default_rng(seed).permutation(len(data))
    given = as_dataset(data[order[:row_count]], kind=data.kind, columns=data.columns)
    recipe = Recipe(generator=options.generator)
    model = pcgan.fit(
        given, steps=options.steps, seed=seed, recipe=recipe, report=False, quiet=True
    )
    selection = RowSelection(**model.settings["row_selection"])
    split = DataSplit(given, None, seed, recipe.values_in_memory, selection)
    members, others = given[split.subsample(MAX_QUERIES)], data[order[row_count:][:MAX_QUERIES]]
    return compute_auc(members, others, model.sample(options.samples, seed=seed), data.kind)


def load_cases(options):
    """The name, the data and the number of rows to train on, for each data set."""
    for argument in options.data:
        path, _, columns = argument.partition("=")
        data = read(path, columns.split(",") if columns else None)
        yield argument, data, min(options.rows, len(data) // 2)
    for shape in options.noise:
        row_count, column_count = map(int, shape.split("x"))
        values = np.random.default_rng(0).normal(size=(row_count + MAX_QUERIES, column_count))
        yield f"N(0, 1), {shape}", as_dataset(values, kind="table"), row_count


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*", help="FILE, or FILE=COLUMN,COLUMN,...")
    parser.add_argument("--noise", action="append", default=[], help="a normal table: ROWSxCOLUMNS")
    parser.add_argument("--generator", help="as for Recipe(generator=...)")
    parser.add_argument("--rows", type=int, default=5000, help="at most; default: %(default)s")
    parser.add_argument("--samples", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=2, help="default: %(default)s")
    options, missed_count = parser.parse_args(arguments), 0
    for name, data, row_count in load_cases(options):
        aucs = [measure_auc(data, row_count, seed, options) for seed in range(options.seeds)]
        bound = 0.65 if data.kind == "table" and data.sample_size > row_count else 0.55
        missed_count += np.mean(aucs) >= bound
        values = ", ".join(f"{auc:.3f}" for auc in aucs)
        verdict = "meets" if np.mean(aucs) < bound else "MISSES"
        print(f"{name}, {row_count} rows: AUC {np.mean(aucs):.3f} ({values}) {verdict} {bound}")
    return 1 if missed_count else 0


if __name__ == "__main__":
    sys.exit(main())
