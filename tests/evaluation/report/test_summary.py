import numpy as np

from pcgan import evaluate
from tests.evaluation.helpers import (
    draw_table,
)


def test_duplicate_samples_are_reported():
    report = evaluate(draw_table(500, 0), np.tile(draw_table(100, 1), (5, 1)))
    assert "At least 80% of" in report.summary()


def test_frechet_finding_excludes_low_variance_columns():
    real, fake = np.random.default_rng(0).normal(size=(2, 500, 2)) * [1e6, 1]
    summary = evaluate(real, fake * [1, 100]).summary()
    assert "means and covariances of the widest columns agree" in summary
