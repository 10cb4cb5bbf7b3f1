import numpy as np
import pytest

from pcgan import evaluate
from pcgan.evaluation import metrics
from tests.evaluation.helpers import draw_table


@pytest.mark.parametrize("sizes", [(30, 300), (1000, 200)])
def test_floors_equal_the_scores_of_independent_samples(sizes):
    scores_by_draw = [
        metrics(draw_table(sizes[0], 2 * i), draw_table(sizes[1], 2 * i + 1)) for i in range(40)
    ]
    reports = [evaluate(draw_table(sizes[0], 90 + i), draw_table(sizes[1], 99)) for i in range(3)]
    for name, tolerance in [("v_c", 0.15), ("v_f", 0.15), ("f1", 0.03), ("frechet", 0.5)]:
        floor = np.mean([report.results[name].floor for report in reports])
        expected = np.mean([getattr(scores, name) for scores in scores_by_draw])
        assert floor == pytest.approx(expected, rel=tolerance)
    error = np.mean([report.results["v_c"].error for report in reports])
    assert 0.7 < error / np.std([scores.v_c for scores in scores_by_draw]) < 1.7


def test_floors_are_extrapolated_to_the_actual_sizes():
    real, fake = np.random.default_rng(0).normal(size=(2, 600, 150))
    results = evaluate(real, fake, "extrema").results
    assert results["frechet"].floor == pytest.approx(results["frechet"].value, rel=0.1)
    assert results["f1"].floor == pytest.approx(results["f1"].value, abs=0.03)
