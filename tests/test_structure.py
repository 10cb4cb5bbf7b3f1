import numpy as np
import pytest
import torch
from scipy import ndimage

from pcgan.errors import InputError
from pcgan.stats import BUILT_IN, StatisticSet, field_moments
from pcgan.structure import field_increments, increments, minkowski, sparsity, total

NAMES = ["increments", "field_increments", "field_moments", "minkowski", "total", "sparsity"]


def compute_increments(x):
    """For one sample, along its last axis."""
    values = []
    for d in (np.diff(x), x[..., 4:] - x[..., :-4], np.diff(x, 2)):
        rms = np.sqrt(np.mean(d**2))
        values += [
            np.log(rms),
            np.arcsinh(np.mean((d / rms) ** 3)),
            np.log(np.mean((d / rms) ** 4)),
        ]
    return values


def test_increments_match_numpy(rng):
    x = 40 * rng.exponential(size=(3, 9, 12))
    expected = [[compute_increments(channel) for channel in sample] for sample in x]
    np.testing.assert_allclose(
        increments(torch.tensor(x)), np.reshape(expected, (3, -1)), atol=1e-7
    )
    expected = [compute_increments(field.T) + compute_increments(field) for field in x]
    np.testing.assert_allclose(field_increments(torch.tensor(x)), expected, atol=1e-7)


def test_minkowski_functionals_count_pixels_edges_components_and_holes(rng):
    masks = np.pad(rng.random((20, 9, 10)) < 0.6, [(0, 0), (8, 8), (8, 8)])
    area, perimeter, euler = (minkowski(torch.tensor(masks).double())[:, 6:] * masks[0].size).T
    counts = [ndimage.label(x)[1] - ndimage.label(~x, np.ones((3, 3)))[1] + 1 for x in masks]
    edges = sum(np.diff(masks, axis=axis).sum((1, 2)) for axis in (1, 2))
    np.testing.assert_allclose(area, masks.sum((1, 2)), atol=0.05)
    np.testing.assert_allclose(perimeter, edges, atol=0.05)
    np.testing.assert_allclose(euler, counts, atol=0.05)


def test_total_sparsity_and_field_moments_cover_a_whole_sample(rng):
    x = rng.uniform(1, 2, (5, 2, 20, 30)) * (rng.random((5, 2, 20, 30)) < 0.3)
    np.testing.assert_allclose(total(torch.tensor(x)), x.sum((1, 2, 3)))
    np.testing.assert_allclose(sparsity(torch.tensor(x)), (x == 0).mean((1, 2, 3)), atol=0.01)
    values = field_moments(torch.tensor(x)).reshape(5, 2, 6)
    np.testing.assert_allclose(values[..., 1], x.std((2, 3)))
    np.testing.assert_allclose(values[..., 5], x.max((2, 3)))


@pytest.mark.parametrize("name", NAMES)
def test_gradients_match_finite_differences(name, rng):
    x = torch.tensor(rng.normal(size=(2, 5, 6)), requires_grad=True)
    assert torch.autograd.gradcheck(BUILT_IN[name], x, fast_mode=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("scale", [0, 1e-15, 1e15])
def test_constant_samples_and_extreme_units_stay_finite(name, scale, rng):
    x = torch.tensor(scale * rng.normal(size=(2, 5, 6)), dtype=torch.float32, requires_grad=True)
    z = BUILT_IN[name](x)
    assert z.isfinite().all()
    assert torch.autograd.grad(z.sum(), x)[0].isfinite().all()


def test_every_value_has_its_own_name():
    statistics, x = StatisticSet(NAMES), torch.randn(2, 3, 6, 6)
    assert len(set(statistics.names(x))) == statistics(x).shape[1]


def test_a_field_statistic_rejects_signals():
    with pytest.raises(InputError, match=r"minkowski needs 2-D fields .* not \[4, 50\]"):
        minkowski(torch.zeros(4, 50))
