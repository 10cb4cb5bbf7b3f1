"""Distances between the distributions of S statistics."""

import numpy as np

from pcgan.evaluation.scoring.categories import rank_categories
from pcgan.evaluation.scoring.values import Array, Indices, StatisticValues

BIN_COUNT = 25


def compute_central_edges(real: StatisticValues) -> Array:
    """Return the bin edges of V_c: the 1% to 99% quantiles, padded by 5% of that range.

    A statistic that is nearly a point mass is binned over its whole range.
    """
    low, high = real.compute_quantiles([0.01, 0.99]).T
    low, high = np.where(low == high, real.bounds, [low, high])
    return compute_edges(low - 0.05 * (high - low), high + 0.05 * (high - low))


def compute_edges(low: Array, high: Array) -> Array:
    """`[S, BIN_COUNT + 1]` uniform edges. A constant gets a range too narrow for other values."""
    margin = np.where(low == high, np.maximum(1e-12 * np.abs(low), 1e-300), 0)
    return np.linspace(low - margin, high + margin, BIN_COUNT + 1, axis=1)


def bin_categories(
    real: StatisticValues, fake: StatisticValues, edges: Array
) -> tuple[StatisticValues, StatisticValues, Array]:
    """Give the most frequent categories one bin each. The others go to the overflow."""
    edges = np.where(real.is_categorical[:, None], np.arange(BIN_COUNT + 1) - 0.5, edges)
    return *rank_categories(real, fake, BIN_COUNT), edges


def find_informative(real: StatisticValues, fake: StatisticValues) -> Indices:
    """Return the indices of the statistics that are not the same constant in both sets."""
    varies = np.maximum(real.bounds[1], fake.bounds[1]) > np.minimum(real.bounds[0], fake.bounds[0])
    defined_fraction = (
        real.defined_counts / real.sample_count + fake.defined_counts / fake.sample_count
    ) / 2
    return np.flatnonzero(varies | (defined_fraction % 1 > 0))


def count_bins(values: StatisticValues, edges: Array) -> Array:
    """`[S, BIN_COUNT + 3]`: the underflow, the count in each bin, the overflow, and NaN.

    >>> values = StatisticValues(["x"], np.array([[-1.0, 0.0, 1.0, 2.0, np.nan]]))
    >>> count_bins(values, np.array([[0.0, 1.0, 2.0]]))
    array([[1., 1., 2., 0., 1.]])
    """
    starts = values.count_below(get_bin_limits(edges))
    return np.diff(starts, append=values.cumulative_weight[:, -1:])


def get_bin_limits(edges: Array) -> Array:
    """`[S, BIN_COUNT + 3]`: the first value of each bin. The last edge is inclusive."""
    first, overflow = np.full(len(edges), -np.inf), np.nextafter(edges[:, -1], np.inf)
    return np.asarray(np.c_[first, edges[:, :-1], overflow, np.full(len(edges), np.nan)])


def compute_distance(real: Array, fake: Array, *, paper: bool = False) -> Array:
    """V = Σ|p − q| between bin counts, from 0 for equal histograms to 2 for disjoint ones.

    With `paper`, underflow and overflow are dropped, and bins without real mass are skipped.

    >>> float(compute_distance(np.array([0, 2, 2, 0, 0]), np.array([1, 1, 0, 0, 0])))
    1.0
    """
    if paper:
        real, fake = (np.delete(counts, [0, -2], -1) for counts in (real, fake))
    p, q = (counts / np.maximum(counts.sum(-1, keepdims=True), 1e-300) for counts in (real, fake))
    distance = (np.abs(p - q) * (p > 0 if paper else 1)).sum(-1)
    return np.where(q.any(-1), distance, 2.0)


def compute_w1(real: StatisticValues, fake: StatisticValues, bounds: Array | None = None) -> Array:
    """The Wasserstein distance ∫|F⁻¹(u) − G⁻¹(u)| du of each statistic, in its own units.

    It covers the defined values, clipped to `[2, S]` `bounds`, and is 0 for categories.

    >>> compute_w1(*(StatisticValues(["x"], np.array([x])) for x in ([0.0, 1.0], [3.0, 3.0, 3.0])))
    array([2.5])
    """
    w1, previous_counts = np.zeros(len(real.names)), None
    for s, (n, m) in enumerate(zip(real.defined_counts, fake.defined_counts, strict=True)):
        if real.is_categorical[s] or not n or not m:
            continue
        a, b = real.sorted[s, :n], fake.sorted[s, :m]
        if bounds is not None:
            a, b = a.clip(*bounds[:, s]), b.clip(*bounds[:, s])
        if real.weight is None and n == m:
            w1[s] = np.abs(a - b).mean()
            continue
        if real.weight is not None or (n, m) != previous_counts:
            real_cdf, fake_cdf = real.cumulative_weight[s, : n + 1], np.arange(m + 1) / m
            real_cdf = real_cdf / max(real_cdf[-1], 1e-300)
            steps, previous_counts = np.sort(np.r_[real_cdf, fake_cdf], kind="stable"), (n, m)
            i, j = (cdf[1:-1].searchsorted(steps[:-1], "right") for cdf in (real_cdf, fake_cdf))
            widths = np.diff(steps)
        w1[s] = np.abs(a[i] - b[j]) @ widths
    return w1
