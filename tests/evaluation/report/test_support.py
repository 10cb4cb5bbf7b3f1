import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from pcgan import evaluate
from tests.evaluation.helpers import draw_normal, draw_signals, draw_table


def get_failures(report):
    failed = (result for result in report.support if result.grade == "differs")
    return {(result.kind, result.statistic): result.fake_hit_count for result in failed}


@pytest.mark.parametrize(("value", "fake_count"), [(-1e6, 10_000), (1e9, 500)])
def test_distant_rows_are_counted_at_any_size_ratio(value, fake_count):
    real, fake = np.exp(draw_normal(2000)), np.exp(draw_normal(fake_count, seed=1))
    fake[:10] = value
    assert get_failures(evaluate(real, fake))["outlier", "columns"] == 10


def test_a_sentinel_that_few_real_rows_miss_is_not_judged():
    fake = draw_normal(1000, seed=1)
    fake[:10] = -999
    report = evaluate(draw_normal(60), fake)
    assert report.verdict == "matches"
    assert "not judged 10 rows lie far outside" in report.summary()


def draw_rectangles(count, seed):
    width, height = np.exp(draw_normal(2, count, seed=seed))
    return pd.DataFrame({"width": width, "height": height, "area": width * height})


def test_a_product_is_an_equation_up_to_float32_rounding():
    real, fake = draw_rectangles(500, 0), draw_rectangles(500, 1).astype(np.float32)
    assert evaluate(real, fake).verdict == "matches"
    fake.loc[:19, "area"] *= 1.001
    difference = "log(area) − log(width) − log(height)"
    assert get_failures(evaluate(real, fake)) == {("equation", difference): 20}


def test_large_integers_must_add_up_exactly():
    real, fake = np.random.default_rng(0).integers(10**9, size=(2, 500, 3))
    real[:, 2], fake[:, 2] = real[:, :2].sum(1), fake[:, :2].sum(1) + (np.arange(500) < 25)
    assert list(get_failures(evaluate(real, fake)).values()) == [25]


def test_training_rows_confirm_a_rule_that_few_real_rows_cannot():
    real, training, fake = (np.sort(draw_normal(n, 2, seed=n)) for n in (200, 3000, 2000))
    fake[:20] = fake[:20, ::-1]
    assert not get_failures(evaluate(real, fake))
    assert list(get_failures(evaluate(real, fake, training=training)).values()) == [20]


def test_fractional_counts_and_an_invented_point_mass_differ():
    real, fake = np.random.default_rng(0).integers(10**4, size=(2, 1500, 2)).astype(float)
    fake[:20, 0] += 0.5
    fake[:45, 1] = 5000
    expected = {
        ("value", "columns[0]"): 20,
        ("frequency", "columns[1]"): np.sum(fake[:, 1] == 5000),
    }
    assert get_failures(evaluate(real, fake)) == expected


@pytest.mark.parametrize("statistic", [lambda x: x.sqrt(), lambda x: x.clamp_min(0).log()])
@pytest.mark.parametrize("draw", [draw_table, draw_signals])
def test_one_undefined_value_is_a_mismatch(draw, statistic):
    real, fake = draw(100, 0) + 20, draw(100, 1) + 20
    fake[7, 0] = -1
    report = evaluate(real, fake, {"level": lambda x: statistic(x[:, 0])})
    assert get_failures(report)["undefined", "level"] == 1
    assert report.statistics[0].fake_counts[-1] == 1
    assert (report.verdict, report.sample_counts) == ("differs", (100, 100))
    assert "level is undefined" in report.to_html()


def test_a_statistic_may_be_undefined_equally_often_in_both_sets():
    report = evaluate(draw_table(300, 0), draw_table(300, 1), lambda x: x[:, 0].sqrt())
    assert report.verdict == "matches"


@pytest.mark.parametrize("kind", [None, "signal"])
def test_a_halved_spread_differs_in_a_table_of_correlated_columns(kind):
    rows = np.random.default_rng(0).permutation(load_breast_cancer().data)
    real, fake = rows[:120], rows[120:]
    assert evaluate(real, fake, kind=kind).verdict == "matches"
    fake[:, 8] = (fake[:, 8] + fake[:, 8].mean()) / 2
    report = evaluate(real, fake, kind=kind)
    assert ("spread", "value[8]" if kind else "columns[8]") in get_failures(report)
    assert report.verdict == "differs"
