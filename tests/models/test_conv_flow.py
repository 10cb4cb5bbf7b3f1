import numpy as np
import pytest
import torch

from pcgan.models.conv_flow import ConvFlow
from pcgan.models.unet import UNet


@pytest.mark.parametrize("sides", [(5,), (37,), (6, 33), (1, 9), (7, 4, 9)])
@pytest.mark.parametrize("patch_size", [1, 2])
def test_the_network_takes_any_sides_and_sees_the_far_corner(sides, patch_size):
    network = UNet(2, 3, sides, width=4, feature_count=2, offset_axes=[0], patch_size=patch_size)
    x = torch.randn(2, 2, *sides, requires_grad=True)
    assert not network(x, torch.randn(2, 2)).any()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    output = network(x, torch.randn(2, 2))
    (gradient,) = torch.autograd.grad(output[0].flatten()[0], x)
    assert output.shape == (2, 3, *sides)
    assert gradient[0].flatten()[-1] != 0
    assert not gradient[1].any()


def test_an_untrained_flow_is_the_gaussian_of_the_data():
    pulse = 5 * torch.exp(-((torch.arange(24.0) - 8) ** 2) / 4)
    y = pulse + torch.randn(4000, 1, 24).cumsum(-1) / 3
    flow, condition = ConvFlow.fit(y, 0, width=4), torch.zeros(4000, 0)
    fake = flow(torch.randn(4000, 24), condition)
    assert flow.is_stationary.tolist() == [False]
    np.testing.assert_allclose(fake.mean(0), y.mean(0), atol=0.1)
    np.testing.assert_allclose(fake[:, 0].T.cov(), y[:, 0].T.cov(), atol=0.2)
    assert flow.compute_loss(y, condition).item() == pytest.approx(1, abs=0.03)


def test_the_solver_follows_the_exact_velocity_to_a_bimodal_distribution(monkeypatch):
    """For data of ±1 in white noise, E[data | z] is tanh(z sin φ / cos² φ)."""
    flow = ConvFlow.fit(torch.randn(20_000, 1, 6), 0, width=4)

    def predict_velocity(z, progress, std, condition):
        cosines, sines, _ = flow._compute_path(progress)
        return ((z * sines / cosines**2).tanh() - sines * z) / cosines

    monkeypatch.setattr(flow, "_predict_velocity", predict_velocity)
    fake = flow(torch.randn(500, 6), torch.zeros(500, 0))
    coefficients = flow.basis.analyze(fake - flow.mean) / flow.variance.sqrt()
    assert (coefficients.abs() - 1).abs().mean() < 0.02


def test_only_the_axes_of_a_field_without_a_trend_are_mirrored():
    y = torch.randn(300, 1, 10, 12) * torch.linspace(0.5, 2, 10)[:, None]
    assert ConvFlow.fit(y, 0, width=4).mirror_axes == [3]
    assert ConvFlow.fit(torch.randn(300, 1, 12), 0, width=4).mirror_axes == []
