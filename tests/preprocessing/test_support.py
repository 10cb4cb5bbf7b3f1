import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pcgan.data import as_dataset, waves
from pcgan.gan import onto
from pcgan.preprocessing.support import SupportTransform
from tests.helpers import compute_ks_distance


def test_the_support_of_each_column_is_preserved(fit, rng):
    n = 2000
    real = np.stack(
        [
            rng.exponential(size=n),
            rng.poisson(2, n),
            rng.integers(0, 2, n),
            rng.exponential(size=n) * (rng.random(n) < 0.6),
            rng.normal(size=n).clip(None, 0.5),
            np.full(n, 0.1),
        ],
        1,
    )
    fake = fit(real, steps=150).sample(4000, seed=0)
    assert (fake[:, 0] > 0).all()
    assert (fake[:, :4] >= 0).all()
    assert (fake[:, 1] == fake[:, 1].round()).all()
    assert set(fake[:, 2]) == {0, 1}
    assert (fake[:, 3] == 0).mean() == pytest.approx(0.4, abs=0.06)
    assert (fake[:, 4] == 0.5).mean() == pytest.approx(0.31, abs=0.06)
    assert (fake[:, 5] == 0.1).all()
    assert compute_ks_distance(real, fake) < 0.07


def test_non_negative_signals_stay_non_negative_with_any_generator(fit):
    real = np.abs(waves(100))
    assert fit(real).sample(200).min() >= 0
    assert fit(real, generator=nn.Linear(3, 200)).sample(200).min() >= 0


def compute_quantization_error(x, step):
    return np.abs(x / step - np.round(x / step)).max()


def test_columns_keep_their_quantization(fit, rng):
    levels = rng.choice([0.5, 1.5, 2.5], 500)
    rain = (rng.exponential(3, 500) * (rng.random(500) < 0.6)).round(1)
    real = np.stack([levels, rain, 16 * rng.poisson(9, 500), rng.normal(size=500)], 1)
    fake = fit(real).sample(2000, seed=0)
    assert set(fake[:, 0]) == {0.5, 1.5, 2.5}
    assert compute_quantization_error(fake[:, 1], 0.1) < 1e-4
    assert fake[:, 1].min() == 0
    assert compute_quantization_error(fake[:, 2], 16) == 0
    assert len(set(fake[:, 3])) > 1990


def test_quantized_signals_keep_their_step_after_baseline_subtraction(fit):
    real = (waves(300) / 0.05).round() * 0.05
    fake = fit(real - real.mean(1, keepdims=True) / 7**0.5).sample(200, seed=0)
    assert (
        compute_quantization_error(np.diff(fake), 0.05)
        < 1e-3
        < 0.4
        < compute_quantization_error(fake, 0.05)
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(-20, 20), st.sampled_from([(2,), (2, 9), (2, 4, 4)]))
def test_real_values_are_fixed_points_and_only_quantized_ones_have_a_step(seed, power, shape):
    rng = np.random.default_rng(seed)
    step = rng.uniform(1, 10) * 10.0**power
    real = rng.normal(0, 20, (400, *shape)) + rng.normal(0, 50)
    real[:, 0] = real[:, 0].round() + rng.random()
    real = (step * real).astype(rng.choice([np.float32, np.float64]))
    kind = ("table", "signal", "field")[len(shape) - 1]
    support = SupportTransform.fit(as_dataset(real, kind=kind), torch.float64)
    assert float(support.step.flatten()[0]) == pytest.approx(step, rel=1e-4)
    assert support.step.flatten()[1] < 1e-3 * step
    np.testing.assert_allclose(support(torch.from_numpy(real).double()), real, atol=1e-3 * step)


def test_sparse_counts_are_not_warped(fit, rng):
    rate = 6 * np.exp(-np.square(np.arange(24) - rng.uniform(6, 18, (1000, 1))) / 4)
    real = rng.poisson(rate)
    totals = fit(as_dataset(real, kind="signal"), steps=1).sample(2000, seed=0).sum(1)
    assert totals.std() == pytest.approx(real.sum(1).std(), rel=0.3)


def test_sparse_continuous_columns_are_not_quantized(fit, rng):
    real = rng.exponential(size=(8000, 250)) * (rng.random((8000, 250)) < 0.001)
    model = fit(as_dataset(real, kind="table"), steps=1)
    assert not model.generator.support.step.any()
    assert np.isfinite(model.sample(1000, seed=0)).all()


def test_decimals_are_reproduced_exactly(fit, rng):
    real = rng.normal(size=(500, 2)).round(1)
    fake = fit(real).sample(500, seed=0)
    assert np.array_equal(fake, fake.round(1))


def test_an_exact_constraint_takes_precedence_over_quantization(fit, rng):
    real = (100 * rng.dirichlet([1, 2, 3], 500)).round(1)
    fake = fit(real, project=onto(lambda x: x.sum(1) - 100)).sample(2000, seed=0)
    np.testing.assert_allclose(fake.sum(1), 100, rtol=1e-6)
    assert fake.min() >= 0


@pytest.mark.parametrize("generator", [None, nn.Linear(3, 200)])
def test_the_waves_keep_their_first_value_and_their_bounds(fit, generator):
    model = fit(waves(1000), generator=generator)
    fake = model.sample(1000, seed=0)
    assert model.generator.support.limits.flatten().tolist() == [-1, 1]
    assert not fake[:, 0].any()
    assert fake[:, 1:].all()
    assert np.abs(fake).max() <= 1
    assert (np.abs(fake) == 1).mean() < 0.01


def test_a_mask_stays_exact_under_a_constraint(fit, rng):
    real = rng.normal(size=(300, 6, 6))
    real[:, 0], real[:, 3, 3] = 0.1, -2.5
    real[:, 5, 5] -= real.sum((1, 2))
    fake = fit(real, project=onto(lambda x: x.sum((1, 2)))).sample(100, seed=0)
    np.testing.assert_allclose(fake[:, 0], 0.1, rtol=1e-7)
    assert (fake[:, 3, 3] == -2.5).all()
    assert np.abs(fake.sum((1, 2))).max() < 1e-4


@pytest.mark.parametrize("row_count", [600, 5000])
@pytest.mark.parametrize("seed", range(5))
def test_only_extremes_that_values_crowd_against_are_bounds(seed, row_count):
    rng, shape = np.random.default_rng(seed), (row_count, 16)
    sines = 0.7371 * np.sin(rng.uniform(0, 7, (row_count, 1)) + np.arange(16))
    bounded = [rng.uniform(-2, 5, shape), sines, rng.normal(size=shape).clip(-2.6, 2.6)]
    pulses = rng.normal(size=(row_count, 1)) * np.hanning(18)[1:-1]
    unbounded = [rng.normal(size=shape), rng.laplace(size=shape), pulses]
    real = np.stack(bounded + unbounded, 1)
    support = SupportTransform.fit(as_dataset(real, kind="signal"), torch.float64)
    low, high = support.limits.flatten(1)
    np.testing.assert_allclose(high[:3], [5, 0.7371, 2.6], rtol=5e-3)
    np.testing.assert_allclose(low[:3], [-2, -0.7371, -2.6], rtol=5e-3)
    assert support.limits[:, 0, 3:].isinf().all()
    assert support.reflects[1].flatten()[:3].tolist() == [True, True, False]
    assert not np.isin(real[:, :2], support.limits).any()
    assert np.array_equal(support(torch.from_numpy(real)), real)


def test_samples_are_contracted_only_if_that_keeps_their_spread(rng):
    real = torch.from_numpy(waves(1000))
    support = SupportTransform.fit(as_dataset(real))
    support.calibrate_limits(torch.randn(100, 200))
    assert support.pivot is None
    support.calibrate_limits(1.01 * real)
    contracted = support(1.2 * real)
    assert contracted.abs().max() < 1
    torch.testing.assert_close(contracted, real * contracted[:, 1:2] / real[:, 1:2])


@pytest.mark.parametrize("step", [1e-12, 0.05])
def test_signals_keep_a_median_of_zero(fit, rng, step):
    real = ((waves(300) + 0.05 * rng.normal(size=(300, 200))) / step).round() * step
    real -= np.median(real, 1, keepdims=True)
    fake = fit(real).sample(300, seed=0)
    assert np.abs(np.median(fake, 1)).max() < 1e-6
    assert (fake == 0).mean() == pytest.approx((real == 0).mean(), abs=0.01)
