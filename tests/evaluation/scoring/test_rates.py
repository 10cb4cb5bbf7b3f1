import numpy as np
import pytest
from scipy.stats import fisher_exact

from pcgan.evaluation.scoring.rates import compute_log_p_value


@pytest.mark.parametrize("counts", [(0, 50, 9, 70), (5, 900, 40, 2000), (300, 1000, 390, 1000)])
def test_the_p_value_is_a_tight_upper_bound_on_fishers(counts):
    real_hits, real_count, fake_hits, fake_count = counts
    table = [[fake_hits, fake_count - fake_hits], [real_hits, real_count - real_hits]]
    expected = fisher_exact(table, alternative="greater").pvalue
    assert 1 - 1e-9 < np.exp(compute_log_p_value(*counts)) / expected < 1.1


def test_a_deficit_is_no_excess():
    assert compute_log_p_value(30, 100, 3, 100) == 0
