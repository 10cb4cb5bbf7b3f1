import numpy as np
import pytest
import torch
from scipy.fft import dct

from pcgan.data import as_dataset
from pcgan.preprocessing.basis import SeparableBasis
from pcgan.preprocessing.fields import FieldTransform
from pcgan.preprocessing.support import SupportTransform


def fit_transform(x, kind):
    support = SupportTransform.fit(as_dataset(x, kind=kind))
    return FieldTransform.fit(x, kind, support), support


def test_a_long_axis_gets_scipys_dct():
    y = torch.randn(4, 1, 301)
    coefficients = SeparableBasis.fit(y).analyze(y)
    np.testing.assert_allclose(coefficients, dct(y.numpy(), norm="ortho"), atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 2, 300), (200, 3, 7, 5), (40, 1, 9, 40, 3), (2, 1, 30, 31)])
def test_the_basis_is_orthonormal(shape):
    y = torch.randn(shape).cumsum(-1)
    basis = SeparableBasis.fit(y)
    torch.testing.assert_close(basis.analyze(y).norm(), y.norm(), rtol=1e-4, atol=0)
    torch.testing.assert_close(basis.synthesize(basis.analyze(y)), y, atol=1e-3, rtol=0)


def test_principal_axes_decorrelate_a_signal_that_is_not_stationary():
    y = torch.randn(2000, 1, 12).cumsum(-1) * torch.linspace(0.1, 3, 12)
    correlation = SeparableBasis.fit(y).analyze(y)[:, 0].T.corrcoef()
    torch.testing.assert_close(correlation, torch.eye(12), atol=0.01, rtol=0)


def test_smoothing_removes_the_spectrums_noise_but_keeps_a_line():
    line = torch.cos(torch.pi * 100 * (torch.arange(512) + 0.5) / 512)
    y = torch.randn(50, 1, 512) + torch.randn(50, 1, 1) * line
    variance = SeparableBasis.fit(y).estimate_variance(y)[0]
    assert variance[100] == pytest.approx(257, rel=0.5)
    assert variance[120:].std() < 0.12  # it is 0.2 without smoothing


def test_only_skewed_values_are_warped():
    field = torch.randn(200, 12, 12).cumsum(1) / 3
    assert not fit_transform(field, "field")[0].scaler.has_warp
    assert fit_transform(field.exp(), "field")[0].scaler.has_warp


@pytest.mark.parametrize(
    ("shape", "encoded_shape"),
    [
        ((40,), (2, 40)),
        ((3, 9, 8), (6, 9, 8)),
        ((8, 6, 6), (2, 8, 6, 6)),
        ((2, 8, 5, 6), (4, 8, 5, 6)),
    ],
)
def test_sparse_quantised_samples_survive_a_round_trip(shape, encoded_shape):
    x = (torch.randn(300, *shape).exp() + 1).round(decimals=1) * (torch.rand(300, *shape) < 0.4)
    transform, support = fit_transform(x, "signal" if len(shape) == 1 else "field")
    y = transform.encode(x)
    assert y.shape[1:] == encoded_shape
    restored = support(transform.decode(y))
    assert torch.equal(restored == 0, x == 0)
    assert (restored - x).abs().gt(1e-3).float().mean() < 1e-3  # a dither at the very edge
