"""Trains the mixture on five data sets, and checks the results against their targets.

    python bench/quality.py --data DIRECTORY [--only waves,ecg] [--seeds 3] [--no-constraint]

Each run draws 20,000 samples, which are scored against the whole file. Finished runs are kept in
`--results` and skipped next time. The exit code is 1 if a mean misses its target.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import pcgan
from pcgan.data import read, waves
from pcgan.evaluation import Scorer
from pcgan.gan import Recipe
from pcgan.stats import StatisticSet
from pcgan.training import loop

SAMPLE_COUNT = 20_000
FOUR_VECTORS = ["E1", "px1", "py1", "pz1", "E2", "px2", "py2", "pz2"]


def compute_mass(x):
    """The invariant mass of a pair of four-vectors."""
    pair = x[:, :4] + x[:, 4:]
    return (pair[:, 0] ** 2 - pair[:, 1:].square().sum(1)).clamp_min(1e-6).sqrt()


def compute_metrics(real, fake, statistics, paper=False):
    return asdict(Scorer(real, statistics, paper=paper)(fake))


def compute_muon_metrics(real, fake, statistics):
    """The mass is one of the classifier's features. It is cross-validated on balanced classes."""
    rows = torch.from_numpy(np.concatenate([real[:], fake[: len(real)]]))
    auc = cross_val_score(
        HistGradientBoostingClassifier(early_stopping=False),
        StatisticSet(statistics)(rows).numpy(),
        np.arange(len(rows)) < len(real),
        scoring="roc_auc",
        cv=StratifiedKFold(4, shuffle=True, random_state=0),
    )
    return {
        "columns": Scorer(real, "columns")(fake).v_c,
        "mass": Scorer(real, compute_mass)(fake).v_c,
        "auc": auc.mean(),
    }


@dataclass(frozen=True)
class Case:
    file: str | None
    statistics: object
    upper_bounds: dict[str, float]
    lower_bounds: dict[str, float] = field(default_factory=dict)
    compute_scores: Callable = compute_metrics
    columns: list[str] | None = None
    project: str | None = None


CASES = {
    "waves": Case(
        None,
        "spectrum",
        {"frechet": 80, "v_c": 0.04, "v_f": 0.04},
        {"f1": 0.98},
        partial(compute_metrics, paper=True),
    ),
    "ecg": Case("ecg_beats.npy", "spectrum", {"v_c": 0.05, "frechet": 0.3}),
    "askaryan": Case("askaryan.npy", "extrema", {"v_c": 0.08}, project="max_abs"),
    "cms": Case(
        "Zmumu_Run2011A_masses.csv",
        ["columns", compute_mass],
        {"columns": 0.06, "mass": 0.08, "auc": 0.56},
        compute_scores=compute_muon_metrics,
        columns=FOUR_VECTORS,
    ),
    # Its target is relative: half the V_c of the runs without the constraint.
    "etopo": Case("etopo20_patches.npy", None, {}),
}
# The file of each case's condition, and the index of the condition in it.
CONDITIONS = {"ecg": ("ecg_classes.npy", ...), "askaryan": ("askaryan_params.npy", np.s_[:, 1])}


def load_data(case, data_directory):
    return waves() if case.file is None else read(data_directory / case.file, case.columns)


def train_model(case, real, **options):
    options = {"project": case.project, "report": False, "quiet": True} | options
    options["recipe"] = replace(options.get("recipe", Recipe()), generator="mixture")
    return pcgan.fit(real, case.statistics, **options)


def run_case(case, data_directory, seed, constrained, minutes):
    real = load_data(case, data_directory)
    start, progress_log = process_time(), []
    recipe = Recipe() if constrained else Recipe(terms={})
    options = {"recipe": recipe, "seed": seed, "minutes": minutes}
    model = train_model(case, real, watch=progress_log.append, **options)
    cost = {"steps": progress_log[-1].step, "cpu_seconds": process_time() - start}
    cost["kept_step"] = progress_log[-1].best_step
    return case.compute_scores(real, model.sample(SAMPLE_COUNT, seed=seed), case.statistics) | cost


def print_scores(options, **fit_options):
    """One seed of each case and, with a report, whether that finds copies of training rows."""
    for name in options.only:
        case, real = CASES[name], load_data(CASES[name], options.data)
        model = train_model(case, real, **fit_options)
        scores = case.compute_scores(real, model.sample(SAMPLE_COUNT, seed=0), case.statistics)
        copies = f"copies={model.report.copies.share.grade!r}" if model.report else ""
        print(name, *(f"{key} {value:.3f}" for key, value in scores.items()), copies)


def score_each_bin(case, real, condition, term, seed, minutes):
    recipe = Recipe(terms={term: Recipe().terms["statistics"]})
    model = train_model(case, real, recipe=recipe, seed=seed, minutes=minutes, condition=condition)
    fake = model.sample(len(real), seed=seed, condition=condition)
    report = pcgan.evaluate(real, fake, case.statistics, condition=condition)
    return {
        entry["label"]: entry["v_c"] for entry in report.to_dict()["conditions"] if entry["v_c"]
    }


def compare_conditions(options):
    """V_c in each bin or class when the statistics are matched there, and when they are pooled.

    It must be at most half the pooled one, or within 1.5 times the floor.
    """
    missed_count = 0
    for name in (name for name in options.only if name in CONDITIONS):
        case, (file, index) = CASES[name], CONDITIONS[name]
        real, condition = load_data(case, options.data), np.load(options.data / file)[index]
        matched, pooled = (
            [
                score_each_bin(case, real, condition, term, seed, options.minutes)
                for seed in range(options.seeds)
            ]
            for term in ("statistics", "pooled")
        )
        for label, first_result in matched[0].items():
            matched_values, pooled_values = (
                np.array([r[label]["value"] for r in runs]) for runs in (matched, pooled)
            )
            meets_target = matched_values.mean() <= max(
                pooled_values.mean() / 2, 1.5 * first_result["floor"]
            )
            missed_count += not meets_target
            print(
                f"{name}, {label}: {matched_values.mean():.3f} ± {matched_values.std():.3f},",
                f"pooled {pooled_values.mean():.3f} ± {pooled_values.std():.3f},",
                f"floor {first_result['floor']:.3f}  {'meets' if meets_target else 'MISSES'}",
            )
    return missed_count


COMPARISONS = {
    "warm-start": partial(print_scores, steps=1, report=True),
    "conditions": compare_conditions,
    "joint": lambda options: print_scores(
        options, recipe=Recipe(loss={"joint": True}), minutes=options.minutes
    ),
}


def print_summary(results):
    """Prints mean ± standard deviation over the seeds, and returns how many targets are missed."""
    missed_count, groups = 0, defaultdict(list)
    for result in results:
        groups[result["case"], result["constrained"]].append(result["scores"])
    for name, constrained in product(CASES, (True, False)):
        if not (scores := groups[name, constrained]):
            continue
        upper_bounds, lower_bounds = CASES[name].upper_bounds, CASES[name].lower_bounds
        if name == "etopo" and groups[name, False]:
            upper_bounds = {"v_c": np.mean([row["v_c"] for row in groups[name, False]]) / 2}
        print(f"{name}{'' if constrained else ', no constraint'} ({len(scores)} seeds)")
        for metric in scores[0]:
            values = np.array([row[metric] for row in scores if metric in row])
            line = f"  {metric:8} {values.mean():.4g} ± {values.std():.2g}"
            for sign, targets in ((1, upper_bounds), (-1, lower_bounds)):
                if constrained and metric in targets:
                    meets_target = sign * values.mean() <= sign * targets[metric]
                    line += f"  {'meets' if meets_target else 'MISSES'} {targets[metric]:.3g}"
                    missed_count += not meets_target
            print(line)
    return missed_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the data directory; without it, only the waves")
    parser.add_argument("--only", default=",".join(CASES), help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, help="instead of the default time")
    parser.add_argument("--no-constraint", action="store_true", help="also run without it")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time: for one thread on a busy machine"
    )
    parser.add_argument("--results", type=Path, default=Path("runs/quality.jsonl"))
    parser.add_argument("--compare", choices=COMPARISONS, help="run this instead")
    options = parser.parse_args()
    options.only = options.only.split(",")
    if unknown := set(options.only) - set(CASES):
        parser.error(f"unknown data {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if options.cpu_time:
        loop.perf_counter = process_time
    if options.compare:
        if not options.data:
            parser.error("--compare needs --data")
        return 1 if COMPARISONS[options.compare](options) else 0

    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    results = [result for result in results if result["minutes"] == options.minutes]
    constraints = (True, False) if options.no_constraint else (True,)
    for constrained, seed, name in product(constraints, range(options.seeds), options.only):
        key = {"case": name, "seed": seed, "constrained": constrained}
        is_finished = any(key.items() <= result.items() for result in results)
        if is_finished or (CASES[name].file and not options.data):
            continue
        scores = run_case(CASES[name], options.data, seed, constrained, options.minutes)
        results.append(key | {"minutes": options.minutes, "scores": scores})
        with options.results.open("a") as file:
            print(json.dumps(results[-1]), file=file)
        print(results[-1], file=sys.stderr)
    return 1 if print_summary(results) else 0


if __name__ == "__main__":
    sys.exit(main())
