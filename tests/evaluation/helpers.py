"""Seeded samples for the tests of evaluation."""

import numpy as np

from pcgan.data import waves
from pcgan.evaluation.scoring.values import StatisticValues

REAL_WAVES, FAKE_WAVES = waves(600, 0), waves(500, 1)


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def as_values(array, weight=None):
    return StatisticValues([f"x{i}" for i in range(len(array))], array, weight=weight)


def draw_table(count, seed):
    a, b, c = np.random.default_rng(seed).normal(size=(3, count))
    return np.c_[a, a + 0.3 * b, np.exp(0.5 * c), np.sign(c)]


def draw_signals(count, seed):
    return waves(count, seed)[:, ::5]


def draw_fields(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 6, 9)).cumsum(1).cumsum(2)
