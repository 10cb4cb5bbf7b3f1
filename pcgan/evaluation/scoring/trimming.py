"""Scores without the outliers that a new set of real samples might contain too."""

import numpy as np

from pcgan.data import Dataset
from pcgan.evaluation.scoring.frechet import compute_frechet, compute_moments, iterate_flat_chunks
from pcgan.evaluation.scoring.histograms import compute_w1
from pcgan.evaluation.scoring.scorer import Scorer
from pcgan.evaluation.scoring.values import Array, StatisticValues

SMALL_SAMPLE_COUNT = 300


def compute_trimmed_w1(real: StatisticValues, fake: StatisticValues, w1: Array) -> Array:
    """Return `w1`, recomputed between the real 1% and 99% quantiles where tails are uncertain."""
    bounds, is_few = np.full((2, len(w1)), np.nan), real.effective_count < SMALL_SAMPLE_COUNT
    for i, count in enumerate(real.defined_counts):
        row = real.sorted[i, :count]
        if count and (is_few or _has_uncertain_tails(np.square(row - row.mean()))):
            bounds[:, i] = row[count // 100], row[-1 - count // 100]
    trimmed = w1.copy()
    if len(indices := np.flatnonzero(~np.isnan(bounds[0]))):
        real, fake = real.select_statistics(indices), fake.select_statistics(indices)
        trimmed[indices] = compute_w1(real, fake, bounds[:, indices])
    return trimmed


def compute_trimmed_frechet(scorer: Scorer, fake: Dataset, frechet: float) -> float:
    """Recompute `frechet` without the farthest 1%, if chance explains the fake samples there."""
    from scipy.stats import fisher_exact

    datasets, mean, weight = (scorer.real_values.numeric, fake), scorer.moments.mean, scorer.weight
    squares = [
        np.concatenate([np.square(x - mean).sum(1) for x in iterate_flat_chunks(data)])
        for data in datasets
    ]
    unweighted = squares[0][scorer.unweighted_rows]
    limit = np.quantile(unweighted, 0.99, method="lower")
    inliers = [np.flatnonzero(x <= limit) for x in squares]
    subsets = [data.subset(rows) for data, rows in zip(datasets, inliers, strict=True)]
    counts = [((x <= limit).sum(), (x > limit).sum()) for x in (unweighted, squares[1])]
    is_chance = len(inliers[1]) > 1 and fisher_exact(counts).pvalue > 1e-5
    if is_chance and _has_uncertain_tails(unweighted):
        real_moments = compute_moments(subsets[0], None if weight is None else weight[inliers[0]])
        return compute_frechet(real_moments, compute_moments(subsets[1]), paper=scorer.paper)
    return frechet


def _has_uncertain_tails(squared_deviations: Array) -> bool:
    """Whether the samples are few, or one of them accounts for much of the variance."""
    threshold = max(0.02 * squared_deviations.sum(), 25 * squared_deviations.mean())
    return len(squared_deviations) < SMALL_SAMPLE_COUNT or squared_deviations.max() >= threshold
