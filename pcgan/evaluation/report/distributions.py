"""Checks of single statistics: their histogram distance V and Wasserstein distance W1."""

import math

import numpy as np
from numpy.random import Generator

from pcgan.evaluation.report.grades import Result, grade_score
from pcgan.evaluation.report.results import Distribution, GroupResult, Histogram, sort_worst_first
from pcgan.evaluation.scoring import floors, histograms, trimming
from pcgan.evaluation.scoring.groups import Group
from pcgan.evaluation.scoring.scorer import MIN_SAMPLE_COUNT
from pcgan.evaluation.scoring.values import Array, StatisticValues


def compare_values(
    real: StatisticValues,
    fake: StatisticValues,
    rng: Generator,
    edges: Array | None = None,
    *,
    paper: bool = False,
) -> tuple[list[Distribution], Result, Result]:
    """Grade each informative statistic, the mean V, and the mean W1 in real standard deviations."""
    indices = histograms.find_informative(real, fake)
    if not len(indices):
        return [], Result(0, 0, 0, "matches"), Result(0, 0, 0, "matches")
    edges = histograms.compute_central_edges(real) if edges is None else edges
    real, fake, edges = histograms.bin_categories(real, fake, edges)
    real_count, fake_count = real.effective_count, fake.sample_count
    real_counts, fake_counts = (histograms.count_bins(values, edges) for values in (real, fake))
    v = histograms.compute_distance(real_counts, fake_counts, paper=paper)
    w1 = histograms.compute_w1(real, fake)
    trimmed_w1 = trimming.compute_trimmed_w1(real, fake, w1)
    null_v, null_w1 = floors.bootstrap_distances(real, fake_count, edges, paper, rng)
    defined_counts = np.maximum(real_count * real.defined_counts / real.sample_count, 1)
    # A few defined values among missing ones say nothing of their scale.
    is_numeric = ~real.is_categorical & (real.defined_counts >= MIN_SAMPLE_COUNT)
    varies = is_numeric & (real.bounds[0] < real.bounds[1])
    std = real.moments[1] * varies
    # The bootstrap misses the noise of a rare value, so V may always be off by a dozen samples.
    min_margin = min(24 / real_count + 8 / fake_count, 1.5)
    distributions = [
        Distribution(
            real.names[i],
            edges[i],
            real_counts[i],
            fake_counts[i],
            real.labels[i],
            _grade_v(v[i], null_v[i], real_count, 5, min_margin),
            _grade_w1(w1[i], trimmed_w1[i], null_w1[i], defined_counts[i], std[i], len(indices))
            if is_numeric[i]
            else None,
        )
        for i in indices
    ]
    weights = np.divide(1 / max(1, varies.sum()), std, np.zeros_like(std), where=varies)
    min_margin /= len(indices)
    mean_v = _grade_v(v[indices].mean(), null_v[indices].mean(0), real_count, 4, min_margin)
    mean_w1 = _grade_w1(weights @ w1, weights @ trimmed_w1, weights @ null_w1, real_count, 1, 1)
    return distributions, mean_v, mean_w1


def build_histograms(real: StatisticValues, fake: StatisticValues) -> list[Histogram]:
    """Bin each statistic over the bulk of both sets, without grading it."""
    pooled = StatisticValues(real.names, np.c_[real.array, fake.array])
    edges = histograms.compute_central_edges(pooled)
    real, fake, edges = histograms.bin_categories(real, fake, edges)
    counts = (histograms.count_bins(values, edges) for values in (real, fake))
    return list(map(Histogram, real.names, edges, *counts, real.labels))


def check_group(
    group: Group, real: StatisticValues, fake: StatisticValues, rng: Generator, paper: bool
) -> GroupResult:
    """Grade the size of one class or bin, and the statistics within it."""
    label, real_mask, fake_mask = group
    value, floor = fake_mask.mean(), float(np.average(real_mask, weights=real.weight))
    pooled = np.average([floor, value], weights=[real.effective_count, len(fake_mask)])
    resolution = 1 / real.effective_count + 1 / len(fake_mask)
    error = math.sqrt(pooled * (1 - pooled) * resolution)
    fraction = grade_score(
        value, floor, error, tolerance=0.05, slack=2 * resolution, higher_is_better=value < floor
    )
    counts = int(real_mask.sum()), int(fake_mask.sum())
    if min(counts) < MIN_SAMPLE_COUNT:
        return GroupResult(label, *counts, fraction)
    real, fake = real.select_samples(real_mask), fake.select_samples(fake_mask)
    distributions, v_c, _ = compare_values(real, fake, rng, paper=paper)
    return GroupResult(label, *counts, fraction, v_c, *sort_worst_first(distributions)[:1])


def _grade_v(
    value: float, null: Array, real_count: float, sigmas: int, min_margin: float
) -> Result:
    floor, error = null.mean(), null.std(ddof=1)
    # The mass of a few samples lies in bins that no real sample reached.
    slack = max(0.15 * floor + 8 / real_count, min_margin - sigmas * error)
    return grade_score(value, floor, error, tolerance=0.1, slack=slack, sigmas=sigmas, max_value=2)


def _grade_w1(
    value: float, trimmed: float, null: Array, real_count: float, std: float, test_count: int
) -> Result:
    return grade_score(
        value,
        null.mean(),
        null.std(ddof=1),
        tolerance=0.1 * std,
        slack=null.mean() * (0.5 + 100 / real_count),
        sigmas=5 + math.log(test_count) / 2,  # multiple testing: the null has a long tail
        compute_trimmed=lambda: trimmed,
    )
