from dataclasses import astuple

import numpy as np
import pytest
import torch

from pcgan.evaluation import Scorer, metrics
from tests.evaluation.helpers import FAKE_WAVES, REAL_WAVES, draw_normal


@pytest.mark.parametrize("dtypes", [["f4"], ["f8"], ["f4", "f8"]])
def test_rounding_noise_is_not_compared(dtypes):
    real = REAL_WAVES.astype(dtypes[0])
    scorer = Scorer((real - real.mean(1, keepdims=True)).astype(dtypes[-1]))
    assert np.flatnonzero(scorer.statistics.is_constant).tolist() == [0]
    fake = FAKE_WAVES - FAKE_WAVES.mean(1, keepdims=True)
    assert scorer(fake).f1 > 0.95
    assert scorer(fake + 0.01).v_c == pytest.approx((100 * scorer(fake).v_c + 2) / 101, abs=1e-3)


def test_tiny_or_offset_data_is_not_noise():
    table = draw_normal(200, 3) * [1e-21, 1, 1e6] + [0, 1e6, 0]
    assert not Scorer(np.float32(table)).statistics.is_constant.any()
    assert not Scorer(np.float32(1e6 + draw_normal(200, 64))).statistics.is_constant.any()


def test_a_constant_column_counts_only_if_it_differs():
    real, fake = (np.c_[draw_normal(300, seed=seed), np.full(300, 0.1)] for seed in (0, 1))
    assert metrics(real, np.float32(fake)).v_c == metrics(real[:, 0], fake[:, 0]).v_c
    mismatched = metrics(real, fake + np.array([0, 0.01]))
    assert mismatched.v_c > 1
    assert mismatched.f1 < 0.2


def test_discrete_values_match_after_rounding_to_float32():
    real = np.random.default_rng(0).choice([0.1, 0.2, 0.3], (300, 2))
    assert astuple(metrics(real, np.float32(real))) == pytest.approx((0, 1, 0, 0), abs=1e-12)


def test_a_float32_network_as_statistic():
    network = torch.nn.Linear(200, 2)
    assert metrics(REAL_WAVES.astype(float), REAL_WAVES, [network, "extrema"]).v_c == 0
