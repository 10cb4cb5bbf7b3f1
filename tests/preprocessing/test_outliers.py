import numpy as np
import pytest

from pcgan.data import as_dataset, waves
from pcgan.preprocessing.outliers import find_outliers


@pytest.mark.parametrize("shape", [(40, 3), (200, 250), (5000,), (300, 2, 40), (100, 20, 20)])
def test_only_far_rows_are_outliers(rng, shape):
    real = rng.normal(size=shape)
    assert find_outliers(as_dataset(real)) == []
    real[3], real[20], real.reshape(len(real), -1)[-1, -1] = 50, 51, -1e100
    assert find_outliers(as_dataset(real)) == [3, 20, len(real) - 1]


def test_a_row_can_be_far_although_each_of_its_values_is_not(rng):
    real = rng.normal(size=(70_000, 8))
    real[:, 1] = real[:, 0] + 1e-3 * real[:, 1]
    real[5, :2], real[69_000] = (1, -1), 7
    assert find_outliers(as_dataset(real)) == [5, 69_000]


def test_missing_values_hide_no_outlier(rng):
    real = rng.normal(size=(200, 2))
    real[::2], real[3, 1] = np.nan, 50
    assert find_outliers(as_dataset(real)) == [3]


def test_modes_point_masses_and_tails_are_kept(rng):
    real = rng.normal(size=(5000, 3))
    real[:8, 0], real[:, 1], real[:, 2] = -999, rng.random(5000) < 0.002, rng.exponential(size=5000)
    assert find_outliers(as_dataset(real)) == find_outliers(as_dataset(waves(1000))) == []
    assert len(find_outliers(as_dataset(rng.standard_cauchy((2000, 100)), kind="table"))) <= 20
