import numpy as np
import pytest

from pcgan import evaluate
from pcgan.evaluation.scoring.classifier import classify_samples
from tests.evaluation.helpers import as_values, draw_normal


def test_auc_error_is_its_standard_deviation_between_real_sets():
    pairs = [map(as_values, draw_normal(2, 1, 100, seed=seed)) for seed in range(60)]
    results = [classify_samples(*pair, seed=0)[:2] for pair in pairs]
    aucs, errors = np.transpose(results)
    assert errors.mean() == pytest.approx(aucs.std(), rel=0.25)


def test_a_low_variance_direction_is_named():
    real, fake = draw_normal(2, 600, 6)
    real -= 0.7 * real.mean(1, keepdims=True)
    fake -= 0.4 * fake.mean(1, keepdims=True)
    report = evaluate(real, fake)
    [(feature, importance), *_] = report.classifier_features
    assert feature.name.count("z(columns[") == 3
    assert importance > 0.4
    assert feature.name in report.summary()


def test_shape_features_tell_a_pulse_from_its_reverse():
    delays = np.random.default_rng(0).integers(128, size=(2, 100, 1))
    real, fake = np.exp(-((np.arange(128) - delays) % 128) / 3)
    report = evaluate(real, fake[:, ::-1], kind="signal")
    assert report.results["auc"].value > 0.98
    assert "What the classifier relies on" in report.to_html()
