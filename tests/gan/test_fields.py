"""Signals and fields through `fit`, with the convolutional flow."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp, skew

import pcgan
from bench.simulations import simulate_filaments, simulate_pulses, simulate_showers
from pcgan.data import as_dataset, waves
from pcgan.gan import Recipe
from pcgan.gan.components import UserComponents
from pcgan.gan.planning import DEFAULT_BUDGET, plan_base_model
from pcgan.gan.settings import RunSettings
from pcgan.stats import StatisticSet
from pcgan.training.loop import Budget
from pcgan.training.split import DataSplit

SMALL_FLOW = {"generator": "flow", "width": 32, "batch_size": 64}


def fit_flow(real, *statistics, recipe=None, **options):
    recipe = Recipe(**SMALL_FLOW | (recipe or {}))
    return pcgan.fit(real, *statistics, recipe=recipe, **{"report": False, "quiet": True} | options)


def plan_run(real, budget=DEFAULT_BUDGET, device="cpu"):
    split = DataSplit(as_dataset(real), None, seed=0, max_values=10**7)
    components = UserComponents(StatisticSet("total"))
    settings = RunSettings({}, {}, components, 0, budget, Recipe())
    return plan_base_model(split, settings, torch.device(device), has_statistics=False)


def test_auto_gives_noisy_structure_to_the_flow_and_a_manifold_to_the_mixture():
    for real, minutes in ((simulate_pulses(1000), 2), (simulate_filaments(200), 3)):
        settings = plan_run(real)
        assert (settings.plan.name, settings.budget.minutes) == ("conv-flow", minutes)
        assert {"increments", "minkowski"} & settings.components.statistics.functions.keys()
        assert f"trains for {minutes} minutes" in settings.plan.reason
    settings = plan_run(waves(10_000))
    assert (settings.plan.name, settings.budget.minutes) == ("mixture", 1)
    assert plan_run(simulate_pulses(1000), Budget(steps=50)).plan.name == "mixture"


def test_a_given_budget_is_kept_and_a_larger_one_or_a_gpu_widens_the_flow():
    real, minute = simulate_pulses(300), replace(DEFAULT_BUDGET)
    assert plan_run(real, minute).budget.minutes == 1
    width = plan_run(real, minute).plan.width
    assert plan_run(real, Budget(minutes=60)).plan.width > width
    assert plan_run(real, minute, "cuda").plan.width > width


def test_pulses_at_random_times_rise_fast_and_decay_slowly():
    real = simulate_pulses(2000, 32)
    fake = fit_flow(real, steps=400, recipe={"batch_size": 256}).sample(500, seed=0)
    # Any Gaussian has increments without skew.
    expected, actual = (np.median(skew(np.diff(x), 1)) for x in (real, fake))
    assert expected > 0.7
    assert actual == pytest.approx(expected, rel=0.25)
    assert ks_2samp(fake.argmax(1), real.argmax(1)).statistic < 0.12


def test_padding_keeps_its_lengths(rng):
    lengths = rng.integers(8, 25, 1500)
    real = rng.normal(size=(1500, 24)) * (np.arange(24) < lengths[:, None])
    is_zero = fit_flow(as_dataset(real, kind="signal"), steps=60).sample(500, seed=0) == 0
    assert (np.diff(is_zero.astype(int)) >= 0).all()
    assert ks_2samp((~is_zero).sum(1), lengths).statistic < 0.12


def test_showers_follow_the_beam_energy_and_keep_their_empty_cells():
    real, energy = simulate_showers(1000, (8, 5, 5))
    model = fit_flow(real, condition=energy, steps=200, recipe={"batch_size": 32})
    assert len(model.generator.network.transform.sides) == 3
    fake = model.sample(300, condition=energy[:300], seed=0)
    fractions = fake.sum((1, 2, 3)) / energy[:300]
    assert fake.min() == 0
    assert (fake == 0).mean() == pytest.approx((real == 0).mean(), abs=0.04)
    assert ks_2samp(fractions, real.sum((1, 2, 3)) / energy).statistic < 0.1
    assert fractions.max() < 1


@pytest.mark.parametrize("options", [{}, {"residual": lambda x: 0 * x.sum((1, 2))}])
def test_a_run_resumes_and_loads_bit_for_bit(options, tmp_path):
    real = np.maximum(simulate_filaments(120, 8) - 0.3, 0)
    options = options | {"recipe": {"width": 8, "batch_size": 16}, "steps": 30}
    expected = fit_flow(real, **options).sample(20, seed=0)

    def interrupt(progress):
        progress.stop = progress.step in (10, 28)

    for resume in (False, True, True):
        fit_flow(real, out=tmp_path, resume=resume, watch=interrupt, **options)
    np.testing.assert_array_equal(pcgan.load(tmp_path).sample(20, seed=0), expected)


def test_the_refiner_matches_a_statistic_that_the_flow_has_not_learned(rng):
    """The amplitude is bimodal, and a few steps leave the flow a Gaussian."""
    real = rng.normal(size=(1500, 32)) * rng.choice([0.7, 1.4], (1500, 1))

    def compute_rms(x):
        return x.square().mean(1).sqrt()

    options = {"steps": 250, "recipe": {"width": 4}}
    real = as_dataset(real, kind="signal")
    model = fit_flow(real, compute_rms, **options)
    refined = model.sample(1000, seed=0).std(1)
    for parameter in model.generator.network.mlp[-1].parameters():
        torch.nn.init.zeros_(parameter)
    distances = [
        ks_2samp(x, real[:].std(1)).statistic for x in (refined, model.sample(1000, seed=0).std(1))
    ]
    assert distances[0] < 0.6 * distances[1]


def test_the_generator_is_differentiable_and_exports_with_any_batch_size():
    real = simulate_filaments(100, 7)
    generator = fit_flow(real, steps=4, recipe={"width": 4}).generator
    generator.network.flow.solver_steps = 2  # exporting takes time in proportion
    latent = torch.randn(5, generator.latent_size, requires_grad=True)
    assert torch.autograd.grad(generator(latent).sum(), latent)[0].abs().sum() > 0
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(generator, (latent[:3].detach(),), dynamic_shapes=shapes)
    torch.testing.assert_close(program.module()(latent), generator(latent), atol=1e-4, rtol=0)
