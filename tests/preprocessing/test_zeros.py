import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.stats import ks_2samp

import pcgan
from pcgan.data import as_dataset, waves
from pcgan.preprocessing.support import SupportTransform
from pcgan.preprocessing.zeros import ZeroTransform


def fit_zeros(real, kind="signal"):
    support = SupportTransform.fit(as_dataset(real, kind=kind), torch.float64)
    return ZeroTransform.fit(torch.from_numpy(real), kind, support)


def draw_smooth_noise(rng, *shape):
    x = gaussian_filter(rng.normal(size=shape), [0, *[1.5] * (len(shape) - 1)], mode="wrap")
    return x / x.std()


@pytest.mark.parametrize("lengths", [range(16, 65), [20, 41, 64]])
def test_padded_signals_have_the_lengths_of_the_data(fit, rng, tmp_path, lengths):
    real_lengths = rng.choice(lengths, 1500)
    real = draw_smooth_noise(rng, 1500, 64) * (np.arange(64) < real_lengths[:, None])
    fake = fit(as_dataset(real, kind="signal"), out=tmp_path / "run").sample(2000, seed=0)
    fake_lengths = np.count_nonzero(fake, axis=1)
    assert np.array_equal(fake != 0, np.arange(64) < fake_lengths[:, None])
    assert set(fake_lengths) <= set(lengths)
    assert ks_2samp(real_lengths, fake_lengths).statistic < 0.06
    assert fake[np.arange(2000), fake_lengths - 1].std() == pytest.approx(1, abs=0.15)
    model = pcgan.load(tmp_path / "run")
    assert np.array_equal(model.sample(2000, seed=0), fake)
    latent = torch.randn(5, model.latent_size)
    exported = torch.export.export(model.generator, (latent,)).module()
    torch.testing.assert_close(exported(latent), model(latent))


@pytest.mark.parametrize(("kind", "shape"), [("signal", (48,)), ("field", (8, 8))])
def test_gaps_in_signed_data_keep_their_rate_and_size(fit, rng, kind, shape):
    real = draw_smooth_noise(rng, 1000, *shape) * (draw_smooth_noise(rng, 1000, *shape) > -0.5)
    fake = fit(as_dataset(real, kind=kind)).sample(1000, seed=0)
    assert (fake == 0).mean() == pytest.approx((real == 0).mean(), abs=0.04)
    assert np.diff(fake == 0).mean() == pytest.approx(np.diff(real == 0).mean(), rel=0.5)
    assert fake[fake != 0].std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("gap_rate", [0, 0.05, 0.6])
def test_decoding_inverts_encoding(rng, gap_rate):
    start, end = rng.integers(0, 12, (200, 1, 1)), rng.integers(12, 41, (200, 1, 1))
    real = rng.normal(size=(200, 2, 40)) * (rng.random((200, 2, 40)) >= gap_rate)
    x = torch.from_numpy(real * ((start <= np.arange(40)) & (np.arange(40) < end)))
    zeros = fit_zeros(x.numpy())
    y, is_zero = zeros.decode(zeros.encode(x.float(), x))
    assert torch.equal(is_zero, x == 0)
    assert torch.equal(y[~is_zero], x.float()[~is_zero])
    assert y[(x != 0).any(2)].all()


def test_zeros_that_the_support_restores_get_no_channels(rng):
    noise = rng.normal(size=(300, 40))
    for real in (waves(300), (3 * noise).round(), noise.clip(0), noise * (np.arange(40) < 30)):
        assert fit_zeros(real) is None
