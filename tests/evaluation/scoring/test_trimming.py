import numpy as np
import pytest

from pcgan import evaluate


def draw_cauchy(count, seed):
    return np.random.default_rng(seed).standard_cauchy((count, 2))


@pytest.mark.parametrize("sizes", [(15, 1000), (40, 300), (1000, 20)])
def test_outliers_that_real_data_might_have_are_not_judged(sizes):
    fake = draw_cauchy(sizes[1], 1)
    fake[0] = 1e6
    report = evaluate(draw_cauchy(sizes[0], 0), fake)
    assert report.verdict == "matches", report
    assert report.results["frechet"].grade == report.results["w1"].grade == "not judged"


def test_heavy_tails_do_not_mask_a_shift():
    real = np.exp(np.random.default_rng(0).normal(size=(1000, 2)))
    real[0] = 30
    results = evaluate(real, real[::-1] + 2).results
    assert results["frechet"].grade == results["w1"].grade == "differs"
