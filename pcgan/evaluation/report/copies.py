"""Grading the rate of copies among generated samples against that among real ones."""

import bisect
import math

import numpy as np

from pcgan.data import Dataset
from pcgan.evaluation.report.grades import Result
from pcgan.evaluation.report.results import Copies
from pcgan.evaluation.scoring.copies import Matches, match_samples
from pcgan.evaluation.scoring.rates import compute_log_p_value
from pcgan.evaluation.scoring.values import Array, Indices

_MAX_RATIOS = np.array([0, 0.001, 0.01, 0.05, 0.2, 0.35, 0.5])  # from verbatim to loosely near
_LOG_SIGNIFICANCE = math.log(2e-4)
_LOG_PAIR_SIGNIFICANCE = math.log(1e-3)
_MAX_REFERENCE_COUNT = 5000


def find_copies(
    training: Dataset,
    fake: Dataset,
    rng: np.random.Generator,
    held_out: Dataset | None = None,
    reference_rows: Indices | None = None,
) -> Copies:
    """Count the samples of `fake` that repeat one of `training`, verbatim or nearly.

    Args:
        held_out: Real samples that are not in `training`, whose rate of copies is a floor.
        reference_rows: Rows of `training` whose rate among the others is one too. By default, all.
    """
    rows = np.arange(len(training)) if reference_rows is None else reference_rows
    rows = np.sort(rng.choice(rows, min(len(rows), _MAX_REFERENCE_COUNT), replace=False))
    held_out = held_out and held_out.subsample(_MAX_REFERENCE_COUNT)
    matches = match_samples(training, fake, held_out, rows)
    # Two training samples that are near each other both count, so they weigh half.
    references = [(matches.training, 0.5), (matches.held_out, 1)]
    result = _compare_rates(matches.fake, [each for each in references if len(each[0])])
    if result.grade == "matches":
        result = _compare_pairs(matches, len(training)) or result
    counts = matches.verbatim_count, len(fake), len(training)
    return Copies(result, *counts, matches.duplicate_fraction)


def _compare_rates(fake: Array, references: list[tuple[Array, float]]) -> Result:
    """Grade the most significant excess over any reference, at any of `_MAX_RATIOS`."""
    hits, count = (fake[:, None] <= _MAX_RATIOS).sum(0), len(fake)
    rates = np.array([(ratios[:, None] <= _MAX_RATIOS).mean(0) for ratios, _ in references])
    sizes = np.array([[len(ratios) * weight] for ratios, weight in references])
    log_p = compute_log_p_value(rates * sizes, sizes, hits, count)
    reference, level = np.unravel_index(log_p.argmin(), log_p.shape)
    if not (is_significant := log_p.min() < _LOG_SIGNIFICANCE):
        # The best of several chance excesses would be biased, so the level is set by real data.
        reference = sizes.argmax()
        level = np.flatnonzero(rates[reference] <= rates[reference, 0] + 0.01)[-1]
    floor, size = float(rates[reference, level]), float(sizes[reference, 0])
    limit = bisect.bisect(
        range(count + 1),
        -_LOG_SIGNIFICANCE,
        key=lambda k: -float(compute_log_p_value(floor * size, size, k, count)),
    )
    rate = min(max(floor, 1 / size), 1 - 1 / size)
    error = math.sqrt(rate * (1 - rate) * (1 / size + 1 / count))
    value = float(hits[level] / count)
    return Result(
        value, floor, error, "differs" if is_significant else "matches", (limit - 1) / count
    )


def _compare_pairs(matches: Matches, training_count: int) -> Result | None:
    """Find verbatim copies that duplicates in the training data, or its small size, would hide.

    A generator that hits training samples by chance repeats its own at the same rate per pair.
    """
    cross, own, count = matches.cross_pair_count, matches.fake_pair_count, len(matches.fake)
    size_ratio = 2 * training_count / (count - 1)
    if matches.duplicate_fraction > 0.1 or cross <= 4 * own * size_ratio:
        return None
    log_p = compute_log_p_value(own, count * (count - 1) / 2, cross, count * training_count)
    is_impossible = matches.is_continuous and not matches.duplicate_fraction and cross >= 5
    if log_p > _LOG_PAIR_SIGNIFICANCE and not is_impossible:
        return None
    floor, error = own * size_ratio / count, math.sqrt(own + 1) * size_ratio / count
    return Result(float(np.mean(matches.fake == 0)), floor, error, "differs")
