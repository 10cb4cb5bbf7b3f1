"""The statistics term: a correction that gives a map's rollouts the data's distribution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from pcgan.dynamics.integrators import compute_trajectory
from pcgan.dynamics.networks import QuadraticMLP, Regressor
from pcgan.dynamics.regression import default_recipe
from pcgan.dynamics.trajectories import Trajectories
from pcgan.dynamics.validation import Validator
from pcgan.gan.factories import create_schedule, create_trainer
from pcgan.loss import StatisticsLoss
from pcgan.training.callbacks import ValidationCallback
from pcgan.training.loop import Budget, Callback, train
from pcgan.training.seeding import seed_rng
from pcgan.training.trainer import Batch, LossTerm

_MIN_ROLLOUTS, _MAX_ROLLOUTS, _BATCH_VALUES = 128, 512, 2048
_MIN_STEPS, _MAX_STEPS = 8, 32
_TRAINING_STEPS, _VALIDATION_INTERVAL = 120, 40
_LEARNING_RATE = 2e-3
_CORRECTION_WIDTH = 32
_STATISTICS_WEIGHT, _FORECAST_WEIGHT = 1.0, 0.5
_ERROR_FLOOR = 0.1  # in standard deviations; larger forecast errors count logarithmically


class RolloutSource:
    """A `BatchSource` of rollouts from the data's states, too short for gradients to explode.

    The true map leaves the attractor's distribution unchanged. One that drifts to another
    attractor already changes it within such a rollout.
    """

    def __init__(self, data: Trajectories, states: Tensor, validator: Validator) -> None:
        step_count = max(min(3 * validator.lag, _MAX_STEPS), _MIN_STEPS, validator.lag)
        step_count = min(step_count, int(data.lengths.median()) - 1)
        self.starts, self.offsets = data.find_starts(step_count), torch.arange(step_count + 1)
        self.states, self.validator = states, validator
        self.rollout_count = min(
            max(_BATCH_VALUES // states.shape[1], _MIN_ROLLOUTS), _MAX_ROLLOUTS
        )
        low, high = states.amin(0), states.amax(0)
        self.bounds = 2 * low - high, 2 * high - low

    def prepare_step(self, step: int) -> None:
        starts = self.starts[torch.randint(len(self.starts), (self.rollout_count,))]
        self.truth = self.states[starts + self.offsets[:, None]]

    def draw_batches(self, generator: nn.Module) -> tuple[Batch, Batch]:
        """The values of the generated batch are its forecast errors."""

        def compute_increment(x: Tensor) -> Tensor:  # bounded, so that a blow-up has a gradient
            return torch.clamp(x + generator(x), *self.bounds) - x

        truth, validator = self.truth, self.validator
        states = compute_trajectory(compute_increment, truth[0], len(truth) - 1)
        errors = (states - truth)[1:] / validator.regressor.input_scale
        statistics = validator.compute_statistics(states[(len(states) - validator.lag) // 3 :])
        return Batch(truth, truth), Batch(errors, states, statistics)


def _compute_forecast_loss(fake: Batch) -> Tensor:
    return (fake.values / _ERROR_FLOOR).square().mean(2).log1p().mean()


def match_statistics(
    increment: Regressor, source: RolloutSource, callbacks: Sequence[Callback], seed: int
) -> Regressor:
    """`increment` with the correction of the lowest `LongRun.distance`."""
    validator, size = source.validator, len(increment.output_scale)
    recipe = replace(default_recipe(False), generator_rate=_LEARNING_RATE, warm_up=10, average=0.1)
    corrected = increment.with_network(increment.network)
    with seed_rng(seed, validator.real.device):
        corrected.correction = QuadraticMLP(size, size, _CORRECTION_WIDTH, depth=1).double()
    # The rows of one rollout are strongly correlated, so they count as few.
    match = StatisticsLoss.fit(validator.real, batch_size=4 * source.rollout_count, seed=seed)
    terms = {
        "statistics": LossTerm(lambda fake: match(fake.statistics), _STATISTICS_WEIGHT),
        "forecast": LossTerm(_compute_forecast_loss, _FORECAST_WEIGHT),
    }
    trainer = create_trainer(corrected, None, terms, source, recipe)
    validation = ValidationCallback(
        trainer,
        lambda each: validator.evaluate_long_run(cast(Regressor, each)).distance,
        _VALIDATION_INTERVAL,
        0,
    )
    budget, schedule = Budget(_TRAINING_STEPS), create_schedule(recipe)
    progress = train(trainer, budget, schedule, [validation, *callbacks], seed=seed)
    corrected.load_state_dict(progress.best_state)
    return corrected.freeze_in_float64()
