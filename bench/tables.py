"""Scores generators of tables on rows that they were not trained on.

    python -m bench.tables --data DIRECTORY [--only magic,adult] [--generators auto,mixture]

A quarter of the rows is held out, and as many are generated. The AUC is that of boosted trees
between the two, cross-validated over three folds. "Nearer" is the fraction of generated rows that
are nearer to a training row than to a held-out one, at equal set sizes. The generators `ctgan`
and `tvae` need the package `ctgan`, which is not a dependency.
"""

import argparse
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import pcgan
from pcgan.gan import Recipe

FILES = {"magic": "magic04.data", "adult": "adult.csv.gz", "muons": "Zmumu_Run2011A_masses.csv"}
MUON_COLUMNS = ["E1", "px1", "py1", "pz1", "E2", "px2", "py2", "pz2", "M"]


def split_table(name, directory, seed):
    """The training rows and the held-out rows."""
    columns = MUON_COLUMNS if name == "muons" else None
    table = pd.read_csv(directory / FILES[name], skipinitialspace=True, usecols=columns)
    table = table.sample(frac=1, random_state=seed).reset_index(drop=True)
    return table[len(table) // 4 :].reset_index(drop=True), table[: len(table) // 4]


def list_text_columns(table):
    return list(table.select_dtypes(exclude="number"))


def compute_auc(real, fake):
    table = pd.concat([real, fake], ignore_index=True)
    table = table.astype(dict.fromkeys(list_text_columns(table), "category"))
    classifier = HistGradientBoostingClassifier(max_iter=200, early_stopping=True, random_state=0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    is_real = np.arange(len(table)) < len(real)
    return cross_val_score(classifier, table, is_real, scoring="roc_auc", cv=folds).mean()


def compute_nearer_fraction(training, held_out, fake):
    table = pd.concat([training[: len(held_out)], held_out, fake], ignore_index=True)
    numbers = table.select_dtypes("number")
    table[list(numbers)] = (numbers - numbers.mean()) / numbers.std()
    *real, generated = torch.tensor(pd.get_dummies(table).to_numpy(float)).chunk(3)
    to_training, to_held_out = (torch.cdist(generated, rows).amin(1) for rows in real)
    return ((to_held_out - to_training).sign().mean().item() + 1) / 2


def train_generator(name, table, seed, options):
    """A function from a row count to a generated table."""
    if name in ("ctgan", "tvae"):
        import ctgan

        model = {"ctgan": ctgan.CTGAN, "tvae": ctgan.TVAE}[name](epochs=options.epochs)
        model.set_random_state(seed)
        model.fit(
            table.astype(dict.fromkeys(list_text_columns(table), object)), list_text_columns(table)
        )
        return model.sample
    budget = {"steps": options.steps, "minutes": options.minutes}
    model = pcgan.fit(
        table, recipe=Recipe(generator=name), seed=seed, report=False, quiet=True, **budget
    )
    return lambda count: model.sample_dataframe(count, seed=seed)


def score_generator(data_name, generator_name, seed, options):
    training, held_out = split_table(data_name, options.data, seed)
    start = process_time()
    draw_samples = train_generator(generator_name, training, seed, options)
    training_seconds, start = process_time() - start, perf_counter()
    fake = draw_samples(len(held_out))
    rate = len(held_out) / (perf_counter() - start)
    integers = list(held_out.select_dtypes("integer"))
    fake[integers] = fake[integers].astype(float).round()
    fake = fake[list(held_out)].astype(held_out.dtypes)
    nearer = compute_nearer_fraction(training, held_out, fake)
    return compute_auc(held_out, fake), nearer, training_seconds, rate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the data directory")
    parser.add_argument("--only", default=",".join(FILES), help="default: %(default)s")
    parser.add_argument("--generators", default="auto", help="also flow, mixture, ctgan, tvae")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, help="instead of pcgan's default time")
    parser.add_argument("--steps", type=int, help="instead of pcgan's default time")
    parser.add_argument("--epochs", type=int, default=300, help="of ctgan and tvae")
    options = parser.parse_args()
    print("| Data | Generator | AUC | Nearer | CPU seconds | Rows/s |\n|---|---|---|---|---|---|")
    for data_name in options.only.split(","):
        for name in options.generators.split(","):
            scores = [score_generator(data_name, name, s, options) for s in range(options.seeds)]
            (auc, nearer, seconds, rate), auc_std = np.mean(scores, 0), np.std(scores, 0)[0]
            cells = f"{auc:.3f} ± {auc_std:.3f} | {nearer:.3f} | {seconds:.0f} | {rate:,.0f}"
            print(f"| {data_name} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
