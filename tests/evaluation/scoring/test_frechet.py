import numpy as np
import pytest
from scipy.linalg import sqrtm

from pcgan.data import as_dataset
from pcgan.evaluation.scoring import frechet
from pcgan.evaluation.scoring.frechet import compute_frechet, compute_moments
from tests.evaluation.helpers import draw_normal


def compute_distance(a, b):
    return compute_frechet(compute_moments(as_dataset(a)), compute_moments(as_dataset(b)))


@pytest.mark.parametrize("dimension", [2, 9, 530])
def test_frechet_against_the_matrix_root(dimension):
    a, b = draw_normal(700, dimension), draw_normal(600, dimension, seed=1).cumsum(1) + 1
    sa, sb = np.cov(a.T), np.cov(b.T)
    expected = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(sa + sb - 2 * sqrtm(sa @ sb).real)
    assert compute_distance(a + 1e7, b + 1e7) == pytest.approx(expected, rel=1e-6)


def test_frechet_of_fewer_rows_than_values():
    a, b = draw_normal(10, 30), draw_normal(50, 30, seed=1)
    sa, sb = np.cov(a.T), np.cov(b.T)
    cross = np.sqrt(np.linalg.eigvals(sa @ sb).real.clip(0)).sum()
    expected = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(sa + sb) - 2 * cross
    assert compute_distance(a, b) == pytest.approx(expected, rel=1e-6)


def test_frechet_of_few_rows_to_themselves():
    assert 0 <= compute_distance(draw_normal(10, 200), draw_normal(10, 200)) < 1e-9


def test_frechet_of_large_samples_is_estimated_from_a_subset_of_values(monkeypatch):
    monkeypatch.setattr(frechet, "MAX_DIMENSION", 10)
    assert compute_distance(draw_normal(50, 40), draw_normal(50, 40) + 2) == pytest.approx(4 * 40)
