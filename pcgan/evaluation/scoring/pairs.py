"""Everything that is compared besides the matched statistics, as pairs of real and generated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from pcgan.evaluation.scoring.classifier import MAX_SAMPLE_COUNT, measure_directions
from pcgan.evaluation.scoring.constraints import Constraint
from pcgan.evaluation.scoring.marginals import Marginals
from pcgan.evaluation.scoring.scorer import Measurements, Scorer
from pcgan.evaluation.scoring.shapes import measure_shapes
from pcgan.evaluation.scoring.values import Indices, StatisticValues, concatenate_statistics
from pcgan.stats import BUILT_IN, StatisticSet

Pair: TypeAlias = tuple[StatisticValues, StatisticValues]
RowPair: TypeAlias = tuple[Indices, Indices]

_MAX_RAW_VALUE_COUNT = 256
_MAX_INPUT_COUNT = 32  # of the classifier's statistics, and of its raw values


def draw_rows(scorer: Scorer, fake_count: int, rng: np.random.Generator) -> RowPair:
    """Return shuffled rows of both sets that need no weights, for the costlier checks."""
    real, fake = rng.permutation(scorer.unweighted_rows), rng.permutation(fake_count)
    return real[:MAX_SAMPLE_COUNT], fake[:MAX_SAMPLE_COUNT]


def measure_unconstrained(scorer: Scorer, fake: Measurements) -> list[Pair]:
    """Return the features and the built-in statistics for this kind of data, unless matched."""
    pairs = [(scorer.features.real, fake.features)]
    used = [*scorer.statistics.statistics.functions.values()]
    used += scorer.features.statistics.functions.values()
    built_in = fake.data.default_statistics
    built_in += ("extrema", "moments") if fake.data.kind == "signal" else ()
    if scorer.columns and fake.columns:
        pairs.append((scorer.columns.real, fake.columns))
    elif names := [name for name in built_in if BUILT_IN[name] not in used]:
        marginals = Marginals(scorer.real, StatisticSet(names), scorer.weight)
        pairs.append((marginals.real, marginals.measure(fake.data)))
    return _drop_repeated([(scorer.statistics.real, fake.statistics), *pairs])[1:]


def measure_structure(scorer: Scorer, fake: Measurements, rows: RowPair) -> list[Pair]:
    """For `rows` of signals or fields, return the shape features and some of the raw values."""
    if scorer.columns:
        return []
    real_data, fake_data = scorer.real.subset(rows[0]), fake.data.subset(rows[1])
    indices = _space_indices(real_data.sample_size, _MAX_RAW_VALUE_COUNT)
    raw = Marginals(real_data, StatisticSet(lambda x: x.flatten(1)[:, indices]))
    positions = np.transpose(np.unravel_index(indices, real_data.shape[1:])).tolist()
    names = [f"value{position}" for position in positions]
    # A constant such as zero padding has no scale on which to call a deviation small.
    real_values, fake_values = (
        replace(values, names=names).select_statistics(np.flatnonzero(~raw.is_constant))
        for values in (raw.real, raw.measure(fake_data))
    )
    return [(measure_shapes(real_data), measure_shapes(fake_data)), (real_values, fake_values)]


def build_classifier_inputs(
    scorer: Scorer,
    fake: Measurements,
    rows: RowPair,
    structure: Sequence[Pair],
    constraints: Sequence[Constraint],
) -> Pair:
    """Return the classifier's features, for the first `rows` of each set."""
    # A surplus in one set costs time, and is worth that only if the other is small.
    count = min(map(len, rows))
    count = max(count, min(4 * count, 2000))

    def select_rows(real: StatisticValues, fake: StatisticValues) -> Pair:
        unweighted = replace(real, weight=None)
        return unweighted.select_samples(rows[0][:count]), fake.select_samples(rows[1][:count])

    real = scorer.real_values
    pairs = [
        select_rows(real.features, fake.features),
        select_rows(*_limit_statistics((real.statistics, fake.statistics))),
    ]
    if real.columns and fake.columns:
        table = select_rows(real.columns, fake.columns)
        pairs += [table, measure_directions(*table, constraints)]
    else:
        shapes, raw_values = structure
        for a, b in (shapes, _limit_statistics(raw_values)):
            pairs.append((a.select_samples(slice(count)), b.select_samples(slice(count))))
    real_parts, fake_parts = zip(*_drop_repeated(pairs), strict=True)
    return concatenate_statistics(real_parts), concatenate_statistics(fake_parts)


def _drop_repeated(pairs: Sequence[Pair]) -> list[Pair]:
    """Remove each statistic whose name occurs in an earlier pair."""
    seen, result = set[str](), []
    for real, fake in pairs:
        indices = [i for i, name in enumerate(real.names) if name not in seen]
        result.append((real.select_statistics(indices), fake.select_statistics(indices)))
        seen.update(real.names)
    return result


def _limit_statistics(pair: Pair) -> Pair:
    indices = _space_indices(len(pair[0].names), _MAX_INPUT_COUNT)
    return pair[0].select_statistics(indices), pair[1].select_statistics(indices)


def _space_indices(count: int, max_count: int) -> list[int]:
    return [int(i) for i in np.linspace(0, count - 1, min(count, max_count)).round()]
