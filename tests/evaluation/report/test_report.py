from dataclasses import replace

import pytest

from pcgan import evaluate
from pcgan.evaluation.report.grades import Result
from tests.evaluation.helpers import (
    draw_signals,
)


@pytest.fixture(scope="module")
def report():
    return evaluate(draw_signals(100, 0), draw_signals(80, 1), "extrema")


def test_copies_and_single_statistics_decide_the_verdict(report):
    failed = Result(1, 0, 0, "differs")
    distributions = [replace(report.statistics[0], w1=failed)]
    assert report.verdict == "matches"
    assert replace(report, statistics=distributions).verdict == "differs"
    assert replace(report, unconstrained=distributions).verdict == "differs"
    assert replace(report, copies=replace(report.copies, share=failed)).verdict == "differs"


def test_to_dict_has_each_score_with_its_floor_error_and_grade(report):
    data = report.to_dict()
    for name, result in report.results.items():
        actual = data[name], data["floors"][name], data["errors"][name], data["grades"][name]
        assert actual == (result.value, result.floor, result.error, result.grade)
    assert data["samples"] == {"real": 100, "generated": 80}
    assert list(data["copies"]) == ["share", "verbatim", "checked", "against"]
    assert (data["copies"]["checked"], data["copies"]["against"]) == (80, 100)
