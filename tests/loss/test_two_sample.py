import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, wasserstein_distance

from pcgan.errors import InputError
from pcgan.loss import MMDLoss, SlicedWassersteinLoss, StatisticsLoss

LOSSES = {
    "mmd": lambda real, *statistics: MMDLoss.fit(real, *statistics, scales=(1, 4)),
    "sliced": SlicedWassersteinLoss.fit,
    "axes": lambda real, *statistics: SlicedWassersteinLoss.fit(
        real, *statistics, directions="axes"
    ),
}


@pytest.fixture(params=LOSSES)
def fit_loss(request):
    return LOSSES[request.param]


def draw_samples(rows, columns=3):
    return torch.randn(rows, columns, dtype=torch.float64)


def compute_pair_mean(a, b, width):
    """The mean of the normal density of a − b, over all pairs of different samples."""
    kernel = torch.distributions.Normal(0, width).log_prob(a[:, None] - b).exp()
    if a is b:
        return (kernel.sum((0, 1)) - kernel.diagonal().sum(-1)) / (len(a) * (len(a) - 1))
    return kernel.mean((0, 1))


def test_mmd_of_two_pairs_against_closed_form():
    fake, real = torch.tensor([[0.0], [1.0]]), torch.tensor([[0.0], [3.0]])
    match = MMDLoss.fit(real, method="paper", bandwidth=2.0)
    expected = norm.pdf(1, scale=2) - 2 * norm.pdf([0, 3, 1, 2], scale=2).mean()
    assert float(match(fake, real)) == pytest.approx(expected, rel=1e-6)


@given(
    sizes=st.tuples(st.integers(2, 40), st.integers(2, 40)),
    scales=st.sampled_from([(1,), (0.5,), (1, 2, 5)]),
    spread=st.sampled_from([0.0, 1.0, 30.0, 1e6]),
    method=st.sampled_from(["robust", "paper"]),
)
def test_mmd_and_its_gradient_equal_the_sums_over_pairs(sizes, scales, spread, method):
    widths = torch.tensor([0.1, 0.5, 2.0], dtype=torch.float64)
    match = MMDLoss.fit(draw_samples(50), scales=scales, bandwidth=widths, method=method)
    y, x = (0.3 + spread * draw_samples(sizes[0])).requires_grad_(), draw_samples(sizes[1])
    each = 0
    for width in (scale * widths for scale in scales):
        equation_16 = compute_pair_mean(y, y, width) - 2 * compute_pair_mean(y, x, width)
        unbiased = (equation_16 + compute_pair_mean(x, x, width)) * width * np.sqrt(2 * np.pi)
        each = each + (equation_16 if method == "paper" else unbiased)
    weights = torch.ones(3)
    if method == "paper":
        weights = each - each.min() + 0.1 * (each.max() - each.min()) + 1e-4
    expected, value = (weights * each).sum() / weights.sum(), match(y, x)
    torch.testing.assert_close(value, expected, rtol=1e-5, atol=1e-6)
    if spread <= 1:  # beyond, all l are nearly equal, and the paper's weights magnify rounding
        gradients = [torch.autograd.grad(3 * loss, y)[0] for loss in (value, expected)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_mmd_gradient_is_right_beside_an_outlier():
    match = MMDLoss.fit(draw_samples(50), bandwidth=0.5)
    y, x = torch.cat([draw_samples(9), 1e9 + draw_samples(4)]).requires_grad_(), draw_samples(7)
    pairs = (
        (compute_pair_mean(y, y, 0.5) - 2 * compute_pair_mean(y, x, 0.5)).mean()
        * 0.5
        * np.sqrt(2 * np.pi)
    )
    gradients = [torch.autograd.grad(loss, y)[0] for loss in (match(y, x), pairs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


def test_mmd_takes_the_bandwidths_of_the_papers_search():
    real = draw_samples(500) * torch.tensor([1, 10, 100])
    found = StatisticsLoss.fit(real, method="paper", batch_size=32).bandwidth
    torch.testing.assert_close(MMDLoss.fit(real, method="paper", batch_size=32).unit, found)


def test_wasserstein_per_statistic_against_scipy():
    real, fake = draw_samples(64) * torch.tensor([1, 5, 0.1]), draw_samples(64) + 1
    match = SlicedWassersteinLoss.fit(real, directions="axes")
    distances = np.array([wasserstein_distance(*pair) for pair in zip(fake.T, real.T, strict=True)])
    expected = np.mean(distances / match.unit.numpy())
    assert float(match(fake, real)) == pytest.approx(expected)
    assert float(match(fake)) == pytest.approx(expected, rel=1e-6)


def test_sliced_wasserstein_of_a_shift():
    """A shift d moves the slice θ by |θ·d|, whose mean on the sphere in 3 dimensions is |d| / 2."""
    real = draw_samples(32)
    match = SlicedWassersteinLoss.fit(real, directions=20_000)
    shift = match.unit * torch.tensor([2, -1, 2])
    assert float(match(real + shift, real)) == pytest.approx(1.5, rel=0.02)


def test_no_tensor_holds_all_pairs(fit_loss):
    match, batch = fit_loss(torch.randn(2000, 5)), torch.randn(2000, 5, requires_grad=True)
    match(batch).backward()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        match(batch).backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < len(batch) ** 2


def test_a_generator_learns_the_mean_and_the_spread(fit_loss):
    real = torch.randn(2000, 2) * torch.tensor([0.5, 2]) + 1
    match = fit_loss(real)
    mean, spread = torch.zeros(2, requires_grad=True), torch.ones(2, requires_grad=True)
    optimizer = torch.optim.Adam([mean, spread], 0.03)
    for _ in range(150):
        optimizer.zero_grad()
        match(mean + spread * torch.randn(128, 2)).backward()
        optimizer.step()
    torch.testing.assert_close(mean, real.mean(0), rtol=0, atol=0.2)
    torch.testing.assert_close(spread, real.std(0), rtol=0.15, atol=0)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e7)])
def test_units_do_not_matter(fit_loss, scale, offset):
    real, fake = draw_samples(300), draw_samples(64) + 0.5
    values = []
    for a, b in ((1, 0), (scale, offset)):
        torch.manual_seed(1)
        values.append(float(fit_loss(a * real + b)(a * fake + b)))
    assert values[1] == pytest.approx(values[0], rel=1e-4)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_gives_nan(fit_loss, bad):
    fake = draw_samples(16)
    fake[3, 1] = bad
    assert fit_loss(draw_samples(100))(fake).isnan()


def test_half_precision_and_named_statistics(fit_loss):
    match = fit_loss(np.random.default_rng(0).normal(size=(100, 8)), "extrema").half()
    fake = torch.randn(16, 8).bfloat16().requires_grad_()
    with torch.autocast("cpu"):
        loss = match(fake)
    loss.backward()
    assert (match.names, loss.dtype) == (["min", "max"], torch.float32)
    assert 0 < fake.grad.abs().sum() < torch.inf


def test_invalid_input_raises():
    real = draw_samples(50)
    for call, cause in [
        (lambda: MMDLoss.fit(real, scales=[1, 0]), "positive"),
        (lambda: MMDLoss.fit(real)(real[:1]), "at least 2"),
        (lambda: MMDLoss.fit(real)(draw_samples(4, 2)), r"fitted to \[B, 3\]"),
        (lambda: SlicedWassersteinLoss.fit(real, directions=0), "positive count"),
        (lambda: SlicedWassersteinLoss.fit(real)(real[:4], real[:5]), "4 and 5"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
