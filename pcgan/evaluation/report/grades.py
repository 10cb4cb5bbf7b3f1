"""Grading a score against its floor."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

Grade: TypeAlias = Literal["not judged", "matches", "close", "differs"]  # by increasing severity
get_severity = get_args(Grade).index


@dataclass(frozen=True)
class Result:
    value: float
    floor: float | None  # what new real samples would score; None if there are too few to estimate
    error: float | None  # the standard deviation of that score between draws
    grade: Grade
    limit: float | None = None  # the worst score that would still match

    @property
    def excess(self) -> float:
        return self.value - (self.floor or 0)


def grade_score(
    value: float,
    floor: float,
    error: float,
    *,
    tolerance: float,
    slack: float,
    sigmas: float = 4,
    higher_is_better: bool = False,
    max_value: float = math.inf,
    compute_trimmed: Callable[[], float] | None = None,
) -> Result:
    """Grade `value` by how much worse it is than `floor`.

    Args:
        tolerance: The largest significant difference that is still "close".
        slack: Allows for the uncertainty of `floor`.
        sigmas: How many errors beyond `slack` make a difference significant.
        max_value: The highest possible score. If even that would match, it is "not judged".
        compute_trimmed: Returns the score without outliers. If that matches, it is "not judged".

    >>> [grade_score(v, 0.03, 0.002, tolerance=0.1, slack=0).grade for v in (0.035, 0.06, 0.3)]
    ['matches', 'close', 'differs']
    """
    gap, margin = floor - value if higher_is_better else value - floor, slack + sigmas * error
    if floor + margin >= max_value:
        return Result(float(value), float(floor), float(error), "not judged")
    grade: Grade = "close" if gap <= tolerance else "differs"
    if gap <= margin:
        grade = "matches"
    elif compute_trimmed and compute_trimmed() - floor <= margin:
        grade = "not judged"
    limit = floor - margin if higher_is_better else floor + margin
    return Result(float(value), float(floor), float(error), grade, float(limit))


def get_worst_grade(grades: Iterable[Grade]) -> Grade:
    return max(grades, key=get_severity, default="not judged")
