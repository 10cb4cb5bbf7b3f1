from dataclasses import dataclass

import numpy as np
import pytest
import scipy.stats
import torch

import pcgan
from pcgan import stats


def test_spectrum_against_numpy():
    x = torch.randn(3, 2, 11, dtype=torch.float64)
    np.testing.assert_allclose(stats.spectrum(x), np.abs(np.fft.rfft(x.numpy())).reshape(3, 12))


def test_moments_against_scipy():
    x = np.random.default_rng(0).gamma(2, size=(3, 50))
    expected = [
        x.mean(1),
        x.std(1),
        scipy.stats.skew(x, 1),
        scipy.stats.kurtosis(x, 1, fisher=False),
    ]
    np.testing.assert_allclose(stats.moments(torch.from_numpy(x)), np.stack(expected, 1))


@pytest.mark.parametrize("shape", [(8, 8), (7, 13), (13, 8)])
def test_radial_spectrum_against_the_full_transform(shape):
    x = torch.randn(2, *shape, dtype=torch.float64)
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))
    ring, amplitudes = np.round(min(shape) * frequency), np.abs(np.fft.fft2(x.numpy()))
    expected = [amplitudes[:, ring == r].mean(1) for r in range(min(shape) // 2 + 1)]
    np.testing.assert_allclose(stats.radial_spectrum(x), np.stack(expected, 1))


@pytest.mark.parametrize("shape", [(2, 4, 6), (2, 3, 5)])
@pytest.mark.parametrize("name", stats.BUILT_IN)
def test_first_and_second_derivatives(name, shape):
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(stats.BUILT_IN[name], x, fast_mode=True)
    assert torch.autograd.gradgradcheck(stats.BUILT_IN[name], x, fast_mode=True)


@pytest.mark.parametrize("size", [0, 1e-44, 1e-39, 1e-36, 1e30])
@pytest.mark.parametrize("name", stats.BUILT_IN)
def test_zero_denormal_and_huge_signals_have_finite_gradients(name, size):
    x = (size * torch.randn(2, 8, 8)).requires_grad_()
    z = stats.BUILT_IN[name](x)
    z.backward(torch.ones_like(z))
    assert z.isfinite().all()
    assert x.grad.isfinite().all()


def test_names_follow_the_values():
    statistics = stats.StatisticSet(["extrema", lambda x: x[:, 0, 0], lambda x: x[:, :, 0]])
    x = torch.arange(12.0).view(2, 2, 3)
    assert dict(zip(statistics.names(x), statistics(x)[0].tolist(), strict=True)) == {
        "min[0]": 0,
        "max[0]": 2,
        "min[1]": 3,
        "max[1]": 5,
        "lambda": 0,
        "lambda_2[0]": 0,
        "lambda_2[1]": 3,
    }


def test_spectra_of_several_channels_are_named_by_channel():
    x = torch.zeros(2, 2, 4)
    x[:, 1] = torch.tensor([1.0, -1, 1, -1])
    spectra = stats.StatisticSet("spectrum")
    assert spectra.names(x)[spectra(x)[0].argmax()] == "spectrum[1, 2]"


def test_a_callable_need_not_be_hashable():
    @dataclass
    class Power:
        exponent: int

        def __call__(self, x):
            return x**self.exponent

    assert stats.StatisticSet(Power(2)).names(torch.ones(3, 2)) == ["Power[0]", "Power[1]"]


@pytest.mark.parametrize(
    "consume", [pcgan.StatisticsLoss.fit, lambda x, f: pcgan.evaluate(x, x, f)]
)
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.max(x, axis=-1), "TypeError.*torch operations"),
        (lambda x: x["energy"], "torch operations"),
        (lambda x: x.sub_(1), "changes its input"),
    ],
)
def test_invalid_statistics_raise_and_leave_the_data_unchanged(consume, function, cause):
    real = torch.randn(50, 3)
    before = real.clone()
    with pytest.raises(pcgan.InputError, match=cause):
        consume(real, function)
    assert torch.equal(real, before)
