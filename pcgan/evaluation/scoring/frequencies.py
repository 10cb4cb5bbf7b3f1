"""Tests of single values: those that real data lacks, point masses, and missing values."""

import math
from collections.abc import Collection, Iterator
from itertools import combinations

import numpy as np

from pcgan.data.relations import find_point_masses, find_value_set
from pcgan.errors import format_names
from pcgan.evaluation.scoring.categories import format_value
from pcgan.evaluation.scoring.rates import (
    EventKind,
    RateTest,
    compute_log_p_value,
    compute_two_sided_log_p_value,
)
from pcgan.evaluation.scoring.values import Array, Indices, StatisticValues

_MAX_PAIR_COLUMN_COUNT = 24
_MAX_PAIR_VALUE_COUNT = 64


def compare_undefined(
    real: StatisticValues, fake: StatisticValues, real_count: int, column_names: Collection[str]
) -> Iterator[RateTest]:
    """Compare the rates of NaN. `real_count` is the number of equivalent unweighted samples."""
    if not (real.has_undefined or fake.has_undefined):
        return
    for name, real_row, fake_row in zip(real.names, real.array, fake.array, strict=True):
        rate = float(np.average(np.isnan(real_row), weights=real.weight))
        hits, count = int(np.isnan(fake_row).sum()), len(fake_row)
        if rate or hits:
            log_p = float(compute_two_sided_log_p_value(rate * real_count, real_count, hits, count))
            kind: EventKind = "missing" if name in column_names else "undefined"
            yield RateTest(kind, name, f"{name} is {kind}", rate, hits / count, hits, log_p)


def compare_value_sets(
    real: StatisticValues, fake: StatisticValues, real_count: int
) -> Iterator[RateTest]:
    """Count the generated values, and pairs of values, that a column with a closed set lacks."""
    codes: dict[int, tuple[Indices, Indices]] = {}
    for i, name in enumerate(real.names):
        real_row, fake_row = (x.sorted[i, : x.defined_counts[i]] for x in (real, fake))
        if not len(real_row) or not len(fake_row):
            continue
        values, counts = np.unique(real_row, return_counts=True)
        if real.labels[i] or find_value_set(real_row) is not None:
            is_new, rate = ~np.isin(fake_row, values), _estimate_unseen_rate(counts)
            description = f"{name} is among its {len(values):,} real values"
            if 1 < len(values) <= _MAX_PAIR_VALUE_COUNT and len(codes) < _MAX_PAIR_COLUMN_COUNT:
                codes[i] = (
                    _encode_values(real.array[i], values),
                    _encode_values(fake.array[i], values),
                )
        elif (values == values.round()).all():
            is_new, rate, description = fake_row != fake_row.round(), 0, f"{name} is an integer"
        else:
            continue
        if hits := int(is_new.sum()):
            labels = max(real.labels[i], fake.labels[i], key=len)
            description = f"{name} = {_format_most_frequent(fake_row[is_new], labels)}"
        count = real_count * len(real_row) / real.sample_count
        log_p = float(compute_log_p_value(rate * count, count, hits, len(fake_row)))
        yield RateTest("value", name, description, rate, hits / len(fake_row), hits, log_p)
    for i, j in combinations(codes, 2):
        yield _compare_combinations(fake, (i, j), codes[i], codes[j], real_count)


def _compare_combinations(
    fake: StatisticValues,
    columns: tuple[int, int],
    first: tuple[Indices, Indices],
    second: tuple[Indices, Indices],
    real_count: int,
) -> RateTest:
    """`first` and `second` hold the real and the generated codes of each of the two `columns`."""
    size = _MAX_PAIR_VALUE_COUNT + 1
    real_codes, fake_codes = (a * size + b for a, b in zip(first, second, strict=True))
    real_counts, fake_counts = (np.bincount(x, minlength=size**2) for x in (real_codes, fake_codes))
    new_counts = fake_counts * (real_counts == 0)
    new_counts[:size] = new_counts[::size] = 0  # a missing or unknown value has its own test
    hits, rate = int(new_counts.sum()), _estimate_unseen_rate(real_counts)
    log_p = float(compute_log_p_value(rate * real_count, real_count, hits, fake.sample_count))
    row = np.argmax(fake_codes == new_counts.argmax())
    name = " with ".join(fake.names[i] for i in columns)
    cells = (
        f"{fake.names[i]} = {format_value(fake.array[i, row], fake.labels[i])}" for i in columns
    )
    description = f"most often {' with '.join(cells)}" if hits else name
    return RateTest("combination", name, description, rate, hits / fake.sample_count, hits, log_p)


def compare_frequencies(
    real: StatisticValues, fake: StatisticValues, real_count: int
) -> Iterator[RateTest]:
    """For each column, yield the category or point mass whose frequency differs most."""
    for i, name in enumerate(real.names):
        real_row, fake_row = (x.sorted[i, : x.defined_counts[i]] for x in (real, fake))
        labels, masses = max(real.labels[i], fake.labels[i], key=len), np.unique(real_row)
        candidate_count = len(masses)
        if not labels and find_value_set(real_row) is None:
            masses = np.union1d(find_point_masses(real_row), find_point_masses(fake_row))
            candidate_count += len(np.unique(fake_row))
        if not len(masses):
            continue
        real_rates, fake_hits = (_count_equal(x, i, masses) for x in (real, fake))
        real_rates = np.minimum(real_rates / real.sample_count, 1)
        counts = real_rates * real_count, real_count, fake_hits, fake.sample_count
        log_p_values = compute_two_sided_log_p_value(*counts)
        worst = log_p_values.argmin()
        yield RateTest(
            "frequency",
            name,
            f"{name} = {format_value(masses[worst], labels)}",
            float(real_rates[worst]),
            float(fake_hits[worst] / fake.sample_count),
            int(fake_hits[worst]),
            float(log_p_values[worst]) + math.log(candidate_count),
        )


def _estimate_unseen_rate(counts: Indices) -> float:
    """Values that occur once estimate the mass of unseen ones (Good–Turing); twice is a margin."""
    return float(counts[counts <= 2].sum() / counts.sum())


def _encode_values(row: Array, values: Array) -> Indices:
    """Number the sorted `values` from 1. Any other becomes 0."""
    indices = values.searchsorted(row).clip(max=len(values) - 1)
    return np.where(values[indices] == row, indices + 1, 0)


def _count_equal(values: StatisticValues, index: int, masses: Array) -> Array:
    row, cumulative = values.sorted[index], values.cumulative_weight[index]
    start, end = row.searchsorted(masses), row.searchsorted(masses, "right")
    return np.asarray(cumulative[end] - cumulative[start])


def _format_most_frequent(row: Array, labels: tuple[str, ...]) -> str:
    values, counts = np.unique(row, return_counts=True)
    ranked = values[np.argsort(-counts, kind="stable")].tolist()
    return format_names(ranked, 3, lambda value: format_value(float(value), labels))
