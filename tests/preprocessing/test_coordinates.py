import numpy as np
import pytest

import pcgan
from pcgan.preprocessing import pca
from tests.helpers import compute_ks_distance


@pytest.mark.parametrize("shape", [(), (1,), (20,), (2, 24), (6, 9), (2, 6, 5), (300,), (36, 30)])
def test_samples_have_the_shape_and_units_of_the_data(fit, rng, tmp_path, shape):
    real = 1000 + 7 * rng.normal(size=(200, *shape)).astype(np.float32)
    fit(real, out=tmp_path, steps=1)
    fake = pcgan.load(tmp_path).sample(500, seed=0)
    assert (fake.shape, fake.dtype) == ((500, *shape), np.float32)
    assert fake.mean() == pytest.approx(1000, abs=1.5)
    assert fake.std() == pytest.approx(7, rel=0.15)


@pytest.mark.parametrize(("scale", "offset"), [(1e-21, 0), (1e12, 0), (1, 1e7)])
def test_units_do_not_change_the_result(fit, table, scale, offset):
    def train_and_sample(scale, offset):
        real = table.astype(np.float64 if offset else np.float32) * scale + offset
        model = fit(real, ["columns", lambda x: (x - offset).square().sum(1)], steps=8)
        return (model.sample(2000, seed=0).astype(np.float64) - offset) / scale

    assert compute_ks_distance(train_and_sample(1, 0), train_and_sample(scale, offset)) < 0.02


def test_heavy_tails_are_followed(fit, rng):
    n = 3000
    real = np.stack([rng.lognormal(0, 3, n), rng.standard_cauchy(n), rng.random(n)], 1)
    fake = fit(real, steps=5).sample(5000, seed=0)
    assert compute_ks_distance(real, fake) < 0.06
    tails = [np.quantile(np.abs(x[:, :2]), 0.99, axis=0) for x in (real, fake)]
    np.testing.assert_allclose(*np.log(tails), atol=0.7)


def test_the_pca_remainder_keeps_its_spectrum(fit, rng, monkeypatch):
    monkeypatch.setattr(pca, "_MAX_AXES", 8)
    real = rng.normal(size=(400, 64)).cumsum(1) * rng.lognormal(0, 0.5, (400, 1))
    fake = fit(real, steps=1).sample(2000, seed=0)
    power = [np.log(np.abs(np.fft.rfft(np.diff(x)))[:, 1:]) for x in (real, fake)]
    np.testing.assert_allclose(power[0].mean(0), power[1].mean(0), atol=0.35)
    assert power[1].mean(1).std() == pytest.approx(power[0].mean(1).std(), rel=0.25)
