import numpy as np
import pytest
import torch
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity

from pcgan import InputError, kde
from pcgan_kernels import KERNELS


@pytest.mark.parametrize("bandwidth", [0.004, 0.05, 0.4, 30.0, 1e4])
def test_gaussian_against_scipy(bandwidth, backend, device):
    z = torch.randn(50, 1)
    values = z[:, 0].double().numpy()
    expected = gaussian_kde(values, bandwidth / values.std(ddof=1))(np.linspace(-3, 4, 301))
    density = kde(z.to(device), -3, 4, 301, bandwidth, backend=backend)[0].cpu()
    # Relative, so the tails are checked too.
    np.testing.assert_allclose(density, expected, rtol=1e-4, atol=1e-12 * expected.max())


@pytest.mark.parametrize("kernel", ["epanechnikov", "cosine"])
def test_compact_kernels_against_scikit_learn(kernel, backend, device):
    z = torch.randn(40, 1, dtype=torch.float64)
    estimate = KernelDensity(kernel=kernel, bandwidth=0.5).fit(z)
    expected = np.exp(estimate.score_samples(np.linspace(-2, 2, 33)[:, None]))
    density = kde(z.to(device), -2, 2, 33, 0.5, kernel=kernel, backend=backend)[0].cpu()
    np.testing.assert_allclose(density, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("triweight", [0, 35 / 64 * 27 / 64, 35 / 64, 35 / 64 * 27 / 64, 0]),
        ("uniform", [1 / 8, 1 / 4, 1 / 4, 1 / 4, 1 / 8]),
    ],
)
def test_other_kernels_against_closed_form(kernel, expected, backend, device):
    density = kde(torch.zeros(1, 1, device=device), -2, 2, 5, 2, kernel=kernel, backend=backend)
    np.testing.assert_allclose(density[0].cpu(), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_gradcheck(kernel, backend, device):
    z = torch.randn(3, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda z: kde(z, [-3, -2], 3, 21, [0.25, 2.4], kernel=kernel, backend=backend),
        z,
        fast_mode=True,
    )


def test_a_column_with_nan_leaves_the_others(backend, device):
    z = torch.tensor([[0.0, torch.nan, torch.inf], [1.0, 0.0, 0.0]], device=device)
    density = kde(z, -1, 1, 9, 0.3, backend=backend)
    assert density[0].isfinite().all()
    assert density[1:].isnan().all()


def test_compiles_as_one_graph():
    def compute_total(z):
        return kde(z, -2.0, 2.0, 17, 0.5).square().sum()

    z = torch.randn(9, 2, requires_grad=True)
    compiled = torch.compile(compute_total, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(f(z), z) for f in (compiled, compute_total)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": torch.zeros(4)}, r"shape \[4\]"),
        ({"z": torch.zeros(0, 2)}, "not empty"),
        ({"high": -2}, "low < high"),
        ({"high": torch.inf}, "finite limits"),
        ({"bandwidth": 0}, "positive bandwidth"),
        ({"bandwidth": [1, 2, 3]}, "3 values for 2 statistics"),
        ({"bandwidth": torch.ones(2, requires_grad=True)}, "detach"),
        ({"points": 1}, "at least 2"),
        ({"kernel": "box"}, "unknown kernel 'box'"),
    ],
)
def test_invalid_input_raises(changes, message):
    arguments = {"z": torch.zeros(4, 2), "low": -1, "high": 1, "points": 9, "bandwidth": 0.5}
    with pytest.raises(InputError, match=message):
        kde(**arguments | changes)
