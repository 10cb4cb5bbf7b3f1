import numpy as np
import pytest

from pcgan import InputError, evaluate
from pcgan.evaluation import metrics
from tests.evaluation.helpers import draw_table


@pytest.mark.parametrize("label", [np.sign, np.asarray, lambda x: np.where(x > 0, "up", "down")])
def test_shuffled_conditions_are_detected(label):
    real, fake = draw_table(600, 0), draw_table(600, 1)
    aligned = evaluate(real[:, 1:], fake[:, 1:], condition=(label(real[:, 0]), label(fake[:, 0])))
    mismatched = evaluate(real[:, 1:], fake[:, 1:], condition=label(real[:, 0]))
    assert aligned.verdict == "matches"
    assert (mismatched.results["v_c"].grade, mismatched.verdict) == ("matches", "differs")
    assert sum(group.real_count for group in mismatched.groups) == 600


def test_each_class_is_scored_separately_unless_it_is_rare():
    real, fake, classes = draw_table(200, 0), draw_table(200, 1), np.arange(200) < 4
    common, rare = evaluate(real, fake, condition=classes).groups
    assert common.v_c.value == pytest.approx(metrics(real[4:], fake[4:]).v_c)
    assert (rare.real_count, rare.grade) == (4, "not judged")
    with pytest.raises(InputError, match="200 rows for 150 samples"):
        evaluate(real, fake[:150], condition=classes)


def test_forty_classes_are_not_binned():
    real, fake = np.random.default_rng(0).normal(size=(2, 2000, 1))
    assert len(evaluate(real, fake, condition=np.arange(2000) % 40).groups) == 40
