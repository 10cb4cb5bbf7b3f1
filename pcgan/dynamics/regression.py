"""Training of interpolants and flow maps: residuals are minimised, or passed to a critic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pcgan.dynamics.networks import Regressor
from pcgan.gan.factories import create_trainer
from pcgan.gan.recipe import Recipe
from pcgan.models.layers import build_mlp
from pcgan.training.callbacks import ValidationCallback
from pcgan.training.loop import Budget, Callback, Progress, train
from pcgan.training.trainer import Batch, LossTerm


def default_recipe(adversarial: bool) -> Recipe:
    """The settings that `recipe=` replaces; change a few with `dataclasses.replace`.

    >>> default_recipe(adversarial=True).gan
    'r3gan'
    """
    learning_rate, momentum = (4e-3, 0.0) if adversarial else (1e-2, 0.9)
    return Recipe(
        width=64,
        depth=3,
        batch_size=256,
        generator_rate=learning_rate,
        critic_rate=learning_rate,
        betas=(momentum, 0.99),
        decay=0.9,
        average=0.02,
        smoothing=0.3,
        validate_every=200,
    )


class Prediction(NamedTuple):
    """A batch with the generator's outputs, all of unit scale."""

    inputs: Tensor
    targets: Tensor
    outputs: Tensor
    residuals: Tensor  # for each constraint, a block of columns like `outputs`


@dataclass
class RegressionTask(ABC):
    """A `BatchSource` that trains a generator on its own batches."""

    recipe: Recipe
    budget: Budget
    adversarial: bool
    noise: Tensor | None  # the scale of real residuals; if None, the critic gets no residuals

    def prepare_step(self, step: int) -> None:  # noqa: B027
        """Does the work of `step` that needs no generator."""

    @abstractmethod
    def predict_batch(self, generator: Any) -> Prediction: ...

    def draw_batches(self, generator: nn.Module) -> tuple[Batch, Batch]:
        inputs, targets, outputs, residuals = self.predict_batch(generator)
        if not self.adversarial:
            return Batch(targets, inputs), Batch(residuals, inputs)
        real, fake = [inputs, targets], [inputs, outputs]
        if self.noise is not None:
            # The geometric mean of the noise and an untrained generator's error, which is 1.
            scale = self.noise.sqrt().repeat(residuals.shape[1] // outputs.shape[1])
            real.append((scale * torch.randn_like(residuals)).asinh())
            fake.append((residuals / scale).asinh())
        return Batch(targets, torch.cat(real, 1)), Batch(outputs, torch.cat(fake, 1))

    def train_generator(
        self,
        generator: nn.Module,
        compute_score: Callable[[Any], float],
        schedule: Callable[[Progress], float],
        callbacks: Sequence[Callback],
        seed: int,
    ) -> Progress:
        """Trains `generator`, and leaves it with the weights of the lowest `compute_score`."""
        recipe, critic = self.recipe, None
        terms = {"error": LossTerm(lambda fake: fake.values.square().mean(), 1)}
        if self.adversarial:
            self.prepare_step(0)
            feature_count = self.draw_batches(generator)[0].features.shape[1]
            critic, terms = build_mlp(feature_count, recipe.width, recipe.depth, 1).float(), {}
        trainer = create_trainer(generator, critic, terms, self, recipe)
        validation = ValidationCallback(
            trainer, torch.no_grad()(compute_score), recipe.validate_every, recipe.tie
        )
        progress = train(trainer, self.budget, schedule, [validation, *callbacks], seed=seed)
        generator.load_state_dict(progress.best_state)
        return progress


def compute_residual_noise(accuracy: Tensor, regressor: Regressor, row_count: int) -> Tensor:
    """The normalised noise on real residuals: `accuracy`, or 1/√row_count where that is 0."""
    noise = regressor.normalize_difference(accuracy)
    return noise.where(noise > 0, row_count**-0.5).float()
