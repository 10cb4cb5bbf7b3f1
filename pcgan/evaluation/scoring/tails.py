"""Tests of each statistic's range, tails and spread, which a histogram of the bulk misses."""

import math
from collections.abc import Iterator

import numpy as np

from pcgan.evaluation.scoring.rates import (
    EventKind,
    RateTest,
    compute_log_p_value,
    compute_two_sided_log_p_value,
)
from pcgan.evaluation.scoring.values import Array, StatisticValues

_LEVELS = np.array([0.001, 0.01, 0.1, 0.25])
_MIN_OUTLIER_RATIO = 3  # of the distance from the median to that of the most extreme real value
_MIN_OUTLIER_COUNT = 5
_MIN_EXTRAPOLATION_COUNT = 1000  # fewer real samples may well miss a distant cluster


def compare_tails(real: StatisticValues, fake: StatisticValues) -> Iterator[RateTest]:
    """Yield the most significant event of each kind, for each numeric statistic."""
    real_count = _get_tail_count(real)
    larger = real if real_count >= fake.sample_count else fake
    ranks = (larger.defined_counts[:, None] * _LEVELS).astype(np.intp)
    low, high = (
        np.c_[bound, np.take_along_axis(larger.sorted, indices, 1)]
        for bound, indices in zip(
            real.bounds, (ranks, larger.defined_counts[:, None] - 1 - ranks), strict=True
        )
    )
    real_hits, real_total = _count_outside(real, low, high, real_count / real.sample_count)
    fake_hits, fake_total = _count_outside(fake, low, high, 1)
    counts = real_hits, real_total, fake_hits, fake_total
    log_p = compute_two_sided_log_p_value(*counts)
    log_p[..., 0] = compute_log_p_value(*counts)[..., 0]
    # An event is a side (below, above or either) and a limit, of which the first is the real range.
    events: dict[EventKind, list[tuple[int, int]]] = {
        "range": [(0, 0), (1, 0)],
        "tail": [(side, limit) for side in (0, 1) for limit in (1, 2, 3)],
        "spread": [(2, 3), (2, 4)],
    }
    is_tested = ~real.is_categorical & (real.defined_counts > 0) & (fake.defined_counts > 0)
    for kind, candidates in events.items():
        sides, limits = zip(*candidates, strict=True)
        choices = log_p[:, sides, limits].argmin(1)
        for i in np.flatnonzero(is_tested):
            name, (side, limit) = real.names[i], candidates[choices[i]]
            yield RateTest(
                kind,
                name,
                _describe_event(name, side, low[i, limit], high[i, limit]),
                float(real_hits[i, side, limit] / real_total[i, 0, 0]),
                float(fake_hits[i, side, limit] / fake_total[i, 0, 0]),
                int(fake_hits[i, side, limit]),
                float(log_p[i, side, limit]) + math.log(len(candidates)),
            )


def find_outliers(real: StatisticValues, fake: StatisticValues) -> Iterator[RateTest]:
    """Yield, for each statistic, the generated values that are far outside the real range.

    Ranks cannot tell ten such values from chance, so this test also uses their distance. It
    assumes only that the real tail falls at least as fast as a power law fitted with a margin.
    """
    medians, size_ratio = (
        real.compute_quantiles([0.5])[:, 0],
        fake.sample_count / _get_tail_count(real),
    )
    for i in np.flatnonzero(~real.is_categorical):
        name, tests = real.names[i], []
        for side, sign in enumerate((-1, 1)):
            extent = sign * (real.bounds[side, i] - medians[i])
            if not 0 < _MIN_OUTLIER_RATIO * extent < sign * (fake.bounds[side, i] - medians[i]):
                continue
            real_tail, fake_tail = (sign * (x.array[i] - medians[i]) / extent for x in (real, fake))
            ratios = -np.sort(-fake_tail[fake_tail > _MIN_OUTLIER_RATIO])
            if not len(ratios):
                continue
            log_p = _assess_outliers(real_tail, ratios, size_ratio)
            limit = medians[i] + sign * extent * _MIN_OUTLIER_RATIO
            description = _describe_event(name, side, limit, limit)
            description += f", reaching {fake.bounds[side, i]:.6g}"
            rate = len(ratios) / fake.sample_count
            tests.append(RateTest("outlier", name, description, 0, rate, len(ratios), log_p))
        none = RateTest("outlier", name, name, 0, 0, 0, 0)
        yield min([*tests, none], key=lambda test: (test.log_p_value, -test.fake_hit_count))


def _assess_outliers(real_tail: Array, ratios: Array, size_ratio: float) -> float:
    """Return the log p-value of the descending `ratios`. The largest of `real_tail` is 1."""
    count, top = len(ratios), np.unique(real_tail[real_tail > 0])[-51:]
    is_rare_by_rank = count * math.log1p(1 / size_ratio) > math.log(500)
    can_extrapolate = len(real_tail) >= _MIN_EXTRAPOLATION_COUNT or is_rare_by_rank
    if count < _MIN_OUTLIER_COUNT or not len(top) or not can_extrapolate:
        return 0
    hill_index = (len(top) - 1) / max(np.log(top / top[0]).sum(), 1e-9)
    tail_index = min(2, hill_index / (1 + 3 / math.sqrt(len(top))))
    # The count beyond a multiple of the real maximum is geometric, with this mean.
    expected = size_ratio * np.minimum(ratios, 1e100) ** -tail_index
    log_p = np.arange(1, count + 1) * np.log(expected / (1 + expected))
    return float(log_p[_MIN_OUTLIER_COUNT - 1 :].min()) + math.log(2 * count)


def _get_tail_count(real: StatisticValues) -> float:
    """The number of real samples. Weights count for less, as they may grow toward the tails."""
    weight = real.weight
    return real.sample_count if weight is None else float(weight.sum() / (2 * weight.max()))


def _count_outside(
    values: StatisticValues, low: Array, high: Array, scale: float
) -> tuple[Array, Array]:
    """Count values below, above and outside `[S, K]` limits, `[S, 3, K]`, and all, `[S, 1, 1]`."""
    limits = np.c_[low, np.nextafter(high, np.inf), np.full(len(low), np.nan)]
    counts = scale * values.count_below(limits)
    below, inside, total = np.split(counts, [low.shape[1], 2 * low.shape[1]], 1)
    hits = np.stack([below, total - inside, below + total - inside], 1)
    return np.minimum(hits, total[:, None]), total[:, None]


def _describe_event(name: str, side: int, low: float, high: float) -> str:
    if side == 2:
        return f"{name} is outside {low:.6g} to {high:.6g}" if low < high else f"{name} ≠ {low:.6g}"
    return f"{name} > {high:.6g}" if side else f"{name} < {low:.6g}"
