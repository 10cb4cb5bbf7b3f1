from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import pcgan
from pcgan.cli import main
from pcgan.data import waves
from pcgan.gan import Progress, Recipe
from pcgan.gan.factories import create_schedule, create_trainer
from pcgan.gan.presets import PRESETS
from pcgan.models.paper import build_icecube_critic, build_icecube_generator
from pcgan.storage.run_directory import RunDirectory


def make_small_recipe(preset, **changes):
    return replace(PRESETS[preset].recipe, batch_size=4, **changes)


@pytest.mark.parametrize(
    ("preset", "row"),
    [
        ("paper-waves", (2e-4, 70_000, 0.005, 500, "spectrum")),
        ("paper-icecube", (5e-4, 40_000, 0.1, 2, "extrema")),
    ],
)
def test_a_preset_trains_with_table_8_and_loads(preset, row, tmp_path):
    options = {"steps": 1, "report": False, "quiet": True, "device": "cpu"}
    model = pcgan.fit(
        waves(60), preset=preset, recipe=make_small_recipe(preset), out=tmp_path, **options
    )
    recipe, (statistic,) = model.settings["recipe"], model.settings["statistics"]
    settings = recipe["critic_rate"], recipe["halve_after"], recipe["clip"]
    assert (*settings, recipe["terms"]["statistics"], statistic) == row
    np.testing.assert_array_equal(pcgan.load(tmp_path).sample(3, seed=0), model.sample(3, seed=0))


@pytest.mark.parametrize(
    ("preset", "learning_rate", "interval"),
    [("paper-waves", 2e-4, 70_000), ("paper-icecube", 5e-4, 40_000)],
)
def test_a_preset_updates_as_torch_adam_with_step_lr(preset, learning_rate, interval):
    """The gradients span eps, as a clipped critic's do. Each step stands for 10,000."""
    recipe = PRESETS[preset].recipe
    networks = [nn.Linear(1, 9, bias=False).double() for _ in range(2)]
    trainer, schedule = create_trainer(*networks, {}, None, recipe), create_schedule(recipe)
    scales = torch.logspace(-12, -4, 9, dtype=torch.float64)[:, None]
    for network, optimizer in zip(networks, trainer.optimizers, strict=True):
        expected = network.weight.detach().clone()
        reference = torch.optim.Adam([expected], learning_rate, (0.0, 0.9))
        scheduler = torch.optim.lr_scheduler.StepLR(reference, interval // 10_000, 0.5)
        for step, noise in enumerate(torch.randn(15, 9, 1, generator=torch.manual_seed(0))):
            expected.grad = scales * noise
            optimizer.prepare_step(step, schedule(Progress(10_000 * step)))
            optimizer.step([expected.grad], True)
            reference.step()
            scheduler.step()
        torch.testing.assert_close(network.weight, expected, rtol=0, atol=1e-14)


def test_the_samples_are_the_output_of_the_network():
    """The waves start at 0, which a default generator would be held to."""
    recipe = make_small_recipe("paper-icecube")
    model = pcgan.fit(waves(60), "extrema", recipe=recipe, steps=1, report=False, quiet=True)
    latent = torch.randn(3, 5, device=next(model.parameters()).device)
    torch.testing.assert_close(model(latent), model.generator.network(latent)[:, 0])


def test_a_step_runs_no_redundant_pass():
    """One pass of the generator, and three of the critic, of which the last needs no gradient of
    the critic's weights."""
    generator = build_icecube_generator((200,))
    critic, passes = build_icecube_critic((200,)), Counter()
    for name, layer in (("generator", generator[0]), ("critic", critic[-1])):
        layer.register_forward_hook(
            lambda layer, *_, name=name: passes.update([name] * torch.is_grad_enabled())
        )
        layer.weight.register_hook(lambda _, name=name: passes.update([f"{name} gradient"]))
    arguments = {
        "generator": generator,
        "critic": critic,
        "recipe": make_small_recipe("paper-icecube"),
    }
    pcgan.fit(waves(60), "extrema", steps=1, report=False, quiet=True, device="cpu", **arguments)
    assert passes == {"generator": 1, "critic": 3, "generator gradient": 1, "critic gradient": 1}


def test_constant_signals_restart_a_preset():
    generator, restarts = build_icecube_generator((200,)), []
    nn.init.zeros_(generator[-2].weight)
    recipe = make_small_recipe("paper-icecube", validate_every=2, generator_rate=0)
    model = pcgan.fit(
        waves(60),
        "extrema",
        generator=generator,
        recipe=recipe,
        steps=3,
        report=False,
        quiet=True,
        watch=lambda progress: restarts.append(progress.restart_count),
    )
    assert restarts[-1] == 1
    assert np.ptp(model.sample(4), axis=1).min() > 0


def test_the_command_combines_a_preset_with_other_options(tmp_path):
    np.save(tmp_path / "x.npy", waves(60))
    line = "--preset paper-icecube --gan sngan --no-constraint --steps 1 --device cpu"
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(tmp_path / "x.npy"), "-o", str(tmp_path / "run"), *line.split()])
    recipe = RunDirectory(tmp_path / "run").read_settings()["recipe"]
    assert (recipe["gan"], recipe["terms"], recipe["critic"]) == ("sngan", {}, "paper-icecube")


def test_invalid_arguments_are_rejected(table):
    with pytest.raises(pcgan.InputError, match=r"200 values.*\[3\]"):
        pcgan.fit(table, preset="paper-waves")
    with pytest.raises(pcgan.InputError, match="choose one of paper-waves"):
        pcgan.fit(table, preset="waves")
    with pytest.raises(pcgan.InputError, match="no weight"):
        pcgan.fit(table, terms={"user": torch.sum})


@pytest.mark.parametrize(
    "fields",
    [
        {"eps": -1e-8},
        {"network_version": 0},
        {"network_version": 3},
        {"halve_after": 0, "repeat_halving": True},
    ],
)
def test_an_invalid_field_is_named(fields):
    with pytest.raises(pcgan.InputError, match=f"^{next(iter(fields))} is"):
        Recipe(**fields)
