import pytest

from pcgan.evaluation.report.grades import grade_score


@pytest.mark.parametrize(("higher_is_better", "limit"), [(False, 0.55), (True, 0.45)])
def test_the_limit_is_the_worst_score_that_matches(higher_is_better, limit):
    def grade_value(value):
        options = {"tolerance": 0.1, "slack": 0.01, "higher_is_better": higher_is_better}
        return grade_score(value, floor=0.5, error=0.01, **options)

    assert grade_value(0.5).limit == pytest.approx(limit)
    grades = [grade_value(0.5 + factor * (limit - 0.5)).grade for factor in (-9, 0.99, 1.01, 2.1)]
    assert grades == ["matches", "matches", "close", "differs"]
