"""The graded results of an evaluation, which the summary and the page render."""

from collections.abc import Iterable
from dataclasses import dataclass

from pcgan.data import Dataset
from pcgan.evaluation.report.grades import Grade, Result, get_severity, get_worst_grade
from pcgan.evaluation.scoring.rates import RateTest
from pcgan.evaluation.scoring.values import Array


@dataclass(frozen=True)
class Histogram:
    """One statistic, on real and generated samples."""

    name: str
    edges: Array
    real_counts: Array  # the underflow, each bin, the overflow, and NaN
    fake_counts: Array
    labels: tuple[str, ...]  # of the first bins, if the statistic is categorical


@dataclass(frozen=True)
class Distribution(Histogram):
    distance: Result  # V = Σ|p − q|, most sensitive to a change of shape
    w1: Result | None  # in the statistic's units, most sensitive to a shift; None for categories
    support_grade: Grade = "not judged"  # the worst of its range, tails and single values

    @property
    def grade(self) -> Grade:
        grades = [result.grade for result in (self.distance, self.w1) if result]
        return get_worst_grade([*grades, self.support_grade])


@dataclass(frozen=True)
class GroupResult:
    label: str
    real_count: int
    fake_count: int
    fraction: Result  # of the generated samples; its floor is the fraction of the real ones
    v_c: Result | None = None  # None if either set has too few samples in the group
    worst: Distribution | None = None

    @property
    def grade(self) -> Grade:
        """That of V_c or of the worst statistic, which a mean over many would hide."""
        return get_worst_grade(check.grade for check in (self.v_c, self.worst) if check)


@dataclass(frozen=True)
class SupportResult(RateTest):
    grade: Grade


@dataclass(frozen=True)
class TailCurves:
    """`[2, K]` each: values of a statistic, and the fraction of the samples that is as extreme."""

    name: str
    grade: Grade
    real: Array
    fake: Array


@dataclass(frozen=True)
class RelationPoints:
    """`[2, K]` each: one column of a relation, and the difference that the relation constrains."""

    formula: str
    grade: Grade
    axis_names: tuple[str, str]
    real: Array
    fake: Array
    violations: Array  # generated rows that break the relation


@dataclass(frozen=True)
class Copies:
    share: Result  # the fraction of generated samples that are copies; its floor is that of real
    verbatim_count: int
    checked_count: int
    training_count: int
    duplicate_fraction: float  # of the training samples that equal another


@dataclass(frozen=True)
class Weighting:
    zero_count: int  # of the real samples that were left out for a weight of 0
    effective_count: float
    unweighted_count: int  # of the real samples that F1 and the classifier use


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    results: dict[str, Result]  # frechet, f1, v_c, v_f, w1 and auc
    precision: float
    recall: float
    statistics: list[Distribution]
    unconstrained: list[Distribution]
    relations: list[Distribution]  # the differences of a table's tight relations
    support: list[SupportResult]  # worst first
    tails: list[TailCurves]
    relation_points: list[RelationPoints]
    classifier_features: list[tuple[Histogram, float]]  # with their importance, if the AUC fails
    left_out: list[str]  # statistics that are the same constant in both sets, up to rounding
    not_compared: list[str]  # real columns that the generated table lacks
    weighting: Weighting | None
    groups: list[GroupResult]
    copies: Copies
    paper: bool
    sample_counts: tuple[int, int]  # real and generated, like `examples`
    examples: tuple[Dataset, Dataset]
    history: dict[str, Array]

    @property
    def verdict(self) -> Grade:
        """The worst grade of any check: "matches", "close" or "differs"."""
        checks: list[Result | Distribution | GroupResult | SupportResult] = [*self.results.values()]
        checks += [*self.statistics, *self.unconstrained, *self.relations, *self.support]
        checks += [self.copies.share, *self.groups, *(group.fraction for group in self.groups)]
        return get_worst_grade(check.grade for check in checks)


def sort_worst_first(distributions: Iterable[Distribution]) -> list[Distribution]:
    return sorted(distributions, key=lambda d: (-get_severity(d.grade), -d.distance.excess))


def select_notable_support(results: Iterable[SupportResult]) -> list[SupportResult]:
    """Omit the many tests of ranges and frequencies that pass, but no rule of the real data."""
    rule_kinds = ("undefined", "missing", "value", "equation", "inequality")
    return [result for result in results if result.grade != "matches" or result.kind in rule_kinds]
