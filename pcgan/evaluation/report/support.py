"""Checks of what always holds in real data, and of rare events: ranges, values and relations."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from pcgan.data import Dataset
from pcgan.evaluation.report.grades import Grade, get_severity
from pcgan.evaluation.report.results import Distribution, RelationPoints, SupportResult, TailCurves
from pcgan.evaluation.scoring import frequencies, tails
from pcgan.evaluation.scoring.constraints import Constraint, count_violations
from pcgan.evaluation.scoring.pairs import Pair, RowPair
from pcgan.evaluation.scoring.rates import EventKind, RateTest
from pcgan.evaluation.scoring.scorer import Measurements, Scorer
from pcgan.evaluation.scoring.values import Array, StatisticValues

_LOG_SIGNIFICANCE = math.log(0.002)  # for all tests of one kind together
_TAIL_KINDS = ("outlier", "range", "spread", "tail")
_MAX_POINT_COUNT = 1000
_MAX_ROW_COUNT = 100_000  # of the training data


def check_support(
    scorer: Scorer,
    fake: Measurements,
    statistics: Sequence[Pair],
    differences: Pair,
    structure: Sequence[Pair],
    constraints: Sequence[Constraint],
    training: Dataset | None,
) -> list[SupportResult]:
    """Run every test of a rate, and return the results worst first."""
    real_count, table = len(scorer.unweighted_rows), scorer.real_values.columns
    tests: list[RateTest] = []
    column_names = set(table.names if table else ())
    for pair in statistics:
        tests += frequencies.compare_undefined(*pair, real_count, column_names)
    for pair in [*statistics, differences]:
        tests += [*tails.find_outliers(*pair), *tails.compare_tails(*pair)]
    for pair in structure:
        tests += tails.compare_tails(*pair)
    if scorer.columns and table and fake.columns:
        tests += frequencies.compare_frequencies(table, fake.columns, real_count)
        bounded = [constraint for constraint in constraints if constraint.kind != "tight"]
        # A rare violation shows only against many real rows, and a test set is small.
        if training and scorer.weight is None and real_count < min(len(training), _MAX_ROW_COUNT):
            row_count = min(_MAX_ROW_COUNT, max(real_count, 2**23 // len(table.names)))
            table = scorer.columns.measure(training.subsample(row_count))
            real_count = table.sample_count
        tests += frequencies.compare_value_sets(table, fake.columns, real_count)
        tests += [count_violations(each, table, fake.columns, real_count) for each in bounded]
    counts, kinds = Counter(test.kind for test in tests), get_args(EventKind)
    has_missing = bool(fake.columns and fake.columns.has_undefined)
    results = [
        SupportResult(**vars(test), grade=_grade_test(test, counts[test.kind], has_missing))
        for test in tests
    ]
    return sorted(
        results, key=lambda r: (-get_severity(r.grade), kinds.index(r.kind), r.log_p_value)
    )


def _grade_test(test: RateTest, test_count: int, has_missing: bool) -> Grade:
    is_significant = test.log_p_value + math.log(test_count) < _LOG_SIGNIFICANCE
    is_rule = not test.real_rate and test.kind not in ("range", "frequency", "spread", "tail")
    if is_rule and test.fake_hit_count:
        # A statistic that has a value for every real sample must have one for each generated one.
        is_certain = test.kind == "undefined" and not has_missing
        if is_significant or is_certain:
            return "differs"
        return "matches" if test.kind == "combination" else "not judged"
    if not is_significant:
        return "matches"
    low, high = sorted([test.real_rate, test.fake_rate])
    return "differs" if high - low > 0.1 or (high > 2 * low and high - low >= 0.005) else "close"


def attach_support_grades(
    distributions: Sequence[Distribution], support: Sequence[SupportResult]
) -> list[Distribution]:
    """Keep a statistic whose histogram agrees from matching if another test of it fails."""
    grades = {x.statistic: x.grade for x in reversed(support) if x.grade in ("close", "differs")}
    return [replace(d, support_grade=grades.get(d.name, "not judged")) for d in distributions]


def select_tails(support: Sequence[SupportResult], pairs: Sequence[Pair]) -> list[TailCurves]:
    """Return the statistics whose tails fail, and fill up to three with the heaviest tails."""
    grades: dict[str, Grade] = {}
    for result in support:
        if result.kind in _TAIL_KINDS and result.grade != "matches" and len(grades) < 6:
            grades.setdefault(result.statistic, result.grade)
    real, is_numeric = pairs[0][0], ~pairs[0][0].is_categorical
    width = np.diff(real.compute_quantiles([0.05, 0.95]))[:, 0]
    ratios = np.divide(np.ptp(real.bounds, 0), width, 0 * width, where=is_numeric & (width > 0))
    for i in np.argsort(-ratios)[:3]:
        if ratios[i] > 4 and len(grades) < 3:
            grades.setdefault(real.names[i], "matches")
    curves = []
    for name, grade in grades.items():
        real, fake = next(pair for pair in pairs if name in pair[0].names)
        i = real.names.index(name)
        if real.defined_counts[i] and fake.defined_counts[i]:
            curves.append(TailCurves(name, grade, _fold_cdf(real, i), _fold_cdf(fake, i)))
    return curves


def _fold_cdf(values: StatisticValues, index: int) -> Array:
    count = values.defined_counts[index]
    ranks = np.geomspace(1, (count + 1) // 2, 60).round().astype(int) - 1
    ranks = np.unique(np.r_[ranks, count - 1 - ranks])
    cdf = values.cumulative_weight[index, : count + 1] / values.cumulative_weight[index, count]
    fractions = np.minimum(cdf[ranks + 1], 1 - cdf[ranks]).clip(0.1 / count)
    return np.array([values.sorted[index, ranks], fractions])


def select_relation_points(
    constraints: Sequence[Constraint],
    results: Sequence[SupportResult],
    distributions: Sequence[Distribution],
    tables: Pair,
    rows: RowPair,
) -> list[RelationPoints]:
    """Return the points to plot of the three relations that generated rows keep worst."""
    outcomes: list[tuple[str, Grade, float]] = [(d.name, d.grade, 0) for d in distributions]
    outcomes += [(result.statistic, result.grade, -result.log_p_value) for result in results]
    outcomes.sort(key=lambda outcome: (get_severity(outcome[1]), outcome[2]))
    ranks = {name: rank for rank, (name, _, _) in enumerate(outcomes)}
    ranked = sorted(constraints, key=lambda each: -ranks.get(each.difference_name, -1))
    count, seen = min(*map(len, rows), _MAX_POINT_COUNT), set()
    plots: list[RelationPoints] = []
    for constraint in ranked:
        name, column = constraint.difference_name, constraint.columns[1]
        if len(plots) == 3 or name in seen or name not in ranks:
            continue
        seen.add(name)
        real, fake = (np.array([x.array[column], constraint.compute_difference(x)]) for x in tables)
        violations = fake[:, constraint.find_violations(fake[1])][:, : count // 5]
        real, fake = real[:, rows[0][:count]], fake[:, rows[1][:count]]
        real, fake = (points[:, ~np.isnan(points).any(0)] for points in (real, fake))
        if real.size and fake.size:
            axes, grade = (tables[0].names[column], name), outcomes[ranks[name]][1]
            plots.append(RelationPoints(constraint.formula, grade, axes, real, fake, violations))
    return plots
