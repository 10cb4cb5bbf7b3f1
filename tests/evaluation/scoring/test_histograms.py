import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from pcgan.evaluation.scoring import histograms
from tests.evaluation.helpers import as_values, draw_normal


@pytest.mark.parametrize("weight", [None, np.exp(draw_normal(70, seed=2))])
def test_wasserstein_against_scipy(weight):
    real, fake = draw_normal(3, 70), draw_normal(3, 45, seed=1) ** 2
    real[1, :9] = fake[2, :4] = np.nan
    expected = [
        wasserstein_distance(a[a == a], b[b == b], None if weight is None else weight[a == a])
        for a, b in zip(real, fake, strict=True)
    ]
    actual = histograms.compute_w1(as_values(real, weight), as_values(fake))
    np.testing.assert_allclose(actual, expected)
