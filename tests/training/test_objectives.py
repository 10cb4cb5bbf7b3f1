import numpy as np
import pytest
import torch
from torch import nn

from pcgan import InputError
from pcgan.gan import Recipe
from pcgan.gan.factories import OBJECTIVES
from pcgan.models.layers import build_mlp

REAL, FAKE = np.array([1.0, -2.0]), np.array([0.5, 3.0])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("gan", "critic", "generator"),
    [
        ("standard", -np.log(sigmoid(REAL) * (1 - sigmoid(FAKE))), -np.log(sigmoid(FAKE))),
        ("r3gan", -np.log(sigmoid(REAL - FAKE)), -np.log(sigmoid(FAKE - REAL))),
        ("wgan", 2.25, -1.75),
        ("wgan-gp", 2.25, -1.75),
        ("sngan", 2.25, -1.75),
    ],
)
def test_losses_follow_their_formulas(gan, critic, generator):
    objective, scores = OBJECTIVES[gan](Recipe()), (torch.tensor(REAL), torch.tensor(FAKE))
    assert objective.compute_critic_loss(*scores).item() == pytest.approx(np.mean(critic))
    assert objective.compute_generator_loss(*scores).item() == pytest.approx(np.mean(generator))


def test_sngan_penalizes_a_large_loss():
    loss = OBJECTIVES["sngan"](Recipe()).compute_critic_loss(
        torch.tensor([53.0]), torch.tensor([0.0])
    )
    assert loss == -53 + 3**2


def test_gradient_penalty_takes_the_norm_per_sample():
    real, fake = torch.randn(2, 1, 4), torch.randn(2, 1, 4)
    objective = OBJECTIVES["wgan-gp"](Recipe())
    assert objective.run_critic(lambda x: x.sum((1, 2)), real, fake, False)[2] == 10 * (2 - 1) ** 2
    assert (
        objective.run_critic(lambda x: 2 * x.sum((1, 2)), real, fake, False)[2] == 10 * (4 - 1) ** 2
    )


def test_r3gan_penalty_is_scaled_by_the_regularization_interval():
    objective = OBJECTIVES["r3gan"](Recipe(smoothing=0.1))
    real, fake = torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 0.0]])

    def critic(x):  # its gradient is x
        return x.square().sum(1) / 2

    assert objective.run_critic(critic, real, fake, True)[2].item() == pytest.approx(
        4 * 0.05 * (5 + 9)
    )
    assert objective.run_critic(critic, real, fake, False) == (2.5, 4.5, 0)


def test_r3gan_penalty_grows_while_the_critic_loss_is_low():
    objective, ones = OBJECTIVES["r3gan"](Recipe()), torch.ones(2, 1)

    def list_penalties(fake):
        return [
            objective.run_critic(lambda x: x[:, 0], ones, fake, True)[2].item() for _ in range(40)
        ]

    at_low_loss, at_chance = list_penalties(-ones), list_penalties(ones)
    assert at_low_loss[-1] > 10 * at_low_loss[0]
    assert at_chance[-1] < at_chance[0] / 2


def test_wgan_clips_and_sngan_normalises_every_layer():
    critic = build_mlp(4, 8, 2, 1)
    OBJECTIVES["wgan"](Recipe(clip=0.01)).constrain_critic(critic)
    assert max(p.abs().max().item() for p in critic.parameters()) == pytest.approx(0.01)
    OBJECTIVES["sngan"](Recipe()).prepare_critic(critic)
    for layer in critic[::2]:
        assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("gan", ["r3gan", "wgan-gp"])
def test_batch_norm_is_rejected_under_a_gradient_penalty(fit, table, gan):
    critic = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    with pytest.raises(InputError, match=r"batch norm.*couples the samples"):
        fit(table, critic=critic, recipe={"gan": gan})


def test_a_compiled_critic_gets_the_eager_gradients(fit, table):
    trained = []
    for wrap in (lambda critic: critic, torch.compile):
        torch.manual_seed(0)
        critic = build_mlp(3, 8, 2, 1)
        fit(table, critic=wrap(critic), recipe={"gan": "wgan-gp"})
        trained.append(critic.state_dict())
    torch.testing.assert_close(*trained, rtol=0, atol=0)
