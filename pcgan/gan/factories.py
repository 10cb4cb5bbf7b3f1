"""The parts of the training loop that a `Recipe` configures, for any networks and batches."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from pcgan.gan.recipe import Gan, Recipe
from pcgan.models.generator import Generator
from pcgan.training import objectives
from pcgan.training.ema import EMA
from pcgan.training.flow_trainer import FlowTrainer
from pcgan.training.optimizer import Optimizer
from pcgan.training.schedules import LearningRateSchedule
from pcgan.training.split import DataSplit
from pcgan.training.trainer import BatchSource, GANTrainer, LossTerm

OBJECTIVES: dict[Gan, Callable[[Recipe], objectives.Objective]] = {
    "r3gan": lambda recipe: objectives.R3GAN(recipe.smoothing),
    "standard": lambda _: objectives.Objective(),
    "wgan": lambda recipe: objectives.WGAN(recipe.clip),
    "wgan-gp": lambda recipe: objectives.WGANGP(recipe.gradient_penalty),
    "sngan": lambda _: objectives.SNGAN(),
}


def create_trainer(
    generator: nn.Module,
    critic: nn.Module | None,
    terms: Mapping[str, LossTerm],
    source: BatchSource,
    recipe: Recipe,
    *,
    decayed_parameters: Sequence[Tensor] = (),
    minimax: bool = False,
) -> GANTrainer:
    """The networks and `terms` must already be on their device."""
    objective = OBJECTIVES[recipe.gan](recipe).to(next(generator.parameters()).device)
    options, critic_optimizer = (recipe.betas, recipe.optimizer == "soap"), None
    if critic is not None:
        objective.prepare_critic(critic.train())  # first, since it may replace parameters
        critic_optimizer = Optimizer(
            critic.parameters(), recipe.critic_rate, *options, eps=recipe.eps
        )
    return GANTrainer(
        generator.train(),
        critic,
        terms,
        source,
        objective=objective,
        generator_optimizer=Optimizer(
            generator.parameters(), recipe.generator_rate, *options, decayed_parameters, recipe.eps
        ),
        critic_optimizer=critic_optimizer,
        ema=EMA(generator, recipe.average),
        balance=recipe.balance,
        minimax=minimax,
    )


def create_flow_trainer(generator: Generator, split: DataSplit, recipe: Recipe) -> FlowTrainer:
    return FlowTrainer(
        generator,
        split,
        batch_size=recipe.batch_size,
        learning_rate=recipe.generator_rate,
        precondition=recipe.optimizer == "soap",
        average=3 * recipe.average,  # it may stop early, while the learning rate is high
    )


def create_schedule(recipe: Recipe, start: float = 0.0, end: float = 1.0) -> LearningRateSchedule:
    """For a stage that spans the fractions `start` to `end` of the budget."""
    decay_fraction = recipe.decay * (end - start)
    return LearningRateSchedule(
        recipe.warm_up, decay_fraction, recipe.halve_after, end, recipe.repeat_halving
    )
