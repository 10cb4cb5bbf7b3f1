"""Sentinels, and narrow modes that are far apart."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcgan import StatisticsLoss
from pcgan.data import waves
from tests.kernels.problems import relative_error
from tests.loss.helpers import compute_loss_and_gradient, run_descent

# Each component is (fraction, mean, std).
MIXTURES = {
    **{f"sentinel in {f:.0%}": [(f, -999, 0), (1 - f, 50, 10)] for f in (0.02, 0.25, 0.6, 0.9)},
    "fill value": [(0.6, 9.97e36, 0), (0.4, 50, 10)],
    "two sentinels": [(0.3, -9999, 0), (0.3, -999, 0), (0.4, 50, 10)],
    "sentinels on both sides": [(0.3, -999, 0), (0.3, 999, 0), (0.4, 50, 10)],
    "two modes": [(0.5, 0, 1), (0.5, 1e5, 1)],
    "modes of unequal width": [(0.5, 0, 100), (0.5, 5000, 0.1)],
    "three modes and a sentinel": [(0.25, -999, 0), (0.25, 0, 1), (0.25, 300, 2), (0.25, 900, 1)],
}


def draw_mixture(components, row_count):
    """Samples with exactly the components' fractions, and the std of each sample's component."""
    fractions, means, stds = torch.tensor(components).T.contiguous()
    index = torch.searchsorted(fractions.cumsum(0), (torch.arange(row_count) + 0.5) / row_count)
    return means[index] + stds[index] * torch.randn(row_count), stds[index]


def draw_with_sentinel(values, fraction):
    return values.masked_fill(torch.rand(values.shape) < fraction, -999)


@pytest.mark.parametrize("components", MIXTURES.values(), ids=MIXTURES)
def test_a_shift_of_any_mode_by_its_std_scores_several_times_worse(components):
    match = StatisticsLoss.fit(draw_mixture(components, 5000)[0]).eval()
    assert match.target.shape == (1, 1, 128)
    batch, std = draw_mixture(components, 1024)
    for mode_std in std[std > 0].unique():
        assert match(batch + std * (std == mode_std)) > 4 * match(batch)


@pytest.mark.parametrize("components", MIXTURES.values(), ids=MIXTURES)
def test_descent_corrects_a_shift(components):
    match = StatisticsLoss.fit(draw_mixture(components, 5000)[0])
    batch, std = draw_mixture(components, 400)
    is_mode = std > 0
    # In units of each mode's std, so that one learning rate suits all.
    offsets = run_descent(
        lambda offsets, _: match(batch + std * offsets), torch.ones(400), 150, learning_rate=0.05
    )
    assert abs(offsets[is_mode].mean()) < 0.25


def test_a_shift_is_detected_despite_the_varying_fraction_of_sentinels():
    match = StatisticsLoss.fit(draw_with_sentinel(50 + 10 * torch.randn(5000), 0.6)).eval()
    correct, shifted = (
        sum(match(draw_with_sentinel(mean + 10 * torch.randn(256), 0.6)) for _ in range(20))
        for mean in (50, 60)
    )
    assert shifted > 5 * correct
    assert match(draw_with_sentinel(50 + 10 * torch.randn(256), 0.3)) > 5 * correct / 20


@pytest.mark.parametrize(
    "draw_values",
    [
        lambda count: (50 + 10 * torch.randn(count)).round(),
        lambda count: torch.poisson(torch.full((count,), 3.0)),
        lambda count: (1.5 * torch.randn(count)).exp(),
    ],
    ids=["rounded", "counts", "heavy tail"],
)
def test_the_rest_need_not_be_gaussian(draw_values):
    match = StatisticsLoss.fit(draw_with_sentinel(draw_values(5000), 0.6)).eval()
    values, sentinels = draw_values(400), torch.full((600,), -999.0)
    assert match(torch.cat([2 * values, sentinels])) > 3 * match(torch.cat([values, sentinels]))


def test_each_class_resolves_its_own_mode():
    classes = [
        [(0.6, -999, 0), (0.4, 50, 1)],
        [(0.9, -999, 0), (0.1, 200, 30)],
        [(1.0, 5000, 1)],
        [(1.0, -999, 0)],
    ]

    def draw_classes(rows_per_class):
        values, std = map(
            torch.cat, zip(*(draw_mixture(c, rows_per_class) for c in classes), strict=True)
        )
        return values, std, torch.arange(4).repeat_interleave(rows_per_class)

    real, _, labels = draw_classes(5000)
    match = StatisticsLoss.fit(real, condition=labels).eval()
    batch, std, labels = draw_classes(2000)
    for label in range(3):
        assert match(batch + std * (labels == label), labels) > 4 * match(batch, labels)


@pytest.mark.parametrize("row_count", [20, 100, 500, 5000])
def test_ordinary_data_is_not_warped(row_count):
    random = np.random.default_rng(0)
    size = (row_count, 20)
    normal = random.normal(size=size)
    columns = [
        normal,
        normal.clip(0),
        normal + 8 * (random.random(size) < 0.3),
        np.exp(2 * normal),
        random.random(size),
        random.standard_cauchy(size),
        random.poisson(2, size),
    ]
    assert StatisticsLoss.fit(np.hstack(columns)).warp is None
    assert StatisticsLoss.fit(waves(row_count), ["spectrum", "extrema"]).warp is None


@given(
    fraction=st.floats(0.05, 0.95),
    sentinel=st.sampled_from([-3e38, -999.0, 0.0, 1e9]),
    unit=st.sampled_from([1e-3, 1.0]),
)
def test_the_warp_is_monotone_and_leaves_other_columns_unchanged(fraction, sentinel, unit):
    generator = torch.Generator().manual_seed(0)
    real = unit * (500 + torch.randn(1000, 2, generator=generator))
    real[: int(1000 * fraction), 1] = sentinel
    match = StatisticsLoss.fit(real)
    ordered = real.sort(0).values
    values, _ = match.compute_values(ordered, None)
    assert torch.equal(values[:, 0], ordered[:, 0])
    assert (values[:, 1].diff() >= 0).all()
    assert values[:, 1].abs().max() < 2.5
    assert compute_loss_and_gradient(match, real[::10])[1].isfinite().all()


def test_the_state_carries_the_warp(backend, device):
    real = draw_with_sentinel(torch.randn(400, 2), 0.5).to(device)
    match = StatisticsLoss.fit(real, backend=backend).eval()
    expected = compute_loss_and_gradient(match, real[:32])
    for other_data in (torch.randn_like(real), 2 * real):
        other = StatisticsLoss.fit(other_data, backend=backend).eval()
        other.load_state_dict(match.state_dict())
        assert (
            max(map(relative_error, compute_loss_and_gradient(other, real[:32]), expected)) < 1e-6
        )
