"""`sample_weight` and `statistic_weight`."""

import math

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gaussian_kde

from pcgan import InputError, StatisticsLoss
from pcgan.loss import chunks, summary
from pcgan.loss.empirical import EmpiricalDistribution
from pcgan_kernels import DIVERGENCES, layout
from tests.kernels.problems import relative_error
from tests.loss.helpers import compute_loss_and_gradient

OPTIONS = {
    "robust": {},
    "paper": {"method": "paper"},
    "joint": {"joint": True},
    "bins": {"condition": lambda real: real[:, 0]},
    "classes": {"condition": lambda real: (real[:, 0] > 0).long()},
}


def fit_loss(real, options, **more_options):
    options = {key: value(real) if callable(value) else value for key, value in options.items()}
    return StatisticsLoss.fit(real, **options, **more_options)


def draw_signal(row_count):
    return torch.randn(row_count, 2) @ torch.tensor([[1.0, 0.9], [0.0, 0.4]])


@given(counts=st.lists(st.integers(1, 5), min_size=2, max_size=30), seed=st.integers(0, 100))
def test_weighted_quantiles_and_covariance_equal_numpys(counts, seed):
    values = np.random.default_rng(seed).integers(10, size=(len(counts), 2)).astype(float)
    sample = EmpiricalDistribution(torch.tensor(values), torch.tensor(counts).double())
    levels = [0.0013, 0.2503, 0.5003, 0.9003, 1]
    expected = np.quantile(values, levels, 0, weights=counts, method="inverted_cdf")
    np.testing.assert_array_equal(sample.compute_quantiles(levels), expected)
    expected = np.cov(values.T, aweights=counts, ddof=0) * len(counts) / (len(counts) - 1)
    np.testing.assert_allclose(sample.compute_covariance(), expected, atol=1e-12)


def test_cancelling_weights_on_one_value_do_not_move_the_quantiles():
    values = torch.tensor([0.0, 0, 1, 2, 3]).double()[:, None]
    sample = EmpiricalDistribution(values, torch.tensor([100.0, -100, 1, 1, 1]).double())
    assert sample.compute_quantiles([0.2, 0.5, 0.9]).flatten().tolist() == [1, 2, 3]


def test_the_target_is_scipys_weighted_density(backend, device, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_VALUES", 70)
    real, weight = torch.randn(300).double(), torch.rand(300).double() ** 3
    match = StatisticsLoss.fit(
        real.to(device),
        sample_weight=weight.to(device),
        method="paper",
        bandwidth=1,
        backend=backend,
    ).cpu()
    low, step = match.grid[0, [layout.CENTRE, layout.SCALE]].tolist()
    std = math.sqrt(np.cov(real, aweights=weight))
    estimate = gaussian_kde(real, np.ptp(real.numpy()) / 200 / std, weight.numpy())
    expected = step * estimate(low + step * np.arange(501))
    np.testing.assert_allclose(match.target[0, 0], expected, atol=1e-9)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_zero_weight_rows_have_no_effect(options):
    real, weight = draw_signal(900), torch.rand(900) - 0.1
    weight[::3], real[::3], real[0] = 0, 1e6, math.nan
    actual = fit_loss(real, options, sample_weight=weight)
    expected = fit_loss(real[weight != 0], options, sample_weight=weight[weight != 0])
    torch.testing.assert_close(
        actual.state_dict(), expected.state_dict(), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("scheme", ["subtracted background", "negligible background"])
def test_weights_reach_everything_that_is_fitted(scheme, options, monkeypatch):
    monkeypatch.setattr(summary, "SAMPLE_ROWS", 6000)
    signal, background = draw_signal(4000), 1 + torch.randn(2000, 2) * torch.tensor([0.5, 0.2])
    background_weights = (2, -2) if scheme == "subtracted background" else (1e-6, 1e-6)
    weight = torch.tensor([1, 1, *background_weights]).repeat_interleave(2000)
    real = torch.cat([signal, background, background])
    options = options | {"batch_size": 64}
    actual, expected = fit_loss(real, options, sample_weight=weight), fit_loss(signal, options)
    assert actual.target.shape == expected.target.shape
    if "method" in options:  # its search has a flat minimum
        torch.testing.assert_close(actual.bandwidth, expected.bandwidth, rtol=0.25, atol=0)
    for key, value in expected.state_dict().items():
        if key.startswith(("groups.edges", "alignment", "measure.projections.scale")):
            torch.testing.assert_close(actual.state_dict()[key], value, rtol=0.2, atol=0.15)
    condition = options["condition"](signal) if "condition" in options else None
    unweighted = fit_loss(real, options)
    errors = [match.eval()(signal, condition) for match in (actual, expected, unweighted)]
    assert abs(errors[0] - errors[1]) < 0.05 * errors[2]


def test_joint_projections_whiten_the_weighted_data():
    real = torch.cat([draw_signal(500), torch.randn(500, 2)])
    weight = torch.tensor([1, 1e-9]).repeat_interleave(500)
    match = StatisticsLoss.fit(real, sample_weight=weight, joint=150)
    projected = match.compute_values(real[:500], None)[0][:, 2:]
    # In two whitened dimensions, the correlation of two projections is a random angle's cosine.
    assert projected.T.corrcoef().square().mean().item() == pytest.approx(0.5, abs=0.03)


def test_heavy_rows_are_found_in_a_large_data_set(monkeypatch):
    monkeypatch.setattr(summary, "SAMPLE_ROWS", 500)
    real, weight = torch.randn(50_000), torch.full((50_000,), 1e-6)
    real[:200], weight[:200] = 5 + 3 * torch.randn(200), 1
    grid = StatisticsLoss.fit(real, sample_weight=weight).grid[0]
    lower, median, upper = real[:200].quantile(torch.tensor([0.25, 0.5, 0.75])).tolist()
    assert grid[layout.CENTRE].item() == pytest.approx(median, abs=0.1)
    assert grid[layout.SCALE].item() == pytest.approx(2 * (upper - lower) / 1.349, rel=0.05)


@pytest.mark.parametrize("factor", [1e-300, 1e300])
def test_the_scale_of_the_weights_has_no_effect(factor):
    real, weight = draw_signal(300), torch.rand(300).double()
    actual, expected = (StatisticsLoss.fit(real, sample_weight=f * weight) for f in (factor, 1))
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("method", ["robust", "paper"])
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_net_negative_cells_are_empty(divergence, method):
    real, weight = draw_signal(500), torch.ones(500)
    real[:40], weight[:40] = 6 + 0.1 * real[:40], -1  # the weighted variance is negative too
    options = {"divergence": divergence, "method": method, "joint": True}
    match = StatisticsLoss.fit(real, sample_weight=weight, **options)
    assert match.target.min() == 0
    torch.testing.assert_close(match.target.sum(2), torch.ones(1, 10).double(), rtol=0, atol=1e-3)
    loss, gradient = compute_loss_and_gradient(match, real[30:90])
    assert 0 < loss < math.inf
    assert gradient.isfinite().all()


def test_a_weighted_hdf5_dataset_is_read_in_chunks(tmp_path):
    real, weight = draw_signal(200).numpy(), np.arange(200) % 3
    with h5py.File(tmp_path / "data.h5", "w") as file:
        actual = StatisticsLoss.fit(file.create_dataset("x", data=real), sample_weight=weight)
    assert torch.equal(actual.target, StatisticsLoss.fit(real, sample_weight=weight).target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, 1, math.nan, 1]}, "sample_weight is nan for row 2"),
        ({"sample_weight": [1, math.inf, 1, 1]}, "sample_weight is inf for row 1"),
        ({"sample_weight": [1, 1, 1]}, r"sample_weight has shape \[3\] for 4 samples"),
        ({"sample_weight": torch.ones(4, 2)}, r"shape \[4, 2\]"),
        ({"sample_weight": [0, 0, 0, 0]}, "sample_weight sums to 0"),
        ({"sample_weight": [0.1, 0.2, -0.3, 0]}, "the sum must be positive"),
        ({"sample_weight": [1, 1, -4, 1]}, "sample_weight sums to -1"),
        ({"sample_weight": [0, 0, 1, 0]}, "non-zero for 1 row"),
        ({"sample_weight": list("abcd")}, "sample_weight has type"),
        ({"sample_weight": [3, 3, 1, -1], "condition": [0, 0, 7, 7]}, "group of condition 7"),
        ({"sample_weight": [0, 1, 1, 1], "real": [0, 1, math.nan, 2]}, "is nan for row 2"),
        ({"statistic_weight": {"mass": 2}}, "unknown name 'mass'; choose among 'columns'"),
        ({"statistic_weight": {"columns[2]": 2}}, r"unknown name 'columns\[2\]'"),
        ({"statistic_weight": {"columns": -1}}, r"statistic_weight\['columns'\] is -1"),
        ({"statistic_weight": {"columns": math.nan}}, "is nan"),
        ({"statistic_weight": {"columns": "2"}}, "is '2'"),
        ({"statistic_weight": {"columns": 0}}, "0 for every matched statistic"),
        ({"statistic_weight": [1, 2]}, "statistic_weight has type list"),
    ],
)
def test_invalid_weights_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        StatisticsLoss.fit(**{"real": torch.randn(4, 2)} | options)


@pytest.mark.parametrize(
    ("statistic_weight", "expected"),
    [
        ({"min": 5}, [1, 1, 1, 5, 1, 1]),
        ({"extrema": 3, "joint": 0}, [1, 1, 1, 3, 3, 0]),
        ({"spectrum[1]": 4, "spectrum": 0.5}, [0.5, 4, 0.5, 1, 1, 1]),
    ],
)
def test_statistic_weight_multiplies_eta(statistic_weight, expected, backend, device):
    real = torch.randn(300, 4, device=device)
    options = {"statistics": ["spectrum", "extrema"], "joint": 1, "backend": backend}
    match = StatisticsLoss.fit(real, statistic_weight=statistic_weight, **options)
    match.load_state_dict(StatisticsLoss.fit(real, **options).state_dict())
    loss = match(real[:32] + 0.5)
    divergences = match.divergences
    minimum, maximum = divergences.aminmax()
    eta = divergences - minimum + 0.1 * (maximum - minimum) + 1e-4
    eta = eta * eta.new_tensor(expected)
    assert relative_error(loss, (eta * divergences).sum() / eta.sum()) < 1e-5


def test_a_statistic_with_zero_weight_has_no_gradient(backend, device):
    real = torch.randn(300, 3, device=device)
    real[:, 0] = 1
    with pytest.warns(UserWarning, match="left out"):
        match = StatisticsLoss.fit(
            real, statistic_weight={"columns[0]": 9, "columns[1]": 0}, backend=backend
        )
    _, gradient = compute_loss_and_gradient(match, real[:32] + 0.5)
    assert gradient.any(0).tolist() == [False, False, True]
