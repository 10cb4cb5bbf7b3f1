"""`StatisticsLoss.from_histograms`."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcgan import InputError, StatisticsLoss
from pcgan.loss import histograms
from tests.kernels.problems import relative_error
from tests.loss.helpers import compute_loss_and_gradient, run_descent

DISTRIBUTIONS = {
    "normal": lambda count: 91 + 2 * torch.randn(count),
    "exponential": lambda count: torch.empty(count).exponential_(),
    "uniform": torch.rand,
    "log-normal": lambda count: (0.7 * torch.randn(count)).exp(),
    "bimodal": lambda count: torch.randn(count) + 6 * (torch.rand(count) < 0.3),
}
BINS = {
    "fine": lambda real: 100,
    "coarse": lambda real: 8,
    "uneven": lambda real: np.quantile(real, [0, 0.02, 0.1, 0.3, 0.4, 0.68, 0.75, 0.9, 0.99, 1]),
}


@pytest.mark.parametrize("make_bins", BINS.values(), ids=BINS)
@pytest.mark.parametrize("draw_values", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_a_correct_batch_scores_as_against_a_fit(draw_values, make_bins):
    real, batches = draw_values(10_000), draw_values(2560).split(256)
    fitted = StatisticsLoss.fit(real).eval()
    match = StatisticsLoss.from_histograms({"x": np.histogram(real, make_bins(real))}).eval()
    correct = sum(map(match, batches))
    assert correct < 1.5 * sum(map(fitted, batches))
    assert sum(match(batch + real.std() / 2) for batch in batches) > 5 * correct


def test_descent_finds_the_distribution_within_coarse_bins():
    counts, edges = np.histogram(torch.randn(100_000), [-6, -2, -0.5, 1, 2.5, 6])
    match = StatisticsLoss.from_histograms({"x": (counts, edges)})
    points = run_descent(match, 2 + 0.3 * torch.randn(256), steps=300)
    assert points.mean().item() == pytest.approx(0, abs=0.05)
    assert points.std().item() == pytest.approx(1, rel=0.07)


@given(
    bins=st.lists(
        st.tuples(st.sampled_from([0, 1, 7, 1000]), st.sampled_from([1e-3, 1, 50])),
        min_size=1,
        max_size=12,
    ).filter(lambda bins: any(count for count, _ in bins))
)
def test_any_histogram_is_reproduced_by_the_interpolation(bins):
    counts, widths = np.array(bins, dtype=float).T
    edges = np.r_[0, widths.cumsum()]
    quantiles = histograms._compute_quantiles(counts, edges)[0]
    actual = np.histogram(quantiles, edges)[0] / len(quantiles)
    np.testing.assert_allclose(actual, counts / counts.sum(), atol=2e-4)
    match = StatisticsLoss.from_histograms({"x": (counts, edges)})
    loss, gradient = compute_loss_and_gradient(match, torch.tensor(quantiles[32::64]))
    assert 0 <= loss < 0.1
    assert gradient.isfinite().all()


def test_statistics_are_matched_to_histograms_by_name(backend, device):
    real = torch.randn(5000, 4)
    statistics = {"total": lambda x: x.sum(1), "norm": lambda x: x.norm(dim=1)}
    by_name = {name: torch.histogram(statistics[name](real), 40) for name in ("norm", "total")}
    match = StatisticsLoss.from_histograms(
        by_name, statistics, statistic_weight={"total": 0}, backend=backend
    ).to(device)
    loss = match(-2 * real[:64].abs().to(device))
    assert match.names == ["norm", "total"]
    assert relative_error(loss, match.divergences[0]) < 1e-5
    assert match.eval()(real[:256].to(device)) < 0.1 * loss


def test_a_sentinel_bin_does_not_hide_the_rest():
    def draw_batch(count, mean):
        return (mean + 10 * torch.randn(count)).masked_fill(torch.arange(count) % 5 < 3, -999)

    histogram = np.histogram(draw_batch(10_000, 50), [-1000, -998, *range(0, 101, 5)])
    match = StatisticsLoss.from_histograms({"x": histogram}).eval()
    assert match(draw_batch(500, 60)) > 5 * match(draw_batch(500, 50))


def test_empty_unbounded_bins_and_small_negative_counts_are_ignored():
    padded = [0, -1, 30, 0, 70, 0], [-math.inf, -1, 0, 1, 2, 3, math.inf]
    actual, expected = (
        StatisticsLoss.from_histograms({"x": histogram}).state_dict()
        for histogram in (padded, ([0.3, 0, 0.7], [0, 1, 2, 3]))
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("histogram", "message"),
    [
        (([1, 2], [0, 1]), r"counts of shape \[2\] and edges of shape \[2\]"),
        (([0, 1, 2], [1, 2]), r"must be \[bins\] and \[bins \+ 1\]"),
        (([[1, 2]], [0, 1, 2]), r"counts of shape \[1, 2\]"),
        (([1, 2], [0, 2, 1]), "edge 1 after 2"),
        (([1, 2], [0, 1, 1]), "edges must increase"),
        (([1, 2], [0, math.nan, 2]), "edge nan"),
        (([1, math.nan], [0, 1, 2]), "count nan"),
        (([0, 0], [0, 1, 2]), "positive counts of 0"),
        (([], [0]), "positive counts of 0"),
        (([5, -2], [0, 1, 2]), "negative counts of -2"),
        (([1, 2], [0, 1, math.inf]), "count of 2 between the edges 1 and inf"),
        ((["a"], [0, 1]), "real numbers"),
        ([1, 2, 3], "not a pair"),
    ],
)
def test_an_invalid_histogram_is_rejected_by_name(histogram, message):
    with pytest.raises(InputError, match=rf"histograms\['mass'\].*{message}"):
        StatisticsLoss.from_histograms({"mass": histogram})


def test_statistics_that_do_not_fit_the_histograms_are_rejected():
    mass = {"mass": ([1, 2], [0, 1, 2])}
    with pytest.raises(InputError, match="names 'mass' and statistics has 'energy'"):
        StatisticsLoss.from_histograms(mass, {"energy": torch.sin})
    with pytest.raises(InputError, match="3 values per sample for the 1 histograms 'mass'"):
        StatisticsLoss.from_histograms(mass, {"mass": torch.sin})(torch.randn(8, 3))
    with pytest.raises(InputError, match="histograms is empty"):
        StatisticsLoss.from_histograms({})
