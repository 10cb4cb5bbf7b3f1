import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from torch import nn

from pcgan import InputError, StatisticsLoss
from pcgan.features import Features, PrincipalAxes


def test_principal_axes_against_scikit_learn():
    real = np.random.default_rng(0).normal(size=(300, 2, 3)).cumsum(-1) + 5
    actual = PrincipalAxes.fit(real, count=4)(torch.from_numpy(real))
    np.testing.assert_allclose(actual.abs(), np.abs(PCA(4).fit_transform(real.reshape(300, 6))))


def test_axes_without_variance_are_dropped():
    real = torch.randn(200, 2) @ torch.randn(2, 7)
    assert PrincipalAxes.fit(real)(real).shape == (200, 2)


def test_features_are_frozen_and_pass_gradients_to_the_samples():
    network = nn.Sequential(nn.Conv1d(1, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
    features, real = Features(network, layer="1").train(), torch.randn(500, 1, 12)
    expected = network.eval()[:2](real).mean(2).detach()
    nn.init.zeros_(network[0].weight)
    torch.testing.assert_close(features(real), expected)

    match = StatisticsLoss.fit(real.double().numpy(), features).eval()
    fake = (real[:128] + 1).requires_grad_()
    match(fake).backward()
    assert match(fake - 20 * fake.grad) < match(fake)
    assert all(weight.grad is None for weight in features.parameters())


def test_an_unknown_layer_is_rejected():
    with pytest.raises(InputError, match=r"no layer 'head'; it has \['0'\]"):
        Features(nn.Sequential(nn.Linear(2, 2)), "head")
