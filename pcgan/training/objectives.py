"""The adversarial objectives: what the critic and the generator each minimise."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.parametrizations import spectral_norm
from torch.nn.utils.parametrize import is_parametrized

from pcgan.errors import InputError
from pcgan.serialization import StoredModule, stored_as
from pcgan.training import distributed

Critic: TypeAlias = Callable[[Tensor], Tensor]

REGULARIZATION_INTERVAL = 4
"""The steps from one R3GAN penalty, gradient balancing and Gram matrix update to the next."""
_TARGET_CRITIC_LOSS = 0.55  # a critic at chance level has the loss log 2 = 0.69


class Objective(StoredModule):
    """The standard GAN (Goodfellow et al. 2014), and the interface of the other objectives.

    With r and f the critic's scores of real and generated samples, the critic minimises
    −log σ(r) − log(1 − σ(f)), and the generator the non-saturating −log σ(f).

    >>> Objective().compute_generator_loss(torch.zeros(4), torch.zeros(4))
    tensor(0.6931)
    """

    def compute_critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return (softplus(-real) + softplus(fake)).mean()

    def compute_generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return softplus(-fake).mean()

    def run_critic(
        self, critic: Critic, real: Tensor, fake: Tensor, apply_regularization: bool
    ) -> tuple[Tensor, Tensor, Tensor | float]:
        """The scores of a real and a generated batch, and the critic's penalty on them."""
        return critic(real), critic(fake), 0.0

    def prepare_critic(self, critic: nn.Module) -> None:
        """Checks or modifies the critic, once, before training."""

    def constrain_critic(self, critic: nn.Module) -> None:
        """Modifies the critic after each of its updates."""


class R3GAN(Objective):
    """Huang et al. 2025: softplus(f − r) + γ/2 (‖∇r‖² + ‖∇f‖²), and softplus(r − f).

    The penalty is lazy: it is applied every `REGULARIZATION_INTERVAL` steps, and scaled by that.
    With few or large samples the critic overfits and gives the generator no gradient, so γ grows
    beyond `min_gamma` for as long as the critic's loss is below 0.55.
    """

    penalty_scale: Tensor = stored_as("penalty_scale")

    def __init__(self, min_gamma: float) -> None:
        super().__init__()
        self.min_gamma = min_gamma
        self.register_buffer("penalty_scale", torch.ones(()))

    def compute_critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return softplus(fake - real).mean()

    def compute_generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return softplus(real - fake).mean()

    def run_critic(
        self, critic: Critic, real: Tensor, fake: Tensor, apply_regularization: bool
    ) -> tuple[Tensor, Tensor, Tensor | float]:
        both = torch.cat([real, fake])
        penalty: Tensor | float = 0.0
        if apply_regularization:
            scores, gradient_norms = _score_with_gradient_norms(critic, both)
            weight = self.min_gamma * REGULARIZATION_INTERVAL * self.penalty_scale
            penalty = weight * gradient_norms.square().mean()
            (loss,) = distributed.reduce_mean([self.compute_critic_loss(*scores.detach().chunk(2))])
            self.penalty_scale.mul_((0.2 * (_TARGET_CRITIC_LOSS - loss)).exp()).clamp_(1, 1000)
        else:
            scores = critic(both)
        return scores[: len(real)], scores[len(real) :], penalty

    def prepare_critic(self, critic: nn.Module) -> None:
        _reject_batch_norm(critic)


class Wasserstein(Objective):
    """The losses f − r and −f, for a critic that a subclass keeps Lipschitz."""

    def compute_critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return (fake - real).mean()

    def compute_generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return -fake.mean()


class WGAN(Wasserstein):
    """Arjovsky et al. 2017: the critic's parameters are clipped to ±`clip`."""

    def __init__(self, clip: float) -> None:
        super().__init__()
        self.clip = clip

    @torch.no_grad()
    def constrain_critic(self, critic: nn.Module) -> None:
        for parameter in critic.parameters():
            parameter.clamp_(-self.clip, self.clip)


class WGANGP(Wasserstein):
    """Gulrajani et al. 2017: the penalty (‖∇critic(x)‖ − 1)², for x between real and generated."""

    def __init__(self, penalty_weight: float) -> None:
        super().__init__()
        self.penalty_weight = penalty_weight

    def run_critic(
        self, critic: Critic, real: Tensor, fake: Tensor, apply_regularization: bool
    ) -> tuple[Tensor, Tensor, Tensor | float]:
        t = torch.rand(len(real), *[1] * (real.ndim - 1), dtype=real.dtype, device=real.device)
        _, gradient_norms = _score_with_gradient_norms(critic, real.lerp(fake, t))
        penalty = self.penalty_weight * (gradient_norms - 1).square().mean()
        return critic(real), critic(fake), penalty

    def prepare_critic(self, critic: nn.Module) -> None:
        _reject_batch_norm(critic)


class SNGAN(Wasserstein):
    """Miyato et al. 2018: every layer of the critic has spectral norm 1.

    As in the pcGAN paper, max(0, |L| − 50)² is added to the critic's loss L.
    """

    def compute_critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        loss = super().compute_critic_loss(real, fake)
        return loss + (loss.abs() - 50).relu().square()

    def prepare_critic(self, critic: nn.Module) -> None:
        for layer in list(critic.modules()):
            has_weight = isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)
            if has_weight and not is_parametrized(layer):
                spectral_norm(layer)


def _score_with_gradient_norms(critic: Critic, x: Tensor) -> tuple[Tensor, Tensor]:
    """critic(x) and, per sample, ‖∇critic(x)‖; both differentiable in the critic's weights."""
    x = x.detach().requires_grad_()
    scores = critic(x)
    (gradient,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
    return scores, gradient.reshape(len(x), -1).norm(dim=1)


def _reject_batch_norm(critic: nn.Module) -> None:
    for name, layer in critic.named_modules():
        if isinstance(layer, _BatchNorm):
            raise InputError(
                f"critic has batch norm (layer {name!r}), which couples the samples of a batch, "
                "so a gradient penalty per sample would be wrong; use layer or group norm, or "
                "gan='sngan'"
            )
