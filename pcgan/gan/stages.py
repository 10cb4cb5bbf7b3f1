"""The stages of training: the base model if it is a flow, and then adversarial refinement."""

from dataclasses import dataclass, replace
from typing import Any, cast

from pcgan.gan.factories import create_schedule
from pcgan.gan.graph_policy import select_cuda_graph
from pcgan.gan.recipe import Recipe
from pcgan.gan.settings import RunSettings
from pcgan.models.base import BaseModel
from pcgan.models.conv_refiner import RefinedConvFlow
from pcgan.models.flow import RefinedFlow
from pcgan.models.generator import Generator
from pcgan.progress import ProgressDisplay
from pcgan.training import distributed
from pcgan.training.callbacks import ProgressCallback, ValidationCallback
from pcgan.training.checkpoints import CheckpointCallback
from pcgan.training.loop import Callback, Progress, Trainer, train
from pcgan.training.sampler import FlowBatchSampler
from pcgan.training.trainer import GANTrainer
from pcgan.training.validator import Validator, has_extended_validation

_FLOW_FRACTION_WITH_OBJECTIVE = 0.6  # of the budget, with a user's statistics or constraints
_FLOW_TOLERANCE = 0.001
_FLOW_VALIDATION_STEPS = frozenset(round(1.5**power) for power in range(6, 18))
_MIN_REFINER_GAIN = 0.15
_MIN_MIXTURE_GAIN = 0.05


@dataclass(frozen=True)
class _Stage:
    trainer: Trainer
    validation: ValidationCallback
    start_fraction: float = 0.0


def run_stages(
    trainer: GANTrainer,
    settings: RunSettings,
    progress: Progress,
    validator: Validator,
    checkpoints: CheckpointCallback,
    display: ProgressDisplay,
    user_callback: Callback | None,
) -> None:
    """Trains to the end of the budget. If that was raised, an earlier stage may continue."""
    recipe, budget = settings.recipe, settings.budget
    cuda_graph, notice = select_cuda_graph(recipe, settings.components, trainer.device)
    if notice:
        display.log(notice)
    if budget.compute_fraction(progress) >= 1:
        display.log(f"The budget is used up by step {progress.step}; raise it to train further")
    callbacks: list[Callback] = [checkpoints, ProgressCallback(display)]
    callbacks += [user_callback] if user_callback else []
    with display:
        for stage in _list_stages(trainer, settings, validator):
            end_fraction = stage.validation.end_fraction
            if not progress.stop and budget.compute_fraction(progress) < end_fraction:
                _enter_stage(stage, trainer, progress)
                train(
                    stage.trainer,
                    budget,
                    create_schedule(recipe, stage.start_fraction, end_fraction),
                    [stage.validation, *callbacks],
                    seed=settings.seed,
                    progress=progress,
                    cuda_graph=cuda_graph,
                    end_fraction=end_fraction,
                )
    if trainer.base_trainer and progress.budget_fraction >= 1:
        outcome = "keeps" if _is_refined(trainer, progress) else "drops"
        display.log(f"Validation {outcome} the refiner")
    checkpoints.save_checkpoint(progress)
    distributed.wait_for_all_ranks()  # so that each of them can load the run


def _list_stages(trainer: GANTrainer, settings: RunSettings, validator: Validator) -> list[_Stage]:
    recipe, has_objective = settings.recipe, settings.components.has_objective
    validation = ValidationCallback(
        trainer,
        validator.compute_score,
        recipe.validate_every,
        recipe.tie,
        validator.early_steps if isinstance(trainer.generator.network, BaseModel) else (),
        validator.has_collapsed if recipe.restart_when_flat else None,
    )
    if (base_trainer := trainer.base_trainer) is None:
        # The score cannot see what a user's term or residual gains; a wider tie is a request too.
        components = settings.components
        is_scored = not (components.terms or components.residual) and recipe.tie <= Recipe.tie
        if is_scored and has_extended_validation(trainer.generator):
            validation = replace(validation, min_gain=_MIN_MIXTURE_GAIN)
        return [_Stage(trainer, validation)]
    flow_fraction = cast(RefinedFlow[Any], trainer.generator.network).flow_fraction
    base_validation = ValidationCallback(
        trainer,
        lambda _: base_trainer.compute_validation_loss(),
        recipe.validate_every,
        max(_FLOW_TOLERANCE, base_trainer.estimate_validation_noise()),
        _FLOW_VALIDATION_STEPS,
        end_fraction=_FLOW_FRACTION_WITH_OBJECTIVE if has_objective else flow_fraction,
    )
    # The score cannot see all that a user's objective gains, so a tie keeps the refiner there.
    tolerance = recipe.tie if has_objective else -_MIN_REFINER_GAIN
    validation = replace(validation, tolerance=tolerance, extra_steps=(), has_collapsed=None)
    if isinstance(trainer.generator.network, RefinedConvFlow):
        source = cast(FlowBatchSampler, trainer.source)
        validation = replace(
            validation,
            compute_score=lambda generator: validator.score_samples(
                source.refine_held_out(generator), by_classifier=not has_objective
            ),
            tolerance=recipe.tie if has_objective else 0.0,
        )
    return [
        _Stage(base_trainer, base_validation),
        _Stage(trainer, validation, base_validation.end_fraction),
    ]


def _enter_stage(stage: _Stage, trainer: GANTrainer, progress: Progress) -> None:
    """A new stage starts from the best generator so far, and scores it in its own way."""
    is_base_stage = stage.trainer is trainer.base_trainer
    is_new = is_base_stage != progress.is_base_stage
    if is_new:
        progress.is_base_stage, progress.scores = is_base_stage, []
        for generator in (trainer.generator, trainer.ema.module) if progress.best_state else ():
            generator.load_state_dict(progress.best_state)
    if isinstance(trainer.source, FlowBatchSampler) and not is_base_stage:
        trainer.source.draw_flow_samples(cast(Generator, trainer.generator))
    if is_new and progress.best_state:
        progress.scores.append(stage.validation.compute_score(trainer.ema.module))


def _is_refined(trainer: GANTrainer, progress: Progress) -> bool:
    return not progress.is_base_stage and progress.best_step > progress.base_steps
