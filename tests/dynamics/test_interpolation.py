from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch

from pcgan.dynamics import Interpolant, default_recipe, fit_interpolant, relative_error
from pcgan.dynamics.examples import create_oscillator_pairs, solve_oscillators
from pcgan.dynamics.frequencies import select_frequencies
from pcgan.dynamics.interpolation import InterpolationTask, PlateauSchedule
from pcgan.dynamics.networks import QuadraticMLP, Regressor
from pcgan.errors import InputError
from pcgan.gan import Progress
from pcgan.gan.recipe import Gan
from pcgan.training.loop import Budget

Z = np.linspace(0, 1, 50)


def test_the_oscillators_are_learned_adversarially_and_training_stops_at_the_tolerance():
    f = fit_interpolant(
        *create_oscillator_pairs(), adversarial=True, tolerance=0.01, steps=600, quiet=True
    )
    assert [record.error <= 0.01 for record in f.history].index(True) == len(f.history) - 1
    z = np.random.default_rng(0).uniform(0, 2 * np.pi, 500)
    assert np.mean(np.abs(f(z) / solve_oscillators(z) - 1)) == pytest.approx(f.error, rel=0.2)


def test_supervised_with_several_inputs_gradients_and_saving(tmp_path):
    z = np.random.default_rng(0).normal(size=(300, 2)) * [1e-6, 1e3]
    f = fit_interpolant(z, z.prod(1), steps=300, quiet=True)
    point = torch.tensor([5e-7, 8e2], requires_grad=True)
    (slope,) = torch.autograd.grad(f(point), point)
    np.testing.assert_allclose(slope, [8e2, 5e-7], rtol=0.15)
    f.save(tmp_path)
    np.testing.assert_array_equal(Interpolant.load(tmp_path)(z), f(z))
    with pytest.raises(InputError, match="last axis must be 2"):
        f(np.ones(3))


def test_ten_periods_of_a_sine_are_learned_adversarially_and_saved(tmp_path):
    z, new_z = np.random.default_rng(0).uniform(0, 20 * np.pi, (2, 2000))
    f = fit_interpolant(z, np.sin(z), adversarial=True, tolerance=0.015, steps=600, quiet=True)
    assert relative_error(f(new_z), np.sin(new_z)) < 0.02
    f.save(tmp_path)
    np.testing.assert_array_equal(Interpolant.load(tmp_path)(z), f(z))


@pytest.mark.parametrize(("frequency", "noise", "bandwidth"), [(2, 0, 0), (0, 1, 0), (25, 0.3, 32)])
def test_fourier_features_are_used_only_for_an_oscillating_function(frequency, noise, bandwidth):
    rng = np.random.default_rng(0)
    z = rng.uniform(-1.7, 1.7, (1000, 1))
    x = np.sin(frequency * z) + noise * rng.normal(size=z.shape)
    frequencies = select_frequencies(torch.from_numpy(z), torch.from_numpy(x), seed=0)
    assert (0 if frequencies is None else frequencies.abs().max()) == bandwidth


def test_a_format_2_interpolant_without_frequencies_gives_the_values_that_it_gave_when_saved():
    f = Interpolant.load(Path(__file__).parents[1] / "golden" / "format-2" / "interpolant")
    np.testing.assert_allclose(f([0.5, 3.0]), [0.7471498281470259, 0.09654792467034319], rtol=1e-12)


@pytest.mark.parametrize("gan", get_args(Gan))
def test_every_objective_improves_on_the_mean(gan):
    recipe = replace(default_recipe(True), gan=gan, width=16, depth=1, warm_up=0, batch_size=64)
    f = fit_interpolant(Z, 1 + Z, adversarial=True, steps=200, recipe=recipe, quiet=True)
    assert relative_error(f(Z), 1 + Z) < 0.8 * relative_error(Z * 0 + 1.5, 1 + Z)


def test_the_weights_are_averaged_over_steps():
    averaged, last = (
        fit_interpolant(Z, Z, steps=5, recipe=replace(default_recipe(False), average=a), quiet=True)
        for a in (1.0, 0.0)
    )
    assert averaged.error > last.error


def test_only_real_residuals_are_noisy():
    zero, one = torch.zeros(1), torch.ones(1)
    untrained = Regressor(one[None], zero, one).with_network(QuadraticMLP(1, 1, 4, 1))
    recipe, noise = replace(default_recipe(True), batch_size=4000), torch.tensor([1e-4])
    task = InterpolationTask(recipe, Budget(1), True, noise, zero[None], zero[None])
    real, fake = task.draw_batches(untrained)
    assert not fake.features.any()
    assert real.features[:, 2].std() == pytest.approx(0.01, rel=0.1)
    task.noise = None
    assert task.draw_batches(untrained)[0].features.shape == (4000, 2)


def test_the_learning_rate_is_halved_at_each_plateau_until_training_ends():
    schedule, progress, factors = PlateauSchedule(0, 50), Progress(step=1000), []
    for error in [0.5**k for k in range(20)] + [0.5**19] * 80:
        progress.scores.append(error)
        schedule.record_validation(progress)
        factors.append(schedule(progress))
    assert factors[:27] == [1] * 27
    assert list(dict.fromkeys(factors)) == [0.5**k for k in range(9)] + [0]


def test_the_relative_error_reads_booleans_as_numbers_and_rejects_nan():
    assert relative_error(pd.DataFrame({"x": [True, False]}), [1, 0]) == 0
    with pytest.raises(InputError, match="predicted has nan"):
        relative_error([1, np.nan], [1, 0])


def test_the_relative_error_is_finite_where_the_truth_is_zero():
    assert relative_error([-1, 0.01, 1], [-1, 0, 1]) == pytest.approx(0.1 / np.std([-1, 0, 1]) / 3)


@pytest.mark.parametrize(
    ("z", "x", "message"),
    [
        (Z, Z[1:], "one x for each z"),
        (Z[:3], Z[:3], "at least 10"),
        (Z, Z + np.inf, "x has inf"),
        (Z * np.nan, Z, "z has nan"),
    ],
)
def test_invalid_pairs_are_rejected(z, x, message):
    with pytest.raises(InputError, match=message):
        fit_interpolant(z, x)
