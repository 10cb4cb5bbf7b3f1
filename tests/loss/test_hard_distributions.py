"""Data on which the paper's form of the loss fails, under the default method."""

import numpy as np
import pytest
import torch

from pcgan import InputError, StatisticsLoss
from pcgan_kernels import DIVERGENCES, KERNELS
from tests.loss.helpers import compute_loss_and_gradient, run_descent


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e7)])
def test_units_do_not_matter(factor, offset, backend, device):
    real = torch.randn(600, 2, dtype=torch.float64, device=device)
    fake = 0.8 * torch.randn(64, 2, dtype=torch.float64, device=device) + 0.3
    plain = StatisticsLoss.fit(real, backend=backend)(fake)
    moved = StatisticsLoss.fit(factor * real + offset, backend=backend)(factor * fake + offset)
    assert moved.item() == pytest.approx(plain.item(), rel=1e-5)


@pytest.mark.parametrize("factor", [1e-21, 1e12])
@pytest.mark.parametrize("statistic", ["spectrum", "moments"])
def test_units_do_not_matter_in_float32(statistic, factor):
    real, fake = torch.randn(600, 16), 0.8 * torch.randn(64, 16)
    loss, gradient = compute_loss_and_gradient(StatisticsLoss.fit(real, statistic), fake)
    scaled = compute_loss_and_gradient(StatisticsLoss.fit(factor * real, statistic), factor * fake)
    assert scaled[0].item() == pytest.approx(loss.item(), rel=1e-4)
    assert (factor * scaled[1] - gradient).norm() < 1e-3 * gradient.norm()


@pytest.mark.parametrize("outlier", [1e3, 1e30])
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_an_outlier_does_not_reduce_sensitivity(divergence, outlier):
    real, right = torch.randn(5000), torch.randn(256)
    real[0] = outlier
    match = StatisticsLoss.fit(real, divergence=divergence).eval()
    assert min(match(right + 1), match(0.1 * right)) > 5 * match(right) > 0


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_distant_points_reach_the_target(divergence):
    match = StatisticsLoss.fit(torch.randn(5000), divergence=divergence)
    points = run_descent(match, 12 + torch.randn(256))
    assert abs(points.mean()) < 0.1
    assert abs(points.std() - 1) < 0.1


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_points_between_two_modes_reach_both(divergence):
    real = 0.3 * torch.randn(5000) + torch.where(torch.rand(5000) < 0.7, -5, 5)
    points = run_descent(StatisticsLoss.fit(real, divergence=divergence), 0.1 * torch.randn(256))
    assert ((points + 5).abs() < 1.2).float().mean() == pytest.approx(0.7, abs=0.04)
    assert ((points - 5).abs() < 1.2).float().mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("start", [0.3, 2.0])
@pytest.mark.parametrize(
    ("kernel", "divergence"),
    [*((kernel, "kl") for kernel in KERNELS), ("gaussian", "jd"), ("gaussian", "tv")],
)
def test_descent_finds_the_true_spread(kernel, divergence, start):
    real = torch.randn(20_000)
    match = StatisticsLoss.fit(real, kernel=kernel, divergence=divergence)
    points = run_descent(match, start * torch.randn(256), steps=400, learning_rate=0.05)
    assert points.std().item() == pytest.approx(real.std().item(), rel=0.03)


@pytest.mark.parametrize(
    "real",
    [
        torch.arange(3.0).repeat(300),
        torch.linspace(-1, 1, 900).clamp_min(0),
        torch.tensor([1.0, 1, 1, 1, 2]),
        torch.tensor([1.0] * 4999 + [2.0]),
    ],
    ids=["three values", "half at a bound", "five rows", "one exception"],
)
def test_point_masses_attract(real):
    match = StatisticsLoss.fit(real)
    assert match.bandwidth > 0
    points = run_descent(
        match, real.min() + 0.2 + 0.5 * torch.rand(200), steps=500, learning_rate=0.03
    )
    levels = torch.linspace(0.0025, 0.9975, 200)
    assert (
        points.sort().values - real.sort().values[(levels * len(real)).long()]
    ).abs().mean() < 0.05


@pytest.mark.parametrize("widened", [False, True])
def test_constant_and_noise_statistics_are_left_out_and_named(widened):
    signals = torch.randn(500, 32) + 3
    signals -= signals.mean(1, keepdim=True)
    signals = signals.double() if widened else signals
    statistics = {
        "spectrum": "spectrum",
        "seven": lambda x: 7 + 0 * x[:, 0],
        "unit": lambda x: (x / x.norm(dim=1, keepdim=True)).norm(dim=1),
        "tiny": lambda x: 1e-20 * x[:, 0],
    }
    with pytest.warns(UserWarning, match=r"spectrum\[0\], seven, unit"):
        match = StatisticsLoss.fit(signals, statistics)
    assert match.left_out == ["spectrum[0]", "seven", "unit"]
    assert match.names == [*(f"spectrum[{k}]" for k in range(1, 17)), "tiny"]
    loss, gradient = compute_loss_and_gradient(match, torch.randn(64, 32))
    assert loss.isfinite()
    assert 0 < gradient.norm() < torch.inf


def test_small_or_offset_columns_are_not_noise():
    real = torch.randn(500, 4) * torch.tensor([1e-25, 1, 1e9, 1]) + torch.tensor([0, 1e5, 0, 0])
    assert StatisticsLoss.fit(real).left_out == []


def test_all_constant_is_rejected():
    with pytest.raises(InputError, match=r"every statistic is constant.*columns\[1\]"):
        StatisticsLoss.fit(np.ones((50, 2)))


@pytest.mark.parametrize(
    ("count", "name"),
    [
        (lambda x: (x > 0).sum(1), "'count'"),
        (lambda x: x.sign().sum(1), "'count'"),
        (lambda x: torch.stack([x.mean(1), (x > 0).sum(1)], 1), r"'count\[1\]';"),
        (lambda x: x.detach().mean(1), "'count'"),
    ],
)
def test_a_statistic_without_a_gradient_is_rejected_by_name(count, name):
    with pytest.raises(InputError, match=f"no gradient.*from {name}"):
        StatisticsLoss.fit(torch.randn(200, 8), {"extrema": "extrema", "count": count})


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_gradient_that_is_rarely_non_zero_is_accepted(mode):
    with mode():
        match = StatisticsLoss.fit(torch.randn(20_000), {"excess": lambda x: (x - 3.3).relu()})
    assert match.names == ["excess"]


@pytest.mark.parametrize("method", ["robust", "paper"])
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_degenerate_batches_stay_finite(divergence, method, backend, device):
    column = torch.randn(300, 1, device=device)
    for real in (column, column.repeat(1, 3)):  # one statistic; all divergences equal
        options = {"divergence": divergence, "method": method, "bandwidth": 0.2, "backend": backend}
        match = StatisticsLoss.fit(real, **options)
        for batch in (real[:1], real[:1].repeat(256, 1), real[:9] + 1e3, real[:9] * 1e37):
            loss, gradient = compute_loss_and_gradient(match, batch)
            assert loss.isfinite()
            assert gradient.isfinite().all()
