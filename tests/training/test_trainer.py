import math

import pytest
import torch
from torch import nn

from pcgan.gan import Recipe
from pcgan.gan.factories import OBJECTIVES, create_schedule, create_trainer
from pcgan.models.layers import build_mlp
from pcgan.training.callbacks import ValidationCallback
from pcgan.training.loop import Budget, train
from pcgan.training.trainer import Batch, LossTerm


class LinearSource:
    """Real samples are 2 + z / 2."""

    def prepare_step(self, step):
        pass

    def draw_batches(self, generator):
        z = torch.randn(128, 1)
        real, fake = 2 + z / 2, generator(z)
        return Batch(real, real.flip(0)), Batch(fake, fake, condition=z)


def make_trainer(generator=None, terms=None, **recipe):
    torch.manual_seed(0)
    generator, critic = generator or nn.Linear(1, 1), build_mlp(1, 4, 1, 1)
    return create_trainer(generator, critic, terms or {}, LinearSource(), Recipe(**recipe))


def run_steps(trainer, step_count, callbacks=(), rate_factor=1):
    train(trainer, Budget(step_count), lambda _: rate_factor, callbacks)
    return trainer


@pytest.mark.parametrize("gan", OBJECTIVES)
def test_each_objective_learns(gan):
    recipe = Recipe(gan, generator_rate=0.03, critic_rate=0.02, warm_up=10, gradient_penalty=0.1)
    trainer = create_trainer(nn.Linear(1, 1), build_mlp(1, 16, 2, 1), {}, LinearSource(), recipe)
    train(trainer, Budget(steps=250), create_schedule(recipe))
    assert trainer.ema.module.bias.item() == pytest.approx(2, abs=0.3)


def test_the_loop_trains_without_a_critic_and_stops_by_its_schedule():
    error = LossTerm(lambda fake: (fake.values - 2 - fake.condition / 2).square().mean(), 1)
    recipe = Recipe(generator_rate=0.05)
    trainer = create_trainer(nn.Linear(1, 1), None, {"error": error}, LinearSource(), recipe)

    def compute_score(layer):
        return math.hypot(layer.bias.item() - 2, layer.weight.item() - 0.5)

    progress = train(
        trainer,
        Budget(steps=1000),
        lambda progress: float(min(progress.scores, default=1) > 0.05),
        [ValidationCallback(trainer, compute_score, interval=10, tolerance=0.15)],
    )
    assert progress.step == progress.best_step < 200
    assert progress.best_state["bias"].item() == pytest.approx(2, abs=0.05)


def test_balance_scales_a_term_to_its_ratio_to_the_adversarial_gradient():
    factors = []
    for units in (1, 1e6):
        term = LossTerm(lambda fake, units=units: units * fake.values.mean(), 0.5)
        trainer = run_steps(make_trainer(terms={"mean": term}), 1)
        adversarial_norm, term_norm = trainer.gradient_norms * trainer.loss_factors
        assert term_norm / adversarial_norm == pytest.approx(0.5)
        factors.append(trainer.loss_factors[1].item() * units)
    assert factors[0] == pytest.approx(factors[1], rel=1e-4)


def test_a_restart_also_redraws_weights_under_a_spectral_norm():
    trainer = create_trainer(
        nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 4)), {}, None, Recipe(gan="sngan")
    )
    before = [weight.clone() for weight in trainer.critic.parameters()]
    trainer.reinitialize()
    assert not any(map(torch.equal, before, trainer.critic.parameters()))


def test_a_budget_in_minutes_uses_the_clock(fit, table, monkeypatch):
    clock, steps = iter(range(0, 10**6, 10)), []
    monkeypatch.setattr("pcgan.training.loop.perf_counter", lambda: next(clock))
    fit(table, minutes=1, watch=lambda progress: steps.append(progress.step))
    assert steps == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("gan", "weight"), [("r3gan", "smoothing"), ("wgan-gp", "gradient_penalty")]
)
def test_the_penalty_reaches_the_critic(gan, weight):
    def compute_critic_gradient(value):
        trainer = run_steps(make_trainer(gan=gan, **{weight: value}), 1)
        return trainer.critic_optimizer.squares[0].sqrt().norm()

    assert compute_critic_gradient(1e4) > 100 * compute_critic_gradient(0)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_balanced_term_can_outweigh_the_adversarial_loss(sign):
    term = LossTerm(lambda fake: sign * 1e-6 * fake.values.mean(), 10)
    trainer = make_trainer(terms={"mean": term})
    before = trainer.generator.bias.item()
    assert sign * (run_steps(trainer, 1).generator.bias.item() - before) < 0


def test_the_schedule_scales_both_learning_rates():
    def compute_updates(rate_factor):
        trainer = make_trainer()
        parameters = trainer.generator.bias, trainer.critic[0].bias
        before = torch.cat(parameters).detach()
        run_steps(trainer, 1, rate_factor=rate_factor)
        return torch.cat(parameters).detach() - before

    torch.testing.assert_close(compute_updates(0.25), compute_updates(1) / 4, rtol=1e-3, atol=0)


def test_each_step_draws_new_random_numbers():
    latents = set()

    def record_latent(fake):
        latents.add(fake.condition[0].item())
        return fake.values.mean()

    run_steps(make_trainer(terms={"mean": LossTerm(record_latent, 1)}), 5)
    assert len(latents) == 5


def test_the_ema_averages_parameters_and_copies_buffers():
    generator, biases = nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 1)), []
    trainer = make_trainer(generator, average=1, generator_rate=0.1)  # the mean of all steps
    run_steps(trainer, 5, [lambda _: biases.append(generator[1].bias.item())])
    average = trainer.ema.module
    assert average[1].bias.item() == pytest.approx(sum(biases) / 5, abs=1e-6)
    assert average[0].running_mean == generator[0].running_mean != 0
