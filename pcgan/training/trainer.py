"""One step of adversarial training."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from pcgan.loss.balancer import compute_total_norm, update_factors
from pcgan.serialization import StoredModule, stored_as
from pcgan.training import distributed
from pcgan.training.distributed import compute_mean_gradients
from pcgan.training.ema import EMA
from pcgan.training.flow_trainer import FlowTrainer
from pcgan.training.objectives import Objective
from pcgan.training.optimizer import Optimizer

_NORM_DECAY = 0.95


class Batch(NamedTuple):
    """Real or generated samples, with all that the critic and the loss terms need of them."""

    values: Tensor
    features: Tensor  # the critic's input
    statistics: Tensor | None = None
    condition: Tensor | None = None  # a generated batch has that of its real batch


class BatchSource(Protocol):
    def prepare_step(self, step: int) -> None:
        """Does whatever needs the host or the disk before `step`."""

    def draw_batches(self, generator: nn.Module) -> tuple[Batch, Batch]:
        """A real batch and a generated one, without synchronising with the device."""


class LossTerm(StoredModule):
    """A part of the generator's loss beside the adversarial one.

    Args:
        compute_loss: From a generated batch to a scalar.
        weight: A factor on the loss or, with balancing, its gradient's norm relative to the
            adversarial one.
        state: The module that `compute_loss` calls, if it has state to move and to save.
    """

    state: nn.Module | None = stored_as("state")

    def __init__(
        self, compute_loss: Callable[[Batch], Tensor], weight: float, state: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.compute_loss, self.weight, self.state = compute_loss, weight, state


class GANTrainer(StoredModule):
    """All that training changes, from parts on one device. Its `state_dict` resumes it exactly.

    Without a critic, the generator is trained on the terms alone, at fixed weights.

    Args:
        minimax: Whether the generator minimises minus the critic's loss. That keeps the data's
            tails better than the objective's own loss, but gives a poor generator no gradient.

    Attributes:
        base_trainer: Trains the generator's base model first, if that is not fitted at once.
    """

    generator: nn.Module = stored_as("generator")
    critic: nn.Module | None = stored_as("critic")
    terms: nn.ModuleDict = stored_as("terms")
    source: BatchSource = stored_as("source")
    objective: Objective = stored_as("objective")
    generator_optimizer: Optimizer = stored_as("generator_optimizer")
    critic_optimizer: Optimizer | None = stored_as("critic_optimizer")
    ema: EMA = stored_as("ema")
    base_trainer: FlowTrainer | None = stored_as("base_trainer")
    loss_factors: Tensor = stored_as("loss_factors")
    gradient_norms: Tensor = stored_as("gradient_norms")
    loss_sums: Tensor = stored_as("loss_sums")

    def __init__(
        self,
        generator: nn.Module,
        critic: nn.Module | None,
        terms: Mapping[str, LossTerm],
        source: BatchSource,
        *,
        objective: Objective,
        generator_optimizer: Optimizer,
        critic_optimizer: Optimizer | None,
        ema: EMA,
        balance: bool,
        minimax: bool,
    ) -> None:
        super().__init__()
        self.generator, self.critic, self.terms = generator, critic, nn.ModuleDict(terms)
        self.source, self.objective, self.ema, self.minimax = source, objective, ema, minimax
        self.generator_optimizer, self.critic_optimizer = generator_optimizer, critic_optimizer
        self.base_trainer = None
        self.optimizers = list(filter(None, (generator_optimizer, critic_optimizer)))
        self.device = device = next(generator.parameters()).device
        self.balance = balance and critic is not None and bool(terms)
        self.loss_names, weights = list(terms), [term.weight for term in terms.values()]
        if critic is not None:
            self.loss_names, weights = ["critic", "generator", *terms], [1.0, *weights]
        self.loss_weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self.register_buffer("loss_factors", self.loss_weights.clone())
        self.register_buffer("gradient_norms", torch.zeros_like(self.loss_weights))
        self.register_buffer("loss_sums", torch.zeros(len(self.loss_names), device=device))

    def prepare_step(self, step: int, rate_factor: float) -> None:
        self.source.prepare_step(step)
        for optimizer in self.optimizers:
            optimizer.prepare_step(step, rate_factor)
        self.ema.prepare_step(step)

    def step(self, apply_regularization: bool) -> None:
        """Updates the critic, then the generator, on one batch."""
        real, fake = self.source.draw_batches(self.generator)
        critic_losses, losses = [], []
        if self.critic is not None and self.critic_optimizer is not None:
            critic, objective, optimizer = self.critic, self.objective, self.critic_optimizer
            real_scores, fake_scores, penalty = objective.run_critic(
                critic, real.features, fake.features.detach(), apply_regularization
            )
            loss = objective.compute_critic_loss(real_scores, fake_scores)
            gradients = compute_mean_gradients(loss + penalty, optimizer.weights)
            optimizer.step(gradients, apply_regularization)
            objective.constrain_critic(critic)
            critic_losses.append(loss)
            scores = real_scores.detach(), critic(fake.features)
            if self.minimax:
                losses.append(-objective.compute_critic_loss(*scores))
            else:
                losses.append(objective.compute_generator_loss(*scores))
        losses += [cast(LossTerm, term).compute_loss(fake).float() for term in self.terms.values()]

        optimizer = self.generator_optimizer
        if apply_regularization and self.balance:
            gradients = self._balance_gradients(losses)
        else:
            total = torch.stack(losses) @ self.loss_factors
            gradients = compute_mean_gradients(total, optimizer.weights)
        optimizer.step(gradients, apply_regularization)
        self.ema.step()
        self.loss_sums += torch.stack(critic_losses + losses).detach()

    def _balance_gradients(self, losses: Sequence[Tensor]) -> Sequence[Tensor]:
        """The total gradient, after scaling each term's to its weight times the adversarial one."""
        weights = self.generator_optimizer.weights
        gradients = [compute_mean_gradients(loss, weights, retain_graph=True) for loss in losses]
        norms = torch.stack([compute_total_norm(gradient) for gradient in gradients])
        update_factors(
            self.loss_factors, self.gradient_norms, norms, self.loss_weights, _NORM_DECAY
        )
        total = list(gradients[0])
        for gradient, factor in zip(gradients[1:], self.loss_factors[1:], strict=True):
            total = list(torch._foreach_add(total, torch._foreach_mul(list(gradient), factor)))
        return total

    @torch.no_grad()
    def reinitialize(self) -> None:
        """Draws new weights for both networks, and clears the optimisers' moments."""
        for network in filter(None, (self.generator, self.critic)):
            for layer in network.modules():
                with parametrize.cached():  # so that a spectral norm's weight is reset too
                    getattr(layer, "reset_parameters", lambda: None)()
                    if parametrize.is_parametrized(layer, "weight"):
                        original = layer.get_parameter("parametrizations.weight.original")
                        original.copy_(cast(Tensor, layer.weight))
        for optimizer in self.optimizers:
            optimizer.reset_moments()
        self.loss_sums.zero_()
        distributed.broadcast_state(self)
