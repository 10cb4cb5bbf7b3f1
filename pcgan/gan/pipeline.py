"""`fit`: from samples to a saved run, a model and its report."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pcgan.constraints.projections import Projection, resolve_projection
from pcgan.constraints.residuals import Residual
from pcgan.data import as_dataset
from pcgan.data.conditions import as_condition
from pcgan.data.schema_file import SchemaSource
from pcgan.errors import InputError
from pcgan.gan.builder import build_trainer
from pcgan.gan.components import (
    UserComponents,
    UserTerm,
    list_user_code_options,
    restore_statistics,
)
from pcgan.gan.devices import describe_backend, select_device
from pcgan.gan.model import Model, restore_critic_transform, restore_generator
from pcgan.gan.planning import DEFAULT_BUDGET, plan_base_model
from pcgan.gan.presets import get_preset
from pcgan.gan.recipe import Recipe
from pcgan.gan.settings import RunSettings, describe_data, read_run_settings
from pcgan.gan.stages import run_stages
from pcgan.gan.tables import TableLayout, select_learned_columns
from pcgan.models.generator import Generator
from pcgan.precision import use_default_precision
from pcgan.preprocessing.conditions import assign_column_types
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.progress import ProgressDisplay
from pcgan.stats import Statistics, StatisticSet
from pcgan.storage.run_directory import RunDirectory, write_json
from pcgan.training import distributed
from pcgan.training.checkpoints import CheckpointCallback
from pcgan.training.features import FeatureExtractor
from pcgan.training.loop import Budget, Callback, Progress
from pcgan.training.row_selection import MIN_ROWS, RowSelection
from pcgan.training.seeding import seed_rng
from pcgan.training.signals import defer_signals
from pcgan.training.split import DataSplit
from pcgan.training.trainer import GANTrainer
from pcgan.training.validator import Validator
from pcgan_kernels import Backend


def fit(
    real: Any,
    statistics: Statistics | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    condition: Any = None,
    sample_weight: Any = None,
    schema: SchemaSource | None = None,
    project: str | Projection | None = None,
    residual: Residual | None = None,
    generator: nn.Module | None = None,
    critic: nn.Module | None = None,
    terms: Mapping[str, UserTerm] | None = None,
    preset: str | None = None,
    recipe: Recipe | None = None,
    backend: Backend = "auto",
    device: str | torch.device | None = None,
    resume: bool = False,
    report: bool = True,
    quiet: bool = False,
    watch: Callback | None = None,
    source: Mapping[str, Any] | None = None,
) -> Model:
    """Trains a generator of samples like `real`, whose statistics are distributed like theirs.

    Args:
        real: `[N, ...]`: an array, a tensor, a data frame, an HDF5 dataset or a `Dataset`.
        statistics: As for `StatisticsLoss.fit`. By default, chosen for the kind of data.
        out: A new directory for the run. Without one, nothing is kept.
        steps: How long to train. Such a run is reproducible bit for bit on one CPU.
        minutes: How long to train instead. By default 1, or 2 to 10 for a convolutional flow.
        condition: Class labels (integers or text) or continuous values: `[N]`, `[N, columns]`,
            a data frame or a dict of columns.
        sample_weight: `[N]` non-negative weights. Samples follow the weighted distribution.
        schema: For a table, a TOML file or a dict that overrides parts of the inferred schema.
        project: Maps every generated batch onto a constraint: a function, or `"max_abs"`.
        residual: From a batch to each sample's violation of a constraint, which the critic sees.
        generator: Your own network, from noise (and the encoded condition) to the data's units.
        critic: Your own network, from samples (and the encoded condition and residual) to scores.
        terms: Your own losses of a generated batch, by their names in `recipe.terms`.
        preset: `"paper-waves"` or `"paper-icecube"`: the paper's recipe, statistics and steps,
            for those of them that are not given.
        device: By default CUDA if it is available, else the CPU.
        resume: Continues the run in `out`, with its recipe, its seed and, unless given, its
            budget. Pass the same data, and any functions and networks of your own, again.
        report: Whether to end by comparing the model with held-out data.
        quiet: Prints nothing.
        watch: A callback that receives the `Progress` after every step.
        source: Plain values for `settings.json` that say where the data came from.

    >>> real = torch.randn(200, 3)
    >>> fit(real, steps=2, report=False, quiet=True).sample(5, seed=0).shape
    (5, 3)
    """
    data, condition = as_dataset(real), None if condition is None else as_condition(condition)
    weights = None if sample_weight is None else _validate_weights(sample_weight, len(data))
    with (
        use_default_precision(),
        torch.inference_mode(False),
        distributed.join_process_group(select_device(device)) as device,
        _lock_run(out, resume) as run,
    ):
        # The settings: the arguments, completed from the saved run or the preset.
        saved, budget = read_run_settings(run) if resume else None, DEFAULT_BUDGET
        if saved:
            data = as_dataset(data, kind=saved["data"]["kind"] if data.shape[1:] else None)
            statistics, budget = restore_statistics(saved, statistics), Budget(**saved["budget"])
        elif preset is not None:
            defaults = get_preset(preset)
            recipe, budget = recipe or defaults.recipe, Budget(defaults.steps)
            statistics = defaults.statistics if statistics is None else statistics
        has_statistics = statistics is not None
        statistics = StatisticSet(data.default_statistics if statistics is None else statistics)
        project = resolve_projection(project)
        settings = RunSettings(
            source=source or {},
            components=UserComponents(
                statistics, generator, critic, project, residual, terms or {}
            ),
            seed=seed,
            budget=budget if steps is None and minutes is None else Budget(steps, minutes),
            recipe=(recipe or Recipe()).resolve_defaults(data.sample_size),
            data=describe_data(data, condition, weights),
        )
        settings = settings.restore(saved) if saved else settings

        # The column types, and the rows and columns to train on.
        if condition is not None:
            condition = assign_column_types(condition, settings.recipe.continuous)
        if not saved:
            selection = RowSelection.fit(data, condition)
            left_out = selection.list_left_out(weights)
            layout = TableLayout.fit(data, schema, left_out, settings.components, settings.recipe)
            settings = replace(settings, row_selection=selection, table=layout)
        data = select_learned_columns(data, settings.table)
        settings = replace(settings, components=settings.components.name_columns(data.columns))
        max_values, selection = settings.recipe.values_in_memory, settings.row_selection
        split = DataSplit(data, condition, settings.seed, max_values, selection, weights)

        # The transforms, the base model, the critic and the terms.
        if not saved:
            settings = plan_base_model(split, settings, device, has_statistics)
        display = ProgressDisplay(quiet or distributed.get_rank() > 0)
        restored = restore_generator(run, saved, generator, project) if saved else None
        transform = restore_critic_transform(run) if saved else None
        trainer, features = _set_up_trainer(
            split, settings, backend, device, restored, transform, display
        )

        # Training: the base model if it is a flow, and then the refiner.
        ema_generator, validator = cast(Generator, trainer.ema.module), Validator(split, features)
        schema_text = settings.table.format_toml() if settings.table else None
        checkpoints = CheckpointCallback(run, trainer, settings.to_dict(ema_generator), schema_text)
        progress = checkpoints.restore_checkpoint() if saved else Progress()
        with defer_signals(progress), checkpoints.explain_divergence(is_persistent=out is not None):
            run_stages(trainer, settings, progress, validator, checkpoints, display, watch)
            if progress.budget_fraction < 1 and out is not None:
                options = [f"--resume {run.path}", *list_user_code_options(checkpoints.settings)]
                hint = " and the same ".join(options)
                display.log(f"Saved at step {progress.step}; continue with {hint}")

        # The best generator, and its report.
        ema_generator.load_state_dict(progress.best_state or ema_generator.state_dict())
        model = Model(ema_generator, checkpoints.settings)
        if report and checkpoints.is_writer and progress.budget_fraction >= 1:
            step = progress.best_step or progress.step
            display.log(f"Scoring the generator of step {step} on held-out data")
            model.report = validator.create_report(
                ema_generator, checkpoints.history.read_columns()
            )
            if out is not None:
                with checkpoints.explain_write_error():
                    model.report.save(run.report_path)
                    write_json(run.scores_path, model.report.to_dict())
        return model


@contextmanager
def _lock_run(out: str | os.PathLike[str] | None, resume: bool) -> Iterator[RunDirectory]:
    """The directory `out`, or else a temporary one. Of several processes, rank 0 holds the lock."""
    if resume and out is None:
        raise InputError("resume is True, but out is None; pass the run's directory as out=")
    with ExitStack() as stack:
        run = RunDirectory(stack.enter_context(TemporaryDirectory()) if out is None else out)
        stack.enter_context(distributed.enter_on_first_rank(run.lock(resume=resume)))
        yield run


def _validate_weights(sample_weight: Any, row_count: int) -> NDArray[np.float64]:
    weights = as_dataset(sample_weight, kind="table", source="sample_weight").require_complete()
    if len(weights) != row_count or weights.sample_size != 1:
        raise InputError(
            f"sample_weight has shape {list(weights.shape)}; give one for each of {row_count} rows"
        )
    values = weights[:].ravel().astype(np.float64)
    if (values < 0).any():
        raise InputError(
            f"{(values < 0).mean():.2%} of sample_weight is negative, and a generator needs "
            "probabilities; resample the events to positive weights"
        )
    if (count := np.count_nonzero(values)) < MIN_ROWS:
        raise InputError(f"sample_weight is positive in {count} rows; training needs {MIN_ROWS}")
    return values


def _set_up_trainer(
    split: DataSplit,
    settings: RunSettings,
    backend: Backend,
    device: torch.device,
    generator: Generator | None,
    transform: CoordinateTransform | None,
    display: ProgressDisplay,
) -> tuple[GANTrainer, FeatureExtractor]:
    """`build_trainer` under the run's seed, with a log of what is about to be trained."""
    data, recipe, backend_name = split.data, settings.recipe, describe_backend(backend, device)
    if backend == "triton" and device.type == "cuda":
        backend = "auto"  # still Triton there, but the terms are first fitted on the CPU
    display.log(f"Data: {len(data):,} × {list(data.shape[1:])}, of kind {data.kind}")
    for line in settings.table.schema.format_summary() if settings.table else ():
        display.log(f"  {line}")
    if split.selection.outliers:
        display.log(split.selection.describe_outliers())
    display.log("Setting up (the first run ever also compiles the kernels, for about 20 s)")
    if settings.plan:
        display.log(f"Generator: {settings.plan.name}, {settings.plan.reason}")
    with seed_rng(settings.seed, device):
        trainer, features = build_trainer(split, settings, backend, device, generator, transform)
    extractor, encoder = features.statistics, features.condition_encoder
    if split.condition is not None and encoder is not None:
        display.log(f"Condition: {encoder.describe_columns(split.condition.names)}")
    display.log(
        f"{'Matching' if recipe.terms else 'No constraint; scoring'}: "
        f"{', '.join(extractor.statistics.functions)} ({len(extractor.names)} in all)"
    )
    if extractor.left_out:
        display.log(f"Left out as constant: {', '.join(extractor.left_out)}")
    display.log(f"Backend: {backend_name if recipe.terms else 'none needed'}, on {device}")
    return trainer, features
