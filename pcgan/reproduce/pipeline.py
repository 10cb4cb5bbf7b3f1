"""From an experiment's name to its tables and plots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import Any

from pcgan.data import Dataset, as_dataset, waves
from pcgan.errors import InputError, require_choice
from pcgan.gan import Progress
from pcgan.gan.devices import select_device
from pcgan.models.paper import require_signal_length
from pcgan.progress import ProgressDisplay
from pcgan.reproduce.experiments import EXPERIMENTS, Scale, Variant, VariantSet, get_scale
from pcgan.reproduce.results import read_result
from pcgan.reproduce.runner import SCORED_SAMPLES, Runner
from pcgan.reproduce.tables import VariantResults, format_table
from pcgan.training.callbacks import ProgressCallback


@dataclass(frozen=True)
class Section:
    """An experiment's results on one data set."""

    title: str
    scale_description: str
    results: VariantResults
    columns: Sequence[str]
    notes: Sequence[str]
    plots: list[Path] = field(default_factory=list)

    def format_text(self) -> str:
        table = format_table(self.results, self.columns) if self.columns else ""
        footer = "\n".join(filter(None, [*self.notes, *(f"Plot: {path}" for path in self.plots)]))
        return "\n\n".join(filter(None, [f"{self.title}\n{self.scale_description}", table, footer]))

    def to_dict(self) -> dict[str, Any]:
        variants = {
            variant.name: {
                "runs": [run.values or {"failure": run.failure} for run in runs],
                "published": variant.published,
            }
            for variant, runs in self.results
        }
        header = {"title": self.title, "scale": self.scale_description}
        return header | {"variants": variants, "plots": [str(path) for path in self.plots]}


def run_experiment(
    name: str,
    pulses: Dataset | None,
    out: Path,
    scale: Scale,
    only: Sequence[str] | None,
    user_variants: Sequence[Variant],
    device_name: str | None,
) -> Iterator[Section]:
    """Trains the runs that `out` lacks, and yields a section for each data set."""
    require_choice("experiment", name, EXPERIMENTS)
    experiment, display, device = EXPERIMENTS[name], ProgressDisplay(), select_device(device_name)
    if not experiment.columns:  # a plot shows one run of each variant
        scale = replace(scale, seeds=1)
    sets = [entry for entry in experiment.sets if pulses is not None or not entry.needs_data]
    if not sets:
        raise InputError(f"{name} needs radio pulses; pass a file of them as --data")
    if pulses is not None:
        if not any(variant_set.needs_data for variant_set in sets):
            raise InputError(f"--data is {pulses.source}, but {name} uses the waves; omit --data")
        pulses = as_dataset(pulses, kind="signal")
        require_signal_length(pulses.shape[1:])
    if len(sets) < len(experiment.sets):
        display.log("Skipping the radio pulses, which need --data")

    for variant_set in sets:
        variants = _select_variants(variant_set, only, user_variants)
        data_name = "pulses" if variant_set.needs_data else "waves"
        real = as_dataset(pulses if variant_set.needs_data else waves(scale.waves))
        runner = Runner(real, variant_set, scale, out, device)
        title = f"{name}: {experiment.title}, on {len(real):,} {data_name}"
        description = _describe_scale(runner) if variants else "No training."
        display.log(f"{title}. {description}")
        results = _train_missing_runs(runner, variants, display)
        notes = _list_notes(variant_set, experiment.columns)
        section = Section(title, description, results, experiment.columns, notes)
        for kind in experiment.plots:
            from pcgan.reproduce.plots import write_plot

            section.plots.append(out / f"{name}-{data_name}-{kind}-{scale.name}.png")
            write_plot(kind, runner, results, f"{title}\n{description}", section.plots[-1])
        yield section


def _select_variants(
    variant_set: VariantSet, only: Sequence[str] | None, user_variants: Sequence[Variant]
) -> list[Variant]:
    names, user_names = ([v.name for v in group] for group in (variant_set.variants, user_variants))
    if not names and (user_names or only):
        raise InputError("this figure shows no models; omit --only and --variants")
    if duplicates := set(names) & set(user_names):
        raise InputError(f"the experiment has a variant {min(duplicates)!r}; rename yours")
    for name in only or ():
        require_choice("variant", name, names + user_names)
    return [*(v for v in variant_set.variants if only is None or v.name in only), *user_variants]


def _train_missing_runs(
    runner: Runner, variants: Sequence[Variant], display: ProgressDisplay
) -> VariantResults:
    seeds = range(runner.scale.seeds)
    # Reversed, so that an error in the user's variants appears before hours of other runs.
    jobs = list(product(seeds, reversed(variants)))
    results = {(v.name, seed): read_result(runner.get_directory(v, seed)) for seed, v in jobs}
    missing = [(seed, variant) for seed, variant in jobs if not results[variant.name, seed]]
    if jobs:
        display.log(f"Runs to train: {len(missing)} of {len(jobs)}, into {runner.out}")
    for index, (seed, variant) in enumerate(missing):
        display.log(f"[{index + 1}/{len(missing)}] {variant.name}, seed {seed}")
        with display:
            callback = EstimateCallback(display, len(missing) - index)
            result = results[variant.name, seed] = runner.train_variant(variant, seed, callback)
        if result.failure:
            display.log(result.failure)
    return [(v, [run for seed in seeds if (run := results[v.name, seed])]) for v in variants]


@dataclass
class EstimateCallback:
    """Shows a run's progress and, once its speed is known, the time for all remaining runs."""

    display: ProgressDisplay
    run_count: int

    def __call__(self, progress: Progress) -> None:
        if progress.step >= 10 and progress.seconds >= 1 and self.run_count > 1:
            seconds = progress.seconds * (self.run_count / progress.budget_fraction - 1)
            duration = timedelta(seconds=round(seconds))
            self.display.log(f"At this speed, training all {self.run_count} takes {duration}")
            self.run_count = 0
        ProgressCallback(self.display)(progress)


def _describe_scale(runner: Runner) -> str:
    scale, equal_time = runner.scale, runner.variant_set.equal_time
    is_published = scale == get_scale(full=True) and not equal_time
    prefix = "The paper's scale" if is_published else "Not the paper's scale"
    length = f"{scale.seconds:g} s a run" if equal_time else f"{scale.steps:,} steps"
    seeds = f"{scale.seeds} seed{'s' * (scale.seeds > 1)}"
    return f"{prefix}: {scale.description}, {length}, {seeds}, on {runner.device.type}."


def _list_notes(variant_set: VariantSet, columns: Sequence[str]) -> list[str]:
    if "hours" in columns:
        return ["Extrapolated from the steps that were run. The paper used an RTX 3060 Ti."]
    conventions = "equations" if variant_set.equal_time else "conventions for its tables"
    scoring = f"Mean ± standard deviation over the seeds, of {SCORED_SAMPLES:,} samples each"
    return [f"{scoring}, by the paper's {conventions}.", variant_set.note] if columns else []
