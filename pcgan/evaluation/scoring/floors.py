"""Floors: what a new set of real samples would score, at the actual sample counts.

V and W1 are bootstrapped. That would put the same sample in both sets, which biases d_F² and F1,
so those have their own estimators.
"""

import numpy as np
from numpy.typing import NDArray

from pcgan.evaluation.scoring import histograms
from pcgan.evaluation.scoring.frechet import Moments, compute_frechet, compute_moments
from pcgan.evaluation.scoring.manifold import compute_f1
from pcgan.evaluation.scoring.scorer import Scorer
from pcgan.evaluation.scoring.values import Array, Indices, StatisticValues

_DRAW_COUNT = 48


def bootstrap_distances(
    real: StatisticValues, fake_count: int, edges: Array, paper: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return V and W1, each `[S, draws]`, between pairs of sets resampled from `real`.

    Whole samples are drawn, so the errors account for correlations between statistics. The first
    set of a pair keeps its weights, and the second is drawn in proportion to them.
    """
    from scipy.sparse import csr_array

    statistic_count, real_count = real.array.shape
    # A few thousand samples describe the distribution well enough to draw any number from.
    pool_size = min(real_count, int(np.clip(1e6 / statistic_count, 4000, 20_000)))
    rows = np.sort(rng.choice(real_count, pool_size, replace=False))
    pool = real.array.take(rows, 1)
    if pool_size < 300:
        pool = _smooth_pool(pool, real.is_categorical, rng)
        pool_size = pool.shape[1]
    weight = np.ones(pool_size) if real.weight is None else np.resize(real.weight[rows], pool_size)
    real_repeats = rng.multinomial(real_count, np.full(pool_size, 1 / pool_size), _DRAW_COUNT)
    fake_repeats = rng.multinomial(fake_count, weight / weight.sum(), _DRAW_COUNT)
    repeats = np.r_[real_repeats * weight, fake_repeats].T.astype(np.float32, "C")
    # W1 is integrated over these ranks, which are dense in the tails, where the gaps are wide.
    levels, limits = np.sin(np.linspace(0, np.pi / 2, 64)) ** 2, histograms.get_bin_limits(edges)
    ones, (v, w1) = np.ones(pool_size, np.float32), np.zeros((2, statistic_count, _DRAW_COUNT))
    for i, values in enumerate(pool):
        order = values.argsort()
        ascending = values[order]
        bins = np.append(ascending.searchsorted(limits[i]), pool_size)
        defined_count = bins[-2]
        ranks = (1 + max(defined_count - 2, 0) * levels).astype(int)
        cuts = np.sort(np.concatenate([bins, ranks]))
        segments = csr_array((ones, order, np.append(0, cuts)), (len(cuts), pool_size))
        cumulative = (segments @ repeats).cumsum(0, np.float64)  # each set's count below each cut
        below = cumulative[cuts.searchsorted(bins)]
        counts = np.diff(below, axis=0).T
        v[i] = histograms.compute_distance(counts[:_DRAW_COUNT], counts[_DRAW_COUNT:], paper=paper)
        if defined_count > 1 and not real.is_categorical[i]:
            cdf = cumulative[cuts.searchsorted(ranks)] / np.maximum(below[-2], 1e-300)
            widths = np.diff(ascending[ranks - 1], append=ascending[defined_count - 1])
            w1[i] = widths @ np.abs(cdf[:, :_DRAW_COUNT] - cdf[:, _DRAW_COUNT:])
    return v, w1


def _smooth_pool(real: Array, is_categorical: NDArray[np.bool_], rng: np.random.Generator) -> Array:
    """Jitter copies of a few samples over the gaps around them, preserving rank correlations.

    Resampling 20 values never reaches the bins that they happen to miss, and would put the floor
    a third too low. Statistics with few distinct values are unchanged.
    """
    smoothed = np.tile(real, 1 + 1000 // real.shape[1])
    offsets = rng.random(int(smoothed.shape[1]))
    for i in np.flatnonzero(~is_categorical):
        values, is_defined = real[i, ~np.isnan(real[i])], ~np.isnan(smoothed[i])
        count = len(values)
        if count >= 3 and len(np.unique(values)) > count / 3:
            knots = np.linspace(0, count - 1, count // 3 + 1).round().astype(int)
            levels = np.sort(values)[knots]
            slopes = np.diff(levels) / np.diff(knots)
            levels = np.r_[levels[0] - slopes[0], levels, levels[-1] + slopes[-1]]
            ranks = np.resize(values.argsort().argsort(), is_defined.sum()) + offsets[is_defined]
            positions = ranks * (count + 1) / count - 1
            smoothed[i, is_defined] = np.interp(positions, np.r_[-1, knots, count], levels)
    return smoothed


def sample_null_frechet(scorer: Scorer, fake_count: int, rng: np.random.Generator) -> Array:
    """Return d_F² between several pairs of disjoint subsets of the real data.

    Sets of N and M samples score like two of n = 2 / (1/N + 1/M). Where the subsets must be
    smaller, 1 / d_F² is extrapolated linearly in n: d_F² saturates below the number of
    dimensions, and falls as 1 / n far above it.
    """
    real, weight, dimension = scorer.real_values.numeric, scorer.weight, len(scorer.moments.mean)
    efficiency = scorer.features.real.effective_count / len(real)
    target_size = 2 / (1 / len(real) + efficiency / fake_count)
    size = min(round(target_size), len(real) // 2, 4096 if dimension <= 512 else 1024)
    draw_count = int(np.clip(3e9 / (size * dimension * min(size, dimension)), 3, 16))

    def measure_subset(rows: Indices) -> Moments:
        return compute_moments(real.subset(rows), None if weight is None else weight[rows])

    def compare_subsets(size: int) -> Array:
        pairs = (rng.choice(len(real), (2, size), replace=False) for _ in range(draw_count))
        moments = ([measure_subset(rows) for rows in np.sort(pair)] for pair in pairs)
        return np.array([compute_frechet(a, b, paper=scorer.paper) for a, b in moments])

    null, slope = compare_subsets(size), 1.0
    if size < min(10 * len(scorer.moments.root), 0.9 * target_size) and null.all():
        slope = np.clip(2 - 2 * null.mean() / max(compare_subsets(size // 2).mean(), 1e-300), 0, 1)
    return null / (1 + slope * (target_size / size - 1))


def estimate_f1_floor(scorer: Scorer, fake_count: int, rng: np.random.Generator) -> float:
    """Return the leave-one-out F1 of the real data.

    Precision depends on the size of the real manifold, and recall on that of the generated one,
    which is replaced by as many real samples, or by all if there are fewer.
    """
    features, count = scorer.features.real.array, len(scorer.unweighted_rows)
    permutation = rng.permutation(scorer.unweighted_rows)
    precision = recall = scorer.real_manifold.compute_self_coverage()
    if fake_count < 0.9 * len(scorer.real_manifold.points):
        # A small manifold is cheap and has high variance, so several are averaged.
        subset_count = min(count // fake_count, 1 + 2000 // fake_count, 16)
        subsets = permutation[: subset_count * fake_count].reshape(subset_count, -1)
        manifolds = (scorer.build_manifold(features[:, rows]) for rows in subsets)
        recall = float(np.mean([manifold.compute_self_coverage() for manifold in manifolds]))
    floor = compute_f1(precision, recall)
    if scorer.paper:  # standardizing each set separately lowers the score of real data too
        a, b = (scorer.build_manifold(features[:, rows]) for rows in np.array_split(permutation, 2))
        floor = min(floor, compute_f1(*a.compute_precision_recall(b)))
    return floor
