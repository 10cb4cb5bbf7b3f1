import numpy as np
import pytest

from pcgan import evaluate
from pcgan.evaluation.report.distributions import compare_values
from pcgan.evaluation.scoring.values import StatisticValues
from tests.evaluation.helpers import draw_normal, draw_table


@pytest.mark.parametrize(
    "transform", [np.asarray, lambda x: 1.0 * (x > 2.4)], ids=["smooth", "rare"]
)
def test_no_false_positive_among_thousands_of_statistics(transform):
    names, values = list(map(str, range(2000))), transform(draw_normal(2, 2000, 400))
    real, fake = (StatisticValues(names, array) for array in values)
    distributions, _, _ = compare_values(real, fake, np.random.default_rng(0))
    assert {item.grade for item in distributions} == {"matches"}


def test_w1_detects_a_shift_that_v_misses():
    real, fake = np.random.default_rng(0).normal(size=(2, 4000, 12))
    fake[:, 5] += 0.14
    report = evaluate(real, fake)
    assert report.statistics[5].distance.grade == "matches"
    assert "columns[5] is shifted by 0.1" in report.summary()


def test_a_missing_class_is_reported():
    classes = np.arange(1000) < 40
    report = evaluate(draw_table(1000, 0), draw_table(1000, 1), condition=(classes, 0 * classes))
    assert report.verdict == "close"
    assert "mixed differently" in report.summary()


def test_mean_w1_is_in_standard_deviations_of_the_real_values():
    real = draw_normal(2, 500) * [[1], [1000]]
    fake = real + [[0.2], [0.4]] * real.std(1, keepdims=True)
    real, fake = (StatisticValues(["a", "b"], values) for values in (real, fake))
    _, _, mean_w1 = compare_values(real, fake, np.random.default_rng(0))
    assert mean_w1.value == pytest.approx(0.3)
